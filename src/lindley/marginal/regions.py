"""The evidence that one tested coefficient lies outside an interval, and its standardised size.

An estimate b has the standard error se on ν degrees of freedom. Let its true standard error be
ρ se, let t = b / se and let s = g / (1 + g). Then g and log ρ have a density proportional to

    π(g) (1 + g)^(-1/2) ρ^-(ν + 1) exp(-(t² / (1 + g) + ν) / (2 ρ²))

and given them the coefficient over se is N(s t, s ρ²), where its prior was N(0, g ρ²). Each
hypothesis is the prior cut down to its region, and scaled to sum to 1 for each σ.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.interpolate import CubicSpline

from lindley._kernels.evidence import FIXED, MIXTURE
from lindley.checks import Array
from lindley.marginal import student
from lindley.marginal.integrals import log_bfs
from lindley.marginal.posterior import Posterior
from lindley.marginal.variances import integrate
from lindley.marginal.variances.integral import log_sum_exp
from lindley.priors import AtSizes

_TOLERANCE = 1e-5
# The logs of x at which the prior of g is summed, and those of ρ at which its mass is tabulated.
_LOG_X, _LOG_RHO = np.arange(-40, 80, 0.4), np.arange(-8, 16, 0.1)
# The log probability of a region, from its ends in standard deviations of a normal law.
Region = Callable[[Array, Array], Array]


class Coefficient(NamedTuple):
    """The `t` and `se` of each of a posterior's fits, which have these weights."""

    prior: AtSizes
    log_weight: Array
    t: Array
    se: Array
    df: float

    @classmethod
    def of(cls, posterior: Posterior) -> Coefficient:
        n, k, estimates = posterior.n, int(posterior.k), posterior.estimates
        prior = AtSizes(posterior.prior, n, k)
        if prior.law(n, k)[0][0] not in (FIXED, MIXTURE):
            raise ValueError("BIC puts no prior on the coefficient; use another prior")
        if n == k or np.isinf(posterior.f2).any():
            raise ValueError("the full model fits exactly, so its coefficient has no posterior")
        variance, df = estimates.shrunk_variance[:, 0] / (1 + posterior.f2), posterior.robust_df
        if df is None:
            # That has the null's degrees of freedom, unless it is from a sandwich.
            variance, df = variance * (n - posterior.k_null) / (n - k), n - k
        se = np.sqrt(variance)
        unit = np.ravel(posterior.unit)[0]
        return cls(prior, np.log(posterior.weight), estimates.shrunk[:, 0] / se, se * unit, df)

    def log_bf_outside(self, lower: float, upper: float, sd: float | None) -> float:
        """Outside against inside. If the noise's `sd` is given, the ends are multiples of σ."""
        ends = np.array([lower, upper])[:, None] * ((sd or 1.0) / self.se)
        outside, inside = (self._log_bf(region, ends, bool(sd)) for region in (_beyond, _between))
        return outside - inside

    def log_bf_of_signs(self) -> tuple[float, float]:
        """The evidence for a positive and for a negative value, each against the full model."""
        is_positive = np.exp(self.log_weight) @ self.t > 0
        ends = np.array([-np.inf, 0.0] if is_positive else [0.0, np.inf])[:, None]
        against = min(self._log_bf(_between, ends, True), math.log(2) - 1e-9)
        along = math.log(2 - math.exp(against))
        return (along, against) if is_positive else (against, along)

    def standardised(self, sd: float) -> tuple[Array, Array, Array]:
        """The posterior of the coefficient over σ, as normal laws' weights, means and SDs."""
        found = integrate(self._log_density, self._starts(), _TOLERANCE)
        g, rho = self._g(found.nodes[:, 1:])[0], np.exp(found.nodes[:, :1])
        shrinkage, weight = g / (1 + g), np.exp(found.log_share).ravel()
        location = shrinkage * self.t / rho * self.se / sd
        scale = np.sqrt(shrinkage) * self.se / sd * np.ones_like(rho)
        return weight, location.ravel(), scale.ravel()

    def prior_density(self, at: Array) -> Array:
        """That of the coefficient, with σ and any other variances at their estimates."""
        g, log_mass = self._prior_nodes()
        se = math.exp(np.exp(self.log_weight) @ np.log(self.se))
        scale = np.sqrt(g.ravel()) * se
        return student.density(np.exp(log_mass).ravel(), np.zeros(1), scale, student.NORMAL, at)

    def _prior_nodes(self) -> tuple[Array, Array]:
        """Values of g and the logs of their prior masses, as columns."""
        g, log_density = self._g(_LOG_X[:, None][:, : self._has_mixture])
        return g, log_density + (math.log(_LOG_X[1] - _LOG_X[0]) if self._has_mixture else 0.0)

    def _log_bf(self, region: Region, ends: Array, is_standardised: bool) -> float:
        """The log of the posterior mean of P(region | data, g, ρ) / P(region | ρ)."""
        g, log_mass = self._prior_nodes()
        # The prior's mass depends on the fit only through the true standard error.
        log_se = np.log(self.se / self.se[0])
        spreads = np.sqrt(g) * np.exp(_LOG_RHO)
        masses = log_sum_exp(log_mass + region(*(ends[:, :1, None] / spreads)), axis=0)
        log_prior = CubicSpline(_LOG_RHO, masses)

        def log_f(nodes: Array) -> Array:
            g, log_rho = self._g(nodes[:, 1:])[0], nodes[:, :1].clip(-50, 50)
            shrinkage, rho = g / (1 + g), np.exp(log_rho)
            own = ends[:, None] * (rho if is_standardised else 1.0)
            after = region(*((own - shrinkage * self.t) / (np.sqrt(shrinkage) * rho)))
            at = log_se if is_standardised else log_se + log_rho
            return self._log_density(nodes) + after - log_prior(at.clip(*_LOG_RHO[[0, -1]]))

        return integrate(log_f, self._starts(), _TOLERANCE).log_total

    @property
    def _has_mixture(self) -> bool:
        return self.prior.law(0, 0)[0][0] == MIXTURE

    def _g(self, log_x: Array) -> tuple[Array, Array]:
        """g and the log density of log x, as columns. For a fixed g, `log_x` has no column."""
        (_, alpha, beta, gamma, log_norm), offset, scale = self.prior.law(0, 0)
        if not log_x.shape[1]:
            return np.full((1, 1), offset), np.zeros((1, 1))
        x = np.exp(log_x.clip(-200, 200))
        log_density = log_norm + alpha * log_x - (alpha + beta) * np.logaddexp(0, log_x) - gamma / x
        return offset + scale * x, log_density

    def _log_density(self, nodes: Array) -> Array:
        """The posterior at nodes (log ρ, log x), in a part for each fit."""
        (g, log_prior), log_rho, m = self._g(nodes[:, 1:]), nodes[:, :1], (self.df + 1) / 2
        squares = self.t**2 + self.df
        log_total = log_bfs(self.prior, self.t**2 / self.df, self.df + 1, 1, 0)
        log_total += special.gammaln(m) - m * np.log(squares / 2) - math.log(2)
        fit = (self.t**2 / (1 + g) + self.df) / 2 * np.exp(-2 * log_rho.clip(-50))
        return self.log_weight - log_total + log_prior - np.log1p(g) / 2 - 2 * m * log_rho - fit

    def _starts(self) -> Array:
        """From the full model's fit to the null's, with small and large g."""
        furthest = math.log1p(np.square(self.t).max() / self.df) / 2
        starts = [(share * furthest, x) for share in (0, 0.5, 1) for x in (-3, 0, 4, 10)]
        return np.array(starts)[:, : 1 + self._has_mixture]


def _beyond(lower: Array, upper: Array) -> Array:
    return np.logaddexp(special.log_ndtr(lower), special.log_ndtr(-upper))


def _between(lower: Array, upper: Array) -> Array:
    """It is taken in the lower tail, where it keeps its digits, or by the midpoint if narrow."""
    low, high = np.minimum(lower, -upper), np.minimum(upper, -lower)
    near, far = special.log_ndtr(high), special.log_ndtr(low)
    width = high - low
    with np.errstate(divide="ignore", invalid="ignore"):
        wide = near + np.log(-np.expm1(far - near))
        narrow = np.log(width) - ((low + high) / 2) ** 2 / 2 - math.log(2 * math.pi) / 2
    return np.maximum(np.where(width * (1 - low) < 1e-4, narrow, wide), -1e300)
