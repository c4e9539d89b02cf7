"""The columns that some formulas stand for, laid out once for all of them."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from formulaic.transforms.contrasts import Contrasts, CustomContrasts

from lindley.checks import Array
from lindley.display.summary import shortened
from lindley.inputs.columns import Labels, Numbers, as_labels, level_order
from lindley.inputs.expressions import Program, Rows
from lindley.inputs.formula import Expression, Formula, Term, multiplies, term_name
from lindley.linear.root import CONSTANT, MOST_COLUMNS, Root

INTERCEPT = "Intercept"
# A power or product is computed from centred inputs once centring would save this many digits.
_CANCELLATION = 1e3


@dataclass(frozen=True)
class Survey:
    """What the layout must know about all of the rows. Surveys of parts of a table add up."""

    # For each expression, a factor without its rows, or the labels of a matrix's columns.
    kinds: dict[Expression, Labels | tuple[str, ...]]
    counts: dict[Expression, dict[Any, int]]
    ranges: dict[str, tuple[float, float]]
    single: frozenset[Expression]

    @classmethod
    def of(cls, rows: Rows, multiplied: Sequence[str]) -> Survey:
        """Survey some rows, with the range of each column in `multiplied`."""
        kinds: dict[Expression, Labels | tuple[str, ...]] = {}
        counts, ranges = {}, {}
        for expression, variable in rows.variables.items():
            if isinstance(variable, Labels):
                kinds[expression] = replace(variable, codes=variable.codes[:0].copy())
                counts[expression] = dict(zip(variable.levels, variable.counts().tolist()))
            else:
                kinds[expression] = variable.labels
        for name in multiplied:
            column = rows.column(name)
            if isinstance(column, Numbers) and len(column.values):
                ranges[name] = (float(column.values.min()), float(column.values.max()))
        single = (e for e, v in rows.variables.items() if isinstance(v, Numbers) and v.single)
        return cls(kinds, counts, ranges, frozenset(single))

    @classmethod
    def of_plain_columns(cls, columns: Iterable[Expression]) -> Survey:
        """The survey of numeric columns that are used as they are, which needs no rows."""
        return cls(dict.fromkeys(columns, ()), {}, {}, frozenset())

    def __add__(self, other: Survey) -> Survey:
        kinds, counts, ranges = {**other.kinds, **self.kinds}, dict(self.counts), dict(self.ranges)
        for expression, theirs in other.counts.items():
            ours = counts.get(expression, {})
            merged = {
                level: ours.get(level, 0) + theirs.get(level, 0) for level in {**ours, **theirs}
            }
            factor: Any = other.kinds[expression]
            if not factor.ordered or (ours and list(ours) != list(theirs)):
                merged = {level: merged[level] for level in sorted(merged, key=level_order)}
            counts[expression], kinds[expression] = merged, factor
        for name, (low, high) in other.ranges.items():
            old = ranges.get(name, (low, high))
            ranges[name] = (min(old[0], low), max(old[1], high))
        return Survey(kinds, counts, ranges, self.single | other.single)


class _Part(NamedTuple):
    """One expression's columns within a term. A factor's are rows of `coding`, or dummies."""

    expression: Expression
    labels: tuple[str, ...]
    levels: tuple[Any, ...] | None = None
    coding: Array | None = None


class Block(NamedTuple):
    """A term's columns, and their places in the factor."""

    term: Term
    parts: tuple[_Part, ...]
    columns: range


class Product:
    """The row-wise products of some parts' columns, built one slice of rows at a time."""

    def __init__(self, parts: Sequence[tuple[_Part, Array]]) -> None:
        self.parts = parts

    def __len__(self) -> int:
        return len(self.parts[0][1])

    def __getitem__(self, rows: Any) -> Array:
        result = None
        for part, values in self.parts:
            columns = values[rows]
            if part.coding is not None:
                columns = part.coding[columns]
            elif part.levels is not None:
                dummies = np.arange(len(part.levels) - len(part.labels), len(part.levels))
                columns = (dummies[:, None] == columns).T
            columns = np.asarray(columns, np.float64)
            columns = columns[:, None] if columns.ndim == 1 else columns
            if result is not None:
                with np.errstate(over="ignore"):
                    pairs = result[:, :, None] * columns[:, None, :]
                columns = pairs.reshape(len(pairs), pairs.shape[1] * pairs.shape[2])
            result = columns
        assert result is not None
        return result


class Layout:
    """The union of some formulas' columns: the constant first, and the outcome last.

    A factor is coded by contrasts where the rest of its term is in the model, and by a dummy
    for every level where it is not, as in R.
    """

    def __init__(
        self,
        formulas: Sequence[Formula],
        programs: dict[Expression, Program],
        survey: Survey,
        centre: bool,
    ) -> None:
        self.programs, self.survey, self.outcome = programs, survey, formulas[0].outcome
        if survey.kinds[self.outcome] != ():
            raise ValueError(
                f"the outcome {self.outcome.text} must be one column of numbers, dates or booleans"
            )
        self.names = [INTERCEPT]
        self._blocks: dict[Any, Block] = {}
        self.terms = [list(self._lay_out(formula)) for formula in formulas]
        self.models = [
            [CONSTANT] * formula.intercept + [c for block in blocks for c in block.columns]
            for formula, blocks in zip(formulas, self.terms)
        ]
        self.names.append(self.outcome.text)
        # A smooth's curve is given in its inputs' own values, so those stay as they are.
        smoothed = (part for f in formulas for smooth in f.smooths for part in smooth.inputs)
        fixed = {name for part in smoothed for name in programs[part].powers or ()}
        self.centres = self._centres(fixed) if centre else {}

    @property
    def unused_levels(self) -> list[str]:
        return [
            f"{expression.text}[{level}]"
            for expression, counts in self.survey.counts.items()
            for level, count in counts.items()
            if not count
        ]

    def arrays(self, rows: Rows) -> list[Any]:
        """Every column but the constant and the outcome, as arrays or Products."""
        arrays: list[Any] = []
        for block in self._blocks.values():
            parts = [(part, self._values(part, rows)) for part in block.parts]
            is_plain = len(parts) == 1 and block.parts[0].levels is None
            arrays.append(parts[0][1] if is_plain else Product(parts))
        return arrays

    def columns(self, rows: Rows) -> list[Any]:
        """Those, and then the outcome: the factor's columns without the constant."""
        outcome = rows.variables[self.outcome]
        # A part of a table that has no rows may not know its columns' types.
        return [*self.arrays(rows), outcome.values if isinstance(outcome, Numbers) else np.empty(0)]

    def factor(self, rows: Rows, threads: int | None = None, progress: bool = False) -> Root:
        factor = Root.of(self.columns(rows), self.names, rows.weights, threads, progress)
        rounding = factor.rounding.copy()
        if self.survey.single:
            for block in self._blocks.values():
                if self.survey.single.intersection(block.term):
                    rounding[block.columns] = np.finfo(np.float32).eps
            if self.outcome in self.survey.single:
                rounding[-1] = np.finfo(np.float32).eps
        return replace(factor, rounding=rounding, n_dropped=rows.n_dropped)

    def is_product(self, column: int) -> bool:
        """Whether a column is a power or product of numbers, or the base of such a power."""
        term = next((b.term for b in self._blocks.values() if column in b.columns), ())
        if any(not part.is_column and multiplies(part.text) for part in term):
            return True
        powers = [dict(key[0]) for key in self._keys()]
        own = powers[column]
        # Far from zero, x can be lost to an x**2 that comes before it.
        return sum(own.values()) > 1 or any(
            own.keys() == earlier.keys() and sum(earlier.values()) > 1 for earlier in powers
        )

    def uncentring(self, columns: Sequence[int]) -> Array:
        """The matrix that turns these columns' coefficients into those of the uncentred ones."""
        keys = self._keys()
        place = {keys[column]: at for at, column in enumerate(columns)}
        matrix = np.eye(len(columns))
        for at, column in enumerate(columns):
            powers, others = dict(keys[column][0]), keys[column][1]
            centred = [name for name in powers if name in self.centres]
            for lower in itertools.product(*(range(powers[name] + 1) for name in centred)):
                key = (_frozen({**powers, **dict(zip(centred, lower))}), others)
                if key in place and key != keys[column]:
                    matrix[place[key], at] = math.prod(
                        math.comb(powers[name], low) * (-self.centres[name]) ** (powers[name] - low)
                        for name, low in zip(centred, lower)
                    )
        return matrix

    def _lay_out(self, formula: Formula) -> Iterator[Block]:
        spanned = {frozenset(term) for term in formula.terms}
        spanned.update([frozenset()] * formula.intercept)
        for term in formula.terms:
            coded = [part for part in term if part in self.survey.counts]
            reduced = frozenset(part for part in coded if frozenset(term) - {part} in spanned)
            if coded and len(term) == 1:
                spanned.add(frozenset())
            key = (frozenset(term), reduced)
            if key not in self._blocks:
                parts = tuple(self._part(part, part in reduced) for part in term)
                width = math.prod(len(part.labels) for part in parts)
                if width > MOST_COLUMNS:
                    raise ValueError(
                        f"{term_name(term)} has {width:,} columns, and the limit for one term is "
                        f"{MOST_COLUMNS:,}; is it an identifier? Leave it out, or pool its levels"
                    )
                start = len(self.names)
                self.names += map(":".join, itertools.product(*(part.labels for part in parts)))
                self._blocks[key] = Block(term, parts, range(start, len(self.names)))
            yield self._blocks[key]

    def _part(self, expression: Expression, reduced: bool) -> _Part:
        kind, text = self.survey.kinds[expression], expression.text
        if not isinstance(kind, Labels):
            return _Part(expression, tuple(f"{text}[{label}]" for label in kind) or (text,))
        levels = tuple(level for level, count in self.survey.counts[expression].items() if count)
        # A lone level keeps its column, so that it is named as redundant.
        reduced = reduced and len(levels) > 1
        if kind.contrasts is None or not reduced:
            labels = [_dummy(expression, level, reduced) for level in levels[reduced:]]
            return _Part(expression, tuple(labels), levels)
        contrasts = kind.contrasts() if isinstance(kind.contrasts, type) else kind.contrasts
        try:
            contrasts = (
                contrasts if isinstance(contrasts, Contrasts) else CustomContrasts(contrasts)
            )
            coding = contrasts.get_coding_matrix(levels)
        except (TypeError, ValueError) as error:
            raise ValueError(f"the contrasts in {text} do not fit its levels: {error}") from error
        labels = [f"{text}[{label}]" for label in coding.columns]
        return _Part(expression, tuple(labels), levels, coding.to_numpy(np.float64))

    def _values(self, part: _Part, rows: Rows) -> Array:
        variable = rows.variables[part.expression]
        if part.levels is None:
            if isinstance(variable, Labels) and len(rows):
                raise ValueError(f"{part.expression.text} must hold numbers, as it did in the fit")
            powers = self.programs[part.expression].powers or {}
            if self.centres.keys().isdisjoint(powers):
                return variable.values if isinstance(variable, Numbers) else np.empty(0)
            inputs: dict[str, Any] = {name: rows.column(name) for name in powers}
            return math.prod(
                (inputs[name].values.astype(np.float64) - self.centres.get(name, 0.0)) ** power
                for name, power in powers.items()
            )  # type: ignore[return-value]
        if isinstance(variable, Numbers):
            variable = as_labels(variable.values)
        place = {level: at for at, level in enumerate(part.levels)}
        codes = np.array([place.get(level, -1) for level in variable.levels], np.intp)[
            variable.codes
        ]
        if codes.min(initial=0) < 0:
            level = variable.levels[variable.codes[np.argmin(codes)]]
            raise ValueError(
                f"{part.expression.text} has the level {level!r}, which the fitted data did not; "
                f"they had {shortened(part.levels)}"
            )
        return codes

    def _keys(self) -> list[tuple[frozenset[tuple[str, int]], frozenset[str]]]:
        """Each column as powers of numeric columns, times whatever else."""
        keys: list[Any] = [(frozenset(), frozenset())]
        for block in self._blocks.values():
            powers: Counter[str] = Counter()
            others = []
            for part in block.parts:
                own = self.programs[part.expression].powers if part.levels is None else None
                powers.update(own or {})
                others += [] if own else [part.labels]
            keys += [(_frozen(powers), frozenset(rest)) for rest in itertools.product(*others)]
        return keys

    def _centres(self, fixed: set[str]) -> dict[str, float]:
        """The columns that are worth centring, and can be without changing any model's span."""
        keys = self._keys() if self.survey.ranges else []
        centres = {}
        given = self._shared_margins(keys) if keys else set()
        for name, (low, high) in self.survey.ranges.items():
            middle = low / 2 + high / 2
            degree = max(sum(dict(key[0]).values()) for key in keys if name in dict(key[0]))
            far = abs(middle) > (high - low) / 2 * _CANCELLATION ** (1 / degree)
            if (
                far
                and name not in fixed
                and all(
                    _holds_lower_powers({keys[column] for column in model}, given, name)
                    for model in self.models
                )
            ):
                centres[name] = middle
        return centres

    def _shared_margins(self, keys: list[Any]) -> set[Any]:
        """Keys of columns that the terms common to several models span, under another coding.

        Adding these to a tested column changes neither the models nor a tested coefficient.
        """
        margins: set[Any] = set()
        common = set.intersection(*({b.columns for b in blocks} for blocks in self.terms))
        for block in self._blocks.values() if len(self.terms) > 1 else ():
            factors = [part for part in block.parts if part.levels is not None]
            if block.columns not in common or not factors:
                continue
            if any(part.coding is not None for part in factors):
                continue
            choices = [
                [None, *(_dummy(part.expression, level, mark) for level in part.levels or ()
                         for mark in (False, True))]
                for part in factors
            ]  # fmt: skip
            coded = {label for part in factors for label in part.labels}
            for powers, rest in {(keys[c][0], keys[c][1] - coded) for c in block.columns}:
                margins.update(
                    (powers, rest.union(filter(None, cell))) for cell in itertools.product(*choices)
                )
        return margins


def multiplied_columns(
    formulas: Sequence[Formula], programs: dict[Expression, Program]
) -> list[str]:
    """The columns that some term raises to a power or multiplies by something else."""
    names: dict[str, int] = {}
    for term in (term for formula in formulas for term in formula.terms):
        for powers in (programs[part].powers or {} for part in term):
            if len(term) > 1 or sum(powers.values()) > 1:
                names.update(powers)
    return list(names)


def _dummy(expression: Expression, level: Any, reduced: bool) -> str:
    return f"{expression.text}[{'T.' * reduced}{level}]"


def _frozen(powers: dict[str, int]) -> frozenset[tuple[str, int]]:
    return frozenset(item for item in powers.items() if item[1])


def _holds_lower_powers(keys: set[Any], given: set[Any], name: str) -> bool:
    spanned = keys | given
    for frozen, others in keys:
        powers = dict(frozen)
        if name in powers and (_frozen({**powers, name: powers[name] - 1}), others) not in spanned:
            return False
    return True
