"""Results as strictly valid JSON, or as paragraphs."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lindley.words import printable

# What results work out on request, beside their fields.
_DERIVED = (
    *("bf10", "bf01", "f_statistic", "p_value", "log_bf_positive", "log_bf_negative"),
    *("coef", "coef_sd", "prob_positive", "prob_negative", "inclusion_iid", "log_bf_inclusion_iid"),
    *("ratio", "intercept", "kept_columns", "kept_coef"),
    "log_bf_matched_iid",
)


def as_json(result: Any, tables: Mapping[str, Any] | None = None, with_report: bool = False) -> str:
    """One object, with the result's field names and any more tables. An infinity is a string."""
    more: dict[str, object] = {name: _public(table) for name, table in (tables or {}).items()}
    if with_report:
        more["report"] = _paragraphs([result, *(tables or {}).values()])
    return json.dumps(_plain(_public(result) | more), allow_nan=False)


def as_report(results: Sequence[Any]) -> str:
    """Their paragraphs, and then any cautions, which are for the author and not for the paper."""
    cautions = dict.fromkeys(caution for result in results for caution in result.cautions)
    return "\n\n".join([_paragraphs(results), *(printable(f"Caution: {own}") for own in cautions)])


def _paragraphs(results: Sequence[Any]) -> str:
    first, *others = (result.report() for result in results)
    return "\n\n".join([first, *(other for other in others if other not in first)])


def _public(result: Any) -> dict[str, object]:
    names = [field.name for field in dataclasses.fields(result) if not field.name.startswith("_")]
    names += [name for name in _DERIVED if hasattr(type(result), name)]
    found = {name: getattr(result, name) for name in names}
    if getattr(result, "random_terms", ()) and hasattr(result, "variances"):
        found["variances"] = _public(result.variances())
    return found


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if hasattr(value, "_asdict"):
        return {name: _plain(item) for name, item in value._asdict().items()}
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value if value is None or isinstance(value, str | int | float) else str(value)
