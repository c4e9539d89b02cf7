"""The result of comparing two models of a binary, count or survival outcome."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, cast

import numpy as np

from lindley.checks import Array
from lindley.design import NewRows
from lindley.display.summary import Columns, figure
from lindley.families.basis import predicted_means
from lindley.families.description import family_fact
from lindley.families.marginal import FamilyMarginal
from lindley.families.records import FAMILIES
from lindley.priors import BIC
from lindley.results.comparison import Comparison

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from lindley.families.evidence import DevianceTest


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FamilyComparison(Comparison):
    """A `Comparison` whose Bayes factor is an approximation, from the drop in deviance.

    Coefficients are logs of odds, rate or hazard ratios. `predict` gives a probability, an expected
    count, or a hazard relative to that of the mean row, and `predict_interval` a credible interval
    for the same. `rss_ratio` is None.

    Attributes
    ----------
    events : int
        The sample size that the prior sees: the rarer outcome's count, the total, or the deaths.
    deviance : float
        Twice the log of the likelihood ratio, with no allowance for overdispersion.
    bartlett : float
        What that was divided by. It is 1 with five or more events for each column, unless the
        null predicts most of them.
    log_bf10_by_dispersion : tuple of (str, float)
        The evidence under each account of overdispersion, if that was allowed for. `log_bf10` is
        then the least of them, `noise` is "unequal", and `log_bf10_iid` ignores it.
    """

    events: int
    deviance: float
    bartlett: float
    log_bf10_by_dispersion: tuple[tuple[str, float], ...]

    @property
    def ratio(self) -> Array:
        """The tested columns' odds, rate or hazard ratios: exp(coef)."""
        return _exp(self.coef)

    def ratio_interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """The lower and upper ends of their equal-tailed credible intervals."""
        lower, upper = self.coef_interval(level)
        return _exp(lower), _exp(upper)

    @property
    def _marginal(self) -> FamilyMarginal:
        return cast("FamilyMarginal", self._hypotheses.marginal)

    @property
    def _test(self) -> DevianceTest:
        return self._marginal.test(self._hypotheses.full)

    @property
    def _z(self) -> float:
        """The corrected deviance of the full model against the null, over the dispersion."""
        marginal, null = self._marginal, self._hypotheses.null
        z = self._test.z - (0.0 if null is marginal.base else marginal.test(null).z)
        return max(z, 0.0) / marginal.dispersion.scale

    @property
    def _f_test(self) -> tuple[float, float, float] | None:
        if self.noise == "iid" or not self._hypotheses.is_nested:
            return None
        return self._z / (self.k - self.k_null), self.k - self.k_null, self.n - self.k

    @property
    def p_value(self) -> float | None:
        """The p-value of the likelihood-ratio test, or under overdispersion of the F test."""
        from scipy.special import chdtrc

        if self.noise != "iid" or not self._hypotheses.is_nested:
            return super().p_value
        return float(chdtrc(self.k - self.k_null, self._z))

    @cached_property
    def _one_sided(self) -> tuple[float, float] | tuple[None, None]:
        """With one column they use the signed root of the deviance, which survives separation."""
        from scipy.special import log_ndtr

        from lindley.marginal.one_sided import one_sided

        marginal, _, null, is_nested, drops_columns, _ = self._hypotheses
        if not (is_nested and drops_columns and len(self.tested) == 1):
            return None, None
        if isinstance(self.prior, BIC):
            root = math.copysign(math.sqrt(self._z), self.coef[0])
            positive, negative = self.log_bf10 + math.log(2) + log_ndtr([root, -root])
            return float(positive), float(negative)
        return one_sided(self._posterior, self.log_bf10, marginal.score(null))

    @property
    def prob_positive(self) -> Array:
        """The tested coefficients' posterior probabilities of being positive."""
        if self.log_bf_positive is None:
            return super().prob_positive
        return np.array([min(math.exp(self.log_bf_positive - self.log_bf10) / 2, 1.0)])

    @property
    def _noise_sd(self) -> float:
        raise ValueError(
            f"family={self.family!r} has no residual SD to standardize by; give the interval for "
            f"the log of the {FAMILIES[self.family].ratio}"
        )

    def _predicted(self, rows: NewRows, level: float | None) -> Array:
        posterior_of = partial(self._marginal.posterior, self._hypotheses.full)
        family = FAMILIES[self.family]
        return predicted_means(self._marginal.design, family, rows, posterior_of, level)

    def _prior_in_words(self) -> str:
        return f"{self.prior} prior, test-based approximation"

    def _estimates_in_words(self) -> list[str]:
        if self._test.is_separated:
            return ["Some rows were predicted perfectly (separation), so no estimate is given."]
        return super()._estimates_in_words()

    def plot_residuals(self, ax: Axes | Array | None = None) -> Axes:
        """Pearson residuals of counts or totals, which show any overdispersion."""
        from lindley.results.residuals import plot_dispersion

        return plot_dispersion(self, ax)

    def _columns(self, count: int | None = None) -> Columns:
        own = super()._columns(count)
        return {
            **{name: own[name] for name in ("column", "coef", "coef_sd")},
            FAMILIES[self.family].ratio.replace(" ", "_"): _exp(own["coef"]),
            "ratio_lower_95": _exp(own["lower_95"]),
            "ratio_upper_95": _exp(own["upper_95"]),
            "prob_positive": self.prob_positive if len(self.tested) == 1 else own["prob_positive"],
        }

    def _model_facts(self) -> list[tuple[str, str]]:
        facts = [family_fact(self._marginal.likelihood(self._hypotheses.full).response)]
        for place, (name, value) in enumerate(self.log_bf10_by_dispersion):
            facts.append(("" if place else "overdispersion", f"{name}: log BF10 {value:.4f}"))
        return facts

    def _classical_facts(self) -> list[tuple[str, str]]:
        facts = super()._classical_facts()
        if not facts and self.p_value is not None:
            chi_square = f"χ²({self.k - self.k_null}) = {figure(self._z)}"
            facts.append(("classical", f"{chi_square}, p = {self.p_value:.3g}"))
        if self.bartlett > 1:
            correction = f"the deviance was divided by {self.bartlett:.3g} (a Bartlett correction)"
            facts.append(("few events", correction))
        return facts


@np.errstate(over="ignore")
def _exp(values: Array) -> Array:
    return np.exp(values)
