"""Products of several smooths' columns over many rows, in time that is free of their lengths.

Each cosine is replaced by a cubic spline. A row then has only four B-splines of each input, so two
inputs' products are sums on a two-way grid. A smooth by groups has a set of splines for each group.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

import numpy as np
from scipy import sparse

from lindley._kernels import splines as kernel
from lindley.checks import Array
from lindley.smooth.expansions import (
    ByGroups,
    Collapsed,
    Expansion,
    Truncated,
    cosines_as_splines,
    splines_to_cosines,
)
from lindley.smooth.terms import SmoothTerm

# A term with its number of cells, which is 0 if each distinct point is a cell.
Grid = tuple[SmoothTerm, int]


class SplineSums:
    """The sums over the rows so far, so that lengthening one series repeats no other's."""

    def __init__(self) -> None:
        self._pairs: dict[tuple[Grid, Grid], Array] = {}
        self._columns: dict[Grid, Array] = {}

    @staticmethod
    def serve(expansions: Sequence[Expansion], n: int) -> bool:
        """Whether these may be replaced by splines, and the rows are enough to gain by it."""
        return all(_gains_by_splines(part, n) for part in expansions)

    def products(
        self, expansions: Sequence[Expansion], pieces: Iterable[tuple[slice, Array]], count: int
    ) -> tuple[Array, Array]:
        """The columns' weighted Gram matrix, and their products with `count` rows of values.

        Each piece is a slice of the rows and those values, of which the first are the weights.
        """
        grids = [(part.term, _cells(part)) for part in expansions]
        parts = dict(zip(grids, expansions))
        pairs = list(itertools.combinations_with_replacement(grids, 2))
        self._pairs = {pair: self._pairs[pair] for pair in pairs if pair in self._pairs}
        sizes = {grid: _groups(grid[0]) * _splines_in_a_group(grid) for grid in grids}
        self._read(pieces, count, pairs, sizes)
        edges = np.cumsum([0, *(part.width for part in expansions)]).tolist()
        spans = dict(zip(grids, itertools.starmap(slice, itertools.pairwise(edges))))
        gram = np.empty((edges[-1], edges[-1]))
        for first, second in pairs:
            sums = self._pairs[first, second]
            if first == second:
                offsets, size = np.arange(3, -4, -1), len(sums)
                sums = sparse.dia_array((sums.T, offsets), shape=(size, size)) @ _table(
                    parts[first]
                )
            else:
                sums = _to_columns(parts[second], sums.T).T
            block = _to_columns(parts[first], sums)
            gram[spans[first], spans[second]], gram[spans[second], spans[first]] = block, block.T
        return gram, np.vstack([_to_columns(parts[g], self._columns[g].T) for g in grids])

    def _read(
        self,
        pieces: Iterable[tuple[slice, Array]],
        count: int,
        pairs: list[tuple[Grid, Grid]],
        sizes: dict[Grid, int],
    ) -> None:
        # An input's products with itself lie on seven diagonals.
        new_pairs = {
            (first, second): np.zeros((sizes[first], 7 if first == second else sizes[second]))
            for first, second in pairs
            if (first, second) not in self._pairs
        }
        if not new_pairs:
            return
        new_columns = {g: np.zeros((count, sizes[g])) for g in sizes if g not in self._columns}
        for span, values in pieces:
            splines = {grid: _splines(grid, span) for grid in sizes}
            for (first, second), sums in new_pairs.items():
                if first == second:
                    kernel.add_squares(*splines[first], values[0], sums)
                else:
                    kernel.add_pairs(*splines[first], *splines[second], values[0], sums)
            for grid, sums in new_columns.items():
                kernel.add_columns(*splines[grid], values, sums)
        self._pairs |= new_pairs
        self._columns |= new_columns


def _gains_by_splines(part: Expansion, n: int) -> bool:
    if isinstance(part, ByGroups):
        return _gains_by_splines(part.curve, n // _groups(part.term))
    return isinstance(part, Collapsed) or (part.is_like_splines and n > 4 * _cells(part))


def _cells(part: Expansion) -> int:
    if isinstance(part, ByGroups):
        return _cells(part.curve)
    return 0 if isinstance(part, Collapsed) else max(128, 2 * part.width)


def _groups(term: SmoothTerm) -> int:
    return 1 if term.by is None else len(term.by.levels)


def _splines_in_a_group(grid: Grid) -> int:
    term, cells = grid
    return (cells or len(term.distinct[0][0])) + 3


def _table(part: Expansion) -> Array:
    """The columns' coefficients on the B-splines, as (splines, columns)."""
    if isinstance(part, ByGroups):
        return np.einsum("gc,sw->gswc", part.contrasts, _table(part.curve)).reshape(-1, part.width)
    if isinstance(part, Collapsed):
        return np.pad(part.table, ((0, 3), (0, 0)))
    return cosines_as_splines(_cells(part), np.diag(part.sd))


def _to_columns(part: Expansion, sums: Array) -> Array:
    """From a row of sums for each B-spline to one for each column."""
    if isinstance(part, ByGroups):
        by_spline = sums.reshape(_groups(part.term), -1, sums.shape[1]).swapaxes(0, 1)
        contrasted = (part.contrasts.T @ by_spline).reshape(len(by_spline), -1)
        return _to_columns(part.curve, contrasted).reshape(part.width, -1)
    if isinstance(part, Truncated):
        return splines_to_cosines(sums, part.width) * part.sd[:, None]
    return _table(part).T @ sums


def _splines(grid: Grid, span: slice) -> tuple[Array, Array]:
    """For each row, the number of its first B-spline and the values of that and the next three."""
    term, cells = grid
    if cells:
        first, values = kernel.locate(term.u[0][span], cells)
    else:
        first = term.distinct[1][span].astype(np.intc)
        values = np.tile([1.0, 0.0, 0.0, 0.0], (len(first), 1))
    if term.by is not None:
        first += term.by.codes[span].astype(np.intc) * _splines_in_a_group(grid)
    return first, values
