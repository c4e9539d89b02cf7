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
_MOST_CLIMBS, _MOST_PEAKS = 3, 4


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


class Twins(NamedTuple):
    """Where to look for more peaks, once one is known.

    Two coordinates are `rivals` if either can explain the same thing, so that each may have a peak
    at which it is the larger. One that is `signed` may have a peak on each side of 0.
    """

    rivals: Sequence[tuple[int, int]] = ()
    signed: Sequence[int] = ()

    def starts(self, centre: Array) -> list[Array]:
        starts = []
        for a, b in self.rivals:
            if abs(centre[a] - centre[b]) > 1:
                starts.append(centre.copy())
                starts[-1][[a, b]] = centre[[b, a]]
        for a in self.signed:
            if abs(centre[a]) > 1:
                starts.append(centre.copy())
                starts[-1][a] *= -1
        return starts


def other_peaks(log_f: Integrand, peak: Peak, twins: Twins) -> list[Peak]:
    """A peak's twins, and theirs, as far as they are high enough to matter."""
    peaks, done = [peak], 0
    while done < min(len(peaks), _MOST_PEAKS):
        starts, done = twins.starts(peaks[done].centre), done + 1
        if not starts:
            continue
        top, *heights = log_sum_exp(log_f(np.array([peak.centre, *starts])), axis=1)
        for place in np.argsort(heights)[::-1][:_MOST_CLIMBS]:
            if heights[place] > top - _HOPELESS:
                other = find_peak(log_f, starts[place])
                is_new = not any(own.is_near(other.centre) for own in peaks)
                if is_new and log_sum_exp(log_f(other.centre[None])) > top - _NEGLIGIBLE:
                    peaks.append(other)
    return peaks[1:]


def find_peak(log_f: Integrand, start: Array) -> Peak:
    def log_total(nodes: Array) -> Array:
        return log_sum_exp(log_f(nodes), axis=1)

    return Peak(*kernel.climb(log_total, np.asarray(start, np.float64)))
