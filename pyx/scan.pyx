"""One regression for each column of a matrix, in one pass over it.

The `targets` are orthonormal columns: the constant, the kept ones, and then the outcomes with
those projected out. All are 0 on rows that are left out, and with weights each row is multiplied by
the root of its weight, so that the first target is in proportion to the weights. A candidate is
summarised by its products with them and its sum of squares, once its first value is subtracted and
its gaps are set to 0.

So `sums` has a row for each candidate: `width` products, and then SQUARES, GAPS and SHIFT.
"""

from libc.stdint cimport int8_t, uint64_t
from libc.string cimport memset

from dispatch cimport aligned, dispatched, unaliased
from gather cimport prefetch, request, stored
from sums cimport EXTRAS, GAPS, SHIFT, SQUARES
from vecmath cimport bits_of, from_bits

import numpy as np

cdef enum:
    GROUP = 7         # targets taken in one sweep, which with two candidates fills the registers
    NARROW = 2        # targets in a sweep for one outcome beside the constant alone
    DEPTH = 1536      # rows at a time, so that their targets stay in the second-level cache
    # The bytes of a column, and of a row, between requests for the memory that comes next.
    COLUMN_BYTES = 1280
    ROW_BYTES = 1024
    SHORT = 256       # contiguous columns up to this long are staged
    STAGED = 2048     # values that are cleaned into the first-level cache at a time
    # Where rows are contiguous, a TILE of candidates is read a BAND of rows at a time. Each CHUNK
    # of those is staged, and then so many LANES of it have their sums in the registers.
    TILE = 1024
    BAND = 32
    SHORT_BAND = 12   # for floats in few rows, whose time is all in fetching them
    CHUNK = 64
    LANES = 16
    TILE_STEP = TILE + 8  # a cache line more, so that a tile's rows fall in different cache sets
    PARTS = GROUP + 2     # the sums from one sweep: its products, the squares and the gaps

# A sweep looks for gaps and weighs the squares; or it does not, and its first target is the
# constant, which need not be read; or it comes later than that one, and takes only products.
cdef enum Kind:
    CAREFUL, PLAIN, LATER

assert GROUP == 7 and NARROW == 2, "the sweeps are written out for these"
assert BAND * CHUNK <= STAGED

TARGET_GROUP, NARROW_TARGETS, EXTRA_SUMS = GROUP, NARROW, EXTRAS


# The least and the greatest value so far in each lane, in the candidates' own type. Lanes are kept
# apart until the end, because the compiler will not vectorise a running minimum of floats.
cdef struct Range:
    void* least
    void* greatest


cdef struct Sweep:
    Py_ssize_t rows, count, row_step, column_step   # of x, in values; one of the steps is 1
    bint careful                # if not, every row is used and no value is taken to be missing
    double code                 # what stands for a missing value, beside NaN
    const double* targets       # a row of this for each target
    Py_ssize_t width
    double* sums
    Range seen                  # NULL if it is not wanted


cdef inline void _widen_lanes(const stored* x, const stored* y, Py_ssize_t count,
                              Range seen) noexcept nogil:
    cdef stored* least = <stored*>seen.least
    cdef stored* greatest = <stored*>seen.greatest
    cdef stored a, b, low, high
    cdef Py_ssize_t i
    for i in range(count):
        a, b, low, high = x[i], y[i], least[i], greatest[i]
        low, high = a if a < low else low, a if a > high else high
        least[i], greatest[i] = b if b < low else low, b if b > high else high


cdef inline void _widen(const stored* x, const stored* y, Py_ssize_t count,
                        Range seen) noexcept nogil:
    """Take two runs of at most COLUMN_BYTES into a range. Comparisons pass over NaN."""
    cdef Py_ssize_t vector = 32 // sizeof(stored), ragged = count % vector if count > vector else 0
    _widen_lanes(x, y, count - ragged, seen)
    if ragged:
        # Seeing some values twice is harmless, and quicker than taking the last few singly.
        _widen_lanes(x + count - vector, y + count - vector, vector, seen)


cdef inline bint _present(stored x, double code) noexcept nogil:
    if stored is int8_t:
        return x != code
    else:
        return (x == x) & (x != code)


cdef inline double _shifted(stored x, double code, double shift, double* absent) noexcept nogil:
    """x - shift, or 0 if x is missing; in a form that leaves the sums over it free of branches."""
    cdef double value = x
    cdef uint64_t keep = -<uint64_t>((value == value) & (value != code))
    absent[0] = from_bits(bits_of(1.0) & ~keep)
    return from_bits(bits_of(value - shift) & keep)


cdef inline double _first_value(const stored* x, const Sweep* b, Py_ssize_t j) noexcept nogil:
    """Candidate j's first value on a row in use, which is its shift."""
    cdef Py_ssize_t i
    cdef stored value
    for i in range(b.rows):
        value = x[i * b.row_step + j * b.column_step]
        if b.targets[i] != 0.0 and _present(value, b.code):
            return value
    return 0.0


cdef inline void _begin_one(const stored* x, const Sweep* b, Py_ssize_t j) noexcept nogil:
    """Zero candidate j's sums, and find its shift."""
    cdef double* sums = b.sums + j * (b.width + EXTRAS)
    memset(sums, 0, (b.width + SHIFT) * sizeof(double))
    sums[b.width + SHIFT] = _first_value(x, b, j)


cdef inline void _begin(const stored* x, const Sweep* b) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(b.count):
        _begin_one(x, b, j)


cdef inline void _sweep_pair(const stored* x, const stored* y, const double* t, Py_ssize_t step,
                             Py_ssize_t rows, double code, double x_shift, double y_shift,
                             Kind kind, bint narrow, double* out) noexcept nogil:
    """Two contiguous candidates against a group of targets, the first of which weighs the squares.

    `kind` and `narrow` are constants. out gets the PARTS sums of x, and then those of y.
    """
    cdef double a0 = 0, a1 = 0, a2 = 0, a3 = 0, a4 = 0, a5 = 0, a6 = 0, a_square = 0, a_gaps = 0
    cdef double b0 = 0, b1 = 0, b2 = 0, b3 = 0, b4 = 0, b5 = 0, b6 = 0, b_square = 0, b_gaps = 0
    cdef double a, b, a_absent, b_absent
    cdef Py_ssize_t i
    for i in range(rows):
        if kind == CAREFUL:
            a = _shifted(x[i], code, x_shift, &a_absent)
            b = _shifted(y[i], code, y_shift, &b_absent)
            a_gaps, b_gaps = a_gaps + a_absent * t[i], b_gaps + b_absent * t[i]
            a_square, b_square = a_square + a * t[i] * a, b_square + b * t[i] * b
            a0, b0 = a0 + a * t[i], b0 + b * t[i]
        elif kind == LATER:
            a, b = x[i] - x_shift, y[i] - y_shift
            a0, b0 = a0 + a * t[i], b0 + b * t[i]
        else:
            a, b = x[i] - x_shift, y[i] - y_shift
            a_square, b_square = a_square + a * a, b_square + b * b
            a0, b0 = a0 + a, b0 + b
        a1, b1 = a1 + a * t[step + i], b1 + b * t[step + i]
        if not narrow:
            a2, b2 = a2 + a * t[2 * step + i], b2 + b * t[2 * step + i]
            a3, b3 = a3 + a * t[3 * step + i], b3 + b * t[3 * step + i]
            a4, b4 = a4 + a * t[4 * step + i], b4 + b * t[4 * step + i]
            a5, b5 = a5 + a * t[5 * step + i], b5 + b * t[5 * step + i]
            a6, b6 = a6 + a * t[6 * step + i], b6 + b * t[6 * step + i]
    if kind == PLAIN:
        a0, b0, a_square, b_square = a0 * t[0], b0 * t[0], a_square * t[0], b_square * t[0]
    out[0], out[1], out[2], out[3], out[4], out[5], out[6] = a0, a1, a2, a3, a4, a5, a6
    out[9], out[10], out[11], out[12], out[13], out[14], out[15] = b0, b1, b2, b3, b4, b5, b6
    out[7], out[8], out[16], out[17] = a_square, a_gaps, b_square, b_gaps


cdef inline Py_ssize_t _groups(const Sweep* b) noexcept nogil:
    return (b.width + GROUP - 1) // GROUP


cdef inline void _credit(const Sweep* b, Py_ssize_t j, Py_ssize_t group,
                         const double* part) noexcept nogil:
    """Add the PARTS sums from one sweep to candidate j's."""
    cdef double* sums = b.sums + j * (b.width + EXTRAS)
    cdef Py_ssize_t i
    if b.width == NARROW:
        sums[0], sums[1] = sums[0] + part[0], sums[1] + part[1]
    else:
        for i in range(GROUP):
            sums[group * GROUP + i] += part[i]
    if group == 0:
        sums[b.width + SQUARES] += part[GROUP]
        sums[b.width + GAPS] += part[GROUP + 1]


cdef dispatched _by_columns(const stored* x, const Sweep* b, Py_ssize_t step) noexcept nogil:
    cdef double part[2 * PARTS]
    cdef const double* shifts = b.sums + b.width + SHIFT
    cdef const double* t
    cdef const stored* left
    cdef const stored* right
    cdef Py_ssize_t j, other, group, rows, at, last, first = 0, half = (b.count + 1) // 2
    cdef Py_ssize_t piece = COLUMN_BYTES // sizeof(stored), stride = b.width + EXTRAS
    cdef double u, v
    while first < b.rows:
        last = min(first + DEPTH, b.rows)
        # A pair comes from the two halves of the block, so that each is one steady stream.
        for j in range(half):
            other, at = min(j + half, b.count - 1), first
            if first == 0:
                _begin_one(x, b, j)
            if first == 0 and j + half < b.count:
                _begin_one(x, b, other)
            while at < last:
                rows = min(piece, last - at)
                left, right = x + j * b.column_step + at, x + other * b.column_step + at
                if other + 1 < b.count:
                    request(left + b.column_step, rows)
                    request(right + b.column_step, rows)
                u, v = shifts[j * stride], shifts[other * stride]
                for group in range(_groups(b)):
                    t = b.targets + group * GROUP * step + at
                    if b.width == NARROW and b.careful:
                        _sweep_pair(left, right, t, step, rows, b.code, u, v, CAREFUL, True, part)
                    elif b.width == NARROW:
                        _sweep_pair(left, right, t, step, rows, b.code, u, v, PLAIN, True, part)
                    elif b.careful:
                        _sweep_pair(left, right, t, step, rows, b.code, u, v, CAREFUL, False, part)
                    elif group:
                        _sweep_pair(left, right, t, step, rows, b.code, u, v, LATER, False, part)
                    else:
                        _sweep_pair(left, right, t, step, rows, b.code, u, v, PLAIN, False, part)
                    _credit(b, j, group, part)
                    if j + half < b.count:
                        _credit(b, other, group, part + PARTS)
                if b.seen.least != NULL:
                    _widen(left, right, rows, b.seen)
                at += rows
        first = last


cdef inline void _widen_run(const stored* x, Py_ssize_t count, Range seen) noexcept nogil:
    """Take a run of any length into a range."""
    cdef Py_ssize_t piece, at = 0, half = (count + 1) // 2
    while at < half:
        piece = min(COLUMN_BYTES // <Py_ssize_t>sizeof(stored), half - at)
        _widen(x + at, x + count - half + at, piece, seen)
        at += piece


cdef inline void _stage_column(const stored* x, Py_ssize_t count, const Sweep* b, double* sums,
                               unaliased out) noexcept nogil:
    """Clean `count` values from a short column's start, and fill in its gaps.

    Any that lie past its end meet targets of 0.
    """
    cdef double absent, gaps = 0.0, shift = sums[b.width + SHIFT], code = b.code
    cdef const double* weights = b.targets
    cdef Py_ssize_t i
    if b.careful:
        for i in range(count):
            out[i] = _shifted(x[i], code, shift, &absent)
            gaps += absent * weights[i]
    else:
        for i in range(count):
            out[i] = x[i] - shift
    sums[b.width + GAPS] = gaps


cdef inline void _sum_column(const double* x, const double* t, Py_ssize_t step, Py_ssize_t vectors,
                             bint narrow, double* products, double* squares) noexcept nogil:
    """A staged column against a group of targets. The flag is a constant."""
    cdef double a0 = 0, a1 = 0, a2 = 0, a3 = 0, a4 = 0, a5 = 0, a6 = 0, square = 0
    cdef Py_ssize_t i
    for i in range(8 * vectors):
        a0, a1, square = a0 + x[i] * t[i], a1 + x[i] * t[step + i], square + x[i] * t[i] * x[i]
        if not narrow:
            a2, a3 = a2 + x[i] * t[2 * step + i], a3 + x[i] * t[3 * step + i]
            a4, a5 = a4 + x[i] * t[4 * step + i], a5 + x[i] * t[5 * step + i]
            a6 += x[i] * t[6 * step + i]
    products[0], products[1], squares[0] = a0, a1, square
    if not narrow:
        products[2], products[3], products[4], products[5], products[6] = a2, a3, a4, a5, a6


cdef dispatched _by_short_columns(const stored* x, const Sweep* b, Py_ssize_t step,
                                  double* staged) noexcept nogil:
    """For columns that lie end to end. Each is read in whole cache lines, which run into the next
    one's, so that no loop ends in single values. The last few must not be among them."""
    cdef Py_ssize_t per_line = 64 // sizeof(stored), lines = (b.rows + per_line - 1) // per_line
    cdef Py_ssize_t j, group, count, first = 0, padded = lines * per_line
    cdef Py_ssize_t vectors = (b.rows + 7) >> 3, stride = b.width + EXTRAS
    cdef double* sums
    while first < b.count:
        count = min(STAGED // padded, b.count - first)
        for j in range(count):
            sums = b.sums + (first + j) * stride
            sums[b.width + SHIFT] = _first_value(x, b, first + j)
            _stage_column(x + (first + j) * b.rows, lines * (64 // sizeof(stored)), b, sums,
                          staged + j * padded)
        if b.seen.least != NULL:
            _widen_run(x + first * b.rows, count * b.rows, b.seen)
        for j in range(count):
            sums = b.sums + (first + j) * stride
            if first + count + j < b.count:
                request(x + (first + count + j) * b.rows, b.rows)
            if b.width == NARROW:
                _sum_column(staged + j * padded, b.targets, step, vectors, True, sums,
                            sums + NARROW + SQUARES)
                continue
            # The first group comes last, as its squares are the ones that count.
            for group in range(b.width // GROUP - 1, -1, -1):
                _sum_column(staged + j * padded, b.targets + group * GROUP * step, step, vectors,
                            False, sums + group * GROUP, sums + b.width + SQUARES)
        first += count


cdef inline void _stage_row(const stored* x, Py_ssize_t count, const Sweep* b, const double* shifts,
                            double weight, unaliased out, unaliased gaps) noexcept nogil:
    cdef double absent, code = b.code
    cdef Py_ssize_t j
    if b.careful:
        for j in range(count):
            out[j] = _shifted(x[j], code, shifts[j], &absent)
            gaps[j] += absent * weight
    else:
        for j in range(count):
            out[j] = x[j] - shifts[j]


# The values that are fetched while others are summed.
cdef struct Ahead:
    const char* start
    Py_ssize_t row_bytes, size


cdef inline void _sum_lanes(const double* staged, const double* targets, Py_ssize_t step,
                            Py_ssize_t rows, int count, bint careful, Ahead ahead,
                            unaliased parts) noexcept nogil:
    """Add the products of LANES staged candidates with `count` targets, and their squares.

    Unless `careful` the first target is taken to be 1. Those two arguments are constants.
    """
    cdef double totals[GROUP + 1][LANES]
    cdef double value, weighted
    cdef Py_ssize_t i, lane, target
    for lane in range(LANES):
        totals[GROUP][lane] = parts[GROUP * TILE_STEP + lane]
        for target in range(count):
            totals[target][lane] = parts[target * TILE_STEP + lane]
    for i in range(rows):
        prefetch(ahead.start + i * ahead.row_bytes)
        prefetch(ahead.start + i * ahead.row_bytes + 8 * ahead.size)
        for lane in range(LANES):
            value = staged[i * CHUNK + lane]
            weighted = value * targets[i] if careful else value
            totals[0][lane] += weighted
            totals[GROUP][lane] += weighted * value
            for target in range(1, count):
                totals[target][lane] += value * targets[target * step + i]
    for lane in range(LANES):
        parts[GROUP * TILE_STEP + lane] = totals[GROUP][lane]
        for target in range(count):
            parts[target * TILE_STEP + lane] = totals[target][lane]


cdef dispatched _sum_chunk(const double* staged, const Sweep* b, const double* targets,
                           Py_ssize_t step, Py_ssize_t rows, Ahead ahead,
                           double* parts) noexcept nogil:
    cdef const double* t
    cdef double* own
    cdef Py_ssize_t group, part, at
    for group in range(_groups(b)):
        t, own = targets + group * GROUP * step, parts + group * PARTS * TILE_STEP
        for part in range(CHUNK // LANES):
            at = part * LANES
            if b.width == NARROW:
                _sum_lanes(staged + at, t, step, rows, NARROW, True, ahead, own + at)
            elif b.careful or group:
                _sum_lanes(staged + at, t, step, rows, GROUP, True, ahead, own + at)
            else:
                _sum_lanes(staged + at, t, step, rows, GROUP, False, ahead, own + at)
            if group == 0:
                ahead.start += LANES * ahead.size


cdef inline void _sweep_band(const stored* x, const Sweep* b, Py_ssize_t top, Py_ssize_t band,
                             Py_ssize_t count, Py_ssize_t step, const double* shifts,
                             double* staged, double* parts) noexcept nogil:
    """The rows from `top` on, as far as a band, of a tile that has `count` candidates."""
    cdef Py_ssize_t i, size, ahead, at = 0, rows = min(band, b.rows - top)
    cdef double* gaps = parts + (GROUP + 1) * TILE_STEP
    cdef const stored* row
    while at < count:
        size, ahead = min(<Py_ssize_t>CHUNK, count - at), at + ROW_BYTES // sizeof(stored)
        for i in range(top, top + rows):
            row = x + i * b.row_step
            if size == CHUNK:
                _stage_row(row + at, CHUNK, b, shifts + at, b.targets[i],
                           staged + (i - top) * CHUNK, gaps + at)
            else:
                _stage_row(row + at, size, b, shifts + at, b.targets[i],
                           staged + (i - top) * CHUNK, gaps + at)
        if ahead >= count:
            ahead = ahead % count + (band * b.row_step if top + band < b.rows else 0)
        _sum_chunk(staged, b, b.targets + top, step, rows,
                   Ahead(<const char*>(x + top * b.row_step + ahead), b.row_step * sizeof(stored),
                         sizeof(stored)), parts + at)
        at += CHUNK
    if b.seen.least != NULL:
        for i in range(top, top + rows):
            _widen_run(x + i * b.row_step, count, b.seen)


cdef dispatched _by_rows(const stored* x, const Sweep* b, Py_ssize_t step,
                         double* scratch) noexcept nogil:
    cdef double* shifts = scratch + STAGED
    cdef double* parts = shifts + TILE_STEP
    cdef double* sums
    cdef Py_ssize_t top, j, target, count, first = 0
    cdef Py_ssize_t band = SHORT_BAND if sizeof(stored) > 1 and b.rows <= SHORT else BAND
    # What `_sum_chunk` has left out of the first target.
    cdef double constant = 1.0 if b.careful or b.width == NARROW else b.targets[0]
    while first < b.count:
        count, top = min(<Py_ssize_t>TILE, b.count - first), 0
        memset(parts, 0, _groups(b) * PARTS * TILE_STEP * sizeof(double))
        for j in range(count):
            shifts[j] = _first_value(x, b, first + j)
        while top < b.rows:
            _sweep_band(x + first, b, top, band, count, step, shifts, scratch, parts)
            top += band
        sums = b.sums + first * (b.width + EXTRAS)
        for target in range(b.width):
            _scatter(parts + (target // GROUP * PARTS + target % GROUP) * TILE_STEP, count,
                     constant if target == 0 else 1.0, sums + target, b.width + EXTRAS)
        sums += b.width
        _scatter(parts + GROUP * TILE_STEP, count, constant, sums + SQUARES, b.width + EXTRAS)
        _scatter(parts + (GROUP + 1) * TILE_STEP, count, 1.0, sums + GAPS, b.width + EXTRAS)
        _scatter(shifts, count, 1.0, sums + SHIFT, b.width + EXTRAS)
        first += count


cdef inline void _scatter(const double* values, Py_ssize_t count, double factor, unaliased out,
                          Py_ssize_t step) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(count):
        out[j * step] = values[j] * factor


cdef int _check_layout(const stored[:, :] x) except -1:
    cdef Py_ssize_t size = sizeof(stored)
    if x.shape[0] == 0 or x.shape[1] == 0:
        raise ValueError("x is empty")
    if x.strides[0] % size or x.strides[1] % size or size not in (x.strides[0], x.strides[1]):
        raise ValueError("x must have contiguous rows or columns, and aligned values")
    return 0


cdef Sweep _describe(const stored[:, :] x, bint careful, double code, const double[:, ::1] targets,
                     double[:, ::1] sums, stored[:, ::1] seen) except *:
    """Check what `sweep` and `clean` share, and gather it."""
    cdef Py_ssize_t size = sizeof(stored)
    cdef Range lanes = Range(NULL, NULL)
    _check_layout(x)
    if targets.shape[0] == 0 or targets.shape[1] < x.shape[0]:
        raise ValueError("targets must have some rows, and a column for each row of x")
    if sums.shape[0] != x.shape[1] or sums.shape[1] <= EXTRAS:
        raise ValueError(f"sums must have shape (candidates, products + {<int>EXTRAS})")
    if seen is not None:
        if seen.shape[0] != 2 or seen.shape[1] * size != COLUMN_BYTES:
            raise ValueError(f"seen must have two rows of {<int>COLUMN_BYTES} bytes")
        lanes = Range(&seen[0, 0], &seen[1, 0])
    return Sweep(x.shape[0], x.shape[1], x.strides[0] // size, x.strides[1] // size, careful,
                 code, &targets[0, 0], sums.shape[1] - EXTRAS, &sums[0, 0], lanes)


def empty_range(dtype):
    """Lanes for `seen`. The values that pass lie from seen[0].min() to seen[1].max(), as 0 does."""
    memory = np.zeros(2 * COLUMN_BYTES + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start:start + 2 * COLUMN_BYTES].view(dtype).reshape(2, -1)


def sweep(const stored[:, :] x, bint careful, double code, const double[:, ::1] targets,
          double[:, ::1] sums, stored[:, ::1] seen=None):
    """Fill sums for x, of shape (rows, candidates), and widen `seen` to hold its values.

    `targets` has a row for each product: NARROW_TARGETS, or padded with zeros to a multiple of
    TARGET_GROUP. Unless `careful`, every row must have weight 1, and a NaN makes its candidate's
    sums NaN, and perhaps its neighbour's.
    """
    cdef Sweep b = _describe(x, careful, code, targets, sums, seen), head
    cdef Py_ssize_t step = targets.shape[1], n_short = 0
    if b.width != targets.shape[0] or b.width % GROUP and b.width != NARROW:
        raise ValueError(f"targets must have a row for each product, in groups of {<int>GROUP}")
    if b.row_step == 1 and b.column_step == b.rows <= SHORT and step >= (b.rows + 63) & ~63:
        n_short = max(b.count - 64, 0)
    # What is staged, a tile's shifts and each group's parts, and a cache line to align them.
    cdef double[::1] scratch = np.zeros(STAGED + (1 + _groups(&b) * PARTS) * TILE_STEP + 8)
    with nogil:
        if b.row_step != 1:
            _by_rows(&x[0, 0], &b, step, aligned(&scratch[0]))
        else:
            head = b
            head.count, b.count = n_short, b.count - n_short
            b.sums += n_short * (b.width + EXTRAS)
            if n_short:
                _by_short_columns(&x[0, 0], &head, step, aligned(&scratch[0]))
            _by_columns(&x[0, n_short], &b, step)


def survey(const double[:, ::1] sums):
    """Whether any candidate's sums are NaN, whether any has gaps, and which varies the most."""
    cdef Py_ssize_t j, most = 0, width = sums.shape[1] - EXTRAS
    cdef double largest = 0.0
    cdef bint has_nan = False, has_gaps = False
    if width < 1:
        raise ValueError(f"sums must have shape (candidates, products + {<int>EXTRAS})")
    with nogil:
        for j in range(sums.shape[0]):
            has_nan |= sums[j, 0] != sums[j, 0]
            has_gaps |= sums[j, width + GAPS] != 0.0
            if sums[j, width + SQUARES] > largest:
                most, largest = j, sums[j, width + SQUARES]
    return has_nan, has_gaps, most


cdef inline void _clean_run(const stored* x, Py_ssize_t count, const Sweep* b, const double* weight,
                            const double* shift, bint across, unaliased out, unaliased squares,
                            unaliased gaps) noexcept nogil:
    """One row `across` the candidates, or else one candidate. The flag is a constant."""
    cdef double value, absent, share, square = 0.0, gap = 0.0, code = b.code
    cdef Py_ssize_t i
    for i in range(count):
        value = _shifted(x[i], code, shift[i if across else 0], &absent)
        out[i], share = value, weight[0 if across else i]
        if across:
            squares[i] += value * share * value
            gaps[i] += absent * share
        else:
            square += value * share * value
            gap += absent * share
    if not across:
        squares[0] += square
        gaps[0] += gap
    if b.seen.least != NULL:
        _widen_run(x, count, b.seen)


cdef dispatched _clean(const stored* x, const Sweep* b, Py_ssize_t first, Py_ssize_t rows,
                       double* out, double* totals) noexcept nogil:
    """`totals` is scratch for three vectors: the candidates' squares, gaps and shifts."""
    cdef Py_ssize_t i, j, m = b.count
    if first == 0:
        _begin(x, b)
    for j in range(m):
        totals[j] = totals[m + j] = 0.0
        totals[2 * m + j] = b.sums[j * (b.width + EXTRAS) + b.width + SHIFT]
    if b.row_step == 1:
        for j in range(m):
            _clean_run(x + j * b.column_step + first, rows, b, b.targets + first,
                       totals + 2 * m + j, False, out + j * rows, totals + j, totals + m + j)
    else:
        for i in range(rows):
            request(x + min(first + i + 4, b.rows - 1) * b.row_step, m)
            _clean_run(x + (first + i) * b.row_step, m, b, b.targets + first + i,
                       totals + 2 * m, True, out + i * m, totals, totals + m)
    for j in range(m):
        b.sums[j * (b.width + EXTRAS) + b.width + SQUARES] += totals[j]
        b.sums[j * (b.width + EXTRAS) + b.width + GAPS] += totals[m + j]


def clean(const stored[:, :] x, double code, const double[:, ::1] targets, double[:, ::1] sums,
          Py_ssize_t first, Py_ssize_t rows, double[::1] out, stored[:, ::1] seen=None):
    """`sweep` for some rows, leaving the products to BLAS: out gets the values, in x's order."""
    cdef Sweep b = _describe(x, True, code, targets, sums, seen)
    if not (0 <= first and 0 < rows <= b.rows - first) or out.shape[0] < rows * b.count:
        raise ValueError("the rows must lie within x, and out must hold all their values")
    cdef double[::1] totals = np.empty(3 * b.count)
    with nogil:
        _clean(&x[0, 0], &b, first, rows, &out[0], &totals[0])


cdef dispatched _mark(const stored* x, Py_ssize_t rows, Py_ssize_t count, Py_ssize_t row_step,
                      Py_ssize_t column_step, double code, uint64_t* marks) noexcept nogil:
    cdef Py_ssize_t i, j, word, words = (rows + 63) >> 6
    cdef uint64_t bits, bit
    cdef const stored* run
    if row_step == 1:
        for j in range(count):
            for word in range(words):
                bits, run = 0, x + j * column_step + 64 * word
                for i in range(min(64, rows - 64 * word)):
                    bits |= <uint64_t>(not _present(run[i], code)) << i
                marks[word * count + j] = bits
    else:
        for i in range(rows):
            bit, run = <uint64_t>1 << (i & 63), x + i * row_step
            for j in range(count):
                marks[(i >> 6) * count + j] |= 0 if _present(run[j], code) else bit


def list_gaps(const stored[:, :] x, double code, const uint64_t[::1] used):
    """The rows on which each candidate is missing, among those that have a bit in `used`.

    Returns where each candidate's begin and the last one's end, and then those rows.
    """
    _check_layout(x)
    cdef Py_ssize_t j, word, at, size = sizeof(stored), count = x.shape[1]
    cdef uint64_t bits
    if used.shape[0] != (x.shape[0] + 63) >> 6:
        raise ValueError("used must have a word for each 64 rows")
    found = np.zeros((used.shape[0], count), np.uint64)
    cdef uint64_t[:, ::1] marks = found
    with nogil:
        _mark(&x[0, 0], x.shape[0], count, x.strides[0] // size, x.strides[1] // size, code,
              &marks[0, 0])
    found &= np.asarray(used)[:, None]
    starts = np.append(0, np.bitwise_count(found).sum(axis=0, dtype=np.intp).cumsum())
    result = np.empty(starts[count], np.intp)
    cdef Py_ssize_t[::1] rows = result
    with nogil:
        at = 0
        for j in range(count):
            for word in range(marks.shape[0]):
                bits = marks[word, j]
                while bits:
                    # The lowest bit that is set, located by its exponent as a float.
                    rows[at] = 64 * word + (bits_of(<double>(bits & (~bits + 1))) >> 52) - 1023
                    bits &= bits - 1
                    at += 1
    return starts, result
