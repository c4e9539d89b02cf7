import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import lindley
from lindley import reference
from lindley.priors import NAMED
from lindley.search import enumeration

ABOUT_TERMS = ("inclusion", "prior_inclusion", "joint_inclusion", "size_posterior")
ABOUT_COLUMNS = ("coef", "coef_sd", "prob_positive")


@pytest.fixture(params=["walk", "list"])
def engine(request, monkeypatch):
    other = "_list_work" if request.param == "walk" else "_walk_work"
    monkeypatch.setattr(enumeration, other, lambda *_: 2.0**36)


def assert_agrees(result, expected, shared=False):
    for name in ABOUT_TERMS + (() if shared else ABOUT_COLUMNS):
        ours, theirs = getattr(result, name), getattr(expected, name)
        assert_allclose(ours, theirs, rtol=1e-8, atol=1e-8, err_msg=name)
    if not shared:
        ours = [result.intercept, *result.kept_coef]
        assert_allclose(ours, expected.kept_coef, rtol=1e-8, atol=1e-8)
    best = sorted((value[1] for value in expected.models.values()), reverse=True)[:100]
    assert_allclose([model.probability for model in result.models], best, atol=1e-8)
    for model in result.models:
        assert_allclose(model[1:], expected.models[model.terms], atol=1e-8)
    chances = np.array([expected.inclusion, expected.prior_inclusion])
    # A term that is in no model has no evidence either way.
    odds = np.subtract(*special.logit(np.where(expected.prior_inclusion > 0, chances, 0.5)))
    assert_allclose(result.log_bf_inclusion, odds, atol=1e-8)
    assert not result.inclusion_error.any()


@pytest.mark.parametrize("prior", NAMED)
def test_enumeration_equals_one_regression_per_model(case, prior, engine, solve, brute_force):
    result = solve(case, prior=prior, method="enumerate")
    assert_agrees(result, brute_force(case, prior), shared="cop" in case and "near" not in case)


def test_copies_share_a_coefficient_equally(engine, solve, brute_force):
    result, expected = solve("copies"), brute_force("copies", "intrinsic")
    total = expected.coef[0] - 2 * expected.coef[2]
    assert_allclose(result.coef, [total / 2, expected.coef[1], -total / 4, expected.coef[3]])
    assert result.coef_sd[0] == pytest.approx(2 * result.coef_sd[2])
    assert result.prob_positive[0] == pytest.approx(result.prob_negative[2])
    assert result.duplicates == (("a", "copy"),)
    assert "a, copy" in str(result)


def test_a_factor_given_twice_is_named(solve):
    assert solve("copied factor").duplicates == (("g", "again"),)


def test_inclusion_equals_the_reference(table):
    terms = [[table[name].tolist()] for name in "abcd"]
    expected = reference.inclusion(table.y.tolist(), terms, [[1.0] * len(table)])
    result = lindley.select("y ~ a + b + c + d", table, model_prior="uniform")
    assert_allclose(result.inclusion, expected, atol=1e-10)


def test_a_walk_split_into_tasks_equals_brute_force(case, solve, brute_force, monkeypatch):
    monkeypatch.setattr(enumeration, "_TASK_TERMS", 1)
    monkeypatch.setattr(enumeration, "_list_work", lambda *_: 2.0**36)
    result = solve(case, method="enumerate", threads=2)
    assert_agrees(result, brute_force(case, "intrinsic"), "cop" in case and "near" not in case)


def test_22_orthogonal_terms_match_their_closed_form_on_any_number_of_threads(rng):
    n, p = 64, 22
    x = np.linalg.qr(np.c_[np.ones(n), rng.normal(size=(n, p))])[0][:, 1:]
    y = x @ rng.normal(0, 2, p) + rng.normal(size=n)
    r2, size = np.zeros(1), np.zeros(1, np.int8)
    for share in (x.T @ y) ** 2 / (n * y.var()):
        r2, size = np.r_[r2, r2 + share], np.r_[size, size + 1]
    mass = special.softmax(
        (n - 1.0 - size) / 2 * math.log1p(n) - (n - 1) / 2 * np.log1p(n * (1 - r2))
    )
    expected = np.array([mass.reshape(-1, 2, 2**j)[:, 1].sum() for j in range(p)])
    one, two = (
        lindley.arrays.select(y, x, prior="g", model_prior="uniform", threads=t) for t in (1, 2)
    )
    assert one.method == "enumerate"
    assert_allclose(one.inclusion, expected, atol=1e-10)
    assert_allclose(one.coef, expected * (x.T @ y) * n / (n + 1), atol=1e-10)
    assert_allclose(one.size_posterior, np.bincount(size, mass), atol=1e-10)
    assert_allclose([m.probability for m in one.models], np.sort(mass)[:-101:-1], rtol=1e-9)
    for name in ABOUT_TERMS + ABOUT_COLUMNS:
        assert_allclose(getattr(one, name), getattr(two, name), atol=1e-13)


def test_signs_are_exact_for_up_to_8192_models(rng):
    n, p = 40, 13
    x = np.linalg.qr(np.c_[np.ones(n), rng.normal(size=(n, p))])[0][:, 1:]
    y = x @ rng.normal(0, 1, p) + rng.normal(size=n)
    inside = np.arange(2**p)[:, None] >> np.arange(p) & 1
    left = n * y.var() - n / (n + 1) * inside @ (x.T @ y) ** 2
    mass = special.softmax(-inside.sum(axis=1) / 2 * math.log1p(n) - (n - 1) / 2 * np.log(left))
    z = np.outer(np.sqrt(n / (n + 1) * (n - 1) / left), x.T @ y)
    result = lindley.arrays.select(y, x, prior="g", model_prior="uniform")
    assert_allclose(result.prob_positive, mass @ (inside * special.stdtr(n - 1, z)), atol=1e-8)


def test_small_models_among_many_terms_match_a_scan(rng):
    x = rng.normal(size=(30, 700))
    y = x[:, 5] + rng.normal(size=30)
    result = lindley.arrays.select(y, x, max_size=1, model_prior="uniform")
    expected = special.softmax([0, *reference.scan(y, x.T[:20], [np.ones(30)])])
    assert result.method == "enumerate"
    assert_allclose(result.inclusion[:20] / result.size_posterior[0], expected[1:] / expected[0])


@pytest.mark.parametrize("prior", NAMED)
def test_an_exact_fit_goes_to_the_smallest_model_that_has_it(engine, table, prior):
    result = lindley.select(
        "exact ~ a + b + c + d", table.assign(exact=1 + table.a - 2 * table.c), prior=prior
    )
    assert result.models[0].terms == ("a", "c")
    assert result.models[0].log_bf10 == lindley.log_bf(0, 40, 3, prior=prior)
    assert "exactly" in result.cautions[0]
    assert np.isfinite(result.log_bf_inclusion).all()
    shrinkage = 40 / 41 if prior == "g" else 1
    assert_allclose(result.coef, shrinkage * np.array([1, 0, -2, 0]), atol=1e-8)


@pytest.mark.parametrize("method", ["enumerate", "sample"])
def test_inclusion_evidence_stays_finite_on_a_billion_rows(rng, method):
    a, b, c, noise = rng.normal(size=(4, 1000))
    whole = lindley.SufficientStatistics.of({"a": a, "b": b, "c": c, "y": a + b + noise})
    for _ in range(20):
        whole += whole
    result = lindley.select("y ~ .", whole, model_prior="uniform", method=method, rng=0)
    drops = ["y ~ b + c", "y ~ a + c", "y ~ a + b"]
    expected = [lindley.compare("y ~ .", null, whole, base="y ~ 1").log_bf10 for null in drops]
    assert_allclose(result.log_bf_inclusion, expected, rtol=1e-8)


def test_enumerating_60_candidates_is_refused_with_the_alternative(rng):
    with pytest.raises(ValueError, match=r"2\^37.*method='sample'"):
        lindley.arrays.select(rng.normal(size=200), rng.normal(size=(200, 60)), method="enumerate")
