"""Checks on the kinds of argument that recur in the theory: sizes, columns, positions, streams."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from lindley.checks import Array, finite_array, generator, refuse

Seed: TypeAlias = "int | np.random.Generator | None"


def vector(values: ArrayLike, name: str) -> Array:
    """Return one or more finite numbers in a row."""
    array = np.atleast_1d(finite_array(values, name))
    if array.ndim != 1 or not array.size:
        raise ValueError(f"{name} has shape {array.shape}, but it must be a vector, and not empty")
    return array


def counts(values: ArrayLike, name: str, least: int, most: float = 1e18) -> Array:
    """Return whole numbers between two limits, as floats."""
    array = finite_array(values, name)
    bad = (array < least) | (array > most) | (array != np.floor(array))
    refuse(bad, name, array, f"it must be a whole number from {least} to {most:g}")
    return array


def rising_sizes(values: ArrayLike, name: str, least: int, most: float) -> Array:
    """Return two or more sample sizes, in rising order."""
    sizes = np.unique(counts(vector(values, name), name, least, most)).astype(np.int64)
    if len(sizes) < 2:
        raise ValueError(f"{name} must hold at least two different sample sizes, to show a trend")
    return sizes


def positions(values: ArrayLike, name: str) -> Array:
    """Return a vector of points of [0, 1]."""
    x = vector(values, name)
    refuse((x < 0) | (x > 1), name, x, "it must be from 0 to 1: rescale it")
    return np.ascontiguousarray(x)


def with_intercept(d: ArrayLike | None, name: str, rows: int, beside: str) -> Array:
    """Return Z = (1, d), where d is None, a vector or a matrix with a row for each observation."""
    columns = np.empty((rows, 0)) if d is None else finite_array(d, name)
    if columns.ndim not in (1, 2) or len(columns) != rows:
        raise ValueError(
            f"{name} has shape {columns.shape}, but it needs a row for each of the {rows} values "
            f"of {beside}"
        )
    return np.column_stack([np.ones(rows), columns])


def streams(rng: Seed) -> Callable[[int], np.random.Generator]:
    """A generator for each task's number, so that results do not depend on the threads."""
    entropy = generator(rng).integers(1 << 63, size=2).tolist()
    return lambda task: np.random.Generator(np.random.SFC64([*entropy, task]))
