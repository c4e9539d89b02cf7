"""Distances between normal regression models: Rousseau and Choi (3.5) to (3.7).

`totals` passes over the observations, and `finish` turns its sums into the distance, so that a
long pair of means can be read in pieces.
"""

from libc.math cimport fabs, log, sqrt
from libc.stdint cimport uint64_t

from dispatch cimport dispatched, unaliased
from vecmath cimport bits_of, from_bits, vexpm1

cdef enum:
    LANES = 8             # partial sums, which the last line of _fold writes out
    CHUNK = 32 * LANES    # observations at a time
    # Lanes are folded this often, which keeps a sum's rounding near 1e-15.
    RUN = 32 * CHUNK

cdef enum:
    _HELLINGER, _BOUNDS, _KL, _KL_VARIANCE

HELLINGER, BOUNDS, KL, KL_VARIANCE = _HELLINGER, _BOUNDS, _KL, _KL_VARIANCE


# A matrix of means with strides in bytes, and the row of it that each pair uses.
cdef struct Means:
    const char* start
    const Py_ssize_t* rows
    Py_ssize_t row_stride, stride


cdef inline const double* _chunk(const Means* means, Py_ssize_t pair, Py_ssize_t first,
                                 Py_ssize_t count, double* spare) noexcept nogil:
    """Some consecutive means, copied only if they are strided."""
    cdef const char* at = means.start + means.rows[pair] * means.row_stride + first * means.stride
    cdef Py_ssize_t i
    if means.stride == sizeof(double):
        return <const double*>at
    for i in range(count):
        spare[i] = (<const double*>(at + i * means.stride))[0]
    return spare


cdef inline void _add_chunk(int kind, const double* a, const double* b, Py_ssize_t count,
                            double unit, unaliased sums, unaliased peaks) noexcept nogil:
    """With t = (unit (a - b) / 2)^2, add 1 - exp(-t) to sums for Hellinger's, and otherwise t."""
    # Halves cannot overflow, so half * 0 is NaN exactly when a mean is not finite.
    cdef double half, square
    cdef Py_ssize_t i
    if kind == _HELLINGER:
        for i in range(count):
            half = 0.5 * a[i] - 0.5 * b[i]
            sums[i] += half * 0.0 - vexpm1(-(half * unit) * (half * unit))
    elif kind == _BOUNDS:
        for i in range(count):
            half = 0.5 * a[i] - 0.5 * b[i]
            square = (half * unit) * (half * unit)
            square = 1e280 if square > 1e280 else square
            sums[i] += half * 0.0 + square
            peaks[i] = square if square > peaks[i] else peaks[i]
    else:
        for i in range(count):
            half = 0.5 * a[i] - 0.5 * b[i]
            sums[i] += half * 0.0 + (half * unit) * (half * unit)


cdef inline double _fold(const double* sums, Py_ssize_t width) noexcept nogil:
    cdef double lanes[LANES]
    cdef Py_ssize_t i, j
    for j in range(LANES):
        lanes[j] = 0.0
    for i in range(width // LANES):
        for j in range(LANES):
            lanes[j] += sums[i * LANES + j]
    return (((lanes[0] + lanes[4]) + (lanes[2] + lanes[6]))
            + ((lanes[1] + lanes[5]) + (lanes[3] + lanes[7])))


cdef inline double _largest(const double* squares, Py_ssize_t width) noexcept nogil:
    cdef uint64_t top = 0
    cdef Py_ssize_t i
    # Positive floats order like their bits, whose maximum vectorises.
    for i in range(width):
        top = max(top, bits_of(squares[i]))
    return from_bits(top)


cdef dispatched _totals(int kind, const Means* a, const double* sigma_a, const Means* b,
                        const double* sigma_b, Py_ssize_t pairs, Py_ssize_t n,
                        unaliased total, unaliased peak) noexcept nogil:
    cdef double sums[CHUNK]
    cdef double peaks[CHUNK]
    cdef double spare_a[CHUNK]
    cdef double spare_b[CHUNK]
    cdef double unit, larger, ratio
    cdef Py_ssize_t pair, i, first, count, stop
    cdef Py_ssize_t width = min(<Py_ssize_t>CHUNK, (n + LANES - 1) // LANES * LANES)
    # Each pair's unit waits in its total, so that these roots go through the vector lanes.
    for pair in range(pairs):
        larger = max(sigma_a[pair], sigma_b[pair])
        ratio = min(sigma_a[pair], sigma_b[pair]) / larger
        unit = 1.0 / (larger * sqrt(1.0 + ratio * ratio))
        total[pair] = 2.0 / sigma_b[pair] if kind >= _KL else unit
    for pair in range(pairs):
        unit, total[pair], peak[pair], first = total[pair], 0.0, 0.0, 0
        if kind == _BOUNDS:
            for i in range(width):
                peaks[i] = 0.0
        while first < n:
            for i in range(width):
                sums[i] = 0.0
            stop = min(first + RUN, n)
            while first < stop:
                count = min(<Py_ssize_t>CHUNK, stop - first)
                _add_chunk(kind, _chunk(a, pair, first, count, spare_a),
                           _chunk(b, pair, first, count, spare_b), count, unit, sums, peaks)
                first += count
            total[pair] += _fold(sums, width)
        if kind == _BOUNDS:
            peak[pair] = _largest(peaks, width)


cdef int _check_kind(int kind) except -1:
    if not _HELLINGER <= kind <= _KL_VARIANCE:
        raise ValueError("kind must be HELLINGER, BOUNDS, KL or KL_VARIANCE")
    return 0


def totals(int kind, const double[:, :] mean_a, const Py_ssize_t[::1] rows_a,
           const double[::1] sigma_a, const double[:, :] mean_b, const Py_ssize_t[::1] rows_b,
           const double[::1] sigma_b, double[::1] total, double[::1] peak):
    """Sum each pair's terms, and for the bounds find the largest. NaN marks a mean not finite.

    Pair i is mean_a[rows_a[i]] with sigma_a[i], against mean_b[rows_b[i]] with sigma_b[i].
    """
    cdef Py_ssize_t i, pairs = total.shape[0]
    _check_kind(kind)
    if not 0 < mean_a.shape[1] == mean_b.shape[1]:
        raise ValueError("the means must have one number of columns, which is not 0")
    if not (pairs == rows_a.shape[0] == sigma_a.shape[0] == rows_b.shape[0] == sigma_b.shape[0]
            == peak.shape[0]):
        raise ValueError("the rows, the sigmas, total and peak must have one length")
    for i in range(pairs):
        if not (0 <= rows_a[i] < mean_a.shape[0] and 0 <= rows_b[i] < mean_b.shape[0]):
            raise ValueError(f"pair {i} names a row that the means do not have")
    if pairs == 0:
        return
    cdef Means a = Means(<const char*>&mean_a[0, 0], &rows_a[0],
                         mean_a.strides[0], mean_a.strides[1])
    cdef Means b = Means(<const char*>&mean_b[0, 0], &rows_b[0],
                         mean_b.strides[0], mean_b.strides[1])
    with nogil:
        _totals(kind, &a, &sigma_a[0], &b, &sigma_b[0], pairs, mean_a.shape[1], &total[0], &peak[0])


cdef inline double _distance(double sigma_a, double sigma_b, double loss) noexcept nogil:
    """The root of 2 - 2c (1 - loss), with 1 - c taken from 1 - c^2 so that nothing cancels."""
    cdef double larger = max(sigma_a, sigma_b)
    cdef double ratio = min(sigma_a, sigma_b) / larger
    cdef double gap = (sigma_a - sigma_b) / larger
    cdef double v = 1.0 + ratio * ratio
    cdef double c = sqrt(2.0 * ratio / v)
    return sqrt(min(2.0, 2.0 * (gap * gap / (v * (1.0 + c)) + c * loss)))


cdef inline double _excess(double sigma_0, double sigma) noexcept nogil:
    """r - 1, for the ratio r of the variances."""
    return (sigma_0 - sigma) / sigma * (sigma_0 / sigma + 1.0)


cdef inline double _scale_divergence(double sigma_0, double sigma) noexcept nogil:
    """r - 1 - log r."""
    cdef double excess = _excess(sigma_0, sigma)
    cdef double series = 0.0
    cdef int power
    # Below 0.1 the difference loses over a digit, and 18 terms of the series are exact.
    if fabs(excess) < 0.1:
        for power in range(19, 1, -1):
            series = 1.0 / power - excess * series
        return excess * excess * series
    if 1e-100 < sigma_0 / sigma < 1e100:
        return excess - 2.0 * log(sigma_0 / sigma)
    return excess - 2.0 * (log(sigma_0) - log(sigma))


cdef inline void _finish(int kind, double n, double a, double b, double* total,
                         double* peak) noexcept nogil:
    cdef double chord, excess, mean = total[0] / n
    if kind == _HELLINGER:
        total[0] = _distance(a, b, mean)
    elif kind == _BOUNDS:
        chord = -vexpm1(-peak[0]) / peak[0] if peak[0] > 0.0 else 1.0
        # Rounded outwards, so that they hold for the computed distance too.
        total[0] = _distance(a, b, mean * chord) * (1.0 - 4e-15)
        peak[0] = _distance(a, b, -vexpm1(-mean)) * (1.0 + 4e-15)
    elif kind == _KL:
        total[0] = 0.5 * (n * _scale_divergence(a, b) + total[0])
    else:
        excess = _excess(a, b)
        if 0.0 < total[0] < 1e308:
            total[0] = total[0] * (a / b) * (a / b)
        total[0] += 0.5 * n * excess * excess


cdef dispatched _finish_all(int kind, double n, const double* a, const double* b, Py_ssize_t pairs,
                            unaliased total, unaliased peak) noexcept nogil:
    cdef Py_ssize_t i
    # With its kind a constant, a loop vectorises.
    if kind == _HELLINGER:
        for i in range(pairs):
            _finish(_HELLINGER, n, a[i], b[i], total + i, peak + i)
    elif kind == _BOUNDS:
        for i in range(pairs):
            _finish(_BOUNDS, n, a[i], b[i], total + i, peak + i)
    else:
        for i in range(pairs):
            _finish(kind, n, a[i], b[i], total + i, peak + i)


def finish(int kind, double n, const double[::1] sigma_a, const double[::1] sigma_b,
           double[::1] total, double[::1] peak):
    """Replace total by the distance; for the bounds, total by the lower and peak by the upper."""
    _check_kind(kind)
    if not total.shape[0] == peak.shape[0] == sigma_a.shape[0] == sigma_b.shape[0]:
        raise ValueError("the sigmas, total and peak must have one length")
    if total.shape[0]:
        with nogil:
            _finish_all(kind, n, &sigma_a[0], &sigma_b[0], total.shape[0], &total[0], &peak[0])


def one(int kind, const double[:] mean_a, double sigma_a, const double[:] mean_b, double sigma_b):
    """`totals` and `finish` for one short pair. None if a mean is not finite."""
    cdef Py_ssize_t row = 0
    _check_kind(kind)
    if not 0 < mean_a.shape[0] == mean_b.shape[0]:
        raise ValueError("the means must have one length, which is not 0")
    cdef Means a = Means(<const char*>&mean_a[0], &row, 0, mean_a.strides[0])
    cdef Means b = Means(<const char*>&mean_b[0], &row, 0, mean_b.strides[0])
    cdef double total = 0.0, peak = 0.0
    _totals(kind, &a, &sigma_a, &b, &sigma_b, 1, mean_a.shape[0], &total, &peak)
    if total != total:
        return None
    _finish(kind, mean_a.shape[0], sigma_a, sigma_b, &total, &peak)
    return total, peak
