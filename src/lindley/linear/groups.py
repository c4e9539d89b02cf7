"""Absorbing a factor: the root of the deviations from its level means, and those means."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lindley._kernels import groups as kernel
from lindley.checks import Array
from lindley.linear.root import UNSEEN, Absorbed, Columns, Root, chunk_height, merged
from lindley.parallel import spans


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
        between = RunningMeans(n_levels, len(names) - 1)

        def read(span: slice) -> Root:
            part = None if weights is None else weights[span]
            rows = between.deviations([array[span] for array in arrays], groups[span], part)
            return Root.of([rows], names, part, single=single)

        chunks = spans(len(groups), chunk_height(len(names))) or [slice(0)]
        return cls(names, merged(map(read, chunks)), between)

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
        within, means, width = self.within, self.between.means, len(self.names)
        largest = np.abs(means).max(axis=0)
        unit = np.where(largest > 1 / UNSEEN, np.ldexp(1.0, -np.frexp(largest)[1]), UNSEEN)
        unit = np.minimum(np.r_[1.0, unit], within.unit)
        mass = self.between.mass * within.root_unit * within.root_unit
        scaled = np.column_stack([np.ones(len(means)), means]) * unit
        shift = np.r_[0.0, mass @ scaled[:, 1:] / mass.sum()]
        q, upper = np.linalg.qr((scaled - shift) * np.sqrt(mass)[:, None])
        lower = (within.r + within.r[:, :1] * within.shift) * (unit / within.unit)
        lower[:, 0] = 0.0
        basis = q / np.sqrt(np.where(mass > 0, mass, np.inf))[:, None]
        places = [width - 1] * width
        r = np.insert(np.vstack([upper, lower]), places, np.eye(width + len(lower), width), axis=1)
        return replace(
            within,
            r=np.asfortranarray(r),
            scaling=np.insert(np.array([unit, shift]), places, [[1.0], [0.0]], axis=1),
            rounding=np.insert(within.rounding, places, within.rounding[0]),
            absorbed=Absorbed(range(width - 1, 2 * width - 1), basis, mass),
        )
