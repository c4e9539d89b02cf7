"""The terms that a formula's s(...) become, once the rows are known."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from lindley.design import Term
from lindley.inputs.expressions import Evaluated
from lindley.inputs.formula import Smooth
from lindley.inputs.layout import Layout
from lindley.inputs.variables import Labels, Numbers, as_labels, days

if TYPE_CHECKING:
    from lindley.smooth.terms import Grouping

# Each group adds a series' worth of columns.
_MOST_GROUPS = 250


def smooth_terms(
    smooths: Sequence[Smooth], layout: Layout, rows: Evaluated, scope: Mapping[str, Any]
) -> dict[Smooth, Term]:
    """A term for each smooth, which is one and the same whatever the order of its inputs."""
    terms: dict[Smooth, Term] = {}
    for smooth in smooths:
        twins = (term for other, term in terms.items() if _is_same(other, smooth))
        if twin := next(twins, None):
            terms[smooth] = twin
        elif smooth.by is None:
            terms[smooth] = _curve(smooth, layout, rows, scope)
        else:
            common = terms[smooth.common]
            assert common.smooth is not None
            grouped = replace(common.smooth, by=_grouping(smooth, layout, rows))
            terms[smooth] = common._replace(name=smooth.name, smooth=grouped)
    return terms


def _is_same(first: Smooth, second: Smooth) -> bool:
    return set(first.inputs) == set(second.inputs) and first[1:] == second[1:]


def _curve(smooth: Smooth, layout: Layout, rows: Evaluated, scope: Mapping[str, Any]) -> Term:
    from lindley.smooth.terms import SmoothTerm

    inputs, lines = [], {p[0].expression: t for t, p in layout.parts.items() if len(p) == 1}
    for part in smooth.inputs:
        variable = rows.variables[part]
        if not isinstance(variable, Numbers) or variable.labels:
            raise ValueError(f"in {smooth.name}, {part.text} must be one column of numbers")
        inputs.append(variable)
    made = SmoothTerm.of(
        [part.text for part in smooth.inputs],
        [lines[part].columns[0] for part in smooth.inputs],
        [variable.values for variable in inputs],
        _domain(smooth, inputs[0], scope),
    )
    return Term(smooth.name, range(0), is_date=inputs[0].is_date, zone=inputs[0].zone, smooth=made)


def _domain(smooth: Smooth, variable: Numbers, scope: Mapping[str, Any]) -> Any:
    if smooth.domain is None:
        return None
    try:
        ends = eval(smooth.domain, {"np": np, **scope})
    except Exception as error:
        raise ValueError(f"cannot compute the domain of {smooth.name}: {error}") from error
    if variable.is_date and np.asarray(ends).dtype.kind not in "iuf":
        return days(np.ravel(ends), variable.zone).reshape(np.shape(ends))
    return ends


def _grouping(smooth: Smooth, layout: Layout, rows: Evaluated) -> Grouping:
    from lindley.smooth.terms import Grouping

    assert smooth.by is not None
    factor, name = rows.variables[smooth.by], smooth.by.text
    # Any coding of two values makes the same two groups.
    if isinstance(factor, Numbers) and not factor.labels and len(np.unique(factor.values)) == 2:
        factor = as_labels(factor.values.astype(bool) if factor.is_boolean else factor.values)
    if not isinstance(factor, Labels):
        raise ValueError(
            f"in {smooth.name}, {name} holds numbers; write by=C({name}) if they stand for groups, "
            f"or use the surface s({smooth.inputs[0].text}, {name})"
        )
    present, first_rows, codes = np.unique(factor.codes, return_index=True, return_inverse=True)
    if not 2 <= len(present) <= _MOST_GROUPS:
        raise ValueError(
            f"{smooth.name} needs 2 to {_MOST_GROUPS} groups, and {name} has {len(present):,}"
        )
    own, others = {*smooth.inputs, smooth.by}, []
    columns: list[int] = []
    dummies: list[int] = []
    for term in (term for term in layout.models[0] if term in layout.parts):
        variables = {part.expression for part in layout.parts[term]}
        if variables == {smooth.by}:
            dummies += term.columns
        if variables <= own:
            columns += term.columns
        elif variables & own:
            others.append(term.name)
    levels = tuple(factor.levels[place] for place in present.tolist())
    return Grouping(name, levels, codes, first_rows, dummies, columns, others)
