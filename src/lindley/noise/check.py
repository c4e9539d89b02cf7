"""Whether a linear fit's residuals contradict iid normal noise in a way that matters to its test.

What matters is d, the noise's variance in the tested directions over its average. Under iid noise
d has mean 1 and a known variance. Where few rows decide the test, d is too rough to show a fault,
so heavy tails and spreads that follow the design count too. The rule is `fault` in pyx/check.pxd.
"""

from __future__ import annotations

import numpy as np

from lindley._kernels.residuals import (
    FEW_DF,
    HEAVY,
    ROWS_FOR_PAIRS,
    chi_square_deviate,
    fault,
    kurtosis_deviate,
    ratio_variance,
)
from lindley.linear.nested import NestedFit
from lindley.noise.residuals import Moments, Residuals

__all__ = [
    "FEW_DF",
    "HEAVY",
    "chi_square_deviate",
    "kurtosis_deviate",
    "ratio_in_words",
    "ratio_variance",
    "why_not_iid",
]

# From this many columns on, pairs of rows are half of a pass, so bounds on them are tried first.
_WIDE = 48
# The kernel's numbers for the faults.
_VARIANCE_RATIO, _HEAVY_TAILS, _TREND = 1, 2, 3


def why_not_iid(residuals: Residuals) -> str:
    """What the residuals show, in words; or nothing if they look iid normal."""
    fit, projector = residuals.fit, residuals.projector
    n, q, df = fit.n, fit.k - fit.k_null, fit.n - fit.k
    if df < 3 or not fit.rss or not q:
        return ""
    with_pairs = n < ROWS_FOR_PAIRS * len(projector.order) and not projector.tests_levels
    if with_pairs and fit.k >= _WIDE and projector.absorbed is None:
        found = _by_bounds(residuals.moments(), fit)
        if found is not None:
            return found
    sums = residuals.moments(with_pairs)
    return _verdict(sums, sums.pairs, fit)


def _verdict(sums: Moments, pairs: float, fit: NestedFit) -> str:
    q = fit.k - fit.k_null
    found = fault(np.array([*sums[:-2], *sums.trends]), pairs, q, fit.n - fit.k, fit.f2)
    if found == _VARIANCE_RATIO:
        return ratio_in_words((sums.spread + sums.pooled) / q, "the test")
    if found == _HEAVY_TAILS:
        return "it has heavy tails, and few rows decide the test"
    if found == _TREND:
        return "its spread changes with the predictors, and few rows decide the test"
    return ""


def ratio_in_words(ratio: float, decided: str) -> str:
    """In a balanced design the ratio stays near 1 whatever the variances, and would mislead."""
    if abs(ratio - 1) < 0.15:
        return f"the rows that decide {decided} differ in variance"
    times = f"{ratio:,.0f}" if ratio >= 10 else f"{ratio:.2g}"
    return f"the rows that decide {decided} have {times} times the average variance"


def _by_bounds(sums: Moments, fit: NestedFit) -> str | None:
    """The verdict, if it is the same for any pairs ‖Q'DQ‖² from (tr Q'DQ)² / k to tr Q'D²Q.

    The two ends speak for what lies between them where d has a variance, and many rows decide.
    """
    q, least, most = fit.k - fit.k_null, sums.diagonal**2 / fit.k, sums.most_pairs
    has_variance = ratio_variance(sums.alone + least, q, fit.n - fit.k, sums.pooled) > 1e-12
    if not has_variance or q * (q + 1) < 2 * FEW_DF * (sums.alone + most):
        return None
    found = _verdict(sums, least, fit)
    return found if found == _verdict(sums, most, fit) else None
