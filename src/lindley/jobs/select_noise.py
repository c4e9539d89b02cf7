"""Searching linear models under the noise that a large one of them shows."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import expit

from lindley.checks import Array
from lindley.design import Design, Model, Term
from lindley.noise.request import PLAIN, Noise
from lindley.noise.selection import require_enough_clusters, selection_noise
from lindley.search.candidates import Candidates
from lindley.search.correlations import Correlations
from lindley.search.forward import likely_terms
from lindley.search.run import ModelWeights, Options, allowed_models
from lindley.search.searched import margins_of

# Beyond these, a look at every candidate's leverages would take longer than the search.
_MANY_COLUMNS, _MOST_WORK = 300, 5e9
# Terms that a search makes this probable join the large model. Near copies correlate above _NEAR.
_PROBABLE, _NEAR = 0.3, 0.9
_NEGLIGIBLE, _MOST_LOOKED_AT = 0.005, 256


def search_under_noise(
    design: Design,
    base: Model,
    free: Sequence[Term],
    plain: Candidates,
    search: Callable[..., ModelWeights],
    options: Options,
) -> tuple[Noise, Candidates, ModelWeights, Callable[[], tuple[Array, Array]] | None]:
    """The noise, the candidates and weights under it, and the iid search if that is another."""
    if design.noise == "iid":
        return PLAIN, plain, search(plain, options=options), None
    # The papers' own answer is worked out on request, as it would have been now.
    again = replace(options, rng=copy.deepcopy(options.rng), progress=False)
    columns, most = float(plain.widths.sum()), plain.df // 2
    if columns > most:
        # Within clusters, a term whose noise is not measured can have any amount of false evidence.
        require_enough_clusters(design, int(columns))
        design, large = _without_time(design), _likely_terms(free, plain, options, most)
    elif _can_spare_unlikely_terms(design, columns):
        large = _likely_terms(free, plain, options, most)
    else:
        large = np.arange(len(free))
    plain_weights = None
    # Terms that are likely only together escape a forward search, and would keep their iid
    # evidence. So the noise is looked at again until the large model has all that are probable.
    while True:
        model = Model([*base.terms, *(free[place] for place in large)])
        noise, fit, change = selection_noise(design, base, model, plain.prior)
        if change is None:
            candidates, as_iid = plain, None
            weighed = plain_weights = plain_weights or search(plain, options=options)
        else:
            candidates = plain.transformed(fit, change)
            as_iid = partial(_log_odds, partial(search, plain, options=again))
            weighed = search(candidates, options=options)
        missed = _probable_beyond(large, expit(weighed.log_odds), plain, most)
        if not len(missed):
            return noise, candidates, weighed, as_iid
        large = np.union1d(large, missed)


def _log_odds(search: Callable[[], ModelWeights]) -> tuple[Array, Array]:
    weighed = search()
    return weighed.log_odds, weighed.prior_log_odds


def _can_spare_unlikely_terms(design: Design, columns: float) -> bool:
    """Whether the candidates are very many, and the noise could only lower their evidence.

    Whitening in time can bring out a term that has no chance under iid noise.
    """
    if design.n_clusters or (design.rows is not None and design.rows.time is not None):
        return False
    return columns > _MANY_COLUMNS and design.root.n * columns**2 > _MOST_WORK


def _likely_terms(
    free: Sequence[Term], candidates: Candidates, options: Options, most: int
) -> Array:
    """Where the rows are too few to fit every term, or the terms too many, those that may matter.

    They decide the noise, so they must not depend on the seed, the method or the budget.
    """
    names, unbounded = [term.name for term in free], replace(options, max_size=None)
    _, space = allowed_models(candidates, names, margins_of(free), unbounded)
    return likely_terms(space, most)


def _probable_beyond(large: Array, inclusion: Array, candidates: Candidates, most: int) -> Array:
    """The probable terms that `large` lacks, best first, as far as `most` columns have room.

    Near copies share their probability. They count together, less those that `large` has.
    """
    others = np.setdiff1d(np.flatnonzero(inclusion > _NEGLIGIBLE), large)
    others = others[np.argsort(-inclusion[others], stable=True)[:_MOST_LOOKED_AT]]
    if not len(others):
        return others
    terms, widths = np.concatenate([others, large]), candidates.widths
    is_near = Correlations(candidates, terms).between(slice(len(others))) > _NEAR
    surplus = is_near @ np.concatenate([inclusion[others], inclusion[large] - 1])
    missed = others[np.maximum(inclusion[others], surplus) > _PROBABLE]
    return missed[np.cumsum(widths[missed]) <= most - widths[large].sum()]


def _without_time(design: Design) -> Design:
    """Serial noise whitens every candidate, which takes a fit of them all."""
    if design.rows is None or design.rows.time is None:
        return design
    if design.rows.time.is_given:
        raise ValueError(
            "under serial noise, select needs at least twice as many rows as candidate columns; "
            "use fewer candidates"
        )
    return design._replace(rows=design.rows._replace(time=None))
