"""Priors on g, the variance of the tested coefficients in units of their sampling variance.

Each says that g = offset + scale * x, and names the law of x. That is all that the kernels need,
so a new prior is one class here and one line in NAMED.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from lindley._kernels.evidence import FIXED, MIXTURE, SCHWARZ
from lindley.checks import Array, number, one_of

# (kind, alpha, beta, gamma, log_norm). For a mixture, x has the density
# exp(log_norm) x^(alpha - 1) (1 + x)^-(alpha + beta) exp(-gamma / x).
MixingLaw = tuple[int, float, float, float, float]
# One number, or one for each of several problems.
Numbers: TypeAlias = "float | Array"


def _lomax(beta: float) -> MixingLaw:
    """x has density beta (1 + x)^-(1 + beta)."""
    return (MIXTURE, 1.0, beta, 0.0, math.log(beta))


class Prior(ABC):
    """A prior on g."""

    @abstractmethod
    def law(self, n: Numbers, k: Numbers) -> tuple[MixingLaw, Numbers, Numbers]:
        """The law of x, the offset and the scale, for numbers or arrays n and k."""

    def __str__(self) -> str:
        return next((name for name, prior in NAMED.items() if prior == self), repr(self))


@dataclass(frozen=True)
class Intrinsic(Prior):
    """Moreno and Girón's prior: g = n / ((k + 1) sin²φ), with φ uniform on (0, π/2).

    Examples
    --------
    >>> round(lindley.log_bf(0.7, 200, 6, prior=lindley.Intrinsic()), 4)
    24.7559
    """

    # x = cot²φ
    _LAW = (MIXTURE, 0.5, 0.5, 0.0, -math.log(math.pi))

    def law(self, n: Numbers, k: Numbers) -> tuple[MixingLaw, Numbers, Numbers]:
        least = n / (k + 1)
        return self._LAW, least, least


@dataclass(frozen=True)
class GPrior(Prior):
    """Zellner's prior with a fixed g.

    Parameters
    ----------
    g : float, callable or None
        A positive number, or a function of n that returns one. None means n.

    Examples
    --------
    >>> round(lindley.log_bf(0.7, 200, 6, prior=lindley.GPrior(lambda n: n**0.5)), 4)
    25.9184
    """

    g: float | Callable[[float], float] | None = None
    _LAW = (FIXED, 0.0, 0.0, 0.0, 0.0)

    def __post_init__(self) -> None:
        if self.g is not None and not callable(self.g):
            number(self.g, "g", 0, 1e200)

    def __repr__(self) -> str:
        return f"GPrior(g={getattr(self.g, '__name__', self.g)})"

    def law(self, n: Numbers, k: Numbers) -> tuple[MixingLaw, Numbers, Numbers]:
        if not callable(self.g):
            return self._LAW, n if self.g is None else self.g, 0.0
        sizes, places = np.unique(n, return_inverse=True)
        values = [
            number(self.g(size), f"g at n = {size:g}", 0, 1e200) if size > 0 else size
            for size in sizes.tolist()
        ]
        return self._LAW, np.array(values)[places].reshape(np.shape(n)), 0.0


@dataclass(frozen=True)
class ZellnerSiow(Prior):
    """Cauchy coefficients: g is inverse gamma with shape 1/2 and scale n * scale² / 2.

    Parameters
    ----------
    scale : float
        The Cauchy scale of a standardised effect. "jzs" is √2/4.

    Examples
    --------
    >>> round(lindley.log_bf_from_r2(0.82, 51, 5, prior=lindley.ZellnerSiow(0.5)), 4)
    31.7269
    """

    scale: float = 1.0
    _LAW = (MIXTURE, -0.5, 0.5, 1.0, -0.5 * math.log(math.pi))

    def __post_init__(self) -> None:
        number(self.scale, "scale", 1e-8, 1e8)

    def law(self, n: Numbers, k: Numbers) -> tuple[MixingLaw, Numbers, Numbers]:
        return self._LAW, 0.0, n * (0.5 * self.scale**2)


@dataclass(frozen=True)
class _Hyper(Prior):
    a: float = 3.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "_law", _lomax(number(self.a, "a", 2, 1e4) / 2 - 1))


class HyperG(_Hyper):
    """g has density (a - 2) / 2 * (1 + g)^(-a/2), with a above 2.

    Examples
    --------
    >>> round(lindley.log_bf(0.7, 200, 6, prior=lindley.HyperG(a=3)), 4)
    24.2916
    """

    _law: MixingLaw

    def law(self, n: Numbers, k: Numbers) -> tuple[MixingLaw, Numbers, Numbers]:
        return self._law, 0.0, 1.0


class HyperGN(_Hyper):
    """g / n has the hyper-g density, which lets evidence for a true null grow with n.

    Examples
    --------
    >>> lindley.log_bf(1.0, 10**6, 2, prior=lindley.HyperGN()) < -6
    True
    """

    _law: MixingLaw

    def law(self, n: Numbers, k: Numbers) -> tuple[MixingLaw, Numbers, Numbers]:
        return self._law, 0.0, n


@dataclass(frozen=True)
class Robust(Prior):
    """g has density proportional to (1 + g)^(-3/2) above (1 + n) / k - 1.

    Examples
    --------
    >>> round(lindley.log_bf(0.7, 200, 6, prior=lindley.Robust()), 4)
    24.0007
    """

    _LAW = _lomax(0.5)

    def law(self, n: Numbers, k: Numbers) -> tuple[MixingLaw, Numbers, Numbers]:
        # k = 0 tests nothing, so any positive divisor will do there.
        least = (1 + n) / (k + (k == 0))
        return self._LAW, least - 1, least


@dataclass(frozen=True)
class BIC(Prior):
    """Schwarz's approximation, -(n/2) log(rss_ratio) - ((k - k_null)/2) log n, with no shrinkage.

    Examples
    --------
    >>> round(lindley.log_bf(0.7, 200, 6, prior=lindley.BIC()), 4)
    22.4217
    """

    _LAW = (SCHWARZ, 0.0, 0.0, 0.0, 0.0)

    def law(self, n: Numbers, k: Numbers) -> tuple[MixingLaw, Numbers, Numbers]:
        return self._LAW, n, 0.0


@dataclass(frozen=True)
class AtSizes(Prior):
    """A prior on g as it would be for `n` rows and `k` columns, whatever the likelihood has."""

    prior: Prior
    n: float
    k: float

    def law(self, n: Numbers, k: Numbers) -> tuple[MixingLaw, Numbers, Numbers]:
        return self.prior.law(self.n, self.k)


@dataclass(frozen=True)
class Rescaled(Prior):
    """A prior whose coefficients are `ratio` times as large, so that g is ratio² times."""

    prior: Prior
    ratio: float

    def law(self, n: Numbers, k: Numbers) -> tuple[MixingLaw, Numbers, Numbers]:
        law, offset, scale = self.prior.law(n, k)
        return law, offset * self.ratio**2, scale * self.ratio**2


@dataclass(frozen=True)
class AtRows(Prior):
    """A prior on g as it would be for `n` rows, such as a number of events, at each model's k."""

    prior: Prior
    n: Numbers

    def law(self, n: Numbers, k: Numbers) -> tuple[MixingLaw, Numbers, Numbers]:
        law, offset, scale = self.prior.law(self.n, k)
        # The robust prior would start below zero with fewer rows than columns.
        return law, np.maximum(offset, 0.0), scale


NAMED: dict[str, Prior] = {
    "intrinsic": Intrinsic(),
    "g": GPrior(),
    "zellner-siow": ZellnerSiow(),
    "jzs": ZellnerSiow(math.sqrt(2) / 4),
    "hyper-g": HyperG(),
    "hyper-g-n": HyperGN(),
    "robust": Robust(),
    "bic": BIC(),
}


def as_prior(prior: str | Prior) -> Prior:
    """The prior that a name or object stands for."""
    if isinstance(prior, str):
        return NAMED.get(prior) or NAMED[one_of(prior, "prior", NAMED)]
    if isinstance(prior, Prior):
        return prior
    raise TypeError(f"prior must be a name or an object such as Intrinsic(), not {prior!r}")
