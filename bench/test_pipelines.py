import time

import dask.array as da
import dask.dataframe as dd
import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from dask.distributed import Client, LocalCluster, wait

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


def scanning(y, x, kept, **options):
    return lambda: lindley.scan(y, x, kept=kept, threads=1, **options)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("dtype", "ticks"), [("float64", 0.65), ("float32", 0.65), ("int8", 0.45)])
def test_scan(race, rng, dtype, ticks, order):
    x, y, kept = (
        genotypes(rng, 100_000, dtype, order),
        rng.normal(size=ROWS),
        rng.normal(size=(ROWS, 5)),
    )
    assert_agrees_with_numpy(y, x, kept)
    peers = {"NumPy": lambda: by_numpy(y, x, kept)}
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
def test_many_outcomes(race, rng, order):
    x, y, kept = (
        genotypes(rng, 20_000, order=order),
        rng.normal(size=(ROWS, 100)),
        rng.normal(size=(ROWS, 5)),
    )
    assert_agrees_with_numpy(y, x, kept)
    peers = {"NumPy": lambda: by_numpy(y, x, kept)}
    race(
        f"scan, a value, 100 outcomes, order {order}",
        scanning(y, x, kept),
        peers,
        per=x.size,
        ticks=5.5,
    )


@pytest.mark.parametrize(("law", "speedup"), [("normal", 1 / 1.1), ("lognormal", None)])
def test_scan_noise(race, rng, law, speedup):
    x, y, kept = (
        genotypes(rng, 100_000, np.int8, "F"),
        getattr(rng, law)(size=ROWS),
        rng.normal(size=(ROWS, 5)),
    )
    race(
        f"scan with its check of the noise, a value, {law} outcome",
        scanning(y, x, kept),
        {'noise="iid"': scanning(y, x, kept, noise="iid")},
        per=x.size,
        speedup=speedup,
    )


@pytest.mark.parametrize(("rows", "count", "kept"), [(60, 10**6, 0), (200_000, 1000, 12)])
def test_other_shapes(race, rng, rows, count, kept):
    x, y, z = (
        genotypes(rng, count, np.int8, "F", rows),
        rng.normal(size=rows),
        rng.normal(size=(rows, kept)),
    )
    assert_agrees_with_numpy(y, x, z)
    peers = {"NumPy": lambda: by_numpy(y, x, z)}
    race(f"scan, a value, int8, {rows:,} rows, {kept} kept", scanning(y, x, z), peers, per=x.size)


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
