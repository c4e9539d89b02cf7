"""Whitening by AR(1) plus white noise, for many values of its parameters at once.

The noise has variance 1, of which a share s is a process whose correlation at a lag j is ρ^j. A
Kalman filter gives each row's innovation v and its variance F, so that Z'V⁻¹Z = Σ v v' / F and
log |V| = Σ log F. The filter is sequential in the rows, so the vector lanes hold different (ρ, s).
Over even steps F soon settles, and the filter is then a fixed recursion.
"""

from libc.math cimport fabs, fmod, rint, sqrt
from libc.string cimport memcpy, memset

from dispatch cimport aligned, dispatched, unaliased
from vecmath cimport vexpm1, vlog

import numpy as np

cdef enum:
    LANES = 16
    # The product of this many variances cannot underflow, as each is above 1e-18.
    ROWS = 16


cdef struct Noise:
    double[LANES] log_size, sign, share, white
    # Over a gap of one step: ρ, and s (1 - ρ²).
    double[LANES] carry, fresh
    # The variance of the process given the earlier rows, and log |V| so far.
    double[LANES] unknown, log_det
    # The last row's gain and 1 / F, and the last block's Σ log F.
    double[LANES] gain, precision, log_variances


cdef inline void _begin(Noise* noise, Py_ssize_t lane, double log_size, double sign,
                        double white) noexcept nogil:
    noise.log_size[lane], noise.sign[lane] = -fabs(log_size), sign
    noise.white[lane], noise.share[lane] = white, 1.0 - white
    noise.unknown[lane], noise.log_det[lane] = noise.share[lane], 0.0


cdef inline void _transition(const Noise* noise, double gap, unaliased carry,
                             unaliased fresh) noexcept nogil:
    """ρ^gap, and the variance that the process gains over the gap."""
    cdef bint is_odd = fmod(max(rint(gap), 1.0), 2.0) == 1.0
    cdef double fall
    cdef Py_ssize_t lane
    for lane in range(LANES):
        fall = vexpm1(max(gap * noise.log_size[lane], -700.0))
        carry[lane] = (1.0 + fall) * (noise.sign[lane] if is_odd else 1.0)
        fresh[lane] = -noise.share[lane] * fall * (2.0 + fall)


cdef inline void _innovate(double value, const double* carry, const double* gain,
                           const double* precision, unaliased state, unaliased innovation,
                           unaliased weighted) noexcept nogil:
    cdef double expected, surprise
    cdef Py_ssize_t lane
    for lane in range(LANES):
        expected = carry[lane] * state[lane]
        surprise = value - expected
        state[lane] = expected + gain[lane] * surprise
        innovation[lane], weighted[lane] = surprise, surprise * precision[lane]


cdef inline void _advance(Noise* noise, const double* rows, Py_ssize_t count, Py_ssize_t width,
                          const double* gaps, double* states, double* innovations,
                          double* weighted) noexcept nogil:
    """Filter a block of `count` rows, for v and v / F."""
    cdef double[LANES] carry, fresh, gain, precision, variances
    cdef const double* step
    cdef const double* gained
    cdef double predicted, variance
    cdef Py_ssize_t i, j, lane, at
    for lane in range(LANES):
        variances[lane] = 1.0
    for i in range(count):
        step, gained = noise.carry, noise.fresh
        if gaps[i] != 1.0:
            _transition(noise, gaps[i], carry, fresh)
            step, gained = carry, fresh
        for lane in range(LANES):
            predicted = step[lane] * step[lane] * noise.unknown[lane] + gained[lane]
            variance = max(predicted + noise.white[lane], 1e-18)
            precision[lane] = 1.0 / variance
            gain[lane] = predicted * precision[lane]
            noise.unknown[lane] = gain[lane] * noise.white[lane]
            variances[lane] *= variance
        for j in range(width):
            at = (j * ROWS + i) * LANES
            _innovate(rows[i * width + j], step, gain, precision, states + j * LANES,
                      innovations + at, weighted + at)
    # The last block may be short, and the rest of it must add nothing.
    for j in range(width):
        for at in range((j * ROWS + count) * LANES, (j + 1) * ROWS * LANES):
            weighted[at] = 0.0
    for lane in range(LANES):
        noise.gain[lane], noise.precision[lane] = gain[lane], precision[lane]
        noise.log_variances[lane] = vlog(variances[lane])


cdef inline void _coast(const Noise* noise, const double* column, Py_ssize_t width,
                        unaliased state, unaliased innovations) noexcept nogil:
    """One column's v in a whole block, at a settled gain K: state = ρ (1 - K) state + K value."""
    cdef double[ROWS] values
    cdef double own, carry, gain, memory
    cdef Py_ssize_t i, lane
    for i in range(ROWS):
        values[i] = column[i * width]
    for lane in range(LANES):
        own, carry, gain = state[lane], noise.carry[lane], noise.gain[lane]
        memory = carry * (1.0 - gain)
        for i in range(ROWS):
            innovations[i * LANES + lane] = values[i] - carry * own
            own = gain * values[i] + memory * own
        state[lane] = own


cdef inline void _add_products(unaliased total, const double* a, const double* b,
                               const double* scale) noexcept nogil:
    cdef Py_ssize_t i, lane
    cdef double[LANES] own
    for lane in range(LANES):
        own[lane] = 0.0
    for i in range(ROWS):
        for lane in range(LANES):
            own[lane] += a[i * LANES + lane] * b[i * LANES + lane]
    for lane in range(LANES):
        total[lane] += own[lane] * scale[lane]


cdef inline bint _is_even(const double* gaps) noexcept nogil:
    cdef Py_ssize_t i, others = 0
    for i in range(ROWS):
        others += gaps[i] != 1.0
    return others == 0


cdef inline bint _is_unchanged(const double* now, const double* before) noexcept nogil:
    """Whether every lane is, to within its last bit or two."""
    cdef Py_ssize_t lane, changed = 0
    for lane in range(LANES):
        changed += fabs(now[lane] - before[lane]) > 4e-16 * now[lane]
    return changed == 0


cdef dispatched _filter(const double* rows, Py_ssize_t n, Py_ssize_t width, const double* gaps,
                        Noise* noise, double* states, double* innovations, double* weighted,
                        double* products) noexcept nogil:
    cdef double[LANES] before, ones
    cdef const double* left
    cdef const double* scale
    cdef bint is_even, is_settled = False
    cdef Py_ssize_t first = 0, j, later, lane
    _transition(noise, 1.0, noise.carry, noise.fresh)
    for lane in range(LANES):
        ones[lane] = 1.0
    while first < n:
        is_even = first + ROWS <= n and _is_even(gaps + first)
        if is_even and is_settled:
            for j in range(width):
                _coast(noise, rows + first * width + j, width, states + j * LANES,
                       innovations + j * ROWS * LANES)
            left, scale = innovations, noise.precision
        else:
            memcpy(before, noise.unknown, sizeof(before))
            _advance(noise, rows + first * width, min(ROWS, n - first), width, gaps + first,
                     states, innovations, weighted)
            is_settled = is_even and _is_unchanged(noise.unknown, before)
            left, scale = weighted, ones
        for lane in range(LANES):
            noise.log_det[lane] += noise.log_variances[lane]
        for j in range(width):
            for later in range(j, width):
                _add_products(products + (j * width + later) * LANES, left + j * ROWS * LANES,
                              innovations + later * ROWS * LANES, scale)
        first += ROWS


def whitened_products(const double[:, ::1] rows, const double[::1] gaps,
                      const double[::1] log_size, const double[::1] sign,
                      const double[::1] white):
    """Z'V⁻¹Z (nodes, width, width) and log |V| (nodes,), for the `rows` Z in time order.

    `gaps` has the steps from each row's predecessor. A node has log |ρ|, the sign of ρ, and 1 - s.
    """
    cdef Py_ssize_t n = rows.shape[0], width = rows.shape[1], count = log_size.shape[0]
    cdef Py_ssize_t first = 0, lane, node, j, later
    cdef Noise noise
    if gaps.shape[0] != n or sign.shape[0] != count or white.shape[0] != count:
        raise ValueError("there must be a gap for each row, and three numbers for each node")
    results = np.empty((count, width, width)), np.empty(count)
    cdef double[:, :, ::1] grams = results[0]
    cdef double[::1] log_dets = results[1]
    cdef double[::1] memory = np.zeros(width * LANES * (1 + width + 2 * ROWS) + 8)
    cdef double* states = aligned(&memory[0])
    cdef double* products = states + width * LANES
    cdef double* innovations = products + width * width * LANES
    cdef double* weighted = innovations + width * ROWS * LANES
    with nogil:
        while first < count:
            for lane in range(LANES):
                node = min(first + lane, count - 1)
                _begin(&noise, lane, log_size[node], sign[node], white[node])
            memset(states, 0, width * LANES * (1 + width) * sizeof(double))
            _filter(&rows[0, 0], n, width, &gaps[0], &noise, states, innovations, weighted,
                    products)
            for lane in range(min(LANES, count - first)):
                log_dets[first + lane] = noise.log_det[lane]
                for j in range(width):
                    for later in range(j, width):
                        grams[first + lane, j, later] = products[(j * width + later) * LANES + lane]
                        grams[first + lane, later, j] = grams[first + lane, j, later]
            first += LANES
    return results


cdef dispatched _whiten(const double* rows, Py_ssize_t n, Py_ssize_t width, const double* gaps,
                        Noise* noise, unaliased state, unaliased out) noexcept nogil:
    """Here the lanes all hold one node, and the loop over the columns is the one in vectors."""
    cdef double[LANES] carry, fresh
    cdef double step, gain, scale, surprise
    cdef Py_ssize_t i, j
    _transition(noise, 1.0, noise.carry, noise.fresh)
    for i in range(n):
        _advance(noise, NULL, 1, 0, gaps + i, NULL, NULL, NULL)
        noise.log_det[0] += noise.log_variances[0]
        step, gain, scale = noise.carry[0], noise.gain[0], sqrt(noise.precision[0])
        if gaps[i] != 1.0:
            _transition(noise, gaps[i], carry, fresh)
            step = carry[0]
        for j in range(width):
            surprise = rows[i * width + j] - step * state[j]
            state[j] = step * state[j] + gain * surprise
            out[i * width + j] = surprise * scale


def whiten(const double[:, ::1] rows, const double[::1] gaps, double log_size, double sign,
           double white, double[:, ::1] out):
    """Fill out with v / √F at one node, and return log |V|. Wide rows are best multiplied so."""
    cdef Noise noise
    cdef Py_ssize_t lane, n = rows.shape[0], width = rows.shape[1]
    if gaps.shape[0] != n or out.shape[0] != n or out.shape[1] != width or not n * width:
        raise ValueError("there must be some rows, a gap for each, and room for them in out")
    cdef double[::1] state = np.zeros(width)
    with nogil:
        for lane in range(LANES):
            _begin(&noise, lane, log_size, sign, white)
        _whiten(&rows[0, 0], n, width, &gaps[0], &noise, &state[0], &out[0, 0])
    return noise.log_det[0]
