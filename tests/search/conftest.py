"""Awkward selection problems, and their posteriors by one regression for each model."""

import functools
import itertools
import math
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import lindley
from lindley import priors, reference
from lindley.reference.selection import hierarchical


def _table(n=40):
    rng = np.random.default_rng(7)
    d = pd.DataFrame(rng.normal(size=(n, 10)), columns=list("abcdefijkl"))
    d["b"] += 0.7 * d.a
    d["g"], d["h"] = np.resize(list("pqr"), n), np.resize(list("uuuvvv"), n)
    d["holed"] = np.where(d.g == "r", "u", d.h)
    d["copy"], d["near"] = 3 - 2 * d.a, d.a + 1e-5 * rng.normal(size=n)
    d["sum"], d["one"], d["again"] = d.a + d.c, 4.0, d.g.map({"p": "z", "q": "y", "r": "x"})
    d["t"], d["w"] = 1.7e9 + np.round(50 * d.c), rng.uniform(0.2, 3, n)
    d["y"] = 2 + 0.6 * d.a - 0.4 * d.c + 0.8 * (d.g == "q") + rng.normal(size=n)
    return d


# The terms, the options, and the number of rows.
CASES = {
    "plain": ("a b c d", {}, 40),
    "factors": ("a g h c", {}, 40),
    "heredity": ("a g c a:g a:c", {}, 40),
    "empty cell": ("a g holed g:holed", {}, 40),
    "kept": ("a g b c d", {"kept": ["a", "g"]}, 40),
    "kept margin": ("a c d a:c", {"kept": ["a"]}, 40),
    "max_size": ("a b c d g", {"max_size": 2}, 40),
    "bernoulli": ("a b c g", {"model_prior": lindley.Bernoulli([0.1, 0.8, 0.5, 0.3])}, 40),
    "capped": ("a b c", {"model_prior": lindley.Bernoulli([0.1, 0.8, 0.5]), "max_size": 2}, 40),
    "copies": ("a c copy d", {}, 40),
    "copied factor": ("a g again", {}, 40),
    "near copies": ("a c near d", {}, 40),
    "a sum": ("a c sum d", {}, 40),
    "constant": ("a one c", {}, 40),
    "timestamps": ("a t d", {}, 40),
    "wide": ("a b c d e f i", {}, 6),
    "wide factors": ("a b c g h d", {}, 7),
    "few rows with copies": ("a copy c d", {}, 5),
    "few rows with a sum": ("b d e f a c sum", {}, 6),
    "few rows with a copied factor": ("a g b again c", {}, 6),
    "three orders": ("a c d a:c a:d c:d a:c:d", {}, 40),
    "three orders, capped": ("a c d e a:c a:d c:d a:c:d", {"max_size": 7}, 40),
    "three orders, one kept": ("a c d a:c a:d c:d a:c:d", {"kept": ["a"]}, 40),
    "margins absent": ("a c d e a:c a:c:d", {}, 40),
    "interactions in few rows": ("a c g a:c a:g c:g", {}, 8),
    "interactions and a copy in few rows": ("a c d copy a:c a:d", {}, 6),
    "beta-binomial interactions": ("a c d a:c a:d c:d a:c:d", {"model_prior": "beta-binomial"}, 40),
    "bernoulli interactions": (
        "a c d a:c",
        {"model_prior": lindley.Bernoulli([0.1, 0.8, 0.5, 0.3])},
        40,
    ),
    "absorbed": ("g a again c", {"kept": ["g"]}, 40),
    "weights": ("a b g c", {"weights": "w"}, 40),
}


def _columns(d, term):
    """A term's columns, with a factor's first level left out."""
    product = np.ones((len(d), 1))
    for name in term.split(":"):
        own = pd.get_dummies(d[[name]], drop_first=True).to_numpy(float)
        product = (product[:, :, None] * own[:, None, :]).reshape(len(d), -1)
    return product


def _shrinkage(prior, ratio, n, k, k_null):
    """The posterior of g / (1 + g), as nodes and weights."""
    law = priors.as_prior(prior)
    if isinstance(law, priors.BIC | priors.GPrior):
        return np.array([1.0 if prior == "bic" else n / (n + 1)]), np.ones(1)
    g, log_density = np.array(
        [*map(reference.linear.mixing_law(law, n, k), np.arange(-60, 90, 0.25))]
    ).T
    log_bf = (n - k) / 2 * np.log1p(g) - (n - k_null) / 2 * np.log1p(g * ratio)
    return g / (1 + g), special.softmax(log_bf + log_density)


@functools.cache
def _brute_force(case, prior):
    names, options, n = CASES[case]
    d, kept = _table().head(n), options.get("kept", [])
    terms = [name for name in names.split() if name not in kept]
    weight = d[options["weights"]].to_numpy() if "weights" in options else np.ones(n)
    blocks = [_columns(d, term) for term in terms]
    owner = np.repeat(np.arange(len(terms)), [block.shape[1] for block in blocks])
    null, raw = np.hstack([np.ones((n, 1)), *(_columns(d, t) for t in kept)]), np.hstack(blocks)
    root, k_null, p = np.sqrt(weight)[:, None], null.shape[1], len(terms)
    basis = np.linalg.qr(root * null)[0]
    both = root * np.column_stack([raw - raw[0], d.y])
    both -= basis @ (basis.T @ both)
    x, y, df = both[:, :-1], both[:, -1], n - k_null
    parts = [set(term.split(":")) for term in terms]
    margins = [[m for m in range(p) if parts[m] < own] for own in parts]
    orders = np.zeros(p, int)
    for _ in terms:
        orders = np.array([max(orders[own] + 1, default=0) for own in margins])
    ranks = [np.linalg.matrix_rank(x[:, orders[owner] <= o], 1e-9) for o in range(max(orders) + 1)]
    b = np.where(np.array(ranks) > n / 2, np.bincount(orders), 1)
    is_absorbed = np.array([np.abs(x[:, owner == term]).max() < 1e-9 for term in range(p)])
    rows = []
    for inside in map(np.array, itertools.product([False, True], repeat=p)):
        model, size = [t for t, flag in zip(terms, inside) if flag], inside.sum()
        if (inside & is_absorbed).any():
            continue
        if size > options.get("max_size", p) or any(
            not inside[margins[term]].all() for term in np.flatnonzero(inside)
        ):
            continue
        # Of columns that depend on each other, the first are the ones that get a coefficient.
        used = []
        for j in np.flatnonzero(inside[owner]):
            used += [j] * int(np.linalg.matrix_rank(x[:, [*used, j]], 1e-9) > len(used))
        k = k_null + len(used)
        if k >= n:
            continue
        if options.get("model_prior") == "beta-binomial":
            chance = special.beta(1 + size, 1 + p - size)
        elif "model_prior" in options:
            q = np.array(options["model_prior"].q)
            chance = np.where(inside, q, 1 - q).prod()
        else:
            searched = list(itertools.compress(margins, ~is_absorbed))
            chance = hierarchical(np.flatnonzero(inside[~is_absorbed]).tolist(), searched, b)
        moments, log_bf = np.zeros((3, x.shape[1])), 0.0
        if used:
            inverse = np.linalg.pinv(x[:, used])
            slopes = inverse @ y
            ratio = np.square(y - x[:, used] @ slopes).sum() / (y @ y)
            log_bf = reference.log_bf(ratio, n, k, k_null, prior=prior)
            s, mass = _shrinkage(prior, ratio, n, k, k_null)
            centre = np.outer(s, slopes)
            square = np.outer(s * (y @ y) * (1 - s * (1 - ratio)) / df, (inverse**2).sum(axis=1))
            positive = stats.t.cdf(centre / np.sqrt(square), df)
            moments[:, used] = mass @ np.array(
                [centre, centre**2 + square * df / (df - 2), positive]
            )
        rows.append((tuple(model), inside, chance, log_bf, moments))
    models, inside, chance, log_bf, moments = zip(*rows)
    inside, posterior = np.array(inside, float), special.softmax(np.log(chance) + log_bf)
    mean, square, positive = np.tensordot(posterior, moments, 1)
    return SimpleNamespace(
        inclusion=posterior @ inside,
        prior_inclusion=np.array(chance) @ inside / math.fsum(chance),
        joint_inclusion=inside.T * posterior @ inside,
        size_posterior=np.bincount(inside.sum(axis=1).astype(int), posterior, p + 1),
        coef=mean,
        coef_sd=np.sqrt(square - mean**2),
        prob_positive=positive,
        kept_coef=np.linalg.lstsq(root * null, root[:, 0] * (d.y - raw @ mean))[0],
        models=dict(zip(models, zip(log_bf, posterior))),
    )


@pytest.fixture
def table():
    return _table()


@pytest.fixture(params=CASES)
def case(request):
    return request.param


@pytest.fixture
def brute_force():
    return _brute_force


@pytest.fixture
def solve():
    def run(case, **more):
        names, options, n = CASES[case]
        formula = "y ~ " + " + ".join(names.split())
        return lindley.select(formula, _table().head(n), **options, **more)

    return run
