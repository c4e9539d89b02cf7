"""The tests of a block of candidates against one binary or count outcome.

The null is fitted once. Let w, κ₃ and κ₄ be its rows' cumulants, let Q span the kept columns with
Q'WQ = I, and for a candidate x let x̃ = x - QQ'Wx and κ = Σ w x̃². Then

    s = x̃'(y - μ) / √κ     ρ₃ = Σ κ₃ x̃³ / κ^1.5     ρ₄ = Σ κ₄ x̃⁴ / κ²     c = |Q'(κ₃ x̃²)|² / κ²
    deviance ≈ s² - ρ₃ s³ / 3 + (3 ρ₃² + 3 c - ρ₄) s⁴ / 12

That series serves where its terms are small. A rare variant gets its carriers' exact likelihood
beside the null's quadratic for everyone else. The rest, and the hits, are refitted in full.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from lindley._kernels import newton as kernel
from lindley.checks import Array, refuse
from lindley.design import Design
from lindley.families.dispersion import NOMINAL, dispersions
from lindley.families.evidence import DevianceTest, Evidence
from lindley.families.likelihood import FEWEST_EVENTS, TOLERANCE, Fit, Likelihood
from lindley.families.marginal import FamilyMarginal
from lindley.marginal.single_columns import (
    COLLINEAR,
    EXPLAINED,
    IS_CONSTANT,
    OK,
    TOO_FEW_ROWS,
    Tests,
    Workspace,
)
from lindley.parallel import spans
from lindley.priors import Prior

# The share of rows below which a variant is rare, and the deviance above which it is a hit.
_RARE, _HIT = 0.05, 15.0
# The most that |ρ₃ s| and |ρ₄| s² may be, and that the series' last term may be.
_MOST_SKEW, _MOST_LAST_TERM = 0.4, 0.05
# c is worked out only where it could add this much to a deviance.
_NEGLIGIBLE = 0.004
# If Pearson's test of the null is this suspicious, each candidate gets its own.
_SUSPICIOUS = 0.25
# A coefficient with this standard error, on a column of values up to 1, is the one that diverges.
_UNBOUNDED = 100.0
_VALUES = 1 << 17


class _Slope(NamedTuple):
    deviance: float
    beta: float
    se: float

    @classmethod
    def of(cls, fit: Fit, deviance: float, unit: float, dispersion: float = 1.0) -> _Slope:
        """That of a fit's last column, which was divided by `unit`. It has none if it diverges."""
        se = np.sqrt(dispersion) / fit.lower[-1, -1]
        if fit.diverges and se > _UNBOUNDED:
            return cls(deviance, np.nan, np.nan)
        return cls(deviance, fit.beta[-1] / unit, se / unit)


class FamilyTester:
    """Tests candidates beside a design's columns, on the rows that the design uses."""

    def __init__(self, design: Design, prior: Prior) -> None:
        assert design.rows is not None
        base = design.models[1]
        self.likelihood = own = FamilyMarginal(design, base, prior).likelihood(base)
        self.prior, self.noise, self.rows = prior, design.noise, design.rows.places
        self.evidence, response = Evidence.of(own, NOMINAL, prior), own.response
        self.may_be_overdispersed = bool(dispersions(own, design.noise, _SUSPICIOUS))
        self.is_regular = not (
            self.may_be_overdispersed
            or own.null.diverges
            or response.events < FEWEST_EVENTS * (own.k + 1)
        )
        self.eta = own.eta(own.null)
        variance, third, fourth = own.null_cumulants
        self.q = solve_triangular(own.null.lower, own.x, lower=True)
        self.q_weighted, self.q_skewed = self.q * variance, self.q * third
        residual = response.weight * (response.y - response.family.mean(self.eta))
        bound = third**2 / np.maximum(variance, 1e-300)
        self.by_row = np.column_stack([residual, variance, third, fourth, bound])

    def test(
        self, block: Array, code: float, first: int, work: Workspace, out: Tests, whole: bool
    ) -> tuple[float, float]:
        """Fill `out` as `Tester.test` does, and return the range of 0 and some values."""
        log_bf10, beta, se, n, status = own = Tests(*(field[:, 0] for field in out))
        height, count = len(self.eta), block.shape[1]
        slopes = np.full((3, count), np.nan)
        width = min(max(_VALUES // height, 16), count)
        buffers = np.empty((2, height * width))
        for span in spans(count, width):
            x, fitted = buffers[:, : height * (span.stop - span.start)].reshape(2, height, -1)
            x[:] = block[:, span] if self.rows is None else block[self.rows, span]
            if code == code:
                x[x == code] = np.nan
            if self.is_regular:
                slopes[:, span] = self._by_shortcuts(x, fitted)
        is_done = slopes[0] <= _HIT
        beta[:], se[:], n[:], status[:] = slopes[1], slopes[2], height, OK
        log_bf10[:] = self.evidence.log_bfs(np.where(is_done, slopes[0], 0), self.likelihood.k + 1)
        for j in np.flatnonzero(~is_done).tolist():
            x = (block[:, j] if self.rows is None else block[self.rows, j]).astype(np.float64)
            x[x == code] = np.nan
            refuse(np.isinf(x), f"candidates[{first + j}]", x, "it must be finite, or NaN")
            for field, value in zip(own, self._by_refitting(x)):
                field[j] = value
        seen = block if whole else block[:: len(block) // 64 + 1]
        low, high = (extreme.reduce(seen, axis=None, initial=0) for extreme in (np.fmin, np.fmax))
        return float(low), float(high)

    @np.errstate(all="ignore")
    def _by_shortcuts(self, x: Array, fitted: Array) -> Array:
        """Each column's deviance, coefficient and standard error, or NaN if it needs a full fit."""
        along = self.q_weighted @ x
        np.matmul(self.q.T, along, out=fitted)
        score, kappa, third, fourth, bound, carriers = kernel.power_sums(x, fitted, self.by_row)
        root = np.sqrt(kappa)
        s, rho3, rho4 = score / root, third / root**3, fourth / kappa**2
        is_sound = (kappa > 1e-8 * np.square(along).sum(axis=0)) & (kappa > 1e-100)
        is_rare = carriers < _RARE * len(x)
        # Bessel's inequality bounds c, which is taken at half of its bound where that is harmless.
        c = bound / kappa**2 / 2
        wanted = np.flatnonzero((c * s**4 / 4 > _NEGLIGIBLE) & ~is_rare)
        squares = np.square(x[:, wanted] - fitted[:, wanted])
        c[wanted] = np.square(self.q_skewed @ squares).sum(axis=0) / kappa[wanted] ** 2
        last = (3 * rho3**2 + 3 * c - rho4) * s**4 / 12
        holds = np.maximum(np.abs(rho3 * s), np.abs(rho4) * s**2) < _MOST_SKEW
        holds &= (np.abs(last) < _MOST_LAST_TERM) & is_sound & ~is_rare & (kappa < 1e100)
        beta = (s - rho3 * s**2 / 2 + (3 * rho3**2 + 3 * c - rho4) * s**3 / 6) / root
        se = 1 / (root * np.sqrt(1 + rho3 * s + (rho4 - rho3**2 - 3 * c) * s**2 / 2))
        slopes = np.where(holds, [s**2 - rho3 * s**3 / 3 + last, beta, se], np.nan)
        for j in np.flatnonzero(is_rare & is_sound).tolist():
            slopes[:, j] = self._by_carriers(x[:, j])
        return slopes

    def _by_carriers(self, x: Array) -> _Slope:
        """Moving the null's coefficients by Q d costs the others d'(I - Q'WQ)d / 2 + d'Q'(y - μ),
        where the products are over the carriers."""
        rows, k = np.flatnonzero(x), len(self.q)
        q, unit = self.q[:, rows], np.abs(x[rows]).max()
        response = self.likelihood.response.take(rows)._replace(offset=self.eta[rows])
        fitter = Likelihood(response, np.vstack([q, x[rows] / unit]), k).fitter(k + 1)
        penalty, pull, beta = np.zeros((k + 1, k + 1)), np.zeros(k + 1), np.zeros(k + 1)
        penalty[:k, :k] = np.eye(k) - self.q_weighted[:, rows] @ q.T
        pull[:k] = -q @ self.by_row[rows, 0]
        columns = np.arange(k + 1, dtype=np.intc)
        at_null = fitter.fit(columns[:0], beta[:0], TOLERANCE)[0]
        value, lower, diverges = fitter.fit(columns, beta, TOLERANCE, penalty, pull)
        # The quadratic holds only while the others' fit hardly moves.
        if beta[:k] @ beta[:k] > 1:
            return _Slope(np.nan, np.nan, np.nan)
        return _Slope.of(Fit(value, beta, lower, diverges), 2 * (value - at_null), unit)

    def _by_refitting(self, x: Array) -> tuple[float, float, float, int, int]:
        """One candidate's `Tests`, as `arrays.compare` would give them."""
        shared, present = self.likelihood, ~np.isnan(x)
        response, kept, n = shared.response, shared.x, int(present.sum())

        def untested(status: int) -> tuple[float, float, float, int, int]:
            return 0.0, np.nan, np.nan, n, status

        if n <= len(kept):
            return untested(TOO_FEW_ROWS)
        x = x[present]
        if x.min() == x.max():
            return untested(IS_CONSTANT)
        if n < len(present):
            response = response.take(np.flatnonzero(present))
            kept = _orthonormal(kept[:, present])
            if not response.events:
                return untested(EXPLAINED)
        size = np.abs(x).max()
        centred = x / size - np.mean(x / size)
        left = centred - (kept @ centred / np.square(kept).sum(axis=1)) @ kept
        if left @ left < 1e-18 * (centred @ centred):
            return untested(COLLINEAR)
        spread = np.abs(left).max()
        own = Likelihood(response, np.vstack([kept, left / spread]), len(kept))
        if n == len(present):
            own.null = shared.null
        allowed = dispersions(own, self.noise) if self.may_be_overdispersed else []
        tests = [DevianceTest(own, dispersion) for dispersion in allowed or [NOMINAL]]
        log_bf10, test = min(((t.log_bf(self.prior), t) for t in tests), key=lambda pair: pair[0])
        slope = _Slope.of(test.likelihood.full, test.z, size * spread, test.dispersion.scale)
        return log_bf10, slope.beta, slope.se, n, OK


def _orthonormal(columns: Array) -> Array:
    """Rows that span the same as some that were orthonormal, before a few values were dropped."""
    squares, vectors = np.linalg.eigh(columns @ columns.T)
    stays = squares > 1e-12 * squares.max()
    return (vectors[:, stays] / np.sqrt(squares[stays])).T @ columns
