"""What every input becomes: some models, their terms, and the data behind them."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import tzinfo
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from lindley.checks import Array
from lindley.linear.groups import LevelValues, WithinGroups
from lindley.linear.root import CONSTANT, Columns, Root

if TYPE_CHECKING:
    from lindley.families.response import Response
    from lindley.smooth.terms import SmoothTerm

# A product of variables, each with its power: x:g is {("x", 1), ("g", 1)}.
Powers = frozenset[tuple[str, int]]
# Some results read the rows again on request. Up to this many values they do so from a copy.
_OWNED = 1 << 18


class Term(NamedTuple):
    """Some `columns` of a design that enter a model together, or else a `smooth` or `random` one.

    Its prior follows from its place: columns that all models have are flat, the other columns
    have the g-prior, and a smooth or a random term has a variance with a law of its own.
    """

    name: str
    columns: range
    powers: Powers = frozenset()
    # The number of levels of each factor in it.
    n_levels: tuple[int, ...] = ()
    # Whether it multiplies numbers together, which can lose their variation in rounding.
    is_product: bool = False
    # Whether it is one variable that has one column of numbers, and whether those are dates.
    is_numeric_variable: bool = False
    is_date: bool = False
    zone: tzinfo | None = None
    # Whether it is one factor, with equally many rows at each level.
    is_balanced: bool = False
    smooth: SmoothTerm | None = None
    random: RandomTerm | None = None


INTERCEPT = Term("Intercept", range(CONSTANT, CONSTANT + 1))


def lower_powers(powers: Powers) -> list[Powers]:
    """The products that divide a product, apart from itself and 1. Their terms are its margins."""
    choices = [[(name, low) for low in range(power + 1)] for name, power in powers]
    lower = (frozenset(f for f in factors if f[1]) for factors in itertools.product(*choices))
    return [product for product in lower if product and product != powers]


class Model:
    """A set of terms, in order, with the `text` by which its user knows it."""

    def __init__(self, terms: Sequence[Term], text: str = "") -> None:
        self.terms, self.text = terms, text
        self.columns = [column for term in terms for column in term.columns]
        self.column_set = frozenset(self.columns)
        self.smooths = [term.smooth for term in terms if term.smooth]
        self.random = [term.random for term in terms if term.random]

    def after(self, other: Model) -> Model:
        """The terms of both models, with the other's first. The random ones are only its own."""
        fixed = (term for term in other.terms if not term.random)
        return Model(list(dict.fromkeys([*fixed, *self.terms])), self.text)

    def holds(self, other: Model) -> bool:
        """Whether it has every one of the other's columns."""
        return self.column_set >= other.column_set

    def columns_beyond(self, other: Model) -> list[int]:
        return [column for column in self.columns if column not in other.column_set]

    def without(self, terms: Collection[Term]) -> Model:
        return Model([term for term in self.terms if term not in terms])


class Groups(NamedTuple):
    """A factor, a grouping or the clusters: each row's place among `n_levels` levels."""

    codes: Array
    n_levels: int

    def some_rows(self) -> Array:
        """One row of each level."""
        rows = np.zeros(self.n_levels, np.intp)
        rows[self.codes] = np.arange(len(self.codes))
        return rows

    def is_constant(self, values: Array) -> bool:
        """Whether the rows of each level have the same values."""
        return bool((values == values[self.some_rows()[self.codes]]).all())


@dataclass(frozen=True, eq=False)
class RandomTerm:
    """The coefficients of some terms, the `slopes`, drawn afresh for each level of a `group`.

    Their columns are taken less their fit on the `margins`, and whitened. If they are correlated
    they have a covariance matrix, and otherwise they share one variance.
    """

    group: str
    groups: Groups
    labels: Callable[[], Sequence[object]]
    slopes: tuple[Term, ...]
    margins: tuple[Term, ...] = ()
    is_correlated: bool = False

    @cached_property
    def name(self) -> str:
        slopes = sorted(term.name for term in self.slopes if term != INTERCEPT)
        if INTERCEPT in self.margins:
            return f"(centred {slopes[0]} | {self.group})"
        terms = " + ".join(["1" if INTERCEPT in self.slopes else "0", *slopes])
        return f"({terms} {'||' if slopes and not self.is_correlated else '|'} {self.group})"

    def with_slope(self, slope: Term, margins: Sequence[Term]) -> RandomTerm:
        """Another term for the same grouping."""
        return RandomTerm(self.group, self.groups, self.labels, (slope,), tuple(margins))


class Time(NamedTuple):
    """A moment for each row, and what the user knows those by.

    It `is_given` by the user, or else was seen; it `is_guess` if even steps are all that show it.
    """

    name: str
    values: Array
    is_given: bool = False
    is_guess: bool = False


class Rows(NamedTuple):
    """The data, row by row: the `predictors` side by side, and an absorbed factor's `groups`.

    `single` lists the columns that were computed from float32 values. The rows are those at
    `places` in the user's table, or all of them if that is None; `labels` name the table's rows.
    """

    predictors: Sequence[Columns]
    outcome: Array
    weights: Array | None = None
    single: Collection[int] = ()
    groups: Groups | None = None
    places: Array | None = None
    labels: Sequence[object] | None = None
    clusters: Groups | None = None
    time: Time | None = None

    def root(
        self, names: Sequence[str], threads: int | None = None, progress: bool = False
    ) -> Root:
        """Read the rows. `names` has the constant's, the columns' and the outcome's."""
        if self.groups is not None:
            return self.within_groups(names).root()
        columns = [*self.predictors, self.outcome]
        return Root.of(columns, names, self.weights, threads, progress, self.single)

    def within_groups(self, names: Sequence[str]) -> WithinGroups:
        """The same for rows that have groups, in a form that adds up over parts of a table."""
        assert self.groups is not None
        # An absorbed factor has a column for each other column.
        own = [*names[: len(names) // 2 - 1], names[-1]]
        columns = [*self.predictors, self.outcome]
        return WithinGroups.of(columns, own, *self.groups, self.weights, self.single)

    def take(self, rows: Array) -> Rows:
        """The rows at some places."""
        return self._replace(
            predictors=[block[rows] for block in self.predictors],
            outcome=self.outcome[rows],
            weights=None if self.weights is None else self.weights[rows],
            groups=self.groups and self.groups._replace(codes=self.groups.codes[rows]),
            places=rows if self.places is None else self.places[rows],
            clusters=self.clusters and self.clusters._replace(codes=self.clusters.codes[rows]),
            time=self.time and self.time._replace(values=self.time.values[rows]),
        )

    def reweighted(self, factors: Callable[[Rows], Array]) -> Rows:
        own = factors(self)
        return self._replace(weights=own if self.weights is None else own * self.weights)

    def name(self, row: int) -> str:
        return row_name(self.labels, row if self.places is None else int(self.places[row]))


def uneven_sample(total: int, count: int) -> Array:
    """At most `count` places across range(total), at steps that follow no pattern in a table."""
    if total <= count:
        return np.arange(total)
    steps = np.arange(count)
    return steps * total // count + steps**2 % 8191 % (total // count)


def row_name(index: Sequence[object] | None, place: int) -> str:
    """A row of a table as its user knows it."""
    label = place if index is None else index[place]
    return f"row {label!r}" if isinstance(label, str) else f"row {label}"


class NewData(NamedTuple):
    """Rows to predict at, as the user gave them: a table in `new`, or arrays in all three."""

    new: Any
    kept: Any = None
    curved: Any = None
    weights: Any = None
    offset: Any = None


class NewRows(NamedTuple):
    """Those rows as a design's columns without the outcome, with NaN where an input is missing.

    `levels` has their codes in each random term's grouping, which are -1 where they are not known.
    """

    values: Array
    weights: Array | None
    groups: Array | None = None
    levels: Mapping[str, Array] | None = None
    offset: Array | None = None


class Encoder(Protocol):
    """Knows how a design's columns were made from the user's input."""

    def encode(self, data: NewData, needed: Collection[int]) -> NewRows:
        """The columns `needed` at new rows. An absorbed factor's, and the rest, may be left 0."""


class Coding(Protocol):
    """Knows where a design's columns differ from those that its formulas name."""

    unused_levels: list[str]

    def lookalike_levels(self) -> Iterator[tuple[str, str, str]]:
        """A factor's name, and two of its levels that differ only in case, spaces or encoding."""

    def uncentring(self, columns: Sequence[int]) -> Array | None:
        """The matrix from these columns' coefficients to the uncentred ones', unless it is I."""

    def reference_levels(self, columns: Collection[int]) -> dict[str, object]:
        """For each factor that has dummies among these columns, the level that has none."""

    def level_names(self, levels: Array) -> list[str]:
        """The names of the dummies of some levels of the absorbed factor."""

    @property
    def has_reference_level(self) -> bool:
        """Whether the absorbed factor's first level has no dummy."""


class Sums(tuple[Array, ...]):
    """Arrays that add up, one by one, over the parts of a table."""

    def __add__(self, other: tuple[Any, ...]) -> Sums:
        return Sums(map(operator.add, self, other))


class Partitions(Protocol):
    """Rows that lie in parts on other workers, to which functions are sent."""

    @property
    def n_clusters(self) -> int: ...
    def gather(self, function: Callable[[Rows], Any]) -> list[Any]: ...
    def total(self, function: Callable[[Rows], Any]) -> Any: ...
    def reweighted(self, factors: Callable[[Rows], Array]) -> Partitions: ...
    def root(self) -> Root: ...


class Design(NamedTuple):
    """Some `models` for one outcome, and their data.

    Columns are numbered as in `names`, with the constant first and the outcome last. The `root`
    is all that a linear model needs of the data. `rows` is None if they are not in this process,
    and they may then be in `partitions`. `noise` is what the user asked for, and `notes` are what
    the input itself gives rise to.
    """

    names: Sequence[str]
    models: Sequence[Model]
    root: Root
    rows: Rows | None
    encoder: Encoder
    coding: Coding | None = None
    notes: tuple[str, ...] = ()
    noise: str = "iid"
    partitions: Partitions | None = None
    # The design under the user's own weights, once the rows have others as well.
    original: Design | None = None
    # The relative variance of rows, from their columns and their fitted mean, if that was fitted.
    variance_function: Callable[[Array], Array] | None = None
    # The scale of an inverse gamma prior on the random terms' variances, if they are to have one.
    random_scale: float | None = None
    # An outcome that is not Gaussian. The rows then have a stand-in, as the root gives only ranks.
    response: Response | None = None

    @property
    def is_mixed(self) -> bool:
        return any(model.random for model in self.models)

    @property
    def is_weighted(self) -> bool:
        """Whether the user gave precision weights, which a root shows without its rows."""
        own = self.original or self
        if self.response is not None:
            return False
        return own.root.root_unit != 1 or abs(own.mean_weight - 1) > 1e-9

    @property
    def outcome(self) -> int:
        return len(self.names) - 1

    def terms_of(self, columns: Collection[int]) -> list[Term]:
        """The terms that have any of these columns."""
        wanted = set(columns)
        terms = dict.fromkeys(term for model in self.models for term in model.terms)
        return [term for term in terms if not wanted.isdisjoint(term.columns)]

    def without_rows(self) -> Design:
        parts = self.names, self.models, self.root, None, self.encoder, self.coding
        return Design(*parts, original=self.original and self.original.without_rows())

    def with_own_rows(self) -> Design:
        """The same design, safe from changes to the user's arrays unless those are large."""
        rows = self.rows
        if rows is None or self.root.n * len(self.names) > _OWNED:
            return self
        copies = [np.array(block[:]) for block in rows.predictors]
        return self._replace(rows=rows._replace(predictors=copies, outcome=rows.outcome.copy()))

    def require_unchanged(self) -> None:
        """Large data are not copied, so make sure that they are still those that were fitted."""
        assert self.rows is not None
        root, again = self.root, Root.of(self.blocks(), self.names, self.rows.weights)
        before, after = (
            np.linalg.norm(part.r[1:] / part.r[0, 0], axis=0) * (root.unit / part.unit)
            for part in (root, again)
        )
        if again.n != root.n or not np.allclose(before, after, rtol=1e-9, atol=1e-13):
            raise ValueError("the data have been modified since this comparison; run it again")

    @property
    def n_clusters(self) -> int:
        if self.rows is not None:
            return 0 if self.rows.clusters is None else self.rows.clusters.n_levels
        return 0 if self.partitions is None else self.partitions.n_clusters

    @property
    def mean_weight(self) -> float:
        """That of the user's own weights, in the root's units."""
        own = (self.original or self).root
        return float((own.r[0, 0] * (self.root.root_unit / own.root_unit)) ** 2 / own.n)

    def mean(self, column: int) -> float:
        """A column's mean under the user's own weights."""
        own = (self.original or self).root
        return float((own.r[0, column] / own.r[0, 0] + own.shift[column]) / own.unit[column])

    def gather(self, function: Callable[[Rows], Any]) -> list[Any]:
        """A function's value on each part of the rows, which must be complete."""
        if self.partitions is not None:
            return self.partitions.gather(function)
        assert self.rows is not None
        return [function(self.rows)]

    def total(self, function: Callable[[Rows], Any]) -> Any:
        """The sum of those values."""
        if self.partitions is not None:
            return self.partitions.total(function)
        assert self.rows is not None
        return function(self.rows)

    def reweighted(self, factors: Callable[[Rows], Array]) -> Design:
        """The same design, with each row's weight multiplied by a factor."""
        design = self._replace(original=self.original or self)
        if self.partitions is not None:
            partitions = self.partitions.reweighted(factors)
            return design._replace(partitions=partitions, root=partitions.root())
        assert self.rows is not None
        rows = self.rows.reweighted(factors)
        root = replace(rows.root(self.names), n_dropped=self.root.n_dropped)
        return design._replace(rows=rows, root=root)

    def take(self, rows: Array) -> Design:
        """The same models on the rows at some places."""
        assert self.rows is not None
        part = self.rows.take(rows)
        response = None if self.response is None else self.response.take(rows)
        return self._replace(rows=part, root=part.root(self.names), response=response)

    def complete(self) -> Design:
        """The same design, whose rows are only those that its root counts."""
        rows = self.rows
        if rows is None or len(rows.outcome) == self.root.n:
            return self
        counted = ~np.isnan(self.values(slice(None))).any(axis=0)
        if rows.weights is not None:
            counted &= rows.weights > 0
        return self._replace(rows=rows.take(np.flatnonzero(counted)))

    def blocks(self) -> list[Columns]:
        """Every column but the constant, as vectors and matrices."""
        assert self.rows is not None
        rows, absorbed = self.rows, self.root.absorbed
        if rows.groups is None or absorbed is None:
            return [*rows.predictors, rows.outcome]
        return [*rows.predictors, LevelValues(absorbed.basis, rows.groups.codes), rows.outcome]

    def column(self, place: int, rows: slice = slice(None)) -> Array:
        """One column's values, which are not copied if the rows hold them as they are."""
        for block in self.blocks():
            width = np.prod(block[:0].shape[1:], dtype=int)
            if place <= width:
                values = block[rows]
                return values if values.ndim == 1 else values[:, place - 1]
            place -= int(width)
        raise IndexError(place)

    def values(self, rows: slice | Array) -> Array:
        """Some rows of every column, with a row of the result for each column."""
        parts = [block[rows] for block in self.blocks()]
        lines = [part[None] if part.ndim == 1 else part.T for part in parts]
        values = np.empty((len(self.names), len(parts[0])))
        values[CONSTANT] = 1.0
        np.concatenate(lines, out=values[1:])
        return values

    def encode(self, data: NewData, needed: Collection[int]) -> NewRows:
        """The columns `needed` at new rows."""
        rows, absorbed = self.encoder.encode(data, needed), self.root.absorbed
        if rows.groups is not None and absorbed is not None:
            rows.values[:, absorbed.columns] += absorbed.basis[rows.groups]
        return rows


class Outcomes(NamedTuple):
    """Some of a scan's outcomes, which are all known on the rows `used`, and so share a `design`.

    That is the null model's, for the first of them. They are the columns `places` of the user's y.
    """

    design: Design
    values: Array
    names: list[str]
    places: Array
    used: Array
