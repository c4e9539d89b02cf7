"""The posterior of a mixed model's standard deviations, correlations and groups' effects."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy import special

from lindley.checks import Array
from lindley.design import Design, Model, RandomTerm
from lindley.linear.root import CONSTANT
from lindley.marginal import student
from lindley.marginal.integrals import with_moments
from lindley.marginal.mixed.columns import Slopes
from lindley.marginal.mixed.estimates import AtLevels, estimates_at
from lindley.marginal.mixed.marginal import MixedMarginal
from lindley.marginal.posterior import Posterior
from lindley.marginal.variances import MOST_ON_LATTICE
from lindley.marginal.variances.peak import find_peak
from lindley.marginal.variances.sobol import Proposal, sampled
from lindley.parallel import spans

# The draws are the most of these that take no more than so many multiplications.
_DRAWS, _AFFORDABLE = (4096, 1024, 256), 2e9


def spreads(marginal: MixedMarginal, model: Model, level: float) -> list[tuple[str, str, Array]]:
    """For each SD and correlation: its group, its name, and its median and interval's ends.

    A lattice's nodes are too few for quantiles, so these come from weighted draws.
    """
    (problem, prior, found), design = marginal.solved(model), marginal.design
    likelihood, fit = problem.likelihood, problem.fit
    count = next((n for n in _DRAWS if n * likelihood.kernel.work < _AFFORDABLE), _DRAWS[-1])
    draws = found.integral
    if len(found.mode) <= MOST_ON_LATTICE:
        proposal = Proposal.through(found.log_f, find_peak(found.log_f, found.mode), True)
        draws = sampled(found.log_f, proposal, 0.0, count, count)
    chosen, weight = student.thinned(draws.weights, count)
    last = likelihood.kernel.factor(draws.nodes[chosen], len(fit.tested) + 1)[0][..., -1]
    rss, explained = np.square(last[:, -1]), np.square(last[:, :-1]).sum(axis=1)
    # Given the variances and g, σ² is (rss + explained / (1 + g)) / χ².
    unshrunk = with_moments(prior, explained / rss, fit.n, fit.k, fit.k_null)[1]
    uniform = (np.arange(len(chosen)) * (5**0.5 - 1) / 2 + 0.5) % 1
    sigma = np.sqrt((rss + explained * unshrunk) / special.chdtri(fit.n - fit.k_null, uniform))
    rows = []
    for term, slopes in problem.slopes.items():
        roots = likelihood.roots(draws.nodes[chosen], [slopes.variance])
        names, matrix = _named_effects(design, slopes)
        # The data's units stay out of the squares, which they could overflow.
        units = np.abs(matrix).max(axis=1)
        roots = matrix / units[:, None] @ roots
        covariance = roots @ roots.transpose(0, 2, 1)
        sd = np.sqrt(covariance.diagonal(axis1=1, axis2=2))
        for name, own, unit in zip(names, sd.T, units):
            rows.append((term.group, f"SD of {name}", sigma * own * unit))
        for b in range(len(names) if term.is_correlated else 0):
            for a in range(b):
                correlation = covariance[:, a, b] / (sd[:, a] * sd[:, b])
                rows.append((term.group, f"correlation of {names[a]}, {names[b]}", correlation))
    rows.append(("residual", "SD", sigma / design.root.unit[-1]))
    chances = [0.5, (1 - level) / 2, (1 + level) / 2]
    return [(group, name, _quantiles(values, weight, chances)) for group, name, values in rows]


def group_effects(
    marginal: MixedMarginal, model: Model, term: RandomTerm
) -> Iterator[tuple[str, slice, Posterior]]:
    """For each of a term's columns and some of its levels, the posterior of their effects."""
    problem, prior, found = marginal.solved(model)
    likelihood, fit, slopes = problem.likelihood, problem.fit, problem.slopes[term]
    chosen, weight = student.thinned(found.integral.weights, problem.most_nodes)
    nodes, q = found.integral.nodes[chosen], len(fit.tested)
    for name, row in zip(*_named_effects(marginal.design, slopes)):
        unit = np.abs(row).max()
        for span in spans(term.groups.n_levels, 2048):
            codes = np.arange(span.start, span.stop)
            random = {term.name: AtLevels(codes, np.tile(row / unit, (len(codes), 1)))}
            dense = np.zeros((likelihood.sums.dense.shape[1] - 1, len(codes)))
            f2, estimates = estimates_at(likelihood, nodes, q, dense, random)
            yield (
                name,
                span,
                Posterior(prior, fit.n, fit.k, fit.k_null, weight, f2, estimates, unit),
            )


def _named_effects(design: Design, slopes: Slopes) -> tuple[list[str], Array]:
    """A term's columns by name, and the matrix from the whitened coefficients to theirs."""
    own, root = slopes.columns[slopes.n_margins :], design.root
    matrix = slopes.matrix[slopes.n_margins :] * (root.unit[own] / root.unit[-1])[:, None]
    uncentring = design.coding.uncentring(own) if design.coding and CONSTANT in own else None
    return [design.names[c] for c in own], matrix if uncentring is None else uncentring @ matrix


def _quantiles(values: Array, weight: Array, chances: list[float]) -> Array:
    order = np.argsort(values)
    return np.interp(chances, np.cumsum(weight[order]) - weight[order] / 2, values[order])
