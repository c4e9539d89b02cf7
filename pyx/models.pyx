"""Least squares for a list of models, one at a time, from the root of the candidates."""

from libc.string cimport memcpy, memset

from dispatch cimport aligned, dispatched
from householder cimport dot, subtract, triangularise
from terms cimport require, require_starts, require_within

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


cdef dispatched _fit_gram(const double* gram, Py_ssize_t gram_stride, const int* place_of,
                          Py_ssize_t outcome, const double* floor, const int* starts,
                          const int* terms, Py_ssize_t size, double* a, int* places, double* sums,
                          int* columns, double* estimate, double* variance,
                          bint* accurate) noexcept nogil:
    """The same by Gauss-Jordan elimination in the Gram matrix, if that keeps about 11 digits."""
    cdef Py_ssize_t i, j, stride, width = 0
    cdef double* pivot
    cdef double inverse, explained = 0.0, growth = 1.0
    accurate[0] = False
    for i in range(size):
        for j in range(starts[terms[i]], starts[terms[i] + 1]):
            columns[width], places[width] = <int>j, place_of[j]
            width += 1
    places[width], stride = place_of[outcome], (width + 8) & ~7
    memset(a, 0, (width + 1) * stride * sizeof(double))
    for i in range(width + 1):
        for j in range(width + 1):
            a[i * stride + j] = gram[places[i] * gram_stride + places[j]]
    for j in range(width):
        pivot = a + j * stride
        if not pivot[j] > max(1e-5, 4.0 * floor[columns[j]] * floor[columns[j]]):
            return
        inverse = 1.0 / pivot[j]
        explained += inverse * pivot[width] * pivot[width]
        # Adding 1 here leaves minus each row's factor in column j, as the inverse needs.
        pivot[j] += 1.0
        for i in range(width + 1):
            if i != j:
                subtract(a + i * stride, inverse * a[i * stride + j], pivot, stride)
        pivot[j] = 1.0
        for i in range(stride):
            pivot[i] *= inverse
    for j in range(width):
        if a[j * stride + j] > 1e5:
            return
        growth += a[j * stride + width] * a[j * stride + width]
    if growth > 1e4 * a[width * stride + width]:
        return
    sums[0], sums[1], sums[2], accurate[0] = explained, a[width * stride + width], width, True
    for j in range(width):
        estimate[j], variance[j] = a[j * stride + width], a[j * stride + j]


def fit(const double[::1, :] root, const double[::1] floor, const int[::1] starts,
        const int[:, ::1] models, Py_ssize_t widest, bint coefficients=True,
        const double[:, ::1] gram=None, const int[::1] place_of=None):
    """Fit models, each a row of terms padded with -1, that have at most `widest` columns.

    Term t has root's columns starts[t] to starts[t + 1], and the outcome is the last. Returns a row
    for each model of: its explained and residual sums of squares and its rank; its columns that
    are not redundant, padded with -1; and, with `coefficients`, their estimates and the diagonal
    of (X'X)⁻¹. `gram` may hold the products of the models' columns and the outcome, with column j
    at place_of[j]; it then serves for each model that is well conditioned.
    """
    cdef Py_ssize_t count = models.shape[0], rows = root.shape[0], model, size, width, term
    require(rows > 0 and floor.shape[0] == root.shape[1], "floor must match root's columns")
    require_starts(starts, root.shape[1] - 1, 1)
    require(widest >= 0 and models.shape[1] > 0, "widest is negative, or models has no columns")
    if gram is not None:
        require(place_of is not None and place_of.shape[0] == root.shape[1]
                and gram.shape[0] == gram.shape[1], "gram must be square, with a place per column")
        require_within(place_of, gram.shape[0], "place_of")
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
    cdef double[::1] a = np.empty(max(rows, widest + 16) * (widest + 1))
    cdef double[::1] work = np.empty(widest + 1)
    cdef bint has_gram = gram is not None, is_done = False
    cdef int[::1] places = np.empty(widest + 1, np.intc)
    with nogil:
        for model in range(count):
            size = 0
            while size < models.shape[1] and models[model, size] >= 0:
                size += 1
            if has_gram:
                _fit_gram(&gram[0, 0], gram.shape[1], &place_of[0], root.shape[1] - 1, &floor[0],
                          &starts[0], &models[model, 0], size, aligned(&a[0]), &places[0],
                          &sums[model, 0], &columns[model, 0], &estimate[model, 0],
                          &variance[model, 0], &is_done)
            if is_done:
                continue
            _fit(&root[0, 0], rows, root.shape[1] - 1, &floor[0], &starts[0], &models[model, 0],
                 size, &a[0], &work[0], &places[0], &sums[model, 0], &columns[model, 0],
                 &estimate[model, 0], &variance[model, 0], coefficients)
    return results


cdef dispatched _best_pair(const double* gram, Py_ssize_t stride, const double* along,
                           Py_ssize_t rank, Py_ssize_t count, const double* scale, const double* r,
                           double* row, Py_ssize_t* pair) noexcept nogil:
    cdef Py_ssize_t i, j, better
    cdef double rho, gain, best = -1.0
    for i in range(1, count):
        memcpy(row, gram + i * stride, i * sizeof(double))
        for j in range(rank):
            subtract(row, along[j * count + i], along + j * count, i)
        better = 0
        for j in range(i):
            rho = row[j] * scale[i] * scale[j]
            gain = r[j] - rho * r[i]
            row[j] = r[i] * r[i] + gain * gain / max(1.0 - rho * rho, 1e-13)
            better += row[j] > best
        if better:
            for j in range(i):
                if row[j] > best:
                    best, pair[0], pair[1] = row[j], i, j


def best_pair(const double[:, ::1] gram, const double[:, ::1] along, const double[::1] scale,
              const double[::1] r):
    """The two columns whose residuals together explain most of y's.

    The residuals have the products gram - along' along, the lengths 1 / scale, and the products r
    with y once scaled. With the correlation ρ, a pair explains r₁² + (r₂ - ρ r₁)² / (1 - ρ²).
    """
    cdef Py_ssize_t count = r.shape[0]
    cdef Py_ssize_t pair[2]
    require(0 < count == scale.shape[0] == along.shape[1] <= min(gram.shape[0], gram.shape[1]),
            "gram, along, scale and r must cover the same columns")
    cdef double[::1] row = np.empty(count)
    cdef const double* first = &along[0, 0] if along.shape[0] else NULL
    pair[0] = pair[1] = 0
    with nogil:
        _best_pair(&gram[0, 0], gram.shape[1], first, along.shape[0], count, &scale[0], &r[0],
                   &row[0], pair)
    return pair[0], pair[1]
