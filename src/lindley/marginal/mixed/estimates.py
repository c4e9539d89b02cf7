"""Estimates, at given variances, of quantities that are linear in a mixed model's coefficients.

The coefficients of W come from the factor of S, as in least squares. Given those, b, a level of the
pivot has the effects L v. With A = R L and B = I + A'A,

    v ~ N(B⁻¹ A' (U_y - U_W b), σ² B⁻¹)

so its share in a quantity is one more linear function of b, and some independent noise.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from lindley.checks import Array
from lindley.marginal.g_prior import estimates_of
from lindley.marginal.mixed.likelihood import Likelihood
from lindley.marginal.mixed.sums import Grouping, Sums
from lindley.marginal.posterior import Estimates
from lindley.parallel import spans


class AtLevels(NamedTuple):
    """Each quantity's level of a random term, which is -1 if it is new, and its columns there."""

    codes: Array
    columns: Array


def estimates_at(
    likelihood: Likelihood,
    nodes: Array,
    n_tested: int,
    dense: Array,
    random: Mapping[str, AtLevels],
    noise: Array | float = 0.0,
) -> tuple[Array, Estimates]:
    """f2 and the estimates at each node.

    The quantities have the loadings `dense` (dense columns but y, quantities), the effects of the
    terms `random`, and independent `noise` of that variance over σ².
    """
    sums, count = likelihood.sums, dense.shape[1]
    loadings, added = np.vstack([dense, np.zeros(count)]), np.zeros((len(nodes), count)) + noise
    pivot = None
    if random:
        assert sums.pivot is not None
        loadings = np.vstack([np.zeros((sums.n_sparse, count)), loadings])
        for grouping in (sums.pivot, *sums.others):
            codes, columns = _side_by_side(grouping, random, count)
            roots, known = likelihood.roots(nodes, grouping.variances), codes >= 0
            added[:, ~known] += np.square(columns[~known] @ roots).sum(axis=2)
            columns = columns * known[:, None]
            if grouping is sums.pivot:
                pivot = _PivotLevels.of(sums, codes, columns, roots)
            else:
                first = likelihood.first_column(grouping) + codes.clip(0) * grouping.width
                loadings[first + np.arange(grouping.width)[:, None], np.arange(count)] = columns.T
    size, df = len(loadings), likelihood.n - likelihood.n_fixed + n_tested
    n_flat, f2, found = size - 1 - n_tested, np.empty(len(nodes)), []
    for span in spans(len(nodes), 8):
        triangles = likelihood.kernel.factor(nodes[span], size)[0]
        for node, triangle in enumerate(triangles, span.start):
            own, variance = loadings, added[node]
            if pivot is not None:
                change, spread = pivot.at(node)
                own, variance = own - change, variance + spread
            rss = triangle[-1, -1] ** 2
            f2[node] = np.square(triangle[n_flat:-1, -1]).sum() / rss
            part = estimates_of(triangle[:-1], rss, n_flat, df, own[:-1], (variance, 0.0))
            found.append(part._replace(flat=part.flat - own[-1]))
    return f2, Estimates._make(map(np.concatenate, zip(*found)))


class _PivotLevels(NamedTuple):
    """For each quantity, its level's R and U' and its own `columns`; and L at each node."""

    r: Array
    u: Array
    columns: Array
    roots: Array

    @classmethod
    def of(cls, sums: Sums, codes: Array, columns: Array, roots: Array) -> _PivotLevels:
        from scipy.sparse import csr_array

        levels = np.argsort(sums.order)[codes]
        starts, places, values = sums.by_level()
        shape = len(sums.order), len(sums.within)
        u = [csr_array((own, places, starts), shape)[levels].toarray() for own in values.T]
        patterns = np.searchsorted(sums.pattern_starts, levels, "right") - 1
        return cls(sums.patterns[patterns], np.array(u), columns, roots)

    def at(self, node: int) -> tuple[Array, Array]:
        """U' A B⁻¹ L'z as (columns of W, quantities), and z'L B⁻¹ L'z."""
        a, z = self.r @ self.roots[node], (self.columns @ self.roots[node])[:, :, None]
        solved = np.linalg.solve(np.eye(a.shape[1]) + a.transpose(0, 2, 1) @ a, z)
        return np.einsum("amw,ma->wm", self.u, (a @ solved)[:, :, 0]), (z * solved).sum(axis=(1, 2))


def _side_by_side(grouping: Grouping, random: Mapping[str, AtLevels], count: int) -> AtLevels:
    codes, columns = np.zeros(count, np.intp), []
    for variance in grouping.variances:
        own = random.get(variance.name, AtLevels(codes, np.zeros((count, variance.width))))
        codes = own.codes
        columns.append(own.columns)
    return AtLevels(codes, np.hstack(columns))
