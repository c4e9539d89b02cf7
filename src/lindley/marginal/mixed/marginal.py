"""The marginal likelihood of models that have random terms, and perhaps smooth ones.

Given the variances, the columns beyond the base have the usual g-prior on the whitened design. Only
the law of g changes: it is that of the test's effective numbers of rows and columns.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lindley.checks import Array, NoAnswer
from lindley.design import Design, Model
from lindley.linear.nested import NestedFit
from lindley.marginal import student
from lindley.marginal.g_prior import GPriorMarginal, other_priors
from lindley.marginal.integrals import LogBayesFactors
from lindley.marginal.mixed.columns import Columns, Problem
from lindley.marginal.mixed.likelihood import TOLERANCE, Integrated
from lindley.marginal.mixed.sizes import effective_sizes
from lindley.marginal.mixed.sums import TooLarge
from lindley.marginal.targets import Targets
from lindley.priors import BIC, AtSizes, Prior
from lindley.smooth.convergence import allowed_error, gain_per_error
from lindley.smooth.priors import SeriesPrior, SmoothPrior

if TYPE_CHECKING:
    from lindley.marginal.interface import Marginal
    from lindley.marginal.posterior import Posterior

_SHORTEST_SERIES = 16


class Solved(NamedTuple):
    """A model's problem, its prior at its effective sizes, and its integral over the variances."""

    problem: Problem
    prior: AtSizes
    found: Integrated


class MixedMarginal:
    """A `SmoothMarginal`. Its models' random terms need not be the base's, as they are proper."""

    def __init__(self, columns: Columns, base: Model, prior: Prior) -> None:
        if isinstance(prior, BIC):
            raise ValueError("prior='bic' does not go with random terms; use 'g', which is close")
        self.columns, self.base, self.prior = columns, base, prior
        self.design, self.smooth = columns.design, columns.smooth
        self.plain = GPriorMarginal(columns.design, base, prior)
        self.series_error = 0.0
        self._solved: dict[Model, Solved] = {}

    @classmethod
    def of(
        cls, design: Design, base: Model, prior: Prior, smooth: SmoothPrior, scale: float | None
    ) -> MixedMarginal:
        """`scale` is that of an inverse gamma prior on the variances, if they are to have one."""
        if any(model.smooths for model in design.models) and not isinstance(smooth, SeriesPrior):
            raise ValueError("SievePrior does not go with random terms; use SeriesPrior")
        length = smooth.n_basis if isinstance(smooth, SeriesPrior) else None
        return cls(Columns(design, smooth, scale, length or _SHORTEST_SERIES), base, prior)

    def converged(self, full: Model, null: Model) -> MixedMarginal:
        """The same, with any infinite series long enough for these two models."""
        if not full.smooths or not isinstance(self.smooth, SeriesPrior) or self.smooth.n_basis:
            return self
        marginal, before = self, self.score(full) - self.score(null)
        while True:
            longer = marginal.columns.with_length(2 * marginal.columns.length)
            marginal = MixedMarginal(longer, self.base, self.prior)
            try:
                log_bf = marginal.score(full) - marginal.score(null)
            except TooLarge as error:
                raise NoAnswer(
                    f"the smooth's series has not converged at {longer.length // 2} terms, which "
                    "is the most beside random terms; give smooth=SeriesPrior(n_basis=...)"
                ) from error
            marginal.series_error = abs(log_bf - before) / gain_per_error(2, self.smooth.smoothness)
            if marginal.series_error <= allowed_error(log_bf) / 2:
                return marginal
            before = log_bf

    def least_squares(self, model: Model) -> NestedFit:
        return self.plain.least_squares(model)

    def solved(self, model: Model) -> Solved:
        if model not in self._solved:
            fit = self.least_squares(model)
            problem, q = self.columns.problem(model, fit), len(fit.tested)
            if not fit.rss:
                raise ValueError(
                    f"the fixed terms fit {self.design.names[-1]} exactly, which leaves nothing "
                    "for the random ones; use fewer terms or more rows"
                )
            sizes = effective_sizes(problem.likelihood, q) if q else (fit.n, fit.k)
            prior = AtSizes(self.prior, *sizes)
            log_bf_at = LogBayesFactors(prior, fit.n, fit.k, fit.k_null) if q else None
            self._solved[model] = Solved(problem, prior, problem.likelihood.integrate(q, log_bf_at))
        return self._solved[model]

    def score(self, model: Model) -> float:
        own, base = (self.solved(each).found.integral for each in (model, self.base))
        return own.log_total - base.log_total

    def error(self, model: Model) -> float:
        """An estimated bound on the error of `score`."""
        if model is self.base:
            return 0.0
        own, base = (self.solved(each).found.integral for each in (model, self.base))
        return float(np.hypot(own.error, base.error)) + self.series_error

    def posterior(self, model: Model, targets: Targets) -> Posterior:
        problem, _, found = self.solved(model)
        chosen, weight = student.thinned(found.integral.weights, problem.most_nodes)
        return self._at(model, targets, found.integral.nodes[chosen], found.units, weight)

    def posterior_with_tails(self, model: Model, targets: Targets) -> Posterior:
        """The same, with nodes too where the tested coefficients are near 0, however unlikely.

        The null's posterior p0 has such nodes. Each of either set counts for p / (p + p0) of its
        weight, which makes their sum an integral over p.
        """
        problem, _, found = self.solved(model)
        q, nodes, log_weights = len(problem.fit.tested), [], []
        null = problem.likelihood.integrate(q, None, TOLERANCE, found.units)
        for own in (found, null):
            chosen, weight = student.thinned(own.integral.weights, 4 * problem.most_nodes)
            nodes.append(own.integral.nodes[chosen])
            p, p0 = (each.log_f(nodes[-1])[:, 0] - each.integral.log_total for each in (found, null))
            log_weights.append(np.log(weight) + p - np.logaddexp(p, p0))
        weight = np.exp(np.concatenate(log_weights).clip(-700))
        return self._at(model, targets, np.vstack(nodes), found.units, weight / weight.sum())

    def alternatives(self) -> dict[str, Marginal]:
        others: dict[str, Marginal] = {}
        if any(self.least_squares(model).tested for model in self.design.models):
            for prior in other_priors(self.prior):
                if not isinstance(prior, BIC):
                    others[str(prior)] = other = MixedMarginal(self.columns, self.base, prior)
                    other._solved[self.base] = self.solved(self.base)
        for scale in (None, 0.5, 1.0):
            columns = self.columns.with_scale(scale)
            others[columns.prior_in_words()] = MixedMarginal(columns, self.base, self.prior)
        return others

    def series_length(self, model: Model) -> tuple[int, Array | None]:
        return self.columns.length, None

    def _at(
        self, model: Model, targets: Targets, nodes: Array, units: Array, weight: Array
    ) -> Posterior:
        from lindley.marginal.posterior import Posterior

        (problem, prior, _), fit = self.solved(model), self.least_squares(model)
        f2, estimates = problem.estimates(targets, nodes, units, self.design)
        return Posterior(prior, fit.n, fit.k, fit.k_null, weight, f2, estimates, targets.unit)
