"""The shape of every numeric term of a formula: absent, linear or curved."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lindley import diagnostics
from lindley.checks import Array, entry_point
from lindley.design import Design, Model, Term, lower_powers
from lindley.inputs.formulaic_adapter import caller_scope
from lindley.inputs.tables import Source, TableReader
from lindley.linear.nested import fit_nested, outside
from lindley.linear.root import CONSTANT
from lindley.marginal import nesting
from lindley.marginal.additive.convergence import NoAnswer
from lindley.marginal.additive.marginal import AdditiveMarginal
from lindley.parallel import with_progress
from lindley.priors import Prior, as_prior
from lindley.results.nonlinearity import Nonlinearity
from lindley.smooth.priors import DEFAULT, SmoothPrior, as_smooth_prior
from lindley.smooth.terms import SmoothTerm


@entry_point
def nonlinearity(
    formula: str,
    data: Any,
    *,
    prior: str | Prior = "intrinsic",
    smooth: SmoothPrior = DEFAULT,
    weights: Any = None,
    progress: bool = True,
) -> Nonlinearity:
    """For each numeric term of a formula: is its effect absent, linear or curved?

    Each term is tested with every other numeric term smooth, because a curve that is left out
    gets blamed on its correlated neighbours. A term's line is tested together with its
    interactions. The arguments are those of `compare`.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> a, b, c = rng.normal(size=(3, 200))
    >>> data = {"a": a, "b": b, "c": c, "y": a**2 + b + rng.normal(size=200)}
    >>> lindley.nonlinearity("y ~ a + b + c", data).probabilities.argmax(axis=1)
    array([2, 1, 0])
    """
    law, series = as_prior(prior), as_smooth_prior(smooth)
    reader = TableReader(Source(data, weights, caller_scope(), progress=progress))
    design = reader.design([reader.parse(formula, "formula")])
    if design.rows is None:
        raise ValueError(
            "nonlinearity needs the rows themselves, so it does not work on a dask DataFrame or "
            "SufficientStatistics; bring the columns into memory"
        )
    smooths = _smooths_of_numeric_terms(design)
    linear_terms = [term for term in design.models[0].terms if term.smooth is None]
    full = Model([*linear_terms, *filter(None, smooths.values())])
    fit = fit_nested(design.root, [], full.columns, design.outcome, design.names)
    linear, curved, statuses, curvature = [], [], [], {}
    for term, own_smooth in with_progress(smooths.items(), len(smooths), "terms", progress):
        straight = full.without([own_smooth] if own_smooth else [])
        absent = straight.without([term, *_interactions(full, term)])
        log_bf, status = _evidence(AdditiveMarginal(design, absent, law, series), straight)
        linear.append(log_bf)
        log_bf, curve_status = -math.inf, "ok"
        if own_smooth is not None:
            marginal = AdditiveMarginal(design, straight, law, series)
            log_bf, curve_status = _evidence(marginal, full)
            if curve_status == "ok":
                curvature[term.name] = marginal, full
        curved.append(log_bf)
        statuses.append(curve_status if status == "ok" else status)
    curves = sorted(curvature.values(), key=lambda test: -test[0].score(full))
    return Nonlinearity(
        formula=design.models[0].text,
        terms=np.array([term.name for term in smooths], dtype=object),
        log_bf_linear=np.array(linear),
        log_bf_curved=np.array(curved),
        probabilities=_probabilities(np.array(linear), np.array(curved)),
        status=np.array(statuses, dtype=object),
        n=design.root.n,
        n_dropped=design.root.n_dropped,
        prior=law,
        smooth=series,
        cautions=diagnostics.cautions(diagnostics.Case(design, law, fit, curves=curves)),
        _curvature=curvature,
    )


def _smooths_of_numeric_terms(design: Design) -> dict[Term, Term | None]:
    """Each numeric term, and its smooth if it has more than two values."""
    assert design.rows is not None
    written = {}
    for term in design.models[0].terms:
        if term.smooth is not None:
            if len(term.smooth.columns) > 1:
                raise ValueError(f"nonlinearity takes no surfaces; test {term.name} with compare")
            written[term.smooth.columns[0]] = term
    smooths: dict[Term, Term | None] = {}
    for term in design.models[0].terms:
        if not term.is_numeric_variable:
            continue
        x = design.column(term.columns[0])
        smooths[term] = written.get(term.columns[0])
        varies = outside(design.root, [CONSTANT], list(term.columns))
        if smooths[term] is None and varies and np.any((x > x.min()) & (x < x.max())):
            made = SmoothTerm.of([term.name], term.columns, [x], None)
            smooths[term] = Term(f"s({term.name})", range(0), is_date=term.is_date, smooth=made)
    if not smooths:
        raise ValueError("the formula has no numeric term whose shape could be tested")
    return smooths


def _interactions(model: Model, term: Term) -> list[Term]:
    """The products that a term is part of. Without them its effect would be that at one level."""
    products = (other for other in model.terms if not other.is_numeric_variable)
    return [other for other in products if term.powers in lower_powers(other.powers)]


def _evidence(marginal: AdditiveMarginal, model: Model) -> tuple[float, str]:
    """A model's log Bayes factor against the marginal's base and "ok", or else NaN and why."""
    design, base = marginal.design, marginal.base
    if not outside(design.root, base.columns, [design.outcome]):
        return math.nan, "the other terms fit exactly"
    if len(model.smooths) == len(base.smooths) and not marginal.least_squares(model).tested:
        return math.nan, nesting.why_redundant(design, base.columns, model.columns_beyond(base))
    try:
        return marginal.score(model), "ok"
    except NoAnswer as error:
        return math.nan, error.status


def _probabilities(log_bf_linear: Array, log_bf_curved: Array) -> Array:
    # Against the line, so that a huge linear Bayes factor costs the curve no digits.
    logs = np.column_stack([-log_bf_linear, np.zeros(len(log_bf_linear)), log_bf_curved])
    odds = np.exp(logs - logs.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)
