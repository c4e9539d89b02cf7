"""The self-normalised evidence after each row, with every fit made afresh."""

from __future__ import annotations

import functools
import math
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lindley import priors
from lindley.reference.linear import Vector, dot, one_log_bf, orthonormal, residual, whitened


class Step(NamedTuple):
    """Two log Bayes factors, the deciding rows, and the variance's deviate if there is noise."""

    as_iid: float
    own: float
    deciding: float
    deviate: float | None


def self_normalised(
    y: Vector,
    tested: Sequence[Vector],
    kept: Sequence[Vector],
    prior: str | priors.Prior = "intrinsic",
    weights: Vector | None = None,
    noise: str = "auto",
) -> list[float]:
    """`lindley.sequential` under the noise "auto" or "unequal". `kept` has the constant.

    Examples
    --------
    >>> y, arm = [0, 0, 0, 0, 0, 1], [0, 0, 0, 0, 0, 1]
    >>> round(lindley.reference.self_normalised(y, [arm], [[1] * 6])[-1], 2)
    0.0
    """
    given = [1.0] * len(y) if weights is None else weights
    rows = zip(given, y, *tested, *kept)
    used, y, *columns = zip(*(row for row in rows if row[0] > 0 and not any(map(math.isnan, row))))
    tested, kept = columns[: len(tested)], columns[len(tested) :]

    @functools.cache
    def capped_steps(measured: int) -> list[Step]:
        caps = leverage_caps(tested, measured)
        return list(steps(y, tested, kept, prior, [w * cap for w, cap in zip(used, caps)]))

    path = []
    for n, (as_iid, own, deciding, deviate) in enumerate(steps(y, tested, kept, prior, used), 1):
        if deciding < 40:
            own = max(own, min(as_iid, 0.0))
        if deciding < 40 and n >= 8:
            second_try = capped_steps(2 ** int(math.log2(n)))[n - 1].own - math.log(10)
        else:
            second_try = -math.inf
        best = min(max(own, second_try), as_iid)
        if noise == "unequal":
            is_used = True
        elif deviate is None:
            is_used = len(set(y[:n])) < n
        else:
            is_unchecked = deciding < 40 and as_iid > math.log(10)
            is_doubted = best <= math.log(20) and own <= as_iid - math.log(2)
            is_used = deviate > 3.3 or (is_unchecked and is_doubted)
        path.append(best if is_used else as_iid)
    return path


def leverage_caps(tested: Sequence[Vector], measured: int) -> list[float]:
    """Weights that pull each row in to 3 median absolute deviations of the first rows."""
    caps = [1.0] * len(tested[0])
    for column in tested:
        centre = statistics.median(column[:measured])
        distances = [abs(value - centre) for value in column]
        limit = 3 * statistics.median_high(distances[:measured])
        if limit > 3e-9 * max(distances[:measured]):
            caps = [min(cap, (limit / max(d, limit)) ** 2) for cap, d in zip(caps, distances)]
    return caps


def steps(
    y: Vector,
    tested: Sequence[Vector],
    kept: Sequence[Vector],
    prior: str | priors.Prior,
    weights: Vector,
) -> Iterator[Step]:
    """What the first n rows say, for each n."""
    outcome, *columns = whitened([y, *kept, *tested], weights)
    contrasts: list[list[float]] = []
    e: list[float] = []
    r: list[float] = []
    leverages: list[float] = []
    has_residual: list[bool] = []
    q = 0
    for n in range(1, len(outcome) + 1):
        seen = outcome[:n]
        null = orthonormal([column[:n] for column in columns[: len(kept)]])
        full = orthonormal([column[:n] for column in columns])
        of_null, of_full = last_contrast(null, n), last_contrast(full, n)
        contrasts.append(of_null)
        e.append(dot(of_null, seen))
        r.append(dot(of_full, seen))
        has_residual.append(any(of_full))
        # The tested leverages add up to q, so the earlier ones shrink to make room for this.
        h = 1 - (of_full[-1] / of_null[-1]) ** 2 if any(of_null) else 0.0
        k, k_null = len(full), len(null)
        shrink, q = (k - k_null - h) / q if q else 1.0, k - k_null
        leverages = [*(shrink * earlier for earlier in leverages), h]

        effect = [a - b for a, b in zip(residual(seen, null), residual(seen, full))]
        explained, rss, tiny = dot(effect, effect), dot(r, r), 1e-24 * dot(seen, seen)
        if k in (k_null, n) or explained + rss <= tiny:
            yield Step(0.0, 0.0, math.inf, None)
            continue
        rss = rss if rss > tiny else 0.0
        x = [dot(contrast, effect[: len(contrast)]) for contrast in contrasts]
        deciding = q / dot(leverages, leverages)
        ratio = rss / (explained + rss)
        own_ratio = max(ratio, normalised_ratio(x, e, r if rss else [], deciding, k, k_null))
        as_iid, own = (one_log_bf(value, n, k, k_null, prior) for value in (ratio, own_ratio))
        pairs = [pair for pair, has in zip(zip(leverages, r), has_residual) if has]
        yield Step(as_iid, own, deciding, variance_deviate(*zip(*pairs)) if rss else None)


def last_contrast(basis: Sequence[Vector], n: int) -> list[float]:
    """The unit vector whose product with n rows is the last one's recursive residual, or zeros."""
    left = residual([0.0] * (n - 1) + [1.0], basis)
    length = math.hypot(*left)
    return [value / length if length > 1e-12 else 0.0 for value in left]


def normalised_ratio(
    x: Vector, e: Vector, r: Vector, deciding: float, k: int, k_null: int
) -> float:
    """The RSS ratio that stands for S = Σ xe, by the better of the score test and Wald's.

    x, e and r are recursive residuals: the fitted effect's and the outcome's under the null, and
    the outcome's under the full model, which are left out if that fits exactly.
    """

    def statistic(residuals: Vector, df: int) -> float:
        as_iid = dot(x, x) * dot(residuals, residuals) / df
        variance = max(as_iid, math.fsum((a * b) ** 2 for a, b in zip(x, residuals)))
        return dot(x, e) ** 2 / variance if variance else 0.0

    n, m = len(x), (deciding - 1) / 2
    by_null = 1 - statistic(e, n - k_null) / (n - k_null)
    if not r or m <= 0:
        return by_null
    return min(by_null, (1 + statistic(r, n - k) / m) ** (-m / (n - k)))


def variance_deviate(h: Vector, r: Vector) -> float:
    """The normal deviate of the mean of r² weighted by h, over its plain mean."""
    df, total = len(r), math.fsum(h)
    variance = 2 * (df * dot(h, h) / total**2 - 1) / (df + 2) if total else 0.0
    if variance < 1e-12:
        return 0.0
    d = dot(h, [value**2 for value in r]) / total / (dot(r, r) / df)
    return (d ** (1 / 3) - 1 + variance / 9) / math.sqrt(variance / 9)
