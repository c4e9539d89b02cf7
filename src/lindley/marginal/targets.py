"""The quantities that a posterior can be asked about: coefficients, predictions and curves."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lindley.checks import Array, refuse
from lindley.design import Design, Model, NewRows
from lindley.linear.nested import NestedFit, combinations, redundant_columns
from lindley.linear.root import Absorbed, Root
from lindley.parallel import spans

if TYPE_CHECKING:
    from lindley.marginal.posterior import Posterior
    from lindley.smooth.terms import Grouping, SmoothTerm


class Targets(NamedTuple):
    """Quantities of the form unit * (linear' β + the smooths at `inputs` + independent noise).

    `linear` has a row for each of the root's columns but the outcome, and a column for each
    quantity. Variances are over σ²: `noise` is that of a new outcome about its mean, and `hidden`
    that which an absorbed factor's hidden directions add. Except for coefficients, the other
    smooths are at their means over the data; if `centred`, every smooth's mean is taken off.
    """

    linear: Array
    unit: float | Array
    inputs: dict[SmoothTerm, list[Array]]
    centred: bool = False
    noise: float | Array = 0.0
    hidden: float | Array = 0.0
    are_coefficients: bool = False
    # Each quantity's level of the absorbed factor, or -1 for a coefficient that has none.
    groups: Array | None = None
    # Each quantity's level of each random term's grouping, or -1 for a new one. If this is None,
    # the random terms are left out.
    levels: Mapping[str, Array] | None = None


class Coefficients(NamedTuple):
    """The coefficients that a formula names, as `matrix` times those of the root's `columns`.

    The two differ by units, by centring and by an absorbed factor's stand-ins. Each row belongs to
    the root's column `source`, and to a `level` of the absorbed factor unless that is -1.
    Redundant ones are zero.
    """

    columns: list[int]
    matrix: Array
    source: Array
    level: Array
    is_redundant: Array
    hidden_sd: Array

    @classmethod
    def of(
        cls,
        design: Design,
        given: list[int],
        basis: list[int],
        redundant: list[int],
        free: Sequence[int] = (),
    ) -> Coefficients:
        """Those of independent columns `basis` beside `given`, and of any others that are `free`.

        The columns `redundant` are spanned by `given` and `basis`.
        """
        root, used = design.root, [*basis, *free]
        everything, count = [*used, *redundant], len(used)
        units = np.array(root.slope_units(everything, design.names))[:, None]
        source, level = np.array(everything, np.intp), np.full(len(everything), -1)
        zeroed = np.arange(count, len(everything))
        uncentring = design.coding.uncentring(everything) if design.coding else None
        has_levels = root.absorbed is not None and root.absorbed.columns[0] in everything
        if uncentring is None and not has_levels:
            matrix, is_redundant = np.eye(len(units), count) * units, np.arange(len(units)) >= count
            return cls(used, matrix, source, level, is_redundant, np.zeros(len(units)))
        # A row for each coefficient. The first columns give it from the used ones, and each later
        # one is a change of the coefficients that leaves the fit as it is.
        changes = np.eye(len(everything))
        spanning = combinations(root, [*given, *basis], redundant)
        changes[: len(basis), count:] = -spanning[len(given) :]
        changes = changes * units if uncentring is None else uncentring @ (changes * units)
        if has_levels:
            changes, source, level, zeroed = _by_level(design, changes, source, count)
        # Take the changes that make the redundant coefficients zero.
        shares = changes[:, count:] @ np.linalg.inv(changes[zeroed, count:])
        matrix = changes[:, :count] - shares @ changes[zeroed, :count]
        matrix[zeroed], hidden = 0.0, np.zeros(len(matrix))
        if root.absorbed is not None and has_levels:
            hidden = np.sqrt(_hidden_variance(root.absorbed, level, shares, zeroed)) / root.unit[-1]
        is_redundant = np.isin(np.arange(len(matrix)), zeroed)
        # The reference level has no coefficient to show.
        shown = (level != 0) | ~is_redundant
        return cls(used, matrix, source, level, is_redundant, hidden).take(shown)

    @classmethod
    def tested(cls, design: Design, fit: NestedFit, base: Model, null: Model) -> Coefficients:
        """Those of a fit against a base that the null does not have, and that are not redundant."""
        redundant = [column for column in fit.redundant if column not in base.column_set]
        own = cls.of(design, fit.kept, fit.tested, redundant)
        return own.take(~own.is_redundant & ~np.isin(own.source, null.columns))

    def take(self, rows: Array | slice) -> Coefficients:
        return Coefficients(self.columns, *(part[rows] for part in self[1:]))

    def names(self, design: Design) -> list[str]:
        names = np.array(design.names, dtype=object)[self.source]
        if design.coding is not None and (self.level >= 0).any():
            names[self.level >= 0] = design.coding.level_names(self.level[self.level >= 0])
        return names.tolist()

    def targets(self, design: Design) -> Targets:
        # Each is taken in a unit near its own size, so that its square cannot overflow.
        unit = np.maximum(np.abs(self.matrix).max(axis=1), self.hidden_sd)
        linear = np.zeros((design.outcome, len(unit)))
        linear[self.columns] = self.matrix.T / unit
        hidden = (self.hidden_sd / unit) ** 2
        return Targets(linear, unit, {}, hidden=hidden, are_coefficients=True, groups=self.level)


def _by_level(
    design: Design, changes: Array, source: Array, count: int
) -> tuple[Array, Array, Array, Array]:
    """Put a row for each level in place of the stand-ins' rows, and say which rows are redundant.

    The result is that of a dummy for each level: the reference level has none, and where earlier
    columns are constant within levels, the last dummies are redundant.
    """
    absorbed = design.root.absorbed
    assert absorbed is not None
    assert design.coding is not None
    stands_in = (source >= absorbed.columns.start) & (source < absorbed.columns.stop)
    effects = absorbed.basis[:, source[stands_in] - absorbed.columns.start] @ changes[stands_in]
    # The levels go where the first stand-in was.
    first, others, n_levels = int(np.argmax(stands_in)), np.flatnonzero(~stands_in), len(effects)
    preferred = np.arange(n_levels)[::-1]
    if design.coding.has_reference_level:
        preferred = np.roll(preferred, 1)
    spare = np.linalg.qr(effects[preferred][:, count:][:, stands_in[count:]])[0]
    zeroed = (n_levels + np.flatnonzero(others >= count)).tolist()
    for _ in range(spare.shape[1]):
        sizes = np.linalg.norm(spare, axis=1)
        place = int(np.argmax(sizes > 1e-7 * sizes.max()))
        spare -= np.outer(spare @ spare[place], spare[place] / sizes[place] ** 2)
        zeroed.append(first + int(preferred[place]))
    at = np.full(n_levels, first)
    return (
        np.insert(changes[others], at, effects, axis=0),
        np.insert(source[others], at, absorbed.columns.start),
        np.insert(np.full(len(others), -1), at, np.arange(n_levels)),
        np.array(zeroed, np.intp),
    )


def _hidden_variance(absorbed: Absorbed, level: Array, shares: Array, zeroed: Array) -> Array:
    """Each coefficient has l'a of the levels' effects a, so l' (diag(1 / mass) - basis basis') l.

    l is 1 at the coefficient's own level, and -shares at the levels that were made zero.
    """
    levels, shares = level[zeroed][level[zeroed] >= 0], shares[:, level[zeroed] >= 0]
    has_own = level >= 0
    whole = has_own / absorbed.mass[level] + np.square(shares) @ (1 / absorbed.mass[levels])
    seen = has_own[:, None] * absorbed.basis[level] - shares @ absorbed.basis[levels]
    return np.maximum(whole - np.square(seen).sum(axis=1), 0)


def curve_targets(
    design: Design, terms: Sequence[SmoothTerm], x: list[Array], groups: Array, centred: bool
) -> Targets:
    """The mean outcome at some points of a smooth's inputs, with all else at its mean.

    `terms` are that smooth and perhaps its departures by the `groups`. If `centred`, the mean over
    the data is taken off.
    """
    root, term = design.root, terms[-1]
    means = np.array([1.0, *map(design.mean, range(1, design.outcome))])[:, None]
    values = np.repeat(means, len(x[0]), axis=1)
    if term.by is None:
        values[list(term.columns)] = x
    else:
        values[term.by.lines] = _on_groups_lines(design, term, np.array(x), groups)
    linear = (values - means if centred else values) * root.unit[:-1, None]
    inputs = {own: x if own.by is None else [*x, groups] for own in terms}
    return Targets(linear, 1 / root.unit[-1], inputs, centred)


def _on_groups_lines(design: Design, term: SmoothTerm, x: Array, groups: Array) -> Array:
    """The columns that give each group its line, at the points x (inputs, points).

    Within a group they are linear in the inputs, however they are coded, so its rows show them.
    """
    by = term.by
    assert by is not None
    if by.other_products:
        raise ValueError(
            f"the curves of s({term.name}) depend on the other variables in "
            f"{by.other_products[0]}; use predict, at the values that you mean"
        )
    values = np.empty((len(by.lines), len(groups)))
    for code in np.unique(groups):
        rows = design.values(np.flatnonzero(by.codes == code))
        inputs, columns = (rows[own] - rows[own, :1] for own in (list(term.columns), by.lines))
        units = np.maximum(np.abs(inputs).max(axis=1, keepdims=True), 1e-300)
        slopes, _, rank, _ = np.linalg.lstsq((inputs / units).T, columns.T)
        away = x[:, groups == code] - rows[list(term.columns), :1]
        # A group whose input does not vary has no line.
        along = slopes.T @ (away / units) if rank == len(x) else np.nan
        values[:, groups == code] = rows[by.lines, :1] + along
    return values


def _groups_of(design: Design, by: Grouping, values: Array) -> Array:
    """The group of each column of `values`, which is the one whose dummies it has."""
    known, given = design.values(by.first_rows)[by.dummies], values[by.dummies]
    return np.argmin(np.square(known).sum(axis=0)[:, None] - 2 * known.T @ given, axis=0)


def estimable(root: Root, model: list[int], values: Array) -> Array:
    """Whether each row of `values` keeps the linear dependences among a model's fitted columns.

    The prediction at any other row would depend on which columns were set aside as redundant.
    """
    model = list(dict.fromkeys(model))
    redundant = redundant_columns(root, model)
    if not redundant:
        return np.full(len(values), True)
    spare = set(redundant)
    basis = [column for column in model if column not in spare]
    shares, fitted = combinations(root, basis, redundant), root.r.copy()
    fitted[0] += root.r[0, 0] * root.shift
    # No fitted row is further off than all of them together. A new one may add its own rounding.
    misfit = np.linalg.norm(fitted[:, redundant] - fitted[:, basis] @ shares, axis=0)
    spread = np.linalg.norm(root.r[1:, redundant], axis=0)
    slack = (2 * math.sqrt(root.n) * misfit + 1e-6 * spread) / abs(root.r[0, 0])
    rounding = np.maximum(
        4 * np.maximum.outer(root.rounding[basis], root.rounding[redundant]), 1e-12
    )
    with np.errstate(over="ignore", invalid="ignore"):
        given, implied = (values[:, columns] * root.unit[columns] for columns in (basis, redundant))
        gaps = np.abs(implied - given @ shares)
        allowed = slack + np.abs(given) @ (np.abs(shares) * rounding)
    return np.asarray((gaps <= allowed).all(axis=1))


def predictions(
    design: Design,
    rows: NewRows,
    smooths: Sequence[SmoothTerm],
    posterior_of: Callable[[Targets], Posterior],
    level: float | None = None,
) -> Array:
    """The mean outcome at new rows, as one row; or, given a `level`, the two ends of its interval.

    Rows that miss an input get NaN.
    """
    root, count = design.root, len(rows.values)
    known, noise = ~np.isnan(rows.values).any(axis=1), np.zeros(count)
    if level is not None:
        noise[:] = _noise_variance(design, rows.weights, count)
        known &= ~np.isnan(noise)
    hidden = np.zeros(count)
    if root.absorbed is not None and rows.groups is not None:
        hidden = root.absorbed.hidden_variance()[rows.groups]
    results, places = np.full((1 if level is None else 2, count), np.nan), np.flatnonzero(known)
    for span in spans(len(places), 2048):
        some = places[span]
        values = rows.values[some].T
        # Beyond its range a smooth's curved part is held, and its straight part goes on.
        inputs = {
            term: [values[c].clip(p.low, p.high) for c, p in zip(term.columns, term.positions)]
            + ([] if term.by is None else [_groups_of(design, term.by, values)])
            for term in smooths
        }
        targets = Targets(
            linear=values * root.unit[:-1, None],
            unit=1 / root.unit[-1],
            inputs=inputs,
            noise=noise[some],
            hidden=hidden[some],
            groups=None if rows.groups is None else rows.groups[some],
            levels=rows.levels and {name: codes[some] for name, codes in rows.levels.items()},
        )
        if level is not None and design.variance_function is not None:
            relative = design.variance_function(np.vstack([values, posterior_of(targets).mean()]))
            targets = targets._replace(noise=noise[some] * relative)
        posterior = posterior_of(targets)
        results[:, some] = posterior.mean() if level is None else posterior.interval(level)
    return results


def _noise_variance(design: Design, weights: Array | None, count: int) -> float | Array:
    """That of each new row over σ², in the root's units. By default rows have the mean weight."""
    root = design.root
    if weights is None:
        return 1 / design.mean_weight
    if weights.shape not in ((), (count,)):
        raise ValueError(f"weights has shape {weights.shape}, but there are {count} rows")
    refuse(weights <= 0, "weights", weights, "a new row's weight must be above 0")
    return 1 / (weights * root.root_unit**2)
