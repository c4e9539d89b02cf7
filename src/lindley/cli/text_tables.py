"""A table in text: finding its header, and having pandas split the rest into cells."""

from __future__ import annotations

import csv
import io
import re
import warnings
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import pandas as pd

from lindley.cli import cells
from lindley.cli.request import Reading

# The header is sought among this many rows, and each column's kind is judged on this many.
HEAD, _SAMPLE = 100, 2000
# Any run of spaces is one separator, unless each is: then two in a row leave a cell empty.
_SPACES, _EACH_SPACE = r"\s+", " "
_MOST_NOTES = 3


class Header(NamedTuple):
    """The columns' names, what separates them, and the line on which they end."""

    names: list[str]
    separator: str
    line: int


def read_text(text: str, reading: Reading) -> pd.DataFrame:
    """Its columns, as numbers, dates or labels. Those that are not used may be left as text."""
    # Lines that hold nothing but separators may have any number of them.
    text = re.sub(r"\n[ \t;,|]+(?=\n|\Z)", "\n", text.replace("\0", ""))
    count = (reading.skip or 0) + HEAD + _SAMPLE
    lines = [line[0] for line in islice(re.finditer(".*\n?", text), count)]
    try:
        header, sample = _header_and_sample(lines, reading)
    except csv.Error as error:
        raise ValueError(f"the file is not a table in text ({error})") from None
    texts = [set(map(cells.tidy, own)) - cells.missing(reading) for own in zip(*sample)]
    mark = reading.decimal or cells.decimal_mark(texts, header.names, reading)
    as_text = [
        at
        for at, (name, own) in enumerate(zip(header.names, texts))
        if reading.only_labels(name) or not cells.are_plain_numbers(own, mark)
    ]
    frame = _split(text, header, mark, as_text, reading)
    named = [at for at, name in enumerate(header.names) if name]
    table = pd.DataFrame(
        {at: cells.read(frame[at], header.names[at], mark, reading) for at in named}
    )
    return table.set_axis([header.names[at] for at in named], axis=1)


def _rows(lines: Iterable[str], separator: str, first: int) -> Iterator[Header]:
    """Each row that has any content, as a `Header` would have it."""
    reader = csv.reader(
        islice(lines, first, None),
        delimiter=" " if separator == _SPACES else separator,
        skipinitialspace=separator != _EACH_SPACE,
    )
    for row in filter(any, reader):
        if separator == _SPACES and not row[-1]:
            row.pop()
        yield Header(row, separator, first + reader.line_num)


def _header_and_sample(lines: list[str], reading: Reading) -> tuple[Header, list[list[str]]]:
    """The header, which takes in any rows of notes below it; and the first rows of data."""
    header = _header(lines[: (reading.skip or 0) + HEAD], reading)
    rows = list(_rows(lines, header.separator, header.line))
    if not rows:
        raise ValueError("the file has no rows below its header")
    if all(len(row.names) == len(header.names) + 1 for row in rows):
        # R writes no heading over its rows' names. Other programs end each row with a separator.
        if not any(row.names[-1].strip() for row in rows):
            header.names.append("")
        elif len({row.names[0] for row in rows}) == len(rows):
            header.names.insert(0, "")
    # The sample's last row may be cut short, within a quotation.
    _require_even(rows[:-1] or rows, header)
    sample = [row.names for row in rows if len(row.names) == len(header.names)]
    notes = 0 if reading.as_is else _count_notes(sample, reading)
    return header._replace(line=rows[notes - 1].line if notes else header.line), sample[notes:]


def _spaces(lines: list[str], reading: Reading) -> str:
    """What spaces would separate. R and pandas write one after each cell, even an empty one."""
    first = reading.skip or 0
    each, runs = (
        {len(row.names) for row in _rows(lines, own, first + 1)} for own in (_EACH_SPACE, _SPACES)
    )
    is_quoted = "".join(lines[first : first + 1]).startswith('"')
    return _EACH_SPACE if len(each) == 1 and (is_quoted or len(runs) > 1) else _SPACES


def _header(head: list[str], reading: Reading) -> Header:
    """The row and separator that give the most of the formulas' names, and then the most words.

    Counting cells instead would split a row such as 1,5;2,5 at its decimal commas.
    """
    found, spaces = [], _spaces(head, reading)
    for separator in (*"\t;,|", spaces):
        rows = list(_rows(head, separator, reading.skip or 0))
        if separator == spaces:
            # A title has spaces too, but is not as wide as the rows below it.
            widths = [len(row.names) for row in rows]
            rows = [
                row
                for at, row in enumerate(rows)
                if set(widths[at + 1 : at + 6]) in ({widths[at]}, {widths[at] + 1})
            ]
        found += [
            row._replace(names=[cells.tidy(name) for name in row.names])
            for row in (rows if reading.skip is None else rows[:1])
        ]
    if not found:
        skip = reading.skip
        raise ValueError(f"--skip {skip} leaves no lines" if skip else "the file is empty")

    def merit(header: Header) -> tuple[int, bool, int, int]:
        named = sum(reading.names(n) + reading.names_in_any_case(n) for n in set(header.names))
        words = sum(name[:1].isalpha() for name in header.names)
        return named, header.separator != spaces, words, -header.line

    return max(found, key=merit)


def _count_notes(sample: list[list[str]], reading: Reading) -> int:
    """How many first rows hold questions or units, as those of a survey's export do.

    Such a row has no number and no date. It is unlike the rows below it in two columns or more,
    or in the only one that it fills.
    """
    below = [[cells.tidy(cell) for cell in own] for own in zip(*sample[_MOST_NOTES:HEAD])]
    skipped = cells.missing(reading)
    for count, row in enumerate(sample[:_MOST_NOTES]):
        own = [
            (cell, rest) for cell, rest in zip(map(cells.tidy, row), below) if cell not in skipped
        ]
        if any(cells.is_measured(cell) for cell, _ in own):
            return count
        measured = sum(all(map(cells.is_measured, set(rest) - skipped)) for _, rest in own)
        novel = sum(cell not in rest and 2 * len(set(rest)) <= len(rest) for cell, rest in own)
        is_lone = len(row) > 1 and sum(cell not in "-–—" for cell, _ in own) <= 1
        if not measured or (max(measured, novel) + (novel > 0) < 2 and not is_lone):
            return count
    return _MOST_NOTES if below else 0


def _split(
    text: str, header: Header, mark: str, as_text: list[int], reading: Reading
) -> pd.DataFrame:
    """The cells below the header, by place. A column that is not plain numbers is text."""
    body = io.BytesIO(text.encode())
    for _ in range(header.line):
        body.readline()
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            frame = pd.read_csv(
                body,
                sep=header.separator,
                header=None,
                names=range(len(header.names)),
                index_col=False,
                dtype=dict.fromkeys(as_text, object),
                decimal=mark if mark != header.separator else ".",
                na_values=list(cells.missing(reading)),
                keep_default_na=False,
                skipinitialspace=header.separator != _EACH_SPACE,
                low_memory=False,
            )
    except (pd.errors.ParserError, pd.errors.ParserWarning):
        frame = None
    # pandas fills a short row with missing values, so any in the last column call for a count.
    if frame is None or frame.iloc[:, -1].hasnans:
        try:
            _require_even(_rows(io.StringIO(text), header.separator, header.line), header)
        except csv.Error:
            frame = None
    if frame is None:
        raise ValueError("a quotation mark in the file is never closed")
    return frame


def _require_even(rows: Iterable[Header], header: Header) -> None:
    last = header.line
    for row in rows:
        if len(row.names) != len(header.names):
            # A quotation mark that is not closed makes one row of many lines.
            line = last + 1 if any("\n" in cell for cell in row.names) else row.line
            raise ValueError(
                f"the row at line {line} has {len(row.names)} cells, and the header has "
                f"{len(header.names)}. Mend or delete that line, or give --skip with the number "
                "of lines above the header"
            )
        last = row.line
