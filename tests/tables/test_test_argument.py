"""`test=`, which makes the null model from the full one."""

import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.stats.anova import anova_lm

import lindley
from lindley import compare


@pytest.fixture
def data(rng):
    """Unbalanced, so that the types of sums of squares differ."""
    table = pd.DataFrame({"x": 3 + rng.normal(size=150), "z": rng.lognormal(size=150)})
    table["a"], table["b"] = (
        rng.choice(list("pqr"), 150, p=[0.6, 0.3, 0.1]),
        rng.choice(list("uv"), 150),
    )
    table["c"] = rng.random(150) < 0.35
    return table.assign(y=table.x * (table.a == "q") + (table.b == "u") + rng.normal(size=150))


@pytest.mark.parametrize(
    ("full", "test", "null"),
    [
        ("y ~ x + z + a", "z", "y ~ x + a"),
        ("y ~ x + z + a", ["z", "a"], "y ~ x"),
        ("y ~ x + z + a", "z + a", "y ~ x"),
        ("y ~ x * a", "a : x", "y ~ x + a"),
        ("y ~ x * a", "x * a", "y ~ 1"),
        ("y ~ x + I(x**2)", "I(x**2)", "y ~ x"),
        ("y ~ 0 + a + b", "a", "y ~ 0 + b"),
        ("y ~ x", "1", "y ~ 0 + x"),
        ("y ~ .", "c", "y ~ x + z + a + b"),
        ("y ~ s(x) + z", "s(x)", "y ~ z"),
        ("y ~ x + s(x)", "s(x)", "y ~ x"),
        ("y ~ s(x) + z", "z", "y ~ s(x)"),
    ],
)
def test_it_is_the_comparison_with_the_terms_left_out(data, full, test, null):
    found, spelt = compare(full, data=data, test=test), compare(full, null, data)
    assert (found.log_bf10, found.null, found.tested) == (spelt.log_bf10, null, spelt.tested)
    assert compare(full, data, test=test).log_bf10 == found.log_bf10


@pytest.mark.parametrize(
    ("terms", "test"),
    [
        ("a * b", "a"),
        ("a * b", "b"),
        ("a * b * c", "a"),
        ("a * b * c", "a:b"),
        ("a * x", "x"),
        ("a * x", "a"),
        ("x * z + a", "z"),
        ("x + I(x ** 2)", "x"),
    ],
)
def test_a_term_under_its_interactions_gets_the_type_three_test(data, terms, test):
    def summed(text):
        return "".join(f"C({letter}, Sum)" if letter in "abc" else letter for letter in text)

    centred = data.assign(x=data.x - data.x.mean(), z=data.z - data.z.mean())
    right = anova_lm(smf.ols(f"y ~ {summed(terms)}", centred).fit(), typ=3).loc[summed(test)]
    found = compare(f"y ~ {terms}", data, test=test, noise="iid")
    assert (found.k - found.k_null, found.f_statistic) == pytest.approx((right.df, right.F))
    assert "type III" in repr(found)


def test_a_transformed_covariate_is_centred_too(data):
    ours, theirs = (compare(f"y ~ a * np.log({z})", data, test="a") for z in ("z", "1000 * z"))
    assert ours.log_bf10 == pytest.approx(theirs.log_bf10)


def test_the_coefficient_is_the_effect_averaged_over_the_other_factor(data):
    means = data.groupby(["a", "b"]).y.mean().unstack()
    found = compare("y ~ a * b", data, test="b", prior="bic")
    assert (found.tested, found.coef) == (("b[T.v]",), pytest.approx([(means.v - means.u).mean()]))
    assert found.log_bf_positive is not None


def test_it_combines_with_a_base_and_with_sequential(data):
    through = compare("y ~ x + z", data, test="z", base="y ~ 1").log_bf10
    assert through == compare("y ~ x + z", "y ~ x", data, base="y ~ 1").log_bf10
    path = lindley.sequential("y ~ a * b", data, test="b", noise="iid")
    assert path.log_bf10[-1] == pytest.approx(compare("y ~ a * b", data, test="b").log_bf10_iid)


@pytest.mark.parametrize(
    ("null", "test", "message"),
    [
        (None, "zz", "'zz', which is not a term.*did you mean 'z'"),
        (None, "x:z", "not a term"),
        (None, [], "names no term"),
        (None, 3, "must name terms"),
        ("y ~ x", "z", "either null or test="),
        (None, None, "give a null formula.*test="),
    ],
)
def test_a_bad_request_is_named(data, null, test, message):
    with pytest.raises((ValueError, TypeError), match=message):
        compare("y ~ x + z", null, data, test=test)


def test_a_table_in_place_of_the_null_and_no_table_at_all_are_named(data):
    with pytest.raises(TypeError, match="give a null formula"):
        compare("y ~ x", data)
    with pytest.raises(TypeError, match="need data"):
        compare("y ~ x", "y ~ 1")


@pytest.mark.parametrize(
    ("terms", "test", "name"),
    [("z * x + x:a", "z", "x"), ("z * bs(x, df=3)", "z", "bs(x, df=3)"), ("a / x", "a", "x")],
)
def test_a_test_at_zero_says_that_it_depends_on_the_origin(data, terms, test, name):
    shown = " ".join(repr(compare(f"y ~ {terms}", data, test=test, noise="iid")).split())
    assert f"at {name} = 0; it depends on the origin of {name}" in shown
    assert "type III" not in shown


@pytest.mark.parametrize(
    ("terms", "test", "message"),
    [
        ("x + s(x)", "x", r"s\(x\) includes the line in x"),
        ("x + a", "1", "a spans the intercept"),
        ("x + day", "x", "looks like dates.*convert it with pd.to_datetime"),
    ],
)
def test_a_refusal_names_its_cause(data, terms, test, message):
    data["day"] = pd.date_range("2024-01-01", periods=len(data)).strftime("%Y-%m-%d")
    with pytest.raises(ValueError, match=message):
        compare(f"y ~ {terms}", data, test=test)
