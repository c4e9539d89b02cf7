import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import lindley
from lindley.priors import NAMED


@pytest.fixture
def data(rng):
    a, b, noise = rng.normal(size=(3, 40))
    table = pd.DataFrame({"a": a, "b": b, "t": 1.7e9 + np.arange(40.0), "y": a + noise})
    table["g"], table["w"] = list("pq" * 8 + "pqr" * 8), rng.uniform(0.1, 5, 40)
    table["late"] = np.where(np.arange(40) < 15, 0.1 * a + 3, b)
    table["flat"] = np.where(np.arange(40) < 9, 0.3, table.y)
    table["huge"], table["tiny"] = 1e150 * a, 1e-150 * b
    table["jump"] = np.where(np.arange(40) < 30, a, 1e200 * a)
    table.loc[[2, 20], "b"], table.loc[5, "w"] = np.nan, 0.0
    return table


@pytest.mark.parametrize(
    ("full", "null", "weights"),
    [
        ("y ~ a + b", "y ~ b", None),
        ("y ~ a * g", "y ~ a", "w"),
        ("y ~ a + g", "y ~ g", None),
        ("y ~ a + late", "y ~ a", None),
        ("y ~ a + late", "y ~ late", None),
        ("y ~ t + I(t**2)", "y ~ t", None),
        ("y ~ huge + tiny", "y ~ 1", None),
        ("y ~ jump", "y ~ 1", None),
        ("y ~ a + b", "y ~ I(a + b)", None),
        ("y ~ 0 + a", "y ~ 0", None),
        ("y ~ 0 + g + t", "y ~ 0 + g", None),
        ("flat ~ a", "flat ~ 1", None),
    ],
)
def test_each_step_equals_compare_on_the_rows_so_far(data, full, null, weights):
    path = lindley.sequential(full, null, data, weights=weights, noise="iid")
    refusals = []
    for n, row, log_bf10 in zip(path.n, path.row, path.log_bf10):
        try:
            result = lindley.compare(full, null, data.iloc[: row + 1], weights=weights, noise="iid")
        except ValueError:
            refusals.append(log_bf10)
        else:
            assert (n, log_bf10) == (result.n, pytest.approx(result.log_bf10, abs=1e-8))
    assert len(refusals) < 16
    assert not any(refusals)


@pytest.mark.parametrize("prior", NAMED)
def test_each_prior_equals_the_reference(data, prior):
    path = lindley.sequential("y ~ a", "y ~ 1", data[:12], prior=prior, noise="iid")
    expected = lindley.reference.sequential(data.y[:12], [data.a], [np.ones(40)], prior)
    assert_allclose(path.log_bf10, expected, atol=1e-9)


def test_a_long_path_does_not_drift(rng):
    data = pd.DataFrame({"x": 1e6 + rng.normal(size=140_000), "y": rng.normal(size=140_000)})
    path = lindley.sequential("y ~ x", "y ~ 1", data, noise="iid")
    for n in (131_072, 131_073, 140_000):
        expected = lindley.compare("y ~ x", "y ~ 1", data[:n], noise="iid").log_bf10
        assert path.log_bf10[n - 1] == pytest.approx(expected, abs=1e-8)


def test_a_path_pickles_prints_and_plots(data):
    path = pickle.loads(pickle.dumps(lindley.sequential("y ~ a + b", "y ~ b", data)))
    assert "2 dropped" in str(path)
    assert path.to_frame().n.tolist() == list(range(1, 39))
    assert any(np.array_equal(line.get_ydata(), path.log_bf10) for line in path.plot().lines)


def test_what_cannot_be_followed_by_row_is_refused(data):
    with pytest.raises(ValueError, match="smooth"):
        lindley.sequential("y ~ s(a)", "y ~ a", data)
    with pytest.raises(ValueError, match="in memory"):
        lindley.sequential("y ~ a", "y ~ 1", lindley.SufficientStatistics.of(data[["a", "y"]]))
    with pytest.raises(ValueError, match="swapped"):
        lindley.sequential("y ~ 1", "y ~ a", data)
