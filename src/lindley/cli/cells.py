"""What a table's cells mean: numbers, truth values, dates or labels."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection

import numpy as np
import pandas as pd

from lindley.cli.dates import as_dates, as_durations, as_periods, lacks_year, looks_like_date
from lindley.cli.request import Reading

_MISSING = {"", ".", "NA", "N/A", "n/a", "#N/A", "<NA>", "#NULL!", "NaN", "nan", "NULL", "null"}
_OTHER = {".": ",", ",": "."}
# A number with each decimal mark, and the same with its thousands perhaps set off.
_PLAIN = {
    mark: re.compile(rf"[-+]?(?=[{mark}]?\d)\d*([{mark}]\d*)?([eE][-+]?\d+)?|[-+]?[Ii]nf")
    for mark in _OTHER
}
_NUMBER = {
    mark: re.compile(
        rf"{_PLAIN[mark].pattern}|[-+]?[1-9]\d{{0,2}}([{other} ]\d{{3}})+([{mark}]\d*)?"
    )
    for mark, other in _OTHER.items()
}
# A number and its unit, such as 300 mg, 37.5°C or 12 µg/L.
_QUANTITY = re.compile(r"([-+]?[.,]?\d[\d.,]*(?: \d{3}[\d.,]*)*) ?((?:°|[^\W\d_]).*)")
# Labels such as 1A, 10th and 1990s only look like that. g, h, m and s are likelier to be units.
_NUMBERED = re.compile(r"\d+([^\W\dghms]|st|nd|rd|th)|\d{3}0s")
_IDENTIFIER = re.compile(r"[^\W\d][\w-]*")
# With more values than this, what could be amounts is not taken for a factor unasked.
_MOST_LEVELS = 12
_SPELLING = str.maketrans({"\ufeff": None, "\xa0": " ", "\u202f": " ", "\u2212": "-"})


def missing(reading: Reading) -> set[str]:
    return _MISSING | set(reading.missing)


def tidy(cell: str) -> str:
    """Spell alike what looks alike."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFC", cell).translate(_SPELLING)
    return cell.strip()


def are_plain_numbers(cells: Collection[str], mark: str) -> bool:
    return all(map(_PLAIN[mark].fullmatch, cells))


def is_measured(cell: str) -> bool:
    return bool(_marks([cell])) or looks_like_date(cell)


def _marks(cells: Collection[str]) -> list[str]:
    """The decimal marks under which all of these are numbers."""
    return [mark for mark, number in _NUMBER.items() if all(map(number.fullmatch, cells))]


def _without_unit(cells: Collection[str]) -> tuple[Collection[str], int]:
    """Cells without a sign for per cent or money that all of them have; and what to divide by."""
    for unit in "%$€£¥₹":
        if all(unit in cell for cell in cells):
            return [cell.replace(unit, "", 1).strip() for cell in cells], 100 if unit == "%" else 1
    return cells, 1


def _quantities(cells: Collection[str]) -> list[str] | None:
    """The numbers of cells that all have one unit after them, in the singular or the plural."""
    if not len(cells) or not all(map(_QUANTITY.fullmatch, cells)):
        return None
    numbers, units = zip(*(_QUANTITY.findall(cell)[0] for cell in cells))
    spellings = {unit.removesuffix("s") if len(unit) > 2 else unit for unit in units}
    return list(numbers) if len(spellings) == 1 else None


def decimal_mark(texts: list[set[str]], names: list[str], reading: Reading) -> str:
    """The file's decimal mark, if its numbers leave no doubt about the columns that are used."""
    texts = [set(_quantities(own) or _without_unit(own)[0]) for own in texts]
    fits = [_marks(own) for own in texts]
    # A column that fits one mark alone has a value such as 0,5 or 12.25.
    proven = {marks[0] for marks in fits if len(marks) == 1}
    mark = "," if proven == {","} else "."
    for name, own, marks in zip(names, texts, fits):
        if len(marks) < 2 or not reading.uses(name) or reading.only_labels(name):
            continue
        # Beside whole numbers, and with nothing else to go by, 1.234 is in doubt as well.
        unsettled = not proven and any(cell.isdigit() for cell in own)
        if doubtful := [c for c in own if _OTHER[mark] in c or (unsettled and mark in c)]:
            raise ValueError(
                f"in column {name!r}, {min(doubtful)!r} could be a decimal or a number in the "
                "thousands; give the file's decimal mark with --decimal . or --decimal ,"
            )
    return mark


def read(column: pd.Series, name: str, mark: str, reading: Reading) -> pd.Series:
    """A text file's column. It stays text if any of its cells cannot be read like the rest."""
    if column.dtype.kind in "iuf":
        return _without_codes(column, mark, reading)
    codes, distinct = pd.factorize(column)
    texts = pd.Series([tidy(str(cell)) for cell in distinct.tolist()], dtype=object)
    texts = texts[~texts.isin(missing(reading))]
    values = _numbers(texts, mark, reading.decimal is not None)
    if values is not None and reading.only_labels(name):
        # As numbers, 1.1 and 1.10 would be one level, and so would long codes that differ late.
        labels = texts.str.replace(r"[.,]0+$", "", regex=True)
        values = values if values.nunique() == labels.nunique() else labels
    elif values is None:
        values = _measured(texts, codes, name, mark, reading)
    found = _spread(texts if values is None else values, codes, len(distinct))
    return _without_codes(found, mark, reading) if found.dtype.kind == "f" else found


def typed_column(column: pd.Series, reading: Reading) -> pd.Series:
    """One from a format that knows its numbers. Its text may still be blank, or hold dates."""
    if pd.api.types.is_numeric_dtype(column):
        return _without_codes(column, ".", reading)
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.remove_categories(column.cat.categories.intersection(reading.missing))
    if pd.api.types.infer_dtype(column) not in ("string", "time"):
        return column
    name, (codes, distinct) = str(column.name), pd.factorize(column)
    texts = pd.Series(list(map(str, distinct.tolist())), dtype=object)
    texts = texts[~texts.str.strip().isin(["", *reading.missing])]
    mark = reading.decimal or decimal_mark([set(texts)], [name], reading)
    values = _measured(texts, codes, name, mark, reading)
    return _spread(texts if values is None else values, codes, len(distinct))


def _spread(values: pd.Series, codes: np.ndarray, count: int) -> pd.Series:
    """Each row's value, given those of the distinct cells that are not missing."""
    return values.reindex(range(count + 1)).iloc[codes].reset_index(drop=True)


def _measured(
    texts: pd.Series, codes: np.ndarray, name: str, mark: str, reading: Reading
) -> pd.Series | None:
    """The dates, periods or quantities that some text stands for; or None if it is labels."""
    if reading.only_labels(name):
        return None
    if (dates := _dates(texts, codes, name, reading)) is not None:
        return dates
    values = as_periods(texts)
    if not reading.uses(name):
        return values
    functions, repeats = reading.functions_of(name), 2 * len(texts) <= len(codes)
    if "C" in functions:
        return None
    if values is None:
        numbers = pd.Series(_quantities(texts) or texts, texts.index)
        values = _numbers(numbers, mark, reading.decimal is not None)
    written = name if name.isidentifier() else f"`{name}`"
    if values is None:
        if all(map(lacks_year, texts)) and not reading.is_experiment:
            raise ValueError(
                f"the dates in column {name!r}, such as {texts.iloc[0]!r}, have no full year; "
                f"write them as 2020-01 or 2020-01-31, or write C({written}) for a factor"
            )
        if not repeats and not functions and not _are_subjects(texts, codes):
            _refuse_unread_numbers(texts, name, written)
        return None
    is_numbered = all(map(_NUMBERED.fullmatch, texts))
    if functions or reading.is_outcome(name) or not (repeats or is_numbered):
        return values
    # Two levels give the same test either way.
    if len(texts) <= (_MOST_LEVELS if reading.is_experiment or is_numbered else 2):
        return None
    raise ValueError(
        f"column {name!r} has {len(texts)} values such as {texts.iloc[0]!r}, which could be levels "
        f"or amounts; write C({written}) for a factor, or I({written}) for a slope"
    )


def _are_subjects(texts: pd.Series, codes: np.ndarray) -> bool:
    """Whether these are names such as P12, of which most come back. Prices such as Rs159 do not."""
    counts = np.bincount(codes[codes >= 0])[texts.index]
    return bool(np.mean(counts > 1) >= 2 / 3) and all(map(_IDENTIFIER.fullmatch, texts))


def _refuse_unread_numbers(texts: pd.Series, name: str, written: str) -> None:
    """Text that hardly repeats, and has digits, is no factor unless the formula says so."""
    if 2 * texts.str.contains(r"\d").sum() <= len(texts):
        return
    shapes = texts.str.replace(r"((?<!\S)[-+])?[\d.,]*\d", "0", regex=True)
    usual = shapes.mode()[0]
    # Every job refuses a stray word among plain numbers, and names its row.
    if usual == "0":
        return
    is_usual = shapes == usual
    odd = "" if is_usual.all() else f" and {texts[is_usual.idxmin()]!r}"
    raise ValueError(
        f"column {name!r} has {len(texts):,} values such as {texts[is_usual.idxmax()]!r}{odd}, "
        "which cannot all be read as numbers in one unit or as dates; fix the column, "
        f"leave it out, give --missing for what is no value, or write C({written}) for a factor"
    )


def _dates(texts: pd.Series, codes: np.ndarray, name: str, reading: Reading) -> pd.Series | None:
    """A column that no formula uses matters only as the rows' order in time."""
    if reading.uses(name) and (durations := as_durations(texts)) is not None:
        return durations
    readings = as_dates(texts, reading.dates)
    if not reading.uses(name):
        in_order = [code for code in pd.unique(codes) if code in texts.index] if readings else []
        readings = [own for own in readings if own[in_order].is_monotonic_increasing]
    if len(readings) > 1:
        raise ValueError(
            f"the dates in column {name!r}, such as {texts.iloc[0]!r}, can be read in more than "
            "one way; give their order with --dates dmy, --dates mdy or --dates ymd"
        )
    return readings[0] if readings else None


def _numbers(texts: pd.Series, mark: str, is_told: bool) -> pd.Series | None:
    if len(texts) and all(cell.lower() in ("true", "false") for cell in texts):
        return (texts.str.lower() == "true").astype("boolean")
    cells, divisor = _without_unit(texts)
    marks = _marks(cells)
    if len(marks) == 1 and not is_told:
        mark = marks[0]
    if mark not in marks:
        return None
    plain = str.maketrans({mark: ".", _OTHER[mark]: None, " ": None})
    return pd.Series([float(cell.translate(plain)) / divisor for cell in cells], texts.index, float)


def _without_codes(numbers: pd.Series, mark: str, reading: Reading) -> pd.Series:
    """--missing -999 stands for -999.00 too."""
    codes = [float(c.replace(mark, ".")) for c in reading.missing if _PLAIN[mark].fullmatch(c)]
    return numbers.mask(numbers.isin(codes)) if codes else numbers
