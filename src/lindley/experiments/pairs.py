"""The t test of each two levels of a factor, on the independent units that have them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from lindley.checks import Array
from lindley.experiments.experiment import row_products
from lindley.experiments.units import Units


class Pair(NamedTuple):
    """Two levels, whose difference is the coefficient of a `column` beside those `kept`."""

    first: int
    second: int
    outcome: Array
    column: Array
    kept: Array


def pair_regressions(units: Units, name: str) -> Iterator[Pair]:
    """The difference is that of the adjusted means, as the other factors are coded to sum to 0."""
    scores = units.scores(units.y, [name])
    pairs = itertools.combinations(range(len(units.experiment.factors[name].levels)), 2)
    found = _within if name in units.within else _between
    for pair in found(units, name, scores, pairs):
        yield pair._replace(outcome=pair.outcome * units.scale)


def _within(
    units: Units, name: str, scores: Array, pairs: Iterable[tuple[int, int]]
) -> Iterator[Pair]:
    """The differences of the units that have both levels.

    If the levels' covariates differ by g on average, the error of their slopes adds g'g σ² to the
    variance of the mean difference. The residuals are stretched to allow for that.
    """
    counts, between = units.counts((name,)), np.hstack(list(units.between.values()))
    covariates = [units.scores(column, [name]) for column in units.covariates.T]
    for a, b in pairs:
        used = counts[:, [a, b]].all(axis=1)
        gaps, columns = scores[used, a] - scores[used, b], between[used]
        if covariates and used.any():
            added = sum((own[used, a] - own[used, b]).mean() ** 2 for own in covariates)
            variance = (1 / counts[used][:, [a, b]]).sum() / len(gaps) ** 2
            fit = columns @ np.linalg.lstsq(columns, gaps)[0]
            gaps = fit + (gaps - fit) * math.sqrt(1 + added / variance)
        yield Pair(a, b, gaps, columns[:, 0], columns[:, 1:])


def _between(
    units: Units, name: str, scores: Array, pairs: Iterable[tuple[int, int]]
) -> Iterator[Pair]:
    """The units of the two levels, which are coded as ±1/2.

    Where the other terms would use up most of those, as in a Latin square, all the units serve.
    """
    groups = units.experiment.factors[name].groups
    codes, dummies = groups.codes[units.groups.some_rows()], np.eye(groups.n_levels)

    def beside(rows: Array, coding: Array) -> Array:
        """The other terms' columns, where each level of the factor has its row of `coding`."""
        parts = []
        for term in (term for term in units.between if term != (name,)):
            own = units.between[tuple(other for other in term if other != name)][rows]
            parts.append(
                row_products([own, coding[codes[rows]]], len(own)) if name in term else own
            )
        return np.hstack(parts)

    for a, b in pairs:
        rows, sign = np.flatnonzero(np.isin(codes, (a, b))), (dummies[a] - dummies[b]) / 2
        kept = beside(rows, sign[:, None])
        if 2 * kept.shape[1] > len(rows) and 2 * np.linalg.matrix_rank(kept) > len(rows):
            rows, others = np.arange(len(codes)), np.delete(dummies, [a, b], axis=1)
            kept = np.hstack([others[codes], beside(rows, np.column_stack([sign, others]))])
        yield Pair(a, b, scores[rows, 0], sign[codes[rows]], kept)


def westfall_prior_odds(n_levels: int) -> float:
    """The odds that two levels differ, if all are equal with probability 1/2.

    Each level has the common mean with probability p, so p^levels = 1/2, and two are equal with
    probability p².
    """
    return 2 ** (2 / n_levels) - 1
