"""Unequal variances around a model with smooth terms, as a log-linear function of its inputs.

A squared residual is taken as σ² exp(f'β) times a χ² on 1 - h degrees of freedom, with β ~ N(0, I).
The features f are each smooth input's position and six cosines of it, the other predictors and the
fitted mean.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lindley.checks import Array
from lindley.design import Design, Model
from lindley.linear.root import CONSTANT
from lindley.marginal.additive.effects import Effects
from lindley.parallel import spans
from lindley.smooth.bases import as_basis
from lindley.smooth.terms import Position

_COSINES = 6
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
        variances, vectors = np.linalg.eigh((own - centre) @ (own - centre).T / own.shape[1])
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
        sizes = np.arange(1.0, _COSINES + 1)[:, None] ** -1.5
        return np.vstack([features, as_basis("cosine").design(values[0], _COSINES).T * sizes])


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
    design: Design, model: Model, effects: Effects, span: slice
) -> Iterator[tuple[Features, Array]]:
    """What the variance may be a function of, each with its columns' values on some rows."""

    def block(
        name: str, columns: Sequence[int], smooth: Position | None = None
    ) -> tuple[Features, Array]:
        values = np.array([design.column(column, span) for column in columns], np.float64)
        return Features.of(name, columns, values, smooth), values

    inputs = {c: p for smooth in model.smooths for c, p in zip(smooth.columns, smooth.positions)}
    yield from (block(position.name, [column], position) for column, position in inputs.items())
    absorbed = design.root.absorbed.columns if design.root.absorbed else None
    covered = {CONSTANT, *inputs, *effects.problem.fit.redundant}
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
        mean = (design.rows.outcome[span] - effects.residuals(span) / design.root.unit[-1])[None]
        yield Features.of("the fitted mean", [design.outcome], mean), mean


def fit_log_variance(
    features: Array, squares: Array, df: Array, may_stop: bool
) -> tuple[float, Array]:
    """The Laplace log Bayes factor against a constant variance, and β.

    It maximises -(Σ df η + squares exp(-η) + β'β) / 2 over η = α + f'β, by Newton's method. If
    `may_stop`, a first step that promises no evidence is the last.
    """
    x = np.vstack([np.ones(len(df)), features])
    ridge, beta = np.diag(np.r_[0.0, np.ones(len(features))]), np.zeros(len(x))
    scaled = squares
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
    return float(value + gain - start - occam), beta[1:]
