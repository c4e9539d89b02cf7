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
from lindley.marginal import lattice

_ACCURACY = lattice.Accuracy(depth=9.0, margin=1.0, limit=2.0, step=2.0, in_turn=True)
# Where each node takes an eigendecomposition, of tens of columns or of hundreds.
_SPARING = lattice.Accuracy(depth=9.0, margin=0.7, limit=3.0, step=8.0, in_turn=True)
_ROUGH = lattice.Accuracy(depth=4.0, margin=0.25, limit=5.0, step=8.0, in_turn=True)
_REACH = 14.0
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
    size = np.exp(-2 * np.maximum(np.abs(nodes[:, 0]), 1e-15))
    return (
        np.log1p(-size) - np.log1p(size),
        np.where(nodes[:, 0] > 0, -1.0, 1.0),
        expit(-nodes[:, 1]),
    )


class Integrated(NamedTuple):
    """A log marginal, its nodes of (t, logit s), and the share in it of each node and g."""

    log_total: float
    nodes: Array
    share: Array


def integrate(log_likelihood: Callable[[Array], Array], n: int, width: int) -> Integrated:
    """Over the prior, for n rows. `log_likelihood` gives the logs (nodes, terms) of some terms.

    Its cost grows with the `width` of the smooths that it integrates out.
    """
    if n <= _FEW_ROWS and not width:
        nodes, log_weight = _grid(math.ceil(math.sqrt(max(n, 50))))
        logs = log_likelihood(nodes) + log_weight[:, None]
        log_total = float(lattice.log_sum_exp(logs))
        return Integrated(log_total, nodes, np.exp(logs - log_total))

    def log_f(nodes: Array) -> Array:
        # t has the density 1 / (π cosh t), and each half of the prior has half of that.
        log_prior = -np.logaddexp(nodes[:, 0], -nodes[:, 0]) - math.log(math.pi)
        if nodes.shape[1] == 2:
            log_prior -= np.logaddexp(0, nodes[:, 1]) + np.logaddexp(0, -nodes[:, 1])
        return log_likelihood(without_white(nodes)) + log_prior[:, None]

    accuracy = _ACCURACY if not width else _SPARING if width <= 64 else _ROUGH
    reach = 8.0 if width and n <= 1000 else _REACH
    halves = [lattice.integrate(log_f, -reach, reach, own, accuracy) for own in ([2], [4, 4])]
    log_total = float(np.logaddexp(halves[0].log_total, halves[1].log_total))
    shares = [np.exp(half.log_share + (half.log_total - log_total)) for half in halves]
    nodes = np.concatenate([without_white(half.nodes) for half in halves])
    return Integrated(log_total, nodes, np.concatenate(shares))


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
