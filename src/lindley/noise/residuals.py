"""A nested fit's residuals, as the sums that the check on the noise and the sandwich share."""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

from lindley._kernels.residuals import N_MOMENTS
from lindley.checks import Array
from lindley.design import Design, Rows
from lindley.linear.nested import NestedFit
from lindley.noise.projection import Projector, counted_factor

# Three sums for each of three features.
_N_TRENDS = 9


class Moments(NamedTuple):
    """Sums over the rows, of leverage h, tested leverage t and residual e.

    D is t / (1 - h), and r is |e| / (σ √(1 - h)). Both are 0 in a row that has no residual.
    """

    spread: float  # Σ t r²
    pooled: float  # Σ t over the rows that have no residual
    alone: float  # Σ D² (1 - 2h)
    self_pairs: float  # Σ D² h²
    n: float  # the number of rows that have a residual
    r1: float  # Σ r
    r2: float  # Σ r²
    r4: float  # Σ r⁴
    fourths: float  # Σ t D r⁴
    signs: float  # Σ sign e
    cubes: float  # Σ e³
    gap_cubes: float  # Σ gap³, for the full model's fitted value less the null's
    diagonal: float  # Σ D h
    most_pairs: float  # Σ D² h
    # Σ f, Σ f² and Σ f r, for f each of the gap, t and h, squashed into [-1, 1].
    trends: list[float]
    # Σ D_i D_j H_ij² over all pairs of rows, or as much of it as was asked for.
    pairs: float


class Residuals:
    """Those of a `fit` on a `design`, whose rows are read when first needed."""

    def __init__(self, design: Design, fit: NestedFit) -> None:
        self.design, self.fit, self.projector = design, fit, Projector.of(design.root, fit)
        if not design.n_clusters:
            self.projector = self.projector.without_large_levels(design.rows)
        self._moments: Moments | None = None
        self._has_pairs = False

    def moments(self, with_pairs: bool = False) -> Moments:
        """`pairs` has an absorbed factor's part of H, and `with_pairs` that of the columns too."""
        if self._moments is None or (with_pairs and not self._has_pairs):
            self._moments, self._has_pairs = self._read(self.projector, with_pairs), with_pairs
        return self._moments

    def cubes(self) -> tuple[float, float, float]:
        """The sums of the residuals' signs and cubes, and of the cubed gaps between the fits."""
        factor = None if self._moments else counted_factor(self.design.rows, self.projector)
        if factor is None:
            sums = self.moments()
        else:
            # These need no leverages, so the factor's columns need not be formed.
            sums = self._read(self.projector.led_by(factor).split(factor)[2], False)
        return sums.signs, sums.cubes, sums.gap_cubes

    def _read(self, projector: Projector, with_pairs: bool) -> Moments:
        fit, n = self.fit, self.fit.n
        # A gap below the rounding of the residuals has no direction.
        gap = math.sqrt(max(fit.f2, 1e-20) * fit.rss / n)
        sigma = math.sqrt(fit.rss / (n - fit.k))
        typical = (sigma, gap, (fit.k - fit.k_null) / n, fit.k / n, with_pairs)
        sums = self.design.total(partial(_sums, projector, typical))
        own, pairs = sums[:N_MOMENTS].tolist(), sums[N_MOMENTS:]
        if projector.absorbed is not None and projector.level_leverage is not None:
            pairs[-len(projector.absorbed.mass) :] /= projector.absorbed.mass
        return Moments._make([*own[:-_N_TRENDS], own[-_N_TRENDS:], float(pairs.dot(pairs))])


def _sums(
    projector: Projector, typical: tuple[float, float, float, float, bool], rows: Rows
) -> Array | int:
    return sum(kernel.moments(*typical) for _, kernel in projector.passes(rows))
