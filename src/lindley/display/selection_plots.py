"""Plots of a search over models."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from lindley.checks import Array
from lindley.display.canvas import BLUE, GREY, ORANGE
from lindley.display.evidence_plots import labelled_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def inclusion(ax: Axes | None, terms: Array, posterior: Array, error: Array, prior: Array) -> Axes:
    ax, rows = labelled_rows(ax, list(terms))
    ax.barh(rows, posterior, xerr=2 * error if error.any() else None, color=BLUE, label="posterior")
    ax.plot(prior, rows, "|", color=ORANGE, markersize=12, markeredgewidth=2, label="prior")
    ax.set(xlabel="inclusion probability", xlim=(0, 1))
    ax.legend(loc="lower right", ncols=2, bbox_to_anchor=(1, 1), frameon=False)
    return ax


def shapes(ax: Axes | None, terms: Array, linear: Array, curved: Array, prior: Array) -> Axes:
    ax, rows = labelled_rows(ax, list(terms))
    ax.barh(rows, linear, color=GREY, label="linear")
    ax.barh(rows, curved, left=linear, color=BLUE, label="curved")
    ax.plot(prior, rows, "|", color=ORANGE, markersize=12, markeredgewidth=2, label="prior")
    ax.set(xlabel="inclusion probability", xlim=(0, 1))
    ax.legend(loc="lower right", ncols=3, bbox_to_anchor=(1, 1), frameon=False)
    return ax


def model_map(ax: Axes | None, terms: Array, signs: Array, inside: Array, widths: Array) -> Axes:
    from matplotlib.colors import ListedColormap
    from matplotlib.patches import Patch

    ax, _ = labelled_rows(ax, list(terms))
    cells = np.ma.masked_where(~inside, np.broadcast_to(signs[:, None], inside.shape))
    edges, colours = np.r_[0, np.cumsum(widths)], [ORANGE, GREY, BLUE]
    rows = np.arange(len(terms) + 1) - 0.5
    ax.pcolormesh(edges, rows, cells, cmap=ListedColormap(colours), vmin=-1, vmax=1)
    ax.hlines(rows, 0, edges[-1], color="white", linewidth=1.5)
    ax.set(xlabel=f"cumulative probability of the {len(widths)} best models", xlim=(0, edges[-1]))
    meanings = zip((-1, 0, 1), colours, ("negative", "several columns", "positive"))
    keys = [Patch(color=colour, label=label) for sign, colour, label in meanings if sign in signs]
    ax.legend(handles=keys, loc="lower right", ncols=3, bbox_to_anchor=(1, 1), frameon=False)
    return ax
