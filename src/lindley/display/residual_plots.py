"""Panels of residuals, each of which shows one way in which noise may not be iid normal."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from lindley.checks import Array
from lindley.display.canvas import BLUE, DARK, GREY, ORANGE, axes, legend_above, literal, split
from lindley.words import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Panel = Callable[["Axes"], None]
_WIDTH = 32
_MOST_GROUPS = 40


def side_by_side(ax: Axes | Array | None, title: str, panels: Sequence[Panel]) -> Axes:
    """Draw the panels on as many axes, or in the place of one. The first is returned."""
    given = list(np.ravel(np.array([] if ax is None else ax)))
    if 1 < len(given) < len(panels):
        raise ValueError(f"ax has {len(given)} axes, but there are {len(panels)} panels to plot")
    if len(given) <= 1:
        whole = axes(given[0] if given else None, (3.3 * len(panels), 3.7))
        given = split(whole, len(panels), len(panels))
    for own, draw in zip(given, panels):
        draw(own)
        own.locator_params(axis="y", nbins=6)
    text = textwrap.fill(printable(title), 40 * len(panels)).replace("$", r"\$")
    if ax is None:
        given[0].figure.suptitle(text, x=0.01, ha="left", fontsize="medium")
    return given[0]


def bins_of(x: Array) -> Array:
    """Each value's place among a few bins of about equal counts, or among few distinct values."""
    # Fitted values that are equal in truth differ by rounding.
    rounded = np.round((x - x.min()) / (np.ptp(x) or 1.0), 9)
    distinct, places = np.unique(rounded, return_inverse=True)
    if len(distinct) <= min(12, len(x) / 4):
        return places
    count = int(np.clip(len(x) // 15, 2, 10))
    edges = np.quantile(rounded, np.arange(1, count) / count)
    return np.unique(np.searchsorted(edges, rounded), return_inverse=True)[1]


def spread(
    ax: Axes, name: str, x: Array, residuals: Array, label: str, sd: float | None = None
) -> None:
    """Residuals along a variable, with twice their SD in each bin, and twice the one `sd`."""
    bins, sd = bins_of(x), sd or _root_mean_square(residuals)
    counts = np.bincount(bins)
    middle = np.bincount(bins, x) / counts
    local = sd * np.sqrt(np.bincount(bins, np.square(residuals / sd)) / counts)
    _dots(ax, x, residuals)
    for sign, keys in ((2, ("±2 SD, locally", "if constant")), (-2, (None, None))):
        ax.plot(middle, sign * local, ".-", color=ORANGE, linewidth=1.2, label=keys[0])
        ax.axhline(sign * sd, color=DARK, linewidth=0.8, linestyle="--", label=keys[1])
    ax.locator_params(axis="x", nbins=4)
    _finish(ax, name, label)


def quantiles(ax: Axes, residuals: Array, sd: float | None = None) -> None:
    """Against a normal law's. The k-th of n uniform values is Beta(k, n + 1 - k)."""
    from scipy.special import betaincinv, ndtri

    n = len(residuals)
    k = np.arange(1, n + 1)
    lower, middle, upper = (ndtri(betaincinv(k, n + 1 - k, p)) for p in (0.025, 0.5, 0.975))
    key = "95% if normal, pointwise"
    ax.fill_between(middle, lower, upper, color=GREY, alpha=0.3, linewidth=0, label=key)
    ax.plot(
        middle, np.sort(residuals) / (sd or _root_mean_square(residuals)), ".", color=BLUE, ms=3
    )
    _finish(ax, "normal quantile", "residual, in SDs")


def in_time(ax: Axes, name: str, steps: Array, residuals: Array, label: str) -> None:
    """`steps` rise by 1 between neighbours in time. A rule marks where rows were left out."""
    ax.axhline(0, color=GREY, linewidth=0.8)
    for gap in np.flatnonzero(np.diff(steps) > 1):
        ax.axvline(gap + 1.5, color=GREY, linewidth=0.8, linestyle=":")
    ax.plot(np.arange(1, len(steps) + 1), residuals, color=BLUE, linewidth=0.8)
    ax.locator_params(axis="x", nbins=4)
    _finish(ax, name, label)


def autocorrelations(ax: Axes, steps: Array, residuals: Array) -> None:
    n, scaled = len(residuals), residuals / _root_mean_square(residuals)
    lags = np.arange(1, max(min(20, n // 4), 1) + 1)
    values = [
        (scaled[lag:] * scaled[:-lag]) @ (steps[lag:] - steps[:-lag] == lag) / n for lag in lags
    ]
    reach, key = 1.96 / np.sqrt(n), "95% if independent"
    ax.axhspan(-reach, reach, color=GREY, alpha=0.3, linewidth=0, label=key)
    ax.bar(lags, values, 0.5, color=BLUE)
    ax.locator_params(axis="x", integer=True, nbins=5)
    _finish(ax, "lag", "autocorrelation")


def by_group(ax: Axes, name: str, codes: Array, residuals: Array, label: str) -> None:
    """The groups in order of their means, beside the range that independent rows would give."""
    codes = np.unique(codes, return_inverse=True)[1]
    counts = np.bincount(codes)
    means = np.bincount(codes, residuals) / counts
    order = np.argsort(means, stable=True)
    order = order[np.linspace(0, len(order) - 1, min(len(order), _MOST_GROUPS)).round().astype(int)]
    places = np.full(len(means), np.nan)
    places[order] = np.arange(len(order))
    reach = 1.96 * _root_mean_square(residuals) / np.sqrt(counts[order])
    key = "95% if independent"
    ax.bar(places[order], 2 * reach, 1, -reach, color=GREY, alpha=0.3, linewidth=0, label=key)
    _dots(ax, places[codes], residuals)
    ax.plot(places[order], means[order], "o", color=ORANGE, markersize=3.5, label="mean")
    ax.set_xticks([])
    _finish(ax, name, label)
    some = f"{len(order)} of them, " if len(order) < len(means) else ""
    ax.set_xlabel(f"{ax.get_xlabel()}\n({some}in order of mean)")


def slopes(ax: Axes, names: Sequence[str], x: Array, codes: Array, residuals: Array) -> None:
    """A line for each of some groups, about its own mean. `names` are of x and of the grouping."""
    for code in np.unique(codes)[:_MOST_GROUPS]:
        own, y = x[codes == code], residuals[codes == code]
        if np.ptp(own):
            away, y = (own - own.mean()) / np.ptp(own), y - y.mean()
            ends = [own.argmin(), own.argmax()]
            key = None if ax.lines else "each level's own slope"
            _dots(ax, own, y)
            line = away[ends] * (away @ y) / (away @ away)
            ax.plot(own[ends], line, color=ORANGE, linewidth=0.8, label=key)
    ax.locator_params(axis="x", nbins=4)
    _finish(ax, names[0], f"residual within {names[1]}")


def _dots(ax: Axes, x: Array, y: Array) -> None:
    size, alpha = (12, 0.6) if len(x) < 300 else (5, 0.4)
    ax.scatter(x, y, s=size, color=BLUE, alpha=alpha, linewidths=0)


def _finish(ax: Axes, xlabel: str, ylabel: str) -> None:
    ax.set(xlabel=literal(xlabel, _WIDTH), ylabel=literal(ylabel, _WIDTH))
    if ax.get_legend_handles_labels()[0]:
        legend_above(ax)


def _root_mean_square(values: Array) -> float:
    unit = np.abs(values).max() or 1.0
    return float(unit * np.sqrt(np.square(values / unit).mean())) or 1.0
