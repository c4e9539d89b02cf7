# The integral over g that every Bayes factor for nested linear models comes down to.
#
# With m = (n - k_null) / 2, q = (k - k_null) / 2 and f2 = 1 / rss_ratio - 1,
#
#     BF10 = (1 + f2)^m E[(1 + f2 / (1 + g))^-m (1 + g)^-q].
#
# The log of the expectation is the "remainder". Every mixing prior is g = offset + scale x,
# where x has density proportional to x^(alpha - 1) (1 + x)^-(alpha + beta) exp(-gamma / x).
# The rule is the trapezoid in j, where log x = mode + step (j + 0.3 sinh(0.2 j)): even
# around the peak and stretched in the tails. It is halved until its spectrum has decayed.

from libc.math cimport INFINITY, M_PI, cos, cosh, fabs, sin, sinh, sqrt
from libc.stdint cimport uint64_t

from vecmath cimport bits_of, from_bits, vexp, vlog, vlog1p

cdef enum:
    LANES = 32        # problems whose modes are found together
    REACH = 56        # j runs over [-REACH, REACH)
    NODES = 2 * REACH
    STEP_SHIFT = 52 - 3   # a step keeps 3 of its 52 fraction bits, so there are eight to an octave
    STEPS = 40        # the steps from 0.25 down, which no step exceeds, whose nodes are kept
    MAX_LEVEL = 12    # the most halvings


# The law of x.
cdef struct Shape:
    double alpha, beta, gamma, log_norm
    double knee           # where the density of log x bends
    double abruptness     # 1 if it falls off a cliff there, less for a pole of low order


cdef struct Problem:
    double f2, m, q, base, scale


cdef struct Problems:
    double f2[LANES]
    double m[LANES]
    double q[LANES]
    double base[LANES]    # 1 + offset
    double scale[LANES]
    double mode[LANES]    # of log x
    double step[LANES]
    double peak[LANES]    # the log integrand at the mode
    double x[LANES]       # exp(mode)
    int knees[4][LANES]   # the j just beyond each place where the integrand bends
    int left[LANES]       # a guess at the nodes needed on either side
    int right[LANES]


cdef struct Grid:
    double position[NODES]    # j + 0.3 sinh(0.2 j)
    double jacobian[NODES]    # its derivative


# A Grid at one step.
cdef struct Spread:
    double log_ratio[NODES]   # of x to its mode
    double ratio[NODES]


cdef struct Rules:
    Grid grids[4]         # the whole j, the halves, and the two quarters
    Spread spreads[STEPS]
    # A wave of 7/16 cycles a node. The rule's error is the integrand's spectrum at one cycle.
    double cosine[8]
    double sine[8]


cdef struct Nodes:
    double u[NODES]       # 1 / (1 + g)
    double weight[NODES]
    int first, last       # weights outside [first, last) are 0


cdef struct Sums:
    double total, mean, square    # of the weights, and of u and u^2 under them


cdef inline void fill_grid(Grid* grid, double shift) noexcept nogil:
    """Place the nodes at j + shift."""
    cdef int i
    cdef double j
    for i in range(NODES):
        j = i - <int>REACH + shift
        grid.position[i] = j + 0.3 * sinh(0.2 * j)
        grid.jacobian[i] = 1.0 + 0.06 * cosh(0.2 * j)


cdef inline void fill_spread(Spread* spread, const Grid* grid, double step, int first,
                             int last) noexcept nogil:
    cdef int j
    for j in range(first, last):
        spread.log_ratio[j] = min(max(step * grid.position[j], -250.0), 250.0)
        spread.ratio[j] = vexp(spread.log_ratio[j])


cdef inline void fill_rules(Rules* rules) noexcept nogil:
    cdef int i
    for i in range(4):
        fill_grid(&rules.grids[i], 0.5 * i if i < 2 else 0.5 * i - 0.75)
    for i in range(8):
        rules.cosine[i], rules.sine[i] = cos(0.875 * M_PI * i), sin(0.875 * M_PI * i)
    for i in range(STEPS):
        fill_spread(&rules.spreads[i], rules.grids,
                    from_bits(bits_of(0.25) - (<uint64_t>i << STEP_SHIFT)), 0, NODES)


cdef inline double _rough_log(double x) noexcept nogil:
    """log(x) to within 0.04, from its leading bits."""
    # The high word is about 2^20 (1023 + log2 x), and the factor is log(2) / 2^20.
    return (<int>(bits_of(x) >> 32) - 1072632447) * 6.610366630554199e-07


cdef inline int _nodes_to(double steps) noexcept nogil:
    """Roughly the j at which j + 0.3 sinh(0.2 j) reaches `steps`."""
    cdef double j = min(steps, 5.0 * _rough_log(1.0 + 6.67 * steps))
    j = 1.0 + 5.0 * _rough_log(1.0 + 6.67 * (steps - 0.78 * j))
    # The margin lets `begin` round up to whole vectors of 8, and `_gap_at` look 3 nodes aside.
    return <int>min(steps + 1.0, j, REACH - 8.0)


cdef inline int _node_at(double steps) noexcept nogil:
    cdef int j = _nodes_to(fabs(steps))
    return j if steps > 0.0 else -j


cdef inline bint _rising(const Shape* s, const Problems* p, int i, double x) noexcept nogil:
    """Whether the integrand rises with x."""
    cdef double grown = p.scale[i] * x
    cdef double total = p.base[i] + grown
    cdef double wide = total + p.f2[i]
    cdef double prior = (s.alpha * x + s.gamma) * (1.0 + x) - (s.alpha + s.beta) * x * x
    cdef double likelihood = grown * (p.m[i] * p.f2[i] - p.q[i] * wide) / (total * wide)
    return prior + likelihood * (x * (1.0 + x)) > 0.0


cdef inline void locate(const Shape* s, Problems* p, int count) noexcept nogil:
    """Find each integrand's mode, its width there, and where else it bends."""
    cdef double low[LANES]
    cdef double high[LANES]
    cdef double x, guess, total, share, fit, curvature, tail, reach, per_step, unit, best
    cdef double sharpest = 0.0
    cdef bint rising
    cdef int i, _step
    for i in range(count):
        sharpest = max(sharpest, p.q[i])
    for i in range(count):
        guess = (p.m[i] * p.f2[i] / p.q[i] + 1.0) / p.scale[i]
        high[i] = 4.0 * (guess + 1.0)
        # A narrow prior can add a minor mode below the likelihood's, so start above it if we can.
        rising = _rising(s, p, i, 0.0625 * guess)
        x = 0.1 * min(p.base[i] / p.scale[i], 1.0) / (p.q[i] + s.beta + 1.0)
        low[i] = 0.0625 * guess if rising else x
    # Bisection on the bits of a float is bisection in its log.
    for _step in range(9 + <int>(0.73 * vlog(1.0 + sharpest))):
        for i in range(count):
            x = from_bits((bits_of(low[i]) + bits_of(high[i])) >> 1)
            rising = _rising(s, p, i, x)
            # Without masked stores, as on Arm, only stores of a new value vectorise.
            low[i] = max(low[i], x if rising else 0.0)
            high[i] = min(high[i], INFINITY if rising else x)
    for i in range(count):
        x = 0.5 * (low[i] + high[i])
        total = p.base[i] + p.scale[i] * x
        share = p.scale[i] * x / total
        fit = p.f2[i] / (total + p.f2[i])
        curvature = ((s.alpha + s.beta) * x / ((1.0 + x) * (1.0 + x)) + s.gamma / x
                     + share * share * p.m[i] * fit * (1.0 - fit)
                     - share * (1.0 - share) * (p.m[i] * fit - p.q[i]))
        curvature = fabs(curvature)
        p.step[i] = from_bits(bits_of(0.53 / sqrt(curvature + 5.5)) >> STEP_SHIFT << STEP_SHIFT)
        p.x[i] = x
        p.mode[i] = vlog(x)
        p.peak[i] = (s.alpha * p.mode[i] - (s.alpha + s.beta) * vlog1p(x) - s.gamma / x
                     - p.m[i] * vlog1p(p.f2[i] / total) - p.q[i] * vlog(total))
        per_step, unit = 1.0 / p.step[i], 1.0 / (p.scale[i] * x)
        best = (p.m[i] / p.q[i] - 1.0) * p.f2[i]
        p.knees[0][i] = _node_at((s.knee - p.mode[i]) * per_step)
        p.knees[1][i] = _node_at(_rough_log(p.base[i] * unit) * per_step)
        p.knees[2][i] = _node_at(_rough_log((p.base[i] + best) * unit) * per_step)
        p.knees[3][i] = _node_at(_rough_log((p.base[i] + p.f2[i] / p.m[i]) * unit) * per_step)
        # How far the integrand takes to fall by e^-30: a parabola at first, then a straight tail.
        reach = 60.0 / (curvature + 0.01)
        tail = 30.0 / (p.q[i] + s.beta)
        p.right[i] = _nodes_to(sqrt(reach + tail * tail) * per_step)
        # On the left, only a prior that vanishes like a power of x leaves such a tail.
        tail = max(30.0 - 0.5 * (p.q[i] + s.beta) * (total / p.base[i] - 1.0), 0.0) / fabs(s.alpha)
        tail = tail if s.gamma == 0.0 else 0.0
        p.left[i] = _nodes_to((min(sqrt(reach), 4.0) + tail) * per_step)


cdef inline void weigh(const Shape* s, const Problems* p, int i, const Grid* grid,
                       const Spread* spread, int first, int last, Nodes* nodes) noexcept nogil:
    """The integrand over its peak at nodes first to last - 1."""
    cdef double log_weight[NODES]
    cdef double alpha = s.alpha, order = s.alpha + s.beta, gamma = s.gamma / p.x[i]
    cdef double f2 = p.f2[i], m = p.m[i], q = p.q[i], base = p.base[i], x = p.x[i]
    cdef double grown = p.scale[i] * x, level = alpha * p.mode[i] - p.peak[i]
    cdef int j
    for j in range(first, last):
        nodes.u[j] = 1.0 / (base + grown * spread.ratio[j])
        log_weight[j] = level + alpha * spread.log_ratio[j]
        nodes.weight[j] = grid.jacobian[j]
    if gamma != 0.0:
        for j in range(first, last):
            log_weight[j] -= gamma / spread.ratio[j]
    if order == 1.0:
        for j in range(first, last):
            nodes.weight[j] /= 1.0 + x * spread.ratio[j]
    elif order == 1.5:
        for j in range(first, last):
            nodes.weight[j] /= (1.0 + x * spread.ratio[j]) * sqrt(1.0 + x * spread.ratio[j])
    elif order != 0.0:
        for j in range(first, last):
            log_weight[j] -= order * vlog1p(x * spread.ratio[j])
    # Short loops overlap far better than one long dependent chain.
    for j in range(first, last):
        log_weight[j] += q * vlog(nodes.u[j]) - m * vlog1p(f2 * nodes.u[j])
    for j in range(first, last):
        nodes.weight[j] *= vexp(log_weight[j])


cdef inline double _add(const Rules* rules, const Nodes* nodes, Sums* sums) noexcept nogil:
    """Add the weights to the total, and return the size of their spectrum at 7/16 cycles."""
    cdef double folded[16]
    cdef double total[8]
    cdef double cosine[8]
    cdef double sine[8]
    cdef const double* w = <double*>nodes.weight
    cdef int j
    # The wave repeats every 16 nodes, and changes sign every 8. evidence.pyx asserts NODES = 112.
    for j in range(16):
        folded[j] = (((w[j] + w[j + 16]) + (w[j + 32] + w[j + 48]))
                     + ((w[j + 64] + w[j + 80]) + w[j + 96]))
    for j in range(8):
        total[j] = folded[j] + folded[j + 8]
        cosine[j] = (folded[j] - folded[j + 8]) * rules.cosine[j]
        sine[j] = (folded[j] - folded[j + 8]) * rules.sine[j]
    sums.total += sum_of_eight(total)
    return sqrt(sum_of_eight(cosine) ** 2 + sum_of_eight(sine) ** 2)


cdef inline double sum_of_eight(const double* x) noexcept nogil:
    return ((x[0] + x[4]) + (x[2] + x[6])) + ((x[1] + x[5]) + (x[3] + x[7]))


cdef inline void _add_moments(const Nodes* nodes, int first, int last, Sums* sums) noexcept nogil:
    cdef int j
    for j in range(first, last):
        sums.mean += nodes.weight[j] * nodes.u[j]
        sums.square += nodes.weight[j] * nodes.u[j] * nodes.u[j]


cdef inline double _gap_at(int knee, const Grid* grid, const Nodes* nodes) noexcept nogil:
    """The spacing of the nodes at a bend, in steps, or 0 if it weighs too little to matter."""
    cdef double weight = nodes.weight[REACH + knee + (-3 if knee > 0 else 3)]
    return grid.jacobian[REACH + knee] if weight > 1e-10 else 0.0


cdef inline const Spread* _spread_for(double step, const Rules* rules, Spread* own) noexcept nogil:
    cdef uint64_t kept = (bits_of(0.25) - bits_of(step)) >> STEP_SHIFT
    if kept < STEPS:
        return &rules.spreads[kept]
    fill_spread(own, rules.grids, step, 0, NODES)
    return own


cdef inline void begin(const Shape* s, const Problems* p, int i, const Rules* rules,
                       Nodes* nodes) noexcept nogil:
    """Weigh the nodes that problem i is likely to need, in whole vectors."""
    cdef Spread own
    cdef int j, spare = -(p.left[i] + p.right[i]) & 7
    nodes.first = REACH - p.left[i] - (spare >> 1)
    nodes.last = REACH + p.right[i] + (spare + 1 >> 1)
    for j in range(NODES):
        nodes.weight[j] = 0.0
    weigh(s, p, i, rules.grids, _spread_for(p.step[i], rules, &own), nodes.first, nodes.last, nodes)


cdef inline int finish(const Shape* s, const Problems* p, int i, const Rules* rules, Nodes* nodes,
                       bint moments, Sums* sums) noexcept nogil:
    """Widen and refine the rule as needed, and return the halvings. sums.total is over the peak."""
    cdef Grid finer
    cdef Spread own
    cdef const Grid* grid = <Grid*>rules.grids
    cdef int first = nodes.first, last = nodes.last, level = 0, part
    cdef double gap, spectrum, coarse, allowed = 1e-13 * (1.0 + 2.0 * p.q[i])
    while first >= 8 and nodes.weight[first] > 10.0 * allowed:
        weigh(s, p, i, grid, _spread_for(p.step[i], rules, &own), first - 8, first, nodes)
        first -= 8
    while last <= NODES - 8 and nodes.weight[last - 1] > 10.0 * allowed:
        weigh(s, p, i, grid, _spread_for(p.step[i], rules, &own), last, last + 8, nodes)
        last += 8
    sums.total = sums.mean = sums.square = 0.0
    spectrum = _add(rules, nodes, sums) / sums.total
    if moments:
        _add_moments(nodes, first, last, sums)
    # These constants are empirical: after a change, run bench/accuracy.py to measure the error.
    # Priors that are light-tailed, or narrower than the likelihood, need the most care. So does
    # one column where the prior is flat over a wide range of g.
    if (s.beta > 1.0 or (s.gamma > 0.0 and min(p.scale[i], p.m[i] - p.q[i]) < 4.0)
            or (s.gamma == 0.0 and p.q[i] < 1.0 and p.scale[i] > 2.0 * p.base[i])):
        spectrum *= 30.0
    gap = s.abruptness * _gap_at(p.knees[0][i], grid, nodes)
    for part in range(1, 4):
        gap = max(gap, _gap_at(p.knees[part][i], grid, nodes))
    gap *= p.step[i]
    while level < MAX_LEVEL:
        # The spectrum decays slowly where a bend falls among widely spaced nodes.
        if spectrum < 2e-6 and (gap < 0.26 or spectrum * vexp(-4.5 / gap) < allowed):
            break
        level += 1
        coarse = sums.total
        for part in range(1 << (level - 1)):
            if level <= 2:
                grid = &rules.grids[level + part]
            else:
                fill_grid(&finer, (2.0 * part + 1.0) / (1 << level))
                grid = &finer
            fill_spread(&own, grid, p.step[i], first, last)
            weigh(s, p, i, grid, &own, first, last, nodes)
            _add(rules, nodes, sums)
            if moments:
                _add_moments(nodes, first, last, sums)
        # The change is the spectrum at half a cycle, in one phase only; hence the margin.
        spectrum = (100.0 if level == 1 else 1e4) * fabs(1.0 - 2.0 * coarse / sums.total)
        gap *= 0.5
    if moments:
        sums.mean /= sums.total
        sums.square /= sums.total
    sums.total *= p.step[i] / (1 << level)
    return level
