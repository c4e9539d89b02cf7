"""What must hold for any formula on any table. Each seed draws one of both."""

import itertools

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import lindley

NUMBERS, FACTORS = ["a", "b", "c"], ["g", "h"]
ROWS = 260


class Draw:
    """A table, and a hierarchical model with a factor of many levels that absorbs another."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        firm = rng.integers(0, rng.choice([12, 60]), ROWS)
        table = pd.DataFrame({name: rng.normal(size=ROWS) for name in NUMBERS})
        table["c"] += 0.7 * table.a
        table["g"] = rng.choice(list("pqr"), ROWS, p=[0.5, 0.3, 0.2])
        table["h"] = rng.choice(list("uv"), ROWS)
        table["firm"], table["sector"] = [f"f{i}" for i in firm], np.array(list("mn"))[firm % 2]
        signal = 0.3 * table.a + 0.2 * table.b * (table.g == "q") + 0.4 * np.sin(firm)
        table["y"], table["w"] = signal + rng.normal(size=ROWS), rng.uniform(0.5, 2, ROWS)
        self.table, self.weights = table, rng.choice([None, "w"])
        mains = rng.choice(NUMBERS + FACTORS, rng.integers(2, 5), replace=False).tolist()
        higher = [f"{x}:{z}" for x, z in itertools.combinations(mains, 2)]
        higher += [f"I({x} ** 2)" for x in mains if x in NUMBERS]
        self.free = mains + [term for term in higher if rng.random() < 0.3][:3]
        self.kept = [[], ["firm"], ["firm"], ["sector"]][rng.integers(4)]
        self.absorbed = ["sector"] if self.kept == ["firm"] and rng.random() < 0.7 else []
        self.tested = self.free[rng.integers(len(self.free))]

    def formula(self, terms=None):
        terms = self.kept + self.absorbed + self.free if terms is None else terms
        return "y ~ " + (" + ".join(terms) or "1")

    def answers(self, formula, table):
        """What no recoding may change: evidence, inclusion by term, and predictions."""
        comparison = lindley.compare(formula, table, test=self.tested, weights=self.weights)
        selection = lindley.select(formula, table, kept=self.kept, weights=self.weights)
        names = [":".join(sorted(term.split(":"))) for term in selection.terms]
        return np.r_[
            comparison.log_bf10,
            comparison.k,
            selection.inclusion[np.argsort(names)],
            comparison.predict(table),
            selection.predict(table),
        ]

    def assert_unchanged(self, formula=None, table=None, atol=1e-8):
        changed = self.answers(formula or self.formula(), self.table if table is None else table)
        assert_allclose(changed, self.answers(self.formula(), self.table), atol=atol)


@pytest.fixture(params=range(25))
def draw(request):
    return Draw(request.param)


def test_the_order_of_terms_and_of_their_variables_changes_nothing(draw):
    terms = draw.rng.permutation(draw.kept + draw.absorbed + draw.free)
    draw.assert_unchanged(draw.formula([":".join(term.split(":")[::-1]) for term in terms]))


def test_the_names_of_levels_change_nothing(draw):
    table = draw.table.copy()
    for name in (*FACTORS, "firm", "sector"):
        levels = table[name].unique()
        table[name] = table[name].map(dict(zip(levels, draw.rng.permutation(levels) + "é")))
    draw.assert_unchanged(table=table)


def test_origins_and_units_change_nothing(draw):
    table = draw.table.copy()
    for name in NUMBERS:
        origin = draw.rng.choice([-3, 40, 2e3, 1e6])
        table[name] = (table[name] + origin) * draw.rng.choice([1e-4, 1.8, -60])
    draw.assert_unchanged(table=table, atol=1e-6)


def test_the_table_library_and_the_order_of_rows_change_nothing(draw):
    draw.table.loc[draw.rng.choice(ROWS, 6), draw.free[0]] = None
    columns = draw.table.astype(object).where(draw.table.notna(), None).to_dict("list")
    for table in (columns, pl.DataFrame(columns), pa.table(columns), draw.table.convert_dtypes()):
        draw.assert_unchanged(table=table)
    order = draw.rng.permutation(ROWS)
    before, after = (draw.answers(draw.formula(), t) for t in (draw.table, draw.table.iloc[order]))
    assert_allclose(after[: -2 * ROWS], before[: -2 * ROWS], atol=1e-8)


def test_select_agrees_with_compare_model_by_model(draw):
    options = {"data": draw.table, "weights": draw.weights, "noise": "iid"}
    selection = lindley.select(draw.formula(), kept=draw.kept, top=1000, **options)
    null, averaged = draw.formula(draw.kept), np.zeros(ROWS)
    for terms, log_bf10, probability in selection.models:
        assert set(terms).isdisjoint(draw.absorbed)
        if not terms:
            assert log_bf10 == 0
            fit = lindley.compare(null, "y ~ 0", prior="bic", **options)
        else:
            fit = lindley.compare(draw.formula([*draw.kept, *terms]), null, **options)
            assert log_bf10 == pytest.approx(fit.log_bf10, abs=1e-8)
        averaged += probability * fit.predict(draw.table)
    assert_allclose(selection.predict(draw.table), averaged, atol=1e-7)
    assert not selection.coef[[column.startswith("sector") for column in selection.columns]].any()


def test_a_prediction_does_not_depend_on_the_other_rows(draw):
    summaries = ["I(np.abs(b - b.median()))", "scale(np.exp(c))", "I(a > a.mean())", "bs(w, df=4)"]
    formula = f"{draw.formula()} + {draw.rng.choice(summaries)}"
    some = draw.rng.choice(ROWS, 3)
    for fit in (
        lindley.compare(formula, draw.table, test=draw.tested),
        lindley.select(formula, draw.table, kept=draw.kept),
    ):
        mean, ends = fit.predict(draw.table), np.array(fit.predict_interval(draw.table[:30]))
        for rows in (some[:1], some):
            assert_allclose(fit.predict(draw.table.iloc[rows, ::-1]), mean[rows], atol=1e-10)
        assert_allclose(fit.predict_interval(draw.table[7:8]), ends[:, 7:8], atol=1e-7)
