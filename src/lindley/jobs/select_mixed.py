"""Choosing among fixed terms, with random ones in every model."""

from __future__ import annotations

from functools import partial
from itertools import compress

import numpy as np
from scipy.special import expit

from lindley.design import Design, Model
from lindley.jobs.select import margins_of
from lindley.linear.root import CONSTANT
from lindley.marginal import nesting
from lindley.marginal.mixed.columns import Columns
from lindley.marginal.mixed.marginal import MixedMarginal
from lindley.marginal.targets import Coefficients
from lindley.noise.forgotten_slopes import with_forgotten_slopes
from lindley.noise.request import PLAIN
from lindley.priors import as_prior
from lindley.results.selection import Selection
from lindley.search import run
from lindley.search.candidates import Candidates
from lindley.search.mixed import Listed, MixedAverage, allowed_models
from lindley.search.model_priors import as_model_prior
from lindley.search.searched import Searched
from lindley.search.space import Space, orders_of
from lindley.smooth.priors import DEFAULT


def select_mixed(design: Design, base: Model, options: run.Options) -> Selection:
    """Weigh every model that lies between a base and the design's first model."""
    full, prior = design.models[0], as_prior(options.prior)
    free = full.without(set(base.terms)).terms
    if not free:
        raise ValueError("there are no free terms to choose among")
    if options.method == "sample":
        raise ValueError("method='sample' does not go with random terms, whose models are listed")
    candidates = Candidates.of(
        design.root, base.columns, [t.columns for t in free], design.names, prior
    )
    if absorbed := np.array(candidates.columns)[~candidates.usable].tolist():
        raise ValueError(f"{nesting.why_redundant(design, base.columns, absorbed)}; leave it out")
    margins, names = margins_of(free), np.array([term.name for term in free], object)
    model_prior = as_model_prior(options.model_prior, candidates, orders_of(margins))
    space = Space.of(model_prior, candidates, margins, options.max_size)
    run.require_reachable(space, names.tolist())
    has = allowed_models(space)
    plain = MixedMarginal(Columns(design, DEFAULT), base, prior)
    noise, marginal, cautions = PLAIN, plain, tuple[str, ...]()
    if design.noise == "auto":
        noise, marginal, cautions = with_forgotten_slopes(plain, full, base)
    listed = Listed.of(marginal, free, space, has, options.progress)

    spare = [column for column in base.columns if column not in candidates.kept]
    named = Coefficients.of(design, [], candidates.kept, spare, candidates.columns)
    is_free = np.isin(named.source, candidates.columns)
    averaged, kept = MixedAverage(marginal, listed, named.take(is_free)), named.take(~is_free)
    kept_coef, is_constant = np.zeros(len(kept.source)), kept.source == CONSTANT
    if not kept.is_redundant.all():
        fitted = kept.take(~kept.is_redundant).targets(design)
        kept_coef[~kept.is_redundant] = averaged.over_all(fitted).mean()
    chances, inclusion = listed.probability, expit(listed.log_odds)
    best = np.argsort(-chances, kind="stable")[: options.top]
    return Selection(
        terms=names,
        inclusion=inclusion,
        inclusion_error=np.zeros(len(free)),
        prior_inclusion=expit(listed.prior_log_odds),
        log_bf_inclusion=listed.log_odds - listed.prior_log_odds,
        noise=noise.kind,
        columns=np.array(design.names, object)[candidates.columns],
        coef=averaged.coefficients.mean(),
        coef_sd=averaged.coefficients.sd(),
        intercept=float(kept_coef[is_constant].sum()),
        kept_columns=np.array(kept.names(design), object)[~is_constant],
        kept_coef=kept_coef[~is_constant],
        models=tuple(
            run.Model(tuple(names[has[at]]), float(listed.log_bf[at]), float(chances[at]))
            for at in best
        ),
        median_model=tuple(compress(names, inclusion >= 0.5)),
        size_posterior=np.bincount(has.sum(axis=1), chances, len(free) + 1),
        n=design.root.n,
        n_dropped=design.root.n_dropped,
        prior=prior,
        model_prior=model_prior,
        method="enumerate",
        duplicates=(),
        redundant=(
            *nesting.redundant_names(design, base.columns, spare),
            *(design.coding.unused_levels if design.coding else ()),
        ),
        cautions=cautions,
        _absorbed="",
        _searched=Searched.of(candidates),
        _noise=noise,
        _as_iid=partial(Listed.of, plain, free, space, has, False) if marginal.added else None,
        _effort=f"exact, over all {len(has):,} models",
        _joint=has.T * chances @ has,
        _averaged=averaged,
        _random_terms=tuple(term.name for term in (*base.random, *marginal.added)),
    )
