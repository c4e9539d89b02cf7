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
    from lindley import arrays, reference
    from lindley.linear.comparison import Comparison
    from lindley.smooth.comparison import Curve, SmoothComparison
    from lindley.smooth.nonlinearity import Nonlinearity
    from lindley.smooth.priors import SeriesPrior, SievePrior
    from lindley.tables.compare import compare
    from lindley.screening.result import Discoveries, Scan
    from lindley.screening.scan import scan
    from lindley.tables.sequential import EvidencePath, sequential
    from lindley.tables.statistics import SufficientStatistics
    from lindley.selection.model_priors import Bernoulli, BetaBinomial
    from lindley.selection.result import Selection
    from lindley.tables.select import select
    from lindley.tables.smooths import nonlinearity

# These load on first use, which keeps `import lindley` close to `import numpy`.
_SUBMODULES = ("arrays", "reference", "sklearn", "theory")
_HOMES = {
    "Comparison": "linear.comparison",
    "Curve": "smooth.comparison",
    "Nonlinearity": "smooth.nonlinearity",
    "SeriesPrior": "smooth.priors",
    "SievePrior": "smooth.priors",
    "SmoothComparison": "smooth.comparison",
    "Bernoulli": "selection.model_priors",
    "BetaBinomial": "selection.model_priors",
    "Selection": "selection.result",
    "Discoveries": "screening.result",
    "EvidencePath": "tables.sequential",
    "Scan": "screening.result",
    "SufficientStatistics": "tables.statistics",
    "compare": "tables.compare",
    "scan": "screening.scan",
    "sequential": "tables.sequential",
    "select": "tables.select",
    "nonlinearity": "tables.smooths",
}

__all__ = [
    "BIC",
    "Comparison",
    "GPrior",
    "HyperG",
    "HyperGN",
    "Intrinsic",
    "Robust",
    "ZellnerSiow",
    "arrays",
    "compare",
    "log_bf",
    "log_bf_from_f",
    "log_bf_from_r2",
    "log_bf_from_t",
    "posterior_probability",
    "reference",
    "Discoveries",
    "EvidencePath",
    "Scan",
    "SufficientStatistics",
    "scan",
    "sequential",
    "Bernoulli",
    "BetaBinomial",
    "Selection",
    "select",
    "Curve",
    "Nonlinearity",
    "SeriesPrior",
    "SievePrior",
    "SmoothComparison",
    "nonlinearity",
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
