"""The tests of a block of sparse candidates, at a cost that follows their stored entries."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from lindley._kernels import sparse as kernel
from lindley._kernels.grouped import in_groups
from lindley.checks import Array
from lindley.marginal.single_columns import Tester, Tests, Workspace
from lindley.memory import aligned_zeros

# The column of the kernel's sums that has Σ |x|.
_SIZES = -2


class SparseTester(Tester):
    """A `Tester` whose blocks are SciPy's CSC or CSR matrices, with no entry given twice."""

    @cached_property
    def targets_by_row(self) -> Array:
        height = len(self.used)
        width = self.width + (kernel.FIRST_TARGETS - self.width) % kernel.TARGET_LANES
        zeros = aligned_zeros(1, height * width)[0, : height * width].reshape(height, width)
        return self.lay_out(zeros.T).T

    def test(
        self, block: Any, code: float, first: int, work: Workspace, out: Tests, whole: bool
    ) -> tuple[float, float]:
        """As `Tester.test`. The range is always that of all of the block's values."""
        values, is_by_rows = np.ascontiguousarray(block.data, np.float64), block.format == "csr"
        places = np.ascontiguousarray(block.indices)
        starts = np.ascontiguousarray(block.indptr, places.dtype)
        sums = kernel.sweep(
            values, places, starts, is_by_rows, block.shape[1], code, self.targets_by_row
        )
        low, high, gaps = values.min(initial=0), values.max(initial=0), None
        if np.isnan(low) or low <= code <= high:
            gaps = self._by_column(block, np.flatnonzero(np.isnan(values) | (values == code)))[:2]
            low, high = (extreme.reduce(values, initial=0) for extreme in (np.fmin, np.fmax))
        waiting = self._finish(sums, gaps, block.dtype, work, out)
        # A candidate that has only zeros already has its status.
        waiting = waiting[sums[waiting, _SIZES] != 0]
        varying = block[:, waiting].tocsc() if len(waiting) else None
        for at, j in enumerate(waiting.tolist()):
            assert varying is not None
            column = varying[:, at : at + 1].toarray()[:, 0]
            self._test_alone(column, code, first + j, Tests(*(field[j] for field in out)))
        return float(low), float(high)

    def entries_of(self, block: Any, columns: Array) -> tuple[Array, Array, Array]:
        """Some sorted columns' entries on the rows in use: their values, rows and starts."""
        if block.format == "csc":
            block, columns = block[:, columns], np.arange(len(columns))
            entries = np.arange(block.nnz)
        else:
            is_wanted = np.zeros(block.shape[1], np.uint8)
            is_wanted[columns] = True
            entries = kernel.entries_in(np.ascontiguousarray(block.indices), is_wanted)
        starts, rows, entries = self._by_column(block, entries)
        return block.data[entries].astype(np.float64), rows, np.append(starts[columns], len(rows))

    def _by_column(self, block: Any, entries: Array) -> tuple[Array, Array, Array]:
        """Those of some entries that are on rows in use, sorted by column: where each column's
        begin and the last one's end, their rows, and the entries."""
        lines = np.searchsorted(block.indptr, entries.astype(block.indptr.dtype), "right") - 1
        across = block.indices[entries].astype(np.intp)
        rows, columns = (lines, across) if block.format == "csr" else (across, lines)
        at = np.flatnonzero(self.used[rows])
        starts, order = in_groups(columns[at], block.shape[1])
        at = at if order is None else at[order]
        return starts, rows[at], entries[at]
