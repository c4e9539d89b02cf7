"""Integration in log space over one or two real variables, such as log g.

The rule is the trapezoid, which converges geometrically on these integrands. A coarse lattice
finds every peak, and only the nodes around those that matter are refined.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from lindley.checks import Array


class Accuracy(NamedTuple):
    """When a lattice is fine enough.

    Nodes count down to exp(-depth) of the peak. Steps are halved until step² (curvature + margin)
    ≤ limit, for the log integrand's curvature at its peak. While they are longer than `step`,
    lower peaks are followed up too. If `in_turn`, an axis is refined only once the earlier ones are
    fine, which keeps a narrow ridge from being followed in needlessly short steps.
    """

    depth: float
    margin: float
    limit: float
    step: float
    in_turn: bool = False


# On gamma densities, these are good to 1e-9 and to 1e-3.
FINE = Accuracy(23.0, 6.0, 0.9, 0.3)
COARSE = Accuracy(9.5, 2.0, 2.5, 0.6)
# The first step along an axis on which each node is costly.
SPARSE_STEP = 4.8


class Integral(NamedTuple):
    """The log of an integral, its nodes (nodes, axes), and the log shares in it (nodes, terms)."""

    log_total: float
    nodes: Array
    log_share: Array


def log_sum_exp(values: Array, axis: int | None = None) -> Array:
    """scipy.special.logsumexp, without its 100 µs of overhead."""
    top = np.maximum(values.max(axis=axis, keepdims=True), -1e308)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(values - top).sum(axis=axis)) + top.squeeze(axis)


def integrate(
    log_f: Callable[[Array], Array],
    low: float,
    high: float,
    first_steps: Sequence[float],
    accuracy: Accuracy = FINE,
    sharpest: float = 0.0,
) -> Integral:
    """Integrate over [low, high] on each axis, outside which the integrand must be negligible.

    `log_f` takes nodes (nodes, axes), and gives the logs (nodes, terms) of the terms to be summed.
    `sharpest` is a bound, if one is known, on the log integrand's curvature at any of its peaks.
    Then no peak is missed, however narrow.
    """
    steps = np.array(first_steps, dtype=np.float64)
    corner, shortest = np.full(len(steps), float(low)), 1e-3 / math.sqrt(1 + sharpest)
    # The log integrand on the lattice, or NaN where it has not been needed.
    values = np.full(np.ceil((high - low) / steps).astype(int) + 1, np.nan)
    wanted = np.ones(values.shape, dtype=bool)
    nodes, terms = [], []
    while True:
        if wanted.any():
            nodes.append(corner + np.argwhere(wanted) * steps)
            terms.append(log_f(nodes[-1]))
            values[wanted] = log_sum_exp(terms[-1], axis=1)
            # The first pass covers the whole lattice, so there are no neighbours to add.
            if len(nodes) == 1:
                wanted[:] = False
                continue
        else:
            bends = sharpest * steps**2 if sharpest else _bends(values)
            rough = steps**2 * accuracy.margin + bends > accuracy.limit
            if not (rough & (steps > shortest)).any():
                break
            if accuracy.in_turn:
                rough = np.arange(len(steps)) == np.argmax(rough & (steps > shortest))
            finer = np.full(np.where(rough, 2 * np.array(values.shape) - 1, values.shape), np.nan)
            finer[tuple(slice(None, None, 1 + split) for split in rough)] = values
            values, steps = finer, steps / (1 + rough)
        known = np.where(np.isnan(values), -np.inf, values)
        drop = known.max() - known
        # While the steps are long, a high peak can hide beside a low node.
        promising = drop < accuracy.depth + sharpest * (steps @ steps)
        if steps.max() > accuracy.step:
            promising |= (drop < 200) & (known >= _neighbourhood_max(known))
        near = _neighbourhood_max(promising)
        if sharpest:
            # Nothing else can come to matter, so a narrow peak does not need a huge lattice.
            places = np.nonzero(near)
            box = tuple(slice(at.min(), at.max() + 1) for at in places)
            values, near, corner = values[box], near[box], corner + [s.start for s in box] * steps
        wanted = near & np.isnan(values)
    log_terms = np.concatenate(terms)
    total = float(log_sum_exp(log_terms))
    return Integral(total + float(np.log(steps).sum()), np.concatenate(nodes), log_terms - total)


def _neighbourhood_max(values: Array) -> Array:
    """The largest of each entry and those next to it, diagonally too."""
    for axis in range(values.ndim):
        before = values.swapaxes(0, axis)
        grown = before.copy()
        np.maximum(grown[1:], before[:-1], out=grown[1:])
        np.maximum(grown[:-1], before[1:], out=grown[:-1])
        values = grown.swapaxes(0, axis)
    return values


def _bends(values: Array) -> Array:
    """Minus the second difference along each axis, at the peak."""
    peak = np.unravel_index(np.nanargmax(values), values.shape)
    bends = np.zeros(values.ndim)
    for axis, at in enumerate(peak):
        profile = np.moveaxis(values, axis, -1)[peak[:axis] + peak[axis + 1 :]]
        if 0 < at < len(profile) - 1:
            bends[axis] = 2 * profile[at] - profile[at - 1] - profile[at + 1]
    return bends
