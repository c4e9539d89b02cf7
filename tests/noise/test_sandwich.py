"""Linear tests under unequal variances and clusters."""

import math
import pickle

import dask.dataframe as dd
import mpmath
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special, stats

import lindley
from lindley import arrays, compare, reference
from lindley._kernels.residuals import Pass
from lindley.inputs import layout
from lindley.inputs.arrays import design_of_arrays
from lindley.inputs.tables import Source
from lindley.jobs.compare import read_models
from lindley.linear import groups
from lindley.linear.nested import fit_nested
from lindley.noise import clusters, f_tails
from lindley.noise.check import ratio_in_words
from lindley.noise.projection import Projector
from lindley.noise.residuals import Residuals


@pytest.fixture
def data(rng):
    firm = rng.integers(0, 60, 420)
    x, z, noise = rng.normal(size=(3, 420))
    table = pd.DataFrame({"firm": [f"f{i:02}" for i in firm], "x": x + np.sin(firm), "z": z})
    table["state"], table["site"] = firm // 3, rng.integers(0, 25, 420)
    table["w"] = rng.uniform(0.5, 3, 420)
    table["y"] = np.cos(firm**2) * (1 + x) + 0.3 * x + (0.3 + np.abs(x)) * noise
    table.loc[[3, 9], "x"] = np.nan
    return table


def test_public_data_give_the_values_that_clubsandwich_implies(r_data):
    deaths = r_data("AER", "Fatalities").assign(rate=lambda d: d.fatal / d["pop"] * 1e4)
    found = [
        compare("count ~ spray", "count ~ 1", r_data("InsectSprays"), noise="unequal"),
        compare("distance ~ age + Sex", r_data("nlme", "Orthodont"), test="Sex", cluster="Subject"),
        compare("rate ~ beertax + state + C(year)", deaths, test="beertax", cluster="state"),
    ]
    assert [r.noise for r in found] == ["unequal", "clustered", "clustered"]
    assert_allclose([r.log_bf10 for r in found], [23.803251, 1.836192, -0.011820], atol=1e-6)
    assert_allclose([r.log_bf10_iid for r in found], [33.401045, 9.787872, 3.293633], atol=1e-6)
    assert_allclose([r.p_value for r in found], [7.7037885e-13, 0.007192426, 0.12939919], 1e-7)


@pytest.mark.parametrize("q", [1, 3])
@pytest.mark.parametrize("clustered", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_sandwich_is_the_references(rng, q, clustered, weighted):
    x, labels = rng.uniform(size=(70, q + 2)), rng.integers(0, 24, 70) if clustered else None
    y, w = (
        x[:, 0] + np.square(x[:, :q] - 0.5).sum(axis=1) * rng.normal(size=70),
        rng.uniform(1, 2, 70) if weighted else np.ones(70),
    )
    options = {"noise": "unequal", "cluster": labels, "weights": w if weighted else None}
    found = arrays.compare(y, x[:, :q], kept=x[:, q:], **options)
    white = (np.column_stack([y, x, np.ones(70)]) * np.sqrt(w)[:, None]).T.tolist()
    f, df, _ = reference.sandwich(
        white[0], white[1 : q + 1], white[q + 1 :], clustered and list(labels)
    )
    assert (found.f_statistic, found.p_value) == pytest.approx((f, stats.f.sf(f, q, df)), rel=1e-9)
    if not clustered:
        ratio = special.betaincinv((67 - q) / 2, q / 2, found.p_value)
        assert found.log_bf10 == pytest.approx(reference.log_bf(ratio, 70, q + 3, 3))


@pytest.mark.parametrize(("n", "q"), [(9, 1), (70, 3), (500, 2)])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("has_lone_row", [False, True])
def test_the_checks_sums_are_the_references(rng, n, q, weighted, has_lone_row):
    x, y = rng.normal(size=(n, 2 + q)), rng.lognormal(size=n)
    w = rng.uniform(1, 2, n) if weighted else None
    if has_lone_row:
        x[:, -1] = np.arange(n) == 4
    design = design_of_arrays(y, {"kept": x[:, :2], "tested": x[:, 2:]}, True, w)
    root = design.root
    fit = fit_nested(root, [0, 1, 2], list(range(3, 3 + q)), design.outcome, design.names)
    found = Residuals(design, fit).moments(with_pairs=True)._asdict()
    scale = np.sqrt(np.ones(n) if w is None else w) * root.root_unit
    white = (np.column_stack([y * root.unit[-1], np.ones(n), x]).T * scale).tolist()
    right = reference.noise_moments(white[0], white[4:], white[1:4])
    trends = [right.pop(name) for name in list(right) if name.startswith("trend")]
    assert found.pop("trends") == pytest.approx(trends, rel=1e-9, abs=1e-12)
    # A lone row's residual is rounding, of either sign.
    assert abs(found.pop("signs") - right.pop("signs")) <= 2 * has_lone_row
    assert found == pytest.approx(right, rel=1e-9, abs=1e-12)


def test_the_check_reports_the_references_variance_ratio(rng):
    x = rng.normal(size=90)
    y = x * x * rng.normal(size=90)
    ratio = reference.sandwich(y, [x], [np.ones(90)])[2]
    assert f"have {ratio:.2g} times" in repr(arrays.compare(y, x))


def test_iid_noise_gets_the_papers_value_to_the_last_digit(rng):
    x = rng.normal(size=(150, 3))
    outcomes = x[:, 0] + rng.normal(size=(400, 150))
    found = [arrays.compare(y, x[:, :2], kept=x[:, 2]) for y in outcomes]
    papers = [arrays.compare(y, x[:, :2], kept=x[:, 2], noise="iid").log_bf10 for y in outcomes]
    assert [r.log_bf10_iid for r in found] == papers
    assert np.mean([r.log_bf10 == value for r, value in zip(found, papers)]) > 0.92
    assert "noise" not in repr(next(r for r in found if r.noise == "iid"))


def test_a_noisy_small_group_fakes_no_evidence_and_intervals_cover(rng):
    x = np.repeat([1.0, 0.0], [50, 450])
    found = [arrays.compare((1 + 3 * x) * rng.normal(size=500), x) for _ in range(300)]
    assert np.mean([r.log_bf10_iid > math.log(10) for r in found]) > 0.1
    assert np.mean([r.bf10 > 10 for r in found]) < 0.02
    assert 0.92 < np.mean([np.prod(r.coef_interval()) < 0 for r in found]) < 0.99


@pytest.mark.parametrize("kind", ["conversions", "revenue"])
def test_a_small_arm_that_misses_the_rare_large_values_is_no_evidence(rng, kind):
    x = np.repeat([1.0, 0.0], [200, 1800])
    draws = (
        rng.random((400, 2000)) < 0.01
        if kind == "conversions"
        else rng.lognormal(0, 2, (400, 2000))
    )
    assert np.mean([arrays.compare(y, x).bf10 > 10 for y in draws]) < 0.015


def test_a_quiet_small_arm_gets_the_evidence_that_the_papers_miss(rng):
    x = np.repeat([1.0, 0.0], [50, 950])
    found = arrays.compare(0.25 * x + np.where(x, 0.1, 1) * rng.normal(size=1000), x)
    assert found.log_bf10_iid < 0 < 5 < found.log_bf10


def test_two_constant_groups_are_not_infinitely_precise():
    y = [1] * 5 + [2] * 5 + [0, 1, 2, 3, 1, 2, 5, -2, 1, 2]
    table = {"y": y, "g": list("aaaaabbbbbcccccccccc")}
    assert compare("y ~ g", "y ~ 1", table, noise="unequal").bf10 < 10


def test_a_few_noisy_levels_do_not_hide_an_absorbed_factor(rng, monkeypatch):
    level = np.repeat(range(60), [20] * 3 + [50] * 57)
    table = {"g": level, "y": rng.normal(size=len(level)) * np.where(level < 3, 10, 1) + level % 2}
    ours = compare("y ~ C(g)", "y ~ 1", table)
    monkeypatch.setattr(layout, "FEWEST_ABSORBED", 10**9)
    assert ours.log_bf10 == pytest.approx(compare("y ~ C(g)", "y ~ 1", table).log_bf10, rel=0.02)
    assert ours.cautions == ()


def test_a_full_model_that_is_the_base_still_predicts(data):
    found = compare("y ~ 1", "y ~ z", data, base="y ~ 1", noise="unequal")
    assert found.predict(data[:1]) == pytest.approx(data.y.mean())


def test_what_follows_from_a_comparison_follows_its_noise(data):
    found = pickle.loads(pickle.dumps(compare("y ~ x + z", data, test="x")))
    fit = smf.ols("y ~ x + z", data).fit(cov_type="HC2")
    assert found.noise == "unequal"
    assert found.coef_sd == pytest.approx(fit.bse["x"], rel=0.03)
    sides = np.logaddexp(found.log_bf_positive, found.log_bf_negative) - math.log(2)
    assert sides == pytest.approx(found.log_bf10)
    others = found.sensitivity().to_frame().set_index("prior").log_bf10
    for name in ("intrinsic", "bic", "robust"):
        right = compare("y ~ x + z", data, test="x", prior=name)
        assert others[str(right.prior)] == pytest.approx(right.log_bf10)
    assert f"as iid: {found.log_bf10_iid:.4f}" in repr(found)
    assert "unequal variances" in found.report()


def test_a_strong_shared_term_does_not_decide_a_comparison_through_a_base(rng):
    a, b = rng.lognormal(size=400), rng.uniform(size=400)
    table = {"a": a, "b": b, "y": 5 * a + a * rng.normal(size=400)}
    direct = compare("y ~ a + b", "y ~ a", table, noise="unequal")
    found = compare("y ~ a + b", "y ~ a", table, base="y ~ 1", noise="unequal")
    shared = compare("y ~ a", "y ~ 1", table, noise="iid")
    ratio = 1 / (1 + stats.f.isf(direct.p_value, 1, 397) / 397)
    right = lindley.log_bf(shared.rss_ratio * ratio, 400, 3) - shared.log_bf10
    assert (found.log_bf10, found.p_value) == pytest.approx((right, direct.p_value))
    rivals = [compare(f"y ~ {x}", f"y ~ {z}", table, base="y ~ 1") for x, z in ("ab", "ba")]
    assert rivals[0].log_bf10 == pytest.approx(-rivals[1].log_bf10)
    assert 10 < rivals[0].log_bf10 < rivals[0].log_bf10_iid


def test_one_row_of_high_leverage_does_not_throw_the_evidence_away():
    states = pd.read_csv("examples/states.csv")
    found = compare("murder ~ poverty + single", states, test="single")
    assert found.log_bf10_iid > 25
    assert 6 < found.log_bf10 < 8
    assert "weighted down" in repr(found)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("cluster", [None, "firm", "state", "site"])
def test_an_absorbed_factor_gives_what_its_dummies_give(data, monkeypatch, cluster, weights):
    options = {"test": ["x", "z"], "noise": "unequal", "cluster": cluster, "weights": weights}
    ours = compare("y ~ firm + x + z", data, **options)
    monkeypatch.setattr(layout, "FEWEST_ABSORBED", 10**9)
    theirs = compare("y ~ firm + x + z", data, **options)
    assert_allclose([ours.log_bf10, *ours.coef_sd], [theirs.log_bf10, *theirs.coef_sd], 1e-6)


def test_each_level_of_a_tested_absorbed_factor_has_its_own_spread(rng):
    level = np.repeat(np.arange(60), 30)
    table = {"g": level, "y": np.where(level == 7, 9, 1) * rng.normal(size=1800) + 5 * (level % 3)}
    found = compare("y ~ C(g)", "y ~ 1", table, noise="unequal")
    variances = pd.Series(table["y"]).groupby(level).var().to_numpy() / 30
    assert_allclose(found.coef_sd, np.sqrt(variances[0] + variances[1:]), rtol=0.05)


def test_many_levels_of_few_rows_keep_their_power(rng):
    level = np.repeat(np.arange(30), 3)
    tables = (
        {"g": level, "y": 2 * rng.normal(size=30)[level] + rng.normal(size=90)} for _ in range(20)
    )
    assert all(compare("y ~ C(g)", "y ~ 1", t, noise="unequal").bf10 > 10 for t in tables)


def test_the_shortcuts_for_many_clusters_change_nothing(rng, monkeypatch):
    labels = rng.integers(0, 6000, 20_000)
    x = rng.normal(size=(20_000, 7)) + rng.normal(size=(6000, 7))[labels]
    y = rng.normal(size=6000)[labels] + 0.03 * x[:, 0] + rng.normal(size=20_000)
    quick = arrays.compare(y, x[:, :2], kept=x[:, 2:], cluster=labels)
    monkeypatch.setattr(clusters, "_FEW_VALUES", math.inf)
    exact = arrays.compare(y, x[:, :2], kept=x[:, 2:], cluster=labels)
    assert quick.log_bf10 == pytest.approx(exact.log_bf10, abs=1e-4)


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ x + z + firm", "y ~ I(x**5) + x + z"])
@pytest.mark.parametrize("cluster", [None, "state"])
def test_a_dask_table_gives_the_same(data, formula, cluster):
    test = formula.split()[2]
    tables = (dd.from_pandas(data, npartitions=5), data)
    ours, theirs = (compare(formula, table, test=test, cluster=cluster) for table in tables)
    assert ours.noise == theirs.noise != "iid"
    assert_allclose([ours.log_bf10, *ours.coef_sd], [theirs.log_bf10, *theirs.coef_sd], 1e-7)


def test_a_fits_cov_type_is_honoured(data):
    data = data.dropna()

    def of(**options):
        return compare(smf.ols("y ~ x + z", data).fit(**options), smf.ols("y ~ x", data).fit())

    for options, same in [
        ({"cov_type": "HC3"}, {"noise": "unequal"}),
        ({"cov_type": "cluster", "cov_kwds": {"groups": data.state}}, {"cluster": "state"}),
        (
            {"cov_type": "HAC", "cov_kwds": {"maxlags": 2}},
            {"time": np.arange(418), "noise": "serial"},
        ),
    ]:
        assert of(**options).log_bf10 == pytest.approx(
            compare("y ~ x + z", data, test="z", **same).log_bf10
        )
    with pytest.raises(ValueError, match="in two ways"):
        of(cov_type="cluster", cov_kwds={"groups": data[["state", "site"]].to_numpy()})


def test_statistics_say_that_they_assume_iid_noise(data):
    statistics = lindley.SufficientStatistics.of(data[["x", "y"]].dropna())
    for found in (compare("y ~ x", "y ~ 1", statistics), lindley.select("y ~ x", statistics)):
        assert found.noise == "iid"
        assert "assumed" in repr(found)
    with pytest.raises(ValueError, match="needs the rows"):
        compare("y ~ x", "y ~ 1", statistics, noise="unequal")


def test_dependence_within_a_kept_factor_gets_a_caution(rng):
    subject, x = np.repeat(np.arange(20), 30), rng.normal(size=600)
    slopes = stats.zscore(rng.normal(size=20)) + 0.3
    table = {"s": subject, "x": x, "y": slopes[subject] * x + rng.normal(size=600)}
    assert "cluster=" in compare("y ~ C(s) + x", table, test="x").cautions[0]
    assert compare("y ~ C(s) + x", table, test="x", cluster="s").bf10 < 3


@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        ("y ~ x", {"cluster": np.ones(420)}, "one cluster"),
        ("y ~ x", {"cluster": np.ones(4)}, "has 4 rows"),
        ("y ~ x", {"cluster": "stat"}, "did you mean 'state'"),
        ("y ~ x", {"cluster": ["state", "site"]}, "takes one column"),
        ("y ~ z", {"cluster": "x"}, "cluster= is missing in row 3"),
        ("y ~ s(x)", {"cluster": "state"}, "smooth terms"),
        ("y ~ I(state == 2)", {"cluster": "state"}, "a single cluster"),
        ("y ~ x", {"cluster": "state", "time": "z"}, "cannot be combined"),
        ("y ~ x", {"noise": "robust"}, "noise"),
    ],
)
def test_what_cannot_be_done_is_refused_with_its_cause(data, formula, options, cause):
    with pytest.raises(ValueError, match=cause):
        compare(formula, "y ~ 1", data, **options)


@pytest.mark.parametrize("f2", [1e-9, 0.01, 3.0, 1e4, 1e60])
@pytest.mark.parametrize(("df_num", "df_den"), [(1, 7.4), (5, 2000), (300, 1e5)])
def test_f_tails_hold_in_logs(f2, df_num, df_den):
    log_p = f_tails.log_tail(f2, df_num, df_den)
    with mpmath.workdps(60):
        x = 1 / (1 + mpmath.mpf(f2))
        if f2 > 1:
            right = mpmath.log(mpmath.betainc(df_den / 2, df_num / 2, 0, x, regularized=True))
        else:
            right = stats.f.logsf(f2 * df_den / df_num, df_num, df_den)
    assert log_p == pytest.approx(float(right), rel=1e-7, abs=1e-14)
    if log_p < -1e-200:
        assert f_tails.f2_at(log_p, df_num, df_den) == pytest.approx(f2, rel=1e-6)


@pytest.mark.parametrize(
    "terms",
    [
        "x + C(year) + z",
        "C(year, Helmert) + x + C(shift)",
        "x + size + C(year)",
        # These are collinear with the years or the firms.
        "x + boom + C(year)",
        "x + C(region)",
        "x + C(year) - 1",
    ],
)
@pytest.mark.parametrize("test", ["x", "the factor"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_a_factor_that_is_counted_by_level_gives_what_its_columns_do(
    rng, monkeypatch, terms, test, weights
):
    n = 9000
    # One firm is so large that its leverages are formed in full.
    firm, year = np.maximum(rng.integers(-50, 3000, n), 0), rng.integers(0, 9, n)
    table = pd.DataFrame({"firm": firm, "year": year, "shift": rng.integers(0, 3, n)})
    table = table.assign(x=rng.normal(size=n) + year, z=rng.normal(size=n).astype(np.float32))
    table = table.assign(size=np.cos(firm), boom=np.sin(year), region=firm % 9)
    table["w"] = rng.uniform(1, 9, n) * 1e20
    table["y"] = 1e4 + np.sin(firm) + year**2 + 0.1 * table.x + rng.lognormal(size=n)
    tested = (
        "x" if test == "x" or "region" in terms else terms[terms.index("C(") :].split(")")[0] + ")"
    )
    monkeypatch.setattr(clusters, "_FEW_VALUES", 0)
    monkeypatch.setattr(clusters, "_SMALL_LEVERAGE", 0.02)
    found = []
    for fewest in (0, math.inf):
        monkeypatch.setattr(groups, "FEWEST_COUNTED", fewest)
        formula = f"y ~ C(firm) + {terms}"
        found.append(compare(formula, table, test=tested, cluster="firm", weights=weights))
    counted, formed = found
    assert (counted.k, counted.redundant) == (formed.k, formed.redundant)
    for name in ("log_bf10", "log_bf10_iid", "f_statistic", "coef", "coef_sd"):
        assert_allclose(getattr(counted, name), getattr(formed, name), rtol=1e-9)
    assert_allclose(counted.predict(table[:50]), formed.predict(table[:50]), rtol=1e-11)


@pytest.mark.parametrize("by", ["year", "firm", "x"])
def test_parts_of_a_table_may_count_a_factor_by_level(rng, monkeypatch, by):
    firm, year = np.divmod(np.arange(400), 4)
    x, noise = rng.normal(size=(2, 400))
    table = pd.DataFrame({"firm": firm, "year": year, "x": x, "y": year + x + noise})
    formula = "y ~ x + C(firm) + C(year)"
    formed = compare(formula, table, test="x", cluster="firm")
    monkeypatch.setattr(groups, "FEWEST_COUNTED", 1)
    parts = dd.from_pandas(table.sort_values(by, ignore_index=True), npartitions=4)
    counted = compare(formula, parts, test="x", cluster="firm")
    for name in ("log_bf10", "log_bf10_iid", "coef", "coef_sd"):
        assert_allclose(getattr(counted, name), getattr(formed, name), rtol=1e-10)


@pytest.mark.parametrize(("tested", "is_weighted"), [("x", False), (["x", "z"], True)])
def test_a_second_factor_of_large_levels_is_swept_out(rng, monkeypatch, tested, is_weighted):
    n = 16_000
    x, z, noise = rng.standard_t(5, size=(3, n))
    table = {"firm": rng.integers(0, 900, n), "year": rng.integers(0, 6, n), "x": x, "z": z}
    table["y"] = table["year"] + 0.05 * x + noise * np.sqrt(1 + x * x)
    weights = rng.uniform(1, 2, n) if is_weighted else None
    formula = "y ~ x + z + C(firm) + C(year)"
    design = read_models({"full": formula}, tested, Source(table, weights, {}))
    full, null = design.models
    fit = fit_nested(design.root, null.columns, full.columns_beyond(null), design.outcome, [])
    lean, whole = Residuals(design, fit).projector, Projector.of(design.root, fit)
    assert len(lean.order) == len(whole.order) - 5
    for name in ("residuals", "leverage", "tested"):
        found, right = (getattr(own.whole(design.rows), name) for own in (lean, whole))
        assert_allclose(found, right, atol=1e-12)
    swept = compare(formula, table, test=tested, weights=weights)
    monkeypatch.setattr(groups, "FEWEST_COUNTED", math.inf)
    formed = compare(formula, table, test=tested, weights=weights)
    assert swept.noise == "unequal"
    assert swept.log_bf10 == pytest.approx(formed.log_bf10, abs=1e-4)


def test_the_cubes_need_no_columns_of_a_counted_factor(rng):
    firm, year = np.divmod(rng.permutation(groups.FEWEST_COUNTED), 10)
    x, noise = rng.lognormal(size=(2, len(firm)))
    source = Source({"firm": firm, "year": year, "x": x, "y": year + x + noise}, None, {})
    design = read_models({"full": "y ~ x + C(firm) + C(year)"}, "x", source)
    full, null = design.models
    fit = fit_nested(design.root, null.columns, full.columns_beyond(null), design.outcome, [])
    sums = Residuals(design, fit).moments()
    assert Residuals(design, fit).cubes() == pytest.approx(
        (sums.signs, sums.cubes, sums.gap_cubes), rel=1e-10
    )


@pytest.mark.parametrize(
    ("codes", "width", "count"),
    [([0, 1], 2, 1), ([0, 1, 2], 2, 1), ([0, 1, 1], 3, 1), ([0] * 3, 2, 3)],
)
def test_a_pass_refuses_offsets_that_do_not_fit(codes, width, count):
    fit = ([0, 1], np.ones((2, 2)), np.ones((1, 2), order="F"), 1)
    offsets = [(np.array(codes, np.intp), np.zeros((2, width)))] * count
    with pytest.raises(ValueError, match=r"level|offsets"):
        Pass([np.ones(3)], None, *fit, None, offsets)


def test_rows_that_fit_exactly_do_not_count_towards_skew(rng):
    """Their residuals are rounding, whose signs change with the order of the rows."""
    level = np.r_[np.arange(12), np.repeat([12, 13], 14)]
    x = rng.lognormal(size=40)
    for _ in range(20):
        table = pd.DataFrame({"g": level, "x": x, "y": rng.lognormal(size=40) / (1 + x) + x / 8})
        found = [
            lindley.compare(
                "y ~ C(g) + x", table.iloc[rng.permutation(40)], test="x", noise="unequal"
            )
            for _ in range(6)
        ]
        assert np.ptp([own.log_bf10 for own in found]) < 1e-8


@pytest.mark.parametrize(("n", "tested"), [(300, 3), (300, 55), (100, 59), (150, 59)])
def test_bounds_on_the_pairs_of_a_wide_design_change_no_verdict(rng, monkeypatch, n, tested):
    x = rng.standard_t(5 if n == 300 else 100, size=(n, 60))
    spread = np.abs(x[:, :1]) ** np.linspace(0, 0.6, 60)
    outcomes = (rng.normal(size=(n, 60)) * spread).T

    def verdicts():
        return [arrays.compare(y, x[:, :tested], kept=x[:, tested:]).noise for y in outcomes]

    bounded = verdicts()
    monkeypatch.setattr("lindley.noise.check._WIDE", 1000)
    assert bounded == verdicts()
    assert {"iid", "unequal"} == set(bounded)


@pytest.mark.parametrize(
    ("ratio", "words"),
    [(1.01, "differ in variance"), (6.54, "have 6.5 times"), (123.4, "have 123 times")],
)
def test_a_variance_ratio_is_written_plainly(ratio, words):
    assert words in ratio_in_words(ratio, "the test")
