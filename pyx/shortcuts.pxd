# Series for the remainder of quadrature.pxd, each several times cheaper than the rule where it
# converges. Problems lie side by side in the vector lanes. Each series fills in the remainders that
# it can vouch for, and NaN for the others. Its "effort" is the share of its terms that a problem is
# likely to need, so from 1 on it is not worth trying.

from libc.math cimport NAN, fabs, lgamma, sqrt

from dispatch cimport unaliased
from quadrature cimport LANES, Problem, Problems, Shape
from vecmath cimport vlog, vlog1p

cdef enum:
    MOST_TERMS = 128
    MOST_ASYMPTOTIC_TERMS = 48
    TERMS_TO_A_CHECK = 8


cdef inline double _stirling_tail(double x) noexcept nogil:
    """log Γ(x) - (x - 1/2) log x + x - log(2π) / 2, to 3e-17 from x = 10 on."""
    cdef double r = 1.0 / x
    cdef double s = r * r
    cdef double late = 1.0 / 1188 - s * (691.0 / 360360 - s * (1.0 / 156))
    return r * (1.0 / 12 - s * (1.0 / 360 - s * (1.0 / 1260 - s * (1.0 / 1680 - s * late))))


cdef inline double _ten_factors(double x) noexcept nogil:
    """x (x + 1) ... (x + 9), with the factors paired from the ends."""
    cdef double ends = x * (x + 9.0)
    return ends * (ends + 8.0) * (ends + 14.0) * (ends + 18.0) * (ends + 20.0)


cdef inline double _log_gamma_ratio(double x, double y, double gap) noexcept nogil:
    """log Γ(y) - log Γ(x) for y = x + gap, both from 1e-15 to 1e15, without their cancellation."""
    return ((x + 9.5) * vlog1p(gap / (x + 10.0)) + gap * (vlog(y + 10.0) - 1.0)
            + _stirling_tail(y + 10.0) - _stirling_tail(x + 10.0)
            - vlog(_ten_factors(y) / _ten_factors(x)))


cdef inline double _log_gamma(double x) noexcept nogil:
    return _log_gamma_ratio(1.0, x, x - 1.0)


cdef inline bint _is_negligible(double term, double total) noexcept nogil:
    """Such a term changes no bit, so a sum does not depend on how long its neighbours go on."""
    return fabs(term) <= 1e-17 * total


cdef inline double beta_series_effort(Problem p) noexcept nogil:
    """The terms are like a negative binomial's probabilities, and `reach` is its far tail."""
    cdef double a = (p.base - p.scale) / p.base
    cdef double gap = p.f2 / (p.base + p.f2) * (1.0 - a)
    cdef double first = p.m * gap + p.q * a
    cdef double reach = first + 8.0 * sqrt(fabs(first)) + 10.0
    cdef double effort = reach / (MOST_TERMS * (1.0 - 1.2 * (a + gap)))
    return effort if (a > -1e-15) & (p.m < 1e15) & (effort > 0.0) else 1.0


cdef inline void by_beta_series(const Shape* s, const Problems* p, int count,
                                unaliased remainder) noexcept nogil:
    """For gamma = 0, where w = x / (1 + x) is Beta(alpha, beta).

    With a = 1 - scale / base and b = 1 - scale / (base + f2), the expectation is

        base^-q (1 + f2 / base)^-m E[(1 - w)^q h(w)],    h = (1 - a w)^(m - q) (1 - b w)^-m.

    For a >= 0 the Taylor coefficients c of h are positive, and with c_1 = m b - (m - q) a,

        (j + 1) c_(j+1) = (c_1 + (a + b) j) c_j - a b (q + j - 1) c_(j-1).
    """
    cdef double slope[LANES]
    cdef double both[LANES]
    cdef double product[LANES]
    cdef double term[LANES]
    cdef double earlier[LANES]  # c_(j-1), times the moment of w^j
    cdef double total[LANES]
    cdef double step[TERMS_TO_A_CHECK]
    cdef double a, gap, first, at, moment, following
    cdef double alpha = s.alpha, order = s.alpha + s.beta
    cdef double log_constant = s.log_norm + lgamma(s.alpha)
    cdef int i, j = 0, _term, unfinished = count
    for i in range(count):
        a = (p.base[i] - p.scale[i]) / p.base[i]
        gap = p.f2[i] / (p.base[i] + p.f2[i]) * (1.0 - a)
        slope[i], both[i], product[i] = p.m[i] * gap + p.q[i] * a, 2.0 * a + gap, a * (a + gap)
        term[i], earlier[i], total[i] = 1.0, 0.0, 1.0
    while unfinished and j < MOST_TERMS:
        for _term in range(TERMS_TO_A_CHECK):
            step[_term] = 1.0 / (j + _term + 1)
        unfinished = 0
        for i in range(count):
            for _term in range(TERMS_TO_A_CHECK):
                at = j + _term
                moment = (alpha + at) / (order + at + p.q[i])
                following = ((slope[i] + both[i] * at) * term[i]
                             - product[i] * (p.q[i] + (at - 1.0)) * earlier[i])
                earlier[i] = moment * term[i]
                term[i] = (moment * step[_term]) * following
                total[i] += term[i]
            unfinished += not _is_negligible(term[i], total[i])
        j += TERMS_TO_A_CHECK
    for i in range(count):
        first = (log_constant - _log_gamma_ratio(s.beta + p.q[i], order + p.q[i], alpha)
                 - p.q[i] * vlog(p.base[i]) - p.m[i] * vlog1p(p.f2[i] / p.base[i]) + vlog(total[i]))
        remainder[i] = first if _is_negligible(term[i], total[i]) else NAN


cdef inline bint suits_beta_function(const Shape* s, Problem p) noexcept nogil:
    """The log integrand below is concave in log v, and must be falling fast at v = 1."""
    cdef bint is_falling = p.m * p.f2 > (p.q + s.beta + 10.0) * (p.base + p.f2)
    return is_falling & (p.m < 1e15) & (fabs(p.base - p.scale) <= 1e-15 * p.base)


cdef inline void by_beta_function(const Shape* s, const Problems* p, int count,
                                  unaliased remainder) noexcept nogil:
    """For gamma = 0, alpha = 1 and scale = base. With z = f2 / base and a = q + beta it is

        beta base^-q ∫ v^(a - 1) (1 + z v)^-m dv    over 0 < v < 1.

    Over all v > 0 that integral is z^-a B(a, m - a), and strong evidence has no part beyond 1.
    """
    cdef double a, z, whole, beyond
    cdef int i
    for i in range(count):
        a = p.q[i] + s.beta
        remainder[i] = _log_gamma(a) - _log_gamma_ratio(p.m[i] - a, p.m[i], a)
    for i in range(count):
        z = p.f2[i] / p.base[i]
        whole, beyond = remainder[i] - (p.q[i] + s.beta) * vlog(z), -p.m[i] * vlog1p(z)
        remainder[i] = (whole + s.log_norm - p.q[i] * vlog(p.base[i])
                        + (0.0 if beyond < whole - 32.0 else NAN))


cdef inline double gamma_series_effort(const Shape* s, Problem p) noexcept nogil:
    """From 1 on, the terms start to grow again before they are negligible."""
    cdef double b = (p.base + p.f2) / (s.gamma * p.scale + p.m * p.f2 + p.q * p.base)
    cdef double effort = b * (p.q + s.beta + 20.0) / 0.45
    return effort if p.q + s.beta < 100.0 else 1.0


cdef inline void by_gamma_series(const Shape* s, const Problems* p, int count,
                                 unaliased remainder) noexcept nogil:
    """For alpha = -beta, where y = 1 / x is gamma distributed. It converges when scale is large.

    With a = base / scale, b = (base + f2) / scale and r = m b - (m - q) a, the expectation is

        scale^-q E[y^q exp(-r y) h(y)],    h = exp(r y) (1 + a y)^(m - q) (1 + b y)^-m,

    and the Taylor coefficients c of h follow

        (j + 1) c_(j+1) = -(a + b) j c_j + (r (a + b) - a b (q + j - 1)) c_(j-1) + r a b c_(j-2).

    Below, y is in units of 1 / (gamma + r), so that its moment of order j is (q + beta)_j.
    """
    cdef double rate[LANES]
    cdef double share[LANES]
    cdef double both[LANES]
    cdef double product[LANES]
    cdef double term[LANES]
    cdef double earlier[LANES]   # c_(j-1) and c_(j-2), times the moment of y^j
    cdef double earliest[LANES]
    cdef double total[LANES]
    cdef double state[LANES]     # 1 while a sum goes on, and 0 once it is done
    cdef double a, b, r, step, moment, following
    cdef bint is_done
    cdef int i, j = 0, _term, unfinished = count
    for i in range(count):
        r = (p.m[i] * p.f2[i] + p.q[i] * p.base[i]) / p.scale[i]
        rate[i] = s.gamma + r
        a = p.base[i] / (p.scale[i] * rate[i])
        b = (p.base[i] + p.f2[i]) / (p.scale[i] * rate[i])
        share[i], both[i], product[i] = r / rate[i], a + b, a * b
        term[i], earlier[i], earliest[i], total[i], state[i] = 1.0, 0.0, 0.0, 1.0, 1.0
    while unfinished and j < MOST_ASYMPTOTIC_TERMS:
        for _term in range(TERMS_TO_A_CHECK):
            step = 1.0 / (j + 1)
            for i in range(count):
                moment = p.q[i] + (s.beta + j)
                following = (share[i] * (both[i] * earlier[i] + product[i] * earliest[i])
                             - product[i] * (p.q[i] + (j - 1)) * earlier[i] - both[i] * j * term[i])
                earliest[i], earlier[i] = moment * earlier[i], moment * term[i]
                term[i] = (moment * step) * following
                total[i] += term[i] if state[i] == 1.0 else 0.0
            j += 1
        unfinished = 0
        for i in range(count):
            is_done = _is_negligible(fabs(term[i]) + fabs(earlier[i]) / (p.q[i] + s.beta + j - 1),
                                     total[i])
            state[i] *= 0.0 if is_done else 1.0
            unfinished += state[i] == 1.0
    for i in range(count):
        moment = p.q[i] + s.beta
        following = (s.log_norm + _log_gamma(moment) - moment * vlog(rate[i])
                     - p.q[i] * vlog(p.scale[i]) + vlog(total[i]))
        remainder[i] = following if state[i] == 0.0 else NAN
