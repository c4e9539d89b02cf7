"""The sieve prior: its likelihood for every K at once, and when enough of those are in."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lindley.checks import Array
from lindley.marginal.additive.evidence import Evidence
from lindley.marginal.additive.expanded import Expanded
from lindley.marginal.additive.likelihood import LogLikelihood
from lindley.marginal.additive.problem import Problem
from lindley.marginal.additive.profiles import Profiles
from lindley.marginal.additive.ridge import Ridge, Whitened, remaining_roots
from lindley.marginal.variances import MOST_ON_LATTICE, Integral, integrate, log_sum_exp
from lindley.smooth.expansions import Expansion, column_count, expand
from lindley.smooth.priors import SievePrior, truncation_log_pmf
from lindley.smooth.terms import SmoothTerm


class Sieve:
    """The `Method` for a `SievePrior`. All terms stop at one K. The last has all beyond it."""

    fixed_length: int | None = None

    def __init__(self, problem: Problem, smooth: SievePrior) -> None:
        self.problem, self.smooth, self.is_coarse = problem, smooth, len(problem.terms) > 2

    def first_lengths(self) -> list[int]:
        terms = self.problem.terms
        usual = {1: 32, 2: 8, 3: 4}.get(max(len(term.u) for term in terms), 2)
        return [2 * usual if len(terms) == 1 and len(terms[0].u) < 3 else usual] * len(terms)

    def lengthened(self, lengths: Sequence[int], shortfalls: Array, most: int) -> list[int] | None:
        width = sum(column_count(term, 2 * lengths[0]) for term in self.problem.terms)
        return [2 * length for length in lengths] if width <= most else None

    def truncations(self, lengths: Sequence[int]) -> Array:
        return np.arange(1, lengths[0] + 1)

    def expand(self, term: SmoothTerm, length: int) -> Expansion | None:
        return expand(term, self.smooth, length, False, False)

    def variances(
        self, model: Expanded, ridge: Ridge, columns: Array, likelihood: LogLikelihood, start: Array
    ) -> Truncations:
        order = columns[np.argsort(model.radius[columns], kind="stable")]
        series = Profiles(ridge.take(order), likelihood, self.smooth, not self.is_coarse, start)
        stops = np.searchsorted(model.radius[order], model.truncations, "right")
        tolerance = 0.025 if len(model.lengths) > MOST_ON_LATTICE else 3e-3
        log_prior = self._log_prior(model.lengths[0])
        return Truncations(series, stops, log_prior, tolerance if self.is_coarse else 1e-9)

    def length_posterior(self, evidence: Evidence) -> Array:
        return np.exp(evidence.integral.log_share).sum(axis=0)

    def gain(self, log_share: Array, length: int, first_waves: Array, gains: Array) -> float:
        law, log_last = self.smooth.truncation, self._log_prior(length)[-1]
        if log_last == -math.inf:
            return 0.0
        with np.errstate(divide="ignore"):
            # The last K already stands for those beyond it, so only what they add to it counts.
            excess = gains + np.log(-np.expm1(-np.maximum(gains, 0)))
            excess += law.logsf(first_waves - 1) - law.logsf(0) - log_last
        return float(np.logaddexp(0, (log_share[:, -1] + excess.max(axis=1)).max()))

    def shortfalls(self, evidence: Evidence) -> Array:
        """1 for every term if a larger K could change a test, and otherwise 0."""
        length, count = evidence.model.lengths[0], len(evidence.model.lengths)
        shortfalls = np.zeros(count)
        if self.smooth.truncation.support()[1] <= length:
            return shortfalls
        log_prior, errors = self._log_prior(length), np.zeros(len(evidence.tests))
        for place, test in enumerate(evidence.tests):
            for submodel in (own for own in test if own.places):
                log_posterior = log_sum_exp(submodel.integral(math.inf).log_share, axis=0)
                later = np.isfinite(log_posterior) & (np.arange(1, length + 1) >= length // 2)
                marginal = log_posterior[later] - log_prior[later]
                change = min(np.ptp(marginal), 10.0) if len(marginal) > 1 else 10.0
                error = math.exp(log_posterior[-1]) * change
                if change > evidence.tolerances[place] and error > (1e-6 if count == 1 else 1e-4):
                    shortfalls[:] = 1
                errors[place] += error
        evidence.truncation_errors = errors
        return shortfalls

    def _log_prior(self, length: int) -> Array:
        """The log prior probability of each K, the last with all that lie beyond it."""
        log_pmf, beyond = truncation_log_pmf(self.smooth.truncation, length)
        log_pmf[-1] = np.logaddexp(log_pmf[-1], beyond)
        return log_pmf


class Truncations:
    """A sieve's `Variances`. One triangular root at each node serves every K.

    The `series` that has all of the columns shows where to look, and what rounding could do.
    """

    def __init__(self, series: Profiles, stops: Array, log_prior: Array, tolerance: float) -> None:
        self.series, self.stops, self.log_prior = series, stops, log_prior
        # Short and long series can peak far apart.
        alike = np.arange(series.low.max(), series.high.min(), 1.5)[:, None] + 0 * series.centre
        starts = np.vstack([series.centre, alike[:: len(series.centre)]])
        self._integral = integrate(self._log_f, starts, tolerance)
        self.rough = self._integral.log_total
        self.centre = self._integral.nodes[np.argmax(self._integral.weights)]

    def _log_f(self, nodes: Array) -> Array:
        series, ridge, stops = self.series, self.series.ridge, self.stops
        inside, diagonals, roots = series.within(nodes), [], []
        for node in inside:
            root = ridge.root(node)
            diagonals.append(root.diagonal()[: stops[-1]].copy())
            roots.append(remaining_roots(root, stops, len(ridge.last)))
        log_det = np.cumsum(np.log(np.square(diagonals)) + inside[:, ridge.axes], axis=1)
        whitened = Whitened.of(log_det[:, stops - 1], np.array(roots), ridge.along)
        return series.log_likelihood(whitened, self.log_prior) + series.log_prior(nodes)[:, None]

    def integral(self, tolerance: float) -> Integral:
        return self._integral

    def law_of(self, axis: int) -> tuple[Array, Array]:
        return self._integral.nodes[:, axis], self._integral.log_share

    def gain_over(self, axis: int, width: int) -> float:
        return self.series.gain_over(axis, width)

    def rounding_error(self, df: int) -> float:
        return self.series.rounding_error(df)
