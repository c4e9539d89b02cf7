"""Rousseau and Choi's own Bayes factor (2.1) for the models (3.2), with every prior proper.

Given σ and the number of terms, y is normal with covariance σ²I + MM', where M holds the columns
times their prior SDs. In M's singular vectors that is diagonal, which leaves one integral over σ².
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from lindley.checks import Array, entry_point, number
from lindley.linear.root import Root
from lindley.marginal.variances import Integral, log_sum_exp
from lindley.parallel import spans
from lindley.smooth.bases import Dyadic, as_basis
from lindley.smooth.convergence import allowed_error, gain_per_error
from lindley.theory import line_integral
from lindley.theory.arguments import positions, vector, with_intercept
from lindley.theory.series import GaussianSeries, as_series

# Floating-point operations in one factorisation: some seconds.
_MOST_WORK = 1e11
_MOST_STOPS = 512
_TOLERANCE, _LOOSEST = 1e-4, 1e-2
# Steps of at most 0.6 posterior SDs of log σ², at which the trapezoid rule is exact to rounding.
# The sieve's lengths are integrated this many at a time.
_BATCH = 8


@dataclass(frozen=True)
class ParametricPrior:
    """The prior on the linear part in both models: normal coefficients, and inverse gamma σ².

    Parameters
    ----------
    coefficient_sd : float
        The SD of the intercept and of each slope, which are independent with mean 0.
    noise_shape, noise_scale : float
        σ² has density proportional to (σ²)^(-noise_shape - 1) exp(-noise_scale / σ²).

    Examples
    --------
    >>> lindley.theory.ParametricPrior(coefficient_sd=10)
    ParametricPrior(coefficient_sd=10, noise_shape=2.0, noise_scale=1.0)
    """

    coefficient_sd: float = 3.0
    noise_shape: float = 2.0
    noise_scale: float = 1.0

    def __post_init__(self) -> None:
        number(self.coefficient_sd, "coefficient_sd", 0)
        number(self.noise_shape, "noise_shape", 0, 1e10)
        number(self.noise_scale, "noise_scale", 0)


def as_parametric(prior: object) -> ParametricPrior:
    if prior is not None and not isinstance(prior, ParametricPrior):
        raise TypeError(f"parametric must be a theory.ParametricPrior, not {type(prior).__name__}")
    return prior or ParametricPrior()


@entry_point
def proper_log_bf(
    y: ArrayLike,
    d: ArrayLike | None,
    x: ArrayLike,
    series: GaussianSeries,
    *,
    coefficient_sd: float,
    noise_shape: float,
    noise_scale: float,
) -> float:
    """log BF10 for y = α + β'd + f(x) + σε against the same without f. The paper's is its inverse.

    Parameters
    ----------
    y : array_like
    d : array_like or None
        The linear columns, without an intercept.
    x : array_like
        Points of [0, 1], used as given.
    series : GaussianSeries
        The prior on f. An infinite series is doubled in length until the answer settles to
        1e-4 + 0.001%; if 0.01 + 0.1% is out of reach, that is an error.
    coefficient_sd, noise_shape, noise_scale : float
        As in `ParametricPrior`.

    Examples
    --------
    >>> x = np.linspace(0, 1, 40)
    >>> y = np.cos(3 * x) + np.sin(40 * x) / 2
    >>> series = lindley.theory.GaussianSeries()
    >>> options = dict(coefficient_sd=3, noise_shape=2, noise_scale=1)
    >>> round(lindley.theory.proper_log_bf(y, None, x, series, **options), 2)
    21.89
    """
    outcome, at = vector(y, "y"), positions(x, "x")
    if len(at) != len(outcome):
        raise ValueError(f"x has {len(at)} values and y has {len(outcome)}; they must match")
    z = with_intercept(d, "d", len(at), "y")
    prior = ParametricPrior(coefficient_sd, noise_shape, noise_scale)
    fit = settled_fit(outcome[:, None], z, at, as_series(series), prior, _TOLERANCE)
    return float(fit.log_marginal[0] - fit.log_null_marginal[0])


class _Model(NamedTuple):
    """The first columns of M as U diag(singular) directions, and the outcomes beside them.

    `along` is U'y, with a column for each outcome, and `rss` is what U leaves of each y'y.
    """

    singular: Array
    directions: Array
    along: Array
    rss: Array


@dataclass(frozen=True)
class _BasisColumns:
    """The basis functions at x, laid out only for the rows that are asked for."""

    x: Array
    basis: str
    length: int

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: slice | Array) -> Array:
        return as_basis(self.basis).design(self.x[rows], self.length)


class ProperFit:
    """Both models for outcomes y (n, t), with Z = (1, d) and the series in x cut at `length`.

    The work is done in units that bring the outcomes near 1. `log_parts[i]` is the log of prior
    times marginal likelihood, for each outcome, if the series ends at `stops[i]`.
    """

    def __init__(
        self,
        y: Array,
        z: Array,
        x: Array,
        series: GaussianSeries,
        prior: ParametricPrior,
        length: int,
    ) -> None:
        self.z, self.basis = z, _BasisColumns(x, series.basis, length)
        self.shape = prior.noise_shape
        self.unit = max(float(np.abs(y).max()), math.sqrt(prior.noise_scale))
        self.sd = np.r_[np.full(z.shape[1], prior.coefficient_sd), _term_sd(series, length, len(y))]
        self.scale = prior.noise_scale / self.unit / self.unit
        if self.scale < 1e-200 or self.sd.max() * max(np.abs(z).max(), 1) > 1e100 * self.unit:
            raise ValueError(
                "y, the root of noise_scale, coefficient_sd and the series' sd are more than "
                "1e100 apart; give them all in the units of y"
            )
        self.r = self._triangle(y / self.unit)
        self.stops, self.log_parts = self._parts(series.log_lengths(length))
        self.log_marginal = np.logaddexp.reduce(self.log_parts, axis=0)

    @cached_property
    def log_null_marginal(self) -> Array:
        """For each outcome, the log marginal likelihood without f."""
        return self._log_marginals([self._model(0)])[0]

    def draws(self, outcome: int, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draws of the means at the design, a row each, and of σ, from the larger model."""
        shares = np.exp(self.log_parts[:, outcome] - self.log_marginal[outcome])
        width = len(self.sd)
        standard, variances = np.zeros((count, width)), np.empty(count)
        chosen = rng.choice(self.stops, count, p=shares / shares.sum())
        for stop in np.unique(chosen).tolist():
            model, some = self._model(stop), chosen == stop
            t = _draws_from(self._over_noise([model], outcome), some.sum(), rng)
            noise = np.exp(t)[:, None]
            # A draw from the prior, moved along the directions that the data inform.
            free = rng.standard_normal((len(t), model.directions.shape[1]))
            total = noise + model.singular**2
            moved = model.singular * model.along[:, outcome] / total
            moved += (np.sqrt(noise / total) - 1) * (free @ model.directions.T)
            standard[some, : free.shape[1]] = free + moved @ model.directions
            variances[some] = noise[:, 0]
        pieces = spans(len(self.z), max(1, (1 << 22) // width))
        means = np.hstack([standard @ self._columns(rows).T for rows in pieces])
        return means, np.sqrt(variances) * self.unit

    def _columns(self, rows: slice) -> Array:
        """Some rows of M."""
        return np.column_stack([self.z[rows], self.basis[rows]]) * self.sd

    def _triangle(self, y: Array) -> Array:
        """The triangular factor of (M / unit, y), with no more rows than the data."""
        sizes = np.r_[self.sd / self.unit, np.ones(y.shape[1])]
        if len(y) <= 2 * len(sizes):
            # So few rows are not worth streaming, and a Root would pad them to a square.
            return np.asarray(np.linalg.qr(np.c_[self._columns(slice(None)) / self.unit, y], "r"))
        root = Root.of([self.z[:, 1:], self.basis, y], ["a column"] * len(sizes), threads=1)
        # The prior is on the columns as given, so put back their origins and units.
        return (root.r + np.outer(root.r[:, 0], root.shift)) * (sizes / root.unit)

    def _model(self, length: int) -> _Model:
        width, outcomes = self.z.shape[1] + length, self.r[:, len(self.sd) :]
        vectors, singular, directions = np.linalg.svd(self.r[:width, :width], full_matrices=False)
        rss = np.sum(outcomes[width:] ** 2, axis=0)
        return _Model(singular, directions, vectors.T @ outcomes[:width], rss)

    def _parts(self, log_prior: Array) -> tuple[Array, Array]:
        """`stops` and `log_parts`, for those that matter of the lengths 1, 2, ... of this prior."""
        stops, longest = [len(log_prior)], self._model(len(log_prior))
        parts = log_prior[-1] + self._log_marginals([longest])
        later = np.logaddexp.accumulate(log_prior[::-1])[::-1]
        possible = np.flatnonzero(log_prior[:-1] > -math.inf)
        for batch in spans(len(possible), _BATCH):
            some = possible[batch]
            models = [self._model(place + 1) for place in some.tolist()]
            stops += (some + 1).tolist()
            parts = np.vstack([parts, self._log_marginals(models, log_prior[some])])
            # No longer model has a smaller determinant than this, or a closer fit than the longest.
            most = later[some[-1] + 1] + self._log_marginals(models[-1:], closest=longest)
            if np.all(most < np.logaddexp.reduce(parts, axis=0) - 25):
                break
        return np.array(stops), parts

    def _log_marginals(
        self, models: Sequence[_Model], log_prior: Array | float = 0, closest: _Model | None = None
    ) -> Array:
        """The log of prior times marginal likelihood, by model and outcome."""
        constant = self.shape * math.log(self.scale) - math.lgamma(self.shape)
        constant -= len(self.z) * (math.log(2 * math.pi) / 2 + math.log(self.unit))
        outcomes = range(len(models[0].rss))
        integrals = (self._over_noise(models, j, log_prior, closest) for j in outcomes)
        logs = [i.log_total + log_sum_exp(i.log_share, axis=0) for i in integrals]
        return constant + np.transpose(logs)

    def _over_noise(
        self,
        models: Sequence[_Model],
        outcome: int,
        log_prior: Array | float = 0,
        closest: _Model | None = None,
    ) -> Integral:
        """The integral over t = log σ², with a term for each model, from shortest to longest.

        With v = σ², singular values s and a = U'y, a term is its prior times

            v^-power exp(-(rss / 2 + scale) / v) Π (1 + s² / v)^(-1/2) exp(-a² / (2 (v + s²))),

        where power = n / 2 + shape. With `closest`, both exponentials are that model's. A prior
        at odds with the data makes several modes, whose curvature is at most `power`.
        """
        fits = [closest] if closest else models
        power = len(self.z) / 2 + self.shape
        floors = np.array([fit.rss[outcome] / 2 + self.scale for fit in fits])
        variances = _padded([model.singular**2 for model in models])
        fitted = closest.singular[None] ** 2 if closest else variances
        squares = _padded([fit.along[:, outcome] ** 2 for fit in fits])

        def log_f(t: Array) -> Array:
            noise = np.exp(t)[:, :, None]
            log_det = np.log1p(variances / noise).sum(axis=2)
            quadratic = (squares / (noise + fitted)).sum(axis=2)
            return log_prior - power * t - floors / noise[:, 0] - (log_det + quadratic) / 2

        # The log integrand's slope lies between those of two inverse gamma laws: one with `power`
        # and the least floor, and one with `spare` and all of y'y. Their tails bound its own.
        depth, spare = line_integral.DEPTH, self.shape + (len(self.z) - variances.shape[1]) / 2
        whole = floors[0] + squares[0].sum() / 2
        low = math.log(floors.min() / power) - min(math.sqrt(2 * depth / power), 6)
        high = min(
            math.log(whole / spare) + math.sqrt(2 * depth / spare) + depth / spare,
            math.log(2 * whole + variances.max()) + 5 + 50 / power,
        )
        return line_integral.over_interval(log_f, low, high, sharpest=power)


def _padded(vectors: Sequence[Array]) -> Array:
    """Vectors as the rows of a matrix, filled with zeros to the length of the last."""
    matrix = np.zeros((len(vectors), len(vectors[-1])))
    for row, values in zip(matrix, vectors):
        row[: len(values)] = values
    return matrix


def _draws_from(integral: Integral, count: int, rng: np.random.Generator) -> Array:
    """Draws from a density on one axis, whose log is interpolated on cells an eighth as wide."""
    order = np.argsort(integral.nodes[:, 0])
    nodes, logs = integral.nodes[order, 0], integral.log_share[order, 0]
    width = np.diff(nodes).min() / 8
    cells = (nodes[:, None] + width * np.arange(-3.5, 4)).ravel()
    weights = np.exp(np.interp(cells, nodes, logs))
    return rng.choice(cells, count, p=weights / weights.sum()) + width * (rng.random(count) - 0.5)


def _term_sd(series: GaussianSeries, length: int, n: int) -> Array:
    """σ_k, with the rest of an infinite series folded into the last octave once it is past n.

    So fine a term looks like noise at the n rows, and only the total variance of such terms counts.
    """
    from scipy.special import zeta

    sd, a = series.term_sd(length), 2 * series.smoothness + 1
    if series.n_basis is not None or series.truncation is not None or length < 4 * n:
        return sd
    octave, first = slice(length // 2 - 1, length - 1), length // 2
    is_dyadic = isinstance(as_basis(series.basis), Dyadic)
    share = 1 - (2 ** (1 - a) if is_dyadic else zeta(a, length) / zeta(a, first))
    sd[octave] /= math.sqrt(share)
    sd[-1] = 0.0
    return sd


def settled_fit(
    y: Array, z: Array, x: Array, series: GaussianSeries, prior: ParametricPrior, tolerance: float
) -> ProperFit:
    """The fit with all the series' terms, or with enough to be within `allowed_error`."""

    def affordable(length: int) -> bool:
        side = length + z.shape[1]
        work = 2 * min(len(y), side) ** 2 * (max(len(y), side) + 4 * side)
        return work <= _MOST_WORK and length <= series.most_terms

    sieve = series.truncation is not None
    if series.n_basis is not None and not (sieve and series.n_basis > _MOST_STOPS):
        if not affordable(series.n_basis):
            raise ValueError(
                f"n_basis = {series.n_basis:,} with {len(y):,} rows is past the limit of "
                f"{_MOST_WORK:g} operations; use fewer terms"
            )
        return ProperFit(y, z, x, series, prior, series.n_basis)
    # Start where the prior lets a coefficient stand out from the noise, or a wiggle finer than
    # the terms tried would be missed by each of them alike.
    noise = min(max(float(y.std(axis=0).min()), 1e-300), math.sqrt(prior.noise_scale) * 10)
    visible = (len(y) ** 0.5 * series.sd / noise + 1) ** (1 / (series.smoothness + 0.5))
    length, before, change, error = 32 if sieve else 16, None, math.inf, math.inf
    gain = max(gain_per_error(2, series.smoothness), 1e-9)
    while length < min(visible / 2, 128):
        length *= 2
    while affordable(length) and not (sieve and length > _MOST_STOPS):
        fit = ProperFit(y, z, x, series, prior, length)
        if series.log_stops(length)[1] == -math.inf:
            return fit
        if before is not None:
            # The null does not depend on the length, so it is integrated once.
            fit.log_null_marginal = before.log_null_marginal
            allowed = [allowed_error(bf, 1) for bf in fit.log_marginal - fit.log_null_marginal]
            moved = np.abs(fit.log_marginal - before.log_marginal) / allowed
            # One doubling can change nothing by luck, so the one before must agree with it.
            earlier, change = change, float(moved.max())
            error = change if sieve else max(change, earlier / (1 + gain)) / min(gain, 1)
            if error < tolerance:
                return fit
        before, length = fit, 2 * length
    if before is None or error > max(_LOOSEST, tolerance):
        raise ValueError(
            f"with {len(y):,} rows, the series does not settle within {length // 2:,} terms; "
            "give it an n_basis, or a higher smoothness"
        )
    return before
