"""The peak of a log integrand and its curvature there, by Newton's method on finite differences."""

from __future__ import annotations

import itertools
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from lindley.checks import Array
from lindley.marginal.variances.integral import Integrand, log_sum_exp

_DIFFERENCE = 0.02
# Flatter directions, and those that bend upwards, are given this curvature.
_FLATTEST = 0.02
_LONGEST_STEP = 2.0
# The search ends when a step promises less than this.
_GAIN = 0.01


class Peak(NamedTuple):
    """Near its peak, the log integrand falls by (t - centre)' curvature (t - centre) / 2."""

    centre: Array
    curvature: Array

    @property
    def axes(self) -> Array:
        """A matrix whose columns are independent steps of one standard deviation."""
        return np.linalg.cholesky(np.linalg.inv(self.curvature))


def find_peak(log_f: Integrand, start: Array) -> Peak:
    offsets, to_gradient, to_hessian = _differences(len(start))
    centre, values = start, log_sum_exp(log_f(start + offsets), axis=1)
    for _ in range(100):
        falls = np.maximum(values - values[0], -1e100)
        gradient = to_gradient @ falls
        bends, directions = np.linalg.eigh(-falls[to_hessian[0]] @ to_hessian[1])
        bends = np.maximum(np.abs(bends), _FLATTEST)
        step = directions @ (gradient @ directions / bends)
        if gradient @ step < 2 * _GAIN:
            break
        step *= min(1, _LONGEST_STEP / np.abs(step).max())
        for _ in range(12):
            # Most steps go uphill, so the next differences are taken at once.
            trial = log_sum_exp(log_f(centre + step + offsets), axis=1)
            if trial[0] > values[0]:
                break
            step /= 2
        else:
            break
        centre, values = centre + step, trial
    return Peak(centre, directions * bends @ directions.T)


@lru_cache(maxsize=64)
def _differences(d: int) -> tuple[Array, Array, tuple[Array, Array]]:
    """Offsets from a point, which comes first, and what turns their values into derivatives.

    With f(0) = 0 and steps a and b of length h, h² H_ab = f(a + b) - f(a) - f(b) off the diagonal,
    and f(a) + f(-a) on it. So each entry of H adds the values at two places and takes off two.
    """
    unit, pairs = np.eye(d), list(itertools.combinations(range(d), 2))
    offsets = np.vstack([np.zeros(d), unit, -unit, *(unit[a] + unit[b] for a, b in pairs)])
    to_gradient = np.hstack([np.zeros((d, 1)), unit, -unit, np.zeros((d, len(pairs)))])
    places = np.zeros((d, d, 4), np.intp)
    for a in range(d):
        places[a, a, :2] = 1 + a, 1 + d + a
    for place, (a, b) in enumerate(pairs, 1 + 2 * d):
        places[a, b] = places[b, a] = place, 0, 1 + a, 1 + b
    weights = np.array([1.0, 1.0, -1.0, -1.0]) / _DIFFERENCE**2
    return offsets * _DIFFERENCE, to_gradient / (2 * _DIFFERENCE), (places, weights)
