"""The tests of a block of sparse candidates, at a cost that follows their stored entries."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from lindley._kernels import sparse as kernel
from lindley.checks import Array
from lindley.marginal.single_columns import Tester, Tests, Workspace, aligned_zeros

# The column of the kernel's sums that has Σ |x|.
_SIZES = -2


class SparseTester(Tester):
    """A `Tester` whose blocks are SciPy's CSC or CSR matrices, with no entry given twice."""

    @cached_property
    def targets_by_row(self) -> Array:
        height, width = len(self.used), self.width + -self.width % kernel.TARGET_LANES
        zeros = aligned_zeros(1, height * width)[0, : height * width].reshape(height, width)
        return self.lay_out(zeros.T).T

    def test(
        self, block: Any, code: float, first: int, work: Workspace, out: Tests, whole: bool
    ) -> tuple[float, float]:
        """As `Tester.test`. The range is always that of all of the block's values."""
        values, is_by_rows = np.ascontiguousarray(block.data, np.float64), block.format == "csr"
        places, starts = map(np.ascontiguousarray, (block.indices, block.indptr))
        sums = kernel.sweep(
            values, places, starts, is_by_rows, block.shape[1], code, self.targets_by_row
        )
        low, high, gaps = values.min(initial=0), values.max(initial=0), None
        if np.isnan(low) or low <= code <= high:
            gaps = self._listed(block, np.isnan(values) | (values == code))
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

    def _listed(self, block: Any, is_wanted: Array) -> tuple[Array, Array]:
        """The rows in use of some entries, by candidate, as the kernels take gaps."""
        entries = np.flatnonzero(is_wanted)
        lines, across = np.searchsorted(block.indptr, entries, "right") - 1, block.indices[entries]
        rows, columns = (lines, across) if block.format == "csr" else (across, lines)
        rows, columns = rows[self.used[rows]], columns[self.used[rows]]
        starts = np.append(0, np.bincount(columns, minlength=block.shape[1]).cumsum())
        return starts, rows[np.argsort(columns, kind="stable")].astype(np.intp)
