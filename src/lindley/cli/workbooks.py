"""The cells of a workbook's sheets, and which sheet holds the table."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Iterator
from typing import BinaryIO
from xml.etree import ElementTree

import pandas as pd

from lindley.cli.request import Reading
from lindley.cli.text_tables import HEAD, read_text

# A cell's row and column, from 0; and the first and last cells of a merged range.
Place = tuple[int, int]
Merged = tuple[Place, Place]

_UNSAVED = "#UNSAVED!"
_FORMULA = re.compile(
    rb'<c r="([A-Z]+)(\d+)"([^>]*)><f\b(?:[^>]*/>|[^<]*</f>)(?:<v ?/>|<v>(0?)</v>)?</c>'
)
_ODF = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
# As text, this could be a number in the thousands.
_THREE_DECIMALS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")


def read_sheets(file: BinaryIO, reading: Reading) -> dict[str, pd.DataFrame]:
    """Each sheet's cells as text. One that is merged down several rows is in each of them."""
    from python_calamine import SheetTypeEnum, load_workbook

    book, ending = load_workbook(file), file.name.lower().rpartition(".")[2]
    # The library shows neither OpenDocument's merged cells nor which cells are formulas.
    merged = dict(_merged_in_opendocument(file)) if ending == "ods" else None
    unsaved = dict(_unsaved_formulas(file)) if ending in ("xlsx", "xlsm") else {}
    sheets = {}
    for name in (own.name for own in book.sheets_metadata if own.typ == SheetTypeEnum.WorkSheet):
        sheet = book.get_sheet_by_name(name, load_merged_cells=merged is None)
        values = sheet.to_python(skip_empty_area=False)
        rows = [[_text(value, reading.decimal or ".") for value in row] for row in values]
        for row, column in unsaved.get(name, ()):
            rows += [[] for _ in range(len(rows), row + 1)]
            rows[row] += [""] * (column + 1 - len(rows[row]))
            rows[row][column] = _UNSAVED
        ranges = sheet.merged_cell_ranges if merged is None else merged.get(name, [])
        for (top, left), (bottom, _) in ranges:
            # pandas writes ranges that run on over the next label.
            for own in rows[top + 1 : bottom + 1]:
                if any(own[left : left + 1]):
                    break
                own[left : left + 1] = rows[top][left : left + 1]
        sheets[name] = pd.DataFrame(rows, dtype=object)
    return sheets


def table_in(sheets: dict[str, pd.DataFrame], reading: Reading) -> pd.DataFrame:
    """A sheet has a text file's titles, notes and totals, so it is read as one."""
    if reading.sheet is not None and reading.sheet not in sheets:
        raise ValueError(f"there is no sheet {reading.sheet!r}; the sheets are {list(sheets)}")
    merits = {
        name: max(sum(reading.names(str(c).strip()) for c in set(row)) for row in own.values[:HEAD])
        for name, own in sheets.items()
        if own.size and reading.sheet in (None, name)
    }
    best = [name for name, merit in merits.items() if merit == max(merits.values())]
    if len(best) > 1 and merits[best[0]]:
        raise ValueError(f"the sheets {best} could each be the table; choose one with --sheet")
    text = sheets[best[0]].to_csv(header=False, index=False, sep="\t") if best else ""
    table = read_text(text, reading)
    for name, column in table.select_dtypes(exclude="number").items():
        if reading.uses(name) and (rows := column.index[column.isin([_UNSAVED])]).size:
            raise ValueError(
                f"column {name!r} has a formula with no saved value at row {rows[0] + 1}, as a "
                "script leaves it; recalculate the file in a spreadsheet program, and save it"
            )
    return table


def _text(value: object, mark: str) -> str:
    if not isinstance(value, float):
        return str(value)
    # A workbook keeps whole numbers as floats, even in headings and labels.
    text = str(int(value) if value.is_integer() else value)
    return (text + "0" if _THREE_DECIMALS.fullmatch(text) else text).replace(".", mark)


def _unsaved_formulas(file: BinaryIO) -> Iterator[tuple[str, list[Place]]]:
    """Those with no value, or with the 0 that XlsxWriter puts in a book still to be calculated."""
    if not zipfile.is_zipfile(file):
        return
    archive = zipfile.ZipFile(file)
    book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    parts = {link.get("Id"): link.get("Target", "") for link in links}
    is_stale = book.find("{*}calcPr[@fullCalcOnLoad='1']") is not None
    for sheet in book.iterfind("{*}sheets/{*}sheet"):
        part = next(parts[value] for key, value in sheet.items() if key.endswith("}id"))
        content = archive.read(part[1:] if part.startswith("/") else f"xl/{part}")
        places = [
            (int(row) - 1, sum(26**at * (c - 64) for at, c in enumerate(letters[::-1])) - 1)
            for letters, row, attributes, zero in _FORMULA.findall(content)
            if (is_stale if zero else b't="str"' not in attributes)
        ]
        yield sheet.attrib["name"], places


def _merged_in_opendocument(file: BinaryIO) -> Iterator[tuple[str, list[Merged]]]:
    content = zipfile.ZipFile(file).read("content.xml")
    if b"number-rows-spanned" not in content:
        return
    for sheet in ElementTree.fromstring(content).iter(f"{_ODF}table"):
        ranges, top = [], 0
        for row in sheet.iter(f"{_ODF}table-row"):
            left = 0
            for cell in row:
                if (height := int(cell.get(f"{_ODF}number-rows-spanned", 1))) > 1:
                    ranges.append(((top, left), (top + height - 1, left)))
                left += int(cell.get(f"{_ODF}number-columns-repeated", 1))
            top += int(row.get(f"{_ODF}number-rows-repeated", 1))
        yield sheet.attrib[f"{_ODF}name"], ranges
