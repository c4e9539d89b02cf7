"""Every public function, on odd shapes, strides, dtypes and extreme values.

The same numbers in any container must give the same answer, and any numbers at all must give an
answer without NaN or a ValueError with a message.
"""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lindley
from lindley import arrays, theory

SERIES = theory.GaussianSeries(n_basis=4)


def table(y, x):
    columns = x.T if not isinstance(x, list | pd.DataFrame) else np.asarray(x, float).T
    return {"y": y} | {f"x{j}": column for j, column in enumerate(columns)}


def first(x):
    return table(None, x)["x0"]


def compared(result):
    return [result.log_bf10, *result.coef, *result.prob_positive, *result.coef_interval()[0]]


def selected(result, new):
    return [
        *result.inclusion,
        *result.coef,
        *result.prob_positive,
        *result.predict_interval(new)[0],
    ]


def proper(y, x):
    u, priors = np.linspace(0, 1, len(y)), {"coefficient_sd": 1, "noise_shape": 2, "noise_scale": 1}
    return theory.proper_log_bf(y, x, u, SERIES, **priors)


# Each takes an outcome and a matrix, and returns some numbers.
CALLS = {
    "log_bf": lambda y, x: lindley.log_bf(0.5, 200, x, 0),
    "log_bf of ratios": lambda y, x: lindley.log_bf(x, 30, 4, prior="hyper-g"),
    "log_bf_from_r2": lambda y, x: lindley.log_bf_from_r2(x, 30, 4, prior="jzs"),
    "log_bf_from_f": lambda y, x: lindley.log_bf_from_f(x, 2, 20, 30, prior="robust"),
    "log_bf_from_t": lambda y, x: lindley.log_bf_from_t(x, 20, 30),
    "posterior_probability": lambda y, x: lindley.posterior_probability(x),
    "arrays.compare": lambda y, x: compared(arrays.compare(y, x)),
    "weights": lambda y, x: compared(arrays.compare(y, x, weights=first(x))),
    "curved": lambda y, x: arrays.compare(y, kept=x, curved=first(x)).curve().upper,
    "sieve": lambda y, x: arrays.compare(y, curved=first(x), smooth=lindley.SievePrior()).log_bf10,
    "compare": lambda y, x: compared(lindley.compare("y ~ .", "y ~ 1", table(y, x))),
    "nonlinearity": lambda y, x: lindley.nonlinearity("y ~ x0", table(y, x)).probabilities,
    "arrays.select": lambda y, x: selected(arrays.select(y, x), x),
    "sampler": lambda y, x: arrays.select(y, x, method="sample", tolerance=0.1, rng=0).inclusion,
    "select": lambda y, x: lindley.select("y ~ .", table(y, x)).inclusion,
    "scan": lambda y, x: lindley.scan(y, x).log_bf10,
    "sequential": lambda y, x: lindley.sequential("y ~ .", "y ~ 1", table(y, x)).log_bf10,
    "statistics": lambda y, x: (
        lindley.compare("y ~ .", "y ~ 1", lindley.SufficientStatistics.of(table(y, x))).log_bf10
    ),
    "power": lambda y, x: lindley.power(np.asarray(y)[:2], 40, 3).for_alternative,
    "hellinger": lambda y, x: theory.hellinger(y, 1, first(x), 2),
    "hellinger_bounds": lambda y, x: theory.hellinger_bounds(y, 1, first(x), 2),
    "kl": lambda y, x: theory.kl(y, 1, first(x), 2),
    "kl_variance": lambda y, x: theory.kl_variance(y, 1, first(x), 2),
    "distance_to_null": lambda y, x: theory.distance_to_null(y, x),
    "kolmogorov_log_bound": lambda y, x: theory.kolmogorov_log_bound(y, 10, 1, 2),
    "kolmogorov_check": lambda y, x: (
        theory.kolmogorov_check(y, 5, [0.5], replicates=99, rng=0).frequency
    ),
    "proper_log_bf": proper,
}


def misaligned(a):
    out = np.zeros(a.nbytes + 1, np.uint8)[1:].view(a.dtype).reshape(a.shape)
    out[...] = a
    return out


def read_only(a):
    a = a.copy()
    a.flags.writeable = False
    return a


FORMS = {
    "list": np.ndarray.tolist,
    "fortran": np.asfortranarray,
    "reversed": lambda a: a[::-1].copy()[::-1],
    "strided": lambda a: np.repeat(a, 3, axis=-1)[..., ::3],
    "big-endian": lambda a: a.astype(">f8"),
    "misaligned": misaligned,
    "read-only": read_only,
    "masked": lambda a: np.ma.array(a, mask=False),
    "object": lambda a: a.astype(object),
    "nullable": lambda a: (pd.Series(a) if a.ndim == 1 else pd.DataFrame(a)).astype("Float64"),
} | {name: lambda a, name=name: a.astype(name) for name in ("f4", "g", "i1", "u2", "i8")}
SHAPES = st.tuples(st.integers(0, 40), st.integers(1, 4))
EXTREMES = [0, -1, 5e-324, 1e-300, 1e-17, 1e17, 1e150, -1e300, 1.7e308, np.inf, -np.inf, np.nan]


def outcome(name, y, x):
    """The numbers, or None for a clear refusal."""
    try:
        return np.asarray(CALLS[name](y, x), float)
    except ValueError as error:
        ours = error.__traceback__
        while ours.tb_next:
            ours = ours.tb_next
        assert ours.tb_frame.f_globals["__name__"].startswith("lindley"), error  # noqa: PT017
        return None


@pytest.mark.parametrize("name", CALLS)
@settings(max_examples=25)
@given(shape=SHAPES, form=st.sampled_from(list(FORMS)), seed=st.integers(0, 999))
def test_the_container_makes_no_difference(name, shape, form, seed):
    rng, top = np.random.default_rng(seed), 2 if "r2" in name or "ratios" in name else 100
    y, x = rng.integers(0, 100, shape[0]) * 1.0, rng.integers(0, top, shape) * 1.0
    if form == "list" and not shape[0]:
        return
    given_y, given_x = FORMS[form](y), FORMS[form](x)
    expected, found = outcome(name, y.copy(), x.copy()), outcome(name, given_y, given_x)
    assert (found is None) == (expected is None)
    if expected is not None:
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-6)
    assert np.array_equal(np.asarray(given_x, float), x)


@pytest.mark.parametrize("name", CALLS)
@given(
    shape=SHAPES,
    extremes=st.lists(st.tuples(st.sampled_from(EXTREMES), st.integers(0, 3)), max_size=3),
    seed=st.integers(0, 999),
)
def test_extreme_values_give_numbers_or_a_clear_error(name, shape, extremes, seed):
    rng = np.random.default_rng(seed)
    y, x = rng.random(shape[0]), rng.random(shape)
    for value, how in extremes if shape[0] else ():
        target = (y, x[:, 0])[how % 2]
        with np.errstate(all="ignore"):
            target[rng.integers(len(y)) if how < 2 else slice(None)] *= value
    found = outcome(name, y, x)
    nan_is_promised = (
        name.startswith(("log_bf", "posterior", "arrays.select")) and np.isnan(x).any()
    )
    assert found is None or nan_is_promised or not np.isnan(found).any()
