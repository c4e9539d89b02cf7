"""The F test of a nested fit from a sandwich, and the classical fit that has the same p-value."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from lindley.design import Design
from lindley.linear.nested import NestedFit
from lindley.noise import f_tails
from lindley.noise.clusters import cluster_spread
from lindley.noise.residuals import Residuals
from lindley.noise.rows import Spread, row_spread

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
        f, df_num, df_den = _hotelling(design, fit, spread) or _box(fit, spread, pooled)
        df_den, classical = min(df_den, df), fit.f2 * df / q
        inflation, log_p = (
            spread.trace / (q * pooled),
            f_tails.log_tail(f * df_num / df_den, df_num, df_den),
        )
        if f > max(classical, 1) and log_p < f_tails.log_tail(fit.f2, q, df):
            # The test has found less variance than the pooled one, which skewed noise can fake.
            found = classical / f
            widening = min(found + _hidden_by_skew(residuals) / pooled, 1) / found
            f, log_p = (
                f / widening,
                f_tails.log_tail(f / widening * df_num / df_den, df_num, df_den),
            )
            if spread.covariance is not None:
                spread = spread._replace(covariance=spread.covariance * widening)
        return cls(spread, f, df_num, df_den, f_tails.f2_at(log_p, q, df), inflation)


def _with_floor(design: Design, spread: Spread, q: int, pooled: float) -> Spread:
    """Tied rows make no direction surer than if half a row had the pooled variance."""
    least = pooled * min(max(q / (2 * spread.nu), 1e-12), 0.1)
    if spread.by_level is not None and design.root.absorbed is not None:
        return spread._replace(
            by_level=np.maximum(spread.by_level, least / design.root.absorbed.mass)
        )
    assert spread.covariance is not None
    if q == 1:
        return spread if spread.trace >= least else spread._replace(covariance=np.array([[least]]))
    variances, vectors = np.linalg.eigh(spread.covariance)
    return spread._replace(covariance=vectors * np.maximum(variances, least) @ vectors.T)


def _hotelling(design: Design, fit: NestedFit, spread: Spread) -> tuple[float, float, float] | None:
    """F and its degrees of freedom from y'U S⁻¹ U'y; or None if S is too rough to invert."""
    q, eta = fit.k - fit.k_null, min(spread.eta, 1e15)
    if eta < 2 * q and q > 1:
        return None
    if spread.covariance is not None:
        along = fit.triangle[len(fit.kept) :, -1]
        if q == 1:
            wald = along.item() ** 2 / spread.covariance.item()
        else:
            wald = float(along @ np.linalg.solve(spread.covariance, along))
    elif (welch := _welch(design, fit, spread)) is not None:
        wald, q = welch
    else:
        return None
    return wald * (eta - q + 1) / (eta * q), float(q), eta - q + 1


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


def _box(fit: NestedFit, spread: Spread, pooled: float) -> tuple[float, float, float]:
    """F and its degrees of freedom from y'UU'y / tr S."""
    df_num = min(max(spread.trace**2 / (spread.trace_of_square + 1e-300), 1), fit.k - fit.k_null)
    f = fit.f2 * fit.rss / (spread.trace + 1e-12 * pooled)
    return f, df_num, min(spread.nu, spread.nu_observed, 1e15)


def _hidden_by_skew(residuals: Residuals) -> float:
    """The variance that the tested direction would lack, were its effect a chance one.

    Under skewed noise a sample's variance moves with its mean, by E e³ / E e² for each unit. So a
    group that has missed the rare large values looks both different and precise.
    """
    fit, (signs, cubes, gap_cubes) = residuals.fit, residuals.cubes()
    # Heavy tails alone give cubes that add up to much by chance, and their signs do not.
    if signs**2 < _SKEWED**2 * fit.n:
        return 0.0
    return abs(cubes / fit.rss * gap_cubes / (fit.f2 * fit.rss))
