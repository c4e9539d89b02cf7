"""Choosing among some terms, whether they come from a formula or from arrays."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
from scipy.special import expit

from lindley.checks import Seed, entry_point
from lindley.design import INTERCEPT, Design, Model, Powers, Term, lower_powers
from lindley.linear.nested import NestedFit, fit_nested
from lindley.marginal import nesting
from lindley.noise.request import PLAIN, Noise, NoiseRequest
from lindley.noise.selection import selection_noise
from lindley.priors import Prior, as_prior
from lindley.results.selection import Selection
from lindley.search.candidates import Candidates
from lindley.search.coefficients import Averaged
from lindley.search.model_priors import ModelPrior
from lindley.search.run import ModelWeights, Options, weigh_models
from lindley.search.searched import Searched

# Listing this many margins takes a second or two.
_MOST_MARGINS = 1_000_000
_LIKELY = 0.1


@entry_point
def select(
    formula: str,
    data: Any,
    *,
    kept: str | Iterable[str] = (),
    noise: str = "auto",
    cluster: Any = None,
    time: Any = None,
    prior: str | Prior = "intrinsic",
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

    Parameters
    ----------
    formula : str
        The largest model. ``"y ~ ."`` takes every other column. Random terms such as ``(1 | g)``
        are in every model; each model then has its own integral, and there may be up to 4,096.
    data, noise, cluster, time, prior, weights, threads, progress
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
    reader = TableReader(Source(data, weights, caller_scope(), threads, progress, request, True))
    parsed = reader.parse(formula, "formula")
    if parsed.smooths:
        raise ValueError(
            f"select does not take smooth terms such as {parsed.smooths[0].name}; test them with "
            "compare or nonlinearity, or use a spline basis such as bs(x, df=4)"
        )
    kept = () if kept is None else list(kept) if isinstance(kept, Iterator) else kept
    parsed.find_bars(kept, "kept")
    forced = reader.with_margins(parsed, parsed.find(kept, "kept"))
    design = reader.design([parsed], absorbable=forced)
    terms = [term for term in design.models[0].terms if term != INTERCEPT]
    base = [term for product, term in zip(parsed.products, terms) if product in forced]
    if parsed.intercept:
        base.insert(0, INTERCEPT)
    elif any(term.n_levels for term in terms if term not in base):
        raise ValueError(
            "without an intercept, a free factor would mean different things in different models; "
            "keep the intercept, or put the factors in kept="
        )
    if design.is_mixed:
        from lindley.jobs.select_mixed import select_mixed

        return select_mixed(design, Model([*base, *(t for t in terms if t.random)]), options)
    return select_terms(design, Model(base), options, diagnose=True)


def select_terms(design: Design, base: Model, options: Options, diagnose: bool) -> Selection:
    """Weigh the models that lie between a base and the design's first model."""
    free, prior = design.models[0].without(set(base.terms)).terms, as_prior(options.prior)
    if not free:
        raise ValueError("there are no free terms to choose among")

    def candidates_of(terms: Sequence[Term]) -> Candidates:
        columns = [term.columns for term in terms]
        return Candidates.of(design.root, base.columns, columns, design.names, prior)

    every = candidates_of(free)
    searched, absorbed = Searched.of(every), np.array(every.columns)[~every.usable].tolist()
    why_absorbed = nesting.why_redundant(design, base.columns, absorbed) if absorbed else ""
    terms = np.array([term.name for term in free], dtype=object)
    free, names = list(compress(free, searched.terms)), terms[searched.terms]
    if not free:
        raise ValueError(f"there are no free terms to choose among: {why_absorbed}")
    plain, options = (
        every if searched.terms.all() else candidates_of(free),
        searched.narrowed(options),
    )
    search = partial(weigh_models, names=names.tolist(), margins=margins_of(free))
    noise, candidates, weighed, as_iid = _search(design, base, free, plain, search, options)
    averaged = Averaged.of(design, base, candidates, weighed)
    inclusion = searched.by_term(expit(weighed.log_odds))
    spare = [column for column in base.columns if column not in candidates.kept]
    redundant = nesting.redundant_names(design, base.columns, spare)
    redundant += [design.names[column] for column in absorbed]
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
        columns=np.array(design.names, dtype=object)[every.columns],
        coef=searched.by_column(averaged.coef),
        coef_sd=searched.by_column(averaged.coef_sd),
        intercept=averaged.intercept,
        kept_columns=averaged.kept_columns,
        kept_coef=averaged.kept_coef,
        models=weighed.best,
        median_model=tuple(terms[inclusion >= 0.5]),
        size_posterior=np.pad(weighed.found.averages.size, (0, len(terms) - len(names))),
        n=design.root.n,
        n_dropped=design.root.n_dropped,
        prior=prior,
        model_prior=weighed.model_prior,
        method=weighed.method,
        duplicates=tuple(tuple(names[group]) for group in weighed.copies),
        redundant=(*redundant, *(design.coding.unused_levels if design.coding else ())),
        cautions=cautions,
        _absorbed=why_absorbed,
        _searched=searched,
        _noise=noise,
        _as_iid=as_iid,
        _effort=weighed.effort,
        _joint=weighed.found.averages.joint,
        _averaged=averaged,
    )


def _search(
    design: Design,
    base: Model,
    free: Sequence[Term],
    plain: Candidates,
    search: Callable[..., ModelWeights],
    options: Options,
) -> tuple[Noise, Candidates, ModelWeights, Callable[[], ModelWeights] | None]:
    """The noise, the candidates and weights under it, and the iid search if that is another."""
    if design.noise == "iid":
        return PLAIN, plain, search(plain, options=options), None
    # The papers' own answer is worked out on request, as it would have been now.
    again = replace(options, rng=copy.deepcopy(options.rng), progress=False)
    first, large = None, free
    if 2 * plain.widths.sum() > plain.df:
        design, first = _without_time(design), search(plain, options=options)
        large = _likely_terms(design, free, plain, first)
    noise, fit, change = selection_noise(design, base, Model([*base.terms, *large]), plain.prior)
    if change is None:
        return noise, plain, first or search(plain, options=options), None
    candidates = plain.transformed(fit, change)
    as_iid = partial(search, plain, options=again)
    return noise, candidates, search(candidates, options=options), as_iid


def _likely_terms(
    design: Design, free: Sequence[Term], candidates: Candidates, weighed: ModelWeights
) -> list[Term]:
    """Where the rows are too few to fit every term, those that a first search found likely."""
    order = np.argsort(-weighed.log_odds, stable=True)
    is_likely = expit(weighed.log_odds[order]) > _LIKELY
    is_likely[0] = True
    most = max(candidates.df // 2, candidates.widths[order[0]])
    if design.n_clusters:
        most = min(most, max(design.n_clusters // 2 - 1, candidates.widths[order[0]]))
    chosen = order[is_likely & (np.cumsum(candidates.widths[order]) <= most)]
    return [free[place] for place in np.sort(chosen)]


def _without_time(design: Design) -> Design:
    """Serial noise whitens every candidate, which takes a fit of them all."""
    if design.rows is None or design.rows.time is None:
        return design
    if design.rows.time.is_given:
        raise ValueError(
            "under serial noise, select needs at least twice as many rows as candidate columns; "
            "use fewer candidates"
        )
    return design._replace(rows=design.rows._replace(time=None))


def margins_of(terms: Sequence[Term]) -> list[tuple[int, ...]]:
    """For each term, the places of those that it needs: a and b for a:b, and x for I(x**2)."""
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
