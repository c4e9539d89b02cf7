"""The sums behind the series for a candidate's deviance, as in families/scan.py.

Each candidate of a panel has a lane. The panel is read twice, a tile of rows at a time: first to
project it on the null's columns Q, and then for the powers of what is left. A candidate
with gaps has a null of its own, which is a Newton step away from that of all the rows.
"""

from libc.math cimport NAN
from libc.stdint cimport uint64_t
from libc.string cimport memset

from cholesky cimport factorise, solve
from dispatch cimport aligned, dispatched, unaliased
from terms cimport require, require_within
from vecmath cimport bits_of

import numpy as np

cdef enum:
    PANEL = 32
    _TILE = 64      # the bits of a word
    _GROUP = 4      # rows of a product that stay in registers
    POWERS = 5
    MOVES = 3
    TOTALS = 3
    SUMS = POWERS + MOVES + TOTALS
    BY_ROW = 4 + TOTALS

TILE, GROUP = _TILE, _GROUP

# Gaps must leave the null's information a Cholesky factor whose diagonal is above this.
cdef double LEAST_PIVOT = 0.5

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
    const double* by_row        # (n, BY_ROW): the residual, cumulants 2 to 4, and the TOTALS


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
            sums[0][lane] += by_row[BY_ROW * i] * left
            sums[1][lane] += by_row[BY_ROW * i + 1] * square
            sums[2][lane] += by_row[BY_ROW * i + 2] * (square * left)
            sums[3][lane] += by_row[BY_ROW * i + 3] * (square * square)
            sums[4][lane] += by_row[BY_ROW * i + 1] * (square * square)
    for i in range(POWERS):
        for lane in range(PANEL):
            out[i * PANEL + lane] += sums[i][lane]


cdef inline void _survey(unaliased extremes, uint64_t* gaps, const double* tile) noexcept nogil:
    """Each lane's least and greatest value so far, and a bit for each of its rows that is NaN."""
    cdef double low[PANEL]
    cdef double high[PANEL]
    cdef uint64_t bits[PANEL]
    cdef Py_ssize_t i, lane
    cdef double x
    for lane in range(PANEL):
        low[lane], high[lane], bits[lane] = extremes[lane], extremes[PANEL + lane], 0
    for i in range(_TILE - 1, -1, -1):
        for lane in range(PANEL):
            x = tile[i * PANEL + lane]
            bits[lane] = 2 * bits[lane] + (x != x)
            low[lane] = x if x < low[lane] else low[lane]
            high[lane] = x if x > high[lane] else high[lane]
    for lane in range(PANEL):
        extremes[lane], extremes[PANEL + lane], gaps[lane] = low[lane], high[lane], bits[lane]


cdef inline void _load(unaliased tile, const value* x, Py_ssize_t down, Py_ssize_t across,
                       const int* rows, Py_ssize_t width, double code) noexcept nogil:
    cdef Py_ssize_t i, lane
    cdef const value* row
    cdef value gathered[_TILE * PANEL]
    if across == 1 and width == PANEL:
        for i in range(_TILE):
            row = x + rows[i] * down
            for lane in range(PANEL):
                tile[i * PANEL + lane] = row[lane]
    else:
        # Values are moved one at a time, but converted a vector at a time.
        if width < PANEL:
            memset(gathered, 0, sizeof(gathered))
        for i in range(_TILE):
            row = x + rows[i] * down
            if width == PANEL:
                for lane in range(PANEL):
                    gathered[i * PANEL + lane] = row[lane * across]
            else:
                for lane in range(width):
                    gathered[i * PANEL + lane] = row[lane * across]
        for i in range(_TILE * PANEL):
            tile[i] = gathered[i]
    if code == code:
        for i in range(_TILE * PANEL):
            tile[i] = NAN if tile[i] == code else tile[i]


cdef inline void _add_square(unaliased out, double weight, const double* q,
                             Py_ssize_t k) noexcept nogil:
    """out (k, k) += weight q q', in the blocks that cover the lower triangle."""
    cdef Py_ssize_t down, across, row, column
    cdef double scaled[_GROUP]
    for down in range(k // _GROUP):
        for across in range(down + 1):
            for column in range(_GROUP):
                scaled[column] = weight * q[across * _GROUP + column]
            for row in range(down * _GROUP, (down + 1) * _GROUP):
                _add_group(out + row * k + across * _GROUP, q[row], scaled)


cdef inline void _add_group(unaliased out, double factor, const double* x) noexcept nogil:
    out[0] += factor * x[0]
    out[1] += factor * x[1]
    out[2] += factor * x[2]
    out[3] += factor * x[3]


cdef inline bint _drop_gaps(const Null* null, Py_ssize_t first, double* tile, const uint64_t* gaps,
                            double* lost, double* totals) noexcept nogil:
    """Put 0 in a tile's gaps, and take their rows out of each lane's null. Are there any?

    A lane's `lost` is the change in the null's information (k, k), and then in its score (k).
    """
    cdef Py_ssize_t i, j, lane, k = null.k
    cdef uint64_t left, seen = 0
    cdef const double* row
    cdef const double* minus_q
    cdef double* own
    for lane in range(PANEL):
        left, own = gaps[lane], lost + lane * (k + 1) * k
        seen |= left
        while left:
            # The place of the lowest bit is its exponent as a float.
            i = (bits_of(<double>(left & -left)) >> 52) - 1023
            left &= left - 1
            tile[i * PANEL + lane] = 0.0
            row, minus_q = null.by_row + BY_ROW * (first + i), null.minus_q + k * (first + i)
            _add_square(own, -row[1], minus_q, k)
            for j in range(k // _GROUP):
                _add_group(own + k * k + j * _GROUP, row[0], minus_q + j * _GROUP)
            for j in range(TOTALS):
                totals[j * PANEL + lane] += row[4 + j]
    return seen != 0


cdef inline void _refit(double* along, double* shift, double* lost, Py_ssize_t k,
                        double* work) noexcept nogil:
    """Without its gaps, solve for a lane's fit on Q, and for the null's Newton step."""
    cdef Py_ssize_t j
    cdef bint is_sound = True
    for j in range(k):
        lost[j * k + j] += 1.0
        work[j] = along[j * PANEL]
    factorise(lost, k)
    for j in range(k):
        is_sound &= lost[j * k + j] > LEAST_PIVOT
    solve(lost, k, work, work + k)
    solve(lost, k, lost + k * k, work)
    for j in range(k):
        along[j * PANEL] = work[k + j] if is_sound else NAN
        shift[j * PANEL] = -work[j]


cdef inline void _add_moves(unaliased out, unaliased tile, const double* moves,
                            const double* by_row) noexcept nogil:
    """Put 0 in a tile's gaps, and add the sums that hold the null's moves to `out`."""
    cdef double sums[MOVES][PANEL]
    cdef double left, move
    cdef Py_ssize_t i, lane
    memset(sums, 0, sizeof(sums))
    for i in range(_TILE):
        for lane in range(PANEL):
            left, move = tile[i * PANEL + lane], moves[i * PANEL + lane]
            move = move if left == left else 0.0
            left = tile[i * PANEL + lane] = left if left == left else 0.0
            sums[0][lane] += by_row[BY_ROW * i + 2] * (left * move) * move
            sums[1][lane] += by_row[BY_ROW * i + 2] * (left * move) * left
            sums[2][lane] += by_row[BY_ROW * i + 1] * (move * move) * (move * move)
    for i in range(MOVES):
        for lane in range(PANEL):
            out[i * PANEL + lane] += sums[i][lane]


cdef dispatched _sweep(const Null* null, const value* x, Py_ssize_t down, Py_ssize_t across,
                       Py_ssize_t width, double code, double* tile, double* extremes, double* sums,
                       double* lost, unsigned char* has_gaps) noexcept nogil:
    """For each panel, `sums` has the SUMS, x's fit on Q, Q'(κ₃ x̃²), and minus the null's step.

    There is room for a second tile after `tile`, and for 2 k numbers after the `extremes`.
    """
    cdef Py_ssize_t step, panel, lane, i, n = null.n, k = null.k
    cdef double* moves = tile + _TILE * PANEL
    cdef double* own
    cdef double* own_lost
    cdef double* along
    cdef double* shift
    cdef uint64_t gaps[PANEL]
    for step in range(2 * n // _TILE):
        i = step * _TILE % n
        for panel in range((width + PANEL - 1) // PANEL):
            own = sums + panel * (SUMS + 3 * k) * PANEL
            own_lost = lost + panel * PANEL * (k + 1) * k
            along, shift = own + SUMS * PANEL, own + (SUMS + 2 * k) * PANEL
            _load(tile, x + panel * PANEL * across, down, across, null.rows + i,
                  min(<Py_ssize_t>PANEL, width - panel * PANEL), code)
            if step * _TILE < n:
                _survey(extremes, gaps, tile)
                has_gaps[panel] |= _drop_gaps(null, i, tile, gaps, own_lost,
                                              own + (POWERS + MOVES) * PANEL)
                _add_product(along, null.weighted + i, k, n, tile, _TILE)
                continue
            if has_gaps[panel] and i == 0:
                for lane in range(PANEL):
                    _refit(along + lane, shift + lane, own_lost + lane * (k + 1) * k, k,
                           extremes + 2 * PANEL)
            _add_product(tile, null.minus_q + i * k, _TILE, k, along, k)
            if has_gaps[panel]:
                memset(moves, 0, _TILE * PANEL * sizeof(double))
                _add_product(moves, null.minus_q + i * k, _TILE, k, shift, k)
                _add_moves(own + POWERS * PANEL, tile, moves, null.by_row + BY_ROW * i)
            _add_powers(own, tile, null.by_row + BY_ROW * i)
            _add_product(along + k * PANEL, null.skewed + i, k, n, tile, _TILE)


def power_sums(const value[:, :] x, double code, const int[::1] rows, const double[:, ::1] minus_q,
               const double[:, ::1] weighted, const double[:, ::1] skewed,
               const double[:, ::1] by_row):
    """For each column of x on some `rows`, less those where it is NaN or the `code`, these sums:

        Σ (y - μ) x̃,  Σ w x̃²,  Σ κ₃ x̃³,  Σ κ₄ x̃⁴,  Σ w x̃⁴,  Σ κ₃ x̃ δ²,  Σ κ₃ x̃² δ,  Σ w δ⁴,

    then by_row's last three columns summed over the gaps, then |b|² and |Q'(κ₃ x̃²)|². Here
    x̃ = x - Qb is what weighted least squares leaves, and δ is the null's Newton step in η. b is
    NaN if the gaps hold most of some column of Q. Pad the rows to TILE, and Q's columns to GROUP.
    Also returns the least and the greatest of 0 and the other values.
    """
    cdef Py_ssize_t n = rows.shape[0], k = minus_q.shape[1], m = x.shape[1]
    require(0 < n == minus_q.shape[0] == weighted.shape[1] == skewed.shape[1] == by_row.shape[0]
            and 0 < k == weighted.shape[0] == skewed.shape[0] and by_row.shape[1] == BY_ROW
            and m > 0,
            "the null's matrices must match its rows and columns, and x must have a column")
    require(n % _TILE == 0 == k % _GROUP, "the rows and columns must be padded")
    require_within(rows, x.shape[0], "rows")
    cdef Null null = Null(n, k, &rows[0], &minus_q[0, 0], &weighted[0, 0], &skewed[0, 0],
                          &by_row[0, 0])
    cdef Py_ssize_t panels = (m + PANEL - 1) // PANEL, size = panels * (SUMS + 3 * k) * PANEL
    memory = np.zeros((2 * _TILE + 2) * PANEL + size + 2 * k + 8)
    cdef double[::1] view = memory, lost = np.zeros(panels * PANEL * (k + 1) * k)
    cdef unsigned char[::1] has_gaps = np.zeros(panels, np.uint8)
    cdef double* tile = aligned(&view[0])
    cdef double* own = tile + 2 * _TILE * PANEL
    with nogil:
        _sweep(&null, &x[0, 0], x.strides[0] // <Py_ssize_t>sizeof(value),
               x.strides[1] // <Py_ssize_t>sizeof(value), m, code, tile, own + size, own,
               &lost[0], &has_gaps[0])
    sums, seen = np.split(memory[own - &view[0]:][:size + 2 * PANEL], [size])
    sums = np.hstack(sums.reshape(panels, -1, PANEL))[:, :m]
    lengths = np.square(sums[SUMS:SUMS + 2 * k]).reshape(2, k, m).sum(axis=1)
    return np.vstack([sums[:SUMS], lengths]), float(seen.min()), float(seen.max())
