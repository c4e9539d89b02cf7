"""The Python code within a formula, as a syntax tree in which any column can be named."""

from __future__ import annotations

import ast
import keyword
import re
import unicodedata
from collections.abc import Collection, Iterator
from typing import NamedTuple

STRING = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_EXPRESSION_WORDS = set("and or not if else in is for lambda None True False".split())


class Expression(NamedTuple):
    """A column's name, or Python code that computes a variable from columns."""

    text: str
    is_column: bool

    @classmethod
    def of(cls, tree: ast.expr) -> Expression:
        """The expression that a tree stands for, spelt in one way however it was written."""
        if name := column_in(tree):
            return cls(name, True)
        text = code_of(tree)
        if any(isinstance(node, ast.BitXor) for node in ast.walk(tree)):
            raise ValueError(f"in {text}, ^ is not a power; write {text.replace(' ^ ', '**')}")
        return cls(text, False)


def syntax_tree(code: str) -> ast.expr:
    """Parse some code. A name that Python would refuse or respell becomes the call Q("name")."""

    def quoted(found: re.Match[str]) -> str:
        backticked, word = found["backticked"], found["word"]
        if backticked is not None:
            return f"Q({backticked!r})"
        is_reserved = keyword.iskeyword(word) and word not in _EXPRESSION_WORDS
        if word and (is_reserved or not unicodedata.is_normalized("NFKC", word)):
            return f"Q({word!r})"
        return found[0]

    pattern = rf"{STRING}|`(?P<backticked>[^`]*)`|(?P<word>[^\W\d][\w.]*(?![\w(]))"
    return ast.parse(re.sub(pattern, quoted, code).strip(), mode="eval").body


def code_of(tree: ast.expr) -> str:
    """The inverse of `syntax_tree`."""

    class Unquoter(ast.NodeTransformer):
        def visit_Call(self, node: ast.Call) -> ast.AST:
            name = column_in(node)
            if name is None:
                return self.generic_visit(node)
            is_plain = name.isidentifier() and name not in _EXPRESSION_WORDS
            return ast.Name(name if is_plain else f"`{name}`")

    return ast.unparse(Unquoter().visit(ast.parse(ast.unparse(tree), mode="eval")))


def column_in(node: ast.AST, columns: Collection[str] | None = None) -> str | None:
    """The column that a node names, if any. Without `columns`, any name may be one."""
    match node:
        case ast.Call(ast.Name("Q"), [ast.Constant(str(name))]):
            return name
        case ast.Name() | ast.Attribute():
            name = ast.unparse(node)
            known = re.fullmatch(r"[\w.]+", name) if columns is None else name in columns
            return name if known else None
    return None


def columns_in(node: ast.AST, columns: Collection[str]) -> Iterator[str]:
    """Every column that a tree names. What is called is a function, even if a column is too."""
    if name := column_in(node, columns):
        yield name
        return
    for child in ast.iter_child_nodes(node):
        if not (isinstance(node, ast.Call) and child is node.func and isinstance(child, ast.Name)):
            yield from columns_in(child, columns)


def powers_in(node: ast.expr, columns: Collection[str]) -> dict[str, int] | None:
    """The power of each column, if a tree is a product of powers of columns."""
    if name := column_in(node, columns):
        return {name: 1}
    match node:
        case ast.Call(ast.Name("I"), [inner], []):
            return powers_in(inner, columns)
        case ast.Call(ast.Attribute(ast.Name("np"), "square"), [base], []):
            return powers_in(ast.BinOp(base, ast.Mult(), base), columns)
        case ast.BinOp(base, ast.Pow(), ast.Constant(int() | float() as power)) | ast.Call(
            ast.Attribute(ast.Name("np"), "power"), [base, ast.Constant(int() | float() as power)]
        ) if power in range(1, 21):
            own = powers_in(base, columns)
            return own and {name: times * int(power) for name, times in own.items()}
        case ast.BinOp(left, ast.Mult(), right):
            a, b = powers_in(left, columns), powers_in(right, columns)
            return a and b and {name: a.get(name, 0) + b.get(name, 0) for name in {**a, **b}}
    return None


def multiplies(code: str) -> bool:
    """Whether some code seems to take a power, or a product of more than a variable and numbers."""
    product = r"([^\W\d]\w*|[)`])\s*\*\s*([^\W\d]|[(`])"
    return bool(re.search(rf"\*\*|\b(power|square|poly)\(|{product}", code))
