"""The marginal likelihood under an AR(1) process plus white noise, integrated model by model."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, cast

import numpy as np

from lindley.checks import Array, NoAnswer
from lindley.design import Design, Model
from lindley.linear.nested import NestedFit
from lindley.marginal.g_prior import estimates_of
from lindley.marginal.posterior import Estimates, Posterior
from lindley.marginal.targets import Targets
from lindley.noise.correlation import Timeline
from lindley.noise.projection import Projector
from lindley.noise.whitening import Whitening
from lindley.parallel import spans
from lindley.smooth.expansions import ByGroups, Expansion, Truncated
from lindley.smooth.priors import (
    DEFAULT,
    SmoothPrior,
    chance_of_reaching,
    fixed_length,
)

if TYPE_CHECKING:
    from lindley.marginal.additive.marginal import AdditiveMarginal
    from lindley.marginal.interface import Marginal
    from lindley.priors import Prior
    from lindley.smooth.terms import SmoothTerm

# An infinite series is lengthened until that changes a log marginal by less than this and 0.5%.
_TOLERANCE = 0.2
_MOST_COLUMNS = 512
# The values that a posterior's estimates are worked out from at a time.
_MOST_LOADINGS = 1 << 16


class SerialMarginal:
    """A `Marginal` for rows in time. `plain` is the iid one, which fits the linear columns."""

    def __init__(self, design: Design, plain: Marginal, timeline: Timeline) -> None:
        self.design, self.base, self.plain = design.with_own_rows(), plain.base, plain
        self.timeline, self.prior = timeline, plain.prior
        self.smooth: SmoothPrior = getattr(plain, "smooth", DEFAULT)
        self._whitenings: dict[Model, Whitening] = {}
        self._of_base: dict[complex, float] = {}

    def applied_to(self, plain: Marginal) -> SerialMarginal:
        """This noise for an iid marginal of the same design. No integral is done twice."""
        return (
            self if plain.base is self.base else SerialMarginal(self.design, plain, self.timeline)
        )

    def least_squares(self, model: Model) -> NestedFit:
        return self.plain.least_squares(model)

    def score(self, model: Model) -> float:
        return self.log_marginal(model) - self.log_marginal(self.base)

    def log_marginal(self, model: Model) -> float:
        return self.whitening(model).integrated.log_total

    def whitening(self, model: Model) -> Whitening:
        if model not in self._whitenings:
            self._whitenings[model] = self._long_enough(model)
        return self._whitenings[model]

    def _long_enough(self, model: Model) -> Whitening:
        """A model's columns, with series that are long enough near the most probable noise."""
        whitening = self._lay_out(model, 1)
        if fixed_length(self.smooth) or len(model.smooths) == len(self.base.smooths):
            return whitening
        # A fast wave, such as the seasons, can lie beyond terms that add nothing. No series need
        # be longer than under iid noise, where it has to take up the correlation as well.
        longest, stretch = _MOST_COLUMNS, 1
        with suppress(NoAnswer):
            plain = cast("AdditiveMarginal", self.plain)
            if plain.guide or plain.cut_short(model) is None:
                guide = plain.guide or plain.effects(model).guide
                longest = max(guide[t][0] for t in model.smooths if t not in self.base.smooths)
        longer, now = whitening, whitening.rough_peak()
        while self._length(longer.series[-1].term, stretch) < min(
            max(longest, 64), self.design.root.n
        ):
            stretch *= 2
            if sum(self._series(term, stretch).width for term in model.smooths) > _MOST_COLUMNS:
                break
            longer = self._lay_out(model, stretch)
            peak = longer.rough_peak()
            if abs(peak - now) > _TOLERANCE + 0.005 * max(now - self.log_marginal(self.base), 0):
                whitening, now = longer, peak
        return whitening

    def error(self, model: Model) -> float:
        if model is self.base:
            return 0.0
        error = sum(self.whitening(own).integrated.error for own in (model, self.base))
        return error + (_TOLERANCE + 0.005 * abs(self.score(model)) if model.smooths else 0.0)

    def posterior(self, model: Model, targets: Targets) -> Posterior:
        whitening = self.whitening(model)
        fit, (weight, roots) = whitening.fit, whitening.roots
        wanted = [targets.linear[fit.kept]]
        for series in whitening.series:
            term, values = series.term, np.zeros((series.width, targets.linear.shape[1]))
            if targets.inputs:
                rows = self.design.rows
                means = np.average(series.rows(slice(None)), 0, rows and rows.weights)[:, None]
                own = (
                    series.at(term.placed(targets.inputs[term]))[0].T
                    if term in targets.inputs
                    else means
                )
                values += own - means if targets.centred else own
            wanted.append(values * self._basis_unit)
        stacked = np.vstack([*wanted, targets.linear[fit.tested]])
        rss, df = roots[:, -1, -1] ** 2, fit.n - fit.k_null
        size, added = max(_MOST_LOADINGS // max(stacked.size, 1), 1), (targets.noise, 0.0)
        parts = [
            estimates_of(roots[own, :-1], rss[own], whitening.n_flat, df, stacked, added)
            for own in spans(len(roots), size)
        ]
        return Posterior(
            prior=self.prior,
            n=fit.n,
            k=fit.k,
            k_null=fit.k_null,
            weight=weight,
            f2=np.square(roots[:, whitening.n_flat : -1, -1]).sum(axis=1) / rss,
            estimates=Estimates._make(map(np.concatenate, zip(*parts))),
            unit=targets.unit,
            exact=targets.are_coefficients,
        )

    def alternatives(self) -> dict[str, Marginal]:
        return {
            label: SerialMarginal(self.design, other, self.timeline)
            for label, other in self.plain.alternatives().items()
        }

    def under(self, prior: Prior, smooth_ratio: float = 1.0) -> Marginal:
        return SerialMarginal(self.design, self.plain.under(prior, smooth_ratio), self.timeline)

    def series_length(self, model: Model) -> tuple[int, None]:
        return round(max(part.radius[-1] for part in self.whitening(model).series)), None

    @property
    def _basis_unit(self) -> float:
        """A smooth's prior is relative to the σ of a row whose weight is the mean."""
        return 1 / math.sqrt(self.design.mean_weight)

    def _length(self, term: SmoothTerm, stretch: int) -> int:
        usual = {1: 32, 2: 8, 3: 4}.get(len(term.u), 2) // (1 if term.by is None else 2)
        if term in self.base.smooths:
            stretch, usual = 1, usual if len(self.base.smooths) <= 2 else max(usual // 2, 1)
        return fixed_length(self.smooth) or usual * stretch

    def _series(self, term: SmoothTerm, stretch: int) -> Expansion:
        series = Truncated(term, self.smooth, self._length(term, stretch))
        # A sieve has each term with some probability, which here scales its variance.
        series.sd *= np.sqrt(chance_of_reaching(self.smooth, series.radius))
        return series if term.by is None else ByGroups(series)

    @cached_property
    def _of_shared(self) -> tuple[Array, float]:
        """The shared smooths' fixed log variances, which are the base's, and their log factor."""
        shared = self.base.smooths
        has_others = any(set(model.smooths) - set(shared) for model in self.design.models)
        if not shared or (len(shared) == 1 and not has_others):
            return np.empty(0), 0.0
        whitening = self._columns(self.base, 1).with_fixed(len(shared))
        return whitening.fixed, whitening.log_factor

    def _lay_out(self, model: Model, stretch: int) -> Whitening:
        fixed, log_factor = self._of_shared
        whitening = replace(self._columns(model, stretch), fixed=fixed, log_factor=log_factor)
        all_but_one = len(model.smooths) - 1
        return whitening.with_fixed(all_but_one) if all_but_one > len(fixed) else whitening

    def _columns(self, model: Model, stretch: int) -> Whitening:
        fit, rows = self.least_squares(model), self.design.rows
        assert rows is not None
        terms = [*self.base.smooths, *(t for t in model.smooths if t not in self.base.smooths)]
        series = [self._series(term, stretch) for term in terms]
        width, kept = sum(part.width for part in series), len(fit.kept)
        if width > 4 * _MOST_COLUMNS:
            raise ValueError(
                f"under serial noise the smooths may have {4 * _MOST_COLUMNS:,} columns, and these "
                f"have {width:,}; use fewer, a smaller n_basis, or noise='iid'"
            )
        projected = Projector.of(self.design.root, fit).whole(rows)
        scale = np.broadcast_to(np.sqrt(projected.weights) * self._basis_unit, self.design.root.n)
        count, residuals = width + len(projected.q) + 1, projected.residuals / math.sqrt(fit.rss)
        triangle, columns = np.eye(count), np.empty((len(residuals), count))
        linear = np.array([*range(kept), *range(kept + width, count)])
        # A few rows at a time are turned from columns into rows while they are in the cache.
        for span in spans(len(columns), (1 << 16) // count + 16):
            some, first = self.timeline.order[span], kept
            columns[span, linear] = np.vstack([projected.q[:, some], residuals[some]]).T
            for part in series:
                own = columns[span, first : first + part.width]
                np.multiply(part.rows(some), scale[some, None], out=own)
                first += part.width
        triangle[linear[:-1, None], linear], triangle[-1, -1] = fit.triangle, math.sqrt(fit.rss)
        return Whitening(
            fit=fit,
            prior=self.prior,
            smooth=self.smooth,
            series=series,
            columns=columns,
            gaps=self.timeline.gaps,
            triangle=triangle,
            of_base=self._of_base,
        )
