"""The tests of a block of candidates against some outcomes that share their rows."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from lindley._kernels import scan as kernel
from lindley._kernels.evidence import Tables
from lindley.checks import Array
from lindley.design import Outcomes
from lindley.linear.nested import fit_nested
from lindley.linear.root import CONSTANT, Root
from lindley.marginal.integrals import log_bfs, tables
from lindley.memory import aligned_zeros
from lindley.parallel import spans
from lindley.priors import Prior

STATUSES = ("ok", "constant", "collinear", "too few rows", "outcome explained")
OK, IS_CONSTANT, COLLINEAR, TOO_FEW_ROWS, EXPLAINED = range(5)
# With more targets than this, BLAS is worth the copy that it needs.
_MOST_SWEPT = 3 * kernel.TARGET_GROUP
# Bayes factors are tabled for candidates that miss fewer rows than this.
_TABLED_GAPS = 1024
# The rows and candidates that are copied for BLAS at a time.
_COPIED_ROWS, _COPIED_COLUMNS = 2048, 256
# The columns that follow the products in the kernel's sums.
_SQUARES, _GAPS, _SHIFT = range(-kernel.EXTRA_SUMS, 0)


class Tests(NamedTuple):
    """A row for each candidate and a column for each outcome."""

    log_bf10: Array
    beta: Array
    se: Array
    n: Array
    status: Array


@dataclass
class Workspace:
    """What one thread keeps from block to block."""

    saw_nan: bool = False
    buffer: Array | None = None
    tables: dict[tuple[Tester, int], Tables] = field(default_factory=dict)


class Tester:
    """Tests candidates against some outcomes (n, t), beside their design's kept columns.

    The targets are an orthonormal basis Q of the constant and the kept columns, and then each
    outcome's residual e at unit length. All are 0 on unused rows. A candidate x explains the share
    (x'e)² / (x'x - |Q'x|²) of e, so one pass over x gives all that its tests need.
    """

    def __init__(self, group: Outcomes, prior: Prior) -> None:
        design, outcomes, outcome_names, _, used = group
        assert design.rows is not None
        self.outcomes, self.used, self.prior = outcomes, used, prior
        self.n, count = design.root.n, outcomes.shape[1]
        root, kept, null = design.root, design.rows.predictors[0][:], design.models[1].columns
        names = design.names[:-1]
        matrix, pivots, floor = root.reduce(null)
        self.kept, self.k_null = kept[:, [place - 1 for place in pivots[1:]]], len(pivots)
        # How much of a residual the kept columns' own rounding could account for.
        rounding_error = float(np.sum(floor[pivots] / np.abs(matrix[range(len(pivots)), pivots])))
        # A residual with less than this share of its sum of squares needs `_test_alone`.
        self.least_share = max(1e-5, (4 * rounding_error) ** 2)
        basis = np.linalg.qr(np.column_stack([np.ones(self.n), _centred(self.kept[used])[0]]))[0]
        basis[:, CONSTANT] = 1 / math.sqrt(self.n)
        left, sizes, uncentred = _centred(outcomes[used])
        for _ in range(2):
            left -= basis @ (basis.T @ left)
        lengths = np.linalg.norm(left, axis=0)
        noise = 20 * np.finfo(outcomes.dtype).eps + 1e-12 + 4 * rounding_error
        # fit_nested refuses an outcome that is constant, or that the kept columns fit exactly.
        for j in np.flatnonzero(lengths <= noise * uncentred).tolist():
            own = [*names, outcome_names[j]]
            fit_nested(Root.of([kept[used], outcomes[used, j]], own), null, [], len(names), own)
        if (too_long := np.log10(lengths) + np.log10(sizes) > 308).any():
            name = outcome_names[too_long.argmax()]
            raise ValueError(f"{name} is so large that its sum of squares overflows; rescale it")
        self.norms, self.width = lengths * sizes, self.k_null + count
        self.by_row = aligned_zeros(len(used) + 1, self.width)
        self.by_row[np.flatnonzero(used), : self.width] = np.hstack([basis, left / lengths])
        groups = -(-self.width // kernel.TARGET_GROUP)
        swept = self.width <= _MOST_SWEPT
        # BLAS reads `by_row`, and the kernel then needs only the constant.
        self.targets = aligned_zeros(groups * kernel.TARGET_GROUP if swept else 1, len(used))
        filled = self.width if swept else 1
        self.targets[:filled, : len(used)] = self.by_row[:-1, :filled].T

    def test(
        self, block: Array, code: float, first: int, work: Workspace, out: Tests, whole: bool
    ) -> tuple[float, float]:
        """Fill `out` for a block that starts at candidate `first`, where `code` marks a gap.

        Returns the range of 0 and some values: with `whole` all of the block's, found in the same
        pass, and otherwise a sample of the most variable column, where an odd value would be.
        """
        seen = kernel.empty_range(block.dtype) if whole else None
        sums = self._sums(block, code, work, seen)
        marks = kernel.mark(block, code) if sums[:, _GAPS].any() else None
        rounding = (16 * (2.0**-23 if block.dtype == np.float32 else 2.5e-14)) ** 2
        f2 = np.empty(out.beta.shape)
        design = (
            self.by_row,
            self.k_null,
            self.norms,
            self.n,
            self.least_share + rounding,
            rounding,
        )
        gaps, done = kernel.finish(sums, marks, *design, f2, out.beta, out.se)
        out.n[:], out.status[:] = (self.n - gaps)[:, None], OK
        self._evidence(f2, np.where(done, gaps, 0), work, out.log_bf10)
        waiting = np.flatnonzero(~done)
        out.log_bf10[waiting] = 0.0
        reasons = np.where(self.n - gaps[waiting] > 1, IS_CONSTANT, TOO_FEW_ROWS)
        out.status[waiting] = reasons[:, None]
        for j in self._varying(block, code, waiting, sums):
            self._test_alone(block[:, j], code, first + j, Tests(*(values[j] for values in out)))
        if seen is None:
            seen = block[:: len(block) // 4096 + 1, sums[:, _SQUARES].argmax()]
        low, high = (extreme.reduce(seen, axis=None, initial=0) for extreme in (np.fmin, np.fmax))
        return float(low), float(high)

    def _sums(self, block: Array, code: float, work: Workspace, seen: Array | None) -> Array:
        """For each candidate, its products with the targets and the kernel's extra sums."""
        rows, count = block.shape
        if self.width <= _MOST_SWEPT:
            sums = np.empty((count, len(self.targets) + kernel.EXTRA_SUMS))
            if self.n == rows and math.isnan(code) and not work.saw_nan:
                kernel.sweep(block, False, code, self.targets, sums, seen)
                work.saw_nan = bool(np.isnan(sums[:, CONSTANT]).any())
                if not work.saw_nan:
                    return sums
            kernel.sweep(block, True, code, self.targets, sums, seen)
            return sums
        sums = np.empty((count, self.width + kernel.EXTRA_SUMS))
        if work.buffer is None:
            work.buffer = np.empty(_COPIED_ROWS * _COPIED_COLUMNS)
        for columns in spans(count, _COPIED_COLUMNS):
            part, totals = block[:, columns], sums[columns]
            for span in spans(rows, _COPIED_ROWS):
                shape = (span.stop - span.start, part.shape[1])
                kernel.clean(
                    part, code, self.targets, totals, span.start, shape[0], work.buffer, seen
                )
                order: Literal["C", "F"] = "F" if part.strides[0] == part.itemsize else "C"
                values = work.buffer[: shape[0] * shape[1]].reshape(shape, order=order)
                with np.errstate(all="ignore"):
                    totals[:, : self.width] += (self.by_row[span, : self.width].T @ values).T
        return sums

    def _evidence(self, f2: Array, gaps: Array, work: Workspace, out: Array) -> None:
        """Fill `out` with the log Bayes factors of f2, for candidates that miss `gaps` rows."""
        most, k = int(gaps.max()), self.k_null + 1
        if most >= _TABLED_GAPS or self.n <= k:
            n = np.repeat(np.maximum(self.n - gaps, k), f2.shape[1])
            out[:] = log_bfs(self.prior, f2.ravel(), n, k, self.k_null).reshape(f2.shape)
            return
        count = min(_TABLED_GAPS, self.n - k) if most else 1
        if (self, count) not in work.tables:
            work.tables[self, count] = tables(
                self.prior, self.n - np.arange(count), np.full(count, k), self.k_null
            )
        index = np.repeat(gaps, f2.shape[1]) if most else None
        work.tables[self, count].read(f2.reshape(-1), out.reshape(-1), index)

    def _varying(self, block: Array, code: float, waiting: Array, sums: Array) -> list[int]:
        """Those of the untested candidates that are not plainly constant."""
        varying = []
        for span in spans(len(waiting), max(1, (1 << 20) // len(block))):
            places = waiting[span]
            same = sums[places, _SQUARES] == 0
            # In double precision alone, a square can underflow.
            if block.dtype == np.float64 and same.any():
                values = block[:, places[same]]
                present = (values != code) & ~np.isnan(values)
                differs = present & (values != sums[places[same], _SHIFT])
                same[same] = ~differs[self.used].any(axis=0)
            varying += places[~same].tolist()
        return varying

    def _test_alone(self, values: Array, code: float, place: int, out: Tests) -> None:
        """One candidate by its own root, as `arrays.compare` would test it."""
        x = np.where(self.used & (values != code), values, np.nan)
        own, count = self.k_null, len(out.n)
        names = ["kept"] * own + [f"candidates[{place}]"] + ["y"] * count
        root = Root.of([self.kept, x, self.outcomes], names, threads=1)
        matrix, pivots, _ = root.reduce(range(len(names)), own + 1)
        k = len(pivots)
        if root.n <= k or own not in pivots:
            constant = root.reduce([CONSTANT, own], 1).explained(1)
            out.status[:] = IS_CONSTANT if constant else TOO_FEW_ROWS if root.n <= k else COLLINEAR
            return
        along, rss = matrix[k - 1, own + 1 :], np.square(matrix[k:, own + 1 :]).sum(axis=0)
        null = root.reduce([*range(own), *range(own + 1, len(names))], own)
        tested = null.matrix[k - 1 :, own:].any(axis=0)
        pivot, powers = matrix[k - 1, own], np.frexp(root.unit)[1]
        # A slope beyond the range of a float is infinite, and does not stop the scan.
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            evidence = log_bfs(self.prior, along**2 / rss, root.n, k, k - 1)
            in_root = along / pivot, np.sqrt(rss / (root.n - k)) / abs(pivot)
            slopes = np.ldexp(in_root, powers[own] - powers[own + 1 :])
        out.status[:] = np.where(tested, OK, EXPLAINED)
        out.log_bf10[:] = np.where(tested, evidence, 0)
        out.beta[:], out.se[:] = np.where(tested, slopes, np.nan)


def _centred(columns: Array) -> tuple[Array, Array, Array]:
    """Columns less their means, in units of their sizes; those sizes; and their former lengths."""
    sizes = np.ldexp(1.0, np.frexp(np.abs(columns).max(axis=0))[1] - 1)
    scaled = np.divide(columns, sizes, dtype=np.float64)
    lengths = np.linalg.norm(scaled, axis=0)
    scaled -= scaled.mean(axis=0)
    return scaled, sizes, lengths
