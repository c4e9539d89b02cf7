"""Smooth terms in formulas, and nonlinearity."""

import itertools
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.interpolate import PchipInterpolator
from scipy.linalg import eigh, null_space
from scipy.special import logsumexp

import lindley
from lindley import SeriesPrior, SievePrior

# The dense integrals here are the papers' own.
compare = partial(lindley.compare, noise="iid")
nonlinearity = partial(lindley.nonlinearity, noise="iid")
SHORT = SeriesPrior(n_basis=32)
CARS, CRASH, JOBS = ("cars",), ("MASS", "mcycle"), ("carData", "Prestige")


def positions(x):
    """Half range and half quantiles, as the manual defines them."""
    levels = np.arange(17) / 16
    knots, which = np.unique(np.quantile(x, levels), return_inverse=True)
    means = np.bincount(which, levels) / np.bincount(which)
    blend = sum((v - v[0]) / np.ptp(v) for v in (knots, means)) / 2
    return PchipInterpolator(knots, blend)(x).clip(0, 1)


def cosines(table, inputs, length):
    """The columns of the default series in one input or two, times their prior SDs."""
    k = np.indices((length + 1,) * len(inputs)).reshape(len(inputs), -1)
    radius = np.linalg.norm(k, axis=0)
    k, radius = k[:, (radius > 0) & (radius <= length)], radius[(radius > 0) & (radius <= length)]
    factors = [
        np.where(own, np.sqrt(2) * np.cos(np.pi * np.outer(positions(table[name]), own)), 1)
        for name, own in zip(inputs, k)
    ]
    return np.prod(factors, axis=0) * radius ** -(1 + len(inputs) / 2)


def dense_log_marginal(y, kept, tested, groups, step=0.25):
    """A model against its kept columns, by n × n matrices on a grid with a log g for each group."""
    away = null_space(np.column_stack([np.ones(len(y)), *kept]).T).T
    e, columns = away @ y, away @ np.reshape(tested, (len(tested), len(y))).T
    t = np.arange(-9, 22, step)
    log_prior = stats.invgamma.logpdf(np.exp(t), 0.5, scale=0.125) + t + np.log(step)
    covariances, logs = [away @ r @ r.T @ away.T for r in groups], []
    for node in itertools.product(range(len(t)), repeat=len(groups) - 1):
        # The other groups are whitened away, and the last is then diagonal for all of its g.
        outer = np.eye(len(e)) + sum(np.exp(t[i]) * c for i, c in zip(node, covariances))
        values, vectors = eigh(covariances[-1], outer)
        grown = 1 + np.exp(t)[:, None] * np.maximum(values, 0)
        z, w = vectors.T @ e / np.sqrt(grown), vectors.T @ columns / np.sqrt(grown)[:, :, None]
        rss = np.square(z).sum(axis=1)
        log = (
            -(
                np.linalg.slogdet(outer)[1]
                + np.log(grown).sum(axis=1)
                + len(e) * np.log(rss / (e @ e))
            )
            / 2
        )
        if tested:
            left = [np.linalg.lstsq(a, b)[1][0] for a, b in zip(w, z)]
            log += lindley.log_bf(left / rss, len(y), 1 + len(kept) + len(tested), 1 + len(kept))
        logs.append(log + log_prior + log_prior[list(node)].sum())
    return logsumexp(logs)


@pytest.mark.parametrize(
    ("data", "full", "null", "kept", "tested", "shared", "curved"),
    [
        (CARS, "dist ~ s(speed)", "speed", "speed", "", "", "speed"),
        (CARS, "dist ~ s(speed)", "1", "", "speed", "", "speed"),
        (CRASH, "accel ~ s(times)", "times", "times", "", "", "times"),
        (JOBS, "y ~ a + s(b)", "a + b", "a b", "", "", "b"),
        (JOBS, "y ~ a + s(b)", "s(b)", "b", "a", "b", ""),
        (JOBS, "y ~ s(a) + s(b)", "a + s(b)", "a b", "", "b", "a"),
        (JOBS, "y ~ s(a) + s(b)", "a + b", "a b", "", "", "a b"),
        (JOBS, "y ~ s(a, b)", "a + b", "a b", "", "", "a,b"),
    ],
)
def test_real_data_give_the_dense_integral(r_data, data, full, null, kept, tested, shared, curved):
    table = r_data(*data).rename(columns={"prestige": "y", "education": "a", "income": "b"})
    outcome, length = full.split()[0], 8 if "," in curved else 32
    groups = [cosines(table, inputs.split(","), length) for inputs in f"{shared} {curved}".split()]
    y, kept, tested = table[outcome], *([table[c] for c in own.split()] for own in (kept, tested))
    right = dense_log_marginal(y, kept, tested, groups)
    if shared:
        right -= dense_log_marginal(y, kept, [], groups[:1])
    result = compare(full, f"{outcome} ~ {null}", table, smooth=SeriesPrior(n_basis=length))
    assert result.log_bf10 == pytest.approx(right, abs=1e-8)


@pytest.mark.parametrize("law", [None, stats.geom(0.25), stats.poisson(4)])
def test_the_crash_data_give_the_dense_sum_over_lengths(r_data, law):
    crash = r_data(*CRASH)
    y, columns = crash.accel, cosines(crash, ["times"], 80 if law else 4000)
    if law is None:
        right = pytest.approx(dense_log_marginal(y, [crash.times], [], [columns]), abs=1e-3)
    else:
        logs = [dense_log_marginal(y, [crash.times], [], [columns[:, :k]]) for k in range(1, 81)]
        right = pytest.approx(logsumexp(logs, b=law.pmf(range(1, 81)) / law.sf(0)), abs=1e-6)
    smooth = SievePrior(law) if law else SeriesPrior()
    assert compare("accel ~ s(times)", "accel ~ times", crash, smooth=smooth).log_bf10 == right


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


def test_a_line_is_tested_with_its_powers_whatever_the_origin(r_data):
    cars, formula = r_data("mtcars"), "mpg ~ wt + I(wt**2)"
    both = lindley.compare(formula, "mpg ~ 1", cars, noise="iid")
    first, *moved = (
        lindley.nonlinearity(formula, cars.assign(wt=cars.wt + origin), noise="iid")
        for origin in (0, -3, 1e5)
    )
    for found in moved:
        assert list(found.terms) == ["wt"]
        assert found.log_bf_linear == pytest.approx([both.log_bf10])
        assert found.log_bf_curved == pytest.approx(first.log_bf_curved)
