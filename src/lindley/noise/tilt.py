"""The law of an outcome's residuals: whether it is normal, and its cumulant generating function."""

from __future__ import annotations

import math
from statistics import NormalDist

import numpy as np

from lindley._kernels.tilt import OCTAVES
from lindley.checks import Array
from lindley.noise.check import kurtosis_deviate

# For the residuals and for their negatives, at 0 and at each node, K and K'.
TABLE_SHAPE = (2, 1 + OCTAVES.size, 2)
# Rows at a time, so that their weights stay in the cache.
_ROWS = 4096
# Beyond this many residuals, those in each bin of this width in SDs are pooled.
_MOST_SINGLY, _BIN_WIDTH = 8192, 1 / 32


def are_not_normal(residuals: Array, level: float) -> Array:
    """Which of some unit vectors are skewed or heavy-tailed, with false alarms at `level` each."""
    n, squares = residuals.shape[1], np.square(residuals)
    skewness = math.sqrt(n) * np.einsum("ij,ij->i", squares, residuals)
    kurtosis = n * np.einsum("ij,ij->i", squares, squares)
    skewed, heavy = (-NormalDist().inv_cdf(tail) for tail in (level / 4, level / 2))
    return np.array(
        [
            abs(skewness_deviate(third, n)) > skewed or kurtosis_deviate(fourth, n) > heavy
            for third, fourth in zip(skewness.tolist(), kurtosis.tolist())
        ]
    )


def skewness_deviate(skewness: float, n: int) -> float:
    """The normal deviate of a sample's skewness, by D'Agostino (1970)."""
    if n < 8:
        return 0.0
    standard = skewness * math.sqrt((n + 1) * (n + 3) / (6 * (n - 2)))
    kurtosis = 3 * (n * n + 27 * n - 70) * (n + 1) * (n + 3)
    w2 = math.sqrt(2 * (kurtosis / ((n - 2) * (n + 5) * (n + 7) * (n + 9)) - 1)) - 1
    return math.asinh(standard * math.sqrt((w2 - 1) / 2)) / math.sqrt(math.log(w2) / 2)


def cumulant_table(residuals: Array) -> Array:
    """K(t) = log mean exp(t r) and its slope, for r = √n times a unit vector, and then for -r.

    The r are centred first, as weighted residuals do not sum to zero.
    """
    table = np.zeros(TABLE_SHAPE)
    values, counts = _pooled(math.sqrt(len(residuals)) * (residuals - residuals.mean()))
    for side, r in zip(table, (values, -values)):
        largest, sums = r.max(), np.zeros((*OCTAVES.shape, 2))
        for start in range(0, len(r), _ROWS):
            part, count = r[start : start + _ROWS], counts[start : start + _ROWS]
            powers = np.array([count, count * part]).T
            weights = np.exp(np.outer(OCTAVES[0], part - largest))
            for octave in sums:
                octave += weights @ powers
                # exp(2 t r) = exp(t r)².
                weights *= weights
        total, moment = sums.reshape(-1, 2).T
        side[1:, 0] = OCTAVES.ravel() * largest + np.log(total / len(residuals))
        side[1:, 1] = moment / total
    return table


def _pooled(values: Array) -> tuple[Array, Array]:
    """Some values and their counts. Many become two to a bin, which keep its mean and variance."""
    if len(values) <= _MOST_SINGLY:
        return values, np.ones(len(values))
    low = values.min()
    offsets = (values - low) / _BIN_WIDTH
    bins = offsets.astype(np.intp)
    offsets -= bins
    counts, first, second = (np.bincount(bins, own) for own in (None, offsets, offsets**2))
    at = np.flatnonzero(counts)
    mean = first[at] / counts[at]
    sd = np.sqrt(np.maximum(second[at] / counts[at] - mean**2, 0))
    return low + _BIN_WIDTH * np.append(at + mean - sd, at + mean + sd), np.tile(counts[at] / 2, 2)
