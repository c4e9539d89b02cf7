"""The result of comparing two models within each of many groups."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lindley.checks import Array
from lindley.display import evidence_plots
from lindley.display.summary import MOST_ROWS, Columns, Summary, TableResult, rows_used
from lindley.marginal.by_group import Fits
from lindley.marginal.integrals import with_moments
from lindley.priors import BIC, Prior
from lindley.results.discoveries import MOST_NAMED, Reported, names_of_groups, step_up
from lindley.words import shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from lindley.results.comparison import Comparison


class Alone(NamedTuple):
    """The groups at `places`, which had a comparison of their own, and what that gave."""

    places: Array
    p_value: Array
    coef: Array
    # The comparison that has the most evidence, for the report.
    best: Comparison | None = None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GroupDiscoveries(Reported):
    """The `groups` that a rule reports, best first. It has a length, and columns by name."""

    groups: Array
    _by: tuple[str, ...]

    def _names(self, most: int) -> list[str]:
        return names_of_groups(self._by, self.groups[:most])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GroupComparisons(TableResult):
    """A comparison for each group, in the order of their labels. Each array has a value for each.

    Attributes
    ----------
    groups : ndarray
        The labels, which are tuples if `by` has several columns.
    log_bf10, log_bf10_iid, n, noise : ndarray
        As `compare` gives them for the group alone.
    status : ndarray of str
        "ok" or "exact fit"; or else why the group has no test, and so a log_bf10 of 0: "too few
        rows", "constant" or "collinear" (the tested columns), "constant outcome", "outcome
        explained" (by the null), or "refused: " and the error that `compare` gives for it.
    n_dropped : int
        The rows that are in no group's test, for a missing value or label.
    """

    by: tuple[str, ...]
    groups: Array
    log_bf10: Array
    log_bf10_iid: Array
    n: Array
    status: Array
    noise: Array
    n_dropped: int
    prior: Prior
    full: str
    null: str
    _labels: Mapping[str, Array]
    _fits: Fits
    _alone: Alone
    _tests_one_column: bool
    _is_weighted: bool

    @cached_property
    def p_value(self) -> Array:
        """That of each group's F test, robust where its noise is unequal.

        It is 1 for a group that has no test, and NaN under a model that has no F test.
        """
        from scipy.special import fdtrc

        fits, values = self._fits, np.ones(len(self.n))
        at = np.flatnonzero(fits.f2)
        q, df = (fits.k - fits.k_null)[at], (fits.n - fits.k)[at]
        values[at] = fdtrc(q, df, fits.f2[at] * df / q)
        values[self._alone.places] = self._alone.p_value
        return values

    @cached_property
    def coef(self) -> Array:
        """The tested coefficient's posterior mean, if there is just one; and otherwise NaN."""
        fits, values = self._fits, np.full(len(self.n), np.nan)
        if self._tests_one_column:
            at = np.flatnonzero(~np.isnan(fits.slope))
            sizes = fits.n[at], fits.k[at], fits.k_null[at]
            values[at] = fits.slope[at] * (1 - with_moments(self.prior, fits.f2[at], *sizes)[1])
        values[self._alone.places] = self._alone.coef
        return values

    @property
    def cautions(self) -> tuple[str, ...]:  # type: ignore[override]
        """What undermines this answer, each with its remedy."""
        exact = self.groups[self.status == "exact fit"].tolist()
        if not len(exact):
            return ()
        return (
            f"The full model fits exactly in {len(exact):,} of the groups ({shortened(exact)}), "
            "whose evidence is the limit as the residuals vanish. Few rows with tied values can "
            "do that by chance, so they are not counted as discoveries. Check that the outcome "
            "was not computed from the predictors; for a binary one, give family='binomial'.",
        )

    def discoveries(self, fdr: float = 0.05, method: str = "by") -> GroupDiscoveries:
        """The groups to report, with an expected share of false ones of at most `fdr`.

        The methods are those of `Scan.discoveries`. A group that has no p-value counts as if it
        had 1 / BF10. One that is fitted exactly is never reported, as ties can do that by chance.
        """
        lacks_p = np.isnan(self.p_value)
        if isinstance(self.prior, BIC) and (method == "e-bh" or lacks_p.any()):
            raise ValueError(
                "under the prior 'bic' Bayes factors are not e-values, so that these discoveries "
                "would have no guarantee; use the prior 'intrinsic' or 'g'"
            )
        p_values = np.where(lacks_p, np.exp(-np.maximum(self.log_bf10, 0)), self.p_value)
        is_ok = self.status == "ok"
        tested, log_bf10 = (
            (np.flatnonzero(is_ok), p_values[is_ok]),
            np.where(is_ok, self.log_bf10, 0),
        )
        found, threshold = step_up(fdr, method, len(p_values), log_bf10, lambda _: tested)
        names = ("groups", "log_bf10", "log_bf10_iid", "p_value", "n")
        return GroupDiscoveries(
            **{name: getattr(self, name)[found] for name in names},
            fdr=fdr,
            method=method,
            threshold=threshold,
            n_tests=len(p_values),
            cautions=self.cautions,
            _table=self._rows(found),
            _by=self.by,
        )

    def report(self) -> str:
        """A paragraph for a paper: the verdicts, the best group's estimate, and the model."""
        from lindley.results import many_reports

        return many_reports.of_groups(self)

    def plot(self, ax: Axes | None = None, fdr: float = 0.05, method: str = "by") -> Axes:
        """Each group's evidence, by its label if they are few, with the discoveries marked."""
        is_few = len(self.n) <= MOST_NAMED
        if is_few and isinstance(self.prior, BIC):
            return self._plot_by_label(ax, None, fdr)
        found = self.discoveries(fdr, method)
        reported = set(found.groups.tolist())
        marked = np.array([group in reported for group in self.groups.tolist()])
        if is_few:
            return self._plot_by_label(ax, marked, fdr)
        is_numeric = _lie_along_an_axis(self.groups)
        places = self.groups if is_numeric else np.arange(len(self.n))
        shown = self._has_test if self._has_test.any() else slice(None)
        name = self.by[0] if is_numeric else f"group, in the order of {', '.join(self.by)}"
        return evidence_plots.by_position(
            ax, places[shown], self.log_bf10[shown], marked[shown], found.threshold, fdr, name
        )

    @property
    def _has_test(self) -> Array:
        return np.isin(self.status, ("ok", "exact fit"))

    def _plot_by_label(self, ax: Axes | None, marked: Array | None, fdr: float) -> Axes:
        has_test = self._has_test
        names = names_of_groups(self.by, self.groups)
        labels = [name if own else f"{name} (no test)" for name, own in zip(names, has_test)]
        values = np.where(has_test, self.log_bf10, np.nan)
        return evidence_plots.by_label(ax, labels, values, found=marked, fdr=fdr)

    def _rows(self, chosen: Array | slice) -> dict[str, Array]:
        names = ["log_bf10", "log_bf10_iid", "coef", "p_value", "n", "noise", "status"]
        if (self.noise == "iid").all():
            names = [name for name in names if name not in ("log_bf10_iid", "noise")]
        if np.isnan(self.coef).all():
            names.remove("coef")
        # A grouping column may have the name of one of the result's own.
        table = {f"{by}_" if by in names else by: own[chosen] for by, own in self._labels.items()}
        return table | {name: getattr(self, name)[chosen] for name in names}

    def _columns(self) -> Columns:
        return self._rows(slice(None))

    def _summary(self) -> Summary:
        facts = [
            ("prior", str(self.prior)),
            ("groups", _counted([status.partition(":")[0] for status in self.status])),
            ("rows", rows_used(int(self.n.sum()), self.n_dropped)),
        ]
        if (self.noise != "iid").any():
            facts.append(("noise", _counted(self.noise.tolist())))
        if not isinstance(self.prior, BIC):
            count = len(self.discoveries())
            facts.append(("discoveries", f"{count:,} at a false discovery rate of 0.05"))
        if refusals := [at for at, status in enumerate(self.status) if ":" in status]:
            reason = self.status[refusals[0]].partition(": ")[2]
            facts.append(("refused", f"in {self.groups[refusals[0]]}, for one: {reason}"))
        shown: Array | slice = slice(None)
        if len(self.n) > MOST_ROWS:
            shown = np.argsort(-self.log_bf10, kind="stable")[:5]
            facts.append(("shown", "the five that have the most evidence"))
        table = self._rows(shown)
        if (table["status"] == "ok").all():
            del table["status"]
        else:
            table["status"] = np.array([own.partition(":")[0] for own in table["status"]], object)
        title = f"Bayes factors for {self.full} against {self.null}, by {', '.join(self.by)}"
        return Summary(title, facts, [table])


def _lie_along_an_axis(labels: Array) -> bool:
    """Whether sorted labels are numbers like years, as against codes or identifiers."""
    if labels.dtype.kind not in "iuf" or not np.abs(labels.astype(float)).max() < 1e6:
        return False
    steps = np.diff(labels.astype(float))
    return bool(steps.max() < steps.sum() / 2)


def _counted(names: list[str]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in Counter(names).most_common())
