"""The stage that propagates tracks from one key frame to the next by optical flow."""

from dataclasses import dataclass, field

import numpy as np
import torch
from mmdet.registry import MODELS
from mmdet.structures.bbox import bbox_overlaps
from mmengine.structures import InstanceData

from ovtr.structures.instances import Detections, TrackInstances
from ovtr.structures.key_frame import KeyFrame
from ovtr.structures.motion import Motion
from ovtr.structures.track_state import TrackState
from ovtr.tracking.flow import estimate_motion
from ovtr.tracking.merging import TILE, is_covered, suppress_duplicates

MAX_FRAME_GAP = 0.35  # seconds between two frames, beyond which flow cannot be trusted
AGE_PENALTY = (0.2, 0.3)  # the priority that a propagated box loses at once, and in each second
MIN_QUALITY = 0.25  # below this mean quality, the flow has lost its object


@dataclass
class FlowState:
    gray: np.ndarray | None = None  # of the last key frame
    # Each track's last detection with its propagated box, `instances_id`, and its `age` in seconds.
    tracks: InstanceData = field(default_factory=InstanceData)
    time: float = 0.0
    computed: tuple[int, int, Motion | None] | None = None  # frame index, skip count, motion


@MODELS.register_module()
class BoxFlow:
    """Sets `state.motion`, and replaces the detector where zoom evaluated no tile.

    A track that only tiles can detect is unobserved, not missed, in a frame without such a tile.
    Its last detection is then propagated there and given to the tracker again, for up to
    `max_age` seconds.
    """

    def __init__(self, max_age: float = 2.0) -> None:
        self.max_age = max_age

    def propagate_detections(
        self,
        frame: KeyFrame,
        detections: Detections,
        threshold: float,
        state: TrackState,
        memory: FlowState,
    ) -> Detections:
        """Return `detections` and the propagated boxes of the unobserved tracks."""
        motion = state.motion = _get_motion(frame, memory)
        if motion is None:
            memory.tracks = InstanceData()
            return detections
        tracks = memory.tracks
        tracks.bboxes, tracks.age = (
            torch.from_numpy(motion.boxes[-1]).float(),
            tracks.age + state.gap,
        )
        memory.tracks = tracks = tracks[torch.from_numpy(motion.quality.mean(0) >= MIN_QUALITY)]
        if state.has_new_prompts:  # their scores and labels are those of the old texts
            memory.tracks = InstanceData()
        if not len(memory.tracks) or not tracks.needs_zoom.any():
            return detections
        unobserved = tracks[~_is_observed(tracks, frame) & (tracks.age <= self.max_age)]
        unobserved.bboxes = unobserved.bboxes.clamp(0, 1)
        unobserved = unobserved[(unobserved.bboxes[:, 2:] > unobserved.bboxes[:, :2]).all(1)]
        unobserved.is_propagated = torch.ones(len(unobserved), dtype=torch.bool)
        is_suppressed, is_replaced = suppress_duplicates(
            detections, unobserved, threshold, AGE_PENALTY[0] + AGE_PENALTY[1] * unobserved.age
        )
        unobserved, detections = unobserved[~is_suppressed], detections[~is_replaced]
        propagated = Detections(**{name: unobserved.get(name) for name in detections.keys()})  # noqa: SIM118
        return Detections.cat([detections, propagated])

    def update_tracks(
        self, frame: KeyFrame, tracks: TrackInstances, active: set[int], memory: FlowState
    ) -> None:
        """Restart the flow of the detected `tracks`. Other `active` ids last until `max_age`."""
        detected = tracks.select_detection_fields()
        detected.instances_id = tracks.instances_id
        detected = detected[~tracks.is_propagated]
        detected.age = torch.zeros(len(detected))
        if len(old := memory.tracks):
            lost_ids = torch.tensor(list(active - set(detected.instances_id.tolist())))
            old = old[torch.isin(old.instances_id, lost_ids) & (old.age <= self.max_age)]
            detected = Detections.cat([detected, old])
        memory.gray, memory.time, memory.tracks = frame.gray, frame.time, detected

    def has_mismatch(
        self, frame: KeyFrame, detections: Detections, threshold: float, memory: FlowState
    ) -> bool:
        """Whether a third of the confident boxes of this key frame and the last have no match."""
        if memory.gray is None or frame.after_cut:
            return False
        boxes, is_confident = torch.zeros(0, 4), torch.zeros(0, dtype=torch.bool)
        if (motion := _get_motion(frame, memory)) is not None:
            tracks, boxes = memory.tracks, torch.from_numpy(motion.boxes[-1]).float()
            is_confident = (tracks.scores >= threshold) & (tracks.age == 0) & (tracks.depth == 0)
        new = (detections.scores >= threshold) & (detections.depth == 0)
        same = (bbox_overlaps(boxes.clamp(0, 1), detections.bboxes) > 0.6) & (detections.scores > 0)
        is_matched = torch.cat([same.any(1)[is_confident], same.any(0)[new]])
        return bool(3 * (~is_matched).sum() >= len(is_matched) > 0)


def _get_motion(frame: KeyFrame, memory: FlowState) -> Motion | None:
    """The flow from the last key frame to this one, computed once."""
    if memory.computed is None or memory.computed[:2] != (frame.index, len(frame.skipped)):
        frames, motion = [*frame.skipped, frame], None
        thumbnails = [gray for gray in (memory.gray, *(f.gray for f in frames)) if gray is not None]
        gap = (frame.time - memory.time) / len(frames)
        if len(memory.tracks) and len(thumbnails) > len(frames) and gap <= MAX_FRAME_GAP:
            ids, boxes = memory.tracks.instances_id.tolist(), memory.tracks.bboxes.double().numpy()
            motion = estimate_motion(thumbnails, ids, boxes)
        memory.computed = frame.index, len(frame.skipped), motion
    return memory.computed[2]


def _is_observed(tracks: InstanceData, frame: KeyFrame) -> torch.Tensor:
    """[T] whether each track is in a view as close as the one that last detected it."""
    observed = ~tracks.needs_zoom
    for window in frame.windows:
        is_close = min(window[2] - window[0], window[3] - window[1]) <= 1.01 * TILE**tracks.depth
        observed |= is_covered(tracks.bboxes, [window]) & is_close
    return observed
