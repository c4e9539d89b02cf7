"""What a result says about its family."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from lindley.design import Design
from lindley.display.prose import counted
from lindley.display.summary import bayes_factor
from lindley.noise.choose import changes_verdict
from lindley.noise.request import PLAIN, Noise

if TYPE_CHECKING:
    from lindley.families.dispersion import Dispersion
    from lindley.families.response import Response
    from lindley.results.scan import Scan

SEPARATED = (
    "Some rows are predicted perfectly (separation), so a maximum-likelihood coefficient is "
    "infinite. The Bayes factor rests on the deviance, which is finite. Coefficients and "
    "predictions use a weak prior, and understate how large an effect could be: report its sign, "
    "or pool the levels that have no events."
)
NULL_SEPARATED = "both models predict some rows perfectly (separation), so those rows play no part"
SATURATED = (
    "The full model has a column for each row, so overdispersion cannot be measured, and this is "
    "the Poisson Bayes factor. To allow for it, use fewer columns or more rows."
)
# With fewer degrees of freedom than this, allowing for overdispersion costs most of the evidence.
_FEWEST_DF = 5


def unmeasured(df: int, log_bf10: float, as_iid: float) -> list[str]:
    """A caution for a small table, whose verdict rests on how much overdispersion there may be."""
    if df >= _FEWEST_DF or not changes_verdict(log_bf10, as_iid):
        return []
    return [
        f"These rows may be overdispersed, and there {'is' if df == 1 else 'are'} only {df} "
        f"{'degree' if df == 1 else 'degrees'} of freedom to say how much. If the events are "
        f"independent, as in a randomised test, give noise='iid': BF10 is then "
        f"{bayes_factor(as_iid)}."
    ]


def linear_probability(design: Design) -> tuple[str, ...]:
    """A note for a Gaussian model of an outcome that is 0 or 1."""
    if design.rows is None:
        return ()
    y = design.rows.outcome
    # The first value settles it for most outcomes, and NaN passes both tests.
    first = y.item(0)
    if abs(first * (1 - first)) > 0 or ((y != 0) & (y != 1) & (y == y)).any():
        return ()
    return (
        f"{design.names[-1]} is 0 or 1, so this is a linear probability model; for logistic "
        'regression, give family="binomial"',
    )


def family_fact(response: Response) -> tuple[str, str]:
    family, total = response.family, round(float(response.weight @ response.y))
    event = f" ({response.event})" if response.event else ""
    return "family", f"{family.name}: {family.title}, with {total:,} events{event}"


class _Overdispersed(Noise):
    def facts(self) -> list[tuple[str, str]]:
        return [("overdispersion", self.why)]


def noise_of(dispersion: Dispersion) -> Noise:
    return _Overdispersed("unequal", str(dispersion)) if dispersion.name else PLAIN


def described_scan(scan: Scan, design: Design) -> Scan:
    """A scan that knows the family of its first outcome, whose null has this design."""
    if design.response is None:
        notes = tuple(("note", note) for note in linear_probability(design))
        return replace(scan, _family_facts=notes) if notes else scan
    family, revised = design.response.family, int(scan._lowered.counts.sum())
    why = f"allowed for in {counted(revised, 'test')}"
    noise = _Overdispersed("unequal", why) if revised else PLAIN
    event = f" of {design.response.event}" if design.response.event else ""
    facts = (("family", f"{family.name}: {family.title}{event}; test-based approximation"),)
    return replace(scan, family=family.name, _family_facts=facts, _noise=noise)
