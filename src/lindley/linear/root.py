"""The triangular factor of a data matrix, which is all that any linear model needs of its rows."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from lindley._kernels import factor as kernel
from lindley.checks import Array
from lindley.parallel import in_order, spans, thread_count, with_progress

CONSTANT = 0
MOST_COLUMNS = 10_000
# From this width on, LAPACK's blocked reflections beat the kernel's.
_WIDE = 400
_EPS = {4: 2.0**-23, 8: 2.0**-52}
# The unit of a column that has shown no value yet.
_UNSEEN = 2.0**1000


class Reduction(NamedTuple):
    """Some of a factor's columns in triangular form, with the redundant ones skipped."""

    matrix: Array
    pivots: list[int]
    floor: Array

    def explained(self, place: int) -> bool:
        """Whether the pivots explain a column that was not eligible to be one."""
        return not self.matrix[len(self.pivots) :, place].any()


@dataclass(frozen=True, eq=False)
class Root:
    """A matrix `r` whose columns have the same inner products as the weighted data's.

    Column 0 is the constant, and only its first entry is not zero. Column j stands for
    values * frame[0, j] - frame[1, j]. `r` is triangular unless the data are wider than tall.
    """

    r: Array
    frame: Array
    rounding: Array
    n: int
    n_dropped: int = 0
    # The roots of the weights were multiplied by this power of two.
    root_unit: float = 1.0

    @classmethod
    def of(
        cls,
        arrays: Sequence[Any],
        names: Sequence[str],
        weights: Array | None = None,
        threads: int | None = None,
        progress: bool = False,
    ) -> Root:
        """Read float vectors and matrices, or anything whose row slices are, side by side.

        Rows with a NaN are dropped and counted, and rows of weight 0 are ignored. `names` has
        the constant's and then every column's, for the error that an infinite value gets.
        """
        rows, width = len(arrays[0]), len(names)
        if min(rows, width) > MOST_COLUMNS:
            raise ValueError(
                f"the models have {width:,} columns, and the limit is {MOST_COLUMNS:,} unless "
                "there are fewer rows than that; to test columns one at a time, use scan"
            )
        size = max(min(1 << 16, (1 << 21) // width), min(width, 2000))
        if threads is not None:
            thread_count(threads)
        if rows <= size or rows < width:
            return _read(list(arrays), names, weights, 0, rows < width)

        def read(span: slice) -> Root:
            part = None if weights is None else weights[span]
            return _read([array[span] for array in arrays], names, part, span.start, False)

        chunks = spans(rows, size)
        parts = in_order(read, chunks, threads if width < _WIDE else 1)
        return merged(with_progress(parts, len(chunks), "rows", progress))

    @property
    def unit(self) -> Array:
        """What each column's values were multiplied by."""
        return self.frame[0]

    def slope_units(self, columns: Sequence[int], names: Sequence[str]) -> list[float]:
        """What turns coefficients in the factor into the data's, for an outcome that comes last."""
        unit = self.unit.tolist()
        ratios = [
            1.0 if unit[c] == _UNSEEN and not self.r[:, c].any() else unit[c] / unit[-1]
            for c in columns
        ]
        if ratios and not 1e-305 < min(ratios) <= max(ratios) < 1e305:
            column = next(c for c, ratio in zip(columns, ratios) if not 1e-305 < ratio < 1e305)
            raise ValueError(
                f"{names[column]} and {names[-1]} differ in size by a factor above 1e305, so a "
                "float cannot hold the coefficient; rescale one of them"
            )
        return ratios

    def reduce(self, order: Sequence[int], eligible: int | None = None) -> Reduction:
        """Triangularise the columns `order`, of which only the first `eligible` may be pivots."""
        count = len(order) if eligible is None else eligible
        return Reduction(*kernel.reduce(self.r, self.frame, self.rounding, order, count))

    def __add__(self, other: Root) -> Root:
        """The factor of both sets of rows."""
        unit = np.minimum(self.unit, other.unit)
        root_unit = min((part.root_unit for part in (self, other) if part.n), default=1.0)
        roots, shifts = [], []
        for part in (self, other):
            change = unit / part.unit
            roots.append(part.r * (change * (root_unit / part.root_unit if part.n else 0.0)))
            shifts.append(part.frame[1] * change)
        masses = [root[0, 0] ** 2 for root in roots]
        shift = shifts[0] + (shifts[1] - shifts[0]) * (masses[1] / (sum(masses) or 1.0))
        for root, old in zip(roots, shifts):
            root[0] -= root[0, 0] * (shift - old)
        square = self.r.shape[0] == len(unit) and not np.tril(self.r, -1).any()
        r = roots.pop(0) if square else np.zeros((len(unit), len(unit)))
        for root in roots:
            r = _absorb(np.asfortranarray(r), np.asfortranarray(root))
        return Root(
            r,
            np.array([unit, shift]),
            np.maximum(self.rounding, other.rounding),
            self.n + other.n,
            self.n_dropped + other.n_dropped,
            root_unit,
        )


def merged(parts: Iterable[Root]) -> Root:
    """Merge factors in pairs, so that rounding grows with the log of their number."""
    stack: list[Root] = []
    for count, part in enumerate(parts, 1):
        stack.append(part)
        for _ in range((count & -count).bit_length() - 1):
            stack[-2:] = [stack[-2] + stack[-1]]
    return reduce(Root.__add__, stack)


def _absorb(r: Array, block: Array) -> Array:
    if r.shape[0] < _WIDE:
        kernel.absorb(r, block)
        return r
    from scipy.linalg.lapack import dtpqrt

    return dtpqrt(0, 32, r, block, overwrite_a=True, overwrite_b=True)[0]


def _read(
    arrays: list[Any], names: Sequence[str], weights: Array | None, start: int, short: bool
) -> Root:
    arrays = [array[:] for array in arrays]
    width = len(names)
    rounding = np.full(width, _EPS[8])
    if any(array.itemsize == 4 for array in arrays):
        counts = [math.prod(array.shape[1:]) for array in arrays]
        rounding[1:] = np.repeat([_EPS[array.itemsize] for array in arrays], counts)
    if weights is None or weights.min(initial=1) > 0:
        factor = _read_complete(arrays, weights, rounding, 0, short)
        if factor is not None:
            return factor
    table = np.column_stack(arrays)
    counted = np.full(len(table), True) if weights is None else weights != 0
    for row, column in np.argwhere(np.isinf(table) & counted[:, None])[:1]:
        raise ValueError(
            f"{names[column + 1]} is infinite at row {start + row}; fix the value, "
            "or set it to NaN to drop the row"
        )
    kept = counted & ~np.isnan(table).any(axis=1)
    if weights is not None:
        kept &= ~np.isnan(weights)
        weights = weights[kept]
    factor = _read_complete([table[kept]], weights, rounding, int((counted & ~kept).sum()), short)
    assert factor is not None
    return factor


def _read_complete(
    arrays: list[Array], weights: Array | None, rounding: Array, dropped: int, short: bool
) -> Root | None:
    """The factor, or None if some value is not finite."""
    rows, width = len(arrays[0]), len(rounding)
    short = short and width >= _WIDE
    r = np.zeros((1 if short else width, width), order="F")
    frame = np.zeros((2, width))
    frame[0] = _UNSEEN
    frame[0, CONSTANT] = 1.0
    roots, root_unit = None, 1.0
    if not rows:
        return Root(r, frame, rounding, 0, dropped)
    if weights is not None:
        root_unit = 2.0 ** -math.frexp(math.sqrt(weights.max()))[1]
        roots = np.sqrt(weights) * root_unit
    source = kernel.Rows(arrays, roots)
    if width < _WIDE:
        if not source.read(rows, r, frame):
            return None
    else:
        block = np.empty((rows, width), order="F")
        if not source.lay_out(block, r, frame):
            return None
        r = _absorb(r, block)
        if short:
            block[:, CONSTANT] = 0.0
            r = np.asfortranarray(np.vstack([r, block]))
    return Root(r, frame, rounding, rows, dropped, root_unit)
