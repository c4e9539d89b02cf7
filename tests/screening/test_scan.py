import os
import pickle
import subprocess
import sys
import tracemalloc

import dask.array as da
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from statsmodels.stats.multitest import multipletests

import lindley
from lindley.priors import NAMED

LAYOUTS = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "strided": lambda x: np.repeat(np.repeat(x, 2, 0), 3, 1)[::2, ::3],
    "reversed rows": lambda x: x[::-1].copy()[::-1],
    "reversed columns": lambda x: np.asfortranarray(x[:, ::-1])[:, ::-1],
}


def assert_equals_compare(result, y, x, kept=None, columns=None, prior="intrinsic"):
    y = y.reshape(len(y), -1)
    ours = np.stack([result.log_bf10, result.beta, result.se, result.n]).reshape(4, -1, y.shape[1])
    for j in range(x.shape[1]) if columns is None else columns:
        for t in {0, y.shape[1] // 2, y.shape[1] - 1}:
            expected = lindley.arrays.compare(
                y[:, t], x[:, j].astype(float), kept=kept, prior=prior, noise="iid"
            )
            table = np.column_stack([y[:, t], x[:, j], *([] if kept is None else [kept])])
            table = table[~np.isnan(table).any(axis=1)]
            table -= table[0]
            sizes = abs(table).max(axis=0)
            table /= np.where(sizes, sizes, 1)
            fit = sm.OLS(table[:, 0], np.c_[table[:, 1:], np.ones(len(table))]).fit()
            assert_allclose(ours[0, j, t], expected.log_bf10, rtol=1e-9, atol=1e-9)
            slope = ours[1:3, j, t] * sizes[1] / sizes[0]
            assert_allclose(slope, [fit.params[0], fit.bse[0]], rtol=1e-8, atol=1e-10)
            assert ours[3, j, t] == expected.n


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int8, np.int64, ">f8"])
@pytest.mark.parametrize("holed", [False, True])
def test_any_dtype_and_layout_equals_compare(rng, layout, dtype, holed):
    x = rng.integers(0, 3, (63, 5)).astype(float)
    y, kept = x[:, 0] + rng.normal(size=63), rng.normal(size=(63, 2))
    x[rng.random(x.shape) < 0.1 * holed] = np.nan
    stored = LAYOUTS[layout](np.nan_to_num(x, nan=-9).astype(dtype))
    stored.flags.writeable = False
    result = lindley.scan(y, stored, kept=kept, missing=-9 if holed else None, noise="iid")
    assert_equals_compare(result, y, x, kept)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("holed", [False, True])
@pytest.mark.parametrize(
    ("n", "m", "outcomes", "kept"),
    [
        (5, 3, 1, 0),
        (7, 1, 1, 1),
        (31, 1031, 2, 0),
        (1537, 3, 1, 9),
        (2051, 259, 30, 2),
        (2049, 1, 1, 25),
        (63, 2, 12, 8),
    ],
)
def test_odd_sizes_equal_compare(rng, order, holed, n, m, outcomes, kept):
    x, z = np.asarray(rng.normal(size=(n, m)), order=order), rng.normal(size=(n, kept))
    y = rng.normal(size=(n, outcomes)) + x[:, :1]
    if holed:
        x[0, 0] = x[-1, -1] = np.nan
        if n > 10:
            x[rng.random(x.shape) < 0.05] = y[3, 0] = z[5] = np.nan
    result = lindley.scan(y, x, kept=z, threads=2, noise="iid")
    assert result.log_bf10.shape == result.status.shape == (m, outcomes)
    assert_equals_compare(result, y, x, z, {0, m // 2, max(m - 2, 0), m - 1})


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int8])
@pytest.mark.parametrize("holed", [False, True])
@pytest.mark.parametrize(
    ("n", "outcomes", "kept"),
    [(17, 1, 0), (60, 1, 0), (61, 3, 7), (256, 2, 0), (47, 31, 0), (90, 40, 3)],
)
def test_many_short_genotypes_equal_compare(rng, order, dtype, holed, n, outcomes, kept):
    x, z = rng.integers(0, 3, (n, 1100)).astype(float), rng.normal(size=(n, kept))
    y = rng.normal(size=(n, outcomes)) + x[:, :1]
    x[:, 1], x[:, 2], x[:, 3], x[0, 4], x[0, 5] = 0, 1, 2, 2, 1
    if holed:
        x[0, 0] = x[-1, -1] = x[3, 4] = x[1, 501] = y[2, 0] = np.nan
    code = -1 if holed and dtype is np.int8 else None
    stored = np.asarray(np.nan_to_num(x, nan=-1) if code else x, dtype, order=order)
    result = lindley.scan(y, stored, kept=z, missing=code, noise="iid")
    assert (result.status[1:4] == "constant").all()
    assert_equals_compare(result, y, x, z, [0, 4, 5, 500, 501, 1023, 1035, 1036, 1099])


@pytest.mark.parametrize("prior", [name for name in NAMED if name != "bic"])
def test_each_prior_equals_the_reference(rng, prior):
    x = rng.normal(size=(30, 3))
    y = x[:, 0] + rng.normal(size=30)
    x[:4, 1] = np.nan
    expected = lindley.reference.scan(y, x.T, [np.ones(30)], prior)
    assert_allclose(lindley.scan(y, x, prior=prior, noise="iid").log_bf10, expected, atol=1e-9)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("outcomes", [1, 25])
@pytest.mark.parametrize("y_unit", [1, 1e-150, 1e150])
def test_large_means_odd_units_and_outliers_equal_compare(rng, order, outcomes, y_unit):
    x = rng.normal(size=(200, 8))
    y, kept = x[:, :1] + rng.normal(size=(200, outcomes)), 1e9 + rng.normal(size=200)
    x[:, 6] = y[:, 0] + 1e-4 * x[:, 6]
    x[:, 7] = kept - 1e9 + 0.01 * x[:, 7]
    x[:, :4] = x[:, :4] * [1, 1e-150, 1e150, 1] + [1e6, 0, 0, 1e9]
    x[0, 4], x[:150, 5] = 1e7, np.nan
    result = lindley.scan(y * y_unit, np.asarray(x, order=order), kept=kept, noise="iid")
    assert_equals_compare(result, y * y_unit, x, kept)


def test_candidates_that_miss_most_of_many_rows_equal_compare(rng):
    x, y = rng.normal(size=(3000, 3)), rng.normal(size=3000)
    x[:2000, 0] = x[:2995, 1] = np.nan
    assert_equals_compare(lindley.scan(y, x, noise="iid"), y, x)


def test_a_kept_table_may_hold_factors_whose_levels_a_candidate_misses(rng):
    kept = pd.DataFrame({"age": rng.normal(size=60), "site": np.resize(list("abc"), 60)})
    kept.loc[4, "site"] = None
    x, y = rng.normal(size=(60, 2)), rng.normal(size=60)
    x[kept.site == "b", 1] = np.nan
    expected = [
        lindley.compare(
            "y ~ age + site + x", "y ~ age + site", kept.assign(y=y, x=column), noise="iid"
        )
        for column in x.T
    ]
    for table in (kept, pl.from_pandas(kept), pa.Table.from_pandas(kept), dict(kept)):
        result = lindley.scan(y, x, kept=table, noise="iid")
        assert_allclose(result.log_bf10, [fit.log_bf10 for fit in expected], atol=1e-10)
        assert result.n.tolist() == [fit.n for fit in expected]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("outcomes", [1, 25])
def test_untestable_candidates_get_a_status_and_the_scan_goes_on(rng, dtype, outcomes):
    kept, x = rng.normal(size=40), rng.normal(size=(40, 7))
    y = rng.normal(size=(40, outcomes))
    y[:10] = 1.0
    x[:, 1], x[:, 2], x[:, 3], x[3:, 4] = 0.1, 2 * kept + 5, np.nan, np.nan
    x[10:, 5], x[:, 6] = np.nan, 3 * y[:, 0]
    result = lindley.scan(y, x.astype(dtype), kept=kept)
    reasons = ["constant", "collinear", "too few rows", "too few rows", "outcome explained"]
    assert result.status[:, 0].tolist() == ["ok", *reasons, "ok"]
    assert not result.log_bf10[1:6].any()
    assert result.n[:, 0].tolist() == [40, 40, 40, 0, 3, 10, 40]
    assert result.log_bf10[6, 0] == np.inf
    assert "constant" in str(result)


def test_a_candidate_that_is_constant_on_the_rows_used_is_called_constant(rng):
    y, x = rng.normal(size=30), np.zeros((30, 2), np.int8)
    y[0], x[0] = np.nan, 2
    assert lindley.scan(y, x).status.tolist() == ["constant"] * 2


def test_an_outcome_with_a_large_mean_and_a_float32_one_equal_compare(rng):
    x = rng.normal(size=(100, 2))
    for y in (1e9 + x[:, 0] + rng.normal(size=100), rng.normal(size=100).astype(np.float32)):
        assert_equals_compare(lindley.scan(y, x, noise="iid"), y, x)


@pytest.fixture
def study(rng):
    x = rng.binomial(2, 0.3, (150, 700)).astype(np.int8)
    y = x[:, :12].reshape(150, 3, 4).sum(axis=2) + rng.normal(size=(150, 3))
    x[rng.random(x.shape) < 0.02] = -1
    return y, x


def in_store(store, x, folder):
    """A matrix of 150 rows and 700 columns in some container. Those with masks hide negatives."""
    np.save(folder / "x.npy", x)
    return {
        "memmap": lambda: np.load(folder / "x.npy", mmap_mode="r"),
        "zarr": lambda: zarr.create_array(folder / "x.zarr", data=x, chunks=(100, 90)),
        "hdf5": lambda: h5py.File(folder / "x.h5", "w").create_dataset(
            "x", data=x, chunks=(100, 90)
        ),
        "dask": lambda: da.from_array(x, chunks=((100, 50), (300, 0, 399, 1))),
        "pandas": lambda: pd.DataFrame(x).astype("Int8").mask(x < 0),
        "polars": lambda: pl.DataFrame(x),
        "arrow": lambda: pa.table({f"v{j}": column for j, column in enumerate(x.T)}),
        "masked": lambda: np.ma.masked_less(x, 0),
        "list": x.tolist,
    }[store]()


@pytest.mark.parametrize("top", [None, 25])
@pytest.mark.parametrize(
    "store", ["memmap", "zarr", "hdf5", "dask", "pandas", "polars", "arrow", "masked", "list"]
)
def test_every_store_gives_the_answer_of_the_array(study, store, top, tmp_path, monkeypatch):
    y, x = study
    expected = lindley.scan(y, x, missing=-1, top=top)
    monkeypatch.setattr("lindley.inputs.blocks._PAIRS", 300)
    result = lindley.scan(y, in_store(store, x, tmp_path), missing=-1, top=top, threads=2)
    assert_allclose(result.log_bf10, expected.log_bf10, atol=1e-10)
    assert_array_equal(result.candidate, expected.candidate)
    assert_array_equal(result.n, expected.n)


@pytest.mark.parametrize("dtype", [np.int8, np.int16])
def test_candidates_are_never_copied_whole(rng, dtype):
    x, y = np.tile(rng.integers(0, 3, (2000, 100), dtype), 200), rng.normal(size=2000)
    lindley.scan(y, x[:, :10])
    tracemalloc.start()
    lindley.scan(y, x, threads=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 2


def test_top_keeps_the_best_pairs_and_counts_every_test(study):
    y, x = study
    whole, best, few = (lindley.scan(y, x, missing=-1, top=top) for top in (None, 40, 3))
    assert_array_equal(best.log_bf10, np.sort(whole.log_bf10.ravel())[:-41:-1])
    assert_array_equal(best.beta, whole.beta[best.candidate, best.outcome])
    assert best.n_tests == 2100
    assert best.discoveries().to_frame().equals(whole.discoveries().to_frame())
    assert not best.cautions
    assert "Raise top" in few.cautions[0]


@pytest.mark.parametrize("fdr", [0.001, 0.05, 0.5])
def test_discoveries_follow_the_e_bh_rule(study, fdr):
    result = lindley.scan(*study, missing=-1)
    ranked = sorted(np.exp(result.log_bf10.ravel()), reverse=True)
    count = max(r for r, bf in enumerate(ranked, 1) if bf >= 2100 / (fdr * r))
    assert_allclose(np.exp(result.discoveries(fdr, "e-bh").log_bf10), ranked[:count])


@pytest.mark.parametrize("fdr", [0.001, 0.05, 0.5])
@pytest.mark.parametrize("method", ["by", "bh"])
@pytest.mark.parametrize("count", [20, 700])
def test_discoveries_equal_those_of_statsmodels(study, fdr, method, count):
    y, x = study[0], study[1][:, :count].copy()
    x[:, 15] = 1
    result = lindley.scan(y, x, missing=-1)
    rejected = multipletests(result.p_value.ravel(), fdr, f"fdr_{method}")[0]
    found = result.discoveries(fdr, method)
    assert sorted(3 * found.candidate + found.outcome) == np.flatnonzero(rejected).tolist()
    assert_array_equal(found["p_value"], result.p_value[found.candidate, found.outcome])
    assert found.log_bf10.min() == found.threshold
    assert result.discoveries().method == "by"
    with pytest.raises(ValueError, match="unknown method 'holm'"):
        result.discoveries(method="holm")


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("outcomes", [1, 25])
@pytest.mark.parametrize("unit", [1, 1e-200])
def test_weights_and_p_values_equal_those_of_statsmodels(rng, order, outcomes, unit):
    x, kept = np.asarray(rng.normal(size=(90, 5)), order=order), rng.normal(size=(90, 2))
    y, weights = x[:, :1] + rng.normal(size=(90, outcomes)), rng.lognormal(sigma=2, size=90)
    kept[:, 1] = np.arange(90) < 8
    weights[20], weights[21], x[20], x[30:34, 1], x[:8, 2] = 0, np.nan, np.inf, np.nan, np.nan
    x[:, 3] = kept[:, 0] + 1e-4 * x[:, 3]
    result = lindley.scan(y, x, kept=kept, weights=weights * unit, noise="iid")
    for j in range(5):
        rows = (weights > 0) & ~np.isnan(x[:, j])
        columns = np.c_[x[:, j], np.ones(90), kept[:, : 1 if j == 2 else 2]]
        fit = sm.WLS(y[rows, -1], columns[rows], weights[rows]).fit()
        ours = [field[j, -1] for field in (result.beta, result.se, result.p_value, result.n)]
        assert_allclose(ours, [fit.params[0], fit.bse[0], fit.pvalues[0], fit.nobs], rtol=1e-7)
        alone = lindley.arrays.compare(y[:, -1], x[:, j], kept=kept, weights=weights, noise="iid")
        assert_allclose(result.log_bf10[j, -1], alone.log_bf10, atol=1e-8)


def test_the_noise_is_judged_after_the_weights(rng):
    x = rng.uniform(-1, 1, 600)
    sd = 0.2 + 2 * x**2
    y = 2 * x + sd * rng.uniform(-2, 2, 600)
    assert lindley.scan(y, x, weights=sd**-2).noise == "iid"
    result = lindley.scan(y, x, weights=sd**-0.5)
    expected = lindley.arrays.compare(y, x, weights=sd**-0.5, noise="unequal")
    assert result.noise == "unequal"
    assert_allclose(result.log_bf10, expected.log_bf10, rtol=1e-8)


@pytest.mark.parametrize("family", ["binomial", "poisson", "counts"])
def test_a_family_s_p_values_are_those_of_compare(rng, family):
    x = rng.binomial(2, 0.3, (400, 8)).astype(float)
    x[:, 7], mean = (
        0,
        np.exp(0.7 * x[:, 0] - 1) * (rng.gamma(1, size=400) if family == "counts" else 1),
    )
    y = rng.random(400) < mean / (1 + mean) if family == "binomial" else rng.poisson(mean)
    result = lindley.scan(y, x, family=family)
    expected = [lindley.arrays.compare(y, column, family=family).p_value for column in x.T[:7]]
    # Short of a hit, a scan's deviances come from a series.
    assert_allclose(result.p_value, [*expected, 1], rtol=0.01)
    assert result.discoveries().candidate.tolist() == [0]
    assert_array_equal(lindley.scan(y, sparse.csr_array(x), family=family).p_value, result.p_value)
    with pytest.raises(ValueError, match="weights= are precisions"):
        lindley.scan(y, x, family=family, weights=np.ones(400))


@pytest.mark.parametrize("method", ["by", "bh", "e-bh"])
def test_the_false_discovery_rate_holds_on_correlated_candidates(rng, method):
    shares, found = [], 0
    for _ in range(200):
        x = np.repeat(rng.normal(size=(80, 10)), 20, axis=1) + 0.5 * rng.normal(size=(80, 200))
        # Only the first block of 20 has anything to do with the outcome.
        y = x[:, :20].mean(axis=1) + 1.5 * rng.normal(size=80)
        chosen = lindley.scan(y, x).discoveries(0.2, method).candidate
        shares.append(np.sum(chosen >= 20) / max(len(chosen), 1))
        found += np.sum(chosen < 20)
    assert np.mean(shares) <= 0.2
    assert found > 200 * 20 / 2


@pytest.mark.parametrize("top", [None, 30])
def test_a_scan_pickles_prints_and_plots(study, top):
    result = lindley.scan(*study, missing=-1, top=top)
    copy = pickle.loads(pickle.dumps(result))
    assert str(copy) == str(result)
    assert len(copy.to_frame()) == (top or 2100)
    assert "<table" in copy.discoveries()._repr_html_()
    assert copy.plot().get_ylim()[1] > result.log_bf10.max()


def test_bad_input_is_refused_by_name(rng):
    y, x = rng.normal(size=20), rng.normal(size=(20, 3))
    infinite = np.where(np.arange(60).reshape(20, 3) == 7, np.inf, x)
    for message, arguments, options in [
        ("transposing", (y, x.T), {}),
        ("kept has 19 rows", (y, x), {"kept": y[1:]}),
        ("e-values", (y, x), {"prior": "bic"}),
        ("constant", (np.ones(20), x), {}),
        ("exactly", (y, x), {"kept": 2 * y}),
        ("no columns", (y, x[:, :0]), {}),
        ("cannot hold", (y, x.astype(np.int8)), {"missing": 255}),
        (r"candidates\[1\] is infinite at row 2", (y, infinite), {}),
        ("no rows are left", (y * np.nan, x), {}),
        ("no rows are left", (y, x), {"weights": 0 * y}),
        ("weights must be finite and at least 0", (y, x), {"weights": y}),
        ("weights has shape", (y, x), {"weights": [1, 2]}),
    ]:
        with pytest.raises(ValueError, match=message):
            lindley.scan(*arguments, **options)


@pytest.mark.parametrize("kinds", [("f4", "f4"), ("f4", "f8")])
def test_a_missing_code_is_found_in_the_float32_columns_of_a_table(rng, kinds):
    x = rng.normal(size=(30, 2))
    x[:4] = -9.9
    table = pd.DataFrame(x).astype(dict(enumerate(kinds)))
    assert lindley.scan(rng.normal(size=30), table, missing=-9.9).n.tolist() == [26, 26]


def test_a_lazy_table_of_candidates_is_refused_with_the_remedy(rng):
    with pytest.raises(TypeError, match="to_dask_array"):
        lindley.scan(rng.normal(size=9), da.ones((9, 2)).to_dask_dataframe())


CODES = [("i1", -1), ("i1", -127), ("i1", -128), ("i1", -9), ("i1", -3), ("i1", 9), ("i1", 127)]
CODES += [("u1", 255), ("i2", -32768), ("i8", -1), ("f4", -1), ("f8", -9), ("f8", 999)]


@pytest.mark.parametrize(("dtype", "code"), CODES)
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("outcomes", [1, 25])
def test_one_undeclared_code_anywhere_is_named(rng, dtype, code, order, outcomes):
    y = rng.normal(size=(1301, outcomes))
    for row, column in [(0, 0), (1300, 600), (1279, 301), (650, 599)]:
        x = np.asarray(rng.integers(0, 3, (1301, 601)), dtype, order=order)
        x[row, column] = code
        message = rf"candidates\[{column}\] holds {code},.* missing={code};.* missing=np.nan"
        with pytest.raises(ValueError, match=message):
            lindley.scan(y, x)


@pytest.mark.parametrize("store", ["memmap", "zarr", "hdf5", "dask", "polars", "arrow", "list"])
@pytest.mark.parametrize("code", [-1, -127])
def test_an_undeclared_code_is_named_in_every_store(study, store, code, tmp_path):
    y, x = study[0], study[1].clip(0)
    x[7, 650] = code
    with pytest.raises(ValueError, match=rf"candidates\[650\] holds {code},"):
        lindley.scan(y, in_store(store, x, tmp_path))


@pytest.mark.parametrize(
    ("values", "code"),
    [
        (lambda rng, shape: rng.uniform(0, 2, shape), -1),
        (lambda rng, shape: rng.choice([0, 1, 2, np.nan], shape), -9),
        (lambda rng, shape: rng.integers(0, 5, shape), -1),
        (lambda rng, shape: rng.integers(-1, 2, shape), -9),
        (lambda rng, shape: rng.integers(-20, 20, shape, np.int8), -128),
        (lambda rng, shape: rng.normal(size=shape), -999),
    ],
    ids=["dosages", "beside NaN", "tetraploid", "-1/0/1", "signed", "continuous"],
)
def test_a_code_is_named_among_other_values_and_can_be_declared_either_way(rng, values, code):
    x, y = values(rng, (200, 40)), rng.normal(size=200)
    x[5:9, 17] = code
    with pytest.raises(ValueError, match=f"holds {code},"):
        lindley.scan(y, x)
    assert_equals_compare(lindley.scan(y, x, missing=np.nan, noise="iid"), y, x, columns=[17])
    holed = np.where(x == code, np.nan, x)
    assert_equals_compare(lindley.scan(y, x, missing=code, noise="iid"), y, holed, columns=[17])


def test_a_code_far_into_large_float_data_is_named(rng):
    x = np.tile(rng.integers(0, 3, (500, 100)).astype(np.float32), 400)
    x[:10, -1] = -9
    with pytest.raises(ValueError, match=r"candidates\[39999\] holds -9,"):
        lindley.scan(rng.normal(size=500), x)


@pytest.mark.parametrize("dtype", [np.int8, np.float64])
@pytest.mark.parametrize("shape", [(40, 1), (12, 3000), (300, 50)])
@pytest.mark.parametrize(
    "levels",
    [
        (-1, 0, 1),
        (-1, 1),
        (-2, 0, 2),
        (0, 127),
        (0, 1, 2, 3),
        range(-9, 10),
        range(-2, 4),
        range(-1, 9),
        range(10),
        range(-128, 128),
    ],
    ids=str,
)
def test_real_values_are_not_taken_for_codes(rng, levels, shape, dtype):
    x, y = rng.choice(levels, shape).astype(dtype), rng.normal(size=shape[0])
    assert_equals_compare(lindley.scan(y, x, noise="iid"), y, x, columns=[0])


CAPPED = """
import resource
import numpy as np
import lindley

resource.setrlimit(resource.RLIMIT_AS, (6 * 10**9, 6 * 10**9))
if resource.getrlimit(resource.RLIMIT_AS)[0] == resource.RLIM_INFINITY:
    raise SystemExit(77)
rng = np.random.default_rng(0)
x, y = rng.integers(0, 3, (8, 10**6), np.int8), rng.normal(size=(8, 1000))
for job in (
    lambda: lindley.scan(y, x),
    lambda: lindley.scan(y[:, :250], x),
    lambda: lindley.scan(y, x, top=10**8),
    lambda: lindley.log_bf(np.full((10**5, 1), 0.5), np.arange(10, 10**4), 3),
    lambda: lindley.theory.kolmogorov_log_bound(np.ones((10**5, 1)), np.arange(1, 10**4), 1, 1),
    lambda: lindley.theory.kl(np.ones((10**5, 1, 2)), 1, np.ones((10**4, 2)), 1),
    lambda: lindley.theory.GaussianSeries().draw(np.zeros(10**4), 10**5),
    lambda: lindley.theory.intrinsic_draws(np.eye(2), [0, 0], 1, 4 * 10**8),
    lambda: print(lindley.scan(y[:, :3], x, threads=2).n_tests),
):
    try:
        job()
    except ValueError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_results_too_large_for_memory_are_refused_with_the_remedy():
    if "asan" in os.environ.get("LD_PRELOAD", ""):
        pytest.skip("the address sanitizer reserves terabytes")
    done = subprocess.run([sys.executable, "-c", CAPPED], capture_output=True, text=True)
    if done.returncode == 77:
        pytest.skip("the limit on memory was ignored, as it is under qemu")
    *refusals, fitted = done.stdout.splitlines() or [done.stderr]
    assert fitted == "3000000", done.stderr
    for refusal, remedy in zip(
        refusals, ["top="] * 2 + ["lower top"] + ["batches"] * 5, strict=True
    ):
        assert "more memory than is free" in refusal
        assert remedy in refusal
