"""A candidate's deviance beside a null model, as a series in sums over its rows.

Let w, κ₃ and κ₄ be the rows' cumulants at the null's fit, let Q span the kept columns with
Q'WQ = I, and for a candidate x let x̃ = x - QQ'Wx and κ = Σ w x̃². Then

    s = x̃'(y - μ) / √κ     ρ₃ = Σ κ₃ x̃³ / κ^1.5     ρ₄ = Σ κ₄ x̃⁴ / κ²     c = |Q'(κ₃ x̃²)|² / κ²
    deviance ≈ s² - ρ₃ s³ / 3 + (3 ρ₃² + 3 c - ρ₄) s⁴ / 12

A candidate's gaps are left out of these sums, and move the null's η by δ. That takes Σ κ₃ x̃ δ² / 2
from the score, and adds Σ κ₃ x̃² δ to κ.

A negative binomial has its log-likelihood's derivatives in η for y - μ and the cumulants.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import solve_triangular

from lindley._kernels import cumulants
from lindley.checks import Array
from lindley.families.likelihood import Likelihood
from lindley.parallel import spans

# The most that |ρ₃ s|, |ρ₄| s² and a typical row's squared move may be; and the series' last term.
_MOST_SKEW, _MOST_LAST_TERM = 0.4, 0.05
# The most that the terms left out for a candidate's gaps could add to its deviance.
_MOST_LEFT_OUT = 0.1
# The candidates that are read at a time.
_SWEPT = 128


class Series:
    """That about the null's fit of a likelihood, whose `rows` are those of the candidates."""

    def __init__(self, null: Likelihood, rows: Array) -> None:
        self.null, self.eta = null, null.eta(null.null)
        self._derivatives = _derivatives(null, self.eta)
        _, variance, third, _ = self._derivatives
        # The fit's own factor is from before its last step, and would leave Q'WQ short of I.
        lower = null.null.lower
        if not null.null.diverges:
            lower = np.linalg.cholesky(null.x * variance @ null.x.T)
        self.q = q = solve_triangular(lower, null.x, lower=True)
        self._below, beside = (0, -len(rows) % cumulants.TILE), (0, -len(q) % cumulants.GROUP)
        self._padded = (
            np.pad(rows, self._below, "edge").astype(np.intc),
            np.pad(-q.T, (self._below, beside)).copy(),
            np.pad(q * variance, (beside, self._below)).copy(),
            np.pad(q * third, (beside, self._below)).copy(),
        )

    @property
    def unevenness(self) -> float:
        """How many times as much as the average row's a weighty row's variance is."""
        variance = self._derivatives[1] / self._derivatives[1].mean()
        return float(np.sqrt(np.mean(variance**3)))

    def slopes(self, block: Array, code: float, sizes: Array) -> tuple[Array, Array, float, float]:
        """Each candidate's deviance, coefficient and standard error, or NaN where the series fails.

        Then come three rows of `sizes`, summed where it has values, and the range of 0 and those.
        """
        sums, low, high = self._sums(block, code, [*self._derivatives, *sizes])
        powers, in_gaps, lengths = np.split(sums, [8, 11])
        return _slopes(powers, *lengths), sizes.sum(axis=1)[:, None] - in_gaps, low, high

    def pearson(self, block: Array, code: float, beta: Array) -> Array:
        """Pearson's statistic at each candidate's fit, to second order in its coefficient.

        The fit moves η by β x̃ - β² QQ'(κ₃ x̃²) / 2.
        """
        squares, first, second = _pearson_terms(self.null, self.eta)
        second = second - self._derivatives[2] * (self.q @ first @ self.q)
        unused = np.zeros(len(squares))
        sums = self._sums(block, code, [first, second, unused, unused, squares, unused, unused])[0]
        return squares.sum() - sums[8] + beta * sums[0] + beta**2 / 2 * sums[1]

    @np.errstate(over="ignore")
    def _sums(self, block: Array, code: float, columns: list[Array]) -> tuple[Array, float, float]:
        by_row = np.pad(np.column_stack(columns), (self._below, (0, 0)))
        parts = (block[:, span] for span in spans(block.shape[1], _SWEPT))
        found = (cumulants.power_sums(x, code, *self._padded, by_row) for x in parts)
        sums, lows, highs = zip(*found)
        return np.hstack(sums), min(lows), max(highs)


def _derivatives(null: Likelihood, eta: Array) -> tuple[Array, Array, Array, Array]:
    """The first of each row's log-likelihood in η, and minus the next three."""
    family, y, _, weight, *_ = null.response
    mean, extra = family.mean(eta), null.extra
    if not extra:
        return weight * (y - mean), *null.null_cumulants
    # It is that of y successes in y + 1 / extra trials, each with this chance.
    rest = 1 / (1 + extra * mean)
    chance, variance = 1 - rest, weight * mean * (1 + extra * y) * rest**2
    third, fourth = variance * (1 - 2 * chance), variance * (1 - 6 * chance * rest)
    return weight * (y - mean) * rest, variance, third, fourth


def _pearson_terms(null: Likelihood, eta: Array) -> tuple[Array, Array, Array]:
    """Each row's (y - μ)² / V, and its first two derivatives in η."""
    family, y, _, weight, *_ = null.response
    mean, (second, third, fourth) = family.mean(eta), family.cumulants(eta)
    added, gap = null.extra * mean**2, y - mean
    variance = np.maximum(second + added, 1e-300)
    # V' / V and V'' / V.
    rise, bend = (third + 2 * added) / variance, (fourth + 4 * added) / variance
    curve = (
        2 * second**2 - 2 * gap * third + 4 * gap * second * rise + gap**2 * (2 * rise**2 - bend)
    )
    terms = gap**2, -gap * (2 * second + gap * rise), curve
    squares, first, second = (weight * own / variance for own in terms)
    return squares, first, second


@np.errstate(all="ignore")
def _slopes(powers: Array, explained: Array, skewed: Array) -> Array:
    """Each candidate's deviance, coefficient and standard error, or NaN where the series fails."""
    score, kappa, third, fourth, reach, bend, stretch, moved = powers
    score, kappa = score - bend / 2, kappa + stretch
    root = np.sqrt(kappa)
    s, rho3, rho4, c = score / root, third / root**3, fourth / kappa**2, skewed / kappa**2
    quartic = 3 * rho3**2 + 3 * c - rho4
    last = quartic * s**4 / 12
    sizes = np.abs([rho3 * s, rho4 * s**2, reach / kappa**2 * s**2])
    holds = (sizes.max(axis=0) < _MOST_SKEW) & (np.abs(last) < _MOST_LAST_TERM)
    # By Hölder's inequality, this bounds the fourth-order terms in δ, which are left out.
    a, b = np.abs(s) * reach**0.25 / root, moved**0.25
    holds &= (a * b * (a**2 / 3 + a * b / 2 + b**2 / 3) < _MOST_LEFT_OUT) & (b < _MOST_SKEW)
    holds &= (kappa > 1e-8 * explained) & (kappa > 1e-100) & (kappa < 1e100)
    beta = (s - rho3 * s**2 / 2 + quartic * s**3 / 6) / root
    se = 1 / (root * np.sqrt(1 + rho3 * s + (rho4 - rho3**2 - 3 * c) * s**2 / 2))
    return np.where(holds, [s**2 - rho3 * s**3 / 3 + last, beta, se], np.nan)
