import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import lindley


@pytest.fixture
def data(rng):
    table = pd.DataFrame(rng.normal(size=(120, 4)), columns=list("abcd"))
    table["g"] = rng.choice(list("pqr"), 120)
    return table.assign(y=table.a + (table.g == "q") + rng.normal(size=120))


@pytest.mark.parametrize(
    ("model_prior", "prior"),
    [("auto", "intrinsic"), ("uniform", "intrinsic"), ("uniform", "hyper-g")],
)
def test_hald_cement_has_the_references_inclusion_probabilities(r_data, model_prior, prior):
    cement = r_data("MASS", "cement")
    expected = lindley.reference.inclusion(
        cement.y,
        [[cement[name]] for name in cement.columns.drop("y")],
        [np.ones(13)],
        prior=prior,
        model_prior=lambda model: 1 if model_prior == "uniform" else 1 / math.comb(4, len(model)),
    )
    result = lindley.select("y ~ .", cement, model_prior=model_prior, prior=prior)
    assert_allclose(result.inclusion, expected, atol=1e-8)


def test_attitude_matches_bms(r_data):
    """In BMS 0.3.5: coef(bms(attitude, mprior = "uniform"), order.by.pip = FALSE)."""
    result = lindley.select("rating ~ .", r_data("attitude"), prior="g", model_prior="uniform")
    expected = [0.999635, 0.173766, 0.405639, 0.166585, 0.153589, 0.212933]
    assert_allclose(result.inclusion, expected, atol=5e-7)
    assert_allclose([result.coef[0], result.coef_sd[0]], [0.68444909, 0.13038429], atol=5e-9)


def test_the_reference_level_does_not_matter(data):
    other = data.assign(g=pd.Categorical(data.g, ["r", "unused", "q", "p"]))
    one, two = (lindley.select("y ~ a * g + b", table) for table in (data, other))
    assert_allclose(one.inclusion, two.inclusion, atol=1e-12)
    assert_allclose(one.predict(data), two.predict(data), atol=1e-10)
    assert two.redundant == ("g[unused]",)


def test_the_model_prior_counts_free_terms_only(data):
    result = lindley.select("y ~ a + b + c + d", data, kept=["a", "b"])
    models = sorted(result.models, key=lambda model: len(model.terms))
    prior = np.array([model.probability / np.exp(model.log_bf10) for model in models])
    assert_allclose(prior / prior.sum(), [1 / 3, 1 / 6, 1 / 6, 1 / 3])


def test_heredity_renormalises_the_prior(data):
    result = lindley.select("y ~ a * b", data, model_prior="uniform")
    assert_allclose(result.prior_inclusion, [3 / 5, 3 / 5, 1 / 5])


def test_every_model_uses_the_same_rows(data):
    data.loc[5, "d"] = np.nan
    holed, dropped = (lindley.select("y ~ .", table) for table in (data, data.dropna()))
    assert holed.n_dropped == 1
    assert_allclose(holed.inclusion, dropped.inclusion)


def test_a_power_of_timestamps_that_cannot_be_centred_is_cautioned_about(data):
    data["t"] = 1.7e9 + np.arange(120) / 2
    assert "centre" in " ".join(lindley.select("y ~ t + I((t / 60)**2)", data).cautions)


def test_a_dummy_per_subject_gets_a_caution(rng):
    data = {"id": np.repeat(np.arange(30), 2), "a": np.tile([0, 1], 30), "y": rng.normal(size=60)}
    result = lindley.select("y ~ C(id) + a", data, kept="C(id)")
    assert "could never exceed" in " ".join(result.cautions)


@pytest.mark.parametrize("n", [15, 100])
def test_clean_data_seldom_get_a_caution(rng, n):
    def cautioned():
        a, b, c, noise = rng.normal(size=(4, n))
        return bool(lindley.select("y ~ .", {"a": a, "b": b, "c": c, "y": a + noise}).cautions)

    assert sum(cautioned() for _ in range(200)) <= 10


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ s(a, b)", {}, r"no surfaces.*s\(a, b\)"),
        ("y ~ 1", {}, "no free terms"),
        ("y ~ a + b", {"kept": ["a", "b"]}, "no free terms"),
        ("y ~ a + b", {"kept": "c"}, "not a term"),
        ("I(0 * y) ~ a", {}, "constant"),
        ("twice ~ a + b", {"kept": "a"}, "exactly"),
        ("y ~ 0 + g + a", {}, "intercept"),
        ("y ~ a * b", {"max_size": 2}, "a:b"),
        ("y ~ a + b", {"model_prior": lindley.Bernoulli([0.5] * 3)}, "2 free terms"),
        ("y ~ a", {"model_prior": "flat"}, "beta-binomial"),
        ("y ~ a", {"method": "mcmc"}, "enumerate"),
        ("y ~ a", {"tolerance": 0}, "tolerance"),
        ("y ~ a", {"top": 0}, "top"),
    ],
)
def test_bad_requests_are_refused_by_name(data, formula, options, message):
    with pytest.raises(ValueError, match=message):
        lindley.select(formula, data.assign(twice=2 * data.a), **options)


def test_a_term_that_a_kept_one_absorbs_takes_nothing_from_the_others(r_data):
    children = r_data("nlme", "Orthodont")
    result = lindley.select("distance ~ age + Sex + Subject", children, kept="Subject", noise="iid")
    alone = lindley.compare("distance ~ age + Subject", children, test="age", noise="iid")
    assert_allclose(result.coef, [alone.coef[0], 0])
    assert (result.inclusion[0], result.duplicates) == (pytest.approx(1), ())
    assert "Sex is absorbed by Subject" in repr(result)


def test_a_power_needs_its_lower_powers(data):
    result = lindley.select("y ~ a + I(a**2) + I(a**3) + b", data)
    powers = {tuple(term for term in model.terms if term != "b") for model in result.models}
    assert sorted(map(len, powers)) == [0, 1, 2, 3]
    assert list(lindley.select("y ~ a + I(a**2) + b", data, kept="I(a**2)").terms) == ["b"]


@pytest.mark.parametrize(("origin", "kind"), [(1.7e9, "f8"), (4000, "f4")])
def test_products_far_from_zero_are_not_lost(data, origin, kind):
    near = data.assign(a=(64 * data.a).round() / 64, b=(64 * data.b).round() / 64)
    near["y"] += near.a * near.b + near.a**2
    far = near.assign(a=(near.a + origin).astype(kind), b=(near.b + origin).astype(kind))
    ours, right = (lindley.select("y ~ a * b + I(a**2) + c", table) for table in (far, near))
    assert_allclose(ours.inclusion, right.inclusion, atol=1e-9)
    assert_allclose(ours.predict(far), right.predict(near), atol=1e-8)


def test_coefficients_of_centred_powers_are_those_of_the_raw_ones(data):
    data["t"] = 200 + data.a
    result = lindley.select("y ~ t + I(t**2) + b", data)
    mean, square, positive = np.zeros((3, 3))
    for terms, _, chance in (model for model in result.models if model.terms):
        fit = lindley.compare(f"y ~ {' + '.join(terms)}", "y ~ 1", data)
        places = [list(result.columns).index(name) for name in fit.tested]
        mean[places] += chance * fit.coef
        square[places] += chance * (fit.coef**2 + fit.coef_sd**2)
        positive[places] += chance * fit.prob_positive
    assert_allclose(result.coef, mean, rtol=1e-7)
    assert_allclose(result.coef_sd, np.sqrt(square - mean**2), rtol=1e-4)
    assert_allclose(result.prob_positive, positive, atol=1e-6)
    raw = np.column_stack([data.t, data.t**2, data.b])
    assert_allclose(result.intercept + raw @ result.coef, result.predict(data), atol=1e-7)
    assert result.plot_coefficient("t").get_xlabel() == "coefficient of t"


@pytest.mark.parametrize("method", ["enumerate", "sample"])
def test_an_absorbed_term_is_left_out_of_the_search(r_data, method):
    children = r_data("nlme", "Orthodont").assign(z=np.cos(np.arange(108)))
    options = {"kept": "Subject", "noise": "iid", "method": method, "rng": 0}
    found, without = (
        lindley.select(f"distance ~ {terms} + Subject", children, **options)
        for terms in ("Sex + age + z", "age + z")
    )
    for name in "inclusion prior_inclusion log_bf_inclusion coef coef_sd prob_positive".split():
        assert_allclose(getattr(found, name), [0, *getattr(without, name)])
    assert_allclose(found.joint_inclusion, np.pad(without.joint_inclusion, (1, 0)))
    assert [model.terms for model in found.models] == [model.terms for model in without.models]
    assert found.median_model == ("age",)
    found.plot_models()
    found.plot_coefficient("z")
    with pytest.raises(ValueError, match="none of the models"):
        found.plot_coefficient("Sex[T.Male]")
    with pytest.raises(ValueError, match="no free terms.*Sex is absorbed by Subject"):
        lindley.select("distance ~ Sex + Subject", children, **options)


@pytest.mark.parametrize("origin", [0, 1e6])
def test_an_absorbed_margin_counts_as_present(r_data, origin):
    children = r_data("nlme", "Orthodont")
    children["age"] += origin
    prior = lindley.Bernoulli([0.5, 0.9, 0.2])
    found = lindley.select(
        "distance ~ age * Sex + Subject", children, kept="Subject", model_prior=prior, noise="iid"
    )
    assert {model.terms for model in found.models} == {(), ("age",), ("age", "age:Sex")}
    assert_allclose(found.prior_inclusion, np.array([0.5, 0, 0.1]) / 0.9)
    slope = found.coef[0] + found.coef[2] * (children.Sex == "Male")
    effects = {name[10:-1]: value for name, value in zip(found.kept_columns, found.kept_coef)}
    level = found.intercept + children.Subject.map(effects).fillna(0)
    assert found.coef[1] == 0
    assert_allclose(found.predict(children), level + slope * children.age)
