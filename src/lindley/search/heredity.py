"""Sums over the models in which every term has its margins, without listing those models.

A term that is another's margin is a parent, and the rest are leaves. Given the parents, the leaves
that they admit are exchangeable. Parents that can swap places without changing the leaves form a
class, in which only the number that are in matters.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.special import comb, logsumexp

from lindley.checks import Array

# Summing over this many choices of parents takes a second or two.
MOST_STATES = 1 << 20
# Beyond this, the number of ways to choose among the parents overflows.
_MOST_PARENTS = 1000
# How many parents of each class a term needs.
Needs = tuple[tuple[int, int], ...]


class Heredity:
    """The terms' classes. A state is a number of parents from each class."""

    def __init__(self, margins: Sequence[tuple[int, ...]]) -> None:
        self.margins = margins
        self.parents = {margin for own in margins for margin in own}
        self.classes = self._classes()
        self._class_of = {t: place for place, group in enumerate(self.classes) for t in group}
        self.leaves: dict[Needs, list[int]] = {}
        for term in (term for term in range(len(margins)) if term not in self.parents):
            self.leaves.setdefault(self._needs(term), []).append(term)

    @property
    def states(self) -> float:
        if len(self.parents) > _MOST_PARENTS:
            return math.inf
        return math.prod(len(group) + 1 for group in self.classes)

    def count(self) -> int:
        """The number of models, whatever their size."""
        return round(float(self._ways @ np.exp2(self._admitted)))

    def log_odds(self, log_prior: Array) -> Array:
        """Each term's log odds of being in, where a model's log prior depends on its size alone."""
        base = len(self.parents) + 1
        kinds, which = np.unique(
            self._admitted * base + self._counts.sum(axis=0), return_inverse=True
        )
        masses = [_log_masses(log_prior, *divmod(kind, base)) for kind in kinds.tolist()]
        whole, within, without = np.array(masses).T

        def log_total(logs: Array, share: Array) -> float:
            with np.errstate(divide="ignore"):
                return float(logsumexp(logs + np.log(np.bincount(which, self._ways * share))))

        odds = np.empty(len(self.margins))
        for group, count in zip(self.classes, self._counts):
            odds[group] = log_total(whole, count / len(group)) - log_total(
                whole, 1 - count / len(group)
            )
        for needs, group in self.leaves.items():
            met = self._share(needs)
            out = np.logaddexp(log_total(without, met), log_total(whole, 1 - met))
            odds[group] = log_total(within, met) - out
        return odds

    def _classes(self) -> list[list[int]]:
        beside: dict[int, list[frozenset[int]]] = {parent: [] for parent in sorted(self.parents)}
        alone: set[int] = set()
        for term, own in enumerate(self.margins):
            alone.update((term, *own) if own and term in self.parents else ())
            for margin in own:
                beside[margin].append(frozenset(own) - {margin})

        def can_swap(a: int, b: int) -> bool:
            sides = (Counter(s for s in beside[x] if y not in s) for x, y in ((a, b), (b, a)))
            return not {a, b} & alone and next(sides) == next(sides)

        classes: list[list[int]] = []
        for parent in beside:
            # With more classes than this there are too many states anyway.
            home = next((group for group in classes[:21] if can_swap(group[0], parent)), None)
            if home is None:
                classes.append(home := [])
            home.append(parent)
        return classes

    def _needs(self, term: int) -> Needs:
        return tuple(sorted(Counter(self._class_of[m] for m in self.margins[term]).items()))

    @cached_property
    def _counts(self) -> Array:
        """A row for each class, and a column for each state in which parents have their margins."""
        shape = [len(group) + 1 for group in self.classes]
        counts = np.indices(shape, np.int16).reshape(len(shape), math.prod(shape))
        for place, group in enumerate(self.classes):
            for other, _ in self._needs(group[0]):
                counts = counts[:, counts[place] <= counts[other]]
        return counts

    @cached_property
    def _ways(self) -> Array:
        ways = np.ones(self._counts.shape[1])
        for group, count in zip(self.classes, self._counts):
            ways *= comb(len(group), np.arange(len(group) + 1))[count]
        return ways

    @cached_property
    def _admitted(self) -> Array:
        leaves = sum(len(group) * self._share(needs) for needs, group in self.leaves.items())
        return np.rint(leaves).astype(np.int64)

    def _share(self, needs: Needs) -> Array:
        """For each state, the share of its choices of parents that meet some needs."""
        share = np.ones(self._counts.shape[1])
        for place, needed in needs:
            subsets = comb(np.arange(len(self.classes[place]) + 1), needed)
            share *= (subsets / subsets[-1])[self._counts[place]]
        return share


def _log_masses(log_prior: Array, leaves: int, parents: int) -> Array:
    """The log prior of some parents with any of some leaves: in all, with one, and without it."""
    taken = np.arange(min(leaves, len(log_prior) - 1 - parents) + 1)
    log_mass = log_prior[parents + taken]
    log_mass[1:] += np.cumsum(np.log((leaves - taken[:-1]) / taken[1:]))
    share, top = taken / max(leaves, 1), log_mass.max(initial=-np.inf)
    with np.errstate(divide="ignore"):
        return top + np.log(np.array([share**0, share, 1 - share]) @ np.exp(log_mass - top))
