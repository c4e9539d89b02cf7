"""Candidates in any kind of array, read a block of columns at a time."""

from __future__ import annotations

import numbers
import sys
from itertools import pairwise
from typing import Any

import numpy as np

from lindley.checks import Array, number, real_array
from lindley.inputs.arrays import require_height
from lindley.parallel import spans

_READ_IN_PLACE = (np.dtype(np.float64), np.dtype(np.float32), np.dtype(np.int8))
# Values in a block that is read in place, bytes in one that is copied, and tests in either.
_VALUES, _BYTES, _PAIRS = 1 << 23, 1 << 24, 1 << 18
# The sizes of the usual codes for a missing value: runs of nines, and the limits of integer types.
_USUAL_CODES = {10**digits - 1 for digits in range(1, 10)} | {
    2**bits - less for bits in (7, 8, 15, 16, 31, 32) for less in (0, 1)
}


def is_sparse(candidates: Any) -> bool:
    """Whether they are one of SciPy's sparse matrices, without loading SciPy to find out."""
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(candidates)


def _as_compressed(candidates: Any, outcomes: int) -> Any:
    """A sparse matrix as CSC with no entry twice; or as CSR, if it is that and makes one block."""
    if candidates.dtype.kind not in "fiub":
        raise TypeError(f"candidates must hold real numbers, not {candidates.dtype}")
    matrix = candidates.reshape(-1, 1) if candidates.ndim == 1 else candidates
    if matrix.dtype == np.longdouble:
        matrix = matrix.astype(np.float64)
    is_one_block = matrix.nnz <= _VALUES and matrix.shape[1] <= _most_columns(outcomes)
    if matrix.format != "csr" or not is_one_block:
        matrix = matrix.tocsc()
    if not matrix.has_canonical_format or len(matrix.data) != matrix.nnz:
        matrix = matrix.copy()
        matrix.sum_duplicates()
        matrix.prune()
    return matrix


def as_matrix(candidates: Any, rows: int, outcomes: int) -> Any:
    """The candidates as something two-dimensional that can be sliced, without reading them."""
    if not hasattr(candidates, "shape") or hasattr(candidates, "column_names"):
        candidates = real_array(candidates, "candidates", keep_single=True)
    if not all(isinstance(size, numbers.Real) for size in candidates.shape):
        raise TypeError("candidates is a lazy table; give an array, as to_dask_array(lengths=True)")
    if any(np.isnan(size) for size in candidates.shape):
        raise ValueError("candidates has chunks of unknown size; call compute_chunk_sizes() first")
    require_height(tuple(candidates.shape), "candidates", rows)
    if is_sparse(candidates):
        candidates = _as_compressed(candidates, outcomes)
    elif is_sparse(getattr(candidates, "_meta", None)):
        raise TypeError("candidates is a dask array of sparse chunks; give one SciPy matrix")
    if len(candidates.shape) == 1:
        vector = candidates if isinstance(candidates, np.ndarray) else np.asarray(candidates)
        return vector[:, None]
    if not candidates.shape[1]:
        raise ValueError("candidates has no columns, so there is nothing to test")
    return candidates


def missing_code(missing: float | None, candidates: Any) -> float:
    """The value that marks a gap, as the candidates store it; NaN if there is none."""
    if missing is None or missing != missing:
        return np.nan
    code = number(missing, "missing")
    if not code and is_sparse(candidates):
        raise ValueError(
            "missing=0 does not go with sparse candidates, whose absent entries are real zeros; "
            "store each gap as NaN, or as another code"
        )
    dtype: np.dtype = getattr(candidates, "dtype", np.dtype(np.float64))
    if dtype.kind in "iu":
        fits = not code % 1 and np.iinfo(dtype).min <= code <= np.iinfo(dtype).max
    else:
        fits = dtype.kind != "f" or abs(code) <= float(np.finfo(dtype).max)
    if not fits:
        raise ValueError(f"missing is {missing}, which candidates of type {dtype} cannot hold")
    return float(dtype.type(code)) if dtype.kind == "f" else code


def is_searched_whole(block: Array, first: int, integers: bool) -> bool:
    """Whether to look for an undeclared code in every value of a block, or just in a sample.

    That adds a few percent to a scan of integers, but a sixth to one of floats. So floats get it
    only in the first blocks, and only if they could be genotypes, which have no negative fractions.
    """
    if integers or is_sparse(block):
        return True
    head = block[:64, 0]
    return first * len(block) < _VALUES and not np.any(np.modf(head)[0] < 0)


def refuse_undeclared_code(block: Array, first: int, low: float, high: float) -> None:
    """Raise if a block's least or greatest value looks like a code for a missing one.

    The block starts at candidate `first`, and [low, high] is the range of 0 and the values seen.
    """
    for code, far_end in ((low, high), (high, low)):
        if not (code and code.is_integer() and _stands_apart(code, *sorted((far_end, 0)))):
            continue
        if others := _range_beside(_as_dense_values(block), code, far_end):
            column = int((block == code).sum(axis=0).astype(bool).argmax())
            raise ValueError(
                f"candidates[{first + column}] holds {code:.0f}, which looks like a code for a "
                f"missing value, as the other values run from {others[0]:g} to {others[1]:g}. If "
                f"it is one, pass missing={code:.0f}; if it is a real value, pass missing=np.nan"
            )


def _as_dense_values(block: Any) -> Array:
    """A block's values. Those of a sparse one are laid out anyhow, with some of its zeros."""
    if not is_sparse(block):
        return block
    n_zeros = min(block.shape[0] * block.shape[1] - block.nnz, 30)
    return np.append(block.data, np.zeros(n_zeros, block.dtype))[None]


def _range_beside(block: Array, code: float, far_end: float) -> tuple[float, float] | None:
    """The range of a block's other values, if its extreme `code` stands apart from them."""
    least, greatest, count = np.inf, -np.inf, 0
    width = max(4096 // len(block), 1)
    # More values can only close the gap, so real data are cleared at once or by their first few.
    for start in range(0, block.shape[1] + width, width):
        if not _stands_apart(code, min(least, far_end, 0), max(greatest, far_end, 0)):
            return None
        values = block[:, start : start + width]
        if (others := values[(values != code) & (values == values)]).size:
            least, greatest = min(least, float(others.min())), max(greatest, float(others.max()))
            count += others.size
    # A few values can leave a gap by chance, and two distinct ones are just a dummy variable.
    convincing = count >= 30 or (least >= 0 and greatest <= 2)
    return (least, greatest) if convincing and least < greatest else None


def _stands_apart(code: float, low: float, high: float) -> bool:
    """Whether a whole number looks like a code beside values in [low, high], which holds 0."""
    usual = abs(code) in _USUAL_CODES
    if code > 0:
        # Counts have long upper tails, so this side needs the wider gap.
        return usual and code - high > 2 * (high - low)
    if code == -1:
        # Genotypes of ploidy 2 to 4, or their dosages. With nothing above 1 it is -1/0/1 coding.
        return low == 0 and 1 < high <= 4
    if low == 0:
        # The only negative value, unless the coding is symmetric, as -2/0/2 is.
        return usual or code != -high
    return usual and low - code > high - low


def _most_columns(outcomes: int) -> int:
    return max(_PAIRS // outcomes, 64)


def sparse_spans(candidates: Any, outcomes: int) -> list[slice]:
    """As `column_spans`, for blocks that stay sparse. Each has a bounded number of entries."""
    count = candidates.shape[1]
    if candidates.format == "csr":
        return [slice(0, count)]
    by_entries = np.searchsorted(candidates.indptr, np.arange(0, candidates.nnz, _VALUES))
    cuts = np.union1d(by_entries, [*range(0, count, _most_columns(outcomes)), count])
    return [slice(*pair) for pair in pairwise(cuts.tolist())]


def read_sparse(candidates: Any, span: slice) -> Any:
    """Some columns that share the matrix's memory, which SciPy's slices and constructors copy."""
    if span == slice(0, candidates.shape[1]):
        return candidates
    starts = candidates.indptr[span.start : span.stop + 1]
    block = type(candidates)((candidates.shape[0], len(starts) - 1), dtype=candidates.dtype)
    block.data, block.indptr = candidates.data[starts[0] : starts[-1]], starts - starts[0]
    block.indices = candidates.indices[starts[0] : starts[-1]]
    return block


def column_spans(candidates: Any, outcomes: int) -> list[slice]:
    """The blocks of columns to test at a time, which do not depend on the number of threads."""
    rows, count = candidates.shape
    in_place = isinstance(candidates, np.ndarray) and _is_readable(candidates)
    width = max(_BYTES // (8 * rows), 1)
    if in_place:
        # Bytes are swept so fast that more of them are needed to repay a block's overhead.
        width = max(_VALUES * (2 if candidates.itemsize == 1 else 1) // rows, 64)
    width = min(width, _most_columns(outcomes))
    stored = getattr(candidates, "shards", None) or getattr(candidates, "chunks", None)
    if stored and rows * stored[1] * candidates.dtype.itemsize <= 4 * _BYTES:
        # Whole chunks, so that none is decompressed twice.
        width = max(width // stored[1], 1) * stored[1]
    return spans(count, width)


def read(candidates: Any, span: slice, code: float) -> Array:
    """Some columns in a form that the kernels read, which is a view if it can be."""
    block = getattr(candidates, "iloc", candidates)[:, span]
    if is_sparse(block):
        block = block.toarray(order="F")
    if isinstance(block, np.ndarray) and _is_readable(block):
        return block
    if not isinstance(block, np.ndarray) or block.dtype != np.int8 or np.ma.isMaskedArray(block):
        block = real_array(block, "candidates", keep_single=True)
    if not hasattr(candidates, "dtype") and abs(code) < 1e38 and float(np.float32(code)) != code:
        # A table's float32 columns hold the code rounded.
        block = np.where(block == np.float32(code), np.nan, block)
    return block if _is_readable(block) else np.array(block, order="K")


def _is_readable(block: Array) -> bool:
    plain = block.dtype in _READ_IN_PLACE and not np.ma.isMaskedArray(block)
    return plain and block.flags.aligned and block.itemsize in block.strides
