"""From the candidates to the posterior over models."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from lindley.checks import Array, generator, number, one_of, whole_number
from lindley.marginal.integrals import log_bfs
from lindley.parallel import thread_count
from lindley.priors import Prior, as_prior
from lindley.search.averages import Search
from lindley.search.candidates import Candidates
from lindley.search.enumeration import enumerate_models, work_of
from lindley.search.model_priors import ModelPrior, Space, as_model_prior
from lindley.search.sampling import FEWEST_STEPS, sample_models
from lindley.words import shortened

# "auto" enumerates up to the work of this many plain models, which takes under a second.
_AUTO_WORK = 2**26
_MOST_TOP = 100_000
_PRIOR_STEPS = 2_000_000


@dataclass(frozen=True)
class Options:
    """The arguments that every interface to selection shares, checked."""

    prior: str | Prior
    model_prior: Any
    max_size: int | None
    method: str
    top: int
    tolerance: float
    max_steps: int | None
    rng: Any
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
    model_prior = as_model_prior(
        options.model_prior, len(names), len(candidates.columns), candidates.n
    )
    space = Space.of(model_prior, candidates.widths, margins, options.max_size, candidates.df - 1)
    _require_reachable(space, names, candidates.n)
    if min(options.top, space.count) > _MOST_TOP:
        raise ValueError(f"top is {options.top:,}, but the limit is {_MOST_TOP:,}; ask for fewer")
    method = options.method
    if method == "auto":
        method = "enumerate" if work_of(candidates, space) <= _AUTO_WORK else "sample"
    found = _run(candidates, space, options, method)
    twins = candidates.twins()
    copies = [np.searchsorted(candidates.starts, group) for group, _ in twins]
    copies += candidates.wide_copies()
    log_odds, error = _shared_evenly(found, filter(space.treats_alike, copies))
    prior_log_odds, rough = _prior_log_odds(candidates, space, options, method)
    best, exact = _best_models(candidates, space, found, np.array(names, dtype=object))
    return ModelWeights(
        log_odds=log_odds,
        prior_log_odds=prior_log_odds,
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


def _run(candidates: Candidates, space: Space, options: Options, method: str) -> Search:
    top, threads, progress = options.top, options.threads, options.progress
    if method == "enumerate":
        return enumerate_models(candidates, space, top, threads, progress)
    tolerance, steps = options.tolerance, options.max_steps
    return sample_models(candidates, space, top, tolerance, steps, options.rng, threads, progress)


def _prior_log_odds(
    candidates: Candidates, space: Space, options: Options, method: str
) -> tuple[Array, tuple[str, ...]]:
    """The terms' prior log odds, and a caution if they had to be sampled and did not settle."""
    if (log_odds := space.prior_log_odds()) is not None:
        return log_odds, ()
    blind = candidates.without_data()
    cheap = method == "enumerate" or work_of(blind, space) <= _AUTO_WORK
    options = replace(options, max_steps=options.max_steps or _PRIOR_STEPS)
    before = _run(blind, space, options, "enumerate" if cheap else "sample")
    caution = (
        "prior_inclusion had to be sampled and did not settle, so it and log_bf_inclusion may be "
        "far off; inclusion does not depend on them. Set max_size, or use fewer interactions."
    )
    return before.averages.log_in - before.averages.log_out, (caution,) * bool(before.cautions)


def _shared_evenly(found: Search, copies: Iterable[Array]) -> tuple[Array, Array]:
    """The terms' log odds and standard errors, pooled over each group of copies."""
    log_in, log_out = found.averages.log_in, found.averages.log_out
    log_odds, error = log_in - log_out, found.error.copy()
    for group in copies:
        log_odds[group] = np.logaddexp.reduce(log_in[group]) - np.logaddexp.reduce(log_out[group])
        error[group] = error[group].mean()
    return log_odds, error


def _require_reachable(space: Space, names: Sequence[str], n: int) -> None:
    barred = [
        name
        for term, (name, margins) in enumerate(zip(names, space.margins))
        if len(margins) >= space.max_size
        or sum(space.widths[t] for t in (term, *margins)) > space.room
    ]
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
    count = f"{space.count:,}" if space.count == 2**space.terms else "allowed"
    return f"exact, over all {count} models"


def _best_models(
    candidates: Candidates, space: Space, found: Search, names: Array
) -> tuple[tuple[Model, ...], tuple[str, ...]]:
    """The best models, and a caution if the first of them fits exactly."""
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
    return models, (caution,) * bool(exact[0])
