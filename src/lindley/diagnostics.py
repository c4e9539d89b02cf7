"""What undermines a Bayes factor. Every job hands a `Case` to `cautions`, which runs each check."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
from scipy.linalg.lapack import dtrtrs
from scipy.special import fdtrc

from lindley.checks import Array
from lindley.design import INTERCEPT, Design, Groups, Model, Term
from lindley.display.summary import bayes_factor
from lindley.inputs.dependence import is_named_as_time
from lindley.linear.nested import NestedFit
from lindley.marginal.g_prior import GPriorMarginal, log_bf_of
from lindley.marginal.integrals import one_log_bf
from lindley.marginal.interface import Marginal, log_bf_between
from lindley.marginal.nesting import absorbers, listing, may_be_lost
from lindley.noise.choose import changes_verdict, choose_noise
from lindley.noise.influence import extreme_rows, f2_bounds
from lindley.parallel import spans
from lindley.priors import NAMED, Prior
from lindley.words import spelled_twice, words_in

if TYPE_CHECKING:
    from lindley.results.comparison import Hypotheses

# The checks on residuals look at no more rows than this, evenly spread.
_MOST_ROWS = 20_000
_FEWEST_CLUSTERS = 10
# Rows times columns squared, of which a side question may whiten this much.
_MOST_WHITENING = 2e6
_IDENTIFIERS = set("id pid subject subj participant patient respondent code zip zipcode".split())


@dataclass(frozen=True, eq=False)
class Case:
    """What a job did with a design.

    `fit` has the linear columns whose residuals are checked, and `largest` is the largest linear
    test, if the answer rests on one. `verdicts` are the linear tests that the answer reports, by
    what they are evidence for. A comparison has one of the iid `tests`, and reports `log_bf10`.
    """

    design: Design
    prior: Prior
    fit: NestedFit
    largest: NestedFit | None = None
    verdicts: Sequence[tuple[str, NestedFit]] = ()
    tests: Sequence[tuple[Marginal, Model, Model]] = ()
    log_bf10: float = 0.0
    has_curves: bool = False

    @classmethod
    def of_comparison(cls, design: Design, hypotheses: Hypotheses, log_bf10: float) -> Case:
        marginal, full, null = hypotheses[:3]
        fit = marginal.least_squares(full)
        is_linear = null is marginal.base and len(full.smooths) == len(null.smooths)
        verdicts = [("the full model", fit)] if is_linear and not full.smooths else []
        largest = fit if is_linear else None
        tests, has_curves = [(marginal, full, null)], bool(full.smooths)
        return cls(design, marginal.prior, fit, largest, verdicts, tests, log_bf10, has_curves)

    @property
    def has_residuals(self) -> bool:
        rows = self.design.rows
        return rows is not None and len(rows.outcome) == self.fit.n and bool(self.fit.rss)

    @cached_property
    def sample(self) -> slice:
        return slice(None, None, -(-self.fit.n // _MOST_ROWS))

    @cached_property
    def residuals(self) -> Array:
        """Those of the sample, times the roots of their weights, in some unit."""
        (triangle, scaling), order = self.fit.shifted(self.design.root), self.fit.order
        values = self.design.values(self.sample)
        columns = (values.T * scaling[0] - scaling[1]).T.take(order, axis=0)
        residuals = columns[-1] - dtrtrs(triangle[:, :-1], triangle[:, -1])[0] @ columns[:-1]
        assert self.design.rows is not None
        if (weights := self.design.rows.weights) is not None:
            residuals *= np.sqrt(weights[self.sample] / weights.max())
        return residuals / (np.abs(residuals).max() or 1.0)

    @cached_property
    def centred_ranks(self) -> Array:
        """Those of the residuals."""
        ranks = np.empty(len(self.residuals))
        ranks[self.residuals.argsort()] = np.arange(len(ranks)) - (len(ranks) - 1) / 2
        return ranks


def cautions(case: Case) -> tuple[str, ...]:
    """Each thing that undermines a job's answer, with its remedy."""
    if case.design.is_mixed:
        return (*_lookalike_levels(case), *_lost_products(case))
    if case.design.response is not None:
        return (*_identifiers(case), *_lookalike_levels(case), *_lost_products(case))
    checks = [_reach, _lookalike_levels, _lost_products, _other_prior, _time_on_workers]
    if case.has_residuals and case.fit.k:
        checks[1:1] = [_one_row, _identifiers]
        # Dependence fakes evidence, and the user has said nothing that rules it out.
        if (
            case.log_bf10 > math.log(10)
            and case.design.noise == "auto"
            and not case.design.n_clusters
        ):
            checks[1:1] = [_hidden_dependence]
    return tuple(caution for check in checks for caution in check(case))


def notes(design: Design, prior: Prior) -> tuple[str, ...]:
    """What helps to read a comparison, and does not undermine it."""
    levels = _balanced_levels(design)
    if prior != NAMED["jzs"] or levels <= 2 or design.is_mixed:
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
            "so this test cannot favour the null. If there is a dummy per subject, write "
            "(1 | subject); otherwise use more rows or another prior, such as 'zellner-siow'."
        )


def disagree(a: float, b: float) -> bool:
    """Whether one Bayes factor is below 3 and the other above 10, and they differ 30-fold."""
    return changes_verdict(a, b) and abs(a - b) > math.log(30)


def one_row_decides(row: str, subject: str, whole: float, without: float) -> str:
    return (
        f"One row decides the verdict: without {row}, the Bayes factor for {subject} is "
        f"{bayes_factor(without)} and not {bayes_factor(whole)}. Check that row's values, and "
        "report both answers if they are right."
    )


def _one_row(case: Case) -> Iterator[str]:
    design, rows = case.design, case.design.rows
    assert rows is not None
    for subject, fit in case.verdicts:
        if not fit.rss or fit.n <= fit.k + 1 or not fit.tested:
            continue
        # Suspects are found as if the noise were iid, and are then tried under the real noise.
        as_iid = log_bf_of(fit, case.prior)
        log_bf_at = partial(one_log_bf, case.prior, n=fit.n - 1, k=fit.k, k_null=fit.k_null)
        if fit.n > _MOST_ROWS:
            if design.n_clusters:
                return
            bounds = map(log_bf_at, f2_bounds(design.root, fit))
            if not any(disagree(as_iid, bound) for bound in bounds):
                continue
        for f2, row in extreme_rows(design.root, fit, rows):
            if not disagree(as_iid, log_bf_at(f2)):
                continue
            rest = design.take(np.delete(np.arange(fit.n), row))
            whole, without = (_evidence(own, fit, case.prior) for own in (design, rest))
            if disagree(whole, without):
                yield one_row_decides(rows.name(row), subject, whole, without)
                return
            without = _evidence(rest._replace(noise="iid"), fit, case.prior)
            if disagree(as_iid, without):
                yield (
                    f"One row decides the papers' value: without {rows.name(row)}, their Bayes "
                    f"factor for {subject} is {bayes_factor(without)} and not "
                    f"{bayes_factor(as_iid)}. The answer above withstands that row, but check it."
                )
                return


def _evidence(design: Design, fit: NestedFit, prior: Prior) -> float:
    """The log Bayes factor of a fit's two models on another design that has the same columns."""
    kept, added, absorbed = fit.kept, fit.tested, design.root.absorbed
    if absorbed is not None and fit.k_null > len(kept):
        kept = list(dict.fromkeys([*kept, *absorbed.columns]))
    elif absorbed is not None and fit.k > len(fit.triangle):
        added = list(dict.fromkeys([*added, *absorbed.columns]))
    null, full = (Model([Term("", range(c, c + 1)) for c in own]) for own in (kept, kept + added))
    try:
        return choose_noise(design, GPriorMarginal(design, null, prior), full, null).marginal.score(
            full
        )
    except ValueError:
        # The null fits these rows exactly, so they are no evidence at all.
        return 0.0


def _hidden_dependence(case: Case) -> Iterator[str]:
    return itertools.islice(itertools.chain(_kept_clusters(case), _row_order(case)), 1)


def _row_order(case: Case) -> Iterator[str]:
    """Residuals and tested columns that both drift down the table, where no time can be seen."""
    from lindley.noise.correlation import Timeline
    from lindley.noise.in_time import both_residuals
    from lindley.noise.serial import SerialMarginal
    from lindley.noise.whiteness import lag_one

    design, (plain, full, null) = case.design, case.tests[0]
    assert design.rows is not None
    n, steps = design.root.n, np.diff(design.rows.outcome[:_MOST_ROWS])
    # A table that is sorted by its outcome has such residuals whatever its noise.
    if design.rows.time or n > _MOST_ROWS or steps.min() >= 0 or steps.max() <= 0:
        return
    residuals, of_base = both_residuals(design, plain, full)
    own, tested = lag_one(residuals), lag_one(of_base - residuals)
    # Each product is judged against its own size, as the variances may differ.
    products = residuals[1:] * residuals[:-1]
    deviate = min(products.sum() / (np.linalg.norm(products) or 1.0), tested * math.sqrt(n))
    if deviate < 3.5 or design.root.absorbed or n * case.fit.k**2 > _MOST_WHITENING:
        return
    fit, slow = case.fit, (1 + own) / (1 - own)
    # Not even noise that was far slower than it looks would undo a large effect.
    if not full.smooths and one_log_bf(case.prior, fit.f2 / (10 * slow), n, fit.k, fit.k_null) > 2:
        return
    serial = SerialMarginal(design, plain, Timeline.of(np.arange(n, dtype=np.float64)))
    other = log_bf_between(serial, full, null)
    if changes_verdict(case.log_bf10, other):
        yield (
            f"Neighbouring rows have similar residuals (correlation {own:.2f}). If the rows are in "
            f"time order, BF10 is {bayes_factor(other)}: give time=, or noise='serial'. If they "
            "come in groups, such as subjects, give cluster=."
        )


def _time_on_workers(case: Case) -> Iterator[str]:
    design = case.design
    if design.partitions is None or design.noise != "auto" or design.n_clusters:
        return
    numbers = (term for term in design.models[0].terms if term.is_numeric_variable)
    if time := next((t for t in numbers if t.is_date or is_named_as_time(t.name)), None):
        yield (
            f"{time.name} looks like time, and a dask DataFrame is not checked for serial "
            "correlation, which can fake evidence. If the rows are one series, bring them into "
            "memory; if they are several, give cluster=."
        )


def _kept_clusters(case: Case) -> Iterator[str]:
    """A factor of many levels in both models, within which the noise turns out to be dependent."""
    design, fit, (plain, full, null) = case.design, case.fit, case.tests[0]
    assert design.rows is not None
    if full.smooths or null is not plain.base or not fit.tested:
        return
    factors = [t for t in null.terms if len(t.n_levels) == len(t.powers) == 1]
    for term in sorted(factors, key=lambda term: -term.n_levels[0])[:2]:
        size = fit.n / term.n_levels[0]
        # Clusters multiply a variance by their size at most.
        least = one_log_bf(case.prior, fit.f2 / (2 * size), fit.n, fit.k, fit.k_null)
        if term.n_levels[0] < _FEWEST_CLUSTERS or size < 3 or least > math.log(3):
            continue
        rows = design.rows._replace(clusters=_levels(design, term))
        other = _evidence(design._replace(rows=rows), fit, case.prior)
        if other and changes_verdict(case.log_bf10, other):
            yield (
                f"If rows with the same {term.name} are dependent, BF10 is {bayes_factor(other)}. "
                "To allow for that, give that factor as cluster=."
            )
            return


def _levels(design: Design, factor: Term) -> Groups:
    assert design.rows is not None
    absorbed = design.root.absorbed
    if design.rows.groups is not None and absorbed and absorbed.columns == factor.columns:
        return design.rows.groups
    # However a factor is coded, each level has its own row of values.
    mixture = np.sqrt(np.arange(2, len(factor.columns) + 2) + math.pi)
    parts = [
        mixture @ design.values(span)[factor.columns] for span in spans(design.root.n, 1 << 14)
    ]
    levels, codes = np.unique(np.concatenate(parts).round(9), return_inverse=True)
    return Groups(codes, len(levels))


def _identifiers(case: Case) -> Iterator[str]:
    """Whole numbers that are fitted as a slope, though they are named or behave like labels."""
    for term in case.design.models[0].terms:
        if not term.is_numeric_variable or term.is_date or "(" in term.name:
            continue
        values = np.asarray(case.design.column(term.columns[0], case.sample), float)
        if not values.item(0).is_integer() or (values != np.floor(values)).any():
            continue
        _, groups, counts = np.unique(values, return_inverse=True, return_counts=True)
        if not 3 <= len(counts) <= len(values) / 2:
            continue
        is_named = not _IDENTIFIERS.isdisjoint(words_in(term.name)[-1:])
        if is_named or _jumps_between(groups, counts, case):
            name = term.name if re.fullmatch(r"[^\W\d][\w.]*", term.name) else f"`{term.name}`"
            yield (
                f"{term.name} is fitted as a slope, but its {len(counts):,} whole numbers look "
                f"like labels. If they are, write C({name})."
            )


def _jumps_between(groups: Array, counts: Array, case: Case) -> bool:
    """Whether the groups' mean residuals differ greatly, with neighbours no more alike than others.

    The first is an F test at 0.01%, and the second von Neumann's ratio, which a curve keeps low.
    Both are of ranks, or else a few noisy rows with values of their own would pass for jumps.
    """
    spare = len(groups) - len(counts) - case.fit.k
    if len(counts) < 6 or spare < 1 or case.has_curves or case.design.response is not None:
        return False
    ranks = case.centred_ranks
    z = np.bincount(groups, ranks) / np.sqrt(counts)
    between, within = z @ z, max(ranks @ ranks - z @ z, 1e-300)
    f = between / (len(counts) - 2) / (within / spare)
    is_rough = np.square(np.diff(z)).sum() > 1.3 * between
    return bool(is_rough and f > 3 and fdtrc(len(counts) - 2, spare, f) < 1e-4)


def _lookalike_levels(case: Case) -> Iterator[str]:
    for name, first, second in case.design.coding.lookalike_levels() if case.design.coding else ():
        yield spelled_twice(name, first, second)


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
            "them. Report it as a Zellner-Siow Bayes factor, or use anova, which has their prior."
        )


def _balanced_levels(design: Design) -> int:
    """The number of levels in a balanced one-way design, and otherwise 0.

    There BayesFactor's prior for factors is Zellner and Siow's, and for two levels it is "jzs".
    """
    terms = {term for model in design.models for term in model.terms} - {INTERCEPT}
    return terms.pop().n_levels[0] if len(terms) == 1 and next(iter(terms)).is_balanced else 0
