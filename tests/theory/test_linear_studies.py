import math

import numpy as np
import pytest
from scipy import integrate, stats

import lindley
from lindley import theory


def test_theorem_3_1_under_the_null_follows_the_proofs_limit():
    study = theory.linear_consistency(k=5, k_null=2)
    # In the limit BF10 = exp(G) ((k + 1) / n)^(q/2) E sin^q φ, with G a Gamma(q/2) variable.
    offset = 1.5 * math.log(6 / 1e9) + math.log(4 / (3 * math.pi))
    limit = stats.gamma(1.5, loc=offset)
    assert study.n[-1] == 10**9
    assert study.log_bf_under_null[0, -1] == pytest.approx(limit.ppf([0.05, 0.5, 0.95]), abs=1e-6)
    assert study.wrong_under_null[0, -1] == pytest.approx(limit.sf(0), rel=1e-5, abs=0)
    assert np.all(np.diff(study.wrong_under_null) < 0)


def test_theorem_3_1_under_the_alternative_grows_with_n():
    study = theory.linear_consistency(0.3)
    low, middle, high = study.log_bf_under_alternative[0, -1]
    assert middle / 1e9 == pytest.approx(math.log(1.3) / 2, rel=1e-6)
    # By the delta method, (n/2) log(1 + observed f2) has this SD.
    sd = math.sqrt(1e9 * (4 * 0.3 + 2 * 0.3**2)) / (2 * 1.3)
    assert high - low == pytest.approx(2 * stats.norm.ppf(0.95) * sd, rel=1e-5)
    assert study.wrong_under_alternative[0, -1] == 0


def test_the_exact_law_matches_simulation_on_a_given_design(rng):
    kept = rng.normal(size=40)
    tested = np.column_stack([kept + rng.normal(size=40), rng.normal(size=40)])
    f2 = theory.effect_size(tested, [0.6, -0.4], kept=kept, sigma=2)
    basis = np.linalg.qr(np.column_stack([np.ones(40), kept, tested]))[0]
    y = tested @ [0.6, -0.4] + 2 * rng.normal(size=(40_000, 40))
    full, null = (np.sum(y**2, axis=1) - np.sum((y @ basis[:, :k]) ** 2, axis=1) for k in (4, 2))
    evidence = lindley.log_bf(full / null, 40, 4, 2)
    study = theory.linear_consistency(f2, 4, 2, n=[40, 41])
    shares = np.mean(evidence[:, None] < [*study.log_bf_under_alternative[0, 0], 0], axis=0)
    wanted = [0.05, 0.5, 0.95, study.wrong_under_alternative[0, 0]]
    np.testing.assert_allclose(shares, wanted, atol=0.01)


def test_remark_1_a_fixed_g_stalls_under_the_null_and_a_power_of_n_does_not():
    study = theory.g_prior_consistency(g=30, powers=[0.25])
    for g, wrong in zip([30, 1e9**0.25], study.wrong_under_null[:, -1]):
        assert wrong == pytest.approx(stats.chi2.sf(2 * math.log1p(g) * (1 + g) / g, 2), rel=1e-6)
    assert study.wrong_under_alternative[:, -1].tolist() == [0, 0]


def test_the_paradox_denies_a_real_effect_and_the_intrinsic_prior_does_not():
    paradox = theory.jeffreys_lindley(g=[1e20, 1e30])
    assert np.diff(paradox.median_log_bf) == pytest.approx([-math.log(1e10) / 2])
    assert paradox.null_favoured.min() > 0.98
    assert paradox.prior_null_favoured < 0.01


def test_a_variance_of_exp_n_is_inconsistent_under_the_alternative():
    study = theory.linear_consistency(0.5, 2, prior=lindley.GPrior(math.exp), n=[10, 400])
    assert study.wrong_under_alternative[0, -1] > 0.999999


def test_equation_2_needs_a_minus_sign_to_equal_equation_1():
    n, k, k_null, ratio = 30, 4, 2, 0.8

    def log_bf(sign):
        def integrand(phi):
            s = (k + 1) * math.sin(phi) ** 2 / n
            fit = (1 + s / ratio) ** (sign * (n - k_null) / 2) * ratio ** (-(n - k_null) / 2)
            return s * (1 + s) ** ((n - k) / 2) * fit

        return math.log(2 / math.pi * integrate.quad(integrand, 0, math.pi / 2)[0])

    assert lindley.log_bf(ratio, n, k, k_null) == pytest.approx(log_bf(-1), abs=1e-9)
    assert log_bf(1) > log_bf(-1) + 4


@pytest.mark.parametrize(
    ("options", "message"),
    [({"f2": 0}, "f2"), ({"k": 1}, "k is 1"), ({"n": [3, 9]}, r"n\[0\]"), ({"n": 9}, "two")],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        theory.linear_consistency(**options)
