"""From a scan's sums to each candidate's regressions: f2, the slope and its standard error."""

from libc.math cimport NAN, sqrt
from libc.stdint cimport int8_t
from libc.string cimport memset

from dispatch cimport aligned, dispatched, unaliased
from householder cimport subtract
from sums cimport EXTRAS, SHIFT, SQUARES

import numpy as np

cdef enum:
    TILE = 1024       # candidates at a time


cdef struct Null:
    const double* norms         # of the outcomes' residuals
    Py_ssize_t kept, outcomes, width
    double n, least_share, rounding


cdef struct Gaps:
    const Py_ssize_t* starts    # NULL if there are none
    const Py_ssize_t* rows
    const double* by_row        # the orthonormal columns, with a last row of zeros
    Py_ssize_t height, stride
    double* gram


# A row for each candidate and a column for each outcome; and whether each candidate was tested.
cdef struct Results:
    double* f2
    double* beta
    double* se
    char* done


cdef inline void _take_four(const double* a, const double* b, const double* c, const double* d,
                            Py_ssize_t kept, Py_ssize_t stride, unaliased gram) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(kept):
        for j in range(stride):
            gram[i * stride + j] -= (a[i] * a[j] + b[i] * b[j]) + (c[i] * c[j] + d[i] * d[j])
    for j in range(stride):
        gram[kept * stride + j] -= (a[j] * a[j] + b[j] * b[j]) + (c[j] * c[j] + d[j] * d[j])


cdef inline bint _without_gaps(const Null* d, const Gaps* gaps, Py_ssize_t candidate,
                               double* products) noexcept nogil:
    """Project on the kept columns as they are without a candidate's missing rows.

    This is a Cholesky factorisation of their Gram matrix, carried through the outcomes and the
    candidate's products. Row `kept` of gram ends up with the outcomes' residual sums of squares.
    """
    cdef Py_ssize_t i, j, kept = d.kept, stride = gaps.stride
    cdef Py_ssize_t at = gaps.starts[candidate], end = gaps.starts[candidate + 1]
    cdef const double* four[4]
    cdef double inverse
    cdef double* row
    cdef double* gram = gaps.gram
    for j in range(stride):
        gram[kept * stride + j] = 1.0
    for i in range(kept):
        memset(gram + i * stride, 0, stride * sizeof(double))
        gram[i * stride + i] = 1.0
    # Rows are taken out four at a time, and the last row of by_row is there to pad them.
    while at < end:
        for i in range(4):
            four[i] = gaps.by_row + (gaps.rows[at + i] if at + i < end else gaps.height) * stride
        _take_four(four[0], four[1], four[2], four[3], kept, stride, gram)
        at += 4
    for i in range(kept):
        row = gram + i * stride
        # Little of this kept column is left, so dividing by it would cost too many digits.
        if row[i] < 1e-3:
            return False
        inverse = 1.0 / sqrt(row[i])
        products[i] *= inverse
        for j in range(stride):
            row[j] *= inverse
        for j in range(i + 1, kept):
            subtract(gram + j * stride, row[j], row, stride)
        subtract(products + i + 1, products[i], row + i + 1, kept + d.outcomes - i - 1)
        for j in range(stride):
            gram[kept * stride + j] -= row[j] * row[j]
    return True


cdef inline double _residual_squares(const Null* d, const double* sums, double root) noexcept nogil:
    """A candidate's sum of squares beside the kept columns, or NaN if it must go the slow and sure
    way, as anything does that is close to a difference of nearly equal numbers. `root` is √n."""
    cdef double whole = sums[d.width + SQUARES] * root, shift = sums[d.width + SHIFT]
    cdef double squares = whole
    cdef Py_ssize_t i = 0
    while i < d.kept:
        squares -= sums[i] * sums[i]
        i += 1
    cdef double least = d.least_share * whole + d.rounding * d.n * shift * shift
    return squares if 1e-250 < whole < 1e250 and squares > least else NAN


cdef inline double _regress(double product, double total, double inverse, double per_df,
                            double norm, double* f2, double* beta, double* se) noexcept nogil:
    """Regress an outcome's residual, whose sum of squares is `total`, on a candidate's, whose sum
    of squares has this `inverse`. That explains product² inverse; returns what is left."""
    cdef double explained = product * product * inverse, left = total - explained
    f2[0], beta[0] = explained / left, product * inverse * norm
    se[0] = sqrt(left * inverse * per_df) * norm
    return left


cdef inline bint _test(const Null* d, const double* products, const double* totals, double squares,
                       double df, unaliased f2, unaliased beta, unaliased se) noexcept nogil:
    """One candidate against each outcome. Returns False if too little of one of them is left."""
    cdef double inverse = 1.0 / squares, per_df = 1.0 / df, least = d.least_share
    cdef const double* norms = d.norms
    cdef Py_ssize_t j, sound = 0
    for j in range(d.outcomes):
        sound += _regress(products[j], totals[j], inverse, per_df, norms[j], f2 + j, beta + j,
                          se + j) >= least
    return sound == d.outcomes


cdef inline void _test_many(const Null* d, const double* sums, Py_ssize_t count, unaliased f2,
                            unaliased beta, unaliased se, char* done) noexcept nogil:
    """At most TILE candidates without gaps against one outcome, with a candidate in each lane."""
    cdef double products[TILE]
    cdef double squares[TILE]
    cdef double root = sqrt(d.n), per_df = 1.0 / (d.n - d.kept - 1), norm = d.norms[0]
    cdef double least = d.least_share
    cdef Py_ssize_t j
    for j in range(count):
        products[j] = sums[j * (d.width + EXTRAS) + d.kept]
        squares[j] = _residual_squares(d, sums + j * (d.width + EXTRAS), root)
    for j in range(count):
        squares[j] = _regress(products[j], 1.0, 1.0 / squares[j], per_df, norm, f2 + j, beta + j,
                              se + j)
    for j in range(count):
        done[j] = squares[j] >= least


cdef dispatched _finish(const Null* d, const Gaps* gaps, double* sums, Py_ssize_t count,
                        const double* ones, Results out) noexcept nogil:
    cdef double* own
    cdef const double* totals
    cdef double df, root = sqrt(d.n)
    cdef Py_ssize_t j, at, missing
    if d.outcomes == 1 and gaps.starts == NULL and d.n > d.kept + 1:
        at = 0
        while at < count:
            _test_many(d, sums + at * (d.width + EXTRAS), min(<Py_ssize_t>TILE, count - at),
                       out.f2 + at, out.beta + at, out.se + at, out.done + at)
            at += TILE
        return
    for j in range(count):
        own, at = sums + j * (d.width + EXTRAS), j * d.outcomes
        missing = 0 if gaps.starts == NULL else gaps.starts[j + 1] - gaps.starts[j]
        df, totals = d.n - missing - d.kept - 1, ones
        out.done[j] = df > 0
        if out.done[j] and missing:
            out.done[j] = _without_gaps(d, gaps, j, own)
            totals = gaps.gram + d.kept * gaps.stride + d.kept
        if out.done[j]:
            out.done[j] = _test(d, own + d.kept, totals, _residual_squares(d, own, root), df,
                                out.f2 + at, out.beta + at, out.se + at)


cdef int _describe_gaps(Gaps* gaps, const Py_ssize_t[::1] starts, const Py_ssize_t[::1] rows,
                        const double[:, ::1] by_row, Py_ssize_t count, Py_ssize_t width) except -1:
    cdef Py_ssize_t j
    if starts.shape[0] != count + 1 or starts[0] != 0 or not 0 < starts[count] == rows.shape[0]:
        raise ValueError("starts must cut some rows into a part for each candidate")
    if by_row.shape[1] < width:
        raise ValueError("by_row must have a column for each kept column and outcome")
    for j in range(count):
        if starts[j + 1] < starts[j]:
            raise ValueError("starts must not fall")
    for j in range(rows.shape[0]):
        if not 0 <= rows[j] < by_row.shape[0] - 1:
            raise ValueError("a gap lies beyond the last row")
    gaps[0] = Gaps(&starts[0], &rows[0], &by_row[0, 0], by_row.shape[0] - 1, by_row.shape[1], NULL)
    return 0


def finish(double[:, ::1] sums, Py_ssize_t kept, const double[::1] norms, double n,
           double least_share, double rounding, double[:, ::1] f2, double[:, ::1] beta,
           double[:, ::1] se, const Py_ssize_t[::1] starts=None, const Py_ssize_t[::1] rows=None,
           const double[:, ::1] by_row=None):
    """Fill in each candidate's tests, and return whether it could be tested.

    It could not if a residual is below `least_share` of its whole sum of squares, or below
    `rounding` of the uncentred one. The first `kept` targets are the null's, n rows are in use, and
    f2, beta and se have shape (candidates, outcomes). Gaps come as from `scan.list_gaps`, and
    `by_row` then has the orthonormal columns, above a row of zeros.
    """
    cdef Py_ssize_t count = sums.shape[0], outcomes = norms.shape[0]
    if min(count, kept, outcomes) < 1:
        raise ValueError("there must be some candidates, kept columns and outcomes")
    if kept + outcomes > sums.shape[1] - EXTRAS:
        raise ValueError("sums must have a column for each kept column and outcome")
    if not (count == f2.shape[0] == beta.shape[0] == se.shape[0]
            and outcomes == f2.shape[1] == beta.shape[1] == se.shape[1]):
        raise ValueError("f2, beta and se must have shape (candidates, outcomes)")
    cdef Gaps gaps = Gaps(NULL, NULL, NULL, 0, 0, NULL)
    if starts is not None:
        if rows is None or by_row is None:
            raise ValueError("starts, rows and by_row go together")
        _describe_gaps(&gaps, starts, rows, by_row, count, kept + outcomes)
    cdef Null d = Null(&norms[0], kept, outcomes, sums.shape[1] - EXTRAS, n, least_share, rounding)
    result = np.empty(count, np.int8)
    cdef int8_t[::1] done = result
    cdef double[::1] gram = np.empty((kept + 1) * gaps.stride + 8), ones = np.ones(outcomes)
    gaps.gram = aligned(&gram[0])
    with nogil:
        _finish(&d, &gaps, &sums[0, 0], count, &ones[0],
                Results(&f2[0, 0], &beta[0, 0], &se[0, 0], <char*>&done[0]))
    return result.view(bool)
