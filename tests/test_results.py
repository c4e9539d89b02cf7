"""What every result offers, and that its plots and reports show what it found."""

import dataclasses
import gc
import pickle
import re
import weakref

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import lindley
from lindley import compare, select
from lindley.display.prose import Estimate, listed, probability

N = 120
ODD = r"_cost, $\in$ a very long name that no axis of a journal's figure could hold on one line"


def make_table():
    rng = np.random.default_rng(7)
    table = pd.DataFrame(dict(zip("abe", rng.normal(size=(3, N)))))
    table["id"], table["arm"] = np.repeat(np.arange(12), 10), np.tile(["_p", "$q$", "r"], N // 3)
    table["y"] = 0.5 * table.a + 0.2 * table.b + table.e
    table["grouped"] = table.y + 2 * rng.normal(size=12)[table.id]
    table["sloped"] = table.e + table.b * (table.id - 6)
    table["fan"] = np.exp(table.a) * table.e
    table["walk"] = table.e.cumsum()
    table["count"] = rng.negative_binomial(1, 0.2, N)
    return table


TABLE = make_table()
MAKERS = {
    "linear": lambda: compare("y ~ a + arm", "y ~ 1", TABLE),
    "ttest": lambda: lindley.ttest(TABLE.y, TABLE.a),
    "smooth": lambda: compare("y ~ s(a)", "y ~ a", TABLE),
    "mixed": lambda: compare("grouped ~ a + (1 | id)", TABLE, test="a"),
    "family": lambda: compare("count ~ a", TABLE, test="a", family="poisson"),
    "groups": lambda: compare("y ~ e", TABLE, test="e", by="arm"),
    "anova": lambda: lindley.anova("y ~ arm", TABLE),
    "shapes": lambda: lindley.nonlinearity("y ~ a", TABLE),
    "selection": lambda: select("y ~ a + b + arm", TABLE),
    "smooth selection": lambda: select("y ~ s(a) + b", TABLE),
    "family selection": lambda: select("count ~ a + b", TABLE, family="poisson"),
    "scan": lambda: lindley.scan(TABLE.y, TABLE[["a", "b"]]),
    "path": lambda: lindley.sequential("y ~ a", "y ~ 1", TABLE),
    "power": lambda: lindley.power(0.15, 50, 2),
}
# What a result gives rise to.
PARTS = {
    "linear": [lambda found: found.sensitivity()],
    "smooth": [lambda found: found.curve()],
    "mixed": [lambda found: found.variances(), lambda found: found.group_effects()],
    "groups": [lambda found: found.discoveries()],
    "anova": [
        lambda found: found.means("arm"),
        lambda found: found.pairwise("arm"),
        lambda found: found.sensitivity(),
    ],
    "selection": [lambda found: found.sensitivity()],
    "scan": [lambda found: found.discoveries()],
}


@pytest.mark.parametrize("kind", MAKERS)
def test_every_result_prints_pickles_tabulates_reports_and_plots(kind):
    whole = MAKERS[kind]()
    for result in (whole, *(part(whole) for part in PARTS.get(kind, ()))):
        copy = pickle.loads(pickle.dumps(result))
        assert repr(copy) == repr(result)
        assert result._repr_html_().startswith("<div")
        assert isinstance(result.cautions, tuple)
        assert len(result.to_frame().columns) > 1
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(result, dataclasses.fields(result)[0].name, None)
        assert copy.report() == result.report()
        assert re.fullmatch(r"[A-Z].*\.", result.report())
        assert "nan" not in result.report()
        ax = plt.figure().add_subplot()
        assert np.ravel(copy.plot(ax))[0] is ax
        assert ax.has_data()
    assert re.search("prior", whole.report())
    assert re.search("noise|overdispersion", whole.report())
    if kind not in ("power", "family selection"):
        assert "95%" in whole.report()


def line_of(ax, label):
    return next(line for line in ax.lines if line.get_label().startswith(label)).get_xydata().T


def test_a_t_tests_plot_has_the_cauchy_prior_and_savage_and_dickeys_ratio():
    found = lindley.ttest(TABLE.y[:20] + 0.4, scale=1)
    (at, prior), (_, posterior) = (line_of(found.plot(), own) for own in ("prior", "posterior"))
    assert_allclose(prior, stats.cauchy.pdf(at), rtol=1e-4)
    assert np.interp(0, at, prior) / np.interp(0, at, posterior) == pytest.approx(found.bf10, 0.002)


def test_a_coefficients_plot_has_its_prior_its_interval_and_its_bayes_factor():
    found = compare("y ~ b", "y ~ 1", TABLE, prior="g", noise="iid")
    ax, se = found.plot(), stats.linregress(TABLE.b, TABLE.y).stderr
    at, prior = line_of(ax, "prior")
    assert_allclose(prior, stats.norm.pdf(at, scale=N**0.5 * se), rtol=1e-6)
    bar = ax.collections[1].get_segments()[0][:, 0]
    assert_allclose(bar, np.ravel(found.coef_interval()))
    assert f"{found.bf10:#.3g}" in ax.get_title("left")


def test_only_coefficients_in_one_unit_share_an_axis():
    figure = compare("y ~ a * arm + b", "y ~ 1", TABLE).plot().figure
    rows = [[label.get_text()[:5] for label in ax.get_yticklabels()] for ax in figure.axes]
    assert sorted(rows) == [["a"], ["a:arm"] * 2, ["arm ("] * 2, ["b"]]


@pytest.mark.parametrize(
    ("models", "options"),
    [
        (("y ~ b", "y ~ 1"), lambda r: {"prior": lindley.ZellnerSiow(r)}),
        (("fan ~ a", "fan ~ 1"), lambda r: {"prior": lindley.GPrior(9 * r**2)}),
        (("walk ~ a", "walk ~ 1"), lambda r: {"prior": lindley.ZellnerSiow(r), "noise": "serial"}),
        (("y ~ s(a)", "y ~ a"), lambda r: {"smooth": lindley.SeriesPrior(scale=r), "noise": "iid"}),
        (("y ~ b + (1 | id)", "y ~ (1 | id)"), lambda r: {"prior": lindley.ZellnerSiow(r)}),
        (("count ~ a", "count ~ 1"), lambda r: {"prior": lindley.GPrior(r**2), "family": "counts"}),
    ],
)
def test_the_curve_of_sensitivity_is_the_comparison_at_each_scale(models, options):
    found = compare(*models, TABLE, **options(1)).sensitivity()
    for at in (0, -1):
        again = compare(*models, TABLE, **options(found.scale[at]))
        assert found.log_bf10_by_scale[at] == pytest.approx(again.log_bf10, abs=1e-6)


def test_the_curve_for_a_random_term_meets_the_tables_other_scale():
    found = compare("y ~ (1 | id)", "y ~ 1", TABLE, random_prior="inverse-gamma").sensitivity()
    row = found.log_bf10[list(found.prior).index("inverse gamma random variances of scale 0.5")]
    assert found.log_bf10_by_scale[found.scale == 0.5] == pytest.approx([row], abs=1e-3)


@pytest.mark.parametrize(
    ("formula", "scales"),
    [
        ("fan ~ arm + a", lambda r: {"fixed_scale": r, "covariate_scale": r / 2**0.5}),
        ("grouped ~ arm + (1 | id)", lambda r: {"fixed_scale": r}),
        ("y ~ b", lambda r: {"covariate_scale": r}),
        ("y ~ (1 | id)", lambda r: {"random_scale": r}),
    ],
)
def test_an_anovas_sensitivity_is_the_anova_at_each_scale(formula, scales):
    found = lindley.anova(formula, TABLE).sensitivity()
    for at in (0, 7):
        again = lindley.anova(formula, TABLE, **scales(found.scale[at]))
        assert_allclose(found.log_bf_inclusion[at], again.log_bf_inclusion, atol=1e-6)
        assert_allclose(found.log_bf_matched[at], again.log_bf_matched, atol=1e-6)
    curves = [ax.lines[0].get_ydata() for ax in found.plot().figure.axes]
    assert_allclose(curves, found.log_bf_inclusion.T)


def test_a_t_tests_report_estimates_the_mean_and_not_its_distance_from_mu():
    report = lindley.ttest(TABLE.e + 100, mu=100).report()
    assert "a mean other than 100" in report
    estimate = float(re.search(r"estimated as ([\d.]+)", report)[1])
    assert estimate == pytest.approx(100 + TABLE.e.mean(), abs=0.02)
    assert "for a mean of 100 over a mean other than 100" in report


def test_reports_keep_the_bracket_of_an_interval():
    table = TABLE.assign(band=pd.cut(TABLE.a, [-9, 0, 9]))
    assert "band ((0, 9]) was" in compare("y ~ band", "y ~ 1", table).report()


def test_reports_name_levels_without_the_notation_of_formulas():
    report = select("grouped ~ C(id) + a", TABLE).report()
    assert "for id (1)" in report
    assert not re.search(r"C\(|\[T\.", report)


def test_the_theorys_studies_report_their_own_numbers():
    theory = lindley.theory
    linear = theory.g_prior_consistency(n=[10**6, 10**9])
    assert "g = 100, it went from 0.009 to 0.009 if the null" in linear.report()
    assert "> 0.999 at g = 1.00 × 10^30" in theory.jeffreys_lindley(g=[100, 1e30]).report()
    broken = theory.kolmogorov_check([0, 1], 100, [0.1], variance=0.05, rng=1)
    assert "at 1 of the 1 deviation tried (0.1)" in broken.report()
    smooth = theory.smooth_consistency(n=[20, 40], replicates=2, rng=1)
    assert f"{smooth.mean_log_bf[2, -1]:.1f} (" in smooth.report().partition("At n = 40")[2]
    timid, quick = theory.GaussianSeries(sd=1e-4), {"simulated_n": [20, 40], "replicates": 2}
    report = theory.conditions(timid, n=[1e6, 1e8], rng=1, **quick).report()
    assert "P1 (3.12) H" in report.partition("went against")[2].partition(". ")[0]


def test_bands_of_evidence_are_named_where_they_lie():
    ax = compare("y ~ b", "y ~ 1", TABLE).sensitivity().plot()
    heights = {text.get_text(): np.exp(text.get_position()[1]) for text in ax.texts}
    assert 1 < heights["weak for $H_1$"] < 3
    assert 1 / 3 < heights["weak for $H_0$"] < 1


def test_a_t_tests_sensitivity_is_over_cauchy_scales_of_d():
    table = lindley.ttest(TABLE.y, TABLE.a).sensitivity().to_frame().set_index("prior").log_bf10
    assert table["Cauchy(1)"] == pytest.approx(lindley.ttest(TABLE.y, TABLE.a, scale=1).log_bf10)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("fan ~ a + b", {}),
        ("grouped ~ a + b + (1 | id)", {}),
        ("count ~ a + b", {"family": "counts"}),
    ],
)
def test_a_selections_sensitivity_is_the_search_under_other_priors(formula, options):
    found = select(formula, TABLE, prior="zellner-siow", **options).sensitivity()
    table = found.to_frame()
    assert_allclose(table["robust"], select(formula, TABLE, prior="robust", **options).inclusion)
    uniform = select(formula, TABLE, prior="zellner-siow", model_prior="uniform", **options)
    assert_allclose(table["uniform on models"], uniform.inclusion)
    wide = select(formula, TABLE, prior=lindley.ZellnerSiow(8), **options)
    assert_allclose(found.inclusion_by_scale[-1], wide.inclusion)


@pytest.mark.parametrize("level", [0.2, 0.6, 0.95, 0.999])
@pytest.mark.parametrize("sign", [1, -1])
def test_averaged_intervals_are_quantiles_of_a_t_law_beside_a_point_mass(level, sign):
    """Under a fixed g, each model's posterior is Student's t (Zellner, 1986)."""
    table = TABLE.assign(y=sign * TABLE.y)
    found = select("y ~ a + b", table, prior="g", noise="iid")
    y, shrinkage, laws = (table.y - table.y.mean()).to_numpy(), N / (N + 1), []
    for model in (model for model in found.models if "b" in model.terms):
        x = (table[list(model.terms)] - table[list(model.terms)].mean()).to_numpy()
        beta, inverse = np.linalg.lstsq(x, y)[0], np.linalg.inv(x.T @ x)
        variance = shrinkage * inverse[-1, -1] * (y @ y - shrinkage * y @ x @ beta) / (N - 1)
        laws.append((model.probability, stats.t(N - 1, shrinkage * beta[-1], variance**0.5)))

    def excess(x, chance):
        at_zero = (1 - found.inclusion[1]) * (x >= 0)
        return sum(weight * law.cdf(x) for weight, law in laws) + at_zero - chance

    ends = [optimize.brentq(excess, -2, 2, ((1 + side * level) / 2,)) for side in (-1, 1)]
    assert_allclose(np.array(found.coef_interval(level))[:, 1], ends, atol=1e-6)


def test_the_map_gives_each_model_the_signs_of_its_own_fit():
    table = TABLE.assign(b=TABLE.a + 0.3 * TABLE.b, y=TABLE.a - 0.2 * TABLE.b + 3 * TABLE.e)
    found = select("y ~ a * b", table.assign(a=table.a + 3), noise="iid")
    columns = {"a": table.a + 3, "b": table.b, "a:b": (table.a + 3) * table.b}
    states = found._model_map()[0]
    for model, own in zip(found.models, states.T):
        x = np.column_stack([np.ones(N), *(columns[term] for term in model.terms)])
        slopes = np.linalg.lstsq(x, table.y)[0][1:]
        assert list(own[own != ""]) == ["positive" if s > 0 else "negative" for s in slopes]
    assert {"positive", "negative"} <= set(states[1])


def labels_of(ax):
    return [panel.get_xlabel().split("\n")[0] for panel in ax.figure.axes]


def test_plotted_residuals_are_those_of_weighted_least_squares():
    table = TABLE.assign(w=np.arange(N) % 4, y=1e6 + 1e3 * TABLE.y)
    ax = compare("y ~ a", "y ~ 1", table, weights="w", noise="iid").plot_residuals()
    used = table[table.w > 0]
    fitted = np.polyval(np.polyfit(used.a, used.y, 1, w=used.w**0.5), used.a)
    expected = [fitted, (used.y - fitted) * (used.w / used.w.mean()) ** 0.5]
    assert_allclose(ax.collections[0].get_offsets().T, expected, rtol=1e-8)


@pytest.mark.parametrize(
    ("formula", "options", "noise", "first"),
    [
        ("fan ~ a + b", {}, "unequal", "a"),
        ("fan ~ s(a) + b", {}, "unequal", "a"),
        ("walk ~ a", {"noise": "serial"}, "serial", "observation, in order of row"),
        ("grouped ~ a", {"cluster": "id"}, "clustered", "cluster"),
        ("grouped ~ e + (1 | id)", {}, "iid", "id"),
        ("sloped ~ b + (1 | id)", {}, "clustered", "b"),
        ("count ~ a", {"family": "poisson"}, "unequal", "fitted mean"),
    ],
)
def test_the_first_panel_of_residuals_shows_what_the_noise_follows(formula, options, noise, first):
    found = compare(formula, TABLE, test=formula.split()[2], **options)
    assert found.noise == noise
    assert labels_of(found.plot_residuals())[0] == first


def test_a_long_series_is_drawn_in_stretches_that_keep_its_correlation(rng):
    from scipy.signal import lfilter

    y, x = lfilter([1], [1, -0.6], rng.normal(size=6000)), rng.normal(size=6000)
    order = rng.permutation(6000)
    figure = lindley.arrays.compare(y[order], x, time=order).plot_residuals().figure
    heights = [bar.get_height() for bar in figure.axes[1].containers[0]]
    assert_allclose(heights[:2], [0.6, 0.36], atol=0.06)


def test_arrays_keep_no_rows_unless_the_noise_already_needs_them():
    with pytest.raises(ValueError, match=r"keeps no rows.*use lindley\.compare"):
        lindley.arrays.compare(TABLE.y, TABLE.a, noise="iid").plot_residuals()
    ax = lindley.arrays.compare(TABLE.fan, TABLE.a).plot_residuals()
    assert len(ax.collections[0].get_offsets()) == N


@pytest.mark.parametrize(
    "job",
    [
        lambda data: compare("y ~ x", "y ~ 1", data),
        lambda data: lindley.ttest(data["y"], data["x"]),
        lambda data: select("y ~ x", data),
    ],
)
def test_a_linear_result_is_small_and_lets_go_of_the_users_arrays(job, rng):
    data = {name: rng.normal(size=200_000) for name in "xy"}
    found, watched = job(data), [weakref.ref(values) for values in data.values()]
    del data
    gc.collect()
    assert [own() for own in watched] == [None, None]
    assert len(pickle.dumps(found)) < 100_000


def test_odd_names_are_shown_as_text_and_stay_inside_the_figure():
    table = TABLE.rename(columns={"a": ODD})
    linear = compare(f"y ~ `{ODD}` + arm", "y ~ 1", table)
    means = lindley.anova("y ~ C(id) + arm", table).plot()
    assert [text.get_text() for text in means.get_legend().get_texts()] == [r"\$q\$", "_p", "r"]
    for ax in (means, linear.plot(), select(f"y ~ `{ODD}` + b", table).sensitivity().plot()):
        ax.figure.draw_without_rendering()
        drawn, page = ax.figure.get_tightbbox(), ax.figure.bbox_inches.padded(0.02)
        assert page.contains(*drawn.p0)
        assert page.contains(*drawn.p1)


def numbers_after(words, report):
    return [float(own) for own in re.findall(r"-?\d+\.\d+", report.partition(words)[2])[:3]]


def test_reports_of_many_tests_give_the_best_ones_own_estimate():
    groups = compare("y ~ a", TABLE, test="a", by="arm", noise="iid")
    rows = TABLE[TABLE.arm == groups.groups[groups.log_bf10.argmax()]]
    alone = compare("y ~ a", rows, test="a", noise="iid")
    shown = numbers_after("tested coefficient was", groups.report())
    assert_allclose(shown, [*alone.coef, *np.ravel(alone.coef_interval())], atol=0.005)
    fit = stats.linregress(TABLE.a, TABLE.y)
    scan = lindley.scan(TABLE.y, TABLE[["b", "a"]], noise="iid")
    expected = [fit.slope, *stats.t.interval(0.95, N - 2, fit.slope, fit.stderr)]
    assert_allclose(numbers_after("coefficient was", scan.report()), expected, atol=0.005)


def test_a_paths_report_has_the_estimate_of_the_last_comparison():
    path = lindley.sequential("fan ~ a", "fan ~ 1", TABLE, noise="unequal")
    last = compare("fan ~ a", "fan ~ 1", TABLE, noise="unequal")
    shown = [numbers_after("coefficient of a was", own.report()) for own in (path, last)]
    assert shown[0] == shown[1]


WEIGHED = {
    "linear": lambda w: compare("y ~ a", TABLE, test="a", weights=w),
    "unequal": lambda w: compare("fan ~ a", TABLE, test="a", weights=w, noise="unequal"),
    "serial": lambda w: compare("walk ~ a", TABLE, test="a", weights=w, noise="serial"),
    "smooth": lambda w: compare("fan ~ s(a)", "fan ~ a", TABLE, weights=w),
    "absorbed": lambda w: compare(
        "y ~ a + C(pair)", TABLE.assign(pair=np.arange(N) // 2), test="a", weights=w
    ),
    "mixed": lambda w: compare("grouped ~ a + (1 | id)", TABLE, test="a", weights=w),
    "groups": lambda w: compare("y ~ a", TABLE, test="a", by="arm", weights=w),
    "shapes": lambda w: lindley.nonlinearity("fan ~ a", TABLE, weights=w),
    "selection": lambda w: select("fan ~ a + b", TABLE, weights=w),
    "scan": lambda w: lindley.scan(TABLE.y, TABLE[["a", "b"]], weights=w),
    "path": lambda w: lindley.sequential("y ~ a", "y ~ 1", TABLE, weights=w),
}


@pytest.mark.parametrize("kind", WEIGHED)
def test_a_report_names_the_users_weights_and_no_others(kind):
    assert "precision weights" not in WEIGHED[kind](None).report()
    for weights in (np.linspace(0.5, 1.5, N), np.linspace(0.3, 0.9, N)):
        assert "precision weights" in WEIGHED[kind](weights).report()


def test_reports_of_curves_say_when_weights_were_fitted():
    for found in (select("fan ~ s(a) + b", TABLE), lindley.nonlinearity("fan ~ a", TABLE)):
        assert "weights from a fitted variance function" in found.report()


def test_reports_name_the_reference_level_the_event_and_the_deaths():
    table = TABLE.assign(ill=np.where(TABLE.y > 0, "yes", "no"), died=np.arange(N) % 4 > 0)
    for found in (
        compare("y ~ arm", table, test="arm"),
        select("y ~ C(id > 5)", table.assign(y=table.y + table.id)),
    ):
        assert re.search(r"reference level was (arm = \$q\$|C\(id > 5\) = False)\.", found.report())
    absorbed = compare("y ~ C(pair)", "y ~ 1", table.assign(pair=np.arange(N) // 2))
    assert "The reference level was pair = 0." in absorbed.report()
    assert "reference" not in compare("y ~ a + arm", table, test="a").report()
    assert "reference" not in compare("y ~ C(arm, Sum)", "y ~ 1", table).report()
    assert "The event was ill = yes." in lindley.scan(table.ill, table[["a", "b"]]).report()
    assert "The event was ill = yes." in compare("ill ~ a", table, test="a", by="arm").report()
    assert "90 events" in compare("Surv(np.exp(y), died) ~ a", table, test="a").report()


@pytest.mark.parametrize(("noise", "covariance"), [("iid", "nonrobust"), ("auto", "HC2")])
def test_an_anovas_report_has_its_covariates_slopes_in_their_own_units(noise, covariance):
    from statsmodels.formula.api import ols

    table = TABLE.assign(x=1000 + 4 * TABLE.a, out=TABLE.y + TABLE.e * TABLE.a.abs())
    fit = ols("out ~ C(arm, Sum) * x", table).fit(cov_type=covariance, use_t=True)
    report = lindley.anova("out ~ arm * x", table, noise=noise).report()
    slope, lower, upper = numbers_after("slope of out", report)
    assert_allclose(slope, fit.params["x"], atol=0.005)
    # The robust interval has fewer degrees of freedom than statsmodels gives it.
    half = np.diff(fit.conf_int().loc["x"])[0] / 2
    assert_allclose((upper - lower) / 2, half, rtol=0.03 if noise == "iid" else 0.1)


def test_an_anova_of_one_row_in_each_cell_has_a_report():
    table = TABLE.groupby(["id", "arm"], as_index=False).y.mean().query("id < 4")
    assert "left no intervals" in lindley.anova("y ~ arm * C(id)", table).report()


def test_with_clusters_only_the_penalty_of_bic_counts_the_fewer_rows():
    table = TABLE.assign(x=TABLE.id % 2, y=TABLE.grouped + 6 * (TABLE.id % 2))
    found = compare("y ~ x", table, test="x", cluster="id", prior="bic")
    # The data are worth between the 12 clusters and all the rows.
    fit = N / 2 * np.log1p(stats.f.isf(found.p_value, 1, N - 2) / (N - 2))
    assert fit - np.log(N) / 2 < found.log_bf10 <= fit - np.log(12) / 2 + 1e-8


def test_a_plot_of_few_groups_marks_their_discoveries():
    found = compare("y ~ a", TABLE, test="a", by="arm")
    marked, _ = line_of(found.plot(fdr=0.2), "discoveries")
    assert sorted(marked) == sorted(found.discoveries(0.2).log_bf10)


@pytest.mark.parametrize(
    ("values", "text"),
    [
        ((0.03774, 0.01192, 0.06361), "0.038 [0.012, 0.064]"),
        ((-0.00001, -0.1, 0.1), "0.000 [-0.100, 0.100]"),
        ((13650.2, 9158.0, 18140.9), "13,650 [9,158, 18,141]"),
        ((2.345e-9, 1e-9, 4e-9), "2.35e-09 [1.00e-09, 4.00e-09]"),
        ((2.0, 2.0, 2.0), "2 [2, 2]"),
    ],
)
def test_an_estimate_is_rounded_by_its_intervals_width(values, text):
    assert Estimate(*values).in_brackets() == text


def test_lists_and_probabilities_read_as_prose():
    assert listed(["a", "b", "c"], 5) == "a, b, c and 2 more"
    assert listed(["1 [0, 2]", "b", "c"]) == "1 [0, 2]; b; and c"
    assert [probability(p) for p in (0.0, 0.5, 0.996, 1.0)] == [
        "< 0.001",
        "0.50",
        "0.996",
        "> 0.999",
    ]
