"""Evaluating a formula's expressions on a table's complete rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lindley.checks import Array, precision_weights
from lindley.inputs.code import Expression
from lindley.inputs.columns import Table
from lindley.inputs.programs import LAGS, MISSING_AWARE, NEARBY, Input, Outside, Program, Sample
from lindley.inputs.responses import checked_counts, repeated
from lindley.inputs.transforms import Operations, as_result, as_series
from lindley.inputs.variables import Labels, Numbers, Variable, as_variable


class Evaluated(NamedTuple):
    """Some variables on the rows that have every value: those at `places`, or else all."""

    table: Table
    variables: dict[Expression, Variable]
    weights: Array | None
    places: Array | None
    n_dropped: int
    # The table's columns that the variables are made from.
    columns: set[str]
    # How often each row occurs, unless that is once.
    counts: Array | None = None

    @property
    def n(self) -> int:
        return (self.table.rows or 0) if self.places is None else len(self.places)

    def row_name(self, row: int) -> str:
        return self.table.row_name(row if self.places is None else int(self.places[row]))

    def total(self, offsets: Iterable[Expression]) -> Array:
        total = np.zeros(self.n)
        for offset in offsets:
            variable = self.variables[offset]
            if self.n and (isinstance(variable, Labels) or variable.labels):
                raise ValueError(f"the offset {offset.text} must be one column of numbers")
            total += variable.values if isinstance(variable, Numbers) else 0.0
        return total

    def base(self, name: str) -> Variable:
        """A column or an expression, by the name that `Program.powers` gives it."""
        if Expression(name, False) in self.variables:
            return self.variables[Expression(name, False)]
        return _at(self.table[name], self.places)


def complete_rows(
    programs: Mapping[Expression, Program],
    table: Table,
    weights: Any = None,
    counts: Any = None,
    repeat: bool = True,
) -> Evaluated:
    """Evaluate expressions, dropping each row that misses a value which any of them needs.

    Rows that have `counts` are taken that many times if `repeat`, and otherwise once.
    """
    # Where an input may be missing, only the result can tell whether the row is needed.
    inputs = {
        expression: [_everywhere(program, table)] if program.optional else _inputs(program, table)
        for expression, program in programs.items()
    }
    missing = _missing([variable for own in inputs.values() for variable in own], table)
    dropped = missing
    if weights is not None:
        weights = precision_weights(table.numbers(weights, "weights"), len(missing))
        missing = (missing | np.isnan(weights)) & (weights != 0)
        dropped = missing | (weights == 0)
    if counts is not None:
        name = counts if isinstance(counts, str) else "counts"
        counts = checked_counts(table.numbers(counts, "counts"), name, len(missing), table.row_name)
        missing = (missing | np.isnan(counts)) & (counts != 0)
        dropped = dropped | missing | (counts == 0)
    places = np.flatnonzero(~dropped) if dropped.any() else None
    if counts is not None and repeat:
        places, counts = repeated(np.where(dropped, 0, counts), len(programs)), None
    elif counts is not None:
        counts = counts[~dropped]

    def row_name(row: int) -> str:
        return table.row_name(row if places is None else int(places[row]))

    variables = {}
    for expression, program in programs.items():
        own = [_at(variable, places) for variable in inputs[expression]]
        if not program.optional:
            for (source, _), variable in zip(program.inputs, own):
                what = f"column {source!r}" if isinstance(source, str) else source.text
                _require_finite(what, variable, row_name)
        variables[expression] = own[0] if program.optional else _run(program, own, table, places)
        if program.code:
            _require_finite(program.text, variables[expression], row_name)
    if weights is not None and places is not None:
        weights = weights[places]
    columns = {name for program in programs.values() for name in program.columns()}
    n_dropped = int(np.count_nonzero(missing))
    return Evaluated(table, variables, weights, places, n_dropped, columns, counts)


def _at(variable: Variable, places: Array | None) -> Variable:
    return variable if places is None else variable.take(places)


def _missing(variables: list[Variable], table: Table) -> Array:
    missing = np.zeros(table.rows or 0, dtype=bool)
    for variable in variables:
        if not variable.is_finite:
            missing |= variable.missing()
    return missing


def _inputs(program: Program, table: Table) -> list[Variable]:
    """A program's inputs on every row of a table."""
    variables = []
    for source, _ in program.inputs:
        if isinstance(source, str):
            variables.append(table[source])
        elif isinstance(source, Program):
            variables.append(_everywhere(source, table))
        else:
            variables.append(_outside(source, table))
    return variables


def _outside(source: Outside, table: Table) -> Variable:
    if source.values is None:
        raise ValueError(
            f"the formula uses {source.text}, which is not a column and has values for the fitted "
            "rows only; make it a column of the data, and fit again"
        )
    values, source.values = source.values, None
    table.require_aligned(source.text, values)
    return as_variable(values, source.text)


def _everywhere(program: Program, table: Table) -> Variable:
    """A program's value on every row, which is missing wherever an input that it needs is."""
    inputs = _inputs(program, table)
    needed = [v for (s, _), v in zip(program.inputs, inputs) if s not in program.optional]
    missing = _missing(needed, table)
    if not missing.any():
        return _run(program, inputs, table, None)
    places = np.flatnonzero(~missing)
    result = _run(program, [variable.take(places) for variable in inputs], table, places)
    return result.spread(places, len(missing))


def _run(program: Program, inputs: list[Variable], table: Table, places: Array | None) -> Variable:
    """A program's value on the rows at `places`, on which it has these inputs."""
    if not program.code:
        return inputs[0]
    series = [_series(*pair, table, places) for pair in zip(program.inputs, inputs)]
    numbers = [variable for variable in inputs if isinstance(variable, Numbers)]
    dates = next((variable for variable in numbers if variable.is_date), None)
    if program.is_fitted:
        _require_row_by_row(program, dates)
    try:
        result = _compute(program, series, dates)
    except ValueError:
        for name in program.columns():
            table.refuse_disguised(name)
        raise
    if program.unsure and program.call in ("", *MISSING_AWARE) and not program.is_fitted:
        program.sample = _sample(series, inputs, result)
    program.is_fitted = True
    if program.call in LAGS and dates is inputs[0] and isinstance(result, Numbers):
        result = replace(result, is_date=True, zone=dates.zone)
    if isinstance(result, Numbers) and any(variable.single for variable in numbers):
        # A value computed from a float32 column is no more exact than that.
        return replace(result, single=True)
    return result


def _series(wanted: Input, variable: Variable, table: Table, places: Array | None) -> pd.Series:
    if wanted.form == "native" and isinstance(wanted.source, str):
        column = table.with_accessors(wanted.source)
        return (column if places is None else column.iloc[places]).reset_index(drop=True)
    return as_series(variable, wanted.form == "exact")


@lru_cache(maxsize=256)
def _compiled(code: str) -> CodeType:
    return compile(code, "<formula>", "eval")


def _compute(program: Program, series: list[pd.Series], dates: Numbers | None) -> Variable:
    rows, summaries, operations = len(series[0]), program.summaries, Operations(dates)

    def remembered(key: int, compute: Callable[[], Any]) -> Any:
        """The value of a part of the code; or, if it has no value for each row, its first one."""
        if key in summaries:
            return summaries[key]
        earlier = set(summaries)
        value = compute()
        is_list = isinstance(value, np.ndarray | pd.Series | pd.Index | tuple | list)
        is_summary = np.shape(value)[:1] != (rows,) if is_list else pd.api.types.is_scalar(value)
        if is_summary and not program.is_fitted:
            for within in summaries.keys() - earlier:
                del summaries[within]
            summaries[key] = value
        return value

    names = {f"_{place}": values for place, values in enumerate(series)} | program.constants
    names |= {"_remembered": remembered, "_apply": operations.apply, "_call": operations.call}
    try:
        with np.errstate(all="ignore"):
            value = eval(_compiled(program.code), names)
    except Exception as error:
        lost = isinstance(error, NameError) and str(error.name).startswith("_constant")
        reason = "one of its functions did not survive pickling" if lost else error
        raise ValueError(f"cannot compute {program.text}: {reason}") from error
    return as_result(value, program.text, rows)


def _sample(series: list[pd.Series], inputs: list[Variable], result: Variable) -> Sample | None:
    """Some evenly spread rows, and those on which a variable is at either extreme."""
    if not len(result):
        return None
    rows = set(np.linspace(0, len(result) - 1, 8).astype(int).tolist())
    for variable in (*inputs, result):
        values = variable.codes if isinstance(variable, Labels) else variable.values
        values = values.reshape(len(values), -1)[:, 0]
        rows.update((int(values.argmin()), int(values.argmax())))
    places = np.array(sorted(rows))
    return Sample([values.iloc[places] for values in series], result.take(places))


def _require_row_by_row(program: Program, dates: Numbers | None) -> None:
    """Refuse new rows unless each row of the sample, by itself, gets the value that it had."""

    def is_the_same_alone(sample: Sample, row: int) -> bool:
        alone = [values.iloc[[row]].reset_index(drop=True) for values in sample.inputs]
        try:
            return _compute(program, alone, dates).matches(sample.result.take(np.array([row])))
        except ValueError:
            return False

    carries = not program.call or program.call in NEARBY | MISSING_AWARE
    if sample := program.sample:
        carries = all(is_the_same_alone(sample, row) for row in range(len(sample.result)))
    if not carries:
        raise ValueError(
            f"{program.text} cannot be carried to new rows, because its value on a row depends on "
            "the other rows; compute it as a column of the data, and fit again"
        )
    program.sample = None


def _require_finite(what: str, variable: Variable, row_name: Callable[[int], str]) -> None:
    if variable.is_finite:
        return
    if isinstance(variable, Labels):
        row = row_name(int(np.argmax(variable.missing())))
        raise ValueError(f"{what} has no level for {row}; give it one, or drop the row")
    at = tuple(np.argwhere(~np.isfinite(variable.values))[0])
    problem = "infinite" if np.isinf(variable.values[at]) else "not a number"
    raise ValueError(f"{what} is {problem} at {row_name(at[0])}; fix the value, or drop the row")
