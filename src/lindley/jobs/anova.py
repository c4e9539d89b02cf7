"""The analysis of variance and covariance, for independent rows or repeated measures."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from lindley.checks import entry_point, number, one_of
from lindley.experiments.analysis import Analysis
from lindley.experiments.experiment import Experiment, Scales
from lindley.experiments.slopes import favoured_slopes, visible_slopes
from lindley.experiments.unequal import allow_for_unequal_variances
from lindley.experiments.units import Units
from lindley.inputs.experiments import read_experiment
from lindley.inputs.formulaic_adapter import caller_scope
from lindley.inputs.tables import Source
from lindley.jobs.ttest import NOISES
from lindley.noise.forgotten_slopes import noise_with_slopes
from lindley.noise.request import ASKED, PLAIN, Noise
from lindley.results.anova import Anova
from lindley.words import lookalikes, spelled_twice

# A covariate with no more values than this may have been meant as a factor.
_FEW_VALUES = 6


@entry_point
def anova(
    formula: str,
    data: Any,
    *,
    subject: str | None = None,
    noise: str = "auto",
    fixed_scale: float = 0.5,
    random_scale: float = 1.0,
    covariate_scale: float = math.sqrt(2) / 4,
    progress: bool = True,
) -> Anova:
    """The evidence for each term of a factorial design, over all models that respect marginality.

    The priors are BayesFactor's, so with ``noise="iid"`` the numbers are its own and JASP's.

    Parameters
    ----------
    formula : str
        The largest model. Text, categories, booleans and ``C(x)`` are factors, and other numbers
        are covariates. Random terms such as ``(1 | g)`` are in every model, with no correlations.
    data : table
        A pandas, polars or Arrow table, or a dict of columns, with a row for each measurement.
    subject : str, optional
        The column that says whose each row is. It gets an intercept, and a slope for every term
        within subjects that can be told from the noise.
    noise : {"auto", "iid", "unequal"}
        "auto" allows for unequal variances, for a lack of sphericity and for a forgotten slope,
        where the data show them. "unequal" allows for the first two in every term.
    fixed_scale, random_scale, covariate_scale : float
        The Cauchy scales of standardised effects: BayesFactor's ``rscaleFixed``, ``rscaleRandom``
        and ``rscaleCont``.
    progress : bool
        Whether long work may show a progress bar.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> data = {"diet": ["a", "b", "c"] * 20, "sex": ["f"] * 30 + ["m"] * 30}
    >>> data["y"] = np.tile([0.0, 0.5, 1.5], 20) + rng.normal(size=60)
    >>> lindley.anova("y ~ diet * sex", data).models[0].terms
    ('diet',)
    """
    one_of(noise, "noise", NOISES)
    given = {"fixed": fixed_scale, "random": random_scale, "covariate": covariate_scale}
    scales = Scales(*(number(value, f"{kind}_scale", 1e-4, 1e4) for kind, value in given.items()))
    written = read_experiment(formula, Source(data, None, caller_scope()), subject)
    if not written.terms and (subject is not None or not written.random):
        raise ValueError("the formula has no terms to test; give some, as in 'y ~ a * b'")
    if subject is not None:
        written = written._replace(random=[*written.random, *visible_slopes(written, subject)])
    used, experiment, adjusted = _under_noise(written, noise)
    analysis = Analysis.of(adjusted, scales, progress)
    cautions = tuple(_cautions(experiment))
    return Anova.of(analysis, experiment, adjusted, written, scales, noise, used, cautions)


def _under_noise(written: Experiment, noise: str) -> tuple[Noise, Experiment, Experiment]:
    """The noise; the experiment with any added slopes; and that with its outcome adjusted."""
    if noise == "iid" or not written.terms:
        return PLAIN, written, written
    used, experiment = PLAIN, written
    if added := favoured_slopes(written):
        used = noise_with_slopes([f"{':'.join(slope)} by {group}" for group, slope in added])
        experiment = written._replace(random=[*written.random, *added])
    units = Units.of(experiment)
    if units is None:
        if noise == "unequal":
            raise ValueError(
                "noise='unequal' needs independent subjects, and the random factors are crossed; "
                "average over one of them"
            )
        unchecked = Noise("iid", "assumed, as crossed random factors leave no way to check it")
        return used if added else unchecked, experiment, experiment
    y, reasons = allow_for_unequal_variances(units, noise == "unequal")
    if reasons:
        whys = [f"for {experiment.terms[term]}, {why}" for term, why in reasons.items()]
        why = ASKED if noise == "unequal" else "; ".join(whys)
        used = used.joined("unequal", why)
    return used, experiment, experiment._replace(y=y)


def _cautions(experiment: Experiment) -> Iterator[str]:
    for name, factor in experiment.factors.items():
        if pair := lookalikes(factor.levels):
            yield spelled_twice(name, *pair)
    for name, columns in experiment.covariates.items():
        count = len(np.unique(columns[:, 0]))
        if count <= min(_FEW_VALUES, len(columns) / 3) and name.isidentifier():
            yield (
                f"{name} holds numbers, so it is a covariate with one slope. If its {count} values "
                f"are the levels of a factor, write C({name})."
            )
    for term, name in experiment.terms.items():
        if len(term) > 1 and (cell := experiment.first_empty_cell(term)):
            yield (
                f"No row has {cell}, so part of {name} rests on its prior alone, and some means "
                "cannot be estimated. Drop or pool a level, or leave that interaction out."
            )
            return
