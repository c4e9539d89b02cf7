"""Second passes over the rows of a nested fit, which see each row's residual and leverages.

With X = QR, the null's columns first, a row's leverage is the squared length of its row of Q. The
part of that in the tested columns is its tested leverage.
"""

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.math cimport INFINITY
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

cimport check
from check cimport (BEYOND_Q, GAP, HEAVY_DEVIATE, LOW_POWER_DF, MOMENTS, NO_SLACK, NULL_LEVERAGE,
                    PAIRED_ROWS, TESTED_LEVERAGE, WORK, add_moments)
from dispatch cimport aligned, dispatched, unaliased
from householder cimport subtract
from reader cimport Column, block_height, columns_of, load, per_row

import numpy as np

LEAST_SLACK, HEAVY, FEW_DF, ROWS_FOR_PAIRS = NO_SLACK, HEAVY_DEVIATE, LOW_POWER_DF, PAIRED_ROWS
N_MOMENTS = MOMENTS


cdef struct Offsets:
    # Each row's level, and for each level what to take from the fit's columns and the outcome.
    const Py_ssize_t* codes
    const double* table


cdef struct Fit:
    # The fit's k columns and then the outcome, as places among `sources` counted from 1.
    const Py_ssize_t* order
    const Column* sources
    const double* unit
    const double* shift
    const double* root_weights
    # Their triangle, k by k + 1 in Fortran order, whose first `kept` columns are the null's.
    const double* triangle
    Py_ssize_t height, k, kept
    # With an absorbed factor: each row's level; for each level, the leverage of a row of weight 1
    # beyond Q, and whether that is tested.
    const Py_ssize_t* groups
    const double* level_leverage
    bint levels_are_tested
    # Each row's leverage in columns of the null that are not read, or NULL.
    const double* unread_leverage
    Offsets[2] offsets
    Py_ssize_t n_offsets


cdef inline void _fill(const Fit* fit, Py_ssize_t first, Py_ssize_t count, double* block,
                       Py_ssize_t stride) noexcept nogil:
    """Fill a block for some rows. Its GAP is the full model's fitted value less the null's."""
    cdef double* z
    cdef const double* taken
    cdef double scale, shift
    cdef Py_ssize_t i, j, at, column, k = fit.k
    for j in range(k + 1):
        z, column = block + j * stride, fit.order[j]
        if column == 0:
            for i in range(count):
                z[i] = 1.0
        else:
            load(&fit.sources[column - 1], first, count, z)
            scale, shift = fit.unit[column], fit.shift[column]
            for i in range(count):
                z[i] = z[i] * scale - shift
    for at in range(fit.n_offsets):
        for i in range(count):
            taken = fit.offsets[at].table + fit.offsets[at].codes[first + i] * (k + 1)
            for j in range(k + 1):
                block[j * stride + i] -= taken[j]
    if fit.root_weights != NULL:
        for j in range(k + 1):
            z = block + j * stride
            for i in range(count):
                z[i] *= fit.root_weights[first + i]
    _substitute(fit.triangle, k, block, stride, count)
    _fill_leverages(fit, first, count, block, stride)


cdef inline void _substitute(const double* triangle, Py_ssize_t k, double* block,
                             Py_ssize_t stride, Py_ssize_t count) noexcept nogil:
    """Turn k columns into those of Q, and the next into its residual. They go in fours."""
    cdef double* z
    cdef double scale
    cdef Py_ssize_t i, j, earlier, done = 0
    for j in range(k + 1):
        z = block + j * stride
        if j % 4 == 0:
            done = j if j + 4 <= k + 1 else 0
            for earlier in range(0, done, 4):
                _subtract_sixteen(z, z + stride, z + 2 * stride, z + 3 * stride,
                                  triangle + j * k + earlier, k, block + earlier * stride, stride,
                                  count)
        earlier = done
        while earlier + 4 <= j:
            _subtract_four(z, triangle + j * k + earlier, block + earlier * stride, stride, count)
            earlier += 4
        while earlier < j:
            subtract(z, triangle[j * k + earlier], block + earlier * stride, count)
            earlier += 1
        if j < k:
            scale = 1.0 / triangle[j * k + j]
            for i in range(count):
                z[i] *= scale


cdef inline void _subtract_sixteen(unaliased a, unaliased b, unaliased c, unaliased d,
                                   const double* factors, Py_ssize_t k, const double* columns,
                                   Py_ssize_t stride, Py_ssize_t count) noexcept nogil:
    """`_subtract_four` for four columns at once, which reads the others a quarter as often."""
    cdef double f[4][4]
    cdef double w, x, y, z
    cdef Py_ssize_t i
    for i in range(16):
        f[i // 4][i % 4] = factors[i // 4 * k + i % 4]
    for i in range(count):
        w, x = columns[i], columns[stride + i]
        y, z = columns[2 * stride + i], columns[3 * stride + i]
        a[i] = a[i] - f[0][0] * w - f[0][1] * x - f[0][2] * y - f[0][3] * z
        b[i] = b[i] - f[1][0] * w - f[1][1] * x - f[1][2] * y - f[1][3] * z
        c[i] = c[i] - f[2][0] * w - f[2][1] * x - f[2][2] * y - f[2][3] * z
        d[i] = d[i] - f[3][0] * w - f[3][1] * x - f[3][2] * y - f[3][3] * z


cdef inline void _subtract_four(unaliased z, const double* factors, const double* columns,
                                Py_ssize_t stride, Py_ssize_t count) noexcept nogil:
    cdef double a = factors[0], b = factors[1], c = factors[2], d = factors[3]
    cdef Py_ssize_t i
    for i in range(count):
        z[i] -= (a * columns[i] + b * columns[stride + i]
                 + c * columns[2 * stride + i] + d * columns[3 * stride + i])


cdef inline void _fill_leverages(const Fit* fit, Py_ssize_t first, Py_ssize_t count, double* block,
                                 Py_ssize_t stride) noexcept nogil:
    cdef Py_ssize_t i, j, k = fit.k
    cdef double* null = block + (k + NULL_LEVERAGE) * stride
    cdef double* tested = block + (k + TESTED_LEVERAGE) * stride
    cdef double* gap = block + (k + GAP) * stride
    cdef double* of_levels = tested if fit.levels_are_tested else null
    memset(null, 0, count * sizeof(double))
    memset(tested, 0, count * sizeof(double))
    memset(gap, 0, count * sizeof(double))
    if fit.groups != NULL:
        for i in range(count):
            of_levels[i] = fit.level_leverage[fit.groups[first + i]] * _weight(fit, first + i)
    if fit.unread_leverage != NULL:
        subtract(null, -1.0, fit.unread_leverage + first, count)
    for j in range(fit.kept):
        _add_squares(null, block + j * stride, count)
    for j in range(fit.kept, k):
        _add_squares(tested, block + j * stride, count)
        subtract(gap, -fit.triangle[k * k + j], block + j * stride, count)


cdef inline double _weight(const Fit* fit, Py_ssize_t row) noexcept nogil:
    return 1.0 if fit.root_weights == NULL else fit.root_weights[row] * fit.root_weights[row]


cdef inline void _add_squares(unaliased total, const double* z, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        total[i] += z[i] * z[i]


cdef dispatched _project(const Fit* fit, double* block, Py_ssize_t stride,
                         double* out) noexcept nogil:
    cdef Py_ssize_t j, count, first = 0
    while first < fit.height:
        count = min(stride, fit.height - first)
        _fill(fit, first, count, block, stride)
        for j in range(fit.k + WORK):
            memcpy(out + j * fit.height + first, block + j * stride, count * sizeof(double))
        first += count


cdef struct Extremes:
    double lowest, highest
    Py_ssize_t lowest_row, highest_row


cdef inline void _leave_out(const double* own, Py_ssize_t stride, Py_ssize_t count,
                            double explained, double rss, unaliased f2) noexcept nogil:
    """f2 without each row. A residual sum of squares then falls by e² / (1 - h), or 0 if h is 1."""
    cdef double null_residual, null_slack, slack, fall
    cdef Py_ssize_t i
    for i in range(count):
        null_residual = own[i] + own[GAP * stride + i]
        null_slack = max(1.0 - own[NULL_LEVERAGE * stride + i], 1e-10)
        slack = max(null_slack - own[TESTED_LEVERAGE * stride + i], 1e-10)
        fall = own[i] * own[i] / slack
        f2[i] = (max(explained - null_residual * null_residual / null_slack + fall, 1e-300)
                 / max(rss - fall, 1e-14 * rss))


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


cdef dispatched _extremes(const Fit* fit, double* block, Py_ssize_t stride, double explained,
                          double rss, Extremes* found) noexcept nogil:
    cdef double* own = block + fit.k * stride
    cdef Py_ssize_t count, first = 0
    while first < fit.height:
        count = min(stride, fit.height - first)
        _fill(fit, first, count, block, stride)
        _leave_out(own, stride, count, explained, rss, own + WORK * stride)
        _track(found, own + WORK * stride, first, count)
        first += count


cdef inline void _add_pairs(const double* block, Py_ssize_t stride, Py_ssize_t count,
                            const double* share, Py_ssize_t j, Py_ssize_t later, Py_ssize_t k,
                            double* pairs) noexcept nogil:
    """Add to Q' diag(D) Q in two rows from j and four columns from `later`, where it has those.

    The block has columns beyond Q's, so all six can be read.
    """
    cdef const double* own = block + j * stride
    cdef const double* other = block + later * stride
    cdef double a0 = 0, a1 = 0, a2 = 0, a3 = 0, b0 = 0, b1 = 0, b2 = 0, b3 = 0, a, b
    cdef Py_ssize_t i
    for i in range(count):
        a, b = share[i] * own[i], share[i] * own[stride + i]
        a0, b0 = a0 + a * other[i], b0 + b * other[i]
        a1, b1 = a1 + a * other[stride + i], b1 + b * other[stride + i]
        a2, b2 = a2 + a * other[2 * stride + i], b2 + b * other[2 * stride + i]
        a3, b3 = a3 + a * other[3 * stride + i], b3 + b * other[3 * stride + i]
    cdef double[8] sums = [a0, a1, a2, a3, b0, b1, b2, b3]
    for i in range(8):
        if j + i // 4 < k and later + i % 4 < k:
            pairs[(j + i // 4) * k + later + i % 4] += sums[i]


cdef dispatched _moments(const Fit* fit, double* block, Py_ssize_t stride, const double* typical,
                         double* sums, double* pairs, double* by_level) noexcept nogil:
    cdef double* own = block + fit.k * stride
    cdef double* share = own + WORK * stride
    cdef Py_ssize_t i, j, later, count, first = 0, k = fit.k
    while first < fit.height:
        count = min(stride, fit.height - first)
        _fill(fit, first, count, block, stride)
        add_moments(own, stride, count, typical, share, sums)
        if by_level != NULL:
            for i in range(count):
                by_level[fit.groups[first + i]] += share[i] * _weight(fit, first + i)
        if pairs != NULL:
            for j in range(0, k, 2):
                for later in range(j, k, 4):
                    _add_pairs(block, stride, count, share, j, later, k, pairs)
        first += count
    if pairs != NULL:
        for j in range(k):
            for later in range(j):
                pairs[j * k + later] = pairs[later * k + j]


cdef int _require_levels(const Py_ssize_t[::1] codes, Py_ssize_t height,
                         Py_ssize_t n_levels) except -1:
    cdef Py_ssize_t i
    if codes.shape[0] != height:
        raise ValueError("there must be one level for each row")
    for i in range(height):
        if not 0 <= codes[i] < n_levels:
            raise ValueError(f"there is no level {codes[i]}")
    return 0


cdef class Pass:
    """Some rows, and the triangle of their fit: that of the root's columns `order`, in `scaling`.

    `levels` is None, or an absorbed factor's (groups, level_leverage, levels_are_tested), and
    `offsets` has up to two (codes, table). Those and `unread_leverage` are as the struct Fit has
    them.
    """

    cdef Fit fit
    cdef tuple held
    cdef char* memory
    cdef Py_ssize_t stride, n_levels

    def __cinit__(self, list arrays, const double[::1] root_weights, list order,
                  const double[:, ::1] scaling, const double[::1, :] triangle, Py_ssize_t kept,
                  tuple levels, list offsets, const double[::1] unread_leverage=None):
        cdef Fit* fit = &self.fit
        cdef Py_ssize_t j, width, k = triangle.shape[0]
        if not 0 <= kept <= k == triangle.shape[1] - 1 == len(order) - 1:
            raise ValueError("triangle must be k by k + 1, with a column for each one in order")
        self.held = (tuple(arrays), root_weights, scaling, triangle, levels, tuple(offsets),
                     unread_leverage)
        fit.height, fit.k, fit.kept = len(arrays[0]), k, kept
        fit.sources = columns_of(arrays, fit.height, &width)
        fit.root_weights = per_row(root_weights, fit.height)
        fit.unread_leverage = per_row(unread_leverage, fit.height)
        if scaling.shape[0] != 2 or scaling.shape[1] != width:
            raise ValueError("scaling must be 2 by the number of columns, with the constant")
        fit.unit, fit.shift, fit.triangle = &scaling[0, 0], &scaling[1, 0], &triangle[0, 0]
        self.stride = block_height(k + BEYOND_Q)
        self.memory = <char*>PyMem_Malloc(self.stride * (k + BEYOND_Q) * sizeof(double) + 64)
        cdef Py_ssize_t* places = <Py_ssize_t*>PyMem_Malloc((k + 1) * sizeof(Py_ssize_t))
        fit.order = places
        if self.memory == NULL or places == NULL:
            raise MemoryError
        for j in range(k + 1):
            places[j] = order[j]
            if not 0 <= places[j] < width:
                raise ValueError(f"there is no column {order[j]}")
        if levels is not None:
            self._take_levels(levels[0], levels[1])
            fit.levels_are_tested = levels[2]
        for codes, table in offsets:
            self._take_offsets(codes, table)

    cdef int _take_levels(self, const Py_ssize_t[::1] groups,
                          const double[::1] leverage) except -1:
        self.n_levels = leverage.shape[0]
        _require_levels(groups, self.fit.height, self.n_levels)
        self.fit.groups, self.fit.level_leverage = &groups[0], &leverage[0]
        return 0

    cdef int _take_offsets(self, const Py_ssize_t[::1] codes, const double[:, ::1] table) except -1:
        if self.fit.n_offsets == 2 or table.shape[1] != self.fit.k + 1:
            raise ValueError("there may be two tables of offsets, with rows as long as order")
        _require_levels(codes, self.fit.height, table.shape[0])
        self.fit.offsets[self.fit.n_offsets] = Offsets(&codes[0], &table[0, 0])
        self.fit.n_offsets += 1
        return 0

    def __dealloc__(self):
        PyMem_Free(self.memory)
        PyMem_Free(<void*>self.fit.order)
        PyMem_Free(<void*>self.fit.sources)

    def project(self):
        """A row for each column of Q, then the residuals, both leverages and the gaps."""
        result = np.empty((self.fit.k + WORK, self.fit.height))
        cdef double[:, ::1] out = result
        with nogil:
            _project(&self.fit, aligned(self.memory), self.stride, &out[0, 0])
        return result

    def extremes(self, double explained, double rss):
        """The lowest and highest f2 that leaving out one row gives, each as (f2, row)."""
        cdef Extremes found = Extremes(INFINITY, 0.0, 0, 0)
        with nogil:
            _extremes(&self.fit, aligned(self.memory), self.stride, explained, rss, &found)
        return (found.lowest, found.lowest_row), (found.highest, found.highest_row)

    def moments(self, double sigma, double gap, double tested, double leverage, bint with_pairs):
        """The sums that tell whether the noise is iid, given typical sizes of a row's values.

        The result has the N_MOMENTS sums that `noise.residuals.Moments` lists, up to its pairs.
        Then Q' diag(D) Q if `with_pairs`; and last each level's sum of D times the weight.
        """
        cdef double[4] typical = [sigma, gap, tested, leverage]
        cdef Py_ssize_t n_pairs = self.fit.k * self.fit.k if with_pairs else 0
        result = np.zeros(MOMENTS + n_pairs + self.n_levels)
        cdef double[::1] out = result
        cdef double* pairs = &out[0] + MOMENTS
        with nogil:
            _moments(&self.fit, aligned(self.memory), self.stride, typical, &out[0],
                     pairs if with_pairs else NULL, pairs + n_pairs if self.n_levels else NULL)
        return result


cdef inline void _scatter_one(const double* a, const double* b, Py_ssize_t count,
                              const Py_ssize_t* groups, double* out,
                              Py_ssize_t stride) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        if groups[i] >= 0:
            out[groups[i] * stride] += a[i] * b[i]


cdef dispatched _scatter(const double* left, Py_ssize_t n_left, const double* right,
                         Py_ssize_t n_right, Py_ssize_t count, const Py_ssize_t* groups,
                         double* row, double* out) noexcept nogil:
    cdef Py_ssize_t i, j, at, size = n_left * n_right
    if size <= 4:
        # In so short a loop, many rows wait for memory at once.
        for at in range(size):
            j = at // n_right
            _scatter_one(left + j * count, right + (at - j * n_right) * count, count, groups,
                         out + at, size)
        return
    for i in range(count):
        if groups[i] >= 0:
            for j in range(n_right):
                row[j] = right[j * count + i]
            for j in range(n_left):
                subtract(out + (groups[i] * n_left + j) * n_right, -left[j * count + i], row,
                         n_right)


def add_by_group(const double[:, ::1] left, const double[:, ::1] right,
                 const Py_ssize_t[::1] groups, double[:, :, ::1] out):
    """out[g] += the outer product of left[:, i] and right[:, i], where i's group g is ≥ 0."""
    cdef Py_ssize_t i, count = groups.shape[0]
    if not (left.shape[1] == right.shape[1] == count and out.shape[1] == left.shape[0]
            and out.shape[2] == right.shape[0]):
        raise ValueError("out must be (groups, a, b), for left (a, rows) and right (b, rows)")
    for i in range(count):
        if groups[i] >= out.shape[0]:
            raise ValueError(f"there is no group {groups[i]}")
    cdef double[::1] row = np.empty(right.shape[0] + 1)
    with nogil:
        _scatter(&left[0, 0], left.shape[0], &right[0, 0], right.shape[0], count, &groups[0],
                 &row[0], &out[0, 0, 0])


def fault(const double[::1] sums, double pairs, double q, double df, double f2):
    """What the N_MOMENTS sums of a fit show: 0 for nothing, or else the number of a fault."""
    if sums.shape[0] != MOMENTS:
        raise ValueError(f"there must be {<int>MOMENTS} sums")
    return <int>check.fault(&sums[0], pairs, q, df, f2)


def ratio_variance(double squares, double q, double df, double pooled=0.0):
    """The variance of the variance ratio under iid noise."""
    return check.ratio_variance(squares, q, df, pooled)


def chi_square_deviate(double ratio, double variance):
    """The normal deviate of a scaled χ² of mean 1."""
    return check.chi_square_deviate(ratio, variance)


def kurtosis_deviate(double kurtosis, double n):
    """The normal deviate of a sample's kurtosis."""
    return check.kurtosis_deviate(kurtosis, n)
