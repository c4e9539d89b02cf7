"""Reading a table from a file: finding its header, and having DuckDB split the rest into cells."""

from __future__ import annotations

import csv
import io
import re
import sys
import tempfile
import unicodedata
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TextIO

import duckdb
import pandas as pd

from lindley.cli.cells import typed_columns
from lindley.inputs.formula import has_dot

_SEPARATORS = "\t;,|"
# The header is sought among this many rows.
_HEAD = 100


class Header(NamedTuple):
    """The columns' names, what separates them, and the line on which they end."""

    names: list[str]
    separator: str
    line: int


def read_table(
    path: str, formulas: str, encoding: str, skip: int | None, decimal: str | None
) -> pd.DataFrame:
    """A CSV, TSV or Parquet file, or - for standard input, with its rows counted from 1.

    Columns that the text `formulas` does not use are left empty, for errors to suggest.
    """
    # Nothing is to be fetched from the network.
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
    raw: Any = sys.stdin.buffer if path == "-" else io.FileIO(path)
    with io.BufferedReader(raw) as source, tempfile.TemporaryDirectory() as folder, database:
        # A copy, because DuckDB reads patterns and addresses in a name, and needs to seek.
        copy, start = Path(folder, "table"), source.peek(4)[:4]
        if start == b"PK\x03\x04":
            raise ValueError(f"{path} is a workbook or a zip file; save the table as CSV")
        try:
            if start == b"PAR1":
                columns, names = _parquet_columns(source, path, formulas)
            else:
                header = _copy_body(io.TextIOWrapper(source, encoding), copy, formulas, skip)
                names = header.names
                cells = database.read_csv(
                    str(copy),
                    auto_detect=False,
                    header=False,
                    columns={f"c{at}": "VARCHAR" for at in range(len(names))},
                    sep=header.separator,
                    quotechar='"',
                    escapechar='"',
                )
                columns = typed_columns(cells, names, _used(names, formulas), decimal)
        except UnicodeError:
            raise ValueError(
                f"{path} is not {encoding.removesuffix('-sig')} text; name its encoding, as in "
                "--encoding cp1252 or --encoding utf-16"
            ) from None
        except (duckdb.Error, csv.Error) as error:
            found = re.search(r"Line: (\d+)", str(error))
            raise ValueError(
                f"cannot read {path} as a table{f' at line {found[1]}' if found else ''}: each row "
                "must have as many cells as the header, with quotes in pairs. Mend or delete that "
                "line, or give --skip with the number of lines above the header"
            ) from None
    frame = pd.DataFrame(columns).reindex(columns=[name for name in names if name])
    frame.index += 1
    return frame


def _parquet_columns(source: BinaryIO, path: str, formulas: str) -> tuple[pd.DataFrame, list[str]]:
    """The columns that are used, with their time zones and their levels' order; and all names."""
    try:
        import pyarrow as pa
        import pyarrow.parquet as pq
    except ImportError as error:
        raise ImportError(
            "a Parquet file needs pyarrow: install it, or lindley's 'parquet' extra"
        ) from error
    try:
        file = pq.ParquetFile(source if source.seekable() else io.BytesIO(source.read()))
        names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        dates = [field.name for field in file.schema_arrow if pa.types.is_temporal(field.type)]
        used = {*dates, *(names[at] for at in _used(names, formulas))}
        table = file.read([name for name in names if name in used])
    except (pa.ArrowException, OSError):
        raise ValueError(f"{path} is a damaged Parquet file; write it again") from None
    return table.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True), names


def _is_named(name: str, formulas: str) -> bool:
    bare = re.search(r"[^\W\d]", name) and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", formulas)
    return bool(bare) or f"`{name}`" in formulas


def _used(names: list[str], formulas: str) -> list[int]:
    everything = has_dot(formulas)
    return [
        at for at, name in enumerate(names) if name and (everything or _is_named(name, formulas))
    ]


def _copy_body(source: TextIO, copy: Path, formulas: str, skip: int | None) -> Header:
    """Copy the text with the header and all above it blanked, so that lines keep their numbers."""
    head = list(io.StringIO(_tidy("".join(islice(source, (skip or 0) + _HEAD)))))
    header = _header(head, formulas, skip)
    with copy.open("w", encoding="utf-8", newline="\n") as target:
        target.write("\n" * header.line + "".join(head[header.line :]))
        while block := source.read(1 << 22):
            target.write(_tidy(block + source.readline()))
    return header


def _tidy(text: str) -> str:
    """Spell alike what looks alike, and empty the lines that hold nothing but separators."""
    text = unicodedata.normalize("NFC", text)
    text = text.replace("\ufeff", "").replace("\xa0", " ").replace("\u202f", " ")
    return re.sub(rf"\n[ {_SEPARATORS}]+(?=\n|\Z)", "\n", "\n" + text)[1:]


def _header(head: list[str], formulas: str, skip: int | None) -> Header:
    """The row and separator that give the most of the formulas' names, and then the most words.

    Counting cells instead would split a row such as 1,5;2,5 at its decimal commas.
    """
    found = []
    for separator in _SEPARATORS:
        reader = csv.reader(head[skip or 0 :], delimiter=separator, skipinitialspace=True)
        rows = [
            Header([cell.strip() for cell in row], separator, (skip or 0) + reader.line_num)
            for row in reader
            if row
        ]
        found += rows if skip is None else rows[:1]
    if not found:
        raise ValueError("the file is empty" if not skip else f"--skip {skip} leaves no lines")

    def merit(header: Header) -> tuple[int, int, int]:
        named = sum(_is_named(name, formulas) for name in set(header.names))
        return named, sum(name[:1].isalpha() for name in header.names), -header.line

    return max(found, key=merit)
