"""Several chains over the models, run until every inclusion probability is known well enough."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from lindley._kernels import sampler as kernel
from lindley.checks import Array
from lindley.marginal.student import thinned
from lindley.parallel import in_order, per_thread, with_progress
from lindley.search.averages import (
    Averages,
    Search,
    coefficient_moments,
    distinct,
    inclusion,
    size_law,
    stacked,
)
from lindley.search.leaps import Leaps
from lindley.search.space import Space

CHAINS = 8
# Each chain is cut into this many stretches, whose spread gives the standard errors.
_STRETCHES = 4
# Enough for each chain to have a batch of steps in each stretch, after those that are left out.
FEWEST_STEPS = 100
# In units of about a nanosecond: the most work in one call of the kernel, and in all by default.
_CALL_WORK = 3e8
_DEFAULT_WORK = 1e11
# Of two models further apart than this in log weight, the lesser hardly counts.
_CLOSE = 6.0


@dataclass(eq=False)
class _Chain:
    """A chain's state and, for each batch of steps so far, what the kernel returned."""

    model: Array
    rng: np.random.Generator
    times: list[float] = field(default_factory=list)
    chances: list[Array] = field(default_factory=list)
    models: list[Array] = field(default_factory=list)
    weights: list[Array] = field(default_factory=list)


class _Visited(NamedTuple):
    """The models met, their log weights and shares of the time, and the log weight of all."""

    models: Array
    logs: Array
    share: Array
    log_total: float


class _Chains:
    """The chains, which all run batches of the same `lengths`, and what they estimate together."""

    def __init__(self, space: Space, top: int, rng: np.random.Generator) -> None:
        candidates = space.candidates
        # The kernel records models whose log weight exceeds `threshold`, as they may be the best.
        self.space, self.top, self.threshold = space, top, math.inf
        self.lengths: list[int] = []
        self._visited: _Visited | None = None
        rows, width = candidates.root.shape
        root = np.zeros((rows, width + 7 & ~7))
        root[:, :width] = candidates.root
        self.sampler = per_thread(
            lambda: kernel.Sampler(
                root,
                candidates.floor,
                candidates.starts,
                space.links,
                space.orders,
                space.logits,
                space.by_size,
                space.by_order,
                space.max_size,
                space.max_rank,
                # Among many candidates most steps go to noise, and terms that matter must not wait.
                0.05 if space.n_terms <= 64 else 1.0,
                candidates.tables(moments=False),
            )
        )
        self.step_work = 200 + 5 * width + rows * np.square(np.diff(candidates.starts)).sum() / 8
        seeds = np.random.SeedSequence(rng.integers(2**63)).spawn(CHAINS)
        streams = [np.random.default_rng(seed) for seed in seeds]
        largest = min(space.max_size, space.max_rank // 2, 60)
        self.chains = [
            _Chain(_start(space, stream, largest * place / (CHAINS - 1)), stream)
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
                chain.models.append(models)
                chain.weights.append(weights)

        worthwhile = sum(lengths) * self.step_work > 1e6
        for _ in in_order(run, self.chains, threads if worthwhile else 1):
            pass
        self.lengths += lengths
        self._visited = None
        logs = np.unique(np.concatenate([w[:, 1] for c in self.chains for w in c.weights]).round(7))
        self.threshold = logs[-self.top] - 1e-6 if len(logs) >= self.top else -math.inf

    def cross_valleys(self) -> None:
        """Leap to better models. In a close call only half of the chains go, so that the halves
        disagree until they have crossed by themselves, which keeps the standard errors honest."""
        leaps = Leaps(self.space)
        for place, chain in enumerate(self.chains):
            least_gain = _CLOSE if place < CHAINS // 2 else -_CLOSE
            chain.model = leaps.climb(chain.model, least_gain)

    @property
    def settled(self) -> int:
        """The first batch that counts. The first tenth of each chain is left out."""
        return 1 + int(np.searchsorted(np.cumsum(self.lengths), sum(self.lengths) / 10))

    def estimates(self) -> tuple[Array, Array]:
        """Each term's chances of being in and out, and their standard error.

        A chance is Σ t·c / Σ t, over steps with the holding time t and the conditional chance c.
        Its variance is that of a ratio, from Σ t (c - chance) in each stretch or each chain.
        """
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
        # A chain that is stuck where holding times are short must still count in full.
        own = sums[:, :, 0].sum(axis=1) / np.maximum(times.sum(axis=1), 1e-300)[:, None]
        apart = np.maximum(between, own.var(axis=0, ddof=1) / CHAINS)
        # Chains that disagree by more than their stretches do have not mixed yet.
        error = np.sqrt(np.where(between > 2.5 * within, apart, within))
        return chances, error if times.sum(axis=1).min() > 0 else np.full(len(error), 0.5)

    def visited(self) -> _Visited:
        if self._visited is None:
            models = stacked([part for c in self.chains for part in c.models])
            held, logs = np.concatenate([w for c in self.chains for w in c.weights]).T
            counts = np.array([[*map(len, c.weights)] for c in self.chains])
            counted = np.tile(np.arange(len(self.lengths)) >= self.settled, CHAINS)
            held = held * np.repeat(np.where(counted, 1, 1e-200), counts.ravel()) + 1e-300
            halves = np.repeat(np.arange(CHAINS) % 2, counts.sum(axis=1))
            firsts, which = distinct(models)
            total = _log_total(which, logs[firsts], held, halves)
            share = np.bincount(which, held) / held.sum()
            self._visited = _Visited(models[firsts], logs[firsts], share, total)
        return self._visited

    def checked_estimates(self) -> tuple[Array, Array]:
        """`estimates`, with the error raised where the models met so far refute them.

        Those models' exact weights bound each chance from below. That exposes a region which is
        seldom entered but long held, and which the chains have not entered since warming up.
        """
        (chances, error), seen = self.estimates(), self.visited()
        best = np.argpartition(-seen.logs, min(len(seen.logs) - 1, 100))[:100]
        weight = np.exp(seen.logs[best] - seen.log_total)
        inside = inclusion(seen.models[best], weight, self.space.n_terms)
        lacking = np.maximum(inside - chances[0], weight.sum() - inside - chances[1])
        return chances, np.where(lacking > 4 * error + 1e-9, lacking, error)


def sample_models(
    space: Space,
    top: int,
    tolerance: float,
    max_steps: int | None,
    rng: np.random.Generator,
    threads: int | None,
    progress: bool,
) -> Search:
    candidates, chains = space.candidates, _Chains(space, top, rng)
    limit = max_steps or int(max(_DEFAULT_WORK / chains.step_work, 2e4))
    for _ in with_progress(_rounds(chains, tolerance, limit, threads), None, "sampling", progress):
        pass
    chances, error = chains.checked_estimates()
    steps = CHAINS * sum(chains.lengths)
    cautions: tuple[str, ...] = ()
    if error.max() >= tolerance:
        cautions = (
            f"Sampling stopped after {steps:,} steps with a standard error of {error.max():.2g}, "
            f"which is not below the tolerance of {tolerance:g}. Raise max_steps, or lower "
            "max_size.",
        )
    models, logs, share, log_total = chains.visited()
    chosen, weight = thinned(share, int(min(0.25 / tolerance**2, 1e5)) + 1000)
    ensemble, likeliest = models[chosen], np.argsort(-logs, kind="stable")
    log_in, log_out = _log_chances(chances, space, models[likeliest[:100]]) + log_total
    mean, variance = coefficient_moments(candidates, candidates.fit(ensemble), weight)
    averages = Averages(
        log_out, log_in, mean, variance, size_law(ensemble, weight, space.n_terms), None
    )
    return Search(
        averages, error, models[likeliest[:top]], ensemble, weight, False, steps, cautions
    )


def _rounds(chains: _Chains, tolerance: float, limit: int, threads: int | None) -> Iterator[None]:
    """Run the chains, and yield each time that they have gone a little further."""
    longest = int(max(_CALL_WORK / chains.step_work, 128))
    budget = limit // CHAINS
    length = min(512, max(longest // 3, 128), budget // (2 + _STRETCHES))
    goal = (2 + _STRETCHES) * length
    # Both of these batches fall in the tenth that is left out.
    chains.advance([length // 2], threads)
    chains.cross_valleys()
    chains.advance([length - length // 2], threads)
    while True:
        while (done := sum(chains.lengths)) < goal:
            length = min(max(length, done // 6), longest, budget - done)
            count = min(-((done - goal) // length), max(longest // length, 1))
            chains.advance([length] * min(count, (budget - done) // length), threads)
            yield
        worst = chains.estimates()[1].max()
        if worst < tolerance:
            worst = chains.checked_estimates()[1].max()
        if worst < tolerance or done >= budget:
            return
        goal = min(int(done * np.clip(0.8 * (worst / tolerance) ** 2, 1.1, 3)), budget)


def _start(space: Space, rng: np.random.Generator, target: float) -> Array:
    """A random allowed model of about `target` terms."""
    model: set[int] = set()
    for term in rng.permutation(space.n_terms)[: math.ceil(target)].tolist():
        grown = model | {term, *space.margins[term]}
        width = space.candidates.widths[list(grown)].sum()
        if len(grown) <= space.max_size and width <= space.max_rank:
            model = grown
    return np.array(sorted(model), np.intc)


def _log_total(which: Array, logs: Array, held: Array, halves: Array) -> float:
    """The log weight of all models, by capture and recapture.

    If half of the chains met the set S, the total is weight(S) / P(S), and P(S) is the share of
    their time that the other half spent in S.
    """
    met = np.bincount(which[halves == 0], minlength=len(logs)) > 0
    share = held[(halves == 1) & met[which]].sum() / held[halves == 1].sum()
    seen = float(np.logaddexp.reduce(logs))
    return max(seen, float(np.logaddexp.reduce(logs[met])) - math.log(max(share, 1 / len(which))))


def _log_chances(chances: Array, space: Space, best: Array) -> Array:
    """Logs of the chances. One that underflowed is estimated by changing the best models."""
    with np.errstate(divide="ignore"):
        logs = np.log(chances)
    lost = np.argwhere(chances < 1e-290)
    total = _log_weight(space, best) if len(lost) else 0.0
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
        logs[side, term] = min(_log_weight(space, stacked([changed])) - total, -10)
    return logs


def _log_weight(space: Space, models: Array) -> float:
    models = models[distinct(models)[0]]
    models = models[space.allows(models)]
    return float(np.logaddexp.reduce(space.log_weight(models)))
