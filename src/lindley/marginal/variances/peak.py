"""The peak of a log integrand and its curvature there, by Newton's method on finite differences."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lindley._kernels import variances as kernel
from lindley.checks import Array
from lindley.marginal.variances.integral import Integrand, log_sum_exp

# How far below the first peak a start may be, and how far the peak that it leads to.
_HOPELESS, _NEGLIGIBLE = 100.0, 9.0
_MOST_CLIMBS = 3


class Peak(NamedTuple):
    """Near its peak, the log integrand falls by (t - centre)' curvature (t - centre) / 2."""

    centre: Array
    curvature: Array

    @property
    def axes(self) -> Array:
        """A matrix whose columns are independent steps of one standard deviation."""
        return np.linalg.cholesky(np.linalg.inv(self.curvature))

    def is_near(self, point: Array) -> bool:
        """Whether a point is within a standard deviation of the centre."""
        return bool((point - self.centre) @ self.curvature @ (point - self.centre) < 1)


def other_peaks(log_f: Integrand, peak: Peak, rivals: Sequence[tuple[int, int]]) -> list[Peak]:
    """Those that matter, of the peaks near which two rival coordinates have changed places."""
    pairs = [[a, b] for a, b in rivals if abs(peak.centre[a] - peak.centre[b]) > 1]
    if not pairs:
        return []
    starts = np.tile(peak.centre, (len(pairs) + 1, 1))
    for start, pair in zip(starts[1:], pairs):
        start[pair] = start[pair[::-1]]
    top, *heights = log_sum_exp(log_f(starts), axis=1)
    found: list[Peak] = []
    for place in np.argsort(heights)[::-1][:_MOST_CLIMBS]:
        if heights[place] > top - _HOPELESS:
            other = find_peak(log_f, starts[place + 1])
            is_new = not any(own.is_near(other.centre) for own in (peak, *found))
            if is_new and log_sum_exp(log_f(other.centre[None])) > top - _NEGLIGIBLE:
                found.append(other)
    return found


def find_peak(log_f: Integrand, start: Array) -> Peak:
    def log_total(nodes: Array) -> Array:
        return log_sum_exp(log_f(nodes), axis=1)

    return Peak(*kernel.climb(log_total, np.asarray(start, np.float64)))
