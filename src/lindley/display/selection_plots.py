"""Plots of a search over models."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from lindley.checks import Array
from lindley.display.canvas import (
    BLUE,
    COLOURS,
    DARK,
    GREY,
    ORANGE,
    axes,
    labelled_rows,
    legend_above,
    legend_beside,
)
from lindley.display.evidence_plots import scale_axis

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The shares of the map's width that a model needs for a column of its own, and for its rank.
_THINNEST, _NUMBERED = 0.008, 0.035
_PALE_BLUE = "#9dbde0"


def inclusion(ax: Axes | None, terms: Array, posterior: Array, error: Array, prior: Array) -> Axes:
    ax, rows = labelled_rows(ax, list(terms))
    ax.barh(rows, posterior, xerr=2 * error if error.any() else None, color=BLUE, label="posterior")
    return _with_prior(ax, rows, prior)


def shapes(ax: Axes | None, terms: Array, linear: Array, curved: Array, prior: Array) -> Axes:
    ax, rows = labelled_rows(ax, list(terms))
    ax.barh(rows, linear, color=_PALE_BLUE, label="linear")
    ax.barh(rows, curved, left=linear, color=BLUE, label="curved")
    return _with_prior(ax, rows, prior)


def _with_prior(ax: Axes, rows: Array, prior: Array) -> Axes:
    ax.plot(prior, rows, "|", color=ORANGE, markersize=12, markeredgewidth=2, label="prior")
    ax.set(xlabel="inclusion probability", xlim=(0, 1))
    legend_above(ax)
    return ax


def model_map(ax: Axes | None, terms: Array, signs: Array, widths: Array) -> Axes:
    """A column for each model, best first, as wide as it is probable. Slivers are pooled.

    `signs` is (terms, models): NaN where a term is absent, and 0 where it has no one sign.
    """
    from matplotlib.colors import ListedColormap
    from matplotlib.patches import Patch

    ax, _ = labelled_rows(ax, list(terms))
    total, colours = widths.sum(), [ORANGE, DARK, BLUE]
    apart = max(int(np.count_nonzero(widths >= _THINNEST * total)), 1)
    edges, rows = np.r_[0, np.cumsum(widths[:apart])], np.arange(len(terms) + 1) - 0.5
    cells = np.ma.masked_invalid(signs[:, :apart])
    palette = ListedColormap(colours).with_extremes(bad="#ececec")
    ax.pcolormesh(edges, rows, cells, cmap=palette, vmin=-1, vmax=1, edgecolor="white", lw=0.7)
    meanings = zip((-1, 0, 1), colours, ("negative", "included", "positive"))
    keys = [Patch(color=own, label=name) for sign, own, name in meanings if (cells == sign).any()]
    if apart < len(widths):
        rest = f"the next {len(widths) - apart:,}" if apart + 1 < len(widths) else "the next"
        style = {"facecolor": "white", "edgecolor": GREY, "hatch": "////", "linewidth": 0}
        keys.append(ax.axvspan(edges[-1], total, label=rest, **style))  # type: ignore[arg-type]
    numbered = np.flatnonzero(widths[:apart] >= _NUMBERED * total)
    ranks = ax.secondary_xaxis("top")
    ranks.set_xticks(edges[numbered] + widths[numbered] / 2, [str(at + 1) for at in numbered])
    ranks.tick_params(length=0, labelsize="small", pad=1)
    ranks.spines["top"].set_visible(False)
    ax.set(xlabel="cumulative probability of the best models", xlim=(0, total))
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
    legend_beside(ax, lines, terms)
    return ax


def ranges(ax: Axes | None, terms: Sequence[str], chances: Array) -> Axes:
    """Each term's inclusion probability under several priors, of which the first was used."""
    ax, rows = labelled_rows(ax, terms)
    ax.hlines(rows, chances.min(axis=0), chances.max(axis=0), color=GREY, label="other priors")
    ax.plot(chances[0], rows, "o", color=BLUE, label="the prior used")
    ax.set(xlabel="inclusion probability", xlim=(-0.02, 1.02))
    legend_above(ax)
    return ax
