"""Lines and curves in serially correlated noise, and how the order in time is found."""

import math
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import signal

import lindley
from lindley import SeriesPrior, arrays, compare, reference
from lindley._kernels import semiseparable
from lindley._kernels.kalman import whitened_products
from lindley.inputs.tables import Source
from lindley.jobs.compare import read_models
from lindley.linear.nested import fit_nested
from lindley.marginal.additive import long_curve
from lindley.marginal.additive.convergence import Limits
from lindley.noise import correlation
from lindley.noise.whiteness import slow_ranks
from lindley.noise.whitening import _WIDE
from lindley.reference.noise import whiten
from lindley.reference.smooth import series_columns


def ar(rng, n, rho=0.9):
    return signal.lfilter([1], [1, -rho], rng.normal(size=n + 200))[200:]


@pytest.fixture
def series(rng):
    days = pd.date_range("2020-01-01", periods=150)
    return pd.DataFrame({"when": days, "x": ar(rng, 150), "y": ar(rng, 150)})


@pytest.mark.parametrize(
    ("name", "line", "curve"), [("LakeHuron", -1.1828, -0.242), ("Nile", 0.712, 0.941)]
)
def test_two_famous_series_show_no_trend_or_curve(r_data, name, line, curve):
    table = r_data(name)
    trend = compare("value ~ time", "value ~ 1", table)
    bend = compare("value ~ s(time)", "value ~ time", table, smooth=SeriesPrior(n_basis=32))
    assert (trend.noise, bend.noise) == ("serial", "serial")
    assert min(trend.log_bf10_iid, bend.log_bf10_iid) > 6
    assert (trend.log_bf10, bend.log_bf10) == pytest.approx((line, curve), abs=0.002)
    assert lindley.nonlinearity("value ~ time", table).log_bf_curved == pytest.approx(
        curve, abs=0.1
    )


@pytest.mark.parametrize("n", [5, 16, 37])
def test_the_filter_is_the_references_with_gaps(rng, n):
    times, rows = np.cumsum(rng.integers(1, 4, n)), rng.normal(size=(n, 3))
    rho, share = rng.uniform(-0.99, 0.99, 19), rng.uniform(size=19)
    gaps = np.diff(times, prepend=times[0] - 1).astype(float)
    grams, log_dets = whitened_products(rows, gaps, np.log(abs(rho)), np.sign(rho), 1 - share)
    for gram, log_det, *parameters in zip(grams, log_dets, rho, share):
        white, right = whiten(rows.T, times.tolist(), *parameters)
        assert_allclose(gram, np.inner(white, white), atol=1e-10)
        assert log_det == pytest.approx(right, abs=1e-10)


def test_the_bayes_factor_is_the_references_on_shuffled_rows_with_gaps(rng):
    times = rng.permutation(np.delete(np.arange(24), [4, 5, 17]))
    x, z = rng.normal(size=(2, 21))
    y, prior = 0.7 * x + ar(rng, 24, 0.6)[times], lindley.GPrior()
    found = arrays.compare(y, x, kept=z, time=times, noise="serial", prior=prior)
    right = reference.serial_log_bf(y, [x], [np.ones(21), z], times.tolist(), prior, steps=30)
    assert found.log_bf10 == pytest.approx(right, abs=0.003)


@pytest.mark.parametrize(("rho", "white"), [(0.0, 0), (0.6, 0), (0.95, 2), (-0.8, 1), (1.0, 1)])
def test_the_grid_and_the_search_for_peaks_agree(rng, monkeypatch, rho, white):
    t = np.arange(250.0)
    y = ar(rng, 250, rho) + white * rng.normal(size=250)
    on_grid = arrays.compare(y, t, time=t, noise="serial").log_bf10
    bend = arrays.compare(y, kept=t, curved=t, noise="serial").log_bf10
    monkeypatch.setattr(correlation, "_FEW_ROWS", 0)
    assert arrays.compare(y, t, time=t, noise="serial").log_bf10 == pytest.approx(on_grid, abs=0.02)
    again = arrays.compare(y, kept=t, curved=t, noise="serial")
    assert again.log_bf10 == pytest.approx(bend, abs=0.02)


def test_correlated_noise_fakes_no_trend_and_intervals_cover(rng):
    t = np.arange(200.0)
    found = [arrays.compare(ar(rng, 200), t, time=t) for _ in range(150)]
    assert np.mean([r.log_bf10_iid > math.log(10) for r in found]) > 0.3
    assert np.mean([r.bf10 > 10 for r in found]) <= 0.02
    assert np.mean([np.prod(r.coef_interval()) < 0 for r in found]) > 0.9


def test_white_noise_in_time_keeps_the_papers_value(rng):
    t = np.arange(200.0)
    found = [arrays.compare(t / 100 + rng.normal(size=200), t, time=t) for _ in range(100)]
    assert np.mean([r.log_bf10 == r.log_bf10_iid for r in found]) >= 0.92


def test_each_way_to_show_the_time_gives_one_answer(series):
    right = compare("y ~ x", "y ~ 1", series, time=np.arange(150))
    assert right.noise == "serial"
    shuffled = series.sample(frac=1, random_state=0)
    for table, options in [
        (series, {}),
        (series[::-1], {}),
        (series.assign(when=series.when.astype(str)), {}),
        (pl.from_pandas(series), {}),
        (series.to_dict("series"), {}),
        (shuffled.set_index("when"), {}),
        (shuffled.set_index("when").to_period("D"), {}),
        (shuffled, {"time": "when"}),
        (series.assign(when=pd.date_range("2001-01-01", periods=150, freq="MS")), {}),
        (series[["x", "y"]], {"noise": "serial"}),
    ]:
        assert compare("y ~ x", "y ~ 1", table, **options).log_bf10 == pytest.approx(right.log_bf10)


@pytest.mark.parametrize(
    ("name", "start", "noise"), [("t", 0, "serial"), ("when", 1850, "serial"), ("dose", 0, "iid")]
)
def test_even_steps_are_time_only_by_their_name_or_as_years(name, start, noise, rng):
    x = np.arange(120.0)
    table = {name: start + x, "y": np.sin(x / 50) + 0.03 * rng.normal(size=120)}
    found = compare(f"y ~ {name}", "y ~ 1", table)
    assert (found.noise == "serial") == (noise == "serial")


def test_a_repeated_or_missing_date_does_not_hide_the_time(series):
    right = compare("y ~ x", "y ~ 1", series).log_bf10
    for date in (series.when[4], pd.NaT):
        flawed = series.assign(when=series.when.mask(series.index == 5, date))
        for table in (flawed, flawed.set_index("when")):
            found = compare("y ~ x", "y ~ 1", table)
            assert (found.noise, found.log_bf10) == ("serial", pytest.approx(right, abs=0.2))


def test_a_time_that_is_guessed_or_on_dask_gets_a_caution(rng, series):
    x = np.linspace(0, 1, 200)
    assert "taken for time" in " ".join(
        compare("y ~ s(x)", "y ~ x", {"x": x, "y": ar(rng, 200)}).cautions
    )
    assert "not checked" in compare("y ~ when", "y ~ 1", dd.from_pandas(series, 2)).cautions[0]


def test_without_a_visible_time_a_caution_has_the_other_answer():
    table = pd.DataFrame(
        np.random.default_rng(3).normal(size=(200, 2)).cumsum(axis=0), columns=["x", "y"]
    )
    found, serial = (compare("y ~ x", "y ~ 1", table, noise=own) for own in ("auto", "serial"))
    assert found.bf10 > 10 > 3 > serial.bf10
    assert f"BF10 is {serial.bf10:#.3g}: give time=" in found.cautions[0]


def test_the_seasons_are_found_beyond_terms_that_add_nothing(rng):
    t = np.arange(400.0)
    y = 10 * np.sin(2 * np.pi * t / 10) + ar(rng, 400, 0.8)
    found = arrays.compare(y, kept=t, curved=t)
    assert (found.noise, found.log_bf10 > 100) == ("serial", True)


def test_a_band_and_a_prediction_follow_the_noise(rng):
    t = np.arange(150.0)
    mean = 12 * np.sin(t / 12)
    table = {"t": t, "y": mean + ar(rng, 150, 0.7)}
    found = pickle.loads(pickle.dumps(compare("y ~ s(t)", "y ~ t", table, noise="serial")))
    band, narrow = found.curve(at=t), compare("y ~ s(t)", "y ~ t", table, noise="iid").curve(at=t)
    assert np.mean(band.upper - band.lower) > np.mean(narrow.upper - narrow.lower)
    assert np.mean((band.lower < mean - mean.mean()) & (mean - mean.mean() < band.upper)) > 0.85
    assert np.std(found.predict(table) - band.mean) < 1e-8
    assert found.plot().lines


@pytest.mark.parametrize(
    ("time", "cause"),
    [
        (np.arange(150) // 2, "repeats: row 0 and row 1"),
        (np.r_[np.arange(149), np.nan], "missing in row 149"),
        (np.r_[np.arange(149), np.inf], "infinite"),
        ([f"day {i}" for i in range(150)], "not text"),
    ],
)
def test_a_bad_time_is_refused_with_its_cause(series, time, cause):
    with pytest.raises(ValueError, match=cause):
        compare("y ~ x", "y ~ 1", series, time=time)


@pytest.mark.parametrize("gap", [1, 3])
def test_the_filter_is_the_references_once_it_has_settled(rng, gap):
    gaps = np.ones(203)
    gaps[111] = gap
    times, rows = np.cumsum(gaps).astype(int), rng.normal(size=(203, 3))
    rho, share = np.array([0.6, -0.5, 0.95]), np.array([0.7, 0.3, 1.0])
    grams, log_dets = whitened_products(rows, gaps, np.log(abs(rho)), np.sign(rho), 1 - share)
    for gram, log_det, *parameters in zip(grams, log_dets, rho, share):
        white, right = whiten(rows.T, times.tolist(), *parameters)
        assert_allclose(gram, np.inner(white, white), atol=1e-10)
        assert log_det == pytest.approx(right, abs=1e-10)


@pytest.mark.parametrize(
    ("full", "null", "options"),
    [
        ("y ~ s(t)", "y ~ t", {}),
        ("y ~ s(t) + x", "y ~ t", {"weights": "w", "smooth": SeriesPrior(smoothness=0.75)}),
        ("y ~ s(t) + s(x)", "y ~ s(t) + x", {}),
        ("y ~ s(t) + s(x)", "y ~ t + s(x)", {}),
    ],
)
def test_the_papers_value_of_a_curve_that_imitates_the_noise_is_that_of_its_columns(
    rng, full, null, options
):
    n = 500
    data = {"t": np.sort(rng.choice(600, n, replace=False)), "x": rng.integers(12, size=n)}
    data |= {"w": rng.uniform(0.8, 1.2, n), "y": ar(rng, n, 0.8) + np.sin(data["x"] / 2)}
    found = compare(full, null, data, time="t", **options)
    right = compare(full, null, data, noise="iid", **options)
    assert found.noise == "serial"
    # The two are found in different ways.
    assert 0 < abs(found.log_bf10_iid - right.log_bf10) < 0.01 + right.log_bf10_error


@pytest.mark.parametrize("u", [[0.3], [0, 0.1, 0.1, 0.1001, 0.6, 1, 1]])
def test_a_whole_series_whitens_as_the_references_columns_do(rng, u):
    scale, rows = rng.uniform(0.5, 2, len(u)), rng.normal(size=(len(u), 3))
    rates, heights = long_curve._mixture(1.0)
    z = np.array(series_columns(u, 2000, 1.0, "cosine")).T
    # The kernel's covariance also has a constant, which is Σ w / a².
    constant = np.sum(2 * heights * -np.expm1(-2 * rates) / rates)
    root = np.linalg.cholesky(np.eye(len(u)) + np.outer(scale, scale) * (z @ z.T + constant))
    white, log_det = semiseparable.whiten(np.array(u), scale, rates, heights, rows)
    assert_allclose(white, np.linalg.solve(root, rows), atol=1e-4)
    assert log_det == pytest.approx(2 * np.log(root.diagonal()).sum(), abs=1e-4)
    with pytest.raises(ValueError, match="a position and a scale for each"):
        semiseparable.whiten(np.array(u[1:]), scale, rates, heights, rows)
    with pytest.raises(ValueError, match="TERMS rates"):
        semiseparable.whiten(np.array(u), scale, rates[1:], heights, rows)


def test_a_curve_that_stops_at_a_limit_has_the_evidence_of_its_whole_series(rng):
    x = rng.uniform(size=500)
    data = {"x": x, "y": np.sign(x - 0.5) + 0.1 * rng.normal(size=500)}
    right = compare("y ~ s(x)", "y ~ x", data, noise="iid")
    whole, full = right._hypotheses[:2]
    limited = whole.against(whole.base, Limits(128))
    assert limited.effects(full).evidence.answers[0][0] < right.log_bf10 - 1
    assert limited.score(full) == pytest.approx(right.log_bf10, abs=0.01)


@pytest.mark.parametrize("t", [-9, -1, 0, 0.4, 7])
def test_wide_products_under_ar_noise_are_the_filters(rng, t):
    data = {"t": np.arange(90.0), "y": ar(rng, 90)}
    found = compare("y ~ s(t)", "y ~ t", data, noise="serial")._hypotheses
    whitening, node = found.marginal.whitening(found.full), np.array([[t, np.inf]])
    assert whitening.columns.shape[1] >= _WIDE
    right = whitened_products(whitening.columns, whitening.gaps, *correlation.correlations(node))
    for own, filtered in zip(whitening.products(node), right):
        assert_allclose(own, filtered, rtol=1e-6, atol=1e-9 * np.abs(filtered).max() + 1e-12)


@pytest.mark.parametrize("memory", [0.0, 0.3])
def test_a_long_table_absorbs_its_factor_only_if_its_noise_is_white(rng, memory):
    n = 21_000
    table = pd.DataFrame({"day": pd.date_range("2001", periods=n, freq="h")})
    table["x"], table["shop"] = rng.normal(size=n), rng.choice([f"s{i}" for i in range(55)], n)
    noise = rng.normal(size=n + 1)
    table["y"] = 0.02 * table.x + noise[1:] + memory * noise[:-1]
    found = lindley.compare("y ~ x + shop", table, test="x")
    assert (found.noise == "serial") == bool(memory)
    assert (found._hypotheses.marginal.design.root.absorbed is None) == bool(memory)
    plain = lindley.compare("y ~ x + shop", table, test="x", noise="iid")
    assert found.log_bf10_iid == pytest.approx(plain.log_bf10, abs=1e-8)


@pytest.mark.parametrize("is_slow", [False, True])
def test_the_slow_rank_of_a_factor_is_the_same_absorbed_or_not(rng, is_slow):
    n, weights = 2500, rng.uniform(1, 3, 2500)
    codes = np.arange(n) // 40 if is_slow else rng.integers(0, 63, n)
    table = {"y": rng.normal(size=n), "x": rng.normal(size=n), "g": [f"g{own}" for own in codes]}
    design = read_models({"full": "y ~ x + g"}, "x", Source(table, weights, {}))
    columns = design.models[0].columns
    fit = fit_nested(design.root, columns, [], design.outcome, design.names)
    assert design.root.absorbed is not None
    q = np.linalg.qr(np.c_[table["x"], np.eye(63)[codes]] * np.sqrt(weights)[:, None]).Q
    right = np.square(q.reshape(50, 50, -1).sum(axis=1)).sum() / 50
    found = slow_ranks(design.root, design.rows, fit, np.arange(n))[0]
    assert found == pytest.approx(max(right, 8))
