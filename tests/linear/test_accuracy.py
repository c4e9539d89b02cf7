"""The kernel is held to the reference, and the reference to mpmath and to the paper's model."""

import math

import mpmath as mp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import lindley
from lindley.marginal.integrals import log_bfs, with_moments
from lindley.priors import NAMED, as_prior
from lindley.reference import linear as reference

PRIORS = [*NAMED, lindley.ZellnerSiow(0.05), lindley.HyperG(4), lindley.HyperGN(2.5)]
MIXTURES = ["intrinsic", "zellner-siow", "hyper-g", "hyper-g-n", "robust"]
CORNERS = {
    "everyday": (0.7, 200, 6, 1),
    "no intercept": (0.9, 12, 1, 0),
    "plateau": (1e-15, 8, 7, 3),
    "sharp peak": (0.4, 3000, 1001, 1),
    "one column on a flat stretch of the prior": (1 / 1.054882, 5044, 2, 1),
    "huge and nearly null": (1 - 3e-9, 10**9, 4, 2),
}


def assert_within_bound(found, right, k, k_null):
    bound = 1e-12 * (1 + np.abs(right) + np.subtract(k, k_null))
    np.testing.assert_array_less(np.abs(np.subtract(found, right)), bound)


def by_mpmath(prior, *case):
    """Integrate over t = log(g - least g), with each density as it is published."""
    with mp.workdps(25):
        ratio, n, k, k_null = map(mp.mpf, case)
        least = {"intrinsic": n / (k + 1), "robust": (1 + n) / k - 1}.get(prior, 0)
        density = {
            "intrinsic": lambda g, above: mp.sqrt(least / above) / (mp.pi * g),
            "zellner-siow": lambda g, _: mp.sqrt(n / 2 / mp.pi) * g**-1.5 * mp.exp(-n / 2 / g),
            "hyper-g": lambda g, _: (1 + g) ** -1.5 / 2,
            "hyper-g-n": lambda g, _: (1 + g / n) ** -1.5 / (2 * n),
            "robust": lambda g, _: mp.sqrt((1 + n) / k) * (1 + g) ** -1.5 / 2,
        }[prior]

        def log_f(t):
            above = mp.exp(t)
            g = least + above
            fit = (n - k) / 2 * mp.log1p(g) - (n - k_null) / 2 * mp.log1p(g * ratio)
            return fit + mp.log(density(g, above)) + t

        heights = {t: log_f(t) for t in range(-90, 130, 2)}
        top = max(heights.values())
        alive = [t for t, height in heights.items() if height > top - 40]
        cuts = np.linspace(alive[0] - 2, alive[-1] + 2, 13).tolist()
        with mp.workdps(22):
            area = mp.quad(lambda t: mp.exp(log_f(t) - top), cuts, method="gauss-legendre")
        return float(top + mp.log(area))


def random_cases(rng, count):
    def spread(low, high):
        return np.exp(rng.uniform(np.log(low), np.log(high), count))

    k_null = rng.integers(0, 6, count)
    tested, spare = spread(1, 1000).astype(int), spread(1, 1e9 if count % 2 else 1e3).astype(int)
    f2 = np.where(rng.random(count) < 0.5, spread(1e-9, 1e15), spread(0.1, 10) * tested / spare)
    return 1 / (1 + f2), k_null + tested + spare, k_null + tested, k_null


@pytest.mark.parametrize("prior", MIXTURES)
@pytest.mark.parametrize("case", CORNERS.values(), ids=CORNERS)
def test_kernel_and_reference_agree_with_mpmath(prior, case):
    right = by_mpmath(prior, *case)
    assert_within_bound(reference.log_bf(*case, prior=prior), right, *case[2:])
    assert_within_bound(lindley.log_bf(*case, prior=prior), right, *case[2:])


@pytest.mark.parametrize("prior", PRIORS, ids=str)
@pytest.mark.parametrize("count", [40, 41], ids=["small n", "any n"])
def test_kernel_agrees_with_reference_alone_and_among_differing_sizes(prior, count, rng):
    cases = random_cases(rng, count)
    right = reference.log_bf(*(column.tolist() for column in cases), prior=prior)
    alone = [lindley.log_bf(*case, prior=prior) for case in zip(*cases)]
    assert_within_bound(alone, right, *cases[2:])
    batch = lindley.log_bf(*(np.tile(column, 500) for column in cases), prior=prior, threads=2)
    assert_within_bound(batch.reshape(500, -1), np.tile(right, (500, 1)), *cases[2:])


@pytest.mark.parametrize("prior", PRIORS, ids=str)
@pytest.mark.parametrize("sizes", [(4, 3, 1), (200, 6, 1), (5000, 900, 3), (10**9, 2, 1)], ids=str)
def test_long_batch_of_one_size_agrees_with_reference(prior, sizes, rng):
    ratio = 1 / (1 + 10 ** rng.uniform(-12, 15, 3000))
    ratio[:2] = 1, 1e-15
    found = lindley.log_bf(ratio, *sizes, prior=prior)
    right = reference.log_bf(ratio[:10].tolist(), *sizes, prior=prior)
    assert_within_bound(found[:10], right, *sizes[1:])


@pytest.mark.parametrize("prior", PRIORS, ids=str)
@pytest.mark.parametrize("sizes", [(4, 3, 1), (30, 4, 2)], ids=str)
def test_ratio_zero_gives_the_limit(prior, sizes):
    right = reference.log_bf(0, *sizes, prior=prior)
    assert lindley.log_bf(0, *sizes, prior=prior) == pytest.approx(right, rel=1e-11)
    assert lindley.log_bf(np.zeros(2500), *sizes, prior=prior) == pytest.approx(right, rel=1e-11)


@pytest.mark.parametrize("prior", PRIORS, ids=str)
def test_the_shortcuts_agree_with_the_rule_wherever_they_take_over(prior, rng):
    def spread(low, high):
        return np.exp(rng.uniform(math.log(low), math.log(high), 20_000))

    tested, spare = np.floor(spread(1, 300)), np.floor(spread(1, 1e4) ** rng.uniform(0.5, 2))
    f2 = np.where(rng.random(20_000) < 0.5, spread(1e-3, 300) * tested / spare, spread(1e-3, 1e3))
    law, sizes = as_prior(prior), (tested + spare + 1, tested + 1, 1)
    # The moments come only from the rule.
    found, by_rule = log_bfs(law, f2, *sizes), with_moments(law, f2, *sizes)[0]
    assert np.all(np.abs(found - by_rule) < 3e-13 * (1 + np.abs(by_rule) + tested))
    alone = [log_bfs(law, f2[[i]], sizes[0][[i]], sizes[1][[i]], 1)[0] for i in range(64)]
    np.testing.assert_allclose(alone, found[:64], rtol=1e-14, atol=1e-13)


def test_limit_is_infinite_unless_the_priors_tail_is_light():
    assert lindley.log_bf(0, 4, 3) == math.inf
    # The mean of (1 + g)^(1/2) under the density (1 + g)^-2 is 2.
    assert lindley.log_bf(0, 4, 3, prior=lindley.HyperG(4)) == pytest.approx(math.log(2))


@pytest.mark.parametrize("prior", PRIORS, ids=str)
def test_as_many_columns_as_rows_say_nothing(prior):
    assert lindley.log_bf(0.3, 5, 5, prior=prior) == 0
    assert not lindley.log_bf(np.linspace(0, 1, 2500), 5, 5, prior=prior).any()


@pytest.mark.parametrize("prior", MIXTURES)
@pytest.mark.parametrize("sizes", [(3, 2), (50, 3), (10**15, 10**5)], ids=str)
def test_evidence_stays_finite_and_ordered_far_beyond_the_stated_range(prior, sizes):
    found = lindley.log_bf([1, 1e-20, 1e-100, 1e-300], *sizes, prior=prior)
    assert np.isfinite(found).all()
    assert (np.diff(found) > 0).all()


@given(st.sampled_from(PRIORS), st.floats(1e-15, 1), st.integers(1, 10**6), st.integers(1, 50))
def test_evidence_rises_as_the_ratio_falls(prior, ratio, spare, tested):
    sizes = (1 + tested + spare, 1 + tested)
    worse, better = lindley.log_bf([ratio, ratio * 0.9], *sizes, prior=prior)
    assert better > worse - 1e-12 * (1 + tested)


def test_reference_agrees_with_integrating_the_papers_model():
    """Given the null's (γ, σ₀), β is normal about it with covariance (σ₀² + σ²) n/(k+1) (X'X)⁻¹.

    σ is half Cauchy with scale σ₀, and γ and log σ₀ are flat.
    """
    y = np.array([0.3, 1.1, 0.9, 2.4, 1.7, 3.2, 2.6])
    design = np.column_stack([np.ones(7), np.arange(7), [1, 0, 0, 1, 0, 1, 1]])
    n, k = design.shape
    hat = design @ np.linalg.pinv(design)

    def log_marginal(covariance):
        """The normal density of y, integrated over a flat mean."""
        inverse = np.linalg.inv(covariance)
        ones, cross, square = inverse.sum((-1, -2)), (inverse @ y).sum(-1), inverse @ y @ y
        return -(np.linalg.slogdet(covariance)[1] + np.log(ones) + square - cross**2 / ones) / 2

    step = 0.125
    sd = np.exp(np.arange(-3.5, 6, step))[:, None, None, None]
    share = np.exp(np.arange(-25, 7, step))[:, None, None]
    full = log_marginal(sd**2 * (np.eye(n) + (1 + share**2) * n / (k + 1) * hat))
    full += np.log(2 / np.pi * share / (1 + share**2)).ravel()
    null = log_marginal(sd**2 * np.eye(n))
    right = special.logsumexp(full) + math.log(step) - special.logsumexp(null)
    found = reference.compare(y, design.T[1:], design.T[:1])
    assert found == pytest.approx(right, abs=1e-7)
