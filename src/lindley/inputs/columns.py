"""Columns of pandas, polars and Arrow tables and of dicts, as numbers or as labels."""

from __future__ import annotations

import difflib
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from lindley.checks import Array, real_array
from lindley.display.summary import shortened

_NUMBER = re.compile(
    r"\s*[-+−(]?[$€£]?\s*[-+−]?(\d[\d.,'’_\s]*|[.,]\d+)([eE][-+]?\d+)?\s*[%€)-]?\s*"
)
_DATE = re.compile(
    r"\s*(\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{1,2}[- ][A-Za-z]{3,9}[- ,]+\d{2,4}"
    r"|[A-Za-z]{3,9}\.? \d{1,2},? \d{4})([T ].*)?"
)
_DAY = np.timedelta64(1, "D")


@dataclass(frozen=True, eq=False)
class Numbers:
    """A float vector, or a matrix whose columns have `labels`, with NaN where missing."""

    values: Array
    labels: tuple[str, ...] = ()
    is_date: bool = False
    is_boolean: bool = False
    # Given as float32, or computed from such values.
    single: bool = False

    def missing(self) -> Array:
        gaps = np.isnan(self.values)
        return gaps if gaps.ndim == 1 else np.asarray(gaps.any(axis=1))

    def take(self, rows: Array) -> Numbers:
        return replace(self, values=self.values[rows])


@dataclass(frozen=True, eq=False)
class Labels:
    """Each row's place among `levels`, or -1 where missing.

    `declared` says that the user chose to have a factor, and `ordered` that they chose the order.
    """

    codes: Array
    levels: tuple[Any, ...]
    declared: bool = False
    ordered: bool = False
    contrasts: Any = None

    def missing(self) -> Array:
        return self.codes < 0

    def take(self, rows: Array) -> Labels:
        return replace(self, codes=self.codes[rows])

    def counts(self) -> Array:
        return np.bincount(self.codes + 1, minlength=len(self.levels) + 1)[1:]


Variable = Numbers | Labels


class Table:
    """A table whose columns are converted when first asked for."""

    def __init__(self, data: Any, name: str = "data") -> None:
        self._converted: dict[str, Variable] = {}
        self._index = data.index if isinstance(data, pd.DataFrame) else None
        if isinstance(data, np.ndarray) and data.dtype.names:
            data = {field: data[field] for field in data.dtype.names}
        if isinstance(data, pd.DataFrame | Mapping):
            keys = list(data.keys())
        else:
            data = _foreign_table(data, name)
            keys = data.columns
        self._data = data
        self._keys = {str(key): key for key in keys}
        self._repeated = set() if len(self._keys) == len(keys) else _repeated(map(str, keys))
        self.names = list(self._keys)
        self.rows: int | None = None if isinstance(data, Mapping) else len(data)
        self._first: tuple[str, Any] | None = None

    def __contains__(self, name: str) -> bool:
        return name in self._keys

    def __getitem__(self, name: str) -> Variable:
        if name not in self._converted:
            self._converted[name] = as_variable(self.native(name), f"column {name!r}")
        return self._converted[name]

    def native(self, name: str) -> Any:
        """A column as NumPy or pandas holds it."""
        if name not in self._keys:
            raise unknown_column(name, self.names)
        if name in self._repeated:
            raise ValueError(f"the data have more than one column named {name!r}; rename one")
        column = self._data[self._keys[name]]
        if isinstance(self._data, Mapping):
            self._check_alignment(name, column)
        return _from_foreign(column)

    def row_name(self, row: int) -> str:
        """A row as its user knows it."""
        label = row if self._index is None else self._index[row]
        return f"row {label!r}" if isinstance(label, str) else f"row {label}"

    def require_order(self, values: Any, name: str) -> None:
        """Refuse a Series that has the table's rows in another order."""
        if isinstance(values, pd.Series) and self._index is not None:
            index = values.index
            if not index.equals(self._index) and set(index) == set(self._index):
                raise ValueError(
                    f"{name} has the data's index in another order; make it a column of the "
                    f"data, or give {name}.to_numpy() to match rows by position"
                )

    def _check_alignment(self, name: str, column: Any) -> None:
        if isinstance(column, str) or not hasattr(column, "__len__") or np.ndim(column) != 1:
            raise ValueError(f"column {name!r} must be a sequence with one value per row")
        if self._first is None:
            self._first, self.rows = (name, column), len(column)
        other, first = self._first
        if len(column) != len(first):
            raise ValueError(
                f"column {name!r} has {len(column)} rows, but column {other!r} has {len(first)}"
            )
        if isinstance(column, pd.Series):
            if self._index is not None and not column.index.equals(self._index):
                raise ValueError(
                    f"column {name!r} has another index than the rest; join them in a DataFrame"
                )
            self._index = column.index


def unknown_column(name: str, names: list[str]) -> ValueError:
    """The error for a name that is not a column, with the nearest that is."""
    folded = {other.casefold(): other for other in names}
    near = difflib.get_close_matches(name.casefold(), folded, 1)
    near = near or [other for other in folded if name.casefold() in re.split(r"\W+", other)]
    if not near:
        return ValueError(f"there is no column {name!r}; the columns are {shortened(names, 12)}")
    guess = folded[near[0]]
    quoted = "" if re.fullmatch(r"[\w.]+", guess) else f" (write it `{guess}` in a formula)"
    return ValueError(f"there is no column {name!r}; did you mean {guess!r}{quoted}?")


def as_variable(values: Any, what: str) -> Variable:
    """Numbers for numeric, boolean and date columns, and Labels for the rest."""
    if isinstance(values, np.ma.MaskedArray):
        values = pd.Series(values.data).mask(np.ma.getmaskarray(values))
    if not hasattr(values, "dtype"):
        values = pd.Series(list(values), dtype=object)
    dtype = values.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        coded = pd.Categorical(values)
        return Labels(coded.codes.astype(np.intp), tuple(coded.categories), True, True)
    if isinstance(dtype, pd.ArrowDtype) and dtype.type is pd.CategoricalDtype.type:
        return replace(as_labels(values.astype(object)), declared=True)
    kind = _kind(values)
    if kind in "fiub":
        if not isinstance(dtype, np.dtype):
            single = kind == "f" and getattr(dtype, "itemsize", 8) <= 4
            values = values.to_numpy(np.float32 if single else np.float64, na_value=np.nan)
        array = real_array(values, what, keep_single=True)
        return Numbers(array, is_boolean=kind == "b", single=array.itemsize == 4)
    if kind == "M":
        if isinstance(dtype, pd.PeriodDtype):
            values = pd.PeriodIndex(values).to_timestamp()
        moments = pd.DatetimeIndex(pd.to_datetime(pd.Series(values), utc=True)).tz_localize(None)
        return Numbers((moments.to_numpy() - np.datetime64(0, "D")) / _DAY, is_date=True)
    if kind == "m":
        return Numbers(pd.to_timedelta(pd.Series(values)).to_numpy() / _DAY)
    if kind == "c":
        raise TypeError(f"{what} must hold real numbers, not complex ones")
    try:
        return as_labels(values)
    except TypeError:
        raise TypeError(f"{what} must hold one number, date or label per row") from None


def as_labels(values: Any) -> Labels:
    """Any values as the levels of a factor, in sorted order."""
    codes, found = pd.factorize(pd.Series(values))
    levels = [int(v) if isinstance(v, float) and v.is_integer() else v for v in found.tolist()]
    order = sorted(range(len(levels)), key=lambda place: level_order(levels[place]))
    places = np.append(np.argsort(order), -1).astype(np.intp)
    return Labels(places[codes], tuple(levels[place] for place in order))


def level_order(level: Any) -> tuple[bool, Any]:
    """Numbers in their order, and then everything else in the order of its text."""
    return (False, level) if isinstance(level, int | float) else (True, str(level))


def refuse_disguised(name: str, counts: Mapping[Any, int], where: Any = None) -> None:
    """Refuse text that is mostly numbers or dates. `where` finds a row that holds a level."""
    texts = {level: str(level) for level, count in counts.items() if count}
    sample = list(texts)[:: max(1, len(texts) // 2000)]
    for pattern, kind in ((_DATE, "like dates"), (_NUMBER, "numeric")):
        alike = [level for level in sample if pattern.fullmatch(texts[level])]
        share = sum(counts[level] for level in alike) / max(1, sum(counts[x] for x in sample))
        if share > 0.5 or 2 * len(alike) > len(sample):
            level = _least_numeric(texts) if kind == "numeric" else alike[0]
            shown = f"{where(level)} is" if where else "one value is"
            remedy = (
                "fix the column" if kind == "numeric" else "convert it, or write them as 2024-01-31"
            )
            raise ValueError(
                f"column {name!r} is text but looks {kind} ({shown} {texts[level]!r}); "
                f"{remedy}, or write C({name if name.isidentifier() else f'`{name}`'}) "
                "to treat it as a factor"
            )


def _least_numeric(texts: Mapping[Any, str]) -> Any:
    """The level to show: one that is no number at all, or else one that Python would not read."""
    unread = pd.to_numeric(pd.Series(list(texts.values())), errors="coerce").isna()
    suspects = [level for level, bad in zip(texts, unread) if bad] or list(texts)
    return next((level for level in suspects if not _NUMBER.fullmatch(texts[level])), suspects[0])


def _kind(values: Any) -> str:
    if values.dtype.kind != "O":
        return str(values.dtype.kind)
    if isinstance(values.dtype, pd.PeriodDtype):
        return "M"
    found = pd.api.types.infer_dtype(values, skipna=True)
    if found.startswith("mixed") or found == "unknown-array":
        found = pd.api.types.infer_dtype(pd.Series(values).dropna())
    kinds = {"boolean": "b", "date": "M", "datetime": "M", "datetime64": "M", "complex": "c"}
    numeric = ("integer", "floating", "mixed-integer-float", "integer-na", "decimal", "empty")
    return "f" if found in numeric else "m" if "timedelta" in found else kinds.get(found, "O")


def _repeated(names: Any) -> set[str]:
    index = pd.Index(list(names))
    return set(index[index.duplicated()])


def _foreign_table(data: Any, name: str) -> Any:
    import narwhals.stable.v2 as nw

    table = nw.from_native(data, eager_only=True, pass_through=True)
    if not isinstance(table, nw.DataFrame):
        raise TypeError(
            f"{name} must be a pandas, polars or Arrow table or a dict of columns, not "
            f"{type(data).__name__}; collect a lazy table first, and use lindley.arrays for arrays"
        )
    return table


def _from_foreign(column: Any) -> Any:
    """A polars or Arrow column as NumPy or pandas; anything else as it is."""
    if isinstance(column, np.ndarray | pd.Series | list) or "narwhals" not in sys.modules:
        return column
    import narwhals.stable.v2 as nw

    if not isinstance(column, nw.Series):
        column = nw.from_native(column, series_only=True, pass_through=True)
        if not isinstance(column, nw.Series):
            return column
    if column.dtype in (nw.Categorical, nw.Enum):
        values = column.cast(nw.String).to_numpy()
        levels = column.dtype.categories if isinstance(column.dtype, nw.Enum) else None
        return pd.Categorical(values, categories=levels)
    return column.to_numpy()
