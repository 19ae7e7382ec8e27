"""A chart of the counts over time, with a panel for each region."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ovtr.analytics.analysis import Analysis
from ovtr.analytics.intervals import (
    EventArrays,
    compute_occupancy,
    group_events,
    stack_events,
    sum_intervals,
)
from ovtr.analytics.regions import Region
from ovtr.files import replace_atomically
from ovtr.video.source import DEFAULT_FPS
from ovtr.visualization.annotator import truncate_text

MAX_GROUP_COUNT = 6  # names or files in one panel: those with the most events
COLOR_COUNT = 10  # of Matplotlib's cycle

Series = tuple[str, np.ndarray, np.ndarray]  # a label, [K] times, and the [K] values from each


def write_plot(analyses: Sequence[Analysis], path: Path) -> None:
    with replace_atomically(path) as partial_path, partial_path.open("wb") as file:
        save_plot(analyses, file, path.suffix[1:].lower())


def save_plot(analyses: Sequence[Analysis], file: BinaryIO, image_format: str) -> None:
    """Plot a series for each name of one analysis, or for each of several analyses."""
    regions = analyses[0].settings.regions
    figure = Figure((9, 0.6 + 2.4 * len(regions)), dpi=110, layout="constrained")
    panels = figure.subplots(len(regions), sharex=True, squeeze=False)[:, 0]
    start = min(analysis.interval_edges[0] for analysis in analyses)
    end = max(analysis.interval_edges[-1] for analysis in analyses)
    unit, unit_seconds = _choose_time_unit(analyses, end - start)
    for panel, region in zip(panels, regions, strict=True):
        _draw_panel(panel, analyses, region, unit_seconds)
    panels[-1].set(xlabel=unit, xlim=(start / unit_seconds, max(end, start + 1e-3) / unit_seconds))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the font lacks some scripts
        figure.savefig(file, format=image_format)


def _choose_time_unit(analyses: Sequence[Analysis], duration: float) -> tuple[str, float]:
    """Return the name of the time axis's unit, and its length in seconds."""
    if not any(analysis.has_times for analysis in analyses):
        return "frames", 1 / DEFAULT_FPS
    if not all(analysis.has_times for analysis in analyses):
        return f"seconds (at {DEFAULT_FPS} fps in files without times)", 1
    units = ("hours", 3600), ("minutes", 60)
    return next((unit for unit in units if duration >= 4 * unit[1]), ("seconds", 1))


def _draw_panel(
    panel: Axes, analyses: Sequence[Analysis], region: Region, unit_seconds: float
) -> None:
    if len(analyses) == 1:
        labels = analyses[0].table.names
        groups = [(analyses[0], *item) for item in group_events(analyses[0], region).items()]
    else:
        labels = [analysis.name for analysis in analyses]
        groups = [(a, a.name, stack_events(a, region)) for a in analyses]
        groups.sort(key=lambda group: -len(group[2].starts))
    for rank, (analysis, label, events) in enumerate(groups[:MAX_GROUP_COUNT]):
        color = f"C{labels.index(label) if len(labels) <= COLOR_COUNT else rank}"
        series = _compute_series(analysis, region, events)
        for (quantity, times, values), style in zip(series, ("-", "--"), strict=False):
            edges = np.append(times, analysis.interval_edges[-1]) / unit_seconds
            text = f"{quantity}: {_clean_text(label, 30)}"
            # `stairs` is far slower for many steps.
            panel.step(edges, [*values, values[-1]], style, where="post", c=color, lw=2, label=text)
    in_count = sum(events.is_in.sum() for *_, events in groups)
    out_count = sum(events.is_out.sum() for *_, events in groups)
    title = f"{_clean_text(region.name, 40)}: {in_count} in, {out_count} out"
    title += f" (the {MAX_GROUP_COUNT} largest are shown)" * (len(groups) > MAX_GROUP_COUNT)
    panel.set_title(title, loc="left", parse_math=False)
    every = analyses[0].settings.every
    quantity = f"crossings in {every:g} s" if every else "cumulative crossings"
    top = max(1, panel.get_ylim()[1])
    panel.set(ylabel="occupancy" if region.is_zone else quantity, ylim=(-0.03 * top, top))
    panel.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    panel.spines[["top", "right"]].set_visible(False)
    panel.grid(axis="y", alpha=0.3)
    if groups:
        legend = panel.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=8)
        for entry in legend.get_texts():
            entry.set_parse_math(False)


def _compute_series(analysis: Analysis, region: Region, events: EventArrays) -> list[Series]:
    """With intervals, their figures. Without, a zone's occupancy or a line's running totals."""
    edges = analysis.interval_edges
    if analysis.settings.every:
        sums, times = sum_intervals(events, edges), edges[:-1]
        if region.is_zone:
            return [("mean", times, sums.mean_occupancy), ("peak", times, sums.peak_occupancy)]
        return [("in", times, sums.in_counts), ("out", times, sums.out_counts)]
    if region.is_zone:
        return [("inside", *compute_occupancy(events.starts, events.ends[events.is_out]))]
    masks = {"in": events.is_in, "out": events.is_out}
    return [(key, *compute_occupancy(events.starts[masks[key]], np.empty(0))) for key in masks]


def _clean_text(text: str, length: int) -> str:
    """Truncate `text`, and replace the control characters that an SVG file cannot hold."""
    return "".join(char if char.isprintable() else " " for char in truncate_text(text, length))
