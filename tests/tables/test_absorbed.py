"""A factor of many levels gives what its dummies give, whose path is checked elsewhere."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import lindley
from lindley import reference
from lindley.inputs import layout

SHORT = lindley.SeriesPrior(n_basis=12)


@pytest.fixture
def data(rng):
    firm = rng.integers(0, 70, 400)
    x, z, noise = rng.normal(size=(3, 400))
    table = pd.DataFrame({"firm": [f"f{i:02}" for i in firm], "x": x + firm / 40, "z": z})
    table["sector"], table["size"] = np.array(list("pqr"))[firm % 3], np.sin(firm)
    table["year"], table["w"] = rng.choice(list("abcd"), 400), rng.uniform(0.5, 3, 400)
    table["t"] = 500 + rng.uniform(0, 9, 400)
    table["y"] = np.cos(firm**2) + 0.3 * x + np.sin(2 * z) + noise
    table.loc[[3, 9], "x"] = np.nan
    return table


@pytest.fixture
def both(monkeypatch):
    """Run a job with the factor absorbed, and with its dummies."""

    def run(job, *arguments, **options):
        absorbed = job(*arguments, **options)
        with monkeypatch.context() as patch:
            patch.setattr(layout, "FEWEST_ABSORBED", 10**9)
            return absorbed, job(*arguments, **options)

    return run


def assert_same(ours, theirs, *names, atol=1e-8):
    for name in names:
        assert_allclose(getattr(ours, name), getattr(theirs, name), 1e-7, atol, err_msg=name)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    ("full", "null", "base"),
    [
        ("firm + x", "firm", None),
        ("firm + x + z + year", "firm + year", None),
        ("0 + firm + x", "0 + firm", None),
        ("sector + size + firm + x", "sector + size + firm", None),
        ("firm + sector + x", "firm", None),
        ("firm + x", "x", None),
        ("firm + x", "1", None),
        ("0 + firm", "0", None),
        ("x + firm", "sector", None),
        ("size + sector + firm + x", "x", None),
        ("firm + size + x", "1", None),
        ("firm + t + I(t**2)", "firm", None),
        ("0 + firm + t + I(t**2)", "0", None),
        ("firm + x", "firm", "1"),
        ("firm", "sector + x", "1"),
    ],
)
def test_comparison_is_that_of_the_dummies(data, both, full, null, base, weights):
    base = base and f"y ~ {base}"
    ours, theirs = both(
        lindley.compare, f"y ~ {full}", f"y ~ {null}", data, noise="iid", base=base, weights=weights
    )
    for name in ("n", "n_dropped", "k", "k_null", "tested"):
        assert getattr(ours, name) == getattr(theirs, name)
    assert sorted(ours.redundant) == sorted(theirs.redundant)
    assert_same(ours, theirs, "log_bf10", "rss_ratio", "coef", "coef_sd", "prob_positive")
    assert ours.log_bf_positive == pytest.approx(theirs.log_bf_positive)
    ours = pickle.loads(pickle.dumps(ours))
    assert_allclose(ours.predict(data), theirs.predict(data), atol=1e-7)
    intervals = (fit.predict_interval(data[:20], weights=weights) for fit in (ours, theirs))
    assert_allclose(*intervals, atol=1e-7)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("rows", [400, 16_000])
@pytest.mark.parametrize(
    ("full", "null"), [("s(z)", "z"), ("s(z) + x", "s(z)"), ("s(z) + s(x)", "s(z)")]
)
def test_smooth_beside_it_is_that_beside_the_dummies(data, both, rng, full, null, rows, weights):
    data = data.sample(rows, replace=rows > 400, random_state=0)
    data[["y", "z"]] += rng.normal(size=(rows, 2)) * [3, 0.01]
    models = (f"y ~ firm + {full}", f"y ~ firm + {null}")
    ours, theirs = both(lindley.compare, *models, data, smooth=SHORT, weights=weights)
    assert_same(ours, theirs, "log_bf10", "k", "coef", "coef_sd", atol=1e-6)
    assert_same(ours.curve("z"), theirs.curve("z"), "mean", "lower", "upper", atol=1e-6)
    assert_allclose(*(fit.predict_interval(data[:9]) for fit in (ours, theirs)), atol=1e-6)
    points = [fit.curve().plot().collections[0].get_offsets() for fit in (ours, theirs)]
    assert_allclose(*points, atol=1e-6)


def test_nonlinearity_beside_it_is_that_beside_the_dummies(data, both):
    ours, theirs = both(lindley.nonlinearity, "y ~ firm + x + z + size", data)
    assert_same(ours, theirs, "log_bf_linear", "log_bf_curved", atol=1e-6)
    assert list(ours.status) == ["ok", "ok", "size is absorbed by firm"]


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    ("formula", "kept"),
    [
        ("y ~ firm + x + z + sector", "firm"),
        ("y ~ size + firm + x + year", ["firm", "size"]),
        ("y ~ 0 + firm + x + z", "firm"),
        ("y ~ firm + x + t + I(t**2)", "firm"),
    ],
)
def test_selection_beside_it_is_that_beside_the_dummies(data, both, formula, kept, weights):
    ours, theirs = both(lindley.select, formula, data, kept=kept, weights=weights)
    assert (list(ours.kept_columns), ours.redundant) == (
        list(theirs.kept_columns),
        theirs.redundant,
    )
    names = ("inclusion", "coef", "coef_sd", "prob_positive", "intercept", "kept_coef")
    assert_same(ours, theirs, *names)
    assert_allclose(ours.predict(data), theirs.predict(data), atol=1e-7)
    assert_allclose(ours.predict_interval(data[:20]), theirs.predict_interval(data[:20]), atol=1e-7)


@pytest.mark.parametrize("weights", [None, "w"])
def test_path_beside_it_is_that_beside_the_dummies(data, both, weights):
    paths = both(lindley.sequential, "y ~ firm + z + x", data, test="x", weights=weights)
    assert_same(*paths, "log_bf10")


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("test", ["x", "firm"])
def test_partitions_that_split_its_levels_give_the_one_shot_answer(data, test, weights):
    ours, theirs = (
        lindley.compare("y ~ firm + x + size", table, test=test, weights=weights)
        for table in (dd.from_pandas(data, npartitions=9), data)
    )
    assert_same(ours, theirs, "n", "n_dropped", "k", "log_bf10", "coef", "coef_sd")


def test_fifty_thousand_levels_give_the_answer_from_deviations_about_their_means(rng):
    firm, x = rng.integers(0, 50_000, 300_000), rng.normal(size=300_000)
    y = np.sin(firm) + 0.01 * x + rng.normal(size=len(x))
    data = pd.DataFrame({"firm": firm, "x": x + 1e6, "y": y})
    dx, dy = (data[c] - data.groupby("firm")[c].transform("mean") for c in "xy")
    levels, within = data.firm.nunique(), dy @ dy - (dx @ dy) ** 2 / (dx @ dx)
    slope = lindley.compare("y ~ C(firm) + x", data, test="x")
    right = reference.log_bf(within / (dy @ dy), len(x), levels + 1, levels)
    assert (slope.k, slope.log_bf10) == (levels + 1, pytest.approx(right, abs=1e-6))
    firms = lindley.compare("y ~ C(firm) + x", data, test="C(firm)")
    pooled = len(x) * y.var() * (1 - np.corrcoef(x, y)[0, 1] ** 2)
    assert firms.rss_ratio == pytest.approx(within / pooled, rel=1e-9)
    assert len(firms.tested) == levels - 1
    assert f"and {levels - 26:,} more rows" in repr(firms)


def test_what_it_absorbs_and_a_level_that_it_lacks_are_named(data):
    with pytest.raises(ValueError, match="sector is absorbed by firm$"):
        lindley.compare("y ~ firm + sector", data, test="sector")
    with pytest.raises(ValueError, match="firm has the level 'new'"):
        lindley.compare("y ~ firm + x", data, test="x").predict({"firm": ["new"], "x": [0]})
