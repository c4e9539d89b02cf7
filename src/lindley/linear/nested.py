"""Least squares for two nested models, read off a factor."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from lindley.checks import Array
from lindley.display.summary import shortened
from lindley.linear.root import CONSTANT, Root


@dataclass(frozen=True, eq=False)
class NestedFit:
    """Two nested models, with their redundant columns set aside.

    `triangle` is the factor of the columns `kept`, then `tested`, and last the outcome. Its last
    row is left out, and `rss` is that row's square.
    """

    n: int
    kept: list[int]
    tested: list[int]
    redundant: list[int]
    outcome: int
    triangle: Array
    rss: float
    f2: float

    @property
    def k_null(self) -> int:
        return len(self.kept)

    @property
    def k(self) -> int:
        return len(self.kept) + len(self.tested)


def fit_nested(
    factor: Root, null: list[int], added: list[int], outcome: int, names: Sequence[str]
) -> NestedFit:
    """Fit the columns `null`, and those with `added` as well."""
    require_rows(factor)
    given, null = null, constant_first(factor, null)
    order = [*null, *added, outcome]
    matrix, pivots, _ = factor.reduce(order, len(order) - 1)
    k = len(pivots)
    kept = [order[place] for place in pivots if place < len(null)]
    tested = [order[place] for place in pivots[len(kept) :]]
    explained, left = matrix[len(kept) : k, -1], matrix[k:, -1]
    rss = float(left @ left)
    if rss == 0 or CONSTANT not in kept:
        _refuse_exact_null(factor, kept, outcome, names)
    redundant = []
    if k < len(order) - 1:
        used = {*kept, *tested}
        redundant = [column for column in order[:-1] if column not in used]
        if CONSTANT in null and CONSTANT not in given:
            # The column that made way for the constant is not redundant in the model as given.
            redundant = redundant_columns(factor, given) + [c for c in redundant if c not in given]
        matrix = matrix[:, [*pivots, -1]]
    f2 = float(explained @ explained) / rss if rss else math.inf
    return NestedFit(factor.n, kept, tested, redundant, outcome, matrix[:k], rss, f2)


def require_rows(factor: Root) -> None:
    if factor.n == 0:
        raise ValueError(
            "no rows are left: every row has a missing value or a weight of 0"
            if factor.n_dropped
            else "there are no rows to fit: the data are empty, or every weight is 0"
        )


def require_tested(fit: NestedFit, added: Sequence[int], names: Sequence[str]) -> None:
    """Refuse two models that span the same space."""
    if fit.tested:
        return
    if not added:
        raise ValueError("nothing is left to test: the two models have the same columns")
    raise ValueError(
        f"nothing is left to test: the null model already explains {listing(added, names)} to "
        "within rounding. If that is a power or product of values far from zero, such as "
        "timestamps, try centring them first"
    )


def listing(columns: Sequence[int], names: Sequence[str]) -> str:
    """A few columns' names, for a message."""
    return shortened([names[column] for column in columns])


def constant_first(factor: Root, columns: list[int]) -> list[int]:
    """Lead with the constant if the columns span it, so that their means cost no digits."""
    if not columns or columns[0] == CONSTANT:
        return columns
    if not outside(factor, columns, [CONSTANT]):
        return [CONSTANT, *(column for column in columns if column != CONSTANT)]
    return columns


def outside(factor: Root, model: list[int], columns: list[int]) -> list[int]:
    """Those of the columns that a model does not span."""
    own = set(model)
    others = [column for column in columns if column not in own]
    if not others:
        return []
    reduction = factor.reduce([*model, *others], len(model))
    return [c for place, c in enumerate(others, len(model)) if not reduction.explained(place)]


def redundant_columns(factor: Root, model: list[int]) -> list[int]:
    """Those of a model's columns that the ones before them span."""
    pivots = set(factor.reduce(model).pivots)
    return [column for place, column in enumerate(model) if place not in pivots]


def added_columns(
    factor: Root,
    larger: list[int],
    smaller: list[int],
    names: Sequence[str],
    roles: tuple[str, str] = ("full", "null"),
) -> list[int]:
    """The larger model's own columns, once its span is known to hold the smaller model's."""
    stray = outside(factor, constant_first(factor, larger), smaller)
    if not stray:
        shared = set(smaller)
        return [column for column in larger if column not in shared]
    if roles[1] == "null" and not outside(factor, constant_first(factor, smaller), larger):
        raise ValueError(
            "the models are swapped: the full model is nested in the null; give the larger first"
        )
    remedy = "add it there, or give base=, a model nested in both"
    raise ValueError(
        f"the {roles[1]} model is not nested in the {roles[0]} model, which does not span "
        f"{listing(stray, names)}; {remedy if roles[1] == 'null' else 'take that out of base'}"
    )


def drops_whole_columns(factor: Root, full: list[int], null: list[int]) -> bool:
    """Whether the null is the full model with some coefficients set to zero."""
    if set(null) <= set(full):
        return True
    beyond = set(outside(factor, constant_first(factor, null), full))
    return not outside(factor, constant_first(factor, [c for c in full if c not in beyond]), null)


def _refuse_exact_null(factor: Root, null: list[int], outcome: int, names: Sequence[str]) -> None:
    if factor.n > 1 and not outside(factor, [CONSTANT], [outcome]):
        raise ValueError(
            f"the outcome {names[outcome]} is constant, so there is nothing to explain"
        )
    if not outside(factor, null, [outcome]):
        cause = f" (it has a column for each row: n = {factor.n})" if len(null) >= factor.n else ""
        raise ValueError(
            f"the null model fits {names[outcome]} exactly{cause}, so there is nothing left to "
            "explain; use a smaller null model or more rows"
        )
