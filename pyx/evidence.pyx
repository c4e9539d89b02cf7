"""Log Bayes factors for nested linear models: one at a time, in batches, and from tables.

A `law` is (kind, alpha, beta, gamma, log_norm), as lindley.priors builds it. quadrature.pxd defines
f2, m, q, offset, scale and the remainder. A FIXED law has g = offset, and SCHWARZ has n = offset.
"""

from cpython.pycapsule cimport PyCapsule_New
from libc.math cimport M_PI, NAN, cos, exp, expm1, fabs, lgamma, log, log1p
from libc.stdint cimport uint64_t
from libc.stdlib cimport calloc, free, malloc

from dispatch cimport aligned, dispatched
from legendre cimport PADDED, POINTS, Legendre, by_legendre, suits_legendre
from lookup cimport Lookup
from quadrature cimport (LANES, MAX_LEVEL, NODES, Grid, Nodes, Problem, Problems, Rules, Shape,
                         Spread, Sums, begin, fill_grid, fill_rules, fill_spread, finish, locate,
                         weigh)
from shortcuts cimport (beta_series_effort, by_beta_function, by_beta_series, by_gamma_series,
                        gamma_series_effort, suits_beta_function)
from vecmath cimport bits_of, from_bits, vlog, vlog1p

import numpy as np

cdef enum:
    _MIXTURE, _FIXED, _SCHWARZ

MIXTURE, FIXED, SCHWARZ = _MIXTURE, _FIXED, _SCHWARZ

# The ways to a remainder, from the cheapest to the one that always serves.
cdef enum Method:
    BETA_FUNCTION, BETA_SERIES, GAMMA_SERIES, LEGENDRE, TRAPEZOID

cdef enum:
    BATCH = 11 * 32     # problems that are sorted among the methods together
    GRADES = 16         # of effort
    ORDER = 12          # coefficients in each piece's polynomial
    OCTAVES = 96        # that a table spans
    WITH_MOMENTS = 4    # polynomials to a piece: the remainder, two moments and padding
    FRACTION_BITS = 52  # of a double

assert ORDER == 3 * 4, "_read_batch evaluates a piece as three cubics"
assert max(<int>ORDER, <int>LANES) <= <int>BATCH, "_fit and _read_batch each solve one Batch"
assert NODES == 7 * 16, "quadrature's _add is written out for seven runs of 16 nodes"

# Beyond this f2 the leading term of the asymptotic expansion is exact in double precision.
cdef double FAR = 1e60

cdef Rules RULES
fill_rules(&RULES)

cdef Legendre GAUSS
_points, _weights = np.polynomial.legendre.leggauss(POINTS)
_highest = np.polynomial.legendre.legvander(_points, POINTS - 1).T[[0, -2, -1]]
GAUSS.position = (_points + 1) / 2
GAUSS.weights = np.pad(_highest * _weights / 2, [(0, 0), (0, PADDED - POINTS)])


cdef struct Law:
    int kind
    Shape shape


# Up to BATCH problems and their answers. mean and square are E u and E u^2, for u = 1 / (1 + g).
cdef struct Batch:
    double f2[BATCH]
    double m[BATCH]
    double q[BATCH]
    double offset[BATCH]
    double scale[BATCH]
    double log_bf[BATCH]
    double remainder[BATCH]
    double mean[BATCH]
    double square[BATCH]


cdef inline Law _parse(tuple law) except *:
    cdef Law result
    if len(law) != 5 or not _MIXTURE <= <int>law[0] <= _SCHWARZ:
        raise ValueError(f"a law is (kind, alpha, beta, gamma, log_norm), not {law}")
    result.kind = law[0]
    result.shape = Shape(law[1], law[2], law[3], law[4], 0.0, 1.0)
    if result.shape.gamma > 0.0:
        result.shape.knee = -1.5
    elif result.shape.beta > 1.0:
        result.shape.knee = 1.5 - log(result.shape.beta)
    else:
        result.shape.abruptness = 0.7
    return result


cdef inline bint _informative(const Batch* b, int i) noexcept nogil:
    return (b.q[i] > 0.0) & (b.m[i] > b.q[i]) & (b.f2[i] >= 0.0)


cdef inline Problem _problem(const Batch* b, int i) noexcept nogil:
    return Problem(min(b.f2[i], FAR), b.m[i], b.q[i], 1.0 + b.offset[i], b.scale[i])


cdef inline void _pose(Problems* p, int i, Problem problem) noexcept nogil:
    p.f2[i], p.m[i], p.q[i] = problem.f2, problem.m, problem.q
    p.base[i], p.scale[i] = problem.base, problem.scale


cdef inline double _effort(Method method, const Shape* shape, Problem problem) noexcept nogil:
    """Below 1 if the method suits the problem, and the larger the longer it will take."""
    if method == BETA_FUNCTION:
        return 0.0 if suits_beta_function(shape, problem) else 1.0
    if method == BETA_SERIES:
        return beta_series_effort(problem)
    if method == GAMMA_SERIES:
        return gamma_series_effort(shape, problem)
    if method == LEGENDRE:
        return 0.0 if suits_legendre(problem) else 1.0
    return 0.0


cdef inline int _take(Method method, const Shape* shape, const Batch* b, int count,
                      int* places) noexcept nogil:
    """List the unsolved problems that suit a method, and count them.

    The easiest come first, because lanes that go together all wait for the slowest.
    """
    cdef int grade[BATCH]
    cdef int starts[GRADES + 1]
    cdef int unsorted[BATCH]
    cdef double effort
    cdef int i, taken = 0
    for i in range(count):
        effort = _effort(method, shape, _problem(b, i))
        effort = effort if (effort < 1.0) & (b.remainder[i] != b.remainder[i]) else 1.0
        grade[i] = <int>(effort * <int>GRADES)
    for i in range(count):
        places[taken] = i
        taken += grade[i] < GRADES
    if taken <= LANES or (method != BETA_SERIES and method != GAMMA_SERIES):
        return taken
    for i in range(GRADES + 1):
        starts[i] = 0
    for i in range(taken):
        unsorted[i] = places[i]
        starts[grade[places[i]] + 1] += 1
    for i in range(GRADES):
        starts[i + 1] += starts[i]
    for i in range(taken):
        places[starts[grade[unsorted[i]]]] = unsorted[i]
        starts[grade[unsorted[i]]] += 1
    return taken


cdef inline void _by_trapezoid(const Shape* shape, Problems* p, int count, bint moments, Sums* sums,
                               double* remainder) noexcept nogil:
    cdef Nodes nodes[2]
    cdef int i
    locate(shape, p, count)
    # Each problem begins before the last one is finished, so that neither waits on its stores.
    for i in range(-1, count):
        if i + 1 < count:
            begin(shape, p, i + 1, &RULES, &nodes[(i + 1) & 1])
        if i >= 0:
            finish(shape, p, i, &RULES, &nodes[i & 1], moments, &sums[i])
    for i in range(count):
        remainder[i] = shape.log_norm + p.peak[i] + vlog(sums[i].total)


cdef inline void _apply(Method method, const Shape* shape, Batch* b, int count,
                        bint moments) noexcept nogil:
    """Give a method those problems that suit it and whose remainders are NaN, LANES at a time."""
    cdef Problems p
    cdef Sums sums[LANES]
    cdef double remainder[LANES]
    cdef int places[BATCH]
    cdef int i, at, size, start = 0, taken = _take(method, shape, b, count, places)
    while start < taken:
        size = min(<int>LANES, taken - start)
        for i in range(size):
            _pose(&p, i, _problem(b, places[start + i]))
        if method == BETA_FUNCTION:
            by_beta_function(shape, &p, size, remainder)
        elif method == BETA_SERIES:
            by_beta_series(shape, &p, size, remainder)
        elif method == GAMMA_SERIES:
            by_gamma_series(shape, &p, size, remainder)
        elif method == LEGENDRE:
            by_legendre(&GAUSS, &p, size, remainder)
        else:
            _by_trapezoid(shape, &p, size, moments, sums, remainder)
        for i in range(size):
            at = places[start + i]
            b.remainder[at] = remainder[i]
            if moments:
                b.mean[at], b.square[at] = sums[i].mean, sums[i].square
        start += size


cdef inline void _find_remainders(const Shape* shape, Batch* b, int count,
                                  bint moments) noexcept nogil:
    """Try the methods that there are for this law. Only the last of them gives moments."""
    cdef int i
    for i in range(count):
        b.remainder[i] = NAN if _informative(b, i) else 0.0
        b.mean[i] = b.square[i] = 0.0
    if not moments and shape.gamma == 0.0:
        if shape.alpha == 1.0:
            _apply(BETA_FUNCTION, shape, b, count, False)
        _apply(BETA_SERIES, shape, b, count, False)
        if shape.alpha == 1.0 and shape.beta == 0.5:
            _apply(LEGENDRE, shape, b, count, False)
    elif not moments and shape.alpha == -shape.beta:
        _apply(GAMMA_SERIES, shape, b, count, False)
    _apply(TRAPEZOID, shape, b, count, moments)


cdef void _extend(const Law* law, Batch* b, int i) noexcept nogil:
    """Carry problem i's results from f2 = FAR to its own f2, which may be infinite."""
    cdef double m = b.m[i], q = b.q[i], g = b.offset[i], f2 = b.f2[i]
    cdef double power = m - q - law.shape.beta, span = log(f2 / FAR), gain, total
    if law.kind == _SCHWARZ:
        b.log_bf[i] += 0.5 * g * span
    elif law.kind == _FIXED:
        b.log_bf[i] = (m - q) * log1p(g) - m * log1p(g / f2)
    elif power > -0.5:
        # BF10 grows by a constant times the integral of f2^(power - 1).
        gain = (law.shape.log_norm + law.shape.beta * log(b.scale[i]) + lgamma(1.0 + power)
                + lgamma(m - power) - lgamma(m) + power * log(FAR if power <= 0.0 else f2)
                + log(span if power == 0.0 else -expm1(-fabs(power) * span) / fabs(power)))
        total = max(gain, b.log_bf[i]) + log1p(exp(-fabs(gain - b.log_bf[i])))
        b.mean[i] *= exp(b.log_bf[i] - total)
        b.square[i] *= exp(b.log_bf[i] - total)
        b.log_bf[i] = total


cdef dispatched _solve(const Law* law, Batch* b, int count, bint moments) noexcept nogil:
    """Fill in the answers to the first `count` problems of a batch."""
    cdef double f2, g
    cdef int i, ordinary = 0
    if law.kind == _MIXTURE:
        _find_remainders(&law.shape, b, count, moments)
        for i in range(count):
            b.log_bf[i] = b.m[i] * vlog1p(min(b.f2[i], FAR)) + b.remainder[i]
    elif law.kind == _FIXED:
        for i in range(count):
            f2, g = min(b.f2[i], FAR), b.offset[i]
            b.log_bf[i] = b.m[i] * vlog1p(g * f2 / (1.0 + f2 + g)) - b.q[i] * vlog1p(g)
        if moments:
            for i in range(count):
                b.mean[i] = 1.0 / (1.0 + b.offset[i])
                b.square[i] = b.mean[i] * b.mean[i]
    else:
        for i in range(count):
            b.log_bf[i] = ((0.5 * b.offset[i]) * vlog1p(min(b.f2[i], FAR))
                           - b.q[i] * vlog(b.offset[i]))
            b.mean[i] = b.square[i] = 0.0
    for i in range(count):
        ordinary += _informative(b, i) & (b.f2[i] <= FAR)
    if ordinary == count:
        return
    for i in range(count):
        if not _informative(b, i):
            b.log_bf[i] = 0.0 if b.f2[i] >= 0.0 and b.m[i] >= b.q[i] else NAN
            b.remainder[i] = b.mean[i] = b.square[i] = 0.0
        elif b.f2[i] > FAR:
            _extend(law, b, i)


cdef inline void _place(Batch* b, int i, double f2, double m, double q, double offset,
                        double scale) noexcept nogil:
    b.f2[i], b.m[i], b.q[i], b.offset[i], b.scale[i] = f2, m, q, offset, scale


def one(tuple law, double f2, double m, double q, double offset, double scale):
    """One log Bayes factor."""
    cdef Law parsed = _parse(law)
    cdef Batch b
    _place(&b, 0, f2, m, q, offset, scale)
    _solve(&parsed, &b, 1, False)
    return b.log_bf[0]


def many(tuple law, const double[:] f2, const double[:] m, const double[:] q,
         const double[:] offset, const double[:] scale, double[::1] out,
         double[:, ::1] moments=None):
    """Fill out with log Bayes factors, and moments' two rows with E u and E u^2, u = 1/(1 + g)."""
    cdef Law parsed = _parse(law)
    cdef Batch b
    cdef Py_ssize_t start = 0, at
    cdef int i, count
    cdef bint wanted = moments is not None
    if not (f2.shape[0] == m.shape[0] == q.shape[0] == offset.shape[0] == scale.shape[0]
            == out.shape[0]):
        raise ValueError("f2, m, q, offset, scale and out must have one length")
    if wanted and (moments.shape[0] != 2 or moments.shape[1] != out.shape[0]):
        raise ValueError("moments must have shape (2, len(out))")
    with nogil:
        while start < out.shape[0]:
            count = <int>min(<Py_ssize_t>BATCH, out.shape[0] - start)
            for i in range(count):
                at = start + i
                _place(&b, i, f2[at], m[at], q[at], offset[at], scale[at])
            _solve(&parsed, &b, count, wanted)
            for i in range(count):
                out[start + i] = b.log_bf[i]
            if wanted:
                for i in range(count):
                    moments[0, start + i], moments[1, start + i] = b.mean[i], b.square[i]
            start += count


def posterior(tuple law, double f2, double m, double q, double offset, double scale,
              int halvings=0):
    """The posterior of u = 1 / (1 + g) as nodes, and weights that sum to 1."""
    cdef Law parsed = _parse(law)
    cdef Batch b
    cdef Problems p
    cdef Sums sums
    cdef Grid grid
    cdef Spread spread
    cdef Nodes nodes
    if not 0 <= halvings <= MAX_LEVEL:
        raise ValueError(f"halvings must be from 0 to {<int>MAX_LEVEL}")
    if parsed.kind != _MIXTURE:
        return np.array([1.0 / (1.0 + offset) if parsed.kind == _FIXED else 0.0]), np.ones(1)
    # With no residual degrees of freedom the posterior is the prior, which is this limit.
    _place(&b, 0, f2, max(m, q * (1.0 + 1e-12)), q, offset, scale)
    # Where there is no integral, any harmless problem will do.
    _pose(&p, 0, _problem(&b, 0) if _informative(&b, 0) else Problem(0.0, 9.0, 1.0, 2.0, 1.0))
    locate(&parsed.shape, &p, 1)
    begin(&parsed.shape, &p, 0, &RULES, &nodes)
    halvings = max(halvings, finish(&parsed.shape, &p, 0, &RULES, &nodes, False, &sums))
    cdef int part, j, parts = 1 << halvings
    result = np.empty((2, parts * NODES))
    cdef double[:, ::1] view = result
    for part in range(parts):
        fill_grid(&grid, <double>part / parts)
        fill_spread(&spread, &grid, p.step[0], 0, NODES)
        weigh(&parsed.shape, &p, 0, &grid, &spread, 0, NODES, &nodes)
        for j in range(NODES):
            view[0, j * parts + part], view[1, j * parts + part] = nodes.u[j], nodes.weight[j]
    u, weight = result[:, result[1] > 1e-30]
    return u, weight / weight.sum()


# A table holds log BF10 - lead log(1 + f2) for one model size, as polynomials in
# w = 1 + stretch f2. The leading bits of w name the piece, which is fitted on first use.
# A piece is ORDER rows of `width` coefficients, for the powers of x, which runs from -1 to 1 in it.

cdef struct Table:
    double m, q, offset, scale, lead, stretch
    int split, shift  # the bits of w's fraction that name a piece, and those that lie within it
    uint64_t pieces   # 0 until the table is first used
    # NULL for a piece that no polynomial fits, which is left to the quadrature, and for one more
    # entry that stands for all beyond the last piece.
    double** fitted
    void** memory     # that holds each piece, and NULL until it has been tried


cdef struct TableSet:
    Law law
    int width         # 1 or WITH_MOMENTS
    Table* tables


cdef double* NO_PIECE = NULL
cdef double CHEBYSHEV[ORDER][ORDER]   # T_degree at each node
cdef double POWERS[ORDER][ORDER]      # T_degree as powers
for _degree in range(ORDER):
    _powers = np.polynomial.chebyshev.cheb2poly([0] * _degree + [1])
    for _index in range(ORDER):
        CHEBYSHEV[_degree][_index] = cos(M_PI * _degree * (_index + 0.5) / <double>ORDER)
        POWERS[_degree][_index] = _powers[_index] if _index <= _degree else 0.0


cdef bint _fit(TableSet* owner, Table* table, uint64_t piece) noexcept nogil:
    """Fit one piece, and say whether it is as accurate as the quadrature."""
    cdef Batch b
    cdef double series[ORDER]
    cdef double low = from_bits(bits_of(1.0) + (piece << table.shift))
    cdef double high = from_bits(bits_of(1.0) + ((piece + 1) << table.shift))
    cdef double* out = table.fitted[piece]
    cdef const double* values
    cdef double* rows[WITH_MOMENTS]
    rows[0] = &b.remainder[0] if table.lead else &b.log_bf[0]
    rows[1] = b.mean
    rows[2] = b.square
    rows[3] = b.square
    cdef double w
    cdef int i, degree, row
    for i in range(ORDER):
        w = 0.5 * (low + high) + 0.5 * (high - low) * CHEBYSHEV[1][i]
        _place(&b, i, (w - 1.0) / table.stretch, table.m, table.q, table.offset, table.scale)
    _solve(&owner.law, &b, ORDER, owner.width > 1)
    for row in range(owner.width):
        values = rows[row]
        for degree in range(ORDER):
            series[degree] = 0.0
            for i in range(ORDER):
                series[degree] += (values[i] - values[0]) * CHEBYSHEV[degree][i] * 2 / <double>ORDER
        series[0] = 0.5 * series[0] + values[0]
        if row == 0 and (fabs(series[ORDER - 1]) + 0.1 * fabs(series[ORDER - 2])
                         > 5e-13 * (1.0 + 2.0 * table.q + 0.01 * fabs(series[0]))):
            return False
        for i in range(ORDER):
            out[i * owner.width + row] = 0.0
            for degree in range(ORDER):
                out[i * owner.width + row] += series[degree] * POWERS[degree][i]
    return True


cdef const double* _prepare(TableSet* owner, Table* table, double f2) noexcept nogil:
    """The coefficients of f2's piece, once it has had its chance to be fitted; or else NULL."""
    cdef uint64_t piece = (bits_of(1.0 + table.stretch * f2) - bits_of(1.0)) >> table.shift
    cdef uint64_t pieces = OCTAVES << table.split
    cdef double** fitted
    if piece >= pieces:
        return NULL
    if table.pieces == 0:
        fitted = <double**>calloc(2 * pieces + 1, sizeof(double*))
        if fitted == NULL:
            return NULL
        table.fitted, table.memory, table.pieces = fitted, <void**>(fitted + pieces + 1), pieces
    if table.memory[piece] == NULL:
        table.memory[piece] = malloc(ORDER * owner.width * sizeof(double) + 63)
        table.fitted[piece] = aligned(table.memory[piece])
        if table.fitted[piece] != NULL and not _fit(owner, table, piece):
            table.fitted[piece] = NULL
    return table.fitted[piece]


cdef inline void _read_batch(TableSet* owner, int width, Py_ssize_t count, const int* index,
                             const double* f2, double* log_bf, double* mean,
                             double* square) noexcept nogil:
    """Look up at most LANES values. `width` is a constant, so each width gets its own code.

    It goes in short loops: as one loop, its chain of dependent steps would set the pace.
    """
    cdef Batch untabled
    cdef int places[LANES]
    cdef double lead[LANES]
    cdef double x[LANES]
    cdef double x2[LANES]
    cdef double x4[LANES]
    cdef double part[4 * LANES]
    cdef double merged[4 * WITH_MOMENTS]
    cdef uint64_t within[LANES]
    cdef const double* pieces[LANES]
    cdef Table* table = owner.tables
    cdef const double* c
    cdef uint64_t piece[LANES]
    cdef uint64_t bits
    cdef Py_ssize_t i, row, missed = 0
    for i in range(count):
        if index != NULL:
            table = &owner.tables[index[i]]
        bits = bits_of(1.0 + table.stretch * f2[i]) - bits_of(1.0)
        piece[i] = min(bits >> table.shift, table.pieces)
        within[i], lead[i] = bits << table.split, table.lead
        if index != NULL:
            pieces[i] = table.fitted[piece[i]]
            missed += pieces[i] == NULL
    # With one table the loop above vectorises, so long as this is left out of it.
    if index == NULL:
        for i in range(count):
            pieces[i] = table.fitted[piece[i]]
            missed += pieces[i] == NULL
    if missed:
        missed = 0
        for i in range(count):
            table = &owner.tables[0 if index == NULL else index[i]]
            if pieces[i] == NULL:
                pieces[i] = _prepare(owner, table, f2[i])
            if pieces[i] == NULL:
                _place(&untabled, missed, f2[i], table.m, table.q, table.offset, table.scale)
                # Any ORDER * width numbers will do: the quadrature's answer replaces theirs.
                pieces[i], places[missed] = POWERS[0], i
                missed += 1
    for i in range(count):
        # The bits within the piece, as the fraction of a number from 2 to 4.
        x[i] = from_bits(bits_of(2.0) | (within[i] & ((<uint64_t>1 << FRACTION_BITS) - 1))) - 3.0
        x2[i] = x[i] * x[i]
        x4[i] = x2[i] * x2[i]
        lead[i] *= vlog1p(f2[i])
    # p(x) = c0(x) + x^4 c1(x) + x^8 c2(x), for three cubics that are first merged into one.
    for i in range(count):
        c = pieces[i]
        for row in range(4 * width):
            merged[row] = c[row] + x4[i] * (c[4 * width + row] + x4[i] * c[8 * width + row])
        # Four polynomials fill a vector, so finish them here. A lone one waits for the next loop.
        for row in range(4):
            part[4 * i + row] = (_cubic(merged + row, width, x[i], x2[i]) if width > 1
                                 else merged[row])
    for i in range(count):
        log_bf[i] = lead[i] + (part[4 * i] if width > 1 else _cubic(part + 4 * i, 1, x[i], x2[i]))
    if width > 1:
        for i in range(count):
            mean[i], square[i] = part[4 * i + 1], part[4 * i + 2]
    if missed:
        _solve(&owner.law, &untabled, missed, width > 1)
    for i in range(missed):
        log_bf[places[i]] = untabled.log_bf[i]
        if width > 1:
            mean[places[i]], square[places[i]] = untabled.mean[i], untabled.square[i]


cdef inline double _cubic(const double* c, int step, double x, double x2) noexcept nogil:
    return (c[0] + x2 * c[2 * step]) + x * (c[step] + x2 * c[3 * step])


cdef dispatched _read(TableSet* owner, Py_ssize_t count, const int* index, const double* f2,
                      double* log_bf, double* mean, double* square) noexcept nogil:
    cdef double unwanted[2][LANES]
    cdef Py_ssize_t at = 0
    cdef int size
    while at < count:
        size = <int>min(<Py_ssize_t>LANES, count - at)
        if owner.width == WITH_MOMENTS:
            _read_batch(owner, WITH_MOMENTS, size, NULL if index == NULL else index + at, f2 + at,
                        log_bf + at, &unwanted[0][0] if mean == NULL else mean + at,
                        &unwanted[1][0] if square == NULL else square + at)
        elif index == NULL:
            _read_batch(owner, 1, size, NULL, f2 + at, log_bf + at, NULL, NULL)
        else:
            _read_batch(owner, 1, size, index + at, f2 + at, log_bf + at, NULL, NULL)
        at += size


cdef dispatched _find_largest(const unsigned int* values, Py_ssize_t count,
                              unsigned int* largest) noexcept nogil:
    cdef unsigned int most = 0
    cdef Py_ssize_t i
    for i in range(count):
        most = max(most, values[i])
    largest[0] = most


cdef void _evaluate(void* owner, Py_ssize_t count, const int* index, const double* f2,
                    double* log_bf, double* mean, double* square) noexcept nogil:
    _read(<TableSet*>owner, count, index, f2, log_bf, mean, square)


cdef class Tables:
    """Piecewise polynomials for log BF10, a table to each model size. For one thread at a time."""

    cdef TableSet contents
    cdef Lookup lookup
    cdef Py_ssize_t count

    def __cinit__(self, tuple law, const double[:] m, const double[:] q,
                  const double[:] offset, const double[:] scale, bint moments=False):
        cdef Table* table
        cdef Py_ssize_t i
        if not 0 < m.shape[0] == q.shape[0] == offset.shape[0] == scale.shape[0]:
            raise ValueError("m, q, offset and scale must have one length, which is not 0")
        self.contents.law = _parse(law)
        self.contents.width = WITH_MOMENTS if moments else 1
        self.contents.tables = <Table*>calloc(m.shape[0], sizeof(Table))
        if self.contents.tables == NULL:
            raise MemoryError
        self.count = m.shape[0]
        self.lookup = Lookup(&self.contents, self.count, moments, _evaluate)
        for i in range(self.count):
            table = &self.contents.tables[i]
            table.m, table.q, table.offset, table.scale = m[i], q[i], offset[i], scale[i]
            table.lead = m[i] if self.contents.law.kind == _MIXTURE and m[i] > q[i] > 0 else 0.0
            table.stretch = 1.0 + (m[i] / (1.0 + offset[i]) if table.lead else 0.0)
            # The remainder bends within a relative width of 1 / sqrt(q).
            table.split = 2 + (q[i] > 4) + (q[i] > 16) + (q[i] > 128)
            table.shift, table.fitted = FRACTION_BITS - table.split, &NO_PIECE

    def __dealloc__(self):
        cdef Py_ssize_t i
        cdef uint64_t piece
        for i in range(self.count):
            for piece in range(self.contents.tables[i].pieces):
                free(self.contents.tables[i].memory[piece])
            if self.contents.tables[i].pieces:
                free(self.contents.tables[i].fitted)
        free(self.contents.tables)

    def capsule(self):
        """A pointer for lookup.pxd, good while this object lives."""
        return PyCapsule_New(&self.lookup, "lindley.Lookup", NULL)

    def read(self, const double[::1] f2, double[::1] out, const int[::1] index=None):
        """Fill out[i] with the log Bayes factor of f2[i] in table index[i], or else in table 0."""
        cdef const int* places = NULL
        cdef unsigned int largest = 0
        if f2.shape[0] != out.shape[0] or (index is not None and index.shape[0] != out.shape[0]):
            raise ValueError("f2, out and index must have one length")
        if out.shape[0] == 0:
            return
        if index is not None:
            places = &index[0]
            # Read as unsigned, a negative index is larger than any table's.
            _find_largest(<const unsigned int*>places, index.shape[0], &largest)
        if largest >= self.count:
            raise ValueError(f"index must be from 0 to {self.count - 1}")
        with nogil:
            _read(&self.contents, out.shape[0], places, &f2[0], &out[0], NULL, NULL)
