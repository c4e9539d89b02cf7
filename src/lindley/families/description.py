"""What a result says about its family."""

from __future__ import annotations

from lindley.families.dispersion import Dispersion
from lindley.families.response import Response
from lindley.noise.request import PLAIN, Noise

SEPARATED = (
    "Some rows are predicted perfectly (separation), so a maximum-likelihood coefficient is "
    "infinite. The Bayes factor rests on the deviance, which is finite. Coefficients and "
    "predictions use a weak prior, and understate how large an effect could be: report its sign, "
    "or pool the levels that have no events."
)
SATURATED = (
    "The full model has a column for each row, so overdispersion cannot be measured, and this is "
    "the Poisson Bayes factor. To allow for it, use fewer columns or more rows."
)


def family_fact(response: Response) -> tuple[str, str]:
    family, total = response.family, round(float(response.weight @ response.y))
    event = f" ({response.event})" if response.event else ""
    return "family", f"{family.name}: {family.title}, with {total:,} events{event}"


class _Overdispersed(Noise):
    def facts(self) -> list[tuple[str, str]]:
        return [("overdispersion", self.why)]

    def in_words(self) -> str:
        return "; allowing for overdispersion"


def noise_of(dispersion: Dispersion) -> Noise:
    return _Overdispersed("unequal", str(dispersion)) if dispersion.name else PLAIN
