"""A quick look at residuals in time order, which spares most tables a fit of serial noise."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lindley._kernels.residuals import add_by_group
from lindley.checks import Array
from lindley.design import Rows
from lindley.linear.nested import NestedFit, fit_nested
from lindley.linear.root import Root
from lindley.noise.check import chi_square_deviate
from lindley.noise.projection import Projector

# Beyond this many rows, a full model's white residuals settle the matter.
MANY_ROWS = 20_000
# So many columns are taken to be all slow, without a look at them.
_FEW_COLUMNS = 8


def lag_one(values: Array) -> float:
    """The correlation of neighbours, among values whose mean is 0."""
    return float(values[1:] @ values[:-1] / (values @ values or 1.0))


def looks_white(residuals: Array, rank: int, slow_rank: float) -> bool:
    """By two normal deviates: for neighbours, and for the means of √n blocks.

    The second sees a slow drift that is too faint to make neighbours alike.
    """
    n, total = len(residuals), float(residuals @ residuals) or 1.0
    size = math.isqrt(n)
    sums = residuals[: n - n % size].reshape(-1, size).sum(axis=1)
    # Allow for what the fit took from slow directions, as far as half of them.
    df, variance = max(len(sums) - slow_rank, len(sums) / 2), total / (n - rank + slow_rank)
    slow = chi_square_deviate(float(sums @ sums) / (size * df) / variance, 2 / df)
    near = lag_one(residuals)
    deviate = max(abs(near) * math.sqrt(n), (near + min(rank, 4) / n) * math.sqrt(n), slow)
    # The odds need about this much, as serial noise pays for its parameters.
    return deviate < math.sqrt(max(2, math.log(n) - 3))


def slow_ranks(root: Root, rows: Rows, fit: NestedFit, order: Array) -> tuple[float, float]:
    """How many dimensions a fit, and its null, take from the means of √n blocks of rows in `order`.

    Of a factor's many dummies, hardly any may be slow. An absorbed factor must be the null's.
    """
    if fit.k <= _FEW_COLUMNS:
        return fit.k, fit.k_null
    size, blocks, projector = math.isqrt(fit.n), np.empty(fit.n, np.intp), Projector.of(root, fit)
    blocks[order] = np.arange(fit.n) // size
    # The last block has the rows that are left over.
    sums = np.zeros((fit.n // size + 1, 1, len(projector.triangle)))
    for part in projector.chunks(rows):
        add_by_group(np.ones((1, part.q.shape[1])), part.q, blocks[part.span], sums)
    taken, by_levels = np.square(sums[:-1, 0]).sum(axis=0) / size, 0.0
    if rows.groups is not None:
        codes, count = rows.groups
        roots = None if rows.weights is None else np.sqrt(rows.weights)
        cells = np.bincount(blocks * count + codes, roots, len(sums) * count).reshape(-1, count)
        by_levels = float((np.square(cells[:-1]) / np.bincount(codes, rows.weights)).sum()) / size
    return (
        max(by_levels + taken.sum(), _FEW_COLUMNS),
        max(by_levels + taken[: projector.n_kept].sum(), min(fit.k_null, _FEW_COLUMNS)),
    )


def is_plainly_white(
    root: Root, rows: Rows, columns: list[int], names: Sequence[str], times: Array
) -> bool:
    """Whether a full model's many residuals leave no case for serial noise along some times."""
    try:
        fit = fit_nested(root, columns, [], len(names) - 1, names)
    except ValueError:
        return False
    order = np.argsort(times, kind="stable")
    residuals = np.concatenate([part.residuals for part in Projector.of(root, fit).chunks(rows)])
    return looks_white(residuals[order], fit.k, slow_ranks(root, rows, fit, order)[0])
