"""A dask DataFrame's layout and root. The rows stay on the workers; only summaries travel."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask
import numpy as np
import pandas as pd

from lindley.checks import Array
from lindley.design import Groups, Rows
from lindley.inputs.columns import Table, unknown_column
from lindley.inputs.dependence import require_clusters, used_values
from lindley.inputs.expressions import complete_rows
from lindley.inputs.layout import Layout, Request
from lindley.inputs.programs import Outside
from lindley.inputs.recoding import NUMBERS
from lindley.inputs.survey import Survey
from lindley.inputs.variables import as_variable, refuse_disguised
from lindley.linear.groups import WithinGroups
from lindley.linear.root import Root


@dataclass(frozen=True, eq=False)
class _Reader:
    """Turns one part into its rows, on a worker. `clusters` has the `cluster` column's labels."""

    layout: Layout
    weights: str | None
    cluster: str | None = None
    clusters: pd.Index | None = None
    factors: Callable[[Rows], Array] | None = None

    def rows(self, part: Any) -> tuple[Rows, int]:
        """Its complete rows, and the number of the others."""
        evaluated = complete_rows(self.layout.request.programs, Table(part), self.weights)
        rows = self.layout.rows(evaluated)
        if self.clusters is not None:
            codes = self.clusters.get_indexer(self._labels(part, rows))
            rows = rows._replace(clusters=Groups(codes, len(self.clusters)))
        return rows if self.factors is None else rows.reweighted(self.factors), evaluated.n_dropped

    def apply(self, part: Any, function: Callable[[Rows], Any]) -> Any:
        return function(self.rows(part)[0])

    def summary(self, part: Any) -> Root | WithinGroups:
        rows, n_dropped = self.rows(part)
        if self.layout.absorbed is None:
            return replace(rows.root(self.layout.names, threads=1), n_dropped=n_dropped)
        split = rows.within_groups(self.layout.names)
        return replace(split, within=replace(split.within, n_dropped=n_dropped))

    def cluster_labels(self, part: Any) -> Array:
        return pd.unique(self._labels(part, self.rows(part)[0]))

    def _labels(self, part: Any, rows: Rows) -> Array:
        column = part[next(key for key in part.columns if str(key) == self.cluster)]
        used_values(as_variable(column, "cluster="), "cluster", rows)
        return column.to_numpy()[slice(None) if rows.places is None else rows.places]


@dataclass(frozen=True, eq=False)
class DaskPartitions:
    """A design's `Partitions`, as delayed pandas DataFrames."""

    parts: list[Any]
    reader: _Reader

    @property
    def n_clusters(self) -> int:
        return 0 if self.reader.clusters is None else len(self.reader.clusters)

    def gather(self, function: Callable[[Rows], Any]) -> list[Any]:
        return list(dask.compute(*self.each(partial(self.reader.apply, function=function))))

    def total(self, function: Callable[[Rows], Any]) -> Any:
        return _total(self.each(partial(self.reader.apply, function=function)))

    def reweighted(self, factors: Callable[[Rows], Array]) -> DaskPartitions:
        return replace(self, reader=replace(self.reader, factors=factors))

    def root(self) -> Root:
        total = _total(self.each(self.reader.summary))
        return total if isinstance(total, Root) else total.root()

    def each(self, function: Callable[[Any], Any]) -> list[Any]:
        """A delayed value for each part. The function is sent to a worker once."""
        shared = dask.delayed([function], traverse=False)
        return [dask.delayed(_call)(shared, part) for part in self.parts]


def _call(function: list[Callable[[Any], Any]], part: Any) -> Any:
    return function[0](part)


def read_partitions(
    frame: Any, request: Request, weights: Any, cluster: Any
) -> tuple[Layout, Root, DaskPartitions]:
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
    keys = {str(key): key for key in frame.columns}
    for argument, name in (("weights", weights), ("cluster", cluster)):
        if name is not None and not isinstance(name, str):
            raise TypeError(
                f"with a dask DataFrame, {argument} must be the name of one of its columns"
            )
        if name is not None and name not in keys:
            raise unknown_column(name, list(keys))
    used = {name for program in programs.values() for name in program.columns()}
    used |= {weights, cluster}
    parts = frame[[key for name, key in keys.items() if name in used]].to_delayed()
    is_plain = all(e.is_column and frame.dtypes[keys[e.text]].kind in "fiub" for e in programs)
    if is_plain and not request.multiplied():
        survey = Survey(dict.fromkeys(programs, ()), kinds={e.text: NUMBERS for e in programs})
    else:
        shared = dask.delayed(request, traverse=False)
        survey = _total(dask.delayed(_survey)(part, shared, weights) for part in parts)
    for expression, (factor, counts) in survey.factors.items():
        if expression.is_column and not factor.declared:
            refuse_disguised(expression.text, factor.levels, counts)
    layout = Layout(request, survey)
    partitions = DaskPartitions(parts, _Reader(layout, weights, cluster))
    root = partitions.root()
    if cluster is not None and root.n:
        found = dask.compute(*partitions.each(partitions.reader.cluster_labels))
        labels = pd.Index(pd.unique(np.concatenate(found)))
        require_clusters(len(labels))
        partitions = replace(partitions, reader=replace(partitions.reader, clusters=labels))
    return layout, root, partitions


def _survey(part: Any, request: Request, weights: str | None) -> Survey:
    return Survey.of(complete_rows(request.programs, Table(part), weights), request.multiplied())


def _total(parts: Iterable[Any]) -> Any:
    """Add delayed values up in a tree, and compute the sum."""
    level = list(parts)
    while len(level) > 1:
        pairs = [dask.delayed(operator.add)(a, b) for a, b in zip(level[::2], level[1::2])]
        level = pairs + level[2 * len(pairs) :]
    return level[0].compute()
