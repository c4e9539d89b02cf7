"""Newton's method for logistic, Poisson, negative binomial and Cox regression.

The data are x (columns, rows), and for each row an outcome y, a weight and an offset. A model is a
list of x's columns. Log-likelihoods leave out whatever does not depend on the coefficients.
"""

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, exp, fabs, log
from libc.stdint cimport uint64_t
from libc.string cimport memcpy, memset

from cholesky cimport factorise, solve
from dispatch cimport aligned, dispatched, unaliased
from terms cimport require, require_within
from vecmath cimport bits_of, from_bits, vexp, vexpm1, vlog1p

import numpy as np

cdef enum:
    _LOGIT, _LOG, _COX

LOGIT, LOG, COX = _LOGIT, _LOG, _COX

cdef enum:
    LANES = 16      # partial sums of a dot product, so that it vectorises without reordering
    NARROW = 8      # the same where sixteen products are taken at once
    CHUNK = 256     # rows whose columns stay in the cache
    MOST_STEPS = 300
    MOST_HALVINGS = 40


cdef struct Problem:
    int kind
    Py_ssize_t n, k
    Py_ssize_t stride       # from one column of x to the next
    double extra            # a count's variance is μ + extra μ²
    const double* x
    const double* y
    const double* weight
    const double* offset
    const double* anchor    # log y for counts, and the times, which descend, for Cox
    const int* columns
    # A value for each row: η, and the log-likelihood with its derivative and its curvature in η.
    double* eta
    double* value
    double* slope
    double* curvature
    double* spare
    double* risk_sums
    # The results of an evaluation. The information is the lower triangle of a k × k matrix.
    double log_likelihood
    double* gradient
    double* information


cdef inline double _total(const double* sums) noexcept nogil:
    cdef double halves[4]
    cdef Py_ssize_t lane
    for lane in range(4):
        halves[lane] = (sums[lane] + sums[lane + 4]) + (sums[lane + 8] + sums[lane + 12])
    return (halves[0] + halves[2]) + (halves[1] + halves[3])


cdef inline double _dot(const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    cdef double sums[LANES]
    cdef double total = 0.0
    cdef Py_ssize_t i, lane, block
    for lane in range(LANES):
        sums[lane] = 0.0
    for block in range(n // LANES):
        for lane in range(LANES):
            sums[lane] += a[block * LANES + lane] * b[block * LANES + lane]
    for i in range(n - n % LANES, n):
        total += a[i] * b[i]
    return total + _total(sums)


cdef inline void _add_four_dots(double* out, const double* a, const Problem* p, Py_ssize_t first,
                                Py_ssize_t start, Py_ssize_t n) noexcept nogil:
    """Add a's products with four columns, from the row `start` on, reading a only once."""
    cdef double sums[4][LANES]
    cdef const double* b[4]
    cdef Py_ssize_t i, j, lane, block
    for j in range(4):
        b[j] = _column(p, first + j) + start
        for lane in range(LANES):
            sums[j][lane] = 0.0
    for block in range(n // LANES):
        for lane in range(LANES):
            i = block * LANES + lane
            sums[0][lane] += a[i] * b[0][i]
            sums[1][lane] += a[i] * b[1][i]
            sums[2][lane] += a[i] * b[2][i]
            sums[3][lane] += a[i] * b[3][i]
    for j in range(4):
        out[j] += _total(sums[j])
        for i in range(n - n % LANES, n):
            out[j] += a[i] * b[j][i]


cdef inline void _add_dots(double* out, const double* a, const Problem* p, Py_ssize_t count,
                           Py_ssize_t start, Py_ssize_t n) noexcept nogil:
    """Add a's products with the first `count` columns."""
    cdef Py_ssize_t j
    for j in range(count // 4):
        _add_four_dots(out + 4 * j, a, p, 4 * j, start, n)
    for j in range(count - count % 4, count):
        out[j] += _dot(a, _column(p, j) + start, n)


cdef inline void _add_sixteen_dots(double* out, const double* a, const Problem* p,
                                   Py_ssize_t first, Py_ssize_t start, Py_ssize_t n) noexcept nogil:
    """The same for four rows of a, CHUNK apart, and of out. n is a multiple of NARROW."""
    cdef double sums[4][4][NARROW]
    cdef const double* b[4]
    cdef double* own
    cdef Py_ssize_t i, j, lane, block, at
    for j in range(4):
        b[j] = _column(p, first + j) + start
        for i in range(4):
            for lane in range(NARROW):
                sums[i][j][lane] = 0.0
    for block in range(n // NARROW):
        at = block * NARROW
        for lane in range(NARROW):
            for i in range(4):
                for j in range(4):
                    sums[i][j][lane] += a[i * CHUNK + at + lane] * b[j][at + lane]
    for i in range(4):
        for j in range(4):
            own = sums[i][j]
            out[i * p.k + j] += (((own[0] + own[4]) + (own[2] + own[6]))
                                 + ((own[1] + own[5]) + (own[3] + own[7])))


cdef inline void _add_information(Problem* p, Py_ssize_t start, Py_ssize_t n) noexcept nogil:
    """That of at most CHUNK rows. Entries just above the diagonal get some too."""
    cdef double memory[4 * CHUNK + 8]
    cdef double* weighted = aligned(memory)
    cdef Py_ssize_t i, j, row, group, k = p.k, most = n - n % NARROW
    for group in range(k // 4):
        row = 4 * group
        for i in range(4):
            _times(weighted + i * CHUNK, p.curvature + start, _column(p, row + i) + start, n)
        for j in range(group + 1):
            _add_sixteen_dots(p.information + row * k + 4 * j, weighted, p, 4 * j, start, most)
        for i in range(4 if most < n else 0):
            for j in range(row + i + 1):
                p.information[(row + i) * k + j] += _dot(weighted + i * CHUNK + most,
                                                         _column(p, j) + start + most, n - most)
    for row in range(k - k % 4, k):
        _times(weighted, p.curvature + start, _column(p, row) + start, n)
        _add_dots(p.information + row * k, weighted, p, row + 1, start, n)


cdef inline void _add_columns(unaliased out, const double* factors,
                              const Problem* p) noexcept nogil:
    """Add the columns times some factors, four at a time."""
    cdef Py_ssize_t i, j, group
    for group in range(p.k // 4):
        j = 4 * group
        for i in range(p.n):
            out[i] += ((factors[j] * _column(p, j)[i] + factors[j + 1] * _column(p, j + 1)[i])
                       + (factors[j + 2] * _column(p, j + 2)[i]
                          + factors[j + 3] * _column(p, j + 3)[i]))
    for j in range(p.k - p.k % 4, p.k):
        _add(out, factors[j], _column(p, j), p.n)


cdef inline void _add(unaliased out, double factor, const double* x, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] += factor * x[i]


cdef inline void _times(unaliased out, const double* a, const double* b,
                        Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = a[i] * b[i]


cdef inline const double* _column(const Problem* p, Py_ssize_t j) noexcept nogil:
    return p.x + p.columns[j] * p.stride


cdef inline void _logit_rows(const double* eta, const double* y, const double* weight,
                             unaliased value, unaliased slope, unaliased curvature,
                             Py_ssize_t n) noexcept nogil:
    """y η - log(1 + e^η), from the side on which the exponential is small."""
    cdef Py_ssize_t i
    cdef double odds, likelier, miss
    for i in range(n):
        odds = vexp(-fabs(eta[i]))
        likelier = 1.0 / (1.0 + odds)
        miss = y[i] - (1.0 if eta[i] > 0.0 else 0.0)
        value[i] = miss * eta[i] - vlog1p(odds)
        slope[i] = weight[i] * (miss + (odds if eta[i] > 0.0 else -odds) * likelier)
        curvature[i] = weight[i] * odds * likelier * likelier


cdef inline void _count_rows(const double* eta, const double* y, const double* log_y,
                             const double* weight, double a, unaliased value, unaliased slope,
                             unaliased curvature, Py_ssize_t n) noexcept nogil:
    """y log(μ / y) - (y + 1/a) log((1 + a μ) / (1 + a y)), which keeps its digits for huge y."""
    cdef Py_ssize_t i
    cdef double log_ratio, mean, gap, damping
    for i in range(n):
        log_ratio = min(eta[i] - log_y[i], 300.0)
        mean = max(y[i], 1.0) * vexp(log_ratio)
        gap = y[i] * vexpm1(log_ratio) + (0.0 if y[i] > 0.0 else mean)
        damping = 1.0 / (1.0 + a * mean)
        value[i] = y[i] * log_ratio - gap
        slope[i] = -weight[i] * gap * damping
        curvature[i] = weight[i] * mean * damping * (1.0 + a * y[i]) * damping
    if a > 0.0:
        for i in range(n):
            log_ratio = min(eta[i] - log_y[i], 300.0)
            mean = max(y[i], 1.0) * vexp(log_ratio)
            # Whichever of the ratio and its inverse is above 1 goes into the logarithm.
            gap = vlog1p(a * fabs(mean - y[i]) / (1.0 + a * min(mean, y[i])))
            value[i] = y[i] * log_ratio - (y[i] + 1.0 / a) * (gap if mean > y[i] else -gap)


cdef inline void _cox_rows(Problem* p, bint second) noexcept nogil:
    """The partial likelihood, with Efron's rule for ties.

    Of d tied deaths, the l-th has the denominator S - f D, with f = l / d, where S and D are the
    sums of e^η over those at risk and over those deaths. With S₁ and D₁ the same sums of x e^η,
    the information is Σ curvature x x' less the square of (S₁ - f D₁) / (S - f D) for each death.
    Sums are in units of the largest e^η so far, so that none overflows or vanishes.
    """
    cdef Py_ssize_t i, j, m, death, start = 0, stop, k = p.k if second else 0
    cdef double* at_risk = p.risk_sums
    cdef double* dying = p.risk_sums + p.k
    cdef double top = -INFINITY, total = 0.0, before, shrink, risk, deaths, dead, f, inverse
    cdef double hazard, spared, mean_log, ss, sd, dd, cumulative
    memset(at_risk, 0, k * sizeof(double))
    while start < p.n:
        stop, before = start, top
        while stop < p.n and p.anchor[stop] == p.anchor[start]:
            top = max(top, p.eta[stop])
            stop += 1
        if top > before:
            shrink = exp(before - top)
            total *= shrink
            for j in range(k):
                at_risk[j] *= shrink
        deaths = dead = hazard = spared = mean_log = ss = sd = dd = 0.0
        memset(dying, 0, k * sizeof(double))
        for i in range(start, stop):
            risk = p.weight[i] * vexp(p.eta[i] - top)
            total += risk
            deaths += p.y[i] * p.weight[i]
            dead += p.y[i] * risk
            for j in range(k):
                at_risk[j] += risk * _column(p, j)[i]
                dying[j] += p.y[i] * risk * _column(p, j)[i]
        for death in range(<Py_ssize_t>deaths):
            f = death / deaths
            inverse = 1.0 / (total - f * dead)
            mean_log -= log(inverse) / deaths
            hazard += inverse
            spared += f * inverse
            ss += inverse * inverse
            sd += f * inverse * inverse
            dd += f * f * inverse * inverse
        if deaths > 0.0:
            for j in range(k):
                for m in range(j + 1):
                    p.information[j * k + m] -= (
                        (ss * at_risk[j] - sd * dying[j]) * at_risk[m]
                        + (dd * dying[j] - sd * at_risk[j]) * dying[m])
        # The second pass finds each time's unit in `spare`, and its hazard in `slope`.
        for i in range(start, stop):
            p.value[i] = p.y[i] * (p.eta[i] - top - mean_log)
            p.spare[i], p.slope[i], p.curvature[i] = top, 0.0, -p.y[i] * spared
        p.slope[stop - 1] = hazard
        start = stop
    cumulative = 0.0
    for i in range(p.n - 1, -1, -1):
        if p.spare[i] < top:
            cumulative *= exp(p.spare[i] - top)
            top = p.spare[i]
        cumulative += p.slope[i]
        p.curvature[i] = p.weight[i] * vexp(p.eta[i] - top) * (cumulative + p.curvature[i])
        p.slope[i] = p.weight[i] * p.y[i] - p.curvature[i]


cdef dispatched _evaluate(Problem* p, const double* beta, bint second) noexcept nogil:
    """The log-likelihood and its gradient, and if `second` the information."""
    cdef Py_ssize_t chunk, n = p.n, k = p.k
    memcpy(p.eta, p.offset, n * sizeof(double))
    _add_columns(p.eta, beta, p)
    if second:
        memset(p.information, 0, k * k * sizeof(double))
    if p.kind == _LOGIT:
        _logit_rows(p.eta, p.y, p.weight, p.value, p.slope, p.curvature, n)
    elif p.kind == _LOG:
        _count_rows(p.eta, p.y, p.anchor, p.weight, p.extra, p.value, p.slope, p.curvature, n)
    else:
        _cox_rows(p, second)
    p.log_likelihood = _dot(p.value, p.weight, n)
    memset(p.gradient, 0, k * sizeof(double))
    _add_dots(p.gradient, p.slope, p, k, 0, n)
    if not second:
        return
    for chunk in range((n + CHUNK - 1) // CHUNK):
        _add_information(p, chunk * CHUNK, min(<Py_ssize_t>CHUNK, n - chunk * CHUNK))


cdef dispatched _largest_move(Problem* p, const double* step, double* out) noexcept nogil:
    """The most that a step changes any row's η."""
    cdef Py_ssize_t i
    # Positive floats have the order of their bits, whose maximum vectorises.
    cdef uint64_t most = 0
    memset(p.spare, 0, p.n * sizeof(double))
    _add_columns(p.spare, step, p)
    for i in range(p.n):
        most = max(most, bits_of(fabs(p.spare[i])))
    out[0] = from_bits(most)


cdef inline void _penalise(Problem* p, const double* beta, const double* penalty,
                           const double* pull) noexcept nogil:
    """Add pull'β - β' penalty β / 2 to an evaluation."""
    cdef Py_ssize_t j, k = p.k
    cdef double force
    for j in range(k):
        force = _dot(penalty + j * k, beta, k)
        p.log_likelihood += (pull[j] - 0.5 * force) * beta[j]
        p.gradient[j] += pull[j] - force
        _add(p.information + j * k, 1.0, penalty + j * k, j + 1)


cdef int _maximise(Problem* p, double* beta, double* step, const double* penalty,
                   const double* pull, double tolerance) except -1 nogil:
    """Climb from beta, and leave the information's factor. Returns whether beta diverges.

    It stops on the decrement, gradient' information⁻¹ gradient, which is twice what is left to
    gain. That vanishes under separation too, where the steps do not.
    """
    cdef Py_ssize_t j, k = p.k
    cdef int steps = 0, halvings = 0
    cdef double best = -INFINITY, reach = 5.0, decrement, move, length = 0.0
    cdef bint is_flat
    while True:
        if p.n * k * k > 10_000_000:
            with gil:
                PyErr_CheckSignals()
        _evaluate(p, beta, True)
        if penalty != NULL:
            _penalise(p, beta, penalty, pull)
        if not p.log_likelihood >= best - 1e-13 * fabs(best) and halvings < MOST_HALVINGS:
            halvings += 1
            length *= 0.5
            for j in range(k):
                beta[j] -= length * step[j]
            continue
        is_flat = factorise(p.information, k)
        decrement = solve(p.information, k, p.gradient, step)
        _largest_move(p, step, &move)
        steps += 1
        if decrement < tolerance:
            p.log_likelihood += 0.5 * decrement
            _add(beta, 1.0 if move < 0.1 else 0.0, step, k)
        if decrement < tolerance or p.log_likelihood <= best or steps == MOST_STEPS:
            return is_flat or move >= 0.1
        # A long step could land where a row has no curvature left to bring it back.
        best, halvings, length = p.log_likelihood, 0, min(1.0, reach / move)
        reach += 0.5 * length * move
        _add(beta, length, step, k)


cdef object _copied(const double* values, Py_ssize_t n):
    result = np.empty(n + 1)
    cdef double[::1] view = result
    memcpy(&view[0], values, n * sizeof(double))
    return result[:n]


cdef class Fitter:
    """The data and the working memory, for one thread and models of at most `widest` columns."""

    cdef Problem p
    cdef Py_ssize_t n_columns, widest
    cdef object held
    cdef double* step

    def __init__(self, int kind, const double[:, :] x, const double[::1] y,
                 const double[::1] weight, const double[::1] offset, const double[::1] anchor,
                 double extra, Py_ssize_t widest):
        cdef Py_ssize_t n = x.shape[1]
        require(_LOGIT <= kind <= _COX, "kind must be LOGIT, LOG or COX")
        require(0 < n == y.shape[0] == weight.shape[0] == offset.shape[0] == anchor.shape[0],
                "y, weight, offset and anchor must have a value for each of x's rows")
        require(n == 1 or not x.shape[0] or x.strides[1] == sizeof(double),
                "each of x's columns must be contiguous")
        require(widest >= 0 and extra >= 0, "widest and extra must not be negative")
        cdef double[:, ::1] rows = np.empty((5, n + 15 & ~7))
        cdef double[:, ::1] small = np.empty((widest + 5, widest + 1))
        self.held, self.n_columns, self.widest = (
            (x, y, weight, offset, anchor, rows, small), x.shape[0], widest)
        self.p.kind, self.p.n, self.p.extra = kind, n, extra
        self.p.stride = x.strides[0] // <Py_ssize_t>sizeof(double)
        self.p.x = &x[0, 0] if x.shape[0] else NULL
        self.p.y, self.p.weight = &y[0], &weight[0]
        self.p.offset, self.p.anchor = &offset[0], &anchor[0]
        self.p.eta, self.p.value = aligned(&rows[0, 0]), aligned(&rows[1, 0])
        self.p.slope, self.p.curvature = aligned(&rows[2, 0]), aligned(&rows[3, 0])
        self.p.spare = aligned(&rows[4, 0])
        self.step, self.p.gradient = &small[0, 0], &small[1, 0]
        self.p.risk_sums, self.p.information = &small[2, 0], &small[4, 0]

    cdef int _choose(self, const int[::1] columns, Py_ssize_t k) except -1:
        require(k == columns.shape[0] <= self.widest, "beta must match at most `widest` columns")
        require_within(columns, self.n_columns, "columns")
        self.p.k, self.p.columns = k, &columns[0] if k else NULL
        return 0

    cdef object _triangle(self):
        cdef Py_ssize_t j, k = self.p.k
        result = np.zeros((k, k))
        cdef double[:, ::1] view = result
        for j in range(k):
            memcpy(&view[j, 0], self.p.information + j * k, (j + 1) * sizeof(double))
        return result

    def fit(self, const int[::1] columns, double[::1] beta, double tolerance,
            const double[:, ::1] penalty=None, const double[::1] pull=None):
        """Maximise the log-likelihood plus any pull'β - β' penalty β / 2, in place in beta.

        Returns the maximum, the information's lower Cholesky factor, and whether beta diverges.
        """
        cdef Py_ssize_t k = beta.shape[0]
        cdef const double* matrix = NULL
        cdef const double* vector = NULL
        cdef double* start = &beta[0] if k else NULL
        cdef bint diverges
        self._choose(columns, k)
        if penalty is not None and k:
            require(pull is not None and penalty.shape[0] == penalty.shape[1] == pull.shape[0] == k,
                    "penalty and pull must match beta")
            matrix, vector = &penalty[0, 0], &pull[0]
        with nogil:
            diverges = _maximise(&self.p, start, self.step, matrix, vector, tolerance)
        return self.p.log_likelihood, self._triangle(), diverges

    def evaluate(self, const int[::1] columns, const double[::1] beta):
        """The log-likelihood, its gradient, the information, and each row's curvature."""
        self._choose(columns, beta.shape[0])
        cdef const double* at = &beta[0] if self.p.k else NULL
        with nogil:
            _evaluate(&self.p, at, True)
        lower = self._triangle()
        return (self.p.log_likelihood, _copied(self.p.gradient, self.p.k),
                lower + np.tril(lower, -1).T, _copied(self.p.curvature, self.p.n))

    def fit_many(self, const int[:, ::1] models, const double[:, ::1] curvature,
                 const double[::1] pull, double accepted, double tolerance):
        """The maximum for each model, which is a row of columns padded with -1.

        Each starts at the peak of the quadratic pull'β - β' curvature β / 2. If that curvature
        gives a decrement below `accepted` there, one pass over the rows is all that it takes.
        """
        _require_models(models, self.n_columns, self.widest)
        _require_quadratic(curvature, pull, self.n_columns)
        result = np.empty(models.shape[0])
        cdef double[::1] out = result, beta = np.empty(self.widest + 1)
        cdef Problem* p = &self.p
        cdef Py_ssize_t model
        cdef double decrement, at_zero
        with nogil:
            p.k = 0
            _evaluate(p, &beta[0], False)
            at_zero = p.log_likelihood
            for model in range(models.shape[0]):
                p.columns = &models[model, 0]
                p.k = _length(p.columns, models.shape[1])
                _peak(curvature, pull, p.columns, p.k, p.information, p.gradient, &beta[0])
                _evaluate(p, &beta[0], False)
                decrement = solve(p.information, p.k, p.gradient, self.step)
                if decrement < accepted:
                    out[model] = p.log_likelihood + 0.5 * decrement
                    continue
                # Far from the quadratic's centre, its peak can be a worse start than zero.
                if not p.log_likelihood >= at_zero:
                    memset(&beta[0], 0, p.k * sizeof(double))
                _maximise(p, &beta[0], self.step, NULL, NULL, tolerance)
                out[model] = p.log_likelihood
        return result


cdef inline double _commonest(const double* x, Py_ssize_t n) noexcept nogil:
    """The value that most of a sample of rows have, if any has, by Boyer and Moore's vote."""
    cdef Py_ssize_t i, place, lead = 0
    cdef double value = 0.0
    for place in range(64):
        i = place * n // 64
        if x[i] == x[i]:
            if lead == 0:
                value = x[i]
            lead += 1 if x[i] == value else -1
    return value


cdef inline void _gather(unaliased out, const double* x, const Py_ssize_t* rows,
                         Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        out[i] = x[rows[i]]


def fit_beside(Fitter null, const double[:, ::1] candidates, double rare, double tolerance):
    """Each candidate's deviance, coefficient and standard error, beside a null's columns Q.

    The null's offset is its fit, where Q'WQ = I. A NaN drops its row. If under a share `rare` of
    the rows differ from the commonest value, only those have their exact likelihood: moving the
    null's coefficients by d costs the others d'(I - Q'WQ)d / 2 + d'Q'(y - μ), with the products
    taken over the former. A coefficient that diverges is NaN, and so is a deviance in doubt.
    """
    cdef Problem* whole = &null.p
    cdef Py_ssize_t i, j, m, at, count, n = whole.n, k = null.n_columns, held = 0
    require(candidates.shape[1] == n and whole.kind != _COX and k > 0,
            "the candidates must have the rows of a null that has columns, and is not Cox's")
    memory, result = np.empty((k + 5, n + 15 & ~7)), np.full((3, candidates.shape[0]), np.nan)
    store = memory[:, -memory.ctypes.data % 64 // 8:][:, :n]
    cdef Fitter part = Fitter(whole.kind, store[:k + 1], store[k + 1], store[k + 2], store[k + 3],
                              store[k + 4], whole.extra, k + 1)
    cdef Problem* p = &part.p
    cdef double[:, :] data = store
    cdef double[:, ::1] out = result, penalty = np.zeros((k + 1, k + 1))
    cdef double[::1] beta = np.empty(k + 1), pull = np.zeros(k + 1)
    cdef double[::1] null_penalty = np.empty(k * k)
    cdef Py_ssize_t[::1] rows = np.empty(n, np.intp)
    cdef int[::1] columns = np.arange(k + 1, dtype=np.intc)
    cdef const double* x
    cdef double* own
    cdef double usual, unit, at_null, deviance, pivot
    cdef bint is_rare, has_gaps, diverges
    p.columns = &columns[0]
    with nogil:
        for at in range(candidates.shape[0]):
            x, count = &candidates[at, 0], 0
            usual = _commonest(x, n)
            for i in range(n):
                rows[count] = i
                count += x[i] != usual
            is_rare = count < rare * n
            if not is_rare:
                count = n
                for i in range(n):
                    rows[i] = i
            if is_rare or held != n:
                for j in range(k):
                    _gather(&data[j, 0], whole.x + j * whole.stride, &rows[0], count)
                _gather(&data[k + 1, 0], whole.y, &rows[0], count)
                _gather(&data[k + 3, 0], whole.offset, &rows[0], count)
                _gather(&data[k + 4, 0], whole.anchor, &rows[0], count)
            _gather(&data[k + 2, 0], whole.weight, &rows[0], count)
            p.n, p.k, held = count, k, count
            memset(&beta[0], 0, (k + 1) * sizeof(double))
            _evaluate(p, &beta[0], is_rare)
            at_null = p.log_likelihood
            for j in range(k if is_rare else 0):
                pull[j] = -p.gradient[j]
                for m in range(j + 1):
                    penalty[j, m] = penalty[m, j] = (j == m) - p.information[j * k + m]
                    null_penalty[j * k + m] = null_penalty[m * k + j] = penalty[j, m]
            own, unit, has_gaps = &data[k, 0], 0.0, False
            for i in range(count):
                own[i] = x[rows[i]] - usual
                if own[i] != own[i]:
                    own[i], data[k + 2, i], has_gaps = 0.0, 0.0, True
                unit = max(unit, fabs(own[i]))
            if not 1e-300 < unit < INFINITY:
                continue
            for i in range(count):
                own[i] /= unit
            if has_gaps:
                if _maximise(p, &beta[0], part.step, &null_penalty[0] if is_rare else NULL,
                             &pull[0], tolerance):
                    continue
                at_null = p.log_likelihood
            p.k = k + 1
            # A few rows are cheap to fit closely, and their standard error moves fast.
            diverges = _maximise(p, &beta[0], part.step, &penalty[0, 0] if is_rare else NULL,
                                 &pull[0], tolerance * (1e-3 if is_rare else 1.0))
            deviance = 2.0 * (p.log_likelihood - at_null)
            pivot = p.information[k * (k + 1) + k]
            # The quadratic holds only while the others' fit hardly moves.
            if _dot(&beta[0], &beta[0], k) > 1.0 if is_rare else diverges:
                continue
            # This may be a column that the null already has.
            if deviance < 1e-4 and (diverges or pivot < 1e-4):
                continue
            out[0, at] = deviance
            if not diverges:
                out[1, at] = beta[k] / unit
                out[2, at] = 1.0 / (unit * pivot)
    return result


cdef inline Py_ssize_t _length(const int* columns, Py_ssize_t most) noexcept nogil:
    cdef Py_ssize_t k = 0
    while k < most and columns[k] >= 0:
        k += 1
    return k


cdef int _require_models(const int[:, ::1] models, Py_ssize_t stop, Py_ssize_t widest) except -1:
    cdef Py_ssize_t i, j
    require(0 < models.shape[1] <= widest, "models must be from 1 to `widest` wide")
    for i in range(models.shape[0]):
        for j in range(models.shape[1]):
            if models[i, j] >= stop:
                raise ValueError(f"model {i} has the column {models[i, j]}, which does not exist")
    return 0


cdef int _require_quadratic(const double[:, ::1] curvature, const double[::1] pull,
                            Py_ssize_t size) except -1:
    return require(curvature.shape[0] == curvature.shape[1] == pull.shape[0] == size,
                   "curvature and pull must match the columns")


cdef inline double _peak(const double[:, ::1] curvature, const double[::1] pull, const int* columns,
                         Py_ssize_t k, double* lower, double* own, double* beta) noexcept nogil:
    """Put the peak of a quadratic over some columns in beta, and return its height."""
    cdef Py_ssize_t j, m
    for j in range(k):
        own[j] = pull[columns[j]]
        for m in range(j + 1):
            lower[j * k + m] = curvature[columns[j], columns[m]]
    factorise(lower, k)
    return 0.5 * solve(lower, k, own, beta)


def peaks(const int[:, ::1] models, const double[:, ::1] curvature, const double[::1] pull):
    """For each model, the maximum of pull'β - β' curvature β / 2 over its columns."""
    cdef Py_ssize_t model, width = models.shape[1]
    _require_models(models, pull.shape[0], width)
    _require_quadratic(curvature, pull, pull.shape[0])
    result = np.empty(models.shape[0])
    cdef double[::1] out = result
    cdef double[:, ::1] work = np.empty((width + 2, width))
    with nogil:
        for model in range(models.shape[0]):
            out[model] = _peak(curvature, pull, &models[model, 0],
                               _length(&models[model, 0], width), &work[2, 0], &work[0, 0],
                               &work[1, 0])
    return result


cdef dispatched _excess(const double* x, Py_ssize_t n, const int* columns, Py_ssize_t k,
                        Py_ssize_t shared, const double* skewness, const double* kurtosis,
                        double* u, double* lower, double* work, double* out) noexcept nogil:
    cdef Py_ssize_t a, b, c, i
    cdef double* leverage = work
    cdef double* single = work + n
    cdef double* double_ = work + 2 * n
    cdef double cubes = 0.0, total, entry, orderings
    for a in range(k):
        for b in range(a + 1):
            lower[a * k + b] = _dot(x + columns[a] * n, x + columns[b] * n, n)
    factorise(lower, k)
    # The rows of u are orthonormal, so that Z = u'u.
    memset(leverage, 0, n * sizeof(double))
    for a in range(k):
        memset(u + a * n, 0, n * sizeof(double))
        _add(u + a * n, 1.0 / lower[a * k + a], x + columns[a] * n, n)
        for b in range(a):
            _add(u + a * n, -lower[a * k + b] / lower[a * k + a], u + b * n, n)
        for i in range(n):
            leverage[i] += u[a * n + i] * u[a * n + i]
    _times(single, kurtosis, leverage, n)
    total = -0.25 * _dot(single, leverage, n)
    _times(single, skewness, leverage, n)
    for a in range(k):
        entry = _dot(single, u + a * n, n)
        total += 0.25 * entry * entry
    # The cubes cost n² k by pairs of rows, and n (k³ - shared³) / 6 by triples of columns.
    if 6 * n * k < k * k * k - shared * shared * shared:
        for i in range(n):
            memset(single, 0, n * sizeof(double))
            for a in range(k + 1):
                if a == shared or a == k:
                    _times(double_, single, single, n)
                    for c in range(n):
                        double_[c] *= single[c]
                    cubes += (1.0 if a == k else -1.0) * skewness[i] * _dot(double_, skewness, n)
                if a < k:
                    _add(single, u[a * n + i], u + a * n, n)
    else:
        for a in range(shared, k):
            _times(single, skewness, u + a * n, n)
            for b in range(a + 1):
                _times(double_, single, u + b * n, n)
                for c in range(b + 1):
                    entry = _dot(double_, u + c * n, n)
                    orderings = 1.0 if a == c else 3.0 if a == b or b == c else 6.0
                    cubes += orderings * entry * entry
    out[0] = total + cubes / 6.0


def excess(const int[:, ::1] models, Py_ssize_t shared, const double[:, ::1] x,
           const double[::1] skewness, const double[::1] kurtosis):
    """For each model, Cordeiro's (1983) term of order 1/n in the mean of twice its maximum:

        ε = -1/4 Σ γ₂ᵢ Zᵢᵢ² + 1/6 Σ γ₁ᵢ γ₁ⱼ Zᵢⱼ³ + 1/4 Σ γ₁ᵢ Zᵢᵢ Zᵢⱼ Zⱼⱼ γ₁ⱼ

    Each row of the data has been multiplied by its outcome's SD, Z projects on a model's columns,
    and γ₁ and γ₂ are the outcomes' skewness and excess kurtosis. The middle sum is taken less
    that of the first `shared` columns, which cancels between models that all have them.
    """
    cdef Py_ssize_t model, n = x.shape[1], width = models.shape[1]
    _require_models(models, x.shape[0], width)
    require(shared >= 0, "shared must not be negative")
    require(0 < n == skewness.shape[0] == kurtosis.shape[0] and x.shape[0] > 0,
            "skewness and kurtosis must have a value for each of x's rows")
    result = np.empty(models.shape[0])
    cdef double[::1] out = result, lower = np.empty(width * width)
    cdef double[:, ::1] work = np.empty((width + 3, n))
    with nogil:
        for model in range(models.shape[0]):
            _excess(&x[0, 0], n, &models[model, 0], _length(&models[model, 0], width), shared,
                    &skewness[0], &kurtosis[0], &work[3, 0], &lower[0], &work[0, 0], &out[model])
    return result
