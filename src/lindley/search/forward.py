"""One model with all the terms that may matter, found quickly and with no randomness."""

from __future__ import annotations

import numpy as np

from lindley.checks import Array
from lindley.search.chances import Totals
from lindley.search.sampling import new_sampler
from lindley.search.space import Space

_LIKELY = 0.1


def likely_terms(space: Space, most_columns: int) -> Array:
    """The best term, and then the next best while it is likely given those so far and fits in.

    A large model grows by an eighth at a time, so that the rounds are few.
    """
    sampler, widths = new_sampler(space, None), space.candidates.widths
    model, one_step, least_rate = np.empty(0, np.intc), np.zeros((1, 2)), np.ones(space.n_terms)
    while True:
        # A chain's step weighs every neighbour, and a term's rate of entry rises with its odds.
        _, _, _, totals, *_, chances = sampler.run(model, one_step, least_rate, 1, np.inf, 0)
        rate = Totals(*totals).moves
        if not len(model):
            model = np.array([rate.argmax()], np.intc)
            continue
        room = most_columns - widths[model].sum()
        is_open = (chances[0] > 255 * _LIKELY) & (widths <= room)
        is_open[model] = False
        best = np.flatnonzero(is_open)
        best = best[np.argsort(-rate[best], stable=True)[: 1 + len(model) // 8]]
        best = best[np.cumsum(widths[best]) <= room][: space.max_size - len(model)]
        if not len(best):
            return np.sort(model)
        model = np.concatenate([model, best], dtype=np.intc)
