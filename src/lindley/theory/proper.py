"""Rousseau and Choi's own Bayes factor (2.1) for the models (3.2), with every prior proper.

Given σ and the number of terms, y is normal with covariance σ²I + MM', where M holds the columns
times their prior SDs. In M's singular vectors that is diagonal, which leaves one integral over σ².
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lindley.checks import Array, number
from lindley.parallel import spans
from lindley.smooth.bases import as_basis
from lindley.theory.arguments import positions, vector, with_intercept
from lindley.theory.series import GaussianSeries, as_series

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

# Floating-point operations in one factorisation: some seconds.
_MOST_WORK = 1e11
_MOST_STOPS = 512
_TOLERANCE, _LOOSEST = 1e-4, 1e-2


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


def as_parametric(prior: Any) -> ParametricPrior:
    if prior is not None and not isinstance(prior, ParametricPrior):
        raise TypeError(f"parametric must be a theory.ParametricPrior, not {type(prior).__name__}")
    return prior or ParametricPrior()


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
    """The first columns of M in their singular vectors, and each outcome's place among them."""

    singular: Array
    directions: Array
    along: Array
    left: Array


class ProperFit:
    """Both models, for some outcomes that share a design, with the series cut at `terms`.

    The work is done in units that bring the outcomes near 1.
    """

    def __init__(
        self,
        y: Array,
        z: Array,
        x: Array,
        series: GaussianSeries,
        prior: ParametricPrior,
        terms: int,
    ) -> None:
        self.z, self.x, self.series, self.prior, self.terms = z, x, series, prior, terms
        self.unit = max(float(np.abs(y).max()), math.sqrt(prior.noise_scale))
        self.sd = np.r_[np.full(z.shape[1], prior.coefficient_sd), _term_sd(series, terms, len(y))]
        self.scale = prior.noise_scale / self.unit / self.unit
        if self.scale < 1e-200 or self.sd.max() * max(np.abs(z).max(), 1) > 1e100 * self.unit:
            raise ValueError(
                "y, the root of noise_scale, coefficient_sd and the series' sd are more than "
                "1e100 apart; give them all in the units of y"
            )
        self.r = np.empty((0, len(self.sd) + y.shape[1]))
        for rows in spans(len(y), max(2 * terms, (1 << 20) // terms)):
            block = np.column_stack([self._columns(rows), y[rows]]) / self.unit
            self.r = np.asarray(np.linalg.qr(np.vstack([self.r, block]), mode="r"))
        self.log_null_marginal = self._log_marginals(self._model(0))
        self.stops, self.log_parts = map(np.array, zip(*self._parts()))
        self.log_marginal = np.logaddexp.reduce(self.log_parts, axis=0)

    def draws(self, outcome: int, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draws of the means at the design, a row each, and of σ, from the larger model."""
        shares = np.exp(self.log_parts[:, outcome] - self.log_marginal[outcome])
        width = len(self.sd)
        standard, variances = np.zeros((count, width)), np.empty(count)
        chosen = rng.choice(self.stops, count, p=shares / shares.sum())
        for stop in np.unique(chosen).tolist():
            model, some = self._model(stop), chosen == stop
            nodes, logs, step = self._noise_posterior(model, outcome, 0.1)
            weights = np.exp(logs - logs.max())
            t = rng.choice(nodes, some.sum(), p=weights / weights.sum())
            noise = np.exp(t + step * (rng.random(len(t)) - 0.5))[:, None]
            # A draw from the prior, moved along the directions that the data inform.
            free = rng.standard_normal((len(t), model.directions.shape[1]))
            total = noise + model.singular**2
            moved = model.singular * model.along[:, outcome] / total
            moved += (np.sqrt(noise / total) - 1) * (free @ model.directions.T)
            standard[some, : free.shape[1]] = free + moved @ model.directions
            variances[some] = noise[:, 0]
        pieces = spans(len(self.x), max(1, (1 << 22) // width))
        means = np.hstack([standard @ self._columns(rows).T for rows in pieces])
        return means, np.sqrt(variances) * self.unit

    def _columns(self, rows: slice) -> Array:
        terms = as_basis(self.series.basis).design(self.x[rows], self.terms)
        return np.column_stack([self.z[rows], terms]) * self.sd

    def _model(self, terms: int) -> _Model:
        width, outcomes = self.z.shape[1] + terms, self.r[:, len(self.sd) :]
        vectors, singular, directions = np.linalg.svd(self.r[:width, :width], full_matrices=False)
        left = np.sum(outcomes[width:] ** 2, axis=0)
        return _Model(singular, directions, vectors.T @ outcomes[:width], left)

    def _parts(self) -> Iterator[tuple[int, Array]]:
        """Each number of terms that matters, and its log prior times marginal likelihood."""
        stops = self.series.log_lengths(self.terms)
        longest = self._model(self.terms)
        total = stops[-1] + self._log_marginals(longest)
        yield self.terms, total
        later = np.logaddexp.accumulate(stops[::-1])[::-1]
        for stop in np.flatnonzero(stops[:-1] > -math.inf).tolist():
            model = self._model(stop + 1)
            # No longer model has a smaller determinant than this, or a closer fit than the longest.
            if stop % 4 == 3 and all(
                later[stop] + self._log_marginals(model, longest) < total - 25
            ):
                return
            part = stops[stop] + self._log_marginals(model)
            total = np.logaddexp(total, part)
            yield stop + 1, part

    def _log_marginals(self, model: _Model, fit: _Model | None = None) -> Array:
        n, shape = len(self.x), self.prior.noise_shape
        constant = shape * math.log(self.scale) - math.lgamma(shape)
        constant -= n * (math.log(2 * math.pi) / 2 + math.log(self.unit))
        grids = (self._noise_posterior(model, j, 0.6, fit) for j in range(len(model.left)))
        return constant + np.array([np.logaddexp.reduce(f) + math.log(h) for _, f, h in grids])

    def _noise_posterior(
        self, model: _Model, outcome: int, fineness: float, fit: _Model | None = None
    ) -> tuple[Array, Array, float]:
        """Nodes in t = log σ², the log integrand there, and a step of `fineness` posterior SDs.

        A prior at odds with the data makes several modes, so no cell is dropped that could hide
        one: at a mode the curvature is at most `power`.
        """
        fit = fit or model
        n, shape = len(self.x), self.prior.noise_shape
        power, floor = n / 2 + shape, fit.left[outcome] / 2 + self.scale
        squares = fit.along[:, outcome] ** 2
        low = math.log(floor / power) - 6
        high = math.log(floor + squares.sum() + model.singular[0] ** 2) + 5 + 50 / power
        step, finest = (high - low) / 32, fineness / math.sqrt(power + 8)
        t = low + step * (np.arange(32) + 0.5)
        while True:
            noise = np.exp(t)[:, None]
            logs = -power * t - floor / noise[:, 0]
            logs -= np.log1p(model.singular**2 / noise).sum(axis=1) / 2
            logs -= 1 / (noise + fit.singular**2) @ squares / 2
            if step <= finest:
                return t, logs, step
            parts = min(8, math.ceil(step / finest))
            alive = t[logs > logs.max() - 40 - power * step**2]
            step /= parts
            t = (alive[:, None] + step * (np.arange(parts) - (parts - 1) / 2)).ravel()


def _term_sd(series: GaussianSeries, terms: int, n: int) -> Array:
    """σ_k, with the rest of an infinite series folded into the last octave once it is past n.

    So fine a term looks like noise at the n rows, and only the total variance of such terms counts.
    """
    from scipy.special import zeta

    sd, a = series.term_sd(terms), 2 * series.smoothness + 1
    if series.n_basis is not None or series.truncation is not None or terms < 4 * n:
        return sd
    octave, first = slice(terms // 2 - 1, terms - 1), terms // 2
    share = 1 - (2 ** (1 - a) if series.basis == "haar" else zeta(a, terms) / zeta(a, first))
    sd[octave] /= math.sqrt(share)
    sd[-1] = 0.0
    return sd


def settled_fit(
    y: Array, z: Array, x: Array, series: GaussianSeries, prior: ParametricPrior, tolerance: float
) -> ProperFit:
    """The fit with all the series' terms, or with enough to be within tolerance (1 + |BF|/10)."""

    def affordable(terms: int) -> bool:
        side = terms + z.shape[1]
        work = 2 * min(len(y), side) ** 2 * (max(len(y), side) + 4 * side)
        return work <= _MOST_WORK and terms <= series.most_terms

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
    terms, before, change, error = 32 if sieve else 16, None, math.inf, math.inf
    # The share of the error that a doubling leaves, taken as a quarter at least.
    kept = max(4**-series.smoothness, 0.25)
    while terms < min(visible / 2, 128):
        terms *= 2
    while affordable(terms) and not (sieve and terms > _MOST_STOPS):
        fit = ProperFit(y, z, x, series, prior, terms)
        if series.log_stops(terms)[1] == -math.inf:
            return fit
        if before is not None:
            evidence = np.abs(fit.log_marginal - fit.log_null_marginal)
            moved = np.abs(fit.log_marginal - before.log_marginal) / (1 + evidence / 10)
            # One doubling can change nothing by luck, so the one before must agree with it.
            earlier, change = change, float(moved.max())
            error = change if sieve else max(change, earlier * kept) * max(1, kept / (1 - kept))
            if error < tolerance:
                return fit
        before, terms = fit, 2 * terms
    if before is None or error > max(_LOOSEST, tolerance):
        raise ValueError(
            f"with {len(y):,} rows, the series does not settle within {terms // 2:,} terms; "
            "give it an n_basis, or a higher smoothness"
        )
    return before
