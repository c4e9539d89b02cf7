"""Least squares for two nested models, read off a root. A model here is a list of columns."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lindley.checks import Array
from lindley.linear.root import CONSTANT, Root


class NestedFit(NamedTuple):
    """Two nested models, of ranks `k_null` and `k`, with their redundant columns set aside.

    `triangle` is the root of the columns `kept`, then `tested`, and last the outcome. Its last
    row is left out, and `rss` is that row's square. f2 = RSS_null / RSS_full - 1. A rank exceeds
    the number of its columns where a factor is absorbed.
    """

    n: int
    k: int
    k_null: int
    kept: list[int]
    tested: list[int]
    redundant: list[int]
    outcome: int
    triangle: Array
    rss: float
    f2: float

    @property
    def order(self) -> list[int]:
        """The root's columns in `triangle`."""
        return [*self.kept, *self.tested, self.outcome]

    def shifted(self, root: Root) -> tuple[Array, Array]:
        """The triangle and the root's scaling, with the columns shifted if there is a constant.

        Rows that are shifted alike lose no digits to their distance from zero.
        """
        triangle = self.triangle.copy(order="F")
        if CONSTANT not in self.kept:
            return triangle, np.array([root.unit, np.zeros(len(root.unit))])
        triangle[0] = root.r[0].take(self.order)
        return triangle, root.scaling


def fit_nested(
    root: Root, null: list[int], added: list[int], outcome: int, names: Sequence[str]
) -> NestedFit:
    """Fit the columns `null`, and those with `added` as well."""
    require_rows(root.n, root.n_dropped)
    given, null = null, constant_first(root, null)
    order = [*null, *added, outcome]
    matrix, pivots, _ = root.reduce(order, len(order) - 1)
    rank = len(pivots)
    kept, tested = null, added
    if rank < len(order) - 1:
        kept = [order[place] for place in pivots if place < len(null)]
        tested = [order[place] for place in pivots[len(kept) :]]
    k, k_null = rank + root.hidden_rank(order), len(kept) + root.hidden_rank(null)
    along = matrix[:, -1].tolist()
    explained, rss = math.hypot(*along[len(kept) : rank]) ** 2, math.hypot(*along[rank:]) ** 2
    if rss == 0 or CONSTANT not in kept:
        _refuse_exact_null(root, kept, k_null, outcome, names)
    redundant = []
    if rank < len(order) - 1:
        used = {*kept, *tested}
        redundant = [column for column in order[:-1] if column not in used]
        if CONSTANT in null and CONSTANT not in given:
            # The column that made way for the constant is not redundant in the model as given.
            redundant = redundant_columns(root, given) + [c for c in redundant if c not in given]
        matrix = matrix[:, [*pivots, -1]]
    f2 = explained / rss if rss else math.inf
    return NestedFit(root.n, k, k_null, kept, tested, redundant, outcome, matrix[:rank], rss, f2)


def require_rows(n: int, n_dropped: int) -> None:
    if n == 0:
        raise ValueError(
            "no rows are left: every row has a missing value or a weight of 0"
            if n_dropped
            else "there are no rows to fit: the data are empty, or every weight is 0"
        )


def constant_first(root: Root, model: list[int]) -> list[int]:
    """Lead with the constant if a model spans it, so that the columns' means cost no digits."""
    if not model or model[0] == CONSTANT or outside(root, model, [CONSTANT]):
        return model
    return [CONSTANT, *(column for column in model if column != CONSTANT)]


def outside(root: Root, model: list[int], columns: list[int]) -> list[int]:
    """Those of the columns that a model does not span."""
    own = set(model)
    others = [column for column in columns if column not in own]
    if not others:
        return []
    reduction = root.reduce([*model, *others], len(model))
    return [c for place, c in enumerate(others, len(model)) if not reduction.explained(place)]


def redundant_columns(root: Root, model: list[int]) -> list[int]:
    """Those of a model's columns that the ones before them span."""
    pivots = set(root.reduce(model).pivots)
    return [column for place, column in enumerate(model) if place not in pivots]


def combinations(root: Root, basis: list[int], spanned: list[int]) -> Array:
    """The matrix C with X[:, spanned] = X[:, basis] C, for independent columns `basis`."""
    matrix = root.reduce([*basis, *spanned], len(basis)).matrix[: len(basis)]
    return np.linalg.solve(matrix[:, : len(basis)], matrix[:, len(basis) :])


def _refuse_exact_null(
    root: Root, null: list[int], rank: int, outcome: int, names: Sequence[str]
) -> None:
    if root.n > 1 and not outside(root, [CONSTANT], [outcome]):
        raise ValueError(
            f"the outcome {names[outcome]} is constant, so there is nothing to explain"
        )
    if not outside(root, null, [outcome]):
        cause = f" (it has a column for each row: n = {root.n})" if rank >= root.n else ""
        raise ValueError(
            f"the null model fits {names[outcome]} exactly{cause}, so there is nothing left to "
            "explain; use a smaller null model or more rows"
        )
