import json
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import integrate, stats

import lindley
from lindley import arrays, compare, reference
from lindley.cli import main

RATES = "Claims ~ Age + C(District) + offset(np.log(Holders))"


# The expected values are from a separate NumPy program, with a quadrature over g.
@pytest.mark.parametrize(
    ("table", "formula", "test", "events", "z", "log_bf10"),
    [
        ("pima", "type ~ .", "npreg + glu + bp + skin + bmi + ped + age", 177, 210.46577, 89.2418),
        ("pima", "type ~ glu + bmi + ped", "ped", 177, 14.43345, 4.84158),
        ("pima", "type ~ glu + bmi + bp", "bp", 177, 0.46750, -2.01479),
        ("birthwt", "C(low) ~ lwt + smoke", "smoke", 59, 4.35002, 0.26382),
        ("birthwt", "C(low) ~ lwt + C(race)", "C(race)", 59, 5.43158, -0.66548),
        ("iris", "C(Species == 'setosa') ~ Petal_Length", "Petal_Length", 50, 190.95425, 91.325),
        ("gehan", "Surv(time, cens) ~ treat", "treat", 30, 16.35169, 6.06442),
    ],
)
def test_known_values(tables, table, formula, test, events, z, log_bf10):
    found = compare(formula, tables[table], test=test)
    assert (found.events, found.bartlett) == (events, 1)
    assert_allclose([found.deviance, found.log_bf10], [z, log_bf10], rtol=0, atol=1e-5)
    assert bool(found.cautions) == (table == "iris")
    assert np.abs(found.coef).max() < 10


@pytest.mark.parametrize(
    ("table", "formula", "test", "values"),
    [
        ("Insurance", RATES, "C(District)", [-2.18545, -5.44721, -5.52199]),
        ("quine", "Days ~ Eth", "Eth", [86.90905, 3.34774, 3.07484]),
        ("quine", "Days ~ Eth + Sex", "Sex", [4.78139, -1.74855, -1.43095]),
        ("warpbreaks", "breaks ~ tension + wool", "wool", [4.69068, -0.75697, -1.07150]),
    ],
)
def test_known_values_for_counts(tables, table, formula, test, values):
    pure = compare(formula, tables[table], test=test, family="poisson", noise="iid")
    for family in ("counts", "poisson"):
        found = compare(formula, tables[table], test=test, family=family)
        both = [value for _, value in found.log_bf10_by_dispersion]
        assert_allclose([pure.log_bf10, *both], values, rtol=0, atol=1e-5)
        assert (found.log_bf10, found.log_bf10_iid) == (min(both), pure.log_bf10)


def test_a_fixed_g_gives_the_value_of_bas(tables):
    found = compare("type ~ .", "type ~ 1", tables["pima"], prior=lindley.GPrior(532))
    assert found.log_bf10 == pytest.approx(83.06062, abs=1e-5)


def test_few_events_get_bartletts_correction(tables):
    cars = tables["mtcars"]
    found = compare("am ~ wt + hp", cars, test="hp", family="binomial")
    mean = smf.logit("am ~ wt", cars).fit(disp=0).predict()
    w, columns = mean * (1 - mean), [np.ones(32), cars.wt, cars.hp]
    full, null = (
        reference.bartlett_excess(own, w, w * (1 - 2 * mean), w * (1 - 6 * w))
        for own in (columns, columns[:2])
    )
    # The null leaves 13.8 bits, which count as 6.9 events, so the whole correction applies.
    right = reference.log_bf_from_deviance(9.11697 / (1 + full - null), 13, 3, 2)
    assert found.log_bf10 == pytest.approx(right, abs=1e-5)


def test_coefficients_and_predictions_follow_the_maximum(tables):
    data = tables["Insurance"]
    ours = compare(RATES, data, test="Age", family="poisson", noise="iid")
    theirs = smf.poisson("Claims ~ Age + C(District)", data, exposure=data.Holders).fit(disp=0)
    assert_allclose(ours.ratio, np.exp(theirs.params[list(ours.tested)]), rtol=0.002)
    assert_allclose(ours.coef_sd, theirs.bse[list(ours.tested)], rtol=0.005)
    assert_allclose(ours.predict(data), theirs.predict(), rtol=0.006)
    lower, upper = ours.predict_interval(data)
    assert ((lower < theirs.predict()) & (theirs.predict() < upper)).all()


def test_cox_with_ties_and_missing_values_matches_statsmodels(tables):
    lung = tables["lung"].assign(time=lambda d: d.time // 60)
    ours = compare("Surv(time, status) ~ age + sex + ph_ecog", "Surv(time, status) ~ 1", lung,
                   prior="bic")  # fmt: skip
    lung = lung.dropna(subset="ph_ecog")
    model = sm.PHReg(lung.time, lung[["age", "sex", "ph_ecog"]], lung.status - 1, ties="efron")
    theirs = model.fit()
    assert ours.deviance == pytest.approx(2 * (theirs.llf - model.loglike(np.zeros(3))))
    assert_allclose([ours.coef, ours.coef_sd], [theirs.params, theirs.bse], rtol=1e-4)
    assert ours.n_dropped == 1


def test_one_sided_evidence_is_the_integral_over_half_of_the_prior(tables):
    found = compare("Surv(time, cens) ~ treat", tables["gehan"], test="treat")

    def given(angle, sign):
        g = 30 / (3 * np.sin(angle) ** 2)
        z = found.deviance * g / (1 + g)
        return 4 / np.pi * np.exp(z / 2) / np.sqrt(1 + g) * stats.norm.cdf(sign * np.sqrt(z))

    right = [np.log(integrate.quad(given, 0, np.pi / 2, (sign,))[0]) for sign in (1, -1)]
    assert_allclose([found.log_bf_positive, found.log_bf_negative], right, atol=1e-6)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("low ~ age * smoke", "binomial"),
        ("low ~ bs(age, df=4) + smoke", "binomial"),
        ("ftv ~ age + smoke", "counts"),
        ("Surv(age, low) ~ lwt + smoke", None),
        ("bwt ~ age * smoke", None),
    ],
)
def test_counted_rows_equal_repeated_rows(tables, rng, formula, family):
    data = tables["birthwt"].assign(times=rng.integers(0, 4, 189))
    counted = compare(formula, data, test="smoke", family=family, counts="times")
    rows = data.loc[rng.permutation(data.index.repeat(data.times))]
    repeated = compare(formula, rows, test="smoke", family=family)
    assert counted.n == repeated.n
    assert_allclose([counted.log_bf10, *counted.coef], [repeated.log_bf10, *repeated.coef], 1e-7)


def test_totals_equal_single_trials_and_arrays_equal_formulas(tables):
    data = tables["birthwt"]
    totals = data.groupby(["smoke", "ui"]).low.agg(yes="sum", n="size").reset_index()
    pairs, times = np.c_[totals.yes, totals.n - totals.yes], np.arange(189) % 3
    right = compare("low ~ ui + smoke", data, test="smoke", family="binomial").log_bf10
    found = [
        compare("cbind(yes, n - yes) ~ ui + smoke", totals, test="smoke"),
        arrays.compare(pairs, totals.smoke, kept=totals.ui, family="binomial"),
        arrays.compare(data.low.map({0: "no", 1: "yes"}), data.smoke, kept=data.ui),
    ]
    assert_allclose([own.log_bf10 for own in found], right, rtol=1e-8)
    counted = arrays.compare(data.bwt, data.smoke, counts=times)
    assert counted.log_bf10 == pytest.approx(
        compare("bwt ~ smoke", data, test="smoke", counts=times).log_bf10
    )


@pytest.mark.parametrize("unit", [1e-30, 365.25, 1e30])
def test_the_units_of_exposure_change_nothing(tables, unit):
    data = tables["Insurance"]
    other = data.assign(Holders=data.Holders * unit)
    one, two = (compare(RATES, own, test="Age", family="counts") for own in (data, other))
    assert_allclose([one.log_bf10, *one.coef], [two.log_bf10, *two.coef], rtol=1e-7)
    assert_allclose(one.predict(data), two.predict(other), rtol=1e-7)


def test_overdispersed_counts_seldom_give_false_evidence(rng):
    x, found = np.arange(40) % 2.0, []
    for _ in range(150):
        result = arrays.compare(rng.negative_binomial(2, 0.15, 40), x, family="poisson")
        found.append([result.log_bf10, result.log_bf10_iid])
    ours, as_poisson = (np.array(found) > np.log(10)).mean(axis=0)
    assert ours <= 0.015 < 0.1 < as_poisson


SMALL = pd.DataFrame(
    {"x": [1.0, 3, 2, 5, 4, 7], "ill": [0, 1, 0, 1, 1, 0], "none": 0, "all": 1,
     "debt": [1, -1, 0, 2, 3, 1], "half": [1, 0.5, 0, 2, 3, 1], "kind": list("abcabc"),
     "years": [1, 2, 0, 1, 1, 3]}
)  # fmt: skip


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("none ~ x", {"family": "binomial"}, "none has no events"),
        ("none ~ x", {"family": "poisson"}, "none has no events"),
        ("all ~ x", {"family": "binomial"}, "all is an event in every trial"),
        ("debt ~ x", {"family": "counts"}, "debt is -1 at row 1.*negative"),
        ("half ~ x", {"family": "poisson"}, "half is 0.5 at row 1.*whole"),
        ("cbind(ill, debt) ~ x", {}, "debt is -1"),
        ("kind ~ x", {}, "kind has 3 levels"),
        ("years ~ x", {"family": "binomial"}, "years is 2 at row 1"),
        ("ill ~ x + offset(np.log(years))", {"family": "poisson"}, r"years\) is infinite at row 2"),
        ("Surv(years, none) ~ x", {}, "none has no events: every time is censored"),
        ("Surv(debt, ill) ~ x", {}, "debt is -1"),
        ("Surv(years, kind) ~ x", {}, "kind.*truth values"),
        ("Surv(years, ill) ~ 0 + x", {}, "baseline hazard"),
        ("Surv(years, ill) ~ x", {"family": "poisson"}, "is for family='cox'"),
        ("Surv(all, years, ill) ~ x", {}, "late entry"),
        ("Surv(event=none, time=years) ~ x", {}, "none has no events"),
        ("ill ~ x + offset(I(years * 365))", {"family": "poisson"}, "give its log"),
        ("ill ~ x", {"family": "cox"}, "write Surv"),
        ("ill ~ x", {"family": "logit"}, "family"),
        ("ill ~ x", {"counts": "half"}, "half is 0.5"),
        ("ill ~ x + offset(years)", {}, "needs a family"),
        ("ill ~ x + s(half)", {"family": "binomial"}, r"smooth terms such as s\(half\)"),
        ("ill ~ x + (1 | kind)", {"family": "binomial"}, "random effects"),
        ("ill ~ x", {"family": "binomial", "cluster": "kind"}, "cluster= is not supported"),
        ("ill ~ x", {"family": "binomial", "time": "x"}, "time= is not supported"),
        ("ill ~ x", {"family": "binomial", "noise": "unequal"}, "noise='unequal' is not"),
        ("ill ~ x", {"family": "binomial", "weights": "x"}, "use counts="),
    ],
)
def test_bad_input_is_named(formula, options, message):
    with pytest.raises(ValueError, match=message):
        compare(formula, SMALL, test="x", **options)
    with pytest.raises(ValueError, match=message):
        lindley.select(formula, SMALL, **options)


@pytest.mark.parametrize("job", [lindley.anova, lindley.nonlinearity])
def test_other_jobs_do_not_drop_an_offset(job):
    with pytest.raises(ValueError, match="needs a family"):
        job("x ~ kind + half + offset(years)", SMALL)


def test_summaries_are_refused():
    summary = lindley.SufficientStatistics.of(SMALL[["x", "ill"]])
    with pytest.raises(ValueError, match="family='binomial' does not work on"):
        compare("ill ~ x", summary, test="x", family="binomial")


def test_a_binary_outcome_fitted_as_gaussian_says_so():
    for result in (
        compare("ill ~ x", SMALL, test="x"),
        arrays.compare(SMALL.ill > 0, SMALL.x),
        lindley.select("ill ~ x", SMALL),
        lindley.select("ill ~ s(x)", SMALL),
        lindley.scan(SMALL.ill, SMALL.x),
    ):
        assert "linear probability model" in repr(result)
        assert 'family="binomial"' in repr(result)
    assert "linear probability" not in repr(compare("years ~ x", SMALL, test="x"))


def test_the_result_pickles_prints_and_plots(tables):
    found = compare("type ~ glu + ped", tables["pima"], test="ped")
    again = pickle.loads(pickle.dumps(found))
    assert repr(again) == repr(found)
    assert "odds ratio for ped was" in again.report()
    assert again.to_frame().odds_ratio[0] == pytest.approx(np.exp(found.coef[0]))
    assert again.sensitivity().log_bf10[0] == found.log_bf10
    assert again.plot().lines


def test_the_command_line(tables, tmp_path, capsys):
    path = str(tmp_path / "d.csv")
    tables["Insurance"].to_csv(path, index=False)
    assert not main(["compare", path, RATES, "--test=C(District)", "--family=counts", "--json"])
    assert json.loads(capsys.readouterr().out)["log_bf10"] == pytest.approx(-5.52199, abs=1e-5)


def crowded_logistic(rng):
    x = rng.normal(size=(50, 22))
    return arrays.compare(np.arange(50) % 2, x[:, :3], kept=x[:, 3:], family="binomial")


def strong_null(rng):
    x = rng.normal(size=(60, 5))
    y = 7 * x[:, 1] > rng.logistic(size=60)
    return arrays.compare(y, x[:, 0], kept=x[:, 1:], family="binomial")


def crowded_cox(rng):
    y = np.c_[rng.random(40), np.arange(40) % 2]
    return arrays.compare(y, rng.normal(size=(40, 15)), family="cox")


def unequal_totals(rng):
    trials = 1 + rng.lognormal(3, 1.5, 40).astype(int)
    events = rng.binomial(trials, rng.beta(3, 7, 40))
    return arrays.compare(np.c_[events, trials - events], rng.normal(size=40), family="binomial")


def six_counts(rng):
    return arrays.compare(rng.negative_binomial(8, 0.3, 6), np.arange(6) % 2, family="poisson")


@pytest.mark.parametrize(
    "null", [crowded_logistic, strong_null, crowded_cox, unequal_totals, six_counts]
)
def test_hard_nulls_seldom_give_false_evidence(rng, null):
    assert np.mean([null(rng).log_bf10 > np.log(10) for _ in range(300)]) <= 0.03


def test_unequal_totals_get_williams_weights(r_data):
    herds = r_data("lme4", "cbpp")
    found = compare("cbind(incidence, size - incidence) ~ C(period)", herds, test="C(period)")
    name, _ = found.log_bf10_by_dispersion[1]
    weights = herds["size"] / (1 + float(name.split()[-1]) * (herds["size"] - 1))
    x = pd.get_dummies(herds.period, dtype=float)
    fit = sm.GLM(herds.incidence / herds["size"], x, sm.families.Binomial(), var_weights=weights)
    assert fit.fit().pearson_chi2 == pytest.approx(56 - 4, rel=0.005)


def test_separation_in_the_null_alone_leaves_the_tested_coefficient_as_it_was(tables):
    data = tables["birthwt"]
    more = pd.concat([data, data.head(1).assign(race=9)], ignore_index=True)
    plain, found = (
        compare("low ~ C(race) + smoke", own, test="smoke", family="binomial", prior="g")
        for own in (data, more)
    )
    assert not found.cautions
    assert "separation" in repr(found)
    assert_allclose([found.log_bf10, *found.coef], [plain.log_bf10, *plain.coef], atol=1e-5)
    assert found.predict(more.tail(1))[0] < 0.3


def test_a_table_of_two_rows_is_enough():
    rates = {"arm": ["A", "B"], "cases": [41, 15], "years": [28010, 19017]}
    formula, seen = "cases ~ arm + offset(np.log(years))", np.array([41, 15])
    z = 2 * seen @ np.log(seen / 56 * 47027 / rates["years"])
    right = reference.log_bf_from_deviance(z, 56, 2, 1)
    found = compare(formula, rates, test="arm", family="counts")
    chosen = lindley.select(formula, rates, family="counts")
    assert_allclose([found.log_bf10, *chosen.log_bf_inclusion], right, atol=1e-4)
    assert found.cautions == chosen.cautions != ()


def test_bartletts_factor_has_no_step_as_columns_are_added(rng):
    x, y = rng.normal(size=(100, 22)), np.arange(100) % 2
    factors = [arrays.compare(y, x[:, :p], family="binomial").bartlett for p in range(1, 23)]
    assert factors[8] == 1 < factors[9] < 1.02
    assert np.diff(factors).max() < 0.04
    assert factors[-1] > 1.1


def test_rows_censored_before_the_first_event_change_nothing(tables):
    data = tables["gehan"]
    more = pd.concat([data, data.head(3).assign(time=0.5, cens=0, treat="other")])
    plain, found = (compare("Surv(time, cens) ~ treat", own, test="treat") for own in (data, more))
    assert (found.n, found.k, found.cautions) == (45, 2, ())
    assert found.log_bf10 == pytest.approx(plain.log_bf10)
    columns = np.c_[more.treat == "control", more.treat == "other"]
    by_arrays = arrays.compare(more[["time", "cens"]], columns, family="cox")
    assert (by_arrays.n, by_arrays.log_bf10) == (45, pytest.approx(plain.log_bf10))
    assert lindley.select("Surv(time, cens) ~ treat", more).log_bf_inclusion[0] == pytest.approx(
        plain.log_bf10, abs=1e-3
    )
    with pytest.raises(ValueError, match="at risk at the first event"):
        compare("Surv(time, cens) ~ early", more.assign(early=more.time < 1), test="early")


@pytest.mark.parametrize("outcome", ["type", "Surv(age, type == 'Yes')"])
def test_a_miscoded_row_that_decides_the_verdict_is_named(tables, outcome):
    data = tables["pima"].copy()
    assert not compare(f"{outcome} ~ glu", data, test="glu").cautions
    row = data.age.where(data.type == "No").idxmax()
    data.loc[row, "glu"] = 9999
    (caution,) = compare(f"{outcome} ~ glu", data, test="glu").cautions
    assert f"without row {row}," in caution


def test_identifiers_and_lookalike_levels_get_their_cautions(tables):
    data = tables["pima"].assign(
        id=np.arange(532) // 4, town=["Bern", "bern", "Chur", "Chur"] * 133
    )
    formula = "type ~ glu + id + town"
    for found in (compare(formula, data, test="glu"), lindley.select(formula, data)):
        first, second = found.cautions
        assert "write C(id)" in first
        assert "spell them alike" in second


def test_a_small_table_is_overdispersed_only_if_it_varies_too_much():
    def tested(bought, **options):
        table = {"page": list("AABB"), "phone": [0, 1, 0, 1], "bought": bought}
        formula = "cbind(bought, 1000 - bought) ~ page + phone"
        return compare(formula, table, test="page", **options)

    # Pearson's statistic is 0.7 in the first table and 3.4 in the second, on 1 degree of freedom.
    assert tested([100, 200, 170, 290]).noise == "iid"
    (caution,) = tested([100, 200, 185, 280]).cautions
    assert "noise='iid'" in caution


def test_a_report_says_which_label_is_the_event(r_data):
    women = r_data("infert").assign(status=lambda d: np.where(d.case, "case", "control"))
    for found in (
        lindley.compare("status ~ spontaneous", "status ~ 1", women),
        lindley.select("status ~ spontaneous + age", women),
    ):
        assert "The event was status = control." in found.report()
