import json
import math
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.integrate import quad

import lindley
from lindley import reference
from lindley.priors import NAMED

STATES = Path(__file__).parent.parent / "examples" / "states.csv"


def by_quad(ratio, n, k):
    """Equation (1) by adaptive quadrature, scaled by its peak."""

    def log_f(phi):
        g = n / ((k + 1) * math.sin(phi) ** 2)
        return (n - k) / 2 * math.log1p(g) - (n - 1) / 2 * math.log1p(g * ratio)

    best_g = ((n - k) - (n - 1) * ratio) / ((k - 1) * ratio)
    top = log_f(math.asin(math.sqrt(n / max((k + 1) * best_g, n))))
    area = quad(lambda phi: math.exp(log_f(phi) - top), 0, math.pi / 2)[0]
    return top + math.log(area * 2 / math.pi)


def assert_agrees_with_f_test(log_bf10, f_test, n, k):
    """statsmodels gives (F, p, tested columns), from which the reference finds the evidence."""
    f, _, tested = f_test
    ratio = 1 / (1 + f * tested / (n - k))
    assert log_bf10 == pytest.approx(reference.log_bf(ratio, n, k, k - tested), rel=1e-8, abs=1e-8)


def differing(rng, count, under_null):
    """n from 20 to a million, and 1 to 20 tested columns."""
    k = rng.integers(2, 22, count)
    n = np.maximum(np.exp(rng.uniform(math.log(20), math.log(1e6), count)).astype(int), k + 4)
    ratio = rng.beta((n - k) / 2, (k - 1) / 2) if under_null else rng.uniform(0.05, 1, count)
    return ratio, n, k


@pytest.mark.parametrize("prior", NAMED)
def test_differing_sizes(race, rng, in_r, from_r, prior):
    ratio, n, k = differing(rng, 100_000, under_null=False)
    few = [column[:30].tolist() for column in (ratio, n, k)]
    peers = {"reference": (lambda: reference.log_bf(*few, prior=prior), 30)}
    found = lindley.log_bf(*few, prior=prior)
    assert_allclose(found, reference.log_bf(*few, prior=prior), rtol=1e-10, atol=1e-10)
    if prior == "intrinsic":
        peers["quad"] = (lambda: list(map(by_quad, *few)), 30)
        assert_allclose(found, list(map(by_quad, *few)), rtol=1e-8, atol=1e-6)
    if prior == "jzs":
        call = "mapply(linearReg.R2stat, d$n, d$k - 1, 1 - d$ratio)"
        table = dict(zip(("ratio", "n", "k"), few))
        peers["BayesFactor"] = in_r("BayesFactor", call, table, 30, 10)
        if (theirs := from_r("BayesFactor", f"unlist({call}['bf', ])", table)) is not None:
            # It uses R's integrate(), whose default tolerance is 1.2e-4.
            assert_allclose(found, theirs, rtol=0, atol=2e-4)
    ours = lambda: lindley.log_bf(ratio, n, k, prior=prior, threads=1)  # noqa: E731
    # BayesVarSel's closed form for the robust prior takes 110 ticks.
    ticks = 55 if prior == "robust" else 150
    race(f"log_bf, sizes differ, {prior}", ours, peers, per=len(n), ticks=ticks)


@pytest.mark.parametrize("prior", ["intrinsic", "jzs", "hyper-g", "hyper-g-n", "robust"])
def test_differing_sizes_under_the_null(race, rng, prior):
    ratio, n, k = differing(rng, 100_000, under_null=True)
    job = f"log_bf, sizes differ, true nulls, {prior}"
    race(job, lambda: lindley.log_bf(ratio, n, k, prior=prior, threads=1), per=len(n), ticks=150)


@pytest.mark.parametrize("prior", NAMED)
def test_shared_sizes(race, rng, prior):
    ratio = rng.uniform(0.05, 1, 10**6)
    job = f"log_bf, a million of one size, {prior}"
    race(job, lambda: lindley.log_bf(ratio, 500, 5, prior=prior, threads=1), per=10**6, ticks=4.5)


@pytest.mark.parametrize("name", ["r2", "f", "t"])
def test_other_statistics(race, rng, name):
    x = rng.uniform(0, 0.9, 10**6)
    function = getattr(lindley, f"log_bf_from_{name}")
    sizes = {"r2": (500, 5), "f": (4, 495, 500), "t": (498, 500)}[name]
    job = f"log_bf_from_{name}"
    race(f"{job}, a million", lambda: function(x, *sizes, threads=1), per=10**6, ticks=10)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("log_bf", (0.7, 200, 6)),
        ("log_bf_from_t", (2.5, 48, 50)),
        ("posterior_probability", (2.0,)),
    ],
)
def test_one_call(race, name, arguments):
    function = getattr(lindley, name)
    peers = {"quad": lambda: by_quad(*arguments)} if name == "log_bf" else {}
    for peer in peers.values():
        assert function(*arguments) == pytest.approx(peer(), abs=1e-8)
    race(f"{name}, one call", lambda: function(*arguments), peers, ticks=2000)


@pytest.mark.parametrize("shape", [(500_000, 18), (3_000_000, 3), (20_000, 300)], ids=str)
def test_tall_arrays(race, rng, note, peak_bytes, shape):
    x = rng.normal(size=shape)
    y = x[:, 0] + rng.normal(size=len(x))

    def ours():
        return lindley.arrays.compare(y, x[:, 2:], kept=x[:, :2], threads=1)

    full, null = (np.linalg.lstsq(c - c.mean(axis=0), y - y.mean())[1][0] for c in (x, x[:, :2]))
    assert ours().rss_ratio == pytest.approx(full / null, rel=1e-11)
    job = f"arrays.compare, {shape[0]:,} × {shape[1]}"
    race(
        job,
        ours,
        {"lstsq": lambda: np.linalg.lstsq(x, y)},
        speedup={3: 2, 18: 3, 300: 2.5}[shape[1]],
    )
    note(f"{job}: {peak_bytes(ours) / 1e6:.2f} MB beyond an input of {x.nbytes / 1e6:.0f} MB")


def small_table(rng, rows):
    table = pd.DataFrame(rng.normal(size=(rows, 5)), columns=list("abcdy"))
    return table.assign(g=rng.choice(list("uvwxyz"), rows))


def test_small_arrays(race, rng):
    x, y = rng.normal(size=(120, 4)), rng.normal(size=120)
    full = sm.add_constant(x)
    peers = {
        "statsmodels": lambda: sm.OLS(y, full).fit().compare_f_test(sm.OLS(y, full[:, :3]).fit())
    }
    found = lindley.arrays.compare(y, x[:, 2:], kept=x[:, :2])
    assert_agrees_with_f_test(found.log_bf10, peers["statsmodels"](), 120, 5)
    race(
        "arrays.compare, 120 × 4",
        lambda: lindley.arrays.compare(y, x[:, 2:], kept=x[:, :2]),
        peers,
        speedup=8,
    )


@pytest.mark.parametrize(
    ("full", "rows", "library"),
    [
        ("y ~ a + b + c + d", 120, pd),
        ("y ~ a + b + c + d", 120, pl),
        ("y ~ a + b * C(g) + I(c**2)", 120, pd),
        ("y ~ a + b + c + d", 10**6, pd),
        ("y ~ a + b * C(g) + I(c**2)", 10**6, pd),
    ],
)
def test_formulas(race, rng, full, rows, library):
    table = small_table(rng, rows)
    data = table if library is pd else pl.from_pandas(table)
    null = "y ~ a + b"
    peers = {
        "statsmodels": lambda: smf.ols(full, table).fit().compare_f_test(smf.ols(null, table).fit())
    }
    found, k = lindley.compare(full, null, data), smf.ols(full, table).exog.shape[1]
    assert_agrees_with_f_test(found.log_bf10, peers["statsmodels"](), rows, k)
    job = f"compare, `{full}`, {rows:,} rows, {library.__name__}"
    race(job, lambda: lindley.compare(full, null, data, threads=1), peers, speedup=3)


@pytest.mark.parametrize("kind", ["integers", "text"])
def test_absorbed_factor(race, rng, kind):
    firm = rng.integers(0, 50_000, 10**6)
    table = small_table(rng, 10**6).assign(firm=firm if kind == "integers" else firm.astype(str))
    table["firm"] = table.firm if kind == "integers" else "firm " + table.firm
    formula = "y ~ a + C(firm)" if kind == "integers" else "y ~ a + firm"

    def ours():
        return lindley.compare(formula, table, test="a", threads=1)

    peers = {}
    if find_spec("pyfixest"):
        import pyfixest

        peers["pyfixest"] = lambda: pyfixest.feols(
            "y ~ a | firm", table, vcov="iid", fixef_rm="none"
        )
        assert ours().f_statistic == pytest.approx(peers["pyfixest"]().tstat()["a"] ** 2, rel=1e-6)
    race(f"compare, 1,000,000 rows beside 50,000 levels of {kind}", ours, peers, ticks=1e8)


def test_printed_summary(race, rng):
    table = small_table(rng, 120)
    race("compare and print, 120 rows", lambda: repr(lindley.compare("y ~ a + b", "y ~ a", table)))


def python(*arguments):
    single = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    return lambda: subprocess.run(
        [sys.executable, *arguments], check=True, capture_output=True, env=single
    )


def test_import(race):
    race(
        "import lindley",
        python("-c", "import lindley"),
        {"import numpy": python("-c", "import numpy")},
        speedup=1 / 1.6,
    )


@pytest.mark.parametrize(
    ("rows", "arguments"),
    [
        (100, ("compare", "y ~ a + b", "y ~ a")),
        (100, ("nonlinearity", "y ~ a + b")),
        (100, ("select", "y ~ .")),
        (10**6, ("compare", "y ~ a + b", "y ~ a")),
        (10**6, ("select", "y ~ .")),
    ],
)
def test_command_line(race, rng, tmp_path, rows, arguments):
    path = tmp_path / "table.csv"
    pl.from_pandas(small_table(rng, rows)).write_csv(path)
    script = (
        f"import pandas, statsmodels.formula.api as f; d = pandas.read_csv({str(path)!r});"
        "print(*f.ols('y ~ a + b', d).fit().compare_f_test(f.ols('y ~ a', d).fit()))"
    )
    peers = {"a statsmodels script": python("-c", script)} if arguments[0] == "compare" else {}
    for peer in peers.values():
        printed = python("-m", "lindley", "compare", path, *arguments[1:], "--json")().stdout
        f_test = map(float, peer().stdout.split())
        assert_agrees_with_f_test(json.loads(printed)["log_bf10"], f_test, rows, 3)
    race(
        f"lindley {arguments[0]}, {rows:,} rows",
        python("-m", "lindley", arguments[0], path, *arguments[1:]),
        peers,
    )
