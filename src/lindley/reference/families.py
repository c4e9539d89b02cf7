"""Logistic, Poisson, negative binomial and Cox regression, and the test-based Bayes factor."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from lindley import priors
from lindley.reference.integrals import log_integral
from lindley.reference.linear import Vector, dot, fixed_g, mixing_law, orthonormal

# A term of a log-likelihood: its value, its gradient, and minus its second derivatives.
Piece = tuple[float, list[float], list[list[float]]]


def _row_pieces(
    family: str, y: Vector, rows: Sequence[Vector], eta: Vector, extra: float
) -> Iterator[Piece]:
    for outcome, x, at in zip(y, rows, eta):
        if family == "binomial":
            softplus = max(at, 0) + math.log1p(math.exp(-abs(at)))
            mean = math.exp(at - softplus)
            value, slope, curve = (
                outcome * at - softplus,
                outcome - mean,
                mean * math.exp(-softplus),
            )
        else:
            mean = math.exp(min(at, 300))
            cost = (outcome + 1 / extra) * math.log1p(extra * mean) if extra else mean
            value, slope = outcome * at - cost, (outcome - mean) / (1 + extra * mean)
            curve = mean * (1 + extra * outcome) / (1 + extra * mean) ** 2
        yield value, [slope * a for a in x], [[curve * a * b for b in x] for a in x]


def _death_pieces(y: Vector, time: Vector, rows: Sequence[Vector], eta: Vector) -> Iterator[Piece]:
    """Efron's rule: for the l-th of d tied deaths, those deaths are at risk by 1 - l / d."""
    for moment in {at for at, died in zip(time, y) if died}:
        at_risk = [i for i, at in enumerate(time) if at >= moment]
        dying = [i for i in at_risk if y[i] and time[i] == moment]
        top, columns = max(eta[i] for i in at_risk), list(zip(*(rows[i] for i in at_risk)))
        for place, death in enumerate(dying):
            risks = [
                math.exp(eta[i] - top) * (1 - (i in dying) * place / len(dying)) for i in at_risk
            ]
            total = math.fsum(risks)
            means = [dot(risks, column) / total for column in columns]
            centred = [[value - mean for value in own] for own, mean in zip(columns, means)]
            weighted = [[risk * value / total for risk, value in zip(risks, a)] for a in centred]
            yield (
                eta[death] - top - math.log(total),
                [value - mean for value, mean in zip(rows[death], means)],
                [[dot(a, b) for b in centred] for a in weighted],
            )


def _solve(matrix: list[list[float]], vector: list[float]) -> list[float]:
    """Gauss-Jordan elimination, for a positive definite matrix."""
    rows = [[*row, value] for row, value in zip(matrix, vector)]
    for j in range(len(rows)):
        pivot = [value / max(rows[j][j], 1e-13 * matrix[j][j], 1e-200) for value in rows[j]]
        rows = [[a - row[j] * b for a, b in zip(row, pivot)] for row in rows]
        rows[j] = pivot
    return [row[-1] for row in rows]


def newton(
    family: str,
    y: Vector,
    columns: Sequence[Vector],
    offset: Vector | None = None,
    time: Vector | None = None,
    extra: float = 0.0,
) -> tuple[float, list[float]]:
    """The supremum of a log-likelihood, less a constant, and the coefficients that approach it.

    `family` is "binomial", "poisson" (of variance μ + extra μ²) or "cox", which needs `time`.
    """
    rows, k = [[column[i] for column in columns] for i in range(len(y))], len(columns)

    def evaluate(beta: Vector) -> Piece:
        eta = [dot(x, beta) + (0 if offset is None else offset[i]) for i, x in enumerate(rows)]
        if time is None:
            values, slopes, curves = zip(*_row_pieces(family, y, rows, eta, extra))
        else:
            values, slopes, curves = zip(*_death_pieces(y, time, rows, eta))
        information = [[math.fsum(c[a][b] for c in curves) for b in range(k)] for a in range(k)]
        return math.fsum(values), [math.fsum(own) for own in zip(*slopes)], information

    beta = [0.0] * k
    value, gradient, information = evaluate(beta)
    while (decrement := dot(gradient, step := _solve(information, gradient))) > 1e-10:
        for halvings in range(60):
            trial = [b + s / 2**halvings for b, s in zip(beta, step)]
            if (found := evaluate(trial))[0] > value:
                break
        else:
            break
        beta, (value, gradient, information) = trial, found
    return value + decrement / 2, beta


def bartlett_excess(
    columns: Sequence[Vector], variance: Vector, third: Vector, fourth: Vector
) -> float:
    """ε = -1/4 Σ κ₄ᵢ Zᵢᵢ² + 1/6 Σ κ₃ᵢ κ₃ⱼ Zᵢⱼ³ + 1/4 Σ κ₃ᵢ Zᵢᵢ Zᵢⱼ Zⱼⱼ κ₃ⱼ, Z = X (X'WX)⁻¹ X'."""
    sd, every = [math.sqrt(value) for value in variance], range(len(variance))
    basis = orthonormal([[value * s for value, s in zip(column, sd)] for column in columns])
    z = [[sum(u[i] * u[j] for u in basis) / (sd[i] * sd[j]) for j in every] for i in every]
    return -sum(fourth[i] * z[i][i] ** 2 for i in every) / 4 + sum(
        third[i] * third[j] * (z[i][j] ** 3 / 6 + z[i][i] * z[i][j] * z[j][j] / 4)
        for i in every
        for j in every
    )


def log_bf_from_deviance(
    z: float, events: float, k: int, k_null: int, prior: str | priors.Prior = "intrinsic"
) -> float:
    """The log of (1 + g)^(-q/2) exp(z/2 · g / (1 + g)), averaged over the prior on g."""
    law, q = priors.as_prior(prior), k - k_null

    def given(g: float) -> float:
        return z / 2 * g / (1 + g) - q / 2 * math.log1p(g)

    if isinstance(law, priors.BIC):
        return z / 2 - q / 2 * math.log(events)
    if isinstance(law, priors.GPrior):
        return given(fixed_g(law, events))
    g_at = mixing_law(law, events, k)
    return log_integral(lambda t: given(g_at(t)[0]) + g_at(t)[1], -128, 256, 2)


def cumulant_sums(
    x: Vector, q: Sequence[Vector], residual: Vector, cumulants: tuple[Vector, Vector, Vector]
) -> list[float]:
    """The sums behind the series for a deviance, over the rows where x is not NaN.

    On those rows x̃ = x - Qb is what weighted least squares leaves, where Q has the columns q, and
    δ is the Newton step in η of the model that has only Q.
    """
    present = [i for i, value in enumerate(x) if not math.isnan(value)]
    x, residual, variance, third, fourth, *q = (
        [own[i] for i in present] for own in (x, residual, *cumulants, *q)
    )

    def total(*factors: Vector) -> float:
        return math.fsum(map(math.prod, zip(*factors)))

    information = [[total(variance, a, b) for b in q] for a in q]
    along = _solve(information, [total(variance, x, column) for column in q])
    step = _solve(information, [total(residual, column) for column in q])
    left = [value - dot(along, row) for value, row in zip(x, zip(*q))]
    move = [dot(step, row) for row in zip(*q)]
    skewed = [total(third, left, left, column) for column in q]
    powers = zip((residual, variance, third, fourth, variance), (1, 2, 3, 4, 4))
    return [
        *(total(weights, *[left] * power) for weights, power in powers),
        total(third, left, move, move),
        total(third, left, left, move),
        total(variance, *[move] * 4),
        dot(along, along),
        dot(skewed, skewed),
    ]
