"""The likelihood of one block of columns at many values of its variance, by `tridiagonal.pxd`."""

from dispatch cimport dispatched
from tridiagonal cimport profile_of, scratch_for

import numpy as np


cdef dispatched _profile(const double* gram, Py_ssize_t order, Py_ssize_t width,
                         const double* along, Py_ssize_t size, const double* g, Py_ssize_t count,
                         bint is_tridiagonal, double* scratch, double* out,
                         Py_ssize_t stride) noexcept nogil:
    profile_of(gram, order, order - size, width, along, size, g, count, is_tridiagonal, scratch,
               out, stride)


def profile(const double[:, :, ::1] grams, Py_ssize_t width, const double[::1] along,
            const double[::1] g, bint is_tridiagonal=False):
    """Whiten by V = I + g Z Z', for each Gram matrix and each g.

    Only upper triangles are read. Z is the first `width` columns, and the last len(along) are some
    columns X and then one more; the outcome is their sum with the weights `along`. The result is
    (4, grams, g): log |V|, log |X'V⁻¹X|, the outcome's sum of squares along X, and the rest of it.
    If `is_tridiagonal`, only the diagonal of Z'Z and the one above it are read.
    """
    cdef Py_ssize_t i, order = grams.shape[1], size = along.shape[0], count = g.shape[0]
    if grams.shape[2] != order or size < 1 or not 0 <= width <= order - size:
        raise ValueError("grams must be square, with room for width and then len(along) columns")
    result = np.empty((4, grams.shape[0], count))
    cdef double[:, :, ::1] out = result
    cdef double[::1] scratch = np.empty(scratch_for(width, size))
    if count:
        with nogil:
            for i in range(grams.shape[0]):
                _profile(&grams[i, 0, 0], order, width, &along[0], size, &g[0], count,
                         is_tridiagonal, &scratch[0], &out[0, i, 0], grams.shape[0] * count)
    return result
