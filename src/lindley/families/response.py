"""An outcome that is not Gaussian, row by row."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lindley.checks import Array
from lindley.families.records import Column, Family

# Offsets that differ by more than this are exposures without their log: e^60 is 1e26.
_WIDEST_OFFSET = 60
# Efron's rule has a term for each death.
_MOST_DEATHS = 10**8


class Response(NamedTuple):
    """Each row has `y` events per trial, occurs `counts` times, and has that `weight` in trials.

    `event` says which of a factor's levels counts as 1. `n_idle` rows were censored before the
    first event, so that they are in no risk set, and have been given a count of 0.
    """

    family: Family
    y: Array
    counts: Array
    weight: Array
    offset: Array
    time: Array | None = None
    event: str = ""
    n_idle: int = 0

    @classmethod
    def of(
        cls,
        family: Family,
        columns: Sequence[Column],
        counts: Array | None = None,
        offset: Array | None = None,
        event: str = "",
    ) -> Response:
        """Check an outcome's columns, which have no missing values."""
        y, trials, time = family.read(columns)
        counts = np.ones(len(y)) if counts is None else counts
        weight = counts if trials is None else counts * trials
        # A row of no trials is no observation.
        counts = np.where(weight > 0, counts, 0)
        offset = np.zeros(len(y)) if offset is None else offset
        own = (np.array(part, np.float64) for part in (y, counts, weight, offset))
        y, counts, weight, offset = own
        response = cls(family, y, counts, weight, offset, time, event)
        if np.ptp(offset) > _WIDEST_OFFSET:
            raise ValueError(
                f"the offset runs from {offset.min():.6g} to {offset.max():.6g}, but it is added "
                "to a log; for an exposure, give its log, as in offset(np.log(years))"
            )
        if family.is_survival and response.events > _MOST_DEATHS:
            raise ValueError(
                f"{columns[1].name} has {response.events:,.0f} events, and Cox regression stops at "
                f"{_MOST_DEATHS:,}; use a sample, or Poisson regression on periods of time"
            )
        if response.events > 0:
            return response._at_risk()
        if family.is_survival:
            raise ValueError(
                f"{columns[1].name} has no events: every time is censored, so there is nothing "
                "to explain"
            )
        name = columns[0].name
        if not weight @ y:
            raise ValueError(f"{name} has no events, so there is nothing to explain")
        raise ValueError(f"{name} is an event in every trial, so there is nothing to explain")

    def _at_risk(self) -> Response:
        """Rows that are in no risk set must not add to a model's rank."""
        if self.time is None:
            return self
        is_at_risk = self.time >= self.time[self.y * self.weight > 0].min()
        counts, idle = self.counts * is_at_risk, int(self.counts @ ~is_at_risk)
        return self._replace(counts=counts, weight=counts, n_idle=idle)

    @property
    def n(self) -> int:
        return int(self.counts.sum())

    @property
    def events(self) -> float:
        total = round(float(self.weight @ self.y), 6)
        return float(self.family.events(total, float(self.weight.sum())))

    def take(self, rows: Array) -> Response:
        return self._replace(
            y=self.y[rows],
            counts=self.counts[rows],
            weight=self.weight[rows],
            offset=self.offset[rows],
            time=None if self.time is None else self.time[rows],
        )
