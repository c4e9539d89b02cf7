"""A model's likelihood at given variances, relative to that of its kept columns alone.

With V, X and e as in ridge.py and m = n - k_null, the smooths multiply the likelihood by

    |V|^(-1/2) (e'V⁻¹e)^(-m/2),

and the tested columns X multiply it by their own Bayes factor, after the same whitening.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from lindley.checks import Array
from lindley.linear.nested import NestedFit
from lindley.marginal.additive.ridge import Whitened
from lindley.marginal.g_prior import log_bf_of
from lindley.marginal.integrals import log_bfs
from lindley.priors import Prior

# From the whitened parts, and log prior masses along their last axis, to the sums of the two logs.
LogLikelihood = Callable[[Whitened, "Array | float"], Array]


class Likelihoods:
    """Those of the three ways in which X can enter: not at all, with its prior, or as if kept.

    `n` is the number of rows, less any whose residuals are zero only because they repeat others.
    """

    def __init__(self, fit: NestedFit, prior: Prior, n: int) -> None:
        self.fit, self.prior, self.n = fit, prior, n
        # If X fits exactly, its Bayes factor is infinite at every node and says nothing of them.
        self.tests_columns = bool(fit.tested) and math.isfinite(log_bf_of(fit, prior))

    def absent(self, parts: Whitened, log_mass: Array | float) -> Array:
        df = self.n - self.fit.k_null
        return log_mass - 0.5 * (parts.log_det + df * np.log(parts.explained + parts.rss))

    def tested(self, parts: Whitened, log_mass: Array | float) -> Array:
        value = self.absent(parts, log_mass)
        if not self.tests_columns:
            return value
        f2 = parts.explained / np.maximum(parts.rss, 1e-300)
        if value.ndim == 1:
            return value + log_bfs(self.prior, f2, *self._sizes)
        # The Bayes factor is the costly part, so where even this bound is negligible it stands in.
        bounds = value + self.n / 2 * np.log1p(f2)
        best = np.arange(len(value)), bounds.argmax(axis=1)
        reached = value[best] + log_bfs(self.prior, f2[best], *self._sizes)
        matters = bounds > reached[:, None] - 30
        bounds[matters] = value[matters] + log_bfs(self.prior, f2[matters], *self._sizes)
        return bounds

    def kept(self, parts: Whitened, log_mass: Array | float) -> Array:
        """This one is relative to the likelihood of the kept columns and X together."""
        log_det, rss = parts.log_det + parts.tested_log_det, parts.rss * (1 + self.fit.f2)
        return log_mass - 0.5 * (log_det + (self.n - self.fit.k) * np.log(rss))

    @property
    def _sizes(self) -> tuple[int, int, int]:
        return self.n, self.fit.k, self.fit.k_null
