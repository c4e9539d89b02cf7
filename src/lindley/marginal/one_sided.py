"""One-sided Bayes factors: BF(β > 0 : null) = 2 BF10 P(β > 0 | data), and likewise for β < 0."""

from __future__ import annotations

import math

import numpy as np

from lindley.marginal import student
from lindley.marginal.integrals import log_bfs, one_log_bf, posterior_nodes
from lindley.marginal.posterior import Posterior
from lindley.marginal.variances import log_sum_exp
from lindley.priors import BIC


def one_sided(posterior: Posterior, log_bf10: float, log_bf_null: float) -> tuple[float, float]:
    """The log Bayes factors for a positive and for a negative value of one tested coefficient.

    `log_bf_null` is that of the null model against a common base, or 0 if there is none.
    """
    prior, sizes = posterior.prior, (posterior.n, int(posterior.k), posterior.k_null)
    doubled = log_bf10 + math.log(2)
    if posterior.n == posterior.k:
        positive = min(max(float(posterior.prob_positive()[0]), 1e-300), 1 - 1e-16)
        return doubled + math.log(positive), doubled + math.log1p(-positive)
    against = np.array([_log_bf_against(posterior, fit) for fit in range(len(posterior.f2))])
    rising = posterior.estimates.shrunk[:, 0] > 0
    if posterior.f2[0] == math.inf and math.isinf(one_log_bf(prior, math.inf, *sizes)):
        # An exact fit, where the wrong sign alone can keep a finite Bayes factor.
        wrong_sign = float(against[0]) - log_bf_null + math.log(2)
        return (math.inf, wrong_sign) if rising[0] else (wrong_sign, math.inf)
    against = np.minimum(against - log_bfs(prior, posterior.f2, *sizes), math.log(0.5))
    along = np.log1p(-np.exp(against))
    weight = np.log(posterior.weight) + doubled
    return (
        float(log_sum_exp(weight + np.where(rising, along, against))),
        float(log_sum_exp(weight + np.where(rising, against, along))),
    )


def _log_bf_against(posterior: Posterior, fit: int) -> float:
    """log(BF10 * P(the coefficient's sign is not its estimate's)), for one fit.

    That small tail is made of the values of g which the fit without this column favours, so
    the integral is taken over those.
    """
    prior, f2, (estimate, variance, *_) = posterior.prior, posterior.f2[fit], posterior.estimates
    n, k, k_null = posterior.n, int(posterior.k), posterior.k_null
    # Shares of the null's residual sum of squares: left over, explained, and by this column alone.
    left = 1 / (1 + f2)
    explained = 1 - left if left < 0.5 else f2 * left
    own = explained
    if k - k_null > 1:
        own = min(estimate[fit, 0] ** 2 / ((n - k_null) * variance[fit, 0]), explained)
    f2_without = (explained - own) / (left + own)
    u, weight = posterior_nodes(prior, f2_without, n, k, k_null, 4)
    with np.errstate(divide="ignore"):
        log_z = -np.log1p((1 - u) * own / (u + (1 - u) * left))
    log_tail = student.log_scaled_tail(log_z, n - k_null)
    if isinstance(prior, BIC) and k_null:
        # BIC raises the ratio to the power n / 2, not (n - k_null) / 2.
        log_tail -= k_null / 2 * log_z
    log_chance = float(log_sum_exp(log_tail[weight > 0] + np.log(weight[weight > 0])))
    return one_log_bf(prior, f2_without, n, k, k_null) + log_chance
