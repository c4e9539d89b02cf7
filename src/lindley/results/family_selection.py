"""The result of a search over models of a binary, count or survival outcome."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

import numpy as np

from lindley.checks import Array
from lindley.families.description import family_fact
from lindley.families.records import FAMILIES
from lindley.families.search.average import FamilyAverage
from lindley.results.selection import Selection
from lindley.search.candidates import Candidates

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FamilySelection(Selection):
    """A `Selection` whose Bayes factors and predictions are as in `FamilyComparison`.

    Coefficients are logs of odds, rate or hazard ratios. They are averaged over at most 1,024
    models, and predictions over 256, which are drawn evenly from the posterior.
    """

    @property
    def _average(self) -> FamilyAverage:
        return cast("FamilyAverage", self._averaged)

    @property
    def ratio(self) -> Array:
        """The free columns' odds, rate or hazard ratios: exp(coef)."""
        with np.errstate(over="ignore"):
            return np.exp(self.coef)

    def coefficients(self) -> pd.DataFrame:
        """A pandas DataFrame with a row for each of the free terms' columns."""
        table = super().coefficients()
        table.insert(3, FAMILIES[self.family].ratio.replace(" ", "_"), self.ratio)
        return table

    def _candidates(self) -> Candidates:
        return self._average.scores.candidates

    def _weighted_models(self) -> tuple[Array, Array]:
        return self._average.models, self._average.weights

    def _family_facts(self) -> list[tuple[str, str]]:
        label, text = family_fact(self._average.scores.nominal.response)
        return [(label, f"{text}; test-based approximation")]
