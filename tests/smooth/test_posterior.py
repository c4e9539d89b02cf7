"""Curves, bands and coefficients, against a dense mixture and against simulation."""

import pickle

import numpy as np
import pytest
from scipy import stats

import lindley
from lindley import SeriesPrior, SievePrior
from lindley.smooth.bases import BASES

T = np.arange(-10, 25, 0.2)


def dense_posterior(y, kept, tested, x, at, lengths, g_linear):
    """The t laws of the centred effect of x at `at`, and of the last linear coefficient.

    The linear columns end with x if it is among them. The tested ones have a fixed g.
    """
    n, linear = len(y), np.c_[kept, tested]
    df, parts = n - kept.shape[1], []
    place = next(j for j in range(linear.shape[1]) if np.array_equal(linear[:, j], x))
    for terms, chance in lengths.items():
        sd = np.arange(1.0, terms + 1) ** -1.5
        smooth, new = (BASES["cosine"].design(u, terms) * sd for u in (x, at))
        rows = np.zeros((len(at) + 1, linear.shape[1] + terms))
        rows[:-1, place], rows[:-1, -terms:] = at - x.mean(), new - smooth.mean(axis=0)
        rows[-1, linear.shape[1] - 1] = 1
        for t in T:
            inverse = np.linalg.inv(np.eye(n) + np.exp(t) * smooth @ smooth.T)
            away = inverse - inverse @ kept @ np.linalg.solve(
                kept.T @ inverse @ kept, kept.T @ inverse
            )
            design, precision = np.c_[linear, smooth], np.zeros((rows.shape[1],) * 2)
            own = slice(kept.shape[1], linear.shape[1])
            precision[own, own] = tested.T @ away @ tested / g_linear
            precision[-terms:, -terms:] = np.eye(terms) * np.exp(-t)
            total = design.T @ design + precision
            mean = np.linalg.solve(total, design.T @ y)
            left = y @ y - y @ design @ mean
            log_dets = (
                np.linalg.slogdet(precision[own.start :, own.start :])[1]
                - np.linalg.slogdet(total)[1]
            )
            log_weight = (
                np.log(chance) + log_dets / 2 - df / 2 * np.log(left) - t / 2 - np.exp(-t) / 8
            )
            scale = np.sqrt(np.diag(rows @ np.linalg.solve(total, rows.T)) * left / df)
            parts.append((log_weight, rows @ mean, scale))
    log_weight, location, scale = map(np.array, zip(*parts))
    weight = np.exp(log_weight - log_weight.max())
    return weight / weight.sum(), location, scale, df


@pytest.mark.parametrize(
    ("smooth", "lengths"),
    [
        (SeriesPrior(n_basis=6), {6: 1}),
        (SeriesPrior(n_basis=70), {70: 1}),
        (SievePrior(stats.randint(1, 4)), {1: 1, 2: 1, 3: 1}),
    ],
    ids=["short", "longer than the data", "sieve"],
)
@pytest.mark.parametrize("line_is_tested", [False, True])
def test_curves_and_coefficients_match_a_dense_mixture(rng, smooth, lengths, line_is_tested):
    x, d, at = rng.random(30), rng.normal(size=30), np.array([0, 0.21, 0.5, 1])
    y, one = np.sin(5 * x) + 0.2 * d + 0.5 * rng.normal(size=30), np.ones((30, 1))
    kept, tested = (one, np.c_[x, d]) if line_is_tested else (np.c_[one, x], d[:, None])
    weight, location, scale, df = dense_posterior(y, kept, tested, x, at, lengths, 30)
    options = {"curved": x, "domain": (0, 1), "smooth": smooth, "prior": "g"}
    result = lindley.arrays.compare(y, d, kept=None if line_is_tested else x, **options)
    curve = result.curve("x", at, level=0.9)
    np.testing.assert_allclose(np.r_[curve.mean, result.coef[-1]], weight @ location, atol=1e-4)
    for end, chance in ((curve.lower, 0.05), (curve.upper, 0.95)):
        below = weight @ stats.t.cdf((end - location[:, :-1]) / scale[:, :-1], df)
        np.testing.assert_allclose(below, chance, atol=1e-4)
    positive = weight @ stats.t.cdf(location[:, -1] / scale[:, -1], df)
    assert result.prob_positive[-1] == pytest.approx(positive, abs=1e-6)
    if not line_is_tested:
        assert result.log_bf_negative == pytest.approx(
            result.log_bf10 + np.log(2 - 2 * positive), abs=1e-5
        )


@pytest.mark.parametrize("smooth", [SeriesPrior(), SeriesPrior(basis="haar")], ids=str)
def test_bands_cover_the_true_effect(rng, smooth):
    at, covered = np.linspace(0.05, 0.95, 10), []
    for _ in range(60):
        x = np.r_[0, 1, rng.random(148)]
        y = np.sin(6 * x) + rng.normal(size=150)
        curve = lindley.arrays.compare(y, curved=x, smooth=smooth).curve(at=at)
        truth = np.sin(6 * at) - np.sin(6 * x).mean()
        covered.append((curve.lower < truth) & (truth < curve.upper))
    assert 0.9 < np.mean(covered) < 1


def test_between_tied_values_the_band_is_wider(rng):
    x = np.repeat([0.0, 1, 2, 3], 200)
    curve = lindley.arrays.compare(np.sin(2 * x) + rng.normal(size=800), curved=x).curve(
        at=[1, 1.5]
    )
    width = curve.upper - curve.lower
    assert width[1] > 3 * width[0]


def test_a_true_line_rarely_looks_curved_and_gains_support_with_n(rng):
    medians = []
    for n in (50, 500):
        tests = [(x := rng.normal(size=n), x + rng.normal(size=n)) for _ in range(200)]
        values = np.array([lindley.arrays.compare(y, kept=x, curved=x).log_bf10 for x, y in tests])
        assert np.mean(values > np.log(3)) < 0.03
        medians.append(np.median(values))
    assert medians[1] < medians[0] - 1 < -1


@pytest.fixture
def result(rng):
    x = rng.random(100)
    data = {"$x$": x, "y": np.sin(6 * x) + rng.normal(size=100)}
    return lindley.compare("y ~ s(`$x$`)", "y ~ `$x$`", data)


def test_sensitivity_rows_are_the_comparison_under_other_priors(rng):
    x = rng.random(100)
    y = np.sin(6 * x) + rng.normal(size=100)
    table = lindley.arrays.compare(y, curved=x).sensitivity().to_frame().set_index("prior").log_bf10
    for label, smooth in (
        ("scale 2, smoothness 1", SeriesPrior(scale=2)),
        ("scale 0.5, smoothness 2", SeriesPrior(2)),
    ):
        assert table[label] == pytest.approx(
            lindley.arrays.compare(y, curved=x, smooth=smooth).log_bf10
        )


def test_large_data_that_changed_after_the_comparison_are_noticed(rng):
    x, y = rng.random(100_000), rng.normal(size=100_000)
    result = lindley.arrays.compare(y, kept=x, curved=x)
    y *= 2
    for later in (result.sensitivity, lambda: result.curve().plot()):
        with pytest.raises(ValueError, match="modified since"):
            later()


def test_a_result_pickles_with_its_curve(result):
    copy = pickle.loads(pickle.dumps(result))
    np.testing.assert_array_equal(copy.curve("$x$").upper, result.curve().upper)


def test_the_plot_has_the_partial_residuals_and_literal_labels(result):
    ax = result.plot()
    ax.figure.canvas.draw()
    x, partial = ax.collections[0].get_offsets().T
    assert ax.get_xlabel() == r"\$x\$"
    assert len(x) == 100
    assert abs(partial.mean()) < 1e-9
    assert 0.8 < np.std(partial - result.curve(at=x).mean) < 1.2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(("z",), "no smooth term of 'z'"), ((None, [2.0]), "outside"), ((None, None, 95), "level")],
)
def test_a_curve_that_cannot_be_given_is_refused(result, arguments, message):
    with pytest.raises(ValueError, match=message):
        result.curve(*arguments)
