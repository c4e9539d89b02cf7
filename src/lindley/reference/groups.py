"""One comparison for each group of rows."""

from __future__ import annotations

from collections.abc import Sequence

from lindley import priors
from lindley.reference.linear import Vector, compare


def compare_groups(
    y: Vector,
    tested: Sequence[Vector],
    kept: Sequence[Vector],
    by: Sequence[int],
    prior: str | priors.Prior = "intrinsic",
) -> dict[int, float]:
    """The log Bayes factors of ``compare(by=..., noise="iid")``. `kept` has the constant.

    Examples
    --------
    >>> y, x, by = [1, 2, 4, 3, 9, 4], [0, 1, 2, 0, 1, 2], [0, 0, 0, 1, 1, 1]
    >>> found = lindley.reference.compare_groups(y, [x], [[1] * 6], by)
    >>> found[0] > 0 > found[1]
    True
    """

    def part(column: Vector, group: int) -> list[float]:
        return [value for value, own in zip(column, by) if own == group]

    return {
        g: compare(part(y, g), [part(x, g) for x in tested], [part(x, g) for x in kept], prior)
        for g in sorted(set(by))
    }
