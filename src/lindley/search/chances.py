"""From what the chains recorded to each term's chance of being in, and its standard error.

The plain estimate averages the conditional chance c over time. It is then corrected by control
variates (Dellaportas and Kontoyiannis, 2012). At equilibrium a term enters as often as it leaves,
and both rates are known at every step. If term l was due to enter B times and to leave D times,
the chains gave it too little time by the share B / D - 1, and so

    chance_j = mean(c_j) + Σ_l cov(c_j, l is in) (B_l / D_l - 1).

Among near copies c is always close to 0 or 1, and this replaces the time that each copy happened
to get by its exact share of every vacancy.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from lindley.checks import Array
from lindley.search.averages import indicators, padded

# Each chain is cut into this many stretches, whose spread gives the standard errors.
STRETCHES = 4
# The covariances' own noise grows with the number of controls.
_MOST_CONTROLS = 200
# Choosing controls by their exits would favour those that were overvisited, and bias the rest.
_FEWEST_ENTRIES = 20


class Totals(NamedTuple):
    """The kernel's sums over steps, with a last axis for the terms. t is a step's holding time."""

    time_in: Array  # Σ t c
    time_out: Array  # Σ t (1 - c)
    moves: Array  # the expected number of entries and exits
    exits: Array
    stay: Array  # Σ t while the term is in
    doubt: Array  # Σ t (1 - c) while it is in, which estimates Σ t c (1 - c)
    forced: Array  # how often it left although c was nearly 1
    escapes: Array  # how often, in expectation, it did not then come straight back


class Batch(NamedTuple):
    """Some consecutive steps of a chain: their holding time, their `Totals`, and some models.

    The models have hashes, `keys`, and log weights, `logs`. The first of them each stand for the
    time `held`, and have the conditional `chances` of the terms `likely`, in 255ths.
    """

    time: float
    totals: Array
    models: Array
    keys: Array
    logs: Array
    held: Array
    likely: Array
    chances: Array

    @classmethod
    def of(cls, calls: Sequence[tuple[Array, ...]]) -> Batch:
        """From the results of consecutive calls of the kernel, from the holding time on."""
        time, totals, models, keys, weights, chances = (
            calls[0] if len(calls) == 1 else _joined(calls)
        )
        likely = np.flatnonzero(Totals(*totals).time_in > 0.002 * time)
        held, logs = weights[: len(chances), 0], weights[:, 1]
        return cls(float(time), totals, models, keys, logs, held, likely, chances[:, likely])


def _joined(calls: Sequence[tuple[Array, ...]]) -> tuple[Array, ...]:
    """What one call of the kernel would have returned in place of several."""
    times, totals, models, keys, weights, chances = zip(*calls)
    is_notable = np.concatenate([np.arange(len(k)) >= len(c) for k, c in zip(keys, chances)])
    order = np.argsort(is_notable, stable=True)
    listed = (padded(models), np.concatenate(keys), np.concatenate(weights))
    sums = np.sum(times), np.sum(totals, axis=0)
    return *sums, *(part[order] for part in listed), np.concatenate(chances)


def estimate_chances(chains: Sequence[Sequence[Batch]], lengths: list[int]) -> tuple[Array, Array]:
    """Each term's chances of being in and out, and their standard error.

    Every chain has batches of the same `lengths`.
    """
    done = np.cumsum([0, *lengths])
    marks = np.arange(STRETCHES) * done[-1] / STRETCHES
    cuts = [*np.unique(np.abs(done[:-1, None] - marks).argmin(axis=0)).tolist(), len(lengths)]
    stretches = [[chain[a:b] for a, b in pairwise(cuts)] for chain in chains]
    times = np.array([[sum(batch.time for batch in part) for part in own] for own in stretches])
    sums = np.array([[sum(batch.totals for batch in part) for part in own] for own in stretches])
    totals, time = Totals(*np.moveaxis(sums, 2, 0)), max(times.sum(), 1e-300)
    chances = np.array([totals.time_in.sum(axis=(0, 1)), totals.time_out.sum(axis=(0, 1))]) / time
    if times.sum(axis=1).min() <= 0:
        return chances, np.full(chances.shape[1], 0.5)
    error = _standard_error(totals.time_in, times)
    terms, corrections = _corrections([batch for own in chains for batch in own], totals, time)
    shift = corrections.sum(axis=(0, 1))
    own_error = _standard_error(totals.time_in[..., terms] + time * corrections, times)
    # The correction is of first order, so it is no good if it is as large as what it corrects.
    helps = (own_error < 1.5 * error[terms]) & (-shift < 0.8 * chances[0, terms])
    helps &= shift < 0.8 * chances[1, terms]
    chances[:, terms[helps]] += [shift[helps], -shift[helps]]
    error[terms[helps]] = own_error[helps]
    return chances, error


def _standard_error(sums: Array, times: Array) -> Array:
    """That of the ratio Σ sums / Σ times, over the axes of the chains and their stretches."""
    count, time = len(times), times.sum()
    gaps = (sums - times[:, :, None] * (sums.sum(axis=(0, 1)) / time)) / time
    within = np.square(gaps).sum(axis=(0, 1)) * times.size / (times.size - 1)
    between = np.square(gaps.sum(axis=1)).sum(axis=0) * count / (count - 1)
    # A chain that is stuck where holding times are short must still count in full.
    own = sums.sum(axis=1) / times.sum(axis=1)[:, None]
    apart = np.maximum(between, own.var(axis=0, ddof=1) / count)
    # Chains that disagree by more than their stretches do have not mixed yet.
    mixed = np.maximum(within, (within + between) / 2)
    return np.sqrt(np.where(between > 2.5 * within, apart, mixed))


def _corrections(batches: list[Batch], totals: Totals, time: float) -> tuple[Array, Array]:
    """The terms in most doubt, and each stretch's part of the correction to their chances.

    Those terms are the controls. The number of all other unlikely terms is one more.
    """
    surplus = totals.moves - 2 * totals.exits
    exits, share = totals.exits.sum(axis=(0, 1)), totals.stay.sum(axis=(0, 1)) / time
    entries, variance = surplus.sum(axis=(0, 1)) + exits, share * (1 - share)
    terms = np.flatnonzero((entries > _FEWEST_ENTRIES) & (exits > 1) & (variance > 1e-3))
    terms = terms[np.argsort(-entries[terms] * (1 - share[terms]), stable=True)[:_MOST_CONTROLS]]
    is_rest = share < 0.5
    is_rest[terms] = False
    models = padded([batch.models[: len(batch.held)] for batch in batches])
    weight = np.concatenate([batch.held for batch in batches]) / time
    controls = np.empty((len(models), len(terms) + 1), np.float32)
    controls[:, :-1] = indicators(models, terms, len(share))
    controls[:, -1] = np.r_[is_rest, False][models].sum(axis=1)
    mean = weight.astype(np.float32) @ controls
    controls -= mean
    controls *= weight.astype(np.float32)[:, None]
    covariance = (controls.T @ _conditional_chances(batches, terms, len(share))).astype(float)
    # The recorded models give each regression on a control, and all the steps give its variance.
    recorded = mean[:-1] * (1 - mean[:-1])
    covariance[:-1] *= (variance[terms] / np.where(recorded > 1e-5, recorded, np.inf))[:, None]
    rest = surplus @ is_rest / max(exits @ is_rest, _FEWEST_ENTRIES)
    return terms, np.dstack([surplus[..., terms] / exits[terms], rest]) @ covariance


def _conditional_chances(batches: list[Batch], terms: Array, n_terms: int) -> Array:
    """Those of some terms at each recorded model, with 0 where a batch found a term unlikely."""
    place = np.full(n_terms, -1)
    place[terms] = np.arange(len(terms))
    chances = np.zeros((len(terms), sum(len(batch.held) for batch in batches)), np.uint8)
    start = 0
    for batch in batches:
        places, stop = place[batch.likely], start + len(batch.held)
        chances[places[places >= 0], start:stop] = batch.chances.T[places >= 0]
        start = stop
    return chances.T * np.float32(1 / 255)


def calibrated(models: Array, weight: Array, chance: Array) -> Array:
    """Some models' weights, changed as little as gives the doubtful terms these chances."""
    doubt = np.minimum(chance, 1 - chance)
    terms = np.argsort(-doubt, stable=True)[: min(np.count_nonzero(doubt > 0.01), _MOST_CONTROLS)]
    inside = indicators(models, terms, len(chance)).astype(float)
    mean = weight @ inside
    inside -= mean
    # The ridge leaves alone whatever the models hardly vary in, such as the sum of near copies.
    covariance = (inside.T * weight) @ inside + 1e-3 * np.eye(len(terms))
    weight = weight * np.maximum(
        1 + inside @ np.linalg.solve(covariance, chance[terms] - mean), 0.1
    )
    return weight / weight.sum()
