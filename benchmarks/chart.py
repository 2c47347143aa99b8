"""The picture of the results."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from benchmarks.results import Row

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FASTER, _SLOWER, _INK = "#7fb2dd", "#eeb678", "#222222"
_TICKS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500)


def draw(rows: Sequence[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    peers = [row for row in rows if not row.baseline]
    baselines = [row for row in rows if row.baseline]
    groups = [
        (title, group)
        for title, group in (("Against peers", peers), ("Against baselines", baselines))
        if group
    ]
    figure = Figure(figsize=(12, 1.8 + 0.25 * len(rows)), layout="constrained")
    heights = [len(group) + 1 for _, group in groups]
    panels = figure.subplots(len(groups), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    ratios = [1, *(speedup for row in rows for speedup in row.speedups)]
    for axes, (title, group) in zip(panels, groups, strict=True):
        _draw_panel(axes, title, group)
        axes.set_xticks(_TICKS, [f"{tick:g}x" for tick in _TICKS])
        axes.set_xlim(min(ratios) / 1.3, max(ratios) * 1.3)
    panels[-1].set_xlabel(
        "tensordb's speed over the other's (log scale; right is faster)\n"
        "A bar is the median of the pairs of runs, and a line is their range."
    )
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=120)


def _draw_panel(axes: Axes, title: str, rows: Sequence[Row]) -> None:
    axes.set_xscale("log")
    for place, row in enumerate(rows):
        colour = _FASTER if row.speedup >= 1 else _SLOWER
        axes.barh(place, row.speedup - 1, left=1, height=0.62, color=colour)
        extremes = min(row.speedups), max(row.speedups)
        axes.plot(extremes, (place, place), marker="|", markersize=5, linewidth=1, color=_INK)
        label = f"{row.ratio} ({row.range})"
        axes.text(1.01, place, label, transform=axes.get_yaxis_transform(), va="center", size=9)
    axes.set_yticks(range(len(rows)), [f"{row.job}  vs  {row.against}" for row in rows], size=9)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.set_title(title, loc="left", size=11, weight="bold")
    axes.axvline(1, color=_INK, linewidth=0.8)
    axes.grid(axis="x", color="#e6e6e6")
    axes.set_axisbelow(True)
    axes.minorticks_off()
    axes.tick_params(length=0, labelbottom=True)
    axes.spines[:].set_visible(False)
