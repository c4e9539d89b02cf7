import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lindley.arrays import compare
from lindley.linear.root import Root
from lindley.priors import NAMED
from lindley.reference import linear as reference

RNG = np.random.default_rng(1)
X = RNG.integers(-20, 20, (40, 3)).astype(float)
Y = X @ [0.1, 0.05, 0] + RNG.normal(size=40)
ONES = np.ones(40)
RIGHT = reference.compare(Y, X.T, [ONES])


def rss(y, *columns):
    design = np.column_stack([np.ones(len(y)), *columns])
    return np.square(y - design @ np.linalg.lstsq(design, y)[0]).sum()


@pytest.mark.parametrize("prior", NAMED)
@pytest.mark.parametrize("intercept", [True, False])
def test_comparison_agrees_with_the_reference(prior, intercept):
    found = compare(Y, X[:, 1:], kept=X[:, 0], intercept=intercept, prior=prior)
    right = reference.compare(Y, X.T[1:], [ONES] * intercept + [X[:, 0]], prior)
    assert found.log_bf10 == pytest.approx(right, abs=1e-11)
    assert (found.n, found.k, found.k_null) == (40, 3 + intercept, 1 + intercept)


@pytest.mark.parametrize(
    "convert",
    [
        *(np.asfortranarray, np.ndarray.tolist, np.ma.array, np.int8, np.float32, np.longdouble),
        lambda x: x.astype(">f8"),
        lambda x: np.repeat(x, 2, axis=0)[::2, ::-1],
        lambda x: np.broadcast_to(x, x.shape),
        lambda x: pd.DataFrame(x).astype("Int64"),
    ],
)
def test_any_dtype_and_layout_gives_the_same_answer_and_is_left_alone(convert):
    given_x = convert(X.copy())
    before = np.array(given_x)
    assert compare(Y, given_x).log_bf10 == pytest.approx(RIGHT, abs=1e-11)
    np.testing.assert_array_equal(np.array(given_x), before)


@given(st.sampled_from([1e-150, 1e-7, -3, 1e150]), st.sampled_from([1e-150, 1, 1e150]))
def test_units_change_only_the_coefficients(x_unit, y_unit):
    found = compare(Y * y_unit, X * [x_unit, 1, 1])
    assert found.log_bf10 == pytest.approx(RIGHT, abs=1e-10)
    assert found.coef[0] * x_unit / y_unit == pytest.approx(compare(Y, X).coef[0])


@given(st.lists(st.integers(-2 * 10**9, 2 * 10**9), min_size=3, max_size=3))
def test_shifts_change_nothing(shifts):
    assert compare(Y, X + shifts).log_bf10 == pytest.approx(RIGHT, abs=1e-10)


@given(st.permutations(range(40)))
def test_row_order_changes_nothing(order):
    assert compare(Y[order], X[order]).log_bf10 == pytest.approx(RIGHT, abs=1e-11)


@given(st.integers(0, 40))
def test_merged_factors_have_the_inner_products_of_the_whole(cut):
    table, weights = np.column_stack([X + 100, Y]), np.arange(1.0, 41) ** 3
    a, b = (Root.of([table[s]], "1abcy", weights[s]) for s in (np.s_[:cut], np.s_[cut:]))
    whole = a + b
    root = whole.reduce(range(5)).matrix / whole.unit / whole.root_unit
    table = np.column_stack([ONES, table])
    np.testing.assert_allclose(root.T @ root, table.T * weights @ table, rtol=1e-11)
    assert whole.n == 40


def test_whole_weights_act_on_the_ratio_like_repeated_rows_and_zero_does_not_count():
    weights = np.arange(40) % 4
    y, x = np.repeat(Y, weights), np.repeat(X, weights, axis=0)
    found = compare(Y, X, weights=weights * 1e-200)
    assert (found.n, found.n_dropped) == (30, 0)
    assert found.rss_ratio == pytest.approx(rss(y, x) / rss(y), rel=1e-12)


def test_masked_and_nan_rows_leave_both_models():
    x, y = np.ma.array(X, mask=np.eye(40, 3)), np.r_[Y[:-1], np.nan]
    found = compare(y, x)
    assert (found.n, found.n_dropped) == (36, 4)
    assert found.log_bf10 == pytest.approx(reference.compare(Y[3:-1], X[3:-1].T, [ONES[4:]]))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_column_in_other_units_is_redundant_to_its_own_rounding(dtype):
    found = compare(Y, np.column_stack([X, (X[:, 0] + 1000) / 60]).astype(dtype))
    assert (found.k, found.redundant) == (4, ("tested[3]",))
    assert found.log_bf10 == pytest.approx(RIGHT)


def test_timestamp_in_seconds_and_minutes_is_one_column():
    seconds = 1.7e9 + X[:, 0]
    found = compare(Y, np.column_stack([seconds, X[:, 1:], seconds / 60]))
    assert (found.k, found.log_bf10) == (4, pytest.approx(RIGHT))


def test_ill_conditioned_polynomial_keeps_its_rank(rng):
    x = rng.uniform(-9, -3, 80)
    y = np.sin(2 * x) + rng.normal(size=80) / 10
    found = compare(y, x[:, None] ** np.arange(1, 11))
    steady = np.polynomial.legendre.legvander((x + 6) / 3, 10)[:, 1:]
    assert (found.k, found.rss_ratio) == (11, pytest.approx(rss(y, steady) / rss(y), rel=1e-6))


def test_a_million_rows_are_not_copied_and_threads_change_nothing(rng):
    x = rng.normal(size=(10**6, 3))
    y = x[:, 0] + rng.normal(size=10**6)
    tracemalloc.start()
    found = compare(y, x, threads=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < y.nbytes / 4
    assert found.rss_ratio == pytest.approx(rss(y, x) / rss(y), rel=1e-11)
    assert found.log_bf10 == compare(y, x, threads=1).log_bf10


def test_hundreds_of_columns_agree_with_lstsq(rng):
    x, y = rng.normal(size=(500, 420)), rng.normal(size=500)
    assert compare(y, x).rss_ratio == pytest.approx(rss(y, x) / rss(y), rel=1e-10)


@pytest.mark.parametrize("width", [39, 60, 500])
def test_saturated_model_says_nothing(width, rng):
    found = compare(Y, rng.normal(size=(40, width)))
    assert (found.log_bf10, found.k, found.p_value) == (0, 40, None)
    assert "say nothing" in found.cautions[0]


def test_one_spare_row_gives_the_integral():
    right = reference.compare(Y[:5], X[:5].T, [ONES[:5]])
    assert abs(right) > 0.01
    assert compare(Y[:5], X[:5]).log_bf10 == pytest.approx(right)


def test_exact_fit_is_the_limit_and_says_so():
    found = compare(X @ [0.1, 0.2, 0.3] + 1e9, X)
    assert (found.log_bf10, found.rss_ratio, found.bf10, found.bf01) == (np.inf, 0, np.inf, 0)
    assert "fits exactly" in repr(found)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": ONES * 0.1}, "constant"),
        ({"y": X[:, 0] / 3, "kept": X[:, 0]}, "null model fits y exactly"),
        ({"kept": X * 2}, r"nothing is left to test.*tested\[0\] is absorbed by kept\[0\]"),
        ({"tested": None}, "nothing to test"),
        ({"tested": X.T}, "transposing"),
        ({"tested": np.where(np.eye(40, 3, -7), np.inf, X)}, r"tested\[0\] is infinite at row 7"),
        ({"y": Y * np.nan}, "no rows are left"),
        ({"weights": -ONES}, r"weights\[0\] is -1"),
        ({"weights": 0 * ONES}, "every weight is 0"),
        ({"weights": ONES[1:]}, "40 rows"),
        ({"threads": 0}, "threads"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        compare(**{"y": Y, "tested": X, **arguments})


def test_a_float32_copy_beside_float64_columns_in_a_table_is_redundant(rng):
    x, y = rng.normal(size=(2, 50))
    result = compare(y, pd.DataFrame({"x": x, "copy": x.astype(np.float32)}))
    assert (result.k, result.redundant) == (2, ("copy",))


def test_a_coefficient_that_no_float_could_hold_is_refused(rng):
    x, y = rng.normal(size=(2, 50))
    with pytest.raises(ValueError, match="rescale"):
        compare(y * 1e200, x * 1e-200)


@pytest.mark.parametrize("copy_noise", [1, 1e-7], ids=["apart", "nearly dependent"])
def test_many_columns_keep_their_digits(rng, copy_noise):
    x = rng.normal(size=(900, 70))
    y = x[:, 3] + rng.normal(size=900)
    # The same span, in columns that are far from zero and perhaps nearly alike.
    given = np.c_[x[:, :-1], x[:, 0] + copy_noise * x[:, -1]] + 100
    full, null = (np.linalg.lstsq(c - c.mean(axis=0), y - y.mean())[1][0] for c in (x, x[:, :2]))
    found = compare(y, given[:, 2:], kept=given[:, :2])
    assert (found.k, found.redundant) == (71, ())
    assert found.rss_ratio == pytest.approx(full / null, rel=1e-13 / copy_noise)


@pytest.mark.parametrize("has_copy", [False, True])
def test_a_wide_and_tall_design_is_read_in_chunks(rng, monkeypatch, has_copy):
    monkeypatch.setattr("lindley.linear.root._WIDE", 50)
    monkeypatch.setattr("lindley.linear.root.chunk_height", lambda width: 1)
    x = rng.normal(size=(1030, 60)) + 5
    y = x[:, 0] + rng.normal(size=1030)
    if has_copy:
        x[:, 7] = x[:, 6]
    found = compare(y, x[:, 2:], kept=x[:, :2], noise="iid")
    full, null = (np.c_[np.ones(1030), own] for own in (x, x[:, :2]))
    rss = [np.square(y - own @ np.linalg.lstsq(own, y)[0]).sum() for own in (full, null)]
    assert found.k == 61 - has_copy
    assert found.rss_ratio == pytest.approx(rss[0] / rss[1], rel=1e-12)
