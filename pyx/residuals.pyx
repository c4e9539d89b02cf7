"""A second pass over the rows of a nested fit: what each row's absence would do to it."""

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.math cimport INFINITY
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from dispatch cimport aligned, dispatched, unaliased
from householder cimport subtract
from reader cimport Column, block_height, columns_of, load, per_row


cdef struct Fit:
    # The fit's k columns and then the outcome, as places among `sources` counted from 1.
    const Py_ssize_t* order
    const Column* sources
    const double* unit
    const double* shift
    const double* root_weights
    # Their triangle, k by k + 1 in Fortran order, whose first `kept` columns are the null's.
    const double* triangle
    Py_ssize_t k, kept
    double explained, rss


cdef struct Extremes:
    double lowest, highest
    Py_ssize_t lowest_row, highest_row


cdef inline void _orthonormalise(const Fit* fit, Py_ssize_t first, Py_ssize_t count,
                                 double* block, Py_ssize_t stride) noexcept nogil:
    """Fill block with some rows of Q, where X = QR, and then of the full model's residuals."""
    cdef double* z
    cdef double scale, shift
    cdef Py_ssize_t i, j, earlier, column
    for j in range(fit.k + 1):
        z, column = block + j * stride, fit.order[j]
        if column == 0:
            for i in range(count):
                z[i] = 1.0
        else:
            load(&fit.sources[column - 1], first, count, z)
            scale, shift = fit.unit[column], fit.shift[column]
            for i in range(count):
                z[i] = z[i] * scale - shift
        if fit.root_weights != NULL:
            for i in range(count):
                z[i] *= fit.root_weights[first + i]
        for earlier in range(j):
            subtract(z, fit.triangle[j * fit.k + earlier], block + earlier * stride, count)
        if j < fit.k:
            scale = 1.0 / fit.triangle[j * fit.k + j]
            for i in range(count):
                z[i] *= scale


cdef inline void _add_squares(unaliased total, const double* z, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        total[i] += z[i] * z[i]


cdef inline void _leave_out(const Fit* fit, const double* residual, const double* null_leverage,
                            const double* tested, unaliased gap, Py_ssize_t count) noexcept nogil:
    """Turn `gap`, the full model's fit less the null's, into f2 without each row.

    Without a row, a residual sum of squares falls by e² / (1 - h), or by 0 if h is 1.
    """
    cdef double gained, null_slack, slack, null_fall, fall
    cdef Py_ssize_t i
    for i in range(count):
        gained = tested[i]
        null_slack = max(1.0 - null_leverage[i], 1e-10)
        slack = max(null_slack - gained, 1e-10)
        null_fall = (residual[i] + gap[i]) * (residual[i] + gap[i]) / null_slack
        fall = residual[i] * residual[i] / slack
        gap[i] = (max(fit.explained - null_fall + fall, 1e-300)
                  / max(fit.rss - fall, 1e-14 * fit.rss))


cdef inline void _track(Extremes* found, const double* f2, Py_ssize_t first,
                        Py_ssize_t count) noexcept nogil:
    cdef int64_t bits, low, high, old_low, old_high
    cdef Py_ssize_t i
    memcpy(&old_low, &found.lowest, 8)
    memcpy(&old_high, &found.highest, 8)
    low, high = old_low, old_high
    # Positive floats order like their bits, whose extremes vectorise.
    for i in range(count):
        memcpy(&bits, &f2[i], 8)
        low, high = min(low, bits), max(high, bits)
    if low == old_low and high == old_high:
        return
    for i in range(count):
        if f2[i] < found.lowest:
            found.lowest, found.lowest_row = f2[i], first + i
        if f2[i] > found.highest:
            found.highest, found.highest_row = f2[i], first + i


cdef dispatched _extremes(const Fit* fit, Py_ssize_t height, const double* hidden,
                          bint hidden_is_tested, double* block, Py_ssize_t stride,
                          Extremes* found) noexcept nogil:
    cdef double* null_leverage = block + (fit.k + 1) * stride
    cdef double* tested = null_leverage + stride
    cdef double* gap = tested + stride
    cdef Py_ssize_t j, count, first = 0
    while first < height:
        count = min(stride, height - first)
        _orthonormalise(fit, first, count, block, stride)
        memset(null_leverage, 0, 3 * stride * sizeof(double))
        if hidden != NULL:
            memcpy(tested if hidden_is_tested else null_leverage, hidden + first,
                   count * sizeof(double))
        for j in range(fit.kept):
            _add_squares(null_leverage, block + j * stride, count)
        for j in range(fit.kept, fit.k):
            _add_squares(tested, block + j * stride, count)
            subtract(gap, -fit.triangle[fit.k * fit.k + j], block + j * stride, count)
        _leave_out(fit, block + fit.k * stride, null_leverage, tested, gap, count)
        _track(found, gap, first, count)
        first += count


def extremes(list arrays, const double[::1] root_weights, const Py_ssize_t[::1] order,
             const double[:, ::1] scaling, const double[::1, :] triangle, Py_ssize_t kept,
             double rss, const double[::1] hidden, bint hidden_is_tested):
    """The lowest and highest f2 that leaving out one row gives, each as (f2, row).

    `triangle` is that of the root's columns `order` in their `scaling`, less its last row, whose
    square is `rss`. `hidden` is None, or each row's leverage on columns that are not listed.
    """
    cdef Py_ssize_t j, width, height = len(arrays[0]), k = triangle.shape[0]
    cdef Py_ssize_t stride = block_height(k + 4)
    cdef Extremes found = Extremes(INFINITY, 0.0, 0, 0)
    cdef const double* extra = per_row(hidden, height)
    cdef Fit fit = Fit(&order[0], NULL, &scaling[0, 0], &scaling[1, 0],
                       per_row(root_weights, height), &triangle[0, 0], k, kept, 0.0, rss)
    if not 0 <= kept <= k == triangle.shape[1] - 1 == order.shape[0] - 1:
        raise ValueError("triangle must be k by k + 1, with a column for each one in order")
    cdef Column* sources = columns_of(arrays, height, &width)
    cdef char* memory = <char*>PyMem_Malloc(stride * (k + 4) * sizeof(double) + 64)
    try:
        if memory == NULL:
            raise MemoryError
        if scaling.shape[0] != 2 or scaling.shape[1] != width:
            raise ValueError("scaling must be 2 by the number of columns, with the constant")
        for j in range(k + 1):
            if not 0 <= order[j] < width:
                raise ValueError(f"there is no column {order[j]}")
        fit.sources = sources
        for j in range(kept, k):
            fit.explained += triangle[j, k] * triangle[j, k]
        with nogil:
            _extremes(&fit, height, extra, hidden_is_tested, aligned(memory), stride, &found)
        return (found.lowest, found.lowest_row), (found.highest, found.highest_row)
    finally:
        PyMem_Free(memory)
        PyMem_Free(sources)
