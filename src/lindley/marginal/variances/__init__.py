"""One engine for integrals over any number of variances, or other parameters on the whole line.

It takes the log of an integrand, and knows nothing of the model behind it. Up to three dimensions
get a lattice, and more get fixed Sobol points, so an answer is the same every time.
"""

from __future__ import annotations

import numpy as np

from lindley.checks import Array
from lindley.marginal.variances.integral import Integral, Integrand, log_sum_exp
from lindley.marginal.variances.lattice import on_lattice
from lindley.marginal.variances.peak import Twins, find_peak, other_peaks
from lindley.marginal.variances.sobol import Proposal, sampled

MOST_ON_LATTICE = 3
_FIRST_DRAWS = 2048


def integrate(
    log_f: Integrand,
    starts: Array,
    tolerance: float,
    has_shelves: bool = False,
    twins: Twins | None = None,
) -> Integral:
    """Integrate over the whole space, aiming for a log that is within `tolerance`.

    The peak is sought from the best of `starts` (starts, dimensions), and the others mark where a
    second peak may be. An integrand `has_shelves` if it falls only slowly along some coordinates,
    as that of a log variance does whose prior allows zero. `twins` lead from one peak to others.
    """
    if not starts.shape[1]:
        return Integral.of(starts[:1], log_f(starts[:1]), 0.0)
    best = 0 if len(starts) == 1 else int(np.argmax(log_sum_exp(log_f(starts), axis=1)))
    peak = find_peak(log_f, starts[best])
    others = [] if twins is None else other_peaks(log_f, peak, twins)
    if starts.shape[1] <= MOST_ON_LATTICE:
        seeds = np.vstack([np.delete(starts, best, axis=0), *(own.centre for own in others)])
        return on_lattice(log_f, peak, tolerance, seeds)
    if others:
        # These draws only show a mixture where to lie, so it does no harm that they overlap.
        proposals = (Proposal.through(log_f, own, has_shelves) for own in (peak, *others))
        parts = [sampled(log_f, own, 0.0, _FIRST_DRAWS, _FIRST_DRAWS) for own in proposals]
        nodes, shares = (np.vstack(own) for own in zip(*(part[2:] for part in parts)))
        found = Integral.of(nodes, shares, np.inf)
    else:
        found = sampled(log_f, Proposal.through(log_f, peak, has_shelves), tolerance)
        if found.error <= tolerance or _is_near_enough(found, tolerance):
            return found
    from lindley.marginal.variances.mixture import resampled

    return resampled(log_f, found, tolerance)


def _is_near_enough(found: Integral, tolerance: float) -> bool:
    """Whether a second try is not worth its time. Uneven weights make the error itself unsure."""
    is_even = len(found.nodes) * np.square(found.weights).sum() < 2
    return bool(is_even and found.error <= 1.5 * tolerance)
