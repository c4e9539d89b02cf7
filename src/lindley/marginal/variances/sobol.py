"""Importance sampling at fixed Sobol points, from a product of slices through the peak."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from lindley._kernels import variances as kernel
from lindley.checks import Array
from lindley.marginal.variances.directions import BITS, sobol_points
from lindley.marginal.variances.integral import Integral, Integrand, log_sum_exp
from lindley.marginal.variances.peak import Peak

# The points come in this many shifted copies, whose spread gives the error.
COPIES = 8
MOST_POINTS = 1 << 16
# A slice ends where it has fallen by this much.
_DEPTH = 14.0
_MOST_STEPS = 40
_TAIL = 8.0
_CELLS_TO_A_STEP = 4
# A proposal is refitted, this often at most, while its draws count for less than a share of theirs.
_REFITS, _EFFICIENT = 3, 0.4
_WIDENING = 1.2


class Proposal(NamedTuple):
    """The law of centre + axes · z, where the coordinates of z are independent.

    The log density of each is linear between its row of `points`, where it is `log_density`.
    """

    centre: Array
    axes: Array
    points: Array
    log_density: Array
    refits: int = 0

    @classmethod
    def of(cls, slices: Sequence[tuple[Array, Array]]) -> Proposal:
        """From points along each coordinate and a log density there, which need not sum to 1."""
        d, length = len(slices), max(len(points) for points, _ in slices)
        table = np.empty((2, d, length))
        for axis, (points, log_density) in enumerate(slices):
            table[:, axis, : len(points)] = points, log_density
            table[:, axis, len(points) :] = table[:, axis, len(points) - 1, None]
        return cls(np.zeros(d), np.eye(d), *table)

    @classmethod
    def through(cls, log_f: Integrand, peak: Peak, has_shelves: bool) -> Proposal:
        """From slices of the integrand, which are widened so that the weights stay bounded."""
        axes, power = peak.axes, np.full(len(peak.centre), 0.9)
        if has_shelves:
            # A slice along a coordinate is narrower than that coordinate's marginal law.
            bends = peak.curvature.diagonal()
            axes, power = np.diag(bends**-0.5), 0.8 / (bends * np.square(axes).sum(axis=1))
        points, falls = _slices(log_f, peak.centre, axes, _DEPTH / np.maximum(power, 0.2))
        # A faint heavy tail reaches the corners that the slices do not show.
        points = np.hstack([points[:, :1] - _TAIL, points, points[:, -1:] + _TAIL])
        falls = np.pad(power[:, None] * falls, ((0, 0), (1, 1)), constant_values=1000.0)
        faint = -np.abs(points) - math.log(4 * len(points))
        return cls(peak.centre, axes, points, np.logaddexp(-falls, faint))

    def refitted(self, nodes: Array, weights: Array) -> Proposal:
        """The same shapes, moved and turned to the mean and covariance of its own weighted draws.

        The fewer draws have weight, the less it moves.
        """
        d = len(self.centre)
        z = np.linalg.solve(self.axes, (nodes - self.centre).T).T
        mean, sd = z.mean(axis=0), z.std(axis=0)
        standard, trust = (z - mean) / sd, 1 / (1 + d * (weights @ weights))
        shift = weights @ standard
        covariance = (standard - shift).T * weights @ (standard - shift)
        variances, vectors = np.linalg.eigh(
            trust * _WIDENING * covariance + (1 - trust) * np.eye(d)
        )
        turn = sd[:, None] * (vectors * np.sqrt(variances) @ vectors.T) / sd
        centre = self.centre + self.axes @ (mean + trust * sd * shift - turn @ mean)
        return self._replace(centre=centre, axes=self.axes @ turn, refits=self.refits + 1)

    def rounds(self, fewest: int) -> Iterator[tuple[Array, Array]]:
        """Nodes and their log densities: first `fewest`, and then each time as many again.

        Node i belongs to copy i % COPIES.
        """
        d, done, total = len(self.centre), 0, fewest
        log_volume = np.linalg.slogdet(self.axes)[1]
        while total <= MOST_POINTS:
            uniform = uniform_points(d, done, total, self.refits)
            z, log_density = kernel.draw(uniform, self.points, self.log_density)
            yield self.centre + z @ self.axes.T, log_density - log_volume
            done, total = total, 2 * total


def sampled(
    log_f: Integrand,
    proposal: Proposal,
    tolerance: float,
    fewest: int = 512,
    most: int = MOST_POINTS,
) -> Integral:
    """Double the points until the error is within `tolerance`, or there are `most` of them."""
    while True:
        nodes, terms, tally = [], [], Tally()
        for some, log_density in proposal.rounds(fewest):
            nodes.append(some)
            terms.append(log_f(some) - log_density[:, None])
            tally.add(log_sum_exp(terms[-1], axis=1)[:, None])
            error = float(tally.errors(tally.relative())[0])
            log_terms = np.concatenate(terms) - math.log(tally.count)
            found = Integral.of(np.concatenate(nodes), log_terms, error)
            if error <= tolerance or tally.count >= most:
                return found
            enough = 32 * len(proposal.centre) << proposal.refits
            if proposal.refits < _REFITS and tally.count >= enough:
                weights = found.weights
                if _EFFICIENT * tally.count * (weights @ weights) > 1:
                    proposal = proposal.refitted(found.nodes, weights)
                    break


class Tally:
    """Each copy's sums of some importance weights, over the rounds so far."""

    def __init__(self) -> None:
        self.count = 0
        self._log_sums: Array | float = -math.inf
        self._last_errors: Array | None = None

    def add(self, log_weights: Array) -> None:
        """Add a round's logs (nodes, integrals)."""
        by_copy = log_weights.reshape(-1, COPIES, log_weights.shape[1])
        self._log_sums = np.logaddexp(self._log_sums, log_sum_exp(by_copy, axis=0))
        self.count += len(log_weights)

    def log_totals(self) -> Array:
        return log_sum_exp(np.asarray(self._log_sums), axis=0) - math.log(self.count)

    def relative(self) -> Array:
        """Each copy's estimates over those of all the copies, as (copies, integrals)."""
        return np.exp(self._log_sums - (self.log_totals() + math.log(self.count / COPIES)))

    def errors(self, relative: Array) -> Array:
        """Three standard errors of the mean of the copies' values. Ask once in each round.

        So few copies can agree by chance, so no error may fall by more than half in a round, and
        the first round's are raised by half.
        """
        own = 3 * relative.std(axis=0, ddof=1) / math.sqrt(COPIES)
        errors = 1.5 * own if self._last_errors is None else np.maximum(own, self._last_errors / 2)
        self._last_errors = own
        return errors


def uniform_points(d: int, first: int, last: int, refits: int) -> Array:
    """Some points in (0, 1)^d. Each copy has its own digital shift, a fixed random number.

    A refitted proposal gets other shifts, as it would be biased at the points that shaped it.
    """
    points = _sobol(-(-d // 16) * 16)[first // COPIES : last // COPIES, None, :d]
    return ((points ^ _shifts(d, refits)).reshape(-1, d) + 0.5) / 2**BITS


@lru_cache(maxsize=4)
def _sobol(d: int) -> Array:
    return sobol_points(d, (MOST_POINTS // COPIES).bit_length() - 1)


@lru_cache(maxsize=256)
def _shifts(d: int, refits: int) -> Array:
    # NumPy promises that this generator's raw stream never changes.
    raw = np.random.PCG64(refits).random_raw((d, COPIES)).T
    return (raw >> np.uint64(64 - BITS)).astype(np.int32, order="C")


def _slices(log_f: Integrand, centre: Array, axes: Array, depths: Array) -> tuple[Array, Array]:
    """March both ways along each axis: the points (axes, points), and the fall at each."""
    d, top = len(centre), log_sum_exp(log_f(centre[None]))
    directions, depths = np.vstack([axes.T, -axes.T]), np.tile(depths, 2)
    longest = 3 / np.abs(directions).max(axis=1)
    step, far, fall = np.minimum(0.8, longest), [np.zeros(2 * d)], [np.zeros(2 * d)]
    while len(far) <= _MOST_STEPS and (going := fall[-1] < depths).any():
        far.append(far[-1] + step * going)
        fall.append(fall[-1].copy())
        nodes = centre + far[-1][going, None] * directions[going]
        fall[-1][going] = np.minimum(top - log_sum_exp(log_f(nodes), axis=1), 1000.0)
        step = np.minimum(step * np.where(fall[-1] - fall[-2] < 1.5, 2, 1.25), longest)
    # A normal density's fall has a straight square root, so that is what is interpolated.
    roots = np.sign(fall) * np.sqrt(np.abs(fall))
    distance, root = (_subdivided(values) for values in (np.array(far), roots))
    falls = root * np.abs(root)
    points = np.vstack([-distance[:0:-1, d:], distance[:, :d]])
    return np.ascontiguousarray(points.T), np.vstack([falls[:0:-1, d:], falls[:, :d]]).T.copy()


def _subdivided(values: Array) -> Array:
    """Rows put in between each two, by linear interpolation."""
    fractions = np.arange(_CELLS_TO_A_STEP)[:, None] / _CELLS_TO_A_STEP
    between = values[:-1, None] + fractions * np.diff(values, axis=0)[:, None]
    return np.vstack([between.reshape(-1, values.shape[1]), values[-1]])
