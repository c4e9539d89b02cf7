"""What a model with smooth terms says after the data: its residuals and its posterior."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from lindley.checks import Array
from lindley.linear.root import CONSTANT
from lindley.marginal.additive.evidence import Evidence
from lindley.marginal.additive.expanded import Expanded
from lindley.marginal.additive.ridge import Ridge, inverted, remaining_roots
from lindley.marginal.posterior import Estimates, Posterior
from lindley.marginal.student import thinned
from lindley.marginal.targets import Targets
from lindley.marginal.variances import Integral
from lindley.smooth.expansions import ByGroups
from lindley.smooth.priors import fixed_length
from lindley.smooth.terms import SmoothTerm

_MOST_WORK = 3e8


class PointFit(NamedTuple):
    """The penalised fit at the most probable g, in the root's units.

    `linear` combines the linear columns and y into y less their effect.
    """

    linear: Array
    smooth: list[Array]
    variance: float


class _Node(NamedTuple):
    """A node of the integral, its ridge's root, and for each length of series that matters there:
    its weight, its number of columns, and the triangle of the tested columns and y."""

    log_g: Array
    root: Array
    weight: Array
    stops: Array
    triangles: Array


class Fits:
    """A model's ridge regressions, at whatever values of g it is given."""

    def __init__(self, model: Expanded) -> None:
        self.model, self.problem, self.projection = model, model.problem, model.projection
        self.edges = np.cumsum([0, *(part.width for part in self.model.expansions)])

    @cached_property
    def _ridge(self) -> Ridge:
        ridge = self.model.ridge
        return ridge if len(self.model.stops) == 1 else ridge.take(self.model.by_radius)

    def _root(self, ridge: Ridge, columns: Array, node: Array) -> Array:
        """That of the orthonormal kept columns, some smooth ones with their prior, and the last."""
        kept, rest = self.model.n_kept, ridge.root(node)
        root = np.zeros((kept + len(rest),) * 2)
        root[:kept, :kept], root[kept:, kept:] = np.eye(kept), rest
        root[:kept, kept : kept + len(columns)] = self.projection.along[:kept, columns]
        return root

    def _triangles(self, root: Array, stops: Array) -> Array:
        """The roots of the tested columns and y, whitened by each number of smooth columns."""
        kept, linear = self.model.n_kept, self.projection.linear
        return remaining_roots(root, kept + stops, len(linear) - kept) @ linear[kept:, kept:]

    def _nodes(self, integral: Integral, most: int) -> Iterator[_Node]:
        share = np.exp(integral.log_share)
        share[share < 1e-8 * share.max()] = 0.0
        nodes, weight = thinned(share.sum(axis=1), most)
        share = share[nodes] * (weight / share[nodes].sum(axis=1))[:, None]
        chosen, weight = thinned(share.ravel(), 8 * most)
        rows, places = np.divmod(chosen, share.shape[1])
        for row in np.unique(rows):
            node = integral.nodes[nodes[row]]
            root, stops = (
                self._root(self._ridge, self.model.by_radius, node),
                self.model.stops[places[rows == row]],
            )
            yield _Node(node, root, weight[rows == row], stops, self._triangles(root, stops))

    def posterior_over(self, integral: Integral, targets: Targets) -> Posterior:
        """A mixture over some nodes of g and, for a sieve, over K.

        Given g, the smooths' coefficients are those of a ridge regression, like flat ones.
        """
        problem, fit = self.problem, self.problem.fit
        linear, kept = self.projection.linear, self.model.n_kept
        # The outcome has a row too, so that its shift is added back.
        wanted = np.vstack([targets.linear, np.zeros(targets.linear.shape[1])])
        wanted = (wanted - problem.shift[:, None] * wanted[CONSTANT])[fit.order]
        # The ridge's kept columns are orthonormal, and its others have those projected out.
        through_kept = _solve(linear[:kept, :kept], wanted[:kept], transposed=True)
        direct = wanted[kept:] - linear[:kept, kept:].T @ through_kept
        basis, beyond = self._smooth_columns(targets)
        functional = np.vstack([through_kept, basis[self.model.by_radius]])
        noise = (targets.noise + targets.hidden) / problem.weight_unit
        # Each node costs a factorisation. With one g, the coefficients get them all.
        most = 250 if targets.are_coefficients else 100 if self.edges[-1] <= 256 else 24
        parts = []
        for log_g, root, weight, stops, triangles in self._nodes(integral, most):
            head = kept + stops[-1]
            loadings = _solve(root[:head, :head], functional[:head], transposed=True)
            explained = root[:head, -len(direct) :] @ linear[kept:, kept:]
            taken = np.arange(head) < kept + stops[:, None]
            # For each length and target: its dependence on each tested column, and on y.
            reach = direct - (taken[:, None, :] * explained.T) @ loadings
            flat_variance = taken @ np.square(loadings) + np.exp(log_g) @ beyond + noise
            spread = np.linalg.solve(triangles[:, :-1, :-1].swapaxes(1, 2), reach[:, :-1])
            along, rss = triangles[:, :-1, -1], triangles[:, -1, -1] ** 2
            gained = np.square(along).sum(axis=1)
            null_variance = ((gained + rss) / (self.model.n - fit.k_null))[:, None]
            with np.errstate(divide="ignore"):
                f2 = gained / rss
            shrunk = np.einsum("ct,ctp->cp", along, spread)
            variances = (np.square(spread).sum(axis=1), flat_variance)
            shrunk_variance, flat_variance = (part * null_variance for part in variances)
            parts.append((weight, f2, shrunk, shrunk_variance, -reach[:, -1], flat_variance))
        weight, f2, *estimates = map(np.concatenate, zip(*parts))
        return Posterior(
            prior=problem.prior,
            n=self.model.n,
            k=fit.k,
            k_null=fit.k_null,
            weight=weight,
            f2=f2,
            estimates=Estimates(*estimates),
            unit=targets.unit,
            exact=targets.are_coefficients,
        )

    @cached_property
    def _means(self) -> Array:
        """The smooth columns' means, under the user's own weights."""
        original = self.problem.design.original
        if original is None or original.rows is None:
            return self.projection.means
        given, total = original.rows.weights, np.zeros(self.edges[-1])
        weights = np.ones(original.root.n) if given is None else given / given.max()
        for span in self.problem.chunks(len(total)):
            total += np.concatenate([weights[span] @ e.rows(span) for e in self.model.expansions])
        return total / weights.sum()

    def _smooth_columns(self, targets: Targets) -> tuple[Array, Array]:
        """The smooth columns at the targets, and for each g the prior variance that they omit."""
        count = targets.linear.shape[1]
        means = np.zeros((self.edges[-1], 1)) if targets.are_coefficients else self._means[:, None]
        basis = np.repeat(means, count, axis=1)
        beyond = np.zeros((len(self.model.expansions), count))
        for term, x in targets.inputs.items():
            place = self.problem.terms.index(term)
            own = slice(*self.edges[place : place + 2])
            rows, omitted = self.model.expansions[place].at(term.placed(x))
            basis[own] = rows.T
            beyond[place] += omitted
        if targets.centred:
            basis -= means
        if (
            self.projection.hidden is not None
            and not targets.are_coefficients
            and targets.groups is not None
        ):
            basis -= self.projection.hidden[targets.groups].T
        return basis, beyond


class Effects(Fits):
    """Those of a model whose variances have a posterior, from its `evidence`."""

    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence.model)
        self.evidence = evidence

    def posterior(self, targets: Targets) -> Posterior:
        integral = self.evidence.integral
        is_grid = integral.log_share.shape[1] == integral.nodes.shape[1] == 1
        if is_grid and not fixed_length(self.model.smooth):
            # Beside the error of an infinite series, 1.5 steps to a posterior SD are plenty.
            share, places = integral.weights, np.arange(len(integral.nodes))
            stride = max(int(math.sqrt(np.cov(places, aweights=share, ddof=0)) / 1.5), 1)
            some = slice(share.argmax() % stride, None, stride)
            integral = Integral.of(integral.nodes[some], integral.log_share[some], integral.error)
        return self.posterior_over(integral, targets)

    @cached_property
    def _at_peak(self) -> tuple[Array, Array]:
        """The root near the most probable node, and the most probable one of the stops."""
        variances, stops = self.evidence.variances, self.model.stops
        if len(stops) > 1:
            stops = stops[[np.argmax(variances.law_of(0)[1].max(axis=0))]]
        return self._root(self._ridge, self.model.by_radius, variances.centre), stops

    @cached_property
    def point_fit(self) -> PointFit:
        fit, linear, kept = self.problem.fit, self.projection.linear, self.model.n_kept
        root, stop = self._at_peak
        triangle = self._triangles(root, stop)[0]
        slopes = np.r_[-_solve(triangle[:-1, :-1], triangle[:-1, -1]), 1.0]
        # From here on, what is left of y once the tested columns are taken out.
        left, head = linear[:, kept:] @ slopes, kept + stop[0]
        solution = _solve(root[:head, :head], root[:head, -len(slopes) :] @ left[kept:])
        flat = _solve(linear[:kept, :kept], solution[:kept] + left[:kept])
        smooth = np.zeros(self.edges[-1])
        smooth[self.model.by_radius[: stop[0]]] = solution[kept:]
        variance = triangle[-1, -1] ** 2 / max(self.model.n - fit.k, 1)
        return PointFit(np.r_[-flat, slopes], np.split(smooth, self.edges[1:-1]), variance)

    def residuals(self, span: slice | Array) -> Array:
        return self._residuals[span]

    @cached_property
    def _residuals(self) -> Array:
        return self._residuals_of(self.point_fit.linear, self.point_fit.smooth)

    def _residuals_of(self, linear: Array, smooth: list[Array]) -> Array:
        problem, hidden, expansions = self.problem, self.projection.hidden, self.model.expansions
        left = np.empty(problem.fit.n)
        for span in problem.chunks(4 * max(part.breadth for part in expansions)):
            left[span] = problem.combined(span, linear[:, None])[0]
            for part, coefficients in zip(expansions, smooth):
                left[span] -= part.total(span, coefficients)
        if hidden is not None:
            left += (hidden @ np.concatenate(smooth))[problem.groups(slice(None))]
        return left

    def residuals_without(self, place: int | None, free: Array) -> Array:
        """The residuals at the same variances, without one term and some linear directions.

        `free` has those directions and y's residual, as in `Expanded.ridge_beyond`.
        """
        model, projection, centre = self.model, self.projection, self.evidence.variances.centre
        others, outcome = np.flatnonzero(model.places != place), projection.linear[:, -1] @ free
        node = centre if place is None else np.delete(centre, place)
        root, width = model.ridge_beyond(free, others).root(node), len(others)
        smooth = np.zeros(len(model.places))
        smooth[others] = _solve(root[:width, :width], root[:width, width:] @ outcome)
        # The kept columns take their part of the smooths back.
        along = projection.along @ smooth
        linear = self.problem.orthonormaliser @ (free @ (outcome - along @ free) + along)
        return self._residuals_of(linear, np.split(smooth, self.edges[1:-1]))

    @property
    def guide(self) -> dict[SmoothTerm, tuple[int, float]]:
        """Each term's length of series and most probable log g."""
        return dict(
            zip(self.problem.terms, zip(self.model.lengths, self.evidence.variances.centre))
        )

    def leverages(self) -> Array:
        """Each row's leverage in the point fit, or 0 where rows are so many that all are small."""
        model, problem, kept, n = self.model, self.problem, self.model.n_kept, self.problem.fit.n
        centre, used = self.evidence.variances.centre, model.by_radius[: self._at_peak[1][0]]
        # A column whose prior holds it near 0 takes next to nothing from any row.
        left = model.left.copy()
        for part, own in zip(model.expansions, np.split(left, self.edges[1:-1])):
            if isinstance(part, ByGroups):
                # A function's contrasts count alike, or else their coding would matter.
                own[:] = own.reshape(-1, part.copies).mean(axis=1).repeat(part.copies)
        is_free = left[used] * np.exp(centre)[model.places[used]] > 0.05
        is_free[0] = True
        used = np.sort(used[is_free])
        if n * len(used) ** 2 > _MOST_WORK:
            return np.zeros(n)
        root = self._root(model.ridge.take(used), used, centre[np.unique(model.places[used])])
        linear, leverages, head = problem.orthonormal(slice(None)), np.zeros(n), kept + len(used)
        smooth = np.concatenate([part.rows(slice(None)).T for part in model.expansions])[used]
        if (absorbed := problem.design.root.absorbed) and self.projection.hidden is not None:
            groups = problem.groups(slice(None))
            smooth -= self.projection.hidden[:, used][groups].T
            leverages += absorbed.hidden_variance()[groups] / problem.weight_unit
        loadings = inverted(root[:head, :head]).T @ np.concatenate([linear[:kept], smooth])
        # The tested columns are few, and their overlap with the smooths' is left in.
        leverages += np.einsum("ij,ij->j", loadings, loadings) + np.square(linear[kept:-1]).sum(0)
        return leverages if problem.weights is None else leverages * problem.weights


def _solve(triangle: Array, right: Array, transposed: bool = False) -> Array:
    if not len(triangle):
        return right
    return lapack.dtrtrs(triangle.T, right, lower=True, trans=not transposed)[0]
