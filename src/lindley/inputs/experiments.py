"""From a formula and a table to an `Experiment`."""

from __future__ import annotations

import itertools

import numpy as np

from lindley.checks import Array
from lindley.design import Groups
from lindley.experiments.experiment import Effect, Experiment, Factor, RandomEffect
from lindley.inputs.bars import Bar
from lindley.inputs.code import Expression
from lindley.inputs.columns import unknown_column
from lindley.inputs.expressions import Evaluated
from lindley.inputs.formula import Formula, term_name
from lindley.inputs.groupings import GroupLevels, require_distinct
from lindley.inputs.operators import Product
from lindley.inputs.tables import Source, TableReader
from lindley.inputs.variables import Labels, Numbers
from lindley.marginal.mixed.sums import require_small


def read_experiment(text: object, source: Source, subject: str | None) -> Experiment:
    """A `subject` is given its intercept here, and no slopes."""
    reader = TableReader(source)
    if subject is not None:
        if not isinstance(subject, str):
            raise TypeError(f"subject must be a column's name, not {type(subject).__name__}")
        if subject not in reader.columns:
            raise unknown_column(subject, list(reader.columns))
    formula = reader.parse(text, "formula", () if subject is None else (subject,))
    _require_factorial(formula)
    if subject is not None:
        formula = _with_subject(formula, Expression(subject, True))
        reader.compile(formula)
    rows = reader.evaluate([formula], "anova")
    outcome = rows.variables[formula.outcome]
    if not isinstance(outcome, Numbers) or outcome.labels:
        raise ValueError(f"the outcome {formula.outcome.text} must be one column of numbers")
    if np.ptp(outcome.values) == 0:
        raise ValueError(
            f"the outcome {formula.outcome.text} is constant, so there is nothing to explain"
        )
    groupings, random = _random_effects(formula, rows)
    slopes = (slope for bar in formula.bars for slope in bar.slopes)
    factors, covariates, spreads = {}, {}, {}
    for part in dict.fromkeys(part for own in (*formula.products, *slopes) for part in own):
        variable = rows.variables[part]
        if isinstance(variable, Labels):
            factors[part.text] = _factor(part.text, variable)
        elif variable.is_boolean:
            codes = variable.values.astype(np.intp)
            factors[part.text] = _factor(part.text, Labels(codes, (False, True)))
        else:
            covariates[part.text] = _covariate(part.text, variable.values)
            if covariates[part.text].shape[1] == 1:
                values = variable.values.astype(np.float64)
                spreads[part.text] = float(np.ptp(values) / np.ptp(covariates[part.text]))
    terms = {_effect(own): term_name(own) for own in sorted(formula.products, key=len)}
    y = outcome.values.astype(np.float64)
    parts = dict(sorted(factors.items())), covariates, terms, groupings, random
    experiment = Experiment(formula.outcome.text, y, *parts, rows.n_dropped, spreads)
    _require_estimable(experiment)
    require_small([], sum(map(experiment.width, terms)))
    return experiment


def _require_factorial(formula: Formula) -> None:
    if formula.smooths:
        raise ValueError(f"anova does not take {formula.smooths[0].name}; test it with compare")
    if not formula.intercept:
        raise ValueError("anova needs the intercept; take 0 or - 1 out of the formula")
    effects = set(map(_effect, formula.products))
    for product in formula.products:
        for margin in itertools.combinations(product, len(product) - 1):
            if margin and _effect(margin) not in effects:
                raise ValueError(
                    f"{term_name(product)} needs its margin {term_name(margin)}; write * in place "
                    "of :, or make a nested factor random, as in (1 | a:b)"
                )


def _with_subject(formula: Formula, subject: Expression) -> Formula:
    if any(subject in product for product in formula.products):
        raise ValueError(f"{subject.text} is the subject, so leave it out of the formula")
    if any(bar.group == (subject,) and () in bar.slopes for bar in formula.bars):
        return formula
    return formula._replace(bars=(*formula.bars, Bar(((),), (subject,), True)))


def _random_effects(
    formula: Formula, rows: Evaluated
) -> tuple[dict[str, Groups], list[RandomEffect]]:
    """Beside (1 | s), the term (1 | s:A) is the slope of a fixed factor A, as in BayesFactor."""
    fixed = {part for product in formula.products for part in product}
    intercepts = {frozenset(bar.group) for bar in formula.bars if () in bar.slopes}
    groupings, random = {}, []
    for bar in formula.bars:
        group = bar.group
        crossed: Product = ()
        if (rest := frozenset(group) - fixed) in intercepts:
            crossed = tuple(part for part in group if part in fixed)
            group = tuple(part for part in group if part in rest)
        name = ":".join(_effect(group))
        if name not in groupings:
            groupings[name] = GroupLevels.of(group, rows).groups
        random += [RandomEffect(name, _effect((*crossed, *slope))) for slope in bar.slopes]
    require_distinct({group: groupings[group] for group, slope in random if not slope})
    return groupings, list(dict.fromkeys(random))


def _require_estimable(experiment: Experiment) -> None:
    for group, slope in experiment.random:
        for name in slope:
            if not experiment.varies_within(name, experiment.groupings[group]):
                raise ValueError(
                    f"{name} is constant within each level of {group}, so it cannot have a random "
                    "slope there; keep it as a fixed term only"
                )
    for (name, factor), (group, groups) in itertools.product(
        experiment.factors.items(), experiment.groupings.items()
    ):
        if groups.n_levels == len(factor.levels) and groups.is_constant(factor.groups.codes):
            raise ValueError(
                f"each level of {name} has one level of {group}, so their effects cannot be told "
                "apart; make it either fixed or random, or use more levels"
            )


def _effect(product: Product) -> Effect:
    return tuple(sorted({part.text for part in product}))


def _factor(name: str, variable: Labels) -> Factor:
    is_present = variable.counts() > 0
    levels = tuple(itertools.compress(variable.levels, is_present))
    if len(levels) == 1:
        raise ValueError(f"{name} has only one level, {levels[0]!r}; leave it out")
    if len(levels) == len(variable):
        raise ValueError(f"{name} has only one row in each level; is it an identifier?")
    return Factor(Groups((np.cumsum(is_present) - 1)[variable.codes], len(levels)), levels)


def _covariate(name: str, values: Array) -> Array:
    columns = values.astype(np.float64).reshape(len(values), -1)
    ranges = np.ptp(columns, axis=0)
    if not ranges.all():
        raise ValueError(f"{name} is constant; leave it out")
    columns = (columns - columns[0]) / ranges
    return (columns - columns.mean(axis=0)) / columns.std(axis=0)
