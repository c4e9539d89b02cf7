"""What the averages of searches share, where every prediction comes from a posterior."""

from __future__ import annotations

from abc import ABC, abstractmethod

from lindley.checks import Array
from lindley.design import Design, NewData, NewRows


class Predicting(ABC):
    design: Design

    def predict(self, data: NewData) -> Array:
        return self._predicted(self._encoded(data), None)[0]

    def predict_interval(self, data: NewData, level: float) -> Array:
        return self._predicted(self._encoded(data), level)

    def _encoded(self, data: NewData) -> NewRows:
        return self.design.encode(data, range(self.design.outcome))

    @abstractmethod
    def _predicted(self, rows: NewRows, level: float | None) -> Array:
        """The mean outcome, as one row; or, given a `level`, the two ends of its interval."""
