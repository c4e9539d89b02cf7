"""Selection beside random terms, where each model has an integral of its own."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np

from lindley.checks import Array
from lindley.design import Model, NewRows, Term
from lindley.linear.root import CONSTANT
from lindley.marginal.mixed.marginal import MixedMarginal
from lindley.marginal.posterior import Estimates, Posterior
from lindley.marginal.targets import Coefficients, Targets, predictions
from lindley.marginal.variances.integral import log_sum_exp
from lindley.parallel import with_progress
from lindley.priors import AtSizes
from lindley.search.candidates import Candidates
from lindley.search.listing import list_models
from lindley.search.predicting import Predicting
from lindley.search.space import Space

_MOST_MODELS = 4096
# The nodes of an averaged posterior, which models share in proportion to their probabilities.
_NODES, _NEGLIGIBLE = 256, 1e-7


class Listed(NamedTuple):
    """Whether each allowed model `has` each free term, and its log prior and log Bayes factor."""

    models: list[Model]
    has: Array
    log_prior: Array
    log_bf: Array

    @classmethod
    def of(
        cls, marginal: MixedMarginal, free: Sequence[Term], space: Space, has: Array, progress: bool
    ) -> Listed:
        models = [Model([*marginal.base.terms, *compress(free, own)]) for own in has[1:]]
        log_prior = space.log_prior(np.where(has, np.arange(len(free)), -1))
        scores = with_progress(map(marginal.score, models), len(models), "models", progress)
        return cls([marginal.base, *models], has, log_prior, np.array([0.0, *scores]))

    @property
    def probability(self) -> Array:
        logs = self.log_prior + self.log_bf
        return np.exp(logs - log_sum_exp(logs))

    @property
    def log_odds(self) -> Array:
        return self._log_odds(self.log_prior + self.log_bf)

    @property
    def prior_log_odds(self) -> Array:
        return self._log_odds(self.log_prior)

    def _log_odds(self, logs: Array) -> Array:
        """Each term's, from the models' log weights."""
        inside, outside = (np.where(own, logs[:, None], -np.inf) for own in (self.has, ~self.has))
        return log_sum_exp(inside, 0) - log_sum_exp(outside, 0)


class MixedAverage(Predicting):
    """What a `Selection` asks of its averages."""

    def __init__(self, marginal: MixedMarginal, listed: Listed, candidates: Candidates) -> None:
        self.marginal, self.design = marginal, marginal.design
        spare = [column for column in marginal.base.columns if column not in candidates.kept]
        named = Coefficients.of(self.design, [], candidates.kept, spare, candidates.columns)
        is_free = np.isin(named.source, candidates.columns)
        self.free, self.kept = named.take(is_free), named.take(~is_free)
        chances = listed.probability
        self.models = list(compress(listed.models, chances > _NEGLIGIBLE))
        self.chances = chances[chances > _NEGLIGIBLE]

    def posterior(self, targets: Targets, columns: Sequence[int] = ()) -> Posterior | None:
        """That of some quantities, among the models that have one of `columns`, if any."""
        parts = []
        for model, chance in zip(self.models, self.chances):
            if not len(columns) or not model.column_set.isdisjoint(columns):
                most = 1 + int(_NODES * chance**0.5 / np.sqrt(self.chances).sum())
                parts.append((chance, self.marginal.posterior(model, targets, most)))
        if not parts:
            return None
        chances, own = zip(*parts)
        counts = [len(part.f2) for part in own]
        n_eff, k_eff, k = np.repeat([(p.prior.n, p.prior.k, p.k) for p in own], counts, axis=0).T
        weight = np.concatenate([chance * part.weight for chance, part in parts]) / sum(chances)
        f2 = np.concatenate([part.f2 for part in own])
        estimates = Estimates._make(map(np.concatenate, zip(*(part.estimates for part in own))))
        prior = AtSizes(self.marginal.prior, n_eff, k_eff)
        return Posterior(prior, own[0].n, k, own[0].k_null, weight, f2, estimates, targets.unit)

    def over_all(self, targets: Targets) -> Posterior:
        posterior = self.posterior(targets)
        assert posterior is not None
        return posterior

    @cached_property
    def coefficients(self) -> Posterior:
        return self.over_all(self.free.targets(self.design))

    @property
    def coef(self) -> Array:
        return self.coefficients.mean()

    @property
    def coef_sd(self) -> Array:
        return self.coefficients.sd()

    @property
    def intercept(self) -> float:
        return float(self._kept_means[self.kept.source == CONSTANT].sum())

    @property
    def kept_columns(self) -> Array:
        return np.array(self.kept.names(self.design), object)[self.kept.source != CONSTANT]

    @property
    def kept_coef(self) -> Array:
        return self._kept_means[self.kept.source != CONSTANT]

    @cached_property
    def _kept_means(self) -> Array:
        means, is_fitted = np.zeros(len(self.kept.source)), ~self.kept.is_redundant
        if is_fitted.any():
            means[is_fitted] = self.over_all(self.kept.take(is_fitted).targets(self.design)).mean()
        return means

    def signs(self, inclusion: Array) -> Array:
        """Each free column's chances of a positive and of a negative coefficient."""
        own = self.coefficients
        positive, is_present = own.positive_by_fit(), own.estimates.shrunk_variance > 0
        sides = (positive, own.weight[:, None] - positive)
        return np.array([(side * is_present).sum(axis=0) for side in sides])

    def conditional(self, place: int) -> Posterior | None:
        """One free column's coefficient, among the models that have it."""
        targets = self.free.take(slice(place, place + 1)).targets(self.design)
        return self.posterior(targets, np.flatnonzero(targets.linear).tolist())

    def _predicted(self, rows: NewRows, level: float | None) -> Array:
        return predictions(self.design, rows, self.marginal.base.smooths, self.over_all, level)


def every_model(space: Space) -> Array:
    """Whether each allowed model has each term, with the empty model first."""
    is_margin = np.zeros((space.n_terms, space.n_terms), bool)
    for term, margins in enumerate(space.margins):
        is_margin[list(margins), term] = True
    remedy = "beside random terms, give max_size or keep some of the terms"
    has = list_models(is_margin, _MOST_MODELS, remedy, space.max_size)
    return has[space.within_rank(np.where(has, np.arange(space.n_terms), -1))]
