"""Coefficients and one-sided tests, against a plain grid over g and statsmodels' least squares."""

import math

import mpmath as mp
import numpy as np
import pytest
import statsmodels.api as sm
from scipy import special, stats

from lindley.arrays import compare
from lindley.priors import NAMED
from lindley.reference import linear as reference
from lindley.reference.linear import log_bf_given_g, mixing_law

STEP = 0.2


def mixture(y, tested, kept, prior):
    """For each g: log(prior mass × BF10), and the coefficients' locations and scales; and df."""
    null = np.column_stack([np.ones(len(y)), kept])
    n, k_null = null.shape
    fit, rss_null = sm.OLS(y, np.column_stack([null, tested])).fit(), sm.OLS(y, null).fit().ssr
    k, ratio = len(fit.params), fit.ssr / rss_null
    if prior == "g":
        g, log_mass = np.array([n]), 0
    else:
        g, log_mass = np.array([*map(mixing_law(NAMED[prior], n, k), np.arange(-60, 60, STEP))]).T
        log_mass += math.log(STEP)
    log_weight = log_mass + np.array([log_bf_given_g(one, ratio, n, k, k_null) for one in g])
    s = (g / (1 + g))[:, None]
    spread = s * rss_null * (1 - s * (1 - ratio)) / (n - k_null)
    scale = np.sqrt(spread * np.diag(fit.normalized_cov_params)[k_null:])
    return log_weight, s * fit.params[k_null:], scale, n - k_null


@pytest.mark.parametrize("prior", [name for name in NAMED if name != "bic"])
@pytest.mark.parametrize("n", [8, 150])
def test_posterior_is_the_mixture_of_student_laws(prior, n, rng):
    x = rng.normal(size=(n, 3)) @ np.triu(np.ones((3, 3))) * [1, 50, 0.01]
    y = x @ [1, 0.005, -20] + rng.normal(size=n)
    found = compare(y, x[:, 1:], kept=x[:, 0], prior=prior)
    log_weight, location, scale, df = mixture(y, x[:, 1:], x[:, 0], prior)
    weight, law = special.softmax(log_weight), stats.t(df, location, scale)
    mean = weight @ location
    np.testing.assert_allclose(found.coef, mean, rtol=1e-9)
    np.testing.assert_allclose(found.coef_sd**2, weight @ (law.var() + (location - mean) ** 2))
    np.testing.assert_allclose(found.prob_positive, weight @ law.sf(0), atol=1e-8)
    lower, upper = found.coef_interval(0.9)
    np.testing.assert_allclose([weight @ law.cdf(lower), weight @ law.sf(upper)], 0.05, atol=1e-6)


@pytest.mark.parametrize("prior", NAMED)
@pytest.mark.parametrize(("n", "weighted"), [(9, False), (12, True), (61, True)])
def test_weighted_evidence_and_coefficients_match_the_reference(prior, n, weighted, rng):
    x, weights = rng.normal(size=(n, 3)) * [1, 50, 0.01], None
    y = x @ [1, 0.005, -20] + rng.normal(size=n)
    if weighted:
        weights = rng.lognormal(size=n)
        weights[0], weights[1], x[2, 1] = 0, np.nan, np.nan
    found = compare(y, x[:, 1:], kept=x[:, 0], prior=prior, weights=weights)
    question = y, x.T[1:], [np.ones(n), x[:, 0]], prior, weights
    mean, sd, positive = np.transpose(reference.coefficients(*question))
    assert found.log_bf10 == pytest.approx(reference.compare(*question), abs=1e-11)
    np.testing.assert_allclose([found.coef, found.coef_sd], [mean, sd], rtol=1e-9)
    np.testing.assert_allclose(found.prob_positive, positive, atol=1e-8)


@pytest.mark.parametrize("df", [1, 2, 3, 4, 17, 200])
def test_the_references_student_law_is_scipys(df):
    t = [-30, -1.3, 0, 0.2, 4]
    found = [reference.student_cdf(one, df) for one in t]
    np.testing.assert_allclose(found, stats.t.cdf(t, df), atol=1e-14)


def test_bic_does_not_shrink(rng):
    x, y = rng.normal(size=(30, 2)), rng.normal(size=30)
    right = sm.OLS(y, sm.add_constant(x)).fit().params[1:]
    np.testing.assert_allclose(compare(y, x, prior="bic").coef, right)


def log_tail(t, df):
    """log P(T > t), even where that underflows."""
    if (direct := stats.t.sf(t, df)) > 1e-250:
        return math.log(direct)
    return float(mp.log(mp.betainc(df / 2, 0.5, 0, df / (df + t * t), regularized=True) / 2))


@pytest.mark.parametrize("prior", ["intrinsic", "jzs", "hyper-g", "g"])
@pytest.mark.parametrize(("n", "slope"), [(6, 1), (40, -0.3), (40, 300), (600, -8)])
def test_one_sided_tests_hold_far_into_the_tail(prior, n, slope, rng):
    x, z = rng.normal(size=(2, n))
    y = slope * x + z + rng.normal(size=n)
    found = compare(y, x, kept=z, noise="iid", prior=prior)
    log_weight, location, scale, df = mixture(y, x, z, prior)
    t = (location / scale).ravel()
    against = special.logsumexp(log_weight + [log_tail(abs(one), df) for one in t])
    along = special.logsumexp(log_weight + stats.t.logcdf(abs(t), df))
    right = np.array([along, against] if t[0] > 0 else [against, along]) + math.log(2)
    np.testing.assert_allclose([found.log_bf_positive, found.log_bf_negative], right, atol=1e-7)


def test_wrong_sign_of_an_exact_fit_is_the_limit_of_close_fits(rng):
    x, noise = rng.normal(size=(2, 20))
    exact, close = compare(x, x), compare(x + 1e-7 * noise, x)
    assert exact.log_bf_positive == math.inf
    assert exact.log_bf_negative == pytest.approx(close.log_bf_negative, abs=1e-8)


def test_several_tested_columns_have_no_one_sided_test(rng):
    found = compare(rng.normal(size=20), rng.normal(size=(20, 2)))
    assert (found.log_bf_positive, found.log_bf_negative) == (None, None)


def test_sensitivity_repeats_the_test_under_each_prior(rng):
    x, y = rng.normal(size=(2, 20))
    table = compare(y, x).sensitivity().to_frame().set_index("prior")["log_bf10"]
    for name in NAMED:
        assert table[name] == pytest.approx(reference.compare(y, [x], [np.ones(20)], name))
