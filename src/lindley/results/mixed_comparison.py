"""The result of a comparison that has random terms."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NoReturn, cast

import numpy as np

from lindley.checks import Array, number, one_of
from lindley.design import RandomTerm
from lindley.display import coefficient_plots, evidence_plots, prose
from lindley.display.canvas import heading, literal
from lindley.display.summary import Columns, Summary, TableResult
from lindley.marginal.mixed.marginal import MixedMarginal
from lindley.results.comparison import Comparison
from lindley.results.smooth_comparison import SmoothComparison

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from lindley.marginal.posterior import Posterior

_MOST_PLOTTED = 40


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Variances(TableResult):
    """The posterior of each random SD and correlation, and of the residual SD, in the data's units.

    `lower` and `upper` are the ends of equal-tailed intervals of probability `level`.
    """

    group: Array
    parameter: Array
    median: Array
    lower: Array
    upper: Array
    level: float

    def plot(self, ax: Axes | None = None) -> Axes:
        """The medians and intervals of the SDs, with an axis for each unit."""
        shown = np.array([name.startswith("SD") for name in self.parameter])
        labels = list(self.group[shown] + ": " + self.parameter[shown])
        values = np.array([self.median, self.lower, self.upper])[:, shown]
        # The residual SD, whose name is the shortest, has the unit of the intercepts' SDs.
        units = [name.removesuffix(" of Intercept") for name in self.parameter[shown]]
        label = f"posterior median and {100 * self.level:g}% interval"
        return coefficient_plots.intervals(ax, labels, values, label, units)

    def report(self) -> str:
        """The medians and intervals, as a sentence for a paper."""
        names = [
            "the residual SD" if name == "SD" else f"the {name} across {group}"
            for group, name in zip(self.group, map(_in_words, self.parameter))
        ]
        values = list(map(prose.Estimate, self.median, self.lower, self.upper))
        return prose.paragraph(
            f"The posterior medians, with {100 * self.level:g}% credible intervals, were "
            f"{prose.bracketed(names, values)}."
        )

    def _columns(self) -> Columns:
        names = ("group", "parameter", "median", "lower", "upper")
        return {name: getattr(self, name) for name in names}

    def _summary(self) -> Summary:
        return Summary(f"Random variation, with {self.level:.0%} intervals", (), [self._columns()])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GroupEffects(TableResult):
    """How far each level of a grouping lies from the fixed part, in each `column` that varies.

    `lower` and `upper` are the ends of equal-tailed intervals around the posterior `mean`.
    """

    group: str
    label: Array
    column: Array
    mean: Array
    sd: Array
    lower: Array
    upper: Array
    level: float

    def report(self) -> str:
        """Each column's lowest and highest level, as a sentence for a paper."""
        ranges = []
        for column in dict.fromkeys(self.column):
            own = np.flatnonzero(self.column == column)
            low, high = (
                f"{prose.Estimate(self.mean[at], self.lower[at], self.upper[at]).in_brackets()} "
                f"for {self.group} {self.label[at]}"
                for at in (own[self.mean[own].argmin()], own[self.mean[own].argmax()])
            )
            ranges.append(f"in {_in_words(column)} from {low} to {high}")
        return prose.paragraph(
            f"The levels of {self.group} departed from the average {prose.listed(ranges)} "
            f"(posterior means, with {100 * self.level:g}% credible intervals)."
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        """The first column's effects in order of size; if they are many, an even sample of them."""
        own = np.flatnonzero(self.column == self.column[0])
        places = np.linspace(0, len(own) - 1, min(len(own), _MOST_PLOTTED)).round().astype(int)
        shown = own[np.argsort(-self.mean[own])][places]
        values = np.array([self.mean, self.lower, self.upper])[:, shown]
        name = _in_words(self.column[0])
        label = f"departure in {name}: posterior mean and {100 * self.level:g}% interval"
        some = f" ({len(shown)} of {len(own):,} levels)" if len(shown) < len(own) else ""
        title = literal(self.group) + some
        return coefficient_plots.intervals(
            ax, list(self.label[shown]), values, literal(label, 64), None, title
        )

    def _columns(self) -> Columns:
        names = ("label", "column", "mean", "sd", "lower", "upper")
        return {name: getattr(self, name) for name in names}

    def _summary(self) -> Summary:
        title = f"Effects of {self.group}, with {self.level:.0%} intervals"
        return Summary(title, (), [self._columns()])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MixedComparison(Comparison):
    """A `Comparison` that has random terms.

    `k`, `k_null` and `rss_ratio` describe the fixed columns alone, and there is no F test. `noise`
    is "unequal" if the groups differ in variance, or else "clustered" if a slope was added, and
    `log_bf10_iid` is for the formulas as written.
    `predict` uses a group's own effects, or none for a level or a grouping that is not known.

    Attributes
    ----------
    n_eff, k_eff : float
        The numbers of independent rows and of columns at which the prior on g is taken.
    random_terms : tuple of str
        Those of the full model, with any that were added.
    """

    n_eff: float
    k_eff: float
    random_terms: tuple[str, ...]

    @staticmethod
    def extending(comparison: Comparison) -> MixedComparison:
        """A comparison of models that have random terms, with what it found out about those."""
        marginal, full = cast("MixedMarginal", comparison._hypotheses[0]), comparison._hypotheses[1]
        problem, prior, _ = marginal.solved(full)
        return comparison._extended(
            MixedSmoothComparison if full.smooths else MixedComparison,
            n_eff=float(prior.n),
            k_eff=float(prior.k),
            random_terms=tuple(term.name for term in problem.slopes),
        )

    def variances(self, level: float = 0.95) -> Variances:
        """The random terms' SDs and correlations under the full model, and the residual SD.

        After ``|`` the intercept is where the slopes' variables are 0, and after ``||`` it is at
        their means.
        """
        from lindley.marginal.mixed.components import spreads

        level = number(level, "level", 0, 1)
        self._require_random()
        group, parameter, values = zip(*spreads(self._mixed, self._hypotheses.full, level))
        median, lower, upper = np.array(values).T
        return Variances(
            group=np.array(group, object),
            parameter=np.array(parameter, object),
            median=median,
            lower=lower,
            upper=upper,
            level=level,
        )

    def group_effects(self, group: str | None = None, level: float = 0.95) -> GroupEffects:
        """The posterior of each level's effects under the full model.

        `group` is the name of a grouping. By default it is the first.
        """
        from lindley.marginal.mixed.components import group_effects

        terms, level = self._require_random(), number(level, "level", 0, 1)
        names = list(dict.fromkeys(term.group for term in terms))
        group = names[0] if group is None else one_of(group, "group", names)
        parts = []
        for term in (term for term in terms if term.group == group):
            labels = np.fromiter(term.labels(), object)
            for name, span, own in group_effects(self._mixed, self._hypotheses.full, term):
                column = np.full(len(labels[span]), name, object)
                parts.append((labels[span], column, own.mean(), own.sd(), *own.interval(level)))
        label, column, mean, sd, lower, upper = map(np.concatenate, zip(*parts))
        return GroupEffects(
            group=group,
            label=label,
            column=column,
            mean=mean,
            sd=sd,
            lower=lower,
            upper=upper,
            level=level,
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        """The tested coefficients or curve; or the SDs, if only random terms are tested."""
        full, null = self._hypotheses[1:3]
        if self.tested or len(full.smooths) > len(null.smooths) or not self.random_terms:
            return super().plot(ax)

        ax = self.variances().plot(ax)
        heading(ax, evidence_plots.verdict(self.log_bf10, "the full model"))
        return ax

    @property
    def _mixed(self) -> MixedMarginal:
        return cast("MixedMarginal", self._hypotheses.marginal)

    @property
    def _f_test(self) -> None:
        return None

    @property
    def _noise_sd(self) -> NoReturn:
        raise ValueError(
            "with random terms there is no one SD to standardize by; give the interval in the "
            "coefficient's own units"
        )

    @cached_property
    def _posterior_with_tails(self) -> Posterior:
        targets = self._hypotheses.coefficients().targets(self._mixed.design)
        return self._mixed.posterior_with_tails(self._hypotheses.full, targets)

    def _summary(self) -> Summary:
        summary = super()._summary()
        if not self.random_terms:
            return summary
        return summary._replace(tables=[*summary.tables, self.variances()._columns()])

    @cached_property
    def _one_sided(self) -> tuple[float, float] | tuple[None, None]:
        from lindley.marginal.regions import Coefficient

        if len(self.tested) != 1 or self.base or not self._hypotheses.drops_columns:
            return None, None
        positive, negative = Coefficient.of(self._posterior_with_tails).log_bf_of_signs()
        return self.log_bf10 + positive, self.log_bf10 + negative

    def _require_random(self) -> list[RandomTerm]:
        terms = list(self._mixed.solved(self._hypotheses.full).problem.slopes)
        if not terms:
            raise ValueError("only the null model has random terms; swap the two models")
        return terms

    def _estimates_in_words(self) -> list[str]:
        spreads = [self.variances().report()] if self.random_terms else []
        return [*super()._estimates_in_words(), *spreads]

    def _priors_in_words(self) -> list[str]:
        scale = self._mixed.columns.scale
        random = "random SDs had half-Cauchy priors on the scale of the residual SD"
        if scale is not None:
            random = f"random variances had inverse gamma priors with scale {scale:g}"
        is_fixed = self.tested or self._hypotheses.full.smooths
        return [*(super()._priors_in_words() if is_fixed else ()), random]

    def _prior_in_words(self) -> str:
        random = self._mixed.columns.in_words()
        if self.tested or self._hypotheses.full.smooths:
            return f"{super()._prior_in_words()}, with {random}"
        return random

    def _facts(self) -> list[tuple[str, str]]:
        terms = self._mixed.solved(self._hypotheses.full).problem.slopes
        counts = {term.group: f"{term.groups.n_levels:,} of {term.group}" for term in terms}
        facts = []
        for label, text in super()._facts():
            if label == "log BF10":
                text = text.replace("the papers' value, as iid", "as written")
            if label != "rank":
                facts.append((label, text))
            if label == "rows" and counts:
                worth = (
                    f"; the test rests on {self.n_eff:,.0f} independent rows" if self.tested else ""
                )
                facts.append(("levels", ", ".join(counts.values()) + worth))
        return facts


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MixedSmoothComparison(MixedComparison, SmoothComparison):
    """A comparison that has both random and smooth terms."""


def _in_words(name: str) -> str:
    return prose.plain(name).replace("Intercept", "the intercept")
