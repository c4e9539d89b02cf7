"""Random terms in compare and select."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import lindley
from lindley import reference
from lindley.noise.unequal_groups import _whitened


@pytest.fixture(scope="module")
def sleep(r_data):
    return r_data("lme4", "sleepstudy")


@pytest.fixture
def ragged(rng):
    g, h, x = rng.integers(5, size=16), rng.integers(3, size=16), rng.normal(size=16)
    y = x + rng.normal(size=5)[g] + rng.normal(size=16)
    return pd.DataFrame({"g": g, "h": h, "x": x, "y": y, "w": rng.uniform(0.2, 3, 16)})


def test_a_weighted_test_is_the_references(ragged):
    d, root = ragged, np.sqrt(ragged.w / ragged.w.mean())
    found = lindley.compare("y ~ x + (1 | g)", d, test="x", weights="w", noise="iid")
    y, one, x = ((root * column).tolist() for column in (d.y, 1, d.x))
    expected = reference.mixed_log_bf(y, [one], [x], [(d.g.tolist(), [one])])
    assert abs(found.log_bf10 - expected) < min(found.log_bf10_error, 1e-3)


@pytest.mark.parametrize("bars", ["(1 | g) + (1 | h)", "(1 + x || g)"])
def test_a_fixed_and_a_random_term_together_are_the_references(ragged, bars):
    d, one = ragged, [1.0] * 16
    found = lindley.compare(f"y ~ x + {bars}", "y ~ (1 | g)", d, prior="g", noise="iid")
    first = (d.g.tolist(), [one])
    second = (d.h.tolist(), [one]) if "h" in bars else (first[0], [stats.zscore(d.x).tolist()])
    arguments = d.y.tolist(), [one], [d.x.tolist()], [first, second], [first]
    expected = reference.mixed_log_bf(*arguments, prior="g", step=1)
    assert found.log_bf10 == pytest.approx(expected, abs=2e-3)


def test_correlated_slopes_match_a_sum_over_draws_from_their_prior(rng):
    """A matrix-F matrix is A'(BB')⁻¹A for square normal A and B."""
    g, x = np.arange(6).repeat(6), np.tile([-1.0, 1.0], 18)
    shared = rng.normal(size=6)[g]
    y = 0.6 * shared * (1 + x) + rng.normal(size=36)
    found = lindley.compare("y ~ x + (x | g)", "y ~ x", {"g": g, "x": x, "y": y})
    along = np.column_stack([np.bincount(g, y), np.bincount(g, y * x)]) / 6**0.5
    within, scatter = y @ y - np.square(along).sum(), np.cov(along.T) * 5
    normal = special.ndtri(stats.qmc.Sobol(8, seed=1).random(1 << 17)).reshape(-1, 2, 2, 2)
    root = np.linalg.solve(normal[:, 0], normal[:, 1])
    v = np.eye(2) + 6 * root.transpose(0, 2, 1) @ root
    rss = within + np.einsum("nab,ab->n", np.linalg.inv(v), scatter)
    ratios = np.linalg.det(v) ** -2.5 * (rss / (within + scatter.trace())) ** -17
    assert found.log_bf10 == pytest.approx(np.log(ratios.mean()), abs=0.01)


def test_a_smooth_beside_a_random_term_matches_a_dense_grid(rng):
    g, u = rng.integers(6, size=30), rng.uniform(size=30)
    y = np.sin(6 * u) + rng.normal(size=6)[g] + rng.normal(size=30) / 2
    data, full = {"g": g, "u": u, "y": y}, "y ~ s(u, domain=(0, 1)) + (1 | g)"
    found = lindley.compare(full, "y ~ u + (1 | g)", data)
    k = np.arange(1, 2000)
    series = 2**0.5 * np.cos(np.pi * k * u[:, None]) * k**-1.5
    kernels, t = [g[:, None] == g, series @ series.T], np.arange(-20, 16, 0.6)

    def log_m(log_theta, log_g):
        v = np.eye(30) + np.exp(log_theta)[:, None, None] * kernels[0] + np.exp(log_g) * kernels[1]
        white = np.linalg.solve(np.linalg.cholesky(v), np.column_stack([u**0, u, y]))
        logs = np.log(np.abs(np.linalg.qr(white, mode="r").diagonal(axis1=1, axis2=2)))
        prior = log_theta / 2 - np.logaddexp(0, log_theta)
        return special.logsumexp(prior - np.linalg.slogdet(v)[1] / 2 - logs @ [1, 1, 28])

    grid = t[t > -7]
    weights = stats.invgamma(0.5, scale=0.125).logpdf(np.exp(grid)) + grid + np.log(0.6)
    expected = special.logsumexp([log_m(t, value) for value in grid] + weights) - log_m(t, -np.inf)
    assert abs(found.log_bf10 - expected) < min(found.log_bf10_error, 0.01)
    curve = found.curve(at=[0.25, 0.75])
    assert curve.lower[0] < 1 < curve.upper[0]
    assert curve.lower[1] < -0.8 < curve.upper[1]


@pytest.mark.parametrize(
    ("formula", "test", "sizes"),
    [
        ("distance ~ age + Sex + (1 | Subject)", "Sex", (27, 2)),
        ("distance ~ age + (1 | Subject)", "age", (108 - 27, 1)),
        ("distance ~ age + (age | Subject)", "age", (27, 1)),
    ],
)
def test_effective_sizes_are_those_of_the_classical_tests(r_data, formula, test, sizes):
    found = lindley.compare(formula, r_data("nlme", "Orthodont"), test=test, noise="iid")
    assert (found.n_eff, found.k_eff) == sizes


@pytest.mark.parametrize("bar", ["|", "||"])
def test_order_units_and_names_make_no_difference(sleep, bar):
    first = lindley.compare(f"Reaction ~ Days + (1 + Days {bar} Subject)", sleep, test="Days")
    other = sleep.sample(frac=1, random_state=1)
    other = other.assign(Days=1e6 - 24 * other.Days, Reaction=other.Reaction / 1e9 + 1)
    other["Subject"] = (1000 - other.Subject).astype(str)
    second = lindley.compare(f"Reaction ~ (Days + 1 {bar} Subject) + Days", other, test="Days")
    assert second.log_bf10 == pytest.approx(first.log_bf10, abs=1e-6)


def test_a_factors_slopes_do_not_depend_on_its_coding(r_data):
    d, formula = r_data("nlme", "Machines"), "score ~ Machine + (Machine || Worker)"
    renamed = d.assign(Machine=d.Machine.map({"A": "z", "B": "a", "C": "m"}))
    first, second = (lindley.compare(formula, own, test="Machine") for own in (d, renamed))
    assert second.log_bf10 == pytest.approx(first.log_bf10, abs=1e-8)


def test_variances_and_effects_agree_with_lme4(sleep):
    """lme4 1.1-31 has SDs of 24.74, 5.92 and 25.59, and for 309 the effects -40.40 and -8.62."""
    found = lindley.compare("Reaction ~ Days + (Days | Subject)", sleep, test="Days")
    found = pickle.loads(pickle.dumps(found))
    np.testing.assert_allclose(found.variances().median[[0, 1, 3]], [24.74, 5.92, 25.59], rtol=0.1)
    effects = found.group_effects()
    own = effects.mean[effects.label == 309]
    np.testing.assert_allclose(own, [-40.40, -8.62], rtol=0.05)
    new = {"Days": [3, 3, 3], "Subject": [309, 1, None]}
    known, unseen, missing = found.predict(new)
    assert known - unseen == pytest.approx(own @ [1, 3])
    assert unseen == missing == pytest.approx(found.predict({"Days": [3]})[0], rel=1e-12)
    widths = np.diff(found.predict_interval(new), axis=0)[0]
    assert widths[1] > 1.4 * widths[0]
    assert found.interval_log_bf(-1e-5, 1e-5) == pytest.approx(found.log_bf10, abs=0.03)
    assert found.log_bf_negative < -2
    for result in (found, effects, found.variances()):
        assert repr(result)
        assert result.plot().has_data()


def test_a_forgotten_slope_is_added_and_named(sleep):
    found = lindley.compare("Reaction ~ Days + (1 | Subject)", sleep, test="Days")
    written = lindley.compare("Reaction ~ Days + (1 | Subject)", sleep, test="Days", noise="iid")
    sloped = lindley.compare("Reaction ~ Days + (Days || Subject)", sleep, test="Days")
    assert found.log_bf10 == pytest.approx(sloped.log_bf10)
    assert found.log_bf10_iid == written.log_bf10 > 50
    assert "random slope of Days by Subject" in repr(found)
    assert "random slope of Days by Subject" in found.report()


def test_the_slope_for_an_interaction_is_that_of_its_part_within_groups(r_data):
    found = lindley.compare(
        "size ~ Time * treat + (1 | tree)", r_data("MASS", "Sitka"), test="Time:treat"
    )
    assert found.random_terms == ("(1 | tree)", "(centred Time | tree)")


def test_no_slope_is_added_where_a_nested_grouping_has_its_place(r_data):
    d = r_data("nlme", "Machines")
    assert (
        lindley.compare("score ~ Machine + (1 | Worker/Machine)", d, test="Machine").noise == "iid"
    )


def test_a_row_without_its_group_is_dropped(sleep):
    formula, holed = "Reaction ~ Days + (Days || Subject)", sleep.Subject.where(sleep.index > 2)
    found = lindley.compare(formula, sleep.assign(Subject=holed), test="Days")
    assert found.n_dropped == 3
    assert found.log_bf10 == pytest.approx(
        lindley.compare(formula, sleep[3:], test="Days").log_bf10
    )


def test_a_slope_can_be_tested_by_name(sleep):
    full = "Reaction ~ Days + (Days || Subject)"
    found = lindley.compare(full, sleep, test="(0 + Days | Subject)")
    assert (
        found.log_bf10 == lindley.compare(full, "Reaction ~ Days + (1 | Subject)", sleep).log_bf10
    )


def test_the_inverse_gamma_option_is_anovas_prior(r_data):
    d = r_data("lme4", "Dyestuff2")
    found = lindley.compare("Yield ~ (1 | Batch)", "Yield ~ 1", d, random_prior="inverse-gamma")
    dummies = pd.get_dummies(d.Batch, dtype=float).T.to_numpy().tolist()
    expected = reference.anova_log_bf(d.Yield.tolist(), [(dummies, 1.0)])
    assert found.log_bf10 == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("right", "options", "cause"),
    [
        ("(1 | one)", {}, "one has only one level"),
        ("(1 | row)", {}, "row has only one row in each level"),
        ("(1 + arm | Subject)", {}, "arm is constant within each level of Subject"),
        ("C(Subject) + (1 | Subject)", {}, "already have a column for each level of Subject"),
        ("(1 + rounded | Subject)", {}, "rounded is constant within each level of Subject"),
        ("(1 | Subject/arm)", {}, "put the rows in the same groups"),
        ("1 | Subject", {}, "in brackets of its own"),
        ("(1 | Subject) + (Days | Subject)", {}, "both have the intercept"),
        ("(s(Days) | Subject)", {}, "a smooth cannot be a slope"),
        ("(1 | Subject)", {"cluster": "Subject"}, "cluster= does not go with random terms"),
        ("(1 | Subject)", {"noise": "serial"}, "noise='serial' does not go with random terms"),
        ("(1 | Subject)", {"prior": "bic"}, "'bic' does not go with random terms"),
        ("(Days | Subject)", {"random_prior": "inverse-gamma"}, "has no correlations"),
    ],
)
def test_bad_input_is_refused_with_its_cause(sleep, right, options, cause):
    d = sleep.assign(one=1, row=range(180), arm=sleep.Subject % 2)
    d["rounded"] = d.Subject / 1000 + d.Days - d.Days
    with pytest.raises(ValueError, match=cause):
        lindley.compare(f"Reaction ~ Days + {right}", d, test="Days", **options)


def test_an_outcome_without_noise_is_refused(sleep):
    with pytest.raises(ValueError, match="constant within groups"):
        lindley.compare("y ~ Days + (1 | Subject)", sleep.assign(y=sleep.Subject), test="Days")


def test_a_design_that_is_too_large_is_refused_with_the_limit(rng):
    rows = np.arange(8000)
    d = {"a": rows % 2000, "b": rows % 1999, "y": rng.normal(size=8000)}
    with pytest.raises(ValueError, match=r"1,999 of them for \(1 \| b\), and the limit is 1,500"):
        lindley.compare("y ~ (1 | a) + (1 | b)", d, test="(1 | b)")


def test_other_jobs_refuse_random_terms(sleep):
    with pytest.raises(ValueError, match="only in compare, anova and select"):
        lindley.nonlinearity("Reaction ~ Days + (1 | Subject)", sleep)


def test_select_weighs_the_bayes_factors_that_compare_gives(r_data):
    d, bar = r_data("nlme", "Orthodont"), "(1 | Subject)"
    found = lindley.select(f"distance ~ age * Sex + {bar}", d, model_prior="uniform", noise="iid")
    assert len(found.models) == 5
    predicted = 0.0
    for model in (model for model in found.models if model.terms):
        formula = f"distance ~ {' + '.join(model.terms)} + {bar}"
        own = lindley.compare(formula, f"distance ~ {bar}", d, noise="iid")
        assert model.log_bf10 == pytest.approx(own.log_bf10, abs=1e-6)
        predicted += model.probability * own.predict(d[:3])
    chances = special.softmax([model.log_bf10 for model in found.models])
    assert found.inclusion[1] == pytest.approx(chances @ ["Sex" in m.terms for m in found.models])
    np.testing.assert_allclose(
        pickle.loads(pickle.dumps(found)).predict(d[:3]), predicted, atol=0.01
    )
    assert bar in repr(found)


def test_intervals_allow_for_a_slope_that_cannot_be_ruled_out():
    g, x = np.arange(8).repeat(6), np.arange(48) % 2
    d = {"g": g, "x": x, "y": np.random.default_rng(9).normal(size=48) + g / 3 + x}
    slope = lindley.compare("y ~ x + (x || g)", "y ~ x + (1 | g)", d)
    assert 1 / 4 < slope.bf10 < 1
    found = lindley.compare("y ~ x + (1 | g)", d, test="x")
    assert found.log_bf10 == lindley.compare("y ~ x + (1 | g)", d, test="x", noise="iid").log_bf10
    assert found.coef_sd == pytest.approx(lindley.compare("y ~ x + (x || g)", d, test="x").coef_sd)
    assert "possible slope of x by g" in repr(found)


def test_a_nulls_vague_correlation_is_integrated_over_both_signs(rng):
    g, x = np.arange(48) % 12, rng.normal(size=48)
    d = {"g": g, "x": x, "y": 20 * x + 2 * rng.normal(size=12)[g] + rng.normal(size=48)}
    marginal, _, null, *_ = lindley.compare("y ~ x + (x | g)", d, test="x")._hypotheses
    integral, log_f = marginal.solved(null).found
    axes = np.arange(0, 14, 0.4), np.arange(-4, 4, 0.08), np.arange(-20, 10, 0.4)
    nodes = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 3)
    expected = special.logsumexp(log_f(nodes)) + np.log(0.4 * 0.08 * 0.4)
    assert integral.log_total == pytest.approx(expected, abs=1e-3)


def test_either_of_two_groupings_may_take_up_an_effect_that_the_null_lacks(rng):
    """The table is symmetric, so the null's two peaks are equal, and one alone is off by log 2."""
    s, i = np.indices((6, 6)).reshape(2, -1).repeat(2, axis=1)
    x, noise = np.arange(72) % 2, rng.normal(size=(6, 6, 2))
    d = {"s": s, "i": i, "x": x, "y": 30 * x + noise[s, i, x] + noise[i, s, x]}
    marginal, _, null, *_ = lindley.compare("y ~ x + (x || s) + (x || i)", d, test="x")._hypotheses
    problem, _, (integral, _) = marginal.solved(null)
    first, second = (problem.likelihood.starts[f"(centred x | {group})"] for group in "si")
    is_larger = integral.nodes[:, first] > integral.nodes[:, second]
    assert integral.weights @ is_larger == pytest.approx(0.5, abs=0.005)


@pytest.mark.parametrize(("slope", "group_sd"), [(1e9, 0), (1e7, 1e4)])
def test_a_fit_too_close_for_the_factors_digits_is_refused(rng, slope, group_sd):
    g, x = np.arange(60) % 6, rng.normal(size=60)
    d = {"g": g, "x": x, "y": slope * x + group_sd * rng.normal(size=6)[g] + rng.normal(size=60)}
    with pytest.raises(ValueError, match="exactly"):
        lindley.compare("y ~ x + (1 | g)", d, test="x")


def test_variances_are_in_the_datas_units_however_large(sleep):
    formula = "Reaction ~ Days + (Days | Subject)"
    first = lindley.compare(formula, sleep, test="Days").variances()
    second = lindley.compare(formula, sleep.assign(Reaction=sleep.Reaction * 1e200), test="Days")
    np.testing.assert_allclose(second.variances().median / [1e200, 1e200, 1, 1e200], first.median)


def unequal_arms(rng, sd):
    g = np.arange(30).repeat(5)
    x, own = (g < 6) * 1.0, np.r_[stats.zscore(rng.normal(size=6)) * sd, rng.normal(size=24)]
    return pd.DataFrame({"g": g, "x": x, "y": 5 * x + own[g] + rng.normal(size=150)})


def test_arms_of_unequal_variance_get_the_robust_test_of_their_clusters_means(rng):
    d = unequal_arms(rng, 4)
    found = pickle.loads(pickle.dumps(lindley.compare("y ~ x + (1 | g)", d, test="x")))
    means = lindley.compare("y ~ x", d.groupby("g").mean(), test="x", noise="unequal")
    assert found.noise == "unequal"
    assert "allowing for unequal variances" in found.report()
    assert found.log_bf10 == pytest.approx(means.log_bf10, abs=0.15)
    assert found.log_bf10 < found.log_bf10_iid - 3
    widths = [np.diff(own.coef_interval(), axis=0) for own in (found, means)]
    assert widths[0] == pytest.approx(widths[1], rel=0.15)
    assert found.interval_log_bf(-1e-6, 1e-6) == pytest.approx(found.log_bf10, abs=0.05)
    written = lindley.compare("y ~ x + (1 | g)", d, test="x", noise="iid")
    np.testing.assert_allclose(found.predict(d[::10]), written.predict(d[::10]))


def test_arms_of_equal_variance_are_taken_as_written(rng):
    assert lindley.compare("y ~ x + (1 | g)", unequal_arms(rng, 1), test="x").noise == "iid"


def test_nested_rows_are_whitened_by_their_covariance(rng):
    g, x = rng.integers(12, size=60), rng.normal(size=60)
    d = {"g": g, "h": g // 3, "x": x, "y": rng.normal(size=(12, 2))[g] @ [1, 1] + x * (g % 4)}
    d["y"] += rng.normal(size=60)
    found = lindley.compare("y ~ x + (x | g) + (1 | h)", d, test="x", noise="iid")
    marginal, full = found._hypotheses[:2]
    problem, _, integrated = marginal.solved(full)
    v = np.eye(60)
    for term, own in problem.slopes.items():
        a = own.values @ problem.likelihood.roots(integrated.mode[None], [own.variance])[0]
        v += a @ a.T * (term.groups.codes[:, None] == term.groups.codes)
    groupings = sorted((term.groups for term in problem.slopes), key=lambda own: -own.n_levels)
    root = _whitened(marginal, full, groupings, np.eye(60))
    np.testing.assert_allclose(root @ v @ root.T, np.eye(60), atol=1e-9)
