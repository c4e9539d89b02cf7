# Small positive definite systems, of which only the lower triangle is read.

from libc.math cimport fabs, sqrt


cdef inline bint factorise(double* a, Py_ssize_t k) noexcept nogil:
    """Cholesky's factor, in the lower triangle. Returns whether a pivot had to be raised."""
    cdef Py_ssize_t i, j, m
    cdef double left, least
    cdef bint is_flat = False
    for i in range(k):
        # A pivot is raised to this share of its diagonal, so a flat direction gets a short step.
        least = 1e-13 * fabs(a[i * k + i]) + 1e-200
        for j in range(i + 1):
            left = a[i * k + j]
            for m in range(j):
                left -= a[i * k + m] * a[j * k + m]
            a[i * k + j] = left / a[j * k + j] if j < i else sqrt(max(left, least))
        is_flat |= left < least
    return is_flat


cdef inline double solve(const double* lower, Py_ssize_t k, const double* b,
                         double* out) noexcept nogil:
    """out = (L L')⁻¹ b. Returns b'out."""
    cdef Py_ssize_t i, m
    cdef double left, square = 0.0
    for i in range(k):
        left = b[i]
        for m in range(i):
            left -= lower[i * k + m] * out[m]
        out[i] = left / lower[i * k + i]
        square += out[i] * out[i]
    for i in range(k - 1, -1, -1):
        out[i] /= lower[i * k + i]
        for m in range(i):
            out[m] -= lower[i * k + m] * out[i]
    return square
