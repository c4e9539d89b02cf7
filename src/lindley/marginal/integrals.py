"""The thin layer over the quadrature kernel. Everything here takes checked input.

The data enter as f2 = 1 / rss_ratio - 1, which keeps its digits when the ratio is close to 1.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from lindley._kernels import evidence as kernel
from lindley.checks import Array
from lindley.parallel import in_order, per_thread, spans
from lindley.priors import MIXTURE, Prior

# From this many problems of one size on, fitting polynomials is cheaper than integrating each.
TABLE_WORTHWHILE = 2000
_CHUNK = 1 << 14


def _problem(prior: Prior, n: Any, k: Any, k_null: Any) -> tuple[Any, ...]:
    family, offset, scale = prior.law(n, k)
    return family, (n - k_null) * 0.5, (k - k_null) * 0.5, offset, scale


def _vectors(count: int, *values: Any) -> list[Array]:
    return [np.broadcast_to(np.asarray(value, np.float64), count) for value in values]


def one_log_bf(prior: Prior, f2: float, n: float, k: float, k_null: float) -> float:
    """One log Bayes factor."""
    family, offset, scale = prior.law(n, k)
    return kernel.one(family, f2, (n - k_null) * 0.5, (k - k_null) * 0.5, offset, scale)


def log_bfs(
    prior: Prior,
    statistic: Array,
    n: Any,
    k: Any,
    k_null: Any,
    threads: int | None = 1,
    to_f2: Callable[[Array], Array] = np.ascontiguousarray,
) -> Array:
    """Log Bayes factors for a vector of f2, or of what `to_f2` turns into it a chunk at a time.

    Each size is one number, or a vector as long as `statistic`.
    """
    out = np.empty(len(statistic))
    shared = not (np.ndim(n) or np.ndim(k) or np.ndim(k_null))
    tabled = shared and len(out) >= TABLE_WORTHWHILE and prior.law(n, k)[0][0] == MIXTURE
    table = per_thread(lambda: tables(prior, n, np.array([k]), k_null))

    def work(span: slice) -> None:
        f2 = to_f2(statistic[span])
        if tabled:
            table().read(f2, out[span])
        else:
            sizes = [size[span] if np.ndim(size) else size for size in (n, k, k_null)]
            family, *rest = _problem(prior, *sizes)
            m, q, offset, scale = _vectors(len(f2), *rest)
            kernel.many(family, f2, m, q, offset, scale, out[span])

    # A thread and its own table take as long to start as a few chunks take to read.
    small = tabled and len(out) < 32 * _CHUNK
    for _ in in_order(work, spans(len(out), _CHUNK), 1 if small else threads):
        pass
    return out


def with_moments(prior: Prior, f2: Array, n: int, k: Any, k_null: int) -> tuple[Array, ...]:
    """Log Bayes factors, and the posterior mean and mean square of u = 1 / (1 + g)."""
    family, *rest = _problem(prior, n, k, k_null)
    out, moments = np.empty(len(f2)), np.empty((2, len(f2)))
    m, q, offset, scale = _vectors(len(f2), *rest)
    kernel.many(family, f2, m, q, offset, scale, out, moments)
    return out, moments[0], moments[1]


def posterior_nodes(
    prior: Prior, f2: float, n: int, k: int, k_null: int, halvings: int = 0
) -> tuple[Array, Array]:
    """The posterior of u = 1 / (1 + g) as nodes and weights, at least `halvings` times refined."""
    family, m, q, offset, scale = _problem(prior, n, k, k_null)
    return kernel.posterior(family, f2, m, q, offset, scale, halvings)


def tables(prior: Prior, n: Any, k: Array, k_null: float, moments: bool = False) -> kernel.Tables:
    """Lookup tables for the model sizes k, for one thread."""
    family, *rest = _problem(prior, n, k, k_null)
    m, q, offset, scale = _vectors(len(k), *rest)
    return kernel.Tables(family, m, q, offset, scale, moments)
