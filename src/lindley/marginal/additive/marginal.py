"""The marginal likelihood of models that have smooth terms beside their linear ones."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lindley.checks import Array, NoAnswer
from lindley.design import Design, Model
from lindley.linear.nested import NestedFit
from lindley.marginal.additive.convergence import (
    WIDEST,
    Guide,
    Limits,
    Method,
    Solution,
    method_for,
    sketch,
    solve,
)
from lindley.marginal.additive.effects import Effects
from lindley.marginal.additive.evidence import Evidence
from lindley.marginal.additive.problem import Problem
from lindley.marginal.additive.shapes import Shape, weigh_shapes
from lindley.marginal.g_prior import log_bf_of
from lindley.marginal.posterior import Posterior
from lindley.marginal.targets import Targets
from lindley.priors import Prior
from lindley.smooth.priors import SeriesPrior, SmoothPrior, with_scale_times
from lindley.smooth.terms import SmoothTerm

if TYPE_CHECKING:
    from lindley.marginal.interface import Marginal


class Answers(NamedTuple):
    """For each of some tests: its log Bayes factor, the error of that, and "ok" or why not."""

    log_bf10: Array
    error: Array
    status: Array


class AdditiveMarginal:
    """A `Marginal` in which each smooth has a variance of its own.

    Their prior's scale is multiplied by `stretch`, which allows for weights that were fitted.
    The series start from the lengths in the `guide`.
    """

    def __init__(
        self,
        design: Design,
        base: Model,
        prior: Prior,
        smooth: SmoothPrior,
        stretch: float = 1.0,
        guide: Guide | None = None,
        limits: Limits = WIDEST,
    ) -> None:
        self.design, self.base = design.with_own_rows(), base
        self.prior, self.smooth, self.stretch, self.guide = prior, smooth, stretch, guide or {}
        self.limits = limits
        self._problems: dict[Model, Problem] = {}
        self._effects: dict[Model, Effects | NoAnswer] = {}
        # Those that `shapes` found, or that were only sketched.
        self._fitted: dict[Model, Effects] = {}
        # Those whose series paused, or stopped at the limits.
        self._unsettled: dict[Model, Solution] = {}
        self._long_answers: dict[Model, tuple[float, float] | None] = {}

    def against(self, base: Model, limits: Limits | None = None) -> AdditiveMarginal:
        """The same priors and rows, with another base and perhaps other limits."""
        limits = limits or self.limits
        return AdditiveMarginal(
            self.design, base, self.prior, self.smooth, self.stretch, self.guide, limits
        )

    def method(self, model: Model) -> Method:
        if model not in self._problems:
            self._problems[model] = Problem.of(self.design, model, self.base, self.prior)
        return method_for(self._problems[model], with_scale_times(self.smooth, self.stretch))

    def effects(self, model: Model) -> Effects:
        """Those of a model's test against the base."""
        if model not in self._effects:
            self._solve(model, self.limits)
        if isinstance(found := self._effects[model], NoAnswer):
            raise found
        return found

    def _solve(self, model: Model, limits: Limits) -> None:
        try:
            solution = solve(self.method(model), self.guide, limits=limits)
            if not solution.is_paused:
                self._effects[model] = solution.answered()
            if solution.too_long:
                self._unsettled.setdefault(model, solution)
        except NoAnswer as error:
            self._effects[model] = error

    def cut_short(self, model: Model) -> Effects | None:
        """In time, a model's effects just before one series grows so long as to be slow.

        It may be imitating serial noise, and then nothing more is wanted of it than its score.
        """
        design = self.design
        is_in_time = design.rows is not None and design.rows.time is not None
        may_pause = is_in_time and design.noise != "iid" and isinstance(self.smooth, SeriesPrior)
        if may_pause and model not in self._effects and model not in self._unsettled:
            # From about here on, a matrix of its columns costs more than passes over the rows.
            self._solve(model, self.limits._replace(pause=40 * design.root.n ** (1 / 3)))
        solution = self._unsettled.get(model)
        return solution.effects if solution and solution.is_paused else None

    def settle_for_short(self, model: Model) -> None:
        """Let any effects that were `cut_short` serve as the `fitted` ones."""
        if (short := self.cut_short(model)) is not None:
            self._fitted[model] = short

    def fitted(self, model: Model) -> Effects:
        """Any effects of a model that are good enough for its residuals and its curves."""
        return self._fitted.get(model) or self.effects(model)

    def sketch(self, model: Model) -> None:
        """Let the guide's lengths serve for the `fitted` effects, untested."""
        self._fitted[model] = sketch(self.method(model), self.guide, limits=Limits(exact_columns=0))

    def shapes(self, model: Model, lines: Sequence[tuple[SmoothTerm | None, NestedFit]]) -> Answers:
        """For each of a model's terms, the tests of its line and of its smooth, if it has one.

        The base must have all of the model's linear columns, and no smooth.
        """
        method = self.method(model)
        places: dict[SmoothTerm | None, int] = {t: j for j, t in enumerate(method.problem.terms)}
        shapes = [Shape.of(method.problem, places.get(term), fit) for term, fit in lines]
        solution = solve(method, self.guide, partial(weigh_shapes, shapes), self.limits)
        effects = self._fitted[model] = solution.effects
        self.guide = effects.guide
        is_absorbed = [effects.model.is_absorbed([place]) for place in places.values()]
        status = np.where(effects.evidence.tested @ is_absorbed, "absorbed", "ok").astype(object)
        status[~solution.is_answered] = "too rough"
        values, errors = np.where(status == "ok", effects.evidence.answers, np.nan)
        return Answers(self._fair_shapes(effects, shapes, values), errors, status)

    def _fair_shapes(self, effects: Effects, shapes: Sequence[Shape], log_bfs: Array) -> Array:
        """The tests' values, less any advantage that fitted weights gave them."""
        return log_bfs

    def least_squares(self, model: Model) -> NestedFit:
        return self.method(model).problem.fit

    def _evidence(self, model: Model) -> Evidence | tuple[float, float]:
        """That for a model; or its log Bayes factor and error, if those need no `Evidence`."""
        if model is self.base:
            return 0.0, 0.0
        problem = self.method(model).problem
        if not problem.tested and not problem.fit.tested:
            return 0.0, 0.0
        if not problem.terms:
            return log_bf_of(problem.fit, self.prior), 0.0
        if self.cut_short(model) is None:
            self.effects(model)
        if model in self._unsettled and model not in self._long_answers:
            from lindley.marginal.additive.long_curve import log_bf_with_long_curve

            short, _, (place, *more), _ = self._unsettled[model]
            self._long_answers[model] = (
                None if more else log_bf_with_long_curve(short.evidence, place)
            )
        return self._long_answers.get(model) or self.effects(model).evidence

    def score(self, model: Model) -> float:
        found = self._evidence(model)
        if not isinstance(found, Evidence):
            return found[0]
        return float((found.rough if self.limits.is_rough else found.answers[0])[0])

    def error(self, model: Model) -> float:
        found = self._evidence(model)
        return float(found.answers[1][0]) if isinstance(found, Evidence) else found[1]

    def posterior(self, model: Model, targets: Targets) -> Posterior:
        return self.fitted(model).posterior(targets)

    def alternatives(self) -> dict[str, Marginal]:
        self.design.require_unchanged()
        own, rougher = self.smooth, 0.75 if self.smooth.basis == "legendre" else 0.5
        priors = [replace(own, scale=own.scale * ratio) for ratio in (1, 0.25, 0.5, 2, 4)]
        priors += [replace(own, smoothness=value) for value in (rougher, 1, 1.5, 2)]
        others: dict[str, Marginal] = {}
        for prior in priors:
            other = AdditiveMarginal(self.design, self.base, self.prior, prior, self.stretch)
            other._problems = self._problems
            others[f"scale {prior.scale:g}, smoothness {prior.smoothness:g}"] = other
        return others

    def under(self, prior: Prior, smooth_ratio: float = 1.0) -> AdditiveMarginal:
        self.design.require_unchanged()
        smooth = with_scale_times(self.smooth, smooth_ratio)
        return AdditiveMarginal(self.design, self.base, prior, smooth, self.stretch)

    def series_length(self, model: Model) -> tuple[int, Array | None]:
        evidence = self.effects(model).evidence
        return max(evidence.model.lengths), self.method(model).length_posterior(evidence)
