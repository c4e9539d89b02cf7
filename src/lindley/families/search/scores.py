"""The Bayes factors of many models: roughly from one quadratic, or exactly by refitting."""

from __future__ import annotations

import numpy as np

from lindley._kernels import newton as kernel
from lindley.checks import Array
from lindley.families.evidence import Evidence
from lindley.families.likelihood import FEWEST_EVENTS, TOLERANCE, Likelihood
from lindley.marginal.integrals import TABLE_WORTHWHILE
from lindley.parallel import in_order, spans
from lindley.search.candidates import Candidates

# On regular data, a first pass whose decrement is below this has the maximum to about 0.0002.
_ACCEPTED = 0.02
# A search's Newton steps stop at this decrement.
_ROUGH_TOLERANCE = 1e-3
# The precision of the prior on standardised coefficients that keeps the quadratic's centre finite.
_RIDGE = 0.25


class Scores:
    """Models are rows of the candidates' terms, padded with -1.

    The quadratic, pull'β - β' curvature β / 2, is the log-likelihood's about a fit of every column.
    """

    def __init__(
        self,
        nominal: Likelihood,
        extra: float,
        evidence: Evidence,
        candidates: Candidates,
        threads: int | None,
    ) -> None:
        self.nominal, self.candidates, self.threads = nominal, candidates, threads
        self.likelihood = own = nominal.with_extra(extra)
        self.has_dependences = candidates.dependent or not candidates.usable.all()
        self.evidence = evidence
        response, every = own.response, np.arange(len(own.x), dtype=np.intc)
        is_regular = response.events >= FEWEST_EVENTS * own.k and not own.full.diverges
        self._accepted = _ACCEPTED if is_regular else 0.0
        if is_regular:
            centre = own.full.beta
        elif 2 * own.k > len(response.y):
            centre = np.r_[own.null.beta, np.zeros(len(every) - own.n_flat)]
        else:
            variances = np.square(own.x) @ response.counts / response.n
            centre = own.fit(
                every, penalty=np.diag(_RIDGE * variances * (every >= own.n_flat))
            ).beta
        value, gradient, self._curvature, _ = own.fitter(len(every)).evaluate(every, centre)
        self._pull = self._curvature @ centre + gradient
        self._at_zero = value - (gradient + self._pull) @ centre / 2

    def columns(self, models: Array) -> Array:
        """Each model's fitted columns, with the null's first, padded with -1."""
        starts, n_flat = self.candidates.starts, self.likelihood.n_flat
        if starts[-1] == len(starts) - 1:
            free = np.where(models >= 0, models + n_flat, -1)
        else:
            widths = np.r_[np.diff(starts), 0][models]
            totals, widths = widths.sum(axis=1), widths.ravel()
            shifts = np.repeat(starts[models].ravel() - (np.cumsum(widths) - widths), widths)
            free = np.full((len(models), max(totals.max(), 1)), -1, np.intc)
            is_filled = np.arange(free.shape[1]) < totals[:, None]
            free[is_filled] = n_flat + shifts + np.arange(len(shifts))
        flat = np.broadcast_to(np.arange(n_flat, dtype=np.intc), (len(models), n_flat))
        return np.ascontiguousarray(np.hstack([flat, free]), np.intc)

    def independent_columns(self, model: Array) -> Array:
        """One model's fitted columns, less those that the others span."""
        columns, n_flat = self.columns(model[None])[0], self.likelihood.n_flat
        if self.has_dependences:
            free = self.candidates.fit(model[None]).columns[0]
            columns = np.r_[columns[:n_flat], n_flat + free[free >= 0]]
        return columns[columns >= 0]

    def _ranks(self, models: Array, columns: Array) -> Array:
        own = self.likelihood
        if self.has_dependences:
            return own.k_null + self.candidates.ranks(models).astype(int)
        return own.k_null - own.n_flat + np.count_nonzero(columns >= 0, axis=1)

    def _log_bfs(self, z: Array, k: Array) -> Array:
        if len(z) < TABLE_WORTHWHILE:
            return self.evidence.log_bfs(z, k)
        log_bfs = np.empty(len(z))
        for rank in np.flatnonzero(np.bincount(k)).tolist():
            log_bfs[k == rank] = self.evidence.log_bfs(z[k == rank], rank)
        return log_bfs

    def approximate(self, models: Array) -> Array:
        """Log Bayes factors from the quadratic, which can be far off for a model far from it."""
        columns = self.columns(models)
        peaks = self._at_zero + kernel.peaks(columns, self._curvature, self._pull)
        z = 2 * (peaks - self.likelihood.null.log_likelihood)
        return self._log_bfs(z, self._ranks(models, columns))

    def deviances(self, models: Array, precisely: bool) -> tuple[Array, Array]:
        """The models' corrected deviances, and their ranks."""
        own, columns = self.likelihood, self.columns(models)
        k = self._ranks(models, columns)
        limits = (0.0, TOLERANCE) if precisely else (self._accepted, _ROUGH_TOLERANCE)

        def refit(span: slice) -> Array:
            fitter = own.fitter(columns.shape[1])
            maxima = fitter.fit_many(columns[span], self._curvature, self._pull, *limits)
            deviance = 2 * (maxima - own.null.log_likelihood)
            return deviance / self.nominal.bartlett(columns[span], k[span])

        size = max(1, int(2e8 / (own.x.shape[1] * (columns.shape[1] + 6) ** 2)))
        return np.concatenate(list(in_order(refit, spans(len(k), size), self.threads))), k

    def exact(self, models: Array, precisely: bool = False) -> Array:
        """Log Bayes factors from each model's own maximum."""
        return self._log_bfs(*self.deviances(models, precisely))
