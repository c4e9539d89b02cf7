import pickle
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import lindley
from lindley import SufficientStatistics


def table(n=60):
    rng = np.random.default_rng(3)
    a, b, c, noise = rng.normal(size=(4, n))
    columns = {"a": 1e6 + a, "b": 1e-150 * b, "c": 1e150 * c, "late": 1.0 * (np.arange(n) > 50)}
    return pd.DataFrame(columns | {"w": rng.uniform(0.1, 50, n), "y": a + 0.3 * b + noise})


@given(st.lists(st.integers(0, 60), max_size=8), st.sampled_from([None, "w"]))
def test_any_partition_merges_to_the_one_shot_answer(cuts, weights):
    data, ends = table(), [0, *sorted(cuts), 60]
    parts = [data.iloc[a:b, :: (-1) ** a] for a, b in pairwise(ends)]
    merged = sum(SufficientStatistics.of(part, weights=weights) for part in parts)
    formula = "y ~ a + b + c + late"
    ours = lindley.compare(formula, "y ~ c", merged)
    theirs = lindley.compare(formula, "y ~ c", data, noise="iid", weights=weights)
    assert ours.log_bf10 == pytest.approx(theirs.log_bf10, abs=1e-8)
    assert_allclose(ours.coef, theirs.coef, rtol=1e-8)
    ours = lindley.select(formula, merged)
    theirs = lindley.select(formula, data, noise="iid", weights=weights)
    assert_allclose(ours.inclusion, theirs.inclusion, atol=1e-8)
    assert_allclose(ours.predict_interval(data), theirs.predict_interval(data), atol=1e-8)


def test_timestamps_merged_row_by_row_keep_their_digits(rng):
    t = 1.7e9 + rng.normal(size=300)
    data = pd.DataFrame({"t": t, "minutes": t / 60, "y": t - 1.7e9 + rng.normal(size=300)})
    merged = sum(SufficientStatistics.of(data.iloc[[row]]) for row in range(300))
    result = lindley.compare("y ~ t + minutes", "y ~ 1", merged)
    expected = lindley.reference.scan(data.y, [t - 1.7e9], [np.ones(300)])[0]
    assert result.k == 2
    assert result.log_bf10 == pytest.approx(expected, abs=1e-8)


def test_chunks_with_more_columns_than_rows_merge(rng):
    data = pd.DataFrame(rng.normal(size=(30, 420))).add_prefix("x")
    merged = SufficientStatistics.of(data[:12]) + SufficientStatistics.of(data[12:])
    ours, theirs = (lindley.select("x0 ~ .", source, max_size=1) for source in (merged, data))
    assert_allclose(ours.inclusion, theirs.inclusion, atol=1e-10)


def test_a_pickle_does_not_grow_with_the_rows():
    small, large = (pickle.dumps(SufficientStatistics.of(table(n))) for n in (300, 30_000))
    assert len(small) == len(large)
    result = lindley.compare("y ~ a", "y ~ 1", pickle.loads(small))
    assert result.log_bf10 == pytest.approx(lindley.compare("y ~ a", "y ~ 1", table(300)).log_bf10)


def test_what_the_factor_cannot_hold_is_refused_by_name():
    data = table()
    whole = SufficientStatistics.of(data)
    for message, call in [
        ("only one of them has the columns a", lambda: whole + whole.of(data.drop(columns="a"))),
        ("'g' is not numeric", lambda: whole.of(data.assign(g="p"))),
        ("'a' has missing values", lambda: whole.of(data.assign(a=data.a.shift()))),
        ("infinite", lambda: whole.of(data.assign(a=np.inf))),
        ("a:b is not a plain column", lambda: lindley.select("y ~ a * b", whole)),
        ("weighted", lambda: lindley.compare("y ~ a", "y ~ 1", whole, weights="w")),
        ("no rows", lambda: lindley.select("y ~ a", whole.of(data[:0]))),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
