"""Random terms whose groups are not equally variable.

A test between groups pools their variances, which overstates its evidence if the groups that decide
it are the more variable ones. So the rows are whitened at the fitted variances, and given the
robust test for clusters. Where that finds more variance than the model has, the effect in the
outcome is shrunk until the model's own F test has the robust p-value, as in `anova`.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import special

from lindley.checks import Array
from lindley.design import Design, Groups, Model, Rows
from lindley.linear.nested import fit_nested
from lindley.marginal.mixed.marginal import MixedMarginal
from lindley.marginal.mixed.sums import level_products
from lindley.marginal.targets import Targets
from lindley.noise import f_tails
from lindley.noise.check import chi_square_deviate, ratio_variance
from lindley.noise.request import Noise
from lindley.noise.residuals import Residuals
from lindley.noise.robust_test import RobustTest

if TYPE_CHECKING:
    from lindley.marginal.posterior import Posterior

# The normal deviate at which the tested variance is too high (4%). Where the F test is in a range
# that a few times the variance would undo, less will do (15%).
_HIGH, _HIGH_AT_STAKE, _AT_STAKE = 1.751, 1.05, (7.0, 60.0)
# A variance that is too high by less than this factor changes no verdict.
_HARMLESS = 1.25


class Shrinking(NamedTuple):
    """The `change` in the outcome's coordinates that multiplies the tested effect by a `factor`.

    `inflation` is the effect's robust variance over the model's. `widening` is that too, but
    enlarged so that a 95% interval allows for the robust test's fewer degrees of freedom.
    """

    change: Array
    factor: float
    inflation: float
    widening: float


class ShrunkMarginal(MixedMarginal):
    """The evidence of an outcome whose effect was shrunk, and the posterior of the real effect."""

    def __init__(self, plain: MixedMarginal, shrinking: Shrinking) -> None:
        columns = plain.columns.with_outcome_moved(shrinking.change)
        super().__init__(columns, plain.base, plain.prior, plain.added)
        self.plain, self.shrinking = plain, shrinking

    def posterior(self, model: Model, targets: Targets, most: int | None = None) -> Posterior:
        return _stretched(self.plain.posterior(model, targets, most), 1, self.shrinking.widening)

    def posterior_with_tails(self, model: Model, targets: Targets) -> Posterior:
        """The real effect, with the t statistics that the evidence rests on."""
        stretch = 1 / self.shrinking.factor
        return _stretched(super().posterior_with_tails(model, targets), stretch, stretch**2)


def _stretched(posterior: Posterior, location: float, variance: float) -> Posterior:
    """With the tested part's estimates and their variances multiplied by these."""
    own = posterior.estimates
    own = own._replace(shrunk=own.shrunk * location, shrunk_variance=own.shrunk_variance * variance)
    return replace(posterior, estimates=own)


def with_unequal_groups(
    noise: Noise, marginal: MixedMarginal, full: Model, null: Model
) -> tuple[Noise, MixedMarginal]:
    """The noise and the marginal to use in place of those given."""
    if null is not marginal.base or full.smooths or set(full.random) != set(null.random):
        return noise, marginal
    problem, sizes, _ = marginal.solved(full)
    named = {term.group: term.groups for term in problem.slopes}
    names = sorted(named, key=lambda name: -named[name].n_levels)
    # The test lies between the levels of the coarsest grouping that has more of them than its df.
    df = sizes.n - sizes.k
    enough = [name for name in names if named[name].n_levels > df >= 1]
    is_nested = (named[a].is_constant(named[b].codes) for a, b in itertools.pairwise(names))
    if not enough or problem.likelihood.sums.levels_are_alike() or not all(is_nested):
        return noise, marginal
    groupings = [named[name] for name in names]
    shrinking = _shrinking(marginal, full, groupings, named[enough[-1]], float(df))
    if shrinking is None:
        return noise, marginal
    why = (
        f"the levels of {enough[-1]} that decide the test have {shrinking.inflation:.2g} times "
        "the average variance"
    )
    return noise.joined("unequal", why), ShrunkMarginal(marginal, shrinking)


def _shrinking(
    marginal: MixedMarginal, full: Model, groupings: list[Groups], clusters: Groups, df: float
) -> Shrinking | None:
    """None if the clusters agree with the model, whose own test has `df` degrees of freedom."""
    columns, fit = marginal.columns, marginal.least_squares(full)
    k, q = fit.k, len(fit.tested)
    basis, triangle = np.linalg.qr(columns.coordinates[:, fit.order])
    outcome = basis[:, k - q :] @ triangle[k - q :, -1]
    rows = _whitened(
        marginal, full, groupings, columns.q @ np.column_stack([basis[:, :k], outcome])
    )
    design = _design_of(marginal.design, rows, clusters)
    places = list(range(1, k + 1))
    white = fit_nested(design.root, places[: k - q], places[k - q :], k + 1, design.names)
    try:
        test = RobustTest.of(Residuals(design, white))
    except ValueError:
        # One cluster has the whole effect, so only the model can tell its variance.
        return None
    if test.inflation < _HARMLESS:
        return None
    f, nu = white.f2 * (fit.n - k) / q, test.spread.nu
    limit = _HIGH_AT_STAKE if _AT_STAKE[0] < f < _AT_STAKE[1] else _HIGH
    if not f or chi_square_deviate(test.inflation, ratio_variance(q * q / nu, q, df)) < limit:
        return None
    robust_f = f_tails.f2_at(f_tails.log_tail(test.f2, q, fit.n - k), q, df) * df / q
    if not 0 < robust_f < f:
        return None
    # The effect is what the tested columns add to the others, by generalised least squares.
    r, factor = np.linalg.qr(rows)[1], math.sqrt(robust_f / f)
    effect = basis[:, :k] @ np.linalg.solve(r[:k, :k], r[:k, -1] * (np.arange(k) >= k - q))
    robust_t, t = special.stdtrit([min(test.df_den, df), df], 0.975)
    widening = test.inflation * (robust_t / t) ** 2
    return Shrinking((factor - 1) * effect, factor, test.inflation, widening)


def _whitened(marginal: MixedMarginal, full: Model, groupings: list[Groups], rows: Array) -> Array:
    """Some columns times a root of V⁻¹ at the posterior's mode. Groupings go from fine to coarse.

    A level adds AA' to V, where A = ZL. With A'A = U λ U', the root of (I + AA')⁻¹ is
    I - A U f(λ) U'A', where f(λ) = 1 / (1 + λ + √(1 + λ)). It also acts on the coarser levels' A.
    """
    problem, _, found = marginal.solved(full)
    parts = [
        np.hstack(
            [
                own.values @ problem.likelihood.roots(found.mode[None], [own.variance])[0]
                for term, own in problem.slopes.items()
                if term.groups is groups
            ]
        )
        for groups in groupings
    ]
    rows = np.hstack([*parts, rows])
    for groups, part in zip(groupings, parts):
        a, rows = np.hsplit(rows, [part.shape[1]])
        squares, u = np.linalg.eigh(level_products(groups, a, a))
        f = 1 / (1 + squares + np.sqrt(1 + squares.clip(0)))
        along = level_products(groups, rows, a) @ (u * f[:, None]) @ u.transpose(0, 2, 1)
        rows = rows - np.einsum("ipa,ia->ip", along[groups.codes], a)
    return rows


def _design_of(like: Design, columns: Array, clusters: Groups) -> Design:
    """That of some columns, the last of which is the outcome."""
    rows = Rows([columns[:, :-1]], columns[:, -1], clusters=clusters)
    names = [*map(str, range(columns.shape[1])), like.names[-1]]
    return Design(names, (), rows.root(names, 1), rows, like.encoder)
