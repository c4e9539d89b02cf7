"""The families of outcomes. A new one is a `Family` here, with a line in FAMILIES."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from lindley._kernels.newton import COX, LOG, LOGIT
from lindley.checks import Array
from lindley.priors import Numbers


class Column(NamedTuple):
    """One column of an outcome, and how to name its rows in a message."""

    name: str
    values: Array
    row_name: Callable[[int], str]

    def refuse(self, bad: Array, rule: str) -> None:
        if bad.any():
            row = int(bad.argmax())
            raise ValueError(
                f"{self.name} is {self.values[row]:.15g} at {self.row_name(row)}, but {rule}"
            )

    def whole(self) -> Array:
        """Its values, which must be counts."""
        self.refuse(self.values < 0, "a count cannot be negative")
        self.refuse(self.values != np.floor(self.values), "a count must be a whole number")
        self.refuse(self.values > 2.0**53, "a count must be at most 2^53")
        return self.values


class Observed(NamedTuple):
    """Each row's events per trial, its trials unless those are 1, and its time if it has one."""

    y: Array
    trials: Array | None = None
    time: Array | None = None


class Family(NamedTuple):
    """A kind of outcome, which the Newton kernel knows as `likelihood`.

    `read` checks the outcome's columns. `events` gives the sample size that the prior on g sees,
    from the sum of y and the number of trials. `mean` is the inverse of `link`, and `cumulants`
    gives one trial's second, third and fourth from η. exp(coefficient) is called a `ratio`.
    With few events a deviance is divided by at least `least_inflation`, of the two models' ranks,
    the events and the trials.
    """

    name: str
    title: str
    ratio: str
    likelihood: int
    read: Callable[[Sequence[Column]], Observed]
    events: Callable[[Numbers, Numbers], Numbers]
    link: Callable[[Array], Array]
    mean: Callable[[Array], Array]
    cumulants: Callable[[Array], tuple[Array, Array, Array]]
    least_inflation: Callable[[Array, int, float, float], Array]
    # Whether overdispersion is allowed for without being tested.
    is_overdispersed: bool = False

    @property
    def is_survival(self) -> bool:
        """Whether the likelihood is a partial one, from which the intercept cancels."""
        return self.likelihood == COX


def _read_binomial(columns: Sequence[Column]) -> Observed:
    if len(columns) == 2:
        successes, failures = (column.whole() for column in columns)
        trials = successes + failures
        return Observed(successes / np.maximum(trials, 1), trials)
    y = columns[0].values
    columns[0].refuse(
        (y != 0) & (y != 1),
        f"a binomial outcome is 0 or 1; for two other values write C({columns[0].name}), and for "
        "totals cbind(successes, failures)",
    )
    return Observed(y)


def _read_counts(columns: Sequence[Column]) -> Observed:
    if len(columns) != 1:
        raise ValueError(
            f"counts are one column, but the outcome has {columns[0].name} and {columns[1].name}"
        )
    return Observed(columns[0].whole())


def _read_survival(columns: Sequence[Column]) -> Observed:
    if len(columns) != 2:
        raise ValueError(
            f"Cox regression needs a time and an event, but the outcome is {columns[0].name}; "
            "write Surv(time, event), or with arrays give those two columns"
        )
    time, event = columns
    time.refuse(time.values < 0, "a survival time cannot be negative")
    # R's survival package also codes censoring as 1 and an event as 2.
    y = event.values - (event.values.min() >= 1 and event.values.max() == 2)
    event.refuse(
        (y != 0) & (y != 1),
        "an event is 1 and a censored time 0; say which value is the event, as in "
        "Surv(time, status == 2)",
    )
    return Observed(y, None, time.values)


def _rarer(total: Numbers, trials: Numbers) -> Numbers:
    return np.minimum(total, trials - total)


def _total(total: Numbers, trials: Numbers) -> Numbers:
    return total


def _near_separation(k: Array, k_null: int, events: float, trials: float) -> Array:
    """Noise separates an outcome of b bits once the rank is about b / 2. From a rank of b / 3, the
    deviance outruns Bartlett's factor. In simulations its mean grows as (1 - (k + k_null) / b) to
    the power -2/3, and its upper tail needs -3/4."""
    shares = np.array([events, trials - events]) / trials
    bits = -trials * shares @ np.log2(shares)
    return np.where(k > 0.34 * bits, np.maximum(1 - (k + k_null) / bits, 0.02) ** -0.75, 1.0)


def _no_inflation(k: Array, k_null: int, events: float, trials: float) -> Array:
    return np.ones(len(k))


def _free_baseline(k: Array, k_null: int, events: float, trials: float) -> Array:
    """A baseline hazard frees the scale of η, as an unknown variance would. In simulations the mean
    deviance follows the square of the linear model's factor."""
    return (1 - (k + k_null - 2) / (2 * trials)) ** -2.0


def _logit(mean: Array) -> Array:
    return np.log(mean) - np.log1p(-mean)


def _expit(eta: Array) -> Array:
    return np.exp(np.minimum(eta, 0)) / (1 + np.exp(-np.abs(eta)))


def _bernoulli_cumulants(eta: Array) -> tuple[Array, Array, Array]:
    mean, rest = _expit(eta), _expit(-eta)
    variance = mean * rest
    return variance, variance * (rest - mean), variance * (1 - 6 * variance)


def _poisson_cumulants(eta: Array) -> tuple[Array, Array, Array]:
    mean = np.exp(eta)
    return mean, mean, mean


BINOMIAL = Family(
    name="binomial",
    title="logistic regression",
    ratio="odds ratio",
    likelihood=LOGIT,
    read=_read_binomial,
    events=_rarer,
    link=_logit,
    mean=_expit,
    cumulants=_bernoulli_cumulants,
    least_inflation=_near_separation,
)
POISSON = Family(
    name="poisson",
    title="Poisson regression",
    ratio="rate ratio",
    likelihood=LOG,
    read=_read_counts,
    events=_total,
    link=np.log,
    mean=np.exp,
    cumulants=_poisson_cumulants,
    least_inflation=_no_inflation,
)
COUNTS = POISSON._replace(name="counts", title="log-linear regression", is_overdispersed=True)
SURVIVAL = POISSON._replace(
    name="cox",
    title="Cox regression",
    ratio="hazard ratio",
    likelihood=COX,
    read=_read_survival,
    least_inflation=_free_baseline,
)
FAMILIES = {family.name: family for family in (BINOMIAL, POISSON, COUNTS, SURVIVAL)}
