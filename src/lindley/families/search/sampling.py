"""Metropolis chains over models, which move in step so that their new models are fitted together.

The chains run in rounds. The models that were fitted before a round have known relative weights, so
the round has only to say what share of the posterior they hold, and to explore the rest.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from lindley.checks import Array, generator
from lindley.families.search.scores import Scores
from lindley.families.search.weighed import Weighed, as_terms
from lindley.marginal.variances import log_sum_exp
from lindley.parallel import with_progress
from lindley.search.averages import inclusion, stacked
from lindley.search.run import Options
from lindley.search.space import Space

_CHAINS = 128
# The shares of the moves that swap a term for a partner, and that flip any term and a partner.
_SWAPS, _PAIRS = 0.35, 0.1
# Without max_steps, sampling stops after this many steps, or fits that come to this many rows.
_MOST_STEPS, _MOST_ROWS = 4_000_000, 4e8
# Below this probability, a term's rarer side is weighed through neighbouring models.
_RARE, _LEAST_CHANCE = 0.001, 1e-300
_UNSETTLED = (
    "Sampling stopped before it had met the tolerance, with a standard error of {:.2g}. Raise "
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


class _Moves:
    """Proposals that suit some estimated inclusion probabilities c.

    A single term is drawn at the rate min(1, c / (1 - c)) if it is out, and min(1, (1 - c) / c) if
    it is in, which independent terms would always accept. A partner is drawn by its correlation.
    """

    def __init__(self, chances: Array, closeness: Array) -> None:
        least = min(0.05, 1 / len(chances))
        odds = (chances + least) / (1 - chances + 0.05)
        self.to_add, self.to_drop = np.minimum(odds, 1), np.minimum(1 / odds, 1)
        self.closeness = closeness

    def _rates(self, inside: Array) -> Array:
        return np.where(inside, self.to_drop, self.to_add)

    def _partners(self, terms: Array) -> Array:
        return self.closeness[terms] * np.sqrt(self.to_add)

    def propose(self, inside: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """A model for each chain, and log(chance of proposing the way back / the way there)."""
        chains, kind = np.arange(len(inside)), rng.random(len(inside))
        is_swap, is_single = kind < _SWAPS, kind > _SWAPS + _PAIRS
        rates = np.where(is_single[:, None], self._rates(inside), inside | ~is_swap[:, None])
        term, there = _draw(rates + 1e-300, rng)
        proposed = inside.copy()
        proposed[chains, term] ^= True
        log_ratio = np.log(_share(self._rates(proposed), term) / there)
        two = np.flatnonzero(~is_single)
        partner, there = _draw(self._partners(term[two]), rng)
        proposed[two, partner] ^= True
        back = _share(self._partners(partner), term[two])
        log_ratio[two] = np.where(is_swap[two], np.log(back / there), 0.0)
        is_void = two[is_swap[two] & (inside[two, partner] | ~inside[two, term[two]])]
        proposed[is_void] = inside[is_void]
        return proposed, log_ratio


def _share(rates: Array, places: Array) -> Array:
    return rates[np.arange(len(rates)), places] / rates.sum(axis=1)


def _draw(rates: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """A place in each row, in proportion to its rate, and its chance."""
    totals = np.cumsum(rates, axis=1)
    places = (totals >= (1 - rng.random((len(rates), 1))) * totals[:, -1:]).argmax(axis=1)
    return places, _share(rates, places)


class _Round(NamedTuple):
    """Each chain's estimates, the weight of each model met by its end, and its own `worth`."""

    by_chain: Array
    weights: Array
    worth: float


class _Chains:
    def __init__(self, met: _Models, peak: Array, options: Options) -> None:
        self.met, self.rng, self.progress = met, generator(options.rng), options.progress
        # Half of the chains start from nothing, so that the error shows if they never meet.
        self.inside = np.zeros((_CHAINS, len(peak)), bool)
        self.inside[::2] = peak
        self.current = met.find(self.inside)

    def run(self, moves: _Moves, length: int) -> _Round:
        met, inside, current, known = self.met, self.inside, self.current, len(self.met.numbers)
        exact = np.exp(met.log_weight[:known] - log_sum_exp(met.log_weight[:known]))
        among_known = inclusion(stacked(met.parts), exact, met.space.n_terms)
        totals, visits = np.zeros(inside.shape), np.empty((length, _CHAINS), np.intp)
        for step in with_progress(range(length), length, "models", self.progress):
            proposed, log_ratio = moves.propose(inside, self.rng)
            numbers = met.find(proposed)
            gain = met.log_weight[numbers] - met.log_weight[current] + log_ratio
            accepted = gain > -self.rng.exponential(size=_CHAINS)
            inside[accepted], current[accepted] = proposed[accepted], numbers[accepted]
            totals += inside & (current >= known)[:, None]
            visits[step] = current
        at_known = (visits < known).mean(axis=0)
        weights = np.bincount(visits.ravel(), minlength=len(met.numbers)) / visits.size
        weights[:known] = at_known.mean() * exact
        by_chain = totals / length + at_known[:, None] * among_known
        return _Round(by_chain, weights, length / (1.05 - at_known.mean()))


def sample_models(space: Space, scores: Scores, options: Options) -> Weighed:
    met, n_terms = _Models(space, scores), space.n_terms
    closeness, nothing = _closeness(space), np.zeros(n_terms, bool)
    peak, chances = _climb(met, nothing, ~nothing)
    chains, steps, length = _Chains(met, peak, options), 0, 50 + 4 * int(peak.sum())
    limit = options.max_steps or _MOST_STEPS
    rounds: list[_Round] = []
    while True:
        length = max(min(length, (limit - steps) // _CHAINS), 1)
        rounds.append(chains.run(_Moves(chances, closeness), length))
        steps += length * _CHAINS
        # The first round is a warm-up, and so is the second once there are enough.
        kept = rounds[min(len(rounds) // 2, 2) :]
        worth = np.array([own.worth for own in kept]) / sum(own.worth for own in kept)
        by_chain = np.tensordot(worth, [own.by_chain for own in kept], 1)
        chances = by_chain.mean(axis=0).clip(0, 1)
        # Chains that all agree may still have missed what they would visit once or twice.
        error = np.hypot(by_chain.std(axis=0, ddof=1) / _CHAINS**0.5, 2 / steps)
        is_settled = len(rounds) > 3 and error.max() < options.tolerance
        rows = len(met.numbers) * len(scores.likelihood.response.y)
        is_spent = steps + _CHAINS > limit or (options.max_steps is None and rows > _MOST_ROWS)
        if is_settled or is_spent:
            break
        length = max(length, steps // (3 * _CHAINS))

    models, log_weight = stacked(met.parts), met.log_weight[: len(met.numbers)]
    weights = np.zeros(len(models))
    for share, own in zip(worth, kept):
        weights[: len(own.weights)] += share * own.weights
    order = np.argsort(-log_weight, stable=True)[: np.count_nonzero(log_weight > -np.inf)]
    # The best models' weight is known, and the chains say what share of the whole that is.
    shares = np.cumsum(weights[order])
    half = int(np.searchsorted(shares, 0.5))
    log_total = log_sum_exp(log_weight[order[: half + 1]]) - np.log(shares[half])
    log_total = float(max(log_total, log_sum_exp(log_weight)))
    return Weighed(
        models[weights > 0],
        weights[weights > 0],
        _log_odds(met, chains.inside[:16], chances, log_total),
        error,
        log_total,
        models[order[: options.top]],
        f"sampled, {steps:,} steps; largest standard error {error.max():.2g}",
        () if is_settled else (_UNSETTLED.format(error.max()),),
    )


def _closeness(space: Space) -> Array:
    """For each two terms, r⁴ / (1.05 - r²) at their columns' largest correlation r."""
    root, starts = space.candidates.root[:, :-1].astype(np.float32), space.candidates.starts[:-1]
    squares = np.maximum.reduceat(np.square(root.T @ root), starts, axis=0)
    squares = np.maximum.reduceat(squares, starts, axis=1)
    np.fill_diagonal(squares, 0.0)
    return squares**2 / (1.05 - squares) + 1e-10


def _climb(met: _Models, start: Array, is_free: Array) -> tuple[Array, Array]:
    """The model that the best flips of free terms reach, and each term's chance given the rest."""
    model, flips = start.copy(), np.diag(is_free)
    while True:
        gains = met.weigh(model ^ flips) - met.weigh(model[None])
        if gains.max() <= 0:
            return model, expit(np.where(model, -gains, gains))
        model[gains.argmax()] ^= True


def _log_odds(met: _Models, draws: Array, chances: Array, log_total: float) -> Array:
    """The terms' log odds. A side that is seldom visited has at least its fitted models' weight,
    and at least E[weight with the term flipped / weight] over the other side."""
    terms, rare = np.arange(len(chances)), np.flatnonzero(np.minimum(chances, 1 - chances) < _RARE)
    log_rare, margins = np.full(len(chances), -np.inf), met.space.margins
    for term in rare:
        common = draws[draws[:, term] == (chances[term] > 0.5)]
        if not len(common):
            continue
        flipped = common ^ (terms == term)
        # A term enters with its margins, and leaves with its interactions.
        if chances[term] > 0.5:
            flipped &= ~np.array([term in own for own in margins])
        else:
            flipped[:, list(margins[int(term)])] = True
        logs = met.weigh(flipped)
        if logs.max() == -np.inf:
            continue
        alone = (flipped ^ common).sum(axis=1) == 1
        log_rare[term] = np.logaddexp.reduce((logs - met.weigh(common))[alone]) - np.log(len(logs))
        if chances[term] > 0.5:
            # Other terms may stand in for it.
            _climb(met, flipped[logs.argmax()], terms != term)
    models, log_weight = stacked(met.parts), met.log_weight[: len(met.numbers)] - log_total
    sides = np.array([chances, 1 - chances])
    log_odds = np.subtract(*np.log(np.maximum(sides, _LEAST_CHANCE)))
    held = inclusion(models, np.exp(log_weight), len(chances))
    for term in rare:
        if chances[term] > 0.5:
            fitted = np.logaddexp.reduce(log_weight[~(models == term).any(axis=1)])
            log_odds[term] = -min(max(log_rare[term], fitted), np.log(2 * _RARE))
        else:
            fitted = np.log(max(held[term], _LEAST_CHANCE))
            log_odds[term] = min(max(log_rare[term], fitted), np.log(2 * _RARE))
    return log_odds
