"""Reading a table from a file, by the library call that the file's ending asks for."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import sys
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from lindley.cli.cells import typed_column
from lindley.cli.request import Reading
from lindley.cli.stray_values import refuse_missing_codes, refuse_odd_labels, refuse_summary_rows
from lindley.cli.text_tables import read_text
from lindley.cli.value_labels import Labelled
from lindley.cli.workbooks import read_sheets, table_in


def _unzipped(content: bytes) -> bytes:
    archive = zipfile.ZipFile(io.BytesIO(content))
    if len(names := archive.namelist()) != 1:
        raise ValueError(f"it must hold one table, and has {len(names)} files")
    return archive.read(names[0])


_UNPACKERS: dict[str, Callable[[bytes], bytes]] = {
    ".gz": gzip.decompress,
    ".bz2": bz2.decompress,
    ".xz": lzma.decompress,
    ".zip": _unzipped,
}


class Format(NamedTuple):
    """A kind of file, and the `module` that its reader needs from one of our extras."""

    name: str
    read: Callable[[Any, Reading], pd.DataFrame | Labelled | dict[str, pd.DataFrame]]
    module: str = "pandas"
    extra: str = "files"


def read_table(path: str, reading: Reading) -> pd.DataFrame:
    """A file, or - for standard input, with its rows counted from 1."""
    ending = Path(path).suffix.lower()
    if ending in _FORMATS:
        table = _read_format(_FORMATS[ending], path, path, reading)
    else:
        content = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
        if ending in _UNPACKERS:
            with _unless_damaged(path, ending):
                content = _UNPACKERS[ending](content)
        # Parquet's parts often have no ending, and nor has standard input.
        if content.startswith(b"PAR1"):
            table = _read_format(_FORMATS[".parquet"], io.BytesIO(content), path, reading)
        else:
            table = read_text(_decoded(content, path, reading.encoding), reading)
    table.index = pd.RangeIndex(1, len(table) + 1)
    if not reading.as_is:
        refuse_summary_rows(table)
        refuse_missing_codes(table, reading)
        refuse_odd_labels(table, reading)
    return table


def _decoded(content: bytes, path: str, encoding: str) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(content), encoding).read()
    except UnicodeError:
        raise ValueError(
            f"{path} is not {encoding.removesuffix('-sig')} text; name its encoding, as in "
            "--encoding cp1252 or --encoding utf-16. A workbook or another format is known by "
            f"its ending: {', '.join([*_FORMATS, *_UNPACKERS])}"
        ) from None


@contextmanager
def _unless_damaged(path: str, kind: str) -> Iterator[None]:
    """The libraries have dozens of kinds of error for a file that they cannot read."""
    try:
        yield
    except (FileNotFoundError, PermissionError, MemoryError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise ValueError(f"{path} is a damaged {kind} file, or not one at all ({cause})") from None


def _read_format(form: Format, source: Any, path: str, reading: Reading) -> pd.DataFrame:
    if find_spec(form.module) is None:
        raise ImportError(
            f"{form.name} files need {form.module}: install it, or lindley's {form.extra!r} extra"
        )
    if isinstance(source, str):
        # An open file, since pandas would fetch a name that looks like an address.
        with open(source, "rb") as file:
            return _read_format(form, file, path, reading)
    with _unless_damaged(path, form.name):
        stored = form.read(source, reading)
    if isinstance(stored, dict):
        return table_in(stored, reading)
    if isinstance(stored, Labelled):
        stored = stored.table(reading)
    for name in filter(reading.uses, stored.columns[~stored.columns.duplicated(False)]):
        stored[name] = typed_column(stored[name], reading)
    return stored


def _stata(file: Any, reading: Reading) -> Labelled:
    content = file.read()
    codes = pd.read_stata(io.BytesIO(content), convert_categoricals=False)
    used = [] if reading.codes else list(filter(reading.uses, codes))
    return Labelled(codes, pd.read_stata(io.BytesIO(content), columns=used) if used else codes)


def _spss(file: Any, reading: Reading) -> Labelled:
    codes = pd.read_spss(file.name, convert_categoricals=False)
    return Labelled(codes, codes if reading.codes else pd.read_spss(file.name))


def _from_arrow(table: Any, names: list[str]) -> pd.DataFrame:
    """This keeps time zones and the order of levels, and leaves out pandas' unnamed index."""
    frame = table.to_pandas(types_mapper=_dtype, ignore_metadata=True)
    return frame.reindex(columns=[name for name in names if not name.startswith("__index_level_")])


def _dtype(stored: Any) -> pd.ArrowDtype | None:
    """pandas' own types, such as periods, come back as themselves."""
    return None if hasattr(stored, "extension_name") else pd.ArrowDtype(stored)


def _parquet(file: Any, reading: Reading) -> pd.DataFrame:
    from pyarrow import parquet, types

    stored = parquet.ParquetFile(file)
    schema = stored.schema_arrow
    # Dates can give the order in time. Unused numbers stay empty, for errors to suggest.
    numbers = {f.name for f in schema if types.is_floating(f.type) or types.is_integer(f.type)}
    wanted = [name for name in schema.names if reading.uses(name) or name not in numbers]
    return _from_arrow(stored.read(wanted), schema.names)


def _feather(file: Any, reading: Reading) -> pd.DataFrame:
    from pyarrow import feather

    table = feather.read_table(file)
    return _from_arrow(table, table.column_names)


_EXCEL = Format("Excel", read_sheets, "python_calamine")
_FEATHER = Format("Feather", _feather, "pyarrow", "parquet")
_FORMATS = {
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls"], _EXCEL),
    ".ods": _EXCEL._replace(name="OpenDocument"),
    **dict.fromkeys([".sav", ".zsav"], Format("SPSS", _spss, "pyreadstat")),
    ".dta": Format("Stata", _stata),
    ".parquet": Format("Parquet", _parquet, "pyarrow", "parquet"),
    **dict.fromkeys([".feather", ".arrow"], _FEATHER),
}
