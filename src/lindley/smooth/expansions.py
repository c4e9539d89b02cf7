"""The columns that stand for a smooth term: its basis functions, times their prior SDs."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np
from scipy.linalg import lapack, solve_triangular

from lindley.checks import Array
from lindley.parallel import spans
from lindley.smooth.bases import Cosine, Haar, Legendre, Pieces, as_basis, cell_sums
from lindley.smooth.priors import SmoothPrior
from lindley.smooth.terms import SmoothTerm

# An eigendecomposition of this order takes several seconds.
MOST_COLUMNS = 4096
# The most values in a matrix of basis functions at every distinct point.
MOST_VALUES = 1 << 25


def column_count(term: SmoothTerm, length: int) -> float:
    """At least as many columns as a series of this length has."""
    q = len(term.u)
    ball = math.pi ** (q / 2) / math.gamma(q / 2 + 1) / 2**q
    return length if q == 1 else ball * (length + 0.8 * math.sqrt(q)) ** q


def expand(
    term: SmoothTerm, prior: SmoothPrior, length: int, collapsible: bool, infinite: bool
) -> Truncated | Collapsed | None:
    """The narrowest set of columns for the series up to `length`, or None if that is too large."""
    count = column_count(term, length)
    # In closed form, a column per point is exact, and worth having at a few times the width.
    closed = infinite and len(term.u) == 1 and isinstance(as_basis(prior.basis), Cosine | Haar)
    if closed and term.n_distinct <= min(2 * length if length > 64 else 64, MOST_COLUMNS):
        return Collapsed(Truncated(term, prior, 1), infinite, closed)
    if collapsible and count > term.n_distinct:
        points = len(term.distinct[0][0])
        if count > points:
            fits = points <= MOST_COLUMNS and points * count <= MOST_VALUES
            return Collapsed(Truncated(term, prior, length), infinite, False) if fits else None
    return Truncated(term, prior, length) if count <= MOST_COLUMNS else None


class Truncated:
    """A column for each multi-index k with 0 < ‖k‖ ≤ length, in the order of ‖k‖."""

    def __init__(self, term: SmoothTerm, prior: SmoothPrior, length: int) -> None:
        self.term, self.length, self.basis = term, length, as_basis(prior.basis)
        self.smoothness, q = prior.smoothness, len(term.u)
        indices = np.indices((length + 1,) * q).reshape(q, -1)
        radius = np.sqrt(np.square(indices).sum(axis=0))
        order = np.argsort(radius, kind="stable")[1 : np.count_nonzero(radius <= length)]
        self.indices, self.radius = indices[:, order], radius[order]
        frequencies = np.r_[0.0, self.basis.frequencies(length)][self.indices]
        self.sd = np.square(frequencies).sum(axis=0) ** (-(prior.smoothness + q / 2) / 2)
        self.width = len(self.sd)

    def at(self, u: Sequence[Array]) -> tuple[Array, Array | float]:
        """The columns at some points, and the variance of what they leave out there."""
        if len(u) == 1:
            columns = self.basis.design(u[0], self.length)
            return np.multiply(columns, self.sd, out=columns), 0.0
        product = self.sd[:, None]
        for values, indices in zip(u, self.indices):
            product = product * self._with_constant(values, self.length)[indices]
        return product.T, 0.0

    def rows(self, span: slice) -> Array:
        return self.at([u[span] for u in self.term.u])[0]

    def total(self, span: slice, coefficients: Array) -> Array:
        if len(self.term.u) == 1:
            return self.basis.total(self.term.u[0][span], coefficients * self.sd)
        grid = np.zeros((self.length + 1,) * len(self.indices))
        grid[tuple(self.indices)] = coefficients * self.sd
        first, *others = (self._with_constant(u[span], self.length) for u in self.term.u)
        total = grid @ others.pop()
        for factor in (*reversed(others), first):
            total = (total * factor).sum(axis=-2)
        return total

    def surface_sums(
        self, pieces: Iterable[tuple[slice, Array]], width: int
    ) -> tuple[Array, Array]:
        """`Basis.sums` for a cosine surface in two inputs, without laying out its columns."""
        size = self.length + 1
        sums, cross = np.zeros((2 * size - 1,) * 2), np.zeros((width, size, size))
        for span, values in pieces:
            left, right = (self._with_constant(u[span], 2 * self.length) for u in self.term.u)
            sums += (left * values[0]) @ right.T
            cross += (left[:size] * values[:, None]) @ right[:size].T
        # ξ_a ξ_b is a multiple of ξ_|a - b| plus one of ξ_(a + b), in each input.
        norm = np.where(np.arange(2 * size - 1), math.sqrt(2), 1.0)
        sums /= np.outer(norm, norm)
        k = np.arange(size)
        pairs, scale = (np.abs(k[:, None] - k), k[:, None] + k), np.outer(norm[k], norm[k]) / 2
        for _ in range(2):
            sums = np.moveaxis((sums[pairs[0]] + sums[pairs[1]]), (0, 1), (-2, -1)) * scale
        a, b = self.indices
        gram = sums[a[:, None], a, b[:, None], b] * np.outer(self.sd, self.sd)
        return gram, (cross[:, a, b] * self.sd).T

    def _with_constant(self, u: Array, length: int) -> Array:
        """A row for each of ξ_0 = 1, ξ_1 and so on."""
        return np.vstack([np.ones(len(u)), self.basis.design(u, length).T])

    def tail_square(self) -> float:
        """The sum of the squared variances beyond the last column, from the last octave's."""
        ratio = 2 ** (4 * self.smoothness + len(self.term.u))
        return float(np.sum(self.sd[self.radius > self.length / 2] ** 4)) / (ratio - 1)


class Collapsed:
    """A series that has more terms than the data have distinct points, as a column per point.

    The columns are a root of the prior covariance there. That of an infinite series is `closed` in
    form for some bases. For the others, the terms beyond the last are all but independent from
    point to point, so they join its diagonal.
    """

    def __init__(self, series: Truncated, infinite: bool, closed: bool) -> None:
        self.series, self.term, self.infinite, self.closed = series, series.term, infinite, closed
        self.points, self.cells = self.term.distinct
        root, self.pivots = gram_root(self._covariance(self.points, self.points)[0])
        self.table, self.width = root.T, len(root)
        self.radius = np.zeros(self.width)

    def at(self, u: Sequence[Array]) -> tuple[Array, Array | float]:
        covariance, variance = self._covariance(u, [values[self.pivots] for values in self.points])
        rows = solve_triangular(self.table[self.pivots], covariance.T, lower=True).T
        return rows, np.maximum(variance - np.square(rows).sum(axis=1), 0.0)

    def rows(self, span: slice) -> Array:
        return self.table[self.cells[span]]

    def total(self, span: slice, coefficients: Array) -> Array:
        return (self.table @ coefficients)[self.cells[span]]

    def sums(self, pieces: Pieces, width: int) -> tuple[Array, Array]:
        return cell_sums(pieces, width, self.table)

    def _covariance(self, u: Sequence[Array], v: Sequence[Array]) -> tuple[Array, Array]:
        """The prior covariance of two sets of points, and the variance at the first."""
        series, smoothness = self.series, self.series.smoothness
        if self.closed:
            assert isinstance(series.basis, Cosine | Haar)
            whole = series.basis.covariance
            blocks = [whole(u[0][span, None], v[0], smoothness) for span in spans(len(u[0]), 128)]
            return np.concatenate(blocks), whole(u[0], u[0], smoothness)
        columns = series.at(u)[0]
        octave = columns[:, np.searchsorted(series.radius, series.length / 2, "right") :]
        # An octave has 4^τ times the variance of the next; half that at Legendre's two ends.
        ratio = np.full(len(columns), 4.0**smoothness)
        for values in u if self.infinite and isinstance(series.basis, Legendre) else ():
            ratio[(values == 0) | (values > 1 - 1e-14)] = 4.0**smoothness / 2
        tail = np.einsum("ij,ij->i", octave, octave) / (ratio - 1) * self.infinite
        same = np.all([a[:, None] == b for a, b in zip(u, v)], axis=0)
        covariance = columns @ (columns if u is v else series.at(v)[0]).T + same * tail[:, None]
        return covariance, np.einsum("ij,ij->i", columns, columns) + tail


Expansion = Truncated | Collapsed


def gram_root(gram: Array, scale: Array | None = None) -> tuple[Array, Array]:
    """A matrix with as many rows as the rank, whose Gram matrix this is, and its pivot columns.

    `scale` is the size that each column's rounding is relative to.
    """
    scale = np.sqrt(np.maximum(np.diag(gram) if scale is None else scale, 1e-300))
    upper, order, rank, _ = lapack.dpstrf(gram / scale / scale[:, None], tol=4e-15)
    root = np.empty((rank, len(gram)))
    root[:, order - 1] = np.triu(upper[:rank])
    return root * scale, order[:rank] - 1
