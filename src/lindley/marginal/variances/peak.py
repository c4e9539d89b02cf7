"""The peak of a log integrand and its curvature there, by Newton's method on finite differences."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from lindley._kernels import variances as kernel
from lindley.checks import Array
from lindley.marginal.variances.integral import Integrand, log_sum_exp


class Peak(NamedTuple):
    """Near its peak, the log integrand falls by (t - centre)' curvature (t - centre) / 2."""

    centre: Array
    curvature: Array

    @property
    def axes(self) -> Array:
        """A matrix whose columns are independent steps of one standard deviation."""
        return np.linalg.cholesky(np.linalg.inv(self.curvature))


def find_peak(log_f: Integrand, start: Array) -> Peak:
    def log_total(nodes: Array) -> Array:
        return log_sum_exp(log_f(nodes), axis=1)

    return Peak(*kernel.climb(log_total, np.asarray(start, np.float64)))
