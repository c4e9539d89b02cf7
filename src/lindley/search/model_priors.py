"""Priors over models.

`log_weights` takes the terms' orders, and returns `Space`'s by_size, logits and by_order.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from lindley.checks import Array, finite_array, number, one_of, refuse
from lindley.search.candidates import Candidates


@dataclass(frozen=True)
class BetaBinomial:
    """Each term is in with one common probability, which is Beta(a, b).

    With (1, 1) every model size is equally likely, which corrects for the number of candidates.

    Examples
    --------
    >>> lindley.BetaBinomial(1, 20)
    BetaBinomial(a=1, b=20)
    """

    a: float = 1
    b: float = 1

    def __post_init__(self) -> None:
        number(self.a, "a", 0)
        number(self.b, "b", 0)

    def log_weights(self, orders: Array) -> tuple[Array, Array, Array]:
        """A model with k of the p terms has the weight B(a + k, b + p - k)."""
        p, k = len(orders), np.arange(len(orders))
        steps = np.log(self.a + k) - np.log(self.b + (p - 1 - k))
        return np.r_[0.0, np.cumsum(steps)], np.zeros(p), np.empty((0, 3, p + 1))


@dataclass(frozen=True)
class Bernoulli:
    """Each term is in independently with probability q: one number, or one for each free term.

    Examples
    --------
    >>> lindley.Bernoulli([0.5, 0.1])
    Bernoulli(q=(0.5, 0.1))
    """

    q: ArrayLike = 0.5

    def __post_init__(self) -> None:
        q = finite_array(self.q, "q")
        if q.ndim > 1:
            raise ValueError(f"q must be one number or one for each term, not of shape {q.shape}")
        rule = (
            "it must lie between 0 and 1; to force a term in use kept=, and to bar it leave it out"
        )
        refuse((q <= 0) | (q >= 1), "q", q, rule)
        object.__setattr__(self, "q", tuple(q.tolist()) if q.ndim else float(q))

    def log_weights(self, orders: Array) -> tuple[Array, Array, Array]:
        """Each term in a model multiplies its weight by q / (1 - q)."""
        p, q = len(orders), self.for_each(len(orders))
        return np.zeros(p + 1), np.log(q) - np.log1p(-q), np.empty((0, 3, p + 1))

    def for_each(self, n_terms: int) -> Array:
        """The probability of each of this many terms."""
        q = np.asarray(self.q)
        if q.ndim and len(q) != n_terms:
            raise ValueError(f"q has {len(q)} values, but there are {n_terms} free terms")
        return np.broadcast_to(q, n_terms)


@dataclass(frozen=True, init=False, repr=False)
class Hierarchical:
    """A beta-binomial over the main effects, and then one over the eligible terms of each order.

    A term is eligible once its margins are in. Give a `BetaBinomial` for each order; the last
    serves all higher orders too.

    Examples
    --------
    >>> lindley.Hierarchical(lindley.BetaBinomial(1, 1), lindley.BetaBinomial(1, 20))
    Hierarchical(BetaBinomial(a=1, b=1), BetaBinomial(a=1, b=20))
    """

    by_order: tuple[BetaBinomial, ...]

    def __init__(self, *by_order: BetaBinomial) -> None:
        if not all(isinstance(prior, BetaBinomial) for prior in by_order):
            raise TypeError("Hierarchical takes a BetaBinomial for each order")
        while len(by_order) > 1 and by_order[-1] == by_order[-2]:
            by_order = by_order[:-1]
        object.__setattr__(self, "by_order", by_order or (BetaBinomial(),))

    def __repr__(self) -> str:
        return f"Hierarchical({', '.join(map(repr, self.by_order))})"

    def log_weights(self, orders: Array) -> tuple[Array, Array, Array]:
        """An order with k of its e eligible terms in has the chance (a)_k (b)_(e-k) / (a + b)_e.

        by_order holds the logs of those rising factorials, (x)_k = x (x + 1) ... (x + k - 1).
        """
        if not orders.any():
            return self.by_order[0].log_weights(orders)
        p, last = len(orders), len(self.by_order) - 1
        priors = [self.by_order[min(order, last)] for order in range(orders.max() + 1)]
        steps = np.log(np.add.outer([(x.a, x.b, x.a + x.b) for x in priors], np.arange(p)))
        return np.zeros(p + 1), np.zeros(p), np.insert(steps.cumsum(axis=2), 0, 0.0, axis=2)


ModelPrior = BetaBinomial | Bernoulli | Hierarchical


def as_model_prior(prior: str | ModelPrior, candidates: Candidates, orders: Array) -> ModelPrior:
    if isinstance(prior, ModelPrior):
        return prior
    name = one_of(prior, "model_prior", ("auto", "hierarchical", "beta-binomial", "uniform"))
    if name != "auto":
        named = {"hierarchical": Hierarchical, "beta-binomial": BetaBinomial, "uniform": Bernoulli}
        return named[name]()
    by_order = [
        BetaBinomial(1, count if _crowded(candidates, orders <= order) else 1)
        for order, count in enumerate(np.bincount(orders).tolist())
    ]
    return Hierarchical(*by_order) if orders.any() else by_order[0]


def _crowded(candidates: Candidates, chosen: Array) -> bool:
    """Whether some terms' rank exceeds half of the rows, or would if it were not capped by them.

    Large models then fit noise so well that BetaBinomial(1, 1) picks them.
    """
    if candidates.widths[chosen].sum() <= candidates.n / 2:
        return False
    return candidates.rank(chosen) > min(candidates.n / 2, candidates.df - 1)
