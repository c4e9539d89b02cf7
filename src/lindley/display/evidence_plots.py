"""Plots of Bayes factors. They are drawn as natural logs, on an axis that is marked in ratios."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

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
    legend_above,
    literal,
    split,
)
from lindley.display.summary import STRENGTHS, bayes_factor, strength

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

BF10 = r"$\mathrm{BF}_{10}$"
_INCLUSION = r"$\mathrm{BF}_{\mathrm{incl}}$"
_LOG_10 = math.log(10)
# The least share of an axis that a band needs for its name.
_NAMED_BAND = 0.045
_BAND_STYLE: dict[str, Any] = {"color": DARK, "fontsize": "small"}


def typeset(log_bf: float) -> str:
    """A Bayes factor, with any power of ten raised."""
    mantissa, _, exponent = bayes_factor(log_bf).partition("e")
    if exponent:
        return rf"${mantissa}\times10^{{{int(exponent)}}}$"
    return mantissa.replace("inf", "∞")


def stated(log_bf10: float) -> str:
    """A Bayes factor with its name, and its inverse too if that is the larger."""
    inverse = rf", $\mathrm{{BF}}_{{01}}$ = {typeset(-log_bf10)}" if log_bf10 < 0 else ""
    return f"{BF10} = {typeset(log_bf10)}{inverse}"


def verdict(log_bf10: float, subject: str = "an effect") -> str:
    words = f"{strength(log_bf10)} evidence {'for' if log_bf10 > 0 else 'against'} {subject}"
    return f"{stated(log_bf10)}: {words if log_bf10 else 'no evidence'}"


def by_scale(ax: Axes | None, label: str, scales: Array, log_bf10: Array, used: float) -> Axes:
    """The evidence along a prior's scales, which include the one `used`."""
    ax, at = axes(ax), int(np.argmin(np.abs(scales - used)))
    ax.plot(scales, log_bf10, color=BLUE)
    key = f"the prior used: {stated(log_bf10[at])}"
    ax.plot(used, log_bf10[at], "o", color=ORANGE, label=key)
    scale_axis(ax, label, scales)
    _evidence_upwards(ax, log_bf10)
    legend_above(ax)
    return ax


def terms_by_scale(
    ax: Axes | None, label: str, scales: Array, log_bf: Mapping[str, Array], used: float
) -> Axes:
    """The same for each term's inclusion, in panels, as they can be many powers of ten apart."""
    across, at = min(len(log_bf), 2 if len(log_bf) < 7 else 3), np.argmin(np.abs(scales - used))
    size = (4.8 * across, 3.1 * math.ceil(len(log_bf) / across))
    panels = split(axes(ax, size), len(log_bf), across)
    for panel, (name, values) in zip(panels, log_bf.items()):
        panel.plot(scales, values, color=BLUE)
        panel.plot(used, values[at], "o", color=ORANGE)
        scale_axis(panel, label, scales)
        _evidence_upwards(panel, values)
        panel.set_ylabel(_INCLUSION)
        heading(panel, f"{literal(name, 24)}: {_INCLUSION} = {typeset(values[at])} at {used:.3g}")
    return panels[0]


def scale_axis(ax: Axes, label: str, scales: Array) -> None:
    from matplotlib.ticker import LogLocator, NullFormatter

    ax.set(xscale="log", xlabel=label, xlim=(scales[0], scales[-1]))
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter(NullFormatter())


def by_label(
    ax: Axes | None,
    labels: Sequence[object],
    log_bf10: Array,
    name: str = BF10,
    found: Array | None = None,
    fdr: float = 0.05,
) -> Axes:
    """A row for each of some Bayes factors, with any discoveries `found` at an `fdr` marked."""
    ax, rows = labelled_rows(ax, labels)
    low, high = _limits(log_bf10)
    for start, end, band in _shade_bands(ax, low, high, is_upright=False):
        if end - start > 2.5 * _NAMED_BAND * (high - low):
            place, text = ax.get_xaxis_transform(), band.replace(" for", "\nfor")
            ax.text((start + end) / 2, 1.01, text, transform=place, ha="center", **_BAND_STYLE)
    ax.plot(log_bf10, rows, "o", color=BLUE)
    if found is not None and found.any():
        ax.plot(log_bf10[found], rows[found], "o", color=ORANGE, label=_discoveries(fdr))
        legend_above(ax, clearance=22)
    for row in rows[np.isposinf(log_bf10)]:
        ax.text(1, row, "∞", color=BLUE, va="center", transform=ax.get_yaxis_transform())
    _mark_ratios(ax.xaxis, low, high, 8)
    ax.set(xlim=(low, high), xlabel=name)
    return ax


def path(ax: Axes | None, n: Array, log_bf10: Array, log_bf10_iid: Array | None = None) -> Axes:
    ax = axes(ax)
    _evidence_upwards(ax, log_bf10 if log_bf10_iid is None else np.r_[log_bf10, log_bf10_iid])
    key = f"after the last row: {stated(log_bf10[-1])}"
    ax.plot(n[-1], log_bf10[-1], "o", color=BLUE, label=key)
    ax.plot(n, log_bf10, color=BLUE, linewidth=1.2)
    if log_bf10_iid is not None:
        key = "assuming equal variances"
        ax.plot(n, log_bf10_iid, color=ORANGE, linewidth=0.8, zorder=1.9, label=key)
    ax.set(xlabel="observations", xlim=(0, 1.02 * n[-1]))
    _mark_counts(ax.xaxis)
    legend_above(ax)
    return ax


def by_position(
    ax: Axes | None,
    places: Array,
    log_bf10: Array,
    found: Array,
    threshold: float,
    fdr: float,
    name: str = "candidate",
) -> Axes:
    """Evidence by position, with the discoveries `found` marked, and a line at their threshold."""
    ax = axes(ax, (8.0, 3.6))
    low, high = _limits(np.r_[log_bf10, threshold, 0.0])
    places, heights = places.astype(float), np.minimum(log_bf10, high)
    # One point to each cell of a fine grid looks the same as all of them.
    cells = [np.floor(1500 * (v - v.min()) / (np.ptp(v) or 1)) for v in (places, heights)]
    shown = np.unique(cells[0] * 1501 + cells[1] // 3, return_index=True)[1]
    ax.plot(places[shown], heights[shown], ".", color=GREY, markersize=3, rasterized=True)
    key = _discoveries(fdr) if found.any() else f"no {_discoveries(fdr)}"
    ax.plot(places[found], heights[found], "o", color=ORANGE, ms=4, label=key, clip_on=False)
    if (is_exact := (log_bf10 == math.inf) & ~found).any():
        exact = places[is_exact], heights[is_exact]
        ax.plot(*exact, "^", color=GREY, ms=4, label="exact fits", clip_on=False)
    if threshold < math.inf:
        ax.axhline(threshold, color=BLUE, linewidth=0.8, label="threshold")
    _mark_ratios(ax.yaxis, low, high, 8)
    # Smaller numbers may be years or fractions, which the default marks suit.
    if np.ptp(places) >= 10_000:
        _mark_counts(ax.xaxis)
    ax.set(xlabel=literal(name), ylabel=BF10, ylim=(low, high))
    # Without a frame, the legend's marker would pass for one more discovery.
    legend_above(ax).set_frame_on(True)
    return ax


def _discoveries(fdr: float) -> str:
    return f"discoveries at a false discovery rate of {fdr:g}"


def _evidence_upwards(ax: Axes, log_bf10: Array) -> None:
    """Make the y axis one of evidence, with its bands named on the right."""
    low, high = _limits(log_bf10)
    for start, end, name in _shade_bands(ax, low, high, is_upright=True):
        if end - start > _NAMED_BAND * (high - low):
            place = ax.get_yaxis_transform()
            ax.text(1.015, (start + end) / 2, name, transform=place, va="center", **_BAND_STYLE)
    _mark_ratios(ax.yaxis, low, high, 14)
    ax.set(ylim=(low, high), ylabel=BF10)


def _limits(log_bf10: Array) -> tuple[float, float]:
    """An axis for some values. It takes in 1/3 to 3, unless that would flatten them to a line."""
    finite = log_bf10[np.isfinite(log_bf10)]
    low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 0.0)
    if max(low, -high) < 12:
        low, high = min(low, -math.log(3)), max(high, math.log(3))
    margin = max(0.06 * (high - low), 0.3 if low < 0 < high else 1.3)
    return low - margin, high + margin


def _shade_bands(
    ax: Axes, low: float, high: float, is_upright: bool
) -> list[tuple[float, float, str]]:
    """Shade stronger evidence darker, and give the ends and the name of each band that shows."""
    shade, rule = (ax.axhspan, ax.axhline) if is_upright else (ax.axvspan, ax.axvline)
    edges, bands = [*np.log(list(STRENGTHS.values())), math.inf], []
    for depth, (name, (near, far)) in enumerate(zip(STRENGTHS, itertools.pairwise(edges))):
        for start, end, colour in ((near, far, BLUE), (-far, -near, ORANGE)):
            start, end = max(start, low), min(end, high)
            if start < end:
                shade(start, end, color=colour, alpha=0.045 * depth, linewidth=0, zorder=0)
                bands.append((start, end, f"{name} for $H_{int(colour == BLUE)}$"))
    rule(0, color=GREY, linewidth=0.8, zorder=1)
    return bands


def _mark_ratios(axis: Axis, low: float, high: float, most: int) -> None:
    """Put at most so many ticks at the bands' edges, or else at powers of ten."""
    from matplotlib.ticker import MaxNLocator

    if high - low < 1.15 * most and max(high, -low) < math.log(1e4):
        ratios = (1, 3, 10, 30, 100, 300, 1000, 3000)
        marks = {-math.log(r): f"1/{r}" for r in ratios} | {math.log(r): str(r) for r in ratios}
    else:
        locator = MaxNLocator(min(most - 2, 8), integer=True, steps=[1, 2, 5, 10], min_n_ticks=1)
        powers = locator.tick_values(low / _LOG_10, high / _LOG_10)
        marks = {p * _LOG_10: f"$10^{{{p:.0f}}}$" if p else "1" for p in powers}
    places = sorted(place for place in marks if low <= place <= high)
    axis.set_ticks(places, [marks[place] for place in places])


def _mark_counts(axis: Axis) -> None:
    from matplotlib.ticker import MaxNLocator

    axis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 2.5, 5, 10]))
    axis.set_major_formatter("{x:,.0f}")
