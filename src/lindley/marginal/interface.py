"""What a job needs of a marginal likelihood, and which one serves a design."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

from lindley.checks import Array
from lindley.design import Design, Model
from lindley.linear.nested import NestedFit
from lindley.marginal.g_prior import GPriorMarginal
from lindley.marginal.targets import Targets
from lindley.priors import Prior
from lindley.smooth.priors import SmoothPrior

if TYPE_CHECKING:
    from lindley.marginal.posterior import Posterior


class Marginal(Protocol):
    """The marginal likelihoods of the models that hold a `base` model, relative to the base's.

    The base's coefficients and log σ have flat priors, whose arbitrary constant cancels that way.
    """

    design: Design
    base: Model
    prior: Prior

    def score(self, model: Model) -> float:
        """log p(y | model) - log p(y | base)."""

    def error(self, model: Model) -> float:
        """An estimated bound on the score's error, or 0 where that is only rounding."""

    def posterior(self, model: Model, targets: Targets) -> Posterior:
        """The posterior of some quantities under a model."""

    def least_squares(self, model: Model) -> NestedFit:
        """The fit of a model's linear columns against the base's."""

    def alternatives(self) -> dict[str, Marginal]:
        """The same under this prior and other reasonable ones, by their descriptions."""

    def under(self, prior: Prior, smooth_ratio: float = 1.0) -> Marginal:
        """The same with another prior on g, and any smooths' scale multiplied by a ratio."""


class SmoothMarginal(Marginal, Protocol):
    """A `Marginal` whose models may have smooth terms."""

    smooth: SmoothPrior

    def series_length(self, model: Model) -> tuple[int, Array | None]:
        """The length of series that was computed, and for a sieve the posterior of its length."""


def log_bf_between(marginal: Marginal, full: Model, null: Model) -> float:
    """log p(y | full) - log p(y | null)."""
    return marginal.score(full) - marginal.score(null)


def marginal_of(design: Design, base: Model, prior: Prior, smooth: SmoothPrior) -> Marginal:
    if design.response is not None:
        from lindley.families.marginal import FamilyMarginal

        return FamilyMarginal(design, base, prior)
    if design.is_mixed:
        from lindley.marginal.mixed.columns import Columns
        from lindley.marginal.mixed.marginal import MixedMarginal

        return MixedMarginal(Columns(design, smooth), base, prior)
    if design.models[0].smooths or design.models[1].smooths:
        from lindley.marginal.additive.marginal import AdditiveMarginal

        return AdditiveMarginal(design, base, prior, smooth)
    return GPriorMarginal(design, base, prior)
