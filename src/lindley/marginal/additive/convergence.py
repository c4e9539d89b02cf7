"""Lengthening a series until the terms that it leaves out could not change the answer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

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
from lindley.smooth.expansions import MOST_COLUMNS, MOST_VALUES
from lindley.smooth.priors import SievePrior, SmoothPrior

# How a prior on smooths is integrated. Each says which lengths of series to try, how to `expand` a
# term, what a model's `variances` are, which terms are `unsettled`, and what the log integral would
# `gain` if faster waves added so much at each value of g.
Method = Series | Sieve
# From a method, the columns and a first guess at each log g, to some tests.
Weigh = Callable[[Method, Expanded, Array], Evidence]


class TooRough(NoAnswer):
    """The longest series that was tried gave some `effects`, and left some tests `unsettled`."""

    def __init__(self, length: int, effects: Effects, unsettled: Array) -> None:
        super().__init__(
            f"the series has not converged at {length:,} terms, the most that these data allow: "
            "the curve is very rough, or has almost no noise. Give SeriesPrior(n_basis=...) to "
            "stop the series, or model jumps and cycles with terms of their own",
            "too rough",
        )
        self.effects, self.unsettled = effects, unsettled

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return NoAnswer, (str(self), self.status)


def method_for(problem: Problem, smooth: SmoothPrior) -> Method:
    return Sieve(problem, smooth) if isinstance(smooth, SievePrior) else Series(problem, smooth)


def solve(method: Method, weigh: Weigh = Evidence.of_problem) -> Effects:
    """The evidence and posterior for a problem, to the accuracy that its prior is owed."""
    count = len(method.problem.terms)
    # At this variance most curves are fitted, so that none is mistaken for another's noise.
    start = np.full(count, 2 * np.log(2 * method.smooth.scale))
    if method.fixed_length is not None:
        evidence = _weigh_at(method, weigh, [method.fixed_length] * count, start)
        if evidence is None:
            raise ValueError(
                f"n_basis is {method.fixed_length:,}, which needs more than the limit of "
                f"{MOST_COLUMNS:,} columns; lower it, or use None for the infinite series"
            )
        return Effects(evidence)
    lengths, effects, unsettled = method.first_lengths(), None, np.ones((1, count), bool)
    while (evidence := _weigh_at(method, weigh, lengths, start)) is not None:
        effects, start = Effects(evidence), evidence.variances.centre
        if evidence.is_infinite:
            return effects
        unsettled = method.unsettled(evidence)
        if not unsettled.any():
            unsettled |= missed_waves(method, effects)
        if not unsettled.any():
            return effects
        lengths = method.lengthened(lengths, np.flatnonzero(unsettled.any(axis=0)).tolist())
    if effects is None:
        raise ValueError(
            f"the {count:,} smooths need more than the limit of {MOST_COLUMNS:,} columns; use "
            "fewer, or shorten them with SeriesPrior(n_basis=...)"
        )
    raise TooRough(max(effects.model.lengths), effects, np.asarray(unsettled.any(axis=1)))


def _weigh_at(
    method: Method, weigh: Weigh, lengths: Sequence[int], start: Array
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
    if evidence is None and problem.can_be_exact(expansions):
        exact = replace(model, projection=problem.project(expansions, exact=True))
        evidence = if_accurate(exact)
        if evidence is None and (n := _distinct_rows(exact)) < model.n:
            evidence = if_accurate(replace(model, n=n)) or if_accurate(replace(exact, n=n))
    if evidence is not None:
        return evidence
    raise LostInRounding(
        f"the smooth fits {problem.design.names[-1]} almost exactly, and what is left is lost in "
        "rounding. The evidence for a noiseless curve has no useful limit; check that the outcome "
        "is measured, and not computed from the predictors"
    )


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
