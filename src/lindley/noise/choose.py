"""The noise model that a comparison gets: the papers' own, unless the data contradict it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from lindley.checks import NoAnswer
from lindley.design import Design, Model
from lindley.display.summary import bayes_factor
from lindley.marginal.g_prior import GPriorMarginal
from lindley.marginal.interface import Marginal, log_bf_between
from lindley.noise.check import why_not_iid
from lindley.noise.request import ASKED, PLAIN, Noise, assumed
from lindley.noise.residuals import Residuals

if TYPE_CHECKING:
    from lindley.marginal.additive.marginal import AdditiveMarginal
    from lindley.marginal.mixed.marginal import MixedMarginal

# In fewer rows than this, the data often cannot tell which noise they have.
_SHORT_SERIES = 150


class Choice(NamedTuple):
    """A noise model, and the marginal under it.

    If the noise was fitted to the rows as a whole, `adapt` gives any other iid marginal that noise.
    """

    noise: Noise
    marginal: Marginal
    cautions: tuple[str, ...] = ()
    adapt: Callable[[Any], Marginal] | None = None


def choose_noise(design: Design, plain: Marginal, full: Model, null: Model) -> Choice:
    """`plain` is the iid marginal. `design` is its design, with complete rows if it has any."""
    if design.noise == "iid" or not plain.least_squares(full).rss:
        return Choice(PLAIN, plain)
    if design.is_mixed:
        from lindley.noise.forgotten_slopes import with_forgotten_slopes
        from lindley.noise.unequal_groups import with_unequal_groups

        noise, sloped, cautions = with_forgotten_slopes(cast("MixedMarginal", plain), full, null)
        return Choice(*with_unequal_groups(noise, sloped, full, null), cautions)
    if design.rows is None and design.partitions is None:
        return Choice(assumed(design.noise), plain)
    if design.n_clusters:
        return _clustered(design, plain, full, null)
    if design.noise == "unequal" or design.rows is None or design.rows.time is None:
        return _unequal(design, plain, full, null)
    serial = _serial(design, plain, full, null)
    if design.noise == "serial" or (
        serial.marginal is not plain and math.isnan(as_iid(plain, full, null))
    ):
        return serial
    unequal = _unequal(design, plain, full, null)
    if serial.marginal is plain:
        return unequal._replace(cautions=serial.cautions if unequal.marginal is plain else ())
    if unequal.marginal is plain:
        return serial
    # No model here has both, so the evidence is that which survives each.
    return min(serial, unequal, key=lambda choice: log_bf_between(choice.marginal, full, null))


def changes_verdict(log_bf: float, other: float) -> bool:
    """Whether one Bayes factor is above 10 and the other below 3."""
    return max(log_bf, other) > math.log(10) and min(log_bf, other) < math.log(3)


def as_iid(plain: Marginal, full: Model, null: Model) -> float:
    """The papers' log Bayes factor, or NaN where a smooth's series does not converge."""
    try:
        return log_bf_between(plain, full, null)
    except NoAnswer:
        return math.nan


def _clustered(design: Design, plain: Marginal, full: Model, null: Model) -> Choice:
    from lindley.noise.sandwich import SandwichMarginal

    if not isinstance(plain, GPriorMarginal):
        raise ValueError(
            "cluster= does not go with smooth terms; use a spline basis such as bs(x, df=5) in "
            "place of s(x)"
        )
    marginal = SandwichMarginal.of(Residuals(design, plain.least_squares(full)), plain, full, null)
    inflation = marginal.tests[full].inflation if full in marginal.tests else 1.0
    why = (
        f"{design.n_clusters:,} clusters, which multiply the estimate's variance by {inflation:.2g}"
    )
    return Choice(Noise("clustered", why), marginal)


def _unequal(design: Design, plain: Marginal, full: Model, null: Model) -> Choice:
    forced = design.noise == "unequal"
    if not isinstance(plain, GPriorMarginal):
        from lindley.noise.weighting import fitted_weights

        additive = cast("AdditiveMarginal", plain)
        weighting = fitted_weights(additive, full, forced)
        if weighting is None:
            return Choice(PLAIN, plain)
        noise = Noise(
            "unequal", ASKED if forced else f"its variance changes with {weighting.cause}"
        )
        return Choice(noise, weighting.applied_to(additive), adapt=weighting.applied_to)
    residuals = Residuals(design, plain.least_squares(full))
    if forced:
        why = ASKED
    elif null is plain.base:
        why = why_not_iid(residuals)
    else:
        faults = (why_not_iid(Residuals(design, f)) for f in plain.shortfalls(full, null).values())
        why = next(filter(None, faults), "")
    if not why:
        return Choice(PLAIN, plain)
    from lindley.noise.sandwich import SandwichMarginal

    marginal = SandwichMarginal.of(residuals, plain, full, null)
    if marginal.design.original is not None:
        why += "; a few rows of high leverage are weighted down"
    return Choice(Noise("unequal", why), marginal)


def _serial(design: Design, plain: Marginal, full: Model, null: Model) -> Choice:
    from lindley.noise import in_time

    assert design.rows is not None
    assert design.rows.time is not None
    found, cautions = in_time.contest(design, plain, full, null), []
    if found is None:
        return Choice(PLAIN, plain)
    serial, name = found.serial, design.rows.time.name
    papers, as_serial = as_iid(plain, full, null), log_bf_between(serial, full, null)
    is_close = design.root.n < _SHORT_SERIES and abs(found.log_odds) < math.log(10)
    if is_close and (changes_verdict(papers, as_serial) or as_serial < math.log(30) < papers - 10):
        cautions.append(
            f"So short a series cannot tell iid noise, under which BF10 is {bayes_factor(papers)}, "
            f"from serial noise, under which it is {bayes_factor(as_serial)}. If you know which it "
            "has, give noise='iid' or noise='serial'."
        )
    if found.log_odds <= _log_odds_needed(papers, as_serial, bool(full.smooths)):
        return Choice(PLAIN, plain, tuple(cautions))
    if design.rows.time.is_guess and changes_verdict(papers, as_serial) and not cautions:
        cautions.append(
            f"{name} was taken for time, as it has even steps, and serial noise then explains what "
            "looks like an effect. For independent rows, give noise='iid' or noise='unequal'."
        )
    noise = Noise("serial", in_time.in_words(serial, full, name))
    return Choice(noise, serial, tuple(cautions), serial.applied_to)


def _log_odds_needed(papers: float, as_serial: float, has_curve: bool) -> float:
    """How probable serial noise must be for its Bayes factor to displace the papers' one."""
    if abs(papers - as_serial) < 1 or (min(papers, as_serial) > math.log(30) and not has_curve):
        return math.log(10)
    # A curve in iid noise can imitate any drift, so it fits about as well as the drift itself.
    if has_curve and papers > math.log(10) and as_serial < math.log(5):
        return -math.log(3)
    return 0.0
