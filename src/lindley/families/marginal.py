"""The marginal likelihood of binary, count and survival models."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from lindley.design import Design, Model
from lindley.families.basis import Basis
from lindley.families.dispersion import NOMINAL, Dispersion
from lindley.families.evidence import DevianceTest, Evidence
from lindley.families.likelihood import Likelihood
from lindley.linear.nested import NestedFit
from lindley.marginal.g_prior import GPriorMarginal, other_priors
from lindley.marginal.targets import Targets
from lindley.priors import Prior

if TYPE_CHECKING:
    from lindley.marginal.interface import Marginal
    from lindley.marginal.posterior import Posterior

_GREAT_LEVERAGE = 0.1


class FamilyMarginal:
    """A `Marginal` that rests on each model's deviance against the base, under one dispersion."""

    def __init__(self, design: Design, base: Model, prior: Prior) -> None:
        self.design, self.base, self.prior, self.dispersion = design, base, prior, NOMINAL
        # The model that the dispersion was estimated from.
        self._largest: Model | None = None
        # Least squares finds the ranks, and the orthogonal columns.
        self._linear = GPriorMarginal(design, base, prior)
        self._columns: dict[Model, tuple[Basis, Likelihood]] = {}
        self._tests: dict[tuple[Model, Dispersion], DevianceTest] = {}

    def allowing_for(self, dispersion: Dispersion, largest: Model) -> FamilyMarginal:
        """The same under the dispersion of a model that holds all others. It shares the fits."""
        other = copy.copy(self)
        other.dispersion, other._largest = dispersion, largest
        return other

    def _evidence(self, model: Model) -> Evidence:
        return self.test(self._largest or model).evidence(self.prior)

    def least_squares(self, model: Model) -> NestedFit:
        return self._linear.least_squares(model)

    def likelihood(self, model: Model) -> Likelihood:
        if model not in self._columns:
            fit = self.least_squares(model)
            basis = Basis.of(self.design, fit.order[:-1], fit.triangle[:, :-1], len(fit.kept))
            self._columns[model] = basis, basis.likelihood(self.design)
        return self._columns[model][1]

    def outlying_row(self, model: Model) -> int | None:
        """The single trial with the most leverage on the tested columns, if it has a great deal."""
        own, response = self.likelihood(model), self.design.response
        assert response is not None
        tested = own.x[own.n_flat :]
        # The columns are orthogonal, and have one length.
        length = np.square(tested[0]) @ own.response.counts
        least = length * max(_GREAT_LEVERAGE, 5 * len(tested) / own.response.n)
        if np.einsum("ji,ji->i", tested, tested).max() < least:
            return None
        values = self._columns[model][0].values(self.design)[own.n_flat :]
        squares = np.square(values).sum(axis=0) * (response.weight == 1)
        return int(squares.argmax()) if squares.max() >= least else None

    def test(self, model: Model) -> DevianceTest:
        key = model, self.dispersion
        if key not in self._tests:
            self._tests[key] = DevianceTest(self.likelihood(model), self.dispersion)
        return self._tests[key]

    def score(self, model: Model) -> float:
        return 0.0 if model is self.base else self.test(model).log_bf(self._evidence(model))

    def error(self, model: Model) -> float:
        return 0.0

    def posterior(self, model: Model, targets: Targets) -> Posterior:
        test, basis = self.test(model), self._columns[model][0]
        wanted = basis.wanted(self.design, targets)
        is_finite = not (test.is_separated or wanted[: basis.n_flat].any())
        fits = [(test.likelihood.full if is_finite else test.finite_fit, wanted)]
        posterior = self._evidence(model).posterior(
            fits, basis.n_flat, np.array([test.z]), np.ones(1), targets.unit
        )
        return replace(posterior, exact=targets.are_coefficients)

    def alternatives(self) -> dict[str, Marginal]:
        return {str(prior): self.under(prior) for prior in other_priors(self.prior)}

    def under(self, prior: Prior, smooth_ratio: float = 1.0) -> Marginal:
        other = copy.copy(self)
        other.prior = prior
        return other
