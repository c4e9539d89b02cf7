"""The compiled loops do no bounds checks, so each entry point must refuse what does not fit."""

import numpy as np
import pytest

from lindley import Intrinsic, reference
from lindley._kernels import (
    distances,
    evidence,
    genotypes,
    kolmogorov,
    scan,
    series,
    slopes,
    sparse,
    updating,
)

LAW = Intrinsic().law(30, 3)[0]


def ones(*shape):
    return np.ones(shape)


def problems(count):
    """m, q, offset and scale for n = 30, k = 3 and k_null = 1 under the intrinsic prior."""
    return [np.full(count, value) for value in (14.5, 1.0, 7.5, 7.5)]


def read(*arguments):
    evidence.Tables(LAW, *problems(2)).read(*arguments)


def valid_calls():
    """For each function, arguments that fit. Cutting any axis of any array makes them misfit."""
    x, rows, seen = ones(5, 3), np.arange(2), scan.empty_range(float)
    design, gaps = (1, ones(1), 5, 1e-5, 0), (np.array([0, 1, 1, 1]), np.array([4]), ones(6, 2))
    pair = ones(2, 3), rows, ones(2)
    return {
        evidence.many: [LAW, ones(3), *problems(3), ones(3), ones(2, 3)],
        evidence.Tables: [LAW, *problems(2)],
        read: [ones(3), ones(3), np.ones(3, np.intc)],
        series.design: [ones(4), ones(3), ones(3), ones(3, 4)],
        series.total: [ones(4), ones(5), ones(5), ones(3), ones(4)],
        series.spread: [ones(4), ones(2, 4), ones(1, 2, 8)],
        series.cubic: [ones(5), ones(3), ones(4, 2), ones(5)],
        distances.totals: [distances.KL, *pair, *pair, ones(2), ones(2)],
        distances.finish: [distances.KL, 3, ones(2), ones(2), ones(2), ones(2)],
        distances.one: [distances.KL, ones(3), 1, ones(3), 1],
        kolmogorov.log_bounds: [ones(3), ones(3), ones(3), ones(3), ones(3)],
        kolmogorov.sample_sums: [np.random.SFC64(0), ones(1), 2, ones(8)],
        updating.update: [
            ones(3, 3),
            ones(3),
            ones(4, 3),
            ones(3),
            ones(3),
            ones(4),
            1,
            ones(3, 4),
        ],
        scan.sweep: [x, True, np.nan, ones(7, 5), ones(3, 10), seen],
        scan.clean: [x, np.nan, ones(1, 5), ones(3, 4), 0, 5, ones(15), seen],
        scan.list_gaps: [ones(1, 1), np.nan, np.ones(1, np.uint64)],
        slopes.finish: [ones(3, 5), *design, ones(3, 1), ones(3, 1), ones(3, 1), *gaps],
        sparse.sweep: [ones(2), rows, np.arange(3), False, 2, np.nan, ones(2, 6)],
        genotypes.sweep: [x, np.nan, ones(5, 2), ones(3, 5)],
        genotypes.unpack: [np.ones((3, 2), np.uint32), ones(3)],
        evidence.one: [LAW, 1, 14.5, 1, 7.5, 7.5],
        evidence.posterior: [LAW, 1, 14.5, 1, 7.5, 7.5, 0],
    }


# The (argument, axis) that may be shorter, since they only set how much work is done.
FREE = {series.design: (3, 0), series.total: (3, 0), scan.sweep: (0, 0), genotypes.unpack: (0, 1)}


@pytest.mark.parametrize("function", valid_calls(), ids=lambda f: f"{f.__module__}.{f.__name__}")
def test_an_array_that_is_one_short_is_refused(function):
    arguments = valid_calls()[function]
    function(*arguments)
    for place, array in enumerate(arguments):
        for axis in range(getattr(array, "ndim", 0)):
            if FREE.get(function) != (place, axis):
                with pytest.raises(ValueError):
                    function(
                        *arguments[:place], np.delete(array, -1, axis), *arguments[place + 1 :]
                    )


@pytest.mark.parametrize(
    ("function", "place", "value", "message"),
    [
        (evidence.one, 0, (7, 0, 0, 0, 0), "a law is"),
        (evidence.one, 0, LAW[:4], "a law is"),
        (evidence.posterior, 6, -1, "halvings"),
        (evidence.posterior, 6, 31, "halvings"),
        (read, 2, np.array([0, 2, 0], np.intc), "from 0 to 1"),
        (read, 2, np.array([0, 0, -1], np.intc), "from 0 to 1"),
        *[(series.spread, 0, np.array([0, 1, u, 0]), "from 0 to 1") for u in (-0.1, 2.0, np.nan)],
        (distances.totals, 0, 4, "kind"),
        (distances.finish, 0, -1, "kind"),
        (distances.one, 0, 4, "kind"),
        (distances.totals, 2, np.array([0, -1]), "names a row"),
        (distances.totals, 5, np.array([2, 0]), "names a row"),
        (kolmogorov.sample_sums, 2, -1, "negative"),
        (updating.update, 6, 3, "null"),
        (updating.update, 6, -1, "null"),
        (scan.sweep, 0, ones(10, 6)[::2, ::2], "contiguous"),
        (scan.list_gaps, 0, ones(10, 6)[::2, ::2], "contiguous"),
        (scan.clean, 4, -1, "within x"),
        (scan.clean, 4, 1, "within x"),
        (slopes.finish, 10, None, "go together"),
        (slopes.finish, 10, np.array([5]), "beyond the last row"),
        (slopes.finish, 9, np.array([0, 2, 1, 1]), "must not fall"),
        (slopes.finish, 1, 0, "kept columns"),
        (slopes.finish, 1, 2, "kept column"),
        (sparse.sweep, 1, np.array([0, -1]), "lies outside"),
        (sparse.sweep, 2, np.array([0, 3, 2]), "falls"),
    ],
)
def test_an_index_out_of_range_is_refused(function, place, value, message):
    arguments = valid_calls()[function]
    arguments[place] = value
    with pytest.raises(ValueError, match=message):
        function(*arguments)


@pytest.mark.parametrize("moments", [False, True])
@pytest.mark.parametrize("index", [None, np.zeros(70, np.intc)], ids=["first", "indexed"])
def test_any_table_can_be_read(moments, index):
    f2, out = np.geomspace(1e-3, 1e40, 70), np.empty(70)
    evidence.Tables(LAW, *problems(1), moments).read(f2, out, index)
    np.testing.assert_allclose(out, reference.log_bf(1 / (1 + f2), 30, 3), rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("dtype", [np.int8, np.float32, np.float64])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(1, 1), (7, 3), (45, 37), (1571, 2), (5, 1100)])
def test_a_sweep_sees_the_first_and_the_last_value(dtype, order, shape):
    x = np.ones(shape, dtype, order)
    x[0, 0], x[-1, -1] = 5, -7
    targets, sums = ones(7, shape[0]), ones(shape[1], 10)
    swept, cleaned = scan.empty_range(dtype), scan.empty_range(dtype)
    scan.sweep(x, False, np.nan, targets, sums, swept)
    scan.clean(x, np.nan, targets, sums, 0, shape[0], ones(x.size), cleaned)
    for least, greatest in (swept, cleaned):
        assert (least.min(), greatest.max()) == (x.min(), x.max(initial=0))
