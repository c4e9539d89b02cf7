"""Several chains over the models, run until every inclusion probability is known well enough."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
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
    padded,
    size_law,
    stacked,
)
from lindley.search.candidates import MOST_GRAM
from lindley.search.chances import STRETCHES, Batch, Totals, calibrated, estimate_chances
from lindley.search.leaps import Leaps
from lindley.search.space import Space

CHAINS = 8
# Enough for each chain to have a batch of steps in each stretch, after those that are left out.
FEWEST_STEPS = 100
# In units of about a nanosecond: the most work in one call of the kernel, and in all by default.
_CALL_WORK = 3e8
_DEFAULT_WORK = 1e11
# Of two models further apart than this in log weight, the lesser hardly counts.
_CLOSE = 6.0
# The most models that a batch of steps draws, and the least rate at which any term leaves.
_DRAWS, _LEAST_RATE = 128, 0.03
# After so many steps, or a process time of so much over the tolerance, the errors are believed.
_ENOUGH_STEPS, _ENOUGH_TIME = 24_000, 4.0


@dataclass(eq=False)
class _Chain:
    model: Array
    rng: np.random.Generator
    work: float = 0.0
    batches: list[Batch] = field(default_factory=list)


class _Visited(NamedTuple):
    """The models met, their log weights and shares of the time, and the log weight of all."""

    models: Array
    logs: Array
    share: Array
    log_total: float


def new_sampler(space: Space, gram: Array | None) -> kernel.Sampler:
    candidates = space.candidates
    return kernel.Sampler(
        candidates.root,
        gram,
        candidates.floor,
        candidates.starts,
        space.links,
        space.orders,
        space.logits,
        space.by_size,
        space.by_order,
        space.max_size,
        space.max_rank,
        candidates.df,
        candidates.tables(moments=False),
    )


class _Chains:
    """The chains, which all run batches of the same `lengths`, and what they estimate together."""

    def __init__(self, space: Space, top: int, rng: np.random.Generator) -> None:
        candidates = space.candidates
        # The kernel records models whose log weight exceeds `threshold`, as they may be the best.
        self.space, self.top, self.threshold = space, top, math.inf
        self.lengths: list[int] = []
        self.chances, self.error = np.full((2, space.n_terms), 0.5), np.full(space.n_terms, 0.5)
        self._visited: _Visited | None = None
        self._best_keys, self._best_logs = np.empty(0, np.uint64), np.empty(0)
        self.least_rate, self.steps_per_time = np.ones(space.n_terms), 0.0
        width = candidates.root.shape[1]
        self.gram = _gram(candidates.root) if width <= MOST_GRAM else None
        # What a step costs on top if it must turn the root.
        self.turn_work = len(candidates.root) * np.square(np.diff(candidates.starts)).sum() / 8
        self.sampler = per_thread(partial(new_sampler, space, self.gram))
        seeds = np.random.SeedSequence(rng.integers(2**63)).spawn(CHAINS)
        streams = [np.random.default_rng(seed) for seed in seeds]
        largest = min(space.max_size, space.max_rank // 2, 60)
        self.chains = [
            _Chain(_start(space, stream, largest * place / (CHAINS - 1)), stream)
            for place, stream in enumerate(streams)
        ]

    def sweep_work(self, size: float) -> float:
        """The work of a step among models of this many terms."""
        starts = self.space.candidates.starts
        rank = size * starts[-1] / self.space.n_terms
        work = 300 + starts[-1] * (4 + rank / 8) + rank**2 / 4 + np.square(np.diff(starts)).sum()
        # Without the whole Gram matrix, about every fourth step computes a row of it.
        return float(work if self.gram is not None else work + self.turn_work / 4)

    def advance(self, length: int, threads: int | None) -> Iterator[None]:
        """Give each chain one more batch, and yield after each round of calls to the kernel."""
        work = self.sweep_work(max(len(chain.model) for chain in self.chains))
        count = min(
            math.ceil(length * (work + self.turn_work) / _CALL_WORK), math.ceil(length / 64)
        )
        # No term leaves at a rate above 1, so draws that are closer in time would be much alike.
        every = max(length // _DRAWS, int(min(self.steps_per_time / 2, length / 32)), 1)
        notable = 2 * self.top + 64

        def run(steps: int, chain: _Chain) -> tuple[Array, ...]:
            uniforms = chain.rng.random((steps, 2))
            result = self.sampler().run(
                chain.model, uniforms, self.least_rate, every, self.threshold, notable
            )
            chain.model = result[0]
            chain.work += steps * work + result[1] * self.turn_work
            return result[2:]

        calls = []
        for steps in np.diff(np.arange(count + 1) * length // count).tolist():
            workers = threads if steps * work > 5e5 else 1
            calls.append(list(in_order(partial(run, steps), self.chains, workers)))
            yield
        for chain, own in zip(self.chains, zip(*calls)):
            chain.batches.append(Batch.of(own))
        self.lengths.append(length)
        self._visited = None
        self._raise_threshold([chain.batches[-1] for chain in self.chains])

    def _raise_threshold(self, batches: list[Batch]) -> None:
        """Keep it just below the log weight of the last of the `top` models so far."""
        logs = np.concatenate([self._best_logs, *(batch.logs for batch in batches)])
        keys = np.concatenate([self._best_keys, *(batch.keys for batch in batches)])
        keys, firsts = np.unique(keys, return_index=True)
        best = np.argsort(-logs[firsts])[: self.top]
        self._best_keys, self._best_logs = keys[best], logs[firsts[best]]
        self.threshold = self._best_logs[-1] - 1e-6 if len(best) == self.top else -math.inf

    def tune_rates(self) -> None:
        """Force out often only the terms that may have a stand-in.

        Such a term is not certain, does not always come straight back, and yet is nearly certain
        given the others: the mean of c (1 - c) is a small part of its variance. Dropping any other
        would waste two steps. A term that has hardly been seen gets the benefit of the doubt.
        """
        first = min(self.settled, len(self.lengths) - 1)
        batches = [batch for chain in self.chains for batch in chain.batches[first:]]
        time = max(sum(batch.time for batch in batches), 1e-100)
        means = Totals(*np.asarray(sum(batch.totals for batch in batches)) / time)
        variance = (means.time_in + 0.05 + 10 / time) * means.time_out + 1e-12
        escapes = (means.escapes + 1 / time) / (means.forced + 1 / time)
        rate = np.minimum(4 * np.sqrt(np.minimum(means.time_out, np.abs(escapes))), 1)
        rate /= 1 + np.minimum(8 * means.doubt / variance, 10) ** 4
        self.least_rate = np.maximum(rate, _LEAST_RATE)
        self.steps_per_time = means.moves.sum()

    def cross_valleys(self) -> None:
        """Leap to better models. In a close call only half of the chains go, so that the halves
        disagree until they have crossed by themselves, which keeps the standard errors honest."""
        leaps = Leaps(self.space, self.gram)
        for place, chain in enumerate(self.chains):
            least_gain = _CLOSE if place < CHAINS // 2 else -_CLOSE
            chain.model = leaps.climb(chain.model, least_gain)

    @property
    def settled(self) -> int:
        """The first batch that counts. The first tenth of each chain is left out."""
        return 1 + int(np.searchsorted(np.cumsum(self.lengths), sum(self.lengths) / 10))

    @property
    def time(self) -> float:
        """The process time in the batches that count."""
        return sum(batch.time for c in self.chains for batch in c.batches[self.settled :])

    def visited(self) -> _Visited:
        if self._visited is None:
            batches = [batch for chain in self.chains for batch in chain.batches]
            keys = np.concatenate([batch.keys for batch in batches])
            logs = np.concatenate([batch.logs for batch in batches])
            counts = np.array([len(batch.keys) for batch in batches])
            held, settled = np.full(len(keys), 1e-300), self.settled
            for place, (batch, start) in enumerate(zip(batches, np.cumsum(counts) - counts)):
                counts_as = 1 if place % len(self.lengths) >= settled else 1e-200
                held[start : start + len(batch.held)] += counts_as * batch.held
            halves = np.repeat(np.arange(CHAINS) % 2, counts.reshape(CHAINS, -1).sum(axis=1))
            _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
            models, logs = padded([batch.models for batch in batches])[firsts], logs[firsts]
            share = np.bincount(which, held) / held.sum()
            total, recaptured = _log_total(which, logs, held, halves)
            if recaptured < 3:
                total = max(total, _log_total_if_diffuse(models, logs, share, self.chances))
            self._visited = _Visited(models, logs, share, total)
        return self._visited

    def estimate(self, tolerance: float) -> None:
        """Work out `chances` and `error`. Errors within the tolerance are checked once more.

        The exact weights of the models met bound each chance from below. That exposes a region
        which is seldom entered but long held, and which no chain has entered since warming up.
        """
        first = self.settled
        batches = [chain.batches[first:] for chain in self.chains]
        chances, error = self.chances, self.error = estimate_chances(batches, self.lengths[first:])
        if error.max() >= tolerance:
            return
        seen = self.visited()
        best = np.argpartition(-seen.logs, min(len(seen.logs) - 1, 100))[:100]
        weight = np.exp(seen.logs[best] - seen.log_total)
        inside = inclusion(seen.models[best], weight, self.space.n_terms)
        lacking = np.maximum(inside - chances[0], weight.sum() - inside - chances[1])
        lacking[lacking <= 4 * error + 1e-9] = 0.0
        # Any other term may be more or less likely in the region that was missed.
        self.error = np.max([error, lacking, lacking.max() * np.sqrt(chances.prod(axis=0))], axis=0)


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
    rounds = _rounds(chains, tolerance, max_steps, threads)
    for _ in with_progress(rounds, None, "sampling", progress):
        pass
    chances, error = chains.chances, chains.error
    steps = CHAINS * sum(chains.lengths)
    cautions: tuple[str, ...] = ()
    if error.max() >= tolerance:
        cautions = (
            f"Sampling stopped after {steps:,} steps with a standard error of {error.max():.2g}, "
            f"which is not below the tolerance of {tolerance:g}. Raise max_steps, or lower "
            "max_size.",
        )
    models, logs, share, log_total = chains.visited()
    # A fit costs about size³, and more models than the chains have independent draws add little.
    affordable = 1e9 / (1 + chances[0].sum()) ** 3
    most = 1000 + int(min(0.25 / tolerance**2, max(affordable, 0.025 / tolerance**2), 1e5))
    chosen, weight = thinned(share, most)
    ensemble = stacked([models[chosen]])
    weight = calibrated(ensemble, weight, chances[0])
    best = stacked([models[np.argsort(-logs, kind="stable")[: max(top, 100)]]])
    log_in, log_out = _log_chances(chances, space, best[:100]) + log_total
    mean, variance = coefficient_moments(candidates, candidates.fit(ensemble), weight)
    averages = Averages(
        log_out, log_in, mean, variance, size_law(ensemble, weight, space.n_terms), None
    )
    return Search(averages, error, best[:top], ensemble, weight, False, steps, cautions)


def _rounds(
    chains: _Chains, tolerance: float, max_steps: int | None, threads: int | None
) -> Iterator[None]:
    """Run the chains until their estimates will do, and yield as they go."""
    budget = max_steps // CHAINS if max_steps else 2**62
    length = int(np.clip(1e6 / chains.sweep_work(10), 128, 512))
    length = min(length, budget // (2 + STRETCHES))
    goal = (2 + STRETCHES) * length
    # Both of these batches fall in the tenth that is left out.
    yield from chains.advance(length // 2, threads)
    chains.cross_valleys()
    yield from chains.advance(length - length // 2, threads)
    while True:
        chains.tune_rates()
        while (done := sum(chains.lengths)) < goal:
            length = min(max(length, done // 6), budget - done)
            yield from chains.advance(length, threads)
        if not max_steps:
            work = sum(chain.work for chain in chains.chains)
            budget = max(int(done * _DEFAULT_WORK / work), _ENOUGH_STEPS // CHAINS)
        # A model whose chance is the tolerance must have had time to be met a few times.
        run = max(CHAINS * done / _ENOUGH_STEPS, chains.time * tolerance / _ENOUGH_TIME)
        if run >= 1 or done >= budget:
            chains.estimate(tolerance)
            worst = chains.error.max()
            if worst < tolerance or done >= budget:
                return
            growth = np.clip(0.8 * (worst / tolerance) ** 2, 1.1, 2)
        else:
            growth = min(1 / run, 3)
        goal = min(math.ceil(done * growth), budget)


def _gram(root: Array) -> Array:
    """root'root, with each row padded to a multiple of 8 and starting on a cache line."""
    width = root.shape[1]
    memory = np.zeros(width * (width + 7 & ~7) + 8)
    start = -memory.ctypes.data % 64 // 8
    gram = memory[start : start + len(memory) - 8].reshape(width, -1)
    np.matmul(root.T, root, out=gram[:, :width])
    return gram


def _start(space: Space, rng: np.random.Generator, target: float) -> Array:
    """A random allowed model of about `target` terms."""
    model: set[int] = set()
    for term in rng.permutation(space.n_terms)[: math.ceil(target)].tolist():
        grown = model | {term, *space.margins[term]}
        width = space.candidates.widths[list(grown)].sum()
        if len(grown) <= space.max_size and width <= space.max_rank:
            model = grown
    return np.array(sorted(model), np.intc)


def _log_total(which: Array, logs: Array, held: Array, halves: Array) -> tuple[float, int]:
    """The log weight of all models by capture and recapture, and the number recaptured.

    If half of the chains met the set S, the total is weight(S) / P(S), and P(S) is the share of
    their time that the other half spent in S.
    """
    met = np.bincount(which[halves == 0], minlength=len(logs)) > 0
    again = (halves == 1) & met[which] & (held > 1e-100 * held.max())
    share = max(held[again].sum() / held[halves == 1].sum(), 1 / len(which))
    total = max(np.logaddexp.reduce(logs), np.logaddexp.reduce(logs[met]) - math.log(share))
    return float(total), len(np.unique(which[again]))


def _log_total_if_diffuse(models: Array, logs: Array, share: Array, chances: Array) -> float:
    """The same where no model is met twice: 1 / total = E[q / weight] (Gelfand and Dey, 1994).

    Under q the terms are independent, with these chances. If they are far from that, the total
    comes out too large, which understates every model's probability.
    """
    log_in, log_out = np.log(np.clip(chances, 1e-6, 1))
    log_q = log_out.sum() + np.r_[log_in - log_out, 0.0][models].sum(axis=1)
    counts = share > 1e-100
    return -float(np.logaddexp.reduce((np.log(share + 1e-300) + log_q - logs)[counts]))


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
