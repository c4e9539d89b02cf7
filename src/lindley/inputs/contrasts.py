"""The columns of one term: each variable's own, and their products row by row."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lindley.checks import Array
from lindley.inputs import formulaic_adapter
from lindley.inputs.code import Expression
from lindley.inputs.variables import Numbers, Variable, as_labels
from lindley.words import shortened


class Part(NamedTuple):
    """One variable's columns within a term, which have these `labels`.

    A factor has `levels`. Its columns are those of `coding`, or else the last levels' dummies.
    """

    expression: Expression
    labels: tuple[str, ...]
    levels: tuple[object, ...] | None = None
    coding: Array | None = None

    @classmethod
    def of_numbers(cls, expression: Expression, labels: Sequence[str]) -> Part:
        text = expression.text
        return cls(expression, tuple(f"{text}[{label}]" for label in labels) or (text,))

    @classmethod
    def of_factor(
        cls, expression: Expression, levels: tuple[object, ...], contrasts: object, reduced: bool
    ) -> Part:
        """A factor has contrasts if it is `reduced`, and otherwise a dummy for every level."""
        # A lone level keeps its column, so that it is named as redundant.
        reduced = reduced and len(levels) > 1
        if contrasts is None or not reduced:
            shown = levels[1:] if reduced else levels
            return cls(expression, tuple(dummy(expression, x, reduced) for x in shown), levels)
        try:
            labels, coding = formulaic_adapter.coding(contrasts, levels)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"the contrasts in {expression.text} do not fit its levels: {error}"
            ) from error
        return cls(expression, cls.of_numbers(expression, labels).labels, levels, coding)

    def codes(self, variable: Variable) -> Array:
        """Each row's place among the levels."""
        assert self.levels is not None
        if isinstance(variable, Numbers):
            exact = variable.values if variable.integers is None else variable.integers
            variable = as_labels(exact)
        if variable.levels is self.levels:
            return variable.codes
        place = {level: at for at, level in enumerate(self.levels)}
        codes = np.array([place.get(x, -1) for x in variable.levels], np.intp)[variable.codes]
        if codes.min(initial=0) < 0:
            level = variable.levels[variable.codes[np.argmin(codes)]]
            raise ValueError(
                f"{self.expression.text} has the level {level!r}, which the fitted data did not; "
                f"they had {shortened(self.levels)}"
            )
        return codes

    def columns(self, values: Array) -> Array:
        """The columns at some values or codes, with a row of the result for each column."""
        if self.coding is not None:
            return self.coding.T.take(values, axis=1)
        if self.levels is not None:
            return np.arange(len(self.levels))[-len(self.labels) :, None] == values
        return values[None] if values.ndim == 1 else values.T


def dummy(expression: Expression, level: object, reduced: bool) -> str:
    return f"{expression.text}[T.{level}]" if reduced else f"{expression.text}[{level}]"


class Interaction:
    """The row-wise products of some parts' columns, built one slice of rows at a time."""

    def __init__(self, parts: Sequence[Part], values: Sequence[Array]) -> None:
        self.parts, self.values = parts, values

    def __len__(self) -> int:
        return len(self.values[0])

    def __getitem__(self, rows: slice | Array) -> Array:
        product, *others = (part.columns(v[rows]) for part, v in zip(self.parts, self.values))
        for columns in others:
            with np.errstate(over="ignore"):
                pairs = np.multiply(product[:, None], columns, dtype=np.float64)
            product = pairs.reshape(len(product) * len(columns), columns.shape[1])
        return np.asarray(product, np.float64).T
