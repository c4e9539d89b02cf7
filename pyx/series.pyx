"""Passes over the rows for series of orthogonal polynomials, of which cos(k θ) is one in cos θ.

The polynomials are p[0] = 1 and p[k + 1] = rise[k] x p[k] - fall[k] p[k - 1].
"""

from libc.math cimport floor

from dispatch cimport dispatched, unaliased

cdef enum:
    CHUNK = 256       # rows at a time
    SHORT_CHUNK = 64  # the same for `total`, whose state then stays in the registers
    ORDERS = 8        # moments to a cell

assert ORDERS == 2 * 4, "_spread forms the powers as two runs of four"


cdef dispatched _design(const double* x, Py_ssize_t rows, const double* rise, const double* fall,
                        Py_ssize_t length, unaliased out) noexcept nogil:
    cdef double last[CHUNK]
    cdef double before[CHUNK]
    cdef double value
    cdef Py_ssize_t i, k, count, first = 0
    while first < rows:
        count = min(<Py_ssize_t>CHUNK, rows - first)
        for i in range(count):
            last[i], before[i] = 1.0, 0.0
        for k in range(length):
            for i in range(count):
                value = rise[k] * x[first + i] * last[i] - fall[k] * before[i]
                before[i] = last[i]
                last[i] = value
                out[k * rows + first + i] = value
        first += count


def design(const double[::1] x, const double[::1] rise, const double[::1] fall, double[:, ::1] out):
    """Fill row k of out with p[k + 1] at each x."""
    if out.shape[1] != x.shape[0] or min(rise.shape[0], fall.shape[0]) < out.shape[0]:
        raise ValueError("out needs a column for each x, and rise and fall a value for each row")
    if out.shape[0] and out.shape[1]:
        with nogil:
            _design(&x[0], x.shape[0], &rise[0], &fall[0], out.shape[0], &out[0, 0])


cdef dispatched _total(const double* x, Py_ssize_t rows, const double* rise, const double* fall,
                       const double* coefficients, Py_ssize_t length, unaliased out) noexcept nogil:
    cdef double at[SHORT_CHUNK]
    cdef double last[SHORT_CHUNK]
    cdef double before[SHORT_CHUNK]
    cdef double value
    cdef Py_ssize_t i, k, first = 0
    while first < rows:
        for i in range(SHORT_CHUNK):
            at[i] = x[min(first + i, rows - 1)]
            last[i], before[i] = 0.0, 0.0
        # Clenshaw's recurrence.
        for k in range(length, 0, -1):
            for i in range(SHORT_CHUNK):
                value = rise[k] * at[i] * last[i] + (coefficients[k - 1] - fall[k + 1] * before[i])
                before[i] = last[i]
                last[i] = value
        for i in range(min(<Py_ssize_t>SHORT_CHUNK, rows - first)):
            out[first + i] = rise[0] * at[i] * last[i] - fall[1] * before[i]
        first += SHORT_CHUNK


def total(const double[::1] x, const double[::1] rise, const double[::1] fall,
          const double[::1] coefficients, double[::1] out):
    """Fill out with the sum of coefficients[k] p[k + 1]."""
    if out.shape[0] != x.shape[0] or min(rise.shape[0], fall.shape[0]) < coefficients.shape[0] + 2:
        raise ValueError("out must be as long as x, and rise and fall 2 longer than coefficients")
    if out.shape[0]:
        with nogil:
            _total(&x[0], x.shape[0], &rise[0], &fall[0], &coefficients[0], coefficients.shape[0],
                   &out[0])


cdef dispatched _spread(const double* u, Py_ssize_t rows, const double* values, Py_ssize_t width,
                        Py_ssize_t cells, unaliased moments, bint* stray) noexcept nogil:
    cdef double powers[ORDERS]
    cdef double place, offset, square, value
    cdef double* target
    cdef Py_ssize_t i, j, order
    for i in range(rows):
        if not 0.0 <= u[i] <= 1.0:
            stray[0] = True
            return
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
    cdef bint stray = False
    if values.shape[1] != u.shape[0]:
        raise ValueError("values must have a column for each u")
    if moments.shape[0] == 0 or moments.shape[1] != values.shape[0] or moments.shape[2] != ORDERS:
        raise ValueError(f"moments must have shape (cells, len(values), {<int>ORDERS})")
    if values.shape[0] and values.shape[1]:
        with nogil:
            _spread(&u[0], u.shape[0], &values[0, 0], values.shape[0], moments.shape[0],
                    &moments[0, 0, 0], &stray)
    if stray:
        raise ValueError("u must be from 0 to 1")


cdef dispatched _cubic(const double* x, Py_ssize_t rows, const double* knots, Py_ssize_t pieces,
                       const double* c, unaliased out) noexcept nogil:
    cdef int piece[CHUNK]
    cdef double offset, value
    cdef Py_ssize_t i, j, count, first = 0
    while first < rows:
        count = min(<Py_ssize_t>CHUNK, rows - first)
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


cdef inline double _end_slope(double near, double far, double width, double next_width) noexcept:
    """That of the parabola through three points at one end, unless it would not be monotone."""
    return max(((2 * width + next_width) * near - width * far) / (width + next_width), 0.0)


def rising_cubic(const double[::1] x, const double[::1] y, double[:, ::1] c):
    """Fill c with the monotone cubic of Fritsch and Butland through points that rise in x and y."""
    cdef Py_ssize_t i, pieces = x.shape[0] - 1, last = pieces - 1
    cdef double before, after, slope, bend
    if y.shape[0] != x.shape[0] or c.shape[0] != 4 or not 0 < pieces == c.shape[1]:
        raise ValueError("y must be as long as x, and c must have shape (4, len(x) - 1)")
    # Until the last loop, rows 0 and 1 hold each piece's width and its chord's slope.
    for i in range(pieces):
        c[0, i] = x[i + 1] - x[i]
        c[1, i] = (y[i + 1] - y[i]) / c[0, i]
    c[2, 0] = slope = c[1, 0]
    if pieces > 1:
        c[2, 0] = _end_slope(c[1, 0], c[1, 1], c[0, 0], c[0, 1])
        slope = _end_slope(c[1, last], c[1, last - 1], c[0, last], c[0, last - 1])
    for i in range(1, pieces):
        before, after = 2 * c[0, i] + c[0, i - 1], c[0, i] + 2 * c[0, i - 1]
        c[2, i] = (before + after) / (before / c[1, i - 1] + after / c[1, i])
    for i in range(last, -1, -1):
        bend = (c[2, i] + slope - 2 * c[1, i]) / c[0, i]
        c[1, i] = (c[1, i] - c[2, i]) / c[0, i] - bend
        c[0, i], c[3, i], slope = bend / c[0, i], y[i], c[2, i]


def cubic(const double[::1] x, const double[::1] knots, const double[:, ::1] c, double[::1] out):
    """Fill out with a piecewise cubic in SciPy's layout, clipped to [0, 1]."""
    if out.shape[0] != x.shape[0] or c.shape[0] != 4 or not 0 < c.shape[1] == knots.shape[0] - 1:
        raise ValueError("out must be as long as x, and c must have shape (4, len(knots) - 1)")
    if out.shape[0]:
        with nogil:
            _cubic(&x[0], x.shape[0], &knots[0], c.shape[1], &c[0, 0], &out[0])
