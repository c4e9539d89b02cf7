"""The marginal likelihood of models with smooth terms, under weights from a variance function."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from lindley.checks import Array
from lindley.design import Design, Model
from lindley.marginal.additive.marginal import AdditiveMarginal
from lindley.noise.projection import Projector
from lindley.noise.variance_function import (
    Features,
    VarianceFunction,
    feature_blocks,
    fit_log_variance,
)
from lindley.priors import Prior
from lindley.smooth.priors import SmoothPrior

if TYPE_CHECKING:
    from lindley.marginal.interface import Marginal

_REFITS = 2
_SAMPLE = 4096


class Weighting(NamedTuple):
    """A `design` under fitted `weights`, which are the inverse of a `function` of some features."""

    design: Design
    function: VarianceFunction
    features: Array
    weights: Array

    @classmethod
    def of(
        cls, design: Design, blocks: Sequence[Features], features: Array, beta: Array
    ) -> Weighting:
        function = VarianceFunction.of(blocks, beta, features)
        weights = 1 / function.given(features)
        weighted = design.reweighted(lambda _: weights)._replace(variance_function=function.at)
        return cls(weighted, function, features, weights)

    @property
    def cause(self) -> str:
        blocks = self.function.blocks
        return blocks[0].name if len(blocks) == 1 else "the predictors"

    @property
    def stretch(self) -> float:
        """This keeps the smooths' prior relative to the mean variance, not the mean precision."""
        return math.sqrt(self.weights.mean())

    def applied_to(self, plain: AdditiveMarginal) -> WeightedMarginal:
        return WeightedMarginal(self, plain.base, plain.prior, plain.smooth)

    def refitted(self, marginal: AdditiveMarginal, model: Model) -> Weighting:
        """The weights that a model's residuals give."""
        beta = fit_log_variance(self.features, *_squares(marginal, model), may_stop=False)[1]
        assert self.design.original is not None
        return Weighting.of(self.design.original, self.function.blocks, self.features, beta)


class WeightedMarginal(AdditiveMarginal):
    """Weights that suit the larger model can be unfair to the base, which may have its own.

    Otherwise a curve that passes through a few outlying rows would leave them a small variance, and
    then be needed to explain them.
    """

    def __init__(
        self, weighting: Weighting, base: Model, prior: Prior, smooth: SmoothPrior
    ) -> None:
        super().__init__(weighting.design, base, prior, smooth, weighting.stretch)
        self.weighting = weighting
        self._gains: dict[Model, float] = {}

    def fair_to(self, base: Model, log_bf10: float) -> float:
        if not log_bf10 > 0:
            return log_bf10
        if base not in self._gains:
            self._gains[base] = self._gain_of(base)
        return max(log_bf10 - self._gains[base], 0.0)

    def alternatives(self) -> dict[str, Marginal]:
        others = cast("dict[str, AdditiveMarginal]", super().alternatives())
        return {label: self.weighting.applied_to(other) for label, other in others.items()}

    def _gain_of(self, base: Model) -> float:
        """How much a base's log marginal rises as the weights are refitted to its residuals."""
        straight = Model([term for term in base.terms if term.smooth is None])
        weighting, values = self.weighting, []
        for refit in range(_REFITS + 2):
            design, stretch = weighting.design, weighting.stretch
            marginal = AdditiveMarginal(design, straight, self.prior, self.smooth, stretch)
            log_prior = -weighting.function.beta @ weighting.function.beta / 2
            values.append(_log_marginal(marginal) + marginal.rough_score(base) + log_prior)
            if refit > _REFITS or (refit and values[-1] < values[-2] + 0.1):
                break
            weighting = weighting.refitted(marginal, base)
        return float(max(values) - values[0])


def fitted_weights(plain: AdditiveMarginal, model: Model, forced: bool) -> Weighting | None:
    """Weights from a model's residuals, or None if one variance fits them as well."""
    design, effects = plain.design, plain.effects(model)
    if not effects.point_fit.variance or not effects.problem.fit.rss:
        return None
    n = design.root.n
    if n > 2 * _SAMPLE and not forced:
        # Unequal variances that so many rows do not show are too slight to matter. The steps are
        # uneven, so that they follow no pattern in the table.
        some = np.arange(_SAMPLE) * n // _SAMPLE + np.arange(_SAMPLE) ** 2 % 8191 % (n // _SAMPLE)
        sample = cast("slice", some)
        squares = _scaled_squares(design, effects.residuals(sample), np.ones(_SAMPLE), sample)
        if _best_features(feature_blocks(design, model, effects, sample), *squares, False) is None:
            return None
    blocks = feature_blocks(design, model, effects, slice(None))
    best = _best_features(blocks, *_squares(plain, model), forced)
    if best is None:
        return None
    weighting = Weighting.of(design, *best)
    for _ in range(_REFITS):
        weighting = weighting.refitted(weighting.applied_to(plain), model)
    return weighting


def _best_features(
    found: Iterable[tuple[Features, Array]], squares: Array, df: Array, forced: bool
) -> tuple[Sequence[Features], Array, Array] | None:
    """The blocks that fit the variance best, their features and β; or None if a constant does."""
    blocks = [(own, own.at(values)) for own, values in found]
    # Each block by itself, and all of them together, have equal odds against a constant variance.
    subsets = [[block] for block in blocks] + ([blocks] if len(blocks) > 1 else [])
    fits = [
        fit_log_variance(np.vstack([features for _, features in own]), squares, df, not forced)
        for own in subsets
    ]
    log_bfs = [log_bf for log_bf, _ in fits]
    if np.logaddexp.reduce(log_bfs) <= math.log(len(fits)) and not forced:
        return None
    best = int(np.argmax(log_bfs))
    chosen, features = zip(*subsets[best])
    return chosen, np.vstack(features), fits[best][1]


def _squares(marginal: AdditiveMarginal, model: Model) -> tuple[Array, Array]:
    """A model's scaled squared residuals, and each row's 1 - h."""
    design = marginal.design
    assert design.rows is not None
    if model.smooths:
        effects = marginal.effects(model)
        residuals = effects.residuals(slice(None))
        leverages = effects.leverages()
    else:
        whole = Projector.of(design.root, marginal.least_squares(model)).whole(design.rows)
        residuals, leverages = whole.residuals / np.sqrt(whole.weights), whole.leverage
    return _scaled_squares(design, residuals, np.maximum(1 - leverages, 0), slice(None))


def _scaled_squares(
    design: Design, residuals: Array, df: Array, span: slice
) -> tuple[Array, Array]:
    """Some rows' squared residuals under the user's own weights, with the mean of their `df`."""
    squares, own = (
        np.square(residuals / (np.abs(residuals).max() or 1.0)),
        (design.original or design).rows,
    )
    if own is not None and own.weights is not None:
        squares *= own.weights[span] / own.weights.max()
    # An exact zero, as among tied outcomes, would pull its variance down without limit.
    return squares * (df.sum() / (squares.sum() or 1.0)) + 1e-6 * df, df


def _log_marginal(marginal: AdditiveMarginal) -> float:
    """That of a linear base Z under weights W: log of |W|^½ |Z'WZ|^-½ RSS^(-(n - k)/2)."""
    root, rows, fit = (
        marginal.design.root,
        marginal.design.rows,
        marginal.least_squares(marginal.base),
    )
    assert rows is not None
    assert rows.weights is not None
    log_det = 2 * np.log(np.abs(Projector.of(root, fit).triangle.diagonal())).sum()
    if root.absorbed is not None:
        log_det += np.log(root.absorbed.mass).sum()
    log_weights = np.log(rows.weights * root.root_unit**2).sum()
    return float(log_weights - log_det - (fit.n - fit.k) * math.log(fit.rss)) / 2
