"""A collapsed Gibbs sampler over the terms' shapes and the curves' variances.

A step draws one term's shape and variance together, and it is the steps' conditional probabilities
that are averaged. Terms that are alike also trade places. A curve that is beyond doubt is `firm`:
it is redrawn only once in a while, and in between the other terms share its whitening.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from lindley._kernels.shapes import UNIFORMS, Law
from lindley.checks import Array, generator
from lindley.parallel import with_progress
from lindley.search.run import Options
from lindley.search.shape_conditionals import Conditionals
from lindley.search.shape_estimates import Sweeps, estimates
from lindley.search.shapes import CURVED, LINEAR, ShapeWeights, State, with_shape

_CHAINS = 8
_SWEEPS_IN_A_ROUND = 4
_FEWEST_ROUNDS = 4
_MOST_STEPS = 500_000
# A curve is firm at these log odds against its line.
_FIRM = 12.0


class _Chain(NamedTuple):
    """`log_chances` (slots, shapes) has each slot's conditional law at its latest step.

    `rounds` has what the kernel gave for each round's sweeps, and then their `firm_luck`.
    """

    state: Array
    log_g: Array
    log_chances: Array
    firm_luck: Array
    rounds: list[tuple[Array, ...]]

    @classmethod
    def at(cls, state: State | Array, log_g: Array) -> _Chain:
        count = len(state)
        return cls(
            np.array(state, np.intc), log_g.copy(), np.zeros((count, 3)), np.zeros(count), []
        )

    def gathered(self) -> tuple[Array, ...]:
        """The parts of all its rounds, each as one array."""
        self.rounds[:] = [tuple(map(np.concatenate, zip(*self.rounds)))]
        return self.rounds[0]


class Sampler:
    """After `run`, `draws` has the variances at which each model was met, by `centre`'s axes."""

    def __init__(self, conditionals: Conditionals, centre: Array, options: Options) -> None:
        self.conditionals, self.shapes = conditionals, conditionals.shapes
        self.options, self.rng = options, generator(options.rng)
        self.draws: dict[State, Array] = {}
        self._kernel, self._is_alike = conditionals.sweeper(), conditionals.alike()
        space, places = self.shapes.space, range(len(self.shapes.slots))
        self._is_capped = space.max_size < space.n_terms
        if self._is_capped:
            # A full model can take in one term only by giving up another.
            self._is_alike[: space.n_terms, : space.n_terms] = ~np.eye(space.n_terms, dtype=bool)
        self._by_axis = sorted(conditionals.axes, key=conditionals.axes.__getitem__)
        self._centre = np.zeros(len(places))
        self._centre[self._by_axis] = centre
        self._pilot = _Chain.at(self._filled(self.shapes.smallest), self._centre)
        self.firm = self._firm_curves(self._pilot)
        self.loose = np.array([place for place in places if place not in self.firm], np.intc)
        # The terms that a full model can shut out, or that an interaction can hold in.
        margins = {margin for own in space.margins for margin in own}
        self._constrained = [at for at in self.loose if self._is_capped or at in margins]

    @property
    def steps(self) -> int:
        return self._kernel.steps

    def run(self) -> ShapeWeights:
        chains = [self._start(is_full=bool(number % 2)) for number in range(_CHAINS)]
        limit, tolerance = self.options.max_steps or _MOST_STEPS, self.options.tolerance
        most = max(limit // (_CHAINS * (_SWEEPS_IN_A_ROUND * len(self.loose) + 1)), _FEWEST_ROUNDS)
        next_check = _FEWEST_ROUNDS
        for done in with_progress(range(1, most + 1), most, "rounds", self.options.progress):
            for number, chain in enumerate(chains):
                self._round(chain, number + done)
            if done >= next_check or done == most or self.steps >= limit:
                met, log_g, *parts = map(np.array, zip(*(chain.gathered() for chain in chains)))
                log_chances, errors = estimates(Sweeps(met, *parts))
                # What decides such a term outright may be too rare to have been seen yet.
                unseen = 1 / (_CHAINS * _SWEEPS_IN_A_ROUND * done)
                errors[self._constrained] = errors[self._constrained].clip(unseen)
                # Errors fall as the root of the steps, but look again well before that would do.
                growth = min(max(np.square(errors.max() / tolerance) / 2, 1.1), 2)
                next_check = math.ceil(growth * done)
                if (errors.max() < tolerance and done >= _FEWEST_ROUNDS) or self.steps >= limit:
                    break
        self.draws = _by_state(met, log_g[..., self._by_axis])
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

    def _firm_curves(self, chain: _Chain) -> list[int]:
        """The curves that are firm in one sweep down from the largest model."""
        firm = []
        for place in self.conditionals.axes:
            slot = self.shapes.slots[place]
            if slot.line and (self._is_capped or self.shapes.space.margins[place]):
                continue
            if self._is_firm(chain, place) and self._outlasts_partners(chain, place):
                firm.append(place)
        return firm

    def _is_firm(self, chain: _Chain, place: int) -> bool:
        self._step(chain, place)
        return bool(chain.log_chances[place, :CURVED].max() < -_FIRM)

    def _outlasts_partners(self, chain: _Chain, place: int) -> bool:
        """Whether a curve is still firm once the terms like it have had the chance to carry it."""
        if not len(partners := np.flatnonzero(self._is_alike[place]).astype(np.intc)):
            return True
        trial = _Chain.at(chain.state, chain.log_g)
        trial.state[place] = LINEAR
        self._sweeps(trial, partners, 1)
        return self._is_firm(trial, place)

    def _filled(self, state: State) -> State:
        """A model with as many terms added as are allowed, each at its highest shape."""
        for place in self.shapes.margins_first:
            raised = with_shape(state, place, self.shapes.slots[place].shapes[-1])
            if self.shapes.log_prior(raised) > -math.inf:
                state = raised
        return state

    def _start(self, is_full: bool) -> _Chain:
        """A chain after its burn-in. Starts from both ends make a stuck one show in the errors."""
        state = self.shapes.smallest
        for place in self.firm:
            state = with_shape(state, place, CURVED)
        chain = _Chain.at(self._filled(state) if is_full else state, self._centre)
        chain.log_g[self.firm] = self._pilot.log_g[self.firm]
        chain.log_chances[self.firm] = self._pilot.log_chances[self.firm]
        self._round(chain, 0)
        # The firm curves' variances were drawn beside the starting shapes, which must be forgotten.
        for place in self.firm if len(self.loose) else ():
            self._firm_step(chain, place)
        chain.rounds.clear()
        return chain

    def _round(self, chain: _Chain, turn: int) -> None:
        """Redraw the firm curve whose turn it is, and sweep the loose terms a few times."""
        if self.firm:
            self._firm_step(chain, self.firm[turn % len(self.firm)])
        found = self._sweeps(chain, self.loose, _SWEEPS_IN_A_ROUND)
        chain.rounds.append((*found, chain.firm_luck[None].repeat(_SWEEPS_IN_A_ROUND, axis=0)))

    def _firm_step(self, chain: _Chain, place: int) -> None:
        """Redraw a firm curve, and record how many SDs its log g is above its conditional mean."""
        cumulative = np.frombuffer(self._step(chain, place).cumulative)
        t, shares = self.conditionals.grids[place].t, np.diff(cumulative, prepend=0.0)
        mean = shares @ t
        deviate = (chain.log_g[place] - mean) / math.sqrt(shares @ np.square(t - mean))
        chain.firm_luck[place] = deviate if chain.state[place] == CURVED else 0.0

    def _step(self, chain: _Chain, place: int) -> Law:
        return self._kernel.step(*chain[:3], place, self.rng.random(2))

    def _sweeps(self, chain: _Chain, places: Array, count: int) -> tuple[Array, ...]:
        uniform = self.rng.random((count, UNIFORMS * len(places)))
        return self._kernel.sweeps(*chain[:3], places, self._is_alike.view(np.uint8), uniform)


def _by_state(states: Array, log_g: Array) -> dict[State, Array]:
    """The rows of log g at each distinct state. Both arrays begin with (chains, sweeps)."""
    rows: dict[State, list[int]] = {}
    for row, state in enumerate(states.reshape(-1, states.shape[2]).tolist()):
        rows.setdefault(tuple(state), []).append(row)
    return {state: log_g.reshape(-1, log_g.shape[2])[own] for state, own in rows.items()}
