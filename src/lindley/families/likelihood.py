"""The likelihood of an outcome on some columns: its maxima, and Bartlett's correction to them."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from lindley._kernels import newton as kernel
from lindley.checks import Array
from lindley.families.response import Response
from lindley.memory import aligned_zeros

# Newton's method stops at this decrement, which is about the error of a deviance.
TOLERANCE = 1e-9
# With fewer events than this for each column, a deviance is inflated.
FEWEST_EVENTS = 5
# The SD of the prior that keeps coefficients finite under separation, on the scale of η.
_WEAK_SD = 2.5
# A row whose outcome has less variance than this was separated by the null.
_LEAST_VARIANCE = 1e-8


class Fit(NamedTuple):
    """A maximum, where the information is lower @ lower.T. Under separation beta `diverges`."""

    log_likelihood: float
    beta: Array
    lower: Array
    diverges: bool


class Likelihood:
    """That of a response on the columns x (columns, rows). A count's variance is μ + extra μ².

    The first `n_flat` columns are the null's, and are orthogonal. A survival outcome's x leaves
    out the constant, which its ranks still count.
    """

    def __init__(self, response: Response, x: Array, n_flat: int, extra: float = 0.0) -> None:
        if response.time is not None:
            order = np.argsort(-response.time, kind="stable")
            response, x = response.take(order), x[:, order]
        self.response, self.x = response, aligned_zeros(*x.shape)[:, : x.shape[1]]
        self.x[:] = x
        self.n_flat, self.extra = n_flat, extra
        self.k_null = n_flat + response.family.is_survival
        self.k = self.k_null + len(x) - n_flat

    def with_extra(self, extra: float) -> Likelihood:
        """That of overdispersed rows. Totals of m trials that have the correlation `extra` count
        for m / (1 + extra (m - 1)) of them (Williams, 1982)."""
        if not extra:
            return self
        response = self.response
        if response.family.likelihood == kernel.LOG:
            return Likelihood(response, self.x, self.n_flat, extra)
        weight = response.weight / (1 + extra * (response.weight / response.counts - 1))
        return Likelihood(response._replace(weight=weight), self.x, self.n_flat)

    def fitter(self, widest: int, offset: Array | None = None) -> kernel.Fitter:
        family, y, _, weight, own, time, *_ = self.response
        anchor = np.log(np.maximum(y, 1)) if time is None else time
        offset = own if offset is None else offset
        return kernel.Fitter(
            family.likelihood, self.x, y, weight, offset, anchor, self.extra, widest
        )

    def fit(self, columns: Array, start: Array | None = None, penalty: Array | None = None) -> Fit:
        """The maximum over some columns, which begin with the null's. It starts from that fit."""
        beta = np.zeros(len(columns))
        start = self.null.beta if start is None else start
        beta[: len(start)] = start
        pull = None if penalty is None else np.zeros(len(beta))
        value, lower, diverges = self.fitter(len(beta)).fit(
            columns.astype(np.intc), beta, TOLERANCE, penalty, pull
        )
        return Fit(value, beta, lower, diverges)

    @cached_property
    def _start(self) -> Array:
        """The null's coefficients that come nearest to giving every row the mean outcome."""
        family, y, counts, weight, offset, *_ = self.response
        if family.is_survival:
            return np.zeros(self.n_flat)
        top, flat = offset.max(), self.x[: self.n_flat]
        exposure = top + np.log(weight @ np.exp(offset - top) / weight.sum())
        level = family.link(weight @ y / weight.sum()) - exposure
        return flat @ counts * level / (np.square(flat) @ counts)

    @cached_property
    def null(self) -> Fit:
        return self.fit(np.arange(self.n_flat), self._start)

    @cached_property
    def full(self) -> Fit:
        # A separated null has rows with no curvature left, from which Newton's steps are poor.
        return self.fit(np.arange(len(self.x)), self._start if self.null.diverges else None)

    def penalised(self, columns: Array) -> Fit:
        """The mode under a weak prior, which is finite under separation.

        Each row's η, less their mean, is N(0, 2.5²) to the power of that row's leverage. So a
        level of a factor has about that prior, and the coding of the columns does not matter.
        """
        counts, x = self.response.counts, self.x[columns]
        centred = x - (x @ counts / counts.sum())[:, None]
        vectors, values, _ = np.linalg.svd((centred * np.sqrt(counts)).T, full_matrices=False)
        size = np.sqrt(np.square(x) @ counts).max(initial=0)
        leverage = np.square(vectors[:, values > 1e-7 * size]).sum(axis=1)
        return self.fit(columns, self._start, (centred * leverage) @ centred.T / _WEAK_SD**2)

    def eta(self, fit: Fit) -> Array:
        """The linear predictor of a fit to the first few columns."""
        return self.response.offset + fit.beta @ self.x[: len(fit.beta)]

    @cached_property
    def null_cumulants(self) -> tuple[Array, Array, Array]:
        """The second, third and fourth cumulants of each row's events, at the null's fit.

        A death counts as a Poisson event whose mean is the row's cumulative hazard.
        """
        response = self.response
        if response.family.is_survival:
            flat = np.arange(self.n_flat, dtype=np.intc)
            expected = self.fitter(self.n_flat).evaluate(flat, self.null.beta)[3]
            return expected, expected, expected
        second, third, fourth = response.family.cumulants(self.eta(self.null))
        return response.weight * second, response.weight * third, response.weight * fourth

    @cached_property
    def _standardised(self) -> tuple[Array, Array, Array]:
        """The columns, with any constant last, times each row's SD; its skewness and kurtosis."""
        variance, third, fourth = self.null_cumulants
        varies = variance > (_LEAST_VARIANCE if self.null.diverges else 1e-100)
        divisor = np.where(varies, variance, np.inf)
        x = np.vstack([self.x, np.ones(len(variance))]) * np.sqrt(variance * varies)
        return x, third / divisor**1.5, fourth / divisor**2

    def _excess(self, models: Array) -> Array:
        if self.response.family.is_survival:
            models = np.insert(models, 0, len(self.x), axis=1)
        padded = np.pad(models, ((0, 0), (0, 1)), constant_values=-1)
        return kernel.excess(
            np.ascontiguousarray(padded, np.intc), self.k_null, *self._standardised
        )

    @cached_property
    def _null_excess(self) -> float:
        return float(self._excess(np.arange(self.n_flat)[None])[0])

    @cached_property
    def open_events(self) -> float:
        """The events, or fewer if the null predicts most of them: an event of a fair coin stands
        for two trials, and so for two bits of what the null leaves unexplained."""
        if self.response.family.likelihood != kernel.LOGIT:
            return self.response.events
        bits = -self.null.log_likelihood / np.log(2)
        return min(self.response.events, max(round(bits / 2, 6), 1.0))

    def bartlett(self, models: Array, k: Array) -> Array:
        """What to divide the deviances of some models by, which are rows of columns of ranks k.

        With few events for each column it is max(1, 1 + (ε - ε_null) / (k - k_null)). That is a
        first-order term, so it is raised to the family's `least_inflation`. It is phased in from
        FEWEST_EVENTS to half as many, as a step would count against the column that crosses it.
        """
        factors = np.ones(len(models))
        share = np.minimum(FEWEST_EVENTS * k / self.open_events - 1, 1)
        few = (share > 0) & (k > self.k_null)
        if few.any():
            gain = self._excess(models[few]) - self._null_excess
            first_order = 1 + np.maximum(gain, 0) / (k[few] - self.k_null)
            sizes = self.response.events, float(self.response.weight.sum())
            least = self.response.family.least_inflation(k[few], self.k_null, *sizes)
            factors[few] += share[few] * (np.maximum(first_order, least) - 1)
        return factors
