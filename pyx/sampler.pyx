"""A birth-and-death process over models, with the posterior as its stationary law.

A term that is in leaves at the rate 1 / √odds, held between a least rate and 1, and one that is out
enters at that rate times its posterior odds. So even an essential term is dropped now and then, and
whatever could stand in for it competes for the place: that is how a chain crosses between
correlated candidates. Every step knows every term's conditional probability, and those are averaged
over the holding times.

The state is the root of the candidates, turned so that its first `rank` rows span the model's
columns. The other rows are then the residuals. `dual` holds, for each column in the model, the
vector in that span which is orthogonal to the model's other columns.
"""

from libc.math cimport copysign, fabs, sqrt
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy, memset

from dispatch cimport aligned, dispatched, unaliased
from householder cimport dot, subtract, triangularise
from lookup cimport Lookup, lookup_of
from vecmath cimport vexp

import numpy as np

cdef enum:
    OUT = -1          # a column's slot when it is not in the model
    SPANNED = -2      # and when it is, but the others already span it
    TILE = 48         # columns reflected at a time, so that a wide matrix is read from memory once
    SEEN = 8192

cdef double BARRED = -1e300


cdef struct Chain:
    # The problem. `stride` and `slots` are multiples of 8.
    Py_ssize_t rows, columns, stride, terms, slots
    const double* root
    const double* floor
    const double* logits
    const double* log_size_prior
    const int* starts
    const int* widths
    const int* child_starts
    const int* children
    const int* parent_starts
    const int* parents
    int max_size, room, most_rank
    double least_rate
    bint plain        # every term is one column
    Lookup* lookup
    # The state. `low` holds sums over the rows from `split` on, which short moves leave alone.
    double* t
    double* dual
    double* low
    int* slot_of
    int* column_in
    int* inside
    int* blocked      # for a term that is out, its missing margins; for one in, its dependants
    int* members
    int rank, size, width, spanned, split
    double logit
    bint worn
    uint64_t key
    # Each term's neighbour, and after them the model itself.
    double* f2
    double* log_bf
    double* odds
    double* rate
    int* ranks
    # Scratch.
    double* sums
    double* vector
    double* small
    int* pivots


cdef inline void _combine(const double* t, Py_ssize_t stride, Py_ssize_t rows, const double* v,
                          Py_ssize_t count, unaliased out) noexcept nogil:
    """out = v' t"""
    cdef Py_ssize_t i = 0, j
    memset(out, 0, count * sizeof(double))
    while i + 4 <= rows:
        for j in range(count):
            out[j] += ((v[i] * t[i * stride + j] + v[i + 1] * t[(i + 1) * stride + j])
                       + (v[i + 2] * t[(i + 2) * stride + j] + v[i + 3] * t[(i + 3) * stride + j]))
        i += 4
    while i < rows:
        for j in range(count):
            out[j] += v[i] * t[i * stride + j]
        i += 1


cdef inline void _add_sums(const double* t, Py_ssize_t stride, Py_ssize_t rows, const double* y,
                           Py_ssize_t y_stride, Py_ssize_t count, unaliased squares,
                           unaliased products) noexcept nogil:
    """Add each column's sum of squares, and its product with y."""
    cdef double a, b, c, d
    cdef Py_ssize_t i = 0, j
    while i + 4 <= rows:
        for j in range(count):
            a, b = t[i * stride + j], t[(i + 1) * stride + j]
            c, d = t[(i + 2) * stride + j], t[(i + 3) * stride + j]
            squares[j] += (a * a + b * b) + (c * c + d * d)
            products[j] += ((a * y[i * y_stride] + b * y[(i + 1) * y_stride])
                            + (c * y[(i + 2) * y_stride] + d * y[(i + 3) * y_stride]))
        i += 4
    while i < rows:
        for j in range(count):
            squares[j] += t[i * stride + j] * t[i * stride + j]
            products[j] += t[i * stride + j] * y[i * y_stride]
        i += 1


cdef inline void _reflect(double* t, Py_ssize_t stride, Py_ssize_t rows, const double* v,
                          double weight, Py_ssize_t count, double* along) noexcept nogil:
    cdef Py_ssize_t i
    _combine(t, stride, rows, v, count, along)
    for i in range(rows):
        subtract(t + i * stride, weight * v[i], along, count)


cdef inline double _mirror(double* v, double norm, Py_ssize_t target) noexcept nogil:
    """Turn v into the normal of the mirror that sends it to one axis; return 2 / v'v."""
    cdef double weight = 1.0 / (norm * (norm + fabs(v[target])))
    v[target] += copysign(norm, v[target])
    return weight


cdef inline void _turn_tile(unaliased t, Py_ssize_t stride, Py_ssize_t rows, const double* v,
                            double weight, const double* y, int count, bint resum,
                            unaliased low) noexcept nogil:
    """`count` is a constant, so that a tile's sums stay in registers from row to row."""
    cdef double along[TILE]
    cdef double squares[TILE]
    cdef double products[TILE]
    cdef double value, factor
    cdef Py_ssize_t i, j
    for j in range(count):
        along[j] = squares[j] = products[j] = 0.0
    for i in range(rows):
        for j in range(count):
            along[j] += v[i] * t[i * stride + j]
    for i in range(1 if resum else rows):
        factor = weight * v[i]
        for j in range(count):
            t[i * stride + j] -= factor * along[j]
    for i in range(1, rows if resum else 0):
        factor = weight * v[i]
        for j in range(count):
            value = t[i * stride + j] - factor * along[j]
            t[i * stride + j] = value
            squares[j] += value * value
            products[j] += value * y[i]
    for j in range(count if resum else 0):
        low[j], low[stride + j] = squares[j], products[j]


cdef inline void _turn(Chain* c, Py_ssize_t first, Py_ssize_t rows, double weight,
                       bint resum) noexcept nogil:
    """Reflect some rows in c.vector. With `resum`, total all but the first of them into `low`."""
    cdef double* t = c.t + first * c.stride
    cdef double* y = c.sums
    cdef double along = 0.0
    cdef Py_ssize_t i, at = 0
    for i in range(rows if resum else 0):
        y[i] = t[i * c.stride + c.columns]
        along += c.vector[i] * y[i]
    subtract(y, weight * along, c.vector, rows if resum else 0)
    while at + TILE <= c.stride:
        _turn_tile(t + at, c.stride, rows, c.vector, weight, y, TILE, resum, c.low + at)
        at += TILE
    while at < c.stride:
        _turn_tile(t + at, c.stride, rows, c.vector, weight, y, 8, resum, c.low + at)
        at += 8


cdef inline void _add_column(Chain* c, Py_ssize_t j) noexcept nogil:
    cdef Py_ssize_t i, k = c.rank, depth = (c.split if c.low[j] == 0.0 else c.rows) - k
    cdef double* column = c.t + j
    cdef double* fresh = c.dual + k * c.slots
    cdef double norm = c.low[j], inverse
    for i in range(k, c.split):
        norm += column[i * c.stride] * column[i * c.stride]
    norm = sqrt(norm)
    if norm <= c.floor[j]:
        c.spanned += c.slot_of[j] == OUT
        c.slot_of[j] = SPANNED
        return
    c.spanned -= c.slot_of[j] == SPANNED
    if depth > 1 or k == c.split:
        for i in range(depth):
            c.vector[i] = column[(k + i) * c.stride]
        _turn(c, k, depth, _mirror(c.vector, norm, 0), c.low[j] != 0.0)
        for i in range(1, depth):
            column[(k + i) * c.stride] = 0.0
        if k + depth > c.split:
            c.split = <int>k + 1
        c.low[j] = c.low[c.stride + j] = 0.0
    inverse = 1.0 / column[k * c.stride]
    for i in range(k):
        c.vector[i] = -inverse * column[i * c.stride]
        c.dual[i * c.slots + k] = 0.0
    _combine(c.dual, c.slots, k, c.vector, (k + 8) & ~7, fresh)
    fresh[k] = inverse
    c.slot_of[j], c.column_in[k] = <int>k, <int>j
    c.rank += 1


cdef inline void _drop_column(Chain* c, Py_ssize_t j) noexcept nogil:
    cdef Py_ssize_t i, slot = c.slot_of[j], last = c.rank - 1
    cdef double norm = 0.0, weight
    c.slot_of[j] = OUT
    if slot == SPANNED:
        c.spanned -= 1
        return
    for i in range(c.rank):
        c.vector[i] = c.dual[i * c.slots + slot]
        norm += c.vector[i] * c.vector[i]
    # A nearly dependent column leaves rounding behind that is large beside the other duals.
    c.worn |= norm > 1e8
    weight = _mirror(c.vector, sqrt(norm), last)
    _turn(c, 0, c.rank, weight, False)
    _reflect(c.dual, c.slots, c.rank, c.vector, weight, (last + 8) & ~7, c.sums)
    for i in range(last):
        c.dual[i * c.slots + slot] = c.dual[i * c.slots + last]
    if slot != last:
        c.column_in[slot] = c.column_in[last]
        c.slot_of[c.column_in[slot]] = <int>slot
    for i in range(last):
        c.t[last * c.stride + c.column_in[i]] = 0.0
    c.rank -= 1


cdef inline void _note(Chain* c, int term, int sign) noexcept nogil:
    """Enter a term in the model's books, or with a sign of -1 strike it out."""
    cdef int i = 0, j
    cdef uint64_t key = <uint64_t>(term + 1) * <uint64_t>0x9e3779b97f4a7c15
    c.inside[term] += sign
    c.width += sign * c.widths[term]
    c.logit += sign * c.logits[term]
    c.key ^= (key ^ (key >> 32)) * <uint64_t>0xd6e8feb86659fd93
    if sign > 0:
        c.members[c.size] = term
    else:
        while c.members[i] != term:
            i += 1
        c.members[i] = c.members[c.size - 1]
    c.size += sign
    for j in range(c.child_starts[term], c.child_starts[term + 1]):
        c.blocked[c.children[j]] -= sign
    for j in range(c.parent_starts[term], c.parent_starts[term + 1]):
        c.blocked[c.parents[j]] += sign


cdef inline void _flip(Chain* c, int term) noexcept nogil:
    cdef int i, j, sign = -1 if c.inside[term] else 1
    _note(c, term, sign)
    for j in range(c.starts[term], c.starts[term + 1]):
        if sign > 0:
            _add_column(c, j)
        else:
            _drop_column(c, j)
    for i in range(c.size if sign < 0 and c.spanned else 0):
        for j in range(c.starts[c.members[i]], c.starts[c.members[i] + 1]):
            if c.slot_of[j] == SPANNED:
                _add_column(c, j)


cdef inline void _restore(Chain* c) noexcept nogil:
    """Build the state afresh from the root, which clears all rounding."""
    cdef Py_ssize_t i, j
    memcpy(c.t, c.root, c.rows * c.stride * sizeof(double))
    memset(c.low, 0, 2 * c.stride * sizeof(double))
    _add_sums(c.t, c.stride, c.rows, c.t + c.columns, c.stride, c.stride, c.low, c.low + c.stride)
    for j in range(c.columns):
        c.slot_of[j] = OUT
    c.rank = c.spanned = c.split = c.worn = 0
    for i in range(c.size):
        for j in range(c.starts[c.members[i]], c.starts[c.members[i] + 1]):
            _add_column(c, j)


cdef inline void _gather(double* out, const double* column, Py_ssize_t stride,
                         Py_ssize_t rows) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(rows):
        out[i] = column[i * stride]


cdef inline double _gain_of(Chain* c, int term, int* rank) noexcept nogil:
    """What a term of several columns would add to the explained sum of squares."""
    cdef Py_ssize_t j, rows = c.rows - c.rank, first = c.starts[term]
    cdef Py_ssize_t width = c.starts[term + 1] - first
    cdef double* y = c.small + width * rows
    for j in range(width + 1):
        _gather(c.small + j * rows,
                c.t + c.rank * c.stride + (first + j if j < width else c.columns), c.stride, rows)
    j = triangularise(c.small, rows, rows, width + 1, width, c.floor + first, c.pivots)
    rank[0] = c.rank + <int>j
    return dot(y, y, j)


cdef inline double _loss_of(Chain* c, int term, int* rank) noexcept nogil:
    """What dropping a term would take away: its duals' span, less what spanned columns refill."""
    cdef Py_ssize_t i, j, rows = c.rank, own = 0, others = 0, lost, refilled
    cdef double* y
    for j in range(c.starts[term], c.starts[term + 1]):
        if c.slot_of[j] >= 0:
            _gather(c.small + own * rows, c.dual + c.slot_of[j], c.slots, rows)
            c.sums[own] = 0.0
            own += 1
    for i in range(c.size if c.spanned and own else 0):
        for j in range(c.starts[c.members[i]], c.starts[c.members[i] + 1]):
            if c.slot_of[j] == SPANNED and c.members[i] != term:
                _gather(c.small + (own + others) * rows, c.t + j, c.stride, rows)
                c.sums[own + others] = c.floor[j]
                others += 1
    y = c.small + (own + others) * rows
    _gather(y, c.t + c.columns, c.stride, rows)
    lost = triangularise(c.small, rows, rows, own + others + 1, own, c.sums, c.pivots)
    refilled = triangularise(c.small + own * rows, lost, rows, others + 1, others, c.sums + own,
                             c.pivots)
    rank[0] = c.rank - <int>(lost - refilled)
    return dot(y + refilled, y + refilled, lost - refilled)


cdef inline void _single_gains(const double* squares, const double* products, const double* floor,
                               Py_ssize_t count, int rank, unaliased change,
                               int* ranks) noexcept nogil:
    cdef Py_ssize_t j
    cdef bint new
    for j in range(count):
        new = squares[j] > floor[j] * floor[j]
        change[j] = products[j] * products[j] / squares[j] if new else 0.0
        ranks[j] = rank + new


cdef inline void _survey(Chain* c) noexcept nogil:
    """Fill `odds` with each term's log odds of being in, given the others."""
    cdef double* squares = c.sums
    cdef double* products = c.sums + c.stride
    cdef double* change = c.odds
    cdef double rss, explained = 0.0, least = c.floor[c.columns] * c.floor[c.columns], grow, own
    cdef Py_ssize_t i, j, term, terms = c.terms, padded = (c.rank + 7) & ~7
    cdef int most = c.most_rank, spare = c.room - c.width if c.size < c.max_size else -1
    memcpy(squares, c.low, 2 * c.stride * sizeof(double))
    _add_sums(c.t + c.rank * c.stride, c.stride, c.split - c.rank,
              c.t + c.rank * c.stride + c.columns, c.stride, c.stride, squares, products)
    rss = squares[c.columns]
    if c.plain:
        _single_gains(squares, products, c.floor, terms, c.rank, change, c.ranks)
    for term in range(0 if c.plain else terms):
        j = c.starts[term]
        if c.starts[term + 1] == j + 1:
            _single_gains(squares + j, products + j, c.floor + j, 1, c.rank, change + term,
                          c.ranks + term)
        elif c.inside[term] or c.blocked[term] or c.widths[term] > spare:
            change[term], c.ranks[term] = 0.0, c.rank
        else:
            change[term] = _gain_of(c, <int>term, c.ranks + term)
    for i in range(c.rank):
        c.vector[i] = c.t[i * c.stride + c.columns]
        explained += c.vector[i] * c.vector[i]
    squares, products = c.rate, c.rate + padded
    memset(squares, 0, 2 * padded * sizeof(double))
    _add_sums(c.dual, c.slots, c.rank, c.vector, 1, padded, squares, products)
    for i in range(padded):
        products[i] *= products[i] / squares[i]
    for i in range(c.size):
        term = c.members[i]
        j = c.starts[term]
        if c.spanned or c.starts[term + 1] > j + 1:
            change[term] = -_loss_of(c, <int>term, c.ranks + term)
        else:
            change[term], c.ranks[term] = -products[c.slot_of[j]], c.rank - 1
    change[terms], c.ranks[terms] = 0.0, c.rank
    for term in range(terms + 1):
        c.f2[term] = max(explained + change[term], 0.0) / max(rss - change[term], least)
        c.ranks[term] = min(c.ranks[term], most)
    c.lookup.evaluate(c.lookup.tables, terms + 1, c.ranks, c.f2, c.log_bf, NULL, NULL)
    own = c.log_bf[terms]
    grow = c.log_size_prior[min(c.size + 1, c.max_size)] - c.log_size_prior[c.size] - own
    for term in range(terms):
        rss = c.log_bf[term] + c.logits[term] + grow
        change[term] = BARRED if (c.blocked[term] != 0) | (c.widths[term] > spare) else rss
    grow = c.log_size_prior[c.size] - c.log_size_prior[max(c.size - 1, 0)] + own
    for i in range(c.size):
        term = c.members[i]
        change[term] = -BARRED if c.blocked[term] else grow + c.logits[term] - c.log_bf[term]


cdef inline double _total(const double* values, Py_ssize_t blocks, double* partial) noexcept nogil:
    """Sum blocks of 8 into `partial`, and return their total."""
    cdef double total = 0.0
    cdef const double* x
    cdef Py_ssize_t block
    for block in range(blocks):
        x = values + 8 * block
        partial[block] = ((x[0] + x[4]) + (x[2] + x[6])) + ((x[1] + x[5]) + (x[3] + x[7]))
    for block in range(blocks):
        total += partial[block]
    return total


cdef inline double _rates(Chain* c, unaliased chance, unaliased against) noexcept nogil:
    """Fill in each term's rate and conditional probabilities; return the unit of the rates."""
    cdef Py_ssize_t i, term, padded = (c.terms + 7) & ~7
    cdef double root, small, share, top = 0.0, least = c.least_rate
    cdef const int* inside = c.inside
    cdef double* leaving = c.f2
    cdef double* odds = c.odds
    cdef double* rate = c.rate
    cdef int64_t large = 0
    for term in range(c.terms, padded):
        odds[term] = BARRED
    for term in range(padded):
        root = vexp(-0.5 * fabs(odds[term]))
        small = root * root
        share = 1.0 / (1.0 + small)
        chance[term] = share if odds[term] > 0.0 else small * share
        against[term] = small * share if odds[term] > 0.0 else share
        leaving[term] = max(root, least) if odds[term] > 0.0 else 1.0
        rate[term] = leaving[term] / small if odds[term] > 0.0 else small
        large += (odds[term] > 600.0) & (inside[term] == 0)
    for term in range(c.terms if large else 0):
        top = top if inside[term] else max(top, odds[term])
    for term in range(c.terms if large else 0):
        rate[term] = leaving[term] * vexp(min(odds[term] - top, 0.0))
    small = vexp(-top) if large else 1.0
    for i in range(c.size):
        term = c.members[i]
        rate[term] = 0.0 if c.blocked[term] else small * leaving[term]
    return small


cdef struct Record:
    double* totals    # holding time, then that times each chance, and times each chance against
    int* models
    double* weights   # for each model: its holding time, or 0; and its log weight
    uint64_t* seen
    Py_ssize_t every, capacity, length, count
    double threshold


cdef dispatched _run(Chain* c, const double* uniforms, Py_ssize_t steps,
                     Record* record) noexcept nogil:
    cdef Py_ssize_t step, i, term, padded = (c.terms + 7) & ~7, due = 0
    cdef double* chance = c.sums
    cdef double* partial = c.log_bf
    cdef double total, held, log_weight
    cdef bint notable
    _restore(c)
    for step in range(steps):
        _survey(c)
        log_weight = c.log_bf[c.terms] + c.logit + c.log_size_prior[c.size]
        held = _rates(c, chance, chance + padded)
        total = _total(c.rate, padded >> 3, partial)
        held /= total
        record.totals[0] += held
        subtract(record.totals + 8, -held, chance, 2 * padded)
        notable = (log_weight > record.threshold and record.seen[c.key >> 51] != c.key + 1
                   and record.count + (steps - step) // record.every + 2 < record.capacity)
        if notable or step == due:
            record.seen[c.key >> 51] = c.key + 1
            memcpy(record.models + record.count * record.length, c.members, c.size * sizeof(int))
            record.weights[2 * record.count] = held if step == due else 0.0
            record.weights[2 * record.count + 1] = log_weight
            record.count += 1
            due += record.every if step == due else 0
        total *= uniforms[step]
        i = 0
        while i < (padded >> 3) - 1 and total >= partial[i]:
            total -= partial[i]
            i += 1
        term = 8 * i
        while term < 8 * i + 7 and total >= c.rate[term]:
            total -= c.rate[term]
            term += 1
        # Rounding may leave the draw just past the last term that can move.
        while term > 0 and c.rate[term] == 0.0:
            term -= 1
        if c.rate[term] > 0.0:
            _flip(c, <int>term)
        if c.worn or step & 4095 == 4095:
            _restore(c)


cdef class Sampler:
    """The memory in which any chain of one problem runs. For one thread at a time.

    `root` has the columns and then the outcome, padded with zeros to a multiple of 8. `children`
    and `parents` are each (starts, terms): the terms that need a term, and those that it needs.
    """

    cdef Chain chain
    cdef list held

    def __init__(self, const double[:, ::1] root, const double[::1] floor, const int[::1] starts,
                 const int[::1] widths, children, parents, const double[::1] logits,
                 const double[::1] log_size_prior, int max_size, int room, int most_rank,
                 Py_ssize_t most_columns, double least_rate, tables):
        cdef Chain* c = &self.chain
        self.held = [root, floor, starts, widths, logits, log_size_prior, tables]
        c.rows, c.stride, c.terms = root.shape[0], root.shape[1], widths.shape[0]
        c.columns, c.slots = starts[c.terms], (most_rank + 15) & ~7
        c.root, c.floor, c.starts, c.widths = &root[0, 0], &floor[0], &starts[0], &widths[0]
        c.logits, c.log_size_prior = &logits[0], &log_size_prior[0]
        c.child_starts, c.children = self._ints(children[0]), self._ints(children[1])
        c.parent_starts, c.parents = self._ints(parents[0]), self._ints(parents[1])
        c.max_size, c.room, c.plain = max_size, room, c.columns == c.terms
        c.most_rank, c.least_rate, c.lookup = most_rank, least_rate, lookup_of(tables)
        cdef Py_ssize_t span = max(c.stride, c.rows, c.slots) + 8
        c.t, c.dual = self._doubles(c.rows * c.stride), self._doubles(c.slots * c.slots)
        c.small = self._doubles(c.rows * (most_columns + 1))
        c.low, c.sums = self._doubles(2 * span), self._doubles(2 * span)
        c.rate = self._doubles(2 * span)
        c.f2, c.log_bf = self._doubles(span), self._doubles(span)
        c.odds, c.vector = self._doubles(span), self._doubles(span)
        zeros = np.zeros(span)
        c.slot_of, c.column_in, c.inside = self._ints(zeros), self._ints(zeros), self._ints(zeros)
        c.blocked, c.members = self._ints(zeros), self._ints(zeros)
        c.ranks, c.pivots = self._ints(zeros), self._ints(zeros)

    cdef double* _doubles(self, Py_ssize_t count) except NULL:
        cdef double[::1] memory = np.zeros(count + 8)
        self.held.append(memory)
        return aligned(&memory[0])

    cdef int* _ints(self, values) except NULL:
        cdef int[::1] memory = np.append(values, 0).astype(np.intc)
        self.held.append(memory)
        return &memory[0]

    def run(self, const int[::1] start, const double[::1] uniforms, Py_ssize_t every,
            double threshold, Py_ssize_t notable):
        """Take a step for each uniform draw, from the model whose terms are `start`.

        Returns the last model; the total holding time, and that times each term's chance of being
        in and of being out; and models padded with -1, with their holding times and log weights.
        Those are every so many steps' model, and with a time of 0 some that exceed `threshold`.
        """
        cdef Chain* c = &self.chain
        cdef Record record
        cdef Py_ssize_t i, padded = (c.terms + 7) & ~7
        record.every, record.threshold, record.count = every, threshold, 0
        record.capacity = uniforms.shape[0] // every + 3 + notable
        record.length = max(c.max_size, 1)
        sums, weights = np.zeros(8 + 2 * padded), np.empty((record.capacity, 2))
        models = np.full((record.capacity, record.length), -1, np.intc)
        cdef double[::1] totals = sums
        cdef double[:, ::1] weight_view = weights
        cdef int[:, ::1] model_view = models
        cdef uint64_t[::1] seen = np.zeros(SEEN, np.uint64)
        record.totals, record.weights = &totals[0], &weight_view[0, 0]
        record.models, record.seen = &model_view[0, 0], &seen[0]
        with nogil:
            c.size = c.width = c.key = 0
            c.logit = 0.0
            for i in range(c.terms):
                c.inside[i], c.blocked[i] = 0, c.parent_starts[i + 1] - c.parent_starts[i]
            for i in range(start.shape[0]):
                _note(c, start[i], 1)
            _run(c, &uniforms[0], uniforms.shape[0], &record)
        last = np.array([c.members[i] for i in range(c.size)], np.intc)
        chances = sums[8:].reshape(2, padded)[:, : c.terms]
        return last, sums[0], chances, models[: record.count], weights[: record.count]
