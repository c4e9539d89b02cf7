"""The upper tail of the F distribution and its inverse, in logs, however far out."""

from __future__ import annotations

import math

import numpy as np
from scipy import special

from lindley.checks import Array
from lindley.priors import Numbers

_LAGUERRE = np.polynomial.laguerre.laggauss(24)
_LARGEST_LOG_F2 = 700.0


def log_tail(f2: float, df_num: float, df_den: float) -> float:
    """log P(F > f2 df_den / df_num), which is log I_x(a, b) at x = 1 / (1 + f2)."""
    a, b = df_den / 2, df_num / 2
    if f2 == math.inf:
        return -math.inf
    if f2 < b / a:
        # Where F is below 1 the tail is large, and its log comes from the other one.
        return math.log1p(-special.betainc(b, a, f2 / (1 + f2)))
    tail = special.betaincc(b, a, f2 / (1 + f2)) if f2 < 1 else special.betainc(a, b, 1 / (1 + f2))
    if tail > 1e-200:
        return math.log(tail)
    # I_x = x^a / (a B(a, b)) ∫ e^-w (1 - x e^(-w/a))^(b - 1) dw, which falls off at about `rate`.
    log_x, rate = -math.log1p(f2), 1 - max(b - 1, 0) / (a * f2)
    nodes, weights = _LAGUERRE
    w = nodes / rate
    logs = (b - 1) * np.log(-np.expm1(log_x - w / a)) + nodes - w
    log_integral = logs.max() + math.log(weights @ np.exp(logs - logs.max()) / rate)
    return float(a * log_x - math.log(a) - special.betaln(a, b) + log_integral)


def f2_at(log_p: float, df_num: float, df_den: float) -> float:
    """The inverse of `log_tail`."""
    a, b = df_den / 2, df_num / 2
    if log_p > -400:
        p = math.exp(log_p)
        share = (
            special.betaincinv(b, a, -math.expm1(log_p))
            if p > 0.5
            else special.betainccinv(b, a, p)
        )
        if share < 0.5:
            return float(share / (1 - share))
    # Here the log tail is nearly straight in log(1 + f2), and Newton's method converges at once.
    t = max(-log_p / a, math.log1p(2 * b / a))
    for _ in range(100):
        if t >= _LARGEST_LOG_F2:
            return math.exp(_LARGEST_LOG_F2)
        value = log_tail(math.expm1(t), df_num, df_den)
        log_density = -a * t + (b - 1) * math.log(-math.expm1(-t)) - special.betaln(a, b)
        step = (value - log_p) / math.exp(max(log_density - value, -600))
        t, before = min(max(t + step, t / 2), 2 * t + 1), t
        if abs(t - before) < 1e-13 * t:
            break
    return math.expm1(t)


def log_tails(
    f2: Numbers, df_num: Numbers, df_den: Numbers, wanted: bool | Array = True
) -> Numbers:
    """`log_tail` for one test or a vector of them; NaN where it is not `wanted`."""
    if not isinstance(f2, np.ndarray) or not f2.ndim:
        return log_tail(float(f2), float(df_num), float(df_den)) if wanted else math.nan
    *arguments, wanted = np.broadcast_arrays(f2, df_num, df_den, wanted)
    own, num, den = (values[wanted] for values in arguments)
    tails, logs = special.fdtrc(num, den, own * den / num), np.full(len(wanted), np.nan)
    is_plain = (tails > 1e-200) & (tails < 0.999)
    found = np.log(tails, out=np.empty(len(tails)), where=is_plain)
    found[~is_plain] = list(map(log_tail, *(v[~is_plain].tolist() for v in (own, num, den))))
    logs[wanted] = found
    return logs


def f2s_at(log_p: Numbers, df_num: Numbers, df_den: Numbers) -> Numbers:
    """`f2_at` for one test or a vector of them."""
    if not np.ndim(log_p):
        return f2_at(float(log_p), float(df_num), float(df_den))
    arguments = log_p, num, den = np.broadcast_arrays(log_p, df_num, df_den)
    shares = special.betainccinv(num / 2, den / 2, np.exp(np.maximum(log_p, -400)))
    is_plain = (log_p > -400) & (log_p < -1e-3) & (shares < 0.999)
    f2 = np.divide(shares, 1 - shares, out=np.empty(len(shares)), where=is_plain)
    f2[~is_plain] = list(map(f2_at, *(values[~is_plain].tolist() for values in arguments)))
    return f2
