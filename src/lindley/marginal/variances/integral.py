"""What the engine takes and what it gives."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lindley.checks import Array

# From nodes (nodes, dimensions) to the logs (nodes, parts) of some parts, whose sum is integrated.
# It must take any finite node, and may give -inf there.
Integrand = Callable[[Array], Array]


class Integral(NamedTuple):
    """The log of an integral, and an estimated bound on that log's `error`.

    `log_share` (nodes, parts) has each part's share in it at each of the `nodes`.
    """

    log_total: float
    error: float
    nodes: Array
    log_share: Array

    @classmethod
    def of(cls, nodes: Array, log_terms: Array, error: float) -> Integral:
        """The sum of some terms, which have their rule's weights in them."""
        log_total = float(log_sum_exp(log_terms))
        return cls(log_total, error, nodes, log_terms - log_total)

    @property
    def weights(self) -> Array:
        """Each node's share."""
        return np.exp(self.log_share).sum(axis=1)


def log_sum_exp(values: Array, axis: int | None = None) -> Array:
    """scipy.special.logsumexp, without its 100 µs of overhead."""
    if axis is not None and values.shape[axis] == 1:
        return values.squeeze(axis)
    top = np.maximum(values.max(axis=axis, keepdims=True), -1e308)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(values - top).sum(axis=axis)) + top.squeeze(axis)
