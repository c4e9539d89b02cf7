"""From the candidates to the posterior over models."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from lindley.checks import Array, generator, number, one_of, whole_number
from lindley.marginal.integrals import log_bfs
from lindley.parallel import thread_count
from lindley.priors import GPrior, Prior, as_prior
from lindley.search.averages import Search
from lindley.search.candidates import Candidates
from lindley.search.enumeration import enumerate_models, work_of
from lindley.search.model_priors import ModelPrior, as_model_prior
from lindley.search.prior_inclusion import count_models, prior_log_odds
from lindley.search.sampling import FEWEST_STEPS, sample_models
from lindley.search.space import Space, orders_of
from lindley.words import shortened

# "auto" enumerates up to the work of this many plain models, which takes under a second.
_AUTO_WORK = 2**26
_MOST_TOP = 100_000


@dataclass(frozen=True)
class Options:
    """The arguments that every interface to selection shares, checked."""

    prior: str | Prior
    model_prior: str | ModelPrior
    max_size: int | None
    method: str
    top: int
    tolerance: float
    max_steps: int | None
    rng: int | np.random.Generator | None
    threads: int | None
    progress: bool

    def __post_init__(self) -> None:
        one_of(self.method, "method", ("auto", "enumerate", "sample"))
        checked = {
            "prior": as_prior(self.prior),
            "top": whole_number(self.top, "top", 1),
            "tolerance": number(self.tolerance, "tolerance", 0, 0.5),
            "rng": generator(self.rng),
            "threads": thread_count(self.threads),
        }
        for name, least in (("max_size", 1), ("max_steps", FEWEST_STEPS)):
            if getattr(self, name) is not None:
                checked[name] = whole_number(getattr(self, name), name, least)
        for name, value in checked.items():
            object.__setattr__(self, name, value)


class Model(NamedTuple):
    """A model's free terms, its evidence against the kept terms alone, and its probability."""

    terms: tuple[str, ...]
    log_bf10: float
    probability: float


class ModelWeights(NamedTuple):
    """The posterior over models. The three arrays have an entry for each free term.

    `copies` are groups of terms that span the same space. `twins` are those of one column each,
    given as columns and signs.
    """

    log_odds: Array
    prior_log_odds: Array
    error: Array
    best: tuple[Model, ...]
    model_prior: ModelPrior
    method: str
    effort: str
    copies: list[Array]
    twins: list[tuple[Array, Array]]
    found: Search
    cautions: tuple[str, ...]


def weigh_models(
    candidates: Candidates, names: Sequence[str], margins: list[tuple[int, ...]], options: Options
) -> ModelWeights:
    """Enumerate or sample the models in which every term comes with all of its `margins`."""
    model_prior, space = allowed_models(candidates, names, margins, options)
    count = count_models(space)
    if min(options.top, count) > _MOST_TOP:
        raise ValueError(f"top is {options.top:,}, but the limit is {_MOST_TOP:,}; ask for fewer")
    method = options.method
    if method == "auto":
        method = "enumerate" if work_of(space, count) <= _AUTO_WORK else "sample"
    found = _run(space, count, options, method)
    twins = candidates.twins()
    copies = candidates.copies(twins)
    log_odds, error = _shared_evenly(found, filter(space.treats_alike, copies))
    log_odds_before, rough = log_odds_before_data(space, count, options, method)
    best, exact = _best_models(space, found, np.array(names, dtype=object))
    return ModelWeights(
        log_odds=log_odds,
        prior_log_odds=log_odds_before,
        error=error,
        best=best,
        model_prior=model_prior,
        method=method,
        effort=_effort(found, space, method),
        copies=copies,
        twins=twins,
        found=found,
        cautions=found.cautions + exact + rough,
    )


def allowed_models(
    candidates: Candidates, names: Sequence[str], margins: list[tuple[int, ...]], options: Options
) -> tuple[ModelPrior, Space]:
    model_prior = as_model_prior(options.model_prior, candidates, orders_of(margins))
    space = Space.of(model_prior, candidates, margins, options.max_size)
    _require_reachable(space, names)
    return model_prior, space


def _run(space: Space, count: int, options: Options, method: str) -> Search:
    top, threads, progress = min(options.top, _MOST_TOP), options.threads, options.progress
    if method == "enumerate":
        return enumerate_models(space, count, top, threads, progress)
    tolerance, steps, rng = options.tolerance, options.max_steps, generator(options.rng)
    return sample_models(space, top, tolerance, steps, rng, threads, progress)


def log_odds_before_data(
    space: Space, count: int, options: Options, method: str
) -> tuple[Array, tuple[str, ...]]:
    """The terms' prior log odds, and a caution if they had to be sampled and did not settle."""
    listable = method == "enumerate" or work_of(space, count) <= _AUTO_WORK
    log_odds = prior_log_odds(space, by_width=space.rank_binds, approximate=not listable)
    if log_odds is not None and space.rank_binds and space.candidates.dependent:
        # Counting columns bars too many models. That is harmless only if the bar hardly matters.
        free = None if listable else prior_log_odds(space, by_width=False, approximate=True)
        if free is None or np.abs(free - log_odds).max() > 0.01:
            log_odds = None
    if log_odds is not None:
        return log_odds, ()
    # As g tends to 0 every Bayes factor tends to 1, so that the posterior is the prior.
    blind = replace(space, candidates=replace(space.candidates, prior=GPrior(1e-100)))
    options = replace(options, top=1, rng=0, max_steps=None, tolerance=0.002)
    found = _run(blind, count, options, "enumerate" if listable else "sample")
    caution = (
        "prior_inclusion had to be sampled and did not settle, so it and log_bf_inclusion may be "
        "far off; inclusion does not depend on them. Set max_size, or use fewer terms."
    )
    return found.averages.log_in - found.averages.log_out, (caution,) if found.cautions else ()


def _shared_evenly(found: Search, copies: Iterable[Array]) -> tuple[Array, Array]:
    """The terms' log odds and standard errors, pooled over each group of copies."""
    log_in, log_out = found.averages.log_in, found.averages.log_out
    log_odds, error = log_in - log_out, found.error.copy()
    for group in copies:
        log_odds[group] = np.logaddexp.reduce(log_in[group]) - np.logaddexp.reduce(log_out[group])
        error[group] = error[group].mean()
    return log_odds, error


def _require_reachable(space: Space, names: Sequence[str]) -> None:
    """Refuse terms whose smallest model, the term with its margins, is not allowed."""
    smallest = np.column_stack([np.arange(space.n_terms), space.margin_table[:-1]])
    allowed = ((smallest >= 0).sum(axis=1) <= space.max_size) & space.within_rank(smallest)
    barred, n = [name for name, fits in zip(names, allowed) if not fits], space.candidates.n
    if barred:
        raise ValueError(
            f"no allowed model has {shortened(barred)}: with any margins, that exceeds max_size or "
            f"leaves no residual degrees of freedom in {n} rows; leave it out, or raise max_size"
        )


def _effort(found: Search, space: Space, method: str) -> str:
    if method == "sample":
        return f"sampled, {found.effort:,} steps; largest standard error {found.error.max():.2g}"
    if found.complete:
        return f"exact, over all {len(found.ensemble):,} models"
    every_subset = found.effort == 2**space.n_terms and not space.rank_binds
    count = f"{found.effort:,}" if every_subset and not space.has_margins else "allowed"
    return f"exact, over all {count} models"


def _best_models(
    space: Space, found: Search, names: Array
) -> tuple[tuple[Model, ...], tuple[str, ...]]:
    """The best models, and a caution if the first of them fits exactly."""
    candidates = space.candidates
    fits = candidates.fit(found.best)
    probability = np.exp(fits.log_bf10 + space.log_prior(found.best) - found.averages.log_total)
    log_bf10, exact = fits.log_bf10.copy(), candidates.is_exact(fits)
    k = candidates.k_null + fits.rank[exact]
    log_bf10[exact] = log_bfs(
        candidates.prior, np.full(len(k), np.inf), candidates.n, k, candidates.k_null
    )
    models = tuple(
        Model(tuple(names[row[row >= 0]]), value, min(chance, 1.0))
        for row, value, chance in zip(found.best, log_bf10.tolist(), probability.tolist())
    )
    caution = (
        f"The model with {shortened(models[0].terms)} fits exactly, so these are the limits as its "
        "residuals vanish. Check that the outcome was not computed from the candidates."
    )
    return models, (caution,) if exact[0] else ()
