"""Candidates in any kind of array, read a block of columns at a time."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from lindley.checks import Array, number, real_array
from lindley.inputs.arrays import require_height
from lindley.parallel import spans

_READ_IN_PLACE = (np.dtype(np.float64), np.dtype(np.float32), np.dtype(np.int8))
# Values in a block that is read in place, bytes in one that is copied, and tests in either.
_VALUES, _BYTES, _PAIRS = 1 << 23, 1 << 24, 1 << 18


def as_matrix(candidates: Any, rows: int) -> Any:
    """The candidates as something two-dimensional that can be sliced, without reading them."""
    if not hasattr(candidates, "shape") or hasattr(candidates, "column_names"):
        candidates = real_array(candidates, "candidates", keep_single=True)
    if not all(isinstance(size, numbers.Real) for size in candidates.shape):
        raise TypeError("candidates is a lazy table; give an array, as to_dask_array(lengths=True)")
    if any(np.isnan(size) for size in candidates.shape):
        raise ValueError("candidates has chunks of unknown size; call compute_chunk_sizes() first")
    require_height(tuple(candidates.shape), "candidates", rows)
    if len(candidates.shape) == 1:
        vector = candidates if isinstance(candidates, np.ndarray) else np.asarray(candidates)
        return vector[:, None]
    if not candidates.shape[1]:
        raise ValueError("candidates has no columns, so there is nothing to test")
    return candidates


def missing_code(missing: Any, candidates: Any) -> float:
    """The value that marks a gap, as the candidates store it; NaN if there is none."""
    if missing is None or missing != missing:
        return np.nan
    code = number(missing, "missing")
    dtype: Any = getattr(candidates, "dtype", np.dtype(np.float64))
    if dtype.kind in "iu":
        fits = not code % 1 and np.iinfo(dtype).min <= code <= np.iinfo(dtype).max
    else:
        fits = dtype.kind != "f" or abs(code) <= float(np.finfo(dtype).max)
    if not fits:
        raise ValueError(f"missing is {missing}, which candidates of type {dtype} cannot hold")
    return float(dtype.type(code)) if dtype.kind == "f" else code


def column_spans(candidates: Any, outcomes: int) -> list[slice]:
    rows, count = candidates.shape
    in_place = isinstance(candidates, np.ndarray) and _is_readable(candidates)
    width = max(_VALUES // rows, 64) if in_place else max(_BYTES // (8 * rows), 1)
    width = min(width, max(_PAIRS // outcomes, 64))
    stored = getattr(candidates, "shards", None) or getattr(candidates, "chunks", None)
    if stored and rows * stored[1] * candidates.dtype.itemsize <= 4 * _BYTES:
        # Whole chunks, so that none is decompressed twice.
        width = max(width // stored[1], 1) * stored[1]
    return spans(count, width)


def read(candidates: Any, span: slice, code: float) -> Array:
    """Some columns in a form that the kernels read, which is a view if it can be."""
    block = getattr(candidates, "iloc", candidates)[:, span]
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
