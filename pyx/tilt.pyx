"""A second look at a scan's promising tests: the sandwich's sums, and the tilted score.

`columns` has a row for each of the null's orthonormal columns q, and then for each outcome's
residual e at unit length. A candidate's direction u is its own residual at unit length. Where it
has gaps, the q are first made orthonormal again on the rows that it has.

A sparse candidate with few entries among many rows is `listed`: only those rows are read. Its u is
tiny on the rest, which are taken to share one value and one leverage. That is exact for a null of
the constant alone without weights. Otherwise the sandwich's main sum is still made exact, from the
null's own sandwich.
"""

from libc.math cimport INFINITY, fabs, sqrt
from libc.string cimport memset

from check cimport NO_SLACK, chi_square_deviate, ratio_variance
from dispatch cimport dispatched, unaliased
from gather cimport BATCH, STRETCH, gather, stored
from householder cimport subtract
from vecmath cimport bits_of

import numpy as np

# Sizes from 2^-REACH to 2^REACH are cut into octaves, and each octave into 2^bits equal cells.
cdef enum:
    REACH = 10
    NODE_BITS = 2     # for the nodes at which a cumulant generating function is tabulated
    BIN_BITS = 3      # for the bins in which a direction's values are pooled
    NODES = (2 * REACH << NODE_BITS) + 1
    BINS = (2 * REACH << BIN_BITS) + 1

# What is found for each test. `Looks` says what they are.
cdef enum:
    RANK, EXPLAINED, RSS, SPREAD, PAIRS, TILTED, FINDINGS

# A candidate is listed only beyond this many rows, and with this many for each of its entries.
cdef enum:
    LISTED_FROM = 4096
    ROWS_PER_ENTRY = 32

# The most of u's sum of squares that the rows which are not listed may have.
cdef double MOST_UNLISTED = 0.05
# And the most for the square of that share, times the squared variation of the leverages.
cdef double MOST_UNEVEN = 1e-3
# A variance ratio's normal deviate exceeds its standard score by less than this.
cdef double MARGIN = 0.5
DEVIATE_MARGIN = MARGIN

# A row for each octave of the nodes t > 0, which is twice the row before.
OCTAVES = np.outer(2.0 ** np.arange(-REACH, REACH), 1 + np.arange(0, 1, 0.5 ** NODE_BITS))
cdef double[::1] _NODES = np.append(0.0, OCTAVES)


cdef struct Null:
    Py_ssize_t n, kept
    const double* columns
    const double* leverage
    const double* roots         # of the weights; NULL if there are none
    const double* nodes         # 0, and then OCTAVES
    double highest_deviate
    double unevenness           # the leverages' variance over their squared mean
    const double* sandwiches    # for each outcome, Σ q q' e² / (1 - h)


# The rows that are not listed: their number, and each one's u, leverage and share.
cdef struct Rest:
    double count, u, leverage, share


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
    Py_ssize_t size             # the length of those vectors, which is n unless it is listed
    Py_ssize_t* listed          # the places of its entries among the n rows
    double* entries             # their values, in the units of u
    double* outcome             # e on its rows
    double* along               # q'x in those units, so that u = -Σ along q on the rest
    Rest rest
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
    cdef stored copied[BATCH * STRETCH]
    cdef Py_ssize_t offsets[BATCH]
    cdef Py_ssize_t i, j, size, first = 0, row_step = x.strides[0] // <Py_ssize_t>sizeof(stored)
    if rows == NULL and x.strides[0] == sizeof(stored):
        for j in range(count):
            values = &x[0, columns[j]]
            for i in range(n):
                out[j * n + i] = values[i]
        return
    if rows != NULL:
        for i in range(n):
            for j in range(count):
                out[j * n + i] = x[rows[i], columns[j]]
        return
    for j in range(count):
        offsets[j] = &x[0, columns[j]] - &x[0, 0]
    while first < n:
        size = min(<Py_ssize_t>STRETCH, n - first)
        gather(&x[first, 0], row_step, offsets, count, size, &copied[0])
        for j in range(count):
            for i in range(size):
                out[j * n + first + i] = copied[j * STRETCH + i]
        first += size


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


cdef inline void _take_shares(Candidate* c, double unit) noexcept nogil:
    """Bring u to unit length, and take the sums that every outcome shares."""
    cdef unaliased u = c.u, shares = c.shares
    cdef const double* leverage = c.leverage
    cdef double square, slack, pooled = 0.0, fourth = 0.0
    cdef Py_ssize_t i
    for i in range(c.size):
        u[i] *= unit
        square = u[i] * u[i]
        slack = 1.0 - leverage[i] - square
        shares[i] = square / slack if slack > NO_SLACK else 0.0
        pooled += 0.0 if slack > NO_SLACK else square
        fourth += square * square if slack > NO_SLACK else 0.0
    c.pooled, c.fourth, c.pairs, c.n_bins = pooled, fourth, 0.0, 0


cdef dispatched _prepare(const Null* d, Candidate* c, double code) noexcept nogil:
    """Turn the values just read into a direction."""
    cdef Py_ssize_t i
    _clean(c, code, d.n)
    if d.roots != NULL:
        for i in range(d.n):
            c.u[i] *= d.roots[i]
    c.basis, c.leverage, c.rank, c.size = d.columns, d.leverage, d.kept, d.n
    c.rest = Rest(0.0, 0.0, 0.0, 0.0)
    if c.rows < d.n:
        _restrict_null(d, c)
    _project_out(c.u, c.basis, d.kept, d.n)
    _take_shares(c, 1.0 / sqrt(_dot(c.u, c.u, d.n)))


cdef inline void _pick(const Candidate* c, const double* values, unaliased out) noexcept nogil:
    """A column's values on a candidate's listed rows."""
    cdef Py_ssize_t i
    for i in range(c.size):
        out[i] = values[c.listed[i]]


cdef bint _prepare_listed(const Null* d, Candidate* c, double code) noexcept nogil:
    """The same for `size` entries that were just listed. Returns whether the rest can be pooled."""
    cdef Py_ssize_t i, j, size = c.size
    cdef double leverage = d.kept
    if d.n < max(<Py_ssize_t>LISTED_FROM, ROWS_PER_ENTRY * size):
        return False
    for i in range(size):
        if c.entries[i] != c.entries[i] or c.entries[i] == code:
            return False
        if d.roots != NULL:
            c.entries[i] *= d.roots[c.listed[i]]
        c.u[i], c.present[i], c.own_leverage[i] = c.entries[i], 1.0, d.leverage[c.listed[i]]
        leverage -= c.own_leverage[i]
    cdef double whole = _dot(c.entries, c.entries, size), squares = whole
    for j in range(d.kept):
        _pick(c, d.columns + j * d.n, c.own_basis + j * size)
        c.along[j] = _dot(c.entries, c.own_basis + j * size, size)
        subtract(c.u, c.along[j], c.own_basis + j * size, size)
        squares -= c.along[j] * c.along[j]
    cdef double unlisted = 1.0 - _dot(c.u, c.u, size) / squares, count = d.n - size
    if not (1e-200 < whole < 1e200 and squares > 0.5 * whole and unlisted < MOST_UNLISTED):
        return False
    if unlisted * unlisted * d.unevenness > MOST_UNEVEN:
        return False
    c.basis, c.leverage, c.rank, c.rows = c.own_basis, c.own_leverage, d.kept, d.n
    _take_shares(c, 1.0 / sqrt(squares))
    _scale(c.entries, 1.0 / sqrt(squares), size)
    _scale(c.along, 1.0 / sqrt(squares), d.kept)
    cdef double square = max(unlisted, 0.0) / count
    c.rest = Rest(count, -sqrt(square) if c.along[0] > 0 else sqrt(square), leverage / count,
                  square / (1.0 - leverage / count - square))
    c.fourth += count * square * square
    return True


cdef inline double _pairs(const Null* d, Candidate* c) noexcept nogil:
    """Σ s_i s_j M_ij² = Σ s² (1 - 2h) + |Σ s q q'|², for the shares s. Here u is the last q.

    Over all rows Σ q q' is I, so the rest's share s₀ enters as s₀ I + Σ (s - s₀) q q'.
    """
    cdef Py_ssize_t i, a, b, n = c.size
    cdef Rest rest = c.rest
    cdef const double* q
    cdef double product, total = rest.count * rest.share * rest.share
    total *= 1.0 - 2.0 * (rest.leverage + rest.u * rest.u)
    for i in range(n):
        total += c.shares[i] * c.shares[i] * (1.0 - 2.0 * (c.leverage[i] + c.u[i] * c.u[i]))
    for a in range(d.kept + 1):
        q = c.basis + a * n if a < d.kept else c.u
        for i in range(n):
            c.scratch[i] = (c.shares[i] - rest.share) * q[i]
        for b in range(a):
            product = _dot(c.scratch, c.basis + b * n, n)
            total += 2.0 * product * product
        product = _dot(c.scratch, q, n) + rest.share
        total += product * product
    return max(total, 1e-300)


cdef inline double _skew(const Candidate* c) noexcept nogil:
    """Σ w³ / (Σ w²)², for the shares less their mean."""
    cdef double mean = (_dot(c.shares, c.present, c.size) + c.rest.count * c.rest.share) / c.rows
    cdef double w = c.rest.share - mean
    cdef double squares = 1e-150 + c.rest.count * w * w, cubes = c.rest.count * w * w * w
    cdef Py_ssize_t i
    for i in range(c.size):
        w = (c.shares[i] - mean) * c.present[i]
        squares += w * w
        cubes += w * w * w
    return cubes / (squares * squares)


cdef inline bint _is_too_high(const Null* d, Candidate* c, double ratio, double df) noexcept nogil:
    """Whether the variance ratio contradicts iid noise. If so, the candidate has its `pairs`."""
    # Σ u⁴ is at most the sum over pairs, so this understates the ratio's own variance.
    cdef double variance = ratio_variance(c.fourth, 1.0, df, c.pooled)
    if not ratio - 1.0 > (d.highest_deviate - MARGIN) * sqrt(max(variance, 1e-12)):
        return False
    if c.pairs == 0.0:
        c.pairs, c.skew = _pairs(d, c), max(_skew(c), 1.0)
    # So far out in the tail, the χ² must be shifted to match the skewness too (Pearson, 1959).
    variance = ratio_variance(c.pairs, 1.0, df, c.pooled) * c.skew * c.skew
    return chi_square_deviate(max(1.0 + c.skew * (ratio - 1.0), 0.0), variance) > d.highest_deviate


cdef inline double _lost_in_pooling(const Null* d, const Candidate* c, const double* e,
                                    Py_ssize_t outcome) noexcept nogil:
    """Σ u² e² / (1 - h) over the rows that are not listed, less the same with those pooled."""
    cdef const double* sandwich = d.sandwiches + outcome * d.kept * d.kept
    cdef double fitted, slack, total = 0.0
    cdef Py_ssize_t i, j
    for j in range(d.kept):
        total += c.along[j] * _dot(c.along, sandwich + j * d.kept, d.kept)
    for i in range(c.size):
        fitted, slack = (c.entries[i] - c.u[i]) * e[i], 1.0 - c.leverage[i]
        total -= fitted * fitted / slack if slack > NO_SLACK else 0.0
    return total - c.rest.u * c.rest.u / (1.0 - c.rest.leverage) * (1.0 - _dot(e, e, c.size))


cdef inline void _sandwich(const Null* d, Candidate* c, const double* e, Py_ssize_t outcome,
                           double along, double* out) noexcept nogil:
    cdef double left, unlisted, rss = 0.0, spread = 0.0, df = c.rows - c.rank - 1
    cdef Py_ssize_t i
    if c.rows < d.n:
        _multiply(e, c.present, d.n, c.scratch)
        _project_out(c.scratch, c.basis, d.kept, d.n)
        e = c.scratch
    for i in range(c.size):
        left = e[i] - along * c.u[i]
        rss += left * left
        spread += c.shares[i] * left * left
    if c.rest.count:
        unlisted = max(1.0 - along * along - rss, 0.0)
        rss += unlisted
        spread += max(c.rest.share * unlisted + _lost_in_pooling(d, c, e, outcome), 0.0)
    spread += c.pooled * rss / df
    out[RSS], out[SPREAD] = rss, spread
    out[PAIRS] = c.pairs if _is_too_high(d, c, spread * df / rss, df) else 0.0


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
    cdef Py_ssize_t i, at, n = c.size
    memset(sums, 0, sizeof(sums))
    for i in range(n):
        places[i] = 4 * _cell(fabs(values[i]) * root, BIN_BITS) + (2 if values[i] < 0.0 else 0)
    for i in range(n):
        u, at = values[i], places[i]
        sums[at] += u * u
        sums[at + 1] += u * u * u
    u = c.rest.u
    at = 4 * _cell(fabs(u) * root, BIN_BITS) + (2 if u < 0.0 else 0)
    sums[at] += c.rest.count * u * u
    sums[at + 1] += c.rest.count * u * u * u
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
                                     const double* two_values) noexcept nogil:
    """Σ u² p (1 - p) over the mean of e², given the outcome's step and its Σ p (1 - p)."""
    cdef double variance, total = 0.0, step = two_values[0], unlisted = two_values[1]
    cdef Py_ssize_t i
    for i in range(c.size):
        variance = max(fabs(e[i]) * (step - fabs(e[i])), 0.0)
        total += c.u[i] * c.u[i] * variance
        unlisted -= variance
    return (total + c.rest.u * c.rest.u * unlisted) * d.n


cdef dispatched _look(const Null* d, Candidate* c, Py_ssize_t outcome, const double* table,
                      const double* two_values, double* out) noexcept nogil:
    cdef const double* e = d.columns + (d.kept + outcome) * d.n
    if c.rest.count:
        _pick(c, e, c.outcome)
        e = c.outcome
    cdef double along = _dot(c.entries if c.rest.count else c.u, e, c.size)
    cdef double score = along * sqrt(<double>(d.n - d.kept))
    out[RANK], out[EXPLAINED], out[TILTED] = c.rank, along * along, INFINITY
    _sandwich(d, c, e, outcome, along, out)
    if table != NULL:
        if two_values[0] > 0.0:
            score /= sqrt(max(_two_valued_ratio(d, c, e, two_values), 1.0))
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


cdef class Looks:
    """Some tests, each a candidate, an outcome and a table or -1, and what is found for them.

    `roots` are those of the weights, or None. For each outcome `two_values` has the gap between its
    two values in the units of e, or 0 if it has more; and Σ p (1 - p) in those units. A table has K
    and K' at 0 and at OCTAVES, for √n e and then for -√n e. A candidate is read once if its tests
    are consecutive. The findings are six vectors:

    - the null's rank on the candidate's rows;
    - (u'e)², and the full model's residual sum of squares;
    - S, the HC2 variance of u'e;
    - 1 / S's degrees of freedom; or 0, unless the variance ratio is above `highest_deviate`;
    - the tilted z², or infinity without a table.
    """

    cdef Null null
    cdef Candidate c
    cdef const double[:, ::1] two_values
    cdef const double[:, :, :, ::1] tables
    cdef const Py_ssize_t[:, ::1] tests
    cdef double[:, ::1] out
    cdef tuple held

    def __cinit__(self, const double[:, ::1] columns, const double[::1] leverage,
                  const double[::1] roots, const double[:, ::1] two_values,
                  const double[:, :, :, ::1] tables, const Py_ssize_t[:, ::1] tests,
                  double highest_deviate):
        cdef Py_ssize_t i, n = columns.shape[1], kept = columns.shape[0] - two_values.shape[0]
        if min(n, kept) < 1 or n != leverage.shape[0] or roots is not None and n != roots.shape[0]:
            raise ValueError("columns must hold the null's and the outcomes', on the same rows")
        if (tables.shape[1], tables.shape[2], tables.shape[3]) != (2, NODES, 2):
            raise ValueError(f"a table must have shape (2, {<int>NODES}, 2)")
        if tests.shape[1] != 3 or two_values.shape[1] != 2:
            raise ValueError("a test must have three numbers, and two_values two columns")
        for i in range(tests.shape[0]):
            if not (0 <= tests[i, 1] < two_values.shape[0] and -1 <= tests[i, 2] < tables.shape[0]):
                raise ValueError("a test names an outcome or a table that is not there")
        self.null = Null(n, kept, &columns[0, 0], &leverage[0], NULL, &_NODES[0], highest_deviate,
                         0.0, NULL)
        if roots is not None:
            self.null.roots = &roots[0]
        self.two_values, self.tables, self.tests = two_values, tables, tests
        self.out = np.empty((tests.shape[0], FINDINGS))
        cdef double[:, ::1] work = np.empty((4 + kept, n))
        self.c.present, self.c.shares, self.c.scratch = &work[0, 0], &work[1, 0], &work[2, 0]
        self.c.own_leverage, self.c.own_basis = &work[3, 0], &work[4, 0]
        self.held = (columns, leverage, roots, work)

    cdef int _require_candidates(self, Py_ssize_t count) except -1:
        cdef Py_ssize_t i
        for i in range(self.tests.shape[0]):
            if not 0 <= self.tests[i, 0] < count:
                raise ValueError("a test names a candidate that is not there")
        return 0

    cdef inline bint _is_new(self, Py_ssize_t i) noexcept nogil:
        return i == 0 or self.tests[i, 0] != self.tests[i - 1, 0]

    cdef inline void _look_at(self, Py_ssize_t i) noexcept nogil:
        cdef Py_ssize_t outcome = self.tests[i, 1], table = self.tests[i, 2]
        _look(&self.null, &self.c, outcome, &self.tables[table, 0, 0, 0] if table >= 0 else NULL,
              &self.two_values[outcome, 0], &self.out[i, 0])

    def at_dense(self, const stored[:, :] x, double code, const Py_ssize_t[::1] rows):
        """The findings for the columns of x, whose `rows` are in use."""
        cdef Py_ssize_t i, n = self.null.n, count = 0, taken = 0
        cdef bint is_every_row = True
        if rows.shape[0] != n:
            raise ValueError("there must be as many rows as the columns have")
        for i in range(n):
            if not 0 <= rows[i] < x.shape[0]:
                raise ValueError("rows must lie within x")
            is_every_row &= rows[i] == i
        if x.strides[0] % <Py_ssize_t>sizeof(stored) or x.strides[1] % <Py_ssize_t>sizeof(stored):
            raise ValueError("x must have aligned values")
        self._require_candidates(x.shape[1])
        cdef Py_ssize_t batch = 1 if x.strides[0] == sizeof(stored) else BATCH
        cdef double[:, ::1] values = np.empty((batch, n))
        cdef Py_ssize_t[BATCH] waiting
        with nogil:
            for i in range(self.tests.shape[0]):
                if self._is_new(i):
                    if taken == count:
                        count, taken = _next_candidates(self.tests, i, batch, waiting), 0
                        _read(x, waiting, count, NULL if is_every_row else &rows[0], n,
                              &values[0, 0])
                    self.c.u = &values[taken, 0]
                    taken += 1
                    _prepare(&self.null, &self.c, code)
                self._look_at(i)
        return np.asarray(self.out).T

    def at_sparse(self, const double[::1] values, const Py_ssize_t[::1] rows,
                  const Py_ssize_t[::1] starts, double code, const double[:, :, ::1] sandwiches):
        """The same for compressed columns, whose `rows` are places among those in use.

        `sandwiches` has the null's Σ q q' e² / (1 - h) for each outcome that is tested.
        """
        cdef Py_ssize_t i, at, first, last, n = self.null.n, kept = self.null.kept
        cdef Candidate* c = &self.c
        if (sandwiches.shape[0], sandwiches.shape[1], sandwiches.shape[2]) != (
                self.two_values.shape[0], kept, kept):
            raise ValueError("each outcome needs a sandwich of the null's columns")
        self.null.sandwiches = &sandwiches[0, 0, 0]
        self.null.unevenness = n * _dot(self.null.leverage, self.null.leverage, n) / kept ** 2 - 1
        self._require_candidates(starts.shape[0] - 1)
        for i in range(starts.shape[0] - 1):
            if not 0 <= starts[i] <= starts[i + 1] <= min(values.shape[0], rows.shape[0],
                                                          starts[i] + n):
                raise ValueError("starts must lie within the values and their rows")
        for i in range(rows.shape[0]):
            if not 0 <= rows[i] < n:
                raise ValueError("rows must lie within those in use")
        cdef double[:, ::1] work = np.empty((4, max(n, kept)))
        cdef Py_ssize_t[::1] listed = np.empty(n, np.intp)
        c.u, c.entries, c.outcome, c.listed = &work[0, 0], &work[1, 0], &work[2, 0], &listed[0]
        c.along = &work[3, 0]
        with nogil:
            for i in range(self.tests.shape[0]):
                if self._is_new(i):
                    first, last = starts[self.tests[i, 0]], starts[self.tests[i, 0] + 1]
                    c.size = last - first
                    for at in range(first, last):
                        c.listed[at - first], c.entries[at - first] = rows[at], values[at]
                    if not _prepare_listed(&self.null, c, code):
                        memset(c.u, 0, n * sizeof(double))
                        for at in range(first, last):
                            c.u[rows[at]] = values[at]
                        _prepare(&self.null, c, code)
                self._look_at(i)
        return np.asarray(self.out).T
