"""Integrals over the real line, in log space."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable


def log_sum_exp(values: Iterable[float]) -> float:
    values = list(values)
    top = max(values)
    return top + math.log(math.fsum(math.exp(value - top) for value in values))


def log_integral(
    log_f: Callable[[float], float], low: float, high: float, step: float, tolerance: float = 1e-14
) -> float:
    """The log of the integral of exp(log_f), which must be negligible outside [low, high].

    The trapezoid rule converges geometrically on such integrands. Its step is halved, over the
    stretch where the integrand matters, until the result settles.
    """
    values = {low + i * step: log_f(low + i * step) for i in range(int((high - low) / step) + 1)}
    previous, settled = math.inf, 0
    while settled < 2:
        top = max(values.values())
        alive = [t for t, value in values.items() if value > top - 45]
        low, high, step = min(alive) - step, max(alive) + step, step / 2
        grid = [low + i * step for i in range(round((high - low) / step) + 1)]
        values = {t: values[t] if t in values else log_f(t) for t in grid}
        total = log_sum_exp(values.values()) + math.log(step)
        settled = settled + 1 if abs(total - previous) < 100 * tolerance * (1 + abs(total)) else 0
        previous = total
    return total
