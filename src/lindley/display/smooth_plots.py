"""Plots of smooth terms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from lindley.checks import Array
from lindley.display.canvas import BLUE, GREY, ORANGE, axes, legend_beside, literal, split

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def curve(
    ax: Axes | None, name: str, label: str, band: Sequence[Array], points: Sequence[Array]
) -> Axes:
    """`band` is (x, mean, lower, upper), and `points` the inputs (n, 1) and partial residuals."""
    ax = axes(ax)
    ax.scatter(points[0][:, 0], points[1], s=9, color=GREY, alpha=0.6, linewidths=0)
    _band(ax, band, BLUE)
    ax.set(xlabel=literal(name, 34), ylabel=literal(label, 30))
    return ax


def curves(
    ax: Axes | None,
    names: Sequence[str],
    levels: Sequence[object],
    bands: Sequence[Sequence[Array]],
    points: Sequence[Array],
    codes: Array,
) -> Axes:
    """A `curve` for each level. `names` are those of the two axes and of the factor."""
    ax, colours = axes(ax), [BLUE, ORANGE, *(f"C{place}" for place in range(2, len(levels)))]
    for code, (band, colour) in enumerate(zip(bands, colours)):
        own = codes == code
        ax.scatter(points[0][own, 0], points[1][own], s=9, color=colour, alpha=0.4, linewidths=0)
        _band(ax, band, colour)
    # Beyond ten levels the colours repeat.
    if len(levels) <= 10:
        legend_beside(ax, ax.lines[-len(levels) :], levels, names[2])
    ax.set(xlabel=literal(names[0]), ylabel=literal(names[1]))
    return ax


def _band(ax: Axes, band: Sequence[Array], colour: str) -> None:
    x, mean, lower, upper = (part[np.argsort(band[0])] for part in band)
    if x.dtype.kind == "M":
        from matplotlib.dates import ConciseDateFormatter

        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    else:
        ax.locator_params(axis="x", nbins=5)
    ax.fill_between(x, lower, upper, color=colour, alpha=0.2, linewidth=0)
    ax.plot(x, mean, color=colour)


def surface(
    ax: Axes | None,
    names: Sequence[str],
    label: str,
    x: Array,
    mean: Array,
    points: Sequence[Array],
) -> Axes:
    from matplotlib.tri import Triangulation

    ax = axes(ax)
    # Triangles are chosen on a square, whatever the inputs' units.
    square = (x - x.min(axis=0)) / np.ptp(x, axis=0)
    mesh = Triangulation(x[:, 0], x[:, 1], Triangulation(*square.T).triangles)
    middle = 0.0 if mean.min() < 0 < mean.max() else mean.mean()
    reach = np.abs(mean - middle).max()
    filled = ax.tricontourf(
        mesh, mean, levels=14, cmap="RdBu_r", vmin=middle - reach, vmax=middle + reach
    )
    ax.figure.colorbar(filled, ax=ax, label=literal(label))
    ax.scatter(points[0][:, 0], points[0][:, 1], s=6, color="black", alpha=0.5, linewidths=0)
    ax.set(xlabel=literal(names[0]), ylabel=literal(names[1]))
    return ax


def panels(ax: Axes | Array | None, count: int) -> Array:
    """`count` axes: those given, a grid in the place of the one given, or a new figure's."""
    if not count:
        raise ValueError("there is nothing to plot: no term has more than two values")
    given = np.ravel(np.array([] if ax is None else ax))
    if len(given) >= count:
        return given[:count]
    across = min(count, 3 if count != 4 else 2)
    down = math.ceil(count / across)
    if len(given) > 1:
        raise ValueError(f"ax has {len(given)} axes, but there are {count} terms to plot")
    whole = axes(given[0] if len(given) else None, (3.6 * across, 2.9 * down))
    return np.array(split(whole, count, across))
