"""The posterior of a model's variances, from each term's exact profile given the others."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from lindley.checks import Array
from lindley.marginal import variances
from lindley.marginal.additive.likelihood import LogLikelihood
from lindley.marginal.additive.ridge import Ridge, Whitened
from lindley.marginal.variances import Integral, log_sum_exp
from lindley.marginal.variances.lattice import on_lattice
from lindley.marginal.variances.peak import Peak
from lindley.marginal.variances.sobol import MOST_POINTS, Proposal, sampled
from lindley.smooth.priors import SeriesPrior, SmoothPrior, log_density_of_log_g

# The search for the peak ends when moving every variance to its own best would gain less than this.
_GAIN = 0.5
# Proposals are profiles raised to this power, which makes them a little wider.
_TEMPERING = 0.9
# The draws stop after this many operations, which take a second or two.
_MOST_WORK = 4e10


class Grid(NamedTuple):
    """Even steps in t = log g, with the log of the prior's mass at each."""

    t: Array
    g: Array
    log_mass: Array
    step: float

    @classmethod
    def of(cls, smooth: SmoothPrior, width: int, highest: float, is_fine: bool) -> Grid:
        """It holds any peak of a term of this many columns, to 1e-9 if `is_fine` and else 1e-4."""
        # The log likelihood's slope in t is at most width / 2, and so is its curvature at a peak.
        low = math.log(smooth.scale**2 / 2) - math.log(width / 2 + 1) - 4
        step = math.sqrt(0.9 / (width / 2 + 6) if is_fine else 1.8 / (width / 2 + 2))
        count = math.ceil(max(highest - low, 12) / step)
        whole = _longest_grid(smooth.scale, low, step)
        return cls(whole.t[:count], whole.g[:count], whole.log_mass[:count], step)


@lru_cache(maxsize=64)
def _longest_grid(scale: float, low: float, step: float) -> Grid:
    t = np.arange(low, max(low, 0) + 80, step)
    return Grid(
        t, np.exp(t), log_density_of_log_g(SeriesPrior(scale=scale), t) + math.log(step), step
    )


class Profile(NamedTuple):
    """One term's `problem` given the others, and on its grid what it adds to the log integrand."""

    problem: Array
    whitened: Whitened
    logs: Array


class Profiles:
    """A model's variances. Its `centre` is near their posterior's peak."""

    def __init__(
        self,
        ridge: Ridge,
        log_likelihood: LogLikelihood,
        smooth: SmoothPrior,
        is_fine: bool,
        start: Array,
    ) -> None:
        self.ridge, self.log_likelihood, self.smooth = ridge, log_likelihood, smooth
        self.grids = [
            Grid.of(smooth, len(own), ridge.highest(axis), is_fine)
            for axis, own in enumerate(ridge.columns)
        ]
        self.low, self.high = np.array([[grid.t[0], grid.t[-1]] for grid in self.grids]).T
        self.centre, self.profiles = self._climb(start.clip(self.low, self.high))

    def _sweep(self, ridge: Ridge, node: Array) -> list[Profile]:
        found = []
        for axis, problem in enumerate(ridge.each_given_others(node)):
            grid = self.grids[axis]
            whitened = ridge.profile(problem, len(ridge.columns[axis]), grid.g)
            found.append(
                Profile(problem, whitened, self.log_likelihood(whitened, grid.log_mass)[0])
            )
        return found

    def _climb(self, node: Array) -> tuple[Array, list[Profile]]:
        """Move every variance to the top of its profile at once, or as many as gain together."""
        profiles, value, last_gain = self._sweep(self.ridge, node), None, math.inf
        for _ in range(12):
            tops = np.array([grid.t[p.logs.argmax()] for grid, p in zip(self.grids, profiles)])
            if len(node) == 1:
                return tops, profiles
            gains = np.array(
                [
                    p.logs.max() - np.interp(t, grid.t, p.logs)
                    for t, grid, p in zip(node, self.grids, profiles)
                ]
            )
            if gains.sum() < _GAIN:
                break
            value = self.log_f(node[None])[0, 0] if value is None else value
            # Alike terms can each step aside for the other, so halve the movers until they gain.
            movers = np.argsort(-gains, kind="stable")
            while True:
                trial = node.copy()
                trial[movers] = tops[movers]
                reached = self.log_f(trial[None])[0, 0]
                if len(movers) == 1 or reached > value + 0.8 * gains.max():
                    break
                movers = movers[: len(movers) // 2]
            # Variances that depend on one another creep the same way, so go on while that gains.
            while gains.sum() > last_gain / 4:
                further = self.within(2 * trial - node)
                if not (beyond := self.log_f(further[None])[0, 0]) > reached:
                    break
                trial, reached = further, beyond
            node, value, last_gain = trial, reached, gains.sum()
            profiles = self._sweep(self.ridge, node)
        return node, profiles

    def within(self, nodes: Array) -> Array:
        """The likelihood is taken as flat beyond the grids, where the prior leaves nothing."""
        return nodes.clip(self.low, self.high)

    def log_prior(self, nodes: Array) -> Array:
        return log_density_of_log_g(self.smooth, np.maximum(nodes, -200)).sum(axis=1)

    def log_f(self, nodes: Array) -> Array:
        whitened = self.ridge.whitened(self.within(nodes))
        return self.log_likelihood(whitened, self.log_prior(nodes))[:, None]

    @cached_property
    def _log_sums(self) -> Array:
        return np.array([log_sum_exp(profile.logs) for profile in self.profiles])

    @cached_property
    def rough(self) -> float:
        """The log marginal if the posterior were the product of the profiles, as it nearly is."""
        if len(self.centre) == 1:
            return float(self._log_sums[0])
        volumes = sum(map(self.log_volume, range(len(self.centre))))
        return float(self.log_f(self.centre[None])[0, 0] + volumes)

    def log_volume(self, axis: int) -> float:
        """The log of a profile's integral over its height at the centre."""
        grid = self.grids[axis]
        height = np.interp(self.centre[axis], grid.t, self.profiles[axis].logs)
        return float(self._log_sums[axis] - height + math.log(grid.step))

    def law_of(self, axis: int) -> tuple[Array, Array]:
        """Values of one log g, and their log probabilities (values, 1) given the others."""
        grid, logs = self.grids[axis], self.profiles[axis].logs
        stride = max(int(0.8 / grid.step), 1)
        some = slice(int(logs.argmax()) % stride, None, stride)
        return grid.t[some], logs[some, None] - log_sum_exp(logs[some])

    def gain_over(self, axis: int, width: int) -> float:
        """What a term's columns beyond the first `width` add to the log marginal."""
        grid = self.grids[axis]
        shorter = self.ridge.profile(self.profiles[axis].problem, width, grid.g)
        logs = self.log_likelihood(shorter, grid.log_mass)[0]
        return float(self._log_sums[axis] - log_sum_exp(logs))

    def gains_over(self, short: Ridge) -> list[Array]:
        """What the columns that a shorter ridge lacks add along each grid, beyond at the centre."""
        pairs = zip(self.profiles, self._sweep(short, self.centre))
        gains = (whole.logs - part.logs for whole, part in pairs)
        return [
            own - np.interp(t, grid.t, own) for own, t, grid in zip(gains, self.centre, self.grids)
        ]

    def rounding_error(self, df: int) -> float:
        """How far rounding could have moved the log marginal, on df degrees of freedom."""
        error = 0.0
        for axis, (grid, (problem, whitened, logs)) in enumerate(zip(self.grids, self.profiles)):
            share = np.exp(logs - self._log_sums[axis])
            # Beyond the grid only the prior need fall, and it falls like exp(-t / 2).
            beyond = 2 * share[-1] / grid.step
            # If it has stopped falling, as repeated rows make it do, the integral may diverge.
            slope = (logs[-1] - np.interp(grid.t[-1] - 6, grid.t, logs)) / 6
            is_rising = slope > -0.25 and logs[-1] - self._log_sums[axis] + 22 * slope > -14
            if beyond > 1e-3 or is_rising:
                return math.inf
            rss = whitened.rss[0] / max(self.ridge.along[-1] ** 2, 1e-300)
            if not self.ridge.along[-1]:
                rss = whitened.explained[0]
            error += beyond + share @ self.ridge.rounding_effect(axis, problem, grid.g, df, rss)
        return error

    @cached_property
    def order(self) -> Array:
        """The terms from the weakest up, which is the same in whatever order they were written."""
        return np.lexsort((self._log_sums.round(6), self.centre.round(6)))

    def proposal(self) -> Proposal:
        """The product of the profiles."""
        slices = [
            (self.grids[axis].t, _TEMPERING * self.profiles[axis].logs) for axis in self.order
        ]
        return Proposal.of(slices)._replace(axes=np.eye(len(slices))[:, self.order])

    def integral(self, tolerance: float) -> Integral:
        if len(self.centre) > variances.MOST_ON_LATTICE:
            most = int(np.clip(_MOST_WORK / self.ridge.work, 64, MOST_POINTS // 4))
            return sampled(self.log_f, self.proposal(), tolerance, 64, most)
        return self._with_one_exact(min(tolerance, 0.02))

    def _with_one_exact(self, tolerance: float) -> Integral:
        """The narrowest term is summed over its grid at each node of the others' lattice."""
        inner = min(self.order, key=lambda axis: len(self.ridge.columns[axis]))
        outer, grid = self.order[self.order != inner], self.grids[inner]
        if not len(outer):
            return Integral.of(grid.t[:, None], self.profiles[0].logs[:, None], 0.0)

        def whole(some: Array) -> Array:
            nodes = np.zeros((len(some), len(self.centre)))
            nodes[:, outer] = some
            return nodes

        def log_f(some: Array) -> Array:
            log_det, problems = self.ridge.given_others(inner, self.within(whole(some)))
            whitened = self.ridge.profile(problems, len(self.ridge.columns[inner]), grid.g)
            others = self.log_prior(some) - log_det / 2
            return self.log_likelihood(whitened, grid.log_mass) + others[:, None]

        peak, seeds = self._peak(outer)
        found = on_lattice(_in_batches(log_f, self.ridge), peak, tolerance, seeds)
        rows, places = np.nonzero(found.log_share > -30)
        nodes = whole(found.nodes)[rows]
        nodes[:, inner] = grid.t[places]
        return found._replace(nodes=nodes, log_share=found.log_share[rows, places, None])

    def _peak(self, axes: Sequence[int] | Array) -> tuple[Peak, Array]:
        """That of some variances, from their profiles; and nodes at those profiles' other peaks."""
        tops, bends, seeds = [], [], []
        for place, axis in enumerate(axes):
            grid, logs = self.grids[axis], self.profiles[axis].logs
            tops.append(grid.t[logs.argmax()])
            # A normal density of this height has this curvature.
            bends.append(
                2 * math.pi * (math.exp(logs.max() - self._log_sums[axis]) / grid.step) ** 2
            )
            is_peak = (logs[1:-1] > logs[:-2]) & (logs[1:-1] > logs[2:])
            for t in grid.t[1:-1][is_peak & (logs[1:-1] > logs.max() - 25)]:
                seeds.append(self.centre[axes])
                seeds[-1][place] = t
        return Peak(np.array(tops), np.diag(bends)), np.array(seeds).reshape(-1, len(tops))


def _in_batches(log_f: variances.Integrand, ridge: Ridge) -> variances.Integrand:
    """The same integrand, which keeps the matrices of only so many nodes at a time."""
    size = max(1, (1 << 21) // (len(ridge.axes) + len(ridge.last)) ** 2)
    return lambda nodes: np.concatenate(
        [log_f(nodes[first : first + size]) for first in range(0, len(nodes), size)]
    )
