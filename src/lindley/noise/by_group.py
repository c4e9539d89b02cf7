"""The robust tests of many small groups at once, as `sandwich.py` would make each alone."""

from __future__ import annotations

import numpy as np

from lindley._kernels.grouped import Groups
from lindley.checks import Array
from lindley.marginal.by_group import OK, UNSURE, Fits
from lindley.noise import f_tails
from lindley.noise.robust_test import Sandwich, is_too_rough, least_variance
from lindley.noise.rows import box_sums
from lindley.noise.sandwich import CAPPING_DF, UNCAPPED, WORTHWHILE

# A group whose sums over pairs of rows take more products than this is left to BLAS.
_MOST_WORK = 3e7


def allow_for_unequal_variances(groups: Groups, fits: Fits) -> None:
    """Give the groups whose noise is unequal the f2 and the slope of their robust tests."""
    is_slow = fits.n * ((fits.k - fits.k_null) * fits.k) ** 2 > _MOST_WORK
    fits.status[fits.is_unequal & is_slow] = UNSURE
    at = np.flatnonzero(fits.is_unequal & ~is_slow)
    covariance, along, findings = groups.sandwiches(at, CAPPING_DF, UNCAPPED)
    is_sure = findings[:, 0, 0] == OK
    fits.status[at[~is_sure]] = UNSURE
    is_capped = findings[:, 1, -1] > WORTHWHILE * findings[:, 0, -1]
    at, chosen = at[is_sure], (np.flatnonzero(is_sure), is_capped[is_sure].astype(np.intp))
    covariance, along = covariance[chosen], along[chosen]
    _, f2, rss, fits.slope[at], trace_pairs, fourths, *cubes, eta = findings[chosen].T
    n, q, df = fits.n[at], (fits.k - fits.k_null)[at], (fits.n - fits.k)[at]
    nu, trace = q * q / np.maximum(trace_pairs, 1e-300), np.trace(covariance, axis1=1, axis2=2)
    squares, observed_nu = box_sums(trace, np.square(covariance).sum(axis=(1, 2)), nu, fourths)
    wald = _wald(covariance, along, np.asarray(least_variance(q, nu, rss / df)))
    wald[is_too_rough(q, eta)] = np.nan
    sandwich = Sandwich(n, q, df, f2, rss, wald, q, trace, squares, eta, observed_nu)
    log_p = sandwich.f_test(lambda: cubes)[3]
    fits.f2[at] = f_tails.f2s_at(log_p, q, df)


def _wald(covariance: Array, along: Array, least: Array) -> Array:
    """y'U S⁻¹ U'y for each group, with the variances in S raised to its `least`."""
    if along.shape[1] == 1:
        return np.square(along[:, 0]) / np.maximum(covariance[:, 0, 0], least)
    variances, vectors = np.linalg.eigh(covariance)
    turned = np.einsum("gi,gij->gj", along, vectors)
    return (np.square(turned) / np.maximum(variances, least[:, None])).sum(axis=1)
