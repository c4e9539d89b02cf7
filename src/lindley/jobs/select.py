"""Choosing among some terms, whether they come from a formula or from arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit

from lindley.checks import Array, Seed, entry_point
from lindley.design import INTERCEPT, Design, Model, Term
from lindley.families.description import linear_probability
from lindley.families.request import FamilyRequest
from lindley.jobs.select_noise import search_under_noise
from lindley.linear.nested import NestedFit, fit_nested
from lindley.noise.request import NoiseRequest
from lindley.priors import Prior, as_prior
from lindley.results.selection import Selection
from lindley.results.selection_sensitivity import SearchAgain
from lindley.search.candidates import Candidates
from lindley.search.coefficients import Averaged
from lindley.search.model_priors import ModelPrior
from lindley.search.run import ModelWeights, Options, weigh_models
from lindley.search.searched import FreeTerms, Searched, margins_of
from lindley.smooth.priors import DEFAULT, SmoothPrior, as_smooth_prior, with_scale_times


@entry_point
def select(
    formula: str,
    data: Any,
    *,
    kept: str | Iterable[str] = (),
    noise: str = "auto",
    cluster: Any = None,
    time: Any = None,
    family: str | None = None,
    counts: Any = None,
    prior: str | Prior = "intrinsic",
    smooth: SmoothPrior = DEFAULT,
    model_prior: str | ModelPrior = "auto",
    max_size: int | None = None,
    method: str = "auto",
    top: int = 100,
    tolerance: float = 0.005,
    max_steps: int | None = None,
    weights: Any = None,
    rng: Seed = None,
    threads: int | None = None,
    progress: bool = True,
) -> Selection:
    """Weigh every model that can be made from a formula's terms, and average over them.

    A factor goes in or out whole, and an interaction or a power enters only with its margins.
    A smooth ``s(x)`` is absent, linear or curved, and the result is then a `SmoothSelection`.

    Parameters
    ----------
    formula : str
        The largest model. ``"y ~ ."`` takes every other column. Random terms such as ``(1 | g)``
        are in every model; each model then has its own integral, and there may be up to 4,096.
    data, noise, cluster, time, family, counts, prior, smooth, weights, threads, progress
        As in `compare`.
    kept : str or sequence of str
        The formula's terms that are in every model. With the intercept they are the null.
    model_prior : str, Hierarchical, BetaBinomial or Bernoulli
        The prior over the free terms: "auto", "hierarchical", "beta-binomial" or "uniform". "auto"
        is BetaBinomial(1, 1) over the main effects, and then over the eligible terms of each higher
        order. It turns to BetaBinomial(1, number of terms) once their rank exceeds half the rows.
    max_size : int, optional
        The most free terms in a model.
    method : {"auto", "enumerate", "sample"}
        "auto" enumerates when that takes about a second or less.
    top : int
        How many of the best models to list.
    tolerance : float
        Sampling stops once every inclusion probability has a smaller standard error.
    max_steps : int, optional
        Or it stops here (100 or more), with a caution. By default, after a minute or two of work.
    rng : int or numpy.random.Generator, optional
        The sampler's source of randomness.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> data = dict(zip("abcd", rng.normal(size=(4, 100))))
    >>> data["y"] = data["a"] - data["c"] + rng.normal(size=100)
    >>> lindley.select("y ~ .", data).median_model
    ('a', 'c')
    """
    # Formulas need pandas, which a selection among arrays does without.
    from lindley.inputs.formulaic_adapter import caller_scope
    from lindley.inputs.tables import Source, TableReader

    options = Options(
        prior, model_prior, max_size, method, top, tolerance, max_steps, rng, threads, progress
    )
    request = NoiseRequest.of(noise, cluster, time)
    outcome = FamilyRequest.of(family, counts)
    source = Source(data, weights, caller_scope(), threads, progress, request, True, outcome)
    reader = TableReader(source)
    parsed = reader.parse(formula, "formula")
    for own in parsed.smooths:
        if own.by or len(own.inputs) > 1:
            kind = "curves by groups" if own.by else "surfaces"
            raise ValueError(f"select takes no {kind}; test {own.name} with compare")
    # A smooth's line may be kept by itself.
    nameable = parsed._replace(written=(*parsed.written, *parsed.products))
    kept = () if kept is None else list(kept) if isinstance(kept, Iterator) else kept
    named = nameable.find(kept, "kept")
    parsed.find_bars(kept, "kept")
    curves = [own for own in parsed.smooths if own in named]
    forced = reader.with_margins(parsed, [*named, *(line for own in curves for line in own.lines)])
    design = reader.design([parsed], absorbable=forced)
    terms = [term for term in design.models[0].terms if term != INTERCEPT]
    written = [*parsed.products, *parsed.smooths]
    base = [term for own, term in zip(written, terms) if own in forced or own in curves]
    if parsed.intercept:
        base.insert(0, INTERCEPT)
    elif any(term.n_levels for term in terms if term not in base):
        raise ValueError(
            "without an intercept, a free factor would mean different things in different models; "
            "keep the intercept, or put the factors in kept="
        )
    if design.is_mixed:
        base += [term for term in terms if term.random]
    return select_terms(design, Model(base), options, as_smooth_prior(smooth), diagnose=True)


def select_terms(
    design: Design, base: Model, options: Options, smooth: SmoothPrior, diagnose: bool
) -> Selection:
    """Weigh the models that lie between a base and the design's first model."""
    # Only a linear search lets go of the rows. The others can be run again from the start.
    is_linear = design.response is None and not design.is_mixed and not design.models[0].smooths
    own = design if is_linear else design.with_own_rows()
    again = SearchAgain(partial(_inclusion_from_rows, own, base, smooth), options)
    if design.response is not None:
        from lindley.jobs.select_families import select_families

        return replace(select_families(design, base, options, diagnose), _again=again)
    if design.is_mixed:
        from lindley.jobs.select_mixed import select_mixed

        return _completed(select_mixed(design, base, options, smooth), design, again)
    full, prior = design.models[0], as_prior(options.prior)
    chosen = FreeTerms.of(design, base, prior)
    searched, free, plain, terms = chosen.searched, chosen.terms, chosen.candidates, chosen.names
    options, names = searched.narrowed(options), terms[searched.terms]
    if full.smooths:
        if fit_nested(design.root, [], full.columns, design.outcome, design.names).rss or (
            plain.rank(np.full(len(free), True)) >= plain.df
        ):
            from lindley.jobs.select_smooths import select_smooths

            found = select_smooths(design, base, chosen, options, smooth, diagnose)
            return _completed(found, design, again)
        # The lines fit exactly, which leaves nothing for a curve.
        base = Model([term for term in base.terms if term.smooth is None])
    search = partial(weigh_models, names=names.tolist(), margins=margins_of(free))
    noise, candidates, weighed, as_iid = search_under_noise(
        design, base, free, plain, search, options
    )
    averaged = Averaged.of(design, base, candidates, weighed)
    inclusion = searched.by_term(expit(weighed.log_odds))
    cautions = weighed.cautions
    if diagnose:
        cautions += _cautions(design, base, free, weighed, prior)
    return Selection(
        terms=terms,
        inclusion=inclusion,
        inclusion_error=searched.by_term(weighed.error),
        prior_inclusion=searched.by_term(expit(weighed.prior_log_odds)),
        log_bf_inclusion=searched.by_term(weighed.log_odds - weighed.prior_log_odds),
        noise=noise.kind,
        columns=chosen.columns,
        models=weighed.best,
        median_model=tuple(terms[inclusion >= 0.5]),
        size_posterior=np.pad(weighed.found.averages.size, (0, len(terms) - len(names))),
        n=design.root.n,
        n_dropped=design.root.n_dropped,
        prior=prior,
        model_prior=weighed.model_prior,
        method=weighed.method,
        duplicates=tuple(tuple(names[group]) for group in weighed.copies),
        redundant=chosen.redundant,
        cautions=cautions,
        _notes=linear_probability(design),
        _absorbed=chosen.why_absorbed,
        _searched=searched,
        _noise=noise,
        _as_iid=as_iid,
        _effort=weighed.effort,
        _joint=weighed.found.averages.joint,
        _averaged=averaged,
        _again=SearchAgain(partial(_inclusion_of, search, candidates, searched), options),
    )


def _completed(result: Selection, design: Design, again: SearchAgain) -> Selection:
    return replace(result, _notes=linear_probability(design), _again=again)


def _inclusion_from_rows(
    design: Design, base: Model, smooth: SmoothPrior, options: Options, smooth_ratio: float
) -> tuple[Array, Array]:
    if design.response is None:
        design.require_unchanged()
    smooth = with_scale_times(smooth, smooth_ratio)
    found = select_terms(design, base, options, smooth, diagnose=False)
    return found.inclusion, found.inclusion_error


def _inclusion_of(
    search: Callable[..., ModelWeights],
    candidates: Candidates,
    searched: Searched,
    options: Options,
    smooth_ratio: float,
) -> tuple[Array, Array]:
    weighed = search(replace(candidates, prior=as_prior(options.prior)), options=options)
    return searched.by_term(expit(weighed.log_odds)), weighed.error


def _cautions(
    design: Design, base: Model, free: Sequence[Term], weighed: ModelWeights, prior: Prior
) -> tuple[str, ...]:
    from lindley import diagnostics

    def fit_of(null: Sequence[Term], added: Sequence[Term]) -> NestedFit:
        columns = (Model(terms).columns for terms in (null, added))
        return fit_nested(design.root, next(columns), next(columns), design.outcome, design.names)

    n, best = design.root.n, [term for term in free if term.name in weighed.best[0].terms]
    largest, verdicts = fit_of(base.terms, free) if len(design.names) <= n else None, []
    # Labels may be among the terms that the mean does not follow, so check all if the rows allow.
    fit = largest if largest and 2 * len(design.names) <= n else fit_of(base.terms, best)
    # Each verdict costs a pass over the rows, and one row seldom decides among very many.
    if fit.rss and n * len(best) * len(design.names) ** 2 <= 1e7:
        needed = {place for margins in margins_of(best) for place in margins}
        for term in (term for place, term in enumerate(best) if place not in needed):
            others = [*base.terms, *(other for other in best if other != term)]
            verdicts.append((f"{term.name} in the best model", fit_of(others, [term])))
    return diagnostics.cautions(diagnostics.Case(design, prior, fit, largest, verdicts))
