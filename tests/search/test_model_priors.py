import itertools
import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import lindley
from lindley import BetaBinomial
from lindley.search.model_priors import Hierarchical


def all_pairs(rng, mains):
    data = pd.DataFrame(rng.normal(size=(300, mains + 1))).add_prefix("x")
    return f"x0 ~ ({' + '.join(data.columns[1:])})**2", data


@pytest.mark.parametrize(("mains", "max_size"), [(9, None), (9, 5), (17, None), (23, None)])
def test_prior_inclusion_under_heredity_is_exact_beyond_enumeration(rng, mains, max_size):
    terms = mains + math.comb(mains, 2)
    mass, counts = zip(
        *(
            (math.comb(mains, m) * math.comb(math.comb(m, 2), i) / math.comb(terms, m + i), (m, i))
            for m in range(mains + 1)
            for i in range(math.comb(m, 2) + 1)
            if m + i <= (max_size or terms)
        )
    )
    expected = np.average(counts, axis=0, weights=mass) / [mains, terms - mains]
    options = {"model_prior": "beta-binomial", "method": "sample", "max_steps": 1000, "rng": 0}
    result = lindley.select(*all_pairs(rng, mains), max_size=max_size, **options)
    assert_allclose(
        result.prior_inclusion, expected[[t.count(":") for t in result.terms]], rtol=1e-9
    )


@pytest.mark.parametrize(
    ("terms", "count"), [("a * b * c + d", 2 * 19), ("a * (b + c + d)", 35), ("a * b + c * d", 25)]
)
def test_prior_inclusion_is_the_share_of_the_allowed_models(table, terms, count):
    result = lindley.select(f"y ~ {terms}", table, model_prior="uniform")
    assert len(result.models) == count
    shares = [np.mean([term in model.terms for model in result.models]) for term in result.terms]
    assert_allclose(result.prior_inclusion, shares)


def test_an_interaction_is_found_when_its_margins_do_nothing(rng):
    formula, data = all_pairs(rng, 14)
    data["x0"] += data.x1 * data.x2
    result = lindley.select(formula, data, rng=0, max_steps=500_000)
    assert set(result.median_model) == {"x1", "x2", "x1:x2"}
    assert result.inclusion_error.max() < 0.005


def quick(formula, data, **options):
    """A result whose posterior hardly matters."""
    return lindley.select(formula, data, method="sample", max_steps=1000, rng=0, **options)


@pytest.fixture(scope="module")
def graphs():
    """How many graphs on up to 7 labelled points have m points, k edges and t triangles."""
    counts = np.zeros((8, 22, 36))
    for m in range(8):
        bit = {pair: 1 << at for at, pair in enumerate(itertools.combinations(range(m), 2))}
        edges = np.arange(2 ** len(bit), dtype=np.int32)
        triangles = np.zeros(len(edges), np.int8)
        for triple in itertools.combinations(range(m), 3):
            sides = sum(bit[pair] for pair in itertools.combinations(triple, 2))
            triangles += edges & sides == sides
        np.add.at(counts[m], (np.bitwise_count(edges), triangles), math.comb(7, m))
    return counts


@pytest.mark.parametrize("max_size", [None, 12, 30])
@pytest.mark.parametrize(
    "prior", ["beta-binomial", "uniform", BetaBinomial(1, 9), "hierarchical"], ids=str
)
def test_prior_inclusion_under_three_orders_matches_a_count_of_graphs(rng, graphs, prior, max_size):
    # The mains in a model are a graph's points, its pairs the edges, and its triples j triangles.
    m, k, t, j = np.indices((8, 22, 36, 36))
    size, pairs = m + k + j, m * (m - 1) // 2
    if prior == "hierarchical":
        ways = [
            (e + 1) * special.comb(e, np.minimum(i, e)) for e, i in ((7, m), (pairs, k), (t, j))
        ]
        weight = 1 / np.prod(ways, axis=0)
    else:
        b = getattr(prior, "b", 1)
        weight = 1.0 if prior == "uniform" else special.beta(1 + size, b + 63 - size)
    mass = graphs[..., None] * special.comb(t, j) * weight * (size <= (max_size or 63))
    expected = np.array([np.average(count, weights=mass) for count in (m, k, j)]) / [7, 21, 35]
    formula, data = all_pairs(rng, 7)
    result = quick(formula.replace("**2", "**3"), data, model_prior=prior, max_size=max_size)
    expected = expected[[term.count(":") for term in result.terms]]
    assert_allclose(result.prior_inclusion, expected, atol=0.002)
    assert_allclose(result.prior_inclusion, expected, rtol=0.02)
    assert "prior_inclusion" not in " ".join(result.cautions)


def test_the_default_has_a_sparse_prior_from_the_order_that_crowds_the_rows(rng):
    formula, data = all_pairs(rng, 10)
    result = quick(formula, data.head(60))
    assert result.model_prior == Hierarchical(BetaBinomial(1, 1), BetaBinomial(1, 45))
    assert (
        repr(result.model_prior) == "Hierarchical(BetaBinomial(a=1, b=1), BetaBinomial(a=1, b=45))"
    )
    # E[θ] = 1/2 for a main effect; a pair needs two of them, E[θ²] = 1/3, and its own 1/46.
    assert_allclose(result.prior_inclusion, [1 / 2] * 10 + [1 / 3 / 46] * 45)
    again = quick(formula, data.head(60), model_prior=result.model_prior)
    assert again.models == result.models


def test_without_margins_the_hierarchical_prior_is_the_beta_binomial(table):
    one, two = (
        lindley.select("y ~ a + b + g", table, model_prior=name)
        for name in ("hierarchical", "beta-binomial")
    )
    assert one.models == two.models


def test_a_prior_with_many_different_chances_and_a_max_size_matches_its_recursion(rng):
    q = rng.uniform(0.01, 0.3, 80)

    def total(odds):
        # The coefficients of the product of (1 + odds z) are the weights of the sizes.
        return np.poly(-odds)[:9].sum()

    odds = q / (1 - q)
    expected = [1 - total(np.delete(odds, term)) / total(odds) for term in range(80)]
    result = lindley.arrays.select(
        rng.normal(size=200), rng.normal(size=(200, 80)),
        model_prior=lindley.Bernoulli(q), max_size=8, max_steps=1000, rng=0,
    )  # fmt: skip
    assert_allclose(result.prior_inclusion, expected, atol=0.005)


def test_a_sampled_prior_that_has_not_settled_gets_a_caution(rng, monkeypatch):
    monkeypatch.setattr("lindley.search.prior_inclusion._MOST_GROUPS", 0)
    monkeypatch.setattr("lindley.search.sampling._DEFAULT_WORK", 0)
    result = quick(*all_pairs(rng, 12), model_prior="beta-binomial")
    assert "prior_inclusion had to be sampled" in " ".join(result.cautions)


def test_prior_inclusion_counts_rank_when_there_are_too_many_models_to_list(rng):
    # 30 copies of one column and 10 others, of which 5 fit beside the copies and 6 without them.
    x = rng.normal(size=(8, 11))[:, [0] * 30 + list(range(1, 11))]
    copies, others = np.indices((31, 11))
    size = copies + others
    mass = special.comb(30, copies) * special.comb(10, others) / special.comb(40, size)
    mass *= (copies > 0) + others <= 6
    expected = [np.average(copies, weights=mass) / 30, np.average(others, weights=mass) / 10]
    result = lindley.arrays.select(
        rng.normal(size=8), x, model_prior="beta-binomial", max_steps=1000, rng=0
    )
    assert_allclose(result.prior_inclusion, np.repeat(expected, [30, 10]), atol=0.01)


def test_the_sampler_finds_the_nearly_full_models_beyond_the_valley(rng):
    formula, data = all_pairs(rng, 6)
    priors = {"prior": "hyper-g", "model_prior": "beta-binomial"}
    exact = lindley.select(formula, data, **priors, method="enumerate")
    result = lindley.select(formula, data, **priors, method="sample", rng=0, tolerance=0.03)
    assert exact.size_posterior[14:].sum() > 0.2
    assert (abs(result.inclusion - exact.inclusion) < 4 * result.inclusion_error).all()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: lindley.Bernoulli([0.5, 1]), "kept="),
        (lambda: lindley.BetaBinomial(0, 1), "a is 0"),
    ],
)
def test_priors_that_are_not_proper_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("effect", [0.25, 0.35])
def test_errors_stay_honest_when_an_interaction_without_main_effects_is_in_doubt(effect):
    data = pd.DataFrame(np.random.default_rng(1).normal(size=(300, 13))).add_prefix("x")
    data["x0"] += effect * data.x1 * data.x2
    formula = "x0 ~ (x1 + x2 + x3 + x4 + x5 + x6 + x7)**2"
    exact = lindley.select(formula, data, max_size=8, method="enumerate").inclusion
    result = lindley.select(formula, data, max_size=8, method="sample", rng=0, max_steps=300_000)
    doubtful = (exact > 0.01) & (exact < 0.99)
    assert doubtful.any()
    assert (abs(result.inclusion - exact) < 4 * result.inclusion_error)[doubtful].all()
