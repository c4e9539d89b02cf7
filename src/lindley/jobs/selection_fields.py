"""The fields of a selection."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from lindley.checks import Array
from lindley.linear.root import CONSTANT, Root
from lindley.priors import as_prior
from lindley.results.selection import Scales
from lindley.search.averages import Search
from lindley.search.candidates import Candidates
from lindley.search.ensemble import Ensemble
from lindley.search.run import Options, weigh_models


@dataclass(frozen=True)
class Terms:
    """The free terms: their names, their columns in the factor, and the terms that each needs."""

    names: Sequence[str]
    columns: Sequence[Sequence[int]]
    margins: list[tuple[int, ...]]


def search(
    factor: Root,
    names: Sequence[str],
    kept: list[int],
    terms: Terms,
    options: Options,
    encode: Callable[..., Array],
) -> dict[str, Any]:
    """The fields of a Selection."""
    if not terms.names:
        raise ValueError("there are no free terms to choose among")
    candidates = Candidates.of(factor, kept, terms.columns, names, as_prior(options.prior))
    w = weigh_models(candidates, terms.names, terms.margins, options)
    log_odds, prior_log_odds, error, models, model_prior, method, effort, copies, twins, found = w[
        :-1
    ]
    labels = np.array(names, dtype=object)
    term_names = np.array(terms.names, dtype=object)
    inclusion = expit(log_odds)
    redundant = [c for c in kept if c not in candidates.kept]
    redundant += np.array(candidates.columns)[~candidates.usable].tolist()
    return _coefficients(candidates, found, twins, factor, kept, labels) | {
        "terms": term_names,
        "inclusion": inclusion,
        "inclusion_error": error,
        "prior_inclusion": expit(prior_log_odds),
        "log_bf_inclusion": log_odds - prior_log_odds,
        "models": models,
        "median_model": tuple(term_names[inclusion >= 0.5]),
        "size_posterior": found.averages.size,
        "n": factor.n,
        "n_dropped": factor.n_dropped,
        "prior": candidates.prior,
        "model_prior": model_prior,
        "method": method,
        "duplicates": tuple(tuple(term_names[group]) for group in copies),
        "redundant": tuple(labels[redundant]),
        "cautions": w.cautions,
        "_outcome": names[-1],
        "_effort": effort,
        "_joint": found.averages.joint,
        "_ensemble": Ensemble(candidates, found.ensemble, found.weights, found.complete),
        "_twins": twins,
        "_encode": encode,
    }


@np.errstate(over="ignore")
def _coefficients(
    candidates: Candidates,
    found: Search,
    twins: list[tuple[Array, Array]],
    factor: Root,
    kept: list[int],
    labels: Array,
) -> dict[str, Any]:
    """The averaged coefficients, on the data's scale."""
    mean, variance = found.averages.mean.copy(), found.averages.variance.copy()
    for group, sign in twins:
        # A model with several copies credits the first, so share that out.
        square = np.mean(variance[group] + mean[group] ** 2)
        mean[group] = sign * np.mean(sign * mean[group])
        variance[group] = square - mean[group] ** 2
    k = candidates.k_null
    unit = factor.unit[-1] * np.array(
        factor.slope_units(candidates.kept + candidates.columns, labels.tolist())
    )
    unit[k:] /= candidates.norms[:-1]
    outcome = factor.unit[-1] / candidates.norms[-1]
    left = candidates.along[:, -1] - candidates.along[:, :-1] @ mean
    kept_slopes = np.linalg.solve(candidates.kept_triangle, left) * (unit[:k] / outcome)
    slopes = dict(zip(candidates.kept, kept_slopes.tolist()))
    shown = [column for column in kept if column != CONSTANT]
    sd = np.sqrt(np.maximum(variance, 0)) if candidates.df > 2 else np.where(variance, np.inf, 0.0)
    mean_weight = (factor.r[0, 0] / factor.root_unit) ** 2 / factor.n
    return {
        "columns": labels[candidates.columns],
        "coef": mean * (unit[k:] / outcome),
        "coef_sd": sd * (unit[k:] / outcome),
        "intercept": slopes.get(CONSTANT, 0.0),
        "kept_columns": labels[shown],
        "kept_coef": np.array([slopes.get(column, 0.0) for column in shown]),
        "_kept_slopes": kept_slopes,
        "_scales": Scales(unit, outcome, factor.root_unit**2, mean_weight),
    }
