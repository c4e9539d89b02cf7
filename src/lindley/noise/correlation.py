"""The parameters of serial noise, and integrals over them.

The correlation at a lag j is s ρ^j. ρ = cos θ with θ uniform on (0, π), and s is 1 with probability
a half and otherwise uniform. A node is a pair of t = log tan(θ/2) and logit s.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from lindley.checks import Array
from lindley.marginal import variances

# The noise is taken as the same beyond this t, where 1 - |ρ| is 1e-12.
_REACH = 14.0
# Where to look for peaks: along t alone, and with a white part.
_STARTS = np.array([-7, -5.5, -4, -3, -2.25, -1.5, -1, -0.5, 0, 0.5, 1, 1.5, 2.25, 3, 4, 6])[
    :, None
]
_MIXED_STARTS = np.array(
    [(t, logit) for t in (-7, -5, -3.5, -2, -1, 1, 3) for logit in (-7, -4, -1.5, 1)], float
)
# Up to this many rows, a grid that resolves any peak is cheaper than a search for the peaks.
_FEW_ROWS = 300
# The node at which the noise is iid.
WHITE = np.array([[0.0, math.inf]])


class Timeline(NamedTuple):
    """The rows' `order` in time, and each one's gap from the one before, in usual steps."""

    order: Array
    gaps: Array

    @classmethod
    def of(cls, times: Array) -> Timeline:
        order = np.argsort(times, kind="stable")
        gaps = np.diff(times[order])
        if gaps.min() == gaps.max():
            return cls(order, np.ones(len(times)))
        gaps /= np.median(gaps)
        # A repeat, of which a time that was seen may have a few, counts as the next step.
        gaps[gaps == 0] = 1.0
        # Months and years are even steps, although their days are not.
        whole = np.rint(gaps)
        is_even = (np.abs(gaps - whole) < 0.15 * whole).all()
        return cls(order, np.r_[1.0, whole if is_even else gaps])


def correlations(nodes: Array) -> tuple[Array, Array, Array]:
    """log |ρ|, the sign of ρ and 1 - s, at nodes of (t, logit s). ρ is -tanh t."""
    size = np.exp(-2 * np.abs(nodes[:, 0]).clip(1e-15, _REACH))
    return (
        np.log1p(-size) - np.log1p(size),
        np.where(nodes[:, 0] > 0, -1.0, 1.0),
        expit(-nodes[:, 1]),
    )


class Integrated(NamedTuple):
    """A log marginal, its error, its nodes of (t, logit s), and each node and g's share in it."""

    log_total: float
    error: float
    nodes: Array
    share: Array


def integrate(log_likelihood: Callable[[Array], Array], n: int, width: int) -> Integrated:
    """Over the prior, for n rows. `log_likelihood` gives the logs (nodes, terms) of some terms.

    Its cost grows with the `width` of any smooths, and so the accuracy falls from 0.003 to 0.1.
    """
    if n <= _FEW_ROWS and not width:
        nodes, log_weight = _grid(math.ceil(math.sqrt(max(n, 50))))
        whole = variances.Integral.of(nodes, log_likelihood(nodes) + log_weight[:, None], 0.0)
        return Integrated(whole.log_total, 0.0, nodes, np.exp(whole.log_share))

    def log_f(nodes: Array) -> Array:
        # t has the density 1 / (π cosh t), and each half of the prior has half of that.
        log_prior = -np.logaddexp(nodes[:, 0], -nodes[:, 0]) - math.log(math.pi)
        if nodes.shape[1] == 2:
            log_prior -= np.logaddexp(0, nodes[:, 1]) + np.logaddexp(0, -nodes[:, 1])
        return log_likelihood(without_white(nodes)) + log_prior[:, None]

    tolerance = 0.1 if n * width**2 > 5e5 else 0.003
    pure = variances.integrate(log_f, _STARTS, tolerance)
    # With a white part, the same correlation of neighbours takes a larger ρ.
    t = float(pure.weights @ pure.nodes[:, 0])
    near = [(t, 4), (1.1 * t, 2.5), (1.3 * t, 1.5), (1.7 * t, 0.5)]
    mixed = variances.integrate(log_f, np.vstack([near, _MIXED_STARTS]), tolerance)
    log_total = float(np.logaddexp(pure.log_total, mixed.log_total))
    shares = [np.exp(half.log_share + (half.log_total - log_total)) for half in (pure, mixed)]
    # Where s is near 0, a faint ridge runs along every ρ, and the lattice can lose 1% along it.
    error = shares[0].sum() * pure.error + shares[1].sum() * (mixed.error + 0.02)
    nodes = np.concatenate([without_white(pure.nodes), mixed.nodes])
    return Integrated(log_total, float(error), nodes, np.concatenate(shares))


def without_white(nodes: Array) -> Array:
    """Nodes of t alone have s = 1."""
    return nodes if nodes.shape[1] == 2 else np.column_stack([nodes, np.full(len(nodes), np.inf)])


@lru_cache
def _grid(root_n: int) -> tuple[Array, Array]:
    """Nodes and their log weights. θ has a posterior SD of 1/√n, and logit s of at least 5/√n."""
    count = math.ceil(2.6 * root_n)
    t = np.log(np.tan((np.arange(count) + 0.5) * (math.pi / (2 * count))))
    logits = np.arange(-6, 10, 8 / root_n)
    chances = expit(logits) * expit(-logits)
    weights = np.r_[chances / chances.sum(), 1.0] / (2 * count)
    nodes = np.column_stack([np.repeat(t, len(weights)), np.tile(np.r_[logits, np.inf], count)])
    return nodes, np.log(np.tile(weights, count))
