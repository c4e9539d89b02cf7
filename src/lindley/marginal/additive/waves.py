"""Waves in the residuals that are too fast for a series' columns so far, such as a daily cycle."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from scipy import fft

from lindley.checks import Array
from lindley.marginal.additive.effects import Effects
from lindley.smooth.bases import cell_of

if TYPE_CHECKING:
    from lindley.marginal.additive.convergence import Method

# A value is crowded if it has the rows of this many of a series' half waves, and a tenth of all.
_CROWDED = 4


def missed_waves(method: Method, effects: Effects) -> Array:
    """For each term with such a wave, the most that it would add to a test over what that allows.

    Those amounts also go into the tests' errors.
    """
    evidence, model, problem = effects.evidence, effects.model, effects.problem
    missed, n = np.zeros(len(model.expansions)), problem.fit.n
    if not effects.point_fit.variance:
        return missed
    left = effects.residuals(slice(None))
    if problem.weights is not None:
        left = left * problem.weights
    for place, (part, length) in enumerate(zip(model.expansions, model.lengths)):
        # Waves much finer than the spacing of the points cannot be told from one another.
        if not part.width_at(length) or length >= 2 * part.term.n_distinct:
            continue
        by = part.term.by
        groups = 1 if by is None else len(by.levels)
        cells = max(min(1 << (4 * n // groups).bit_length(), 1 << 15), 8 * length)
        # The other bases resolve waves of only about half as many turns as they have terms.
        first = 1 + (length if model.smooth.basis == "cosine" else length // 2)
        for u in part.term.u:
            places = cell_of(u, cells) if by is None else cell_of(u, cells) + cells * by.codes
            bins = np.bincount(places, left, groups * cells).reshape(groups, cells)
            sums = fft.dct(bins if by is None else bins - bins.mean(axis=0))[:, first : cells // 2]
            # Many rows at one value, such as 0, are fitted already. A new wave lies on the rest.
            counts = np.bincount(places, problem.weights)
            is_free = counts <= counts.sum() * max(_CROWDED / length, 0.1)
            rows = n * max(counts[is_free].sum() / counts.sum(), 0.01) / groups
            power = np.square(sums).sum(axis=0) / (2 * rows * effects.point_fit.variance)
            # A shared term's small gains are the null's too, and cancel.
            slack = np.where(evidence.tested[:, place], 0, 1)
            gain = _gain(method, effects, place, first, power, groups, rows)
            excess = gain / (
                evidence.tolerances * (0.5 if evidence.accuracy < 0.05 else 0.8) + slack
            )
            if excess.max() > 1:
                missed[place] = max(missed[place], excess.max())
                evidence.truncation_errors += gain * np.where(slack, math.sqrt(1 / n), 1)
    return missed


def _gain(
    method: Method, effects: Effects, place: int, first: int, power: Array, groups: int, rows: float
) -> float:
    """Roughly what the log integral would gain from orthogonal waves with squared z `power`.

    Each wave has so many `rows` in each group.
    """
    model, fit = effects.model, effects.problem.fit
    starts, counts = _bands(first, len(power))
    inputs, df = len(model.expansions[place].term.u), fit.n - fit.k_null
    t, log_share = effects.evidence.variances.law_of(place)
    variance = (first + starts + (counts - 1) / 2) ** (-2.0 * model.smooth.smoothness - inputs)
    strength = np.exp(t)[:, None] * (rows * variance)
    taken = strength / (1 + strength) * np.add.reduceat(power, starts)
    explained = np.minimum(np.cumsum(taken, axis=1) / df, 0.9)
    gains = -0.5 * (
        df * np.log1p(-explained)
        + np.cumsum(max(groups - 1, 1) * counts * np.log1p(strength), axis=1)
    )
    return method.gain(log_share, model.lengths[place], first + starts, gains)


@lru_cache(maxsize=64)
def _bands(first: int, count: int) -> tuple[Array, Array]:
    """The places at which eighths of an octave start, among `count` waves, and their sizes."""
    starts = np.flatnonzero(np.diff(np.floor(8 * np.log2(first + np.arange(count))), prepend=0))
    return starts, np.diff(starts, append=count)
