"""Bayes factors from a ratio of residual sums of squares, R², F or t."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, cast

import numpy as np

from lindley.checks import Array, common_shape, real_array, refuse
from lindley.marginal.integrals import log_bfs, one_log_bf
from lindley.memory import require_memory_to_broadcast
from lindley.parallel import thread_count
from lindley.priors import Prior, as_prior

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

# Two least-squares fits of one model can disagree by this much, relatively.
_ROUNDING = 1e-9
# Only an exact fit has an infinite f2; what overflows is held here.
_LARGEST_F2 = 1e308
_MOST_ROWS = 1e18
# Ordinary numbers, which need none of NumPy's slow checks.
_PLAIN = cast("tuple[type[float], ...]", (float, int, np.int64))


def log_bf(
    rss_ratio: ArrayLike,
    n: ArrayLike,
    k: ArrayLike,
    k_null: ArrayLike = 1,
    *,
    prior: str | Prior = "intrinsic",
    threads: int | None = None,
) -> float | Array:
    """The natural log of the Bayes factor for the larger of two nested linear models.

    The arguments broadcast, and scalars give a float. NaN gives NaN.

    Parameters
    ----------
    rss_ratio : array_like
        The full model's residual sum of squares over the null's, from 0 to 1.
    n : array_like
        The number of rows.
    k, k_null : array_like
        The ranks of the two designs, both counting the intercept.
    prior : str or Prior
        "intrinsic", "g", "zellner-siow", "jzs", "hyper-g", "hyper-g-n", "robust" or "bic",
        or an object such as ``ZellnerSiow(0.5)``.
    threads : int, optional
        By default, the cores that the process may use.

    Examples
    --------
    >>> round(lindley.log_bf(0.5, n=10_000, k=3), 4)
    3455.5172
    >>> lindley.log_bf([0.99, 0.9], n=100, k=2).round(2)
    array([-1.73,  2.89])
    """
    sizes = _plain_sizes(n, k, k_null, threads)
    if sizes and isinstance(rss_ratio, _PLAIN) and 1e-300 < rss_ratio <= 1:
        n, k, k_null = sizes
        return one_log_bf(as_prior(prior), (1 - rss_ratio) / rss_ratio, n, k, k_null)
    ratio, slack = _with_rounding(rss_ratio, "rss_ratio")
    if ratio.min(initial=1) > 1e-300 and ratio.max(initial=1) <= 1:
        return _evaluate(
            "rss_ratio", ratio, n, k, k_null, prior, threads, lambda part: (1 - part) / part
        )
    refuse(ratio < 0, "rss_ratio", ratio, "a ratio of sums of squares cannot be negative")
    rule = "it cannot exceed 1: it is the full model's residual sum of squares over the null's"
    refuse(ratio > 1 + slack, "rss_ratio", ratio, rule)
    return _evaluate(
        "rss_ratio", ratio, n, k, k_null, prior, threads, lambda part: _f2(1 - part, part)
    )


def log_bf_from_r2(
    r2: ArrayLike,
    n: ArrayLike,
    k: ArrayLike,
    r2_null: ArrayLike = 0,
    k_null: ArrayLike = 1,
    *,
    prior: str | Prior = "intrinsic",
    threads: int | None = None,
) -> float | Array:
    """`log_bf` from the two models' unadjusted R². k and k_null count the intercept.

    Examples
    --------
    >>> round(lindley.log_bf_from_r2(0.3, n=200, k=6), 4)
    24.7559
    """
    sizes = _plain_sizes(n, k, k_null, threads)
    if sizes and isinstance(r2, _PLAIN) and isinstance(r2_null, _PLAIN) and 0 <= r2_null <= r2 < 1:
        return one_log_bf(as_prior(prior), (r2 - r2_null) / (1 - r2), *sizes)
    full, slack = _with_rounding(r2, "r2")
    null, null_slack = _with_rounding(r2_null, "r2_null")
    slack = max(slack, null_slack)
    common_shape(r2=full, r2_null=null)
    refuse((full < -slack) | (full > 1 + 1e-15), "r2", full, "it must be from 0 to 1")
    refuse((null < -slack) | (null >= 1), "r2_null", null, "it must be from 0 to below 1")
    gain = full - null
    refuse(gain < -slack * (1 - null), "r2", full, "it cannot be below the null's r2_null")
    return _evaluate("r2", _f2(gain, np.maximum(1 - full, 0)), n, k, k_null, prior, threads)


def log_bf_from_f(
    f: ArrayLike,
    df_num: ArrayLike,
    df_den: ArrayLike,
    n: ArrayLike,
    *,
    prior: str | Prior = "intrinsic",
    threads: int | None = None,
) -> float | Array:
    """`log_bf` from an F statistic, with k = n - df_den and k_null = k - df_num.

    Examples
    --------
    >>> round(lindley.log_bf_from_f(16.63, df_num=5, df_den=194, n=200), 2)
    24.76
    """
    return _from_test("f", f, ("df_num", df_num), ("df_den", df_den), n, prior, threads)


def log_bf_from_t(
    t: ArrayLike,
    df: ArrayLike,
    n: ArrayLike,
    *,
    prior: str | Prior = "intrinsic",
    threads: int | None = None,
) -> float | Array:
    """`log_bf` from the t statistic of one coefficient, with k = n - df.

    Examples
    --------
    >>> round(lindley.log_bf_from_t(2.5, df=48, n=50), 3)
    1.002
    """
    return _from_test("t", t, ("the one tested column", 1), ("df", df), n, prior, threads)


def posterior_probability(log_bf10: ArrayLike, prior_probability: ArrayLike = 0.5) -> float | Array:
    """The probability of the larger model after the data.

    Examples
    --------
    >>> round(lindley.posterior_probability(2.0, prior_probability=0.1), 3)
    0.451
    """
    x, p = log_bf10, prior_probability
    if isinstance(x, _PLAIN) and isinstance(p, _PLAIN) and 0 < p < 1 and abs(x) < 600:
        return float(p / (p + (1 - p) * math.exp(-x)))
    evidence = real_array(log_bf10, "log_bf10")
    before = real_array(prior_probability, "prior_probability")
    common_shape(log_bf10=evidence, prior_probability=before)
    refuse((before < 0) | (before > 1), "prior_probability", before, "it must be from 0 to 1")
    with np.errstate(all="ignore"):
        log_odds = evidence + np.log(before) - np.log1p(-before)
        # Certainty beforehand stands against any evidence.
        certain = ((before == 0) | (before == 1)) & ~np.isnan(evidence)
        odds = np.exp(-np.abs(log_odds))
        after = np.where(certain, before, np.where(log_odds > 0, 1, odds) / (1 + odds))
    return after if after.ndim else float(after)


def _plain_sizes(
    n: object, k: object, k_null: object, threads: int | None
) -> tuple[float, float, float] | None:
    """The sizes, if they are ordinary numbers that make a test and `threads` needs no check."""
    # Integers are the usual case, and skip the slower checks below.
    if type(n) is int and type(k) is int and type(k_null) is int and threads is None:
        return (n, k, k_null) if 0 <= k_null < k <= n <= _MOST_ROWS else None
    if isinstance(n, _PLAIN) and isinstance(k, _PLAIN) and isinstance(k_null, _PLAIN):
        valid = 0 <= k_null < k <= n <= _MOST_ROWS and not (n % 1 or k % 1 or k_null % 1)
        return (n, k, k_null) if valid and threads is None else None
    return None


def _with_rounding(values: ArrayLike, name: str) -> tuple[Array, float]:
    """Shares of a sum of squares as float64, and how far rounding may have moved them."""
    array = real_array(values, name, keep_single=True)
    return (array, _ROUNDING) if array.itemsize == 8 else (array.astype(np.float64), 1e-6)


def _f2(gain: Array, left: Array) -> Array:
    """The sum of squares that the tested columns gain, over that which is left."""
    with np.errstate(divide="ignore", over="ignore", under="ignore"):
        f2 = np.asarray(np.maximum(gain, 0) / np.abs(left))
    if not np.isfinite(f2.max(initial=0)):
        np.minimum(f2, _LARGEST_F2, out=f2, where=left > 0)
    return f2


def _from_test(
    name: str,
    statistic: ArrayLike,
    numerator: tuple[str, ArrayLike],
    denominator: tuple[str, ArrayLike],
    n: ArrayLike,
    prior: str | Prior,
    threads: int | None,
) -> float | Array:
    """The evidence from t or F, with each df after its name: f2 = F df_num / df_den, F = t²."""
    tested, left = numerator[1], denominator[1]
    if isinstance(n, _PLAIN) and isinstance(tested, _PLAIN) and isinstance(left, _PLAIN):
        sizes = _plain_sizes(n, n - left, n - left - tested, threads)
        if sizes and left > 0 and isinstance(statistic, _PLAIN) and abs(statistic) < 1e100:
            f = float(statistic) ** 2 if name == "t" else statistic
            if f >= 0:
                return one_log_bf(as_prior(prior), f * tested / left, *sizes)
    statistic, n = real_array(statistic, name), _counts(n, "n", 1)
    tested, left = _counts(tested, numerator[0], 1), _counts(left, denominator[0], 1)
    common_shape(**{name: statistic, numerator[0]: tested, denominator[0]: left, "n": n})
    rule = f"together with {numerator[0]} it cannot exceed n, the number of rows"
    refuse(tested + left > n, denominator[0], left, rule)
    if name == "f":
        refuse(statistic < 0, name, statistic, "an F statistic cannot be negative")
    with np.errstate(over="ignore", under="ignore"):
        f2 = np.asarray((statistic**2 if name == "t" else statistic) * (tested / left))
    np.minimum(f2, _LARGEST_F2, out=f2, where=np.isfinite(statistic))
    return _evaluate(name, f2, n, n - left, n - left - tested, prior, threads)


def _counts(values: ArrayLike, name: str, least: int) -> Array:
    whole = type(values) is np.ndarray and values.dtype == np.int64
    counts = np.asarray(values) if whole else real_array(values, name)
    low, high = counts.min(initial=int(_MOST_ROWS)), counts.max(initial=least)
    if low == high:
        counts = np.broadcast_to(low, counts.shape)
    if not (whole and least <= low and high <= _MOST_ROWS):
        seen = _shared(counts)
        bad = (seen < least) | (seen > _MOST_ROWS) | (np.floor(seen) < seen)
        refuse(bad, name, seen, f"it must be a whole number from {least} to 1e18")
    return counts


def _shared(values: Array) -> Array:
    """One number, if that is what all of a broadcast array are."""
    return np.asarray(values.flat[0]) if values.size and not any(values.strides) else values


def _evaluate(
    name: str,
    statistic: Array,
    n: ArrayLike,
    k: ArrayLike,
    k_null: ArrayLike,
    prior: str | Prior,
    threads: int | None,
    to_f2: Callable[[Array], Array] = np.ascontiguousarray,
) -> float | Array:
    """Check the sizes, and broadcast them with a statistic that `to_f2` turns into f2."""
    law, threads = as_prior(prior), thread_count(threads)
    sizes = {
        "n": _counts(n, "n", 1),
        "k": _counts(k, "k", 0),
        "k_null": _counts(k_null, "k_null", 0),
    }
    shape = common_shape(**{name: statistic}, **sizes)
    require_memory_to_broadcast(shape, [statistic, *sizes.values()])
    n, k, k_null = map(_shared, sizes.values())
    refuse(k < k_null, "k", k, "it cannot be below k_null; both count the intercept")
    refuse(k > n, "k", k, "a rank cannot exceed n, the number of rows")
    if np.any(k == k_null):
        refuse(
            (k == k_null) & (to_f2(statistic).reshape(statistic.shape) > _ROUNDING),
            "k",
            k,
            "so is k_null, and models of one size cannot fit differently: k counts the "
            "intercept, so one predictor is k = 2",
        )
    flat = [
        np.broadcast_to(size, shape).ravel() if size.ndim else float(size)
        for size in (n, k, k_null)
    ]
    if any(not np.ndim(size) and math.isnan(size) for size in flat):
        return np.full(shape, np.nan) if shape else math.nan
    values = np.broadcast_to(statistic, shape).reshape(-1)
    out = log_bfs(law, values, flat[0], flat[1], flat[2], threads, to_f2)
    return out.reshape(shape) if shape else float(out[0])
