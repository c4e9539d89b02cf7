"""The sieve prior: its likelihood for every K at once, and when enough of those are in."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from lindley.checks import Array
from lindley.marginal.additive.evidence import EPS, Evidence, Expanded, weigh
from lindley.marginal.additive.problem import Problem
from lindley.marginal.lattice import COARSE, FINE, SPARSE_STEP, log_sum_exp
from lindley.smooth.expansions import Expansion, expand
from lindley.smooth.priors import SievePrior, truncation_log_pmf
from lindley.smooth.terms import SmoothTerm


class Sieve:
    """The `Method` for a `SievePrior`."""

    fixed_length: int | None = None

    def __init__(self, problem: Problem, smooth: SievePrior) -> None:
        self.problem, self.smooth, self.is_coarse = problem, smooth, len(problem.terms) > 2

    def first_length(self, usual: int) -> int:
        is_cheap = len(self.problem.terms) == 1 and len(self.problem.terms[0].u) < 3
        return 2 * usual if is_cheap else usual

    def next_length(self, length: int) -> int:
        return 2 * length

    def lengths(self, length: int) -> Array:
        return np.arange(1, length + 1)

    def expand(self, term: SmoothTerm, length: int) -> Expansion | None:
        return expand(term, self.smooth, length, False, False)

    def matrix_order(self, width: int) -> int:
        return width

    def weigh(self, model: Expanded, exact: bool) -> Evidence:
        integrand = _Truncations(model, self._log_prior(model.length))
        return weigh(model, integrand, COARSE if self.is_coarse else FINE, SPARSE_STEP, exact)

    def length_posterior(self, evidence: Evidence) -> Array:
        return np.exp(evidence.full.log_share).sum(axis=0)

    def gain(self, evidence: Evidence, first_waves: Array, gains: Array) -> float:
        law, log_last = self.smooth.truncation, self._log_prior(evidence.model.length)[-1]
        if log_last == -math.inf:
            return 0.0
        with np.errstate(divide="ignore"):
            # The last K already stands for those beyond it, so only what they add to it counts.
            excess = gains + np.log(-np.expm1(-np.maximum(gains, 0)))
            excess += law.logsf(first_waves - 1) - law.logsf(0) - log_last
        return float(np.logaddexp(0, (evidence.full.log_share[:, -1] + excess.max(axis=1)).max()))

    def has_settled(self, evidence: Evidence, history: dict[int, float]) -> bool:
        model = evidence.model
        if self.smooth.truncation.support()[1] <= model.length:
            return True
        log_prior = self._log_prior(model.length)
        for integral in filter(None, (evidence.full, evidence.null)):
            log_posterior = log_sum_exp(integral.log_share, axis=0)
            later = np.isfinite(log_posterior) & (
                np.arange(1, model.length + 1) >= model.length // 2
            )
            marginal = log_posterior[later] - log_prior[later]
            change = min(np.ptp(marginal), 10.0) if len(marginal) > 1 else 10.0
            allowed = 1e-6 if len(model.expansions) == 1 else 1e-4
            if change > evidence.tolerance and math.exp(log_posterior[-1]) * change > allowed:
                return False
        return True

    def _log_prior(self, length: int) -> Array:
        """The log prior probability of each K, the last with all that lie beyond it."""
        log_pmf, beyond = truncation_log_pmf(self.smooth.truncation, length)
        log_pmf[-1] = np.logaddexp(log_pmf[-1], beyond)
        return log_pmf


class _Truncations:
    """One triangular root at each node serves every K. The last K stands for all beyond it."""

    def __init__(self, model: Expanded, log_prior: Array) -> None:
        self.model, self.log_prior = model, log_prior

    def likelihood(self, axes: int, linear: bool) -> Callable[[Array], Array]:
        model = self.model
        used = model.groups[model.by_radius] < axes
        ridge = model.ridge(model.by_radius[used])
        stops = np.cumsum(used)[model.stops - 1]

        def every_truncation(nodes: Array) -> Array:
            diagonals, grams = [], []
            for node in nodes:
                root = ridge.at(node)
                diagonals.append(root.diagonal()[ridge.kept : ridge.kept + stops[-1]].copy())
                grams.append(ridge.remaining(root, stops))
            log_det = np.cumsum(np.log(np.square(diagonals)) + nodes[:, ridge.groups], axis=1)
            return self.log_prior + model.log_likelihood(
                log_det[:, stops - 1], np.array(grams), linear
            )

        return every_truncation

    def rounding_effect(self, nodes: Array) -> Array:
        top = np.square(self.model.projection.smooth[self.model.n_kept :]).sum()
        return np.exp(nodes.max(axis=1)) * top * (self.model.projection.rounding_error + EPS**2)
