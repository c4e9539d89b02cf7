"""A scan's evidence on noise that is not iid normal.

Only a test with some evidence, or a small p-value, can become a false discovery, so only those get
a second look. Each ends with the smallest of up to three Bayes factors:

- the papers';
- if the outcome's residuals are not normal, the one at R² = z² / (n - k_null). Here
  z² = 2 max over λ of [λ u'e - Σ K(λ u_i)], for the candidate's direction u, the standardised
  residuals e, and their cumulant generating function K. For a normal K it is the papers';
- if the variance follows the candidate, the HC2 sandwich's, as in `sandwich.py`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from lindley._kernels import tilt as kernel
from lindley._kernels.residuals import LEAST_SLACK
from lindley._kernels.variance_screen import are_clear
from lindley.checks import Array
from lindley.marginal.integrals import log_bfs, one_log_bf
from lindley.marginal.single_columns import OK, Tester, Tests, Workspace
from lindley.marginal.sparse_columns import SparseTester
from lindley.memory import aligned_zeros
from lindley.noise.request import ASKED, PLAIN, Noise
from lindley.noise.tilt import TABLE_SHAPE, are_not_normal, cumulant_table

# The log BF10 above which a test gets a second look.
_PROMISING = 1.0
# So does one of N tests whose p-value is below 5 / N, held between these levels.
_FALSE_LOOKS, _LOWEST_LEVEL, _HIGHEST_LEVEL = 5, 0.002, 0.05
# The chance that any normal outcome is taken for another kind.
_SHAPE_LEVEL = 0.01
# Each of N tests has its variance ratio tested at the level min(0.01, 3 / N).
_RATIO_LEVEL, _RATIO_ALARMS = 0.01, 3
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
    """What `kernel.Looks` finds."""

    k_null: Array
    explained: Array
    rss: Array
    spread: Array
    pairs: Array
    tilted: Array


class SecondLook:
    """Revises a tester's results. Its outcomes are `places` among all the scan's `n_outcomes`."""

    def __init__(
        self, tester: Tester, places: Array, n_candidates: int, n_outcomes: int, is_forced: bool
    ) -> None:
        self.tester, self.places, self.n_outcomes = tester, places, n_outcomes
        self.is_forced, self.rows = is_forced, np.flatnonzero(tester.used)
        basis, self.residuals = np.split(tester.columns, [tester.k_null])
        self.leverage = np.einsum("ij,ij->j", basis, basis)
        self.two_values = _two_values(tester, self.residuals)
        self.has_two_values = self.two_values[:, 0] > 0
        not_normal = are_not_normal(self.residuals, _SHAPE_LEVEL / n_outcomes)
        self.is_tilted = not_normal | self.has_two_values | is_forced
        n_tests = n_candidates * n_outcomes
        level = min(_RATIO_LEVEL, _RATIO_ALARMS / n_tests)
        self.highest_deviate = -math.inf if is_forced else -NormalDist().inv_cdf(level)
        level = _HIGHEST_LEVEL if is_forced else min(_FALSE_LOOKS / n_tests, _HIGHEST_LEVEL)
        self.promising = min(_PROMISING, _log_bf_at(max(level, _LOWEST_LEVEL), tester))
        self.tables: dict[int, Array] = {}
        self.has_sandwich = np.zeros(len(places), bool)
        if isinstance(tester, SparseTester):
            self.sandwiches = np.zeros((len(places), tester.k_null, tester.k_null))

    def revise(self, block: Any, code: float, first: int, work: Workspace, tests: Tests) -> Lowered:
        """Lower the evidence, and widen `se` to match, in the tests of a block from `first`."""
        promising = np.flatnonzero(tests.log_bf10 > self.promising)
        if self.promising < 0:
            promising = promising[tests.status.ravel()[promising] == OK]
        candidates, outcomes = self._in_doubt(block, work, *np.divmod(promising, len(self.places)))
        if not len(candidates):
            return NONE_LOWERED
        found, at = self._look(block, code, candidates, outcomes), (candidates, outcomes)
        if not found.pairs.any() and not self.is_tilted.any():
            return NONE_LOWERED
        n, as_iid = tests.n[at], tests.log_bf10[at]
        # Each row has an f2 for each test, which is infinite where that method does not apply.
        f2 = np.full((2, len(n)), np.inf)
        unexplained = n - found.k_null - found.tilted
        np.divide(found.tilted, unexplained, out=f2[0], where=unexplained > 0)
        # With two values the variance is fixed by the mean, and the tilt has allowed for that.
        may_differ = ~self.has_two_values[outcomes] | self.is_forced
        suspect = np.flatnonzero(may_differ & (found.pairs > 0) & (as_iid < np.inf))
        if len(suspect):
            f2[1, suspect] = _sandwich_f2(_Findings(*(own[suspect] for own in found)), n[suspect])
        least = f2.min(axis=0)
        lower = np.flatnonzero(least < (1 - 1e-9) * found.explained / (found.rss + 1e-300))
        if not len(lower):
            return NONE_LOWERED
        at, n, k_null = (candidates[lower], outcomes[lower]), n[lower], found.k_null[lower]
        evidence = log_bfs(self.tester.prior, least[lower], n, k_null + 1, k_null)
        tests.log_bf10[at] = np.minimum(evidence, as_iid[lower])
        # (beta / se)² = f2 df, as in least squares.
        with np.errstate(divide="ignore", over="ignore"):
            tests.se[at] = np.abs(tests.beta[at]) / np.sqrt(least[lower] * (n - k_null - 1))
        places = (first + at[0]) * self.n_outcomes + self.places[at[1]]
        return Lowered(places, as_iid[lower], np.bincount(f2[:, lower].argmin(axis=0), minlength=2))

    def _in_doubt(
        self, block: Any, work: Workspace, candidates: Array, outcomes: Array
    ) -> tuple[Array, Array]:
        """Those of some tests that a quick look at their variance does not clear."""
        is_clear, tester = work.is_plain[candidates] & ~self.is_tilted[outcomes], self.tester
        if isinstance(tester, SparseTester) or not is_clear.any():
            return candidates, outcomes
        values, sums, places = work.again(block, candidates[is_clear])
        null = (sums, self._singles, tester.k_null, tester.n)
        least_score = self.highest_deviate - kernel.DEVIATE_MARGIN
        is_clear[is_clear] = are_clear(values, *null, places, outcomes[is_clear], least_score)
        return candidates[~is_clear], outcomes[~is_clear]

    @cached_property
    def _singles(self) -> Array:
        """The columns as `are_clear` takes them."""
        tester = self.tester
        columns = aligned_zeros(2 + tester.width, len(tester.used), np.float32)
        columns[0, self.rows], columns[1] = 1.0 if tester.roots is None else tester.roots, 1.0
        columns[1, self.rows] = 1 - self.leverage
        tester.lay_out(columns[2:], weighted=False)
        return columns

    def _look(self, block: Any, code: float, candidates: Array, outcomes: Array) -> _Findings:
        tests = np.array([candidates, outcomes, np.full(len(outcomes), -1)]).T.copy()
        tables, is_tilted = _NO_TABLES, self.is_tilted[outcomes]
        if is_tilted.any():
            tilted = np.flatnonzero(np.bincount(outcomes[is_tilted]))
            tables = np.array([self._table(j) for j in tilted.tolist()])
            tests[is_tilted, 2] = tilted.searchsorted(outcomes[is_tilted])
        null = (self.tester.columns, self.leverage, self.tester.roots, self.two_values, tables)
        if not isinstance(self.tester, SparseTester):
            looks = kernel.Looks(*null, tests, self.highest_deviate)
            return _Findings(*looks.at_dense(block, code, self.rows))
        wanted, tests[:, 0] = np.unique(candidates, return_inverse=True)
        values, rows, starts = self.tester.entries_of(block, wanted)
        if len(self.rows) < block.shape[0]:
            rows = self.rows.searchsorted(rows)
        looks = kernel.Looks(*null, tests, self.highest_deviate)
        return _Findings(*looks.at_sparse(values, rows, starts, code, self._sandwiches(outcomes)))

    def _sandwiches(self, outcomes: Array) -> Array:
        """For each outcome the null's Σ q q' e² / (1 - h), filled in for these at least."""
        basis, slack = self.tester.columns[: self.tester.k_null], 1 - self.leverage
        for j in np.unique(outcomes[~self.has_sandwich[outcomes]]).tolist():
            variances = np.square(self.residuals[j]) / np.where(slack > LEAST_SLACK, slack, np.inf)
            self.sandwiches[j] = (basis * variances) @ basis.T
            self.has_sandwich[j] = True
        return self.sandwiches

    def _table(self, outcome: int) -> Array:
        if outcome not in self.tables:
            self.tables[outcome] = cumulant_table(self.residuals[outcome])
        return self.tables[outcome]


def _log_bf_at(p_value: float, tester: Tester) -> float:
    """The evidence of a test on all rows that has about this p-value.

    Wallace (1959) gives its normal deviate as z² = (df - 1/2) log(1 + f2).
    """
    k = tester.k_null + 1
    if tester.n <= k:
        return math.inf
    f2 = math.expm1(NormalDist().inv_cdf(p_value / 2) ** 2 / (tester.n - k - 0.5))
    return one_log_bf(tester.prior, f2, tester.n, k, k - 1)


def _sandwich_f2(found: _Findings, n: Array) -> Array | float:
    """The f2 whose classical p-values are the sandwiches'."""
    # SciPy loads slowly, and most scans never come here.
    from lindley.noise import f_tails

    df = n - found.k_null - 1
    eta = np.minimum(1 / found.pairs, df)
    wald = found.explained / (found.spread + 1e-12 * found.rss / df)
    return f_tails.f2s_at(f_tails.log_tails(wald / eta, 1, eta), 1, df)


def _two_values(tester: Tester, residuals: Array) -> Array:
    """For each outcome, the gap between its two values and Σ p (1 - p), in its residuals' units.

    Both are 0 if it has more values, or if weights give its rows other variances.
    """
    found, outcomes = np.zeros((len(residuals), 2)), tester.outcomes[tester.rows]
    if tester.roots is not None:
        return found
    # The first few rows rule out most outcomes.
    for j in np.flatnonzero(_have_two_values(outcomes[:16])).tolist():
        if _have_two_values(own := outcomes[:, j]):
            step, sizes = (float(own.max()) - float(own.min())) / tester.norms[j], abs(residuals[j])
            found[j] = step, np.maximum(sizes * (step - sizes), 0).sum()
    return found


def _have_two_values(columns: Array) -> Array:
    return ((columns == columns.min(axis=0)) | (columns == columns.max(axis=0))).all(axis=0)
