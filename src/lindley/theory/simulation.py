"""Simulated data sets for the partially linear studies, and what each prior makes of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from lindley.checks import Array, whole_number
from lindley.parallel import in_order, with_progress
from lindley.smooth.priors import SeriesPrior, SievePrior
from lindley.theory.distances import hellinger, null_residuals
from lindley.theory.proper import ParametricPrior, settled_fit
from lindley.theory.scenarios import RowSampler, Truth
from lindley.theory.series import GaussianSeries

if TYPE_CHECKING:
    from lindley import SmoothComparison

MOST_ROWS = 10**6
_MOST_OBSERVATIONS = 1e10
_DRAWS = 32
# Far below the spread of log BF10 from one data set to the next.
_TOLERANCE = 0.02


class Outcomes(NamedTuple):
    """Arrays by truth, sample size and replicate."""

    log_bf10: Array
    # From the truth, in d_n: the posterior's root mean square, or else the posterior mean's.
    distance: Array
    # log J₁ of (2.3), which only proper priors have.
    log_j1: Array


def mean_and_error(values: Array) -> tuple[Array, Array]:
    """The mean over replicates, and its standard error."""
    return values.mean(axis=-1), values.std(axis=-1, ddof=1) / math.sqrt(values.shape[-1])


def simulate(
    prior: GaussianSeries | SeriesPrior | SievePrior,
    parametric: ParametricPrior,
    truths: Sequence[Truth],
    design: RowSampler,
    sizes: Array,
    replicates: int,
    stream: Callable[[int], np.random.Generator],
    threads: int | None,
    progress: bool,
) -> Outcomes:
    """Each replicate draws a design, which the truths share, and noise for each truth."""
    replicates = whole_number(replicates, "replicates", 2)
    if float(sizes.sum()) * replicates * len(truths) > _MOST_OBSERVATIONS or replicates > 10**6:
        raise ValueError(
            f"n, replicates and truths come to more than {_MOST_OBSERVATIONS:g} observations or "
            "a million replicates; use fewer"
        )

    def work(task: int) -> Array:
        rng, n = stream(task + 1), int(sizes[task % len(sizes)])
        z, x = design(n, rng)
        means = np.array([truth.mean(z, x) for truth in truths])
        sigmas = np.array([truth.sigma for truth in truths])
        noise = rng.standard_normal(means.shape)
        y = means + sigmas[:, None] * noise
        if not isinstance(prior, GaussianSeries):
            return np.transpose([_compared(prior, z, x, *case) for case in zip(y, means, sigmas)])
        fit = settled_fit(y.T, z, x, prior, parametric, _TOLERANCE)
        distances = [
            hellinger(*fit.draws(j, _DRAWS, rng), means[j], sigmas[j], threads=1)
            for j in range(len(truths))
        ]
        at_truth = -n * np.log(math.sqrt(2 * math.pi) * sigmas) - np.sum(noise**2, axis=1) / 2
        spread = np.sqrt(np.mean(np.array(distances) ** 2, axis=1))
        log_bf10 = fit.log_marginal - fit.log_null_marginal
        return np.array([log_bf10, spread, fit.log_marginal - at_truth])

    tasks = range(len(sizes) * replicates)
    done = list(with_progress(in_order(work, tasks, threads), len(tasks), "data sets", progress))
    return Outcomes(*np.reshape(done, (replicates, len(sizes), 3, -1)).transpose(2, 3, 1, 0))


def _compared(
    prior: SeriesPrior | SievePrior, z: Array, x: Array, y: Array, mean: Array, sigma: float
) -> tuple[float, float, float]:
    """One data set's `Outcomes` under a prior of `compare`."""
    from lindley.arrays import compare

    d = z[:, 1:] if z.shape[1] > 1 else None
    result = cast("SmoothComparison", compare(y, kept=d, curved=x, noise="iid", smooth=prior))
    # The curve is costly at every row, and the data resolve only about n^(1/3) wiggles.
    knots = np.unique(np.quantile(x, np.linspace(0, 1, 4 * round(len(x) ** (1 / 3)) + 9)))
    left = null_residuals(y - np.interp(x, knots, result.curve(at=knots).mean), d)
    distance = hellinger(y - left, math.sqrt(np.mean(left**2)), mean, sigma, threads=1)
    return result.log_bf10, float(distance), math.nan
