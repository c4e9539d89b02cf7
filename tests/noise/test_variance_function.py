"""The fit of a log-linear variance function."""

import pickle

import numpy as np
import pytest

import lindley
from lindley import reference
from lindley.noise.variance_function import fit_log_variance


@pytest.mark.parametrize(("n", "width"), [(12, 1), (200, 4), (5000, 2)])
@pytest.mark.parametrize("slope", [0.0, 0.5, 3.0])
def test_the_fit_is_the_references(rng, n, width, slope):
    features, df = rng.uniform(-2, 2, (width, n)), rng.uniform(0.5, 1, n)
    squares = np.exp(slope * features[0]) * rng.chisquare(df)
    squares *= df.sum() / squares.sum()
    log_bf, slopes = fit_log_variance(features, squares, df)
    right, right_slopes = reference.log_variance(features.tolist(), squares.tolist(), df.tolist())
    # The fit stops once it has under 1e-6 to gain, which is within √2e-6 posterior SDs of the mode.
    assert slopes == pytest.approx(right_slopes, abs=1.5e-3)
    assert log_bf == pytest.approx(right, abs=1.5e-3)


@pytest.mark.parametrize("rows", [600, 30_000])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("spread", ["group", "size", "lognormal"])
def test_a_lines_predictive_intervals_cover_where_the_noise_is_least_and_greatest(
    rng, rows, weighted, spread
):
    def draw(n):
        x, g, w = rng.normal(size=n), rng.random(n) < 0.25, rng.uniform(1, 9, n) ** weighted
        x = np.exp(1.2 * x) if spread == "lognormal" else x
        sd = {"group": 1 + 3 * g, "size": 0.5 + np.abs(x), "lognormal": x}[spread]
        return {"x": x, "g": g, "w": w, "y": 3 * x + sd / np.sqrt(w) * rng.normal(size=n)}, sd

    (data, _), (new, sd) = draw(rows), draw(4000)
    weights = "w" if weighted else None
    found = lindley.compare("y ~ x + g", "y ~ 1", data, weights=weights)
    assert found.noise == "unequal"
    lower, upper = pickle.loads(pickle.dumps(found)).predict_interval(new, weights=weights)
    covers = (lower < new["y"]) & (new["y"] < upper)
    low, high = np.quantile(sd, [0.2, 0.8])
    assert 0.9 < covers[sd >= high].mean() < 0.99
    assert covers[sd <= low].mean() > 0.9
    # The SDs differ at least threefold, and the line's own error adds to both.
    assert np.median((upper - lower)[sd <= low]) < np.median((upper - lower)[sd >= high]) / 2
