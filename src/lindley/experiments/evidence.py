"""The marginal likelihood of an experiment's models, under BayesFactor's priors.

Only the intercept is flat. Each term's coefficients have a variance g σ², where g is inverse
gamma(1/2, scale² / 2). All of a model's continuous columns are whitened together, and share one g.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from lindley._kernels import mixed as kernel
from lindley.checks import Array
from lindley.experiments.experiment import Effect, Experiment, RandomEffect, Scales
from lindley.experiments.strata import Strata
from lindley.marginal.mixed.likelihood import STARTS, TOLERANCE, Likelihood, require_noise
from lindley.marginal.mixed.sums import Sums, Variance
from lindley.marginal.variances import integrate
from lindley.marginal.variances.integral import Integral
from lindley.marginal.variances.peak import Twins


class Evidence:
    """Log Bayes factors against the intercept alone."""

    def __init__(self, experiment: Experiment, scales: Scales) -> None:
        self.experiment, self.scales = experiment, scales
        self.y = standardised(experiment.y)
        self.strata = Strata.of(experiment, self.y)
        self._sums: dict[tuple[RandomEffect, ...], Sums] = {}
        if self.strata is None:
            n, ends = len(self.y), np.cumsum([0, *map(experiment.width, experiment.terms)])
            self._places = dict(zip(experiment.terms, map(range, ends, ends[1:])))
            columns = (experiment.columns(term) for term in experiment.terms)
            self._dense = np.column_stack([*columns, np.ones(n), self.y])
            means = self._dense.mean(axis=0)
            self._covariance = self._dense.T @ self._dense / n - np.outer(means, means)

    def of(self, terms: Sequence[Effect], random: Sequence[RandomEffect]) -> tuple[float, float]:
        """The log Bayes factor of a model, and its error."""
        if not terms and not random:
            return 0.0, 0.0
        terms, random = sorted(terms), tuple(sorted(random))
        if self.strata is not None:
            found = self._balanced(self.strata, terms, random)
            return found.log_total, found.error
        found = self._likelihood(terms, random).integrate().integral
        # The intercept alone has |1'1|^(-1/2), as the outcome has length 1.
        return found.log_total + math.log(len(self.y)) / 2, found.error

    def _balanced(
        self, strata: Strata, terms: Sequence[Effect], random: Sequence[RandomEffect]
    ) -> Integral:
        scales = [self.scales.fixed] * len(terms) + [self.scales.random] * len(random)
        rates, loads = np.square(scales) / 2, strata.matrix([*terms, *random])

        def log_f(nodes: Array) -> Array:
            return kernel.strata(nodes, rates, loads, strata.dimensions, strata.squares)

        # Each g's peak is near this, were its strata its own and σ² known.
        dimensions, squares = strata.dimensions @ (loads > 0), strata.squares @ (loads > 0)
        noise = max((strata.squares / strata.dimensions)[np.argmax(strata.dimensions)], 1e-15)
        guess = np.log((2 * rates + squares / noise / loads.max(axis=0).clip(1)) / (dimensions + 1))
        starts = np.vstack([guess, np.outer(STARTS, rates > 0)])
        # An effect that the model lacks can be taken up by its slope in either of two groupings.
        pairs = itertools.combinations(enumerate(random, len(terms)), 2)
        rivals = [
            (a, b) for (a, one), (b, other) in pairs if one.slope and one.slope == other.slope
        ]
        found = integrate(log_f, starts, TOLERANCE, twins=Twins(rivals))
        require_noise(found.nodes[np.argmax(found.log_share)])
        return found

    def _likelihood(self, terms: Sequence[Effect], random: tuple[RandomEffect, ...]) -> Likelihood:
        experiment, places = self.experiment, self._places
        if random not in self._sums:
            own = [experiment.random_columns(effect, self.scales.random) for effect in random]
            self._sums[random] = Sums.of(own, self._dense)
        factors = [term for term in terms if not experiment.is_continuous(term)]
        plain = [at for term in factors for at in places[term]]
        continuous = [at for term in terms if term not in factors for at in places[term]]
        variances = [Variance(repr(t), len(places[t]), scale=self.scales.fixed) for t in factors]
        whitening = whitened(self._covariance[np.ix_(continuous, continuous)])
        if continuous:
            variances.append(Variance("", whitening.shape[1], scale=self.scales.covariate))
        unit = np.eye(len(self._covariance))
        mapping = np.hstack([unit[:, plain], unit[:, continuous] @ whitening, unit[:, -2:]])
        return Likelihood(self._sums[random].mapped(mapping), variances, len(self.y))


def standardised(y: Array) -> Array:
    """With mean 0 and length 1."""
    y = y / np.abs(y).max()
    y = y - y.mean()
    return y / np.linalg.norm(y)


def whitened(gram: Array, size: float = 0.0) -> Array:
    """The matrix that makes some columns orthonormal, and drops those that are redundant.

    If they are what is left of larger columns, `size` is about the sum of squares of those.
    """
    squares, vectors = np.linalg.eigh(gram)
    kept = squares > 1e-12 * squares.max(initial=size)
    return vectors[:, kept] / np.sqrt(squares[kept])
