"""Clips and filters boxes after a geometric transform."""

import numpy as np
from mmcv.transforms import BaseTransform
from mmdet.registry import TRANSFORMS

from ovtr.datasets.clips import Clip, Frame, join_frames, select_objects, split_clip
from ovtr.structures.boxes import compute_area

FILL_VALUE = 114  # gray, for pixels that no image covers
MIN_VISIBLE_RATIO = 0.3  # of its area, for a truncated object to keep its label


def replace_image_and_boxes(
    frame: Frame, image: np.ndarray, boxes: np.ndarray, full_areas: np.ndarray
) -> Frame:
    """Clip `boxes` [N, 4] to `image`, and drop those that keep too little of `full_areas` [N]."""
    boxes = boxes.clip(0, image.shape[1::-1] * 2).astype(np.float32)
    frame = frame | dict(img=image, img_shape=image.shape[:2], gt_bboxes=boxes)
    return select_objects(frame, compute_area(boxes) > MIN_VISIBLE_RATIO * full_areas)


@TRANSFORMS.register_module()
class DropTinyBoxes(BaseTransform):
    """Drops boxes with a side of at most 1 pixel.

    A clip with an empty frame is then resampled, unless `allow_empty` is set.
    """

    def __init__(self, allow_empty: bool = False) -> None:
        self.allow_empty = allow_empty

    def transform(self, results: Clip) -> Clip | None:
        frames = []
        for frame in split_clip(results):
            sizes = frame["gt_bboxes"][:, 2:] - frame["gt_bboxes"][:, :2]
            frames.append(select_objects(frame, (sizes > 1).all(1)))
        has_empty = any(len(frame["gt_bboxes"]) == 0 for frame in frames)
        return None if has_empty and not self.allow_empty else join_frames(frames)
