"""Priors over models, and the set of models that are allowed."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import logsumexp

from lindley.checks import Array, finite_array, number, one_of, refuse

# Summing over every set of this many margins takes a second or two.
_MOST_PARENTS = 20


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
        if not self._parents or len(self._parents) > 16 or self.terms > 64:
            return self.subsets
        sets = self._parent_sets()
        free = sum(sets & needed == needed for needed in self._leaves().values())
        return min(self.subsets, int(np.exp2(free, dtype=float).sum()))

    @cached_property
    def _parents(self) -> list[int]:
        """The terms that are margins of others. The rest are leaves."""
        return sorted({margin for margins in self.margins for margin in margins})

    def _needs(self, term: int) -> int:
        return sum(1 << self._parents.index(margin) for margin in self.margins[term])

    def _leaves(self) -> dict[int, int]:
        """For each leaf, the parents that it needs, as bits."""
        return {t: self._needs(t) for t in range(self.terms) if t not in self._parents}

    def _parent_sets(self) -> Array:
        """The sets of parents that have their own margins, as bits."""
        sets = np.arange(1 << len(self._parents), dtype=np.int32)
        for bit, needed in enumerate(map(self._needs, self._parents)):
            sets = sets[(sets & needed == needed) | (sets >> bit & 1 == 0)] if needed else sets
        return sets

    def prior_log_odds(self) -> Array | None:
        """Each term's prior log odds of being in, where they have a closed form.

        Given the parents, the leaves that they admit are exchangeable, so the sum over models is
        one over sets of parents, and over how many leaves join them.
        """
        widest = np.sort(self.widths)[self.terms - self.max_size :].sum()
        if widest > self.room or len(self._parents) > _MOST_PARENTS:
            return None
        if np.ptp(self.logits):
            return self.logits if self.max_size == self.terms and not self._parents else None
        sets, leaves = self._parent_sets(), self._leaves()
        needs = Counter(leaves.values())
        admitted = sum((sets & needed == needed) * count for needed, count in needs.items())
        kinds, which = np.unique(admitted * 64 + np.bitwise_count(sets), return_inverse=True)
        logs = np.array([self._log_masses(*divmod(kind, 64)) for kind in kinds.tolist()]).T

        def log_total(logs: Array, chosen: Array) -> float:
            return float(logsumexp(logs, b=np.bincount(which[chosen], minlength=len(kinds))))

        log_odds = np.empty(self.terms)
        for bit, term in enumerate(self._parents):
            inside = sets >> bit & 1 == 1
            log_odds[term] = log_total(logs[0], inside) - log_total(logs[0], ~inside)
        odds_of = {}
        for needed in needs:
            met = sets & needed == needed
            barred = log_total(logs[0], ~met) if needed else -math.inf
            odds_of[needed] = log_total(logs[1], met) - np.logaddexp(
                log_total(logs[2], met), barred
            )
        log_odds[list(leaves)] = [odds_of[needed] for needed in leaves.values()]
        return log_odds

    def _log_masses(self, leaves: int, parents: int) -> Array:
        """The log prior of some parents with any of some leaves: in all, with one, and without."""
        taken = np.arange(min(leaves, self.max_size - parents) + 1)
        log_mass = self.by_size[parents + taken] + (parents + taken) * self.logits[0]
        log_mass[1:] += np.cumsum(np.log((leaves - taken[:-1]) / taken[1:]))
        share, top = taken / max(leaves, 1), log_mass.max(initial=-np.inf)
        with np.errstate(divide="ignore"):
            return top + np.log(np.array([share**0, share, 1 - share]) @ np.exp(log_mass - top))
