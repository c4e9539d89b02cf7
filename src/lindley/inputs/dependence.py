"""How rows may depend on each other: the clusters that they fall in, or their order in time."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from lindley.checks import Array
from lindley.design import Groups, Rows, Time
from lindley.noise.request import NoiseRequest
from lindley.words import words_in

if TYPE_CHECKING:
    from lindley.inputs.by import Grouping
    from lindley.inputs.variables import Variable

# A series may have this share of its dates repeated or missing.
_MOST_FLAWED = 0.05
_FIRST_YEAR, _LAST_YEAR = 1500, 2200
_TIME_WORDS = set(
    "time t date year yr quarter qtr month week day hour minute second period trend epoch "
    "timestamp years quarters months weeks days hours minutes seconds".split()
)


def with_dependence(rows: Rows, request: NoiseRequest, seen: Time | None) -> Rows:
    """Complete rows with a request's clusters or time, or else with the time that is `seen`."""
    if request.cluster is not None:
        return rows._replace(clusters=_clusters(request.cluster, rows))
    if request.time is not None:
        return rows._replace(time=_given_time(request.time, rows))
    if request.kind == "serial":
        seen = (seen or Time("row order", _places(rows).astype(np.float64)))._replace(is_given=True)
    return rows if seen is None else rows._replace(time=seen)


def require_clusters(count: int) -> None:
    if count < 2:
        raise ValueError(
            "cluster= puts every row in one cluster, and it takes several to measure the noise; "
            "give the subjects, firms or other units that are independent of each other"
        )


def _places(rows: Rows) -> Array:
    return np.arange(len(rows.outcome)) if rows.places is None else rows.places


def used_values(variable: Variable, argument: str, rows: Rows) -> Variable:
    """An argument's values on the rows that count, none of which may be missing."""
    own = variable if rows.places is None else variable.take(rows.places)
    if not own.is_finite and (missing := own.missing()).any():
        raise ValueError(
            f"{argument}= is missing in {rows.name(int(np.argmax(missing)))}; fill it in, or drop "
            "the row"
        )
    return own


def _clusters(given: tuple[str, Variable], rows: Rows) -> Groups:
    from lindley.inputs.variables import factorised

    codes, levels = factorised(identities(used_values(given[1], "cluster", rows)))
    require_clusters(len(levels))
    return Groups(codes, len(levels))


def identities(variable: Variable) -> Array:
    """Numbers that are equal where a variable's values are."""
    from lindley.inputs.variables import Labels

    if isinstance(variable, Labels):
        return variable.codes
    return variable.values if variable.integers is None else np.asarray(variable.integers)


def _given_time(given: tuple[str, Variable], rows: Rows) -> Time:
    from lindley.inputs.variables import Labels

    name, variable = given[0], used_values(given[1], "time", rows)
    if isinstance(variable, Labels) and not variable.is_ordinal:
        raise ValueError("time= must hold numbers or dates, not text; convert it first")
    exact = identities(variable)
    # Whole numbers, such as nanoseconds, may be too large for a float to tell apart.
    values = (exact - exact.min()).astype(np.float64)
    if not np.isfinite(values).all():
        raise ValueError("time= has an infinite value; fix it, or drop the row")
    order = np.argsort(values, kind="stable")
    if len(repeats := np.flatnonzero(np.diff(values[order]) == 0)):
        first, second = map(rows.name, order[repeats[0] :][:2].tolist())
        raise ValueError(
            f"time= has repeats: {first} and {second} have the same. It is for one series; for "
            "several subjects or firms over time, give cluster= instead"
        )
    return Time(name, values, is_given=True)


def visible_time(
    index: Any,
    places: Array | None,
    inputs: Mapping[str, tuple[Array, bool, bool]],
    dates: Iterable[tuple[str, Array]],
) -> Time | None:
    """The order in time that some rows plainly have, if any.

    `inputs` has each numeric predictor's values, whether those are dates and whether a smooth takes
    them. `dates` are the table's date columns. Only they and the `index` have all of its rows.
    """
    return _time_among(_moments_of(index), slice(None) if places is None else places, inputs, dates)


def _time_among(
    index: Array | None,
    used: Array | slice,
    inputs: Mapping[str, tuple[Array, bool, bool]],
    dates: Iterable[tuple[str, Array]],
) -> Time | None:
    if index is not None:
        values = _mended(index[used])
        if _are_distinct(values):
            return Time("the index", values)
    for name, (values, is_date, _) in inputs.items():
        if is_date and _are_distinct(values):
            return Time(name, values)
    for name, all_values in dates:
        values = _mended(all_values[used])
        steps = np.diff(values)
        if _are_distinct(values) and (steps.min() >= 0 or steps.max() <= 0):
            return Time(name, values)
    for name, (values, _, is_smoothed) in inputs.items():
        is_time = is_named_as_time(name) or _are_years(values)
        if (is_time or is_smoothed) and _are_even(values):
            return Time(name, values.astype(np.float64), is_guess=not is_time)
    return None


def times_of_groups(
    index: Any,
    places: Array | None,
    inputs: Mapping[str, tuple[Array, bool, bool]],
    dates: Iterable[tuple[str, Array]],
    grouping: Grouping,
) -> dict[int, Time]:
    """The `visible_time` of each group of the rows at `places` that has one."""
    dates, times = list(dates), {}
    moments = _moments_of(index)
    could_be = np.full(grouping.n_groups, bool(dates) or moments is not None)
    for name, (values, is_date, _) in inputs.items():
        if is_date or is_named_as_time(name):
            could_be[:] = True
        elif values.max() >= _FIRST_YEAR and values.min() <= _LAST_YEAR:
            is_no_year = (values < _FIRST_YEAR) | (values > _LAST_YEAR)
            could_be |= np.bincount(grouping.codes[is_no_year], minlength=grouping.n_groups) == 0
    for group in np.flatnonzero(could_be & (grouping.sizes > 2)).tolist():
        rows = grouping.rows_of(group)
        own = {name: (x[rows], is_date, False) for name, (x, is_date, _) in inputs.items()}
        used = rows if places is None else places[rows]
        if seen := _time_among(moments, used, own, dates):
            times[group] = seen
    return times


def _moments_of(index: Any) -> Array | None:
    """An index as numbers, if it holds dates."""
    from lindley.inputs.variables import as_variable

    kind = getattr(getattr(index, "dtype", None), "kind", "")
    if kind != "M" and not hasattr(index, "to_timestamp"):
        return None
    return identities(as_variable(index, "the index"))


def _mended(dates: Array) -> Array:
    """Dates in which a few that are missing are put between their neighbours in the table."""
    missing = np.isnan(dates)
    if not 0 < np.count_nonzero(missing) <= _MOST_FLAWED * len(dates):
        return dates
    return np.interp(np.arange(len(dates)), np.flatnonzero(~missing), dates[~missing])


def is_named_as_time(name: str) -> bool:
    return not _TIME_WORDS.isdisjoint(words_in(name))


def _are_years(values: Array) -> bool:
    """Whether they could be calendar years, with a row for each year or for parts of one."""
    if not _FIRST_YEAR <= values[0] <= _LAST_YEAR:
        return False
    first = values.min()
    return bool(first >= _FIRST_YEAR and values.max() <= min(_LAST_YEAR, first + 1.5 * len(values)))


def _are_distinct(values: Array) -> bool:
    """Whether they are, but for a few repeats such as a change of the clocks leaves."""
    steps = np.diff(np.sort(values))
    return bool(0 < np.count_nonzero(steps > 0) >= (1 - _MOST_FLAWED) * len(steps))


def _are_even(values: Array) -> bool:
    """Whether they are distinct and mostly one step apart, as in a series that has gaps."""
    if len(values) < 3:
        return False
    # Two rows of a grid are at least a step apart, so most long inputs need no sorting.
    if len(values) > 10_000:
        some = np.sort(values[:10_000])
        is_close = np.diff(some) <= (some[-1] - some[0]) / (3 * len(values))
        if np.count_nonzero(is_close) > min(_MOST_FLAWED * 10_000, 3 + 1e7 / len(values)):
            return False
    steps = np.diff(np.sort(values))
    # Months in decimal years are not quite even.
    usual = np.partition(steps, len(steps) // 2)[len(steps) // 2]
    is_usual = np.abs(steps - usual) < 0.12 * usual
    return bool(is_usual.mean() > 0.7) and _are_distinct(values)
