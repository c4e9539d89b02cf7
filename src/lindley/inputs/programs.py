"""A formula's expressions, made ready to be evaluated on any table that has their columns.

Three kinds of part are taken out of an expression's code. What uses no column is computed once, as
a constant. A call that looks at other rows or at missing values, such as lag(x), is a program of
its own, which sees the whole table. A summary, such as x.mean(), is remembered from the first
table, so that a new row is treated as a fitted one was.
"""

from __future__ import annotations

import ast
import builtins
import pickle
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from lindley.inputs.code import Expression, code_of, column_in, columns_in, powers_in, syntax_tree
from lindley.inputs.columns import unknown_column
from lindley.inputs.formulaic_adapter import STATE_KEYWORD, is_stateful
from lindley.inputs.transforms import FUNCTIONS
from lindley.inputs.variables import Variable

MISSING_AWARE = {"fillna", "isna", "isnull", "notna", "notnull", "isnan", "nan_to_num"}
LAGS = {"lag", "shift"}
# Calls that look a fixed number of rows away, and those that may look at all earlier rows.
NEARBY = LAGS | {"diff", "pct_change", "rolling"}
_RUNNING = set("cumsum cumprod cummax cummin expanding ewm ffill bfill interpolate".split())
# Beside NumPy's ufuncs, the calls whose value on a row depends on no other row.
_ROW_BY_ROW = set("I C exp10 where clip round isin between astype lower upper strip".split())
_ROW_BY_ROW |= MISSING_AWARE | {"cbind", "Surv"}
_WINDOWS = {"groupby", "rolling", "expanding", "ewm"}
# Calls whose later arguments are tables to look values up in, and have no value for each row.
_LOOKUPS = set("map isin replace interp cut digitize searchsorted C bs cr cc cs".split())
_OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.Div: "truediv", ast.Pow: "pow", ast.Eq: "eq"}
_OPERATORS |= {ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"}

Form = Literal["numbers", "exact", "native"]


@dataclass(eq=False)
class Outside:
    """The caller's own `values`, one for each row. They serve the first table only."""

    text: str
    values: Any


class Input(NamedTuple):
    """A column, or something computed on the whole table, in the form in which code takes it."""

    source: str | Program | Outside
    form: Form = "numbers"


class Sample(NamedTuple):
    """A few fitted rows of a program's inputs, and what the program gave there."""

    inputs: list[pd.Series]
    result: Variable


@dataclass(eq=False)
class Program:
    """`code` knows the inputs as _0, _1 and so on. It is empty for a plain column.

    A row that misses an input is dropped, unless that input is `optional`. `powers` gives the
    expression as a product of columns, or else as itself. `call` is the one that makes it see the
    whole table, if any, and `unsure` lists those that are not known to work row by row.
    """

    text: str
    powers: dict[str, int]
    inputs: list[Input]
    code: str = ""
    constants: dict[str, object] = field(default_factory=dict)
    optional: frozenset[str | Program | Outside] = frozenset()
    call: str = ""
    unsure: list[str] = field(default_factory=list)
    # What the first table taught it.
    is_fitted: bool = False
    summaries: dict[int, object] = field(default_factory=dict)
    sample: Sample | None = None

    @classmethod
    def of(
        cls,
        expression: Expression,
        columns: Collection[str],
        scope: Mapping[str, object],
        rows: int | None,
    ) -> Program:
        """`scope` has the caller's variables, and `rows` is the table's height if that is known."""
        text = expression.text
        if expression.is_column:
            if text not in columns:
                raise unknown_column(text, list(columns))
            return cls(text, {text: 1}, [Input(text)])
        program = _Compiler(text, syntax_tree(text), columns, scope, rows).program
        if not program.inputs:
            raise ValueError(f"{text} uses no column of the data")
        return program

    def parts(self) -> Iterator[Program]:
        """This program, and those within it."""
        yield self
        for source, _ in self.inputs:
            if isinstance(source, Program):
                yield from source.parts()

    def columns(self, lagged: bool = True) -> set[str]:
        """The columns that it uses; unless `lagged`, only those that it uses on the same row."""
        if not self.code:
            return {self.text}
        if self.call in LAGS and not lagged:
            return set()
        sources = [source for source, _ in self.inputs]
        inner = [source.columns(lagged) for source in sources if isinstance(source, Program)]
        return {source for source in sources if isinstance(source, str)}.union(*inner)

    def __getstate__(self) -> dict[str, object]:
        """A result must pickle even if its formula calls a function that does not."""
        constants = {name: value for name, value in self.constants.items() if _pickles(value)}
        return {**vars(self), "constants": constants}


def _pickles(value: object) -> bool:
    try:
        return bool(pickle.dumps(value))
    except (pickle.PicklingError, AttributeError, TypeError):
        return False


def _called(node: ast.AST) -> str:
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(_, name)):
            return name
    return ""


def _whole_table_call(node: ast.AST) -> str:
    """The call by which a node needs the whole table, as in lag(x) or x.rolling(3).mean()."""
    match node:
        case ast.Call(ast.Attribute(window)) if _called(window) in _WINDOWS - {"groupby"}:
            return _called(window)
    name = _called(node)
    return name if name in (MISSING_AWARE | NEARBY | _RUNNING) - _WINDOWS else ""


class _Compiler(ast.NodeTransformer):
    """Rewrites one expression's tree, and fills in its `program`."""

    def __init__(
        self,
        text: str,
        tree: ast.expr,
        columns: Collection[str],
        scope: Mapping[str, object],
        rows: int | None,
    ) -> None:
        self.root, self.columns, self.scope, self.rows = tree, columns, scope, rows
        powers = powers_in(tree, columns) or {text: 1}
        self.program = program = Program(text, powers, [], call=_whole_table_call(tree))
        self.subject = self._subject(tree) if program.call else None
        self.form: Form = "numbers"
        self.in_lookup, self.in_branch, self.n_summaries = False, False, 0
        self.outside_branches: set[object] = set()
        program.code = ast.unparse(self.visit(tree))
        sources = {source for source, _ in program.inputs}
        inner = [s for s in sources if isinstance(s, Program) and s.call in MISSING_AWARE]
        if program.call:
            program.optional = frozenset(sources)
        elif inner:
            # As in np.where(x.isna(), z, x), whose author has said what to do about gaps.
            handled = {source for part in inner for source, _ in part.inputs}
            program.optional = frozenset(sources & handled | sources - self.outside_branches)

    def visit(self, node: ast.AST) -> Any:
        if not isinstance(node, ast.expr) or isinstance(node, ast.Starred | ast.Slice):
            return self.generic_visit(node)
        if isinstance(node, ast.Constant):
            return node
        if (name := column_in(node, self.columns)) in self.columns:
            return self._input(str(name))
        if not self._uses_columns(node):
            return self._constant(node)
        if node is self.subject or (node is not self.root and _whole_table_call(node)):
            inner = _Compiler(code_of(node), node, self.columns, self.scope, self.rows)
            return self._input(inner.program)
        rewritten = self._rewritten(node)
        if node is self.root or not isinstance(node, ast.Call | ast.Attribute | ast.Subscript):
            return rewritten
        self.n_summaries += 1
        postponed = ast.Lambda(ast.arguments([], [], None, [], [], None, []), rewritten)
        return _call("_remembered", ast.Constant(self.n_summaries), postponed)

    def _rewritten(self, node: ast.expr) -> Any:
        match node:
            case ast.Call():
                return self._call(node)
            case ast.Attribute(value, "dt" | "str" | "cat"):
                node.value = self._visit_as(value, form="native")
                return node
            case ast.Attribute(_, "size" | "index" | "shape" | "iloc" | "loc" as attribute):
                self.program.unsure.append(attribute)
            case ast.Subscript(value, index):
                self.program.unsure.append("[]")
                return ast.Subscript(self._visit_as(value, in_lookup=True), self.visit(index))
            case ast.UnaryOp(ast.Invert(), operand):
                # Boolean columns are integers here, whose ~ would give -1 and -2.
                return ast.Compare(self.visit(operand), [ast.Eq()], [ast.Constant(0)])
            case ast.UnaryOp(ast.USub(), operand):
                return _call("_apply", ast.Constant("mul"), self.visit(operand), ast.Constant(-1))
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                name = ast.Constant(_OPERATORS[type(sign)])
                return _call("_apply", name, self.visit(left), self.visit(right))
            case ast.Compare(left, [sign], [right]) if type(sign) in _OPERATORS:
                name = ast.Constant(_OPERATORS[type(sign)])
                return _call("_apply", name, self._exactly(left), self._exactly(right))
        return self.generic_visit(node)

    def _call(self, node: ast.Call) -> ast.expr:
        name, function = _called(node), None
        is_method = isinstance(node.func, ast.Attribute) and self._uses_columns(node.func.value)
        if not is_method:
            function = self._function(node.func)
        if name not in _ROW_BY_ROW and not isinstance(function, np.ufunc):
            self.program.unsure.append(name)
        arguments = []
        for place, argument in enumerate(node.args, int(is_method)):
            before = self.in_lookup, self.in_branch
            self.in_lookup |= place > 0 and name in _LOOKUPS
            self.in_branch |= place > 0 and name == "where"
            arguments.append((self._exactly if name in ("C", "groupby") else self.visit)(argument))
            self.in_lookup, self.in_branch = before
        keywords = [
            ast.keyword(k.arg, self._visit_as(k.value, form="exact") if k.arg == "by"
                        else self._visit_as(k.value, in_lookup=name in _LOOKUPS))
            for k in node.keywords
        ]  # fmt: skip
        if not is_method:
            if is_stateful(function):
                keywords.append(ast.keyword(STATE_KEYWORD, self._named({})))
            return ast.Call(self._named(function), arguments, keywords)
        assert isinstance(node.func, ast.Attribute)
        if name in ("between", "isin", "clip"):
            values = (
                self.visit(node.func.value) if name == "clip" else self._exactly(node.func.value)
            )
            return ast.Call(ast.Name("_call"), [values, ast.Constant(name), *arguments], keywords)
        return ast.Call(ast.Attribute(self.visit(node.func.value), name), arguments, keywords)

    def _subject(self, call: ast.expr) -> ast.expr | None:
        """What a call works on: x in lag(x), in x.shift() and in x.groupby(g).shift()."""
        match call:
            case ast.Call(ast.Attribute(value)) if self._uses_columns(value):
                return self._subject(value) if _called(value) in _WINDOWS else value
            case ast.Call(_, [first, *_]):
                return first
        return None

    def _uses_columns(self, node: ast.expr) -> bool:
        return any(name in self.columns for name in columns_in(node, self.columns))

    def _visit_as(self, node: ast.expr, form: Form | None = None, in_lookup: bool = False) -> Any:
        before = self.form, self.in_lookup
        self.form, self.in_lookup = form or self.form, in_lookup or self.in_lookup
        visited = self.visit(node)
        self.form, self.in_lookup = before
        return visited

    def _exactly(self, node: ast.AST) -> Any:
        """A node whose values are only told apart, so that a column of integers need not round."""
        assert isinstance(node, ast.expr)
        is_plain = self.form == "numbers" and column_in(node, self.columns) is not None
        return self._visit_as(node, "exact" if is_plain else None)

    def _input(self, source: str | Program | Outside) -> ast.Name:
        inputs, wanted = self.program.inputs, Input(source, self.form)
        if wanted not in inputs:
            inputs.append(wanted)
        if not self.in_branch:
            self.outside_branches.add(source)
        return ast.Name(f"_{inputs.index(wanted)}")

    def _named(self, value: object) -> ast.Name:
        name = f"_constant{len(self.program.constants)}"
        self.program.constants[name] = value
        return ast.Name(name)

    def _constant(self, node: ast.expr) -> ast.Name:
        value = self._evaluated(node)
        is_vector = isinstance(value, np.ndarray | list) and np.shape(value) == (self.rows,)
        if (is_vector or isinstance(value, pd.Series)) and not self.in_lookup:
            return self._input(Outside(code_of(node), value))
        return self._named(value)

    def _function(self, node: ast.expr) -> object:
        if not isinstance(node, ast.Name):
            return self._evaluated(node)
        name = node.id
        if name == "s":
            raise ValueError(f"in {self.program.text}, s() must be a term by itself")
        for function in (FUNCTIONS.get(name), self.scope.get(name), getattr(builtins, name, None)):
            if callable(function):
                return function
        hints = {
            "factor": "use C()",
            "offset": "an offset must be a term by itself",
            "strata": "stratified Cox models are not supported, so put the factor in both models",
        }
        hint = f"use np.{name}" if hasattr(np, name) else "define or import it first"
        raise ValueError(f"there is no function {name!r}; {hints.get(name, hint)}")

    def _evaluated(self, node: ast.expr) -> object:
        """The value of some code that uses no column."""
        names: dict[str, object] = {"Q": self._variable}
        called = {call.func for call in ast.walk(node) if isinstance(call, ast.Call)}
        bound = {part.arg for part in ast.walk(node) if isinstance(part, ast.arg)}
        for part in ast.walk(node):
            if isinstance(part, ast.Name) and part.id not in (*names, *bound):
                names[part.id] = self._function(part) if part in called else self._variable(part.id)
        try:
            return eval(ast.unparse(node), names)
        except Exception as error:
            raise ValueError(f"cannot compute {self.program.text}: {error}") from error

    def _variable(self, name: str) -> object:
        spelt = unicodedata.normalize("NFKC", name)
        for source in (FUNCTIONS, self.scope, vars(builtins)):
            if spelt in source:
                return source[spelt]
        raise unknown_column(name, list(self.columns))


def _call(function: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(function), list(arguments), [])
