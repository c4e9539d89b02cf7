"""Things about a formula and its data that undermine a Bayes factor."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.linalg.lapack import dtrtrs
from scipy.special import chdtrc

from lindley.checks import Array
from lindley.inputs.layout import Layout
from lindley.linear.nested import NestedFit, listing
from lindley.linear.root import CONSTANT, Root
from lindley.marginal.integrals import one_log_bf
from lindley.priors import NAMED, Prior

# The test of equal variances looks at no more rows than this, evenly spread.
_MOST_ROWS = 20_000


def about_design(layout: Layout, redundant: Sequence[int], prior: Prior) -> Iterator[str]:
    yield from about_lost([c for c in redundant if layout.is_product(c)], layout.names)
    if layout.survey.counts and prior == NAMED["jzs"]:
        yield (
            "With factors, BayesFactor and JASP use a different prior, so this will not match "
            "them. Report it as a Zellner-Siow Bayes factor, or use the default prior."
        )


def about_lost(products: Sequence[int], names: Sequence[str]) -> Iterator[str]:
    if products:
        yield (
            f"{listing(products, names)} was dropped as redundant. A power or product of "
            "values far from zero can vanish in rounding; centre its inputs to keep it."
        )


def about_reach(fit: NestedFit, prior: Prior) -> Iterator[str]:
    best = -one_log_bf(prior, 0.0, fit.n, fit.k, fit.k_null)
    if best < math.log(3) and fit.n > fit.k:
        yield (
            f"With {fit.k} columns and {fit.n} rows, BF01 could never exceed {math.exp(best):.2f}, "
            "so this test cannot favour the null. If there is a dummy per subject, analyse "
            "differences; otherwise use more rows or another prior, such as 'zellner-siow'."
        )


def checked_rows(n: int) -> slice:
    """The rows on which variances are compared."""
    return slice(None, None, -(-n // _MOST_ROWS) or 1)


def about_linear_fit(
    fit: NestedFit, factor: Root, columns: Sequence[Any], weights: Array | None
) -> Iterator[str]:
    """Check the full model's residuals. `columns` are the factor's, without the constant."""
    if not fit.rss or not fit.k or len(columns[-1]) != fit.n:
        return
    rows, used = checked_rows(fit.n), np.array([*fit.kept, *fit.tested, fit.outcome])
    slopes = np.r_[-dtrtrs(fit.triangle[:, :-1], fit.triangle[:, -1])[0], 1.0]
    sample = np.column_stack([column[rows] for column in columns])[:, used[used != CONSTANT] - 1]
    unit, shift = factor.frame[:, used[used != CONSTANT]]
    own = slopes[used != CONSTANT]
    residuals = (sample * unit - shift) @ own + (slopes[used == CONSTANT].sum() + shift @ own)
    part = None if weights is None else weights[rows]
    yield from about_variance(residuals, part, sample[:, :-1], fit.k / fit.n)


def about_variance(
    residuals: Array, weights: Array | None, predictors: Array, fitted_share: float
) -> Iterator[str]:
    """Koenker's form of the Breusch-Pagan test, at the 1% level."""
    squares = np.square(residuals / (np.abs(residuals).max() or 1.0))
    if weights is not None:
        squares *= weights / weights.max()
    width = 2 + predictors.shape[1]
    reduction = Root.of([predictors, squares], ["a predictor"] * width).reduce(
        range(width), width - 1
    )
    rank, parts = len(reduction.pivots), np.square(reduction.matrix[:, -1])
    if rank < 2 or not parts[1:].any():
        return
    # Fitting makes residuals alike, as within a subject's pair of rows, so fewer of them count.
    statistic = len(squares) * (1 - fitted_share) * parts[1:rank].sum() / parts[1:].sum()
    if (p_value := chdtrc(rank - 1, statistic)) < 0.01:
        yield (
            f"The residual variance changes with the predictors (Breusch-Pagan p = {p_value:.1g}), "
            "which can fake evidence. Give weights=, or model the log of the outcome."
        )
