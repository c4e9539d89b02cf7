"""The prior probabilities that Rousseau and Choi's conditions bound, as logs."""

from __future__ import annotations

import math

import numpy as np

from lindley.checks import Array
from lindley.smooth.bases import Bumps, as_basis
from lindley.theory.distances import kl, kl_variance, null_residuals
from lindley.theory.proper import ParametricPrior
from lindley.theory.scenarios import Truth
from lindley.theory.series import GaussianSeries
from lindley.theory.small_ball import log_ball, log_small_ball

# A log probability closer to 0 than this is lost to rounding.
ROUNDING = 1e-15
_GRID = (np.arange(8192) + 0.5) / 8192
# Terms that stand for f in H(f), in the supremum of f, and in a truth's expansion.
_FORM_TERMS, _SUP_TERMS, _TRUTH_TERMS = 32, 256, 512


def _log_gamma_tail(shape: float, log_x: float) -> float:
    """log P(Gamma(shape) > x), held at the leading term where SciPy's underflows."""
    from scipy.special import gammaincc

    log_x = min(log_x, 600.0)
    if (tail := gammaincc(shape, math.exp(log_x))) > 1e-300:
        return math.log(tail)
    return (shape - 1) * log_x - math.exp(log_x) - math.lgamma(shape)


def log_outside(prior: ParametricPrior, width: int, log_least: float, log_most: float) -> float:
    """A union bound on the mass outside {least ≤ σ ≤ most, ‖γ‖ ≤ most}."""
    shape, log_scale = prior.noise_shape, math.log(prior.noise_scale)
    parts = [
        _log_gamma_tail(shape, log_scale - 2 * log_least),
        shape * (log_scale - 2 * log_most) - math.lgamma(shape + 1),
        _log_gamma_tail(width / 2, 2 * (log_most - math.log(prior.coefficient_sd)) - math.log(2)),
    ]
    return min(float(np.logaddexp.reduce(parts)), 0.0)


def log_neighbourhood(prior: ParametricPrior, truth: Truth, moments: Array, n: float) -> float:
    """log π₀(KL ≤ 1, V ≤ 1) of B1, where Z'Z = n * moments.

    For each σ the set is an ellipsoid of coefficients, and V ≤ 1 keeps σ₀²/σ² within √(2/n) of 1.
    """
    spreads, axes = np.linalg.eigh(moments)
    spreads = np.maximum(spreads, 0)
    centre = np.sqrt(spreads) * (truth.coefficients(len(moments)) @ axes) / prior.coefficient_sd
    # In an angle, the ellipsoid's size vanishes smoothly at both ends.
    angle = (np.arange(24) + 0.5) * np.pi / 24
    ratio = 1 + math.sqrt(2 / n) * np.cos(angle)
    sigma = truth.sigma / np.sqrt(ratio)
    by_kl = 2 * (1 - n * kl(0, truth.sigma, 0, sigma))
    by_variance = (1 - n * kl_variance(0, truth.sigma, 0, sigma)) / ratio
    squared_radii = np.minimum(by_kl, by_variance) * (sigma / prior.coefficient_sd) ** 2 / n
    rate, shape = prior.noise_scale / sigma**2, prior.noise_shape
    logs = shape * np.log(rate) - rate - math.lgamma(shape) + np.log(np.sin(angle) / ratio)
    logs += [log_ball(spreads, square, centre) for square in squared_radii.tolist()]
    return float(np.logaddexp.reduce(logs)) + math.log(math.sqrt(2 / n) * math.pi / 24)


def _expansion(series: GaussianSeries, values: Array) -> tuple[Array, float]:
    """The first coefficients of a centred function on the grid, and the squared norm they miss."""
    basis = as_basis(series.basis)
    columns = basis.design(_GRID, _TRUTH_TERMS)
    if isinstance(basis, Bumps):
        # Some combinations of bumps all but vanish, and would take huge coefficients.
        centre = np.linalg.lstsq(columns, values, rcond=1e-8)[0]
        return centre, float(np.mean((values - columns @ centre) ** 2))
    centre = columns.T @ values / len(_GRID)
    return centre, max(float(values.var() - centre @ centre), 0.0)


def concentration(series: GaussianSeries, truth: Truth, most_rows: float) -> tuple[Array, Array]:
    """Falling values of log ε, and the log n at which π(‖f - f₀‖ ≤ σε) = exp(-nε²), as in (3.3).

    f₀ is centred, since the intercept takes its mean. ε stops short of what its first terms miss.
    """
    values = truth.f_values(_GRID)
    values -= values.mean()
    norm, (centre, missed) = values.std(), _expansion(series, values)
    least = max(2 * math.sqrt(missed), norm / 1000, truth.sigma / math.sqrt(most_rows) / 10)
    radii = np.geomspace(2 * max(norm, truth.sigma), least, 20)
    cost = -log_small_ball(series, np.sqrt(radii**2 - missed), centre=centre)
    log_epsilon = np.log(radii / truth.sigma)
    return log_epsilon, np.log(np.clip(cost, ROUNDING, 1e300)) - 2 * log_epsilon


def log_near_null(series: GaussianSeries, z: Array, x: Array, squares: Array) -> Array:
    """log π(H(f) ≤ square) over a design's rows.

    Terms past the 32nd are left out. By Anderson's inequality, that can only raise it.
    """
    length = min(_FORM_TERMS, series.most_terms)
    left = null_residuals(as_basis(series.basis).design(x, length).T, z[:, 1:])
    root = np.asarray(np.linalg.qr(left.T * series.term_sd(length), mode="r")) / math.sqrt(len(x))
    stops = series.log_lengths(length)
    parts = []
    for last in np.flatnonzero(stops > -math.inf):
        variances = np.linalg.svdvals(root[:, : last + 1]) ** 2
        parts.append([stops[last] + log_ball(variances, square) for square in squares.tolist()])
    return np.logaddexp.reduce(parts, axis=0)


def log_large_supremum(series: GaussianSeries, multiples: Array) -> Array:
    """Borell's bound on log π(‖f‖∞ > multiple * M), where M = Σ σ_k ‖ξ_k‖∞ E|ζ| bounds E‖f‖∞.

    It takes the first 256 terms and no truncation, since stopping early only thins the tail.
    """
    infinite = series.n_basis is None and series.truncation is None
    if infinite and series.basis == "legendre" and series.smoothness <= 0.5:
        # The variance of f diverges at both ends of [0, 1].
        return np.zeros(len(multiples))
    length = min(_SUP_TERMS, series.most_terms)
    columns = as_basis(series.basis).design(np.linspace(0, 1, 1025), length) * series.term_sd(
        length
    )
    typical = np.abs(columns).max(axis=0).sum() * math.sqrt(2 / math.pi)
    widest = np.sum(columns**2, axis=1).max()
    return -((np.maximum(multiples - 1, 0) * typical) ** 2) / (2 * widest)
