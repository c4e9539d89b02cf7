"""What the command line says about its file, and which columns it uses."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from lindley.inputs.formula import has_dot


class Reading(NamedTuple):
    """The options of the same names. `formulas` is the text of everything that names a column."""

    formulas: str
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

    def uses(self, column: str) -> bool:
        return bool(column) and (self.names(column) or has_dot(self.formulas))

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


def _mention(column: str) -> str:
    """The pattern of a column's name in a formula. A number there is not a name."""
    quoted = re.escape(f"`{column}`")
    if not re.search(r"[^\W\d]", column):
        return quoted
    return rf"{quoted}|(?<![\w`]){re.escape(column)}(?![\w`])"
