"""What either search gives."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from lindley.checks import Array


class Weighed(NamedTuple):
    """Some fitted `models`, whose `weights` stand for the posterior.

    `log_odds` and `error` are the terms'. `log_total` is that of prior times Bayes factor over all
    models, and `ranked` has the most probable ones first.
    """

    models: Array
    weights: Array
    log_odds: Array
    error: Array
    log_total: float
    ranked: Array
    effort: str
    cautions: tuple[str, ...] = ()


def as_terms(inside: Array) -> Array:
    """Rows of truth values, as rows of term numbers that are padded with -1."""
    sizes = np.count_nonzero(inside, axis=1)
    models = np.full((len(inside), max(sizes.max(initial=0), 1)), -1, np.intc)
    terms = np.broadcast_to(np.arange(inside.shape[1], dtype=np.intc), inside.shape)
    models[np.arange(models.shape[1]) < sizes[:, None]] = terms[inside]
    return models
