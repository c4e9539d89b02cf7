"""How close an infinite series' answer must be, and how fast lengthening the series gets there."""

from __future__ import annotations

from typing import TypeVar

from lindley.checks import Array

Value = TypeVar("Value", float, Array)


def allowed_error(log_bf10: Value, tolerance: float = 0.01) -> Value:
    """What a log Bayes factor may be off by: tolerance (1 + |log BF10| / 10)."""
    return tolerance * (1 + abs(log_bf10) / 10)


def gain_per_error(growth: float, smoothness: float, lost_power: float = 0) -> float:
    """The change from making a series `growth` times longer, over the error that then remains.

    The error falls like length^-p, so this is growth^p - 1. Here p = 2 smoothness - `lost_power`,
    and smoothness above 1 earns nothing, since the data need not be as smooth as the prior.
    """
    return growth ** (2 * min(smoothness, 1) - lost_power) - 1
