"""How noisy a new row is, for linear models whose test found unequal variances."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from lindley.checks import Array
from lindley.design import Design, Model, uneven_sample
from lindley.linear.nested import NestedFit
from lindley.noise.projection import Projector

if TYPE_CHECKING:
    from lindley.noise.variance_function import VarianceFunction

_MOST_ROWS, _MOST_VALUES = 8192, 1 << 18


class NewRowVariance:
    """A `Design.variance_function`. It keeps some rows, and is fitted to them when first used."""

    def __init__(self, design: Design, model: Model, fit: NestedFit) -> None:
        assert design.rows is not None
        most = min(_MOST_ROWS, max(_MOST_VALUES // len(design.names), 2 * fit.k))
        self.design, self.model, self.fit = design.without_rows(), model, fit
        some, own = uneven_sample(fit.n, most), (design.original or design).rows
        self.rows = design.rows.take(some)._replace(labels=None)
        self.own_weights = None if own is None or own.weights is None else own.weights[some]

    def __call__(self, values: Array) -> Array:
        function, level = self._fitted
        return np.full(values.shape[1], level) if function is None else level * function.at(values)

    @cached_property
    def _fitted(self) -> tuple[VarianceFunction | None, float]:
        """The function, if one beats a constant; and its unit, over the fit's own σ²."""
        from lindley.noise import variance_function as variances

        design, fit, root = self.design._replace(rows=self.rows), self.fit, self.design.root
        whole = Projector.of(root, fit).whole(self.rows)
        residuals, df = whole.residuals / np.sqrt(whole.weights), np.maximum(1 - whole.leverage, 0)
        if df.sum() < 3 or not residuals.any():
            return None, 1.0
        blocks = variances.feature_blocks(design, self.model, fit, residuals, slice(None))
        squares = variances.scaled_squares(residuals, self.own_weights, df)
        best = variances.best_features(blocks, squares, df, False)
        if best is None and design.original is None:
            return None, 1.0
        function, weights = None, root.root_unit**2 * np.ones(len(df))
        if self.own_weights is not None:
            weights *= self.own_weights
        if best is not None:
            chosen, features, beta = best
            function = variances.VarianceFunction.of(chosen, beta, features)
            weights /= function.given(features)
        # The fit's own σ² rests on its noisiest rows, or is under weights that cap leverage.
        variance = weights @ np.square(residuals) / df.sum()
        return function, float(variance / (fit.rss / (fit.n - fit.k)))
