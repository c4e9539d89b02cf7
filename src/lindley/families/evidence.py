"""The test-based Bayes factor, which takes a drop in deviance z on q columns as the data:

    BF10(g) = (1 + g)^(-q/2) exp(z/2 · g / (1 + g))

That is the linear model's when its variance is known, or its rows are very many. So the same
integrals and posterior serve, with the prior on g set by the number of events. An estimated
dispersion has the real rows' degrees of freedom.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lindley.checks import Array
from lindley.families.dispersion import Dispersion
from lindley.families.likelihood import Fit, Likelihood
from lindley.marginal.integrals import log_bfs, one_log_bf
from lindley.priors import BIC, AtRows, Numbers, Prior

if TYPE_CHECKING:
    from lindley.marginal.posterior import Posterior

# With this many rows the linear Bayes factor's log is within z² / 4e15 of its limit.
KNOWN_VARIANCE = 10**15
# Where Newton's method stops, a diverging direction of length 1 has less information than this.
_NO_INFORMATION = 1e-7


class Evidence(NamedTuple):
    """Turns deviances against a null of rank `k_null` into Bayes factors and posteriors.

    Under an estimated dispersion a deviance is a sum of squares that a model explains, out of the
    null's `total`. If that is None, each model leaves as much as the dispersion says.
    """

    prior: AtRows
    n: int
    k_null: int
    scale: float
    total: float | None = None

    @classmethod
    def of(cls, likelihood: Likelihood, dispersion: Dispersion, prior: Prior) -> Evidence:
        """Events count for less where they are overdispersed: Σ μ / (1 + a μ), or Σ y / φ."""
        response = likelihood.response
        events = response.events / dispersion.scale
        if likelihood.extra:
            mean = response.family.mean(likelihood.eta(likelihood.null))
            events = float(response.weight @ (mean / (1 + dispersion.extra * mean)))
        n = response.n if dispersion.name else KNOWN_VARIANCE
        return cls(AtRows(prior, events), n, likelihood.k_null, dispersion.scale)

    def within(self, z: float, k: int) -> Evidence:
        """For the models inside the one that gave the dispersion, which has this z and rank."""
        if self.n == KNOWN_VARIANCE:
            return self
        return self._replace(total=z + self.scale * max(self.n - k, 1))

    def _unexplained(self, z: Numbers, k: Numbers) -> Array:
        if self.total is None:
            return self.scale * np.maximum(self.n - k, 1)
        # Bartlett's factor can give a smaller model the larger z.
        return np.maximum(self.total - z, self.scale)

    def f2(self, z: Numbers, k: Numbers) -> Array:
        return np.maximum(z, 0.0) / self._unexplained(z, k)

    def log_bfs(self, z: Array, k: Numbers) -> Array:
        """For deviances of models whose rank is k, or whose ranks are."""
        if isinstance(self.prior.prior, BIC):
            penalty = (k - self.k_null) * np.log(self.prior.n)
            return (np.maximum(z, 0.0) / self.scale - penalty) / 2
        if len(z) == 1 and not np.ndim(k):
            f2 = float(self.f2(z[0], k))
            return np.array([one_log_bf(self.prior, f2, self.n, float(k), self.k_null)])
        return log_bfs(self.prior, self.f2(z, k), self.n, k, self.k_null)

    @np.errstate(over="ignore")
    def posterior(
        self,
        fits: Sequence[tuple[Fit, Array]],
        n_flat: int,
        z: Array,
        weight: Array,
        unit: float | Array,
    ) -> Posterior:
        """That of some quantities, given each fit and their coefficients on its columns.

        With the information L L', a'β is estimated by (L⁻¹a)'(L'β), whose parts are independent.
        Those beyond the null's are shrunk, as in a linear model.
        """
        from scipy.linalg import solve_triangular

        from lindley.marginal.posterior import Estimates, Posterior

        k = np.array([len(fit.beta) for fit, _ in fits]) - n_flat + self.k_null
        f2 = self.f2(z, k)
        # `Posterior` takes its variances from the null's residuals.
        noise = (1 + f2) * self._unexplained(z, k) / (self.n - self.k_null)
        parts = np.zeros((4, len(fits), fits[0][1].shape[1]))
        for place, (fit, wanted) in enumerate(fits):
            if not len(wanted):
                continue
            along = fit.beta @ fit.lower
            loadings = solve_triangular(fit.lower, wanted, lower=True, check_finite=False)
            for row, span in ((0, slice(n_flat, None)), (2, slice(n_flat))):
                parts[row, place] = along[span] @ loadings[span]
                parts[row + 1, place] = np.square(loadings[span]).sum(axis=0) * noise[place]
        ranks = int(k[0]) if len(k) == 1 else k
        estimates = Estimates(*parts)
        return Posterior(self.prior, self.n, ranks, self.k_null, weight, f2, estimates, unit)


class DevianceTest:
    """All of a likelihood's columns against its null's, under one dispersion.

    The `deviance` is twice the log of the likelihood ratio, and z is that over `bartlett`.
    """

    def __init__(self, nominal: Likelihood, dispersion: Dispersion) -> None:
        self.likelihood = own = nominal.with_extra(dispersion.extra)
        self.dispersion, self._columns = dispersion, np.arange(len(own.x))
        self.deviance = max(2 * (own.full.log_likelihood - own.null.log_likelihood), 0.0)
        self.bartlett = float(nominal.bartlett(self._columns[None], np.array([own.k]))[0])
        self.z = self.deviance / self.bartlett

    def evidence(self, prior: Prior) -> Evidence:
        """That for its own model and those inside it."""
        return Evidence.of(self.likelihood, self.dispersion, prior).within(
            self.z, self.likelihood.k
        )

    def log_bf(self, evidence: Evidence) -> float:
        return float(evidence.log_bfs(np.array([self.z]), self.likelihood.k)[0])

    @cached_property
    def is_separated(self) -> bool:
        """Whether a tested coefficient diverges, and not just some of the null's."""
        full, flat = self.likelihood.full, self.likelihood.n_flat
        if not full.diverges:
            return False
        roots = np.linalg.svd(full.lower[flat:, flat:], compute_uv=False)
        return bool((roots**2 < _NO_INFORMATION).any())

    @cached_property
    def finite_fit(self) -> Fit:
        full = self.likelihood.full
        return self.likelihood.penalised(self._columns) if full.diverges else full
