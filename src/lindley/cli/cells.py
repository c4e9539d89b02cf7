"""What the cells of a text table mean: numbers, truth values, dates or labels."""

from __future__ import annotations

import re
from typing import Any

import pandas as pd

from lindley.inputs.columns import starts_as_dates

_MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null")
# Each column's kind is judged on this many rows, and then applied to all.
_SAMPLE = 20_000
_OTHER = {".": ",", ",": "."}
_ZONED = re.compile(r"\d{4}[-/].*:\d\d(\.\d+)? ?[-+]\d\d(:?\d\d)?")
_TOTAL = "(?i)((grand )?totals?|sum|mean|average):?"


def typed_columns(
    cells: Any, names: list[str], used: list[int], decimal: str | None
) -> dict[str, pd.Series]:
    """The columns at the places `used` of a DuckDB relation of text.

    A column stays text if any of its cells cannot be read like the rest.
    """
    columns = cells.columns
    cells = cells.select(", ".join(f"nullif(trim({c}, ' \t'), '') AS {c}" for c in columns))
    cells = cells.filter(f"coalesce({', '.join(columns)}) IS NOT NULL").select(
        ", ".join(f"CASE WHEN {c} NOT IN {_MISSING} THEN {c} END AS {c}" for c in columns)
    )
    sample = cells.limit(_SAMPLE).fetchall()
    if not sample:
        raise ValueError("the file has no rows below its header")
    texts = [set(values) - {None} for values in zip(*sample)]
    mark = decimal or _decimal_mark(texts, {at: names[at] for at in used})
    # Dates by which the table is sorted give its order in time, even if no formula has them.
    starts = enumerate(zip(*sample[:3]))
    used = sorted({*used, *(at for at, first in starts if names[at] and starts_as_dates(first))})
    parts = [f"coalesce(regexp_full_match({columns[0]}, '{_TOTAL}'), false) AS total"]
    for at in used:
        reading = _reading(columns[at], texts[at], mark, decimal is not None)
        parts.append(f"{reading} AS v{at}, {columns[at]} NOT NULL AND v{at} IS NULL AS failed{at}")
    frame = cells.select(", ".join(parts)).df()
    # A label that other rows share is a level of a factor.
    if frame["total"].iloc[-1] and frame["total"].sum() == 1:
        raise ValueError(
            f"the last row (row {len(frame)}) looks like a total or mean of the others; delete it, "
            "or change its first cell if it is an observation"
        )
    typed = {}
    for at in used:
        has_offsets = any(map(_ZONED.fullmatch, texts[at]))
        if frame[f"failed{at}"].any():
            typed[names[at]] = cells.select(columns[at]).df()[columns[at]]
        elif has_offsets:
            # DuckDB would move these times to UTC, and their hours with them.
            typed[names[at]] = cells.select(columns[at]).df()[columns[at]].map(pd.Timestamp)
        else:
            typed[names[at]] = frame[f"v{at}"]
    return typed


def _number(mark: str) -> str:
    """The pattern of a number with this decimal mark, and perhaps with its thousands set off."""
    grouped = rf"[1-9]\d{{0,2}}([{_OTHER[mark]} ]\d{{3}})+"
    return rf"[-+]?({grouped}|\d*)([{mark}]\d*)?([eE][-+]?\d+)?"


def _marks(values: set[str]) -> list[str]:
    """The decimal marks under which all of these are numbers."""
    return [mark for mark in _OTHER if all(map(re.compile(_number(mark)).fullmatch, values))]


def _decimal_mark(texts: list[set[str]], used: dict[int, str]) -> str:
    """The file's decimal mark, if its numbers leave no doubt about the columns that are used."""
    fits = [_marks(values) for values in texts]
    # A column that fits one mark alone has a value such as 0,5 or 12.25.
    proven = {marks[0] for marks in fits if len(marks) == 1}
    mark = "," if proven == {","} else "."
    for at, name in used.items():
        if len(fits[at]) < 2:
            continue
        # Beside whole numbers, and with nothing else to go by, 1.234 is in doubt as well.
        unsettled = not proven and any(value.isdigit() for value in texts[at])
        if doubtful := [v for v in texts[at] if _OTHER[mark] in v or (unsettled and mark in v)]:
            raise ValueError(
                f"in column {name!r}, {min(doubtful)!r} could be a decimal or a number in the "
                "thousands; give the file's decimal mark with --decimal . or --decimal ,"
            )
    return mark


def _reading(column: str, values: set[str], mark: str, told: bool) -> str:
    """SQL that gives a column's numbers, truth values or dates, going by a sample of its cells."""
    if values and all(value.lower() in ("true", "false") for value in values):
        return f"try_cast({column} AS BOOLEAN)"
    if values and all(re.match(r"\d{4}[-/]\d\d?[-/]\d", value) for value in values):
        return f"try_cast({column} AS TIMESTAMPTZ)::TIMESTAMP"
    if not told and len(fits := _marks(values)) == 1:
        mark = fits[0]
    if mark == "." and not any("," in value or " " in value for value in values):
        return f"try_cast({column} AS DOUBLE)"
    plain = f"translate({column}, '{mark}{_OTHER[mark]} ', '.')"
    is_number = f"regexp_full_match({column}, '{_number(mark)}')"
    return f"CASE WHEN {is_number} THEN try_cast({plain} AS DOUBLE) END"
