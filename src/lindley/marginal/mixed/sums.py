"""The one pass over a mixed model's rows.

The *pivot* is the grouping with the most columns, c to a level. Level l's own columns are
Z_l = Q_l R_l, and W has all the others. What is kept is U_l = Q_l' W_l, and the Gram matrix of the
residuals W_l - Q_l U_l. Levels that have the same R are a *pattern*.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from lindley.checks import Array
from lindley.design import Groups

# One factorisation of this order takes about a tenth of a second, and an integral needs hundreds.
MOST_COLUMNS = 1500
# A level has no rows in a direction whose sum of squares is this share of its largest.
_NEGLIGIBLE = 1e-11


class Variance(NamedTuple):
    """The prior of `width` coefficients, which are drawn afresh for each level of any `groups`.

    Their variance over σ² is inverse gamma(1/2, scale² / 2) if there is a `scale`, and otherwise
    the square of a half-Cauchy variable. If they are correlated, it is a matrix-F matrix.
    """

    name: str
    width: int
    groups: Groups | None = None
    scale: float | None = None
    is_correlated: bool = False

    @property
    def size(self) -> int:
        """The order of its matrix, which is 1 if the coefficients share one variance."""
        return self.width if self.is_correlated else 1

    @property
    def n_coordinates(self) -> int:
        return self.size * (self.size + 1) // 2

    @property
    def n_levels(self) -> int:
        return 1 if self.groups is None else self.groups.n_levels


class Grouping(NamedTuple):
    """The variances that have the same `groups`, and so lie side by side within each level."""

    groups: Groups
    variances: list[Variance]

    @property
    def width(self) -> int:
        return sum(variance.width for variance in self.variances)

    @property
    def n_columns(self) -> int:
        return self.groups.n_levels * self.width


class Sums(NamedTuple):
    """W has the `others`' columns, level by level, and then some dense ones.

    U's rows for the others are sparse: `places` has level · (their columns) + column for each of
    `sparse` (entries, c). `dense` is (levels, dense columns, c). In both, the levels are in the
    `order` of their `patterns` (patterns, c, c). `rank` is that of the pivot's columns.
    """

    pivot: Grouping | None
    others: list[Grouping]
    order: Array
    patterns: Array
    pattern_starts: Array
    places: Array
    sparse: Array
    dense: Array
    within: Array
    rank: int

    @classmethod
    def of(cls, random: Sequence[tuple[Variance, Array]], dense: Array) -> Sums:
        """From each random term's columns (rows, width), and the dense ones (rows, columns)."""
        if not random:
            none, width = np.zeros(0, np.intp), dense.shape[1]
            empty = np.zeros((0, 0, 0)), np.zeros(1, np.intp), none, np.zeros((0, 0))
            return cls(None, [], none, *empty, np.zeros((0, width, 0)), dense.T @ dense, 0)
        pivot, *others = groupings = _groupings([variance for variance, _ in random])
        require_small(others, dense.shape[1])
        by_name = {variance.name: columns for variance, columns in random}
        own, *rest = (np.hstack([by_name[v.name] for v in g.variances]) for g in groupings)
        order, starts, roots, inverses = _patterns(level_products(pivot.groups, own, own))
        counts = np.diff(starts)
        levels = Groups(np.argsort(order)[pivot.groups.codes], len(order))
        basis = np.einsum("iab,ib->ia", inverses.repeat(counts, axis=0)[levels.codes], own)
        along = level_products(levels, dense, basis)
        residuals = dense - np.einsum("ipa,ia->ip", along[levels.codes], basis)
        within, rank = residuals.T @ residuals, int(roots.any(axis=2).sum(axis=1) @ counts)
        places, sparse = np.zeros(0, np.intp), np.zeros((0, pivot.width))
        if others:
            places, sparse, square, cross = _sparse_sums(others, rest, levels, basis, residuals)
            within = np.block([[square, cross], [cross.T, within]])
        return cls(pivot, others, order, roots, starts, places, sparse, along, within, rank)

    @property
    def n_sparse(self) -> int:
        return len(self.within) - self.dense.shape[1]

    def levels_are_alike(self) -> bool:
        """Whether there is one grouping, whose levels have the same U but for the last column."""
        if self.others or len(self.patterns) != 1:
            return False
        return bool(np.abs(self.dense[:, :-1] - self.dense[0, :-1]).max(initial=0) < 1e-9)

    def mapped(self, matrix: Array) -> Sums:
        """The sums that the dense columns would have given, had they been multiplied by this."""
        q = self.n_sparse
        within = np.empty((q + matrix.shape[1],) * 2)
        within[:q, :q] = self.within[:q, :q]
        within[q:, :q] = matrix.T @ self.within[q:, :q]
        within[:q, q:] = within[q:, :q].T
        within[q:, q:] = matrix.T @ self.within[q:, q:] @ matrix
        return self._replace(dense=matrix.T @ self.dense, within=within)

    def turned(self, axes: Mapping[str, Array]) -> Sums:
        """The sums once some of the pivot's terms are multiplied by `axes`. Only R changes."""
        if self.pivot is None or not axes:
            return self
        patterns, first = self.patterns.copy(), 0
        for variance in self.pivot.variances:
            if variance.name in axes:
                patterns[:, :, first : first + variance.width] @= axes[variance.name]
            first += variance.width
        return self._replace(patterns=patterns)

    def by_level(self) -> tuple[Array, Array, Array]:
        """All of U: where each level's entries start, their columns, and their values."""
        (n_levels, p, c), q = self.dense.shape, self.n_sparse
        starts = np.arange(n_levels + 1) * p
        columns = np.arange(n_levels * p) % p + q
        values = np.ascontiguousarray(self.dense).reshape(n_levels * p, c)
        if q:
            level, column = np.divmod(self.places, q)
            starts += np.searchsorted(level, np.arange(n_levels + 1))
            columns = np.insert(columns, level * p, column)
            values = np.insert(values, level * p, self.sparse, axis=0)
        return starts, columns, values


class TooLarge(ValueError):
    """A design whose factorisations would take too long."""


def require_small(others: Sequence[Grouping], n_dense: int) -> None:
    count = sum(grouping.n_columns for grouping in others) + n_dense
    if count > MOST_COLUMNS:
        parts = "".join(f", {g.n_columns:,} of them for {g.variances[0].name}" for g in others)
        raise TooLarge(
            f"the model has {count:,} columns apart from any largest random grouping{parts}, and "
            f"the limit is {MOST_COLUMNS:,}; use fewer levels or terms, or average over a factor"
        )


def level_products(groups: Groups, left: Array, right: Array) -> Array:
    """left' right within each level, as (levels, left's columns, right's columns)."""
    p, c = left.shape[1], right.shape[1]
    places = (groups.codes[:, None] * p + np.arange(p)).ravel()
    sums = [
        np.bincount(places, (left * own[:, None]).ravel(), groups.n_levels * p) for own in right.T
    ]
    return np.array(sums).T.reshape(groups.n_levels, p, c)


def varies_within(groups: Groups, columns: Array) -> bool:
    """Whether some columns differ between the rows of any level, by more than rounding."""
    gaps = np.abs(columns - columns[groups.some_rows()[groups.codes]])
    return bool((gaps.max(axis=0) > 1e-9 * np.ptp(columns, axis=0)).any())


def level_ranks(groups: Groups, columns: Array) -> Array:
    """The rank of some columns within each level."""
    squares = np.linalg.eigvalsh(level_products(groups, columns, columns))
    return np.asarray((squares > _NEGLIGIBLE * squares[:, -1:]).sum(axis=1))


def _groupings(variances: Sequence[Variance]) -> list[Grouping]:
    """From the widest down, in an order that does not depend on the formula's."""
    found: dict[int, Grouping] = {}
    for variance in sorted(variances, key=lambda variance: variance.name):
        assert variance.groups is not None
        own = found.setdefault(id(variance.groups), Grouping(variance.groups, []))
        own.variances.append(variance)
    return sorted(found.values(), key=lambda grouping: -grouping.n_columns)


def _patterns(grams: Array) -> tuple[Array, Array, Array, Array]:
    """The levels in order of pattern, where each pattern starts, its R, and R's pseudo-inverse'."""
    flat = grams.reshape(len(grams), -1)
    # The factor keeps whole numbers, which rounding leaves on both sides, away from powers of two.
    exponent = np.frexp(1.234 * np.abs(flat).max(axis=1, keepdims=True))[1]
    keys = np.hstack([exponent, np.rint(np.ldexp(flat, 40 - exponent))])
    order = np.lexsort(keys.T)
    keys = keys[order]
    is_new = np.ones(len(keys) + 1, bool)
    is_new[1:-1] = (keys[1:] != keys[:-1]).any(axis=1)
    starts = np.flatnonzero(is_new)
    squares, vectors = np.linalg.eigh(grams[order[starts[:-1]]])
    lengths = np.sqrt(squares * (squares > _NEGLIGIBLE * squares[:, -1:]))[:, :, None]
    rows = np.ascontiguousarray(vectors.transpose(0, 2, 1))
    return order, starts, rows * lengths, rows / np.where(lengths, lengths, np.inf)


def _sparse_sums(
    others: Sequence[Grouping], values: Sequence[Array], levels: Groups, basis: Array, dense: Array
) -> tuple[Array, Array, Array, Array]:
    """U's sparse places and values, the residuals' Gram matrix, and their products with `dense`."""
    from scipy.sparse import csr_array

    parts, q = [], 0
    for grouping in others:
        parts.append(
            q + grouping.groups.codes[:, None] * grouping.width + np.arange(grouping.width)
        )
        q += grouping.n_columns
    columns, entries = np.hstack(parts), np.hstack(values)
    places, slots = np.unique((levels.codes[:, None] * q + columns).ravel(), return_inverse=True)
    sparse = np.column_stack([np.bincount(slots, (entries * b[:, None]).ravel()) for b in basis.T])
    starts = np.arange(len(dense) + 1) * columns.shape[1]
    whole = csr_array((entries.ravel(), columns.ravel(), starts), (len(dense), q))
    square = (whole.T @ whole).toarray()
    starts = np.searchsorted(places, np.arange(levels.n_levels + 1) * q)
    for along in sparse.T:
        part = csr_array((along, places % q, starts), (levels.n_levels, q))
        square -= (part.T @ part).toarray()
    return places, sparse, square, whole.T @ dense
