"""One description of a result, laid out as text or as HTML."""

from __future__ import annotations

import math
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from html import escape
from types import FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple

from lindley.checks import entry_point
from lindley.words import printable

if TYPE_CHECKING:
    import pandas as pd

# A table: for each heading, an array or a sequence of whatever its cells hold.
Columns = Mapping[str, Any]
MOST_ROWS = 25
_WIDTH = 96
# The word for each band of evidence, and the Bayes factor at which it starts.
STRENGTHS = {"weak": 1, "moderate": 3, "strong": 10, "very strong": 30, "extreme": 100}


class Summary(NamedTuple):
    """What a result has to say: a title, labelled facts, and tables given as columns.

    `n_omitted` rows of the first table, beyond those that are ever shown, were not worked out.
    """

    title: str
    facts: Sequence[tuple[str, str]] = ()
    tables: Sequence[Columns] = ()
    n_omitted: int = 0


class Result(ABC):
    """Gives a frozen dataclass its printed summary and its view in notebooks."""

    cautions: tuple[str, ...] = ()

    def __init_subclass__(cls) -> None:
        """Whatever a result works out on request is an entry point too."""
        for name, member in list(vars(cls).items()):
            if name.startswith("_"):
                continue
            if isinstance(member, FunctionType):
                setattr(cls, name, entry_point(member))
            elif isinstance(member, property) and member.fget is not None:
                setattr(cls, name, property(entry_point(member.fget)))
            elif isinstance(member, cached_property):
                member.func = entry_point(member.func)

    @abstractmethod
    def _summary(self) -> Summary: ...

    @entry_point
    def __repr__(self) -> str:
        summary = self._summary()
        lines = [printable(summary.title)]
        pad = max((len(label) for label, _ in summary.facts), default=0)
        lines += [_wrapped(f"  {label:<{pad}}  ", text) for label, text in summary.facts]
        for table in summary.tables:
            lines += ["", *_text_table(table, summary.n_omitted)]
        if self.cautions:
            lines += ["", *(_wrapped("Caution: ", caution) for caution in self.cautions)]
        return "\n".join(lines)

    @entry_point
    def _repr_html_(self) -> str:
        summary = self._summary()
        left = ' style="text-align:left"'
        facts = "".join(
            f"<tr><th{left}>{escape(label)}</th><td{left}>{escape(text)}</td></tr>"
            for label, text in summary.facts
        )
        parts = [f"<p><strong>{escape(summary.title)}</strong></p><table>{facts}</table>"]
        for table in summary.tables:
            cells, more = _cells(table, summary.n_omitted)
            rows = [
                "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"
                for tag, row in zip(["th"] + ["td"] * len(cells), cells)
            ]
            parts.append(f"<table>{''.join(rows)}</table>" + (f"<p>{more}</p>" if more else ""))
        parts += [f"<p><em>Caution:</em> {escape(caution)}</p>" for caution in self.cautions]
        # The class keeps MathJax away from dollar signs in column names.
        return printable(f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>')


class TableResult(Result):
    """A result whose substance is one table."""

    @abstractmethod
    def _columns(self) -> Columns: ...

    def to_frame(self) -> pd.DataFrame:
        """The table, as a pandas DataFrame."""
        import pandas as pd

        return pd.DataFrame(dict(self._columns()))


def figure(value: object) -> str:
    """A table's cell: a number to four digits, or anything else as it prints."""
    if value is None:
        return ""
    if not isinstance(value, float) or not math.isfinite(value):
        return printable(str(value))
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e10 else f"{value:.4g}"


def bayes_factor(log_bf: float) -> str:
    """exp(log_bf) to three digits, far beyond the range of a float."""
    if math.isinf(log_bf):
        return "inf" if log_bf > 0 else "0"
    if -7 < log_bf < 13:
        value = math.exp(log_bf)
        return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")
    exponent = math.floor(log_bf / math.log(10))
    mantissa, carry = f"{10 ** (log_bf / math.log(10) - exponent):.2e}".split("e")
    return f"{mantissa}e{exponent + int(carry):+d}"


def strength(log_bf: float) -> str:
    """The usual word for a Bayes factor of this size, in either direction."""
    passed = [word for word, least in STRENGTHS.items() if abs(log_bf) > math.log(least)]
    return passed[-1] if passed else "weak"


def rows_used(n: int, n_dropped: int) -> str:
    return f"{n:,}" + (f" ({n_dropped:,} dropped for missing values)" if n_dropped else "")


def _wrapped(lead: str, text: str) -> str:
    return textwrap.fill(
        printable(text),
        _WIDTH,
        initial_indent=lead,
        subsequent_indent=" " * len(lead),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _cells(table: Columns, n_omitted: int) -> tuple[list[list[str]], str]:
    shown = [[*map(figure, (name, *values[:MOST_ROWS]))] for name, values in table.items()]
    hidden = max(map(len, table.values())) + n_omitted - MOST_ROWS
    return [list(row) for row in zip(*shown)], f"and {hidden:,} more rows" if hidden > 0 else ""


def _text_table(table: Columns, n_omitted: int) -> list[str]:
    cells, more = _cells(table, n_omitted)
    layouts = [
        f"{'<' if len(values) and isinstance(values[0], str) else '>'}{max(map(len, column))}"
        for values, column in zip(table.values(), zip(*cells))
    ]
    lines = ["  " + "  ".join(map(format, row, layouts)).rstrip() for row in cells]
    return [*lines, f"  {more}"] if more else lines
