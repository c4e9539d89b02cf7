"""Random slopes that the data favour and a formula lacks.

If an effect differs between groups, and the model says that it does not, its rows count as
independent evidence when they are not. So each tested term is tried as a slope of each grouping.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from lindley.design import INTERCEPT, Model, RandomTerm, lower_powers
from lindley.marginal.g_prior import GPriorMarginal
from lindley.marginal.interface import log_bf_between
from lindley.marginal.mixed.marginal import SHORTEST_SERIES, MixedMarginal
from lindley.marginal.mixed.slopes import SlopeTrials, can_be_seen
from lindley.marginal.mixed.sums import TooLarge
from lindley.noise.request import PLAIN, Noise
from lindley.words import shortened

# Intervals that ignored a slope with more evidence than this would cover too seldom.
_RULED_OUT = -math.log(4)


def with_forgotten_slopes(
    marginal: MixedMarginal, full: Model, null: Model
) -> tuple[Noise, MixedMarginal, tuple[str, ...]]:
    """The noise and the marginal to use, and a caution for each slope that was too large to try."""
    columns, log_bf, cautions = marginal.columns, {}, []
    candidates = list(_candidates(marginal, full, null))
    if not candidates:
        return PLAIN, marginal, ()
    # Every fixed column is flat here, so that a slope does not stand in for its own mean.
    fit = GPriorMarginal(marginal.design, full, marginal.prior).least_squares(full)
    without = columns.problem(full.random, full.smooths, fit, SHORTEST_SERIES)
    trials = SlopeTrials(without.likelihood)
    for slope in candidates:
        try:
            wider = columns.problem([*full.random, slope], full.smooths, fit, SHORTEST_SERIES)
            log_bf[slope] = trials.log_bf(wider.likelihood, slope.name)
        except TooLarge:
            cautions.append(
                f"{slope.group} has too many levels for a slope of {slope.slopes[0].name} to be "
                "tried. If that effect differs between them the evidence is overstated; try the "
                "slope on a sample of the levels."
            )
    if cautions and log_bf_between(marginal, full, null) < math.log(3):
        # A slope could only weaken the evidence, which changes no verdict here.
        cautions = []
    added = [slope for slope in log_bf if log_bf[slope] > 0]
    possible = [slope for slope in log_bf if _RULED_OUT < log_bf[slope] <= 0]
    noise = PLAIN
    if added:
        noise = noise_with_slopes(_names(added))
        marginal = MixedMarginal(columns, marginal.base, marginal.prior, added)
    if possible:
        why = f"the intervals allow for a possible slope of {shortened(_names(possible))}"
        noise = noise.joined(noise.kind, why)
        marginal = marginal.with_possible(possible)
    return noise, marginal, tuple(cautions)


def _names(slopes: Sequence[RandomTerm]) -> list[str]:
    return [f"{slope.slopes[0].name} by {slope.group}" for slope in slopes]


def noise_with_slopes(names: Sequence[str]) -> Noise:
    noun, verb = ("a random slope", "was") if len(names) == 1 else ("random slopes", "were")
    slopes = f"{noun} of {shortened(names)}"
    return Noise("clustered", f"the data favour {slopes}, which {verb} added", slopes)


def _candidates(marginal: MixedMarginal, full: Model, null: Model) -> Iterator[RandomTerm]:
    columns = marginal.columns
    linear = [term for term in full.terms if term.columns and term != INTERCEPT]
    random = [columns.slopes(term)[:2] for term in full.random]
    tested = [term for term in linear if term not in null.terms]
    shared = {term.group for term in null.random} & {term.group for term in marginal.base.random}
    for grouping in {term.group: term for term in full.random if term.group in shared}.values():
        sloped = {
            s.powers for own in full.random if own.group == grouping.group for s in own.slopes
        }
        unsloped = [term for term in tested if term.powers not in sloped]
        if not unsloped:
            continue
        # In time:arm, where each group has one arm, the slope that can differ is that of time.
        names = {name for term in unsloped for name, _ in term.powers}
        between = {
            name
            for term in linear
            for name, _ in term.powers
            if len(term.powers) == 1 and name in names
            if columns.is_between(grouping, term)
        }
        slopes = {}
        for term in unsloped:
            within = frozenset(item for item in term.powers if item[0] not in between)
            if within and within not in sloped:
                slopes[within] = [own for own in linear if own.powers == within] or [term]
        for powers, (term, *_) in slopes.items():
            margins = [INTERCEPT, *(own for own in linear if own.powers in lower_powers(powers))]
            slope = grouping.with_slope(term, margins)
            if can_be_seen(random, [columns.slopes(slope)[:2]]):
                yield slope
