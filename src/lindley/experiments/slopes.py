"""The random slopes of an experiment's subjects."""

from __future__ import annotations

import itertools
from contextlib import suppress

from lindley.experiments.experiment import Effect, Experiment, RandomEffect
from lindley.experiments.means import FlatModel
from lindley.marginal.mixed.likelihood import Likelihood
from lindley.marginal.mixed.slopes import SlopeTrials, can_be_seen
from lindley.marginal.mixed.sums import Sums, TooLarge


def visible_slopes(experiment: Experiment, group: str) -> list[RandomEffect]:
    """The slopes that a grouping lacks for the terms within it, up to the order of the noise.

    With one row in each cell, a subject's highest interaction is the residual itself.
    """
    groups = experiment.groupings[group]
    found: list[RandomEffect] = []
    varying = {term[0] for term in experiment.terms if len(term) == 1}
    varying = {name for name in varying if experiment.varies_within(name, groups)}
    within: list[Effect] = [term for term in experiment.terms if varying.issuperset(term)]
    random = [experiment.random_columns(effect, None) for effect in experiment.random]
    for _, terms in itertools.groupby(within, len):
        effects = [RandomEffect(group, term) for term in terms]
        effects = [effect for effect in effects if effect not in experiment.random]
        slopes = [experiment.random_columns(effect, None) for effect in effects]
        if slopes and not can_be_seen(random, slopes):
            break
        random, found = random + slopes, found + effects
    return found


def favoured_slopes(experiment: Experiment) -> list[RandomEffect]:
    """Those of the visible slopes that the data favour, as `compare` would judge them."""
    candidates = [
        own for group in experiment.groupings for own in visible_slopes(experiment, group)
    ]
    if not candidates:
        return []
    dense, n = FlatModel.of(experiment).dense, len(experiment.y)
    random = [experiment.random_columns(effect, None) for effect in experiment.random]
    trials, favoured = SlopeTrials(Likelihood(Sums.of(random, dense), [], n)), []
    for effect in candidates:
        # A slope that is too large to try could not be added either.
        with suppress(TooLarge):
            sums = Sums.of([*random, experiment.random_columns(effect, None)], dense)
            if trials.log_bf(Likelihood(sums, [], n), effect.name) > 0:
                favoured.append(effect)
    return favoured
