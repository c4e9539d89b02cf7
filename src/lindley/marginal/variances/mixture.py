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
        centre = weight @ found.nodes[chosen]
        x, d = found.nodes[chosen] - centre, len(centre)
        whole = (x.T * weight) @ x + 1e-10 * np.eye(d)
        if start is None:
            means = centre + x[np.linspace(0, len(x) - 1, _COMPONENTS).astype(int)]
            roots = np.tile(np.linalg.cholesky(whole), (_COMPONENTS, 1, 1))
            start = cls(np.full(_COMPONENTS, 1 / _COMPONENTS), means, roots)
        # A few draws' worth of the whole's covariance keeps a small component from collapsing.
        mixture, prior, products = start, d * (weight @ weight), _products(x)
        rows, columns = np.triu_indices(d + 1)
        moments = np.empty((_COMPONENTS, d + 1, d + 1))
        for _ in range(_STEPS):
            logs = mixture._log_heights()[:, None] - mixture._forms(centre) / 2 @ products
            owned = np.exp(logs - logs.max(axis=0))
            owned = owned * (weight / owned.sum(axis=0)) + 1e-12
            moments[:, rows, columns] = moments[:, columns, rows] = owned @ products.T
            shares, sums = moments[:, 0, 0], moments[:, 0, 1:]
            means = sums / shares[:, None]
            scatter = moments[:, 1:, 1:] - sums[:, :, None] * means[:, None] + prior * whole
            roots = np.linalg.cholesky(scatter / (shares + prior)[:, None, None])
            mixture = cls(shares / shares.sum(), centre + means, roots)
        return mixture

    def draw(self, uniform: Array) -> tuple[Array, Array]:
        """Nodes and their log densities, from points whose first coordinate picks the component."""
        d, ends = self.means.shape[1], np.cumsum(np.outer(self.shares, _CHANCES))
        component, width = np.divmod(np.searchsorted(ends[:-1], uniform[:, 0]), len(_WIDTHS))
        z = ndtri(uniform[:, 1:]) * _WIDTHS[width, None]
        nodes, centre = self.means[component], self.shares @ self.means
        for at, root in enumerate(self.roots):
            own = np.flatnonzero(component == at)
            nodes[own] += z[own] @ root.T
        # Every draw is within a few widths of its own component, so the sum cannot underflow.
        heights, squares = self._log_heights(), self._forms(centre) @ _products(nodes - centre)
        shares = np.exp(heights - heights.max())
        density = sum(
            chance / width**d * shares @ np.exp(squares * (-0.5 / width**2))
            for width, chance in zip(_WIDTHS, _CHANCES)
        )
        return nodes, np.log(density) + heights.max()

    def _forms(self, centre: Array) -> Array:
        """Times the `_products` of x - centre, these are x's squared distances from each mean."""
        inverses = np.linalg.inv(self.roots)
        maps = np.concatenate([inverses @ (centre - self.means)[:, :, None], inverses], axis=2)
        rows, columns = np.triu_indices(len(centre) + 1)
        return (maps.transpose(0, 2, 1) @ maps)[:, rows, columns] * np.where(rows == columns, 1, 2)

    def _log_heights(self) -> Array:
        spreads = math.sqrt(2 * math.pi) * self.roots.diagonal(axis1=1, axis2=2)
        return np.log(self.shares) - np.log(spreads).sum(axis=1)


def _products(x: Array) -> Array:
    """The upper triangle of (1, x)(1, x)' for each point, as (entries, points)."""
    extended = np.vstack([np.ones(len(x)), np.ascontiguousarray(x.T)])
    return np.vstack([row * extended[at:] for at, row in enumerate(extended)])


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
