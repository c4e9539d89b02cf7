"""Refusing random terms about which a design can say nothing."""

from __future__ import annotations

from lindley.design import INTERCEPT, Model
from lindley.linear.nested import NestedFit
from lindley.marginal.mixed.columns import Columns


def require_estimable(columns: Columns, model: Model, fit: NestedFit) -> None:
    """`fit` has the model's fixed columns."""
    for term in model.random:
        for slope in term.slopes:
            has_intercept = slope != INTERCEPT and INTERCEPT in (*term.slopes, *term.margins)
            if has_intercept and columns.is_between(term, slope):
                raise ValueError(
                    f"{slope.name} is constant within each level of {term.group}, so it cannot "
                    "have a random slope there; keep it as a fixed term only"
                )
        if term.groups.n_levels <= fit.k and columns.spans_levels(term, fit):
            raise ValueError(
                f"the fixed terms already have a column for each level of {term.group}, which "
                f"leaves nothing for {term.name}; make it either fixed or random"
            )
