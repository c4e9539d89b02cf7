"""The F test of a nested fit from a sandwich, and the classical fit that has the same p-value."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from lindley.checks import Array
from lindley.design import Design
from lindley.linear.nested import NestedFit
from lindley.noise import f_tails
from lindley.noise.clusters import cluster_spread
from lindley.noise.residuals import Residuals
from lindley.noise.rows import Spread, larger, row_spread, smaller
from lindley.priors import Numbers

# The normal deviate at which more residuals of one sign show that they are skewed.
_SKEWED = 1.645


class RobustTest(NamedTuple):
    """An F test from a sandwich. The classical test has its p-value at `f2`.

    `inflation` is the variance in the tested directions over that which iid noise would have.
    """

    spread: Spread
    f: float
    df_num: float
    df_den: float
    f2: float
    inflation: float

    @classmethod
    def of(cls, residuals: Residuals) -> RobustTest:
        design, fit = residuals.design, residuals.fit
        q, df = fit.k - fit.k_null, fit.n - fit.k
        spread = cluster_spread(residuals) if design.n_clusters else row_spread(residuals)
        pooled = fit.rss / df
        spread = _with_floor(design, spread, q, pooled)
        wald, rank = _wald(design, fit, spread)
        sandwich = Sandwich(
            *(fit.n, q, df, fit.f2, fit.rss, wald, rank),
            *(spread.trace, spread.trace_of_square, spread.eta, min(spread.nu, spread.nu_observed)),
        )
        f, df_num, df_den, log_p, widening = map(float, sandwich.f_test(residuals.cubes))
        if widening != 1 and spread.covariance is not None:
            spread = spread._replace(covariance=spread.covariance * widening)
        f2 = f_tails.f2_at(log_p, q, df)
        return cls(spread, f, df_num, df_den, f2, spread.trace / (q * pooled))


class Sandwich(NamedTuple):
    """What decides one robust test, or with vectors many: the fit's sizes and sums, and its S.

    `wald` is y'U S⁻¹ U'y, for `rank` directions; or NaN if S is too rough to invert. The rest is
    as in `NestedFit` and `Spread`.
    """

    n: Numbers
    q: Numbers
    df: Numbers
    f2: Numbers
    rss: Numbers
    wald: Numbers
    rank: Numbers
    trace: Numbers
    trace_of_square: Numbers
    eta: Numbers
    nu: Numbers

    def f_test(self, cubes: Callable[[], Sequence[Numbers]]) -> tuple[Numbers, ...]:
        """F, its degrees of freedom and log p; and the factor by which skew widened S.

        `cubes` gives what `Residuals.cubes` does, and is called only if that is needed.
        """
        if isinstance(self.wald, float):
            f, df_num, df_den = self._box() if math.isnan(self.wald) else self._hotelling()
        else:
            box, hotelling = np.array(self._box()), np.array(self._hotelling())
            f, df_num, df_den = np.where(np.isnan(self.wald), box, hotelling)
        df_den, classical = smaller(df_den, self.df), self.f2 * self.df / self.q
        log_p = f_tails.log_tails(f * df_num / df_den, df_num, df_den)
        is_larger = (f > classical) & (f > 1)
        is_sharper = log_p < f_tails.log_tails(self.f2, self.q, self.df, is_larger)
        if not np.count_nonzero(is_sharper):
            return f, df_num, df_den, log_p, 1.0
        # The test has found less variance than the pooled one, which skewed noise can fake.
        with np.errstate(divide="ignore", invalid="ignore"):
            found = classical / f
            widened = np.minimum(found + self._hidden_by_skew(*cubes()), 1) / found
        widening = np.where(is_sharper, widened, 1.0)
        f, is_wider = f / widening, widening != 1
        wider = f_tails.log_tails(f * df_num / df_den, df_num, df_den, is_wider)
        return f, df_num, df_den, np.where(is_wider, wider, log_p), widening

    def _hotelling(self) -> tuple[Numbers, Numbers, Numbers]:
        """F and its degrees of freedom from y'U S⁻¹ U'y."""
        eta = smaller(self.eta, 1e15)
        return self.wald * (eta - self.rank + 1) / (eta * self.rank), self.rank, eta - self.rank + 1

    def _box(self) -> tuple[Numbers, Numbers, Numbers]:
        """F and its degrees of freedom from y'UU'y / tr S."""
        directions = self.trace**2 / (self.trace_of_square + 1e-300)
        f = self.f2 * self.rss / (self.trace + 1e-12 * self.rss / self.df)
        return f, np.minimum(np.maximum(directions, 1), self.q), np.minimum(self.nu, 1e15)

    def _hidden_by_skew(self, signs: Numbers, cubes: Numbers, gap_cubes: Numbers) -> Numbers:
        """The share of the pooled variance that the tested direction would lack by a chance effect.

        Under skewed noise a sample's variance moves with its mean, by E e³ / E e² for each unit. So
        a group that has missed the rare large values looks both different and precise.
        """
        # Heavy tails alone give cubes that add up to much by chance, and their signs do not.
        is_skewed = signs**2 >= _SKEWED**2 * self.n
        hidden = np.abs(cubes / self.rss * gap_cubes / (self.f2 * self.rss))
        return is_skewed * hidden * self.df / self.rss


def least_variance(q: Numbers, nu: Numbers, pooled: Numbers) -> Numbers:
    """Tied rows make no direction surer than if half a row had the pooled variance."""
    return pooled * smaller(larger(q / (2 * nu), 1e-12), 0.1)


def is_too_rough(q: Numbers, eta: Numbers) -> bool | Array:
    """Whether S has too few degrees of freedom to be inverted."""
    return (eta < 2 * q) & (q > 1)


def _with_floor(design: Design, spread: Spread, q: int, pooled: float) -> Spread:
    least = least_variance(q, spread.nu, pooled)
    if spread.by_level is not None and design.root.absorbed is not None:
        return spread._replace(
            by_level=np.maximum(spread.by_level, least / design.root.absorbed.mass)
        )
    assert spread.covariance is not None
    if q == 1:
        return spread if spread.trace >= least else spread._replace(covariance=np.array([[least]]))
    variances, vectors = np.linalg.eigh(spread.covariance)
    return spread._replace(covariance=vectors * np.maximum(variances, least) @ vectors.T)


def _wald(design: Design, fit: NestedFit, spread: Spread) -> tuple[float, int]:
    """y'U S⁻¹ U'y, or NaN if S cannot be inverted; and the number of directions that it tests."""
    q = fit.k - fit.k_null
    if is_too_rough(q, spread.eta):
        return math.nan, q
    if spread.covariance is None:
        return _welch(design, fit, spread) or (math.nan, q)
    along = fit.triangle[len(fit.kept) :, -1]
    if q == 1:
        return along.item() ** 2 / spread.covariance.item(), q
    return float(along @ np.linalg.solve(spread.covariance, along)), q


def _welch(design: Design, fit: NestedFit, spread: Spread) -> tuple[float, int] | None:
    """Wald's statistic and its rank for an absorbed factor, if nothing else is tested."""
    root, absorbed = design.root, design.root.absorbed
    assert absorbed is not None
    assert spread.by_level is not None
    if not set(absorbed.columns).issuperset(fit.tested):
        return None
    # It is the RSS of its levels' means, each by its own precision.
    columns = [*fit.kept, fit.outcome]
    means = absorbed.basis @ root.r[: len(absorbed.columns), columns] + root.shift[columns]
    means /= np.sqrt(spread.by_level)[:, None]
    slopes, _, rank, _ = np.linalg.lstsq(means[:, :-1], means[:, -1], 1e-12)
    return float(np.square(means[:, -1] - means[:, :-1] @ slopes).sum()), len(means) - int(rank)
