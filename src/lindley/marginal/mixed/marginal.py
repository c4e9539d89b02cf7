"""The marginal likelihood of models that have random terms, and perhaps smooth ones.

Given the variances, the columns beyond the base have the usual g-prior on the whitened design. Only
the law of g changes: it is that of the test's effective numbers of rows and columns.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lindley.checks import Array, NoAnswer
from lindley.design import Model, RandomTerm
from lindley.linear.nested import NestedFit
from lindley.marginal import student
from lindley.marginal.g_prior import GPriorMarginal, other_priors
from lindley.marginal.integrals import LogBayesFactors
from lindley.marginal.mixed.checks import require_estimable
from lindley.marginal.mixed.columns import Columns, Problem
from lindley.marginal.mixed.likelihood import Integrated
from lindley.marginal.mixed.sizes import effective_sizes
from lindley.marginal.mixed.sums import TooLarge
from lindley.marginal.targets import Targets
from lindley.priors import BIC, AtSizes, Prior
from lindley.smooth.convergence import allowed_error, gain_per_error

if TYPE_CHECKING:
    from lindley.marginal.interface import Marginal
    from lindley.marginal.posterior import Posterior

SHORTEST_SERIES = 24


class Solved(NamedTuple):
    """A model's problem, its prior at its effective sizes, and its integral over the variances."""

    problem: Problem
    prior: AtSizes
    found: Integrated


class Settled(NamedTuple):
    """A model's evidence against the base, at the `length` of series that it needs."""

    log_bf: float
    error: float
    length: int


class MixedMarginal:
    """A `SmoothMarginal`, in which every model also has the random terms `added`.

    A model's random terms need not include the base's, as their priors are proper.
    """

    def __init__(
        self, columns: Columns, base: Model, prior: Prior, added: Sequence[RandomTerm] = ()
    ) -> None:
        if isinstance(prior, BIC):
            raise ValueError("prior='bic' does not go with random terms; use 'g', which is close")
        self.columns, self.base, self.prior, self.added = columns, base, prior, added
        self.design, self.smooth = columns.design, columns.smooth
        self._plain = GPriorMarginal(columns.design, base, prior)
        self._solved: dict[tuple[Model, int], Solved] = {}
        self._settled: dict[Model, Settled] = {}
        self._for_coefficients: MixedMarginal | None = None

    def with_possible(self, slopes: Sequence[RandomTerm]) -> MixedMarginal:
        """The same evidence, with the coefficients' posterior under some more slopes."""
        other, every = copy.copy(self), [*self.added, *slopes]
        other._for_coefficients = MixedMarginal(self.columns, self.base, self.prior, every)
        return other

    def least_squares(self, model: Model) -> NestedFit:
        return self._plain.least_squares(model)

    def score(self, model: Model) -> float:
        return 0.0 if model is self.base else self._settle(model).log_bf

    def error(self, model: Model) -> float:
        """An estimated bound on the error of `score`."""
        return 0.0 if model is self.base else self._settle(model).error

    def solved(self, model: Model) -> Solved:
        return self._solve(model, self._settle(model).length)

    def posterior(self, model: Model, targets: Targets, most: int | None = None) -> Posterior:
        """`most` is the number of values of the variances that it may mix over."""
        if targets.are_coefficients and self._for_coefficients is not None:
            return self._for_coefficients.posterior(model, targets, most)
        problem, _, found = self.solved(model)
        chosen, weight = student.thinned(found.integral.weights, most or problem.most_nodes)
        return self._at(model, targets, found.integral.nodes[chosen], weight)

    def posterior_with_tails(self, model: Model, targets: Targets) -> Posterior:
        """The same, with nodes too where the tested coefficients are near 0, however unlikely.

        The null's posterior p0 has such nodes. Each of either set counts for p / (p + p0) of its
        weight, which makes their sum an integral over p.
        """
        problem, _, found = self.solved(model)
        q, nodes, log_weights = len(problem.fit.tested), [], []
        is_alike = not model.smooths and set(model.random) == set(self.base.random)
        if is_alike and problem.likelihood.is_diagonal.all():
            null = self.solved(self.base).found
        else:
            # The base's own integral has other coordinates.
            null = problem.likelihood.integrate(q)
        for own in (found, null):
            chosen, weight = student.thinned(own.integral.weights, problem.most_nodes)
            nodes.append(own.integral.nodes[chosen])
            p, p0 = (
                each.log_f(nodes[-1])[:, 0] - each.integral.log_total for each in (found, null)
            )
            log_weights.append(np.log(weight) + p - np.logaddexp(p, p0))
        weight = np.exp(np.concatenate(log_weights).clip(-700))
        return self._at(model, targets, np.vstack(nodes), weight / weight.sum())

    def alternatives(self) -> dict[str, Marginal]:
        others: dict[str, Marginal] = {}
        if any(self.least_squares(model).tested for model in self.design.models):
            of_base = {key: own for key, own in self._solved.items() if key[0] is self.base}
            for prior in other_priors(self.prior):
                if not isinstance(prior, BIC):
                    other = MixedMarginal(self.columns, self.base, prior, self.added)
                    other._solved, others[str(prior)] = dict(of_base), other
        random = (term for model in self.design.models for term in model.random)
        has_matrix = any(self.columns.slopes(term).variance.size > 1 for term in random)
        for scale in (None,) if has_matrix else (None, 0.5, 1.0):
            columns = self.columns.with_scale(scale)
            others[columns.in_words()] = MixedMarginal(columns, self.base, self.prior, self.added)
        return others

    def under(self, prior: Prior, smooth_ratio: float = 1.0) -> Marginal:
        columns = self.columns if smooth_ratio == 1 else self.columns.rescaled(smooth_ratio, 1.0)
        return MixedMarginal(columns, self.base, prior, self.added)

    def with_random_scale_times(self, ratio: float) -> Marginal:
        """The same, with the prior of every random SD that many times as wide."""
        return MixedMarginal(self.columns.rescaled(1.0, ratio), self.base, self.prior, self.added)

    def series_length(self, model: Model) -> tuple[int, Array | None]:
        return self._settle(model).length, None

    def _settle(self, model: Model) -> Settled:
        """Double any infinite series until that makes too little difference."""
        if model in self._settled:
            return self._settled[model]
        found = self._against_base(model, self.smooth.n_basis or SHORTEST_SERIES)
        while model.smooths and not self.smooth.n_basis:
            try:
                before, found = found, self._against_base(model, 2 * found.length)
            except TooLarge as error:
                raise NoAnswer(
                    f"the smooth's series has not converged at {found.length} terms, which is the "
                    "most beside random terms; give smooth=SeriesPrior(n_basis=...)"
                ) from error
            left = abs(found.log_bf - before.log_bf) / gain_per_error(2, self.smooth.smoothness)
            if left <= allowed_error(found.log_bf) / 2:
                found = found._replace(error=found.error + left)
                break
        self._settled[model] = found
        return found

    def _against_base(self, model: Model, length: int) -> Settled:
        own, base = (self._solve(each, length).found.integral for each in (model, self.base))
        return Settled(own.log_total - base.log_total, math.hypot(own.error, base.error), length)

    def _solve(self, model: Model, length: int) -> Solved:
        key = model, length if model.smooths else 0
        if key not in self._solved:
            fit = self.least_squares(model)
            problem = self.columns.problem([*model.random, *self.added], model.smooths, fit, length)
            require_estimable(self.columns, model, fit)
            q = len(fit.tested)
            sizes = effective_sizes(problem.likelihood, q) if q else (fit.n, fit.k)
            prior = AtSizes(self.prior, *sizes)
            log_bf_at = LogBayesFactors(prior, fit.n, fit.k, fit.k_null) if q else None
            likelihood, start = problem.likelihood.suited_to(q, log_bf_at)
            found = likelihood.integrate(q, log_bf_at, start=start)
            self._solved[key] = Solved(problem._replace(likelihood=likelihood), prior, found)
        return self._solved[key]

    def _at(self, model: Model, targets: Targets, nodes: Array, weight: Array) -> Posterior:
        from lindley.marginal.posterior import Posterior

        (problem, prior, _), fit = self.solved(model), self.least_squares(model)
        f2, estimates = problem.estimates(targets, nodes, self.design)
        return Posterior(prior, fit.n, fit.k, fit.k_null, weight, f2, estimates, targets.unit)
