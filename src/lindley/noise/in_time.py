"""Whether residuals in some order are serially correlated, and which noise then fits better."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lindley._kernels.residuals import add_by_group
from lindley.checks import Array, NoAnswer
from lindley.design import Design, Model
from lindley.marginal.additive.marginal import AdditiveMarginal
from lindley.noise.check import chi_square_deviate
from lindley.noise.correlation import WHITE, Timeline, correlations
from lindley.noise.projection import Projector
from lindley.noise.serial import SerialMarginal

if TYPE_CHECKING:
    from lindley.linear.nested import NestedFit
    from lindley.marginal.interface import Marginal

# Beyond this many rows, a full model's white residuals settle the matter.
_MANY_ROWS = 20_000
# Fewer rows than this beyond the model's rank say nothing about their own correlation.
_FEWEST_DF = 4
_FEW_COLUMNS = 8
# At these log odds, serial noise is used whatever the two Bayes factors are.
_DECISIVE = math.log(10)


class Contest(NamedTuple):
    """The `serial` marginal, and the log odds of its noise against iid noise, over both models."""

    serial: SerialMarginal
    log_odds: float


def contest(design: Design, plain: Marginal, full: Model, null: Model) -> Contest | None:
    """Serial against iid noise along the design's time, or None if the residuals look white."""
    assert design.rows is not None
    assert design.rows.time is not None
    timeline = Timeline.of(design.rows.time.values)
    try:
        found = _contest(design, plain, full, null, timeline)
        if isinstance(plain, AdditiveMarginal) and full.smooths and design.noise != "serial":
            if found is not None and found.log_odds > _DECISIVE:
                plain.settle_for_short(full)
            else:
                plain.fitted(full)
    except NoAnswer:
        # No series is long enough to pass for this noise.
        return Contest(SerialMarginal(design, plain, timeline), math.inf)
    return found


def _contest(
    design: Design, plain: Marginal, full: Model, null: Model, timeline: Timeline
) -> Contest | None:
    fit = plain.least_squares(full)
    if design.noise == "serial":
        return Contest(SerialMarginal(design, plain, timeline), math.inf)
    if fit.n - fit.k < _FEWEST_DF:
        return None
    plain.score(full), plain.score(null)
    of_full, of_base = (e[timeline.order] for e in both_residuals(design, plain, full))
    # The odds need about this much, as serial noise pays for its parameters.
    least = math.sqrt(max(2, math.log(fit.n) - 3))
    slow_full, slow_base = _slow_ranks(design, fit, timeline)
    is_white = correlation_deviate(of_full, fit.k, slow_full) < least
    if is_white and (
        fit.n > _MANY_ROWS or correlation_deviate(of_base, fit.k_null, slow_base) < least
    ):
        return None
    serial = SerialMarginal(design, plain, timeline)
    # A serial log marginal is relative to that of the base's linear part in iid noise.
    base_iid = serial.whitening(plain.base).log_marginal_at(WHITE) if plain.base.smooths else 0.0
    full_iid, null_iid = (base_iid + plain.score(model) for model in (full, null))
    if is_white and serial.log_marginal(plain.base) < full_iid - 3:
        return None
    # The two marginals cut a series short in different ways, which must not favour either.
    if full.smooths:
        full_iid = max(full_iid, serial.whitening(full).log_marginal_at(WHITE))
    both = np.logaddexp(serial.log_marginal(full), serial.log_marginal(null))
    return Contest(serial, float(both - np.logaddexp(full_iid, null_iid)))


def both_residuals(design: Design, plain: Marginal, model: Model) -> tuple[Array, Array]:
    """The weighted residuals of a model and of the base's linear part, in the root's units."""
    assert design.rows is not None
    full, base = np.empty((2, design.root.n))
    for part in Projector.of(design.root, plain.least_squares(model)).chunks(design.rows):
        full[part.span], base[part.span] = part.residuals, part.residuals + part.gap
        if isinstance(plain, AdditiveMarginal) and model.smooths:
            effects = plain.cut_short(model) or plain.fitted(model)
            full[part.span] = effects.residuals(part.span) * np.sqrt(part.weights)
    return full, base


def lag_one(values: Array) -> float:
    """The correlation of neighbours, among values whose mean is 0."""
    return float(values[1:] @ values[:-1] / (values @ values or 1.0))


def _slow_ranks(design: Design, fit: NestedFit, timeline: Timeline) -> tuple[float, float]:
    """How many dimensions the full model, and the base, take from the means of √n blocks.

    A few columns are taken to be all slow. Of a factor's many dummies, hardly any may be.
    """
    if fit.k <= _FEW_COLUMNS:
        return fit.k, fit.k_null
    assert design.rows is not None
    size, blocks = math.isqrt(fit.n), np.empty(fit.n, np.intp)
    blocks[timeline.order] = np.arange(fit.n) // size
    sums = np.zeros((fit.n // size + 1, 1, fit.k))
    for part in Projector.of(design.root, fit).chunks(design.rows):
        add_by_group(np.ones((1, part.q.shape[1])), part.q, blocks[part.span], sums)
    taken = np.square(sums[:-1, 0]).sum(axis=0) / size
    return (
        max(float(taken.sum()), _FEW_COLUMNS),
        max(float(taken[: fit.k_null].sum()), min(fit.k_null, _FEW_COLUMNS)),
    )


def correlation_deviate(residuals: Array, rank: int, slow_rank: float) -> float:
    """The larger of two normal deviates: for neighbours, and for the means of √n blocks.

    The second sees a slow drift that is too faint to make neighbours alike.
    """
    n, total = len(residuals), float(residuals @ residuals) or 1.0
    size = math.isqrt(n)
    sums = residuals[: n - n % size].reshape(-1, size).sum(axis=1)
    # Allow for what the fit took from slow directions, as far as half of them.
    df, variance = max(len(sums) - slow_rank, len(sums) / 2), total / (n - rank + slow_rank)
    slow = chi_square_deviate(float(sums @ sums) / (size * df) / variance, 2 / df)
    near = lag_one(residuals)
    return max(abs(near) * math.sqrt(n), (near + min(rank, 4) / n) * math.sqrt(n), slow)


def in_words(serial: SerialMarginal, model: Model, name: str) -> str:
    """The posterior mean correlation of neighbours under a model."""
    *_, nodes, share = serial.whitening(model).integrated
    log_size, sign, white = correlations(nodes)
    mean = (sign * np.exp(log_size) * (1 - white)) @ share.sum(axis=1)
    return f"neighbours in {name} have a correlation of {mean:.2f}"
