"""Exact, fast Bayes factors for linear and partially linear regression models."""

from importlib import import_module
from typing import TYPE_CHECKING

from lindley.marginal.summary_statistics import (
    log_bf,
    log_bf_from_f,
    log_bf_from_r2,
    log_bf_from_t,
    posterior_probability,
)
from lindley.priors import BIC, GPrior, HyperG, HyperGN, Intrinsic, Robust, ZellnerSiow

if TYPE_CHECKING:
    from lindley import arrays, reference, theory
    from lindley import sklearn as sklearn
    from lindley.inputs.statistics import SufficientStatistics
    from lindley.jobs.anova import anova
    from lindley.jobs.compare import compare
    from lindley.jobs.nonlinearity import nonlinearity
    from lindley.jobs.planning import Power, power, sample_size
    from lindley.jobs.scan import scan
    from lindley.jobs.select import select
    from lindley.jobs.sequential import sequential
    from lindley.jobs.ttest import ttest
    from lindley.results.anova import Anova
    from lindley.results.anova_sensitivity import AnovaSensitivity
    from lindley.results.comparison import Comparison
    from lindley.results.family_comparison import FamilyComparison
    from lindley.results.family_selection import FamilySelection
    from lindley.results.groups import GroupComparisons, GroupDiscoveries
    from lindley.results.means import Means, Pairwise
    from lindley.results.mixed_comparison import GroupEffects, MixedComparison, Variances
    from lindley.results.nonlinearity import Nonlinearity
    from lindley.results.path import EvidencePath
    from lindley.results.scan import Discoveries, Scan
    from lindley.results.selection import Selection
    from lindley.results.selection_sensitivity import SelectionSensitivity
    from lindley.results.sensitivity import Sensitivity
    from lindley.results.smooth_comparison import Curve, SmoothComparison
    from lindley.results.smooth_selection import SmoothSelection
    from lindley.results.ttest import TTest
    from lindley.search.model_priors import Bernoulli, BetaBinomial, Hierarchical
    from lindley.smooth.priors import SeriesPrior, SievePrior

# These load on first use, which keeps `import lindley` close to `import numpy`.
_SUBMODULES = ("arrays", "reference", "sklearn", "theory")
_HOMES = {
    "Anova": "results.anova",
    "AnovaSensitivity": "results.anova_sensitivity",
    "Bernoulli": "search.model_priors",
    "BetaBinomial": "search.model_priors",
    "Comparison": "results.comparison",
    "Curve": "results.smooth_comparison",
    "Discoveries": "results.scan",
    "EvidencePath": "results.path",
    "GroupComparisons": "results.groups",
    "GroupDiscoveries": "results.groups",
    "GroupEffects": "results.mixed_comparison",
    "FamilyComparison": "results.family_comparison",
    "FamilySelection": "results.family_selection",
    "Hierarchical": "search.model_priors",
    "Means": "results.means",
    "MixedComparison": "results.mixed_comparison",
    "Nonlinearity": "results.nonlinearity",
    "Pairwise": "results.means",
    "Power": "jobs.planning",
    "Scan": "results.scan",
    "Selection": "results.selection",
    "Sensitivity": "results.sensitivity",
    "SelectionSensitivity": "results.selection_sensitivity",
    "SeriesPrior": "smooth.priors",
    "SievePrior": "smooth.priors",
    "SmoothComparison": "results.smooth_comparison",
    "SmoothSelection": "results.smooth_selection",
    "SufficientStatistics": "inputs.statistics",
    "TTest": "results.ttest",
    "Variances": "results.mixed_comparison",
    "anova": "jobs.anova",
    "compare": "jobs.compare",
    "nonlinearity": "jobs.nonlinearity",
    "power": "jobs.planning",
    "sample_size": "jobs.planning",
    "scan": "jobs.scan",
    "select": "jobs.select",
    "sequential": "jobs.sequential",
    "ttest": "jobs.ttest",
}

__all__ = [
    "BIC",
    "Anova",
    "AnovaSensitivity",
    "Bernoulli",
    "BetaBinomial",
    "Comparison",
    "Curve",
    "Discoveries",
    "EvidencePath",
    "FamilyComparison",
    "FamilySelection",
    "GPrior",
    "GroupComparisons",
    "GroupDiscoveries",
    "GroupEffects",
    "Hierarchical",
    "HyperG",
    "HyperGN",
    "Intrinsic",
    "Means",
    "MixedComparison",
    "Nonlinearity",
    "Pairwise",
    "Power",
    "Robust",
    "Scan",
    "Selection",
    "SelectionSensitivity",
    "Sensitivity",
    "SeriesPrior",
    "SievePrior",
    "SmoothComparison",
    "SmoothSelection",
    "SufficientStatistics",
    "TTest",
    "Variances",
    "ZellnerSiow",
    "anova",
    "arrays",
    "compare",
    "log_bf",
    "log_bf_from_f",
    "log_bf_from_r2",
    "log_bf_from_t",
    "nonlinearity",
    "posterior_probability",
    "power",
    "reference",
    "sample_size",
    "scan",
    "select",
    "sequential",
    "theory",
    "ttest",
]


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version("lindley")
    if name in _SUBMODULES:
        return import_module(f"lindley.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'lindley' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"lindley.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
