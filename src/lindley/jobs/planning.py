"""The exact chance of each verdict, before the data are in.

The Bayes factor rises with the observed f2 = RSS_null / RSS_full - 1, which is a ratio of two
independent chi-squares. So each chance is one root and one tail of a noncentral beta law.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from lindley.checks import (
    Array,
    common_shape,
    entry_point,
    finite_array,
    number,
    refuse,
    whole_number,
)
from lindley.display import prose, theory_plots
from lindley.display.summary import Columns, Summary, TableResult
from lindley.marginal.integrals import one_log_bf
from lindley.priors import Numbers, Prior, as_prior

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_ROWS = 10**15
LARGEST_F2 = 1e12
_MOST_CASES = 10**6
_VERDICTS = ("for_alternative", "for_null", "undecided")


@dataclass(frozen=True, eq=False, repr=False)
class Power(TableResult):
    """The chances of the three verdicts: floats, or arrays of the arguments' common shape.

    Attributes
    ----------
    for_alternative, for_null, undecided : float or ndarray
        P(BF10 > threshold), P(BF10 < 1 / threshold), and the rest.
    f2, n, k, k_null, threshold, prior
        The question, as asked.
    """

    for_alternative: float | Array
    for_null: float | Array
    undecided: float | Array
    f2: float | Array
    n: float | Array
    k: float | Array
    k_null: float | Array
    threshold: float
    prior: Prior
    cautions: tuple[str, ...] = ()

    def _columns(self) -> Columns:
        names = ("f2", "n", "k", "k_null", *_VERDICTS)
        return {name: np.ravel(getattr(self, name)) for name in names}

    def _summary(self) -> Summary:
        title = f"Chances that BF10 ends above {self.threshold:g}, below 1/{self.threshold:g}"
        return Summary(f"{title}, or between", [("prior", str(self.prior))], [self._columns()])

    def report(self) -> str:
        """Each case's chances, as sentences for a paper or a grant."""
        table = self._columns()
        if len(table["n"]) > prose.MOST_LISTED:
            raise ValueError(
                f"a report holds up to {prose.MOST_LISTED} cases, and here are "
                f"{len(table['n']):,}; use to_frame(), or ask for the one that you chose"
            )
        cases = [
            f"With n = {n:,.0f}, {prose.counted(round(k - k_null), 'tested coefficient')} and "
            f"Cohen's f² = {f2:g}, the probability is {prose.probability(larger)} that BF10 will "
            f"exceed {self.threshold:g}, and {prose.probability(null)} that it will fall below "
            f"1/{self.threshold:g}."
            for f2, n, k, k_null, larger, null, _ in zip(*table.values())
        ]
        model = f"{prose.prior_name(self.prior)}, and independent normal noise of constant variance"
        return prose.paragraph(*cases, f"These probabilities assume {model}.")

    def plot(self, ax: Axes | None = None) -> Axes:
        """The three chances against n: the sizes given, or a range around a single one."""
        table = self._columns()
        if any(len(np.unique(table[name])) != 1 for name in ("f2", "k", "k_null")):
            raise ValueError("the plot is against n, so it needs one value of f2, k and k_null")
        f2, n, k, k_null = (table[name][0] for name in ("f2", "n", "k", "k_null"))
        if len(table["n"]) > 1:
            return theory_plots.verdicts(ax, table["n"], {v: table[v] for v in _VERDICTS}, None)
        sizes = np.unique(np.geomspace(max(k + 1, n / 30), min(30 * n, MOST_ROWS), 80).round())
        curve = power(f2, sizes, k, k_null, threshold=self.threshold, prior=self.prior)
        return theory_plots.verdicts(ax, sizes, {v: getattr(curve, v) for v in _VERDICTS}, n)


@entry_point
def power(
    f2: ArrayLike,
    n: ArrayLike,
    k: ArrayLike,
    k_null: ArrayLike = 1,
    *,
    threshold: float = 10,
    prior: str | Prior = "intrinsic",
) -> Power:
    """The exact chances that a study favours the larger model, the null, or neither.

    The first four arguments broadcast.

    Parameters
    ----------
    f2 : array_like
        Cohen's f² of the tested columns, so that the noncentrality is n * f2. 0 is the null.
    n : array_like
        The number of rows.
    k, k_null : array_like
        The ranks of the two designs, both counting the intercept.
    threshold : float
        The Bayes factor, 1 or more, that counts as a verdict in either direction.
    prior : str or Prior
        As in `log_bf`.

    Examples
    --------
    >>> round(lindley.power(0.15, n=100, k=3).for_alternative, 3)
    0.631
    """
    law, level = as_prior(prior), log_threshold(threshold)
    given = {"f2": f2, "n": n, "k": k, "k_null": k_null}
    named = {name: finite_array(value, name) for name, value in given.items()}
    shape = common_shape(**named)
    if math.prod(shape) > _MOST_CASES:
        raise ValueError(
            f"f2, n, k and k_null make {math.prod(shape):,} cases, and the limit is "
            f"{_MOST_CASES:,}; use a coarser grid"
        )
    check_question(*named.values())
    effects = np.broadcast_to(named.pop("f2"), shape).copy()
    sizes = [np.broadcast_to(size, shape).astype(np.int64) for size in named.values()]
    cases = zip(*(column.ravel().tolist() for column in (effects, *sizes)))
    table = np.array([chances(law, level, *case) for case in cases]).reshape(*shape, 3)
    fields = [*np.moveaxis(table, -1, 0), effects, *sizes]
    above, below, between, effect, rows, rank, null = (v if shape else v.item() for v in fields)
    return Power(above, below, between, effect, rows, rank, null, float(threshold), law)


@entry_point
def sample_size(
    f2: float,
    k: int,
    k_null: int = 1,
    *,
    threshold: float = 10,
    probability: float = 0.8,
    prior: str | Prior = "intrinsic",
) -> int:
    """The smallest n from which on the right verdict has at least some probability.

    The right verdict is BF10 > threshold, or with f2 = 0, BF10 < 1 / threshold. The other
    arguments are those of `power`. It is an error if no n up to 1e15 will do.

    Examples
    --------
    >>> lindley.sample_size(0.15, k=3)
    133
    """
    law, level = as_prior(prior), log_threshold(threshold)
    f2, probability = number(f2, "f2"), number(probability, "probability", 0, 1)
    k, k_null = whole_number(k, "k"), whole_number(k_null, "k_null")
    check_question(f2, MOST_ROWS, k, k_null)

    def chance(n: int) -> float:
        side = -1 if f2 == 0 else 1
        return _tail(_critical_f2(law, side * level, n, k, k_null), f2, n, k, k_null, side > 0)

    if (limit := chance(MOST_ROWS)) < probability:
        remedy = "lower the threshold or the probability, or use another prior"
        raise ValueError(
            f"no n up to {MOST_ROWS:.0e} gives the right verdict with probability "
            f"{probability:g}: with f2 = {f2:g} and the prior {law} its chance there is "
            f"{limit:.3g}; {remedy}"
        )
    sizes = [k + int(spare) for spare in np.unique(np.geomspace(1, MOST_ROWS - k, 160).round())]
    return _last_shortfall(chance, probability, sizes, k) + 1


def log_threshold(threshold: float) -> float:
    if number(threshold, "threshold") < 1:
        raise ValueError(f"threshold is {threshold}, but it must be 1 or more; it works both ways")
    return math.log(threshold)


def check_question(f2: Numbers, n: Numbers, k: Numbers, k_null: Numbers) -> None:
    """Refuse finite numbers or arrays that describe no study."""
    refuse((f2 < 0) | (f2 > LARGEST_F2), "f2", f2, f"it must be from 0 to {LARGEST_F2:g}")
    for name, size in (("n", n), ("k", k), ("k_null", k_null)):
        rule = f"it must be a whole number from 0 to {MOST_ROWS:.0e}"
        refuse((size < 0) | (size > MOST_ROWS) | (size % 1 != 0), name, size, rule)
    rule = "it must exceed k_null: both count the intercept, so one predictor is k = 2"
    refuse(k <= k_null, "k", k, rule)
    refuse(n < k, "n", n, "it cannot be below k, the rank of the larger design")


def chances(
    prior: Prior, level: float, f2: float, n: int, k: int, k_null: int
) -> tuple[float, float, float]:
    """P(log BF10 > level), P(log BF10 < -level) and the rest."""
    if n == k:
        return 0.0, 0.0, 1.0
    high, low = (_critical_f2(prior, side * level, n, k, k_null) for side in (1, -1))
    study = f2, n, k, k_null
    above, below = _tail(high, *study, True), _tail(low, *study, False)
    # A difference of two small tails keeps the digits that 1 - above - below would lose.
    between = (
        _tail(high, *study, False) - below if above > 0.5 else _tail(low, *study, True) - above
    )
    return above, below, max(between, 0.0)


def observed_f2_quantile(share: float, f2: float, n: int, k: int, k_null: int) -> float:
    """The value below which the observed f2 falls with probability `share`."""
    from scipy.optimize import brentq

    mean = k - k_null + n * f2
    centre, reach = math.log(mean / (n - k)), 4 * math.sqrt(1 / mean + 1 / (n - k))

    def gap(t: float) -> float:
        return _tail(math.exp(centre + t), f2, n, k, k_null, False) - share

    while gap(-reach) > 0 or gap(reach) < 0:
        reach *= 2
    return math.exp(centre + brentq(gap, -reach, reach, xtol=1e-11 * reach))


def _critical_f2(prior: Prior, level: float, n: int, k: int, k_null: int) -> float:
    """The observed f2 at which log BF10 reaches a level: 0 or inf if it is always or never past."""
    from scipy.optimize import brentq

    def gap(t: float) -> float:
        return one_log_bf(prior, math.exp(t), n, k, k_null) - level

    if gap(-120) >= 0:
        return 0.0
    if gap(600) <= 0:
        return math.inf
    return math.exp(brentq(gap, -120, 600, xtol=1e-14, maxiter=300))


def _tail(critical: float, f2: float, n: int, k: int, k_null: int, upper: bool) -> float:
    """P(observed f2 > critical), or its complement, as a Poisson mixture of beta laws.

    Given j ~ Poisson(n f2 / 2), observed f2 / (1 + observed f2) is Beta((k - k_null) / 2 + j,
    (n - k) / 2).
    """
    from scipy.special import betainc, betaincc

    if critical in (0, math.inf):
        return float(upper == (critical == 0))
    extra, weights = _poisson(n * f2 / 2)
    a, b = (k - k_null) / 2 + extra, (n - k) / 2
    # Whichever of 1 - B and B is smaller keeps its digits.
    if critical < 1:
        tails = (betaincc if upper else betainc)(a, b, critical / (1 + critical))
    else:
        tails = (betainc if upper else betaincc)(b, a, 1 / (1 + critical))
    return min(float(np.sum(weights * tails) / weights.sum()), 1.0)


def _poisson(mean: float) -> tuple[Array, Array]:
    """Counts, and weights in proportion to their Poisson probabilities, down to 1e-300."""
    from scipy.special import gammaln, xlogy

    if mean < 2000:
        count = np.arange(int(mean + 38 * math.sqrt(mean)) + 200.0)
        weights = np.exp(xlogy(count, mean) - mean - gammaln(count + 1))
        return count[weights > 0], weights[weights > 0]
    # The terms vary on the scale of the Poisson's SD, so three nodes to an SD give the whole sum.
    z = np.arange(-114, 115) / (3 * math.sqrt(mean))
    count = mean * (1 + z)
    stirling = 1 / (12 * count) - 1 / (360 * count**3)
    series = z * z * (1 / 2 - z * (1 / 6 - z * (1 / 12 - z / 20)))
    deviance = np.where(np.abs(z) < 1e-3, series, (1 + z) * np.log1p(z) - z)
    return count, np.exp(-mean * deviance - np.log1p(z) / 2 - stirling)


def _last_shortfall(
    chance: Callable[[int], float], wanted: float, sizes: list[int], otherwise: int
) -> int:
    """The largest n whose chance is short, given that the last size's is not.

    The chance need not rise with n: under BIC, a handful of rows often give a large BF10. So the
    search runs downwards, and looks between the sizes wherever they show a dip.
    """

    def within(low: int, high: int) -> int:
        finer = sorted({low + (high - low) * i // 8 for i in range(9)})
        return _last_shortfall(chance, wanted, finer, 0)

    values = {len(sizes) - 1: chance(sizes[-1])}
    for i in range(len(sizes) - 2, -1, -1):
        values[i] = chance(sizes[i])
        if values[i] < wanted:
            return sizes[i] if sizes[i + 1] == sizes[i] + 1 else within(sizes[i], sizes[i + 1])
        if i + 2 in values and sizes[i + 2] - sizes[i] > 2:
            rises = values[i] - values[i + 1], values[i + 2] - values[i + 1]
            dips = min(rises) > 0 and values[i + 1] - sum(rises) < wanted
            if dips and (found := within(sizes[i], sizes[i + 2])):
                return found
    return otherwise
