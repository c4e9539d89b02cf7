"""The triangular root of a table, which can stand in for the table and adds up over its parts."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from lindley.checks import entry_point, precision_weights, whole_number
from lindley.design import INTERCEPT
from lindley.display.summary import Result, Summary
from lindley.inputs.columns import Table
from lindley.inputs.correlations import named_correlations, root_of_correlations
from lindley.inputs.variables import Numbers
from lindley.linear.root import CONSTANT, Root
from lindley.words import shortened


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
    _root: Root

    @classmethod
    @entry_point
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
        columns = []
        for name in names:
            column = source[name]
            if not isinstance(column, Numbers):
                source.refuse_disguised(name)
                raise ValueError(
                    f"column {name!r} is not numeric; code it as dummies, or leave it out"
                )
            columns.append(column.values)
        if weights is not None:
            weights = precision_weights(source.numbers(weights, "weights"), len(columns[0]))
        root = Root.of(columns, [INTERCEPT.name, *names], weights, threads)
        if root.n_dropped:
            holed = [f"column {name!r}" for name in names if source[name].missing().any()]
            raise ValueError(
                f"{[*holed, 'weights'][0]} has missing values, and which rows to drop would depend "
                "on the model; drop or fill them first"
            )
        return cls(tuple(names), root)

    @classmethod
    @entry_point
    def from_correlations(
        cls, matrix: Any, n: int, names: Iterable[str] | None = None
    ) -> SufficientStatistics:
        """Stand for `n` rows whose columns, the outcome among them, have these correlations.

        Bayes factors are those of the rows under iid noise, and coefficients are standardised.
        `names` are by default a data frame's columns, or else x0, x1 and so on. One triangle may
        be NaN. A matrix that no data could have is an error that names the worst variable.

        Examples
        --------
        >>> table = [[1, 0.5, 0.3], [0.5, 1, 0.6], [0.3, 0.6, 1]]
        >>> study = lindley.SufficientStatistics.from_correlations(table, 120, ["y", "a", "b"])
        >>> lindley.select("y ~ a + b", study).median_model
        ('a',)
        """
        values, columns = named_correlations(matrix, names)
        return cls(tuple(columns), root_of_correlations(values, whole_number(n, "n", 2), columns))

    @property
    def n(self) -> int:
        """The number of rows."""
        return self._root.n

    def root_of(self, names: Iterable[str]) -> Root:
        """The root of the constant and some of the columns."""
        place = {name: at for at, name in enumerate(self.columns, 1)}
        order, whole = [CONSTANT, *(place[name] for name in names)], self._root
        r = whole.r[:, order].copy(order="F")
        return replace(
            whole, r=r, scaling=whole.scaling[:, order].copy(), rounding=whole.rounding[order]
        )

    def __add__(self, other: object) -> SufficientStatistics:
        if not isinstance(other, SufficientStatistics):
            return NotImplemented
        if odd := sorted(set(self.columns) ^ set(other.columns)):
            raise ValueError(
                "these statistics cannot be added, because only one of them has the columns "
                + shortened(odd)
            )
        return SufficientStatistics(self.columns, self._root + other.root_of(self.columns))

    def __radd__(self, other: object) -> SufficientStatistics:
        """Let sum() start from 0."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def _summary(self) -> Summary:
        facts = [("rows", f"{self.n:,}"), ("columns", shortened(self.columns, 20))]
        return Summary("Sufficient statistics", facts)
