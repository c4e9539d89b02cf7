"""The thin layer over the quadrature kernel. Everything here takes checked input.

The data enter as f2 = 1 / rss_ratio - 1, which keeps its digits when the ratio is close to 1. The
sizes are n rows and the ranks k and k_null of the two designs.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from lindley._kernels import evidence as kernel
from lindley.checks import Array
from lindley.parallel import in_order, per_thread, spans
from lindley.priors import MIXTURE, MixingLaw, Numbers, Prior

# From this many problems of one size on, fitting polynomials is cheaper than integrating each.
TABLE_WORTHWHILE = 2000
_CHUNK = 1 << 14


def _problems(
    prior: Prior, count: int, n: Numbers, k: Numbers, k_null: Numbers
) -> tuple[MixingLaw, Array, Array, Array, Array]:
    """The kernel's law, and its m, q, offset and scale as vectors of length `count`."""
    law, offset, scale = prior.law(n, k)
    values = (n - k_null) * 0.5, (k - k_null) * 0.5, offset, scale
    m, q, offset, scale = (np.broadcast_to(np.asarray(v, np.float64), count) for v in values)
    return law, m, q, offset, scale


def one_log_bf(prior: Prior, f2: float, n: float, k: float, k_null: float) -> float:
    """One log Bayes factor."""
    law, offset, scale = prior.law(n, k)
    return kernel.one(law, f2, (n - k_null) * 0.5, (k - k_null) * 0.5, offset, scale)


def log_bfs(
    prior: Prior,
    statistic: Array,
    n: Numbers,
    k: Numbers,
    k_null: Numbers,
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
            sizes = [
                size[span].astype(np.float64)
                if isinstance(size, np.ndarray) and size.ndim
                else size
                for size in (n, k, k_null)
            ]
            law, m, q, offset, scale = _problems(prior, len(f2), *sizes)
            kernel.many(law, f2, m, q, offset, scale, out[span])

    # A thread and its own table take as long to start as a few chunks take to read.
    small = tabled and len(out) < 32 * _CHUNK
    for _ in in_order(work, spans(len(out), _CHUNK), 1 if small else threads):
        pass
    return out


def with_moments(
    prior: Prior, f2: Array, n: Numbers, k: Numbers, k_null: Numbers
) -> tuple[Array, ...]:
    """Log Bayes factors, and the posterior mean and mean square of u = 1 / (1 + g)."""
    law, m, q, offset, scale = _problems(prior, len(f2), n, k, k_null)
    out, moments = np.empty(len(f2)), np.empty((2, len(f2)))
    kernel.many(law, f2, m, q, offset, scale, out, moments)
    return out, moments[0], moments[1]


def posterior_nodes(
    prior: Prior, f2: float, n: int, k: int, k_null: int, halvings: int = 0
) -> tuple[Array, Array]:
    """The posterior of u = 1 / (1 + g) as nodes and weights, at least `halvings` times refined."""
    law, offset, scale = prior.law(n, k)
    m, q = (n - k_null) * 0.5, (k - k_null) * 0.5
    return kernel.posterior(law, f2, m, q, offset, scale, halvings)


def tables(
    prior: Prior, n: Numbers, k: Array, k_null: Numbers, moments: bool = False
) -> kernel.Tables:
    """Lookup tables for the model sizes k, for one thread."""
    return kernel.Tables(*_problems(prior, len(k), n, k, k_null), moments)


class LogBayesFactors:
    """`log_bfs` for the many vectors of f2 that an integral asks about, at one set of sizes."""

    def __init__(self, prior: Prior, n: int, k: int, k_null: int) -> None:
        self.prior, self.sizes = prior, (n, k, k_null)
        self._table = None
        if prior.law(n, k)[0][0] == MIXTURE:
            self._table = per_thread(lambda: tables(prior, n, np.array([k]), k_null))

    def __reduce__(self) -> tuple[type[LogBayesFactors], tuple[object, ...]]:
        return LogBayesFactors, (self.prior, *self.sizes)

    def __call__(self, f2: Array) -> Array:
        if self._table is None:
            return log_bfs(self.prior, f2, *self.sizes)
        out = np.empty(len(f2))
        self._table().read(f2, out)
        return out
