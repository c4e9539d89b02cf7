"""Lengthening a series until the terms that it leaves out could not change the answer."""

from __future__ import annotations

import math

import numpy as np

from lindley.checks import Array
from lindley.linear.nested import require_tested
from lindley.marginal.additive.effects import Posterior
from lindley.marginal.additive.evidence import Evidence, Model, sieve_log_prior, weigh
from lindley.marginal.additive.problem import Problem
from lindley.marginal.lattice import COARSE, FINE, Integral, log_sum_exp
from lindley.smooth.bases import cell_of
from lindley.smooth.expansions import MOST_COLUMNS, Collapsed, Truncated, column_count, expand
from lindley.smooth.priors import SeriesPrior, SievePrior, SmoothPrior


def solve(problem: Problem, smooth: SmoothPrior) -> Posterior:
    """The evidence and posterior for a problem, to the accuracy that its prior is owed."""
    if isinstance(smooth, SeriesPrior) and smooth.n_basis is not None:
        evidence = _weigh_at(problem, smooth, smooth.n_basis)
        if evidence is None:
            raise ValueError(
                f"n_basis is {smooth.n_basis:,}, which needs more than the limit of "
                f"{MOST_COLUMNS:,} columns; lower it, or use None for the infinite series"
            )
        return Posterior(evidence)
    inputs = max(len(term.u) for term in problem.terms)
    terms = {1: 32, 2: 8, 3: 4}.get(inputs, 2)
    if isinstance(smooth, SievePrior):
        terms *= 2 if len(problem.terms) == 1 and inputs < 3 else 1
    history: dict[int, float] = {}
    while (evidence := _weigh_at(problem, smooth, terms)) is not None:
        posterior = Posterior(evidence)
        if math.isinf(evidence.log_bf10):
            return posterior
        if isinstance(smooth, SievePrior):
            settled = _sieve_has_settled(evidence)
        else:
            settled = _series_has_settled(evidence, history)
        if settled and not _misses_a_wave(posterior):
            return posterior
        history[terms] = evidence.log_bf10
        terms = _longer(problem, smooth, terms)
    raise ValueError(
        f"the series has not converged at {max(history, default=terms):,} terms, the most that "
        "these data allow: the curve is very rough, or has almost no noise. Give "
        "SeriesPrior(n_basis=...) to stop the series, or model jumps and cycles with terms of "
        "their own"
    )


def _longer(problem: Problem, smooth: SmoothPrior, terms: int) -> int:
    """Twice the length; but doubling a large surface would cost 64 times as much or more."""
    surfaces = [column_count(term, 2 * terms) for term in problem.terms if len(term.u) > 1]
    costly = min(max(surfaces, default=0), problem.fit.n / 4) > 1500
    gentle = costly and isinstance(smooth, SeriesPrior) and smooth.basis == "cosine"
    return math.ceil(1.25 * terms) if gentle else 2 * terms


def _tolerance(evidence: Evidence) -> float:
    """What an infinite series may be off by."""
    return 0.01 + 0.001 * abs(evidence.log_bf10)


def _weigh_at(problem: Problem, smooth: SmoothPrior, terms: int) -> Evidence | None:
    """The evidence with series of this length, or None if that is past the limits."""
    sieve = isinstance(smooth, SievePrior)
    infinite = isinstance(smooth, SeriesPrior) and smooth.n_basis is None
    parts = [expand(term, smooth, terms, not sieve, infinite) for term in problem.terms]
    expansions = [part for part in parts if part is not None]
    width = sum(part.width for part in expansions)
    if (
        len(expansions) < len(parts)
        or (width if sieve else min(width, problem.fit.n)) > MOST_COLUMNS
    ):
        return None
    loose = infinite or (sieve and len(parts) > 2)
    for exact in (False, True)[: 1 + problem.can_be_exact(expansions)]:
        model = Model(problem, smooth, terms, expansions, problem.root(expansions, exact))
        _require_something_tested(model)
        evidence = weigh(model, COARSE if loose else FINE, exact)
        allowed = _tolerance(evidence) / 10 if loose else 1e-8 * (1 + abs(evidence.log_bf10))
        if evidence.doubt <= allowed:
            return evidence
    raise ValueError(
        f"the smooth fits {problem.names[-1]} almost exactly, and what is left is lost in "
        "rounding. The evidence for a noiseless curve has no useful limit; check that the outcome "
        "is measured, and not computed from the predictors"
    )


def _require_something_tested(model: Model) -> None:
    problem = model.problem
    if problem.fit.tested:
        return
    if not problem.tested:
        require_tested(problem.fit, problem.fit.redundant, problem.names)
    squares = np.square(model.root.smooth[:, model.groups == model.groups[-1]])
    if model.terms > 1 and squares[problem.fit.k_null :].sum() <= 1e-13 * squares.sum():
        raise ValueError(
            "nothing is left to test: the null model already allows any function of "
            + "; ".join(term.name for term in problem.tested)
        )


def _series_has_settled(evidence: Evidence, history: dict[int, float]) -> bool:
    """`history` has the log Bayes factor for each shorter length so far."""
    model, tolerance = evidence.model, _tolerance(evidence)
    closed = [part.closed for part in model.expansions if isinstance(part, Collapsed)]
    if sum(closed) == len(model.expansions):
        return True
    # Points that are closer than the finest wave can hide its effect for a doubling or two.
    inputs = max(len(term.u) for term in model.problem.terms)
    needed = 1 if all(closed) else max(4 - inputs, 1)
    if len(history) < needed:
        return False
    # What is left out falls like length^(-2τ), or a power slower for the other bases.
    power = 2 * min(model.smooth.smoothness, 1) - (model.smooth.basis != "cosine")
    values = [*history.values(), evidence.log_bf10][-needed - 1 :]
    change = np.ptp(values) / max((model.terms / max(history)) ** power - 1, 0.5)
    if change > tolerance / (2 if model.smooth.basis == "cosine" else 3):
        return False
    # Two lengths can agree by chance, so ask too how much noise alone could add beyond them.
    tested = model.expansions[len(model.problem.shared) :]
    squares = sum(part.tail_square() for part in tested if isinstance(part, Truncated))
    spread = np.exp(evidence.full.nodes[:, -1]) * model.problem.fit.n * math.sqrt(squares / 2)
    return bool(np.exp(evidence.full.log_share[:, 0]) @ np.minimum(spread, 1) <= tolerance / 4)


def _sieve_has_settled(evidence: Evidence) -> bool:
    model = evidence.model
    assert isinstance(model.smooth, SievePrior)
    if model.smooth.truncation.support()[1] <= model.terms:
        return True
    log_prior = sieve_log_prior(model)
    for integral in filter(None, (evidence.full, evidence.null)):
        log_posterior = log_sum_exp(integral.log_share, axis=0)
        later = np.isfinite(log_posterior) & (np.arange(1, model.terms + 1) >= model.terms // 2)
        marginal = log_posterior[later] - log_prior[later]
        change = min(np.ptp(marginal), 10.0) if len(marginal) > 1 else 10.0
        allowed = 1e-6 if len(model.expansions) == 1 else 1e-4
        if change > _tolerance(evidence) and math.exp(log_posterior[-1]) * change > allowed:
            return False
    return True


def _misses_a_wave(posterior: Posterior) -> bool:
    """Whether the residuals hold a wave too fast for the columns so far, such as a daily cycle."""
    model, problem = posterior.model, posterior.problem
    watched = [
        (place, u)
        for place, part in enumerate(model.expansions)
        # Waves much finer than the spacing of the points cannot be told from one another.
        if isinstance(part, Truncated) and model.terms < 2 * part.term.variety
        for u in part.term.u
    ]
    if not watched or not posterior.point_fit.variance:
        return False
    cells = max(min(1 << (4 * problem.fit.n).bit_length(), 1 << 15), 8 * model.terms)
    bins = np.zeros((len(watched), cells))
    breadth = max(model.terms ** (len(term.u) - 1) for term in problem.terms)
    for span in problem.chunks(4 * breadth):
        left = posterior.residuals(span)
        if problem.weights is not None:
            left *= problem.weights[span]
        for row, (_, u) in zip(bins, watched):
            np.add.at(row, cell_of(u[span], cells), left)
    # The other bases resolve waves of only about half as many turns as they have terms.
    k = np.arange(model.terms // (1 + (model.smooth.basis != "cosine")) + 1, cells // 2)
    sums = np.fft.rfft(bins, 2 * cells)[:, k] * np.exp(-0.5j * np.pi * k / cells)
    power = 2 * sums.real**2 / (problem.fit.n * posterior.point_fit.variance)
    for (place, _), row in zip(watched, power):
        gain = _gain(model, posterior.evidence.full, place, k, row)
        # A shared term's small gains are the null's too, and cancel.
        if gain > _tolerance(posterior.evidence) / 2 + (place < len(problem.shared)):
            return True
    return False


def _gain(model: Model, integral: Integral, place: int, k: Array, power: Array) -> float:
    """Roughly what the log integral would gain from orthogonal waves k with squared z `power`."""
    starts = np.flatnonzero(np.diff(np.floor(8 * np.log2(k)), prepend=0))
    counts, power = np.diff(starts, append=len(k)), np.add.reduceat(power, starts)
    inputs, df = len(model.expansions[place].term.u), model.problem.fit.n - model.problem.fit.k_null
    axis = int(place >= len(model.problem.shared) > 0)
    t, back = np.unique(integral.nodes[:, axis], return_inverse=True)
    variance = (k[starts] + (counts - 1) / 2) ** (-2.0 * model.smooth.smoothness - inputs)
    strength = np.exp(t)[:, None] * model.problem.fit.n * variance
    explained = np.minimum(np.cumsum(strength / (1 + strength) * power, axis=1) / df, 0.9)
    gains = -0.5 * (df * np.log1p(-explained) + np.cumsum(counts * np.log1p(strength), axis=1))
    log_share = integral.log_share[:, -1]
    if isinstance(model.smooth, SievePrior):
        law, log_last = model.smooth.truncation, sieve_log_prior(model)[-1]
        if log_last == -math.inf:
            return 0.0
        with np.errstate(divide="ignore"):
            # The last K already stands for those beyond it, so only what they add to it counts.
            excess = gains + np.log(-np.expm1(-np.maximum(gains, 0)))
            excess += law.logsf(k[starts] - 1) - law.logsf(0) - log_last
        return float(np.logaddexp(0, (log_share + excess.max(axis=1)[back]).max()))
    return float(log_sum_exp(log_share[:, None] + gains[back], axis=0).max())
