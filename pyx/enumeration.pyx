"""Every subset of some terms, by a walk over the tree of in-or-out decisions.

A node holds the triangular factor of the undecided columns and y, with the included ones
projected out. Including a column drops the first row; excluding it rotates that row away. No step
is ever undone, so rounding cannot build up. On the way back, each node turns its children's
posterior means and covariances into its own. Nodes of one depth go through in batches, a node to
a vector lane, and nearly all of them have only a column or two left.
"""

from libc.math cimport fabs, log, sqrt
from libc.stdint cimport int64_t, uint64_t

from dispatch cimport aligned, dispatched, unaliased
from lookup cimport Lookup, lookup_of
from vecmath cimport bits_of, from_bits, vexp, vlog

import numpy as np

cdef enum:
    BATCH = 64
    LANES = 2 * BATCH + 8     # room for a batch's children, off a power of two for the cache's sake
    MAX_COLUMNS = 64

MOST_COLUMNS = MAX_COLUMNS
# The log weight of a subtree that has no model in it.
cdef double NOTHING = -1e300

ctypedef double Row[LANES]


cdef struct Rows:
    # Going down. `triangle` is packed by columns.
    Row* triangle
    Row* explained
    Row* log_prior
    Row* rank
    # Coming up, in consecutive rows. The subtree weighs mass * exp(scale). `mean` and `cov` are of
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
    # Each node's terms as bits, and their number plus 2^16 times that of their columns.
    uint64_t chosen[LANES]
    int tally[LANES]
    # The column decided here.
    double floor, logit
    uint64_t bit, margins
    int cost          # what including it adds to the tally; 0 if it follows its term's first column


cdef struct Pool:
    double* keys
    uint64_t* models
    Py_ssize_t size


cdef struct Walk:
    Level levels[MAX_COLUMNS + 1]
    int columns, max_size, room
    uint64_t fixed, prefix
    double rss_floor, noise_factor
    const double* log_size_prior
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
        f2[i] = leaf.explained[0][i] / max(leaf.triangle[0][i] * leaf.triangle[0][i], floor)
        rank[i] = <int>leaf.rank[0][i]
    walk.lookup.evaluate(walk.lookup.tables, count, rank, f2, weight, u, uu)
    for i in range(count):
        weight[i] += leaf.log_prior[0][i]
        key[i] = weight[i] - vlog(_uniform(chosen[i]))
        wanted += (weight[i] > best) | (key[i] > sampled)
    for i in range(count if wanted else 0):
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
    cdef int kinds[BATCH]
    cdef const double* pivots = here.rows.triangle[0] + first
    cdef double pivot
    cdef uint64_t chosen, bit = here.bit, margins = here.margins
    cdef int i, kind, tally, everywhere = 7
    cdef bint leads = here.cost != 0, out, may_in
    cdef bint only_in = (walk.fixed & walk.prefix & bit) != 0
    cdef bint only_out = (walk.fixed & ~walk.prefix & bit) != 0
    for i in range(count):
        chosen, tally = here.chosen[first + i], here.tally[first + i] + here.cost
        pivot = pivots[i]
        may_in = (((chosen & margins) == margins) & ((tally & 0xffff) <= walk.max_size)
                  & ((tally >> 16) <= walk.room) & (not only_out) & leads) | ((chosen & bit) != 0)
        out = ((chosen & bit) == 0) & (not only_in)
        split.inverse[i] = 1.0 / pivot if fabs(pivot) > here.floor else 0.0
        kinds[i] = out + (may_in << (1 + (fabs(pivot) > here.floor)))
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


cdef inline void _inherit(unaliased child, const double* parent, const Split* split,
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


cdef inline void _rotate(unaliased row, unaliased carried, const double* cosine, const double* sine,
                         int count) noexcept nogil:
    cdef double a, b
    cdef int i
    for i in range(count):
        a, b = carried[i], row[i]
        row[i] = cosine[i] * a + sine[i] * b
        carried[i] = cosine[i] * b - sine[i] * a


cdef dispatched _descend(Walk* walk, int depth, int first, int count, Split* split) noexcept nogil:
    cdef Level* level = &walk.levels[depth]
    cdef Rows here = level.rows, below = level[1].rows
    cdef Row* carried = walk.scratch
    cdef double cosine[LANES]
    cdef double sine[LANES]
    cdef double* diagonal
    cdef double a, b, length, step
    cdef int i, row, column, width = walk.columns - depth, cost = level.cost
    cdef uint64_t bit = level.bit
    _classify(walk, level, first, count, split)
    for column in range(width):
        _inherit(carried[column], here.triangle[_at(0, column + 1)] + first, split, count)
        for row in range(column + 1):
            _inherit(below.triangle[_at(row, column)],
                     here.triangle[_at(row + 1, column + 1)] + first, split, count)
    for row in range(3):
        _inherit(below.explained[row], here.explained[row] + first, split, count)
    if split.simple:
        for i in range(count):
            level[1].chosen[i], level[1].tally[i] = level.chosen[first + i], level.tally[first + i]
        for i in range(count):
            level[1].chosen[count + i], level[1].tally[count + i] = (
                level[1].chosen[i], level[1].tally[i])
    for i in range(0 if split.simple else split.total):
        level[1].chosen[i] = level.chosen[first + split.parent[i]]
        level[1].tally[i] = level.tally[first + split.parent[i]]
    for i in range(split.excluded, split.total if cost else 0):
        row = level[1].tally[i] & 0xffff
        step = walk.log_size_prior[row + 1] - walk.log_size_prior[row]
        below.log_prior[0][i] += level.logit + step
    for i in range(split.excluded, split.total):
        level[1].chosen[i] |= bit
        level[1].tally[i] += cost
    for i in range(split.dropped, split.total):
        below.explained[0][i] += carried[width - 1][i] * carried[width - 1][i]
        below.rank[0][i] += 1.0
    for row in range(width):
        diagonal = below.triangle[_at(row, row)]
        for i in range(split.dropped):
            a, b = carried[row][i], diagonal[i]
            length = sqrt(a * a + b * b)
            diagonal[i] = length
            step = 1.0 / length
            cosine[i] = a * step if length > 0.0 else 1.0
            sine[i] = b * step if length > 0.0 else 0.0
        for column in range(row + 1, width):
            _rotate(below.triangle[_at(row, column)], carried[column], cosine, sine, split.dropped)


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


cdef dispatched _ascend(Walk* walk, int depth, int first, int count, Split* split) noexcept nogil:
    cdef Level* level = &walk.levels[depth]
    cdef Rows here = level.rows, below = level[1].rows
    cdef int i, row, column, width = walk.columns - depth, leads = level.cost != 0
    cdef Row* slope = walk.scratch
    cdef Row* gap = slope + width
    cdef double p[BATCH]
    cdef double q[BATCH]
    cdef double own[BATCH]
    cdef double variance[BATCH]
    cdef double cross[BATCH]
    cdef double without, within, ratio, sign
    if not split.simple:
        _line_up(below, split, count)
    _tally(level, 0, 1, below.scale[0], below.mass[0], own, count)
    _tally(level, 1, width, below.scale[0] + count, below.mass[0] + count, own, count)
    for column in range(width - 1):
        _add_product(here.totals[2 + column], own, below.inclusion[column] + count, count)
    for i in range(count):
        without, within = below.scale[0][i], below.scale[0][count + i]
        ratio = vexp(-fabs(within - without))
        cross[i] = max(without, within)
        q[i] = below.mass[0][i] * (ratio if within > without else 1.0)
        p[i] = below.mass[0][count + i] * (1.0 if within > without else ratio)
    for i in range(count):
        here.scale[0][first + i] = cross[i]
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
        cross[i] = 0.0
    for i in range(count):
        here.inclusion[0][first + i] = p[i]
    _mix(here.noise[0] + first, q, below.noise[0], p, below.noise[0] + count, count)
    for column in range(width - 1):
        _mix(here.inclusion[column + 1] + first, q, below.inclusion[column], p,
             below.inclusion[column] + count, count)
    for row in range(width + 1):
        _mix(here.size[row] + first, q, &below.size[row][0] if row < width else &cross[0], p,
             &below.size[row - leads][count] if 0 <= row - leads < width else &cross[0], count)


cdef void _visit(Walk* walk, int depth, int first, int count) noexcept nogil:
    cdef Split split
    cdef int start = 0
    _descend(walk, depth, first, count, &split)
    if depth + 1 == walk.columns:
        _leaves(walk, split.total)
    while depth + 1 < walk.columns and start < split.total:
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
    """

    cdef Walk walk
    cdef tuple held
    cdef readonly tuple best, sampled

    def __init__(self, const double[:, :] triangle, const double[::1] floor, const int[::1] term_of,
                 const uint64_t[::1] margins, const int[::1] widths, const double[::1] logits,
                 const double[::1] log_size_prior, int max_size, int room, double noise_factor,
                 tables, Py_ssize_t best, Py_ssize_t sampled):
        cdef Walk* walk = &self.walk
        cdef Level* level
        cdef int depth, width, row, column, term, columns = term_of.shape[0]
        rows = sum([width * width + 5 * width + 6 for width in range(1, columns + 2)])
        cdef double[::1] memory = np.zeros((rows + 2 * columns + 1) * LANES)
        cdef Row* free = <Row*>aligned(&memory[0])
        self.held = (memory, log_size_prior, tables)
        self.best, self.sampled = _pool(&walk.best, best), _pool(&walk.sampled, sampled)
        walk.columns, walk.max_size, walk.room = columns, max_size, room
        walk.rss_floor, walk.noise_factor = floor[columns] ** 2, noise_factor
        walk.log_size_prior, walk.lookup = &log_size_prior[0], lookup_of(tables)
        for depth in range(columns + 1):
            level, width = &walk.levels[depth], columns + 1 - depth
            free = _carve(&level.rows, free, width)
            if depth < columns:
                term = term_of[depth]
                level.floor, level.logit = floor[depth], logits[term]
                level.bit, level.margins = <uint64_t>1 << term, margins[term]
                level.cost = 0 if depth and term_of[depth - 1] == term else 1 + (widths[term] << 16)
        walk.scratch = free
        for column in range(columns + 1):
            for row in range(column + 1):
                walk.levels[0].rows.triangle[_at(row, column)][0] = triangle[row, column]
        walk.levels[0].rows.log_prior[0][0] = log_size_prior[0]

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
                for row in range(depth, columns if total > 0.0 else 0):
                    given[depth, row] /= total
        return results


cdef tuple _pool(Pool* pool, Py_ssize_t size):
    arrays = np.full(size, -np.inf), np.zeros(size, np.uint64)
    cdef double[::1] keys = arrays[0]
    cdef uint64_t[::1] models = arrays[1]
    pool.keys, pool.models, pool.size = &keys[0], &models[0], size
    return arrays
