import math

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import lindley
from lindley import log_bf, log_bf_from_f, log_bf_from_r2, log_bf_from_t
from lindley.reference import linear as reference


@pytest.mark.parametrize(
    ("prior", "r2", "n", "k"),
    [
        ("intrinsic", 0.3, 200, 6),
        ("robust", 0.3, 200, 6),
        ("zellner-siow", 0.3, 200, 6),
        ("hyper-g", 0.3, 200, 6),
        (lindley.ZellnerSiow(0.5), 0.82, 51, 5),
        ("jzs", 0.9338147, 850, 3),
        ("jzs", 1e-7, 1000, 3),
        ("jzs", 0.99, 10_000, 2),
        ("intrinsic", 0.5, 10_000, 3),
        ("hyper-g", 0.5, 10_000, 3),
    ],
)
def test_r2_matches_the_reference_from_no_effect_to_huge_evidence(prior, r2, n, k):
    right = reference.log_bf(1 - r2, n, k, prior=prior)
    assert log_bf_from_r2(r2, n, k, prior=prior) == pytest.approx(right, rel=1e-12, abs=5e-11)


@pytest.mark.parametrize("wrap", [float, np.atleast_1d])
def test_r2_f_and_t_give_the_evidence_of_their_ratio(wrap):
    right = pytest.approx(reference.log_bf(36 / 45, 40, 4, 3), abs=1e-11)
    assert log_bf_from_t(wrap(-3), 36, 40) == right
    assert log_bf_from_f(wrap(9), 1, 36, 40) == right
    assert log_bf_from_r2(wrap(0.6), 40, 4, 0.5, 3) == right


def test_t_keeps_its_digits_where_the_ratio_would_round_to_one():
    n = 10**15
    assert log_bf_from_t(2, n - 2, n, prior="g") == pytest.approx(2 - math.log(n) / 2, abs=1e-11)


@pytest.mark.parametrize(("df", "n", "effective"), [(19, 20, 20), (28, 30, 12 * 18 / 30)])
def test_zellner_siow_is_the_t_test_with_a_cauchy_effect_size(df, n, effective):
    t, r = 2.4, math.sqrt(0.5)

    def joint(effect):
        return stats.nct.pdf(t, df, effect * effective**0.5) * stats.cauchy.pdf(effect, scale=r)

    right = math.log(integrate.fixed_quad(joint, -2, 4, n=150)[0] / stats.t.pdf(t, df))
    prior = lindley.ZellnerSiow(r * math.sqrt(effective / n))
    assert log_bf_from_t(t, df, n, prior=prior) == pytest.approx(right, abs=1e-8)


def test_arguments_broadcast_and_scalars_give_a_float():
    found = log_bf([[0.5], [0.8]], [10, 20, 30], 3)
    right = [[reference.log_bf(ratio, n, 3) for n in (10, 20, 30)] for ratio in (0.5, 0.8)]
    np.testing.assert_allclose(found, right, atol=1e-11)
    assert type(log_bf(np.float32(0.5), np.int8(10), 3)) is float
    assert log_bf([], 10, 3).shape == (0,)


@pytest.mark.parametrize(
    "ratio",
    [[0.5, np.nan], np.ma.array([0.5, 7], mask=[0, 1]), pd.array([0.5, None], dtype="Float32")],
)
def test_missing_gives_nan(ratio):
    np.testing.assert_allclose(log_bf(ratio, 10, 3), [reference.log_bf(0.5, 10, 3), np.nan])


@pytest.mark.parametrize("ratio", [1 + 4e-16, np.nextafter(np.float32(1), np.float32(2))])
def test_ratio_above_one_by_its_own_rounding_counts_as_one(ratio):
    assert log_bf(ratio, 10, 3) == pytest.approx(reference.log_bf(1, 10, 3))


def test_models_of_one_size_that_fit_alike_give_zero():
    assert log_bf(1, 10, 3, 3) == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: log_bf_from_r2(0.3, 200, 1), "k counts the intercept"),
        (lambda: log_bf([0.5, 1.2, 3], 10, 2), r"rss_ratio\[1\] is 1.2"),
        (lambda: log_bf(-0.1, 10, 2), "negative"),
        (lambda: log_bf(0.5, 10.5, 2), "n is 10.5"),
        (lambda: log_bf(0.5, 10, [2, 11]), r"k\[1\] is 11"),
        (lambda: log_bf(0.5, 10, 2, 3), "below k_null"),
        (lambda: log_bf([0.5, 0.6], [10, 11, 12], 2), "broadcast"),
        (lambda: log_bf_from_r2(0.2, 10, 3, 0.4, 2), "below the null's"),
        (lambda: log_bf_from_r2(0.2, 10, 3, threads=0), "threads"),
        (lambda: log_bf_from_f(-1, 1, 8, 10), "negative"),
        (lambda: log_bf_from_t(2, 10, 10), "cannot exceed n"),
        (lambda: lindley.posterior_probability(1, 2), "prior_probability"),
    ],
)
def test_input_outside_the_domain_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("ratio", ["0.5", None, 0.5j])
def test_what_is_no_real_number_is_a_type_error(ratio):
    with pytest.raises(TypeError, match="rss_ratio"):
        log_bf(ratio, 10, 2)


def test_posterior_probability_is_bayes_rule_even_at_the_extremes():
    found = lindley.posterior_probability([math.log(3), 1e4, -1e4, np.inf], [0.25, 0.5, 0.5, 0])
    np.testing.assert_allclose(found, [0.5, 1, 0, 0])
