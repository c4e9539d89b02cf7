"""The terms that a formula's bars become, once the rows are known."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from lindley.design import INTERCEPT, RandomTerm, Term, lower_powers
from lindley.inputs.expressions import Evaluated
from lindley.inputs.formula import Formula
from lindley.inputs.groupings import GroupLevels, require_distinct
from lindley.inputs.layout import Layout


def random_terms(formulas: Sequence[Formula], layout: Layout, rows: Evaluated) -> list[list[Term]]:
    """Each formula's random terms. Those that formulas have in common are one and the same.

    The layout's models are the formulas', and then those of each bar's slopes. It is told of the
    groupings here, so that it can find the levels of new rows.
    """
    slope_models = iter(layout.models[len(formulas) :])
    made: dict[object, Term] = {}
    found: list[list[Term]] = []
    for formula in formulas:
        found.append([])
        for bar, slopes in zip(formula.bars, slope_models):
            key = frozenset(bar.group)
            if key not in layout.groupings:
                layout.groupings[key] = GroupLevels.of(bar.group, rows)
            for term in _terms(layout.groupings[key], slopes, bar.is_correlated):
                identity = key, frozenset(term.slopes), frozenset(term.margins)
                found[-1].append(made.setdefault(identity, Term(term.name, range(0), random=term)))
        own = (term.random for term in found[-1] if term.random is not None)
        require_distinct({term.group: term.groups for term in own if INTERCEPT in term.slopes})
    return found


def _terms(
    levels: GroupLevels, slopes: Sequence[Term], is_correlated: bool
) -> Iterator[RandomTerm]:
    """After ||, each term is apart from its margins, and so does not depend on their coding."""
    grouping = levels.name, levels.groups, levels.labels
    if is_correlated:
        ordered = sorted(slopes, key=lambda term: (term != INTERCEPT, len(term.powers), term.name))
        yield RandomTerm(*grouping, tuple(ordered), (), True)
        return
    for slope in slopes:
        lower = [frozenset(), *lower_powers(slope.powers)] if slope != INTERCEPT else []
        yield RandomTerm(
            *grouping, (slope,), tuple(term for term in slopes if term.powers in lower)
        )
