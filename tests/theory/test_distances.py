import math

import mpmath as mp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from lindley import reference, theory

DISTANCES = ["hellinger", "hellinger_bounds", "kl", "kl_variance"]


def exact(name, mean_a, sigma_a, mean_b, sigma_b):
    """The formulas as they read, cancellation and all, in 80 digits."""
    with mp.workdps(80):
        s0, s = mp.mpf(sigma_a), mp.mpf(sigma_b)
        squares = [(mp.mpf(a) - mp.mpf(b)) ** 2 for a, b in zip(mean_a.tolist(), mean_b.tolist())]
        n, r, v = len(squares), s0**2 / s**2, s0**2 + s**2
        a = [square / (4 * v) for square in squares]

        def d_n(affinity):
            return float(mp.sqrt(2 - 2 * mp.sqrt(2 * s0 * s / v) * affinity))

        if name == "hellinger":
            return d_n(mp.fsum(mp.exp(-value) for value in a) / n)
        if name == "hellinger_bounds":
            mean, top = mp.fsum(a) / n, max(a)
            return d_n(1 - mean * (1 - mp.exp(-top)) / top if top else 1), d_n(mp.exp(-mean))
        if name == "kl":
            return float(n * (r - 1 - mp.log(r)) / 2 + mp.fsum(squares) / (2 * s**2))
        return float(n * (r - 1) ** 2 / 2 + s0**2 * mp.fsum(squares) / s**4)


@pytest.mark.parametrize("name", DISTANCES)
@pytest.mark.parametrize("gap", [1e-14, 1e-9, 1e-4, 0.045, 0.06, 1.0, 300.0])
@pytest.mark.parametrize("unit", [1e-200, 1.0, 1e200])
def test_distances_are_right_to_1e_12_however_close_the_models(name, gap, unit, rng):
    mean = rng.normal(size=37) * unit
    moved, sigma = mean + gap * unit * rng.normal(size=37), 0.7 * unit
    for pair in [(moved, sigma), (mean, sigma * (1 + gap)), (moved, sigma / (1 + gap))]:
        wanted = pytest.approx(exact(name, mean, sigma, *pair), rel=1e-12, abs=0)
        assert getattr(theory, name)(mean, sigma, *pair) == wanted
        assert getattr(reference, name)(mean, sigma, *pair) == wanted


def test_hellinger_is_the_integral_that_defines_it():
    def squared(mean):
        def gap(y):
            return (stats.norm.pdf(y, mean) ** 0.5 - stats.norm.pdf(y, 0, 2) ** 0.5) ** 2

        return integrate.quad(gap, -30, 30, epsabs=1e-13)[0]

    found = theory.hellinger([0, 1, 2], 1, [0, 0, 0], 2)
    assert found == pytest.approx(math.sqrt(np.mean([squared(m) for m in range(3)])), rel=1e-10)
    assert found == pytest.approx(reference.hellinger([0, 1, 2], 1, [0, 0, 0], 2), rel=1e-14)


def test_kl_and_v_match_simulation_and_the_printed_v_does_not(rng):
    mean_0, mean = rng.normal(size=(2, 12))
    y = mean_0 + 1.5 * rng.normal(size=(200_000, 12))
    ratio = (stats.norm.logpdf(y, mean_0, 1.5) - stats.norm.logpdf(y, mean, 1.1)).sum(axis=1)
    squares = (ratio - ratio.mean()) ** 2
    assert abs(theory.kl(mean_0, 1.5, mean, 1.1) - ratio.mean()) < 4 * stats.sem(ratio)
    assert abs(theory.kl_variance(mean_0, 1.5, mean, 1.1) - squares.mean()) < 4 * stats.sem(squares)
    r = (1.5 / 1.1) ** 2
    printed = 12 * (r - 1) ** 2 + r**2 * np.sum((mean - mean_0) ** 2)
    assert printed > squares.mean() + 50 * stats.sem(squares)


@given(st.lists(st.floats(-50, 50), min_size=1, max_size=20), st.floats(0.01, 100))
def test_the_bounds_enclose_the_distance(means, sigma):
    lower, upper = theory.hellinger_bounds(means, 1, 0, sigma)
    assert lower <= theory.hellinger(means, 1, 0, sigma) + 1e-150
    assert theory.hellinger(means, 1, 0, sigma) <= upper + 1e-150


def test_the_printed_lower_bound_lies_above_the_distance():
    means = np.array([0.0, 0.0, 6.0])
    printed = math.sqrt(2 - 2 * math.exp(-np.mean(means**2) / 8))
    assert printed > theory.hellinger(means, 1, 0, 1) + 0.3
    assert printed == pytest.approx(theory.hellinger_bounds(means, 1, 0, 1)[1], rel=1e-13)


@pytest.mark.parametrize("name", DISTANCES)
@pytest.mark.parametrize("n", [1, 7, 8, 60, 256, 257, 8193])
def test_leading_axes_broadcast_in_any_layout(name, n, rng):
    a, b = rng.normal(size=(2, 1, 2 * n))[..., ::-2], np.asfortranarray(rng.normal(size=(3, n)))
    sigma_a, sigma_b = np.array([[1.0], [2.0]]), np.array([0.5, 1, 3], dtype=np.float32)
    a.flags.writeable = False
    wanted = [
        [
            getattr(reference, name)(a[i, 0], sigma_a[i, 0], b[j], float(sigma_b[j]))
            for j in range(3)
        ]
        for i in range(2)
    ]
    wanted = np.moveaxis(wanted, -1, 0) if name == "hellinger_bounds" else wanted
    np.testing.assert_allclose(getattr(theory, name)(a, sigma_a, b, sigma_b), wanted, rtol=1e-13)


@pytest.mark.parametrize("name", DISTANCES)
def test_a_long_pair_is_exact_on_any_number_of_threads(name):
    means = np.tile([0.1, 0.3, 0.7], 1_000_000)
    one, three = (getattr(theory, name)(means, 1, 0, 1, threads=count) for count in (1, 3))
    short = np.array(getattr(reference, name)(means[:3], 1, 0, 1))
    assert one == three
    np.testing.assert_allclose(one, short * (1e6 if "kl" in name else 1), rtol=1e-13)


def test_the_extremes_are_the_limits():
    assert theory.hellinger([3, 4], 2, [3, 4], 2) == 0
    assert theory.hellinger([1e308], 1, [-1e308], 1) == math.sqrt(2)
    assert theory.hellinger_bounds([1e308], 1, [-1e308], 1) == pytest.approx([math.sqrt(2)] * 2)
    assert theory.kl([0], 1e200, [0], 1e-200) == math.inf
    assert theory.kl_variance([0], 1e200, [0], 1e-200) == math.inf
    assert theory.hellinger(np.empty((0, 4)), 1, np.zeros(4), 1).shape == (0,)


@pytest.mark.parametrize("name", DISTANCES)
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2, 3], 1, [1, 2], 1), "mean_[a0] has 3 observations and mean(_b)? has 2"),
        (([1, 2, 3], 1, [1], 1), "same length"),
        (([], 1, [], 1), "mean_[a0] is empty"),
        (([1], 0, [1], 1), "sigma_[a0] is 0"),
        (([1], 1, [1], [1, -2]), r"sigma(_b)?\[1\] is -2"),
        (([1], np.nan, [1], 1), "sigma_[a0] is nan"),
        (([1, np.nan], 1, [1, 2], 1), r"mean_[a0]\[1\] is nan"),
        (([1, 2], 1, [np.inf, 2], 1), r"mean(_b)?\[0\] is inf"),
        ((np.ma.array([1, 2], mask=[0, 1]), 1, [1, 2], 1), r"mean_[a0]\[1\]"),
        ((np.zeros((2, 5)), [1, 2, 3], np.zeros(5), 1), r"sigma_[a0] \(3,\)"),
    ],
)
def test_bad_input_is_named(name, arguments, message):
    with pytest.raises(ValueError, match=message):
        getattr(theory, name)(*arguments)


def test_h_is_the_mean_squared_residual_whatever_the_columns_units(rng):
    d, f = rng.integers(-99, 99, size=(40, 2)).astype(float), rng.normal(size=(3, 40))
    wanted = [reference.rss(row, [[1] * 40, *d.T])[0] / 40 for row in f]
    awkward = np.column_stack([d[:, 0] + 1e9, d[:, 1] * 1e-150, d[:, 1], np.ones(40)])
    for columns in (d, awkward):
        np.testing.assert_allclose(theory.distance_to_null(f, columns), wanted, rtol=1e-12)
    assert theory.distance_to_null(f[0], None) == pytest.approx(f[0].var(), rel=1e-13)
    assert theory.distance_to_null([1, 5], [[1, 2, 3], [4, 4, 9]]) < 1e-28
    with pytest.raises(ValueError, match=r"d has shape .* 40 values of f_values"):
        theory.distance_to_null(f, d[1:])
