"""The sums behind the series for a candidate's deviance, as in families/scan.py.

Each candidate of a panel has a lane. The panel is read twice, a tile of rows at a time: first to
project it on the null's columns Q, and then for the powers of what is left.
"""

from libc.math cimport NAN
from libc.string cimport memset

from dispatch cimport aligned, dispatched, unaliased
from terms cimport require, require_within

import numpy as np

cdef enum:
    PANEL = 32
    _TILE = 64
    _GROUP = 4      # rows of a product that stay in registers
    POWERS = 5

TILE, GROUP = _TILE, _GROUP

ctypedef fused value:
    signed char
    float
    double


cdef struct Null:
    Py_ssize_t n, k
    const int* rows
    const double* minus_q       # (n, k)
    const double* weighted      # (k, n): Q'W
    const double* skewed        # (k, n): Q' times the third cumulants
    const double* by_row        # (n, 4): the residual, and the second to fourth cumulants


cdef inline void _add_product(unaliased out, const double* a, Py_ssize_t height, Py_ssize_t stride,
                              const double* b, Py_ssize_t depth) noexcept nogil:
    """out (height, PANEL) += a (height, depth) @ b (depth, PANEL)."""
    cdef double sums[_GROUP][PANEL]
    cdef Py_ssize_t _, row, t, lane
    for _ in range(height // _GROUP):
        for row in range(_GROUP):
            for lane in range(PANEL):
                sums[row][lane] = out[row * PANEL + lane]
        for t in range(depth):
            for lane in range(PANEL):
                sums[0][lane] += a[t] * b[t * PANEL + lane]
                sums[1][lane] += a[stride + t] * b[t * PANEL + lane]
                sums[2][lane] += a[2 * stride + t] * b[t * PANEL + lane]
                sums[3][lane] += a[3 * stride + t] * b[t * PANEL + lane]
        for row in range(_GROUP):
            for lane in range(PANEL):
                out[row * PANEL + lane] = sums[row][lane]
        a += _GROUP * stride
        out += _GROUP * PANEL


cdef inline void _add_powers(unaliased out, unaliased tile, const double* by_row) noexcept nogil:
    """Add a tile's weighted powers to `out`, and leave its squares."""
    cdef double sums[POWERS][PANEL]
    cdef double left, square
    cdef Py_ssize_t i, lane
    for i in range(POWERS):
        for lane in range(PANEL):
            sums[i][lane] = 0.0
    for i in range(_TILE):
        for lane in range(PANEL):
            left = tile[i * PANEL + lane]
            square = tile[i * PANEL + lane] = left * left
            sums[0][lane] += by_row[4 * i] * left
            sums[1][lane] += by_row[4 * i + 1] * square
            sums[2][lane] += by_row[4 * i + 2] * (square * left)
            sums[3][lane] += by_row[4 * i + 3] * (square * square)
            sums[4][lane] += by_row[4 * i + 1] * (square * square)
    for i in range(POWERS):
        for lane in range(PANEL):
            out[i * PANEL + lane] += sums[i][lane]


cdef inline void _widen(unaliased extremes, const double* tile) noexcept nogil:
    """Each lane's least and greatest value so far, which NaN does not change."""
    cdef Py_ssize_t i, lane
    cdef double x
    for i in range(_TILE):
        for lane in range(PANEL):
            x = tile[i * PANEL + lane]
            extremes[lane] = x if x < extremes[lane] else extremes[lane]
            extremes[PANEL + lane] = x if x > extremes[PANEL + lane] else extremes[PANEL + lane]


cdef inline void _load(unaliased tile, const value* x, Py_ssize_t down, Py_ssize_t across,
                       const int* rows, Py_ssize_t width, double code) noexcept nogil:
    cdef Py_ssize_t i, lane
    cdef const value* row
    if across == 1 and width == PANEL:
        for i in range(_TILE):
            row = x + rows[i] * down
            for lane in range(PANEL):
                tile[i * PANEL + lane] = row[lane]
    else:
        memset(tile, 0, _TILE * PANEL * sizeof(double))
        for lane in range(width):
            for i in range(_TILE):
                tile[i * PANEL + lane] = x[rows[i] * down + lane * across]
    if code == code:
        for i in range(_TILE * PANEL):
            tile[i] = NAN if tile[i] == code else tile[i]


cdef dispatched _sweep(const Null* null, const value* x, Py_ssize_t down, Py_ssize_t across,
                       Py_ssize_t width, double code, double* tile, double* extremes,
                       double* sums) noexcept nogil:
    """For each panel, `sums` has the powers' sums, then Q'Wx, and then Q'(κ₃ x̃²)."""
    cdef Py_ssize_t step, panel, i, n = null.n, k = null.k, size = (POWERS + 2 * k) * PANEL
    cdef double* along
    for step in range(2 * n // _TILE):
        i = step * _TILE % n
        for panel in range((width + PANEL - 1) // PANEL):
            along = sums + panel * size + POWERS * PANEL
            _load(tile, x + panel * PANEL * across, down, across, null.rows + i,
                  min(<Py_ssize_t>PANEL, width - panel * PANEL), code)
            if step * _TILE < n:
                _widen(extremes, tile)
                _add_product(along, null.weighted + i, k, n, tile, _TILE)
            else:
                _add_product(tile, null.minus_q + i * k, _TILE, k, along, k)
                _add_powers(sums + panel * size, tile, null.by_row + 4 * i)
                _add_product(along + k * PANEL, null.skewed + i, k, n, tile, _TILE)


def power_sums(const value[:, :] x, double code, const int[::1] rows, const double[:, ::1] minus_q,
               const double[:, ::1] weighted, const double[:, ::1] skewed,
               const double[:, ::1] by_row):
    """For each column of x on some `rows`, with x̃ = x - QQ'Wx, these seven:

        Σ (y - μ) x̃,  Σ w x̃²,  Σ κ₃ x̃³,  Σ κ₄ x̃⁴,  Σ w x̃⁴,  |Q'Wx|²,  |Q'(κ₃ x̃²)|²

    They are NaN if it holds NaN or the `code`. Pad the rows to TILE, and Q's columns to GROUP.
    Also returns the least and the greatest of 0 and the other values.
    """
    cdef Py_ssize_t n = rows.shape[0], k = minus_q.shape[1], m = x.shape[1]
    require(0 < n == minus_q.shape[0] == weighted.shape[1] == skewed.shape[1] == by_row.shape[0]
            and 0 < k == weighted.shape[0] == skewed.shape[0] and by_row.shape[1] == 4 and m > 0,
            "the null's matrices must match its rows and columns, and x must have a column")
    require(n % _TILE == 0 == k % _GROUP, "the rows and columns must be padded")
    require_within(rows, x.shape[0], "rows")
    cdef Null null = Null(n, k, &rows[0], &minus_q[0, 0], &weighted[0, 0], &skewed[0, 0],
                          &by_row[0, 0])
    cdef Py_ssize_t size = (m + PANEL - 1) // PANEL * (POWERS + 2 * k) * PANEL
    memory = np.zeros((_TILE + 2) * PANEL + size + 8)
    cdef double[::1] view = memory
    cdef double* tile = aligned(&view[0])
    cdef double* extremes = tile + _TILE * PANEL
    with nogil:
        _sweep(&null, &x[0, 0], x.strides[0] // <Py_ssize_t>sizeof(value),
               x.strides[1] // <Py_ssize_t>sizeof(value), m, code, tile, extremes,
               extremes + 2 * PANEL)
    seen, sums = np.split(memory[extremes - &view[0]:][:2 * PANEL + size], [2 * PANEL])
    sums = np.hstack(sums.reshape(-1, POWERS + 2 * k, PANEL))[:, :m]
    lengths = np.square(sums[POWERS:]).reshape(2, k, m).sum(axis=1)
    return np.vstack([sums[:POWERS], lengths]), float(seen.min()), float(seen.max())
