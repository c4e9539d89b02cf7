"""Evaluating a formula's expressions on a table's complete rows."""

from __future__ import annotations

import ast
import builtins
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from formulaic.utils.stateful_transforms import stateful_eval

from lindley.checks import Array, precision_weights
from lindley.inputs.columns import (
    Labels,
    Numbers,
    Table,
    Variable,
    as_labels,
    as_variable,
    refuse_disguised,
    unknown_column,
)
from lindley.inputs.formula import Expression, column_in, syntax_tree
from lindley.linear.root import MOST_COLUMNS

_MISSING_AWARE = {"fillna", "isna", "isnull", "notna", "notnull", "isnan", "nan_to_num"}
# Calls that look at missing values or at neighbouring rows, and so must see the whole table.
_SEES_EVERY_ROW = _MISSING_AWARE | {
    *("lag", "shift", "diff", "pct_change", "rolling", "cumsum", "cumprod"),
    *("ffill", "bfill", "interpolate"),
}
# Beside NumPy's ufuncs, the calls whose value on a row depends on no other row.
_ROW_BY_ROW = _MISSING_AWARE | {
    *("I", "C", "Treatment", "Sum", "Helmert", "Diff", "Poly", "exp10"),
    *("where", "clip", "round", "isin", "between", "astype", "lower", "upper", "strip"),
}


def caller_scope() -> dict[str, Any]:
    """The variables of whoever called into the package, which a formula's code may use."""
    frame: Any = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("lindley."):
        frame = frame.f_back
    return {**frame.f_globals, **frame.f_locals}


@dataclass(frozen=True)
class _Module:
    """Stands for a module, which would not pickle."""

    name: str


@dataclass(eq=False)
class Program:
    """An expression, ready to be evaluated on any table that has its columns.

    In `code`, the column `inputs[i]` is called _i. `state` is what transforms such as center()
    learned from the first table.
    """

    expression: Expression
    code: str = ""
    inputs: list[str] = field(default_factory=list)
    calls: set[str] = field(default_factory=set)
    borrowed: dict[str, Any] = field(default_factory=dict)
    # Inputs that are used through pandas' accessors, such as when.dt.month.
    native: set[str] = field(default_factory=set)
    # The power of each input, if the expression is a product of powers.
    powers: dict[str, int] | None = None
    state: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(
        cls, expression: Expression, columns: Collection[str], scope: Mapping[str, Any]
    ) -> Program:
        if expression.is_column:
            if expression.text not in columns:
                raise unknown_column(expression.text, list(columns))
            return cls(expression, inputs=[expression.text], powers={expression.text: 1})
        program, tree = cls(expression), syntax_tree(expression.text)
        program.powers = _powers(tree, columns)
        program.code = ast.unparse(_Binder(program, columns, scope).visit(tree))
        if not program.inputs:
            raise ValueError(f"{expression.text} uses no column of the data")
        return program

    @property
    def sees_every_row(self) -> bool:
        return not self.calls.isdisjoint(_SEES_EVERY_ROW)

    def whole_column_calls(self) -> list[str]:
        """The calls that are not known to work row by row."""
        return sorted(
            call
            for call in self.calls - _ROW_BY_ROW
            if not isinstance(self.borrowed.get(call, getattr(np, call, None)), np.ufunc)
        )

    def evaluate(self, table: Table, rows: Array | None) -> Variable:
        """The variable on some rows, or on all."""
        variables = [
            table[name] if rows is None else table[name].take(rows) for name in self.inputs
        ]
        if self.expression.is_column:
            return variables[0]
        names: dict[str, Any] = {**TRANSFORMS, "C": _factor, "exp10": _exp10, "sqrt": np.sqrt}
        names["_counted"] = _counted
        for name, value in self.borrowed.items():
            names[name] = import_module(value.name) if isinstance(value, _Module) else value
        for place, (name, variable) in enumerate(zip(self.inputs, variables)):
            if name in self.native:
                column = pd.Series(table.native(name)).reset_index(drop=True)
                names[f"_{place}"] = column if rows is None else column[rows].reset_index(drop=True)
            else:
                names[f"_{place}"] = _series(variable)
        # Only the first table teaches the transforms anything.
        state = deepcopy(self.state) if self.state else self.state
        try:
            with np.errstate(all="ignore"):
                value = stateful_eval(self.code, names, {}, state, None)
        except Exception as error:
            for name in self.inputs:
                check_text(name, table[name], table)
            raise ValueError(f"cannot compute {self.expression.text}: {error}") from error
        result = _as_result(getattr(value, "__wrapped__", value), self.expression.text)
        if len(result.missing()) != len(variables[0].missing()):
            raise ValueError(f"{self.expression.text} does not give one value per row")
        return _with_rounding_of(variables, result)


class _Binder(ast.NodeTransformer):
    """Finds what each name in an expression refers to, and renames the columns."""

    def __init__(
        self, program: Program, columns: Collection[str], scope: Mapping[str, Any]
    ) -> None:
        self.program, self.columns, self.scope = program, columns, scope

    def visit(self, node: ast.AST) -> Any:
        name = column_in(node, self.columns)
        if name is not None:
            if name not in self.columns:
                raise unknown_column(name, list(self.columns))
            if name not in self.program.inputs:
                self.program.inputs.append(name)
            return ast.Name(f"_{self.program.inputs.index(name)}")
        match node:
            case ast.Call(ast.Name(called) | ast.Attribute(_, called) as function):
                is_contrast = ast.unparse(function).startswith("contr.")
                self.program.calls.add("Treatment" if is_contrast else called)
                if isinstance(function, ast.Name):
                    self._borrow(called, "function")
                else:
                    node.func = self.generic_visit(function)  # type: ignore[assignment]
                node.args = [self.visit(argument) for argument in node.args]
                node.keywords = [self.visit(keyword) for keyword in node.keywords]
                return node
            case ast.Attribute(value, "dt" | "str" | "cat") if used := column_in(
                value, self.columns
            ):
                self.program.native.add(used)
            case ast.Attribute(value, "size" | "index" | "shape" | "iloc" | "loc" as attribute):
                self.program.calls.add(attribute)
            case ast.UnaryOp(ast.Invert(), operand):
                # Boolean columns are integers here, whose ~ would give -1 and -2.
                return ast.Compare(self.visit(operand), [ast.Eq()], [ast.Constant(0)])
            case ast.UnaryOp(ast.USub(), operand) if not isinstance(operand, ast.Constant):
                return ast.UnaryOp(ast.USub(), self._as_number(operand))
            case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Div() | ast.Pow() as sign, right):
                return ast.BinOp(self._as_number(left), sign, self.visit(right))
            case ast.Subscript():
                self.program.calls.add("[]")
            case ast.Name(used):
                self._borrow(used, "column")
        return self.generic_visit(node)

    def _as_number(self, node: ast.expr) -> ast.expr:
        return ast.Call(ast.Name("_counted"), [self.visit(node)], [])

    def _borrow(self, name: str, role: str) -> None:
        if name in TRANSFORMS or name == "sqrt":
            return
        if name == "s" and role == "function":
            raise ValueError(f"in {self.program.expression.text}, s() must be a term by itself")
        if name in self.scope and (role == "column" or callable(self.scope[name])):
            value = self.scope[name]
            is_module = isinstance(value, ModuleType)
            self.program.borrowed[name] = _Module(value.__name__) if is_module else value
        elif not hasattr(builtins, name):
            if role == "column":
                raise unknown_column(name, list(self.columns))
            hints = {"factor": "use C()", "offset": "subtract it from the outcome, as in I(y - x)"}
            hint = f"use np.{name}" if hasattr(np, name) else "define or import it first"
            raise ValueError(f"there is no function {name!r}; {hints.get(name, hint)}")


@dataclass(frozen=True, eq=False)
class Rows:
    """The variables, and the columns behind them, on the rows that have every value."""

    table: Table
    variables: dict[Expression, Variable]
    weights: Array | None
    # The rows' places in the table, or None if they are all there.
    places: Array | None
    n_dropped: int

    def __len__(self) -> int:
        return (self.table.rows or 0) if self.places is None else len(self.places)

    def column(self, name: str) -> Variable:
        return self.table[name] if self.places is None else self.table[name].take(self.places)


def complete_rows(programs: Iterable[Program], table: Table, weights: Any = None) -> Rows:
    """Evaluate expressions, dropping each row that misses a value which any of them needs."""
    programs = list(programs)
    early = {p.expression: p.evaluate(table, None) for p in programs if p.sees_every_row}
    needed = {name: table[name] for p in programs if not p.sees_every_row for name in p.inputs}
    missing = np.zeros(table.rows or 0, dtype=bool)
    for variable in (*needed.values(), *early.values()):
        missing |= variable.missing()
    counted = np.True_
    if weights is not None:
        weights = precision_weights(_weight_values(weights, table), len(missing))
        missing |= np.isnan(weights)
        counted = weights != 0
    kept = counted & ~missing
    places = None if kept.all() else np.flatnonzero(kept)

    def row_name(row: int) -> str:
        return table.row_name(row if places is None else int(places[row]))

    variables = {}
    for program in programs:
        expression = program.expression
        if expression in early:
            variable = early[expression] if places is None else early[expression].take(places)
        else:
            variable = program.evaluate(table, places)
        if not expression.is_column:
            for name in (name for name in program.inputs if name in needed):
                given = needed[name] if places is None else needed[name].take(places)
                _require_finite(f"column {name!r}", given, row_name)
        what = f"column {expression.text!r}" if expression.is_column else expression.text
        _require_finite(what, variable, row_name)
        variables[expression] = variable
    if weights is not None and places is not None:
        weights = weights[places]
    return Rows(table, variables, weights, places, int(np.count_nonzero(missing & counted)))


def check_text(name: str, variable: Variable, table: Table) -> None:
    """Refuse a column that would become a factor although it holds numbers or dates."""
    if isinstance(variable, Labels) and not variable.declared:

        def where(level: Any) -> str:
            return table.row_name(int(np.argmax(variable.codes == variable.levels.index(level))))

        refuse_disguised(name, dict(zip(variable.levels, variable.counts().tolist())), where)


def as_matrix(data: Any, name: str) -> Array:
    """Every column of a table, with a dummy for each of a factor's levels but its first."""
    table, columns = Table(data, name), []
    for label in table.names:
        variable = table[label]
        check_text(label, variable, table)
        if isinstance(variable, Numbers):
            columns.append(variable.values)
        elif len(variable.levels) > MOST_COLUMNS:
            raise ValueError(f"column {label!r} has over {MOST_COLUMNS:,} levels; leave it out")
        else:
            dummies = variable.codes[:, None] == np.arange(1, max(len(variable.levels), 2))
            columns.append(np.where(variable.missing()[:, None], np.nan, dummies))
    return np.column_stack(columns) if columns else np.empty((table.rows or 0, 0))


def _weight_values(weights: Any, table: Table) -> Any:
    if not isinstance(weights, str):
        table.require_order(weights, "weights")
        return weights
    column = table[weights]
    if isinstance(column, Labels):
        check_text(weights, column, table)
        raise ValueError(f"the weights column {weights!r} must hold numbers")
    return column.values


def _require_finite(what: str, variable: Variable, row_name: Callable[[int], str]) -> None:
    if isinstance(variable, Labels):
        if variable.missing().any():
            row = row_name(int(np.argmax(variable.missing())))
            raise ValueError(f"{what} has no level for {row}; give it one, or drop the row")
    elif not np.isfinite(variable.values).all():
        at = tuple(np.argwhere(~np.isfinite(variable.values))[0])
        problem = "infinite" if np.isinf(variable.values[at]) else "not a number"
        raise ValueError(
            f"{what} is {problem} at {row_name(at[0])}; fix the value, or drop the row"
        )


def _series(variable: Variable) -> pd.Series:
    if isinstance(variable, Labels):
        coded = pd.Series(pd.Categorical.from_codes(variable.codes, pd.Index(variable.levels)))
        return coded if variable.ordered else coded.astype(object)
    # Floats, so that a cube cannot overflow; but & and | need integers.
    whole = variable.is_boolean and not variable.missing().any()
    return pd.Series(variable.values.astype(np.int64 if whole else np.float64, copy=False))


def _factor(values: Any, contrasts: Any = None, *, levels: Any = None) -> Labels:
    """C() in a formula."""
    values = pd.Series(getattr(values, "__wrapped__", values))
    if levels is not None:
        codes = pd.Index(levels).get_indexer(values)
        return Labels(codes.astype(np.intp), tuple(levels), True, True, contrasts)
    is_coded = isinstance(values.dtype, pd.CategoricalDtype)
    labels: Any = as_variable(values, "a factor") if is_coded else as_labels(values)
    return replace(labels, declared=True, contrasts=contrasts)


def _counted(values: Any) -> Any:
    """Truth values as 0 and 1, since NumPy takes their sum to mean "or"."""
    return values * 1 if pd.api.types.is_bool_dtype(values) else values


def _exp10(x: Any) -> Any:
    return 10.0**x


def _as_result(value: Any, text: str) -> Variable:
    if isinstance(value, Labels):
        return value
    if isinstance(value, dict | pd.DataFrame):
        labels = tuple(str(key) for key in value if not str(key).startswith("__"))
        columns = [value[key] for key in value if str(key) in labels]
        return Numbers(np.column_stack(columns).astype(np.float64), labels)
    if np.ndim(value) == 2:
        labels = tuple(str(place + 1) for place in range(value.shape[1]))
        return Numbers(np.asarray(value, np.float64), labels)
    if np.ndim(value) != 1:
        raise ValueError(f"{text} does not give one value per row")
    return as_variable(value, text)


def _with_rounding_of(inputs: list[Variable], result: Variable) -> Variable:
    """A value computed from a float32 column is no more exact than that."""
    single = any(isinstance(variable, Numbers) and variable.single for variable in inputs)
    return replace(result, single=True) if single and isinstance(result, Numbers) else result


def _powers(node: ast.expr, columns: Collection[str]) -> dict[str, int] | None:
    if name := column_in(node, columns):
        return {name: 1}
    match node:
        case ast.Call(ast.Name("I"), [inner], []):
            return _powers(inner, columns)
        case ast.Call(ast.Attribute(ast.Name("np"), "square"), [base], []):
            return _powers(ast.BinOp(base, ast.Mult(), base), columns)
        case ast.BinOp(base, ast.Pow(), ast.Constant(power)) | ast.Call(
            ast.Attribute(ast.Name("np"), "power"), [base, ast.Constant(power)], []
        ) if power in range(1, 21):
            inner_powers = _powers(base, columns)
            return inner_powers and {c: p * int(power) for c, p in inner_powers.items()}  # type: ignore[arg-type]
        case ast.BinOp(left, ast.Mult(), right):
            a, b = _powers(left, columns), _powers(right, columns)
            return a and b and {c: a.get(c, 0) + b.get(c, 0) for c in {**a, **b}}
    return None
