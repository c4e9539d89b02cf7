import numpy as np
import pytest

import lindley
from lindley import SeriesPrior, SievePrior, reference

# mgcv's fastest settings.
BAM = "bam(y ~ s(x, bs = 'cr'), data = d, discrete = nrow(d) > 1000)"


def data(rng, n, amplitude=0.5):
    x = rng.uniform(size=n)
    return x, x + amplitude * np.sin(2 * np.pi * x) + rng.normal(size=n)


def curvature(x, y, **options):
    return lambda: lindley.arrays.compare(y, kept=x, curved=x, threads=1, **options)


def assert_band_holds_mgcvs_curve(from_r, x, y):
    """mgcv gives no Bayes factor and has another prior, but it estimates the same curve."""
    at = np.arange(1, 10) / 10
    call = f"predict({BAM}, data.frame(x = 1:9 / 10)) - mean(d$y)"
    if (theirs := from_r("mgcv", call, {"x": x, "y": y})) is not None:
        curve = curvature(x, y)().curve(at=at, level=0.99)
        assert np.all((curve.lower < theirs) & (theirs < curve.upper))


@pytest.mark.parametrize("amplitude", [0, 0.5, 2])
def test_small(race, rng, in_r, from_r, amplitude):
    x, y = data(rng, 200, amplitude)
    assert_band_holds_mgcvs_curve(from_r, x, y)
    peers = {"mgcv": in_r("mgcv", BAM, {"x": x, "y": y}, calls=10)}
    if amplitude == 0.5:
        kept = [[1.0] * 200, x.tolist()]
        peers["reference"] = lambda: reference.smooth_log_bf(y.tolist(), kept[1], kept, n_basis=64)
        same = curvature(x, y, domain=(0, 1), smooth=SeriesPrior(n_basis=64))()
        assert same.log_bf10 == pytest.approx(peers["reference"](), rel=1e-8, abs=1e-8)
    race(f"curvature, 200 rows, amplitude {amplitude}", curvature(x, y), peers, ticks=1.5e6)


@pytest.mark.parametrize(("n", "ticks"), [(5000, None), (10**5, 400), (2 * 10**6, 150)])
@pytest.mark.parametrize("amplitude", [0, 0.5])
def test_large(race, rng, in_r, from_r, note, peak_bytes, n, ticks, amplitude):
    x, y = data(rng, n, amplitude)
    if amplitude:
        assert_band_holds_mgcvs_curve(from_r, x, y)
    peers = {"mgcv": in_r("mgcv", BAM, {"x": x, "y": y}, n) if amplitude else None}
    job = f"curvature, a row of {n:,}, amplitude {amplitude}"
    race(job, curvature(x, y), peers, per=n, ticks=ticks)
    if n > 10**6:
        note(f"{job}: {peak_bytes(curvature(x, y)) / n:.0f} bytes a row")


@pytest.mark.parametrize("n", [200, 10**5])
def test_sieve(race, rng, n):
    x, y = data(rng, n)
    peers = {"the series": curvature(x, y)}
    race(f"curvature, sieve, {n:,} rows", curvature(x, y, smooth=SievePrior()), peers, speedup=0.2)


@pytest.mark.parametrize("n", [200, 10**5])
@pytest.mark.parametrize("basis", ["legendre", "haar"])
def test_other_bases(race, rng, n, basis):
    race(
        f"curvature, {basis}, {n:,} rows", curvature(*data(rng, n), smooth=SeriesPrior(basis=basis))
    )


KINDS = ["usual", "strong", "skewed"]


def table(rng, n, terms, kind="usual"):
    """One curve and one line. "strong" triples the curve and adds one; "skewed" is lognormal."""
    x = rng.normal(size=(terms, n))
    y = np.sin(2 * x[0]) + x[1] + rng.normal(size=n)
    if kind == "strong":
        y += 2 * np.sin(2 * x[0]) + (x[2] ** 2 if terms > 2 else 0)
    if kind == "skewed":
        x = np.exp(x)
        y = np.log(x[0]) + x[1] / 2 + rng.normal(size=n)
    return {f"x{j}": values for j, values in enumerate(x)} | {"y": y}


def bam(terms):
    return f"bam(y ~ {terms}, data = d, discrete = nrow(d) > 1000)"


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n", [300, 50_000])
@pytest.mark.parametrize(
    ("full", "null", "gam", "speedups"),
    [
        ("y ~ x1 + s(x0)", "y ~ x1 + x0", "x1 + s(x0, bs = 'cr')", (2, 2)),
        ("y ~ s(x0) + s(x1)", "y ~ s(x0) + x1", "s(x0, bs = 'cr') + s(x1, bs = 'cr')", (2, 2.3)),
        ("y ~ s(x0, x1)", "y ~ x0 + x1", "te(x0, x1)", (2.2, 1.1)),
    ],
)
def test_formulas(race, rng, in_r, n, kind, full, null, gam, speedups):
    columns = table(rng, n, 2, kind)
    race(
        f"`{full}` against `{null}`, {n:,} rows, {kind}",
        lambda: lindley.compare(full, null, columns),
        {"mgcv": in_r("mgcv", bam(gam), columns, calls=5)},
        speedup=speedups[n > 300],
    )


@pytest.mark.parametrize("n", [300, 20_000])
def test_by_groups(race, rng, in_r, n):
    columns = table(rng, n, 2) | {"g": rng.choice(["a", "b", "c"], n)}
    call = "{d$g <- factor(d$g); " + bam("x1 + g + s(x0, by = g, bs = 'cr')") + "}"
    race(
        f"curves by three groups, {n:,} rows",
        lambda: lindley.compare("y ~ x1 + s(x0, by=g)", columns, test="s(x0, by=g)"),
        {"mgcv": in_r("mgcv", call, columns, calls=5)},
        speedup=2,
    )


@pytest.mark.parametrize("smooth", [SeriesPrior(), SievePrior()], ids=["series", "sieve"])
def test_curve(race, rng, smooth):
    result = curvature(*data(rng, 200), smooth=smooth)()
    race(f"curve and band, {type(smooth).__name__}", result.curve)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("n", "terms", "speedup"), [(500, 10, 1), (20_000, 4, 1.36), (200_000, 4, 2.1), (1000, 30, 2.2)]
)
def test_nonlinearity(race, rng, in_r, note, peak_bytes, n, terms, speedup, kind):
    columns = table(rng, n, terms, kind)
    call = bam(" + ".join(f"s(x{j}, bs = 'cr')" for j in range(terms)))

    def ours():
        return lindley.nonlinearity("y ~ .", columns)

    absent, _, curved = ours().probabilities.T
    assert min(curved[0], 1 - absent[1]) > 0.99
    job = f"nonlinearity, {n:,} rows, {terms} terms, {kind}"
    race(job, ours, {"mgcv": in_r("mgcv", call, columns)}, speedup=speedup)
    if terms == 30:
        note(f"{job}: {peak_bytes(ours) / 1e6:.0f} MB")
