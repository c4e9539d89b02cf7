"""A dask DataFrame's layout and factor. The rows stay on the workers; only summaries travel."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import dask

from lindley.inputs.columns import Labels, Table, refuse_disguised, unknown_column
from lindley.inputs.expressions import Program, complete_rows
from lindley.inputs.formula import Expression, Formula
from lindley.inputs.layout import Layout, Survey, multiplied_columns
from lindley.linear.root import Root


def read_partitions(
    frame: Any,
    formulas: Sequence[Formula],
    programs: dict[Expression, Program],
    weights: Any,
    centre: bool,
) -> tuple[Layout, Root]:
    """One pass settles the factors' levels, if there is any need, and another reads the rows."""
    for program in programs.values():
        if calls := program.whole_column_calls():
            raise ValueError(
                f"{program.expression.text} uses {calls[0]}, which may need the whole column and "
                "so cannot be done a partition at a time; compute it as a column of the DataFrame"
            )
    if weights is not None and not isinstance(weights, str):
        raise TypeError("with a dask DataFrame, weights must be the name of one of its columns")
    keys = {str(key): key for key in frame.columns}
    if weights is not None and weights not in keys:
        raise unknown_column(weights, list(keys))
    used = {name for program in programs.values() for name in program.inputs} | {weights}
    parts = frame[[key for name, key in keys.items() if name in used]].to_delayed()
    multiplied = multiplied_columns(formulas, programs)
    is_plain = all(e.is_column and frame.dtypes[keys[e.text]].kind in "fiub" for e in programs)
    shared = dask.delayed(list(programs.values()), traverse=False)
    if is_plain and not multiplied:
        survey = Survey.of_plain_columns(programs)
    else:
        survey = _total(dask.delayed(_survey)(part, shared, weights, multiplied) for part in parts)
    for expression, kind in survey.kinds.items():
        if expression.is_column and isinstance(kind, Labels) and not kind.declared:
            refuse_disguised(expression.text, survey.counts[expression])
    layout = Layout(formulas, programs, survey, centre)
    plan = dask.delayed(layout, traverse=False)
    return layout, _total(dask.delayed(_factor)(part, plan, weights) for part in parts)


def _survey(
    part: Any, programs: list[Program], weights: str | None, multiplied: list[str]
) -> Survey:
    return Survey.of(complete_rows(programs, Table(part), weights), multiplied)


def _factor(part: Any, layout: Layout, weights: str | None) -> Root:
    return layout.factor(complete_rows(layout.programs.values(), Table(part), weights), threads=1)


def _total(parts: Iterable[Any]) -> Any:
    """Add delayed values up in a tree, and compute the sum."""
    level = list(parts)
    while len(level) > 1:
        pairs = [dask.delayed(operator.add)(a, b) for a, b in zip(level[::2], level[1::2])]
        level = pairs + level[2 * len(pairs) :]
    return level[0].compute()
