"""Formulas, with the forms that would silently mean something else refused."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from lindley.inputs.bars import Bar, take_bars
from lindley.inputs.code import Expression, columns_in, syntax_tree
from lindley.inputs.operators import Product, expand, tokens_of
from lindley.words import nearest, shortened


class Smooth(NamedTuple):
    """A term s(...): its inputs, the code of its domain, and the factor whose groups it is `by`."""

    inputs: tuple[Expression, ...]
    domain: str | None = None
    by: Expression | None = None

    @property
    def name(self) -> str:
        groups = f", by={self.by.text}" if self.by else ""
        return f"s({', '.join(part.text for part in self.inputs)}{groups})"

    @property
    def common(self) -> Smooth:
        """The curve that all groups share."""
        return self._replace(by=None)

    @property
    def lines(self) -> list[Product]:
        """The linear terms that it includes."""
        lines: list[Product] = [(part,) for part in self.inputs]
        if self.by is None:
            return lines
        return [*lines, (self.by,), *((part, self.by) for part in self.inputs)]


class Formula(NamedTuple):
    """A model. `written` are its terms, each a product of variables or a smooth.

    Its factors are coded as if it also had the terms `implied`. `named` has the columns that it
    names outside any code, even those that it takes away. Its random terms are the `bars`.
    """

    text: str
    outcome: Expression
    intercept: bool
    written: tuple[Product | Smooth, ...]
    named: tuple[str, ...] = ()
    implied: tuple[Product, ...] = ()
    bars: tuple[Bar, ...] = ()
    # What is written in offset(...), which has a coefficient of 1.
    offsets: tuple[Expression, ...] = ()

    @property
    def smooths(self) -> list[Smooth]:
        """Those that have a variance each. One that is by groups comes after its common curve."""
        written = [term for term in self.written if isinstance(term, Smooth)]
        return list(dict.fromkeys(own for term in written for own in (term.common, term)))

    @property
    def products(self) -> list[Product]:
        """The linear terms, with each smooth's lines in its place."""
        return list(_products(self.written))

    @property
    def slope_models(self) -> list[Formula]:
        """For each random term, the formula whose columns vary."""
        return [
            Formula("", self.outcome, () in bar.slopes, tuple(filter(None, bar.slopes)))
            for bar in self.bars
        ]

    def find_bars(self, texts: str | Iterable[str], argument: str) -> list[Bar]:
        """The random terms that an argument names: whole ones, or slopes with no intercept."""
        named = (
            parse(f"_ ~ {text}", argument, ()) for text in _texts(texts, argument) if "|" in text
        )
        found = [bar for formula in named for bar in formula.bars]
        for bar in found:
            if not any(own.holds(bar) for own in self.bars):
                raise ValueError(
                    f"{argument} has {bar.name}, which is not a term of the formula; its random "
                    f"terms are {shortened([own.name for own in self.bars]) or 'none'}"
                )
        return found

    def find(self, texts: str | Iterable[str], argument: str) -> list[Product | Smooth]:
        """The fixed terms that an argument names, in any spelling. The intercept is ()."""
        if not (texts := _texts(texts, argument)):
            return []
        own = {_key(term): term for term in (*self.written, *([()] if self.intercept else []))}
        by_name = {term_name(term): term for term in self.written}
        found: list[Product | Smooth] = []
        for text in texts:
            if text in by_name:
                found.append(by_name[text])
                continue
            named = parse(f"_ ~ 0 + {text}", argument, ())
            for term in (*named.written, *([()] if named.intercept else [])):
                if _key(term) not in own:
                    guess = nearest(term_name(term), list(by_name))
                    raise ValueError(
                        f"{argument} has {term_name(term)!r}, which is not a term of the formula; "
                        + (
                            f"did you mean {guess!r}?"
                            if guess
                            else f"its terms are {shortened([*by_name], 12)}"
                        )
                    )
                found.append(own[_key(term)])
        return found

    def with_only(self, terms: Iterable[Product | Smooth]) -> Formula:
        """The model of the random terms and some fixed ones, which may include the intercept."""
        wanted = set(terms)
        written = tuple(term for term in self.written if term in wanted)
        right = [*([] if () in wanted else ["0"]), *map(_as_typed, written)]
        right += [bar.name for bar in self.bars]
        right += [f"offset({_as_typed((own,))})" for own in self.offsets]
        text = f"{_as_typed((self.outcome,))} ~ {' + '.join(right) or '1'}"
        return Formula(
            text, self.outcome, () in wanted, written, bars=self.bars, offsets=self.offsets
        )


@lru_cache(maxsize=64)
def _products(written: tuple[Product | Smooth, ...]) -> tuple[Product, ...]:
    products: dict[frozenset[Expression], Product] = {}
    for term in written:
        for product in term.lines if isinstance(term, Smooth) else [term]:
            products.setdefault(frozenset(product), product)
    return tuple(products.values())


def _texts(given: str | Iterable[str], argument: str) -> list[str]:
    texts = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    for text in texts:
        if not isinstance(text, str):
            raise TypeError(f"{argument} must name terms of the formula, not {text!r}")
    return texts


def term_name(term: Product | Smooth) -> str:
    return term.name if isinstance(term, Smooth) else ":".join(part.text for part in term) or "1"


def has_dot(text: str) -> bool:
    """Whether a formula has the dot that stands for all other columns."""
    return bool(re.search(r"(?<![\w.])\.(?![\w.])", text))


def parse(text: object, role: str, columns: Sequence[str]) -> Formula:
    """Parse a formula, in which a dot stands for the `columns` that the outcome does not use."""
    if not isinstance(text, str):
        raise TypeError(f"{role} must be a formula such as 'y ~ x', not {type(text).__name__}")
    try:
        return _parse(text, tuple(columns) if has_dot(text) else ())
    except SyntaxError as error:
        raise ValueError(
            f"cannot read the formula {text!r}: {error.msg} (put `backticks` around a column name "
            "that has spaces or symbols)"
        ) from None


@lru_cache(maxsize=64)
def _parse(text: str, columns: tuple[str, ...]) -> Formula:
    tokens = list(tokens_of(text))
    words = [token.text for token in tokens]
    if words.count("~") != 1 or words[0] == "~":
        raise ValueError(f"the formula {text!r} must have the form 'outcome ~ terms'")
    left = [token for token in tokens[: words.index("~")] if token.text not in "()"]
    if any(token.text in ("+", "-", "*", "/", ":", "^", "**") for token in left):
        written = text.split("~")[0].strip()
        raise ValueError(
            f"the outcome {written} has an operator, which a formula does not read as arithmetic; "
            f"write I({written.replace('^', '**')}) ~ ..."
        )
    if len(left) != 1 or left[0].variable is None:
        raise SyntaxError("there must be one outcome to the left of ~")
    outcome = left[0].variable
    used = _columns_of(outcome, columns)
    right = tokens[words.index("~") + 1 :]
    fixed, bars = take_bars(right)
    used |= {part.text for bar in bars for part in bar.group}
    for offset in filter(None, (_offset((t.variable,)) for t in fixed if t.variable and columns)):
        used |= _columns_of(offset, columns)
    products = expand(fixed, [name for name in columns if name not in used])
    offsets = tuple(filter(None, map(_offset, products.values())))
    products = {key: product for key, product in products.items() if not _offset(product)}
    terms = {_key(term): term for term in map(_term, filter(None, products.values()))}
    named = tuple(t.variable.text for t in right if t.variable and t.variable.is_column)
    has_intercept, own = () in products.values(), tuple(terms.values())
    return Formula(
        " ".join(text.split()), outcome, has_intercept, own, named, (), tuple(bars), offsets
    )


def _columns_of(part: Expression, columns: Sequence[str]) -> set[str]:
    return {part.text} if part.is_column else set(columns_in(syntax_tree(part.text), set(columns)))


def _offset(product: Product) -> Expression | None:
    """What is in a term offset(...), if it is one."""
    if len(product) == 1 and not product[0].is_column and product[0].text.startswith("offset("):
        match syntax_tree(product[0].text):
            case ast.Call(ast.Name("offset"), [inner], []):
                return Expression.of(inner)
    return None


def _term(product: Product) -> Product | Smooth:
    """A product as it is, or the smooth that it spells."""
    if not any(part.text.startswith("s(") and not part.is_column for part in product):
        return product
    if len(product) > 1:
        raise ValueError(
            f"{term_name(product)} is not supported: a smooth term cannot be in an "
            "interaction. Write s(x, by=g) for a curve in each group, or s(a, b) for a surface"
        )
    match syntax_tree(product[0].text):
        case ast.Call(ast.Name("s"), [_, *_] as inputs, keywords):
            given = {keyword.arg: keyword.value for keyword in keywords}
            if given.keys() <= {"domain", "by"}:
                domain = ast.unparse(given["domain"]) if "domain" in given else None
                by = Expression.of(given["by"]) if "by" in given else None
                return Smooth(tuple(dict.fromkeys(map(Expression.of, inputs))), domain, by)
    raise ValueError(
        f"cannot read {product[0].text}: write s(x), s(a, b), s(x, by=g) or "
        "s(x, domain=(low, high)), and set the rest with smooth=SeriesPrior(...)"
    )


def _key(term: Product | Smooth) -> tuple[frozenset[Expression], bool, Expression | None]:
    """What a term is, whatever the order of its variables."""
    if isinstance(term, Smooth):
        return frozenset(term.inputs), True, term.by
    return frozenset(term), False, None


def _as_typed(term: Product | Smooth) -> str:
    if isinstance(term, Smooth):
        return term.name
    return ":".join(
        f"`{part.text}`" if part.is_column and not re.fullmatch(r"[^\W\d][\w.]*", part.text)
        else part.text
        for part in term
    )  # fmt: skip
