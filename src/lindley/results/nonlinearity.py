"""The result of asking, for each numeric term, whether it is absent, linear or curved."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from lindley.checks import Array
from lindley.design import Model
from lindley.display import prose, smooth_plots
from lindley.display.summary import Columns, Summary, TableResult, rows_used
from lindley.marginal.interface import SmoothMarginal
from lindley.noise.request import Noise
from lindley.priors import Prior
from lindley.results.smooth_comparison import Curve
from lindley.smooth.priors import SmoothPrior
from lindley.smooth.terms import SmoothTerm
from lindley.words import shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SHAPES = ("absent", "linear", "curved")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Nonlinearity(TableResult):
    """Each numeric term's shape, with every other numeric term left smooth.

    Attributes
    ----------
    terms : ndarray of str
    log_bf_linear : ndarray
        The evidence for a line against no effect.
    log_bf_curved : ndarray
        The evidence for a curve against a line; -inf for a term that has two values.
    log_bf10_error : ndarray
        An estimated bound on the numerical error of each term's two log Bayes factors.
    probabilities : ndarray, shape (terms, 3)
        Of absent, linear and curved, from a third each beforehand.
    status : ndarray of str
        "ok", or why one of a term's Bayes factors, and so its probabilities, are NaN.
    noise : str
        The model of the noise, as in `Comparison`.
    log_bf_linear_iid, log_bf_curved_iid : ndarray
        The papers' values, which are under iid normal noise.
    """

    formula: str
    terms: Array
    log_bf_linear: Array
    log_bf_curved: Array
    log_bf10_error: Array
    probabilities: Array
    status: Array
    noise: str
    log_bf_linear_iid: Array
    log_bf_curved_iid: Array
    n: int
    n_dropped: int
    prior: Prior
    smooth: SmoothPrior
    cautions: tuple[str, ...]
    _noise: Noise
    _model: Model
    # For each term that can be curved, a marginal of that model and the term's smooth.
    _curves: dict[str, tuple[SmoothMarginal, SmoothTerm]]

    def curve(
        self, term: str, at: ArrayLike | None = None, level: float = 0.95, scale: str = "effect"
    ) -> Curve:
        """The posterior of one term's effect, given that it may be curved."""
        if term not in self._curves:
            known = shortened([repr(name) for name in self._curves]) or "none"
            raise ValueError(f"{term!r} is not a term that can be curved; those are {known}")
        marginal, smooth = self._curves[term]
        return Curve.of(marginal, self._model, smooth, at, level, scale, self.cautions)

    def plot(self, ax: Axes | Array | None = None) -> Array:
        """A panel for each term that can be curved. `ax` may be a sequence of as many axes."""
        panels = smooth_plots.panels(ax, len(self._curves))
        for panel, name in zip(panels, self._curves):
            chances = self.probabilities[list(self.terms).index(name)]
            self.curve(name).plot(panel)
            if not np.isnan(chances).any():
                best = int(np.argmax(chances))
                title = f"{SHAPES[best]}, with probability {prose.probability(chances[best])}"
                panel.set_title(title, size="medium")
        return panels

    def report(self) -> str:
        """A paragraph for a paper: each term's shape and size, the priors and the noise model."""
        from lindley.results import reports

        return reports.of_shapes(self)

    def _columns(self) -> Columns:
        return {
            "term": self.terms,
            "log_bf_linear": self.log_bf_linear,
            "log_bf_curved": self.log_bf_curved,
            **dict(zip(SHAPES, self.probabilities.T)),
            "status": self.status,
        }

    def _summary(self) -> Summary:
        facts = [
            *self._noise.facts(),
            ("prior", f"{self.prior}, and {self.smooth}"),
            ("rows", rows_used(self.n, self.n_dropped)),
        ]
        table = {**self._columns(), **dict(zip(SHAPES, self.probabilities.T.round(3)))}
        if (self.status == "ok").all():
            del table["status"]
        if self.noise != "iid":
            table |= {"linear_iid": self.log_bf_linear_iid, "curved_iid": self.log_bf_curved_iid}
        return Summary(f"Shape of each effect in {self.formula}", facts, [table])
