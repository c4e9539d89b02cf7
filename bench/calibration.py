"""Simulate the curvature test's false alarms, bands and power, and print the manual's tables.

Power is compared with mgcv's if Rscript and mgcv are installed.
"""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from scipy import stats

import lindley

rng = np.random.default_rng(2012)
DESIGNS = {
    "uniform": lambda n: rng.random(n),
    "normal": lambda n: rng.normal(size=n),
    "skewed": lambda n: rng.lognormal(0, 1.25, n),
    "skewed and tied": lambda n: np.round(2 * rng.lognormal(0, 1.25, n)),
}
# Each is a function of the input's place from 0 to 1, `by_rank` or `by_value`.
SHAPES = [
    lambda r: (r - 0.5) ** 2,
    lambda r: np.sin(2 * np.pi * r),
    lambda r: np.sin(4 * np.pi * r),
    lambda r: np.abs(r - 0.3),
    lambda r: np.exp(-100 * (r - 0.5) ** 2),
    lambda r: 1.0 * (r > 0.5),
]
# The smooth has no line of its own, so its p-value is the test of curvature.
MGCV = """
suppressMessages(library(mgcv)); x <- as.matrix(read.table('x')); y <- as.matrix(read.table('y'))
cat(sapply(1:nrow(x), function(i) { d <- data.frame(x = x[i, ], y = y[i, ])
  summary(gam(y ~ x + s(x, m = c(2, 0)), data = d, method = 'REML'))$s.table[1, 4] }))
"""


def curvature(x, y):
    return lindley.arrays.compare(y, kept=x, curved=x, noise="iid")


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def under_the_null(runs=2000):
    row("rows", "BF10 > 3", "BF10 > 10", "median log BF10")
    for n in (50, 200, 2000, 20_000):
        inputs = (design(n) for design in DESIGNS.values() for _ in range(runs // 4))
        values = np.array([curvature(x, x / x.std() + rng.normal(size=n)).log_bf10 for x in inputs])
        shares = (f"{np.mean(values > np.log(bound)):.1%}" for bound in (3, 10))
        row(f"{n:,}", *shares, f"{np.median(values):.1f}")


def by_rank(x):
    """Shapes of this bend where the data are dense."""
    return stats.rankdata(x) / len(x)


def by_value(x):
    """Shapes of this bend evenly over the range, however few of the data are there."""
    return (x - x.min()) / np.ptp(x)


def bend(shape, x, size, place=by_rank):
    """A shape with its line taken out, scaled to an SD of `size`."""
    values = shape(place(x))
    values = values - np.polyval(np.polyfit(x, values, 1), x)
    return size * values / values.std()


def coverage(runs=40):
    row("design", "coverage of 95% bands")
    for name, design in DESIGNS.items():
        inside = []
        for shape in SHAPES * runs:
            x = design(200)
            truth = bend(shape, x, 0.5)
            curve = curvature(x, truth + rng.normal(size=200)).curve(at=x[:20])
            inside.append((curve.lower < truth[:20]) & (truth[:20] < curve.upper))
        row(name, f"{np.mean(inside):.1%}")


def by_mgcv(xs, ys):
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(Path(folder, "x"), xs)
        np.savetxt(Path(folder, "y"), ys)
        done = subprocess.run(["Rscript", "-e", MGCV], cwd=folder, capture_output=True, check=True)
    return -np.array(done.stdout.split(), dtype=float)


def power(runs=600, place=by_rank):
    """Each test's threshold is its own 95th percentile on straight lines."""
    row(f"design, with shapes {place.__name__.replace('_', ' ')}", "lindley", "mgcv")
    for name, design in DESIGNS.items():
        xs = np.array([design(200) for _ in range(2 * runs)])
        ys = rng.normal(size=xs.shape)
        ys[runs:] += [bend(shape, x, 0.25, place) for shape, x in zip(SHAPES * runs, xs[runs:])]
        scores = [np.array([curvature(x, y).log_bf10 for x, y in zip(xs, ys)])]
        scores += [by_mgcv(xs, ys)] if shutil.which("Rscript") else []
        row(name, *(f"{np.mean(s[runs:] > np.quantile(s[:runs], 0.95)):.2f}" for s in scores))


def power_by_value(runs=600):
    power(runs, by_value)


def neighbour(runs=300):
    """A straight line beside a curved term, with which it has a correlation of 0.7."""
    values = []
    for _ in range(runs):
        a = rng.normal(size=200)
        b = 0.7 * a + np.sqrt(0.51) * rng.normal(size=200)
        table = {"a": a, "b": b, "y": a**2 + b + rng.normal(size=200)}
        values.append(lindley.nonlinearity("y ~ a + b", table, noise="iid").log_bf_curved[1])
    row("beside a curved term, BF10 > 10", f"{np.mean(np.array(values) > np.log(10)):.1%}")


if __name__ == "__main__":
    for table in (under_the_null, coverage, power, neighbour, power_by_value):
        table()
        print()
