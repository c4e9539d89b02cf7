"""The shape of every numeric term of a formula: absent, linear or curved."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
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
from lindley.marginal.additive.convergence import Limits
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
    whole = AdditiveMarginal(
        design, Model(linear_terms), law, series, limits=_limits(len(full.smooths))
    )
    terms = [_ShapeTests.of(term, full, smooths) for term in smooths]
    as_iid = shapes = _Shapes.of(whole, full, terms, progress)
    choice = _common_noise(whole, full, terms, as_iid)
    found = [PLAIN if choice is None else choice.noise]
    if choice is not None and choice.adapt is not None:
        shapes = _Shapes.of(whole, full, terms, progress, choice.adapt)
    for place, own in enumerate(terms):
        # A test that has no smooth in it is decided by itself, as in compare.
        if not own.straight.smooths and found[0].kind != "serial" and as_iid.is_known(place, 0):
            linear = GPriorMarginal(design, own.absent, law)
            noise_of_line = choose_noise(design, linear, own.straight, own.absent)
            shapes = shapes.with_line(place, noise_of_line.marginal.score(own.straight))
            found.append(noise_of_line.noise)
    used = next((own for own in found if own.kind != "iid"), PLAIN)
    case = diagnostics.Case(design, law, fit, has_curves=bool(full.smooths))
    return Nonlinearity(
        formula=design.models[0].text,
        terms=np.array([term.name for term in smooths], dtype=object),
        log_bf_linear=shapes.log_bfs[:, 0],
        log_bf_curved=shapes.log_bfs[:, 1],
        log_bf10_error=np.fmax.reduce(shapes.errors, axis=1),
        probabilities=_probabilities(*shapes.log_bfs.T),
        status=np.array([curve if line == "ok" else line for line, curve in shapes.status], object),
        noise=used.kind,
        log_bf_linear_iid=as_iid.log_bfs[:, 0],
        log_bf_curved_iid=as_iid.log_bfs[:, 1],
        n=design.root.n,
        n_dropped=design.root.n_dropped,
        prior=law,
        smooth=series,
        _is_weighted=design.is_weighted,
        cautions=(*(choice.cautions if choice else ()), *diagnostics.cautions(case)),
        _noise=used,
        _model=full,
        _curves={
            own.name: (cast("SmoothMarginal", shapes.marginals[place]), own.smooth)
            for place, own in enumerate(terms)
            if own.smooth is not None and shapes.is_known(place, 1)
        },
    )


def _limits(count: int) -> Limits:
    """Those for this many smooths, which keep a rough table to a second or so."""
    if count < 3:
        return Limits(1100 if count == 1 else 700, 256)
    return Limits(max(640, 48 * count), 0)


class _ShapeTests(NamedTuple):
    """A term's models: its line is `straight` against `absent`, and its curve the full one's."""

    name: str
    smooth: SmoothTerm | None
    straight: Model
    absent: Model

    @classmethod
    def of(cls, term: Term, full: Model, smooths: dict[Term, Term | None]) -> _ShapeTests:
        own = smooths[term]
        straight = full.without([own] if own else [])
        absent = straight.without([term, *_built_on(term, full, smooths)])
        return cls(term.name, own and own.smooth, straight, absent)


class _Shapes(NamedTuple):
    """Arrays (terms, 2) for the tests of lines and curves, and a marginal for each term's curve."""

    log_bfs: Array
    errors: Array
    status: Array
    marginals: list[Marginal]

    @classmethod
    def of(
        cls,
        plain: AdditiveMarginal,
        full: Model,
        terms: list[_ShapeTests],
        progress: bool,
        adapt: Callable[[AdditiveMarginal], Marginal] = lambda marginal: marginal,
    ) -> _Shapes:
        """`adapt` gives an iid marginal the noise that the tests are to have."""
        whole, count = adapt(plain), len(terms)
        status = np.array([["", "" if own.smooth else "ok"] for own in terms], object)
        shapes = cls(np.full((count, 2), -math.inf), np.zeros((count, 2)), status, [whole] * count)
        has_noise = outside(plain.design.root, full.columns, [plain.design.outcome])
        if isinstance(whole, AdditiveMarginal) and full.smooths and has_noise:
            shapes._weigh_together(whole, full, terms)
        left = np.argwhere(shapes.status == "").tolist()
        for place, is_curve in with_progress(left, len(left), "tests", progress and bool(left)):
            own = terms[place]
            model, base = (full, own.straight) if is_curve else (own.straight, own.absent)
            marginal = adapt(plain.against(base))
            answer = _evidence(marginal, model)
            shapes.log_bfs[place, is_curve], shapes.errors[place, is_curve] = answer[:2]
            shapes.status[place, is_curve] = answer[2]
            if is_curve:
                shapes.marginals[place] = marginal
        return shapes

    def _weigh_together(
        self, whole: AdditiveMarginal, full: Model, terms: list[_ShapeTests]
    ) -> None:
        design, fits = whole.design, []
        for own in terms:
            added = own.straight.columns_beyond(own.absent)
            fits.append(
                fit_nested(design.root, own.absent.columns, added, design.outcome, design.names)
            )
        is_test = np.array([[True, own.smooth is not None] for own in terms])
        try:
            answers = whole.shapes(full, [(own.smooth, fit) for own, fit in zip(terms, fits)])
        except NoAnswer as error:
            self.log_bfs[is_test] = self.errors[is_test] = math.nan
            self.status[is_test] = error.status
        else:
            self.log_bfs[is_test], self.errors[is_test], self.status[is_test] = answers
        for place, (own, fit) in enumerate(zip(terms, fits)):
            # These are quick to test by themselves.
            if not fit.tested or not own.straight.smooths:
                self.status[place, 0] = ""

    def is_known(self, place: int, is_curve: int) -> bool:
        return not math.isnan(self.log_bfs[place, is_curve])

    def with_line(self, place: int, log_bf: float) -> _Shapes:
        log_bfs = self.log_bfs.copy()
        log_bfs[place, 0] = log_bf
        return self._replace(log_bfs=log_bfs)


def _common_noise(
    whole: AdditiveMarginal, full: Model, terms: list[_ShapeTests], as_iid: _Shapes
) -> Choice | None:
    """The noise that the full model has, which then serves for every test.

    In time, that is judged on one term's test: the time's own, or else the strongest curve's.
    """
    design, marginal = whole.design, whole
    assert design.rows is not None
    curved = [place for place, own in enumerate(terms) if own.smooth is not None]
    if not any(as_iid.status[place, 1] in ("ok", "too rough") for place in curved):
        return None
    if (time := design.rows.time) is not None:
        strength = np.nan_to_num(as_iid.log_bfs[:, 1], nan=-math.inf)
        best = max(curved, key=lambda place: (terms[place].name == time.name, strength[place]))
        # Its score serves only to choose the noise.
        marginal = whole.against(terms[best].straight, whole.limits._replace(is_rough=True))
    try:
        return choose_noise(design, marginal, full, marginal.base)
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
            if len(term.smooth.columns) > 1 or term.smooth.by:
                kind = "curves by groups" if term.smooth.by else "surfaces"
                raise ValueError(f"nonlinearity takes no {kind}; test {term.name} with compare")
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
            smooths[term] = Term(
                f"s({term.name})", range(0), is_date=term.is_date, zone=term.zone, smooth=made
            )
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


def _evidence(marginal: Marginal, model: Model) -> tuple[float, float, str]:
    """A model's log Bayes factor against the marginal's base, its error and "ok"; or else why."""
    design, base = marginal.design, marginal.base
    if not outside(design.root, base.columns, [design.outcome]):
        return math.nan, math.nan, "the other terms fit exactly"
    if len(model.smooths) == len(base.smooths) and not marginal.least_squares(model).tested:
        added = model.columns_beyond(base)
        return math.nan, math.nan, nesting.why_redundant(design, base.columns, added)
    try:
        return marginal.score(model), marginal.error(model), "ok"
    except NoAnswer as error:
        return math.nan, math.nan, error.status


def _probabilities(log_bf_linear: Array, log_bf_curved: Array) -> Array:
    # Against the line, so that a huge linear Bayes factor costs the curve no digits.
    logs = np.column_stack([-log_bf_linear, np.zeros(len(log_bf_linear)), log_bf_curved])
    odds = np.exp(logs - logs.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)
