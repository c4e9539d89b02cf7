"""Counts and totals that vary more than their family says."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from lindley._kernels.newton import LOG
from lindley.checks import Array
from lindley.families.likelihood import Fit, Likelihood
from lindley.families.records import Family
from lindley.families.response import Response
from lindley.priors import Numbers

# Pearson's test of the family's own variance rejects at this level. Below this many degrees of
# freedom it would miss too much, and the level rises in proportion. For counts it stops at a
# half. Trials are often independent by design, so totals must at least vary more than expected.
_LEVEL, _AMPLE_DF = 0.05, 40
_CORRELATED = "beta-binomial variance"


class Dispersion(NamedTuple):
    """The variance is `scale` times the family's, or grows by `extra`: to μ + extra μ² for a count,
    and by a factor of 1 + extra (m - 1) for a total of m trials.

    One that has a `name` was estimated, and its tests are F tests.
    """

    name: str = ""
    scale: float = 1.0
    extra: float = 0.0

    def __str__(self) -> str:
        if self.name == _CORRELATED:
            return f"{self.name}, correlation {self.extra:.3g}"
        if self.extra:
            return f"{self.name}, variance μ + {self.extra:.3g} μ²"
        return f"{self.name}, dispersion {self.scale:.3g}"


NOMINAL = Dispersion()


def can_be_overdispersed(response: Response) -> bool:
    """One trial's variance follows from its mean."""
    return response.family.likelihood == LOG or bool((response.weight > response.counts).any())


def pearson(likelihood: Likelihood, fit: Fit) -> float:
    """Σ (y - μ)² / variance."""
    family, y, _, weight, *_ = likelihood.response
    eta = likelihood.eta(fit)
    mean = family.mean(eta)
    variance = family.cumulants(eta)[0] + likelihood.extra * mean**2
    return float(weight @ (np.square(y - mean) / np.maximum(variance, 1e-300)))


def is_overdispersed(
    family: Family, statistic: Numbers, df: Numbers, leniency: float = 1.0
) -> Array:
    """Whether to allow for overdispersion, at some of Pearson's statistics."""
    from scipy.special import chdtrc

    most = 0.5 if family.likelihood == LOG else chdtrc(df, df)
    level = leniency * np.minimum(_LEVEL * np.maximum(_AMPLE_DF / df, 1), most)
    return ~(chdtrc(df, statistic) > level) | family.is_overdispersed


def dispersions(likelihood: Likelihood, noise: str, leniency: float = 1.0) -> list[Dispersion]:
    """Those to allow for, from the fit of every column; none if the family's variance stands.

    The last has the variance that grows with a row's size. `leniency` multiplies the test's level.
    """
    response = likelihood.response
    df = response.n - likelihood.k
    if noise == "iid" or df < 1 or not can_be_overdispersed(response):
        return []
    statistic = pearson(likelihood, likelihood.full)
    if not is_overdispersed(response.family, statistic, df, leniency):
        return []
    scale = max(1.0, statistic / df)
    if response.family.likelihood == LOG:
        extra = _extra_variance(likelihood, df, 30) if scale > 1 else 0.0
        return [Dispersion("quasi-Poisson", scale), Dispersion("negative binomial", 1.0, extra)]
    quasi = Dispersion("quasi-binomial", scale)
    if scale == 1 or not np.ptp(response.weight / response.counts):
        return [quasi]
    return [quasi, Dispersion(_CORRELATED, 1.0, _extra_variance(likelihood, df, 0))]


def _extra_variance(likelihood: Likelihood, df: int, log_most: float) -> float:
    """The `extra`, up to exp(log_most), at which the fit has a Pearson statistic of df."""
    from scipy.optimize import brentq

    columns, start = np.arange(len(likelihood.x)), likelihood.full.beta

    @cache
    def surplus(log_extra: float) -> float:
        nonlocal start
        own = likelihood.with_extra(float(np.exp(log_extra)))
        fit = own.fit(columns, start)
        start = start if fit.diverges else fit.beta
        return float(np.log(pearson(own, fit) / df))

    low = high = 0.0
    while surplus(low) < 0:
        if low < -60:
            return 0.0
        low, high = low - 3, low
    while surplus(high) > 0:
        if high >= log_most:
            return float(np.exp(high))
        low, high = high, high + 3
    return float(np.exp(brentq(surplus, low, high, xtol=1e-9)))
