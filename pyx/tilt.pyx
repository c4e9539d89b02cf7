"""A second look at a scan's promising tests: the sandwich's sums, and the tilted score.

`columns` has a row for each of the null's orthonormal columns q, and then for each outcome's
residual e at unit length. A candidate's direction u is its own residual at unit length. Where it
has gaps, the q are first made orthonormal again on the rows that it has.
"""

from libc.math cimport INFINITY, fabs, sqrt
from libc.stdint cimport int8_t
from libc.string cimport memset

from dispatch cimport dispatched, unaliased
from householder cimport subtract
from vecmath cimport bits_of

import numpy as np

from lindley._kernels import residuals

ctypedef fused stored:
    double
    float
    int8_t

# Sizes from 2^-REACH to 2^REACH are cut into octaves, and each octave into 2^bits equal cells.
cdef enum:
    REACH = 10
    NODE_BITS = 2     # for the nodes at which a cumulant generating function is tabulated
    BIN_BITS = 3      # for the bins in which a direction's values are pooled
    NODES = (2 * REACH << NODE_BITS) + 1
    BINS = (2 * REACH << BIN_BITS) + 1

# Where a row's values lie together, so many candidates are read at once.
cdef enum:
    BATCH = 8

# What is found for each test. `second_look` says what they are.
cdef enum:
    RANK, EXPLAINED, RSS, SPREAD, POOLED, PAIRS, SKEW, TILTED, FINDINGS

cdef double LEAST_SLACK = residuals.LEAST_SLACK

# A row for each octave of the nodes t > 0, which is twice the row before.
OCTAVES = np.outer(2.0 ** np.arange(-REACH, REACH), 1 + np.arange(0, 1, 0.5 ** NODE_BITS))
cdef double[::1] _NODES = np.append(0.0, OCTAVES)


cdef struct Null:
    Py_ssize_t n, kept
    const double* columns
    const double* leverage
    const double* nodes         # 0, and then OCTAVES
    double least_score


cdef struct Candidate:
    double* u
    double* present             # 1 on the rows that it has, and otherwise 0
    double* shares              # u² / (1 - h), or 0 on a row whose leverage h is 1
    double* own_basis           # with gaps, the q on its rows; one that is redundant there is 0
    double* own_leverage
    double* scratch
    const double* basis         # the null's, or its own
    const double* leverage
    Py_ssize_t rows, rank
    double pooled, fourth       # Σ u² over the rows with h = 1, and Σ u⁴ over the others
    double pairs, skew          # 0 until they are needed
    Py_ssize_t n_bins           # likewise
    double values[2 * BINS]
    double counts[2 * BINS]


cdef inline double _dot(const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    # Four stretches at once, so that no addition waits for the one before.
    cdef Py_ssize_t i, part = n >> 2
    cdef double first = 0.0, second = 0.0, third = 0.0, last = 0.0
    for i in range(part):
        first += a[i] * b[i]
        second += a[part + i] * b[part + i]
        third += a[2 * part + i] * b[2 * part + i]
        last += a[3 * part + i] * b[3 * part + i]
    for i in range(4 * part, n):
        last += a[i] * b[i]
    return first + second + third + last


cdef inline void _multiply(const double* a, const double* b, Py_ssize_t n,
                           unaliased out) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = a[i] * b[i]


cdef inline void _scale(double* x, double factor, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        x[i] *= factor


cdef inline void _project_out(double* x, const double* basis, Py_ssize_t count,
                              Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(count):
        subtract(x, _dot(x, basis + j * n, n), basis + j * n, n)


cdef dispatched _read(const stored[:, :] x, const Py_ssize_t* columns, Py_ssize_t count,
                      const Py_ssize_t* rows, Py_ssize_t n, unaliased out) noexcept nogil:
    """Copy some columns' values on the `rows`, which are all of them if that is NULL."""
    cdef const stored* values
    cdef Py_ssize_t i, j, row
    if rows == NULL and x.strides[0] == sizeof(stored):
        for j in range(count):
            values = &x[0, columns[j]]
            for i in range(n):
                out[j * n + i] = values[i]
        return
    for i in range(n):
        row = i if rows == NULL else rows[i]
        for j in range(count):
            out[j * n + i] = x[row, columns[j]]


cdef inline void _clean(Candidate* c, double code, Py_ssize_t n) noexcept nogil:
    """Subtract the candidate's first value, set its gaps to 0, and bring it to a safe size."""
    cdef unaliased u = c.u, present = c.present
    cdef double shift = 0.0, size = 0.0, rows = 0.0
    cdef Py_ssize_t i
    for i in range(n):
        if u[i] == u[i] and u[i] != code:
            shift = u[i]
            break
    for i in range(n):
        present[i] = 1.0 if (u[i] == u[i]) & (u[i] != code) else 0.0
        u[i] = u[i] - shift if present[i] != 0.0 else 0.0
        rows += present[i]
        size += fabs(u[i])
    c.rows = <Py_ssize_t>rows
    if not 1e-100 < size < 1e100:
        _scale(u, 1e-200 if size > 1.0 else 1e200, n)


cdef inline void _restrict_null(const Null* d, Candidate* c) noexcept nogil:
    """The null's basis and leverages on the candidate's rows, by Gram and Schmidt."""
    cdef Py_ssize_t i, j, n = d.n
    cdef double squares
    cdef double* q
    c.basis, c.leverage, c.rank = c.own_basis, c.own_leverage, 0
    memset(c.own_leverage, 0, n * sizeof(double))
    for j in range(d.kept):
        q = c.own_basis + j * n
        _multiply(d.columns + j * n, c.present, n, q)
        _project_out(q, c.own_basis, j, n)
        squares = _dot(q, q, n)
        c.rank += squares > 1e-20
        _scale(q, 1.0 / sqrt(squares) if squares > 1e-20 else 0.0, n)
        for i in range(n):
            c.own_leverage[i] += q[i] * q[i]


cdef dispatched _prepare(const Null* d, Candidate* c, double code) noexcept nogil:
    """Turn the values just read into a direction, with the sums that every outcome shares."""
    cdef unaliased u = c.u, shares = c.shares
    cdef double square, slack, unit, pooled = 0.0, fourth = 0.0, least = LEAST_SLACK
    cdef Py_ssize_t i
    _clean(c, code, d.n)
    c.basis, c.leverage, c.rank = d.columns, d.leverage, d.kept
    if c.rows < d.n:
        _restrict_null(d, c)
    _project_out(u, c.basis, d.kept, d.n)
    unit = 1.0 / sqrt(_dot(u, u, d.n))
    cdef const double* leverage = c.leverage
    for i in range(d.n):
        u[i] *= unit
        square = u[i] * u[i]
        slack = 1.0 - leverage[i] - square
        shares[i] = square / slack if slack > least else 0.0
        pooled += 0.0 if slack > least else square
        fourth += square * square if slack > least else 0.0
    c.pooled, c.fourth, c.pairs, c.n_bins = pooled, fourth, 0.0, 0


cdef inline double _pairs(const Null* d, Candidate* c) noexcept nogil:
    """Σ s_i s_j M_ij² = Σ s² (1 - 2h) + |Σ s q q'|², for the shares s. Here u is the last q."""
    cdef Py_ssize_t i, a, b, n = d.n
    cdef double product, total = 0.0
    for i in range(n):
        total += c.shares[i] * c.shares[i] * (1.0 - 2.0 * (c.leverage[i] + c.u[i] * c.u[i]))
    for a in range(d.kept + 1):
        _multiply(c.shares, c.basis + a * n if a < d.kept else c.u, n, c.scratch)
        for b in range(a + 1):
            product = _dot(c.scratch, c.basis + b * n if b < d.kept else c.u, n)
            total += product * product * (1.0 if a == b else 2.0)
    return max(total, 1e-300)


cdef inline double _skew(const Null* d, const Candidate* c) noexcept nogil:
    """Σ w³ / (Σ w²)², for the shares less their mean."""
    cdef double w, squares = 1e-150, cubes = 0.0, mean = _dot(c.shares, c.present, d.n) / c.rows
    cdef Py_ssize_t i
    for i in range(d.n):
        w = (c.shares[i] - mean) * c.present[i]
        squares += w * w
        cubes += w * w * w
    return cubes / (squares * squares)


cdef inline void _sandwich(const Null* d, Candidate* c, const double* e, double along,
                           double* out) noexcept nogil:
    cdef double left, rss = 0.0, spread = 0.0, df = c.rows - c.rank - 1
    cdef Py_ssize_t i
    if c.rows < d.n:
        _multiply(e, c.present, d.n, c.scratch)
        _project_out(c.scratch, c.basis, d.kept, d.n)
        e = c.scratch
    for i in range(d.n):
        left = e[i] - along * c.u[i]
        rss += left * left
        spread += c.shares[i] * left * left
    spread += c.pooled * rss / df
    out[RSS], out[SPREAD], out[POOLED], out[PAIRS], out[SKEW] = rss, spread, c.pooled, 0.0, 0.0
    # Σ u⁴ is at most the sum over pairs, so this understates the variance ratio's own variance.
    cdef double variance = 2.0 * (c.fourth - (1.0 - c.pooled) ** 2 / df) * df / (df + 2.0)
    if spread * df / rss - 1.0 > d.least_score * sqrt(max(variance, 1e-12)):
        if c.pairs == 0.0:
            c.pairs, c.skew = _pairs(d, c), _skew(d, c)
        out[PAIRS], out[SKEW] = c.pairs, c.skew


cdef inline Py_ssize_t _cell(double size, int bits) noexcept nogil:
    """0 below 2^-REACH, and then the cells in order. It is read from the float's leading bits."""
    cdef Py_ssize_t leading = bits_of(size) >> (52 - bits)
    return min(max(leading - ((1023 - REACH) << bits) + 1, 0), 2 * REACH << bits)


cdef inline void _bin(const Null* d, Candidate* c) noexcept nogil:
    """Replace the u in each bin by some count of one value, with the same Σ u² and Σ u³."""
    # Each bin's Σ u² and Σ u³ lie side by side, and take one vector addition.
    cdef double sums[4 * BINS]
    cdef double u, root = sqrt(<double>d.n)
    cdef Py_ssize_t* places = <Py_ssize_t*>c.scratch
    cdef const double* values = c.u
    cdef Py_ssize_t i, at, n = d.n
    memset(sums, 0, sizeof(sums))
    for i in range(n):
        places[i] = 4 * _cell(fabs(values[i]) * root, BIN_BITS) + (2 if values[i] < 0.0 else 0)
    for i in range(n):
        u, at = values[i], places[i]
        sums[at] += u * u
        sums[at + 1] += u * u * u
    for at in range(0, 4 * BINS, 2):
        if sums[at] > 1e-30:
            u = sums[at + 1] / sums[at]
            c.values[c.n_bins], c.counts[c.n_bins] = u, sums[at] / (u * u)
            c.n_bins += 1


cdef inline (double, double, double) _cumulant(const double* table, const double* nodes,
                                               double t) noexcept nogil:
    """K(t), K'(t) and K''(t) for t ≥ 0, by Hermite's cubic; past the last node, by a line."""
    cdef Py_ssize_t at = _cell(t, NODE_BITS)
    cdef double value = table[2 * at], slope = table[2 * at + 1], x = t - nodes[at]
    if at == NODES - 1:
        return value + slope * x, slope, 0.0
    cdef double inverse = 1.0 / (nodes[at + 1] - nodes[at])
    cdef double chord = (table[2 * at + 2] - value) * inverse, next_slope = table[2 * at + 3]
    cdef double a = (3.0 * chord - 2.0 * slope - next_slope) * inverse
    cdef double b = (slope + next_slope - 2.0 * chord) * inverse * inverse
    return (value + x * (slope + x * (a + x * b)), slope + x * (2.0 * a + 3.0 * x * b),
            2.0 * a + 6.0 * x * b)


cdef inline double _tilted(const Null* d, const Candidate* c, const double* table,
                           double score) noexcept nogil:
    """2 max [λ score - Σ K(λ u)] over λ, by Newton's method within a bracket."""
    cdef double tilt = fabs(score), low = 0.0, high = INFINITY, best = 0.0
    cdef double value, slope, curvature, size, k, k1, k2
    cdef Py_ssize_t j, _
    cdef bint is_negative
    for _ in range(60):
        value, slope, curvature = tilt * fabs(score), fabs(score), 1e-300
        for j in range(c.n_bins):
            size, is_negative = fabs(c.values[j]), c.values[j] * score < 0.0
            k, k1, k2 = _cumulant(table + is_negative * 2 * NODES, d.nodes, tilt * size)
            value -= c.counts[j] * k
            slope -= c.counts[j] * k1 * size
            curvature += c.counts[j] * k2 * size * size
        best = max(best, value)
        if slope * slope < 1e-6 * curvature:
            break
        low, high = (tilt, high) if slope > 0.0 else (low, tilt)
        tilt = min(tilt + slope / curvature, 4.0 * tilt)
        if not low < tilt < high:
            tilt = 0.5 * (low + high) if high < INFINITY else 4.0 * low
    return 2.0 * best


cdef inline double _two_valued_ratio(const Null* d, const Candidate* c, const double* e,
                                     double step) noexcept nogil:
    """Σ u² p (1 - p) over the mean of e², for an outcome whose two values are `step` apart."""
    cdef double total = 0.0
    cdef Py_ssize_t i
    for i in range(d.n):
        total += c.u[i] * c.u[i] * max(fabs(e[i]) * (step - fabs(e[i])), 0.0)
    return total * d.n


cdef dispatched _look(const Null* d, Candidate* c, Py_ssize_t outcome, const double* table,
                      double step, double* out) noexcept nogil:
    cdef const double* e = d.columns + (d.kept + outcome) * d.n
    cdef double along = _dot(c.u, e, d.n), score = along * sqrt(<double>(d.n - d.kept))
    out[RANK], out[EXPLAINED], out[TILTED] = c.rank, along * along, INFINITY
    _sandwich(d, c, e, along, out)
    if table != NULL:
        if step > 0.0:
            score /= sqrt(max(_two_valued_ratio(d, c, e, step), 1.0))
        if c.n_bins == 0:
            _bin(d, c)
        out[TILTED] = _tilted(d, c, table, score)


cdef Py_ssize_t _next_candidates(const Py_ssize_t[:, ::1] tests, Py_ssize_t first, Py_ssize_t most,
                                 Py_ssize_t* found) noexcept nogil:
    """List the candidates of the tests from `first` on, as far as `most`; and count them."""
    cdef Py_ssize_t i, count = 0
    for i in range(first, tests.shape[0]):
        if i == first or tests[i, 0] != tests[i - 1, 0]:
            found[count] = tests[i, 0]
            count += 1
            if count == most:
                break
    return count


def second_look(const stored[:, :] x, double code, const Py_ssize_t[::1] rows,
                const double[:, ::1] columns, const double[::1] leverage, const double[::1] steps,
                const double[:, :, :, ::1] tables, const Py_ssize_t[:, ::1] tests,
                double least_score):
    """Eight vectors of findings for some tests, each a candidate, an outcome and a table or -1.

    `rows` are those of x that are in use. `steps` has the gap between each outcome's two values,
    in the units of e, or 0 if it has more. A table has K and K' at 0 and at OCTAVES, for √n e and
    then for -√n e. A candidate is read once if its tests are consecutive. The findings are:

    - the null's rank on the candidate's rows;
    - (u'e)², and the full model's residual sum of squares;
    - S, the HC2 variance of u'e, and Σ u² over the rows that got the pooled variance in it;
    - 1 / S's degrees of freedom, and the variance ratio's skewness over that of a scaled χ² with
      its variance. Both are left at 0 where the ratio is surely less than `least_score` standard
      deviations above 1;
    - the tilted z², or infinity without a table.
    """
    cdef Py_ssize_t i, n = rows.shape[0], kept = columns.shape[0] - steps.shape[0]
    if min(n, kept) < 1 or not n == columns.shape[1] == leverage.shape[0]:
        raise ValueError("columns must hold the null's and the outcomes', as long as rows")
    if (tables.shape[1], tables.shape[2], tables.shape[3], tests.shape[1]) != (2, NODES, 2, 3):
        raise ValueError(f"a table must have shape (2, {<int>NODES}, 2), and a test three numbers")
    cdef bint is_every_row = True
    for i in range(n):
        if not 0 <= rows[i] < x.shape[0]:
            raise ValueError("rows must lie within x")
        is_every_row &= rows[i] == i
    for i in range(tests.shape[0]):
        if not (0 <= tests[i, 0] < x.shape[1] and 0 <= tests[i, 1] < steps.shape[0]
                and -1 <= tests[i, 2] < tables.shape[0]):
            raise ValueError("a test names a candidate, an outcome or a table that is not there")
    result = np.empty((tests.shape[0], FINDINGS))
    cdef Py_ssize_t batch = 1 if x.strides[0] == sizeof(stored) else BATCH
    cdef double[:, ::1] out = result, work = np.empty((4 + kept + batch, n))
    cdef Null d = Null(n, kept, &columns[0, 0], &leverage[0], &_NODES[0], least_score)
    cdef Candidate c
    cdef Py_ssize_t[BATCH] waiting
    cdef Py_ssize_t count = 0, taken = 0
    c.present, c.shares, c.scratch = &work[0, 0], &work[1, 0], &work[2, 0]
    c.own_leverage, c.own_basis = &work[3, 0], &work[4, 0]
    with nogil:
        for i in range(tests.shape[0]):
            if i == 0 or tests[i, 0] != tests[i - 1, 0]:
                if taken == count:
                    count, taken = _next_candidates(tests, i, batch, waiting), 0
                    _read(x, waiting, count, NULL if is_every_row else &rows[0], n,
                          &work[4 + kept, 0])
                c.u = &work[4 + kept + taken, 0]
                taken += 1
                _prepare(&d, &c, code)
            _look(&d, &c, tests[i, 1], &tables[tests[i, 2], 0, 0, 0] if tests[i, 2] >= 0 else NULL,
                  steps[tests[i, 1]], &out[i, 0])
    return result.T
