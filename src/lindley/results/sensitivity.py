"""How the evidence depends on the prior: under other priors, and along the scale of its own."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from lindley.checks import Array, NoAnswer
from lindley.display import evidence_plots, prose
from lindley.display.summary import Columns, Summary, TableResult, bayes_factor
from lindley.marginal.g_prior import other_priors
from lindley.priors import BIC, Prior, Rescaled, ZellnerSiow

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from lindley.marginal.interface import Marginal, SmoothMarginal
    from lindley.marginal.mixed.marginal import MixedMarginal
    from lindley.results.comparison import Hypotheses

RELATIVE = "prior scale, as a multiple of the one used"
# A curve runs from an eighth of the scale that was used to eight times it.
_FINE, _COARSE = 2.0 ** np.linspace(-3, 3, 49), 2.0 ** np.linspace(-3, 3, 13)


class ScaleAxis(NamedTuple):
    """A prior's scale: its `label`, the value `used`, and the marginal at some `ratios` to that."""

    label: str
    used: float
    ratios: Array
    marginal_at: Callable[[float], Marginal]

    @classmethod
    def of(cls, hypotheses: Hypotheses, noise: str) -> ScaleAxis | None:
        """That of whatever is tested: smooths, columns or random terms. BIC has no scale."""
        marginal, full, null, *_ = hypotheses
        prior, is_mixed = marginal.prior, marginal.design.is_mixed
        if set(full.smooths) != set(null.smooths):
            scale = cast("SmoothMarginal", marginal).smooth.scale
            label = "scale of the smooth's prior, in residual SDs"
            return cls(label, scale, _COARSE, partial(marginal.under, prior))
        if is_mixed and full.column_set == null.column_set:
            mixed = cast("MixedMarginal", marginal)
            label = "scale of the prior on random SDs, in residual SDs"
            return cls(label, mixed.columns.scale or 1.0, _COARSE, mixed.with_random_scale_times)
        if isinstance(prior, BIC):
            return None
        is_slow = is_mixed or full.smooths or noise == "serial"
        ratios, at = _COARSE if is_slow else _FINE, partial(_rescaled, marginal, prior)
        if isinstance(prior, ZellnerSiow):
            return cls("scale of the Cauchy prior", prior.scale, ratios, at)
        return cls(RELATIVE, 1.0, ratios, at)


def _rescaled(marginal: Marginal, prior: Prior, ratio: float) -> Marginal:
    return marginal.under(Rescaled(prior, ratio))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Sensitivity(TableResult):
    """The evidence under other priors: a `log_bf10` for each description in `prior`.

    `scale` and `log_bf10_by_scale` are the curve that `plot` draws. They are empty under BIC.
    """

    prior: Array
    log_bf10: Array
    cautions: tuple[str, ...] = ()
    _hypotheses: Hypotheses
    _axis: ScaleAxis | None

    @classmethod
    def of(
        cls, hypotheses: Hypotheses, others: dict[str, Marginal], axis: ScaleAxis | None
    ) -> Sensitivity:
        values, failures = {}, []
        for label, marginal in others.items():
            try:
                values[label] = hypotheses.log_bf10(marginal)
            except ValueError as error:
                failures.append(f"There is no value for {label}: {error}.")
        return cls(
            prior=np.array(list(values), dtype=object),
            log_bf10=np.array(list(values.values())),
            cautions=tuple(failures),
            _hypotheses=hypotheses,
            _axis=axis,
        )

    @property
    def scale(self) -> Array:
        """Scales of the prior, from an eighth of the one used to eight times it.

        They are multiples of the one used, unless the prior has a scale among its arguments.
        """
        return np.empty(0) if self._axis is None else self._axis.used * self._axis.ratios

    @cached_property
    def log_bf10_by_scale(self) -> Array:
        """The evidence at each, or NaN where a smooth's series does not converge."""
        if self._axis is None:
            return np.empty(0)
        values = np.full(len(self.scale), math.nan)
        for at, ratio in enumerate(self._axis.ratios.tolist()):
            marginal = self._hypotheses.marginal if ratio == 1 else self._axis.marginal_at(ratio)
            with suppress(NoAnswer):
                values[at] = self._hypotheses.log_bf10(marginal)
        return values

    def plot(self, ax: Axes | None = None) -> Axes:
        """The Bayes factor along the prior's scale, over named bands of evidence.

        Under BIC, or after an exact fit, it is the table's rows.
        """
        if self._axis is None or not np.isfinite(self.log_bf10_by_scale).any():
            return evidence_plots.by_label(ax, list(self.prior), self.log_bf10)
        label, used = self._axis[:2]
        return evidence_plots.by_scale(ax, label, self.scale, self.log_bf10_by_scale, used)

    def report(self) -> str:
        """The range of the evidence, as sentences for a paper."""
        low, high = (
            f"{prose.ratio(self.log_bf10[at])} under {self._in_words(self.prior[at])}"
            for at in (self.log_bf10.argmin(), self.log_bf10.argmax())
        )
        sentences = [f"Across {len(self.prior)} priors, BF10 ranged from {low} to {high}."]
        if self._axis is not None:
            near = self.log_bf10_by_scale[np.abs(np.log2(self._axis.ratios)) <= 2.001]
            low, high = prose.ratio(np.nanmin(near)), prose.ratio(np.nanmax(near))
            sentences.append(
                f"With the prior's scale between a quarter of the one used and four times it, BF10 "
                f"ranged from {low} to {high}."
            )
        return prose.paragraph(*sentences)

    def _in_words(self, label: str) -> str:
        named = {str(own): own for own in other_priors(self._hypotheses.marginal.prior)}
        if label in named:
            return prose.prior_name(named[label])
        return f"a prior on curves with {label}" if label.startswith("scale") else label

    def _columns(self) -> Columns:
        return {"prior": self.prior, "log_bf10": self.log_bf10}

    def _summary(self) -> Summary:
        factors = [bayes_factor(value) for value in self.log_bf10]
        return Summary("Sensitivity to the prior", (), [{**self._columns(), "bf10": factors}])
