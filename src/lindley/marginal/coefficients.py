"""The posterior of tested coefficients, and the one-sided Bayes factors that follow from it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from lindley.checks import Array
from lindley.marginal import posterior as student
from lindley.marginal.integrals import log_bfs, one_log_bf, posterior_nodes
from lindley.priors import BIC, Prior


@dataclass(frozen=True, eq=False)
class CoefficientPosterior:
    """A mixture over least-squares fits, of which a linear model has one, and over g.

    Given g, with s = g / (1 + g), a coefficient is Student t on n - k_null degrees of freedom,
    centred on s * estimate, with squared scale s * (1 - s R²) * variance. `estimate` and
    `variance` have a row per fit, and are in multiples of `unit`.
    """

    prior: Prior
    n: int
    k: int
    k_null: int
    log_weight: Array
    f2: Array
    estimate: Array
    variance: Array
    unit: Array

    @classmethod
    def of(
        cls,
        prior: Prior,
        n: int,
        k_null: int,
        triangles: Array,
        rss: Array,
        reported: Array,
        log_weight: Array,
    ) -> CoefficientPosterior:
        """From each fit's factor of the tested columns and outcome, with the null projected out.

        Each row of `reported` is a combination of the factor's coefficients, in the data's units.
        """
        unit = np.abs(reported).max(axis=1)
        inverse = (reported / unit[:, None]) @ np.linalg.inv(triangles[:, :, :-1])
        explained = np.square(triangles[:, :, -1]).sum(axis=1)
        with np.errstate(divide="ignore"):
            f2 = explained / rss
        estimate = (inverse @ triangles[:, :, -1:])[:, :, 0]
        variance = np.square(inverse).sum(axis=2) * ((explained + rss) / (n - k_null))[:, None]
        k = k_null + triangles.shape[1]
        return cls(prior, n, k, k_null, log_weight, f2, estimate, variance, unit)

    @property
    def df(self) -> int:
        return self.n - self.k_null

    @cached_property
    def components(self) -> tuple[Array, Array, Array]:
        """Each component's weight, and its location and scale for each coefficient."""
        weights, locations, scales = [], [], []
        for fit, share in zip(*student.thinned(np.exp(self.log_weight), 1000)):
            u, weight = posterior_nodes(self.prior, self.f2[fit], self.n, self.k, self.k_null, 1)
            u, weight = u[weight > 1e-16], weight[weight > 1e-16]
            spread = (1 - u) * (u + (1 - u) / (1 + self.f2[fit]))
            weights.append(share * weight)
            locations.append(np.outer(self.estimate[fit], 1 - u))
            scales.append(np.maximum(np.sqrt(np.outer(self.variance[fit], spread)), 1e-150))
        return np.concatenate(weights), np.hstack(locations), np.hstack(scales)

    @np.errstate(over="ignore")
    def mean(self) -> Array:
        weight, location, _ = self.components
        return location @ weight * self.unit

    @np.errstate(over="ignore")
    def sd(self) -> Array:
        weight, location, scale = self.components
        if self.df <= 2:
            return np.full(len(self.unit), np.inf)
        between = np.square(location - (location @ weight)[:, None])
        return np.sqrt((between + scale**2 * (self.df / (self.df - 2))) @ weight) * self.unit

    @np.errstate(over="ignore")
    def interval(self, level: float) -> tuple[Array, Array]:
        lower, upper = student.interval(*self.components, self.df, level)
        return lower * self.unit, upper * self.unit

    def prob_positive(self) -> Array:
        weight, location, scale = self.components
        return np.minimum(special.stdtr(self.df, location / scale) @ weight, 1.0)

    def density(self, index: int, at: Array) -> Array:
        weight, location, scale = self.components
        unit = self.unit[index]
        return student.density(weight, location[index] * unit, scale[index] * unit, self.df, at)

    def one_sided(self, log_bf10: float, log_bf_null: float) -> tuple[float, float]:
        """The log Bayes factors for a positive and a negative first coefficient.

        `log_bf_null` is that of the null model against a common base, or 0 if there is none.
        """
        sizes = (self.n, self.k, self.k_null)
        against = np.array([self._log_bf_against(fit) for fit in range(len(self.f2))])
        if self.f2[0] == math.inf:
            # An exact fit, where the wrong sign alone can keep a finite Bayes factor.
            whole = one_log_bf(self.prior, math.inf, *sizes)
            if math.isinf(whole):
                pair = (math.inf, float(against[0]) - log_bf_null + math.log(2))
                return pair if self.estimate[0, 0] > 0 else (pair[1], pair[0])
        against = np.minimum(against - log_bfs(self.prior, self.f2, *sizes), math.log(0.5))
        along = np.log1p(-np.exp(against))
        rising = self.estimate[:, 0] > 0
        weight = self.log_weight + log_bf10 + math.log(2)
        return (
            float(special.logsumexp(weight + np.where(rising, along, against))),
            float(special.logsumexp(weight + np.where(rising, against, along))),
        )

    def _log_bf_against(self, fit: int) -> float:
        """log(BF10 * P(the first coefficient's sign is not its estimate's)), for one fit.

        That small tail is made of the values of g which the fit without this column favours, so
        the integral is taken over those.
        """
        left = 1 / (1 + self.f2[fit])
        explained = 1 - left if left < 0.5 else self.f2[fit] * left
        own = min(self.estimate[fit, 0] ** 2 / (self.df * self.variance[fit, 0]), explained)
        sizes = (self.n, self.k, self.k_null)
        without = (explained - own) / (left + own) if self.k - self.k_null > 1 else 0.0
        u, weight = posterior_nodes(self.prior, without, *sizes, 4)
        with np.errstate(divide="ignore"):
            log_z = -np.log1p((1 - u) * own / (u + (1 - u) * left))
        log_tail = student.log_scaled_tail(log_z, self.df)
        if isinstance(self.prior, BIC) and self.k_null:
            # BIC raises the ratio to the power n / 2, not (n - k_null) / 2.
            log_tail -= self.k_null / 2 * log_z
        return one_log_bf(self.prior, without, *sizes) + float(
            special.logsumexp(log_tail, b=weight)
        )
