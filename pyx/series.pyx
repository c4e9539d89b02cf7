"""Passes over the rows for series of orthogonal polynomials, of which cos(k θ) is one in cos θ.

The polynomials are p[0] = 1 and p[k + 1] = rise[k] x p[k] - fall[k] p[k - 1].
"""

from libc.math cimport floor

from dispatch cimport dispatched, unaliased

cdef enum:
    BLOCK = 256
    ORDERS = 8


cdef dispatched _design(const double* x, Py_ssize_t rows, const double* rise, const double* fall,
                        Py_ssize_t terms, unaliased out) noexcept nogil:
    cdef double last[BLOCK]
    cdef double before[BLOCK]
    cdef double value
    cdef Py_ssize_t i, k, count, first = 0
    while first < rows:
        count = min(<Py_ssize_t>BLOCK, rows - first)
        for i in range(count):
            last[i], before[i] = 1.0, 0.0
        for k in range(terms):
            for i in range(count):
                value = rise[k] * x[first + i] * last[i] - fall[k] * before[i]
                before[i] = last[i]
                last[i] = value
                out[k * rows + first + i] = value
        first += count


def design(const double[::1] x, const double[::1] rise, const double[::1] fall, double[:, ::1] out):
    """Fill row k of out with p[k + 1] at each x."""
    if out.shape[0] and out.shape[1]:
        with nogil:
            _design(&x[0], x.shape[0], &rise[0], &fall[0], out.shape[0], &out[0, 0])


cdef dispatched _total(const double* x, Py_ssize_t rows, const double* rise, const double* fall,
                       const double* coefficients, Py_ssize_t terms, unaliased out) noexcept nogil:
    cdef double at[64]
    cdef double last[64]
    cdef double before[64]
    cdef double value
    cdef Py_ssize_t i, k, first = 0
    while first < rows:
        for i in range(64):
            at[i] = x[min(first + i, rows - 1)]
            last[i], before[i] = 0.0, 0.0
        # Clenshaw's recurrence.
        for k in range(terms, 0, -1):
            for i in range(64):
                value = rise[k] * at[i] * last[i] + (coefficients[k - 1] - fall[k + 1] * before[i])
                before[i] = last[i]
                last[i] = value
        for i in range(min(64, rows - first)):
            out[first + i] = rise[0] * at[i] * last[i] - fall[1] * before[i]
        first += 64


def total(const double[::1] x, const double[::1] rise, const double[::1] fall,
          const double[::1] coefficients, double[::1] out):
    """Fill out with the sum of coefficients[k] p[k + 1]. rise and fall run two terms further."""
    if out.shape[0]:
        with nogil:
            _total(&x[0], x.shape[0], &rise[0], &fall[0], &coefficients[0], coefficients.shape[0],
                   &out[0])


cdef dispatched _spread(const double* u, Py_ssize_t rows, const double* values, Py_ssize_t width,
                        Py_ssize_t cells, unaliased moments) noexcept nogil:
    cdef double powers[ORDERS]
    cdef double place, offset, square, value
    cdef double* target
    cdef Py_ssize_t i, j, order
    for i in range(rows):
        place = min(floor(u[i] * cells), cells - 1.0)
        offset = u[i] * cells - place - 0.5
        square = offset * offset
        powers[0], powers[1], powers[2], powers[3] = 1.0, offset, square, square * offset
        for order in range(4):
            powers[4 + order] = powers[order] * (square * square)
        target = moments + <Py_ssize_t>place * width * ORDERS
        for j in range(width):
            value = values[j * rows + i]
            for order in range(ORDERS):
                target[j * ORDERS + order] += value * powers[order]


def spread(const double[::1] u, const double[:, ::1] values, double[:, :, ::1] moments):
    """Cut [0, 1] into equal cells, and add values[j] * offset^p to moments[cell, j, p], p < 8.

    The offset is that of u from its cell's middle, in cell widths.
    """
    with nogil:
        _spread(&u[0], u.shape[0], &values[0, 0], values.shape[0], moments.shape[0],
                &moments[0, 0, 0])


cdef dispatched _cubic(const double* x, Py_ssize_t rows, const double* knots, Py_ssize_t pieces,
                       const double* c, unaliased out) noexcept nogil:
    cdef int piece[BLOCK]
    cdef double offset, value
    cdef Py_ssize_t i, j, count, first = 0
    while first < rows:
        count = min(<Py_ssize_t>BLOCK, rows - first)
        for i in range(count):
            piece[i] = 0
        for j in range(1, pieces):
            for i in range(count):
                piece[i] += x[first + i] >= knots[j]
        for i in range(count):
            j = piece[i]
            offset = x[first + i] - knots[j]
            value = (c[j] * offset + c[pieces + j]) * offset + c[2 * pieces + j]
            out[first + i] = min(max(value * offset + c[3 * pieces + j], 0.0), 1.0)
        first += count


def cubic(const double[::1] x, const double[::1] knots, const double[:, ::1] c, double[::1] out):
    """Fill out with a piecewise cubic in SciPy's layout, clipped to [0, 1]."""
    if out.shape[0]:
        with nogil:
            _cubic(&x[0], x.shape[0], &knots[0], c.shape[1], &c[0, 0], &out[0])
