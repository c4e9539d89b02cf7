"""Random terms in formulas: (1 + x | g), (1 + x || g) and (1 | a/b)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lindley.inputs.operators import Product, Token, expand


class Bar(NamedTuple):
    """The terms `slopes`, with () for the intercept, which vary over the levels of `group`."""

    slopes: tuple[Product, ...]
    group: Product
    is_correlated: bool

    @property
    def key(self) -> object:
        """What it is, whatever the order of its terms and variables."""
        is_correlated = self.is_correlated or self.slopes == ((),)
        return frozenset(map(frozenset, self.slopes)), frozenset(self.group), is_correlated

    def holds(self, other: Bar) -> bool:
        """Whether the other is this term, or some of its slopes without the intercept."""
        if frozenset(self.group) != frozenset(other.group):
            return False
        left = self.without([other]).slopes
        return len(left) == len(self.slopes) - len(other.slopes) and not (
            left and () in other.slopes
        )

    def without(self, others: Sequence[Bar]) -> Bar:
        """This term less the slopes that some others have for the same grouping."""
        same = (other for other in others if frozenset(other.group) == frozenset(self.group))
        taken = {frozenset(slope) for other in same for slope in other.slopes}
        return self._replace(slopes=tuple(s for s in self.slopes if frozenset(s) not in taken))

    @property
    def group_name(self) -> str:
        return _name(self.group)

    @property
    def name(self) -> str:
        terms = ["1" if () in self.slopes else "0", *map(_name, filter(None, self.slopes))]
        bar = "|" if self.is_correlated or self.slopes == ((),) else "||"
        return f"({' + '.join(terms)} {bar} {self.group_name})"


def take_bars(tokens: Sequence[Token]) -> tuple[list[Token], list[Bar]]:
    """The right side of a formula without its random terms, and those terms."""
    if all(token.text != "|" for token in tokens):
        return list(tokens), []
    fixed: list[Token] = []
    bars: dict[object, Bar] = {}
    for sign, *piece in _summands(tokens):
        words = [token.text for token in piece]
        if "|" not in words:
            fixed += [sign, *piece] if piece or sign.text == "-" else []
            continue
        if sign.text == "-" or not _is_bracketed_bar(words):
            raise ValueError(
                f"cannot read {' '.join(words)}: a random term is added to the formula in brackets "
                "of its own, as in y ~ x + (1 + x | group)"
            )
        at, count = words.index("|"), words.count("|")
        slopes = tuple(expand(piece[1:at], ()).values())
        groups = [group for group in expand(piece[at + count : -1], ()).values() if group]
        if not slopes or not groups:
            raise ValueError(f"{' '.join(words)} needs a term before the bar, and a group after it")
        if any(part.text.startswith("s(") for slope in slopes for part in slope):
            raise ValueError(f"{' '.join(words)} is not supported: a smooth cannot be a slope")
        for bar in (Bar(slopes, group, count == 1) for group in groups):
            bars.setdefault(bar.key, bar)
    _refuse_repeats(list(bars.values()))
    return fixed or [Token("1")], list(bars.values())


def _summands(tokens: Sequence[Token]) -> list[list[Token]]:
    """The parts between the signs that are outside all brackets, each after its own sign."""
    parts, depth = [[Token("+")]], 0
    for token in tokens:
        depth += (token.text in ("(", "[")) - (token.text in (")", "]"))
        if depth == 0 and token.text in ("+", "-"):
            parts.append([])
        parts[-1].append(token)
    return parts


def _is_bracketed_bar(words: Sequence[str]) -> bool:
    depths = [words[:at].count("(") - words[:at].count(")") for at in range(1, len(words) + 1)]
    bars = [at for at, word in enumerate(words) if word == "|"]
    is_whole = words[0] == "(" and depths[-1] == 0 and 0 not in depths[:-1]
    return is_whole and depths[bars[0]] == 1 and bars[-1] - bars[0] <= 1


def _refuse_repeats(bars: Sequence[Bar]) -> None:
    seen: dict[tuple[object, object], Bar] = {}
    for bar in bars:
        for slope in bar.slopes:
            first = seen.setdefault((frozenset(slope), frozenset(bar.group)), bar)
            if first is not bar:
                raise ValueError(
                    f"{first.name} and {bar.name} both have {_name(slope) or 'the intercept'}; "
                    "join them in one term, or write 0 + in one to leave out its intercept"
                )


def _name(product: Product) -> str:
    return ":".join(part.text for part in product)
