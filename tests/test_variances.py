"""The engine for integrals over variances, on integrands whose integrals are known."""

import math

import numpy as np
import pytest
from scipy import special, stats

from lindley._kernels import variances as kernel
from lindley.marginal.student import distribution
from lindley.marginal.variances import integrate
from lindley.marginal.variances.directions import BITS, sobol_points


def mixed_log_gammas(rng, d, shapes):
    """The density of a linear mixture of logs of gamma variables, whose integral is 1."""
    shape, shift = rng.choice(shapes, d), rng.normal(size=d) * 3
    mixing = np.eye(d) + rng.normal(size=(d, d)) * 0.3 / math.sqrt(d)
    constant = np.linalg.slogdet(mixing)[1] - special.gammaln(shape).sum()

    def log_f(nodes):
        z = (nodes - shift) @ mixing
        return ((-shape * z - np.exp(np.minimum(-z, 200))).sum(axis=1) + constant)[:, None]

    return log_f, shift + np.linalg.solve(mixing.T, -special.digamma(shape))


@pytest.mark.parametrize(
    ("d", "tolerance"),
    [(1, 1e-3), (1, 1e-9), (2, 1e-3), (2, 1e-9), (3, 1e-3), (4, 0.01), (9, 0.02), (20, 0.05)],
)
def test_the_stated_error_holds_and_is_within_the_tolerance(rng, d, tolerance):
    for _ in range(10):
        log_f, mean = mixed_log_gammas(rng, d, [0.5, 1, 3, 20, 1000] if d < 4 else [2, 5, 100])
        found = integrate(log_f, np.zeros((1, d)), tolerance)
        # Three standard errors from eight copies are passed once in fifty times.
        assert abs(found.log_total) <= found.error * (1 if d < 4 else 1.5)
        assert found.error <= 1.25 * tolerance
        np.testing.assert_allclose(found.weights @ found.nodes, mean, atol=0.02 + 2 * tolerance)
        assert found.log_total == integrate(log_f, np.zeros((1, d)), tolerance).log_total


def test_shelves_along_the_coordinates():
    # The logs of squared half-Cauchy variables.
    def log_f(nodes):
        return (nodes / 2 - np.logaddexp(0, nodes) - math.log(math.pi)).sum(axis=1, keepdims=True)

    found = integrate(log_f, np.full((1, 6), -1.0), 0.005, has_shelves=True)
    assert abs(found.log_total) <= found.error <= 0.005


def test_a_second_peak_is_found_from_its_start_and_parts_keep_their_shares():
    def log_f(nodes):
        return stats.norm.logpdf(nodes, [0, 20], [1, 0.5]) + np.log([0.7, 0.3])

    found = integrate(log_f, np.array([[0.5], [19.0]]), 1e-4)
    assert found.log_total == pytest.approx(0, abs=1e-4)
    np.testing.assert_allclose(np.exp(found.log_share).sum(axis=0), [0.7, 0.3], atol=1e-4)


def test_draws_invert_a_laplace_law():
    uniform, points = np.linspace(0.001, 0.999, 501)[:, None], np.array([[-40.0, -1, 0, 40, 40]])
    z, log_density = kernel.draw(uniform, points, 7 - np.abs(points))
    np.testing.assert_allclose(z, stats.laplace.ppf(uniform), atol=1e-10)
    np.testing.assert_allclose(log_density, stats.laplace.logpdf(z[:, 0]), atol=1e-10)


def test_the_kernels_check_their_shapes():
    with pytest.raises(ValueError, match="one shape"):
        kernel.draw(np.zeros((3, 2)), np.zeros((1, 4)), np.zeros((1, 4)))
    with pytest.raises(ValueError, match="1 to 3 dimensions"):
        kernel.flood(np.negative, np.zeros(4), np.eye(4), 0.8, 10, np.zeros((0, 4)))
    with pytest.raises(ValueError, match="a row for each node"):
        kernel.flood(lambda t: t[1:], np.zeros(1), np.eye(1), 0.8, 10, np.zeros((0, 1)))


def test_a_bent_ridge_is_integrated_by_the_second_try():
    def log_f(nodes):
        z = nodes.copy()
        z[:, 1:] -= 0.6 * np.hypot(1, 2 * nodes[:, :1])
        return stats.norm.logpdf(z).sum(axis=1, keepdims=True)

    found = integrate(log_f, np.zeros((1, 4)), 0.003)
    assert abs(found.log_total) < found.error < 0.005


@pytest.mark.parametrize("d", [1, 16, 32, 48])
def test_the_sobol_points_are_scipys(d):
    right = stats.qmc.Sobol(d, scramble=False, bits=BITS).random_base2(13)
    assert (sobol_points(d, 13) == right * 2**BITS).all()


@pytest.mark.parametrize("df", [99, 100, 3000, 1e15])
def test_the_quick_student_distribution_is_scipys(df):
    t = np.r_[-1e100, np.linspace(-9, 9, 721), 1e100]
    np.testing.assert_allclose(distribution(t, df), stats.t.cdf(t, df), rtol=1e-9, atol=1e-300)
