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
from terms cimport require, require_starts, require_within
from vecmath cimport vexp

import numpy as np

cdef enum:
    OUT = -1          # a column's slot when it is not in the model
    SPANNED = -2      # and when it is, but the others already span it
    TILE = 48         # columns reflected at a time, so that a wide matrix is read from memory once
    SEEN_BITS = 13    # the leading bits of a model's key, which place it in Record.seen

cdef double BARRED = -1e300


cdef struct Chain:
    # The problem. `stride` and `slots` are multiples of 8.
    Py_ssize_t rows, columns, stride, n_terms, slots
    const double* root
    const double* floor
    const double* logits
    const double* log_size_prior
    const double* log_order_prior
    const int* starts
    const int* orders
    const int* child_starts
    const int* children
    const int* parent_starts
    const int* parents
    int n_orders, max_size, max_rank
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
    int rank, size, spanned, split
    double logit, log_weight
    bint needs_restoring
    uint64_t key      # a hash of the model
    # For each term, the model that differs in that term alone; and last, the model itself.
    double* change    # in the explained sum of squares
    double* f2
    double* log_bf
    int* ranks
    int* too_large    # whether it exceeds max_size or max_rank
    # For each term, given the others.
    double* odds      # log odds of being in
    double* chances   # of being in, and then of being out, each padded to a multiple of 8
    double* leaving   # the rate at which it would leave
    double* rate      # the rate at which it moves
    double* block_rate
    # For each order: its terms that are in, that are eligible, and that hang on one margin.
    int* n_in
    int* n_eligible
    int* n_hanging
    # Each column's sum of squares and then its product with y: of the residuals, and of `dual`.
    double* residual_sums
    double* dual_sums
    double* losses    # by slot, what dropping that column would take from the explained sum
    # Scratch, which nothing reads after the function that filled it has returned.
    double* vector
    double* work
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
    if not resum:
        return
    for i in range(1, rows):
        factor = weight * v[i]
        for j in range(count):
            value = t[i * stride + j] - factor * along[j]
            t[i * stride + j] = value
            squares[j] += value * value
            products[j] += value * y[i]
    for j in range(count):
        low[j], low[stride + j] = squares[j], products[j]


cdef inline void _turn(Chain* c, Py_ssize_t first, Py_ssize_t rows, double weight,
                       bint resum) noexcept nogil:
    """Reflect some rows in c.vector. With `resum`, total all but the first of them into `low`."""
    cdef double* t = c.t + first * c.stride
    cdef double* y = c.work
    cdef double along = 0.0
    cdef Py_ssize_t i, at = 0
    if resum:
        for i in range(rows):
            y[i] = t[i * c.stride + c.columns]
            along += c.vector[i] * y[i]
        subtract(y, weight * along, c.vector, rows)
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
    c.needs_restoring |= norm > 1e8
    weight = _mirror(c.vector, sqrt(norm), last)
    _turn(c, 0, c.rank, weight, False)
    _reflect(c.dual, c.slots, c.rank, c.vector, weight, (last + 8) & ~7, c.work)
    for i in range(last):
        c.dual[i * c.slots + slot] = c.dual[i * c.slots + last]
    if slot != last:
        c.column_in[slot] = c.column_in[last]
        c.slot_of[c.column_in[slot]] = <int>slot
    for i in range(last):
        c.t[last * c.stride + c.column_in[i]] = 0.0
    c.rank -= 1


cdef inline void _note(Chain* c, int term, int sign) noexcept nogil:
    """Record that a term has entered the model, or with a sign of -1 that it has left."""
    cdef int i = 0, j
    cdef uint64_t key = <uint64_t>(term + 1) * <uint64_t>0x9e3779b97f4a7c15
    c.inside[term] += sign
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
    if sign > 0 or not c.spanned:
        return
    # A column that the others spanned may now be needed.
    for i in range(c.size):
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
    c.rank = c.spanned = c.split = c.needs_restoring = 0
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
    cdef double* floor = c.work
    cdef double* y
    for j in range(c.starts[term], c.starts[term + 1]):
        if c.slot_of[j] >= 0:
            _gather(c.small + own * rows, c.dual + c.slot_of[j], c.slots, rows)
            floor[own] = 0.0
            own += 1
    if c.spanned and own:
        for i in range(c.size):
            for j in range(c.starts[c.members[i]], c.starts[c.members[i] + 1]):
                if c.slot_of[j] == SPANNED and c.members[i] != term:
                    _gather(c.small + (own + others) * rows, c.t + j, c.stride, rows)
                    floor[own + others] = c.floor[j]
                    others += 1
    y = c.small + (own + others) * rows
    _gather(y, c.t + c.columns, c.stride, rows)
    lost = triangularise(c.small, rows, rows, own + others + 1, own, floor, c.pivots)
    refilled = triangularise(c.small + own * rows, lost, rows, others + 1, others, floor + own,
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


cdef inline void _fit_neighbours(Chain* c) noexcept nogil:
    """Fill in the Bayes factor of each model that is one term away, and of this one.

    A column with residual x would add (x'y)² / x'x to the explained sum of squares, and one with
    the dual d would take (d'y)² / d'd away.
    """
    cdef Py_ssize_t i, j, term, n_terms = c.n_terms, padded = (c.rank + 7) & ~7
    cdef double* squares = c.residual_sums
    cdef double* products = squares + c.stride
    cdef double* dual_products = c.dual_sums + padded
    cdef double* change = c.change
    cdef double rss, explained = 0.0, least = c.floor[c.columns] * c.floor[c.columns]
    cdef int max_rank = c.max_rank
    cdef bint full = c.size >= c.max_size
    memcpy(squares, c.low, 2 * c.stride * sizeof(double))
    _add_sums(c.t + c.rank * c.stride, c.stride, c.split - c.rank,
              c.t + c.rank * c.stride + c.columns, c.stride, c.stride, squares, products)
    rss = squares[c.columns]
    if c.plain:
        _single_gains(squares, products, c.floor, n_terms, c.rank, change, c.ranks)
    else:
        for term in range(n_terms):
            j = c.starts[term]
            if c.starts[term + 1] == j + 1:
                _single_gains(squares + j, products + j, c.floor + j, 1, c.rank, change + term,
                              c.ranks + term)
            elif c.inside[term] or c.blocked[term] or full:
                change[term], c.ranks[term] = 0.0, c.rank
            else:
                change[term] = _gain_of(c, <int>term, c.ranks + term)
    for i in range(c.rank):
        c.vector[i] = c.t[i * c.stride + c.columns]
        explained += c.vector[i] * c.vector[i]
    memset(c.dual_sums, 0, 2 * padded * sizeof(double))
    _add_sums(c.dual, c.slots, c.rank, c.vector, 1, padded, c.dual_sums, dual_products)
    for i in range(padded):
        c.losses[i] = dual_products[i] * (dual_products[i] / c.dual_sums[i])
    for i in range(c.size):
        term = c.members[i]
        j = c.starts[term]
        if c.starts[term + 1] == j + 1 and not c.spanned:
            change[term], c.ranks[term] = -c.losses[c.slot_of[j]], c.rank - 1
        elif c.blocked[term]:
            change[term], c.ranks[term] = 0.0, c.rank
        else:
            change[term] = -_loss_of(c, <int>term, c.ranks + term)
    change[n_terms], c.ranks[n_terms] = 0.0, c.rank
    for term in range(n_terms + 1):
        c.f2[term] = max(explained + change[term], 0.0) / max(rss - change[term], least)
        c.too_large[term] = full | (c.ranks[term] > max_rank)
        c.ranks[term] = min(c.ranks[term], max_rank)
    c.lookup.evaluate(c.lookup.tables, n_terms + 1, c.ranks, c.f2, c.log_bf, NULL, NULL)


cdef inline void _weigh_neighbours(Chain* c) noexcept nogil:
    """Fill in `odds` and `log_weight`, from the Bayes factors and the prior."""
    cdef const double* by_size = c.log_size_prior
    cdef double within, own = c.log_bf[c.n_terms]
    cdef double entering = by_size[min(c.size + 1, c.max_size)] - by_size[c.size] - own
    cdef double staying = by_size[c.size] - by_size[max(c.size - 1, 0)] + own
    cdef Py_ssize_t i, term
    for term in range(c.n_terms):
        within = c.log_bf[term] + c.logits[term] + entering
        c.odds[term] = BARRED if c.blocked[term] | c.too_large[term] else within
    for i in range(c.size):
        term = c.members[i]
        c.odds[term] = -BARRED if c.blocked[term] else staying + c.logits[term] - c.log_bf[term]
    c.log_weight = own + c.logit + by_size[c.size]
    if c.n_orders:
        _add_order_priors(c)


cdef inline double _order_prior(Chain* c, int order, int more_eligible, int more_in) noexcept nogil:
    """One order's part of the log prior, were its counts larger by so much."""
    cdef Py_ssize_t side = c.n_terms + 1
    cdef const double* logs = c.log_order_prior + 3 * side * order
    cdef int eligible = c.n_eligible[order] + more_eligible, inside = c.n_in[order] + more_in
    return logs[inside] + logs[side + eligible - inside] - logs[2 * side + eligible]


cdef inline void _add_order_priors(Chain* c) noexcept nogil:
    """A term's move changes its own order's count, and which higher terms are eligible."""
    cdef int term, order, j, sign
    cdef double step
    for order in range(c.n_orders):
        c.n_in[order] = c.n_eligible[order] = 0
    for term in range(c.n_terms):
        c.n_in[c.orders[term]] += c.inside[term]
        c.n_eligible[c.orders[term]] += c.inside[term] | (c.blocked[term] == 0)
    for order in range(c.n_orders):
        c.log_weight += _order_prior(c, order, 0, 0)
    for term in range(c.n_terms):
        if c.blocked[term]:
            continue
        sign = -1 if c.inside[term] else 1
        step = _order_prior(c, c.orders[term], 0, sign) - _order_prior(c, c.orders[term], 0, 0)
        for j in range(c.child_starts[term], c.child_starts[term + 1]):
            # The child has every margin but, perhaps, this one.
            c.n_hanging[c.orders[c.children[j]]] += c.blocked[c.children[j]] == 1 - c.inside[term]
        for order in range(c.orders[term] + 1, c.n_orders):
            step += _order_prior(c, order, sign * c.n_hanging[order], 0)
            step -= _order_prior(c, order, 0, 0)
            c.n_hanging[order] = 0
        c.odds[term] += sign * step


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
    cdef Py_ssize_t i, term, padded = (c.n_terms + 7) & ~7
    cdef double root, small, share, top = 0.0, unit = 1.0, least = c.least_rate
    cdef const int* inside = c.inside
    cdef double* leaving = c.leaving
    cdef double* odds = c.odds
    cdef double* rate = c.rate
    cdef int64_t large = 0
    for term in range(c.n_terms, padded):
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
    if large:
        # These rates would overflow, so all are given in units of the largest.
        for term in range(c.n_terms):
            top = top if inside[term] else max(top, odds[term])
        for term in range(c.n_terms):
            rate[term] = leaving[term] * vexp(min(odds[term] - top, 0.0))
        unit = vexp(-top)
    for i in range(c.size):
        term = c.members[i]
        rate[term] = 0.0 if c.blocked[term] else unit * leaving[term]
    return unit


cdef struct Record:
    double* totals    # holding time, then that times each chance, and times each chance against
    int* models       # terms counted from 1, so that untouched memory is padding
    double* weights   # for each model: its holding time, or 0; and its log weight
    uint64_t* seen    # 1 + the keys of some recorded models
    Py_ssize_t every, capacity, length, count, longest
    double threshold


cdef dispatched _run(Chain* c, const double* uniforms, Py_ssize_t steps,
                     Record* record) noexcept nogil:
    cdef Py_ssize_t step, i, term, padded = (c.n_terms + 7) & ~7, due = 0
    cdef double total, held, draw
    cdef uint64_t* seen
    cdef bint notable
    _restore(c)
    for step in range(steps):
        _fit_neighbours(c)
        _weigh_neighbours(c)
        held = _rates(c, c.chances, c.chances + padded)
        total = _total(c.rate, padded >> 3, c.block_rate)
        held /= total
        record.totals[0] += held
        subtract(record.totals + 8, -held, c.chances, 2 * padded)
        seen = record.seen + (c.key >> (64 - SEEN_BITS))
        notable = (c.log_weight > record.threshold and seen[0] != c.key + 1
                   and record.count + (steps - step) // record.every + 2 < record.capacity)
        if notable or step == due:
            seen[0] = c.key + 1
            for i in range(c.size):
                record.models[record.count * record.length + i] = c.members[i] + 1
            record.longest = max(record.longest, c.size)
            record.weights[2 * record.count] = held if step == due else 0.0
            record.weights[2 * record.count + 1] = c.log_weight
            record.count += 1
            due += record.every if step == due else 0
        draw = total * uniforms[step]
        i = 0
        while i < (padded >> 3) - 1 and draw >= c.block_rate[i]:
            draw -= c.block_rate[i]
            i += 1
        term = 8 * i
        while term < 8 * i + 7 and draw >= c.rate[term]:
            draw -= c.rate[term]
            term += 1
        # Rounding may leave the draw just past the last term that can move.
        while term > 0 and c.rate[term] == 0.0:
            term -= 1
        if c.rate[term] > 0.0:
            _flip(c, <int>term)
        if c.needs_restoring or step & 4095 == 4095:
            _restore(c)


cdef class Sampler:
    """The memory in which any chain of one problem runs. For one thread at a time.

    `root` has the columns and then the outcome, padded with zeros to a multiple of 8. `margins` is
    (starts, terms): the terms that each term needs. `tables` covers the ranks up to `max_rank`.

    A model's log prior is log_size_prior[its size] plus its terms' `logits`. Each order that
    `log_order_prior` has, if any, adds logs[0, k] + logs[1, e - k] - logs[2, e], where e of that
    order's terms have all their margins in the model, and k of those are in it.
    """

    cdef Chain chain
    cdef list held

    def __init__(self, const double[:, ::1] root, const double[::1] floor, const int[::1] starts,
                 margins, const int[::1] orders, const double[::1] logits,
                 const double[::1] log_size_prior, const double[:, :, ::1] log_order_prior,
                 int max_size, int max_rank, double least_rate, tables):
        cdef Chain* c = &self.chain
        self.held = [root, floor, starts, orders, logits, log_size_prior, log_order_prior, tables]
        c.rows, c.stride, c.columns = root.shape[0], root.shape[1], floor.shape[0] - 1
        c.n_terms, c.n_orders = starts.shape[0] - 1, log_order_prior.shape[0]
        require_starts(starts, c.columns, 1)
        require(c.rows > 0 and c.stride == (c.columns + 8) & ~7,
                "root must have floor's columns, padded to a multiple of 8")
        require(orders.shape[0] == logits.shape[0] == c.n_terms,
                "orders and logits must have an entry for each term")
        require(log_size_prior.shape[0] == log_order_prior.shape[2] == c.n_terms + 1
                and log_order_prior.shape[1] == 3, "the priors must cover every count of terms")
        require_within(orders, c.n_orders or c.n_terms, "orders")
        require(0 <= max_size <= c.n_terms and max_rank >= 0, "max_size or max_rank is impossible")
        self._link(margins[0], margins[1], np.asarray(orders))
        c.root, c.floor, c.starts, c.orders = &root[0, 0], &floor[0], &starts[0], &orders[0]
        c.logits, c.log_size_prior = &logits[0], &log_size_prior[0]
        c.log_order_prior = &log_order_prior[0, 0, 0] if c.n_orders else NULL
        c.max_size, c.max_rank, c.plain = max_size, max_rank, c.columns == c.n_terms
        c.least_rate, c.lookup = least_rate, lookup_of(tables, min(max_rank, c.columns), False)
        c.slots = (min(c.rows, c.columns) + 15) & ~7
        cdef Py_ssize_t span = max(c.stride, c.rows, c.slots, c.n_orders) + 8
        c.t, c.dual = self._doubles(c.rows * c.stride), self._doubles(c.slots * c.slots)
        c.small = self._doubles(c.rows * (c.columns + 1))
        c.low, c.chances = self._doubles(2 * span), self._doubles(2 * span)
        c.residual_sums, c.dual_sums = self._doubles(2 * span), self._doubles(2 * span)
        c.change, c.f2, c.log_bf = self._doubles(span), self._doubles(span), self._doubles(span)
        c.odds, c.leaving, c.rate = self._doubles(span), self._doubles(span), self._doubles(span)
        c.block_rate, c.vector = self._doubles(span), self._doubles(span)
        c.work, c.losses = self._doubles(span), self._doubles(span)
        zeros = np.zeros(span)
        c.slot_of, c.column_in, c.inside = self._ints(zeros), self._ints(zeros), self._ints(zeros)
        c.blocked, c.members, c.pivots = self._ints(zeros), self._ints(zeros), self._ints(zeros)
        c.ranks, c.too_large, c.n_in = self._ints(zeros), self._ints(zeros), self._ints(zeros)
        c.n_eligible, c.n_hanging = self._ints(zeros), self._ints(zeros)

    cdef _link(self, const int[::1] starts, const int[::1] parents, orders):
        """Store each term's margins, its parents, and the terms that need it, its children."""
        cdef Chain* c = &self.chain
        require(starts.shape[0] == c.n_terms + 1, "margins must have a start for each term")
        require_starts(starts, parents.shape[0], 0)
        require_within(parents, c.n_terms, "margins")
        children = np.repeat(np.arange(c.n_terms), np.diff(starts))
        require((orders[parents] < orders[children]).all(), "margins must be of lower order")
        by_parent = np.argsort(parents, kind="stable")
        c.parent_starts, c.parents = self._ints(starts), self._ints(parents)
        c.child_starts = self._ints(np.r_[0, np.bincount(parents, minlength=c.n_terms).cumsum()])
        c.children = self._ints(children[by_parent])

    cdef double* _doubles(self, Py_ssize_t count) except NULL:
        cdef double[::1] memory = np.zeros(count + 8)
        self.held.append(memory)
        return aligned(&memory[0])

    cdef int* _ints(self, values) except NULL:
        cdef int[::1] memory = np.append(values, 0).astype(np.intc)
        self.held.append(memory)
        return &memory[0]

    cdef _start_from(self, const int[::1] start):
        cdef Chain* c = &self.chain
        cdef Py_ssize_t i, j
        require(start.shape[0] <= c.max_size, "start has more than max_size terms")
        require_within(start, c.n_terms, "start")
        c.size = c.key = 0
        c.logit = 0.0
        for i in range(c.n_terms):
            c.inside[i], c.blocked[i] = 0, c.parent_starts[i + 1] - c.parent_starts[i]
        for i in range(start.shape[0]):
            require(not c.inside[start[i]], "start has a term twice")
            _note(c, start[i], 1)
        for i in range(start.shape[0]):
            for j in range(c.parent_starts[start[i]], c.parent_starts[start[i] + 1]):
                require(c.inside[c.parents[j]], "start lacks a margin of one of its terms")

    def run(self, const int[::1] start, const double[::1] uniforms, Py_ssize_t every,
            double threshold, Py_ssize_t notable):
        """Take a step for each uniform draw, from the model whose terms are `start`.

        Returns the last model; the total holding time, and that times each term's chance of being
        in and of being out; and models padded with -1, with their holding times and log weights.
        Those are every so many steps' model, and with a time of 0 some that exceed `threshold`.
        """
        cdef Chain* c = &self.chain
        cdef Record record
        cdef Py_ssize_t i, padded = (c.n_terms + 7) & ~7
        require(min(uniforms.shape[0], every) > 0 and notable >= 0,
                "uniforms must not be empty, every must be 1 or more, and notable 0 or more")
        self._start_from(start)
        record.every, record.threshold, record.count, record.longest = every, threshold, 0, 1
        record.capacity = uniforms.shape[0] // every + 3 + notable
        record.length = max(c.max_size, 1)
        sums, weights = np.zeros(8 + 2 * padded), np.empty((record.capacity, 2))
        models = np.zeros((record.capacity, record.length), np.intc)
        cdef double[::1] totals = sums
        cdef double[:, ::1] weight_view = weights
        cdef int[:, ::1] model_view = models
        cdef uint64_t[::1] seen = np.zeros(1 << SEEN_BITS, np.uint64)
        record.totals, record.weights = &totals[0], &weight_view[0, 0]
        record.models, record.seen = &model_view[0, 0], &seen[0]
        with nogil:
            _run(c, &uniforms[0], uniforms.shape[0], &record)
        last = np.array([c.members[i] for i in range(c.size)], np.intc)
        chances = sums[8:].reshape(2, padded)[:, : c.n_terms]
        recorded = models[: record.count, : record.longest] - 1
        return last, sums[0], chances, recorded, weights[: record.count]
