"""Credible sets: groups of correlated terms, of which at least one is very likely in the model."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lindley.checks import Array
from lindley.parallel import spans
from lindley.search.candidates import Candidates
from lindley.search.correlations import Correlations

# A term stands in for a set if its odds are this many times higher when the set is absent.
_LEAST_ODDS_RATIO = 3.0


class CredibleSet(NamedTuple):
    """Some `terms`, likeliest first, and the `probability` that the model has at least one.

    `correlation` is the least absolute correlation between two of them.
    """

    terms: tuple[str, ...]
    probability: float
    correlation: float


def credible_sets(
    candidates: Candidates,
    models: Array,
    weights: Array,
    names: Array,
    inclusion: Array,
    coverage: float,
    min_correlation: float,
) -> Iterator[CredibleSet]:
    """Grow a set from each term in turn, likeliest first. No term is in two sets."""
    groups = _Groups(candidates, models, weights, inclusion)
    is_free = np.full(len(groups.chance), True)
    for span in spans(len(is_free), 256):
        for seed, related in enumerate(groups.correlations(span) >= min_correlation, span.start):
            if not is_free[seed] or groups.chance @ (related & is_free) < coverage:
                continue
            chosen, probability = groups.grow(seed, related & is_free, coverage, min_correlation)
            if probability >= coverage:
                is_free[chosen] = False
                terms = np.flatnonzero(np.isin(groups.group_of, chosen))
                terms = terms[np.argsort(-inclusion[terms], stable=True)]
                least = groups.correlations(chosen, chosen).min()
                yield CredibleSet(tuple(names[terms]), probability, float(least))


class _Groups:
    """The terms that some model has, likeliest first. Equally likely copies count as one."""

    def __init__(
        self, candidates: Candidates, models: Array, weights: Array, inclusion: Array
    ) -> None:
        from scipy.sparse import csr_array

        first = np.arange(len(inclusion))
        for copies in candidates.copies(candidates.twins()):
            first[copies[inclusion[copies] == inclusion[copies[0]]]] = copies[0]
        rows, places = np.nonzero(models >= 0)
        shape = (len(first), len(models))
        has = csr_array((np.ones(len(rows)), (first[models[rows, places]], rows)), shape)
        has.data[:] = 1.0
        # A lone term's own inclusion probability is known better than the models' weights give it.
        is_lone = np.bincount(first, minlength=len(first)) == 1
        chance = np.where(is_lone, inclusion, has @ weights)
        order = np.argsort(-chance, stable=True)
        order = order[np.diff(has.indptr)[order] > 0]
        place = np.full(len(first), -1)
        place[order] = np.arange(len(order))
        self.has, self.chance, self.group_of = has[order], chance[order], place[first]
        self.weights = weights
        self.correlations = Correlations(candidates, order).between

    def grow(
        self, seed: int, is_allowed: Array, coverage: float, min_correlation: float
    ) -> tuple[Array, float]:
        """A set, in order, and its probability. Each step adds the stand-in that covers most."""
        allowed = np.flatnonzero(is_allowed)
        has, related = self.has[allowed], self.correlations(allowed, allowed) >= min_correlation
        chosen = [int(np.searchsorted(allowed, seed))]
        # The weights of the models that have none of the set.
        missed = self.weights.copy()
        missed[self._models_with(seed)] = 0.0
        left = max(1 - self.chance[seed], 0.0)
        missed *= left / max(missed.sum(), 1e-300)
        is_open, whole = related[chosen[0]].copy(), has @ self.weights
        while 1 - left < coverage:
            gain = has @ missed
            beside = np.maximum(whole - gain, 0)
            stands_in = gain * (1 - left - beside) > _LEAST_ODDS_RATIO * beside * (left - gain)
            # Gains only fall as the set grows, so their sum bounds what it can still cover.
            is_hopeless = 1 - left + gain @ is_open < coverage
            gain *= is_open & stands_in
            if is_hopeless or gain.max() <= 0:
                break
            chosen.append(int(gain.argmax()))
            is_open &= related[chosen[-1]]
            missed[self._models_with(allowed[chosen[-1]])] = 0.0
            left = missed.sum()
        return np.sort(allowed[chosen]), float(1 - left)

    def _models_with(self, group: int) -> Array:
        return np.asarray(self.has.indices[self.has.indptr[group] : self.has.indptr[group + 1]])
