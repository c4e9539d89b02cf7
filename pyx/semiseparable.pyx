"""Whitening by a whole cosine series, at a cost that is linear in the rows.

At positions u ≥ v, 1 / a² + Σ 2 cos(πku) cos(πkv) / (k² + a²) over k ≥ 1 is, with b = πa,

    π² exp(-b (u - v)) (1 + exp(-2b (1 - u))) (1 + exp(-2bv)) / (2b (1 - exp(-2b))).

So below its diagonal, a sum of TERMS such covariances has only that rank. Its Cholesky factor has
that rank too, and each row of it follows from the last (Foreman-Mackey and others, 2017).
"""

from libc.math cimport log, sqrt
from libc.string cimport memset

from dispatch cimport aligned, dispatched, unaliased
from terms cimport require
from vecmath cimport vexp

import numpy as np

cdef enum:
    _TERMS = 32

TERMS = _TERMS


cdef inline void _carry(unaliased sums, const double* decay, const double* last, double value,
                        double own_decay, double factor, unaliased total) noexcept nogil:
    """Add the last row's part to one row of sums, move it on, and add a multiple to a total."""
    cdef Py_ssize_t j
    for j in range(_TERMS):
        sums[j] = (sums[j] + value * last[j]) * (decay[j] * own_decay)
        total[j] += factor * sums[j]


cdef inline void _carry_columns(unaliased sums, const double* last, double share, double decay,
                                double factor, unaliased out, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t c
    for c in range(width):
        sums[c] = (sums[c] + share * last[c]) * decay
        out[c] -= factor * sums[c]


cdef dispatched _whiten(const double* u, const double* scale, Py_ssize_t n, const double* rates,
                        const double* heights, const double* rows, Py_ssize_t width,
                        double* products, double* sums, double* out,
                        double* log_det) noexcept nogil:
    """L has left_i' diag(decays from j to i) shares_j below its diagonal, at row i and column j."""
    cdef double[_TERMS] decay, left, right, reach, shares
    cdef double gap, pivot
    cdef Py_ssize_t i, j, c
    cdef double* row
    memset(shares, 0, sizeof(shares))
    for i in range(n):
        gap, row = u[i] - u[max(i - 1, 0)], out + i * width
        for j in range(_TERMS):
            # No product of these may come near underflow, which is slow.
            decay[j] = vexp(max(-rates[j] * gap, -100.0))
            left[j] = scale[i] * heights[j] * (1 + vexp(max(-2 * rates[j] * (1 - u[i]), -100.0)))
            right[j] = scale[i] * (1 + vexp(max(-2 * rates[j] * u[i], -100.0)))
            reach[j] = 0.0
        for c in range(width):
            row[c] = rows[i * width + c]
        for j in range(_TERMS if i else 0):
            _carry(products + j * _TERMS, decay, shares, shares[j], decay[j], left[j], reach)
            _carry_columns(sums + j * width, row - width, shares[j], decay[j], left[j], row, width)
        pivot = 1.0
        for j in range(_TERMS):
            right[j] -= reach[j]
            pivot += left[j] * right[j]
        log_det[0] += log(pivot)
        pivot = 1 / sqrt(pivot)
        for j in range(_TERMS):
            shares[j] = right[j] * pivot
        for c in range(width):
            row[c] *= pivot


def whiten(const double[::1] u, const double[::1] scale, const double[::1] rates,
           const double[::1] heights, const double[:, ::1] rows):
    """L⁻¹ rows and log |V|, where V = LL' = I + diag(scale) K diag(scale). u must rise in [0, 1].

    For u ≥ v, K is the sum of height exp(-rate (u - v)) (1 + exp(-2 rate (1 - u)))
    (1 + exp(-2 rate v)) over TERMS terms. The result is NaN if V is not positive definite.
    """
    cdef Py_ssize_t n = rows.shape[0], width = rows.shape[1]
    require(0 < n == u.shape[0] == scale.shape[0] and width > 0,
            "there must be some rows, and a position and a scale for each")
    require(rates.shape[0] == heights.shape[0] == _TERMS, "there must be TERMS rates and heights")
    result = np.empty((n, width))
    cdef double[:, ::1] out = result
    cdef double[::1] memory = np.zeros(_TERMS * (_TERMS + width) + 8)
    cdef double* products = aligned(&memory[0])
    cdef double log_det = 0.0
    with nogil:
        _whiten(&u[0], &scale[0], n, &rates[0], &heights[0], &rows[0, 0], width, products,
                products + _TERMS * _TERMS, &out[0, 0], &log_det)
    return result, log_det
