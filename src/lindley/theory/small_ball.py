"""The prior probability that f lies within a small ball."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from lindley.checks import Array, entry_point, real_array, refuse
from lindley.smooth.bases import Bumps, as_basis
from lindley.theory import quadratic_forms as forms
from lindley.theory.arguments import vector
from lindley.theory.axes import NO_CENTRE, Axes, BumpAxes
from lindley.theory.series import GaussianSeries, as_series


@entry_point
def log_small_ball(
    series: GaussianSeries, radius: ArrayLike, *, centre: ArrayLike | None = None
) -> float | Array:
    """log P(‖f - f₀‖ ≤ radius) in L²[0, 1], however far below 1e-300 the probability is.

    It is exact, except for an infinite series of B-splines or kernels, whose variances along all
    but the first 63 principal axes are extrapolated.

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
    shift = NO_CENTRE if centre is None else vector(centre, "centre") / series.sd
    axes = (BumpAxes if isinstance(as_basis(series.basis), Bumps) else Axes)(series, shift)
    out = np.array([_one(axes, r / series.sd) for r in radii.ravel().tolist()])
    out = out.reshape(radii.shape)
    refuse(np.isnan(out), "radius", radii, "under this prior that is too small for floating point")
    return out if out.ndim else float(out)


def log_ball(variances: Array, square: float, centre: Array = NO_CENTRE) -> float:
    """log P(Σ (σ_k ζ_k - centre_k)² ≤ square), where terms past the variances are 0."""
    remaining = square - float(np.sum(centre[len(variances) :] ** 2))
    if remaining <= 0:
        return -math.inf
    exponent, inside = forms.finite_exponent(variances), centre[: len(variances)]
    if len(inside):
        exponent = forms.shifted_exponent(exponent, variances[: len(inside)], inside)
    return forms.log_lower_tail(exponent, remaining)


def _one(axes: Axes, radius: float) -> float:
    """The ball's log probability, with the radius in units of sd."""
    if radius == 0 or radius > 1e100:
        return 0.0 if radius else -math.inf
    if radius < 1e-120:
        return math.nan
    if axes.series.truncation is None:
        return _untruncated(axes, radius**2)
    return _sieve(axes, radius**2)


def _stopped(axes: Axes, length: int, square: float) -> float:
    variances, centre = axes.up_to(length)
    return log_ball(variances, square, centre)


def _untruncated(axes: Axes, square: float) -> float:
    if axes.series.n_basis is not None:
        return _stopped(axes, axes.series.n_basis, square)
    return forms.log_lower_tail(axes.whole_exponent, square)


def _sieve(axes: Axes, square: float) -> float:
    """Mix over the last term K, until the larger K can no longer matter."""
    series, total, done = axes.series, -math.inf, 0
    while done < axes.most_stops:
        length = min(done + max(4, done // 2), series.most_terms, axes.most_stops)
        stops, beyond = series.log_stops(length)
        for last in range(done, length):
            if stops[last] > total - 40:
                part = stops[last] + _stopped(axes, last + 1, square)
                if math.isnan(part):
                    return part
                total = float(np.logaddexp(total, part))
        ceiling = beyond + log_ball(axes.up_to(length)[0], square, axes.lasting_centre(length))
        if beyond == -math.inf or ceiling < total + math.log(1e-14 * max(1, -total)):
            return min(total, 0.0)
        done = length
        if length >= 256 and not len(axes.centre):
            # A heavy tail of K: its terms lie between this ball and the whole series'.
            floor = beyond + _untruncated(axes, square)
            least, most = np.logaddexp(total, [floor, ceiling])
            if (gap := most - least) < (1e-10 if done < axes.most_stops else 1e-4):
                return min(float(least + gap / 2), 0.0)
    raise ValueError(
        f"the ball's probability depends on more than {axes.most_stops:,} values of truncation; "
        "give the series an n_basis up to that, or a truncation with a lighter tail"
    )
