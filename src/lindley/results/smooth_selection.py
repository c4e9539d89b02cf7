"""The result of a search over models that have smooth terms."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import ArrayLike

from lindley.checks import Array
from lindley.display import prose, selection_plots
from lindley.display.summary import Columns, Summary
from lindley.marginal.interface import SmoothMarginal
from lindley.results.selection import MOST_MAPPED, Selection
from lindley.results.smooth_comparison import Curve, place_of_smooth
from lindley.search.shape_fits import ShapeAverage
from lindley.search.shapes import ABSENT, Shapes, ShapeWeights
from lindley.smooth.priors import SmoothPrior

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SHAPES = ("absent", "linear", "curved")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SmoothSelection(Selection):
    """A `Selection` in which each smooth is absent, linear or curved.

    A smooth is among `terms` by its input's name, and its `inclusion` is linear plus curved.
    `models` and `median_model` have ``a`` for its line and ``s(a)`` for its curve. Its `coef` is
    that of its line alone, so read its effect from `curve`.

    Attributes
    ----------
    smooth : SeriesPrior or SievePrior
        The prior on the smooth terms.
    smooth_terms : tuple of str
        The inputs of the smooths that are not kept, to which the next two belong.
    probabilities, probabilities_error : ndarray
        A row for each: those of absent, linear and curved, and their Monte Carlo standard errors.
    """

    smooth: SmoothPrior
    smooth_terms: tuple[str, ...]
    probabilities: Array
    probabilities_error: Array
    _averaged: ShapeAverage
    _shapes: Shapes
    _found: ShapeWeights

    def curve(
        self,
        term: str | int | None = None,
        at: ArrayLike | None = None,
        level: float = 0.95,
        scale: str = "effect",
    ) -> Curve:
        """One smooth's posterior, averaged over the models in which it is flat, straight or curved.

        The arguments are as in `SmoothComparison.curve`. A kept smooth is found by its name.
        """
        averaged = self._averaged
        free = [own.smooth for own in self._shapes.smooths.values() if own.smooth]
        smooths = [*free, *averaged.base.smooths]
        if not isinstance(term, str) and free:
            smooths = free
        smooth = smooths[place_of_smooth(term, [own.name for own in smooths])]
        marginal = cast("SmoothMarginal", averaged)
        return Curve.of(marginal, averaged.full, smooth, at, level, scale, self.cautions)

    def plot(self, ax: Axes | None = None) -> Axes:
        """The likeliest terms' probabilities of being linear and curved, and their prior ones."""
        table = self._columns()
        shown = np.r_[self._likeliest(40), len(self.terms) : len(table["term"])]
        names = ("term", "linear", "curved", "prior_inclusion")
        return selection_plots.shapes(ax, *(np.asarray(table[name])[shown] for name in names))

    def _model_map(self) -> tuple[Array, Array]:
        count = min(len(self.models), MOST_MAPPED)
        shapes = np.array(self._found.states[:count])[:, : self._shapes.space.n_terms]
        states = np.array(["", *_SHAPES[1:]], object)[self._searched.by_term(shapes).astype(int).T]
        states[(states != "") & ~np.isin(self.terms, self.smooth_terms)[:, None]] = "included"
        return states, self._found.weights[:count]

    def _shapes_in_words(self) -> list[str]:
        likely = np.flatnonzero(self.probabilities[:, ABSENT] <= 0.5)
        names, curved = [self.smooth_terms[at] for at in likely], self.probabilities[likely, -1]
        chances = [f"{prose.probability(own)} for {name}" for name, own in zip(names, curved)]
        if not chances:
            return []
        curves = [self.curve(name).report() for name in names[: prose.MOST_LISTED]]
        return [f"The probability of a curved effect was {prose.listed(chances)}.", *curves]

    def _columns(self) -> Columns:
        """A row for each free term, and then one for each smooth whose line is kept."""
        count, chances = self._shapes.space.n_terms, np.exp(self._found.log_chances)
        shapes = self._searched.by_term(chances[:count].T).T
        shapes[~self._searched.terms, ABSENT] = 1.0
        is_extra = np.array([place >= count for place in self._shapes.smooths], bool)
        extra = np.array(self.smooth_terms, dtype=object)[is_extra]
        certain = {
            "inclusion": 1,
            "inclusion_error": 0,
            "prior_inclusion": 1,
            "log_bf_inclusion": 0,
        }
        table = {"term": np.concatenate([self.terms, extra])}
        for name, value in certain.items():
            table[name] = np.r_[getattr(self, name), np.full(len(extra), value)]
        return table | dict(zip(_SHAPES, np.vstack([shapes, self.probabilities[is_extra]]).T))

    def _summary(self) -> Summary:
        title, facts, (shared, best) = super()._summary()[:3]
        terms = dict(shared)
        is_smooth = np.isin(terms["term"], self.smooth_terms)
        for name in ("coef", "coef_sd"):
            terms[name] = np.where(is_smooth, np.array(None), terms[name])
        if is_smooth.all():
            del terms["coef"], terms["coef_sd"]
        shapes = {"smooth": np.array(self.smooth_terms, dtype=object)}
        shapes |= dict(zip(_SHAPES, self.probabilities.round(4).T))
        facts = [*facts[:2], ("smooths", str(self.smooth)), *facts[2:]]
        return Summary(title, facts, [terms, shapes, best] if self.smooth_terms else [terms, best])
