"""The coefficients averaged over models, on the data's scale, and the predictions that follow."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lindley.checks import Array
from lindley.design import Design, Model, NewData
from lindley.linear.root import CONSTANT
from lindley.marginal.posterior import Posterior
from lindley.marginal.targets import Coefficients, Targets, predictions
from lindley.search.candidates import Candidates
from lindley.search.ensemble import Ensemble
from lindley.search.run import ModelWeights


@dataclass(frozen=True, eq=False)
class Averaged:
    """`slopes` are the posterior means of the root's coefficients. The rest are in data units.

    The free columns at the places `mixed` have coefficients that centring has spread over several
    of the root's, as `mixtures` says. `twins` are the groups of copies, as columns and signs.
    """

    design: Design
    ensemble: Ensemble
    twins: list[tuple[Array, Array]]
    slopes: Array
    coef: Array
    coef_sd: Array
    intercept: float
    kept_columns: Array
    kept_coef: Array
    mixed: Array
    mixtures: Coefficients

    @classmethod
    @np.errstate(over="ignore")
    def of(
        cls, design: Design, base: Model, candidates: Candidates, weighed: ModelWeights
    ) -> Averaged:
        found, kept, free = weighed.found, candidates.kept, candidates.columns
        ensemble = Ensemble(candidates, found.ensemble, found.weights, found.complete)
        mean, variance = found.averages.mean.copy(), found.averages.variance.copy()
        for group, sign in weighed.twins:
            # A model with several copies credits the first, so share that out.
            square = np.mean(variance[group] + mean[group] ** 2)
            mean[group] = sign * np.mean(sign * mean[group])
            variance[group] = square - mean[group] ** 2
        sd = np.sqrt(np.maximum(variance, 0))
        if candidates.df <= 2:
            sd = np.where(variance, np.inf, 0.0)
        # The candidates and the outcome were scaled to length 1, with the kept columns taken out.
        slopes, norms = np.zeros(design.outcome), candidates.norms
        left = candidates.along[:, -1] - candidates.along[:, :-1] @ mean
        slopes[kept] = np.linalg.solve(candidates.kept_triangle, left) * norms[-1]
        slopes[free] = mean * (norms[-1] / norms[:-1])
        units = np.array(design.root.slope_units(free, design.names))
        coef, coef_sd = slopes[free] * units, sd * (norms[-1] / norms[:-1]) * units

        is_centred = design.coding is not None and design.coding.uncentring([]) is not None
        spare = [column for column in base.columns if column not in kept]
        if is_centred:
            # Uncentring may reach a margin that the kept terms span, and passes it to them.
            spare += sorted(design.models[0].column_set.difference(base.columns, free))
        named = Coefficients.of(design, [], kept, spare, free if is_centred else ())
        mixtures = named.take(
            np.isin(named.source, free) & (np.count_nonzero(named.matrix, axis=1) > 1)
        )
        mixed = np.searchsorted(free, mixtures.source)
        if len(mixed):
            coef[mixed] = mixtures.matrix @ slopes[mixtures.columns]
            coef_sd[mixed] = ensemble.posterior(mixtures.targets(design)).sd()
        named = named.take(np.isin(named.source, base.columns))
        place = {column: at for at, column in enumerate(base.columns)}
        named = named.take(np.argsort([place[c] for c in named.source.tolist()], stable=True))
        values, is_constant = named.matrix @ slopes[named.columns], named.source == CONSTANT
        return cls(
            design=design.without_rows(),
            ensemble=ensemble,
            twins=weighed.twins,
            slopes=slopes,
            coef=coef,
            coef_sd=coef_sd,
            intercept=float(values[is_constant].sum()),
            kept_columns=np.array(named.names(design), dtype=object)[~is_constant],
            kept_coef=values[~is_constant],
            mixed=mixed,
            mixtures=mixtures,
        )

    def signs(self, inclusion: Array) -> Array:
        """Each free column's chances of a positive and of a negative coefficient."""
        # The ensemble gives the signs within a term's models, whose total weight is known better.
        ensemble = self.ensemble
        signs = ensemble.signs.copy()
        if len(self.mixed):
            signs[:, self.mixed] = ensemble.signs_of(self.mixtures.targets(self.design))
        widths = np.diff(ensemble.candidates.starts)
        signs *= np.repeat(inclusion / np.maximum(ensemble.inclusion(), 1e-300), widths)
        for columns, sign in self.twins:
            aligned = np.where(sign > 0, signs[:, columns], signs[::-1, columns]).mean(axis=1)
            signs[:, columns] = np.where(sign > 0, aligned[:, None], aligned[::-1, None])
        return signs

    def signs_in(self, has: Array) -> Array:
        """Each free column's sign in each of some models, given whether each has each term."""
        places = np.sort(np.where(has, np.arange(has.shape[1]), has.shape[1]), axis=1)
        places = places[:, : max(has.sum(axis=1).max(), 1)]
        candidates = self.ensemble.candidates
        fits = candidates.fit(np.where(places < has.shape[1], places, -1))
        # The last column takes the padding.
        padded = np.zeros((len(has), len(self.coef) + 1))
        np.put_along_axis(padded, fits.columns, fits.estimate, axis=1)
        free = padded[:, :-1] / candidates.norms[:-1]
        if len(self.mixed):
            slopes = np.zeros((len(has), self.design.outcome))
            slopes[:, candidates.columns] = free
            free[:, self.mixed] = slopes[:, self.mixtures.columns] @ self.mixtures.matrix.T
        return np.sign(free)

    def conditional(self, place: int) -> Posterior | None:
        """One free column's posterior among the models that have it, if there are any."""
        return self.ensemble.conditional(self.targets(place))

    def targets(self, place: int) -> Targets:
        """The coefficient of one free column."""
        if place in self.mixed:
            return self.mixtures.take(self.mixed == place).targets(self.design)
        column = self.ensemble.candidates.columns[place]
        return Coefficients.of(self.design, [], [column], []).targets(self.design)

    def predict(self, data: NewData) -> Array:
        root, rows = self.design.root, self.design.encode(data, range(self.design.outcome))
        return rows.values @ (root.unit[:-1] * self.slopes) / root.unit[-1]

    def predict_interval(self, data: NewData, level: float) -> Array:
        rows = self.design.encode(data, range(self.design.outcome))
        return predictions(self.design, rows, (), self.ensemble.posterior, level)
