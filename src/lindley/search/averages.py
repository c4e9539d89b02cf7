"""Posterior averages over a set of models, which add up over sets that do not overlap."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lindley.checks import Array
from lindley.marginal.posterior import Estimates
from lindley.search.candidates import Candidates, Fits


@dataclass(frozen=True, eq=False)
class Averages:
    """Sums over a set of models. A model's weight is its prior times its Bayes factor.

    `log_out` and `log_in` are the log weights of the models without and with each term. The rest
    is the posterior within the set: the coefficients' `mean` and `variance` in the root's units,
    the chance of each `size`, and perhaps the `joint` chance of each pair of terms.
    """

    log_out: Array
    log_in: Array
    mean: Array
    variance: Array
    size: Array
    joint: Array | None

    @property
    def log_total(self) -> float:
        return float(np.logaddexp(self.log_out[0], self.log_in[0]))

    def __add__(self, other: Averages) -> Averages:
        """The union, where the sets have the shares q and p of the weight:

        mean = q m₀ + p m₁,   variance = q v₀ + p v₁ + p q (m₀ - m₁)².
        """
        if min(self.log_total, other.log_total) == -np.inf:
            return other if self.log_total == -np.inf else self
        gap = other.log_total - self.log_total
        q, p = np.exp(-np.logaddexp(0, [gap, -gap]))
        return Averages(
            np.logaddexp(self.log_out, other.log_out),
            np.logaddexp(self.log_in, other.log_in),
            q * self.mean + p * other.mean,
            q * self.variance + p * (other.variance + q * (self.mean - other.mean) ** 2),
            q * self.size + p * other.size,
            None if self.joint is None or other.joint is None else q * self.joint + p * other.joint,
        )


class Search(NamedTuple):
    """What enumeration or sampling found.

    `ensemble` is a weighted set of models that stands for the posterior. It is all of them if
    `complete`. `best` has the likeliest, in order. `error` is each inclusion probability's standard
    error, and `effort` the number of models or of steps.
    """

    averages: Averages
    error: Array
    best: Array
    ensemble: Array
    weights: Array
    complete: bool
    effort: int
    cautions: tuple[str, ...] = ()


def coefficient_moments(candidates: Candidates, fits: Fits, weight: Array) -> tuple[Array, Array]:
    """The coefficients' means and variances over models whose weights add up to 1."""
    places, count = fits.columns.ravel() + 1, len(candidates.columns) + 1

    def total(values: Array) -> Array:
        return np.bincount(places, (weight[:, None] * values).ravel(), count)

    estimates = Estimates(fits.estimate, fits.variance * candidates.noise_factor)
    location, within, from_g = estimates.given(fits.f2, fits.mean_u, fits.square_u)
    mean = total(location)
    absent = np.maximum(weight.sum() - total(np.ones(location.shape)), 0)
    absent[absent < 1e-14] = 0
    variance = total(within + from_g + (location - mean[fits.columns + 1]) ** 2) + absent * mean**2
    return mean[1:], variance[1:]


def size_law(models: Array, weight: Array, n_terms: int) -> Array:
    return np.bincount((models >= 0).sum(axis=1), weight, n_terms + 1)


def inclusion(models: Array, weight: Array, n_terms: int) -> Array:
    return np.bincount(models.ravel() + 1, np.repeat(weight, models.shape[1]), n_terms + 1)[1:]


def joint_inclusion(models: Array, weight: Array, n_terms: int) -> Array:
    from scipy.sparse import csr_array

    rows, places = np.nonzero(models >= 0)
    shape = (len(models), n_terms)
    inside = csr_array((np.sqrt(weight)[rows], (rows, models[rows, places])), shape)
    return (inside.T @ inside).toarray()


def indicators(models: Array, terms: Array, n_terms: int) -> Array:
    """Whether each model has each of some terms."""
    place = np.full(n_terms + 1, len(terms))
    place[terms] = np.arange(len(terms))
    inside = np.zeros((len(models), len(terms) + 1), bool)
    inside.ravel()[place[models] + np.arange(len(models))[:, None] * inside.shape[1]] = True
    return inside[:, :-1]


def padded(parts: Sequence[Array]) -> Array:
    """Several sets of models as one."""
    models = np.full((sum(map(len, parts)), max(1, *(p.shape[1] for p in parts))), -1, np.intc)
    start = 0
    for part in parts:
        models[start : start + len(part), : part.shape[1]] = part
        start += len(part)
    return models


def stacked(parts: Sequence[Array]) -> Array:
    """The same with each model's terms in order, and no more padding than they need."""
    # As unsigned numbers, the padding sorts last.
    models = np.sort(padded(parts).view(np.uintc), axis=1).view(np.intc)
    return np.ascontiguousarray(models[:, : max(1, np.count_nonzero((models >= 0).any(axis=0)))])


def distinct(models: Array) -> tuple[Array, Array]:
    """Where each different model of a stacked set first appears, and which each row is."""
    mixers = np.random.default_rng(0).integers(0, 2**64, models.max(initial=0) + 2, np.uint64)
    mixers[-1] = 0
    return np.unique(mixers[models].sum(axis=1), return_index=True, return_inverse=True)[1:]
