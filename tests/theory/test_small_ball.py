import math

import mpmath as mp
import numpy as np
import pytest
from scipy import integrate, special, stats

from lindley import theory
from lindley.theory import GaussianSeries, log_small_ball
from lindley.theory.small_ball import log_ball


def log_cramer_von_mises(z):
    """Anderson and Darling's series of Bessel functions for the limiting law."""
    with mp.workdps(30):
        z = mp.mpf(z)
        total = mp.fsum(
            abs(mp.binomial(-0.5, j)) * mp.sqrt(4 * j + 1) * mp.exp(-w) * mp.besselk(0.25, w)
            for j in range(12)
            for w in [(4 * j + 1) ** 2 / (16 * z)]
        )
        return float(mp.log(total / (mp.pi * mp.sqrt(z))))


@pytest.mark.parametrize("radius", [1e-30, 1e-6, 1e-4, 2e-4, 0.01, 0.1, 0.25, 0.5, 1, 2, 5])
def test_smoothness_one_half_gives_the_cramer_von_mises_law(radius):
    found = log_small_ball(GaussianSeries(sd=3, smoothness=0.5), 3 * radius)
    wanted = log_cramer_von_mises((radius / math.pi) ** 2)
    assert found == pytest.approx(wanted, rel=1e-12, abs=1e-13)


def test_the_tabulated_critical_value_has_probability_0_95():
    # SciPy's limiting law of the Cramér-von Mises statistic confirms the tables' 5% point.
    n = 10**5
    bent = (np.arange(n) + 0.5) / n + math.sqrt(2 * 0.46136 / n) * np.sin(
        np.pi * (np.arange(n) + 0.5) / n
    )
    assert stats.cramervonmises(bent, "uniform").pvalue == pytest.approx(0.05, abs=5e-6)
    found = log_small_ball(GaussianSeries(smoothness=0.5), math.pi * math.sqrt(0.46136))
    assert math.exp(found) == pytest.approx(0.95, abs=5e-6)


@pytest.mark.parametrize(
    ("smoothness", "radius"), [(1.5, 0.3), (2, 1e-3), (2.3, 1e-4), (5, 1e-10), (19, 1e-50)]
)
@pytest.mark.parametrize("basis", ["cosine", "haar"])
def test_the_infinite_series_is_the_limit_of_long_ones(smoothness, radius, basis):
    whole, long = (GaussianSeries(1, smoothness, basis, terms) for terms in (None, 16_383))
    assert log_small_ball(whole, radius) == pytest.approx(log_small_ball(long, radius), rel=1e-9)


@pytest.mark.parametrize(
    ("smoothness", "radius"), [(0.05, 3.0), (0.1, 1.6), (0.25, 0.6), (1, 0.02)]
)
def test_a_rough_series_is_a_long_one_plus_the_mean_of_the_rest(smoothness, radius):
    left = math.sqrt(radius**2 - special.zeta(2 * smoothness + 1, 20_001))
    wanted = log_small_ball(GaussianSeries(1, smoothness, n_basis=20_000), left)
    assert log_small_ball(GaussianSeries(1, smoothness), radius) == pytest.approx(wanted, rel=2e-4)


@pytest.mark.parametrize("radius", [1e-100, 1e-5, 0.3, 1, 4, 50])
def test_one_term_is_the_error_function(radius):
    wanted = math.log(math.erf(radius / math.sqrt(2)))
    assert log_small_ball(GaussianSeries(n_basis=1), radius) == pytest.approx(wanted, 1e-13, 1e-14)


@pytest.mark.parametrize("terms", [1, 3, 200])
@pytest.mark.parametrize("shift", [0.1, 3, 400, 1e5])
@pytest.mark.parametrize("share", [0.9, 1, 1.1, 3])
def test_a_ball_off_centre_is_a_noncentral_chi_square(terms, shift, share):
    square = share * (terms + shift)
    found = log_ball(np.ones(terms), square, np.full(terms, math.sqrt(shift / terms)))
    assert found == pytest.approx(stats.ncx2.logcdf(square, terms, shift), rel=1e-9, abs=1e-10)


def test_the_sieve_sums_from_the_first_term_to_the_last():
    def both(z):
        return stats.norm.pdf(z) * math.erf(math.sqrt(0.16 - z * z) * 2)

    wanted = (math.erf(0.4 / math.sqrt(2)) + integrate.quad(both, -0.4, 0.4, epsabs=1e-13)[0]) / 2
    found = log_small_ball(GaussianSeries(truncation=stats.randint(0, 3)), 0.4)
    assert found == pytest.approx(math.log(wanted), rel=1e-10)


def test_a_tiny_ball_under_the_sieve_is_its_first_terms():
    found = log_small_ball(GaussianSeries(truncation=stats.geom(0.25)), 1e-100)
    assert found == pytest.approx(math.log(0.25 * 1e-100 * math.sqrt(2 / math.pi)), rel=1e-13)


@pytest.mark.parametrize("basis", ["cosine", "legendre", "haar"])
@pytest.mark.parametrize(
    "law", [None, stats.geom(0.25), stats.poisson(2)], ids=["all", "geom", "poisson"]
)
def test_draws_fall_in_a_ball_as_often_as_computed(basis, law):
    series, x = GaussianSeries(0.8, 1.5, basis, truncation=law), (np.arange(256) + 0.5) / 256
    draws = series.draw(x, 10_000, rng=5)
    first = {"cosine": 2**0.5 * np.cos(np.pi * x), "legendre": 3**0.5 * (2 * x - 1)}
    centre = 0.5 * first.get(basis, np.sign(0.5 - x))
    for shift, coefficients in [(0, None), (centre, [0.5])]:
        inside = np.mean(np.mean((draws - shift) ** 2, axis=1) <= 0.16)
        wanted = math.exp(log_small_ball(series, 0.4, centre=coefficients))
        assert abs(inside - wanted) < 4 * math.sqrt(wanted * (1 - wanted) / 10_000)


def test_a_heavy_tailed_truncation_lies_between_its_first_term_and_the_whole_series():
    found = log_small_ball(GaussianSeries(smoothness=2, truncation=stats.zipf(2)), 0.5)
    first, whole = (log_small_ball(GaussianSeries(1, 2, n_basis=k), 0.5) for k in (1, None))
    assert np.logaddexp(first + math.log(0.6), whole + math.log(0.4)) < found < first


def test_the_rates_are_the_papers():
    assert theory.rate(GaussianSeries(smoothness=2), 1e5) == pytest.approx(0.01 * math.log(1e5))
    sieve = GaussianSeries(truncation=stats.poisson(4))
    assert theory.rate(sieve, [math.e**4]) == pytest.approx([2 / math.e**2])


def test_the_ends_and_bad_input():
    assert log_small_ball(GaussianSeries(), [0, np.inf]).tolist() == [-math.inf, 0]
    for radius in (-1, np.nan, 1e-200):
        with pytest.raises(ValueError, match="radius is"):
            log_small_ball(GaussianSeries(), radius)
    for name, value in [("sd", 0), ("smoothness", 0), ("basis", "spline"), ("n_basis", 10**9)]:
        with pytest.raises(ValueError, match=name):
            GaussianSeries(**{name: value})
    with pytest.raises(TypeError, match="truncation"):
        GaussianSeries(truncation=4)
    with pytest.raises(TypeError, match="series"):
        theory.rate("cosine", 10)
    with pytest.raises(ValueError, match=r"x\[1\] is 2"):
        GaussianSeries().draw([0, 2])
