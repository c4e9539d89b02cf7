"""Rousseau and Choi's Theorems 1 to 4, by simulation."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from lindley.checks import Array, entry_point, number, one_of
from lindley.display import prose, theory_plots
from lindley.display.summary import Columns, Summary, TableResult
from lindley.smooth.priors import SeriesPrior, SievePrior
from lindley.theory.arguments import Seed, rising_sizes, streams
from lindley.theory.proper import ParametricPrior, as_parametric
from lindley.theory.scenarios import POPULATION, GivenDesign, Truths, as_design, as_truths
from lindley.theory.series import GaussianSeries, rate
from lindley.theory.simulation import MOST_ROWS, mean_and_error, simulate

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PLOTS = ("evidence", "worst", "decay", "contraction")


@dataclass(frozen=True, eq=False, repr=False)
class SmoothConsistency(TableResult):
    """The Bayes factor and the posterior as n grows. Each `..._error` is a Monte Carlo SE.

    Attributes
    ----------
    prior : str
    truths : tuple of str
    n : ndarray
    distance_to_null : ndarray
        Each truth's H(f). Those with 0 belong to the null.
    log_bf10 : ndarray
        By truth, n and replicate.
    mean_log_bf, mean_log_bf_error, wrong, wrong_error : ndarray
        By truth and n. `wrong` is the chance that the false model's Bayes factor exceeds epsilon.
    worst_null, worst_null_error, worst_alternative, worst_alternative_error : ndarray or None
        By n: the largest `wrong` among the truths of each model, as in (2.2). None if it has none.
    decay, decay_error, decay_limit : ndarray
        By truth: the gain in log BF10 a row between the last two n, which estimates Theorem 1's
        δ, and the value log(1 + H(f)/σ²) / 2 to which it tends.
    contraction, contraction_error : ndarray
        By truth and n: the posterior's root mean square d_n from the truth. Under the priors of
        `compare`, it is the d_n of the posterior mean.
    rate : ndarray
        u_n, by n.
    epsilon : float
    """

    prior: str
    truths: tuple[str, ...]
    n: Array
    distance_to_null: Array
    log_bf10: Array
    mean_log_bf: Array
    mean_log_bf_error: Array
    wrong: Array
    wrong_error: Array
    worst_null: Array | None
    worst_null_error: Array | None
    worst_alternative: Array | None
    worst_alternative_error: Array | None
    decay: Array
    decay_error: Array
    decay_limit: Array
    contraction: Array
    contraction_error: Array
    rate: Array
    epsilon: float
    cautions: tuple[str, ...] = ()

    def _columns(self) -> Columns:
        fields = [
            f"{f}{e}" for f in ("mean_log_bf", "wrong", "contraction") for e in ("", "_error")
        ]
        return {
            "truth": np.repeat(self.truths, len(self.n)).tolist(),
            "n": np.tile(self.n, len(self.truths)),
            **{name: getattr(self, name).ravel() for name in fields},
            "rate": np.tile(self.rate, len(self.truths)),
        }

    def _worst(self) -> dict[str, tuple[Array, Array]]:
        names = [m for m in ("worst_null", "worst_alternative") if getattr(self, m) is not None]
        return {name: (getattr(self, name), getattr(self, f"{name}_error")) for name in names}

    def _summary(self) -> Summary:
        wrong = f"the false model's Bayes factor is above {self.epsilon:g}"
        facts = [("prior", self.prior), ("replicates", f"{self.log_bf10.shape[2]:,}")]
        worst: dict[str, Array] = {"n": self.n}
        for name, (chance, error) in self._worst().items():
            worst |= {name: chance, f"{name}_error": error}
        names = ("distance_to_null", "decay", "decay_error", "decay_limit")
        decay = {"truth": self.truths, **{name: getattr(self, name) for name in names}}
        detail = {
            name.replace("mean_log_bf_", "log_bf_").replace("contraction", "d_n"): values
            for name, values in self._columns().items()
        }
        title = "Consistency of the Bayes factor for f, by simulation"
        return Summary(title, [*facts, ("wrong", wrong)], [worst, decay, detail])

    def report(self) -> str:
        """A paragraph for a paper: the simulation, and how often each truth got a wrong verdict."""
        replicates, first, last = self.log_bf10.shape[2], f"{self.n[0]:,}", f"{self.n[-1]:,}"
        shares = [
            f"from {own[0]:.0%} to {own[-1]:.0%} for “{truth}”"
            for truth, own in zip(self.truths, self.wrong)
        ]
        means = [
            f"{mean:.1f} ({error:.1f}) for “{truth}”"
            for truth, mean, error in zip(
                self.truths, self.mean_log_bf[:, -1], self.mean_log_bf_error[:, -1]
            )
        ]
        nulls = [f"“{own}”" for own, gap in zip(self.truths, self.distance_to_null) if not gap]
        return prose.paragraph(
            "The test of a linear model against a partially linear one was simulated "
            f"{replicates:,} times for each of {prose.counted(len(self.truths), 'true model')} and "
            f"{len(self.n)} sample sizes, with the prior {self.prior} on the curve.",
            f"The linear model held for {prose.listed(nulls) or 'none of them'}.",
            f"From n = {first} to {last}, the share of samples in which the false model's Bayes "
            f"factor exceeded {self.epsilon:g} went {prose.listed(shares)}.",
            f"At n = {last}, the mean natural log of BF10, with its Monte Carlo standard error, "
            f"was {prose.listed(means)}.",
        )

    def plot(self, ax: Axes | None = None, *, show: str = "evidence") -> Axes:
        """Plot "evidence", "worst", "decay" or "contraction" against n, with bands of 2 SE."""

        def by_truth(values: Array, errors: Array) -> dict[str, tuple[Array, Array]]:
            return dict(zip(self.truths, zip(values, errors)))

        if one_of(show, "show", _PLOTS) == "evidence":
            evidence = by_truth(self.mean_log_bf, self.mean_log_bf_error)
            return theory_plots.curves(
                ax, self.n, evidence, ("sample size", "mean log BF10"), "symlog"
            )
        if show == "worst":
            worst = {name.replace("_", " "): line for name, line in self._worst().items()}
            ax = theory_plots.curves(
                ax, self.n, worst, ("sample size", "P(the false model is favoured)")
            )
            ax.set_ylim(0, None)
            return ax
        if show == "contraction":
            distances = by_truth(self.contraction, self.contraction_error)
            distances["the theorems' rate"] = self.rate, np.zeros(len(self.n))
            return theory_plots.curves(
                ax, self.n, distances, ("sample size", "$d_n$ from the truth"), "log"
            )
        per_row = by_truth(self.mean_log_bf / self.n, self.mean_log_bf_error / self.n)
        limits = {
            f"limit for {name}": np.full(len(self.n), limit)
            for name, limit in zip(self.truths, self.decay_limit)
        }
        return theory_plots.curves(
            ax, self.n, per_row, ("sample size", "log BF10 / n"), guides=limits
        )


@entry_point
def smooth_consistency(
    prior: GaussianSeries | SeriesPrior | SievePrior | None = None,
    truths: Truths = None,
    design: GivenDesign = None,
    *,
    n: ArrayLike = (25, 50, 100, 200, 400, 1600),
    replicates: int = 50,
    epsilon: float = 1.0,
    parametric: ParametricPrior | None = None,
    rng: Seed = None,
    threads: int | None = None,
    progress: bool = True,
) -> SmoothConsistency:
    """Simulate the test of (3.2), the linear model against the partially linear, as n grows.

    Parameters
    ----------
    prior : GaussianSeries, SeriesPrior or SievePrior
        The paper's prior, by default ``GaussianSeries()``; or a prior of `lindley.compare`,
        which the theorems do not cover.
    truths : Truth, or a list or dict of them, optional
        A bare function of x, or None, stands for its `Truth`. By default there are two nulls, a
        wave and a kink.
    design : callable or (d, x), optional
        A function of (n, rng) that returns (d, x), or rows to resample. By default d is uniform
        on [-1, 1] and x on [0, 1], independently.
    n : array_like
        Two or more sample sizes, up to a million.
    replicates : int
    epsilon : float
        The ε of (2.2).
    parametric : ParametricPrior, optional
        The prior on the linear part, beside a `GaussianSeries`.
    rng : int or numpy.random.Generator, optional
    threads : int, optional
    progress : bool

    Examples
    --------
    >>> study = lindley.theory.smooth_consistency(n=[50, 400], replicates=5, rng=1)
    >>> study.truths, np.sign(study.mean_log_bf[:, -1])
    (('null', 'quiet null', 'wave', 'kink'), array([-1., -1.,  1.,  1.]))
    """
    prior = GaussianSeries() if prior is None else prior
    if isinstance(prior, SeriesPrior | SievePrior):
        if parametric is not None:
            raise ValueError("parametric goes with a GaussianSeries; compare's linear part is flat")
        for_rate = GaussianSeries(
            1, prior.smoothness, truncation=getattr(prior, "truncation", None)
        )
    elif isinstance(prior, GaussianSeries):
        for_rate = prior
    else:
        kinds = "a theory.GaussianSeries, a SeriesPrior or a SievePrior"
        raise TypeError(f"prior must be {kinds}, not {type(prior).__name__}")
    cases, sample, stream = as_truths(truths), as_design(design), streams(rng)
    population, level = sample(POPULATION, stream(0)), math.log(number(epsilon, "epsilon", 0))
    sizes = rising_sizes(n, "n", population[0].shape[1] + 3, MOST_ROWS)
    models = list(cases.values())
    gaps = np.array([truth.distance(*population) for truth in models])
    found = simulate(
        prior,
        as_parametric(parametric),
        models,
        sample,
        sizes,
        replicates,
        stream,
        threads,
        progress,
    )
    wrong = np.mean(np.where(gaps > 0, -1, 1)[:, None, None] * found.log_bf10 > level, axis=-1)
    # Half a case is added to each side, so that a count of 0 does not claim an error of 0.
    eased = (wrong * replicates + 0.5) / (replicates + 1)
    wrong_error = np.sqrt(eased * (1 - eased) / replicates)
    gains = (found.log_bf10[:, -1] - found.log_bf10[:, -2]) / (sizes[-1] - sizes[-2])
    unsettled = [name for name, chance in zip(cases, wrong[:, -1]) if chance > 0.5]
    caution = (
        f"at n = {sizes[-1]:,} the Bayes factor is still mostly wrong for {', '.join(unsettled)}; "
        "try larger n, and check the prior with theory.conditions"
    )
    return SmoothConsistency(
        str(prior),
        tuple(cases),
        sizes,
        gaps,
        found.log_bf10,
        *mean_and_error(found.log_bf10),
        wrong,
        wrong_error,
        *_largest(wrong[gaps == 0], wrong_error[gaps == 0]),
        *_largest(wrong[gaps > 0], wrong_error[gaps > 0]),
        *mean_and_error(gains),
        np.log1p(gaps / np.array([truth.sigma for truth in models]) ** 2) / 2,
        *mean_and_error(found.distance),
        np.asarray(rate(for_rate, sizes)),
        float(epsilon),
        (caution,) if unsettled else (),
    )


def _largest(chances: Array, errors: Array) -> tuple[Array | None, Array | None]:
    if not len(chances):
        return None, None
    return chances.max(axis=0), errors[chances.argmax(axis=0), np.arange(chances.shape[1])]
