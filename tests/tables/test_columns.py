"""Every kind of table and column gives the answer of its plain numbers."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from lindley import compare
from lindley.inputs.variables import as_labels
from lindley.reference import linear as reference

Y = np.random.default_rng(2).normal(size=24).tolist()
COUNTS = [3, 1, None, 8, 5, 2] * 4
DAY = datetime.date(2024, 2, 27)
NOON = datetime.datetime(2024, 2, 27, 12, tzinfo=datetime.UTC)
TABLES = {
    "dict": dict,
    "pandas": pd.DataFrame,
    "nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "arrow-backed": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "arrow": pa.table,
}
# How a count is shown, and the number that this stands for.
KINDS = {
    "integer": (int, float),
    "boolean": (lambda v: v > 2, lambda v: float(v > 2)),
    "label": (lambda v: "31-45" if v > 2 else "18-30", lambda v: float(v > 2)),
    "date": (lambda v: DAY + datetime.timedelta(v), float),
    "moment": (lambda v: NOON + datetime.timedelta(hours=6 * v), lambda v: v / 4),
    "duration": (datetime.timedelta, float),
}


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("kind", KINDS)
def test_column_counts_as_its_numbers(table, kind):
    show, number = KINDS[kind]
    data = TABLES[table]({"y": Y, "x": [v and show(v) for v in COUNTS]})
    x = np.array([number(v) if v else np.nan for v in COUNTS])
    found, known = compare("y ~ x", "y ~ 1", data, prior="bic"), ~np.isnan(x)
    assert (found.n, found.n_dropped) == (20, 4)
    assert found.log_bf10 == pytest.approx(reference.compare(Y, [x], [[1] * 24], "bic"))
    assert found.coef == pytest.approx(np.polyfit(x[known], np.array(Y)[known], 1)[:1])


@pytest.mark.parametrize("table", ["dict", "pandas", "polars", "arrow"])
@pytest.mark.parametrize(
    ("values", "shown"),
    [
        (["1,5", "2,5", "3"], "'1,5'"),
        (["1", "2", "n/a"], "row 2 is 'n/a'"),
        (["1,5", "2,5", "none"], "row 2 is 'none'"),
        (["$5", "$6", "$7"], r"'\$5'"),
        (["01/02/2024", "02/02/2024", "03/02/2024"], "dates"),
    ],
)
def test_text_that_is_mostly_numbers_is_a_factor_only_on_request(table, values, shown):
    data = TABLES[table]({"y": Y, "x": values * 8})
    with pytest.raises(ValueError, match=rf"column 'x' is text.*{shown}.*C\(x\)"):
        compare("y ~ x", "y ~ 1", data)
    assert compare("y ~ C(x)", "y ~ 1", data).k == 3


def test_categorical_numbers_are_levels():
    codes = ["1", "2", "10"] * 8
    for data in (
        pd.DataFrame({"y": Y, "x": pd.Categorical(codes)}),
        pl.DataFrame({"y": Y, "x": pl.Series(codes, dtype=pl.Categorical)}),
        pa.table({"y": Y, "x": pa.array(codes).dictionary_encode()}),
    ):
        assert compare("y ~ x", "y ~ 1", data).k == 3


def test_float32_column_is_judged_by_its_own_rounding(rng):
    x = rng.normal(size=24).astype(np.float32)
    assert compare("y ~ x + z", "y ~ 1", {"y": Y, "x": x, "z": x / 3}).redundant == ("z",)


def test_table_is_left_as_it_was():
    data = pd.DataFrame({"y": Y, "x": COUNTS})
    before = data.copy()
    compare("y ~ center(x) + I(x**2)", "y ~ 1", data, weights="x")
    pd.testing.assert_frame_equal(data, before)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"y": Y, "x": Y[1:]}, "'x' has 23 rows"),
        ({"y": Y, "x": [None] * 24}, "column 'x' is empty"),
        ({"y": Y, "x": [*Y[1:], np.inf]}, "column 'x' is infinite at row 23"),
        ({"y": pd.Series(Y), "x": pd.Series(Y)[::-1]}, "another index"),
        (pd.DataFrame(np.eye(3), columns=["y", "x", "x"]), "more than one column named 'x'"),
    ],
)
def test_malformed_table_is_explained(data, message):
    with pytest.raises(ValueError, match=message):
        compare("y ~ x", "y ~ 1", data)


def test_array_in_place_of_a_table_points_to_the_array_functions():
    with pytest.raises(TypeError, match="lindley.arrays"):
        compare("y ~ x", "y ~ 1", np.eye(3))


@pytest.mark.parametrize(
    ("dtype", "levels"),
    [
        (np.int8, [-128, 0, 127]),
        (np.int64, [-(2**63), 0, 2**63 - 1]),
        (np.int64, [2**63 - 3, 2**63 - 1]),
        (np.uint64, [2**64 - 2, 2**64 - 1]),
        (np.float32, [-2, -1, 0, 1]),
        (np.float64, [1990, 1990.5, 2000]),
    ],
)
def test_numbers_become_levels_in_their_order(rng, dtype, levels):
    codes = rng.integers(0, len(levels), 300)
    found = as_labels(np.array(levels, dtype)[codes])
    assert (found.levels, found.codes.tolist()) == (tuple(levels), codes.tolist())


def test_a_small_frame_of_numbers_is_read_as_its_columns_are(rng):
    columns = dict(zip("yabcdef", rng.normal(size=(7, 60))))
    columns |= {"flag": columns["a"] > 0, "code": 2**53 + np.arange(60) % 3}
    columns["f"][7] = np.nan
    formula = "y ~ a + b + c + d + e + flag + C(code) + f"
    frame, plain = (compare(formula, d, test="f") for d in (pd.DataFrame(columns), columns))
    assert (frame.k, frame.n) == (10, 59)
    assert frame.log_bf10 == pytest.approx(plain.log_bf10, abs=1e-12)


def test_a_wide_frame_of_mixed_types_is_read_as_its_columns_are(rng):
    types = [np.int8, np.float32, np.float64, np.uint16, bool]
    columns = {f"x{j}": rng.integers(3, size=400).astype(types[j % 5]) for j in range(200)}
    columns |= {"site": rng.choice(list("uvw"), 400), "y": rng.normal(size=400)}
    frame = pd.DataFrame(columns).astype({"x5": "Int64"})
    ours, plain = (compare("y ~ .", d, test="x199") for d in (frame, columns))
    assert ours.k == 203
    assert ours.log_bf10 == pytest.approx(plain.log_bf10, abs=1e-10)
