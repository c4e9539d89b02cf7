"""The root of standardised columns that have a given correlation matrix."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from lindley.checks import Array, real_array
from lindley.linear.root import MOST_COLUMNS, Root
from lindley.words import shortened

# Matrices are often stored with six decimals, or as float32.
_ROUNDING = 1e-6
# Repairing a matrix of fewer decimals moved inclusion probabilities by 0.5 and more.
_COARSEST = 1e-3
# A product is right to about 1e-15, so a residual variance below this could be 0.
_LEAST_VARIANCE = 1e-13


def named_correlations(matrix: Any, names: Iterable[str] | None) -> tuple[Array, list[str]]:
    """A symmetric matrix with a unit diagonal, and its variables. One triangle may be blank."""
    labels = getattr(matrix, "columns", None)
    index = getattr(matrix, "index", None)
    if labels is not None and index is not None and set(index) == set(labels):
        matrix = matrix if list(index) == list(labels) else matrix.loc[list(labels)]
    values = real_array(matrix, "matrix")
    if values.ndim != 2 or not 0 < len(values) == values.shape[1]:
        raise ValueError(f"matrix must be square, but has the shape {values.shape}")
    if len(values) > MOST_COLUMNS:
        raise ValueError(f"matrix has {len(values):,} variables, and the limit is {MOST_COLUMNS:,}")
    if isinstance(names, str):
        raise TypeError("names must be a list with a name for each variable, not one string")
    given = labels if names is None else names
    own = [f"x{j}" for j in range(len(values))] if given is None else [*map(str, given)]
    if len(own) != len(values):
        raise ValueError(f"there are {len(own)} names for the matrix's {len(values)} variables")
    if twice := [name for name, count in Counter(own).items() if count > 1]:
        raise ValueError(f"names must all differ, but {shortened(twice)} is repeated")
    values = np.where(np.isnan(values), values.T, values)
    np.fill_diagonal(values, np.where(np.isnan(values.diagonal()), 1.0, values.diagonal()))
    _require_correlations(values, own)
    values = (values + values.T) / 2
    np.fill_diagonal(values, 1.0)
    return values, own


def _require_correlations(values: Array, names: Sequence[str]) -> None:
    def worst(excess: Array) -> tuple[int, int] | None:
        """The largest entry, in the row that has most of the faults."""
        is_bad = ~(excess <= _ROUNDING)
        row = int(is_bad.sum(axis=1).argmax())
        return (row, int(excess[row].argmax())) if is_bad[row].any() else None

    off = np.abs(values.diagonal() - 1)
    if off.max() > _ROUNDING:
        name, value = names[off.argmax()], values.diagonal()[off.argmax()]
        raise ValueError(
            f"the correlation of {name} with itself is {value:g}, not 1; if these are covariances, "
            "divide each by its two standard deviations"
        )
    if at := worst(np.abs(values) - 1):
        raise ValueError(
            f"the correlation of {names[at[0]]} with {names[at[1]]} is {values[at]:g}, but it must "
            f"be from -1 to 1; correct it, or leave {names[at[0]]} out"
        )
    if at := worst(np.abs(values - values.T)):
        raise ValueError(
            f"the correlation of {names[at[0]]} with {names[at[1]]} is {values[at]:g} one way and "
            f"{values.T[at]:g} the other; the matrix must be symmetric, or have NaN in one triangle"
        )


def root_of_correlations(values: Array, n: int, names: Sequence[str]) -> Root:
    """The root of n rows with the means 0, the standard deviations 1 and these correlations."""
    from scipy.linalg.lapack import dpotrf, dpstrf

    upper, failed = dpotrf(values)
    rank, order = len(values), np.arange(len(values))
    if failed or upper.diagonal().min() ** 2 < 1e-9:
        upper, order, rank, _ = dpstrf(values, _LEAST_VARIANCE)
        order = order - 1
        upper = np.triu(upper[:rank])[:, np.argsort(order)]
        rest = order[rank:]
        left = values[np.ix_(rest, rest)] - upper[:, rest].T @ upper[:, rest]
        if np.abs(left).max(initial=0) > 10 * _LEAST_VARIANCE:
            upper, rank = _despite_rounding(values, names)
    if rank >= n:
        raise ValueError(
            f"{n:,} rows cannot have these correlations, which take at least {rank + 1:,}: "
            f"{names[order[n - 1]]} would have to follow from the others. Check n, or use fewer "
            "variables"
        )
    width = len(values) + 1
    r = np.zeros((max(len(upper) + 1, min(width, n)), width), order="F")
    r[0, 0], r[1 : len(upper) + 1, 1:] = math.sqrt(n), math.sqrt(n - 1) * upper
    # The products fix a residual's length only to the square root of their own accuracy.
    rounding = np.r_[2.0**-52, np.full(len(values), math.sqrt(_LEAST_VARIANCE) / 4)]
    return Root(r, np.array([np.ones(width), np.zeros(width)]), rounding, n)


def _despite_rounding(values: Array, names: Sequence[str]) -> tuple[Array, int]:
    """The root and rank of a matrix that only rounding keeps from being possible.

    Its negative variances become 0, and then all grow by a unit in the last decimal. Without that,
    the outcome could be an exact function of the difference between two near copies.
    """
    unit = _last_decimal(values)
    # Independent errors move a variance by up to 0.6 unit √p, and those of near copies by more.
    slack = 2 * unit * math.sqrt(len(values))
    variances, vectors = np.linalg.eigh(values)
    if variances[0] < -(slack if unit <= _COARSEST else _ROUNDING):
        fault = (
            "no data could have these correlations, as a combination of the variables would have "
            f"the variance {variances[0]:.2g}."
        )
        blame = np.argsort(np.square(vectors) @ np.minimum(variances, 0), stable=True)
        worst, *others = (names[j] for j in blame[:3])
        coarse = f"Rounding to {unit:g} may be the cause, so give more decimals. Or else "
        raise ValueError(
            f"{fault} {coarse if variances[0] > -slack else ''}{worst} is most at odds with the "
            f"rest, above all with {' and '.join(others)}. Look for a wrong sign, a misprint or "
            "correlations from different samples, or leave it out"
        )
    root = vectors.T * np.sqrt(np.maximum(variances, 0) + unit)[:, None]
    root /= np.linalg.norm(root, axis=0)
    return np.linalg.cholesky(root.T @ root, upper=True), int(np.count_nonzero(variances > slack))


def _last_decimal(values: Array) -> float:
    """The unit to which most correlations are rounded. Those from z-scores may have more digits."""
    telling = values[(values != 0) & (np.abs(values) < 1)]
    for unit in (1e-2, 1e-3, 1e-4, 1e-5):
        # float32 holds a rounded value to 3e-8.
        is_round = np.abs(telling - unit * np.rint(telling / unit)) < 1e-7
        if 2 * np.count_nonzero(is_round) > len(telling):
            return unit
    return _ROUNDING
