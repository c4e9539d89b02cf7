"""Formulas that have smooth terms, and the survey of every term's shape."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lindley import diagnostics as cautions
from lindley.checks import Array
from lindley.inputs.columns import Numbers, as_variable
from lindley.inputs.expressions import Rows, caller_scope
from lindley.inputs.formula import Smooth
from lindley.inputs.tables import Prepared, prepare
from lindley.linear.nested import added_columns, redundant_columns, require_rows, require_tested
from lindley.linear.root import Root
from lindley.marginal.additive.effects import Posterior
from lindley.marginal.additive.problem import Problem
from lindley.parallel import with_progress
from lindley.priors import Prior, as_prior
from lindley.results.nonlinearity import Nonlinearity, shape_probabilities
from lindley.results.smooth_comparison import SmoothComparison, log_bf_of_problem, smooth_fields
from lindley.smooth.priors import DEFAULT, SmoothPrior, as_smooth_prior
from lindley.smooth.terms import SmoothTerm

__all__ = ["SmoothComparison", "compare_smooths", "nonlinearity"]


class _Data:
    """Prepared formulas whose rows are at hand, from which problems are posed."""

    def __init__(self, prepared: Prepared, prior: Prior) -> None:
        if prepared.rows is None:
            raise ValueError(
                "s() needs the rows themselves, so it does not work on a dask DataFrame or "
                "SufficientStatistics; bring the columns into memory"
            )
        self.rows: Rows = prepared.rows
        self.layout, self.factor, self.prior = prepared.layout, prepared.factor, prior
        self.columns = self.layout.columns(self.rows)
        self.inputs: dict[SmoothTerm, list[Numbers]] = {}

    def term(self, smooth: Smooth) -> SmoothTerm:
        blocks = {block.term: block for terms in self.layout.terms for block in terms}
        variables: list[Any] = [self.rows.variables[part] for part in smooth.inputs]
        for part, variable in zip(smooth.inputs, variables):
            if not isinstance(variable, Numbers) or variable.labels:
                raise ValueError(f"in {smooth.name}, {part.text} must be one column of numbers")
        term = SmoothTerm.of(
            [part.text for part in smooth.inputs],
            [blocks[part,].columns[0] for part in smooth.inputs],
            [variable.values for variable in variables],
            _domain(smooth, variables[0].is_date),
        )
        self.inputs[term] = variables
        return term

    def problem(
        self,
        null: list[int],
        added: list[int],
        shared: Sequence[SmoothTerm],
        tested: Sequence[SmoothTerm],
    ) -> Problem:
        data = (self.columns, self.rows.weights, self.layout.names, self.factor)
        return Problem.of(*data, null, added, shared, tested, self.prior)

    def about_order(self, problem: Problem, smooth: SmoothPrior, log_bf10: float) -> Iterator[str]:
        """A smooth of time absorbs serial correlation, so only a second test can reveal it."""
        for term in problem.tested if log_bf10 > math.log(10) else ():
            order = _time_order(self.inputs[term])
            if order is not None and _with_lag(problem, order, smooth) < 0:
                yield (
                    f"The evidence for s({term.name}) vanishes once the previous outcome joins "
                    "both models, so it may be serial correlation. Add lag(outcome) to both "
                    "formulas, with the rows in order."
                )


def compare_smooths(prepared: Prepared, prior: Prior, smooth: SmoothPrior) -> dict[str, Any]:
    """The fields of the SmoothComparison of a full model, a null and perhaps a base."""
    data, formulas = _Data(prepared, prior), prepared.formulas
    layout, factor = prepared.layout, prepared.factor
    keys = [{(frozenset(s.inputs), s.domain): s for s in formula.smooths} for formula in formulas]
    terms = {key: data.term(s) for key, s in {**keys[1], **keys[0]}.items()}
    role = "base" if len(formulas) == 3 else "null"

    def against_last(place: int, own_role: str) -> Problem:
        if stray := [s.name for key, s in keys[-1].items() if key not in keys[place]]:
            swapped = role == "null" and keys[0].keys() < keys[1].keys()
            raise ValueError(
                f"the {role} model is not nested in the {own_role} model, which lacks {stray[0]}; "
                + ("the models may be swapped" if swapped else "add it there, with the same domain")
            )
        smaller = layout.models[-1]
        added = added_columns(factor, layout.models[place], smaller, layout.names, (own_role, role))
        shared = [terms[key] for key in keys[place] if key in keys[-1]]
        tested = [terms[key] for key in keys[place] if key not in keys[-1]]
        problem = data.problem(smaller, added, shared, tested)
        if place == 0 and not tested:
            require_tested(problem.fit, added, layout.names)
        return problem

    problem = against_last(0, "full")
    if not problem.terms:
        raise ValueError("only the null model has smooth terms; swap the two, and read bf01")
    fields = smooth_fields(problem, smooth)
    spare = redundant_columns(factor, layout.models[0])
    fields["redundant"] = tuple(layout.names[column] for column in spare)
    if role == "base":
        null = against_last(1, "null")
        fields["log_bf10"] -= log_bf_of_problem(null, smooth)
        fields |= {"_null_problem": null, "_nested": False, "k_null": null.fit.k}
    fields["cautions"] += (
        *_about_variance(fields["_solved"]),
        *(data.about_order(problem, smooth, fields["log_bf10"]) if role == "null" else ()),
        *(() if problem.tested else cautions.about_reach(problem.fit, prior)),
    )
    return fields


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
    gets blamed on its correlated neighbours. Factors and interactions are in every model. The
    arguments are those of `compare`.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> a, b, c = rng.normal(size=(3, 200))
    >>> data = {"a": a, "b": b, "c": c, "y": a**2 + b + rng.normal(size=200)}
    >>> lindley.nonlinearity("y ~ a + b + c", data).probabilities.argmax(axis=1)
    array([2, 1, 0])
    """
    law, series = as_prior(prior), as_smooth_prior(smooth)
    prepared = prepare({"formula": formula}, data, weights, progress=progress)
    require_rows(prepared.factor)
    posed, (parsed,), layout = _Data(prepared, law), prepared.formulas, prepared.layout
    lines, terms = _numeric_terms(posed, parsed.smooths)
    model, linear, curved = layout.models[0], [], []
    curvature: dict[str, SmoothComparison] = {}
    notes: list[str] = []
    for name, line in with_progress(lines.items(), len(lines), "terms", progress):
        others = [term for other, term in terms.items() if other != name]
        problem = posed.problem([column for column in model if column != line], [line], others, ())
        require_tested(problem.fit, [line], layout.names)
        linear.append(log_bf_of_problem(problem, series))
        curved.append(-math.inf)
        if name in terms:
            problem = posed.problem(model, [], others, [terms[name]])
            curvature[name] = SmoothComparison(**smooth_fields(problem, series))
            curved[-1] = curvature[name].log_bf10
            notes += posed.about_order(problem, series, curved[-1])
    if curvature:
        notes += _about_variance(max(curvature.values(), key=lambda test: test.log_bf10)._solved)
    notes += cautions.about_design(layout, redundant_columns(prepared.factor, model), law)
    return Nonlinearity(
        parsed.text,
        np.array(list(lines), dtype=object),
        np.array(linear),
        np.array(curved),
        shape_probabilities(np.array(linear), np.array(curved)),
        prepared.factor.n,
        prepared.factor.n_dropped,
        law,
        series,
        curvature,
        tuple(notes),
    )


def _numeric_terms(
    posed: _Data, smooths: Sequence[Smooth]
) -> tuple[dict[str, int], dict[str, SmoothTerm]]:
    """Each numeric term's column, and its smooth if it has more than two values."""
    written = {smooth.inputs: smooth for smooth in smooths}
    for smooth in (smooth for smooth in smooths if len(smooth.inputs) > 1):
        raise ValueError(f"nonlinearity takes no surfaces; test {smooth.name} with compare")
    lines, terms = {}, {}
    for block in posed.layout.terms[0]:
        variable, name = posed.rows.variables[block.term[0]], block.term[0].text
        if len(block.term) == 1 and isinstance(variable, Numbers) and not variable.labels:
            lines[name] = block.columns[0]
            low, high = variable.values.min(), variable.values.max()
            if low == high or np.any((variable.values > low) & (variable.values < high)):
                terms[name] = posed.term(written.get(block.term, Smooth(block.term)))
    if not lines:
        raise ValueError("the formula has no numeric term whose shape could be tested")
    return lines, terms


def _domain(smooth: Smooth, is_date: bool) -> Any:
    if smooth.domain is None:
        return None
    try:
        ends = eval(smooth.domain, {"np": np, **caller_scope()})
    except Exception as error:
        raise ValueError(f"cannot compute the domain of {smooth.name}: {error}") from error
    if is_date and np.asarray(ends).dtype.kind not in "iuf":
        days: Any = as_variable(np.ravel(ends).astype("datetime64[us]"), "the domain")
        return days.values.reshape(np.shape(ends))
    return ends


def _about_variance(solved: Posterior) -> Iterator[str]:
    problem, fit = solved.problem, solved.problem.fit
    if not fit.rss:
        return
    rows = cautions.checked_rows(fit.n)
    predictors = problem.values(rows)[[column - 1 for column in problem.order[:-1] if column]].T
    # A smooth absorbs the noise at a skewed input's far end, so look along its positions too.
    predictors = np.column_stack([predictors, *(u[rows] for t in problem.terms for u in t.u)])
    weights = None if problem.weights is None else problem.weights[rows]
    yield from cautions.about_variance(solved.residuals(rows), weights, predictors, fit.k / fit.n)


def _time_order(inputs: list[Numbers]) -> Array | None:
    """The rows in time order, if the input is a date or is sorted and evenly spaced."""
    if len(inputs) > 1:
        return None
    x = inputs[0].values
    steps = np.diff(x) * np.sign(x[-1] - x[0])
    # Dropped rows leave gaps, and months in decimal years are not quite even.
    usual = np.median(steps)
    even = steps.min() > 0 and np.mean(np.abs(steps - usual) < 0.1 * usual) > 0.7
    return np.argsort(x, kind="stable") if even or inputs[0].is_date else None


def _with_lag(problem: Problem, order: Array, smooth: SmoothPrior) -> float:
    """The log Bayes factor once the previous row's outcome is in both models."""
    later, fit = order[1:], problem.fit
    outcome = problem.columns[-1]
    columns = [
        *(column[later] for column in problem.columns[:-1]),
        outcome[order[:-1]],
        outcome[later],
    ]
    names = [*problem.names[:-1], "the previous outcome", problem.names[-1]]
    weights = None if problem.weights is None else problem.weights[later]
    shared, tested = (
        [replace(term, u=tuple(u[later] for u in term.u)) for term in group]
        for group in (problem.shared, problem.tested)
    )
    factor, null = Root.of(columns, names, weights), [*fit.kept, len(names) - 2]
    try:
        lagged = Problem.of(
            columns, weights, names, factor, null, fit.tested, shared, tested, problem.prior
        )
        return log_bf_of_problem(lagged, smooth)
    except ValueError:
        # Too few rows or too little noise are left for this side question to have an answer.
        return math.inf
