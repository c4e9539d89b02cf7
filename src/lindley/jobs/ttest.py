"""The t test, with a Cauchy prior on the standardised effect."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from lindley.checks import Array, entry_point, number, one_of, real_array, refuse
from lindley.design import Model
from lindley.inputs.arrays import design_of_arrays, require_one_index
from lindley.jobs.compare import compare_models
from lindley.linear.nested import fit_nested
from lindley.noise.request import NoiseRequest
from lindley.priors import ZellnerSiow
from lindley.results.comparison import Comparison
from lindley.results.ttest import TTest
from lindley.smooth.priors import DEFAULT

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

MEDIUM = math.sqrt(2) / 2
NOISES = ("auto", "iid", "unequal")


@entry_point
def ttest(
    x: ArrayLike,
    y: ArrayLike | None = None,
    *,
    paired: bool = False,
    mu: float = 0,
    scale: float = MEDIUM,
    noise: str = "auto",
) -> TTest:
    """The evidence that a mean, or the difference of two, is not `mu`.

    With ``noise="iid"`` it is the value of BayesFactor's ``ttestBF`` and of JASP.

    Parameters
    ----------
    x, y : array_like
        One sample, or two. Missing values are dropped, and so are the pairs that have one.
    paired : bool
        Whether x and y are measured on the same units, in the same order.
    mu : float
        The null's value of the mean of x, or of the mean of x less that of y.
    scale : float
        The scale of the Cauchy prior on the effect, in standard deviations.
    noise : {"auto", "iid", "unequal"}
        As in `compare`. Under unequal variances the test is close to Welch's.

    Examples
    --------
    >>> before = [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0]
    >>> after = [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4]
    >>> result = lindley.ttest(after, before, paired=True, noise="iid")
    >>> round(result.bf10, 3), round(result.cohens_d, 2)
    (17.259, 1.28)
    """
    mu, scale = number(mu, "mu"), number(scale, "scale", 1e-4, 1e4)
    one_of(noise, "noise", NOISES)
    if paired and y is None:
        raise ValueError("paired=True needs two samples; give y, or leave paired out")
    first, second = _sample(x, "x"), None if y is None else _sample(y, "y")
    if second is None or paired:
        if second is not None:
            require_one_index({"x": x, "y": y})
            if len(first) != len(second):
                raise ValueError(
                    f"paired samples must be equally long, but x has {len(first):,} values and y "
                    f"has {len(second):,}"
                )
        outcome = (first if second is None else first - second) - mu
        name = "mean(x)" if second is None else "mean(x - y)"
        column, kept = np.ones(len(outcome)), None
    else:
        outcome, name = np.concatenate([first - mu, second]), "mean(x) - mean(y)"
        column = np.repeat([0.5, -0.5], [len(first), len(second)])
        kept = np.ones(len(outcome))
    _require_spread(outcome, column)
    if mu:
        name += f" {'-' if mu > 0 else '+'} {abs(mu):g}"
    kind = "one-sample" if second is None else "paired" if paired else "two-sample"
    return TTest.of(
        t_test(outcome, column, kept, scale, noise, name, keep_rows=True), scale, kind, mu
    )


def t_test(
    outcome: Array,
    column: Array,
    kept: Array | None,
    scale: float,
    noise: str,
    name: str,
    keep_rows: bool = False,
) -> Comparison:
    """Test one column, whose coefficient over σ is Cauchy. `kept` has any intercept."""
    if noise == "auto" and (kept is None or not kept.size):
        # The robust test of one mean is the classical one.
        noise = "iid"
    blocks = {"kept": kept, "tested": column}
    design = design_of_arrays(outcome, blocks, False, None, noise=NoiseRequest.of(noise))
    full, null = Model(design.models[0].terms, f"{name} ≠ 0"), design.models[1]
    names = (*design.names[:-2], name, "the sample")
    design = design._replace(names=names, models=(full, Model(null.terms, f"{name} = 0")))
    fit = fit_nested(design.root, null.columns, full.columns[-1:], design.outcome, names)
    if not fit.tested or not fit.rss:
        raise ValueError(f"{name} cannot be tested, as the data leave no variation to judge it by")
    # Zellner and Siow's scale is per unit of the column's own spread beside the others.
    spread = abs(fit.triangle[-1, -2]) / design.root.unit[-2] / math.sqrt(fit.n)
    return compare_models(design, ZellnerSiow(scale * spread), DEFAULT, False, keep_rows)


def _sample(values: ArrayLike, name: str) -> Array:
    sample = real_array(values, name)
    if sample.ndim != 1:
        raise ValueError(f"{name} must be a vector of numbers, but it has shape {sample.shape}")
    refuse(np.isinf(sample), name, sample, "it must be finite, or NaN if it is missing")
    if np.isnan(sample).all():
        raise ValueError(f"{name} has no values")
    return sample


def _require_spread(outcome: Array, column: Array) -> None:
    samples = [outcome[(column == value) & ~np.isnan(outcome)] for value in {column[0], column[-1]}]
    if sum(map(len, samples)) <= len(samples):
        raise ValueError("there are too few values to show their spread; a sample needs two")
    if all(np.ptp(own) <= 1e-14 * np.abs(own).max() for own in samples):
        raise ValueError(
            "the values, or the pairs' differences, are constant, so there is no t test"
        )
