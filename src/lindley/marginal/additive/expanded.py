"""A problem whose smooth terms have become columns, and the models that can be made of those."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import blas

from lindley.checks import Array
from lindley.marginal.additive.problem import Problem, Projection
from lindley.marginal.additive.ridge import ExactRidge, Ridge
from lindley.smooth.expansions import Expansion
from lindley.smooth.priors import SmoothPrior


@dataclass(eq=False)
class Expanded:
    """Each of a problem's terms is a series of its own length.

    The integral has a part for each of `truncations`: the longest length alone, or a sieve's every
    K. `n` is the number of rows, less any whose residuals are zero only because they repeat others.
    """

    problem: Problem
    smooth: SmoothPrior
    lengths: Sequence[int]
    truncations: Array
    expansions: Sequence[Expansion]
    projection: Projection
    n: int

    @property
    def n_kept(self) -> int:
        """The number of the null's linear columns, which lead the projection's rows."""
        return len(self.problem.fit.kept)

    @cached_property
    def places(self) -> Array:
        """For each smooth column, the place of its term."""
        return np.repeat(np.arange(len(self.expansions)), [part.width for part in self.expansions])

    def columns_of(self, places: Sequence[int]) -> Array:
        is_wanted = np.zeros(len(self.expansions), bool)
        is_wanted[list(places)] = True
        return np.flatnonzero(is_wanted[self.places])

    @cached_property
    def radius(self) -> Array:
        return np.concatenate([part.radius for part in self.expansions])

    @cached_property
    def by_radius(self) -> Array:
        """The smooth columns in the order in which a sieve takes them, if it is one."""
        if len(self.truncations) == 1:
            return np.arange(len(self.radius))
        return np.argsort(self.radius, kind="stable")

    @cached_property
    def stops(self) -> Array:
        """How many of those columns each of the `truncations` has."""
        return np.searchsorted(np.sort(self.radius), self.truncations, "right")

    @cached_property
    def ridge(self) -> Ridge:
        """That of the problem's own kept and tested columns."""
        linear = self.projection.linear
        return self.ridge_beyond(np.eye(len(linear))[:, self.n_kept :])

    def ridge_beyond(self, free: Array, columns: Array | None = None) -> Ridge:
        """That in which the linear columns and y's residual are kept, but for some directions.

        Those are the orthonormal columns of `free`, of which the last is that residual. The ridge
        may be given only some of the smooth `columns`.
        """
        projection, size = self.projection, free.shape[1]
        cross, along = free.T @ projection.along, projection.linear[:, -1] @ free
        along /= np.linalg.norm(along)
        axes, sizes, beyond = (
            self.places,
            np.bincount(self.places, projection.squares),
            projection.beyond,
        )
        if columns is not None:
            used, axes = np.unique(self.places[columns], return_inverse=True)
            cross, sizes = cross[:, columns], sizes[used]
            beyond = (beyond if projection.is_exact else beyond.take(columns, 0)).take(columns, 1)
        last = np.hstack([cross, np.eye(size)])
        if projection.is_exact:
            return ExactRidge(
                np.vstack([last, np.pad(beyond, ((0, 0), (0, size)))]), axes, along, sizes
            )
        gram = blas.dgemm(1.0, last, last, trans_a=True).T
        gram[:-size, :-size] += beyond
        return Ridge(gram, axes, along, sizes)

    def is_absorbed(self, places: Sequence[int]) -> bool:
        """Whether the linear columns span every curve of these terms."""
        own = self.columns_of(places)
        return bool(self.left[own].sum() <= 1e-13 * self.projection.squares[own].sum())

    @cached_property
    def left(self) -> Array:
        """Each smooth column's sum of squares beyond the linear columns."""
        beyond = self.projection.beyond
        left = np.square(beyond).sum(axis=0) if self.projection.is_exact else beyond.diagonal()
        return left + np.square(self.projection.along[-1])
