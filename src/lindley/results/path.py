"""The result of following the evidence row by row."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from lindley.checks import Array
from lindley.display import evidence_plots
from lindley.display.summary import Columns, Summary, TableResult, bayes_factor, rows_used
from lindley.noise.request import Noise
from lindley.priors import Prior
from lindley.results.comparison import Hypotheses

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class EvidencePath(TableResult):
    """The Bayes factor on the first n complete rows, for each n.

    `log_bf10` is 0 until there are enough rows to test anything. `row` has the place in the table
    of the row that was added. `log_bf10_iid` is the papers' path; `noise` is "unequal" if
    `log_bf10` differs from that at any row, and otherwise "iid".
    """

    n: Array
    log_bf10: Array
    noise: str
    log_bf10_iid: Array
    row: Array
    n_dropped: int
    prior: Prior
    full: str
    null: str
    _noise: Noise
    # The comparison on all of the rows, for its estimates.
    _at_end: Hypotheses
    cautions: tuple[str, ...] = ()

    def plot(self, ax: Axes | None = None) -> Axes:
        """The log Bayes factor against the number of rows, and the papers' if that differs."""
        return evidence_plots.path(ax, self.n, self.log_bf10, **self._papers_path())

    def report(self) -> str:
        """A paragraph for a paper: the evidence and its course, the estimate, and the model."""
        from lindley.results import reports

        return reports.of_path(self)

    def _papers_path(self) -> dict[str, Array]:
        return {} if self.noise == "iid" else {"log_bf10_iid": self.log_bf10_iid}

    def _columns(self) -> Columns:
        return {"n": self.n, "row": self.row, "log_bf10": self.log_bf10, **self._papers_path()}

    def _summary(self) -> Summary:
        shown = np.unique(np.linspace(0, len(self.n) - 1, 6)[1:].round().astype(int))
        table = {"n": self.n[shown], "log_bf10": self.log_bf10[shown]}
        table["bf10"] = np.array([bayes_factor(value) for value in table["log_bf10"]])
        table |= {name: values[shown] for name, values in self._papers_path().items()}
        facts = [
            *self._noise.facts(),
            ("prior", str(self.prior)),
            ("rows", rows_used(len(self.n), self.n_dropped)),
        ]
        return Summary(f"Evidence for {self.full} against {self.null}, row by row", facts, [table])
