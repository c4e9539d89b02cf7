"""From fitted statsmodels regressions to a `Design`."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from lindley.checks import Array, real_array
from lindley.design import INTERCEPT, Design, Model, NewData, NewRows, Rows, Term
from lindley.inputs.arrays import with_array_dependence
from lindley.inputs.code import multiplies
from lindley.noise.request import NoiseRequest


def design_of_fits(fits: Mapping[str, Any], threads: int | None, noise: NoiseRequest) -> Design:
    """Every model's columns once, on the rows that all of them used. `fits` are keyed by role."""
    models = [_model(fit, role) for role, fit in fits.items()]
    rows, n_dropped = _common_rows(models)
    outcomes = [real_array(model.endog, "the outcome")[at] for model, at in zip(models, rows)]
    if any(not np.array_equal(outcomes[0], other, equal_nan=True) for other in outcomes):
        raise ValueError("the fits have different outcomes; fit both to the same outcome and rows")
    weights = [np.broadcast_to(m.weights, len(m.endog))[at] for m, at in zip(models, rows)]
    if any(not np.allclose(w * weights[0].max(), weights[0] * w.max(), atol=0) for w in weights):
        raise ValueError("the fits have different weights; fit both models with the same")
    columns: list[Array] = []
    names, shared = [INTERCEPT.name], []
    seen = {np.ones(len(outcomes[0]), kind).tobytes(): INTERCEPT for kind in "fd"}
    for role, model, at in zip(fits, models, rows):
        own: dict[Term, None] = {}
        matrix = real_array(model.exog, "the design", keep_single=True)[at]
        for name, column in zip(map(str, model.exog_names), matrix.T):
            term = seen.get(column.tobytes())
            if term is None or term in own:
                term = Term(name, range(len(names), len(names) + 1), is_product=_is_product(name))
                seen.setdefault(column.tobytes(), term)
                names.append(name)
                columns.append(column)
            own[term] = None
        formula = getattr(model, "formula", None)
        text = formula if isinstance(formula, str) else f"the {role} model"
        shared.append(Model(sorted(own, key=lambda term: term != INTERCEPT), text))
    names.append(str(models[0].endog_names))
    labels = models[0].data.row_labels
    data = Rows(
        predictors=columns,
        outcome=outcomes[0],
        weights=weights[0].astype(np.float64) if (weights[0] != 1).any() else None,
        labels=None if labels is None else labels[rows[0]],
    )
    root = data.root(names, threads)
    root = replace(root, n_dropped=root.n_dropped + n_dropped)
    noise = _noise_of(fits, rows, noise)
    design = Design(names, shared, root, data, _NoEncoder(), noise=noise.kind)
    return with_array_dependence(design, noise, False, len(outcomes[0]))


class _NoEncoder:
    def encode(self, data: NewData, needed: Collection[int]) -> NewRows:
        raise ValueError(
            "a comparison of fitted models cannot predict; give compare their formulas and data"
        )


def _noise_of(
    fits: Mapping[str, Any], rows: list[slice | Array], asked: NoiseRequest
) -> NoiseRequest:
    """What the user asked for, or else what the first fit with a robust cov_type stands for."""
    robust = [(f, at) for f, at in zip(fits.values(), rows) if f.cov_type != "nonrobust"]
    if not robust or asked.kind != "auto" or asked.cluster is not None or asked.time is not None:
        return asked
    fit, used = robust[0]
    if fit.cov_type.upper() in ("HC0", "HC1", "HC2", "HC3"):
        return NoiseRequest("unequal")
    if fit.cov_type.upper() == "HAC":
        return NoiseRequest("serial")
    groups = np.asarray(fit.cov_kwds.get("groups", ()))
    if fit.cov_type.lower() == "cluster" and groups.size == len(fit.model.endog):
        return NoiseRequest("auto", groups.ravel()[used])
    ways = " in two ways" if fit.cov_type.lower() == "cluster" else ""
    raise ValueError(
        f"a fit has cov_type {fit.cov_type!r}{ways}, which has no Bayes factor here; give cluster= "
        "with one label for each row, or noise='iid'"
    )


def _is_product(name: str) -> bool:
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
    if "Regularized" in type(fit).__name__ or getattr(fit, "regularized", False):
        raise ValueError(
            f"{role} comes from fit_regularized, whose penalty a Bayes factor would ignore; give "
            "the result of fit(), or choose among the terms with lindley.select"
        )
    return model


def _common_rows(models: list[Any]) -> tuple[list[slice | Array], int]:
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
