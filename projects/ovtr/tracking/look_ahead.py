"""Revising a causal tracker's output with the frames that follow, within a bounded delay."""

import itertools
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from mmdet.registry import MODELS

from ovtr.association.records import Observations
from ovtr.association.revision import FUTURE_SECONDS, Reviser
from ovtr.association.smoothing import Smoother
from ovtr.association.trajectories import FlowSteps, TrackedBoxes, TrajectoryWindow
from ovtr.models.trackers.affinity.tracker import AffinityTracker
from ovtr.models.trackers.base import DetectionTracker
from ovtr.structures.instances import FrameOutput, TrackInstances
from ovtr.structures.key_frame import KeyFrame, SampledFrame
from ovtr.structures.motion import Motion
from ovtr.structures.track_state import TrackState
from ovtr.tracking.flow import propagate_boxes
from ovtr.tracking.interpolation import FrameOutputs
from ovtr.tracking.merging import TILE

MIN_FLOW_QUALITY = 0.4  # to extend a track before its first detection
NAMING_FIELDS = ("names", "labels", "other_names", "is_requested")


@MODELS.register_module()
class LookAhead:
    """The settings. `start_video` returns the buffer of one video.

    Args:
        delay: The seconds of video that are read before a frame's tracks are emitted.
        future_seconds: How many of those an `AffinityTracker` uses to match each detection a
            second time. With 0, and with other trackers, the causal ids stay.
        max_gap: The longest occlusion, in seconds, through which a box is interpolated.
        keep_share: A track's start and end are cut where they score below this ratio of its best
            score and below the tracker's `birth_thr`.
        extension: The seconds by which optical flow may extend a track before its first detection.
        smoother: The arguments of `Smoother`.
    """

    def __init__(
        self,
        delay: float = TrajectoryWindow.delay,
        future_seconds: float = FUTURE_SECONDS,
        max_gap: float = TrajectoryWindow.max_gap,
        keep_share: float = TrajectoryWindow.keep_share,
        extension: float = 0.25,
        smoother: dict[str, tuple[float, float]] | None = None,
    ) -> None:
        self.delay, self.future_seconds = delay, future_seconds
        self.max_gap, self.keep_share, self.extension = max_gap, keep_share, extension
        self.smoother = Smoother(**smoother or {})

    def start_video(self, tracker: DetectionTracker) -> "TrackBuffer":
        return TrackBuffer(self, tracker)

    def create_window(self, score_thr: float) -> TrajectoryWindow:
        return TrajectoryWindow(score_thr, self.delay, self.max_gap, self.smoother, self.keep_share)

    def create_reviser(self, tracker: DetectionTracker) -> Reviser | None:
        seconds = min(self.future_seconds, self.delay / 2)
        if isinstance(tracker, AffinityTracker) and seconds > 0:
            return Reviser(tracker.create_matcher(), seconds)
        return None


@dataclass
class KeyFrameTracks:
    """What the look-ahead keeps of one key frame, under the causal tracker's ids."""

    frames: list[SampledFrame]  # the skipped frames, and then the key frame
    tracked: TrackedBoxes
    is_detected: np.ndarray  # [N]
    naming: list[dict[str, Any]]  # for each of the N boxes, the values of `NAMING_FIELDS`
    observation_rows: np.ndarray  # [N] the rows in the reviser's table
    motion: Motion | None
    active_ids: set[int]


class TrackBuffer:
    """The frames of one video that wait for their tracks."""

    def __init__(self, settings: LookAhead, tracker: DetectionTracker) -> None:
        self.settings, self.tracker = settings, tracker
        self._next_output_id, self._has_other_names = 0, False
        self._start_shot()

    def _start_shot(self) -> None:
        self._window = self.settings.create_window(self.tracker.birth_thr)
        self._reviser = self.settings.create_reviser(self.tracker)
        self._unrevised: deque[KeyFrameTracks] = deque()
        self._frames: deque[SampledFrame] = deque()  # in the window, and not yet emitted
        self._revised_ids: dict[int, int] = {}  # by the causal id, at its latest observation
        self._window_ids: dict[int, tuple[int, int]] = {}  # and the causal id, by the reviser's id
        self._id_counter = itertools.count()
        self._naming: dict[int, dict[str, Any]] = {}  # the latest, by the window's id
        self._output_ids: dict[int, int] = {}

    def push_key_frame(
        self, key: KeyFrame, tracks: TrackInstances, state: TrackState
    ) -> FrameOutputs:
        """Take the `tracks` of a key frame, and yield the frames whose delay has passed."""
        if key.after_cut:
            yield from self.flush_frames()
        self._has_other_names = "other_names" in tracks
        item = _summarize_tracks(key, tracks, state.motion, self.tracker.get_active_ids(state))
        if self._reviser is None:
            self._add_key_frame(item, item.tracked.track_ids, item.active_ids)
        else:
            self._unrevised.append(item)
            self._add_revisions(self._reviser, self._reviser.push_frame(state.memory.last_frame))
        yield from self._emit_frames(self._window.count_expired_frames(key.time))

    def flush_frames(self) -> FrameOutputs:
        """Yield all buffered frames, as at a cut or at the end of the video."""
        if self._reviser is not None:
            self._add_revisions(self._reviser, self._reviser.flush_frames())
        yield from self._emit_frames(len(self._frames))
        self._start_shot()

    def _add_revisions(self, reviser: Reviser, tables: list[Observations]) -> None:
        for table in tables:
            item = self._unrevised.popleft()
            track_ids = self._assign_window_ids(item, table.track_ids[item.observation_rows])
            active_ids = self._window_ids.keys() & reviser.state.get_active_ids()
            self._window_ids = {key: self._window_ids[key] for key in active_ids}
            self._add_key_frame(item, track_ids, {ids[0] for ids in self._window_ids.values()})

    def _assign_window_ids(self, item: KeyFrameTracks, reviser_ids: np.ndarray) -> np.ndarray:
        """Map [N] `reviser_ids` to the window's ids, keeping -1.

        A track takes its latest name. So where the reviser joins two causal tracks with different
        names, the second starts a new track, rather than rename the first.
        """
        window_ids = np.full(len(reviser_ids), -1)
        for row in np.flatnonzero(reviser_ids >= 0).tolist():
            key, causal_id = int(reviser_ids[row]), int(item.tracked.track_ids[row])
            window_id, previous_causal_id = self._window_ids.get(key, (-1, -1))
            previous = self._naming.get(window_id)
            is_renamed = previous is None or previous["names"] != item.naming[row]["names"]
            if is_renamed and causal_id != previous_causal_id:
                window_id = next(self._id_counter)
            window_ids[row], self._window_ids[key] = window_id, (window_id, causal_id)
        return window_ids

    def _add_key_frame(
        self, item: KeyFrameTracks, track_ids: np.ndarray, active_ids: set[int]
    ) -> None:
        """Add `item` to the window, under [N] `track_ids`, of which -1 drops a box."""
        window, rows = self._window, np.flatnonzero(track_ids >= 0)
        self._frames += item.frames
        if item.motion is not None:
            flow_ids = np.array([self._revised_ids.get(key, -1) for key in item.motion.ids], int)
            steps = zip(np.diff(item.motion.boxes, axis=0), item.motion.quality, strict=True)
            for position, step in enumerate(steps, window.last_position + 1):
                window.flows.append((position, FlowSteps(flow_ids, *step)))
        tracked = TrackedBoxes(track_ids[rows], *(array[rows] for array in item.tracked[1:]))
        times = [frame.time for frame in item.frames]
        new_ids = window.add_key_frame(times, tracked, item.is_detected[rows])
        is_new = np.isin(tracked.track_ids, new_ids)
        self._extend_backwards(tracked.track_ids[is_new], tracked.boxes[is_new])

        window.evict_tracks(active_ids)
        self._naming.update((int(track_ids[row]), item.naming[row]) for row in rows.tolist())
        self._naming = {key: self._naming[key] for key in window.spans}
        self._output_ids = {k: v for k, v in self._output_ids.items() if k in window.spans}
        current = dict(zip(item.tracked.track_ids.tolist(), track_ids.tolist(), strict=True))
        superseded = set(current.values())
        previous = self._revised_ids.items()
        self._revised_ids = {
            k: v for k, v in previous if k in item.active_ids and v not in superseded
        }
        self._revised_ids |= current

    def _extend_backwards(self, track_ids: np.ndarray, boxes: np.ndarray) -> None:
        """Follow the [N, 4] `boxes` of new tracks back in time, until the flow loses them."""
        window, earliest = self._window, self._frames[-1].time - self.settings.extension
        for offset in range(1, len(self._frames)):
            after, before = self._frames[-offset], self._frames[-offset - 1]
            if (
                not len(boxes)
                or before.time < earliest
                or before.gray is None
                or after.gray is None
            ):
                break
            moved, quality = propagate_boxes(after.gray, before.gray, boxes)
            position = window.last_position - offset
            window.flows.append((position + 1, FlowSteps(track_ids, boxes - moved, quality)))
            track_ids, boxes = (
                track_ids[quality > MIN_FLOW_QUALITY],
                moved[quality > MIN_FLOW_QUALITY],
            )
            for track_id in track_ids.tolist():
                window.spans[track_id].start = min(window.spans[track_id].start, position)

    def _emit_frames(self, count: int) -> FrameOutputs:
        if count == 0:
            return
        excluded_ids = {key for key, naming in self._naming.items() if not naming["is_requested"]}
        for tracked in self._window.emit_frames(count, excluded_ids):
            frame = self._frames.popleft()
            yield frame, self._create_output(tracked)
            frame.gray = frame.frame = None

    def _create_output(self, tracked: TrackedBoxes) -> FrameOutput:
        for track_id in tracked.track_ids.tolist():
            if track_id not in self._output_ids:
                self._output_ids[track_id] = self._next_output_id
                self._next_output_id += 1
        output_ids = np.array([self._output_ids[key] for key in tracked.track_ids.tolist()], int)
        order = output_ids.argsort()
        naming = [self._naming[key] for key in tracked.track_ids[order].tolist()]
        output = FrameOutput(
            instances_id=torch.from_numpy(output_ids[order]),
            bboxes=torch.from_numpy(tracked.boxes[order]),
            scores=torch.from_numpy(tracked.scores[order]).float(),
            labels=torch.tensor([fields["labels"] for fields in naming], dtype=torch.long),
            names=[fields["names"] for fields in naming],
        )
        if self._has_other_names:
            output.other_names = [fields["other_names"] for fields in naming]
        return output


def _summarize_tracks(
    key: KeyFrame, tracks: TrackInstances, motion: Motion | None, active_ids: set[int]
) -> KeyFrameTracks:
    columns = {name: tracks[name] for name in NAMING_FIELDS if name in tracks}
    lists = [values if isinstance(values, list) else values.tolist() for values in columns.values()]
    tracked = TrackedBoxes(
        tracks.instances_id.numpy().copy(),
        tracks.bboxes.double().numpy(),
        tracks.track_scores.double().numpy(),
        TILE ** tracks.depth.numpy(),
    )
    return KeyFrameTracks(
        frames=[*key.skipped, key.to_sampled_frame()],
        tracked=tracked,
        is_detected=~tracks.is_propagated.numpy(),
        naming=[dict(zip(columns, row, strict=True)) for row in zip(*lists, strict=True)],
        observation_rows=tracks.observation_rows.numpy(),
        motion=motion,
        active_ids=active_ids,
    )
