"""The fit of a log-linear variance function."""

import numpy as np
import pytest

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
