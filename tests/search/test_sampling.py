import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lindley
from lindley import reference


def test_sampling_agrees_with_brute_force(case, solve, brute_force):
    result, expected = solve(case, method="sample", rng=1), brute_force(case, "intrinsic")
    assert result.inclusion_error.max() < 0.005
    assert (abs(result.inclusion - expected.inclusion) <= 4.5 * result.inclusion_error + 1e-9).all()
    assert_allclose(result.prior_inclusion, expected.prior_inclusion, atol=1e-8)
    assert_allclose(result.size_posterior, expected.size_posterior, atol=0.03)
    assert_allclose(result.joint_inclusion, expected.joint_inclusion, atol=0.03)
    for model in result.models:
        assert model.log_bf10 == pytest.approx(expected.models[model.terms][0], abs=1e-8)
        assert model.probability == pytest.approx(expected.models[model.terms][1], abs=0.02)
    exact = solve(case, method="enumerate")
    assert (abs(result.coef - exact.coef) <= 0.1 * exact.coef_sd).all()
    assert_allclose(result.coef_sd, exact.coef_sd, rtol=0.15)
    assert_allclose(result.prob_positive, exact.prob_positive, atol=0.03)


@pytest.mark.parametrize("design", ["correlated", "near copies", "a pair or its sum"])
def test_errors_are_the_size_that_the_standard_errors_claim(rng, design):
    x = rng.normal(size=(80, 12)) + 0.7 * rng.normal(size=(80, 1))
    strength = 0.4 if design == "correlated" else 3
    if design == "near copies":
        x[:, [4, 5, 6]] = x[:, [0, 0, 1]] + 0.01 * rng.normal(size=(80, 3))
    if design == "a pair or its sum":
        x[:, 4] = x[:, 0] + x[:, 1] + 0.12 * rng.normal(size=80)
    y = strength * (x[:, 0] + x[:, 1]) + 0.3 * x[:, 2] + rng.normal(size=80)
    exact = lindley.arrays.select(y, x).inclusion
    runs = [lindley.arrays.select(y, x, method="sample", rng=seed) for seed in range(40)]
    doubtful = (exact > 0.01) & (exact < 0.99)
    z = np.array(
        [(run.inclusion - exact)[doubtful] / run.inclusion_error[doubtful] for run in runs]
    )
    assert 0.75 < np.sqrt(np.mean(z**2)) < 1.3
    assert abs(z).max() < 5


def test_sampled_copies_share_the_evidence_equally(solve):
    result = solve("copies", method="sample", rng=0)
    assert result.inclusion[0] == result.inclusion[2]
    assert result.log_bf_inclusion[0] == result.log_bf_inclusion[2]


def test_a_seed_gives_one_answer_on_any_number_of_threads(rng):
    x = rng.normal(size=(100, 40))
    y = x[:, :3].sum(axis=1) + 2 * rng.normal(size=100)
    one, two = (lindley.arrays.select(y, x, rng=3, threads=threads) for threads in (1, 2))
    assert one.method == "sample"
    assert_array_equal(one.inclusion, two.inclusion)
    assert_array_equal(one.coef, two.coef)
    assert one.models == two.models
    assert (one.inclusion != lindley.arrays.select(y, x, rng=4).inclusion).any()


@pytest.mark.parametrize("max_steps", [100, 1000, 30_000, 100_001])
def test_sampling_stops_within_max_steps_and_says_that_it_fell_short(solve, max_steps):
    result = solve("plain", method="sample", tolerance=1e-6, max_steps=max_steps, rng=0)
    steps = int(re.search(r"after ([\d,]+) steps", result.cautions[0])[1].replace(",", ""))
    assert 0.9 * max_steps <= steps <= max_steps
    assert np.isfinite(result.inclusion_error).all()


def test_too_few_steps_for_a_standard_error_are_refused(solve):
    with pytest.raises(ValueError, match="max_steps is 5"):
        solve("plain", method="sample", max_steps=5)


def test_pure_noise_among_500_candidates_selects_next_to_nothing(rng):
    result = lindley.arrays.select(rng.normal(size=50), rng.normal(size=(50, 500)), rng=0)
    assert result.inclusion.sum() < 2
    assert result.model_prior == lindley.BetaBinomial(1, 500)
    assert "BetaBinomial(a=1, b=500)" in str(result)


def test_a_signal_is_found_among_more_candidates_than_rows(rng):
    x = rng.normal(size=(60, 200))
    y = 2 * (x[:, 3] - x[:, 70] + x[:, 199]) + rng.normal(size=60)
    result = lindley.arrays.select(y, x, rng=0)
    assert result.median_model == ("x3", "x70", "x199")
    assert not result.cautions


def test_an_exact_fit_is_found_by_sampling(rng):
    x = rng.normal(size=(60, 35))
    result = lindley.arrays.select(x[:, 1] - x[:, 2], x, rng=0)
    assert result.median_model == result.models[0].terms == ("x1", "x2")
    assert_allclose(result.coef[:4], [0, 1, -1, 0], atol=1e-8)
    assert np.isfinite(result.log_bf_inclusion).all()


@pytest.mark.parametrize("seed", range(3))
def test_a_pair_is_found_whose_members_do_nothing_alone(rng, seed):
    x = rng.normal(size=(150, 900))
    x[:, 9] = x[:, 200] + 0.01 * rng.normal(size=150)
    y = 100 * (x[:, 9] - x[:, 200]) + rng.normal(size=150)
    assert lindley.arrays.select(y, x, rng=seed, max_steps=30_000).median_model == ("x9", "x200")


@pytest.mark.parametrize(
    ("n", "p", "size"),
    [(200, 300, 3), (200, 300, 4), (200, 300, 5), (300, 2500, 2), (300, 2500, 5)],
)
def test_a_nearly_dependent_set_is_found_whose_parts_do_nothing(rng, n, p, size):
    x, z = rng.normal(size=(n, p)), rng.normal(size=n)
    members = np.sort(rng.choice(p, size, replace=False))
    x[:, members[-1]] = x[:, members[:-1]] @ rng.choice([-1, 1], size - 1) + 0.1 * z
    y = z + rng.normal(size=n)
    # By the reference, the set's Bayes factor far outweighs its prior odds.
    assert reference.linear.compare(y, x.T[members], [np.ones(n)]) > 1.5 * size * np.log(p)
    result = lindley.arrays.select(y, x, rng=0, max_steps=30_000)
    assert_allclose(result.inclusion[members], 1, atol=1e-3)


def test_two_nearly_dependent_sets_are_found_beside_a_strong_effect(rng):
    x, z = rng.normal(size=(300, 400)) + 0.7 * rng.normal(size=(300, 1)), rng.normal(size=(2, 300))
    x[:, 2], x[:, 6] = x[:, 0] - x[:, 1] + 0.1 * z[0], x[:, 3:6].sum(axis=1) + 0.1 * z[1]
    y = z.sum(axis=0) + 20 * x[:, 7] + rng.normal(size=300)
    result = lindley.arrays.select(y, x, rng=0, max_steps=30_000)
    assert result.median_model == tuple(f"x{term}" for term in range(8))


def steps_of(result):
    return int(re.search(r"([\d,]+) steps", str(result))[1].replace(",", ""))


def test_near_copies_are_settled_in_few_steps(rng):
    x = np.repeat(rng.normal(size=(200, 3)), 6, axis=1) + 0.02 * rng.normal(size=(200, 18))
    y = x[:, [0, 6, 12]].sum(axis=1) + rng.normal(size=200)
    options = {"model_prior": lindley.Bernoulli(0.01), "noise": "iid"}
    exact = lindley.arrays.select(y, x, **options)
    result = lindley.arrays.select(y, x, method="sample", rng=0, **options)
    # Counting visits to a copy that has a sixth of a signal would take 5,000 draws of each signal
    # to reach an error of 0.005, and 60,000 steps.
    assert steps_of(result) < 30_000
    assert_allclose(result.inclusion, exact.inclusion, atol=0.002)
    assert (abs(result.coef - exact.coef) < 0.03 * exact.coef_sd).all()


@pytest.mark.parametrize("gap", [1e-2, 1e-4, 1e-6, 1e-9, 0])
@pytest.mark.parametrize("has_gram", [True, False])
def test_many_candidates_with_close_pairs_agree_with_enumeration(rng, monkeypatch, gap, has_gram):
    if not has_gram:
        monkeypatch.setattr("lindley.search.sampling.MOST_GRAM", 0)
    x, z = rng.normal(size=(120, 90)), rng.normal(size=(2, 120))
    x[:, 1], x[:, 3] = x[:, 0] + gap * z[0], x[:, 2] + gap * z[1]
    y = x[:, 0] + 0.45 * z[0] + 0.3 * x[:, 2] + rng.normal(size=120)
    options = {"max_size": 3, "noise": "iid", "rng": 0}
    exact = lindley.arrays.select(y, x, method="enumerate", **options)
    result = lindley.arrays.select(y, x, method="sample", **options)
    assert (abs(result.inclusion - exact.inclusion) < 4.5 * result.inclusion_error + 2e-4).all()


def test_a_gram_matrix_too_large_to_keep_is_read_a_row_at_a_time(rng):
    x = rng.normal(size=(40, 6000))
    result = lindley.arrays.select(3 * (x[:, 5] - x[:, 5999]) + rng.normal(size=40), x, rng=0)
    assert result.median_model == ("x5", "x5999")


def test_many_true_effects_are_found_with_their_coefficients(rng):
    x = rng.normal(size=(400, 300))
    y = x[:, :40].sum(axis=1) + rng.normal(size=400)
    result = lindley.arrays.select(y, x, rng=0, noise="iid")
    assert result.median_model == tuple(f"x{j}" for j in range(40))
    assert steps_of(result) < 30_000
    slopes = np.linalg.lstsq(np.c_[np.ones(400), x[:, :40]], y)[0][1:]
    assert_allclose(result.coef[:40], slopes, atol=0.02)
    best = result.models[0]
    columns = x.T[[int(term[1:]) for term in best.terms]]
    expected = reference.linear.compare(y, columns, [np.ones(400)])
    assert best.log_bf10 == pytest.approx(expected, abs=1e-8)


def test_a_diffuse_posterior_gives_its_best_model_a_tiny_probability(rng):
    # With orthogonal columns, many rows and a small g, the terms are all but independent.
    x = np.linalg.qr(np.c_[np.ones(3000), rng.normal(size=(3000, 100))])[0][:, 1:]
    options = {"prior": lindley.GPrior(3), "model_prior": "uniform", "noise": "iid"}
    result = lindley.arrays.select(rng.normal(size=3000), x, rng=0, **options)
    inside = np.isin(result.terms, result.models[0].terms)
    expected = np.log(np.where(inside, result.inclusion, 1 - result.inclusion)).sum()
    assert np.log(result.models[0].probability) == pytest.approx(expected, abs=0.3)
    assert not result.cautions
