"""Smooth terms for some of the candidate columns of a selection among arrays."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from lindley.design import Design, Model, Term
from lindley.inputs.dependence import visible_time, with_dependence
from lindley.noise.request import NoiseRequest
from lindley.smooth.terms import SmoothTerm
from lindley.words import shortened


def with_curves(design: Design, curved: bool | Iterable[str | int], noise: NoiseRequest) -> Design:
    """A design of arrays, with a smooth of each `curved` candidate in its first model."""
    design = design.complete()
    rows, (full, base) = design.rows, design.models
    assert rows is not None
    columns = full.columns_beyond(base)
    if isinstance(curved, bool | np.bool_):
        columns = [c for c in columns if curved and len(np.unique(design.column(c))) > 2]
    else:
        names = [design.names[column] for column in columns]
        given = [curved] if isinstance(curved, str) or not isinstance(curved, Iterable) else curved
        columns = [columns[place] for place in sorted({_place(own, names) for own in given})]
    curves, inputs = [], {}
    for column in columns:
        name, x = design.names[column], design.column(column)
        smooth = SmoothTerm.of([name], [column], [x], None)
        curves.append(Term(f"s({name})", range(0), smooth=smooth))
        inputs[name] = (x, False, True)
    if noise.looks_for_time and rows.time is None:
        rows = with_dependence(
            rows, noise, visible_time(rows.labels, rows.places, inputs, iter(()))
        )
    return design._replace(models=(Model([*full.terms, *curves], full.text), base), rows=rows)


def _place(given: object, names: Sequence[str]) -> int:
    if isinstance(given, str) and given in names:
        return names.index(given)
    if isinstance(given, int | np.integer) and type(given) is not bool and 0 <= given < len(names):
        return int(given)
    raise ValueError(
        f"curved has {given!r}, but it must be True, or list candidates by name "
        f"({shortened(names)}) or by place (0 to {len(names) - 1})"
    )
