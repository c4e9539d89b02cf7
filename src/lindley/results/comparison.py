"""The result of comparing two models."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

import numpy as np

from lindley.checks import Array, number
from lindley.design import Model, NewData, NewRows, Rows
from lindley.display import prose
from lindley.display.summary import (
    MOST_ROWS,
    Columns,
    Summary,
    TableResult,
    bayes_factor,
    figure,
    rows_used,
    strength,
)
from lindley.marginal.interface import Marginal, log_bf_between
from lindley.marginal.summary_statistics import posterior_probability
from lindley.marginal.targets import Coefficients, estimable, predictions
from lindley.noise.request import Noise
from lindley.priors import Prior
from lindley.results.sensitivity import ScaleAxis, Sensitivity
from lindley.words import shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from lindley.marginal.posterior import Posterior
    from lindley.noise.sandwich import SandwichMarginal

Extended = TypeVar("Extended", bound="Comparison")


class Hypotheses(NamedTuple):
    """Two models that both hold the base of a `marginal`. The null is often that base itself.

    The null `drops_columns` if it is the full model with some coefficients set to zero.
    """

    marginal: Marginal
    full: Model
    null: Model
    is_nested: bool
    drops_columns: bool
    notes: tuple[str, ...] = ()

    def log_bf10(self, marginal: Marginal) -> float:
        return log_bf_between(marginal, self.full, self.null)

    def coefficients(self) -> Coefficients:
        marginal = self.marginal
        fit = marginal.least_squares(self.full)
        return Coefficients.tested(marginal.design, fit, marginal.base, self.null)

    def posterior(self, coefficients: Coefficients) -> Posterior:
        return self.marginal.posterior(self.full, coefficients.targets(self.marginal.design))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(TableResult):
    """The evidence for a full model against a null, and the posterior of what was tested.

    Attributes
    ----------
    log_bf10 : float
        The natural log of the Bayes factor for the full model.
    log_bf10_error : float
        An estimated bound on its numerical error, from any variances and series; otherwise 0.
    noise : str
        The model of the noise that it is under: "iid", "unequal", "clustered" or "serial".
    family : str
        The outcome's. Unless it is "gaussian", the result is a `FamilyComparison`.
    log_bf10_iid : float
        The papers' value, which is under iid normal noise.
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
    log_bf10_error: float
    noise: str
    log_bf10_iid: float
    n: int
    n_dropped: int
    k: int
    k_null: int
    rss_ratio: float
    prior: Prior
    tested: tuple[str, ...]
    redundant: tuple[str, ...]
    cautions: tuple[str, ...]
    full: str
    null: str
    base: str | None
    family: str = "gaussian"
    _hypotheses: Hypotheses
    _noise: Noise
    # Some of the rows, for `plot_residuals`, where the marginal keeps none.
    _sample: Rows | None = None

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
        return float(posterior_probability(self.log_bf10, prior_probability))

    @property
    def _f_test(self) -> tuple[float, float, float] | None:
        """F, and its two degrees of freedom."""
        marginal, full, null, is_nested, *_ = self._hypotheses
        if not is_nested or self.n == self.k or full.smooths or self.noise == "serial":
            return None
        if self.noise != "iid":
            test = cast("SandwichMarginal", marginal).tests[full]
            return test.f, test.df_num, test.df_den
        f2, df_num, df_den = marginal.least_squares(full).f2, self.k - self.k_null, self.n - self.k
        if null is not marginal.base:
            null_f2 = marginal.least_squares(null).f2
            f2 = max(f2 - null_f2, 0.0) / (1 + null_f2)
        return f2 * df_den / df_num, df_num, df_den

    @property
    def f_statistic(self) -> float | None:
        """The F statistic, robust unless the noise is iid; or None where there is no F test."""
        test = self._f_test
        return None if test is None else test[0]

    @property
    def p_value(self) -> float | None:
        """The p-value of the F test, for comparison."""
        from scipy.special import fdtrc

        test = self._f_test
        return None if test is None else float(fdtrc(test[1], test[2], test[0]))

    @cached_property
    def _posterior(self) -> Posterior:
        return self._hypotheses.posterior(self._hypotheses.coefficients())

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
        from lindley.marginal.one_sided import one_sided

        marginal, _, null, is_nested, drops_columns, _ = self._hypotheses
        if not (is_nested and drops_columns and len(self.tested) == 1):
            return None, None
        return one_sided(self._posterior, self.log_bf10, marginal.score(null))

    @property
    def _posterior_with_tails(self) -> Posterior:
        """The posterior, in a form that is still right far from its centre."""
        return self._posterior

    @property
    def _noise_sd(self) -> float:
        """The residual SD of a row of the mean weight."""
        marginal, full, *_ = self._hypotheses
        if full.smooths or self.noise == "serial":
            raise ValueError(
                "with smooth terms or serial noise there is no one SD to standardize by; give the "
                "interval in the coefficient's own units"
            )
        design, rss = marginal.design, marginal.least_squares(full).rss
        return math.sqrt(rss / (self.n - self.k) / design.mean_weight) / float(design.root.unit[-1])

    def _extended(self, kind: Callable[..., Extended], **more: object) -> Extended:
        """The same comparison as one of a subclass, which has `more` fields."""
        return kind(**{field.name: getattr(self, field.name) for field in fields(self)}, **more)

    def interval_log_bf(self, lower: float, upper: float, standardized: bool = False) -> float:
        """The evidence that the one tested coefficient lies outside an interval, against inside it.

        A negative value favours equivalence. Each hypothesis is the full model's prior, cut down to
        its region. One end may be infinite. If `standardized`, the ends are in residual SDs, so
        that for two groups they are values of Cohen's d.
        """
        from lindley.marginal.regions import Coefficient

        lower = lower if lower == -math.inf else number(lower, "lower")
        upper = upper if upper == math.inf else number(upper, "upper")
        if not lower < upper or (math.isinf(lower) and math.isinf(upper)):
            raise ValueError(
                f"the interval is from {lower:g} to {upper:g}, but lower must be below upper, and "
                "one of them finite"
            )
        if len(self.tested) != 1 or self.base:
            raise ValueError(
                f"interval_log_bf needs one tested column and no base=, but this comparison has "
                f"{'a base' if self.base else len(self.tested)}"
            )
        coefficient = Coefficient.of(self._posterior_with_tails)
        return coefficient.log_bf_outside(lower, upper, self._noise_sd if standardized else None)

    @property
    def log_bf_positive(self) -> float | None:
        """With one tested column, the evidence for a positive coefficient against the null."""
        return self._one_sided[0]

    @property
    def log_bf_negative(self) -> float | None:
        """With one tested column, the evidence for a negative coefficient against the null."""
        return self._one_sided[1]

    def predict(
        self, new: Any = None, *, kept: Any = None, curved: Any = None, offset: Any = None
    ) -> Array:
        """The full model's posterior mean at each new row, or NaN where an input is missing.

        A row that the data cannot estimate, such as one in an empty cell, gets NaN too.
        `new` is a table; or, after `arrays.compare`, the tested columns, with the rest by name.
        """
        return self._predictions(NewData(new, kept, curved, offset=offset), None)[0]

    def predict_interval(
        self,
        new: Any = None,
        level: float = 0.95,
        *,
        kept: Any = None,
        curved: Any = None,
        weights: Any = None,
        offset: Any = None,
    ) -> tuple[Array, Array]:
        """The lower and upper ends of an equal-tailed interval for each new row's outcome.

        `weights` are the new rows' precision weights, or their column's name; by default, the
        mean of the fitted ones.
        """
        lower, upper = self._predictions(
            NewData(new, kept, curved, weights, offset), number(level, "level", 0, 1)
        )
        return lower, upper

    def _predictions(self, data: NewData, level: float | None) -> Array:
        marginal, full, *_ = self._hypotheses
        needed = [*marginal.base.columns, *full.columns]
        rows = marginal.design.encode(data, needed)
        rows.values[~estimable(marginal.design.root, needed, rows.values)] = np.nan
        return self._predicted(rows, level)

    def _predicted(self, rows: NewRows, level: float | None) -> Array:
        marginal, full, *_ = self._hypotheses
        posterior_of = partial(marginal.posterior, full)
        return predictions(marginal.design, rows, full.smooths, posterior_of, level)

    def sensitivity(self) -> Sensitivity:
        """The same comparison under every named prior, and other Cauchy scales.

        With smooth terms it is under other values of their prior's scale and smoothness. Its plot
        is a curve along the scale of the prior that was used.
        """
        hypotheses = self._hypotheses
        others = hypotheses.marginal.alternatives()
        return Sensitivity.of(hypotheses, others, ScaleAxis.of(hypotheses, self.noise))

    def report(self) -> str:
        """A paragraph for a paper: the evidence, the estimate, the prior and the noise model."""
        from lindley.results import reports

        return reports.of_comparison(self)

    def plot(self, ax: Axes | None = None) -> Axes:
        """One tested coefficient's prior and posterior, or several coefficients' intervals.

        Those in unlike units get panels of their own, of which the first is returned. Where the
        full model has no column of its own, it is the plot of `sensitivity()`.
        """
        from lindley.results.coefficient_views import plot_coefficients

        if not self.tested:
            return self.sensitivity().plot(ax)
        return plot_coefficients(self, ax)

    def plot_residuals(self, ax: Axes | Array | None = None) -> Axes:
        """Panels of the full model's residuals that show why its noise model was chosen.

        They have at most 2,000 of the rows. `ax` is a place to divide, or axes for each panel; the
        first is returned. `arrays.compare` keeps no rows for linear terms under iid noise.
        """
        from lindley.results.residuals import plot_residuals

        return plot_residuals(self, ax)

    def _estimates_in_words(self) -> list[str]:
        from lindley.results import reports

        if self.rss_ratio == 0:
            return ["The full model fitted exactly, which left no noise to give an interval."]
        if not self.tested:
            return []
        beside = "That is the effect of a column when it is added to the null model."
        sentence = reports.coefficients(self._hypotheses, self.family)
        return [sentence] if self._hypotheses.drops_columns else [sentence, beside]

    def _priors_in_words(self) -> list[str]:
        """A report's clause for each prior."""
        return [prose.coefficient_prior(self.prior, len(self.tested))]

    def _prior_in_words(self) -> str:
        return f"{self.prior} prior"

    def _columns(self, count: int | None = None) -> Columns:
        """The table of the coefficients, or of the first `count` of them."""
        names = ("coef", "coef_sd", "lower_95", "upper_95", "prob_positive")
        if not self.tested:
            return dict.fromkeys(("column", *names), np.empty(0))
        if count is None or count >= len(self.tested):
            posterior = self._posterior
        else:
            posterior = self._hypotheses.posterior(
                self._hypotheses.coefficients().take(slice(count))
            )
        values = (
            posterior.mean(),
            posterior.sd(),
            *posterior.interval(0.95),
            posterior.prob_positive(),
        )
        return {"column": self.tested[:count], **dict(zip(names, values))}

    def _model_facts(self) -> list[tuple[str, str]]:
        return self._noise.facts()

    def _classical_facts(self) -> list[tuple[str, str]]:
        if (test := self._f_test) is None:
            return []
        df = ", ".join(f"{df:.0f}" if df % 1 == 0 else f"{df:.1f}" for df in test[1:])
        label = "classical" if self.noise == "iid" else "robust"
        return [(label, f"F({df}) = {figure(test[0])}, p = {self.p_value:.3g}")]

    def _facts(self) -> list[tuple[str, str]]:
        side = "full" if self.log_bf10 > 0 else "null"
        verdict = f"{strength(self.log_bf10)} evidence for the {side} model"
        inverse = f" (BF01 {bayes_factor(-self.log_bf10)})" if self.log_bf10 < 0 else ""
        plain = "the papers' value, as iid" if self.family == "gaussian" else "not overdispersed"
        as_iid = "" if self.noise == "iid" else f" ({plain}: {self.log_bf10_iid:.4f})"
        is_rough = self.log_bf10_error > 0.01 + 0.001 * abs(self.log_bf10)
        error = f" ± {self.log_bf10_error:.2g}" if is_rough else ""
        facts = [
            ("BF10", f"{bayes_factor(self.log_bf10)}{inverse}: "
                     f"{verdict if self.log_bf10 else 'no evidence either way'}"),
            ("log BF10", f"{self.log_bf10:.4f}{error}{as_iid}"),
            *self._model_facts(),
            ("prior", self._prior_in_words().replace(" prior", "", 1)),
            ("rows", rows_used(self.n, self.n_dropped)),
            ("rank", f"{self.k} against {self.k_null}"),
        ]  # fmt: skip
        if self.base:
            facts.append(("base", self.base))
        facts += self._classical_facts()
        if self.log_bf_positive is not None:
            sides = f"{self.log_bf_positive:.4f} for > 0, {self.log_bf_negative:.4f} for < 0"
            facts.append(("one-sided", f"{self.tested[0]}: log BF {sides}"))
        if self.tested and not self._hypotheses.drops_columns:
            facts.append(("note", "each coefficient is that of its column beside the null model"))
        if self.redundant:
            facts.append(("redundant", shortened(self.redundant)))
        return facts + [("note", note) for note in self._hypotheses.notes]

    def _summary(self) -> Summary:
        title = f"Bayes factor for {self.full} against {self.null}"
        tables = [self._columns(MOST_ROWS)] if self.tested else []
        return Summary(title, self._facts(), tables, max(len(self.tested) - MOST_ROWS, 0))


def _exp(value: float) -> float:
    try:
        return math.exp(value)
    except OverflowError:
        return math.inf
