import json
import pickle
import tracemalloc

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from statsmodels.stats.multitest import multipletests

import lindley
from lindley import reference
from lindley._kernels import grouped
from lindley.cli import main
from lindley.jobs import compare_groups
from lindley.priors import NAMED


def study(rng, count, least=5, most=70):
    """Shuffled groups of many sizes, whose noise is iid, unequal, heavy-tailed or skewed."""
    g = rng.permutation(np.repeat(np.arange(count), rng.integers(least, most, count)))
    n = len(g)
    x, z = np.where(g % 3, rng.normal(size=n), rng.lognormal(size=n)), rng.normal(size=n)
    laws = rng.normal(size=n), rng.normal(size=n) * x, rng.standard_t(2, n), rng.lognormal(size=n)
    y = np.choose(g % 4, laws) + 0.6 * x * (g % 5 == 0)
    f = rng.choice(list("abcd"), n, p=[0.1, 0.5, 0.3, 0.1])
    return pd.DataFrame({"g": g, "x": x, "z": z, "f": f, "w": rng.lognormal(size=n), "y": y})


def assert_each_alone(result, table, full, null, by="g", **options):
    parts = list(table.groupby(by))
    assert result.groups.tolist() == [label for label, _ in parts]
    for at, (_, part) in enumerate(parts):
        try:
            alone = lindley.compare(full, null, part.drop(columns=by), **options)
        except ValueError:
            assert result.status[at] not in ("ok", "exact fit")
            assert (result.log_bf10[at], result.p_value[at]) == (0, 1)
            continue
        assert (result.n[at], result.noise[at]) == (alone.n, alone.noise)
        ours = result.log_bf10[at], result.log_bf10_iid[at]
        assert_allclose(ours, (alone.log_bf10, alone.log_bf10_iid), rtol=1e-8, atol=1e-8)
        assert (result.status[at] == "too few rows") == (alone.n == alone.k)
        if alone.n > alone.k and alone.p_value is not None:
            assert_allclose(result.p_value[at], alone.p_value, rtol=1e-7)
        if not np.isnan(result.coef[at]):
            assert_allclose([result.coef[at]], alone.coef, rtol=1e-7)


@pytest.fixture
def compiled_only(monkeypatch):
    monkeypatch.delattr(compare_groups, "compare_models")


@pytest.mark.parametrize("noise", ["auto", "iid", "unequal"])
@pytest.mark.parametrize(
    ("full", "null", "weights"),
    [
        ("y ~ x", "y ~ 1", None),
        ("y ~ x + z + f", "y ~ z + f", "w"),
        ("y ~ f + x", "y ~ x", None),
        ("y ~ f * x + np.exp(z)", "y ~ 1", "w"),
        ("y ~ 0 + x + z", "y ~ 0 + z", None),
        ("y ~ 1", "y ~ 0", None),
        ("y ~ x + z", "y ~ I(x + z)", None),
    ],
)
def test_each_group_gets_the_answer_of_compare(rng, compiled_only, full, null, weights, noise):
    table, options = study(rng, 40, 2), {"noise": noise, "weights": weights}
    table.loc[::37, "x"], table.loc[::41, "w"] = np.nan, 0
    result = lindley.compare(full, null, table, by="g", **options)
    assert_each_alone(result, table, full, null, **options)
    assert ("unequal" in result.noise) == (noise != "iid")


@pytest.mark.parametrize("prior", NAMED)
def test_each_prior_equals_the_reference(rng, prior):
    table = study(rng, 3, 10, 20)
    result = lindley.compare("y ~ x + z", table, test="x", by="g", noise="iid", prior=prior)
    expected = reference.compare_groups(
        table.y.tolist(), [table.x.tolist()], [[1] * len(table), table.z.tolist()], table.g, prior
    )
    assert_allclose(result.log_bf10, list(expected.values()), atol=1e-9)


@pytest.mark.parametrize(
    ("full", "null", "options"),
    [
        ("y ~ bs(x, df=4)", "y ~ 1", {}),
        ("y ~ I(x > x.mean())", "y ~ 1", {}),
        ("y ~ lag(x)", "y ~ 1", {}),
        ("y ~ x * z", None, {"test": "x"}),
        ("y ~ x", "y ~ z", {"base": "y ~ 1"}),
        ("y ~ s(z)", "y ~ z", {}),
        ("y ~ x + (1 | f)", "y ~ (1 | f)", {}),
        ("y ~ x", "y ~ 1", {"cluster": "f"}),
        ("y ~ x", "y ~ 1", {"time": "z"}),
        ("I(y > 0) ~ x", "I(y > 0) ~ 1", {"family": "binomial"}),
        ("y ~ x", "y ~ 1", {"counts": "times"}),
        ("y ~ x + C(unit)", "y ~ C(unit)", {}),
        ("y ~ .", "y ~ x", {}),
    ],
)
def test_any_model_and_option_is_applied_within_each_group(rng, full, null, options):
    table = study(rng, 3, 60)
    table["times"], table["unit"] = rng.integers(0, 3, len(table)), table.index % 20 + 20 * table.g
    result = lindley.compare(full, null, table, by="g", **options)
    assert set(result.status) == {"ok"}
    assert_each_alone(result, table, full, null, **options)
    assert len(result.discoveries()) <= 3


@pytest.mark.parametrize("clock", ["predictor", "calendar", "dates", "text", "index"])
def test_a_series_in_a_group_gets_its_serial_noise(rng, clock):
    steps, days = np.repeat(np.arange(60), 4), pd.date_range("2024", periods=60).repeat(4)
    table = pd.DataFrame({"g": np.tile(range(4), 60), "x": rng.normal(size=240) + steps})
    table["y"] = rng.normal(size=(60, 4)).cumsum(axis=0).ravel()
    table, full = {
        "predictor": (table.assign(t=steps), "y ~ t"),
        "calendar": (table.assign(when=steps + 1950), "y ~ when"),
        "dates": (table.assign(seen=days), "y ~ x"),
        "text": (table.assign(seen=days.astype(str)), "y ~ x"),
        "index": (table.set_index(days), "y ~ x"),
    }[clock]
    result = lindley.compare(full, "y ~ 1", table, by="g")
    assert "serial" in result.noise
    assert_each_alone(result, table, full, "y ~ 1")


def test_degenerate_groups_get_a_status_and_stop_nothing(rng, compiled_only):
    def rows(name, n=12, **given):
        own = pd.DataFrame(rng.normal(size=(n, 3)), columns=list("xzy"))
        return own.assign(**given, g=name)

    expected = {
        "a": "too few rows",
        "b": "too few rows",
        "c": "too few rows",
        "d": "constant",
        "e": "collinear",
        "f": "constant outcome",
        "g": "outcome explained",
        "h": "exact fit",
        "i": "ok",
        "j": "ok",
    }
    parts = [rows("a", 1), rows("b", 3), rows("c", y=np.nan), rows("d", x=0.1), rows(None)]
    parts += [rows("e", x=lambda d: 2 * d.z + 1), rows("f", y=1e9 / 3), rows("g", y=lambda d: -d.z)]
    parts += [rows("h", y=lambda d: d.x + d.z), rows("i", z=7.0), rows("j")]
    table = pd.concat(parts, ignore_index=True)
    result = lindley.compare("y ~ x + z", "y ~ z", table, by="g")
    assert dict(zip(result.groups, result.status)) == expected
    assert result.n_dropped == 24
    assert not any(len(result.discoveries(method=method)) for method in ("by", "e-bh"))
    assert "fits exactly in 1 of the groups (h)" in result.cautions[0]
    assert_each_alone(result, table, "y ~ x + z", "y ~ z")


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_odd_units_large_means_and_near_copies_equal_compare(rng, dtype):
    table = study(rng, 8, 30)
    huge = 1e150 if dtype is np.float64 else 1e30
    table["x"] *= np.choose(table.g, [huge, 1 / huge, 1, 1, 1, 1, 1, 1])
    table["y"] *= np.choose(table.g, [1, huge, 1 / huge, 1, 1, 1, 1, 1])
    table.loc[table.g == 3, ["x", "y"]] += 1e9 if dtype is np.float64 else 1e4
    table["x"] = table.x.where(table.g < 4, 3 * table.z + table.x * 1000.0 ** (3 - table.g))
    table = table.astype(dict.fromkeys("xyz", dtype))
    result = lindley.compare("y ~ x + z", "y ~ z", table, by="g")
    assert_each_alone(result, table, "y ~ x + z", "y ~ z")


def test_large_groups_batches_and_threads_change_nothing(rng, monkeypatch):
    table = study(rng, 30, 5, 200)
    expected = lindley.compare("y ~ x", "y ~ 1", table, by="g")
    monkeypatch.setattr("lindley.marginal.by_group._VALUES", 450)
    result = lindley.compare("y ~ x", "y ~ 1", table, by="g", threads=2)
    pd.testing.assert_frame_equal(result.to_frame(), expected.to_frame(), rtol=1e-8)


def test_unequal_variances_give_no_false_evidence_by_default(rng):
    x = np.tile(np.arange(100) < 15, 2000)
    table = {
        "g": np.repeat(np.arange(2000), 100),
        "x": x,
        "y": rng.normal(size=len(x)) * (1 + 3 * x),
    }
    result = lindley.compare("y ~ x", "y ~ 1", table, by="g")
    assert np.mean(result.log_bf10_iid > np.log(10)) > 0.1
    assert np.mean(result.log_bf10 > np.log(10)) < 0.01
    assert not len(result.discoveries())


@pytest.mark.parametrize(
    "kind", [dict, pl.from_pandas, pa.Table.from_pandas, lambda table: table.to_dict("list")]
)
@pytest.mark.parametrize("full", ["y ~ x", "y ~ scale(x)"])
def test_every_table_gives_one_answer_for_several_columns(rng, kind, full):
    table = study(rng, 2, 150, 200).assign(g=lambda own: 10 - 7 * own.g)
    result = lindley.compare(full, "y ~ 1", kind(table), by=["f", "g"])
    assert_each_alone(result, table, full, "y ~ 1", by=["f", "g"])
    assert list(result.to_frame())[:3] == ["f", "g", "log_bf10"]
    given = lindley.arrays.compare(table.y, table.x, by=[table.f.tolist(), table.g])
    assert given.groups.tolist() == result.groups.tolist()


@pytest.mark.parametrize(
    "labels",
    [
        pd.Categorical(["lo", "hi", None], ["unused", "lo", "hi"]),
        pd.array([2**60, 2**60 + 1, None]),
        pd.to_datetime(["2024-01-01", "2024-03-01", None]),
        np.array([-0.5, 1e9, np.nan]),
        pd.array([False, True, None]),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_of_any_type_are_kept_and_rows_without_one_dropped(rng, labels):
    table = study(rng, 3, 20)
    expected = lindley.compare("y ~ x", "y ~ 1", table, by="g")
    result = lindley.compare("y ~ x", "y ~ 1", table.assign(g=labels[table.g.to_numpy()]), by="g")
    assert result.groups.tolist() == list(labels[:2])
    assert_array_equal(result.log_bf10, expected.log_bf10[:2])
    assert result.n_dropped == expected.n[2]


@pytest.mark.parametrize("cluster", [None, "f"])
def test_arrays_and_the_command_line_agree_with_formulas(rng, tmp_path, capsys, cluster):
    table = study(rng, 6, 40)
    table.loc[3, "x"] = np.nan
    options = {"by": "g", "weights": "w"} | ({"cluster": cluster} if cluster else {})
    expected = lindley.compare("y ~ x + z", "y ~ z", table, **options)
    arrays = {name: table[column].to_numpy() for name, column in options.items()}
    result = lindley.arrays.compare(table.y.tolist(), table.x, kept=table[["z"]], **arrays)
    assert_allclose(result.log_bf10, expected.log_bf10)
    table.to_csv(tmp_path / "d.csv", index=False)
    flags = [f"--{name}={column}" for name, column in options.items()]
    assert main(["compare", str(tmp_path / "d.csv"), "y ~ x + z", "y ~ z", "--json", *flags]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert (printed["groups"], printed["status"]) == (list(range(6)), ["ok"] * 6)
    assert_allclose(printed["log_bf10"], expected.log_bf10)


@pytest.mark.parametrize("method", ["by", "bh"])
def test_discoveries_equal_those_of_statsmodels(rng, method):
    result = lindley.compare("y ~ x", "y ~ 1", study(rng, 300, 1), by="g")
    rejected = multipletests(result.p_value, 0.1, f"fdr_{method}")[0]
    found = result.discoveries(0.1, method)
    assert sorted(found.groups) == result.groups[rejected].tolist() != []
    assert (np.diff(found["log_bf10"]) <= 0).all()
    assert 0 < len(result.discoveries(0.1, "e-bh")) < len(found)


@pytest.mark.parametrize("count", [4, 80])
def test_a_result_pickles_prints_and_plots(rng, count):
    result = lindley.compare("y ~ x", "y ~ 1", study(rng, count, 1), by="g")
    copy = pickle.loads(pickle.dumps(result))
    assert str(copy) == str(result)
    assert "<table" in copy._repr_html_() + copy.discoveries()._repr_html_()
    assert len(copy.to_frame()) == count
    assert copy.plot().lines


def test_many_groups_are_plotted_by_their_numbers_and_only_if_tested(rng):
    table = pd.DataFrame(rng.normal(size=(1000, 2)), columns=["x", "y"])
    table["year"] = 1950 + np.arange(1000) // 20
    table.loc[table.year == 1960, "x"] = 0.0
    ax = lindley.compare("y ~ x", "y ~ 1", table, by="year").plot()
    assert ax.get_xlabel() == "year"
    assert set(ax.lines[0].get_xdata()) == set(range(1950, 2000)) - {1960}


@pytest.mark.parametrize("step", [np.int16(300), np.int32(2 * 10**7), np.int64(2**55)])
def test_no_group_is_lost_from_the_plot(rng, step):
    x, y = rng.normal(size=(2, 1000))
    y[:10] = x[:10]
    labels = np.arange(100, dtype=step.dtype).repeat(10) * step
    lines = lindley.arrays.compare(y, x, by=labels).plot().lines
    assert len(lines[0].get_xdata()) == 100
    assert [len(own.get_xdata()) for own in lines if own.get_label() == "exact fits"] == [1]


def test_the_report_does_not_lead_with_an_exact_fit(rng):
    x = np.r_[1.0, 2.0, 3.0, rng.normal(size=100)]
    table = {"x": x, "y": x + np.r_[0, 0, 0, rng.normal(size=100)], "g": ["a"] * 3 + ["b"] * 100}
    report = lindley.compare("y ~ x", "y ~ 1", table, by="g").report()
    assert "1 group exactly; among the others, the evidence was greatest for g = b" in report


def test_groups_in_time_with_different_levels_have_no_shared_coefficient(rng):
    days, pairs = pd.date_range("2020", periods=80), [("a", "b"), ("b", "c")]
    table = pd.concat(
        pd.DataFrame({"g": at, "day": days, "f": rng.choice(own, 80)})
        for at, own in enumerate(pairs)
    )
    table["y"] = 2.0 * (table.f == "c") + rng.normal(size=160).cumsum()
    result = lindley.compare("y ~ f", "y ~ 1", table, by="g")
    assert list(result.noise) == ["serial"] * 2
    assert np.isnan(result.coef).all()


def test_the_report_of_arrays_names_the_models_once(rng):
    found = lindley.arrays.compare(*rng.normal(size=(2, 40)), by=np.arange(40) % 2)
    assert found.report().startswith("The full model was compared with the null model in each")


def test_a_factor_s_columns_are_never_formed_for_all_rows(rng):
    n = 200_000
    table = {"g": np.arange(n) // 200, "f": rng.integers(0, 30, n), "y": rng.normal(size=n)}
    tracemalloc.start()
    lindley.compare("y ~ C(f)", "y ~ 1", table, by="g", noise="iid", threads=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 30 * n * 0.75


def test_bad_input_is_refused_by_name(rng):
    table = study(rng, 3, 20)
    outside, fit = table.x.to_numpy(), smf.ols("y ~ x", table).fit()  # noqa: F841
    for message, arguments, by in [
        ("by=: there is no column 'G'", ("y ~ x", "y ~ 1", table), "G"),
        ("by=: there is no column 'h'", ("y ~ x", "y ~ 1", table), ["g", "h"]),
        ("by= has 3 rows", ("y ~ x", "y ~ 1", table), np.arange(3)),
        ("by= is empty", ("y ~ x", "y ~ 1", table), []),
        ("no label in any row", ("y ~ x", "y ~ 1", table.assign(g=np.nan)), "g"),
        ("by= needs the rows", ("y ~ x", "y ~ 1", dd.from_pandas(table)), "g"),
        ("by= needs formulas", (fit, fit), "g"),
        ("outside is not a column", ("y ~ I(outside * z)", "y ~ 1", table), "g"),
        ("swapped", ("y ~ 1", "y ~ x", table), "g"),
        ("no group can be compared; in 0, .*swapped", ("y ~ 1", "y ~ scale(x)", table), "g"),
        ("infinite at row 0", ("y ~ x", "y ~ 1", table.assign(x=np.inf)), "g"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            lindley.compare(*arguments, by=by)
    with pytest.raises(TypeError, match="not a name"):
        lindley.arrays.compare(table.y, table.x, by="g")
    with pytest.raises(ValueError, match="not e-values"):
        lindley.compare("y ~ x", "y ~ 1", table, by="g", prior="bic").discoveries(method="e-bh")


def test_the_kernel_refuses_what_is_out_of_bounds():
    values, rounding = np.ones((3, 4)), np.zeros(3)
    for weights, starts, n_null in [
        (np.ones(3), [0, 4], 1),
        (None, [0, 5], 1),
        (None, [0, 5, 4], 1),
        (None, [0, 4], 2),
    ]:
        with pytest.raises(ValueError):
            grouped.Groups(values, weights, np.array(starts, np.intp), rounding, n_null, True)
    groups = grouped.Groups(values, None, np.array([0, 4], np.intp), rounding, 1, True)
    with pytest.raises(ValueError, match="no group 1"):
        groups.sandwiches(np.ones(1, np.intp), 15, 10)
    with pytest.raises(ValueError, match="no group 2"):
        grouped.in_groups(np.arange(3), 2)
