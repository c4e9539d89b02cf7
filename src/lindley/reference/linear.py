"""Moreno and Girón (2005): nested normal linear models."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence, Sized
from typing import NamedTuple

from lindley import priors
from lindley.reference.integrals import log_integral

Vector = Sequence[float]
Numbers = float | Vector


class Coefficient(NamedTuple):
    """A tested coefficient's posterior."""

    mean: float
    sd: float
    prob_positive: float


def broadcast(*arguments: Numbers) -> list[tuple[float, ...]]:
    """The arguments side by side, with each single number repeated."""
    count = next((len(a) for a in arguments if isinstance(a, Sized)), 1)
    return list(zip(*(a if isinstance(a, Sized) else [a] * count for a in arguments), strict=True))


def log_bf(
    rss_ratio: Numbers,
    n: Numbers,
    k: Numbers,
    k_null: Numbers = 1,
    *,
    prior: str | priors.Prior = "intrinsic",
) -> Numbers:
    """`lindley.log_bf`, for numbers or sequences of them.

    Examples
    --------
    >>> round(lindley.reference.log_bf(0.7, 200, 6), 8)
    24.75586715
    """
    arguments = (rss_ratio, n, k, k_null)
    values = [
        one_log_bf(r, rows, rank, null, prior) for r, rows, rank, null in broadcast(*arguments)
    ]
    return values if any(isinstance(a, Sized) for a in arguments) else values[0]


def one_log_bf(
    rss_ratio: float, n: float, k: float, k_null: float, prior: str | priors.Prior
) -> float:
    """The log of BF10(g), averaged over the prior on g."""
    ratio, law = min(float(rss_ratio), 1.0), priors.as_prior(prior)
    if math.isnan(ratio):
        return math.nan
    if k in (k_null, n):
        return 0.0
    if isinstance(law, priors.BIC):
        return -n / 2 * math.log(ratio) - (k - k_null) / 2 * math.log(n) if ratio else math.inf
    law, *sizes = (law.prior, law.n, law.k) if isinstance(law, priors.AtSizes) else (law, n, k)
    if isinstance(law, priors.GPrior):
        return log_bf_given_g(fixed_g(law, sizes[0]), ratio, n, k, k_null)
    g_at = mixing_law(law, *sizes)

    def log_integrand(t: float) -> float:
        g, log_density = g_at(t)
        return log_bf_given_g(g, ratio, n, k, k_null) + log_density

    if ratio == 0 and log_integrand(200) > log_integrand(100) - 1e-9:
        return math.inf
    return log_integral(log_integrand, -128, 256, 2)


def fixed_g(prior: priors.GPrior, n: float) -> float:
    return n if prior.g is None else prior.g(n) if callable(prior.g) else prior.g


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


def dot(a: Vector, b: Vector) -> float:
    return math.fsum(x * y for x, y in zip(a, b, strict=True))


def residual(y: Vector, basis: Sequence[Vector]) -> list[float]:
    """y with some orthonormal vectors projected out, twice over for accuracy."""
    left = [float(value) for value in y]
    for vector in [*basis, *basis]:
        along = dot(vector, left)
        left = [value - along * entry for value, entry in zip(left, vector)]
    return left


def orthonormal(columns: Sequence[Vector]) -> list[list[float]]:
    """A basis of the columns' span, by Gram and Schmidt."""
    basis: list[list[float]] = []
    for column in columns:
        left = residual(column, basis)
        if (norm := math.hypot(*left)) > 1e-13 * math.hypot(*column):
            basis.append([value / norm for value in left])
    return basis


def rss(y: Vector, columns: Sequence[Vector]) -> tuple[float, int]:
    """The residual sum of squares of y on a list of columns, and their rank.

    Examples
    --------
    >>> lindley.reference.rss([1, 3, 1, 3], [[1, 1, 1, 1], [2, 2, 2, 2]])
    (4.0, 1)
    """
    basis = orthonormal(columns)
    left = residual(y, basis)
    return dot(left, left), len(basis)


def whitened(columns: Sequence[Vector], weights: Vector | None) -> list[list[float]]:
    """The columns on the complete rows of positive weight, times √(weight / mean weight)."""
    given = [1.0] * len(columns[0]) if weights is None else weights
    rows = [row for row in zip(given, *columns) if row[0] > 0 and not any(map(math.isnan, row))]
    used, *complete = zip(*rows)
    mean = math.fsum(used) / len(used)
    roots = [math.sqrt(weight / mean) for weight in used]
    return [[root * value for root, value in zip(roots, column)] for column in complete]


def compare(
    y: Vector,
    tested: Sequence[Vector],
    kept: Sequence[Vector],
    prior: str | priors.Prior = "intrinsic",
    weights: Vector | None = None,
) -> float:
    """The log Bayes factor for adding the columns `tested` to `kept`, which has the constant.

    Row i has the variance σ² / weights[i]. Rows with a NaN or a weight of 0 are left out.

    Examples
    --------
    >>> round(lindley.reference.compare([1, 2, 4, 5], [[1, 2, 3, 4]], [[1] * 4]), 2)
    1.77
    """
    outcome, *columns = whitened([y, *kept, *tested], weights)
    (null, k_null), (full, k) = rss(outcome, columns[: len(kept)]), rss(outcome, columns)
    n = len(outcome)
    return 0.0 if k in (k_null, n) else one_log_bf(full / null, n, k, k_null, prior)


def coefficients(
    y: Vector,
    tested: Sequence[Vector],
    kept: Sequence[Vector],
    prior: str | priors.Prior = "intrinsic",
    weights: Vector | None = None,
) -> list[Coefficient]:
    """The posterior mean, SD and chance of being positive of each tested coefficient.

    Let b be its least-squares value, e its column's residual on all the others, and s = g/(1 + g).
    Given g it is Student t on df = n - k_null, with location s b and squared scale
    s ((1 - s) RSS_null + s RSS_full) / (df e'e). The arguments are those of `compare`; no tested
    column may be redundant, and df must be above 2.

    Examples
    --------
    >>> found = lindley.reference.coefficients([1, 2, 4, 5], [[1, 2, 3, 4]], [[1] * 4], "g")
    >>> round(found[0].mean, 2)
    1.12
    """
    outcome, *columns = whitened([y, *kept, *tested], weights)
    (null, k_null), (full, k) = rss(outcome, columns[: len(kept)]), rss(outcome, columns)
    n, df, law = len(outcome), len(outcome) - k_null, priors.as_prior(prior)

    def average(positive: Callable[[float], float]) -> float:
        """The posterior mean of a positive function of s."""
        if isinstance(law, priors.BIC):
            return positive(1.0)
        if isinstance(law, priors.GPrior):
            return positive(1 / (1 + 1 / fixed_g(law, n)))
        g_at = mixing_law(law, n, k)

        def log_integrand(t: float) -> float:
            g, log_density = g_at(t)
            log_weight = log_bf_given_g(g, full / null, n, k, k_null) + log_density
            return log_weight + math.log(positive(g / (1 + g)))

        total = one_log_bf(full / null, n, k, k_null, law)
        return math.exp(log_integral(log_integrand, -128, 256, 2) - total)

    def posterior(j: int) -> Coefficient:
        e = residual(columns[j], orthonormal(columns[:j] + columns[j + 1 :]))
        size = dot(e, e)
        b = dot(e, outcome) / size

        def scale(s: float) -> float:
            return math.sqrt(s * ((1 - s) * null + s * full) / (df * size))

        shrinkage = average(lambda s: s)
        variance = average(lambda s: scale(s) ** 2 * df / (df - 2) + (b * (s - shrinkage)) ** 2)
        same_sign = average(lambda s: student_cdf(s * abs(b) / scale(s), df))
        positive = same_sign if b > 0 else 1 - same_sign
        return Coefficient(shrinkage * b, math.sqrt(variance), positive)

    return [posterior(j) for j in range(len(kept), len(columns))]


def student_cdf(t: float, df: int) -> float:
    """P(T ≤ t). With T = √df tan θ, the density of θ is proportional to cos^(df - 1) θ."""
    angle = math.atan(t / math.sqrt(df))
    sine, cosine = math.sin(angle), math.cos(angle)
    # Integration by parts raises the power by two at a time, from df = 1 or 2.
    if df % 2:
        share, term = 2 * angle / math.pi, 2 * sine * cosine / math.pi
    else:
        share, term = sine, sine * cosine**2 / 2
    for lower in range(2 - df % 2, df, 2):
        share += term
        term *= cosine**2 * (lower + 1) / (lower + 2)
    return (1 + share) / 2


def scan(
    y: Vector,
    candidates: Sequence[Vector],
    kept: Sequence[Vector],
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
    y: Vector,
    tested: Sequence[Vector],
    kept: Sequence[Vector],
    prior: str | priors.Prior = "intrinsic",
) -> list[float]:
    """The log Bayes factor on the first n rows, for each n. `kept` has the constant.

    Examples
    --------
    >>> [round(v, 2) for v in lindley.reference.sequential([1, 2, 4], [[1, 2, 3]], [[1] * 3])]
    [0.0, 0.0, 0.55]
    """
    return [compare(y[:n], tested, kept, prior) for n in range(1, len(y) + 1)]
