"""Mixtures of Student t laws with one number of degrees of freedom, as every posterior here is."""

from __future__ import annotations

import math

import numpy as np
from scipy import special

from lindley.checks import Array, number

# With so many degrees of freedom, a law is normal.
NORMAL = 1e9
_LAGUERRE = np.polynomial.laguerre.laggauss(16)


def interval(
    weight: Array, location: Array, scale: Array, df: float, level: float
) -> tuple[Array, Array]:
    """Equal-tailed intervals of mixtures, whose components run along the last axis."""
    tail = (1 - number(level, "level", 0, 1)) / 2
    scale = np.maximum(scale, 1e-150)
    lower = quantile(weight, location, scale, df, tail)
    return lower, -quantile(weight, -location, scale, df, tail)


def density(weight: Array, location: Array, scale: Array, df: float, at: Array) -> Array:
    """One mixture's density at some points."""
    z = np.clip((at[:, None] - location) / scale, -1e100, 1e100)
    return (_standard_density(z, df) / scale) @ weight


def _standard_density(z: Array, df: float) -> Array:
    log_peak = -special.betaln(df / 2, 0.5) - 0.5 * math.log(df)
    return np.exp(log_peak - (df + 1) / 2 * np.log1p(z * z / df))


def distribution(t: Array, df: float) -> Array:
    """P(T ≤ t), for |t| up to 1e100.

    Hill's (1970) normal deviate is ten times as fast as SciPy's function. From 100 degrees of
    freedom on, it has nine digits of any tail above 1e-15.
    """
    if df < 100:
        return special.stdtr(df, t)
    y, b = (df - 0.5) * np.log1p(t * t / df), 48 * (df - 0.5) ** 2
    bend = y + 3 - (((0.4 * y + 3.3) * y + 24) * y + 85.5) / (0.8 * y * y + 100 + b)
    return special.ndtr(np.copysign(np.sqrt(y), t) * (1 + bend / b))


def quantile(weight: Array, location: Array, scale: Array, df: float, tail: float) -> Array:
    """Newton's method, kept inside the range of the components' own quantiles."""
    t, centre = special.stdtrit(df, tail), location @ weight
    own = location + scale * t
    low, high = own.min(axis=-1), own.max(axis=-1)
    # The start is the quantile of one law that has about the mixture's spread.
    spreads = np.hypot(location - centre[:, None], scale) * np.sqrt(weight)
    x = np.clip(centre + t * np.hypot.reduce(spreads, axis=-1), low, high)
    active = np.arange(len(x))
    for _ in range(200):
        z = np.clip((x[active, None] - location[active]) / scale[active], -1e100, 1e100)
        excess = distribution(z, df) @ weight - tail
        slope = (_standard_density(z, df) / scale[active]) @ weight
        high[active] = np.where(excess > 0, x[active], high[active])
        low[active] = np.where(excess > 0, low[active], x[active])
        step = x[active] - excess / np.maximum(slope, 1e-300)
        inside = (low[active] <= step) & (step <= high[active])
        x[active] = np.where(inside, step, (low[active] + high[active]) / 2)
        # The error after a Newton step is the square of the error before it.
        done = (inside & (np.abs(excess) < 1e-5 * tail)) | (np.nextafter(low, high) >= high)[active]
        active = active[~done]
        if not active.size:
            break
    return x


def log_scaled_tail(log_z: Array, df: float) -> Array:
    """log P(T > t) - (df / 2) log z, where z = df / (df + t²). It never underflows."""
    a = df / 2
    near = -a * log_z < 30
    shallow = np.where(near, log_z, 0.0)
    direct = np.log(special.stdtr(df, -np.sqrt(df * np.expm1(-shallow)))) - a * shallow
    # Far out it is (2a B(a, 1/2))^-1 times the integral of e^-w (1 - z e^(-w/a))^-1/2.
    nodes, weights = _LAGUERRE
    integral = (-np.expm1(log_z[:, None] - nodes / a)) ** -0.5 @ weights
    return np.where(near, direct, np.log(integral / df) - special.betaln(a, 0.5))


def thinned(weight: Array, most: int) -> tuple[Array, Array]:
    """At most `most` of a mixture's components and their new weights, by systematic sampling."""
    alive = np.flatnonzero(weight > 1e-14 * weight.max())
    if len(alive) <= most:
        return alive, weight[alive] / weight[alive].sum()
    marks = (np.arange(most) + 0.5) / most * weight.sum()
    chosen, counts = np.unique(np.searchsorted(np.cumsum(weight), marks), return_counts=True)
    return chosen, counts / most
