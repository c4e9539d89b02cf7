"""Comparing two models within each group of rows, as if each group were all of the data.

Plain linear models are fitted in one compiled pass. A group that needs more, such as a model of
serial noise, gets a comparison of its own; so do all groups of any other kind of model.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lindley.checks import Array
from lindley.design import Design, Time
from lindley.families.request import FamilyRequest
from lindley.inputs.arrays import require_one_index, with_curve
from lindley.inputs.by import Grouping, column_names, read_groups, take
from lindley.inputs.columns import Table
from lindley.inputs.dependence import times_of_groups
from lindley.inputs.family_arrays import family_design
from lindley.jobs.compare import compare_models, hypotheses_of, read_formulas, read_models
from lindley.marginal.by_group import OK, STATUSES, TOO_FEW_ROWS, UNSURE, Fits, fit_groups
from lindley.marginal.integrals import log_bfs
from lindley.noise.by_group import allow_for_unequal_variances
from lindley.noise.request import IID, NoiseRequest
from lindley.parallel import with_progress
from lindley.priors import Prior
from lindley.results.comparison import Comparison
from lindley.results.groups import Alone, GroupComparisons
from lindley.smooth.priors import DEFAULT, SmoothPrior

if TYPE_CHECKING:
    from lindley.inputs.expressions import Evaluated
    from lindley.inputs.formula import Formula
    from lindley.inputs.tables import Source, TableReader


class Arrays(NamedTuple):
    """The arguments of `arrays.compare` that describe its data."""

    y: Any
    blocks: Mapping[str, Any]
    intercept: bool
    weights: Any
    noise: NoiseRequest
    outcome: FamilyRequest
    domain: Any

    def design(self, noise: NoiseRequest, threads: int | None) -> Design:
        return family_design(*self[:4], threads, False, noise, self.outcome)


class _Job(NamedTuple):
    """The groups of the user's rows, and a function that compares some of those rows `alone`."""

    grouping: Grouping
    labels: dict[str, Array]
    alone: Callable[[Array], Comparison]
    prior: Prior
    texts: tuple[str, str]
    threads: int | None
    progress: bool
    is_weighted: bool


def of_table(
    models: Mapping[str, object],
    test: str | Iterable[str] | None,
    source: Source,
    by: Any,
    prior: Prior,
    smooth: SmoothPrior,
    random_scale: float | None,
) -> GroupComparisons:
    """`compare` with `by`."""
    from lindley.inputs.tables import TableReader

    noise, test = source.noise, test if test is None or isinstance(test, str) else list(test)
    reader = TableReader(source)
    table = reader.require_table("by=")
    source = reader.source = source._replace(by=column_names(by, table))
    formulas, averaged = read_formulas(reader, models, test)
    evaluated = _evaluated_row_by_row(reader, formulas)
    noise.read_from(table.variable)
    grouping, labels = read_groups(by, table)

    def alone(rows: Array) -> Comparison:
        def own(values: Any) -> Any:
            return take(values, rows, len(grouping.codes))

        part = source._replace(
            data=own(source.data),
            weights=own(source.weights),
            noise=NoiseRequest(*map(own, noise)),
            family=source.family and FamilyRequest(*map(own, source.family)),
            progress=False,
        )
        design = read_models(models, test, part, absorb_tested=noise.cluster is None)
        if design.is_mixed:
            design = design._replace(random_scale=random_scale)
        return compare_models(design, prior, smooth, diagnose=False)

    texts = formulas[0].text, formulas[1].text
    job = _Job(
        grouping,
        labels,
        alone,
        prior,
        texts,
        source.threads,
        source.progress,
        source.weights is not None,
    )
    is_plain = len(formulas) == 2 and not averaged and _has_independent_rows(noise)
    if evaluated is None or not is_plain or any(own.smooths or own.bars for own in formulas):
        return _compared(job, None, None)
    reader.source = source._replace(noise=IID)
    design = reader.design(formulas, ())._replace(noise=noise.kind)
    if design.response is not None:
        return _compared(job, None, None)
    inputs = reader.numeric_inputs(formulas, evaluated)
    return _compared(job, design, (inputs, table.sorted_dates(any_start=True)))


def of_arrays(
    given: Arrays, by: Any, prior: Prior, smooth: SmoothPrior, threads: int | None, progress: bool
) -> GroupComparisons:
    """`arrays.compare` with `by`."""
    if isinstance(by, str):
        raise TypeError("with arrays, by= takes a label for each row, not a name")
    design, table = given.design(IID, threads).complete(), Table({})
    table.rows = len(given.y)
    table.index = require_one_index({"y": given.y, **given.blocks, "by": by})
    given.noise.read_from(table.variable)
    grouping, labels = read_groups(by, table)
    has_curve = given.blocks["curved"] is not None

    def alone(rows: Array) -> Comparison:
        def own(values: Any) -> Any:
            return take(values, rows, len(grouping.codes))

        part = Arrays(
            *(own(given.y), own(given.blocks), given.intercept, own(given.weights)),
            *(NoiseRequest(*map(own, given.noise)), FamilyRequest(*map(own, given.outcome))),
            given.domain,
        )
        design = part.design(part.noise, threads)
        return compare_models(
            with_curve(design, given.domain) if has_curve else design, prior, smooth, diagnose=False
        )

    texts = design.models[0].text, design.models[1].text
    job = _Job(grouping, labels, alone, prior, texts, threads, progress, given.weights is not None)
    if has_curve or design.response is not None or not _has_independent_rows(given.noise):
        return _compared(job, None, None)
    return _compared(job, design._replace(noise=given.noise.kind), ({}, ()))


def _has_independent_rows(noise: NoiseRequest) -> bool:
    return noise.cluster is None and not noise.is_in_time


def _evaluated_row_by_row(reader: TableReader, formulas: list[Formula]) -> Evaluated | None:
    """The whole table's variables, if each group's columns can be cut from theirs."""
    from lindley.inputs.layout import FEWEST_ABSORBED
    from lindley.inputs.programs import Outside
    from lindley.inputs.variables import Labels

    parts = [part for program in reader.programs.values() for part in program.parts()]
    for source, _ in (own for part in parts for own in part.inputs):
        if isinstance(source, Outside):
            raise ValueError(
                f"{source.text} is not a column of the data, so by= cannot split it; add it there"
            )
    if any(part.unsure for part in parts):
        # This gives a dict of columns its height.
        reader.require_table("by=")[next(iter(parts[0].columns()))]
        return None
    evaluated = reader.evaluate(formulas)
    factors = [own for own in evaluated.variables.values() if isinstance(own, Labels)]
    # A group may have few of a large factor's levels, and the whole table's dummies would be waste.
    return None if any(len(own.levels) >= FEWEST_ABSORBED for own in factors) else evaluated


def _compared(
    job: _Job,
    design: Design | None,
    clocks: tuple[Mapping[str, tuple[Array, bool, bool]], Iterable[tuple[str, Array]]] | None,
) -> GroupComparisons:
    """`design` is that of all complete rows, if the compiled pass can serve its groups.

    `clocks` are then the predictors and the dates in which a group might see an order in time.
    """
    count, tests_one_column = job.grouping.n_groups - 1, False
    times: dict[int, Time] = {}
    if design is None or clocks is None:
        fits = Fits.unfitted(job.grouping.sizes)
        n_dropped = int(fits.n[-1])
    else:
        assert design.rows is not None
        # What is wrong with the whole table is an error, and not each group's status.
        hypotheses_of(design, job.prior, DEFAULT)
        grouping, (full, null) = job.grouping.among(design.rows.places), design.models
        fits = fit_groups(design, grouping, allow_for_unequal_variances, job.threads, job.progress)
        if design.noise == "auto":
            times = times_of_groups(design.rows.labels, design.rows.places, *clocks, grouping)
            times = {group: time for group, time in times.items() if fits.status[group] == OK}
        tests_one_column = full.holds(null) and len(full.columns_beyond(null)) == 1
        n_dropped = design.root.n_dropped + int(fits.n[-1])
    # The last group holds the rows that have no label.
    fits = Fits(*(field[:count] for field in fits))
    unsure = np.flatnonzero(fits.status == UNSURE)
    fits.f2[unsure], fits.slope[unsure] = 0.0, np.nan
    log_bf10, log_bf10_iid = _evidence(fits, job.prior)
    status, n = np.array(STATUSES, object)[fits.status], fits.n.copy()
    noise = np.array(["iid", "unequal"], object)[fits.is_unequal.astype(np.intp)]
    # The p-value and the coefficient of each group whose own comparison stands.
    own: dict[int, tuple[float, float]] = {}
    errors, best, best_group = [], None, -1
    waiting = [*unsure.tolist(), *(group for group in times if group < count)]
    for group in with_progress(waiting, len(waiting), "groups", job.progress):
        try:
            if design is not None and group in times:
                found = _in_time(design.take(grouping.rows_of(group)), times[group], job.prior)
                if found.noise != "serial":
                    continue
            else:
                found = job.alone(job.grouping.rows_of(group))
        except ValueError as error:
            status[group], noise[group], own[group] = f"refused: {error}", "iid", (1.0, np.nan)
            log_bf10[group] = log_bf10_iid[group] = 0.0
            errors.append((group, error.with_traceback(None)))
            continue
        log_bf10[group], log_bf10_iid[group] = found.log_bf10, found.log_bf10_iid
        status[group], n[group], noise[group] = _status_of(found), found.n, found.noise
        own[group] = _p_value_and_coef(found)
        if status[group] == "ok" and (best is None or found.log_bf10 > best.log_bf10):
            best, best_group = found, group
        n_dropped += found.n_dropped if design is None else 0
    if errors and len(errors) == np.count_nonzero(fits.status != TOO_FEW_ROWS):
        group, cause = errors[0]
        raise ValueError(f"no group can be compared; in {_groups(job)[group]}, {cause}")
    if best_group in times:
        # The report names coefficients as the group's own levels would have them.
        best = job.alone(job.grouping.rows_of(best_group))
    p_values, coefs = np.reshape(list(own.values()), (-1, 2)).T
    if design is not None and not tests_one_column:
        # A group that lacks some levels may test one column, but not the same one as the next.
        coefs = np.full(len(own), np.nan)
    alone = Alone(np.fromiter(own, np.intp), p_values, coefs, best)
    return GroupComparisons(
        by=tuple(job.labels),
        groups=_groups(job),
        log_bf10=log_bf10,
        log_bf10_iid=log_bf10_iid,
        n=n,
        status=status,
        noise=noise,
        n_dropped=n_dropped,
        prior=job.prior,
        full=job.texts[0],
        null=job.texts[1],
        _labels=job.labels,
        _fits=fits,
        _alone=alone,
        _tests_one_column=tests_one_column,
        _is_weighted=job.is_weighted,
    )


def _in_time(design: Design, time: Time, prior: Prior) -> Comparison:
    """The comparison of a group's part of the design, which spares reading the table again."""
    assert design.rows is not None
    timed = design._replace(rows=design.rows._replace(time=time))
    return compare_models(timed, prior, DEFAULT, diagnose=False)


def _p_value_and_coef(found: Comparison) -> tuple[float, float]:
    if found.n == found.k:
        return 1.0, np.nan
    p_value = found.p_value
    coef = found.coef[0] if len(found.tested) == 1 else np.nan
    return np.nan if p_value is None else p_value, coef


def _groups(job: _Job) -> Array:
    first, *others = job.labels.values()
    if not others:
        return first
    return np.fromiter(zip(*(own.tolist() for own in job.labels.values())), object, len(first))


def _evidence(fits: Fits, prior: Prior) -> Array:
    """Each group's log Bayes factor, and then the papers'. They are 0 where it has no fit."""
    values = np.zeros((2, len(fits.n)))
    at = np.flatnonzero(~np.isnan(fits.slope))
    values[:, at] = _log_bfs(prior, fits, fits.f2_iid, at)
    at = at[fits.is_unequal[at]]
    values[0, at] = _log_bfs(prior, fits, fits.f2, at)
    return values


def _log_bfs(prior: Prior, fits: Fits, f2: Array, at: Array) -> Array:
    """Where the groups have one size, they can share a table."""
    n, k, k_null = sizes = [size[at] for size in (fits.n, fits.k, fits.k_null)]
    if len(at) and all((size == size[0]).all() for size in sizes):
        n, k, k_null = n[0], k[0], k_null[0]
    return log_bfs(prior, f2[at], n, k, k_null)


def _status_of(found: Comparison) -> str:
    if found.n == found.k:
        return "too few rows"
    return "exact fit" if found.rss_ratio == 0 else "ok"
