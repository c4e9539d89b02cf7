"""The tests of a block of candidates against one binary or count outcome.

The null is fitted once, and its `Series` serves where the terms are small. Otherwise a rare variant
gets its carriers' exact likelihood beside the null's quadratic for everyone else. The rest, and
hits, are fitted in full.

Under overdispersion each candidate has a dispersion of its own. Where that is close to the null's,
it is the null's times a scale: Pearson's statistic over its degrees of freedom.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import special

from lindley._kernels import newton
from lindley.checks import Array, refuse
from lindley.design import Design
from lindley.families.dispersion import NOMINAL, Dispersion, dispersions, is_overdispersed
from lindley.families.evidence import DevianceTest, Evidence
from lindley.families.likelihood import FEWEST_EVENTS, TOLERANCE, Likelihood
from lindley.families.marginal import FamilyMarginal
from lindley.families.series import Series
from lindley.marginal.integrals import log_bfs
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
# Short of a hit, Newton's method stops at this decrement.
_ROUGH_TOLERANCE = 1e-3
# If Pearson's test of the null is within this factor of rejecting, each candidate gets its own.
_SUSPICIOUS = 5
# A coefficient with this standard error, on a column of values up to 1, is the one that diverges.
_UNBOUNDED = 100.0
# The null's dispersion serves from these degrees of freedom on, if the scale moves a deviance less
# than this.
_AMPLE_DF, _MOST_RESCALED = 200, 0.1
# The values that are copied at a time, to be fitted.
_COPIED = 1 << 19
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
        self.series = Series(own, self.rows)
        self.at_null = Likelihood(
            response._replace(offset=self.series.eta), self.series.q, len(own.x)
        )
        # What each row adds to the number of rows, of events and of trials.
        self.sizes = np.array([response.counts, response.weight * response.y, response.weight])
        self.dispersions = dispersions(own, design.noise, _SUSPICIOUS)
        # The series under the variance that grows with a row's size, if there is one.
        self.widened = None
        if self.dispersions and self.dispersions[-1].extra and not own.null.diverges:
            self.widened = Series(own.with_extra(self.dispersions[-1].extra), self.rows)

    def test(
        self, block: Array, code: float, first: int, work: Workspace, out: FamilyTests, whole: bool
    ) -> tuple[float, float]:
        """Fill `out` as `Tester.test` does, and return the range of 0 and the values."""
        tests = FamilyTests(*(field[:, 0] for field in out))
        # Each candidate's deviance, coefficient and standard error, which are NaN until known.
        slopes, sizes, low, high = self.series.slopes(block, code, self.sizes)
        tests.status[:], (tests.n[:], events) = OK, self._rows_and_events(sizes)
        if self.null.null.diverges:
            slopes[:] = np.nan
        else:
            few_events = self._are_few(events)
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
        return low, high

    def revise(
        self, block: Array, code: float, first: int, work: Workspace, tests: FamilyTests
    ) -> Lowered:
        """Allow for overdispersion in a block's tests, as `arrays.compare` would."""
        if not self.dispersions:
            return NONE_LOWERED
        nominal, is_left = tests.log_bf10[:, 0].copy(), tests.status[:, 0] == OK
        is_revised = np.zeros(len(nominal), bool)
        if self.null.response.n - self.null.k >= _AMPLE_DF and not self.null.null.diverges:
            found, is_known, is_revised = self._rescaled(block, code, is_left)
            for field, values in zip((tests.log_bf10, tests.beta, tests.se, tests.p_value), found):
                field[is_revised, 0] = values[is_revised]
            is_left &= ~is_known
        for j in np.flatnonzero(is_left).tolist():
            _, alone, unit = self._alone(self._values(block, np.array([j]), code)[0])
            if alone is not None and (allowed := dispersions(alone, self.noise)):
                least = min(self._tested(alone, dispersion, unit) for dispersion in allowed)
                tests.log_bf10[j], tests.beta[j], tests.se[j], tests.p_value[j] = least
                is_revised[j] = True
        at = np.flatnonzero(is_revised)
        places = (first + at) * self.n_outcomes + self.place
        return Lowered(places, nominal[at], np.array([len(at), 0]))

    def _rows_and_events(self, sizes: Array) -> tuple[Array, Array]:
        n, total, trials = sizes.round()
        return n, np.asarray(self.null.response.family.events(total, trials))

    def _are_few(self, events: Array) -> Array:
        return np.minimum(events, self.null.open_events) < FEWEST_EVENTS * (self.null.k + 1)

    @np.errstate(invalid="ignore", divide="ignore")
    def _rescaled(self, block: Array, code: float, wanted: Array) -> tuple[Array, Array, Array]:
        """The values of `_tested` at the least evidence, by series about the null's dispersions.

        Then come whether each candidate that is `wanted` is settled so, and if it is overdispersed.
        """
        family, k = self.null.response.family, self.null.k + 1
        slopes, sizes, *_ = self.series.slopes(block, code, self.sizes)
        (n, events), statistic = (
            self._rows_and_events(sizes),
            self.series.pearson(block, code, slopes[1]),
        )
        # A statistic that is within 1 of rejecting is left to a full fit.
        is_surely, is_maybe = (is_overdispersed(family, statistic + d, n - k) for d in (-1, 1))
        is_known = wanted & ~self._are_few(events) & (n - k >= _AMPLE_DF) & (is_surely == is_maybe)
        scale = np.maximum(statistic / (n - k), 1)
        accounts = [(slopes, scale, events / scale)]
        # A variance that grows with a row's size moves the largest rows' weights the most.
        unevenness = (self.widened or self.series).unevenness
        is_known &= _is_close(slopes[0] / scale, scale / self.dispersions[0].scale, unevenness)
        if self.widened is not None:
            own = self.widened.null
            wide, sizes, *_ = self.widened.slopes(block, code, self.sizes)
            ratio = self.widened.pearson(block, code, wide[1]) / (n - k)
            is_known &= _is_close(wide[0], ratio, unevenness)
            fewer = Evidence.of(own, self.dispersions[-1], self.prior).prior.n / ratio
            accounts.append((wide, ratio, fewer * events / self.null.response.events))
        found, is_revised = np.full((4, len(n)), np.inf), is_known & is_surely
        at = np.flatnonzero(is_revised)
        for (z, beta, se), scale, events in accounts:
            df, f = n[at] - k, np.maximum(z / scale, 0)[at]
            log_bf10 = log_bfs(AtRows(self.prior, events[at]), f / df, n[at], k, k - 1)
            p_value = special.fdtrc(1, df, f)
            values = log_bf10, beta[at], (se * np.sqrt(scale))[at], p_value
            found[:, at] = np.where(log_bf10 < found[0, at], values, found[:, at])
        return found, is_known, is_revised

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


def _is_close(deviance: Array, scale: Array, unevenness: float) -> Array:
    """Whether a deviance is no hit, and a scale can stand for a change in its rows' weights."""
    moved = (deviance + 2 * np.sqrt(np.abs(deviance))) * np.abs(scale - 1) * unevenness
    return (deviance <= _HIT) & (moved < _MOST_RESCALED)


def _orthonormal(columns: Array, counts: Array) -> Array:
    """Rows that span the same as some that were orthonormal, before a few values were dropped."""
    squares, vectors = np.linalg.eigh(columns * counts @ columns.T)
    stays = squares > 1e-12 * squares.max()
    return (vectors[:, stays] / np.sqrt(squares[stays])).T @ columns
