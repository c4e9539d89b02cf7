"""A nested fit in the form that a second pass over its rows needs. It travels to dask's workers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lindley._kernels.residuals import Pass
from lindley.checks import Array
from lindley.design import LevelValues, Rows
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
    is orthogonal to its dummies. If that factor is tested, Q has its stand-ins.
    """

    order: list[int]
    scaling: Array
    triangle: Array
    n_kept: int
    root_unit: float
    absorbed: Absorbed | None = None
    level_leverage: Array | None = None
    level_means: Array | None = None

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

    def passes(self, rows: Rows, height: int | None = None) -> Iterator[tuple[slice, Pass]]:
        """The kernel's view of each chunk of some complete rows."""
        blocks, order, scaling = [*rows.predictors, rows.outcome], self.order, self.scaling
        if self.absorbed is not None and self.tests_levels and rows.groups is not None:
            blocks.insert(-1, LevelValues(self.absorbed.basis, rows.groups.codes))
        elif self.absorbed is not None:
            # The stand-ins are not read, so the outcome moves up.
            order = [*order[:-1], self.absorbed.columns.start]
            scaling = np.ascontiguousarray(np.delete(scaling, self.absorbed.columns, axis=1))
        for span in spans(len(rows.outcome), height or chunk_height(scaling.shape[1])):
            roots = None
            if rows.weights is not None or self.root_unit != 1:
                roots = np.sqrt(self._weights(rows, span)) * np.ones(len(rows.outcome[span]))
            levels = None
            if self.level_leverage is not None and rows.groups is not None:
                codes = rows.groups.codes[span]
                levels = (codes, self.level_leverage, self.level_means, self.tests_levels)
            parts = [block[span] for block in blocks]
            yield span, Pass(parts, roots, order, scaling, self.triangle, self.n_kept, levels)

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
