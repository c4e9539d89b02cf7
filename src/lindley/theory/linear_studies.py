"""Moreno and Girón's results, computed exactly from the beta laws of the ratio."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from lindley.checks import Array, entry_point, finite_array, number, refuse, whole_number
from lindley.display import prose, theory_plots
from lindley.display.summary import Columns, Summary, TableResult
from lindley.jobs import planning
from lindley.marginal.integrals import one_log_bf
from lindley.priors import NAMED, GPrior, Prior, as_prior
from lindley.theory.arguments import rising_sizes, vector, with_intercept
from lindley.theory.distances import distance_to_null

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SIZES = tuple(10**power for power in range(1, 10))
# SciPy's beta law slows as the root of n near its centre.
_MOST_ROWS = 1e12
_VARIANCES = tuple(10.0**power for power in range(0, 26, 2))
_SHARES = (0.05, 0.5, 0.95)
_EXACT = ("method", "exact, from the beta laws: there is no Monte Carlo error")


@dataclass(frozen=True, eq=False, repr=False)
class LinearConsistency(TableResult):
    """The law of the Bayes factor as n grows. Arrays have a row a prior and a column an n.

    Attributes
    ----------
    priors : tuple of str
    n : ndarray
    wrong_under_null, wrong_under_alternative : ndarray
        The chances that the false model is the more probable, from even odds.
    log_bf_under_null, log_bf_under_alternative : ndarray
        The 5%, 50% and 95% points of log BF10, on a last axis.
    f2, k, k_null
        The alternative's effect, and the models' ranks.
    """

    priors: tuple[str, ...]
    n: Array
    wrong_under_null: Array
    wrong_under_alternative: Array
    log_bf_under_null: Array
    log_bf_under_alternative: Array
    f2: float
    k: int
    k_null: int

    def _columns(self) -> Columns:
        return {
            "prior": np.repeat(self.priors, len(self.n)).tolist(),
            "n": np.tile(self.n, len(self.priors)),
            "null_median": self.log_bf_under_null[..., 1].ravel(),
            "null_wrong": self.wrong_under_null.ravel(),
            "alternative_median": self.log_bf_under_alternative[..., 1].ravel(),
            "alternative_wrong": self.wrong_under_alternative.ravel(),
        }

    def _summary(self) -> Summary:
        facts = [
            ("models", f"k = {self.k} against k_null = {self.k_null}"),
            ("alternative", f"f2 = {self.f2:.4g}; log BF10 / n -> {math.log1p(self.f2) / 2:.4g}"),
            _EXACT,
        ]
        columns, count = self._columns(), len(self.n)
        tables = [
            {name: values[first : first + count] for name, values in columns.items()}
            for first in range(0, len(columns["n"]), count)
        ]
        return Summary(
            "Median log BF10, and the chance of favouring the false model", facts, tables
        )

    def report(self) -> str:
        """A paragraph for a paper: the chances of a wrong verdict at the first and the last n."""
        sentences = [
            f"Under {_in_words(prior)}, it went {_course(null)} if the null model was true, and "
            f"{_course(other)} if the larger one was."
            for prior, null, other in zip(
                self.priors, self.wrong_under_null, self.wrong_under_alternative
            )
        ]
        return prose.paragraph(
            f"The probability that the Bayes factor favours the false model was computed exactly, "
            f"from n = {self.n[0]:,.0f} to {self.n[-1]:,.0f}, for a linear model of {self.k} "
            f"coefficients against one of {self.k_null}, with independent normal noise and an "
            f"effect of Cohen's f² = {self.f2:.3g} under the larger.",
            *sentences,
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        """The chance of favouring the false model against n, under each hypothesis."""
        chances = {f"{p}, null": (row, None) for p, row in zip(self.priors, self.wrong_under_null)}
        guides = {f"{p}, alternative": r for p, r in zip(self.priors, self.wrong_under_alternative)}
        labels = ("sample size", "P(the false model is favoured)")
        ax = theory_plots.curves(ax, self.n, chances, labels, "log", guides)
        ax.set_ylim(np.clip(self.wrong_under_null.min() / 10, 1e-30, 1e-3), 2)
        return ax


@dataclass(frozen=True, eq=False, repr=False)
class Paradox(TableResult):
    """What a vaguer prior does to the evidence for a real effect.

    Attributes
    ----------
    g : ndarray
    median_log_bf, null_favoured : ndarray
        Under Zellner's prior with each g: the median log BF10, and the chance that it is below 0.
    prior : str
    prior_median_log_bf, prior_null_favoured : float
        The same under that prior, which has no g to choose.
    f2, n
    """

    g: Array
    median_log_bf: Array
    null_favoured: Array
    prior: str
    prior_median_log_bf: float
    prior_null_favoured: float
    f2: float
    n: int

    def _columns(self) -> Columns:
        return {name: getattr(self, name) for name in ("g", "median_log_bf", "null_favoured")}

    def _summary(self) -> Summary:
        escape = (
            f"median log BF10 {self.prior_median_log_bf:.4g}; "
            f"the null is favoured with probability {self.prior_null_favoured:.3g}"
        )
        facts = [
            ("truth", f"f2 = {self.f2:.4g}, with n = {self.n:,}"),
            (self.prior, escape),
            _EXACT,
        ]
        return Summary("The Jeffreys–Lindley paradox", facts, [self._columns()])

    def report(self) -> str:
        """A paragraph for a paper: how often a real effect is denied, under each prior."""
        first, last = (
            f"{prose.probability(self.null_favoured[at])} at g = {prose.ratio(np.log(self.g[at]))}"
            for at in (0, -1)
        )
        return prose.paragraph(
            f"With n = {self.n:,}, independent normal noise and a real effect of Cohen's f² = "
            f"{self.f2:.3g}, the exact probability that the Bayes factor favours the false null "
            f"under Zellner's g-prior was {first} and {last}.",
            f"Under {_in_words(self.prior)} it was {prose.probability(self.prior_null_favoured)}, "
            f"and the median BF10 was {prose.ratio(self.prior_median_log_bf)}.",
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        """The chance of favouring the false null against g."""
        level = np.full(len(self.g), self.prior_null_favoured)
        chances = {"fixed g": (self.null_favoured, None), self.prior: (level, None)}
        return theory_plots.curves(ax, self.g, chances, ("g", "P(the false null is favoured)"))


@entry_point
def effect_size(
    tested: ArrayLike, coefficients: ArrayLike, *, kept: ArrayLike | None = None, sigma: float = 1
) -> float:
    """Cohen's f² for a design and a truth: α'Sα / σ² in Theorem 3.1. The intercept is kept.

    Examples
    --------
    >>> round(lindley.theory.effect_size([0, 0, 1, 1], [0.5]), 6)
    0.0625
    """
    columns, alpha = finite_array(tested, "tested"), vector(coefficients, "coefficients")
    columns = columns[:, None] if columns.ndim == 1 else columns
    if columns.shape[1:] != alpha.shape or not columns.size:
        raise ValueError(
            f"tested has shape {columns.shape}, but it needs some rows, and a column for each of "
            f"the {len(alpha)} coefficients"
        )
    others = with_intercept(kept, "kept", len(columns), "tested")[:, 1:]
    effect = (columns - columns[0]) @ alpha / number(sigma, "sigma", 0)
    return float(distance_to_null(effect, others))


@entry_point
def linear_consistency(
    f2: float = 0.05,
    k: int = 3,
    k_null: int = 1,
    *,
    prior: str | Prior | Mapping[str, str | Prior] = "intrinsic",
    n: ArrayLike | None = None,
) -> LinearConsistency:
    """Theorem 3.1: the exact law of the Bayes factor under both hypotheses, as n grows.

    Parameters
    ----------
    f2 : float
        The effect under the alternative; `effect_size` gives it for a design and coefficients.
    k, k_null : int
        The ranks of the two designs, both counting the intercept.
    prior : str, Prior, or a mapping from labels to them
    n : array_like, optional
        By default, the powers of ten above k, up to 1e9. The limit is 1e12.

    Examples
    --------
    >>> study = lindley.theory.linear_consistency(n=[100, 10**9])
    >>> study.log_bf_under_null[0, :, 1].round(1)
    array([ -3.3, -19.3])
    """
    f2, k, k_null = _alternative(f2, k, k_null)
    given = prior if isinstance(prior, Mapping) else {str(prior): prior}
    if not given:
        raise ValueError("prior is an empty mapping; give at least one prior")
    laws = [as_prior(law) for law in given.values()]
    chosen = [size for size in _SIZES if size > k] if n is None else n
    sizes = rising_sizes(chosen, "n", k + 1, _MOST_ROWS)
    wrong, points = np.empty((2, len(laws), len(sizes))), np.empty((2, len(laws), len(sizes), 3))
    for truth, effect in enumerate((0.0, f2)):
        for column, size in enumerate(sizes.tolist()):
            study = size, k, k_null
            seen = [planning.observed_f2_quantile(share, effect, *study) for share in _SHARES]
            for row, law in enumerate(laws):
                wrong[truth, row, column] = planning.chances(law, 0.0, effect, *study)[truth]
                points[truth, row, column] = [one_log_bf(law, value, *study) for value in seen]
    labels = tuple(map(str, given))
    return LinearConsistency(labels, sizes, wrong[0], wrong[1], points[0], points[1], f2, k, k_null)


@entry_point
def g_prior_consistency(
    f2: float = 0.05,
    k: int = 3,
    k_null: int = 1,
    *,
    g: float = 100,
    powers: ArrayLike = (0.5, 1),
    n: ArrayLike | None = None,
) -> LinearConsistency:
    """Remark 1: `linear_consistency` for a fixed g, and for g = n^α with each α in `powers`.

    Examples
    --------
    >>> study = lindley.theory.g_prior_consistency(n=[10**6, 10**9])
    >>> study.wrong_under_null[:2].round(5).tolist()
    [[0.00945, 0.00945], [0.00099, 3e-05]]
    """
    exponents = vector(powers, "powers")
    refuse((exponents <= 0) | (exponents > 10), "powers", exponents, "it must be above 0, up to 10")
    laws = {f"g = {number(g, 'g'):g}": GPrior(g)}
    for alpha in exponents.tolist():
        laws[f"g = n^{alpha:g}"] = GPrior(alpha.__rpow__)
    return linear_consistency(f2, k, k_null, prior=laws, n=n)


@entry_point
def jeffreys_lindley(
    f2: float = 0.25,
    n: int = 100,
    k: int = 2,
    k_null: int = 1,
    *,
    g: ArrayLike = _VARIANCES,
    prior: str | Prior = "intrinsic",
) -> Paradox:
    """The paradox and Corollary 3.2: as g grows a real effect is denied, but not under `prior`.

    Examples
    --------
    >>> paradox = lindley.theory.jeffreys_lindley(g=[100, 1e30])
    >>> paradox.null_favoured.round(2), round(paradox.prior_null_favoured, 2)
    (array([0., 1.]), 0.0)
    """
    f2, k, k_null = _alternative(f2, k, k_null)
    study = whole_number(n, "n", k + 1), k, k_null
    planning.check_question(f2, *study)
    variances, default = np.unique(vector(g, "g")), as_prior(prior)
    laws = [*map(GPrior, variances.tolist()), default]
    typical = planning.observed_f2_quantile(0.5, f2, *study)
    medians = [one_log_bf(law, typical, *study) for law in laws]
    denied = [planning.chances(law, 0.0, f2, *study)[1] for law in laws]
    table = variances, np.array(medians[:-1]), np.array(denied[:-1])
    return Paradox(*table, str(default), medians[-1], denied[-1], f2, study[0])


def _course(chances: Array) -> str:
    return f"from {prose.probability(chances[0])} to {prose.probability(chances[-1])}"


def _in_words(label: str) -> str:
    return prose.prior_name(NAMED[label]) if label in NAMED else f"the prior {label}"


def _alternative(f2: float, k: int, k_null: int) -> tuple[float, int, int]:
    checked = number(f2, "f2", 0), whole_number(k, "k"), whole_number(k_null, "k_null")
    planning.check_question(checked[0], planning.MOST_ROWS, *checked[1:])
    return checked
