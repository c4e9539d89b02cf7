"""What the full model says after the data: its residuals, coefficients and curves."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from lindley.checks import Array
from lindley.marginal import posterior as student
from lindley.marginal.additive.evidence import Evidence, Ridge
from lindley.marginal.coefficients import CoefficientPosterior
from lindley.marginal.integrals import with_moments


class PointFit(NamedTuple):
    """The penalised fit at the most probable g, in the factor's units.

    `linear` combines the linear columns and y into y less their effect.
    """

    linear: Array
    smooth: list[Array]
    variance: float


class Posterior:
    """A mixture over the nodes of g and, for a sieve, over K."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence, self.model, self.integral = evidence, evidence.model, evidence.full
        self.problem = self.model.problem
        self.edges = np.cumsum([0, *(part.width for part in self.model.expansions)])

    @cached_property
    def _ridge(self) -> Ridge:
        return self.model.ridge(self.model.by_radius)

    def _components(self, most: int) -> Iterator[tuple[Array, ...]]:
        """Each node, its factor, and the weight, column count and triangle of each K there."""
        share = np.exp(self.integral.log_share)
        share[share < 1e-8 * share.max()] = 0.0
        nodes, weight = student.thinned(share.sum(axis=1), most)
        share = share[nodes] * (weight / share[nodes].sum(axis=1))[:, None]
        chosen, weight = student.thinned(share.ravel(), 8 * most)
        rows, places = np.divmod(chosen, share.shape[1])
        for row in np.unique(rows):
            node = self.integral.nodes[nodes[row]]
            factor = self._ridge.factor(node)
            stops = self.model.stops[places[rows == row]]
            triangles = self.model.triangles(self._ridge.remaining(factor, stops))
            yield node, factor, weight[rows == row], stops, triangles

    @cached_property
    def point_fit(self) -> PointFit:
        fit, linear = self.problem.fit, self.model.root.linear
        node, place = np.unravel_index(
            np.argmax(self.integral.log_share), self.integral.log_share.shape
        )
        factor, stop = self._ridge.factor(self.integral.nodes[node]), self.model.stops[[place]]
        triangle = self.model.triangles(self._ridge.remaining(factor, stop))[0]
        slopes = np.r_[-_solve(triangle[:-1, :-1], triangle[:-1, -1]), 1.0]
        # From here on, what is left of y once the tested columns are taken out.
        left, head = linear[:, fit.k_null :] @ slopes, fit.k_null + stop[0]
        solution = _solve(factor[:head, :head], factor[:head, -len(slopes) :] @ left[fit.k_null :])
        kept = _solve(
            linear[: fit.k_null, : fit.k_null], solution[: fit.k_null] + left[: fit.k_null]
        )
        smooth = np.zeros(self.edges[-1])
        smooth[self.model.by_radius[: stop[0]]] = solution[fit.k_null :]
        variance = triangle[-1, -1] ** 2 / max(fit.n - fit.k, 1)
        return PointFit(np.r_[-kept, slopes], np.split(smooth, self.edges[1:-1]), variance)

    def residuals(self, span: slice) -> Array:
        fit = self.point_fit
        left = self.problem.combined(span, fit.linear[:, None])[0]
        for part, coefficients in zip(self.model.expansions, fit.smooth):
            left -= part.total(span, coefficients)
        return left

    def partial_residuals(self, place: int, most: int) -> tuple[Array, Array]:
        """A term's inputs, and its effect plus the residual in y's units, on evenly spread rows."""
        span = slice(None, None, -(-self.problem.fit.n // most))
        x = self.problem.values(span)[[line - 1 for line in self.problem.terms[place].lines]]
        part, coefficients = self.model.expansions[place], self.point_fit.smooth[place]
        mean = self.model.root.means[slice(*self.edges[place : place + 2])] @ coefficients
        line = self.point_fit.linear[:-1] @ self._line(place, list(x))
        effect = part.total(span, coefficients) - mean - line
        return x.T, (self.residuals(span) + effect) / self.problem.factor.unit[-1]

    def coefficients(self, reported: Array) -> CoefficientPosterior:
        fit = self.problem.fit
        # Every node of one g is used; two have too many, and each costs a factorisation.
        parts = [(w, triangles) for _, _, w, _, triangles in self._components(250)]
        weight, triangles = (np.concatenate(part) for part in zip(*parts))
        rss = triangles[:, -1, -1] ** 2
        return CoefficientPosterior.of(
            self.problem.prior, fit.n, fit.k_null, triangles[:, :-1], rss, reported, np.log(weight)
        )

    def effect(self, place: int, x: Sequence[Array]) -> tuple[Array, Array, Array]:
        """A term's centred effect at some points: a mixture of t laws, in the factor's units."""
        problem, model, fit = self.problem, self.model, self.problem.fit
        line, (basis, unseen) = self._line(place, x), self._basis(place, x)
        linear, kept, df = model.root.linear, fit.k_null, fit.n - fit.k_null
        # The ridge's kept columns are orthonormal, and its others have those projected out.
        through_kept = _solve(linear[:kept, :kept], line[:kept], transposed=True)
        direct = (
            np.vstack([line[kept:], np.zeros(len(x[0]))]) - linear[:kept, kept:].T @ through_kept
        )
        functional = np.vstack([through_kept, basis[model.by_radius]])
        size, group = len(direct), model.groups[self.edges[place]]
        weights, locations, scales = [], [], []
        for node, factor, weight, stops, triangles in self._components(
            100 if self.edges[-1] <= 256 else 24
        ):
            head = kept + stops[-1]
            loadings = _solve(factor[:head, :head], functional[:head], transposed=True)
            explained = factor[:head, -size:] @ linear[kept:, kept:]
            taken = np.arange(head) < kept + stops[:, None]
            # For each K and point: the effect's dependence on each tested column, and on y.
            reach = direct - (taken[:, None, :] * explained.T) @ loadings
            variance = taken @ np.square(loadings) + unseen * np.exp(node[group])
            location, total = -reach[:, -1], np.square(triangles[:, :, -1]).sum(axis=1)
            extra = 0.0
            if size > 1:
                left = triangles[:, -1, -1] ** 2
                with np.errstate(divide="ignore"):
                    _, u, uu = with_moments(
                        problem.prior, (total - left) / left, fit.n, fit.k, kept
                    )
                spread = np.linalg.solve(triangles[:, :-1, :-1].swapaxes(1, 2), reach[:, :-1])
                least_squares = np.einsum("ct,ctp->cp", triangles[:, :-1, -1], spread)
                location = location + (1 - u)[:, None] * least_squares
                variance += (1 - u)[:, None] * np.square(spread).sum(axis=1)
                extra = np.maximum(uu - u * u, 0)[:, None] * least_squares**2
                total = left + u * (total - left)
            weights.append(weight)
            locations.append(location)
            scales.append(np.sqrt(variance * (total / df)[:, None] + extra))
        return np.concatenate(weights), np.concatenate(locations).T, np.concatenate(scales).T

    def _line(self, place: int, x: Sequence[Array]) -> Array:
        """A term's centred linear columns at some points, among all of the linear columns."""
        order, factor = self.problem.order, self.problem.factor
        line = np.zeros((len(order) - 1, len(x[0])))
        for column, values in zip(self.problem.terms[place].lines, x):
            if column in order:
                unit, shift = factor.frame[:, column]
                line[order.index(column)] = (
                    values * unit - shift - factor.r[0, column] / factor.r[0, 0]
                )
        return line

    def _basis(self, place: int, x: Sequence[Array]) -> tuple[Array, Array | float]:
        """The same for its smooth columns, and the prior variance that they leave out."""
        part, own = self.model.expansions[place], slice(*self.edges[place : place + 2])
        rows, unseen = part.at([position(v) for position, v in zip(part.term.positions, x)])
        basis = np.zeros((self.edges[-1], len(x[0])))
        basis[own] = (rows - self.model.root.means[own]).T
        return basis, unseen


def _solve(triangle: Array, right: Array, transposed: bool = False) -> Array:
    return lapack.dtrtrs(triangle, right, trans=transposed)[0] if len(triangle) else right
