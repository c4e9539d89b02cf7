"""The groups that `by=` names, and each one's part of the user's data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lindley._kernels.grouped import in_groups
from lindley.checks import Array
from lindley.inputs.columns import Table
from lindley.inputs.dependence import identities
from lindley.inputs.variables import Labels, Numbers, Variable, as_labels, factorised


class Grouping(NamedTuple):
    """Some rows' groups. Those of group g are order[starts[g]:starts[g + 1]], in their own order.

    `order` is None if the rows are sorted already. Rows that have no label are in one more group,
    which comes last.
    """

    codes: Array
    starts: Array
    order: Array | None

    @classmethod
    def of(cls, codes: Array, count: int) -> Grouping:
        return cls(codes, *in_groups(codes, count))

    @property
    def n_groups(self) -> int:
        return len(self.starts) - 1

    @property
    def sizes(self) -> Array:
        return np.diff(self.starts)

    def among(self, places: Array | None) -> Grouping:
        """That of the rows at some places."""
        return self if places is None else Grouping.of(self.codes[places], self.n_groups)

    def rows_between(self, first: int, last: int) -> Array | slice:
        """The rows of the groups from `first` up to `last`."""
        span = slice(self.starts[first], self.starts[last])
        return span if self.order is None else self.order[span]

    def rows_of(self, group: int) -> Array:
        rows = self.rows_between(group, group + 1)
        return np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows


def read_groups(by: Any, table: Table) -> tuple[Grouping, dict[str, Array]]:
    """A table's groups in sorted order, and for each variable in `by` its value in each group."""
    variables = [_coded(given, name, table) for name, given in _variables(by, table).items()]
    _, codes, levels = variables[0]
    places = [np.arange(len(levels))]
    for _, own, levels in variables[1:]:
        is_labelled = (codes >= 0) & (own >= 0)
        combined, found = _sorted_codes((codes * len(levels) + own)[is_labelled])
        codes = np.full(len(own), -1)
        codes[is_labelled] = combined
        earlier, latest = np.divmod(found, len(levels))
        places = [*(at[earlier] for at in places), latest]
    count = len(places[0])
    if not count:
        raise ValueError("by= has no label in any row, so there are no groups")
    if codes.min() < 0:
        codes = np.where(codes < 0, count, codes)
    labels = {name: levels[at] for (name, _, levels), at in zip(variables, places)}
    return Grouping.of(codes, count + 1), labels


def column_names(by: Any, table: Table) -> tuple[str, ...]:
    """The columns that `by` names, if it does."""
    return tuple(given for given in _variables(by, table).values() if isinstance(given, str))


def _variables(by: Any, table: Table) -> dict[str, Any]:
    """Each variable in `by`, as a column's name or a value for each row, by what to call it."""
    if isinstance(by, str):
        return {by: by}
    if isinstance(by, list | tuple) and not _are_labels(by, table):
        if not by:
            raise ValueError("by= is empty; name a column, or leave it out")
        names = [_name_of(own, f"group[{at}]") for at, own in enumerate(by)]
        if len(set(names)) < len(names):
            raise ValueError(f"by= has two variables of one name among {names}; rename one")
        return dict(zip(names, by))
    if hasattr(by, "columns"):
        own = Table(by, "by")
        return {name: own.with_accessors(name) for name in own.names}
    if isinstance(by, np.ndarray) and by.ndim == 2:
        return {f"group[{at}]": column for at, column in enumerate(by.T)}
    return {_name_of(by, "group"): by}


def _are_labels(items: Sequence[Any], table: Table) -> bool:
    """Whether a list has a label for each row, as against names or arrays."""
    if all(isinstance(item, str) for item in items) and table.names:
        return len(items) == table.rows and not set(items) <= set(table.names)
    return bool(items) and not any(np.ndim(item) for item in items[:20])


def _name_of(variable: Any, default: str) -> str:
    name = variable if isinstance(variable, str) else getattr(variable, "name", None)
    return name if name and isinstance(name, str) else default


def _coded(given: Any, name: str, table: Table) -> tuple[str, Array, Array]:
    """A variable's name, each row's place among its values or else -1, and those values."""
    variable: Variable | None = table.coded_text(given) if isinstance(given, str) else None
    if variable is None:
        variable = table.variable(given, "by")[1]
    if isinstance(variable, Numbers) and not isinstance(variable.integers, np.ndarray | None):
        # Whole numbers beside missing values, which a float could round.
        variable = as_labels(variable.integers)
    if isinstance(variable, Labels):
        is_used, levels = variable.counts() > 0, np.fromiter(variable.levels, object)
        if is_used.all():
            return name, variable.codes, levels
        return name, np.append(np.cumsum(is_used) - 1, -1)[variable.codes], levels[is_used]
    codes, levels = _sorted_codes(identities(variable))
    if variable.is_boolean:
        return name, codes, levels.astype(bool)
    if variable.is_date and (not isinstance(given, str) or given in table.names):
        dates = table.with_accessors(given) if isinstance(given, str) else pd.Series(given)
        one_each = np.zeros(len(levels) + 1, np.intp)
        one_each[codes] = np.arange(len(codes))
        return name, codes, dates.iloc[one_each[:-1]].to_numpy(object)
    return name, codes, levels


def _sorted_codes(values: Array) -> tuple[Array, Array]:
    codes, found = factorised(values)
    if (found[1:] > found[:-1]).all():
        return codes, found
    order = found.argsort()
    return np.append(order.argsort(), -1)[codes], found[order]


def take(values: Any, rows: Array, height: int) -> Any:
    """Some rows of a table or an argument. What does not have `height` rows is left as it is."""
    if isinstance(values, Mapping):
        return {key: take(column, rows, height) for key, column in values.items()}
    if isinstance(values, str) or not hasattr(values, "__len__") or getattr(values, "ndim", 1) == 0:
        return values
    if len(values) != height:
        return values
    if isinstance(values, pd.DataFrame | pd.Series):
        return values.take(rows)
    if isinstance(values, list | tuple | range):
        return [values[row] for row in rows.tolist()]
    # An Arrow table's brackets choose columns.
    return values.take(rows) if type(values).__module__.startswith("pyarrow") else values[rows]
