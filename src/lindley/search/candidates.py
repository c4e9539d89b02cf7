"""The candidate columns with the kept ones projected out, and the fits of listed models."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from lindley._kernels import models as kernel
from lindley._kernels.evidence import Tables
from lindley.checks import Array
from lindley.linear.nested import NestedFit, fit_nested
from lindley.linear.root import Root
from lindley.marginal.integrals import tables, with_moments
from lindley.parallel import spans
from lindley.priors import Prior

# Thousands of rotations leave an exact copy this far from its twin, at most.
_LEAST_FLOOR = 1e-12
# The Gram matrix of this many columns takes 134 MB.
MOST_GRAM = 4096
# From this many rows and terms on, BLAS finds a rank sooner than the kernel does.
_LARGE = 400


class Fits(NamedTuple):
    """A row for each model, with f2 = R² / (1 - R²) and the posterior moments of u = 1 / (1 + g).

    `columns` are those that are not redundant, padded with -1. They have the least-squares
    `estimate`, and `variance` is the diagonal of (X'X)⁻¹.
    """

    log_bf10: Array
    f2: Array
    rank: Array
    mean_u: Array
    square_u: Array
    columns: Array
    estimate: Array
    variance: Array


@dataclass(frozen=True, eq=False)
class Candidates:
    """`root` has the inner products of the candidate columns and then y, each of length 1.

    A column whose residual is below its `floor` is redundant. Term t has the columns from
    starts[t] to starts[t + 1]. `along` holds each column's coordinates on the kept columns,
    whose own triangle is `kept_triangle`, and `norms` turn both back into the root's units.
    `k_null` is the rank of the kept terms, which exceeds len(kept) if one of them is absorbed.
    """

    root: Array
    floor: Array
    starts: Array
    n: int
    k_null: int
    prior: Prior
    kept: list[int]
    columns: list[int]
    kept_triangle: Array
    along: Array
    norms: Array

    @classmethod
    def of(
        cls,
        data: Root,
        kept: list[int],
        terms: Sequence[Sequence[int]],
        names: Sequence[str],
        prior: Prior,
    ) -> Candidates:
        null = fit_nested(data, kept, [], len(names) - 1, names)
        columns, k = [column for term in terms for column in term], len(null.kept)
        order = [*null.kept, *columns, null.outcome]
        # With more columns than rows there is no triangle to be had, and no smaller root.
        tall = len(order) <= data.n
        matrix, pivots, floor = data.reduce(order, len(order) - 1 if tall else k)
        root = matrix[k:, k:]
        if tall:
            last = np.r_[np.zeros(len(columns)), np.linalg.norm(matrix[len(pivots) :, -1])]
            root = np.vstack([matrix[k : len(pivots), k:], last])
            if len(pivots) < len(order) - 1:
                # A column that the kept ones span leaves rounding in the earlier candidates' rows.
                root[:, ~data.reduce(order, k).matrix[k:, k:].any(axis=0)] = 0.0
        norms = np.sqrt(np.einsum("ij,ij->j", root, root))
        norms[norms == 0] = 1.0
        return cls(
            np.asfortranarray(root / norms),
            np.maximum(floor[k:] / norms, _LEAST_FLOOR),
            np.cumsum([0, *map(len, terms)], dtype=np.intc),
            data.n,
            null.k,
            prior,
            null.kept,
            columns,
            matrix[:k, :k].copy(),
            matrix[:k, k:] / norms,
            norms,
        )

    def transformed(self, fit: NestedFit, change: Array) -> Candidates:
        """The candidates in which a fit's triangle, with its last row, is multiplied by `change`.

        That is triangular too. Directions that the fit's columns do not span stay as they are.
        """
        k, place = len(self.kept), {column: at for at, column in enumerate(self.columns)}
        whole = np.block(
            [[self.kept_triangle, self.along], [np.zeros((len(self.root), k)), self.root]]
        )
        basis, own = np.linalg.qr(whole[:, [*range(k), *(k + place[c] for c in fit.tested), -1]])
        basis *= np.sign(own.diagonal() * np.r_[fit.triangle.diagonal(), 1.0])
        whole += basis @ ((change - np.eye(len(change))) @ (basis.T @ whole))
        root = np.where(self.root.any(axis=0), whole[k:, k:], 0.0)
        if len(self.root) <= len(self.columns) + 1 and not np.tril(self.root, -1).any():
            root = np.triu(root)
        lengths = np.sqrt(np.einsum("ij,ij->j", root, root))
        lengths[lengths == 0] = 1.0
        return replace(
            self,
            root=np.asfortranarray(root / lengths),
            kept_triangle=whole[:k, :k].copy(),
            along=whole[:k, k:] / lengths,
            norms=self.norms * lengths,
        )

    @property
    def df(self) -> int:
        return self.n - self.k_null

    @cached_property
    def usable(self) -> Array:
        """Whether each column has anything that the kept ones lack."""
        return np.asarray(self.root[:, :-1].any(axis=0))

    @cached_property
    def widths(self) -> Array:
        """Each term's number of usable columns, which is the most that it can add to a rank."""
        return np.add.reduceat(self.usable, self.starts[:-1], dtype=np.intc)

    @cached_property
    def dependent(self) -> bool:
        """Whether some terms were found to have a rank below both their width and `df`.

        With more columns than `df`, only trying every subset could rule that out. This looks for
        copies, and at terms that just fill `df`: the widest, the first, and some random ones.
        """
        if self.twins():
            return True
        n_terms, total = len(self.widths), self.widths.sum()
        trials = np.arange(n_terms)[None]
        if total > self.df:
            shuffled = np.tile(trials, (min(10**6 // (self.df**3 + 20 * n_terms), 500), 1))
            shuffled = np.random.default_rng(0).permuted(shuffled, axis=1)
            widest = np.argsort(-self.widths, kind="stable")
            trials = np.vstack([trials, shuffled, *([widest] if np.ptp(self.widths) else [])])
            trials[np.cumsum(self.widths[trials], axis=1) - self.widths[trials] >= self.df] = -1
        return bool((self.ranks(trials) < min(total, self.df)).any())

    def rank(self, chosen: Array) -> int:
        """The rank of the terms for which `chosen` is true."""
        if not self.dependent:
            return min(int(self.widths[chosen].sum()), self.df)
        return self._full_rank if chosen.all() else self._rank_of(np.flatnonzero(chosen)[None])

    @cached_property
    def _full_rank(self) -> int:
        return self._rank_of(np.arange(len(self.widths))[None])

    def _rank_of(self, terms: Array) -> int:
        # Among very many terms the first few nearly always reach the highest rank possible.
        rank = self.ranks(terms[:, : 2 * self.df])[0]
        if rank < self.df and terms.size > 2 * self.df:
            rank = self.ranks(terms)[0]
        return min(int(rank), self.df)

    @property
    def most_rank(self) -> int:
        return min(len(self.root), len(self.columns), self.df)

    @property
    def noise_factor(self) -> float:
        """Turns the null's sum of squares into the mean of σ², which needs a df above 2."""
        return 1 / max(self.df - 2, 1)

    def tables(self, moments: bool) -> Tables:
        """The Bayes factors for each rank, for one thread."""
        ranks = self.k_null + np.arange(min(len(self.columns), self.df) + 1)
        return tables(self.prior, self.n, ranks, self.k_null, moments)

    def _least_squares(self, models: Array, coefficients: bool) -> Sequence[Array]:
        models = np.ascontiguousarray(models, np.intc)
        widest = int(np.r_[np.diff(self.starts), 0][models].sum(axis=1).max(initial=0))
        # Each part is a tenth of a second at most.
        size = max(1, int(5e8 / (len(self.root) * (widest + 4) ** 2)))
        gram = self._gram_for(models, widest) if coefficients else ()
        fit = partial(kernel.fit, self.root, self.floor, self.starts)
        parts = [
            fit(models[span], widest, coefficients, *gram)
            for span in spans(len(models), size) or [slice(0)]
        ]
        return parts[0] if len(parts) == 1 else [*map(np.concatenate, zip(*parts))]

    def _gram_for(self, models: Array, widest: int) -> tuple[Array, Array] | tuple[()]:
        """The products of some models' columns and y, and their places, if that saves time."""
        if len(self.root) < max(widest, 32) or len(self.root) * widest**2 * len(models) < 1e6:
            return ()
        is_used = np.append(self._uses(models), True)
        count = np.count_nonzero(is_used)
        # BLAS multiplies about ten times as fast as the reflections do.
        if count > MOST_GRAM or count**2 > 10 * len(models) * widest**2:
            return ()
        used = self.root[:, is_used]
        return used.T @ used, np.maximum(np.cumsum(is_used, dtype=np.intc) - 1, 0)

    def ranks(self, models: Array) -> Array:
        is_large = len(models) == 1 and min(len(self.root), models.size) >= _LARGE
        if is_large and (rank := self._evident_rank(models[0])) is not None:
            return np.array([rank])
        return self._least_squares(models, coefficients=False)[0][:, 2]

    def _evident_rank(self, model: Array) -> int | None:
        """A large model's rank, if a pivoted Cholesky factor shows it to be the most possible."""
        from scipy.linalg.lapack import dpstrf

        is_used = self._uses(model) & self.usable
        x = self.root[:, :-1][:, is_used]
        most, least = min(*x.shape, self.df), 1e-10 + np.square(self.floor[:-1][is_used]).sum()
        gram = x.T @ x if x.shape[1] < len(x) else x @ x.T
        return most if most and dpstrf(gram.T, least, 1, overwrite_a=True)[2] >= most else None

    def _uses(self, models: Array) -> Array:
        """Whether each column is in any of some models."""
        is_used = np.zeros(len(self.starts), bool)
        is_used[models] = True
        return np.repeat(is_used[:-1], np.diff(self.starts))

    def fit(self, models: Array) -> Fits:
        sums, *rest = self._least_squares(models, coefficients=True)
        f2, rank = sums[:, 0] / np.maximum(sums[:, 1], self.floor[-1] ** 2), sums[:, 2]
        log_bf10, u, uu = with_moments(self.prior, f2, self.n, self.k_null + rank, self.k_null)
        return Fits(log_bf10, f2, rank, u, uu, *rest)

    def is_exact(self, fits: Fits) -> Array:
        return fits.f2 * self.floor[-1] ** 2 > 0.999

    def copies(self, twins: list[tuple[Array, Array]]) -> list[Array]:
        """Groups of terms that span the same space: those of the `twins`, and the wider ones."""
        return [np.searchsorted(self.starts, group) for group, _ in twins] + self.wide_copies()

    def wide_copies(self) -> list[Array]:
        """Groups of terms of several columns that span the same space."""
        wide = np.flatnonzero(np.diff(self.starts) > 1)
        alone, groups = self.fit(wide[:, None]), []
        waiting = alone.rank > 0
        for first in range(len(wide)):
            # Copies fit equally well, so only such pairs need be fitted together.
            alike = waiting & (alone.rank == alone.rank[first])
            alike &= np.isclose(alone.f2, alone.f2[first], rtol=1e-5)
            if waiting[first] and len(others := np.flatnonzero(alike)) > 1:
                pairs = np.column_stack([np.full(len(others) - 1, wide[first]), wide[others[1:]]])
                same = others[np.r_[True, self.fit(pairs).rank == alone.rank[first]]]
                if len(same) > 1:
                    groups.append(wide[same])
                waiting[same] = False
            waiting[first] = False
        return groups

    def twins(self) -> list[tuple[Array, Array]]:
        """Groups of one-column terms that are multiples of each other: their columns and signs."""
        return self._twins

    @cached_property
    def _twins(self) -> list[tuple[Array, Array]]:
        single = self.starts[:-1][np.diff(self.starts) == 1]
        single = single[self.usable[single]]
        # Copies have the same projection on any direction, so only neighbours in it are compared.
        direction = np.cos(np.arange(len(self.root)) ** 1.5)
        projection = np.abs(direction @ self.root)[single] / np.linalg.norm(direction)
        order = np.argsort(projection, kind="stable")
        reach = 2 * self.floor[single].max(initial=0)
        close = np.flatnonzero(np.diff(projection[order]) <= reach)
        if not len(close):
            return []
        groups: dict[int, list[int]] = {}
        for run in np.split(close, np.flatnonzero(np.diff(close) > 1) + 1):
            waiting = np.sort(single[order[run[0] : run[-1] + 2]])
            while len(waiting) > 1:
                columns, first = self.root[:, waiting], self.root[:, waiting[:1]]
                gaps = np.linalg.norm(columns - first * np.sign(first.T @ columns), axis=0)
                same = gaps <= np.maximum(self.floor[waiting], self.floor[waiting[0]])
                groups[waiting[0]], waiting = waiting[same].tolist(), waiting[~same]
        return [
            (np.array(group), np.sign(self.root[:, first] @ self.root[:, group]))
            for first, group in sorted(groups.items())
            if len(group) > 1
        ]
