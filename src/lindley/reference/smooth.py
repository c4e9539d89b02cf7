"""Rousseau and Choi (2012): a linear model against one with an unknown function, densely."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from lindley.reference.integrals import log_integral, log_sum_exp
from lindley.reference.linear import dot, log_bf, orthonormal, residual

Vector = Sequence[float]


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
    within = min(u, math.nextafter(1, 0)) * count - (k - count)
    return math.sqrt(count) * (1 if 0 <= within < 0.5 else -1 if 0.5 <= within < 1 else 0)


def series_columns(u: Vector, terms: int, smoothness: float, basis: str) -> list[list[float]]:
    """The columns σ_k ξ_k(u) of (3.14)."""
    columns = []
    for k in range(1, terms + 1):
        frequency = 2 ** (k.bit_length() - 1) if basis == "haar" else k
        columns.append([frequency ** (-smoothness - 0.5) * basis_function(basis, k, v) for v in u])
    return columns


def smooth_log_bf(
    y: Vector,
    u: Vector,
    kept: Sequence[Vector],
    tested: Sequence[Vector] = (),
    *,
    n_basis: int | None = None,
    truncation: Vector | None = None,
    smoothness: float = 1,
    scale: float = 0.5,
    basis: str = "cosine",
    prior: Any = "intrinsic",
) -> float:
    """The log Bayes factor for adding a series in u, and the columns `tested`, to those `kept`.

    `u` holds positions in [0, 1], and `kept` has the constant if the models do. Give `n_basis`
    for the series prior (3.14), or the probabilities of K = 1, 2, ... as `truncation` for (3.15).
    It works with sums of squares, so it needs more rows than terms, and some noise.

    Examples
    --------
    >>> u = [i / 19 for i in range(20)]
    >>> y = [(3 * v - 1.5) ** 2 + 0.3 * (-1) ** i for i, v in enumerate(u)]
    >>> lindley.reference.smooth_log_bf(y, u, [[1] * 20, u], n_basis=4) > 5
    True
    """
    chances = [0.0] * ((n_basis or 1) - 1) + [1.0] if truncation is None else truncation
    null = orthonormal(kept)
    smooth = series_columns(u, len(chances), smoothness, basis)
    columns = [residual(column, null) for column in (*smooth, *tested, y)]
    gram = [[dot(a, b) for b in columns] for a in columns]
    n, k_null = len(y), len(null)

    def log_integrand(t: float) -> float:
        g, terms, log_det = math.exp(t), [], 0.0
        rest = gram
        for chance in chances:
            # Integrating out one coefficient is one step of elimination, with 1/g on the pivot.
            log_det += math.log1p(g * rest[0][0])
            rest = _eliminate(rest, 1 / g)
            if chance:
                whitened = [row[-len(tested) - 1 :] for row in rest[-len(tested) - 1 :]]
                null_rss = whitened[-1][-1]
                while len(whitened) > 1:
                    whitened = _eliminate(whitened, 0.0)
                ratio = whitened[0][0] / null_rss
                terms.append(
                    math.log(chance)
                    - log_det / 2
                    - (n - k_null) / 2 * math.log(null_rss / gram[-1][-1])
                    + log_bf(ratio, n, k_null + len(tested), k_null, prior=prior)
                )
        rate = scale**2 / 2
        return log_sum_exp(terms) + 0.5 * math.log(rate / (math.pi * g)) - rate / g

    return log_integral(log_integrand, -20, 26, 2, tolerance=1e-9)


def _eliminate(matrix: list[list[float]], ridge: float) -> list[list[float]]:
    """The Schur complement of the first entry, once `ridge` is added to it."""
    head, pivot = matrix[0], matrix[0][0] + ridge
    return [[row[j] - row[0] * head[j] / pivot for j in range(1, len(row))] for row in matrix[1:]]
