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


def noise_moments(y: Vector, tested: Sequence[Vector], kept: Sequence[Vector]) -> dict[str, float]:
    """The sums by which the noise is checked, under their names in `noise.residuals.Moments`.

    Examples
    --------
    >>> sums = lindley.reference.noise_moments([1, 2, 4, 3, 9, 15], [[0, 0, 1, 1, 1, 1]], [[1] * 6])
    >>> round(sums["spread"], 4), sums["n"]
    (0.4566, 6.0)
    """
    n, null, basis = len(y), orthonormal(kept), orthonormal([*kept, *tested])
    q, k, rows = len(basis) - len(null), len(basis), list(zip(*basis))
    e = residual(y, basis)
    gap = [before - after for before, after in zip(residual(y, null), e)]
    h, t = ([dot(row[first:], row[first:]) for row in rows] for first in (0, len(null)))
    sigma, usual_gap = math.sqrt(dot(e, e) / (n - k)), math.sqrt(dot(gap, gap) / n)
    # A row of leverage 1 has no residual.
    free = [i for i in range(n) if 1 - h[i] > 1e-6]
    d = {i: t[i] / (1 - h[i]) for i in free}
    r = {i: abs(e[i]) / (sigma * math.sqrt(1 - h[i])) for i in free}
    terms = {
        "spread": [t[i] * r[i] ** 2 for i in free],
        "pooled": [t[i] for i in range(n) if i not in d],
        "alone": [d[i] ** 2 * (1 - 2 * h[i]) for i in free],
        "self_pairs": [(d[i] * h[i]) ** 2 for i in free],
        "diagonal": [d[i] * h[i] for i in free],
        "most_pairs": [d[i] ** 2 * h[i] for i in free],
        "n": [1.0 for _ in free],
        "r1": [r[i] for i in free],
        "r2": [r[i] ** 2 for i in free],
        "r4": [r[i] ** 4 for i in free],
        "fourths": [t[i] * d[i] * r[i] ** 4 for i in free],
        "signs": [math.copysign(1, value) for value in e if abs(value) > 1e-9 * sigma],
        "cubes": [value**3 for value in e],
        "gap_cubes": [value**3 for value in gap],
        "pairs": [d[i] * d[j] * dot(rows[i], rows[j]) ** 2 for i in free for j in free],
    }
    for name, values, usual in (("gap", gap, usual_gap), ("t", t, q / n), ("h", h, k / n)):
        f = {i: values[i] / (abs(values[i]) + usual) for i in free}
        terms[f"trend in {name}: f"] = [f[i] for i in free]
        terms[f"trend in {name}: f²"] = [f[i] ** 2 for i in free]
        terms[f"trend in {name}: f r"] = [f[i] * r[i] for i in free]
    return {name: math.fsum(values) for name, values in terms.items()}


def log_variance(
    features: Sequence[Vector], squares: Vector, df: Vector
) -> tuple[float, list[float]]:
    """The Laplace log Bayes factor of a log-linear variance against a constant one, and its slopes.

    A square is exp(α + f'β) times a χ² on `df` degrees of freedom, with α flat and β ~ N(0, I).
    The squares must have the same sum as `df`, so that α = 0 is the best constant.

    Examples
    --------
    >>> log_bf, slopes = lindley.reference.log_variance([[-1, -1, 1, 1]], [1, 1, 1, 1], [1] * 4)
    >>> round(log_bf, 4), slopes
    (-0.5493, [0.0])
    """
    x = [[1.0] * len(df), *features]
    rows, size = list(zip(*x)), range(len(x))

    def log_posterior(beta: Vector) -> float:
        logs = [dot(row, beta) for row in rows]
        scaled = dot(squares, [math.exp(-value) for value in logs])
        return -(dot(df, logs) + scaled + dot(beta[1:], beta[1:])) / 2

    beta = [0.0] * len(x)
    for _ in range(100):
        scaled = [square * math.exp(-dot(row, beta)) for square, row in zip(squares, rows)]
        gradient = [(dot(x[a], scaled) - dot(x[a], df)) / 2 - (a > 0) * beta[a] for a in size]
        weighted = [[value * own for value, own in zip(column, scaled)] for column in x]
        curvature = [[dot(weighted[a], x[b]) / 2 + (a == b > 0) for b in size] for a in size]
        root = _inverse_root(curvature)
        half = [dot(line, gradient) for line in root]
        if dot(half, half) < 1e-12:
            break
        # Newton's step, halved until it climbs.
        step = [dot(line, half) for line in root]
        while log_posterior(moved := [b + s for b, s in zip(beta, step)]) < log_posterior(beta):
            step = [value / 2 for value in step]
        beta = moved
    # The determinant is the product of each row's length beyond those before it.
    log_det = sum(math.log(rss(curvature[a], curvature[:a])[0]) for a in size) / 2
    occam = (log_det - math.log(math.fsum(df) / 2)) / 2
    return log_posterior(beta) - log_posterior([0.0] * len(x)) - occam, beta[1:]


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
