"""From arrays to a `Design`, where the outcome may have a family and the rows may be counted."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from lindley.checks import Array, precision_weights, real_array, refuse
from lindley.design import Design, row_name
from lindley.families.request import FamilyRequest, require_supported
from lindley.families.response import Response
from lindley.inputs.arrays import (
    ArrayEncoder,
    design_of_arrays,
    offset_vector,
    require_one_index,
    with_array_dependence,
)
from lindley.inputs.responses import (
    array_columns,
    array_outcome,
    checked_counts,
    repeated,
    stand_in,
)
from lindley.linear.nested import require_rows
from lindley.noise.request import NoiseRequest

_FINITE = "it must be finite, or NaN if it is missing"


def family_design(
    y: Any,
    blocks: Mapping[str, Any],
    intercept: bool,
    weights: Any,
    threads: int | None,
    progress: bool,
    noise: NoiseRequest,
    request: FamilyRequest,
) -> Design:
    """As `design_of_arrays`, for any family."""
    family, numbers, event = array_outcome(y, request)
    if family is None and request.offset is not None:
        raise ValueError("offset= needs a family; for a Gaussian outcome, subtract it from y")
    if family is None and request.counts is None:
        return design_of_arrays(y, blocks, intercept, weights, threads, progress, noise)
    index = require_one_index(
        {"y": y, **blocks, "counts": request.counts, "offset": request.offset}
    )
    values = real_array(numbers, "y")
    if values.ndim not in (1, 2):
        raise ValueError(f"y must have one value per row, but its shape is {values.shape}")
    height = len(values)
    counts = np.ones(height)
    if request.counts is not None:
        counts = checked_counts(request.counts, "counts", height, partial(row_name, index))
    if family is None:
        return _repeated(y, blocks, intercept, weights, noise, counts)
    require_supported(family, noise, weights)
    if blocks.get("curved") is not None:
        raise ValueError(f"curved= is not supported with family={family.name!r}")
    offset = offset_vector(0.0 if request.offset is None else request.offset, height)
    refuse(np.isinf(values), "y", values, _FINITE)
    is_missing = np.isnan(np.column_stack([values, offset, counts])).any(axis=1)
    outcome = np.where(is_missing, np.nan, stand_in(height))
    occurring = None if request.counts is None else counts
    design = design_of_arrays(outcome, blocks, intercept, occurring, threads, progress).complete()
    assert design.rows is not None
    rows = design.rows._replace(labels=index)
    used = slice(None) if rows.places is None else rows.places
    columns = array_columns(y, values[used], rows.name)
    response = Response.of(family, columns, counts[used], offset[used], event)
    if not response.counts.all():
        rows = rows._replace(weights=response.counts)
        root = replace(rows.root(design.names), n_dropped=design.root.n_dropped)
        design = design._replace(rows=rows, root=root)
    assert isinstance(design.encoder, ArrayEncoder)
    encoder = design.encoder._replace(has_offset=request.offset is not None)
    return design._replace(response=response, noise=noise.kind, encoder=encoder)


def _repeated(
    y: Any,
    blocks: Mapping[str, Any],
    intercept: bool,
    weights: Any,
    noise: NoiseRequest,
    counts: Array,
) -> Design:
    """A Gaussian design, with each row as often as it occurs."""
    own = np.ones(len(counts)) if weights is None else precision_weights(weights, len(counts))
    design = design_of_arrays(y, blocks, intercept, own * np.sign(counts)).complete()
    rows = design.rows
    assert rows is not None
    used = slice(None) if rows.places is None else rows.places
    rows = rows.take(repeated(counts[used], len(design.names)))
    if weights is None:
        rows = rows._replace(weights=None)
    root = replace(rows.root(design.names), n_dropped=design.root.n_dropped)
    require_rows(root.n, root.n_dropped)
    design = design._replace(rows=rows, root=root, noise=noise.kind)
    return with_array_dependence(design, noise, False, len(counts))
