"""Comparing two models that are given as formulas or as fitted regressions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lindley import diagnostics as cautions
from lindley.checks import Array
from lindley.inputs.fits import description, is_product, share_columns
from lindley.inputs.layout import Layout
from lindley.inputs.tables import prepare
from lindley.linear.nested import (
    NestedFit,
    added_columns,
    constant_first,
    drops_whole_columns,
    fit_nested,
    outside,
    redundant_columns,
    require_rows,
    require_tested,
)
from lindley.linear.root import Root
from lindley.priors import Prior, as_prior
from lindley.results.comparison import Comparison, linear_fields, log_bf_of
from lindley.smooth.priors import DEFAULT, SmoothPrior, as_smooth_prior


def compare(
    full: Any,
    null: Any,
    data: Any = None,
    *,
    prior: str | Prior = "intrinsic",
    smooth: SmoothPrior = DEFAULT,
    weights: Any = None,
    base: Any = None,
    threads: int | None = None,
    progress: bool = True,
) -> Comparison:
    """How strongly the data favour one regression model over another that is nested in it.

    Parameters
    ----------
    full, null : str or statsmodels results
        Two formulas, or two fitted OLS or WLS models. A formula is Python code, so never take one
        from an untrusted source. ``s(x)`` in a formula is a smooth function of x.
    data : table
        A pandas, polars, Arrow or dask table, a dict of columns, or `SufficientStatistics`.
        A row that misses a value which either model needs is dropped from both.
    prior : str or Prior
        The prior on g, as in `log_bf`.
    smooth : SeriesPrior or SievePrior
        The prior on smooth terms.
    weights : array_like or str, optional
        Precision weights, or the name of their column. Rows of weight 0 do not count.
    base : str or statsmodels results, optional
        A model nested in both. The result is then BF(full : base) / BF(null : base), and the two
        models need not be nested.
    threads : int, optional
        By default, the cores that the process may use.
    progress : bool
        Whether long work may show a progress bar.

    Examples
    --------
    >>> data = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.1, 1.9, 3.2, 3.9, 5.3, 5.8, 7.1, 8.0]}
    >>> result = lindley.compare("y ~ x", "y ~ 1", data)
    >>> result.bf10 > 1000, result.coef.round(2)
    (True, array([0.99]))
    """
    law = as_prior(prior)
    models = {"full": full, "null": null} | ({} if base is None else {"base": base})
    if not isinstance(full, str):
        return _compare_fits(models, data, weights, law, threads)
    series = as_smooth_prior(smooth)
    prepared = prepare(models, data, weights, threads=threads, progress=progress)
    formulas, layout, factor, rows = prepared
    require_rows(factor)
    result: type[Comparison] = Comparison
    if any(formula.smooths for formula in formulas):
        from lindley.jobs.nonlinearity import SmoothComparison, compare_smooths

        result, fields = SmoothComparison, compare_smooths(prepared, law, series)
    else:
        fields = _compare_columns(factor, layout.models, layout.names, law)
        if rows is not None:
            columns = layout.columns(rows)
            fields["cautions"] += tuple(
                cautions.about_linear_fit(fields["_fit"], factor, columns, rows.weights)
            )
    fields["cautions"] += tuple(cautions.about_design(layout, fields["_fit"].redundant, law))
    fields.update({role: formula.text for role, formula in zip(models, formulas)})
    return _finished(result, fields, factor, layout.models, layout.names, layout)


def _finished(
    result: type[Comparison],
    fields: dict[str, Any],
    factor: Root,
    models: Sequence[list[int]],
    names: Sequence[str],
    layout: Layout | None,
) -> Comparison:
    """Settle what the coefficients mean, and which columns were redundant."""
    full, null = models[:2]
    if fields.get("_nested", True):
        fields["_whole_columns"] = drops_whole_columns(factor, full, null)
    if not set(null) <= set(full):
        # What the two models merely have in common is not redundant in either.
        spare = dict.fromkeys(redundant_columns(factor, full) + redundant_columns(factor, null))
        fields["redundant"] = tuple(names[column] for column in spare)
    reported = fields["_reported"]
    if layout is not None:
        fields["redundant"] += tuple(layout.unused_levels)
        if layout.centres:
            reported = _uncentring(layout, factor, fields["_fit"]) @ reported
    # Through a base, the fit also has columns that the null shares.
    fields["_reported"] = reported[len(reported) - len(fields["tested"]) :]
    return result(**fields)


def _uncentring(layout: Layout, factor: Root, fit: NestedFit) -> Array:
    """The matrix that puts the tested coefficients back on the data's scale."""
    count, columns = len(fit.tested), [*fit.tested, *fit.redundant]
    matrix = layout.uncentring(columns)
    if not matrix[count:, :count].any():
        return matrix[:count, :count]
    # A lower power was redundant, so its share passes to the columns that stand in for it.
    triangle = factor.reduce([*fit.kept, *columns], fit.k).matrix[fit.k_null : fit.k, fit.k_null :]
    triangle = triangle / factor.unit[columns]
    stand_ins = np.linalg.solve(triangle[:, :count], triangle[:, count:])
    zeros = matrix[:, :count] @ stand_ins - matrix[:, count:]
    shares = np.linalg.solve(zeros[count:], matrix[count:, :count])
    return matrix[:count, :count] - zeros[:count] @ shares


def _compare_fits(
    fits: Mapping[str, Any], data: Any, weights: Any, prior: Prior, threads: int | None
) -> Comparison:
    shared = share_columns(fits)
    if data is not None or weights is not None:
        raise ValueError(
            "fitted models bring their own data and weights; leave those arguments out"
        )
    factor = Root.of(shared.columns, shared.names, shared.weights, threads)
    fields = _compare_columns(factor, shared.models, shared.names, prior)
    fields["n_dropped"] += shared.n_dropped
    lost = [column for column in fields["_fit"].redundant if is_product(shared.names[column])]
    fields["cautions"] += tuple(cautions.about_lost(lost, shared.names))
    fields["cautions"] += tuple(
        cautions.about_linear_fit(fields["_fit"], factor, shared.columns, shared.weights)
    )
    fields.update({role: description(fit, role) for role, fit in fits.items()})
    return _finished(Comparison, fields, factor, shared.models, shared.names, None)


def _compare_columns(
    factor: Root, models: Sequence[list[int]], names: Sequence[str], prior: Prior
) -> dict[str, Any]:
    """A Comparison's fields, from the columns of the full model, the null and perhaps a base."""
    full, null = models[:2]
    if len(models) == 3:
        return _through_base(factor, full, null, models[2], names, prior)
    added = added_columns(factor, full, null, names)
    fit = fit_nested(factor, null, added, len(names) - 1, names)
    require_tested(fit, added, names)
    fields = linear_fields(factor, fit, names, prior)
    fields["cautions"] += tuple(cautions.about_reach(fit, prior))
    return fields | {"log_bf10": log_bf_of(fit, prior)}


def _through_base(
    factor: Root,
    full: list[int],
    null: list[int],
    base: list[int],
    names: Sequence[str],
    prior: Prior,
) -> dict[str, Any]:
    outcome = len(names) - 1
    added = added_columns(factor, full, base, names, ("full", "base"))
    null_added = added_columns(factor, null, base, names, ("null", "base"))
    null_fit = fit_nested(factor, base, null_added, outcome, names)
    if not null_fit.rss:
        fit_nested(factor, null, [], outcome, names)
    nested = not outside(factor, constant_first(factor, full), null)
    # What the null has too goes first, so that the tested columns end the factor.
    first = null_added if nested else [column for column in added if column in null_added]
    own = [column for column in added if column not in first]
    fit = fit_nested(factor, base, first + own, outcome, names)
    tested = [column for column in fit.tested if column in own]
    if nested and not tested:
        require_tested(fit_nested(factor, null, own, outcome, names), own, names)
    return linear_fields(factor, fit, names, prior) | {
        "log_bf10": log_bf_of(fit, prior) - log_bf_of(null_fit, prior),
        "k_null": null_fit.k,
        "rss_ratio": fit.rss / null_fit.rss,
        "tested": tuple(names[column] for column in tested),
        "_null_fit": null_fit,
        "_nested": nested,
    }
