"""Choosing among the terms of a formula."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lindley import diagnostics as cautions
from lindley.checks import Array
from lindley.inputs.columns import Table, unknown_column
from lindley.inputs.expressions import complete_rows
from lindley.inputs.formula import parse, term_name
from lindley.inputs.layout import Block, Layout
from lindley.inputs.tables import prepare
from lindley.jobs.selection_fields import Options, Terms, search
from lindley.linear.nested import NestedFit, fit_nested, redundant_columns, require_rows
from lindley.linear.root import CONSTANT
from lindley.priors import Prior
from lindley.results.selection import Selection


def select(
    formula: str,
    data: Any,
    *,
    kept: str | Iterable[str] = (),
    prior: str | Prior = "intrinsic",
    model_prior: Any = "auto",
    max_size: int | None = None,
    method: str = "auto",
    top: int = 100,
    tolerance: float = 0.005,
    max_steps: int | None = None,
    weights: Any = None,
    rng: Any = None,
    threads: int | None = None,
    progress: bool = True,
) -> Selection:
    """Weigh every model that can be made from a formula's terms, and average over them.

    A factor goes in or out whole, and an interaction enters only with its margins.

    Parameters
    ----------
    formula : str
        The largest model. ``"y ~ ."`` takes every other column.
    data, prior, weights, threads, progress
        As in `compare`.
    kept : str or sequence of str
        The formula's terms that are in every model. With the intercept they are the null.
    model_prior : {"auto", "beta-binomial", "uniform"}, BetaBinomial or Bernoulli
        The prior over the free terms. "auto" is BetaBinomial(1, 1) until the candidate columns
        exceed half of the rows, and then BetaBinomial(1, number of terms).
    max_size : int, optional
        The most free terms in a model.
    method : {"auto", "enumerate", "sample"}
        "auto" enumerates when that takes about a second or less.
    top : int
        How many of the best models to list.
    tolerance : float
        Sampling stops once every inclusion probability has a smaller standard error.
    max_steps : int, optional
        Or it stops here (100 or more), with a caution. By default, after a minute or two of work.
    rng : int or numpy.random.Generator, optional
        The sampler's source of randomness.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> data = dict(zip("abcd", rng.normal(size=(4, 100))))
    >>> data["y"] = data["a"] - data["c"] + rng.normal(size=100)
    >>> lindley.select("y ~ .", data).median_model
    ('a', 'c')
    """
    options = Options(
        prior, model_prior, max_size, method, top, tolerance, max_steps, rng, threads, progress
    )
    (parsed,), layout, factor, rows = prepare(
        {"formula": formula}, data, weights, centre=False, threads=threads, progress=progress
    )
    if parsed.smooths:
        raise ValueError(
            f"select does not take smooth terms such as {parsed.smooths[0].name}; test them with "
            "compare or nonlinearity, or use a spline basis such as bs(x, df=4)"
        )
    require_rows(factor)
    blocks = {frozenset(block.term): block for block in layout.terms[0]}
    forced = _kept_terms(kept, blocks)
    free = {key: block for key, block in blocks.items() if key not in forced}
    for block in (block for block in free.values() if not block.columns):
        raise ValueError(f"{term_name(block.term)} has only one level in these rows; leave it out")
    if not parsed.intercept and any(part in layout.survey.counts for key in free for part in key):
        raise ValueError(
            "without an intercept, a free factor would mean different things in different models; "
            "keep the intercept, or put the factors in kept="
        )
    place = {key: at for at, key in enumerate(free)}
    terms = Terms(
        [term_name(block.term) for block in free.values()],
        [block.columns for block in free.values()],
        [tuple(place[margin] for margin in _subsets(key) if margin in place) for key in free],
    )
    null = [CONSTANT] * parsed.intercept
    null += [column for key, block in blocks.items() if key in forced for column in block.columns]
    fields = search(factor, layout.names, null, terms, options, _Encoder(layout))
    fields["redundant"] += tuple(layout.unused_levels)
    tall = layout.survey.ranges and len(layout.names) <= factor.n
    lost = redundant_columns(factor, layout.models[0]) if tall else []
    fields["cautions"] += tuple(cautions.about_design(layout, lost, fields["prior"]))
    columns_of = dict(zip(terms.names, terms.columns))

    def fit_of(names: Iterable[str]) -> NestedFit:
        added = [column for name in names for column in columns_of[name]]
        return fit_nested(factor, null, added, len(layout.names) - 1, layout.names)

    if len(layout.names) <= factor.n and (largest := fit_of(terms.names)).tested:
        fields["cautions"] += tuple(cautions.about_reach(largest, fields["prior"]))
    if rows is not None:
        # The variance may follow a term that the mean does not, so check all if the rows allow.
        chosen = terms.names if 2 * len(layout.names) <= factor.n else fields["models"][0].terms
        fit = fit_of(chosen)
        columns = layout.columns(rows)
        fields["cautions"] += tuple(cautions.about_linear_fit(fit, factor, columns, rows.weights))
    return Selection(**fields)


@dataclass(frozen=True)
class _Encoder:
    """Turns a new table into the fitted columns."""

    layout: Layout

    def __call__(self, new: Any, kept: Any) -> Array:
        if kept is not None:
            raise ValueError("kept= is for results of arrays.select; put every column in the table")
        table, layout = Table(new, "new"), self.layout
        used = dict.fromkeys(part for block in layout.terms[0] for part in block.term)
        rows = complete_rows([layout.programs[part] for part in used], table)
        encoded = np.full((table.rows or 0, len(layout.names) - 1), np.nan)
        columns = [np.ones(len(rows)), *(array[:] for array in layout.arrays(rows))]
        encoded[slice(None) if rows.places is None else rows.places] = np.column_stack(columns)
        return encoded


def _subsets(term: frozenset[Any]) -> list[frozenset[Any]]:
    sizes = range(1, len(term))
    return [frozenset(part) for size in sizes for part in itertools.combinations(term, size)]


def _kept_terms(kept: Any, blocks: dict[frozenset[Any], Block]) -> set[frozenset[Any]]:
    """The terms that `kept` names, with their margins."""
    named = {term_name(block.term): key for key, block in blocks.items()}
    forced: set[frozenset[Any]] = set()
    for text in [kept] if isinstance(kept, str) else () if kept is None else kept:
        if not isinstance(text, str):
            raise TypeError(f"kept must name terms of the formula, not {type(text).__name__}")
        written = () if text in named else parse(f"_ ~ {text}", "kept", ()).terms
        for term in (term for term in written if frozenset(term) not in blocks):
            nearest = str(unknown_column(term_name(term), list(named))).split("; ", 1)[1]
            raise ValueError(
                f"kept has {term_name(term)!r}, which is not a term of the formula; "
                + nearest.replace("the columns", "the terms")
            )
        forced.update([named[text]] if text in named else map(frozenset, written))
    return forced | {margin for key in forced for margin in _subsets(key)}
