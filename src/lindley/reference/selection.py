"""Model averaging, by one regression for each model."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence

from lindley.priors import Prior
from lindley.reference.integrals import log_sum_exp
from lindley.reference.linear import compare, orthonormal

Columns = Sequence[Sequence[float]]


def hierarchical(
    model: Sequence[int], margins: Sequence[Sequence[int]], b: Sequence[float]
) -> float:
    """A model's chance when each order's eligible terms share a chance that is Beta(1, b[order]).

    With k of e eligible terms in, an order contributes B(1 + k, b + e - k) / B(1, b).
    """

    def order(term: int) -> int:
        return max((order(margin) + 1 for margin in margins[term]), default=0)

    eligible = [term for term, own in enumerate(margins) if set(own) <= set(model)]
    chance = float(set(model) <= set(eligible))
    for place, own_b in enumerate(b):
        inside = [term in model for term in eligible if order(term) == place]
        k, e = sum(inside), len(inside)
        chance *= own_b * math.gamma(1 + k) * math.gamma(own_b + e - k) / math.gamma(1 + own_b + e)
    return chance


def inclusion(
    y: Sequence[float],
    terms: Sequence[Columns],
    kept: Columns,
    *,
    prior: str | Prior = "intrinsic",
    model_prior: Callable[[tuple[int, ...]], float] = lambda model: 1.0,
) -> list[float]:
    """Each term's posterior inclusion probability. A term is a list of columns.

    `kept` has the constant. `model_prior` gives the prior weight of a tuple of terms' numbers.

    Examples
    --------
    >>> y, terms = [1, 2, 4, 5, 5], [[[1, 2, 3, 4, 5]], [[1, 0, 0, 1, 0]]]
    >>> [round(p, 2) for p in lindley.reference.inclusion(y, terms, [[1] * 5])]
    [0.86, 0.26]
    """
    log_weights = {}
    for size in range(len(terms) + 1):
        for model in itertools.combinations(range(len(terms)), size):
            columns = [column for term in model for column in terms[term]]
            if model_prior(model) > 0 and len(orthonormal([*kept, *columns])) < len(y):
                log_weights[model] = compare(y, columns, kept, prior) + math.log(model_prior(model))
    total = log_sum_exp(log_weights.values())
    return [
        math.fsum(math.exp(value - total) for model, value in log_weights.items() if term in model)
        for term in range(len(terms))
    ]
