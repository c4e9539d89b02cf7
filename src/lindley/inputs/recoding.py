"""New rows, whose columns are read as the fitted ones were: in their levels, order and zone."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lindley.inputs.columns import Table
from lindley.inputs.transforms import as_series
from lindley.inputs.variables import Labels, Numbers, Variable, as_labels
from lindley.words import shortened


class Kind(NamedTuple):
    """A column without its rows. Times whose offsets differ each keep their own clock."""

    empty: Variable
    has_own_clocks: bool = False

    def merged(self, other: Kind) -> Kind:
        """Parts of a table that disagree on the levels give them no order."""
        ours, theirs = self.empty, other.empty
        if isinstance(ours, Labels) and isinstance(theirs, Labels) and ours.levels != theirs.levels:
            return Kind(_unordered(ours))
        return self


NUMBERS = Kind(Numbers(np.empty(0)))


def kinds_of(table: Table, names: Collection[str]) -> dict[str, Kind]:
    """The kinds of those of some columns that have any value to tell by."""
    return {name: _kind_of(table, name) for name in names if _has_values(table[name])}


def _kind_of(table: Table, name: str) -> Kind:
    own = table[name]
    if isinstance(own, Numbers) and not (
        own.integers is not None
        or own.values.ndim > 1
        or own.is_date
        or own.is_boolean
        or own.single
    ):
        return NUMBERS
    return Kind(own.take(np.arange(0)), _has_own_clocks(table, name))


class NewTable(Table):
    """Rows to predict at. The columns `numbered` are used through their levels' places."""

    def __init__(self, data: Any, kinds: Mapping[str, Kind], numbered: Collection[str]) -> None:
        super().__init__(data, "new")
        self._kinds, self._numbered = kinds, numbered
        self._recoded: dict[str, Variable] = {}

    def __getitem__(self, name: str) -> Variable:
        if name not in self._recoded:
            self._recoded[name] = self._as_fitted(name, super().__getitem__(name))
        return self._recoded[name]

    def with_accessors(self, name: str) -> pd.Series:
        variable, kind = self[name], self._kinds.get(name)
        if isinstance(variable, Labels) and variable.keeps_order:
            return as_series(variable)
        if isinstance(variable, Numbers) and variable.zone and kind and not kind.has_own_clocks:
            moments = pd.to_datetime(pd.Series(self._native(name)), utc=True)
            return moments.dt.tz_convert(variable.zone)
        return super().with_accessors(name)

    def _as_fitted(self, name: str, new: Variable) -> Variable:
        if name not in self._kinds:
            return new
        fitted = self._kinds[name].empty
        if isinstance(fitted, Numbers):
            if _has_values(new):
                return _as_fitted_numbers(name, new, fitted)
            return fitted.spread(np.arange(0), len(new))
        if fitted.keeps_order:
            labels = new if isinstance(new, Labels) else as_labels(pd.Series(self._native(name)))
            return _in_fitted_order(name, labels, fitted, name in self._numbered)
        return _unordered(new) if isinstance(new, Labels) else new


def _has_values(variable: Variable) -> bool:
    return len(variable) > 0 and (variable.is_finite or not variable.missing().all())


def _has_own_clocks(table: Table, name: str) -> bool:
    variable = table[name]
    if isinstance(variable, Labels) or variable.zone is None:
        return False
    moments = pd.Series(table._native(name))
    return moments.dtype == object and len({str(one.tzinfo) for one in moments.dropna()}) > 1


def _unordered(labels: Labels) -> Labels:
    return replace(labels, keeps_order=False, is_ordinal=False)


def _in_fitted_order(name: str, new: Labels, fitted: Labels, is_numbered: bool) -> Labels:
    """Levels that the fit lacked come last, unless their place would matter."""
    known = set(fitted.levels)
    unseen = [level for level, n in zip(new.levels, new.counts()) if n and level not in known]
    if unseen and (fitted.is_ordinal or is_numbered):
        raise ValueError(
            f"{name} has the level {unseen[0]!r}, which the fitted data did not; "
            f"they had {shortened(fitted.levels)}"
        )
    levels = (*fitted.levels, *unseen)
    place = {level: at for at, level in enumerate(levels)}
    places = np.array([*(place.get(level, -1) for level in new.levels), -1], np.intp)
    return replace(fitted, codes=places[new.codes], levels=levels)


def _as_fitted_numbers(name: str, new: Variable, fitted: Numbers) -> Variable:
    has_dates = isinstance(new, Numbers) and new.is_date
    if fitted.is_date and not has_dates:
        raise ValueError(
            f"column {name!r} must hold dates, as it did in the fit, but it has "
            f"{'numbers' if isinstance(new, Numbers) else 'labels'}; give dates, such as "
            "pd.to_datetime(['2024-01-31'])"
        )
    if isinstance(new, Labels) or not has_dates:
        return new
    if not fitted.is_date:
        raise ValueError(
            f"column {name!r} must hold numbers, as it did in the fit, but it has dates"
        )
    if (new.zone is None) != (fitted.zone is None):
        fault = (
            "has a time zone, but had none"
            if new.zone
            else f"has no time zone, but had {fitted.zone}"
        )
        raise ValueError(f"column {name!r} {fault} in the fit; use tz_localize to make them agree")
    return replace(new, zone=fitted.zone)
