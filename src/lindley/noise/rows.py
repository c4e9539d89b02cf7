"""The sandwich for independent rows of any variances (HC2), and its degrees of freedom.

Let u_i be row i of the tested columns of Q, and a_i = u_i / √(1 - h_i). Then S = Σ e_i² a_i a_i'
estimates the covariance of U'y. Under iid noise its own variance comes from the sums over pairs of
rows of (a_i'a_j)² M_ij², where M = I - H is the residual maker. As H_ij = q_i'q_j, the part in H is
a sum of squares of small matrices, and no n × n one is needed.
"""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from lindley._kernels.residuals import LEAST_SLACK, add_by_group
from lindley.checks import Array
from lindley.design import Rows, Sums
from lindley.noise.projection import Projected, Projector
from lindley.noise.residuals import Residuals
from lindley.priors import Numbers

# Past this much arithmetic, a_i'a_j is replaced by its bound |a_i| |a_j|. That is exact for
# factors, and otherwise lowers the degrees of freedom by a share of about k / n.
_MOST_WORK, _MOST_VALUES = 3e8, 4e6


class Spread(NamedTuple):
    """S, the estimated covariance of U'y, with estimates of its trace and that of its square.

    S is near a Wishart matrix on `eta` degrees of freedom, and its trace near a χ² on `nu`. It is
    None if it is too large to form, as the tested factor is absorbed; `by_level` then has the
    variance of each level's mean.
    """

    covariance: Array | None
    trace: float
    trace_of_square: float
    eta: float
    nu: float
    by_level: Array | None = None
    nu_observed: float = math.inf

    @classmethod
    def of(cls, covariance: Array, all_pairs: float, trace_pairs: float) -> Spread:
        """From Σ tr(P²) + tr(P)² and Σ |P|², over the iid covariances P of pairs of scores."""
        q, trace = len(covariance), float(np.trace(covariance))
        eta, nu = q * (q + 1) / max(all_pairs, 1e-300), q * q / max(trace_pairs, 1e-300)
        return cls(covariance, trace, float(np.square(covariance).sum()), eta, nu)


def row_spread(residuals: Residuals) -> Spread:
    design, fit, projector = residuals.design, residuals.fit, residuals.projector
    q, variance, k = fit.k - fit.k_null, fit.rss / (fit.n - fit.k), len(projector.triangle)
    if q == 1 and projector.level_leverage is None:
        # Here a² is the D of the check's sums.
        sums = residuals.moments(with_pairs=True)
        trace, df = variance * (sums.spread + sums.pooled), 1 / max(sums.alone + sums.pairs, 1e-300)
        spread = Spread(np.array([[trace]]), trace, trace**2, df, df)
        return _allowing_for_noise(spread, variance**2 * sums.fourths)
    if projector.absorbed is not None and projector.tests_levels:
        trace, alone, fourths, variances, shares = design.total(
            partial(_level_sums, projector, variance)
        )
        mass = projector.absorbed.mass
        nu = q * q / (alone + np.square(shares / mass).sum())
        squares = float(np.square(variances / mass).sum())
        spread = Spread(
            None,
            float(trace),
            squares,
            float(nu * (q + 1) / (2 * q)),
            float(nu),
            variances / mass**2,
        )
        return _allowing_for_noise(spread, fourths)
    n_levels = 0 if projector.level_leverage is None else len(projector.level_leverage)
    exact = fit.n * (q * k) ** 2 <= _MOST_WORK and q * q * k * (k + n_levels) <= _MOST_VALUES
    covariance, alone, fourths, pairs, by_level = design.total(
        partial(_sums, projector, variance, exact)
    )

    def pair_sum(pairs: Array, by_level: Array) -> float:
        total = alone + np.square(pairs).sum()
        if projector.level_leverage is not None:
            # An absorbed factor adds √(w_i w_j) / mass to H_ij within each level.
            inverse = projector.level_leverage
            total += np.square(by_level[..., 0].T * inverse).sum()
            total += 2 * (np.square(by_level[..., 1:]).sum(axis=-1).T * inverse).sum()
        return float(total)

    diagonal = slice(None, None, q + 1) if exact else slice(None)
    traces = pair_sum(pairs[diagonal].sum(axis=0), by_level[:, diagonal].sum(axis=1))
    spread = Spread.of(covariance, 2 * pair_sum(pairs, by_level), traces)
    return _allowing_for_noise(spread, fourths)


def _allowing_for_noise(spread: Spread, fourth_powers: Numbers) -> Spread:
    squares, nu = box_sums(spread.trace, spread.trace_of_square, spread.nu, fourth_powers)
    return spread._replace(trace_of_square=float(squares), nu_observed=float(nu))


def box_sums(
    trace: Numbers, trace_of_square: Numbers, nu: Numbers, fourth_powers: Numbers
) -> tuple[Numbers, Numbers]:
    """Correct tr S² and ν for Box's test, given Σ |a|⁴ e⁴ / (1 - h), by E z⁴ = 3 (E z²)².

    Two thirds of that sum is noise in tr S². One third is half the variance of tr S, which exceeds
    that under iid noise if a few rows are very noisy.
    """
    third = larger(fourth_powers / 3, 1e-300)
    observed = smaller(nu, larger(trace**2 / third, 1.0))
    return larger(trace_of_square - 2 * third, trace_of_square / 3), observed


def smaller(a: Numbers, b: Numbers) -> Numbers:
    """np.minimum, which on two floats takes ten times as long as min does."""
    return min(a, b) if isinstance(a, float) and isinstance(b, float | int) else np.minimum(a, b)


def larger(a: Numbers, b: Numbers) -> Numbers:
    return max(a, b) if isinstance(a, float) and isinstance(b, float | int) else np.maximum(a, b)


def row_variances(part: Projected, pooled: float, power: int = 1) -> tuple[Array, Array]:
    """Each row's variance e² / (1 - h)^power, and 1 / (1 - h); or `pooled` and 0 if h is 1."""
    has_residual = 1 - part.leverage > LEAST_SLACK
    inverse = has_residual / np.maximum(1 - part.leverage, LEAST_SLACK)
    return np.where(has_residual, np.square(part.residuals) * inverse**power, pooled), inverse


def _sums(projector: Projector, pooled: float, exact: bool, rows: Rows) -> Sums:
    """S; Σ |a|⁴ (1 - 2h); Σ |a|⁴ e⁴ / (1 - h); Σ aa' ⊗ qq'; by level, Σ aa' ⊗ (w, √w q)."""
    k, q = len(projector.triangle), len(projector.triangle) - projector.n_kept
    n_levels = 0 if projector.level_leverage is None else len(projector.level_leverage)
    width = q * q if exact else 1
    covariance, alone, fourths = np.zeros((q, q)), np.zeros(()), np.zeros(())
    pairs, by_level = np.zeros((width, k, k)), np.zeros((n_levels, width, k + 1))
    for part in projector.chunks(rows, width * k):
        variances, inverse = row_variances(part, pooled)
        u, shares = part.q[projector.n_kept :], part.tested * inverse
        covariance += (u * variances) @ u.T
        alone += np.square(shares) @ (1 - 2 * part.leverage)
        fourths += np.square(part.tested * variances) @ inverse
        products = (u[:, None] * (u * inverse)).reshape(width, -1) if exact else shares[None]
        pairs += ((products[:, None] * part.q).reshape(width * k, -1) @ part.q.T).reshape(
            pairs.shape
        )
        if rows.groups is not None and n_levels:
            weights = np.broadcast_to(part.weights, len(shares))
            right = np.vstack([weights, np.sqrt(weights) * part.q])
            add_by_group(products, right, rows.groups.codes[part.span], by_level)
    return Sums((covariance, alone, fourths, pairs, by_level))


def _level_sums(projector: Projector, pooled: float, rows: Rows) -> Sums:
    """For a tested, absorbed factor: tr S, the next two of `_sums`, and two sums by level."""
    assert rows.groups is not None
    trace, alone, fourths = np.zeros(()), np.zeros(()), np.zeros(())
    by_level = np.zeros((rows.groups.n_levels, 1, 2))
    for part in projector.chunks(rows):
        variances, inverse = row_variances(part, pooled)
        trace += variances @ part.tested
        alone += np.square(part.tested * inverse) @ (1 - 2 * part.leverage)
        fourths += np.square(part.tested * variances) @ inverse
        weights = np.full((1, len(inverse)), part.weights)
        right = np.array([variances, part.tested * inverse])
        add_by_group(weights, right, rows.groups.codes[part.span], by_level)
    return Sums((trace, alone, fourths, by_level[:, 0, 0], by_level[:, 0, 1]))
