"""The smooth Bayes factor, against the reference and against dense linear algebra."""

import itertools
import math
import re

import mpmath
import numpy as np
import pytest
from scipy import stats
from scipy.interpolate import PchipInterpolator
from scipy.special import logsumexp

import lindley
from lindley import SeriesPrior, SievePrior, reference
from lindley.reference.smooth import series_columns
from lindley.smooth.bases import BASES

T = np.arange(-12, 44, 0.2)
LOG_PRIOR = 0.5 * math.log(0.125 / math.pi) - T / 2 - 0.125 * np.exp(-T) + math.log(0.2)


def curvature(x, y, **options):
    return lindley.arrays.compare(y, kept=x, curved=x, noise="iid", **options)


def positions(x):
    levels = np.arange(17) / 16
    knots, which = np.unique(np.quantile(x, levels), return_inverse=True)
    means = np.bincount(which, levels) / np.bincount(which)
    blend = sum((v - v[0]) / np.ptp(v) for v in (knots, means)) / 2
    return PchipInterpolator(knots, blend)(x).clip(0, 1)


def complement(*columns):
    kept = np.column_stack([np.ones(len(columns[0])), *columns])
    return np.linalg.qr(kept, mode="complete")[0][:, kept.shape[1] :]


def dense_log_bf(covariance, y, x):
    """The curvature test, from the n by n prior covariance of f."""
    away = complement(x - x.mean())
    values, vectors = np.linalg.eigh(away.T @ covariance @ away)
    grown = np.exp(T)[:, None] * np.where(values > 1e-14 * values[-1], values, 0)
    squares = (vectors.T @ away.T @ y) ** 2
    ratio = (squares / (1 + grown)).sum(axis=1) / squares.sum()
    return logsumexp(LOG_PRIOR - np.log1p(grown).sum(axis=1) / 2 - len(values) / 2 * np.log(ratio))


def dense_weighted_fit(y, linear, columns, weights):
    """log BF10 and the posterior mean at each row, from the SVD of all the smooth columns."""
    roots, kept = np.sqrt(weights / weights.mean())[:, None], np.c_[np.ones(len(y)), linear]
    joined = np.c_[columns, y]
    left = joined - kept @ np.linalg.lstsq(kept * roots, joined * roots)[0]
    vectors, singular, _ = np.linalg.svd(left[:, :-1] * roots, full_matrices=False)
    e, grown = left[:, -1] * roots[:, 0], np.exp(T)[:, None] * singular**2
    along, shrink, df = vectors.T @ e, grown / (1 + grown), len(y) - kept.shape[1]
    logs = (
        LOG_PRIOR
        - np.log1p(grown).sum(axis=1) / 2
        - df / 2 * np.log1p(-shrink @ along**2 / (e @ e))
    )
    smooth = vectors @ (np.exp(logs - logsumexp(logs)) @ shrink * along) / roots[:, 0]
    return logsumexp(logs), y - left[:, -1] + smooth


def long_series(u, basis, smoothness, terms=20_000):
    columns = BASES[basis].design(u, terms) * BASES[basis].frequencies(terms) ** -(smoothness + 0.5)
    return columns @ columns.T


@pytest.mark.parametrize("basis", BASES)
def test_bases_match_their_definitions(rng, basis):
    u, values = np.r_[0, 1, 0.5, rng.random(300)], rng.random((2, 303))
    expected = np.array(
        [[reference.smooth.basis_function(basis, k, v) for k in range(1, 38)] for v in u]
    )
    coefficients = rng.normal(size=37)
    gram, cross = BASES[basis].sums([(u, values)], 2, 37)
    np.testing.assert_allclose(BASES[basis].design(u, 37), expected, atol=1e-12)
    np.testing.assert_allclose(
        BASES[basis].total(u, coefficients), expected @ coefficients, atol=1e-11
    )
    np.testing.assert_allclose(gram, expected.T * values[0] @ expected, atol=1e-10)
    np.testing.assert_allclose(cross, expected.T @ values.T, atol=1e-10)


@pytest.mark.parametrize("smoothness", [0.1, 0.5, 1, 1 + 1e-6, 1.3, 2, 7])
def test_cosine_covariance_is_the_sum_of_the_whole_series(smoothness):
    u, v = np.array([0, 0.3, 0.3, 0.9, 1, 0.5]), np.array([0, 0.3, 0.30001, 0.2, 1, 0])
    with mpmath.workdps(40):
        order = mpmath.mpf(2 * smoothness + 1)
        expected = [
            float(sum(mpmath.polylog(order, mpmath.expjpi(t)).real for t in (a - b, a + b)))
            for a, b in zip(u, v)
        ]
    np.testing.assert_allclose(BASES["cosine"].covariance(u, v, smoothness), expected, atol=1e-8)


@pytest.mark.parametrize("basis", BASES)
@pytest.mark.parametrize("n", [20, 40])
def test_series_and_sieve_match_the_reference(rng, basis, n):
    x, d = rng.random(n), rng.normal(size=n)
    y = np.sin(5 * x) + d + 0.4 * rng.normal(size=n)
    kept, chances = [[1.0] * n, d, x], stats.binom(6, 0.4).pmf(range(1, 7)) / (1 - 0.6**6)
    shape = {"basis": basis, "smoothness": 1.5, "scale": 0.8}
    for smooth, length in [
        (SeriesPrior(n_basis=12, **shape), {"n_basis": 12}),
        (SievePrior(stats.binom(6, 0.4), **shape), {"truncation": chances}),
    ]:
        result = lindley.arrays.compare(y, kept=np.c_[d, x], curved=x, domain=(0, 1), smooth=smooth)
        expected = reference.smooth_log_bf(y, x, kept, **shape, **length)
        assert result.log_bf10 == pytest.approx(expected, rel=1e-8, abs=1e-8)


@pytest.mark.parametrize("prior", ["intrinsic", "g"])
def test_linear_columns_under_test_match_the_reference(rng, prior):
    x, d = rng.random(30), rng.normal(size=30)
    y = np.sin(5 * x) + d + 0.4 * rng.normal(size=30)
    options = {"curved": x, "domain": (0, 1), "smooth": SeriesPrior(n_basis=5), "prior": prior}
    expected = reference.smooth_log_bf(y, x, [[1.0] * 30], [x, d], n_basis=5, prior=prior)
    assert lindley.arrays.compare(y, d, **options).log_bf10 == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize(
    ("full", "null", "own", "shared", "tested", "sieve"),
    [
        ("S(a) + S(b) + c", "a + b + c", "ab", "", "", False),
        ("S(a) + S(b) + c", "S(b) + c", "a", "b", "a", False),
        ("a + S(b) + S(c)", "S(b) + S(c)", "", "bc", "a", True),
    ],
)
def test_several_weighted_smooths_match_the_reference(rng, full, null, own, shared, tested, sieve):
    data = dict(zip("abc", rng.random((3, 35)))) | {"w": rng.uniform(1, 5, 35)}
    y = data["y"] = np.sin(5 * data["a"]) + np.cos(6 * data["b"]) + 0.5 * rng.normal(size=35)
    smooth = SievePrior(stats.randint(1, 3)) if sieve else SeriesPrior(n_basis=3)
    formulas = ["y ~ " + re.sub(r"S\((.)", r"s(\1, domain=(0, 1)", side) for side in (full, null)]
    result = lindley.compare(*formulas, data, weights="w", smooth=smooth, prior="g")
    expected = reference.smooth_log_bf(
        y,
        [data[name] for name in own],
        [[1.0] * 35, *(data[name] for name in "abc" if name not in tested)],
        [data[name] for name in tested],
        shared=[data[name] for name in shared],
        weights=data["w"],
        truncation=[0.5, 0.5] if sieve else [0, 0, 1],
        prior="g",
    )
    assert result.log_bf10 == pytest.approx(expected, rel=1e-8, abs=1e-8)


@pytest.mark.parametrize("basis", BASES)
@pytest.mark.parametrize("ties", [False, True])
def test_sums_over_many_rows_equal_the_whole_design(rng, basis, ties):
    n = 20_000
    x = rng.integers(0, 12, n) / 11 if ties else rng.beta(1, 3, n)
    weights, d = rng.uniform(0.5, 2, n), rng.normal(size=n)
    y = 0.2 * np.sin(7 * x) + d + rng.normal(size=n) / np.sqrt(weights)
    columns = BASES[basis].design(x, 20) * BASES[basis].frequencies(20) ** -1.5
    expected = dense_weighted_fit(y, np.c_[x, d], columns, weights)[0]
    smooth = SeriesPrior(basis=basis, n_basis=20)
    options = {"curved": x, "domain": (0, 1), "weights": 7 * weights, "smooth": smooth}
    result = lindley.arrays.compare(y, kept=np.c_[x, d], **options)
    assert result.log_bf10 == pytest.approx(expected, rel=1e-8, abs=1e-8)


DESIGNS = {
    "uniform": lambda rng, n: rng.random(n),
    "skewed": lambda rng, n: rng.lognormal(0, 1.5, n),
    "tied": lambda rng, n: np.round(2 * rng.normal(size=n)),
    "outlier": lambda rng, n: np.r_[rng.normal(size=n - 1), 1000],
    "zeros": lambda rng, n: np.where(rng.random(n) < 0.6, 0, rng.exponential(size=n)),
}


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize(
    ("basis", "n"),
    [("cosine", 20), ("cosine", 50), ("cosine", 250), ("legendre", 80), ("haar", 150)],
)
def test_the_default_length_is_as_good_as_the_infinite_series(rng, design, basis, n):
    x = DESIGNS[design](rng, n)
    rank, covariance = stats.rankdata(x) / n, long_series(positions(x), basis, 1)
    for shape in (0 * rank, np.sin(6 * rank), 10.0 * (rank > 0.7), 2 * np.sin(rank * n / 3)):
        y = shape + rng.normal(size=n)
        expected = dense_log_bf(covariance, y, x)
        result = curvature(x, y, smooth=SeriesPrior(basis=basis))
        assert abs(result.log_bf10 - expected) < 0.01 + 0.001 * abs(expected)


@pytest.mark.parametrize(("basis", "smoothness"), [("cosine", 1), ("legendre", 2), ("haar", 1)])
def test_a_wave_far_faster_than_the_first_terms_is_found(rng, basis, smoothness):
    x = np.arange(1000.0)
    y = 10 * np.sin(x / 3) + rng.normal(size=len(x))
    expected = dense_log_bf(long_series(x / 999, basis, smoothness, 8191), y, x)
    assert expected > 300
    result = curvature(x, y, smooth=SeriesPrior(smoothness, basis=basis))
    assert result.log_bf10 == pytest.approx(expected, rel=0.001)


def test_a_sieve_reaches_as_far_as_the_data_ask(rng):
    x = rng.random(1000)
    y = 3 * np.cos(150 * np.pi * x) + rng.normal(size=len(x))
    result = curvature(x, y, domain=(0, 1), smooth=SievePrior())
    assert np.argmax(result.truncation_posterior) + 1 == 150


@pytest.mark.parametrize(("n", "terms"), [(6, 32), (9, 12), (25, 5000)])
def test_a_series_longer_than_the_data_is_exact(rng, n, terms):
    x = rng.random(n)
    y = np.sin(6 * x) + 0.2 * rng.normal(size=n)
    expected = dense_log_bf(long_series(positions(x), "cosine", 1, terms), y, x)
    result = curvature(x, y, smooth=SeriesPrior(n_basis=terms))
    assert result.log_bf10 == pytest.approx(expected, rel=1e-8, abs=1e-8)


def test_a_nearly_noiseless_curve_is_right_to_the_promised_accuracy(rng):
    x = rng.random(60)
    y = np.cos(2 * np.pi * x) + 1e-7 * rng.normal(size=60)
    with mpmath.workdps(50):
        away = mpmath.matrix(np.c_[np.ones(60), x].tolist())
        joined = mpmath.matrix(np.array([*series_columns(x, 4, 1, "cosine"), y]).T.tolist())
        joined -= away * (mpmath.inverse(away.T * away) * (away.T * joined))
        gram = joined.T * joined

        def log_likelihood(t):
            head = gram[:4, :4] + mpmath.eye(4) * mpmath.exp(-t)
            left = gram[4, 4] - (gram[4, :4] * mpmath.lu_solve(head, gram[:4, 4]))[0]
            return float(
                -(mpmath.log(mpmath.det(head)) + 4 * t) / 2 - 29 * mpmath.log(left / gram[4, 4])
            )

        t = np.arange(20, 50, 0.2)
        values = [log_likelihood(mpmath.mpf(v)) for v in t]
    expected = logsumexp(values + 0.5 * np.log(0.125 / np.pi) - t / 2) + math.log(0.2)
    result = curvature(x, y, domain=(0, 1), smooth=SeriesPrior(n_basis=4))
    assert result.log_bf10 == pytest.approx(expected, rel=1e-8)


def test_a_sieve_beside_a_shared_smooth_averages_over_the_nulls_posterior(rng):
    a, b = rng.random((2, 30))
    y = np.sin(5 * a) + np.cos(6 * b) + 0.5 * rng.normal(size=30)
    away, t, log_prior = complement(a, b), T[:160:2], LOG_PRIOR[:160:2] + math.log(2)
    e, g = away.T @ y, np.exp(t)[:, None, None]
    full, null = [], []

    def log_marginal(covariance):
        quadratic = np.linalg.solve(covariance, e[:, None])[..., 0] @ e
        return -np.linalg.slogdet(covariance)[1] / 2 - 27 / 2 * np.log(quadratic)

    for terms in (1, 2, 3):
        own, shared = (away.T @ long_series(u, "cosine", 1, terms) @ away for u in (a, b))
        base = np.eye(27) + g * shared
        null.append(logsumexp(log_marginal(base) + log_prior))
        full.append(
            logsumexp(log_marginal(base + g[:, None] * own) + log_prior + log_prior[:, None])
        )
    result = lindley.compare(
        "y ~ s(a, domain=(0, 1)) + s(b, domain=(0, 1))",
        "y ~ a + s(b, domain=(0, 1))",
        {"a": a, "b": b, "y": y},
        smooth=SievePrior(stats.randint(1, 4)),
    )
    assert result.log_bf10 == pytest.approx(logsumexp(full) - logsumexp(null), abs=1e-6)
    np.testing.assert_allclose(
        result.truncation_posterior[:3], np.exp(full - logsumexp(full)), atol=1e-6
    )


@pytest.mark.parametrize(("shift", "unit"), [(1e9, 1), (0, 1e150), (0, 1e-150)])
@pytest.mark.parametrize("n", [100, 5000])
def test_units_and_origins_change_nothing(rng, shift, unit, n):
    x = rng.integers(0, 2**20, n) / 2**14
    y = np.round((np.sin(x / 10) + rng.normal(size=n)) * 2**14) / 2**14
    moved, plain = curvature(x * unit + shift, y / unit + shift), curvature(x, y)
    assert moved.log_bf10 == pytest.approx(plain.log_bf10, rel=1e-8)
    np.testing.assert_allclose(moved.curve().upper * unit, plain.curve().upper, atol=1e-5)


def test_missing_and_weightless_rows_are_left_out(rng):
    x, weights = rng.random(80), rng.uniform(1, 2, 80)
    y = np.sin(5 * x) + rng.normal(size=80)
    expected = curvature(x[3:], y[3:], weights=weights[3:]).log_bf10
    x[0], y[1], weights[2], x[2] = np.nan, np.nan, 0, 99
    result = curvature(x, y, weights=weights)
    assert (result.log_bf10, result.n, result.n_dropped) == (pytest.approx(expected), 77, 2)


def test_a_line_that_fits_exactly_gives_the_limit(rng):
    x = rng.random(30)
    assert lindley.arrays.compare(2 * x + 1, curved=x).log_bf10 == math.inf


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (np.arange(40) % 2, {}, "only two values"),
        (np.ones(40), {}, "constant"),
        (np.arange(40), {"domain": (0, 30)}, "31, outside its smooth's domain"),
        (np.arange(40), {"domain": (3, 3)}, "low < high"),
        (np.arange(40), {"smooth": SeriesPrior(n_basis=10**9)}, "limit of 4,096"),
    ],
)
def test_an_input_that_cannot_be_smoothed_is_refused(rng, x, options, message):
    with pytest.raises(ValueError, match=message):
        curvature(x, rng.normal(size=40), **options)


def test_a_noiseless_curve_in_the_span_is_refused(rng):
    x = rng.random(100)
    with pytest.raises(ValueError, match="almost exactly"):
        curvature(x, np.cos(np.pi * x), domain=(0, 1), smooth=SeriesPrior(n_basis=8))


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: SeriesPrior(smoothness=0), ValueError, "smoothness"),
        (lambda: SeriesPrior(scale=-1), ValueError, "scale"),
        (lambda: SeriesPrior(basis="spline"), ValueError, "'cosine', 'legendre', 'haar'"),
        (lambda: SeriesPrior(n_basis=2.5), ValueError, "n_basis"),
        (lambda: SeriesPrior(0.5, basis="legendre"), ValueError, "diverges"),
        (lambda: SievePrior(stats.norm()), TypeError, "frozen SciPy distribution"),
        (lambda: SievePrior(stats.geom), TypeError, "frozen SciPy distribution"),
        (lambda: SievePrior(stats.randint(-3, 1)), ValueError, "K ≥ 1"),
    ],
)
def test_a_bad_smooth_prior_names_its_fault(make, error, message):
    with pytest.raises(error, match=message):
        make()


@pytest.mark.parametrize(("basis", "inputs"), [("cosine", 2), ("legendre", 2), ("cosine", 3)])
def test_a_surface_on_many_rows_is_that_of_its_whole_design(rng, basis, inputs):
    n, length = 6000, 7
    x, weights = rng.random((n, inputs)), rng.uniform(1, 2, n)
    y = np.sin(4 * x[:, 0] * x[:, 1]) + rng.normal(size=n)
    # The manual's definition: products of the bases, weighted by |k|^(-smoothness - inputs / 2).
    single = [np.c_[np.ones(n), BASES[basis].design(positions(v), length)] for v in x.T]
    orders = [
        k
        for k in itertools.product(range(length + 1), repeat=inputs)
        if 0 < math.hypot(*k) <= length
    ]
    columns = np.transpose(
        [
            math.prod(b[:, j] for b, j in zip(single, k)) * math.hypot(*k) ** (-1 - inputs / 2)
            for k in orders
        ]
    )
    expected, effect = dense_weighted_fit(y, x, columns, weights)
    result = curvature(x, y, weights=weights, smooth=SeriesPrior(basis=basis, n_basis=length))
    assert result.log_bf10 == pytest.approx(expected, rel=1e-10)
    if inputs == 2:
        found = result.curve(at=x[:50]).mean
        np.testing.assert_allclose(found - found[0], effect[:50] - effect[0], atol=1e-4)


def test_a_heavy_tailed_sieve_stops_once_more_terms_change_nothing(rng):
    x = rng.random(120)
    y = np.sin(6 * x) + rng.normal(size=120)
    result = curvature(x, y, smooth=SievePrior(stats.zipf(1.5)))
    lengths = np.arange(1, 101)
    logs = [curvature(x, y, smooth=SeriesPrior(n_basis=int(k))).log_bf10 for k in lengths]
    chances = np.r_[stats.zipf.pmf(lengths[:-1], 1.5), stats.zipf.sf(99, 1.5)]
    assert result.n_basis <= 128
    assert result.log_bf10 == pytest.approx(logsumexp(logs, b=chances), abs=1e-3)
