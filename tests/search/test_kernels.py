"""The kernels refuse arguments that would take them outside their arrays."""

import numpy as np
import pytest

from lindley._kernels import enumeration, models, sampler
from lindley.marginal.integrals import tables
from lindley.priors import as_prior


def ints(*values):
    return np.array(values, np.intc)


# Two terms of one column each, of which the second needs the first.
ROOT = np.asfortranarray(np.triu(np.ones((3, 3))) / np.sqrt([1, 2, 3]))
FIT = {"root": ROOT, "floor": np.full(3, 1e-12), "starts": ints(0, 1, 2)}
SHARED = {"floor": FIT["floor"], "orders": ints(0, 1), "logits": np.zeros(2)}
SHARED |= {"max_size": 2, "max_rank": 2}


def fit(**changes):
    return models.fit(**FIT | {"models": ints([0, 1]), "widest": 2} | changes)


def walk(fixed=0, prefix=0, **changes):
    arguments = SHARED | {
        "triangle": ROOT,
        "term_of": ints(0, 1),
        "margins": np.array([0, 1], np.uint64),
        "log_count_prior": np.zeros((2, 3, 3)),
        "noise_factor": 1.0,
        "tables": tables(as_prior("g"), 10, np.arange(1, 4), 1, moments=True),
        "best": 1,
        "sampled": 1,
    }
    return enumeration.Walker(**arguments | changes).run(fixed, prefix)


def sample(start=(0,), steps=5, every=1, notable=0, least_rate=(1.0, 1.0), **changes):
    arguments = SHARED | {
        "root": ROOT,
        "gram": np.pad(ROOT.T @ ROOT, [(0, 0), (0, 5)]),
        "starts": FIT["starts"],
        "margins": (ints(0, 0, 1), ints(0)),
        "log_size_prior": np.zeros(3),
        "log_order_prior": np.zeros((2, 3, 3)),
        "df": 9,
        "tables": tables(as_prior("g"), 10, np.arange(1, 4), 1),
    }
    chain = sampler.Sampler(**arguments | changes)
    return chain.run(
        ints(*start), np.full((steps, 2), 0.5), np.array(least_rate), every, 0.0, notable
    )


@pytest.mark.parametrize(
    ("kernel", "name", "value"),
    [
        (fit, "floor", np.zeros(2)),
        (fit, "starts", ints(0, 1, 3)),
        (fit, "starts", ints(0, 5, 2)),
        (fit, "starts", ints()),
        (fit, "models", ints([0, 2])),
        (fit, "models", ints([-2])),
        (fit, "widest", 1),
        (fit, "gram", np.eye(3)),
        (walk, "triangle", np.eye(2)),
        (walk, "floor", np.zeros(2)),
        (walk, "term_of", ints(0, 2)),
        (walk, "term_of", ints(1, 0)),
        (walk, "margins", np.array([2, 0], np.uint64)),
        (walk, "orders", ints(0, 2)),
        (walk, "logits", np.zeros(1)),
        (walk, "log_count_prior", np.zeros((2, 3, 2))),
        (walk, "max_rank", -1),
        (walk, "best", 0),
        (walk, "fixed", 4),
        (walk, "prefix", 1),
        (sample, "root", np.zeros((3, 4), order="F")),
        (sample, "gram", np.zeros((3, 3))),
        (sample, "least_rate", (1.0,)),
        (sample, "starts", ints(0, 2, 2)),
        (sample, "margins", (ints(0, 0, 1), ints(2))),
        (sample, "margins", (ints(0, 1), ints(0))),
        (sample, "margins", (ints(0, 1, 1), ints(1))),
        (sample, "orders", ints(0, 2)),
        (sample, "logits", np.zeros(3)),
        (sample, "log_size_prior", np.zeros(2)),
        (sample, "log_order_prior", np.zeros((2, 2, 3))),
        (sample, "max_size", 3),
        (sample, "start", (2,)),
        (sample, "start", (1,)),
        (sample, "start", (0, 0)),
        (sample, "steps", 0),
        (sample, "every", 0),
        (sample, "notable", -1),
    ],
)
def test_one_bad_argument_is_refused(kernel, name, value):
    kernel()
    with pytest.raises(ValueError):
        kernel(**{name: value})


def test_the_walk_refuses_more_columns_than_it_has_levels():
    with pytest.raises(ValueError, match="MOST_COLUMNS"):
        walk(term_of=np.zeros(enumeration.MOST_COLUMNS + 1, np.intc))


@pytest.mark.parametrize("gap", [1, 1e-2, 1e-7, 0])
def test_fits_from_the_gram_matrix_are_those_from_the_root(rng, gap):
    x = rng.normal(size=(50, 13))
    x[:, 1] = x[:, 0] + gap * x[:, 1]
    root = np.asfortranarray(x / np.linalg.norm(x, axis=0))
    listed = np.array([np.r_[0, 1, rng.permutation(np.arange(2, 12))] for _ in range(12)], np.intc)
    listed[np.triu_indices(12)] = -1
    arguments = (root, np.full(13, 1e-12), np.arange(13, dtype=np.intc), listed, 11)
    swept = models.fit(*arguments, True, root.T @ root, np.arange(13, dtype=np.intc))
    for ours, theirs in zip(swept, models.fit(*arguments)):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12)


def test_the_best_pair_is_the_one_that_least_squares_finds(rng):
    x = rng.normal(size=(30, 12)) + rng.normal(size=(30, 1))
    y, known = rng.normal(size=30), np.linalg.qr(rng.normal(size=(30, 2)))[0]
    pairs = [(i, j) for i in range(12) for j in range(i)]
    rss = [np.linalg.lstsq(np.c_[known, x[:, pair]], y)[1][0] for pair in pairs]
    left = x - known @ (known.T @ x)
    scale = 1 / np.linalg.norm(left, axis=0)
    assert models.best_pair(x.T @ x, known.T @ x, scale, y @ left * scale) == pairs[np.argmin(rss)]
