"""The marginal likelihood under serial noise: an AR(1) process plus white noise.

The correlation at a lag j is s ρ^j. ρ = cos θ with θ uniform on (0, π), and s is 1 with probability
a half and otherwise uniform. Given these, the data are whitened and a model has its usual marginal,

    |V|^(-1/2) |Z'V⁻¹Z|^(-1/2) RSS0^(-(n - k0)/2) BF10,

where Z has the base's columns. Each model is integrated over (ρ, s) separately, in the variables
t = log tan(θ/2) and logit s.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
from scipy.special import expit

from lindley._kernels.kalman import whitened_products
from lindley.checks import Array
from lindley.design import Design, Model
from lindley.linear.nested import NestedFit
from lindley.marginal import lattice
from lindley.marginal.g_prior import estimates_of
from lindley.marginal.integrals import log_bfs
from lindley.marginal.posterior import Estimates, Posterior
from lindley.marginal.student import thinned
from lindley.marginal.targets import Targets
from lindley.noise.projection import Projector
from lindley.parallel import spans
from lindley.priors import Prior
from lindley.smooth.priors import (
    DEFAULT,
    SmoothPrior,
    chance_of_reaching,
    fixed_length,
    log_density_of_log_g,
)

if TYPE_CHECKING:
    from lindley.marginal.interface import Marginal, SmoothMarginal
    from lindley.smooth.expansions import Truncated
    from lindley.smooth.terms import SmoothTerm

_ACCURACY = lattice.Accuracy(depth=9.0, margin=1.0, limit=2.4, step=2.0, in_turn=True)
_REACH = 14.0
# An infinite series is lengthened until that changes a log marginal by less than this and 0.5%.
_TOLERANCE = 0.05
_MOST_COLUMNS = 512
# Shared smooths of more columns than this have their variance fixed at its most probable value.
_MOST_INTEGRATED = 64
# (t, logit s) at which the noise is iid.
WHITE = np.array([[0.0, math.inf]])


class Timeline(NamedTuple):
    """The rows' `order` in time, and each one's gap from the one before, in usual steps."""

    order: Array
    gaps: Array

    @classmethod
    def of(cls, times: Array) -> Timeline:
        order = np.argsort(times, kind="stable")
        gaps = np.diff(times[order])
        gaps /= np.median(gaps)
        # Months and years are even steps, although their days are not.
        whole = np.rint(gaps)
        is_even = (np.abs(gaps - whole) < 0.15 * whole).all()
        return cls(order, np.r_[1.0, whole if is_even else gaps])


def correlations(nodes: Array) -> tuple[Array, Array, Array]:
    """log |ρ|, the sign of ρ and 1 - s, at nodes of (t, logit s). ρ is -tanh t."""
    size = np.exp(-2 * np.maximum(np.abs(nodes[:, 0]), 1e-15))
    return (
        np.log1p(-size) - np.log1p(size),
        np.where(nodes[:, 0] > 0, -1.0, 1.0),
        expit(-nodes[:, 1]),
    )


class Integrated(NamedTuple):
    """A log marginal, its nodes of (t, logit s), and the share of each node and value of g in it."""

    log_total: float
    nodes: Array
    share: Array


@dataclass(frozen=True, eq=False)
class Whitening:
    """One model's columns in time order: the kept, the smooth and the tested ones, and y's residual.

    The linear columns and the residual are orthonormal, and `triangle` turns all of them back. The
    first `n_fixed` smooth columns have the variance `fixed_g`, and the others one that is integrated.
    """

    fit: NestedFit
    prior: Prior
    smooth: SmoothPrior
    series: list[Truncated]
    columns: Array
    gaps: Array
    triangle: Array
    n_fixed: int = 0
    fixed_g: float = 1.0

    @property
    def n_flat(self) -> int:
        """The number of columns before the tested ones."""
        return len(self.triangle) - len(self.fit.tested) - 1

    @cached_property
    def log_g(self) -> Array:
        """An even grid, as fine as the posterior of log g could be narrow."""
        width = self.n_flat - len(self.fit.kept) - self.n_fixed
        if not width:
            return np.zeros(1)
        middle = math.log(self.smooth.scale**2 / 2)
        low = middle - math.log(width / 2 + 1) - 4
        return np.arange(low, max(middle, 0) + 20, min(0.5, 1.7 / math.sqrt(width)))

    def products(self, nodes: Array) -> tuple[Array, Array]:
        """Z'V⁻¹Z with the fixed smooths' prior added, and log |V|."""
        grams, log_det = whitened_products(self.columns, self.gaps, *correlations(nodes))
        diagonal = np.einsum("nii->ni", grams)
        diagonal *= 1 + 1e-13
        diagonal[:, len(self.fit.kept) :][:, : self.n_fixed] += 1 / self.fixed_g
        return grams, log_det

    def log_likelihood(self, nodes: Array) -> Array:
        """For each node and each g, with the prior of g, but for a constant that models share."""
        size = max(
            16, int(min(2e8 / self.columns.size, 4e6 / len(self.log_g)) / len(self.triangle))
        )
        return np.concatenate([self._log_likelihood(nodes[s]) for s in spans(len(nodes), size)])

    def _log_likelihood(self, nodes: Array) -> Array:
        fit, head, flat = self.fit, len(self.fit.kept) + self.n_fixed, self.n_flat
        grams, log_det = self.products(nodes)
        if head < flat:
            lower = np.linalg.cholesky(grams[:, :head, :head])
            along = np.linalg.solve(lower, grams[:, :head, head:])
            value, rest = self._given_g(grams[:, head:, head:] - along.swapaxes(1, 2) @ along)
        else:
            whole = np.linalg.cholesky(grams)
            lower, rest, value = whole[:, :head, :head], whole[:, None, head:, head:], np.zeros(1)
        log_det += 2 * np.log(np.einsum("nii->ni", lower)).sum(axis=1)
        # The squares of y's whitened coordinates on the tested columns, and beyond them.
        parts = np.square(self.triangle[flat:, -1] @ rest)
        null_rss = parts.sum(axis=-1) / (fit.rss * (1 + fit.f2))
        value = value - (log_det[:, None] + (fit.n - fit.k_null) * np.log(null_rss)) / 2
        if fit.tested:
            f2 = (parts[..., :-1].sum(axis=-1) / parts[..., -1]).ravel()
            value += log_bfs(self.prior, f2, fit.n, fit.k, fit.k_null).reshape(value.shape)
        return value

    def _given_g(self, grams: Array) -> tuple[Array, Array]:
        """Integrate the leading smooth columns out: the log weight of each g, and the rest's root."""
        last = len(self.fit.tested) + 1
        values, vectors = np.linalg.eigh(grams[:, :-last, :-last])
        along, g = vectors.swapaxes(1, 2) @ grams[:, :-last, -last:], np.exp(self.log_g)[:, None]
        grown = g * np.maximum(values, 0)[:, None]
        pairs = (along[..., None] * along[..., None, :]).reshape(len(grams), -1, last * last)
        taken = ((g / (1 + grown)) @ pairs).reshape(len(grams), -1, last, last)
        rest = grams[:, None, -last:, -last:] * (1 + 1e-11 * np.eye(last)) - taken
        # Where g is far too large for the data, rounding can leave less than nothing.
        is_lost = (np.linalg.eigvalsh(rest)[..., 0] if last > 1 else rest[..., 0, 0]) <= 0
        rest[is_lost] = np.eye(last)
        log_prior = log_density_of_log_g(self.smooth, self.log_g) + math.log(
            self.log_g[1] - self.log_g[0]
        )
        value = np.where(is_lost, -np.inf, log_prior - np.log1p(grown).sum(axis=2) / 2)
        return value, np.linalg.cholesky(rest)

    @cached_property
    def integrated(self) -> Integrated:
        def log_f(nodes: Array) -> Array:
            log_prior = -np.logaddexp(nodes[:, 0], -nodes[:, 0]) - math.log(math.pi)
            if nodes.shape[1] == 2:
                log_prior -= np.logaddexp(0, nodes[:, 1]) + np.logaddexp(0, -nodes[:, 1])
            return self.log_likelihood(_with_share(nodes)) + log_prior[:, None]

        # A long series has narrow peaks, so most of a fine first lattice would be wasted.
        step = 4.0 if self.columns.size > 3000 else 2.0
        halves = [
            lattice.integrate(log_f, -_REACH, _REACH, steps, _ACCURACY)
            for steps in ([step / 4 if step > 2 else 0.25], [step, step])
        ]
        log_total = float(np.logaddexp(halves[0].log_total, halves[1].log_total))
        shares = [np.exp(half.log_share + (half.log_total - log_total)) for half in halves]
        nodes = np.concatenate([_with_share(half.nodes) for half in halves])
        return Integrated(log_total - math.log(2), nodes, np.concatenate(shares))

    def log_marginal_at(self, nodes: Array) -> float:
        return float(lattice.log_sum_exp(self.log_likelihood(nodes)))

    def mode(self) -> Array:
        return self.integrated.nodes[[np.argmax(self.integrated.share.sum(axis=1))]]

    @cached_property
    def roots(self) -> tuple[Array, Array]:
        """Some weighted roots of the whitened columns and y, with the smooths' priors added."""
        chosen, weight = thinned(self.integrated.share.ravel(), 100 if self.series else 500)
        rows, places = np.divmod(chosen, len(self.log_g))
        grams = self.products(self.integrated.nodes[rows])[0]
        free = slice(len(self.fit.kept) + self.n_fixed, self.n_flat)
        np.einsum("nii->ni", grams)[:, free] += np.exp(-self.log_g[places])[:, None]
        return weight, np.linalg.cholesky(grams).swapaxes(1, 2) @ self.triangle


def _with_share(nodes: Array) -> Array:
    """Nodes of t alone have s = 1."""
    return nodes if nodes.shape[1] == 2 else np.column_stack([nodes, np.full(len(nodes), np.inf)])


class SerialMarginal:
    """A `Marginal` for rows in time. `plain` is the iid one, which fits the linear columns."""

    def __init__(self, design: Design, plain: Marginal, timeline: Timeline) -> None:
        self.design, self.base, self.plain = design.with_own_rows(), plain.base, plain
        self.timeline, self.prior = timeline, plain.prior
        self.smooth: SmoothPrior = getattr(plain, "smooth", DEFAULT)
        self._whitenings: dict[Model, Whitening] = {}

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
        """A model's columns, with series that are long enough at the most probable noise."""
        whitening = self._lay_out(model, 1)
        if fixed_length(self.smooth) or len(model.smooths) == len(self.base.smooths):
            return whitening
        # A fast wave, such as the seasons, can lie beyond terms that add nothing. No series need
        # be longer than under iid noise, where it has to take up the correlation as well.
        longest, stretch = cast("SmoothMarginal", self.plain).series_length(model)[0], 1
        longer, now = whitening, whitening.log_marginal_at(whitening.mode())
        while longer.series[-1].length < min(max(longest, 64), self.design.root.n):
            stretch *= 2
            if sum(self._series(term, stretch).width for term in model.smooths) > _MOST_COLUMNS:
                break
            longer = self._lay_out(model, stretch)
            gain = longer.log_marginal_at(whitening.mode()) - now
            if abs(gain) > _TOLERANCE + 0.005 * abs(now - self.log_marginal(self.base)):
                whitening, now = longer, longer.log_marginal_at(longer.mode())
        return whitening

    def posterior(self, model: Model, targets: Targets) -> Posterior:
        whitening = self.whitening(model)
        fit, (weight, roots) = whitening.fit, whitening.roots
        wanted = [targets.linear[fit.kept]]
        for series in whitening.series:
            term, values = series.term, np.zeros((series.width, targets.linear.shape[1]))
            if term in targets.inputs:
                values = series.at([p(x) for p, x in zip(term.positions, targets.inputs[term])])[
                    0
                ].T
                if targets.centred:
                    rows = self.design.rows
                    values = (
                        values
                        - np.average(series.rows(slice(None)), 0, rows and rows.weights)[:, None]
                    )
            wanted.append(values * self._basis_unit)
        stacked = np.vstack([*wanted, targets.linear[fit.tested]])
        rss, df = roots[:, -1, -1] ** 2, fit.n - fit.k_null
        parts = [
            estimates_of(root[:-1], own, whitening.n_flat, df, stacked, (targets.noise, 0.0))
            for root, own in zip(roots, rss.tolist())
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

    def series_length(self, model: Model) -> tuple[int, None]:
        return max(series.length for series in self.whitening(model).series), None

    @property
    def _basis_unit(self) -> float:
        """A smooth's prior is relative to the σ of a row whose weight is the mean."""
        return math.sqrt(self.design.root.n) / abs(self.design.root.r[0, 0])

    def _series(self, term: SmoothTerm, stretch: int) -> Truncated:
        from lindley.smooth.expansions import Truncated

        usual = {1: 32, 2: 8, 3: 4}.get(len(term.u), 2)
        if term in self.base.smooths:
            stretch, usual = 1, usual if len(self.base.smooths) <= 2 else usual // 2
        series = Truncated(term, self.smooth, fixed_length(self.smooth) or usual * stretch)
        # A sieve has each term with some probability, which here scales its variance.
        series.sd *= np.sqrt(chance_of_reaching(self.smooth, series.radius))
        return series

    @cached_property
    def _fixed_g(self) -> float | None:
        """The shared smooths' most probable variance under AR(1) noise, if it is to be fixed."""
        shared = sum(self._series(term, 1).width for term in self.base.smooths)
        has_others = any(
            set(model.smooths) - set(self.base.smooths) for model in self.design.models
        )
        if not shared or (shared <= _MOST_INTEGRATED and not has_others):
            return None
        whitening = self._columns(self.base, 1, None)
        logs = whitening.log_likelihood(_with_share(np.arange(-4, 1, 0.25)[:, None]))
        return math.exp(whitening.log_g[np.argmax(lattice.log_sum_exp(logs, axis=0))])

    def _lay_out(self, model: Model, stretch: int) -> Whitening:
        return self._columns(model, stretch, self._fixed_g)

    def _columns(self, model: Model, stretch: int, fixed_g: float | None) -> Whitening:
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
        scale = np.sqrt(projected.weights) * self._basis_unit
        curves = [part.rows(slice(None)).T * scale for part in series]
        residuals = projected.residuals / math.sqrt(fit.rss)
        columns = np.vstack([projected.q[:kept], *curves, projected.q[kept:], residuals])
        triangle, linear = np.eye(len(columns)), np.r_[:kept, kept + width : len(columns)]
        triangle[np.ix_(linear[:-1], linear)], triangle[-1, -1] = fit.triangle, math.sqrt(fit.rss)
        return Whitening(
            fit=fit,
            prior=self.prior,
            smooth=self.smooth,
            series=series,
            columns=np.ascontiguousarray(columns.T[self.timeline.order]),
            gaps=self.timeline.gaps,
            triangle=triangle,
            n_fixed=sum(part.width for part in series[: len(self.base.smooths)]) if fixed_g else 0,
            fixed_g=fixed_g or 1.0,
        )
