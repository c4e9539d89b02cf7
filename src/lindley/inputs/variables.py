"""A column of any table library, as numbers or as labels."""

from __future__ import annotations

import datetime
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from lindley.checks import Array, real_array

_NUMBER = re.compile(
    r"\s*[-+−(]?[$€£]?\s*[-+−]?(\d[\d.,'’\s]*|[.,]\d+)([eE][-+]?\d+)?\s*[%€)-]?\s*"
)
_DATE = re.compile(
    r"\s*(\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{1,2}[- ][A-Za-z]{3,9}[- ,]+\d{2,4}"
    r"|\d\d(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\d{4}"
    r"|[A-Za-z]{3,9}\.? \d{1,2},? \d{4})([T ].*)?"
)
_YEAR_FIRST = re.compile(r"\s*\d{4}-\d\d-\d\d")
_DAY = np.timedelta64(1, "D")


@dataclass(frozen=True, eq=False)
class Numbers:
    """A float vector, or a matrix whose columns have `labels`, with NaN where missing.

    Dates are days from 1970 in UTC. `single` values were given as float32, or computed from such.
    `integers` are the values as they were given, if those were whole: a float may round them.
    """

    values: Array
    labels: tuple[str, ...] = ()
    is_date: bool = False
    zone: datetime.tzinfo | None = None
    is_boolean: bool = False
    single: bool = False
    integers: Array | None = None

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def is_finite(self) -> bool:
        is_whole = isinstance(self.integers, np.ndarray) and self.integers.dtype.kind in "iu"
        return is_whole or bool(np.isfinite(self.values).all())

    def missing(self) -> Array:
        gaps = np.isnan(self.values)
        return gaps if gaps.ndim == 1 else np.asarray(gaps.any(axis=1))

    def take(self, rows: Array) -> Numbers:
        integers = None if self.integers is None else self.integers[rows]
        return replace(self, values=self.values[rows], integers=integers)

    def spread(self, places: Array, rows: int) -> Numbers:
        """The inverse of `take`, with the other rows missing."""
        values = np.full((rows, *self.values.shape[1:]), np.nan)
        values[places] = self.values
        return replace(self, values=values, integers=None)

    def matches(self, other: Variable) -> bool:
        if not isinstance(other, Numbers) or other.values.shape != self.values.shape:
            return False
        return np.allclose(self.values, other.values, rtol=1e-9, atol=1e-13, equal_nan=True)


@dataclass(frozen=True, eq=False)
class Labels:
    """Each row's place among `levels`, or -1 where missing.

    `declared` says that the user chose to have a factor, `keeps_order` that they chose the levels'
    order, and `is_ordinal` that this order is one of size.
    """

    codes: Array
    levels: tuple[object, ...]
    declared: bool = False
    keeps_order: bool = False
    is_ordinal: bool = False
    contrasts: object = None

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def is_finite(self) -> bool:
        return bool(self.codes.min(initial=0) >= 0)

    def missing(self) -> Array:
        return self.codes < 0

    def take(self, rows: Array) -> Labels:
        return replace(self, codes=self.codes[rows])

    def spread(self, places: Array, rows: int) -> Labels:
        codes = np.full(rows, -1)
        codes[places] = self.codes
        return replace(self, codes=codes)

    def matches(self, other: Variable) -> bool:
        return isinstance(other, Labels) and self.row_by_row() == other.row_by_row()

    def row_by_row(self) -> list[object]:
        return [None if code < 0 else self.levels[code] for code in self.codes]

    def counts(self) -> Array:
        present = self.codes if self.is_finite else self.codes[self.codes >= 0]
        return np.bincount(present, minlength=len(self.levels))


Variable = Numbers | Labels


def as_variable(values: Any, what: str) -> Variable:
    """Numbers for numeric, boolean and date columns, and Labels for the rest."""
    if isinstance(values, np.ma.MaskedArray):
        values = pd.Series(values.data).mask(np.ma.getmaskarray(values))
    if not hasattr(values, "dtype"):
        values = pd.Series(list(values), dtype=object)
    dtype = values.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return as_labels(values)
    kind = kind_of(values)
    if kind in "fiub":
        values = getattr(values, "values", values)
        integers = values if kind in "iu" else None
        if not isinstance(dtype, np.dtype):
            single = kind == "f" and getattr(dtype, "itemsize", 8) <= 4
            values = values.to_numpy(np.float32 if single else np.float64, na_value=np.nan)
        array = real_array(values, what, keep_single=True)
        return Numbers(array, is_boolean=kind == "b", single=array.itemsize == 4, integers=integers)
    if kind == "M":
        if isinstance(dtype, pd.PeriodDtype):
            values = pd.PeriodIndex(values).to_timestamp()
        moments = pd.Series(values)
        zone = next((getattr(moment, "tzinfo", None) for moment in moments.dropna()[:1]), None)
        return Numbers(days(moments), is_date=True, zone=zone)
    if kind == "m":
        return Numbers(pd.to_timedelta(pd.Series(values)).to_numpy() / _DAY)
    if kind == "c":
        raise TypeError(f"{what} must hold real numbers, not complex ones")
    try:
        return as_labels(values)
    except TypeError:
        raise TypeError(f"{what} must hold one number, date or label per row") from None


def days(moments: Any, zone: datetime.tzinfo | None = None) -> Array:
    """Dates and times as days from 1970 in UTC. Any that have no zone are read in `zone`."""
    if zone is not None:
        # An hour that the clocks repeat is taken as its first, and one that they skip as the next.
        moments = [
            own if own.tz else own.tz_localize(zone, ambiguous=True, nonexistent="shift_forward")
            for own in map(pd.Timestamp, moments)
        ]
    in_utc = pd.DatetimeIndex(pd.to_datetime(moments, utc=True)).tz_localize(None)
    return (in_utc.to_numpy() - np.datetime64(0, "D")) / _DAY


def as_labels(values: Any) -> Labels:
    """Any values as the levels of a factor: in a categorical's own order, or else sorted."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        coded = pd.Categorical(values)
        levels = tuple(coded.categories.tolist())
        return Labels(coded.codes.astype(np.intp), levels, True, True, bool(coded.ordered))
    codes, found = factorised(getattr(values, "values", values))
    if len(found) > 100 and (found.dtype.kind in "iu" or isinstance(found.dtype, pd.StringDtype)):
        order = found.argsort()
        levels = tuple(found[order].tolist())
    else:
        # NumPy would list dates as integers.
        listed = (pd.Index(found) if found.dtype.kind in "mM" else found).tolist()
        plain = [int(v) if isinstance(v, float) and v.is_integer() else v for v in listed]
        order = sorted(range(len(plain)), key=lambda place: level_order(plain[place]))
        levels = tuple(plain[place] for place in order)
    if np.array_equal(order, np.arange(len(levels))):
        return Labels(codes, levels)
    places = np.full(len(levels) + 1, -1, np.intp)
    places[order] = np.arange(len(levels))
    return Labels(places[codes], levels)


def factorised(values: Any) -> tuple[Array, Any]:
    """Each value's place among the distinct ones, or -1 where it is missing; and those values."""
    if not isinstance(values, np.ndarray) or not len(values):
        return pd.factorize(values)
    if values.dtype.kind == "f":
        # Whole floats collide in pandas' hash table, and integers do not.
        with np.errstate(invalid="ignore"):
            whole = values.astype(np.int64)
        values = whole if np.array_equal(whole, values) else values
    if values.dtype.kind != "i" or int(values.max()) - (low := int(values.min())) > len(values):
        return pd.factorize(values)
    # Integers that lie close together need no hash table.
    offsets = np.subtract(values, low, dtype=np.intp)
    is_present = np.bincount(offsets) > 0
    codes = offsets if is_present.all() else (np.cumsum(is_present) - 1).take(offsets)
    return codes, np.flatnonzero(is_present) + low


def level_order(level: object) -> tuple[bool, float | str]:
    """Numbers in their order, and then everything else in the order of its text."""
    return (False, level) if isinstance(level, int | float) else (True, str(level))


def refuse_disguised(
    name: str, levels: Sequence[object], counts: Array, where: Callable[[int], str] | None = None
) -> None:
    """Refuse text that is mostly numbers or dates. `where` finds a row that holds a level."""
    present = np.flatnonzero(counts)
    sample = present[:: max(1, len(present) // 2000)].tolist()
    for pattern in (_DATE, _NUMBER):
        alike = [place for place in sample if pattern.fullmatch(str(levels[place]))]
        if 2 * counts[alike].sum() <= counts[sample].sum() and 2 * len(alike) <= len(sample):
            continue
        # One number among words, as in "4", "f" and "r", is a label like them.
        if pattern is _NUMBER and len(alike) == 1 < len(sample):
            continue
        kind, remedy, shown = "like dates", "convert it, or write them as 2024-01-31", alike[0]
        if all(_YEAR_FIRST.match(str(levels[place])) for place in alike):
            remedy = "convert it with pd.to_datetime"
        if pattern is _NUMBER:
            kind, remedy = "numeric", "fix the column"
            shown = _least_numeric({place: str(levels[place]) for place in present.tolist()})
        raise ValueError(
            f"column {name!r} is text but looks {kind} "
            f"({where(shown) if where else 'one value'} is {str(levels[shown])!r}); {remedy}, "
            f"or write C({name if name.isidentifier() else f'`{name}`'}) to treat it as a factor"
        )


def _least_numeric(texts: Mapping[int, str]) -> int:
    """The level to show: one that is no number at all, or else one that Python would not read."""
    unread = pd.to_numeric(pd.Series(list(texts.values())), errors="coerce").isna()
    suspects = [level for level, bad in zip(texts, unread) if bad] or list(texts)
    return next((level for level in suspects if not _NUMBER.fullmatch(texts[level])), suspects[0])


def kind_of(values: Any) -> str:
    """NumPy's letter for the kind of some values, even if they are held as objects."""
    if values.dtype.kind != "O":
        return str(values.dtype.kind)
    if isinstance(values.dtype, pd.PeriodDtype):
        return "M"
    found = pd.api.types.infer_dtype(values, skipna=True)
    if found.startswith("mixed") or found == "unknown-array":
        found = pd.api.types.infer_dtype(pd.Series(values).dropna())
    kinds = {"boolean": "b", "date": "M", "datetime": "M", "datetime64": "M", "complex": "c"}
    kinds["integer"] = "i"
    numeric = ("floating", "mixed-integer-float", "integer-na", "decimal", "empty")
    return "f" if found in numeric else "m" if "timedelta" in found else kinds.get(found, "O")
