import math

import numpy as np
import pytest
from scipy import stats

from lindley import theory
from lindley.theory import GaussianSeries, ParametricPrior, Truth, prior_masses

SIEVE = GaussianSeries(truncation=stats.geom(0.5))
QUICK = {"n": [1e3, 1e4, 1e11, 1e12], "simulated_n": [50, 400], "replicates": 8, "rng": 1}


def report(series=None, design=None, **options):
    truths = {"null": None, "cosine": lambda x: np.cos(2 * np.pi * x)}
    return theory.conditions(series, truths, design, threads=1, **QUICK | options)


@pytest.mark.parametrize("series", [GaussianSeries(), SIEVE], ids=["series", "sieve"])
def test_the_papers_priors_agree_and_no_trend_is_called_a_proof(series):
    found = report(series)
    assert not found.against
    assert not found.cautions
    assert {c.name for c in found.conditions if c.trend == "not checked"} == {
        "A2-3",
        "P1 (i) entropy",
    }
    assert found["B2-1"].method == "simulated"
    assert found["B1"].method == "computed"
    assert "not a proof" in repr(found)


def test_too_much_mass_near_zero_goes_against_3_12():
    found = report(GaussianSeries(sd=1e-4))
    assert {"B2-2", "P1 (3.12) H"} <= set(found.against)
    # The ball holds all the mass, which leaves (n u_n²)^(3/2) = √n log³ n.
    assert found["B2-2"].log_value[-1] == pytest.approx(math.log(1e6 * math.log(1e12) ** 3))
    assert "B2-2" in found.cautions[0]


@pytest.mark.parametrize("f", [np.square, lambda x: x > 0.3], ids=["parabola", "step"])
def test_3_3_is_judged_only_as_far_as_the_truth_is_resolved(f):
    found = theory.conditions(None, f, **QUICK | {"n": [1e13, 1e14], "replicates": 2})["(3.3)"]
    assert found.trend == "agrees"
    assert found.n[-1] < 1e13


def test_3_12_sets_in_late():
    ratio = report(GaussianSeries(sd=0.5), n=[1e3, 1e4, 1e8, 1e12])["P1 (3.12) H"].log_value
    assert ratio[0] < ratio[1]
    assert ratio[3] < 0 < ratio[2]


def test_a_design_that_puts_the_sieves_first_term_in_the_null_fails_at_every_n():
    x = np.linspace(0, 1, 400)
    found = report(SIEVE, (np.cos(np.pi * x), x))
    assert found.against == ("P1 (3.12) H",)
    wanted = math.log(0.5) + 1.5 * math.log(math.log(1e12))
    assert found["P1 (3.12) H"].log_value[-1] == pytest.approx(wanted, abs=1e-4)


def test_each_other_condition_can_fail():
    x = np.linspace(0, 1, 400)
    wave = np.cos(2 * np.pi * x)
    assert {"Lemma 2", "A2-1"} <= set(report(design=(np.column_stack([wave, wave]), x)).against)
    assert "(3.3)" in report(GaussianSeries(n_basis=1)).against
    assert report(GaussianSeries(n_basis=1), simulated_n=[2000, 20_000])["A1"].trend != "agrees"
    rough = report(GaussianSeries(0.1, 0.4, "legendre"), simulated_n=[10, 11], replicates=2)
    assert {"P1 (3.11)", "P1 (3.12) sup"} <= set(rough.against)


def test_b1s_mass_matches_draws_from_the_prior(rng):
    prior, truth = ParametricPrior(0.7, 3, 2), Truth(intercept=0.3, slopes=-0.4, sigma=0.9)
    z = np.column_stack([np.ones(12), rng.random(12)])
    means, sigma = (
        0.7 * rng.normal(size=(400_000, 2)) @ z.T,
        np.sqrt(2 / rng.gamma(3, size=400_000)),
    )
    pair = z @ [0.3, -0.4], 0.9, means, sigma
    inside = (theory.kl(*pair) <= 1) & (theory.kl_variance(*pair) <= 1)
    found = math.exp(prior_masses.log_neighbourhood(prior, truth, z.T @ z / 12, 12))
    assert abs(found - inside.mean()) < 4 * stats.sem(inside) < 0.06 * found


def test_the_mass_outside_p0s_set_is_bounded_closely(rng):
    sigma, gamma = np.sqrt(1 / rng.gamma(2, size=10**6)), 3 * rng.normal(size=(2, 10**6))
    outside = np.mean((sigma < 0.4) | (sigma > 9) | (np.hypot(*gamma) > 9))
    found = prior_masses.log_outside(ParametricPrior(), 2, math.log(0.4), math.log(9))
    assert math.exp(found) == pytest.approx(outside, rel=0.03)


def test_the_masses_of_small_h_and_large_suprema_match_draws(rng):
    x = np.sort(rng.random(150))
    z, series = (
        np.column_stack([np.ones(150), x + rng.normal(size=150) / 4]),
        GaussianSeries(n_basis=9),
    )
    draws = series.draw(x, 20_000, rng=rng)
    inside = theory.distance_to_null(draws, z[:, 1]) <= 0.2
    found = prior_masses.log_near_null(series, z, x, np.array([0.2]))[0]
    assert abs(math.exp(found) - inside.mean()) < 4 * stats.sem(inside)
    typical = 2 / math.sqrt(math.pi) * series.term_sd(9).sum()
    bound = math.exp(prior_masses.log_large_supremum(series, np.array([2.0]))[0])
    assert 0 < np.mean(np.abs(draws).max(axis=1) > 2 * typical) < bound < 0.5


def test_3_3s_radius_for_one_term_solves_its_equation():
    truth = Truth(lambda x: 5 + math.sqrt(2) * np.cos(np.pi * x), sigma=2)
    log_epsilon, log_n = prior_masses.concentration(GaussianSeries(n_basis=1), truth, 1e6)
    radius = 2 * np.exp(log_epsilon)
    mass = stats.norm.cdf(1 + radius) - stats.norm.cdf(1 - radius)
    np.testing.assert_allclose(-np.exp(log_n + 2 * log_epsilon), np.log(mass), rtol=1e-8)
