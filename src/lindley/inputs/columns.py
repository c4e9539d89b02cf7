"""The columns of pandas, polars and Arrow tables and of dicts, by name."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from lindley.checks import Array
from lindley.design import row_name
from lindley.inputs.arrays import require_same_index
from lindley.inputs.variables import (
    Labels,
    Numbers,
    Variable,
    as_labels,
    as_variable,
    kind_of,
    refuse_disguised,
)
from lindley.linear.root import MOST_COLUMNS
from lindley.words import nearest, shortened

_ISO_DATE = re.compile(r"\d{4}(-[01]\d(-[0-3]\d|$)|Q[1-4]$)")
# Taking a frame of several types apart costs as much as reading this many columns.
_NARROW = 10
# Reading a frame whole costs as much as making this many Series, or one for every so many values.
_READ_SINGLY, _SERIES_VALUES = 4, 1 << 14


class Table:
    """A table whose columns are converted when first asked for. `index` has its row labels."""

    def __init__(self, data: Any, name: str = "data") -> None:
        self._converted: dict[str, Variable] = {}
        self.index = data.index if isinstance(data, pd.DataFrame) else None
        if isinstance(data, np.ndarray) and data.dtype.names:
            data = {field: data[field] for field in data.dtype.names}
        if isinstance(data, pd.DataFrame):
            keys = data.columns.tolist()
        elif isinstance(data, Mapping):
            keys = list(data)
        else:
            data = _foreign_table(data, name)
            keys = data.columns
        self._data = data
        self._keys = {str(key): key for key in keys}
        self._copies = Counter(map(str, keys)) if len(self._keys) < len(keys) else {}
        self.names = list(self._keys)
        # A dict's height is that of the first column that is asked for.
        self.rows: int | None = None if isinstance(data, Mapping) else len(data)
        self._first = "the data"

    def __getitem__(self, name: str) -> Variable:
        if name not in self._converted:
            many = len(self._converted) >= self._read_singly
            values = self._arrays.get(name) if many else None
            if values is not None and values.dtype == np.float64:
                self._converted[name] = Numbers(values)
            else:
                column = self._native(name) if values is None else values
                self._converted[name] = _converted(column, f"column {name!r}")
        return self._converted[name]

    @cached_property
    def _read_singly(self) -> float:
        """How many columns it takes to make reading a whole frame the quicker way."""
        rows = self.rows or 0
        if not isinstance(self._data, pd.DataFrame) or self._copies or rows > _SERIES_VALUES:
            return math.inf
        if len(self.names) < _NARROW:
            return math.inf
        return max(_READ_SINGLY, rows * len(self.names) / _SERIES_VALUES)

    @cached_property
    def _arrays(self) -> dict[str, Array]:
        """A DataFrame's columns of NumPy's numbers, without a Series for each."""
        by_type: dict[np.dtype[Any], list[int]] = {}
        for at, dtype in enumerate(self._data.dtypes.tolist()):
            if isinstance(dtype, np.dtype) and dtype.kind in "fiub":
                by_type.setdefault(dtype, []).append(at)
        arrays: dict[str, Array] = {}
        for places in by_type.values():
            part = self._data if len(places) == len(self.names) else self._data.take(places, axis=1)
            arrays |= zip((self.names[at] for at in places), part.to_numpy().T)
        return arrays

    def with_accessors(self, name: str) -> pd.Series:
        """A column on which pandas' .dt, .str or .cat work."""
        column = pd.Series(self._native(name))
        if column.dtype == object and kind_of(column) == "M":
            # Dates, or times whose offsets differ, each of which keeps its own clock.
            return pd.to_datetime(column.map(lambda moment: pd.Timestamp(moment).tz_localize(None)))
        return column

    def numbers(self, given: Any, argument: str) -> Any:
        """An argument that has a number for each row, or names a column that has."""
        if not isinstance(given, str):
            require_same_index(argument, given, self._first, self.index)
            return given
        if given not in self._keys:
            raise ValueError(
                f"unknown {argument} column {given!r}: {unknown_column(given, self.names)}"
            )
        column = self[given]
        if isinstance(column, Labels):
            self.refuse_disguised(given)
            raise ValueError(f"the {argument} column {given!r} must hold numbers")
        return column.values

    def variable(self, given: Any, argument: str) -> tuple[str, Variable]:
        """An argument that has any value for each row, or names a column; and what to call it."""
        if not isinstance(given, str):
            if isinstance(given, list | tuple) and given and all(self._has(name) for name in given):
                raise ValueError(f"{argument}= takes one column; combine these into one")
            self.require_aligned(f"{argument}=", given)
            return argument, _converted(_from_foreign(given), f"{argument}=")
        if given not in self._keys and self.index is not None and given in self.index.names:
            return given, as_variable(self.index.get_level_values(given), f"{argument}=")
        if given not in self._keys:
            raise ValueError(f"{argument}=: {unknown_column(given, self.names)}")
        return given, self[given]

    def coded_text(self, name: str) -> Labels | None:
        """A polars column of text, coded without a Python string for each row; or else None."""
        if isinstance(self._data, pd.DataFrame | Mapping) or name not in self._keys:
            return None
        import narwhals.stable.v2 as nw

        column = self._data.get_column(self._keys[name])
        if column.dtype not in (nw.String, nw.Categorical) or not column.implementation.is_polars():
            return None
        text = column.cast(nw.String)
        levels = sorted(text.unique().drop_nulls().to_list())
        codes = text.cast(nw.Enum(levels)).to_native().to_physical().cast(int).fill_null(-1)
        return Labels(codes.to_numpy().astype(np.intp, copy=False), tuple(levels))

    def sorted_dates(self, any_start: bool = False) -> Iterator[tuple[str, Array]]:
        """The columns of dates, or of text such as 2024-01-31, that start in order; as days.

        With `any_start`, it is enough that one of a column's first cells is a date.
        """
        if isinstance(self._data, pd.DataFrame):
            types = zip(map(str, self._data.columns.tolist()), self._data.dtypes.tolist())
            names = [name for name, dtype in types if dtype.kind in "MOU"]
        elif isinstance(self._data, Mapping):
            names = [
                name for name, key in self._keys.items() if _is_column(self._data[key], self.rows)
            ]
        else:
            types = self._data.schema.items()
            names = [name for name, dtype in types if str(dtype).startswith(("Date", "String"))]
        for name in (name for name in names if self._copies.get(name, 1) == 1):
            column = self._data[self._keys[name]]
            cells = getattr(column, "array", column)
            if _has_date(cells[:50]) if any_start else starts_as_dates(cells[:3]):
                moments = pd.Series(_from_foreign(column))
                if kind_of(moments) != "M":
                    moments = pd.to_datetime(moments, errors="coerce", utc=True, format="ISO8601")
                if isinstance(dates := as_variable(moments, name), Numbers):
                    yield name, dates.values

    def _has(self, name: object) -> bool:
        return isinstance(name, str) and name in self._keys

    def matrix(self) -> Array:
        """Every column, with a dummy for each of a factor's levels but its first."""
        columns = []
        for name in self.names:
            self.refuse_disguised(name)
            variable = self[name]
            if isinstance(variable, Numbers):
                columns.append(variable.values)
            elif len(variable.levels) > MOST_COLUMNS:
                raise ValueError(f"column {name!r} has over {MOST_COLUMNS:,} levels; leave it out")
            else:
                dummies = variable.codes[:, None] == np.arange(1, max(len(variable.levels), 2))
                columns.append(np.where(variable.missing()[:, None], np.nan, dummies))
        return np.column_stack(columns) if columns else np.empty((self.rows or 0, 0))

    def row_name(self, row: int) -> str:
        return row_name(self.index, row)

    def refuse_disguised(self, name: str) -> None:
        """Refuse a column that would become a factor although it holds numbers or dates."""
        variable = self[name]
        if isinstance(variable, Labels) and not variable.declared:
            codes = variable.codes

            def where(level: int) -> str:
                return self.row_name(int(np.argmax(codes == level)))

            refuse_disguised(name, variable.levels, variable.counts(), where)

    def require_aligned(self, what: str, values: Any) -> None:
        """Refuse values that do not belong to this table's rows, one for one."""
        if isinstance(values, str) or not hasattr(values, "__len__") or np.ndim(values) != 1:
            raise ValueError(f"{what} must be a sequence with one value per row")
        if self.rows is None:
            self.rows, self._first = len(values), what
        if len(values) != self.rows:
            raise ValueError(f"{what} has {len(values)} rows, but {self._first} has {self.rows}")
        require_same_index(what, values, self._first, self.index)
        if isinstance(values, pd.Series) and isinstance(self._data, Mapping):
            self.index = values.index

    def _native(self, name: str) -> Any:
        """A column as NumPy or pandas holds it."""
        if name not in self._keys:
            raise unknown_column(name, self.names)
        if self._copies.get(name, 1) > 1:
            raise ValueError(f"the data have more than one column named {name!r}; rename one")
        if isinstance(self._data, pd.DataFrame):
            return self._data[self._keys[name]]
        if not isinstance(self._data, Mapping):
            return _from_foreign(self._data.get_column(self._keys[name]))
        column = self._data[self._keys[name]]
        self.require_aligned(f"column {name!r}", column)
        return _from_foreign(column)


def unknown_column(name: str, names: Sequence[str]) -> ValueError:
    """The error for a name that is not a column, with the nearest that is."""
    guess = nearest(name, names)
    if guess is None:
        return ValueError(f"there is no column {name!r}; the columns are {shortened(names, 12)}")
    quoted = "" if re.fullmatch(r"[\w.]+", guess) else f" (write it `{guess}` in a formula)"
    return ValueError(f"there is no column {name!r}; did you mean {guess!r}{quoted}?")


def starts_as_dates(cells: Iterable[object]) -> bool:
    """Whether a column's first cells are distinct dates, or are written like them."""
    texts = [str(cell) for cell in cells]
    return len(set(texts)) == len(texts) > 1 and all(map(_ISO_DATE.match, texts))


def _has_date(cells: Iterable[object]) -> bool:
    return any(_ISO_DATE.match(str(cell)) for cell in cells)


def _is_column(values: Any, rows: int | None) -> bool:
    return (
        len(values) == rows if isinstance(values, list) else getattr(values, "shape", ()) == (rows,)
    )


def _converted(column: Any, what: str) -> Variable:
    dtype = getattr(column, "dtype", None)
    if not (isinstance(dtype, pd.ArrowDtype) and dtype.type is pd.CategoricalDtype.type):
        return as_variable(column, what)
    coded = column.array.__arrow_array__().to_pandas()
    # An unordered dictionary lists its levels as they happened to come.
    return replace(as_labels(coded if coded.cat.ordered else coded.astype(object)), declared=True)


def _foreign_table(data: Any, name: str) -> Any:
    import narwhals.stable.v2 as nw

    table = nw.from_native(data, pass_through=True)
    if isinstance(table, nw.DataFrame):
        return table
    kind = f"{type(data).__module__.split('.')[0]} {type(data).__name__}"
    if isinstance(table, nw.LazyFrame):
        raise TypeError(
            f"{name} is a lazy {kind}, but its rows are needed here; compute or collect it"
        )
    remedy = "; for arrays use lindley.arrays" if isinstance(data, np.ndarray | list) else ""
    raise TypeError(
        f"{name} must be a pandas, polars or Arrow table or a dict of columns, not "
        f"{type(data).__name__}{remedy}"
    )


def _from_foreign(column: Any) -> Any:
    """A polars or Arrow column as NumPy or pandas; anything else as it is."""
    if isinstance(column, np.ndarray | pd.Series | list):
        return column
    import narwhals.stable.v2 as nw

    if not isinstance(column, nw.Series):
        column = nw.from_native(column, series_only=True, pass_through=True)
        if not isinstance(column, nw.Series):
            return column
    dtype = column.dtype
    if dtype.is_float():
        return column.to_numpy()
    if isinstance(dtype, nw.Categorical) and column.implementation.is_pyarrow():
        return pd.Series(pd.arrays.ArrowExtensionArray(column.to_native()))
    if isinstance(dtype, nw.Categorical | nw.Enum):
        levels = dtype.categories if isinstance(dtype, nw.Enum) else None
        return pd.Categorical(column.cast(nw.String).to_numpy(), levels, levels is not None)
    if dtype.is_integer() and column.null_count():
        return pd.arrays.IntegerArray(column.fill_null(0).to_numpy(), column.is_null().to_numpy())
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:
        return pd.Series(column.to_numpy()).dt.tz_localize("UTC").dt.tz_convert(dtype.time_zone)
    return column.to_numpy()
