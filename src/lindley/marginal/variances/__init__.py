"""One engine for integrals over any number of variances, or other parameters on the whole line.

It takes the log of an integrand, and knows nothing of the model behind it. Up to three dimensions
get a lattice, and more get fixed Sobol points, so an answer is the same every time.
"""

from __future__ import annotations

import numpy as np

from lindley.checks import Array
from lindley.marginal.variances.integral import Integral, Integrand, log_sum_exp
from lindley.marginal.variances.lattice import on_lattice
from lindley.marginal.variances.peak import find_peak
from lindley.marginal.variances.sobol import Proposal, sampled

MOST_ON_LATTICE = 3
# An error within this multiple of the tolerance is not worth a second try.
_NEAR_ENOUGH = 1.5


def integrate(
    log_f: Integrand, starts: Array, tolerance: float, has_shelves: bool = False
) -> Integral:
    """Integrate over the whole space, aiming for a log that is within `tolerance`.

    The peak is sought from the best of `starts` (starts, dimensions), and the others mark where a
    second peak may be. An integrand `has_shelves` if it falls only slowly along some coordinates,
    as that of a log variance does whose prior allows zero.
    """
    if not starts.shape[1]:
        return Integral.of(starts[:1], log_f(starts[:1]), 0.0)
    best = 0 if len(starts) == 1 else int(np.argmax(log_sum_exp(log_f(starts), axis=1)))
    peak = find_peak(log_f, starts[best])
    if starts.shape[1] <= MOST_ON_LATTICE:
        return on_lattice(log_f, peak, tolerance, np.delete(starts, best, axis=0))
    found = sampled(log_f, Proposal.through(log_f, peak, has_shelves), tolerance)
    if found.error <= tolerance:
        return found
    # Where the weights are uneven, the error is itself uncertain.
    is_even = len(found.nodes) * np.square(found.weights).sum() < 2
    if is_even and found.error <= _NEAR_ENOUGH * tolerance:
        return found
    from lindley.marginal.variances.mixture import resampled

    return resampled(log_f, found, tolerance)
