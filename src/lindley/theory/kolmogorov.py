"""Kolmogorov's exponential inequality, and checks of it by resampling."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from lindley._kernels import kolmogorov as kernel
from lindley.checks import (
    Array,
    common_shape,
    entry_point,
    finite_array,
    number,
    real_array,
    refuse,
    whole_number,
)
from lindley.display import prose, theory_plots
from lindley.display.summary import Columns, Summary, TableResult
from lindley.memory import require_memory_to_broadcast
from lindley.parallel import in_order, spans, with_progress
from lindley.theory.arguments import Seed, counts, streams, vector, with_intercept
from lindley.theory.distances import null_residuals

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TASK = 1 << 22
_MOST_DRAWS, _MOST_PER_SAMPLE = 1e12, 2e7
# One binomial count costs about as much as this many single draws.
_COUNT_COST = 100
# A mean this close to a deviation, in units of the bound, equals it but for rounding.
_TIE = 1e-11
_MISS = 0.001
_PLAIN = (int, float)


class _Options(TypedDict, total=False):
    variance: float | None
    bound: float | None
    replicates: int
    rng: Seed
    threads: int | None
    progress: bool


@dataclass(frozen=True, eq=False, repr=False)
class KolmogorovCheck(TableResult):
    """How often a sample mean strays, beside Kolmogorov's bound.

    Attributes
    ----------
    deviations, frequency : ndarray
        The share of samples whose mean exceeded the population's by more than each deviation.
    lower, upper : ndarray
        The frequency's 99.9% Clopper–Pearson interval.
    log_bound : ndarray
    holds : ndarray
        False only where the whole interval lies above the bound.
    mean, variance, bound : float
        The population's mean, and the variance and bound on centred values that were used.
    n, replicates : int
    """

    deviations: Array
    frequency: Array
    lower: Array
    upper: Array
    log_bound: Array
    holds: Array
    mean: float
    variance: float
    bound: float
    n: int
    replicates: int
    cautions: tuple[str, ...] = ()

    def _columns(self) -> Columns:
        fields = ("frequency", "lower", "upper", "log_bound", "holds")
        return {"deviation": self.deviations, **{name: getattr(self, name) for name in fields}}

    def _summary(self) -> Summary:
        broken = int((~self.holds).sum())
        verdict = f"broken at {broken} of {len(self.holds)} deviations" if broken else "not broken"
        facts = [
            ("samples", f"{self.replicates:,} of size {self.n:,}"),
            ("terms", f"variance {self.variance:.4g}, within {self.bound:.4g} of their mean"),
        ]
        return Summary(f"Kolmogorov's bound is {verdict}", facts, [self._columns()])

    def report(self) -> str:
        """A paragraph for a paper: the simulation, and where the bound was broken."""
        broken = [f"{own:.3g}" for own in self.deviations[~self.holds]]
        return prose.paragraph(
            f"Kolmogorov's bound on the upper tail of a mean was checked on {self.replicates:,} "
            f"samples of size {self.n:,}, whose terms had variance {self.variance:.3g} and lay "
            f"within {self.bound:.3g} of their mean.",
            "The 99.9% Clopper–Pearson interval of the tail's frequency lay wholly above the bound "
            f"at {len(broken) or 'none'} of the {prose.counted(len(self.holds), 'deviation')} "
            f"tried{f' ({prose.some_of(broken)})' if broken else ''}.",
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        """The frequencies and their intervals, under the bound."""
        interval = (self.lower, self.upper)
        return theory_plots.tails(ax, self.deviations, self.frequency, interval, self.log_bound)


def kolmogorov_log_bound(
    deviation: ArrayLike,
    n: ArrayLike,
    variance: ArrayLike,
    bound: ArrayLike,
    *,
    threads: int | None = None,
) -> float | Array:
    """The log of Kolmogorov's bound on P(mean > deviation), for n independent centred terms.

    With t the deviation and K the `bound` on a term's size, it is
    -(n t² / (2 variance)) (1 - tK / (2 variance)) up to t = variance / K, and -n t / (4K) beyond.
    The arguments broadcast.

    Examples
    --------
    >>> lindley.theory.kolmogorov_log_bound([0.5, 2], n=100, variance=1, bound=1)
    array([ -9.375, -50.   ])
    """
    # The checks on arrays would take a hundred times as long as one bound.
    if (
        isinstance(deviation, _PLAIN)
        and isinstance(n, _PLAIN)
        and isinstance(variance, _PLAIN)
        and isinstance(bound, _PLAIN)
        and threads is None
        and 0 <= deviation < 1e300
        and 1 <= n <= 1e18
        and not n % 1
        and 0 < variance < 1e300
        and 0 < bound < 1e300
    ):
        return kernel.log_bound(deviation, n, variance, bound)
    named = {
        "deviation": _deviations(real_array(deviation, "deviation"), "deviation"),
        "n": counts(n, "n", 1),
        "variance": finite_array(variance, "variance"),
        "bound": finite_array(bound, "bound"),
    }
    for name in ("variance", "bound"):
        refuse(named[name] <= 0, name, named[name], "it must be above 0")
    shape = common_shape(**named)
    require_memory_to_broadcast(shape, named.values())
    out = _log_bounds(shape, list(named.values()), threads)
    return out.reshape(shape) if shape else float(out[0])


@entry_point
def kolmogorov_check(
    values: ArrayLike,
    n: int,
    deviations: ArrayLike | None = None,
    *,
    variance: float | None = None,
    bound: float | None = None,
    replicates: int = 100_000,
    rng: Seed = None,
    threads: int | None = None,
    progress: bool = True,
) -> KolmogorovCheck:
    """Check Kolmogorov's bound on samples drawn with replacement from a population.

    Parameters
    ----------
    values : array_like
        The population.
    n : int
        The size of each sample.
    deviations : array_like, optional
        By default, from a half to four standard errors of the mean.
    variance, bound : float, optional
        Claims to check, in place of the population's variance and largest centred value.
    replicates : int
        The number of samples. With n, it may come to 1e12 draws.
    rng : int or numpy.random.Generator, optional
    threads : int, optional
    progress : bool

    Examples
    --------
    >>> lindley.theory.kolmogorov_check([0, 1], 100, [0.05, 0.1], rng=1).holds
    array([ True,  True])
    >>> lindley.theory.kolmogorov_check([0, 1], 100, [0.1], variance=0.05, rng=1).holds
    array([False])
    """
    population = vector(values, "values")
    n, replicates = whole_number(n, "n", 1), whole_number(replicates, "replicates", 1)
    counts(n, "n", 1)
    refuse(np.abs(population) > 1e153, "values", population, "its square overflows: rescale")
    centred = population - population[0]
    shift = centred.mean()
    centred -= shift
    reach, spread = float(np.abs(centred).max()), float(np.sum(centred**2 / len(centred)))
    if 0 < reach < 1e-153:
        raise ValueError("values differ so little that their variance underflows: rescale them")
    variance = spread if variance is None else number(variance, "variance", 0)
    bound = reach if bound is None else number(bound, "bound", 0)
    if deviations is None:
        deviations = np.arange(1, 9) / 2 * math.sqrt(spread / n)
    levels = _deviations(vector(deviations, "deviations"), "deviations").copy()
    draw, cost = _sampler(centred, n, replicates)
    stream, limits = streams(rng), (levels + _TIE * reach) * n
    size = max(4, _TASK // (cost + 16) // 4 * 4)

    def work(task: int) -> Array:
        sums = draw(stream(task), min(size, replicates - task * size))
        if len(limits) > 32:
            return len(sums) - np.searchsorted(np.sort(sums), limits, "right")
        return np.array([np.count_nonzero(sums > limit) for limit in limits])

    tasks = range(-(-replicates // size))
    parts = with_progress(in_order(work, tasks, threads), len(tasks), "samples", progress)
    hits = sum(parts, np.zeros(len(levels)))
    lower, upper = _least_share(hits, replicates), 1 - _least_share(replicates - hits, replicates)
    log_bound = _log_bounds(levels.shape, [levels, float(n), variance, bound], 1)
    table = levels, hits / replicates, lower, upper, log_bound, lower <= np.exp(log_bound)
    return KolmogorovCheck(*table, float(population[0] + shift), variance, bound, n, replicates)


@entry_point
def kolmogorov_products(
    f_values: ArrayLike,
    d: ArrayLike | None,
    n: int,
    deviations: ArrayLike | None = None,
    **options: Unpack[_Options],
) -> tuple[KolmogorovCheck, ...]:
    """The appendix's first use of the bound: on the mean of Z_ij f(x_i), for each column of Z.

    The rows given are the design's population, and the first check is the intercept's. The
    options are those of `kolmogorov_check`.

    Examples
    --------
    >>> x = np.linspace(0, 1, 500)
    >>> checks = lindley.theory.kolmogorov_products(np.sin(6 * x), 2 * x - 1, 50, rng=1)
    >>> [bool(check.holds.all()) for check in checks]
    [True, True]
    """
    f = vector(f_values, "f_values")
    z = with_intercept(d, "d", len(f), "f_values")
    return tuple(kolmogorov_check(column * f, n, deviations, **options) for column in z.T)


@entry_point
def kolmogorov_residuals(
    f_values: ArrayLike,
    d: ArrayLike | None,
    n: int,
    deviations: ArrayLike | None = None,
    **options: Unpack[_Options],
) -> KolmogorovCheck:
    """The appendix's second use: on how far n squared residuals of f fall short of H(f).

    The default deviations are H(f) / 16, / 8, / 4 (the paper's) and / 2. The terms are the squared
    residuals negated, so the result's `mean` is -H(f). The options are `kolmogorov_check`'s.

    Examples
    --------
    >>> x = np.linspace(0, 1, 500)
    >>> lindley.theory.kolmogorov_residuals(np.sin(6 * x), 2 * x - 1, 50, rng=1).holds
    array([ True,  True,  True,  True])
    """
    squares = null_residuals(vector(f_values, "f_values"), d) ** 2
    if deviations is None:
        deviations = squares.mean() / np.array([16, 8, 4, 2])
    return kolmogorov_check(-squares, n, deviations, **options)


def _deviations(values: Array, name: str) -> Array:
    if not 0 <= values.min(initial=0) <= values.max(initial=0) < math.inf:
        rule = "it must be 0 or more; for the lower tail, negate the terms"
        refuse(finite_array(values, name) < 0, name, values, rule)
    return values


def _log_bounds(
    shape: tuple[int, ...], arguments: list[float | Array], threads: int | None
) -> Array:
    t, n, variance, bound = (np.broadcast_to(value, shape).reshape(-1) for value in arguments)
    out = np.empty(len(t))

    def work(some: slice) -> None:
        kernel.log_bounds(t[some], n[some], variance[some], bound[some], out[some])

    for _ in in_order(work, spans(len(out), 1 << 18), threads):
        pass
    return out


def _sampler(
    values: Array, n: int, replicates: int
) -> tuple[Callable[[np.random.Generator, int], Array], int]:
    """The cheaper way to draw the sums of samples, and its cost a sample in single draws."""

    def singly(rng: np.random.Generator, count: int) -> Array:
        sums = np.empty(-(-count // 4) * 4)
        kernel.sample_sums(rng.bit_generator, values, n, sums)
        return sums[:count]

    def by_counts(rng: np.random.Generator, count: int) -> Array:
        return rng.multinomial(n, repeats / len(values), count) @ distinct

    draw, cost = singly, n
    # Finding the distinct values takes a sort, which a small job would not repay.
    if n > _COUNT_COST and n * replicates > 200 * len(values):
        distinct, repeats = np.unique(values, return_counts=True)
        if _COUNT_COST * len(distinct) < n:
            draw, cost = by_counts, _COUNT_COST * len(distinct)
    if cost > _MOST_PER_SAMPLE or cost * replicates > _MOST_DRAWS or len(values) >= 1 << 32:
        raise ValueError(
            f"n = {n:,} with replicates = {replicates:,} is past the limit of "
            f"{_MOST_PER_SAMPLE:g} draws a sample and {_MOST_DRAWS:g} in all; lower them, or "
            "round values so that fewer are distinct"
        )
    return draw, cost


def _least_share(hits: Array, trials: int) -> Array:
    """The lower end of Clopper and Pearson's interval."""
    from scipy.special import betaincinv

    return np.where(hits > 0, betaincinv(np.maximum(hits, 1), trials - hits + 1, _MISS / 2), 0.0)
