"""All that we take from formulaic: its transforms, its contrasts and the caller's variables.

Only its documented names are used. pyproject.toml pins its major version, and
tests/tables/test_against_formulaic.py compares our columns with its own model matrices.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from formulaic.transforms import TRANSFORMS
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, SumContrasts
from formulaic.utils.context import capture_context

from lindley.checks import Array

__all__ = ["SUM_TO_ZERO", "TRANSFORMS", "caller_scope", "coding", "is_stateful", "unwrapped"]

SUM_TO_ZERO = SumContrasts()
# The keyword by which a stateful transform, such as center, is given a dict to remember things in.
STATE_KEYWORD = "_state"


def caller_scope() -> Mapping[str, object]:
    """The variables of whoever called the public function that calls this."""
    # The frames in between are that function's and the two of `entry_point`.
    return capture_context(4) or {}


def is_stateful(function: object) -> bool:
    return getattr(function, "__is_stateful_transform__", False)


def unwrapped(value: Any) -> Any:
    """A transform's result without formulaic's notes about it."""
    value = getattr(value, "__wrapped__", value)
    if isinstance(value, dict):
        return {key: column for key, column in value.items() if not str(key).startswith("__")}
    return value


def coding(contrasts: Any, levels: Sequence[object]) -> tuple[list[str], Array]:
    """The labels of a factor's contrasts, and their values, with a row for each level."""
    if callable(contrasts) and not isinstance(contrasts, Contrasts):
        contrasts = contrasts()
    if not isinstance(contrasts, Contrasts):
        contrasts = CustomContrasts(contrasts)
    matrix = contrasts.get_coding_matrix(levels)
    return [str(label) for label in matrix.columns], matrix.to_numpy(np.float64)
