"""The tests of a block of candidates against one binary or count outcome.

The null is fitted once. Let w, κ₃ and κ₄ be its rows' cumulants, let Q span the kept columns with
Q'WQ = I, and for a candidate x let x̃ = x - QQ'Wx and κ = Σ w x̃². Then

    s = x̃'(y - μ) / √κ     ρ₃ = Σ κ₃ x̃³ / κ^1.5     ρ₄ = Σ κ₄ x̃⁴ / κ²     c = |Q'(κ₃ x̃²)|² / κ²
    deviance ≈ s² - ρ₃ s³ / 3 + (3 ρ₃² + 3 c - ρ₄) s⁴ / 12

A candidate's gaps are left out of these sums, and move the null's η by δ. That takes Σ κ₃ x̃ δ² / 2
from the score, and adds Σ κ₃ x̃² δ to κ.

The series serves where its terms are small. Otherwise a rare variant gets its carriers' exact
likelihood beside the null's quadratic for everyone else. The rest, and hits, are fitted in full.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.linalg import solve_triangular

from lindley._kernels import cumulants, newton
from lindley.checks import Array, refuse
from lindley.design import Design
from lindley.families.dispersion import NOMINAL, Dispersion, dispersions
from lindley.families.evidence import DevianceTest, Evidence
from lindley.families.likelihood import FEWEST_EVENTS, TOLERANCE, Likelihood
from lindley.families.marginal import FamilyMarginal
from lindley.marginal.single_columns import (
    COLLINEAR,
    EXPLAINED,
    IS_CONSTANT,
    OK,
    TOO_FEW_ROWS,
    Workspace,
)
from lindley.noise.scans import NONE_LOWERED, Lowered
from lindley.parallel import spans
from lindley.priors import AtRows, Prior

# The share of rows below which a variant is rare, and the deviance above which it is a hit.
_RARE, _HIT = 0.05, 15.0
# The most that |ρ₃ s|, |ρ₄| s² and a typical row's squared move may be; and the series' last term.
_MOST_SKEW, _MOST_LAST_TERM = 0.4, 0.05
# The most that the terms left out for a candidate's gaps could add to its deviance.
_MOST_LEFT_OUT = 0.1
# Short of a hit, Newton's method stops at this decrement.
_ROUGH_TOLERANCE = 1e-3
# If Pearson's test of the null is within this factor of rejecting, each candidate gets its own.
_SUSPICIOUS = 5
# A coefficient with this standard error, on a column of values up to 1, is the one that diverges.
_UNBOUNDED = 100.0
# The candidates that the series reads at a time, and the values that are copied to be fitted.
_SWEPT, _COPIED = 128, 1 << 19
_UNTESTED = (0.0, np.nan, np.nan, 1.0)


class FamilyTests(NamedTuple):
    """As `Tests`, whose p-values here come from deviances, and so have to be kept."""

    log_bf10: Array
    beta: Array
    se: Array
    n: Array
    status: Array
    p_value: Array

    @classmethod
    def empty(cls, shape: tuple[int, int]) -> FamilyTests:
        kinds = (float, float, float, np.int32, np.uint8, float)
        return cls._make(np.empty(shape, kind) for kind in kinds)

    def p_values(self, at: Array | slice) -> Array:
        return self.p_value.ravel()[at]

    def may_reach(self, p_value: float, at: slice) -> Array:
        return self.p_values(at) <= p_value


class FamilyTester:
    """Tests candidates beside a design's columns, for the outcome at `place` of `n_outcomes`."""

    def __init__(self, design: Design, prior: Prior, place: int, n_outcomes: int) -> None:
        assert design.rows is not None
        base = design.models[1]
        self.null = own = FamilyMarginal(design, base, prior).likelihood(base)
        self.prior, self.noise, self.place, self.n_outcomes = prior, design.noise, place, n_outcomes
        response, places = own.response, design.rows.places
        self.rows = np.arange(len(response.y)) if places is None else places
        self.may_be_overdispersed = bool(dispersions(own, design.noise, _SUSPICIOUS))
        eta, (variance, third, fourth) = own.eta(own.null), own.null_cumulants
        # The fit's own factor is from before its last step, and would leave Q'WQ short of I.
        lower = (
            own.null.lower if own.null.diverges else np.linalg.cholesky(own.x * variance @ own.x.T)
        )
        q = solve_triangular(lower, own.x, lower=True)
        self.at_null = Likelihood(response._replace(offset=eta), q, len(q))
        residual = response.weight * (response.y - response.family.mean(eta))
        # What each row adds to the number of rows, of events and of trials.
        sizes = np.column_stack([response.counts, response.weight * response.y, response.weight])
        self.totals = sizes.sum(axis=0)
        below, beside = (0, -len(eta) % cumulants.TILE), (0, -len(q) % cumulants.GROUP)
        self.padded = (
            np.pad(self.rows, below, "edge").astype(np.intc),
            np.pad(-q.T, (below, beside)).copy(),
            np.pad(q * variance, (beside, below)).copy(),
            np.pad(q * third, (beside, below)).copy(),
            np.pad(np.column_stack([residual, variance, third, fourth, sizes]), (below, (0, 0))),
        )

    def test(
        self, block: Array, code: float, first: int, work: Workspace, out: FamilyTests, whole: bool
    ) -> tuple[float, float]:
        """Fill `out` as `Tester.test` does, and return the range of 0 and the values."""
        tests = FamilyTests(*(field[:, 0] for field in out))
        response, count = self.null.response, block.shape[1]
        with np.errstate(over="ignore"):
            parts = (block[:, span] for span in spans(count, _SWEPT))
            sums, lows, highs = zip(*(cumulants.power_sums(x, code, *self.padded) for x in parts))
        powers, in_gaps, lengths = np.split(np.hstack(sums), [8, 11])
        tests.n[:], total, trials = (self.totals[:, None] - in_gaps).round()
        tests.status[:], events = OK, np.asarray(response.family.events(total, trials))
        # Each candidate's deviance, coefficient and standard error, which are NaN until known.
        slopes = _by_series(powers, *lengths)
        if self.null.null.diverges:
            slopes[:] = np.nan
        else:
            enough = FEWEST_EVENTS * (self.null.k + 1)
            few_events = np.minimum(events, self.null.open_events) < enough
            waiting = np.flatnonzero(~(slopes[0] <= _HIT) | few_events)
            for span in spans(len(waiting), max(_COPIED // len(self.rows), 1)):
                at = waiting[span]
                x = self._values(block, at, code)
                slopes[:, at] = self._by_newton(x, slopes[:, at], few_events[at])
        tests.beta[:], tests.se[:], tests.p_value[:] = *slopes[1:], _chi_square_tail(slopes[0])
        is_known, evidence = ~np.isnan(slopes[0]), Evidence.of(self.null, NOMINAL, self.prior)
        for size in np.unique(events[is_known]).tolist():
            same, own = is_known & (events == size), AtRows(self.prior, size)
            tests.log_bf10[same] = evidence._replace(prior=own).log_bfs(
                slopes[0, same], self.null.k + 1
            )
        for j in np.flatnonzero(~is_known).tolist():
            x = self._values(block, np.array([j]), code)[0]
            refuse(np.isinf(x), f"candidates[{first + j}]", x, "it must be finite, or NaN")
            tests.status[j], alone, unit = self._alone(x)
            found = _UNTESTED if alone is None else self._tested(alone, NOMINAL, unit)
            tests.log_bf10[j], tests.beta[j], tests.se[j], tests.p_value[j] = found
        return min(lows), max(highs)

    def revise(
        self, block: Array, code: float, first: int, work: Workspace, tests: FamilyTests
    ) -> Lowered:
        """Allow for overdispersion in a block's tests, as `arrays.compare` would."""
        if not self.may_be_overdispersed:
            return NONE_LOWERED
        nominal, revised = tests.log_bf10[:, 0].copy(), []
        for j in np.flatnonzero(tests.status[:, 0] == OK).tolist():
            _, alone, unit = self._alone(self._values(block, np.array([j]), code)[0])
            if alone is not None and (allowed := dispersions(alone, self.noise)):
                least = min(self._tested(alone, dispersion, unit) for dispersion in allowed)
                tests.log_bf10[j], tests.beta[j], tests.se[j], tests.p_value[j] = least
                revised.append(j)
        at = np.array(revised, np.intp)
        places = (first + at) * self.n_outcomes + self.place
        return Lowered(places, nominal[at], np.array([len(at), 0]))

    def _values(self, block: Array, columns: Array, code: float) -> Array:
        """Some candidates as rows, with NaN for the code."""
        values = block[:, columns]
        x = np.array(
            (values if len(self.rows) == len(block) else values[self.rows]).T, float, order="C"
        )
        if code == code:
            x[x == code] = np.nan
        return x

    def _by_newton(self, x: Array, slopes: Array, is_few: Array) -> Array:
        """Finish the slopes of the rows of x, some of which have few events."""
        own, k = self.at_null, self.null.k
        fitter, unknown = own.fitter(k), np.isnan(slopes[0])
        slopes[:, unknown] = newton.fit_beside(fitter, x[unknown], _RARE, _ROUGH_TOLERANCE)
        again = np.flatnonzero(~(slopes[0] <= _HIT))
        slopes[:, again] = newton.fit_beside(fitter, x[again], 0.0, TOLERANCE)
        # Bartlett's factor rests on the null's fit, which gaps would change.
        slopes[0, is_few & np.isnan(x).any(axis=1)] = np.nan
        few = np.flatnonzero(is_few & ~np.isnan(slopes[0]))
        if len(few):
            spread = np.ptp(x[few], axis=1, keepdims=True)
            columns = np.vstack([self.null.x, (x[few] - x[few, :1]) / spread])
            together = Likelihood(self.null.response, columns, k)
            together.null = self.null.null
            models = np.column_stack(
                [np.tile(np.arange(k), (len(few), 1)), k + np.arange(len(few))]
            )
            slopes[0, few] /= together.bartlett(models, np.full(len(few), k + 1))
        return slopes

    def _alone(self, x: Array) -> tuple[int, Likelihood | None, float]:
        """One candidate's status, its likelihood if that is OK, and its column's unit there."""
        response, kept, present = self.null.response, self.null.x, ~np.isnan(x)
        if response.counts @ present <= len(kept):
            return TOO_FEW_ROWS, None, 0.0
        x = x[present]
        if x.min() == x.max():
            return IS_CONSTANT, None, 0.0
        if not present.all():
            response = response.take(np.flatnonzero(present))
            kept = _orthonormal(kept[:, present], response.counts)
            if not response.events:
                return EXPLAINED, None, 0.0
        size, counts = np.abs(x).max(), response.counts
        centred = x / size - np.mean(x / size)
        left = centred - (kept @ (counts * centred) / (np.square(kept) @ counts)) @ kept
        if left @ left < 1e-18 * (centred @ centred):
            return COLLINEAR, None, 0.0
        spread = np.abs(left).max()
        own = Likelihood(response, np.vstack([kept, left / spread]), len(kept))
        if present.all():
            own.null = self.null.null
        return OK, own, size * spread

    def _tested(
        self, alone: Likelihood, dispersion: Dispersion, unit: float
    ) -> tuple[float, float, float, float]:
        """The log Bayes factor; the coefficient and its se, unless they diverge; the p-value."""
        test = DevianceTest(alone, dispersion)
        fit, log_bf10 = test.likelihood.full, test.log_bf(test.evidence(self.prior))
        se = np.sqrt(dispersion.scale) / fit.lower[-1, -1]
        z, df = test.z / dispersion.scale, alone.response.n - len(alone.x)
        p_value = float(special.fdtrc(1, df, z) if dispersion.name else _chi_square_tail(z))
        if fit.diverges and se > _UNBOUNDED:
            return log_bf10, np.nan, np.nan, p_value
        return log_bf10, fit.beta[-1] / unit, se / unit, p_value


def _chi_square_tail(deviance: Array | float) -> Array:
    return special.erfc(np.sqrt(np.maximum(deviance, 0) / 2))


@np.errstate(all="ignore")
def _by_series(powers: Array, explained: Array, skewed: Array) -> Array:
    """Each candidate's deviance, coefficient and standard error, or NaN where the series fails."""
    score, kappa, third, fourth, reach, bend, stretch, moved = powers
    score, kappa = score - bend / 2, kappa + stretch
    root = np.sqrt(kappa)
    s, rho3, rho4, c = score / root, third / root**3, fourth / kappa**2, skewed / kappa**2
    quartic = 3 * rho3**2 + 3 * c - rho4
    last = quartic * s**4 / 12
    sizes = np.abs([rho3 * s, rho4 * s**2, reach / kappa**2 * s**2])
    holds = (sizes.max(axis=0) < _MOST_SKEW) & (np.abs(last) < _MOST_LAST_TERM)
    # By Hölder's inequality, this bounds the fourth-order terms in δ, which are left out.
    a, b = np.abs(s) * reach**0.25 / root, moved**0.25
    holds &= (a * b * (a**2 / 3 + a * b / 2 + b**2 / 3) < _MOST_LEFT_OUT) & (b < _MOST_SKEW)
    holds &= (kappa > 1e-8 * explained) & (kappa > 1e-100) & (kappa < 1e100)
    beta = (s - rho3 * s**2 / 2 + quartic * s**3 / 6) / root
    se = 1 / (root * np.sqrt(1 + rho3 * s + (rho4 - rho3**2 - 3 * c) * s**2 / 2))
    return np.where(holds, [s**2 - rho3 * s**3 / 3 + last, beta, se], np.nan)


def _orthonormal(columns: Array, counts: Array) -> Array:
    """Rows that span the same as some that were orthonormal, before a few values were dropped."""
    squares, vectors = np.linalg.eigh(columns * counts @ columns.T)
    stays = squares > 1e-12 * squares.max()
    return (vectors[:, stays] / np.sqrt(squares[stays])).T @ columns
