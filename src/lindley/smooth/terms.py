"""Smooth terms, and the positions in [0, 1] at which their inputs are placed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from lindley._kernels import series as kernel
from lindley.checks import Array, finite_array
from lindley.parallel import spans

MOST_INPUTS = 4
_LEVELS = np.arange(17) / 16


@dataclass(frozen=True, eq=False)
class Position:
    """A rising piecewise cubic from [low, high] onto [0, 1], in terms of (x - origin) / width."""

    name: str
    low: float
    high: float
    origin: float
    width: float
    knots: Array
    cubics: Array

    @classmethod
    def over_domain(cls, name: str, low: float, high: float) -> Position:
        line = np.array([[0.0], [0.0], [1.0], [0.0]])
        return cls(name, low, high, low, high - low, np.array([0.0, 1.0]), line)

    @classmethod
    def blended(cls, name: str, ordered: Array) -> Position:
        """Half range and half quantiles, which keeps the test's power on skewed or outlying x."""
        low, high, origin = map(float, (ordered[0], ordered[-1], ordered[len(ordered) // 2]))
        fraction, below = np.modf(_LEVELS * (len(ordered) - 1))
        left = ordered[below.astype(np.intp)].astype(np.float64)
        right = ordered[np.minimum(below + 1, len(ordered) - 1).astype(np.intp)]
        quantiles = ((left - origin) + (right - left) * fraction) / (high - low)
        knots, levels = quantiles, _LEVELS
        if not (is_new := quantiles[1:] - quantiles[:-1] > 1e-80).all():
            starts = np.flatnonzero(np.r_[True, is_new])
            knots = quantiles[starts]
            levels = np.add.reduceat(_LEVELS, starts) / np.diff(starts, append=len(_LEVELS))
        blend = (knots - knots[0] + (levels - levels[0]) / (levels[-1] - levels[0])) / 2
        cubics = np.empty((4, len(knots) - 1))
        kernel.rising_cubic(knots, blend, cubics)
        return cls(name, low, high, origin, high - low, knots, cubics)

    def __call__(self, x: Array) -> Array:
        if len(x) and not self.low <= x.min() <= x.max() <= self.high:
            stray = x[~((self.low <= x) & (x <= self.high))][0]
            raise ValueError(
                f"{self.name} has the value {stray:.15g}, outside its smooth's domain, from "
                f"{self.low:.15g} to {self.high:.15g}; give a wider domain, or leave it out"
            )
        u = np.empty(len(x))
        for span in spans(len(x), 1 << 15):
            scaled = np.subtract(x[span], self.origin, dtype=np.float64) / self.width
            kernel.cubic(scaled, self.knots, self.cubics, u[span])
        return u


class Grouping(NamedTuple):
    """A factor's `levels`, each row's place among them, and each level's first row.

    Of the design's columns, `dummies` code the factor, and `lines` give each group its line.
    `other_products` names any further interactions of the factor or the smooth's inputs.
    """

    name: str
    levels: tuple[object, ...]
    codes: Array
    first_rows: Array
    dummies: list[int]
    lines: list[int]
    other_products: list[str]


@dataclass(frozen=True, eq=False)
class SmoothTerm:
    """A function of some inputs. They are the design's `columns`, and lie at `u` in [0, 1].

    One that is `by` groups is their departures from a common curve, which sum to zero.
    """

    columns: tuple[int, ...]
    positions: tuple[Position, ...]
    u: tuple[Array, ...]
    # The number of values of the input that has the most.
    n_distinct: int
    by: Grouping | None = None

    @classmethod
    def of(
        cls,
        names: Sequence[str],
        columns: Sequence[int],
        inputs: Sequence[Array],
        domain: ArrayLike | None,
    ) -> SmoothTerm:
        title = f"s({', '.join(names)})"
        if not 1 <= len(inputs) <= MOST_INPUTS:
            raise ValueError(
                f"a smooth takes 1 to {MOST_INPUTS} inputs, but {title} has {len(inputs)}"
            )
        ends = None if domain is None else _domains(domain, len(inputs), title)
        positions, n_distinct = [], 0
        for place, (name, x) in enumerate(zip(names, inputs)):
            ordered = np.sort(x)
            n_distinct = max(n_distinct, 1 + int(np.count_nonzero(ordered[1:] != ordered[:-1])))
            if ordered[0] == ordered[-1]:
                raise ValueError(f"{name} is constant, so {title} has nothing to fit")
            if math.isinf(float(ordered[-1]) - float(ordered[0])):
                raise ValueError(f"the range of {name} is too large for a float; rescale it")
            if n_distinct == 2 and len(inputs) == 1:
                raise ValueError(
                    f"{name} has only two values, so its effect cannot be curved; use {name} "
                    f"in place of {title}"
                )
            given = None if ends is None else Position.over_domain(name, *ends[place])
            positions.append(given or Position.blended(name, ordered))
            del ordered
        u = tuple(position(x) for position, x in zip(positions, inputs))
        return cls(tuple(columns), tuple(positions), u, n_distinct)

    @property
    def name(self) -> str:
        inputs = ", ".join(position.name for position in self.positions)
        return inputs if self.by is None else f"{inputs}, by={self.by.name}"

    def placed(self, values: Sequence[Array]) -> list[Array]:
        """The positions of its inputs' values, which the groups' codes may follow."""
        inputs = len(self.positions)
        return [*(position(x) for position, x in zip(self.positions, values)), *values[inputs:]]

    @cached_property
    def distinct(self) -> tuple[tuple[Array, ...], Array]:
        """The distinct points, and which of them each row is at."""
        if len(self.u) == 1:
            points = np.unique(self.u[0])
            return (points,), np.searchsorted(points, self.u[0])
        points, cells = np.unique(np.column_stack(self.u), axis=0, return_inverse=True)
        return tuple(np.ascontiguousarray(points.T)), cells.ravel()


def _domains(domain: ArrayLike | None, count: int, title: str) -> list[list[float]]:
    ends = finite_array(domain, f"the domain of {title}")
    if ends.shape not in ((2,), (count, 2)) or np.any(ends[..., 0] >= ends[..., 1]):
        raise ValueError(
            f"the domain of {title} must be (low, high) with low < high, or one such pair for "
            f"each input, not {domain!r}"
        )
    return np.broadcast_to(ends, (count, 2)).tolist()
