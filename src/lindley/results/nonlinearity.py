"""The result of asking, for each numeric term, whether it is absent, linear or curved."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from lindley.checks import Array
from lindley.display import smooth_plots
from lindley.display.summary import Columns, Summary, TableResult, rows_used, shortened
from lindley.priors import Prior
from lindley.results.smooth_comparison import Curve, SmoothComparison
from lindley.smooth.priors import SmoothPrior

SHAPES = ("absent", "linear", "curved")


@dataclass(frozen=True, eq=False, repr=False)
class Nonlinearity(TableResult):
    """Each numeric term's shape, with every other numeric term left smooth.

    Attributes
    ----------
    terms : ndarray of str
    log_bf_linear : ndarray
        The evidence for a line against no effect.
    log_bf_curved : ndarray
        The evidence for a curve against a line; -inf for a term that has two values.
    probabilities : ndarray, shape (terms, 3)
        Of absent, linear and curved, from a third each beforehand.
    """

    formula: str
    terms: Array
    log_bf_linear: Array
    log_bf_curved: Array
    probabilities: Array
    n: int
    n_dropped: int
    prior: Prior
    smooth: SmoothPrior
    _curvature: dict[str, SmoothComparison]
    cautions: tuple[str, ...] = ()

    def curve(self, term: str, at: Any = None, level: float = 0.95) -> Curve:
        """The posterior of one term's effect, given that it may be curved."""
        if term not in self._curvature:
            known = shortened([repr(name) for name in self._curvature]) or "none"
            raise ValueError(f"{term!r} is not a term that can be curved; those are {known}")
        return self._curvature[term].curve(None, at, level)

    def plot(self, ax: Any = None) -> Any:
        """A panel for each term that can be curved. `ax` may be a sequence of as many axes."""
        panels = smooth_plots.panels(ax, len(self._curvature))
        for panel, name in zip(panels, self._curvature):
            chances = self.probabilities[list(self.terms).index(name)]
            self.curve(name).plot(panel)
            best = int(np.argmax(chances))
            panel.set_title(f"{SHAPES[best]}, with probability {chances[best]:.2f}", size="medium")
        return panels

    def _columns(self) -> Columns:
        return {
            "term": self.terms,
            "log_bf_linear": self.log_bf_linear,
            "log_bf_curved": self.log_bf_curved,
            **dict(zip(SHAPES, self.probabilities.T)),
        }

    def _summary(self) -> Summary:
        facts = [
            ("prior", f"{self.prior}, and {self.smooth}"),
            ("rows", rows_used(self.n, self.n_dropped)),
        ]
        table = {**self._columns(), **dict(zip(SHAPES, self.probabilities.T.round(3)))}
        return Summary(f"Shape of each effect in {self.formula}", facts, [table])


def shape_probabilities(log_bf_linear: Array, log_bf_curved: Array) -> Array:
    # Against the line, so that a huge linear Bayes factor costs the curve no digits.
    logs = np.column_stack([-log_bf_linear, np.zeros(len(log_bf_linear)), log_bf_curved])
    odds = np.exp(logs - logs.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)
