import numpy as np
import pytest
from numpy.testing import assert_allclose

from lindley import reference
from lindley._kernels import cumulants, newton
from lindley.families.dispersion import NOMINAL
from lindley.families.evidence import DevianceTest
from lindley.families.likelihood import Likelihood
from lindley.families.records import FAMILIES, Column
from lindley.families.response import Response
from lindley.priors import NAMED


def likelihood_of(name, columns, x, offset=None, extra=0.0):
    own = [Column("y", np.asarray(column, float), str) for column in columns]
    return Likelihood(Response.of(FAMILIES[name], own, None, offset), x, int(name != "cox"), extra)


@pytest.mark.parametrize(
    ("name", "extra"), [("binomial", 0), ("poisson", 0), ("poisson", 0.7), ("cox", 0)]
)
def test_the_fitter_matches_its_twin(rng, name, extra):
    x, offset = rng.normal(size=(3, 53)), rng.normal(size=53) / 2
    y = rng.poisson(np.exp(x[1])) if name == "poisson" else 1.0 * (x[1] > rng.logistic(size=53))
    time = rng.integers(1, 12, 53).tolist() if name == "cox" else None
    if time is None:
        x[0] = 1
    own = likelihood_of(name, [y] if time is None else [time, y], x, offset, extra)
    (full, beta), (null, _) = (
        reference.newton(name, y.tolist(), columns.tolist(), offset.tolist(), time, extra)
        for columns in (x, x[: own.n_flat])
    )
    assert own.full.log_likelihood - own.null.log_likelihood == pytest.approx(full - null, abs=1e-9)
    assert_allclose(own.full.beta, beta, atol=1e-5)
    assert not own.full.diverges


@pytest.mark.parametrize("n", [6, 20, 2000])
def test_separation_reaches_the_supremum(n):
    x = np.arange(n) - (n - 1) / 2
    logistic = likelihood_of("binomial", [x > 0], np.array([np.ones(n), x]))
    assert DevianceTest(logistic, NOMINAL).deviance == pytest.approx(2 * n * np.log(2), abs=1e-7)
    cox = likelihood_of("cox", [np.arange(n), np.ones(n)], x[None])
    orderings = np.log(np.arange(1, n + 1)).sum()
    assert DevianceTest(cox, NOMINAL).deviance == pytest.approx(2 * orderings, abs=1e-5)
    assert logistic.full.diverges
    assert cox.full.diverges


@pytest.mark.parametrize("k", [3, 14])
def test_bartletts_term_matches_its_twin(rng, k):
    x, (variance, third, fourth) = rng.normal(size=(k, 25)), rng.uniform(0.1, 1, (3, 25))
    standardised = x * variance**0.5, third / variance**1.5, fourth / variance**2
    models = np.array([range(k), [0, 1] + [-1] * (k - 2)], np.intc)
    full, null = (reference.bartlett_excess(own, variance, third, fourth) for own in (x, x[:2]))
    assert newton.excess(models, 0, *standardised) == pytest.approx([full, null])
    assert np.diff(newton.excess(models, 2, *standardised)) == pytest.approx([null - full])


@pytest.mark.parametrize("prior", NAMED)
@pytest.mark.parametrize("z", [0.0, 7.0, 900.0, 1e5])
def test_the_integral_matches_its_twin(rng, prior, z):
    x = np.vstack([np.ones(90), rng.normal(size=(2, 90))])
    test = DevianceTest(likelihood_of("binomial", [np.arange(90) < 30], x), NOMINAL)
    found = test.evidence(NAMED[prior]).log_bfs(np.array([z]), 3)[0]
    right = reference.log_bf_from_deviance(z, 30, 3, 1, prior)
    assert found == pytest.approx(right, rel=1e-9, abs=1e-9)


@pytest.mark.parametrize("kind", [np.int8, np.float32, np.float64])
@pytest.mark.parametrize("order", "CF")
def test_the_sums_of_a_scan_match_their_twin(rng, kind, order):
    whole, rows = rng.integers(-3, 6, (150, 35)), np.arange(5, 133, dtype=np.intc)
    by_row = rng.random((128, 7))
    root = np.sqrt(by_row[:, 1:2])
    q = (np.linalg.qr(root * rng.normal(size=(128, 8)))[0] / root).T.copy()
    by_row[:, 0] -= by_row[:, 1] * (q @ by_row[:, 0] @ q)
    whole[[2, 5, 68, 69, 132], 3] = whole[9, 34] = whole[:128, 33] = 7
    null = (-q.T.copy(), q * by_row[:, 1], q * by_row[:, 2], by_row)
    found, low, high = cumulants.power_sums(np.array(whole, kind, order=order), 7, rows, *null)
    assert_allclose(found[8:11].T, (whole[rows] == 7).T @ by_row[:, 4:])
    assert np.isnan(found[11, 33])
    for j in np.delete(np.arange(35), 33):
        x = np.where(whole[rows, j] == 7, np.nan, whole[rows, j])
        right = reference.cumulant_sums(x, q, by_row[:, 0], by_row.T[1:4])
        assert_allclose(np.delete(found[:, j], [8, 9, 10]), right, rtol=1e-9, atol=1e-10)
    assert (low, high) == (-3, 5)


def test_the_kernel_checks_its_shapes():
    x, row = np.ones((2, 5)), np.ones(5)
    with pytest.raises(ValueError, match="each of x's rows"):
        newton.Fitter(newton.LOGIT, x, row[:4], row, row, row, 0, 2)
    fitter = newton.Fitter(newton.LOGIT, x, row, row, row, row, 0, 2)
    with pytest.raises(ValueError, match="outside 0 to 1"):
        fitter.fit(np.array([0, 2], np.intc), np.zeros(2), 1e-9)
    with pytest.raises(ValueError, match="does not exist"):
        newton.peaks(np.array([[2]], np.intc), np.eye(2), np.ones(2))
