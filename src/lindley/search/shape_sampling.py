"""A collapsed Gibbs sampler over the terms' shapes and the curves' variances.

A step draws one term's shape and variance together, and it is the steps' conditional probabilities
that are averaged. Terms that are alike also trade places. A curve that is beyond doubt is `firm`:
it is redrawn only once in a while, and in between the other terms share its whitening.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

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
_MOST_STEPS = 500_000
_MOST_LAWS = 50_000
# A curve is firm at these log odds against its line.
_FIRM = 12.0
# Luck is kept apart for a term's own step, and for its two roles in a trade.
_ALONE, _ROLES = 0, (1, 2)


class _Law(NamedTuple):
    """A slot's three shapes' log weights, and a curve's distribution function on its grid."""

    log_weights: list[float]
    cumulative: Array

    @classmethod
    def of(cls, logs: Array) -> _Law:
        """From the log weights of a slot's outcomes."""
        straight, top = logs[:CURVED].tolist(), float(logs[CURVED:].max(initial=-math.inf))
        if top == -math.inf:
            return cls([*straight, top], logs[:0])
        sums = np.exp(logs[CURVED:] - top).cumsum()
        return cls([*straight, top + math.log(sums[-1])], sums / sums[-1])

    def log_chances(self, lowest: int = ABSENT) -> list[float]:
        """Those of the shapes, given that the slot's is at least `lowest`."""
        allowed = self.log_weights[lowest:]
        total = _log_sum(allowed)
        return [-math.inf] * lowest + [own - total for own in allowed]

    @property
    def is_firm(self) -> bool:
        return max(self.log_chances()[:CURVED]) < -_FIRM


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
        self._laws: dict[tuple[object, ...], _Law] = {}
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

    def _firm_curves(self) -> dict[int, _Law]:
        """The laws of the curves that are firm in one sweep down from the largest model."""
        chain, firm = self._chain(self._filled(self.shapes.smallest)), {}
        for place in self.conditionals.axes:
            slot = self.shapes.slots[place]
            if slot.line and (self._is_capped or self.shapes.space.margins[place]):
                continue
            law = self._step(chain, place, self.conditionals.plain)
            if law.is_firm and self._outlasts_partners(chain, place):
                firm[place] = law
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
        return self._step(trial, place, given).is_firm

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
        for place, law in self.firm.items():
            chain.log_chances[place] = self._draw(chain, place, law)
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
                self._step(chain, place, given)
                if partners := self.partners[place]:
                    self._trade(chain, place, partners[self.rng.integers(len(partners))], given)
            parts = chain.log_chances.copy(), chain.luck.copy(), chain.firm_luck.copy()
            chain.sweeps.append((chain.state, *parts))
            self.draws.setdefault(chain.state, []).append(chain.log_g[self._by_axis])

    def _firm_step(self, chain: _Chain, place: int) -> None:
        """Redraw a firm curve, and record how many SDs its log g is above its conditional mean."""
        law = self._step(chain, place, self.conditionals.plain)
        t, shares = self.conditionals.grids[place].t, np.diff(law.cumulative, prepend=0.0)
        mean = shares @ t
        deviate = (chain.log_g[place] - mean) / math.sqrt(shares @ np.square(t - mean))
        chain.firm_luck[place] = deviate if chain.state[place] == CURVED else 0.0

    def _law(self, chain: _Chain, place: int, given: Whitening) -> _Law:
        """A slot's law given the others. Where curves are few, the same others come up often."""
        others = with_shape(chain.state, place, ABSENT)
        key = (place, others, *(t for t, own in zip(chain.log_g.tolist(), others) if own == CURVED))
        if key not in self._laws:
            if len(self._laws) >= _MOST_LAWS:
                self._laws.clear()
            logs = self.conditionals.log_weights(place, chain.state, chain.log_g, given)
            self._laws[key] = _Law.of(logs)
        self.steps += 1
        return self._laws[key]

    def _step(self, chain: _Chain, place: int, given: Whitening) -> _Law:
        law = self._law(chain, place, given)
        chain.log_chances[place] = self._draw(chain, place, law)
        return law

    def _draw(
        self, chain: _Chain, place: int, law: _Law, lowest: int = ABSENT, role: int = _ALONE
    ) -> list[float]:
        """Move a slot to one of its shapes from `lowest` up. The result is their log chances."""
        log_chances = law.log_chances(lowest)
        chances, uniform = [*map(math.exp, log_chances)], self.rng.random()
        shape = (uniform >= chances[ABSENT]) + (uniform >= 1 - chances[CURVED])
        chain.state = with_shape(chain.state, place, shape)
        if shape == CURVED:
            at = law.cumulative.searchsorted(self.rng.random(), "right")
            chain.log_g[place] = self.conditionals.grids[place].t[at]
        chances[shape] -= 1
        chain.luck[role, place] -= chances
        return log_chances

    def _trade(self, chain: _Chain, first: int, second: int, given: Whitening) -> None:
        """If one of two terms has a higher shape than the other, draw afresh which one that is."""
        low, slots = min(chain.state[first], chain.state[second]), self.shapes.slots
        if chain.state[first] == chain.state[second]:
            return
        if low not in slots[first].shapes or low not in slots[second].shapes:
            return
        chain.state = with_shape(with_shape(chain.state, first, low), second, low)
        pair = (first, second)
        laws = [self._law(chain, place, given) for place in pair]
        totals = [_log_sum(law.log_weights[low + 1 :]) for law in laws]
        shares = [math.exp(total - _log_sum(totals)) for total in totals]
        winner = int(self.rng.random() >= shares[0])
        for side, (place, law) in enumerate(zip(pair, laws)):
            if shares[side] > 0:
                raised, luck = (
                    [*map(math.exp, law.log_chances(low + 1))],
                    (side == winner) - shares[side],
                )
                raised[low] = -1.0
                chain.luck[_ROLES[side], place] += [luck * own for own in raised]
        self._draw(chain, pair[winner], laws[winner], low + 1, _ROLES[winner])


def _log_sum(logs: list[float]) -> float:
    top = max(logs)
    return top if top == -math.inf else top + math.log(sum([math.exp(own - top) for own in logs]))
