"""An ANOVA that holds under unequal variances, and for repeated measures without sphericity.

Each term is tested beside all those that do not contain it, on the units' contrasts. Where the
noise is not iid, it gets `compare`'s robust F test. Its effect in the outcome is then stretched or
shrunk until the classical test has the robust p-value. Under the null, the Bayes factors of that
outcome have the law that they would have under iid noise.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from lindley.checks import Array
from lindley.design import Groups
from lindley.experiments.experiment import Effect, contrasts, row_products
from lindley.experiments.units import Units
from lindley.inputs.arrays import design_of_arrays
from lindley.linear.nested import fit_nested, outside
from lindley.noise.check import why_not_iid
from lindley.noise.request import ASKED
from lindley.noise.residuals import Residuals
from lindley.noise.robust_test import RobustTest

# The p-value below which Mauchly's test rejects sphericity.
_NOT_SPHERICAL = 0.05


class Adjusted(NamedTuple):
    """The outcome, and the reason for each term whose effect in it was changed."""

    y: Array
    reasons: dict[Effect, str]


def allow_for_unequal_variances(units: Units, forced: bool) -> Adjusted:
    experiment, y = units.experiment, units.y
    table = units.table(y)
    terms = [term for term in experiment.terms if units.split(term)[1] in units.between]
    factors, reasons = dict.fromkeys(terms, 1.0), {}
    for within in dict.fromkeys(units.split(term)[0] for term in terms):
        stratum = _Stratum(units, within, table)
        for term in (term for term in terms if units.split(term)[0] == within):
            if found := stratum.factor(units.split(term)[1], forced):
                factors[term], reasons[term] = found
    if not reasons:
        return Adjusted(experiment.y, reasons)
    # A change to one term moves only its margins' estimates, so those are set after it.
    for term in sorted(terms, key=len, reverse=True):
        within, between = units.split(term)
        given, now = (_estimate(units, within, between, own) for own in (table, units.table(y)))
        columns = row_products([experiment.columns(between), experiment.columns(within)], len(y))
        y = y + columns @ (factors[term] * given - now).ravel()
    return Adjusted(experiment.y + (y - units.y) * units.scale, reasons)


class _Stratum:
    """The units' contrasts for one effect within them, in a row for each unit and contrast."""

    def __init__(self, units: Units, within: Effect, table: Array) -> None:
        self.units, self.within, self.scores = units, within, _scores(units, within, table)
        count, m = self.scores.shape
        self.between = np.hstack(list(units.between.values()))
        columns = np.kron(self.between, np.eye(m)) if m > 1 else self.between
        self.design = design_of_arrays(
            self.scores.ravel(), {"kept": columns, "": None}, False, None
        )
        self.robust = self.design
        if m > 1:
            assert self.design.rows is not None
            clusters = Groups(np.arange(count).repeat(m), count)
            self.robust = self.design._replace(rows=self.design.rows._replace(clusters=clusters))
        self.places, first = {}, 1
        for term, own in units.between.items():
            self.places[term] = list(range(first, first + own.shape[1] * m))
            first += own.shape[1] * m

    def factor(self, between: Effect, forced: bool) -> tuple[float, str] | None:
        """What a term's effect is multiplied by, and why; or None if it stays as it is."""
        design, m = self.design, self.scores.shape[1]
        kept = [
            at for term in _beside(self.units, self.within, between) for at in self.places[term]
        ]
        if not outside(design.root, [*kept, *self.places[between]], [design.outcome]):
            return None
        fit = fit_nested(design.root, kept, self.places[between], design.outcome, design.names)
        if not fit.tested or not fit.f2 or fit.n - fit.k < 2 * m:
            return None
        why = ASKED if forced else self._why_not_spherical() or why_not_iid(Residuals(design, fit))
        if not why:
            return None
        return math.sqrt(RobustTest.of(Residuals(self.robust, fit)).f2 / fit.f2), why

    def _why_not_spherical(self) -> str:
        """What Mauchly's test shows, in words; or nothing if the contrasts look iid."""
        if self.scores.shape[1] == 1:
            return ""
        slopes, _, rank, _ = np.linalg.lstsq(self.between, self.scores)
        residuals = self.scores - self.between @ slopes
        df, m = len(residuals) - rank, residuals.shape[1]
        if df < m:
            return "there are too few subjects to check sphericity"
        squares = np.linalg.eigvalsh(residuals.T @ residuals).clip(1e-300)
        statistic = -(df - (2 * m * m + m + 2) / (6 * m)) * np.log(squares / squares.mean()).sum()
        if special.chdtrc(m * (m + 1) / 2 - 1, max(statistic, 0.0)) >= _NOT_SPHERICAL:
            return ""
        return "Mauchly's test rejects sphericity"


def _scores(units: Units, within: Effect, table: Array) -> Array:
    coding: Array = np.ones((1, 1))
    for n_levels in units.experiment.shape(within):
        coding = np.kron(coding, contrasts(n_levels))
    return units.margin(table, within) @ coding


def _beside(units: Units, within: Effect, between: Effect) -> list[Effect]:
    """The terms between units that the model crosses with `within`, and that lack `between`."""
    model = {(), *units.experiment.terms}
    crossed = (term for term in units.between if tuple(sorted(term + within)) in model)
    return [term for term in crossed if not set(between) <= set(term)]


def _estimate(units: Units, within: Effect, between: Effect, table: Array) -> Array:
    """A term's least-squares coefficients, as (columns between units, contrasts within them)."""
    own = units.between[between]
    if beside := [units.between[term] for term in _beside(units, within, between)]:
        others = np.hstack(beside)
        own = own - others @ np.linalg.lstsq(others, own)[0]
    inverse = np.linalg.pinv(own.T @ own + 1e-12 * np.eye(own.shape[1]), 1e-10, hermitian=True)
    return inverse @ own.T @ _scores(units, within, table)
