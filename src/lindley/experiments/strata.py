"""The error strata of a balanced design, in which every term's covariance is diagonal.

The rows fill a table evenly. It has an axis for each factor, and one for each random grouping,
whose levels are numbered afresh within those of whatever it is nested in. A stratum is a set S of
axes: the part of the data that is centred along those and constant along the rest. A term with
contrasts along the axes F and dummies along R adds g n / (its cells) to the variance of each
stratum with F ⊆ S ⊆ F ∪ R.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lindley.checks import Array
from lindley.design import Groups
from lindley.experiments.experiment import Effect, Experiment, RandomEffect


class Strata(NamedTuple):
    """Each stratum's dimension and sum of squares, and each term's `loads` on their variances."""

    dimensions: Array
    squares: Array
    loads: dict[Effect | RandomEffect, Array]

    @classmethod
    def of(cls, experiment: Experiment, y: Array) -> Strata | None:
        """Those of an outcome, or None if the design is not balanced."""
        table = None if experiment.covariates else _axes(experiment)
        if table is None:
            return None
        axes, spans = table
        shape, n = [axis.n_levels for axis in axes], len(y)
        if n % math.prod(shape):
            return None
        cells, each = np.ravel_multi_index([a.codes for a in axes], shape), n // math.prod(shape)
        if (np.bincount(cells, minlength=n // each) != each).any():
            return None
        means = np.bincount(cells, y) / each
        # Stratum s has the axes whose bits are set in s.
        parts, dimensions = [means.reshape(shape)], [1]
        for axis, size in enumerate(shape):
            flat = [part.sum(axis, keepdims=True) / size for part in parts]
            parts = [*flat, *(part - mean for part, mean in zip(parts, flat))]
            dimensions += [dimension * (size - 1) for dimension in dimensions]
        squares = [np.vdot(part, part) * n / part.size for part in parts]
        # The grand mean is not modelled, so what lies within cells takes its place.
        dimensions[0], squares[0] = n - len(means), np.square(y - means[cells]).sum()
        sets, kept = np.arange(len(parts)), np.array(dimensions) > 0
        loads: dict[Effect | RandomEffect, Array] = {}
        parts_of: dict[Effect | RandomEffect, tuple[Effect, int]]
        parts_of = {term: (term, 0) for term in experiment.terms}
        parts_of |= {effect: (effect.slope, spans[effect.group]) for effect in experiment.random}
        for term, (slope, dummies) in parts_of.items():
            centred = sum(spans[name] for name in slope)
            if centred & dummies:
                return None
            own = math.prod(size for at, size in enumerate(shape) if (centred | dummies) >> at & 1)
            loads[term] = ((sets & ~dummies == centred) & (sets > 0))[kept] * (n / own)
        return cls(np.array(dimensions, float)[kept], np.array(squares)[kept], loads)

    def matrix(self, terms: Sequence[Effect | RandomEffect]) -> Array:
        return np.column_stack([self.loads[term] for term in terms])


def _axes(experiment: Experiment) -> tuple[list[Groups], dict[str, int]] | None:
    """The table's axes, and as bits those that each variable spans; or None if it is ragged."""
    axes = [factor.groups for factor in experiment.factors.values()]
    spans = {name: 1 << at for at, name in enumerate(experiment.factors)}
    for name, groups in sorted(experiment.groupings.items(), key=lambda item: item[1].n_levels):
        rows, parent, count = groups.some_rows(), np.zeros(groups.n_levels, np.intp), 1
        if name in spans:
            return None
        spans[name] = 1 << len(axes)
        for at, axis in enumerate(axes):
            if (axis.codes == axis.codes[rows][groups.codes]).all():
                parent, count = parent * axis.n_levels + axis.codes[rows], count * axis.n_levels
                spans[name] |= 1 << at
        each = groups.n_levels // count
        if not each or (np.bincount(parent, minlength=count) != each).any():
            return None
        places = np.argsort(np.argsort(parent, kind="stable")) % each
        axes.append(Groups(places[groups.codes], each))
    return axes, spans
