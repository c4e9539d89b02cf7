"""Metropolis chains over models, which move in step so that their new models are fitted together.

A move flips one term, or a term and one that is correlated with it. Either undoes itself, and is
drawn without regard to the chain's model, so its proposal is symmetric.
"""

from __future__ import annotations

import numpy as np

from lindley.checks import Array, generator
from lindley.families.search.scores import Scores
from lindley.families.search.weighed import Weighed, as_terms
from lindley.marginal.variances import log_sum_exp
from lindley.parallel import with_progress
from lindley.search.averages import stacked
from lindley.search.run import Options
from lindley.search.space import Space

_CHAINS = 128
_PARTNERS = 4
# Without max_steps, sampling stops after this many steps, or fits that come to this many rows.
_MOST_STEPS, _MOST_ROWS = 8_000_000, 4e8
# Below this probability, a term's rarer side is weighed through neighbouring models.
_RARE = 0.001
_UNSETTLED = (
    "Sampling stopped with a standard error of {:.2g}, which is above the tolerance. Raise "
    "max_steps, or set max_size."
)


class _Models:
    """The models met so far, by number, each with the log of its prior times its Bayes factor."""

    def __init__(self, space: Space, scores: Scores) -> None:
        self.space, self.scores = space, scores
        self.numbers: dict[bytes, int] = {}
        self.log_weight = np.empty(1024)
        self.parts: list[Array] = []

    def find(self, inside: Array) -> Array:
        """The number of each of some models, which are fitted if they are new."""
        known, packed = len(self.numbers), np.packbits(inside, axis=1)
        keys = packed.view(f"V{packed.shape[1]}").ravel().tolist()
        numbers = np.array([self.numbers.setdefault(key, len(self.numbers)) for key in keys])
        if len(self.numbers) > known:
            distinct, first = np.unique(numbers, return_index=True)
            models = as_terms(inside[first[distinct >= known]])
            allowed, logs = self.space.allows(models), np.full(len(models), -np.inf)
            if allowed.any():
                own = models[allowed]
                logs[allowed] = self.space.log_prior(own) + self.scores.exact(own)
            if len(self.numbers) > len(self.log_weight):
                self.log_weight = np.resize(self.log_weight, 2 * len(self.numbers))
            self.log_weight[known : len(self.numbers)] = logs
            self.parts.append(models)
        return numbers

    def weigh(self, inside: Array) -> Array:
        numbers = self.find(inside)
        return self.log_weight[numbers]


def sample_models(space: Space, scores: Scores, options: Options) -> Weighed:
    rng, met, n_terms = generator(options.rng), _Models(space, scores), space.n_terms
    partners, peak = _partners(space), _climb(met)
    # Half of the chains start from nothing, so that the error shows if they never meet.
    inside = np.zeros((_CHAINS, n_terms), bool)
    inside[::2] = peak
    current, chains = met.find(inside), np.arange(_CHAINS)
    chances, steps, length = peak.astype(float), 0, 4 * min(n_terms, 100)
    limit = options.max_steps or _MOST_STEPS
    rounds: list[tuple[Array, Array]] = []
    while True:
        length = max(min(length, (limit - steps) // _CHAINS), 1)
        appeal = np.sqrt(chances * (1 - chances)) + 0.1 * chances + 0.02
        terms = rng.choice(n_terms, (length, _CHAINS), p=appeal / appeal.sum())
        others = partners[terms, rng.integers(partners.shape[1], size=terms.shape)]
        is_pair = (rng.random(terms.shape) < 0.25) & (others != terms)
        thresholds = -rng.exponential(size=terms.shape)
        totals, visits = np.zeros(inside.shape), np.empty(terms.shape, np.intp)
        for step in with_progress(range(length), length, "models", options.progress):
            proposed = inside.copy()
            proposed[chains, terms[step]] ^= True
            proposed[chains, others[step]] ^= is_pair[step]
            numbers = met.find(proposed)
            moves = met.log_weight[numbers] - met.log_weight[current] > thresholds[step]
            inside[moves], current[moves] = proposed[moves], numbers[moves]
            totals += inside
            visits[step] = current
        steps += terms.size
        rounds.append((totals, visits))
        # The first round is a warm-up, and so is the second once there are enough.
        kept = rounds[min(len(rounds) // 2, 2) :]
        by_chain = sum(own for own, _ in kept) / sum(len(own) for _, own in kept)
        chances, error = np.mean(by_chain, axis=0), np.std(by_chain, 0, ddof=1) / _CHAINS**0.5
        is_settled = len(rounds) > 2 and error.max() < options.tolerance
        rows = len(met.numbers) * len(scores.likelihood.response.y)
        is_spent = steps + _CHAINS > limit or (options.max_steps is None and rows > _MOST_ROWS)
        if is_settled or is_spent:
            break
        length = max(length, steps // (2 * _CHAINS))

    counts = np.bincount(np.concatenate([visits.ravel() for _, visits in kept]))
    visited = np.flatnonzero(counts)
    log_odds = _log_odds(met, inside[:16], chances, int(counts.sum()))
    models, log_weight = stacked(met.parts), met.log_weight[: len(met.numbers)]
    order = np.argsort(-log_weight, stable=True)[: np.count_nonzero(log_weight > -np.inf)]
    # The best models' weight is known, and the chains say what share of the whole that is.
    share = np.cumsum(np.pad(counts, (0, len(models) - len(counts)))[order]) / counts.sum()
    half = int(np.searchsorted(share, 0.5))
    log_total = log_sum_exp(log_weight[order[: half + 1]]) - np.log(share[half])
    return Weighed(
        models[visited],
        counts[visited] / counts.sum(),
        log_odds,
        error,
        float(max(log_total, log_sum_exp(log_weight))),
        models[order[: options.top]],
        f"sampled, {steps:,} steps; largest standard error {error.max():.2g}",
        () if is_settled else (_UNSETTLED.format(error.max()),),
    )


def _partners(space: Space) -> Array:
    """For each term, the others that are most correlated with it."""
    root, starts = space.candidates.root[:, :-1], space.candidates.starts[:-1]
    closeness = np.maximum.reduceat(np.abs(root.T @ root), starts, axis=0)
    closeness = np.maximum.reduceat(closeness, starts, axis=1)
    np.fill_diagonal(closeness, -1.0)
    return np.argsort(-closeness, axis=1)[:, :_PARTNERS]


def _climb(met: _Models) -> Array:
    """The model that is reached from the null by the best flip, until none improves it."""
    flips = np.eye(met.space.n_terms + 1, met.space.n_terms, -1, dtype=bool)
    model = flips[0]
    while best := int(met.weigh(model ^ flips).argmax()):
        model = model ^ flips[best]
    return model


def _log_odds(met: _Models, draws: Array, chances: Array, visits: int) -> Array:
    """The terms' log odds. Those of a side that is seldom visited come from the other side:

    P(rare) / P(common) = E[weight with the term flipped / weight | common].
    """
    log_odds = np.log(chances + 0.5 / visits) - np.log(1 - chances + 0.5 / visits)
    for term in np.flatnonzero(np.minimum(chances, 1 - chances) < _RARE):
        is_in = chances[term] > 0.5
        common = draws[draws[:, term] == is_in]
        flipped = common ^ (np.arange(len(chances)) == term)
        if len(common) and (ratios := met.weigh(flipped) - met.weigh(common)).max() > -np.inf:
            log_ratio = min(log_sum_exp(ratios) - np.log(len(ratios)), np.log(2 * _RARE))
            log_odds[term] = -log_ratio if is_in else log_ratio
    return log_odds
