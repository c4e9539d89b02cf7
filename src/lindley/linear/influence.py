"""The rows whose absence would move a nested fit the most."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lindley._kernels import residuals as kernel
from lindley.checks import Array
from lindley.linear.nested import NestedFit
from lindley.linear.root import Columns, Root, chunk_height
from lindley.parallel import spans


def f2_bounds(root: Root, fit: NestedFit) -> tuple[float, float]:
    """Bounds on f2 without any one row, from the root alone. They are close only for many rows.

    A root's columns are at most 1 in size before their shift, which bounds each row's leverages
    h and residual e. Without the row, a residual sum of squares falls by e² / (1 - h).
    """
    triangle, scaling = fit.shifted(root)
    inverse, largest = np.linalg.inv(triangle[:, :-1]), 1 + np.abs(scaling[1, fit.order])
    leverages = np.square(largest[:-1] @ np.abs(inverse))
    residual = float(largest[:-1] @ np.abs(inverse @ triangle[:, -1]) + largest[-1])
    slack, tested = 1 - float(leverages.sum()), float(leverages[len(fit.kept) :].sum())
    if root.absorbed is not None or residual**2 >= slack * fit.rss:
        return 0.0, math.inf
    # The two models' fitted values for the row differ by `gap` at most.
    explained = fit.f2 * fit.rss
    gap = math.sqrt(tested * explained)
    change = (2 * residual * gap + gap**2 + residual**2 * tested / slack) / slack
    return max(explained - change, 0) / fit.rss, (explained + change) / (
        fit.rss - residual**2 / slack
    )


def extreme_rows(
    root: Root,
    fit: NestedFit,
    blocks: Sequence[Columns],
    weights: Array | None,
    groups: Array | None,
) -> list[tuple[float, int]]:
    """The lowest and the highest f2 that leaving out one row gives, each with that row.

    `blocks` are the root's columns without the constant, and `groups` its absorbed factor's codes.
    """
    triangle, scaling = fit.shifted(root)
    order, found = np.array(fit.order, np.intp), []
    has_factor = groups is not None and fit.k > len(triangle)
    by_level = root.absorbed.hidden_variance() if root.absorbed and has_factor else None
    for span in spans(fit.n, chunk_height(len(root.rounding))):
        root_weights = None if weights is None else np.sqrt(weights[span]) * root.root_unit
        hidden = None
        if by_level is not None and groups is not None:
            hidden = by_level[groups[span]] * (1.0 if root_weights is None else root_weights**2)
        parts, kept = [block[span] for block in blocks], len(fit.kept)
        extremes = kernel.extremes(
            parts, root_weights, order, scaling, triangle, kept, fit.rss, hidden, fit.k_null == kept
        )
        found += [(f2, span.start + row) for f2, row in extremes]
    return [min(found), max(found)]
