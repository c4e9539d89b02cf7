"""The series prior: its likelihood by eigenvalues, and when an infinite series is long enough."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from lindley.checks import Array
from lindley.marginal.additive.evidence import EPS, Evidence, Expanded, weigh
from lindley.marginal.additive.problem import Problem, compressed
from lindley.marginal.lattice import COARSE, FINE, log_sum_exp
from lindley.smooth.convergence import gain_per_error
from lindley.smooth.expansions import Collapsed, Expansion, Truncated, column_count, expand
from lindley.smooth.priors import SeriesPrior
from lindley.smooth.terms import SmoothTerm


class Series:
    """The `Method` for a `SeriesPrior`."""

    def __init__(self, problem: Problem, smooth: SeriesPrior) -> None:
        self.problem, self.smooth, self.fixed_length = problem, smooth, smooth.n_basis
        self.is_coarse = smooth.n_basis is None

    def first_length(self, usual: int) -> int:
        return usual

    def next_length(self, length: int) -> int:
        """Twice the length; but doubling a large surface would cost 64 times as much or more."""
        surfaces = [column_count(t, 2 * length) for t in self.problem.terms if len(t.u) > 1]
        costly = min(max(surfaces, default=0), self.problem.fit.n / 4) > 1500
        return math.ceil(1.25 * length) if costly and self.smooth.basis == "cosine" else 2 * length

    def lengths(self, length: int) -> Array:
        return np.array([length])

    def expand(self, term: SmoothTerm, length: int) -> Expansion | None:
        return expand(term, self.smooth, length, True, self.fixed_length is None)

    def matrix_order(self, width: int) -> int:
        return min(width, self.problem.fit.n)

    def weigh(self, model: Expanded, exact: bool) -> Evidence:
        accuracy = COARSE if self.is_coarse else FINE
        return weigh(model, _Spectra(model, exact), accuracy, accuracy.step, exact)

    def length_posterior(self, evidence: Evidence) -> None:
        return None

    def gain(self, evidence: Evidence, first_waves: Array, gains: Array) -> float:
        return float(log_sum_exp(evidence.full.log_share + gains, axis=0).max())

    def has_settled(self, evidence: Evidence, history: dict[int, float]) -> bool:
        model, tolerance = evidence.model, evidence.tolerance
        closed = [part.closed for part in model.expansions if isinstance(part, Collapsed)]
        if sum(closed) == len(model.expansions):
            return True
        # Points that are closer than the finest wave can hide its effect for a doubling or two.
        inputs = max(len(term.u) for term in model.problem.terms)
        needed = 1 if all(closed) else max(4 - inputs, 1)
        if len(history) < needed:
            return False
        # What is left out falls a power of the length more slowly for the other bases.
        lost_power = 0 if model.smooth.basis == "cosine" else 1
        gain = gain_per_error(model.length / max(history), model.smooth.smoothness, lost_power)
        change = np.ptp([*history.values(), evidence.log_bf10][-needed - 1 :]) / max(gain, 0.5)
        if change > tolerance / (2 if model.smooth.basis == "cosine" else 3):
            return False
        # Two lengths can agree by chance, so ask too how much noise alone could add beyond them.
        tested = model.expansions[len(model.problem.shared) :]
        squares = sum(part.tail_square() for part in tested if isinstance(part, Truncated))
        spread = np.exp(evidence.full.nodes[:, -1]) * model.problem.fit.n * math.sqrt(squares / 2)
        return bool(np.exp(evidence.full.log_share[:, 0]) @ np.minimum(spread, 1) <= tolerance / 4)


class Spectrum:
    """Columns in the eigenvectors of R R', where whitening by I + g R R' only rescales rows."""

    def __init__(self, smooth: Array, others: Array, rounding_error: float, exact: bool) -> None:
        if exact:
            vectors, singular, _ = np.linalg.svd(smooth)
            self.values = np.r_[singular**2, np.zeros(len(smooth) - len(singular))]
            top = self.values[0]
            self.error = 4 * EPS * np.sqrt(self.values * top) + (8 * EPS) ** 2 * top
        else:
            self.values, vectors = np.linalg.eigh(smooth @ smooth.T)
            self.error = np.full(len(smooth), (EPS + rounding_error) * self.values[-1])
        self.values[self.values <= 2 * self.error] = 0.0
        self.others = vectors.T @ others

    def whiten(self, g: Array, size: int) -> tuple[Array, Array]:
        """For each g, log |I + g R R'| and the whitened Gram matrix of the last `size` columns."""
        grown = g[:, None] * self.values
        last, shrink = self.others[:, -size:], 1 / (1 + grown)
        if size <= 8:
            pairs = (last[:, :, None] * last[:, None, :]).reshape(len(last), -1)
            grams = (shrink @ pairs).reshape(-1, size, size)
        else:
            grams = np.array([(last.T * row) @ last for row in shrink])
        return np.log1p(grown).sum(axis=1), grams

    def rounding_effect(self, g: Array) -> Array:
        """For each g, the share of y's sum of squares that the eigenvalues' rounding could move."""
        shrink = 1 / (1 + g[:, None] * self.values)
        squares = shrink * self.others[:, -1] ** 2
        return g * ((squares * shrink) @ self.error) / squares.sum(axis=1)


class _Spectra:
    """One eigendecomposition serves every g of a group. A second group needs one for each."""

    def __init__(self, model: Expanded, exact: bool) -> None:
        self.model, self.exact = model, exact
        self.size = len(model.problem.fit.tested) + 1
        smooth = model.projection.smooth[model.n_kept :]
        split = int(np.count_nonzero(model.groups == 0))
        others = np.hstack([smooth[:, split:], np.eye(len(smooth), self.size)])
        self.outer = Spectrum(smooth[:, :split], others, model.projection.rounding_error, exact)
        self.inner: dict[float, tuple[float, Spectrum]] = {}

    def likelihood(self, axes: int, linear: bool) -> Callable[[Array], Array]:
        def one_group(nodes: Array) -> Array:
            whitened = self.outer.whiten(np.exp(nodes[:, 0]), self.size)
            return self.model.log_likelihood(*whitened, linear)[:, None]

        def two_groups(nodes: Array) -> Array:
            log_det, grams = np.empty(len(nodes)), np.empty((len(nodes), self.size, self.size))
            for t in np.unique(nodes[:, 0]):
                rows = nodes[:, 0] == t
                outer_log_det, spectrum = self._given(t)
                log_det[rows], grams[rows] = spectrum.whiten(np.exp(nodes[rows, 1]), self.size)
                log_det[rows] += outer_log_det
            return self.model.log_likelihood(log_det, grams, linear)[:, None]

        return one_group if axes == 1 else two_groups

    def rounding_effect(self, nodes: Array) -> Array:
        effect = self.outer.rounding_effect(np.exp(nodes[:, 0]))
        if nodes.shape[1] == 1:
            return effect
        for t in np.unique(nodes[:, 0]):
            rows = nodes[:, 0] == t
            effect[rows] += self._given(t)[1].rounding_effect(np.exp(nodes[rows, 1]))
        return effect

    def _given(self, t: float) -> tuple[float, Spectrum]:
        key = round(t, 9)
        if key not in self.inner:
            grown = math.exp(t) * self.outer.values
            rest = compressed(self.outer.others / np.sqrt(1 + grown)[:, None])
            spectrum = Spectrum(
                rest[:, : -self.size],
                rest[:, -self.size :],
                self.model.projection.rounding_error,
                self.exact,
            )
            self.inner[key] = float(np.log1p(grown).sum()), spectrum
        return self.inner[key]
