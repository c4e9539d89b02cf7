"""Every model of an experiment, weighed."""

from __future__ import annotations

from itertools import compress
from typing import NamedTuple

import numpy as np

from lindley.checks import Array
from lindley.experiments.evidence import Evidence
from lindley.experiments.experiment import Experiment, Scales
from lindley.experiments.models import inclusion, margin_matrix
from lindley.marginal.variances.integral import log_sum_exp
from lindley.parallel import with_progress
from lindley.search.listing import list_models

_MOST_MODELS = 2000


class Analysis(NamedTuple):
    """Whether each of the `models` has each term, and its `log_bf` against the intercept alone.

    The first model is the null. If there are no fixed terms, the random ones take their place.
    """

    terms: list[str]
    is_margin: Array
    models: Array
    log_bf: Array
    error: float

    @classmethod
    def of(cls, experiment: Experiment, scales: Scales, progress: bool = False) -> Analysis:
        fixed, random = (
            list(experiment.terms),
            sorted(experiment.random, key=lambda r: len(r.slope)),
        )
        if fixed:
            terms, is_margin = list(experiment.terms.values()), margin_matrix(fixed)
        else:
            terms = [effect.name for effect in random]
            is_margin = margin_matrix([(effect.group, *effect.slope) for effect in random])
        remedy = "leave out the highest interactions, or test one term at a time with compare"
        models, evidence = (
            list_models(is_margin, _MOST_MODELS, remedy),
            Evidence(experiment, scales),
        )
        found = np.empty((len(models), 2))
        # The largest goes first, so that one which is too large is refused at once.
        for at in with_progress(reversed(range(len(models))), len(models), "models", progress):
            chosen = models[at].tolist()
            if fixed:
                found[at] = evidence.of(list(compress(fixed, chosen)), random)
            else:
                found[at] = evidence.of([], list(compress(random, chosen)))
        error = float(np.hypot.reduce(np.sort(found[:, 1])[-2:]))
        return cls(terms, is_margin, models, found[:, 0], error)

    @property
    def probabilities(self) -> Array:
        return np.exp(self.log_bf - log_sum_exp(self.log_bf))

    def log_bf_inclusion(self) -> tuple[Array, Array]:
        """Over all models, and over matched ones."""
        return inclusion(self.models, self.is_margin, self.log_bf)
