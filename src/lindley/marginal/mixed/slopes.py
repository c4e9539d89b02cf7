"""Whether the data favour a random slope that a model lacks."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from lindley.checks import Array
from lindley.design import Groups
from lindley.marginal.mixed.likelihood import Density, Likelihood
from lindley.marginal.mixed.sums import Variance, level_ranks
from lindley.marginal.variances.integral import log_sum_exp

Random = Sequence[tuple[Variance, Array]]

ROUGH = 0.05
# The slope's log variance, for a first look.
_GRID = np.linspace(-13, 5, 16)
# That look holds the other variances fixed. It settles the matter unless its log is in this range.
_UNSETTLED = (-1.0, 1.0)


def can_be_seen(random: Random, slopes: Random) -> bool:
    """Whether some slopes of one grouping can be told from the other random terms and the noise.

    They cannot if they add nothing to that grouping's columns, or fill every row, or every level of
    a grouping within it.
    """
    groups = slopes[0][0].groups
    assert groups is not None
    after = _rank(groups, random, slopes)
    if not _rank(groups, random, []) < after < len(groups.codes):
        return False
    finer = (v.groups for v, _ in random if v.groups is not None and v.groups is not groups)
    return not any(
        own.is_constant(groups.codes) and _rank(own, random, slopes) == own.n_levels == after
        for own in finer
    )


def _rank(groups: Groups, random: Random, slopes: Random) -> int:
    """That of a grouping's own random columns, with some slopes as well."""
    own = [columns for variance, columns in random if variance.groups is groups]
    own += [columns for _, columns in slopes]
    return int(level_ranks(groups, np.hstack(own)).sum()) if own else 0


class SlopeTrials:
    """The evidence for each slope that a model, `without`, lacks. All fixed columns are flat."""

    def __init__(self, without: Likelihood) -> None:
        self.without = without

    def log_bf(self, wider: Likelihood, name: str) -> float:
        """For the variance `name`, which `wider` has as well."""
        nodes, (peak, height) = np.zeros((len(_GRID), len(wider.is_diagonal))), self._peak
        for variance in self.without.variances:
            own = np.arange(variance.n_coordinates)
            old, new = own + self.without.starts[variance.name], own + wider.starts[variance.name]
            nodes[:, new] = peak[old]
        nodes[:, wider.starts[name]] = _GRID
        first_look = float(
            log_sum_exp(Density(wider)(nodes)) + np.log(_GRID[1] - _GRID[0]) - height
        )
        if not _UNSETTLED[0] < first_look < _UNSETTLED[1]:
            return first_look
        return wider.integrate(tolerance=ROUGH).integral.log_total - self._log_total

    @cached_property
    def _peak(self) -> tuple[Array, float]:
        peak = self.without.peak()
        return peak, Density(self.without)(peak[None]).item()

    @cached_property
    def _log_total(self) -> float:
        return self.without.integrate(tolerance=ROUGH, start=self._peak[0]).integral.log_total
