"""Smooth terms in formulas, and nonlinearity."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats

import lindley
from lindley import SeriesPrior, SievePrior, compare, nonlinearity

SHORT = SeriesPrior(n_basis=32)
CARS, CRASH, PRESTIGE = ("cars",), ("MASS", "mcycle"), ("carData", "Prestige")


@pytest.mark.parametrize(
    ("data", "full", "null", "smooth", "expected", "digits"),
    [
        (CARS, "dist ~ s(speed)", "speed", SHORT, -0.68116378, 8),
        (CARS, "dist ~ s(speed)", "1", SHORT, 21.91942120, 8),
        (CRASH, "accel ~ s(times)", "times", SHORT, 76.40560367, 8),
        (CRASH, "accel ~ s(times)", "times", SeriesPrior(), 76.216, 3),
        (CRASH, "accel ~ s(times)", "times", SievePrior(), 77.248305, 6),
        (CRASH, "accel ~ s(times)", "times", SievePrior(stats.poisson(4)), 77.580904, 6),
        (PRESTIGE, "prestige ~ education + s(income)", "education + income", SHORT, 3.85852758, 8),
        (PRESTIGE, "prestige ~ education + s(income)", "s(income)", SHORT, 40.27976953, 8),
        (
            PRESTIGE,
            "prestige ~ s(education) + s(income)",
            "education + s(income)",
            SHORT,
            1.09377930,
            8,
        ),
        (
            PRESTIGE,
            "prestige ~ s(education) + s(income)",
            "education + income",
            SHORT,
            5.29479557,
            8,
        ),
        (
            PRESTIGE,
            "prestige ~ s(income, education)",
            "education + income",
            SeriesPrior(n_basis=8),
            5.82005579,
            8,
        ),
    ],
)
def test_values_from_brute_force_on_real_data(r_data, data, full, null, smooth, expected, digits):
    result = compare(full, f"{full.split()[0]} ~ {null}", r_data(*data), smooth=smooth)
    assert result.log_bf10 == pytest.approx(expected, abs=10.0**-digits)


@pytest.fixture
def table(rng):
    a = rng.normal(size=150)
    b = 0.7 * a + np.sqrt(0.51) * rng.normal(size=150)
    columns = {"a": a, "b": b, "flag": rng.random(150) < 0.5, "g": rng.choice(list("uvw"), 150)}
    return pd.DataFrame(columns).assign(y=a**2 + b + rng.normal(size=150), w=rng.uniform(1, 2, 150))


def test_a_formula_is_the_array_test_on_its_transformed_complete_rows(table):
    table.loc[3, "b"] = np.nan
    x = np.exp(table.a)
    expected = lindley.arrays.compare(
        table.y, kept=np.c_[table.b, x], curved=x, domain=(0, 40), weights=table.w
    )
    result = compare(
        "y ~ b + s(np.exp(a), domain=(0, 40))", "y ~ b + np.exp(a)", table, weights="w"
    )
    assert (result.log_bf10, result.n_dropped) == (pytest.approx(expected.log_bf10), 1)
    np.testing.assert_allclose(result.curve("np.exp(a)").mean, expected.curve().mean)


def test_a_line_that_the_null_spans_under_another_name_is_not_tested(table):
    plain = compare("y ~ s(a)", "y ~ a", table)
    renamed = compare("y ~ s(a)", "y ~ I(2 * a + 1)", table)
    assert (renamed.log_bf10, renamed.tested) == (pytest.approx(plain.log_bf10), ())
    np.testing.assert_allclose(renamed.curve().mean, plain.curve().mean)


def test_an_infinite_surface_is_close_to_a_very_long_one(table):
    models = ("y ~ s(a, b)", "y ~ a + b", table[:60])
    expected = compare(*models, smooth=SeriesPrior(n_basis=250)).log_bf10
    result = compare(*models)
    assert abs(result.log_bf10 - expected) < 0.01 + 0.001 * abs(expected)
    assert result.curve("a, b", [[0, 0], [1, 0.5]]).x.shape == (2, 2)
    assert result.plot().get_ylabel() == "b"


def test_a_base_lets_two_smooths_compete(table):
    first, second = (compare(f"y ~ s({name})", "y ~ 1", table).log_bf10 for name in "ab")
    assert compare("y ~ s(a)", "y ~ s(b)", table, base="y ~ 1").log_bf10 == pytest.approx(
        first - second
    )
    straight = compare("y ~ b", "y ~ 1", table).log_bf10
    assert compare("y ~ s(a)", "y ~ b", table, base="y ~ 1").log_bf10 == pytest.approx(
        first - straight
    )


@pytest.mark.parametrize(
    ("full", "null", "message"),
    [
        ("y ~ s(a):g", "y ~ a", r"s\(a\):g is not supported"),
        ("y ~ s(g)", "y ~ 1", "one column of numbers"),
        ("y ~ s(flag)", "y ~ 1", "only two values"),
        ("y ~ s(a, k=5)", "y ~ a", "smooth=SeriesPrior"),
        ("y ~ a", "y ~ s(a)", "swapped"),
        ("y ~ s(a) + b", "y ~ s(b)", r"lacks s\(b\)"),
        ("y ~ s(a)", "y ~ s(a)", "nothing is left to test"),
        ("y ~ C(round(a)) + s(round(a))", "y ~ C(round(a))", "already allows any function"),
    ],
)
def test_smooth_models_that_make_no_test_are_refused(table, full, null, message):
    with pytest.raises(ValueError, match=message):
        compare(full, null, table)


def test_nonlinearity_is_the_two_comparisons_with_the_other_terms_smooth(table):
    result = nonlinearity("y ~ a + b + flag + g", table, smooth=SHORT)
    rest = "y ~ s(a) + flag + g"
    linear = compare(f"{rest} + b", rest, table, smooth=SHORT).log_bf10
    curved = compare(f"{rest} + s(b)", f"{rest} + b", table, smooth=SHORT).log_bf10
    assert list(result.terms) == ["a", "b", "flag"]
    assert (result.log_bf_linear[1], result.log_bf_curved[1]) == pytest.approx((linear, curved))
    odds = np.exp([0, linear, linear + curved])
    np.testing.assert_allclose(result.probabilities[1], odds / odds.sum(), rtol=1e-6)
    assert (result.log_bf_curved[2], result.probabilities[2, 2]) == (-np.inf, 0)
    assert [panel.get_xlabel() for panel in result.plot()] == ["a", "b"]


def test_a_curve_is_not_blamed_on_its_correlated_neighbour(rng):
    blamed = 0
    for _ in range(25):
        a = rng.normal(size=60)
        b = 0.7 * a + np.sqrt(0.51) * rng.normal(size=60)
        data = {"a": a, "b": b, "y": 2 * a**2 + b + rng.normal(size=60)}
        own, neighbour = nonlinearity("y ~ a + b", data).log_bf_curved
        assert own > np.log(10)
        blamed += neighbour > np.log(10)
    assert blamed == 0


def test_curvature_faked_by_unequal_variance_gets_a_caution(rng):
    faked = []
    for _ in range(40):
        x = rng.lognormal(size=200)
        result = compare("y ~ s(x)", "y ~ x", {"x": x, "y": x + x * rng.normal(size=200)})
        faked += [result.cautions] * (result.bf10 > 10)
    assert len(faked) > 5
    assert all("variance" in " ".join(cautions) for cautions in faked)


def test_curvature_faked_by_serial_correlation_gets_a_caution(rng, r_data):
    lake = r_data("LakeHuron")
    assert "serial correlation" in compare("value ~ s(time)", "value ~ time", lake).cautions[0]
    assert "serial correlation" in nonlinearity("value ~ time", lake).cautions[0]
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.cumsum(rng.integers(1, 9, 300)), "D")
    shuffled = pd.DataFrame(
        {"day": days, "y": signal.lfilter([1], [1, -0.9], rng.normal(size=300))}
    ).sample(frac=1, random_state=0)
    assert "serial correlation" in " ".join(compare("y ~ s(day)", "y ~ day", shuffled).cautions)


def test_a_real_curve_in_time_with_independent_noise_is_left_in_peace(rng):
    x = np.linspace(0, 1, 150)
    tables = ({"x": x, "y": np.sin(6 * x) + rng.normal(size=150)} for _ in range(100))
    assert np.mean([bool(compare("y ~ s(x)", "y ~ x", t).cautions) for t in tables]) <= 0.05


def test_a_curve_is_centred_when_its_input_is_far_from_zero_and_in_a_product(table):
    table["year"] = 5000 + table.a
    result = compare("y ~ s(year) + g + year:g", "y ~ year * g", table)
    plain = compare("y ~ s(a) + g + a:g", "y ~ a * g", table)
    np.testing.assert_allclose(result.curve().mean, plain.curve().mean, atol=1e-6)


def test_a_terms_line_is_tested_with_its_interactions_however_the_levels_are_spelt(rng):
    dose, treated = rng.uniform(0, 4, 200), rng.random(200) < 0.5
    y = dose * treated + rng.normal(size=200)
    for names in (["a", "b"], ["b", "a"]):
        data = {"dose": dose, "arm": np.array(names)[treated.astype(int)], "y": y}
        right = compare("y ~ dose * arm", "y ~ arm", data).log_bf10
        assert nonlinearity("y ~ dose * arm", data).log_bf_linear == pytest.approx([right])


def test_a_term_that_cannot_be_tested_gets_a_status_and_stops_no_other(table):
    table = table.assign(one=1.0, rank=table.g.map({"u": 1, "v": 2, "w": 5}), off=1 - table.flag)
    right = nonlinearity("y ~ a + b + flag + g", table, smooth=SHORT)
    found = nonlinearity("y ~ a + b + flag + g + one + rank + off", table, smooth=SHORT)
    assert list(found.status) == [
        *("ok", "ok", "flag is absorbed by off", "one is constant"),
        *("rank is absorbed by g", "off is absorbed by flag"),
    ]
    np.testing.assert_allclose(found.probabilities[:2], right.probabilities[:2], atol=1e-3)
    assert np.isnan(found.probabilities[2:]).all()
    assert "one is constant" in repr(found)
    assert len(found.plot()) == 2


def test_parts_of_a_sum_have_no_line_of_their_own_but_may_be_curved(table):
    found = nonlinearity("y ~ a + b + total", table.assign(total=table.a + table.b))
    assert np.isnan(found.log_bf_linear).all()
    assert found.log_bf_curved[0] > 10 > 1 > found.log_bf_curved[1]


@pytest.mark.parametrize("smooth", [SeriesPrior(), SeriesPrior(n_basis=60), SievePrior()])
@pytest.mark.parametrize("copies", [2, 5])
def test_repeated_rows_that_a_curve_could_pass_through_count_once(rng, smooth, copies):
    """A distinct row then has the weight of its copies, which only rescales the curve's prior."""
    x = rng.uniform(size=15)
    once = pd.DataFrame({"x": x, "y": np.sin(5 * x) + 0.3 * rng.normal(size=15)})
    models = ("y ~ s(x, domain=(0, 1))", "y ~ x")
    found = compare(*models, pd.concat([once] * copies), smooth=smooth)
    right = compare(*models, once, smooth=replace(smooth, scale=smooth.scale * copies**0.5))
    assert found.log_bf10 == pytest.approx(right.log_bf10, abs=0.01)


def test_one_repeated_row_changes_little(r_data):
    waves = r_data("HSAUR", "waves")
    found, distinct = (
        nonlinearity("method1 ~ method2", t) for t in (waves, waves.drop_duplicates())
    )
    assert found.log_bf_curved == pytest.approx(distinct.log_bf_curved, abs=0.05)
