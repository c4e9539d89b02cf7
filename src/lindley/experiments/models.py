"""What the models that respect marginality say about each term."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lindley.checks import Array
from lindley.marginal.variances.integral import log_sum_exp


def inclusion(models: Array, is_margin: Array, log_bf: Array) -> tuple[Array, Array]:
    """Each term's log inclusion Bayes factor over all models, and over matched ones.

    The matched models have the term's margins, and no interaction that needs it.
    """
    is_matched = ~(models @ is_margin.T) & ~(~models @ is_margin)

    def log_ratio(among: Array | bool) -> Array:
        return _log_means(log_bf, models & among) - _log_means(log_bf, ~models & among)

    return log_ratio(True), log_ratio(is_matched)


def margin_matrix(terms: Sequence[Sequence[str]]) -> Array:
    """Whether each term is a margin of each other, from their variables."""
    return np.array([[set(a) < set(b) for b in terms] for a in terms], bool)


def _log_means(logs: Array, chosen: Array) -> Array:
    return log_sum_exp(np.where(chosen, logs[:, None], -np.inf), 0) - np.log(chosen.sum(axis=0))
