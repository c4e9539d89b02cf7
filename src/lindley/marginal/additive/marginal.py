"""The marginal likelihood of models that have smooth terms beside their linear ones."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from lindley.checks import Array, NoAnswer
from lindley.design import Design, Model
from lindley.linear.nested import NestedFit
from lindley.marginal.additive.convergence import Method, method_for, solve
from lindley.marginal.additive.effects import Effects
from lindley.marginal.additive.problem import Problem
from lindley.marginal.g_prior import log_bf_of
from lindley.marginal.posterior import Posterior
from lindley.marginal.targets import Targets
from lindley.priors import Prior
from lindley.smooth.priors import SmoothPrior

if TYPE_CHECKING:
    from lindley.marginal.interface import Marginal


class AdditiveMarginal:
    """A `Marginal` in which the base's smooths share one variance, and the others another.

    Their prior's scale is multiplied by `stretch`, which allows for weights that were fitted.
    """

    def __init__(
        self, design: Design, base: Model, prior: Prior, smooth: SmoothPrior, stretch: float = 1.0
    ) -> None:
        self.design, self.base = design.with_own_rows(), base
        self.prior, self.smooth, self.stretch = prior, smooth, stretch
        self._problems: dict[Model, Problem] = {}
        self._effects: dict[Model, Effects | NoAnswer] = {}

    def method(self, model: Model) -> Method:
        if model not in self._problems:
            self._problems[model] = Problem.of(self.design, model, self.base, self.prior)
        smooth = self.smooth
        if self.stretch != 1:
            smooth = replace(smooth, scale=min(smooth.scale * self.stretch, 1e8))
        return method_for(self._problems[model], smooth)

    def effects(self, model: Model) -> Effects:
        if model not in self._effects:
            try:
                self._effects[model] = solve(self.method(model))
            except NoAnswer as error:
                self._effects[model] = error
        if isinstance(found := self._effects[model], NoAnswer):
            raise found
        return found

    def least_squares(self, model: Model) -> NestedFit:
        return self.method(model).problem.fit

    def score(self, model: Model) -> float:
        if model is self.base:
            return 0.0
        problem = self.method(model).problem
        if not problem.tested and not problem.fit.tested:
            return 0.0
        if not problem.terms:
            return log_bf_of(problem.fit, self.prior)
        return self.effects(model).evidence.log_bf10

    def posterior(self, model: Model, targets: Targets) -> Posterior:
        return self.effects(model).posterior(targets)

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

    def series_length(self, model: Model) -> tuple[int, Array | None]:
        evidence = self.effects(model).evidence
        return evidence.model.length, self.method(model).length_posterior(evidence)
