"""Plots of coefficients: one's prior and posterior, or the intervals of several."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lindley.checks import Array
from lindley.display.canvas import (
    BLUE,
    DARK,
    GREY,
    ORANGE,
    axes,
    heading,
    labelled_rows,
    literal,
    row_height,
    split,
)
from lindley.display.prose import Estimate, probability

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ROWS, _MOST_PANELS = 40, 16


class Densities(NamedTuple):
    """A quantity's `posterior` density at some points, its `prior` one if any, and its estimate."""

    at: Array
    posterior: Array
    prior: Array | None
    estimate: Estimate
    prior_name: str = "prior"


def points_around(lower: float, upper: float) -> Array:
    """Where to draw a posterior that lies between two ends. They take in 0, if that is near."""
    width = upper - lower
    low, high = lower - 0.25 * width, upper + 0.25 * width
    if max(lower, -upper) < 3 * width:
        low, high = min(low, -0.15 * width), max(high, 0.15 * width)
    return np.unique(np.r_[np.linspace(low, high, 201), np.linspace(lower, upper, 201)])


def density(ax: Axes | None, label: str, title: str, own: Densities, at_zero: float = 0.0) -> Axes:
    """`at_zero` is the probability of exactly 0, which the posterior density then lacks."""
    ax, (mean, lower, upper) = axes(ax), own.estimate
    peak = own.posterior.max()
    ax.plot(own.at, own.posterior, color=BLUE, label="posterior")
    if own.prior is not None:
        peak = max(peak, min(own.prior.max(), 3 * peak))
        key = own.prior_name + (" (almost 0 here)" if own.prior.max() < 0.01 * peak else "")
        ax.plot(own.at, own.prior, "--", color=DARK, linewidth=1.1, label=key)
    is_inside = (lower <= own.at) & (own.at <= upper)
    ax.fill_between(own.at, own.posterior, where=is_inside, color=BLUE, alpha=0.15, linewidth=0)
    key = "mean {}, 95% interval [{}, {}]".format(*own.estimate.rounded()).replace("-", "−")
    ax.hlines(1.08 * peak, lower, upper, color=BLUE)
    ax.plot(mean, 1.08 * peak, "o", color=BLUE, markersize=5, label=key)
    if at_zero >= 0.001:
        key = f"exactly 0, with probability {probability(at_zero)}"
        ax.plot([0, 0], [0, peak], color=ORANGE, linewidth=2, label=key)
    else:
        ax.vlines(0, 0, 1.14 * peak, color=GREY, linewidth=0.8)
    ax.set(xlabel=literal(label, 60), ylabel="density")
    ax.set(xlim=(own.at[0], own.at[-1]), ylim=(0, 1.5 * peak))
    ax.locator_params(nbins=6)
    ax.ticklabel_format(scilimits=(-3, 5), useMathText=True)
    ax.legend(loc="upper left", frameon=False, fontsize="small", borderaxespad=0.2)
    heading(ax, title)
    return ax


def intervals(
    ax: Axes | None,
    names: Sequence[object],
    values: Array,
    label: str,
    units: Sequence[object] | None = None,
    title: str = "",
) -> Axes:
    """`values` has rows of estimates, lower ends and upper ends. Each of the `units` has an axis.

    Where those would be too many, each row is drawn in multiples of its own interval's width.
    """
    width = np.maximum(values[2] - values[1], 1e-300)
    shown = np.sort(np.argsort(-np.abs(values[0]) / width, stable=True)[:_MOST_ROWS])
    if len(shown) < len(names):
        label += f"\n(the {len(shown)} of {len(names):,} that are most clearly not 0)"
    by_unit: dict[object, list[int]] = {}
    for row in shown.tolist():
        by_unit.setdefault(None if units is None else units[row], []).append(row)
    groups, drawn = list(by_unit.values()), values
    is_unitless = len(groups) > _MOST_PANELS
    if is_unitless:
        groups, drawn = [shown.tolist()], values / width
        label += "\neach in widths of its own interval"
    height = row_height([names[row] for row in shown]) * len(shown) + 0.34 * len(groups)
    ax = axes(ax, (7.2, 0.9 + height))
    panels = split(ax, len(groups), 1, [len(rows) for rows in groups])
    # Each axis reaches equally far to each side of 0, so that their zeros are in line.
    reaches = [np.nanmax(np.abs(drawn[:, rows]), initial=1e-300) for rows in groups]
    shares = np.hstack([drawn[:, rows] / reach for rows, reach in zip(groups, reaches)])
    ends = np.array([np.nanmin(shares, initial=0) - 0.05, np.nanmax(shares, initial=0) + 0.05])
    for panel, rows, reach in zip(panels, groups, reaches):
        _draw_rows(panel, [names[row] for row in rows], drawn[:, rows], values[:, rows])
        panel.set_xlim(*ends * reach)
    panels[-1].set_xlabel(label)
    heading(ax, title)
    return ax


def _draw_rows(ax: Axes, names: Sequence[object], drawn: Array, values: Array) -> None:
    rows = labelled_rows(ax, names)[1]
    ax.axvline(0, color=GREY, linewidth=0.8)
    ax.hlines(rows, drawn[1], drawn[2], color=BLUE)
    ax.plot(drawn[0], rows, "o", color=BLUE, markersize=5)
    for row, own in zip(rows, values.T):
        text = Estimate(*own).in_brackets().replace("-", "−")
        ax.text(
            1.02,
            row,
            "not estimable" if np.isnan(own[0]) else text,
            transform=ax.get_yaxis_transform(),
            va="center",
            color=DARK,
            fontsize="small",
        )
    ax.locator_params(axis="x", nbins=6, steps=[1, 2, 5, 10])
    # A common factor at the axis's end would be hidden by the next panel.
    ax.xaxis.set_major_formatter(lambda x, _: f"{x:g}".replace("-", "−"))
    ax.tick_params(axis="x", labelsize="small")
