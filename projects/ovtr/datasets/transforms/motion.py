"""Whole-frame motion: horizontal flips and simulated camera motion."""

from collections.abc import Sequence

import cv2
import numpy as np
from mmcv.transforms import BaseTransform
from mmdet.registry import TRANSFORMS

from ovtr.datasets.clips import Clip, Frame, join_frames, split_clip
from ovtr.datasets.transforms.boxes import FILL_VALUE, replace_image_and_boxes
from ovtr.structures.boxes import compute_area

DIRECTIONS = np.array([(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1) if x or y])


def flip_frame(frame: Frame) -> Frame:
    boxes = frame["gt_bboxes"].copy()
    boxes[:, [0, 2]] = frame["img"].shape[1] - boxes[:, [2, 0]]
    return frame | dict(img=cv2.flip(frame["img"], 1), gt_bboxes=boxes)


@TRANSFORMS.register_module()
class ClipFlip(BaseTransform):
    """Flips the clip horizontally. With `per_frame_prob`, each frame is flipped independently.

    That is skipped if a class has more than `crowd` objects, whose identities would be ambiguous.
    """

    def __init__(self, prob: float = 0.5, per_frame_prob: float = 0.6, crowd: int = 5) -> None:
        self.prob, self.per_frame_prob, self.crowd = prob, per_frame_prob, crowd

    def transform(self, results: Clip) -> Clip:
        frames = split_clip(results)
        max_instances = max(
            np.bincount(labels, minlength=1).max() for labels in results["gt_bboxes_labels"]
        )
        is_per_frame = max_instances <= self.crowd and np.random.rand() < self.per_frame_prob
        flips = np.broadcast_to(
            np.random.rand(len(frames) if is_per_frame else 1) < self.prob, len(frames)
        )
        return join_frames(
            [flip_frame(f) if flip else f for f, flip in zip(frames, flips, strict=True)]
        )


@TRANSFORMS.register_module()
class AffineMotion(BaseTransform):
    """Scales, rotates and shears each frame, and translates it along a path.

    `reach` is the maximum shift, as a fraction of the image, for clips of 2, 3, 4 and more frames.
    """

    def __init__(
        self,
        scale: tuple[float, float] = (0.5, 1.4),
        mosaic_scale: tuple[float, float] = (0.6, 1.6),
        max_rotation: float = 12,
        max_shear: float = 5,
        reach: Sequence[float] = (0.1, 0.25, 0.4, 0.55),
    ) -> None:
        self.scale, self.mosaic_scale, self.reach = scale, mosaic_scale, reach
        self.max_rotation, self.max_shear = max_rotation, max_shear

    def transform(self, results: Clip) -> Clip:
        frames = split_clip(results)
        return join_frames(list(map(self.warp_frame, frames, self.sample_path(len(frames)))))

    def sample_path(self, length: int) -> np.ndarray:
        """Return [T, 2] normalized shifts: equal steps in one direction, or in two if T >= 5."""
        first, second = DIRECTIONS[np.random.choice(len(DIRECTIONS), 2, replace=False)]
        turn_step = np.random.randint(1, length - 1) if length >= 5 else length
        steps = [first if step <= turn_step else second for step in range(length)]
        positions = np.cumsum(steps, 0)
        low, high = positions.min(0), positions.max(0)
        max_shift = self.reach[min(max(length - 2, 0), len(self.reach) - 1)]
        normalized_positions = (2 * positions - low - high) / np.maximum(high - low, 1)
        return normalized_positions * np.random.uniform(max_shift / 3, max_shift, 2)

    def warp_frame(self, frame: Frame, shift: np.ndarray) -> Frame:
        height, width = frame["img"].shape[:2]
        scale = np.random.uniform(*(self.mosaic_scale if frame.get("mosaic") else self.scale))
        angle = np.random.uniform(-self.max_rotation, self.max_rotation)
        shear_x, shear_y = np.tan(np.radians(np.random.uniform(-1, 1, 2) * self.max_shear))
        rotation = cv2.getRotationMatrix2D((width / 2, height / 2), angle, 1)
        matrix = np.array([[1, shear_x], [shear_y, 1]]) @ rotation @ np.diag([scale, scale, 1])
        matrix[:, 2] += shift * (width, height)
        corners = frame["gt_bboxes"][:, [[0, 1], [2, 1], [0, 3], [2, 3]]]
        corners = corners @ matrix[:, :2].T + matrix[:, 2]
        boxes = np.concatenate([corners.min(1), corners.max(1)], 1)
        matrix[:, 2] += (matrix[:, :2].sum(1) - 1) / 2  # OpenCV's origin is a pixel center
        image = cv2.warpAffine(frame["img"], matrix, (width, height), borderValue=(FILL_VALUE,) * 3)
        return replace_image_and_boxes(
            frame, image, boxes, compute_area(frame["gt_bboxes"]) * scale**2
        )
