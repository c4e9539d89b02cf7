"""Coefficients and predictions, averaged over the models that stand for the posterior."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lindley.checks import Array
from lindley.design import Design, Model, NewRows
from lindley.families.basis import Basis, predicted_means
from lindley.families.likelihood import Fit
from lindley.families.search.scores import Scores
from lindley.linear.root import CONSTANT
from lindley.marginal.posterior import Posterior
from lindley.marginal.student import thinned
from lindley.marginal.targets import Coefficients, Targets
from lindley.search.predicting import Predicting

# The most models behind the coefficients, and behind a prediction.
_MOST_MODELS, _MOST_PREDICTORS = 1024, 256


@dataclass(frozen=True, eq=False)
class FamilyAverage(Predicting):
    """The models are fitted for their coefficients when those are first asked for."""

    design: Design
    base: Model
    basis: Basis
    scores: Scores
    models: Array
    weights: Array

    @cached_property
    def _fits(self) -> dict[int, tuple[Array, Fit, float]]:
        return {}

    def _fit(self, place: int) -> tuple[Array, Fit, float]:
        """A model's independent columns, a finite fit of them, and its corrected deviance."""
        if place not in self._fits:
            scores, own = self.scores, self.scores.likelihood
            columns = scores.independent_columns(self.models[place])
            fit = own.fit(columns)
            k = np.array([own.k_null + len(columns) - own.n_flat])
            z = 2 * (fit.log_likelihood - own.null.log_likelihood)
            z /= scores.nominal.bartlett(columns[None], k)[0]
            self._fits[place] = columns, own.penalised(columns) if fit.diverges else fit, z
        return self._fits[place]

    def _posterior(self, targets: Targets, weights: Array, most: int) -> Posterior:
        chosen, weight = thinned(weights, most)
        wanted, fitted = self.basis.wanted(self.design, targets), map(self._fit, chosen.tolist())
        columns, fits, z = zip(*fitted)
        pairs = [(fit, wanted[own]) for own, fit in zip(columns, fits)]
        return self.scores.evidence.posterior(
            pairs, self.basis.n_flat, np.array(z), weight, targets.unit
        )

    @cached_property
    def _named(self) -> Coefficients:
        """Every coefficient, as the formula names it."""
        kept, free = self.scores.candidates.kept, self.scores.candidates.columns
        spare = sorted(self.design.models[0].column_set.difference(kept, free))
        return Coefficients.of(self.design, [], kept, spare, free)

    def _among(self, columns: list[int]) -> Coefficients:
        place = {column: at for at, column in enumerate(self._named.source.tolist())}
        return self._named.take(np.array([place[column] for column in columns], np.intp))

    @cached_property
    def _free(self) -> Posterior:
        targets = self._among(self.scores.candidates.columns).targets(self.design)
        return self._posterior(targets, self.weights, _MOST_MODELS)

    @property
    def coef(self) -> Array:
        return self._free.mean()

    @property
    def coef_sd(self) -> Array:
        return self._free.sd()

    @cached_property
    def _kept(self) -> dict[int, float]:
        own = self._among(self.base.columns)
        means, used = np.zeros(len(own.source)), ~own.is_redundant
        if used.any():
            targets = own.take(used).targets(self.design)
            means[used] = self._posterior(targets, self.weights, _MOST_MODELS).mean()
        return dict(zip(self.base.columns, means.tolist()))

    @property
    def intercept(self) -> float:
        """For survival, it is what gives the mean row a relative hazard of 1."""
        return self._kept.get(CONSTANT, 0.0)

    @property
    def kept_columns(self) -> Array:
        names = [self.design.names[column] for column in self.base.columns if column != CONSTANT]
        return np.array(names, dtype=object)

    @property
    def kept_coef(self) -> Array:
        return np.array([mean for column, mean in self._kept.items() if column != CONSTANT])

    def _has_term(self, place: int) -> Array:
        """Whether each model has the term of a free column."""
        term = np.searchsorted(self.scores.candidates.starts, place, "right") - 1
        return np.asarray((self.models == term).any(axis=1))

    def signs(self, inclusion: Array) -> Array:
        """Each free column's chances of a positive and of a negative coefficient."""
        posterior, starts = self._free, self.scores.candidates.starts
        involved = posterior.estimates.shrunk_variance > 0
        positive = (posterior.positive_by_fit() * involved).sum(axis=0)
        present = posterior.weight @ involved
        for place in np.flatnonzero(present < 0.01).tolist():
            own = self.conditional(place, 8)
            positive[place], present[place] = 0.5 if own is None else own.prob_positive()[0], 1.0
        share = positive / present
        return np.array([share, 1 - share]) * np.repeat(inclusion, np.diff(starts))

    def conditional(self, place: int, most: int = _MOST_MODELS) -> Posterior | None:
        """One free column's posterior among the models that have it, if there are any."""
        weights, candidates = self.weights * self._has_term(place), self.scores.candidates
        if not weights.any() or not candidates.usable[place]:
            return None
        targets = self._among([candidates.columns[place]]).targets(self.design)
        return self._posterior(targets, weights, most)

    def _predicted(self, rows: NewRows, level: float | None) -> Array:
        return predicted_means(
            self.design,
            self.scores.likelihood.response.family,
            rows,
            lambda targets: self._posterior(targets, self.weights, _MOST_PREDICTORS),
            level,
        )
