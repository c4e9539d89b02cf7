import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import lindley
from lindley import reference


def entries(rng, rows, count, density):
    return sparse.random_array(
        (rows, count),
        density=density,
        format="csc",
        rng=rng,
        data_sampler=lambda size: rng.integers(1, 3, size),
    )


def assert_same(result, expected, rtol=1e-8):
    for name in ("log_bf10", "log_bf10_iid", "beta", "se"):
        assert_allclose(getattr(result, name), getattr(expected, name), rtol=rtol, atol=rtol)
    assert_array_equal(result.status, expected.status)
    assert_array_equal(result.n, expected.n)


def with_wide_indices(x):
    x = sparse.csr_array(x)
    x.indices = x.indices.astype(np.int64)
    return x


def with_each_entry_twice(x):
    x = sparse.csc_array(x, dtype=float)
    return sparse.csc_array((x.data.repeat(2) / 2, x.indices.repeat(2), 2 * x.indptr), x.shape)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.longdouble, np.int8, np.uint64, bool])
@pytest.mark.parametrize(
    "kind",
    [
        *(sparse.csc_array, sparse.csr_array, sparse.csc_matrix, sparse.csr_matrix),
        *(sparse.coo_array, sparse.lil_matrix, with_wide_indices, with_each_entry_twice),
    ],
)
def test_every_format_and_type_gives_the_answer_of_the_dense_matrix(rng, kind, dtype):
    dense, kept = entries(rng, 120, 40, 0.03).toarray().astype(dtype), rng.normal(size=(120, 3))
    dense[:, 5] = 1
    y, x = rng.lognormal(size=(120, 3)) + 5 * dense[:, :3], kind(dense)
    before = x.nnz
    assert_same(lindley.scan(y, x, kept=kept), lindley.scan(y, dense, kept=kept))
    assert x.nnz == before


def test_it_equals_the_reference(rng):
    x, y = entries(rng, 30, 4, 0.3), rng.normal(size=30)
    expected = reference.scan(y, x.toarray().T, [np.ones(30)])
    assert_allclose(lindley.scan(y, x, noise="iid").log_bf10, expected, atol=1e-9)


@pytest.mark.parametrize("kind", [sparse.csc_array, sparse.csr_array])
@pytest.mark.parametrize("missing", [None, -9])
@pytest.mark.parametrize("top", [None, 30])
def test_gaps_weights_blocks_and_odd_columns_equal_the_dense_scan(
    rng, kind, missing, top, monkeypatch
):
    dense, kept = entries(rng, 200, 150, 0.05).toarray().astype(float), rng.normal(size=(200, 2))
    y, weights = rng.standard_t(3, (200, 2)), rng.uniform(0, 2, 200).round()
    kept[:, 1] = np.arange(200) < 20
    dense[rng.random(dense.shape) < 0.005] = missing or np.nan
    dense[:, 0], dense[:, 1], dense[:, 2], dense[:, 3] = 0, 2, kept[:, 1], weights == 0
    dense[:, 4], dense[:, 5] = 1e6 + rng.normal(size=200), 1e-200 * (dense[:, 5] > 0)
    dense[:, 6], y[3, 0] = missing or np.nan, np.nan
    options = {"kept": kept, "weights": weights, "missing": missing, "top": top}
    expected = lindley.scan(y, dense, **options)
    assert_same(lindley.scan(y, kind(dense), **options), expected)
    monkeypatch.setattr("lindley.inputs.blocks._VALUES", 300)
    assert_same(lindley.scan(y, kind(dense), threads=2, **options), expected)
    if top is None:
        reasons = ["constant", "constant", "collinear", "constant", "ok", "ok", "too few rows"]
        assert expected.status[:7, 0].tolist() == reasons


def test_an_empty_matrix_and_a_vector_are_scanned(rng):
    y = rng.normal(size=20)
    assert lindley.scan(y, sparse.csr_array((20, 3))).status.tolist() == ["constant"] * 3
    assert_same(lindley.scan(y, sparse.coo_array(1 * (y > 1))), lindley.scan(y, 1 * (y > 1)))


@pytest.mark.parametrize("noise", ["auto", "unequal"])
@pytest.mark.parametrize("law", ["skewed", "cases", "noisy carriers"])
@pytest.mark.parametrize(("n_kept", "weighted"), [(0, False), (3, False), (2, True)])
def test_a_second_look_at_the_entries_alone_agrees_with_one_at_every_row(
    rng, law, n_kept, weighted, noise
):
    x, kept = entries(rng, 10_000, 60, 0.003), rng.normal(size=(10_000, n_kept))
    dense = x.toarray()
    carriers = dense[:, :10].sum(axis=1)
    y = {
        "skewed": rng.lognormal(size=10_000) + 3 * carriers,
        "cases": rng.random(10_000) < 0.02 + 0.2 * carriers,
        "noisy carriers": rng.normal(size=10_000) * (1 + carriers) + 2 * carriers,
    }[law] * 1.0
    y[7] = np.nan
    options = {
        "kept": kept,
        "noise": noise,
        "weights": rng.uniform(1, 2, 10_000) if weighted else None,
    }
    expected = lindley.scan(y, dense, **options)
    assert np.sum(expected.log_bf10 < expected.log_bf10_iid - 1) >= 5
    # The rows without entries are pooled, which is exact only beside the constant alone.
    assert_same(lindley.scan(y, x, **options), expected, rtol=1e-3 if n_kept else 1e-8)


@pytest.mark.parametrize("spread", [0.5, 1, 2])
def test_the_zeros_noise_counts_under_weights_that_do_not_fit(rng, spread):
    x, weights = entries(rng, 10_000, 40, 0.02), rng.lognormal(0, spread, 10_000)
    y = rng.normal(size=10_000) + 0.3 * x[:, :20].sum(axis=1)
    expected = lindley.scan(y, x.toarray(), weights=weights)
    assert np.sum(expected.log_bf10 < expected.log_bf10_iid - 1) >= 5
    assert_same(lindley.scan(y, x, weights=weights), expected, rtol=1e-3)


def test_rare_entries_give_no_false_discoveries(rng):
    x, y = entries(rng, 20_000, 3000, 0.0003), rng.standard_t(3, (20_000, 5))
    assert len(lindley.scan(y, x, noise="iid").discoveries()) > 10
    assert not len(lindley.scan(y, x).discoveries())


def test_memory_follows_the_entries(rng):
    x, y = entries(rng, 200_000, 100_000, 1e-5), rng.lognormal(size=200_000)
    tracemalloc.start()
    lindley.scan(y, x, threads=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200 * (x.nnz + sum(x.shape))


def test_bad_input_is_refused_by_name(rng):
    dense, y = entries(rng, 100, 5, 0.4).toarray().astype(float), rng.normal(size=100)

    def having(value):
        return sparse.csr_array(np.where(np.arange(500).reshape(100, 5) == 13, value, dense))

    for message, x, options in [
        ("transposing", sparse.csr_array(dense.T), {}),
        ("no columns", sparse.csr_array((100, 0)), {}),
        ("real numbers", having(1j), {}),
        (r"candidates\[3\] is infinite at row 2", having(np.inf), {}),
        (r"candidates\[3\] holds -9,", having(-9), {}),
        (r"candidates\[3\] holds -1,", sparse.csc_matrix(having(-1)), {}),
        ("missing=0 does not go with sparse", having(1), {"missing": 0}),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            lindley.scan(y, x, **options)
