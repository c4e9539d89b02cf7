"""The levels of a random term's grouping, which is one variable or the combinations of several."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from lindley.checks import Array
from lindley.design import Groups
from lindley.inputs.expressions import Evaluated
from lindley.inputs.operators import Product
from lindley.inputs.variables import Labels, Numbers, Variable, as_labels


class GroupLevels(NamedTuple):
    """Each row's level, and for each of the grouping's `variables` its value at each level."""

    name: str
    variables: Product
    groups: Groups
    values: list[Array]

    @classmethod
    def of(cls, variables: Product, rows: Evaluated) -> GroupLevels:
        name = ":".join(part.text for part in variables)
        parts = [_labels(rows.variables[part], part.text) for part in variables]
        codes, count = np.zeros(rows.n, np.intp), 1
        for part in parts:
            codes = codes * len(part.levels) + part.codes
            if count == 1 and part.counts().all():
                count = len(part.levels)
            else:
                present, codes = np.unique(codes, return_inverse=True)
                count = len(present)
        if count == 1:
            raise ValueError(
                f"{name} has only one level, so its variance cannot be told from the intercept; "
                "leave the random term out"
            )
        if count == rows.n:
            raise ValueError(
                f"{name} has only one row in each level, so its variance cannot be told from the "
                "noise; leave the random term out"
            )
        groups = Groups(codes, count)
        one_each = groups.some_rows()
        values = [np.fromiter(part.levels, object)[part.codes[one_each]] for part in parts]
        return cls(name, variables, groups, values)

    def labels(self) -> Sequence[object]:
        if len(self.values) == 1:
            return list(self.values[0])
        return [":".join(map(str, level)) for level in zip(*self.values)]

    def codes_at(self, rows: Evaluated) -> Array:
        """The level of each new row, which is -1 if the fitted data did not have it."""
        parts = [_labels(rows.variables[part], part.text).row_by_row() for part in self.variables]
        places = {level: at for at, level in enumerate(zip(*self.values))}
        return np.array([places.get(level, -1) for level in zip(*parts)], np.intp)


def require_distinct(groupings: Mapping[str, Groups]) -> None:
    """Refuse two groupings of random intercepts that differ only in their labels."""
    for (name, one), (other_name, other) in itertools.combinations(groupings.items(), 2):
        if one.n_levels == other.n_levels and one.is_constant(other.codes):
            raise ValueError(
                f"{name} and {other_name} put the rows in the same groups, so their variances "
                "cannot be told apart; leave one of them out"
            )


def _labels(variable: Variable, name: str) -> Labels:
    if not isinstance(variable, Numbers):
        return variable
    if variable.labels:
        raise ValueError(f"the grouping {name} must be one column of labels")
    return as_labels(variable.values if variable.integers is None else variable.integers)
