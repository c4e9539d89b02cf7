"""A test with smooth terms, and the passes over its rows that reduce it to a small matrix."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from lindley.checks import Array
from lindley.design import Design, Model
from lindley.linear.nested import NestedFit, constant_first, fit_nested, outside
from lindley.linear.root import CONSTANT
from lindley.marginal.additive.ridge import compressed
from lindley.parallel import spans
from lindley.priors import Prior
from lindley.smooth.bases import Basis, Cosine
from lindley.smooth.expansions import MOST_VALUES, Collapsed, Expansion, Truncated
from lindley.smooth.priors import SeriesPrior
from lindley.smooth.spline_sums import SplineSums
from lindley.smooth.terms import SmoothTerm

# Up to this many values, it is quickest to lay the smooth columns out.
_SMALL = 1 << 17
_CHUNK = 1 << 14


class Projection(NamedTuple):
    """The smooth columns' coordinates `along` the orthonormal linear columns and y's residual.

    `linear` is the triangle of the kept and tested columns and y. `beyond` is the Gram matrix of
    what is left of the smooth columns or, if `is_exact`, a root of it. `squares` are their sums of
    squares. With an absorbed factor, their parts along its hidden directions are left out, and
    `hidden` has those parts (levels × columns).
    """

    linear: Array
    along: Array
    beyond: Array
    is_exact: bool
    squares: Array
    means: Array
    hidden: Array | None


@dataclass(eq=False)
class Problem:
    """The fit of a model's linear columns against a base's, and the smooth terms around that fit.

    The `shared` terms are in both models. `weights` have a mean of 1.
    """

    design: Design
    weights: Array | None
    fit: NestedFit
    shared: tuple[SmoothTerm, ...]
    tested: tuple[SmoothTerm, ...]
    prior: Prior
    _sums: dict[Basis, tuple[Array, Array]] = field(default_factory=dict)
    _splines: SplineSums = field(default_factory=SplineSums)

    @classmethod
    def of(cls, design: Design, model: Model, base: Model, prior: Prior) -> Problem:
        """Fit the linear part, with each smooth's own inputs ahead of whatever duplicates them."""
        assert design.rows is not None
        shared = tuple(term for term in model.smooths if term in base.smooths)
        tested = tuple(term for term in model.smooths if term not in base.smooths)
        null = constant_first(design.root, base.columns)
        inputs = list(dict.fromkeys(c for term in (*shared, *tested) for c in term.columns))
        new = outside(design.root, null, inputs)
        lead = [CONSTANT] if CONSTANT in null else []
        null = list(dict.fromkeys([*lead, *(c for c in inputs if c not in new), *null]))
        added = new + [column for column in model.columns_beyond(base) if column not in inputs]
        fit = fit_nested(design.root, null, added, design.outcome, design.names)
        weights = design.rows.weights
        if weights is not None:
            weights = weights / weights.max()
            weights /= weights.mean()
        return cls(design, weights, fit, shared, tested, prior)

    @property
    def terms(self) -> tuple[SmoothTerm, ...]:
        return self.shared + self.tested

    @property
    def weight_unit(self) -> float:
        """What turns the root's weights into those of mean 1."""
        return float(self.fit.n / self.design.root.r[0, 0] ** 2)

    @cached_property
    def _shifted(self) -> tuple[Array, Array]:
        triangle, scaling = self.fit.shifted(self.design.root)
        last = np.r_[np.zeros(len(triangle)), math.sqrt(self.fit.rss)]
        return np.vstack([triangle, last]) * math.sqrt(self.weight_unit), scaling

    @property
    def triangle(self) -> Array:
        """The root of the linear columns and y, less their `shift`."""
        return self._shifted[0]

    @property
    def shift(self) -> Array:
        return self._shifted[1][1]

    @cached_property
    def orthonormaliser(self) -> Array:
        """What turns the linear columns and y into orthonormal ones. An exact fit's last is 0."""
        triangle = self.triangle.copy()
        triangle[-1, -1] = triangle[-1, -1] or 1.0
        inverse = lapack.dtrtri(triangle)[0]
        if not self.fit.rss:
            inverse[:, -1] = 0.0
        return inverse

    def combined(self, span: slice, coefficients: Array) -> Array:
        """Combinations of the triangle's columns on some rows, a row of the result for each."""
        spread = np.zeros((len(self.design.names), coefficients.shape[1]))
        spread[self.fit.order] = coefficients
        values = self.design.values(span)
        values[1:] *= self.design.root.unit[1:, None]
        values[1:] -= self.shift[1:, None]
        return spread.T @ values

    def orthonormal(self, span: slice) -> Array:
        """The linear columns and y on some rows, made orthonormal under the weights."""
        return self.combined(span, self.orthonormaliser)

    def groups(self, span: slice) -> Array:
        """The absorbed factor's level on some rows."""
        rows = self.design.rows
        assert rows is not None
        assert rows.groups is not None
        return rows.groups.codes[span]

    def chunks(self, width: int) -> list[slice]:
        """Slices of the rows, few enough at a time for this many columns to stay in cache."""
        height = (1 << 19) // (width + len(self.design.names))
        return spans(self.fit.n, max(256, min(_CHUNK, height)))

    def can_be_exact(self, expansions: Sequence[Expansion]) -> bool:
        return self.fit.n * sum(part.width for part in expansions) <= MOST_VALUES

    def project(self, expansions: Sequence[Expansion], exact: bool = False) -> Projection:
        hidden = self._hidden_parts(expansions)
        if exact:
            return self._project_whole(expansions, hidden)
        gram, cross = self._products(expansions)
        along = cross[:, 1:].T
        beyond = gram - along.T @ along
        if hidden is not None and self.design.root.absorbed is not None:
            beyond -= hidden.T * (self.design.root.absorbed.mass * self.weight_unit) @ hidden
        means = cross[:, 0] / self.fit.n
        return Projection(self.triangle, along, beyond, False, gram.diagonal(), means, hidden)

    def _project_whole(self, expansions: Sequence[Expansion], hidden: Array | None) -> Projection:
        everything = slice(None)
        columns = np.concatenate([part.rows(everything).T for part in expansions])
        if hidden is not None:
            columns -= hidden[self.groups(everything)].T
        basis, means = self.orthonormal(everything), np.average(columns, 1, self.weights)
        if self.weights is not None:
            columns *= np.sqrt(self.weights)
            basis *= np.sqrt(self.weights)
        squares, along = np.square(columns).sum(axis=1), basis @ columns.T
        columns -= along.T @ basis
        return Projection(self.triangle, along, compressed(columns.T), True, squares, means, hidden)

    def _hidden_parts(self, expansions: Sequence[Expansion]) -> Array | None:
        """The smooth columns' means by level, less what the factor's stand-ins span of them."""
        absorbed, width = self.design.root.absorbed, sum(part.width for part in expansions)
        if absorbed is None:
            return None
        totals = np.zeros((width, len(absorbed.mass)))
        for span in self.chunks(width // 4):
            columns = np.concatenate([part.rows(span).T for part in expansions])
            if self.weights is not None:
                columns *= self.weights[span]
            for total, column in zip(totals, columns):
                np.add.at(total, self.groups(span), column)
        totals /= self.weight_unit
        means = totals / np.where(absorbed.mass > 0, absorbed.mass, np.inf)
        return means.T - absorbed.basis @ (totals @ absorbed.basis).T

    def _weighted(self, width: int) -> Iterator[tuple[slice, Array]]:
        """Slices of the rows, each with its weights and the weighted orthonormal columns."""
        for span in self.chunks(width):
            basis = self.orthonormal(span)
            values = np.concatenate([np.ones((1, basis.shape[1])), basis])
            yield span, values if self.weights is None else values * self.weights[span]

    def _products(self, expansions: Sequence[Expansion]) -> tuple[Array, Array]:
        """The smooth columns' weighted products with each other, and with 1 and the linear ones."""
        only, count = expansions[0], len(self.triangle) + 1
        width = sum(part.width for part in expansions)
        if self.fit.n * width > _SMALL:
            if len(expansions) == 1 and isinstance(only, Collapsed):
                return only.sums(((only.cells[span], v) for span, v in self._weighted(0)), count)
            if len(expansions) == 1 and isinstance(only, Truncated):
                if len(only.term.u) == 2 and isinstance(only.basis, Cosine):
                    return self._surface_sums(only, count)
                # The sums' moments take 4 kB for each term and linear column.
                if len(only.term.u) == 1 and count * only.width <= 1 << 16:
                    return self._series_sums(only, count)
            # A factor's hidden parts are those of the columns themselves, not of their splines.
            if self.design.root.absorbed is None and self._splines.serve(expansions, self.fit.n):
                return self._splines.products(expansions, self._weighted(0), count)
        gram, cross = np.zeros((width, width)), np.zeros((width, count))
        for span, values in self._weighted(width // 4):
            columns = np.concatenate([part.rows(span).T for part in expansions])
            cross += columns @ values.T
            if self.weights is not None:
                columns *= np.sqrt(values[0])
            gram += columns @ columns.T
        return gram, cross

    def _surface_sums(self, surface: Truncated, count: int) -> tuple[Array, Array]:
        if (
            surface.basis not in self._sums
            or self._sums[surface.basis][1].shape[1] <= surface.length
        ):
            # Many rows seldom make do with the first length.
            ahead = 22 if surface.length == 16 and self.fit.n > 10_000 else surface.length
            longer = Truncated(surface.term, SeriesPrior(), ahead)
            self._sums[surface.basis] = longer.surface_sums(self._weighted(16 * ahead), count)
        return surface.surface_products(*self._sums[surface.basis])

    def _series_sums(self, series: Truncated, count: int) -> tuple[Array, Array]:
        size, sd, basis, n = series.width, series.sd, series.basis, self.fit.n
        if basis not in self._sums or len(self._sums[basis][0]) < size:
            pieces = ((series.term.u[0][span], values) for span, values in self._weighted(0))
            # Another pass costs more than sums for terms that may never be needed.
            ahead = 64 if n < 1 << 14 or count > 32 else 256 if n < 1 << 20 else 512
            self._sums[basis] = basis.sums(pieces, count, max(size, ahead))
        gram, cross = self._sums[basis]
        return gram[:size, :size] * sd * sd[:, None], cross[:size] * sd[:, None]
