"""Rousseau and Choi's priors on f, (3.14) and (3.15), and their rates."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lindley.checks import Array, entry_point, finite_array, generator, number, refuse, whole_number
from lindley.memory import require_memory
from lindley.parallel import spans
from lindley.smooth.bases import as_basis
from lindley.smooth.priors import as_truncation, describe_truncation, truncation_log_pmf
from lindley.theory.arguments import Seed, positions

MOST_TERMS = 1 << 16
_MOST_VALUES = 10**9
_TOO_MANY = f"the limit is {MOST_TERMS:,}; None is the infinite series"


@dataclass(frozen=True, repr=False)
class GaussianSeries:
    """f = Σ σ_k ζ_k ξ_k over k from 1, with σ_k = sd k^(-smoothness - 1/2) and normal ζ_k.

    This is the paper's prior to the letter: f is in the units of y, and independent of the noise.
    B-splines and kernels are not orthogonal, and the paper leaves their consistency open.

    Parameters
    ----------
    sd : float
        The SD of the first coefficient.
    smoothness : float
        The paper's τ, above 0 and below 20.
    basis : {"cosine", "legendre", "haar", "bspline", "kernel"}
        The last three come in levels, and the 2^j terms of level j share the σ_k of k = 2^j.
    n_basis : int, optional
        The most terms that the sum has. By default it is infinite, as in (3.14).
    truncation : frozen SciPy distribution on the integers, optional
        The law of the last term K, conditioned on K ≥ 1. This makes it the sieve prior (3.15).

    Examples
    --------
    >>> series = lindley.theory.GaussianSeries(sd=0.5)
    >>> series.term_sd(4).round(4)
    array([0.5   , 0.1768, 0.0962, 0.0625])
    >>> series.draw(np.linspace(0, 1, 50), size=3, rng=1).shape
    (3, 50)
    """

    sd: float = 1.0
    smoothness: float = 1.0
    basis: str = "cosine"
    n_basis: int | None = None
    truncation: Any = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "sd", number(self.sd, "sd", 1e-153, 1e153))
        object.__setattr__(self, "smoothness", number(self.smoothness, "smoothness", 0, 20))
        as_basis(self.basis)
        if self.n_basis is not None:
            object.__setattr__(self, "n_basis", whole_number(self.n_basis, "n_basis", 1))
            refuse(self.most_terms > MOST_TERMS, "n_basis", self.n_basis, _TOO_MANY)
        if self.truncation is not None:
            as_truncation(self.truncation)

    def __repr__(self) -> str:
        parts = [f"sd={self.sd:g}", f"smoothness={self.smoothness:g}"]
        if self.basis != "cosine":
            parts.append(f"basis={self.basis!r}")
        if self.n_basis is not None:
            parts.append(f"n_basis={self.n_basis}")
        if self.truncation is not None:
            parts.append(f"truncation={describe_truncation(self.truncation)}")
        return f"GaussianSeries({', '.join(parts)})"

    @property
    def most_terms(self) -> int:
        """`n_basis`, or else the most terms that any calculation lays out."""
        return self.n_basis or MOST_TERMS

    def term_sd(self, terms: int) -> Array:
        """σ_k for the first terms, given that the sum reaches them."""
        frequencies = as_basis(self.basis).frequencies(whole_number(terms, "terms", 1))
        return self.sd * frequencies ** -(self.smoothness + 0.5)

    def log_stops(self, terms: int) -> tuple[Array, float]:
        """The log chances that the sum ends at each of its first terms, and that it goes on."""
        if self.truncation is None:
            stops, beyond = np.full(terms, -math.inf), 0.0
        else:
            stops, beyond = truncation_log_pmf(self.truncation, terms)
        if terms == self.n_basis:
            stops[-1], beyond = np.logaddexp(stops[-1], beyond), -math.inf
        return stops, beyond

    def log_lengths(self, terms: int) -> Array:
        """The log chances of each length, once the sum is cut at `terms`."""
        stops, beyond = self.log_stops(terms)
        return np.r_[stops[:-1], np.logaddexp(stops[-1], beyond)]

    def draw(self, x: ArrayLike, size: int | None = None, *, rng: Seed = None) -> Array:
        """Draw functions and evaluate them at points of [0, 1], one draw to a row.

        An infinite series stops where a millionth of its variance is left, or at 65,536 terms.
        """
        at, source = positions(x, "x"), generator(rng)
        count = 1 if size is None else whole_number(size, "size")
        if count * len(at) > _MOST_VALUES:
            raise ValueError(f"size times len(x) is past {_MOST_VALUES:g}; draw in batches")
        require_memory(8 * count * (len(at) + 3), f"{count:,} draws", "draw in batches")
        length = self.n_basis or math.ceil(math.exp(min(7 / self.smoothness, 12))) + 1
        length = min(length, self.most_terms)
        reached = np.cumsum(np.exp(self.log_stops(length)[0]))
        ends = np.minimum(np.searchsorted(reached, source.random(count), "right") + 1, length)
        length = int(ends.max(initial=1))
        basis, sd, out = as_basis(self.basis), self.term_sd(length), np.empty((count, len(at)))
        for some in spans(count, (1 << 22) // length):
            coefficients = source.standard_normal((some.stop - some.start, length)) * sd
            coefficients[np.arange(length) >= ends[some, None]] = 0.0
            for rows in spans(len(at), (1 << 22) // length):
                out[some, rows] = coefficients @ basis.design(at[rows], length).T
        return out[0] if size is None else out


def as_series(series: object) -> GaussianSeries:
    if not isinstance(series, GaussianSeries):
        raise TypeError(f"series must be a theory.GaussianSeries, not {type(series).__name__}")
    return series


@entry_point
def rate(series: GaussianSeries, n: ArrayLike) -> float | Array:
    """The rate u_n at which the posterior contracts under the null.

    It is n^(-τ / (2τ + 1)) log n for (3.14), and √(log n / n) for the sieve (3.15).

    Examples
    --------
    >>> round(lindley.theory.rate(lindley.theory.GaussianSeries(), 1000), 4)
    0.6908
    """
    sieve, sizes = as_series(series).truncation is not None, finite_array(n, "n")
    refuse(sizes <= 1, "n", sizes, "it must be above 1")
    power = -series.smoothness / (2 * series.smoothness + 1)
    rates = np.sqrt(np.log(sizes) / sizes) if sieve else sizes**power * np.log(sizes)
    return rates if rates.ndim else float(rates)
