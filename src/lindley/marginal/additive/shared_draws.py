"""Many terms' lines and curves, from one set of draws of the full model's variances.

Given the other variances, one inverse leaves each term a small problem of its own. That gives the
ratio of three smaller models' likelihoods to the full model's: with the term straight, with its
line under test, and with it absent. Each model's marginal is the full one's times the posterior
mean of its ratio. A model whose own posterior lies elsewhere gets draws of its own.

The draws use short series. What the whole series add is taken at the peak.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lindley._kernels.profiles import profile
from lindley.checks import Array
from lindley.marginal.additive.evidence import Evidence, Submodel
from lindley.marginal.additive.expanded import Expanded
from lindley.marginal.additive.likelihood import Likelihoods, LogLikelihood
from lindley.marginal.additive.profiles import Grid, Profiles
from lindley.marginal.additive.ridge import Ridge, Whitened, given_the_rest, inverted
from lindley.marginal.additive.series import Series
from lindley.marginal.variances import log_sum_exp
from lindley.marginal.variances.sobol import COPIES, Tally
from lindley.smooth.convergence import allowed_error

if TYPE_CHECKING:
    from lindley.marginal.additive.convergence import Method
    from lindley.marginal.additive.shapes import Shape

# A shape's three smaller models, in the order of their columns.
STRAIGHT, PRESENT, ABSENT = range(3)
# A model that is less probable than this, in logs, may have its peak anywhere.
_FAR = 12.0
_SHORT = 12
# Draws serve a model while the SD of its log ratio is below this, and only up to some number.
_WIDEST_SPREAD, _MOST_BORROWED, _MOST_DRAWS = 1.0, 128, 2048
# The operations that further draws may take, and the shared draws that each test adds to that.
_WORK, _WORK_FOR_A_TEST = 5e9, 2


class Draws:
    """Draws around the peak of an `anchor`, for models whose `logs` (nodes, models) they average.

    The anchor is the model in column `own`. With the whole series the logs at a `node` are `whole`.
    """

    def __init__(
        self, anchor: Profiles, own: int, logs: Callable[[Array], Array], node: Array, whole: Array
    ) -> None:
        self.anchor, self.own, self._logs, self.work = anchor, own, logs, anchor.ridge.work
        self.correction = whole - logs(node[None])[0]
        self._proposal = anchor.proposal()
        self._restart(2 * COPIES)

    def _restart(self, fewest: int) -> None:
        self._rounds, self._tally = self._proposal.rounds(fewest), Tally()
        self._nodes: list[Array] = []
        self._weights: list[Array] = []
        self._draw()

    def _draw(self) -> None:
        nodes, log_density = next(self._rounds)
        others = self.anchor.log_prior(nodes) - log_density
        self._weights.append(self._logs(self.anchor.within(nodes)) + others[:, None])
        self._nodes.append(nodes)
        self._tally.add(self._weights[-1])
        logs = np.concatenate(self._weights)
        # For each model: its log marginal, each copy's estimate over that, and its log ratio's SD.
        self.log_marginals = self._tally.log_totals() + self.correction
        self.by_copy, self.count = self._tally.relative(), len(logs)
        self.spreads = np.std(logs - logs[:, [self.own]], axis=0)

    def double(self) -> None:
        """Twice as many draws, from a better proposal if few of those so far have weight."""
        logs = np.concatenate(self._weights)[:, self.own]
        weights = np.exp(logs - log_sum_exp(logs))
        is_poor = 0.25 * self.count * (weights @ weights) > 1
        if is_poor and self.count >= 32 << 2 * self._proposal.refits:
            self._proposal = self._proposal.refitted(np.concatenate(self._nodes), weights)
            self._restart(self.count)
        else:
            self._draw()


class Source(NamedTuple):
    """Where a model's log marginal comes from."""

    draws: Draws
    column: int

    def log_marginal(self) -> float:
        return float(self.draws.log_marginals[self.column])

    @property
    def by_copy(self) -> Array:
        return self.draws.by_copy[:, self.column]

    @property
    def is_borrowed(self) -> bool:
        return self.column != self.draws.own


# By a shape's place and one of its three models, or None for the full model.
Sources = dict[tuple[int, int] | None, Source]


class SharedEvidence(Evidence):
    """The tests of `weigh_shapes`."""

    @staticmethod
    def serves(method: Method, model: Expanded) -> bool:
        is_many = len(model.expansions) > 2
        return is_many and isinstance(method, Series) and not model.projection.is_exact

    def __init__(
        self, shapes: Sequence[Shape], method: Method, model: Expanded, start: Array
    ) -> None:
        problem, self.shapes, self.model = model.problem, shapes, model
        self._curves = Likelihoods(problem.fit, problem.prior, model.n)
        self._lines = [Likelihoods(shape.fit, problem.prior, model.n) for shape in shapes]
        self._halves = np.array(model.lengths) / (2 if method.is_coarse else 1)
        halved = np.flatnonzero(model.radius <= self._halves[model.places])
        self._anchor = self._profiles(model.ridge.take(halved), self._curves.absent, start)
        every = range(len(model.expansions))
        full = Submodel(method, model, model.ridge, every, self._curves.absent, self._anchor.centre)
        super().__init__(method, full, [])
        self._pairs: list[tuple[tuple[int, int] | None, tuple[int, int]]] = []
        for place, shape in enumerate(shapes):
            self._pairs.append(((place, PRESENT), (place, ABSENT)))
            if shape.place is not None:
                self._pairs.append((None, (place, STRAIGHT)))
        self.truncation_errors = np.zeros(len(self._pairs))
        # The shapes that still have a model among the shared draws.
        self._sharing = set(range(len(shapes)))
        self._starts: dict[int, Array] = {}
        lines = np.hstack([shape.free[:, :-1] for shape in shapes])
        directions, sizes, _ = np.linalg.svd(lines, full_matrices=False)
        self._free = np.column_stack([directions[:, sizes > 1e-9], shapes[0].free[:, -1]])
        self._ridge = model.ridge_beyond(self._free)
        self._ridge.along = np.eye(len(self._ridge.last))[-1]
        peak = self.variances.centre[None]
        self._at_peak = self._around_full(self._ridge.take(halved), peak)[0]
        # For each shape, whether its curve is too strong for the shared draws to serve it.
        self._is_far = self._at_peak[0] - self._at_peak[1 + STRAIGHT :: 3] > _FAR
        self._sharing -= set(np.flatnonzero(self._is_far).tolist())
        # What the second halves of the series add, where it is needed.
        self._added = self._around_full(self._ridge, peak)[0] - self._at_peak
        self._added[1:][np.repeat(self._is_far, 3)] = self._added[0]
        self._at_peak += self._added

    @cached_property
    def _short(self) -> Array:
        """The columns for the draws: the first few, and up to half where the data decide them."""
        model = self.model
        strengths = model.projection.squares * np.exp(self.variances.centre)[model.places]
        is_first = (model.radius <= _SHORT) | (strengths > 1) | (not self.method.is_coarse)
        return np.flatnonzero(is_first & (model.radius <= self._halves[model.places]))

    def _shared_draws(self) -> Draws:
        anchor, peak, short = self._anchor, self.variances.centre, self._ridge.take(self._short)
        if len(self._short) < len(anchor.ridge.axes):
            anchor = self._profiles(self.model.ridge.take(self._short), self._curves.absent, peak)
        draws = Draws(anchor, 0, partial(self._around_full, short), peak, self._at_peak)
        draws.work = 3 * draws.work + 1e6 * len(self._sharing)
        return draws

    def _profiles(self, ridge: Ridge, log_likelihood: LogLikelihood, start: Array) -> Profiles:
        return Profiles(ridge, log_likelihood, self.model.smooth, False, start)

    def _around_full(self, ridge: Ridge, nodes: Array) -> Array:
        """The full model's log likelihood, and then every shape's three models' in turn.

        Where a model lacks a variance, the full one's conditional density of it is multiplied in.
        """
        shapes, width = {place: self.shapes[place] for place in self._sharing}, len(ridge.axes)
        turns = {place: shape.free.T @ self._free for place, shape in shapes.items()}
        problems: dict[int, list[Array]] = {place: [] for place in shapes}
        log_det, corners = np.empty(len(nodes)), np.empty((len(nodes), *2 * ridge.last.shape))
        for row, node in enumerate(nodes):
            root = ridge.root(node)
            log_det[row] = 2 * np.log(root.diagonal()[:width]).sum() + node[ridge.axes].sum()
            corners[row] = root[width:, width:]
            inverse = inverted(root)
            for place, (axis, _, _) in shapes.items():
                own = inverse[:0] if axis is None else inverse[ridge.columns[axis]]
                precision = 0.0 if axis is None else math.exp(-node[axis])
                problems[place].append(
                    given_the_rest(own, turns[place] @ inverse[width:], precision)
                )
        logs = np.zeros((len(nodes), 1 + 3 * len(self.shapes)))
        for place, own_problems in problems.items():
            logs[:, 1 + 3 * place : 4 + 3 * place] = self._ratios(
                ridge, place, np.array(own_problems)
            )
        return logs + self._curves.kept(Whitened.of(log_det, corners, ridge.along), 0.0)[:, None]

    def _ratios(self, ridge: Ridge, place: int, problems: Array) -> Array:
        """The logs of a shape's three likelihoods over the full one, with its own g summed out."""
        (axis, _, free), line = self.shapes[place], self._lines[place]
        along = self.model.projection.linear[:, -1] @ free
        width, g, log_mass = 0, np.zeros(2), np.zeros(1)
        if axis is not None:
            width = len(ridge.columns[axis])
            grid = Grid.of(self.model.smooth, width, ridge.highest(axis), False)
            g, log_mass = np.concatenate([[0.0], grid.g]), grid.log_mass
        parts = profile(problems, width, along / np.linalg.norm(along), g)
        full = log_sum_exp(line.kept(Whitened(*parts[..., 1:]), log_mass), axis=1)
        return _three(line, Whitened(*parts[..., 0])) - full[:, None]

    def _own_draws(self, place: int, own: int) -> Draws:
        """Draws around one of a shape's three models."""
        shape, line, model = self.shapes[place], self._lines[place], self.model
        ridge, others = model.ridge_beyond(shape.free), model.places != shape.place
        short = ridge.take(self._short[others[self._short]])
        # What is left out becomes noise, to which every g is relative.
        straight, present, absent = self._at_peak[1 + 3 * place : 4 + 3 * place]
        loss = (self._at_peak[0] - straight, 0.0, present - absent)[own]
        start = self._starts.get(place, self.variances.centre[np.unique(model.places[others])])
        start = start - 2 * max(loss, 0) / model.n
        anchor = self._profiles(short, (line.kept, line.tested, line.absent)[own], start)
        peak = self._starts[place] = anchor.centre
        whole = _three_at(line, ridge.take(np.flatnonzero(others)), peak[None])[0]
        return Draws(anchor, own, partial(_three_at, line, short), peak, whole)

    def _differences(self, logs: Array) -> Array:
        """Each test's larger model's log less its smaller one's, from the shared draws' columns."""
        return np.array([logs[_column(a)] - logs[_column(b)] for a, b in self._pairs])

    @property
    def submodels(self) -> list[Submodel]:
        return [self.full]

    @cached_property
    def rough(self) -> Array:
        return self._differences(self._at_peak)

    @cached_property
    def tested(self) -> Array:
        tested = np.zeros((len(self._pairs), len(self.model.expansions)), bool)
        for row, (larger, (place, _)) in zip(tested, self._pairs):
            if larger is None:
                row[self.shapes[place].place] = True
        return tested

    def changes(self, shorter: Sequence[int]) -> Array:
        """What a tested term does not gain itself is put down to those whose last columns count."""
        own = self.tested * self.full.gains(shorter)
        is_near = ~self._is_far[[place for _, (place, _) in self._pairs]]
        rest = (self._differences(self._added) - own.sum(axis=1)) * is_near
        tails = np.array(
            [
                part.last_variance * math.sqrt(part.width) * (not part.is_whole)
                for part in self.model.expansions
            ]
        )
        shares = np.exp(self.variances.centre) * tails * ~self.tested
        shares /= np.maximum(np.linalg.norm(shares, axis=1, keepdims=True), 1e-300)
        return own + rest[:, None] * shares

    def _integrated(self) -> tuple[Array, Array]:
        models = dict.fromkeys(model for pair in self._pairs for model in pair)
        shared = self._shared_draws()
        sources = {model: Source(shared, _column(model)) for model in models}
        for place in np.flatnonzero(self._is_far).tolist():
            self._set_apart(sources, place, STRAIGHT)
        budget = _WORK + _WORK_FOR_A_TEST * len(self._pairs) * shared.work
        while True:
            pairs = [(sources[larger], sources[smaller]) for larger, smaller in self._pairs]
            values = np.array([a.log_marginal() - b.log_marginal() for a, b in pairs])
            errors = np.array([_error(*pair) for pair in pairs])
            excess = errors / (0.8 * allowed_error(values, self.accuracy))
            if strays := self._strays(sources, values, excess > 1):
                for place, own in strays.items():
                    self._set_apart(sources, place, own)
                continue
            # The rougher side of each test that is too rough, from the worst down.
            wanting = dict.fromkeys(
                max(pairs[test], key=lambda own: own.by_copy.std()).draws
                for test in np.argsort(-excess)[: np.count_nonzero(excess > 1)]
            )
            before = budget
            for draws in wanting:
                if (cost := draws.work * draws.count) < budget and draws.count < _MOST_DRAWS:
                    budget -= cost
                    draws.double()
            if budget == before:
                return values, errors

    def _strays(self, sources: Sources, values: Array, is_rough: Array) -> dict[int, int]:
        """For some shapes, the first of their models that the draws around another cannot serve."""
        strays: dict[int, int] = {}
        for pair, value, rough in zip(self._pairs, values, is_rough):
            for model in pair:
                if model is None or not (source := sources[model]).is_borrowed:
                    continue
                is_slow = rough and source.draws.count >= _MOST_BORROWED
                widest = _WIDEST_SPREAD / 2 if is_slow else _WIDEST_SPREAD
                if source.draws.spreads[source.column] > widest or (
                    model == pair[1] and value > _FAR
                ):
                    strays[model[0]] = min(model[1], strays.get(model[0], ABSENT))
        return strays

    def _set_apart(self, sources: Sources, place: int, own: int) -> None:
        """Give one of a shape's models its own draws, which also serve the smaller ones."""
        draws = self._own_draws(place, own)
        models = [model for model in sources if model is not None and model[0] == place]
        for model in models:
            if model[1] >= own and sources[model].is_borrowed:
                sources[model] = Source(draws, model[1])
        if all(sources[model].draws is not sources[None].draws for model in models):
            self._sharing.discard(place)


def _column(model: tuple[int, int] | None) -> int:
    return 0 if model is None else 1 + 3 * model[0] + model[1]


def _error(larger: Source, smaller: Source) -> float:
    """Three standard errors, or half as many again while the draws are very few."""
    count = min(larger.draws.count, smaller.draws.count)
    spread = np.std(larger.by_copy - smaller.by_copy, ddof=1) / math.sqrt(COPIES)
    return float(spread * (3 if count > 2 * COPIES else 4.5))


def _three(line: Likelihoods, parts: Whitened) -> Array:
    return np.column_stack([own(parts, 0.0) for own in (line.kept, line.tested, line.absent)])


def _three_at(line: Likelihoods, ridge: Ridge, nodes: Array) -> Array:
    return _three(line, ridge.whitened(nodes))
