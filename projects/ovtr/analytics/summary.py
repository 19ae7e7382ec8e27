"""The totals of one or several analyses, as text."""

import itertools
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ovtr.analytics.analysis import Analysis
from ovtr.analytics.tables import (
    TableBuilder,
    iter_movement_rows,
    iter_name_rows,
    iter_total_rows,
    iter_track_rows,
)
from ovtr.visualization.summary import format_count

MAX_LINE_COUNT = 10  # of one list of names or movements


def format_summary(analyses: Sequence[Analysis]) -> str:
    """Return each region's totals by name, the movements, and the distinct objects."""
    if len(analyses) == 1:
        return _format_analysis(analyses[0])
    blocks = [f"{a.name}\n{textwrap.indent(_format_analysis(a), '  ')}" for a in analyses]
    lines = [
        f"  {region}: {_format_counts(*counts)}" for region, counts in sum_files(analyses).items()
    ]
    return "\n".join(blocks + [f"all {len(analyses)} files", *lines] * bool(lines))


def sum_files(analyses: Sequence[Analysis]) -> dict[str, list[int]]:
    """Return each region's `in`, `out` and distinct objects, summed over the files."""
    sums = {region.name: np.zeros(3, int) for region in analyses[0].settings.regions}
    for analysis in analyses:
        for row in _iter_records(iter_total_rows, analysis):
            if row["name"] is None:
                sums[row["region"]] += row["in"], row["out"], row["objects"]
    return {region: counts.tolist() for region, counts in sums.items()}


def _format_analysis(analysis: Analysis) -> str:
    lines = []
    records = _iter_records(iter_total_rows, analysis)
    for _, (total, *rows) in itertools.groupby(records, lambda row: row["region"]):
        lines.append(_format_total(analysis, total))
        if len(analysis.table.names) > 1:
            lines += _truncate_lines(
                f"  {row['name']}: {_format_counts(row['in'], row['out'], row['objects'])}"
                for row in rows
            )
    lines += _truncate_lines(
        f"{row['from']} -> {row['to']}, {row['name']}: {format_count(row['movements'], 'movement')}"
        for row in _iter_records(iter_movement_rows, analysis)
    )
    if not len(analysis.points):
        return "\n".join([*lines, "there are no tracks to count"])
    lines.append(f"whole frame: {format_count(len(set(analysis.objects)), 'object')}")
    lines += _truncate_lines(map(_format_name, _iter_records(iter_name_rows, analysis)))
    if analysis.settings.ground:
        lines += _truncate_lines(map(_format_track, _iter_records(iter_track_rows, analysis)))
    if empty_regions := [region for region, events in analysis.events.items() if not events]:
        (x1, y1), (x2, y2) = analysis.points.min(0), analysis.points.max(0)
        lines.append(
            f"nothing was counted at {', '.join(empty_regions)}; the boxes' "
            f"{analysis.settings.anchor} anchors lie within "
            f"x {x1:.0f} to {x2:.0f} and y {y1:.0f} to {y2:.0f}"
        )
    return "\n".join(lines)


def _format_total(analysis: Analysis, row: dict[str, Any]) -> str:
    line = f"{row['region']}: {row['in']} in, {row['out']} out"
    if row["peak"]:
        visits = analysis.events[row["region"]]
        frame_count = np.mean([visit.end_frame - visit.start_frame for visit in visits])
        dwell = f"{row['mean_dwell']:.1f} s" if analysis.has_times else f"{frame_count:.1f} frames"
        line += f", at most {row['peak']} at once, mean dwell {dwell}"
    return f"{line}, {format_count(row['objects'], 'distinct object')}"


def _format_counts(in_count: int, out_count: int, object_count: int) -> str:
    return f"{in_count} in, {out_count} out, {format_count(object_count, 'distinct object')}"


def _format_name(row: dict[str, Any]) -> str:
    line = f"  {row['name']}: {row['objects']}"
    if (speed := row.get("mean_speed_m_s")) is not None:
        line += f", mean speed {_format_speed(speed)}"
    return line


def _format_track(row: dict[str, Any]) -> str:
    title = f"track {row['id']} ({row['name']})"
    if row["distance_m"] is None:
        return f"{title}: not measured, as it has no two whole boxes on the ground plane"
    return f"{title}: {row['distance_m']:.1f} m at {_format_speed(row['mean_speed_m_s'])}"


def _format_speed(speed: float) -> str:
    return f"{speed:.2f} m/s ({3.6 * speed:.1f} km/h)"


def _truncate_lines(lines: Iterable[str]) -> list[str]:
    lines = list(lines)
    excess = len(lines) - MAX_LINE_COUNT
    return lines[:MAX_LINE_COUNT] + [f"  and {excess} more"] * (excess > 0)


def _iter_records(iter_rows: TableBuilder, analysis: Analysis) -> Iterator[dict[Any, Any]]:
    rows = iter_rows([analysis])
    header = next(rows)
    return (dict(zip(header, row, strict=True)) for row in rows)
