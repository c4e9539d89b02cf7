"""How many independent rows a mixed model's test is worth, by Satterthwaite's count.

It comes from the design alone, with every random term's variance equal to σ². Let K_j = ∂V/∂D_j for
each variance and covariance. Let P and P0 be V⁻¹ with the full and the null model projected out.

    w_j = tr((P0 - P) K_j) / q        T_ij = tr(M K_i M K_j)        df(M) = 1 / (w' T⁺ w)
    n_eff = df(V⁻¹)                   k_eff = n_eff - df(P)

V itself is one more K, which stands for σ². The traces are the first and second derivatives of
log |V| + log |X'V⁻¹X|, and so come from the likelihood's own determinants.
"""

from __future__ import annotations

import itertools
from functools import lru_cache

import numpy as np

from lindley.checks import Array
from lindley.marginal.mixed.likelihood import Likelihood

# Differences over this step and twice it leave an error of about a part in ten million.
_STEP = 0.005
_OFFSETS = _STEP * np.array([-2.0, -1.0, 1.0, 2.0])
_FIRST = np.array([1.0, -8.0, 8.0, -1.0]) / (12 * _STEP)
_SECOND = np.array([-1.0, 16.0, 16.0, -1.0]) / (12 * _STEP**2)
_SINGULAR = 1e-6


def effective_sizes(likelihood: Likelihood, q: int) -> tuple[float, float]:
    """(n_eff, k_eff) for a test of the last q fixed columns."""
    n, k = likelihood.n, likelihood.n_fixed
    sizes = tuple(v.size for v in likelihood.variances if v.groups is not None)
    if not sizes:
        return n, k
    random = _roots(sizes)
    # A smooth's variance does not make rows dependent, and is taken as 0.
    entries = np.full((len(random), len(likelihood.is_diagonal)), 1e-13)
    entries[:, : random.shape[1]] = random
    triangles, log_det = likelihood.kernel.factor(likelihood.nodes_at(entries), k + 1)
    pivots = 2 * np.log(triangles.diagonal(axis1=1, axis2=2)[:, :k])
    logs = np.array([log_det, log_det + pivots.sum(axis=1), pivots[:, k - q :].sum(axis=1)])
    traces, squares = _derivatives(logs, random.shape[1])
    shares = np.append(-traces[2] / q, 1.0)
    n_eff = min(max(_df(shares, traces[0], -squares[0], n), q), n)
    k_eff = min(max(n_eff - _df(shares, traces[1], -squares[1], n - k), q), k)
    return _tidy(n_eff), _tidy(k_eff)


def _df(shares: Array, traces: Array, squares: Array, rank: int) -> float:
    """1 / (w' T⁺ w). It is 0 if the test rests on a variance that the residuals cannot show."""
    whole = np.empty((len(shares), len(shares)))
    whole[:-1, :-1], whole[-1, :-1], whole[:-1, -1], whole[-1, -1] = squares, traces, traces, rank
    scale = np.sqrt(np.maximum(whole.diagonal(), 0.01))
    values, vectors = np.linalg.eigh(whole / scale / scale[:, None])
    return float(1 / (np.square(shares / scale @ vectors) / np.maximum(values, _SINGULAR)).sum())


def _tidy(size: float) -> float:
    """The whole number that a size is, to within the error of its differences; or else the size."""
    return float(round(size) if abs(size - round(size)) < 1e-4 else size)


@lru_cache(maxsize=32)
def _roots(sizes: tuple[int, ...]) -> Array:
    """The entries of L for D = I, and then at each offset along each K and each sum of two."""
    d = sum(size * (size + 1) // 2 for size in sizes)
    unit = np.eye(d)
    directions = np.array([*unit, *(a + b for a, b in itertools.combinations(unit, 2))])
    moves = np.vstack([np.zeros(d), (directions[:, None] * _OFFSETS[:, None]).reshape(-1, d)])
    parts = []
    for size in sizes:
        rows, columns = np.tril_indices(size)
        own, moves = np.hsplit(moves, [len(rows)])
        matrices = np.zeros((len(own), size, size))
        matrices[:, rows, columns] = matrices[:, columns, rows] = own
        parts.append(np.linalg.cholesky(np.eye(size) + matrices)[:, rows, columns])
    return np.hstack(parts)


def _derivatives(logs: Array, d: int) -> tuple[Array, Array]:
    """The gradients and Hessians of some functions, from their values at `_roots`."""
    changes = (logs[:, 1:] - logs[:, :1]).reshape(len(logs), -1, len(_OFFSETS))
    bends, hessians = changes @ _SECOND, np.empty((len(logs), d, d))
    hessians[:, range(d), range(d)] = bends[:, :d]
    for place, (a, b) in enumerate(itertools.combinations(range(d), 2), d):
        hessians[:, a, b] = hessians[:, b, a] = (bends[:, place] - bends[:, a] - bends[:, b]) / 2
    return changes[:, :d] @ _FIRST, hessians
