# The remainder of quadrature.pxd by one Gauss-Legendre rule, where x has density (1 + x)^-3/2 / 2.
#
# With v = base / (1 + g), c = scale / base - 1 and z = f2 / base, the expectation is
#
#     sqrt(1 + c) base^-q ∫ v^(q - 1/2) (1 + c v)^-3/2 (1 + z v)^-m dv / 2    over 0 < v < 1.
#
# Put c v = sinh²θ, and it is sqrt(1 + 1 / c) base^-q ∫ v^q (1 + z v)^-m sech²θ dθ. For whole 2q
# that integrand is analytic and has no long tails. It bends near the ends of its range, which is
# where the rule's points crowd. They are placed in t, where e^θ = (1 + t)^16, as that needs no exp.

from libc.math cimport NAN, floor, sqrt
from libc.stdint cimport int64_t

from dispatch cimport unaliased
from quadrature cimport LANES, Problem, Problems, sum_of_eight
from vecmath cimport vexp, vexpm1, vlog, vlog1p

cdef enum:
    POINTS = 40
    PADDED = 3 * 16   # with zeros, as shorter runs of a sum are left scalar
    POWER_BITS = 6    # of 2q
    FALL = 32         # the range ends where the log integrand is this far below its peak


cdef struct Legendre:
    double position[POINTS]     # from 0 to 1
    # The rule's weights, and those times each of the two highest Legendre polynomials.
    double weights[3][PADDED]


cdef struct Ranges:
    double c[LANES]
    double z[LANES]
    double peak[LANES]          # the v at which the integrand in log v is largest
    double top[LANES]           # log(1 + z v) there
    double low[LANES]           # of v, and then of t
    double high[LANES]
    double is_cut[LANES]        # 1 if the range ends before v = 1
    double allowed[LANES]       # the most that the highest polynomials' shares may be, squared


cdef inline bint suits_legendre(Problem p) noexcept nogil:
    cdef double columns = 2.0 * p.q
    return ((p.scale > (1.0 - 1e-15) * p.base) & (columns == floor(columns))
            & (columns < 1 << POWER_BITS))


cdef inline double _t_at(double sinh_squared) noexcept nogil:
    cdef double theta = vlog1p(sqrt(sinh_squared) + sinh_squared / (1.0 + sqrt(1.0 + sinh_squared)))
    return vexpm1(theta / 16.0)


cdef inline double _squared(double excess) noexcept nogil:
    """(1 + excess)² - 1."""
    return excess * (excess + 2.0)


cdef inline double _power(double x, int64_t exponent) noexcept nogil:
    cdef double result = 1.0
    cdef int bit
    for bit in range(POWER_BITS):
        result *= x if exponent >> bit & 1 else 1.0
        x *= x
    return result


cdef inline void _find_ranges(const Problems* p, int count, Ranges* r) noexcept nogil:
    """The log integrand is concave in log v. With the prior's part replaced by its tangent at the
    peak, it is at most power log v - m log(1 + z v) and a constant. The ends are where that falls.
    """
    cdef double power[LANES]
    cdef double a, c, z, quadratic, linear, root, v
    cdef int i, _step
    for i in range(count):
        a, z = p.q[i] + 0.5, p.f2[i] / p.base[i]
        c = max(p.scale[i] / p.base[i] - 1.0, 1e-17)
        # The peak solves a = 1.5 c v / (1 + c v) + m z v / (1 + z v).
        quadratic, linear = (1.5 + p.m[i] - a) * c * z, (1.5 - a) * c + (p.m[i] - a) * z
        root = sqrt(linear * linear + 4.0 * quadratic * a)
        v = 2.0 * a / (root + linear) if linear > 0.0 else (root - linear) / (2.0 * quadratic)
        v = v if (v > 0.0) & (v < 1.0) else 1.0
        power[i] = max(a - 1.5 * c * v / (1.0 + c * v), 1e-9)
        r.c[i], r.z[i], r.peak[i], r.top[i] = c, z, v, vlog1p(z * v)
        r.low[i] = 0.0
        r.high[i] = min(v * (1.0 + sqrt(2.0 * FALL / power[i]) + <double>FALL / power[i]), 1.0)
    for _step in range(2):
        for i in range(count):
            root = (<double>FALL + power[i] * vlog(r.high[i] / r.peak[i])) / p.m[i] + r.top[i]
            r.high[i] = min(vexpm1(min(root, 700.0)) / (r.z[i] + 1e-300), 1.0)
        for i in range(count):
            root = <double>FALL + p.m[i] * (r.top[i] - vlog1p(r.z[i] * r.low[i]))
            r.low[i] = r.peak[i] * vexp(-root / power[i])
    for i in range(count):
        r.is_cut[i] = 1.0 if r.high[i] < 1.0 else 0.0
        # Beside a pole, at v = -1 / c or -1 / z, the error falls more slowly with the degree. These
        # constants are empirical: after a change, run bench/accuracy.py to measure the error.
        r.allowed[i] = 1e-9 if r.c[i] * r.high[i] < 2e5 else 1e-13
        r.allowed[i] *= 0.0 if (r.z[i] > 4.0 * r.c[i]) & (r.z[i] * r.high[i] > 6.0) else 1.0
        r.low[i], r.high[i] = _t_at(r.c[i] * r.low[i]), _t_at(r.c[i] * r.high[i])


cdef inline void _weigh_points(const Legendre* rule, const Problems* p, const Ranges* r, int i,
                               unaliased height) noexcept nogil:
    """The integrand in t at each point, with v^q (1 + z v)^-m over its value at the peak."""
    cdef double fit[POINTS]
    cdef double low = r.low[i], width = r.high[i] - r.low[i], m = p.m[i], top = r.top[i]
    cdef double unit = 0.5 / sqrt(r.c[i] * r.peak[i]), z = r.z[i] * r.peak[i]
    cdef double t, once, twice, root
    cdef int64_t columns = <int64_t>(2.0 * p.q[i])
    cdef int j
    for j in range(POINTS):
        t = low + width * rule.position[j]
        once = _squared(_squared(_squared(_squared(t))))  # e^θ - 1
        twice = _squared(once)
        root = unit * twice / (once + 1.0)                # sqrt(v / peak)
        fit[j] = z * root * root
        height[j] = (64.0 * (twice + 1.0) / ((twice + 2.0) * (twice + 2.0) * (1.0 + t))
                     * _power(root, columns))
    for j in range(POINTS):
        fit[j] = m * (top - vlog1p(fit[j]))
    for j in range(POINTS):
        height[j] *= vexp(fit[j])
    for j in range(POINTS, PADDED):
        height[j] = 0.0


cdef inline void _add_up(const double* weight, const double* height, int count,
                         unaliased sums) noexcept nogil:
    """The weighted sum of each problem's heights."""
    cdef double folded[LANES * 16]
    cdef const double* x
    cdef int i, j
    for i in range(count):
        x = height + i * <int>PADDED
        for j in range(16):
            folded[16 * i + j] = (weight[j] * x[j] + weight[j + 16] * x[j + 16]
                                  + weight[j + 32] * x[j + 32])
    for i in range(count):
        sums[i] = sum_of_eight(folded + 16 * i) + sum_of_eight(folded + 16 * i + 8)


cdef inline void by_legendre(const Legendre* rule, const Problems* p, int count,
                             unaliased remainder) noexcept nogil:
    """Fill in the remainders, with NaN where the rule has not converged."""
    cdef Ranges r
    cdef double heights[LANES][PADDED]
    cdef double sums[3][LANES]
    cdef double at_end[LANES]
    cdef double total, unresolved, value
    cdef bint is_sound
    cdef int i
    _find_ranges(p, count, &r)
    for i in range(count):
        _weigh_points(rule, p, &r, i, heights[i])
    for i in range(3):
        _add_up(rule.weights[i], &heights[0][0], count, sums[i])
    for i in range(count):
        at_end[i] = r.is_cut[i] * heights[i][POINTS - 1]
    for i in range(count):
        total = sums[0][i]
        # The rule is exact to twice these polynomials' degree, so its error is far below them.
        unresolved = (sums[1][i] * sums[1][i] + sums[2][i] * sums[2][i]) / (total * total)
        is_sound = (unresolved < r.allowed[i]) & (at_end[i] < 1e-13 * total)
        value = vlog(total * (r.high[i] - r.low[i]) * sqrt(1.0 + 1.0 / r.c[i]))
        value += p.q[i] * vlog(r.peak[i] / p.base[i]) - p.m[i] * r.top[i]
        remainder[i] = value + (0.0 if is_sound else NAN)
