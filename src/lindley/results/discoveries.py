"""The rules that choose which of many tests to report, and what their results share."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lindley.checks import Array, number, one_of
from lindley.display import evidence_plots
from lindley.display.summary import Columns, Summary, TableResult
from lindley.words import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

METHODS = {"by": "Benjamini–Yekutieli", "bh": "Benjamini–Hochberg", "e-bh": "e-BH"}
# A plot names no more tests than this.
MOST_NAMED = 40


class Selected(NamedTuple):
    """The `places` of the discoveries, best first, and the least log_bf10 that one has or needs."""

    places: Array
    threshold: float


def step_up(
    fdr: float,
    method: str,
    n_tests: int,
    log_bf10: Array,
    small_p_values: Callable[[float], tuple[Array, Array]],
) -> Selected:
    """Of N tests the r best, for the largest r whose r-th best p-value is at most fdr r / (c N).

    Benjamini and Yekutieli's c is 1 + 1/2 + ... + 1/N, and Benjamini and Hochberg's is 1. The e-BH
    rule of Wang and Ramdas is the latter with 1 / BF10 for p. `small_p_values` gives the places
    and the p-values of at least those tests whose p-value is below some bound.
    """
    one_of(method, "method", METHODS)
    largest = number(fdr, "fdr", 0, 1) / (_harmonic(n_tests) if method == "by" else 1)
    if method == "e-bh":
        places = np.flatnonzero(log_bf10 >= -math.log(largest))
        p_values = np.exp(-log_bf10[places])
    else:
        places, p_values = small_p_values(largest)
    order = np.argsort(p_values, kind="stable")
    passes = p_values[order] <= largest / n_tests * np.arange(1, len(order) + 1)
    found = np.sort(places[order[: np.flatnonzero(passes).max(initial=-1) + 1]])
    found = found[np.argsort(-log_bf10[found], kind="stable")]
    if method == "e-bh":
        return Selected(found, math.log(n_tests / max(len(found), 1)) - math.log(fdr))
    return Selected(found, float(log_bf10[found].min(initial=math.inf)))


def names_of_pairs(
    candidate: Array, outcome: Array, names: Array | None, has_outcomes: bool
) -> list[str]:
    """Some of a scan's tests, as its user knows them."""
    own = [f"candidate {at}" for at in candidate] if names is None else list(names)
    return [f"{name} with outcome {at}" for name, at in zip(own, outcome)] if has_outcomes else own


def names_of_groups(by: Sequence[str], groups: Array) -> list[str]:
    labels = [own if len(by) > 1 else (own,) for own in groups]
    return [", ".join(f"{name} = {value}" for name, value in zip(by, own)) for own in labels]


def _harmonic(count: int) -> float:
    """1 + 1/2 + ... + 1/count, by Euler and Maclaurin's series where that is exact to rounding."""
    if count < 2000:
        return float(np.sum(1 / np.arange(1, count + 1)))
    return math.log(count) + np.euler_gamma + 1 / (2 * count) - 1 / (12 * count**2)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Reported(TableResult):
    """Tests that a rule rejects, best first. It has a length, and columns by name.

    Each has a `log_bf10` of at least `threshold`. `log_bf10_iid` is the papers' value, which is
    a column unless the noise is iid.
    """

    log_bf10: Array
    log_bf10_iid: Array
    p_value: Array
    n: Array
    fdr: float
    method: str
    threshold: float
    n_tests: int
    cautions: tuple[str, ...] = ()
    _table: Columns
    _facts: tuple[tuple[str, str], ...] = ()

    def __len__(self) -> int:
        return len(self.log_bf10)

    def __getitem__(self, column: str) -> Array:
        return self._table[column]

    def report(self) -> str:
        """The rule, the count and the best discoveries, as a sentence for a paper."""
        from lindley.results import many_reports

        return printable(many_reports.of_discoveries(self))

    def plot(self, ax: Axes | None = None) -> Axes:
        """The evidence of each of the best discoveries."""
        if not len(self):
            raise ValueError(
                "there are no discoveries to plot; plot the result that they came from"
            )
        return evidence_plots.by_label(ax, self._names(MOST_NAMED), self.log_bf10[:MOST_NAMED])

    @abstractmethod
    def _names(self, most: int) -> list[str]:
        """Those of the first few."""

    def _columns(self) -> Columns:
        return self._table

    def _summary(self) -> Summary:
        title = f"Discoveries at a false discovery rate of {self.fdr:g}"
        facts = [
            ("method", METHODS[self.method]),
            ("found", f"{len(self):,} of {self.n_tests:,} tests"),
        ]
        if len(self) or self.method == "e-bh":
            facts.append(("threshold", f"log BF10 {self.threshold:.2f}"))
        return Summary(title, [*facts, *self._facts], [self._table] if len(self) else [])
