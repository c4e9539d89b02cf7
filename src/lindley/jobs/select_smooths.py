"""Choosing among terms of which some may be curved."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import expit

from lindley.checks import Array
from lindley.design import Design, Model
from lindley.marginal.additive.marginal import AdditiveMarginal
from lindley.noise.smooth_selection import CommonNoise, noise_around_smooths
from lindley.results.smooth_selection import SmoothSelection
from lindley.search.prior_inclusion import count_models
from lindley.search.run import Options, allowed_models, log_odds_before_data
from lindley.search.searched import FreeTerms, margins_of
from lindley.search.shape_fits import ShapeAverage
from lindley.search.shape_run import BestModels, Gather, to_enumerate, weigh_shapes
from lindley.search.shape_scores import ShapeScores
from lindley.search.shapes import ABSENT, CURVED, LINEAR, Shapes, ShapeWeights
from lindley.smooth.priors import SmoothPrior

MOST_SMOOTHS = 40
MOST_TERMS = 100


def select_smooths(
    design: Design,
    base: Model,
    free: FreeTerms,
    options: Options,
    smooth: SmoothPrior,
    diagnose: bool,
) -> SmoothSelection:
    """Weigh the models between a base and the design's first model, which has smooth terms."""
    _require_supported(design, free)
    searched, candidates, n = free.searched, free.candidates, design.root.n
    names = free.names[searched.terms]
    model_prior, space = allowed_models(candidates, names.tolist(), margins_of(free.terms), options)
    shapes = Shapes.of(design.models[0], base, free.terms, space)
    full = shapes.full
    as_plain = to_enumerate(shapes, n, smooth, options.method, design.noise == "serial")
    lines = Model([term for term in full.terms if term.smooth is None])
    plain = AdditiveMarginal(design, lines, candidates.prior, smooth)
    common = noise_around_smooths(plain, base, full)
    noise, scores, states = common.noise, ShapeScores(shapes, common), as_plain
    if noise.kind == "serial":
        states = to_enumerate(shapes, n, smooth, options.method, is_serial=True)
    again = replace(options, rng=copy.deepcopy(options.rng), progress=False)
    found, gather = weigh_shapes(scores, states, options)
    prior_log_odds, cautions = log_odds_before_data(space, count_models(space), options, "auto")
    if diagnose:
        from lindley import diagnostics

        fit = plain.against(base).least_squares(full)
        cautions += diagnostics.cautions(
            diagnostics.Case(design, plain.prior, fit, has_curves=True)
        )
    as_iid = partial(weigh_shapes, ShapeScores(shapes, CommonNoise.iid(plain)), as_plain, again)
    log_odds, curves = found.log_odds[: space.n_terms], list(shapes.smooths)
    inside = np.array(found.states)[:, : space.n_terms] != ABSENT
    return SmoothSelection(
        terms=free.names,
        inclusion=searched.by_term(expit(log_odds)),
        inclusion_error=searched.by_term(found.errors[: space.n_terms, ABSENT]),
        prior_inclusion=searched.by_term(expit(prior_log_odds)),
        log_bf_inclusion=searched.by_term(log_odds - prior_log_odds),
        noise=noise.kind,
        columns=free.columns,
        models=BestModels(scores, found, options.top),
        median_model=shapes.names(_median_shapes(found)),
        size_posterior=np.bincount(inside.sum(axis=1), found.weights, len(free.names) + 1),
        n=n,
        n_dropped=design.root.n_dropped,
        prior=plain.prior,
        model_prior=model_prior,
        method=found.method,
        duplicates=tuple(tuple(names[group]) for group in candidates.copies(candidates.twins())),
        redundant=free.redundant,
        cautions=found.cautions + cautions,
        smooth=smooth,
        smooth_terms=tuple(term.smooth.name for term in shapes.smooths.values() if term.smooth),
        probabilities=np.exp(found.log_chances[curves]),
        probabilities_error=found.errors[curves],
        _absorbed=free.why_absorbed,
        _searched=searched,
        _noise=noise,
        _as_iid=None if noise.kind == "iid" else partial(_log_odds, as_iid, prior_log_odds),
        _effort=found.effort,
        _joint=_joint(inside, found.weights, expit(log_odds)),
        _averaged=ShapeAverage(common.whole.design, base, full, candidates, gather),
        _shapes=shapes,
        _found=found,
    )


def _require_supported(design: Design, free: FreeTerms) -> None:
    smooths, candidates = len(design.models[0].smooths), free.candidates
    if design.n_clusters:
        raise ValueError(
            "cluster= does not go with smooth terms; use a spline basis such as bs(x, df=5) in "
            "place of s(x)"
        )
    if smooths > MOST_SMOOTHS or len(free.terms) > MOST_TERMS:
        raise ValueError(
            f"select takes up to {MOST_SMOOTHS} smooths among {MOST_TERMS} free terms, and here "
            f"are {smooths:,} among {len(free.terms):,}; use fewer, or select among lines first"
        )
    if candidates.rank(np.full(len(free.terms), True)) >= candidates.df:
        raise ValueError(
            f"with smooth terms, select fits the largest model, whose linear columns leave no "
            f"residual in {candidates.n:,} rows; use fewer terms, or no smooths"
        )


def _median_shapes(found: ShapeWeights) -> list[int]:
    """A term that is as likely in as out has the likelier of its two shapes."""
    logs = found.log_chances
    likelier = np.where(logs[:, CURVED] > logs[:, LINEAR], CURVED, LINEAR)
    return np.where(found.log_odds >= 0, likelier, ABSENT).tolist()


def _joint(inside: Array, weights: Array, inclusion: Array) -> Array:
    """Each pair's chance among the models that were met, kept within the terms' own."""
    joint = (inside.T * weights) @ inside
    np.fill_diagonal(joint, inclusion)
    return np.minimum(joint, np.minimum.outer(inclusion, inclusion))


def _log_odds(
    search: Callable[[], tuple[ShapeWeights, Gather]], prior_log_odds: Array
) -> tuple[Array, Array]:
    return search()[0].log_odds[: len(prior_log_odds)], prior_log_odds
