"""The analysis of variance, the t test and interval hypotheses."""

import json
import math
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, linalg, special, stats

import lindley
from lindley import reference
from lindley.cli import main
from lindley.experiments.pairs import pair_regressions
from lindley.experiments.strata import Strata
from lindley.experiments.unequal import allow_for_unequal_variances
from lindley.experiments.units import Units


@pytest.fixture(scope="module")
def teeth(r_data):
    return r_data("ToothGrowth")


def by_terms(result):
    return {frozenset(model.terms): model.log_bf10 for model in result.models}


def coded(labels):
    levels, codes = np.unique(labels, return_inverse=True)
    return linalg.null_space(np.ones((1, len(levels))))[codes].T


def repeated(rng, sizes=(6, 6)):
    s, a, b = np.indices((sum(sizes), 2, 3)).reshape(3, -1)
    y = a * 0.7 + rng.normal(size=sum(sizes))[s] + rng.normal(size=len(s))
    labels = {"a": a, "b": b, "arm": s >= sizes[0]}
    return pd.DataFrame({"s": s, "y": y} | {k: pd.Categorical(v) for k, v in labels.items()})


@pytest.mark.parametrize("rows", [12, 11], ids=["balanced", "unbalanced"])
def test_a_model_is_the_references(rng, rows):
    a, b, y = np.arange(rows) % 2, np.arange(rows) % 3, rng.normal(size=rows)
    found = lindley.anova("y ~ C(a) + C(b)", {"a": a, "b": b, "y": y + a}, noise="iid")
    terms = [(coded(labels).tolist(), 0.5) for labels in (a, b)]
    expected = reference.anova_log_bf((y + a).tolist(), terms, step=0.8)
    assert by_terms(found)[frozenset(found.terms)] == pytest.approx(expected, abs=2e-3)


def test_covariates_share_one_variance(rng):
    a, x, y = np.arange(11) % 2, rng.normal(size=11) + 5, rng.normal(size=11)
    found = lindley.anova("y ~ C(a) * x", {"a": a, "x": x, "y": y}, noise="iid")
    columns = np.vstack([x - x.mean(), coded(a) * (x - x.mean())]).T
    white = np.linalg.qr(columns - columns.mean(axis=0))[0].T * 11**0.5
    terms = [(coded(a).tolist(), 0.5), (white.tolist(), 2**0.5 / 4)]
    expected = reference.anova_log_bf(y.tolist(), terms, step=0.8)
    assert by_terms(found)[frozenset(found.terms)] == pytest.approx(expected, abs=2e-3)


def test_strata_agree_with_the_general_likelihood(rng, monkeypatch):
    d, formula = repeated(rng), "y ~ a * arm + b"
    balanced = lindley.anova(formula, d, subject="s", noise="iid")
    assert Strata.of(balanced._experiment, d.y.to_numpy()) is not None
    monkeypatch.setattr(Strata, "of", lambda *_: None)
    general = lindley.anova(formula, d, subject="s", noise="iid")
    assert by_terms(general) == pytest.approx(by_terms(balanced), abs=0.005)
    assert general.log_bf_null == pytest.approx(balanced.log_bf_null, abs=0.005)


def test_inclusion_follows_from_the_models(teeth):
    found = lindley.anova("len ~ supp * C(dose)", teeth, noise="iid")
    null, supp, dose, both, full = np.exp(sorted(model.log_bf10 for model in found.models))
    overall = [
        (supp + both + full) / 3 / ((null + dose) / 2),
        full / ((null + supp + dose + both) / 4),
    ]
    np.testing.assert_allclose(np.exp(found.log_bf_inclusion[[0, 2]]), overall)
    matched = [(supp + both) / (null + dose), full / both]
    np.testing.assert_allclose(np.exp(found.log_bf_matched[[0, 2]]), matched)


def test_subjects_get_each_slope_that_is_not_the_noise(rng):
    d = repeated(rng)
    assert lindley.anova("y ~ a * b + arm", d, subject="s").random_terms == ("s", "s:a", "s:b")
    twice = pd.concat([d, d.assign(y=d.y + rng.normal(size=len(d)))])
    assert lindley.anova("y ~ a * b", twice, subject="s").random_terms[-1] == "s:a:b"


def test_the_answer_repeats_whatever_the_order_of_rows_and_terms(rng):
    d = repeated(rng, (4, 9))[1:]
    first = lindley.anova("y ~ a * arm", d, subject="s", noise="unequal")
    second = lindley.anova("y ~ arm * a", d[::-1], subject="s", noise="unequal")
    np.testing.assert_allclose(
        first.log_bf_inclusion, second.log_bf_inclusion[[1, 0, 2]], atol=1e-6
    )


def test_unequal_variances_give_the_evidence_of_compares_robust_test(rng):
    a = np.repeat([0, 1, 2], [8, 30, 30])
    d = {"a": a, "y": rng.normal(size=68) * np.where(a, 1, 5) + 3 * (a == 0)}
    found = lindley.anova("y ~ C(a)", d)
    assert found.noise == "unequal"
    assert found.log_bf_inclusion[0] < found.log_bf_inclusion_iid[0] - 2
    y = allow_for_unequal_variances(Units.of(found._experiment), False).y
    robust = lindley.compare("y ~ C(a)", d, test="C(a)", noise="unequal")
    assert stats.f_oneway(*(y[a == level] for level in range(3))).pvalue == pytest.approx(
        robust.p_value
    )


def test_without_sphericity_the_test_is_hotellings(rng):
    table = rng.normal(size=(20, 3)) + np.outer(rng.normal(size=20) * 3 + 0.5, [-1, 0, 1])
    s, a = np.indices(table.shape).reshape(2, -1)
    found = lindley.anova("y ~ C(a)", {"s": s, "a": a, "y": table.ravel()}, subject="s")
    assert "rejects sphericity" in repr(found)
    gaps = np.diff(table)
    t2 = 20 * gaps.mean(axis=0) @ np.linalg.solve(np.cov(gaps.T), gaps.mean(axis=0))
    y = allow_for_unequal_variances(Units.of(found._experiment), False).y.reshape(20, 3)
    y -= y.mean(axis=1, keepdims=True)
    f = 20 * np.square(y.mean(axis=0)).sum() / 2 / (np.square(y - y.mean(axis=0)).sum() / 38)
    assert stats.f.sf(f, 2, 38) == pytest.approx(stats.f.sf(t2 * 18 / 38, 2, 18), rel=1e-6)


def test_means_are_the_cells_own_with_t_intervals(teeth):
    cells = teeth.groupby(["supp", "dose"]).len
    for noise, sd, df in (("auto", cells.std(), 9), ("iid", cells.var().mean() ** 0.5, 54)):
        found = lindley.anova("len ~ supp * C(dose)", teeth, noise=noise).means("supp:dose")
        np.testing.assert_allclose(found.mean, cells.mean())
        np.testing.assert_allclose(found.upper - found.mean, stats.t.ppf(0.975, df) * sd / 10**0.5)


def test_means_are_adjusted_for_a_covariate(r_data):
    d = r_data("MASS", "anorexia")
    x = np.column_stack([pd.get_dummies(d.Treat), d.Prewt - d.Prewt.mean()]).astype(float)
    found = lindley.anova("Postwt ~ Prewt + Treat", d).means("Treat")
    np.testing.assert_allclose(found.mean, np.linalg.lstsq(x, d.Postwt)[0][:3])


def test_pairs_are_t_tests_at_westfalls_odds(r_data, rng):
    plants = r_data("PlantGrowth")
    found = lindley.anova("weight ~ group", plants, noise="iid").pairwise("group")
    # BayesFactor 0.9.12's ttestBF of trt1 and trt2.
    assert found.log_bf10[2] == pytest.approx(1.854797, abs=1e-5)
    assert (1 / (1 + found.prior_odds)) ** (3 / 2) == pytest.approx(0.5)
    d = repeated(rng)
    means = d.pivot_table("y", "s", "b", observed=True)
    paired = lindley.anova("y ~ a * b", d, subject="s").pairwise("b")
    assert paired.log_bf10[1] == pytest.approx(
        lindley.ttest(means[0], means[2], paired=True).log_bf10
    )


def test_an_empty_cell_is_named_and_leaves_its_means_out(teeth):
    found = lindley.anova("len ~ supp * C(dose)", teeth.query("supp == 'OJ' or dose < 2"))
    assert "No row has C(dose) = 2, supp = VC" in found.cautions[0]
    assert np.isnan(found.means("supp").mean).tolist() == [False, True]
    assert np.isnan(found.pairwise("dose").log_bf10).tolist() == [False, True, True]


def test_results_print_plot_and_pickle(teeth):
    found = pickle.loads(pickle.dumps(lindley.anova("len ~ supp * C(dose)", teeth)))
    assert "evidence for supp:dose" in found.report()
    for result in (found, found.means(["dose", "supp"]), found.pairwise("dose")):
        assert len(result.to_frame()) in (3, 6)
        assert "<table>" in result._repr_html_()
        assert result.plot().has_data()


@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        ("len ~ supp:dose", {}, "needs its margin"),
        ("len ~ C(one)", {}, "only one level"),
        ("len ~ supp", {"subject": "row"}, "only one row in each level"),
        ("len ~ supp", {"subject": "rwo"}, "did you mean 'row'"),
        ("len ~ supp + (supp | supp:dose)", {}, "supp is constant within"),
        ("len ~ s(dose)", {}, "test it with compare"),
        ("len ~ 1", {}, "no terms to test"),
        ("copy ~ C(dose)", {}, "fits the outcome exactly"),
        ("len ~ supp", {"noise": "serial"}, "unknown noise"),
    ],
)
def test_bad_input_is_refused_with_its_cause(teeth, formula, options, cause):
    with pytest.raises(ValueError, match=cause):
        lindley.anova(formula, teeth.assign(one=1, row=range(60), copy=teeth.dose), **options)


def test_the_command_line_gives_the_same(rng, tmp_path, capsys):
    d = repeated(rng)
    d.to_csv(path := tmp_path / "d.csv", index=False)
    options = ["--subject", "s", "--means", "b", "--pairwise", "b", "--json"]
    assert main(["anova", str(path), "y ~ C(a) * C(b)", *options]) == 0
    printed, found = json.loads(capsys.readouterr().out), lindley.anova("y ~ a * b", d, subject="s")
    assert printed["log_bf_matched"] == pytest.approx(found.log_bf_matched, abs=1e-6)
    assert printed["means"]["upper"] == pytest.approx(found.means("b").upper)
    assert main(["compare", str(path), "y ~ a + (1 | s)", "--test", "a", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["variances"]["group"] == ["s", "residual"]


def test_t_tests_are_bayesfactors(r_data):
    """The values are from BayesFactor 0.9.12's ttestBF, the last with nullInterval = c(-.2, .2)."""
    x, y = r_data("sleep").extra.to_numpy().reshape(2, 10)
    assert lindley.ttest(x, mu=1, noise="iid").log_bf10 == pytest.approx(-1.091638, abs=1e-5)
    assert lindley.ttest(x, y[:7], mu=0.5, noise="iid").log_bf10 == pytest.approx(
        0.149882, abs=1e-5
    )
    paired = lindley.ttest(x, y, paired=True, noise="iid")
    assert paired.interval_log_bf(-0.2, 0.2, standardized=True) == pytest.approx(2.708282, abs=1e-4)
    assert paired.cohens_d == pytest.approx((x - y).mean() / (x - y).std(ddof=1))
    assert paired.t_statistic == pytest.approx(stats.ttest_rel(x, y).statistic)


def test_the_effect_size_follows_the_noncentral_t(rng):
    x, y = rng.normal(size=9) + 1, rng.normal(size=14)
    found, t = lindley.ttest(x, y, noise="iid"), stats.ttest_ind(x, y).statistic
    d = np.linspace(-2, 5, 3501)
    density = stats.nct.pdf(t, 21, d * math.sqrt(9 * 14 / 23)) * stats.cauchy.pdf(d, 0, 0.5**0.5)
    below = integrate.cumulative_trapezoid(density, d, initial=0)
    expected = [d @ density / density.sum(), *np.interp([0.025, 0.975], below / below[-1], d)]
    np.testing.assert_allclose(found.effect_size(), expected, atol=1e-3)


def test_an_interval_in_the_datas_units_matches_a_grid(rng):
    x, ends = rng.normal(size=12) * 3 + 2, (-1.0, 1.5)
    sigma, mean = np.exp(np.linspace(-1, 4, 200))[:, None], np.arange(-30, 30, 0.01) + 0.005
    joint = stats.cauchy.pdf(mean, 0, sigma * 0.5**0.5) * sigma**-12.0
    joint *= np.exp(-np.square(x - mean[:, None]).sum(axis=1) / (2 * sigma**2))
    mass = np.diff(stats.cauchy.cdf(ends, 0, sigma * 0.5**0.5))
    inside = (ends[0] < mean) & (mean < ends[1])
    expected = np.log((joint[:, ~inside] / (1 - mass)).sum() / (joint[:, inside] / mass).sum())
    found = lindley.ttest(x, noise="iid")
    assert found.interval_log_bf(*ends) == pytest.approx(expected, abs=1e-3)
    assert found.interval_log_bf(-np.inf, 0) == pytest.approx(
        special.logit(found.prob_positive[0]), abs=1e-4
    )


@pytest.mark.parametrize("prior", ["intrinsic", "g", "robust"])
def test_a_narrow_interval_is_the_point_null_however_strong_the_evidence(rng, prior):
    x = rng.normal(size=200)
    d = {"x": x, "y": 3 * x + rng.normal(size=200)}
    found = lindley.compare("y ~ x", d, test="x", prior=prior, noise="iid")
    assert found.interval_log_bf(-1e-8, 1e-8) == pytest.approx(found.log_bf10, abs=1e-3)


@pytest.mark.parametrize(
    ("samples", "paired", "cause"),
    [
        (([1.0],), False, "too few values"),
        (([1, 1], [2, 2]), False, "constant"),
        (([1, 2, 3], [1, 2]), True, "x has 3 values and y has 2"),
        (([1, 2, np.inf],), False, r"x\[2\] is inf"),
    ],
)
def test_bad_samples_are_refused(samples, paired, cause):
    with pytest.raises(ValueError, match=cause):
        lindley.ttest(*samples, paired=paired)


def confounded(rng):
    """The covariate differs between occasions, which have no effect of their own."""
    s, a = np.indices((20, 2)).reshape(2, -1)
    x = 2 * a + rng.normal(size=40)
    return pd.DataFrame({"s": s, "a": a, "x": x, "y": 3 * x + s / 5 + rng.normal(size=40)})


def test_a_robust_test_makes_no_effect_out_of_a_covariate_within_subjects(rng):
    d = pd.concat([confounded(rng), confounded(rng).assign(a=lambda d: d.a + 2)])
    found = lindley.anova("y ~ C(a) + x + (1 | s)", d, noise="unequal")
    assert found.log_bf_matched[0] == pytest.approx(found.log_bf_matched_iid[0], abs=0.5)
    assert found.log_bf_matched[0] < 0


def test_a_pair_within_subjects_is_that_of_the_classical_ancova(rng):
    d = confounded(rng)
    units = Units.of(lindley.anova("y ~ C(a) + x + (1 | s)", d, noise="iid")._experiment)
    (pair,) = pair_regressions(units, "C(a)")
    line = stats.linregress(*(-np.diff(d[name].to_numpy().reshape(20, 2))[:, 0] for name in "xy"))
    assert pair.outcome.mean() == pytest.approx(line.intercept)
    assert pair.outcome.std(ddof=2) / 20**0.5 == pytest.approx(line.intercept_stderr)


def test_empty_cells_do_not_make_a_pair_look_precise(rng):
    s, a, b = np.indices((400, 2, 4)).reshape(3, -1)
    d = pd.DataFrame({"s": s, "a": a, "b": b, "y": rng.normal(size=len(s))})
    # Each subject has one row at each level of a.
    d = d[b == rng.integers(4, size=(400, 2))[s, a]]
    found = lindley.anova("y ~ C(a) + C(b) + (1 | s)", d, noise="iid").pairwise("a")
    assert found.upper - found.lower == pytest.approx(2 * 1.96 * (2 / 400) ** 0.5, rel=0.1)


def test_pairs_in_a_latin_square_use_all_its_rows(r_data):
    d, formula = r_data("OrchardSprays"), "decrease ~ treatment + C(rowpos) + C(colpos)"
    found = lindley.anova(formula, d, noise="iid")
    assert np.isfinite(found.pairwise("treatment").log_bf10).all()
    pair = next(pair_regressions(Units.of(found._experiment), "treatment"))
    slopes, rss, *_ = np.linalg.lstsq(np.column_stack([pair.column, pair.kept]), pair.outcome)
    means = d.groupby("treatment").decrease.mean()
    assert slopes[0] == pytest.approx(means["A"] - means["B"])
    # The residual sum of squares of R's aov.
    assert rss.item() == pytest.approx(15994.9, abs=0.05)


@pytest.mark.parametrize("unit", [1e-300, 1e300])
def test_the_outcomes_unit_makes_no_difference(rng, unit):
    d = repeated(rng)
    first, second = (
        lindley.anova("y ~ a + b", own, subject="s") for own in (d, d.assign(y=d.y * unit))
    )
    assert second.noise == first.noise
    np.testing.assert_allclose(second.log_bf_matched, first.log_bf_matched, atol=1e-6)


def test_too_few_subjects_for_a_check_are_not_said_to_fail_it(r_data):
    found = lindley.anova("Q('yield') ~ shade + (1 | block/plot)", r_data("DAAG", "kiwishade"))
    assert "too few subjects to check" in repr(found)
