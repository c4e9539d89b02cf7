"""Which free terms a search takes in. One that the kept terms span is in no model."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lindley.checks import Array
from lindley.search.candidates import Candidates
from lindley.search.model_priors import Bernoulli
from lindley.search.run import Options


class Searched(NamedTuple):
    """Whether each free term is searched. Term t has the columns starts[t] to starts[t + 1]."""

    terms: Array
    starts: Array

    @classmethod
    def of(cls, every: Candidates) -> Searched:
        return cls(every.widths > 0, every.starts)

    @property
    def columns(self) -> Array:
        """Whether each free column is searched."""
        return np.repeat(self.terms, np.diff(self.starts))

    def by_term(self, values: Array) -> Array:
        """The searched terms' values, along the last axis, with 0 for each other term."""
        return _with_zeros(values, self.terms)

    def by_column(self, values: Array) -> Array:
        """The same for columns."""
        return _with_zeros(values, self.columns)

    def narrowed(self, options: Options) -> Options:
        """The options without the prior probabilities of the terms that are left out."""
        prior = options.model_prior
        if self.terms.all() or not isinstance(prior, Bernoulli) or not np.ndim(prior.q):
            return options
        return replace(options, model_prior=Bernoulli(prior.for_each(len(self.terms))[self.terms]))


def _with_zeros(values: Array, is_given: Array) -> Array:
    whole = np.zeros((*values.shape[:-1], len(is_given)))
    whole[..., is_given] = values
    return whole
