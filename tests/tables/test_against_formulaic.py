"""Our columns are those of formulaic's own model matrices."""

import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import lindley

SAME_COLUMNS = [
    "a + b",
    "a * b * c",
    "(a + b + c)^2",
    "(a + b + c + w)**3",
    "(a + b):c + w",
    "a * b - a:b",
    "a / b",
    "(a + b) / c",
    "b %in% a",
    "0 + a + b",
    "a + b - 1",
    "-1 + a - 0",
    "a + + b - - c",
    "(1 + a):b",
    "g",
    "0 + g + h",
    "g * h",
    "g * a * h",
    "g / a",
    "g + g:h",
    "a:g",
    "C(dose) + flag",
    "C(g, Sum) * a",
    "C(g, Helmert) + C(dose, Poly)",
    "C(g, Diff)",
    "C(g, contr.treatment('q'))",
    "C(g, Treatment('r')):a + a",
    "C(dose, levels=[5, 1, 2])",
    "np.log(w) + exp(a) + log10(w):b",
    "{a + b} + I(a * b / w)",
    "center(a) + scale(b) + standardize(c)",
    "poly(a, 3) + bs(b, df=5)",
    "cr(a, df=4, constraints='center'):h",
    "`body mass` + np.abs(`body mass`)",
    "np.where(a > 0, b, c)",
]
# formulaic drops dummies from these to reach full rank, where we find them redundant.
SAME_SPAN = ["g:h", "a + g:h:a", "0 + g:h", "g + h + g:h:C(dose)"]


@pytest.fixture
def data(rng):
    table = pd.DataFrame(rng.normal(size=(300, 5)), columns=["y", "a", "b", "c", "body mass"])
    table["g"], table["h"] = rng.choice(list("pqr"), 300), rng.choice(list("uv"), 300)
    table["dose"], table["w"] = rng.choice([1, 2, 5], 300), rng.uniform(1, 3, 300)
    return table.assign(flag=rng.integers(0, 2, 300)).astype({"g": object, "h": object})


def by_formulaic(terms, data):
    y, x = formulaic.model_matrix(f"y ~ {terms}", data)
    slopes = np.linalg.lstsq(x.to_numpy(float), y.to_numpy()[:, 0])[0]
    return pd.Series(slopes, x.columns), x.to_numpy(float) @ slopes


@pytest.mark.parametrize("terms", SAME_COLUMNS + SAME_SPAN)
def test_least_squares_on_our_columns_is_that_on_theirs(data, terms):
    slopes, fitted = by_formulaic(terms, data)
    found = lindley.compare(f"y ~ {terms}", "y ~ 0", data, prior="bic")
    assert found.k == len(slopes)
    assert_allclose(found.predict(data), fitted, atol=1e-9)
    if terms in SAME_COLUMNS:
        assert_allclose(np.sort(found.coef), np.sort(slopes), atol=1e-9)


@pytest.mark.parametrize(
    "terms", ["a * g * h", "(a + b + c)^2", "0 + g + C(dose):a", "bs(a, df=4)"]
)
def test_our_columns_have_their_names(data, terms):
    slopes, _ = by_formulaic(terms, data)
    found = lindley.compare(f"y ~ {terms}", "y ~ 0", data, prior="bic")
    assert_allclose(found.coef, slopes[list(found.tested)], atol=1e-9)
