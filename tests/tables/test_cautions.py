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


def test_changing_variance_is_cautioned_until_it_is_weighted(rng):
    x = rng.lognormal(size=300)
    data = pd.DataFrame({"x": x, "y": x + x * rng.normal(size=300)})
    assert "weights=" in compare("y ~ x", "y ~ 1", data).cautions[0]
    assert "weights=" in repr(compare(*(smf.ols(f, data).fit() for f in ("y ~ x", "y ~ 1"))))
    assert compare("y ~ x", "y ~ 1", data, weights=x**-2).cautions == ()
    assert lindley.arrays.compare(data["y"], x).cautions == ()


def test_dummy_per_subject_cannot_favour_the_null(rng):
    data = {"y": rng.normal(size=80), "id": np.arange(80) // 2, "after": np.arange(80) % 2}
    models = ("y ~ C(id) + after", "y ~ C(id)")
    (caution,) = compare(*models, data).cautions
    assert f"never exceed {np.exp(-lindley.reference.log_bf(1, 80, 41, 40)):.2f}" in caution
    assert compare(*models, data, prior="zellner-siow").cautions == ()


def test_jzs_is_cautioned_with_factors_only(rng):
    data = {"y": rng.normal(size=90), "g": np.arange(90) % 3}
    assert "BayesFactor" in compare("y ~ C(g)", "y ~ 1", data, prior="jzs").cautions[0]
    assert compare("y ~ g", "y ~ 1", data, prior="jzs").cautions == ()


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
