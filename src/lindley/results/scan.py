"""The result of a scan, and its discoveries."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from lindley.checks import Array
from lindley.display import evidence_plots
from lindley.display.summary import Columns, Summary, TableResult
from lindley.marginal.single_columns import STATUSES, Tests
from lindley.noise.request import Noise
from lindley.noise.scans import Lowered
from lindley.parallel import spans
from lindley.priors import Prior
from lindley.results.discoveries import MOST_NAMED, Reported, names_of_pairs, step_up

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from lindley.families.scan import FamilyTests

AnyTests: TypeAlias = "Tests | FamilyTests"

_ALL_DISCOVERED = "Every pair that was kept is a discovery, so there may be more. Raise top."


class Part(NamedTuple):
    """Some tests, how many of each status were run, and those that the noise lowered.

    If only the best are kept, `places` has candidate * outcomes + outcome for each.
    """

    tests: AnyTests
    places: Array | None
    counts: Array
    lowered: Lowered


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Discoveries(Reported):
    """The tests of a scan that a rule reports, best first. It has a length, and columns by name.

    Each has a `log_bf10` of at least `threshold`. `log_bf10_iid` is the papers' value, which is
    a column unless the `noise`, which is the scan's, is iid.
    """

    candidate: Array
    outcome: Array
    beta: Array
    se: Array
    noise: str
    name: Array | None = None

    def _names(self, most: int) -> list[str]:
        names = None if self.name is None else self.name[:most]
        return names_of_pairs(
            self.candidate[:most], self.outcome[:most], names, bool(self.outcome.any())
        )


@dataclass(frozen=True, eq=False, repr=False)
class Scan(TableResult):
    """A test for each candidate and outcome: arrays of shape (m,) or (m, t), or with `top` (top,).

    Attributes
    ----------
    log_bf10 : ndarray
    beta, se : ndarray
        The least-squares coefficient and its standard error; NaN unless the status is "ok". Where
        the noise lowered the evidence, `se` is widened until beta / se is the t statistic that
        gives `log_bf10`.
    n : ndarray
        The rows that each test used.
    n_tests : int
        The number of tests that were run, whether or not they were kept.
    names : ndarray of str or None
        The candidates' names, if they came as a table.
    """

    n_tests: int
    prior: Prior
    names: Array | None
    _tests: AnyTests
    _shape: tuple[int, ...]
    _places: Array | None
    _counts: Array
    _outcomes: int
    _lowered: Lowered
    _noise: Noise
    family: str = "gaussian"
    _family_facts: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(
        cls,
        part: Part,
        prior: Prior,
        noise: Noise,
        candidates: int,
        one_outcome: bool,
        names: Iterable[object] | None,
    ) -> Scan:
        flatten = one_outcome and part.places is None
        labels = None if names is None else np.array([str(name) for name in names], dtype=object)
        tests = int(part.counts.sum())
        return cls(
            tests,
            prior,
            labels,
            part.tests,
            (candidates,) if flatten else part.tests.n.shape,
            part.places,
            part.counts,
            tests // candidates,
            part.lowered,
            noise,
        )

    @property
    def log_bf10(self) -> Array:
        return self._tests.log_bf10.reshape(self._shape)

    @property
    def beta(self) -> Array:
        return self._tests.beta.reshape(self._shape)

    @property
    def se(self) -> Array:
        return self._tests.se.reshape(self._shape)

    @property
    def n(self) -> Array:
        return self._tests.n.reshape(self._shape)

    @property
    def noise(self) -> str:
        """The model of the noise: "unequal" if it was asked for or lowered a test, else "iid"."""
        return self._noise.kind

    @cached_property
    def log_bf10_iid(self) -> Array:
        """The papers' values, which are under iid normal noise."""
        return self._as_iid(slice(None)).reshape(self.log_bf10.shape)

    @cached_property
    def status(self) -> Array:
        """For each test "ok", or why it has a log_bf10 of 0.

        The reasons are "constant", "collinear" (with the kept columns), "too few rows", and
        "outcome explained" (by the kept columns, on the rows that this candidate has).
        """
        return np.array(STATUSES, dtype=object)[self._tests.status.reshape(self.n.shape)]

    @property
    def candidate(self) -> Array:
        """For each test, the candidate's column."""
        return (self._positions() // self._outcomes).reshape(self.n.shape)

    @property
    def outcome(self) -> Array:
        """For each test, the outcome's column."""
        return (self._positions() % self._outcomes).reshape(self.n.shape)

    @property
    def cautions(self) -> tuple[str, ...]:  # type: ignore[override]
        """What undermines this answer, each with its remedy."""
        return () if self._places is None else self.discoveries().cautions

    @cached_property
    def p_value(self) -> Array:
        """The two-sided p-value of beta / se, which follows the noise as `se` does.

        With a family it is that of the deviance. It is 1 unless the status is "ok".
        """
        return self._tests.p_values(slice(None)).reshape(self.n.shape)

    def discoveries(self, fdr: float = 0.05, method: str = "by") -> Discoveries:
        """The tests to report, with an expected share of false ones of at most `fdr`.

        Parameters
        ----------
        method : {"by", "bh", "e-bh"}
            Benjamini and Yekutieli's rule on `p_value` holds under any dependence between the
            tests. Benjamini and Hochberg's finds more, and holds if they are independent or
            positively dependent. Wang and Ramdas's e-BH rests on the Bayes factors alone, and
            holds under any dependence, but finds the fewest.
        """
        log_bf10 = self.log_bf10.ravel()
        found, threshold = step_up(fdr, method, self.n_tests, log_bf10, self._small_p_values)
        rows = self._rows(found)
        return Discoveries(
            **rows,
            fdr=fdr,
            method=method,
            threshold=threshold,
            n_tests=self.n_tests,
            noise=self.noise,
            cautions=(_ALL_DISCOVERED,) if len(found) == self.n.size < self.n_tests else (),
            _table=_shown(rows, self._noise),
            _facts=tuple(self._noise.facts()),
        )

    def report(self) -> str:
        """A paragraph for a paper: the discoveries, the best estimate, and the model."""
        from lindley.results import many_reports

        return many_reports.of_scan(self)

    def plot(self, ax: Axes | None = None, fdr: float = 0.05, method: str = "by") -> Axes:
        """Each candidate's best evidence by its name or position, with the discoveries marked."""
        found = self.discoveries(fdr, method)
        best = self.log_bf10.max(axis=1) if self.log_bf10.ndim == 2 else self.log_bf10
        places = np.arange(len(best)) if self._places is None else self.candidate
        marked = np.isin(places, found.candidate) & (best >= found.threshold)
        if self.names is not None and self._places is None and len(best) <= MOST_NAMED:
            return evidence_plots.by_label(ax, list(self.names), best, found=marked, fdr=fdr)
        return evidence_plots.by_position(ax, places, best, marked, found.threshold, fdr)

    def _small_p_values(self, bound: float) -> tuple[Array, Array]:
        """The places and the p-values of the tests that could have one below a bound."""
        parts = spans(self.n.size, 1 << 18)
        places = np.concatenate(
            [part.start + np.flatnonzero(self._tests.may_reach(bound, part)) for part in parts]
        )
        return places, self._tests.p_values(places)

    def _positions(self, chosen: Array | slice = slice(None)) -> Array:
        """candidate * outcomes + outcome, for some of the tests that were kept."""
        if self._places is not None:
            return self._places[chosen]
        return np.arange(self.n.size) if isinstance(chosen, slice) else chosen

    def _ranked(self, least: float) -> Array:
        values = self.log_bf10.ravel()
        places = np.flatnonzero(values >= least)
        return places[np.argsort(-values[places], kind="stable")]

    def _rows(self, chosen: Array | slice) -> dict[str, Array]:
        candidate, outcome = np.divmod(self._positions(chosen), self._outcomes)
        named = {} if self.names is None else {"name": self.names[candidate]}
        evidence = {"log_bf10": self.log_bf10.ravel()[chosen], "log_bf10_iid": self._as_iid(chosen)}
        fields = {name: getattr(self, name).ravel()[chosen] for name in ("beta", "se")}
        fields |= {"p_value": self._tests.p_values(chosen), "n": self.n.ravel()[chosen]}
        return {"candidate": candidate, **named, "outcome": outcome, **evidence, **fields}

    def _as_iid(self, chosen: Array | slice) -> Array:
        used = self.log_bf10.ravel()[chosen]
        return used if self.noise == "iid" else self._lowered.undone(self._positions(chosen), used)

    def _columns(self) -> Columns:
        return _shown(self._rows(slice(None)), self._noise) | {"status": self.status.ravel()}

    def _summary(self) -> Summary:
        counts = [f"{count:,} {name}" for name, count in zip(STATUSES, self._counts) if count]
        tests = ", ".join(counts)
        if self._places is not None:
            tests += f"; the best {self.n.size:,} kept"
        facts = [
            *self._family_facts,
            ("prior", str(self.prior)),
            *self._noise.facts(),
            ("tests", tests),
            ("discoveries", f"{len(self.discoveries()):,} at a false discovery rate of 0.05"),
        ]
        shown = min(5, self.n.size)
        best = self._rows(self._ranked(np.partition(self.log_bf10.ravel(), -shown)[-shown])[:shown])
        title = f"Scan of {self.n_tests // self._outcomes:,} candidates"
        if self._outcomes == 1:
            del best["outcome"]
        else:
            title += f" for {self._outcomes:,} outcomes"
        return Summary(title, facts, [_shown(best, self._noise)])


def _shown(columns: dict[str, Array], noise: Noise) -> dict[str, Array]:
    """A table without the papers' values, if those are the ones that were used."""
    hidden = "log_bf10_iid" if noise.kind == "iid" else None
    return {name: column for name, column in columns.items() if name != hidden}
