"""Random slopes that the data favour and a formula lacks.

If an effect differs between groups, and the model says that it does not, its rows count as
independent evidence when they are not. So each tested term is tried as a slope of each grouping.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from lindley.design import INTERCEPT, Model, RandomTerm, Term, lower_powers
from lindley.marginal.g_prior import GPriorMarginal
from lindley.marginal.mixed.marginal import MixedMarginal
from lindley.marginal.mixed.slopes import ROUGH, can_be_seen, log_bf_of_slope
from lindley.marginal.mixed.sums import TooLarge


def forgotten_slopes(
    marginal: MixedMarginal, full: Model, tested: Sequence[Term]
) -> tuple[list[RandomTerm], tuple[str, ...]]:
    """The slopes to add for some terms, and a caution for each that was too large to try."""
    columns, added, cautions = marginal.columns, [], []
    candidates = list(_candidates(marginal, full, tested))
    if not candidates:
        return [], ()
    fit = GPriorMarginal(marginal.design, full, marginal.prior).least_squares(full)
    without = columns.problem(full, fit).likelihood
    found = without.integrate(tolerance=ROUGH)
    for slope in candidates:
        try:
            wider = columns.problem(with_slopes(full, [slope]), fit).likelihood
            if log_bf_of_slope(wider, without, found, slope.name) > 0:
                added.append(slope)
        except TooLarge:
            cautions.append(
                f"{slope.group} has too many levels for a slope of {slope.slopes[0].name} to be "
                "tried. If that effect differs between them the evidence is overstated; try the "
                "slope on a sample of the levels."
            )
    return added, tuple(cautions)


def with_slopes(model: Model, slopes: Sequence[RandomTerm]) -> Model:
    terms = [Term(slope.name, range(0), random=slope) for slope in slopes]
    return Model([*model.terms, *terms], model.text)


def _candidates(marginal: MixedMarginal, full: Model, tested: Sequence[Term]) -> Iterator[RandomTerm]:
    columns = marginal.columns
    linear = [term for term in full.terms if term.columns and term != INTERCEPT]
    random = [columns.slopes(term)[:2] for term in full.random]
    for grouping in {term.group: term for term in full.random}.values():
        sloped = {s.powers for own in full.random if own.group == grouping.group for s in own.slopes}
        unsloped = [term for term in tested if term in linear and term.powers not in sloped]
        # In time:arm, where each group has one arm, the slope that can differ is that of time.
        names = {name for term in unsloped for name, _ in term.powers}
        between = {
            name
            for term in linear
            for name, _ in term.powers
            if len(term.powers) == 1 and name in names
            if columns.rank_within(grouping, list(term.columns)) == grouping.groups.n_levels
        }
        slopes = {}
        for term in unsloped:
            within = frozenset(item for item in term.powers if item[0] not in between)
            if within and within not in sloped:
                slopes[within] = [own for own in linear if own.powers == within] or [term]
        for powers, (term, *_) in slopes.items():
            margins = [INTERCEPT, *(own for own in linear if own.powers in lower_powers(powers))]
            slope = grouping.with_terms((term,), tuple(margins))
            if can_be_seen(random, [columns.slopes(slope)[:2]]):
                yield slope
