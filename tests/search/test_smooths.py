import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from scipy.special import log_softmax, logsumexp

import lindley
from lindley import reference
from lindley._kernels.shapes import Sweeper


def table(n=120, seed=0, curve=0.5):
    rng = np.random.default_rng(seed)
    data = dict(zip("abc", rng.normal(size=(3, n))))
    data["g"] = rng.choice(list("uvw"), n)
    data["w"] = rng.uniform(0.5, 2, n)
    return data | {"y": curve * np.sin(2 * data["a"]) + 0.25 * data["c"] + rng.normal(size=n)}


def select(formula, data, **options):
    return lindley.select(formula, data, **{"noise": "iid", "rng": 0, "progress": False} | options)


def written(terms):
    return "y ~ " + (" + ".join(terms) or "1")


def test_one_smooth_has_the_references_probabilities():
    x = np.random.default_rng(1).uniform(size=40)
    y = x + 0.5 * np.sin(6 * x) + np.random.default_rng(2).normal(size=40) / 2
    one, smooth = [1.0] * 40, lindley.SeriesPrior(n_basis=8)
    data = {"x": x, "y": y}
    curved = reference.smooth_log_bf(y.tolist(), x.tolist(), [one, x.tolist()], n_basis=8)
    data["z"] = np.cos(np.arange(40.0) ** 2)
    found = select("y ~ s(x, domain=(0, 1)) + z", data, kept="x", smooth=smooth)
    by_terms = {model.terms: model.log_bf10 for model in found.models}
    assert by_terms["s(x)",] == pytest.approx(curved, abs=1e-6)
    assert found.probabilities[0, 0] == 0
    assert found.to_frame().term.tolist() == ["z", "x"]


def test_enumeration_averages_what_compare_gives():
    # Lines beside a curve are shrunk in select and not in a curve's own test, so here g is large.
    data = table()
    options = {
        "noise": "iid",
        "prior": lindley.GPrior(2e3),
        "smooth": lindley.SeriesPrior(n_basis=12),
    }
    found, new = (
        select("y ~ s(a) + s(b) + c", data, **options),
        {"a": [-1, 1], "b": [0, 1], "c": [1, 0]},
    )
    assert (found.method, len(found.models)) == ("enumerate", 18)
    weights, predictions, curves = [], [], []
    for model in found.models:
        size, smooths = len(model.terms), len(set(model.terms) - {"c"})
        prior = (1, 1 / 3, 1 / 3, 1)[size] / 2**smooths
        if not model.terms:
            weights.append(prior), predictions.append([data["y"].mean()] * 2), curves.append(0)
            continue
        lines = written([name[-2] if "(" in name else name for name in model.terms])
        alone = lindley.compare(lines, "y ~ 1", data, **options)
        log_bf = alone.log_bf10
        if lines != written(model.terms):
            alone = lindley.compare(written(model.terms), lines, data, **options)
            log_bf += alone.log_bf10
        assert model.log_bf10 == pytest.approx(log_bf, abs=1e-3)
        weights.append(prior * np.exp(log_bf)), predictions.append(alone.predict(new))
        ends = alone.predict({"a": [-1, 1], "b": [0, 0], "c": [0, 0]})
        curves.append(ends[1] - ends[0])
    weights = np.array(weights) / sum(weights)
    assert_allclose([model.probability for model in found.models], weights, atol=1e-4)
    has = np.array([[name in model.terms for name in ("a", "s(a)")] for model in found.models])
    assert_allclose(found.probabilities[0, 1:], weights @ has, atol=1e-4)
    assert_allclose(found.inclusion[:2], found.probabilities[:, 1:].sum(axis=1))
    assert_allclose(found.predict(new), weights @ predictions, atol=2e-3)
    assert np.diff(found.curve("a", at=[-1, 1]).mean)[0] == pytest.approx(
        weights @ curves, abs=2e-3
    )
    assert found.curve("b", at=[data["b"].mean()], scale="outcome").mean[0] == pytest.approx(
        data["y"].mean(), abs=0.02
    )


@pytest.mark.parametrize(
    ("formula", "curve", "options"),
    [
        ("y ~ s(a) + s(b) + c", 0.5, {}),
        ("y ~ s(b) + c + s(a)", 3, {"weights": "w"}),
        ("y ~ s(a) + s(c) + c * g", 0.5, {"kept": "s(a)"}),
        ("y ~ s(a) + s(b) + c + g", 0.5, {"kept": ["a", "g"], "prior": "g"}),
        ("y ~ s(a) + b + c", 0.5, {"max_size": 1, "model_prior": "uniform"}),
        ("y ~ s(a) + c + I(2 * c)", 0.5, {}),
    ],
)
def test_sampling_agrees_with_enumeration(formula, curve, options):
    data = table(curve=curve)
    exact = select(formula, data, method="enumerate", **options)
    found = select(formula, data, method="sample", tolerance=0.015, **options)
    found = pickle.loads(pickle.dumps(found))
    assert (abs(found.inclusion - exact.inclusion) < 4 * found.inclusion_error + 1e-3).all()
    gaps = abs(found.probabilities - exact.probabilities)
    assert (gaps < 4 * found.probabilities_error + 1e-3).all()
    assert_allclose(found.predict(data), exact.predict(data), atol=0.15)
    assert_allclose(found.intercept, exact.intercept, atol=0.05)


@pytest.mark.parametrize("method", ["enumerate", "sample"])
def test_a_strong_line_among_others_is_not_taken_for_a_curve(method):
    x = np.random.default_rng(0).normal(size=(6, 200))
    data = dict(zip("abcde", x), y=10 * x[0] + x[1:].sum(axis=0))
    found = select("y ~ s(a) + b + c + d + e", data, method=method)
    alone = lindley.compare("y ~ s(a) + b + c + d + e", "y ~ a + b + c + d + e", data, noise="iid")
    _, linear, curved = found.probabilities[0]
    assert alone.log_bf10 < 0
    assert np.log(curved / linear) == pytest.approx(alone.log_bf10, abs=0.01)


def test_repeated_rows_count_alike_in_both_searches():
    data = {name: np.tile(values, 4) for name, values in table(30, curve=1.5).items()}
    exact = select("y ~ s(a) + s(b) + c", data)
    found = select("y ~ s(a) + s(b) + c", data, method="sample", tolerance=0.01)
    assert 0.02 < exact.probabilities[1, 2] < 0.98
    assert_allclose(found.probabilities, exact.probabilities, atol=0.04)


def test_strong_curves_of_alike_inputs_are_sampled_as_they_are_enumerated():
    data = table(300)
    data["b"] = data["a"] + 0.4 * data["b"]
    data["y"] = data["y"] + 2 * np.sin(2 * data["a"]) + 0.2 * data["b"]
    exact = select("y ~ s(a) + s(b) + s(c)", data)
    found = select("y ~ s(a) + s(b) + s(c)", data, method="sample", tolerance=0.01)
    assert (
        abs(found.probabilities - exact.probabilities) < 4 * found.probabilities_error + 1e-3
    ).all()


@pytest.mark.parametrize("method", ["enumerate", "sample"])
def test_weights_that_were_fitted_around_a_curve_count_for_no_more_than_in_its_own_test(method):
    rng = np.random.default_rng(1)
    x, c, noise = rng.lognormal(size=50), np.arange(50) % 2, rng.normal(size=50)
    data = {"x": x, "c": c, "y": 3 * np.sin(2 * x) + 9 * c + x * noise}
    found = select("y ~ s(x) + c", data, kept="x", noise="unequal", method=method)
    alone = lindley.nonlinearity("y ~ x + c", data, noise="unequal", progress=False)
    _, linear, curved = found.probabilities[0]
    assert np.log(curved / linear) == pytest.approx(alone.log_bf_curved[0], abs=0.05)


def test_a_strong_curve_moves_between_near_copies():
    data = table(curve=4)
    data["b"] = data["a"] + 0.002 * data["b"]
    options = {"smooth": lindley.SeriesPrior(n_basis=16), "max_size": 1}
    exact = select("y ~ s(a) + s(b)", data, **options)
    found = select("y ~ s(a) + s(b)", data, method="sample", tolerance=0.02, **options)
    assert 0.2 < exact.inclusion[0] < 0.8
    assert_allclose(found.probabilities, exact.probabilities, atol=0.06)
    assert not found.cautions


def test_an_absent_smooth_has_a_flat_curve_and_intervals_cover():
    data, new = table(300, curve=2), table(1000, seed=1, curve=2)
    found = select("y ~ s(a) + s(b) + c", data, model_prior=lindley.Bernoulli(0.1))
    assert found.probabilities[1, 0] > 0.95
    flat = found.curve("b", at=[-1, 1], level=0.9)
    assert (flat.lower == 0).all()
    assert (flat.upper == 0).all()
    lower, upper = found.predict_interval(new, 0.8)
    assert np.mean((lower < new["y"]) & (new["y"] < upper)) == pytest.approx(0.8, abs=0.05)
    assert "smooth  absent  linear  curved" in repr(found)


def test_unequal_variances_are_not_taken_for_a_curve():
    alarms = np.zeros(2)
    for seed in range(20):
        data = table(200, seed)
        data["y"] = np.exp(data["a"]) * np.random.default_rng(100 + seed).normal(size=200)
        found = select("y ~ s(a) + c", data, noise="auto")
        assert found.noise == "unequal"
        alarms += np.array([found.inclusion[0], found.inclusion_iid[0]]) > 0.9
    assert alarms[0] <= 1
    assert alarms[1] >= 4


def test_serial_noise_is_not_taken_for_a_curve():
    data = table(200) | {"t": np.arange(200.0)}
    data["y"] = lfilter([1], [1, -0.8], np.random.default_rng(3).normal(size=200))
    found = select("y ~ s(t) + c", data, noise="auto")
    assert found.noise == "serial"
    assert found.probabilities[0, 2] < 0.5 < found.inclusion_iid[0]


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ s(a, by=g)", {}, "no curves by groups"),
        ("y ~ s(a) + b", {"cluster": "g"}, "cluster="),
        ("y ~ s(a) + b", {"smooth": lindley.SievePrior(), "method": "sample"}, "SievePrior"),
        ("y ~ s(a) + a * b * c * w", {"noise": "serial", "time": "w"}, "at most 250 models"),
        ("y ~ s(a) + b + I(2 * a)", {"kept": "I(2 * a)"}, r"span the line of s\(a\)"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(formula, options, message):
    with pytest.raises(ValueError, match=message):
        select(formula, table(), **{"noise": "auto"} | options)


def test_arrays_refuse_an_unknown_curved_column_and_too_many():
    x = np.random.default_rng(0).normal(size=(100, 42))
    with pytest.raises(ValueError, match="curved has 'x50'"):
        lindley.arrays.select(x[:, 0], x[:, 1:], curved=["x50"])
    with pytest.raises(ValueError, match="up to 40 smooths"):
        lindley.arrays.select(x[:, 0], x[:, 1:], curved=True)


def test_a_slots_law_is_that_of_the_dense_likelihood(rng):
    # Three curves, their three lines and y; the first two slots are curved and linear.
    n, edges, t = 60, [0, 21, 26, 45], np.linspace(-3, 3, 7)
    columns, log_mass = rng.normal(size=(n, 49)), rng.normal(size=7)
    slots = np.array([[0, a, b, 0, 7] for a, b in itertools.pairwise(edges)], np.intc)

    def lines_of(is_in):
        return 45 + np.flatnonzero(list(is_in)).astype(np.intc), 0.3 * sum(is_in)

    def log_weight(is_in, g):
        lines, log_factor = lines_of(is_in)
        z = columns[:, :45] * np.sqrt(np.repeat(g, np.diff(edges)))
        root = np.linalg.cholesky(np.eye(n) + z @ z.T)
        white = np.linalg.solve(root, columns[:, [*lines, 48]])
        logs = np.log(np.abs(np.linalg.qr(white, mode="r").diagonal()))
        volumes = np.log(root.diagonal()).sum() + logs[:-1].sum()
        return log_factor - volumes - (n - len(lines)) * logs[-1]

    sweeper = Sweeper(columns.T @ columns, 45, slots, t, log_mass, n, lines_of, ValueError)
    state, log_g, chances = np.array([2, 1, 0], np.intc), np.array([0.5, 0, 0]), np.zeros((3, 3))
    law = sweeper.step(state, log_g, chances, 2, np.array([0.5, 0.5]))
    curved = log_mass + [log_weight([1, 1, 1], [np.exp(0.5), 0, g]) for g in np.exp(t)]
    straight = [log_weight([1, 1, is_in], [np.exp(0.5), 0, 0]) for is_in in (0, 1)]
    assert_allclose(chances[2], log_softmax([*straight, logsumexp(curved)]), atol=1e-9)
    assert_allclose(np.frombuffer(law.cumulative), np.exp(log_softmax(curved)).cumsum(), atol=1e-9)
    with pytest.raises(ValueError, match="distinct"):
        sweeper.step(state, log_g, chances, 3, np.zeros(2))
    with pytest.raises(ValueError, match="a slot must have"):
        Sweeper(columns.T @ columns, 40, slots, t, log_mass, n, lines_of, ValueError)


def test_alike_smooths_on_few_rows_are_sampled_as_they_are_enumerated(r_data):
    formula, cars = "mpg ~ s(disp) + s(hp) + s(wt) + s(qsec) + cyl", r_data("mtcars")
    exact, found = (select(formula, cars, method=method) for method in ("enumerate", "sample"))
    gaps = abs(found.probabilities - exact.probabilities)
    assert (gaps < 4 * found.probabilities_error + 1e-3).all()
