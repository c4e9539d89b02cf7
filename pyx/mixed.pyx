"""The likelihood of a mixed model at many values of its variances, at a cost free of its rows.

Nodes go eight at a time, one to each lane of a vector. A `double*` here points at such groups of
eight, and a triangular matrix is stored row by row.
"""

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport M_PI, fabs, lgamma, log, sqrt
from libc.string cimport memcpy, memset

from dispatch cimport aligned, dispatched, unaliased
from vecmath cimport vexp, vlog

import numpy as np

cdef enum:
    LANES = 8
    PANEL = 4  # rows that are factored together, so that each earlier row is read once for all
    BLOCK = 32  # rows and columns that are brought up to date together
    DEPTH = 96  # earlier columns at a time, so that two blocks' entries in them stay in the cache

# Beyond these the likelihood is held constant. The inverse of a matrix needs the nearer floor.
cdef double HIGHEST = 24.0, LOWEST = -60.0, LOWEST_IN_MATRIX = -22.0, FURTHEST = 10.0
# A pivot that is this share of its entry has lost its digits. It becomes so large that the node,
# which is far out in a tail, counts for nothing.
cdef double LOST = 1e-13, VOID = 1e200
# Multiplications between two looks for Ctrl-C.
cdef double BURST = 2e7


# Row i has the columns from first[i] to i, and column j of it is entry offset[i] + j.
cdef struct Envelope:
    const Py_ssize_t* first
    const Py_ssize_t* offset


# The law of one variance, or of a matrix of them whose root has `size` rows. Its coordinates
# begin at `start`. It is inverse gamma if `rate` is not 0, and otherwise matrix-F.
cdef struct Law:
    Py_ssize_t start
    Py_ssize_t size
    double rate
    double floor
    double log_norm
    double copies  # how often it recurs among the columns that are factored


cdef struct Problem:
    Py_ssize_t d, c, w, n_laws, n_patterns, n_terms, n_entries, n_penalties
    const Law* laws
    const Py_ssize_t* root_places
    const double* patterns
    const Py_ssize_t* pattern_starts
    const Py_ssize_t* pattern_terms
    const Py_ssize_t* level_starts
    const Py_ssize_t* columns
    const double* values
    const double* pooled
    const Py_ssize_t* penalties
    const double* identity
    Envelope whole
    Envelope small


cdef struct Work:
    double* roots
    double* precisions
    double* product
    double* small
    double* reciprocals
    double* solved
    double* coefficients
    double* matrix
    double* log_pivots
    double* log_prior
    double* log_det


cdef inline void _fill(double* out, double value) noexcept nogil:
    cdef int lane
    for lane in range(LANES):
        out[lane] = value


cdef inline void _add_scaled(unaliased out, double factor, const double* a) noexcept nogil:
    cdef int lane
    for lane in range(LANES):
        out[lane] += factor * a[lane]


cdef inline void _multiply(unaliased out, const double* a) noexcept nogil:
    cdef int lane
    for lane in range(LANES):
        out[lane] *= a[lane]


cdef inline void _add_dot(unaliased out, double sign, const double* a, const double* b,
                          Py_ssize_t count) noexcept nogil:
    cdef double total[LANES]
    cdef Py_ssize_t k
    cdef int lane
    _fill(total, 0.0)
    for k in range(count):
        for lane in range(LANES):
            total[lane] += a[k * LANES + lane] * b[k * LANES + lane]
    _add_scaled(out, sign, total)


cdef inline void _panel_column(double* rows, Py_ssize_t step, const double* other,
                               Py_ssize_t count, const double* reciprocal) noexcept nogil:
    """One column of a panel's four rows, from the `count` entries before it."""
    cdef double total[PANEL][LANES]
    cdef Py_ssize_t k
    cdef int lane, row
    for row in range(PANEL):
        _fill(total[row], 0.0)
    for k in range(count):
        for row in range(PANEL):
            for lane in range(LANES):
                total[row][lane] += rows[row * step + k * LANES + lane] * other[k * LANES + lane]
    for row in range(PANEL):
        _add_scaled(rows + row * step + count * LANES, -1.0, total[row])
        _multiply(rows + row * step + count * LANES, reciprocal)


cdef inline void _panel_tile(double* rows, Py_ssize_t step, const double* others,
                             Py_ssize_t other_step, Py_ssize_t count, double* out) noexcept nogil:
    """Take the products of two panels' `count` entries off four columns of the first, at `out`."""
    cdef double total[PANEL][PANEL][LANES]
    cdef Py_ssize_t k
    cdef int lane, row, other
    for row in range(PANEL):
        for other in range(PANEL):
            _fill(total[row][other], 0.0)
    for k in range(count):
        for row in range(PANEL):
            for other in range(PANEL):
                for lane in range(LANES):
                    total[row][other][lane] += (rows[row * step + k * LANES + lane]
                                                * others[other * other_step + k * LANES + lane])
    for row in range(PANEL):
        for other in range(PANEL):
            _add_scaled(out + row * step + other * LANES, -1.0, total[row][other])


cdef inline void _finish_row(double* matrix, Envelope shape, Py_ssize_t i, Py_ssize_t done,
                             double* reciprocals, double* log_pivots) noexcept nogil:
    """Row i of the Cholesky factor, from the column `done` on."""
    cdef double* row = matrix + shape.offset[i] * LANES
    cdef double pivot[LANES]
    cdef double least[LANES]
    cdef Py_ssize_t j, start
    cdef int lane
    for j in range(done, i):
        start = max(shape.first[i], shape.first[j])
        _add_dot(row + j * LANES, -1.0, row + start * LANES,
                 matrix + (shape.offset[j] + start) * LANES, j - start)
        _multiply(row + j * LANES, reciprocals + j * LANES)
    for lane in range(LANES):
        pivot[lane] = row[i * LANES + lane]
        least[lane] = LOST * fabs(pivot[lane]) + 1e-300
    start = shape.first[i]
    _add_dot(pivot, -1.0, row + start * LANES, row + start * LANES, i - start)
    for lane in range(LANES):
        pivot[lane] = pivot[lane] if pivot[lane] > least[lane] else VOID
        least[lane] = vlog(pivot[lane])
        pivot[lane] = sqrt(pivot[lane])
    memcpy(row + i * LANES, pivot, sizeof(pivot))
    memcpy(log_pivots + i * LANES, least, sizeof(least))
    for lane in range(LANES):
        reciprocals[i * LANES + lane] = 1.0 / pivot[lane]


cdef inline double* _at(double* matrix, Envelope shape, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    return matrix + (shape.offset[i] + j) * LANES


cdef inline Py_ssize_t _step(Envelope shape, Py_ssize_t i) noexcept nogil:
    """From one row to the next, in the panel that begins at i."""
    return (shape.offset[i + 1] - shape.offset[i]) * LANES


cdef inline void _update_block(double* matrix, Envelope shape, Py_ssize_t top, Py_ssize_t bottom,
                               Py_ssize_t left, Py_ssize_t earliest) noexcept nogil:
    """Take the columns from `earliest` to `left` off the next block, in some whole panels."""
    cdef Py_ssize_t i, j, start, stop, k = earliest
    while k < left:
        stop, i = min(k + DEPTH, left), top
        while i < bottom:
            j = left
            while j < min(left + BLOCK, i):
                start = max(shape.first[i], shape.first[j], k)
                if start < stop:
                    _panel_tile(_at(matrix, shape, i, start), _step(shape, i),
                                _at(matrix, shape, j, start), _step(shape, j), stop - start,
                                _at(matrix, shape, i, j))
                j += PANEL
            i += PANEL
        k = stop


cdef inline void _factor_rows(Work* s, Envelope shape, Py_ssize_t top,
                              Py_ssize_t bottom) noexcept nogil:
    """A block of whole panels of the Cholesky factor, one block of columns after another."""
    cdef Py_ssize_t i, j, start, left, earliest = top
    for i in range(top, bottom):
        earliest = min(earliest, shape.first[i])
    left = earliest - earliest % BLOCK
    while left <= top:
        _update_block(s.matrix, shape, top, bottom, left, earliest)
        i = top
        while i < bottom:
            for j in range(max(shape.first[i], left), min(left + BLOCK, i)):
                start = max(shape.first[i], shape.first[j], left)
                _panel_column(_at(s.matrix, shape, i, start), _step(shape, i),
                              _at(s.matrix, shape, j, start), j - start, s.reciprocals + j * LANES)
            if left == top:
                for j in range(i, i + PANEL):
                    _finish_row(s.matrix, shape, j, i, s.reciprocals, s.log_pivots)
            i += PANEL
        left += BLOCK


cdef inline void _factor_small(const Problem* p, Work* s, Py_ssize_t size, double factor,
                               double* total) noexcept nogil:
    """Factor the small matrix, and add a multiple of its log determinant to a total."""
    cdef Py_ssize_t i
    for i in range(size):
        _finish_row(s.small, p.small, i, 0, s.reciprocals, s.log_pivots)
        _add_scaled(total, factor, s.log_pivots + i * LANES)


cdef inline void _solve(const Problem* p, Work* s, const double* root, Py_ssize_t size,
                        const double* vectors, Py_ssize_t step, Py_ssize_t count) noexcept nogil:
    """solved = root⁻¹ v, for `count` vectors of plain numbers that lie `step` apart."""
    cdef Py_ssize_t a, i
    cdef double* out
    for a in range(size):
        for i in range(count):
            out = s.solved + i * size * LANES
            _fill(out + a * LANES, vectors[i * step + a])
            _add_dot(out + a * LANES, -1.0, root + p.small.offset[a] * LANES, out, a)
            _multiply(out + a * LANES, s.reciprocals + a * LANES)


cdef inline void _invert(const Problem* p, Work* s, const double* root, Py_ssize_t size,
                         double* out) noexcept nogil:
    """The triangle of (root root')⁻¹."""
    cdef Py_ssize_t a, b
    # Each unit vector is a window on one long one.
    _solve(p, s, root, size, p.identity, -1, size)
    for a in range(size):
        for b in range(a + 1):
            _fill(out, 0.0)
            _add_dot(out, 1.0, s.solved + a * size * LANES, s.solved + b * size * LANES, size)
            out += LANES


cdef inline void _read_law(const Problem* p, Work* s, const Law* law) noexcept nogil:
    """Turn a law's coordinates into its root L, in place, and add its log prior density.

    The diagonal has t = log L², and the rest of its row u, where L = √(e^t + floor) sinh u. The
    matrix-F density of Σ = LL' is |Σ|^(-1/2) |I + Σ|^(-size), and the inverse gamma's in t is
    exp(-t / 2 - rate / Σ).
    """
    cdef double* root = s.roots + law.start * LANES
    cdef double* entry
    cdef double value[LANES]
    cdef double density[LANES]
    cdef double held[LANES]
    cdef double reciprocal[LANES]
    cdef double unit[LANES]
    cdef double grown, power, rate = law.rate
    cdef double lowest = LOWEST if law.size == 1 else LOWEST_IN_MATRIX
    cdef Py_ssize_t a, b
    cdef int lane
    _fill(density, law.log_norm)
    for a in range(law.size):
        entry = root + (p.small.offset[a] + a) * LANES
        power = -0.5 if rate else 0.5 * (law.size - a)
        memcpy(value, entry, sizeof(value))
        for lane in range(LANES):
            held[lane] = min(max(value[lane], lowest), HIGHEST)
            density[lane] += power * min(value[lane], HIGHEST)
            density[lane] -= 0.5 * max(value[lane] - HIGHEST, 0.0)
            value[lane] = vexp(0.5 * held[lane])
            reciprocal[lane] = 1 / value[lane]
            density[lane] -= rate * reciprocal[lane] * reciprocal[lane]
        memcpy(entry, value, sizeof(value))
        memcpy(s.reciprocals + a * LANES, reciprocal, sizeof(reciprocal))
        _add_scaled(s.log_det, law.copies, held)
        for lane in range(LANES):
            unit[lane] = sqrt(value[lane] * value[lane] + law.floor) / 2
        for b in range(a):
            entry = root + (p.small.offset[a] + b) * LANES
            memcpy(value, entry, sizeof(value))
            for lane in range(LANES):
                held[lane] = min(max(value[lane], -FURTHEST), FURTHEST)
                grown = vexp(held[lane])
                density[lane] += vlog(unit[lane] * (grown + 1 / grown))
                density[lane] -= fabs(value[lane] - held[lane])
                value[lane] = unit[lane] * (grown - 1 / grown)
            memcpy(entry, value, sizeof(value))
    _add_scaled(s.log_prior, 1.0, density)
    if law.copies:
        _invert(p, s, root, law.size, s.precisions + law.start * LANES)
    if rate:
        return
    for a in range(law.size):
        for b in range(a + 1):
            entry = s.small + (p.small.offset[a] + b) * LANES
            _fill(entry, a == b)
            _add_dot(entry, 1.0, root + p.small.offset[a] * LANES,
                     root + p.small.offset[b] * LANES, b + 1)
    _factor_small(p, s, law.size, -law.size, s.log_prior)


cdef inline void _add_pattern(const Problem* p, Work* s, Py_ssize_t pattern) noexcept nogil:
    """With M = I + R L L' R', add U' M⁻¹ U for each level, or else note M⁻¹ for the pooled sums."""
    cdef Py_ssize_t a, b, k, i, j, level, count, place, c = p.c
    cdef Py_ssize_t first = p.pattern_starts[pattern], last = p.pattern_starts[pattern + 1]
    cdef const double* r = p.patterns + pattern * c * c
    cdef const Py_ssize_t* columns
    cdef double* entry
    memset(s.product, 0, c * c * LANES * sizeof(double))
    for k in range(c):
        for b in range(k + 1):
            place = p.root_places[k * c + b]
            if place >= 0:
                for a in range(c):
                    _add_scaled(s.product + (a * c + b) * LANES, r[a * c + k],
                                s.roots + place * LANES)
    for a in range(c):
        for b in range(a + 1):
            entry = s.small + (p.small.offset[a] + b) * LANES
            _fill(entry, a == b)
            _add_dot(entry, 1.0, s.product + a * c * LANES, s.product + b * c * LANES, c)
    _factor_small(p, s, c, last - first, s.log_det)
    if p.pattern_terms[pattern]:
        _invert(p, s, s.small, c, s.coefficients + p.pattern_terms[pattern] * LANES)
        return
    for level in range(first, last):
        columns = p.columns + p.level_starts[level]
        count = p.level_starts[level + 1] - p.level_starts[level]
        _solve(p, s, s.small, c, p.values + p.level_starts[level] * c, c, count)
        for i in range(count):
            entry = s.matrix + p.whole.offset[columns[i]] * LANES
            for j in range(i + 1):
                _add_dot(entry + columns[j] * LANES, 1.0, s.solved + i * c * LANES,
                         s.solved + j * c * LANES, c)


cdef dispatched _factor(const Problem* p, Work* s) noexcept nogil:
    """From the nodes in s.roots to the factor in s.matrix. s.log_det lacks that one's pivots."""
    cdef double total[LANES]
    cdef Py_ssize_t i, k, in_panels = p.w - p.w % PANEL
    _fill(s.log_prior, 0.0)
    _fill(s.log_det, 0.0)
    _fill(s.coefficients, 1.0)
    memset(s.matrix, 0, p.n_entries * LANES * sizeof(double))
    for i in range(p.n_laws):
        _read_law(p, s, p.laws + i)
    for i in range(p.n_patterns):
        _add_pattern(p, s, i)
    for i in range(p.n_entries):
        _fill(total, 0.0)
        for k in range(p.n_terms):
            _add_scaled(total, p.pooled[i * p.n_terms + k], s.coefficients + k * LANES)
        _add_scaled(s.matrix + i * LANES, 1.0, total)
    for i in range(p.n_penalties):
        _add_scaled(s.matrix + p.penalties[2 * i] * LANES, 1.0,
                    s.precisions + p.penalties[2 * i + 1] * LANES)
    for i in range((in_panels + BLOCK - 1) // BLOCK):
        _factor_rows(s, p.whole, i * BLOCK, min((i + 1) * BLOCK, in_panels))
    for i in range(in_panels, p.w):
        _finish_row(s.matrix, p.whole, i, p.whole.first[i], s.reciprocals, s.log_pivots)


cdef class Evaluator:
    """Factors S = within + Σ U' M⁻¹ U + the prior precisions, as `mixed/likelihood.py` describes.

    `laws` has each variance's size, rate, floor and copies. `root_places` has the coordinate at
    each place in a level's L, or -1. Each of `penalties` is a row, a column and a coordinate.
    Levels come in the order of their `patterns`. Each has, between its `level_starts`, some rising
    `columns` and U's `values` in them. `work` is about the multiplications for one node.
    """

    cdef Problem p
    cdef list kept
    cdef Py_ssize_t widest
    cdef readonly double work

    def __init__(self, laws, const Py_ssize_t[:, ::1] root_places,
                 const Py_ssize_t[:, ::1] penalties, const double[:, ::1] within,
                 const double[:, :, ::1] patterns, const Py_ssize_t[::1] pattern_starts,
                 const Py_ssize_t[::1] level_starts, const Py_ssize_t[::1] columns,
                 const double[:, ::1] values):
        cdef Problem* p = &self.p
        cdef Py_ssize_t a, b, i, c = root_places.shape[0]
        self.kept = [root_places, patterns, pattern_starts, level_starts, columns, values]
        p.c, p.w, p.n_patterns = c, within.shape[0], patterns.shape[0]
        if (not p.w or within.shape[1] != p.w or root_places.shape[1] != c or values.shape[1] != c
                or patterns.shape[1] != c or patterns.shape[2] != c or penalties.shape[1] != 3
                or values.shape[0] != columns.shape[0]
                or pattern_starts.shape[0] != p.n_patterns + 1):
            raise ValueError("the sums' shapes do not agree")
        _require_starts(pattern_starts, level_starts.shape[0] - 1)
        _require_starts(level_starts, columns.shape[0])
        p.pattern_starts, p.level_starts = &pattern_starts[0], &level_starts[0]
        if columns.shape[0] and c and p.n_patterns:
            p.root_places, p.patterns = &root_places[0, 0], &patterns[0, 0, 0]
            p.columns, p.values = &columns[0], &values[0, 0]
        elif p.n_patterns:
            raise ValueError("there are patterns, but no columns")
        self._read_laws(laws)
        for a in range(c):
            for b in range(c):
                if root_places[a, b] >= p.d:
                    raise ValueError("root_places is out of range")
        self._lay_out(within, penalties)
        cdef Py_ssize_t* places = self._indexes(2 * penalties.shape[0])
        for i in range(penalties.shape[0]):
            places[2 * i] = p.whole.offset[penalties[i, 0]] + penalties[i, 1]
            places[2 * i + 1] = penalties[i, 2]
        p.penalties, p.n_penalties = places, penalties.shape[0]
        self._pool(within)

    cdef void* _zeros(self, Py_ssize_t size) except NULL:
        cdef unsigned char[::1] memory = np.zeros(size + 1, np.uint8)
        self.kept.append(memory)
        return &memory[0]

    cdef Py_ssize_t* _indexes(self, Py_ssize_t count) except NULL:
        return <Py_ssize_t*>self._zeros(count * sizeof(Py_ssize_t))

    cdef int _read_laws(self, laws) except -1:
        cdef Problem* p = &self.p
        cdef Law* own = <Law*>self._zeros(len(laws) * sizeof(Law))
        cdef Py_ssize_t a, size
        p.laws, p.n_laws, p.d, self.widest = own, len(laws), 0, max(p.c, 1)
        for size, rate, floor, copies in laws:
            if size < 1 or rate < 0 or (rate and size > 1):
                raise ValueError("a law has a size from 1 up, and only a scalar one has a rate")
            own.start, own.size, own.rate, own.floor, own.copies = p.d, size, rate, floor, copies
            if rate:
                own.log_norm = 0.5 * log(own.rate / M_PI)
            else:
                # Γ_d(d) / Γ_d(d / 2)², with Γ_d the multivariate gamma function.
                own.log_norm = -0.25 * size * (size - 1) * log(M_PI)
                for a in range(size):
                    own.log_norm += lgamma(size - 0.5 * a) - 2 * lgamma(0.5 * (size - a))
            p.d += size * (size + 1) // 2
            self.widest = max(self.widest, size)
            own += 1
        cdef Py_ssize_t* offset = self._indexes(self.widest)
        cdef double* identity = <double*>self._zeros(2 * self.widest * sizeof(double))
        for a in range(self.widest):
            offset[a] = a * (a + 1) // 2
        identity[self.widest] = 1.0
        p.small.first, p.small.offset = self._indexes(self.widest), offset
        p.identity = identity + self.widest
        return 0

    cdef int _lay_out(self, const double[:, ::1] within,
                      const Py_ssize_t[:, ::1] penalties) except -1:
        """Find where each row's zeros end. With nested factors that is close to the diagonal."""
        cdef Problem* p = &self.p
        cdef Py_ssize_t* first = self._indexes(p.w)
        cdef Py_ssize_t* offset = self._indexes(p.w)
        cdef Py_ssize_t i, j, level, at, start, end
        for i in range(p.w):
            while first[i] < i and within[i, first[i]] == 0:
                first[i] += 1
        for i in range(penalties.shape[0]):
            if not (0 <= penalties[i, 1] <= penalties[i, 0] < p.w and 0 <= penalties[i, 2] < p.d):
                raise ValueError("penalties is out of range")
            first[penalties[i, 0]] = min(first[penalties[i, 0]], penalties[i, 1])
        for level in range(p.pattern_starts[p.n_patterns]):
            start = p.level_starts[level]
            for at in range(start, p.level_starts[level + 1]):
                if not (p.columns[at - 1] if at > start else -1) < p.columns[at] < p.w:
                    raise ValueError("a level's columns must rise, and be in range")
                first[p.columns[at]] = min(first[p.columns[at]], p.columns[start])
        p.n_entries, self.work = 0, 0.0
        for i in range(0, p.w, PANEL):
            start, end = i, min(i + PANEL, p.w)
            for j in range(i, end):
                start = min(start, first[j])
            # A panel's rows are equally long, so that they lie evenly apart.
            for j in range(i, end):
                first[j], offset[j] = start, p.n_entries - start
                p.n_entries += end - start
            for j in range(start, end):
                self.work += (end - i) * (j - max(start, first[j]))
        p.whole.first, p.whole.offset = first, offset
        return 0

    cdef int _pool(self, const double[:, ::1] within) except -1:
        """Add up U_a' U_b over a pattern's levels, where that leaves less to do at each node."""
        cdef Problem* p = &self.p
        cdef Py_ssize_t* terms = self._indexes(p.n_patterns)
        cdef Py_ssize_t i, j, pattern, level, pairs = p.c * (p.c + 1) // 2
        cdef double apart, count
        p.n_terms = 1
        for pattern in range(p.n_patterns):
            apart = 0.0
            for level in range(p.pattern_starts[pattern], p.pattern_starts[pattern + 1]):
                count = p.level_starts[level + 1] - p.level_starts[level]
                apart += count * (count + p.c) * (p.c + 2) / 2
            if apart > p.n_entries * pairs:
                terms[pattern] = p.n_terms
                p.n_terms += pairs
            self.work += min(apart, p.n_entries * pairs) + p.c * p.c * p.c
        cdef double* pooled = <double*>self._zeros(p.n_entries * p.n_terms * sizeof(double))
        p.pattern_terms, p.pooled = terms, pooled
        self.work += p.n_entries
        with nogil:
            for i in range(p.w):
                for j in range(p.whole.first[i], i + 1):
                    pooled[(p.whole.offset[i] + j) * p.n_terms] = within[i, j]
            for pattern in range(p.n_patterns):
                if terms[pattern]:
                    for level in range(p.pattern_starts[pattern], p.pattern_starts[pattern + 1]):
                        _pool_level(p, level, pooled + terms[pattern])
        return 0

    cdef object _workspace(self, Problem* p, Work* s, const double[:, ::1] nodes):
        """Memory for one call, which lasts as long as the object that this returns."""
        if nodes.shape[1] != p.d:
            raise ValueError(f"nodes must have {p.d} coordinates")
        cdef Py_ssize_t square = self.widest * self.widest, side = max(p.w, self.widest)
        cdef Py_ssize_t total = 2 * (p.d + square + side) + side * self.widest + p.n_terms
        cdef double[::1] memory = np.empty((total + p.n_entries + 3) * LANES)
        s.roots = aligned(&memory[0])
        s.precisions = s.roots + p.d * LANES
        s.product = s.precisions + p.d * LANES
        s.small = s.product + square * LANES
        s.reciprocals = s.small + square * LANES
        s.log_pivots = s.reciprocals + side * LANES
        s.solved = s.log_pivots + side * LANES
        s.coefficients = s.solved + side * self.widest * LANES
        s.matrix = s.coefficients + p.n_terms * LANES
        s.log_prior = s.matrix + p.n_entries * LANES
        s.log_det = s.log_prior + LANES
        return memory

    def evaluate(self, const double[:, ::1] nodes, Py_ssize_t n_tested, double df):
        """log(prior × the null's likelihood), and f2 for the `n_tested` columns before the last.

        The null has `df` residual degrees of freedom.
        """
        cdef Problem p = self.p
        cdef Work s
        cdef Py_ssize_t first, burst, count = nodes.shape[0]
        cdef Py_ssize_t size = LANES * <Py_ssize_t>(1 + BURST / LANES / self.work)
        if not 0 <= n_tested < p.w:
            raise ValueError("n_tested is out of range")
        _memory = self._workspace(&p, &s, nodes)
        results = np.empty((2, count))
        cdef double[:, ::1] out = results
        for burst in range(0, count, size):
            with nogil:
                first = burst
                while first < min(burst + size, count):
                    _load(&s, &nodes[first, 0] if p.d else NULL, count - first, p.d)
                    _factor(&p, &s)
                    _summarise(&p, &s, n_tested, df, min(<Py_ssize_t>LANES, count - first),
                               &out[0, first], &out[1, first])
                    first += LANES
            PyErr_CheckSignals()
        return results[0], results[1]

    def factor(self, const double[:, ::1] nodes, Py_ssize_t size):
        """The upper triangular factor of the last `size` columns, given those before them.

        The second result is the log determinant of all that comes before those columns.
        """
        cdef Problem p = self.p
        cdef Work s
        cdef Py_ssize_t first, lane, i, j, count = nodes.shape[0], skip = p.w - size
        if not 0 < size <= p.w:
            raise ValueError("size is out of range")
        _memory = self._workspace(&p, &s, nodes)
        triangles, log_dets = np.zeros((count, size, size)), np.empty(count)
        cdef double[:, :, ::1] out = triangles
        cdef double[::1] before = log_dets
        for first in range(0, count, LANES):
            with nogil:
                _load(&s, &nodes[first, 0] if p.d else NULL, count - first, p.d)
                _factor(&p, &s)
                for i in range(skip):
                    _add_scaled(s.log_det, 1.0, s.log_pivots + i * LANES)
                for lane in range(min(<Py_ssize_t>LANES, count - first)):
                    before[first + lane] = s.log_det[lane]
                    for i in range(skip, p.w):
                        for j in range(max(skip, p.whole.first[i]), i + 1):
                            out[first + lane, j - skip, i - skip] = s.matrix[
                                (p.whole.offset[i] + j) * LANES + lane]
            PyErr_CheckSignals()
        return triangles, log_dets


cdef int _require_starts(const Py_ssize_t[::1] starts, Py_ssize_t total) except -1:
    cdef Py_ssize_t i, count = starts.shape[0]
    if not count or starts[0] != 0 or starts[count - 1] != total:
        raise ValueError("starts must run from 0 to the number of items")
    for i in range(1, count):
        if starts[i] < starts[i - 1]:
            raise ValueError("starts must not fall")
    return 0


cdef void _pool_level(const Problem* p, Py_ssize_t level, double* pooled) noexcept nogil:
    cdef Py_ssize_t i, j, a, b, start = p.level_starts[level]
    cdef const double* left
    cdef const double* right
    cdef double* out
    for i in range(start, p.level_starts[level + 1]):
        for j in range(start, i + 1):
            left, right = p.values + i * p.c, p.values + j * p.c
            out = pooled + (p.whole.offset[p.columns[i]] + p.columns[j]) * p.n_terms
            for a in range(p.c):
                for b in range(a):
                    out[b] += left[a] * right[b] + left[b] * right[a]
                out[a] += left[a] * right[a]
                out += a + 1


cdef inline void _load(Work* s, const double* nodes, Py_ssize_t left, Py_ssize_t d) noexcept nogil:
    """Put a node in each lane. If too few are `left`, the last is repeated."""
    cdef Py_ssize_t lane, axis
    for lane in range(LANES):
        for axis in range(d):
            s.roots[axis * LANES + lane] = nodes[min(lane, left - 1) * d + axis]


cdef dispatched _summarise(const Problem* p, Work* s, Py_ssize_t n_tested, double df,
                           Py_ssize_t count, double* log_null, double* f2) noexcept nogil:
    cdef Py_ssize_t i, last = p.w - 1
    cdef Py_ssize_t start = max(last - n_tested, p.whole.first[last])
    cdef const double* row = s.matrix + p.whole.offset[last] * LANES
    cdef double ratio[LANES]
    cdef double logs[LANES]
    cdef double rss
    cdef int lane
    for i in range(last - n_tested):
        _add_scaled(s.log_det, 1.0, s.log_pivots + i * LANES)
    _fill(ratio, 0.0)
    _add_dot(ratio, 1.0, row + start * LANES, row + start * LANES, last - start)
    for lane in range(LANES):
        rss = row[last * LANES + lane] * row[last * LANES + lane]
        logs[lane] = s.log_prior[lane] - 0.5 * (s.log_det[lane] + df * vlog(rss + ratio[lane]))
        ratio[lane] /= rss
    memcpy(log_null, logs, count * sizeof(double))
    memcpy(f2, ratio, count * sizeof(double))


cdef enum:
    CHUNK = 64  # nodes at a time, for strata


cdef dispatched _strata(const double* nodes, Py_ssize_t count, Py_ssize_t d, const double* rates,
                        const double* loads, const double* dimensions, const double* squares,
                        Py_ssize_t n_strata, unaliased g, unaliased out) noexcept nogil:
    cdef double spread[CHUNK]
    cdef double total[CHUNK]
    cdef double t, load, df = 0.0
    cdef Py_ssize_t i, axis, stratum
    for i in range(count):
        out[i] = total[i] = 0.0
    for axis in range(d):
        for i in range(count):
            g[axis * CHUNK + i] = nodes[i * d + axis]
        for i in range(count):
            t = g[axis * CHUNK + i]
            g[axis * CHUNK + i] = vexp(min(max(t, LOWEST), -LOWEST))
            out[i] -= 0.5 * t + rates[axis] / g[axis * CHUNK + i]
    for stratum in range(n_strata):
        df += dimensions[stratum]
        for i in range(count):
            spread[i] = 1.0
        for axis in range(d):
            load = loads[stratum * d + axis]
            if load:
                for i in range(count):
                    spread[i] += load * g[axis * CHUNK + i]
        for i in range(count):
            out[i] -= 0.5 * dimensions[stratum] * vlog(spread[i])
            total[i] += squares[stratum] / spread[i]
    for i in range(count):
        out[i] -= 0.5 * df * vlog(total[i])


def strata(const double[:, ::1] nodes, const double[::1] rates, const double[:, ::1] loads,
           const double[::1] dimensions, const double[::1] squares):
    """log(prior × likelihood) at nodes t = log g, for a balanced design, as one column.

    Each g is inverse gamma(1/2, rate). With λ = 1 + loads g for each stratum, the likelihood is
    Π λ^(-dimension / 2) (Σ squares / λ)^(-Σ dimension / 2).
    """
    cdef Py_ssize_t axis, first, count = nodes.shape[0], d = nodes.shape[1], size = loads.shape[0]
    if (not d or not size or rates.shape[0] != d or loads.shape[1] != d
            or dimensions.shape[0] != size or squares.shape[0] != size):
        raise ValueError("loads must have a row for each stratum, and a column for each variance")
    results = np.empty((count, 1))
    cdef double[:, ::1] out = results
    cdef double[::1] g = np.empty(d * CHUNK)
    cdef double log_norm = 0.0
    with nogil:
        for axis in range(d):
            log_norm += 0.5 * log(rates[axis] / M_PI)
        first = 0
        while first < count:
            _strata(&nodes[first, 0], min(<Py_ssize_t>CHUNK, count - first), d, &rates[0],
                    &loads[0, 0], &dimensions[0], &squares[0], size, &g[0], &out[first, 0])
            first += CHUNK
        for first in range(count):
            out[first, 0] += log_norm
    return results
