"""From formulas and data of any kind to a layout of columns and their factor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from lindley.linear.factor import Factor
from lindley.tables.columns import Table
from lindley.tables.design import Layout, Survey, multiplied_columns
from lindley.tables.expressions import Program, Rows, caller_scope, check_text, complete_rows
from lindley.tables.formula import Expression, Formula, parse


class Prepared(NamedTuple):
    """Some formulas on some data. `rows` is None if the rows are not in this process."""

    formulas: list[Formula]
    layout: Layout
    factor: Factor
    rows: Rows | None


def prepare(
    texts: Mapping[str, Any],
    data: Any,
    weights: Any = None,
    *,
    centre: bool = True,
    threads: int | None = None,
    progress: bool = True,
) -> Prepared:
    """Read the data once for all of the formulas, which are keyed by their role."""
    formulas, layout, rows = lay_out(texts, data, weights, centre=centre)
    return Prepared(formulas, layout, layout.factor(rows, threads, progress), rows)


def lay_out(
    texts: Mapping[str, Any], data: Any, weights: Any = None, *, centre: bool = True
) -> tuple[list[Formula], Layout, Rows]:
    """Evaluate formulas on a table in memory."""
    table = Table(data)
    formulas, programs = _compile(texts, table.names, weights)
    rows = complete_rows(programs.values(), table, weights)
    for expression in programs:
        if expression.is_column:
            check_text(expression.text, table[expression.text], table)
    survey = Survey.of(rows, multiplied_columns(formulas, programs))
    return formulas, Layout(formulas, programs, survey, centre), rows


def _compile(
    texts: Mapping[str, Any], columns: Sequence[str], weights: Any
) -> tuple[list[Formula], dict[Expression, Program]]:
    formulas = [parse(text, role, columns, weights) for role, text in texts.items()]
    for role, formula in zip(texts, formulas):
        if formula.outcome != formulas[0].outcome:
            raise ValueError(
                f"the models have different outcomes: {formulas[0].outcome.text} in the full "
                f"model and {formula.outcome.text} in the {role}. A Bayes factor compares two "
                "accounts of the same values"
            )
    parts = [part for formula in formulas for term in formula.terms for part in term]
    expressions = dict.fromkeys([formulas[0].outcome, *parts])
    scope = {} if all(part.is_column for part in expressions) else caller_scope()
    known = dict.fromkeys(columns)
    return formulas, {part: Program.of(part, known, scope) for part in expressions}
