"""A mixed model's likelihood, from its `Sums`, and the integral of that over its variances.

The outcome has the covariance σ² V, where V = I + Σ Z D Z' and D holds the variances. With
M = I + R D R' for each of the pivot's levels, the other columns W have the Gram matrix

    S = within + Σ U' M⁻¹ U

under the pivot's part of V⁻¹. That is a sum of positive parts, so large variances cancel nothing.
The columns of W that have variances come first, and D⁻¹ is added to their block. Then come the
fixed ones, and last the outcome. The Cholesky factor of S has all the rest: log |V|, |X'V⁻¹X|, and
the residual sums of squares.

A node has log D for each plain variance. For a matrix D = LL' it has L row by row, as log L² on the
diagonal and as asinh(L / unit) off it. The unit is √(L² + floor) for that row's diagonal,
which is about the spread of a level's estimate. If D is close to diagonal, with its largest entries
first, these coordinates are then nearly independent.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lindley._kernels.mixed import Evaluator
from lindley.checks import Array
from lindley.marginal.mixed.sums import Grouping, Sums, TooLarge, Variance, require_small
from lindley.marginal.variances import MOST_ON_LATTICE, integrate
from lindley.marginal.variances.integral import Integral, Integrand
from lindley.marginal.variances.peak import Twins, find_peak

# Of each integral's log. The engine's errors are about three standard errors.
TOLERANCE = 0.003
# The search for a peak begins at the best of these, taken for every log variance at once.
STARTS = np.array([-3.0, -1.0, 1.0, 3.5, 7.0, 12.0, 18.0])
# The log of the largest ratio to σ² that is taken. The kernel stops at 24.
HIGHEST = 22.0
# Multiplications in an integral, of which this many take some minutes.
_MOST_WORK = 1e12
_MOST_COORDINATES = 64
# Multiplications at a node, beyond which it pays to keep what nodes have in common.
_WORTH_SHARING = 1e6
# A peak at which an entry off the diagonal has this coordinate may have a twin.
_FAR_OFF = 1.0


class Integrated(NamedTuple):
    """An `integral` of `log_f`."""

    integral: Integral
    log_f: Integrand

    @property
    def mode(self) -> Array:
        return self.integral.nodes[np.argmax(self.integral.log_share[:, 0])]


class Likelihood:
    """The sums' dense columns are those of the variances `dense`, then fixed ones, then y.

    There are `n` rows. A variance's floor is levels / n, unless it is among `floors`.
    """

    def __init__(
        self,
        sums: Sums,
        dense: Sequence[Variance],
        n: int,
        floors: Mapping[str, float] | None = None,
    ) -> None:
        require_small(sums.others, sums.dense.shape[1])
        self.sums, self.dense, self.n = sums, dense, n
        groupings = [sums.pivot, *sums.others] if sums.pivot else []
        self.variances = [*(v for grouping in groupings for v in grouping.variances), *dense]
        self.n_fixed = sums.dense.shape[1] - 1 - sum(variance.width for variance in dense)
        self.floors = {v.name: v.n_levels / n for v in self.variances} | dict(floors or {})
        # Where each variance's coordinates begin, and which of all those are on a diagonal.
        self.starts: dict[str, int] = {}
        is_diagonal: list[bool] = []
        for variance in self.variances:
            self.starts[variance.name] = len(is_diagonal)
            is_diagonal += [a == b for a in range(variance.size) for b in range(a + 1)]
        self.is_diagonal = np.array(is_diagonal, bool)
        self._require_affordable()

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in vars(self).items() if name not in ("kernel", "_corners")
        }

    @cached_property
    def kernel(self) -> Evaluator:
        sums = self.sums
        own = sums.pivot.variances if sums.pivot else []
        laws = [(v.size, _rate(v), self.floors[v.name], 0) for v in own]
        laws += [
            (v.size, _rate(v), self.floors[v.name], v.n_levels * v.width // v.size)
            for v in self.variances[len(own) :]
        ]
        penalties, first = [np.zeros((0, 3), np.intp)], 0
        sides = [(g.variances, g.groups.n_levels) for g in sums.others]
        for variances, n_levels in [*sides, (self.dense, 1)]:
            entries, width = self._entries(variances), sum(v.width for v in variances)
            corners = np.outer(first + width * np.arange(n_levels), [1, 1, 0])
            penalties.append((corners[:, None] + entries).reshape(-1, 3))
            first += n_levels * width
        root_places = np.full(sums.patterns.shape[1:], -1, np.intp)
        rows, columns, coordinates = self._entries(own).T
        root_places[rows, columns] = coordinates
        levels = sums.patterns, sums.pattern_starts, *sums.by_level()
        return Evaluator(laws, root_places, np.concatenate(penalties), sums.within, *levels)

    def evaluate(self, nodes: Array, n_tested: int, df: float) -> tuple[Array, Array]:
        """The kernel's log densities and f2.

        On a lattice, many nodes differ in their last variance alone. If that has few columns after
        a wide grouping's, they share the factorisation of all but a corner.
        """
        if not self._has_corner:
            return self.kernel.evaluate(nodes, n_tested, df)
        leading, which = np.unique(nodes[:, :2], axis=0, return_inverse=True)
        keys = [tuple(own) for own in leading.tolist()]
        self._add_corners([key for key in keys if key not in self._corners])
        logs, f2 = np.empty((2, len(nodes)))
        for place, key in enumerate(keys):
            (corner, log_det), own = self._corners[key], which.ravel() == place
            logs[own], f2[own] = corner.evaluate(nodes[own], n_tested, df)
            logs[own] -= log_det / 2
        return logs, f2

    @cached_property
    def _has_corner(self) -> bool:
        if not self.sums.others or not len(self.variances) == len(self.is_diagonal) == 3:
            return False
        wide, last = self.sums.others[0], self.variances[-1]
        is_after = last.name not in (own.name for own in wide.variances)
        is_narrow = 5 * (last.n_levels * last.width + self.n_fixed) <= wide.n_columns
        return is_after and is_narrow and self.kernel.work > _WORTH_SHARING

    @cached_property
    def _corners(self) -> dict[tuple[float, ...], tuple[Evaluator, float]]:
        """For the first two log variances: the corner's kernel, and the rest's log determinant."""
        return {}

    def _add_corners(self, keys: list[tuple[float, ...]]) -> None:
        """In a corner, the first two variances each have a column of zeros, for their priors."""
        widths = 1, 1, self.variances[-1].n_levels * self.variances[-1].width
        variances = [
            Variance(own.name, width, scale=own.scale) for own, width in zip(self.variances, widths)
        ]
        nodes = np.pad(np.reshape(keys, (-1, 2)), ((0, 0), (0, 1)))
        triangles, log_dets = self.kernel.factor(nodes, widths[-1] + self.n_fixed + 1)
        for key, triangle, log_det in zip(keys, triangles, log_dets.tolist()):
            sums = Sums.of([], np.pad(triangle, ((0, 0), (2, 0))))
            # The last variance was taken as 1, and its precision comes off again.
            np.einsum("ii->i", sums.within)[2 : 2 + widths[-1]] -= 1
            self._corners[key] = Likelihood(sums, variances, self.n).kernel, log_det

    def integrate(
        self,
        n_tested: int = 0,
        log_bf_at: Callable[[Array], Array] | None = None,
        tolerance: float = TOLERANCE,
        start: Array | None = None,
    ) -> Integrated:
        """The integral of the `Density` that has these arguments, whose peak may be at `start`."""
        log_f, starts = Density(self, n_tested, log_bf_at), np.outer(STARTS, self.is_diagonal)
        if start is not None:
            starts = np.vstack([start, starts])
        twins = Twins(self._rivals(), np.flatnonzero(~self.is_diagonal).tolist())
        has_shelves = any(variance.scale is None for variance in self.variances)
        if len(self.is_diagonal) <= MOST_ON_LATTICE and not self.is_diagonal.all():
            # A lattice's own estimate of its error is too kind to a correlation among few groups.
            tolerance /= 3
        found = Integrated(integrate(log_f, starts, tolerance, has_shelves, twins), log_f)
        f2 = self.evaluate(found.mode[None], n_tested, self.n)[1]
        require_noise(np.append(found.mode[self.is_diagonal], np.log1p(f2)))
        return found

    def peak(self, n_tested: int = 0, log_bf_at: Callable[[Array], Array] | None = None) -> Array:
        """That of the `Density` that has these arguments."""
        log_f, starts = Density(self, n_tested, log_bf_at), np.outer(STARTS, self.is_diagonal)
        return find_peak(log_f, starts[np.argmax(log_f(starts))]).centre

    def suited_to(
        self, n_tested: int, log_bf_at: Callable[[Array], Array] | None
    ) -> tuple[Likelihood, Array | None]:
        """The same, with floors high enough that the integrand has one peak and not two.

        An entry of L that is spread far beyond its unit gets a peak for each sign. That happens
        where a null's slopes take up a large effect, and so leave their correlation vague. The
        peak comes too, if it is known.
        """
        if self.is_diagonal.all():
            return self, None
        peak, floors = self.peak(n_tested, log_bf_at), {}
        if np.abs(peak[~self.is_diagonal]).max() < _FAR_OFF:
            return self, peak
        for variance in (variance for variance in self.variances if variance.size > 1):
            below = np.tril(self.roots(peak[None], [variance])[0], -1)
            floors[variance.name] = max(self.floors[variance.name], np.square(below).max())
        return Likelihood(self.sums, self.dense, self.n, floors), None

    def nodes_at(self, entries: Array) -> Array:
        """The nodes at which the variances' roots L have these entries."""
        squares = np.square(entries[:, self._diagonal_of_row])
        off_diagonal = np.arcsinh(entries / np.sqrt(squares + self._floors))
        return np.where(self.is_diagonal, np.log(squares), off_diagonal)

    def roots(self, nodes: Array, variances: Sequence[Variance]) -> Array:
        """L at each node, for the columns of some variances side by side."""
        squares = np.exp(nodes[:, self._diagonal_of_row].clip(-60, 24))
        off_diagonal = np.sqrt(squares + self._floors) * np.sinh(nodes.clip(-10, 10))
        values = np.where(self.is_diagonal, np.sqrt(squares), off_diagonal)
        rows, columns, coordinates = self._entries(variances).T
        width = sum(variance.width for variance in variances)
        roots = np.zeros((len(nodes), width, width))
        roots[:, rows, columns] = values[:, coordinates]
        return roots

    def first_column(self, grouping: Grouping) -> int:
        """Where the columns of a grouping other than the pivot begin."""
        place = [id(other) for other in self.sums.others].index(id(grouping))
        return sum(other.n_columns for other in self.sums.others[:place])

    def _rivals(self) -> list[tuple[int, int]]:
        """An effect that a model lacks can be taken up by the slopes of either of two groupings."""
        sloped = [own for own in (self.sums.pivot, *self.sums.others) if own and own.width > 1]
        if len(sloped) < 2:
            return []
        entries = (self._entries(grouping.variances).tolist() for grouping in sloped)
        diagonals = [sorted({at for row, column, at in own if row == column}) for own in entries]
        pairs = itertools.combinations(diagonals, 2)
        return [pair for first, second in pairs for pair in itertools.product(first, second)]

    def _entries(self, variances: Sequence[Variance]) -> Array:
        """The row, column and coordinate of each entry of L, for some variances side by side."""
        entries, first = [], 0
        for variance in variances:
            start, own = self.starts[variance.name], range(first, first + variance.width)
            if variance.is_correlated:
                pairs = [(a, b) for a in own for b in range(first, a + 1)]
                entries += [(a, b, at) for at, (a, b) in enumerate(pairs, start)]
            else:
                entries += [(a, a, start) for a in own]
            first += variance.width
        return np.array(entries, np.intp).reshape(-1, 3)

    @property
    def _diagonal_of_row(self) -> Array:
        return np.flatnonzero(self.is_diagonal)[np.cumsum(self.is_diagonal) - self.is_diagonal]

    @property
    def _floors(self) -> Array:
        counts = [variance.n_coordinates for variance in self.variances]
        return np.repeat(list(self.floors.values()), counts)

    def _require_affordable(self) -> None:
        d = len(self.is_diagonal)
        if d > _MOST_COORDINATES:
            raise TooLarge(
                f"the model has {d} variances and correlations, and the limit is "
                f"{_MOST_COORDINATES}; write || in place of |, or use fewer slopes"
            )
        work = self.kernel.work * (10 ** (d + 1) / 2 if d <= MOST_ON_LATTICE else 4000 * d)
        # A lattice is about ten nodes deep along its last variance.
        work /= 10 if self._has_corner else 1
        if work > _MOST_WORK:
            raise TooLarge(
                f"{d} variances and correlations over {len(self.sums.within):,} columns would take "
                f"{work:.0e} multiplications, and the limit is {_MOST_WORK:.0e}; write || in place "
                "of |, or use fewer slopes or levels"
            )


@dataclass(frozen=True)
class Density:
    """The prior times the likelihood of the model that lacks the last `n_tested` fixed columns.

    If `log_bf_at` gives their Bayes factor from f2, it is the model that has them.
    """

    likelihood: Likelihood
    n_tested: int = 0
    log_bf_at: Callable[[Array], Array] | None = None

    def __call__(self, nodes: Array) -> Array:
        own = self.likelihood
        df = own.n - own.n_fixed + self.n_tested
        logs, f2 = own.evaluate(np.ascontiguousarray(nodes), self.n_tested, df)
        return (logs if self.log_bf_at is None else logs + self.log_bf_at(f2))[:, None]


def require_noise(log_ratios: Array) -> None:
    if log_ratios.max(initial=0) > HIGHEST:
        raise ValueError(
            "the model fits the outcome exactly, or to within a part in 50,000, so no noise is "
            "left to judge it by. If the outcome is constant within groups, keep one row of each"
        )


def _rate(variance: Variance) -> float:
    return 0.0 if variance.scale is None else variance.scale**2 / 2
