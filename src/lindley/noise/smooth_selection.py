"""The noise for a selection with smooth terms: that of its largest model, for every model."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from lindley.design import Model
from lindley.marginal.additive.effects import Effects
from lindley.marginal.additive.marginal import AdditiveMarginal
from lindley.noise import in_time
from lindley.noise.correlation import Timeline
from lindley.noise.request import ASKED, PLAIN, Noise
from lindley.noise.weighting import Weighting, fitted_weights
from lindley.smooth.terms import SmoothTerm

# A curve in iid noise can imitate any drift, so serial noise needs no better odds than these.
_LOG_ODDS_NEEDED = -math.log(3)


class CommonNoise(NamedTuple):
    """`whole` has any fitted weights, and its base has every linear column and no smooth.

    Serial noise has a `timeline`. Weights that were fitted around a curve add a handicap's worth
    to its log Bayes factor.
    """

    noise: Noise
    whole: AdditiveMarginal
    timeline: Timeline | None
    handicaps: Mapping[SmoothTerm, float]

    @classmethod
    def iid(cls, whole: AdditiveMarginal) -> CommonNoise:
        return cls(PLAIN, whole, None, {})


def noise_around_smooths(plain: AdditiveMarginal, base: Model, full: Model) -> CommonNoise:
    """`plain` is the iid marginal against the full model's linear columns."""
    design = plain.design
    if design.noise == "iid":
        return CommonNoise.iid(plain)
    if design.noise != "unequal" and (serial := _serial(plain, base, full)):
        return serial
    is_forced = design.noise == "unequal"
    weighting = fitted_weights(plain, full, is_forced)
    if weighting is None:
        return CommonNoise.iid(plain)
    why = ASKED if is_forced else f"its variance changes with {weighting.cause}"
    weighted = AdditiveMarginal(
        weighting.design, plain.base, plain.prior, plain.smooth, weighting.stretch, weighting.guide
    )
    handicaps = _handicaps(weighting, weighted.effects(full))
    return CommonNoise(Noise("unequal", why), weighted, None, handicaps)


def _handicaps(weighting: Weighting, effects: Effects) -> dict[SmoothTerm, float]:
    """Those of each curve's test in the largest model, as in `nonlinearity`."""
    gain, handicaps = weighting.gain_of_refit(effects), {}
    full = gain(effects.residuals(slice(None)))
    residual = np.eye(len(effects.projection.linear))[:, -1:]
    for place, term in enumerate(effects.problem.terms):
        if (log_bf := effects.evidence.variances.gain_over(place, 0)) > 0:
            advantage = gain(effects.residuals_without(place, residual)) - full
            handicaps[term] = min(max(advantage, 0.0), log_bf)
    return handicaps


def _serial(plain: AdditiveMarginal, base: Model, full: Model) -> CommonNoise | None:
    """Serial noise is judged on the test of time's own curve, or else on that of all curves."""
    design = plain.design
    assert design.rows is not None
    if (time := design.rows.time) is None:
        return None
    curves = [term for term in full.terms if term.smooth and term not in base.terms]
    of_time = [term for term in curves if term.smooth and term.smooth.name == time.name]
    null = full.without(of_time or curves) if curves else base
    found = in_time.contest(design, plain.against(null), full, null)
    if found is None or found.log_odds <= _LOG_ODDS_NEEDED:
        return None
    noise = Noise("serial", in_time.in_words(found.serial, full, time.name))
    return CommonNoise(noise, plain, found.serial.timeline, {})
