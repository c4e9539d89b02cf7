"""The evidence where one curve needs thousands of terms, as it does to imitate serial noise.

That curve's whole series whitens the rows in one pass, for each value of its variance. The other
smooths keep their columns, and have their usual profiles in what is left. It gives no posterior.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import minimize_scalar

from lindley._kernels import semiseparable as kernel
from lindley.checks import Array
from lindley.linear.root import CONSTANT
from lindley.marginal.additive.evidence import Evidence
from lindley.marginal.additive.likelihood import Likelihoods, LogLikelihood
from lindley.marginal.additive.profiles import Profiles
from lindley.marginal.additive.ridge import LostInRounding, Ridge, Whitened
from lindley.marginal.variances.lattice import on_lattice
from lindley.marginal.variances.peak import Peak
from lindley.smooth.convergence import allowed_error
from lindley.smooth.expansions import MOST_VALUES
from lindley.smooth.priors import log_density_of_log_g

# The prior variances are matched as far as this term, to within this share of each.
_LAST_TERM, _MOST_MISMATCH = 1e6, 1e-3
# Variances that fall faster than this cannot be matched.
_MOST_SMOOTHNESS = 1.5
# Beyond this log g, the pivots would keep fewer than five digits.
_HIGHEST = 21.0
_TOLERANCE = 0.003
# The other smooths' series are this many times as long as they were beside the shortened curve.
_SPARE = 2


def log_bf_with_long_curve(short: Evidence, place: int) -> tuple[float, float] | None:
    """A problem's log Bayes factor and its error, from its evidence with one series cut `short`.

    It is None where this method cannot give the usual accuracy.
    """
    model, problem = short.model, short.model.problem
    term, n = problem.terms[place], problem.fit.n
    if model.smooth.basis != "cosine" or len(term.u) > 1 or term.by is not None:
        return None
    if problem.design.root.absorbed is not None or model.n < n or CONSTANT not in problem.fit.kept:
        return None
    try:
        curve = _LongCurve(short, place)
        likelihoods = Likelihoods(problem.fit, problem.prior, n)
        full, full_error = curve.log_marginal(range(len(problem.terms)), likelihoods.tested)
        null, null_error = curve.log_marginal(range(len(problem.shared)), likelihoods.absent)
    except (_OutOfReach, LostInRounding, np.linalg.LinAlgError):
        return None
    log_bf, error = float(full - null), math.hypot(full_error, null_error)
    return (log_bf, error) if error <= allowed_error(log_bf, short.accuracy) else None


class _OutOfReach(Exception):
    pass


@lru_cache(maxsize=8)
def _mixture(smoothness: float) -> tuple[Array, Array]:
    """The kernel's rates and heights, from a fit of k^-(2 smoothness + 1) by Σ w / (k² + a²).

    Its covariance also has a constant, k = 0. The intercept absorbs that, and it spares the kernel
    a cancellation.
    """
    if smoothness > _MOST_SMOOTHNESS:
        raise _OutOfReach
    a = np.geomspace(0.5, _LAST_TERM, kernel.TERMS)
    k = np.unique(np.geomspace(1, _LAST_TERM, 600).round())[:, None]
    ratios = k ** (2 * smoothness + 1) / (k * k + a * a)
    sizes = ratios.max(axis=0)
    w = np.linalg.lstsq(ratios / sizes, np.ones(len(k)), rcond=1e-15)[0] / sizes
    if np.abs(ratios @ w - 1).max() > _MOST_MISMATCH or not np.sum(w / a**2) > 0:
        raise _OutOfReach
    rates = math.pi * a
    return rates, w * math.pi**2 / (2 * rates * -np.expm1(-2 * rates))


class _LongCurve:
    """The rows are in the order of the curve's input. Their columns are the kept ones, the other
    smooths', the tested ones and y's residual."""

    def __init__(self, short: Evidence, place: int) -> None:
        model, problem = short.model, short.model.problem
        self.place, self.smooth, self.start = place, model.smooth, short.variances.centre
        self.rates, self.heights = _mixture(model.smooth.smoothness)
        self.n_kept = kept = model.n_kept
        u, series = problem.terms[place].u[0], {}
        for other, (term, length) in enumerate(zip(problem.terms, model.lengths)):
            if other != place:
                if (part := short.method.expand(term, _SPARE * length)) is None:
                    raise _OutOfReach
                series[other] = part
        self.places = np.repeat(list(series), [part.width for part in series.values()])
        if len(u) * (len(self.places) + len(problem.triangle)) > MOST_VALUES:
            raise _OutOfReach
        self.halves = {other: part.width_at(model.lengths[other]) for other, part in series.items()}
        order, linear = np.argsort(u, kind="stable"), problem.orthonormal(slice(None)).T
        curves = (part.rows(slice(None)) for part in series.values())
        self.u = u[order]
        self.scale = np.ones(len(u)) if problem.weights is None else np.sqrt(problem.weights[order])
        self.rows = np.hstack([linear[:, :kept], *curves, linear[:, kept:]])[order]
        self.rows = np.ascontiguousarray(self.rows * self.scale[:, None])
        self.along = problem.triangle[kept:, -1] / np.linalg.norm(problem.triangle[kept:, -1])

    def log_marginal(
        self, places: Sequence[int], log_likelihood: LogLikelihood
    ) -> tuple[float, float]:
        """That of the model with the terms at some places, and its error."""
        others = [place for place in places if place != self.place]
        is_used = np.r_[
            [True] * self.n_kept, np.isin(self.places, others), [True] * len(self.along)
        ]
        rows = np.ascontiguousarray(self.rows[:, is_used.astype(bool)])
        axes = np.searchsorted(others, self.places[np.isin(self.places, others)])
        start = self.start[others]

        def given(t: float) -> tuple[float, Profiles | None]:
            """The rough log marginal at one log g of the curve, and the others' variances there."""
            log_det, gram = self._beyond_kept(rows, t)
            if not others:
                root = np.linalg.cholesky(gram).T[None]
                return float(log_likelihood(Whitened.of(log_det, root, self.along), 0.0)[0]), None
            sizes = np.bincount(axes, np.square(rows[:, self.n_kept :][:, : len(axes)]).sum(axis=0))
            ridge = Ridge(gram, axes, self.along, sizes)
            profiles = Profiles(ridge, log_likelihood, self.smooth, False, start)
            return profiles.rough - log_det[0] / 2, profiles

        if self.place not in places:
            return self._refined(*given(-math.inf), others)

        def log_f(nodes: Array) -> Array:
            logs = [[given(min(t, _HIGHEST + 2))[0]] for t in nodes[:, 0].tolist()]
            return logs + log_density_of_log_g(self.smooth, nodes)

        bounds = min(self.start[self.place], _HIGHEST) - 6, _HIGHEST + 1
        top = minimize_scalar(
            lambda t: -log_f(np.array([[t]]))[0, 0], bounds=bounds, options={"xatol": 0.05}
        ).x
        rough, profiles = given(top)
        start = start if profiles is None else profiles.centre
        bend = log_f(top + np.array([[-0.3], [0], [0.3]]))[:, 0] @ [-1, 2, -1] / 0.3**2
        if top > _HIGHEST or not bend > 1:
            raise _OutOfReach
        peak = Peak(np.array([top]), np.array([[bend]]))
        found = on_lattice(log_f, peak, _TOLERANCE, np.empty((0, 1)))
        refined, error = self._refined(rough, profiles, others)
        return found.log_total + refined - rough, found.error + error

    def _refined(
        self, rough: float, profiles: Profiles | None, others: Sequence[int]
    ) -> tuple[float, float]:
        """A log marginal with the others' integral in place of its rough value, and its error."""
        if profiles is None:
            return rough, 0.0
        integral = profiles.integral(_TOLERANCE if len(others) < 3 else 0.02)
        # What a series leaves out is a third of what its last doubling gained.
        gains = [
            profiles.gain_over(j, self.halves[at]) for j, at in enumerate(others) if self.halves[at]
        ]
        return rough + integral.log_total - profiles.rough, integral.error + math.hypot(*gains) / 3

    def _beyond_kept(self, rows: Array, t: float) -> tuple[Array, Array]:
        """log |V| + log |X'V⁻¹X| for the kept columns X, and the Gram matrix that those leave."""
        heights, kept = self.heights * math.exp(t), self.n_kept
        whitened, log_det = kernel.whiten(self.u, self.scale, self.rates, heights, rows)
        if math.isnan(log_det):
            raise _OutOfReach
        gram = whitened.T @ whitened
        lower = np.linalg.cholesky(gram[:kept, :kept])
        taken = solve_triangular(lower, gram[:kept, kept:], lower=True, check_finite=False)
        log_det += 2 * np.log(lower.diagonal()).sum()
        return np.array([log_det]), gram[kept:, kept:] - taken.T @ taken
