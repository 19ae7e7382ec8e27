"""The tables of one or several analyses, for CSV files, the report and the app."""

import csv
import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from ovtr.analytics.analysis import Analysis
from ovtr.analytics.intervals import group_events, stack_events, sum_intervals
from ovtr.analytics.movements import find_movements
from ovtr.files import replace_atomically
from ovtr.labels.track_csv import escape_spreadsheet_text

Row = list[str | int | float | None]  # None is an empty cell
TableBuilder = Callable[[Sequence[Analysis]], Iterator[Row]]  # yields the header, then the rows

# Matches the headers of the tables that `ovtr count` writes, and of no track or label file.
CSV_SIGNATURE = rb"(file,)?(start,end,region|region,event|from,to,name|id,name,first_frame),"


def _join_files(iter_rows: Callable[[Analysis], Iterator[Row]]) -> TableBuilder:
    """Extend a table of one analysis to several, which a first column `file` tells apart."""

    @functools.wraps(iter_rows)
    def iter_joined_rows(analyses: Sequence[Analysis]) -> Iterator[Row]:
        has_file_column = len(analyses) > 1
        for index, analysis in enumerate(analyses):
            rows = iter_rows(analysis)
            header = next(rows)
            if index == 0:
                yield ["file", *header] if has_file_column else header
            yield from ([analysis.name, *row] if has_file_column else row for row in rows)

    return iter_joined_rows


@_join_files
def iter_count_rows(analysis: Analysis) -> Iterator[Row]:
    """One row for each interval, region and name."""
    regions, edges = analysis.settings.regions, analysis.interval_edges
    has_zones = any(region.is_zone for region in regions)
    yield ["start", "end", "region", "name", "in", "out", *["peak", "mean"] * has_zones, "objects"]
    counts = {
        (region, name): sum_intervals(events, edges)
        for region in regions
        for name, events in group_events(analysis, region).items()
    }
    times = edges.tolist() if analysis.has_times else [None] * len(edges)
    for index in range(len(edges) - 1):
        for region in regions:
            for name in analysis.table.names:
                in_count = out_count = peak = object_count = 0
                mean = 0.0
                if sums := counts.get((region, name)):
                    in_count, out_count = int(sums.in_counts[index]), int(sums.out_counts[index])
                    peak, mean = int(sums.peak_occupancy[index]), float(sums.mean_occupancy[index])
                    object_count = int(sums.object_counts[index])
                occupancy = [peak, round(mean, 4)] if region.is_zone else [None, None] * has_zones
                keys = *times[index : index + 2], region.name, name
                yield [*keys, in_count, out_count, *occupancy, object_count]


@_join_files
def iter_event_rows(analysis: Analysis) -> Iterator[Row]:
    """One row for each crossing and visit, in order of time."""
    yield ["region", "event", "id", "name", "start", "end", "dwell", "start_frame", "end_frame"]
    events = (event for events in analysis.events.values() for event in events)
    for event in sorted(events, key=lambda event: event.start):
        times = event.start, event.end, event.dwell if event.type == "visit" else None
        yield [
            event.region, event.type, analysis.table.ids[event.id], event.name,
            *(times if analysis.has_times else [None] * 3), event.start_frame, event.end_frame,
        ]  # fmt: skip


@_join_files
def iter_movement_rows(analysis: Analysis) -> Iterator[Row]:
    """One row for each pair of zones and each name that moved between them."""
    yield ["from", "to", "name", "movements", "objects", "mean_transit"]
    groups = defaultdict(list)
    for origin, destination in find_movements(analysis):
        transit = max(destination.start - origin.end, 0)
        key = origin.region, destination.region, origin.name
        groups[key].append((analysis.objects[origin.id], transit))
    for key, movements in sorted(groups.items()):
        objects, transits = zip(*movements, strict=True)
        mean_transit = round(float(np.mean(transits)), 4) if analysis.has_times else None
        yield [*key, len(movements), len(set(objects)), mean_transit]


@_join_files
def iter_track_rows(analysis: Analysis) -> Iterator[Row]:
    """One row for each track, with its distance and speeds if there is a ground plane."""
    has_ground, table = analysis.settings.ground is not None, analysis.table
    motion_columns = ["distance_m", "mean_speed_m_s", "max_speed_m_s"] * has_ground
    yield ["id", "name", "first_frame", "last_frame", "first_time", "last_time", *motion_columns]
    for track, (rows, motion) in enumerate(zip(analysis.track_rows, analysis.motions, strict=True)):
        ends = [rows.start, rows.stop - 1]
        times = analysis.times[ends].tolist() if analysis.has_times else [None, None]
        row: Row = [table.ids[track], table.names[table.labels[track]]]
        row += [*table.frames[ends].tolist(), *times]
        if motion:
            row += [round(x, 3) for x in (motion.distance, motion.mean_speed, motion.max_speed)]
        yield row if motion else row + [None] * len(motion_columns)


@_join_files
def iter_total_rows(analysis: Analysis) -> Iterator[Row]:
    """The whole video: a row for each region (name None), then one for each name with events."""
    yield ["region", "name", "in", "out", "objects", "peak", "mean", "mean_dwell"]
    for region in analysis.settings.regions:
        groups = [(None, stack_events(analysis, region)), *group_events(analysis, region).items()]
        for name, events in groups:
            sums = sum_intervals(events, analysis.interval_edges[[0, -1]])
            counts = (int(x[0]) for x in (sums.in_counts, sums.out_counts, sums.object_counts))
            occupancy: Row = [None] * 3
            if region.is_zone:
                occupancy[:2] = int(sums.peak_occupancy[0]), round(sums.mean_occupancy.item(), 4)
                if analysis.has_times and len(events.starts):
                    occupancy[2] = round(float((events.ends - events.starts).mean()), 4)
            yield [region.name, name, *counts, *occupancy]


@_join_files
def iter_name_rows(analysis: Analysis) -> Iterator[Row]:
    """The distinct objects of each name in the whole frame, the most frequent first."""
    has_ground, table = analysis.settings.ground is not None, analysis.table
    yield ["name", "objects", *["distance_m", "mean_speed_m_s"] * has_ground]
    tracks_by_name = defaultdict(list)
    for track, label in enumerate(table.labels):
        tracks_by_name[table.names[label]].append(track)
    for name, tracks in sorted(tracks_by_name.items(), key=lambda item: (-len(item[1]), item[0])):
        row: Row = [name, len(set(analysis.objects[tracks]))]
        if motions := [motion for track in tracks if (motion := analysis.motions[track])]:
            row.append(round(sum(motion.distance for motion in motions), 3))
            row.append(round(sum(motion.mean_speed for motion in motions) / len(motions), 3))
        yield row if motions else row + [None, None] * has_ground


TABLES = {
    "counts": iter_count_rows,
    "events": iter_event_rows,
    "movements": iter_movement_rows,
    "tracks": iter_track_rows,
    "totals": iter_total_rows,
    "names": iter_name_rows,
}


def write_csv(rows: Iterator[Row], path: Path) -> None:
    with (
        replace_atomically(path) as partial_path,
        partial_path.open("w", encoding="utf-8", errors="replace", newline="") as file,
    ):
        csv.writer(file, lineterminator="\n").writerows(
            [escape_spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in row]
            for row in rows
        )
