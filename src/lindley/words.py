"""Users' names and lists of them, as they appear in messages."""

from __future__ import annotations

import difflib
import re
from collections.abc import Sequence

# Control characters, and the marks that reverse the direction of the text after them.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Text with the characters that a terminal would obey written out, as in \\x1b."""
    return _UNPRINTABLE.sub(lambda found: repr(found[0])[1:-1], text)


def shortened(items: Sequence[object], most: int = 8) -> str:
    """A list in words, cut short if it is long."""
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + more


def nearest(name: str, names: Sequence[str]) -> str | None:
    """The one of `names` that a mistyped name most likely meant."""
    folded = {other.casefold(): other for other in names}
    near = difflib.get_close_matches(name.casefold(), folded, 1)
    near = near or [other for other in folded if name.casefold() in re.split(r"\W+", other)]
    return folded[near[0]] if near else None


def words_in(name: str) -> list[str]:
    """The words of a name such as subjectID or birth_year, in lower case."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
