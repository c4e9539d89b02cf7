"""Every public function, on odd shapes, strides, dtypes and extreme values.

The same numbers in any container must give the same answer, and any numbers at all must give an
answer without NaN, or else one of the REFUSALS, whose cause must then be in the data. The
calls are made with NumPy set to raise on underflow, which must make no difference.
"""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lindley
from lindley import arrays, reference, theory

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


def shapes(result):
    """The one term's probabilities. A status stands for the refusal that compare would give."""
    (status,) = result.status
    if status != "ok":
        fits = "exact" in status
        raise ValueError("the null model fits y exactly" if fits else "nothing is left to test")
    return result.probabilities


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
    "nonlinearity": lambda y, x: shapes(lindley.nonlinearity("y ~ x0", table(y, x))),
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


def flat(values):
    """Whether rounding could be all that tells some values apart."""
    return len(values) < 2 or np.ptp(values / 2) <= 1e-9 * np.abs(values).max()


def causes(y, x):
    """What is wrong with some data, found without the package."""
    both = np.c_[y, x]
    rows = both[~np.isnan(both).any(axis=1)]
    sizes = np.log10(np.abs(both[np.isfinite(both) & (both != 0)]))
    # A function may drop the rows that miss any column, or only those that miss one that it uses.
    views = [rows, both[~np.isnan(both[:, :2]).any(axis=1), :2]]
    with np.errstate(all="ignore"):
        return {
            "empty": not len(rows),
            "few rows": len(rows) <= x.shape[1] + 2,
            "missing": np.isnan(both).any(),
            "infinite": np.isinf(both).any(),
            "flat y": any(flat(view[:, 0]) for view in views),
            "flat x": any(flat(column) for view in views for column in view.T[1:]),
            "few values": any(len(np.unique(view[:, 1])) <= x.shape[1] + 2 for view in views),
            "negative y": (y < 0).any(),
            "negative x": (x < 0).any(),
            "x above 1": (x > 1).any(),
            "y above 1e12": (y > 1e12).any(),
            "x is no rank": ((x % 1 > 0) | (x < 1) | (x > 200)).any(),
            "huge or tiny": (np.abs(sizes) > 99).any(),
            # Beside a value this large, the rest of its column is lost in rounding.
            "outlier": (sizes > 12).any(),
        }


# Each message, and the causes of which one must be present.
REFUSALS = {
    r"no rows are left|no rows to fit|is empty|not empty|must be a vector, or": ["empty"],
    r"is infinite at row|is -?inf, but": ["infinite"],
    r"has missing values|is nan, but it must be a finite": ["missing"],
    r"the outcome y is constant": ["flat y"],
    r"the null model fits y exactly|the smooth fits y almost exactly": ["few rows", "outlier"],
    r"no residual degrees of freedom": ["few rows"],
    r"nothing is left to test|is constant, so s|has only two values": [
        "flat x",
        "few values",
        "outlier",
    ],
    r"differ in size by a factor|1e100 apart|variance underflows|squares? overflows": [
        "huge or tiny"
    ],
    r"^(f|rss_ratio)\[.* cannot be negative|^weights\[.* at least 0": ["negative x"],
    r"^rss_ratio\[.* cannot exceed 1": ["x above 1"],
    r"^r2\[.* from 0 to 1": ["negative x", "x above 1"],
    r"^k\b.* (whole number|cannot exceed n|so is k_null)": ["x is no rank"],
    r"^deviation\[.* 0 or more": ["negative y"],
    r"^f2\[.* from 0 to 1e\+12": ["negative y", "y above 1e12"],
}


def outcome(name, y, x):
    """The numbers, or None for a refusal that the data deserve."""
    try:
        with np.errstate(all="raise"):
            return np.asarray(CALLS[name](y, x), float)
    except ValueError as error:
        message = str(error)
    y, x = np.asarray(y, float), np.asarray(x, float)
    present = {cause for cause, holds in causes(y, x).items() if holds}
    if name == "weights":
        # Rows of no weight, or next to none, are as good as absent.
        used = x[:, 0] > 1e-12 * np.nanmax(x[:, 0], initial=0)
        present |= {cause for cause, holds in causes(y[used], x[used]).items() if holds}
    needed = [c for pattern, some in REFUSALS.items() if re.search(pattern, message) for c in some]
    assert present.intersection(needed), message
    return None


@pytest.mark.parametrize("name", CALLS)
@settings(max_examples=25)
@given(shape=SHAPES, form=st.sampled_from(list(FORMS)), seed=st.integers(0, 999))
def test_the_container_makes_no_difference(name, shape, form, seed):
    rng, top = np.random.default_rng(seed), 2 if "r2" in name or "ratios" in name else 100
    y, x = rng.integers(0, 100, shape[0]) * 1.0, rng.integers(0, top, shape) * 1.0
    if name == "log_bf":
        x += 1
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
def test_extreme_values_give_numbers_or_the_right_refusal(name, shape, extremes, seed):
    rng = np.random.default_rng(seed)
    y, x = rng.random(shape[0]), rng.random(shape)
    if name == "log_bf":
        x = np.ceil(200 * x)
    if shape[0]:
        for value, how in extremes:
            target = (y, x[:, 0])[how % 2]
            with np.errstate(all="ignore"):
                target[rng.integers(len(y)) if how < 2 else slice(None)] *= value
    found = outcome(name, y, x)
    nan_is_promised = (
        name.startswith(("log_bf", "posterior", "arrays.select")) and np.isnan(x).any()
    )
    assert found is None or nan_is_promised or not np.isnan(found).any()


def test_select_takes_subnormal_columns():
    rng = np.random.default_rng(0)
    y, x = rng.random(3), rng.random((3, 1))
    for data in ((y * 5e-324, x), (y, x * 5e-324)):
        found = outcome("arrays.select", *data)
        assert found is None or not np.isnan(found).any()


@given(
    ratio=st.sampled_from([0, 1e-300, 1e-17, 0.3, 0.99, 1 - 1e-16, 1]),
    tested=st.sampled_from([1, 2, 7, 1000]),
    k_null=st.sampled_from([0, 1, 50]),
    spare=st.sampled_from([0, 1, 2, 30, 10**4, 10**9]),
    prior=st.sampled_from(["intrinsic", "g", "jzs", "hyper-g", "robust", "bic"]),
)
@settings(max_examples=150)
def test_log_bf_answers_every_extreme_question_as_the_reference_does(
    ratio, tested, k_null, spare, prior
):
    sizes = k_null + tested + spare, k_null + tested, k_null
    found = lindley.log_bf(ratio, *sizes, prior=prior)
    assert lindley.log_bf([ratio], *sizes, prior=prior) == pytest.approx([found], rel=1e-12)
    # The reference's grid in log g ends at 256, so it cannot follow a ratio of 1e-300.
    if ratio == 1e-300:
        assert lindley.log_bf(1e-17, *sizes, prior=prior) - 1e-9 <= found < np.inf
    else:
        assert found == pytest.approx(
            reference.log_bf(ratio, *sizes, prior=prior), rel=1e-9, abs=1e-9
        )
