"""A model's smooth columns as a ridge regression, in which each term has a variance g of its own.

Let Z_j hold term j's columns, X the tested linear ones and e the outcome, all with the kept columns
projected out. The smooths whiten X and e by V = I + Σ g_j Z_j Z_j'. A node holds every log g.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from lindley._kernels.profiles import profile
from lindley.checks import Array, NoAnswer

EPS = 2.0**-52
# Beyond this many columns, LAPACK's blocked reduction is up to twice as fast as the kernel's.
_WIDE = 300


class LostInRounding(NoAnswer):
    def __init__(
        self, message: str = "what a smooth leaves is lost in rounding", status: str = "exact fit"
    ) -> None:
        super().__init__(message, status)


class Whitened(NamedTuple):
    """log |V| and log |X'V⁻¹X|; and e'V⁻¹e in two parts, along X and beyond it."""

    log_det: Array
    tested_log_det: Array
    explained: Array
    rss: Array

    @classmethod
    def of(cls, log_det: Array, roots: Array, along: Array) -> Whitened:
        """From the upper triangular roots of the whitened last columns of a ridge."""
        squares = np.square(roots @ along)
        pivots = np.square(np.einsum("...ii->...i", roots)[..., :-1])
        return cls(log_det, np.log(pivots).sum(-1), squares[..., :-1].sum(-1), squares[..., -1])


class Ridge:
    """The Gram matrix of the smooth columns, and of some last columns that are orthonormal.

    Those span X and then e, which has length 1 and the coordinates `along`. `axes` has each smooth
    column's place in a node, and `sizes` each term's sum of squares before anything was projected
    out, to which rounding is relative.
    """

    def __init__(self, gram: Array, axes: Array, along: Array, sizes: Array) -> None:
        self.gram, self.axes, self.along, self.sizes = gram, axes, along, sizes
        self.columns = [np.flatnonzero(axes == axis) for axis in range(len(sizes))]
        self.last = np.arange(len(axes), len(axes) + len(along))
        self._reordered: dict[int, Array] = {}

    @property
    def work(self) -> float:
        """The operations in one `root`, with an allowance for calling it."""
        return (len(self.axes) + len(self.last)) ** 3 / 3 + 6e5

    def highest(self, axis: int) -> float:
        """The log g beyond which the prior is lost beside the data."""
        return math.log(1e12 / self.sizes[axis])

    def take(self, columns: Array) -> Ridge:
        """The ridge of some smooth columns, in that order."""
        used, axes = np.unique(self.axes[columns], return_inverse=True)
        return self._part(np.concatenate([columns, self.last]), axes, self.sizes[used])

    def _part(self, order: Array, axes: Array, sizes: Array) -> Ridge:
        return Ridge(self.gram.take(order, 0).take(order, 1), axes, self.along, sizes)

    def root(self, node: Array) -> Array:
        """The upper triangular root of the Gram matrix with 1 / g added for each smooth column."""
        added = np.concatenate([np.exp(-node)[self.axes], np.full(len(self.last), 4 * EPS)])
        return _cholesky(self.gram, added)

    def whitened(self, nodes: Array) -> Whitened:
        width, size = len(self.axes), len(self.last)
        diagonals, roots = np.empty((len(nodes), width)), np.empty((len(nodes), size, size))
        for place, node in enumerate(nodes):
            root = self.root(node)
            diagonals[place], roots[place] = root.diagonal()[:width], root[width:, width:]
        log_det = (np.log(np.square(diagonals)) + nodes[:, self.axes]).sum(axis=1)
        return Whitened.of(log_det, roots, self.along)

    def given_others(self, axis: int, nodes: Array) -> tuple[Array, Array]:
        """At each node, log |V| for the other terms, and what their V leaves of one term's problem.

        That is the Gram matrix of its own columns and the last ones, as `profile` takes it.
        """
        if len(self.columns) == 1:
            return np.zeros(1), self.gram[None]
        others = np.flatnonzero(self.axes != axis)
        if axis not in self._reordered:
            order = np.concatenate([others, self.columns[axis], self.last])
            self._reordered[axis] = self.gram.take(order, 0).take(order, 1)
        gram, head, logs = self._reordered[axis], len(others), nodes[:, self.axes[others]]
        # The rest may be singular, so its diagonal is raised for the factorisation.
        raised = np.abs(gram.diagonal()[head:]) + 1e-12 * self.sizes[axis]
        diagonals, rest = np.empty_like(logs), np.empty((len(nodes), len(raised), len(raised)))
        for place, precisions in enumerate(np.exp(-logs)):
            root = _cholesky(gram, np.concatenate([precisions, raised]))
            diagonals[place], corner = root.diagonal()[:head], root[head:, head:].copy()
            np.matmul(corner.T, corner, out=rest[place])
        np.einsum("nii->ni", rest)[:] -= raised
        return (np.log(np.square(diagonals)) + logs).sum(axis=1), rest

    def each_given_others(self, node: Array) -> list[Array]:
        """The Gram matrices of `given_others`, for every term at one node."""
        if len(self.columns) <= 2:
            return [self.given_others(axis, node[None])[1] for axis in range(len(self.columns))]
        inverse = inverted(self.root(node))
        return [
            given_the_rest(inverse[own], inverse[self.last], math.exp(-t))[None]
            for own, t in zip(self.columns, node)
        ]

    def profile(self, problems: Array, width: int, g: Array) -> Whitened:
        """For some of one term's problems and each g, with the first `width` of its columns."""
        return whitened_along(problems, width, self.along, g)

    def rounding_effect(self, axis: int, problem: Array, g: Array, df: int, rss: Array) -> Array:
        """For each g, how far rounding could move the log likelihood."""
        return 4 * EPS * (math.sqrt(len(self.columns[axis])) * self.sizes[axis] * g + df / rss)


class ExactRidge(Ridge):
    """The same from a `matrix` that has this Gram matrix, for fits too close for squares."""

    def __init__(self, matrix: Array, axes: Array, along: Array, sizes: Array) -> None:
        super().__init__(np.empty((0, 0)), axes, along, sizes)
        self.matrix = compressed(matrix)

    def highest(self, axis: int) -> float:
        return 64.0

    def _part(self, order: Array, axes: Array, sizes: Array) -> Ridge:
        return ExactRidge(self.matrix[:, order], axes, self.along, sizes)

    @cached_property
    def _triangle(self) -> Array:
        return _square_root(self.matrix)

    def root(self, node: Array) -> Array:
        return _with_prior(self._triangle, np.exp(-node / 2)[self.axes])

    def given_others(self, axis: int, nodes: Array) -> tuple[Array, Array]:
        """Here a term's problem is a root, not a Gram matrix."""
        if len(self.columns) == 1:
            return np.zeros(1), self.matrix[None]
        others = np.flatnonzero(self.axes != axis)
        if axis not in self._reordered:
            order = np.concatenate([others, self.columns[axis], self.last])
            self._reordered[axis] = _square_root(self.matrix[:, order])
        head, logs, log_det, rest = len(others), nodes[:, self.axes[others]], [], []
        for own in logs:
            root = _with_prior(self._reordered[axis], np.exp(-own / 2))
            log_det.append(np.log(np.square(root.diagonal()[:head])).sum() + own.sum())
            rest.append(root[head:, head:])
        return np.array(log_det), np.array(rest)

    def each_given_others(self, node: Array) -> list[Array]:
        return [self.given_others(axis, node[None])[1] for axis in range(len(self.columns))]

    def profile(self, problems: Array, width: int, g: Array) -> Whitened:
        parts = [
            _Spectrum(root, width, len(self.last)).whitened(g, self.along) for root in problems
        ]
        return Whitened(*np.stack(parts, axis=1))

    def rounding_effect(self, axis: int, problem: Array, g: Array, df: int, rss: Array) -> Array:
        spectrum = _Spectrum(problem[0], len(self.columns[axis]), len(self.last))
        return np.minimum(spectrum.rounding_effect(g), 1.0) * df / 2


class _Spectrum:
    """The last columns in the singular vectors of Z, where whitening only rescales their rows."""

    def __init__(self, root: Array, width: int, size: int) -> None:
        vectors, singular, _ = np.linalg.svd(root[:, :width])
        self.values = np.r_[singular**2, np.zeros(len(root) - len(singular))]
        top = self.values[0]
        self.error = 4 * EPS * np.sqrt(self.values * top) + (8 * EPS) ** 2 * top
        self.values[self.values <= 2 * self.error] = 0.0
        self.last = vectors.T @ root[:, -size:]

    def whitened(self, g: Array, along: Array) -> Whitened:
        grown = g[:, None] * self.values
        roots = np.array([_square_root(self.last / np.sqrt(1 + row)[:, None]) for row in grown])
        return Whitened.of(np.log1p(grown).sum(axis=1), roots, along)

    def rounding_effect(self, g: Array) -> Array:
        """For each g, the share of e's sum of squares that the values' rounding could move."""
        shrink = 1 / (1 + g[:, None] * self.values)
        squares = shrink * self.last[:, -1] ** 2
        return g * ((squares * shrink) @ self.error) / np.maximum(squares.sum(axis=1), 1e-300)


def remaining_roots(root: Array, stops: Array, size: int) -> Array:
    """The roots of a root's last `size` columns, with only the first `stops` before them."""
    rows = root[stops[0] :, -size:]
    grams = np.cumsum((rows[:, :, None] * rows[:, None, :])[::-1], axis=0)[::-1][stops - stops[0]]
    if size == 1:
        return np.sqrt(grams)
    return np.linalg.cholesky(grams * (1 + 4 * size * EPS * np.eye(size))).swapaxes(1, 2)


def inverted(root: Array) -> Array:
    """R⁻¹, whose rows have the products (R'R)⁻¹. It may overwrite R."""
    return lapack.dtrtri(root.T, lower=True, overwrite_c=True)[0].T


def given_the_rest(own: Array, last: Array, precision: float) -> Array:
    """The Gram matrix that a term and some last columns keep, from their rows of R⁻¹.

    It is the inverse of their block of (R'R)⁻¹, less the term's prior `precision`. Only its upper
    triangle is filled in.
    """
    block = blas.dsyrk(1.0, np.concatenate([own, last]).T, trans=True, lower=True)
    root, failed = lapack.dpotrf(block, lower=True, overwrite_a=True, clean=False)
    if failed:
        raise LostInRounding
    gram = lapack.dpotri(root, lower=True, overwrite_c=True)[0].T
    gram.reshape(-1)[: len(own) * (len(gram) + 1) : len(gram) + 1] -= precision
    return gram


def whitened_along(grams: Array, width: int, along: Array, g: Array) -> Whitened:
    """For each Gram matrix and each g, the last columns whitened by the first `width`."""
    if width <= _WIDE:
        return Whitened(*profile(grams, width, along, g))
    reduced = np.array([_tridiagonal(gram, width, len(along)) for gram in grams])
    return Whitened(*profile(reduced, width, along, g, is_tridiagonal=True))


def _tridiagonal(gram: Array, width: int, size: int) -> Array:
    """The Gram matrix of ZQ and the last `size` columns, with Q such that Q'Z'ZQ is tridiagonal."""
    reflectors, diagonal, beside, tau, _ = lapack.dsytrd(
        gram[:width, :width].T, lower=True, lwork=64 * width
    )
    reduced, places = np.zeros((width + size,) * 2), np.arange(width)
    reduced[places, places], reduced[places[:-1], places[1:]] = diagonal, beside
    reduced[0, width:], reduced[width:, width:] = gram[0, -size:], gram[-size:, -size:]
    reduced[1:width, width:] = lapack.dormqr(
        "L", "T", reflectors[1:, :-1], tau, gram[1:width, -size:], size
    )[0]
    return reduced


def _cholesky(gram: Array, added: Array) -> Array:
    matrix = gram.copy()
    matrix.reshape(-1)[:: len(matrix) + 1] += added
    # OpenBLAS is faster on the lower triangle.
    lower, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
    if failed:
        raise LostInRounding
    return lower.T


def _with_prior(triangle: Array, diagonal: Array) -> Array:
    """The root of a triangle with a row added for each of its first columns."""
    count = len(diagonal)
    if not count:
        return triangle
    prior = np.zeros((count, len(triangle)), order="F")
    prior[np.arange(count), np.arange(count)] = diagonal
    block = min(8 if count < 100 else 32, len(triangle))
    return lapack.dtpqrt(count, block, triangle, prior, overwrite_b=True)[0]


def _square_root(matrix: Array) -> Array:
    """The square upper triangle whose columns have the same inner products."""
    width = matrix.shape[1]
    triangle = np.zeros((width, width), order="F")
    upper = np.triu(lapack.dgeqrt(min(16, *matrix.shape), matrix)[0][:width])
    triangle[: len(upper)] = upper
    return triangle


def compressed(matrix: Array) -> Array:
    """A matrix whose columns have the same inner products, with no more rows than columns."""
    return matrix if len(matrix) <= matrix.shape[1] else _square_root(matrix)
