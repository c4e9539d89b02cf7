"""Every model is scored by the quadratic, and the probable ones are refitted."""

from __future__ import annotations

import numpy as np

from lindley.checks import Array
from lindley.families.search.scores import Scores
from lindley.families.search.weighed import Weighed
from lindley.marginal.variances import log_sum_exp
from lindley.parallel import spans, with_progress
from lindley.search.space import Space

MOST_MODELS = 2**22
# The models that are not refitted hold less than this share of the posterior.
_NEGLECTED = 0.001
# Up to this many models times rows, all are refitted.
_CHEAP = 1e6
# The fewest that are refitted otherwise.
_FIRST = 256
# The refits behind the evidence for a term that is all but certain, or all but ruled out.
_WITNESSES = (16, 64, 256, 1024)


def enumerate_models(space: Space, scores: Scores, top: int, progress: bool) -> Weighed:
    if space.subsets > MOST_MODELS:
        raise ValueError(
            f"there are about {float(space.subsets):.2g} sets of terms, and with this family "
            "enumeration stops at 2^22; use method='sample', or a smaller max_size"
        )
    models = _allowed(space)
    parts = spans(len(models), 1 << 16)
    log_prior = np.concatenate([space.log_prior(models[span]) for span in parts])
    rough = log_prior + np.concatenate([scores.approximate(models[span]) for span in parts])
    log_weight, is_exact = rough.copy(), np.full(len(models), False)

    def refit(places: Array) -> None:
        places = places[~is_exact[places]]
        batches = spans(len(places), 1 << 13)
        for span in with_progress(batches, len(batches), "models", progress):
            some = places[span]
            log_weight[some], is_exact[some] = log_prior[some] + scores.exact(models[some]), True

    order = np.argsort(-rough)
    is_cheap = len(models) * len(scores.likelihood.response.y) <= _CHEAP
    done = len(models) if is_cheap else min(max(2 * top, _FIRST), len(models))
    # What the models from each place in the order on hold, by the quadratic.
    log_rest = np.logaddexp.accumulate(rough[order[::-1]])[::-1]
    while True:
        fitted = order[:done]
        refit(fitted)
        # The others may have been underrated as much as any of these was.
        underrated = max(float((log_weight - rough)[fitted].max()), 0.0)
        allowed = log_sum_exp(log_weight[fitted]) + np.log(_NEGLECTED) - underrated
        needed = int(np.count_nonzero(log_rest > allowed))
        if needed <= done:
            break
        done = min(needed, 2 * done)

    inside = np.zeros((space.n_terms + 1, len(models)), bool)
    for terms in models[order].T:
        inside[terms, np.arange(len(models))] = True

    def log_side(term: int, is_in: bool) -> float:
        """The weight of the models with or without a term, however small it is."""
        places = order[inside[term] == is_in]
        for count in _WITNESSES:
            refit(places[:count])
            known = is_exact[places]
            exact, rest = places[known], places[~known]
            total = float(log_sum_exp(log_weight[exact]))
            if not len(rest):
                return total
            # The rest are taken to be as far from the quadratic as the refitted ones are.
            log_others = log_sum_exp(rough[rest]) + total - log_sum_exp(rough[exact])
            total = float(np.logaddexp(total, log_others))
            error = np.std((log_weight - rough)[places[:count]]) * np.exp(log_others - total)
            if error < 0.02 + 0.005 * (log_total - total):
                break
        return total

    log_total = log_sum_exp(log_weight[fitted])
    log_odds = np.array([log_side(t, True) - log_side(t, False) for t in range(space.n_terms)])
    fitted = np.flatnonzero(is_exact)
    fitted = fitted[np.argsort(-log_weight[fitted], stable=True)]
    weights = np.exp(log_weight[fitted] - log_weight[fitted[0]])
    effort = f"over all {len(models):,} models"
    if len(fitted) < len(models):
        effort += f", of which the {len(fitted):,} that matter were refitted"
    return Weighed(
        models[fitted],
        weights / weights.sum(),
        log_odds,
        np.zeros(space.n_terms),
        float(log_sum_exp(log_weight[fitted])),
        models[fitted[:top]],
        effort,
    )


def _allowed(space: Space) -> Array:
    """Every allowed model. Those of each size extend the smaller ones by a later term."""
    width = max(space.max_size, 1)
    levels, last = [np.full((1, width), -1, np.intc)], np.array([-1])
    for size in range(space.max_size):
        choices = space.n_terms - 1 - last
        grown = np.repeat(levels[-1], choices, axis=0)
        last = np.arange(len(grown)) - np.repeat(np.cumsum(choices) - space.n_terms, choices)
        grown[:, size] = last
        levels.append(grown)
    models = np.concatenate(levels)
    if not space.has_margins and not space.rank_binds:
        return models
    return models[np.concatenate([space.allows(models[s]) for s in spans(len(models), 1 << 14)])]
