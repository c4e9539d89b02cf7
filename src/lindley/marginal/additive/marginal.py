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
from lindley.smooth.priors import SmoothPrior, with_scale_times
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
            try:
                self._effects[model] = solve(
                    self.method(model), self.guide, limits=self.limits
                ).answered()
            except NoAnswer as error:
                self._effects[model] = error
        if isinstance(found := self._effects[model], NoAnswer):
            raise found
        return found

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

    def _evidence(self, model: Model) -> Evidence | float:
        """That for a model, or its log Bayes factor if no variance has to be integrated."""
        if model is self.base:
            return 0.0
        problem = self.method(model).problem
        if not problem.tested and not problem.fit.tested:
            return 0.0
        return self.effects(model).evidence if problem.terms else log_bf_of(problem.fit, self.prior)

    def score(self, model: Model) -> float:
        found = self._evidence(model)
        if not isinstance(found, Evidence):
            return found
        return float((found.rough if self.limits.is_rough else found.answers[0])[0])

    def error(self, model: Model) -> float:
        found = self._evidence(model)
        return float(found.answers[1][0]) if isinstance(found, Evidence) else 0.0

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
