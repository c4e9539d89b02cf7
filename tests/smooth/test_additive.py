"""Several smooths, each with its own variance, against n × n matrices."""

import itertools
import math
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.interpolate import PchipInterpolator
from scipy.linalg import eigh, helmert, null_space
from scipy.special import logsumexp

import lindley
from lindley import SeriesPrior, SievePrior
from lindley._kernels import profiles, series, splines
from lindley.marginal.additive.ridge import Ridge

LAW = stats.invgamma(0.5, scale=0.125)


def compare(full, null, data, **options):
    return lindley.compare(full, null, data, noise="iid", **options)


def covariance(x, length):
    """The manual's cosine series, for an input whose domain is (0, 1)."""
    k = np.arange(1, length + 1)
    columns = math.sqrt(2) * np.cos(np.pi * np.outer(x, k)) * k**-1.5
    return columns @ columns.T


def log_marginal(y, kept, covariances, outer=None, step=0.4):
    """Against the kept columns. The last variance has a grid, and so do the rest unless drawn."""
    away = null_space(np.column_stack([np.ones(len(y)), *kept]).T).T
    e, t = away @ y, np.arange(-8, 16, step)
    *others, last = (away @ own @ away.T for own in covariances)
    log_prior, logs = LAW.logpdf(np.exp(t)) + t + math.log(step), []
    if outer is None:
        places = np.array(list(itertools.product(range(len(t)), repeat=len(others))), int)
        outer = zip(np.exp(t)[places], log_prior[places].sum(axis=1))
    for g, log_weight in outer:
        whole = np.eye(len(e)) + sum(own * matrix for own, matrix in zip(g, others))
        values, vectors = eigh(last, whole)
        grown = 1 + np.exp(t)[:, None] * np.maximum(values, 0)
        rss = (np.square(vectors.T @ e) / grown).sum(axis=1) / (e @ e)
        log_det = np.linalg.slogdet(whole)[1] + np.log(grown).sum(axis=1)
        logs.append(log_weight + log_prior - (log_det + len(e) * np.log(rss)) / 2)
    return logsumexp(logs)


def formula(curved, straight=""):
    return "y ~ " + " + ".join([*(f"s({x}, domain=(0, 1))" for x in curved), *straight])


def table(rng, n, names, strength=1.0):
    data = pd.DataFrame(rng.random((n, len(names))), columns=list(names))
    data["b"] = (data.a + data.b) / 2
    return data.assign(y=strength * np.sin(6 * data.a) + 2 * data.b + 0.5 * rng.normal(size=n))


@pytest.mark.parametrize("strength", [0, 1, 3])
def test_two_infinite_series_match_a_dense_grid(rng, strength):
    data = table(rng, 90, "ab", strength)
    right = log_marginal(data.y, [data.a, data.b], [covariance(data[x], 4000) for x in "ab"])
    found = compare(formula("ab"), formula("", "ab"), data)
    assert found.log_bf10 == pytest.approx(right, abs=1e-3)
    assert abs(found.log_bf10 - right) <= found.log_bf10_error


@pytest.mark.parametrize("smooth", [SeriesPrior(n_basis=4), SievePrior(stats.randint(4, 5))])
def test_three_variances_match_a_dense_grid(rng, smooth):
    data = table(rng, 25, "abc")
    kept, parts = [data[x] for x in "abc"], [covariance(data[x], 4) for x in "abc"]
    right = log_marginal(data.y, kept, parts, step=0.6) - log_marginal(data.y, kept, parts[2:])
    found = compare(formula("abc"), formula("c", "ab"), data, smooth=smooth)
    assert abs(found.log_bf10 - right) <= found.log_bf10_error + 1e-4 < 0.01


def test_five_variances_match_draws_from_their_prior(rng):
    data = table(rng, 30, "abcde", 0.7)
    draws = LAW.ppf(stats.qmc.Sobol(4, seed=1).random(4096))
    parts = [covariance(data[x], 6) for x in "bcdea"]
    outer = ((g, -math.log(len(draws))) for g in draws)
    right = log_marginal(data.y, [data[x] for x in "abcde"], parts, outer)
    found, reordered = (
        compare(formula(order), formula("", "abcde"), data, smooth=SeriesPrior(n_basis=6))
        for order in ("abcde", "dbeca")
    )
    assert found.log_bf10 == pytest.approx(right, abs=0.05)
    assert found.log_bf10 == pytest.approx(reordered.log_bf10, abs=1e-9)


@pytest.mark.parametrize(("names", "middle"), [("abc", "a"), ("abc", "bc"), ("abcde", "abd")])
def test_bayes_factors_chain(rng, names, middle):
    data = table(rng, 200, names)
    a, b, c = (formula(own, [x for x in names if x not in own]) for own in (names, middle, ""))
    whole, first, second = compare(a, c, data), compare(a, b, data), compare(b, c, data)
    gap = whole.log_bf10 - first.log_bf10 - second.log_bf10
    assert abs(gap) <= whole.log_bf10_error + first.log_bf10_error + second.log_bf10_error < 0.5
    assert compare(a, b, data, base=c).log_bf10 == pytest.approx(whole.log_bf10 - second.log_bf10)


@pytest.mark.parametrize(
    ("n", "names"), [(150, "ab"), (150, "abc"), (300, "abcde"), (6000, "abcd")]
)
def test_shapes_are_those_of_separate_comparisons(rng, n, names):
    data = table(rng, n, names).assign(flag=rng.integers(0, 2, n))
    found = lindley.nonlinearity(formula(names, ["flag"]), data, noise="iid")
    accuracy = 0.05 if len(names) > 3 else 0.01
    for x, line, curve in zip(found.terms, found.log_bf_linear, found.log_bf_curved):
        others, flag = names.replace(x, ""), ["flag"] * (x != "flag")
        straight = formula(others, [x, *flag])
        right = compare(straight, formula(others, flag), data).log_bf10
        assert abs(line - right) < 1.5 * accuracy * (1 + abs(right) / 10)
        if x != "flag":
            right = compare(formula(names, flag), straight, data).log_bf10
            assert abs(curve - right) < 1.5 * accuracy * (1 + abs(right) / 10)
    again = lindley.nonlinearity(formula(names[::-1], ["flag"]), data[::-1], noise="iid")
    by_name = dict(zip(again.terms, again.log_bf_linear))
    np.testing.assert_allclose([by_name[x] for x in found.terms], found.log_bf_linear, atol=1e-6)
    assert pickle.loads(pickle.dumps(found)).curve("a").mean == pytest.approx(found.curve("a").mean)


@pytest.mark.parametrize(
    ("outcome", "factors"), [("fertility", []), ("pctUrban", []), ("ppgdp", ["region", "group"])]
)
def test_shapes_of_alike_inputs_are_within_their_stated_errors(r_data, outcome, factors):
    names = ["fertility", "ppgdp", "lifeExpF", "pctUrban", "infantMortality"]
    data = r_data("carData", "UN")[factors + names].dropna()
    names.remove(outcome)
    lines = f"{outcome} ~ " + " + ".join(factors + names)
    full = f"{outcome} ~ " + " + ".join(factors + [f"s({x})" for x in names])
    found = lindley.nonlinearity(lines, data, noise="iid")
    for x, curve, error in zip(found.terms, found.log_bf_curved, found.log_bf10_error):
        right = compare(full, full.replace(f"s({x})", x), data)
        assert abs(curve - right.log_bf10) < error + right.log_bf10_error


def test_a_neighbour_that_takes_over_a_line_is_allowed_for(rng):
    data = table(rng, 800, "abcd", 0)
    data["b"] = np.sin(20 * data.a) / 2.5 + 0.5 + 0.01 * rng.normal(size=800)
    data["y"] = 5 * data.b + 0.5 * rng.normal(size=800)
    found = lindley.nonlinearity(formula("abcd"), data, noise="iid")
    right = compare(formula("acd", "b"), formula("acd"), data).log_bf10
    assert found.log_bf_linear[1] == pytest.approx(right, abs=0.1 + 0.01 * right)


def test_tables_with_nothing_left_to_explain_get_a_status(rng):
    data = table(rng, 200, "abcd").assign(a=lambda d: d.a.round(1))
    exact = lindley.nonlinearity("y ~ a + b + c + d", data.assign(y=np.exp(data.a)))
    assert set(exact.status) == {"exact fit"}
    linear = lindley.nonlinearity("y ~ a + b + c + d", data.assign(y=data.a + data.b))
    assert set(linear.status) == {"the other terms fit exactly"}


@pytest.mark.parametrize("weighted", [False, True])
def test_sums_through_splines_are_those_of_the_columns(rng, weighted):
    data = table(rng, 5000, "ab").assign(b=lambda d: d.b.round(1), w=rng.uniform(1, 3, 5000))
    models, weights = (formula("ab"), formula("a", "b")), "w" if weighted else None
    found = compare(*models, data, weights=weights)
    right = compare(*models, data, weights=weights, smooth=SeriesPrior(n_basis=400))
    assert abs(found.log_bf10 - right.log_bf10) <= max(found.log_bf10_error, 1e-3) < 0.02


@pytest.mark.parametrize("decimals", [1, 6])
def test_sums_through_each_groups_splines_are_those_of_the_columns(rng, decimals):
    data = table(rng, 3000, "ab").assign(g=rng.choice(["u", "v", "w"], 3000))
    data = data.assign(a=data.a.round(decimals), y=data.y + (data.g == "v") * np.sin(6 * data.a))
    models = "y ~ s(b) + s(a, by=g)", "y ~ s(b) + s(a) + g * a"
    found, right = compare(*models, data), compare(*models, data, smooth=SeriesPrior(n_basis=100))
    assert found.log_bf10 > 10
    assert found.log_bf10 == pytest.approx(right.log_bf10, abs=0.01 + 0.001 * right.log_bf10)
    np.testing.assert_allclose(found.predict(data[:20]), right.predict(data[:20]), atol=0.03)


def test_a_line_beside_a_real_curve_is_not_charged_for_the_curves_weights(rng):
    x, z = rng.uniform(size=(2, 400))
    y = 2 * x + np.cos(9 * x) + np.exp(3 * z - 3) * rng.normal(size=400)
    found = lindley.nonlinearity("y ~ x + z", {"x": x, "z": z, "y": y})
    alone = lindley.compare("y ~ x + s(z)", "y ~ s(z)", {"x": x, "z": z, "y": y})
    assert found.noise == "unequal"
    assert found.log_bf_linear[0] > alone.log_bf10 / 2 > 10


@pytest.fixture
def groups(rng):
    data = table(rng, 75, "ab", 0).assign(g=rng.choice(["u", "v", "w"], 75))
    return data.assign(y=data.y + (data.g == "v") * (1 + 3 * np.sin(6 * data.a)))


def test_curves_by_groups_match_a_dense_grid(groups):
    common = covariance(groups.a, 12)
    dummies = pd.get_dummies(groups.g).to_numpy(float)
    contrasts = dummies @ helmert(3).T
    kept = [*dummies.T[1:], *(dummies.T * groups.a.to_numpy())]
    right = log_marginal(groups.y, kept, [common, common * (contrasts @ contrasts.T)])
    right -= log_marginal(groups.y, kept, [common])
    full, null = "y ~ s(a, by=g, domain=(0, 1))", "y ~ g * a + s(a, domain=(0, 1))"
    found = compare(full, null, groups, smooth=SeriesPrior(n_basis=12))
    assert found.log_bf10 == pytest.approx(right, abs=1e-5)


@pytest.mark.parametrize("noise", ["iid", "unequal", "serial"])
def test_each_group_has_its_curve_whatever_its_name(groups, noise):
    options = {"noise": noise, "time": np.arange(75) if noise == "serial" else None}
    found = lindley.compare("y ~ b + s(a, by=g)", groups, test="s(a, by=g)", **options)
    assert found.null == "y ~ b + g + s(a)"
    renamed = groups.assign(g=groups.g.map({"u": "z", "v": "a", "w": "m"}))
    again = lindley.compare("y ~ b + s(a, by=g)", "y ~ g + s(a) + b", renamed, **options)
    assert again.log_bf10 == pytest.approx(found.log_bf10, abs=1e-6)
    assert found.log_bf10 > 5
    curve = found.curve("a", at=[0.25, 0.75], scale="outcome")
    new = pd.DataFrame({"a": curve.x, "g": curve.group, "b": groups.b.mean()})
    np.testing.assert_allclose(curve.mean, found.predict(new), atol=1e-9)
    truth = 2 * new.b + (new.g == "v") * (1 + 3 * np.sin(6 * new.a))
    assert np.all(np.abs(curve.mean - truth) < curve.upper - curve.lower)
    effect = found.curve("a", at=[0.25, 0.75]).mean
    np.testing.assert_allclose(curve.mean - effect, found.predict(groups).mean(), atol=1e-9)


def test_the_plot_has_a_curve_for_each_group(groups):
    ax = compare("y ~ s(a, by=g)", "y ~ g + s(a)", groups).plot()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["u", "v", "w"]
    assert ax.get_ylabel() == "y"


def test_a_curve_on_the_outcomes_scale_holds_the_other_smooths_at_their_means(rng):
    data = table(rng, 100, "ab")
    found = compare("y ~ s(a) + s(b)", "y ~ a + b", data)
    averaged = [found.predict(data.assign(a=at)).mean() for at in (0.2, 0.6)]
    np.testing.assert_allclose(found.curve("a", [0.2, 0.6], scale="outcome").mean, averaged)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: compare("y ~ s(a, by=b)", "y ~ a", d), r"b holds numbers; write by=C\(b\)"),
        (lambda d: compare("y ~ s(a, by=g)", "y ~ a", d[d.g == "u"]), "has 1|one level"),
        (lambda d: compare("y ~ s(a, by=g) + g:b", "y ~ a", d).curve(), "in g:b; use predict"),
        (lambda d: compare("y ~ s(a, k=5)", "y ~ a", d), r"s\(x, by=g\)"),
        (lambda d: compare("y ~ s(a)", "y ~ a", d).curve(scale="link"), "'effect', 'outcome'"),
        (lambda d: lindley.nonlinearity("y ~ s(a, by=g)", d), "no curves by groups"),
    ],
)
def test_what_cannot_be_done_by_groups_is_named(groups, call, message):
    with pytest.raises(ValueError, match=message):
        call(groups)


@pytest.mark.parametrize(("width", "size"), [(0, 2), (1, 1), (2, 3), (40, 1), (70, 4), (310, 2)])
def test_the_profile_is_that_of_dense_whitening(rng, width, size):
    columns, along = rng.normal(size=(50, width + size)), rng.normal(size=size)
    g = np.exp(np.linspace(-8, 6, 37))
    ridge = Ridge(columns.T @ columns, np.zeros(width, int), along, np.ones(1))
    found = np.array(ridge.profile(ridge.gram[None], width, g))[:, 0]
    for own, parts in zip(g, found.T):
        whole = np.eye(50) + own * columns[:, :width] @ columns[:, :width].T
        gram = columns[:, width:].T @ np.linalg.solve(whole, columns[:, width:])
        squares = np.square(np.linalg.cholesky(gram).T @ along)
        dets = np.linalg.slogdet(whole)[1], np.linalg.slogdet(gram[:-1, :-1])[1]
        np.testing.assert_allclose(parts, [*dets, squares[:-1].sum(), squares[-1]], 1e-8, 1e-9)


@pytest.mark.parametrize("count", [2, 3, 17])
def test_the_rising_cubic_is_scipys(rng, count):
    x, y = rng.exponential(size=(2, count)).cumsum(axis=1) ** 3
    cubics = np.empty((4, count - 1))
    series.rising_cubic(x, y, cubics)
    np.testing.assert_allclose(cubics, PchipInterpolator(x, y).c, 1e-9, 1e-15)


def test_the_kernels_check_their_shapes():
    first, values = splines.locate(np.array([0.0, 1.0]), 8)
    with pytest.raises(ValueError, match="room"):
        splines.add_pairs(first, values, first, values, np.ones(2), np.zeros((11, 10)))
    with pytest.raises(ValueError, match="room"):
        profiles.profile(np.zeros((1, 3, 3)), 3, np.ones(1), np.ones(1))


@pytest.mark.parametrize("seed", [0, 6, 7])
def test_a_shared_curve_goes_on_where_its_input_is_mostly_zero(seed):
    """The few other rows are noisy, and a long series can pass through them."""
    rng, n = np.random.default_rng(seed), 300
    x = np.where(rng.random(n) < 0.75, 0, rng.exponential(size=n))
    z, w = rng.integers(0, 12, n) * 1.0, rng.integers(0, 9, n) * 1.0
    y = x + 0.15 * np.sin(z / 2) + rng.normal(size=n) * np.where(x > 0, 1.5, 0.4)
    given = "y ~ s(x) + s(w) + s(z)", "y ~ s(x) + s(w) + z", {"x": x, "y": y, "z": z, "w": w}
    long = lindley.compare(*given, noise="iid", smooth=lindley.SeriesPrior(n_basis=4096))
    assert lindley.compare(*given, noise="iid").log_bf10 == pytest.approx(long.log_bf10, abs=0.01)
