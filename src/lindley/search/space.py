"""The models that are allowed, and the prior weight of each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np

from lindley.checks import Array
from lindley.search.candidates import Candidates
from lindley.search.model_priors import ModelPrior

Margins = Sequence[tuple[int, ...]]


def orders_of(margins: Margins) -> Array:
    """Each term's order, counted from 0: one more than the highest order among its margins."""
    orders = [0] * len(margins)
    # A margin has fewer margins than its term, so it is reached first.
    for term in sorted((t for t, own in enumerate(margins) if own), key=lambda t: len(margins[t])):
        orders[term] = 1 + max(orders[margin] for margin in margins[term])
    return np.array(orders, np.intc)


@dataclass(frozen=True, eq=False)
class Space:
    """The allowed models and their prior. A model is a row of term numbers, padded with -1.

    A model has each of its terms' `margins`, at most `max_size` terms, and a rank of at most
    `max_rank`, which leaves it a residual degree of freedom. Its log prior is, but for a constant,

        by_size[its size] + the sum of its terms' logits + the sum over orders of log_order_prior.

    `by_order` is empty unless the prior is hierarchical.
    """

    candidates: Candidates
    margins: Margins
    orders: Array
    max_size: int
    max_rank: int
    by_size: Array
    logits: Array
    by_order: Array

    @classmethod
    def of(
        cls, prior: ModelPrior, candidates: Candidates, margins: Margins, max_size: int | None
    ) -> Space:
        widths, orders = candidates.widths, orders_of(margins)
        max_rank = min(candidates.df - 1, candidates.most_rank)
        largest = int(np.searchsorted(np.cumsum(np.sort(widths)), max_rank, "right"))
        if largest < len(widths) and candidates.dependent:
            largest = len(widths)
        largest = min(largest, max_size or largest)
        return cls(candidates, margins, orders, largest, max_rank, *prior.log_weights(orders))

    @property
    def n_terms(self) -> int:
        return len(self.margins)

    @cached_property
    def has_margins(self) -> bool:
        return bool(self.orders.any())

    @cached_property
    def rank_binds(self) -> bool:
        """Whether some model might have few enough terms, and yet too high a rank."""
        widest = np.sort(self.candidates.widths)[self.n_terms - self.max_size :].sum()
        return widest > self.max_rank and self.candidates.rank(self.orders >= 0) > self.max_rank

    @cached_property
    def links(self) -> tuple[Array, Array]:
        """(starts, terms): term t has the margins terms[starts[t] : starts[t + 1]]."""
        starts = np.cumsum([0, *map(len, self.margins)], dtype=np.intc)
        return starts, np.fromiter(chain(*self.margins), np.intc)

    @cached_property
    def margin_table(self) -> Array:
        """Each term's margins, padded with -1. The last row is empty, for a model's padding."""
        starts, terms = self.links
        counts = np.r_[np.diff(starts), 0]
        table = np.full((self.n_terms + 1, counts.max()), -1)
        table[np.arange(counts.max()) < counts[:, None]] = terms
        return table

    def log_order_prior(self, order: int, n_eligible: Array, n_in: Array) -> Array:
        """The log chance of one choice of n_in among the order's terms that have their margins."""
        inside, outside, both = self.by_order[order]
        return inside[n_in] + outside[n_eligible - n_in] - both[n_eligible]

    def log_prior(self, models: Array) -> Array:
        logs = self.by_size[(models >= 0).sum(axis=1)] + np.r_[self.logits, 0.0][models].sum(axis=1)
        if not len(self.by_order):
            return logs
        # A row for each term, and a last one that stands for padding.
        inside = np.zeros((self.n_terms + 1, len(models)), bool)
        inside[models, np.arange(len(models))[:, None]] = inside[-1] = True
        for order in range(len(self.by_order)):
            terms = np.flatnonzero(self.orders == order)
            eligible = np.ones((len(terms), len(models)), bool)
            for needed in self.margin_table[terms].T:
                eligible &= inside[needed]
            logs += self.log_order_prior(order, eligible.sum(axis=0), inside[terms].sum(axis=0))
        return logs

    def log_weight(self, models: Array) -> Array:
        return self.candidates.fit(models).log_bf10 + self.log_prior(models)

    def treats_alike(self, terms: Array) -> bool:
        """Whether swapping these terms, which are copies, leaves the prior as it is."""
        traits = {(self.logits[t], self.margins[t]) for t in terms}
        return len(traits) == 1 and not np.isin(terms, self.margin_table).any()

    def allows(self, models: Array) -> Array:
        allowed = (models >= 0).sum(axis=1) <= self.max_size
        for needed in self.margin_table.T:
            wanted = needed[models]
            met = (wanted[:, :, None] == models[:, None, :]).any(axis=2) | (wanted < 0)
            allowed &= met.all(axis=1)
        allowed[allowed] = self.within_rank(models[allowed])
        return allowed

    def within_rank(self, models: Array) -> Array:
        """Whether each model, of at most max_size terms, has a rank of at most max_rank."""
        if not self.rank_binds:
            return np.full(len(models), True)
        within = np.r_[self.candidates.widths, 0][models].sum(axis=1) <= self.max_rank
        if self.candidates.dependent:
            within[~within] = self.candidates.ranks(models[~within]) <= self.max_rank
        return within

    @cached_property
    def subsets(self) -> int:
        """The number of sets of at most max_size terms, capped at 10^300."""
        total, ways = 1, 1
        for size in range(self.max_size):
            ways = ways * (self.n_terms - size) // (size + 1)
            total += ways
            if total > 10**300:
                return 10**300
        return total
