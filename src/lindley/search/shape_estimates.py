"""The shapes' probabilities and their standard errors, from the sweeps of several chains.

A sweep's `luck` is the shapes that it drew less their conditional probabilities, so its mean is 0.
Most of the error in the averaged probabilities is a linear function of the average luck, which is
therefore taken off: it is a control variate. Each chain's slopes are fitted on the other chains.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from lindley.checks import Array
from lindley.marginal.variances import log_sum_exp
from lindley.search.shapes import CURVED, LINEAR

# This is added to each regressor's sum of squares, so that a rare shape gets a small slope.
_RIDGE = 1.0


class Sweeps(NamedTuple):
    """`states` is (chains, sweeps, slots), and the next two have a further axis of shapes.

    `luck` also has one for the kind of move, before that of the slots. `firm_luck` has each firm
    curve's latest log g in SDs from its conditional mean, and 0 for the other slots.
    """

    states: Array
    log_chances: Array
    luck: Array
    firm_luck: Array


def estimates(sweeps: Sweeps) -> tuple[Array, Array]:
    """The log probabilities (slots, shapes), and the standard errors of the probabilities."""
    logs = sweeps.log_chances.reshape(-1, *sweeps.log_chances.shape[2:])
    log_means, plain = log_sum_exp(logs, axis=0) - math.log(len(logs)), np.exp(sweeps.log_chances)
    corrected = plain - _due_to_luck(sweeps, plain)
    errors, smaller = _standard_errors(plain), _standard_errors(corrected)
    before, after = (values.mean(axis=(0, 1)) for values in (plain, corrected))
    ratios = np.divide(after, before, out=np.ones(before.shape), where=before > 1e-9)
    helps = ((smaller.max(axis=1) < errors.max(axis=1)) & (ratios.min(axis=1) > 0))[:, None]
    log_means += np.log(np.where(helps, ratios, 1.0))
    return log_means - log_sum_exp(log_means, axis=1)[:, None], np.where(helps, smaller, errors)


def _due_to_luck(sweeps: Sweeps, chances: Array) -> Array:
    """What each sweep's luck e adds to its own chances f, and to those of all later sweeps.

    With x the shapes' indicators, regress f = A x_before + B e and x = C x_before + D e. Then e
    adds (B + A (I - C)⁻¹ D) e in all.
    """
    chains, length = sweeps.states.shape[:2]
    shapes = (sweeps.states[..., None] == np.array([LINEAR, CURVED])).reshape(chains, length, -1)
    varies = shapes.any(axis=(0, 1)) & ~shapes.all(axis=(0, 1))
    x, count = shapes[..., varies].astype(float), int(varies.sum())
    luck = sweeps.luck[..., LINEAR:].reshape(chains, length, -1, len(varies))[..., varies]
    luck = np.concatenate([luck.reshape(chains, length, -1), sweeps.firm_luck], axis=2)
    luck = luck[..., luck.any(axis=(0, 1))]
    causes = np.concatenate([x[:, :-1], luck[:, 1:]], axis=2)
    effects = np.concatenate([x, chances.reshape(chains, length, -1)], axis=2)[:, 1:]
    causes -= causes.mean(axis=(0, 1))
    grams = causes.swapaxes(1, 2) @ causes
    crosses = causes.swapaxes(1, 2) @ (effects - effects.mean(axis=(0, 1)))
    ridged = grams.sum(axis=0) - grams + _RIDGE * np.eye(causes.shape[2])
    slopes = np.linalg.solve(ridged, crosses.sum(axis=0) - crosses)
    (c, a), (d, b) = (np.split(rows, [count], axis=2) for rows in np.split(slopes, [count], axis=1))
    return (luck @ (b + d @ np.linalg.solve(np.eye(count) - c, a))).reshape(chances.shape)


def _standard_errors(chances: Array) -> Array:
    """The largest of those from the spread of the chains' means, their halves' and quarters'."""
    errors = []
    for parts in (1, 2, 4):
        means = np.concatenate([own.mean(axis=1) for own in np.array_split(chances, parts, axis=1)])
        errors.append(means.std(axis=0, ddof=1) / math.sqrt(len(means)))
    return np.max(errors, axis=0)
