"""The noise for a selection with smooth terms: that of its largest model, for every model."""

from __future__ import annotations

import math

from lindley.design import Model
from lindley.marginal.additive.marginal import AdditiveMarginal
from lindley.marginal.interface import Marginal
from lindley.noise import in_time
from lindley.noise.request import ASKED, PLAIN, Noise
from lindley.noise.serial import SerialMarginal
from lindley.noise.weighting import fitted_weights

# A curve in iid noise can imitate any drift, so serial noise needs no better odds than these.
_LOG_ODDS_NEEDED = -math.log(3)


def noise_around_smooths(plain: AdditiveMarginal, full: Model) -> tuple[Noise, Marginal]:
    """The noise, and the marginal under it. `plain` is the iid one."""
    design = plain.design
    if design.noise == "iid":
        return PLAIN, plain
    if design.noise != "unequal" and (serial := _serial(plain, full)):
        return serial
    is_forced = design.noise == "unequal"
    weighting = fitted_weights(plain, full, is_forced)
    if weighting is None:
        return PLAIN, plain
    why = ASKED if is_forced else f"its variance changes with {weighting.cause}"
    return Noise("unequal", why), AdditiveMarginal(
        weighting.design, plain.base, plain.prior, plain.smooth, weighting.stretch
    )


def _serial(plain: AdditiveMarginal, full: Model) -> tuple[Noise, Marginal] | None:
    """Serial noise is judged on the test of time's own curve, or else on that of all curves."""
    design = plain.design
    assert design.rows is not None
    if (time := design.rows.time) is None:
        return None
    curves = [term for term in full.terms if term.smooth and term not in plain.base.terms]
    of_time = [term for term in curves if term.smooth and term.smooth.name == time.name]
    null = full.without(of_time or curves) if curves else plain.base
    found = in_time.contest(design, plain.against(null), full, null)
    if found is None or found.log_odds <= _LOG_ODDS_NEEDED:
        return None
    noise = Noise("serial", in_time.in_words(found.serial, full, time.name))
    return noise, SerialMarginal(design, plain, found.serial.timeline)
