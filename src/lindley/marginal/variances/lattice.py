"""The trapezoid rule in up to three dimensions, on a lattice that spreads from the peak.

Its nodes are centre + axes · 3 sinh(u / 3) for u on an even lattice, so they are evenly spaced
around the peak and far apart in the tails.
"""

from __future__ import annotations

import math

import numpy as np

from lindley._kernels import variances as kernel
from lindley.checks import Array
from lindley.marginal.variances.integral import Integral, Integrand
from lindley.marginal.variances.peak import Peak

_MOST_NODES = 50_000
_SHORTEST_STEP = 0.02


def on_lattice(log_f: Integrand, peak: Peak, tolerance: float, seeds: Array) -> Integral:
    """The lattice also spreads from any `seeds` (seeds, dimensions) that are high enough."""
    d, axes, digits = len(peak.centre), peak.axes, -math.log(tolerance)
    if len(seeds):
        seeds = 3 * np.arcsinh(np.linalg.solve(axes, (seeds - peak.centre).T).T / 3)
    # The rule's error falls like exp(-c / step).
    step, depth = min(5.6 / digits, 1.0), digits + 1 + d
    while True:
        nodes, log_terms, error = kernel.flood(log_f, peak.centre, axes, step, depth, seeds)
        # Below 1e-4, the far tails' wide steps count, and their transform falls more slowly.
        error = max(error, min(10 * error, 1e-4))
        if error <= tolerance:
            break
        shrink = min(max(-0.9 * math.log(error) / digits, 0.5), 0.8)
        if len(nodes) > _MOST_NODES * shrink**d or step * shrink < _SHORTEST_STEP * d:
            break
        step *= shrink
    # The last term allows for what lies below the depth.
    return Integral.of(nodes, log_terms, error + tolerance / 4)
