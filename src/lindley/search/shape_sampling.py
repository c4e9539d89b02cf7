"""A collapsed Gibbs sampler over the terms' shapes and the curves' variances.

A step draws one term's shape and variance together, and it is the steps' conditional probabilities
that are averaged. Terms that are alike also trade places. A curve that is beyond doubt is `firm`:
it is redrawn only once in a while, and in between the other terms share its whitening.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from lindley.checks import Array, generator
from lindley.parallel import with_progress
from lindley.search.run import Options
from lindley.search.shape_conditionals import Conditionals, Whitening
from lindley.search.shape_estimates import Sweeps, estimates
from lindley.search.shapes import ABSENT, CURVED, LINEAR, ShapeWeights, State, with_shape

_CHAINS = 8
_SWEEPS_IN_A_ROUND = 4
_FEWEST_ROUNDS = 4
_MOST_STEPS = 300_000
# A curve is firm at these log odds against its line.
_FIRM = 12.0
# Luck is kept apart for a term's own step, and for its two roles in a trade.
_ALONE, _ROLES = 0, (1, 2)


@dataclass(eq=False)
class _Chain:
    """`log_chances` (slots, shapes) has each slot's conditional law at its latest step.

    `luck` is that of the sweep under way, and `sweeps` has the parts of `Sweeps` for each.
    """

    state: State
    log_g: Array
    log_chances: Array
    luck: Array
    firm_luck: Array
    sweeps: list[tuple[State, Array, Array, Array]]


class Sampler:
    """After `run`, `draws` has the variances at which each model was met, by `centre`'s axes."""

    def __init__(self, conditionals: Conditionals, centre: Array, options: Options) -> None:
        self.conditionals, self.shapes = conditionals, conditionals.shapes
        self.options, self.rng, self.steps = options, generator(options.rng), 0
        self.draws: dict[State, list[Array]] = {}
        space, places = self.shapes.space, range(len(self.shapes.slots))
        self.partners = conditionals.alike()
        self._is_capped = space.max_size < space.n_terms
        if self._is_capped:
            # A full model can take in one term only by giving up another.
            for place in range(space.n_terms):
                others = {*self.partners[place], *range(space.n_terms)} - {place}
                self.partners[place] = sorted(others)
        self._by_axis = sorted(conditionals.axes, key=conditionals.axes.__getitem__)
        self._centre = np.zeros(len(places))
        self._centre[self._by_axis] = centre
        self.firm = self._firm_curves()
        self.loose = [place for place in places if place not in self.firm]
        # The terms that a full model can shut out, or that an interaction can hold in.
        margins = {margin for own in space.margins for margin in own}
        self._constrained = [at for at in self.loose if self._is_capped or at in margins]
        self.partners = [
            [] if place in self.firm else [other for other in own if other not in self.firm]
            for place, own in enumerate(self.partners)
        ]

    def run(self) -> ShapeWeights:
        chains = [self._start(is_full=bool(number % 2)) for number in range(_CHAINS)]
        limit, tolerance = self.options.max_steps or _MOST_STEPS, self.options.tolerance
        self.draws.clear()
        most = max(limit // (_CHAINS * (_SWEEPS_IN_A_ROUND * len(self.loose) + 1)), _FEWEST_ROUNDS)
        next_check = _FEWEST_ROUNDS
        for done in with_progress(range(1, most + 1), most, "rounds", self.options.progress):
            for number, chain in enumerate(chains):
                self._round(chain, number + done)
            if done >= next_check or done == most or self.steps >= limit:
                records = zip(*(zip(*chain.sweeps) for chain in chains))
                log_chances, errors = estimates(Sweeps(*map(np.array, records)))
                # What decides such a term outright may be too rare to have been seen yet.
                unseen = 1 / (_CHAINS * _SWEEPS_IN_A_ROUND * done)
                errors[self._constrained] = errors[self._constrained].clip(unseen)
                next_check = math.ceil(1.1 * done)
                if (errors.max() < tolerance and done >= _FEWEST_ROUNDS) or self.steps >= limit:
                    break
        states = sorted(self.draws, key=lambda state: -len(self.draws[state]))
        visits = np.array([len(self.draws[state]) for state in states])
        caution = (
            f"Sampling stopped at {self.steps:,} steps with a standard error of "
            f"{errors.max():.2g}, above the tolerance; raise max_steps, or use fewer terms."
        )
        return ShapeWeights(
            log_chances=log_chances,
            errors=errors,
            states=states,
            weights=visits / visits.sum(),
            method="sample",
            effort=f"sampled, {self.steps:,} steps; largest standard error {errors.max():.2g}",
            cautions=(caution,) if errors.max() >= tolerance else (),
        )

    def _firm_curves(self) -> dict[int, Array]:
        """The log weights of the curves that are firm in one sweep down from the largest model."""
        chain, firm = self._chain(self._filled(self.shapes.smallest)), {}
        for place in self.conditionals.axes:
            slot = self.shapes.slots[place]
            if slot.line and (self._is_capped or self.shapes.space.margins[place]):
                continue
            logs = self._step(chain, place, self.conditionals.plain)
            if _is_firm(logs) and self._outlasts_partners(chain, place):
                firm[place] = logs
        return firm

    def _outlasts_partners(self, chain: _Chain, place: int) -> bool:
        """Whether a curve is still firm once the terms like it have had the chance to carry it."""
        if not (partners := self.partners[place]):
            return True
        trial, conditionals = self._chain(with_shape(chain.state, place, LINEAR)), self.conditionals
        trial.log_g[:] = chain.log_g
        others = conditionals.axes.keys() - {place, *partners}
        given = conditionals.whitening(others, trial.state, trial.log_g)
        for partner in partners:
            self._step(trial, partner, given)
        return _is_firm(self._step(trial, place, given))

    def _chain(self, state: State) -> _Chain:
        log_chances, luck = np.zeros((len(state), 3)), np.zeros((3, len(state), 3))
        return _Chain(state, self._centre.copy(), log_chances, luck, np.zeros(len(state)), [])

    def _filled(self, state: State) -> State:
        """A model with as many terms added as are allowed, each at its highest shape."""
        for place in self.shapes.margins_first:
            raised = with_shape(state, place, self.shapes.slots[place].shapes[-1])
            if self.shapes.log_prior(raised) > -math.inf:
                state = raised
        return state

    def _start(self, is_full: bool) -> _Chain:
        """A chain after its burn-in. Starts from both ends make a stuck one show in the errors."""
        chain = self._chain(self.shapes.smallest)
        for place, logs in self.firm.items():
            chain.log_chances[place] = self._draw(chain, place, logs)
        if is_full:
            chain.state = self._filled(chain.state)
        self._round(chain, 0)
        # The firm curves' variances were drawn beside the starting shapes, which must be forgotten.
        for place in self.firm if self.loose else ():
            self._firm_step(chain, place)
        chain.sweeps.clear()
        return chain

    def _round(self, chain: _Chain, turn: int) -> None:
        """Redraw the firm curve whose turn it is, and sweep the loose terms a few times."""
        conditionals = self.conditionals
        if self.firm:
            self._firm_step(chain, list(self.firm)[turn % len(self.firm)])
        given = conditionals.whitening(self.firm if self.loose else (), chain.state, chain.log_g)
        for _ in range(_SWEEPS_IN_A_ROUND):
            chain.luck = np.zeros(chain.luck.shape)
            for place in self.loose:
                logs = self._step(chain, place, given)
                if partners := self.partners[place]:
                    partner = partners[self.rng.integers(len(partners))]
                    self._trade(chain, (place, partner), logs, given)
            parts = chain.log_chances.copy(), chain.luck.copy(), chain.firm_luck.copy()
            chain.sweeps.append((chain.state, *parts))
            self.draws.setdefault(chain.state, []).append(chain.log_g[self._by_axis])

    def _firm_step(self, chain: _Chain, place: int) -> None:
        """Redraw a firm curve, and record how many SDs its log g is above its conditional mean."""
        logs = self._step(chain, place, self.conditionals.plain)
        t, shares = (
            self.conditionals.grids[place].t,
            np.exp(logs[CURVED:] - _log_sum(logs[CURVED:])),
        )
        mean = shares @ t
        deviate = (chain.log_g[place] - mean) / math.sqrt(shares @ np.square(t - mean))
        chain.firm_luck[place] = deviate if chain.state[place] == CURVED else 0.0

    def _step(self, chain: _Chain, place: int, given: Whitening) -> Array:
        self.steps += 1
        logs = self.conditionals.log_weights(place, chain.state, chain.log_g, given)
        chain.log_chances[place] = self._draw(chain, place, logs)
        return logs

    def _draw(self, chain: _Chain, place: int, logs: Array, role: int = _ALONE) -> Array:
        """Move a slot to one of its outcomes. The result is its shapes' log chances."""
        log_chances, totals = _log_chances(logs), np.exp(logs - logs.max()).cumsum()
        outcome = int(totals.searchsorted(self.rng.random() * totals[-1], "right"))
        chain.state = with_shape(chain.state, place, min(outcome, CURVED))
        if outcome >= CURVED:
            chain.log_g[place] = self.conditionals.grids[place].t[outcome - CURVED]
        chain.luck[role, place] -= np.exp(log_chances)
        chain.luck[role, place, chain.state[place]] += 1
        return log_chances

    def _trade(self, chain: _Chain, pair: tuple[int, int], latest: Array, given: Whitening) -> None:
        """If one of two terms has a higher shape than the other, draw afresh which one that is.

        `latest` has the log weights of the first one's step, which came just before.
        """
        first, second = pair
        low, slots = min(chain.state[first], chain.state[second]), self.shapes.slots
        if chain.state[first] == chain.state[second]:
            return
        if low not in slots[first].shapes or low not in slots[second].shapes:
            return
        second_stays = chain.state[second] == low
        self.steps += 1 if second_stays else 2
        chain.state = with_shape(with_shape(chain.state, first, low), second, low)
        weigh = partial(
            self.conditionals.log_weights, state=chain.state, log_g=chain.log_g, given=given
        )
        logs = [latest if second_stays else weigh(first), weigh(second)]
        totals = np.array([_log_sum(own[low + 1 :]) for own in logs])
        shares = np.exp(totals - _log_sum(totals))
        winner = int(self.rng.random() >= shares[0])
        for side, (place, own) in enumerate(zip(pair, logs)):
            if shares[side] > 0:
                own[: low + 1] = -math.inf
                raised = np.exp(_log_chances(own))
                raised[low] = -1.0
                chain.luck[_ROLES[side], place] += ((side == winner) - shares[side]) * raised
        self._draw(chain, pair[winner], logs[winner], _ROLES[winner])


def _is_firm(logs: Array) -> bool:
    return bool(_log_chances(logs)[:CURVED].max() < -_FIRM)


def _log_chances(logs: Array) -> Array:
    """Those of the three shapes, from the log weights of a slot's outcomes."""
    shapes = np.array([logs[ABSENT], logs[LINEAR], _log_sum(logs[CURVED:])])
    return shapes - np.logaddexp.reduce(shapes)


def _log_sum(logs: Array) -> float:
    top = logs.max(initial=-math.inf)
    return top if top == -math.inf else top + math.log(np.exp(logs - top).sum())
