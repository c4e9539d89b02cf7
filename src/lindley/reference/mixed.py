"""Mixed models and the analysis of variance, from the n × n covariance of the outcome."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Sequence

from lindley import priors
from lindley.reference.integrals import log_sum_exp
from lindley.reference.linear import Vector, dot, one_log_bf, orthonormal, residual, rss

Matrix = list[list[float]]
# A label for each row, and some columns whose coefficients are drawn afresh for each label.
RandomTerm = tuple[Sequence[Hashable], Sequence[Vector]]


def mixed_log_bf(
    y: Vector,
    kept: Sequence[Vector],
    tested: Sequence[Vector],
    random: Sequence[RandomTerm],
    null_random: Sequence[RandomTerm] | None = None,
    *,
    prior: str | priors.Prior = "intrinsic",
    step: float = 0.5,
) -> float:
    """The log Bayes factor for the columns `tested`, or for `random` in place of `null_random`.

    Each random term has one variance, whose root over σ is half-Cauchy, and its columns are taken
    as they are. The integral is a sum over a grid of log variances with this `step`, so it suits
    one or two terms and a few dozen rows.

    Examples
    --------
    >>> y = [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0]
    >>> y += [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4]
    >>> one, drug, person = [1] * 20, [0] * 10 + [1] * 10, [*range(10)] * 2
    >>> round(lindley.reference.mixed_log_bf(y, [one], [drug], [(person, [one])]), 4)
    2.5988
    """
    law = priors.as_prior(prior)
    if tested:
        law = priors.AtSizes(law, *effective_sizes(kept, tested, random))

    def log_marginal(terms: Sequence[RandomTerm], added: Sequence[Vector]) -> float:
        kernels = [_kernel(term) for term in terms]

        def log_f(t: Sequence[float]) -> float:
            log_prior = sum(v / 2 - math.log1p(math.exp(v)) - math.log(math.pi) for v in t)
            return log_prior + _log_likelihood(y, kept, added, _covariance(kernels, t, len(y)), law)

        return _on_grid(log_f, len(terms), step, -24)

    null = random if null_random is None else null_random
    return log_marginal(random, tested) - log_marginal(null, [])


def anova_log_bf(
    y: Vector, terms: Sequence[tuple[Sequence[Vector], float]], *, step: float = 0.5
) -> float:
    """The log Bayes factor against the intercept, for terms given as (columns, scale).

    A term's coefficients have the variance g σ², with g inverse gamma(1/2, scale² / 2).

    Examples
    --------
    >>> y, contrast = [1.0, 2.1, 1.4, 3.2, 2.9, 4.0], [-(0.5**0.5)] * 3 + [0.5**0.5] * 3
    >>> round(lindley.reference.anova_log_bf(y, [([contrast], 0.5)]), 3)
    1.369
    """
    n, law = len(y), priors.Intrinsic()
    kernels = [_kernel(([0] * n, columns)) for columns, _ in terms]
    rates = [scale**2 / 2 for _, scale in terms]

    def log_f(t: Sequence[float]) -> float:
        log_prior = sum(
            0.5 * math.log(rate / math.pi) - v / 2 - rate * math.exp(-v)
            for v, rate in zip(t, rates)
        )
        return log_prior + _log_likelihood(y, [[1.0] * n], [], _covariance(kernels, t, n), law)

    alone = _log_likelihood(y, [[1.0] * n], [], _covariance([], [], n), law)
    return _on_grid(log_f, len(terms), step, -8) - alone


def effective_sizes(
    kept: Sequence[Vector], tested: Sequence[Vector], random: Sequence[RandomTerm]
) -> tuple[float, float]:
    """(n_eff, k_eff), by Satterthwaite's count with every variance equal to σ².

    With K_0 = I and K_j = Z_j Z_j', let w_j = tr((P0 - P) K_j) / q and T_ij = tr(M K_i M K_j).
    Then df(M) = 1 / (w' T⁻¹ w), n_eff = df(V⁻¹) and k_eff = n_eff - df(P).

    Examples
    --------
    >>> one, arm, person = [1] * 12, [0] * 6 + [1] * 6, [i // 2 for i in range(12)]
    >>> [round(v, 6) for v in lindley.reference.effective_sizes([one], [arm], [(person, [one])])]
    [6.0, 2.0]
    """
    n, q = len(tested[0]), len(tested)
    identity, kernels = _covariance([], [], n), [_kernel(term) for term in random]
    root = _cholesky(_covariance(kernels, [0.0] * len(kernels), n))

    def products(columns: Sequence[Vector]) -> list[Matrix]:
        """M K_j for each j, where M is V⁻¹ with some columns projected out."""
        basis = orthonormal([_forward(root, column) for column in columns])
        halves = [residual(_forward(root, unit), basis) for unit in identity]
        m = [[dot(a, b) for b in halves] for a in halves]
        return [[[dot(a, b) for b in kernel] for a in m] for kernel in (identity, *kernels)]

    whole, null, full = products([]), products(kept), products([*kept, *tested])
    shares = [sum(a[i][i] - b[i][i] for i in range(n)) / q for a, b in zip(null, full)]

    def df(parts: list[Matrix]) -> float:
        traces = [[sum(map(dot, a, zip(*b))) for b in parts] for a in parts]
        solved = _forward(_cholesky(traces), shares)
        return 1 / dot(solved, solved)

    n_eff = min(max(df(whole), q), n)
    return n_eff, min(max(n_eff - df(full), q), float(len(kept) + q))


def _log_likelihood(
    y: Vector, kept: Sequence[Vector], tested: Sequence[Vector], v: Matrix, prior: priors.Prior
) -> float:
    """|V|^(-1/2) |X0'V⁻¹X0|^(-1/2) RSS0^(-(n - k0)/2), times the Bayes factor on whitened rows."""
    root, n = _cholesky(v), len(y)
    outcome, *columns = (_forward(root, column) for column in (y, *kept, *tested))
    null = columns[: len(kept)]
    gram = _cholesky([[dot(a, b) for b in null] for a in null])
    log_det = sum(math.log(factor[i][i]) for factor in (root, gram) for i in range(len(factor)))
    (null_rss, k_null), (full_rss, k) = rss(outcome, null), rss(outcome, columns)
    log_bf = one_log_bf(full_rss / null_rss, n, k, k_null, prior)
    return log_bf - log_det - (n - k_null) / 2 * math.log(null_rss)


def _on_grid(log_f: Callable[[Sequence[float]], float], d: int, step: float, low: float) -> float:
    grid = [low + i * step for i in range(int((20 - low) / step) + 1)]
    return log_sum_exp(map(log_f, itertools.product(grid, repeat=d))) + d * math.log(step)


def _kernel(term: RandomTerm) -> Matrix:
    """Z Z'."""
    rows = list(zip(term[0], zip(*term[1])))
    return [[dot(a, b) if own == other else 0.0 for other, b in rows] for own, a in rows]


def _covariance(kernels: Sequence[Matrix], t: Sequence[float], n: int) -> Matrix:
    v = [[float(i == j) for j in range(n)] for i in range(n)]
    for kernel, ratio in zip(kernels, map(math.exp, t)):
        v = [[a + ratio * b for a, b in zip(*rows)] for rows in zip(v, kernel)]
    return v


def _cholesky(matrix: Matrix) -> Matrix:
    root: Matrix = []
    for i, row in enumerate(matrix):
        own = _forward(root, row[:i])
        root.append([*own, math.sqrt(row[i] - dot(own, own))])
    return root


def _forward(root: Matrix, column: Vector) -> list[float]:
    """L⁻¹ times a column."""
    solved: list[float] = []
    for row, value in zip(root, column):
        solved.append((value - dot(row[:-1], solved)) / row[-1])
    return solved
