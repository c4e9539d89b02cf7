"""The tables that follow an analysis of variance: its means, and their pairwise comparisons."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from lindley.checks import Array
from lindley.display import coefficient_plots, mean_plots
from lindley.display.canvas import literal
from lindley.display.summary import Columns, Summary, TableResult, figure
from lindley.words import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Means(TableResult):
    """The adjusted `mean` in each cell of some factors, whose `levels` are keyed by their names.

    `lower` and `upper` are the ends of intervals of probability `level`. A mean that would need an
    empty cell is NaN.
    """

    outcome: str
    levels: dict[str, Array]
    mean: Array
    lower: Array
    upper: Array
    level: float
    cautions: tuple[str, ...]

    def plot(self, ax: Axes | None = None) -> Axes:
        """The means and their intervals along the first factor, with a line for the others."""
        factors = {name: list(levels) for name, levels in self.levels.items()}
        values = np.array([self.mean, self.lower, self.upper])
        return mean_plots.means(ax, factors, values, self.outcome, self.level)

    def report(self) -> str:
        """The means and their intervals, as a sentence for a paper."""
        from lindley.results import reports

        return printable(reports.of_means(self))

    def _columns(self) -> Columns:
        values = {"mean": self.mean, "lower": self.lower, "upper": self.upper}
        return {f"{k}_level" if k in values else k: v for k, v in self.levels.items()} | values

    def _summary(self) -> Summary:
        title = f"Adjusted means of {self.outcome}, with {self.level:.0%} intervals"
        return Summary(title, (), [self._columns()])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Pairwise(TableResult):
    """A t test of each two levels of a `factor`.

    Attributes
    ----------
    first, second : ndarray
        The levels.
    difference, lower, upper : ndarray
        The posterior mean of the first's mean less the second's, and its 95% interval.
    log_bf10 : ndarray
        The evidence that they differ, which takes no account of the other pairs.
    prior_odds : float
        The odds beforehand that two levels differ, if it is even odds that any do (Westfall).
    log_posterior_odds : ndarray
        The corrected evidence: `log_bf10` + log `prior_odds`.
    noise : ndarray of str
        The model of the noise in each test.
    """

    factor: str
    first: Array
    second: Array
    difference: Array
    lower: Array
    upper: Array
    log_bf10: Array
    prior_odds: float
    log_posterior_odds: Array
    noise: Array
    cautions: tuple[str, ...]

    def report(self) -> str:
        """A paragraph for a paper, with the pairs that have the most evidence first."""
        from lindley.results import reports

        return reports.of_pairs(self)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Each difference and its interval."""
        values = np.array([self.difference, self.lower, self.upper])
        label = "difference: posterior mean and 95% interval"
        return coefficient_plots.intervals(
            ax, self._labels(), values, label, None, literal(self.factor)
        )

    def _labels(self) -> list[str]:
        return [f"{first} minus {second}" for first, second in zip(self.first, self.second)]

    def _columns(self) -> Columns:
        names = ("first", "second", "difference", "lower", "upper", "log_bf10")
        return {name: getattr(self, name) for name in (*names, "log_posterior_odds", "noise")}

    def _summary(self) -> Summary:
        facts = [("prior odds", f"{figure(self.prior_odds)} that two levels differ")]
        return Summary(f"Pairs of levels of {self.factor}", facts, [self._columns()])
