"""The wording that reports share."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from lindley.display.summary import bayes_factor, strength
from lindley.priors import BIC, GPrior, HyperG, HyperGN, Intrinsic, Prior, Robust, ZellnerSiow
from lindley.words import printable

# A sentence lists no more items than this.
MOST_LISTED = 8


class Estimate(NamedTuple):
    """A value, and the ends of its interval."""

    value: float
    lower: float
    upper: float

    def rounded(self, width: float | None = None) -> list[str]:
        """All three to the place at which a `width`, by default their own, has 2 or 3 digits."""
        width, size = width or self.upper - self.lower, max(map(abs, self))
        if not 1e-12 * size < width < math.inf:
            return [f"{own:.4g}" for own in self]
        places = 2 - math.floor(math.log10(2 * width))
        # The interval of a ratio or an SD can span orders of magnitude.
        if self.lower > 0 and self.upper > 30 * self.value:
            return [f"{own:.3g}" for own in self]
        if not 1e-5 < size < 1e9:
            digits = max(places + math.floor(math.log10(size)), 1)
            return [f"{own:.{digits}e}" if own else "0" for own in self]
        grouping = "," if size >= 1e4 else ""
        return [f"{round(own, max(places, 0)):z{grouping}.{max(places, 0)}f}" for own in self]

    def in_brackets(self, width: float | None = None) -> str:
        return "{} [{}, {}]".format(*self.rounded(width))

    def in_words(self, kind: str = "credible", level: float = 0.95) -> str:
        value, lower, upper = self.rounded()
        return f"{value} ({100 * level:g}% {kind} interval {lower} to {upper})"


def paragraph(*sentences: str) -> str:
    return printable(" ".join(filter(None, sentences)))


def plain(text: str) -> str:
    """Names without the notation of formulas: C(dose)[T.2] becomes dose (2)."""
    text = re.sub(r"\bC\((?:([\w.]+)|`([^`]+)`)\)", r"\1\2", text)
    return re.sub(r"\[T\.(.*?)\](?!\])", r" (\1)", text)


def plain_paragraph(*sentences: str) -> str:
    """One that quotes no formula."""
    return plain(paragraph(*sentences))


def listed(items: Sequence[str], total: int | None = None) -> str:
    """As in "a, b and c". There are `total` of them, of which the rest are only counted."""
    rest = (len(items) if total is None else total) - len(items)
    items = [*items, f"{rest:,} more"] if rest else items
    if len(items) < 3:
        return " and ".join(items)
    if any(", " in item or " and " in item for item in items):
        return f"{'; '.join(items[:-1])}; and {items[-1]}"
    return f"{', '.join(items[:-1])} and {items[-1]}"


def some_of(names: Sequence[object], most: int = 2 * MOST_LISTED) -> str:
    return listed([str(name) for name in names[:most]], len(names))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def sample_size(n: int, n_dropped: int) -> str:
    dropped = f", after dropping {counted(n_dropped, 'incomplete row')}" if n_dropped else ""
    return f"n = {n:,}{dropped}"


def amount(log_bf: float) -> str:
    return f"{strength(log_bf)} evidence"


def factor(log_bf: float, names: tuple[str, str] = ("BF10", "BF01")) -> str:
    """A Bayes factor, turned so that it is at least 1. `names` are for and against."""
    return f"{names[int(log_bf < 0)]} = {ratio(abs(log_bf))}"


def ratio(log_value: float) -> str:
    """exp(log_value), as a journal would print it."""
    mantissa, _, exponent = bayes_factor(log_value).partition("e")
    return f"{mantissa} × 10^{int(exponent)}" if exponent else mantissa.replace("inf", "infinity")


def probability(value: float) -> str:
    """One that is never rounded to certainty."""
    if not 0.001 <= value <= 0.999:
        return "> 0.999" if value > 0.5 else "< 0.001"
    return f"{value:.2f}" if 0.01 <= value <= 0.99 else f"{value:.3f}"


def verdict(log_bf10: float, full: str, null: str, error: float = 0.0) -> str:
    """What some data give, as the object of that verb."""
    if not log_bf10:
        return f"no evidence either way between {full} and {null} (BF10 = 1)"
    winner, loser = (full, null) if log_bf10 > 0 else (null, full)
    log = f", natural log of BF10 = {log_bf10:.2f}" if math.isfinite(log_bf10) else ""
    log += f" ± {error:.2f}" if error >= 0.01 else ""
    sides = f"for {winner} over {loser}"
    if winner.startswith("the same "):
        # It is named by the other model, and so cannot come first.
        sides = f"against {loser}, and for {winner}"
    sides = sides.replace("the same without", "the same model without")
    return f"{amount(log_bf10)} {sides} ({factor(log_bf10)}{log})"


def estimates(noun: str, names: Sequence[str], values: Sequence[Estimate], total: int) -> str:
    """A sentence on the posterior means of the first few of a `total` of quantities."""
    if total == 1:
        return f"The posterior mean of the {noun} of {names[0]} was {values[0].in_words()}."
    means = bracketed(names, values, total)
    return f"The posterior means of the {noun}s, with 95% credible intervals, were {means}."


def bracketed(
    names: Sequence[object],
    values: Sequence[Estimate],
    total: int | None = None,
    width: float | None = None,
) -> str:
    """As in "1.0 [0.5, 1.5] for a and 2.0 [1.2, 2.8] for b". A `width` rounds them all alike."""
    return listed(
        [f"{own.in_brackets(width)} for {name}" for name, own in zip(names, values)], total
    )


def coefficient_prior(prior: Prior, count: int) -> str:
    """A clause on the prior of so many tested coefficients."""
    return f"the tested coefficient{'' if count == 1 else 's'} had {prior_name(prior)}"


def prior_name(prior: Prior) -> str:
    """A prior on g, as the literature knows it."""
    if isinstance(prior, Intrinsic):
        return "the intrinsic prior"
    if isinstance(prior, ZellnerSiow):
        return f"the Zellner–Siow (Cauchy) prior with scale {prior.scale:.3g}"
    if isinstance(prior, GPrior):
        if callable(prior.g):
            return "Zellner's g-prior with g a function of n"
        return f"Zellner's g-prior with g = {'n' if prior.g is None else f'{prior.g:g}'}"
    if isinstance(prior, HyperG | HyperGN):
        return f"the hyper-g{'/n' if isinstance(prior, HyperGN) else ''} prior with a = {prior.a:g}"
    if isinstance(prior, Robust):
        return "the robust mixture of g-priors"
    if isinstance(prior, BIC):
        return "the prior implied by the BIC approximation"
    return f"the prior {prior}"
