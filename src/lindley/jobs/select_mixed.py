"""Choosing among fixed terms, with random ones in every model."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy.special import expit

from lindley.checks import Array
from lindley.design import Design, Model, Term
from lindley.marginal.mixed.columns import Columns
from lindley.marginal.mixed.marginal import MixedMarginal
from lindley.noise.forgotten_slopes import with_forgotten_slopes
from lindley.noise.request import PLAIN
from lindley.priors import as_prior
from lindley.results.selection import Selection
from lindley.search import run
from lindley.search.mixed import Listed, MixedAverage, every_model
from lindley.search.searched import FreeTerms, margins_of
from lindley.search.space import Space
from lindley.smooth.priors import SmoothPrior


def select_mixed(
    design: Design, base: Model, options: run.Options, smooth: SmoothPrior
) -> Selection:
    """Weigh every model that lies between a base and the design's first model."""
    full, prior = design.models[0], as_prior(options.prior)
    if curves := [term.name for term in full.terms if term.smooth and term not in base.terms]:
        raise ValueError(
            f"beside random terms, select cannot choose {curves[0]}; put it in kept=, or test it "
            "with compare"
        )
    if options.method == "sample":
        raise ValueError("method='sample' does not go with random terms, whose models are listed")
    chosen = FreeTerms.of(design, base, prior)
    searched, free, by_term = chosen.searched, chosen.terms, chosen.searched.by_term
    options, names = searched.narrowed(options), chosen.names[searched.terms]
    model_prior, space = run.allowed_models(
        chosen.candidates, names.tolist(), margins_of(free), options
    )
    has, plain = every_model(space), MixedMarginal(Columns(design, smooth), base, prior)
    noise, marginal, cautions = PLAIN, plain, tuple[str, ...]()
    if design.noise == "auto":
        noise, marginal, cautions = with_forgotten_slopes(plain, full, base)
    listed = Listed.of(marginal, free, space, has, options.progress)
    chances, inclusion = listed.probability, by_term(expit(listed.log_odds))
    return Selection(
        terms=chosen.names,
        inclusion=inclusion,
        inclusion_error=np.zeros(len(inclusion)),
        prior_inclusion=by_term(expit(listed.prior_log_odds)),
        log_bf_inclusion=by_term(listed.log_odds - listed.prior_log_odds),
        noise=noise.kind,
        columns=chosen.columns,
        models=tuple(
            run.Model(tuple(names[has[at]]), float(listed.log_bf[at]), float(chances[at]))
            for at in np.argsort(-chances, kind="stable")[: options.top]
        ),
        median_model=tuple(chosen.names[inclusion >= 0.5]),
        size_posterior=np.bincount(has.sum(axis=1), chances, len(inclusion) + 1),
        n=design.root.n,
        n_dropped=design.root.n_dropped,
        prior=prior,
        model_prior=model_prior,
        method="enumerate",
        duplicates=(),
        redundant=chosen.redundant,
        cautions=cautions,
        _absorbed=chosen.why_absorbed,
        _searched=searched,
        _noise=noise,
        _as_iid=partial(_as_written, plain, free, space, has) if marginal.added else None,
        _effort=f"exact, over all {len(has):,} models",
        _joint=has.T * chances @ has,
        _averaged=MixedAverage(marginal, listed, chosen.candidates),
        _random_terms=tuple(term.name for term in (*base.random, *marginal.added)),
    )


def _as_written(
    plain: MixedMarginal, free: Sequence[Term], space: Space, has: Array
) -> tuple[Array, Array]:
    listed = Listed.of(plain, free, space, has, False)
    return listed.log_odds, listed.prior_log_odds
