"""Tests between models that are made of one problem's columns: each a ratio of two integrals."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from lindley.checks import Array, NoAnswer
from lindley.marginal.additive.expanded import Expanded
from lindley.marginal.additive.likelihood import Likelihoods, LogLikelihood
from lindley.marginal.additive.ridge import Ridge, Whitened
from lindley.marginal.g_prior import log_bf_of
from lindley.marginal.variances import MOST_ON_LATTICE, Integral
from lindley.smooth.convergence import allowed_error

if TYPE_CHECKING:
    from lindley.marginal.additive.convergence import Method


class Variances(Protocol):
    """The posterior of a model's variances. `centre` is a node near its peak."""

    centre: Array

    @property
    def rough(self) -> float:
        """The log marginal, well enough to judge the series' lengths by."""

    def integral(self, tolerance: float) -> Integral: ...

    def law_of(self, axis: int) -> tuple[Array, Array]:
        """Values of one log g, and the log probabilities (values, truncations) there."""

    def gain_over(self, axis: int, width: int) -> float:
        """What a term's columns beyond the first `width` add to the log marginal."""

    def rounding_error(self, df: int) -> float: ...


class Submodel:
    """The terms at some `places` of a `ridge` that has them all. `start` has a log g for each."""

    def __init__(
        self,
        method: Method,
        model: Expanded,
        ridge: Ridge,
        places: Sequence[int],
        log_likelihood: LogLikelihood,
        start: Array,
    ) -> None:
        self.places, self.model = list(places), model
        self._integrals: list[tuple[float, Integral]] = []
        self._gains: dict[tuple[int, ...], Array] = {}
        self.variances: Variances | None = None
        if places:
            columns = model.columns_of(places)
            self.variances = method.variances(
                model, ridge, columns, log_likelihood, start[self.places]
            )
        self._last = ridge.along, log_likelihood

    @cached_property
    def rough(self) -> float:
        if self.variances is not None:
            return self.variances.rough
        along, log_likelihood = self._last
        return float(
            log_likelihood(Whitened.of(np.zeros(1), np.eye(len(along))[None], along), 0)[0]
        )

    def integral(self, tolerance: float) -> Integral:
        """One that was asked to be at least this accurate."""
        if self.variances is None:
            return Integral(self.rough, 0.0, np.empty((1, 0)), np.zeros((1, 1)))
        if not self._integrals or self._integrals[-1][0] > 1.5 * tolerance:
            self._integrals.append((tolerance, self.variances.integral(tolerance)))
        return self._integrals[-1][1]

    def gains(self, shorter: Sequence[int]) -> Array:
        """What each term gains over its `shorter` number of columns, where that is not 0."""
        if tuple(shorter) not in self._gains:
            gains = self._gains[tuple(shorter)] = np.zeros(len(shorter))
            for axis, place in enumerate(self.places):
                if shorter[place] and self.variances is not None:
                    gains[place] = self.variances.gain_over(axis, shorter[place])
        return self._gains[tuple(shorter)]


class Test(NamedTuple):
    larger: Submodel
    smaller: Submodel


class Evidence:
    """Some `tests`, and the `full` model, which has every term. Arrays have a row for each test.

    `truncation_errors` are filled in by whoever settles the series' lengths.
    """

    def __init__(self, method: Method, full: Submodel, tests: Sequence[Test]) -> None:
        assert full.variances is not None
        self.method, self.full, self.tests = method, full, tests
        self.model, self.variances = full.model, full.variances
        self.truncation_errors = np.zeros(len(tests))

    @classmethod
    def of_problem(cls, method: Method, model: Expanded, start: Array) -> Evidence:
        """The problem's own test."""
        problem, every = model.problem, range(len(model.expansions))
        shared, tested = every[: len(problem.shared)], every[len(problem.shared) :]
        if not problem.fit.tested and max(model.lengths) > 1 and model.is_absorbed(tested):
            raise NoAnswer(
                "nothing is left to test: the null model already allows any function of "
                + "; ".join(term.name for term in problem.tested),
                "absorbed",
            )
        likelihoods = Likelihoods(problem.fit, problem.prior, model.n)
        full = Submodel(method, model, model.ridge, every, likelihoods.tested, start)
        assert full.variances is not None
        centre = full.variances.centre
        null = Submodel(method, model, model.ridge, shared, likelihoods.absent, centre)
        return cls(method, full, [Test(full, null)])

    @property
    def is_infinite(self) -> bool:
        """Whether the linear columns fit exactly."""
        return math.isinf(log_bf_of(self.model.problem.fit, self.model.problem.prior))

    @property
    def submodels(self) -> list[Submodel]:
        """Those that have variances."""
        return [own for own in dict.fromkeys(m for test in self.tests for m in test) if own.places]

    @cached_property
    def rough(self) -> Array:
        return np.array([larger.rough - smaller.rough for larger, smaller in self.tests])

    @cached_property
    def tested(self) -> Array:
        """Whether each term is one that the test adds."""
        every = range(len(self.model.expansions))
        return np.array(
            [[j in a.places and j not in b.places for j in every] for a, b in self.tests]
        )

    @cached_property
    def shared(self) -> Array:
        """Whether each term is in both of the test's models."""
        every = range(len(self.model.expansions))
        return np.array([[j in smaller.places for j in every] for _, smaller in self.tests])

    @property
    def accuracy(self) -> float:
        return 0.05 if len(self.model.expansions) > MOST_ON_LATTICE else 0.01

    @property
    def tolerances(self) -> Array:
        """What each log Bayes factor may be off by, unless the series' length is given."""
        return allowed_error(self.rough, self.accuracy)

    def look_further(self) -> bool:
        """Do any costly part of the `rough` values that was put off, and say if there was one."""
        return False

    def changes(self, shorter: Sequence[int]) -> Array:
        """For each term, what the test gains over that term's `shorter` number of columns."""
        return np.array([a.gains(shorter) - b.gains(shorter) for a, b in self.tests])

    @cached_property
    def rounding_error(self) -> float:
        df = self.model.n - self.model.problem.fit.k_null
        return max(own.variances.rounding_error(df) for own in self.submodels if own.variances)

    @cached_property
    def integral(self) -> Integral:
        """The full model's."""
        return self.full.integral(self._tolerance(min(self.tolerances.min(), 0.1)))

    def _tolerance(self, allowed: float) -> float:
        """That of each integral, in a test that is `allowed` some error."""
        count = len(self.model.expansions)
        if count > MOST_ON_LATTICE:
            return allowed / 2
        if self.method.is_coarse:
            return 5e-4 if count < 3 else 3e-3
        return 1e-9 if count < 3 else 1e-5

    def _integrated(self) -> tuple[Array, Array]:
        values, errors = np.empty((2, len(self.tests)))
        for place in np.argsort(self.tolerances):
            tolerance = self._tolerance(self.tolerances[place])
            larger, smaller = (own.integral(tolerance) for own in self.tests[place])
            values[place] = larger.log_total - smaller.log_total
            errors[place] = math.hypot(larger.error, smaller.error)
        return values, errors

    @cached_property
    def answers(self) -> tuple[Array, Array]:
        """The log Bayes factors, and estimated bounds on their errors."""
        if self.is_infinite:
            return np.full(len(self.rough), math.inf), np.zeros(len(self.rough))
        values, errors = self._integrated()
        return values, np.hypot(errors, self.truncation_errors) + self.rounding_error
