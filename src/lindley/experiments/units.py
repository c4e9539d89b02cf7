"""An experiment as independent units: its subjects if it has any, and otherwise its rows.

A unit has a mean in each cell of the factors that vary within it. Any contrast of those is one
number for each unit, which can be regressed on the terms that lie between units.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from lindley.checks import Array
from lindley.design import Groups
from lindley.experiments.experiment import Effect, Experiment


class Units(NamedTuple):
    """The units' `groups`, and the factors `within` them.

    `between` has the units' columns for the intercept, and for each term that is constant in them.
    """

    experiment: Experiment
    groups: Groups
    within: Effect
    between: dict[Effect, Array]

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
        return cls(experiment, groups, tuple(sorted(varying & experiment.factors.keys())), between)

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
            filled = np.where(is_empty, y.mean(), table)
            basis = np.linalg.qr(np.hstack(list(self.between.values())))[0]
            for _ in range(30):
                cells = basis @ (basis.T @ filled)
                own = (filled - cells).mean(axis=1, keepdims=True)
                filled = np.where(is_empty, cells + own, table)
            table = filled
        return table.reshape(-1, *self.experiment.shape(self.within))

    def margin(self, table: Array, names: Collection[str]) -> Array:
        """A table as (units, cells of some factors), averaged over its other factors."""
        others = tuple(at for at, name in enumerate(self.within, 1) if name not in names)
        return table.mean(axis=others).reshape(len(table), -1)

    def _totals(self, names: Effect, y: Array | None) -> Array:
        cells, shape = self.experiment.cells(names), self.experiment.shape(names)
        places = self.groups.codes * cells.n_levels + cells.codes
        totals = np.bincount(places, y, self.groups.n_levels * math.prod(shape))
        return totals.reshape(self.groups.n_levels, -1)
