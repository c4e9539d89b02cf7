"""The result of comparing two models."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from lindley.checks import Array
from lindley.display import evidence_plots
from lindley.display.summary import (
    Columns,
    Summary,
    TableResult,
    bayes_factor,
    figure,
    rows_used,
    shortened,
    strength,
)
from lindley.jobs.summary_statistics import posterior_probability
from lindley.linear.nested import NestedFit
from lindley.linear.root import Root
from lindley.marginal.integrals import one_log_bf
from lindley.priors import NAMED, Prior, ZellnerSiow

if TYPE_CHECKING:
    from lindley.marginal.coefficients import CoefficientPosterior

SATURATED = (
    "The full model has as many columns as there are rows, so it fits any outcome and the data "
    "say nothing. Use fewer columns or more rows."
)
EXACT_FIT = (
    "The full model fits exactly, so this is the limit as its residuals vanish. Check that the "
    "outcome was not computed from the predictors."
)


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(TableResult):
    """The evidence under other priors: a `log_bf10` for each description in `prior`."""

    prior: Array
    log_bf10: Array
    cautions: tuple[str, ...] = ()

    def _columns(self) -> Columns:
        return {"prior": self.prior, "log_bf10": self.log_bf10}

    def _summary(self) -> Summary:
        factors = [bayes_factor(value) for value in self.log_bf10]
        return Summary("Sensitivity to the prior", (), [{**self._columns(), "bf10": factors}])

    def plot(self, ax: Any = None) -> Any:
        """The log Bayes factor under each prior."""
        return evidence_plots.sensitivity(ax, list(self.prior), self.log_bf10)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(TableResult):
    """The evidence for a full model against a null, and the posterior of what was tested.

    Attributes
    ----------
    log_bf10 : float
        The natural log of the Bayes factor for the full model.
    n, n_dropped : int
        The rows used, and those dropped for a missing value.
    k, k_null : int
        The ranks of the two designs, counting the intercept.
    rss_ratio : float
        The full model's residual sum of squares over the null's.
    prior : Prior
        The prior on g.
    tested : tuple of str
        The columns whose coefficients `coef`, `coef_sd` and `prob_positive` describe.
    redundant : tuple of str
        Columns and factor levels that added nothing to those before them.
    cautions : tuple of str
        What undermines this answer, each with its remedy.
    """

    log_bf10: float
    n: int
    n_dropped: int
    k: int
    k_null: int
    rss_ratio: float
    prior: Prior
    tested: tuple[str, ...]
    redundant: tuple[str, ...]
    _fit: NestedFit
    # Each row gives a tested coefficient, in the data's units, from the factor's.
    _reported: Array
    cautions: tuple[str, ...] = ()
    full: str = "the full model"
    null: str = "the null model"
    base: str | None = None
    # The null against the base, if there is one; _fit is then the full model against it.
    _null_fit: NestedFit | None = None
    _nested: bool = True
    _whole_columns: bool = True

    @property
    def bf10(self) -> float:
        """The Bayes factor for the full model, or inf if it overflows."""
        return _exp(self.log_bf10)

    @property
    def bf01(self) -> float:
        """The Bayes factor for the null model, or inf if it overflows."""
        return _exp(-self.log_bf10)

    def posterior_probability(self, prior_probability: float = 0.5) -> float:
        """The probability of the full model after the data."""
        return posterior_probability(self.log_bf10, prior_probability)

    @property
    def f_statistic(self) -> float | None:
        """The classical F statistic, or None where there is no F test."""
        if not self._nested or self.n == self.k:
            return None
        f2 = self._fit.f2
        if self._null_fit is not None:
            f2 = max(f2 - self._null_fit.f2, 0.0) / (1 + self._null_fit.f2)
        return f2 * (self.n - self.k) / (self.k - self.k_null)

    @property
    def p_value(self) -> float | None:
        """The p-value of the F test, for comparison."""
        from scipy.special import fdtrc

        f = self.f_statistic
        return None if f is None else float(fdtrc(self.k - self.k_null, self.n - self.k, f))

    @cached_property
    def _posterior(self) -> CoefficientPosterior:
        from lindley.marginal.coefficients import CoefficientPosterior

        fit = self._fit
        triangle = fit.triangle[None, fit.k_null :, fit.k_null :]
        return CoefficientPosterior.of(
            self.prior,
            fit.n,
            fit.k_null,
            triangle,
            np.array([fit.rss]),
            self._reported,
            np.zeros(1),
        )

    @property
    def coef(self) -> Array:
        """The tested coefficients' posterior means under the full model."""
        return self._posterior.mean() if self.tested else np.empty(0)

    @property
    def coef_sd(self) -> Array:
        """Their posterior standard deviations."""
        return self._posterior.sd() if self.tested else np.empty(0)

    @property
    def prob_positive(self) -> Array:
        """Their posterior probabilities of being positive."""
        return self._posterior.prob_positive() if self.tested else np.empty(0)

    def coef_interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """The lower and upper ends of their equal-tailed credible intervals."""
        return self._posterior.interval(level) if self.tested else (np.empty(0), np.empty(0))

    @cached_property
    def _one_sided(self) -> tuple[float, float] | tuple[None, None]:
        if not (self._nested and self._whole_columns and len(self.tested) == 1):
            return None, None
        if self.n == self.k:
            positive = min(max(float(self.prob_positive[0]), 1e-300), 1 - 1e-16)
            doubled = self.log_bf10 + math.log(2)
            return doubled + math.log(positive), doubled + math.log1p(-positive)
        return self._posterior.one_sided(self.log_bf10, log_bf_of(self._null_fit, self.prior))

    @property
    def log_bf_positive(self) -> float | None:
        """With one tested column, the evidence for a positive coefficient against the null."""
        return self._one_sided[0]

    @property
    def log_bf_negative(self) -> float | None:
        """With one tested column, the evidence for a negative coefficient against the null."""
        return self._one_sided[1]

    def sensitivity(self) -> Sensitivity:
        """The same comparison under every named prior, and other Cauchy scales."""
        priors = dict.fromkeys([self.prior, *NAMED.values(), *map(ZellnerSiow, (0.1, 0.5, 2.0))])
        values = [log_bf_of(self._fit, p) - log_bf_of(self._null_fit, p) for p in priors]
        return Sensitivity(np.array([str(p) for p in priors], dtype=object), np.array(values))

    def report(self) -> str:
        """The result as a sentence for a paper."""
        winner, loser = (self.full, self.null) if self.log_bf10 >= 0 else (self.null, self.full)
        subscript = "10" if self.log_bf10 >= 0 else "01"
        through = f", each compared with {self.base}" if self.base else ""
        amount = f"{strength(self.log_bf10)} evidence" if self.log_bf10 else "no evidence"
        return (
            f"The data (n = {self.n:,}) give {amount} for {winner} over {loser}{through} "
            f"(BF{subscript} = {bayes_factor(abs(self.log_bf10))}, "
            f"log BF10 = {self.log_bf10:.2f}; {self._prior_in_words()})."
        )

    def plot(self, ax: Any = None) -> Any:
        """One tested coefficient's posterior density, or several coefficients' intervals.

        Where the full model has no column of its own, it is the plot of `sensitivity()`.
        """
        if not self.tested:
            return self.sensitivity().plot(ax)
        # An exact fit leaves no density to draw.
        if len(self.tested) > 1 or not self._fit.rss:
            return evidence_plots.coefficients(ax, self.tested, self.coef, *self.coef_interval())
        lower, upper = self.coef_interval(0.999)
        at = np.linspace(lower[0], upper[0], 301)
        return evidence_plots.density(ax, self.tested[0], at, self._posterior.density(0, at))

    def _prior_in_words(self) -> str:
        return f"{self.prior} prior"

    def _columns(self) -> Columns:
        lower, upper = self.coef_interval()
        return {
            "column": self.tested,
            "coef": self.coef,
            "coef_sd": self.coef_sd,
            "lower_95": lower,
            "upper_95": upper,
            "prob_positive": self.prob_positive,
        }

    def _facts(self) -> list[tuple[str, str]]:
        side = "full" if self.log_bf10 > 0 else "null"
        verdict = f"{strength(self.log_bf10)} evidence for the {side} model"
        inverse = f" (BF01 {bayes_factor(-self.log_bf10)})" if self.log_bf10 < 0 else ""
        facts = [
            ("BF10", f"{bayes_factor(self.log_bf10)}{inverse}: "
                     f"{verdict if self.log_bf10 else 'no evidence either way'}"),
            ("log BF10", f"{self.log_bf10:.4f}"),
            ("prior", self._prior_in_words().replace(" prior", "", 1)),
            ("rows", rows_used(self.n, self.n_dropped)),
            ("rank", f"{self.k} against {self.k_null}"),
        ]  # fmt: skip
        if self.base:
            facts.append(("base", self.base))
        if self.f_statistic is not None:
            test = f"F({self.k - self.k_null}, {self.n - self.k}) = {figure(self.f_statistic)}"
            facts.append(("classical", f"{test}, p = {self.p_value:.3g}"))
        if self.log_bf_positive is not None:
            sides = f"{self.log_bf_positive:.4f} for > 0, {self.log_bf_negative:.4f} for < 0"
            facts.append(("one-sided", f"{self.tested[0]}: log BF {sides}"))
        if self.tested and not self._whole_columns:
            facts.append(("note", "each coefficient is that of its column beside the null model"))
        if self.redundant:
            facts.append(("redundant", shortened(self.redundant)))
        return facts

    def _summary(self) -> Summary:
        title = f"Bayes factor for {self.full} against {self.null}"
        return Summary(title, self._facts(), [self._columns()] if self.tested else [])


def log_bf_of(fit: NestedFit | None, prior: Prior) -> float:
    """The log Bayes factor of a fit, which is 0 if there is none."""
    return 0.0 if fit is None else one_log_bf(prior, fit.f2, fit.n, fit.k, fit.k_null)


def linear_fields(
    factor: Root, fit: NestedFit, names: Sequence[str], prior: Prior
) -> dict[str, Any]:
    """The fields of a Comparison that come from least squares alone."""
    return {
        "n": fit.n,
        "n_dropped": factor.n_dropped,
        "k": fit.k,
        "k_null": fit.k_null,
        "rss_ratio": 1 / (1 + fit.f2),
        "prior": prior,
        "tested": tuple([names[column] for column in fit.tested]),
        "redundant": tuple([names[column] for column in fit.redundant]),
        "cautions": () if fit.rss else (SATURATED if fit.n == fit.k else EXACT_FIT,),
        "_fit": fit,
        "_reported": np.diag(factor.slope_units(fit.tested, names)),
    }


def _exp(value: float) -> float:
    try:
        return math.exp(value)
    except OverflowError:
        return math.inf
