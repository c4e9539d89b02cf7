"""Outcomes and blocks of columns, as the array functions take them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from lindley.checks import Array, real_array, refuse
from lindley.linear.root import Root


def outcome_vector(y: Any) -> Array:
    """One outcome, which may come as a matrix of one column."""
    values = real_array(y, "y", keep_single=True)
    if values.ndim == 2 and values.shape[1] == 1:
        return values[:, 0]
    if values.ndim != 1:
        raise ValueError(f"y must have one value per row, but its shape is {values.shape}")
    return values


def column_block(columns: Any, name: str, rows: int) -> tuple[Array, list[str]]:
    """A vector or matrix as a matrix, and its columns' names. None has no columns."""
    if columns is None:
        return np.empty((rows, 0)), []
    values = real_array(columns, name, keep_single=True)
    require_height(values.shape, name, rows)
    if values.ndim == 1:
        own = getattr(columns, "name", None)
        return values[:, None], [own if own and isinstance(own, str) else name]
    return values, column_names(columns, name, values.shape[1])


def with_given_rounding(factor: Root, *blocks: tuple[Any, int]) -> Root:
    """Restore the rounding of float32 columns that came in a table beside wider ones.

    Each block is what the caller gave, and the place in the factor of its first column.
    """
    for columns, first in blocks:
        for place, dtype in enumerate(
            columns.dtypes if hasattr(columns, "columns") and hasattr(columns, "dtypes") else (),
            first,
        ):
            if str(dtype).lower() in ("float32", "float16"):
                factor.rounding[place] = np.finfo(np.float32).eps
    return factor


def require_height(shape: tuple[int, ...], name: str, rows: int) -> None:
    if len(shape) not in (1, 2):
        raise ValueError(f"{name} must be a vector or a matrix, but its shape is {shape}")
    if shape[0] != rows:
        hint = "; give it a row per observation, by transposing it" if shape[-1] == rows else ""
        raise ValueError(f"{name} has {shape[0]} rows, but y has {rows}{hint}")


def own_names(table: Any) -> Any:
    """The names of a pandas, polars or Arrow table's columns, or None for anything else."""
    return getattr(table, "column_names", None) or getattr(table, "columns", None)


def column_names(columns: Any, name: str, count: int) -> list[str]:
    """A table's own names, or else name[0], name[1] and so on."""
    own = own_names(columns)
    return [f"{name}[{j}]" for j in range(count)] if own is None else [str(label) for label in own]


@dataclass(frozen=True)
class ArrayEncoder:
    """Turns new arrays into the fitted columns: the constant, the kept ones and the candidates."""

    kept: list[str]
    candidates: list[str]

    def __call__(self, new: Any, kept: Any) -> Array:
        if (kept is None) != (not self.kept):
            raise ValueError(f"the fit had {len(self.kept)} kept columns, and kept= must match it")
        own = _new_block(new, "new", self.candidates)
        shared = own[:, :0] if kept is None else _new_block(kept, "kept", self.kept)
        if len(shared) != len(own):
            raise ValueError(f"kept has {len(shared)} rows, but new has {len(own)}")
        return np.column_stack([np.ones(len(own)), shared, own])


def _new_block(columns: Any, name: str, fitted: list[str]) -> Array:
    values = real_array(columns, name)
    refuse(np.isinf(values), name, values, "it must be finite, or NaN if it is missing")
    if values.ndim == 1:
        values = values[:, None] if len(fitted) == 1 else values[None]
    if values.ndim != 2 or values.shape[1] != len(fitted):
        raise ValueError(f"{name} has shape {values.shape}, but the fit had {len(fitted)} columns")
    place = {label: at for at, label in enumerate(column_names(columns, name, len(fitted)))}
    return (
        values[:, [place[label] for label in fitted]]
        if set(place) == set(fitted) and len(place) == len(fitted)
        else values
    )
