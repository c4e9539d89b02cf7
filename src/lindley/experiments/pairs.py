"""The t test of each two levels of a factor, on the independent units that have them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from lindley.checks import Array
from lindley.experiments.units import Units


def pair_regressions(units: Units, name: str) -> Iterator[tuple[int, int, Array, Array, Array]]:
    """Two levels; and an outcome, a column whose coefficient is their difference, and the rest.

    The difference is that of the adjusted means. The factor's interactions enter with the two
    levels coded as ±1/2, and the other factors coded to sum to zero.
    """
    experiment, (groups, levels) = units.experiment, units.experiment.factors[name]
    table, rows = units.table(experiment.y), units.groups.some_rows()
    scores = units.margin(table, [name])
    for a, b in itertools.combinations(range(len(levels)), 2):
        if name in units.within:
            used = units.counts((name,))[:, [a, b]].all(axis=1)
            ones, *rest = (columns[used] for columns in units.between.values())
            kept = np.hstack([ones[:, :0], *rest])
            yield a, b, scores[used, a] - scores[used, b], ones[:, 0], kept
            continue
        used = np.isin(groups.codes[rows], (a, b))
        sign = np.where(groups.codes[rows][used] == a, 0.5, -0.5)
        parts = [
            units.between[tuple(other for other in term if other != name)][used]
            * (sign[:, None] if name in term else 1.0)
            for term in units.between
            if term != (name,)
        ]
        yield a, b, scores[used, 0], sign, np.hstack(parts)


def westfall_prior_odds(n_levels: int) -> float:
    """The odds that two levels differ, if all are equal with probability 1/2.

    Each level has the common mean with probability p, so p^levels = 1/2, and two are equal with
    probability p².
    """
    return 2 ** (2 / n_levels) - 1
