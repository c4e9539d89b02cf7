"""The prior probability that f lies within a small ball."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from lindley.checks import Array, entry_point, real_array, refuse
from lindley.theory import quadratic_forms as forms
from lindley.theory.arguments import vector
from lindley.theory.series import GaussianSeries, as_series

_MOST_STOPS = 4096
_NO_CENTRE = np.empty(0)


@entry_point
def log_small_ball(
    series: GaussianSeries, radius: ArrayLike, *, centre: ArrayLike | None = None
) -> float | Array:
    """log P(‖f - f₀‖ ≤ radius) in L²[0, 1], exactly, however far below 1e-300 the probability is.

    Parameters
    ----------
    series : GaussianSeries
    radius : array_like
        In the units of y. A radius of 0 gives -inf.
    centre : array_like, optional
        The first coefficients of f₀ in the series' basis, as in (3.3). By default f₀ = 0.

    Examples
    --------
    >>> series = lindley.theory.GaussianSeries(smoothness=0.5)
    >>> lindley.theory.log_small_ball(series, [0.01, 0.5]).round(3).tolist()
    [-12336.538, -4.5]
    """
    series, radii = as_series(series), real_array(radius, "radius")
    refuse(~(radii >= 0), "radius", radii, "it must be 0 or more")
    shift = _NO_CENTRE if centre is None else vector(centre, "centre") / series.sd
    out = np.array([_one(series, r / series.sd, shift) for r in radii.ravel().tolist()])
    out = out.reshape(radii.shape)
    refuse(np.isnan(out), "radius", radii, "under this prior that is too small for floating point")
    return out if out.ndim else float(out)


def log_ball(variances: Array, square: float, centre: Array = _NO_CENTRE) -> float:
    """log P(Σ (σ_k ζ_k - centre_k)² ≤ square), where terms past the variances are 0."""
    remaining = square - float(np.sum(centre[len(variances) :] ** 2))
    if remaining <= 0:
        return -math.inf
    exponent, inside = forms.finite_exponent(variances), centre[: len(variances)]
    if len(inside):
        exponent = forms.shifted_exponent(exponent, variances[: len(inside)], inside)
    return forms.log_lower_tail(exponent, remaining)


def _variances(series: GaussianSeries, length: int) -> Array:
    return (series.term_sd(length) / series.sd) ** 2


def _one(series: GaussianSeries, radius: float, centre: Array) -> float:
    """The ball's log probability, with the radius and the centre in units of sd."""
    if radius == 0 or radius > 1e100:
        return 0.0 if radius else -math.inf
    if radius < 1e-120:
        return math.nan
    if series.truncation is None:
        return _untruncated(series, radius**2, centre)
    return _sieve(series, radius**2, centre)


def _untruncated(series: GaussianSeries, square: float, centre: Array) -> float:
    if series.n_basis is not None:
        return log_ball(_variances(series, series.n_basis), square, centre)
    law = forms.dyadic_exponent if series.basis == "haar" else forms.power_law_exponent
    exponent = law(2 * series.smoothness + 1)
    if len(centre):
        exponent = forms.shifted_exponent(exponent, _variances(series, len(centre)), centre)
    return forms.log_lower_tail(exponent, square)


def _sieve(series: GaussianSeries, square: float, centre: Array) -> float:
    """Mix over the last term K, until the larger K can no longer matter."""
    total, done = -math.inf, 0
    while done < _MOST_STOPS:
        length = min(done + max(4, done // 2), series.most_terms, _MOST_STOPS)
        (stops, beyond), variances = series.log_stops(length), _variances(series, length)
        for last in range(done, length):
            if stops[last] > total - 40:
                part = stops[last] + log_ball(variances[: last + 1], square, centre)
                if math.isnan(part):
                    return part
                total = float(np.logaddexp(total, part))
        # Further terms only add to the distance that these already make.
        ceiling = beyond + log_ball(variances, square, centre[:length])
        if beyond == -math.inf or ceiling < total + math.log(1e-14 * max(1, -total)):
            return min(total, 0.0)
        done = length
        if length >= 256 and not len(centre):
            # A heavy tail of K: its terms lie between this ball and the whole series'.
            floor = beyond + _untruncated(series, square, centre)
            least, most = np.logaddexp(total, [floor, ceiling])
            if (gap := most - least) < (1e-10 if done < _MOST_STOPS else 1e-4):
                return min(float(least + gap / 2), 0.0)
    raise ValueError(
        f"the ball's probability depends on more than {_MOST_STOPS:,} values of truncation; "
        "give the series an n_basis up to that, or a truncation with a lighter tail"
    )
