"""The plot of an experiment's means."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from lindley.checks import Array
from lindley.display.canvas import COLOURS, TICK_WIDTH, axes, legend_beside, literal, pyplot
from lindley.display.prose import plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MARKERS = "os^Dv"
_MOST_TICKS = 25


def means(
    ax: Axes | None,
    factors: Mapping[str, Sequence[object]],
    values: Array,
    outcome: str,
    level: float,
) -> Axes:
    """The first factor runs along the axis, with a line for each cell of the others.

    `factors` has each cell's levels, and `values` has rows of means, lower ends and upper ends.
    """
    first, *others = factors
    ticks = list(dict.fromkeys(factors[first]))
    # The characters that fit under a tick. Labels are slanted if two such lines will not do.
    room, longest = max(56 // len(ticks), 2), max(len(str(tick)) for tick in ticks)
    is_crowded = longest > room and room < 14
    ax = axes(ax, (6.4, 4.0 + (0.05 * min(longest, TICK_WIDTH) if is_crowded else 0)))
    count = values.shape[1] // len(ticks)
    lines, names = [], []
    for line in range(count):
        mean, lower, upper = values[:, line::count]
        at = np.arange(len(ticks)) + (line - (count - 1) / 2) * min(0.08, 0.4 / count)
        colour, marker = COLOURS[line % len(COLOURS)], _MARKERS[line % len(_MARKERS)]
        names.append(", ".join(str(factors[other][line]) for other in others))
        ax.vlines(at, lower, upper, color=colour)
        lines += ax.plot(at, mean, marker=marker, color=colour, linewidth=0.8 if others else 0)
    step = -(-len(ticks) // _MOST_TICKS)
    width = TICK_WIDTH if is_crowded else room
    ax.set_xticks(range(0, len(ticks), step), [literal(tick, width) for tick in ticks[::step]])
    if is_crowded:
        pyplot().setp(ax.get_xticklabels(), rotation=45, ha="right", rotation_mode="anchor")
    ylabel = f"{literal(outcome, 36)}\nmean and {100 * level:g}% interval"
    ax.set(xlim=(-0.5, len(ticks) - 0.5), xlabel=literal(plain(first)), ylabel=ylabel)
    if others:
        legend_beside(ax, lines, names, plain(", ".join(others)))
    return ax
