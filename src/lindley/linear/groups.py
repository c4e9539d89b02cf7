"""Absorbing a factor: the root of the deviations from its level means, and those means."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from lindley._kernels import groups as kernel
from lindley.checks import Array
from lindley.linear.root import UNSEEN, Absorbed, Columns, Root, chunk_height, merged
from lindley.parallel import spans

# From this many rows on, a second factor is counted up by level, and its columns are not formed.
FEWEST_COUNTED = 10_000
# Inner products lose as many digits as their least eigenvalue has leading zeros.
_LEAST_EIGENVALUE = 1e-3


@dataclass(frozen=True, eq=False)
class LevelValues:
    """Columns that are constant within levels, and are looked up in `table` on request."""

    table: Array
    codes: Array

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: slice | Array) -> Array:
        return self.table.take(self.codes[rows], axis=0)


class Factor(NamedTuple):
    """The `values` at a `place` among some blocks, and their `columns`, counted from 1."""

    values: LevelValues
    place: int
    columns: range

    @classmethod
    def widest(cls, blocks: Sequence[Columns]) -> Factor | None:
        """The one that has the most columns, if the rows are many."""
        found, start = [], 1
        for place, block in enumerate(blocks):
            width = math.prod(block[:0].shape[1:])
            if isinstance(block, LevelValues) and len(block) >= FEWEST_COUNTED and width > 1:
                found.append(cls(block, place, range(start, start + width)))
            start += width
        return max(found, key=lambda factor: len(factor.columns), default=None)


class RunningMeans:
    """Each level's mean of some columns, and its total weight, over the rows seen so far."""

    def __init__(self, n_levels: int, width: int) -> None:
        self.means, self.mass = np.zeros((n_levels, width)), np.zeros(n_levels)

    def deviations(self, columns: Sequence[Array], groups: Array, weights: Array | None) -> Array:
        """Take in some rows, and return as many that have their inner products within levels."""
        rows = np.empty((len(groups), self.means.shape[1]))
        np.concatenate([c[:, None] if c.ndim == 1 else c for c in columns], axis=1, out=rows)
        weights = None if weights is None else np.ascontiguousarray(weights)
        kernel.deviate(rows, np.ascontiguousarray(groups), weights, self.means, self.mass)
        return rows


@dataclass(frozen=True, eq=False)
class WithinGroups:
    """Some rows split into a part within levels and a part between them. Such splits add up."""

    names: Sequence[str]
    within: Root
    between: RunningMeans

    @classmethod
    def of(
        cls,
        arrays: Sequence[Columns],
        names: Sequence[str],
        groups: Array,
        n_levels: int,
        weights: Array | None,
        single: Collection[int],
    ) -> WithinGroups:
        """`groups` has each row's level. The rest is as in `Root.of`, on complete rows."""
        factor = Factor.widest(arrays)
        if factor is not None:
            others = [array for place, array in enumerate(arrays) if place != factor.place]
            first, width = factor.columns.start, len(factor.columns)
            own_names = [*names[:first], *names[first + width :]]
            own_single = [column - width if column > first else column for column in single]
            rest = cls._read(others, own_names, groups, n_levels, weights, own_single)
            if whole := rest._with_factor(factor, others, names, groups, weights):
                return whole
        return cls._read(arrays, names, groups, n_levels, weights, single)

    @classmethod
    def _read(
        cls,
        arrays: Sequence[Columns],
        names: Sequence[str],
        groups: Array,
        n_levels: int,
        weights: Array | None,
        single: Collection[int],
    ) -> WithinGroups:
        between = RunningMeans(n_levels, len(names) - 1)

        def read(span: slice) -> Root:
            part = None if weights is None else weights[span]
            rows = between.deviations([array[span] for array in arrays], groups[span], part)
            return Root.of([rows], names, part, single=single)

        chunks = spans(len(groups), chunk_height(len(names))) or [slice(0)]
        return cls(names, merged(map(read, chunks)), between)

    def _with_factor(
        self,
        factor: Factor,
        arrays: Sequence[Columns],
        names: Sequence[str],
        groups: Array,
        weights: Array | None,
    ) -> WithinGroups | None:
        """This split of `arrays` with a factor's columns put in, or None if that would lose digits.

        Let N have the weight in each group at each of the factor's levels. Within groups, its
        dummies have the inner products diag(N'1) - N' diag(1 / mass) N. Those with another column
        are the sums of that column's deviations, by level.
        """
        within, means, mass = self.within, self.between.means, self.between.mass
        table, codes, size = factor.values.table, factor.values.codes, len(factor.values.table)
        own = None if weights is None else weights * within.root_unit * within.root_unit
        cells = np.bincount(groups * size + codes, own, len(mass) * size).reshape(-1, size)
        cells = cells.astype(np.float64, copy=False)
        shares = cells / np.where(mass > 0, mass * within.root_unit * within.root_unit, 1)[:, None]
        sums = np.zeros((len(self.names), size))
        for span in spans(len(groups), chunk_height(len(self.names))):
            rows = np.column_stack([array[span] for array in arrays])
            deviations = (rows - means.take(groups[span], axis=0)).T
            for total, column, unit in zip(sums[1:], deviations, within.unit[1:]):
                weighted = column * unit if own is None else column * unit * own[span]
                total += np.bincount(codes[span], weighted, size)

        unit = np.ldexp(1.0, -np.frexp(np.abs(table).max(axis=0))[1])
        coded, counts, rest = table * unit, cells.sum(axis=0), _unshifted(within)
        of_factor = coded.T @ (np.diag(counts) - cells.T @ shares) @ coded
        products = np.block([[rest.T @ rest, sums @ coded], [(sums @ coded).T, of_factor]])
        lengths = np.sqrt(np.r_[np.square(rest).sum(axis=0), counts @ np.square(coded)])
        first, count = factor.columns.start, len(self.names)
        order = np.r_[:first, count : len(names), first:count]
        # A column that is constant within groups stays exactly zero.
        varying = np.flatnonzero(lengths[order])
        places = order[varying]
        products = products[np.ix_(places, places)]
        cosines = products / np.outer(lengths[places], lengths[places])
        if np.linalg.eigvalsh(cosines).min(initial=1) < _LEAST_EIGENVALUE:
            return None

        r = np.zeros((len(names), len(names)), order="F")
        r[0, 0], r[np.ix_(varying, varying)] = within.r[0, 0], np.linalg.cholesky(products).T
        scaling = np.array([np.r_[within.unit, unit][order], np.zeros(len(names))])
        rounding = np.insert(within.rounding, [first] * len(unit), within.rounding[0])
        between = RunningMeans(len(mass), len(names) - 1)
        parts = [means[:, : first - 1], shares @ table, means[:, first - 1 :]]
        between.means, between.mass = np.hstack(parts), mass
        return WithinGroups(
            names, replace(within, r=r, scaling=scaling, rounding=rounding), between
        )

    def __add__(self, other: WithinGroups) -> WithinGroups:
        """The other's level means join ours as rows, each with its level's weight."""
        between = RunningMeans(*self.between.means.shape)
        between.means[:], between.mass[:] = self.between.means, self.between.mass
        levels = np.flatnonzero(other.between.mass)
        mass = other.between.mass[levels]
        gaps = between.deviations([other.between.means[levels]], levels, mass)
        within = self.within + other.within
        within = replace(within + Root.of([gaps], self.names, mass), n=within.n)
        return WithinGroups(self.names, within, between)

    def root(self) -> Root:
        """The root of the whole data, with the factor's stand-in columns before the outcome.

        With QR the weighted level means and T the root within levels, it is [R, I; T, 0].
        """
        from scipy.linalg import qr

        within, width = self.within, len(self.names)
        means = np.ones((len(self.between.means), width), order="F")
        means[:, 1:] = self.between.means
        largest = np.maximum(means.max(axis=0), -means.min(axis=0))[1:]
        unit = np.where(largest > 1 / UNSEEN, np.ldexp(1.0, -np.frexp(largest)[1]), UNSEEN)
        unit = np.minimum(np.r_[1.0, unit], within.unit)
        mass = self.between.mass * within.root_unit * within.root_unit
        means *= unit
        shift = np.r_[0.0, mass @ means[:, 1:] / mass.sum()]
        means -= shift
        means *= np.sqrt(mass)[:, None]
        basis, upper = qr(means, overwrite_a=True, mode="economic", check_finite=False)
        basis /= np.sqrt(np.where(mass > 0, mass, np.inf))[:, None]
        lower = _unshifted(within) * (unit / within.unit)
        places = [width - 1] * width
        r = np.insert(np.vstack([upper, lower]), places, np.eye(width + len(lower), width), axis=1)
        return replace(
            within,
            r=np.asfortranarray(r),
            scaling=np.insert(np.array([unit, shift]), places, [[1.0], [0.0]], axis=1),
            rounding=np.insert(within.rounding, places, within.rounding[0]),
            absorbed=Absorbed(range(width - 1, 2 * width - 1), basis, mass),
        )


def _unshifted(within: Root) -> Array:
    """The root of the deviations themselves, in which the constant is zero."""
    r = within.r + within.r[:, :1] * within.shift
    r[:, 0] = 0.0
    return r
