"""The result of a t test."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from lindley.checks import Array, number
from lindley.display import coefficient_plots, evidence_plots
from lindley.display.prose import Estimate
from lindley.display.summary import figure
from lindley.results.comparison import Comparison
from lindley.results.sensitivity import ScaleAxis, Sensitivity

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SCALES = (0.25, 0.5, math.sqrt(2) / 2, 1.0, math.sqrt(2), 2.0)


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
    _kind: str
    _mu: float

    @classmethod
    def of(cls, comparison: Comparison, scale: float, kind: str, mu: float) -> TTest:
        posterior = comparison._posterior
        difference = (posterior.estimates.shrunk * posterior.unit).item()
        d = difference / comparison._noise_sd
        return comparison._extended(cls, cohens_d=d, scale=scale, _kind=kind, _mu=mu)

    @property
    def t_statistic(self) -> float:
        """The t statistic, which is robust unless the noise is iid."""
        return math.copysign(math.sqrt(self.f_statistic or 0.0), self.cohens_d)

    def effect_size(self, level: float = 0.95) -> tuple[float, float, float]:
        """The posterior mean of the population's d, and the ends of an equal-tailed interval."""
        from lindley.marginal import student

        level, (weight, location, scale) = number(level, "level", 0, 1), self._standardised
        lower, upper = student.interval(weight, location[None], scale[None], student.NORMAL, level)
        return float(location @ weight), float(lower[0]), float(upper[0])

    def report(self) -> str:
        """A paragraph for a paper: the evidence, the estimates, the prior and the noise model."""
        from lindley.results import reports

        return reports.of_ttest(self)

    def sensitivity(self) -> Sensitivity:
        """The same test under other Cauchy scales, with BayesFactor's three named ones."""
        hypotheses, axis = self._hypotheses, ScaleAxis.of(self._hypotheses, self.noise)
        assert axis is not None
        others = {
            f"Cauchy({scale:.3g})": axis.marginal_at(scale / self.scale)
            for scale in (self.scale, *_SCALES)
        }
        axis = axis._replace(label="scale of the Cauchy prior on d", used=self.scale)
        return Sensitivity.of(hypotheses, others, axis)

    def plot(self, ax: Axes | None = None) -> Axes:
        """The prior and the posterior of the population's d, with its interval and the evidence."""
        from lindley.marginal import student
        from lindley.marginal.regions import Coefficient

        at, sd = coefficient_plots.points_around(*self.effect_size(0.995)[1:]), self._noise_sd
        densities = coefficient_plots.Densities(
            at,
            student.density(*self._standardised, student.NORMAL, at),
            Coefficient.of(self._posterior).prior_density(at * sd) * sd,
            Estimate(*self.effect_size()),
        )
        label = "standardised effect, Cohen's d"
        return coefficient_plots.density(
            ax, label, evidence_plots.verdict(self.log_bf10), densities
        )

    @cached_property
    def _standardised(self) -> tuple[Array, Array, Array]:
        from lindley.marginal.regions import Coefficient

        return Coefficient.of(self._posterior).standardised(self._noise_sd)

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
