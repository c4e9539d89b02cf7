"""The test of one smooth term that is given as an array."""

from __future__ import annotations

from typing import Any

import numpy as np

from lindley.checks import Array
from lindley.linear.nested import redundant_columns, require_rows
from lindley.linear.root import Root
from lindley.marginal.additive.problem import Problem
from lindley.priors import Prior
from lindley.results.smooth_comparison import SmoothComparison, smooth_fields
from lindley.smooth.priors import SmoothPrior
from lindley.smooth.terms import SmoothTerm


def compare_curved(
    columns: list[Array],
    weights: Array | None,
    names: list[str],
    factor: Root,
    null: list[int],
    added: list[int],
    domain: Any,
    prior: Prior,
    smooth: SmoothPrior,
) -> SmoothComparison:
    """`columns` ends with the matrix of the smooth's inputs, and then the outcome."""
    require_rows(factor)
    if factor.n < len(columns[-1]):
        kept = ~np.isnan(np.column_stack(columns)).any(axis=1)
        if weights is not None:
            kept &= weights > 0
            weights = weights[kept]
        columns = [block[kept] for block in columns]
    inputs = list(columns[-2].T)
    lines = range(len(names) - 1 - len(inputs), len(names) - 1)
    term = SmoothTerm.of([names[line] for line in lines], lines, inputs, domain)
    problem = Problem.of(columns, weights, names, factor, null, added, (), [term], prior)
    fields = smooth_fields(problem, smooth)
    fields["redundant"] = tuple(names[column] for column in redundant_columns(factor, null + added))
    return SmoothComparison(**fields)
