"""The evidence after each row."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from lindley import diagnostics as cautions
from lindley._kernels import updating as kernel
from lindley.checks import Array
from lindley.display import evidence_plots
from lindley.display.summary import Columns, Summary, TableResult, bayes_factor, rows_used
from lindley.inputs.tables import prepare
from lindley.linear.nested import added_columns, fit_nested, require_rows, require_tested
from lindley.linear.root import CONSTANT
from lindley.marginal.integrals import log_bfs
from lindley.parallel import spans, with_progress
from lindley.priors import Prior, as_prior

# A column's largest value is put near this, so that the squares of far smaller ones do not vanish.
_HEADROOM = 2.0**480


@dataclass(frozen=True, eq=False, repr=False)
class EvidencePath(TableResult):
    """The Bayes factor on the first n complete rows, for each n.

    `log_bf10` is 0 until there are enough rows to test anything. `row` has the place in the table
    of the row that was added.
    """

    n: Array
    log_bf10: Array
    row: Array
    n_dropped: int
    prior: Prior
    full: str
    null: str
    cautions: tuple[str, ...] = ()

    def plot(self, ax: Any = None) -> Any:
        """The log Bayes factor against the number of rows."""
        return evidence_plots.path(ax, self.n, self.log_bf10)

    def _columns(self) -> Columns:
        return {"n": self.n, "row": self.row, "log_bf10": self.log_bf10}

    def _summary(self) -> Summary:
        shown = np.unique(np.linspace(0, len(self.n) - 1, 6)[1:].round().astype(int))
        table = {"n": self.n[shown], "log_bf10": self.log_bf10[shown]}
        table["bf10"] = np.array([bayes_factor(value) for value in table["log_bf10"]])
        facts = [("prior", str(self.prior)), ("rows", rows_used(len(self.n), self.n_dropped))]
        return Summary(f"Evidence for {self.full} against {self.null}, row by row", facts, [table])


def sequential(
    full: str,
    null: str,
    data: Any,
    *,
    prior: str | Prior = "intrinsic",
    weights: Any = None,
    threads: int | None = None,
    progress: bool = True,
) -> EvidencePath:
    """`compare` on the first n rows of a table, for every n, in one pass.

    The arguments are those of `compare`, for linear terms and a table in memory.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=300)
    >>> path = lindley.sequential("y ~ x", "y ~ 1", {"x": x, "y": x + rng.normal(size=300)})
    >>> path.n[[0, -1]], bool(path.log_bf10[-1] > path.log_bf10[99] > 10)
    (array([  1, 300]), True)
    """
    law = as_prior(prior)
    texts = {"full": full, "null": null}
    formulas, layout, factor, rows = prepare(
        texts, data, weights, threads=threads, progress=progress
    )
    for smooth in (smooth for formula in formulas for smooth in formula.smooths):
        raise ValueError(
            f"sequential does not take smooth terms such as {smooth.name}; use compare"
        )
    if rows is None:
        raise ValueError("sequential needs the rows in order, so the table must be in memory")
    require_rows(factor)
    added = added_columns(factor, layout.models[0], layout.models[1], layout.names)
    fit = fit_nested(factor, layout.models[1], added, len(layout.names) - 1, layout.names)
    require_tested(fit, added, layout.names)
    order = [*fit.kept, *fit.tested, fit.outcome]
    columns = layout.columns(rows)
    r, sizes = np.zeros((len(order), len(order))), np.zeros(len(order))
    shift, tolerance = np.zeros(len(order)), np.maximum(1e-13, 4 * factor.rounding[order])
    n, log_bf10 = np.arange(1, fit.n + 1), np.empty(fit.n)
    chunks = spans(fit.n, max(16, min(1 << 17, (1 << 26) // len(layout.names) ** 2)))
    for span in with_progress(chunks, len(chunks), "rows", progress):
        ones = np.ones(span.stop - span.start)
        block = np.column_stack([ones, *(column[span] for column in columns)]).take(order, axis=1)
        block *= factor.unit[order]
        block *= _HEADROOM
        if span.start == 0 and CONSTANT in fit.kept:
            shift[1:] = block[0, 1:]
        roots = ones if rows.weights is None else np.sqrt(rows.weights[span]) * factor.root_unit
        f2, k, k_null = fits = np.empty((3, len(ones)))
        kernel.update(
            r, sizes, np.ascontiguousarray(block), shift, tolerance, roots, fit.k_null, fits
        )
        log_bf10[span] = log_bfs(law, f2, n[span], k, k_null, threads)
    notes = (
        *cautions.about_design(layout, fit.redundant, law),
        *cautions.about_reach(fit, law),
        *cautions.about_linear_fit(fit, factor, columns, rows.weights),
    )
    places = n - 1 if rows.places is None else rows.places
    return EvidencePath(
        n, log_bf10, places, rows.n_dropped, law, formulas[0].text, formulas[1].text, notes
    )
