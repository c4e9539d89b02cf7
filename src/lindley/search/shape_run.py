"""From a marginal with smooths to the posterior over shapes, by enumeration or by sampling."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import overload

import numpy as np

from lindley.checks import Array, NoAnswer
from lindley.design import Model as Terms
from lindley.marginal.additive.evidence import Evidence
from lindley.marginal.additive.expanded import Expanded
from lindley.marginal.additive.likelihood import Likelihoods
from lindley.marginal.additive.marginal import AdditiveMarginal
from lindley.marginal.additive.profiles import Profiles
from lindley.marginal.additive.ridge import LostInRounding
from lindley.marginal.student import thinned
from lindley.marginal.variances import log_sum_exp
from lindley.parallel import with_progress
from lindley.search.run import Model, Options
from lindley.search.shape_conditionals import Conditionals
from lindley.search.shape_fits import Member
from lindley.search.shape_sampling import Sampler
from lindley.search.shape_scores import ShapeScores, beside_base
from lindley.search.shapes import ABSENT, CURVED, LINEAR, Shapes, ShapeWeights, State
from lindley.smooth.priors import SievePrior, SmoothPrior

MOST_ENUMERATED = 2500
MOST_UNDER_SERIAL_NOISE = 250
# The work of a model with no, one, two and more variances, and the most that "auto" enumerates.
_WORK = (1, 2, 3, 10)
_AUTO_WORK = 1000
_MOST_MEMBERS = 100
_NEGLIGIBLE = 1e-6
# The most that rounding may move a log marginal in the sampler.
_MOST_ROUNDING = 0.1

Gather = Callable[[], list[Member]]


def to_enumerate(
    shapes: Shapes, n: int, smooth: SmoothPrior, method: str, is_serial: bool
) -> list[State] | None:
    """Every model if they are to be enumerated, and None if they are to be sampled."""
    reason = "serial noise" if is_serial else "SievePrior" if isinstance(smooth, SievePrior) else ""
    if method == "sample":
        if reason:
            raise ValueError(f"with smooth terms, {reason} does not go with method='sample'")
        return None
    most = MOST_UNDER_SERIAL_NOISE if is_serial else MOST_ENUMERATED
    if reason or method == "enumerate":
        if (states := shapes.listed(most)) is None:
            remedy = "; or noise='unequal', if the rows are independent" if is_serial else ""
            raise ValueError(
                f"with smooth terms and {reason or 'method=' + repr(method)}, select weighs at "
                f"most {most:,} models; use fewer terms, kept= or max_size{remedy}"
            )
        return states
    if (states := shapes.listed(_AUTO_WORK // 2)) is None:
        return None
    work = sum(_WORK[min(state.count(CURVED), 3)] for state in states)
    # Each model reads the rows again.
    return states if work * (1 + n / 10_000) <= _AUTO_WORK else None


def weigh_shapes(
    scores: ShapeScores, states: list[State] | None, options: Options
) -> tuple[ShapeWeights, Gather]:
    """The posterior over `states` or by sampling, and what fits the models to average over."""
    if states is not None:
        found = _enumerated(scores, states, options.progress)
        return found, partial(_integrated_members, scores, found)
    shapes, marginal = scores.shapes, scores.common.whole.against(scores.shapes.base)
    evidence = scores.fit(shapes.full)
    _require_noise(evidence)
    largest = beside_base(marginal, shapes.full, evidence.model, exact=False)
    lines = shapes.model(shapes.straightened(shapes.largest))
    kept_log_g = scores.fit(lines).variances.centre if lines.smooths else np.empty(0)
    conditionals = Conditionals(shapes, largest, scores.handicaps, kept_log_g)
    sampler = Sampler(conditionals, evidence.variances.centre, options)
    found = sampler.run()
    chosen, weights = thinned(found.weights, _MOST_MEMBERS)
    draws = [
        (shapes.model(found.states[at]), sampler.draws[found.states[at]], weight)
        for at, weight in zip(chosen.tolist(), weights.tolist())
    ]
    return found, partial(_drawn_members, marginal, largest, draws)


def _enumerated(scores: ShapeScores, states: list[State], progress: bool) -> ShapeWeights:
    logs = np.array(
        [
            scores.shapes.log_prior(state) + scores.log_bf(state)
            for state in with_progress(states, len(states), "models", progress)
        ]
    )
    logs -= log_sum_exp(logs)
    has_shape = np.array(states)[:, :, None] == np.array([ABSENT, LINEAR, CURVED])
    log_chances = log_sum_exp(np.where(has_shape, logs[:, None, None], -math.inf), axis=0)
    order = np.argsort(-logs, stable=True)
    return ShapeWeights(
        log_chances=log_chances,
        errors=np.zeros(log_chances.shape),
        states=[states[at] for at in order],
        weights=np.exp(logs[order]),
        method="enumerate",
        effort=f"over all {len(states):,} models",
    )


def _require_noise(evidence: Evidence) -> None:
    """The sampler works with sums of squares, which a very close fit leaves too few digits."""
    model, problem = evidence.model, evidence.model.problem
    if not model.projection.is_exact:
        return
    squares = replace(model, projection=problem.project(model.expansions))
    likelihood = Likelihoods(problem.fit, problem.prior, model.n).absent
    profiles = Profiles(squares.ridge, likelihood, model.smooth, False, evidence.variances.centre)
    if profiles.rounding_error(model.n) > _MOST_ROUNDING:
        raise LostInRounding(
            "the smooths fit the outcome too closely for the sampler's arithmetic; use "
            "method='enumerate', and check that the outcome was not computed from the inputs"
        )


def _integrated_members(scores: ShapeScores, found: ShapeWeights) -> list[Member]:
    return [
        Member.integrated(scores, state, weight)
        for state, weight in zip(found.states, found.weights.tolist())
        if weight > _NEGLIGIBLE
    ]


def _drawn_members(
    marginal: AdditiveMarginal, largest: Expanded, draws: list[tuple[Terms, Array, float]]
) -> list[Member]:
    return [Member.drawn(marginal, largest, *own) for own in draws]


class BestModels(Sequence[Model]):
    """The likeliest models. A sampled one's Bayes factor is integrated when it is first read."""

    def __init__(self, scores: ShapeScores, found: ShapeWeights, top: int) -> None:
        self._scores = scores
        self._states, self._weights = found.states[:top], found.weights[:top].tolist()

    def __len__(self) -> int:
        return len(self._states)

    @overload
    def __getitem__(self, place: int) -> Model: ...
    @overload
    def __getitem__(self, place: slice) -> tuple[Model, ...]: ...
    def __getitem__(self, place: int | slice) -> Model | tuple[Model, ...]:
        if isinstance(place, slice):
            return tuple(self[at] for at in range(len(self))[place])
        state = self._states[place]
        try:
            log_bf10 = self._scores.log_bf(state)
        except NoAnswer:
            log_bf10 = math.nan
        return Model(self._scores.shapes.names(state), log_bf10, self._weights[place])

    def __repr__(self) -> str:
        return repr(self[:])
