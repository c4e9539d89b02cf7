"""The self-normalised Bayes factor after each row, and the rows at which it replaces the papers'.

With recursive residuals x̃ and e under the null, the evidence is in S = Σ x̃e. The papers divide S²
by its variance under iid noise; here it is divided by Σ (x̃e)² if that is larger. Several tested
columns are combined into one, their fitted effect, which can only understate Wald's statistic.

One far-out x can decide that test alone, and a single row cannot be checked. So where few rows
decide it, it is tried again on a fit whose weights cap each row's leverage.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from lindley.checks import Array
from lindley.noise.check import FEW_DF
from lindley.noise.request import ASKED, PLAIN, Noise

# The variance ratio is tested after every row. Under iid noise about 2% of paths ever pass this.
_HIGH = 3.3
# Where few rows decide the test, strong evidence is checked. It stands if the self-normalised
# Bayes factor is convincing too, or is nearly as large.
_STRONG, _CONVINCING, _NEARLY = math.log(10), math.log(20), math.log(2)
# A row's leverage is capped at that of one this many median absolute deviations from the median.
# Those are measured on the first 8 rows, and again whenever the rows have doubled.
_FAR, _FIRST_MEASURED = 3.0, 8
# The capped fit is a second try, which its Bayes factor pays for.
_SECOND_TRY = math.log(10)
# A relative change in f2 that is only rounding, and the variance of a d that can only be 1.
_ROUNDING, _NO_VARIANCE = 1e-9, 1e-13

# Each row's reason to leave the papers' value is a place in this, with 0 for none.
_REASONS = (
    "",
    ASKED,
    "the rows that decide the test have more than the average variance",
    "the full model fits a discrete outcome exactly",
    "too few rows decide the test to check it",
)
_AS_ASKED, _UNEQUAL, _DISCRETE, _UNCHECKED = range(1, len(_REASONS))


class RunningFit(NamedTuple):
    """The fit to the first n rows, for some n: what `updating.update` gives, and describes."""

    n: Array
    f2: Array
    k: Array
    k_null: Array
    explained: Array
    rss: Array
    null_variance: Array
    full_variance: Array
    h_r2: Array
    h: Array
    h2: Array
    all_h2: Array

    def take(self, rows: Array) -> RunningFit:
        return RunningFit(*(values[rows] for values in self))

    @property
    def deciding_rows(self) -> Array:
        """(Σ x̃²)² / Σ x̃⁴ for one tested column, which is about the size of a small arm."""
        return (self.k - self.k_null) / self.all_h2

    @property
    def rests_on_few(self) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.deciding_rows < FEW_DF


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def allow_for_noise(
    kind: str, fit: RunningFit, as_iid: Array, outcome: Array, log_bfs: Callable[..., Array]
) -> tuple[Array, Array]:
    """The log Bayes factors under "auto" or "unequal", and each row's reason for not being iid's.

    `outcome` is the whole column, and `log_bfs` takes f2, n, k and k_null.
    """
    reasons = _suspicions(fit, as_iid, outcome) if kind == "auto" else _AS_ASKED
    reasons = reasons * ((fit.k_null < fit.k) & (fit.k < fit.n))
    rows = np.flatnonzero(reasons)
    if not len(rows):
        return as_iid, reasons
    part, log_bf10 = fit.take(rows), as_iid.copy()
    f2 = _self_normalised_f2(part)
    is_lower = f2 < part.f2 * (1 - _ROUNDING)
    rows = rows[is_lower]
    own = log_bfs(f2[is_lower], fit.n[rows], fit.k[rows], fit.k_null[rows])
    # On few rows the test is too weak to turn evidence for an effect into evidence for the null.
    is_weak = part.rests_on_few[is_lower]
    own[is_weak] = np.maximum(own, np.minimum(as_iid[rows], 0.0))[is_weak]
    stands = (reasons[rows] == _UNCHECKED) & ((own > _CONVINCING) | (own > as_iid[rows] - _NEARLY))
    log_bf10[rows[~stands]] = own[~stands]
    return log_bf10, reasons * (log_bf10 != as_iid)


def doublings(rows: Array) -> Iterator[tuple[int, Array]]:
    """For 8, 16, 32, ..., that number and the `rows` with an n from it to just under twice it."""
    measured = _FIRST_MEASURED
    while len(rows) and measured <= rows[-1] + 1:
        start, stop = np.searchsorted(rows + 1, [measured, 2 * measured])
        if start < stop:
            yield measured, rows[start:stop]
        measured *= 2


def leverage_caps(columns: Array, measured: int) -> Array:
    """Weights that pull each far-out row in to `_FAR`, as judged by the first `measured` rows.

    They depend on the tested columns alone, so a test that uses them keeps its level. A column
    that mostly has one value, as a dummy does, has no far-out rows.
    """
    excess = np.ones(columns.shape[1])
    for column in columns:
        distance = np.abs(column - np.median(column[:measured]))
        typical = np.quantile(distance[:measured], 0.5, method="higher")
        if typical > _ROUNDING * distance[:measured].max():
            excess = np.maximum(excess, distance / (_FAR * typical))
    return excess**-2.0


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def second_try(
    capped: RunningFit, first: Array, as_iid: Array, reasons: Array, log_bfs: Callable[..., Array]
) -> Array:
    """The log Bayes factors `first`, raised towards the papers' as far as the capped fit allows."""
    f2 = np.where(capped.k > capped.k_null, np.minimum(_self_normalised_f2(capped), capped.f2), 0)
    own = log_bfs(f2, capped.n, capped.k, capped.k_null) - _SECOND_TRY
    stands = (reasons == _UNCHECKED) & (own > _CONVINCING)
    return np.where(stands, as_iid, np.clip(own, first, as_iid))


def noise_of(reasons: Array) -> Noise:
    """The noise of a whole path, with the reason that holds at most rows."""
    rows = np.flatnonzero(reasons)
    if not len(rows):
        return PLAIN
    first, last = rows[[0, -1]] + 1
    where = f"at {len(rows):,} steps from n = {first:,} to {last:,}"
    if first == last:
        where = f"at n = {first:,}"
    return Noise("unequal", f"{_REASONS[np.bincount(reasons[rows]).argmax()]} ({where})")


def _self_normalised_f2(fit: RunningFit) -> Array:
    """The larger f2 of two tests that hold under unequal variances."""
    # S² / max(its iid variance, Σ (x̃e)²) is (n - k_null) R², and f2 = R² / (1 - R²).
    by_null = fit.explained / np.maximum(
        fit.rss, (fit.n - fit.k_null) * fit.null_variance - fit.explained
    )
    # A large effect swells e, and holds that statistic near the number ν of deciding rows. Wald's W
    # uses the full model's residuals, and has no such limit. As a t² on m degrees of freedom it
    # has z² = m log(1 + W/m). With m = (ν - 1)/2 the two tests agree while W is well below ν.
    df, m = fit.n - fit.k, (fit.deciding_rows - 1) / 2
    wald = fit.explained / np.maximum(fit.rss / df, fit.full_variance)
    by_full = np.expm1(m * np.log1p(wald / m) / df)
    return np.maximum(by_null, np.where((fit.rss > 0) & (m > 0), by_full, 0.0))


def _suspicions(fit: RunningFit, as_iid: Array, outcome: Array) -> Array:
    """Each row's reason to doubt the papers' value, from the rows up to it."""
    reasons = np.zeros(len(fit.n), np.int8)
    reasons[fit.rests_on_few & (as_iid > _STRONG)] = _UNCHECKED
    reasons[_variance_is_high(fit)] = _UNEQUAL
    exact = np.flatnonzero(np.isinf(fit.f2))
    if len(exact):
        # An outcome is taken to be discrete once it has repeated a value.
        firsts = np.sort(np.unique(outcome[: fit.n[exact[-1]]], return_index=True)[1])
        n_distinct = np.searchsorted(firsts, fit.n[exact])
        reasons[exact] = _DISCRETE * (n_distinct < fit.n[exact])
    return reasons


def _variance_is_high(fit: RunningFit) -> Array:
    """Whether d, the mean of r² weighted by h over its plain mean, is too large for iid noise.

    The full model's recursive residuals r are then iid too, whatever the effect. So d has mean 1
    and a known variance, and its cube root is nearly normal (Wilson and Hilferty).
    """
    df = fit.n - fit.k
    d = fit.h_r2 / fit.rss * df / fit.h
    ninth_of_variance = 2 / 9 * (fit.h2 * df / fit.h**2 - 1) / (df + 2)
    limit = 1 - ninth_of_variance + _HIGH * np.sqrt(ninth_of_variance)
    return (d > limit * limit * limit) & (ninth_of_variance > _NO_VARIANCE)
