"""Least squares for a list of models, one at a time, from the root of the candidates."""

from libc.string cimport memcpy

from dispatch cimport dispatched
from householder cimport dot, triangularise
from terms cimport require, require_starts

import numpy as np


cdef dispatched _fit(const double* root, Py_ssize_t rows, Py_ssize_t outcome, const double* floor,
                     const int* starts, const int* terms, Py_ssize_t size, double* a, double* work,
                     int* places, double* sums, int* columns, double* estimate, double* variance,
                     bint coefficients) noexcept nogil:
    cdef Py_ssize_t i, j, step, rank, width = 0
    cdef const double* pivot
    cdef double* y
    for i in range(size):
        for j in range(starts[terms[i]], starts[terms[i] + 1]):
            memcpy(a + width * rows, root + j * rows, rows * sizeof(double))
            work[width], columns[width] = floor[j], <int>j
            width += 1
    y = a + width * rows
    memcpy(y, root + outcome * rows, rows * sizeof(double))
    rank = triangularise(a, rows, rows, width + 1, width, work, places)
    sums[0], sums[1], sums[2] = dot(y, y, rank), dot(y + rank, y + rank, rows - rank), rank
    for i in range(width):
        columns[i] = columns[places[i]] if i < rank else -1
    if not coefficients:
        return
    # With the triangle R, estimate = R⁻¹ Q'y and variance = diag(R⁻¹ R⁻ᵀ), by columns of R⁻¹.
    for j in range(rank):
        for i in range(j):
            work[i] = 0.0
        work[j] = 1.0
        for step in range(j, -1, -1):
            pivot = a + places[step] * rows
            work[step] /= pivot[step]
            for i in range(step):
                work[i] -= work[step] * pivot[i]
        for i in range(j + 1):
            estimate[i] += work[i] * y[j]
            variance[i] += work[i] * work[i]


def fit(const double[::1, :] root, const double[::1] floor, const int[::1] starts,
        const int[:, ::1] models, Py_ssize_t widest, bint coefficients=True):
    """Fit models, each a row of terms padded with -1, that have at most `widest` columns.

    Term t has root's columns starts[t] to starts[t + 1], and the outcome is the last. Returns a row
    for each model of: its explained and residual sums of squares and its rank; its columns that
    are not redundant, padded with -1; and, with `coefficients`, their estimates and the diagonal
    of (X'X)⁻¹.
    """
    cdef Py_ssize_t count = models.shape[0], rows = root.shape[0], model, size, width, term
    require(rows > 0 and floor.shape[0] == root.shape[1], "floor must match root's columns")
    require_starts(starts, root.shape[1] - 1, 1)
    require(widest >= 0 and models.shape[1] > 0, "widest is negative, or models has no columns")
    for model in range(count):
        width = 0
        for size in range(models.shape[1]):
            term = models[model, size]
            if not -1 <= term < starts.shape[0] - 1:
                raise ValueError(f"model {model} has the term {term}, which does not exist")
            width += starts[term + 1] - starts[term] if term >= 0 else 0
        if width > widest:
            raise ValueError(f"model {model} has {width} columns, but widest is {widest}")
    results = (np.empty((count, 3)), np.full((count, widest + 1), -1, np.intc),
               np.zeros((count, widest + 1)), np.zeros((count, widest + 1)))
    cdef double[:, ::1] sums = results[0], estimate = results[2], variance = results[3]
    cdef int[:, ::1] columns = results[1]
    cdef double[::1] a = np.empty(rows * (widest + 1)), work = np.empty(widest + 1)
    cdef int[::1] places = np.empty(widest + 1, np.intc)
    with nogil:
        for model in range(count):
            size = 0
            while size < models.shape[1] and models[model, size] >= 0:
                size += 1
            _fit(&root[0, 0], rows, root.shape[1] - 1, &floor[0], &starts[0], &models[model, 0],
                 size, &a[0], &work[0], &places[0], &sums[model, 0], &columns[model, 0],
                 &estimate[model, 0], &variance[model, 0], coefficients)
    return results
