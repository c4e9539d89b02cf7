"""Priors over models, and the set of models that are allowed."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lindley.checks import Array, finite_array, number, one_of, refuse
from lindley.search.heredity import MOST_STATES, Heredity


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

    def log_weights(self, terms: int) -> tuple[Array, Array]:
        """A model's log prior is, but for a constant, by_size[its size] plus its terms' logits."""
        size = np.arange(terms)
        steps = np.log(self.a + size) - np.log(self.b + (terms - 1 - size))
        return np.r_[0.0, np.cumsum(steps)], np.zeros(terms)


@dataclass(frozen=True)
class Bernoulli:
    """Each term is in independently with probability q: one number, or one for each free term.

    Examples
    --------
    >>> lindley.Bernoulli([0.5, 0.1])
    Bernoulli(q=(0.5, 0.1))
    """

    q: Any = 0.5

    def __post_init__(self) -> None:
        q = finite_array(self.q, "q")
        if q.ndim > 1:
            raise ValueError(f"q must be one number or one for each term, not of shape {q.shape}")
        rule = (
            "it must lie between 0 and 1; to force a term in use kept=, and to bar it leave it out"
        )
        refuse((q <= 0) | (q >= 1), "q", q, rule)
        object.__setattr__(self, "q", tuple(q.tolist()) if q.ndim else float(q))

    def log_weights(self, terms: int) -> tuple[Array, Array]:
        """A model's log prior is, but for a constant, by_size[its size] plus its terms' logits."""
        if np.ndim(self.q) and len(self.q) != terms:
            raise ValueError(f"q has {len(self.q)} values, but there are {terms} free terms")
        q = np.broadcast_to(self.q, terms)
        return np.zeros(terms + 1), np.log(q) - np.log1p(-q)


ModelPrior = BetaBinomial | Bernoulli


def as_model_prior(prior: Any, terms: int, columns: int, n: int) -> ModelPrior:
    if isinstance(prior, ModelPrior):
        return prior
    name = one_of(prior, "model_prior", ("auto", "beta-binomial", "uniform"))
    if name == "uniform":
        return Bernoulli(0.5)
    # With many candidates for each row, large models fit noise so well that (1, 1) picks them.
    return BetaBinomial(1, terms if name == "auto" and columns > n / 2 else 1)


@dataclass(frozen=True, eq=False)
class Space:
    """The allowed models and their prior. A model is a row of term numbers, padded with -1.

    A model has each of its terms' `margins`, at most `max_size` terms, and `widths` that add up
    to at most `room`, which leaves it fewer columns than there are rows.
    """

    widths: Array
    margins: list[tuple[int, ...]]
    max_size: int
    room: int
    by_size: Array
    logits: Array

    @classmethod
    def of(
        cls,
        prior: ModelPrior,
        widths: Array,
        margins: list[tuple[int, ...]],
        max_size: int | None,
        room: int,
    ) -> Space:
        room = min(room, int(widths.sum()))
        fitting = int(np.searchsorted(np.cumsum(np.sort(widths)), room, "right"))
        largest = fitting if max_size is None else min(fitting, max_size)
        return cls(widths, margins, largest, room, *prior.log_weights(len(widths)))

    @property
    def terms(self) -> int:
        return len(self.widths)

    def log_prior(self, models: Array) -> Array:
        return self.by_size[(models >= 0).sum(axis=1)] + np.r_[self.logits, 0.0][models].sum(axis=1)

    def treats_alike(self, terms: Array) -> bool:
        """Whether swapping these terms leaves the prior as it is."""
        traits = {(self.logits[t], self.widths[t], self.margins[t]) for t in terms}
        return len(traits) == 1 and not np.isin(terms, self._margin_table).any()

    def allows(self, models: Array) -> Array:
        allowed = np.r_[self.widths, 0][models].sum(axis=1) <= self.room
        allowed &= (models >= 0).sum(axis=1) <= self.max_size
        for needed in self._margin_table.T:
            wanted = needed[models]
            met = (wanted[:, :, None] == models[:, None, :]).any(axis=2) | (wanted < 0)
            allowed &= met.all(axis=1)
        return allowed

    @cached_property
    def _margin_table(self) -> Array:
        table = np.full((self.terms + 1, max(map(len, self.margins))), -1)
        for row, margins in zip(table, self.margins if table.size else ()):
            row[: len(margins)] = margins
        return table

    @cached_property
    def subsets(self) -> int:
        """The number of sets of terms that are small enough, capped at 10^300."""
        total, ways = 1, 1
        for size in range(self.max_size):
            ways = ways * (self.terms - size) // (size + 1)
            total += ways
            if total > 10**300:
                return 10**300
        return total

    @cached_property
    def count(self) -> int:
        """At least the number of allowed models, and close to it where that can be had cheaply."""
        if self.terms > 64 or not any(self.margins) or self._heredity.states > MOST_STATES / 16:
            return self.subsets
        return min(self.subsets, self._heredity.count())

    @cached_property
    def _heredity(self) -> Heredity:
        return Heredity(self.margins)

    def prior_log_odds(self) -> Array | None:
        """Each term's prior log odds of being in, where they can be summed directly."""
        widest = np.sort(self.widths)[self.terms - self.max_size :].sum()
        if widest > self.room or self._heredity.states > MOST_STATES:
            return None
        if np.ptp(self.logits):
            return self.logits if self.max_size == self.terms and not any(self.margins) else None
        sizes = np.arange(self.max_size + 1)
        return self._heredity.log_odds(self.by_size[sizes] + sizes * self.logits[0])
