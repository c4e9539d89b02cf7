"""The tests of a block of candidates against some outcomes that share their rows."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property
from statistics import NormalDist
from typing import Literal, NamedTuple

import numpy as np

from lindley._kernels import genotypes
from lindley._kernels import scan as kernel
from lindley._kernels.evidence import Tables
from lindley._kernels.slopes import finish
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
# Beside so many targets, this many genotypes repay the tables in which their sums are looked up.
_FEWEST_LOOKED_UP = 200
# Bayes factors are tabled for candidates that miss fewer rows than this.
_TABLED_GAPS = 1024
# The rows and candidates that are copied for BLAS at a time.
_COPIED_ROWS, _COPIED_COLUMNS = 2048, 256
# The columns that follow the products in the kernel's sums.
_SQUARES, _GAPS, _SHIFT = range(-kernel.EXTRA_SUMS, 0)


class Tests(NamedTuple):
    """A row for each candidate and a column for each outcome. `k` is the full model's rank."""

    log_bf10: Array
    beta: Array
    se: Array
    n: Array
    status: Array
    k: Array

    @classmethod
    def empty(cls, shape: tuple[int, int]) -> Tests:
        kinds = (float, float, float, np.int32, np.uint8, np.int16)
        return cls._make(np.empty(shape, kind) for kind in kinds)

    @np.errstate(divide="ignore", invalid="ignore", over="ignore")
    def p_values(self, at: Array | slice) -> Array:
        """The two-sided p-values of beta / se, at some places of the flattened tests."""
        from scipy.special import stdtr

        _, beta, se, n, status, k = (field.ravel()[at] for field in self)
        return np.where(status == OK, 2 * stdtr(n - k, -np.abs(beta / se)), 1.0)

    @np.errstate(over="ignore")
    def may_reach(self, p_value: float, at: slice) -> Array:
        """Which tests could have so small a p-value, as Student's tails exceed the normal's."""
        least = -NormalDist().inv_cdf(p_value / 2)
        return np.abs(self.beta.ravel()[at]) >= least * self.se.ravel()[at]


@dataclass
class Workspace:
    """What one thread keeps from block to block.

    `sums` are those of the latest block, and `is_plain` marks the candidates that were tested from
    them and have no gaps. If it held only genotypes, `words` has them packed.
    """

    saw_nan: bool = False
    buffers: dict[str, Array] = field(default_factory=dict)
    tables: dict[tuple[Tester, int], Tables] = field(default_factory=dict)
    sums: Array = field(default_factory=lambda: np.empty((0, 0)))
    is_plain: Array = field(default_factory=lambda: np.empty(0, bool))
    words: Array | None = None

    def again(self, block: Array, candidates: Array) -> tuple[Array, Array, Array]:
        """Where some plain candidates are quickest to read: a block, its sums, and their places."""
        if self.words is None:
            return block, self.sums, candidates
        wanted, places = np.unique(candidates, return_inverse=True)
        sums = self.sums[wanted]
        values = genotypes.unpack(self.words.take(wanted, axis=1).T.copy(), sums[:, _SHIFT])
        return values[: len(block)], sums, places

    def matrix(self, name: str, rows: int, width: int) -> Array:
        """Memory that is used again for each block, as fresh pages cost more than short columns."""
        if name not in self.buffers or len(self.buffers[name]) < rows * width:
            self.buffers[name] = np.empty(rows * width)
        return self.buffers[name][: rows * width].reshape(rows, width)


class Tester:
    """Tests candidates against some outcomes (n, t), beside their design's kept columns.

    Its `columns` are an orthonormal basis Q of the constant and the kept columns, and then each
    outcome's residual e at unit length. A candidate x explains the share (x'e)² / (x'x - |Q'x|²) of
    e, so one pass over x gives all that its tests need. With weights, every row is first multiplied
    by its entry in `roots`.
    """

    def __init__(self, group: Outcomes, prior: Prior) -> None:
        design, outcomes, outcome_names, _, used = group
        assert design.rows is not None
        self.outcomes, self.used, self.prior, self.n = outcomes, used, prior, design.root.n
        self.rows = rows = slice(None) if self.n == len(used) else np.flatnonzero(used)
        root, kept, null = design.root, design.rows.predictors[0][:], design.models[1].columns
        self.weights, self.roots = design.rows.weights, None
        if self.weights is not None:
            relative = self.weights[rows] / self.weights[rows].max()
            self.roots = np.sqrt(relative / relative.mean())
        matrix, pivots, floor = root.reduce(null)
        self.kept, self.k_null = kept[:, [place - 1 for place in pivots[1:]]], len(pivots)
        self.width = self.k_null + outcomes.shape[1]
        # How much of a residual the kept columns' own rounding could account for.
        rounding_error = float(np.sum(floor[pivots] / np.abs(matrix[range(len(pivots)), pivots])))
        # A residual with less than this share of its sum of squares needs `_test_alone`.
        self.least_share = max(1e-5, (4 * rounding_error) ** 2)
        self.columns = np.empty((self.width, self.n))
        basis, left = self.columns[: self.k_null], self.columns[self.k_null :]
        self._fill_basis(basis, root.scaling[:, pivots[1:]], matrix[1 : len(pivots), pivots[1:]])
        sizes, uncentred = self._fill_residuals(left, basis)
        lengths = _lengths(left)
        noise = 20 * np.finfo(outcomes.dtype).eps + 1e-12 + 4 * rounding_error
        # fit_nested refuses an outcome that is constant, or that the kept columns fit exactly.
        for j in np.flatnonzero(lengths <= noise * uncentred).tolist():
            names = [*design.names[:-1], outcome_names[j]]
            own = Root.of([kept, outcomes[:, j]], names, self.weights)
            fit_nested(own, null, [], len(names) - 1, names)
        if (too_long := np.log10(lengths) + np.log10(sizes) > 308).any():
            name = outcome_names[too_long.argmax()]
            raise ValueError(f"{name} is so large that its sum of squares overflows; rescale it")
        self.norms = lengths * sizes
        left /= lengths[:, None]

    def _fill_basis(self, basis: Array, scaling: Array, triangle: Array) -> None:
        """Q = X R⁻¹ for the centred kept columns, made orthonormal again by Cholesky."""
        basis[CONSTANT] = 1.0
        if len(triangle):
            centred = self.kept[self.rows].T * scaling[0, :, None]
            centred -= scaling[1, :, None]
            np.matmul(np.linalg.inv(triangle).T, centred, out=basis[1:])
        if self.roots is not None:
            basis *= self.roots
        if len(triangle):
            basis[1:] = np.linalg.inv(np.linalg.cholesky(basis @ basis.T))[1:] @ basis
        basis[CONSTANT] /= math.sqrt(self.n)

    def _fill_residuals(self, left: Array, basis: Array) -> tuple[Array, Array]:
        """Returns the sizes that the outcomes were divided by, and their lengths before the fit."""
        left[:] = self.outcomes[self.rows].T
        largest = np.maximum(left.max(axis=1), -left.min(axis=1))
        sizes = np.ldexp(1.0, np.frexp(largest)[1] - 1)
        left /= sizes[:, None]
        lengths = _lengths(left if self.roots is None else left * self.roots)
        left -= left.mean(axis=1, keepdims=True)
        if self.roots is not None:
            left *= self.roots
        for _ in range(2):
            left -= np.dot(left @ basis.T, basis)
        return sizes, lengths

    def lay_out(self, out: Array, weighted: bool = True) -> Array:
        """Put the columns in zeros that have a value for each of the data's rows, or more.

        If `weighted` they are the kernels' targets, whose products with raw candidates are wanted.
        """
        values = self.columns[: len(out)]
        if weighted and self.roots is not None:
            values = values * self.roots
        out[: len(values), : len(self.used)][:, self.rows] = values
        return out

    @cached_property
    def targets(self) -> Array:
        """A row for each target that a sweep takes. Beside BLAS, that is the constant alone."""
        count = -(-self.width // kernel.TARGET_GROUP) * kernel.TARGET_GROUP
        if self.width == kernel.NARROW_TARGETS:
            count = self.width
        # Short columns are read in whole cache lines, of up to 64 values.
        padded = len(self.used) + -len(self.used) % 64 + 8
        return self.lay_out(aligned_zeros(1 if count > _MOST_SWEPT else count, padded))

    @cached_property
    def targets_by_row(self) -> Array:
        return self.lay_out(np.zeros((len(self.used), self.width)).T).T

    @cached_property
    def columns_by_row(self) -> Array:
        return self.lay_out(aligned_zeros(len(self.used) + 1, self.width).T, weighted=False).T

    def test(
        self, block: Array, code: float, first: int, work: Workspace, out: Tests, whole: bool
    ) -> tuple[float, float]:
        """Fill `out` for a block that starts at candidate `first`, where `code` marks a gap.

        Returns the range of 0 and some values: with `whole` all of the block's, found in the same
        pass, and otherwise a sample of the most variable column, where an odd value would be.
        """
        seen = kernel.empty_range(block.dtype) if whole else None
        sums, gaps = self._sums(block, code, work, seen), None
        has_nan, has_gaps, most_variable = kernel.survey(sums)
        if has_nan and not work.saw_nan:
            work.saw_nan = True
            return self.test(block, code, first, work, out, whole)
        if has_gaps:
            used = np.packbits(np.pad(self.used, (0, -len(self.used) % 64)), bitorder="little")
            gaps = kernel.list_gaps(block, code, used.view("<u8").astype(np.uint64))
        waiting = self._finish(sums, gaps, block.dtype, work, out)
        for j in self._varying(block, code, waiting, sums):
            self._test_alone(block[:, j], code, first + j, Tests(*(values[j] for values in out)))
        if seen is None:
            seen = block[:: len(block) // 4096 + 1, most_variable]
        low, high = (extreme.reduce(seen, axis=None, initial=0) for extreme in (np.fmin, np.fmax))
        return float(low), float(high)

    def _is_complete(self, code: float) -> bool:
        """Whether every row counts alike, and only NaN could be a gap."""
        return self.n == len(self.used) and self.roots is None and math.isnan(code)

    def _finish(
        self,
        sums: Array,
        gaps: tuple[Array, Array] | None,
        dtype: np.dtype,
        work: Workspace,
        out: Tests,
    ) -> Array:
        """Fill `out` from the sums, and list the candidates that are still untested."""
        rounding = (16 * (2.0**-23 if dtype == np.float32 else 2.5e-14)) ** 2
        null = (self.k_null, self.norms, self.n, self.least_share + rounding, rounding)
        f2, missing = work.matrix("f2", *out.beta.shape), None
        if gaps is None or not len(gaps[1]):
            work.is_plain = done = finish(sums, *null, f2, out.beta, out.se)
            out.n[:] = self.n
        else:
            done = finish(sums, *null, f2, out.beta, out.se, *gaps, self.columns_by_row)
            counts = np.diff(gaps[0]).astype(np.intc)
            out.n[:], missing = (self.n - counts)[:, None], counts * done
            work.is_plain = done & (counts == 0)
        work.sums, out.status[:], out.k[:] = sums, OK, self.k_null + 1
        waiting = np.flatnonzero(~done)
        f2[waiting] = 0.0
        self._evidence(f2, missing, work, out.log_bf10)
        out.log_bf10[waiting], out.beta[waiting], out.se[waiting] = 0.0, np.nan, np.nan
        out.status[waiting] = np.where(out.n[waiting] > 1, IS_CONSTANT, TOO_FEW_ROWS)
        return waiting

    def _sums(self, block: Array, code: float, work: Workspace, seen: Array | None) -> Array:
        """For each candidate, its products with the targets and the kernel's extra sums."""
        (rows, count), work.words = block.shape, None
        if self.width <= _MOST_SWEPT:
            sums = work.matrix("sums", count, len(self.targets) + kernel.EXTRA_SUMS)
            careful = work.saw_nan or not self._is_complete(code)
            kernel.sweep(block, careful, code, self.targets, sums, seen)
            return sums
        sums = work.matrix("sums", count, self.width + kernel.EXTRA_SUMS)
        if count >= _FEWEST_LOOKED_UP:
            work.words = genotypes.sweep(block, code, self.targets_by_row, sums)
            if work.words is not None:
                return sums
        buffer = work.matrix("copy", _COPIED_ROWS, _COPIED_COLUMNS).ravel()
        for columns in spans(count, _COPIED_COLUMNS):
            part, totals = block[:, columns], sums[columns]
            for span in spans(rows, _COPIED_ROWS):
                shape = (span.stop - span.start, part.shape[1])
                kernel.clean(part, code, self.targets, totals, span.start, shape[0], buffer, seen)
                order: Literal["C", "F"] = "F" if part.strides[0] == part.itemsize else "C"
                values = buffer[: shape[0] * shape[1]].reshape(shape, order=order)
                with np.errstate(all="ignore"):
                    totals[:, : self.width] += (self.targets_by_row[span].T @ values).T
        return sums

    def _evidence(self, f2: Array, gaps: Array | None, work: Workspace, out: Array) -> None:
        """Fill `out` with the log Bayes factors of f2, for candidates that miss `gaps` rows."""
        most, k = 0 if gaps is None else int(gaps.max()), self.k_null + 1
        if self.n <= k:
            return
        if gaps is not None and most >= _TABLED_GAPS:
            n = np.repeat(np.maximum(self.n - gaps, k), f2.shape[1])
            out[:] = log_bfs(self.prior, f2.ravel(), n, k, self.k_null).reshape(f2.shape)
            return
        count = min(_TABLED_GAPS, self.n - k) if most else 1
        if (self, count) not in work.tables:
            work.tables[self, count] = tables(
                self.prior, self.n - np.arange(count), np.full(count, k), self.k_null
            )
        index = np.repeat(gaps, f2.shape[1]) if gaps is not None and most else None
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
        root = Root.of([self.kept, x, self.outcomes], names, self.weights, threads=1)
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
        out.status[:], out.k[:] = np.where(tested, OK, EXPLAINED), k
        out.log_bf10[:] = np.where(tested, evidence, 0)
        out.beta[:], out.se[:] = np.where(tested, slopes, np.nan)


def _lengths(rows: Array) -> Array:
    return np.sqrt(np.vecdot(rows, rows))
