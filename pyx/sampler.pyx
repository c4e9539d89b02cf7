"""A birth-and-death process over models, with the posterior as its stationary law.

A term that is in leaves at the rate 1 / √odds, held between its least rate and 1, and one that is
out enters at that rate times its posterior odds. So even an essential term is dropped now and then,
and whatever could stand in for it competes for the place: that is how a chain crosses between
correlated candidates. Every step knows every term's conditional probability, and those are averaged
over the holding times.

The least squares are kept in one of two ways. Each call starts by sweeping the Gram matrix
(swept.pxd), at a cost of columns × rank a step. If that would lose too many digits, the rest of the
call turns the root, at rows × columns. Its first `rank` rows then span the model's columns, and the
others are the residuals. `dual` holds, for each column in the model, the vector in that span which
is orthogonal to the model's other columns.
"""

from libc.math cimport copysign, fabs, sqrt
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy, memset

from dispatch cimport aligned, dispatched, unaliased
from householder cimport dot, subtract, triangularise
from lookup cimport Lookup, lookup_of
from swept cimport (LEAST_SQUARE, Swept, check_digits, combine, empty, gain_of_block, loss_of_slots,
                    refine, regress, sweep_in, sweep_out)
from terms cimport require, require_starts, require_within
from vecmath cimport vexp

import numpy as np

cdef enum:
    OUT = -1          # a column's slot when it is not in the model
    SPANNED = -2      # and when it is, but the others already span it
    TILE = 48         # columns reflected at a time, so that a wide matrix is read from memory once
    NODES = 8         # of the polynomial in _interpolate
    GRAM_VALUES = 1 << 23   # how much of a Gram matrix is kept, when it is too large to be given
    SEEN_BITS = 13    # the leading bits of a model's key, which place it in Record.seen

cdef double BARRED = -1e300
# A term with these log odds would all but never leave by itself.
cdef double ESSENTIAL = 6.0
# Chebyshev's nodes, and for each the coefficients of the polynomial that is 1 there alone.
cdef double NODE[NODES]
cdef double LAGRANGE[NODES][NODES]
_nodes = np.polynomial.chebyshev.chebpts1(NODES)
NODE, LAGRANGE = _nodes.tolist(), np.linalg.inv(np.vander(_nodes, increasing=True)).T.tolist()


cdef struct Chain:
    # The problem. `stride` and `slots` are multiples of 8.
    Py_ssize_t rows, columns, stride, n_terms, slots
    const double* root
    const double* floor
    const double* logits
    const double* log_size_prior
    const double* log_order_prior
    const int* starts
    const int* term_of
    const int* orders
    const int* child_starts
    const int* children
    const int* parent_starts
    const int* parents
    int n_orders, max_size, max_rank
    double df
    double* least_rate
    bint plain        # every term is one column
    Lookup* lookup
    # The state while it is trusted. It shares `column_in` with the chain.
    Swept swept
    # The state otherwise. `low` sums the rows from `split` on, which short moves leave alone.
    double* t
    double* dual
    double* low
    int* slot_of
    int* column_in
    int* inside
    int* blocked      # for a term that is out, its missing margins; for one in, its dependants
    int* members
    int rank, size, spanned, split
    double logit, log_weight, explained, rss
    bint is_swept, needs_restoring
    uint64_t key      # a hash of the model
    # For each term, the model that differs in that term alone; and last, the model itself.
    double* change    # in the explained sum of squares
    double* f2
    double* log_bf
    int* ranks
    int* too_large    # whether it exceeds max_size or max_rank
    # The same for the terms that are not interpolated, and then for the nodes.
    unsigned char* is_other
    int* others
    double* other_change
    double* other_log_bf
    int* other_ranks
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
    combine(t, stride, rows, v, count, along)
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


cdef inline bint _turn_in(Chain* c, Py_ssize_t j) noexcept nogil:
    """Give a column the next slot, unless the model spans it; and say whether it got one."""
    cdef Py_ssize_t i, k = c.rank, depth = (c.split if c.low[j] == 0.0 else c.rows) - k
    cdef double* column = c.t + j
    cdef double* fresh = c.dual + k * c.slots
    cdef double norm = c.low[j], inverse
    for i in range(k, c.split):
        norm += column[i * c.stride] * column[i * c.stride]
    norm = sqrt(norm)
    if norm <= c.floor[j]:
        return False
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
    combine(c.dual, c.slots, k, c.vector, (k + 8) & ~7, fresh)
    fresh[k] = inverse
    c.column_in[k] = <int>j
    return True


cdef inline void _turn_out(Chain* c, Py_ssize_t slot) noexcept nogil:
    """Drop the column in a slot, and move the last into its place."""
    cdef Py_ssize_t i, last = c.rank - 1
    cdef double norm = 0.0, weight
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
    c.column_in[slot] = c.column_in[last]
    for i in range(last):
        c.t[last * c.stride + c.column_in[i]] = 0.0


cdef inline bint _sweep_in(Chain* c, Py_ssize_t j) noexcept nogil:
    """As `_turn_in`. A column that is nearly spanned, but not quite, is more than G can take."""
    cdef Swept* s = &c.swept
    if s.squares[j] <= LEAST_SQUARE:
        refine(s, j)
    if s.squares[j] <= c.floor[j] * c.floor[j]:
        return False
    s.trusted &= s.squares[j] > LEAST_SQUARE and c.rank < c.rows
    if s.trusted:
        sweep_in(s, j)
    return s.trusted


cdef inline void _add_column(Chain* c, Py_ssize_t j) noexcept nogil:
    cdef bint is_new = _sweep_in(c, j) if c.is_swept else _turn_in(c, j)
    c.spanned += (not is_new) - (c.slot_of[j] == SPANNED)
    c.slot_of[j] = c.rank if is_new else SPANNED
    c.rank += is_new


cdef inline void _drop_column(Chain* c, Py_ssize_t j) noexcept nogil:
    cdef int slot = c.slot_of[j]
    if slot == SPANNED:
        c.spanned -= 1
    else:
        if c.is_swept:
            sweep_out(&c.swept, slot)
        else:
            _turn_out(c, slot)
        c.rank -= 1
        c.slot_of[c.column_in[slot]] = slot
    c.slot_of[j] = OUT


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


cdef inline void _rebuild(Chain* c) noexcept nogil:
    """Build the state afresh, which clears all rounding."""
    cdef Py_ssize_t i, j
    if c.is_swept:
        empty(&c.swept)
    else:
        for j in range(c.columns + 1):
            for i in range(c.rows):
                c.t[i * c.stride + j] = c.root[j * c.rows + i]
        memset(c.low, 0, 2 * c.stride * sizeof(double))
        _add_sums(c.t, c.stride, c.rows, c.t + c.columns, c.stride, c.stride, c.low,
                  c.low + c.stride)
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


cdef inline bint _has_a_part(const Chain* c, Py_ssize_t term) noexcept nogil:
    """Whether a term that is in has a spanned column, or helps to span one."""
    cdef Py_ssize_t i, j, own
    for i in range(c.size):
        for j in range(c.starts[c.members[i]], c.starts[c.members[i] + 1]):
            if c.slot_of[j] != SPANNED:
                continue
            if c.members[i] == term:
                return True
            regress(<Swept*>&c.swept, j)
            for own in range(c.starts[term], c.starts[term + 1]):
                if c.slot_of[own] < 0 or fabs(c.swept.weights[c.slot_of[own]]) > 1e-7:
                    return True
    return False


cdef inline void _swept_wide_changes(Chain* c) noexcept nogil:
    """Terms of several columns are swept only while none of those takes part in a dependence."""
    cdef Swept* s = &c.swept
    cdef const double* block = s.blocks
    cdef int wide, term, first, width
    for wide in range(s.n_wide):
        first, width = s.wide_first[wide], s.wide_width[wide]
        term = c.term_of[first]
        if c.inside[term] and c.spanned and _has_a_part(c, term):
            s.trusted = False
        elif c.blocked[term] or (c.size >= c.max_size and not c.inside[term]):
            c.change[term], c.ranks[term] = 0.0, c.rank
        elif c.inside[term]:
            c.change[term] = -loss_of_slots(s, c.slot_of + first, width)
            c.ranks[term] = c.rank - width
        else:
            c.change[term], c.ranks[term] = gain_of_block(s, first, width, block), c.rank + width
        block += width * width


cdef inline void _swept_changes(Chain* c) noexcept nogil:
    """Column j would add products[j]² / squares[j], and a slot's would take estimate² / H away."""
    cdef Swept* s = &c.swept
    cdef Py_ssize_t j, slot, term
    cdef double least
    c.explained, c.rss = max(s.explained, 0.0) if c.rank else 0.0, s.squares[c.columns]
    if c.plain:
        _single_gains(s.squares, s.products, c.floor, c.n_terms, c.rank, c.change, c.ranks)
    else:
        for term in range(c.n_terms):
            j = c.starts[term]
            _single_gains(s.squares + j, s.products + j, c.floor + j, 1, c.rank, c.change + term,
                          c.ranks + term)
    for slot in range(c.rank):
        term = c.term_of[c.column_in[slot]]
        c.change[term] = -s.estimate[slot] * s.estimate[slot] / s.inverse[slot * s.slots + slot]
        c.ranks[term] = c.rank - 1
    if not c.plain:
        _swept_wide_changes(c)
    if not c.spanned or not s.trusted:
        return
    # Nothing is lost with a column whose place a spanned one would take.
    for term in range(c.size):
        j = c.starts[c.members[term]]
        if c.slot_of[j] == SPANNED:
            regress(s, j)
            least = max(LEAST_SQUARE, c.floor[j] * c.floor[j])
            for slot in range(c.rank):
                if s.weights[slot] * s.weights[slot] > least * s.inverse[slot * s.slots + slot]:
                    c.change[c.term_of[c.column_in[slot]]] = 0.0
                    c.ranks[c.term_of[c.column_in[slot]]] = c.rank


cdef inline void _turned_changes(Chain* c) noexcept nogil:
    """A column of residual x would add (x'y)² / x'x, and one of dual d take (d'y)² / d'd away."""
    cdef Py_ssize_t i, j, term, n_terms = c.n_terms, padded = (c.rank + 7) & ~7
    cdef double* squares = c.residual_sums
    cdef double* products = squares + c.stride
    cdef double* dual_products = c.dual_sums + padded
    cdef double* change = c.change
    cdef bint full = c.size >= c.max_size
    memcpy(squares, c.low, 2 * c.stride * sizeof(double))
    _add_sums(c.t + c.rank * c.stride, c.stride, c.split - c.rank,
              c.t + c.rank * c.stride + c.columns, c.stride, c.stride, squares, products)
    c.explained, c.rss = 0.0, squares[c.columns]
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
        c.explained += c.vector[i] * c.vector[i]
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


cdef inline void _find_changes(Chain* c) noexcept nogil:
    """Fill in `change` and `ranks`: by sweeping if it keeps its digits, and else by turning."""
    while True:
        if c.needs_restoring or (c.is_swept and c.swept.has_drifted):
            _rebuild(c)
        if not c.is_swept:
            _turned_changes(c)
            return
        check_digits(&c.swept)
        if c.swept.trusted:
            _swept_changes(c)
        if c.swept.trusted and not c.swept.has_drifted:
            return
        c.is_swept, c.needs_restoring = False, True


cdef inline void _look_up(Chain* c, Py_ssize_t count, const double* change, const int* ranks,
                          double* log_bf) noexcept nogil:
    """The log Bayes factors of models with these ranks, whose explained sums differ by `change`."""
    cdef double explained = c.explained, rss = c.rss
    cdef double least = c.floor[c.columns] * c.floor[c.columns]
    cdef double* f2 = c.f2
    cdef Py_ssize_t i
    for i in range(count):
        f2[i] = max(explained + change[i], 0.0) / max(rss - change[i], least)
    c.lookup.evaluate(c.lookup.tables, count, ranks, f2, log_bf, NULL, NULL)


cdef inline Py_ssize_t _list_others(Chain* c, int rank, double reach) noexcept nogil:
    """List in `others` the models that lack this rank or a change from 0 to `reach`; count them."""
    cdef Py_ssize_t term, block, count = 0, n_models = c.n_terms + 1
    cdef const double* change = c.change
    cdef const int* ranks = c.ranks
    cdef unsigned char* is_other = c.is_other
    cdef uint64_t eight
    for term in range(n_models):
        is_other[term] = (ranks[term] != rank) | (change[term] > reach) | (change[term] <= 0.0)
    for block in range((n_models + 7) >> 3):
        memcpy(&eight, is_other + 8 * block, 8)
        if eight:
            for term in range(8 * block, 8 * block + 8):
                c.others[count] = <int>term
                count += is_other[term]
    return count


cdef inline bint _interpolate(Chain* c) noexcept nogil:
    """Fill in `log_bf` with few look-ups, and say whether that was accurate to about 1e-7.

    Nearly every term would add 1 to the rank, and have a t² below 12. Their log Bayes factors are
    one smooth function of `change`, so a polynomial through its values at a few nodes serves.
    """
    cdef Py_ssize_t i, j, term, count
    cdef int rank = min(c.rank + 1, c.max_rank)
    cdef double x, value, reach = c.rss * min(12.0 / (c.df - c.rank), 0.1), scale = 2.0 / reach
    cdef double powers[NODES]
    cdef const double* change = c.change
    cdef const int* ranks = c.ranks
    cdef double* log_bf = c.log_bf
    cdef int* others = c.others
    count = _list_others(c, rank, reach)
    for i in range(count):
        c.other_change[i], c.other_ranks[i] = change[others[i]], ranks[others[i]]
    for i in range(NODES):
        c.other_change[count + i], c.other_ranks[count + i] = 0.5 * reach * (1.0 + NODE[i]), rank
    _look_up(c, count + NODES, c.other_change, c.other_ranks, c.other_log_bf)
    for j in range(NODES):
        powers[j] = 0.0
    for i in range(NODES):
        value = c.other_log_bf[count + i] - c.other_log_bf[count]
        for j in range(NODES):
            powers[j] += value * LAGRANGE[i][j]
    powers[0] += c.other_log_bf[count]
    # The last coefficient as a Chebyshev series is 2⁻⁶ of this one.
    if not fabs(powers[NODES - 1]) < 64e-7:
        return False
    for term in range(c.n_terms):
        x, value = change[term] * scale - 1.0, powers[NODES - 1]
        for j in range(NODES - 2, -1, -1):
            value = value * x + powers[j]
        log_bf[term] = value
    for i in range(count):
        log_bf[others[i]] = c.other_log_bf[i]
    return True


cdef inline void _fit_neighbours(Chain* c) noexcept nogil:
    """Fill in the Bayes factor of each model that is one term away, and of this one."""
    cdef Py_ssize_t term, n_terms = c.n_terms
    cdef int max_rank = c.max_rank
    cdef bint full = c.size >= c.max_size
    _find_changes(c)
    c.change[n_terms], c.ranks[n_terms] = 0.0, c.rank
    for term in range(n_terms + 1):
        c.too_large[term] = full | (c.ranks[term] > max_rank)
        c.ranks[term] = min(c.ranks[term], max_rank)
    if n_terms < 2 * c.size + 8 * NODES or not _interpolate(c):
        _look_up(c, n_terms + 1, c.change, c.ranks, c.log_bf)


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
    cdef double root, small, share, top = 0.0, unit = 1.0
    cdef const double* least = c.least_rate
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
        leaving[term] = max(root, least[term]) if odds[term] > 0.0 else 1.0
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


cdef enum:
    # The rows of Record.totals. Each is a sum over the steps, and t is a step's holding time.
    TIME_IN = 0       # t times the term's conditional chance of being in
    TIME_OUT = 1      # and of being out
    MOVES = 2         # the chance that this term is the next to move
    EXITS = 3         # the same, over the steps at which it is in
    STAY = 4          # t, over those steps
    DOUBT = 5         # t times the chance of being out, over those steps
    FORCED = 6        # how often it left while ESSENTIAL
    ESCAPES = 7       # the chance that the step after that did not bring it back
    TOTALS = 8


cdef struct Record:
    double time
    Py_ssize_t turned   # the steps that could not be swept
    double* totals
    # First one model for each window of `every` steps, and then the notable ones.
    int* models       # terms counted from 1, so that untouched memory is padding
    int* sizes
    unsigned char* chances   # for each window's model, every term's conditional chance in 255ths
    double* weights   # for each model: its window's holding time, or 0; and its log weight
    uint64_t* keys
    uint64_t* seen    # 1 + the keys of some notable models
    Py_ssize_t every, capacity, length, count
    double threshold


cdef inline void _tally(const Chain* c, Record* record, double held, double total) noexcept nogil:
    cdef Py_ssize_t i, term, padded = (c.n_terms + 7) & ~7
    cdef double* totals = record.totals
    cdef double per_move = 1.0 / total
    record.time += held
    subtract(totals + TIME_IN * padded, -held, c.chances, 2 * padded)
    subtract(totals + MOVES * padded, -per_move, c.rate, padded)
    for i in range(c.size):
        term = c.members[i]
        totals[EXITS * padded + term] += per_move * c.rate[term]
        totals[STAY * padded + term] += held
        totals[DOUBT * padded + term] += held * c.chances[padded + term]


cdef inline void _write(const Chain* c, Record* record, Py_ssize_t row) noexcept nogil:
    cdef int* model = record.models + row * record.length
    cdef Py_ssize_t i
    for i in range(c.size):
        model[i] = c.members[i] + 1
    for i in range(c.size, record.sizes[row]):
        model[i] = 0
    record.sizes[row], record.keys[row], record.weights[2 * row + 1] = c.size, c.key, c.log_weight


cdef inline void _remember(const Chain* c, Record* record, Py_ssize_t window, double held,
                           double uniform) noexcept nogil:
    """Each step stands for its window with a chance that is its share of the window's time."""
    cdef uint64_t* seen = record.seen + (c.key >> (64 - SEEN_BITS))
    cdef Py_ssize_t term, n_terms = c.n_terms
    cdef const double* chances = c.chances
    cdef unsigned char* rounded = record.chances + window * n_terms
    record.weights[2 * window] += held
    if uniform * record.weights[2 * window] <= held:
        _write(c, record, window)
        for term in range(n_terms):
            rounded[term] = <unsigned char><int>(255.0 * chances[term] + 0.5)
    if (c.log_weight > record.threshold and seen[0] != c.key + 1
            and record.count < record.capacity):
        seen[0] = c.key + 1
        _write(c, record, record.count)
        record.count += 1


cdef inline Py_ssize_t _next_term(const Chain* c, double draw) noexcept nogil:
    """The term at which the running total of the rates passes `draw`."""
    cdef Py_ssize_t term, block = 0
    while block < (c.n_terms - 1) >> 3 and draw >= c.block_rate[block]:
        draw -= c.block_rate[block]
        block += 1
    term = 8 * block
    while term < 8 * block + 7 and draw >= c.rate[term]:
        draw -= c.rate[term]
        term += 1
    # Rounding may leave the draw just past the last term that can move.
    while term > 0 and c.rate[term] == 0.0:
        term -= 1
    return term


cdef dispatched _run(Chain* c, const double* uniforms, Py_ssize_t steps,
                     Record* record) noexcept nogil:
    cdef Py_ssize_t step, term, padded = (c.n_terms + 7) & ~7
    cdef Py_ssize_t forced = -1
    cdef double total, held
    for step in range(steps):
        c.needs_restoring |= step & 4095 == 0
        _fit_neighbours(c)
        _weigh_neighbours(c)
        held = _rates(c, c.chances, c.chances + padded)
        total = _total(c.rate, padded >> 3, c.block_rate)
        held /= total
        _tally(c, record, held, total)
        record.turned += not c.is_swept
        _remember(c, record, step // record.every, held, uniforms[2 * step])
        if forced >= 0:
            record.totals[FORCED * padded + forced] += 1.0
            record.totals[ESCAPES * padded + forced] += 1.0 - c.rate[forced] / total
        term = _next_term(c, total * uniforms[2 * step + 1])
        forced = term if c.inside[term] and c.odds[term] > ESSENTIAL else -1
        if c.rate[term] > 0.0:
            _flip(c, <int>term)


cdef class Sampler:
    """The memory in which any chain of one problem runs. For one thread at a time.

    `root` has the columns and then the outcome, each of length 1 or 0. `gram` is None, or root'root
    with its rows padded with zeros to a multiple of 8. `margins` is (starts, terms): the terms that
    each term needs. `tables` covers the ranks up to `max_rank`, and `df` is the null's.

    A model's log prior is log_size_prior[its size] plus its terms' `logits`. Each order that
    `log_order_prior` has, if any, adds logs[0, k] + logs[1, e - k] - logs[2, e], where e of that
    order's terms have all their margins in the model, and k of those are in it.
    """

    cdef Chain chain
    cdef list held

    def __init__(self, const double[::1, :] root, gram, const double[::1] floor,
                 const int[::1] starts, margins, const int[::1] orders, const double[::1] logits,
                 const double[::1] log_size_prior, const double[:, :, ::1] log_order_prior,
                 int max_size, int max_rank, double df, tables):
        cdef Chain* c = &self.chain
        self.held = [root, floor, starts, orders, logits, log_size_prior, log_order_prior, tables]
        c.rows, c.columns = root.shape[0], floor.shape[0] - 1
        c.stride = (c.columns + 8) & ~7
        c.n_terms, c.n_orders = starts.shape[0] - 1, log_order_prior.shape[0]
        require_starts(starts, c.columns, 1)
        require(c.rows > 0 and root.shape[1] == c.columns + 1, "root must have floor's columns")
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
        c.df, c.lookup = df, lookup_of(tables, min(max_rank, c.columns), False)
        c.slots = (min(c.rows, c.columns) + 15) & ~7
        cdef Py_ssize_t span = max(c.stride, c.rows, c.slots, c.n_orders) + 8 + NODES
        c.t, c.dual = self._doubles(c.rows * c.stride), self._doubles(c.slots * c.slots)
        c.small = self._doubles(max(c.rows, np.diff(starts).max()) * (c.columns + 1))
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
        c.is_other = <unsigned char*>self._ints(zeros)
        c.others, c.other_ranks = self._ints(zeros), self._ints(zeros)
        c.other_change, c.other_log_bf = self._doubles(span), self._doubles(span)
        c.least_rate = self._doubles(span)
        self._prepare_sweeps(np.asarray(root), gram, np.asarray(starts), span)

    cdef _prepare_sweeps(self, root, const double[:, ::1] gram, starts, Py_ssize_t span):
        cdef Chain* c = &self.chain
        cdef Swept* s = &c.swept
        s.rows, s.columns, s.stride, s.slots = c.rows, c.columns, c.stride, c.slots
        s.root, s.floor, s.column_in = c.root, c.floor, c.column_in
        s.vector, s.small, s.pivots = c.vector, c.small, c.pivots
        if gram is None:
            s.capacity = min(c.columns + 1, max(c.rows + 2, GRAM_VALUES // c.stride))
            s.gram = self._doubles(s.capacity * c.stride)
            s.row_of = self._ints(np.full(c.columns + 1, -1))
            s.column_at = self._ints(np.full(s.capacity, -1))
        else:
            require(gram.shape[0] == c.columns + 1 and gram.shape[1] == c.stride,
                    "gram must match root's columns, with its rows padded to a multiple of 8")
            self.held.append(gram)
            s.gram, s.row_of = <double*>&gram[0, 0], self._ints(np.arange(c.columns + 1))
        s.first_squares = self._copy(np.einsum("ij,ij->j", root, root))
        widths = np.diff(starts)
        firsts, wide = starts[: c.n_terms][widths > 1], widths[widths > 1]
        parts = [root[:, first : first + width] for first, width in zip(firsts, wide)]
        blocks = np.concatenate([(part.T @ part).ravel() for part in parts] + [[0.0]])
        c.term_of = self._ints(np.repeat(np.arange(c.n_terms), widths))
        s.n_wide, s.wide_first, s.wide_width = len(wide), self._ints(firsts), self._ints(wide)
        s.block_values = len(blocks)
        s.first_blocks, s.blocks = self._copy(blocks), self._copy(blocks)
        s.inverse, s.estimate = self._doubles(c.slots * c.slots), self._doubles(span)
        s.squares, s.products = self._doubles(span), self._doubles(span)
        s.is_spanned, s.weights = self._doubles(span), self._doubles(span)
        s.combined = self._doubles(span)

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

    cdef double* _copy(self, const double[::1] values) except NULL:
        cdef double* memory = self._doubles(values.shape[0] + 8)
        memcpy(memory, &values[0], values.shape[0] * sizeof(double))
        return memory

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
        c.is_swept = c.swept.trusted = True
        for i in range(c.n_terms):
            c.inside[i], c.blocked[i] = 0, c.parent_starts[i + 1] - c.parent_starts[i]
        for i in range(start.shape[0]):
            require(not c.inside[start[i]], "start has a term twice")
            _note(c, start[i], 1)
        for i in range(start.shape[0]):
            for j in range(c.parent_starts[start[i]], c.parent_starts[start[i] + 1]):
                require(c.inside[c.parents[j]], "start lacks a margin of one of its terms")

    def run(self, const int[::1] start, const double[:, ::1] uniforms,
            const double[::1] least_rate, Py_ssize_t every, double threshold, Py_ssize_t notable):
        """Take a step for each pair of uniform draws, from the model whose terms are `start`.

        Returns the last model; the number of steps that turned the root; the total holding time;
        Record.totals; models padded with -1, their keys, and their holding times and log weights;
        and Record.chances. One model stands for each `every` steps, and the rest, of time 0, exceed
        `threshold`. `least_rate` has each term's.
        """
        cdef Chain* c = &self.chain
        cdef Record record
        cdef Py_ssize_t i, steps = uniforms.shape[0], padded = (c.n_terms + 7) & ~7
        require(steps > 0 and uniforms.shape[1] == 2, "uniforms must be one or more pairs")
        require(every > 0 and notable >= 0, "every must be 1 or more, and notable 0 or more")
        require(least_rate.shape[0] == c.n_terms, "least_rate must have an entry for each term")
        memcpy(c.least_rate, &least_rate[0], c.n_terms * sizeof(double))
        self._start_from(start)
        record.every, record.threshold, record.time, record.turned = every, threshold, 0.0, 0
        record.count = (steps + every - 1) // every
        record.capacity, record.length = record.count + notable, max(c.max_size, 1)
        totals, weights = np.zeros((TOTALS, padded)), np.zeros((record.capacity, 2))
        models = np.zeros((record.capacity, record.length), np.intc)
        sizes, keys = np.zeros(record.capacity, np.intc), np.zeros(record.capacity, np.uint64)
        chances = np.zeros((record.count, c.n_terms), np.uint8)
        cdef unsigned char[:, ::1] chance_view = chances
        cdef double[:, ::1] total_view = totals, weight_view = weights
        cdef int[:, ::1] model_view = models
        cdef int[::1] size_view = sizes
        cdef uint64_t[::1] key_view = keys, seen = np.zeros(1 << SEEN_BITS, np.uint64)
        record.totals, record.weights = &total_view[0, 0], &weight_view[0, 0]
        record.models, record.sizes = &model_view[0, 0], &size_view[0]
        record.keys, record.seen, record.chances = &key_view[0], &seen[0], &chance_view[0, 0]
        with nogil:
            _run(c, &uniforms[0, 0], steps, &record)
        last = np.array([c.members[i] for i in range(c.size)], np.intc)
        recorded = models[: record.count, : max(sizes.max(), 1)] - 1
        return (last, record.turned, record.time, totals[:, : c.n_terms], recorded,
                keys[: record.count], weights[: record.count], chances)
