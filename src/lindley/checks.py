"""Checks on arguments, made once at the edge, whose errors name the argument and element."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Callable, Collection
from typing import Any, ParamSpec, TypeAlias, TypeVar

import numpy as np

from lindley.words import printable

Array: TypeAlias = "np.ndarray[Any, np.dtype[Any]]"
Seed: TypeAlias = "int | np.random.Generator | None"
Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")


class NoAnswer(ValueError):
    """A question that these data cannot answer, with the `status` that sums up why."""

    def __init__(self, message: str, status: str = "") -> None:
        super().__init__(message)
        self.status = status


def entry_point(function: Callable[Arguments, Answer]) -> Callable[Arguments, Answer]:
    """Mark a function that users call.

    Underflow to zero is part of the method, so it is ignored whatever np.errstate says outside.
    An error's message shows any control characters in the user's names as text.
    """
    quiet = np.errstate(under="ignore")(function)

    @functools.wraps(function)
    def guarded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Answer:
        try:
            return quiet(*args, **kwargs)
        except (ValueError, TypeError) as error:
            if len(error.args) == 1 and isinstance(error.args[0], str):
                error.args = (printable(error.args[0]),)
            raise

    return guarded


def real_array(values: Any, name: str, *, keep_single: bool = False) -> Array:
    """Return values as aligned float64, with NaN where they are masked or missing.

    Nothing is copied that need not be. With `keep_single`, float32 stays float32.
    """
    if type(values) is np.ndarray and values.dtype == np.float64 and values.flags.aligned:
        return values
    if isinstance(values, np.ma.MaskedArray):
        return np.where(values.mask, np.nan, real_array(values.data, name, keep_single=keep_single))
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array of numbers") from error
    if array.dtype.kind == "O":
        array = _from_objects(array, name)
    if array.dtype.kind not in "fiub":
        kind = {"U": "text", "S": "text", "c": "complex numbers"}.get(array.dtype.kind, array.dtype)
        raise TypeError(f"{name} must hold real numbers, not {kind}")
    single = keep_single and array.dtype.kind == "f" and array.dtype.itemsize <= 4
    return np.require(array, np.float32 if single else np.float64, "A")


def _from_objects(array: Array, name: str) -> Array:
    from decimal import Decimal

    import pandas as pd

    if array.ndim == 0 and array.item() is None:
        raise TypeError(f"{name} must hold real numbers, not None")
    filled = np.where(pd.isna(array), np.nan, array)
    for kind in set(map(type, filled.flat)):
        if not issubclass(kind, numbers.Real | np.bool_ | Decimal):
            raise TypeError(f"{name} must hold real numbers, not {kind.__name__}")
    return filled.astype(np.float64)


def refuse(bad: Array | np.bool_ | bool, name: str, values: Array | float, rule: str) -> None:
    """Raise if any of `bad` is true, naming the first such element of `values`."""
    if not np.any(bad):
        return
    index = tuple(int(i) for i in np.unravel_index(np.argmax(bad), np.shape(bad)))
    value = np.broadcast_to(values, np.shape(bad))[index]
    where = f"[{', '.join(map(str, index))}]" if index and np.ndim(values) else ""
    raise ValueError(f"{name}{where} is {value:.15g}, but {rule}")


def finite_array(values: Any, name: str) -> Array:
    """Return values as float64, refusing NaN and infinities."""
    array = real_array(values, name)
    refuse(~np.isfinite(array), name, array, "it must be a finite number")
    return array


def common_shape(**arrays: Array) -> tuple[int, ...]:
    """The shape that the named arrays broadcast to."""
    try:
        return np.broadcast_shapes(*(array.shape for array in arrays.values()))
    except ValueError:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items() if array.ndim)
        raise ValueError(f"these shapes do not broadcast together: {shapes}") from None


def number(value: Any, name: str, above: float = -math.inf, below: float = math.inf) -> float:
    """Return one finite number that lies strictly between two limits."""
    value = value[()] if isinstance(value, np.ndarray) else value
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    if not above < float(value) < below:
        lower = f" above {above:g}" if above > -math.inf else ""
        upper = f"{' and' if lower else ''} below {below:g}" if below < math.inf else ""
        raise ValueError(f"{name} is {value}, but it must be a finite number{lower}{upper}")
    return float(value)


def whole_number(value: Any, name: str, least: int = 0) -> int:
    """Return one whole number that is at least `least`."""
    if type(value) is int and least <= value < 2**63:
        return value
    if number(value, name) != int(value) or value < least:
        raise ValueError(f"{name} is {value}, but it must be a whole number, {least} or more")
    return int(value)


def one_of(value: object, name: str, choices: Collection[str]) -> str:
    """Return a name that is among `choices`."""
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a name, not {type(value).__name__}")
    if value not in choices:
        raise ValueError(f"unknown {name} {value!r}; choose from {', '.join(map(repr, choices))}")
    return value


def generator(rng: Seed) -> np.random.Generator:
    """Return a seed, a Generator or None as a Generator."""
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"rng must be a seed from 0 up or a NumPy Generator, not {rng!r}"
        ) from None


def precision_weights(weights: Any, rows: int) -> Array:
    """Return one weight per row, which is NaN where it is missing."""
    array = real_array(weights, "weights")
    if array.shape != (rows,):
        raise ValueError(f"weights has shape {array.shape}, but the data have {rows} rows")
    refuse((array < 0) | np.isinf(array), "weights", array, "weights must be finite and at least 0")
    return array
