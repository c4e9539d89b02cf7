"""Rousseau and Choi's two priors on a smooth function, in a form that is free of units."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lindley.checks import Array, number, whole_number
from lindley.smooth.bases import as_basis


@dataclass(frozen=True)
class SeriesPrior:
    """The series prior (3.14): f = σ √g Σ k^(-smoothness - 1/2) ζ_k ξ_k, with ζ_k ~ N(0, 1).

    Parameters
    ----------
    smoothness : float
        How fast the coefficients fall off; about the number of derivatives that f has.
    scale : float
        The typical size of f, in residual SDs: g is inverse gamma(1/2, scale² / 2).
    basis : {"cosine", "legendre", "haar", "bspline", "kernel"}
        The last three come in levels, and the 2^j terms of level j share the SD of k = 2^j.
    n_basis : int, optional
        Where the series stops. By default it does not.

    Examples
    --------
    >>> lindley.SeriesPrior(smoothness=2)
    SeriesPrior(smoothness=2, scale=0.5, basis='cosine', n_basis=None)
    """

    smoothness: float = 1
    scale: float = 0.5
    basis: str = "cosine"
    n_basis: int | None = None

    def __post_init__(self) -> None:
        _check_series(self)
        if self.n_basis is not None:
            object.__setattr__(self, "n_basis", whole_number(self.n_basis, "n_basis", 1))
        elif self.basis == "legendre" and self.smoothness <= 0.5:
            raise ValueError(
                "an infinite Legendre series diverges at the ends of its domain unless "
                "smoothness is above 0.5; raise smoothness, or give n_basis"
            )

    def __str__(self) -> str:
        return _in_words(self, "series", f"{self.n_basis} terms" if self.n_basis else "")


@dataclass(frozen=True)
class SievePrior:
    """The sieve prior (3.15): the series of `SeriesPrior`, stopped at a random K.

    Parameters
    ----------
    truncation : frozen SciPy distribution on the integers
        The law of K, which is conditioned on K ≥ 1. By default ``scipy.stats.geom(0.25)``.
    smoothness, scale, basis
        As in `SeriesPrior`.

    Examples
    --------
    >>> import scipy.stats
    >>> print(lindley.SievePrior(scipy.stats.poisson(4)))
    cosine sieve with smoothness 1, scale 0.5, K ~ poisson(4)
    """

    truncation: Any = None
    smoothness: float = 1
    scale: float = 0.5
    basis: str = "cosine"

    def __post_init__(self) -> None:
        _check_series(self)
        if self.truncation is None:
            from scipy.stats import geom

            object.__setattr__(self, "truncation", geom(0.25))
        as_truncation(self.truncation)

    def __str__(self) -> str:
        return _in_words(self, "sieve", f"K ~ {describe_truncation(self.truncation)}")


SmoothPrior = SeriesPrior | SievePrior


def as_smooth_prior(smooth: object) -> SmoothPrior:
    if not isinstance(smooth, SmoothPrior):
        raise TypeError(f"smooth must be SeriesPrior(...) or SievePrior(...), not {smooth!r}")
    return smooth


def as_truncation(truncation: Any) -> Any:
    """Return a frozen SciPy distribution on the integers that allows some K ≥ 1."""
    if not hasattr(truncation, "logpmf") or getattr(truncation, "shapes", None):
        raise TypeError(
            "truncation must be a frozen SciPy distribution on the integers, such as "
            f"scipy.stats.geom(0.25), not {truncation!r}"
        )
    if not truncation.sf(0) > 0 or truncation.median() % 1:
        raise ValueError(
            f"truncation, {describe_truncation(truncation)}, must give some probability to "
            "whole numbers K ≥ 1; check its parameters"
        )
    return truncation


def truncation_log_pmf(truncation: Any, most: int) -> tuple[Array, float]:
    """Given K ≥ 1, the log probability of each K up to `most`, and that of all beyond."""
    with np.errstate(divide="ignore"):
        start, beyond = truncation.logsf([0, most])
        return truncation.logpmf(np.arange(1, most + 1)) - start, float(beyond - start)


def chance_of_reaching(prior: SmoothPrior, radius: Array) -> Array | float:
    """The prior probability that a series has the terms at each radius."""
    if isinstance(prior, SeriesPrior):
        return 1.0
    return np.asarray(prior.truncation.sf(np.ceil(radius) - 1) / prior.truncation.sf(0))


def with_scale_times(prior: SmoothPrior, ratio: float) -> SmoothPrior:
    return prior if ratio == 1 else replace(prior, scale=min(prior.scale * ratio, 1e8))


def fixed_length(prior: SmoothPrior) -> int | None:
    return prior.n_basis if isinstance(prior, SeriesPrior) else None


def describe_truncation(truncation: Any) -> str:
    arguments = [*map(str, getattr(truncation, "args", ()))]
    arguments += [f"{name}={value}" for name, value in getattr(truncation, "kwds", {}).items()]
    return (
        f"{getattr(getattr(truncation, 'dist', None), 'name', 'a table')}({', '.join(arguments)})"
    )


def log_density_of_log_g(prior: SmoothPrior, t: Array) -> Array:
    """The log density of t = log g, where g is inverse gamma(1/2, scale² / 2)."""
    rate = prior.scale**2 / 2
    return 0.5 * math.log(rate / math.pi) - t / 2 - rate * np.exp(-t)


def _check_series(prior: SmoothPrior) -> None:
    number(prior.smoothness, "smoothness", 0, 20)
    number(prior.scale, "scale", 1e-8, 1e8)
    as_basis(prior.basis)


def _in_words(prior: SmoothPrior, kind: str, ending: str) -> str:
    text = f"{prior.basis} {kind} with smoothness {prior.smoothness:g}, scale {prior.scale:g}"
    return f"{text}, {ending}" if ending else text


DEFAULT = SeriesPrior()
