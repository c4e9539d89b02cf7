"""Rousseau and Choi (2012): a linear model against one with an unknown function, densely."""

from __future__ import annotations

import math
from collections.abc import Sequence, Sized
from functools import cache
from typing import cast

from lindley.priors import Prior
from lindley.reference.integrals import log_integral, log_sum_exp
from lindley.reference.linear import Vector, dot, one_log_bf, orthonormal, residual, whitened


def basis_function(basis: str, k: int, u: float) -> float:
    """ξ_k(u), for k from 1."""
    if basis == "cosine":
        return math.sqrt(2) * math.cos(math.pi * k * u)
    if basis == "legendre":
        before, last = 1.0, 2 * u - 1
        for j in range(1, k):
            before, last = last, ((2 * j + 1) * (2 * u - 1) * last - j * before) / (j + 1)
        return math.sqrt(2 * k + 1) * last
    count = 2 ** (k.bit_length() - 1)
    if basis in ("bspline", "kernel"):
        mean, sd = _bump_mean_and_sd(basis, count, k - count)
        return (_bump(basis, count * u - (k - count) - 0.5) - mean) / sd
    within = min(u, math.nextafter(1, 0)) * count - (k - count)
    return math.sqrt(count) * (1 if 0 <= within < 0.5 else -1 if 0.5 <= within < 1 else 0)


def _bump(basis: str, t: float) -> float:
    """The Gaussian kernel, or the cubic B-spline with knots at -2, -1, 0, 1 and 2."""
    if basis == "kernel":
        return math.exp(-t * t)
    if abs(t) < 1:
        return 2 / 3 - t * t + abs(t) ** 3 / 2
    return max(2 - abs(t), 0) ** 3 / 6


@cache
def _bump_mean_and_sd(basis: str, count: int, i: int) -> tuple[float, float]:
    """Of bump(count u - i - 1/2) over [0, 1], by Boole's rule wherever it is above 1e-21."""
    low, high = max(-i - 0.5, -7), min(count - i - 0.5, 7)
    step, first, second = 1 / 1024, [], []
    for panel in range(round((high - low) / (4 * step))):
        for node, weight in enumerate((7, 32, 12, 32, 7)):
            value = _bump(basis, low + (4 * panel + node) * step)
            first.append(weight * value)
            second.append(weight * value**2)
    mean, mean_square = (math.fsum(terms) * 2 * step / 45 / count for terms in (first, second))
    return mean, math.sqrt(mean_square - mean**2)


def series_columns(u: Vector, length: int, smoothness: float, basis: str) -> list[list[float]]:
    """The columns σ_k ξ_k(u) of (3.14)."""
    columns = []
    for k in range(1, length + 1):
        frequency = k if basis in ("cosine", "legendre") else 2 ** (k.bit_length() - 1)
        columns.append([frequency ** (-smoothness - 0.5) * basis_function(basis, k, v) for v in u])
    return columns


def smooth_log_bf(
    y: Vector,
    u: Vector | Sequence[Vector],
    kept: Sequence[Vector],
    tested: Sequence[Vector] = (),
    *,
    shared: Sequence[Vector] = (),
    weights: Vector | None = None,
    n_basis: int | None = None,
    truncation: Vector | None = None,
    smoothness: float = 1,
    scale: float = 0.5,
    basis: str = "cosine",
    prior: str | Prior = "intrinsic",
) -> float:
    """The log Bayes factor for adding a series in u, and the columns `tested`, to those `kept`.

    `u` holds positions in [0, 1], and `kept` has the constant if the models do. Give `n_basis`
    for the series prior (3.14), or the probabilities of K = 1, 2, ... as `truncation` for (3.15).
    It works with sums of squares, so it needs more rows than terms, and some noise.

    `u` may also be a list of such vectors, for a series in each, and `shared` lists the positions
    of series that are in both models. Each has its own g, so more than two take very long. All
    stop at the same K.
    Row i has the variance σ² / weights[i], once the weights are rescaled to a mean of 1.

    Examples
    --------
    >>> u = [i / 19 for i in range(20)]
    >>> y = [(3 * v - 1.5) ** 2 + 0.3 * (-1) ** i for i, v in enumerate(u)]
    >>> lindley.reference.smooth_log_bf(y, u, [[1] * 20, u], n_basis=4) > 5
    True
    """
    chances = [0.0] * ((n_basis or 1) - 1) + [1.0] if truncation is None else truncation
    own = cast("Sequence[Vector]", u if len(u) == 0 or isinstance(u[0], Sized) else [u])

    def log_marginal(positions: Sequence[Vector], linear: Sequence[Vector]) -> float:
        """One model against `kept` alone, with a g for each series."""
        series = [series_columns(v, len(chances), smoothness, basis) for v in positions]
        # Every series' first term, then every second term, and so on.
        smooth = [column for terms in zip(*series) for column in terms]
        columns = whitened([*kept, *smooth, *linear, y], weights)
        null = orthonormal(columns[: len(kept)])
        columns = [residual(column, null) for column in columns[len(kept) :]]
        gram = [[dot(a, b) for b in columns] for a in columns]

        def integral(known: list[float]) -> float:
            """Over the g of each series after those whose g is known."""
            if len(known) == len(positions):
                return _log_bf_given_g(gram, known, chances, len(columns[0]), len(null), prior)

            def log_integrand(t: float) -> float:
                g, rate = math.exp(t), scale**2 / 2
                return integral([*known, g]) + 0.5 * math.log(rate / (math.pi * g)) - rate / g

            return log_integral(log_integrand, -20, 26, 2, tolerance=1e-9)

        return integral([])

    full = log_marginal([*shared, *own], tested)
    return full - log_marginal(shared, []) if len(shared) else full


def _log_bf_given_g(
    gram: list[list[float]], each: Vector, chances: Vector, n: int, k_null: int, prior: str | Prior
) -> float:
    """The log Bayes factor when `each` has every series' g, averaged over the last term K.

    `gram` has the products of the series' terms, the linear columns under test, and y.
    """
    size = len(gram) - len(each) * len(chances)
    rest, log_det, parts = gram, 0.0, []
    for chance in chances:
        for g in each:
            # Integrating out one coefficient is one step of elimination, with 1/g on the pivot.
            log_det += math.log1p(g * rest[0][0])
            rest = _eliminate(rest, 1 / g)
        if chance:
            linear = [row[-size:] for row in rest[-size:]]
            null_rss = linear[-1][-1]
            while len(linear) > 1:
                linear = _eliminate(linear, 0.0)
            parts.append(
                math.log(chance)
                - log_det / 2
                - (n - k_null) / 2 * math.log(null_rss / gram[-1][-1])
                + one_log_bf(linear[0][0] / null_rss, n, k_null + size - 1, k_null, prior)
            )
    return log_sum_exp(parts)


def _eliminate(matrix: list[list[float]], ridge: float) -> list[list[float]]:
    """The Schur complement of the first entry, once `ridge` is added to it."""
    head, pivot = matrix[0], matrix[0][0] + ridge
    return [[row[j] - row[0] * head[j] / pivot for j in range(1, len(row))] for row in matrix[1:]]
