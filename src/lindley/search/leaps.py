"""Leaps to good models that lie beyond a valley, where moves of one term would seldom reach.

An interaction may matter when its margins do not, a few nearly dependent columns when none does
alone, and under heredity the nearly full models when the middling ones do not.
"""

from __future__ import annotations

import numpy as np

from lindley._kernels import models as kernel
from lindley.checks import Array
from lindley.parallel import spans
from lindley.search.averages import stacked
from lindley.search.candidates import Candidates
from lindley.search.space import Space

# Weighing every pair of this many columns takes a few milliseconds at most.
_MOST_PAIRED = 1000
# Correlating every pair of columns outgrows the sampling itself, whose time is linear in them.
_MOST_CORRELATED = 20_000
# A set of five needs four partners, and one more allows for a wrong pick.
_MOST_PARTNERS = 5


class Leaps:
    """The leaps of one problem. Its nearly dependent sets are found once, for all the chains."""

    def __init__(self, space: Space, gram: Array | None) -> None:
        self.space = space
        self.gram = gram if len(space.candidates.columns) <= _MOST_PAIRED else None
        self.sets, self.directions = _nearly_dependent_sets(space.candidates)

    def climb(self, model: Array, least_gain: float) -> Array:
        """Take the best leap while it gains so much log weight. One that loses is the last."""
        while len(models := self._reachable(model)) > 1:
            logs = self.space.log_weight(models)
            best = 1 + np.argmax(logs[1:])
            if logs[best] <= logs[0] + least_gain:
                break
            model, least_gain = models[best][models[best] >= 0], max(least_gain, 0)
            if logs[best] <= logs[0]:
                break
        return model

    def _reachable(self, model: Array) -> Array:
        """A model, and then the allowed ones that are a leap away."""
        space, own = self.space, set(model.tolist())
        higher = np.flatnonzero(space.orders).tolist()
        added = [{t} for t in higher if not own.issuperset(space.margins[t])]
        if added and space.max_size == space.n_terms <= 2 * space.max_rank:
            added.append(set(range(space.n_terms)))
        for columns in self._promising_columns(model):
            added.append(set((space.candidates.starts.searchsorted(columns, "right") - 1).tolist()))
        grown = [own.union(new, *(space.margins[t] for t in new)) for new in added if new - own]
        shrunk = [_without(space, own, t) for t in own if space.margins[t]]
        shrunk = [terms for terms in shrunk if len(terms) < len(own) - 1]
        models = stacked([np.array([[*terms, -1]], np.intc) for terms in (own, *grown, *shrunk)])
        return models[space.allows(models)]

    def _promising_columns(self, model: Array) -> list[Array]:
        """The pair, and the nearly dependent sets, that best explain a model's residuals."""
        candidates = self.space.candidates
        if self.gram is None and not self.sets:
            return []
        used = candidates.fit(model[None] if len(model) else np.array([[-1]])).columns[0]
        basis = np.linalg.qr(candidates.root[:, used[used >= 0]])[0]
        y = candidates.root[:, -1] - basis @ (basis.T @ candidates.root[:, -1])
        explained = np.square(self.directions @ y)
        # A set is worth a fit if its direction has a t statistic above about 3.
        best = np.argsort(-explained)[:10]
        sets = [self.sets[i] for i in best if candidates.df * explained[i] > 9 * (y @ y)]
        return sets if self.gram is None else [_best_pair(candidates, self.gram, basis), *sets]


def _without(space: Space, model: set[int], term: int) -> set[int]:
    """A model less an interaction, and less those of its margins that nothing else needs."""
    rest = model - {term, *space.margins[term]}
    return rest.union(*(space.margins[t] for t in rest))


def _best_pair(candidates: Candidates, gram: Array, basis: Array) -> Array:
    """The two columns that together explain most of y, once `basis` is projected out."""
    along = basis.T @ candidates.root
    squares = gram.diagonal()[: len(candidates.columns)] - np.square(along[:, :-1]).sum(axis=0)
    # A shorter residual has lost its digits. If it matters, its column enters by itself.
    scale = 1 / np.sqrt(np.where(squares > 1e-9, squares, np.inf))
    r = scale * (gram[-1, : len(scale)] - along[:, -1] @ along[:, :-1])
    return np.array(kernel.best_pair(gram, np.ascontiguousarray(along[:, :-1]), scale, r))


def _nearly_dependent_sets(candidates: Candidates) -> tuple[list[Array], Array]:
    """Small sets of columns in which the others explain over 80% of the first, and the unit vector
    along each first column's residual. The set can explain that direction, and its parts cannot.

    This is orthogonal matching pursuit: each column takes as its next partner the one that is most
    correlated with its residual on the partners so far.
    """
    x = candidates.root[:, :-1].T
    single = x.astype(np.float32)
    members = _most_correlated(single, max(int(2e7 / x.size), 32))[:, None]
    residual, left = x[members[:, 0]], np.ones(len(members))
    basis: list[Array] = []
    sets, directions = [], []
    for _ in range(min(_MOST_PARTNERS, len(x) - 1)):
        scores = np.abs(residual.astype(np.float32) @ single.T)
        np.put_along_axis(scores, members, -1, axis=1)
        members = np.column_stack([members, scores.argmax(axis=1)])
        partner = x[members[:, -1]]
        for earlier in basis:
            partner -= np.vecdot(partner, earlier)[:, None] * earlier
        basis.append(partner / np.sqrt(np.maximum(np.vecdot(partner, partner), 1e-24))[:, None])
        residual -= np.vecdot(residual, basis[-1])[:, None] * basis[-1]
        before, left = left, np.vecdot(residual, residual)
        # A partner that does not halve the residual is no part of the set.
        found = (left < np.minimum(0.2, before / 2)) & (left > candidates.floor[members[:, 0]] ** 2)
        sets += list(members[found])
        directions += list(residual[found] / np.sqrt(left[found])[:, None])
    return sets, np.reshape(directions, (len(sets), x.shape[1]))


def _most_correlated(x: Array, count: int) -> Array:
    """The `count` rows of x that have the largest correlations with another row."""
    if len(x) <= count or len(x) > _MOST_CORRELATED:
        return np.arange(len(x) if len(x) <= count else 0)
    if len(x) > 2 * x.shape[1] > 400:
        # On 200 values chance correlations stay below 0.4, and a set of five has one of 0.5.
        x = x[:, np.linspace(0, x.shape[1] - 1, 200).astype(int)]
        x = x / np.sqrt(np.maximum(np.vecdot(x, x), 1e-30))[:, None]
    largest = np.zeros(len(x), np.float32)
    for span in spans(len(x), 256):
        block = x[span.start :] @ x[span].T
        np.fill_diagonal(block, 0)
        np.abs(block, out=block)
        largest[span.start :] = np.maximum(largest[span.start :], block.max(axis=1))
        largest[span] = np.maximum(largest[span], block.max(axis=0))
    return np.argsort(-largest, kind="stable")[:count]
