"""Each term's chance of being in the model under the prior alone, without listing the models.

Where no formula gives it, the sum over models is taken a group of like terms at a time, lower
orders first. Every partial model branches into each number k of the group's e eligible terms, and
one random choice of those k stands for all C(e, k). That is exact if the choice does not matter,
and otherwise it is stratified importance sampling. Every number is tried at every step, so unlike
a Markov chain it cannot miss the empty models for the nearly full ones, or the reverse.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

import numpy as np
from scipy.special import gammaln, softmax

from lindley.checks import Array
from lindley.search.model_priors import Bernoulli
from lindley.search.space import Space

# The most partial models at one step, and the most of them times the number of terms.
_MOST_BRANCHES = 1 << 17
_MOST_CELLS = 1 << 24
# With more steps than this, too few of the first steps' choices survive the resampling.
_MOST_GROUPS = 64


def prior_log_odds(space: Space, by_width: bool, approximate: bool) -> Array | None:
    """Each term's prior log odds, or None if they cannot be had, exactly unless `approximate`.

    With `by_width` a model's columns may not outnumber max_rank; without, its rank is free.
    """
    if not by_width and (log_odds := _closed_form(space)) is not None:
        return log_odds
    groups = _like_terms(space, by_width)
    if len(groups) > _MOST_GROUPS:
        return None
    budget = min(_MOST_BRANCHES, _MOST_CELLS // space.n_terms)
    sums = _sum_over_models(space, groups, by_width, budget, approximate)
    return sums[1] if sums and np.isfinite(sums[1]).all() else None


def count_models(space: Space) -> int:
    """About how many models have their margins and at most max_size terms, to judge the work."""
    if not space.has_margins or space.n_terms > _MOST_GROUPS or space.subsets <= 4096:
        return space.subsets
    by_size, logits, by_order = Bernoulli(0.5).log_weights(space.orders)
    uniform = replace(space, by_size=by_size, logits=logits, by_order=by_order)
    sums = _sum_over_models(uniform, _like_terms(uniform, False), False, 1024, True)
    assert sums is not None
    return min(round(np.exp(sums[0])), space.subsets - 1)


def _closed_form(space: Space) -> Array | None:
    if not space.has_margins and not np.ptp(space.logits):
        # P(in) = E[size] / p, where P(size) is C(p, size) times one model's weight.
        size = np.arange(space.max_size + 1)
        log_mass = space.by_size[size] + size * space.logits[0]
        log_mass[1:] += np.cumsum(np.log((space.n_terms - size[:-1]) / size[1:]))
        share, top = size / space.n_terms, log_mass.max()
        logs = top + np.log(np.array([share**0, share, 1 - share]) @ np.exp(log_mass - top))
        return np.full(space.n_terms, logs[1] - logs[2])
    if space.max_size < space.n_terms:
        return None
    if len(space.by_order):
        # P(in) is the product over orders of E[θ^m], where the term and its margins have m terms
        # of that order, and θ is the chance that the order's eligible terms share.
        needed = np.column_stack([space.orders, np.r_[space.orders, -1][space.margin_table[:-1]]])
        counts = [(needed == order).sum(axis=1) for order in range(len(space.by_order))]
        log_in = np.sum([space.log_order_prior(o, m, m) for o, m in enumerate(counts)], axis=0)
        return log_in - np.log(-np.expm1(log_in))
    return None if space.has_margins else space.logits


def _like_terms(space: Space, by_width: bool) -> list[Array]:
    """Groups of terms that agree in prior and width, and in the groups of their margins and of
    the terms that need them. They are sorted by order, and then by size."""
    needed_by: list[list[int]] = [[] for _ in space.margins]
    for term, margins in enumerate(space.margins):
        for margin in margins:
            needed_by[margin].append(term)
    traits = np.column_stack([space.orders, space.logits, space.candidates.widths * by_width])
    labels, n_groups = np.unique(traits, axis=0, return_inverse=True)[1].ravel().tolist(), 0
    while n_groups < (n_groups := max(labels) + 1):
        seen: dict[tuple[int, ...], int] = {}
        labels = [
            seen.setdefault((label, *sorted(labels[t] for t in (*below, *above))), len(seen))
            for label, below, above in zip(labels, space.margins, needed_by)
        ]
    groups = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    return sorted(groups, key=lambda group: (space.orders[group[0]], len(group)))


def _interchangeable(space: Space, group: Array, groups: list[Array]) -> bool:
    """Whether every permutation of a group's terms leaves each group's margins as they were.

    Margins of a higher order than the group's follow from the lower ones, and are left out.
    """
    if len(group) == 1 or group[0] not in space.links[1]:
        return True
    order = space.orders[group[0]]
    lower = [[m for m in own if space.orders[m] <= order] for own in space.margins]

    def margins(images: Array) -> list[Counter[frozenset[int]]]:
        moved = np.arange(space.n_terms)
        moved[group] = images
        return [Counter(frozenset(moved[lower[t]].tolist()) for t in other) for other in groups]

    # A rotation and one swap generate all permutations.
    return margins(group) == margins(np.roll(group, 1)) == margins(np.r_[group[1::-1], group[2:]])


def _sum_over_models(
    space: Space, groups: list[Array], by_width: bool, budget: int, approximate: bool
) -> tuple[float, Array] | None:
    """The log prior weight of all models, and each term's log odds."""
    rng, widths = np.random.default_rng(0), space.candidates.widths * by_width
    # For each partial model: the terms it has, and those not yet decided that it could still have.
    inside, possible = np.zeros((1, space.n_terms), bool), np.ones((1, space.n_terms), bool)
    log_weight, n_eligible, n_in, order = np.zeros(1), np.zeros(1, int), np.zeros(1, int), 0
    for group in groups:
        last, most = group is groups[-1], min(len(group), space.max_size)
        n_parents = max(budget // (most + 1), 64)
        size, parents = inside.sum(axis=1), np.arange(len(inside))
        if not last and (len(inside) > n_parents or not _interchangeable(space, group, groups)):
            if not approximate:
                return None
            shares = _promise(space, log_weight, size, possible.sum(axis=1))
            branches = shares @ (np.minimum(possible[:, group].sum(axis=1), most) + 1)
            copies = np.maximum(shares * budget / branches, min(n_parents / len(inside), 1))
            parents, log_weight = _resampled(log_weight, copies, rng)
        eligible = possible[:, group][parents]
        e, spare = eligible.sum(axis=1), space.max_size - size[parents]
        if width := widths[group[0]]:
            spare = np.minimum(spare, (space.max_rank - inside @ widths)[parents] // width)
        row, k = np.nonzero(np.arange(most + 1) <= np.minimum(e, spare)[:, None])
        # There is one way to take none or all, so a parent's first copy does that for them all.
        one_way = (k == 0) | (k == e[row])
        wanted = ~one_way | (np.diff(parents, prepend=-1) > 0)[row]
        row, k, one_way = row[wanted], k[wanted], one_way[wanted]
        parent, e = parents[row], e[row]
        ways = np.where(one_way, np.log(np.bincount(parents)[parent]), _log_choose(e, k))
        log_weight = log_weight[row] + ways + k * space.logits[group[0]]
        if len(space.by_order):
            same_order, order = order == space.orders[group[0]], space.orders[group[0]]
            n_eligible, n_in = n_eligible[parent] * same_order, n_in[parent] * same_order
            log_weight -= space.log_order_prior(order, n_eligible, n_in)
            n_eligible, n_in = n_eligible + e, n_in + k
            log_weight += space.log_order_prior(order, n_eligible, n_in)
        if not last:
            turn = np.where(eligible, rng.random(eligible.shape), 2).argsort(axis=1).argsort(axis=1)
            inside, possible = inside[parent], possible[parent]
            inside[:, group], possible[:, group] = turn[row] < k[:, None], False
            for term in np.intersect1d(group, space.links[1]):
                needing = np.flatnonzero((space.margin_table[:-1] == term).any(axis=1))
                possible[:, needing] &= inside[:, [term]]
    log_weight += space.by_size[size[parent] + k]
    weight, log_odds = np.exp(log_weight - log_weight.max()), np.empty(space.n_terms)
    for group in groups:
        count = k if group is groups[-1] else inside[:, group].sum(axis=1)[parent]
        with np.errstate(divide="ignore"):
            log_odds[group] = np.log(weight @ count) - np.log(weight @ (len(group) - count))
    return log_weight.max() + np.log(weight.sum()), log_odds


def _log_choose(n: Array, k: Array) -> Array:
    log_factorial = gammaln(np.arange(n.max() + 1) + 1)
    return log_factorial[n] - log_factorial[k] - log_factorial[n - k]


def _promise(space: Space, log_weight: Array, size: Array, n_possible: Array) -> Array:
    """Each partial model's share of the effort: its share of the weight, averaged over guesses at
    how many more terms it will take. The guesses change the variance, but not the expectation."""
    # An equal share for each value of n_possible keeps the rarest, such as the full model's.
    rarity = 1 / np.bincount(n_possible)[n_possible]
    shares = [rarity / rarity.sum()] * 2
    for fraction in np.linspace(0, 1, 5):
        more = np.minimum((fraction * n_possible).astype(int), space.max_size - size)
        ways = _log_choose(n_possible, more) + more * space.logits.mean()
        guess = log_weight + space.by_size[size + more] + ways
        # The flatter shares serve the rare terms, whose odds rest on models of little weight.
        shares += [softmax(guess * power) for power in (1, 0.25, 0.05)]
        if len(space.by_order):
            break  # Each order's chances add up to 1, so what follows adds no weight.
    return np.mean(shares, axis=0)


def _resampled(log_weight: Array, copies: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Systematic resampling: rows repeated `copies` times on average, and their new log weights."""
    copies = np.where(copies > 1, copies.round(), copies)
    counts = np.diff(np.floor(np.r_[0, np.cumsum(copies)] + rng.random())).astype(int)
    rows = np.repeat(np.arange(len(copies)), counts)
    return rows, log_weight[rows] - np.log(copies[rows])
