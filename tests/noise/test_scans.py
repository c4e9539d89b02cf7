import pickle
import tracemalloc

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special, stats

import lindley
from lindley import reference
from lindley._kernels import genotypes
from lindley._kernels import tilt as kernel
from lindley.noise import tilt

LAWS = {
    "t3": lambda rng, size: rng.standard_t(3, size),
    "lognormal": lambda rng, size: rng.lognormal(size=size),
    "left-skewed": lambda rng, size: -rng.lognormal(size=size),
    "cases": lambda rng, size: 1.0 * (rng.random(size) < 0.01),
    "zeros": lambda rng, size: rng.exponential(size=size) * (rng.random(size) < 0.1),
}


def variants(rng, rows, count, frequency=0.002):
    return rng.binomial(2, frequency, (rows, count)).astype(np.int8)


@pytest.fixture
def study(rng):
    """Skewed outcomes beside a normal one, of which two miss a row, and candidates with gaps."""
    x, kept = variants(rng, 300, 600, 0.02), rng.normal(size=(300, 2))
    y = np.c_[rng.lognormal(size=(300, 2)), rng.normal(size=300), rng.standard_t(3, 300)]
    y[:, 0] += 8 * x[:, 500]
    y[7, [0, 3]] = np.nan
    x[rng.random(x.shape) < 0.01] = -1
    return y, x, {"kept": kept, "missing": -1}


@pytest.mark.parametrize("n_kept", [0, 2])
@pytest.mark.parametrize("two_valued", [False, True])
def test_forced_noise_equals_the_reference(rng, n_kept, two_valued):
    kept = np.c_[np.arange(50) % 5 == 0, rng.normal(size=50)][:, :n_kept]
    signal = rng.lognormal(size=50) + 3 * kept[:, :1].sum(axis=1)
    y = 1.0 * (signal > np.quantile(signal, 0.85)) if two_valued else signal
    x = y[:, None] / y.std() + rng.normal(size=(50, 6))
    x[:, 0], x[:, 1] = np.arange(50) == signal.argmax(), signal > np.quantile(signal, 0.93)
    # The second of these leaves nothing of the first kept column.
    x[3:9, 2] = x[::5, 3] = np.nan
    result = lindley.scan(y, x, kept=kept, noise="unequal")
    expected = reference.robust_scan(y.tolist(), x.T.tolist(), [[1.0] * 50, *kept.T.tolist()])
    assert np.sum(result.log_bf10 < result.log_bf10_iid - 0.1) >= 3
    # The kernel interpolates K, and pools nearly equal values of the candidate.
    assert_allclose(result.log_bf10, expected, rtol=2e-3, atol=5e-3)


def test_a_variance_that_follows_the_candidate_gets_the_sandwich_of_compare(rng):
    x, kept = rng.uniform(-1, 1, (400, 3)), rng.normal(size=(400, 2))
    y = x[:, 0] + (0.7 + abs(x[:, 0])) * rng.uniform(-2, 2, 400)
    x[:30, 0] = np.nan
    result = lindley.scan(y, x, kept=kept)
    expected = lindley.arrays.compare(y, x[:, 0], kept=kept, noise="unequal")
    assert result.log_bf10[0] < result.log_bf10_iid[0] - 1
    assert_allclose(result.log_bf10[0], expected.log_bf10, rtol=1e-9)
    assert_allclose(result.p_value[0], expected.p_value, rtol=1e-8)
    assert "1 test lowered for a variance that follows the candidate" in str(result)


def test_the_table_holds_the_cumulant_generating_function(rng):
    r = stats.zscore(rng.lognormal(size=5000))
    table, t = tilt.cumulant_table(r / 5000**0.5), np.append(0, kernel.OCTAVES)
    for side, values in zip(table, (r, -r)):
        exponents = np.outer(t, values)
        assert_allclose(side[:, 0], special.logsumexp(exponents, axis=1, b=1 / 5000), atol=1e-9)
        assert_allclose(side[:, 1], special.softmax(exponents, axis=1) @ values, atol=1e-8)


def test_the_skewness_deviate_equals_scipys(rng):
    r = rng.exponential(size=40)
    assert_allclose(tilt.skewness_deviate(stats.skew(r), 40), stats.skewtest(r).statistic)


@pytest.mark.parametrize("outcomes", [1, 20])
def test_normal_noise_nearly_always_gets_the_papers_values(rng, outcomes):
    x, same = variants(rng, 200, 500, 0.1), 0
    for _ in range(200):
        y = rng.normal(size=(200, outcomes))
        result, plain = lindley.scan(y, x), lindley.scan(y, x, noise="iid")
        assert_array_equal(result.log_bf10_iid, plain.log_bf10)
        assert (result.noise == "iid") == np.array_equal(result.log_bf10, plain.log_bf10)
        same += result.noise == "iid" and np.array_equal(result.se, plain.se)
    assert same >= 0.92 * 200


@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize("n_kept", [0, 3])
def test_rare_variants_give_no_false_discoveries(rng, law, n_kept):
    x, y = variants(rng, 2000, 500), LAWS[law](rng, (2000, 20))
    kept = rng.normal(size=(2000, n_kept))
    assert len(lindley.scan(y, x, kept=kept, noise="iid").discoveries()) > 5
    assert not len(lindley.scan(y, x, kept=kept).discoveries())


def test_noisier_carriers_are_not_discoveries(rng):
    x = np.repeat(np.eye(20, dtype=np.int8), 50, axis=0)[:, :1]
    y = np.where(x, 5, 1) * rng.normal(size=(1000, 300))
    assert len(lindley.scan(y, x, noise="iid").discoveries()) > 30
    assert not len(lindley.scan(y, x).discoveries())


@pytest.mark.parametrize(("frequency", "effect"), [(0.3, 1), (0.3, 30), (0.02, 5), (0.005, 10)])
@pytest.mark.parametrize("law", [stats.norm, stats.expon])
def test_strong_effects_keep_overwhelming_evidence(rng, frequency, effect, law):
    x = variants(rng, 2000, 50, frequency)
    result = lindley.scan(effect * x[:, 3] + law.rvs(size=2000, random_state=rng), x)
    assert result.log_bf10[3] > np.log(1e12)
    assert result.discoveries().candidate.tolist() == [3]


def test_a_rare_cause_of_a_rare_disease_is_found(rng):
    x, y = variants(rng, 2000, 200, 0.005), LAWS["cases"](rng, 2000)
    y[np.flatnonzero(x[:, 9])[::2]] = 1
    assert lindley.scan(y, x).discoveries().candidate.tolist() == [9]


def test_one_case_who_is_the_one_carrier_is_weak_evidence():
    result = lindley.scan(np.eye(500)[0], np.eye(500))
    assert result.log_bf10_iid[0] == np.inf
    assert result.log_bf10[0] < np.log(500)


@pytest.mark.parametrize("top", [None, 40])
@pytest.mark.parametrize(
    "stored",
    [
        np.asfortranarray,
        lambda x: x.astype(np.float32),
        lambda x: np.asfortranarray(x, float),
        lambda x: da.from_array(x, chunks=(100, 250)),
    ],
    ids=["int8 F", "float32 C", "float64 F", "dask"],
)
def test_every_store_and_block_size_gives_one_answer(study, stored, top, monkeypatch):
    y, x, options = study
    whole, plain = lindley.scan(y, x, **options), lindley.scan(y, x, noise="iid", **options)
    monkeypatch.setattr("lindley.inputs.blocks._PAIRS", 300)
    result = lindley.scan(y, stored(x), top=top, threads=2, **options)
    at = result.candidate, result.outcome
    assert np.sum(result.log_bf10 < result.log_bf10_iid) > 5
    assert_allclose(result.log_bf10, whole.log_bf10[at], atol=1e-8)
    assert_allclose(result.log_bf10_iid, plain.log_bf10[at], atol=1e-8)
    assert_allclose(result.log_bf10.min(), np.sort(whole.log_bf10, None)[-result.n.size])


def test_each_outcome_is_treated_as_it_would_be_alone(study):
    y, x, options = study
    together = lindley.scan(y, x, noise="unequal", **options)
    for j, outcome in enumerate(y.T):
        alone = lindley.scan(outcome, x, noise="unequal", **options)
        assert_allclose(together.log_bf10[:, j], alone.log_bf10, atol=1e-8)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_units_do_not_matter(rng, unit):
    y = rng.lognormal(size=100)
    x = y + rng.normal(size=100)
    expected = lindley.scan(y, x)
    assert expected.noise == "unequal"
    assert_allclose(lindley.scan(y * unit, (x + 1e3) * unit).log_bf10, expected.log_bf10)


def test_only_promising_tests_are_lowered_and_se_follows(study):
    y, x, options = study
    result, plain = lindley.scan(y, x, **options), lindley.scan(y, x, noise="iid", **options)
    lowered = result.log_bf10 != plain.log_bf10
    assert lowered.any()
    assert (plain.log_bf10[lowered] > result.log_bf10[lowered]).all()
    assert ((plain.log_bf10 > 1) | (plain.p_value < 0.0022))[lowered].all()
    assert_array_equal(result.beta, plain.beta)
    assert_array_equal(result.se[~lowered], plain.se[~lowered])
    t, n = (result.beta / result.se)[lowered], result.n[lowered]
    assert_allclose(lindley.log_bf(1 / (1 + t**2 / (n - 4)), n, 4, 3), result.log_bf10[lowered])


def test_the_papers_values_are_shown_only_if_they_were_not_used(study):
    y, x, options = study
    result = pickle.loads(pickle.dumps(lindley.scan(y, x, **options)))
    plain, found = lindley.scan(y, x, noise="iid", **options), result.discoveries()
    assert (result.noise, found.noise, plain.noise) == ("unequal", "unequal", "iid")
    assert found.candidate.tolist() == [500]
    assert found.log_bf10_iid == plain.log_bf10[500, 0] > found.log_bf10
    for shown, as_iid in [(result, plain), (found, plain.discoveries())]:
        assert "not normal" in str(shown)
        assert "log_bf10_iid" in str(shown)
        assert "log_bf10_iid" in shown.to_frame()
        assert "noise" not in str(as_iid)
        assert "log_bf10_iid" not in as_iid.to_frame()
    assert "as you asked" in str(lindley.scan(y, x, noise="unequal", **options))


def test_the_papers_values_take_little_memory(rng):
    x, y, held = variants(rng, 100, 5000, 0.1), rng.lognormal(size=(100, 20)), {}
    assert lindley.scan(y, x).noise == "unequal"
    for noise in ("iid", "auto"):
        tracemalloc.start()
        result = lindley.scan(y, x, noise=noise, threads=1)
        held[noise] = tracemalloc.get_traced_memory()[0] / result.n_tests
        tracemalloc.stop()
    assert held["auto"] < held["iid"] + 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"noise": "serial"}, "scan does not take noise='serial'"),
        ({"cluster": np.arange(20) // 2}, "scan does not take cluster="),
        ({"time": np.arange(20)}, "scan does not take time="),
        ({"noise": "robust"}, "noise"),
    ],
)
def test_dependent_rows_are_refused_by_name(rng, options, message):
    with pytest.raises(ValueError, match=message):
        lindley.scan(rng.normal(size=20), rng.normal(size=(20, 2)), **options)


@pytest.mark.parametrize(
    ("rows", "test"),
    [([0, 1, 3], [0, 0, -1]), ([0, 1], [0, 0, -1])]
    + [([0, 1, 2], test) for test in ([3, 0, -1], [0, 1, -1], [0, 0, 0])],
)
def test_the_kernel_refuses_what_is_out_of_bounds(rows, test):
    null = np.eye(2, 3), np.zeros(3), None, np.zeros((1, 2)), np.empty((0, *tilt.TABLE_SHAPE))
    tests, rows = np.array([test], np.intp), np.array(rows, np.intp)
    with pytest.raises(ValueError, match="rows|not there"):
        kernel.Looks(*null, tests, 0.0).at_dense(np.eye(3), np.nan, rows)
    with pytest.raises(ValueError, match="rows|not there"):
        kernel.Looks(*null, tests, 0.0).at_sparse(
            np.ones(3), rows, np.arange(4), np.nan, np.ones((1, 1, 1))
        )


def test_many_residuals_are_pooled_without_changing_the_table(rng):
    for r in (rng.lognormal(size=20_000), rng.random(20_000) < 0.01):
        r = stats.zscore(1.0 * r)
        table, t = tilt.cumulant_table(r / 20_000**0.5), np.append(0, kernel.OCTAVES)
        expected = special.logsumexp(np.outer(t[t < 20], r), axis=1, b=1 / 20_000)
        assert_allclose(table[0, t < 20, 0], expected, rtol=1e-5, atol=1e-12)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("weighted", [False, True])
def test_the_quick_look_clears_only_what_the_full_one_would(rng, order, weighted, monkeypatch):
    x, kept = np.asarray(rng.normal(size=(301, 300)), order=order), rng.normal(size=(301, 4))
    x += 1e3 + 3 * kept[:, :1]
    weights = rng.uniform(0.5, 2, 301) if weighted else np.ones(301)
    centred = x - 1e3 - 3 * kept[:, :1]
    spread = 1 + np.linspace(0, 1.5, 300) * np.minimum(abs(centred), 2)
    y = 0.6 * centred + rng.uniform(-2, 2, x.shape) * spread / np.sqrt(weights)[:, None]
    kept[5, 0] = x[5] = x[9, ::7] = np.nan
    options = {"kept": kept, "weights": weights if weighted else None}
    result = lindley.scan(y, x, **options)
    monkeypatch.setattr("lindley.noise.scans.are_clear", lambda *given: given[-2] < 0)
    assert 10 < np.sum(result.log_bf10 < result.log_bf10_iid) < 290
    assert_array_equal(result.log_bf10, lindley.scan(y, x, **options).log_bf10)


@pytest.mark.parametrize("noise", ["auto", "unequal"])
def test_small_p_values_follow_the_noise_even_where_the_evidence_is_weak(rng, noise):
    x, shares = 1.0 * (np.arange(5000) < 250), []
    for _ in range(150):
        y = rng.normal(size=(5000, 2)) * (1 + 2 * x[:, None])
        result = lindley.scan(y, x, noise=noise)
        shares.append(np.mean(result.p_value < 0.04))
    # As iid, 41% would be.
    assert np.mean(shares) < 0.08


@pytest.mark.parametrize("order", "CF")
def test_packed_genotypes_get_the_second_look_that_other_numbers_get(rng, order):
    x = np.asarray(rng.integers(0, 3, (405, 300)), float, order=order)
    y = rng.normal(size=(405, 30)) * (1 + 0.3 * x[:, :30]) + 0.5 * x[:, :30]
    x[5, 40], y[7] = np.nan, np.nan
    packed, halved = lindley.scan(y, x), lindley.scan(y, x / 2)
    assert (packed.log_bf10 < packed.log_bf10_iid).any()
    np.testing.assert_allclose(packed.log_bf10, halved.log_bf10, atol=1e-9)


def test_unpacking_restores_the_genotypes(rng):
    x, sums = rng.integers(0, 3, (37, 9), np.int8), np.empty((9, 4))
    words = genotypes.sweep(x, np.nan, np.ones((37, 1)), sums)
    np.testing.assert_array_equal(genotypes.unpack(words.T[:9].copy(), sums[:, -1])[:37], x)


def test_weighted_residuals_are_tilted_about_their_mean(rng):
    weights, kept = rng.uniform(1, 10, 6000), np.c_[rng.random(6000) < 0.01, rng.normal(size=6000)]
    x = 1.0 * (rng.random((6000, 200)) < 0.001)
    y = rng.lognormal(size=6000) + 0.3 * weights + 5 * x[:, :50].sum(axis=1)
    dense, pooled = (
        lindley.scan(y, own, kept=kept, weights=weights) for own in (x, sparse.csc_array(x))
    )
    assert (dense.log_bf10 < dense.log_bf10_iid).any()
    assert_allclose(pooled.log_bf10, dense.log_bf10, atol=0.005)
