import itertools

import numpy as np
import pandas as pd
import pytest

import lindley


def locus(rng, n=300, blocks=3, width=4, spread=0.25):
    """Blocks of near copies, with an effect in the first two, which are correlated by about 0.6."""
    centres = rng.normal(size=(n, blocks))
    centres[:, 1] = 0.65 * centres[:, 0] + 0.76 * centres[:, 1]
    x = np.repeat(centres, width, axis=1) + spread * rng.normal(size=(n, blocks * width))
    return 0.5 * x[:, 0] - 0.5 * x[:, width] + rng.normal(size=n), x


@pytest.mark.parametrize(("method", "tolerance"), [("enumerate", 1e-9), ("sample", 0.015)])
@pytest.mark.parametrize("coverage", [0.7, 0.95])
def test_a_sets_probability_is_that_of_the_models_that_meet_it(rng, method, tolerance, coverage):
    y, x = locus(rng)
    every = lindley.arrays.select(y, x, top=4096).models
    sets = lindley.arrays.select(y, x, method=method, rng=0).credible_sets(coverage)
    assert len(sets) == 2
    for found in sets:
        exact = sum(model.probability for model in every if {*model.terms} & {*found.terms})
        assert found.probability == pytest.approx(exact, abs=tolerance)
        assert found.probability >= coverage
        columns = [int(term[1:]) for term in found.terms]
        # The two signals are correlated enough to share a set, and must not.
        assert len({column // 4 for column in columns}) == 1
        assert found.correlation == pytest.approx(np.abs(np.corrcoef(x.T[columns])).min())


def test_sets_cover_at_their_level(rng):
    held = []
    for _ in range(150):
        y, x = locus(rng, blocks=2, spread=0.15)
        result = lindley.arrays.select(y, x, model_prior=lindley.Bernoulli(0.05), noise="iid")
        held += [bool({"x0", "x4"} & {*found.terms}) for found in result.credible_sets(0.8)]
    assert len(held) > 270
    assert 0.8 <= np.mean(held) < 0.97


def test_copies_enter_a_set_together(rng):
    x = rng.normal(size=(100, 60))
    x[:, 1:30] = x[:, :1]
    (found,) = lindley.arrays.select(x[:, 0] + rng.normal(size=100), x, rng=0).credible_sets(0.5)
    assert found.terms == tuple(f"x{j}" for j in range(30))
    assert found.probability == pytest.approx(1)


def test_a_signal_that_is_spread_too_widely_gets_no_set(rng):
    y, x = locus(rng, spread=0.1)
    result = lindley.arrays.select(y, x)
    assert len(result.credible_sets(min_correlation=0)) == 2
    assert result.credible_sets(min_correlation=1) == ()


def test_noise_gets_no_set(rng):
    result = lindley.arrays.select(rng.normal(size=100), rng.normal(size=(100, 200)), rng=0)
    assert result.credible_sets() == ()


def test_a_factor_shares_a_set_with_the_dummy_that_could_replace_it(rng):
    g = rng.choice(list("abc"), 200)
    table = pd.DataFrame({"g": g, "is_a": (g == "a") + 0.1 * rng.normal(size=200), "one": 1.0})
    table["y"] = (g == "a") + rng.normal(size=200)
    result = lindley.select("y ~ one + g + is_a", table)
    assert result.inclusion.max() < 0.99
    (found,) = result.credible_sets(0.99)
    assert sorted(found.terms) == ["g", "is_a"]
    r2 = 1 - table.groupby("g").is_a.transform(lambda v: v - v.mean()).var() / table.is_a.var()
    assert found.correlation == pytest.approx(np.sqrt(r2))


def test_sets_do_not_overlap(rng):
    y, x = locus(rng, spread=0.05)
    for a, b in itertools.combinations(lindley.arrays.select(y, x).credible_sets(0.3, 0), 2):
        assert not {*a.terms} & {*b.terms}


@pytest.mark.parametrize("options", [{"coverage": 95}, {"min_correlation": -0.1}])
def test_an_impossible_level_is_refused_by_name(rng, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        lindley.arrays.select(*locus(rng)).credible_sets(**options)


def test_cases_and_controls_get_sets_too(rng):
    y, x = locus(rng, n=800, blocks=2, spread=0.1)
    result = lindley.arrays.select(y > 0, x, family="binomial", top=256)
    assert len(result.credible_sets(0.6)) == 2
    total = sum(model.probability for model in result.models)
    for found in result.credible_sets(0.6):
        exact = sum(model.probability for model in result.models if {*model.terms} & {*found.terms})
        assert found.probability == pytest.approx(exact / total, abs=1e-5)


def test_a_selection_with_smooths_says_that_it_has_no_sets(rng):
    y, x = locus(rng, blocks=2, width=1)
    with pytest.raises(ValueError, match="smooths or random terms"):
        lindley.arrays.select(y, x, curved=[0]).credible_sets()
