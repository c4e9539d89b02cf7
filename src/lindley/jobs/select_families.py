"""Choosing among the terms of a binary, count or survival outcome."""

from __future__ import annotations

import copy
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import expit

from lindley import diagnostics
from lindley.checks import Array
from lindley.design import Design, Model
from lindley.families.basis import Basis
from lindley.families.description import SATURATED, SEPARATED, noise_of
from lindley.families.dispersion import NOMINAL, Dispersion, can_be_overdispersed, dispersions
from lindley.families.evidence import DevianceTest, Evidence
from lindley.families.likelihood import Likelihood
from lindley.families.search.average import FamilyAverage
from lindley.families.search.enumeration import enumerate_models
from lindley.families.search.sampling import sample_models
from lindley.families.search.scores import Scores
from lindley.families.search.weighed import Weighed
from lindley.linear.nested import fit_nested
from lindley.priors import Prior, as_prior
from lindley.results.family_selection import FamilySelection
from lindley.search import run
from lindley.search.averages import size_law
from lindley.search.candidates import Candidates
from lindley.search.prior_inclusion import count_models
from lindley.search.searched import FreeTerms, margins_of
from lindley.search.space import Space

# "auto" enumerates up to this many sets of terms.
_MOST_AUTO = 2**18


def select_families(
    design: Design, base: Model, options: run.Options, diagnose: bool
) -> FamilySelection:
    """Weigh the models that lie between a base and the design's first model."""
    prior = as_prior(options.prior)
    chosen = FreeTerms.of(design, base, prior)
    searched, candidates = chosen.searched, chosen.candidates
    options, names = searched.narrowed(options), chosen.names[searched.terms]
    basis = _basis(design, candidates, list(range(len(candidates.columns))))
    likelihood = basis.likelihood(design)
    response = likelihood.response
    dispersion, evidence = _dispersion(design, candidates, likelihood, prior)
    # A known variance needs no residual degree of freedom, and each trial counts as a row.
    n = response.n if dispersion.name else int(response.weight.sum()) + 1
    counted = replace(candidates, n=n)
    model_prior, space = run.allowed_models(
        counted, names.tolist(), margins_of(chosen.terms), options
    )
    method = options.method
    if method == "auto":
        method = "enumerate" if space.subsets <= _MOST_AUTO else "sample"
    before, rough = run.log_odds_before_data(space, count_models(space), options, method)
    options = replace(options, method=method)
    as_iid = None
    if dispersion.name:
        again = replace(options, rng=copy.deepcopy(options.rng), progress=False)
        as_iid = partial(_log_odds_as_iid, likelihood, space, again, before)
    scores, weighed = _search(likelihood, dispersion, evidence, space, options)
    inclusion, noise = searched.by_term(expit(weighed.log_odds)), noise_of(dispersion)
    is_separated = scores.likelihood.fit(scores.independent_columns(weighed.ranked[0])).diverges
    cautions = [*weighed.cautions, *rough, *([SEPARATED] if is_separated else [])]
    if response.family.is_overdispersed and not dispersion.name:
        cautions.append(SATURATED)
    if diagnose:
        fit = fit_nested(design.root, [], base.columns, design.outcome, design.names)
        cautions += diagnostics.cautions(diagnostics.Case(design, prior, fit))
    return FamilySelection(
        terms=chosen.names,
        inclusion=inclusion,
        inclusion_error=searched.by_term(weighed.error),
        prior_inclusion=searched.by_term(expit(before)),
        log_bf_inclusion=searched.by_term(weighed.log_odds - before),
        noise=noise.kind,
        columns=chosen.columns,
        models=_best(space, scores, weighed, names),
        median_model=tuple(chosen.names[inclusion >= 0.5]),
        size_posterior=size_law(weighed.models, weighed.weights, len(chosen.names)),
        n=response.n + response.n_idle,
        n_dropped=design.root.n_dropped,
        prior=prior,
        model_prior=model_prior,
        method=method,
        duplicates=tuple(tuple(names[group]) for group in candidates.copies(candidates.twins())),
        redundant=chosen.redundant,
        cautions=tuple(cautions),
        family=response.family.name,
        _absorbed=chosen.why_absorbed,
        _searched=searched,
        _noise=noise,
        _as_iid=as_iid,
        _effort=weighed.effort,
        _joint=None,
        _averaged=FamilyAverage(design, base, basis, scores, weighed.models, weighed.weights),
    )


def _basis(design: Design, candidates: Candidates, places: list[int]) -> Basis:
    """The kept columns made orthonormal, and some free ones of length 1 with those taken out."""
    k, norms = len(candidates.kept), candidates.norms[places]
    triangle = np.diag(np.r_[np.zeros(k), norms])
    triangle[:k] = np.hstack([candidates.kept_triangle, candidates.along[:, places] * norms])
    columns = [*candidates.kept, *(candidates.columns[place] for place in places)]
    return Basis.of(design, columns, triangle, k)


def _dispersion(
    design: Design, candidates: Candidates, likelihood: Likelihood, prior: Prior
) -> tuple[Dispersion, Evidence]:
    """One for all models, from the largest; or from the null, if that has no residuals to spare.

    Of two accounts it is the one whose variance grows with a row's size: the negative binomial.
    """
    response, nominal = likelihood.response, (NOMINAL, Evidence.of(likelihood, NOMINAL, prior))
    if design.noise == "iid" or not can_be_overdispersed(response):
        return nominal
    places: list[int] = []
    if candidates.k_null + candidates.rank(candidates.widths > 0) < response.n:
        independent = candidates.fit(np.arange(len(candidates.widths))[None]).columns[0]
        places = independent[independent >= 0].tolist()
    elif len(candidates.columns) < response.n:
        # A saturated table, whose null would take every real effect for dispersion.
        return nominal
    source = _basis(design, candidates, places).likelihood(design)
    if not (allowed := dispersions(source, design.noise)):
        return nominal
    evidence = DevianceTest(source, allowed[-1]).evidence(prior)
    return allowed[-1], evidence if places else evidence._replace(total=None)


def _search(
    likelihood: Likelihood,
    dispersion: Dispersion,
    evidence: Evidence,
    space: Space,
    options: run.Options,
) -> tuple[Scores, Weighed]:
    scores = Scores(likelihood, dispersion.extra, evidence, space.candidates, options.threads)
    if options.method == "sample":
        return scores, sample_models(space, scores, options)
    return scores, enumerate_models(space, scores, options.top, options.progress)


def _log_odds_as_iid(
    likelihood: Likelihood, space: Space, options: run.Options, before: Array
) -> tuple[Array, Array]:
    evidence = Evidence.of(likelihood, NOMINAL, as_prior(options.prior))
    return _search(likelihood, NOMINAL, evidence, space, options)[1].log_odds, before


def _best(space: Space, scores: Scores, weighed: Weighed, names: Array) -> tuple[run.Model, ...]:
    """The models that are listed, each fitted to full precision."""
    models = weighed.ranked
    log_bf10 = scores.exact(models, precisely=True)
    chances = np.exp(np.minimum(log_bf10 + space.log_prior(models) - weighed.log_total, 0))
    return tuple(
        run.Model(tuple(names[models[at][models[at] >= 0]]), log_bf10.item(at), chances.item(at))
        for at in np.argsort(-chances, stable=True)
    )
