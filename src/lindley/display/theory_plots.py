"""Plots of chances, bounds and trends against the sample size."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from lindley.checks import Array
from lindley.display.canvas import BLUE, COLOURS, GREY, ORANGE, axes, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_STYLES = ("-", "--", ":")


def _legend(ax: Axes, outside: bool = False) -> Axes:
    if outside:
        ax.legend(frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    else:
        ax.legend(frameon=False, fontsize="small")
    return ax


def verdicts(ax: Axes | None, n: Array, chances: Mapping[str, Array], marked: float | None) -> Axes:
    ax, order = axes(ax), np.argsort(n)
    for (name, chance), colour in zip(chances.items(), (BLUE, ORANGE, GREY)):
        ax.plot(n[order], chance[order], color=colour, label=name.replace("_", " the "))
    if marked is not None:
        ax.axvline(marked, color=GREY, linewidth=0.8, linestyle=":")
    ax.set(xscale="log", xlabel="sample size", ylabel="probability", ylim=(-0.02, 1.02))
    return _legend(ax)


def tails(
    ax: Axes | None,
    deviations: Array,
    frequency: Array,
    interval: tuple[Array, Array],
    log_bound: Array,
) -> Axes:
    ax, order, seen = axes(ax), np.argsort(deviations), frequency > 0
    ax.plot(deviations[order], np.exp(log_bound[order]), ".-", color=ORANGE, label="bound")
    ax.vlines(deviations, *interval, color=BLUE)
    ax.plot(deviations[seen], frequency[seen], "o", color=BLUE, label="frequency, 99.9% interval")
    ax.set(yscale="log", xlabel="deviation", ylabel="P(mean exceeds it)")
    return _legend(ax)


def curves(
    ax: Axes | None,
    x: Array,
    quantities: Mapping[str, tuple[Array, Array | None]],
    labels: tuple[str, str],
    yscale: str = "linear",
    guides: Mapping[str, Array] | None = None,
) -> Axes:
    """Lines over a log axis, each with a band of two standard errors if it has any.

    A guide is dashed, and takes the colour of the line in the same place.
    """
    ax = axes(ax, (7.6, 4.0))
    for place, (name, (values, errors)) in enumerate(quantities.items()):
        colour, style = COLOURS[place % 8], _STYLES[place // 8 % 3]
        ax.plot(x, values, style, marker=".", color=colour, label=literal(name))
        if errors is not None:
            band = values - 2 * errors, values + 2 * errors
            ax.fill_between(x, *band, color=colour, alpha=0.2, linewidth=0)
    for colour, (name, values) in zip(COLOURS, (guides or {}).items()):
        ax.plot(x, values, "--", color=colour, linewidth=1, label=literal(name))
    ax.set(xscale="log", yscale=yscale, xlabel=labels[0], ylabel=labels[1])
    if x[-1] < 200 * x[0] and len(x) <= 8:
        ax.set_xticks(x, [f"{own:,g}" for own in x])
        ax.set_xticks([], minor=True)
    return _legend(ax, outside=True)


def trends(ax: Axes | None, quantities: Mapping[str, tuple[Array, Array, bool]]) -> Axes:
    """The log of each quantity against its own sizes, with those that go the wrong way in bold."""
    ax = axes(ax, (7.6, 4.4))
    ax.axhline(0, color=GREY, linewidth=0.8)
    for place, (name, (n, log_values, wrong)) in enumerate(quantities.items()):
        colour = COLOURS[place % 8]
        label, style = f"{name} (against)" if wrong else name, _STYLES[place // 8 % 3]
        ax.plot(n, log_values, style, label=label, color=colour, linewidth=3.2 if wrong else 1.2)
    ax.set(xscale="log", yscale="symlog", xlabel="sample size", ylabel="log of the quantity")
    logs = np.concatenate([line[1] for line in quantities.values()]).clip(-1e3, 1e3)
    ax.set_ylim(2 * min(logs.min(), -1), 2 * max(logs.max(), 1))
    return _legend(ax, outside=True)
