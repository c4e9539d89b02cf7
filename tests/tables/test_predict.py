"""Predictions of a comparison, and what a formula carries to new rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import lindley
from lindley import compare


@pytest.fixture
def data(rng):
    table = pd.DataFrame({"x": rng.normal(size=80), "z": rng.lognormal(size=80)})
    table["g"], table["w"] = rng.choice(list("pqr"), 80), rng.uniform(0.5, 2, 80)
    return table.assign(y=np.sin(2 * table.x) + (table.g == "q") + 0.5 * rng.normal(size=80))


@pytest.mark.parametrize(
    ("full", "null"), [("x * g + z", "g + z"), ("x + z", "I(x + z)"), ("0 + x + z", "0 + z")]
)
def test_under_a_fixed_g_it_lies_that_share_of_the_way_from_the_null_fit(data, full, null):
    fits = [smf.wls(f"y ~ {terms}", data, weights=data.w).fit() for terms in (full, null)]
    found = compare(f"y ~ {full}", f"y ~ {null}", data, prior=lindley.GPrior(4), weights="w")
    new = data.assign(x=data.x + 1)
    assert_allclose(found.predict(new), 0.8 * fits[0].predict(new) + 0.2 * fits[1].predict(new))


def test_under_a_vague_prior_its_interval_is_the_classical_one_but_for_the_tested_column(data):
    from scipy import stats

    found = compare("y ~ g + x", data, test="x", prior=lindley.GPrior(1e12), weights="w")
    fit = smf.wls("y ~ g + x", data, weights=data.w).fit()
    classical, df = fit.get_prediction(data, weights=data.w), fit.df_resid + 1
    reach = classical.se_obs * np.sqrt(fit.df_resid / df) * stats.t.ppf(0.95, df)
    expected = classical.predicted_mean - reach, classical.predicted_mean + reach
    assert_allclose(found.predict_interval(data, 0.9, weights="w"), expected, atol=1e-9)


def test_with_a_smooth_it_follows_the_curve_and_its_interval_covers(rng):
    x, d = rng.uniform(-2, 2, (2, 2400))
    table = pd.DataFrame({"x": x, "d": d, "y": np.sin(2 * x) + d + 0.5 * rng.normal(size=2400)})
    found = compare("y ~ d + s(x)", table[:400], test="s(x)")
    at = np.linspace(-1.9, 1.9, 9)
    assert np.ptp(found.predict({"x": at, "d": 0 * at}) - found.curve(at=at).mean) < 1e-9
    assert found.predict(table[:400]).mean() == pytest.approx(table.y[:400].mean())
    lower, upper = found.predict_interval(table[400:], 0.9)
    assert ((lower < table.y[400:]) & (table.y[400:] < upper)).mean() == pytest.approx(
        0.9, abs=0.04
    )
    beyond = found.predict({"x": [3, 4, 5], "d": [0, 0, 0]})
    assert np.diff(beyond, 2) == pytest.approx([0], abs=1e-9)


def test_arrays_predict_what_the_formula_does(data):
    found = lindley.arrays.compare(data.y, data.w, kept=data.z, curved=data.x)
    right = compare("y ~ z + w + s(x)", "y ~ z", data).predict(data)
    assert_allclose(found.predict(data.w, kept=data.z, curved=data.x), right, atol=1e-8)
    with pytest.raises(ValueError, match="kept= must match"):
        found.predict(data.w, curved=data.x)


def test_a_missing_input_gives_nan_and_an_unused_one_does_not_matter(data):
    found = compare("y ~ x", "y ~ z", data, base="y ~ 1")
    predicted = found.predict({"x": [0.5, None]})
    assert np.isnan(predicted).tolist() == [False, True]


def test_an_exact_fit_predicts_exactly(data):
    found = compare("y ~ x", "y ~ 1", data.assign(y=2 * data.x + 1))
    assert_allclose(found.predict_interval({"x": [3.0]}), [[7], [7]])


def test_a_column_less_its_mean_predicts_one_row_as_among_the_rest(r_data):
    attitude = r_data("attitude")
    plain = lindley.select("rating ~ complaints", attitude).predict(attitude[:1])
    found = lindley.select("rating ~ I(complaints - complaints.mean())", attitude)
    assert found.predict(attitude[:1]) == pytest.approx(plain)


def hinge(x):
    return np.maximum(x, 0)


def standardised(x):
    return (x - x.mean()) / x.std()


def winsorised(x):
    return x.clip(upper=x.quantile(0.97))


@pytest.mark.parametrize(
    "term",
    [
        "I(x - x.median())",
        "I(z / z.max())",
        "I(z / np.std(z))",
        "I(x > np.quantile(x, 0.3))",
        "C(x > x.mean())",
        "I(center(x) * center(x))",
        "center(center(x) ** 2)",
        "I(x - x[z > 1].mean())",
        "I(x - x.iloc[0])",
        "I(z / len(z))",
        "np.digitize(x, np.quantile(x, [0.3, 0.6]))",
        "I(x - g.map(x.groupby(g).mean()))",
        "I(x.fillna(x.mean()))",
        "scale(np.log(z))",
        "poly(x, 3)",
        "bs(x, df=4)",
        "hinge(x)",
    ],
)
def test_a_row_alone_is_predicted_as_it_was_fitted(data, term):
    found = pickle.loads(
        pickle.dumps(compare(f"y ~ {term}", "y ~ 1", data, noise="iid", prior="bic"))
    )
    alone = np.array([found.predict(data[row : row + 1])[0] for row in range(80)])
    rss = np.square(data.y - alone).sum()
    assert rss / np.square(data.y - data.y.mean()).sum() == pytest.approx(found.rss_ratio)


@pytest.mark.parametrize(
    "term",
    [
        "x.rank()",
        "standardised(x)",
        "winsorised(z)",
        "I(standardised(z) > 0)",
        "pd.cut(x, 3)",
        "x.groupby(g).transform('mean')",
        "np.cumsum(z)",
        "np.arange(len(x))",
        "I(x * outside)",
    ],
)
def test_what_cannot_be_carried_to_new_rows_is_refused(data, term):
    outside = data.z.to_numpy()  # noqa: F841
    for found in (compare(f"y ~ {term}", "y ~ 1", data), lindley.select(f"y ~ {term}", data)):
        with pytest.raises(ValueError, match="a column of the data, and fit again"):
            found.predict(data[:5])


def test_a_lag_is_taken_within_the_new_rows(data):
    found = compare("y ~ lag(x)", "y ~ 1", data)
    assert_allclose(found.predict(data[10:20]), np.r_[np.nan, found.predict(data)[11:20]])
    with pytest.raises(ValueError, match="needs earlier rows"):
        found.predict(data[10:11])


def test_a_result_pickles_even_if_its_function_does_not(data):
    def local(x):
        return x**3

    found = pickle.loads(pickle.dumps(compare("y ~ local(x)", "y ~ 1", data)))
    assert found.log_bf10 == compare("y ~ I(x**3)", "y ~ 1", data).log_bf10
    with pytest.raises(ValueError, match="did not survive pickling|cannot be carried"):
        found.predict(data)


@pytest.mark.parametrize("term", ["I(o >= 'mid')", "I(o.cat.codes)", "I(u.cat.codes)"])
def test_new_labels_take_the_fitted_order(data, term):
    levels = ["low", "mid", "high"]
    labels = data.g.map(dict(zip("pqr", levels)))
    data["o"], data["u"] = (pd.Categorical(labels, levels, ordered) for ordered in (True, False))
    found = compare(f"y ~ {term}", "y ~ 1", data, noise="iid")
    for new in (list(labels), pd.Categorical(labels, levels[::-1], ordered=True)):
        assert_allclose(found.predict({"o": new, "u": new}), found.predict(data))
    with pytest.raises(ValueError, match="has the level 'top'"):
        found.predict({"o": ["top"], "u": ["top"]})


@pytest.mark.parametrize("term", ["I(t.dt.hour < 6)", "I(t > '2024-01-02')"])
def test_new_times_take_the_fitted_zone(data, term):
    data["t"] = pd.date_range("2024-01-01", periods=80, freq="h", tz="Asia/Tokyo")
    found = compare(f"y ~ {term}", "y ~ 1", data, noise="iid")
    assert_allclose(found.predict({"t": data.t.dt.tz_convert("UTC")}), found.predict(data))
    with pytest.raises(ValueError, match="'t' has no time zone"):
        found.predict({"t": data.t.dt.tz_localize(None)})


@pytest.mark.parametrize("terms", ["t + x", "I(t > '2024-02-01') + np.sin(x)"])
def test_dates_and_numbers_do_not_stand_for_each_other(data, terms):
    data["t"] = pd.date_range("2024-01-01", periods=80)
    found = compare(f"y ~ {terms}", "y ~ 1", data, noise="iid")
    with pytest.raises(ValueError, match="'t' must hold dates.*has numbers"):
        found.predict({"t": [2020], "x": [0]})
    with pytest.raises(ValueError, match="'x' must hold numbers.*has dates"):
        found.predict(data.assign(x=data.t))
    assert np.isnan(found.predict({"t": [None], "x": [0]})).all()


@pytest.mark.parametrize("gear", ["C(gear)", "C(gear, levels=[5, 4, 3])"])
def test_an_empty_cell_has_no_prediction(r_data, gear):
    cars, new = r_data("mtcars"), {"cyl": [8, 8], "gear": [4, 5]}
    found = compare(f"mpg ~ C(cyl) * {gear}", "mpg ~ 1", cars, noise="iid")
    for values in (found.predict(new), *found.predict_interval(new)):
        assert np.isnan(values).tolist() == [True, False]
    assert np.isfinite(found.predict(cars)).all()


@pytest.mark.parametrize("origin", [0, 1000])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_copies_must_agree_to_within_their_rounding(data, dtype, origin):
    data["copy"] = (3 * (data.x + origin)).astype(dtype)
    data["x"] = (data.x + origin).astype(dtype)
    found = compare("y ~ x + copy", "y ~ 1", data, weights=data.w**20, noise="iid")
    assert found.redundant == ("copy",)
    assert np.isfinite(found.predict(data)).all()
    assert np.isnan(found.predict(data.assign(x=data.x + 0.1))).all()


def test_a_level_of_an_absorbed_factor_keeps_what_is_constant_within_it(rng):
    firm = np.arange(400) % 100
    table = pd.DataFrame({"firm": firm, "old": firm % 2, "x": rng.normal(size=400)})
    table["y"] = rng.normal(size=400)
    found = compare("y ~ x + old + C(firm)", table, test="x", noise="iid")
    assert np.isfinite(found.predict(table)).all()
    assert np.isnan(found.predict(table.assign(old=1 - table.old))).all()
