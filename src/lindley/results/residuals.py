"""The residuals of some of a comparison's rows, and the panels that bear on its noise model."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from lindley.checks import Array
from lindley.design import Design, Model, NewRows, RandomTerm, Rows, uneven_sample
from lindley.display import residual_plots as plots
from lindley.display.prose import plain
from lindley.linear.root import CONSTANT
from lindley.marginal.g_prior import GPriorMarginal
from lindley.marginal.targets import predictions
from lindley.noise.predictive import NewRowVariance
from lindley.noise.projection import Projector

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from lindley.marginal.mixed.marginal import MixedMarginal
    from lindley.results.comparison import Comparison
    from lindley.results.family_comparison import FamilyComparison

_MOST_ROWS, _FEWEST_ROWS, _MOST_VALUES = 2000, 100, 1 << 16
# A long series is drawn in so many stretches, and many groups are drawn by so many whole ones.
_STRETCHES, _FEWEST_GROUPS = 4, 40
_MOST_COLUMNS = 30


class Shown(NamedTuple):
    """The `rows` that are drawn, with their `values` (columns, rows) and their `fitted` means.

    Each residual is multiplied by its `factor`: the root of the user's weight over the mean one.
    """

    rows: Rows
    values: Array
    fitted: Array
    factor: Array | float

    @property
    def residuals(self) -> Array:
        return (self.values[-1] - self.fitted) * self.factor


def sample_of(design: Design) -> Rows | None:
    """A bounded copy of some rows, for a result whose marginal lets go of them all."""
    rows = design.rows
    if rows is None:
        return None
    most = min(_MOST_ROWS, max(_MOST_VALUES // len(design.names), _FEWEST_ROWS))
    if rows.clusters is not None:
        places = _whole_groups(rows.clusters.codes, rows.clusters.n_levels, most)
    else:
        places = uneven_sample(len(rows.outcome), most)
    sample = rows.take(places)._replace(labels=None)
    # Rows that are not neighbours say nothing of serial correlation.
    return sample if len(places) == len(rows.outcome) else sample._replace(time=None)


def plot_residuals(result: Comparison, ax: Axes | Array | None) -> Axes:
    marginal = result._hypotheses.marginal
    design = marginal.design.original or marginal.design
    if result.rss_ratio == 0:
        raise ValueError("the full model fits exactly, so there are no residuals to plot")
    if design.rows is None:
        shown = _by_least_squares(result, design)
    else:
        marginal.design.require_unchanged()
        places = _places(result, design)
        shown = _by_posterior(result, design, places)
    label = "residual" if shown.rows.weights is None else "weighted residual"
    residuals, time, clusters = shown.residuals, shown.rows.time, shown.rows.clusters
    spreads = [
        partial(plots.spread, name=name, x=x, residuals=residuals, label=label)
        for name, x in _telling_variables(result, design, shown)
    ]
    panels: list[plots.Panel] = [*spreads]
    if design.is_mixed:
        panels = [*_of_groups(result, design, shown, places), spreads[0]]
    elif clusters is not None:
        own = {"name": "cluster", "codes": clusters.codes, "residuals": residuals, "label": label}
        panels = [partial(plots.by_group, **own), spreads[0]]  # type: ignore[arg-type]
    elif time is not None and result.noise != "unequal":
        panels = _of_series(design, shown, label)
        panels = panels if result.noise == "serial" else [spreads[0], panels[1]]
    panels.append(partial(plots.quantiles, residuals=residuals))
    return plots.side_by_side(ax, _title(result, len(residuals)), panels)


def plot_dispersion(result: FamilyComparison, ax: Axes | Array | None) -> Axes:
    """(y - μ) / SD, where the SD is the family's own; so their variance should be 1."""
    from lindley.families.dispersion import can_be_overdispersed

    likelihood = result._marginal.likelihood(result._hypotheses.full)
    family, y, counts, weight, *_ = likelihood.response
    if not can_be_overdispersed(likelihood.response):
        raise ValueError(
            "plot_residuals shows how a noise model was chosen, and a binary or survival outcome "
            "has no choice of one; it takes numbers, counts, and totals of several trials"
        )
    counted = np.flatnonzero(counts)
    some = counted[uneven_sample(len(counted), _MOST_ROWS)]
    eta = likelihood.eta(likelihood.full)[some]
    variance = np.maximum(family.cumulants(eta)[0] * counts[some] / weight[some], 1e-300)
    residuals = (y[some] - family.mean(eta)) / np.sqrt(variance)
    own = {"residuals": residuals, "sd": 1.0}
    panels: list[plots.Panel] = [
        partial(
            plots.spread, name="fitted mean", x=family.mean(eta), label="Pearson residual", **own
        ),
        partial(plots.quantiles, **own),
    ]
    title = f"Overdispersion was allowed for: {result._noise.why}"
    if result.noise == "iid":
        title = f"The variance was taken as that of a {family.title}"
    return plots.side_by_side(ax, title + _some(len(some), len(counted)), panels)


def _some(count: int, n: int) -> str:
    return f" ({count:,} of the {n:,} rows are shown)" if count < n else ""


def _title(result: Comparison, count: int) -> str:
    why = f": {result._noise.why}" if result._noise.why else ""
    kinds = {"iid": "iid normal", "unequal": "unequal in variance", "serial": "serially correlated"}
    kind = kinds.get(result.noise, result.noise)
    is_mixed = result._hypotheses.marginal.design.is_mixed
    subject = "Given the random effects, the noise" if is_mixed else "The noise"
    return f"{subject} was taken as {kind}{why}{_some(count, result.n)}"


def _kept_rows(result: Comparison) -> Rows:
    """Those of the result's sample, or else those that its predictive intervals keep."""
    if result._sample is not None:
        return result._sample
    kept = result._hypotheses.marginal.design.variance_function
    if isinstance(kept, NewRowVariance):
        return kept.rows._replace(weights=kept.own_weights, time=None)
    raise ValueError(
        "this result keeps no rows, so it has no residuals to plot. To stay fast, arrays.compare "
        "keeps none under iid noise, and dask tables and SufficientStatistics give none; use "
        "lindley.compare with a formula and a table in memory, or a sample of one"
    )


def _by_least_squares(result: Comparison, design: Design) -> Shown:
    marginal, full = result._hypotheses[:2]
    rows = _kept_rows(result)
    is_counted = ~np.isnan(design._replace(rows=rows).values(slice(None))).any(axis=0)
    if rows.weights is not None:
        is_counted &= rows.weights > 0
    rows = rows.take(np.flatnonzero(is_counted))
    fit = GPriorMarginal(design, marginal.base, marginal.prior).least_squares(full)
    whole = Projector.of(design.root, fit).whole(rows)
    values = design._replace(rows=rows).values(slice(None))
    residuals = whole.residuals / np.sqrt(whole.weights) / design.root.unit[-1]
    return Shown(rows, values, values[-1] - residuals, _factor(rows))


def _places(result: Comparison, design: Design) -> Array:
    """Which rows to draw, of a design that has them all: whole groups, or stretches of time."""
    assert design.rows is not None
    n, time = len(design.rows.outcome), design.rows.time
    if design.is_mixed:
        groups = _random_terms(result)[0].groups
        return _whole_groups(groups.codes, groups.n_levels, _MOST_ROWS)
    if time is None or n <= _MOST_ROWS or result.noise == "unequal":
        return uneven_sample(n, _MOST_ROWS)
    length = _MOST_ROWS // _STRETCHES
    starts = np.linspace(0, n - length, _STRETCHES).astype(np.intp)
    return np.argsort(time.values, stable=True)[(starts[:, None] + np.arange(length)).ravel()]


def _whole_groups(codes: Array, n_levels: int, most: int) -> Array:
    if len(codes) <= most:
        return np.arange(len(codes))
    is_chosen = np.zeros(n_levels, bool)
    is_chosen[uneven_sample(n_levels, max(n_levels * most // len(codes), _FEWEST_GROUPS))] = True
    places = np.flatnonzero(is_chosen[codes])
    return places[uneven_sample(len(places), most)]


def _by_posterior(
    result: Comparison, design: Design, places: Array, with_groups: bool = True
) -> Shown:
    """Residuals from the posterior mean, which has the groups' own effects if `with_groups`."""
    assert design.rows is not None
    marginal, full = result._hypotheses[:2]
    rows, values, levels = design.rows.take(places), design.values(places), None
    if design.is_mixed and with_groups:
        levels = {term.group: term.groups.codes[places] for term in _random_terms(result)}
    new = NewRows(values[:-1].T, None, None if rows.groups is None else rows.groups.codes, levels)
    posterior_of = partial(marginal.posterior, full)
    fitted = predictions(marginal.design, new, full.smooths, posterior_of)[0]
    return Shown(rows, values, fitted, _factor(rows))


def _factor(rows: Rows) -> Array | float:
    return 1.0 if rows.weights is None else np.sqrt(rows.weights / rows.weights.mean())


def _random_terms(result: Comparison) -> list[RandomTerm]:
    """Those of the full model, with any that were added last; or else the null's."""
    marginal, full, null, *_ = result._hypotheses
    return [*full.random, *cast("MixedMarginal", marginal).added] or null.random


def _telling_variables(result: Comparison, design: Design, shown: Shown) -> list[tuple[str, Array]]:
    """The fitted values, and the column along which the spread changes most; the clearer first."""
    full, null = result._hypotheses[1:3]
    found = [("fitted value", shown.fitted)]
    stand_ins = design.root.absorbed.columns if design.root.absorbed else ()
    columns = [
        column
        for column in [*full.columns_beyond(null), *null.columns][:_MOST_COLUMNS]
        if column != CONSTANT and column not in stand_ins and np.ptp(shown.values[column])
    ]
    if not columns and not design.is_mixed and not stand_ins:
        return [("observation", np.arange(1.0, len(shown.fitted) + 1))]
    # The fitted values of one straight column are that column over again.
    if len(set(columns)) > 1 or (columns and (full.smooths or full.random or stand_ins)):
        if result.noise == "unequal" and not full.smooths:
            # A linear test is made robust for the variance along what it tests.
            columns = [own for own in columns if own not in null.column_set] or columns
        best = max(columns, key=lambda own: _unevenness(shown.values[own], shown.residuals))
        centred = ", centred" if _is_centred(design, best) else ""
        found.append((plain(design.names[best]) + centred, shown.values[best]))
    return sorted(found, key=lambda own: -_unevenness(own[1], shown.residuals))


def _is_centred(design: Design, column: int) -> bool:
    """Whether a column has another origin than the user's, as those of products do."""
    both = design.coding.uncentring([CONSTANT, column]) if design.coding else None
    return both is not None and bool(both[0, 1])


def _unevenness(x: Array, residuals: Array) -> float:
    """Bartlett's statistic for equal variances in the bins of x, less its mean."""
    bins, squares = plots.bins_of(x), np.square(residuals / (np.abs(residuals).max() or 1.0))
    counts = np.bincount(bins)
    ratios = np.bincount(bins, squares) / counts / (squares.mean() or 1.0)
    return float(-(counts - 1) @ np.log(np.maximum(ratios, 1e-3))) - (len(counts) - 1)


def _of_series(design: Design, shown: Shown, label: str) -> list[plots.Panel]:
    time = shown.rows.time
    assert time is not None
    order = np.argsort(time.values, stable=True)
    steps, residuals = np.arange(len(order)), shown.residuals[order]
    if design.rows is not None and len(order) < len(design.rows.outcome):
        # No lag reaches from one stretch to the next.
        steps += steps // (_MOST_ROWS // _STRETCHES) * _MOST_ROWS
    name = f"observation, in order of {time.name.removesuffix(' order')}"
    return [
        partial(plots.in_time, name=name, steps=steps, residuals=residuals, label=label),
        partial(plots.autocorrelations, steps=steps, residuals=residuals),
    ]


def _of_groups(
    result: Comparison, design: Design, shown: Shown, places: Array
) -> list[plots.Panel]:
    """What the fixed part leaves: by group, and along any slope that was added or fitted."""
    left = _by_posterior(result, design, places, with_groups=False)
    terms, label = _random_terms(result), "residual from the fixed part"
    name, codes, residuals = terms[0].group, terms[0].groups.codes[places], left.residuals
    panels: list[plots.Panel] = [
        partial(plots.by_group, name=name, codes=codes, residuals=residuals, label=label)
    ]
    if result.noise == "unequal":
        name, x = _telling_variables(result, design, left)[0]
        panels.insert(0, partial(plots.spread, name=name, x=x, residuals=residuals, label=label))
    for term in reversed(terms):
        if columns := [own for own in Model(term.slopes).columns if own != CONSTANT]:
            centred = ", centred" if _is_centred(design, columns[0]) else ""
            names, x = (design.names[columns[0]] + centred, term.group), shown.values[columns[0]]
            codes = term.groups.codes[places]
            return [
                partial(plots.slopes, names=names, x=x, codes=codes, residuals=residuals),
                *panels,
            ]
    return panels
