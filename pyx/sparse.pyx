"""A scan's sums over a sparse matrix's entries, as `scan.sweep` gives them with no shift.

The matrix is compressed by columns or by rows, as SciPy has it. `targets` has a row for each of its
rows, padded with zeros to FIRST and a multiple of LANES.
"""

from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t

from dispatch cimport dispatched, unaliased
from gather cimport prefetch

import numpy as np

ctypedef fused index:
    int32_t
    int64_t

# The first targets are summed with the squares, and the rest some lanes at a time.
cdef enum:
    FIRST = 2
    LANES = 4

# How many entries ahead a row of targets is requested, as those of many rows lie beyond the caches.
cdef enum:
    AHEAD = 48

FIRST_TARGETS, TARGET_LANES = FIRST, LANES


cdef struct Scan:
    const double* values
    const double* targets
    double* sums
    Py_ssize_t lines, width     # the compressed rows or columns, and the targets
    double code


cdef inline double _known(double value, double code) noexcept nogil:
    return value if (value == value) & (value != code) else 0.0


cdef inline void _add_first(unaliased products, unaliased extras, double value,
                            const double* t) noexcept nogil:
    products[0], products[1] = products[0] + value * t[0], products[1] + value * t[1]
    extras[0], extras[1] = extras[0] + value * t[0] * value, extras[1] + fabs(value * t[0])


cdef inline void _add_lanes(unaliased sums, double value, const double* t) noexcept nogil:
    cdef int lane
    for lane in range(LANES):
        sums[lane] += value * t[lane]


cdef dispatched _by_columns(const Scan* s, const index* rows, const index* starts) noexcept nogil:
    cdef double totals[LANES]
    cdef double* sums
    cdef Py_ssize_t j, at, lane, part, width = s.width, last = starts[s.lines] - 1
    for j in range(s.lines):
        sums, part = s.sums + j * (width + 3), FIRST
        totals[:] = [0.0, 0.0, 0.0, 0.0]
        for at in range(starts[j], starts[j + 1]):
            prefetch(s.targets + rows[min(at + AHEAD, last)] * width)
            _add_first(totals, &totals[2], _known(s.values[at], s.code),
                       s.targets + rows[at] * width)
        sums[0], sums[1], sums[width], sums[width + 1] = totals[0], totals[1], totals[2], totals[3]
        while part < width:
            totals[:] = [0.0, 0.0, 0.0, 0.0]
            for at in range(starts[j], starts[j + 1]):
                _add_lanes(totals, _known(s.values[at], s.code),
                           s.targets + rows[at] * width + part)
            for lane in range(LANES):
                sums[part + lane] = totals[lane]
            part += LANES


cdef dispatched _by_rows(const Scan* s, const index* columns, const index* starts) noexcept nogil:
    cdef double value, code = s.code
    cdef const double* t
    cdef double* sums
    cdef Py_ssize_t i, at, part, width = s.width
    for i in range(s.lines):
        t = s.targets + i * width
        for at in range(starts[i], starts[i + 1]):
            value, sums = _known(s.values[at], code), s.sums + columns[at] * (width + 3)
            _add_first(sums, sums + width, value, t)
            part = FIRST
            while part < width:
                _add_lanes(sums + part, value, t + part)
                part += LANES


cdef dispatched _range(const index* places, Py_ssize_t count, index* found) noexcept nogil:
    cdef index low = 0, high = 0
    cdef Py_ssize_t at
    for at in range(count):
        low, high = min(low, places[at]), max(high, places[at])
    found[0], found[1] = low, high


cdef int _require_compressed(const index[::1] places, const index[::1] starts, Py_ssize_t lines,
                             Py_ssize_t across) except -1:
    cdef index found[2]
    cdef Py_ssize_t j
    if starts.shape[0] != lines + 1 or starts[0] != 0 or starts[lines] != places.shape[0]:
        raise ValueError("the sparse matrix is corrupt: its indptr does not span its entries")
    for j in range(lines):
        if starts[j + 1] < starts[j]:
            raise ValueError("the sparse matrix is corrupt: its indptr falls")
    if places.shape[0]:
        _range(&places[0], places.shape[0], found)
        if found[0] < 0 or found[1] >= across:
            raise ValueError("the sparse matrix is corrupt: an index lies outside it")
    return 0


def sweep(const double[::1] values, const index[::1] places, const index[::1] starts, bint by_rows,
          Py_ssize_t count, double code, const double[:, ::1] targets):
    """The sums of `count` candidates. A missing value counts as 0.

    In the place of the gaps is Σ |x| times the first target, which is 0 only if x is.
    """
    cdef Py_ssize_t rows = targets.shape[0], width = targets.shape[1]
    if values.shape[0] != places.shape[0] or width % LANES != FIRST or min(count, rows) < 1:
        raise ValueError("each value needs an index, and targets must be padded")
    _require_compressed(places, starts, rows if by_rows else count, count if by_rows else rows)
    result = np.zeros((count, width + 3))
    if not values.shape[0]:
        return result
    cdef double[:, ::1] sums = result
    cdef Scan s = Scan(&values[0], &targets[0, 0], &sums[0, 0], starts.shape[0] - 1, width, code)
    with nogil:
        if by_rows:
            _by_rows(&s, &places[0], &starts[0])
        else:
            _by_columns(&s, &places[0], &starts[0])
    return result


def entries_in(const index[::1] places, const unsigned char[::1] is_wanted):
    """The positions of the entries whose index is wanted."""
    cdef Py_ssize_t at, count = 0
    result = np.empty(places.shape[0], np.intp)
    cdef Py_ssize_t[::1] found = result
    with nogil:
        for at in range(places.shape[0]):
            if <size_t>places[at] < <size_t>is_wanted.shape[0] and is_wanted[places[at]]:
                found[count] = at
                count += 1
    return result[:count]
