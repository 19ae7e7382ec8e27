"""One region's events, summed by interval and name."""

from dataclasses import dataclass

import numpy as np

from ovtr.analytics.analysis import Analysis
from ovtr.analytics.regions import Region


@dataclass(frozen=True, eq=False)
class EventArrays:
    """E events, sorted by start."""

    starts: np.ndarray  # [E] seconds
    ends: np.ndarray  # [E]
    is_in: np.ndarray  # [E] counts as `in` at its start
    is_out: np.ndarray  # [E] counts as `out` at its end
    objects: np.ndarray  # [E] object index


@dataclass(frozen=True, eq=False)
class IntervalCounts:
    """The figures of I intervals. Lines have zero occupancy."""

    in_counts: np.ndarray  # [I]
    out_counts: np.ndarray  # [I]
    object_counts: np.ndarray  # [I] distinct objects
    peak_occupancy: np.ndarray  # [I]
    mean_occupancy: np.ndarray  # [I]


def group_events(analysis: Analysis, region: Region) -> dict[str, EventArrays]:
    """Return the events of `region` for each name that has any, the most frequent first."""
    rows_by_name: dict[str, list[int]] = {}
    for row, event in enumerate(analysis.events[region.name]):
        rows_by_name.setdefault(event.name, []).append(row)
    columns = vars(stack_events(analysis, region)).values()
    ranking = sorted(rows_by_name.items(), key=lambda item: (-len(item[1]), item[0]))
    return {name: EventArrays(*(column[rows] for column in columns)) for name, rows in ranking}


def stack_events(analysis: Analysis, region: Region) -> EventArrays:
    """Return all events of `region`."""
    rows = [(e.start, e.end, e.is_in, e.is_out, e.id) for e in analysis.events[region.name]]
    starts, ends, is_in, is_out, tracks = np.reshape(rows, (-1, 5)).T
    return EventArrays(starts, ends, is_in > 0, is_out > 0, analysis.objects[tracks.astype(int)])


def sum_intervals(events: EventArrays, edges: np.ndarray) -> IntervalCounts:
    """Sum `events` in the I intervals between [I + 1] `edges`."""
    interval_count = len(edges) - 1

    def find_intervals(times: np.ndarray) -> np.ndarray:
        return np.searchsorted(edges[1:-1], times, "right")

    def count_indices(indices: np.ndarray) -> np.ndarray:
        return np.bincount(indices, minlength=interval_count + 1)[:interval_count]

    # An event counts its object in the intervals that the object's earlier events did not reach.
    order = np.argsort(events.objects, kind="stable")
    firsts = find_intervals(events.starts[order])
    stops = np.maximum(np.searchsorted(edges[1:-1], events.ends[order]), firsts) + 1
    is_repeat = np.diff(events.objects[order], prepend=-1) == 0
    firsts = np.where(is_repeat, np.clip(np.roll(stops, 1), firsts, stops), firsts)

    times, occupancy = compute_occupancy(events.starts, events.ends)
    peaks = occupancy[np.searchsorted(times, edges[:-1], "right") - 1]
    np.maximum.at(peaks, find_intervals(times), occupancy)
    integral = np.append(0, np.cumsum(occupancy[:-1] * np.diff(times)))
    return IntervalCounts(
        in_counts=count_indices(find_intervals(events.starts[events.is_in])),
        out_counts=count_indices(find_intervals(events.ends[events.is_out])),
        object_counts=np.cumsum(count_indices(firsts) - count_indices(stops)),
        peak_occupancy=peaks,
        mean_occupancy=np.diff(np.interp(edges, times, integral)) / np.diff(edges).clip(1e-9),
    )


def compute_occupancy(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a step function: [K] times from 0, and the [K] visits in progress from each."""
    times = np.unique(np.concatenate([[0], starts, ends]))
    started, ended = (np.searchsorted(np.sort(edge), times, "right") for edge in (starts, ends))
    return times, started - ended
