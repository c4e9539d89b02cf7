"""A design's fixed, random and smooth columns, as a `Likelihood` takes them.

Rows are multiplied by the roots of their weights, which are scaled to a mean of 1. The linear
columns and the outcome are Q C for one orthonormal Q, so the rows are read once for all the models
that have the same random terms, unless those have both correlations and several groupings.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lindley.checks import Array
from lindley.design import Design, Model, RandomTerm, Term
from lindley.linear.nested import NestedFit, redundant_columns
from lindley.linear.root import CONSTANT
from lindley.marginal.mixed.estimates import AtLevels, estimates_at
from lindley.marginal.mixed.likelihood import HIGHEST, Likelihood
from lindley.marginal.mixed.sums import (
    Sums,
    TooLarge,
    Variance,
    level_products,
    require_small,
    varies_within,
)
from lindley.marginal.posterior import Estimates
from lindley.marginal.targets import Targets
from lindley.memory import require_memory
from lindley.smooth.priors import DEFAULT, SeriesPrior, SmoothPrior

if TYPE_CHECKING:
    from lindley.smooth.expansions import Expansion
    from lindley.smooth.terms import SmoothTerm


class Slopes(NamedTuple):
    """A random term's whitened columns: `values` (rows, width), with mean squares of 1.

    They are the root's `columns` times `matrix`. The first `n_margins` of those only centre them.
    """

    variance: Variance
    values: Array
    columns: list[int]
    matrix: Array
    n_margins: int

    def turned(self, axes: Array | None) -> Slopes:
        if axes is None:
            return self
        return self._replace(values=self.values @ axes, matrix=self.matrix @ axes)


class Series(NamedTuple):
    """A smooth's columns, and their weighted means."""

    variance: Variance
    expansion: Expansion
    means: Array


class Problem(NamedTuple):
    """One model. Its fixed columns and its outcome are orthonormal ones times `triangle`.

    The likelihood has the outcome less its least-squares fit on the base.
    """

    likelihood: Likelihood
    fit: NestedFit
    triangle: Array
    slopes: dict[RandomTerm, Slopes]
    series: dict[SmoothTerm, Series]

    @property
    def most_nodes(self) -> int:
        """How many nodes a posterior can afford."""
        return 256 if len(self.likelihood.sums.within) <= 200 else 32

    def estimates(self, targets: Targets, nodes: Array, design: Design) -> tuple[Array, Estimates]:
        """f2 and the targets' estimates at some nodes."""
        fit, likelihood, count = self.fit, self.likelihood, targets.linear.shape[1]
        linear = np.linalg.solve(self.triangle[:-1, :-1].T, targets.linear[fit.order[:-1]])
        dense, noise = [], targets.noise * design.mean_weight
        for term, (variance, expansion, means) in self.series.items():
            columns = np.tile(means if targets.inputs else 0 * means, (count, 1))
            if term in targets.inputs:
                x = targets.inputs[term]
                u = [position(own) for position, own in zip(term.positions, x)]
                columns, left_out = expansion.at([*u, *x[len(u) :]])
                noise = noise + np.exp(nodes[:, [likelihood.starts[variance.name]]]) * left_out
            dense.append((columns - means if targets.centred else columns).T)
        random = {
            own.variance.name: AtLevels(
                targets.levels[term.group], targets.linear[own.columns].T @ own.matrix
            )
            for term, own in self.slopes.items()
            if targets.levels
        }
        f2, estimates = estimates_at(
            likelihood, nodes, len(fit.tested), np.vstack([*dense, linear]), random, noise
        )
        on_base = self.triangle[: len(fit.kept), -1] @ linear[: len(fit.kept)]
        assert estimates.flat is not None
        return f2, estimates._replace(flat=estimates.flat + on_base)


class Columns:
    """`scale` is that of the random variances' inverse gamma prior, if they have one."""

    def __init__(self, design: Design, smooth: SmoothPrior) -> None:
        assert design.rows is not None
        if not isinstance(smooth, SeriesPrior) and any(model.smooths for model in design.models):
            raise ValueError("SievePrior does not go with random terms; use SeriesPrior")
        self.design, self.scale = design.with_own_rows(), design.random_scale
        self.smooth = smooth if isinstance(smooth, SeriesPrior) else DEFAULT
        root, weights = design.root, design.rows.weights
        require_small([], len(design.names))
        self.root_weights = np.ones(root.n) if weights is None else np.sqrt(weights / weights.max())
        self.root_weights /= math.sqrt(np.square(self.root_weights).mean())
        values = design.values(slice(None)).T * root.unit - root.shift
        self.q, self.coordinates = np.linalg.qr(values * self.root_weights[:, None])
        self.coordinates[0] += self.coordinates[0, CONSTANT] * root.shift
        # A prior that is so many times as wide is the usual one, on columns so many times as long.
        self._stretch = 1.0
        self._slopes: dict[RandomTerm, Slopes] = {}
        self._series: dict[tuple[SmoothTerm, int], Series] = {}
        self._sums: dict[object, Sums] = {}
        self._is_between: dict[tuple[str, Term], bool] = {}

    def with_scale(self, scale: float | None) -> Columns:
        other = copy.copy(self)
        other.scale, other._slopes, other._sums = scale, {}, {}
        return other

    def rescaled(self, smooth_ratio: float, random_ratio: float) -> Columns:
        """The same, with the scales of the smooths' and the random terms' priors multiplied."""
        other = self.with_scale(self.scale)
        other.smooth = replace(self.smooth, scale=self.smooth.scale * smooth_ratio)
        other._series, other._stretch = {}, self._stretch * random_ratio
        return other

    def with_outcome_moved(self, change: Array) -> Columns:
        """The same, with Q `change` added to the outcome."""
        other = copy.copy(self)
        other.coordinates = self.coordinates.copy()
        other.coordinates[:, -1] += change
        return other

    def in_words(self) -> str:
        if self.scale is None:
            return "half-Cauchy random SDs"
        return f"inverse gamma random variances of scale {self.scale:g}"

    def problem(
        self,
        random: Sequence[RandomTerm],
        smooths: Sequence[SmoothTerm],
        fit: NestedFit,
        length: int,
    ) -> Problem:
        """The model of a fit's columns and these terms, with series of this length."""
        if not fit.rss or fit.f2 > math.exp(HIGHEST):
            raise ValueError(
                f"the fixed terms fit {self.design.names[-1]} exactly, or nearly, which leaves "
                "nothing for the random ones; use fewer terms or more rows"
            )
        basis, triangle = np.linalg.qr(self.coordinates[:, fit.order])
        series = {term: self.series(term, length) for term in sorted(smooths, key=_title)}
        axes = {term: self._axes(self.slopes(term), basis[:, -1]) for term in random}
        slopes = {term: self.slopes(term).turned(axes[term]) for term in random}
        turns = {term.name: own for term, own in axes.items() if own is not None}
        if turns and len({id(term.groups) for term in random}) > 1:
            sums = self._read(slopes.values(), series.values())
        else:
            key = frozenset(slopes), tuple(series), length if series else 0
            if key not in self._sums:
                self._sums[key] = self._read(map(self.slopes, random), series.values())
            sums = self._sums[key].turned(turns)
        basis[:, -1] = basis[:, len(fit.kept) :] @ triangle[len(fit.kept) :, -1]
        width = sum(own.variance.width for own in series.values())
        mapping = np.eye(width + len(basis), width + basis.shape[1])
        mapping[width:, width:] = basis
        variances = [own.variance for own in series.values()]
        likelihood = Likelihood(sums.mapped(mapping), variances, fit.n)
        return Problem(likelihood, fit, triangle, slopes, series)

    def slopes(self, term: RandomTerm) -> Slopes:
        if term not in self._slopes:
            margins, own = (Model(terms).columns for terms in (term.margins, term.slopes))
            spare = redundant_columns(self.design.root, margins + own) if own != [CONSTANT] else []
            margins, own = ([c for c in columns if c not in spare] for columns in (margins, own))
            if not own:
                raise ValueError(f"in {term.name}, the slope is constant; leave it out")
            if term.is_correlated and len(own) > 1 and self.scale is not None:
                raise ValueError(
                    f"the inverse gamma prior has no correlations, so write {term.name} with ||"
                )
            basis, triangle = np.linalg.qr(self.coordinates[:, margins + own])
            scale = np.sign(triangle.diagonal()) * (math.sqrt(len(self.q)) * self._stretch)
            values = self.q @ (basis * scale)[:, len(margins) :]
            matrix = (np.linalg.inv(triangle) * scale)[:, len(margins) :]
            variance = Variance(term.name, len(own), term.groups, self.scale, term.is_correlated)
            self._slopes[term] = Slopes(variance, values, margins + own, matrix, len(margins))
        return self._slopes[term]

    def _read(self, slopes: Iterable[Slopes], series: Iterable[Series]) -> Sums:
        smooth = [own.expansion.rows(slice(None)) * self.root_weights[:, None] for own in series]
        return Sums.of([own[:2] for own in slopes], np.hstack([*smooth, self.q]))

    def _axes(self, slopes: Slopes, residual: Array) -> Array | None:
        """For correlated slopes, the principal axes of the levels' rough effects on a residual.

        Their prior is the same in any direction, and the integral is easiest in these.
        """
        groups, values = slopes.variance.groups, slopes.values
        if slopes.variance.size == 1 or groups is None:
            return None
        sums = level_products(groups, values, np.column_stack([values, self.q @ residual]))
        grams = sums[:, :, :-1] + np.eye(values.shape[1])
        effects = np.linalg.solve(grams, sums[:, :, -1:])[:, :, 0]
        axes = np.linalg.eigh(-effects.T @ effects)[1]
        # The axes' signs then follow from the data too, and not from the columns' coding.
        return axes * np.copysign(1.0, ((effects @ axes) ** 3).sum(axis=0))

    def series(self, term: SmoothTerm, length: int) -> Series:
        from lindley.smooth.expansions import expand

        if (term, length) not in self._series:
            expansion = expand(term, self.smooth, length, True, self.smooth.n_basis is None)
            if expansion is None:
                raise TooLarge(f"s({term.name}) has too many columns; give a smaller n_basis")
            require_small([], expansion.width)
            require_memory(32 * len(self.q) * expansion.width, f"s({term.name})", "give n_basis")
            means = np.square(self.root_weights) @ expansion.rows(slice(None)) / len(self.q)
            variance = Variance(_title(term), expansion.width, scale=self.smooth.scale)
            self._series[term, length] = Series(variance, expansion, means)
        return self._series[term, length]

    def is_between(self, term: RandomTerm, fixed: Term) -> bool:
        """Whether a fixed term is constant within each of a random term's levels."""
        key = term.group, fixed
        if key not in self._is_between:
            values = np.array([self.design.column(column) for column in fixed.columns])
            self._is_between[key] = not varies_within(term.groups, values.T)
        return self._is_between[key]

    def spans_levels(self, term: RandomTerm, fit: NestedFit) -> bool:
        """Whether a fit's fixed columns span all of a random term's."""
        basis = self.q @ np.linalg.qr(self.coordinates[:, fit.order[:-1]])[0]
        own = self.slopes(term).values
        explained = np.square(level_products(term.groups, basis, own)).sum()
        return bool(explained > (1 - 1e-9) * np.square(own).sum())


def _title(term: SmoothTerm) -> str:
    return f"s({term.name}, by={term.by.name})" if term.by else f"s({term.name})"
