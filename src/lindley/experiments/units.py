"""An experiment as independent units: its subjects if it has any, and otherwise its rows.

A unit has a mean in each cell of the factors that vary within it. Any contrast of those is one
number for each unit, which can be regressed on the terms that lie between units.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from lindley.checks import Array
from lindley.design import Groups
from lindley.experiments.evidence import whitened
from lindley.experiments.experiment import Effect, Experiment
from lindley.marginal.mixed.sums import level_products

_FILLING_STEPS = 30


class Units(NamedTuple):
    """The units' `groups`, and the factors `within` them.

    `between` has the units' columns for the intercept, and for each term that is constant in them.
    `y` is the outcome in multiples of `scale`, less its fit on the `covariates` (rows, columns)
    that vary within units. Those are coded so that their slopes' errors are independent, each with
    the noise's variance.
    """

    experiment: Experiment
    groups: Groups
    within: Effect
    between: dict[Effect, Array]
    y: Array
    scale: float
    covariates: Array

    @classmethod
    def of(cls, experiment: Experiment) -> Units | None:
        """None if the random factors are crossed, so that no units are independent."""
        n, groupings = len(experiment.y), list(experiment.groupings.values())
        groups = min(groupings, key=lambda own: own.n_levels, default=Groups(np.arange(n), n))
        if not all(own.is_constant(groups.codes) for own in groupings):
            return None
        variables = (*experiment.factors, *experiment.covariates) if groupings else ()
        varying = {name for name in variables if experiment.varies_within(name, groups)}
        rows, terms = groups.some_rows(), ((), *experiment.terms)
        between = {t: experiment.columns(t, rows) for t in terms if varying.isdisjoint(t)}
        within, scale = varying & experiment.factors.keys(), float(np.ptp(experiment.y))
        y, covariates = (experiment.y - experiment.y.min()) / scale, np.zeros((n, 0))
        if sloped := [term for term in terms if not (varying - within).isdisjoint(term)]:
            others = [term for term in terms if term not in between and term not in sloped]
            covariates, slopes = _fit_within(experiment, groups, sloped, others, y)
            y = y - covariates @ slopes
        return cls(experiment, groups, tuple(sorted(within)), between, y, scale, covariates)

    def split(self, effect: Effect) -> tuple[Effect, Effect]:
        """An effect's factors within units, and its other variables."""
        within = tuple(name for name in effect if name in self.within)
        return within, tuple(name for name in effect if name not in within)

    def counts(self, names: Effect) -> Array:
        """Each unit's rows in each cell of some factors."""
        return self._totals(names, None)

    def table(self, y: Array) -> Array:
        """The means, with an axis for the units and one for each factor within them.

        An empty cell gets the sum of its unit's and its own effect, which adds no variation.
        """
        counts = self.counts(self.within)
        table, is_empty = self._totals(self.within, y) / counts.clip(1), counts == 0
        if is_empty.any():
            table, basis = np.where(is_empty, y.mean(), table), self._basis()
            for _ in range(_FILLING_STEPS):
                table = np.where(is_empty, _additive_fit(table, basis), table)
        return table.reshape(-1, *self.experiment.shape(self.within))

    def margin(self, table: Array, names: Collection[str]) -> Array:
        """A table as (units, cells of some factors), averaged over its other factors."""
        others = tuple(at for at, name in enumerate(self.within, 1) if name not in names)
        table = table.reshape(-1, *self.experiment.shape(self.within))
        return table.mean(axis=others).reshape(len(table), -1)

    def scores(self, y: Array, names: Collection[str]) -> Array:
        """The `margin` of an outcome's table, which varies as much as the cells that have rows.

        Filled cells have no residuals, so they do not count in the residuals' average.
        """
        has_rows = self.counts(self.within) > 0
        table = self.table(y).reshape(has_rows.shape)
        if has_rows.all():
            return self.margin(table, names)
        fit, shares = _additive_fit(table, self._basis()), self.margin(has_rows, names)
        residuals = self.margin((table - fit) * has_rows, names)
        return self.margin(fit, names) + residuals / np.where(shares, shares, 1.0)

    def _basis(self) -> Array:
        between = np.hstack(list(self.between.values()))
        return between @ whitened(between.T @ between)

    def _totals(self, names: Effect, y: Array | None) -> Array:
        cells, shape = self.experiment.cells(names), self.experiment.shape(names)
        places = self.groups.codes * cells.n_levels + cells.codes
        totals = np.bincount(places, y, self.groups.n_levels * math.prod(shape))
        return totals.reshape(self.groups.n_levels, -1)


def _additive_fit(table: Array, basis: Array) -> Array:
    """Each cell's fit on an orthonormal basis between units, plus each unit's mean residual."""
    cells = basis @ (basis.T @ table)
    return cells + (table - cells).mean(axis=1, keepdims=True)


def _fit_within(
    experiment: Experiment,
    groups: Groups,
    terms: Sequence[Effect],
    others: Sequence[Effect],
    y: Array,
) -> tuple[Array, Array]:
    """Some terms' columns and y's slopes on them, beside the `others` and a mean for each level.

    The columns are combined so that what is left of them, beside those, is orthonormal.
    """
    n, width = len(y), sum(map(experiment.width, terms))
    columns = np.hstack([experiment.columns(term) for term in (*terms, *others)])
    sums = level_products(groups, columns, np.ones((n, 1)))[..., 0]
    centred = columns - (sums / np.bincount(groups.codes)[:, None])[groups.codes]
    own, rest = np.hsplit(centred, [width])
    left = own - rest @ np.linalg.lstsq(rest, own)[0]
    whitening = whitened(left.T @ left, n)
    return columns[:, :width] @ whitening, y @ left @ whitening
