"""The marginal likelihood of linear models under unequal variances or clusters.

The tested columns get a robust F test. The Bayes factor is the usual one at the ratio of sums of
squares whose classical F test has that same p-value, so under the null it has the papers' own law.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from lindley.checks import Array
from lindley.design import Design, Model, Rows
from lindley.linear.nested import NestedFit
from lindley.marginal.g_prior import GPriorMarginal, loadings_of, other_priors
from lindley.marginal.integrals import one_log_bf
from lindley.marginal.posterior import Posterior
from lindley.marginal.targets import Targets
from lindley.noise.predictive import NewRowVariance
from lindley.noise.projection import Projector
from lindley.noise.residuals import Residuals
from lindley.noise.robust_test import RobustTest
from lindley.noise.rows import Spread
from lindley.priors import AtRows, Prior

if TYPE_CHECKING:
    from lindley.marginal.interface import Marginal

# Below this many degrees of freedom a few rows of high leverage may be weighted down, if that
# raises the number by half. The cap is twice the tenth largest tested leverage.
CAPPING_DF, WORTHWHILE, UNCAPPED = 15, 1.5, 10


class SandwichMarginal:
    """A `Marginal` for some models, whose robust `tests` against the base were made beforehand."""

    def __init__(
        self, plain: GPriorMarginal, tests: dict[Model, RobustTest], prior: Prior, n_clusters: int
    ) -> None:
        self.plain, self.tests, self.prior, self.n_clusters = plain, tests, prior, n_clusters
        self.design, self.base = plain.design, plain.base

    @classmethod
    def of(
        cls, residuals: Residuals, plain: GPriorMarginal, full: Model, null: Model
    ) -> SandwichMarginal:
        """`plain` is the iid marginal, and `residuals` are those of its fit of the full model."""
        design, fit = residuals.design, residuals.fit
        if null is not plain.base:
            tests = _through_base(design, plain, full, null)
            marginal = cls(plain, tests, plain.prior, design.n_clusters)
            return marginal._with_variance_function(design, full)
        test = RobustTest.of(residuals)
        if not design.n_clusters and fit.n > 2 * UNCAPPED and test.spread.eta < CAPPING_DF:
            capped = _with_capped_leverage(design, residuals.projector)
            weighted = GPriorMarginal(capped, plain.base, plain.prior)
            refit = weighted.least_squares(full)
            if refit.k == fit.k and refit.rss:
                retest = RobustTest.of(Residuals(capped, refit))
                if retest.spread.eta > WORTHWHILE * test.spread.eta:
                    design, plain, test = capped, weighted, retest
        marginal = cls(plain, {full: test}, plain.prior, design.n_clusters)
        return marginal._with_variance_function(design, full)

    def _with_variance_function(self, design: Design, model: Model) -> SandwichMarginal:
        if design.rows is not None:
            function = NewRowVariance(design, model, self.least_squares(model))
            self.design = self.design._replace(variance_function=function)
        return self

    def least_squares(self, model: Model) -> NestedFit:
        return self.plain.least_squares(model)

    def score(self, model: Model) -> float:
        if model not in self.tests:
            return 0.0
        fit = self.least_squares(model)
        return one_log_bf(self._prior(model), self.tests[model].f2, fit.n, fit.k, fit.k_null)

    def error(self, model: Model) -> float:
        return 0.0

    def posterior(self, model: Model, targets: Targets) -> Posterior:
        """The estimates are those of least squares, and the tested part's variance comes from S."""
        if model not in self.tests:
            return self.plain.posterior(model, targets)
        fit, test = self.least_squares(model), self.tests[model]
        posterior, spread = self.plain.posterior(model, targets), test.spread
        estimates, q = posterior.estimates, fit.k - fit.k_null
        if spread.covariance is None:
            iid = fit.rss * (1 + fit.f2) / (fit.n - fit.k_null)
            variance = estimates.shrunk_variance * (self._level_variance(spread, q, targets) / iid)
        else:
            loadings = loadings_of(fit.triangle, targets.linear[fit.order[:-1]])[len(fit.kept) :]
            variance = np.einsum("ip,ip->p", loadings, spread.covariance @ loadings)[None]
        # A posterior's variances are the null's, which the fit then brings down by 1 + f2.
        assert estimates.flat_variance is not None
        estimates = estimates._replace(
            shrunk_variance=variance * (1 + test.f2),
            flat_variance=estimates.flat_variance * ((1 + test.f2) / (1 + fit.f2)),
        )
        # One contrast among many groups rests on two of them.
        df = min(spread.eta, 2 * spread.nu / q, fit.n - fit.k)
        return replace(
            posterior,
            prior=self._prior(model),
            f2=np.array([test.f2]),
            estimates=estimates,
            robust_df=df if targets.are_coefficients else None,
        )

    def alternatives(self) -> dict[str, Marginal]:
        return {str(prior): self.under(prior) for prior in other_priors(self.prior)}

    def under(self, prior: Prior, smooth_ratio: float = 1.0) -> Marginal:
        return SandwichMarginal(self.plain, self.tests, prior, self.n_clusters)

    def _level_variance(self, spread: Spread, q: int, targets: Targets) -> Array | float:
        """The noise's variance in the levels of an absorbed factor that each quantity rests on."""
        absorbed, coding, levels = self.design.root.absorbed, self.design.coding, targets.groups
        if levels is None or absorbed is None or coding is None or spread.by_level is None:
            return spread.trace / q
        robust, as_iid = spread.by_level[levels], 1 / absorbed.mass[levels]
        if targets.are_coefficients and coding.has_reference_level:
            robust, as_iid = robust + spread.by_level[0], as_iid + 1 / absorbed.mass[0]
        return np.where(levels >= 0, robust / as_iid, spread.trace / q)

    def _prior(self, model: Model) -> Prior:
        """With clusters, the prior is that of as many independent rows as the data are worth."""
        if not self.n_clusters:
            return self.prior
        n = self.design.root.n
        return AtRows(
            self.prior, min(max(n / (self.tests[model].inflation or 1), self.n_clusters), n)
        )


def _through_base(
    design: Design, plain: GPriorMarginal, full: Model, null: Model
) -> dict[Model, RobustTest]:
    """Each model's test against the base, with the gap between their fits set by robust tests.

    A model's RSS is 1 + f2 times that of the two models together, where f2 is from the test of
    what it lacks. The worse model keeps its fit, as what both explain is not in question.
    """
    fits = {model: plain.least_squares(model) for model in (full, null)}
    tests = {
        model: RobustTest.of(Residuals(design, fit)) for model, fit in fits.items() if fit.tested
    }
    lacks = {
        m: RobustTest.of(Residuals(design, fit)) for m, fit in plain.shortfalls(full, null).items()
    }
    if not lacks:
        return tests
    excess = {model: 1 + lacks[model].f2 if model in lacks else 1.0 for model in fits}
    worse = max(lacks, key=excess.__getitem__)
    together = (1 + fits[worse].f2) * excess[worse]
    return {
        model: lacks[worse]._replace(spread=test.spread, f2=together / excess[model] - 1)
        for model, test in tests.items()
    }


def _with_capped_leverage(design: Design, projector: Projector) -> Design:
    """The weights depend on the predictors alone, so the test stays valid."""
    largest = np.sort(np.concatenate(design.gather(partial(_largest_leverages, projector))))
    cap = max(2 * largest[-UNCAPPED], 1e-8 * largest[-1])
    return design.reweighted(partial(_capping_weights, projector, cap))


def _largest_leverages(projector: Projector, rows: Rows) -> Array:
    tops = [np.sort(part.tested)[-UNCAPPED:] for part in projector.chunks(rows)]
    return np.concatenate([np.empty(0), *tops])


def _capping_weights(projector: Projector, cap: float, rows: Rows) -> Array:
    parts = [cap / np.maximum(part.tested, cap) for part in projector.chunks(rows)]
    return np.concatenate([np.empty(0), *parts])
