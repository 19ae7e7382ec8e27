"""Detecting objects that lie on their side, as in overhead video, in rotated views."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from mmdet.registry import MODELS
from mmdet.structures.bbox import bbox_overlaps
from torch import Tensor

from ovtr.structures.instances import Detections
from ovtr.structures.key_frame import KeyFrame
from ovtr.tracking.merging import PART_IOF, RESOLVED, SAME_IOU, compute_box_sides
from ovtr.tracking.zoom import Detect

TURNS = (1, 3)  # counterclockwise quarter turns
MIN_SCORE = 0.01  # below it, an object is plainly something else
NEAR_MISS_RATIO = 0.7  # of the threshold: a higher score is left to the tracker
MAX_SIDE = 0.6  # of the frame: a larger box is mostly the scene itself
INITIAL_INTERVAL = 1.0  # seconds; it doubles with each search that finds nothing


@dataclass
class RotationState:
    """The state of the rotation search in one shot."""

    turns: int = 0  # of the rotation that last found something
    deadline: float = -math.inf  # seconds
    interval: float = INITIAL_INTERVAL


@MODELS.register_module()
class RotationSearch:
    """Detects again in rotated frames where the detector marks boxes as `unknown`.

    A rotation is kept while it gives detections. Otherwise searches are up to `max_pause` seconds
    apart.
    """

    def __init__(self, max_pause: float = 32.0) -> None:
        self.max_pause = max_pause

    def __call__(
        self,
        frames: Sequence[KeyFrame],
        detections: Sequence[Detections],
        detect: Detect,
        state: RotationState,
        threshold: float,
    ) -> list[Detections]:
        """Return the `detections` of each of `frames`, extended by those of rotated views."""
        pairs = zip(frames, detections, strict=True)
        return [
            self._search_frame(frame, frame_detections, detect, state, threshold)
            for frame, frame_detections in pairs
        ]

    def _search_frame(
        self,
        frame: KeyFrame,
        frame_detections: Detections,
        detect: Detect,
        state: RotationState,
        threshold: float,
    ) -> Detections:
        if frame.time < state.deadline or not len(
            candidates := _select_candidate_boxes(frame_detections, threshold)
        ):
            return frame_detections
        for turns in (state.turns,) if state.turns else TURNS:
            view = frame.get_view()._replace(rgb=np.rot90(frame.rgb, turns).copy(), turns=turns)
            [new] = detect([view])
            new.bboxes = rotate_boxes(new.bboxes, -turns)
            is_candidate = (bbox_overlaps(new.bboxes, candidates) > SAME_IOU).any(1)
            if len(new := new[is_candidate & (new.scores >= threshold)]):
                state.turns, state.interval = turns, INITIAL_INTERVAL
                is_duplicate = (bbox_overlaps(frame_detections.bboxes, new.bboxes) > SAME_IOU).any(
                    1
                )
                frame_detections.scores = frame_detections.scores * ~is_duplicate
                return Detections.cat([frame_detections, new])
        if state.turns:
            state.turns = 0
        else:
            state.deadline, state.interval = (
                frame.time + state.interval,
                min(2 * state.interval, self.max_pause),
            )
        return frame_detections


def _select_candidate_boxes(detections: Detections, threshold: float) -> Tensor:
    """Return the [N, 4] unknown boxes that score low and are not part of a confident box."""
    if not detections.unknown.any():
        return detections.bboxes[:0]
    size = compute_box_sides(detections.bboxes)
    unknown_boxes = detections.bboxes[detections.unknown & (size > RESOLVED) & (size < MAX_SIDE)]
    confident_boxes = detections.bboxes[detections.scores >= threshold]
    best_scores = (
        detections.scores * (bbox_overlaps(unknown_boxes, detections.bboxes) > SAME_IOU)
    ).amax(1)
    is_part = (bbox_overlaps(unknown_boxes, confident_boxes, "iof") > PART_IOF).any(1)
    return unknown_boxes[
        (best_scores > MIN_SCORE) & (best_scores < NEAR_MISS_RATIO * threshold) & ~is_part
    ]


def rotate_boxes(boxes: Tensor, turns: int) -> Tensor:
    """Return [N, 4] normalized `boxes` after `turns` counterclockwise quarter turns."""
    for _ in range(turns % 4):
        x1, y1, x2, y2 = boxes.unbind(1)
        boxes = torch.stack([y1, 1 - x2, y2, 1 - x1], 1)
    return boxes
