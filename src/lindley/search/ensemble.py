"""What a weighted set of models says about signs, densities and new rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lindley.checks import Array
from lindley.marginal.posterior import Estimates, Posterior
from lindley.marginal.student import thinned
from lindley.marginal.targets import Targets
from lindley.parallel import spans
from lindley.search.averages import inclusion
from lindley.search.candidates import Candidates, Fits

# The models behind a predictive interval. Their spread is small beside the noise, so few will do.
_MOST_PREDICTORS = 256


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Models and weights that stand for the posterior; all of it, if `complete`."""

    candidates: Candidates
    models: Array
    weights: Array
    complete: bool

    @cached_property
    def fits(self) -> Fits:
        return self.candidates.fit(self.models)

    def inclusion(self) -> Array:
        return inclusion(self.models, self.weights, len(self.candidates.starts) - 1)

    @cached_property
    def signs(self) -> Array:
        """Each candidate column's chances of a positive and of a negative coefficient."""
        fits = self.fits
        positive = self._positive(Estimates(fits.estimate, fits.variance))
        places, count = fits.columns.ravel() + 1, len(self.candidates.columns) + 1
        sides = (positive, self.weights[:, None] - positive)
        return np.array([np.bincount(places, side.ravel(), count)[1:] for side in sides])

    def signs_of(self, targets: Targets) -> Array:
        """The same for some quantities, which are zero in the models that lack their columns."""
        estimates = self._estimates(np.arange(len(self.models)), targets)
        positive, involved = self._positive(estimates), estimates.shrunk_variance > 0
        sides = (positive, self.weights[:, None] - positive)
        return np.array([(side * involved).sum(axis=0) for side in sides])

    def posterior(self, targets: Targets) -> Posterior:
        """That of some quantities: from every model for coefficients, and otherwise from a few."""
        most = len(self.models) if targets.are_coefficients else _MOST_PREDICTORS
        chosen, weight = thinned(self.weights, most)
        return self._posterior(chosen, weight, self._estimates(chosen, targets), targets.unit)

    def conditional(self, targets: Targets) -> Posterior | None:
        """The posterior of one quantity among the models that it involves, if there are any."""
        candidates, involved = (
            self.candidates,
            np.flatnonzero(targets.linear[self.candidates.columns]),
        )
        rows = np.flatnonzero(np.isin(self.fits.columns, involved).any(axis=1))
        if not len(rows) or not candidates.usable[involved].any():
            return None
        chosen, weight = thinned(self.weights[rows] + 1e-300, 1000)
        estimates = self._estimates(rows[chosen], targets)
        return self._posterior(rows[chosen], weight, estimates, targets.unit)

    def _positive(self, estimates: Estimates) -> Array:
        """The probability of each model with each quantity positive."""
        positive = np.empty(estimates.shrunk.shape)
        # Taking g at its mean is faster, and serves where it could not show.
        matters = self.weights > (1e-10 if self.complete else 1e-3)
        for exact in (False, True):
            models = np.flatnonzero(matters == exact)
            for some in (models[span] for span in spans(len(models), 256)):
                posterior = self._posterior(
                    some, self.weights[some], estimates.take(some), 1.0, exact
                )
                positive[some] = posterior.positive_by_fit()
        return positive

    def _posterior(
        self,
        chosen: Array,
        weight: Array,
        estimates: Estimates,
        unit: float | Array,
        exact: bool = False,
    ) -> Posterior:
        """From estimates whose variances have the null's residual sum of squares for σ²."""
        candidates = self.candidates
        shrunk, shrunk_variance, flat, flat_variance = estimates
        if flat_variance is not None:
            flat_variance = flat_variance / candidates.df
        return Posterior(
            prior=candidates.prior,
            n=candidates.n,
            k=candidates.k_null + self.fits.rank[chosen],
            k_null=candidates.k_null,
            weight=weight,
            f2=self.fits.f2[chosen],
            estimates=Estimates(shrunk, shrunk_variance / candidates.df, flat, flat_variance),
            unit=unit,
            exact=exact,
        )

    def _estimates(self, chosen: Array, targets: Targets) -> Estimates:
        """Some models' least-squares estimates, with the null's residual sum of squares for σ²."""
        candidates, fits = self.candidates, self.fits
        through_kept = np.linalg.solve(candidates.kept_triangle.T, targets.linear[candidates.kept])
        free = targets.linear[candidates.columns] / candidates.norms[:-1, None]
        free -= candidates.along[:, :-1].T @ through_kept
        shrunk, variance = np.zeros((2, len(chosen), free.shape[1]))
        for place, model in enumerate(chosen.tolist()):
            own = fits.columns[model][fits.columns[model] >= 0]
            shrunk[place] = fits.estimate[model, : len(own)] @ free[own]
            variance[place] = np.square(self._inverse(model, own).T @ free[own]).sum(axis=0)
        flat = candidates.along[:, -1] @ through_kept
        flat_variance = np.square(through_kept).sum(axis=0) + targets.noise + targets.hidden
        # The candidates' outcome has length 1, so go back to the root's.
        length = candidates.norms[-1]
        return Estimates(
            shrunk * length,
            variance * length**2,
            np.broadcast_to(flat * length, shrunk.shape),
            np.broadcast_to(flat_variance * length**2, shrunk.shape),
        )

    @cached_property
    def _inverses(self) -> dict[int, Array]:
        return {}

    def _inverse(self, model: int, columns: Array) -> Array:
        """That of a model's triangle. The few that predictions use are kept for the next rows."""
        inverse = self._inverses.get(model)
        if inverse is None:
            inverse = np.linalg.inv(np.linalg.qr(self.candidates.root[:, columns], mode="r"))
            if len(self._inverses) < _MOST_PREDICTORS:
                self._inverses[model] = inverse
        return inverse
