"""Exact averages over every allowed model, in memory that does not depend on their number.

Beside the averages, two pools of models are kept: the likeliest, and a priority sample, in which
a model's key is its weight over a uniform draw. The sample holds every model that matters by
itself and an unbiased draw of the rest, and serves whatever does not reduce to moments.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from functools import reduce

import numpy as np

from lindley._kernels import enumeration as kernel
from lindley.checks import Array
from lindley.parallel import in_order, per_thread, with_progress
from lindley.search.averages import (
    Averages,
    Search,
    coefficient_moments,
    joint_inclusion,
    size_law,
    stacked,
)
from lindley.search.space import Space

ENSEMBLE = 8192
# Work is counted in steps of the walk, which take about 10 ns each.
MOST_WORK = 2**37
_TASK_TERMS = 20
_MOST_JOINT = 500


def work_of(space: Space, count: int) -> float:
    """The work of enumerating a space of about `count` models, in the cheaper of the two ways."""
    return min(_walk_work(space, count), _list_work(space, count))


def enumerate_models(
    space: Space, count: int, top: int, threads: int | None, progress: bool
) -> Search:
    if work_of(space, count) > MOST_WORK:
        raise ValueError(
            f"there are about {float(count):.2g} models, and enumeration stops at the work "
            f"of 2^37 plain ones; use method='sample', or a smaller max_size"
        )
    sizes = (min(top, space.subsets), min(ENSEMBLE, space.subsets) + 1)
    if _walk_work(space, count) <= _list_work(space, count):
        averages, pools = _walk(space, sizes, threads, progress)
    else:
        averages, pools = _list(space, count, sizes, threads, progress)
    (_, best), (keys, sample) = pools
    complete = len(keys) < sizes[1]
    sample = sample if complete else sample[:-1]
    log_weight = space.log_weight(sample)
    weights = np.exp(np.maximum(log_weight, -np.inf if complete else keys[-1]) - averages.log_total)
    error = np.zeros(space.n_terms)
    return Search(averages, error, best, sample, weights / weights.sum(), complete, count)


def _walk_work(space: Space, count: int) -> float:
    columns = len(space.candidates.columns)
    if columns > kernel.MOST_COLUMNS:
        return math.inf
    per_model = (columns / space.n_terms) ** 2 * (1 if count == 2**space.n_terms else 4)
    return count * per_model + 2.0 ** (space.n_terms - _TASK_TERMS) * 5000


def _list_work(space: Space, count: int) -> float:
    candidates = space.candidates
    columns = space.max_size * len(candidates.columns) / space.n_terms + 1
    return space.subsets * 20.0 + count * (60 + len(candidates.root) * columns**2 / 100)


def _largest(pools: list[tuple[Array, Array]], count: int) -> tuple[Array, Array]:
    """The models with the largest keys, in order."""
    keys, models = np.concatenate([p[0] for p in pools]), stacked([p[1] for p in pools])
    order = np.argsort(-keys, kind="stable")[: min(count, np.count_nonzero(keys > -np.inf))]
    return keys[order], models[order]


def _walk_order(space: Space) -> Array:
    """Lower orders first; within each, wide terms, and then the most collinear, first.

    The walk's cost is set by its last terms. Its rounding is least if the huge covariances of
    near copies, which cancel, reach no other coefficient. Terms that depend on each other exactly
    lead, in their own order, because the first of such columns get a model's coefficients.
    """
    candidates = space.candidates
    root = candidates.root[:, :-1]
    inflation = np.diag(np.linalg.inv(root.T @ root + 1e-13 * np.eye(root.shape[1])))
    worst = np.log10(np.maximum.reduceat(np.abs(inflation), candidates.starts[:-1])).round()
    _, values, vectors = np.linalg.svd(root, full_matrices=len(root) < root.shape[1])
    rank = np.count_nonzero(values > candidates.floor[:-1].max())
    tied = (
        np.maximum.reduceat(np.linalg.norm(vectors[rank:], axis=0), candidates.starts[:-1]) > 1e-9
    )
    keys = np.where(tied, 0, [-np.diff(candidates.starts), -worst * (worst > 3)])
    return np.lexsort(np.vstack([keys, ~tied, space.orders]))


def _walk(
    space: Space, sizes: tuple[int, int], threads: int | None, progress: bool
) -> tuple[Averages, list[tuple[Array, Array]]]:
    """The kernel's walk over the tree of models, cut into tasks by fixing the first few terms."""
    candidates, order = space.candidates, _walk_order(space)
    place = np.argsort(order)
    spans = [range(*candidates.starts[term : term + 2]) for term in order]
    columns = np.array([*itertools.chain(*spans), len(candidates.columns)])
    triangle = np.zeros((len(columns), len(columns)))
    upper = np.linalg.qr(candidates.root[:, columns], mode="r")
    triangle[: len(upper)] = upper
    term_of = np.repeat(np.arange(space.n_terms, dtype=np.intc), [*map(len, spans)])
    margins = [sum(1 << int(place[m]) for m in space.margins[term]) for term in order]
    if len(space.by_order):
        orders, counts = space.orders[order], np.indices((space.n_terms + 1,) * 2)
        by_count = np.array([space.log_order_prior(o, *counts) for o in range(orders[-1] + 1)])
    else:
        # A prior on the size alone treats all terms as one order, however many are eligible.
        orders = np.zeros_like(space.orders)
        by_count = np.tile(space.by_size, (1, space.n_terms + 1, 1))
    walkers: list[kernel.Walker] = []

    def new_walker() -> kernel.Walker:
        walker = kernel.Walker(
            triangle,
            candidates.floor[columns],
            term_of,
            np.array(margins, np.uint64),
            orders,
            space.logits[order],
            by_count,
            space.max_size,
            space.max_rank,
            candidates.noise_factor,
            candidates.tables(moments=True),
            *sizes,
        )
        walkers.append(walker)
        return walker

    own_walker = per_thread(new_walker)
    # Where each term's first column, and each column, lies in the walk's order.
    lead, back = np.searchsorted(term_of, place), np.argsort(columns[:-1])
    # A task takes about 2^_TASK_TERMS steps, and wide terms cost more for each model.
    fixed = max(0, space.n_terms - _TASK_TERMS + int(2 * math.log2(len(term_of) / space.n_terms)))

    def run(prefix: int) -> Averages:
        (mean, variance, size), logs, given = own_walker().run((1 << fixed) - 1, prefix)
        total = np.logaddexp(*logs[:, 0])
        joint = given * np.exp(logs[1] - (total if total > -np.inf else 0))[:, None]
        joint = (joint + np.triu(joint, 1).T)[np.ix_(lead, lead)]
        log_out, log_in = logs[:, lead]
        return Averages(
            log_out, log_in, mean[back], variance[back], size[: space.n_terms + 1], joint
        )

    parts = in_order(run, range(1 << fixed), threads)
    averages = reduce(Averages.__add__, with_progress(parts, 1 << fixed, "models", progress))

    def unpacked(keys: Array, masks: Array) -> tuple[Array, Array]:
        inside = masks[:, None] >> place.astype(np.uint64) & np.uint64(1)
        return keys, np.where(inside, np.arange(space.n_terms, dtype=np.intc), np.intc(-1))

    best = _largest([unpacked(*walker.best) for walker in walkers], sizes[0])
    return averages, [best, _largest([unpacked(*walker.sampled) for walker in walkers], sizes[1])]


def _subsets(space: Space, chunk: int) -> Iterator[Array]:
    yield np.full((1, 1), -1, np.intc)
    for size in range(1, space.max_size + 1):
        flat = itertools.chain.from_iterable(itertools.combinations(range(space.n_terms), size))
        while len(part := np.fromiter(itertools.islice(flat, chunk * size), np.intc)):
            yield part.reshape(-1, size)


def _list(
    space: Space, count: int, sizes: tuple[int, int], threads: int | None, progress: bool
) -> tuple[Averages, list[tuple[Array, Array]]]:
    """One fit for each model, for spaces of many terms and small models, or of very wide terms."""
    candidates, n_terms = space.candidates, space.n_terms
    chunk = int(np.clip(1e7 * space.subsets / _list_work(space, count), 16, 1 << 15))

    def run(task: tuple[int, Array]) -> tuple[Averages, list[tuple[Array, Array]]] | None:
        models = task[1][space.allows(task[1])]
        if not len(models):
            return None
        fits = candidates.fit(models)
        log_weight = fits.log_bf10 + space.log_prior(models)
        weight = np.exp(log_weight - log_weight.max())
        weight /= weight.sum()
        joint = joint_inclusion(models, weight, n_terms) if n_terms <= _MOST_JOINT else None
        averages = Averages(
            *_log_weights_by_term(models, log_weight, n_terms),
            *coefficient_moments(candidates, fits, weight),
            size_law(models, weight, n_terms),
            joint,
        )
        priority = log_weight + np.random.default_rng(task[0]).exponential(size=len(models))
        return averages, [(log_weight, models), (priority, models)]

    parts = in_order(
        run, enumerate(_subsets(space, chunk)), threads if space.subsets > chunk else 1
    )
    found = filter(None, with_progress(parts, space.subsets // chunk + 1, "models", progress))
    total, pools = next(found)
    for averages, fresh in found:
        total += averages
        for which, (size, (keys, models)) in enumerate(zip(sizes, fresh)):
            wanted = keys > (pools[which][0][-1] if len(pools[which][0]) >= size else -np.inf)
            if wanted.any():
                pools[which] = _largest([pools[which], (keys[wanted], models[wanted])], size)
    return total, [_largest([pool], size) for pool, size in zip(pools, sizes)]


def _log_weights_by_term(models: Array, log_weight: Array, n_terms: int) -> tuple[Array, Array]:
    """The log weight of the models without each term, and with it."""
    places, spread = models.ravel() + 1, np.repeat(log_weight, models.shape[1])
    top = np.full(n_terms + 1, -np.inf)
    np.maximum.at(top, places, spread)
    total = np.logaddexp.reduce(log_weight)
    with np.errstate(divide="ignore", invalid="ignore"):
        log_in = (top + np.log(np.bincount(places, np.exp(spread - top[places]), n_terms + 1)))[1:]
        log_out = total + np.log1p(-np.exp(log_in - total))
    # A difference would lose the small side of a term that is nearly certain.
    for term in np.flatnonzero(log_in > total - 0.7):
        log_out[term] = np.logaddexp.reduce(log_weight[~(models == term).any(axis=1)])
    return log_out, log_in
