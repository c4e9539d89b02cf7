"""The law of one term's shape and variance, given those of all the others.

The curved terms whiten by V = I + Σ g_j Z_j Z_j'. With the kept columns projected out, and with
flat priors on a model's other linear columns X, its likelihood at those variances is

    |V|^(-1/2) |X'V⁻¹X|^(-1/2) RSS^(-(n - k)/2).

As in shape_scores.py, that counts relative to its value with no free curve, times X's Bayes factor.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import solve_triangular

from lindley._kernels.profiles import profile
from lindley._kernels.shapes import Sweeper
from lindley.checks import Array
from lindley.linear.nested import combinations
from lindley.marginal.additive.expanded import Expanded
from lindley.marginal.additive.profiles import Grid
from lindley.marginal.additive.ridge import EPS, LostInRounding
from lindley.search.shapes import Shapes

# Two terms are alike if the first few of their columns have a canonical correlation above this.
_ALIKE = 0.7
_LEADING_COLUMNS = 3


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
        self.gram = np.block([[ridge.gram[:width, :width], cross], [cross.T, last.T @ last]])
        self._tables = self.candidates.tables(moments=False)
        kept = sorted(self.axes.keys() - shapes.smooths.keys(), key=self.axes.__getitem__)
        self._straight = self._lines_beside(kept, kept_log_g)

    def sweeper(self) -> Sweeper:
        """The kernel that draws from these laws."""
        slots, t, log_mass, first = np.zeros((len(self.shapes.slots), 5), np.intc), [], [], 0
        slots[:, 0] = self.shapes.smallest
        for place, grid in self.grids.items():
            own = self.columns[place]
            slots[place, 1:] = own[0], own[-1] + 1, first, first + len(grid.t)
            t.append(grid.t)
            log_mass.append(grid.log_mass - self.handicaps[place])
            first += len(grid.t)
        grids = np.concatenate(t), np.concatenate(log_mass)
        return Sweeper(
            self.gram, self.n_smooth, slots, *grids, self.df, self._lines_of, LostInRounding
        )

    def _lines_beside(self, curved: list[int], log_g: Array) -> Array:
        """W'V⁻¹W = W'W - W'Z (Z'Z + G⁻¹)⁻¹ Z'W, for the linear columns and y, and some curves Z."""
        lines = self.gram[self.n_smooth :, self.n_smooth :]
        if not curved:
            return lines
        own = np.concatenate([self.columns[place] for place in curved])
        precisions = np.repeat(np.exp(-log_g), [len(self.columns[place]) for place in curved])
        root = np.linalg.cholesky(self.gram[np.ix_(own, own)] + np.diag(precisions))
        taken = solve_triangular(root, self.gram[own, self.n_smooth :], lower=True)
        return lines - taken.T @ taken

    def _lines_of(self, is_in: bytes) -> tuple[Array, float]:
        """A model's independent linear columns, and the log of its weight over its likelihood."""
        candidates, inside = self.candidates, self.shapes.inside(is_in)
        columns = np.flatnonzero(np.repeat(inside, np.diff(candidates.starts)) & candidates.usable)
        if candidates.dependent and len(columns):
            columns = candidates.fit(np.flatnonzero(inside)[None]).columns[0]
        columns = columns[columns >= 0]
        log_factor = self.shapes.log_prior(is_in) + self._log_factor(columns)
        return (self.n_smooth + columns).astype(np.intc), log_factor

    def _log_factor(self, columns: Array) -> float:
        """Some lines' log marginal under their prior, less that under a flat one."""
        rank, log_bf, own = len(columns), np.zeros(1), np.append(columns, -1)
        gram, outcome = self._straight.take(own, 0).take(own, 1), np.eye(rank + 1)[-1]
        _, log_det, explained, rss = profile(gram[None], 0, outcome, np.zeros(1))[:, 0]
        if rank:
            self._tables.read(explained / rss, log_bf, np.array([rank], np.intc))
        marginal = log_bf - 0.5 * self.candidates.df * np.log(explained + rss)
        return float((marginal + 0.5 * (log_det + (self.df - rank) * np.log(rss)))[0])

    def alike(self) -> Array:
        """For each two slots, whether one could stand in for the other."""
        gram, starts, bases = self.gram, self.candidates.starts, {}
        for place, slot in enumerate(self.shapes.slots):
            if len(slot.shapes) == 1:
                continue
            own = self.columns[place][:_LEADING_COLUMNS].tolist() if slot.curve else []
            if slot.line:
                own.extend(self.n_smooth + np.arange(starts[place], starts[place + 1]))
            values, vectors = np.linalg.eigh(gram[np.ix_(own, own)])
            real = values > 1e-9 * max(values[-1], EPS)
            bases[place] = own, vectors[:, real] / np.sqrt(values[real])
        alike = np.zeros((len(self.shapes.slots),) * 2, bool)
        for first, (rows, left) in bases.items():
            for second, (columns, right) in bases.items():
                if first < second and left.size and right.size:
                    correlations = left.T @ gram[np.ix_(rows, columns)] @ right
                    alike[first, second] = np.linalg.norm(correlations, 2) > _ALIKE
        return alike | alike.T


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
