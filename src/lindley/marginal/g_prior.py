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
    from lindley.marginal.posterior import Estimates, Posterior

# Up to this many columns, a call of LAPACK costs more than its arithmetic.
_FEW_COLUMNS = 16


class GPriorMarginal:
    """A `Marginal` that needs only the design's root, and so lets go of its rows."""

    def __init__(self, design: Design, base: Model, prior: Prior) -> None:
        self.design, self.base, self.prior = design.without_rows(), base, prior
        self._fits: dict[Model, NestedFit] = {}
        self._scores = {base: 0.0}

    def least_squares(self, model: Model) -> NestedFit:
        fit = self._fits.get(model)
        if fit is None:
            design, null, added = self.design, self.base.columns, model.columns_beyond(self.base)
            fit = fit_nested(design.root, null, added, design.outcome, design.names)
            self._fits[model] = fit
        return fit

    def shortfalls(self, first: Model, second: Model) -> dict[Model, NestedFit]:
        """Each model's test against the two together, where that adds columns and is not exact."""
        together, found = first.after(second), {}
        for model in (first, second):
            fit = GPriorMarginal(self.design, model, self.prior).least_squares(together)
            if fit.tested and fit.rss:
                found[model] = fit
        return found

    def score(self, model: Model) -> float:
        if model not in self._scores:
            self._scores[model] = log_bf_of(self.least_squares(model), self.prior)
        return self._scores[model]

    def error(self, model: Model) -> float:
        return 0.0

    def posterior(self, model: Model, targets: Targets) -> Posterior:
        from lindley.marginal.posterior import Posterior

        fit = self.least_squares(model)
        kept, df = len(fit.kept), fit.n - fit.k_null
        # An absorbed factor's hidden directions go with the part that has the factor.
        hidden_flat = targets.hidden if fit.k_null > kept else 0.0
        hidden_tested = targets.hidden if fit.k - fit.k_null > len(fit.tested) else 0.0
        added = (targets.noise + hidden_flat, hidden_tested)
        wanted = targets.linear[fit.order[:-1]]
        return Posterior(
            prior=self.prior,
            n=fit.n,
            k=fit.k,
            k_null=fit.k_null,
            weight=np.ones(1),
            f2=np.array([fit.f2]),
            estimates=estimates_of(fit.triangle, fit.rss, kept, df, wanted, added),
            unit=targets.unit,
            exact=targets.are_coefficients,
        )

    def alternatives(self) -> dict[str, Marginal]:
        return {str(prior): self.under(prior) for prior in other_priors(self.prior)}

    def under(self, prior: Prior, smooth_ratio: float = 1.0) -> Marginal:
        other = GPriorMarginal(self.design, self.base, prior)
        other._fits = self._fits
        return other


def other_priors(prior: Prior) -> list[Prior]:
    """A prior, and others that are reasonable."""
    return [prior, *NAMED.values(), *map(ZellnerSiow, (0.1, 0.5, 2.0))]


def loadings_of(triangles: Array, wanted: Array) -> Array:
    """With X = QR, a quantity a'β is estimated by (R⁻ᵀa)'Q'y, whose parts are independent.

    There may be one triangle, or a stack of them.
    """
    from scipy.linalg import solve_triangular

    if triangles.ndim == 2:
        return solve_triangular(triangles[:, :-1], wanted, trans="T", check_finite=False)
    if len(wanted) > _FEW_COLUMNS or len(triangles) <= len(wanted):
        return np.array([loadings_of(triangle, wanted) for triangle in triangles])
    # Many small triangles are solved together, a column at a time.
    loadings = np.empty((len(triangles), *wanted.shape))
    for j, row in enumerate(wanted):
        known = (triangles[:, None, :j, j] @ loadings[:, :j])[:, 0]
        loadings[:, j] = (row - known) / triangles[:, j, j, None]
    return loadings


def estimates_of(
    triangles: Array,
    rss: Array | float,
    n_flat: int,
    df: int,
    wanted: Array,
    added: tuple[Array | float, Array | float],
) -> Estimates:
    """Those of one fit, or of a stack of fits.

    The flat and the shrunk variance each get something `added`, over σ².
    """
    from lindley.marginal.posterior import Estimates

    along, loadings = triangles[..., None, :, -1], loadings_of(triangles, wanted)
    flat, shrunk = loadings[..., :n_flat, :], loadings[..., n_flat:, :]
    explained = np.square(along[..., 0, n_flat:]).sum(axis=-1)
    null_variance = np.reshape((explained + rss) / df, (-1, 1))
    shape = len(null_variance), wanted.shape[1]
    return Estimates(
        (along[..., n_flat:] @ shrunk).reshape(shape),
        (np.square(shrunk).sum(axis=-2) + added[1]) * null_variance,
        (along[..., :n_flat] @ flat).reshape(shape),
        (np.square(flat).sum(axis=-2) + added[0]) * null_variance,
    )


def log_bf_of(fit: NestedFit, prior: Prior) -> float:
    return one_log_bf(prior, fit.f2, fit.n, fit.k, fit.k_null)
