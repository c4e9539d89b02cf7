import time
import timeit

import dask.array as da
import dask.dataframe as dd
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pytest
import zarr
from dask.distributed import Client, LocalCluster, wait
from scipy import signal, sparse
from sklearn.feature_selection import f_regression

import lindley
from lindley import reference

ROWS = 1200


def genotypes(rng, count, dtype=np.float64, order="C", rows=ROWS):
    shape = (rows, count) if order == "C" else (count, rows)
    values = rng.integers(0, 3, shape, np.int8).astype(dtype, copy=False)
    return values if order == "C" else values.T


def by_numpy(y, x, kept):
    """R² alone, from one matrix product and one sum of squares for each block."""
    q = np.linalg.qr(np.c_[np.ones(len(y)), kept])[0]
    e = y.reshape(len(y), -1) - q @ (q.T @ y.reshape(len(y), -1))
    targets = np.c_[q, e / np.linalg.norm(e, axis=0)].T.copy()
    parts = []
    for start in range(0, x.shape[1], 512):
        block = x[:, start : start + 512].astype(np.float64, copy=False)
        sums = targets @ block
        left = np.einsum("ij,ij->j", block, block) - np.square(sums[: q.shape[1]]).sum(axis=0)
        parts.append(np.square(sums[q.shape[1] :]) / left)
    return np.hstack(parts)


def assert_agrees_with_numpy(y, x, kept):
    """On the first candidates, where t = beta / se gives R² = t² / (t² + df)."""
    result, df = lindley.scan(y, x[:, :600], kept=kept, noise="iid"), len(y) - kept.shape[1] - 2
    squares = np.square(result.beta / result.se).T.reshape(-1, 600)
    np.testing.assert_allclose(squares / (squares + df), by_numpy(y, x[:, :600], kept), atol=1e-12)


def floor(x):
    """The nanoseconds that it takes to fetch each value, which no scan can beat."""
    return min(timeit.repeat(x.max, number=1, repeat=3)) / x.size * 1e9


def scanning(y, x, kept, **options):
    return lambda: lindley.scan(y, x, kept=kept, threads=1, **options)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("dtype", "ticks"), [("float64", 0.55), ("float32", 0.55), ("int8", 0.35)])
def test_scan(race, rng, note, dtype, ticks, order):
    x, y, kept = (
        genotypes(rng, 100_000, dtype, order),
        rng.normal(size=ROWS),
        rng.normal(size=(ROWS, 5)),
    )
    assert_agrees_with_numpy(y, x, kept)
    peers = {"NumPy": lambda: by_numpy(y, x, kept)}
    if dtype == "float64":
        note(f"reading the float64 values once, order {order}: {floor(x):.3f} ns each")
    if (dtype, order) == ("float64", "C"):
        lists = y.tolist(), x.T[:3].tolist(), [[1.0] * ROWS, *kept.T.tolist()]
        peers["reference"] = (lambda: reference.scan(*lists), 3 * ROWS)
        found = lindley.scan(y, x[:, :3], kept=kept, noise="iid").log_bf10
        np.testing.assert_allclose(found, reference.scan(*lists), atol=1e-9)
    race(
        f"scan, a value, {dtype}, order {order}",
        scanning(y, x, kept),
        peers,
        per=x.size,
        ticks=ticks,
    )


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("outcomes", [1, 100])
def test_missing_values(race, rng, order, outcomes):
    x = genotypes(rng, 20_000, order=order)
    x[rng.random(x.shape) < 0.05] = np.nan
    y, kept = rng.normal(size=(ROWS, outcomes)), rng.normal(size=(ROWS, 5))
    race(
        f"scan, a value, 5% missing, {outcomes} outcomes, order {order}",
        scanning(y, x, kept),
        per=x.size,
    )


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("kind", ["genotypes", "dosages"])
def test_many_outcomes(race, rng, order, kind):
    x, y, kept = (
        genotypes(rng, 20_000, order=order) * (1 if kind == "genotypes" else 0.99),
        rng.normal(size=(ROWS, 100)),
        rng.normal(size=(ROWS, 5)),
    )
    assert_agrees_with_numpy(y, x, kept)
    peers = {"NumPy": lambda: by_numpy(y, x, kept)}
    job = f"scan, a value, 100 outcomes, {kind}, order {order}"
    race(job, scanning(y, x, kept), peers, per=x.size, speedup=1.3)


@pytest.mark.parametrize(
    ("law", "hits"), [("normal", 0), ("normal", 5000), ("lognormal", 0), ("lognormal", 5000)]
)
def test_scan_noise(race, rng, law, hits):
    x, kept = genotypes(rng, 100_000, np.int8, "F"), rng.normal(size=(ROWS, 5))
    y = getattr(rng, law)(size=ROWS) + (0.5 * x[:, 0] if hits else 0)
    if hits:
        x[: ROWS * 3 // 4, :: 100_000 // hits] = x[: ROWS * 3 // 4, :1]
    checked, plain = scanning(y, x, kept), scanning(y, x, kept, noise="iid")
    np.testing.assert_array_equal(checked().log_bf10_iid, plain().log_bf10)
    assert len(checked().discoveries()) >= 0.9 * hits
    job = f"scan with its check of the noise, a value, {law} outcome, {hits:,} hits"
    race(job, checked, {'noise="iid"': plain}, per=x.size, speedup=1 / 1.1)


@pytest.mark.parametrize(
    ("rows", "count", "kept", "dtype", "order"),
    [(60, 10**6, 0, dtype, order) for dtype in ("int8", "float64") for order in "CF"]
    + [(200_000, 1000, 12, "int8", "F")],
)
def test_other_shapes(race, rng, rows, count, kept, dtype, order):
    x, y, z = (
        genotypes(rng, count, dtype, order, rows),
        rng.normal(size=rows),
        rng.normal(size=(rows, kept)),
    )
    assert_agrees_with_numpy(y, x, z)
    peers = {"NumPy": lambda: by_numpy(y, x, z)}
    job = f"scan, a value, {dtype}, order {order}, {rows:,} rows, {kept} kept"
    race(job, scanning(y, x, z), peers, per=x.size, speedup=1.5 if rows == 60 else None)


@pytest.mark.parametrize(
    ("layout", "rows", "law"),
    [
        ("csc", 100_000, "normal"),
        ("csr", 100_000, "normal"),
        ("csc", 100_000, "lognormal"),
        ("csc", 10**6, "normal"),
    ],
)
def test_sparse(race, rng, note, peak_bytes, layout, rows, law):
    x = sparse.random_array((rows, 20_000), density=0.001, format=layout, rng=rng)
    y = getattr(rng, law)(size=rows)
    plain, (f, p_value) = lindley.scan(y, x, noise="iid"), f_regression(x, y)
    np.testing.assert_allclose(np.square(plain.beta / plain.se), f, rtol=1e-6, atol=1e-12)
    np.testing.assert_allclose(plain.p_value, p_value, rtol=1e-6)
    job, ours = f"sparse scan, {rows:,} × 20,000 at 0.1%, {layout}, {law}", scanning(y, x, None)
    race(job, ours, {"f_regression": lambda: f_regression(x, y)}, ticks=rows * 100 / 0.7)
    note(f"{job}: {peak_bytes(ours) / 1e6:.1f} MB beyond the input")


def by_polars(table):
    """The papers' values alone, for one predictor, with no check on the noise."""
    groups = table.group_by("g").agg(r=pl.corr("x", "y"), n=pl.len()).sort("g")
    return lindley.log_bf(1 - groups["r"].to_numpy() ** 2, groups["n"].to_numpy(), 2, threads=1)


@pytest.mark.parametrize(
    ("count", "kind"),
    [(10_000, "sorted"), (10_000, "shuffled"), (10_000, "unequal"), (100_000, "sorted")],
)
def test_groups(race, rng, note, peak_bytes, count, kind):
    """Set POLARS_MAX_THREADS=1, as polars otherwise uses every core."""
    g, (x, y) = np.repeat(np.arange(count), 50), rng.normal(size=(2, 50 * count))
    g, y = rng.permutation(g) if kind == "shuffled" else g, y * x if kind == "unequal" else y
    table = pl.DataFrame({"g": g, "x": x, "y": y})

    def ours():
        return lindley.compare("y ~ x", "y ~ 1", table, by="g", threads=1)

    np.testing.assert_allclose(ours().log_bf10_iid, by_polars(table), atol=1e-8)
    alone = [lindley.arrays.compare(y[g == at], x[g == at]).log_bf10 for at in range(40)]
    np.testing.assert_allclose(ours().log_bf10[:40], alone, atol=1e-8)
    job = f"{count:,} groups of 50 rows, {kind}"
    race(job, ours, {"polars and log_bf": lambda: by_polars(table)}, ticks=count * 2000 / 0.7)
    note(f"{job}: {peak_bytes(ours) / 1e6:.1f} MB beyond the input")


@pytest.mark.parametrize("memory", [0.0, 0.7])
def test_groups_in_time(race, rng, in_r, memory):
    x, noise = rng.normal(size=(2, 1000, 50))
    days = pd.date_range("2020", periods=50)
    table = pd.DataFrame({"g": np.arange(1000).repeat(50), "day": np.tile(days, 1000)})
    table["x"], table["y"] = x.ravel(), signal.lfilter([1], [1, -memory], noise).ravel()

    def ours():
        return lindley.compare("y ~ x", "y ~ 1", table, by="g", threads=1, progress=False)

    alone = [lindley.compare("y ~ x", "y ~ 1", table[table.g == at]).log_bf10 for at in range(20)]
    np.testing.assert_allclose(ours().log_bf10[:20], alone, atol=1e-8)
    fits = "{arima(d$y, c(1, 0, 0), xreg = d$x); arima(d$y, c(1, 0, 0))}"
    peers = {"two arima fits": in_r("stats", fits, table[["x", "y"]][:50], calls=20)}
    race(f"a group of 50 days, correlation {memory}", ours, peers, per=1000, speedup=2)


@pytest.mark.parametrize("count", [100_000, 1_000_000])
def test_growth(race, rng, note, peak_bytes, count):
    job = f"scan of {count:,} int8 candidates for the best 100"
    ours = scanning(
        rng.normal(size=ROWS),
        genotypes(rng, count, np.int8, "F"),
        rng.normal(size=(ROWS, 5)),
        top=100,
    )
    race(job, ours)
    note(f"{job}: {peak_bytes(ours) / 1e6:.1f} MB beyond the input")


@pytest.mark.parametrize("store", ["memmap", "zarr", "hdf5"])
def test_files(race, rng, tmp_path, store):
    x = genotypes(rng, 100_000, np.int8)
    if store == "memmap":
        np.save(tmp_path / "x.npy", x)
        stored = np.load(tmp_path / "x.npy", mmap_mode="r")
    elif store == "zarr":
        stored = zarr.create_array(tmp_path / "x", data=x, chunks=(ROWS, 5000))
    else:
        stored = h5py.File(tmp_path / "x.h5", "w").create_dataset("x", data=x, chunks=(ROWS, 500))
    race(
        f"scan, a value, int8 in {store}", scanning(rng.normal(size=ROWS), stored, None), per=x.size
    )


def test_statistics(race, rng):
    table = pd.DataFrame(rng.normal(size=(10**6, 10)), columns=list("abcdefghiy"))
    race(
        "SufficientStatistics.of, a row of 10 columns",
        lambda: lindley.SufficientStatistics.of(table, threads=1),
        per=10**6,
    )


@pytest.mark.parametrize("rows", [200, 10**6])
def test_sequential(race, rng, rows):
    table = pd.DataFrame(rng.normal(size=(rows, 4)), columns=list("abcy"))
    race(
        f"sequential, a row of {rows:,}",
        lambda: lindley.sequential("y ~ a + b + c", "y ~ a", table, threads=1),
        per=rows,
    )


def test_two_workers(rng, note):
    y, kept, seconds = rng.normal(size=(ROWS, 20)), rng.normal(size=(ROWS, 5)), {}
    for workers in (1, 2):
        options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
        with LocalCluster(n_workers=workers, **options) as cluster, Client(cluster):
            draws = da.random.default_rng(0)
            x = draws.integers(0, 3, (ROWS, 10**6), np.int8, chunks=(-1, 50_000)).persist()
            values = draws.normal(size=(10**7, 30), chunks=(500_000, -1))
            frame = dd.from_dask_array(
                values, columns=["y", *(f"x{j}" for j in range(29))]
            ).persist()
            wait([x, frame])
            jobs = {
                "scan, 1,200 × 1,000,000, 20 outcomes": lambda x=x: lindley.scan(
                    y, x, kept=kept, top=100
                ),
                "compare, 10,000,000 × 30": lambda frame=frame: lindley.compare(
                    "y ~ .", "y ~ x0", frame
                ),
            }
            for name, job in [*jobs.items()] * 3:
                start = time.perf_counter()
                job()
                seconds.setdefault((name, workers), []).append(time.perf_counter() - start)
    for name in jobs:
        one, two = (min(seconds[name, workers]) for workers in (1, 2))
        note(f"dask, {name}: {one:.2f} s on one worker, {two:.2f} s on two")
