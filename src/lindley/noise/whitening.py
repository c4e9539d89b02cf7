"""One model's likelihood under serial noise, at any values of that noise's parameters.

Given those, the data are whitened and the model has its usual marginal, where Z is the base:

    |V|^(-1/2) |Z'V⁻¹Z|^(-1/2) RSS0^(-(n - k0)/2) BF10
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import repeat
from typing import TYPE_CHECKING

import numpy as np
from scipy.linalg import lapack

from lindley._kernels import kalman
from lindley.checks import Array
from lindley.linear.nested import NestedFit
from lindley.marginal.additive.likelihood import Likelihoods
from lindley.marginal.additive.profiles import Grid, Profiles
from lindley.marginal.additive.ridge import Ridge, Whitened, whitened_along
from lindley.marginal.student import thinned
from lindley.marginal.variances import log_sum_exp
from lindley.noise.correlation import Integrated, correlations, integrate, without_white
from lindley.parallel import spans
from lindley.priors import Prior
from lindley.smooth.priors import SmoothPrior

if TYPE_CHECKING:
    from lindley.smooth.expansions import Expansion

# From this many columns on, BLAS multiplies them faster than the filter does.
_WIDE = 24
# Some values of AR(1) noise, among which to find a rough peak.
_SOME_AR = without_white(np.array([-4, -3, -2, -1.5, -1, -0.6, -0.3, 0, 0.5])[:, None])


@dataclass(frozen=True, eq=False)
class Whitening:
    """One model's columns in time order: the kept, smooth and tested ones, and y's residual.

    The linear columns and the residual are orthonormal, and `triangle` turns all of them back. The
    first series have their log variances `fixed`, and at most one more has its own integrated.
    `log_factor` is what integrating the fixed ones would add. A linear model finds the base's log
    likelihood on the way to its own, and notes it by node in `of_base`, which the models share.
    """

    fit: NestedFit
    prior: Prior
    smooth: SmoothPrior
    series: list[Expansion]
    columns: Array
    gaps: Array
    triangle: Array
    of_base: dict[complex, float]
    fixed: Array = field(default_factory=lambda: np.empty(0))
    log_factor: float = 0.0

    @property
    def n_flat(self) -> int:
        """The number of columns before the tested ones."""
        return len(self.triangle) - len(self.fit.tested) - 1

    @cached_property
    def _precisions(self) -> Array:
        """1 / g for each column whose variance is fixed."""
        widths = [part.width for part in self.series[: len(self.fixed)]]
        return np.repeat(np.exp(-self.fixed), widths)

    @property
    def _head(self) -> int:
        """The number of columns before those whose variance is integrated."""
        return len(self.fit.kept) + len(self._precisions)

    @cached_property
    def _along(self) -> Array:
        along = self.triangle[self.n_flat :, -1]
        return along / np.linalg.norm(along)

    @cached_property
    def _grid(self) -> Grid:
        width = self.n_flat - self._head
        if not width:
            return Grid(np.zeros(1), np.zeros(1), np.zeros(1), 1.0)
        # Further on, rounding can leave the outcome less than nothing.
        return Grid.of(self.smooth, width, max(2 * math.log(self.smooth.scale), 0) + 16, False)

    @cached_property
    def _likelihoods(self) -> Likelihoods:
        return Likelihoods(self.fit, self.prior, self.fit.n)

    def products(self, nodes: Array) -> tuple[Array, Array]:
        """Z'V⁻¹Z with the fixed smooths' prior added, and log |V|."""
        width, noise = len(self.triangle), correlations(nodes)
        if width < _WIDE:
            grams, log_det = kalman.whitened_products(self.columns, self.gaps, *noise)
        else:
            grams, log_det = np.empty((len(nodes), width, width)), np.empty(len(nodes))
            rows = np.empty_like(self.columns)
            for place, (log_size, sign, white) in enumerate(zip(*noise)):
                if white or self._of_neighbours is None:
                    own = log_size, sign, white
                    log_det[place] = kalman.whiten(self.columns, self.gaps, *own, rows)
                    np.matmul(rows.T, rows, out=grams[place])
                else:
                    grams[place], log_det[place] = self._under_ar(log_size, sign)
        diagonal = np.einsum("nii->ni", grams)
        diagonal *= 1 + 1e-13
        diagonal[:, len(self.fit.kept) : self._head] += self._precisions
        return grams, log_det

    @cached_property
    def _of_neighbours(self) -> Array | None:
        """Over even steps, the Gram matrices of neighbours' differences, sums, and the end rows."""
        if (self.gaps != 1).any():
            return None
        rows, grams = self.columns, np.zeros((3, len(self.triangle), len(self.triangle)))
        for span in spans(len(rows) - 1, 2048):
            for gram, operation in zip(grams, (np.subtract, np.add)):
                pairs = operation(rows[1:][span], rows[:-1][span])
                gram += pairs.T @ pairs
        grams[2] = rows[[0, -1]].T @ rows[[0, -1]]
        return grams

    def _under_ar(self, log_size: float, sign: float) -> tuple[Array, float]:
        """With no white part, Z'V⁻¹Z = (r D + S / r) / 4 + E / 2, where r = (1 + ρ) / (1 - ρ)."""
        assert self._of_neighbours is not None
        ratio = math.tanh(-log_size / 2) ** -sign
        gram = np.tensordot([ratio / 4, 1 / (4 * ratio), 0.5], self._of_neighbours, 1)
        return gram, (len(self.columns) - 1) * math.log(-math.expm1(2 * log_size))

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
            16, int(min(2e8 / self.columns.size, 4e6 / len(self.triangle)) / len(self.triangle))
        )
        return np.concatenate([self._log_likelihood(nodes[s]) for s in spans(len(nodes), size)])

    def _log_likelihood(self, nodes: Array) -> Array:
        head, width, likelihoods = self._head, self.n_flat - self._head, self._likelihoods
        grams, log_det = self.products(nodes)
        if not width:
            lower = np.linalg.cholesky(grams)
            log_det += 2 * np.log(np.einsum("nii->ni", lower)[:, :head]).sum(axis=1)
            whitened = Whitened.of(log_det, lower[:, head:, head:].swapaxes(1, 2), self._along)
            if not self.series:
                self.of_base.update(zip(_keys(nodes), likelihoods.absent(whitened, 0.0).tolist()))
            return likelihoods.tested(whitened, self.log_factor)[:, None]
        head_log_det, rest = _beyond(grams, head)
        whitened = whitened_along(rest, width, self._along, self._grid.g)
        others = self.log_factor - (log_det + head_log_det) / 2
        return likelihoods.tested(whitened, self._grid.log_mass) + others[:, None]

    def with_fixed(self, count: int) -> Whitening:
        """The same with the first `count` series' variances fixed, each at its most probable value.

        That is under the AR(1) noise that fits best. The series that were fixed stay as they are.
        """
        free = self.series[len(self.fixed) :]
        axes = np.repeat(range(len(free)), [part.width for part in free])
        grams, log_det = self.products(_SOME_AR)
        head_log_det, rests = _beyond(grams, self._head)
        sizes = np.array(
            [np.bincount(axes, own.diagonal()[self._head : self.n_flat]) for own in grams]
        )
        centre, found = np.full(len(free), 2 * math.log(self.smooth.scale)), []
        for rest, own_sizes, own_log_det in zip(rests, sizes, log_det + head_log_det):
            ridge = Ridge(rest, axes, self._along, 1e3 * own_sizes)
            profiles = Profiles(ridge, self._likelihoods.tested, self.smooth, False, centre)
            centre = profiles.centre
            found.append((profiles.rough - own_log_det / 2, profiles))
        best, added = max(found, key=lambda own: own[0])[1], count - len(self.fixed)
        log_factor = (
            self.log_factor
            + sum(
                best.log_volume(axis) - free[axis].width * best.centre[axis] / 2
                for axis in range(added)
            )
            + float(best.log_prior(best.centre[None, :added])[0])
        )
        return replace(
            self, fixed=np.concatenate([self.fixed, best.centre[:added]]), log_factor=log_factor
        )

    @cached_property
    def integrated(self) -> Integrated:
        return integrate(self.log_likelihood, self.fit.n, self.n_flat - len(self.fit.kept))

    def log_marginal_at(self, nodes: Array) -> float:
        return float(log_sum_exp(self.log_likelihood(nodes)))

    def rough_peak(self) -> float:
        """The highest log marginal on a few values of AR(1) noise, without their prior."""
        return float(log_sum_exp(self.log_likelihood(_SOME_AR), axis=1).max())

    def mode(self) -> Array:
        return self.integrated.nodes[[np.argmax(self.integrated.share.sum(axis=1))]]

    @cached_property
    def roots(self) -> tuple[Array, Array]:
        """Some weighted roots of the whitened columns and y, with the smooths' priors added."""
        chosen, weight = thinned(self.integrated.share.ravel(), 100 if self.series else 500)
        rows, places = np.divmod(chosen, len(self._grid.t))
        grams = self.products(self.integrated.nodes[rows])[0]
        free = slice(self._head, self.n_flat)
        np.einsum("nii->ni", grams)[:, free] += np.exp(-self._grid.t[places])[:, None]
        return weight, np.linalg.cholesky(grams).swapaxes(1, 2) @ self.triangle


def _beyond(grams: Array, head: int) -> tuple[Array, Array]:
    """The log determinant of each Gram matrix's first columns, and what they leave of the rest."""
    rest, log_det = grams[:, head:, head:].copy(), np.zeros(len(grams))
    for place, gram in enumerate(grams if head else ()):
        lower = lapack.dpotrf(gram[:head, :head], lower=True)[0]
        along = lapack.dtrtrs(lower, gram[:head, head:], lower=True)[0]
        rest[place] -= along.T @ along
        log_det[place] = 2 * np.log(lower.diagonal()).sum()
    return log_det, rest


def _keys(nodes: Array) -> list[complex]:
    """Each node's two coordinates as one number."""
    return np.ascontiguousarray(nodes).view(np.complex128)[:, 0].tolist()
