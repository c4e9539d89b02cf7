"""From formulas and a table of any kind to a `Design`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from lindley.checks import Array
from lindley.design import Design, Model, Partitions, Powers, Rows, Term, Time, lower_powers
from lindley.families.records import Family
from lindley.families.request import FamilyRequest, require_supported
from lindley.families.response import Response
from lindley.inputs.code import Expression
from lindley.inputs.columns import Table, unknown_column
from lindley.inputs.dependence import visible_time, with_dependence
from lindley.inputs.expressions import Evaluated, complete_rows
from lindley.inputs.formula import Formula, Smooth, parse, term_name
from lindley.inputs.layout import Layout, Request
from lindley.inputs.operators import Product
from lindley.inputs.programs import Program
from lindley.inputs.random_terms import random_terms
from lindley.inputs.responses import family_of, stand_in, table_response
from lindley.inputs.smooths import smooth_terms
from lindley.inputs.statistics import SufficientStatistics
from lindley.inputs.survey import Survey
from lindley.inputs.variables import Labels, Numbers
from lindley.linear.nested import require_rows
from lindley.linear.root import Root
from lindley.noise.request import IID, NoiseRequest
from lindley.noise.whiteness import MANY_ROWS, is_plainly_white
from lindley.words import shortened

_MOST_WHITENED = 400


class Source(NamedTuple):
    """The user's data and weights, the variables that formulas may use, and how to read rows."""

    data: Any
    weights: Any
    scope: Mapping[str, object]
    threads: int | None = None
    progress: bool = True
    noise: NoiseRequest = IID
    takes_random_terms: bool = False
    # None for a job that takes only Gaussian outcomes.
    family: FamilyRequest | None = None
    # The columns whose groups are each compared alone.
    by: tuple[str, ...] = ()


class TableReader:
    """Parses formulas against one table's columns, and then reads the table once for them all."""

    def __init__(self, source: Source) -> None:
        data, self.source, self.table = source.data, source, None
        self.is_partitioned = type(data).__module__.startswith("dask") and hasattr(data, "columns")
        if self.is_partitioned or isinstance(data, SufficientStatistics):
            names = [str(name) for name in data.columns]
        else:
            self.table = Table(data)
            names = self.table.names
        self.columns = dict.fromkeys(names)
        self.programs: dict[Expression, Program] = {}

    def parse(self, text: object, role: str, others: Sequence[str] = ()) -> Formula:
        # A dot leaves out the columns that have another role.
        given = (*others, self.source.weights, self.source.noise.cluster, self.source.noise.time)
        counts = self.source.family and self.source.family.counts
        taken = [name for name in (*given, counts, *self.source.by) if isinstance(name, str)]
        formula = parse(text, role, [name for name in self.columns if name not in taken])
        for name in formula.named:
            if name not in self.columns:
                raise unknown_column(name, list(self.columns))
        if self.source.family is None:
            _refuse_offsets([formula])
        self.compile(formula)
        return formula

    def compile(self, formula: Formula) -> None:
        """Give each of a formula's expressions a program."""
        random = [product for bar in formula.bars for product in (*bar.slopes, bar.group)]
        parts = dict.fromkeys(part for product in (*formula.products, *random) for part in product)
        for part in (formula.outcome, *parts, *formula.offsets):
            if part not in self.programs:
                self.programs[part] = Program.of(
                    part, self.columns, self.source.scope, self._height
                )
        self._refuse_outcome_among(formula.outcome, [*formula.products, *random])

    def without(self, full: Formula, tested: str | Iterable[str]) -> tuple[Formula, list[str]]:
        """A formula less some of its terms, and the variables that the test averages over.

        Those are the other variables of any remaining term that has a tested one as a margin.
        """
        tested = list(tested) if isinstance(tested, Iterator) else tested
        left_out, random = full.find(tested, "test"), full.find_bars(tested, "test")
        if not left_out and not random:
            raise ValueError("test names no term; give one or more terms of the formula")
        own = [*full.written, *([()] if full.intercept else [])]
        staying = [term for term in own if term not in left_out]
        for term in left_out:
            if isinstance(term, Smooth) and term.by:
                # The groups' curves are tested against one curve at different heights.
                staying += [(term.by,), term.common]
        every = tuple(dict.fromkeys([*full.written, *filter(None, staying)]))
        bars = tuple(own for own in (bar.without(random) for bar in full.bars) if own.slopes)
        null = full._replace(written=every, bars=bars).with_only(staying)
        for smooth in null.smooths:
            if lines := [part.text for part in smooth.inputs if left_out == [(part,)]]:
                raise ValueError(
                    f"nothing is left to test: {smooth.name} includes the line in {lines[0]}; test "
                    f"{smooth.name} for the curve alone, or both terms for the whole effect"
                )
        dropped = [product for product in full.products if product not in null.products]
        averaged: dict[str, None] = {}
        for margin in (dict(self.powers(product)) for product in dropped):
            for powers in (dict(self.powers(product)) for product in null.products):
                if all(powers.get(name, 0) >= power for name, power in margin.items()):
                    averaged |= {n: None for n, power in powers.items() if power > margin.get(n, 0)}
        if averaged:
            text = f"the same without {shortened([term_name(term) for term in left_out])}"
            null = null._replace(text=text, implied=tuple(dropped))
        return null, list(averaged)

    def with_margins(self, formula: Formula, terms: Iterable[Product | Smooth]) -> list[Product]:
        """Some of a formula's linear terms, and their margins."""
        named = {term for term in terms if not isinstance(term, Smooth)}
        margins = {lower for term in named for lower in lower_powers(self.powers(term))}
        return [
            p for p in formula.products if p in named or (margins and self.powers(p) in margins)
        ]

    def powers(self, product: Product) -> Powers:
        return Request((), self.programs, ()).powers(product)

    def design(
        self,
        formulas: Sequence[Formula],
        absorbable: Iterable[Product] | None = None,
        averaged: Sequence[str] = (),
        smooths_all: bool = False,
    ) -> Design:
        """By default, only a factor that is in all of the formulas may be absorbed.

        `smooths_all` says that the job will give every numeric variable a smooth.
        """
        outcome = formulas[0].outcome
        if others := [formula.outcome.text for formula in formulas if formula.outcome != outcome]:
            raise ValueError(
                f"the models have different outcomes: {outcome.text} in the full model and "
                f"{others[0]} in another. A Bayes factor compares two accounts of the same values"
            )
        if absorbable is None:
            absorbable = set(formulas[0].products).intersection(*(f.products for f in formulas))
        smooths = [smooth for formula in formulas for smooth in formula.smooths]
        absorbable = set(absorbable) - {(smooth.by,) for smooth in smooths}
        slopes = [own for formula in formulas for own in formula.slope_models]
        if bar := next((formula.bars[0] for formula in formulas if formula.bars), None):
            if not self.source.takes_random_terms:
                raise ValueError(
                    f"random terms such as {bar.name} work only in compare, anova and select; use "
                    "one of those, or analyse each group's mean"
                )
            self.require_table(bar.name)
            self.source.noise.require_plain_residuals()
        request = Request(
            [*formulas, *slopes], self.programs, () if slopes else absorbable, averaged
        )
        random: list[list[Term]] = [[] for _ in formulas]
        rows = partitions = response = None
        family = self._family(formulas)
        if family is not None:
            (layout, root, rows, response), made = self._read_family(request, family), {}
        elif self.table is not None:
            layout, root, rows, evaluated = self._read_table(request, self.table, smooths_all)
            made = smooth_terms(smooths, layout, evaluated, self.source.scope)
            if slopes:
                random = random_terms(formulas, layout, evaluated)
        else:
            if smooths:
                self.require_table(smooths[0].name)
            (layout, root, partitions), made = self._read_summary(request), {}
            require_rows(root.n, root.n_dropped)
        models = [
            Model([*linear, *(made[smooth] for smooth in formula.smooths), *own], formula.text)
            for formula, linear, own in zip(formulas, layout.models, random)
        ]
        return Design(
            layout.names,
            models,
            root,
            rows,
            layout,
            layout,
            _notes(layout),
            self.source.noise.kind,
            partitions,
            response=response,
        )

    def evaluate(
        self, formulas: Sequence[Formula], what: str = "", repeat: bool = True
    ) -> Evaluated:
        """Every expression on the complete rows, for something that needs the rows themselves."""
        table = self.require_table(what)
        slopes = [own for formula in formulas for own in formula.slope_models]
        used = {
            part for own in (*formulas, *slopes) for product in own.products for part in product
        }
        # A grouping's labels may look like anything.
        labels = {part for own in formulas for bar in own.bars for part in bar.group} - used
        for expression in self.programs:
            if expression.is_column and expression not in labels:
                table.refuse_disguised(expression.text)
        counts = self.source.family and self.source.family.counts
        evaluated = complete_rows(self.programs, table, self.source.weights, counts, repeat)
        if not evaluated.n:
            for name in (name for program in self.programs.values() for name in program.columns()):
                if evaluated.n_dropped and table[name].missing().all():
                    raise ValueError(f"no rows are left: column {name!r} is empty; leave it out")
            require_rows(0, evaluated.n_dropped)
        return evaluated

    def require_table(self, what: str) -> Table:
        if self.table is None:
            raise ValueError(
                f"{what} needs the rows themselves, so it does not work on a dask DataFrame or "
                "SufficientStatistics; bring the columns into memory"
            )
        return self.table

    @property
    def _height(self) -> int | None:
        table = self.table
        if table is not None and table.rows is None and self.programs:
            # A dict has no height until one of its columns is read.
            for name in next(iter(self.programs.values())).columns():
                table[name]
        return None if table is None else table.rows

    def _refuse_outcome_among(self, outcome: Expression, products: Iterable[Product]) -> None:
        """Refuse predictors that between them use all that the outcome is made of, on its row.

        An outcome of several columns is not given away by terms that mix those with others.
        """

        def columns(*parts: Expression) -> set[str]:
            return {name for part in parts for name in self.programs[part].columns(lagged=False)}

        made_of = columns(outcome)
        sharing = [product for product in products if made_of & columns(*product)]
        if len(made_of) > 1:
            sharing = [product for product in sharing if made_of >= columns(*product)]
        parts = [part for product in sharing for part in product]
        if parts and columns(*parts) >= made_of:
            users = dict.fromkeys(part.text for part in parts if made_of & columns(part))
            raise ValueError(
                f"the outcome {outcome.text} is on both sides of the formula, through "
                f"{shortened(list(users))}; take that out, or "
                "use its earlier value, as in lag(y)"
            )

    def _family(self, formulas: Sequence[Formula]) -> Family | None:
        """The outcome's family, once the rest of the request is known to suit it."""
        outcome, asked, family = formulas[0].outcome, self.source.family, None
        if asked is not None:
            family = family_of(asked, outcome, self._holds_labels(outcome))
            if self.table is None:
                named = asked._replace(name=family and family.name)
                named.require_plain("a dask DataFrame or SufficientStatistics")
        if family is None:
            _refuse_offsets(formulas)
            return None
        if any(set(formula.offsets) != set(formulas[0].offsets) for formula in formulas):
            raise ValueError("the models have different offsets; give each the same offset(...)")
        require_supported(family, self.source.noise, self.source.weights)
        for formula in formulas:
            if formula.smooths:
                raise ValueError(
                    f"smooth terms such as {formula.smooths[0].name} are not supported with "
                    f"family={family.name!r}; use a spline basis such as bs(x, df=4)"
                )
            if formula.bars:
                raise ValueError(
                    f"random effects such as {formula.bars[0].name} are not supported with "
                    f"family={family.name!r}; analyse one total for each group"
                )
        return family

    def _holds_labels(self, outcome: Expression) -> bool:
        if self.table is None:
            return False
        if not outcome.is_column:
            return outcome.text.startswith("C(")
        if not isinstance(self.table[outcome.text], Labels):
            return False
        self.table.refuse_disguised(outcome.text)
        return True

    def _read_family(self, request: Request, family: Family) -> tuple[Layout, Root, Rows, Response]:
        """Counted rows stay single, unless a column may rest on a summary of the rows."""
        formula, programs = request.formulas[0], self.programs.values()
        needs_repeats = any(program.unsure for program in programs)
        evaluated = self.evaluate(request.formulas, repeat=needs_repeats)
        response = table_response(
            family,
            formula.outcome,
            evaluated.variables[formula.outcome],
            evaluated.row_name,
            evaluated.counts,
            evaluated.total(formula.offsets),
        )
        evaluated = evaluated._replace(
            variables=evaluated.variables | {formula.outcome: Numbers(stand_in(evaluated.n))},
            weights=None if (response.counts == 1).all() else response.counts,
            counts=None if (response.weight == 1).all() else response.weight,
        )
        layout = Layout(request._replace(absorbable=()), Survey.of(evaluated, request.multiplied()))
        rows = layout.rows(evaluated)
        return layout, self._root(layout, rows, evaluated), rows, response

    def _read_table(
        self, request: Request, table: Table, smooths_all: bool
    ) -> tuple[Layout, Root, Rows, Evaluated]:
        evaluated = self.evaluate(request.formulas)
        survey, noise = Survey.of(evaluated, request.multiplied()), self.source.noise
        seen = None
        if noise.looks_for_time and not any(formula.bars for formula in request.formulas):
            inputs = self.numeric_inputs(request.formulas, evaluated, smooths_all)
            seen = visible_time(table.index, evaluated.places, inputs, table.sorted_dates())
        if seen is not None or noise.is_in_time:
            # Serial noise whitens each dummy, so a factor is absorbed only if those are too many,
            # or if that noise can be ruled out first.
            many = [(p,) for p, f in survey.factors.items() if len(f.counts) > _MOST_WHITENED]
            absorbable = set(request.absorbable).intersection(many)
            if seen and not (noise.is_in_time or smooths_all or absorbable):
                absorbed = self._absorbed_if_white(request, survey, evaluated, seen)
                if absorbed is not None:
                    return *absorbed, evaluated
            request = request._replace(absorbable=absorbable)
        layout = Layout(request, survey)
        rows = layout.rows(evaluated)
        if layout.absorbed is not None and noise.is_in_time:
            raise ValueError(
                f"serial noise allows a factor {_MOST_WHITENED} levels, and "
                f"{layout.absorbed.expression.text} has more; pool them, or give cluster= instead"
            )
        rows = with_dependence(rows, noise.read_from(table.variable), None if rows.groups else seen)
        return layout, self._root(layout, rows, evaluated), rows, evaluated

    def _absorbed_if_white(
        self, request: Request, survey: Survey, evaluated: Evaluated, time: Time
    ) -> tuple[Layout, Root, Rows] | None:
        """A long table with a factor absorbed, if it has one and its noise is not serial."""
        if evaluated.n <= MANY_ROWS or any(formula.smooths for formula in request.formulas):
            return None
        layout = Layout(request, survey)
        if layout.absorbed is None:
            return None
        rows = layout.rows(evaluated)
        root, full = self._root(layout, rows, evaluated), Model(layout.models[0])
        is_white = is_plainly_white(root, rows, full.columns, layout.names, time.values)
        return (layout, root, rows) if is_white else None

    def _root(self, layout: Layout, rows: Rows, evaluated: Evaluated) -> Root:
        root = rows.root(layout.names, self.source.threads, self.source.progress)
        return replace(root, n_dropped=evaluated.n_dropped) if evaluated.n_dropped else root

    def numeric_inputs(
        self, formulas: Sequence[Formula], evaluated: Evaluated, smooths_all: bool = False
    ) -> dict[str, tuple[Array, bool, bool]]:
        """The predictors that could be time, as `visible_time` takes them."""
        table, inputs = evaluated.table, {}
        smoothed = {p for f in formulas for s in f.smooths if len(s.inputs) == 1 for p in s.inputs}
        for part, program in self.programs.items():
            if part == formulas[0].outcome:
                continue
            # A column counts even if it is used only through a function, as in log(time).
            named = {name: table[name] for name in program.columns()}
            if evaluated.places is not None:
                named = {name: own.take(evaluated.places) for name, own in named.items()}
            for name, own in (named | {part.text: evaluated.variables[part]}).items():
                if isinstance(own, Numbers) and not own.labels and name != formulas[0].outcome.text:
                    is_smoothed = (smooths_all or part in smoothed) and (
                        name == part.text or len(named) == 1
                    )
                    if is_smoothed or name not in inputs:
                        inputs[name] = (own.values, own.is_date, is_smoothed)
        return inputs

    def _read_summary(self, request: Request) -> tuple[Layout, Root, Partitions | None]:
        data, weights, noise = self.source.data, self.source.weights, self.source.noise
        if noise.is_in_time or (noise.cluster is not None and not self.is_partitioned):
            asked = "serial noise" if noise.is_in_time else "cluster="
            raise ValueError(
                f"{asked} needs the rows themselves, so it does not work on "
                f"{'a dask DataFrame' if self.is_partitioned else 'SufficientStatistics'}; bring "
                "the columns into memory"
            )
        if self.is_partitioned:
            from lindley.inputs.partitions import read_partitions

            return read_partitions(data, request, weights, noise.cluster)
        if weights is not None:
            raise ValueError("statistics cannot be weighted afterwards; give weights to their of()")
        for formula in request.formulas:
            for product in ((formula.outcome,), *formula.products):
                if len(product) > 1 or not product[0].is_column:
                    raise ValueError(
                        f"{term_name(product)} is not a plain column, and SufficientStatistics "
                        "keep no rows to compute it from; add it to the table as a column"
                    )
        layout = Layout(request, Survey(dict.fromkeys(self.programs, ())))
        return layout, data.root_of(layout.names[1:]), None


def _refuse_offsets(formulas: Sequence[Formula]) -> None:
    if offsets := [offset for formula in formulas for offset in formula.offsets]:
        raise ValueError(
            f"offset({offsets[0].text}) needs a family such as 'poisson', in compare or select; "
            "for a Gaussian outcome subtract it from the outcome, as in I(y - x)"
        )


def _notes(layout: Layout) -> tuple[str, ...]:
    """How a test that averages is to be read."""
    places, at_zero = [], []
    for name in layout.request.averaged:
        if name in layout.centres:
            places.append(f"at {name} = {layout.centres[name]:.6g}")
        elif any(name in layout.request.programs[factor].powers for factor in layout.levels):
            places.append(f"averaged over the levels of {name}")
        else:
            places.append(f"at {name} = 0")
            at_zero.append(name)
    effect = f"the effect {', and '.join(places)}"
    if at_zero:
        return (f"a test of {effect}; it depends on the origin of {shortened(at_zero)}",)
    return (f"a type III test: {effect}",) if places else ()
