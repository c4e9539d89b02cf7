"""The plot of an experiment's means."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from lindley.checks import Array
from lindley.display.canvas import BLUE, GREY, ORANGE, axes, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLOURS = (BLUE, ORANGE, "#2e8b57", "#8e44ad", GREY, "#b03a48")
_MARKERS = "os^Dv"


def means(
    ax: Axes | None, factors: Mapping[str, Sequence[object]], values: Array, label: str
) -> Axes:
    """The first factor runs along the axis, with a line for each cell of the others.

    `factors` has each cell's levels, and `values` has rows of means, lower ends and upper ends.
    """
    ax, (first, *others) = axes(ax), factors
    ticks = list(dict.fromkeys(factors[first]))
    count = values.shape[1] // len(ticks)
    for line in range(count):
        mean, lower, upper = values[:, line::count]
        at = np.arange(len(ticks)) + (line - (count - 1) / 2) * min(0.08, 0.4 / count)
        colour, marker = _COLOURS[line % len(_COLOURS)], _MARKERS[line % len(_MARKERS)]
        name = ", ".join(literal(factors[other][line]) for other in others)
        ax.vlines(at, lower, upper, color=colour)
        ax.plot(at, mean, marker=marker, color=colour, linewidth=0.8, label=name)
    ax.set_xticks(range(len(ticks)), [literal(tick) for tick in ticks])
    ax.set(xlim=(-0.5, len(ticks) - 0.5), xlabel=literal(first), ylabel=literal(label))
    if others:
        ax.legend(title=literal(", ".join(others)), frameon=False)
    return ax
