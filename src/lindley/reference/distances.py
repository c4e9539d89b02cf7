"""Rousseau and Choi (2012): the distances (3.5) to (3.7), and Kolmogorov's inequality."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence, Sized

from lindley.reference.linear import Numbers, broadcast


def _differences(mean_a: Numbers, mean_b: Numbers) -> list[float]:
    pairs = broadcast(mean_a, mean_b)
    if not pairs:
        raise ValueError("the means must have a length above 0")
    return [float(x) - float(y) for x, y in pairs]


def _exponents(mean_a: Numbers, sigma_a: float, mean_b: Numbers, sigma_b: float) -> list[float]:
    spread = math.hypot(sigma_a, sigma_b)
    return [(delta / spread) ** 2 / 4 for delta in _differences(mean_a, mean_b)]


def _distance(sigma_a: float, sigma_b: float, loss: float) -> float:
    """The root of 2 - 2c (1 - loss), where 1 - c = (1 - c²) / (1 + c)."""
    spread = math.hypot(sigma_a, sigma_b)
    c = math.sqrt(2 * (sigma_a / spread) * (sigma_b / spread))
    return math.sqrt(2 * ((sigma_a - sigma_b) / spread) ** 2 / (1 + c) + 2 * c * loss)


def hellinger(mean_a: Numbers, sigma_a: float, mean_b: Numbers, sigma_b: float) -> float:
    """d_n of equation (3.6), for one pair of models.

    Examples
    --------
    >>> round(lindley.reference.hellinger([0, 1, 2], 1, [0, 0, 0], 2), 12)
    0.590182061846
    """
    exponents = _exponents(mean_a, sigma_a, mean_b, sigma_b)
    loss = math.fsum(-math.expm1(-a) for a in exponents) / len(exponents)
    return _distance(sigma_a, sigma_b, loss)


def hellinger_bounds(
    mean_a: Numbers, sigma_a: float, mean_b: Numbers, sigma_b: float
) -> tuple[float, float]:
    """Bounds on d_n: the lower from the chord of exp(-a), the upper from Jensen's inequality."""
    exponents = _exponents(mean_a, sigma_a, mean_b, sigma_b)
    mean, largest = math.fsum(exponents) / len(exponents), max(exponents)
    chord = -math.expm1(-largest) / largest if largest else 1.0
    lower, upper = mean * chord, -math.expm1(-mean)
    return _distance(sigma_a, sigma_b, lower), _distance(sigma_a, sigma_b, upper)


def kl(mean_0: Numbers, sigma_0: float, mean: Numbers, sigma: float) -> float:
    """KL of equation (3.5): (n/2)(r - 1 - log r) + ΣΔ² / (2σ²), with r = σ₀²/σ²."""
    deltas = _differences(mean_0, mean)
    excess = (sigma_0 - sigma) / sigma * (sigma_0 + sigma) / sigma
    if abs(excess) < 0.25:
        of_scale = math.fsum((-excess) ** power / power for power in range(2, 32))
    else:
        of_scale = excess - 2 * math.log(sigma_0 / sigma)
    return len(deltas) / 2 * of_scale + math.fsum((delta / sigma) ** 2 for delta in deltas) / 2


def kl_variance(mean_0: Numbers, sigma_0: float, mean: Numbers, sigma: float) -> float:
    """V of equation (3.5), corrected: (n/2)(r - 1)² + σ₀² ΣΔ² / σ⁴."""
    deltas = _differences(mean_0, mean)
    excess = (sigma_0 - sigma) / sigma * (sigma_0 + sigma) / sigma
    of_means = math.fsum((delta / sigma) ** 2 for delta in deltas)
    return len(deltas) / 2 * excess**2 + (sigma_0 / sigma) ** 2 * of_means


def kolmogorov_log_bound(
    deviation: Numbers, n: Numbers, variance: Numbers, bound: Numbers
) -> Numbers:
    """The log of Kolmogorov's bound on P(mean > deviation), for numbers or sequences."""
    logs = [
        -size * t**2 / (2 * v) * (1 - t * k / (2 * v)) if t <= v / k else -size * t / (4 * k)
        for t, size, v, k in broadcast(deviation, n, variance, bound)
    ]
    return logs if any(isinstance(a, Sized) for a in (deviation, n, variance, bound)) else logs[0]


def kolmogorov_frequencies(
    values: Sequence[float], n: int, deviations: Sequence[float], replicates: int, seed: int = 0
) -> list[float]:
    """How often the mean of n draws from values exceeds their own by more than each deviation."""
    source, centre = random.Random(seed), math.fsum(values) / len(values)
    excesses = [math.fsum(source.choices(values, k=n)) / n - centre for _ in range(replicates)]
    return [sum(excess > t for excess in excesses) / replicates for t in deviations]
