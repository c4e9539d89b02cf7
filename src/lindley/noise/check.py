"""Whether a linear fit's residuals contradict iid normal noise in a way that matters to its test.

What matters is d, the noise's variance in the tested directions over its average. Under iid noise
d has mean 1 and a known variance. Where few rows decide the test, d is too rough to show a fault,
so heavy tails and spreads that follow the design count too.
"""

from __future__ import annotations

import math

from lindley.noise.residuals import Residuals

# Normal deviates for: d too high (4%) or too low (0.5%), heavy tails (1%), and each of three
# related trends (2% in all).
_HIGH, _LOW, HEAVY, _TREND = 1.751, -2.576, 2.326, 2.65
# Below this many degrees of freedom, the test on d has little power.
FEW_DF = 40
# With under 10 of them, and an F that a doubled variance would undo, each deviate is lower by 0.7.
_HANDFUL, _AT_STAKE, _LENIENCE = 10, (7.0, 30.0), 0.7
# Beyond this many rows a column, the pairs of different rows add under 0.1% to the variance of d.
_ROWS_FOR_PAIRS = 1000


def why_not_iid(residuals: Residuals) -> str:
    """What the residuals show, in words; or nothing if they look iid normal."""
    fit, projector = residuals.fit, residuals.projector
    n, q, df = fit.n, fit.k - fit.k_null, fit.n - fit.k
    if df < 3 or not fit.rss or not q:
        return ""
    with_pairs = n < _ROWS_FOR_PAIRS * len(projector.order) and not projector.tests_levels
    sums = residuals.moments(with_pairs)
    # Under iid noise the variance of Σ t r² is 2 Σ D_i D_j M_ij², with M the residual maker.
    squares = sums.alone + max(sums.pairs, sums.self_pairs)
    d = (sums.spread + sums.pooled) / q
    z = chi_square_deviate(d, ratio_variance(squares, q, df, sums.pooled))
    eta, f = q * (q + 1) / (2 * squares or 1e-300), fit.f2 * df / q
    # Where a handful of rows make the evidence, the fit hides most of their noise, so less will do.
    lenience = _LENIENCE if eta < _HANDFUL and _AT_STAKE[0] < f < _AT_STAKE[1] else 0.0
    if not _LOW < z < _HIGH - lenience:
        return f"in the tested directions it has {d:.2g} times its average variance"
    count, r1, r2, trends = sums.n, sums.r1, sums.r2, sums.trends
    if eta >= FEW_DF or count < 3:
        return ""
    if kurtosis_deviate(count * sums.r4 / r2**2, df) > HEAVY - lenience:
        return "it has heavy tails, and few rows decide the test"
    for total, total_squares, with_size in zip(trends[::3], trends[1::3], trends[2::3]):
        variation = (total_squares - total**2 / count) * (r2 - r1**2 / count)
        covariation = with_size - total * r1 / count
        if (
            variation > 1e-10 * count**2
            and df * covariation**2 > (_TREND - lenience) ** 2 * variation
        ):
            return "its spread changes with the predictors, and few rows decide the test"
    return ""


def ratio_variance(squares: float, q: float, df: float, pooled: float = 0.0) -> float:
    """The variance of d under iid noise, for q columns and df residual degrees of freedom.

    `squares` is Σ D_i D_j M_ij², and `pooled` the tested leverage of rows that have no residual.
    """
    return 2 * (squares - (q - pooled) ** 2 / df) / q**2 * df / (df + 2)


def chi_square_deviate(ratio: float, variance: float) -> float:
    """The normal deviate of a scaled χ² of mean 1, by Wilson and Hilferty's cube root.

    A variance of 0, as in a balanced design, says that the ratio can only be 1.
    """
    if variance < 1e-12:
        return 0.0
    return (ratio ** (1 / 3) - 1 + variance / 9) / math.sqrt(variance / 9)


def kurtosis_deviate(kurtosis: float, n: float) -> float:
    """The normal deviate of a sample's kurtosis, by Anscombe and Glynn (1983)."""
    if n < 8:
        return 0.0
    variance = 24 * n * (n - 2) * (n - 3) / ((n + 1) ** 2 * (n + 3) * (n + 5))
    standard = (kurtosis - 3 * (n - 1) / (n + 1)) / math.sqrt(variance)
    skew = 6 * (n * n - 5 * n + 2) / ((n + 7) * (n + 9))
    skew *= math.sqrt(6 * (n + 3) * (n + 5) / (n * (n - 2) * (n - 3)))
    a = 6 + 8 / skew * (2 / skew + math.sqrt(1 + 4 / skew**2))
    ratio = (1 - 2 / a) / max(1 + standard * math.sqrt(2 / (a - 4)), 1e-9)
    return (1 - 2 / (9 * a) - ratio ** (1 / 3)) / math.sqrt(2 / (9 * a))
