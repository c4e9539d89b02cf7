"""B-splines and Gaussian kernels, against SciPy's own and against dense covariance matrices."""

import math
from functools import cache

import numpy as np
import pytest
from scipy import integrate, interpolate, stats
from scipy.special import logsumexp

import lindley
from lindley import SeriesPrior, SievePrior
from lindley.smooth.bases import BASES

pytestmark = pytest.mark.parametrize("basis", ["bspline", "kernel"])

LOG_G = np.arange(-12, 30, 0.1)
LOG_PRIOR = stats.invgamma(0.5, scale=0.125).logpdf(np.exp(LOG_G)) + LOG_G + math.log(0.1)


@cache
def function(basis, k):
    """ξ_k, as the manual defines it."""
    m = 2 ** math.floor(math.log2(k))
    centre = (k - m + 0.5) / m
    knots = centre + np.arange(-2, 3) / m
    spline = interpolate.BSpline.basis_element(knots, extrapolate=False)

    def bump(u):
        if basis == "kernel":
            return stats.norm.pdf(u, centre, 1 / (m * math.sqrt(2)))
        return np.nan_to_num(spline(u))

    grid = np.linspace(max(centre - 7 / m, 0), min(centre + 7 / m, 1), 2**12 + 1)
    mean, square = (integrate.simpson(bump(grid) ** power, x=grid) for power in (1, 2))
    return lambda u: (bump(u) - mean) / math.sqrt(square - mean**2)


def columns(basis, u, length):
    return np.column_stack([function(basis, k)(u) for k in range(1, length + 1)])


def frequencies(length):
    return 2 ** np.floor(np.log2(np.arange(1, length + 1)))


def dense(root, y, linear, weights=1.0):
    """log BF10 for a curve with the covariance g root root', and the posterior mean of y."""
    scaling = np.sqrt(np.ones(len(y)) * weights / np.mean(weights))[:, None]
    kept = np.c_[np.ones(len(y)), linear] * scaling
    away = np.linalg.qr(kept, mode="complete")[0][:, kept.shape[1] :] * scaling
    values, vectors = np.linalg.eigh(away.T @ (root @ root.T) @ away)
    along = vectors.T @ away.T @ y
    grown = 1 + np.exp(LOG_G)[:, None] * np.where(values > 1e-14 * values[-1], values, 0)
    share = (along**2 / grown).sum(axis=1) / (along @ along)
    logs = LOG_PRIOR - np.log(grown).sum(axis=1) / 2 - len(along) / 2 * np.log(share)
    left = np.exp(logs - logsumexp(logs)) @ (along / grown)
    return logsumexp(logs), y - away @ vectors @ left / scaling[:, 0] ** 2


def curvature(x, y, smooth, **options):
    return lindley.arrays.compare(
        y, kept=x, curved=x, domain=(0, 1), noise="iid", smooth=smooth, **options
    )


@pytest.mark.parametrize("length", [1, 2, 16, 100])
def test_the_functions_are_scipys(rng, basis, length):
    u = np.r_[0, 0.25, 1, rng.random(200)]
    np.testing.assert_allclose(BASES[basis].design(u, length), columns(basis, u, length), atol=1e-8)


@pytest.mark.parametrize("length", [1, 64, 300])
def test_sums_and_totals_over_many_blocks_are_the_designs(rng, basis, length):
    u, values = np.r_[0, 1, rng.beta(1, 4, 4998)], rng.normal(1, 1, (3, 5000))
    design, coefficients = BASES[basis].design(u, length), rng.normal(size=length)
    pieces = [(u[:700], values[:, :700]), (u[700:], values[:, 700:])]
    gram, cross = BASES[basis].sums(pieces, 3, length)
    np.testing.assert_allclose(gram / 5000, design.T * values[0] @ design / 5000, atol=1e-12)
    np.testing.assert_allclose(cross / 5000, design.T @ values.T / 5000, atol=1e-12)
    total = BASES[basis].total(u, coefficients)
    np.testing.assert_allclose(total, design @ coefficients, atol=1e-11)


def test_the_root_gives_the_inner_products(basis):
    grid = np.linspace(0, 1, 2**13 + 1)
    values, root = columns(basis, grid, 20), BASES[basis].root(20)
    products = integrate.simpson(values[:, :, None] * values[:, None, :], x=grid, axis=0)
    np.testing.assert_allclose(root.T @ root, products, atol=1e-8)


def test_a_weighted_series_and_its_predictions_match_the_dense_covariance(rng, basis):
    x, weights = rng.beta(1, 2, 150), rng.uniform(1, 5, 150)
    y = np.sin(9 * x) + rng.normal(size=150) / np.sqrt(weights)
    log_bf10, fitted = dense(columns(basis, x, 31) * frequencies(31) ** -1.5, y, x, weights)
    data, smooth = {"x": x, "y": y, "w": weights}, SeriesPrior(basis=basis, n_basis=31)
    result = lindley.compare(
        "y ~ s(x, domain=(0, 1))", "y ~ x", data, weights="w", noise="iid", smooth=smooth
    )
    assert result.log_bf10 == pytest.approx(log_bf10, rel=1e-8)
    np.testing.assert_allclose(result.predict(data), fitted, atol=1e-3)
    centred = fitted - np.average(fitted, weights=weights)
    np.testing.assert_allclose(result.curve(at=x).mean, centred, atol=1e-3)


def test_a_sieve_of_whole_levels_averages_their_dense_covariances(rng, basis):
    x, lengths, chances = rng.random(120), [1, 3, 7, 15], [0.4, 0.3, 0.2, 0.1]
    y = np.sin(9 * x) + rng.normal(size=120)
    root = columns(basis, x, 15) * frequencies(15) ** -1.5
    parts = np.log(chances) + [dense(root[:, :k], y, x)[0] for k in lengths]
    result = curvature(x, y, SievePrior(stats.rv_discrete(values=(lengths, chances)), basis=basis))
    assert result.log_bf10 == pytest.approx(logsumexp(parts), rel=1e-8)
    posterior = result.truncation_posterior[np.subtract(lengths, 1)]
    np.testing.assert_allclose(posterior, np.exp(parts - logsumexp(parts)), atol=1e-7)


@pytest.mark.parametrize("n", [30, 300])
@pytest.mark.parametrize("design", ["even", "skewed", "tied"])
def test_the_default_length_is_as_good_as_the_infinite_series(rng, basis, design, n):
    draws = {"even": rng.random(n), "skewed": rng.beta(0.5, 4, n), "tied": rng.poisson(4, n) / 20}
    x, length = draws[design], 2**14 - 1
    root = BASES[basis].design(x, length) * frequencies(length) ** -1.5
    for shape in (0 * x, np.sin(9 * x), 10.0 * (x > np.median(x)), 2 * np.sin(n * x / 3)):
        y = shape + rng.normal(size=n)
        expected = dense(root, y, x)[0]
        found = curvature(x, y, SeriesPrior(basis=basis)).log_bf10
        assert abs(found - expected) < 0.01 + 0.001 * abs(expected)


def test_a_wave_far_faster_than_the_first_levels_is_found(rng, basis):
    x, length = np.linspace(0, 1, 1000), 2**13 - 1
    y = 2 * np.sin(333 * x) + rng.normal(size=1000)
    expected = dense(BASES[basis].design(x, length) * frequencies(length) ** -1.5, y, x)[0]
    assert expected > 10
    found = curvature(x, y, SeriesPrior(basis=basis)).log_bf10
    assert abs(found - expected) < 0.01 + 0.001 * expected


def test_a_surface_is_made_of_products(rng, basis):
    a, b = rng.random((2, 90))
    y = np.sin(5 * a * b) + 0.3 * rng.normal(size=90)
    left, right = (np.c_[np.ones(90), columns(basis, u, 5)] for u in (a, b))
    speed = np.r_[0, frequencies(5)]
    pairs = [(j, k) for j in range(6) for k in range(6) if 0 < math.hypot(j, k) <= 5]
    root = np.transpose([left[:, j] * right[:, k] / (speed[[j, k]] ** 2).sum() for j, k in pairs])
    result = curvature(np.c_[a, b], y, SeriesPrior(basis=basis, n_basis=5))
    assert result.log_bf10 == pytest.approx(dense(root, y, np.c_[a, b])[0], rel=1e-8)


@pytest.mark.parametrize("prior", [SeriesPrior, SievePrior])
def test_nonlinearity_tells_a_curve_from_a_line(rng, basis, prior):
    a, b = rng.random((2, 400))
    data = {"a": a, "b": b, "y": np.sin(6 * a) + b + 0.3 * rng.normal(size=400)}
    curved, straight = lindley.nonlinearity(
        "y ~ a + b", data, smooth=prior(basis=basis)
    ).log_bf_curved
    assert curved > 20
    assert straight < 0
