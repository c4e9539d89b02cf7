"""Unequal variances around a model, as a log-linear function of its inputs.

A squared residual is taken as σ² exp(f'β) times a χ² on 1 - h degrees of freedom, with β ~ N(0, I).
The features f are each smooth input's position and six cosines of it, the other predictors and the
fitted mean.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from lindley.checks import Array
from lindley.design import Design, Model
from lindley.linear.nested import NestedFit
from lindley.linear.root import CONSTANT
from lindley.parallel import spans
from lindley.smooth.bases import as_basis
from lindley.smooth.terms import Position

_COSINES = 6
_SIZES, _ONE = np.arange(1.0, _COSINES + 1)[:, None] ** -1.5, np.ones((1, 1))
# A term of more columns than this is left out of the function.
_MOST_COLUMNS = 20
# Its log is kept within this of its median, so that no few rows can take all of the weight.
_WIDEST = 12.0


class Features(NamedTuple):
    """Functions of some `columns` of a design, in which the fitted mean stands for the outcome.

    One column is taken by its `position`, which an outlier cannot dominate. The values less their
    `centre` are then made uncorrelated by `sphering`, so that their coding does not matter.
    """

    name: str
    columns: Sequence[int]
    position: Position | None
    centre: Array
    sphering: Array
    has_cosines: bool

    @classmethod
    def of(
        cls, name: str, columns: Sequence[int], values: Array, smooth: Position | None = None
    ) -> Features:
        position = smooth
        if position is None and len(values) == 1 and values.min() < values.max():
            position = Position.blended(name, np.sort(values[0]))
        own = values if position is None else position(values[0])[None]
        centre = own.mean(axis=1, keepdims=True)
        covariance = (own - centre) @ (own - centre).T / own.shape[1]
        variances, vectors = np.linalg.eigh(covariance) if len(own) > 1 else (covariance[0], _ONE)
        kept = variances > 1e-10 * variances[-1]
        sphering = (vectors[:, kept] / np.sqrt(variances[kept])).T
        return cls(name, columns, position, centre, sphering, smooth is not None)

    def at(self, values: Array) -> Array:
        """A row for each feature, given one for each column."""
        if self.position is not None:
            values = self.position(values[0].clip(self.position.low, self.position.high))[None]
        features = self.sphering @ (values - self.centre)
        if not self.has_cosines:
            return features
        return np.vstack([features, as_basis("cosine").design(values[0], _COSINES).T * _SIZES])


class VarianceFunction(NamedTuple):
    """exp(f'β - offset), with f'β kept within `bounds`. It averages 1 over the fitted rows."""

    blocks: Sequence[Features]
    beta: Array
    bounds: tuple[float, float]
    offset: float

    @classmethod
    def of(cls, blocks: Sequence[Features], beta: Array, features: Array) -> VarianceFunction:
        logs = beta @ features
        middle = float(np.median(logs))
        low, high = max(logs.min(), middle - _WIDEST), min(logs.max(), middle + _WIDEST)
        return cls(blocks, beta, (low, high), math.log(np.exp(logs.clip(low, high)).mean()))

    def given(self, features: Array) -> Array:
        return np.exp((self.beta @ features).clip(*self.bounds) - self.offset)

    def at(self, values: Array) -> Array:
        return self.given(np.vstack([own.at(values[list(own.columns)]) for own in self.blocks]))


def feature_blocks(
    design: Design, model: Model, fit: NestedFit, residuals: Array, span: slice | Array
) -> Iterator[tuple[Features, Array]]:
    """What the variance may be a function of, each with its columns' values on some rows.

    The `residuals` are those of the same rows, in the root's units.
    """

    def block(
        name: str, columns: Sequence[int], smooth: Position | None = None
    ) -> tuple[Features, Array]:
        values = np.array([design.column(column)[span] for column in columns], np.float64)
        return Features.of(name, columns, values, smooth), values

    inputs = {c: p for smooth in model.smooths for c, p in zip(smooth.columns, smooth.positions)}
    yield from (block(position.name, [column], position) for column, position in inputs.items())
    absorbed = design.root.absorbed.columns if design.root.absorbed else None
    covered = {CONSTANT, *inputs, *fit.redundant}
    others = [term for term in model.terms if not covered.issuperset(term.columns)]
    for term in others:
        if (
            len(term.columns) <= _MOST_COLUMNS
            and len(term.powers) <= 1
            and term.columns != absorbed
        ):
            yield block(term.name, term.columns)
    if others or len(inputs) > 1:
        assert design.rows is not None
        mean = (design.rows.outcome[span] - residuals / design.root.unit[-1])[None]
        # Without a smooth's cosines, those of the mean let the variance rise at both ends.
        bends = not inputs and mean.min() < mean.max()
        position = Position.blended("the fitted mean", np.sort(mean[0])) if bends else None
        yield Features.of("the fitted mean", [design.outcome], mean, position), mean


def best_features(
    found: Iterable[tuple[Features, Array]], squares: Array, df: Array, forced: bool
) -> tuple[Sequence[Features], Array, Array] | None:
    """The blocks that fit the variance best, their features and β; or None if a constant does."""
    pairs = [(own, own.at(values)) for own, values in found]
    if not pairs:
        return None
    blocks, parts = zip(*pairs)
    features, edges = np.vstack(parts), np.cumsum([0, *map(len, parts)]).tolist()
    # Each block by itself, and all of them together, have equal odds against a constant variance.
    subsets = [(place, place + 1) for place in range(len(blocks))]
    subsets += [(0, len(blocks))] if len(blocks) > 1 else []
    spans = [slice(edges[first], edges[last]) for first, last in subsets]
    fits = [
        (value, np.empty(0))
        if value is not None and not forced
        else fit_log_variance(features[span], squares, df)
        for span, value in zip(spans, _hopeless(features, squares, df, spans))
    ]
    log_bfs = [log_bf for log_bf, _ in fits]
    if np.logaddexp.reduce(log_bfs) <= math.log(len(fits)) and not forced:
        return None
    best = int(np.argmax(log_bfs))
    return blocks[slice(*subsets[best])], features[spans[best]], fits[best][1]


def scaled_squares(residuals: Array, weights: Array | None, df: Array) -> Array:
    """Squared residuals under the user's own weights, with the mean of their `df`."""
    squares = np.square(residuals / (np.abs(residuals).max() or 1.0))
    if weights is not None:
        squares *= weights / weights.max()
    # An exact zero, as among tied outcomes, would pull its variance down without limit.
    return squares * (df.sum() / (squares.sum() or 1.0)) + 1e-6 * df


def _hopeless(
    features: Array, squares: Array, df: Array, subsets: Sequence[slice]
) -> list[float | None]:
    """For some subsets of the features, the log Bayes factor if one step shows it is low."""
    gradient, curvature = _derivatives(_with_constant(features), squares, df)
    # The constant is eliminated. Its gradient is 0, as the squares are scaled to the df.
    curvature = curvature[1:, 1:] - np.outer(curvature[0, 1:], curvature[0, 1:] / curvature[0, 0])
    found: list[float | None] = []
    for own in subsets:
        _, gain, log_det = _newton_step(gradient[1:][own], curvature[own, own])
        found.append(gain - log_det / 2 if 2 * gain < log_det / 2 - 1 else None)
    return found


def fit_log_variance(
    features: Array, squares: Array, df: Array, start: Array | None = None
) -> tuple[float, Array]:
    """The Laplace log Bayes factor against a constant variance, and β."""
    value, _, log_det, beta = _maximise(features, squares, df, start)
    return value + squares.sum() / 2 - (log_det - math.log(df.sum() / 2)) / 2, beta


def gain_from(features: Array, squares: Array, df: Array, beta: Array) -> float:
    """How much higher the log posterior is at its peak than at some β."""
    return _maximise(features, squares, df, beta)[1]


def _maximise(
    features: Array, squares: Array, df: Array, start: Array | None
) -> tuple[float, float, float, Array]:
    """The top of -(Σ df η + squares exp(-η) + β'β) / 2 over η = α + f'β, by Newton's method.

    With it come its rise from the `start`, the log determinant of the curvature there, and β.
    """
    x, beta = _with_constant(features), np.zeros(len(features) + 1)

    def height(at: Array) -> tuple[float, Array]:
        log_variances = at @ x
        scaled = squares * np.exp(np.minimum(-log_variances, 300))
        return float(df @ log_variances + scaled.sum() + at[1:] @ at[1:]) / -2, scaled

    if start is not None:
        beta[1:] = start
        beta[0] = math.log(height(beta)[1].sum() / df.sum())
    value, scaled = height(beta)
    first = value
    for _ in range(50):
        gradient, curvature = _derivatives(x, scaled, df)
        gradient[1:] -= beta[1:]
        step, gain, log_det = _newton_step(gradient, curvature)
        if gain < 1e-6:
            break
        for _ in range(30):
            trial, scaled = height(beta + step)
            if trial > value:
                break
            step /= 2
        beta, value = beta + step, trial
    return value + gain, value + gain - first, log_det, beta[1:]


def _with_constant(features: Array) -> Array:
    return np.concatenate([np.ones((1, features.shape[1])), features])


def _derivatives(x: Array, scaled: Array, df: Array) -> tuple[Array, Array]:
    """The log likelihood's gradient, and the log posterior's curvature."""
    curvature = np.eye(len(x))
    curvature[0, 0] = 0.0
    for span in spans(len(df), 4096):
        rooted = x[:, span] * np.sqrt(scaled[span] / 2)
        curvature += rooted @ rooted.T
    return x @ (scaled - df) / 2, curvature


def _newton_step(gradient: Array, curvature: Array) -> tuple[Array, float, float]:
    """The step, what it promises, and the curvature's log determinant."""
    if not len(gradient):
        return gradient, 0.0, 0.0
    root, step, _ = lapack.dposv(curvature, gradient)
    return step, float(gradient @ step / 2), float(2 * np.log(np.abs(root.diagonal())).sum())
