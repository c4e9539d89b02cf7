"""Leaps to good models that lie beyond a valley, where moves of one term would seldom reach.

An interaction may matter when its margins do not, two correlated candidates when neither does
alone, and under heredity the nearly full models when the middling ones do not.
"""

from __future__ import annotations

import numpy as np

from lindley.checks import Array
from lindley.search.averages import stacked
from lindley.search.candidates import Candidates
from lindley.search.model_priors import Space

# Weighing every pair of this many columns takes a few hundredths of a second.
_MOST_PAIRED = 1000


def climb(candidates: Candidates, space: Space, model: Array, least_gain: float) -> Array:
    """Take the best leap for as long as it gains so much log weight. One that loses is the last."""
    while len(models := _reachable(candidates, space, model)) > 1:
        logs = candidates.fit(models).log_bf10 + space.log_prior(models)
        best = 1 + np.argmax(logs[1:])
        if logs[best] <= logs[0] + least_gain:
            break
        model, least_gain = models[best][models[best] >= 0], max(least_gain, 0)
        if logs[best] <= logs[0]:
            break
    return model


def _reachable(candidates: Candidates, space: Space, model: Array) -> Array:
    """A model, and then the allowed ones that are a leap away."""
    own = set(model.tolist())
    added = [{t} for t, margins in enumerate(space.margins) if not own.issuperset(margins)]
    if added and space.max_size == space.terms:
        added.append(set(range(space.terms)))
    if len(candidates.columns) <= _MOST_PAIRED:
        added.append(_best_pair(candidates, model))
    grown = [own.union(new, *(space.margins[t] for t in new)) for new in added if new - own]
    shrunk = [_without(space, own, t) for t in own if space.margins[t]]
    shrunk = [terms for terms in shrunk if len(terms) < len(own) - 1]
    models = stacked([np.array([[*terms, -1]], np.intc) for terms in (own, *grown, *shrunk)])
    return models[space.allows(models)]


def _without(space: Space, model: set[int], term: int) -> set[int]:
    """A model less an interaction, and less those of its margins that nothing else needs."""
    rest = model - {term, *space.margins[term]}
    return rest.union(*(space.margins[t] for t in rest))


def _best_pair(candidates: Candidates, model: Array) -> set[int]:
    """The terms of the two columns that together explain most of what a model leaves."""
    used = candidates.fit(model[None] if len(model) else np.array([[-1]])).columns[0]
    basis = np.linalg.qr(candidates.root[:, used[used >= 0]])[0]
    left = candidates.root - basis @ (basis.T @ candidates.root)
    norms = np.linalg.norm(left, axis=0)
    left /= np.where(norms > candidates.floor, norms, np.inf)
    r, rho = left[:, -1] @ left[:, :-1], left[:, :-1].T @ left[:, :-1]
    gain = r**2 + (r[:, None] - rho * r) ** 2 / np.maximum(1 - rho**2, 1e-13)
    pair = divmod(int(np.argmax(gain)), len(r))
    return set((np.searchsorted(candidates.starts, pair, "right") - 1).tolist())
