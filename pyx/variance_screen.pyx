"""A quick look, in single precision, that clears most of a scan's tests of an unequal variance.

It takes the variance ratio's standard score as `tilt.pyx` does, but reuses the candidate's products
with the kept columns. Whatever is in doubt, such as a candidate with gaps, is left to that.
"""

from libc.math cimport NAN, sqrt
from libc.stdint cimport int8_t

from check cimport ratio_variance
from dispatch cimport aligned, dispatched
from gather cimport BATCH, STRETCH, gather, stored

import numpy as np

cdef extern from *:
    """
    typedef float* __restrict lindley_unaliased_floats;
    """
    ctypedef float* singles "lindley_unaliased_floats"

cdef enum:
    LANES = 16        # the rows are padded to a multiple of this

ROW_LANES = LANES


# `columns` has rows for the roots of the weights, 1 - the null's leverages, its q, and the e.
cdef struct Null:
    const float* columns
    Py_ssize_t padded, kept, width
    double n, least_score


cdef inline void _convert(const stored* x, Py_ssize_t count, double shift, double unit,
                          singles out) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        out[i] = <float>((x[i] - shift) * unit)


cdef dispatched _read(const stored* x, Py_ssize_t rows, Py_ssize_t row_step,
                      const Py_ssize_t* offsets, const double* shifts, const double* units,
                      Py_ssize_t count, Py_ssize_t padded, singles out) noexcept nogil:
    """Some candidates' values, less their shifts and times their units."""
    cdef stored copied[BATCH * STRETCH]
    cdef Py_ssize_t j, size, first = 0
    if row_step == 1:
        for j in range(count):
            _convert(x + offsets[j], rows, shifts[j], units[j], out + j * padded)
        return
    while first < rows:
        size = min(<Py_ssize_t>STRETCH, rows - first)
        gather(x + first * row_step, row_step, offsets, count, size, &copied[0])
        for j in range(count):
            _convert(&copied[j * STRETCH], size, shifts[j], units[j], out + j * padded + first)
        first += size


cdef dispatched _direction(const Null* d, const double* products, double unit, singles u,
                           singles shares, double* fourth) noexcept nogil:
    """Turn the values in u into the direction, and find its shares and Σ u⁴.

    That sum is NaN if a row has too little slack for single precision.
    """
    cdef Py_ssize_t i, j = 0, n = d.padded // LANES * LANES
    cdef const float* slacks = d.columns + n
    cdef const float* q = d.columns + 2 * n
    cdef float a, b, c, square, slack, total = 0
    cdef int tight = 0
    for i in range(n):
        u[i] = u[i] * d.columns[i] if d.columns[i] != 0 else <float>0
    while j + 3 <= d.kept:
        a, b, c = products[j] * unit, products[j + 1] * unit, products[j + 2] * unit
        for i in range(n):
            u[i] -= a * q[i] + b * q[n + i] + c * q[2 * n + i]
        j, q = j + 3, q + 3 * n
    while j < d.kept:
        a = products[j] * unit
        for i in range(n):
            u[i] -= a * q[i]
        j, q = j + 1, q + n
    for i in range(n):
        square = u[i] * u[i]
        slack = slacks[i] - square
        shares[i] = square / slack
        total += square * square
        tight += slack < <float>0.05
    fourth[0] = total if tight == 0 else NAN


cdef dispatched _spread(const Null* d, const float* u, const float* shares, Py_ssize_t outcome,
                        float along, double* spread) noexcept nogil:
    cdef Py_ssize_t i, n = d.padded // LANES * LANES
    cdef const float* e = d.columns + (2 + d.kept + outcome) * n
    cdef float left, total = 0
    for i in range(n):
        left = e[i] - along * u[i]
        total += shares[i] * left * left
    spread[0] = total


cdef inline double _unit(const Null* d, const double* sums) noexcept nogil:
    """1 over the length of a candidate's residual."""
    cdef double squares = sums[d.width] * sqrt(d.n)
    cdef Py_ssize_t j
    for j in range(d.kept):
        squares -= sums[j] * sums[j]
    return 1.0 / sqrt(squares)


def are_clear(const stored[:, :] x, const double[:, ::1] sums, const float[:, ::1] columns,
              Py_ssize_t kept, double n, const Py_ssize_t[::1] candidates,
              const Py_ssize_t[::1] outcomes, double least_score):
    """Which tests have a variance ratio that is plainly under `least_score` SDs above 1.

    `sums` are a sweep's, and these candidates must have been tested from them, without gaps.
    `columns` are as the struct Null has them, with a value for each row of x and zeros to pad them
    to a multiple of ROW_LANES. On a row that is not in use they are 0, but for a slack of 1.
    """
    cdef Py_ssize_t i, at, count = 0, taken = 0, size = sizeof(stored), tests = candidates.shape[0]
    cdef Py_ssize_t padded = columns.shape[1], n_outcomes = columns.shape[0] - 2 - kept
    if padded % LANES or padded < x.shape[0] or x.strides[0] % size or x.strides[1] % size:
        raise ValueError("columns must be padded, and x aligned and no longer than they are")
    if (min(kept, n_outcomes) < 1 or sums.shape[0] != x.shape[1] or outcomes.shape[0] != tests
            or sums.shape[1] < kept + n_outcomes + 3):
        raise ValueError("the sums, the columns and the tests do not match")
    for i in range(tests):
        if not (0 <= candidates[i] < x.shape[1] and 0 <= outcomes[i] < n_outcomes):
            raise ValueError("a test names a candidate or an outcome that is not there")
    cdef Null d = Null(&columns[0, 0], padded, kept, sums.shape[1] - 3, n, least_score)
    cdef Py_ssize_t batch = 1 if x.strides[0] == size else BATCH
    cdef float[::1] memory = np.zeros((batch + 1) * padded + LANES, np.float32)
    cdef float* shares = <float*>aligned(&memory[0])
    cdef float* u = NULL
    cdef Py_ssize_t offsets[BATCH]
    cdef double shifts[BATCH]
    cdef double units[BATCH]
    cdef double along, spread, fourth = 0.0, unit = 0.0, df = n - kept - 1
    cdef const double* own
    result = np.empty(tests, np.int8)
    cdef int8_t[::1] is_clear = result
    with nogil:
        for i in range(tests):
            own = &sums[candidates[i], 0]
            if i == 0 or candidates[i] != candidates[i - 1]:
                if taken == count:
                    count, taken, at = 0, 0, i
                    while at < tests and count < batch:
                        if at == i or candidates[at] != candidates[at - 1]:
                            offsets[count] = candidates[at] * (x.strides[1] // size)
                            shifts[count] = sums[candidates[at], d.width + 2]
                            units[count] = _unit(&d, &sums[candidates[at], 0])
                            count += 1
                        at += 1
                    _read(&x[0, 0], x.shape[0], x.strides[0] // size, offsets, shifts, units, count,
                          padded, shares + padded)
                u, unit = shares + (1 + taken) * padded, units[taken]
                taken += 1
                _direction(&d, own, unit, u, shares, &fourth)
            along = own[kept + outcomes[i]] * unit
            _spread(&d, u, shares, outcomes[i], along, &spread)
            # Single precision is good to far less than 1e-3 of the ratio, where 1% is unexplained.
            is_clear[i] = fourth == fourth and along * along < 0.99 and (
                spread * df / (1.0 - along * along) - 0.999
                < least_score * sqrt(max(ratio_variance(fourth, 1.0, df, 0.0), 0.0)))
    return result.view(bool)
