"""Draws of one model's variances, which also serve some models near it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lindley.checks import Array
from lindley.marginal.additive.profiles import Profiles
from lindley.marginal.additive.ridge import Ridge
from lindley.marginal.variances import log_sum_exp
from lindley.marginal.variances.sobol import COPIES, Tally


class Draws:
    """Draws around the peak of an `anchor`, for models whose `logs` (nodes, models) they average.

    The anchor is the model in column `own`. The logs are those of a `short` ridge. What it lacks
    is each model's `correction` at the peak, and changes from there as the anchor's profiles do.
    """

    def __init__(
        self,
        anchor: Profiles,
        own: int,
        short: Ridge,
        logs: Callable[[Array], Array],
        correction: Array,
    ) -> None:
        self.anchor, self.own, self._logs, self.work = anchor, own, logs, short.work
        self.correction = correction
        self._gains = anchor.gains_over(short) if len(short.axes) < len(anchor.ridge.axes) else []
        self._proposal = anchor.proposal()
        self._restart(2 * COPIES)

    def _restart(self, fewest: int) -> None:
        self._rounds, self._tally = self._proposal.rounds(fewest), Tally()
        self._nodes: list[Array] = []
        self._weights: list[Array] = []
        self._draw()

    def _draw(self) -> None:
        nodes, log_density = next(self._rounds)
        others = self.anchor.log_prior(nodes) - log_density
        for t, grid, gains in zip(nodes.T, self.anchor.grids, self._gains):
            others += np.interp(t, grid.t, gains)
        self._weights.append(self._logs(self.anchor.within(nodes)) + others[:, None])
        self._nodes.append(nodes)
        self._tally.add(self._weights[-1])
        logs = np.concatenate(self._weights)
        # For each model: its log marginal, each copy's estimate over that, and its log ratio's SD.
        self.log_marginals = self._tally.log_totals() + self.correction
        self.by_copy, self.count = self._tally.relative(), len(logs)
        self.spreads = np.std(logs - logs[:, [self.own]], axis=0)

    def double(self) -> None:
        """Twice as many draws, from a better proposal if few of those so far have weight."""
        logs = np.concatenate(self._weights)[:, self.own]
        weights = np.exp(logs - log_sum_exp(logs))
        is_poor = 0.25 * self.count * (weights @ weights) > 1
        if is_poor and self.count >= 32 << 2 * self._proposal.refits:
            self._proposal = self._proposal.refitted(np.concatenate(self._nodes), weights)
            self._restart(self.count)
        else:
            self._draw()


class Source(NamedTuple):
    """Where a model's log marginal comes from."""

    draws: Draws
    column: int

    def log_marginal(self) -> float:
        return float(self.draws.log_marginals[self.column])

    @property
    def by_copy(self) -> Array:
        return self.draws.by_copy[:, self.column]

    @property
    def is_borrowed(self) -> bool:
        return self.column != self.draws.own


def error_between(larger: Source, smaller: Source) -> float:
    """Three standard errors, or half as many again while the draws are very few."""
    count = min(larger.draws.count, smaller.draws.count)
    spread = np.std(larger.by_copy - smaller.by_copy, ddof=1) / math.sqrt(COPIES)
    return float(spread * (3 if count > 2 * COPIES else 4.5))
