import dataclasses
import math
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

from lindley import compare
from lindley.reference import linear as reference


@pytest.fixture
def data(rng):
    table = pd.DataFrame(rng.normal(size=(60, 3)), columns=["a", "b", "c"])
    table = table.assign(g=list("uvw") * 20, h=list("pq") * 30, w=rng.uniform(1, 2, 60))
    return table.assign(y=table.a + 0.4 * table.b + rng.normal(size=60), t=np.arange(60.0))


def by_statsmodels(full, null, data, weights=1.0):
    a, b = (smf.wls(formula, data, weights=weights).fit() for formula in (full, null))
    ranks = (round(fit.nobs - fit.df_resid) for fit in (a, b))
    return pytest.approx(reference.log_bf(a.ssr / b.ssr, a.nobs, *ranks), abs=1e-9)


@pytest.mark.parametrize(
    ("name", "full", "null"),
    [
        (("MASS", "cement"), "y ~ x1 + x2", "y ~ 1"),
        (("MASS", "cement"), "y ~ x1 + x2 + x3 + x4", "y ~ x1 + x2"),
        (("airquality",), "Ozone ~ Wind + Solar_R", "Ozone ~ Wind"),
        (("ToothGrowth",), "len ~ supp + C(dose)", "len ~ supp + dose"),
    ],
)
def test_real_data_give_the_references_value(r_data, name, full, null):
    table = r_data(*name)
    assert compare(full, null, table).log_bf10 == by_statsmodels(full, null, table.dropna())


@pytest.mark.parametrize(
    ("full", "null", "base", "known"),
    [
        ("complaints", "1", None, "417938.631"),
        ("complaints + learning", "1", None, "207271.902"),
        ("complaints + learning", "complaints", "rating ~ 1", "0.495939"),
    ],
)
def test_jzs_gives_what_bayesfactor_prints(r_data, full, null, base, known):
    """In BayesFactor 0.9.12: lmBF(rating ~ complaints, attitude) and so on, and their ratio."""
    models = (f"rating ~ {full}", f"rating ~ {null}")
    found = compare(*models, r_data("attitude"), prior="jzs", base=base)
    assert f"{found.bf10:.{len(known.split('.')[1])}f}" == known


def test_robust_prior_gives_what_bayesvarsel_prints(r_data):
    """The value is that of its Btest for these two models, with its default prior."""
    found = compare("sr ~ .", "sr ~ 1", r_data("LifeCycleSavings"), prior="robust")
    assert found.bf10 == pytest.approx(20.9412996, abs=1e-7)


def test_rows_missing_in_the_larger_model_leave_both(r_data):
    found = compare("Ozone ~ Wind + Solar_R", "Ozone ~ Wind", r_data("airquality"))
    assert (found.n, found.n_dropped) == (111, 42)
    assert "42 dropped" in repr(found)


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
@pytest.mark.parametrize(
    ("full", "null"),
    [
        ("a + b", "I(a + b)"),
        ("g * h", "g + h"),
        ("g:h", "g"),
        ("0 + g", "1"),
        ("0 + a + b", "0 + a"),
        ("g / a", "g + a"),
        ("C(g, Sum) + a", "g"),
        ("(a + b + c) ** 2", "a + b"),
        ("a + np.log(w) + I(a**2)", "a"),
        ("bs(a, df=5)", "a"),
    ],
)
def test_nested_spaces_agree_with_statsmodels(data, full, null):
    models = (f"y ~ {full}", f"y ~ {null}")
    assert compare(*models, data).log_bf10 == by_statsmodels(*models, data)


@pytest.mark.parametrize("base", [None, "y ~ 1"])
def test_f_test_is_the_classical_one(data, base):
    found = compare("y ~ a + g", "y ~ a", data, base=base)
    f, p, _ = smf.ols("y ~ a + g", data).fit().compare_f_test(smf.ols("y ~ a", data).fit())
    assert (found.f_statistic, found.p_value) == pytest.approx((f, p))


def test_weights_come_by_name_or_value_and_zero_or_missing_ones_drop_out(data):
    data.loc[:2, "w"] = [0, 0, np.nan]
    for weights in ("w", data.w, data.w.tolist()):
        found = compare("y ~ a + g", "y ~ a", data, weights=weights)
        assert found.log_bf10 == by_statsmodels("y ~ a + g", "y ~ a", data[3:], data.w[3:])
        assert (found.n, found.n_dropped) == (57, 1)


def test_weights_indexed_in_another_order_are_refused(data):
    with pytest.raises(ValueError, match="another order"):
        compare("y ~ a", "y ~ 1", data.sort_values("a"), weights=data.w)


def test_base_compares_models_that_are_not_nested(data):
    found = compare("y ~ a + b", "y ~ a + g", data, base="y ~ a")
    ones, dummies = np.ones(60), [data.g == "v", data.g == "w"]
    each = [reference.compare(data.y, own, [ones, data.a]) for own in ([data.b], dummies)]
    assert found.log_bf10 == pytest.approx(each[0] - each[1])
    assert (found.k, found.k_null, found.p_value, found.log_bf_positive) == (3, 4, None, None)


def test_through_a_base_the_coefficient_is_the_full_models(data):
    found = compare("y ~ c + a", "y ~ a", data, base="y ~ 1")
    whole = compare("y ~ c + a", "y ~ 1", data)
    assert found.tested == ("c",)
    assert [*found.coef, *found.coef_sd] == pytest.approx([whole.coef[0], whole.coef_sd[0]])
    sides = 2 * found.bf10 * np.array([whole.prob_positive[0], 1 - whole.prob_positive[0]])
    np.testing.assert_allclose(np.exp([found.log_bf_positive, found.log_bf_negative]), sides)


def test_direction_that_is_no_column_has_no_one_sided_test(data):
    assert compare("y ~ a + b", "y ~ I(a + b)", data).log_bf_positive is None
    assert "b: log BF" in repr(compare("y ~ a + b", "y ~ I(2 * a)", data))


def test_what_is_redundant_changes_nothing_and_is_named(data):
    right = by_statsmodels("y ~ a + g", "y ~ 1", data)
    data = data.assign(twin=data.a, g=pd.Categorical(data.g, list("zuvw")), site="here")
    found = compare("y ~ a + twin + g + site", "y ~ 1", data)
    assert (found.log_bf10, found.k) == (right, 4)
    assert "twin, site[here], g[z]" in repr(found)


def test_empty_cell_lowers_the_rank(data):
    data = data[(data.g != "u") | (data.h != "p")]
    found = compare("y ~ g * h", "y ~ g + h", data)
    assert found.log_bf10 == by_statsmodels("y ~ cell", "y ~ g + h", data.eval("cell = g + h"))
    assert len(found.redundant) == 1


@pytest.mark.parametrize(
    ("full", "null"),
    [
        ("t + I(t**2)", "t"),
        ("t + I(t * t) + np.power(t, 3)", "t"),
        ("t * a", "t + a"),
        ("g * (t + I(t**2))", "g * t"),
        ("0 + g + t + I(t**2)", "0 + g + t"),
        ("g + g:t + g:I(t**2)", "g + g:t"),
    ],
)
def test_powers_of_timestamps_give_the_centred_answer(data, full, null):
    models = (f"y ~ {full}", f"y ~ {null}")
    found = compare(*models, data.assign(t=data.t + 1.7e9))
    assert found.log_bf10 == by_statsmodels(*models, data.assign(t=data.t / 30 - 1))
    assert not found.redundant


@pytest.mark.parametrize(
    ("full", "null"),
    [
        ("t + I(t**2)", "1"),
        ("g * (t + I(t**2))", "1"),
        ("a * (t + I(t**2))", "a"),
        ("0 + g + t + I(t**2)", "0 + g"),
        ("g + g:t + g:I(t**2)", "g"),
        ("g + g:t + g:I(t**2)", "1"),
        ("a + I(t**2)", "1"),
    ],
)
def test_coefficients_of_powers_are_on_the_datas_own_scale(data, full, null):
    data["t"] = data.t / 30 + 40
    found = compare(f"y ~ {full}", f"y ~ {null}", data, prior="bic")
    right = smf.ols(f"y ~ {full}", data).fit(method="qr").params[list(found.tested)]
    np.testing.assert_allclose(found.coef, right, rtol=1e-6)


@pytest.mark.parametrize(
    ("full", "null", "base", "message"),
    [
        ("y ~ a", "y ~ a + b", None, "swapped"),
        ("y ~ a", "y ~ b", None, "not nested.*span b.*base="),
        ("y ~ a", "c ~ 1", None, "different outcomes"),
        ("y ~ a + b", "y ~ a", "y ~ b", "base model is not nested in the null"),
        ("y ~ a + I(2 * a)", "y ~ a", None, r"nothing is left.*I\(2 \* a\) is absorbed by a$"),
        ("y ~ a + I(2 * a)", "y ~ a", "y ~ 1", "nothing is left"),
        ("I(0 * y) ~ a", "I(0 * y) ~ 1", None, "constant"),
        ("y ~ a + third", "y ~ third", None, "null model fits y exactly"),
        ("y ~ np.log(t)", "y ~ 1", None, r"np.log\(t\) is infinite at row 0"),
        ("g ~ a", "g ~ 1", None, "outcome g has 3 levels"),
    ],
)
def test_models_that_cannot_be_compared_are_explained(data, full, null, base, message):
    with pytest.raises(ValueError, match=message):
        compare(full, null, data.assign(third=data.y / 3), base=base)


def test_twin_of_a_centred_column_takes_its_coefficient(data):
    data = data.assign(t=data.t / 30 + 40, twin=lambda d: 3 * d.t + d.a)
    found = compare("y ~ a + b + twin + t + I(t**2)", "y ~ a", data, prior="bic")
    right = smf.ols("y ~ a + b + twin + I(t**2)", data).fit(method="qr").params[2:]
    np.testing.assert_allclose(found.coef, right, rtol=1e-6)


def test_fits_are_compared_on_the_rows_that_both_used(data):
    data.loc[:4, "b"] = np.nan
    fits = [smf.wls(f, data, weights=data.w).fit() for f in ("y ~ a + b", "y ~ a")]
    found = compare(*fits)
    assert found.log_bf10 == by_statsmodels("y ~ a + b", "y ~ a", data[5:], data.w[5:])
    assert (found.n, found.n_dropped, found.tested) == (55, 5, ("b",))


def test_fits_to_arrays_are_matched_by_their_values(data):
    fits = [sm.OLS(data.y.values, sm.add_constant(data[c].values)).fit() for c in (["a", "b"], "b")]
    assert compare(*fits).log_bf10 == by_statsmodels("y ~ a + b", "y ~ b", data)


def test_fits_that_do_not_match_are_refused(data):
    full = smf.ols("y ~ a", data[:30]).fit()
    with pytest.raises(ValueError, match="no rows in common"):
        compare(full, smf.ols("y ~ 1", data[30:]).fit())
    with pytest.raises(ValueError, match="different outcomes"):
        compare(full, smf.ols("b ~ 1", data).fit())
    with pytest.raises(ValueError, match="different weights"):
        compare(full, smf.wls("y ~ 1", data, weights=data.w).fit())
    with pytest.raises(TypeError, match="OLS or WLS.*GLM"):
        compare(full, smf.glm("y ~ 1", data).fit())


def test_result_is_frozen_and_survives_a_pickle(data):
    found = compare("y ~ a + np.log(w)", "y ~ a", data)
    assert repr(pickle.loads(pickle.dumps(found))) == repr(found)
    with pytest.raises(dataclasses.FrozenInstanceError):
        found.n = 3


def test_report_names_the_favoured_model_first(data):
    found = compare("y ~ a + c", "y ~ a", data)
    assert f"for y ~ a over y ~ a + c (BF01 = {math.exp(-found.log_bf10):.2f}" in found.report()


def test_overflowing_bayes_factor_is_infinite_but_prints(data):
    found = compare("I(a + y / 1e9) ~ a", "I(a + y / 1e9) ~ 1", data)
    assert found.bf10 == math.inf
    assert f"e+{int(found.log_bf10 / math.log(10))}:" in repr(found)


def test_plots_show_something_without_a_density_or_a_coefficient(data):
    exact = compare("y ~ a", "y ~ 1", data.assign(y=2 * data.a))
    assert exact.plot().lines[-1].get_xdata() == pytest.approx([2])
    assert "∞" in [text.get_text() for text in exact.sensitivity().plot().texts]
    smaller = compare("y ~ a", "y ~ a + b", data, base="y ~ 1")
    assert smaller.plot().lines[1].get_xydata().tolist() == [[1, smaller.log_bf10]]


@pytest.mark.parametrize("rest", ["", " + b"])
def test_names_stay_text_in_html_and_plots(data, rest):
    name = r"<b>$\oops$"
    found = compare(f"y ~ `{name}`{rest}", "y ~ 1", data.rename(columns={"a": name}))
    assert "<b>" not in found._repr_html_()
    assert "&lt;b&gt;" in found._repr_html_()
    ax = found.plot()
    ax.figure.canvas.draw()
    assert r"\$\oops\$" in ax.get_xlabel() + ax.get_yticklabels()[0].get_text()
