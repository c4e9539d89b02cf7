"""The rows whose absence would move a nested fit the most."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lindley._kernels import residuals as kernel
from lindley.checks import Array
from lindley.linear.nested import NestedFit
from lindley.linear.root import Columns, Root, chunk_height
from lindley.parallel import spans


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
