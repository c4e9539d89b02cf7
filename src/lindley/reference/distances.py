"""Rousseau and Choi (2012): the distances (3.5) to (3.7), and Kolmogorov's inequality."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from typing import Any


def _differences(mean_a: Any, mean_b: Any) -> list[float]:
    n = next((len(mean) for mean in (mean_a, mean_b) if hasattr(mean, "__len__")), 1)
    a, b = (mean if hasattr(mean, "__len__") else [mean] * n for mean in (mean_a, mean_b))
    if len(a) != len(b) or not n:
        raise ValueError(f"the means must share a length above 0, not {len(a)} and {len(b)}")
    return [float(x) - float(y) for x, y in zip(a, b)]


def _exponents(mean_a: Any, sigma_a: float, mean_b: Any, sigma_b: float) -> list[float]:
    spread = math.hypot(sigma_a, sigma_b)
    return [(delta / spread) ** 2 / 4 for delta in _differences(mean_a, mean_b)]


def _distance(sigma_a: float, sigma_b: float, loss: float) -> float:
    """The root of 2 - 2c (1 - loss), where 1 - c = (1 - c²) / (1 + c)."""
    spread = math.hypot(sigma_a, sigma_b)
    c = math.sqrt(2 * (sigma_a / spread) * (sigma_b / spread))
    return math.sqrt(2 * ((sigma_a - sigma_b) / spread) ** 2 / (1 + c) + 2 * c * loss)


def hellinger(mean_a: Any, sigma_a: float, mean_b: Any, sigma_b: float) -> float:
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
    mean_a: Any, sigma_a: float, mean_b: Any, sigma_b: float
) -> tuple[float, float]:
    """Bounds on d_n: the lower from the chord of exp(-a), the upper from Jensen's inequality."""
    exponents = _exponents(mean_a, sigma_a, mean_b, sigma_b)
    mean, largest = math.fsum(exponents) / len(exponents), max(exponents)
    chord = -math.expm1(-largest) / largest if largest else 1.0
    lower, upper = mean * chord, -math.expm1(-mean)
    return _distance(sigma_a, sigma_b, lower), _distance(sigma_a, sigma_b, upper)


def kl(mean_0: Any, sigma_0: float, mean: Any, sigma: float) -> float:
    """KL of equation (3.5): (n/2)(r - 1 - log r) + ΣΔ² / (2σ²), with r = σ₀²/σ²."""
    deltas = _differences(mean_0, mean)
    excess = (sigma_0 - sigma) / sigma * (sigma_0 + sigma) / sigma
    if abs(excess) < 0.25:
        of_scale = math.fsum((-excess) ** power / power for power in range(2, 32))
    else:
        of_scale = excess - 2 * math.log(sigma_0 / sigma)
    return len(deltas) / 2 * of_scale + math.fsum((delta / sigma) ** 2 for delta in deltas) / 2


def kl_variance(mean_0: Any, sigma_0: float, mean: Any, sigma: float) -> float:
    """V of equation (3.5), corrected: (n/2)(r - 1)² + σ₀² ΣΔ² / σ⁴."""
    deltas = _differences(mean_0, mean)
    excess = (sigma_0 - sigma) / sigma * (sigma_0 + sigma) / sigma
    of_means = math.fsum((delta / sigma) ** 2 for delta in deltas)
    return len(deltas) / 2 * excess**2 + (sigma_0 / sigma) ** 2 * of_means


def kolmogorov_log_bound(deviation: Any, n: Any, variance: Any, bound: Any) -> Any:
    """The log of Kolmogorov's bound on P(mean > deviation), for numbers or sequences."""
    arguments = (deviation, n, variance, bound)
    if lengths := [len(argument) for argument in arguments if hasattr(argument, "__len__")]:
        columns = (a if hasattr(a, "__len__") else [a] * lengths[0] for a in arguments)
        return [kolmogorov_log_bound(*row) for row in zip(*columns, strict=True)]
    if deviation <= variance / bound:
        return -n * deviation**2 / (2 * variance) * (1 - deviation * bound / (2 * variance))
    return -n * deviation / (4 * bound)


def kolmogorov_frequencies(
    values: Sequence[float], n: int, deviations: Sequence[float], replicates: int, seed: int = 0
) -> list[float]:
    """How often the mean of n draws from values exceeds their own by more than each deviation."""
    source, centre = random.Random(seed), math.fsum(values) / len(values)
    excesses = [math.fsum(source.choices(values, k=n)) / n - centre for _ in range(replicates)]
    return [sum(excess > t for excess in excesses) / replicates for t in deviations]
