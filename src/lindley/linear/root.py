"""The triangular root of a data matrix, which is all that any linear model needs of its rows."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple, Protocol

import numpy as np

from lindley._kernels import root as kernel
from lindley.checks import Array
from lindley.parallel import in_order, spans, thread_count, with_progress

CONSTANT = 0
MOST_COLUMNS = 10_000
# From this width on, LAPACK's blocked reflections beat the kernel's.
_WIDE = 400
# From this many columns on, their inner products are tried first, which takes a third as long.
_BY_PRODUCTS = 48
# They lose as many digits as the largest variance inflation factor has, the outcome's included.
_MOST_INFLATION = 50
# The most values in a chunk of wide rows.
_MOST_VALUES = 1 << 25
_DOUBLE_EPS, _SINGLE_EPS = 2.0**-52, 2.0**-23
# The unit of a column that has shown no value yet.
UNSEEN = 2.0**1000


class Columns(Protocol):
    """A float vector or matrix, or anything that builds its rows on request."""

    def __len__(self) -> int: ...
    def __getitem__(self, rows: slice | Array, /) -> Array: ...


class Reduction(NamedTuple):
    """Some of a root's columns in triangular form, with the redundant ones skipped.

    A column is redundant if the length of its residual is below its `floor`, or is within the
    rounding of the columns that explain it.
    """

    matrix: Array
    pivots: list[int]
    floor: Array

    def explained(self, place: int) -> bool:
        """Whether the pivots explain a column that was not eligible to be one."""
        return not self.matrix[len(self.pivots) :, place].any()


class Absorbed(NamedTuple):
    """A factor of many levels, for whose dummies a few `columns` of a root stand in.

    Those columns are constant within levels, and `basis` (levels × columns) has their values. They
    are orthonormal, and span every other column's level means. The dummies' other directions are
    therefore orthogonal to the data: they add to a model's rank and change no sum of squares.
    `mass` is each level's total weight, in the root's units.
    """

    columns: range
    basis: Array
    mass: Array

    @property
    def hidden_rank(self) -> int:
        return int(np.count_nonzero(self.mass)) - len(self.columns)

    def hidden_variance(self) -> Array:
        """The variance of each level's estimated effect along those other directions, over σ²."""
        inverse = np.divide(1, self.mass, out=np.zeros(len(self.mass)), where=self.mass > 0)
        return np.maximum(inverse - np.square(self.basis).sum(axis=1), 0)


@dataclass(frozen=True, eq=False)
class Root:
    """A matrix `r` whose columns have the same inner products as the weighted data's: r'r = X'WX.

    Column 0 is the constant, and only its first entry is not zero. Column j stands for
    values * unit[j] - shift[j], where `scaling` has the units and then the shifts. `rounding` is
    the relative rounding error of each column's values.
    """

    r: Array
    scaling: Array
    rounding: Array
    n: int
    n_dropped: int = 0
    # The square roots of the weights were multiplied by this power of two.
    root_unit: float = 1.0
    absorbed: Absorbed | None = None

    @classmethod
    def of(
        cls,
        arrays: Sequence[Columns],
        names: Sequence[str],
        weights: Array | None = None,
        threads: int | None = None,
        progress: bool = False,
        single: Collection[int] = (),
    ) -> Root:
        """Read some columns side by side, after the constant.

        Rows with a NaN are dropped and counted, and rows of weight 0 are ignored. `names` has the
        constant's and then every column's. The columns `single` have only float32's accuracy.
        """
        rows, width = len(arrays[0]), len(names)
        if min(rows, width) > MOST_COLUMNS:
            raise ValueError(
                f"the models have {width:,} columns, and the limit is {MOST_COLUMNS:,} unless "
                "there are fewer rows than that; to test columns one at a time, use scan"
            )
        if threads is not None:
            thread_count(threads)

        size = chunk_height(width)
        if width >= _WIDE:
            # Merging two roots costs as much as reading `width` rows, so chunks must be far taller.
            size = max(size, min(8 * width, _MOST_VALUES // width))
        if rows <= size or rows < width:
            return _read([array[:] for array in arrays], names, weights, 0, rows, single)

        def read(span: slice) -> Root:
            part = None if weights is None else weights[span]
            return _read([array[span] for array in arrays], names, part, span.start, rows, single)

        chunks = spans(rows, size)
        parts = in_order(read, chunks, threads if width < _WIDE else 1)
        return merged(with_progress(parts, len(chunks), "rows", progress))

    @property
    def unit(self) -> Array:
        """What each column's values were multiplied by."""
        return self.scaling[0]

    @property
    def shift(self) -> Array:
        """What was then subtracted from them."""
        return self.scaling[1]

    def hidden_rank(self, model: Collection[int]) -> int:
        """The rank that a model has beyond that of its columns here."""
        if self.absorbed is None or self.absorbed.columns[0] not in model:
            return 0
        return self.absorbed.hidden_rank

    def slope_units(self, columns: Sequence[int], names: Sequence[str]) -> list[float]:
        """What turns the root's coefficients into the data's, for an outcome that comes last."""
        unit = self.unit.tolist()
        ratios = [
            1.0 if unit[c] == UNSEEN and not self.r[:, c].any() else unit[c] / unit[-1]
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
        return Reduction(*kernel.reduce(self.r, self.scaling, self.rounding, order, count))

    def __add__(self, other: Root) -> Root:
        """The root of both sets of rows."""
        unit = np.minimum(self.unit, other.unit)
        root_unit = min((part.root_unit for part in (self, other) if part.n), default=1.0)
        roots, shifts = [], []
        for part in (self, other):
            change = unit / part.unit
            roots.append(part.r * (change * (root_unit / part.root_unit if part.n else 0.0)))
            shifts.append(part.shift * change)
        masses = [root[0, 0] ** 2 for root in roots]
        shift = shifts[0] + (shifts[1] - shifts[0]) * (masses[1] / (sum(masses) or 1.0))
        for root, old in zip(roots, shifts):
            root[0] -= root[0, 0] * (shift - old)
        r = roots.pop(0) if _is_triangle(self.r) else np.zeros((len(unit), len(unit)))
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


def chunk_height(width: int) -> int:
    """How many rows of this many columns to hold at a time."""
    return max(min(1 << 16, (1 << 21) // width), min(width, 2000))


def merged(parts: Iterable[Root]) -> Root:
    """Merge roots in pairs, so that rounding grows with the log of their number."""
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

    triangular_rows = len(block) if _is_triangle(block) else 0
    return dtpqrt(triangular_rows, 32, r, block, overwrite_a=True, overwrite_b=True)[0]


def _is_triangle(matrix: Array) -> bool:
    return matrix.shape[0] == matrix.shape[1] and not np.tril(matrix, -1).any()


def _root_of_tall(block: Array) -> Array:
    """Householder's root of a wide block that has at least as many rows as columns."""
    from scipy.linalg.lapack import dgeqrt

    width = block.shape[1]
    return np.triu(dgeqrt(min(96, width), block, overwrite_a=True)[0][:width])


def _root_of_products(block: Array) -> Array | None:
    """Cholesky's root of some centred columns, or None if they are too nearly dependent for it."""
    products = block.T @ block
    sizes = np.sqrt(products.diagonal())
    if not sizes.min() > 1e-100:
        return None
    try:
        lower = np.linalg.cholesky(products / sizes / sizes[:, None])
    except np.linalg.LinAlgError:
        return None
    # An inflation factor is at least 1 over the square of the column's pivot.
    if lower.diagonal().min() ** 2 * _MOST_INFLATION < 1:
        return None
    if np.square(_inverse_of_lower(lower)).sum(axis=0).max() > _MOST_INFLATION:
        return None
    return (lower * sizes[:, None]).T


def _inverse_of_lower(lower: Array) -> Array:
    # SciPy takes a sixth as long, but loads slowly.
    if len(lower) < _WIDE:
        return np.linalg.inv(lower)
    from scipy.linalg.lapack import dtrtri

    return dtrtri(lower.T)[0].T


def _read(
    arrays: list[Array],
    names: Sequence[str],
    weights: Array | None,
    start: int,
    all_rows: int,
    single: Collection[int],
) -> Root:
    """The root of the complete rows in one chunk, which begins at the row `start`."""
    rounding, column = np.empty(len(names)), 1
    rounding.fill(_DOUBLE_EPS)
    for array in arrays:
        count = 1 if array.ndim == 1 else array.shape[1]
        if array.itemsize == 4:
            rounding[column : column + count] = _SINGLE_EPS
        column += count
    if single:
        rounding[list(single)] = _SINGLE_EPS
    is_short = all_rows < len(names)
    if weights is None or weights.min(initial=1) > 0:
        root = _read_complete(arrays, weights, rounding, 0, is_short)
        if root is not None:
            return root
    table = np.column_stack(arrays)
    counted = np.full(len(table), True) if weights is None else weights != 0
    infinite = np.argwhere(np.isinf(table) & counted[:, None])
    if len(infinite):
        row, column = infinite[0]
        raise ValueError(
            f"{names[column + 1]} is infinite at row {start + row}; fix the value, "
            "or set it to NaN to drop the row"
        )
    kept = counted & ~np.isnan(table).any(axis=1)
    if weights is not None:
        kept &= ~np.isnan(weights)
        weights = weights[kept]
    root = _read_complete([table[kept]], weights, rounding, int((counted & ~kept).sum()), is_short)
    assert root is not None
    return root


def _read_complete(
    arrays: list[Array], weights: Array | None, rounding: Array, dropped: int, is_short: bool
) -> Root | None:
    """The root, or None if some value is not finite.

    Data with very many columns and fewer rows are their own root, once they are centred.
    """
    rows, width = len(arrays[0]), len(rounding)
    stays_whole = is_short and width >= _WIDE
    r = np.zeros((1 if stays_whole else width, width), order="F")
    scaling = np.zeros((2, width))
    scaling[0] = UNSEEN
    scaling[0, CONSTANT] = 1.0
    root_weights, root_unit = None, 1.0
    if not rows:
        return Root(r, scaling, rounding, 0, dropped)
    if weights is not None:
        root_unit = 2.0 ** -math.frexp(math.sqrt(weights.max()))[1]
        root_weights = np.sqrt(weights) * root_unit
    reader = kernel.Reader(arrays, root_weights)
    by_products, found = _BY_PRODUCTS <= width <= rows // 2, None
    if by_products or width >= _WIDE:
        block = np.empty((rows, width), order="F")
        if not reader.lay_out(block, r, scaling):
            return None
        found = _root_of_products(block) if by_products else None
    if found is not None:
        r = found
    elif rows >= width >= _WIDE and not stays_whole:
        r = np.asfortranarray(_root_of_tall(block))
    elif width >= _WIDE:
        r = _absorb(r, block)
        if stays_whole:
            block[:, CONSTANT] = 0.0
            r = np.asfortranarray(np.vstack([r, block]))
    elif not reader.read(r, scaling):
        return None
    return Root(r, scaling, rounding, rows, dropped, root_unit)
