"""The triangular factor of a table, which can stand in for the table and adds up over its parts."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from lindley.checks import Array
from lindley.display.summary import Result, Summary, shortened
from lindley.inputs.columns import Numbers, Table
from lindley.inputs.expressions import Program, check_text, complete_rows
from lindley.inputs.formula import Expression
from lindley.inputs.layout import INTERCEPT
from lindley.linear.root import CONSTANT, Root


@dataclass(frozen=True, eq=False, repr=False)
class SufficientStatistics(Result):
    """All that a linear model needs of some rows, in a size that does not depend on their number.

    `compare` and `select` take it as `data`, with formulas of plain columns. ``a + b`` stands for
    the rows of both, and is as accurate as reading them at once.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> chunks = ({"x": rng.normal(size=1000), "y": rng.normal(size=1000)} for _ in range(5))
    >>> whole = sum(map(lindley.SufficientStatistics.of, chunks))
    >>> lindley.compare("y ~ x", "y ~ 1", whole).n
    5000
    """

    columns: tuple[str, ...]
    _factor: Root

    @classmethod
    def of(
        cls, table: Any, *, weights: Any = None, threads: int | None = None
    ) -> SufficientStatistics:
        """Summarise a table of numeric, complete columns. `weights` is as in `compare`."""
        source = Table(table, "table")
        names = [
            name for name in source.names if not (isinstance(weights, str) and name == weights)
        ]
        if not names:
            raise ValueError("the table has no columns")
        for name in names:
            column = source[name]
            if not isinstance(column, Numbers):
                check_text(name, column, source)
                raise ValueError(
                    f"column {name!r} is not numeric; code it as dummies, or leave it out"
                )
        programs = [Program.of(Expression(name, True), {name}, {}) for name in names]
        rows = complete_rows(programs, source, weights)
        for name in [*names, weights] if rows.n_dropped else ():
            if name is weights or source[name].missing().any():
                where = "weights" if name is weights else f"column {name!r}"
                raise ValueError(
                    f"{where} has missing values, and which rows to drop would depend on the "
                    "model; drop or fill them first"
                )
        arrays: list[Array] = [variable.values for variable in rows.variables.values()]  # type: ignore[union-attr]
        return cls(tuple(names), Root.of(arrays, [INTERCEPT, *names], rows.weights, threads))

    @property
    def n(self) -> int:
        """The number of rows."""
        return self._factor.n

    def factor_of(self, names: Any) -> Root:
        """The factor of the constant and some of the columns."""
        place = {name: at for at, name in enumerate(self.columns, 1)}
        order, whole = [CONSTANT, *(place[name] for name in names)], self._factor
        r = whole.r[:, order].copy(order="F")
        return replace(
            whole, r=r, frame=whole.frame[:, order].copy(), rounding=whole.rounding[order]
        )

    def __add__(self, other: Any) -> SufficientStatistics:
        if not isinstance(other, SufficientStatistics):
            return NotImplemented
        if odd := sorted(set(self.columns) ^ set(other.columns)):
            raise ValueError(
                "these statistics cannot be added, because only one of them has the columns "
                + shortened(odd)
            )
        return SufficientStatistics(self.columns, self._factor + other.factor_of(self.columns))

    def __radd__(self, other: Any) -> SufficientStatistics:
        """Let sum() start from 0."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def _summary(self) -> Summary:
        facts = [("rows", f"{self.n:,}"), ("columns", shortened(self.columns, 20))]
        return Summary("Sufficient statistics", facts)
