"""A comparison's tested coefficients, as its plot and its report show them."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from lindley.checks import Array
from lindley.design import Design, Term
from lindley.display import coefficient_plots, evidence_plots, prose
from lindley.display.coefficient_plots import Densities
from lindley.display.prose import Estimate
from lindley.families.records import FAMILIES
from lindley.marginal.posterior import Posterior
from lindley.marginal.regions import Coefficient
from lindley.priors import BIC, AtSizes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from lindley.results.comparison import Comparison, Hypotheses
    from lindley.results.selection import Selection


def estimates_of(posterior: Posterior) -> list[Estimate]:
    return list(map(Estimate, posterior.mean(), *posterior.interval(0.95)))


def first_estimates(hypotheses: Hypotheses) -> tuple[list[str], list[Estimate], int]:
    """The names and the estimates of as many coefficients as a sentence holds, and their total."""
    every = hypotheses.coefficients()
    some = every.take(slice(prose.MOST_LISTED))
    if not len(some.source):
        return [], [], 0
    names = some.names(hypotheses.marginal.design)
    return names, estimates_of(hypotheses.posterior(some)), len(every.source)


def plot_coefficients(result: Comparison, ax: Axes | None) -> Axes:
    noun, names = coefficient_noun(result.family), list(map(prose.plain, result.tested))
    posterior, title = result._posterior, evidence_plots.verdict(result.log_bf10)
    # An exact fit leaves no density to draw.
    if len(result.tested) > 1 or result.rss_ratio == 0:
        values = np.array([result.coef, *result.coef_interval()])
        label = f"{noun}: posterior mean and 95% interval"
        return coefficient_plots.intervals(ax, names, values, label, _units(result), title)
    at, prior = points_of(posterior), None
    if not isinstance(result.prior, BIC):
        prior = Coefficient.of(posterior).prior_density(at)
    densities = Densities(at, posterior.density(at), prior, estimates_of(posterior)[0])
    return coefficient_plots.density(ax, f"{noun} of {names[0]}", title, densities)


def plot_averaged(result: Selection, place: int, ax: Axes | None) -> Axes:
    """One of a selection's coefficients, whose density has the area of its chance of inclusion."""
    name, posterior = result.columns[place], result._conditional(place)
    if posterior is None:
        raise ValueError(f"{name} is in none of the models that matter, so it has no density")
    at, present = points_of(posterior), result._signs[:, place].sum()
    estimate = Estimate(result.coef[place], *result._interval(place, 0.95))
    term, prior = np.searchsorted(result._searched.starts, place, "right") - 1, None
    if not isinstance(result.prior, BIC) and np.isfinite(posterior.f2).all():
        prior = result.prior_inclusion[term] * Coefficient.of(_likeliest(posterior)).prior_density(
            at
        )
    key = "prior, in the best model that has it"
    densities = Densities(at, present * posterior.density(at), prior, estimate, key)
    log_bf = result.log_bf_inclusion[term]
    title = f"inclusion Bayes factor = {evidence_plots.typeset(log_bf)}"
    label = f"{coefficient_noun(result.family)} of {prose.plain(name)}"
    return coefficient_plots.density(ax, label, title, densities, max(1 - present, 0))


def _likeliest(posterior: Posterior) -> Posterior:
    """The one fit of a mixture over models that has the most weight."""
    at, prior, count = posterior.weight.argmax(), posterior.prior, len(posterior.weight)
    if isinstance(prior, AtSizes):
        prior = AtSizes(
            prior.prior, *(np.broadcast_to(own, count)[at] for own in (prior.n, prior.k))
        )
    return replace(
        posterior,
        prior=prior,
        k=int(np.broadcast_to(posterior.k, count)[at]),
        weight=np.ones(1),
        f2=posterior.f2[[at]],
        estimates=posterior.estimates.take(np.array([at])),
    )


def coefficient_noun(family: str) -> str:
    return "coefficient" if family == "gaussian" else f"log {FAMILIES[family].ratio}"


def points_of(posterior: Posterior) -> Array:
    """Where to draw the first quantity's density. Very heavy tails are cut sooner."""
    lower, upper = posterior.interval(0.995 if posterior.df > 5 else 0.96)
    return coefficient_plots.points_around(lower[0], upper[0])


def _units(result: Comparison) -> list[object]:
    """For each tested coefficient, something that those in the same unit share."""
    design, sources = result._hypotheses.marginal.design, result._hypotheses.coefficients().source
    terms = _terms_by_column(design)
    return [_unit(terms[column], column) for column in sources.tolist()]


def _terms_by_column(design: Design) -> dict[int, Term]:
    return {c: term for model in design.models for term in model.terms for c in term.columns}


def _unit(term: Term, column: int) -> object:
    """Factors' effects are all in the outcome's unit, and one number's slopes by level in one."""
    if term.n_levels and len(term.n_levels) == len(term.powers):
        return "the outcome's"
    if term.n_levels and len(term.columns) <= math.prod(term.n_levels):
        return term.name
    return column
