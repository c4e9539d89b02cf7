"""Unequal variances around a model with smooth terms, as a log-linear function of its inputs.

A squared residual is taken as σ² exp(f'β) times a χ² on 1 - h degrees of freedom, with β ~ N(0, I).
The features f are each smooth input's position and six cosines of it, the other predictors and the
fitted mean. The inverse variances then weight the rows.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lindley.checks import Array
from lindley.design import Design, Model
from lindley.marginal.additive.effects import Effects
from lindley.marginal.additive.marginal import AdditiveMarginal
from lindley.parallel import spans
from lindley.smooth.bases import as_basis
from lindley.smooth.terms import Position

_COSINES = 6
_REFITS = 2
# A term of more columns than this is left out of the function.
_MOST_COLUMNS = 20
# The function is kept within this of its median, so that no few rows can take all of the weight.
_WIDEST_LOG_RATIO = 12.0


class Weighting(NamedTuple):
    """A design under fitted weights, their mean, and what the variance changes with."""

    design: Design
    mean: float
    cause: str

    def applied_to(self, plain: AdditiveMarginal) -> AdditiveMarginal:
        # The smooths' prior stays relative to the mean variance, and not to the mean precision.
        stretch = math.sqrt(self.mean)
        return AdditiveMarginal(self.design, plain.base, plain.prior, plain.smooth, stretch)


def fitted_weights(plain: AdditiveMarginal, model: Model, forced: bool) -> Weighting | None:
    """Weights from a model's residuals, or None if one variance fits them as well."""
    design, effects = plain.design, plain.effects(model)
    if not effects.point_fit.variance or not effects.problem.fit.rss:
        return None
    squares, df = _squares(effects, design)
    blocks = dict(_feature_blocks(design, model, effects))
    # Each block by itself, and then all together, have equal odds against a constant variance.
    subsets = {name: [block] for name, block in blocks.items()}
    subsets["the predictors"] = list(blocks.values())
    fits = {name: _fit(np.vstack(own), squares, df, not forced) for name, own in subsets.items()}
    best = max(fits, key=lambda name: fits[name][0])
    log_bf = np.logaddexp.reduce([fit[0] for fit in fits.values()]) - math.log(len(fits))
    if log_bf <= 0 and not forced:
        return None
    features, weighting = np.vstack(subsets[best]), _weighting(design, fits[best][1], best)
    for _ in range(_REFITS):
        squares, df = _squares(weighting.applied_to(plain).effects(model), design)
        weighting = _weighting(design, _fit(features, squares, df, False)[1], best)
    return weighting


def _weighting(design: Design, log_variances: Array, cause: str) -> Weighting:
    middle = np.median(log_variances)
    variances = np.exp((log_variances - middle).clip(-_WIDEST_LOG_RATIO, _WIDEST_LOG_RATIO))
    weights = variances.mean() / variances
    return Weighting(design.reweighted(lambda _: weights), float(weights.mean()), cause)


def _squares(effects: Effects, design: Design) -> tuple[Array, Array]:
    """The squared residuals under the design's own weights, with a mean near 1; and each 1 - h."""
    assert design.rows is not None
    residuals = np.concatenate([effects.residuals(span) for span in effects.problem.chunks(64)])
    squares = np.square(residuals / np.abs(residuals).max())
    if design.rows.weights is not None:
        squares *= design.rows.weights / design.rows.weights.max()
    df = np.maximum(1 - effects.leverages(), 0)
    # An exact zero, as among tied outcomes, would pull its variance down without limit.
    return squares * (df.sum() / squares.sum()) + 1e-6 * df, df


def _feature_blocks(design: Design, model: Model, effects: Effects) -> Iterator[tuple[str, Array]]:
    """Features with a row for each, by the name of what they are functions of."""
    covered = set(effects.problem.fit.redundant)
    sizes = np.arange(1.0, _COSINES + 1) ** -1.5
    for smooth in model.smooths:
        covered.update(smooth.columns)
        for position, u in zip(smooth.positions, smooth.u):
            waves = as_basis("cosine").design(u, _COSINES).T * sizes[:, None]
            yield position.name, np.vstack([(u - u.mean()) / u.std(), waves])
    others = [
        t for t in model.terms if t.columns and covered.isdisjoint([*t.columns]) and t.columns[0]
    ]
    for term in others:
        if len(term.columns) <= _MOST_COLUMNS and (
            term.is_numeric_variable or len(term.powers) == 1
        ):
            columns = np.array([design.column(column) for column in term.columns], np.float64)
            yield term.name, _position(columns[0]) if len(columns) == 1 else _sphered(columns)
    if others or sum(len(smooth.u) for smooth in model.smooths) > 1:
        assert design.rows is not None
        residuals = effects.residuals(slice(None)) / design.root.unit[-1]
        yield "the fitted mean", _position(design.rows.outcome - residuals)


def _position(x: Array) -> Array:
    """A variable's standardised position, which an outlier cannot dominate."""
    ordered = np.sort(x)
    if ordered[0] == ordered[-1]:
        return np.empty((0, len(x)))
    return _sphered(Position.blended("", ordered)(x)[None])


def _sphered(columns: Array) -> Array:
    """Uncorrelated features of variance 1 that span some columns, however those were coded."""
    centred = columns - columns.mean(axis=1, keepdims=True)
    variances, vectors = np.linalg.eigh(centred @ centred.T / centred.shape[1])
    kept = variances > 1e-10 * variances[-1]
    return (vectors[:, kept] / np.sqrt(variances[kept])).T @ centred


def _fit(features: Array, squares: Array, df: Array, may_stop: bool) -> tuple[float, Array]:
    """The Laplace log Bayes factor against a constant variance, and each row's log variance.

    It maximises -(Σ df η + squares exp(-η) + β'β) / 2 over η = α + f'β, by Newton's method. If
    `may_stop`, a first step that promises no evidence is the last.
    """
    x = np.vstack([np.ones(len(df)), features])
    ridge, beta = np.diag(np.r_[0.0, np.ones(len(features))]), np.zeros(len(x))
    log_variances, scaled = np.zeros(len(df)), squares
    start = value = -squares.sum() / 2
    for iteration in range(50):
        gradient = x @ (scaled - df) / 2 - ridge @ beta
        curvature = ridge + sum((x[:, s] * scaled[s]) @ x[:, s].T for s in spans(len(df), 4096)) / 2
        step = np.linalg.solve(curvature, gradient)
        gain = gradient @ step / 2
        occam = (np.linalg.slogdet(curvature)[1] - math.log(df.sum() / 2)) / 2
        if gain < 1e-6 or (may_stop and not iteration and 2 * gain < occam - 1):
            break
        for _ in range(30):
            log_variances = (beta + step) @ x
            scaled = squares * np.exp(np.minimum(-log_variances, 300))
            trial = -(df @ log_variances + scaled.sum() + (beta + step) @ ridge @ (beta + step)) / 2
            if trial > value:
                break
            step /= 2
        beta, value = beta + step, trial
    return float(value + gain - start - occam), log_variances
