"""Lengthening a series until the terms that it leaves out could not change the answer."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lindley.checks import Array, NoAnswer
from lindley.marginal.additive.effects import Effects
from lindley.marginal.additive.evidence import Evidence
from lindley.marginal.additive.expanded import Expanded
from lindley.marginal.additive.problem import Problem
from lindley.marginal.additive.ridge import LostInRounding
from lindley.marginal.additive.series import Series
from lindley.marginal.additive.sieve import Sieve
from lindley.marginal.additive.waves import missed_waves
from lindley.smooth.expansions import MOST_COLUMNS, MOST_VALUES, width_of
from lindley.smooth.priors import SievePrior, SmoothPrior
from lindley.smooth.terms import SmoothTerm

# How a prior on smooths is integrated. Each says which lengths of series to try, how to `expand` a
# term, what a model's `variances` are, how far each falls short, and what the log integral would
# `gain` if faster waves added so much at each value of g.
Method = Series | Sieve
# From a method, the columns and a first guess at each log g, to some tests.
Weigh = Callable[[Method, Expanded, Array], Evidence]
# For each term, a length of series and a log g that suited a model like this one.
Guide = Mapping[SmoothTerm, tuple[int, float]]


class Limits(NamedTuple):
    """The most smooth columns, and the most for which a very close fit is factorised afresh.

    If `is_rough`, a score is taken from the profiles at the peak, with no integral. The series
    are left unsettled as soon as one would have more than `pause` columns.
    """

    columns: int = MOST_COLUMNS
    exact_columns: int = MOST_COLUMNS
    is_rough: bool = False
    pause: float = math.inf


WIDEST = Limits()


class Solution(NamedTuple):
    """The `effects` at the last lengths, and whether the series had settled there.

    If they had not, `too_long` has the places of the terms that wanted the most columns.
    """

    effects: Effects
    is_settled: bool
    too_long: Sequence[int] = ()
    is_paused: bool = False

    @property
    def is_answered(self) -> Array:
        """For each test, whether it settled, or its error at least leaves the verdict clear."""
        evidence = self.effects.evidence
        is_clear = evidence.truncation_errors < np.maximum(np.abs(evidence.rough) / 4, 0.5)
        return is_clear | self.is_settled

    def answered(self) -> Effects:
        if self.is_answered.all():
            return self.effects
        raise NoAnswer(
            f"the series has not converged at {max(self.effects.model.lengths):,} terms, the most "
            "that these data allow: the curve is very rough, or has almost no noise. Give "
            "SeriesPrior(n_basis=...) to stop the series, or model jumps and cycles with terms of "
            "their own",
            "too rough",
        )


def method_for(problem: Problem, smooth: SmoothPrior) -> Method:
    return Sieve(problem, smooth) if isinstance(smooth, SievePrior) else Series(problem, smooth)


def sketch(
    method: Method, guide: Guide, weigh: Weigh = Evidence.of_problem, limits: Limits = WIDEST
) -> Effects:
    """The evidence and posterior at the first lengths, which are the guide's where it has any."""
    # At this variance most curves are fitted, so that none is mistaken for another's noise.
    terms, fitting = method.problem.terms, 2 * math.log(2 * method.smooth.scale)
    usual = [method.fixed_length or length for length in method.first_lengths()]
    lengths, start = zip(*(guide.get(t, (length, fitting)) for t, length in zip(terms, usual)))
    evidence = _weigh_at(method, weigh, lengths, np.array(start), limits)
    if evidence is not None:
        return Effects(evidence)
    if method.fixed_length is None:
        raise ValueError(
            f"these smooths need more than the limit of {MOST_COLUMNS:,} columns; use fewer, or "
            "shorten them with SeriesPrior(n_basis=...)"
        )
    raise ValueError(
        f"n_basis is {method.fixed_length:,}, which needs more than the limit of "
        f"{MOST_COLUMNS:,} columns; lower it, or use None for the infinite series"
    )


def solve(
    method: Method, guide: Guide, weigh: Weigh = Evidence.of_problem, limits: Limits = WIDEST
) -> Solution:
    """The evidence and posterior for a problem, to the accuracy that its prior is owed."""
    effects = sketch(method, guide, weigh, limits)
    while method.fixed_length is None and not effects.evidence.is_infinite:
        evidence, lengths = effects.evidence, effects.model.lengths
        shortfalls = method.shortfalls(evidence)
        if not shortfalls.any():
            shortfalls = missed_waves(method, effects)
        if not shortfalls.any() and evidence.look_further():
            shortfalls = method.shortfalls(evidence)
        if not shortfalls.any():
            break
        longer = method.lengthened(lengths, shortfalls, limits.columns)
        too_long = [
            place
            for place, (term, length) in enumerate(zip(method.problem.terms, longer or ()))
            if length > lengths[place] and width_of(term, method.smooth, length) > limits.pause
        ]
        if too_long:
            return Solution(effects, False, too_long, is_paused=True)
        found = longer and _weigh_at(method, weigh, longer, evidence.variances.centre, limits)
        if not found:
            return Solution(effects, False, [int(shortfalls.argmax())])
        effects = Effects(found)
    return Solution(effects, True)


def _weigh_at(
    method: Method, weigh: Weigh, lengths: Sequence[int], start: Array, limits: Limits
) -> Evidence | None:
    """The evidence with series of these lengths, or None if that is past the limits."""
    problem, absorbed = method.problem, method.problem.design.root.absorbed
    expansions = [part for own in zip(problem.terms, lengths) if (part := method.expand(*own))]
    width = sum(part.width for part in expansions)
    if len(expansions) < len(problem.terms) or width > MOST_COLUMNS:
        return None
    if absorbed is not None and len(absorbed.mass) * width > 4 * MOST_VALUES:
        return None

    def if_accurate(model: Expanded) -> Evidence | None:
        try:
            evidence = weigh(method, model, start)
        except LostInRounding:
            return None
        allowed = evidence.tolerances.min() / 10
        if not method.is_coarse and len(lengths) < 3:
            allowed = 1e-8 * (1 + np.abs(evidence.rough).min())
        return evidence if evidence.rounding_error <= allowed else None

    truncations, projection = method.truncations(lengths), problem.project(expansions)
    model = Expanded(
        problem, method.smooth, lengths, truncations, expansions, projection, problem.fit.n
    )
    evidence = if_accurate(model)
    # Without the exact factor, it is worth a look for repeated rows only where they could be why.
    may_be_exact, n = width <= limits.exact_columns, model.n
    if (
        evidence is None
        and problem.can_be_exact(expansions)
        and (may_be_exact or _is_saturated(model))
    ):
        exact = replace(model, projection=problem.project(expansions, exact=True))
        evidence = if_accurate(exact) if may_be_exact else None
        if evidence is None and (n := _distinct_rows(exact)) < model.n:
            evidence = if_accurate(replace(model, n=n))
        if evidence is None and n < model.n and may_be_exact:
            evidence = if_accurate(replace(exact, n=n))
    if evidence is not None:
        return evidence
    raise LostInRounding(
        f"the smooth fits {problem.design.names[-1]} almost exactly, and what is left is lost in "
        "rounding. The evidence for a noiseless curve has no useful limit; check that the outcome "
        "is measured, and not computed from the predictors"
    )


def _is_saturated(model: Expanded) -> bool:
    """Whether some term has about as many columns as its input has values."""
    return any(2 * part.width >= part.term.n_distinct for part in model.expansions)


def _distinct_rows(model: Expanded) -> int:
    """The number of rows, less those whose residuals are zero for any curve through the others.

    A row that repeats another's inputs and outcome says that σ is 0 if the curve can pass through
    every distinct point, and the integral over g then diverges. Outcomes tie only by rounding or
    copying, so the differences between such rows are left out, and their means keep their weight.
    """
    projection, fit = model.projection, model.problem.fit
    beyond = np.vstack([projection.along[-1], projection.beyond])
    floor = 1e-12 * np.sqrt(projection.squares.sum())
    rank, without_outcome = (int(np.linalg.matrix_rank(m, floor)) for m in (beyond, beyond[1:]))
    is_saturated = rank < beyond.shape[1]
    return fit.k + rank if is_saturated and without_outcome < rank and rank > 1 else model.n
