"""A design's two linear models, compared within each of many small groups of its rows."""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lindley._kernels import grouped as kernel
from lindley.checks import Array
from lindley.design import Design
from lindley.linear.root import CONSTANT
from lindley.parallel import in_order, with_progress

if TYPE_CHECKING:
    from collections.abc import Callable

    from lindley.inputs.by import Grouping

STATUSES = kernel.STATUSES
OK, TOO_FEW_ROWS, EXACT_FIT, UNSURE = map(
    STATUSES.index, ("ok", "too few rows", "exact fit", "unsure")
)
# The values in a batch of groups. A group that has more is better served by a root of its own.
_VALUES = 1 << 18
# The products in a batch's fits, so that it takes well under a second.
_WORK = 1 << 27


class Fits(NamedTuple):
    """For each group, a place in STATUSES, and its fit as `NestedFit` has it.

    `f2` is that of the classical test whose p-value holds for the group's noise, and `f2_iid` the
    papers'. `slope` is the last tested column's, by least squares.
    """

    status: Array
    n: Array
    k: Array
    k_null: Array
    f2: Array
    f2_iid: Array
    slope: Array
    is_unequal: Array

    @classmethod
    def unfitted(cls, sizes: Array) -> Fits:
        """Groups that are left to comparisons of their own, unless they are too small for one."""
        status, slope = np.where(sizes < 2, TOO_FEW_ROWS, UNSURE), np.full(len(sizes), np.nan)
        k, k_null, f2, f2_iid = np.zeros((4, len(sizes)))
        return cls(status, sizes, k, k_null, f2, f2_iid, slope, np.zeros(len(sizes), bool))


def fit_groups(
    design: Design,
    grouping: Grouping,
    revise: Callable[[kernel.Groups, Fits], None] | None,
    threads: int | None,
    progress: bool,
) -> Fits:
    """Fit each group of a design's complete rows.

    `revise` changes a batch's fits to suit their noise.
    """
    assert design.rows is not None
    full, null = design.models
    order = [*null.columns, *full.columns_beyond(null), design.outcome]
    weights, rounding = design.rows.weights, design.root.rounding[order]
    has_constant = null.columns[:1] == [CONSTANT]
    most_rows = max(min(_VALUES // len(order), _WORK // len(order) ** 2), 1)

    def fit(batch: tuple[int, int]) -> Fits:
        starts = grouping.starts[batch[0] : batch[1] + 1] - grouping.starts[batch[0]]
        sizes = np.diff(starts)
        if not 0 < sizes.max() <= most_rows:
            return Fits.unfitted(sizes)
        rows = grouping.rows_between(*batch)
        values = design.values(rows)
        if order != list(range(len(values))):
            values = values[order]
        own = None if weights is None else np.ascontiguousarray(weights[rows])
        groups = kernel.Groups(values, own, starts, rounding, len(null.columns), has_constant)
        status, k, k_null, f2, slope, has_fault = groups.fits(design.noise == "auto")
        is_unequal = status == OK if design.noise == "unequal" else has_fault > 0
        fits = Fits(status.astype(np.intp), sizes, k, k_null, f2.copy(), f2, slope, is_unequal)
        if revise is not None and is_unequal.any():
            revise(groups, fits)
        return fits

    batches = list(pairwise(_cuts(grouping, most_rows).tolist()))
    parts = with_progress(in_order(fit, batches, threads), len(batches), "groups", progress)
    return Fits(*map(np.concatenate, zip(*parts)))


def _cuts(grouping: Grouping, most_rows: int) -> Array:
    """The groups at which batches of about `most_rows` begin. A larger group is a batch alone."""
    large = np.flatnonzero(grouping.sizes > most_rows)
    regular = np.searchsorted(grouping.starts, np.arange(0, grouping.starts[-1], most_rows))
    return np.unique(np.concatenate([[0, grouping.n_groups], regular, large, large + 1]))
