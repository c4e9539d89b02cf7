"""The models of a selection with smooths, in which each term is absent, linear or curved."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lindley.checks import Array
from lindley.design import Model, Term
from lindley.search.space import Space

ABSENT, LINEAR, CURVED = range(3)
# A model, as the shape of each slot.
State = tuple[int, ...]


class Slot(NamedTuple):
    """A term's free `line` and its `curve`, either of which it may lack, and its `shapes`."""

    line: Term | None
    curve: Term | None
    shapes: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Shapes:
    """The first slots are the terms of `space`. The rest are smooths whose lines are kept."""

    base: Model
    slots: list[Slot]
    space: Space
    _log_priors: dict[tuple[bool, ...], float] = field(default_factory=dict)
    # A marginal knows a model that it has scored by its identity.
    _models: dict[State, Model] = field(default_factory=dict)

    @classmethod
    def of(cls, full: Model, base: Model, lines: Sequence[Term], space: Space) -> Shapes:
        curves = {term.smooth.columns[0]: term for term in full.terms if term.smooth}
        slots = []
        for line in lines:
            curve = curves.pop(line.columns[0], None)
            slots.append(Slot(line, curve, (ABSENT, LINEAR, CURVED) if curve else (ABSENT, LINEAR)))
        for column, curve in curves.items():
            if column not in base.column_set:
                raise ValueError(
                    f"the kept terms already span the line of {curve.name}; leave it out, or "
                    "put its input in kept= too"
                )
            slots.append(Slot(None, curve, (CURVED,) if curve in base.terms else (LINEAR, CURVED)))
        return cls(base, slots, space)

    @cached_property
    def smooths(self) -> dict[int, Term]:
        """The curves that are in question, by their slots' places."""
        slots = enumerate(self.slots)
        return {at: slot.curve for at, slot in slots if slot.curve and LINEAR in slot.shapes}

    @property
    def smallest(self) -> State:
        return tuple(slot.shapes[0] for slot in self.slots)

    @property
    def largest(self) -> State:
        return tuple(slot.shapes[-1] for slot in self.slots)

    @property
    def full(self) -> Model:
        return self.model(self.largest)

    def straightened(self, state: State) -> State:
        """The same model with a line for each free curve."""
        return tuple(min(s, LINEAR) if at in self.smooths else s for at, s in enumerate(state))

    def inside(self, state: Sequence[int]) -> tuple[bool, ...]:
        """Whether each term of `space` is in a model."""
        return tuple(map(bool, state[: self.space.n_terms]))

    def log_prior(self, state: Sequence[int]) -> float:
        """The model prior of the terms that are in, halved for each smooth among them."""
        inside = self.inside(state)
        if inside not in self._log_priors:
            model, value = np.flatnonzero(inside)[None], -math.inf
            if self.space.allows(model)[0]:
                halvings = sum(state[place] != ABSENT for place in self.smooths)
                value = float(self.space.log_prior(model)[0]) - halvings * math.log(2)
            self._log_priors[inside] = value
        return self._log_priors[inside]

    def listed(self, most: int) -> list[State] | None:
        """Every allowed model, or None if there are more than `most`."""
        states = [self.smallest]
        for place in self.margins_first:
            raised = [
                with_shape(state, place, shape)
                for state in states
                for shape in self.slots[place].shapes[1:]
            ]
            states += [state for state in raised if self.log_prior(state) > -math.inf]
            if len(states) > most:
                return None
        return states

    @cached_property
    def margins_first(self) -> list[int]:
        """The slots' places, each after those of its margins."""
        order = np.argsort(self.space.orders, stable=True).tolist()
        return [*order, *range(len(order), len(self.slots))]

    def model(self, state: State) -> Model:
        if state == self.smallest:
            return self.base
        pairs = list(zip(self.slots, state))
        lines = [slot.line for slot, shape in pairs if slot.line and shape != ABSENT]
        curves = [curve for place, curve in self.smooths.items() if state[place] == CURVED]
        return self._models.setdefault(state, Model([*self.base.terms, *lines, *curves]))

    def names(self, state: Sequence[int]) -> tuple[str, ...]:
        """A model's free terms, as `a` for a line and `s(a)` for a curve."""
        names = []
        for place, (slot, shape) in enumerate(zip(self.slots, state)):
            if shape == CURVED and place in self.smooths:
                names.append(self.smooths[place].name)
            elif shape == LINEAR and slot.line:
                names.append(slot.line.name)
        return tuple(names)


def with_shape(state: State, place: int, shape: int) -> State:
    return (*state[:place], shape, *state[place + 1 :])


class ShapeWeights(NamedTuple):
    """What a search found: the log probabilities (slots, shapes), and their probabilities' errors.

    `states` are the models that it met, with the likeliest first, and `weights` add up to 1.
    """

    log_chances: Array
    errors: Array
    states: list[State]
    weights: Array
    method: str
    effort: str
    cautions: tuple[str, ...] = ()

    @property
    def log_odds(self) -> Array:
        """Those of each slot's being in the model."""
        absent, linear, curved = self.log_chances.T
        return np.logaddexp(linear, curved) - absent
