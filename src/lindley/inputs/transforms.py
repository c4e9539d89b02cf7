"""What a formula's code can call, and how its variables look from inside that code."""

from __future__ import annotations

import datetime
import operator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from lindley.checks import Array
from lindley.inputs.formulaic_adapter import TRANSFORMS, unwrapped
from lindley.inputs.variables import Labels, Numbers, Variable, as_labels, as_variable, days

_MOMENTS = (datetime.date, np.datetime64)
_DURATIONS = (datetime.timedelta, np.timedelta64)


def as_series(variable: Variable, exact: bool = False) -> pd.Series:
    """A variable for code to work on. If `exact`, integers are not rounded to floats."""
    if isinstance(variable, Labels):
        if variable.keeps_order:
            levels = pd.Index(variable.levels)
            return pd.Series(pd.Categorical.from_codes(variable.codes, levels, variable.is_ordinal))
        values = np.fromiter((*variable.levels, np.nan), object)[variable.codes]
        return pd.Series(values, dtype=object, copy=False)
    if exact and (integers := variable.integers) is not None:
        is_plain = isinstance(integers, np.ndarray) and integers.dtype != object
        if is_plain or (np.abs(variable.values) >= 2.0**53).any():
            return pd.Series(integers, copy=False)
    # Floats, so that a cube cannot overflow; but & and | need integers.
    whole = variable.is_boolean and variable.is_finite
    return pd.Series(
        variable.values.astype(np.int64 if whole else np.float64, copy=False), copy=False
    )


def as_result(value: Any, text: str, rows: int) -> Variable:
    """What some code returned, as a variable."""
    value = unwrapped(value)
    if isinstance(value, pd.Series) and not value.index.equals(pd.RangeIndex(rows)):
        raise ValueError(f"{text} does not give one value per row, in the rows' order")
    if isinstance(value, dict | pd.DataFrame):
        columns = np.column_stack([value[key] for key in value]).astype(np.float64)
        value = Numbers(columns, tuple(map(str, value)))
    elif not isinstance(value, Labels) and np.ndim(value) == 2:
        labels = tuple(str(place + 1) for place in range(value.shape[1]))
        value = Numbers(np.asarray(value, np.float64), labels)
    elif not isinstance(value, Labels) and np.ndim(value) == 1:
        value = as_variable(value, text)
    if not isinstance(value, Variable) or len(value) != rows:
        raise ValueError(f"{text} does not give one value per row")
    return value


def factor(values: Any, contrasts: object = None, *, levels: Any = None) -> Labels:
    """C(x): any values as the levels of a factor."""
    values = pd.Series(unwrapped(values), copy=False)
    if levels is not None:
        codes = pd.Index(levels).get_indexer(values).astype(np.intp)
        return Labels(codes, tuple(levels), declared=True, keeps_order=True, contrasts=contrasts)
    return replace(as_labels(values), declared=True, contrasts=contrasts)


def lag(x: Any, k: int = 1, *, by: Any = None) -> pd.Series:
    """The value k rows earlier, or k rows earlier among those of the same group."""
    x = pd.Series(unwrapped(x))
    if by is None:
        return x.shift(k)
    keys = [
        key.codes if isinstance(key, Labels) else key
        for key in (by if type(by) in (list, tuple) else [by])
    ]
    if not all(np.shape(key) == x.shape for key in keys):
        raise ValueError("by must be a column, or a list of columns, written without quotes")
    return x.groupby(keys, observed=True, sort=False).shift(k)


def diff(x: Any, k: int = 1, *, by: Any = None) -> pd.Series:
    """The change from `lag`."""
    return pd.Series(unwrapped(x)) - lag(x, k, by=by)


def exp10(x: Any) -> Any:
    return 10.0**x


def _pair(usage: str, columns: tuple[Any, ...]) -> Array:
    if len(columns) != 2:
        raise ValueError(f"it takes two columns, as in {usage}")
    if not all(pd.api.types.is_numeric_dtype(column) for column in columns):
        raise ValueError(
            f"{usage} takes numbers or truth values; for labels, write a test such as "
            "status == 'dead'"
        )
    return np.column_stack(columns)


def cbind(*columns: Any) -> Array:
    """A binomial outcome, as successes and failures."""
    return _pair("cbind(successes, failures)", columns)


def survival(*columns: Any, time: Any = None, event: Any = None) -> Array:
    """Surv(time, event): a time, and whether it ended in the event or was censored."""
    if len(columns) > 2:
        raise ValueError(
            "late entry and time-varying covariates are not supported; write Surv(time, event)"
        )
    given = (time, *columns, event)
    return _pair("Surv(time, event)", tuple(own for own in given if own is not None))


FUNCTIONS = {**TRANSFORMS, "C": factor, "lag": lag, "diff": diff, "exp10": exp10, "sqrt": np.sqrt}
FUNCTIONS |= {"cbind": cbind, "Surv": survival}


class Operations:
    """Arithmetic and comparisons in code whose dates are days, and whose truth values count.

    `dates` is one of the code's date columns, in whose zone a date without one is read.
    """

    def __init__(self, dates: Numbers | None) -> None:
        self.dates = dates

    def apply(self, name: str, left: Any, right: Any) -> Any:
        """The function of that name in the module `operator`."""
        if name in ("add", "sub", "truediv", "pow", "mul") and pd.api.types.is_bool_dtype(left):
            # NumPy takes a sum of truth values to mean "or".
            left = left * 1
        return getattr(operator, name)(self._beside(left, right), self._beside(right, left))

    def call(self, values: Any, method: str, *arguments: Any, **keywords: Any) -> Any:
        """A method, such as between, whose arguments are compared with the values."""
        keywords |= {k: self._beside(v, values) for k, v in keywords.items() if k != "inclusive"}
        return getattr(values, method)(*(self._beside(a, values) for a in arguments), **keywords)

    def _beside(self, value: Any, other: Any) -> Any:
        """A value in the form in which it can meet another: a date is days beside numbers."""
        if not (isinstance(other, pd.Series | np.ndarray) and other.dtype.kind in "fiu"):
            return value
        if isinstance(value, list | tuple | set | pd.DatetimeIndex):
            return [self._beside(item, other) for item in value]
        if isinstance(value, _DURATIONS):
            return pd.Timedelta(value) / pd.Timedelta(days=1)
        if not isinstance(value, (str, *_MOMENTS)):
            return value
        if self.dates is None:
            raise ValueError(f"it sets numbers beside {value!r}, which is not a number")
        moment = pd.to_datetime(value, format="ISO8601", errors="coerce")
        if moment is pd.NaT:
            raise ValueError(f"{value!r} is not a date such as '2024-01-31'")
        return days([moment], self.dates.zone)[0]
