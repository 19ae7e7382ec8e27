"""A sliding window of tracked boxes, from which each frame gets its final boxes.

Boxes are corners in fractions of the frame. A position counts the frames of a shot from 0.
"""

from collections.abc import Container
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ovtr.association.geometry import compute_iou
from ovtr.association.matcher import SPARSE_INTERVAL
from ovtr.association.smoothing import Smoother, TrackSamples

MARGIN_FRAMES = 2  # by which a track outlasts its detections, if those frames were skipped
# A track is flicker unless it has this many detections, and this long a time above the threshold.
MIN_DETECTION_COUNT, MIN_STRONG_SECONDS = 3, 0.2
ESTABLISHED_SECONDS, GRACE_SECONDS = 2.0, 1.0
MIN_FLOW_IOU = 0.4  # flow that overlaps the next detection less has followed something else
BATCH_RATIO = 1 / 12  # of the delay: the frames of a batch are smoothed together
CONTEXT_SECONDS = 0.5  # of emitted frames that the smoother still sees, beyond the longest gap


class TrackedBoxes(NamedTuple):
    """The N boxes of one frame that belong to a track."""

    track_ids: np.ndarray  # [N]
    boxes: np.ndarray  # [N, 4]
    scores: np.ndarray  # [N]
    view_sides: np.ndarray  # [N] as in `TrackSamples`


class FlowSteps(NamedTuple):
    """How N tracks moved since the previous frame, by optical flow."""

    track_ids: np.ndarray  # [N]
    steps: np.ndarray  # [N, 4]
    quality: np.ndarray  # [N]


@dataclass
class TrackSpan:
    start: int  # the first position at which the track is reported
    stop: int  # the position after the last one
    detection_count: int = 0
    max_score: float = 0.0
    strong_seconds: float = 0.0  # for which its score was at least the threshold


@dataclass
class TrajectoryWindow:
    """The frames of one shot that are not yet emitted, and `max_gap` seconds before them."""

    score_thr: float
    delay: float = 3.0
    max_gap: float = 1.5
    smoother: Smoother = field(default_factory=Smoother)
    keep_share: float = 0.6
    first_position: int = 0  # of `times[0]`
    next_position: int = 0  # of the first frame that is not yet emitted
    times: list[float] = field(default_factory=list)
    detections: dict[int, TrackedBoxes] = field(default_factory=dict)  # by position
    flows: list[tuple[int, FlowSteps]] = field(default_factory=list)  # with their positions
    spans: dict[int, TrackSpan] = field(default_factory=dict)  # by track id

    @property
    def last_position(self) -> int:
        return self.first_position + len(self.times) - 1

    def add_key_frame(
        self, times: list[float], tracked: TrackedBoxes, is_detected: np.ndarray | None = None
    ) -> list[int]:
        """Append frames at `times`, the last of which has `tracked`. Returns the new track ids.

        A box for which [N] `is_detected` is false continues its track, but is no measurement.
        """
        previous, margin = self.last_position, min((len(times) - 1) // 2, MARGIN_FRAMES)
        interval = times[-1] - self.times[-1] if self.times else 0.0
        self.times += times
        position, new_ids = self.last_position, []
        for span in self.spans.values():
            if span.stop == previous + 1:
                span.stop += margin
        is_detected = np.ones(len(tracked.scores), bool) if is_detected is None else is_detected
        rows = zip(tracked.track_ids.tolist(), tracked.scores.tolist(), is_detected, strict=True)
        for track_id, score, is_measurement in rows:
            if track_id not in self.spans:
                self.spans[track_id] = TrackSpan(position - margin, position)
                new_ids.append(track_id)
            span = self.spans[track_id]
            span.stop, span.max_score = position + 1, max(span.max_score, score)
            span.detection_count += int(is_measurement)
            span.strong_seconds += interval * (score >= self.score_thr)
        self.detections[position] = TrackedBoxes(*(array[is_detected] for array in tracked))
        return new_ids

    def count_expired_frames(self, time: float) -> int:
        """How many frames to emit now that the video has been read until `time`."""
        waiting = self.times[self.next_position - self.first_position :]
        if not waiting or waiting[0] > time - self.delay:
            return 0
        return int(np.searchsorted(waiting, time - (1 - BATCH_RATIO) * self.delay, "right"))

    def emit_frames(self, count: int, excluded_ids: Container[int] = ()) -> list[TrackedBoxes]:
        """The final boxes of the next `count` frames, sorted by track id."""
        start, stop = self.next_position, self.next_position + count
        track_ids = self._select_tracks(start, stop, excluded_ids)
        results = [TrackedBoxes(track_ids[:0], np.zeros((0, 4)), np.zeros(0), np.zeros(0))] * count
        if len(track_ids):
            positions, samples = self._collect_samples(track_ids)
            scores = samples.interpolate_values(samples.weights)
            is_requested = (positions >= start) & (positions < stop)
            rows = np.flatnonzero(is_requested & self._select_samples(positions, samples, scores))
            rows = rows[np.argsort(positions[rows], kind="stable")]
            columns = samples.tracks, self.smoother(samples), scores, samples.view_sides
            groups = np.split(rows, np.searchsorted(positions[rows], np.arange(start + 1, stop)))
            results = [TrackedBoxes(*(column[group] for column in columns)) for group in groups]
        self.next_position = stop
        self._evict_frames()
        return results

    def _select_samples(
        self, positions: np.ndarray, samples: TrackSamples, scores: np.ndarray
    ) -> np.ndarray:
        """[N] whether each sample is reported: not in a long gap, nor in a track's weak ends."""
        track_ids, indices = np.unique(samples.tracks, return_inverse=True)
        spans = [self.spans[track_id] for track_id in track_ids.tolist()]
        before, after = samples.find_detections()
        is_filled = samples.times[after] - samples.times[before] <= self._get_max_gap()
        # Before its first detection in the window, an older track is in a gap that is too long.
        is_older = np.array([span.start < self.first_position for span in spans])[indices]
        is_filled &= ~(is_older & (positions < positions[before]))
        min_scores = self.keep_share * np.array([span.max_score for span in spans])
        is_strong = scores >= np.minimum(min_scores, self.score_thr)[indices]
        first_strong, last_strong = np.full(len(spans), np.inf), np.full(len(spans), -np.inf)
        np.minimum.at(first_strong, indices[is_strong], samples.times[is_strong])
        np.maximum.at(last_strong, indices[is_strong], samples.times[is_strong])
        # The weak detections that follow a long strong track are mostly its object, occluded.
        last_strong += GRACE_SECONDS * np.array(
            [s.strong_seconds > ESTABLISHED_SECONDS for s in spans]
        )
        is_inside = (samples.times >= first_strong[indices]) & (
            samples.times <= last_strong[indices]
        )
        return is_filled & is_inside

    def _get_max_gap(self) -> float:
        """Frames between two consecutive key frames are always filled."""
        key_times = [self.times[position - self.first_position] for position in self.detections]
        return max(self.max_gap, np.diff(key_times).max(initial=0))

    def _select_tracks(self, start: int, stop: int, excluded_ids: Container[int]) -> np.ndarray:
        """The sorted ids of the tracks that are reported between two positions."""
        # An image or a sparse video gives an object no chance of several detections.
        is_dense = len(self.detections) > MIN_DETECTION_COUNT
        is_dense = is_dense and bool(np.median(np.diff(self.times)) < SPARSE_INTERVAL)
        min_count, min_seconds = 1, 0.0
        if is_dense:
            duration = self.times[-1] - self.times[0]
            min_count, min_seconds = (
                MIN_DETECTION_COUNT,
                min(MIN_STRONG_SECONDS, duration / 4) - 1e-3,
            )
        track_ids = [
            track_id
            for track_id, span in self.spans.items()
            if span.start < stop and span.stop > start and track_id not in excluded_ids
            if span.max_score >= self.score_thr
            if span.detection_count >= min_count and span.strong_seconds >= min_seconds
        ]
        detected_ids = np.concatenate([tracked.track_ids for tracked in self.detections.values()])
        return np.intersect1d(np.array(track_ids, int), detected_ids)

    def _collect_samples(self, track_ids: np.ndarray) -> tuple[np.ndarray, TrackSamples]:
        """The [N] positions and the samples of these tracks' spans within the window."""
        spans = [self.spans[track_id] for track_id in track_ids.tolist()]
        starts = np.array([max(span.start, self.first_position) for span in spans])
        lengths = np.array([span.stop for span in spans]) - starts
        offsets = np.cumsum(lengths) - lengths - starts  # from a position to its row
        positions = np.arange(lengths.sum()) - np.repeat(offsets, lengths)

        def scatter_columns(tables: list[tuple[int, tuple[np.ndarray, ...]]]) -> list[np.ndarray]:
            ids, *columns = map(np.concatenate, zip(*(table for _, table in tables), strict=True))
            sources = np.repeat([p for p, _ in tables], [len(table[0]) for _, table in tables])
            indices = np.searchsorted(track_ids, ids).clip(max=len(track_ids) - 1)
            is_inside = (sources >= starts[indices]) & (sources < (starts + lengths)[indices])
            mask = (track_ids[indices] == ids) & is_inside
            results = [np.zeros((len(positions), *column.shape[1:])) for column in columns]
            for result, column in zip(results, columns, strict=True):
                result[(offsets[indices] + sources)[mask]] = column[mask]
            return results

        boxes, scores, view_sides = scatter_columns(list(self.detections.items()))
        flow = scatter_columns(list(self.flows)) if self.flows else [boxes * 0, scores * 0]
        times = np.array(self.times)[positions - self.first_position]
        samples = TrackSamples(
            np.repeat(track_ids, lengths), times, boxes, scores, view_sides, *flow
        )
        return positions, _discard_wrong_flow(samples)

    def _evict_frames(self) -> None:
        """Drop the frames that no later result depends on."""
        time = self.times[self.next_position - 1 - self.first_position]
        count = int(np.searchsorted(self.times, time - self._get_max_gap() - CONTEXT_SECONDS))
        self.times, first = self.times[count:], self.first_position + count
        self.detections = {p: boxes for p, boxes in self.detections.items() if p >= first}
        self.flows = [(position, steps) for position, steps in self.flows if position >= first]
        self.first_position = first

    def evict_tracks(self, active_ids: Container[int]) -> None:
        """Drop the tracks that have left the window and that the tracker cannot continue."""
        self.spans = {
            track_id: span
            for track_id, span in self.spans.items()
            if span.stop > self.first_position or track_id in active_ids
        }


def _discard_wrong_flow(samples: TrackSamples) -> TrackSamples:
    """Zero the flow between two detections unless it leads from the first to the second."""
    before, after = samples.find_detections()
    before = np.roll(before, 1)  # a row's step starts at the previous row
    totals = samples.steps.cumsum(0)
    arrivals = samples.boxes[before] + totals[after] - totals[before]
    is_between = (samples.tracks[before] == samples.tracks) & (before < after)
    is_wrong = is_between & (compute_iou(arrivals, samples.boxes[after]) < MIN_FLOW_IOU)
    quality = samples.quality * ~is_wrong
    return samples._replace(steps=samples.steps * (quality > 0)[:, None], quality=quality)
