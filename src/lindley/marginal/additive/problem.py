"""A test with smooth terms, and the passes over its rows that reduce it to a small matrix."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from lindley.checks import Array
from lindley.linear.nested import NestedFit, constant_first, fit_nested, outside
from lindley.linear.root import CONSTANT, Root
from lindley.parallel import spans
from lindley.priors import Prior
from lindley.smooth.bases import Basis, Cosine
from lindley.smooth.expansions import MOST_VALUES, Collapsed, Expansion, Truncated, gram_root
from lindley.smooth.terms import SmoothTerm

# Up to this many values, the basis is laid out whole and factorised, which is the most accurate.
_SMALL = 1 << 17
_CHUNK = 1 << 14
# Results read the rows again on request. Up to this many values they do so from a copy.
_OWNED = 1 << 18


class Projection(NamedTuple):
    """The smooth columns in an orthonormal basis that starts with the linear columns and y.

    `linear` is the triangle of the kept and tested columns and y, which takes up the first rows.
    Products of `smooth`'s columns carry rounding errors of `blur` times their size.
    """

    linear: Array
    smooth: Array
    means: Array
    blur: float


@dataclass(eq=False)
class Problem:
    """Complete rows, the linear fit to them, and the smooth terms around that fit.

    `columns` are the factor's, without the constant. The `shared` terms are in both models.
    """

    columns: list[Any]
    weights: Array | None
    names: Sequence[str]
    factor: Root
    fit: NestedFit
    shared: tuple[SmoothTerm, ...]
    tested: tuple[SmoothTerm, ...]
    prior: Prior
    _sums: dict[Basis, tuple[Array, Array]] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        columns: list[Any],
        weights: Array | None,
        names: Sequence[str],
        factor: Root,
        null: list[int],
        added: list[int],
        shared: Sequence[SmoothTerm],
        tested: Sequence[SmoothTerm],
        prior: Prior,
    ) -> Problem:
        """Fit the linear part, with each smooth's own line ahead of whatever duplicates it."""
        null = constant_first(factor, null)
        lines = list(dict.fromkeys(line for term in (*shared, *tested) for line in term.lines))
        new = outside(factor, null, lines)
        lead = [CONSTANT] * (CONSTANT in null) + [line for line in lines if line not in new]
        null = list(dict.fromkeys(lead + null))
        added = new + [column for column in added if column not in lines]
        fit = fit_nested(factor, null, added, len(names) - 1, names)
        if factor.n * len(names) <= _OWNED:
            columns = [np.array(part) if isinstance(part, np.ndarray) else part for part in columns]
        if weights is not None:
            weights = weights / weights.max()
            weights /= weights.mean()
        return cls(columns, weights, names, factor, fit, (*shared,), (*tested,), prior)

    @property
    def terms(self) -> tuple[SmoothTerm, ...]:
        return self.shared + self.tested

    @property
    def order(self) -> list[int]:
        """The factor's columns in `triangle`."""
        return [*self.fit.kept, *self.fit.tested, self.fit.outcome]

    @cached_property
    def triangle(self) -> Array:
        """The linear columns and y, for weights of mean 1; shifted, if there is a constant."""
        last = np.r_[np.zeros(self.fit.k), math.sqrt(self.fit.rss)]
        triangle = np.vstack([self.fit.triangle, last])
        if CONSTANT in self.fit.kept:
            triangle[0] = self.factor.r[0, self.order]
        return triangle * (math.sqrt(self.fit.n) / abs(self.factor.r[0, 0]))

    @cached_property
    def _orthonormaliser(self) -> Array:
        """What turns the linear columns and y into orthonormal ones. An exact fit's last is 0."""
        triangle = self.triangle.copy()
        triangle[-1, -1] = triangle[-1, -1] or 1.0
        inverse = lapack.dtrtri(triangle)[0]
        inverse[:, -1] *= bool(self.fit.rss)
        return inverse

    def require_unchanged(self) -> None:
        """Large data are not copied, so make sure that they are still those that were fitted."""
        again = Root.of(self.columns, self.names, self.weights)
        before, after = (np.square(f.r[1:] / f.r[0, 0]).sum(axis=0) for f in (self.factor, again))
        same = np.allclose(before, after, rtol=1e-9, atol=1e-28)
        if not (same and np.array_equal(again.unit, self.factor.unit) and again.n == self.fit.n):
            raise ValueError("the data have been modified since this comparison; run it again")

    def values(self, span: Any) -> Array:
        """Some rows of all of the columns, with a row of the result for each column."""
        parts = [column[span] for column in self.columns]
        rows = [part[None] if part.ndim == 1 else part.T for part in parts]
        return np.concatenate(rows, out=np.empty((len(self.names) - 1, len(parts[0]))))

    def combined(self, span: Any, coefficients: Array) -> Array:
        """Combinations of the triangle's columns on some rows, a row of the result for each."""
        spread = np.zeros((len(self.names), coefficients.shape[1]))
        spread[self.order] = coefficients
        unit, shift = self.factor.frame
        values = self.values(span)
        values *= unit[1:, None]
        values -= shift[1:, None]
        level = spread[CONSTANT] if CONSTANT in self.fit.kept else spread[CONSTANT] + shift @ spread
        out = spread[1:].T @ values
        out += level[:, None]
        return out

    def chunks(self, width: int) -> list[slice]:
        """Slices of the rows, few enough at a time for this many columns to stay in cache."""
        return spans(self.fit.n, max(256, min(_CHUNK, (1 << 19) // (width + len(self.names)))))

    def can_be_exact(self, expansions: Sequence[Expansion]) -> bool:
        return self.fit.n * sum(part.width for part in expansions) <= MOST_VALUES

    def root(self, expansions: Sequence[Expansion], exact: bool = False) -> Projection:
        n, width = self.fit.n, sum(part.width for part in expansions)
        if exact or n * width <= _SMALL or n <= width:
            return self._whole_root(expansions)
        gram, cross = self._products(expansions)
        along = cross[:, 1:].T
        rest = gram_root(gram - along.T @ along, np.diag(gram))[0]
        return Projection(self.triangle, np.vstack([along, rest]), cross[:, 0] / n, 2.0**-52)

    def _whole_root(self, expansions: Sequence[Expansion]) -> Projection:
        everything = slice(None)
        columns = np.concatenate([part.rows(everything).T for part in expansions])
        basis = self.combined(everything, self._orthonormaliser)
        means = (
            columns.mean(axis=1) if self.weights is None else columns @ self.weights / self.fit.n
        )
        if self.weights is not None:
            columns *= np.sqrt(self.weights)
            basis *= np.sqrt(self.weights)
        along = basis @ columns.T
        columns -= along.T @ basis
        return Projection(self.triangle, np.vstack([along, compressed(columns.T)]), means, 0.0)

    def _weighted(self, width: int) -> Iterator[tuple[slice, Array]]:
        """Slices of the rows, each with its weights and the weighted orthonormal columns."""
        for span in self.chunks(width):
            basis = self.combined(span, self._orthonormaliser)
            values = np.concatenate([np.ones((1, basis.shape[1])), basis])
            yield span, values if self.weights is None else values * self.weights[span]

    def _products(self, expansions: Sequence[Expansion]) -> tuple[Array, Array]:
        """The smooth columns' weighted products with each other, and with 1 and the linear ones."""
        only, count = expansions[0], self.fit.k + 2
        if len(expansions) == 1:
            if isinstance(only, Collapsed):
                return only.sums(((only.cells[span], v) for span, v in self._weighted(0)), count)
            if len(only.term.u) == 2 and isinstance(only.basis, Cosine):
                return only.surface_sums(self._weighted(count * only.terms), count)
            # The sums' moments take 4 kB for each term and linear column.
            if len(only.term.u) == 1 and count * only.width <= 1 << 16:
                return self._series_sums(only, count)
        width = sum(part.width for part in expansions)
        gram, cross = np.zeros((width, width)), np.zeros((width, count))
        for span, values in self._weighted(width // 4):
            columns = np.concatenate([part.rows(span).T for part in expansions])
            cross += columns @ values.T
            if self.weights is not None:
                columns *= np.sqrt(values[0])
            gram += columns @ columns.T
        return gram, cross

    def _series_sums(self, series: Truncated, count: int) -> tuple[Array, Array]:
        size, sd, basis, n = series.width, series.sd, series.basis, self.fit.n
        if basis not in self._sums or len(self._sums[basis][0]) < size:
            pieces = ((series.term.u[0][span], values) for span, values in self._weighted(0))
            # Another pass costs more than sums for terms that may never be needed.
            ahead = 64 if n < 1 << 14 or count > 32 else 256 if n < 1 << 20 else 512
            self._sums[basis] = basis.sums(pieces, count, max(size, ahead))
        gram, cross = self._sums[basis]
        return gram[:size, :size] * sd * sd[:, None], cross[:size] * sd[:, None]


def compressed(matrix: Array) -> Array:
    """A matrix whose columns have the same inner products, with no more rows than columns."""
    rows, width = matrix.shape
    if rows <= width:
        return matrix
    return np.triu(lapack.dgeqrt(min(16, width), matrix)[0][:width])
