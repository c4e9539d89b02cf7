from functools import partial

import numpy as np
import pytest
from scipy import stats

import lindley
from lindley import reference, theory

SERIES = theory.GaussianSeries()
SIEVE = theory.GaussianSeries(truncation=stats.geom(0.25))
PRIORS = {"series": SERIES, "sieve": SIEVE}
PARAMETRIC = {"coefficient_sd": 3, "noise_shape": 2, "noise_scale": 1}


@pytest.fixture
def rng():
    return np.random.default_rng(2012)


def numpy_distance(name, a, sigma_a, b, sigma_b):
    """The formulas as printed, with none of the care that close models need."""
    squares, n = (a - b) ** 2, a.shape[-1]
    v, r = sigma_a**2 + sigma_b**2, sigma_a**2 / sigma_b**2
    c = np.sqrt(2 * sigma_a * sigma_b / v)
    if name == "hellinger":
        return np.sqrt(2 - 2 * c * np.exp(squares / (-4 * v)).mean(axis=-1))
    if name == "hellinger_bounds":
        mean, top = squares.mean(axis=-1) / (4 * v), squares.max(axis=-1) / (4 * v)
        return np.sqrt(2 - 2 * c * np.array([1 + mean * np.expm1(-top) / top, np.exp(-mean)]))
    if name == "kl":
        return (n * (r - 1 - np.log(r)) + squares.sum(axis=-1) / sigma_b**2) / 2
    return n * (r - 1) ** 2 / 2 + r * squares.sum(axis=-1) / sigma_b**2


@pytest.mark.parametrize("name", ["hellinger", "hellinger_bounds", "kl", "kl_variance"])
@pytest.mark.parametrize(
    ("label", "shape", "ticks"),
    [
        ("one pair of 60", (60,), None),
        ("one long pair", (10**6,), 1),
        ("pairs of 60", (20_000, 60), 1.2),
    ],
)
def test_distance(race, rng, name, label, shape, ticks):
    a, b = rng.normal(size=(2, *shape))
    few = a.ravel()[:2000].tolist(), 1.0, b.ravel()[:2000].tolist(), 1.5
    ours = getattr(theory, name)
    np.testing.assert_allclose(ours(a, 1.0, b, 1.5), numpy_distance(name, a, 1.0, b, 1.5))
    np.testing.assert_allclose(ours(*few), getattr(reference, name)(*few), rtol=1e-12)
    peers = {
        "NumPy": lambda: numpy_distance(name, a, 1.0, b, 1.5),
        "reference": (lambda: getattr(reference, name)(*few), len(few[0])),
    }
    target = ticks if name == "hellinger" else None
    job = f"{name}, {label}, per observation"
    alone = {"threads": 1} if a.size > 1000 else {}
    race(job, lambda: ours(a, 1.0, b, 1.5, **alone), peers, per=a.size, ticks=target)


@pytest.mark.parametrize(("size", "n"), [(2, 100), (1000, 200), (100_000, 200), (10, 10_000)])
def test_kolmogorov_check(race, rng, size, n):
    values, deviations, few = rng.normal(size=size), np.array([0.05, 0.1, 0.2]), 10**6 // n
    listed = values.tolist()

    def with_numpy():
        excess = rng.choice(values, (few, n)).mean(axis=1) - values.mean()
        return (excess[:, None] > deviations).mean(axis=0)

    def plainly():
        return reference.kolmogorov_frequencies(listed, n, deviations, few // 10)

    found = theory.kolmogorov_check(values, n, deviations, rng=1).frequency
    for peer, samples in ((with_numpy, few), (plainly, few // 10)):
        error = np.sqrt(found * (1 - found) * (1 / samples + 1e-5))
        assert np.all(np.abs(peer() - found) <= 4 * error + 1 / samples)
    race(
        f"kolmogorov_check, samples of {n:,} from {size:,} values, per draw",
        lambda: theory.kolmogorov_check(values, n, deviations, rng=1, threads=1),
        {"NumPy": (with_numpy, few * n), "reference": (plainly, few // 10 * n)},
        per=100_000 * n,
        ticks=2,
    )


@pytest.mark.parametrize("count", [1, 10**6])
def test_kolmogorov_log_bound(race, rng, count):
    t = rng.random(count)
    few = t[:1000].tolist()
    peers = {
        "NumPy": lambda: np.where(t <= 0.5, -50 * t**2 * (1 - t), -12.5 * t),
        "reference": (lambda: reference.kolmogorov_log_bound(few, 100, 1, 2), len(few)),
    }
    found = theory.kolmogorov_log_bound(t, 100, 1, 2)
    np.testing.assert_allclose(found, peers["NumPy"](), rtol=1e-13)
    np.testing.assert_allclose(found[:1000], peers["reference"][0](), rtol=1e-13)
    job = f"kolmogorov_log_bound, {count:,} at once, each"
    if count == 1:
        race(job, lambda: theory.kolmogorov_log_bound(few[0], 100, 1, 2), peers, ticks=2900)
    else:
        ours = partial(theory.kolmogorov_log_bound, t, 100, 1, 2, threads=1)
        race(job, ours, peers, per=count, speedup=3)


@pytest.mark.parametrize("n", [100, 100_000])
@pytest.mark.parametrize(
    "name",
    [
        "distance_to_null",
        "effect_size",
        "kolmogorov_products",
        "kolmogorov_residuals",
        "draw",
        "proper_log_bf, series",
        "proper_log_bf, sieve",
        "intrinsic_draws",
        "intrinsic_log_density",
        "rate",
    ],
)
def test_on_rows(race, rng, name, n):
    d, x = rng.uniform(-1, 1, (n, 2)), rng.random(n)
    f = np.sin(6 * x)
    y = f + rng.normal(size=n)
    jobs = {
        "distance_to_null": lambda: theory.distance_to_null(f, d),
        "effect_size": lambda: theory.effect_size(d, [1, 2], kept=x),
        "kolmogorov_products": lambda: theory.kolmogorov_products(f, d, 50, rng=1, threads=1),
        "kolmogorov_residuals": lambda: theory.kolmogorov_residuals(f, d, 50, rng=1, threads=1),
        "draw": lambda: SERIES.draw(x, 10, rng=1),
        "proper_log_bf, series": lambda: theory.proper_log_bf(y, d, x, SERIES, **PARAMETRIC),
        "proper_log_bf, sieve": lambda: theory.proper_log_bf(y, d, x, SIEVE, **PARAMETRIC),
        "intrinsic_draws": lambda: theory.intrinsic_draws(d, [1, 0], 1, n, rng=1),
        "intrinsic_log_density": lambda: theory.intrinsic_log_density(d, x, d, [1, 0], 1),
        "rate": lambda: theory.rate(SERIES, 2 + x),
    }
    race(f"{name}, {n:,} rows", jobs[name])


@pytest.mark.parametrize("radius", [0.5, 1e-6])
@pytest.mark.parametrize("prior", PRIORS)
def test_small_ball(race, prior, radius):
    job = f"log_small_ball, {prior}, radius {radius:g}"
    race(job, lambda: theory.log_small_ball(PRIORS[prior], radius))


@pytest.mark.parametrize(("f2", "n"), [(0.15, 100), (1e-7, 10**9)])
def test_planning(race, f2, n):
    race(f"power, n = {n:,}", lambda: lindley.power(f2, n, 3))


@pytest.mark.parametrize("f2", [0, 0.15, 1e-7])
def test_sample_size(race, f2):
    race(f"sample_size, f2 = {f2:g}", lambda: lindley.sample_size(f2, 3))


@pytest.mark.parametrize("name", ["linear_consistency", "g_prior_consistency", "jeffreys_lindley"])
def test_exact_study(race, name):
    assert race(f"{name} at its defaults", getattr(theory, name)) < 60


@pytest.mark.parametrize(
    ("name", "label", "prior"),
    [
        *[
            (name, *prior)
            for name in ("conditions", "smooth_consistency")
            for prior in PRIORS.items()
        ],
        ("smooth_consistency", "compare's series", lindley.SeriesPrior()),
        ("smooth_consistency", "compare's sieve", lindley.SievePrior()),
    ],
)
def test_simulated_study(race, name, label, prior):
    study = getattr(theory, name)
    assert race(f"{name} at its defaults, {label}", lambda: study(prior, rng=1, threads=1)) < 60
