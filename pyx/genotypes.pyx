"""A scan's sums for candidates that hold only 0, 1 and 2, by looking them up.

Four rows can have 81 patterns, so each pattern's products with the targets are tabled once, and a
candidate then takes one addition for four multiplications (the method of the Four Russians). A
candidate's word holds the patterns of 16 rows, a byte each. With S words, row r S + s is the r-th
of word s.
"""

from libc.math cimport fabs
from libc.stdint cimport int8_t, uint32_t, uint64_t
from libc.stdlib cimport abs
from libc.string cimport memset

from dispatch cimport aligned, dispatched, unaliased
from gather cimport request, stored
from vecmath cimport bits_of

import numpy as np

cdef enum:
    PATTERNS = 81
    WORD_ROWS = 16
    RUN = 256         # values of a row that are packed while the next ones are fetched
    LANES = 16        # targets at a time, so that a word's four tables fit the first-level cache

# What a word's r-th row is multiplied by: 3^(r mod 4) in byte r div 4.
cdef double PLACES[WORD_ROWS]
PLACES[:] = [3 ** (r % 4) << 8 * (r // 4) for r in range(WORD_ROWS)]

cdef enum:
    HAS_GAP = 1
    HAS_OTHER = 2


cdef struct Block:
    Py_ssize_t rows, count, row_step, column_step, n_words, word_step
    uint32_t* words             # a row of them for each 16 rows, with a column for each candidate
    double* shifts              # 0, or 2 for a candidate that starts with it and is counted down
    int found                   # the flags above


cdef inline int _pack_run(const stored* x, Py_ssize_t count, double code, const double* shifts,
                          bint across, double place, unaliased words) noexcept nogil:
    """Add some values to their words: a row `across` the candidates, or a stretch of one."""
    cdef double value, shift
    cdef uint64_t is_gap, gaps = 0, others = 0
    cdef Py_ssize_t i
    for i in range(count):
        value, shift = x[i], shifts[i if across else 0]
        is_gap = (value != value) | (value == code)
        value = shift if is_gap else value
        words[i] += fabs(value - shift) * place
        gaps, others = gaps | is_gap, others | bits_of(value * (value - 1) * (value - 2))
    # The sign of a zero is shifted out.
    return (HAS_GAP if gaps else 0) | (HAS_OTHER if others << 1 else 0)


cdef dispatched _pack(const stored* x, Block* b, double code, double* own) noexcept nogil:
    """Fill the words, or stop at the first value that is no genotype.

    Each is first added up in `own`, which has room for a row or a column of them.
    """
    cdef Py_ssize_t i, j, r, length, size = b.n_words, count = b.count
    cdef const stored* row
    cdef const stored* following
    cdef uint32_t* words = b.words
    if b.row_step != 1:
        for j in range(count):
            b.shifts[j] = 2 * (x[j] == 2)
        for i in range(size):
            memset(own, 0, count * sizeof(double))
            for r in range((b.rows - i + size - 1) // size):
                row = x + (r * size + i) * b.row_step
                following = row + size * b.row_step if (r + 1) * size + i < b.rows else row
                j = 0
                while j < count:
                    length = min(<Py_ssize_t>RUN, count - j)
                    request(row + j + RUN if j + RUN < count else following, RUN)
                    b.found |= _pack_run(row + j, length, code, b.shifts + j, True, PLACES[r],
                                         own + j)
                    j += RUN
            if b.found & HAS_OTHER:
                return
            for j in range(count):
                words[i * b.word_step + j] = <int>own[j]
        return
    for j in range(count):
        b.shifts[j] = 2 * (x[j * b.column_step] == 2)
        memset(own, 0, size * sizeof(double))
        for r in range((b.rows + size - 1) // size):
            request(x + min(j + 1, count - 1) * b.column_step + r * size, size)
            b.found |= _pack_run(x + j * b.column_step + r * size, min(size, b.rows - r * size),
                                 code, b.shifts + j, False, PLACES[r], own)
        if b.found & HAS_OTHER:
            return
        for i in range(size):
            words[i * b.word_step + j] = <int>own[i]


cdef inline void _extend(const double* table, Py_ssize_t size, const double* once,
                         const double* twice, unaliased grown) noexcept nogil:
    """Follow a table of `size` patterns with those that have a 1, and a 2, in one more row."""
    cdef Py_ssize_t at, lane
    for at in range(size):
        for lane in range(LANES):
            grown[at * LANES + lane] = table[at * LANES + lane] + once[lane]
            grown[(size + at) * LANES + lane] = table[at * LANES + lane] + twice[lane]


cdef inline void _tabulate(const Block* b, const double* targets, Py_ssize_t width,
                           Py_ssize_t first, Py_ssize_t word, double* tables) noexcept nogil:
    """A word's four tables, for the targets from `first` on. After the last come the squares."""
    cdef double once[LANES]
    cdef double twice[LANES]
    cdef double* table
    cdef Py_ssize_t r, row, lane, size = 1
    for r in range(WORD_ROWS):
        row, table = r * b.n_words + word, tables + r // 4 * PATTERNS * LANES
        size = 1 if r % 4 == 0 else 3 * size
        memset(once, 0, sizeof(once))
        if row < b.rows:
            for lane in range(min(<Py_ssize_t>LANES, width - first)):
                once[lane] = targets[row * width + first + lane]
        for lane in range(LANES):
            twice[lane] = 2 * once[lane]
        if row < b.rows and width - first < LANES:
            once[width - first] = targets[row * width]
            twice[width - first] = 4 * targets[row * width]
        _extend(table, size, once, twice, table + size * LANES)


cdef inline void _add_patterns(unaliased totals, const double* a, const double* b, const double* c,
                               const double* d) noexcept nogil:
    cdef Py_ssize_t lane
    for lane in range(LANES):
        totals[lane] += (a[lane] + b[lane]) + (c[lane] + d[lane])


cdef dispatched _look_up(const Block* b, const double* targets, Py_ssize_t width, double* tables,
                         double* totals, double* sums) noexcept nogil:
    cdef Py_ssize_t j, lane, at, first = 0, count = b.count, size = PATTERNS * LANES
    cdef const uint32_t* words
    cdef size_t word
    cdef double sign
    while first <= width:
        memset(totals, 0, count * LANES * sizeof(double))
        for at in range(b.n_words):
            _tabulate(b, targets, width, first, at, tables)
            words = b.words + at * b.word_step
            for j in range(count):
                word = words[j]
                _add_patterns(totals + j * LANES, tables + (word & 255) * LANES,
                              tables + size + (word >> 8 & 255) * LANES,
                              tables + 2 * size + (word >> 16 & 255) * LANES,
                              tables + 3 * size + (word >> 24) * LANES)
        for j in range(count):
            sign = 1 - b.shifts[j]
            for lane in range(min(<Py_ssize_t>LANES, width - first)):
                sums[j * (width + 3) + first + lane] = sign * totals[j * LANES + lane]
        first += LANES
    for j in range(count):
        at = j * (width + 3) + width
        sums[at] = totals[j * LANES + width % LANES]
        sums[at + 1], sums[at + 2] = b.found & HAS_GAP, b.shifts[j]


def sweep(const stored[:, :] x, double code, const double[:, ::1] targets, double[:, ::1] sums):
    """Fill sums as `scan.sweep` does, and return the words; or None, if x holds any other value.

    `targets` has a row for each row of x. If any candidate has gaps, all are said to.
    """
    cdef Py_ssize_t size = sizeof(stored), width = targets.shape[1]
    cdef Block b = Block(x.shape[0], x.shape[1], x.strides[0] // size, x.strides[1] // size,
                         (x.shape[0] + WORD_ROWS - 1) // WORD_ROWS, (x.shape[1] + 15) & ~15 | 16,
                         NULL, NULL, 0)
    if x.strides[0] % size or x.strides[1] % size or size not in (x.strides[0], x.strides[1]):
        raise ValueError("x must have contiguous rows or columns, and aligned values")
    if (min(b.rows, b.count, width) < 1 or targets.shape[0] != b.rows
            or sums.shape[0] != b.count or sums.shape[1] != width + 3):
        raise ValueError("targets must match the rows of x, and sums its columns and the targets")
    packed = np.empty((b.n_words, b.word_step), np.uint32)
    cdef uint32_t[:, ::1] words = packed
    cdef double[::1] shifts = np.empty(b.count), own = np.empty(max(b.count, b.n_words) + 8)
    b.words, b.shifts = &words[0, 0], &shifts[0]
    with nogil:
        _pack(&x[0, 0], &b, code, aligned(&own[0]))
    if b.found & HAS_OTHER:
        return None
    cdef double[::1] memory = np.zeros((4 * PATTERNS + b.count) * LANES + 8)
    cdef double* tables = aligned(&memory[0])
    with nogil:
        _look_up(&b, &targets[0, 0], width, tables, tables + 4 * PATTERNS * LANES, &sums[0, 0])
    return packed


cdef dispatched _unpack(const uint32_t* words, Py_ssize_t size, int shift,
                        int8_t* out) noexcept nogil:
    cdef Py_ssize_t i, byte
    cdef int pattern, place, digit
    for byte in range(4):
        for i in range(size):
            pattern = words[i] >> 8 * byte & 255
            for place in range(4):
                digit, pattern = pattern % 3, pattern // 3
                out[(4 * byte + place) * size + i] = abs(digit - shift)


def unpack(const uint32_t[:, ::1] words, const double[:] shifts):
    """Genotypes from their words, of which each has a row here. A gap comes back as the shift.

    Each column of the result is padded to whole words.
    """
    cdef Py_ssize_t j, size = words.shape[1]
    if shifts.shape[0] != words.shape[0] or size == 0:
        raise ValueError("there must be a shift for each row of words")
    result = np.empty((words.shape[0], WORD_ROWS * size), np.int8)
    cdef int8_t[:, ::1] out = result
    with nogil:
        for j in range(words.shape[0]):
            _unpack(&words[j, 0], size, <int>shifts[j], &out[j, 0])
    return result.T
