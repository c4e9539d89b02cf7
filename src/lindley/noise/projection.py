"""A nested fit in the form that a second pass over its rows needs. It travels to dask's workers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np

from lindley._kernels.residuals import ROWS_FOR_PAIRS, Pass
from lindley.checks import Array
from lindley.design import Rows
from lindley.linear.groups import Factor, LevelValues
from lindley.linear.nested import NestedFit
from lindley.linear.root import CONSTANT, Absorbed, Root, chunk_height
from lindley.parallel import spans


class Projected(NamedTuple):
    """Some rows of Q, where X = QR, as a row for each column; and what follows from them.

    Everything is weighted. `tested` is the leverage that the tested columns add, and `gap` the full
    model's fitted value less the null's. `weights` are in the root's units.
    """

    span: slice
    q: Array
    residuals: Array
    leverage: Array
    tested: Array
    gap: Array
    weights: Array | float


class Projector(NamedTuple):
    """The `triangle` of the root's columns `order`, of which the first `n_kept` are the null's.

    If the null has an absorbed factor, the columns are deviations from their `level_means`, and Q
    is orthogonal to its dummies. If that factor is tested, Q has its stand-ins. If a
    second factor is `swept` out, its block is not read, and its levels' effects are subtracted too.
    `cell_leverage` then has what its columns add to the leverage of a row of weight 1, by the row's
    level of that factor and of the absorbed one.
    """

    order: list[int]
    scaling: Array
    triangle: Array
    n_kept: int
    root_unit: float
    absorbed: Absorbed | None = None
    level_leverage: Array | None = None
    level_means: Array | None = None
    swept: tuple[int, Array] | None = None
    cell_leverage: Array | None = None

    @classmethod
    def of(cls, root: Root, fit: NestedFit) -> Projector:
        triangle, scaling = fit.shifted(root)
        absorbed, n_kept = root.absorbed, len(fit.kept)
        if absorbed is None or fit.k_null == n_kept:
            hidden = absorbed.hidden_variance() if absorbed and fit.k > len(triangle) else None
            return cls(fit.order, scaling, triangle, n_kept, root.root_unit, absorbed, hidden)
        # Beside all of the stand-ins, any column that is constant within levels is redundant.
        stand_ins = list(absorbed.columns)
        others = [c for c in fit.kept if c != CONSTANT and c not in absorbed.columns]
        _, pivots, _ = root.reduce([*stand_ins, *others])
        kept = [others[place - len(stand_ins)] for place in pivots[len(stand_ins) :]]
        order = [*kept, *fit.tested, fit.outcome]
        within = np.linalg.qr(root.r[len(stand_ins) :, order]).R[: len(order) - 1]
        # The tested columns of Q keep the signs that they have in the fit.
        within[len(kept) :] *= np.sign(
            within.diagonal()[len(kept) :] * triangle.diagonal()[n_kept:]
        )[:, None]
        return cls(
            order=order,
            scaling=root.scaling,
            triangle=np.asfortranarray(within),
            n_kept=len(kept),
            root_unit=root.root_unit,
            absorbed=absorbed,
            level_leverage=1 / absorbed.mass,
            level_means=absorbed.basis @ root.r[: len(stand_ins), order],
        )

    @property
    def tests_levels(self) -> bool:
        return self.level_leverage is not None and self.level_means is None

    def led_by(self, factor: Factor) -> Projector:
        """The same with a factor of the null's first, which turns only the null's part of Q."""
        assert self.level_means is not None
        order = [*factor.columns, *(c for c in self.order if c not in factor.columns)]
        places = [self.order.index(column) for column in order]
        triangle = np.asfortranarray(self.triangle[:, places])
        triangle[: self.n_kept] = np.linalg.qr(triangle[: self.n_kept], mode="r")
        means = self.level_means.take(places, axis=1)
        return self._replace(order=order, triangle=triangle, level_means=means)

    def split(self, factor: Factor) -> tuple[Array, Array, Projector]:
        """Take Q apart into the columns of a factor that leads it, and a projector for the rest.

        In the former, a row of weight 1 has the first table's row for its level of that factor,
        less the second's for its absorbed level. The projector's leverages lack those columns.
        """
        assert self.level_means is not None
        width, (unit, shift) = len(factor.columns), self.scaling[:, factor.columns]
        inverse, along = np.linalg.inv(self.triangle[:width, :width]), self.triangle[:width, width:]
        own = (factor.values.table * unit - shift) @ inverse
        means = self.level_means[:, :width] @ inverse
        rest = self._replace(
            order=self.order[width:],
            triangle=np.asfortranarray(self.triangle[width:, width:]),
            n_kept=self.n_kept - width,
            level_means=self.level_means[:, width:] - means @ along,
            swept=(factor.place, own @ along),
        )
        return own, means, rest

    def without_large_levels(self, rows: Rows | None) -> Projector:
        """The same with a second factor swept out, if it has one whose levels all have many rows.

        Leverages stay exact. Sums over pairs of rows lose that factor's part, of under 0.2%.
        """
        factor = counted_factor(rows, self)
        if rows is None or factor is None:
            return self
        own, means, rest = self.led_by(factor).split(factor)
        # |a - b|² for each pair of levels.
        cells = np.vecdot(own, own)[:, None] + np.vecdot(means, means) - 2 * own @ means.T
        assert rows.groups is not None
        by_row = cells[factor.values.codes, rows.groups.codes] * self._weights(rows, slice(None))
        return rest._replace(cell_leverage=cells) if by_row.max() < 1 / ROWS_FOR_PAIRS else self

    def passes(self, rows: Rows, height: int | None = None) -> Iterator[tuple[slice, Pass]]:
        """The kernel's view of each chunk of some complete rows."""
        blocks, order, scaling = [*rows.predictors, rows.outcome], self.order, self.scaling
        if self.absorbed is not None and self.tests_levels and rows.groups is not None:
            blocks.insert(-1, LevelValues(self.absorbed.basis, rows.groups.codes))
        elif self.absorbed is not None:
            # The stand-ins are not read, so the outcome moves up.
            order = [*order[:-1], self.absorbed.columns.start]
            scaling = np.ascontiguousarray(np.delete(scaling, self.absorbed.columns, axis=1))
        if self.swept is not None:
            factor = cast("LevelValues", blocks[self.swept[0]])
            blocks[self.swept[0]] = np.broadcast_to(0.0, (len(factor), factor.table.shape[1]))
        for span in spans(len(rows.outcome), height or chunk_height(scaling.shape[1])):
            roots = None
            if rows.weights is not None or self.root_unit != 1:
                roots = np.sqrt(self._weights(rows, span)) * np.ones(len(rows.outcome[span]))
            levels, offsets, unread = None, [], None
            if self.level_leverage is not None and rows.groups is not None:
                levels = (rows.groups.codes[span], self.level_leverage, self.tests_levels)
                if self.level_means is not None:
                    offsets.append((levels[0], self.level_means))
            if self.swept is not None:
                offsets.append((factor.codes[span], self.swept[1]))
            if self.cell_leverage is not None and levels is not None:
                cells = self.cell_leverage[factor.codes[span], levels[0]]
                unread = cells * self._weights(rows, span)
            parts = [block[span] for block in blocks]
            fit = (order, scaling, self.triangle, self.n_kept)
            yield span, Pass(parts, roots, *fit, levels, offsets, unread)

    def chunks(self, rows: Rows, width: int = 0) -> Iterator[Projected]:
        """The rows of Q, so few at a time that they and `width` more columns stay in cache."""
        height = max(256, (1 << 17) // (len(self.order) + 4 + width))
        for span, kernel in self.passes(rows, height):
            weights = self._weights(rows, span)
            values = kernel.project()
            residuals, null_leverage, tested, gap = values[-4:]
            yield Projected(
                span, values[:-4], residuals, null_leverage + tested, tested, gap, weights
            )

    def whole(self, rows: Rows) -> Projected:
        """The same for all of the rows at once."""
        parts = list(self.chunks(rows))
        if len(parts) == 1:
            return parts[0]
        q, *others = (np.concatenate([part[at] for part in parts], axis=-1) for at in range(1, 6))
        weights = self._weights(rows, slice(None))
        residuals, leverage, tested, gap = others
        return Projected(slice(None), q, residuals, leverage, tested, gap, weights)

    def _weights(self, rows: Rows, span: slice) -> Array | float:
        return (1.0 if rows.weights is None else rows.weights[span]) * self.root_unit**2


def counted_factor(rows: Rows | None, projector: Projector) -> Factor | None:
    """A factor that the null has beside an absorbed one, if it is worth taking Q apart for it."""
    if rows is None or projector.level_means is None:
        return None
    factor, kept = Factor.widest(rows.predictors), projector.order[: projector.n_kept]
    return factor if factor and set(factor.columns).issubset(kept) else None
