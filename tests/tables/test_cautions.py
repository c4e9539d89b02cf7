import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import lindley
from lindley import compare


@pytest.mark.parametrize("n", [20, 200])
def test_clean_data_is_seldom_cautioned(n, rng):
    def cautioned():
        data = {"a": rng.normal(size=n), "b": rng.lognormal(size=n), "g": np.arange(n) % 3}
        data["y"] = data["a"] + rng.normal(size=n)
        return bool(compare("y ~ a + b + C(g)", "y ~ a", data).cautions)

    assert np.mean([cautioned() for _ in range(200)]) <= 0.05


def test_dummy_per_subject_cannot_favour_the_null(rng):
    data = {"y": rng.normal(size=80), "id": np.arange(80) // 2, "after": np.arange(80) % 2}
    models = ("y ~ C(id) + after", "y ~ C(id)")
    (caution,) = compare(*models, data).cautions
    assert f"never exceed {np.exp(-lindley.reference.log_bf(1, 80, 41, 40)):.2f}" in caution
    assert compare(*models, data, prior="zellner-siow").cautions == ()


def test_jzs_is_cautioned_with_factors_only(rng):
    data = {"y": rng.normal(size=90), "g": np.arange(90) % 4}
    assert "BayesFactor" in compare("y ~ C(g)", "y ~ 1", data, prior="jzs").cautions[0]
    assert compare("y ~ g", "y ~ 1", data, prior="jzs").cautions == ()


def test_balanced_one_way_design_has_bayesfactors_value_and_no_caution(r_data):
    """The values are those of anovaBF in BayesFactor 0.9.12."""
    two = compare("len ~ supp", "len ~ 1", r_data("ToothGrowth"), prior="jzs")
    assert (two.log_bf10, two.cautions) == (pytest.approx(0.181285, abs=1e-6), ())
    models = ("weight ~ group", "weight ~ 1", r_data("PlantGrowth"))
    three = compare(*models, prior="jzs")
    assert three.cautions == ()
    assert "ZellnerSiow(0.5 / 3**0.5)" in repr(three)
    matched = compare(*models, prior=lindley.ZellnerSiow(0.5 / 3**0.5))
    assert matched.log_bf10 == pytest.approx(1.360206, abs=1e-6)


def test_a_row_that_decides_the_verdict_is_named(r_data):
    davis = r_data("carData", "Davis")
    rest = compare("repwt ~ weight * sex", davis.drop(11), test="weight:sex")
    assert rest.bf10 == pytest.approx(0.30, abs=0.005)
    assert "One row" not in repr(rest)
    fits = [smf.ols(f"repwt ~ weight {sign} sex", davis).fit() for sign in "*+"]
    for found in (
        compare("repwt ~ weight * sex", davis, test="weight:sex"),
        compare(*fits),
        lindley.select("repwt ~ weight * sex", davis, noise="iid"),
    ):
        assert "without row 11, the" in " ".join(found.cautions)
        assert f"is {rest.bf10:.3f} and" in " ".join(found.cautions)


@pytest.mark.parametrize("levels", [2, 60])
@pytest.mark.parametrize("weights", [None, "w"])
def test_a_row_that_hides_an_effect_is_named(rng, levels, weights):
    x, noise = rng.normal(size=(2, 300))
    data = pd.DataFrame({"x": x, "y": x + noise, "g": np.arange(300) % levels})
    data["w"], data.loc[77, "y"] = rng.uniform(1, 2, 300), -999
    without = compare("y ~ C(g) + x", data.drop(77), test="x", weights=weights)
    found = compare("y ~ C(g) + x", data, test="x", weights=weights)
    shown = repr(without).split("BF10")[1].split(":")[0].strip()
    assert f"without row 77, the Bayes factor for the full model is {shown}" in " ".join(
        found.cautions
    )


def test_a_group_of_one_row_that_is_all_the_evidence_is_named(rng):
    data = pd.DataFrame({"y": np.r_[9, rng.normal(size=49)], "g": ["a"] + ["b"] * 49})
    assert "without row 0" in " ".join(compare("y ~ g", "y ~ 1", data).cautions)


def test_identifier_fitted_as_a_slope_is_cautioned(r_data):
    assert "C(ID)" in " ".join(
        compare("extra ~ group + ID", "extra ~ ID", r_data("sleep")).cautions
    )
    # Its name says nothing, but the plates differ in no order.
    plates = r_data("lme4", "Penicillin").assign(tray=lambda d: pd.factorize(d.plate)[0])
    assert "C(tray)" in " ".join(
        compare("diameter ~ sample + tray", plates, test="sample").cautions
    )
    days = compare("Reaction ~ Days + C(Subject)", r_data("lme4", "sleepstudy"), test="Days")
    assert "labels" not in " ".join(days.cautions)


def test_whole_numbers_with_a_curved_effect_are_not_taken_for_labels(rng):
    age = rng.integers(20, 60, 2000)
    data = {"age": age, "y": ((age - 40) / 10) ** 2 + rng.normal(size=2000)}
    assert "labels" not in " ".join(compare("y ~ age", "y ~ 1", data).cautions)


def test_whole_numbers_with_a_growing_variance_are_not_taken_for_labels(rng):
    for x in rng.lognormal(3, 0.6, (20, 500)).round():
        data = {"x": x, "y": x * rng.normal(1, 0.3, 500)}
        assert "labels" not in " ".join(compare("y ~ x", "y ~ 1", data).cautions)


def test_a_product_that_is_truly_redundant_gets_no_advice_to_centre(rng):
    data = {"a": np.arange(60) % 2 + 1, "b": rng.normal(size=60), "y": rng.normal(size=60)}
    found = compare("y ~ a + I(a**2) + b", "y ~ 1", data)
    assert (found.redundant, found.cautions) == (("I(a ** 2)",), ())
    with pytest.raises(ValueError, match=r"I\(a \*\* 2\) is absorbed by a$"):
        compare("y ~ a + I(a**2)", "y ~ a", data)


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
@pytest.mark.parametrize(("null", "fitted"), [("y ~ I(t**2)", False), ("y ~ t", True)])
def test_power_lost_in_rounding_is_cautioned(null, fitted, rng):
    data = pd.DataFrame(rng.normal(size=(60, 2)), columns=["y", "a"]).eval("t = 1.7e9 + index")
    models = ("y ~ a + t + I(t**2)", null)
    found = compare(*(smf.ols(f, data).fit() for f in models)) if fitted else compare(*models, data)
    assert any("centre its inputs" in caution for caution in found.cautions)


@pytest.mark.parametrize(
    ("term", "is_power"),
    [
        ("I(t * t / 2)", True),
        ("I((t / 60)**2)", True),
        ("poly(t, 2, raw=True)", True),
        ("I(2 * t)", False),
    ],
)
def test_lost_power_is_cautioned_however_it_is_written(term, is_power, rng):
    data = pd.DataFrame(rng.normal(size=(60, 2)), columns=["y", "a"]).eval("t = 1.7e9 + index")
    found = compare(f"y ~ a + t + {term}", "y ~ t", data)
    assert found.redundant
    assert any("centre its inputs" in caution for caution in found.cautions) == is_power
