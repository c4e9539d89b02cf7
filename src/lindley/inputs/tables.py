"""From formulas and data of any kind to a layout of columns and their factor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from lindley.inputs.columns import Table, unknown_column
from lindley.inputs.expressions import Program, Rows, caller_scope, check_text, complete_rows
from lindley.inputs.formula import Expression, Formula, parse, plain_names, term_name
from lindley.inputs.layout import Layout, Survey, multiplied_columns
from lindley.inputs.statistics import SufficientStatistics
from lindley.linear.root import Root


class Prepared(NamedTuple):
    """Some formulas on some data. `rows` is None if the rows are not in this process."""

    formulas: list[Formula]
    layout: Layout
    factor: Root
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
    if isinstance(data, SufficientStatistics):
        return _from_statistics(texts, data, weights)
    if type(data).__module__.startswith("dask") and hasattr(data, "columns"):
        from lindley.inputs.partitions import read_partitions

        formulas, programs = _compile(texts, [str(key) for key in data.columns], weights)
        return Prepared(formulas, *read_partitions(data, formulas, programs, weights, centre), None)
    table = Table(data)
    formulas, programs = _compile(texts, table.names, weights)
    for expression in (expression for expression in programs if expression.is_column):
        check_text(expression.text, table[expression.text], table)
    rows = complete_rows(programs.values(), table, weights)
    if rows.n_dropped and not len(rows):
        for name in (name for program in programs.values() for name in program.inputs):
            if table[name].missing().all():
                raise ValueError(f"no rows are left: column {name!r} is empty; leave it out")
    survey = Survey.of(rows, multiplied_columns(formulas, programs))
    layout = Layout(formulas, programs, survey, centre)
    return Prepared(formulas, layout, layout.factor(rows, threads, progress), rows)


def _from_statistics(
    texts: Mapping[str, Any], data: SufficientStatistics, weights: Any
) -> Prepared:
    if weights is not None:
        raise ValueError("statistics cannot be weighted afterwards; give weights to their of()")
    formulas, programs = _compile(texts, data.columns, None)
    for formula in formulas:
        for term in ((formula.outcome,), *formula.terms):
            if len(term) > 1 or not term[0].is_column:
                raise ValueError(
                    f"{term_name(term)} is not a plain column, and SufficientStatistics keep no "
                    "rows to compute it from; add it to the table as a column"
                )
    layout = Layout(formulas, programs, Survey.of_plain_columns(programs), centre=False)
    return Prepared(formulas, layout, data.factor_of(layout.names[1:]), None)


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
    for name in (name for text in texts.values() if "-" in text for name in plain_names(text)):
        if name not in known:
            raise unknown_column(name, list(known))
    return formulas, {part: Program.of(part, known, scope) for part in expressions}
