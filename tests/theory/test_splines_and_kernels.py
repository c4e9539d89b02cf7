"""The theory's tools on the bases that are not orthogonal."""

import math

import numpy as np
import pytest
from scipy import stats

from lindley import theory
from lindley.smooth.bases import BASES
from lindley.theory import GaussianSeries, log_small_ball
from lindley.theory.small_ball import log_ball

pytestmark = pytest.mark.parametrize("basis", ["bspline", "kernel"])


@pytest.mark.parametrize(
    "ending", [{}, {"n_basis": 2}, {"truncation": stats.geom(0.25)}], ids=["all", "two", "geom"]
)
def test_draws_of_bumps_fall_in_a_ball_as_often_as_computed(basis, ending):
    series, x = GaussianSeries(0.8, 1, basis, **ending), (np.arange(256) + 0.5) / 256
    draws, centre = series.draw(x, 20_000, rng=5), [0.2, 0.3, 0.4, -0.1]
    for shift, coefficients in [(0, None), (BASES[basis].design(x, 4) @ centre, centre)]:
        inside = np.mean(np.mean((draws - shift) ** 2, axis=1) <= 0.16)
        wanted = math.exp(log_small_ball(series, 0.4, centre=coefficients))
        assert abs(inside - wanted) < 4 * math.sqrt(wanted * (1 - wanted) / 20_000)


def test_the_extrapolated_axes_match_a_dense_covariance(basis):
    series, x = GaussianSeries(basis=basis), (np.arange(2048) + 0.5) / 2048
    root = BASES[basis].design(x, 4095) * series.term_sd(4095)
    variances = np.linalg.eigvalsh(root @ root.T / len(x)).clip(0)
    # The levels from 12 on have a total variance of Σ 4^-j, and add almost exactly that.
    beyond = 4.0**-12 * 4 / 3
    for radius, tolerance in [(0.1, 1e-4), (0.01, 1e-3), (0.0027, 1e-2)]:
        expected = log_ball(variances, radius**2 - beyond)
        assert log_small_ball(series, radius) == pytest.approx(expected, rel=tolerance)


def test_a_sieve_of_bumps_goes_on_where_later_terms_undo_the_distance(basis):
    centre, law = np.r_[np.zeros(7), np.full(8, 0.05)], stats.geom(0.6)
    parts = [
        law.logpmf(k) + log_small_ball(GaussianSeries(1, 1, basis, k), 0.01, centre=centre)
        for k in range(1, 100)
    ]
    found = log_small_ball(GaussianSeries(basis=basis, truncation=law), 0.01, centre=centre)
    assert found == pytest.approx(np.logaddexp.reduce(parts), rel=1e-10)


def test_too_many_bumps_for_a_ball_are_refused(basis):
    with pytest.raises(ValueError, match=f"{basis} basis takes at most 1,023 terms"):
        log_small_ball(GaussianSeries(basis=basis, n_basis=1024), 0.1)


def test_the_proper_bayes_factor_of_bumps_matches_the_dense_marginals(rng, basis):
    x, series = rng.random(25), GaussianSeries(basis=basis)
    y = np.sin(7 * x) + 0.3 * rng.normal(size=25)
    root = BASES[basis].design(x, 2**14 - 1) * series.term_sd(2**14 - 1)
    noise = np.exp(np.arange(-8, 5, 0.05))

    def log_marginal(covariance):
        laws = (stats.multivariate_normal(cov=covariance + v * np.eye(25)) for v in noise)
        log_prior = stats.invgamma(2).logpdf(noise) + np.log(noise)
        return np.logaddexp.reduce(log_prior + [law.logpdf(y) for law in laws])

    intercept = np.full((25, 25), 9.0)
    expected = log_marginal(intercept + root @ root.T) - log_marginal(intercept)
    found = theory.proper_log_bf(y, None, x, series, coefficient_sd=3, noise_shape=2, noise_scale=1)
    assert found == pytest.approx(expected, abs=2e-4)


def test_the_report_tells_a_sound_prior_of_bumps_from_a_timid_one(basis):
    quick = {"n": [1e10, 1e12], "simulated_n": [20, 40], "replicates": 2, "rng": 1}
    truths = [None, lambda x: np.abs(x - 0.3)]
    sound = theory.conditions(GaussianSeries(basis=basis), truths, **quick)
    assert sound["B2-2"].trend == "agrees"
    # A prior of smoothness 1 concentrates at the rate n^(-1/3).
    assert sound["(3.3)"].slope == pytest.approx(-1 / 3, abs=0.03)
    timid = theory.conditions(GaussianSeries(1e-4, basis=basis), [None], **quick)
    assert timid["B2-2"].trend == "against"
