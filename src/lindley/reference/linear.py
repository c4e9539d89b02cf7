"""Moreno and Girón (2005): nested normal linear models."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from lindley import priors
from lindley.reference.integrals import log_integral


def log_bf(
    rss_ratio: Any, n: Any, k: Any, k_null: Any = 1, *, prior: str | priors.Prior = "intrinsic"
) -> Any:
    """`lindley.log_bf`, for numbers or sequences of them.

    Examples
    --------
    >>> round(lindley.reference.log_bf(0.7, 200, 6), 8)
    24.75586715
    """
    arguments = (rss_ratio, n, k, k_null)
    if sizes := [len(argument) for argument in arguments if hasattr(argument, "__len__")]:
        columns = [a if hasattr(a, "__len__") else [a] * sizes[0] for a in arguments]
        return [log_bf(*row, prior=prior) for row in zip(*columns, strict=True)]
    ratio, law = min(float(rss_ratio), 1.0), priors.as_prior(prior)
    if math.isnan(ratio):
        return math.nan
    if k in (k_null, n):
        return 0.0
    if isinstance(law, priors.BIC):
        return -n / 2 * math.log(ratio) - (k - k_null) / 2 * math.log(n) if ratio else math.inf
    if isinstance(law, priors.GPrior):
        g = n if law.g is None else law.g(n) if callable(law.g) else law.g
        return log_bf_given_g(g, ratio, n, k, k_null)
    g_at = mixing_law(law, n, k)

    def log_integrand(t: float) -> float:
        g, log_density = g_at(t)
        return log_bf_given_g(g, ratio, n, k, k_null) + log_density

    if ratio == 0 and log_integrand(200) > log_integrand(100) - 1e-9:
        return math.inf
    return log_integral(log_integrand, -128, 256, 2)


def log_bf_given_g(g: float, ratio: float, n: float, k: float, k_null: float) -> float:
    """The log of (1 + g)^((n - k)/2) (1 + g ratio)^(-(n - k_null)/2)."""
    fit = math.log1p(g * (1 - ratio) / (1 + g * ratio))
    return (n - k_null) / 2 * fit - (k - k_null) / 2 * math.log1p(g)


def mixing_law(prior: priors.Prior, n: float, k: float) -> Callable[[float], tuple[float, float]]:
    """A function that gives g, and the log density of t, for each real t."""

    def intrinsic(t: float) -> tuple[float, float]:
        # Equation (1), with tan φ = exp(-t/2), so that dφ = sin φ cos φ dt / 2.
        tangent = math.exp(-t / 2)
        sine, cosine = tangent / math.hypot(1, tangent), 1 / math.hypot(1, tangent)
        return n / ((k + 1) * sine**2), math.log(sine * cosine / math.pi)

    def zellner_siow(scale: float, t: float) -> tuple[float, float]:
        g, b = math.exp(t), n * scale**2 / 2
        return g, 0.5 * math.log(b / (math.pi * g)) - b / g

    def hyper_g(a: float, unit: float, t: float) -> tuple[float, float]:
        g = math.exp(t)
        return g, math.log((a - 2) / 2 * g / unit) - a / 2 * math.log1p(g / unit)

    def robust(t: float) -> tuple[float, float]:
        g = (1 + n - k) / k + math.exp(t)
        return g, math.log(math.sqrt((1 + n) / k) / 2) - 1.5 * math.log1p(g) + t

    match prior:
        case priors.Intrinsic():
            return intrinsic
        case priors.ZellnerSiow(scale):
            return lambda t: zellner_siow(scale, t)
        case priors.HyperG(a):
            return lambda t: hyper_g(a, 1, t)
        case priors.HyperGN(a):
            return lambda t: hyper_g(a, n, t)
        case priors.Robust():
            return robust
    raise TypeError(f"{prior!r} is not a mixture over g")


def dot(a: Sequence[float], b: Sequence[float]) -> float:
    return math.fsum(x * y for x, y in zip(a, b, strict=True))


def residual(y: Sequence[float], basis: Sequence[Sequence[float]]) -> list[float]:
    """y with some orthonormal vectors projected out, twice over for accuracy."""
    left = [float(value) for value in y]
    for vector in [*basis, *basis]:
        along = dot(vector, left)
        left = [value - along * entry for value, entry in zip(left, vector)]
    return left


def orthonormal(columns: Sequence[Sequence[float]]) -> list[list[float]]:
    """A basis of the columns' span, by Gram and Schmidt."""
    basis: list[list[float]] = []
    for column in columns:
        left = residual(column, basis)
        if (norm := math.hypot(*left)) > 1e-13 * math.hypot(*column):
            basis.append([value / norm for value in left])
    return basis


def rss(y: Sequence[float], columns: Sequence[Sequence[float]]) -> tuple[float, int]:
    """The residual sum of squares of y on a list of columns, and their rank.

    Examples
    --------
    >>> lindley.reference.rss([1, 3, 1, 3], [[1, 1, 1, 1], [2, 2, 2, 2]])
    (4.0, 1)
    """
    basis = orthonormal(columns)
    left = residual(y, basis)
    return dot(left, left), len(basis)


def compare(
    y: Sequence[float],
    tested: Sequence[Sequence[float]],
    kept: Sequence[Sequence[float]],
    prior: str | priors.Prior = "intrinsic",
) -> float:
    """The log Bayes factor for adding the columns `tested` to `kept`, on the complete rows."""
    rows = [row for row in zip(y, *kept, *tested) if not any(map(math.isnan, row))]
    outcome, *columns = zip(*rows)
    (null, k_null), (full, k) = rss(outcome, columns[: len(kept)]), rss(outcome, columns)
    return (
        0.0 if k in (k_null, len(rows)) else log_bf(full / null, len(rows), k, k_null, prior=prior)
    )


def scan(
    y: Sequence[float],
    candidates: Sequence[Sequence[float]],
    kept: Sequence[Sequence[float]],
    prior: str | priors.Prior = "intrinsic",
) -> list[float]:
    """The log Bayes factor of each candidate column. `kept` has the constant.

    Examples
    --------
    >>> [round(v, 2) for v in lindley.reference.scan([1, 2, 4, 5], [[1, 2, 3, 4]], [[1] * 4])]
    [1.77]
    """
    return [compare(y, [column], kept, prior) for column in candidates]


def sequential(
    y: Sequence[float],
    tested: Sequence[Sequence[float]],
    kept: Sequence[Sequence[float]],
    prior: str | priors.Prior = "intrinsic",
) -> list[float]:
    """The log Bayes factor on the first n rows, for each n. `kept` has the constant.

    Examples
    --------
    >>> [round(v, 2) for v in lindley.reference.sequential([1, 2, 4], [[1, 2, 3]], [[1] * 3])]
    [0.0, 0.0, 0.55]
    """
    return [compare(y[:n], tested, kept, prior) for n in range(1, len(y) + 1)]
