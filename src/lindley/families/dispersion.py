"""Counts and totals that vary more than their family says."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from lindley._kernels.newton import LOG
from lindley.families.likelihood import Fit, Likelihood
from lindley.families.response import Response

# Pearson's test of the family's own variance rejects at this level.
LEVEL = 0.05


class Dispersion(NamedTuple):
    """The variance is `scale` times the family's, or for a count μ + `extra` μ².

    One that has a `name` was estimated, and its tests are F tests.
    """

    name: str = ""
    scale: float = 1.0
    extra: float = 0.0

    def __str__(self) -> str:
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


def dispersions(likelihood: Likelihood, noise: str, level: float = LEVEL) -> list[Dispersion]:
    """Those to allow for, from the fit of every column; none if the family's variance stands."""
    response = likelihood.response
    df = response.n - likelihood.k
    if noise == "iid" or df < 1 or not can_be_overdispersed(response):
        return []
    from scipy.special import chdtrc

    statistic = pearson(likelihood, likelihood.full)
    if not response.family.is_overdispersed and chdtrc(df, statistic) > level:
        return []
    scale = max(1.0, statistic / df)
    if response.family.likelihood != LOG:
        return [Dispersion("quasi-binomial", scale)]
    extra = _extra_variance(likelihood, df) if scale > 1 else 0.0
    return [Dispersion("quasi-Poisson", scale), Dispersion("negative binomial", 1.0, extra)]


def _extra_variance(likelihood: Likelihood, df: int) -> float:
    """The a at which the negative binomial fit has a Pearson statistic of df."""
    from scipy.optimize import brentq

    columns, start = np.arange(len(likelihood.x)), likelihood.full.beta

    def surplus(log_extra: float) -> float:
        own = likelihood.with_extra(float(np.exp(log_extra)))
        return float(np.log(pearson(own, own.fit(columns, start)) / df))

    low = high = 0.0
    while surplus(low) < 0:
        if low < -60:
            return 0.0
        low, high = low - 3, low
    while surplus(high) > 0:
        if high > 30:
            return float(np.exp(high))
        low, high = high, high + 3
    return float(np.exp(brentq(surplus, low, high, xtol=1e-9)))
