"""From an outcome's columns, in a table or in arrays, to a `Response`."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lindley.checks import Array, real_array
from lindley.families.records import BINOMIAL, SURVIVAL, Column, Family
from lindley.families.request import FamilyRequest
from lindley.families.response import Response
from lindley.inputs.code import Expression, code_of, syntax_tree
from lindley.memory import require_memory
from lindley.words import shortened

if TYPE_CHECKING:
    from lindley.inputs.variables import Labels, Variable

# The calls that make an outcome of two columns, and the family that each implies.
_PAIRS = {"cbind": BINOMIAL, "Surv": SURVIVAL}


def stand_in(rows: int) -> Array:
    """An outcome for a design's root, which no columns fit exactly unless they fit anything.

    With a family the root serves only to find ranks, and the real outcome may well be constant.
    """
    return np.random.default_rng(0).random(rows)


def checked_counts(counts: Any, name: str, rows: int, row_name: Callable[[int], str]) -> Array:
    """How often each row occurs, which is NaN where it is missing."""
    values = real_array(counts, "counts")
    if values.shape != (rows,):
        raise ValueError(f"counts has shape {values.shape}, but the data have {rows} rows")
    Column(name, np.where(np.isnan(values), 0, values), row_name).whole()
    return values


def repeated(counts: Array, width: int) -> Array:
    """The place of each row, as often as it occurs."""
    size = 24 * counts.sum() * (width + 1)
    require_memory(size, "the rows that counts= repeats", "use a sample of them")
    return np.repeat(np.arange(len(counts)), counts.astype(np.intp))


def family_of(request: FamilyRequest, outcome: Expression, is_labels: bool) -> Family | None:
    """The family that was named, or else that the outcome implies. None is the Gaussian."""
    call = "" if outcome.is_column else outcome.text.partition("(")[0]
    implied = BINOMIAL if is_labels else _PAIRS.get(call)
    if implied is None:
        return request.family
    if request.name not in (None, implied.name):
        kind = "holds labels" if is_labels else f"is for family={implied.name!r}"
        raise ValueError(
            f"the outcome {outcome.text} {kind}, but family={request.name!r} needs "
            + ("Surv(time, event)" if request.family is SURVIVAL else "one column of numbers")
        )
    return implied


def table_response(
    family: Family,
    outcome: Expression,
    variable: Variable,
    row_name: Callable[[int], str],
    counts: Array | None,
    offset: Array | None,
) -> Response:
    from lindley.inputs.variables import Labels

    if isinstance(variable, Labels):
        values, event = as_events(outcome.text, variable)
        return Response.of(family, [Column(outcome.text, values, row_name)], counts, offset, event)
    values, names = variable.values.astype(np.float64), [outcome.text]
    if variable.labels:
        tree = syntax_tree(outcome.text)
        arguments = []
        if isinstance(tree, ast.Call):
            keywords = sorted(tree.keywords, key=lambda keyword: keyword.arg != "time")
            arguments = [*tree.args, *(keyword.value for keyword in keywords)]
        names = [code_of(argument) for argument in arguments]
        if len(names) != len(variable.labels):
            names = [f"{outcome.text}[{label}]" for label in variable.labels]
    return Response.of(family, _columns(names, values, row_name), counts, offset)


def _columns(names: Sequence[str], values: Array, row_name: Callable[[int], str]) -> list[Column]:
    if len(names) > 2:
        raise ValueError(f"an outcome has one column or two, but there are {shortened(names)}")
    own = values.reshape(len(values), -1).T
    return [Column(name, column, row_name) for name, column in zip(names, own)]


def as_events(name: str, labels: Labels) -> tuple[Array, str]:
    """1 at the later of two levels, 0 at the earlier and NaN where missing; and the later level."""
    present = np.flatnonzero(labels.counts())
    levels = [repr(labels.levels[place]) for place in present]
    if len(levels) == 1:
        raise ValueError(
            f"the outcome {name} is {levels[0]} in every row, so there are no events to explain"
        )
    if len(levels) != 2:
        raise ValueError(
            f"the outcome {name} has {len(levels)} levels ({shortened(levels)}), but a binomial "
            f"outcome has two; pool them, or say which is the event, as in I({name} == "
            f"{levels[-1] if levels else 'level'}) with family='binomial'"
        )
    values = np.where(labels.codes < 0, np.nan, labels.codes == present[1])
    return values, f"{name} = {labels.levels[present[1]]}"


def array_outcome(y: Any, request: FamilyRequest) -> tuple[Family | None, Any, str]:
    """The family of an array or a Series, its values as numbers, and which label is the event."""
    kind = getattr(getattr(y, "dtype", None), "kind", "O")
    if kind in "fiub":
        return request.family, y, ""
    is_categorical = str(getattr(y, "dtype", "")) == "category"
    if not is_categorical:
        try:
            values = np.asarray(y)
        except ValueError:
            return request.family, y, ""
        is_text = values.dtype.kind in "OU" and any(isinstance(v, str) for v in values.flat)
        if values.ndim != 1 or not is_text:
            return request.family, y, ""
    import pandas as pd

    from lindley.inputs.variables import as_labels

    name = _name_of(y)
    family = family_of(request, Expression(name, True), True)
    labels = as_labels(pd.Series(y if is_categorical else list(y)))
    return family, *as_events(name, labels)


def _name_of(y: Any) -> str:
    name = getattr(y, "name", None)
    return name if name and isinstance(name, str) else "y"


def array_columns(y: Any, values: Array, row_name: Callable[[int], str]) -> list[Column]:
    """The columns of some rows of y, which are `values`, under y's own names."""
    from lindley.inputs.arrays import column_names

    names = [_name_of(y)] if values.ndim == 1 else column_names(y, "y", values.shape[1])
    return _columns(names, values, row_name)
