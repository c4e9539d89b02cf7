"""One pair of nested regressions for each of many small groups of rows.

`values` has a row for each column: the null's, the tested ones, and last the outcome. A group is
the stretch of it from one of `starts` to the next. Its columns are made orthonormal by modified
Gram and Schmidt. A rank that is not plain is left to `lindley.linear.root`, by the status UNSURE.
"""

from libc.math cimport INFINITY, NAN, fabs, sqrt
from libc.stdint cimport uint64_t
from libc.string cimport memset

from check cimport (ALONE, BEYOND_Q, CUBES, FOURTHS, GAP, GAP_CUBES, MOMENTS, NO_FAULT, NO_SLACK,
                    NULL_LEVERAGE, PAIRED_ROWS, SIGNS, TESTED_LEVERAGE, WORK, add_moments, fault)
from dispatch cimport aligned, dispatched, unaliased
from householder cimport dot, subtract
from vecmath cimport bits_of, from_bits

import numpy as np

cdef enum Status:
    OK, TOO_FEW_ROWS, CONSTANT_OUTCOME, EXPLAINED, CONSTANT, COLLINEAR, EXACT_FIT, UNSURE

STATUSES = ("ok", "too few rows", "constant outcome", "outcome explained", "constant", "collinear",
            "exact fit", "unsure")

# What a column adds to those before it.
cdef enum Addition:
    A_DIRECTION, NOTHING, NO_VARIATION, UNCLEAR

cdef enum:
    FIT_FIELDS = 6
    SANDWICH_FIELDS = 10
    MOST_UNCAPPED = 32


cdef struct Data:
    const double* values
    const double* weights       # NULL if there are none
    const double* rounding      # the relative rounding error of each column
    Py_ssize_t height, width, n_null
    bint has_constant           # whether the null's first column is the constant


# A group's fit. Its block has the k columns of Q, and then those that check.pxd lists.
cdef struct Fit:
    double* block
    double* roots               # the square roots of the weights
    double* along               # the last column's products with those of Q
    Py_ssize_t stride, first, n, k, k_null
    double unit, norm           # what the last column was multiplied by, and its residual's length
    double inherited            # the share of a column that earlier ones' rounding could explain
    double rss, f2, slope
    double sums[MOMENTS]


cdef inline double _unit(const double* x, Py_ssize_t n) noexcept nogil:
    """A power of two that brings Σ |x| near 1; or 0 if that sum is beyond the range of a float."""
    cdef double total = 0.0
    cdef Py_ssize_t i
    for i in range(n):
        total += fabs(x[i])
    if not total < 1e300:
        return 0.0
    return from_bits(<uint64_t>(2046 - (bits_of(max(total, 1e-300)) >> 52)) << 52)


cdef inline void _scale(unaliased x, double factor, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        x[i] *= factor


cdef inline void _begin(const Data* data, Fit* fit, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
    cdef unaliased roots = fit.roots
    cdef double unit
    cdef Py_ssize_t i
    fit.first, fit.n = first, n
    if data.weights == NULL:
        for i in range(n):
            roots[i] = 1.0
    else:
        unit = _unit(data.weights + first, n)
        for i in range(n):
            roots[i] = sqrt(data.weights[first + i] * unit)


cdef inline Addition _add_column(const Data* data, Fit* fit, Py_ssize_t column) noexcept nogil:
    """Put a column's residual in the block, after the k columns of Q."""
    cdef const double* x = data.values + column * data.height + fit.first
    cdef const double* roots = fit.roots
    cdef unaliased z = fit.block + fit.k * fit.stride
    cdef Py_ssize_t i, j, n = fit.n
    cdef double value, size = 0.0, spread = 0.0, unit = _unit(x, n), first = x[0] * unit
    cdef double rounding = data.rounding[column]
    if unit == 0.0:
        return UNCLEAR
    # Beside a constant, a column less its first value loses no digits to its distance from zero.
    for i in range(n):
        value = x[i] * unit
        z[i] = (value - first) * roots[i]
        spread += z[i] * z[i]
        size += value * roots[i] * value * roots[i]
    size, spread = sqrt(size), sqrt(spread)
    cdef double length = spread
    if not data.has_constant:
        length = size
        for i in range(n):
            z[i] = x[i] * unit * roots[i]
    for j in range(fit.k):
        fit.along[j] = dot(z, fit.block + j * fit.stride, n)
        subtract(z, fit.along[j], fit.block + j * fit.stride, n)
    fit.unit, fit.norm = unit, sqrt(dot(z, z, n))
    # A root's thresholds lie between these two.
    if fit.norm <= 2e-14 * size:
        return NO_VARIATION if spread <= 1e-13 * size else NOTHING
    if fit.norm < 16 * (max(1e-13, 4 * rounding) * size + fit.inherited * length) + 1e-6 * length:
        return UNCLEAR
    if column == data.width - 1 and not data.has_constant and spread < 1e-5 * size:
        return UNCLEAR
    fit.inherited += (rounding * size + 1e-14 * length) / fit.norm
    return A_DIRECTION


cdef inline Status _solve(const Data* data, Fit* fit) noexcept nogil:
    """Fill the block with Q and the residuals, and find the ranks, rss, f2 and the last slope."""
    cdef Py_ssize_t i, column, n = fit.n
    cdef double pivot = NAN
    cdef bint varies = False
    cdef Addition added
    fit.k, fit.k_null, fit.inherited, fit.rss, fit.f2, fit.slope = 0, 0, 0.0, 0.0, 0.0, NAN
    if n < 2:
        return TOO_FEW_ROWS
    if data.has_constant:
        pivot = 1.0 / sqrt(dot(fit.roots, fit.roots, n))
        for i in range(n):
            fit.block[i] = fit.roots[i] * pivot
        fit.k = fit.k_null = 1
    for column in range(data.has_constant, data.width - 1):
        added = _add_column(data, fit, column)
        if added == UNCLEAR:
            return UNSURE
        if added == A_DIRECTION:
            _scale(fit.block + fit.k * fit.stride, 1.0 / fit.norm, n)
            fit.k, pivot = fit.k + 1, fit.unit / fit.norm
        if column < data.n_null:
            fit.k_null = fit.k
        elif added != NO_VARIATION:
            varies = True
    if fit.k == n:
        return TOO_FEW_ROWS
    added = _add_column(data, fit, data.width - 1)
    if added == UNCLEAR:
        return UNSURE
    if added == NO_VARIATION:
        return CONSTANT_OUTCOME
    cdef double explained = dot(fit.along + fit.k_null, fit.along + fit.k_null, fit.k - fit.k_null)
    if added == NOTHING and explained < 1e-12 * dot(fit.along, fit.along, fit.k):
        return EXPLAINED if explained <= 4 * fit.norm * fit.norm + 1e-31 else UNSURE
    if fit.k == fit.k_null:
        return COLLINEAR if varies else CONSTANT
    fit.slope = fit.along[fit.k - 1] * pivot / fit.unit
    if added == NOTHING:
        fit.f2 = INFINITY
        return EXACT_FIT
    fit.rss = fit.norm * fit.norm
    fit.f2 = explained / fit.rss
    return OK


cdef inline void _add_squares(unaliased total, const double* z, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        total[i] += z[i] * z[i]


cdef inline void _measure(Fit* fit) noexcept nogil:
    """Fill in the leverages, the gaps and the check's sums. Each row's D is left in WORK."""
    cdef Py_ssize_t j, n = fit.n, stride = fit.stride
    cdef double* own = fit.block + fit.k * stride
    for j in range(NULL_LEVERAGE, WORK):
        memset(own + j * stride, 0, n * sizeof(double))
    for j in range(fit.k_null):
        _add_squares(own + NULL_LEVERAGE * stride, fit.block + j * stride, n)
    for j in range(fit.k_null, fit.k):
        _add_squares(own + TESTED_LEVERAGE * stride, fit.block + j * stride, n)
        subtract(own + GAP * stride, -fit.along[j], fit.block + j * stride, n)
    cdef double[4] typical = [sqrt(fit.rss / (n - fit.k)), sqrt(max(fit.f2, 1e-20) * fit.rss / n),
                              <double>(fit.k - fit.k_null) / n, <double>fit.k / n]
    memset(fit.sums, 0, sizeof(fit.sums))
    add_moments(own, stride, n, typical, own + WORK * stride, fit.sums)


cdef inline double _weighted_dot(const double* w, const double* a, const double* b,
                                 Py_ssize_t n) noexcept nogil:
    cdef double total = 0.0
    cdef Py_ssize_t i
    for i in range(n):
        total += w[i] * a[i] * b[i]
    return total


cdef inline double _pairs(const Fit* fit, const double* w) noexcept nogil:
    """Σ w_i w_j H_ij² = |Q' diag(w) Q|²."""
    cdef double product, total = 0.0
    cdef Py_ssize_t a, b
    for a in range(fit.k):
        for b in range(a + 1):
            product = _weighted_dot(w, fit.block + a * fit.stride, fit.block + b * fit.stride,
                                    fit.n)
            total += product * product * (1.0 if a == b else 2.0)
    return total


cdef inline bint _has_fault(Fit* fit) noexcept nogil:
    cdef double pairs = 0.0
    _measure(fit)
    if fit.n < PAIRED_ROWS * (fit.k + 1):
        pairs = _pairs(fit, fit.block + (fit.k + WORK) * fit.stride)
    return fault(fit.sums, pairs, fit.k - fit.k_null, fit.n - fit.k, fit.f2) != NO_FAULT


cdef dispatched _fit_all(const Data* data, Fit* fit, const Py_ssize_t* starts, Py_ssize_t count,
                         bint checks, double* out) noexcept nogil:
    cdef Py_ssize_t group
    cdef Status status
    for group in range(count):
        _begin(data, fit, starts[group], starts[group + 1] - starts[group])
        status = _solve(data, fit)
        out[group] = <int>status
        out[count + group], out[2 * count + group] = fit.k, fit.k_null
        out[3 * count + group], out[4 * count + group] = fit.f2, fit.slope
        out[5 * count + group] = checks and status == OK and _has_fault(fit)


cdef inline double _sandwich(Fit* fit, Py_ssize_t most, double* covariance, double* along,
                             double* out) noexcept nogil:
    """Fill in a fit's findings, as `sandwiches` lists them, and return η."""
    cdef Py_ssize_t i, a, b, n = fit.n, stride = fit.stride, q = fit.k - fit.k_null
    cdef const double* u = fit.block + fit.k_null * stride
    cdef double* own = fit.block + fit.k * stride
    cdef double slack, pooled = fit.rss / (n - fit.k)
    _measure(fit)
    cdef double trace_pairs = fit.sums[ALONE] + _pairs(fit, own + WORK * stride)
    cdef double all_pairs = trace_pairs if q == 1 else fit.sums[ALONE]
    # Three columns that have served their turn: e² / (1 - h), 1 / (1 - h), and one to work in.
    cdef double* variances = own + GAP * stride
    cdef double* inverse = own + NULL_LEVERAGE * stride
    cdef double* products = own + WORK * stride
    for i in range(n):
        slack = 1.0 - inverse[i] - own[TESTED_LEVERAGE * stride + i]
        inverse[i] = 1.0 / slack if slack > NO_SLACK else 0.0
        variances[i] = own[i] * own[i] * inverse[i] if slack > NO_SLACK else pooled
    for a in range(q):
        along[a] = fit.along[fit.k_null + a]
        for b in range(a + 1):
            covariance[a * most + b] = covariance[b * most + a] = _weighted_dot(
                variances, u + a * stride, u + b * stride, n)
            if q > 1:
                for i in range(n):
                    products[i] = u[a * stride + i] * u[b * stride + i] * inverse[i]
                all_pairs += _pairs(fit, products) * (1.0 if a == b else 2.0)
    out[1], out[2], out[3] = fit.f2, fit.rss, fit.slope
    out[4], out[5] = trace_pairs, fit.sums[FOURTHS] * pooled * pooled
    out[6], out[7], out[8] = fit.sums[SIGNS], fit.sums[CUBES], fit.sums[GAP_CUBES]
    out[9] = q * (q + 1) / max(2 * all_pairs, 1e-300)
    return out[9]


cdef inline void _cap_leverages(Fit* fit, Py_ssize_t uncapped) noexcept nogil:
    """Weight rows down whose tested leverage is over twice the `uncapped`-th largest."""
    cdef const double* tested = fit.block + (fit.k + TESTED_LEVERAGE) * fit.stride
    cdef double largest[MOST_UNCAPPED + 1]
    cdef Py_ssize_t i, at
    memset(largest, 0, sizeof(largest))
    for i in range(fit.n):
        at = uncapped
        while at and largest[at - 1] < tested[i]:
            largest[at], at = largest[at - 1], at - 1
        largest[at] = tested[i]
    cdef double cap = max(2 * largest[uncapped - 1], 1e-8 * largest[0])
    for i in range(fit.n):
        fit.roots[i] *= sqrt(cap / max(tested[i], cap))


cdef dispatched _both_sandwiches(const Data* data, Fit* fit, double few_df, Py_ssize_t uncapped,
                                 Py_ssize_t most, double* covariance, double* along,
                                 double* out) noexcept nogil:
    """The three outputs each have room for the plain fit's, and then for the capped one's."""
    out[0] = <int>UNSURE
    if _solve(data, fit) != OK:
        return
    out[0] = <int>OK
    cdef Py_ssize_t k = fit.k
    if _sandwich(fit, most, covariance, along, out) >= few_df or fit.n <= 2 * uncapped:
        return
    _cap_leverages(fit, uncapped)
    if _solve(data, fit) == OK and fit.k == k:
        _sandwich(fit, most, covariance + most * most, along + most, out + SANDWICH_FIELDS)
    else:
        out[0] = <int>UNSURE


cdef class Groups:
    """Some groups' rows. The first `n_null` columns are the null's, and may begin with a constant.

    `weights` are positive, or None. `rounding` is each column's relative rounding error.
    """

    cdef Data data
    cdef Fit fit
    cdef const Py_ssize_t[::1] starts
    cdef tuple held

    def __cinit__(self, const double[:, ::1] values, const double[::1] weights,
                  const Py_ssize_t[::1] starts, const double[::1] rounding, Py_ssize_t n_null,
                  bint has_constant):
        cdef Py_ssize_t at, largest = 0, width = values.shape[0], height = values.shape[1]
        if not has_constant <= n_null < width - 1 or rounding.shape[0] != width:
            raise ValueError("values and rounding must have the null's columns, and two more")
        if weights is not None and weights.shape[0] != height:
            raise ValueError("there must be one weight for each row")
        if starts.shape[0] < 2 or not 0 == starts[0] < starts[starts.shape[0] - 1] == height:
            raise ValueError("there must be rows, and starts must run from 0 to their number")
        for at in range(starts.shape[0] - 1):
            if starts[at + 1] < starts[at]:
                raise ValueError("starts must not fall")
            largest = max(largest, starts[at + 1] - starts[at])
        self.fit.stride = (largest + 7) & ~7 | 8
        cdef double[::1] memory = np.empty((width + BEYOND_Q + 1) * self.fit.stride + width + 8)
        self.held, self.starts = (values, weights, rounding, memory), starts
        self.data = Data(&values[0, 0], NULL, &rounding[0], height, width, n_null, has_constant)
        if weights is not None:
            self.data.weights = &weights[0]
        self.fit.roots = aligned(&memory[0])
        self.fit.block = self.fit.roots + self.fit.stride
        self.fit.along = self.fit.block + (width + BEYOND_Q) * self.fit.stride

    def fits(self, bint checks):
        """Six vectors: each group's status, k, k_null, f2 and last slope; and, if it
        `checks`, whether the noise has a fault."""
        cdef Py_ssize_t count = self.starts.shape[0] - 1
        result = np.empty((FIT_FIELDS, count))
        cdef double[:, ::1] out = result
        with nogil:
            _fit_all(&self.data, &self.fit, &self.starts[0], count, checks, &out[0, 0])
        return result

    def sandwiches(self, const Py_ssize_t[::1] groups, double few_df, Py_ssize_t uncapped):
        """The HC2 sandwiches of some groups, as `lindley.noise.rows` defines them.

        Each has two: the plain one and, if its η is below `few_df`, one with capped leverages.
        Returns their S and U'y, padded with zeros, and their findings: the status, f2, rss and
        last slope; the sum over pairs for the trace of S; Σ |a|⁴ e⁴ / (1 - h); the check's
        signs, cubes and cubed gaps; and η.
        """
        cdef Py_ssize_t at, first, count = groups.shape[0]
        cdef Py_ssize_t most = self.data.width - 1 - self.data.n_null
        if not 0 < uncapped <= MOST_UNCAPPED:
            raise ValueError(f"uncapped must be from 1 to {<int>MOST_UNCAPPED}")
        for at in range(count):
            if not 0 <= groups[at] < self.starts.shape[0] - 1:
                raise ValueError(f"there is no group {groups[at]}")
        shapes = (most, most), (most,), (SANDWICH_FIELDS,)
        results = [np.zeros((count, 2, *shape)) for shape in shapes]
        cdef double[:, :, :, ::1] covariance = results[0]
        cdef double[:, :, ::1] along = results[1], out = results[2]
        with nogil:
            for at in range(count):
                first = self.starts[groups[at]]
                _begin(&self.data, &self.fit, first, self.starts[groups[at] + 1] - first)
                _both_sandwiches(&self.data, &self.fit, few_df, uncapped, most,
                                 &covariance[at, 0, 0, 0], &along[at, 0, 0], &out[at, 0, 0])
        return results


def in_groups(const Py_ssize_t[::1] codes, Py_ssize_t count):
    """Sort rows by their groups, keeping their order within each.

    Returns where each group starts, and the rows in that order; or None for those if it is theirs.
    """
    cdef Py_ssize_t i, n = codes.shape[0], falls = 0, low = 0, high = 0
    for i in range(n):
        low, high = min(low, codes[i]), max(high, codes[i])
    for i in range(1, n):
        falls += codes[i] < codes[i - 1]
    if low < 0 or high >= count:
        raise ValueError(f"there is no group {low or high}")
    if not falls:
        return np.searchsorted(codes, np.arange(count + 1)), None
    cdef Py_ssize_t[::1] free = np.zeros(count + 1, np.intp), order = np.empty(n, np.intp)
    for i in range(n):
        free[codes[i] + 1] += 1
    starts = np.cumsum(free)
    free = starts.copy()
    with nogil:
        for i in range(n):
            order[free[codes[i]]] = i
            free[codes[i]] += 1
    return starts, np.asarray(order)
