"""What a weighted set of models says about signs, densities and new rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from lindley.checks import Array
from lindley.marginal import posterior as student
from lindley.marginal.integrals import posterior_nodes
from lindley.parallel import spans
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

    @cached_property
    def signs(self) -> Array:
        """Each column's chances of a positive and of a negative coefficient."""
        fits, df = self.fits, self.candidates.df
        present = fits.columns >= 0
        z = fits.estimate / np.sqrt(np.where(present, fits.variance, 1.0) / df)
        positive = np.zeros(z.shape)
        spread = np.sqrt(np.maximum(fits.noise(), 1e-300))
        positive[present] = special.stdtr(df, (z * ((1 - fits.mean_u) / spread)[:, None])[present])
        # That took g at its mean. Where it could show, average over g instead.
        least = 1e-10 if self.complete else 1e-3
        for model in np.flatnonzero((self.weights > least) & (fits.rank > 0)):
            sizes = (self.candidates.n, self.candidates.k_null + int(fits.rank[model]))
            u, weight = posterior_nodes(
                self.candidates.prior, fits.f2[model], *sizes, self.candidates.k_null
            )
            u, weight = u[weight > 1e-11], weight[weight > 1e-11]
            factor = np.sqrt((1 - u) / (u + (1 - u) / (1 + fits.f2[model])))
            own = present[model]
            positive[model, own] = special.stdtr(df, np.outer(z[model, own], factor)) @ weight
        places, count = fits.columns.ravel() + 1, len(self.candidates.columns) + 1
        shares = (self.weights[:, None] * side for side in (positive, 1 - positive))
        return np.array([np.bincount(places, share.ravel(), count)[1:] for share in shares])

    def coefficient(self, column: int) -> tuple[Array, Array, Array]:
        """The t laws that make up a coefficient's posterior, given that it is in the model."""
        rows, places = np.nonzero(self.fits.columns == column)
        if not len(rows):
            return np.empty(0), np.empty(0), np.empty(0)
        chosen, weight = student.thinned(self.weights[rows] + 1e-300, 1000)
        rows, places = rows[chosen], places[chosen]
        estimate, u = self.fits.estimate[rows, places], self.fits.mean_u[rows]
        square = self.fits.noise()[rows] * self.fits.variance[rows, places] / self.candidates.df
        square += np.maximum(self.fits.square_u[rows] - u * u, 0) * estimate**2
        return weight, (1 - u) * estimate, np.sqrt(square)

    def predictive(self, rows: Array, leverage: Array, level: float) -> tuple[Array, Array]:
        """Intervals for the root's y at new rows of the root's columns.

        `leverage` is the variance, in units of the noise's, of the noise and the kept part.
        """
        chosen, weight = student.thinned(self.weights, _MOST_PREDICTORS)
        fits, root, df = self.fits, self.candidates.root, self.candidates.df
        columns = [own[own >= 0] for own in fits.columns[chosen]]
        inverses = [np.linalg.inv(np.linalg.qr(root[:, own], mode="r")) for own in columns]
        u, uu, left = fits.mean_u[chosen], fits.square_u[chosen], 1 / (1 + fits.f2[chosen])
        lower, upper = np.empty((2, len(rows)))
        for span in spans(len(rows), 512):
            part = rows[span]
            fitted, reach = np.empty((2, len(part), len(chosen)))
            for place, (own, inverse) in enumerate(zip(columns, inverses)):
                fitted[:, place] = part[:, own] @ fits.estimate[chosen[place], : len(own)]
                reach[:, place] = np.square(part[:, own] @ inverse).sum(axis=1)
            square = leverage[span, None] * (u + (1 - u) * left) + reach * fits.noise()[chosen]
            square = square / df + np.maximum(uu - u * u, 0) * fitted**2
            lower[span], upper[span] = student.interval(
                weight, (1 - u) * fitted, np.sqrt(square), df, level
            )
        return lower, upper
