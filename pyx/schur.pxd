# What the first columns of a Gram matrix leave of the rest, by Cholesky's steps in tiles.
#
# The matrix is an upper triangle. Its rows are a multiple of TILE long and a multiple of PANEL in
# number, and each is read from the start of the tile that holds its diagonal.

from libc.math cimport sqrt

from dispatch cimport unaliased
from householder cimport subtract

cdef enum:
    TILE = 16
    PANEL = 4


cdef inline void _take_off_tile(unaliased rows, const double* left, const double* right,
                                Py_ssize_t stride, Py_ssize_t count) noexcept nogil:
    """From PANEL rows of TILE entries, take the products of two parts of `count` earlier rows."""
    cdef double total[PANEL][TILE]
    cdef Py_ssize_t k, row, lane
    for row in range(PANEL):
        for lane in range(TILE):
            total[row][lane] = rows[row * stride + lane]
    for k in range(count):
        for row in range(PANEL):
            for lane in range(TILE):
                total[row][lane] -= left[k * stride + row] * right[k * stride + lane]
    for row in range(PANEL):
        for lane in range(TILE):
            rows[row * stride + lane] = total[row][lane]


cdef inline bint eliminate(double* a, Py_ssize_t stride, Py_ssize_t order, Py_ssize_t head,
                           double least) noexcept nogil:
    """Turn the first `head` rows into the Cholesky factor's, and the rest into what they leave.

    A pivot is raised to `least`. Returns whether any had to be.
    """
    cdef Py_ssize_t panel, first, start, tile, i, j
    cdef double* row
    cdef double scale
    cdef bint is_raised = False
    for panel in range((order + PANEL - 1) // PANEL):
        first = panel * PANEL
        start = first - first % TILE
        for tile in range(first // TILE, (order + TILE - 1) // TILE):
            _take_off_tile(a + first * stride + tile * TILE, a + first, a + tile * TILE, stride,
                           min(first, head))
        for i in range(first, min(first + PANEL, head)):
            row = a + i * stride
            if not row[i] > least:
                row[i], is_raised = least, True
            scale = 1.0 / sqrt(row[i])
            # What lies before the diagonal is cleared, so that it cannot grow.
            for j in range(start, stride):
                row[j] *= scale if j >= i else 0.0
            for j in range(i + 1, first + PANEL):
                subtract(a + j * stride + start, row[j], row + start, stride - start)
    return is_raised
