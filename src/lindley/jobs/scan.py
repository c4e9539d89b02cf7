"""Testing every column of a matrix, beside some kept columns, for one outcome or many."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lindley.checks import Array, entry_point, whole_number
from lindley.families.description import described_scan
from lindley.families.request import FamilyRequest
from lindley.families.scan import FamilyTester, FamilyTests
from lindley.inputs import blocks
from lindley.inputs.arrays import own_names
from lindley.inputs.outcomes import family_outcomes, outcome_groups
from lindley.marginal.single_columns import STATUSES, Tester, Tests, Workspace
from lindley.marginal.sparse_columns import SparseTester
from lindley.memory import require_memory
from lindley.noise.request import NoiseRequest
from lindley.noise.scans import Lowered, SecondLook
from lindley.parallel import in_order, per_thread, with_progress
from lindley.priors import BIC, Prior, as_prior
from lindley.results.scan import AnyTests, Part, Scan

_MOST_TESTS = 2**31


@entry_point
def scan(
    y: ArrayLike,
    candidates: Any,
    *,
    kept: Any = None,
    family: str | None = None,
    counts: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    prior: str | Prior = "intrinsic",
    noise: str = "auto",
    cluster: None = None,
    time: None = None,
    weights: ArrayLike | None = None,
    missing: float | None = None,
    top: int | None = None,
    threads: int | None = None,
    progress: bool = True,
) -> Scan:
    """Test each column of `candidates` by itself, beside the intercept and `kept`.

    Parameters
    ----------
    y : array_like, shape (n,) or (n, t)
        One outcome or several. A row that one outcome misses is dropped for that outcome.
    candidates : array, shape (n, m)
        In memory, memory-mapped, or a zarr, HDF5 or dask array. It is never copied whole, and
        float64, float32 and int8 are read in place. A missing value drops its row for that
        candidate alone. A SciPy sparse matrix takes time in proportion to its stored entries.
    kept : array_like or table, optional
        Columns that are in every model. A table may hold factors. A row that misses one of them
        is dropped for all.
    family : {"gaussian", "binomial", "poisson", "counts"}, optional
        As in `compare`. Beyond the Gaussian, `beta` is the log of an odds or rate ratio, and is NaN
        under separation.
    counts, offset : array_like, shape (n,), optional
        With a family, how many times each row occurs, and what is added to its linear predictor.
    prior : str or Prior
        As in `log_bf`, except that "bic" is refused: its Bayes factors are not e-values.
    noise : {"auto", "iid", "unequal"}
        "auto" gives the papers' Bayes factors, but lowers that of a promising test if its
        outcome's residuals are not normal, or their variance follows the candidate. "iid" always
        gives the papers'. "unequal" allows for both faults without looking for them.
    cluster, time
        Refused, as a scan needs independent rows.
    weights : array_like, shape (n,), optional
        Precision weights. Rows of weight 0 do not count.
    missing : number, optional
        A code that marks a missing candidate value, as NaN does. Without it, a value that looks
        like such a code, as -1 or -127 does among genotypes, is an error. ``np.nan`` says that
        every number is a real value.
    top : int, optional
        Keep only this many pairs of a candidate and an outcome, best first.
    threads, progress
        As in `compare`.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> genotypes = rng.binomial(2, 0.3, size=(500, 2000)).astype(np.int8)
    >>> trait = 0.5 * genotypes[:, 42] + rng.normal(size=500)
    >>> lindley.scan(trait, genotypes).discoveries().candidate
    array([42])
    """
    request = NoiseRequest.of(noise, cluster, time)
    request.require_independent_rows("scan")
    law = as_prior(prior)
    if isinstance(law, BIC):
        raise ValueError(
            "scan does not take the prior 'bic', whose Bayes factors are not e-values, so that "
            "discoveries would have no guarantee; use 'intrinsic' or 'g'"
        )
    designs = family_outcomes(
        y, kept, candidates, weights, request, FamilyRequest.of(family, counts, offset)
    )
    groups = [] if designs else outcome_groups(y, kept, candidates, weights)
    is_one_outcome = np.ndim(y) == 1
    n_outcomes = len(designs) + sum(len(group.names) for group in groups)
    matrix = blocks.as_matrix(candidates, np.shape(y)[0], n_outcomes)
    if designs and blocks.is_sparse(matrix):
        # The families' kernels read dense blocks, which are cut from columns.
        matrix = matrix.tocsc()
    is_sparse, kind = blocks.is_sparse(matrix) and not designs, FamilyTests if designs else Tests
    top = None if top is None else whole_number(top, "top", 1)
    on_dask = type(matrix).__module__.startswith("dask.")
    _require_space(matrix.shape[1] * n_outcomes, kind, top, on_dask)
    testers: list[tuple[Array, Tester | FamilyTester, SecondLook | FamilyTester | None]] = []
    for place, design in enumerate(designs):
        own = FamilyTester(design, law, place, n_outcomes)
        testers.append((np.array([place]), own, own))
        if own.dispersions or own.null.null.diverges:
            # Each candidate is then fitted from Python, and only this thread could answer Ctrl-C.
            threads = 1
    for group in groups:
        tester, second_look = (SparseTester if is_sparse else Tester)(group, law), None
        if noise != "iid":
            second_look = SecondLook(
                tester, group.places, matrix.shape[1], n_outcomes, noise == "unequal"
            )
        testers.append((group.places, tester, second_look))
    job = _Job(
        testers,
        kind,
        is_sparse,
        blocks.missing_code(missing, matrix),
        missing is None,
        hasattr(matrix, "dtype") and matrix.dtype.kind in "iu",
        n_outcomes,
        top,
    )
    part = _on_dask(job, matrix) if on_dask else _in_threads(job, matrix, threads, progress)
    used = part.lowered.noise(noise == "unequal")
    result = Scan.of(part, law, used, matrix.shape[1], is_one_outcome, own_names(candidates))
    return described_scan(result, designs[0] if designs else groups[0].design)


def _require_space(
    tests: int, kind: type[Tests | FamilyTests], top: int | None, on_dask: bool
) -> None:
    """Refuse a scan whose results could not be held."""
    kept = min(tests, top or tests)
    remedy = "lower top" if top else "give top=1000, say, to keep only the best"
    if kept > _MOST_TESTS:
        raise ValueError(
            f"{kept:,} tests are more than the {_MOST_TESTS:,} that can be kept; {remedy}"
        )
    each = sum(field.itemsize for field in kind.empty((0, 0)))
    if top:
        # Up to 2 top tests wait with their 8-byte places, and are joined, sorted and copied.
        size = min(tests, 2 * top) * (3 * (each + 8) + 16)
    else:
        # Dask's parts are copied into one, and a summary copies log_bf10 to rank it.
        size = tests * ((2 * each if on_dask else each) + 9)
    require_memory(size, f"the results of {kept:,} tests", remedy)


@dataclass(frozen=True, eq=False)
class _Job:
    """What any block of candidates is tested against. It pickles, to reach dask's workers."""

    # Each tester, after the columns of y that it serves, and before what revises its tests.
    testers: list[tuple[Array, Tester | FamilyTester, SecondLook | FamilyTester | None]]
    kind: type[Tests | FamilyTests]
    is_sparse: bool
    code: float
    look_for_codes: bool
    integers: bool
    outcomes: int
    top: int | None

    def empty(self, count: int, outcomes: int | None = None) -> AnyTests:
        return self.kind.empty((count, outcomes or self.outcomes))

    def spans(self, matrix: Any) -> list[slice]:
        cut = blocks.sparse_spans if self.is_sparse else blocks.column_spans
        return cut(matrix, self.outcomes)

    def read(self, matrix: Any, span: slice) -> Any:
        if self.is_sparse:
            return blocks.read_sparse(matrix, span)
        return blocks.read(matrix, span, self.code)

    def run(self, block: Array, first: int, work: Workspace, out: AnyTests | None = None) -> Part:
        """Test a block that starts at candidate `first`."""
        tests = out or self.empty(block.shape[1])
        revisions = []
        for places, tester, second_look in self.testers:
            some: Any = tests if len(self.testers) == 1 else self.empty(block.shape[1], len(places))
            # Every tester reads the same values, so the first outcome's does the looking.
            look = self.look_for_codes and places[0] == 0
            every_value = look and blocks.is_searched_whole(block, first, self.integers)
            low, high = tester.test(block, self.code, first, work, some, every_value)
            if look:
                blocks.refuse_undeclared_code(block, first, low, high)
            if second_look is not None:
                revisions.append(second_look.revise(block, self.code, first, work, some))
            if some is not tests:
                for whole, field in zip(tests, some):
                    whole[:, places] = field
        counts = np.bincount(tests.status[tests.status > 0], minlength=len(STATUSES))
        counts[0] = tests.status.size - counts.sum()
        lowered = Lowered.joined(revisions)
        if self.top is None:
            return Part(tests, None, counts, lowered)
        chosen = _best(tests.log_bf10.ravel(), self.top)
        kept = self.kind._make(field.ravel()[chosen] for field in tests)
        places = first * self.outcomes + chosen
        return Part(kept, places, counts, lowered.among(places))

    def joined(self, parts: Iterable[Part]) -> Part:
        """Consecutive parts as one. With `top`, memory stays bounded however many there are."""
        held: list[Part] = []
        for part in parts:
            held.append(part)
            if self.top and sum(len(p.tests.n) for p in held) > 2 * self.top + 10_000:
                held = [self._join(held)]
        return self._join(held)

    def _join(self, parts: list[Part]) -> Part:
        tests = self.kind._make(map(np.concatenate, zip(*(part.tests for part in parts))))
        counts, lowered = _totals(parts)
        if self.top is None:
            return Part(tests, None, counts, lowered)
        chosen = _best(tests.log_bf10, self.top)
        places = np.concatenate([np.asarray(part.places) for part in parts])[chosen]
        kept = self.kind._make(field[chosen] for field in tests)
        return Part(kept, places, counts, lowered.among(places))


def _totals(parts: list[Part]) -> tuple[Array, Lowered]:
    """How many tests of each status some parts ran, and those that they lowered."""
    counts = np.sum([part.counts for part in parts], axis=0)
    return counts, Lowered.joined([part.lowered for part in parts])


def _best(log_bf10: Array, count: int) -> Array:
    """The places of the largest values, best first; of equal ones, the earliest."""
    least = np.partition(log_bf10, -count)[-count] if len(log_bf10) > count else -np.inf
    places = np.flatnonzero(log_bf10 >= least)
    return places[np.argsort(-log_bf10[places], kind="stable")[:count]]


def _in_threads(job: _Job, matrix: Any, threads: int | None, progress: bool) -> Part:
    whole = None if job.top else job.empty(matrix.shape[1])
    workspace = per_thread(Workspace)

    def run(span: slice) -> Part:
        out = None if whole is None else job.kind._make(field[span] for field in whole)
        return job.run(job.read(matrix, span), span.start, workspace(), out)

    spans = job.spans(matrix)
    parts = with_progress(in_order(run, spans, threads), len(spans), "scan", progress)
    if whole is None:
        return job.joined(parts)
    return Part(whole, None, *_totals(list(parts)))


def _on_worker(job: _Job, chunk: Array, first: int) -> Part:
    work = Workspace()
    return job.joined(
        job.run(job.read(chunk, span), first + span.start, work) for span in job.spans(chunk)
    )


def _on_dask(job: _Job, matrix: Any) -> Part:
    import dask

    if matrix.numblocks[0] > 1:
        matrix = matrix.rechunk({0: -1, 1: "auto"})
    shared, starts = dask.delayed(job, traverse=False), np.cumsum([0, *matrix.chunks[1]]).tolist()
    parts = [
        dask.delayed(_on_worker)(shared, chunk, start)
        for chunk, start, width in zip(matrix.to_delayed().ravel(), starts, matrix.chunks[1])
        if width
    ]
    while job.top and len(parts) > 1:
        parts = [shared.joined(parts[at : at + 8]) for at in range(0, len(parts), 8)]
    return job.joined(dask.compute(*parts))
