"""The shape of every numeric term of a formula: absent, linear or curved."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any, NamedTuple, cast

import numpy as np

from lindley import diagnostics
from lindley.checks import Array, NoAnswer, entry_point
from lindley.design import Design, Model, Term, lower_powers
from lindley.inputs.formulaic_adapter import caller_scope
from lindley.inputs.tables import Source, TableReader
from lindley.linear.nested import fit_nested, outside
from lindley.linear.root import CONSTANT
from lindley.marginal import nesting
from lindley.marginal.additive.marginal import AdditiveMarginal
from lindley.marginal.g_prior import GPriorMarginal
from lindley.marginal.interface import Marginal, SmoothMarginal
from lindley.noise.choose import Choice, choose_noise
from lindley.noise.request import PLAIN, NoiseRequest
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
    noise: str = "auto",
    cluster: Any = None,
    time: Any = None,
    prior: str | Prior = "intrinsic",
    smooth: SmoothPrior = DEFAULT,
    weights: Any = None,
    progress: bool = True,
) -> Nonlinearity:
    """For each numeric term of a formula: is its effect absent, linear or curved?

    Each term is tested with every other numeric term smooth, because a curve that is left out
    gets blamed on its correlated neighbours. A term's line is tested together with its
    interactions and powers. The arguments are those of `compare`.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> a, b, c = rng.normal(size=(3, 200))
    >>> data = {"a": a, "b": b, "c": c, "y": a**2 + b + rng.normal(size=200)}
    >>> lindley.nonlinearity("y ~ a + b + c", data).probabilities.argmax(axis=1)
    array([2, 1, 0])
    """
    law, series = as_prior(prior), as_smooth_prior(smooth)
    if cluster is not None:
        raise ValueError(
            "cluster= does not go with smooth terms, and so not with nonlinearity; use compare, "
            "with a spline basis such as bs(x, df=5) against x"
        )
    request = NoiseRequest.of(noise, None, time)
    reader = TableReader(Source(data, weights, caller_scope(), None, progress, request))
    design = reader.design([reader.parse(formula, "formula")], smooths_all=True)
    if design.rows is None:
        raise ValueError(
            "nonlinearity needs the rows themselves, so it does not work on a dask DataFrame or "
            "SufficientStatistics; bring the columns into memory"
        )
    smooths = _smooths_of_numeric_terms(design)
    linear_terms = [term for term in design.models[0].terms if term.smooth is None]
    full = Model([*linear_terms, *filter(None, smooths.values())])
    fit = fit_nested(design.root, [], full.columns, design.outcome, design.names)
    lines, curves = {}, {}
    for term, own_smooth in smooths.items():
        straight = full.without([own_smooth] if own_smooth else [])
        absent = straight.without([term, *_built_on(term, full, smooths)])
        lines[term.name] = _Test(AdditiveMarginal(design, absent, law, series), straight)
        if own_smooth is not None:
            curves[term.name] = _Test(AdditiveMarginal(design, straight, law, series), full)
    as_iid = shapes = _Shapes.of(lines, curves, progress)
    choice = _common_noise(design, curves, as_iid)
    found = [PLAIN if choice is None else choice.noise]
    if choice is not None and choice.adapt is not None:
        lines, curves = (
            {name: _Test(choice.adapt(plain), model) for name, (plain, model) in own.items()}
            for own in (lines, curves)
        )
    for name, (plain, model) in as_iid.answered(lines, of_lines=True).items():
        # A test that has no smooth in it is decided by itself, as in compare.
        if not model.smooths and found[0].kind != "serial":
            linear = GPriorMarginal(design, plain.base, law)
            own = choose_noise(design, linear, model, plain.base)
            lines[name] = _Test(own.marginal, model)
            found.append(own.noise)
    used = next((own for own in found if own.kind != "iid"), PLAIN)
    if used is not PLAIN:
        shapes = _Shapes.of(lines, curves, progress)
    case = diagnostics.Case(design, law, fit, has_curves=bool(curves))
    return Nonlinearity(
        formula=design.models[0].text,
        terms=np.array(list(lines), dtype=object),
        log_bf_linear=shapes.linear,
        log_bf_curved=shapes.curved,
        probabilities=_probabilities(shapes.linear, shapes.curved),
        status=shapes.status,
        noise=used.kind,
        log_bf_linear_iid=as_iid.linear,
        log_bf_curved_iid=as_iid.curved,
        n=design.root.n,
        n_dropped=design.root.n_dropped,
        prior=law,
        smooth=series,
        cautions=(*(choice.cautions if choice else ()), *diagnostics.cautions(case)),
        _noise=used,
        _curvature={
            name: (cast("SmoothMarginal", marginal), model)
            for name, (marginal, model) in shapes.answered(curves).items()
        },
    )


class _Test(NamedTuple):
    """A model against the base of a marginal."""

    marginal: Marginal
    model: Model


class _Shapes(NamedTuple):
    """For each of the `terms`, its two log Bayes factors and its status."""

    terms: list[str]
    linear: Array
    curved: Array
    status: Array

    @classmethod
    def of(cls, lines: dict[str, _Test], curves: dict[str, _Test], progress: bool) -> _Shapes:
        rows = []
        for name in with_progress(lines, len(lines), "terms", progress):
            linear, status = _evidence(*lines[name])
            curved, curve_status = _evidence(*curves[name]) if name in curves else (-math.inf, "ok")
            rows.append((linear, curved, curve_status if status == "ok" else status))
        columns = (np.array(own, kind) for own, kind in zip(zip(*rows), (float, float, object)))
        return cls(list(lines), *columns)

    def answered(self, tests: dict[str, _Test], of_lines: bool = False) -> dict[str, _Test]:
        values = dict(zip(self.terms, self.linear if of_lines else self.curved))
        return {name: test for name, test in tests.items() if not math.isnan(values[name])}


def _common_noise(design: Design, curves: dict[str, _Test], as_iid: _Shapes) -> Choice | None:
    """The noise that one term's test has, which then serves for them all.

    That term is the time, if there is one, and otherwise the one that is most strongly curved.
    """
    assert design.rows is not None
    time, answered = design.rows.time, as_iid.answered(curves).values()
    test = max(answered, key=lambda test: test.marginal.score(test.model), default=None)
    if time is not None:
        test = curves.get(time.name, test or next(iter(curves.values()), None))
    if test is None:
        return None
    try:
        return choose_noise(design, test.marginal, test.model, test.marginal.base)
    except NoAnswer:
        return None


def _smooths_of_numeric_terms(design: Design) -> dict[Term, Term | None]:
    """Each numeric term, and its smooth if it has more than two values.

    A power of another term is left out, unless the formula gives it a smooth.
    """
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
        if _is_power(term, design.models[0]) and term.columns[0] not in written:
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


def _is_power(term: Term, model: Model) -> bool:
    """Whether a term is a higher power of a variable that the model has."""
    if len(term.powers) != 1:
        return False
    ((name, power),) = term.powers
    return power > 1 and any(other.powers == {(name, 1)} for other in model.terms)


def _built_on(term: Term, model: Model, tested_alone: Collection[Term]) -> list[Term]:
    """A term's interactions and powers. Without them its effect would be that at one value."""
    products = (other for other in model.terms if other not in tested_alone)
    return [other for other in products if term.powers in lower_powers(other.powers)]


def _evidence(marginal: Marginal, model: Model) -> tuple[float, str]:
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
