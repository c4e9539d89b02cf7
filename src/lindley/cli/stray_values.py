"""What people and programs leave among the data: totals, codes for missing, and misspellings."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from lindley.checks import Array
from lindley.cli.request import Reading
from lindley.words import lookalikes

_LAST_ROWS, _FEWEST_ABOVE, _MOST_DECIMALS, _COMPARED = 8, 4, 9, 10_000
# How unlikely a row's likeness to a mean or SD must be, with a label that is odd and without.
_WITH_ODD_LABEL, _WITHOUT = 0.02, 1e-6
# The same for the summaries of groups, of which this many are checked.
_IN_GROUPS, _MOST_GROUPS = 1e-4, 20
_KINDS = ("total", "mean", "SD")
_NINES = [10.0**digits - last for digits in range(2, 10) for last in (1, 2, 3)]
_REPEATS = [int(digit * count) for digit in "678" for count in range(2, 7)]
_CODES = [*_NINES, *_REPEATS, 99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99]
_NEGATIVE_CODES = [-code for code in (*_CODES, 9)]
_MARKS = "- -- – — ? -9 -99 -999 99 999 #DIV/0! #VALUE! #REF! #NAME? #NUM!".split()


def refuse_summary_rows(table: pd.DataFrame) -> None:
    """Refuse a row that the others' arithmetic gives: their sum, mean or SD."""
    numeric = [at for at, dtype in enumerate(table.dtypes) if dtype.kind in "iuf"]
    if not numeric or len(table) <= _FEWEST_ABOVE:
        return
    columns = [table.iloc[:, at].to_numpy(float, na_value=np.nan) for at in numeric]
    with np.errstate(all="ignore"):
        found = _total(table, columns) or _last_rows(table, columns)
        if not found:
            _refuse_subtotals(table[:_COMPARED], [values[:_COMPARED] for values in columns])
    if not found:
        return
    row, kind = found
    first = row
    while first > _FEWEST_ABOVE and _has_odd_label(table, first - 1, first - 1):
        first -= 1
    others = f", and the rows from row {first + 1} on may all be summaries" if first < row else ""
    raise ValueError(
        f"row {row + 1} looks like the {kind} of the other rows{others}; delete any such row, or "
        "give --as-is if it is an observation"
    )


def _refuse_subtotals(table: pd.DataFrame, columns: list[Array]) -> None:
    """Refuse rows that their labels set apart, if each sums up the rows above it or below it."""
    for rows in _rows_set_apart(table):
        for kind, step in itertools.product(("total", "mean"), (1, -1)):
            ends = np.flatnonzero(rows[::step])
            chance = math.prod(_chance_of_groups(own[::step], ends, kind) for own in columns)
            if chance < _IN_GROUPS:
                first, second = np.flatnonzero(rows)[:2] + 1
                raise ValueError(
                    f"row {first}, row {second} and any like them each look like the {kind} of a "
                    "group of rows; delete them, or give --as-is if they are observations"
                )


def _rows_set_apart(table: pd.DataFrame) -> Iterator[Array]:
    """Sets of rows whose label is blank, or is their own, or is that of the first or last row."""
    for _, column in table.select_dtypes(exclude="number").items():
        codes = pd.factorize(column)[0]
        is_alone = np.bincount(codes + 1)[codes + 1] == 1
        for rows in (is_alone, *(codes == code for code in {-1, codes[0], codes[-1]})):
            if 2 <= rows.sum() <= (len(rows) + 2) / 3:
                yield rows


def _chance_of_groups(values: Array, ends: Array, kind: str) -> float:
    """How often observations would match the groups above them as those at `ends` do; or else 1."""
    chances = {}
    for before, end in itertools.pairwise([-1, *ends[:_MOST_GROUPS]]):
        group, value = values[before + 1 : end], values[end]
        group = group[~np.isnan(group)]
        if len(group) < 2 or math.isnan(value):
            continue
        summary = group.sum() if kind == "total" else group.mean()
        rounding = _rounding(value) + 1e-12 * abs(summary)
        if not abs(value - summary) <= rounding:
            return 1.0
        # A design repeats its values, and that is no further evidence.
        chances[value] = min(1.0, 2 * rounding / (group.std() + abs(summary - group.mean())))
    return math.prod(chances.values()) if len(chances) > 1 else 1.0


def _total(table: pd.DataFrame, columns: list[Array]) -> tuple[int, str] | None:
    """A row anywhere that holds columns' sums, or half of them where there are subtotals."""
    rows: list[int] = []
    for values in columns:
        known = np.nan_to_num(values)
        row = int(np.abs(known).argmax())
        if np.count_nonzero(known) > _FEWEST_ABOVE and _is_sum(known[row], np.delete(known, row)):
            rows.append(row)
    for row in rows:
        filled = sum(not math.isnan(values[row]) for values in columns)
        is_alone = filled == 1 and row == len(table) - 1
        if rows.count(row) > 1 or is_alone or _has_odd_label(table, row):
            return row, "total"
    return None


def _is_sum(value: float, others: Array) -> bool:
    if not abs(value) > 1.1 * np.abs(others).max():
        return False
    total = float(others.sum())
    # The others may have been rounded after they were added.
    allowed = _rounding(value) + math.sqrt(len(others)) * min(map(_rounding, others[:20]))
    allowed = min(allowed, 0.002 * abs(value))
    # Subtotals double the others' sum. The fifth of 1, 2, 3 and so on would look the same.
    has_subtotals = len(others) > 8 and abs(2 * value - total) <= allowed
    return has_subtotals or abs(value - total) <= allowed


def _last_rows(table: pd.DataFrame, columns: list[Array]) -> tuple[int, str] | None:
    """One of the last rows whose every number is a sum, mean or SD of the rows above them."""
    n = len(table)
    first = max(n - _LAST_ROWS, n // 2, _FEWEST_ABOVE)
    is_odd = {row: _has_odd_label(table, row, first) for row in range(first, n)}
    # For a row, the place at which the data end, and a kind of summary: the chance of its numbers.
    chances = {(r, end, k): 1.0 for r in is_odd for end in range(first, r + 1) for k in _KINDS}
    for values in columns:
        summaries = _summaries(values, first)
        for row, end, kind in list(chances):
            if not math.isnan(values[row]):
                own = summaries[end - first]
                chances[row, end, kind] *= _chance(values, row, own, kind, is_odd[row])
        chances = {key: chance for key, chance in chances.items() if chance < math.inf}
        if not chances:
            return None
    for (row, end, kind), chance in chances.items():
        are_odd = all(is_odd[own] for own in range(end, row + 1))
        if chance < (_WITH_ODD_LABEL if are_odd else _WITHOUT):
            return row, kind
    return None


def _summaries(values: Array, first: int) -> list[dict[str, float]]:
    """Each kind of summary of the first so many values, from `first` to all but the last."""
    known = ~np.isnan(values)
    centre = values[known.argmax()]
    gaps = np.where(known, values - centre, 0.0)
    count, total, squares = (
        own[: first - 1].sum() + np.cumsum(own[first - 1 : -1]) for own in (known, gaps, gaps**2)
    )
    mean, sd = centre + total / count, np.sqrt((squares - total**2 / count) / (count - 1))
    return [dict(zip(_KINDS, own)) for own in zip(mean * count, mean, sd)]


def _chance(values: Array, row: int, summaries: dict[str, float], kind: str, is_odd: bool) -> float:
    """How often an observation would be as near to a summary as a row is; inf if it is far.

    A row whose label `is_odd` need not be exact, as it may date from an earlier state of the table.
    """
    summary, mean, sd = summaries[kind], summaries["mean"], summaries["SD"]
    gap, rounding = abs(values[row] - summary), _rounding(values[row]) + 1e-12 * abs(summary)
    if not gap <= max(rounding, sd / 4 if is_odd else 0):
        return math.inf
    if not sd > 0:
        return 1.0
    near = max(gap, rounding)
    as_normal = 0.8 * near / sd * math.exp(-(min(abs(summary - mean) / sd, 2.5) ** 2) / 2)
    # A design's centre point is near the mean too, and so is a middling answer on a scale.
    others = np.delete(values, row)[:_COMPARED]
    chance = max(float(np.mean(np.abs(others - summary) <= near)), as_normal, 1e-30)
    if chance > 0.1:
        return 1.0
    return chance if gap <= rounding else 5 * chance


def _rounding(value: float) -> float:
    """Half of the last digit that a number shows."""
    decimals = next((d for d in range(_MOST_DECIMALS) if round(value, d) == value), _MOST_DECIMALS)
    return 0.5 * 10.0**-decimals


def _has_odd_label(table: pd.DataFrame, row: int, above: int | None = None) -> bool:
    """Whether its label is blank where those `above` are not, or is its own where they repeat."""
    # Of the numbers, only a first column that counts the rows is a label.
    for at in (at for at, dtype in enumerate(table.dtypes) if not at or dtype.kind not in "iuf"):
        column = table.iloc[:, at]
        own = column.iloc[row]
        others = column.iloc[:above][-_COMPARED:].drop(row + 1, errors="ignore")
        if column.dtype.kind in "iuf" and not others.is_monotonic_increasing:
            continue
        if pd.isna(own) and not others.hasnans:
            return True
        is_new = isinstance(own, str) and own not in others.to_numpy()
        if is_new and 2 * others.nunique() <= len(others) and column.eq(own).sum() == 1:
            return True
    return False


def refuse_missing_codes(table: pd.DataFrame, reading: Reading) -> None:
    """Refuse a value such as -999 that lies far outside the rest of its column."""
    for name, column in table.items():
        if column.dtype.kind not in "iuf" or not reading.uses(name) or reading.only_labels(name):
            continue
        values = column.to_numpy(float, na_value=np.nan)
        values = values[~np.isnan(values)]
        for side, codes in ((-1, _NEGATIVE_CODES), (1, _CODES)):
            if not len(values) or (code := side * (side * values).max()) not in codes:
                continue
            others = values[~np.isin(values, codes) | (np.abs(values) < abs(code) / 2)]
            if len(others) > _FEWEST_ABOVE and _stands_apart(code, others.min(), others.max()):
                raise ValueError(
                    f"column {name!r} has {code:.10g} at row {column.eq(code).idxmax()}, which "
                    f"looks like a code for a missing value, as the others run from "
                    f"{others.min():g} to {others.max():g}. If it is one, give --missing "
                    f"{code:.10g}; if it is a real value, give --as-is"
                )


def refuse_odd_labels(table: pd.DataFrame, reading: Reading) -> None:
    """Refuse labels that would make levels, or drop rows, in a way that nobody meant."""
    for name, column in table.items():
        if not reading.uses(name) or not (column.dtype.kind in "OU" or reading.only_labels(name)):
            continue
        if fault := _fault_of_labels(f"column {name!r}", column):
            raise ValueError(f"{fault}; if it is as you meant, give --as-is")


def _fault_of_labels(name: str, column: pd.Series) -> str:
    labels = column.dropna().unique().tolist()
    if pair := lookalikes(labels):
        first, second = (f"{own!r} (row {column.eq(own).idxmax()})" for own in pair)
        return f"{name} has both {first} and {second}, which would be two levels. Spell them alike"
    marks = [own for own in labels if not str(own)[:1].isalpha()]
    if len(marks) == 1 and len(labels) > 2 and marks[0] in _MARKS:
        return (
            f"{name} has {marks[0]!r} at row {column.eq(marks[0]).idxmax()}, which looks like a "
            f"mark for a missing value. Give --missing={marks[0]!r}"
        )
    if 1 < len(labels) == column.count() <= len(column) / 2 and pd.notna(column.iloc[0]):
        return f"{name} has each label once, and blanks below it. Fill the labels down"
    return ""


def _stands_apart(code: float, low: float, high: float) -> bool:
    """Measurements have long upper tails, so that side needs the wider gap."""
    if low == high:
        return False
    return code - high > 2 * (high - low) if code > 0 else low >= 0 or low - code > high - low
