"""From a scan's outcomes and kept columns to a `Design` for each set of rows that they leave."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from lindley.checks import Array, precision_weights, real_array, refuse
from lindley.design import Design, Outcomes
from lindley.families.request import FamilyRequest
from lindley.inputs.arrays import column_block, column_names, design_of_arrays, require_one_index
from lindley.inputs.family_arrays import family_design
from lindley.inputs.responses import array_outcome
from lindley.noise.request import NoiseRequest

_FINITE = "it must be finite, or NaN if it is missing"


def outcome_groups(y: Any, kept: Any, candidates: Any, weights: Any) -> list[Outcomes]:
    """The sets of outcomes that miss the same rows."""
    require_one_index({"y": y, "kept": kept, "candidates": candidates, "weights": weights})
    values = real_array(y, "y", keep_single=True)
    if values.ndim not in (1, 2) or not values.size:
        raise ValueError(f"y must be a vector, or a column for each outcome, not {values.shape}")
    refuse(np.isinf(values), "y", values, _FINITE)
    outcomes = values.reshape(len(values), -1)
    names = column_names(y, "y", outcomes.shape[1]) if values.ndim == 2 else ["y"]
    kept = _kept_matrix(kept, len(outcomes))
    used = ~np.isnan(outcomes.T) & ~np.isnan(kept).any(axis=1)
    if weights is not None:
        if isinstance(weights, str):
            raise TypeError("in a scan, weights takes a number for each row, not a name")
        weights = precision_weights(weights, len(outcomes))
        used &= weights > 0
    places: dict[bytes, list[int]] = {}
    for place, rows in enumerate(used):
        if not rows.any():
            raise ValueError(
                f"no rows are left for {names[place]}: it or a kept column is missing in each"
                + ("" if weights is None else " that has a weight above 0")
            )
        places.setdefault(np.packbits(rows).tobytes(), []).append(place)
    groups = []
    for at in places.values():
        design = design_of_arrays(outcomes[:, at[0]], {"kept": kept, "tested": None}, True, weights)
        own = [names[place] for place in at]
        groups.append(Outcomes(design, outcomes[:, at], own, np.array(at), used[at[0]]))
    return groups


def family_outcomes(
    y: Any, kept: Any, candidates: Any, weights: Any, noise: NoiseRequest, request: FamilyRequest
) -> list[Design]:
    """The null's design for each outcome; or none, if the outcomes are Gaussian."""
    family = array_outcome(y, request)[0]
    if family is None:
        if request.offset is not None or request.counts is not None:
            asked = "counts=" if request.offset is None else "offset="
            raise ValueError(f"scan takes {asked} only with a family, such as family='binomial'")
        return []
    if family.is_survival:
        raise ValueError("scan does not take family='cox'; test each candidate with compare")
    require_one_index({"y": y, "kept": kept, "candidates": candidates})
    shape = np.shape(y)
    if len(shape) not in (1, 2) or not all(shape):
        raise ValueError(f"y must be a vector, or a column for each outcome, not {shape}")
    blocks = {"kept": _kept_matrix(kept, shape[0]), "tested": None}
    outcomes = [y]
    if len(shape) == 2:
        import pandas as pd

        named = zip(real_array(y, "y").T, column_names(y, "y", shape[1]))
        outcomes = [pd.Series(values, name=name) for values, name in named]
    return [family_design(own, blocks, True, weights, 1, False, noise, request) for own in outcomes]


def _kept_matrix(kept: Any, rows: int) -> Array:
    if isinstance(kept, Mapping) or hasattr(kept, "columns") or hasattr(kept, "to_frame"):
        from lindley.inputs.columns import Table

        kept = Table(kept.to_frame() if hasattr(kept, "to_frame") else kept, "kept").matrix()
    matrix = column_block(kept, "kept", rows)[0]
    refuse(np.isinf(matrix), "kept", matrix, _FINITE)
    return matrix
