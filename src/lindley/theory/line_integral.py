"""Integration in log space over one variable, which misses no peak, however narrow."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from lindley.checks import Array
from lindley.marginal.variances import Integral, log_sum_exp

# Nodes count down to exp(-DEPTH) of the peak.
DEPTH = 40


def over_interval(
    log_f: Callable[[Array], Array], low: float, high: float, sharpest: float
) -> Integral:
    """The trapezoid rule on [low, high], outside which the integrand must be negligible.

    `log_f` takes nodes (nodes, 1), and gives the logs (nodes, terms) of the terms to be summed.
    `sharpest` bounds the log integrand's curvature at any of its peaks. A coarse grid is halved
    until its step resolves that, each time only around the nodes that could be near a high peak.
    """
    finest = 0.6 / math.sqrt(sharpest + 8)
    stride = 2 ** max(math.ceil(math.log2((high - low) / finest / 512)), 0)
    places = np.arange(0, (high - low) / finest + stride, stride)
    terms = log_f(low + finest * places[:, None])
    while stride > 1:
        logs = log_sum_exp(terms, axis=1)
        promising = logs > logs.max() - DEPTH - sharpest * (stride * finest) ** 2
        places, terms, stride = places[promising], terms[promising], stride // 2
        new = np.union1d(places - stride, places + stride)
        new = new[(new > 0) & (new * finest < high - low)]
        places = np.concatenate([places, new])
        terms = np.concatenate([terms, log_f(low + finest * new[:, None])])
    return Integral.of(low + finest * places[:, None], terms + math.log(finest), 0.0)
