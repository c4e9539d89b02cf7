"""The result of a t test."""

from __future__ import annotations

import math
from dataclasses import dataclass

from lindley.checks import number
from lindley.display.summary import figure
from lindley.results.comparison import Comparison


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TTest(Comparison):
    """A `Comparison` whose one coefficient is the mean, or the difference of means, less `mu`.

    Attributes
    ----------
    cohens_d : float
        The sample's own difference over its standard deviation. That is pooled for two samples,
        and is the differences' for pairs.
    scale : float
        The scale of the Cauchy prior on the population's d.
    """

    cohens_d: float
    scale: float

    @classmethod
    def of(cls, comparison: Comparison, scale: float) -> TTest:
        posterior = comparison._posterior
        difference = (posterior.estimates.shrunk * posterior.unit).item()
        return comparison._extended(cls, cohens_d=difference / comparison._noise_sd, scale=scale)

    @property
    def t_statistic(self) -> float:
        """The t statistic, which is robust unless the noise is iid."""
        return math.copysign(math.sqrt(self.f_statistic or 0.0), self.cohens_d)

    def effect_size(self, level: float = 0.95) -> tuple[float, float, float]:
        """The posterior mean of the population's d, and the ends of an equal-tailed interval."""
        from lindley.marginal.regions import Coefficient

        level = number(level, "level", 0, 1)
        return Coefficient.of(self._posterior).standardised(self._noise_sd, level)

    def report(self) -> str:
        """The result as two sentences for a paper."""
        return f"{super().report()} Cohen's d is {self._size_in_words()}."

    def _size_in_words(self) -> str:
        mean, lower, upper = self.effect_size()
        return (
            f"{self.cohens_d:.2f} in the sample; its posterior mean is {mean:.2f}, with a 95% "
            f"interval from {lower:.2f} to {upper:.2f}"
        )

    def _prior_in_words(self) -> str:
        return f"Cauchy({self.scale:.3g}) prior on d"

    def _facts(self) -> list[tuple[str, str]]:
        facts = []
        for label, text in super()._facts():
            if label in ("classical", "robust") and self._f_test is not None:
                df, t = round(self._f_test[2], 1), figure(self.t_statistic)
                facts.append((label, f"t({df:g}) = {t}, p = {self.p_value:.3g}"))
            elif label != "rank":
                facts.append((label, text))
        return [*facts, ("Cohen's d", self._size_in_words())]
