"""A scan's evidence on noise that is not iid normal.

Only a test with some evidence can become a false discovery, so only those get a second look. Each
ends with the smallest of up to three Bayes factors:

- the papers';
- if the outcome's residuals are not normal, the one at R² = z² / (n - k_null). Here
  z² = 2 max over λ of [λ u'e - Σ K(λ u_i)], for the candidate's direction u, the standardised
  residuals e, and their cumulant generating function K. For a normal K it is the papers';
- if the variance follows the candidate, the HC2 sandwich's, as in `sandwich.py`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from lindley._kernels import tilt as kernel
from lindley.checks import Array
from lindley.marginal.integrals import log_bfs
from lindley.marginal.single_columns import Tester, Tests
from lindley.noise.check import chi_square_deviate, ratio_variance
from lindley.noise.request import ASKED, PLAIN, Noise
from lindley.noise.tilt import TABLE_SHAPE, are_not_normal, cumulant_table

# The log BF10 above which a test gets a second look.
_PROMISING = 1.0
# The chance that any normal outcome is taken for another kind.
_SHAPE_LEVEL = 0.01
# Each of N tests has its variance ratio tested at the level min(0.01, 3 / N).
_RATIO_LEVEL, _RATIO_ALARMS = 0.01, 3
# A variance ratio's normal deviate exceeds its standard score by less than this.
_DEVIATE_MARGIN = 0.5
_NO_TABLES = np.empty((0, *TABLE_SHAPE))


class Lowered(NamedTuple):
    """Tests whose evidence was lowered, in the order of their places, with the papers' values.

    A place is candidate * outcomes + outcome. `counts` says how many the tilt and the sandwich
    lowered, whether or not they are still listed.
    """

    places: Array
    log_bf10_iid: Array
    counts: Array

    @classmethod
    def joined(cls, parts: Sequence[Lowered]) -> Lowered:
        if all(part is NONE_LOWERED for part in parts):
            return NONE_LOWERED
        places, values, counts = zip(NONE_LOWERED, *parts)
        whole = np.concatenate(places)
        order = np.argsort(whole, kind="stable")
        return cls(whole[order], np.concatenate(values)[order], np.sum(counts, axis=0))

    def among(self, places: Array) -> Lowered:
        kept = np.isin(self.places, places)
        return Lowered(self.places[kept], self.log_bf10_iid[kept], self.counts)

    def undone(self, places: Array, log_bf10: Array) -> Array:
        """The papers' values of the tests at some places, given the values that were used."""
        values, is_lowered = log_bf10.copy(), np.isin(places, self.places)
        values[is_lowered] = self.log_bf10_iid[np.searchsorted(self.places, places[is_lowered])]
        return values

    def noise(self, is_forced: bool) -> Noise:
        if is_forced:
            return Noise("unequal", ASKED)
        causes = ("residuals that are not normal", "a variance that follows the candidate")
        found = [
            f"{count:,} {'test' if count == 1 else 'tests'} lowered for {cause}"
            for count, cause in zip(self.counts, causes)
            if count
        ]
        return Noise("unequal", "; ".join(found)) if found else PLAIN


NONE_LOWERED = Lowered(np.empty(0, np.intp), np.empty(0), np.zeros(2, int))


class _Findings(NamedTuple):
    """What `kernel.second_look` finds, for one test or for many."""

    k_null: Array
    explained: Array
    rss: Array
    spread: Array
    pooled: Array
    pairs: Array
    skew: Array
    tilted: Array


class SecondLook:
    """Revises a tester's results. Its outcomes are `places` among all the scan's `n_outcomes`."""

    def __init__(
        self, tester: Tester, places: Array, n_candidates: int, n_outcomes: int, is_forced: bool
    ) -> None:
        self.places, self.n_outcomes, self.is_forced = places, n_outcomes, is_forced
        self.prior, self.rows = tester.prior, np.flatnonzero(tester.used)
        self.columns = np.ascontiguousarray(tester.by_row[self.rows, : tester.width].T)
        self.k_null = tester.k_null
        self.leverage = np.square(self.columns[: self.k_null]).sum(axis=0)
        self.steps = _steps(tester.outcomes[self.rows]) / tester.norms
        not_normal = are_not_normal(self.columns[self.k_null :], _SHAPE_LEVEL / n_outcomes)
        self.is_tilted = not_normal | (self.steps > 0) | is_forced
        level = min(_RATIO_LEVEL, _RATIO_ALARMS / (n_candidates * n_outcomes))
        self.highest_deviate = -math.inf if is_forced else -NormalDist().inv_cdf(level)
        self.tables: dict[int, Array] = {}

    def revise(self, block: Array, code: float, first: int, tests: Tests) -> Lowered:
        """Lower the evidence, and widen `se` to match, in the tests of a block from `first`."""
        promising = np.flatnonzero(tests.log_bf10 > _PROMISING)
        if not len(promising):
            return NONE_LOWERED
        at = candidates, outcomes = np.divmod(promising, len(self.places))
        found = self._look(block, code, *at)
        if not found.pairs.any() and not self.is_tilted.any():
            return NONE_LOWERED
        n, as_iid = tests.n[at], tests.log_bf10[at]
        # Each row has an f2 for each test, which is infinite where that method does not apply.
        f2 = np.full((2, len(n)), np.inf)
        unexplained = n - found.k_null - found.tilted
        np.divide(found.tilted, unexplained, out=f2[0], where=unexplained > 0)
        # With two values the variance is fixed by the mean, and the tilt has allowed for that.
        may_differ = (self.steps[outcomes] == 0) | self.is_forced
        suspect = may_differ & (found.pairs > 0) & (as_iid < np.inf)
        each = map(_Findings._make, np.transpose(found)[suspect].tolist())
        f2[1, suspect] = list(map(self._sandwich_f2, each, n[suspect].tolist()))
        least = f2.min(axis=0)
        lower = np.flatnonzero(least < (1 - 1e-9) * found.explained / (found.rss + 1e-300))
        if not len(lower):
            return NONE_LOWERED
        at, n, k_null = (candidates[lower], outcomes[lower]), n[lower], found.k_null[lower]
        evidence = log_bfs(self.prior, least[lower], n, k_null + 1, k_null)
        tests.log_bf10[at] = np.minimum(evidence, as_iid[lower])
        # (beta / se)² = f2 df, as in least squares.
        with np.errstate(divide="ignore", over="ignore"):
            tests.se[at] = np.abs(tests.beta[at]) / np.sqrt(least[lower] * (n - k_null - 1))
        places = (first + at[0]) * self.n_outcomes + self.places[at[1]]
        return Lowered(places, as_iid[lower], np.bincount(f2[:, lower].argmin(axis=0), minlength=2))

    def _look(self, block: Array, code: float, candidates: Array, outcomes: Array) -> _Findings:
        tests = np.array([candidates, outcomes, np.full(len(outcomes), -1)]).T.copy()
        tables, is_tilted = _NO_TABLES, self.is_tilted[outcomes]
        if is_tilted.any():
            tilted = np.flatnonzero(np.bincount(outcomes[is_tilted]))
            tables = np.array([self._table(j) for j in tilted.tolist()])
            tests[is_tilted, 2] = tilted.searchsorted(outcomes[is_tilted])
        null = (self.rows, self.columns, self.leverage, self.steps)
        least_score = self.highest_deviate - _DEVIATE_MARGIN
        return _Findings(*kernel.second_look(block, code, *null, tables, tests, least_score))

    def _table(self, outcome: int) -> Array:
        if outcome not in self.tables:
            self.tables[outcome] = cumulant_table(self.columns[self.k_null + outcome])
        return self.tables[outcome]

    def _sandwich_f2(self, found: _Findings, n: int) -> float:
        """The f2 whose classical p-value is the sandwich's; or infinity, if iid noise will do."""
        df = float(n - found.k_null - 1)
        ratio = float(found.spread * df / found.rss)
        variance = ratio_variance(float(found.pairs), 1, df, float(found.pooled))
        # So far out in the tail, the χ² must be shifted to match the skewness too (Pearson, 1959).
        skew = max(float(found.skew), 1.0)
        if (
            chi_square_deviate(max(1 + skew * (ratio - 1), 0), skew**2 * variance)
            <= self.highest_deviate
        ):
            return math.inf
        # SciPy loads slowly, and most scans never come here.
        from lindley.noise import f_tails

        eta = min(float(1 / found.pairs), df)
        wald = float(found.explained / (found.spread + 1e-12 * found.rss / df))
        return f_tails.f2_at(f_tails.log_tail(wald / eta, 1, eta), 1, df)


def _steps(outcomes: Array) -> Array:
    """For each column, the gap between its two values; or 0 if it has more."""
    low, high = outcomes.min(axis=0), outcomes.max(axis=0)
    has_two = ((outcomes == low) | (outcomes == high)).all(axis=0)
    return np.subtract(high, low, out=np.zeros(len(low)), where=has_two, dtype=np.float64)
