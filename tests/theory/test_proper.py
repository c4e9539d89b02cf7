import math

import numpy as np
import pytest
from scipy import special, stats

import lindley
from lindley import theory
from lindley.theory import GaussianSeries
from lindley.theory.proper import ProperFit

PRIOR = {"coefficient_sd": 2.0, "noise_shape": 1.5, "noise_scale": 0.4}
T = np.linspace(-14, 30, 8801)


def covariance(d, x, terms, sd=0.8, coefficient_sd=2.0):
    k = np.arange(1, terms + 1)
    f = sd * k**-1.5 * math.sqrt(2) * np.cos(np.pi * np.outer(x, k))
    return coefficient_sd**2 * (1 + d @ d.T) + f @ f.T


def log_joint(y, c):
    """The joint density of y and log σ² on a fine grid, from the n by n covariance."""
    values, vectors = np.linalg.eigh(c)
    spread = np.sqrt(np.maximum(values, 0) + np.exp(T)[:, None])
    prior = stats.invgamma.logpdf(np.exp(T), 1.5, scale=0.4) + T
    return stats.norm.logpdf(y @ vectors, scale=spread).sum(axis=1) + prior


def brute_force(y, d, x, terms, **options):
    full, null = (log_joint(y, covariance(d, x, k, **options)) for k in (terms, 0))
    return special.logsumexp(full) - special.logsumexp(null)


def data(n, rng, height=1.0):
    d, x = rng.uniform(-1, 1, (n, 2)), rng.random(n)
    return 1 + d[:, 0] + height * np.sin(6 * x) + 0.5 * rng.normal(size=n), d, x


@pytest.mark.parametrize(("n", "terms"), [(1, 3), (3, 8), (12, 40), (80, 1), (200, 20)])
def test_the_bayes_factor_matches_the_dense_marginals(n, terms, rng):
    y, d, x = data(n, rng)
    found = theory.proper_log_bf(y, d, x, GaussianSeries(0.8, n_basis=terms), **PRIOR)
    assert found == pytest.approx(brute_force(y, d, x, terms), rel=1e-9, abs=1e-9)


@pytest.mark.parametrize("offset", [10, 22, 26, 30, 1000])
def test_a_prior_at_odds_with_the_data_keeps_both_modes_of_sigma(offset, rng):
    y, d, x = data(25, rng)
    found = theory.proper_log_bf(y + offset, d, x, GaussianSeries(0.8, n_basis=9), **PRIOR)
    assert found == pytest.approx(brute_force(y + offset, d, x, 9), rel=1e-9, abs=1e-9)


@pytest.mark.parametrize(
    ("n", "shape", "offset"), [(70_000, 1.5, 0), (3000, 1.5, 1e3), (40, 1e7, 0)]
)
def test_a_very_narrow_posterior_of_sigma_is_found(n, shape, offset, rng):
    y, d, x = data(n, rng)
    y, k = y + offset, np.arange(1, 6)
    columns = np.c_[
        np.full(n, 2), 2 * d, 0.8 * k**-1.5 * math.sqrt(2) * np.cos(np.pi * np.outer(x, k))
    ]

    def log_marginal(m):
        """From the SVD of the whole design, on an even grid far finer than the posterior."""
        vectors, singular, _ = np.linalg.svd(m, full_matrices=False)
        along, t = vectors.T @ y, np.linspace(-18, 14, 200_001)
        rss, total = np.sum((y - vectors @ along) ** 2), np.exp(t)[:, None] + singular**2
        logs = -((n - len(along)) / 2 + shape) * t - (rss / 2 + 0.4) * np.exp(-t)
        return special.logsumexp(logs - (np.log(total) + along**2 / total).sum(axis=1) / 2)

    prior = PRIOR | {"noise_shape": shape}
    found = theory.proper_log_bf(y, d, x, GaussianSeries(0.8, n_basis=5), **prior)
    wanted = log_marginal(columns) - log_marginal(columns[:, :3])
    assert found == pytest.approx(wanted, rel=1e-9, abs=1e-9)


@pytest.mark.parametrize("n", [20, 300])
def test_the_infinite_series_is_the_limit(n, rng):
    y, d, x = data(n, rng)
    wanted = brute_force(y, d, x, 20_000)
    found = theory.proper_log_bf(y, d, x, GaussianSeries(0.8), **PRIOR)
    assert found == pytest.approx(wanted, abs=1e-4 + 1e-5 * abs(wanted))


def test_a_rough_infinite_series_matches_its_closed_form_covariance(rng):
    y, d, x = data(30, rng)
    x[:3] = 0, 1, x[3]
    # With smoothness 1/2 the cosine series is a Brownian motion less its mean.
    bridge = np.pi**2 * (1 / 3 - np.maximum.outer(x, x) + np.add.outer(x**2, x**2) / 2)
    null = covariance(d, x, 0)
    full, null = (special.logsumexp(log_joint(y, c)) for c in (null + bridge, null))
    found = theory.proper_log_bf(y, d, x, GaussianSeries(smoothness=0.5), **PRIOR)
    assert found == pytest.approx(full - null, abs=1e-4 + 1e-5 * abs(full - null))


@pytest.mark.parametrize("law", [stats.geom(0.5), stats.poisson(3)], ids=["geom", "poisson"])
def test_the_sieve_averages_over_the_last_term(law, rng):
    (y, d, x), k = data(30, rng), np.arange(1, 36)
    parts = [brute_force(y, d, x, terms) for terms in k] + law.logpmf(k) - law.logsf(0)
    found = theory.proper_log_bf(y, d, x, GaussianSeries(0.8, truncation=law), **PRIOR)
    assert found == pytest.approx(special.logsumexp(parts), abs=1e-8)


@pytest.mark.parametrize("unit", [1e-150, 1e150])
def test_units_change_nothing_if_the_priors_follow_them(unit, rng):
    y, d, x = data(30, rng)
    prior = {"coefficient_sd": 2 * unit, "noise_shape": 1.5, "noise_scale": 0.4 * unit**2}
    found = theory.proper_log_bf(y * unit, d, x, GaussianSeries(0.8 * unit, n_basis=5), **prior)
    assert found == pytest.approx(brute_force(y, d, x, 5), rel=1e-9)


@pytest.mark.parametrize(("n", "terms"), [(6, 10), (30, 4)])
def test_posterior_draws_have_the_dense_posteriors_moments(n, terms, rng):
    y, d, x = data(n, rng)
    c, series = covariance(d, x, terms), GaussianSeries(0.8, n_basis=terms)
    z, prior = np.column_stack([np.ones(n), d]), theory.ParametricPrior(**PRIOR)
    means, sigmas = ProperFit(y[:, None], z, x, series, prior, terms).draws(0, 40_000, rng)
    weights, (values, vectors) = special.softmax(log_joint(y, c)), np.linalg.eigh(c)
    shrink = values / (values + np.exp(T)[:, None])
    centres = shrink * (y @ vectors) @ vectors.T
    squares = centres**2 + shrink * np.exp(T)[:, None] @ vectors.T**2
    for draws, wanted in [(means, centres), (means**2, squares), (np.log(sigmas), T / 2)]:
        assert np.all(np.abs(draws.mean(axis=0) - weights @ wanted) < 4.5 * stats.sem(draws))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": [0.1, 0.2]}, "x has 2 values and y has 3"),
        ({"x": [0, 1, 2]}, r"x\[2\] is 2"),
        ({"d": [1, 2]}, "d has shape"),
        ({"y": [1, np.nan, 2]}, r"y\[1\]"),
        ({"y": []}, "y has shape"),
        ({"noise_scale": 0}, "noise_scale"),
    ],
)
def test_bad_input_is_named(change, message):
    good = {"y": [1, 2, 4], "d": None, "x": [0, 0.5, 1], "series": GaussianSeries(), **PRIOR}
    with pytest.raises(ValueError, match=message):
        theory.proper_log_bf(**good | change)


def test_the_intrinsic_density_is_a_half_cauchy_times_a_normal(rng):
    design, alpha, null = rng.normal(size=(9, 3)), rng.normal(size=(4, 3)), [1, 0, 0]
    spread = (1.3**2 + 0.6**2) * 9 / 4 * np.linalg.inv(design.T @ design)
    wanted = stats.multivariate_normal.logpdf(alpha, null, spread) + stats.halfcauchy.logpdf(
        0.6, 0, 1.3
    )
    np.testing.assert_allclose(theory.intrinsic_log_density(alpha, 0.6, design, null, 1.3), wanted)
    with pytest.raises(ValueError, match="column 3 of design"):
        theory.intrinsic_draws(design[:, [0, 1, 2, 1]], [0] * 4, 1, 5)


def test_intrinsic_draws_follow_the_density(rng):
    design = rng.normal(size=(9, 2)) + 1
    alpha, sigma = theory.intrinsic_draws(design, [5, 0], 2, 20_000, rng=rng)
    squares = np.sum(((alpha - [5, 0]) @ design.T) ** 2, axis=1) * 3 / 9 / (4 + sigma**2)
    assert stats.kstest(sigma, stats.halfcauchy(0, 2).cdf).pvalue > 1e-3
    assert stats.kstest(squares, stats.chi2(2).cdf).pvalue > 1e-3


def test_averaging_the_likelihood_over_the_intrinsic_prior_gives_equation_1(rng):
    y, design = np.array([0.9, 1.7, -0.2, 1.1]), np.ones((4, 1))
    alpha, sigma = theory.intrinsic_draws(design, [0], 1, 200_000, rng=rng)
    scales = np.exp(np.linspace(-6, 9, 46))
    totals = sum(
        (s * sigma) ** -4 * np.exp(-np.sum((y - s * alpha) ** 2, axis=1) / (2 * (s * sigma) ** 2))
        for s in scales
    )
    ratios = totals / np.sum(scales**-4 * np.exp(-y @ y / (2 * scales**2)))
    wanted = math.exp(lindley.log_bf(4 * y.var() / (y @ y), 4, 1, 0))
    assert abs(ratios.mean() - wanted) < 4 * stats.sem(ratios) < 0.05 * wanted
