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
    from lindley.jobs.compare import compare
    from lindley.jobs.nonlinearity import nonlinearity
    from lindley.jobs.planning import Power, power, sample_size
    from lindley.jobs.scan import scan
    from lindley.jobs.select import select
    from lindley.jobs.sequential import sequential
    from lindley.results.comparison import Comparison, Sensitivity
    from lindley.results.nonlinearity import Nonlinearity
    from lindley.results.path import EvidencePath
    from lindley.results.scan import Discoveries, Scan
    from lindley.results.selection import Selection
    from lindley.results.smooth_comparison import Curve, SmoothComparison
    from lindley.results.smooth_selection import SmoothSelection
    from lindley.search.model_priors import Bernoulli, BetaBinomial, Hierarchical
    from lindley.smooth.priors import SeriesPrior, SievePrior

# These load on first use, which keeps `import lindley` close to `import numpy`.
_SUBMODULES = ("arrays", "reference", "sklearn", "theory")
_HOMES = {
    "Bernoulli": "search.model_priors",
    "BetaBinomial": "search.model_priors",
    "Comparison": "results.comparison",
    "Curve": "results.smooth_comparison",
    "Discoveries": "results.scan",
    "EvidencePath": "results.path",
    "Hierarchical": "search.model_priors",
    "Nonlinearity": "results.nonlinearity",
    "Power": "jobs.planning",
    "Scan": "results.scan",
    "Selection": "results.selection",
    "Sensitivity": "results.comparison",
    "SeriesPrior": "smooth.priors",
    "SievePrior": "smooth.priors",
    "SmoothComparison": "results.smooth_comparison",
    "SmoothSelection": "results.smooth_selection",
    "SufficientStatistics": "inputs.statistics",
    "compare": "jobs.compare",
    "nonlinearity": "jobs.nonlinearity",
    "power": "jobs.planning",
    "sample_size": "jobs.planning",
    "scan": "jobs.scan",
    "select": "jobs.select",
    "sequential": "jobs.sequential",
}

__all__ = [
    "BIC",
    "Bernoulli",
    "BetaBinomial",
    "Comparison",
    "Curve",
    "Discoveries",
    "EvidencePath",
    "GPrior",
    "Hierarchical",
    "HyperG",
    "HyperGN",
    "Intrinsic",
    "Nonlinearity",
    "Power",
    "Robust",
    "Scan",
    "Selection",
    "Sensitivity",
    "SeriesPrior",
    "SievePrior",
    "SmoothComparison",
    "SmoothSelection",
    "SufficientStatistics",
    "ZellnerSiow",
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
