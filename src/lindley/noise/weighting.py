"""The marginal likelihood of models with smooth terms, under weights from a variance function."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from lindley.checks import Array, NoAnswer
from lindley.design import Design, Model, uneven_sample
from lindley.marginal.additive.convergence import Guide
from lindley.marginal.additive.effects import Effects
from lindley.marginal.additive.marginal import AdditiveMarginal
from lindley.marginal.additive.shapes import Shape
from lindley.noise.projection import Projector
from lindley.noise.variance_function import (
    Features,
    VarianceFunction,
    best_features,
    feature_blocks,
    fit_log_variance,
    gain_from,
    scaled_squares,
)

if TYPE_CHECKING:
    from lindley.marginal.interface import Marginal
    from lindley.priors import Prior

_REFITS = 2
_SAMPLE = 4096


class Weighting(NamedTuple):
    """A `design` under fitted `weights`, which are the inverse of a `function` of some features.

    The `guide` is from the fit whose residuals gave them.
    """

    design: Design
    function: VarianceFunction
    features: Array
    weights: Array
    guide: Guide

    @classmethod
    def of(
        cls, design: Design, blocks: Sequence[Features], features: Array, beta: Array, guide: Guide
    ) -> Weighting:
        function = VarianceFunction.of(blocks, beta, features)
        weights = 1 / function.given(features)
        weighted = design.reweighted(lambda _: weights)._replace(variance_function=function.at)
        return cls(weighted, function, features, weights, guide)

    @property
    def cause(self) -> str:
        blocks = self.function.blocks
        return blocks[0].name if len(blocks) == 1 else "the predictors"

    @property
    def stretch(self) -> float:
        """This keeps the smooths' prior relative to the mean variance, not the mean precision."""
        return math.sqrt(self.weights.mean())

    def applied_to(self, plain: AdditiveMarginal) -> WeightedMarginal:
        return WeightedMarginal(self, plain)

    def sketched(self, like: AdditiveMarginal, model: Model) -> AdditiveMarginal:
        """A model's quick fit under these weights, against its own linear terms."""
        straight = Model([term for term in model.terms if term.smooth is None])
        marginal = AdditiveMarginal(
            self.design, straight, like.prior, like.smooth, self.stretch, self.guide
        )
        if model.smooths:
            marginal.sketch(model)
        return marginal

    def gain_of_refit(self, effects: Effects) -> Callable[[Array], float]:
        """From a model's residuals near a fit, to what weights of their own would add to it."""
        df = np.maximum(1 - effects.leverages(), 0)

        def gain(residuals: Array) -> float:
            squares = _scaled_squares(self.design, residuals, df, slice(None))
            return gain_from(self.features, *squares, self.function.beta)

        return gain

    def refitted(self, marginal: AdditiveMarginal, model: Model) -> Weighting:
        """The weights that a model's residuals give."""
        beta = fit_log_variance(self.features, *_squares(marginal, model), self.function.beta)[1]
        guide = {**self.guide, **marginal.fitted(model).guide} if model.smooths else self.guide
        assert self.design.original is not None
        return Weighting.of(self.design.original, self.function.blocks, self.features, beta, guide)


class WeightedMarginal(AdditiveMarginal):
    """Weights that suit the larger model can be unfair to the base, which may have its own.

    Otherwise a curve that passes through a few outlying rows would leave them a small variance, and
    then be needed to explain them.
    """

    def __init__(self, weighting: Weighting, plain: AdditiveMarginal) -> None:
        priors = plain.prior, plain.smooth, weighting.stretch
        super().__init__(weighting.design, plain.base, *priors, weighting.guide, plain.limits)
        self.weighting = weighting

    def score(self, model: Model) -> float:
        value = super().score(model)
        return value if value <= 0 else _less_advantage(value, self._gain_of_base)

    def alternatives(self) -> dict[str, Marginal]:
        others = cast("dict[str, AdditiveMarginal]", super().alternatives())
        weighting = self.weighting._replace(guide={})
        return {label: weighting.applied_to(other) for label, other in others.items()}

    def under(self, prior: Prior, smooth_ratio: float = 1.0) -> AdditiveMarginal:
        return self.weighting._replace(guide={}).applied_to(super().under(prior, smooth_ratio))

    @cached_property
    def _gain_of_base(self) -> float:
        """How much the base's log marginal rises as the weights are refitted to its residuals."""
        weighting, base, values = self.weighting, self.base, []
        with suppress(NoAnswer):
            for refit in range(_REFITS + 2):
                marginal = weighting.sketched(self, base)
                curves = marginal.fitted(base).evidence.rough[0] if base.smooths else 0.0
                log_prior = -weighting.function.beta @ weighting.function.beta / 2
                values.append(_log_marginal(marginal) + curves + log_prior)
                if refit > _REFITS or (refit and values[-1] < values[-2] + 0.1):
                    break
                weighting = weighting.refitted(marginal, base)
        return float(max(values) - values[0]) if values else 0.0

    def _fair_shapes(self, effects: Effects, shapes: Sequence[Shape], log_bfs: Array) -> Array:
        """With many tests, each base's weights are refitted once, and its curves stay put."""
        gain = self.weighting.gain_of_refit(effects)
        full, fair, test = gain(effects.residuals(slice(None))), log_bfs.copy(), 0
        for shape in shapes:
            count = 1 if shape.place is None else 2
            own, straight = fair[test : test + count], full
            test += count
            if shape.place is not None and (own > 0).any():
                straight = gain(effects.residuals_without(shape.place, shape.free[:, -1:]))
            if own[0] > 0:
                absent = gain(effects.residuals_without(shape.place, shape.free))
                own[0] = _less_advantage(own[0], absent - straight)
            if shape.place is not None and own[1] > 0:
                own[1] = _less_advantage(own[1], straight - full)
        return fair


def _less_advantage(log_bf: float, advantage: float) -> float:
    """Evidence for a larger model, less what its weights cost the smaller, but not reversed."""
    return max(log_bf - max(advantage, 0.0), 0.0)


def fitted_weights(plain: AdditiveMarginal, model: Model, forced: bool) -> Weighting | None:
    """Weights from a model's residuals, or None if one variance fits them as well."""
    design, effects = plain.design, plain.fitted(model)
    if not effects.point_fit.variance or not effects.problem.fit.rss:
        return None
    n, fit = design.root.n, effects.problem.fit
    if n > 2 * _SAMPLE and not forced:
        # Unequal variances that so many rows do not show are too slight to matter.
        some = uneven_sample(n, _SAMPLE)
        squares = _scaled_squares(design, effects.residuals(some), np.ones(_SAMPLE), some)
        blocks = feature_blocks(design, model, fit, effects.residuals(some), some)
        if best_features(blocks, *squares, False) is None:
            return None
    blocks = feature_blocks(design, model, fit, effects.residuals(slice(None)), slice(None))
    squares_and_df = _squares(plain, model)
    # Curves that pass through every row leave nothing to fit a variance to.
    if squares_and_df[1].sum() < 1:
        return None
    best = best_features(blocks, *squares_and_df, forced)
    if best is None:
        return None
    weighting = Weighting.of(design, *best, effects.guide)
    with suppress(NoAnswer):
        for _ in range(_REFITS):
            weighting = weighting.refitted(weighting.sketched(plain, model), model)
    return weighting


def _squares(marginal: AdditiveMarginal, model: Model) -> tuple[Array, Array]:
    """A model's scaled squared residuals, and each row's 1 - h."""
    design = marginal.design
    assert design.rows is not None
    if model.smooths:
        effects = marginal.fitted(model)
        residuals = effects.residuals(slice(None))
        leverages = effects.leverages()
    else:
        whole = Projector.of(design.root, marginal.least_squares(model)).whole(design.rows)
        residuals, leverages = whole.residuals / np.sqrt(whole.weights), whole.leverage
    return _scaled_squares(design, residuals, np.maximum(1 - leverages, 0), slice(None))


def _scaled_squares(
    design: Design, residuals: Array, df: Array, span: slice | Array
) -> tuple[Array, Array]:
    """Some rows' squared residuals under the user's own weights, with the mean of their `df`."""
    own = (design.original or design).rows
    weights = None if own is None or own.weights is None else own.weights[span]
    return scaled_squares(residuals, weights, df), df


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
