"""Curves along dates and by groups, and their plots."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

from lindley import compare, nonlinearity


@pytest.fixture
def daily(rng):
    days = np.arange(100.0)
    table = pd.DataFrame({"day": days, "date": pd.date_range("2024-01-01", periods=100)})
    return table.assign(y=np.sin(days / 15) + rng.normal(size=100))


@pytest.mark.parametrize("form", [list, pd.to_datetime, lambda at: [*map(pd.Timestamp, at)]])
def test_a_curve_along_dates_takes_and_gives_dates(daily, form):
    at = ["2024-01-11", "2024-04-09"]
    found = compare("y ~ s(date)", "y ~ date", daily, noise="iid").curve(at=form(at))
    right = compare("y ~ s(day)", "y ~ day", daily, noise="iid").curve(at=[10, 99])
    assert_array_equal(found.x, np.array(at, "M8[D]"))
    assert_allclose(found.upper, right.upper, atol=1e-6)
    assert "2024-01-11" in repr(found)


def test_dates_are_plotted_as_dates_and_refused_where_they_do_not_belong(daily):
    found = compare("y ~ s(date)", "y ~ date", daily, noise="iid")
    assert found.plot(Figure().add_subplot()).lines[0].get_xdata()[0] == np.datetime64("2024-01-01")
    with pytest.raises(ValueError, match="from 2024-01-01 to 2024-04-09"):
        found.curve(at=["2023-06-01"])
    with pytest.raises(ValueError, match="day holds numbers"):
        compare("y ~ s(day)", "y ~ day", daily, noise="iid").curve(at=daily.date)


@pytest.mark.parametrize("coded", [lambda g: g, lambda g: 3.0 * g + 1.5])
def test_any_column_of_two_values_makes_two_groups(rng, coded):
    x, noise = rng.normal(size=(2, 80))
    table = {"x": x, "g": coded(np.arange(80) % 2 == 1), "y": noise}
    found, right = (
        compare(f"y ~ s(x, by={g})", table, test=f"s(x, by={g})", noise="iid")
        for g in ("g", "C(g)")
    )
    assert found.log_bf10 == pytest.approx(right.log_bf10)
    assert_allclose(found.curve().mean, right.curve().mean, atol=1e-8)
    assert_allclose(found.predict(table), right.predict(table), atol=1e-8)


def test_a_plot_of_many_rows_shows_groups_that_take_turns(rng):
    x, y = rng.normal(size=(2, 4000))
    table = {"x": x, "y": y, "g": np.tile(["a", "b"], 2000)}
    found = compare("y ~ s(x, by=g)", "y ~ g + s(x)", table, noise="iid")
    first, _, second, _ = found.plot(Figure().add_subplot()).collections
    assert min(len(first.get_offsets()), len(second.get_offsets())) > 1000


@pytest.mark.parametrize("zone", ["Australia/Melbourne", "America/Los_Angeles"])
def test_a_curves_dates_follow_their_own_clock(rng, zone):
    days = pd.date_range("2014-01-01", periods=365, tz=zone)
    table = pd.DataFrame({"day": days, "y": np.sin(np.arange(365) / 40) + rng.normal(size=365)})
    found, texts = compare("y ~ s(day)", "y ~ day", table), ["2014-01-01", "2014-06-30"]
    by_text, by_row = found.curve(at=texts), found.curve(at=table.day[[0, 180]])
    assert_array_equal(by_row.x, np.array(texts, "M8[us]"))
    assert_array_equal(by_text.mean, by_row.mean)
    assert_array_equal(found.curve(at=by_row.x).mean, by_row.mean)
    ends = nonlinearity("y ~ day", table).curve("day").x[[0, -1]]
    assert_array_equal(ends, np.array(["2014-01-01", "2014-12-31"], "M8[us]"))
