"""The rows whose absence would move a nested fit the most."""

from __future__ import annotations

import math

import numpy as np

from lindley.design import Rows
from lindley.linear.nested import NestedFit
from lindley.linear.root import Root
from lindley.noise.projection import Projector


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


def extreme_rows(root: Root, fit: NestedFit, rows: Rows) -> list[tuple[float, int]]:
    """The lowest and the highest f2 that leaving out one row gives, each with that row."""
    found = [
        (f2, span.start + row)
        for span, kernel in Projector.of(root, fit).without_large_levels(rows).passes(rows)
        for f2, row in kernel.extremes(fit.f2 * fit.rss, fit.rss)
    ]
    return [min(found), max(found)]
