"""Fitted statsmodels regressions, as columns that they share."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from lindley.checks import Array, real_array
from lindley.inputs.formula import multiplies
from lindley.linear.root import CONSTANT


class SharedColumns(NamedTuple):
    """Every model's columns once, with the outcome last, on the rows that all of them used."""

    columns: list[Array]
    names: list[str]
    models: list[list[int]]
    weights: Array | None
    n_dropped: int


def share_columns(fits: Mapping[str, Any]) -> SharedColumns:
    models = [_model(fit, role) for role, fit in fits.items()]
    rows, n_dropped = _common_rows(models)
    outcomes = [real_array(model.endog, "the outcome")[at] for model, at in zip(models, rows)]
    if any(not np.array_equal(outcomes[0], other, equal_nan=True) for other in outcomes):
        raise ValueError("the fits have different outcomes; fit both to the same outcome and rows")
    weights = [np.broadcast_to(m.weights, len(m.endog))[at] for m, at in zip(models, rows)]
    if any(not np.allclose(w * weights[0].max(), weights[0] * w.max(), atol=0) for w in weights):
        raise ValueError("the fits have different weights; fit both models with the same")
    columns: list[Array] = []
    names, places = ["Intercept"], []
    seen: dict[bytes, int] = {}
    for model, at in zip(models, rows):
        own: list[int] = []
        design = real_array(model.exog, "the design", keep_single=True)[at]
        for name, column in zip(model.exog_names, design.T):
            place = (
                CONSTANT if (column == 1).all() else seen.setdefault(column.tobytes(), len(names))
            )
            if place == len(names) or place in own:
                place = len(names)
                names.append(str(name))
                columns.append(column)
            own.append(place)
        places.append(sorted(own, key=lambda place: place != CONSTANT))
    names.append(str(models[0].endog_names))
    varied = weights[0].astype(np.float64) if (weights[0] != 1).any() else None
    return SharedColumns([*columns, outcomes[0]], names, places, varied, n_dropped)


def description(fit: Any, role: str) -> str:
    formula = getattr(fit.model, "formula", None)
    return formula if isinstance(formula, str) else f"the {role} model"


def is_product(name: str) -> bool:
    """Whether a fit's column is a power or product of numbers, going by its name."""
    numeric = [part for part in name.split(":") if not part.endswith("]")]
    return len(numeric) > 1 or any(map(multiplies, numeric))


def _model(fit: Any, role: str) -> Any:
    model = getattr(fit, "model", None)
    if type(model).__name__ not in ("OLS", "WLS"):
        raise TypeError(
            f"{role} must be a fitted statsmodels OLS or WLS result, or else every model a "
            f"formula; it is {type(model if model is not None else fit).__name__}"
        )
    return model


def _common_rows(models: list[Any]) -> tuple[list[Any], int]:
    """For each model, which of its rows all of the models have; and how many rows are lost."""
    labels = [model.data.row_labels for model in models]
    gaps = [np.asarray(getattr(model.data, "missing_row_idx", ()), np.intp) for model in models]
    totals = [len(model.endog) + len(gap) for model, gap in zip(models, gaps)]
    if all(label is not None for label in labels):
        if all(label.equals(labels[0]) for label in labels):
            return [slice(None)] * len(models), max(totals) - len(labels[0])
        if all(label.is_unique for label in labels):
            common = reduce(lambda a, b: a.intersection(b), labels)
            if common.empty:
                raise ValueError("the fits have no rows in common; fit both to the same rows")
            seen = len(reduce(lambda a, b: a.union(b, sort=False), labels))
            return [label.get_indexer(common) for label in labels], max(seen, *totals) - len(common)
    if len(set(totals)) > 1:
        raise ValueError(
            f"the fits use different rows ({' and '.join(map(str, totals))}); fit both to the "
            "same rows, or pass formulas and the data"
        )
    lost = np.unique(np.concatenate(gaps))
    return [~np.isin(np.delete(np.arange(totals[0]), gap), lost) for gap in gaps], len(lost)
