import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import lindley

from_correlations = lindley.SufficientStatistics.from_correlations


@pytest.fixture
def rows(rng):
    x = rng.normal(size=(60, 5)) + rng.normal(size=(60, 1))
    table = pd.DataFrame(x * [1, 10, 0.1, 3, 5] + 7, columns=list("abcde"))
    return table.assign(y=x[:, 0] - x[:, 1] + rng.normal(size=60))


@pytest.mark.parametrize("extra", [{}, {"copy": lambda d: -d.a, "total": lambda d: d.b + d.d}])
def test_a_correlation_table_gives_what_its_rows_give(rows, extra):
    rows = rows.assign(**extra)
    study, standard = from_correlations(rows.corr(), 60), (rows - rows.mean()) / rows.std()
    ours, theirs = (lindley.select("y ~ .", data, noise="iid") for data in (study, standard))
    for name in ("inclusion", "coef", "coef_sd"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9)
    assert ours.duplicates == theirs.duplicates
    ours, theirs = (lindley.compare("y ~ .", "y ~ c", data, noise="iid") for data in (study, rows))
    assert ours.log_bf10 == pytest.approx(theirs.log_bf10, abs=1e-9)


def test_one_triangle_or_reordered_rows_will_do(rows):
    matrix = rows.corr()
    lower = np.where(np.tri(6, k=-1), matrix, np.nan)
    expected = lindley.compare("y ~ a + b", "y ~ 1", rows, noise="iid").log_bf10
    for study in (from_correlations(lower, 60, rows.columns), from_correlations(matrix[::-1], 60)):
        assert lindley.compare("y ~ a + b", "y ~ 1", study).log_bf10 == pytest.approx(expected)


@pytest.mark.parametrize("decimals", [16, 6])
def test_z_scores_and_ld_give_what_the_genotypes_give(rng, decimals):
    n, names = 40, [f"x{j}" for j in range(60)]
    x = np.cumsum(rng.normal(size=(n, 60)), axis=1) + 3 * rng.normal(size=(n, 60))
    x[:, 31] = x[:, 30]
    y = x[:, 30] + 2 * rng.normal(size=n)
    r = np.corrcoef(y, x.T)[0, 1:]
    z = r * np.sqrt((n - 2) / (1 - r**2))
    matrix = np.eye(61)
    matrix[1:, 1:] = np.corrcoef(x.T).round(decimals)
    matrix[0, 1:] = matrix[1:, 0] = z / np.sqrt(z**2 + n - 2)
    ours = lindley.select("y ~ .", from_correlations(matrix, n, ["y", *names]), max_size=2)
    # Copies to six decimals are near copies: together they have one more rank, and a lower weight.
    tolerance = 1e-9 if decimals == 16 else 0.01
    theirs = lindley.arrays.select(y, x, max_size=2, noise="iid")
    assert_allclose(ours.inclusion, theirs.inclusion, atol=tolerance)
    assert [{*found.terms} for found in ours.credible_sets()] == [{"x30", "x31"}]


@pytest.fixture
def locus(rng):
    """An outcome, and more variants than people, in strong LD."""
    x = (np.cumsum(rng.random((2, 100, 150)) < 0.03, axis=2) % 2).sum(axis=0)[:, 30:]
    return pd.DataFrame(x).add_prefix("x").assign(y=x[:, 20] - x[:, 90] + rng.normal(size=100))


@pytest.mark.parametrize(("decimals", "dtype"), [(4, float), (3, float), (3, np.float32)])
def test_a_rounded_singular_matrix_is_repaired(locus, decimals, dtype):
    matrix = locus.corr().round(decimals).astype(dtype)
    assert np.linalg.eigvalsh(matrix)[0] < -(10.0**-decimals)
    ours = lindley.select("y ~ .", from_correlations(matrix, 100), max_size=2)
    theirs = lindley.select("y ~ .", locus, max_size=2, noise="iid")
    assert_allclose(ours.inclusion, theirs.inclusion, atol=0.02)


def test_rounding_excuses_neither_two_decimals_nor_a_flipped_allele(locus):
    with pytest.raises(ValueError, match=r"Rounding to 0\.01 may be the cause"):
        from_correlations(locus.corr().round(2), 100)
    matrix = locus.corr().round(3)
    matrix.loc["y", "x20"] = matrix.loc["x20", "y"] = -matrix.loc["y", "x20"]
    with pytest.raises(ValueError, match=r"\d\. (x20|y) is most at odds"):
        from_correlations(matrix, 100)


@pytest.mark.parametrize("name", ["a", "c", "e"])
def test_an_impossible_matrix_names_its_worst_variable(rows, name):
    matrix = rows.drop(columns="y").corr()
    matrix.loc[name, ["b", "d"]] = matrix.loc[["b", "d"], name] = [0.95, -0.95]
    with pytest.raises(ValueError, match=f"no data could have.* {name} is most at odds"):
        from_correlations(matrix, 60)


@pytest.mark.parametrize(
    ("matrix", "n", "names", "message"),
    [
        ([[1, 0.2, 0.1], [0.2, 1, 0.3]], 50, None, "must be square"),
        ([[1, 0.2], [0.2, 4]], 50, ["a", "b"], "b with itself is 4"),
        ([[1, 1.2], [1.2, 1]], 50, ["a", "b"], "a with b is 1.2"),
        ([[1, np.nan], [np.nan, 1]], 50, ["a", "b"], "a with b is nan"),
        ([[1, 0.2], [0.3, 1]], 50, ["a", "b"], "0.2 one way and 0.3 the other"),
        (np.eye(2), 50, ["a"], "1 names"),
        (np.eye(2), 50, ["a", "a"], "a is repeated"),
        (np.eye(2), 50.5, None, "n is 50.5"),
        (np.eye(5), 5, None, "take at least 6: x4"),
    ],
)
def test_a_bad_table_is_refused_with_its_fault(matrix, n, names, message):
    with pytest.raises(ValueError, match=message):
        from_correlations(matrix, n, names)
