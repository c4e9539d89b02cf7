"""Several chains over the models, run until every inclusion probability is known well enough."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain as joined

import numpy as np

from lindley._kernels import sampler as kernel
from lindley.checks import Array
from lindley.linear.student import thinned
from lindley.parallel import in_order, per_thread, with_progress
from lindley.selection.averages import (
    Averages,
    Search,
    coefficient_moments,
    distinct,
    size_law,
    stacked,
)
from lindley.selection.candidates import Candidates
from lindley.selection.model_priors import Space

CHAINS = 8
# Each chain is cut into this many stretches, whose spread gives the standard errors.
_STRETCHES = 4
# In units of about a nanosecond: the most work in one call of the kernel, and in all by default.
_CALL_WORK = 3e8
_DEFAULT_WORK = 1e11


@dataclass(eq=False)
class _Chain:
    """A chain's state and, for each batch of steps so far, what the kernel returned."""

    model: Array
    rng: np.random.Generator
    times: list[float] = field(default_factory=list)
    chances: list[Array] = field(default_factory=list)
    models: list[Array] = field(default_factory=list)
    weights: list[Array] = field(default_factory=list)


class _Chains:
    def __init__(
        self, candidates: Candidates, space: Space, top: int, rng: np.random.Generator
    ) -> None:
        self.space, self.top, self.threshold = space, top, math.inf
        self.lengths: list[int] = []
        rows, width = candidates.root.shape
        root = np.zeros((rows, width + 7 & ~7))
        root[:, :width] = candidates.root
        children: list[list[int]] = [[] for _ in space.margins]
        for term, margins in enumerate(space.margins):
            for margin in margins:
                children[margin].append(term)
        links = [
            (np.cumsum([0, *map(len, lists)]), np.fromiter(joined(*lists), np.intc))
            for lists in (children, space.margins)
        ]
        widest = int(np.sort(np.diff(candidates.starts))[::-1][: space.max_size + 1].sum())
        self.sampler = per_thread(
            lambda: kernel.Sampler(
                root,
                candidates.floor,
                candidates.starts,
                space.widths,
                links[0],
                links[1],
                space.logits,
                space.by_size,
                space.max_size,
                space.room,
                candidates.most_rank,
                widest,
                # Among many candidates most steps go to noise, and terms that matter must not wait.
                0.05 if space.terms <= 64 else 1.0,
                candidates.tables(moments=False),
            )
        )
        self.step_work = 200 + 5 * width + rows * np.square(np.diff(candidates.starts)).sum() / 8
        seeds = np.random.SeedSequence(rng.integers(2**63)).spawn(CHAINS)
        streams = [np.random.default_rng(seed) for seed in seeds]
        self.chains = [
            _Chain(_start(space, stream, place / (CHAINS - 1)), stream)
            for place, stream in enumerate(streams)
        ]

    def advance(self, lengths: list[int], threads: int | None) -> None:
        def run(chain: _Chain) -> None:
            for length in lengths:
                # An odd spacing, because the model's size changes parity at every step.
                every = max(length // 128, 1) | 1
                chain.model, time, chances, models, weights = self.sampler().run(
                    chain.model, chain.rng.random(length), every, self.threshold, 2 * self.top + 64
                )
                weights[:, 0] *= every
                chain.times.append(time)
                chain.chances.append(chances)
                chain.models.append(models[:, : (models >= 0).any(axis=0).sum() + 1].copy())
                chain.weights.append(weights)

        worthwhile = sum(lengths) * self.step_work > 1e6
        for _ in in_order(run, self.chains, threads if worthwhile else 1):
            pass
        self.lengths += lengths
        logs = np.unique(np.concatenate([w[:, 1] for c in self.chains for w in c.weights]).round(7))
        self.threshold = logs[-self.top] - 1e-6 if len(logs) >= self.top else -math.inf

    @property
    def settled(self) -> int:
        """The first batch that counts. The first tenth of each chain is left out."""
        return 1 + int(np.searchsorted(np.cumsum(self.lengths), sum(self.lengths) / 10))

    def estimates(self) -> tuple[Array, Array]:
        """Each term's chances of being in and out, and their standard error."""
        first = self.settled
        done = np.cumsum([0, *self.lengths[first:]])
        marks = np.arange(_STRETCHES) * done[-1] / _STRETCHES
        cuts = np.unique(np.abs(done[:-1, None] - marks).argmin(axis=0))
        times = np.add.reduceat([c.times[first:] for c in self.chains], cuts, axis=1)
        sums = np.add.reduceat([c.chances[first:] for c in self.chains], cuts, axis=1)
        chances = sums.sum(axis=(0, 1)) / max(times.sum(), 1e-300)
        gaps = (sums[:, :, 0] - times[:, :, None] * chances[0]) / max(times.sum(), 1e-300)
        within = np.square(gaps).sum(axis=(0, 1)) * times.size / (times.size - 1)
        between = np.square(gaps.sum(axis=1)).sum(axis=0) * CHAINS / (CHAINS - 1)
        # Chains that disagree by more than their stretches do have not mixed yet.
        error = np.sqrt(np.where(between > 2.5 * within, between, within))
        return chances, error if times.sum(axis=1).min() > 0 else np.full(len(error), 0.5)

    def visited(self) -> tuple[Array, Array, Array, Array]:
        """The recorded models, their holding times and log weights, and their chains' halves."""
        models = stacked([part for c in self.chains for part in c.models])
        for c in self.chains:
            for weights in c.weights[: self.settled]:
                weights[:, 0] *= 1e-200
        held, logs = np.concatenate([w for c in self.chains for w in c.weights]).T
        halves = np.repeat(np.arange(CHAINS) % 2, [sum(map(len, c.weights)) for c in self.chains])
        return models, held + 1e-300, logs, halves


def sample_models(
    candidates: Candidates,
    space: Space,
    top: int,
    tolerance: float,
    max_steps: int | None,
    rng: np.random.Generator,
    threads: int | None,
    progress: bool,
) -> Search:
    chains = _Chains(candidates, space, top, rng)
    limit = max_steps or int(max(_DEFAULT_WORK / chains.step_work, 2e4))
    for _ in with_progress(_rounds(chains, tolerance, limit, threads), None, "sampling", progress):
        pass
    chances, error = chains.estimates()
    steps = CHAINS * sum(chains.lengths)
    cautions: tuple[str, ...] = ()
    if error.max() >= tolerance:
        cautions = (
            f"Sampling stopped after {steps:,} steps with a standard error of {error.max():.2g}, "
            f"which is not below the tolerance of {tolerance:g}. Raise max_steps, or lower max_size.",
        )
    models, held, logs, halves = chains.visited()
    firsts, which = distinct(models)
    weight = np.bincount(which, held) / held.sum()
    chosen, weight = thinned(weight, int(min(0.25 / tolerance**2, 1e5)) + 1000)
    ensemble = models[firsts[chosen]]
    likeliest = firsts[np.argsort(-logs[firsts], kind="stable")]
    log_total = _log_total(which, logs[firsts], held, halves)
    log_in, log_out = _log_chances(chances, candidates, space, models[likeliest[:100]]) + log_total
    mean, variance = coefficient_moments(candidates, candidates.fit(ensemble), weight)
    averages = Averages(
        log_out, log_in, mean, variance, size_law(ensemble, weight, space.terms), None
    )
    return Search(
        averages, error, models[likeliest[:top]], ensemble, weight, False, steps, cautions
    )


def _rounds(chains: _Chains, tolerance: float, limit: int, threads: int | None) -> Iterator[None]:
    """Run the chains, and yield each time that they have gone a little further."""
    longest = int(max(_CALL_WORK / chains.step_work, 128))
    length = min(512, max(longest // 3, 128))
    goal = (2 + _STRETCHES) * length
    while True:
        while (done := sum(chains.lengths)) < goal:
            length = min(max(length, done // 6), longest)
            count = min(-((done - goal) // length), max(longest // length, 1))
            chains.advance([length] * (count if done else 1), threads)
            yield
        worst = chains.estimates()[1].max()
        if worst < tolerance or CHAINS * done >= limit:
            return
        goal = min(int(done * np.clip(0.8 * (worst / tolerance) ** 2, 1.1, 3)), limit // CHAINS + 1)


def _start(space: Space, rng: np.random.Generator, fullness: float) -> Array:
    """A random allowed model. The chains start from sizes that run from empty to large."""
    model: list[int] = []
    target, width = fullness * min(space.max_size, space.room // 2, 60), 0
    for term in sorted(
        rng.permutation(space.terms)[: math.ceil(target)].tolist(),
        key=lambda t: len(space.margins[t]),
    ):
        if width + space.widths[term] <= space.room and set(space.margins[term]) <= set(model):
            model.append(term)
            width += space.widths[term]
    return np.array(model, np.intc)


def _log_total(which: Array, logs: Array, held: Array, halves: Array) -> float:
    """The log weight of all models: that of those which half of the chains met, over the share of
    their time that the other half spent there."""
    met = np.bincount(which[halves == 0], minlength=len(logs)) > 0
    share = held[(halves == 1) & met[which]].sum() / held[halves == 1].sum()
    seen = float(np.logaddexp.reduce(logs))
    return max(seen, float(np.logaddexp.reduce(logs[met])) - math.log(max(share, 1 / len(which))))


def _log_chances(chances: Array, candidates: Candidates, space: Space, best: Array) -> Array:
    """Logs of the chances. One that underflowed is estimated by changing the best models."""
    with np.errstate(divide="ignore"):
        logs = np.log(chances)
    lost = np.argwhere(chances < 1e-290)
    total = _log_weight(candidates, space, best) if len(lost) else 0.0
    for side, term in lost:
        if side == 1:
            removed = [term, *(t for t, margins in enumerate(space.margins) if term in margins)]
            changed = np.where(np.isin(best, removed), -1, best)
        else:
            added = [term, *space.margins[term]]
            bases = np.vstack(
                [np.where(np.isin(best, added), -1, best), np.full_like(best[:1], -1)]
            )
            changed = np.hstack([bases, np.tile(added, (len(bases), 1))])
        logs[side, term] = min(_log_weight(candidates, space, stacked([changed])) - total, -10)
    return logs


def _log_weight(candidates: Candidates, space: Space, models: Array) -> float:
    models = models[distinct(models)[0]]
    models = models[space.allows(models)]
    return float(np.logaddexp.reduce(candidates.fit(models).log_bf10 + space.log_prior(models)))
