"""The quantities behind Rousseau and Choi's conditions, and which way each goes as n grows."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from lindley.checks import Array, entry_point, number, one_of
from lindley.display import prose, theory_plots
from lindley.display.summary import Columns, Summary, TableResult
from lindley.theory import prior_masses as masses
from lindley.theory.arguments import Seed, rising_sizes, streams
from lindley.theory.distances import hellinger, null_residuals
from lindley.theory.proper import ParametricPrior, as_parametric
from lindley.theory.scenarios import (
    POPULATION,
    GivenDesign,
    RowSampler,
    Truth,
    Truths,
    as_design,
    as_truths,
)
from lindley.theory.series import GaussianSeries, as_series, rate
from lindley.theory.simulation import MOST_ROWS, mean_and_error, simulate
from lindley.theory.small_ball import log_small_ball

if TYPE_CHECKING:
    from matplotlib.axes import Axes

VANISH, BOUNDED, POSITIVE = "tend to 0", "stay bounded", "stay above 0"
AGREES, AGAINST, UNCLEAR, UNCHECKED = "agrees", "against", "unclear", "not checked"
COMPUTED, SIMULATED, BEYOND_NUMBERS = "computed", "simulated", "cannot be checked"
# A quantity that changes more slowly than this power of n counts as level.
_LEVEL = 0.03
_SIZES = tuple(10**power for power in range(2, 13))
_NONE = np.empty(0)


@dataclass(frozen=True, eq=False)
class Condition:
    """One condition's quantity over a range of n.

    Attributes
    ----------
    name, quantity : str
    must : str
        What the paper needs the quantity to do: "tend to 0", "stay bounded" or "stay above 0".
    method : str
        "computed", "simulated" or "cannot be checked".
    n, log_value, log_value_error : ndarray
        The quantity's log, and its Monte Carlo SE, which is 0 where it is computed.
    slope : float or None
        The power of n at which it changes between the last two sizes.
    trend : str
        Whether that "agrees" with the condition, is "against" it, is "unclear", or is
        "not checked". None of these is a proof.
    """

    name: str
    quantity: str
    must: str
    method: str
    n: Array
    log_value: Array
    log_value_error: Array
    slope: float | None
    trend: str


@dataclass(frozen=True, eq=False, repr=False)
class ConditionReport(TableResult):
    """The conditions' quantities for one prior and design. ``report["B1"]`` is one `Condition`.

    Attributes
    ----------
    prior : str
    conditions : tuple of Condition
    against : tuple of str
        The names of those whose trend goes the wrong way.
    """

    prior: str
    conditions: tuple[Condition, ...]
    against: tuple[str, ...]
    cautions: tuple[str, ...] = ()

    def __getitem__(self, name: str) -> Condition:
        named = {condition.name: condition for condition in self.conditions}
        return named[one_of(name, "condition", named)]

    def _columns(self) -> Columns:
        labels, numbers = ("name", "method", "trend"), ("n", "log_value", "log_value_error")
        return {
            **{key: [getattr(c, key) for c in self.conditions for _ in c.n] for key in labels},
            **{key: np.concatenate([getattr(c, key) for c in self.conditions]) for key in numbers},
        }

    def _summary(self) -> Summary:
        rows = self.conditions
        trends = {
            "condition": [c.name for c in rows],
            "method": [c.method for c in rows],
            "must": [c.must for c in rows],
            "last n": [f"{c.n[-1]:.2g}" if len(c.n) else "" for c in rows],
            "log value": [f"{c.log_value[-1]:.4g}" if len(c.n) else "" for c in rows],
            "slope": ["" if c.slope is None else f"{c.slope:+.3g}" for c in rows],
            "trend": [c.trend for c in rows],
        }
        meanings = {"condition": trends["condition"], "quantity": [c.quantity for c in rows]}
        facts = [
            ("prior", self.prior),
            ("against", ", ".join(self.against) or "none"),
            ("note", "the conditions are limits, and a trend over finite n is not a proof"),
        ]
        return Summary("Trends in Rousseau and Choi's conditions", facts, [trends, meanings])

    def report(self) -> str:
        """A paragraph for a paper: which conditions the trends agree with, and which not."""
        leads = {
            AGREES: "The trend agreed with",
            AGAINST: "The trend went against",
            UNCLEAR: "The trend was unclear for",
            UNCHECKED: "No numerical check exists for",
        }
        names = {own: [c.name for c in self.conditions if c.trend == own] for own in leads}
        return prose.paragraph(
            "The quantities in Rousseau and Choi's (2012) conditions for a consistent Bayes factor "
            f"were followed as the sample size grew, under the prior {self.prior}.",
            *(f"{leads[own]} {prose.listed(names[own])}." for own in leads if names[own]),
            "The conditions are limits, so these trends do not prove them.",
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        """The log of each quantity against n."""
        quantities = {
            c.name: (c.n, c.log_value, c.trend == AGAINST) for c in self.conditions if len(c.n)
        }
        return theory_plots.trends(ax, quantities)


@entry_point
def conditions(
    series: GaussianSeries | None = None,
    truths: Truths = None,
    design: GivenDesign = None,
    *,
    n: ArrayLike = _SIZES,
    simulated_n: ArrayLike = (100, 400, 1600),
    replicates: int = 30,
    constant: float = 1.0,
    parametric: ParametricPrior | None = None,
    rng: Seed = None,
    threads: int | None = None,
    progress: bool = True,
) -> ConditionReport:
    """Report the quantities behind A1, A2, B1, B2, P0, P1, (3.3) and Lemma 2, and their trends.

    Parameters
    ----------
    series : GaussianSeries, optional
    truths, design, replicates, parametric, rng, threads, progress
        As in `smooth_consistency`. Each quantity is the worst over the truths that it concerns.
    n : array_like
        Sample sizes from 10 to 1e15, for what is computed. (3.12) can set in after 1e8.
    simulated_n : array_like
        Sample sizes for what is simulated.
    constant : float
        The C of (3.12), in the units of y squared.

    Examples
    --------
    >>> timid = lindley.theory.GaussianSeries(sd=1e-4)
    >>> quick = dict(n=[1e6, 1e8], simulated_n=[20, 40], replicates=2, rng=1)
    >>> lindley.theory.conditions(timid, **quick)["P1 (3.12) H"].trend
    'against'
    """
    series = GaussianSeries() if series is None else as_series(series)
    prior, cases, sample = as_parametric(parametric), as_truths(truths), as_design(design)
    sizes = rising_sizes(n, "n", 10, 1e15)
    few = rising_sizes(simulated_n, "simulated_n", 10, MOST_ROWS)
    constant, stream = number(constant, "constant", 0), streams(rng)
    source, models = stream(0), list(cases.values())
    z, x = sample(POPULATION, source)
    # What the user offers as an alternative is checked as one, so that A2-1 can say otherwise.
    curved = np.array([truth.f is not None for truth in models])
    nulls, others = ([t for t, c in zip(models, curved) if c == side] for side in (False, True))
    found = simulate(series, prior, models, sample, few, replicates, stream, threads, progress)
    rows = [_eigenvalues(sample, few, replicates, source), *_parametric(series, prior, z, sizes)]
    if others:
        cost = -found.log_j1[curved] / few[:, None]
        rows += [
            _near_truths(series, others, sizes),
            _worst("A1", "-log J1 / n, which is eps_n^2", VANISH, few, cost),
            _separation(others, sample, few, replicates, source),
        ]
    rows.append(_unchecked("A2-3", "tests with exponentially small errors exist"))
    if nulls:
        spread = found.distance[~curved] / rate(series, few[:, None])
        rows += [
            _neighbourhoods(prior, nulls, z, sizes),
            _worst("B2-1", "the posterior's root mean square d_n, over u_n", BOUNDED, few, spread),
        ]
    rows += _near_zero(series, z, x, sizes, constant)
    rows.append(_unchecked("P1 (i) entropy", "sets of nearly all f have small covering numbers"))
    against = tuple(row.name for row in rows if row.trend == AGAINST)
    cautions = []
    if against:
        cautions.append(
            f"the trend goes against {', '.join(against)}, so the theorems give no assurance at "
            "these n; change the prior or the design, or look at larger n"
        )
    if not others:
        cautions.append("(3.3), A1 and A2-1 are left out; add a truth that has an f")
    if not nulls:
        cautions.append("B1 and B2-1 are left out; add a truth that has no f")
    return ConditionReport(repr(series), tuple(rows), against, tuple(cautions))


def _judged(
    name: str, quantity: str, must: str, n: Array, logs: Array, errors: Array | None = None
) -> Condition:
    """A condition, judged by the slope of `logs` against log n between the last two sizes."""
    method, errors = (COMPUTED, np.zeros(len(n))) if errors is None else (SIMULATED, errors)
    before, last, run = float(logs[-2]), float(logs[-1]), math.log(n[-1] / n[-2])
    slope = last if math.isinf(last) else (last - before) / run
    slope_error = 2 * math.hypot(errors[-2], errors[-1]) / run
    # Positive where the quantity goes the way that the condition needs.
    margin = {VANISH: -slope - _LEVEL, BOUNDED: _LEVEL - slope, POSITIVE: slope + _LEVEL}[must]
    trend = AGREES if margin > slope_error else AGAINST if margin < -slope_error else UNCLEAR
    if trend == AGREES and must == VANISH and last > 0:
        trend = UNCLEAR
    return Condition(name, quantity, must, method, n, logs, errors, slope, trend)


def _unchecked(name: str, claim: str) -> Condition:
    return Condition(name, claim, "hold", BEYOND_NUMBERS, _NONE, _NONE, _NONE, None, UNCHECKED)


def _log(values: ArrayLike) -> Array:
    with np.errstate(divide="ignore"):
        return np.log(np.maximum(values, 0))


def _worst(name: str, quantity: str, must: str, n: Array, values: Array) -> Condition:
    """Judge the worst truth's mean, from values by truth, n and replicate."""
    means, errors = mean_and_error(values)
    place = (means.argmin if must == POSITIVE else means.argmax)(axis=0), np.arange(len(n))
    relative = np.divide(errors, means, out=np.zeros_like(errors), where=means > 0)
    return _judged(name, quantity, must, n, _log(means[place]), relative[place])


def _eigenvalues(
    sample: RowSampler, n: Array, replicates: int, rng: np.random.Generator
) -> Condition:
    def ratio(size: int) -> float:
        singular = np.linalg.svdvals(sample(size, rng)[0])
        return (singular[-1] / singular[0]) ** 2 if singular[-1] > 1e-13 * singular[0] else 0.0

    values = np.array([[[ratio(size) for _ in range(replicates)] for size in n.tolist()]])
    return _worst("Lemma 2", "the least eigenvalue of Z'Z over the largest", POSITIVE, n, values)


def _parametric(
    series: GaussianSeries, prior: ParametricPrior, z: Array, n: Array
) -> Iterator[Condition]:
    """The conditions on the tails of the prior on σ and the linear coefficients γ."""
    u, width = np.asarray(rate(series, n)), z.shape[1]
    speeds = [-masses.log_outside(prior, width, -size, size) / size for size in n.tolist()]
    meaning = "-log prior(sigma outside exp(±n), or |gamma| above exp(n)) / n"
    yield _judged("P0, A2-2", meaning, POSITIVE, n, _log(speeds))
    speeds = [-masses.log_outside(prior, width, math.log(r), e) / e for r, e in zip(u, n * u**2)]
    meaning = "-log prior(sigma below u_n, or sigma or |gamma| above exp(n u_n^2)) / (n u_n^2)"
    yield _judged("P1 (3.11)", meaning, POSITIVE, n, _log(speeds))


def _near_truths(series: GaussianSeries, truths: list[Truth], n: Array) -> Condition:
    curves = [masses.concentration(series, truth, n[-1]) for truth in truths]
    reach = math.exp(min(math.log(n[-1] + 1), *(log_n[-1] for _, log_n in curves)))
    # Past the reach of the truths' expansions, eps_n would seem to stall.
    resolved = n[n <= reach] if n[1] <= reach else np.ceil([reach / 100, max(reach, 2)])
    logs = np.max([np.interp(np.log(resolved), log_n, log_e) for log_e, log_n in curves], axis=0)
    meaning = "the eps_n at which prior(|f - f0| <= sigma eps_n) = exp(-n eps_n^2)"
    return _judged("(3.3)", meaning, VANISH, resolved, logs)


def _separation(
    truths: list[Truth], sample: RowSampler, n: Array, replicates: int, rng: np.random.Generator
) -> Condition:
    def distance(truth: Truth, z: Array, x: Array) -> float:
        if not (gap := truth.distance(z, x)):
            return 0.0
        left = null_residuals(truth.f_values(x), z[:, 1:])
        sigmas = np.geomspace(truth.sigma, math.sqrt(truth.sigma**2 + 2 * gap), 17)
        return float(np.min(hellinger(left, truth.sigma, 0, sigmas, threads=1)))

    values = [
        [[distance(truth, *sample(size, rng)) for _ in range(replicates)] for size in n.tolist()]
        for truth in truths
    ]
    meaning = "d_n from the truth to its least-squares line, at the nearest sigma"
    return _worst("A2-1", meaning, POSITIVE, n, np.array(values))


def _neighbourhoods(prior: ParametricPrior, truths: list[Truth], z: Array, n: Array) -> Condition:
    moments = z.T @ z / len(z)
    logs = [[masses.log_neighbourhood(prior, t, moments, size) for size in n] for t in truths]
    scaled = np.min(logs, axis=0) + (z.shape[1] + 1) / 2 * np.log(n)
    return _judged("B1", "n^((p+2)/2) prior(KL <= 1 and V <= 1)", POSITIVE, n, scaled)


def _near_zero(
    series: GaussianSeries, z: Array, x: Array, n: Array, constant: float
) -> Iterator[Condition]:
    """The conditions on how much of the prior on f lies within u_n of the null."""
    u = np.asarray(rate(series, n))
    energy, balls = n * u**2, log_small_ball(series, math.sqrt(constant) * u)
    scale, factor = (z.shape[1] + 1) / 2 * np.log(energy), "(n u_n^2)^((p+2)/2)"
    meaning = f"{factor} prior(|f|^2 <= C u_n^2), the appendix's bound"
    yield _judged("B2-2", meaning, VANISH, n, scale + balls)
    meaning = "-log prior(|f|^2 <= C u_n^2) / (n u_n^2)"
    yield _judged(
        "P1 (i) mass", meaning, BOUNDED, n, np.log(np.maximum(-balls, masses.ROUNDING) / energy)
    )
    near = masses.log_near_null(series, z, x, constant * u**2)
    meaning = f"{factor} prior(H(f) <= C u_n^2), which implies (3.13)"
    yield _judged("P1 (3.12) H", meaning, VANISH, n, scale + near)
    tails = masses.log_large_supremum(series, 3 * np.sqrt(energy / np.log(energy)))
    meaning = f"{factor} prior(sup|f| > 3 M √n u_n / w_n), M >= E sup|f|"
    yield _judged("P1 (3.12) sup", meaning, VANISH, n, scale + tails)
