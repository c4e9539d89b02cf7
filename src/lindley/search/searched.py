"""Which free terms a search takes in. One that the kept terms span is in no model."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from lindley.checks import Array
from lindley.design import Design, Model, Powers, Term, lower_powers
from lindley.marginal import nesting
from lindley.priors import Prior
from lindley.search.candidates import Candidates
from lindley.search.model_priors import Bernoulli
from lindley.search.run import Options

# Listing this many margins takes a second or two.
_MOST_MARGINS = 1_000_000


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


class FreeTerms(NamedTuple):
    """The `names` and `columns` of all free linear terms, and the searched `terms` among them."""

    names: Array
    columns: Array
    searched: Searched
    terms: list[Term]
    candidates: Candidates
    redundant: tuple[str, ...]
    why_absorbed: str

    @classmethod
    def of(cls, design: Design, base: Model, prior: Prior) -> FreeTerms:
        free = [t for t in design.models[0].without(set(base.terms)).terms if t.smooth is None]
        if not free:
            hint = "; test curves alone with nonlinearity" if design.models[0].smooths else ""
            raise ValueError(f"there are no free terms to choose among{hint}")

        def candidates_of(terms: Sequence[Term]) -> Candidates:
            columns = [term.columns for term in terms]
            return Candidates.of(design.root, base.columns, columns, design.names, prior)

        every = candidates_of(free)
        searched, absorbed = Searched.of(every), np.array(every.columns)[~every.usable].tolist()
        why = nesting.why_redundant(design, base.columns, absorbed) if absorbed else ""
        terms = list(compress(free, searched.terms))
        if not terms:
            raise ValueError(f"there are no free terms to choose among: {why}")
        spare = [column for column in base.columns if column not in every.kept]
        redundant = nesting.redundant_names(design, base.columns, spare)
        redundant += [design.names[column] for column in absorbed]
        return cls(
            names=np.array([term.name for term in free], dtype=object),
            columns=np.array(design.names, dtype=object)[every.columns],
            searched=searched,
            terms=terms,
            candidates=every if searched.terms.all() else candidates_of(terms),
            redundant=(*redundant, *(design.coding.unused_levels if design.coding else ())),
            why_absorbed=why,
        )


def margins_of(terms: Sequence[Term]) -> list[tuple[int, ...]]:
    """For each term, the places of those that it needs: a and b for a:b, and x for I(x**2)."""
    if all(len(t.powers) < 2 and all(power < 2 for _, power in t.powers) for t in terms):
        return [()] * len(terms)
    if (
        sum(math.prod(power + 1 for _, power in t.powers) for t in terms if t.powers)
        > _MOST_MARGINS
    ):
        raise ValueError("the interactions have too many margins to list; use a lower order")
    places: dict[Powers, list[int]] = {}
    for place, term in enumerate(terms):
        places.setdefault(term.powers, []).append(place)
    return [
        tuple(sorted(at for lower in lower_powers(term.powers) for at in places.get(lower, ())))
        for term in terms
    ]


def _with_zeros(values: Array, is_given: Array) -> Array:
    whole = np.zeros((*values.shape[:-1], len(is_given)))
    whole[..., is_given] = values
    return whole
