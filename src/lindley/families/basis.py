"""A design's columns in the well-conditioned form that is fitted, and predictions from them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lindley.checks import Array
from lindley.design import Design, NewRows
from lindley.families.likelihood import Likelihood
from lindley.families.records import Family
from lindley.linear.root import CONSTANT
from lindley.marginal.targets import Targets
from lindley.memory import require_memory
from lindley.parallel import spans

if TYPE_CHECKING:
    from lindley.marginal.posterior import Posterior

_NORMAL_NODES, _NORMAL_WEIGHTS = np.polynomial.hermite_e.hermegauss(24)


class Basis(NamedTuple):
    """The fitted columns are `matrix` times the root's `columns`. The first `n_flat` are kept."""

    columns: list[int]
    matrix: Array
    n_flat: int

    @classmethod
    def of(cls, design: Design, columns: list[int], triangle: Array, n_flat: int) -> Basis:
        """The columns X R⁻¹, for an upper `triangle` R."""
        from scipy.linalg.lapack import dtrtri

        assert design.response is not None
        matrix = dtrtri(triangle)[0].T
        if not design.response.family.is_survival:
            return cls(columns, matrix, n_flat)
        if CONSTANT not in columns[:n_flat]:
            raise ValueError(
                "a Cox model's baseline hazard takes the place of an intercept, so that cannot be "
                "left out or tested; take the 0 or -1 out of the formula"
            )
        return cls(columns, matrix[1:], n_flat - 1)

    def values(self, design: Design) -> Array:
        """The fitted columns, as rows."""
        response = design.response
        assert response is not None
        size = 32 * len(design.names) * len(response.y)
        require_memory(size, f"the columns of a {response.family.title}", "use fewer of them")
        values, matrix = design.values(slice(None)), np.zeros((len(self.matrix), len(design.names)))
        values *= design.root.unit[:, None]
        matrix[:, self.columns] = self.matrix
        return matrix @ values

    def likelihood(self, design: Design) -> Likelihood:
        response, x = design.response, self.values(design)
        assert response is not None
        if not response.counts.all():
            rows = np.flatnonzero(response.counts)
            response, x = response.take(rows), x[:, rows]
        return Likelihood(response, x, self.n_flat)

    def wanted(self, design: Design, targets: Targets) -> Array:
        """The quantities' coefficients on the fitted columns.

        A root's coefficients are in its outcome's unit, though η has none.
        """
        return self.matrix @ targets.linear[self.columns] * design.root.unit[-1]


@np.errstate(over="ignore", invalid="ignore")
def predicted_means(
    design: Design,
    family: Family,
    rows: NewRows,
    posterior_of: Callable[[Targets], Posterior],
    level: float | None,
) -> Array:
    """The posterior mean of each new row's expected outcome; or, given a `level`, its interval."""
    if rows.weights is not None:
        raise ValueError(f"weights= are precisions, which family={family.name!r} does not have")
    root = design.root
    offset = np.zeros(len(rows.values)) if rows.offset is None else rows.offset
    results = np.full((1 if level is None else 2, len(offset)), np.nan)
    known = np.flatnonzero(~np.isnan(rows.values).any(axis=1) & ~np.isnan(offset))
    for span in spans(len(known), 512):
        some = known[span]
        linear = (rows.values[some] * root.unit[:-1]).T
        posterior = posterior_of(Targets(linear, 1 / root.unit[-1], {}))
        if level is not None:
            results[:, some] = family.mean(np.array(posterior.interval(level)) + offset[some])
            continue
        _, weight, location, scale = posterior.components
        centre, spread = location * posterior.unit + offset[some, None], scale * posterior.unit
        results[0, some] = sum(
            share * (family.mean(centre + node * spread) @ weight)
            for node, share in zip(_NORMAL_NODES, _NORMAL_WEIGHTS / _NORMAL_WEIGHTS.sum())
        )
    return results
