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

import numpy as np
from scipy.linalg import lapack

from lindley.checks import Array
from lindley.marginal import lattice
from lindley.marginal.additive.problem import Problem, Projection, compressed
from lindley.marginal.integrals import log_bfs
from lindley.marginal.lattice import Accuracy, Integral
from lindley.results.comparison import log_bf_of
from lindley.smooth.expansions import Expansion
from lindley.smooth.priors import SievePrior, SmoothPrior, log_density_of_log_g, truncation_log_pmf

_EPS = 2.0**-52


@dataclass(eq=False)
class Model:
    """A problem with its smooth terms expanded, and reduced to a root."""

    problem: Problem
    smooth: SmoothPrior
    terms: int
    expansions: Sequence[Expansion]
    root: Projection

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
    def radius(self) -> Array:
        return np.concatenate([part.radius for part in self.expansions])[self.by_radius]

    @property
    def stops(self) -> Array:
        """How many of those columns each of the integral's terms has: one count for each K."""
        sieve = isinstance(self.smooth, SievePrior)
        return np.searchsorted(
            self.radius, np.arange(1 if sieve else self.terms, self.terms + 1), "right"
        )

    def ridge(self, columns: Array) -> Ridge:
        """The factors of [kept, these smooth columns, tested, y], the last two orthonormalised."""
        kept, root = self.problem.fit.k_null, self.root
        linear = np.eye(len(root.smooth), len(root.linear))
        joined = np.hstack([linear[:, :kept], root.smooth[:, columns], linear[:, kept:]])
        return Ridge(joined, kept, self.groups[columns])

    def triangles(self, grams: Array) -> Array:
        """The factors of the tested columns and y, from their orthonormal forms' Gram matrices."""
        size = grams.shape[-1]
        lower = (
            np.sqrt(grams)
            if size == 1
            else np.linalg.cholesky(grams * (1 + 4 * size * _EPS * np.eye(size)))
        )
        return lower.swapaxes(-1, -2) @ self.root.linear[-size:, -size:]

    def log_likelihood(self, log_det: Array, grams: Array, linear: bool) -> Array:
        """The log of the ratio in this module's docstring, with or without the linear test."""
        fit, shape = self.problem.fit, log_det.shape
        size = grams.shape[-1]
        parts = np.square(self.triangles(grams.reshape(-1, size, size))[:, :, -1])
        before = np.square(self.root.linear[-size:, -1]).sum()
        value = -0.5 * (log_det.ravel() + (fit.n - fit.k_null) * np.log(parts.sum(axis=1) / before))
        if linear and size > 1 and math.isfinite(log_bf_of(fit, self.problem.prior)):
            with np.errstate(divide="ignore"):
                f2 = parts[:, :-1].sum(axis=1) / parts[:, -1]
            value += log_bfs(self.problem.prior, f2, fit.n, fit.k, fit.k_null)
        return value.reshape(shape)


class Ridge:
    """Triangular factors of one matrix, with the smooth columns' prior added for each g."""

    def __init__(self, matrix: Array, kept: int, groups: Array) -> None:
        self.kept, self.groups, width = kept, groups, matrix.shape[1]
        self.triangle = np.zeros((width, width), order="F")
        upper = np.triu(lapack.dgeqrt(min(16, *matrix.shape), matrix)[0][:width])
        self.triangle[: len(upper)] = upper

    def factor(self, node: Array) -> Array:
        """The factor at one node of log g, whose first rows are those of the kept columns."""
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

    def remaining(self, factor: Array, stops: Array) -> Array:
        """The Gram matrix of the last columns, after each number of smooth ones in `stops`."""
        first = self.kept + len(self.groups)
        rows = factor[self.kept + stops[0] :, first:]
        if len(stops) == 1:
            return (rows.T @ rows)[None]
        return np.cumsum((rows[:, :, None] * rows[:, None, :])[::-1], axis=0)[::-1][
            stops - stops[0]
        ]


class Spectrum:
    """Columns in the eigenvectors of R R', where whitening by I + g R R' only rescales rows."""

    def __init__(self, smooth: Array, others: Array, blur: float, exact: bool) -> None:
        if exact:
            vectors, singular, _ = np.linalg.svd(smooth)
            self.values = np.r_[singular**2, np.zeros(len(smooth) - len(singular))]
            top = self.values[0]
            self.error = 4 * _EPS * np.sqrt(self.values * top) + (8 * _EPS) ** 2 * top
        else:
            self.values, vectors = np.linalg.eigh(smooth @ smooth.T)
            self.error = np.full(len(smooth), (_EPS + blur) * self.values[-1])
        self.values[self.values <= 2 * self.error] = 0.0
        self.others = vectors.T @ others

    def whiten(self, g: Array, size: int) -> tuple[Array, Array]:
        """For each g, log |I + g R R'| and the whitened Gram matrix of the last `size` columns."""
        grown = g[:, None] * self.values
        last, shrink = self.others[:, -size:], 1 / (1 + grown)
        if size <= 8:
            pairs = (last[:, :, None] * last[:, None, :]).reshape(len(last), -1)
            grams = (shrink @ pairs).reshape(-1, size, size)
        else:
            grams = np.array([(last.T * row) @ last for row in shrink])
        return np.log1p(grown).sum(axis=1), grams

    def doubt(self, g: Array) -> Array:
        """For each g, the share of y's sum of squares that the eigenvalues' rounding could move."""
        shrink = 1 / (1 + g[:, None] * self.values)
        squares = shrink * self.others[:, -1] ** 2
        return g * ((squares * shrink) @ self.error) / squares.sum(axis=1)


@dataclass(eq=False)
class Evidence:
    """The full model's integral, and the null's if it has smooth terms.

    `doubt` bounds the effect of rounding on `log_bf10`.
    """

    model: Model
    full: Integral
    null: Integral | None
    doubt: float

    @property
    def log_bf10(self) -> float:
        if math.isinf(log_bf_of(self.model.problem.fit, self.model.problem.prior)):
            return math.inf
        return self.full.log_total - (self.null.log_total if self.null else 0.0)


def weigh(model: Model, accuracy: Accuracy, exact: bool = False) -> Evidence:
    """Integrate over g. `exact` takes the slower way that near-perfect fits need."""
    problem = model.problem
    method = _Sieve(model) if isinstance(model.smooth, SievePrior) else _Series(model, exact)
    # The likelihood's slope in log g is at most half the number of columns.
    middle = math.log(model.smooth.scale**2 / 2)
    low, high = (
        middle - math.log(len(model.groups) / 2 + 1) - 4,
        max(middle, 0) + (64 if exact else 46),
    )

    def integral(axes: int, linear: bool) -> Integral:
        likelihood = method.likelihood(axes, linear)

        def log_f(nodes: Array) -> Array:
            return (
                likelihood(nodes) + log_density_of_log_g(model.smooth, nodes).sum(axis=1)[:, None]
            )

        last = lattice.SPARSE_STEP if isinstance(method, _Sieve) else accuracy.step
        return lattice.integrate(
            log_f, low, high, [lattice.SPARSE_STEP] * (axes - 1) + [last], accuracy
        )

    full = integral(bool(problem.shared) + bool(problem.tested), True)
    null = integral(1, False) if problem.shared else None
    doubt = 0.0
    for part in filter(None, (full, null)):
        share = np.exp(part.log_share).sum(axis=1)
        nodes, share = part.nodes[share > 1e-12], share[share > 1e-12]
        errors = np.minimum(method.doubt(nodes), 1.0) * (problem.fit.n - problem.fit.k_null) / 2
        doubt += math.inf if share[nodes.max(axis=1) > high - 1].sum() > 1e-6 else share @ errors
    return Evidence(model, full, null, doubt)


class _Series:
    """One eigendecomposition serves every g of a group. A second group needs one for each."""

    def __init__(self, model: Model, exact: bool) -> None:
        self.model, self.exact = model, exact
        self.size = len(model.problem.fit.tested) + 1
        smooth = model.root.smooth[model.problem.fit.k_null :]
        split = int(np.count_nonzero(model.groups == 0))
        others = np.hstack([smooth[:, split:], np.eye(len(smooth), self.size)])
        self.outer = Spectrum(smooth[:, :split], others, model.root.blur, exact)
        self.inner: dict[float, tuple[float, Spectrum]] = {}

    def likelihood(self, axes: int, linear: bool) -> Callable[[Array], Array]:
        def one_group(nodes: Array) -> Array:
            whitened = self.outer.whiten(np.exp(nodes[:, 0]), self.size)
            return self.model.log_likelihood(*whitened, linear)[:, None]

        def two_groups(nodes: Array) -> Array:
            log_det, grams = np.empty(len(nodes)), np.empty((len(nodes), self.size, self.size))
            for t in np.unique(nodes[:, 0]):
                rows = nodes[:, 0] == t
                outer_log_det, spectrum = self._given(t)
                log_det[rows], grams[rows] = spectrum.whiten(np.exp(nodes[rows, 1]), self.size)
                log_det[rows] += outer_log_det
            return self.model.log_likelihood(log_det, grams, linear)[:, None]

        return one_group if axes == 1 else two_groups

    def doubt(self, nodes: Array) -> Array:
        doubt = self.outer.doubt(np.exp(nodes[:, 0]))
        for t in np.unique(nodes[:, 0]) if nodes.shape[1] > 1 else ():
            rows = nodes[:, 0] == t
            doubt[rows] += self._given(t)[1].doubt(np.exp(nodes[rows, 1]))
        return doubt

    def _given(self, t: float) -> tuple[float, Spectrum]:
        key = round(t, 9)
        if key not in self.inner:
            grown = math.exp(t) * self.outer.values
            rest = compressed(self.outer.others / np.sqrt(1 + grown)[:, None])
            spectrum = Spectrum(
                rest[:, : -self.size], rest[:, -self.size :], self.model.root.blur, self.exact
            )
            self.inner[key] = float(np.log1p(grown).sum()), spectrum
        return self.inner[key]


class _Sieve:
    """One triangular factor at each node serves every K. The last K stands for all beyond it."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.log_prior = sieve_log_prior(model)

    def likelihood(self, axes: int, linear: bool) -> Callable[[Array], Array]:
        model = self.model
        used = model.groups[model.by_radius] < axes
        ridge = model.ridge(model.by_radius[used])
        stops = np.cumsum(used)[model.stops - 1]

        def every_truncation(nodes: Array) -> Array:
            diagonals, grams = [], []
            for node in nodes:
                factor = ridge.factor(node)
                diagonals.append(factor.diagonal()[ridge.kept : ridge.kept + stops[-1]].copy())
                grams.append(ridge.remaining(factor, stops))
            log_det = np.cumsum(np.log(np.square(diagonals)) + nodes[:, ridge.groups], axis=1)
            return self.log_prior + model.log_likelihood(
                log_det[:, stops - 1], np.array(grams), linear
            )

        return every_truncation

    def doubt(self, nodes: Array) -> Array:
        top = np.square(self.model.root.smooth[self.model.problem.fit.k_null :]).sum()
        return np.exp(nodes.max(axis=1)) * top * (self.model.root.blur + _EPS**2)


def sieve_log_prior(model: Model) -> Array:
    """The log prior probability of each K, the last with all that lie beyond it."""
    assert isinstance(model.smooth, SievePrior)
    log_pmf, beyond = truncation_log_pmf(model.smooth.truncation, model.terms)
    log_pmf[-1] = np.logaddexp(log_pmf[-1], beyond)
    return log_pmf
