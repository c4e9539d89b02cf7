"""How inclusion probabilities depend on the priors. Each other prior takes a new search."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lindley.checks import Array, NoAnswer
from lindley.display import prose, selection_plots
from lindley.display.summary import Columns, Summary, TableResult
from lindley.parallel import with_progress
from lindley.priors import BIC, NAMED, Rescaled, as_prior
from lindley.results.sensitivity import RELATIVE
from lindley.search.model_priors import Bernoulli, BetaBinomial
from lindley.search.run import Options

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from lindley.results.selection import Selection

_RATIOS = 2.0 ** np.arange(-3, 4)
_MOST_LINES = 12
# A probability with a larger Monte Carlo error than this says nothing about a prior.
_ROUGHEST = 0.05


class SearchAgain(NamedTuple):
    """`run` takes options and a ratio of smooths' scales, and gives probabilities and errors."""

    run: Callable[[Options, float], tuple[Array, Array]]
    options: Options

    def under(self, smooth_ratio: float = 1.0, **changes: Any) -> Array:
        """The inclusion probabilities. A fixed seed makes them repeat."""
        options = replace(self.options, rng=0, progress=False, **changes)
        inclusion, error = self.run(options, smooth_ratio)
        if error.max() > max(2 * options.tolerance, _ROUGHEST):
            raise NoAnswer(
                f"sampling stopped with a standard error of {error.max():.2g}; select again with a "
                "larger max_steps"
            )
        return inclusion


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SelectionSensitivity(TableResult):
    """`inclusion` has a row for each `prior`, the one used first, and a column for each of `terms`.

    `scale` and `inclusion_by_scale` are the curves that `plot` draws.
    """

    prior: Array
    terms: Array
    inclusion: Array
    cautions: tuple[str, ...] = ()
    _again: SearchAgain

    @classmethod
    def of(cls, selection: Selection, again: SearchAgain) -> SelectionSensitivity:
        others: dict[str, dict[str, Any]] = {
            name: {"prior": prior} for name, prior in NAMED.items() if prior != selection.prior
        }
        for name, prior in (("beta-binomial", BetaBinomial()), ("uniform", Bernoulli())):
            if prior != selection.model_prior:
                others[f"{name} on models"] = {"model_prior": prior}
        if selection._random_terms:
            others.pop("bic", None)
        if len(selection.columns) > selection.n / 2:
            # Large models then fit noise so well that these pick them.
            for name in ("bic", "beta-binomial on models", "uniform on models"):
                others.pop(name, None)
        rows, failures = {"as used": selection.inclusion}, []
        for name in with_progress(others, len(others), "priors", again.options.progress):
            try:
                rows[name] = again.under(**others[name])
            except ValueError as error:
                failures.append(f"There is no value for {name}: {error}.")
        return cls(
            prior=np.array(list(rows), dtype=object),
            terms=selection.terms,
            inclusion=np.array(list(rows.values())),
            cautions=tuple(failures),
            _again=again,
        )

    @property
    def scale(self) -> Array:
        """Multiples of the scale of the prior on coefficients and curves. BIC has none."""
        return np.empty(0) if isinstance(self._again.options.prior, BIC) else _RATIOS.copy()

    @cached_property
    def inclusion_by_scale(self) -> Array:
        """A row for each of those, and a column for each term; NaN where sampling fell short."""
        again, ratios = self._again, self.scale.tolist()
        prior, rows = as_prior(again.options.prior), np.full((len(ratios), len(self.terms)), np.nan)
        for at in with_progress(range(len(ratios)), len(ratios), "scales", again.options.progress):
            if ratios[at] == 1:
                rows[at] = self.inclusion[0]
                continue
            with suppress(NoAnswer):
                rows[at] = again.under(ratios[at], prior=Rescaled(prior, ratios[at]))
        return rows

    def plot(self, ax: Axes | None = None) -> Axes:
        """The likeliest terms' probabilities along the prior's scale; under BIC, their ranges."""
        shown = np.argsort(-self.inclusion[0], stable=True)[:_MOST_LINES]
        names = list(self.terms[shown])
        if not len(self.scale):
            return selection_plots.ranges(ax, names, self.inclusion[:, shown])
        chances = self.inclusion_by_scale[:, shown]
        return selection_plots.by_scale(ax, RELATIVE, self.scale, names, chances)

    def report(self) -> str:
        """Which verdicts hold under every prior, as sentences for a paper."""
        low, high = self.inclusion.min(axis=0), self.inclusion.max(axis=0)
        always, unsure = self.terms[low >= 0.5], np.flatnonzero((low < 0.5) & (high >= 0.5))
        ranges = [
            f"{self.terms[at]} ({prose.probability(low[at])} to {prose.probability(high[at])})"
            for at in unsure[: 2 * prose.MOST_LISTED]
        ]
        sides = {"at least 0.5": always, "below 0.5": self.terms[high < 0.5]}
        firm = [f"{side} for {prose.some_of(list(own))}" for side, own in sides.items() if len(own)]
        others = [
            prose.prior_name(NAMED[own]) if own in NAMED else f"a {own.replace(' on', ' prior on')}"
            for own in self.prior[1:]
        ]
        return prose.plain_paragraph(
            f"The search was repeated under {len(others)} other priors: {prose.listed(others)}.",
            f"The inclusion probability was always {', and always '.join(firm)}." if firm else "",
            f"The verdict depended on the prior for {prose.listed(ranges, len(unsure))}."
            if ranges
            else "",
        )

    def _columns(self) -> Columns:
        return {"term": self.terms} | dict(zip(self.prior, self.inclusion))

    def _summary(self) -> Summary:
        order = np.argsort(-self.inclusion[0], stable=True)
        own = self.inclusion[:, order].round(4)
        table = {
            "term": self.terms[order],
            "inclusion": own[0],
            "lowest": own.min(axis=0),
            "lowest under": self.prior[own.argmin(axis=0)],
            "highest": own.max(axis=0),
            "highest under": self.prior[own.argmax(axis=0)],
        }
        return Summary("Sensitivity to the priors", [("priors", ", ".join(self.prior))], [table])
