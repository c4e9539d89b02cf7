"""Formulas, parsed by formulaic, with the forms that silently mean something else refused."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import formulaic
from formulaic.errors import FormulaicError
from formulaic.parser.algos.tokenize import tokenize


class Expression(NamedTuple):
    """A column's name, or Python code that computes a variable from columns."""

    text: str
    is_column: bool


class Smooth(NamedTuple):
    """A term s(...): its inputs, and the code of its domain if it has one."""

    inputs: tuple[Expression, ...]
    domain: str | None = None

    @property
    def name(self) -> str:
        return f"s({', '.join(part.text for part in self.inputs)})"


Term = tuple[Expression, ...]


class Formula(NamedTuple):
    """A model. The lines that its smooth terms hold are among its `terms`."""

    text: str
    outcome: Expression
    intercept: bool
    terms: tuple[Term, ...]
    smooths: tuple[Smooth, ...]


def term_name(term: Term) -> str:
    return ":".join(part.text for part in term)


def has_dot(text: str) -> bool:
    """Whether a formula has the dot that stands for all other columns."""
    return bool(re.search(r"(?<![\w.])\.(?![\w.])", text))


def multiplies(code: str) -> bool:
    """Whether some code seems to take a power, or a product of more than a variable and numbers."""
    product = r"([^\W\d]\w*|[)`])\s*\*\s*([^\W\d]|[(`])"
    return bool(re.search(rf"\*\*|\b(power|square|poly)\(|{product}", code))


def plain_names(text: str) -> list[str]:
    """The columns that a formula names outside any code, even those that it takes away."""
    names = (token.token for token in tokenize(text) if token.kind and token.kind.value == "name")
    return [name for name in names if name != "."]


def parse(text: Any, role: str, columns: Sequence[str], weights: Any = None) -> Formula:
    """Parse a formula, in which a dot stands for every column but the outcome and the weights."""
    if not isinstance(text, str):
        raise TypeError(f"{role} must be a formula such as 'y ~ x', not {type(text).__name__}")
    available: tuple[str, ...] = ()
    if has_dot(text):
        available = tuple(c for c in columns if not (isinstance(weights, str) and c == weights))
    try:
        return _parse(text, available)
    except (FormulaicError, SyntaxError) as error:
        reason = re.sub(r"\x1b\[[\d;]*m", "", str(error).splitlines()[0])
        raise ValueError(
            f"cannot read the formula {text!r}: {reason} (put `backticks` around a column name "
            "that has spaces or symbols)"
        ) from None


def syntax_tree(code: str) -> ast.expr:
    """Parse an expression, with each backticked name as the call Q("name")."""
    quoted = re.sub(
        r"""("[^"]*"|'[^']*')|`([^`]*)`""", lambda found: found[1] or f"Q({found[2]!r})", code
    )
    return ast.parse(quoted.strip(), mode="eval").body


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


@lru_cache(maxsize=64)
def _parse(text: str, available: tuple[str, ...]) -> Formula:
    _check_tokens(text)
    # Left alone, (a + b)^2 would put a:b before b.
    ordering: Any = "degree" if any(t.token in ("^", "**") for t in tokenize(text)) else "none"
    parsed: Any = formulaic.Formula(
        text, _ordering=ordering, _context={"__formulaic_variables_available__": list(available)}
    )
    if len(parsed.lhs) != 1:
        raise ValueError(f"the formula {text!r} must have one outcome to the left of ~")
    intercept, smooths = False, {}
    terms: dict[frozenset[Expression], Term] = {}
    for term in parsed.rhs:
        if term.degree == 0:
            intercept = True
            continue
        parts = tuple(map(_expression, term.factors))
        found = [smooth for smooth in map(_smooth, parts) if smooth]
        if found and len(parts) > 1:
            raise ValueError(
                f"{term_name(parts)} is not supported: a smooth term cannot be in an "
                "interaction. Fit each group by itself, or use a surface s(a, b)"
            )
        smooths.update(dict.fromkeys(found))
        for line in [(part,) for part in found[0].inputs] if found else [parts]:
            terms.setdefault(frozenset(line), line)
    outcome = _expression(parsed.lhs[0].factors[0])
    return Formula(" ".join(text.split()), outcome, intercept, (*terms.values(),), (*smooths,))


def _expression(factor: Any) -> Expression:
    if factor.eval_method.value == "literal":
        raise ValueError(f"{factor.expr} is not a column; to multiply by a number, use I(2 * x)")
    if factor.eval_method.value == "lookup":
        return Expression(factor.expr, True)
    return _from_tree(syntax_tree(factor.expr))


def _from_tree(tree: ast.expr) -> Expression:
    if name := column_in(tree):
        return Expression(name, True)
    text = re.sub(r"""\bQ\((['"])([^`]*?)\1\)""", r"`\2`", ast.unparse(tree))
    if any(isinstance(node, ast.BitXor) for node in ast.walk(tree)):
        raise ValueError(f"in {text}, ^ is not a power; write {text.replace(' ^ ', '**')}")
    return Expression(text, False)


def _smooth(part: Expression) -> Smooth | None:
    if part.is_column:
        return None
    match syntax_tree(part.text):
        case ast.Call(ast.Name("s"), inputs, keywords):
            if not inputs or any(keyword.arg != "domain" for keyword in keywords):
                raise ValueError(
                    f"cannot read {part.text}: write s(x), s(a, b) or s(x, domain=(low, high)), "
                    "and set the rest with smooth=SeriesPrior(...)"
                )
            domain = ast.unparse(keywords[0].value) if keywords else None
            return Smooth(tuple(dict.fromkeys(map(_from_tree, inputs))), domain)
    return None


def _check_tokens(text: str) -> None:
    tokens = [(token.token, token.kind and token.kind.value) for token in tokenize(text)]
    operators = [(at, word) for at, (word, kind) in enumerate(tokens) if kind == "operator"]
    if sum(word.count("~") for _, word in operators) != 1 or tokens[0][0].startswith("~"):
        raise ValueError(f"the formula {text!r} must have the form 'outcome ~ terms'")
    if not operators[0][1].startswith("~"):
        left = text.split("~")[0].strip()
        raise ValueError(
            f"the outcome {left} has an operator, which a formula does not read as arithmetic; "
            f"write I({left.replace('^', '**')}) ~ ..."
        )
    for at, word in operators:
        if "|" in word:
            raise ValueError(
                f"{text!r} has a |, but random effects are not supported; use C(group)"
            )
        if word in ("^", "**") and (single := _lone_operand(tokens[:at])):
            power = tokens[at + 1][0] if at + 1 < len(tokens) else "2"
            raise ValueError(
                f"in a formula {single}{word}{power} means just {single}; "
                f"write I({single}**{power}) for the power"
            )


def _lone_operand(tokens: list[tuple[str, Any]]) -> str | None:
    """What stands before an operator, if that is one variable and not a sum of terms."""
    depth, start = 0, len(tokens) - 1
    for start in reversed(range(len(tokens))):
        depth += {(")", "context"): 1, ("(", "context"): -1}.get(tokens[start], 0)
        if depth == 0:
            break
    words = [word for word, kind in tokens[start:] if kind != "context"]
    names = [word for word, kind in tokens[start:] if kind in ("name", "python") and word != "."]
    if len(names) != 1 or "." in words:
        return None
    return names[0] if len(words) == 1 else f"({' '.join(words)})"
