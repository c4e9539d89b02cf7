"""Reading a table from a file. DuckDB splits it into cells, and this module says what they mean."""

from __future__ import annotations

import io
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd

_MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"]
# The decimal mark is judged on this many rows, and then applied to all.
_SAMPLE = 20_000
_OTHER = {".": ",", ",": "."}


def read_table(
    path: str, wanted: Callable[[str], bool], encoding: str, skip: int | None, decimal: str | None
) -> pd.DataFrame:
    """A CSV, TSV or Parquet file, or - for standard input. Only `wanted` columns get values."""
    # Nothing is to be fetched from the network.
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
    with (
        io.BufferedReader(sys.stdin.buffer) if path == "-" else open(path, "rb") as source,  # type: ignore[type-var]
        tempfile.TemporaryDirectory() as folder,
        database,
    ):
        # A copy, because DuckDB reads patterns and addresses in a name, and needs to seek.
        copy, start = Path(folder, "table"), source.peek(4)[:4]
        try:
            if start == b"PAR1":
                with copy.open("wb") as target:
                    shutil.copyfileobj(source, target)
                return _parquet(database.read_parquet(str(copy)), wanted)
            if start == b"PK\x03\x04":
                raise ValueError(f"{path} is a workbook or a zip file; save the table as CSV")
            with copy.open("w", encoding="utf-8", newline="\n") as text:
                shutil.copyfileobj(io.TextIOWrapper(source, encoding), text)
            options: dict[str, Any] = {} if skip is None else {"skiprows": skip}
            cells = database.read_csv(
                str(copy),
                header=False,
                all_varchar=True,
                quotechar='"',
                escapechar='"',
                comment="",
                **options,
            )
            return _typed(cells, wanted, decimal)
        except UnicodeError:
            raise ValueError(
                f"{path} is not {encoding.removesuffix('-sig')} text; name its encoding, as in "
                "--encoding cp1252 or --encoding utf-16"
            ) from None
        except duckdb.Error as error:
            found = re.search(r"Line: (\d+)", str(error))
            raise ValueError(
                f"cannot read {path} as a table{f' at line {found[1]}' if found else ''}: each row "
                "must have the same number of cells, with quotes in pairs. If there is text above "
                "the header, give --skip"
            ) from None


def _parquet(table: Any, wanted: Callable[[str], bool]) -> pd.DataFrame:
    used = [
        duckdb.SQLExpression(f"#{at}") for at, name in enumerate(table.columns, 1) if wanted(name)
    ]
    frame = table.select(*used or ["*"]).df()
    return _with_names(
        dict(zip(filter(wanted, table.columns), (frame[c] for c in frame))), table.columns
    )


def _with_names(columns: dict[str, Any], names: Sequence[str]) -> pd.DataFrame:
    """The columns, with empty ones under the other names so that errors can suggest those.

    Rows count from 1, as a file's reader would count them.
    """
    frame = pd.DataFrame(columns).reindex(columns=list(names))
    frame.index += 1
    return frame


def _typed(cells: Any, wanted: Callable[[str], bool], decimal: str | None) -> pd.DataFrame:
    blank = " || ".join(f"chr({code})" for code in (32, 9, 0xA0, 0xFEFF))
    cells = cells.select(", ".join(f"nullif(trim({c}, {blank}), '') AS {c}" for c in cells.columns))
    cells = cells.filter(f"coalesce({', '.join(cells.columns)}) IS NOT NULL")
    sample = cells.limit(_SAMPLE).fetchall()
    if len(sample) < 2:
        raise ValueError("the file has no rows below its header")
    names = [name or "" for name in sample[0]]
    if sum(map(bool, names)) == 1 < sum(cell is not None for cell in sample[1]) - 1:
        raise ValueError(
            f"the first line, {max(names)!r}, looks like a title; give --skip with the number of "
            "lines above the header"
        )
    used = {name: c for name, c in zip(names, cells.columns) if name and wanted(name)}
    texts = {name: set(values[1:]) - {None, *_MISSING} for name, values in zip(names, zip(*sample))}
    mark = decimal or _decimal_mark(texts, list(used))
    body = cells.limit(2**61, 1).select(
        ", ".join(
            f"CASE WHEN {c} NOT IN {tuple(_MISSING)} THEN {c} END AS {c}" for c in cells.columns
        )
    )
    readings = {
        name: _reading(c, texts[name], mark, decimal is not None) for name, c in used.items()
    }
    return _with_names(_values(body, used, readings), [name for name in names if name])


def _values(body: Any, used: dict[str, str], readings: dict[str, str]) -> dict[str, Any]:
    """Each column under its reading, or as text if any of its cells cannot be read that way."""
    if not used:
        return {}
    parts = [
        f"{readings[name]} AS v{at}, {c} IS NOT NULL AND v{at} IS NULL AS failed{at}"
        for at, (name, c) in enumerate(used.items())
    ]
    frame = body.select(", ".join(parts)).df()
    return {
        name: body.select(c).df()[c] if frame[f"failed{at}"].any() else frame[f"v{at}"]
        for at, (name, c) in enumerate(used.items())
    }


def _grouped(separator: str) -> str:
    return rf"[-+]?[1-9]\d{{0,2}}([{separator}]\d{{3}})+"


def _number(mark: str) -> str:
    whole = rf"({_grouped(_OTHER[mark])}|[-+]?\d*)"
    return rf"{whole}([{mark}]\d*)?([eE][-+]?\d+)?"


def _decimal_mark(texts: dict[str, set[str]], used: list[str]) -> str:
    """The file's decimal mark, if its numbers leave no doubt about the columns that are used."""
    patterns = {mark: re.compile(_number(mark)) for mark in _OTHER}
    fits = {
        name: {mark for mark, pattern in patterns.items() if all(map(pattern.fullmatch, values))}
        for name, values in texts.items()
    }
    # A column that fits one mark alone has a value such as 0,5 or 12.25.
    proven = {mark for marks in fits.values() if len(marks) == 1 for mark in marks}
    mark = "," if proven == {","} else "."
    for name in used:
        doubtful = sorted(value for value in texts[name] if _OTHER[mark] in value)
        if not proven and not doubtful and any(value.isdigit() for value in texts[name]):
            doubtful = sorted(value for value in texts[name] if "." in value)
        if len(fits[name]) == 2 and doubtful:
            raise ValueError(
                f"in column {name!r}, {doubtful[0]!r} could be a decimal or a number in the "
                "thousands; give the file's decimal mark with --decimal . or --decimal ,"
            )
    return mark


def _reading(column: str, values: set[str], mark: str, told: bool) -> str:
    """SQL that gives a column's numbers, truth values or dates, going by a sample of its cells."""
    if values and {value.lower() for value in values} <= {"true", "false"}:
        return f"try_cast({column} AS BOOLEAN)"
    if values and all(re.match(r"\d{4}[-/]\d\d?[-/]\d", value) for value in values):
        return f"try_cast({column} AS TIMESTAMPTZ)::TIMESTAMP"
    marks = [mark] if told else [mark, _OTHER[mark]]
    own = next((m for m in marks if all(map(re.compile(_number(m)).fullmatch, values))), mark)
    if own == "." and not any("," in value for value in values):
        return f"try_cast({column} AS DOUBLE)"
    plain = f"replace(replace({column}, '{_OTHER[own]}', ''), ',', '.')"
    return f"CASE WHEN regexp_full_match({column}, '{_number(own)}') THEN try_cast({plain} AS DOUBLE) END"
