"""Every subset of some terms, by a walk over the tree of in-or-out decisions.

A node holds the triangular factor of the undecided columns and y, with the included ones
projected out; its last entry is kept squared, as the residual sum of squares of the fullest model
below. Including a column drops the first row; excluding it rotates that row away. No step
is ever undone, so rounding cannot build up. On the way back, each node turns its children's
posterior means and covariances into its own. Nodes of one depth go through in batches, a node to
a vector lane, and nearly all of them have only a column or two left.
"""

from libc.math cimport fabs, log, sqrt
from libc.stdint cimport int64_t, uint64_t

from dispatch cimport aligned, dispatched, unaliased
from lookup cimport Lookup, lookup_of
from terms cimport require, require_within
from vecmath cimport bits_of, from_bits, vexp, vlog

import numpy as np

cdef enum:
    BATCH = 64
    LANES = 2 * BATCH + 8     # holds a batch's children, off a power of two for the cache's sake
    MAX_COLUMNS = 64

MOST_COLUMNS = MAX_COLUMNS
# The log weight of a subtree that has no model in it.
cdef double NOTHING = -1e300
cdef double ZEROS[BATCH]
cdef double TWO_52 = 2.0 ** 52

ctypedef double Row[LANES]


cdef struct Rows:
    # Going down. `triangle` has a Row for each entry, packed by columns; the others are one Row.
    Row* triangle
    Row* explained
    Row* log_prior
    Row* rank
    # Coming up. `_line_up` needs the Rows from `scale` to `end` to be consecutive.
    # The subtree weighs mass * exp(scale). `mean` and `cov` are of
    # the undecided coefficients and then g / (1 + g), and `noise` is their sampling variance.
    Row* scale
    Row* mass
    Row* noise
    Row* mean
    Row* cov
    Row* size
    Row* inclusion
    Row* end
    # Totals over all nodes, by lane: the weight without this column, with it, and with it and each
    # later one. The first is over exp(reference[0]), and the others over exp(reference[1]).
    Row* totals


cdef struct Level:
    # The loops take a copy of this, which the compiler then knows that they leave unchanged.
    Rows rows
    double reference[2]
    # Each node's terms as bits, their number, and the node's place in Walk.log_count_prior.
    uint64_t chosen[LANES]
    int size[LANES]
    int place[LANES]
    # The column decided here: whether it is the first of its term, and of its term's order.
    bint leads, opens_order
    int order
    double floor, logit
    uint64_t bit, margins


cdef struct Pool:
    double* keys
    uint64_t* models
    Py_ssize_t size


cdef struct Walk:
    Level levels[MAX_COLUMNS + 1]
    int columns, n_terms, max_size, max_rank
    uint64_t fixed, prefix
    double rss_floor, noise_factor
    const double* log_count_prior     # by order, terms eligible, and terms in; see Walker
    Lookup* lookup
    Pool best, sampled
    Row* scratch


cdef struct Split:
    # Children are laid out as those that exclude the column, those to which it adds nothing, and
    # those that gain it. `simple` says that every node has just the first kind and the last.
    bint simple
    int excluded, dropped, total
    int parent[LANES]
    int child[LANES]
    double inverse[BATCH]


cdef inline int _at(int row, int column) noexcept nogil:
    return column * (column + 1) // 2 + row


cdef inline void _offer(Pool* pool, double key, uint64_t model) noexcept nogil:
    """Keep the largest keys, in a heap that has the smallest first."""
    cdef Py_ssize_t place = 0, child = 1
    if key <= pool.keys[0]:
        return
    while child < pool.size:
        child += child + 1 < pool.size and pool.keys[child + 1] < pool.keys[child]
        if pool.keys[child] >= key:
            break
        pool.keys[place], pool.models[place] = pool.keys[child], pool.models[child]
        place, child = child, 2 * child + 1
    pool.keys[place], pool.models[place] = key, model


cdef inline double _uniform(uint64_t model) noexcept nogil:
    """A number in (0, 1) that is fixed for each model, and looks random from one to the next."""
    cdef uint64_t x = (model + 1) * <uint64_t>0x9e3779b97f4a7c15
    x = (x ^ (x >> 32)) * <uint64_t>0xd6e8feb86659fd93
    return from_bits(bits_of(1.0) | (x >> 12) | 1) - 1.0


cdef inline double _log_at_least(double x) noexcept nogil:
    """A bound on log x for x below 1, from its exponent alone."""
    return 0.7 * (from_bits(bits_of(TWO_52) | bits_of(x) >> 52) - (TWO_52 + 1023))


cdef dispatched _leaves(Walk* walk, int count) noexcept nogil:
    cdef Rows leaf = walk.levels[walk.columns].rows
    cdef const uint64_t* chosen = walk.levels[walk.columns].chosen
    cdef double f2[LANES]
    cdef double weight[LANES]
    cdef double u[LANES]
    cdef double uu[LANES]
    cdef double key[LANES]
    cdef int rank[LANES]
    cdef double floor = walk.rss_floor, factor = walk.noise_factor
    cdef double best = walk.best.keys[0], sampled = walk.sampled.keys[0]
    cdef int64_t wanted = 0
    cdef int i
    for i in range(count):
        f2[i] = leaf.explained[0][i] / max(leaf.triangle[0][i], floor)
        rank[i] = <int>leaf.rank[0][i]
    walk.lookup.evaluate(walk.lookup.tables, count, rank, f2, weight, u, uu)
    for i in range(count):
        weight[i] += leaf.log_prior[0][i]
        wanted += (weight[i] > best) | (weight[i] - _log_at_least(_uniform(chosen[i])) > sampled)
    if wanted:
        for i in range(count):
            key[i] = weight[i] - vlog(_uniform(chosen[i]))
        for i in range(count):
            _offer(&walk.best, weight[i], chosen[i])
            _offer(&walk.sampled, key[i], chosen[i])
    for i in range(count):
        leaf.scale[0][i] = weight[i]
        leaf.mass[0][i] = 1.0
        leaf.noise[0][i] = factor * (u[i] - uu[i] + (1.0 - 2.0 * u[i] + uu[i]) / (1.0 + f2[i]))
        leaf.mean[0][i] = 1.0 - u[i]
        leaf.cov[0][i] = uu[i] - u[i] * u[i]
        leaf.size[0][i] = 1.0


cdef inline void _classify(const Walk* walk, const Level* here, int first, int count,
                           Split* split) noexcept nogil:
    """Find which children each node has. Bits 0, 1 and 2 of `kinds` are Split's three kinds."""
    cdef int kinds[BATCH]
    cdef const double* pivots = here.rows.triangle[0] + first
    cdef const double* ranks = here.rows.rank[0] + first
    cdef double pivot, max_rank = walk.max_rank
    cdef uint64_t chosen, bit = here.bit, margins = here.margins
    cdef int i, kind, everywhere = 7
    cdef bint out, may_in, gains
    cdef bint only_in = (walk.fixed & walk.prefix & bit) != 0
    cdef bint may_enter = here.leads and (walk.fixed & ~walk.prefix & bit) == 0
    for i in range(count):
        chosen, pivot = here.chosen[first + i], pivots[i]
        gains = fabs(pivot) > here.floor
        may_in = ((chosen & margins) == margins) & (here.size[first + i] < walk.max_size)
        may_in = (may_in & may_enter) | ((chosen & bit) != 0)
        may_in &= (not gains) | (ranks[i] < max_rank)
        out = ((chosen & bit) == 0) & (not only_in)
        split.inverse[i] = 1.0 / pivot if gains else 0.0
        kinds[i] = out + (may_in << (1 + gains))
        everywhere &= kinds[i]
    split.simple = everywhere == 5
    split.excluded = split.dropped = count
    split.total = 2 * count
    if split.simple:
        return
    split.total = 0
    for i in range(2 * count):
        split.child[i] = -1
    for kind in range(3):
        for i in range(count):
            if kinds[i] >> kind & 1:
                split.parent[split.total] = i
                split.child[i + (count if kind else 0)] = split.total
                split.total += 1
        if kind == 0:
            split.excluded = split.total
        elif kind == 1:
            split.dropped = split.total


ctypedef fused Value:
    double
    int
    uint64_t


cdef inline void _inherit(Value* child, const Value* parent, const Split* split,
                          int count) noexcept nogil:
    cdef int i
    if split.simple:
        for i in range(count):
            child[i] = parent[i]
        for i in range(count):
            child[count + i] = parent[i]
    else:
        for i in range(split.total):
            child[i] = parent[split.parent[i]]


cdef inline void _inherit_row(unaliased child, const double* parent, const Split* split,
                              int count) noexcept nogil:
    """`unaliased` spares the copies of the triangle their overlap checks."""
    _inherit[double](child, parent, split, count)


cdef inline void _open_order(Walk* walk, int depth, int count) noexcept nogil:
    """Count each node's eligible terms of the order that starts here, with none of them in yet."""
    cdef Level* level = &walk.levels[depth]
    cdef Level* later
    cdef int i, column, side = walk.n_terms + 1
    for i in range(count):
        level.place[i] = level.order * side * side
    for column in range(depth, walk.columns):
        later = &walk.levels[column]
        if later.leads and later.order == level.order:
            for i in range(count):
                level.place[i] += side * ((level.chosen[i] & later.margins) == later.margins)
    for i in range(count):
        level.rows.log_prior[0][i] += walk.log_count_prior[level.place[i]]


cdef inline void _rotate(unaliased row, unaliased carried, const double* cosine, const double* sine,
                         int count) noexcept nogil:
    cdef double a, b
    cdef int i
    for i in range(count):
        a, b = carried[i], row[i]
        row[i] = cosine[i] * a + sine[i] * b
        carried[i] = cosine[i] * b - sine[i] * a


cdef inline void _branch(Walk* walk, int depth, int first, int count, Split* split) noexcept nogil:
    """Make the children of some nodes. Givens rotations fold an excluded column's row away."""
    cdef Level* level = &walk.levels[depth]
    cdef Level* child = level + 1
    cdef Rows here = level.rows, below = child.rows
    cdef Row* carried = walk.scratch
    cdef double cosine[LANES]
    cdef double sine[LANES]
    cdef double* diagonal
    cdef const double* prior = walk.log_count_prior
    cdef double a, b, length, inverse
    cdef int i, row, column, place, width = walk.columns - depth
    cdef uint64_t bit = level.bit
    for column in range(width):
        _inherit_row(carried[column], here.triangle[_at(0, column + 1)] + first, split, count)
        for row in range(column + 1):
            _inherit_row(below.triangle[_at(row, column)],
                         here.triangle[_at(row + 1, column + 1)] + first, split, count)
    _inherit_row(below.explained[0], here.explained[0] + first, split, count)
    _inherit_row(below.log_prior[0], here.log_prior[0] + first, split, count)
    _inherit_row(below.rank[0], here.rank[0] + first, split, count)
    _inherit[uint64_t](child.chosen, &level.chosen[first], split, count)
    _inherit[int](child.size, &level.size[first], split, count)
    _inherit[int](child.place, &level.place[first], split, count)
    if level.leads:
        for i in range(split.excluded, split.total):
            place = child.place[i]
            below.log_prior[0][i] += level.logit + (prior[place + 1] - prior[place])
        for i in range(split.excluded, split.total):
            child.chosen[i] |= bit
            child.size[i] += 1
            child.place[i] += 1
    if child.opens_order:
        _open_order(walk, depth + 1, split.total)
    for i in range(split.dropped, split.total):
        below.explained[0][i] += carried[width - 1][i] * carried[width - 1][i]
        below.rank[0][i] += 1.0
    for row in range(width - 1):
        diagonal = below.triangle[_at(row, row)]
        for i in range(split.dropped):
            a, b = carried[row][i], diagonal[i]
            length = sqrt(a * a + b * b)
            diagonal[i] = length
            inverse = 1.0 / length
            cosine[i] = a * inverse if length > 0.0 else 1.0
            sine[i] = b * inverse if length > 0.0 else 0.0
        for column in range(row + 1, width):
            _rotate(below.triangle[_at(row, column)], carried[column], cosine, sine, split.dropped)
    _add_product(below.triangle[_at(width - 1, width - 1)], carried[width - 1], carried[width - 1],
                 split.dropped)


cdef dispatched _descend(Walk* walk, int depth, int first, int count, Split* split) noexcept nogil:
    cdef Split whole
    _classify(walk, &walk.levels[depth], first, count, split)
    if split.simple and count == BATCH:
        # With constant counts the loops unroll, and need no remainders.
        whole.simple, whole.excluded, whole.dropped, whole.total = True, BATCH, BATCH, 2 * BATCH
        _branch(walk, depth, first, BATCH, &whole)
    else:
        _branch(walk, depth, first, count, split)


cdef inline void _line_up(Rows below, const Split* split, int count) noexcept nogil:
    """Put the excluding children first and the including ones after them, each in node order."""
    cdef double moved[LANES]
    cdef Row* row = below.scale
    cdef double absent = NOTHING
    cdef int i
    while row != below.end:
        for i in range(2 * count):
            moved[i] = row[0][split.child[i]] if split.child[i] >= 0 else absent
        for i in range(2 * count):
            row[0][i] = moved[i]
        row, absent = row + 1, 0.0


cdef inline void _tally(Level* here, int side, int rows, const double* scale, const double* mass,
                        unaliased weight, int count) noexcept nogil:
    """Add one side's children to the level's totals, and leave their weights in `weight`."""
    cdef Row* totals = here.rows.totals
    cdef double reference = here.reference[side], change
    cdef int64_t higher = 0
    cdef int i, row
    for i in range(count):
        higher += scale[i] > reference
    if higher:
        for i in range(count):
            reference = max(reference, scale[i])
        change = vexp(here.reference[side] - reference)
        here.reference[side] = reference
        for row in range(side, side + rows):
            for i in range(BATCH):
                totals[row][i] *= change
    for i in range(count):
        weight[i] = mass[i] * vexp(scale[i] - reference)
        totals[side][i] += weight[i]


cdef inline void _mix(unaliased out, const double* q, const double* without, const double* p,
                      const double* within, int count) noexcept nogil:
    cdef int i
    for i in range(count):
        out[i] = q[i] * without[i] + p[i] * within[i]


cdef inline void _add_product(unaliased out, const double* a, const double* b,
                              int count) noexcept nogil:
    cdef int i
    for i in range(count):
        out[i] += a[i] * b[i]


cdef inline void _mix_covariance(unaliased out, const double* q, const double* p,
                                 const double* children, const double* a, const double* b,
                                 int count) noexcept nogil:
    cdef int i
    for i in range(count):
        out[i] = q[i] * children[i] + p[i] * (children[count + i] + q[i] * a[i] * b[i])


cdef inline void _merge(Walk* walk, int depth, int width, int first, int count,
                        Split* split) noexcept nogil:
    """Merge each node's children: q and p are the chances that its column is out and in, so

    mean = q mean₀ + p mean₁,   cov = q cov₀ + p cov₁ + p q (mean₁ - mean₀)(mean₁ - mean₀)'.
    """
    cdef Level* level = &walk.levels[depth]
    cdef Rows here = level.rows, below = level[1].rows
    cdef int i, row, column, leads = level.leads
    cdef Row* slope = walk.scratch
    cdef Row* gap = slope + width
    cdef double p[BATCH]
    cdef double q[BATCH]
    cdef double weight[BATCH]
    cdef double own[BATCH]
    cdef double variance[BATCH]
    cdef double cross[BATCH]
    cdef double scale[BATCH]
    cdef double without, within, ratio, sign
    if not split.simple:
        _line_up(below, split, count)
    _tally(level, 0, 1, below.scale[0], below.mass[0], weight, count)
    _tally(level, 1, width, below.scale[0] + count, below.mass[0] + count, weight, count)
    for column in range(width - 1):
        _add_product(here.totals[2 + column], weight, below.inclusion[column] + count, count)
    for i in range(count):
        without, within = below.scale[0][i], below.scale[0][count + i]
        ratio = vexp(-fabs(within - without))
        scale[i] = max(without, within)
        q[i] = below.mass[0][i] * (ratio if within > without else 1.0)
        p[i] = below.mass[0][count + i] * (1.0 if within > without else ratio)
    for i in range(count):
        here.scale[0][first + i] = scale[i]
        here.mass[0][first + i] = p[i] + q[i]
        ratio = 1.0 / (p[i] + q[i] + 1e-300)
        p[i], q[i] = p[i] * ratio, q[i] * ratio
    # The new coefficient is the sum of slope times the others and g / (1 + g), plus its own noise.
    for i in range(count):
        own[i] = 0.0
        variance[i] = below.noise[0][count + i] * split.inverse[i] * split.inverse[i]
    for column in range(width):
        sign = 1.0 if column == width - 1 else -1.0
        for i in range(count):
            cross[i] = sign * split.inverse[i] * here.triangle[_at(0, column + 1)][first + i]
            own[i] += cross[i] * below.mean[column][count + i]
            slope[column][i] = cross[i]
        for i in range(count):
            gap[column][i] = below.mean[column][count + i] - below.mean[column][i]
    for column in range(width):
        for i in range(count):
            cross[i] = 0.0
        for row in range(width):
            _add_product(cross, slope[row], below.cov[_at(min(row, column), max(row, column))]
                         + count, count)
        for i in range(count):
            variance[i] += slope[column][i] * cross[i]
            cross[i] = p[i] * (cross[i] + q[i] * own[i] * gap[column][i])
        for i in range(count):
            here.cov[_at(0, column + 1)][first + i] = cross[i]
        for row in range(column + 1):
            _mix_covariance(here.cov[_at(row + 1, column + 1)] + first, q, p,
                            below.cov[_at(row, column)], gap[row], gap[column], count)
        _mix(here.mean[column + 1] + first, q, below.mean[column], p, below.mean[column] + count,
             count)
    for i in range(count):
        here.cov[0][first + i] = p[i] * (variance[i] + q[i] * own[i] * own[i])
    for i in range(count):
        here.mean[0][first + i] = p[i] * own[i]
    for i in range(count):
        here.inclusion[0][first + i] = p[i]
    _mix(here.noise[0] + first, q, below.noise[0], p, below.noise[0] + count, count)
    for column in range(width - 1):
        _mix(here.inclusion[column + 1] + first, q, below.inclusion[column], p,
             below.inclusion[column] + count, count)
    for row in range(width + 1):
        _mix(here.size[row] + first, q, &below.size[row][0] if row < width else &ZEROS[0], p,
             &below.size[row - leads][count] if 0 <= row - leads < width else &ZEROS[0], count)


cdef dispatched _ascend(Walk* walk, int depth, int first, int count, Split* split) noexcept nogil:
    cdef int width = walk.columns - depth
    if count != BATCH:
        _merge(walk, depth, width, first, count, split)
    elif width == 1:
        _merge(walk, depth, 1, first, BATCH, split)
    elif width == 2:
        _merge(walk, depth, 2, first, BATCH, split)
    else:
        _merge(walk, depth, width, first, BATCH, split)


cdef void _visit(Walk* walk, int depth, int first, int count) noexcept nogil:
    cdef Split split
    cdef int start = 0
    _descend(walk, depth, first, count, &split)
    if depth + 1 == walk.columns:
        _leaves(walk, split.total)
    else:
        while start < split.total:
            _visit(walk, depth + 1, start, min(<int>BATCH, split.total - start))
            start += BATCH
    _ascend(walk, depth, first, count, &split)


cdef Row* _carve(Rows* rows, Row* free, int width) noexcept:
    """Lay out the rows of a level whose triangle has this width, and return what is left."""
    rows.triangle = free
    rows.explained = rows.triangle + _at(0, width)
    rows.log_prior, rows.rank = rows.explained + 1, rows.explained + 2
    rows.scale = rows.explained + 3
    rows.mass, rows.noise, rows.mean = rows.scale + 1, rows.scale + 2, rows.scale + 3
    rows.cov = rows.mean + width
    rows.size = rows.cov + _at(0, width)
    rows.inclusion = rows.size + width
    rows.end = rows.totals = rows.inclusion + width - 1
    return rows.totals + width + 1


cdef class Walker:
    """The walk's memory, and the models that it has kept so far. For one thread at a time.

    `best` and `sampled` are each a pair of keys and models, a model being a bit for each term. The
    first keys are log weights, and the second those less the log of a uniform draw.

    `triangle` is the factor of the columns and then y. Terms must be sorted by `orders`, and follow
    their `margins`, which are bits too. A model's log prior is the sum of its terms' `logits` and,
    over the orders, of log_count_prior[order, terms with all their margins in, terms in].
    `tables` needs moments, and a table for each rank up to `max_rank`.
    """

    cdef Walk walk
    cdef tuple held
    cdef readonly tuple best, sampled

    def __init__(self, const double[:, :] triangle, const double[::1] floor, const int[::1] term_of,
                 const uint64_t[::1] margins, const int[::1] orders, const double[::1] logits,
                 const double[:, :, ::1] log_count_prior, int max_size, int max_rank,
                 double noise_factor, tables, Py_ssize_t best, Py_ssize_t sampled):
        cdef Walk* walk = &self.walk
        cdef Level* level
        cdef int depth, width, row, column, term
        cdef int columns = term_of.shape[0], n_terms = margins.shape[0]
        require(0 < n_terms <= columns <= MAX_COLUMNS, "the walk takes 1 to MOST_COLUMNS columns")
        require(triangle.shape[0] == triangle.shape[1] == floor.shape[0] == columns + 1,
                "triangle and floor must match the columns of term_of, and then y")
        require(orders.shape[0] == logits.shape[0] == n_terms,
                "margins, orders and logits must have an entry for each term")
        require(log_count_prior.shape[1] == log_count_prior.shape[2] == n_terms + 1,
                "log_count_prior must cover every count of terms")
        require_within(term_of, n_terms, "term_of")
        require_within(orders, log_count_prior.shape[0], "orders")
        require(min(max_size, max_rank) >= 0 and min(best, sampled) > 0,
                "max_size and max_rank must be 0 or more, and best and sampled 1 or more")
        rows = sum([width * width + 5 * width + 6 for width in range(1, columns + 2)])
        cdef double[::1] memory = np.zeros((rows + 2 * columns + 1) * LANES)
        cdef Row* free = <Row*>aligned(&memory[0])
        self.held = (memory, log_count_prior, tables)
        self.best, self.sampled = _pool(&walk.best, best), _pool(&walk.sampled, sampled)
        walk.columns, walk.n_terms = columns, n_terms
        walk.max_size, walk.max_rank = max_size, max_rank
        walk.rss_floor, walk.noise_factor = floor[columns] ** 2, noise_factor
        walk.log_count_prior = &log_count_prior[0, 0, 0]
        walk.lookup = lookup_of(tables, min(max_rank, columns), True)
        for depth in range(columns + 1):
            level, width = &walk.levels[depth], columns + 1 - depth
            free = _carve(&level.rows, free, width)
            if depth < columns:
                term = term_of[depth]
                level.floor, level.logit = floor[depth], logits[term]
                level.bit, level.margins = <uint64_t>1 << term, margins[term]
                level.order = orders[term]
                level.leads = depth == 0 or term != term_of[depth - 1]
                level.opens_order = depth == 0 or level.order != level[-1].order
                require(margins[term] < level.bit and (
                    depth == 0 or term >= term_of[depth - 1] and level.order >= level[-1].order
                ), "term_of and orders must be sorted, with margins before the terms they serve")
        walk.scratch = free
        for column in range(columns + 1):
            for row in range(column + 1):
                walk.levels[0].rows.triangle[_at(row, column)][0] = triangle[row, column]
        walk.levels[0].rows.triangle[_at(columns, columns)][0] = triangle[columns, columns] ** 2
        _open_order(walk, 0, 1)

    def run(self, uint64_t fixed, uint64_t prefix):
        """Walk the models that agree with `prefix` on the terms `fixed`.

        Returns, given those: the coefficients' means and variances and the law of the size; each
        column's log weight when out and when in; and the chance of each later one given it.
        """
        cdef Walk* walk = &self.walk
        cdef Level* level
        cdef int depth, row, i, columns = walk.columns
        cdef double total
        results = np.zeros((3, columns + 1)), np.zeros((2, columns)), np.zeros((columns, columns))
        cdef double[:, ::1] moments = results[0], logs = results[1], given = results[2]
        require(fixed >> 1 >> (walk.n_terms - 1) == 0 and prefix & ~fixed == 0,
                "fixed must be bits of terms, and prefix some of those bits")
        walk.fixed, walk.prefix = fixed, prefix
        with nogil:
            for depth in range(columns):
                walk.levels[depth].reference[0] = walk.levels[depth].reference[1] = 0.5 * NOTHING
            _visit(walk, 0, 0, 1)
            for depth in range(columns + 1):
                level = walk.levels
                moments[0, depth] = level.rows.mean[depth][0]
                moments[1, depth] = level.rows.cov[_at(depth, depth)][0]
                moments[2, depth] = level.rows.size[depth][0]
            for depth in range(columns):
                level = &walk.levels[depth]
                for row in range(columns + 1 - depth):
                    total = 0.0
                    for i in range(BATCH):
                        total += level.rows.totals[row][i]
                        level.rows.totals[row][i] = 0.0
                    if row < 2:
                        logs[row, depth] = level.reference[row] + log(total)
                    if row:
                        given[depth, depth + row - 1] = total
                total = given[depth, depth]
                if total > 0.0:
                    for row in range(depth, columns):
                        given[depth, row] /= total
        return results


cdef tuple _pool(Pool* pool, Py_ssize_t size):
    arrays = np.full(size, -np.inf), np.zeros(size, np.uint64)
    cdef double[::1] keys = arrays[0]
    cdef uint64_t[::1] models = arrays[1]
    pool.keys, pool.models, pool.size = &keys[0], &models[0], size
    return arrays
