"""Exact, fast Bayes factors for linear and partially linear regression models."""

from importlib import import_module
from typing import TYPE_CHECKING

from lindley.linear.summary_statistics import (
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
    from lindley.linear.comparison import Comparison, Sensitivity
    from lindley.linear.planning import Power, power, sample_size
    from lindley.screening.result import Discoveries, Scan
    from lindley.screening.scan import scan
    from lindley.selection.model_priors import Bernoulli, BetaBinomial
    from lindley.selection.result import Selection
    from lindley.smooth.comparison import Curve, SmoothComparison
    from lindley.smooth.nonlinearity import Nonlinearity
    from lindley.smooth.priors import SeriesPrior, SievePrior
    from lindley.tables.compare import compare
    from lindley.tables.select import select
    from lindley.tables.sequential import EvidencePath, sequential
    from lindley.tables.smooths import nonlinearity
    from lindley.tables.statistics import SufficientStatistics

# These load on first use, which keeps `import lindley` close to `import numpy`.
_SUBMODULES = ("arrays", "reference", "sklearn", "theory")
_HOMES = {
    "Bernoulli": "selection.model_priors",
    "BetaBinomial": "selection.model_priors",
    "Comparison": "linear.comparison",
    "Curve": "smooth.comparison",
    "Discoveries": "screening.result",
    "EvidencePath": "tables.sequential",
    "Nonlinearity": "smooth.nonlinearity",
    "Power": "linear.planning",
    "Scan": "screening.result",
    "Selection": "selection.result",
    "Sensitivity": "linear.comparison",
    "SeriesPrior": "smooth.priors",
    "SievePrior": "smooth.priors",
    "SmoothComparison": "smooth.comparison",
    "SufficientStatistics": "tables.statistics",
    "compare": "tables.compare",
    "nonlinearity": "tables.smooths",
    "power": "linear.planning",
    "sample_size": "linear.planning",
    "scan": "screening.scan",
    "select": "tables.select",
    "sequential": "tables.sequential",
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
