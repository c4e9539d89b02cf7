# The check on a linear fit's noise: the sums that it takes over the rows, and its rule.
# lindley.noise.check says what the rule is for, and lindley.noise.residuals what the sums are.

from libc.math cimport cbrt, fabs, sqrt

from dispatch cimport unaliased

cdef extern from *:
    """
    #define LINDLEY_LEAST_SLACK 1e-6
    #define LINDLEY_HEAVY 2.326
    """
    # A row whose leverage is within this of 1 has no residual.
    const double NO_SLACK "LINDLEY_LEAST_SLACK"
    # The normal deviate of a kurtosis that shows heavy tails, at 1%.
    const double HEAVY_DEVIATE "LINDLEY_HEAVY"

cdef enum:
    # After its k columns of Q, a block has these, and one column to work in.
    RESIDUAL, NULL_LEVERAGE, TESTED_LEVERAGE, GAP, WORK, BEYOND_Q

cdef enum:
    # The places of the sums. From TRENDS on, there are 3 for each of 3 features.
    SPREAD, POOLED, ALONE, SELF_PAIRS, COUNT, R1, R2, R4, FOURTHS, SIGNS, CUBES, GAP_CUBES
    DIAGONAL, MOST_PAIRS, TRENDS

cdef enum:
    MOMENTS = 23
    # Below this many degrees of freedom, the test on the variance ratio has little power.
    LOW_POWER_DF = 40
    # Beyond this many rows a column, pairs of different rows add under 0.1% to its variance.
    PAIRED_ROWS = 1000

cdef enum Fault:
    NO_FAULT, VARIANCE_RATIO, HEAVY_TAILS, TREND


cdef inline void add_moments(const double* own, Py_ssize_t stride, Py_ssize_t count,
                             const double* typical, unaliased share, double* sums) noexcept nogil:
    """Add a block to the MOMENTS sums, and leave each row's D in `share`.

    `typical` has σ, and a usual row's gap, tested leverage and leverage.
    """
    cdef double spread = 0, pooled = 0, alone = 0, self_pairs = 0, rows = 0, r1 = 0, r2 = 0, r4 = 0
    cdef double a1 = 0, a2 = 0, ar = 0, b1 = 0, b2 = 0, br = 0, c1 = 0, c2 = 0, cr = 0
    cdef double fourths = 0, signs = 0, cubes = 0, gap_cubes = 0, diagonal = 0, most_pairs = 0
    cdef double tested, h, has_residual, inverse, d, square, size, gap, a, b, c
    cdef double sigma = typical[0], usual_gap = typical[1], usual_tested = typical[2]
    cdef double usual_leverage = typical[3], least = NO_SLACK
    cdef Py_ssize_t i
    for i in range(count):
        tested = own[TESTED_LEVERAGE * stride + i]
        h = own[NULL_LEVERAGE * stride + i] + tested
        has_residual = 1.0 if 1.0 - h > least else 0.0
        inverse = has_residual / max(1.0 - h, least)
        share[i] = d = tested * inverse
        square = own[i] * own[i] * inverse * (1.0 / (sigma * sigma))
        size, gap = sqrt(square), own[GAP * stride + i]
        spread += tested * square
        pooled += tested * (1.0 - has_residual)
        alone += d * d * (1.0 - 2.0 * h)
        self_pairs += d * d * h * h
        diagonal += d * h
        most_pairs += d * d * h
        rows += has_residual
        r1 += size
        r2 += square
        r4 += square * square
        fourths += tested * d * square * square
        # A residual that is only rounding has no sign.
        signs += (1.0 if own[i] > 1e-9 * sigma else 0.0) - (1.0 if own[i] < -1e-9 * sigma else 0.0)
        cubes += own[i] * own[i] * own[i]
        gap_cubes += gap * gap * gap
        a = has_residual * gap / (fabs(gap) + usual_gap)
        b = has_residual * tested / (tested + usual_tested)
        c = has_residual * h / (h + usual_leverage)
        a1, a2, ar = a1 + a, a2 + a * a, ar + a * size
        b1, b2, br = b1 + b, b2 + b * b, br + b * size
        c1, c2, cr = c1 + c, c2 + c * c, cr + c * size
    cdef double[MOMENTS] added = [spread, pooled, alone, self_pairs, rows, r1, r2, r4,
                                  fourths, signs, cubes, gap_cubes, diagonal, most_pairs,
                                  a1, a2, ar, b1, b2, br, c1, c2, cr]
    for i in range(MOMENTS):
        sums[i] += added[i]


cdef inline double ratio_variance(double squares, double q, double df,
                                  double pooled) noexcept nogil:
    """The variance of d under iid noise, for q columns and df residual degrees of freedom.

    `squares` is Σ D_i D_j M_ij², and `pooled` the tested leverage of rows that have no residual.
    """
    return 2 * (squares - (q - pooled) * (q - pooled) / df) / (q * q) * df / (df + 2)


cdef inline double chi_square_deviate(double ratio, double variance) noexcept nogil:
    """The normal deviate of a scaled χ² of mean 1, by Wilson and Hilferty's cube root.

    A variance of 0, as in a balanced design, says that the ratio can only be 1.
    """
    if variance < 1e-12:
        return 0.0
    return (cbrt(ratio) - 1 + variance / 9) / sqrt(variance / 9)


cdef inline double kurtosis_deviate(double kurtosis, double n) noexcept nogil:
    """The normal deviate of a sample's kurtosis, by Anscombe and Glynn (1983)."""
    if n < 8:
        return 0.0
    cdef double variance = 24 * n * (n - 2) * (n - 3) / ((n + 1) * (n + 1) * (n + 3) * (n + 5))
    cdef double standard = (kurtosis - 3 * (n - 1) / (n + 1)) / sqrt(variance)
    cdef double skew = 6 * (n * n - 5 * n + 2) / ((n + 7) * (n + 9))
    skew *= sqrt(6 * (n + 3) * (n + 5) / (n * (n - 2) * (n - 3)))
    cdef double a = 6 + 8 / skew * (2 / skew + sqrt(1 + 4 / (skew * skew)))
    cdef double ratio = (1 - 2 / a) / max(1 + standard * sqrt(2 / (a - 4)), 1e-9)
    return (1 - 2 / (9 * a) - cbrt(ratio)) / sqrt(2 / (9 * a))


cdef inline Fault fault(const double* sums, double pairs, double q, double df,
                        double f2) noexcept nogil:
    """What contradicts iid normal noise, in a test of q columns on df degrees of freedom."""
    # Normal deviates for d too high (4%) or too low (0.5%), and for three trends (2% in all).
    cdef double high = 1.751, low = -2.576, steep = 2.65
    # Under iid noise the variance of Σ t r² is 2 Σ D_i D_j M_ij², with M the residual maker.
    cdef double squares = sums[ALONE] + max(pairs, sums[SELF_PAIRS])
    cdef double d = (sums[SPREAD] + sums[POOLED]) / q
    cdef double z = chi_square_deviate(d, ratio_variance(squares, q, df, sums[POOLED]))
    cdef double eta = q * (q + 1) / (2 * squares if squares else 1e-300), f = f2 * df / q
    cdef double count = sums[COUNT], r1 = sums[R1], r2 = sums[R2]
    cdef double variation, covariation
    cdef const double* trend
    cdef int feature
    if df < 3:
        return NO_FAULT
    # Where a handful of rows make evidence that a doubled variance would undo, the fit hides most
    # of their noise, so less will do.
    cdef double lenience = 0.7 if eta < 10 and 7 < f < 30 else 0.0
    if not low < z < high - lenience:
        return VARIANCE_RATIO
    if eta >= <int>LOW_POWER_DF or count < 3:
        return NO_FAULT
    if kurtosis_deviate(count * sums[R4] / (r2 * r2), df) > HEAVY_DEVIATE - lenience:
        return HEAVY_TAILS
    for feature in range(3):
        trend = sums + TRENDS + 3 * feature
        variation = (trend[1] - trend[0] * trend[0] / count) * (r2 - r1 * r1 / count)
        covariation = trend[2] - trend[0] * r1 / count
        if (variation > 1e-10 * count * count
                and df * covariation * covariation > (steep - lenience) ** 2 * variation):
            return TREND
    return NO_FAULT
