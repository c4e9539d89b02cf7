"""Wilkinson's notation: the terms that +, -, :, *, /, %in% and ^ make, in time linear in them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from lindley.inputs.code import STRING, Expression, syntax_tree

# A product of variables. The empty one is the intercept.
Product = tuple[Expression, ...]
# Products in order, each once however its variables are ordered.
Products = dict[frozenset[Expression], Product]

MOST_TERMS = 50_000
_PIECE = re.compile(rf"`[^`]*`|{STRING}|[\w.]+|%in%|\*\*|\S")
_INTERCEPT: Products = {frozenset(): ()}
_OPENERS, _CLOSERS = ("(", "[", "{"), (")", "]", "}")


class Token(NamedTuple):
    """An operator, a bracket, a number or the dot; or else a `variable`."""

    text: str
    variable: Expression | None = None


def tokens_of(text: str) -> Iterator[Token]:
    """Split a formula. A call such as np.log(x), or code in braces, is one variable."""
    at = 0
    while piece := _PIECE.search(text, at):
        word, at = piece[0], piece.end()
        is_name = bool(re.match(r"[\d.]*[^\W\d]", word))
        if word == "{" or (is_name and text.startswith(("(", "["), at)):
            at = _end_of_code(text, piece.start() if word == "{" else at)
            code = text[piece.end() : at - 1] if word == "{" else text[piece.start() : at]
            yield Token(text[piece.start() : at], Expression.of(syntax_tree(code)))
        elif len(word) > 1 and word.startswith("`"):
            yield Token(word, Expression(word[1:-1], True))
        else:
            yield Token(word, Expression(word, True) if is_name else None)


def _end_of_code(text: str, start: int) -> int:
    """Where the brackets that open at `start` close, with any calls that are chained to them."""
    depth = 0
    for piece in _PIECE.finditer(text, start):
        depth += (piece[0] in _OPENERS) - (piece[0] in _CLOSERS)
        if depth == 0 and not re.match(r"[(\[]|\.\w", text[piece.end() : piece.end() + 2]):
            return piece.end()
    raise SyntaxError("a bracket is not closed")


def expand(tokens: Sequence[Token], dot: Sequence[str]) -> Products:
    """The products on the right of a formula, in which a dot stands for the columns `dot`."""
    parser = _Parser(tokens, dot)
    products = parser.sum(dict(_INTERCEPT))
    if parser.next.text:
        raise SyntaxError(f"there is no operator before {parser.next.text}")
    if any(token.text in ("^", "**") for token in tokens):
        return dict(sorted(products.items(), key=lambda item: len(item[1])))
    return products


class _Parser:
    """One method for each level of precedence, from the loosest to the tightest."""

    def __init__(self, tokens: Sequence[Token], dot: Sequence[str]) -> None:
        self.tokens, self.at, self.dot = [*tokens, Token("")], 0, dot

    @property
    def next(self) -> Token:
        return self.tokens[self.at]

    def accept(self, *operators: str) -> str:
        """Pass the next token and return it, if it is one of these."""
        if self.next.text not in operators:
            return ""
        self.at += 1
        return self.tokens[self.at - 1].text

    def sum(self, total: Products) -> Products:
        while True:
            adds = True
            while sign := self.accept("+", "-"):
                adds ^= sign == "-"
            if self.accept("0"):
                adds, products = not adds, _INTERCEPT
            else:
                products = self.crossing()
            for key, product in products.items():
                if adds:
                    total.setdefault(key, product)
                else:
                    total.pop(key, None)
            if self.next.text not in ("+", "-"):
                return total

    def crossing(self) -> Products:
        left = self.interaction()
        while operator := self.accept("*", "/", "%in%"):
            right = self.interaction()
            if operator == "*":
                left = _unique([*left.values(), *right.values(), *_pairs(left, right).values()])
            else:
                outer, inner = (left, right) if operator == "/" else (right, left)
                whole = _unique([tuple(part for product in outer.values() for part in product)])
                left = _unique([*outer.values(), *_pairs(whole, inner).values()])
        return left

    def interaction(self) -> Products:
        left = self.power()
        while self.accept(":"):
            left = _pairs(left, self.power())
        return left

    def power(self) -> Products:
        start, base = self.at, self.operand()
        written = " ".join(token.text for token in self.tokens[start : self.at])
        if not (operator := self.accept("^", "**")):
            return base
        degree = self.next.text
        if written != "." and len({part for product in base for part in product}) == 1:
            raise ValueError(
                f"in a formula {written}{operator}{degree} means just {written}; "
                f"write I({written}**{degree or 2}) for the power"
            )
        if not degree.isdecimal() or int(degree) < 1:
            raise SyntaxError(f"{operator} must be followed by a whole number from 1 up")
        self.at += 1
        total, newest = base, base
        for _ in range(min(int(degree), len(base)) - 1):
            newest = {key: p for key, p in _pairs(newest, base).items() if key not in total}
            total = _unique([*total.values(), *newest.values()])
        return total

    def operand(self) -> Products:
        token = self.next
        if token.variable is not None:
            self.at += 1
            return {frozenset([token.variable]): (token.variable,)}
        if self.accept("1"):
            return _INTERCEPT
        if self.accept("."):
            return {frozenset([c]): (c,) for c in (Expression(name, True) for name in self.dot)}
        if self.accept("(", "["):
            inner = self.sum({})
            if not self.accept(")", "]"):
                raise SyntaxError(f"a bracket is not closed before {self.next.text or 'the end'}")
            return inner
        if re.match(r"[\d.]", token.text):
            raise ValueError(
                f"{token.text} is not a column; to multiply by a number, use I(2 * x), and for a "
                f"column of that name, write `{token.text}`"
            )
        raise SyntaxError(f"a term is missing before {token.text or 'the end'}")


def _pairs(left: Products, right: Products) -> Products:
    return _unique(a + b for a in left.values() for b in right.values())


def _unique(products: Iterable[Product]) -> Products:
    unique: Products = {}
    for product in products:
        key = frozenset(product)
        if key not in unique:
            unique[key] = product if len(key) == len(product) else tuple(dict.fromkeys(product))
            if len(unique) > MOST_TERMS:
                raise ValueError(
                    f"the formula's interactions make more than the limit of {MOST_TERMS:,} "
                    "terms; use a lower order, or fewer variables"
                )
    return unique
