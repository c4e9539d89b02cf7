"""The lower tail of Q = Σ (σ_k ζ_k - θ_k)², to full relative accuracy however small it is.

With E exp(-sQ) = exp(-ψ(s)), P(Q ≤ x) is the integral of exp(sx - ψ(s)) / (2πi s) up the complex
plane. On a hyperbola through the saddlepoint the integrand neither oscillates nor lingers.
Each function named `..._exponent` builds a ψ that takes complex vectors.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from lindley.checks import Array

Exponent = Callable[[Array], Array]

# The hyperbola stays in the valley within 0.32 of the real line, so this step errs by 1e-17.
_STEP = 0.05
_NODES = np.arange(0, 5.6, _STEP)
_PATH = 1j * np.sinh(_NODES) - (np.cosh(_NODES) - 1) / 2
_WEIGHTS = (1j * np.cosh(_NODES) - np.sinh(_NODES) / 2) * np.where(_NODES, _STEP, _STEP / 2)
# Past this exponent, rounding in the integrand exceeds the saddlepoint formula's own error.
_GAUSSIAN = 1e8
_LARGEST_LOG_S = 600.0


def log_lower_tail(exponent: Exponent, x: float) -> float:
    """log P(Q ≤ x) for x above 0, or NaN if the saddlepoint is beyond the range of a float."""
    from scipy.optimize import brentq

    def pull(t: Array) -> Array:
        """1 + s ψ'(s) at s = exp(t), by a complex step."""
        return 1 + exponent(np.exp(t) * (1 + 1e-20j)).imag * 1e20

    def gap(t: float) -> float:
        return math.log(x / pull(np.array([t]))[0]) + t

    low, reach = -math.log(x) - 1e-9, 2.0
    while gap(high := min(low + reach, _LARGEST_LOG_S)) < 0:
        if high == _LARGEST_LOG_S:
            return math.nan
        low, reach = high, 2 * reach
    t = brentq(gap, low, high, xtol=1e-9)
    s, (before, at, after) = math.exp(t), pull(t + np.array([-1e-4, 0, 1e-4]))
    # The curvature is at least the pole's, which is 1.
    width = 1 / math.sqrt(max(at - (after - before) / 2e-4, 1.0))
    if s * x > _GAUSSIAN and width < 1e-3:
        top = s * x - exponent(np.array([s + 0j]))[0].real
        return float(top + math.log(width / math.sqrt(2 * math.pi)))
    path = 1 + width * _PATH
    logs = s * x * path - exponent(s * path) - np.log(path)
    area = (np.exp(logs - logs[0]) @ _WEIGHTS).imag * width / math.pi
    return min(float(logs[0].real) + math.log(area), 0.0)


def _log1p(z: Array) -> Array:
    """NumPy's complex log1p loses the real part of a small argument."""
    small = np.abs(z) < 0.5
    w = np.where(small, z, 0)
    size = np.where(small, np.log1p(w.real * (2 + w.real) + w.imag**2) / 2, np.log(np.abs(1 + z)))
    return size + 1j * np.arctan2(z.imag, 1 + z.real)


def finite_exponent(variances: Array) -> Exponent:
    """ψ(s) = Σ log(1 + 2 s variance) / 2."""
    return lambda s: _log1p(2 * s[:, None] * variances).sum(axis=1) / 2


def shifted_exponent(centred: Exponent, variances: Array, centre: Array) -> Exponent:
    """ψ when the first terms, of these variances, have the means `centre`."""
    return lambda s: centred(s) + s * (centre**2 / (1 + 2 * s[:, None] * variances)).sum(axis=1)


def power_law_exponent(a: float) -> Exponent:
    """ψ for the variances k^-a, over all k from 1."""
    from scipy.special import zeta

    def by_terms(z: Array) -> Array:
        # Past 4 |z|^(1/a) terms, log1p's own series sums the rest in Hurwitz zetas.
        last = int(4 * np.abs(z).max() ** (1 / a)) + 8
        j = np.arange(1, math.ceil(28 / a) + 1)
        rest = -((-z[:, None]) ** j * (zeta(a * j, last + 1) / j)).sum(axis=1)
        return _log1p(z[:, None] * np.arange(1.0, last + 1) ** -a).sum(axis=1) + rest

    j = np.arange(1, math.ceil(10 / a) + 1)
    corrections = -((-1.0) ** j) * zeta(-a * j) / j

    def by_mellin(z: Array) -> Array:
        # The poles of the sum's Mellin transform. What they omit is below exp(-40).
        lead = math.pi / math.sin(math.pi * min(1, a - 1) / a) * np.exp(np.log(z) / a)
        rest = np.polyval(corrections[::-1], 1 / z) / z
        return lead - np.log(z) / 2 - a / 2 * math.log(2 * math.pi) + rest

    def exponent(s: Array) -> Array:
        z, out = 2 * s, np.empty(len(s), complex)
        near = np.abs(z) < (8 * a + 20) ** a
        for method, chosen in ((by_terms, near), (by_mellin, ~near)):
            if chosen.any():
                out[chosen] = method(z[chosen])
        return out / 2

    return exponent


def dyadic_exponent(a: float) -> Exponent:
    """ψ for 2^j terms of variance 2^(-aj), over all j from 0."""

    def exponent(s: Array) -> Array:
        # From this level on log1p is linear to rounding, and the levels form a geometric series.
        levels = max(1, math.ceil((math.log2(np.abs(s).max()) + 56) / a))
        j = np.arange(levels)
        rest = s * 2.0 ** (levels * (1 - a)) / -math.expm1((1 - a) * math.log(2))
        return _log1p(2 * s[:, None] * 2.0 ** (-a * j)) @ 2.0**j / 2 + rest

    return exponent
