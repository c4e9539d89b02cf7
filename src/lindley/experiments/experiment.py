"""An experiment's factors, covariates and random terms, coded as in BayesFactor."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from lindley.checks import Array
from lindley.design import Groups
from lindley.marginal.mixed.sums import Variance, varies_within

# The names of the variables that a term multiplies, in alphabetical order.
Effect = tuple[str, ...]


class Factor(NamedTuple):
    groups: Groups
    levels: tuple[object, ...]


class RandomEffect(NamedTuple):
    """The effect `slope`, or the intercept if that is empty, drawn for each level of `group`."""

    group: str
    slope: Effect = ()

    @property
    def name(self) -> str:
        return ":".join((self.group, *self.slope))


class Scales(NamedTuple):
    """The Cauchy scales of standardised effects."""

    fixed: float
    random: float
    covariate: float


class Experiment(NamedTuple):
    """Complete rows of an outcome `y`. Covariates (rows, columns) have mean 0 and variance 1.

    `terms` has each effect's name as the user wrote it, with every term after its margins.
    """

    outcome: str
    y: Array
    factors: Mapping[str, Factor]
    covariates: Mapping[str, Array]
    terms: Mapping[Effect, str]
    groupings: Mapping[str, Groups]
    random: Sequence[RandomEffect]
    n_dropped: int
    # The SD of each covariate of one column, in its own unit.
    spreads: Mapping[str, float]

    def is_continuous(self, effect: Effect) -> bool:
        return any(name in self.covariates for name in effect)

    def width(self, effect: Effect) -> int:
        return math.prod(
            self.covariates[name].shape[1]
            if name in self.covariates
            else len(self.factors[name].levels) - 1
            for name in effect
        )

    def columns(self, effect: Effect, rows: Array | slice = slice(None)) -> Array:
        """The row-wise products of the factors' orthonormal contrasts, and of the covariates."""
        parts = [
            self.covariates[name][rows]
            if name in self.covariates
            else contrasts(len(self.factors[name].levels))[self.factors[name].groups.codes[rows]]
            for name in effect
        ]
        return row_products(parts, len(self.y[rows]))

    def random_columns(self, effect: RandomEffect, scale: float | None) -> tuple[Variance, Array]:
        columns = self.columns(effect.slope)
        return Variance(effect.name, columns.shape[1], self.groupings[effect.group], scale), columns

    def cells(self, names: Iterable[str]) -> Groups:
        """Each row's cell in the table of some factors, of which the last changes fastest."""
        codes, count = np.zeros(len(self.y), np.intp), 1
        for name in names:
            own = self.factors[name].groups
            codes, count = codes * own.n_levels + own.codes, count * own.n_levels
        return Groups(codes, count)

    def shape(self, names: Iterable[str]) -> tuple[int, ...]:
        return tuple(len(self.factors[name].levels) for name in names)

    def varies_within(self, name: str, groups: Groups) -> bool:
        own = self.covariates[name] if name in self.covariates else self.factors[name].groups.codes
        return varies_within(groups, own)

    def first_empty_cell(self, effect: Effect) -> str:
        """In words, a combination of an effect's factors that has no rows, if there is one."""
        names = [name for name in effect if name in self.factors]
        present = np.unique(self.cells(names).codes)
        if len(present) == math.prod(self.shape(names)):
            return ""
        cell = np.count_nonzero(present == np.arange(len(present)))
        places = np.unravel_index(cell, self.shape(names))
        return ", ".join(f"{n} = {self.factors[n].levels[at]}" for n, at in zip(names, places))


def row_products(parts: Iterable[Array], n: int) -> Array:
    product = np.ones((n, 1))
    for part in parts:
        product = (product[:, :, None] * part[:, None]).reshape(n, -1)
    return product


@lru_cache(maxsize=16)
def contrasts(n_levels: int) -> Array:
    """Helmert's contrasts, of length 1. Any orthonormal ones would give the same answers."""
    steps = np.arange(1, n_levels)
    matrix = np.triu(np.ones((n_levels, n_levels - 1)))
    matrix[steps, steps - 1] = -steps
    return matrix / np.sqrt(steps * (steps + 1))
