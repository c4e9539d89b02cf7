"""A scan that allows for any law of the noise, and for variances that follow the candidate."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from statistics import NormalDist

from lindley import priors
from lindley.reference.linear import Vector, compare, dot, one_log_bf, orthonormal, residual


def robust_scan(
    y: Vector,
    candidates: Sequence[Vector],
    kept: Sequence[Vector],
    prior: str | priors.Prior = "intrinsic",
) -> list[float]:
    """The log Bayes factors of ``scan(noise="unequal")``. `kept` has the constant.

    Only the candidates may have missing values.

    Examples
    --------
    >>> y, carrier = [9, 1, 0, 2, 1, 0, 1, 2], [1, 0, 0, 0, 0, 0, 0, 0]
    >>> lindley.reference.robust_scan(y, [carrier], [[1] * 8]) < lindley.reference.scan(
    ...     y, [carrier], [[1] * 8]
    ... )
    True
    """
    values, rank = [], len(orthonormal(kept))
    for x in candidates:
        value = compare(y, [x], kept, prior)
        # About the f2 whose p-value is 0.05, by Wallace's approximation.
        f2 = math.expm1(NormalDist().inv_cdf(0.025) ** 2 / (len(y) - rank - 1.5))
        if value > min(1, one_log_bf(1 / (1 + f2), len(y), rank + 1, rank, prior)):
            rows, basis, _ = direction(x, kept)
            n, k_null = len(rows), len(basis)

            ratio = max(1 - tilted_share(y, x, kept), sandwich_ratio(y, x, kept))
            value = min(value, one_log_bf(ratio, n, k_null + 1, k_null, prior))
        values.append(value)
    return values


def direction(
    x: Vector, kept: Sequence[Vector]
) -> tuple[list[int], list[list[float]], list[float]]:
    """The rows that x has; and on them a basis of `kept`, and x's residual at unit length."""
    rows = [i for i, value in enumerate(x) if not math.isnan(value)]
    *basis, u = orthonormal([[column[i] for i in rows] for column in (*kept, x)])
    return rows, basis, u


def tilted_share(y: Vector, x: Vector, kept: Sequence[Vector]) -> float:
    """z² / (n - k_null), where z² = 2 max over λ of [λ u'e - Σ K(λ u_i)]."""
    whole = orthonormal(kept)
    e, (rows, basis, u) = residual(y, whole), direction(x, kept)
    variance = dot(e, e) / len(e)
    score = dot(u, [e[i] for i in rows]) / math.sqrt(dot(e, e) / (len(e) - len(whole)))
    if len(set(y)) == 2:
        # Each row's variance is p (1 - p), for the chance p that the null gives it.
        own = [max(abs(e[i]) * (max(y) - min(y) - abs(e[i])), 0) for i in rows]
        score /= math.sqrt(max(dot([value**2 for value in u], own) / variance, 1))
    law = [value / math.sqrt(variance) for value in e]

    def cumulant(t: float) -> float:
        top = max(t * r for r in law)
        return top + math.log(math.fsum(math.exp(t * r - top) for r in law) / len(law))

    def rate(angle: float) -> float:
        tilt = math.copysign(math.tan(angle), score)
        return tilt * score - math.fsum(cumulant(tilt * value) for value in u)

    return 2 * rate(peak(rate, 0, math.pi / 2)) / (len(rows) - len(basis))


def sandwich_ratio(y: Vector, x: Vector, kept: Sequence[Vector]) -> float:
    """The ratio of residual sums of squares whose classical p-value is that of the HC2 test."""
    rows, basis, u = direction(x, kept)
    n, own = len(rows), [y[i] for i in rows]
    e, df = residual(own, [*basis, u]), n - len(basis) - 1
    by_row = list(zip(*basis, u))
    m = [[(i == j) - dot(by_row[i], by_row[j]) for j in range(n)] for i in range(n)]
    free = [i for i in range(n) if m[i][i] > 1e-8]
    variances = [e[i] ** 2 / m[i][i] if i in free else dot(e, e) / df for i in range(n)]
    wald = dot(u, own) ** 2 / dot([value**2 for value in u], variances)
    pairs = sum((u[i] * u[j] * m[i][j]) ** 2 / (m[i][i] * m[j][j]) for i in free for j in free)
    eta = min(1 / pairs, df)
    log_p = log_t_tail(eta / (eta + wald), eta)
    return math.exp(peak(lambda log: -abs(log_t_tail(math.exp(log), df) - log_p), -50, 0))


def log_t_tail(ratio: float, df: float) -> float:
    """log P(|T| > t) at ratio = df / (df + t²), by the power series of the incomplete beta."""
    a, term, total, j = df / 2, 1.0, 0.0, 0
    while term > 1e-15 * total:
        total += term
        term *= ratio * (a + 0.5 + j) / (a + 1 + j)
        j += 1
    log_beta = math.lgamma(a) + math.lgamma(0.5) - math.lgamma(a + 0.5)
    return a * math.log(ratio) + math.log1p(-ratio) / 2 + math.log(total / a) - log_beta


def peak(function: Callable[[float], float], low: float, high: float) -> float:
    """Where a function with one peak has it, by golden sections."""
    golden = (math.sqrt(5) - 1) / 2
    for _ in range(45):
        left, right = high - golden * (high - low), low + golden * (high - low)
        low, high = (left, high) if function(left) < function(right) else (low, right)
    return (low + high) / 2
