"""The result of a scan, and its discoveries."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lindley.checks import Array, number
from lindley.display import evidence_plots
from lindley.display.summary import Columns, Summary, TableResult
from lindley.marginal.single_columns import STATUSES, Tests
from lindley.noise.request import Noise
from lindley.noise.scans import Lowered
from lindley.priors import Prior

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ALL_DISCOVERED = "Every pair that was kept is a discovery, so there may be more. Raise top."


class Part(NamedTuple):
    """Some tests, how many of each status were run, and those that the noise lowered.

    If only the best are kept, `places` has candidate * outcomes + outcome for each.
    """

    tests: Tests
    places: Array | None
    counts: Array
    lowered: Lowered


@dataclass(frozen=True, eq=False, repr=False)
class Discoveries(TableResult):
    """The tests that the e-BH rule rejects, best first. It has a length, and columns by name.

    Each has a `log_bf10` of at least `threshold`. `log_bf10_iid` is the papers' value, which is
    a column unless the noise is iid.
    """

    candidate: Array
    outcome: Array
    log_bf10: Array
    beta: Array
    se: Array
    n: Array
    fdr: float
    threshold: float
    n_tests: int
    log_bf10_iid: Array
    _noise: Noise
    name: Array | None = None
    cautions: tuple[str, ...] = ()

    @property
    def noise(self) -> str:
        """As the scan's."""
        return self._noise.kind

    def __len__(self) -> int:
        return len(self.candidate)

    def __getitem__(self, column: str) -> Array:
        return self._columns()[column]

    def _columns(self) -> Columns:
        names = ("candidate", "name", "outcome", "log_bf10", "log_bf10_iid", "beta", "se", "n")
        columns = {name: getattr(self, name) for name in names if getattr(self, name) is not None}
        return _shown(columns, self._noise)

    def _summary(self) -> Summary:
        title = f"Discoveries at a false discovery rate of {self.fdr:g}"
        facts = [
            ("found", f"{len(self):,} of {self.n_tests:,} tests"),
            ("threshold", f"log BF10 {self.threshold:.2f}"),
            *self._noise.facts(),
        ]
        return Summary(title, facts, [self._columns()] if len(self) else [])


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

    log_bf10: Array
    beta: Array
    se: Array
    n: Array
    n_tests: int
    prior: Prior
    names: Array | None
    _codes: Array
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
        log_bf10, beta, se, n, codes = (field[:, 0] if flatten else field for field in part.tests)
        labels = None if names is None else np.array([str(name) for name in names], dtype=object)
        tests = int(part.counts.sum())
        return cls(
            log_bf10,
            beta,
            se,
            n,
            tests,
            prior,
            labels,
            codes,
            part.places,
            part.counts,
            tests // candidates,
            part.lowered,
            noise,
        )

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
        return np.array(STATUSES, dtype=object)[self._codes]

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

    def discoveries(self, fdr: float = 0.05) -> Discoveries:
        """The tests to report, with an expected share of false ones of at most `fdr`.

        This is the e-BH rule of Wang and Ramdas: of N tests, the r best, for the largest r whose
        r-th best BF10 is at least N / (fdr r). It holds under any dependence between the tests.
        """
        level = math.log(self.n_tests / number(fdr, "fdr", 0, 1))
        order = self._ranked(-math.log(fdr))
        passes = self.log_bf10.ravel()[order] >= level - np.log(np.arange(1, len(order) + 1))
        found = order[: np.flatnonzero(passes).max(initial=-1) + 1]
        cautions = (_ALL_DISCOVERED,) if len(found) == self.n.size < self.n_tests else ()
        threshold = level - math.log(max(len(found), 1))
        return Discoveries(
            **self._rows(found),
            fdr=fdr,
            threshold=threshold,
            n_tests=self.n_tests,
            _noise=self._noise,
            cautions=cautions,
        )

    def plot(self, ax: Axes | None = None, fdr: float = 0.05) -> Axes:
        """Each candidate's best evidence by its position, with the discoveries marked."""
        found = self.discoveries(fdr)
        best = self.log_bf10.max(axis=1) if self.log_bf10.ndim == 2 else self.log_bf10
        places = np.arange(len(best)) if self._places is None else self.candidate
        return evidence_plots.by_position(ax, places, best, found.threshold, fdr)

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
        fields = {name: getattr(self, name).ravel()[chosen] for name in ("beta", "se", "n")}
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
