"""Plots of a search over models."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from lindley.checks import Array
from lindley.display.canvas import (
    BLUE,
    COLOURS,
    GREY,
    ORANGE,
    axes,
    labelled_rows,
    legend_above,
    legend_beside,
)
from lindley.display.evidence_plots import scale_axis
from lindley.display.prose import plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The shares of the map's width that a model needs for a column of its own, and for its rank.
_THINNEST, _NUMBERED, _MOST_POOLED = 0.012, 0.03, 0.1
_PALE_BLUE, _ABSENT = "#9dbde0", "#f0f0f0"
STATES = {
    "negative": ORANGE,
    "positive": BLUE,
    "included": "#6f7782",
    "linear": _PALE_BLUE,
    "curved": BLUE,
}


def inclusion(ax: Axes | None, terms: Array, posterior: Array, error: Array, prior: Array) -> Axes:
    ax, rows = labelled_rows(ax, list(map(plain, terms)))
    ax.barh(rows, posterior, xerr=2 * error if error.any() else None, color=BLUE, label="posterior")
    return _with_prior(ax, rows, prior)


def shapes(ax: Axes | None, terms: Array, linear: Array, curved: Array, prior: Array) -> Axes:
    ax, rows = labelled_rows(ax, list(map(plain, terms)))
    ax.barh(rows, linear, color=_PALE_BLUE, label="linear")
    ax.barh(rows, curved, left=linear, color=BLUE, label="curved")
    return _with_prior(ax, rows, prior)


def _with_prior(ax: Axes, rows: Array, prior: Array) -> Axes:
    ax.plot(prior, rows, "|", color=ORANGE, markersize=12, markeredgewidth=2, label="prior")
    ax.set(xlabel="inclusion probability", xlim=(0, 1))
    legend_above(ax)
    return ax


def model_map(ax: Axes | None, terms: Array, states: Array, widths: Array) -> Axes:
    """A column for each model, best first, as wide as it is probable.

    `states` is (terms, models), with a key of STATES, or "" where a term is absent. Models that
    are too thin to see are pooled if together they are thin too, and otherwise left out.
    """
    from matplotlib.colors import to_rgb
    from matplotlib.patches import Patch

    ax, _ = labelled_rows(ax, list(map(plain, terms)))
    edges = np.r_[0, np.cumsum(widths)]
    apart = int(np.flatnonzero(widths >= _THINNEST * edges[1:]).max()) + 1
    is_pooled = apart < len(widths) and edges[apart] > (1 - _MOST_POOLED) * edges[-1]
    end, states = edges[-1 if is_pooled else apart], states[:, :apart]
    colours = np.array([[to_rgb(STATES.get(own, _ABSENT)) for own in row] for row in states])
    rows = np.arange(len(terms) + 1) - 0.5
    ax.pcolormesh(edges[: apart + 1], rows, colours, edgecolor="white", linewidth=0.8)
    keys = [Patch(color=colour, label=name) for name, colour in STATES.items() if name in states]
    if is_pooled and end - edges[apart] > _THINNEST * end:
        rest = f"{len(widths) - apart} more"
        keys.append(
            ax.axvspan(edges[apart], end, label=rest, fc="white", ec=GREY, hatch="////", lw=0)
        )
    numbered = np.flatnonzero(widths[:apart] >= _NUMBERED * end)
    ranks = ax.secondary_xaxis("top")
    ranks.set_xticks(edges[numbered] + widths[numbered] / 2, [str(at + 1) for at in numbered])
    ranks.tick_params(length=0, labelsize="small", pad=1)
    ranks.spines["top"].set_visible(False)
    count = len(widths) if is_pooled else apart
    models = "the best model" if count == 1 else f"the {count} best models"
    ax.set(xlabel=f"cumulative probability of {models}", xlim=(0, end))
    legend_above(ax, keys, clearance=12)
    return ax


def by_scale(
    ax: Axes | None, label: str, scales: Array, terms: Sequence[str], chances: Array
) -> Axes:
    """Each term's inclusion probability along a prior's scales, of which 1 is the one used."""
    ax, lines = axes(ax, (7.2, 4.0)), []
    ax.axhline(0.5, color=GREY, linewidth=0.8)
    ax.axvline(1, color=GREY, linewidth=0.8, linestyle=":")
    for place, own in enumerate(chances.T):
        style = "-" if place < len(COLOURS) else "--"
        lines += ax.plot(scales, own, style, color=COLOURS[place % len(COLOURS)])
    scale_axis(ax, label, scales)
    ax.set(ylabel="inclusion probability", ylim=(-0.02, 1.02))
    legend_beside(ax, lines, list(map(plain, terms)))
    return ax


def ranges(ax: Axes | None, terms: Sequence[str], chances: Array) -> Axes:
    """Each term's inclusion probability under several priors, of which the first was used."""
    ax, rows = labelled_rows(ax, list(map(plain, terms)))
    ax.hlines(rows, chances.min(axis=0), chances.max(axis=0), color=GREY, label="other priors")
    ax.plot(chances[0], rows, "o", color=BLUE, label="the prior used")
    ax.set(xlabel="inclusion probability", xlim=(-0.02, 1.02))
    legend_above(ax)
    return ax
