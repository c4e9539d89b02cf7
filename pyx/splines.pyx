"""Sums over the rows for functions that are cubic splines, and so have four terms at each row.

Row i has the `values[i]` on the four B-splines from number `first[i]` on.
"""

from dispatch cimport dispatched, unaliased

import numpy as np


cdef inline int _four_splines(double u, int cells, double* values) noexcept nogil:
    """Fill in the values of the B-splines that are not zero at u, and return the first's number."""
    cdef double s = min(max(u, 0.0), 1.0) * cells, r
    cdef int first = max(min(<int>s, cells - 1), 0)
    s -= first
    r = 1.0 - s
    values[0] = r * r * r * (1.0 / 6)
    values[1] = 2.0 / 3 + s * s * (0.5 * s - 1.0)
    values[2] = 2.0 / 3 + r * r * (0.5 * r - 1.0)
    values[3] = s * s * s * (1.0 / 6)
    return first


cdef dispatched _locate(const double* u, Py_ssize_t rows, int cells, int* first,
                        unaliased values) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(rows):
        first[i] = _four_splines(u[i], cells, values + 4 * i)


cdef dispatched _total(const double* u, Py_ssize_t rows, int cells, const double* coefficients,
                       unaliased out) noexcept nogil:
    cdef double values[4]
    cdef const double* own
    cdef Py_ssize_t i
    for i in range(rows):
        own = coefficients + _four_splines(u[i], cells, values)
        out[i] = own[0] * values[0] + own[1] * values[1] + own[2] * values[2] + own[3] * values[3]


def total(const double[::1] u, const double[::1] coefficients):
    """The spline that has these coefficients, on three fewer equal cells of [0, 1], at each u."""
    if coefficients.shape[0] < 4:
        raise ValueError("there must be at least four coefficients")
    result = np.empty(u.shape[0])
    cdef double[::1] out = result
    if u.shape[0]:
        with nogil:
            _total(&u[0], u.shape[0], <int>coefficients.shape[0] - 3, &coefficients[0], &out[0])
    return result


def locate(const double[::1] u, int cells):
    """`first` and `values` at each u, for the cells + 3 B-splines on equal cells of [0, 1]."""
    if cells < 1:
        raise ValueError("there must be at least one cell")
    result = np.empty(u.shape[0], np.intc), np.empty((u.shape[0], 4))
    cdef int[::1] first = result[0]
    cdef double[:, ::1] values = result[1]
    if u.shape[0]:
        with nogil:
            _locate(&u[0], u.shape[0], cells, &first[0], &values[0, 0])
    return result


cdef int _require_within(const int[::1] first, const double[:, ::1] values, Py_ssize_t rows,
                         Py_ssize_t count) except -1:
    cdef unsigned int most = 0
    cdef Py_ssize_t i
    if first.shape[0] != rows or values.shape[0] != rows or values.shape[1] != 4:
        raise ValueError("each row needs a first spline and four values")
    for i in range(rows):
        most = max(most, <unsigned int>first[i])
    if <Py_ssize_t>most + 4 > count:
        raise ValueError("out must have room for every row's splines")
    return 0


cdef inline void _add_four(double* target, double factor, const double* values) noexcept nogil:
    # With every load before the first store, the four become one vector.
    cdef double a = target[0] + factor * values[0], b = target[1] + factor * values[1]
    cdef double c = target[2] + factor * values[2], d = target[3] + factor * values[3]
    target[0], target[1], target[2], target[3] = a, b, c, d


cdef dispatched _pairs(const int* first, const double* values, const int* other_first,
                       const double* other_values, const double* weights, Py_ssize_t rows,
                       unaliased out, Py_ssize_t stride) noexcept nogil:
    cdef double* corner
    cdef Py_ssize_t i, j
    for i in range(rows):
        corner = out + first[i] * stride + other_first[i]
        for j in range(4):
            _add_four(corner + j * stride, weights[i] * values[4 * i + j], other_values + 4 * i)


def add_pairs(const int[::1] first, const double[:, ::1] values, const int[::1] other_first,
              const double[:, ::1] other_values, const double[::1] weights, double[:, ::1] out):
    """Add to out[j, k] the weighted products of one input's spline j and another's spline k."""
    _require_within(first, values, weights.shape[0], out.shape[0])
    _require_within(other_first, other_values, weights.shape[0], out.shape[1])
    if weights.shape[0]:
        with nogil:
            _pairs(&first[0], &values[0, 0], &other_first[0], &other_values[0, 0], &weights[0],
                   weights.shape[0], &out[0, 0], out.shape[1])


def add_squares(const int[::1] first, const double[:, ::1] values, const double[::1] weights,
                double[:, ::1] out):
    """Add to out[j, 3 + k] the weighted products of spline j and spline j + k of one input."""
    _require_within(first, values, weights.shape[0], out.shape[0])
    if out.shape[1] != 7:
        raise ValueError("out must have seven columns")
    if weights.shape[0]:
        with nogil:
            _pairs(&first[0], &values[0, 0], &first[0], &values[0, 0], &weights[0],
                   weights.shape[0], &out[0, 3], 6)


cdef dispatched _columns(const int* first, const double* values, const double* columns,
                         Py_ssize_t rows, Py_ssize_t count, unaliased out,
                         Py_ssize_t stride) noexcept nogil:
    cdef Py_ssize_t i, j
    for j in range(count):
        for i in range(rows):
            _add_four(out + j * stride + first[i], columns[j * rows + i], values + 4 * i)


def add_columns(const int[::1] first, const double[:, ::1] values, const double[:, ::1] columns,
                double[:, ::1] out):
    """Add to out[j, k] the products of columns[j] and spline k."""
    _require_within(first, values, columns.shape[1], out.shape[1])
    if out.shape[0] != columns.shape[0]:
        raise ValueError("out must have a row for each of columns")
    if columns.shape[0] and columns.shape[1]:
        with nogil:
            _columns(&first[0], &values[0, 0], &columns[0, 0], columns.shape[1], columns.shape[0],
                     &out[0, 0], out.shape[1])
