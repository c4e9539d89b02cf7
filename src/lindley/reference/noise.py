"""Linear tests under noise that is not iid, by their definitions in n × n matrices."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence

from lindley import priors
from lindley.reference.linear import Vector, dot, one_log_bf, orthonormal, residual, rss

Matrix = list[list[float]]


def sandwich(
    y: Vector,
    tested: Sequence[Vector],
    kept: Sequence[Vector],
    clusters: Sequence[Hashable] | None = None,
) -> tuple[float, float, float]:
    """Hotelling's F from the CR2 sandwich, its second degrees of freedom, and the variance ratio d.

    Without `clusters`, each row is one. No cluster may have a direction of leverage 1.

    Examples
    --------
    >>> y, x = [1, 2, 4, 3, 9, 15], [0, 0, 0, 1, 1, 1]
    >>> [round(value, 4) for value in lindley.reference.sandwich(y, [x], [[1] * 6])]
    [3.4783, 4.0, 1.0]
    """
    n, basis = len(y), orthonormal([*kept, *tested])
    directions = basis[len(orthonormal(kept)) :]
    maker = [residual([float(i == j) for j in range(n)], basis) for i in range(n)]
    labels, q = clusters or range(n), len(directions)
    # For each cluster c, the q columns of p_c = M[:, c] M[c, c]^(-1/2) U[c].
    p = []
    for label in dict.fromkeys(labels):
        rows = [i for i in range(n) if labels[i] == label]
        root = _inverse_root([[maker[i][j] for j in rows] for i in rows])
        stretched = [[dot(line, [u[i] for i in rows]) for line in root] for u in directions]
        p.append([[dot([line[i] for i in rows], own) for line in maker] for own in stretched])
    scores = [[dot(own[a], y) for own in p] for a in range(q)]
    covariance = [[dot(a, b) for b in scores] for a in scores]
    along = [dot(u, y) for u in directions]
    wald = math.fsum(dot(line, along) ** 2 for line in _inverse_root(covariance))
    total = 0.0
    for first in p:
        for second in p:
            pair = [[dot(a, b) for b in second] for a in first]
            total += sum(
                pair[a][b] * pair[b][a] + pair[a][a] * pair[b][b]
                for a in range(q)
                for b in range(q)
            )
    eta, left = q * (q + 1) / total, residual(y, basis)
    ratio = sum(covariance[a][a] for a in range(q)) / (q * dot(left, left) / (n - len(basis)))
    return wald * (eta - q + 1) / (eta * q), eta - q + 1, ratio


def _inverse_root(matrix: Matrix) -> Matrix:
    """A^(-1/2), by the Newton-Schulz iteration: Y tends to A^(1/2), and Z to its inverse."""
    size, trace = range(len(matrix)), sum(line[i] for i, line in enumerate(matrix))

    def times(a: Matrix, b: Matrix) -> Matrix:
        return [[dot(line, column) for column in zip(*b)] for line in a]

    y = [[value / trace for value in line] for line in matrix]
    z = [[float(i == j) for j in size] for i in size]
    for _ in range(100):
        product = times(z, y)
        step = [[(3 * (i == j) - product[i][j]) / 2 for j in size] for i in size]
        y, z = times(y, step), times(step, z)
        if max(abs(step[i][j] - (i == j)) for i in size for j in size) < 1e-14:
            break
    return [[value / math.sqrt(trace) for value in line] for line in z]


def whiten(
    columns: Sequence[Vector], times: Sequence[int], rho: float, share: float
) -> tuple[Matrix, float]:
    """L⁻¹ times each column, and log |V|, where V = LL' has share · rho^lag off its diagonal."""
    lower: Matrix = []
    for i, time in enumerate(times):
        line: list[float] = []
        for j in range(i):
            value = share * rho ** abs(time - times[j])
            line.append((value - dot(line, lower[j][:j])) / lower[j][j])
        lower.append([*line, math.sqrt(1 - dot(line, line))])
    results: Matrix = [[] for _ in columns]
    for column, result in zip(columns, results):
        for value, line in zip(column, lower):
            result.append((value - dot(line[:-1], result)) / line[-1])
    return results, 2 * math.fsum(math.log(line[-1]) for line in lower)


def serial_log_bf(
    y: Vector,
    tested: Sequence[Vector],
    kept: Sequence[Vector],
    times: Sequence[int],
    prior: str | priors.Prior = "intrinsic",
    steps: int = 24,
) -> float:
    """The log Bayes factor under AR(1) plus white noise, by the midpoint rule in θ and √(1 - s).

    Examples
    --------
    >>> y, t = [1, 2, 4, 3, 6, 5], range(6)
    >>> round(lindley.reference.serial_log_bf(y, [t], [[1] * 6], t, "bic", steps=8), 1)
    5.4
    """
    middles = [(step + 0.5) / steps for step in range(steps)]
    shares = [(1.0, 1.0), *((1 - v * v, 2 * v / steps) for v in middles)]
    n, null, full = len(y), [], []
    for middle in middles:
        for share, weight in shares:
            (white_y, *white), log_det = whiten(
                [y, *kept, *tested], times, math.cos(math.pi * middle), share
            )
            own = white[: len(kept)]
            (null_rss, k_null), (full_rss, k) = rss(white_y, own), rss(white_y, white)
            # |Z'V⁻¹Z| is the product of each column's squared length beyond those before it.
            log_det += sum(math.log(rss(own[j], own[:j])[0]) for j in range(len(own)))
            null.append(math.log(weight) - (log_det + (n - k_null) * math.log(null_rss)) / 2)
            full.append(null[-1] + one_log_bf(full_rss / null_rss, n, k, k_null, prior))
    return _log_sum(full) - _log_sum(null)


def _log_sum(logs: Vector) -> float:
    top = max(logs)
    return top + math.log(math.fsum(math.exp(value - top) for value in logs))
