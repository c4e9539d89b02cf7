import math

import numpy as np
import pytest
from scipy import stats

from lindley import reference, theory
from lindley._kernels import kolmogorov as kernel


def test_the_bound_has_two_branches_that_meet():
    found = theory.kolmogorov_log_bound([0, 0.1, 0.125, 1], 80, 0.25, 2)
    np.testing.assert_allclose(found, [0, -1.6 * 0.6, -1.25, -10], rtol=1e-14)
    t = np.linspace(0, 2, 41)
    wanted = reference.kolmogorov_log_bound(t, 7, 0.9, 1.3)
    np.testing.assert_allclose(theory.kolmogorov_log_bound(t, 7, 0.9, 1.3), wanted, rtol=1e-14)
    assert theory.kolmogorov_log_bound(t[:, None], [5, 6], 1, 1).shape == (41, 2)


@pytest.mark.parametrize(("ones", "size"), [(1, 2), (3, 10), (200, 1000), (21_000, 70_000)])
@pytest.mark.parametrize("n", [10, 100, 10_000])
def test_frequencies_follow_the_binomial_law_with_ties_left_out(ones, size, n):
    p, extra = ones / size, np.array([0, 1, 2, 3]) * round(math.sqrt(n) / 3)
    check = theory.kolmogorov_check(np.arange(size) < ones, n, extra / n, rng=n + size)
    wanted = stats.binom.sf(round(n * p) + extra, n, p)
    assert np.all(np.abs(check.frequency - wanted) < 4 * np.sqrt(wanted * (1 - wanted) / 1e5))
    assert check.holds.all()
    assert (check.mean, check.variance, check.bound) == pytest.approx((p, p * (1 - p), 1 - p))


@pytest.mark.parametrize("size", [3, 7, 1000])
def test_draws_that_share_a_word_are_uniform_and_independent(size):
    sums = np.empty(100_000)
    kernel.sample_sums(np.random.SFC64(size), np.arange(float(size)), 2, sums)
    law = np.convolve(*np.full((2, size), 1 / size))
    seen = np.bincount(sums.astype(int), minlength=len(law))
    assert stats.chisquare(seen, law * len(sums)).pvalue > 1e-3


def test_frequencies_match_the_reference(rng):
    values, deviations = rng.exponential(size=50), [0.05, 0.2, 0.4]
    check = theory.kolmogorov_check(values, 23, deviations, rng=1)
    wanted = reference.kolmogorov_frequencies(values.tolist(), 23, deviations, 20_000)
    np.testing.assert_allclose(check.frequency, wanted, atol=0.015)


def test_the_interval_is_clopper_and_pearsons():
    check = theory.kolmogorov_check([0, 1], 20, [0.1, 0.6], replicates=999, rng=2)
    for frequency, *interval in zip(check.frequency, check.lower, check.upper):
        wanted = stats.binomtest(round(frequency * 999), 999).proportion_ci(0.999)
        assert interval == pytest.approx(list(wanted), rel=1e-8)


def test_results_depend_on_the_seed_alone(rng):
    values = rng.normal(size=300)
    runs = [
        theory.kolmogorov_check(values, 99, rng=s, threads=t) for s, t in [(1, 1), (1, 3), (2, 1)]
    ]
    assert runs[0].frequency.tolist() == runs[1].frequency.tolist() != runs[2].frequency.tolist()


def test_a_false_claim_is_caught():
    check = theory.kolmogorov_check([0, 1], 100, [0, 0.1], variance=0.02, bound=0.1, rng=1)
    assert check.holds.tolist() == [True, False]
    assert "broken at 1 of 2" in repr(check)


def test_centred_terms_reach_twice_the_supremum_of_f():
    f = np.r_[1.0, -np.ones(99)]
    assert theory.kolmogorov_products(f, None, 10, replicates=8)[0].bound == pytest.approx(1.98)


def test_both_uses_in_the_appendix_resample_the_right_terms():
    f, d = np.array([1.0, 0, 0, 1]), np.array([-1.0, -1, 1, 1])
    intercept, slope = theory.kolmogorov_products(f, d, 1, [0.25], rng=1)
    assert [*intercept.frequency, *slope.frequency] == pytest.approx([0.5, 0.25], abs=0.007)
    # The residuals are (-1, 2, -1) / 3, so H = 2/9 and the mean of 30 squares is binomial.
    check = theory.kolmogorov_residuals([0, 1, 0], [-1, 0, 1], 30, rng=1)
    wanted = stats.binom.cdf(np.ceil(10 - 20 / np.array([16, 8, 4, 2])) - 1, 30, 1 / 3)
    assert check.mean == pytest.approx(-2 / 9)
    np.testing.assert_allclose(check.frequency, wanted, atol=0.007)


def test_the_second_branch_is_linear_in_the_deviation():
    assert theory.kolmogorov_log_bound(4, 9, 1, 1) == 2 * theory.kolmogorov_log_bound(2, 9, 1, 1)


def test_a_constant_population_never_strays():
    check = theory.kolmogorov_check([0.1] * 7, 5, [0, 0.1], replicates=10)
    assert check.frequency.tolist() == [0, 0]
    assert check.log_bound.tolist() == [0, -math.inf]
    assert check.holds.all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"values": []}, "values"),
        ({"values": [1, np.nan]}, r"values\[1\]"),
        ({"n": 0}, "n is 0"),
        ({"deviations": [-1]}, r"deviations\[0\]"),
        ({"variance": 0}, "variance"),
        ({"replicates": 10**13}, "limit"),
        ({"rng": -1}, "rng"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        theory.kolmogorov_check(**{"values": [0, 1], "n": 5, "deviations": [0.1]} | change)


@pytest.mark.parametrize("name", ["deviation", "n", "variance", "bound"])
@pytest.mark.parametrize("value", [-1, np.nan])
def test_bad_input_to_the_bound_is_named(name, value):
    good = {"deviation": 1, "n": 1, "variance": 1, "bound": 1}
    with pytest.raises(ValueError, match=f"^{name} is"):
        theory.kolmogorov_log_bound(**good | {name: value})
