"""A second try at an integral, from a mixture of normal laws that is fitted to the first's draws.

A product of slices misses a bent ridge, and the corners where several tails meet. Those carry
weight if a covariance matrix is estimated from few groups.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from lindley.checks import Array
from lindley.marginal.student import thinned
from lindley.marginal.variances.integral import Integral, Integrand, log_sum_exp
from lindley.marginal.variances.sobol import MOST_POINTS, Tally, uniform_points

_COMPONENTS, _FITTED_DRAWS, _STEPS = 12, 6000, 12
# Each component is drawn at these multiples of its own spread, with these chances.
_WIDTHS, _CHANCES = np.array([1.0, 1.5, 3.0]), np.array([0.75, 0.22, 0.03])
_REFITS, _PILOT, _BATCH = 3, 1 << 14, 1 << 13
# The last integral may take this many sets of points, each with its own shifts.
_MOST_SETS = 4


class Mixture(NamedTuple):
    """Each component's share, its mean, and the lower root of its covariance."""

    shares: Array
    means: Array
    roots: Array

    @classmethod
    def fitted(cls, found: Integral, start: Mixture | None = None) -> Mixture:
        """By some steps of the EM algorithm, on an integral's weighted nodes."""
        chosen, weight = thinned(found.weights, _FITTED_DRAWS)
        x = found.nodes[chosen]
        whole = np.cov(x.T, aweights=weight, ddof=0) + 1e-10 * np.eye(x.shape[1])
        if start is None:
            means = x[np.linspace(0, len(x) - 1, _COMPONENTS).astype(int)]
            roots = np.tile(np.linalg.cholesky(whole), (_COMPONENTS, 1, 1))
            start = cls(np.full(_COMPONENTS, 1 / _COMPONENTS), means, roots)
        # A few draws' worth of the whole's covariance keeps a small component from collapsing.
        mixture, prior = start, x.shape[1] * (weight @ weight)
        for _ in range(_STEPS):
            logs = mixture._log_heights()[:, None] - mixture._squares(x) / 2
            owned = np.exp(logs - log_sum_exp(logs, axis=0)) * weight + 1e-12
            shares = owned.sum(axis=1)
            means = owned @ x / shares[:, None]
            gaps = x - means[:, None]
            scatter = (gaps * owned[:, :, None]).transpose(0, 2, 1) @ gaps + prior * whole
            roots = np.linalg.cholesky(scatter / (shares + prior)[:, None, None])
            mixture = cls(shares / shares.sum(), means, roots)
        return mixture

    def draw(self, uniform: Array) -> tuple[Array, Array]:
        """Nodes and their log densities, from points whose first coordinate picks the component."""
        d, ends = self.means.shape[1], np.cumsum(np.outer(self.shares, _CHANCES))
        component, width = np.divmod(np.searchsorted(ends[:-1], uniform[:, 0]), len(_WIDTHS))
        z = ndtri(uniform[:, 1:]) * _WIDTHS[width, None]
        nodes = self.means[component] + np.einsum("nab,nb->na", self.roots[component], z)
        heights, squares = self._log_heights()[:, None], self._squares(nodes)
        logs = [
            heights + math.log(chance / width**d) - squares / (2 * width**2)
            for width, chance in zip(_WIDTHS, _CHANCES)
        ]
        return nodes, log_sum_exp(np.vstack(logs), axis=0)

    def _squares(self, x: Array) -> Array:
        """Each point's squared distance from each component, as (components, points)."""
        z = np.linalg.inv(self.roots) @ (x.T - self.means[:, :, None])
        return np.einsum("kan,kan->kn", z, z)

    def _log_heights(self) -> Array:
        spreads = math.sqrt(2 * math.pi) * self.roots.diagonal(axis1=1, axis2=2)
        return np.log(self.shares) - np.log(spreads).sum(axis=1)


def resampled(log_f: Integrand, first: Integral, tolerance: float) -> Integral:
    """Fit a mixture to an integral's nodes, fit it again to its own, and then integrate by it."""
    mixture = Mixture.fitted(first)
    for refit in range(_REFITS):
        mixture = Mixture.fitted(_sampled(log_f, mixture, 0.0, _PILOT, _MOST_SETS + refit), mixture)
    return _sampled(log_f, mixture, tolerance, _MOST_SETS * MOST_POINTS, _MOST_SETS + _REFITS)


def _sampled(
    log_f: Integrand, mixture: Mixture, tolerance: float, most: int, seed: int
) -> Integral:
    nodes, terms, tally, d = [], [], Tally(), mixture.means.shape[1]
    while True:
        for done in range(tally.count, max(2 * tally.count, _PILOT), _BATCH):
            which, first = divmod(done, MOST_POINTS)
            some, log_density = mixture.draw(
                uniform_points(d + 1, first, first + _BATCH, seed + which)
            )
            nodes.append(some)
            terms.append(log_f(some) - log_density[:, None])
            tally.add(log_sum_exp(terms[-1], axis=1)[:, None])
        error = float(tally.errors(tally.relative())[0])
        if error <= tolerance or tally.count >= most:
            log_terms = np.concatenate(terms) - math.log(tally.count)
            return Integral.of(np.concatenate(nodes), log_terms, error)
