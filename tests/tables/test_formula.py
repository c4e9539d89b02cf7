import numpy as np
import pandas as pd
import pytest

from lindley import compare
from lindley.reference import linear as reference


@pytest.fixture
def data(rng):
    table = pd.DataFrame(rng.normal(size=(30, 4)), columns=["y", "a", "b", "body mass"])
    return table.assign(flag=rng.random(30) < 0.5, w=rng.uniform(1, 2, 30))


@pytest.mark.parametrize(
    ("terms", "tested"),
    [
        ("(a + b)^2", ("a", "b", "a:b")),
        (".", ("a", "b", "body mass", "flag")),
        (". - b - `body mass`", ("a", "flag")),
        ("I(`body mass`**2)", ("I(`body mass` ** 2)",)),
    ],
)
def test_formula_expands_in_its_own_order(data, terms, tested):
    assert compare(f"y ~ {terms}", "y ~ 1", data, weights="w").tested == tested


@pytest.mark.parametrize(
    ("term", "values"),
    [
        ("I((a > 0) + (b > 0))", lambda d: 1 * (d.a > 0) + 1 * (d.b > 0)),
        ("I((a > 0) - (b > 0))", lambda d: 1 * (d.a > 0) - 1 * (d.b > 0)),
        ("I(~flag * a)", lambda d: d.a.where(~d.flag, 0)),
        ("np.where(~flag, a, b)", lambda d: d.b.where(d.flag, d.a)),
        ("I(flag & ~(a > 0))", lambda d: d.flag & (d.a <= 0)),
    ],
)
def test_truth_values_are_zero_and_one_in_arithmetic_and_logic(data, term, values):
    right = reference.compare(data.y, [values(data)], [np.ones(30)])
    assert compare(f"y ~ {term}", "y ~ 1", data).log_bf10 == pytest.approx(right)


def test_formula_sees_the_callers_functions_and_numbers(data):
    def hinge(x, at):
        return np.maximum(x - at, 0)

    knot = 0.2
    right = reference.compare(data.y, [hinge(data.a, knot)], [np.ones(30)])
    assert compare("y ~ hinge(a, knot)", "y ~ 1", data).log_bf10 == pytest.approx(right)


def test_paired_difference_is_tested_against_no_columns(data):
    found = compare("I(b - a) ~ 1", "I(b-a) ~ 0", data)
    assert found.log_bf10 == pytest.approx(reference.compare(data.b - data.a, [np.ones(30)], []))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ a + a^2", r"I\(a\*\*2\)"),
        ("y ~ a**2", r"I\(a\*\*2\)"),
        ("y ~ I(a^2)", r"I\(a\*\*2\)"),
        ("b - a ~ 1", r"I\(b - a\)"),
        ("y ~ flga", "did you mean 'flag'"),
        ("y ~ np.abs(flga)", "did you mean 'flag'"),
        ("y ~ . - flga", "did you mean 'flag'"),
        ("y ~ mass", "`body mass`"),
        ("y ~ body mass", "backticks"),
        ("y ~ a + 1 | flag", "in brackets of its own"),
        ("y ~ factor(flag)", r"C\(\)"),
        ("y ~ offset(a)", "subtract it"),
        ("y ~ np.sqrt(a)", "not a number at row"),
        ("a + b", "outcome ~ terms"),
    ],
)
def test_formula_that_would_mislead_is_refused_with_a_remedy(data, formula, message):
    with pytest.raises(ValueError, match=message):
        compare(formula, "y ~ 1", data)
