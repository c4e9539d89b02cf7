"""The evidence for a model with curves: that for its lines, times that for its curves given those.

One test of both would favour false curves. A curve whitens its own line away, which lowers the
g-prior's penalty on every line in the model, and more so the stronger that line is.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from lindley.checks import Array, NoAnswer
from lindley.design import Model
from lindley.marginal.additive.convergence import Guide, sketch
from lindley.marginal.additive.evidence import Evidence, Submodel
from lindley.marginal.additive.expanded import Expanded
from lindley.marginal.additive.marginal import AdditiveMarginal
from lindley.marginal.additive.problem import Problem
from lindley.marginal.interface import Marginal
from lindley.marginal.variances import MOST_ON_LATTICE, Integral
from lindley.noise.serial import SerialMarginal
from lindley.search.shapes import CURVED, Shapes, State

if TYPE_CHECKING:
    from lindley.noise.smooth_selection import CommonNoise

# The models are compared with one another, so an integral's error may not grow with its evidence.
_ON_LATTICE, _BY_DRAWS = 0.01, 0.05
# Inputs whose positions are this correlated could each carry the other's roughest curve.
_NEAR_COPIES = 0.99


@dataclass(frozen=True, eq=False)
class ShapeScores:
    """The log Bayes factors of some `shapes` against their base."""

    shapes: Shapes
    common: CommonNoise
    _marginals: dict[Model, Marginal] = field(default_factory=dict)
    _log_bfs: dict[State, float] = field(default_factory=dict)

    def log_bf(self, state: State) -> float:
        if state not in self._log_bfs:
            self._log_bfs[state] = self._log_bf(state)
        return self._log_bfs[state]

    def _log_bf(self, state: State) -> float:
        shapes = self.shapes
        lines = shapes.model(shapes.straightened(state))
        value = self._score(shapes.base, lines)
        if (model := shapes.model(state)) is lines:
            return value
        if self.common.timeline is not None:
            return value + self._score(lines, model)
        if (evidence := self.curves(state)) is None:
            return value
        full, null = (integral_of(own).log_total for own in evidence.tests[0])
        return value + full - null - float(self.handicaps @ np.equal(state, CURVED))

    def _score(self, base: Model, model: Model) -> float:
        try:
            return self.against(base).score(model)
        except NoAnswer as error:
            if error.status != "absorbed":
                raise
            return 0.0

    def against(self, base: Model) -> Marginal:
        if base not in self._marginals:
            plain, timeline = self.common.whole.against(base), self.common.timeline
            self._marginals[base] = (
                plain if timeline is None else SerialMarginal(plain.design, plain, timeline)
            )
        return self._marginals[base]

    def curves(self, state: State) -> Evidence | None:
        """The test of a model's free curves beside its lines, or None if those span them."""
        lines, model = map(self.shapes.model, (self.shapes.straightened(state), state))
        marginal = self.common.whole.against(lines)
        try:
            if self._guide is None:
                return marginal.effects(model).evidence
            return sketch(marginal.method(model), self._guide).evidence
        except NoAnswer as error:
            if error.status != "absorbed":
                raise
            return None

    @cached_property
    def handicaps(self) -> Array:
        """For each slot, what its curve owes to weights that were fitted around it."""
        handicaps = np.zeros(len(self.shapes.slots))
        for place, curve in self.shapes.smooths.items():
            assert curve.smooth is not None
            handicaps[place] = self.common.handicaps.get(curve.smooth, 0.0)
        return handicaps

    @cached_property
    def _guide(self) -> Guide | None:
        """The largest model's lengths, if it has any. What they leave out is the same in all."""
        with suppress(NoAnswer):
            guide = self.common.whole.effects(self.shapes.full).guide
            terms, lengths = list(guide), np.array([length for length, _ in guide.values()])
            are_copies = np.abs(np.atleast_2d(np.corrcoef([t.u[0] for t in terms]))) > _NEAR_COPIES
            longest = (are_copies * lengths).max(axis=1).tolist()
            return {term: (length, guide[term][1]) for term, length in zip(terms, longest)}
        return None

    def fit(self, model: Model) -> Evidence:
        """Some model's smooths, beside every linear column."""
        whole = self.common.whole
        largest = whole.effects(self.shapes.full)
        # Near copies may have lengthened some series since the largest model was fitted.
        if model is self.shapes.full and self._guide == largest.guide:
            return largest.evidence
        return sketch(whole.method(model), self._guide or {}).evidence


def integral_of(model: Submodel) -> Integral:
    return model.integral(_ON_LATTICE if len(model.places) <= MOST_ON_LATTICE else _BY_DRAWS)


def beside_base(marginal: AdditiveMarginal, model: Model, like: Expanded, exact: bool) -> Expanded:
    """A model against the marginal's base, with the series that its terms have in another."""
    problem = Problem.of(marginal.design, model, marginal.base, marginal.prior)
    axes = [like.problem.terms.index(term) for term in problem.terms]
    expansions = [like.expansions[axis] for axis in axes]
    return replace(
        like,
        problem=problem,
        lengths=[like.lengths[axis] for axis in axes],
        expansions=expansions,
        projection=problem.project(expansions, exact),
    )
