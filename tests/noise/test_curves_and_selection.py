"""Curves under a variance function, and selection under each kind of noise."""

import math

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import signal

import lindley
from lindley import arrays, compare, select
from lindley.sklearn import BayesianModelAveraging


@pytest.mark.parametrize("skewed", [False, True])
def test_unequal_variance_fakes_no_curvature(rng, skewed):
    found = []
    for x in rng.lognormal(size=(100, 200)):
        noise = rng.exponential(size=200) - 1 if skewed else rng.normal(size=200)
        found.append(arrays.compare(x + x * noise, kept=x, curved=x))
    assert np.mean([r.log_bf10_iid > math.log(10) for r in found]) > 0.4
    assert sum(r.bf10 > 10 for r in found) <= 2


def test_a_real_curve_in_iid_noise_keeps_the_papers_value(rng):
    found = [
        arrays.compare(np.sin(3 * x) + rng.normal(size=200), curved=x)
        for x in rng.normal(size=(50, 200))
    ]
    assert np.mean([r.log_bf10 == r.log_bf10_iid for r in found]) >= 0.92


def test_a_sample_of_many_rows_tells_their_noise(rng):
    x, noise = rng.normal(size=(2, 40_000))
    table = {"x": x, "g": np.arange(40_000) % 3, "w": rng.uniform(1, 4, 40_000)}
    for sd, kind in ((1, "iid"), (1 + (table["g"] == 1), "unequal")):
        table["y"] = x + sd * noise / np.sqrt(table["w"])
        assert compare("y ~ s(x) + C(g)", "y ~ x + C(g)", table, weights="w").noise == kind


def test_a_band_widens_where_the_noise_does_and_stays_centred(r_data):
    crash = r_data("MASS", "mcycle")
    found = compare("accel ~ s(times)", "accel ~ times", crash)
    band = found.curve(at=[8, 32])
    quiet, noisy = band.upper - band.lower
    assert "variance changes with times" in repr(found)
    assert noisy > 2.5 * quiet
    assert found.curve(at=crash.times).mean.mean() == pytest.approx(0, abs=1e-8)
    assert found.sensitivity().log_bf10[0] == pytest.approx(found.log_bf10)
    lower, upper = found.predict_interval(crash)
    assert np.mean((lower < crash.accel) & (crash.accel < upper)) > 0.9
    assert (upper - lower)[crash.times < 10].max() < (upper - lower)[crash.times > 25].min()


def test_nonlinearity_agrees_with_compare_and_shows_the_papers_values(rng):
    x = rng.lognormal(size=200)
    table = {"x": x, "y": x + x * rng.normal(size=200)}
    found, papers = (lindley.nonlinearity("y ~ x", table, noise=own) for own in ("auto", "iid"))
    assert (found.noise, papers.noise) == ("unequal", "iid")
    assert found.log_bf_linear == pytest.approx(compare("y ~ x", "y ~ 1", table).log_bf10)
    assert found.log_bf_curved == pytest.approx(compare("y ~ s(x)", "y ~ x", table).log_bf10)
    assert found.log_bf_curved_iid == papers.log_bf_curved


@pytest.fixture
def table(rng):
    table = pd.DataFrame(rng.normal(size=(300, 4)), columns=list("abcd"))
    table["b"] = rng.lognormal(size=300)
    return table.assign(y=table.a + table.b * rng.normal(size=300))


def test_selection_reads_the_deflated_root(table):
    x, y = (table[list("abcd")] - table[list("abcd")].mean()).to_numpy(), table.y - table.y.mean()
    q, r = np.linalg.qr(x)
    residuals, leverage = y.to_numpy() - q @ (q.T @ y), np.square(q).sum(axis=1) + 1 / 300
    rss = residuals @ residuals
    ratios, vectors = np.linalg.eigh(q.T * (residuals / (1 - leverage)) ** 2 @ q / (rss / 295))
    deflated = (vectors / np.sqrt(np.maximum(ratios, 1))).T @ np.column_stack([r, q.T @ y])
    found = select("y ~ .", table)
    assert found.noise == "unequal"
    for terms, log_bf10, _ in found.models:
        own = np.linalg.qr(deflated[:, ["abcd".index(term) for term in terms]])[0]
        total = np.square(deflated[:, -1]).sum() + rss
        ratio = 1 - np.square(own.T @ deflated[:, -1]).sum() / total
        assert log_bf10 == pytest.approx(lindley.log_bf(ratio, 300, 1 + len(terms)), abs=1e-8)


def test_every_interface_to_selection_has_the_default_and_the_papers_value(table):
    found, papers = select("y ~ .", table), select("y ~ .", table, noise="iid")
    assert_allclose(found.inclusion_iid, papers.inclusion)
    assert "inclusion_iid" in repr(found)
    assert_allclose(select("y ~ .", dd.from_pandas(table, 3)).inclusion, found.inclusion)
    for noise, right in (("auto", found), ("iid", papers)):
        model = BayesianModelAveraging(noise=noise).fit(table[list("abcd")], table.y)
        assert_allclose(model.inclusion_, right.inclusion)


def test_selection_keeps_the_papers_value_under_iid_noise(rng):
    x = rng.normal(size=(100, 6))
    found = [arrays.select(x[:, 0] + noise, x).noise for noise in rng.normal(size=(200, 100))]
    assert found.count("iid") >= 0.92 * 200


def false_inclusions(selections):
    chosen = np.array([[s.inclusion_iid.max(), s.inclusion.max()] for s in selections]) > 0.9
    return chosen.mean(axis=0)


def test_selection_holds_among_more_candidates_than_half_the_rows(rng):
    draws = (rng.lognormal(size=(20, 12)) for _ in range(60))
    papers, ours = false_inclusions(
        arrays.select(x[:, 0] ** 2 * rng.normal(size=20), x) for x in draws
    )
    assert ours < papers / 2


def test_selection_holds_where_the_candidates_are_too_many_to_look_at_each(rng, monkeypatch):
    monkeypatch.setattr("lindley.jobs.select_noise._MANY_COLUMNS", 5)
    monkeypatch.setattr("lindley.jobs.select_noise._MOST_WORK", 0)
    draws = (rng.lognormal(size=(300, 10)) for _ in range(40))
    papers, ours = false_inclusions(
        arrays.select(x[:, 0] ** 2 * rng.normal(size=300), x) for x in draws
    )
    assert ours < papers / 4


@pytest.mark.parametrize(("rows", "copies", "draws"), [(70, 1, 100), (2000, 1, 20), (2000, 5, 20)])
def test_terms_that_are_likely_only_together_have_their_noise_allowed_for(
    rng, monkeypatch, rows, copies, draws
):
    """Two readings that disagree in a few noisy rows, among too many columns for one fit."""
    monkeypatch.setattr("lindley.jobs.select_noise._MANY_COLUMNS", 5)
    monkeypatch.setattr("lindley.jobs.select_noise._MOST_WORK", 0)
    papers, ours = [], []
    for _ in range(draws):
        x, noise = rng.normal(size=(rows, 40)), rng.normal(size=rows)
        x[:, 1] = x[:, 0]
        x[:6, 1] += 0.1 * rng.normal(size=6)
        noise[:6] *= 15
        y, x = noise + 3 * x[:, 5], x.repeat([copies] * 2 + [1] * 38, axis=1)
        found = arrays.select(y, x, max_size=3)
        papers.append(found.inclusion_iid[:copies].sum())
        ours.append(found.inclusion[:copies].sum())
    assert sum(np.greater(papers, 0.5)) >= 5
    assert sum(np.greater(ours, 0.5)) <= sum(np.greater(papers, 0.5)) / 3


@pytest.mark.parametrize("noise", ["auto", "serial"])
def test_whitening_brings_out_weak_terms_among_many_candidates(rng, monkeypatch, noise):
    x = pd.DataFrame(rng.normal(size=(600, 8)), pd.date_range("2001", periods=600)).add_prefix("x")
    table = x.assign(y=signal.lfilter([1], [1, -0.99], rng.normal(size=600)) + 0.2 * x.x0 + x.x1)
    among_few = select("y ~ .", table, noise=noise)
    monkeypatch.setattr("lindley.jobs.select_noise._MANY_COLUMNS", 5)
    monkeypatch.setattr("lindley.jobs.select_noise._MOST_WORK", 0)
    among_many = select("y ~ .", table, noise=noise)
    assert select("y ~ .", table, noise="iid").inclusion[0] < 0.1
    assert among_many.inclusion[0] > 0.99
    assert_allclose(among_many.inclusion, among_few.inclusion)


def test_a_wide_selections_noise_does_not_depend_on_the_search(rng):
    x = rng.lognormal(size=(30, 4)).repeat(4, axis=1) + 0.3 * rng.normal(size=(30, 16))
    y = x[:, 0] + x[:, 5] ** 2 * rng.normal(size=30)
    exact = arrays.select(y, x, noise="unequal", model_prior="uniform")
    evidence = {model.terms: model.log_bf10 for model in exact.models}
    for seed in range(5):
        options = {"method": "sample", "rng": seed, "max_steps": 400}
        sampled = arrays.select(y, x, noise="unequal", model_prior="uniform", **options)
        shared = [model for model in sampled.models if model.terms in evidence]
        assert shared
        assert [m.log_bf10 for m in shared] == pytest.approx([evidence[m.terms] for m in shared])


def test_near_copies_do_not_make_iid_noise_look_unequal(rng):
    """Copies that differ in a row or two give those rows a leverage of nearly 1."""
    kinds = []
    for _ in range(60):
        x = rng.integers(3, size=(150, 6)).repeat(5, axis=1) + 1e-3 * rng.normal(size=(150, 30))
        x[rng.integers(150, size=40), rng.integers(30, size=40)] += 1
        kinds.append(arrays.select(rng.normal(size=150), x, max_size=1).noise)
    # The checks are meant to give a false alarm 5% of the time.
    assert kinds.count("unequal") <= 8


def test_more_candidates_do_not_get_past_the_need_for_clusters(rng):
    x, labels = rng.normal(size=(160, 85)), np.arange(160) // 8
    with pytest.raises(ValueError, match="20 clusters are too few .* 85 candidate"):
        arrays.select(rng.normal(size=160), x, cluster=labels)


def test_selection_holds_in_clusters(rng):
    labels = np.repeat(np.arange(30), 10)
    draws = (rng.normal(size=(30, 5))[labels] + 0.3 * rng.normal(size=(300, 5)) for _ in range(60))
    papers, ours = false_inclusions(arrays.select(x[:, 0], x[:, 1:], cluster=labels) for x in draws)
    assert papers > 0.5 > 0.05 > ours
    with pytest.raises(ValueError, match="too few"):
        arrays.select(rng.normal(size=300), rng.normal(size=(300, 9)), cluster=labels // 3)


def test_selection_holds_in_time(rng):
    draws = signal.lfilter([1], [1, -0.95], rng.normal(size=(60, 200, 5)), axis=1)
    papers, ours = false_inclusions(
        arrays.select(x[:, 0], x[:, 1:], time=range(200)) for x in draws
    )
    assert papers > 0.5 > 0.05 > ours
