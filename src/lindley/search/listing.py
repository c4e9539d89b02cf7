"""Listing the models that respect marginality, where they are few enough to score one by one."""

from __future__ import annotations

import math

import numpy as np

from lindley.checks import Array


def list_models(is_margin: Array, most: int, remedy: str, max_size: float = math.inf) -> Array:
    """Whether each model has each term, with the empty model first.

    `is_margin[a, b]` says that term b needs term a. More than the `most` models are refused.
    """
    models = np.zeros((1, len(is_margin)), bool)
    # A margin has fewer margins than its term, so it is reached first.
    for term in np.argsort(is_margin.sum(axis=0), kind="stable"):
        fits = models[:, is_margin[:, term]].all(axis=1) & (models.sum(axis=1) < max_size)
        larger = models[fits]
        larger[:, term] = True
        models = np.vstack([models, larger])
        if len(models) > most:
            raise ValueError(
                f"{len(is_margin):,} terms make more than the limit of {most:,} models; {remedy}"
            )
    return models
