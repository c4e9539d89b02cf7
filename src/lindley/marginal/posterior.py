"""The posterior of quantities that are linear in a model's coefficients.

Least squares estimates such a quantity in two independent parts: `flat`, from the columns that the
null has, and `shrunk`, from what the tested columns add. Let s = g / (1 + g), and let R² be the
share of the null's residual sum of squares that the tested columns explain. Given g, the quantity
is Student t on n - k_null degrees of freedom, with

    location = flat + s shrunk        scale² = (1 - s R²) (flat variance + s shrunk variance)

where the variances take σ² from the null's residuals. The posterior mixes these laws over g and
over fits, of which a linear model has one, a smooth one for each variance, and a selection one for
each model.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from lindley.checks import Array
from lindley.marginal import student
from lindley.marginal.integrals import posterior_nodes, with_moments
from lindley.priors import Prior


class Estimates(NamedTuple):
    """Least-squares estimates and their variances, of shape (fits, quantities)."""

    shrunk: Array
    shrunk_variance: Array
    flat: Array | None = None
    flat_variance: Array | None = None

    def given(self, f2: Array, mean_u: Array, square_u: Array) -> tuple[Array, Array, Array]:
        """The mean location, the mean scale², and the location's variance, as g varies.

        Each fit has its f2 = R² / (1 - R²), and the mean and mean square of u = 1 - s.
        """
        unexplained, u, uu = (values[:, None] for values in (1 / (1 + f2), mean_u, square_u))
        spread = np.maximum(uu - u * u, 0)
        noise = u + (1 - u) * unexplained
        location = (1 - u) * self.shrunk
        square = np.maximum((1 - u) * noise - spread * (1 - unexplained), 0) * self.shrunk_variance
        if self.flat is not None:
            location, square = location + self.flat, square + noise * self.flat_variance
        return location, square, spread * self.shrunk**2

    def take(self, fits: Array) -> Estimates:
        return Estimates._make(None if part is None else part[fits] for part in self)


class Components(NamedTuple):
    """Student t laws: the `fit` and `weight` of each, and arrays of (quantities, laws)."""

    fit: Array
    weight: Array
    location: Array
    scale: Array


@dataclass(frozen=True, eq=False)
class Posterior:
    """A mixture over fits, each with a `weight`, an `f2` and a rank `k`, and over g.

    If `exact`, every node of the integral over g is a component. Otherwise a fit has one, with the
    right mean and nearly the right variance, which serves where there are thousands of quantities
    or fits. The estimates are in multiples of `unit`. If their variances come from a sandwich,
    those have `robust_df` degrees of freedom.
    """

    prior: Prior
    n: int
    k: int | Array
    k_null: int
    weight: Array
    f2: Array
    estimates: Estimates
    unit: float | Array = 1.0
    exact: bool = False
    robust_df: float | None = None

    @property
    def df(self) -> float:
        return self.n - self.k_null if self.robust_df is None else self.robust_df

    @cached_property
    def components(self) -> Components:
        if self.exact:
            fit, share, u = self._nodes()
            uu = u * u
        else:
            fit, share = np.arange(len(self.f2)), 1.0
            _, u, uu = with_moments(self.prior, self.f2, self.n, self.k, self.k_null)
        location, square, spread = self.estimates.take(fit).given(self.f2[fit], u, uu)
        scale = np.maximum(np.sqrt(square + spread), 1e-150)
        return Components(fit, self.weight[fit] * share, location.T, scale.T)

    def _nodes(self) -> tuple[Array, Array | float, Array]:
        """For each node of each fit's integral over g: the fit, its share in that, and u."""
        ranks = np.broadcast_to(self.k, len(self.f2)).tolist()
        # One fit's quantiles show the gaps between its nodes; those of several fits interleave.
        halvings = int(np.ndim(self.k) == 0)
        nodes = [
            posterior_nodes(self.prior, f2, self.n, k, self.k_null, halvings)
            for f2, k in zip(self.f2.tolist(), ranks)
        ]
        fit = np.repeat(np.arange(len(nodes)), [len(u) for u, _ in nodes])
        u, share = map(np.concatenate, zip(*nodes))
        matters = share > (1e-16 if halvings else 1e-11)
        return fit[matters], share[matters], u[matters]

    @np.errstate(over="ignore")
    def mean(self) -> Array:
        # The mean is linear in u, so many fits need only its moments, and not all of their nodes.
        has_many = len(self.f2) > 1 and np.all(self.k < self.n)
        _, weight, location, _ = (
            replace(self, exact=False) if has_many and self.exact else self
        ).components
        return location @ weight * self.unit

    @np.errstate(over="ignore")
    def sd(self) -> Array:
        _, weight, location, scale = self.components
        if self.df <= 2:
            return np.full(len(location), np.inf)
        between = np.square(location - (location @ weight)[:, None])
        return np.sqrt((between + scale**2 * (self.df / (self.df - 2))) @ weight) * self.unit

    @np.errstate(over="ignore")
    def interval(self, level: float) -> tuple[Array, Array]:
        """The lower and upper ends of equal-tailed intervals."""
        lower, upper = student.interval(*self.components[1:], self.df, level)
        return lower * self.unit, upper * self.unit

    def positive_by_fit(self) -> Array:
        """The probability of each fit with each quantity positive, as (fits, quantities)."""
        fit, weight, location, scale = self.components
        chances = special.stdtr(self.df, location / scale) * weight
        return np.add.reduceat(chances, np.searchsorted(fit, np.arange(len(self.f2))), axis=1).T

    def prob_positive(self) -> Array:
        return np.minimum(self.positive_by_fit().sum(axis=0), 1.0)

    def density(self, at: Array) -> Array:
        """The first quantity's, at some points."""
        _, weight, location, scale = self.components
        unit = np.ravel(self.unit)[0]
        return student.density(weight, location[0] * unit, scale[0] * unit, self.df, at)

    def interval_beside_zero(self, presence: float, level: float) -> tuple[float, float]:
        """The first quantity's interval, if it has this law by some chance, and is else 0."""
        _, weight, location, scale = self.components
        tail, ends = (1 - level) / 2, []
        for side in (1, -1):
            own = side * location[:1]
            below = presence * float(special.stdtr(self.df, -own[0] / scale[0]) @ weight)
            if below <= tail <= below + 1 - presence:
                ends.append(0.0)
                continue
            share = (tail if tail < below else tail - (1 - presence)) / presence
            end = student.quantile(weight, own, scale[:1], self.df, share)[0]
            ends.append(float(side * end * np.ravel(self.unit)[0]))
        return ends[0], ends[1]
