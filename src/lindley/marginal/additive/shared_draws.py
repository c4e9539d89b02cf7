"""Many terms' lines and curves, from one set of draws of the full model's variances.

Given the other variances, one inverse leaves each term a small problem of its own. That gives the
ratio of three smaller models' likelihoods to the full model's: with the term straight, with its
line under test, and with it absent. Each model's marginal is the full one's times the posterior
mean of its ratio. A model whose own posterior lies elsewhere gets draws of its own.

The draws use short series. What the whole series add is taken at the peak, and along each
variance's profile through it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lindley._kernels.profiles import profile
from lindley.checks import Array
from lindley.marginal.additive.draws import Draws, Source, error_between
from lindley.marginal.additive.evidence import Evidence, Submodel
from lindley.marginal.additive.expanded import Expanded
from lindley.marginal.additive.likelihood import Likelihoods, LogLikelihood
from lindley.marginal.additive.profiles import Grid, Profiles
from lindley.marginal.additive.ridge import Ridge, Whitened, given_the_rest, inverted
from lindley.marginal.additive.series import Series
from lindley.marginal.variances import MOST_ON_LATTICE, log_sum_exp
from lindley.smooth.convergence import allowed_error

if TYPE_CHECKING:
    from lindley.marginal.additive.convergence import Method
    from lindley.marginal.additive.shapes import Shape

# A shape's three smaller models, in the order of their columns.
STRAIGHT, PRESENT, ABSENT = range(3)
# A model that is less probable than this, in logs, may have its peak anywhere.
_FAR = 12.0
# One that is within this of the full model is owed a small error, and so its whole series.
_CLOSE = 30.0
# The length of a short series, where the data do not ask for more.
_SHORT = 12
# Draws serve a model while the SD of its log ratio is below this, and only up to some number.
_WIDEST_SPREAD, _MOST_BORROWED, _MOST_DRAWS = 1.0, 128, 2048
# The operations that further draws may take, and the shared draws that each test adds to that.
_WORK, _WORK_FOR_A_TEST = 5e9, 2

# A shape's place and one of its three models, or None for the full model.
Key = tuple[int, int] | None


class _Apart(NamedTuple):
    """A smaller model around its own peak.

    `whole` has all of the series' columns if those could matter, and is then the `anchor`.
    `correction` is what they add to the `short` ones at its peak, in the shape's three models.
    """

    anchor: Profiles
    short: Ridge
    whole: Submodel | None
    correction: Array


class SharedEvidence(Evidence):
    """The tests of `weigh_shapes`."""

    @staticmethod
    def serves(method: Method, model: Expanded, shapes: Sequence[Shape]) -> bool:
        """Three variances get a lattice for each test, unless that would take over a second.

        So do the three that four leave, if the rows are so few that each model has its own peaks.
        """
        count, lattices = len(model.expansions), 1 + 2 * (len(shapes) - len(model.expansions))
        if count == MOST_ON_LATTICE + 1 and model.n < len(model.places):
            count, lattices = MOST_ON_LATTICE, lattices + 3 * count
        is_many = count > MOST_ON_LATTICE or (count == 3 and lattices * model.ridge.work > 2e7)
        return is_many and isinstance(method, Series) and not model.projection.is_exact

    def __init__(
        self, shapes: Sequence[Shape], method: Method, model: Expanded, start: Array
    ) -> None:
        problem, self.shapes, self.model = model.problem, shapes, model
        self._curves = Likelihoods(problem.fit, problem.prior, model.n)
        self._lines = [Likelihoods(shape.fit, problem.prior, model.n) for shape in shapes]
        halves = np.array(model.lengths)[model.places] / (2 if method.is_coarse else 1)
        self._in_half, every = model.radius <= halves, range(len(model.expansions))
        halved = np.flatnonzero(self._in_half)
        start = self._profiles(model.ridge.take(halved), self._curves.absent, start).centre
        full = Submodel(method, model, model.ridge, every, self._curves.absent, start)
        super().__init__(method, full, [])
        self._pairs: list[tuple[Key, tuple[int, int]]] = []
        for place, shape in enumerate(shapes):
            self._pairs.append(((place, PRESENT), (place, ABSENT)))
            if shape.place is not None:
                self._pairs.append((None, (place, STRAIGHT)))
        self.truncation_errors = np.zeros(len(self._pairs))
        # The shapes that still have a model among the shared draws.
        self._sharing = set(range(len(shapes)))
        self._apart: dict[Key, _Apart] = {}
        self._far: list[tuple[int, int]] = []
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
        self.rough = self._differences(self._at_peak)

    def _short(self, peak: Array) -> Array:
        """Which columns draws need: the first few, and up to half where the data decide them."""
        model = self.model
        is_decided = model.left * np.exp(peak)[model.places] > 1
        is_first = (model.radius <= _SHORT) | is_decided | (not self.method.is_coarse)
        return is_first & self._in_half

    def _shared_draws(self) -> Draws:
        anchor = _profiles_of(self.full)
        short = np.flatnonzero(self._short(anchor.centre))
        logs = partial(self._around_full, self._ridge.take(short))
        added = self._at_peak - logs(anchor.centre[None])[0]
        draws = Draws(anchor, 0, self.model.ridge.take(short), logs, added)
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

    def _set_apart(self, place: int, own: int) -> _Apart:
        """One of a shape's three models, with its own peak."""
        if (place, own) in self._apart:
            return self._apart[place, own]
        shape, line, model = self.shapes[place], self._lines[place], self.model
        others = [j for j in range(len(model.expansions)) if j != shape.place]
        is_other = model.places != shape.place
        log_likelihood, peak = (
            (line.kept, line.tested, line.absent)[own],
            self.variances.centre.copy(),
        )
        is_short = self._short(peak)
        short = np.flatnonzero(is_short & is_other)
        # What is left out becomes noise, to which every g is relative.
        straight, present, absent = self._at_peak[1 + 3 * place : 4 + 3 * place]
        loss = max(self._at_peak[0] - straight, 0) + max(present - absent, 0) * (own == ABSENT)
        start = peak[others] - 2 * loss / model.n
        ridge, whole = model.ridge_beyond(shape.free, short), None
        anchor = self._profiles(ridge, log_likelihood, start)
        # Another term may take over the one that is left out, and then need all of its columns.
        takes_over = (anchor.centre > np.maximum(start, peak[others] - 1) + 1.5).any()
        peak[others] = anchor.centre
        strengths = (model.left * np.exp(peak)[model.places] * is_other)[~is_short]
        decided = np.square(strengths / (1 + strengths)).sum()
        if takes_over or loss < _CLOSE or decided > 2 * allowed_error(loss, self.accuracy):
            ridge = model.ridge_beyond(shape.free)
            whole = Submodel(self.method, model, ridge, others, log_likelihood, peak)
            anchor = _profiles_of(whole)
            peak[others] = anchor.centre
            ridge = ridge.take(np.flatnonzero(self._short(peak) & is_other))
        every = model.ridge_beyond(shape.free, np.flatnonzero(is_other))
        longer, shorter = (_three_at(line, each, peak[None, others])[0] for each in (every, ridge))
        self._apart[place, own] = _Apart(anchor, ridge, whole, longer - shorter)
        return self._apart[place, own]

    def look_further(self) -> bool:
        """Find the peaks of the models that are too improbable for a larger one's to serve them."""
        if self._far or not (self.rough > _FAR).any():
            return False
        self._far = sorted(small for (_, small), far in zip(self._pairs, self.rough > _FAR) if far)
        logs = self._at_peak - self._at_peak[0] + self.full.rough
        for place, own in self._far:
            anchor, short, whole, correction = self._set_apart(place, own)
            three = _three_at(self._lines[place], short, anchor.centre[None])[0] + correction
            three += anchor.rough - three[own] + (0.0 if whole else correction[own])
            logs[1 + 3 * place + own : 4 + 3 * place] = three[own:]
        self.rough = self._differences(logs)
        return True

    def _differences(self, logs: Array) -> Array:
        """Each test's larger model's log less its smaller one's, from the shared draws' columns."""
        return np.array([logs[_column(a)] - logs[_column(b)] for a, b in self._pairs])

    @property
    def submodels(self) -> list[Submodel]:
        return [self.full]

    @cached_property
    def shared(self) -> Array:
        """Only where both models have about the full one's variances."""
        shared = np.ones(self.tested.shape, bool)
        for row, (_, (place, _)) in zip(shared, self._pairs):
            row[:] = not self._is_far[place]
            if self.shapes[place].place is not None:
                row[self.shapes[place].place] = False
        return shared

    @cached_property
    def tested(self) -> Array:
        tested = np.zeros((len(self._pairs), len(self.model.expansions)), bool)
        for row, (larger, (place, _)) in zip(tested, self._pairs):
            if larger is None:
                row[self.shapes[place].place] = True
        return tested

    def changes(self, shorter: Sequence[int]) -> Array:
        """What a tested term does not gain itself is put down to those whose last columns count."""
        own, parts = self.tested * self.full.gains(shorter), self.model.expansions
        rest = self._differences(self._added) - own.sum(axis=1)
        tails = [part.last_variance * math.sqrt(part.width) * (not part.is_whole) for part in parts]
        shares = np.exp(self.variances.centre) * tails * self.shared
        shares /= np.maximum(np.linalg.norm(shares, axis=1, keepdims=True), 1e-300)
        changes = own + rest[:, None] * shares
        for test, (larger, smaller) in enumerate(self._pairs):
            if smaller in self._far and (whole := self._set_apart(*smaller).whole):
                around = None if larger is None else self._apart.get((larger[0], STRAIGHT))
                gains = (around.whole if around else self.full) or whole
                changes[test, whole.places] = (gains.gains(shorter) - whole.gains(shorter))[
                    whole.places
                ]
        return changes

    def _integrated(self) -> tuple[Array, Array]:
        self.look_further()
        models = dict.fromkeys(model for pair in self._pairs for model in pair)
        shared = self._shared_draws()
        sources = {model: Source(shared, _column(model)) for model in models}
        for place, own in self._far:
            self._draw_apart(sources, place, own)
        budget = _WORK + _WORK_FOR_A_TEST * len(self._pairs) * shared.work
        while True:
            pairs = [(sources[larger], sources[smaller]) for larger, smaller in self._pairs]
            values = np.array([a.log_marginal() - b.log_marginal() for a, b in pairs])
            errors = np.array([error_between(*pair) for pair in pairs])
            excess = errors / (0.8 * allowed_error(values, self.accuracy))
            if strays := self._strays(sources, values, excess > 1):
                for place, own in strays.items():
                    self._draw_apart(sources, place, own)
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
                # What the short series lack is known only at the peak.
                return values, np.hypot(errors, allowed_error(values, self.accuracy) / 2)

    def _strays(self, sources: dict[Key, Source], values: Array, is_rough: Array) -> dict[int, int]:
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

    def _draw_apart(self, sources: dict[Key, Source], place: int, own: int) -> None:
        """Give one of a shape's models its own draws, which also serve the smaller ones."""
        anchor, short, _, correction = self._set_apart(place, own)
        draws = Draws(anchor, own, short, partial(_three_at, self._lines[place], short), correction)
        models = [model for model in sources if model is not None and model[0] == place]
        for model in models:
            if model[1] >= own and sources[model].is_borrowed:
                sources[model] = Source(draws, model[1])
        if all(sources[model].draws is not sources[None].draws for model in models):
            self._sharing.discard(place)


def _profiles_of(model: Submodel) -> Profiles:
    assert isinstance(model.variances, Profiles)
    return model.variances


def _column(model: Key) -> int:
    return 0 if model is None else 1 + 3 * model[0] + model[1]


def _three(line: Likelihoods, parts: Whitened) -> Array:
    return np.column_stack([own(parts, 0.0) for own in (line.kept, line.tested, line.absent)])


def _three_at(line: Likelihoods, ridge: Ridge, nodes: Array) -> Array:
    return _three(line, ridge.whitened(nodes))
