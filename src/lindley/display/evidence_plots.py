"""Plots of Bayes factors and coefficients."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from lindley.checks import Array
from lindley.display.canvas import BLUE, GREY, ORANGE, axes, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

EVIDENCE = "log BF10"


def mark_undecided(shade: Callable[..., object], rule: Callable[..., object]) -> None:
    """Shade the Bayes factors from 1/3 to 3."""
    shade(-math.log(3), math.log(3), color=GREY, alpha=0.15, linewidth=0)
    rule(0, color=GREY, linewidth=0.8)


def labelled_rows(ax: Axes | None, labels: Sequence[object]) -> tuple[Axes, Array]:
    """Axes with a row for each label, from the top down."""
    ax = axes(ax, (6.4, 1.2 + 0.28 * len(labels)))
    rows = np.arange(len(labels))
    ax.set_yticks(rows, [literal(label) for label in labels])
    ax.set_ylim(len(labels) - 0.5, -0.5)
    return ax, rows


def sensitivity(ax: Axes | None, labels: Sequence[str], log_bf10: Array) -> Axes:
    ax, rows = labelled_rows(ax, labels)
    mark_undecided(ax.axvspan, ax.axvline)
    ax.plot(log_bf10, rows, "o", color=BLUE)
    for row in rows[np.isposinf(log_bf10)]:
        ax.text(1, row, "∞", color=BLUE, va="center", transform=ax.get_yaxis_transform())
    ax.set_xlabel(EVIDENCE)
    return ax


def coefficients(
    ax: Axes | None, names: Sequence[str], mean: Array, lower: Array, upper: Array
) -> Axes:
    ax, rows = labelled_rows(ax, names)
    ax.axvline(0, color=GREY, linewidth=0.8)
    ax.hlines(rows, lower, upper, color=BLUE)
    ax.plot(mean, rows, "o", color=BLUE)
    ax.set_xlabel("posterior mean and 95% interval")
    return ax


def density(ax: Axes | None, name: str, at: Array, height: Array, at_zero: float = 0.0) -> Axes:
    ax = axes(ax)
    ax.fill_between(at, height, color=BLUE, alpha=0.2, linewidth=0)
    ax.plot(at, height, color=BLUE)
    ax.axvline(0, color=GREY, linewidth=0.8)
    if at_zero:
        ax.set_title(
            f"exactly zero with probability {at_zero:.3g}", fontsize="medium", color=ORANGE
        )
    ax.set(xlabel=f"coefficient of {literal(name)}", ylabel="posterior density", ylim=(0, None))
    return ax


def path(ax: Axes | None, n: Array, log_bf10: Array, log_bf10_iid: Array | None = None) -> Axes:
    ax = axes(ax)
    mark_undecided(ax.axhspan, ax.axhline)
    (line,) = ax.plot(n, log_bf10, color=BLUE)
    if log_bf10_iid is not None:
        line.set_label("allowing for unequal variances")
        ax.plot(n, log_bf10_iid, color=ORANGE, linewidth=0.8, zorder=1.9, label="the papers' value")
        ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False)
    ax.set(xlabel="rows", ylabel=EVIDENCE)
    return ax


def by_position(
    ax: Axes | None, places: Array, log_bf10: Array, found: Array, threshold: float, fdr: float
) -> Axes:
    """Evidence by position, with the discoveries `found` marked, and a line at their threshold."""
    ax = axes(ax, (8.0, 3.6))
    finite = log_bf10[np.isfinite(log_bf10)]
    heights = np.minimum(
        log_bf10, finite.max(initial=threshold if threshold < np.inf else 1) * 1.05
    )
    # One point to each cell of a fine grid looks the same as all of them.
    cells = [np.floor(1500 * (v - v.min()) / (np.ptp(v) or 1)) for v in (places, heights)]
    shown = np.unique(cells[0] * 1501 + cells[1] // 3, return_index=True)[1]
    ax.plot(places[shown], heights[shown], ".", color=GREY, markersize=3, rasterized=True)
    label = f"discoveries at a false discovery rate of {fdr:g}"
    ax.plot(places[found], heights[found], "o", color=ORANGE, markersize=4, label=label)
    if threshold < np.inf:
        ax.axhline(threshold, color=BLUE, linewidth=0.8)
    ax.set(xlabel="candidate", ylabel=EVIDENCE)
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), frameon=False)
    return ax
