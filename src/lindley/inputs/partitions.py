"""A dask DataFrame's layout and root. The rows stay on the workers; only summaries travel."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import dask

from lindley.inputs.columns import Table, unknown_column
from lindley.inputs.expressions import complete_rows
from lindley.inputs.layout import Layout, Request
from lindley.inputs.programs import Outside
from lindley.inputs.survey import Survey
from lindley.inputs.variables import refuse_disguised
from lindley.linear.groups import WithinGroups
from lindley.linear.root import Root


def read_partitions(frame: Any, request: Request, weights: object) -> tuple[Layout, Root]:
    """One pass settles the factors' levels, if there is any need, and another reads the rows."""
    programs = request.programs
    for program in programs.values():
        unsure = [call for part in program.parts() for call in part.unsure]
        sources = [source for part in program.parts() for source, _ in part.inputs]
        unsure += [source.text for source in sources if isinstance(source, Outside)]
        if unsure:
            raise ValueError(
                f"{program.text} uses {unsure[0]}, which may need the whole column and so cannot "
                "be done a partition at a time; compute it as a column of the DataFrame"
            )
    if weights is not None and not isinstance(weights, str):
        raise TypeError("with a dask DataFrame, weights must be the name of one of its columns")
    keys = {str(key): key for key in frame.columns}
    if weights is not None and weights not in keys:
        raise unknown_column(weights, list(keys))
    used = {name for program in programs.values() for name in program.columns()} | {weights}
    parts = frame[[key for name, key in keys.items() if name in used]].to_delayed()
    is_plain = all(e.is_column and frame.dtypes[keys[e.text]].kind in "fiub" for e in programs)
    if is_plain and not request.multiplied():
        survey = Survey(dict.fromkeys(programs, ()))
    else:
        shared = dask.delayed(request, traverse=False)
        survey = _total(dask.delayed(_survey)(part, shared, weights) for part in parts)
    for expression, (factor, counts) in survey.factors.items():
        if expression.is_column and not factor.declared:
            refuse_disguised(expression.text, factor.levels, counts)
    layout = Layout(request, survey)
    plan = dask.delayed(layout, traverse=False)
    total = _total(dask.delayed(_read)(part, plan, weights) for part in parts)
    return layout, total if layout.absorbed is None else total.root()


def _survey(part: Any, request: Request, weights: str | None) -> Survey:
    return Survey.of(complete_rows(request.programs, Table(part), weights), request.multiplied())


def _read(part: Any, layout: Layout, weights: str | None) -> Root | WithinGroups:
    evaluated = complete_rows(layout.request.programs, Table(part), weights)
    rows = layout.rows(evaluated)
    if layout.absorbed is None:
        return replace(rows.root(layout.names, threads=1), n_dropped=evaluated.n_dropped)
    split = rows.within_groups(layout.names)
    return replace(split, within=replace(split.within, n_dropped=evaluated.n_dropped))


def _total(parts: Iterable[Any]) -> Any:
    """Add delayed values up in a tree, and compute the sum."""
    level = list(parts)
    while len(level) > 1:
        pairs = [dask.delayed(operator.add)(a, b) for a, b in zip(level[::2], level[1::2])]
        level = pairs + level[2 * len(pairs) :]
    return level[0].compute()
