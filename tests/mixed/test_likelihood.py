"""The compiled likelihood and the effective sizes, against n × n matrices."""

import numpy as np
import pytest
from scipy import linalg, special, stats

from lindley import reference
from lindley._kernels import mixed as kernel
from lindley.design import Groups
from lindley.marginal.mixed.estimates import AtLevels, estimates_at
from lindley.marginal.mixed.likelihood import Density, Likelihood
from lindley.marginal.mixed.sizes import effective_sizes
from lindley.marginal.mixed.sums import Sums, Variance
from lindley.marginal.variances.peak import find_peak

N = 96


def groups_of(labels):
    levels, codes = np.unique(labels, return_inverse=True)
    return Groups(codes, len(levels))


def designs(rng):
    rows, one, x = np.arange(N), np.ones((N, 1)), rng.normal(size=(N, 2))
    even, sign = groups_of(rows // 4), (rows % 2 * 2.0 - 1)[:, None]
    ragged, other = groups_of(rng.integers(40, size=N)), groups_of(rng.integers(7, size=N))
    return {
        "pooled": [(Variance("a", 2, even, None, True), np.hstack([one, sign]))],
        "ragged": [(Variance("a", 1, ragged), one), (Variance("b", 2, ragged, 1.0), x)],
        "nested": [
            (Variance("a", 1, groups_of(rows // 2)), one),
            (Variance("b", 2, groups_of(rows // 8), None, True), np.hstack([one, x[:, :1]])),
            (Variance("c", 1, groups_of(rows // 32)), one),
        ],
        "crossed": [
            (Variance("a", 3, ragged, None, True), np.hstack([one, x])),
            (Variance("b", 2, other, None, True), np.hstack([one, sign])),
            (Variance("c", 1, other), x[:, :1]),
        ],
    }


def spread(variance, columns, root):
    """Z L, with a block of columns for each level."""
    dummies = (
        np.eye(variance.n_levels)[variance.groups.codes] if variance.groups else np.ones((N, 1))
    )
    return (dummies[:, :, None] * (columns @ root)[:, None]).reshape(N, -1)


def log_prior(variance, root, coordinates):
    """From SciPy's laws, and the Jacobians of Σ = LL' and of the coordinates."""
    size, rows = variance.size, np.tril_indices(variance.size)
    root = root[:size, :size]
    if variance.scale:
        law = stats.invgamma(0.5, scale=variance.scale**2 / 2)
        return law.logpdf(root.item() ** 2) + coordinates.item()
    sigma, diagonal = root @ root.T, root.diagonal()
    density = special.multigammaln(size, size) - 2 * special.multigammaln(size / 2, size)
    density -= np.linalg.slogdet(sigma)[1] / 2 + size * np.linalg.slogdet(np.eye(size) + sigma)[1]
    density += size * np.log(2) + np.arange(size, 0, -1) @ np.log(diagonal)
    unit = np.sqrt(diagonal**2 + variance.n_levels / N)[rows[0]]
    slopes = np.where(rows[0] == rows[1], diagonal[rows[0]] / 2, unit * np.cosh(coordinates))
    return density + np.log(slopes).sum()


@pytest.fixture(params=["pooled", "ragged", "nested", "crossed"])
def case(request, rng):
    random, penalised = designs(rng)[request.param], rng.normal(size=(N, 3))
    x, y = np.column_stack([np.ones(N), rng.normal(size=(N, 3))]), rng.normal(size=N)
    terms = [*random, (Variance("dense", 3, scale=0.5), penalised)]
    likelihood = Likelihood(Sums.of(random, np.column_stack([penalised, x, y])), [terms[-1][0]], N)
    return likelihood, terms, x, y, rng.normal(size=(11, len(likelihood.is_diagonal))) * 1.5


def test_the_density_is_that_of_the_dense_covariance(case):
    likelihood, terms, x, y, nodes = case
    logs, f2 = likelihood.kernel.evaluate(nodes, 2, N - 2)
    for at, node in enumerate(nodes):
        v, expected = np.eye(N), 0.0
        for variance, columns in terms:
            root, start = (
                likelihood.roots(node[None], [variance])[0],
                likelihood.starts[variance.name],
            )
            z, count = spread(variance, columns, root), variance.size * (variance.size + 1) // 2
            v += z @ z.T
            expected += log_prior(variance, root, node[start : start + count])
        white = np.linalg.solve(np.linalg.cholesky(v), np.column_stack([x, y]))
        r = np.linalg.qr(white, mode="r")
        null_rss = np.square(r[2:, -1]).sum()
        expected -= np.linalg.slogdet(v)[1] / 2 + np.log(np.abs(r.diagonal()[:2])).sum()
        assert logs[at] == pytest.approx(expected - (N - 2) / 2 * np.log(null_rss), abs=1e-7)
        assert f2[at] == pytest.approx(null_rss / r[-1, -1] ** 2 - 1, rel=1e-7)


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_factor_of_many_blocks_is_lapacks(rng, is_nested):
    n, one = 1200, np.ones((1200, 1))
    small = rng.integers(400, size=n)
    wide = groups_of(small // 3 if is_nested else rng.integers(170, size=n))
    terms = [Variance("a", 1, groups_of(small)), Variance("b", 1, wide)]
    terms.append(Variance("c", 1, groups_of(small // 45)))
    dense, node = rng.normal(size=(n, 3)), np.array([0.5, -1.0, 2.0])
    likelihood = Likelihood(Sums.of([(own, one) for own in terms], dense), [], n)
    same = (own.groups.codes[:, None] == own.groups.codes for own in terms)
    root = np.linalg.cholesky(np.eye(n) + sum(g * own for g, own in zip(np.exp(node), same)))
    white = linalg.solve_triangular(root, dense, lower=True)
    (triangle,), (log_det,) = likelihood.kernel.factor(node[None], 3)
    np.testing.assert_allclose(triangle.T @ triangle, white.T @ white, rtol=1e-9)
    assert log_det == pytest.approx(2 * np.log(root.diagonal()).sum(), abs=1e-8)


@pytest.mark.parametrize("is_grouping", [False, True])
def test_nodes_that_share_a_factorisation_have_their_own_densities(rng, is_grouping):
    n, one, dense = 3000, np.ones((3000, 1)), rng.normal(size=(3000, 8))
    large, wide = (groups_of(rng.integers(count, size=n)) for count in (400, 250))
    random = [(Variance("a", 1, large), one), (Variance("b", 1, wide, 0.5), one)]
    random += [(Variance("c", 2, groups_of(wide.codes % 6)), dense[:, :2])] if is_grouping else []
    smooths = [] if is_grouping else [Variance("c", 4, scale=0.5)]
    likelihood = Likelihood(Sums.of(random, dense), smooths, n)
    nodes = np.column_stack([rng.integers(-2, 1, (40, 2)), rng.normal(size=40) * 4])
    for some in (nodes[:5], nodes):
        right = likelihood.kernel.evaluate(some, 2, n - 1)
        np.testing.assert_allclose(likelihood.evaluate(some, 2, n - 1), right, rtol=1e-9)
    assert len(likelihood._corners) == len(np.unique(nodes[:, :2], axis=0))


def test_estimates_are_those_of_hendersons_equations(case, rng):
    likelihood, terms, x, y, nodes = case
    rows, nodes = np.arange(0, N, 7), nodes[:1]
    parts = [spread(v, own, likelihood.roots(nodes, [v])[0]) for v, own in terms]
    whole = np.hstack([*parts, x])
    inverse = np.linalg.inv(whole.T @ whole + np.diag(np.arange(whole.shape[1])[::-1] >= 4))
    fitted = whole @ inverse @ whole.T @ y
    random = {v.name: AtLevels(v.groups.codes[rows], own[rows]) for v, own in terms[:-1]}
    dense = np.hstack([terms[-1][1], x])[rows].T
    _, found = estimates_at(likelihood, nodes, 2, dense, random)
    np.testing.assert_allclose(found.flat[0] + found.shrunk[0], fitted[rows], atol=1e-8)
    shares = (found.flat_variance + found.shrunk_variance)[0] / (whole @ inverse @ whole.T)[
        rows, rows
    ]
    f2 = likelihood.kernel.evaluate(nodes, 2, N - 2)[1]
    np.testing.assert_allclose(shares, y @ (y - fitted) * (1 + f2[0]) / (N - 2), rtol=1e-7)


def test_effective_sizes_are_those_of_the_dense_traces(rng):
    n = 30
    one, x = np.ones((n, 1)), rng.normal(size=(n, 3))
    a, b = groups_of(rng.integers(8, size=n)), groups_of(rng.integers(4, size=n))
    x[:, 2] += 3 * rng.normal(size=8)[a.codes]
    random = [
        (Variance("a", 1, a), one),
        (Variance("s", 1, a), x[:, 1:2]),
        (Variance("b", 1, b), one),
    ]
    found = effective_sizes(Likelihood(Sums.of(random, np.hstack([one, x, x**2])[:, :5]), [], n), 2)
    terms = [(v.groups.codes.tolist(), own.T.tolist()) for v, own in random]
    expected = reference.effective_sizes([[1.0] * n, x[:, 0].tolist()], x.T[1:].tolist(), terms)
    assert found == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("spread", [10, 1000])
def test_rounding_makes_no_peak_far_out(case, rng, spread):
    likelihood, *_, nodes = case
    far = Density(likelihood)(rng.normal(size=(3000, nodes.shape[1])) * spread)
    assert np.isfinite(far).all()
    log_f, peak = Density(likelihood), find_peak(Density(likelihood), nodes[0])
    assert far.max() < log_f(peak.centre[None]).item()


def test_the_kernels_check_their_shapes(case):
    likelihood, *_, nodes = case
    with pytest.raises(ValueError, match="coordinates"):
        likelihood.kernel.evaluate(nodes[:, 1:].copy(), 0, 1.0)
    with pytest.raises(ValueError, match="out of range"):
        likelihood.kernel.factor(nodes, 10_000)
    with pytest.raises(ValueError, match="do not agree"):
        Likelihood(likelihood.sums._replace(within=likelihood.sums.within[:, 1:].copy()), [], N)
    with pytest.raises(ValueError, match="a row for each stratum"):
        kernel.strata(nodes, np.ones(2), np.ones((3, 2)), np.ones(3), np.ones(3))
