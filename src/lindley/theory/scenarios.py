"""The truths and the random designs from which the partially linear studies simulate."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from lindley.checks import Array, finite_array, number
from lindley.theory.arguments import positions, vector, with_intercept
from lindley.theory.distances import distance_to_null

# Gives Z = (1, d) and x for n rows.
RowSampler = Callable[[int, np.random.Generator], tuple[Array, Array]]
# What users give: the rows (d, x), or a function of (n, rng) that draws them.
GivenRows: TypeAlias = "tuple[ArrayLike | None, ArrayLike]"
GivenDesign: TypeAlias = "GivenRows | Callable[[int, np.random.Generator], GivenRows] | None"
OneTruth: TypeAlias = "Truth | Callable[[Array], ArrayLike] | None"
Truths: TypeAlias = "OneTruth | Sequence[OneTruth] | Mapping[str, OneTruth]"
# Rows that stand in for the design's law, where an integral over it is wanted.
POPULATION = 50_000


@dataclass(frozen=True)
class Truth:
    """The true model (3.1): y = intercept + slopes'd + f(x) + sigma ε.

    Parameters
    ----------
    f : callable, optional
        Takes a vector of points of [0, 1]. None is the null.
    intercept : float
    slopes : float or sequence
        One for all the columns of d, or one for each.
    sigma : float

    Examples
    --------
    >>> lindley.theory.Truth(np.square, sigma=0.5).f_values(np.array([0.5, 1]))
    array([0.25, 1.  ])
    """

    f: Callable[[Array], ArrayLike] | None = None
    intercept: float = 0.0
    slopes: float | Sequence[float] = 1.0
    sigma: float = 1.0

    def __post_init__(self) -> None:
        if self.f is not None and not callable(self.f):
            raise TypeError(f"f must be a function of x or None, not {type(self.f).__name__}")
        number(self.intercept, "intercept")
        vector(self.slopes, "slopes")
        number(self.sigma, "sigma", 0)

    def f_values(self, x: Array) -> Array:
        """f at each x."""
        values = finite_array(0 if self.f is None else self.f(x.copy()), "f(x)")
        if values.shape not in ((), x.shape):
            raise ValueError(f"f gave shape {values.shape} for {len(x)} points; give one for each")
        return np.broadcast_to(values, x.shape).copy()

    def coefficients(self, width: int) -> Array:
        """γ, for a Z of this width."""
        slopes = vector(self.slopes, "slopes")
        if np.ndim(self.slopes) and len(slopes) != width - 1:
            raise ValueError(f"slopes has {len(slopes)} values, but d has {width - 1} columns")
        return np.r_[self.intercept, np.broadcast_to(slopes, width - 1)]

    def mean(self, z: Array, x: Array) -> Array:
        """E y at each row of Z = (1, d) and x."""
        return z @ self.coefficients(z.shape[1]) + self.f_values(x)

    def distance(self, z: Array, x: Array) -> float:
        """H(f) over these rows, which is 0 if only rounding parts f from the null."""
        values = self.f_values(x)
        distance = float(distance_to_null(values, z[:, 1:]))
        return distance if distance > 1e-24 * np.mean(values**2) else 0.0


def _wave(x: Array) -> Array:
    return math.sqrt(0.5) * np.sin(2 * np.pi * x)


def _kink(x: Array) -> Array:
    return 3 * np.abs(x - 0.5) - 0.75


DEFAULT_TRUTHS = {
    "null": Truth(),
    "quiet null": Truth(intercept=2, slopes=-1, sigma=0.5),
    "wave": Truth(_wave),
    "kink": Truth(_kink),
}


def as_truths(truths: Truths) -> dict[str, Truth]:
    """Labelled truths, from one, a sequence or a mapping. A bare f or None stands for its Truth."""
    if truths is None:
        return dict(DEFAULT_TRUTHS)
    if isinstance(truths, Truth) or callable(truths):
        truths = {"truth": truths}
    elif isinstance(truths, list | tuple):
        truths = {f"truth {place}": truth for place, truth in enumerate(truths)}
    if not isinstance(truths, Mapping):
        raise TypeError(f"truths must be a Truth, a list or a dict, not {type(truths).__name__}")
    if not truths:
        raise ValueError("truths is empty; give at least one")
    return {str(name): t if isinstance(t, Truth) else Truth(t) for name, t in truths.items()}


def _checked_rows(rows: object) -> tuple[Array, Array]:
    if not isinstance(rows, tuple | list) or len(rows) != 2:
        raise TypeError("design must be a pair (d, x), or a function of (n, rng) that returns one")
    x = positions(rows[1], "the design's x")
    return with_intercept(rows[0], "the design's d", len(x), "x"), x


def as_design(design: GivenDesign) -> RowSampler:
    """A sampler of rows: the user's, one that resamples the rows given, or uniform d and x."""
    given = None if design is None or callable(design) else _checked_rows(design)

    def sample(n: int, rng: np.random.Generator) -> tuple[Array, Array]:
        if given is not None:
            rows = rng.integers(len(given[1]), size=n)
            return given[0][rows], given[1][rows]
        drawn = design(n, rng) if callable(design) else (rng.uniform(-1, 1, n), rng.random(n))
        z, x = _checked_rows(drawn)
        if len(x) != n:
            raise ValueError(f"design gave {len(x)} rows when asked for {n}")
        return z, x

    return sample
