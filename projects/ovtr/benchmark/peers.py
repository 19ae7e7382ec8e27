"""The trackers of the `trackers` package, on the same detections as our tracker."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, NamedTuple, Self

import numpy as np

from ovtr.datasets.videos.mot_sequences import MotSequence
from ovtr.errors import InputError
from ovtr.models.tracking_by_detection import TrackingByDetection
from ovtr.structures.tracks import Tracks

try:
    import supervision
    import trackers
    from trackers.utils.cmc import CMC, CMCConfig
except ModuleNotFoundError as error:
    raise InputError("the peers need the trackers package: pip install trackers") from error

Settings = dict[str, Any]

SCORES = (0.4, 0.1, 0.15, 0.2, 0.25, 0.3, 0.5, 0.6, 0.7)
OVERLAPS = (0.1, 0.01, 0.05, 0.2, 0.3)
COMMON = dict(
    frame_rate=(4, 8, 30),  # the unit of time of its Kalman filter
    high_conf_det_threshold=SCORES,
    lost_track_buffer=(60, 15, 30, 120),  # thirtieths of a second
    minimum_consecutive_frames=(1, 0, 2, 3),
)
# The values to try for each setting; the first is where the search starts.
PEERS: dict[str, tuple[Any, dict[str, Sequence[Any]]]] = {
    "ByteTrack": (
        trackers.ByteTrackTracker,
        COMMON | dict(track_activation_threshold=SCORES, minimum_iou_threshold=OVERLAPS),
    ),
    "OC-SORT": (
        trackers.OCSORTTracker,
        COMMON | dict(minimum_iou_threshold=OVERLAPS, direction_consistency_weight=(0.2, 0, 0.4)),
    ),
    "BoT-SORT": (
        trackers.BoTSORTTracker,
        COMMON
        | dict(
            track_activation_threshold=SCORES,
            minimum_iou_threshold_first_assoc=OVERLAPS,
            minimum_iou_threshold_second_assoc=(0.3, 0.1, 0.5),
            minimum_iou_threshold_unconfirmed_assoc=OVERLAPS,
            enable_cmc=(False, True),
        ),
    ),
}
MIN_SCORE = 0.05
PUBLIC_MIN_SCORE = 0.1  # as for our tracker, and as in ByteTrack's own code


def track_sequence(peer: str, sequence: MotSequence) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each frame's [N] ids and [N, 4] corners, from a peer with its default settings."""
    frame_rate = 1 / np.diff(sequence.times).mean() if len(sequence.times) > 1 else 30.0
    settings = dict(enable_cmc=False) if "enable_cmc" in PEERS[peer][1] else {}  # it needs frames
    tracker, results = PEERS[peer][0](frame_rate=frame_rate, **settings), []
    for rows in sequence.detections:
        rows = rows[rows[:, 4] >= PUBLIC_MIN_SCORE]
        tracked = tracker.update(supervision.Detections(rows[:, :4], confidence=rows[:, 4]))
        track_ids = tracked.tracker_id if len(tracked) else np.zeros(0, int)
        results.append((track_ids[track_ids >= 0], tracked.xyxy[track_ids >= 0]))
    return results


def tune_settings(grid: dict[str, Sequence[Any]], score: Callable[[Settings], float]) -> Settings:
    """The best settings after two rounds of coordinate ascent."""
    best = {name: values[0] for name, values in grid.items()}
    scores: dict[str, float] = {}

    def get_cached_score(settings: Settings) -> float:
        if (key := repr(settings)) not in scores:
            scores[key] = score(settings)
        return scores[key]

    for name in [*grid] * 2:
        best = max([best, *(best | {name: value} for value in grid[name])], key=get_cached_score)
    return best


class DetectedFrame(NamedTuple):
    frame: int
    time: float
    detections: "supervision.Detections"
    camera: np.ndarray  # by BoT-SORT's own estimator, stored so that tuning needs no pixels
    tile_count: int


class Recording:
    """A context manager that records the input of the model's tracker in each key frame."""

    def __init__(self, model: TrackingByDetection) -> None:
        self.key_frames: list[DetectedFrame] = []
        self.frames: list[tuple[int, float]] = []  # the index and time of every frame
        self._tracker, self._update = model.tracker, model.tracker.update
        self._camera = CMC(CMCConfig())

    def __enter__(self) -> Self:
        vars(self._tracker)["update"] = self._record_frame
        return self

    def __exit__(self, *error: object) -> None:
        del vars(self._tracker)["update"]

    def _record_frame(self, detections: Any, frame: Any, *arguments: Any) -> Any:
        arrays = detections[detections.scores >= MIN_SCORE].numpy()
        boxes = arrays.bboxes * (frame.rgb.shape[1::-1] * 2)
        converted = supervision.Detections(boxes, confidence=arrays.scores, class_id=arrays.labels)
        camera = self._camera.estimate(frame.rgb[..., ::-1].copy(), None)
        fields = frame.index, frame.timestamp, converted, camera, len(frame.windows)
        self.key_frames.append(DetectedFrame(*fields))
        return self._update(detections, frame, *arguments)

    def replay_peer(self, peer: str, settings: Settings, texts: Sequence[str]) -> Iterator[Tracks]:
        """A peer's tracks in every frame, interpolated linearly between the key frames."""
        by_label = [list(self._track_label(peer, settings, label)) for label in range(len(texts))]
        keys = []
        for key, results in zip(self.key_frames, zip(*by_label, strict=True), strict=True):
            merged = supervision.Detections.merge([result for result in results if len(result)])
            labels, ids = (
                (merged.class_id, merged.tracker_id) if len(merged) else np.zeros((2, 0), int)
            )
            names, scores = [texts[label] for label in labels], np.ones(len(merged))
            keys.append(
                Tracks(key.frame, key.time, ids * len(texts) + labels, merged.xyxy, scores, names)
            )
        key_indices = [key.frame for key in keys]
        for frame, time in self.frames:
            after = int(np.searchsorted(key_indices, frame))
            is_key = key_indices[after] == frame
            yield (
                keys[after]
                if is_key
                else _interpolate_tracks(keys[after - 1], keys[after], frame, time)
            )

    def _track_label(
        self, peer: str, settings: Settings, label: int
    ) -> Iterator["supervision.Detections"]:
        tracker, pixels = PEERS[peer][0](**settings), None
        if settings.get("enable_cmc"):
            cameras, pixels = (key.camera for key in self.key_frames), np.empty(0)
            tracker.cmc = SimpleNamespace(estimate=lambda *_: next(cameras))
        for key in self.key_frames:
            detections = key.detections[key.detections.class_id == label]
            tracked = tracker.update(detections, pixels, timestamp=key.time)
            yield tracked[tracked.tracker_id >= 0]


def _interpolate_tracks(before: Tracks, after: Tracks, frame: int, time: float) -> Tracks:
    """The objects of the nearer key frame. Those that are in both move linearly."""
    ratio = (time - before.time) / (after.time - before.time)
    near, far, weight = (before, after, ratio) if ratio <= 0.5 else (after, before, 1 - ratio)
    _, near_rows, far_rows = np.intersect1d(near.ids, far.ids, return_indices=True)
    boxes = near.boxes.copy()
    boxes[near_rows] += weight * (far.boxes[far_rows] - boxes[near_rows])
    return replace(near, frame=frame, time=time, boxes=boxes)
