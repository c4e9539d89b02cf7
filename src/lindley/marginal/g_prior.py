"""The marginal likelihood of linear models, whose columns beyond the base have a g-prior."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from lindley.checks import Array
from lindley.design import Design, Model
from lindley.linear.nested import NestedFit, fit_nested
from lindley.marginal.integrals import one_log_bf
from lindley.marginal.targets import Targets
from lindley.priors import NAMED, Prior, ZellnerSiow

if TYPE_CHECKING:
    from lindley.marginal.interface import Marginal
    from lindley.marginal.posterior import Posterior


class GPriorMarginal:
    """A `Marginal` that needs only the design's root, and so lets go of its rows."""

    def __init__(self, design: Design, base: Model, prior: Prior) -> None:
        self.design, self.base, self.prior = design.without_rows(), base, prior
        self._fits: dict[Model, NestedFit] = {}

    def least_squares(self, model: Model) -> NestedFit:
        fit = self._fits.get(model)
        if fit is None:
            design, null, added = self.design, self.base.columns, model.columns_beyond(self.base)
            fit = fit_nested(design.root, null, added, design.outcome, design.names)
            self._fits[model] = fit
        return fit

    def score(self, model: Model) -> float:
        return 0.0 if model is self.base else log_bf_of(self.least_squares(model), self.prior)

    def posterior(self, model: Model, targets: Targets) -> Posterior:
        """With X = QR, a quantity a'β is estimated by (R⁻ᵀa)'Q'y, whose parts are independent."""
        from scipy.linalg import solve_triangular

        from lindley.marginal.posterior import Estimates, Posterior

        fit = self.least_squares(model)
        kept, along = len(fit.kept), fit.triangle[:, -1]
        loadings = solve_triangular(
            fit.triangle[:, :-1], targets.linear[fit.order[:-1]], trans="T", check_finite=False
        )
        flat_variance = np.square(loadings[:kept]).sum(axis=0) + targets.noise
        shrunk_variance = np.square(loadings[kept:]).sum(axis=0)
        if fit.k_null > kept:
            flat_variance += targets.hidden
        elif fit.k > len(along):
            shrunk_variance += targets.hidden
        null_variance = (along[kept:] @ along[kept:] + fit.rss) / (fit.n - fit.k_null)
        parts: list[Array] = [
            along[kept:] @ loadings[kept:],
            shrunk_variance * null_variance,
            along[:kept] @ loadings[:kept],
            flat_variance * null_variance,
        ]
        return Posterior(
            prior=self.prior,
            n=fit.n,
            k=fit.k,
            k_null=fit.k_null,
            weight=np.ones(1),
            f2=np.array([fit.f2]),
            estimates=Estimates._make(part[None] for part in parts),
            unit=targets.unit,
            exact=targets.are_coefficients,
        )

    def alternatives(self) -> dict[str, Marginal]:
        priors = [self.prior, *NAMED.values(), *map(ZellnerSiow, (0.1, 0.5, 2.0))]
        others = {str(prior): GPriorMarginal(self.design, self.base, prior) for prior in priors}
        for other in others.values():
            other._fits = self._fits
        return dict(others)


def log_bf_of(fit: NestedFit, prior: Prior) -> float:
    return one_log_bf(prior, fit.f2, fit.n, fit.k, fit.k_null)
