"""From arrays to a `Design`."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from lindley.checks import Array, precision_weights, real_array, refuse
from lindley.design import INTERCEPT, Design, Model, NewData, NewRows, Rows, Term
from lindley.linear.nested import require_rows
from lindley.noise.request import IID, NoiseRequest


def design_of_arrays(
    y: Any,
    blocks: Mapping[str, Any],
    intercept: bool,
    weights: Any,
    threads: int | None = 1,
    progress: bool = False,
    noise: NoiseRequest = IID,
) -> Design:
    """The design whose columns are some vectors or matrices, keyed by their arguments' names.

    Each column is a term. The first model has the first two blocks, and the second only the first.
    Float input is not copied, so under iid noise the rows may still hold those that were dropped.
    """
    outcome, index = outcome_vector(y), require_one_index({"y": y, **blocks, "weights": weights})
    arrays: list[Array] = []
    labels: list[tuple[str, ...]] = []
    single: list[int] = []
    for argument, given in blocks.items():
        if given is None:
            labels.append(())
            continue
        values, own = column_block(given, argument, len(outcome))
        if type(given) is not np.ndarray:
            single += [1 + sum(map(len, labels)) + at for at in _single_columns(given)]
        arrays.append(values)
        labels.append(own)
    names, models, encoder = _structure(tuple(labels), intercept)
    precision = None if weights is None else precision_weights(weights, len(outcome))
    rows = Rows(arrays, outcome, precision, single, None, None, index)
    root = rows.root(names, threads, progress)
    require_rows(root.n, root.n_dropped)
    design = Design(names, models, root, rows, encoder, None, (), noise.kind)
    if noise.kind != "iid":
        design = design.complete()
    has_curve = blocks.get("curved") is not None and len(labels[-1]) == 1
    may_see_time = noise.looks_for_time and (has_curve or index is not None)
    if may_see_time or noise.is_in_time or noise.cluster is not None:
        return with_array_dependence(design, noise, has_curve, len(outcome))
    return design


def with_array_dependence(
    design: Design, noise: NoiseRequest, has_curve: bool, height: int
) -> Design:
    """Arrays show their time by an index of dates, or by the even steps of a smooth's one input."""
    from lindley.inputs.dependence import visible_time, with_dependence

    rows, seen = design.complete().rows, None
    assert rows is not None
    if noise.looks_for_time:
        place = design.outcome - 1
        inputs = (
            {design.names[place]: (rows.predictors[-1][:][:, 0], False, True)} if has_curve else {}
        )
        seen = visible_time(rows.labels, rows.places, inputs, iter(()))
    if noise.cluster is not None or noise.time is not None:
        from lindley.inputs.columns import Table

        table = Table({})
        table.rows, table.index = height, rows.labels
        if isinstance(noise.cluster, str) or isinstance(noise.time, str):
            raise TypeError("with arrays, cluster= and time= take a value for each row, not a name")
        noise = noise.read_from(table.variable)
    return design._replace(rows=with_dependence(rows, noise, seen))


# A pipeline makes the same call many times, and small ones would spend a fifth of their time here.
@lru_cache(maxsize=16)
def _structure(
    labels: tuple[tuple[str, ...], ...], intercept: bool
) -> tuple[tuple[str, ...], tuple[Model, Model], ArrayEncoder]:
    """All of a design that follows from the labels of its blocks' columns."""
    names = [INTERCEPT.name]
    for own in labels:
        if own[:1] in (("candidates",), ("candidates[0]",)):
            names += [f"x{at}" for at in range(len(own))]
        else:
            names += ["x"] if own in (("curved",), ("curved[0]",)) else own
    terms = [Term(name, range(at, at + 1)) for at, name in enumerate(names)]
    first, n_kept = 0 if intercept else 1, 1 + len(labels[0])
    full = Model(terms[first : n_kept + len(labels[1])], "the full model")
    return (*names, "y"), (full, Model(terms[first:n_kept], "the null model")), ArrayEncoder(labels)


def with_curve(design: Design, domain: Any) -> Design:
    """A design of arrays, with a smooth of its last block in the full model."""
    from lindley.smooth.terms import SmoothTerm

    design = design.complete()
    assert design.rows is not None
    inputs = list(design.rows.predictors[-1][:].T)
    columns = range(design.outcome - len(inputs), design.outcome)
    smooth = SmoothTerm.of([design.names[c] for c in columns], columns, inputs, domain)
    full, null = design.models
    curved = Model([*full.terms, Term(f"s({smooth.name})", range(0), smooth=smooth)], full.text)
    return design._replace(models=(curved, null))


def require_one_index(arguments: Mapping[str, Any]) -> Any:
    """The index of whichever arguments are pandas objects, once they are known to agree."""
    owner, index = "", None
    for name, values in arguments.items():
        if values is not None and type(values) is not np.ndarray:
            require_same_index(name, values, owner, index)
            if index is None:
                owner, index = name, _index_of(values)
    return index


def require_same_index(name: str, values: Any, owner: str, index: Any) -> None:
    """Refuse a pandas object whose rows would be matched with the wrong ones by position."""
    own = _index_of(values)
    if own is None or index is None or len(own) != len(index) or own.equals(index):
        return
    detail = ", with the same labels in another order" if set(own) == set(index) else ""
    raise ValueError(
        f"{name} has another index than {owner}{detail}; join them in one DataFrame, or use "
        ".to_numpy() to match their rows by position"
    )


def _index_of(values: Any) -> Any:
    index = getattr(values, "index", None)
    return index if hasattr(index, "equals") else None


def _single_columns(table: Any) -> list[int]:
    """The places of a table's float32 columns, which come out as float64 beside wider ones."""
    types = getattr(getattr(table, "schema", None), "types", None) or getattr(table, "dtypes", ())
    if own_names(table) is None:
        return []
    narrow = ("float32", "float16", "float", "halffloat", "float[pyarrow]")
    return [at for at, dtype in enumerate(types) if str(dtype).lower() in narrow]


def outcome_vector(y: Any) -> Array:
    """One outcome, which may come as a matrix of one column."""
    values = real_array(y, "y", keep_single=True)
    if values.ndim == 2 and values.shape[1] == 1:
        return values[:, 0]
    if values.ndim != 1:
        raise ValueError(f"y must have one value per row, but its shape is {values.shape}")
    return values


def column_block(columns: Any, name: str, rows: int) -> tuple[Array, tuple[str, ...]]:
    """A vector or matrix as a matrix, and its columns' names. None has no columns."""
    if columns is None:
        return np.empty((rows, 0)), ()
    values = real_array(columns, name, keep_single=True)
    require_height(values.shape, name, rows)
    if values.ndim == 1:
        own = getattr(columns, "name", None)
        return values[:, None], (own if own and isinstance(own, str) else name,)
    return values, column_names(columns, name, values.shape[1])


def require_height(shape: tuple[int, ...], name: str, rows: int) -> None:
    if len(shape) not in (1, 2):
        raise ValueError(f"{name} must be a vector or a matrix, but its shape is {shape}")
    if shape[0] != rows:
        hint = "; give it a row per observation, by transposing it" if shape[-1] == rows else ""
        raise ValueError(f"{name} has {shape[0]} rows, but y has {rows}{hint}")


def own_names(table: Any) -> Sequence[object] | None:
    """The names of a pandas, polars or Arrow table's columns, or None for anything else."""
    return getattr(table, "column_names", None) or getattr(table, "columns", None)


def column_names(columns: Any, name: str, count: int) -> tuple[str, ...]:
    """A table's own names, or else name[0], name[1] and so on."""
    own = None if type(columns) is np.ndarray else own_names(columns)
    return _numbered(name, count) if own is None else tuple(map(str, own))


@lru_cache(maxsize=16)
def _numbered(name: str, count: int) -> tuple[str, ...]:
    return tuple(f"{name}[{j}]" for j in range(count))


class ArrayEncoder(NamedTuple):
    """The labels of the columns that were kept, that were tested or free, and that were curved."""

    labels: Sequence[Sequence[str]]
    has_offset: bool = False

    def encode(self, data: NewData, needed: Collection[int]) -> NewRows:
        given = {"kept": data.kept, "new": data.new, "curved": data.curved}
        require_one_index({**given, "weights": data.weights})
        blocks = {}
        for (name, values), fitted in zip(given.items(), (*self.labels, [])):
            if (values is None) != (not fitted):
                raise ValueError(
                    f"the fit had {len(fitted)} such columns, and {name}= must match it"
                )
            if fitted:
                blocks[name] = _new_block(values, name, fitted)
        heights = {name: len(block) for name, block in blocks.items()}
        if len(set(heights.values())) > 1:
            raise ValueError(f"the new arrays have different numbers of rows: {heights}")
        weights = data.weights
        if isinstance(weights, str):
            raise TypeError("after a fit to arrays, weights must be numbers and not a name")
        values = np.column_stack([np.ones(max(heights.values())), *blocks.values()])
        if self.has_offset != (data.offset is not None):
            raise ValueError(
                f"the fit had {'an' if self.has_offset else 'no'} offset, and offset= must match it"
            )
        return NewRows(
            values,
            None if weights is None else real_array(weights, "weights"),
            offset=offset_vector(data.offset, len(values)) if self.has_offset else None,
        )


def offset_vector(given: Any, height: int) -> Array:
    """An offset for each row, from one number or that many."""
    offset = real_array(given, "offset")
    if offset.shape not in ((), (height,)):
        raise ValueError(f"offset has shape {offset.shape}, but there are {height} rows")
    refuse(np.isinf(offset), "offset", offset, "it must be finite, and so an exposure above 0")
    return np.broadcast_to(offset, height)


def _new_block(columns: Any, name: str, fitted: Sequence[str]) -> Array:
    values = real_array(columns, name)
    refuse(np.isinf(values), name, values, "it must be finite, or NaN if it is missing")
    if values.ndim == 1:
        values = values[:, None] if len(fitted) == 1 else values[None]
    if values.ndim != 2 or values.shape[1] != len(fitted):
        raise ValueError(f"{name} has shape {values.shape}, but the fit had {len(fitted)} columns")
    names = column_names(columns, name, len(fitted))
    if names != tuple(fitted) and set(names) == set(fitted) and len(set(names)) == len(names):
        place = {label: at for at, label in enumerate(names)}
        return values[:, [place[label] for label in fitted]]
    return values
