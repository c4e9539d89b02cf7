"""What undermines a Bayes factor. Every job hands a `Case` to `cautions`, which runs each check."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, cast

import numpy as np
from scipy.linalg.lapack import dtrtrs
from scipy.special import chdtrc, fdtrc

from lindley.checks import Array
from lindley.design import INTERCEPT, Design, Model, Term
from lindley.display.summary import bayes_factor
from lindley.linear.influence import extreme_rows, f2_bounds
from lindley.linear.nested import NestedFit, fit_nested
from lindley.linear.root import CONSTANT, Root
from lindley.marginal.g_prior import log_bf_of
from lindley.marginal.integrals import one_log_bf
from lindley.marginal.nesting import absorbers, listing, may_be_lost
from lindley.priors import NAMED, Prior

if TYPE_CHECKING:
    from lindley.marginal.additive.marginal import AdditiveMarginal
    from lindley.results.comparison import Hypotheses

# The checks on residuals look at no more rows than this, evenly spread.
_MOST_ROWS = 20_000
_IDENTIFIERS = set("id pid subject subj participant patient respondent code zip zipcode".split())


@dataclass(frozen=True, eq=False)
class Case:
    """What a job did with a design.

    `fit` has the linear columns whose residuals are checked, and `largest` is the largest linear
    test, if the answer rests on one. `verdicts` are the linear tests that the answer reports, by
    what they are evidence for. `curves` are the smooth tests, of which the first has the residuals.
    """

    design: Design
    prior: Prior
    fit: NestedFit
    largest: NestedFit | None = None
    verdicts: Sequence[tuple[str, NestedFit]] = ()
    curves: Sequence[tuple[AdditiveMarginal, Model]] = ()

    @classmethod
    def of_comparison(cls, design: Design, prior: Prior, hypotheses: Hypotheses) -> Case:
        marginal, full, null = hypotheses[:3]
        fit, is_direct = marginal.least_squares(full), null is marginal.base
        if full.smooths:
            largest = fit if is_direct and len(full.smooths) == len(null.smooths) else None
            return cls(
                design, prior, fit, largest, curves=[(cast("AdditiveMarginal", marginal), full)]
            )
        if is_direct:
            return cls(design, prior, fit, fit, [("the full model", fit)])
        return cls(design, prior, fit)

    @property
    def has_residuals(self) -> bool:
        rows = self.design.rows
        return rows is not None and len(rows.outcome) == self.fit.n and bool(self.fit.rss)

    @cached_property
    def sample(self) -> slice:
        return slice(None, None, -(-self.fit.n // _MOST_ROWS))

    @cached_property
    def values(self) -> Array:
        return self.design.values(self.sample)

    @cached_property
    def residuals(self) -> Array:
        """Those of the sample, times the roots of their weights, in some unit."""
        if self.curves:
            marginal, model = self.curves[0]
            residuals = marginal.effects(model).residuals(self.sample)
        else:
            (triangle, scaling), order = self.fit.shifted(self.design.root), self.fit.order
            columns = (self.values.T * scaling[0] - scaling[1]).T.take(order, axis=0)
            residuals = columns[-1] - dtrtrs(triangle[:, :-1], triangle[:, -1])[0] @ columns[:-1]
        assert self.design.rows is not None
        if (weights := self.design.rows.weights) is not None:
            residuals *= np.sqrt(weights[self.sample] / weights.max())
        return residuals / (np.abs(residuals).max() or 1.0)


def cautions(case: Case) -> tuple[str, ...]:
    """Each thing that undermines a job's answer, with its remedy."""
    checks = [_reach, _lost_products, _other_prior]
    if case.has_residuals and case.fit.k:
        checks[1:1] = [_unequal_variance, _serial_correlation, _one_row, _identifiers]
    return (*case.design.cautions, *(caution for check in checks for caution in check(case)))


def notes(design: Design, prior: Prior) -> tuple[str, ...]:
    """What helps to read a comparison, and does not undermine it."""
    levels = _balanced_levels(design)
    if prior != NAMED["jzs"] or levels <= 2:
        return design.notes
    return (*design.notes, f"for anovaBF's value, use ZellnerSiow(0.5 / {levels}**0.5)")


def _reach(case: Case) -> Iterator[str]:
    fit = case.largest
    if fit is None or not fit.k_null < fit.k < fit.n:
        return
    best = -one_log_bf(case.prior, 0.0, fit.n, fit.k, fit.k_null)
    if best < math.log(3):
        yield (
            f"With {fit.k} columns and {fit.n} rows, BF01 could never exceed {math.exp(best):.2f}, "
            "so this test cannot favour the null. If there is a dummy per subject, analyse "
            "differences; otherwise use more rows or another prior, such as 'zellner-siow'."
        )


def _unequal_variance(case: Case) -> Iterator[str]:
    """Koenker's form of the Breusch-Pagan test, at the 1% level."""
    fit, absorbed = case.fit, case.design.root.absorbed
    skipped = {CONSTANT, *(absorbed.columns if absorbed else ())}
    predictors = [case.values[[c for c in fit.order[:-1] if c not in skipped]].T]
    for _, model in case.curves[:1]:
        # A smooth absorbs the noise at a skewed input's far end, so look along its positions too.
        predictors += [u[case.sample] for smooth in model.smooths for u in smooth.u]
    width = 1 + predictors[0].shape[1] + len(predictors)
    root = Root.of([*predictors, np.square(case.residuals)], ["a predictor"] * width)
    reduction = root.reduce(range(width), width - 1)
    rank, parts = len(reduction.pivots), np.square(reduction.matrix[:, -1])
    if rank < 2 or not parts[1:].any():
        return
    # Fitting makes residuals alike, as within a subject's pair of rows, so fewer of them count.
    statistic = root.n * (1 - fit.k / fit.n) * parts[1:rank].sum() / parts[1:].sum()
    if (p_value := chdtrc(rank - 1, statistic)) < 0.01:
        yield (
            f"The residual variance changes with the predictors (Breusch-Pagan p = {p_value:.1g}), "
            "which can fake evidence. Give weights=, or model the log of the outcome."
        )


def _one_row(case: Case) -> Iterator[str]:
    """Whether a row alone takes a Bayes factor between below 3 and above 10, by a factor of 30."""

    def disagree(a: float, b: float) -> bool:
        return max(a, b) > math.log(10) and min(a, b) < math.log(3) and abs(a - b) > math.log(30)

    design, rows = case.design, case.design.rows
    assert rows is not None
    for subject, fit in case.verdicts:
        if not fit.rss or fit.n <= fit.k + 1 or not fit.tested:
            continue
        whole, groups = log_bf_of(fit, case.prior), rows.groups.codes if rows.groups else None
        log_bf_at = partial(one_log_bf, case.prior, n=fit.n - 1, k=fit.k, k_null=fit.k_null)
        if fit.n > _MOST_ROWS:
            bounds = map(log_bf_at, f2_bounds(design.root, fit))
            if not any(disagree(whole, bound) for bound in bounds):
                continue
        for f2, row in extreme_rows(design.root, fit, design.blocks(), rows.weights, groups):
            if not disagree(whole, log_bf_at(f2)):
                continue
            without = _without_row(design, fit, row, case.prior)
            if disagree(whole, without):
                yield (
                    f"One row decides the verdict: without {rows.name(row)}, the Bayes factor for "
                    f"{subject} is {bayes_factor(without)} and not {bayes_factor(whole)}. Check "
                    "that row's values, and report both answers if they are right."
                )
                return


def _without_row(design: Design, fit: NestedFit, row: int, prior: Prior) -> float:
    rest, absorbed = design.take(np.delete(np.arange(fit.n), row)), design.root.absorbed
    null, added = fit.kept, fit.tested
    if absorbed is not None and fit.k_null > len(null):
        null = list(dict.fromkeys([*null, *absorbed.columns]))
    elif absorbed is not None and fit.k > len(fit.triangle):
        added = list(dict.fromkeys([*added, *absorbed.columns]))
    try:
        return log_bf_of(fit_nested(rest.root, null, added, fit.outcome, design.names), prior)
    except ValueError:
        # The null fits the other rows exactly, so they are no evidence at all.
        return 0.0


def _identifiers(case: Case) -> Iterator[str]:
    """Whole numbers that are fitted as a slope, though they are named or behave like labels."""
    for term in case.design.models[0].terms:
        if not term.is_numeric_variable or term.is_date or "(" in term.name:
            continue
        values = case.values[term.columns[0]]
        if not values.item(0).is_integer() or (values != np.floor(values)).any():
            continue
        _, groups, counts = np.unique(values, return_inverse=True, return_counts=True)
        if not 3 <= len(counts) <= len(values) / 2:
            continue
        last_word = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", term.name)[-1:]
        is_named = any(word.lower() in _IDENTIFIERS for word in last_word)
        if is_named or _jumps_between(groups, counts, case):
            name = term.name if re.fullmatch(r"[^\W\d][\w.]*", term.name) else f"`{term.name}`"
            yield (
                f"{term.name} is fitted as a slope, but its {len(counts):,} whole numbers look "
                f"like labels. If they are, write C({name})."
            )


def _jumps_between(groups: Array, counts: Array, case: Case) -> bool:
    """Whether the groups' mean residuals differ greatly, with neighbours no more alike than others.

    The first is an F test at 0.01%, and the second von Neumann's ratio, which a curve keeps low.
    """
    residuals, spare = case.residuals, len(groups) - len(counts) - case.fit.k
    if len(counts) < 6 or spare < 1 or case.curves:
        return False
    z = np.bincount(groups, residuals) / np.sqrt(counts)
    between, within = z @ z, max(residuals @ residuals - z @ z, 1e-300)
    f = between / (len(counts) - 2) / (within / spare)
    is_rough = np.square(np.diff(z)).sum() > 1.3 * between
    return bool(is_rough and f > 3 and fdtrc(len(counts) - 2, spare, f) < 1e-4)


def _lost_products(case: Case) -> Iterator[str]:
    design, fit = case.design, case.largest or case.fit
    if not fit.redundant or fit.k == fit.n:
        return
    if not any(term.is_product for model in design.models for term in model.terms):
        return
    spare = fit.redundant[:200]
    causes = zip(spare, absorbers(design, fit.order[:-1], spare))
    if lost := [column for column, by in causes if may_be_lost(design, [column, *by])]:
        yield (
            f"{listing(design, lost)} was dropped as redundant. A power or product of values far "
            "from zero can vanish in rounding; centre its inputs to keep it."
        )


def _other_prior(case: Case) -> Iterator[str]:
    if case.prior != NAMED["jzs"] or _balanced_levels(case.design):
        return
    if any(term.n_levels for model in case.design.models for term in model.terms):
        yield (
            "With factors, BayesFactor and JASP use a different prior, so this will not match "
            "them. Report it as a Zellner-Siow Bayes factor, or use the default prior."
        )


def _balanced_levels(design: Design) -> int:
    """The number of levels in a balanced one-way design, and otherwise 0.

    There BayesFactor's prior for factors is Zellner and Siow's, and for two levels it is "jzs".
    """
    terms = {term for model in design.models for term in model.terms} - {INTERCEPT}
    return terms.pop().n_levels[0] if len(terms) == 1 and next(iter(terms)).is_balanced else 0


def _serial_correlation(case: Case) -> Iterator[str]:
    """A smooth of time absorbs serial correlation, so only a second test can reveal it."""
    for marginal, model in case.curves:
        for term in model.terms:
            if term.smooth is None or term in marginal.base.terms or len(term.smooth.u) > 1:
                continue
            if marginal.score(model) <= math.log(10):
                continue
            x = marginal.design.column(term.smooth.columns[0])
            steps = np.diff(x) * np.sign(x[-1] - x[0])
            # Dropped rows leave gaps, and months in decimal years are not quite even.
            usual = np.median(steps)
            even = steps.min() > 0 and np.mean(np.abs(steps - usual) < 0.1 * usual) > 0.7
            if (even or term.is_date) and _with_lag(
                marginal, model, np.argsort(x, stable=True)
            ) < 0:
                yield (
                    f"The evidence for {term.name} vanishes once the previous outcome joins both "
                    "models, so it may be serial correlation. Add lag(outcome) to both formulas, "
                    "with the rows in order."
                )


def _with_lag(marginal: AdditiveMarginal, model: Model, order: Array) -> float:
    """The log Bayes factor once the previous row's outcome is in both models."""
    design, later = marginal.design, order[1:]
    assert design.rows is not None
    if design.root.absorbed is not None:
        return math.inf
    rows = design.rows.take(later)
    rows = rows._replace(predictors=[*rows.predictors, design.rows.outcome[order[:-1]]])
    names = [*design.names[:-1], "the previous outcome", design.names[-1]]
    previous = Term(names[-2], range(design.outcome, design.outcome + 1))
    moved = {
        term: term._replace(smooth=replace(term.smooth, u=tuple(u[later] for u in term.smooth.u)))
        for term in model.terms
        if term.smooth
    }
    full, base = (
        Model([*(moved.get(t, t) for t in m.terms), previous]) for m in (model, marginal.base)
    )
    lagged = design._replace(names=names, models=(full, base), rows=rows, root=rows.root(names))
    try:
        return type(marginal)(lagged, base, marginal.prior, marginal.smooth).score(full)
    except ValueError:
        # Too few rows or too little noise are left for this side question to have an answer.
        return math.inf
