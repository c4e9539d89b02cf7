"""Lengthening a series until the terms that it leaves out could not change the answer."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from lindley.checks import Array, NoAnswer
from lindley.marginal.additive.effects import Effects
from lindley.marginal.additive.evidence import Evidence, Expanded
from lindley.marginal.additive.problem import Problem
from lindley.marginal.additive.series import Series
from lindley.marginal.additive.sieve import Sieve
from lindley.smooth.bases import cell_of
from lindley.smooth.expansions import MOST_COLUMNS, MOST_VALUES, Truncated
from lindley.smooth.priors import SievePrior, SmoothPrior

# How a prior on smooths is integrated. Each says which lengths of series to try, how to `expand` a
# term and `weigh` the result, whether that `has_settled` given the log Bayes factors at shorter
# lengths, and what the log integral would `gain` if faster waves added so much at each node.
Method = Series | Sieve


def method_for(problem: Problem, smooth: SmoothPrior) -> Method:
    return Sieve(problem, smooth) if isinstance(smooth, SievePrior) else Series(problem, smooth)


def solve(method: Method) -> Effects:
    """The evidence and posterior for a problem, to the accuracy that its prior is owed."""
    if method.fixed_length is not None:
        evidence = _weigh_at(method, method.fixed_length)
        if evidence is None:
            raise ValueError(
                f"n_basis is {method.fixed_length:,}, which needs more than the limit of "
                f"{MOST_COLUMNS:,} columns; lower it, or use None for the infinite series"
            )
        return Effects(evidence)
    inputs = max(len(term.u) for term in method.problem.terms)
    length = method.first_length({1: 32, 2: 8, 3: 4}.get(inputs, 2))
    history: dict[int, float] = {}
    while (evidence := _weigh_at(method, length)) is not None:
        effects = Effects(evidence)
        if math.isinf(evidence.log_bf10):
            return effects
        if method.has_settled(evidence, history) and not _misses_a_wave(method, effects):
            return effects
        history[length] = evidence.log_bf10
        length = method.next_length(length)
    raise NoAnswer(
        f"the series has not converged at {max(history, default=length):,} terms, the most that "
        "these data allow: the curve is very rough, or has almost no noise. Give "
        "SeriesPrior(n_basis=...) to stop the series, or model jumps and cycles with terms of "
        "their own",
        "too rough",
    )


def _weigh_at(method: Method, length: int) -> Evidence | None:
    """The evidence with series of this length, or None if that is past the limits."""
    problem, absorbed = method.problem, method.problem.design.root.absorbed
    expansions = [part for term in problem.terms if (part := method.expand(term, length))]
    width = sum(part.width for part in expansions)
    if len(expansions) < len(problem.terms) or method.matrix_order(width) > MOST_COLUMNS:
        return None
    if absorbed is not None and len(absorbed.mass) * width > 4 * MOST_VALUES:
        return None

    def if_accurate(model: Expanded, exact: bool) -> Evidence | None:
        evidence = method.weigh(model, exact)
        fine = 1e-8 * (1 + abs(evidence.log_bf10))
        allowed = evidence.tolerance / 10 if method.is_coarse else fine
        return evidence if evidence.rounding_error <= allowed else None

    lengths, projection = method.lengths(length), problem.project(expansions)
    model = Expanded(problem, method.smooth, length, lengths, expansions, projection, problem.fit.n)
    _require_some_curve(model)
    evidence = if_accurate(model, exact=False)
    if evidence is None and problem.can_be_exact(expansions):
        model = replace(model, projection=problem.project(expansions, exact=True))
        evidence = if_accurate(model, exact=True)
        if evidence is None and (n := _distinct_rows(model)) < model.n:
            evidence = if_accurate(replace(model, n=n), exact=True)
    if evidence is not None:
        return evidence
    raise NoAnswer(
        f"the smooth fits {problem.design.names[-1]} almost exactly, and what is left is lost in "
        "rounding. The evidence for a noiseless curve has no useful limit; check that the outcome "
        "is measured, and not computed from the predictors",
        "exact fit",
    )


def _distinct_rows(model: Expanded) -> int:
    """The number of rows, less those whose residuals are zero for any curve through the others.

    A row that repeats another's inputs and outcome says that σ is 0 if the curve can pass through
    every distinct point, and the integral over g then diverges. Outcomes tie only by rounding or
    copying, so the differences between such rows are left out, and their means keep their weight.
    """
    smooth, fit = model.projection.smooth, model.problem.fit
    # Beyond the linear columns' rows comes that of the outcome's residual.
    beyond = smooth[len(fit.triangle) :]
    floor = 1e-12 * np.linalg.norm(smooth)
    rank, without_outcome = (int(np.linalg.matrix_rank(m, floor)) for m in (beyond, beyond[1:]))
    is_saturated = rank < smooth.shape[1]
    return fit.k + rank if is_saturated and without_outcome < rank and rank > 1 else model.n


def _require_some_curve(model: Expanded) -> None:
    """Refuse a test of curvature alone if the null's columns span every curve."""
    if model.problem.fit.tested or model.length == 1:
        return
    squares = np.square(model.projection.smooth[:, model.groups == model.groups[-1]])
    if squares[model.n_kept :].sum() <= 1e-13 * squares.sum():
        raise NoAnswer(
            "nothing is left to test: the null model already allows any function of "
            + "; ".join(term.name for term in model.problem.tested),
            "absorbed",
        )


def _misses_a_wave(method: Method, effects: Effects) -> bool:
    """Whether the residuals hold a wave too fast for the columns so far, such as a daily cycle."""
    evidence, model, problem = effects.evidence, effects.model, method.problem
    watched = [
        (place, u)
        for place, part in enumerate(model.expansions)
        # Waves much finer than the spacing of the points cannot be told from one another.
        if isinstance(part, Truncated) and model.length < 2 * part.term.n_distinct
        for u in part.term.u
    ]
    if not watched or not effects.point_fit.variance:
        return False
    cells = max(min(1 << (4 * problem.fit.n).bit_length(), 1 << 15), 8 * model.length)
    bins = np.zeros((len(watched), cells))
    breadth = max(model.length ** (len(term.u) - 1) for term in problem.terms)
    for span in problem.chunks(4 * breadth):
        left = effects.residuals(span)
        if problem.weights is not None:
            left *= problem.weights[span]
        for row, (_, u) in zip(bins, watched):
            np.add.at(row, cell_of(u[span], cells), left)
    # The other bases resolve waves of only about half as many turns as they have terms.
    resolved = model.length if model.smooth.basis == "cosine" else model.length // 2
    k = np.arange(resolved + 1, cells // 2)
    sums = np.fft.rfft(bins, 2 * cells)[:, k] * np.exp(-0.5j * np.pi * k / cells)
    power = 2 * sums.real**2 / (problem.fit.n * effects.point_fit.variance)
    for (place, _), row in zip(watched, power):
        gain = _gain(method, evidence, place, k, row)
        # A shared term's small gains are the null's too, and cancel.
        slack = 1 if place < len(problem.shared) else 0
        if gain > evidence.tolerance / 2 + slack:
            return True
    return False


def _gain(method: Method, evidence: Evidence, place: int, k: Array, power: Array) -> float:
    """Roughly what the log integral would gain from orthogonal waves k with squared z `power`."""
    model, integral = evidence.model, evidence.full
    starts = np.flatnonzero(np.diff(np.floor(8 * np.log2(k)), prepend=0))
    counts, power = np.diff(starts, append=len(k)), np.add.reduceat(power, starts)
    inputs, df = len(model.expansions[place].term.u), model.problem.fit.n - model.problem.fit.k_null
    axis = int(place >= len(model.problem.shared) > 0)
    t, back = np.unique(integral.nodes[:, axis], return_inverse=True)
    variance = (k[starts] + (counts - 1) / 2) ** (-2.0 * model.smooth.smoothness - inputs)
    strength = np.exp(t)[:, None] * model.problem.fit.n * variance
    explained = np.minimum(np.cumsum(strength / (1 + strength) * power, axis=1) / df, 0.9)
    gains = -0.5 * (df * np.log1p(-explained) + np.cumsum(counts * np.log1p(strength), axis=1))
    return method.gain(evidence, k[starts], gains[back])
