"""Adjusted means: the full model's cell means, averaged evenly over the other factors.

Covariates are at their means. The fixed effects have a flat prior here, so that in a balanced
design these are the plain means, and the random terms have `compare`'s half-Cauchy prior.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from lindley.checks import Array, NoAnswer
from lindley.experiments.evidence import whitened
from lindley.experiments.experiment import Effect, Experiment, contrasts, row_products
from lindley.experiments.units import Units
from lindley.marginal import student
from lindley.marginal.mixed.estimates import estimates_at
from lindley.marginal.mixed.likelihood import Likelihood
from lindley.marginal.mixed.slopes import ROUGH
from lindley.marginal.mixed.sums import Sums

_MOST_NODES = 128


class FlatModel(NamedTuple):
    """The full model's orthonormal columns and its outcome, in `dense`.

    Those columns are the terms' own times `basis`, and the outcome is (y - centre) / unit.
    """

    dense: Array
    basis: Array
    gram: Array
    centre: float
    unit: float

    @classmethod
    def of(cls, experiment: Experiment) -> FlatModel:
        columns = np.hstack([experiment.columns(term) for term in ((), *experiment.terms)])
        gram, y = columns.T @ columns, experiment.y
        basis, centre, unit = whitened(gram), float(y.mean()), float(np.ptp(y))
        return cls(
            np.column_stack([columns @ basis, (y - centre) / unit]), basis, gram, centre, unit
        )


def adjusted_means(
    experiment: Experiment, names: Sequence[str], level: float, is_robust: bool
) -> Array:
    """Rows of means, lower ends and upper ends for some factors' cells; NaN if not estimable."""
    shape, flat = experiment.shape(names), FlatModel.of(experiment)
    cells = dict(zip(names, np.indices(shape).reshape(len(shape), -1)))
    values = _estimated(
        experiment, flat, _loadings(experiment, [(), *experiment.terms], cells), level
    )
    if is_robust and (units := Units.of(experiment)) is not None:
        wanted = _loadings(experiment, list(units.between), cells)
        values[1:] = values[0] + (values[1:] - values[0]) * _widening(units, wanted, cells, level)
    return flat.centre + flat.unit * values


def adjusted_slopes(
    experiment: Experiment, names: Sequence[str], level: float, is_robust: bool
) -> Array:
    """The same rows for some covariates' slopes, in the data's units."""

    def own_columns(terms: Sequence[Effect]) -> Array:
        marks = [[term == (name,) for name in names] for term in terms]
        return np.repeat(np.array(marks, float), list(map(experiment.width, terms)), axis=0)

    flat = FlatModel.of(experiment)
    values = _estimated(experiment, flat, own_columns([(), *experiment.terms]), level)
    if is_robust and (units := Units.of(experiment)) is not None:
        wanted = own_columns(list(units.between))
        # A slope within units has its random slope in place of this.
        widening = np.where(wanted.any(axis=0), _widening(units, wanted, {}, level), 1.0)
        values[1:] = values[0] + (values[1:] - values[0]) * widening
    return flat.unit * values / [experiment.spreads[name] for name in names]


def _estimated(experiment: Experiment, flat: FlatModel, wanted: Array, level: float) -> Array:
    """Those rows for the loadings `wanted` (columns, quantities), in the flat model's units."""
    random = [experiment.random_columns(effect, None) for effect in experiment.random]
    likelihood = Likelihood(Sums.of(random, flat.dense), [], len(experiment.y))
    df = likelihood.n - likelihood.n_fixed
    if df < 1:
        raise NoAnswer(
            "the full model has a column for each row, so its means have no intervals; leave out "
            "its highest interaction"
        )
    found = likelihood.integrate(tolerance=ROUGH / 5).integral
    chosen, weight = student.thinned(found.weights, _MOST_NODES)
    loadings = flat.basis.T @ wanted
    _, (*_, location, variance) = estimates_at(likelihood, found.nodes[chosen], 0, loadings, {})
    assert location is not None
    assert variance is not None
    mean = weight @ location
    ends = np.array(student.interval(weight, location.T, np.sqrt(variance.T), df, level))
    is_estimable = np.abs(flat.gram @ flat.basis @ loadings - wanted).max(axis=0) < 1e-6
    return np.where(is_estimable, np.vstack([mean, ends]), np.nan)


def _loadings(experiment: Experiment, terms: Sequence[Effect], cells: Mapping[str, Array]) -> Array:
    """Some terms' columns at each cell, as (columns, cells). Contrasts average to 0."""
    count = len(next(iter(cells.values())))
    coded = {
        name: contrasts(len(experiment.factors[name].levels))[at] for name, at in cells.items()
    }
    parts = [
        row_products((coded[name] for name in term), count)
        if coded.keys() >= set(term)
        else np.zeros((count, experiment.width(term)))
        for term in terms
    ]
    return np.hstack(parts).T


def _widening(units: Units, wanted: Array, cells: Mapping[str, Array], level: float) -> Array:
    """The width of each mean's robust interval, over that of one which pools the units' variances.

    A mean is Σ a y over the units. Its robust variance is Σ a² e² / (1 - h), with leverages h and
    residuals e, on (Σ a²)² / Σ (a⁴ / (1 - h)) degrees of freedom.
    """
    experiment, between = units.experiment, np.hstack(list(units.between.values()))
    basis = whitened(between.T @ between)
    q, within = between @ basis, [name for name in units.within if name in cells]
    shares = np.square(q @ basis.T @ wanted)
    scores = units.scores(units.y, within)
    squares, df = np.square(scores - q @ (q.T @ scores)), len(q) - q.shape[1]
    if df < 1 or not squares.any():
        return np.ones(shares.shape[1])
    pooled, free = squares.sum() / df / scores.shape[1], 1 - np.square(q).sum(axis=1)[:, None]
    # A unit that is alone in its cell has no residual, and takes the pooled variance.
    is_alone, free = free < 1e-8, np.where(free < 1e-8, df, free)
    variances = np.where(is_alone, pooled, squares / free)
    if within:
        places = np.ravel_multi_index([cells[name] for name in within], experiment.shape(within))
        variances = variances[:, places]
    total = shares.sum(axis=0).clip(1e-300)
    own_df = (total**2 / (shares**2 / free).sum(axis=0).clip(1e-300)).clip(1, df)
    ratio = (shares * variances).sum(axis=0) / total / pooled
    # Rows that are all tied do not make a mean certain.
    ratio = np.where(ratio < 1e-12, 1.0, ratio)
    chance = (1 + level) / 2
    return np.sqrt(ratio) * special.stdtrit(own_df, chance) / special.stdtrit(df, chance)
