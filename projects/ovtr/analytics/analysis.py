"""Runs the counting pipeline on one track table. Every table and report starts from here."""

import logging
import math
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ovtr.analytics.detection import EventDetector
from ovtr.analytics.events import Event
from ovtr.analytics.ground import GroundPlane, Motion, measure_motion
from ovtr.analytics.linking import MAX_BLIND_GAP
from ovtr.analytics.observations import (
    BORDER_DISTANCE,
    AnchorPoint,
    FrameSize,
    Observation,
    validate_anchor,
)
from ovtr.analytics.regions import Region, validate_region_in_frame
from ovtr.errors import InputError
from ovtr.labels.track_table import TrackTable
from ovtr.video.source import DEFAULT_FPS

logger = logging.getLogger("ovtr")

MAX_ROW_COUNT = 1_000_000  # of the counts table: about as many as a spreadsheet opens
MIN_SAMPLE_COUNT = 5  # frames with boxes, from which a sampling stride is inferred


@dataclass(frozen=True)
class CountSettings:
    regions: Sequence[Region] = ()
    every: float | None = None  # seconds per interval; None for the whole video
    anchor: str = "bottom"
    ground: GroundPlane | None = None

    def __post_init__(self) -> None:
        validate_anchor(self.anchor)
        if self.every is not None and not 0.001 <= self.every < math.inf:
            raise InputError(f"every={self.every:g} is invalid; expected at least 0.001 seconds")


@dataclass(frozen=True, eq=False)
class Analysis:
    """The results for a table of N boxes and T tracks.

    If the table has no times, those here assume `DEFAULT_FPS`, and must not be shown as seconds.
    """

    name: str
    table: TrackTable
    settings: CountSettings
    frame_size: FrameSize
    interval_edges: np.ndarray  # [I + 1] seconds; the last interval ends with the video
    events: dict[str, list[Event]]  # by region, sorted by start; `id` indexes `table.ids`
    points: np.ndarray  # [N, 2] each box's anchor
    trajectories: np.ndarray  # [N] the index of each box's trajectory

    @property
    def has_times(self) -> bool:
        return bool(self.table.timeline.fps)

    @cached_property
    def times(self) -> np.ndarray:
        """[N] each box's time in seconds."""
        return _get_times(self.table, self.table.frames)

    @cached_property
    def objects(self) -> np.ndarray:
        """[T] each track's object index. A track that continues an ended one shares its index."""
        tracks, track_count = self.table.tracks, len(self.table.ids)
        order = np.lexsort((self.table.frames, self.trajectories))
        before, after = order[:-1], order[1:]
        is_boundary = np.diff(tracks, prepend=-1, append=-1) != 0  # [N + 1] between two tracks
        is_link = (np.diff(self.trajectories[order]) == 0) & is_boundary[before + 1]
        is_link &= is_boundary[after]
        links = np.ones(is_link.sum()), (tracks[before[is_link]], tracks[after[is_link]])
        return connected_components(coo_array(links, (track_count, track_count)), False)[1]

    @cached_property
    def motions(self) -> list[Motion | None]:
        """Each track's motion on the ground plane; None where it cannot be measured."""
        if not self.settings.ground:
            return [None] * len(self.table.ids)
        boxes, plane = self.table.boxes, self.settings.ground
        # The anchor of a box that the frame truncates is not its object's.
        is_clear = np.hstack([boxes[:, :2], self.frame_size - boxes[:, 2:]]) > BORDER_DISTANCE
        is_clear[:, 1] |= self.settings.anchor == "bottom"
        is_valid = is_clear.all(1)
        sizes = np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(1))
        columns = self.times, self.points, sizes, self.trajectories
        return [
            measure_motion(plane, *(values[rows][is_valid[rows]] for values in columns))
            for rows in self.track_rows
        ]

    @cached_property
    def track_rows(self) -> list[slice]:
        """The rows of each track."""
        starts = np.searchsorted(self.table.tracks, np.arange(len(self.table.ids) + 1)).tolist()
        return list(map(slice, starts[:-1], starts[1:]))


def analyze_tracks(table: TrackTable, settings: CountSettings, name: str = "tracks") -> Analysis:
    """Detect the events of `table`. `name` identifies its file in messages and tables."""
    frame_size = table.frame_size or infer_frame_size(table)
    try:
        _validate_table(table, settings)
        interval_edges = _compute_interval_edges(table, settings)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    if not table.is_complete:
        logger.warning(
            "%s is from a run that did not finish; the counts end at frame %d",
            name, table.timeline.length,
        )  # fmt: skip
    elif not table.timeline.is_length_known and any(r.is_zone for r in settings.regions):
        logger.warning(
            "%s does not state its video's length, so zones are counted up to its last box; "
            "pass --video for the rest", name,
        )  # fmt: skip
    records = array("d")

    def record_point(index: int, point: AnchorPoint) -> None:
        records.extend(
            (point.observation.frame, point.observation.track_id, index, point.x, point.y)
        )

    detector = EventDetector(settings.regions, settings.anchor, frame_size, record_point)
    events = [event for frame in _iter_frames(table) for event in detector.push_frame(*frame)]
    events += detector.flush_events(table.timeline.length, float(interval_edges[-1]))
    events_by_region: dict[str, list[Event]] = {region.name: [] for region in settings.regions}
    for event in sorted(events, key=lambda event: (event.start, event.id)):
        events_by_region[event.region].append(event)
    rows = np.reshape(records, (-1, 5))
    order = np.lexsort(rows.T[:2])  # the table's order
    points, trajectories = rows[order, 3:], rows[order, 2].astype(int)
    return Analysis(
        name, table, settings, frame_size, interval_edges, events_by_region, points, trajectories
    )


def _validate_table(table: TrackTable, settings: CountSettings) -> None:
    if table.frame_size:
        for region in settings.regions:
            validate_region_in_frame(region, table.frame_size)
    if not len(table.frames):
        return
    if table.boxes.max() <= 1.5:
        raise InputError("its boxes are in fractions of the frame; expected pixels")
    for option, value in ("--every", settings.every), ("--ground", settings.ground):
        if value and not table.timeline.fps:
            raise InputError(f"{option} needs times, and the file has none; pass --fps")


def infer_frame_size(table: TrackTable) -> FrameSize:
    """Return the right and bottom limits at which boxes are clipped; infinite where none are."""

    def find_limit(starts: np.ndarray, ends: np.ndarray) -> float:
        limit = float(ends.max(initial=0))
        tracks, starts = table.tracks[ends == limit], starts[ends == limit]
        # A clipped box keeps one edge on a whole pixel while its opposite edge moves.
        is_clipped = limit.is_integer() and np.diff(starts)[np.diff(tracks) == 0].any()
        return limit if is_clipped else math.inf

    x1, y1, x2, y2 = table.boxes.T
    return find_limit(x1, x2), find_limit(y1, y2)


def _compute_interval_edges(table: TrackTable, settings: CountSettings) -> np.ndarray:
    bounds = _get_times(table, np.array([table.timeline.first_frame, table.timeline.length]))
    if (every := settings.every) is None:
        return bounds
    interval_count = max(1, math.ceil((np.ptp(bounds) - 5e-4) / every))  # files round their times
    row_count = interval_count * max(1, len(settings.regions)) * max(1, len(table.names))
    if row_count > MAX_ROW_COUNT:
        raise InputError(
            f"every={every:g} gives {row_count:,} rows; expected at most {MAX_ROW_COUNT:,}, "
            "so choose longer intervals"
        )
    return np.append((bounds[0] + np.arange(interval_count) * every).round(4), bounds[1])


def _get_times(table: TrackTable, frames: np.ndarray) -> np.ndarray:
    timeline = table.timeline if table.timeline.fps else table.timeline.replace_fps(DEFAULT_FPS)
    return timeline.get_times(frames)


def _iter_frames(table: TrackTable) -> Iterator[tuple[int, float, list[Observation]]]:
    """Yield the frames with boxes, and the first empty frame after each of them."""
    frames = np.unique(table.frames)
    # A file with boxes in every nth frame is sampled: its objects are not hidden in between.
    stride = int(np.gcd.reduce(np.diff(frames))) if len(frames) >= MIN_SAMPLE_COUNT else 1
    if np.ptp(_get_times(table, np.array([0, stride]))) > MAX_BLIND_GAP:
        stride = 1
    frames = np.union1d(frames, (frames + stride)[frames + stride < table.timeline.length])
    order = np.argsort(table.frames, kind="stable")
    ends = np.searchsorted(table.frames[order], frames, "right").tolist()
    names = [table.names[label] for label in table.labels]
    start = 0
    for frame, time, end in zip(
        frames.tolist(), _get_times(table, frames).tolist(), ends, strict=True
    ):
        rows, start = order[start:end], end
        pairs = zip(table.tracks[rows].tolist(), table.boxes[rows].tolist(), strict=True)
        yield frame, time, [Observation(frame, time, i, names[i], *box) for i, box in pairs]
