"""Running a model on the key frames of one shot, the stretch of a video between two cuts."""

from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import groupby
from typing import Any

import numpy as np

from ovtr.models.base import TrackingModel
from ovtr.models.text.base import Prompts
from ovtr.models.tracking_by_detection import TrackingByDetection
from ovtr.structures.instances import Detections, TrackInstances
from ovtr.structures.key_frame import KeyFrame, View, ViewCache
from ovtr.structures.track_state import TrackState
from ovtr.tracking.box_flow import FlowState
from ovtr.tracking.rotation import RotationState
from ovtr.tracking.zoom import ZoomState

MAX_VIEW_CACHES = 24  # the least recently used is evicted


class Shot:
    """Runs a model that detects and tracks in one network, through its `encode` and `step`."""

    has_tentative_tracks = False  # if true, ids are renumbered in the order of first output

    def __init__(self, model: Any, state: TrackState) -> None:
        self.model, self.state = model, state

    def encode_frames(self, frames: Sequence[KeyFrame], prompts: Prompts | None) -> Sequence[Any]:
        """Return what `track_frame` needs for each of `frames`, computed in batches."""
        encoded: list[Any] = []
        for _, images in groupby((frame.rgb for frame in frames), key=np.shape):
            batch = self.model.data_preprocessor.prepare_frames(list(images))
            encoded += self.model.encode(batch, prompts)
        return encoded

    def needs_extra_key_frame(self, frame: KeyFrame, encoded: Any) -> bool:
        """Return whether `frame` differs so much from the tracks that an earlier one would help."""
        return False

    def track_frame(self, frame: KeyFrame, encoded: Any, prompts: Prompts | None) -> TrackInstances:
        """Advance `state` to `frame`, and return the named tracks that are visible in it."""
        return TrackInstances.from_tracker(self.model.step(encoded, prompts, self.state).cpu())

    def get_active_ids(self) -> set[int]:
        """Return the ids that later frames may continue. Needed with `has_tentative_tracks`."""
        return set()


class DetectionShot(Shot):
    """Runs a `TrackingByDetection` model: detector, rotation, zoom, flow, tracker and naming."""

    has_tentative_tracks = True
    model: TrackingByDetection

    def __init__(self, model: TrackingByDetection, state: TrackState) -> None:
        super().__init__(model, state)
        self.rotation_state, self.flow_state = RotationState(), FlowState()
        self.zoom_state: ZoomState | None = None
        self.naming_state: dict[int, Any] = {}  # the naming module's own object, by track id
        self._get_view_cache = lru_cache(MAX_VIEW_CACHES)(lambda window, turns: ViewCache())

    def encode_frames(
        self, frames: Sequence[KeyFrame], prompts: Prompts | None
    ) -> list[Detections]:
        model, use_cache = self.model, not frames[0].is_photograph
        detect = partial(self._detect_views, prompts=prompts, use_cache=use_cache)
        detections = detect([frame.get_view() for frame in frames])
        if model.rotation is not None:
            state = self.rotation_state
            detections = model.rotation(frames, detections, detect, state, model.score_thr)
        if model.zoom is not None:
            if self.zoom_state is None or not self.zoom_state.is_valid_for(frames[0], prompts):
                self.zoom_state = model.zoom.init_state(frames[0], prompts)
            detections = model.zoom(frames, detections, detect, self.zoom_state, model.score_thr)
        return detections

    def needs_extra_key_frame(self, frame: KeyFrame, encoded: Detections) -> bool:
        flow, threshold = self.model.flow, self.model.score_thr
        return flow is not None and flow.has_mismatch(frame, encoded, threshold, self.flow_state)

    def track_frame(
        self, frame: KeyFrame, encoded: Detections, prompts: Prompts | None
    ) -> TrackInstances:
        model, state, detections = self.model, self.state, encoded
        self._record_best_scores(detections, prompts)
        if model.flow is not None:
            detections = model.flow.propagate_detections(
                frame, detections, model.score_thr, state, self.flow_state
            )
        detections = detections[detections.scores >= model.tracker.min_score]
        tracks = TrackInstances.from_tracker(
            model.tracker.update(detections, frame, prompts, state)
        )
        active_ids = self.get_active_ids()
        if model.flow is not None:
            model.flow.update_tracks(frame, tracks, active_ids, self.flow_state)
        for track_id in self.naming_state.keys() - active_ids:
            del self.naming_state[track_id]
        model.name_tracks(tracks, frame, prompts, self.naming_state)
        return tracks.cpu()

    def get_active_ids(self) -> set[int]:
        return self.model.tracker.get_active_ids(self.state)

    def _detect_views(
        self, views: Sequence[View], prompts: Prompts | None, use_cache: bool
    ) -> list[Detections]:
        if use_cache:
            views = [v._replace(cache=self._get_view_cache(v.window, v.turns)) for v in views]
        return list(map(Detections.from_detector, self.model.detect(views, prompts)))

    def _record_best_scores(self, detections: Detections, prompts: Prompts | None) -> None:
        state, is_scored = self.state, detections.scores > 0
        if prompts is not None and prompts.is_requested is not None:
            is_scored &= prompts.is_requested.cpu()[detections.labels]
        scores, labels = detections.scores[is_scored], detections.labels[is_scored]
        for score, label in zip(scores.tolist(), labels.tolist(), strict=True):
            state.best_score = max(state.best_score, score)
            if prompts is not None:
                name = prompts.names[label]
                state.best_scores[name] = max(state.best_scores.get(name, 0.0), score)


def start_shot(model: TrackingModel, state: TrackState) -> Shot:
    """Return a `Shot` for `model` in which every stage has a new state."""
    if isinstance(model, TrackingByDetection):
        return DetectionShot(model, state)
    return Shot(model, state)
