import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import lindley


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


def test_a_sampled_prior_that_has_not_settled_gets_a_caution(rng, monkeypatch):
    monkeypatch.setattr("lindley.search.model_priors.MOST_STATES", 0)
    result = lindley.select(*all_pairs(rng, 12), rng=0, max_steps=50_000)
    assert "prior_inclusion had to be sampled" in " ".join(result.cautions)


def test_the_sampler_finds_the_nearly_full_models_beyond_the_valley(rng):
    formula, data = all_pairs(rng, 6)
    exact = lindley.select(formula, data, prior="hyper-g", method="enumerate")
    result = lindley.select(formula, data, prior="hyper-g", method="sample", rng=0, tolerance=0.03)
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
