from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import signal

import lindley


@pytest.mark.parametrize("unequal", [False, True])
@pytest.mark.parametrize(("rows", "width", "ticks"), [(120, 4, 6e4), (500_000, 18, 6e7)])
def test_arrays_with_the_check(race, rng, rows, width, ticks, unequal):
    x = rng.normal(size=(rows, width))
    y, full = rng.normal(size=rows) * (x[:, -1] if unequal else 1), sm.add_constant(x)

    def ours(noise="auto"):
        return lindley.arrays.compare(y, x[:, -1], kept=x[:, :-1], noise=noise, threads=1)

    peers = {"statsmodels HC2": lambda: sm.OLS(y, full).fit(cov_type="HC2").tvalues[-1]}
    assert ours("unequal").f_statistic == pytest.approx(peers["statsmodels HC2"]() ** 2)
    assert ours().noise == ("unequal" if unequal else "iid")
    job = f"arrays.compare, {rows:,} × {width}, noise found {ours().noise}"
    race(job, ours, peers, ticks=None if unequal else ticks, speedup=2)


@pytest.mark.parametrize("unequal", [False, True])
def test_formula_with_the_check(race, rng, unequal):
    table = pd.DataFrame(rng.normal(size=(120, 5)), columns=list("abcdy"))
    table["y"] *= table.d if unequal else 1

    def ours():
        return lindley.compare("y ~ a + b + c + d", "y ~ a + b + c", table)

    peers = {
        "statsmodels HC2": lambda: smf.ols("y ~ a + b + c + d", table).fit(cov_type="HC2").tvalues
    }
    job = f"compare by formula, 120 rows, noise found {ours().noise}"
    race(job, ours, peers, ticks=None if unequal else 7.5e5, speedup=2)


@pytest.mark.parametrize(
    ("others", "cluster", "ticks"), [(" + C(year)", "firm", 3e8), ("", None, 1e8)]
)
def test_panel(race, rng, others, cluster, ticks):
    firm, year = np.divmod(rng.permutation(10**6), 20)
    x = rng.normal(size=10**6)
    table = pd.DataFrame(
        {"firm": firm, "year": year, "x": x, "y": np.sin(firm) + rng.normal(size=10**6)}
    )

    def ours():
        formula = f"y ~ x + C(firm){others}"
        return lindley.compare(formula, table, test="x", cluster=cluster, threads=1)

    peers = {}
    if find_spec("pyfixest"):
        import pyfixest

        formula, vcov = (
            ("y ~ x | firm + year", {"CRV1": "firm"}) if cluster else ("y ~ x | firm", "iid")
        )
        peers["pyfixest"] = lambda: pyfixest.feols(formula, table, vcov=vcov, fixef_rm="none")
        # Its small-sample correction is CR1.
        assert ours().f_statistic == pytest.approx(peers["pyfixest"]().tstat()["x"] ** 2, rel=1e-3)
    what = "and 20 years, clustered by firm" if cluster else "alone"
    race(f"compare, 1,000,000 rows, 50,000 firms {what}", ours, peers, ticks=ticks, speedup=2)


@pytest.mark.parametrize("effects", [["shop"], ["firm", "shop"]], ids=" and ".join)
def test_log_of_events(race, rng, effects):
    """A sorted column of times, which the default looks along, and a factor of 130 levels."""
    n = 400_000
    table = pd.DataFrame({"when": pd.date_range("2020", periods=n, freq="min")})
    table["firm"], table["shop"] = rng.integers(0, 10_000, n), rng.integers(0, 130, n)
    table["x"] = rng.normal(size=n)
    table["y"] = np.sin(table.shop) + rng.normal(size=n) * np.exp(0.3 * np.abs(table.x))

    def ours():
        formula = "y ~ x + " + " + ".join(f"C({name})" for name in effects)
        return lindley.compare(formula, table, test="x", threads=1)

    peers = {}
    if find_spec("pyfixest"):
        import pyfixest

        formula = "y ~ x | " + " + ".join(effects)
        peers["pyfixest"] = lambda: pyfixest.feols(formula, table, vcov="hetero", fixef_rm="none")
        # Its sandwich is HC1.
        assert ours().f_statistic == pytest.approx(peers["pyfixest"]().tstat()["x"] ** 2, rel=0.02)
    race(f"compare, 400,000 events beside {' and '.join(effects)}", ours, peers, speedup=2)


@pytest.mark.parametrize(("rows", "ticks"), [(100, 2.3e6), (10_000, 3.8e7)])
def test_trend_in_serial_noise(race, rng, in_r, rows, ticks):
    t, y = np.arange(float(rows)), signal.lfilter([1], [1, -0.7], rng.normal(size=rows))
    fits = "{arima(d$y, c(1, 0, 0), xreg = d$t); arima(d$y, c(1, 0, 0))}"
    peers = {
        "two arima fits": in_r("stats", fits, {"t": t, "y": y}, calls=20 if rows == 100 else 2)
    }
    assert lindley.arrays.compare(y, t, time=t).noise == "serial"
    job = f"a trend in serial noise, {rows:,} rows"
    race(job, lambda: lindley.arrays.compare(y, t, time=t), peers, ticks=ticks, speedup=2)


@pytest.mark.parametrize("rows", [3000, 30_000])
@pytest.mark.parametrize(("full", "null"), [("s(t)", "t"), ("s(t) + s(x)", "s(t) + x")])
def test_curve_in_serial_noise(race, rng, rows, full, null):
    t, x = np.arange(float(rows)), rng.normal(size=rows)
    noise = signal.lfilter([0.7], [1, -0.7], rng.normal(size=rows))
    table = {"t": t, "x": x, "y": np.sin(9 * t / rows) + np.sin(2 * x) / 2 + noise}

    def ours():
        return lindley.compare(f"y ~ {full}", f"y ~ {null}", table, time="t")

    assert ours().noise == "serial"
    race(f"`{full}` against `{null}` in serial noise, {rows:,} rows", ours)


def test_intervals_in_serial_noise(race, rng):
    level, noise = (
        rng.integers(80, size=2000),
        signal.lfilter([1], [1, -0.7], rng.normal(size=2000)),
    )
    table = {"t": np.arange(2000), "g": level, "y": np.sin(level) / 2 + noise}
    race(
        "a factor of 80 levels in serial noise, with its intervals",
        lambda: lindley.compare("y ~ C(g)", "y ~ 1", table, time="t").coef_interval(),
    )
