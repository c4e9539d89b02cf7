import itertools
import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.utils.estimator_checks import check_estimator

import lindley
from lindley import arrays
from lindley.families.scan import FamilyTester
from lindley.sklearn import BayesianModelAveragingClassifier


def by_every_model(y, x, **options):
    """Inclusion log odds under BetaBinomial(1, 1), from a comparison of each subset."""
    p = x.shape[1]
    inside = np.array(list(itertools.product([False, True], repeat=p)))
    logs = np.array([-math.log(math.comb(p, size)) for size in inside.sum(axis=1)])
    logs[1:] += [arrays.compare(y, x[:, own], **options).log_bf10 for own in inside[1:]]
    total = np.logaddexp.reduce
    return np.array([total(logs[own]) - total(logs[~own]) for own in inside.T])


def test_known_inclusion_probabilities(tables):
    found = lindley.select("type ~ .", tables["pima"])
    right = [0.9713, 1.0, 0.3953, 0.3819, 0.9982, 0.9965, 0.6773]
    assert_allclose(found.inclusion, right, atol=1e-4)
    again = pickle.loads(pickle.dumps(found))
    assert repr(again) == repr(found)
    assert again.predict(tables["pima"]).mean() == pytest.approx(177 / 532, abs=0.005)
    assert_allclose(again.prob_positive + again.prob_negative, found.inclusion)
    assert_allclose(np.diag(again.joint_inclusion), found.inclusion)


@pytest.mark.parametrize("case", ["regular", "separated", "rare", "poisson", "cox"])
def test_refitting_only_the_probable_models_is_enough(rng, monkeypatch, case):
    monkeypatch.setattr("lindley.families.search.enumeration._CHEAP", 0)
    monkeypatch.setattr("lindley.families.search.enumeration._FIRST", 4)
    n = 60 if case == "separated" else 500
    x = rng.normal(size=(n, 8)) + rng.normal(size=(n, 1))
    if case == "rare":
        x = 1.0 * (rng.random((n, 8)) < 0.03)
    eta = x[:, :3] @ [1.0, -0.6, 0.25]
    y, family = eta > rng.logistic(size=n), "binomial"
    if case in ("separated", "rare"):
        y = eta > 0 if case == "separated" else 3 * eta - 3 > rng.logistic(size=n)
    elif case == "poisson":
        y, family = rng.poisson(np.exp(eta / 2)), case
    elif case == "cox":
        y, family = np.c_[rng.exponential(np.exp(-eta)).round(1), rng.random(n) < 0.6], case
    found = arrays.select(y, x, family=family, noise="iid", top=2)
    right = by_every_model(y, x, family=family, noise="iid")
    assert_allclose(found.inclusion, 1 / (1 + np.exp(-right)), atol=0.002)
    assert_allclose(found.log_bf_inclusion, right, atol=0.05, rtol=0.02)


def test_sampling_agrees_with_enumeration_among_factors_and_interactions(tables):
    formula = "low ~ age + lwt + C(race) * smoke + ht + ui"
    exact, sampled = (
        lindley.select(formula, tables["birthwt"], family="binomial", method=method, rng=1)
        for method in ("enumerate", "sample")
    )
    assert_allclose(sampled.inclusion, exact.inclusion, atol=3 * 0.005)
    assert sampled.models[0].terms == exact.models[0].terms
    best = "low ~ " + " + ".join(exact.models[1].terms or "1")
    right = lindley.compare(best, "low ~ 1", tables["birthwt"], family="binomial").log_bf10
    assert exact.models[1].log_bf10 == pytest.approx(right)


def test_selection_among_counts_uses_the_negative_binomial(tables):
    found = lindley.select("Days ~ Eth + Sex", tables["quine"], kept="Eth", family="counts")
    assert found.log_bf_inclusion[0] == pytest.approx(-1.43095, abs=1e-5)
    assert found.log_bf_inclusion_iid[0] == pytest.approx(4.78139, abs=1e-5)


@pytest.mark.parametrize(
    ("family", "level"), [("binomial", -0.5), ("binomial", -4), ("binomial", -6), ("poisson", -1)]
)
def test_a_scan_is_close_to_full_fits(rng, family, level):
    n, kept = 2000, rng.normal(size=(2000, 3))
    x = rng.binomial(2, np.geomspace(0.001, 0.5, 120), (n, 120)).astype(np.int8)
    eta = level + kept[:, 0] / 2 + x[:, [10, 40, 100]] @ [3, 1.2, 0.3]
    y = rng.poisson(np.exp(eta)) if family == "poisson" else eta > rng.logistic(size=n)
    x[:, 0], x[:50, 70], kept[7, 1] = 0, -1, np.nan
    found = lindley.scan(y, x, kept=kept, family=family, missing=-1, noise="iid")
    assert found.status[0] == "constant"
    tested = np.flatnonzero(found.status == "ok")
    assert len(tested) > 110
    for j in tested:
        column = np.where(x[:, j] < 0, np.nan, x[:, j])
        right = arrays.compare(y, column, kept=kept, family=family, noise="iid", prior="intrinsic")
        assert found.log_bf10[j] == pytest.approx(right.log_bf10, abs=0.04)
        assert found.n[j] == right.n


def test_a_scan_of_overdispersed_counts_is_the_comparison(rng):
    x, y = rng.normal(size=(80, 4)), rng.negative_binomial(2, 0.2, 80)
    right = [arrays.compare(y, column, family="counts") for column in x.T]
    found = lindley.scan(y, x, family="counts")
    assert found.noise == "unequal"
    assert_allclose(found.log_bf10, [own.log_bf10 for own in right], atol=1e-6)
    assert_allclose(found.log_bf10_iid, [own.log_bf10_iid for own in right], atol=0.04)


@pytest.mark.parametrize(
    ("family", "level", "size"),
    [("counts", 1, 2), ("counts", -2, 0.5), ("counts", 1, 1e9), ("poisson", 1, 30)],
)
def test_a_long_scan_of_overdispersed_counts_is_close_to_the_comparison(rng, family, level, size):
    kept, x = rng.normal(size=(1500, 2)), rng.binomial(2, 0.3, (1500, 30)).astype(float)
    mean = np.exp(level + 0.7 * kept[:, 0] + x[:, :3] @ [0.05, 0.1, 0.4])
    y = rng.poisson(mean * rng.gamma(size, 1 / size, 1500))
    x[:, 20:][rng.random((1500, 10)) < 0.01] = np.nan
    found = lindley.scan(y, x, kept=kept, family=family)
    for j, column in enumerate(x.T):
        has = ~np.isnan(column)
        right = arrays.compare(y[has], column[has], kept=kept[has], family=family)
        assert found.log_bf10[j] == pytest.approx(right.log_bf10, abs=0.04)


@pytest.mark.parametrize("level", [-1, -4])
def test_a_scan_with_gaps_and_counted_rows_is_close_to_full_fits(rng, level):
    kept, times = rng.normal(size=(900, 3)), rng.integers(0, 3, 900)
    x = rng.binomial(2, [0.003, 0.01, 0.3, 0.99] * 6, (900, 24)).astype(np.float32)
    y = level + kept[:, 0] + x[:, 1] > rng.logistic(size=900)
    x[:, :12][rng.random((900, 12)) < 0.01] = np.nan
    x[y & (kept[:, 1] > 0), :4] = np.nan
    kept[:, 2] = np.nan_to_num(x[:, 5])
    found = lindley.scan(y, np.asfortranarray(x), kept=kept, family="binomial", counts=times)
    assert found.status[5] == "collinear"
    rows = np.repeat(np.arange(900), times)
    for j in np.delete(np.arange(24), 5):
        right = arrays.compare(y[rows], x[rows, j], kept=kept[rows], family="binomial")
        assert (found.n[j], np.isnan(found.beta[j])) == (right.n, bool(right.cautions))
        assert found.log_bf10[j] == pytest.approx(right.log_bf10, abs=0.04)


def test_a_scan_does_not_depend_on_the_origin_or_the_unit_of_a_candidate(rng):
    kept, x = rng.normal(size=(2, 400))
    y = kept + x / 4 > rng.logistic(size=400)
    same = np.c_[x + 3e3, x + 1e9, x * 1e-200, x * 1e200, x + 3e3 * kept]
    right = arrays.compare(y, x, kept=kept, family="binomial").log_bf10
    assert_allclose(lindley.scan(y, same, kept=kept, family="binomial").log_bf10, right, atol=0.01)


def test_a_case_control_scan_refuses_an_undeclared_code(rng):
    x = rng.binomial(2, 0.3, (200, 40)).astype(np.int8)
    x[150, 37] = -127
    with pytest.raises(ValueError, match=r"candidates\[37\] holds -127"):
        lindley.scan(np.arange(200) % 2, x, family="binomial")


def test_a_strong_term_does_not_hide_another_under_overdispersion(rng):
    x = rng.normal(size=(150, 2))
    y = rng.negative_binomial(20, 20 / (20 + np.exp(3 + x @ [1.5, 0.15])))
    alone = arrays.compare(y, x[:, 1], kept=x[:, 0], family="counts").log_bf10_by_dispersion[1][1]
    assert alone > 10
    assert arrays.select(y, x, family="counts").log_bf_inclusion[1] == pytest.approx(alone, abs=2)


def test_sampling_weighs_correlated_terms_as_enumeration_does(rng):
    x = rng.normal(size=(150, 12)) + 2 * rng.normal(size=(150, 3)).repeat(4, axis=1)
    y = x[:, 0] - x[:, 5] / 2 > rng.logistic(size=150)
    exact = arrays.select(y, x, family="binomial")
    sampled, again = (arrays.select(y, x, family="binomial", method="sample", rng=1) for _ in "ab")
    assert_allclose(sampled.inclusion, exact.inclusion, atol=3 * 0.005)
    assert_allclose(sampled.log_bf_inclusion, exact.log_bf_inclusion, atol=0.1, rtol=0.1)
    assert (sampled.inclusion == again.inclusion).all()


@pytest.mark.filterwarnings("ignore:No features were selected")
def test_the_classifier_meets_the_conventions_of_scikit_learn():
    check_estimator(BayesianModelAveragingClassifier(max_size=3), on_skip=None)


@pytest.mark.parametrize(("family", "level"), [("binomial", 0), ("binomial", -3), ("poisson", -1)])
def test_common_variants_with_gaps_seldom_need_fits(rng, monkeypatch, family, level):
    kept, x = rng.normal(size=(2000, 5)), rng.binomial(2, 0.3, (2000, 40)).astype(float)
    eta = level + kept[:, 0] / 2
    y = rng.poisson(np.exp(eta)) if family == "poisson" else eta > rng.logistic(size=2000)
    x[rng.random(x.shape) < np.where(y > 0, 0.03, 0.02)[:, None]] = np.nan
    fitted, by_newton = [], FamilyTester._by_newton
    monkeypatch.setattr(
        FamilyTester, "_by_newton", lambda *given: fitted.extend(given[1]) or by_newton(*given)
    )
    found = lindley.scan(y, x, kept=kept, family=family, noise="iid")
    right = [arrays.compare(y, column, kept=kept, family=family, noise="iid") for column in x.T]
    assert_allclose(found.log_bf10, [own.log_bf10 for own in right], atol=0.01)
    assert len(fitted) < 8
    assert found.n.tolist() == [own.n for own in right]


def test_a_scan_says_which_label_is_the_event(tables):
    assert "type = Yes" in repr(lindley.scan(tables["pima"].type, tables["pima"][["glu", "bp"]]))


def test_a_column_given_twice_is_not_taken_for_separation(tables):
    data = tables["pima"].assign(again=lambda d: d.glu, third=lambda d: 2 * d.glu)
    found = lindley.select("type ~ glu + again + third", data)
    assert len(found.models[0].terms) == 3
    assert not found.cautions
