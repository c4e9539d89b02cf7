"""Users' names and lists of them, as they appear in messages."""

from __future__ import annotations

import difflib
import re
import unicodedata
from collections.abc import Sequence
from typing import cast

# Control characters, and the marks that reverse the direction of the text after them.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_LAST_STOP = re.compile(r"[.,;](?=\0|\Z)")
# Aa, AaBb and A/a, in which the case is the meaning.
_GENOTYPE = re.compile(r"(?:([a-z])/?\1)+", re.IGNORECASE)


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


def lookalikes(levels: Sequence[object]) -> tuple[str, str] | None:
    """Two labels that differ only in case, spaces, a last stop or the encoding of a letter."""
    if len(levels) < 2 or set(map(type, levels)) != {str}:
        return None
    labels = cast("Sequence[str]", levels)
    # As one text, since there may be a million of them.
    folded = "".join(unicodedata.normalize("NFKC", "\0".join(labels)).casefold().split())
    keys = _LAST_STOP.sub("", folded).split("\0")
    if len(set(keys)) == len(keys) or len(keys) != len(labels):
        return None
    spellings: dict[str, list[str]] = {}
    for key, label in zip(keys, labels):
        spellings.setdefault(key, []).append(label)
    for own in spellings.values():
        if len(own) > 1 and not _are_genotypes(own):
            # Among genotypes, the slip is the one that is not, and its twin has the same case.
            slip = next((label for label in own[1:] if not _GENOTYPE.fullmatch(label)), own[1])
            others = [label for label in own if label != slip]
            return next((label for label in others if label in slip), others[0]), slip
    return None


def _are_genotypes(labels: list[str]) -> bool:
    """MM and mm alone are likelier a slip, so one of them must have both cases."""
    has_both = any(not label.isupper() and not label.islower() for label in labels)
    return has_both and all(map(_GENOTYPE.fullmatch, labels))


def spelled_twice(name: str, first: str, second: str) -> str:
    return (
        f"{name} has both {first!r} and {second!r}, which count as two levels. If they are one, "
        "spell them alike."
    )


def words_in(name: str) -> list[str]:
    """The words of a name such as subjectID or birth_year, in lower case."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
