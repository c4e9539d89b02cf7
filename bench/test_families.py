import itertools
import math

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import lindley
from lindley import reference


def logistic_data(rng, n=2000, p=15):
    x = rng.normal(size=(n, p))
    eta = x[:, :5] @ [0.5, -0.4, 0.3, 0.15, 0.1] - 0.5
    return x, 1.0 * (eta > rng.logistic(size=n))


def maximum(y, x):
    return sm.Logit(y, np.c_[np.ones(len(y)), x]).fit(disp=0).llf


def from_statsmodels(y, full, null):
    z, events = 2 * (maximum(y, full) - maximum(y, null)), min(y.sum(), len(y) - y.sum())
    return reference.log_bf_from_deviance(z, events, full.shape[1] + 1, null.shape[1] + 1)


def test_two_logistic_models(race, rng):
    x, y = logistic_data(rng)
    data = pd.DataFrame(x).add_prefix("x").assign(y=y)
    full, null = ("y ~ " + " + ".join(data.columns[:count]) for count in (15, 12))

    def ours():
        return lindley.compare(full, null, data, family="binomial").log_bf10

    assert ours() == pytest.approx(from_statsmodels(y, x, x[:, :12]), abs=1e-7)
    peers = {"statsmodels Logit, arrays": lambda: maximum(y, x) - maximum(y, x[:, :12])}
    race("two logistic models, 2,000 × 15, by formula", ours, peers, speedup=2.1)


def test_every_logistic_model(race, rng):
    x, y = logistic_data(rng)

    def ours():
        return lindley.arrays.select(y, x, family="binomial", threads=1)

    for model in ours().models[:3]:
        own = x[:, [int(term[1:]) for term in model.terms]]
        assert model.log_bf10 == pytest.approx(from_statsmodels(y, own, x[:, :0]), abs=1e-6)
    inside = np.array(list(itertools.product([False, True], repeat=6)))
    logs = np.array([-math.log(math.comb(6, size)) for size in inside.sum(axis=1)])
    logs[1:] += [from_statsmodels(y, x[:, :6][:, own], x[:, :0]) for own in inside[1:]]
    right = np.exp(logs - np.logaddexp.reduce(logs)) @ inside
    assert_allclose(
        lindley.arrays.select(y, x[:, :6], family="binomial").inclusion, right, atol=2e-3
    )
    some = rng.random((20, 15)) < 0.5
    peers = {"statsmodels Logit": (lambda: [maximum(y, x[:, own]) for own in some], len(some))}
    race("2¹⁵ logistic models, 2,000 rows, per model", ours, peers, per=2**15, ticks=4400)


def test_a_logistic_scan(race, rng):
    kept, y = logistic_data(rng, 5000, 10)
    x = rng.binomial(2, rng.uniform(0.05, 0.5, 10_000), (5000, 10_000)).astype(np.int8)

    def ours():
        return lindley.scan(y, x, kept=kept, family="binomial", threads=1).log_bf10

    right = [from_statsmodels(y, np.c_[kept, column], kept) for column in x.T[:30]]
    assert_allclose(ours()[:30], right, atol=0.04)
    peers = {"statsmodels Logit": (lambda: maximum(y, np.c_[kept, x[:, 0]]), len(y))}
    race("logistic scan, 5,000 rows, 10 kept, per element", ours, peers, per=x.size, ticks=2)


def test_a_logistic_scan_with_missing_genotypes(race, rng):
    kept, y = logistic_data(rng, 5000, 10)
    x = rng.binomial(2, rng.uniform(0.05, 0.5, 10_000), (5000, 10_000)).astype(np.int8)
    x[rng.random(x.shape, np.float32) < 0.02] = -1

    def ours():
        return lindley.scan(y, x, kept=kept, family="binomial", missing=-1, threads=1).log_bf10

    def theirs(column):
        known = column >= 0
        return from_statsmodels(y[known], np.c_[kept, column][known], kept[known])

    assert_allclose(ours()[:30], [theirs(column) for column in x.T[:30]], atol=0.04)
    peers = {"statsmodels Logit": (lambda: theirs(x[:, 0]), len(y))}
    race("logistic scan, 2% missing, per element", ours, peers, per=x.size, ticks=4)


def test_a_scan_of_overdispersed_counts(race, rng):
    kept, x = rng.normal(size=(2000, 4)), rng.normal(size=(2000, 2000))
    y = rng.negative_binomial(2, 2 / (2 + np.exp(1 + 0.3 * kept[:, 0])))

    def ours():
        return lindley.scan(y, x, kept=kept, family="counts", threads=1).log_bf10

    def theirs():
        return sm.NegativeBinomial(y, np.c_[np.ones(2000), kept, x[:, 0]]).fit(disp=0)

    right = [
        lindley.arrays.compare(y, own, kept=kept, family="counts").log_bf10 for own in x.T[:30]
    ]
    assert_allclose(ours()[:30], right, atol=0.04)
    peers = {"statsmodels NegativeBinomial": (theirs, 1)}
    race("overdispersed scan, 2,000 rows, per candidate", ours, peers, per=2000, speedup=2)


def test_a_wide_factor(race, rng):
    level, x = rng.integers(500, size=10_000), rng.normal(size=10_000)
    table = {"g": level, "x": x, "y": rng.poisson(np.exp(np.sin(level) / 2 + x / 5))}
    job = "two Poisson models beside a factor of 500 levels, 10,000 rows"
    race(job, lambda: lindley.compare("y ~ C(g) + x", table, test="x", family="poisson"))
