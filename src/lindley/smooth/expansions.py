"""The columns that stand for a smooth term: its basis functions, times their prior SDs."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np
from scipy import fft
from scipy.linalg import helmert, lapack, solve_triangular

from lindley._kernels import splines
from lindley.checks import Array
from lindley.parallel import spans
from lindley.smooth.bases import Cosine, Haar, Legendre, Pieces, as_basis, cell_sums
from lindley.smooth.priors import SmoothPrior, fixed_length
from lindley.smooth.terms import SmoothTerm

# An eigendecomposition of this order takes several seconds.
MOST_COLUMNS = 4096
# The most values in a matrix of basis functions at every distinct point.
MOST_VALUES = 1 << 25


def orthant_volume(inputs: int) -> float:
    """That of the part of the unit ball in which no coordinate is negative."""
    return math.pi ** (inputs / 2) / math.gamma(inputs / 2 + 1) / 2**inputs


def column_count(term: SmoothTerm, length: int) -> float:
    """At least as many columns as a series of this length has."""
    q = len(term.u)
    return length if q == 1 else orthant_volume(q) * (length + 0.8 * math.sqrt(q)) ** q


def width_of(term: SmoothTerm, prior: SmoothPrior, length: int) -> float:
    """About how many columns `expand` gives an infinite series."""
    width = term.n_distinct if _is_closed(term, prior, length) else column_count(term, length)
    points = term.n_distinct if len(term.u) == 1 else len(term.u[0])
    return min(width, points) * (1 if term.by is None else len(term.by.levels) - 1)


def _is_closed(term: SmoothTerm, prior: SmoothPrior, length: int) -> bool:
    """In closed form, a column per point is exact, and worth having at up to twice the width."""
    has_form = len(term.u) == 1 and isinstance(as_basis(prior.basis), Cosine | Haar)
    return has_form and term.n_distinct <= min(2 * length if length > 64 else length, MOST_COLUMNS)


def expand(
    term: SmoothTerm, prior: SmoothPrior, length: int, collapsible: bool, infinite: bool
) -> Expansion | None:
    """The narrowest set of columns for the series up to `length`, or None if that is too large."""
    curve = _expand_curve(term, prior, length, collapsible, infinite)
    if curve is None or term.by is None:
        return curve
    return ByGroups(curve) if curve.width * (len(term.by.levels) - 1) <= MOST_COLUMNS else None


def _expand_curve(
    term: SmoothTerm, prior: SmoothPrior, length: int, collapsible: bool, infinite: bool
) -> Truncated | Collapsed | None:
    count = column_count(term, length)
    if infinite and _is_closed(term, prior, length):
        return Collapsed(Truncated(term, prior, 1), infinite, True)
    if collapsible and count > term.n_distinct:
        points = len(term.distinct[0][0])
        if count > points:
            fits = points <= MOST_COLUMNS and points * count <= MOST_VALUES
            return Collapsed(Truncated(term, prior, length), infinite, False) if fits else None
    return Truncated(term, prior, length) if count <= MOST_COLUMNS else None


def cosines_as_splines(cells: int, coefficients: Array) -> Array:
    """The cubic splines that meet some sums of cosines on a grid, as (splines, sums).

    `coefficients` is (terms, sums). With two cells or more to a term, that changes the last term
    by 1% and the k-th by less than (k / cells)⁴, which is far less than stopping the series does.
    """
    padded = np.zeros((cells + 1, coefficients.shape[1]))
    padded[1 : len(coefficients) + 1] = coefficients * _spline_gain(cells, len(coefficients))
    inside = fft.dct(padded, 1, axis=0, overwrite_x=True)
    return np.concatenate([inside[1:2], inside, inside[-2:-1]])


def splines_to_cosines(sums: Array, length: int) -> Array:
    """The transpose of `cosines_as_splines`: sums over each spline become sums over each cosine."""
    folded = sums[1:-1].copy()
    folded[1] += sums[0]
    folded[-2] += sums[-1]
    folded[[0, -1]] *= 2
    waves = fft.dct(folded, 1, axis=0, overwrite_x=True)[1 : length + 1]
    return waves * _spline_gain(len(sums) - 3, length)


def _spline_gain(cells: int, length: int) -> Array:
    # At a knot the three B-splines are 1/6, 2/3 and 1/6, which scales a wave by (2 + cos ω) / 3.
    turns = np.pi / cells * np.arange(1, length + 1)[:, None]
    return math.sqrt(0.5) * 3 / (2 + np.cos(turns))


@lru_cache(maxsize=64)
def _multi_indices(length: int, inputs: int) -> tuple[Array, Array]:
    """Each k with 0 < ‖k‖ ≤ length as a column, in the order of ‖k‖; and those radii."""
    indices = np.indices((length + 1,) * inputs).reshape(inputs, -1)
    radius = np.sqrt(np.square(indices).sum(axis=0))
    order = np.argsort(radius, kind="stable")[1 : np.count_nonzero(radius <= length)]
    return indices[:, order], radius[order]


class Truncated:
    """A column for each multi-index k with 0 < ‖k‖ ≤ length, in the order of ‖k‖."""

    def __init__(self, term: SmoothTerm, prior: SmoothPrior, length: int) -> None:
        self.term, self.length, self.basis = term, length, as_basis(prior.basis)
        self.smoothness, q = prior.smoothness, len(term.u)
        # Whether cubic splines may stand in for the columns: see `cosines_as_splines`.
        self.is_like_splines = q == 1 and isinstance(self.basis, Cosine) and not fixed_length(prior)
        self.indices, self.radius = _multi_indices(length, q)
        frequencies = np.r_[0.0, self.basis.frequencies(length)][self.indices]
        self.sd = np.square(frequencies).sum(axis=0) ** (-(prior.smoothness + q / 2) / 2)
        self.width, self.is_whole, self.last_variance = len(self.sd), False, self.sd[-1] ** 2
        # How many values `total` holds for each row.
        self.breadth = length ** (q - 1)

    def width_at(self, length: float) -> int:
        """The number of first columns that make a shorter series."""
        return int(np.searchsorted(self.radius, length, "right"))

    def at(self, u: Sequence[Array]) -> tuple[Array, Array | float]:
        """The columns at some points, and the variance of what they leave out there."""
        if len(u) == 1:
            columns = self.basis.design(u[0], self.length)
            return np.multiply(columns, self.sd, out=columns), 0.0
        product = self._with_constant(u[0], self.length)[self.indices[0]]
        product *= self.sd[:, None]
        for values, indices in zip(u[1:], self.indices[1:]):
            product *= self._with_constant(values, self.length)[indices]
        return product.T, 0.0

    def rows(self, span: slice | Array) -> Array:
        return self.at([u[span] for u in self.term.u])[0]

    def total(self, span: slice | Array, coefficients: Array) -> Array:
        if len(self.term.u) == 1:
            u = self.term.u[0][span]
            if self.is_like_splines and len(u) > 16 * self.length:
                spline = cosines_as_splines(4 * self.length, (coefficients * self.sd)[:, None])
                return splines.total(u, spline[:, 0])
            return self.basis.total(u, coefficients * self.sd)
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
        """A cosine surface's sums of weight ξ_a ξ_b to twice its length, and of values ξ_a ξ_b."""
        size = self.length + 1
        sums, cross = np.zeros((2 * size - 1,) * 2), np.zeros((width, size, size))
        for span, values in pieces:
            left, right = (self._with_constant(u[span], 2 * self.length) for u in self.term.u)
            sums += (left * values[0]) @ right.T
            for own, row in zip(cross[1:], values[1:]):
                own += (left[:size] * row) @ right[:size].T
        cross[0] = sums[:size, :size]
        return sums, cross

    def surface_products(self, sums: Array, cross: Array) -> tuple[Array, Array]:
        """`Basis.sums` for its columns, from the `surface_sums` of a surface at least as long."""
        # ξ_a ξ_b is a multiple of ξ_|a - b| plus one of ξ_(a + b), in each input.
        norm = np.where(np.arange(len(sums)), math.sqrt(2), 1.0)
        sums = sums / np.outer(norm, norm)
        k, (a, b) = np.arange(self.length + 1), self.indices
        by_first = sums[np.abs(k[:, None] - k)] + sums[k[:, None] + k]
        rows = (a[:, None] * len(k) + a) * len(sums)
        gram = by_first.take(rows + np.abs(b[:, None] - b)) + by_first.take(rows + (b[:, None] + b))
        scale = self.sd * norm[a] * norm[b] / 2
        return gram * scale * scale[:, None], (cross[:, a, b] * self.sd).T

    def _with_constant(self, u: Array, length: int) -> Array:
        """A row for each of ξ_0 = 1, ξ_1 and so on."""
        return np.vstack([np.ones(len(u)), self.basis.design(u, length).T])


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
        self.radius, self.is_whole, self.breadth = np.zeros(self.width), closed, 1
        self.last_variance = series.last_variance

    def width_at(self, length: float) -> int:
        """None of its columns make a shorter series."""
        return 0

    def at(self, u: Sequence[Array]) -> tuple[Array, Array | float]:
        covariance, variance = self._covariance(u, [values[self.pivots] for values in self.points])
        rows = solve_triangular(self.table[self.pivots], covariance.T, lower=True).T
        return rows, np.maximum(variance - np.square(rows).sum(axis=1), 0.0)

    def rows(self, span: slice | Array) -> Array:
        return self.table[self.cells[span]]

    def total(self, span: slice | Array, coefficients: Array) -> Array:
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
        if u is v:
            covariance = columns @ columns.T
            np.einsum("ii->i", covariance)[:] += tail
        else:
            same = np.all([a[:, None] == b for a, b in zip(u, v)], axis=0)
            covariance = columns @ series.at(v)[0].T + same * tail[:, None]
        return covariance, np.einsum("ij,ij->i", columns, columns) + tail


class ByGroups:
    """A `curve`'s columns, each times every one of some orthonormal contrasts among the groups."""

    def __init__(self, curve: Truncated | Collapsed) -> None:
        assert curve.term.by is not None
        self.curve, self.term, self.codes = curve, curve.term, curve.term.by.codes
        self.contrasts = helmert(len(curve.term.by.levels)).T
        self.is_whole, self.copies = curve.is_whole, self.contrasts.shape[1]
        self.width, self.radius = curve.width * self.copies, np.repeat(curve.radius, self.copies)
        # A contrast's squares average 1 / groups over the rows.
        self.last_variance, self.breadth = curve.last_variance / (self.copies + 1), curve.breadth

    def width_at(self, length: float) -> int:
        return self.curve.width_at(length) * self.copies

    def at(self, u: Sequence[Array]) -> tuple[Array, Array | float]:
        """Here the groups' codes follow the positions."""
        columns, omitted = self.curve.at(u[:-1])
        return self._times_contrasts(columns, u[-1]), omitted * self.copies / (self.copies + 1)

    def rows(self, span: slice | Array) -> Array:
        return self._times_contrasts(self.curve.rows(span), self.codes[span])

    def total(self, span: slice, coefficients: Array) -> Array:
        by_group = self.contrasts @ coefficients.reshape(-1, self.copies).T
        codes, first = self.codes[span], span.indices(len(self.codes))[0]
        total = np.empty(len(codes))
        for group, own in enumerate(by_group):
            rows = np.flatnonzero(codes == group)
            total[rows] = self.curve.total(first + rows, own)
        return total

    def _times_contrasts(self, columns: Array, codes: Array) -> Array:
        return (columns.T[:, None] * self.contrasts.T[:, codes]).reshape(self.width, -1).T


Expansion = Truncated | Collapsed | ByGroups


def gram_root(gram: Array, scale: Array | None = None) -> tuple[Array, Array]:
    """A matrix with as many rows as the rank, whose Gram matrix this is, and its pivot columns.

    `scale` is the size that each column's rounding is relative to.
    """
    scale = np.sqrt(np.maximum(np.diag(gram) if scale is None else scale, 1e-300))
    upper, order, rank, _ = lapack.dpstrf(gram / scale / scale[:, None], tol=4e-15)
    root = np.empty((rank, len(gram)))
    root[:, order - 1] = np.triu(upper[:rank])
    return root * scale, order[:rank] - 1
