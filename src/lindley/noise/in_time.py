"""Whether residuals in some order are serially correlated, and which noise then fits better."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lindley.checks import Array, NoAnswer
from lindley.design import Design, Model
from lindley.marginal.additive.marginal import AdditiveMarginal
from lindley.noise.correlation import WHITE, Timeline, correlations
from lindley.noise.projection import Projector
from lindley.noise.serial import SerialMarginal
from lindley.noise.whiteness import MANY_ROWS, looks_white, slow_ranks

if TYPE_CHECKING:
    from lindley.marginal.interface import Marginal

# Fewer rows than this beyond the model's rank say nothing about their own correlation.
_FEWEST_DF = 4
# At these log odds, serial noise is used whatever the two Bayes factors are.
_DECISIVE = math.log(10)


class Contest(NamedTuple):
    """The `serial` marginal, and the log odds of its noise against iid noise, over both models."""

    serial: SerialMarginal
    log_odds: float


def contest(design: Design, plain: Marginal, full: Model, null: Model) -> Contest | None:
    """Serial against iid noise along the design's time, or None if the residuals look white."""
    assert design.rows is not None
    assert design.rows.time is not None
    timeline = Timeline.of(design.rows.time.values)
    try:
        found = _contest(design, plain, full, null, timeline)
        if isinstance(plain, AdditiveMarginal) and full.smooths and design.noise != "serial":
            if found is not None and found.log_odds > _DECISIVE:
                plain.settle_for_short(full)
            else:
                plain.fitted(full)
    except NoAnswer:
        # No series is long enough to pass for this noise.
        return Contest(SerialMarginal(design, plain, timeline), math.inf)
    return found


def _contest(
    design: Design, plain: Marginal, full: Model, null: Model, timeline: Timeline
) -> Contest | None:
    fit = plain.least_squares(full)
    if design.noise == "serial":
        return Contest(SerialMarginal(design, plain, timeline), math.inf)
    if fit.n - fit.k < _FEWEST_DF:
        return None
    plain.score(full), plain.score(null)
    of_full, of_base = (e[timeline.order] for e in both_residuals(design, plain, full))
    assert design.rows is not None
    slow_full, slow_base = slow_ranks(design.root, design.rows, fit, timeline.order)
    is_white = looks_white(of_full, fit.k, slow_full)
    if is_white and (fit.n > MANY_ROWS or looks_white(of_base, fit.k_null, slow_base)):
        return None
    serial = SerialMarginal(design, plain, timeline)
    # A serial log marginal is relative to that of the base's linear part in iid noise.
    base_iid = serial.whitening(plain.base).log_marginal_at(WHITE) if plain.base.smooths else 0.0
    full_iid, null_iid = (base_iid + plain.score(model) for model in (full, null))
    if is_white and serial.log_marginal(plain.base) < full_iid - 3:
        return None
    # The two marginals cut a series short in different ways, which must not favour either.
    if full.smooths:
        full_iid = max(full_iid, serial.whitening(full).log_marginal_at(WHITE))
    both = np.logaddexp(serial.log_marginal(full), serial.log_marginal(null))
    return Contest(serial, float(both - np.logaddexp(full_iid, null_iid)))


def both_residuals(design: Design, plain: Marginal, model: Model) -> tuple[Array, Array]:
    """The weighted residuals of a model and of the base's linear part, in the root's units."""
    assert design.rows is not None
    full, base = np.empty((2, design.root.n))
    for part in Projector.of(design.root, plain.least_squares(model)).chunks(design.rows):
        full[part.span], base[part.span] = part.residuals, part.residuals + part.gap
        if isinstance(plain, AdditiveMarginal) and model.smooths:
            effects = plain.cut_short(model) or plain.fitted(model)
            full[part.span] = effects.residuals(part.span) * np.sqrt(part.weights)
    return full, base


def in_words(serial: SerialMarginal, model: Model, name: str) -> str:
    """The posterior mean correlation of neighbours under a model."""
    *_, nodes, share = serial.whitening(model).integrated
    log_size, sign, white = correlations(nodes)
    mean = (sign * np.exp(log_size) * (1 - white)) @ share.sum(axis=1)
    return f"neighbours in {name} have a correlation of {mean:.2f}"
