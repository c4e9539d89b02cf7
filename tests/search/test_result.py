import pickle

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import t

import lindley


@pytest.mark.parametrize("method", ["enumerate", "sample"])
def test_a_result_pickles_with_its_predictions(table, method):
    result = lindley.select("y ~ np.log(w) + a * g", table, method=method, rng=0)
    copy = pickle.loads(pickle.dumps(result))
    assert str(copy) == str(result)
    assert_array_equal(copy.predict_interval(table), result.predict_interval(table))
    assert "<table" in copy._repr_html_()
    assert copy.to_frame().inclusion.tolist() == result.inclusion.tolist()


def test_weighted_predictions_average_the_shrunken_fits(table):
    result = lindley.select("y ~ t + g + a + b", table, kept="a", weights="w", prior="g")
    centred = table.assign(t=table.t - 1.7e9)

    def fitted(terms):
        return (
            smf.wls("y ~ " + " + ".join(["a", *terms]), centred, weights=table.w).fit().fittedvalues
        )

    average = sum(model.probability * fitted(model.terms) for model in result.models)
    assert_allclose(result.predict(table), (40 * average + fitted([])) / 41, atol=1e-7)


def test_the_interval_of_a_certain_unshrunken_model_is_that_of_least_squares(table):
    table["y"] += 30 * table.c
    result = lindley.select("y ~ g + c", table, kept="g", weights="w", prior="bic")
    fit = smf.wls("y ~ g + c", table, weights=table.w).fit().get_prediction(table, weights=table.w)
    lower, upper = result.predict_interval(table, 0.9, weights=table.w)
    assert_allclose((lower + upper) / 2, fit.predicted_mean, atol=1e-7)
    # The posterior has n - k_null degrees of freedom, where least squares has n - k.
    assert_allclose((upper - lower) / 2, t.ppf(0.95, 37) * fit.se_obs * np.sqrt(36 / 37), rtol=1e-7)


@pytest.mark.parametrize("level", [0.5, 0.95])
def test_prediction_intervals_cover_at_their_level(rng, level):
    shares = []
    for _ in range(120):
        x = rng.normal(size=(90, 5)) + rng.normal(size=(90, 1))
        y = 5 + x @ (rng.normal(size=5) * (rng.random(5) < 0.5)) + rng.normal(size=90)
        lower, upper = lindley.arrays.select(y[:50], x[:50]).predict_interval(x[50:], level)
        shares.append(np.mean((lower < y[50:]) & (y[50:] < upper)))
    assert abs(np.mean(shares) - level) < 3 * np.std(shares) / np.sqrt(len(shares))


def test_each_new_row_gets_a_prediction_or_nan(table):
    holed = table.copy()
    holed.loc[3, "a"], holed.loc[7, "g"], holed.loc[9, "y"] = np.nan, None, np.nan
    result = lindley.select("y ~ a * g + c", holed)
    assert (result.n, result.n_dropped) == (37, 3)
    for values in (result.predict(holed), *result.predict_interval(holed)):
        assert np.flatnonzero(np.isnan(values)).tolist() == [3, 7]
    assert np.isnan(result.predict_interval(holed.loc[[3]])).all()
    assert result.predict(holed.head(0)).shape == (0,)


def test_new_data_may_have_one_row_fewer_levels_and_reordered_columns(table):
    result = lindley.select("y ~ scale(a) * g + bs(c, df=4)", table)
    whole = result.predict(table)
    assert_allclose(result.predict(table.loc[[4], ["c", "g", "a"]]), whole[[4]])
    assert_allclose(result.predict(table[table.g == "r"]), whole[table.g == "r"])
    with pytest.raises(ValueError, match="level 'new'"):
        result.predict(table.assign(g="new"))


def test_array_results_predict_as_formula_results_do(table):
    ours = lindley.arrays.select(table.y, table[["b", "c"]], kept=table.a)
    theirs = lindley.select("y ~ a + b + c", table, kept="a")
    assert_allclose(ours.predict(table[["c", "b"]], kept=table.a), theirs.predict(table))
    interval = ours.predict_interval(table[["b", "c"]].to_numpy(), kept=table.a)
    assert_allclose(interval, theirs.predict_interval(table))


@pytest.mark.parametrize("unit", [1e-150, 1e150])
def test_units_change_nothing(table, unit):
    plain = lindley.select("y ~ a + b + c", table)
    scaled = table.assign(a=table.a * unit, y=table.y / unit)
    result = lindley.select("y ~ a + b + c", scaled)
    assert_allclose(result.inclusion, plain.inclusion, atol=1e-12)
    assert_allclose(result.coef_sd * unit * [unit, 1, 1], plain.coef_sd)
    assert_allclose(
        np.multiply(result.predict_interval(scaled), unit), plain.predict_interval(table)
    )


def test_the_plots_show_the_result(table):
    result = lindley.select("y ~ a + b + c + g", table)
    bars = [bar.get_width() for bar in result.plot().patches]
    assert_allclose(bars, np.sort(result.inclusion)[::-1])
    assert result.plot_models().get_xlim() == pytest.approx((0, 1))
    curve = max(result.plot_coefficient("a").lines, key=lambda line: len(line.get_xdata()))
    area = np.trapezoid(curve.get_ydata(), curve.get_xdata())
    assert area == pytest.approx(result.inclusion[0], abs=0.003)


def test_new_weights_may_be_named_and_missing(table):
    result = lindley.select("y ~ a + c", table, weights="w")
    expected = np.array(result.predict_interval(table, weights=table.w))
    table.loc[2, "w"] = expected[:, 2] = np.nan
    assert_allclose(result.predict_interval(table, weights="w"), expected)
    with pytest.raises(ValueError, match="unknown weights column 'v'"):
        result.predict_interval(table, weights="v")


def test_the_summary_writes_each_best_model_as_its_terms(table):
    assert "a + poly(c, 2)" in str(lindley.select("y ~ a + poly(c, 2)", table))
