"""What must be known about all of the rows before a formula's columns can be laid out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import tzinfo
from typing import NamedTuple

import numpy as np

from lindley.checks import Array
from lindley.inputs.code import Expression
from lindley.inputs.expressions import Evaluated
from lindley.inputs.recoding import Kind, kinds_of
from lindley.inputs.variables import Labels, Numbers, level_order


class Levels(NamedTuple):
    """A factor without its rows, and how many rows each of its levels has."""

    factor: Labels
    counts: Array

    def with_count(self, present: bool) -> tuple[object, ...]:
        """The levels that have rows, or those that have none."""
        if present and self.counts.all():
            return self.factor.levels
        places = np.flatnonzero((self.counts > 0) == present).tolist()
        return tuple(self.factor.levels[place] for place in places)

    def merged(self, other: Levels) -> Levels:
        ours, theirs = self.factor.levels, other.factor.levels
        counts = Counter(dict(zip(ours, self.counts.tolist())))
        counts.update(dict(zip(theirs, other.counts.tolist())))
        agree = other.factor.keeps_order and ours in ((), theirs)
        levels = tuple(counts if agree else sorted(counts, key=level_order))
        return Levels(replace(other.factor, levels=levels), np.array([counts[x] for x in levels]))


class Extent(NamedTuple):
    """A numeric variable's range and mean over `n` rows."""

    low: float
    high: float
    mean: float
    n: int
    is_boolean: bool

    def merged(self, other: Extent) -> Extent:
        n = self.n + other.n
        mean = self.mean + (other.mean - self.mean) * (other.n / n)
        return Extent(
            min(self.low, other.low), max(self.high, other.high), mean, n, self.is_boolean
        )


@dataclass(frozen=True)
class Survey:
    """Each expression is a factor, or numbers whose columns have `labels` if there are several.

    `dates` has each date's time zone, and `kinds` are those of the table's own columns. Surveys
    of parts of a table add up.
    """

    labels: dict[Expression, tuple[str, ...]]
    factors: dict[Expression, Levels] = field(default_factory=dict)
    extents: dict[str, Extent] = field(default_factory=dict)
    single: frozenset[Expression] = frozenset()
    dates: dict[Expression, tzinfo | None] = field(default_factory=dict)
    kinds: dict[str, Kind] = field(default_factory=dict)

    @classmethod
    def of(cls, rows: Evaluated, multiplied: Iterable[str]) -> Survey:
        """Survey some rows, with the extent of each numeric variable in `multiplied`."""
        numbers, factors, extents = {}, {}, {}
        for expression, variable in rows.variables.items():
            if isinstance(variable, Labels):
                factors[expression] = Levels(variable.take(np.arange(0)), variable.counts())
            else:
                numbers[expression] = variable
        for name in multiplied:
            base = rows.base(name)
            if isinstance(base, Numbers) and not base.labels and len(base):
                with np.errstate(over="ignore"):
                    summary = base.values.min(), base.values.max(), base.values.mean(dtype=float)
                low, high, mean = map(float, summary)
                if rows.counts is not None:
                    mean = float(np.average(base.values, weights=rows.counts))
                extents[name] = Extent(low, high, mean, len(base), base.is_boolean)
        return cls(
            {expression: variable.labels for expression, variable in numbers.items()},
            factors,
            extents,
            frozenset(expression for expression, variable in numbers.items() if variable.single),
            {expression: own.zone for expression, own in numbers.items() if own.is_date},
            kinds_of(rows.table, rows.columns),
        )

    def __add__(self, other: Survey) -> Survey:
        factors, extents = {**self.factors, **other.factors}, {**self.extents, **other.extents}
        for expression in self.factors.keys() & other.factors.keys():
            factors[expression] = self.factors[expression].merged(other.factors[expression])
        for name in self.extents.keys() & other.extents.keys():
            extents[name] = self.extents[name].merged(other.extents[name])
        kinds = {**self.kinds, **other.kinds}
        for name in self.kinds.keys() & other.kinds.keys():
            kinds[name] = self.kinds[name].merged(other.kinds[name])
        # A part that has no rows may not know that a column holds labels.
        labels = {e: own for e, own in {**other.labels, **self.labels}.items() if e not in factors}
        return Survey(
            labels, factors, extents, self.single | other.single, self.dates | other.dates, kinds
        )
