# Rank-revealing triangularisation of a small matrix, with the columns taken in order.

from libc.math cimport copysign, fabs, sqrt

from dispatch cimport unaliased


cdef inline double dot(const double* a, const double* b, Py_ssize_t count) noexcept nogil:
    cdef double total = 0.0
    cdef Py_ssize_t i
    for i in range(count):
        total += a[i] * b[i]
    return total


cdef inline void subtract(unaliased row, double factor, const double* along,
                          Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(count):
        row[j] -= factor * along[j]


cdef inline Py_ssize_t depth_of(const double* column, Py_ssize_t top,
                                Py_ssize_t rows) noexcept nogil:
    """How many entries from `top` on it takes to reach the last that is not zero."""
    while rows > top and column[rows - 1] == 0.0:
        rows -= 1
    return rows - top


cdef inline void reflect(double* pivot, Py_ssize_t depth, double norm, Py_ssize_t stride,
                         Py_ssize_t followers) noexcept nogil:
    """Fold `depth` entries of a column into the first, and carry the next columns along."""
    cdef double diagonal = -copysign(norm, pivot[0])
    cdef double* column
    cdef double along, weight = 1.0 / (norm * (norm + fabs(pivot[0])))
    cdef Py_ssize_t i, j
    if depth == 1:
        return
    pivot[0] -= diagonal
    for j in range(1, followers + 1):
        column = pivot + j * stride
        along = weight * dot(pivot, column, depth)
        for i in range(depth):
            column[i] -= along * pivot[i]
    pivot[0] = diagonal
    for i in range(1, depth):
        pivot[i] = 0.0


cdef inline Py_ssize_t triangularise(double* a, Py_ssize_t rows, Py_ssize_t stride,
                                     Py_ssize_t width, Py_ssize_t eligible, const double* floor,
                                     int* pivots) noexcept nogil:
    """Pivot on each of the first columns whose residual is above its floor; return the rank."""
    cdef double* column
    cdef double norm
    cdef Py_ssize_t j, depth, rank = 0
    for j in range(eligible):
        column = a + j * stride + rank
        depth = depth_of(column, 0, rows - rank)
        norm = sqrt(dot(column, column, depth))
        if norm > floor[j]:
            reflect(column, depth, norm, stride, width - j - 1)
            pivots[rank] = <int>j
            rank += 1
    return rank
