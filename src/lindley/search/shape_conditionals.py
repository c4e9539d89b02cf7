"""The law of one term's shape and variance, given those of all the others.

The curved terms whiten by V = I + Σ g_j Z_j Z_j'. With the kept columns projected out, and with
flat priors on a model's other linear columns X, its likelihood at those variances is

    |V|^(-1/2) |X'V⁻¹X|^(-1/2) RSS^(-(n - k)/2).

As in shape_scores.py, that counts relative to its value with no free curve, times X's Bayes factor.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from lindley._kernels.profiles import profile
from lindley.checks import Array
from lindley.linear.nested import combinations
from lindley.marginal.additive.expanded import Expanded
from lindley.marginal.additive.profiles import Grid
from lindley.marginal.additive.ridge import EPS, LostInRounding
from lindley.search.shapes import ABSENT, CURVED, LINEAR, Shapes, State, with_shape

# Two terms are alike if the first few of their columns have a canonical correlation above this.
_ALIKE = 0.7
_LEADING_COLUMNS = 3


class Whitening(NamedTuple):
    """The Gram matrix of the other columns, after whitening by the curves in some `slots`.

    `places` has each column's row in it.
    """

    gram: Array
    places: Array
    slots: frozenset[int] = frozenset()

    def block(self, columns: Array) -> Array:
        places = self.places[columns]
        return self.gram.take(places, 0).take(places, 1)


class _Lines(NamedTuple):
    """The independent linear columns of some terms and then y.

    `log_factor` turns the log likelihood of a model that has them into its log weight.
    """

    columns: Array
    log_factor: float


class Conditionals:
    """A slot's outcomes are absent, linear, and then curved at each value of g on its grid.

    The columns are the smooth ones of the `largest` model, the candidates' and y. The lines'
    own Bayes factors are taken with the kept curves' variances fixed at `kept_log_g`.
    """

    def __init__(
        self, shapes: Shapes, largest: Expanded, handicaps: Array, kept_log_g: Array
    ) -> None:
        self.shapes, self.candidates, self.handicaps = shapes, shapes.space.candidates, handicaps
        self.df = largest.n - largest.problem.fit.k_null
        ridge, terms = largest.ridge, largest.problem.terms
        self.axes = {
            place: terms.index(slot.curve.smooth)
            for place, slot in enumerate(shapes.slots)
            if slot.curve and slot.curve.smooth
        }
        self.columns = {place: ridge.columns[axis] for place, axis in self.axes.items()}
        self.grids = {
            place: Grid.of(largest.smooth, len(ridge.columns[axis]), ridge.highest(axis), False)
            for place, axis in self.axes.items()
        }
        self.n_smooth = width = len(ridge.axes)
        last = _coordinates(largest, self.candidates.columns)
        cross = ridge.gram[:width, width:] @ last
        gram = np.block([[ridge.gram[:width, :width], cross], [cross.T, last.T @ last]])
        self.plain = Whitening(gram, np.arange(len(gram)))
        self._tables = self.candidates.tables(moments=False)
        self._lines: dict[tuple[bool, ...], _Lines] = {}
        kept = sorted(self.axes.keys() - shapes.smooths.keys(), key=self.axes.__getitem__)
        log_g = np.zeros(len(shapes.slots))
        log_g[kept] = kept_log_g
        self._straight = self.whitening(kept, shapes.smallest, log_g)

    def whitening(self, slots: Iterable[int], state: State, log_g: Array) -> Whitening:
        """That by some slots, which serves for as long as they stay as they are."""
        slots, is_left = frozenset(slots), np.full(len(self.plain.gram), True)
        curved = [place for place in sorted(slots) if state[place] == CURVED]
        for place in curved:
            is_left[self.columns[place]] = False
        gram = self._whitened(self.plain, curved, log_g, np.flatnonzero(is_left))
        return Whitening(gram, is_left.cumsum() - 1, slots)

    def log_weights(self, place: int, state: State, log_g: Array, given: Whitening) -> Array:
        """Those of a slot's outcomes, up to a constant that the other curves alone decide."""
        slot, grid = self.shapes.slots[place], self.grids.get(place)
        logs = np.full(2 if grid is None else 2 + len(grid.t), -math.inf)
        present = self._lines_of(with_shape(state, place, LINEAR))
        if present.log_factor == -math.inf:
            # Only the absent term is allowed, but a move between two terms needs its weight.
            grid = None
        others = [
            other
            for other in self.axes
            if state[other] == CURVED and other != place and other not in given.slots
        ]
        own = self.columns[place] if grid else present.columns[:0]
        width = len(own)
        wanted = np.concatenate([own, present.columns])
        gram = self._whitened(given, others, log_g, wanted)
        if slot.line:
            absent = self._lines_of(with_shape(state, place, ABSENT))
            if not self.candidates.dependent:
                inner = width + np.searchsorted(present.columns, absent.columns)
                without = gram.take(inner, 0).take(inner, 1)
            else:
                without = self._whitened(given, others, log_g, absent.columns)
            logs[ABSENT] = absent.log_factor + self._log_likelihoods(without, 0, np.zeros(1))[0]
        g = np.concatenate([[0.0], grid.g]) if grid else np.zeros(1)
        logs[LINEAR : LINEAR + len(g)] = present.log_factor + self._log_likelihoods(gram, width, g)
        if grid:
            logs[CURVED:] += grid.log_mass - self.handicaps[place]
        if LINEAR not in slot.shapes:
            logs[LINEAR] = -math.inf
        return logs

    def _log_likelihoods(self, gram: Array, width: int, g: Array) -> Array:
        """For each g of the first `width` columns. The rest are linear columns and then y."""
        log_det, lines_log_det, _, rss = _profile(gram, width, g)
        df = self.df - (len(gram) - width - 1)
        return -0.5 * (log_det + lines_log_det + df * np.log(rss))

    def _log_factor(self, columns: Array) -> float:
        """Some lines' log marginal under their prior, less that under a flat one."""
        gram, log_bf = self._straight.block(columns), np.zeros(1)
        _, _, explained, rss = _profile(gram, 0, np.zeros(1))
        if rank := len(columns) - 1:
            self._tables.read(explained / rss, log_bf, np.array([rank], np.intc))
        marginal = log_bf - 0.5 * self.candidates.df * np.log(explained + rss)
        return float((marginal - self._log_likelihoods(gram, 0, np.zeros(1)))[0])

    def _whitened(self, given: Whitening, curved: list[int], log_g: Array, wanted: Array) -> Array:
        """W'V⁻¹W = W'W - W'Z (Z'Z + G⁻¹)⁻¹ Z'W, for the columns W that are `wanted`."""
        if not curved:
            return given.block(wanted)
        order = np.concatenate([*(self.columns[place] for place in curved), wanted])
        block, head = given.block(order), 0
        diagonal = block.reshape(-1)[:: len(block) + 1]
        for place in curved:
            width = len(self.columns[place])
            diagonal[head : head + width] += math.exp(-log_g[place])
            head += width
        root, failed = lapack.dpotrf(block[:head, :head].T, lower=True, clean=False)
        if failed:
            raise LostInRounding
        taken = blas.dtrsm(1.0, root, block[:head, head:].T, side=1, lower=True, trans_a=True)
        return block[head:, head:] - taken @ taken.T

    def _lines_of(self, state: State) -> _Lines:
        inside = self.shapes.inside(state)
        if inside not in self._lines:
            candidates = self.candidates
            columns = np.flatnonzero(
                np.repeat(inside, np.diff(candidates.starts)) & candidates.usable
            )
            if candidates.dependent and len(columns):
                columns = candidates.fit(np.flatnonzero(inside)[None]).columns[0]
            columns = self.n_smooth + np.append(columns[columns >= 0], len(candidates.columns))
            log_factor = self.shapes.log_prior(state) + self._log_factor(columns)
            self._lines[inside] = _Lines(columns, log_factor)
        return self._lines[inside]

    def alike(self) -> list[list[int]]:
        """For each slot, the others that could stand in for it."""
        gram, starts, bases = self.plain.gram, self.candidates.starts, {}
        for place, slot in enumerate(self.shapes.slots):
            if len(slot.shapes) == 1:
                continue
            own = self.columns[place][:_LEADING_COLUMNS].tolist() if slot.curve else []
            if slot.line:
                own.extend(self.n_smooth + np.arange(starts[place], starts[place + 1]))
            values, vectors = np.linalg.eigh(gram[np.ix_(own, own)])
            real = values > 1e-9 * max(values[-1], EPS)
            bases[place] = own, vectors[:, real] / np.sqrt(values[real])
        alike: list[list[int]] = [[] for _ in self.shapes.slots]
        for first, (rows, left) in bases.items():
            for second, (columns, right) in bases.items():
                if first < second and left.size and right.size:
                    correlations = left.T @ gram[np.ix_(rows, columns)] @ right
                    if np.linalg.norm(correlations, 2) > _ALIKE:
                        alike[first].append(second)
                        alike[second].append(first)
        return alike


def _profile(gram: Array, width: int, g: Array) -> Array:
    outcome = np.zeros(len(gram) - width)
    outcome[-1] = 1.0
    return profile(gram[None], width, outcome, g)[:, 0]


def _coordinates(largest: Expanded, columns: list[int]) -> Array:
    """Those of some linear columns and y on a ridge's last columns, scaled to length 1."""
    problem, kept = largest.problem, largest.n_kept
    fit, triangle = problem.fit, largest.projection.linear[kept:, kept:]
    found = dict(zip([*fit.tested, fit.outcome], triangle.T))
    if redundant := [column for column in columns if column not in found]:
        shares = combinations(problem.design.root, [*fit.kept, *fit.tested], redundant)
        found.update(zip(redundant, (triangle[:, :-1] @ shares[kept:]).T))
    coordinates = np.column_stack([found[column] for column in (*columns, fit.outcome)])
    return coordinates / np.maximum(np.linalg.norm(coordinates, axis=0), 1e-300)
