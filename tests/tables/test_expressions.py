"""Code in a formula gives the answer of the same column, computed beforehand with pandas."""

import datetime

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf

import lindley
from lindley import compare
from lindley.reference import linear as reference

LIBRARIES = {
    "pandas": lambda table: table,
    "polars": pl.from_pandas,
    "arrow": pa.table,
    "arrow-backed": lambda table: pa.table(table).to_pandas(types_mapper=pd.ArrowDtype),
}


@pytest.fixture
def data(rng):
    table = pd.DataFrame(rng.normal(size=(90, 3)), columns=["x", "z", "y"])
    table["g"], table["h"] = rng.choice(list("pqr"), 90), np.arange(90) % 2
    table["day"] = pd.Timestamp("2024-01-20") + pd.to_timedelta(rng.integers(0, 20, 90), "D")
    table["t"] = pd.date_range("2024-03-30", periods=90, freq="47min", tz="Europe/Zurich")
    sizes = ["low", "mid", "high"]
    table["o"] = pd.Categorical(rng.choice(sizes, 90), sizes, ordered=True)
    table.loc[[4, 30, 31], "x"], table.loc[[7, 50], "z"] = np.nan, np.nan
    return table


def assert_is_the_column(term, table, y, values):
    values = pd.Series(values).astype(float)
    found = compare(f"y ~ {term}", "y ~ 1", table, noise="iid")
    assert found.n == values.count()
    assert found.log_bf10 == pytest.approx(reference.compare(y, [values], [np.ones(len(y))]))


@pytest.mark.parametrize(
    ("term", "values"),
    [
        ("lag(x, k=2)", lambda d: d.x.shift(2)),
        ("lag(x, -1)", lambda d: d.x.shift(-1)),
        ("lag(y)", lambda d: d.y.shift()),
        ("lag(x, by=g)", lambda d: d.groupby("g").x.shift()),
        ("lag(x, 2, by=[g, h])", lambda d: d.groupby(["g", "h"]).x.shift(2)),
        ("lag(x, by=C(h))", lambda d: d.groupby("h").x.shift()),
        ("diff(x, by=g)", lambda d: d.groupby("g").x.diff()),
        ("diff(x)", lambda d: d.x.diff()),
        ("I(lag(x) > 0)", lambda d: (d.x.shift() > 0).where(d.x.shift().notna())),
        ("lag(x > 0)", lambda d: (d.x > 0).where(d.x.notna()).shift()),
        ("I(lag(y) > z)", lambda d: (d.y.shift() > d.z).where((d.y.shift() + d.z).notna())),
        ("I(lag(g) == 'p')", lambda d: (d.g.shift() == "p").where(d.index > 0)),
        ("scale(lag(x))", lambda d: d.x.shift()),
        ("lag(scale(x))", lambda d: d.x.shift()),
        ("I(x.rolling(3).mean() > 0)", lambda d: np.sign(d.x.rolling(3).mean())),
        ("x.groupby(g).shift()", lambda d: d.groupby("g").x.shift()),
        ("I(x.fillna(0) + z > 0)", lambda d: np.sign(d.x.fillna(0) + d.z)),
        ("np.where(x.isna(), z, x)", lambda d: d.x.fillna(d.z)),
        ("lag(x).fillna(0)", lambda d: d.x.shift().fillna(0)),
        ("x.isna()", lambda d: d.x.isna()),
    ],
)
def test_a_row_is_dropped_just_if_a_value_that_it_needs_is_missing(data, term, values):
    assert_is_the_column(term, data, data.y, values(data))


def test_the_ozone_threshold_leaves_out_the_days_after_a_gap(r_data):
    air = r_data("airquality").assign(y=lambda d: d.Temp)
    before = air.Ozone.shift()
    assert_is_the_column("I(lag(Ozone) > 60)", air, air.y, (before > 60).where(before.notna()))


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(
    ("term", "values"),
    [
        ("I(t.dt.hour < 6)", lambda d: d.t.dt.hour < 6),
        ("I(t < '2024-03-31 12:00')", lambda d: d.t < "2024-03-31 12:00"),
        ("I(day > '2024-02-01')", lambda d: d.day > "2024-02-01"),
        ("I('2024-02-01' == day)", lambda d: d.day == "2024-02-01"),
        ("I(day != datetime.date(2024, 2, 1))", lambda d: d.day != "2024-02-01"),
        (
            "day.between('2024-01-25', '2024-02-01')",
            lambda d: d.day.between("2024-01-25", "2024-02-01"),
        ),
        ("day.isin(['2024-01-25', '2024-02-01'])", lambda d: d.day.dt.day.isin([25, 1])),
        ("np.sqrt(day - pd.Timestamp('2024-01-01'))", lambda d: np.sqrt(d.day.dt.day_of_year - 1)),
        (
            "I(diff(day) > pd.Timedelta('72h'))",
            lambda d: (d.day.diff().dt.days > 3).where(d.index > 0),
        ),
        ("I(o >= 'mid')", lambda d: d.o != "low"),
    ],
)
def test_dates_zones_and_ordered_levels_keep_their_meaning(data, library, term, values):
    table = LIBRARIES[library](data)
    if library == "polars":
        table = table.with_columns(
            pl.col("o").cast(pl.String).cast(pl.Enum(["low", "mid", "high"]))
        )
    assert_is_the_column(term, table, data.y, values(data))


@pytest.mark.parametrize("library", ["arrow", "arrow-backed"])
def test_polynomial_contrasts_follow_an_ordered_dictionary(data, library):
    found = compare("y ~ C(o, Poly)", "y ~ 1", LIBRARIES[library](data), prior="bic")
    assert found.coef == pytest.approx(smf.ols("y ~ C(o, Poly)", data).fit().params[1:].tolist())


def test_times_whose_offsets_differ_keep_their_own_clocks(data):
    table = {"y": data.y.tolist(), "t": [datetime.datetime.fromisoformat(str(t)) for t in data.t]}
    assert_is_the_column("I(t.dt.hour)", table, data.y, data.t.dt.hour)


@pytest.mark.parametrize(
    "name", ["µg", "yield", "class", "`a\\b`", "`1`", "`it's (a)`", "`a\\`", "x.y"]
)
def test_any_column_can_be_named_within_code(data, name):
    data = data.dropna()
    renamed = data.rename(columns={"x": name.strip("`")})
    for term in ("{}", "np.exp({})", "s({})", "s(np.exp({}))"):
        found = compare(f"y ~ {term.format(name)}", renamed, test=term.format(name))
        assert found.log_bf10 == compare(f"y ~ {term.format('x')}", "y ~ 1", data).log_bf10


@pytest.mark.parametrize("outcome", ["np.log({})", "scale({})", "I({} / 2)", "np.sqrt(`{}`)"])
def test_the_dot_leaves_out_whatever_the_outcome_is_made_of(r_data, outcome):
    swiss = r_data("swiss").rename(
        columns={"Infant_Mortality": "Infant.Mortality", "Catholic": "scale"}
    )
    left, others = outcome.format("Infant.Mortality"), swiss.columns.drop("Infant.Mortality")
    found = compare(f"{left} ~ .", f"{left} ~ 1", swiss)
    assert found.tested == tuple(others)


def test_the_dot_has_columns_that_are_named_by_numbers(rng):
    table = pd.DataFrame(rng.normal(size=(30, 4)))
    assert compare("`3` ~ .", "`3` ~ 1", table).tested == ("0", "1", "2")
    assert compare("`3` ~ . - `1`", table, test="0").null == "`3` ~ `2`"


@pytest.mark.parametrize(
    "formula",
    ["y ~ y + x", "np.exp(y) ~ y", "y ~ x:y", "y ~ I(y > 0)", "I(y - x) ~ x + y", "y ~ diff(y)"],
)
def test_an_outcome_on_both_sides_is_refused(data, formula):
    with pytest.raises(ValueError, match="on both sides"):
        lindley.select(formula, data)


def test_an_interaction_does_not_hide_an_outcome_that_is_made_of_its_predictors(data):
    with pytest.raises(ValueError, match="on both sides of the formula, through x, y;"):
        compare("I(y - x) ~ x + y + y:z", data, test="y:z")


def test_a_change_may_be_explained_by_its_baseline(data):
    assert compare("I(y - x) ~ x", data, test="x").tested == ("x",)
    assert compare("diff(y) ~ lag(y)", data, test="lag(y)").tested == ("lag(y)",)


@pytest.mark.parametrize("library", [*LIBRARIES, "dict"])
@pytest.mark.parametrize("gap", [False, True])
def test_integers_that_a_float_would_round_stay_apart(data, library, gap):
    ids = pd.array(2**60 + data.index % 5, "Int64")
    ids[0] = None if gap else ids[0]
    table = pd.DataFrame({"y": data.y, "id": ids if gap else ids.to_numpy(np.int64)})
    table = (
        table.astype(object).where(table.notna(), None).to_dict("list")
        if library == "dict"
        else LIBRARIES[library](table)
    )
    found = compare("y ~ C(id)", "y ~ 1", table)
    assert (found.n, found.k) == (90 - gap, 5)
    assert len(set(found.predict(table)[1:].round(9))) == 5
    assert_is_the_column(f"I(id == {2**60 + 1})", table, data.y, pd.Series(ids == 2**60 + 1))
    assert compare("y ~ lag(y, by=id)", "y ~ 1", table).n == 85 - gap


@pytest.mark.parametrize("noise", [0.3, 3])
def test_a_float32_column_of_few_values_far_from_zero_is_kept(rng, noise):
    steps = rng.integers(0, 13, 200) / 2
    y, x = steps + noise * rng.normal(size=200), (5e6 + steps).astype(np.float32)
    right = pytest.approx(reference.compare(y, [steps], [np.ones(200)]))
    assert compare("y ~ x", "y ~ 1", {"x": x, "y": y}).log_bf10 == right
    assert lindley.arrays.compare(y, x).log_bf10 == right
    assert lindley.sequential("y ~ x", "y ~ 1", {"x": x, "y": y}).log_bf10[-1] == right
    assert lindley.select("y ~ x", {"x": x, "y": y}).log_bf_inclusion[0] == right
    assert lindley.scan(y, x[:, None]).log_bf10[0] == right


def test_small_integers_with_a_gap_keep_every_power(rng):
    x, y = [None, *rng.integers(100, 140, 79).tolist()], rng.normal(size=80)
    formula = "y ~ x + I(x**2) + I(x**3) + I(x**4)"
    found = compare(formula, "y ~ 1", pl.DataFrame({"x": pl.Series(x, dtype=pl.Int16), "y": y}))
    powers = [((np.array(x, float) - 120) / 20) ** power for power in range(1, 5)]
    assert found.log_bf10 == pytest.approx(reference.compare(y, powers, [np.ones(80)]))


def test_the_callers_series_and_arrays_are_matched_with_the_rows(data):
    data.index = data.index[::-1] + 100
    series, array, means = data.z, data.z.to_numpy(), data.groupby("g").y.mean()  # noqa: F841
    for other in ("series", "array", "data.z", "data['z']"):
        found = compare(f"y ~ I(x * {other})", "y ~ 1", data)
        assert found.log_bf10 == compare("y ~ x:z", "y ~ 1", data).log_bf10
    right = compare("y ~ m", "y ~ 1", data.assign(m=data.g.map(means)))
    assert compare("y ~ g.map(means)", "y ~ 1", data).log_bf10 == right.log_bf10


def test_pandas_objects_whose_indexes_differ_are_refused(data):
    data = data.dropna()
    other = data.sort_values("x")
    for call in (
        lambda other=other: compare("y ~ I(x * other.z)", "y ~ 1", data),
        lambda: compare("y ~ x", "y ~ 1", data, weights=data.h.reset_index(drop=True)),
        lambda: lindley.arrays.compare(data.y, other.x),
        lambda: lindley.arrays.compare(data.y, data.x, weights=other.h),
        lambda: lindley.arrays.select(data.y, data[["x"]], kept=other[["z"]]),
        lambda: lindley.scan(data.y, data[["x"]], kept=other[["z"]]),
        lambda: lindley.scan(data.y, other[["x"]]),
    ):
        with pytest.raises(ValueError, match="another index"):
            call()


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("I(x == '1')", "not a number"),
        ("I(day > '01/02/2024')", "not a date such as"),
        ("lag(x, by='g')", "without quotes"),
        ("x.sort_values()", "in the rows' order"),
    ],
)
def test_code_that_would_mislead_is_refused(data, term, message):
    with pytest.raises(ValueError, match=message):
        compare(f"y ~ {term}", "y ~ 1", data)


def test_a_lazy_table_where_rows_are_needed_is_named(data):
    frame = dd.from_pandas(data[["x", "y"]], npartitions=2)
    with pytest.raises(TypeError, match="lazy dask DataFrame"):
        compare("y ~ x", "y ~ 1", data).predict(frame)
    with pytest.raises(TypeError, match="lazy dask DataFrame"):
        lindley.SufficientStatistics.of(frame)
    with pytest.raises(TypeError, match="lazy polars LazyFrame"):
        compare("y ~ x", "y ~ 1", pl.from_pandas(data).lazy())


def test_control_characters_in_names_and_levels_are_shown_as_text(data):
    name = "x\x1b[31m"
    table = data.assign(g=data.g + "\x1b]0;\x07").rename(columns={"x": name})
    found = compare(f"y ~ `{name}` + g", "y ~ 1", table)
    texts = [repr(found), found.report(), found._repr_html_()]
    texts += [
        repr(job(f"y ~ `{name}` + g", table)) for job in (lindley.select, lindley.nonlinearity)
    ]
    with pytest.raises(ValueError, match="not nested") as error:
        compare("y ~ z", f"y ~ `{name}`", table)
    for text in (*texts, str(error.value)):
        assert "\x1b" not in text
        assert "\x07" not in text
        assert "x\\x1b[31m" in text
    assert found.tested[0] == name


def test_a_formula_of_too_many_terms_is_refused_and_a_long_one_is_answered(rng):
    table = (
        pd.DataFrame(rng.normal(size=(200, 2000))).add_prefix("x").assign(y=rng.normal(size=200))
    )
    with pytest.raises(ValueError, match="limit of 50,000 terms"):
        compare(f"y ~ ({' + '.join(table.columns[:26])})^5", "y ~ 1", table)
    assert compare(f"y ~ ({' + '.join(table.columns[:7])})^7", "y ~ 1", table).k == 128
    assert compare("y ~ .", "y ~ 1", table).k == 200


def test_a_penalised_fit_is_refused(data):
    full, null = (smf.ols(formula, data) for formula in ("y ~ h", "y ~ 1"))
    for penalised in (
        full.fit_regularized(alpha=0.1),
        full.fit_regularized(alpha=0.1, L1_wt=0),
        full.fit_regularized(alpha=0.001, refit=True),
    ):
        with pytest.raises(ValueError, match="fit_regularized"):
            compare(penalised, null.fit())


def test_predictors_may_mix_the_columns_of_an_outcome_with_others(r_data):
    cars, formula = r_data("mtcars"), "np.log(mpg / wt) ~ np.log(wt) + np.log(hp / mpg)"
    found = compare(formula, cars, test="np.log(wt)", noise="iid")
    columns = {"y": cars.mpg / cars.wt, "a": cars.wt, "b": cars.hp / cars.mpg}
    expected = compare("y ~ a + b", np.log(pd.DataFrame(columns)), test="a", noise="iid")
    assert found.log_bf10 == pytest.approx(expected.log_bf10)
    with pytest.raises(ValueError, match="on both sides"):
        compare("np.log(mpg / wt) ~ wt + mpg + hp", cars, test="hp")


@pytest.mark.parametrize("name", ["Treatment", "Sum", "Helmert"])
def test_contrasts_may_be_named_without_a_call(r_data, name):
    bare, called = (
        compare(f"mpg ~ C(cyl, {contrasts})", "mpg ~ 1", r_data("mtcars"), noise="iid")
        for contrasts in (name, f"{name}()")
    )
    assert bare.coef == pytest.approx(called.coef)
