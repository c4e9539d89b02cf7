"""The evidence after each row."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from lindley import diagnostics
from lindley._kernels import updating as kernel
from lindley.checks import Array, entry_point
from lindley.design import Design
from lindley.inputs.formulaic_adapter import caller_scope
from lindley.inputs.tables import Source
from lindley.jobs.compare import given_models, hypotheses_of, read_models
from lindley.linear.groups import RunningMeans
from lindley.linear.nested import NestedFit
from lindley.linear.root import CONSTANT
from lindley.marginal.integrals import log_bfs
from lindley.noise import sequences
from lindley.noise.choose import choose_noise
from lindley.noise.request import NoiseRequest
from lindley.parallel import spans, with_progress
from lindley.priors import Prior, as_prior
from lindley.results.path import EvidencePath
from lindley.smooth.priors import DEFAULT

# A column's largest value is put near this, so that the squares of far smaller ones do not vanish.
_HEADROOM = 2.0**480


@entry_point
def sequential(
    full: str,
    null: Any = None,
    data: Any = None,
    *,
    test: str | Iterable[str] | None = None,
    noise: str = "auto",
    cluster: Any = None,
    time: Any = None,
    prior: str | Prior = "intrinsic",
    weights: Any = None,
    threads: int | None = None,
    progress: bool = True,
) -> EvidencePath:
    """The Bayes factor on the first n rows of a table, for every n, in one pass.

    The arguments are those of `compare`, for linear terms, independent rows and a table in memory.
    With ``noise="iid"`` each value is the papers', and `compare`'s on those rows. "unequal" gives a
    self-normalised path, which holds under unequal variances and skewed or discrete outcomes.
    "auto" gives that only where the rows so far cast doubt on the papers' value.

    Centres, contrasts and spline knots come from the whole table. So with type III tests or
    ``bs()``, early values can differ from `compare`'s on those rows.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=300)
    >>> path = lindley.sequential("y ~ x", "y ~ 1", {"x": x, "y": x + rng.normal(size=300)})
    >>> path.n[[0, -1]], bool(path.log_bf10[-1] > path.log_bf10[99] > 10)
    (array([  1, 300]), True)
    """
    NoiseRequest.of(noise, cluster, time).require_independent_rows("sequential")
    law = as_prior(prior)
    texts, data = given_models(full, null, None, data, test)
    source = Source(data, weights, caller_scope(), threads, progress)
    design = read_models(texts, test, source, absorb_tested=False)
    if smooths := [smooth for model in design.models for smooth in model.smooths]:
        raise ValueError(
            f"sequential does not take smooth terms such as s({smooths[0].name}); use compare"
        )
    if design.rows is None:
        raise ValueError("sequential needs the rows in order, so the table must be in memory")
    hypotheses = hypotheses_of(design, law, DEFAULT)
    fit = hypotheses.marginal.least_squares(hypotheses.full)
    n, as_iid, log_bf10 = np.arange(1, fit.n + 1), np.empty(fit.n), np.empty(fit.n)
    reasons, score = np.zeros(fit.n, np.int8), partial(log_bfs, law, threads=threads)
    watch_noise = noise != "iid" and bool(fit.tested)
    chunks, rests_on_few = _chunks(design, fit.n), np.zeros(fit.n, bool)
    fits = zip(chunks, _running_fits(design, fit, chunks, watch_noise))
    for span, found in with_progress(fits, len(chunks), "rows", progress):
        f2, k, k_null = found[:3]
        log_bf10[span] = as_iid[span] = score(f2, n[span], k, k_null)
        if watch_noise:
            running = sequences.RunningFit(n[span], *found)
            log_bf10[span], reasons[span] = sequences.allow_for_noise(
                noise, running, as_iid[span], design.rows.outcome, score
            )
            rests_on_few[span] = running.rests_on_few
    doubted = np.flatnonzero(rests_on_few & (log_bf10 < as_iid) & (as_iid > 0))
    for rows, capped in _capped_fits(design, fit, doubted):
        log_bf10[rows] = sequences.second_try(
            capped, log_bf10[rows], as_iid[rows], reasons[rows], score
        )
    used = sequences.noise_of(reasons * (log_bf10 != as_iid))
    # The report's estimates are those that `compare` gives on all of the rows.
    at_end = choose_noise(design.complete()._replace(noise=noise), *hypotheses[:3]).marginal
    return EvidencePath(
        n=n,
        log_bf10=log_bf10,
        noise=used.kind,
        log_bf10_iid=as_iid,
        row=n - 1 if design.rows.places is None else design.rows.places,
        n_dropped=design.root.n_dropped,
        prior=law,
        full=design.models[0].text,
        null=design.models[1].text,
        _noise=used,
        _at_end=hypotheses._replace(marginal=at_end),
        cautions=diagnostics.cautions(diagnostics.Case.of_comparison(design, hypotheses, 0.0)),
    )


def _chunks(design: Design, n: int) -> list[slice]:
    return spans(n, max(16, min(1 << 17, (1 << 26) // len(design.names) ** 2)))


def _capped_fits(
    design: Design, fit: NestedFit, wanted: Array
) -> Iterator[tuple[Array, sequences.RunningFit]]:
    """Batches of the `wanted` rows after a far-out row, with their fits at capped leverage."""
    for measured, rows in sequences.doublings(wanted):
        chunks = _chunks(design, rows[-1] + 1)
        tested = np.hstack([design.values(span)[list(fit.tested)] for span in chunks])
        caps = sequences.leverage_caps(tested, measured)
        rows = rows[np.minimum.accumulate(caps)[rows] < 1]
        if not len(rows):
            continue
        for span, found in zip(chunks, _running_fits(design, fit, chunks, True, caps)):
            here = rows[(span.start <= rows) & (rows < span.stop)]
            if len(here):
                yield here, sequences.RunningFit(here + 1, *found[:, here - span.start])


def _running_fits(
    design: Design,
    fit: NestedFit,
    chunks: list[slice],
    watch_noise: bool,
    caps: Array | None = None,
) -> Iterator[Array]:
    """For each chunk of rows, the rows f2, k and k_null of the fit to all rows up to each.

    With `watch_noise` the rest of a `RunningFit` follows them. `caps` multiply the rows' weights.
    """
    root, rows, order = design.root, design.rows, fit.order
    assert rows is not None
    if root.absorbed is not None:
        # Deviations from the levels' running means take the place of the dummies.
        order = [c for c in order if c != CONSTANT and c not in root.absorbed.columns]
    n_kept, running = len(order) - len(fit.tested) - 1, None
    if rows.groups is not None:
        running = RunningMeans(rows.groups.n_levels, len(order))
    matrix, _, floor = root.reduce(order, 0)
    tolerance = floor / np.maximum(np.linalg.norm(matrix, axis=0), floor + 1e-300)
    r, sizes, shift = np.zeros((len(order), len(order))), np.zeros(len(order)), np.zeros(len(order))
    noise = kernel.RunningNoise(len(fit.tested)) if watch_noise else None
    for span in chunks:
        block = np.ascontiguousarray(design.values(span)[order].T)
        block *= root.unit[order]
        block *= _HEADROOM
        weights = None if rows.weights is None else rows.weights[span]
        if caps is not None:
            weights = caps[span] if weights is None else caps[span] * weights
        levels_seen = np.zeros(len(block))
        if running is not None and rows.groups is not None:
            groups = rows.groups.codes[span]
            levels, firsts = np.unique(groups, return_index=True)
            levels_seen[firsts[running.mass[levels] == 0]] = 1
            levels_seen = np.count_nonzero(running.mass) + np.cumsum(levels_seen)
            block = running.deviations([block], groups, weights)
        elif span.start == 0 and CONSTANT in fit.kept:
            shift[1:] = block[0, 1:]
        root_weights = np.ones(len(block)) if weights is None else np.sqrt(weights) * root.root_unit
        fits = np.empty((len(sequences.RunningFit._fields[1:]) if watch_noise else 3, len(block)))
        kernel.update(r, sizes, block, shift, tolerance, root_weights, n_kept, fits, noise)
        fits[1:3] += levels_seen
        yield fits
