"""What the command line says about its file, and which columns it uses."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from lindley.inputs.formula import has_dot

_NAME = r"\s*(`[^`]*`|[\w.]+)\s*"
_REMOVED = re.compile(rf"(-({_NAME}|\s*\({_NAME}(\+{_NAME})*\)\s*))+$")


class Reading(NamedTuple):
    """The options of the same names. `formulas` has a line for everything that names columns.

    `is_experiment` says that a column which could be a factor or a number is a factor.
    """

    formulas: str
    is_experiment: bool = False
    encoding: str = "utf-8-sig"
    skip: int | None = None
    decimal: str | None = None
    dates: str | None = None
    missing: Sequence[str] = ()
    sheet: str | None = None
    codes: bool = False
    as_is: bool = False

    def names(self, column: str) -> bool:
        return column in self.formulas and bool(re.search(_mention(column), self.formulas))

    def names_in_any_case(self, column: str) -> bool:
        folded, formulas = column.casefold(), self.formulas.casefold()
        return folded in formulas and bool(re.search(_mention(folded), formulas))

    def functions_of(self, column: str) -> set[str]:
        """Those that compute with a column. To group by it or compare it with text is as C."""
        mention = _mention(column)
        before, after = r"""(\bby\s*=|['"]\s*[=!]=)""", r"""([=!]=\s*['"]|\.str\b|\.isin\b)"""
        if re.search(rf"{before}\s*({mention})|({mention})\s*{after}", self.formulas):
            return {"C"}
        return set(re.findall(rf"(\w+)\([^()]*?(?:{mention})", self.formulas)) - {"Q", "lag"}

    def uses(self, column: str) -> bool:
        return bool(column) and any(_uses(own, column) for own in self.formulas.split("\n"))

    def is_outcome(self, column: str) -> bool:
        return bool(re.match(rf"\s*({_mention(column)})\s*~", self.formulas))

    def only_labels(self, column: str) -> bool:
        """Whether a column stands nowhere but in C(), or after a random term's bar."""
        if not self.names(column):
            return False
        mention = _mention(column)
        as_label = rf"(\bC\(\s*|\|[^()|]*?)({mention})(?=\s*[,):/])"
        rest, count = re.subn(as_label, r"\1", self.formulas)
        return count > 0 and not re.search(mention, rest)


def _uses(formula: str, column: str) -> bool:
    if column not in formula:
        return has_dot(formula)
    # A formula may end by taking columns out, as in y ~ . - a - b or y ~ . - (a + b).
    mention, rest = _mention(column), _REMOVED.sub("", formula)
    is_removed = re.search(mention, formula[len(rest) :])
    return bool(re.search(mention, rest)) or (not is_removed and has_dot(formula))


def _mention(column: str) -> str:
    """The pattern of a column's name in a formula. A number there is not a name."""
    quoted = re.escape(f"`{column}`")
    if not re.search(r"[^\W\d]", column):
        return quoted
    return rf"{quoted}|(?<![\w`]){re.escape(column)}(?![\w`])"
