from itertools import pairwise

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import lindley

FORMULAS = [
    ("y ~ a + t", "y ~ t"),
    ("y ~ a * g + np.log(w)", "y ~ a + g"),
    ("y ~ C(dose) + flag + g", "y ~ dose"),
    ("y ~ t + I(t**2)", "y ~ t"),
    ("y ~ declared + day + I(a > 0)", "y ~ 1"),
]


@pytest.fixture
def data(rng):
    a, noise = rng.normal(size=(2, 120))
    table = pd.DataFrame({"a": a, "t": 1.7e9 + np.arange(120.0) // 2, "w": rng.uniform(1, 9, 120)})
    # Sorted, so that most partitions lack some level.
    table["g"], table["dose"] = np.repeat(list("rqp"), 40), np.repeat([10, 2, 1, 5], 30)
    table["declared"] = pd.Categorical(table.g, ["q", "unused", "r", "p"])
    table["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 99, 120), "D")
    table["flag"], table["y"] = rng.random(120) < 0.5, a + (table.g == "q") + noise
    table.loc[[0, 1, 2, 50], "a"] = table.loc[[0, 1, 2, 70], "g"] = None
    return table


def split(table, *cuts):
    ends = [0, *cuts, len(table)]
    parts = [dask.delayed(table.iloc[a:b]) for a, b in pairwise(ends)]
    return dd.from_delayed(parts, meta=table.iloc[:0])


def assert_same_answers(frame, data, full, null, weights=None):
    ours, theirs = (lindley.compare(full, null, d, weights=weights) for d in (frame, data))
    assert ours.log_bf10 == pytest.approx(theirs.log_bf10, abs=1e-8)
    assert (ours.n, ours.n_dropped, ours.tested) == (theirs.n, theirs.n_dropped, theirs.tested)
    assert_allclose(ours.coef, theirs.coef, rtol=1e-8)
    ours, theirs = (lindley.select(full, d, weights=weights) for d in (frame, data))
    assert_allclose(ours.inclusion, theirs.inclusion, atol=1e-8)
    assert_allclose(ours.predict(data), theirs.predict(data), atol=1e-6)


@pytest.mark.parametrize(("full", "null"), FORMULAS)
@pytest.mark.parametrize(("cuts", "weights"), [((), None), ((0, 3, 4, 60, 60, 120), "w")])
def test_any_partition_gives_the_one_shot_answer(data, full, null, cuts, weights):
    assert_same_answers(split(data, *cuts), data, full, null, weights)


def test_categories_that_differ_between_partitions_are_settled_over_all(data):
    frame = dd.from_pandas(data, npartitions=5).astype({"g": "category"})
    assert_same_answers(frame, data, "y ~ a + g", "y ~ a")


def test_float32_copies_are_redundant_as_they_are_in_memory(data):
    data = data.assign(a=data.a.astype("f4"), b=(data.a / 3).astype("f4"))
    assert lindley.compare("y ~ a + b", "y ~ 1", split(data, 0, 50)).k == 2


@pytest.mark.parametrize(
    "term",
    ["scale(a)", "center(a)", "bs(w, df=4)", "poly(w, 2)", "I(w - w.mean())", "np.cumsum(w)"],
)
def test_transforms_of_the_whole_column_are_refused_by_name(data, term):
    with pytest.raises(ValueError, match="whole column") as error:
        lindley.select(f"y ~ {term}", split(data, 50))
    assert term[:4] in str(error.value)


def test_other_bad_requests_are_refused_by_name(data):
    frame = split(data.assign(text=data.w.astype(str)), 50)
    for message, formula in [
        ("looks numeric", "y ~ text"),
        (r"s\(", "y ~ s(w)"),
        ("'dose'", "y ~ dos"),
    ]:
        with pytest.raises(ValueError, match=message):
            lindley.compare(formula, "y ~ 1", frame)
    with pytest.raises(TypeError, match="name of one of its columns"):
        lindley.compare("y ~ a", "y ~ 1", frame, weights=data.w)


def test_worker_processes_give_the_one_shot_answer(data, rng):
    x = rng.normal(size=(120, 90))
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster):
        assert_same_answers(split(data, 0, 30, 70), data, *FORMULAS[1], "w")
        for top in (None, 5):
            ours, theirs = (
                lindley.scan(data.y, source, kept=data[["g"]], top=top)
                for source in (da.from_array(x, chunks=(120, 9)), x)
            )
            assert_allclose(ours.log_bf10, theirs.log_bf10, atol=1e-10)
