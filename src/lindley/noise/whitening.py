"""One model's likelihood under serial noise, at any values of that noise's parameters.

Given those, the data are whitened and the model has its usual marginal, where Z is the base:

    |V|^(-1/2) |Z'V⁻¹Z|^(-1/2) RSS0^(-(n - k0)/2) BF10
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import TYPE_CHECKING

import numpy as np

from lindley._kernels.kalman import whitened_products
from lindley.checks import Array
from lindley.linear.nested import NestedFit
from lindley.marginal import lattice
from lindley.marginal.integrals import log_bfs
from lindley.marginal.student import thinned
from lindley.noise.correlation import Integrated, correlations, integrate, without_white
from lindley.parallel import spans
from lindley.priors import Prior
from lindley.smooth.priors import (
    SmoothPrior,
    log_density_of_log_g,
)

if TYPE_CHECKING:
    from lindley.smooth.expansions import Truncated


@dataclass(frozen=True, eq=False)
class Whitening:
    """One model's columns in time order: the kept, smooth and tested ones, and y's residual.

    The linear columns and the residual are orthonormal, and `triangle` turns all of them back. The
    first `n_fixed` smooth columns have the variance `fixed_g`; that of the others is integrated.
    A linear model finds the base's log likelihood on the way to its own, and notes it by node in
    `of_base`, which the models share.
    """

    fit: NestedFit
    prior: Prior
    smooth: SmoothPrior
    series: list[Truncated]
    columns: Array
    gaps: Array
    triangle: Array
    of_base: dict[complex, float]
    n_fixed: int = 0
    fixed_g: float = 1.0

    @property
    def n_flat(self) -> int:
        """The number of columns before the tested ones."""
        return len(self.triangle) - len(self.fit.tested) - 1

    @property
    def n_free(self) -> int:
        """The number of smooth columns whose variance is integrated."""
        return self.n_flat - len(self.fit.kept) - self.n_fixed

    @cached_property
    def log_g(self) -> Array:
        """An even grid, as fine as the posterior of log g could be narrow."""
        width = self.n_free
        if not width:
            return np.zeros(1)
        middle = math.log(self.smooth.scale**2 / 2)
        low = middle - math.log(width / 2 + 1) - 4
        return np.arange(low, max(middle, 0) + 20, min(0.5, 1.7 / math.sqrt(width)))

    def products(self, nodes: Array) -> tuple[Array, Array]:
        """Z'V⁻¹Z with the fixed smooths' prior added, and log |V|."""
        grams, log_det = whitened_products(self.columns, self.gaps, *correlations(nodes))
        diagonal = np.einsum("nii->ni", grams)
        diagonal *= 1 + 1e-13
        diagonal[:, len(self.fit.kept) :][:, : self.n_fixed] += 1 / self.fixed_g
        return grams, log_det

    def log_likelihood(self, nodes: Array) -> Array:
        """For each node and each g, with the prior of g, but for a constant that models share."""
        if self.series or self.fit.tested:
            return self._in_batches(nodes)
        logs = np.fromiter(map(self.of_base.get, _keys(nodes), repeat(math.nan)), np.float64)
        if (is_new := np.isnan(logs)).any():
            logs[is_new] = self._in_batches(nodes[is_new])[:, 0]
        return logs[:, None]

    def _in_batches(self, nodes: Array) -> Array:
        size = max(
            16, int(min(2e8 / self.columns.size, 4e6 / len(self.log_g)) / len(self.triangle))
        )
        return np.concatenate([self._log_likelihood(nodes[s]) for s in spans(len(nodes), size)])

    def _log_likelihood(self, nodes: Array) -> Array:
        fit, head, flat = self.fit, len(self.fit.kept) + self.n_fixed, self.n_flat
        grams, log_det = self.products(nodes)
        if head < flat:
            lower = np.linalg.cholesky(grams[:, :head, :head])
            along = np.linalg.solve(lower, grams[:, :head, head:])
            value, rest = self._given_g(grams[:, head:, head:] - along.swapaxes(1, 2) @ along)
        else:
            whole = np.linalg.cholesky(grams)
            lower, rest, value = whole[:, :head, :head], whole[:, None, head:, head:], np.zeros(1)
        log_det += 2 * np.log(np.einsum("nii->ni", lower)).sum(axis=1)
        # The squares of y's whitened coordinates on the tested columns, and beyond them.
        parts = np.square(np.einsum("i,ngij->jng", self.triangle[flat:, -1], rest, order="C"))
        explained, rss = parts[:-1].sum(axis=0), parts[-1]
        null_rss = (explained + rss) / (fit.rss * (1 + fit.f2))
        value = value - (log_det[:, None] + (fit.n - fit.k_null) * np.log(null_rss)) / 2
        if not self.series:
            self.of_base.update(zip(_keys(nodes), value[:, 0].tolist()))
        if fit.tested:
            f2 = (explained / rss).ravel()
            value += log_bfs(self.prior, f2, fit.n, fit.k, fit.k_null).reshape(value.shape)
        return value

    def _given_g(self, grams: Array) -> tuple[Array, Array]:
        """Integrate the leading smooth columns out: each g's log weight, and the rest's root."""
        last = len(self.fit.tested) + 1
        values, vectors = np.linalg.eigh(grams[:, :-last, :-last])
        along, g = vectors.swapaxes(1, 2) @ grams[:, :-last, -last:], np.exp(self.log_g)[:, None]
        grown = g * np.maximum(values, 0)[:, None]
        pairs = (along[..., None] * along[..., None, :]).reshape(len(grams), -1, last * last)
        taken = ((g / (1 + grown)) @ pairs).reshape(len(grams), -1, last, last)
        rest = grams[:, None, -last:, -last:] * (1 + 1e-11 * np.eye(last)) - taken
        # Where g is far too large for the data, rounding can leave less than nothing.
        is_lost = (np.linalg.eigvalsh(rest)[..., 0] if last > 1 else rest[..., 0, 0]) <= 0
        rest[is_lost] = np.eye(last)
        log_prior = log_density_of_log_g(self.smooth, self.log_g) + math.log(
            self.log_g[1] - self.log_g[0]
        )
        value = np.where(is_lost, -np.inf, log_prior - np.log1p(grown).sum(axis=2) / 2)
        return value, np.linalg.cholesky(rest)

    @cached_property
    def integrated(self) -> Integrated:
        return integrate(self.log_likelihood, self.fit.n, self.n_free)

    def log_marginal_at(self, nodes: Array) -> float:
        return float(lattice.log_sum_exp(self.log_likelihood(nodes)))

    def rough_peak(self) -> float:
        """The highest log marginal on a few values of AR(1) noise, without their prior."""
        nodes = without_white(np.r_[-4:-1.4:0.5, -1.25:0.6:0.25][:, None])
        return float(lattice.log_sum_exp(self.log_likelihood(nodes), axis=1).max())

    def mode(self) -> Array:
        return self.integrated.nodes[[np.argmax(self.integrated.share.sum(axis=1))]]

    @cached_property
    def roots(self) -> tuple[Array, Array]:
        """Some weighted roots of the whitened columns and y, with the smooths' priors added."""
        chosen, weight = thinned(self.integrated.share.ravel(), 100 if self.series else 500)
        rows, places = np.divmod(chosen, len(self.log_g))
        grams = self.products(self.integrated.nodes[rows])[0]
        free = slice(len(self.fit.kept) + self.n_fixed, self.n_flat)
        np.einsum("nii->ni", grams)[:, free] += np.exp(-self.log_g[places])[:, None]
        return weight, np.linalg.cholesky(grams).swapaxes(1, 2) @ self.triangle


def _keys(nodes: Array) -> list[complex]:
    """Each node's two coordinates as one number."""
    return np.ascontiguousarray(nodes).view(np.complex128)[:, 0].tolist()
