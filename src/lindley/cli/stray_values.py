"""What spreadsheets and statistics programs leave among the data: totals, and codes for missing."""

from __future__ import annotations

import math

import numpy as np
import pandas as pd

from lindley.checks import Array
from lindley.cli.request import Reading

_LAST_ROWS, _FEWEST_ABOVE, _MOST_DECIMALS = 8, 4, 9
# How unlikely a row's likeness to a mean or SD must be, with a label that is odd and without.
_WITH_ODD_LABEL, _WITHOUT = 0.02, 1e-5
_NINES = [10.0**digits - last for digits in range(2, 10) for last in (1, 2, 3)]
_CODES = [*_NINES, 777, 888, 7777, 8888, 99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99]
_NEGATIVE_CODES = [-code for code in (*_CODES, 9, 77, 88)]


def refuse_summary_rows(table: pd.DataFrame) -> None:
    """Refuse a row that the others' arithmetic gives: their sum, mean or SD."""
    numeric = [at for at, dtype in enumerate(table.dtypes) if dtype.kind in "iuf"]
    if not numeric or len(table) <= _FEWEST_ABOVE:
        return
    columns = [table.iloc[:, at].to_numpy(float, na_value=np.nan) for at in numeric]
    with np.errstate(all="ignore"):
        found = _total(table, columns) or _last_rows(table, columns)
    if found:
        raise ValueError(
            f"row {found[0] + 1} looks like the {found[1]} of the other rows; delete it, or give "
            "--as-is if it is an observation"
        )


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
    first = max(len(table) - _LAST_ROWS, _FEWEST_ABOVE)
    chances: dict[tuple[int, int, str], float] = {}
    for values in columns:
        known = ~np.isnan(values)
        centre = values[known.argmax()]
        moments = np.where(known, (values - centre) ** np.arange(3)[:, None], 0)
        running = moments[:, :first].sum(axis=1)
        for cut in range(first, len(table)):
            count, total, squares = running
            mean, sd = centre + total / count, np.sqrt((squares - total**2 / count) / (count - 1))
            for row in (row for row in range(cut, len(table)) if known[row]):
                for kind, value in (("total", mean * count), ("mean", mean), ("SD", sd)):
                    if chances.get(key := (row, cut, kind), 1.0) < math.inf:
                        chances[key] = chances.get(key, 1.0) * _chance(values, row, value, sd)
            running = running + moments[:, cut]
        if len(chances) == 3 * math.comb(len(table) - first + 1, 2) and min(chances.values()) > 1:
            return None
    for (row, cut, kind), chance in sorted(chances.items()):
        if chance < _WITHOUT or (chance < _WITH_ODD_LABEL and _has_odd_label(table, row, cut)):
            return row, kind
    return None


def _chance(values: Array, row: int, statistic: float, sd: float) -> float:
    """How often an observation would be as near to a statistic as a row is; inf if it is not."""
    allowed = _rounding(values[row])
    if not abs(values[row] - statistic) <= allowed + 1e-12 * abs(statistic):
        return math.inf
    # A design's centre point is near the mean too, and so is a middling answer on a scale.
    share = np.mean(np.abs(values[: _LAST_ROWS * 1000] - statistic) <= allowed) - 1 / len(values)
    chance = max(share, 0.8 * allowed / sd) if sd > 0 else 1.0
    return chance if chance < 0.1 else 1.0


def _rounding(value: float) -> float:
    """Half of the last digit that a number shows."""
    decimals = next((d for d in range(_MOST_DECIMALS) if round(value, d) == value), _MOST_DECIMALS)
    return 0.5 * 10.0**-decimals


def _has_odd_label(table: pd.DataFrame, row: int, above: int | None = None) -> bool:
    """Whether it is blank where the rows `above` are not, or has a label unlike theirs."""
    for _, column in table.items():
        own, others = column.iloc[row], column.iloc[:above].drop(row + 1, errors="ignore")
        if pd.isna(own):
            if not others.hasnans:
                return True
        elif (
            isinstance(own, str) and 2 * others.nunique() <= len(others) and own not in set(others)
        ):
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


def _stands_apart(code: float, low: float, high: float) -> bool:
    """Measurements have long upper tails, so that side needs the wider gap."""
    if low == high:
        return False
    return code - high > 2 * (high - low) if code > 0 else low >= 0 or low - code > high - low
