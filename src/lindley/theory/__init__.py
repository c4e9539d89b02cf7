"""The theory of Moreno and Girón (2005) and Rousseau and Choi (2012), as things to compute."""

from lindley.theory.condition_report import Condition, ConditionReport, conditions
from lindley.theory.distances import distance_to_null, hellinger, hellinger_bounds, kl, kl_variance
from lindley.theory.intrinsic import intrinsic_draws, intrinsic_log_density
from lindley.theory.kolmogorov import (
    KolmogorovCheck,
    kolmogorov_check,
    kolmogorov_log_bound,
    kolmogorov_products,
    kolmogorov_residuals,
)
from lindley.theory.linear_studies import (
    LinearConsistency,
    Paradox,
    effect_size,
    g_prior_consistency,
    jeffreys_lindley,
    linear_consistency,
)
from lindley.theory.proper import ParametricPrior, proper_log_bf
from lindley.theory.scenarios import Truth
from lindley.theory.series import GaussianSeries, rate
from lindley.theory.small_ball import log_small_ball
from lindley.theory.smooth_studies import SmoothConsistency, smooth_consistency

__all__ = [
    "Condition",
    "ConditionReport",
    "GaussianSeries",
    "KolmogorovCheck",
    "LinearConsistency",
    "Paradox",
    "ParametricPrior",
    "SmoothConsistency",
    "Truth",
    "conditions",
    "distance_to_null",
    "effect_size",
    "g_prior_consistency",
    "hellinger",
    "hellinger_bounds",
    "intrinsic_draws",
    "intrinsic_log_density",
    "jeffreys_lindley",
    "kl",
    "kl_variance",
    "kolmogorov_check",
    "kolmogorov_log_bound",
    "kolmogorov_products",
    "kolmogorov_residuals",
    "linear_consistency",
    "log_small_ball",
    "proper_log_bf",
    "rate",
    "smooth_consistency",
]
