"""The columns that some formulas stand for, laid out once for all of them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from lindley.checks import Array, real_array
from lindley.design import INTERCEPT, Groups, NewData, NewRows, Powers, Rows, Term
from lindley.inputs import centring
from lindley.inputs.centring import Monomial
from lindley.inputs.code import Expression, multiplies
from lindley.inputs.contrasts import Interaction, Part, dummy
from lindley.inputs.expressions import Evaluated, complete_rows
from lindley.inputs.formula import Formula, term_name
from lindley.inputs.formulaic_adapter import SUM_TO_ZERO
from lindley.inputs.groupings import GroupLevels
from lindley.inputs.operators import Product
from lindley.inputs.programs import NEARBY, Program
from lindley.inputs.recoding import NewTable
from lindley.inputs.survey import Survey
from lindley.inputs.variables import Labels, Numbers
from lindley.linear.groups import LevelValues
from lindley.linear.root import MOST_COLUMNS, Columns
from lindley.words import lookalikes

# From this many levels on, absorbing a factor is much cheaper than its dummies.
FEWEST_ABSORBED = 50


class Request(NamedTuple):
    """Formulas for one outcome, with a program for each of their expressions.

    The variables `averaged` are coded to sum to zero. A factor may be absorbed if it is among
    `absorbable`.
    """

    formulas: Sequence[Formula]
    programs: Mapping[Expression, Program]
    absorbable: Collection[Product]
    averaged: Collection[str] = ()

    def powers(self, product: Iterable[Expression]) -> Powers:
        powers: dict[str, int] = {}
        for part in product:
            for name, power in self.programs[part].powers.items():
                powers[name] = powers.get(name, 0) + power
        return frozenset(powers.items())

    def multiplied(self) -> list[str]:
        """The variables that some term raises to a power or multiplies by something else."""
        names: dict[str, int] = {}
        for product in {product for formula in self.formulas for product in formula.products}:
            for powers in (self.programs[part].powers for part in product):
                if len(product) > 1 or sum(powers.values()) > 1:
                    names |= powers
        return list(names)


class Layout:
    """The union of some formulas' columns: the constant first, and the outcome last.

    A factor is coded by contrasts where the rest of its term is in the model, and by a dummy for
    every level where it is not, as in R. It is a design's `Encoder` and `Coding`.
    """

    def __init__(self, request: Request, survey: Survey) -> None:
        self.request, self.survey, self.outcome = request, survey, request.formulas[0].outcome
        if survey.labels.get(self.outcome) != ():
            raise ValueError(
                f"the outcome {self.outcome.text} must be one column of numbers, dates or "
                "booleans; compare and select also take a column of two labels, cbind and Surv, "
                "from a table in memory"
            )
        self.levels = {part: own.with_count(True) for part, own in survey.factors.items()}
        used = {part for own in request.formulas for product in own.products for part in product}
        self.unused_levels = [
            dummy(part, level, False)
            for part, own in survey.factors.items()
            if part in used
            for level in own.with_count(False)
        ]
        self.names = [INTERCEPT.name]
        # The parts of each term but an absorbed one, in the order of their columns.
        self.parts: dict[Term, tuple[Part, ...]] = {}
        self.absorbed: Part | None = None
        self.has_reference_level = False
        self.groupings: dict[frozenset[Expression], GroupLevels] = {}
        self.models = self._lay_out([self._codings(formula) for formula in request.formulas])
        self.names.append(self.outcome.text)
        # A smooth's curve is given in its inputs' own values, so their columns stay as they are.
        smooths = [smooth for formula in request.formulas for smooth in formula.smooths]
        self._smoothed = {part for smooth in smooths for part in smooth.inputs}
        self.centres = self._centres() if survey.extents else {}

    def lookalike_levels(self) -> Iterator[tuple[str, str, str]]:
        for expression, levels in self.survey.factors.items():
            if pair := lookalikes(levels.with_count(True)):
                yield expression.text, *pair

    def rows(self, evaluated: Evaluated) -> Rows:
        outcome, single = evaluated.variables[self.outcome], self.survey.single
        coarse: list[int] = []
        if single:
            for term, parts in self.parts.items():
                if any(part.expression in single for part in parts):
                    coarse += term.columns
            if self.outcome in single:
                coarse.append(-1)
        return Rows(
            predictors=[self._columns(parts, evaluated) for parts in self.parts.values()],
            # A part of a table that has no rows may not know its columns' types.
            outcome=outcome.values if isinstance(outcome, Numbers) else np.empty(0),
            weights=evaluated.weights,
            single=coarse,
            groups=self.absorbed and self._groups(self.absorbed, evaluated),
            places=evaluated.places,
            labels=evaluated.table.index,
        )

    def encode(self, data: NewData, needed: Collection[int]) -> NewRows:
        if data.kept is not None or data.curved is not None or data.offset is not None:
            raise ValueError("kept=, curved= and offset= are for results of arrays; give one table")
        programs = self.request.programs.values()
        numbered = {name for own in programs if ".cat." in own.text for name in own.columns()}
        table, wanted = NewTable(data.new, self.survey.kinds, numbered), set(needed)
        terms = {term: own for term, own in self.parts.items() if wanted.intersection(term.columns)}
        parts = [part for own in terms.values() for part in own]
        absorbed = self.absorbed if self._first_stand_in in wanted else None
        offsets = self.request.formulas[0].offsets
        used = [part.expression for part in (*parts, absorbed) if part is not None] + [*offsets]
        if not used and table.names:
            table[table.names[0]]
        evaluated = complete_rows({part: self.request.programs[part] for part in used}, table)
        self._require_earlier_rows(used, evaluated)
        present = slice(None) if evaluated.places is None else evaluated.places
        known = np.zeros((evaluated.n, len(self.names) - 1))
        known[:, 0] = 1.0
        for term, own in terms.items():
            known[:, term.columns] = self._columns(own, evaluated)[:].reshape(-1, len(term.columns))
        values, groups, weights = np.full((table.rows or 0, known.shape[1]), np.nan), None, None
        values[present] = known
        if absorbed is not None:
            groups = np.zeros(len(values), np.intp)
            groups[present] = self._groups(absorbed, evaluated).codes
        if data.weights is not None:
            weights = real_array(table.numbers(data.weights, "weights"), "weights")
        levels = {
            own.name: self._levels(own, table, len(values)) for own in self.groupings.values()
        }
        offset = None
        if offsets:
            offset = np.full(len(values), np.nan)
            offset[present] = evaluated.total(offsets)
        return NewRows(values, weights, groups, levels, offset=offset)

    def uncentring(self, columns: Sequence[int]) -> Array | None:
        # An averaged variable's centre is part of the question, and stays.
        centres = {name: c for name, c in self.centres.items() if name not in self.request.averaged}
        if not centres:
            return None
        monomials = self._monomials()
        return centring.uncentring([monomials[column] for column in columns], centres)

    def reference_levels(self, columns: Collection[int]) -> dict[str, object]:
        wanted = set(columns)
        parts = (own for term, own in self.parts.items() if not wanted.isdisjoint(term.columns))
        levels = {
            part.expression.text: part.levels[0]
            for own in parts
            for part in own
            if part.levels and part.coding is None and len(part.labels) < len(part.levels)
        }
        laid_out = {column for term in (INTERCEPT, *self.parts) for column in term.columns}
        if self.absorbed is not None and self.has_reference_level and wanted - laid_out:
            factor = self.absorbed.expression
            levels[factor.text] = self.levels[factor][0]
        return levels

    def level_names(self, levels: Array) -> list[str]:
        assert self.absorbed is not None
        expression, own = self.absorbed.expression, self.levels[self.absorbed.expression]
        return [dummy(expression, own[at], self.has_reference_level) for at in levels.tolist()]

    @property
    def _first_stand_in(self) -> int:
        return 1 + sum(len(term.columns) for term in self.parts)

    def _codings(self, formula: Formula) -> dict[Product, frozenset[Expression]]:
        """For each term of a formula, those of its factors that are coded by contrasts."""
        products = formula.products
        if not self.levels:
            return dict.fromkeys(products, frozenset())
        spanned = {frozenset(product) for product in (*products, *formula.implied)}
        if formula.intercept:
            spanned.add(frozenset())
        codings = {}
        for product in products:
            factors = [part for part in product if part in self.levels]
            codings[product] = frozenset(f for f in factors if frozenset(product) - {f} in spanned)
            if factors and len(product) == 1:
                spanned.add(frozenset())
        return codings

    def _width(self, product: Product, reduced: Collection[Expression]) -> int:
        return math.prod(
            max(len(self.levels[part]) - (part in reduced), 1)
            if part in self.levels
            else len(self.survey.labels[part]) or 1
            for part in product
        )

    def _to_absorb(self, codings: list[dict[Product, frozenset[Expression]]]) -> Product | None:
        """The factor of most levels, if those are many and outnumber all other columns."""
        sizes = {
            (part,): len(levels)
            for part, levels in self.levels.items()
            if len(levels) >= FEWEST_ABSORBED
            and (part,) in self.request.absorbable
            and self.survey.factors[part].factor.contrasts is None
        }
        if not sizes:
            return None
        largest = max(sizes, key=sizes.__getitem__)
        others = {pair for own in codings for pair in own.items() if pair[0] != largest}
        width = 2 + sum(self._width(*pair) for pair in others)
        return largest if sizes[largest] > width else None

    def _lay_out(self, codings: list[dict[Product, frozenset[Expression]]]) -> list[list[Term]]:
        """Each formula's linear terms. Terms that formulas have in common share their columns."""
        absorbed = self._to_absorb(codings)
        terms: dict[tuple[frozenset[Expression], frozenset[Expression]], Term] = {}
        for product, reduced in (pair for own in codings for pair in own.items()):
            if product != absorbed and (frozenset(product), reduced) not in terms:
                terms[frozenset(product), reduced] = self._new_term(product, reduced)
        if absorbed is not None:
            # It has a stand-in for each other column, the constant and the outcome among them.
            (factor,), first = absorbed, len(self.names)
            self.absorbed = Part(factor, (), self.levels[factor])
            self.has_reference_level = any(own.get(absorbed) for own in codings)
            self.names += [factor.text] * (first + 1)
            columns, powers = range(first, len(self.names)), self.request.powers(absorbed)
            term = Term(
                factor.text,
                columns,
                powers,
                (len(self.levels[factor]),),
                is_balanced=self._is_balanced(absorbed),
            )
            terms |= {
                (frozenset(absorbed), own): term for own in (frozenset(), frozenset(absorbed))
            }
        return [
            ([INTERCEPT] if formula.intercept else [])
            + [terms[frozenset(product), reduced] for product, reduced in own.items()]
            for formula, own in zip(self.request.formulas, codings)
        ]

    def _new_term(self, product: Product, reduced: frozenset[Expression]) -> Term:
        name, start = term_name(product), len(self.names)
        if self.levels and (width := self._width(product, reduced)) > MOST_COLUMNS:
            raise ValueError(
                f"{name} has {width:,} columns, and the limit for one term is {MOST_COLUMNS:,}; "
                "is it an identifier? Leave it out, or pool its levels. One factor may have more "
                "levels if it has no contrasts and no interactions, and is not a candidate"
            )
        parts = tuple(self._part(part, part in reduced) for part in product)
        self.names += map(":".join, itertools.product(*(part.labels for part in parts)))
        numeric = [part for part in product if part not in self.levels]
        term = Term(
            name=name,
            columns=range(start, len(self.names)),
            powers=self.request.powers(product),
            n_levels=tuple(len(part.levels) for part in parts if part.levels is not None),
            is_product=len(numeric) > 1
            or any(not p.is_column and multiplies(p.text) for p in numeric),
            is_numeric_variable=len(product) == 1 and self.survey.labels.get(product[0]) == (),
            is_date=not self.survey.dates.keys().isdisjoint(product),
            zone=self.survey.dates.get(product[0]) if product else None,
            is_balanced=self._is_balanced(product),
        )
        self.parts[term] = parts
        return term

    def _is_balanced(self, product: Product) -> bool:
        if len(product) > 1 or product[0] not in self.levels:
            return False
        counts = self.survey.factors[product[0]].counts
        return bool(counts[counts > 0].min(initial=counts.max(initial=0)) == counts.max(initial=0))

    def _part(self, expression: Expression, reduced: bool) -> Part:
        if expression not in self.levels:
            return Part.of_numbers(expression, self.survey.labels[expression])
        contrasts = self.survey.factors[expression].factor.contrasts
        if any(name in self.request.averaged for name in self.request.programs[expression].powers):
            contrasts = SUM_TO_ZERO
        return Part.of_factor(expression, self.levels[expression], contrasts, reduced)

    def _groups(self, factor: Part, rows: Evaluated) -> Groups:
        return Groups(factor.codes(rows.variables[factor.expression]), len(factor.levels or ()))

    def _levels(self, grouping: GroupLevels, table: NewTable, count: int) -> Array:
        """The new rows' codes, which are -1 where the grouping is absent, missing or new."""
        programs = {part: self.request.programs[part] for part in grouping.variables}
        codes = np.full(count, -1)
        if all(name in table.names for own in programs.values() for name in own.columns()):
            rows = complete_rows(programs, table)
            codes[slice(None) if rows.places is None else rows.places] = grouping.codes_at(rows)
        return codes

    def _columns(self, parts: Sequence[Part], rows: Evaluated) -> Columns:
        first = parts[0]
        if len(parts) == 1 and first.levels is not None and self.absorbed is not None:
            table = np.array(first.columns(np.arange(len(first.levels))).T, np.float64, order="C")
            return LevelValues(table, self._values(first, rows, {}))
        if len(parts) > 1 or first.levels is not None:
            return Interaction(parts, [self._values(part, rows, self.centres) for part in parts])
        return self._values(first, rows, {} if first.expression in self._smoothed else self.centres)

    def _values(self, part: Part, rows: Evaluated, centres: Mapping[str, float]) -> Array:
        """A factor's codes, or a numeric variable's values with its inputs centred."""
        variable = rows.variables[part.expression]
        if part.levels is not None:
            return part.codes(variable)
        if isinstance(variable, Labels):
            if len(variable):
                raise ValueError(f"{part.expression.text} must hold numbers, as it did in the fit")
            return np.empty(0)
        powers = self.request.programs[part.expression].powers
        if not centres or centres.keys().isdisjoint(powers):
            return variable.values
        product = np.ones(len(variable))
        for name, power in powers.items():
            base = rows.base(name)
            assert isinstance(base, Numbers)
            product *= (base.values.astype(np.float64) - centres.get(name, 0.0)) ** power
        return product

    def _require_earlier_rows(self, used: Sequence[Expression], rows: Evaluated) -> None:
        programs = (
            part for expression in used for part in self.request.programs[expression].parts()
        )
        lagged = next((program for program in programs if program.call in NEARBY), None)
        if lagged is not None and rows.n_dropped and not rows.n:
            raise ValueError(f"{lagged.text} needs earlier rows, so give those in new as well")

    def _monomials(self) -> list[Monomial]:
        """Each column but the outcome."""
        monomials = [Monomial(frozenset(), frozenset())]
        for parts in self.parts.values():
            plain = [part for part in parts if part.levels is None and len(part.labels) == 1]
            powers = self.request.powers(part.expression for part in plain)
            others = itertools.product(*(part.labels for part in parts if part not in plain))
            monomials += [Monomial(powers, frozenset(rest)) for rest in others]
        stand_ins = range(len(monomials), len(self.names) - 1)
        return monomials + [Monomial(frozenset(), frozenset([f"#{at}"])) for at in stand_ins]

    def _centres(self) -> dict[str, float]:
        """The variables that are averaged over or worth centring, where no model's span changes."""
        monomials, extents = self._monomials(), self.survey.extents
        far = centring.far_variables(extents, monomials)
        averaged = {
            name: 0.5 if extents[name].is_boolean else extents[name].mean
            for name in self.request.averaged
            if name in extents
        }
        if not far and not averaged:
            return {}
        spanned = self._spanned_by_common_terms(monomials)
        fixed = [
            centring.fixed_variables(
                [monomials[c] for term in model for c in term.columns], spanned
            )
            for model in self.models
        ]
        powers = (self.request.programs[part].powers for part in self._smoothed)
        fixed[0].update(name for own in powers if sum(own.values()) > 1 for name in own)
        # The null of a test that averages is whatever the centred columns make it.
        centres = {name: c for name, c in far.items() if not any(name in own for own in fixed)}
        return centres | {name: c for name, c in averaged.items() if name not in fixed[0]}

    def _spanned_by_common_terms(self, monomials: list[Monomial]) -> set[Monomial]:
        """The columns that the terms common to several models span, under any coding of dummies.

        Adding these to a tested column changes neither the models nor a tested coefficient.
        """
        spanned: set[Monomial] = set()
        if len(self.models) == 1:
            return spanned
        for term in set(self.models[0]).intersection(*self.models):
            if term not in self.parts:
                # The intercept, or an absorbed factor.
                spanned.add(monomials[0])
                continue
            factors = [part for part in self.parts[term] if part.levels is not None]
            if not factors or any(part.coding is not None for part in factors):
                continue
            choices = [
                ["", *(dummy(part.expression, level, reduced) for level in part.levels or ()
                       for reduced in (False, True))]
                for part in factors
            ]  # fmt: skip
            coded = {label for part in factors for label in part.labels}
            for powers, others in {
                (monomials[c][0], monomials[c][1] - coded) for c in term.columns
            }:
                cells = itertools.product(*choices)
                spanned.update(Monomial(powers, others.union(filter(None, c))) for c in cells)
        return spanned
