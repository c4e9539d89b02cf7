"""Matplotlib, loaded on first use, and what all plots share: axes, colours and users' text."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from lindley.checks import Array
from lindley.words import printable

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.legend import Legend

BLUE, ORANGE, GREY, DARK = "#1f5fa8", "#d9730d", "#8a8a8a", "#444444"
COLOURS = (BLUE, ORANGE, "#2e8b57", "#8e44ad", "#b03a48", "#17a2b8", "#7a5c1e", GREY)
# The characters in a line of a tick's label, and of an axis's.
TICK_WIDTH, _AXIS_WIDTH = 30, 44


def pyplot() -> ModuleType:
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError("plots need matplotlib: install it, or lindley's 'plot' extra") from error
    return plt


def axes(ax: Axes | None, size: tuple[float, float] = (6.4, 4.0)) -> Axes:
    """The axes given, or new ones."""
    if ax is None:
        ax = pyplot().subplots(figsize=size, layout="constrained")[1]
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def split(ax: Axes, count: int, across: int, heights: Sequence[float] | None = None) -> list[Axes]:
    """Divide the place of some axes among `count` panels, of which they become the first."""
    if count == 1:
        return [ax]
    shape, place = (-(-count // across), across), ax.get_subplotspec()
    if place is None:
        left, bottom, right, top = ax.get_position().extents
        grid: Any = ax.figure.add_gridspec(
            *shape, left=left, bottom=bottom, right=right, top=top, height_ratios=heights
        )
    elif ax.figure.get_layout_engine() is None:
        # Nothing else will make room for the labels between the panels.
        grid = place.subgridspec(*shape, height_ratios=heights, hspace=0.9, wspace=0.4)
    else:
        grid = place.subgridspec(*shape, height_ratios=heights)
    ax.set_subplotspec(grid[0])
    panels = [ax, *(ax.figure.add_subplot(grid[at]) for at in range(1, count))]
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    return panels


def labelled_rows(ax: Axes | None, labels: Sequence[object]) -> tuple[Axes, Array]:
    """Axes with a row for each label, from the top down."""
    ax = axes(ax, (6.4, 1.2 + row_height(labels) * len(labels)))
    rows = np.arange(len(labels))
    ax.set_yticks(rows, [literal(label, TICK_WIDTH) for label in labels])
    ax.set_ylim(len(labels) - 0.5, -0.5)
    return ax, rows


def row_height(labels: Sequence[object]) -> float:
    """The inches that each of these labels needs."""
    return 0.38 if any(len(str(label)) > TICK_WIDTH for label in labels) else 0.26


def literal(text: object, width: int = _AXIS_WIDTH) -> str:
    """A user's text on at most two lines, kept from being read as mathtext.

    What does not fit is cut from the middle, as names that start alike differ at their ends.
    """
    whole = printable(str(text))
    lines = textwrap.wrap(whole, width)
    if len(lines) > 2 and len(whole) <= 2 * width:
        lines = [whole[:width], whole[width:]]
    elif len(lines) > 2:
        ending = whole[1 - width :]
        part, _, words = ending.partition(" ")
        lines = [lines[0], "…" + (words if words and len(part) < width / 3 else ending)]
    return "\n".join(lines).replace("$", r"\$")


def heading(ax: Axes, text: str) -> None:
    ax.set_title(text, loc="left", fontsize="medium")


def legend_above(ax: Axes, handles: Sequence[Artist] | None = None, clearance: int = 0) -> Legend:
    """A legend in one line, so many points above the axes."""
    from matplotlib.transforms import ScaledTranslation

    lift = ScaledTranslation(0, clearance / 72, ax.figure.dpi_scale_trans)
    return ax.legend(
        handles=handles,
        loc="lower right",
        bbox_to_anchor=(1, 1),
        bbox_transform=ax.transAxes + lift,
        ncols=4,
        frameon=False,
        fontsize="small",
        borderaxespad=0.2,
        columnspacing=1.2,
        handlelength=1.5,
    )


def legend_beside(
    ax: Axes, handles: Sequence[Artist], names: Sequence[object], title: str | None = None
) -> None:
    """A legend of users' names, of which matplotlib would hide any that start with _."""
    legend = ax.legend(
        handles,
        ["name"] * len(handles),
        title=title and literal(title, 20),
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
        fontsize="small",
        alignment="left",
    )
    for text, name in zip(legend.get_texts(), names):
        text.set_text(literal(name, 24))
