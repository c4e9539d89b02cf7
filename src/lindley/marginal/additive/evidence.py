"""The Bayes factor for given smooth columns: an integral over one g for each group of terms.

Let R hold a group's columns and e the outcome, with the kept columns projected out, and let
m = n - k_null. Given g, the group multiplies the null's likelihood by

    |I + g R R'|^(-1/2) (e' (I + g R R')^-1 e / e'e)^(-m/2),

and tested linear columns multiply it by their own Bayes factor, after the same whitening.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.linalg import lapack

from lindley.checks import Array
from lindley.marginal import lattice
from lindley.marginal.additive.problem import Problem, Projection
from lindley.marginal.g_prior import log_bf_of
from lindley.marginal.integrals import log_bfs
from lindley.marginal.lattice import Accuracy, Integral
from lindley.smooth.convergence import allowed_error
from lindley.smooth.expansions import Expansion
from lindley.smooth.priors import SmoothPrior, log_density_of_log_g

EPS = 2.0**-52


@dataclass(eq=False)
class Expanded:
    """A problem whose smooth terms have become the columns of series of some `length`.

    The integral has a part for each of `lengths`: that length alone, or a sieve's every K. `n` is
    the number of rows, less any whose residuals are zero only because they repeat others.
    """

    problem: Problem
    smooth: SmoothPrior
    length: int
    lengths: Array
    expansions: Sequence[Expansion]
    projection: Projection
    n: int

    @property
    def n_kept(self) -> int:
        """The number of the null's linear columns, which lead the projection's rows."""
        return len(self.problem.fit.kept)

    @cached_property
    def groups(self) -> Array:
        """For each smooth column, the axis of its g. Shared terms have the first."""
        shared = len(self.problem.shared)
        axes = [int(shared > 0 and place >= shared) for place in range(len(self.expansions))]
        return np.repeat(axes, [part.width for part in self.expansions])

    @cached_property
    def by_radius(self) -> Array:
        """The smooth columns in the order in which a sieve takes them."""
        return np.argsort(np.concatenate([part.radius for part in self.expansions]), kind="stable")

    @cached_property
    def stops(self) -> Array:
        """How many of those columns each of the `lengths` has."""
        radius = np.concatenate([part.radius for part in self.expansions])[self.by_radius]
        return np.searchsorted(radius, self.lengths, "right")

    def ridge(self, columns: Array) -> Ridge:
        """The roots of [kept, these smooth columns, tested, y], the last two orthonormalised."""
        kept, smooth = self.n_kept, self.projection.smooth
        linear = np.eye(len(smooth), len(self.projection.linear))
        joined = np.hstack([linear[:, :kept], smooth[:, columns], linear[:, kept:]])
        return Ridge(joined, kept, self.groups[columns])

    def triangles(self, grams: Array) -> Array:
        """The roots of the tested columns and y, from their orthonormal forms' Gram matrices."""
        size = grams.shape[-1]
        lower = (
            np.sqrt(grams)
            if size == 1
            else np.linalg.cholesky(grams * (1 + 4 * size * EPS * np.eye(size)))
        )
        return lower.swapaxes(-1, -2) @ self.projection.linear[-size:, -size:]

    def log_likelihood(self, log_det: Array, grams: Array, linear: bool) -> Array:
        """The log of the ratio in this module's docstring, with or without the linear test."""
        fit, shape = self.problem.fit, log_det.shape
        size = grams.shape[-1]
        parts = np.square(self.triangles(grams.reshape(-1, size, size))[:, :, -1])
        before = np.square(self.projection.linear[-size:, -1]).sum()
        value = -0.5 * (
            log_det.ravel() + (self.n - fit.k_null) * np.log(parts.sum(axis=1) / before)
        )
        if linear and size > 1 and math.isfinite(log_bf_of(fit, self.problem.prior)):
            with np.errstate(divide="ignore"):
                f2 = parts[:, :-1].sum(axis=1) / parts[:, -1]
            value += log_bfs(self.problem.prior, f2, self.n, fit.k, fit.k_null)
        return value.reshape(shape)


class Ridge:
    """Triangular roots of one matrix, with the smooth columns' prior added for each g."""

    def __init__(self, matrix: Array, kept: int, groups: Array) -> None:
        self.kept, self.groups, width = kept, groups, matrix.shape[1]
        self.triangle = np.zeros((width, width), order="F")
        upper = np.triu(lapack.dgeqrt(min(16, *matrix.shape), matrix)[0][:width])
        self.triangle[: len(upper)] = upper

    def at(self, node: Array) -> Array:
        """The root at one node of log g, whose first rows are those of the kept columns."""
        free = self.triangle[self.kept :, self.kept :]
        count = len(self.groups)
        prior = np.zeros((count, len(free)), order="F")
        prior[np.arange(count), np.arange(count)] = np.exp(-node[self.groups] / 2)
        result = self.triangle.copy(order="F")
        block = 8 if count < 100 else 32
        result[self.kept :, self.kept :] = lapack.dtpqrt(
            count, min(block, len(free)), free, prior, overwrite_b=True
        )[0]
        return result

    def remaining(self, root: Array, stops: Array) -> Array:
        """The Gram matrix of the last columns, after each number of smooth ones in `stops`."""
        first = self.kept + len(self.groups)
        rows = root[self.kept + stops[0] :, first:]
        if len(stops) == 1:
            return (rows.T @ rows)[None]
        return np.cumsum((rows[:, :, None] * rows[:, None, :])[::-1], axis=0)[::-1][
            stops - stops[0]
        ]


class Integrand(Protocol):
    """The likelihood ratio of an `Expanded` problem, at nodes that have a log g for each axis."""

    def likelihood(self, axes: int, linear: bool) -> Callable[[Array], Array]:
        """Its log for each node and length, with the first `axes` groups of smooth terms."""

    def rounding_effect(self, nodes: Array) -> Array:
        """For each node, the share of y's sum of squares that rounding could move."""


@dataclass(eq=False)
class Evidence:
    """The full model's integral, and the null's if it has smooth terms.

    Rounding could have moved `log_bf10` by `rounding_error` at most.
    """

    model: Expanded
    full: Integral
    null: Integral | None
    rounding_error: float

    @property
    def log_bf10(self) -> float:
        if math.isinf(log_bf_of(self.model.problem.fit, self.model.problem.prior)):
            return math.inf
        return self.full.log_total - (self.null.log_total if self.null else 0.0)

    @property
    def tolerance(self) -> float:
        """What an infinite series may be off by."""
        return allowed_error(self.log_bf10)


def weigh(
    model: Expanded, integrand: Integrand, accuracy: Accuracy, last_step: float, exact: bool
) -> Evidence:
    """Integrate over log g, starting with `last_step` on the last axis.

    `exact` goes on to the larger g that near-perfect fits need.
    """
    problem = model.problem
    # The likelihood's slope in log g is at most half the number of columns.
    middle = math.log(model.smooth.scale**2 / 2)
    low = middle - math.log(len(model.groups) / 2 + 1) - 4
    high = max(middle, 0) + (64 if exact else 46)

    def integral(axes: int, linear: bool) -> Integral:
        likelihood = integrand.likelihood(axes, linear)

        def log_f(nodes: Array) -> Array:
            log_prior = log_density_of_log_g(model.smooth, nodes).sum(axis=1)
            return likelihood(nodes) + log_prior[:, None]

        steps = [lattice.SPARSE_STEP] * (axes - 1) + [last_step]
        return lattice.integrate(log_f, low, high, steps, accuracy)

    full = integral(2 if problem.shared and problem.tested else 1, True)
    null = integral(1, False) if problem.shared else None
    error, df = 0.0, model.n - problem.fit.k_null
    for part in filter(None, (full, null)):
        share = np.exp(part.log_share).sum(axis=1)
        nodes, share = part.nodes[share > 1e-12], share[share > 1e-12]
        if share[nodes.max(axis=1) > high - 1].sum() > 1e-6:
            error = math.inf
        error += share @ np.minimum(integrand.rounding_effect(nodes), 1.0) * df / 2
    return Evidence(model, full, null, error)
