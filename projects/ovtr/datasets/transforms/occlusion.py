"""Random occlusion (the paper's appendix C): erases random patches and whole objects."""

import numpy as np
from mmcv.transforms import BaseTransform
from mmdet.evaluation.functional import bbox_overlaps
from mmdet.registry import TRANSFORMS

from ovtr.datasets.clips import Clip, Frame, join_frames, select_objects, split_clip

FILL_COLORS = np.array(
    [(114, 114, 114), (70, 70, 70), (170, 170, 170), (130, 110, 90), (95, 115, 90), (95, 110, 130)],
    np.uint8,
)
PATCH_AREA_BUDGET = 25_000  # pixels, counted in areas of the smallest box


def find_isolated_boxes(boxes: np.ndarray) -> np.ndarray:
    """Return the indices of the boxes that cover under 30% of every other box."""
    coverage = bbox_overlaps(boxes, boxes, mode="iof")  # [i, j]: the fraction of i inside j
    np.fill_diagonal(coverage, 0)
    return np.flatnonzero((coverage < 0.3).all(0))


@TRANSFORMS.register_module()
class RandomOcclusion(BaseTransform):
    """Erases patches that are smaller than any object, then whole objects in each frame.

    At most the fractions `ratios` of all boxes and of the isolated boxes are erased and unlabeled.
    """

    def __init__(
        self, patches: tuple[int, int] = (20, 24), ratios: tuple[float, float] = (0.1, 0.13)
    ) -> None:
        self.patches, self.ratios = patches, ratios

    def transform(self, results: Clip) -> Clip:
        first_boxes = results["gt_bboxes"][0]
        if len(first_boxes) == 0:
            return results
        min_box_size = (first_boxes[:, 2:] - first_boxes[:, :2]).min(0).clip(min=1)
        frames = []
        for frame in split_clip(results):
            color = FILL_COLORS[np.random.randint(len(FILL_COLORS))]
            self.erase_patches(frame["img"], min_box_size, color)
            frames.append(self.erase_objects(frame, color))
        return join_frames(frames)

    def erase_patches(self, image: np.ndarray, min_box_size: np.ndarray, color: np.ndarray) -> None:
        count = np.random.randint(self.patches[0], self.patches[1] + 1)
        size_ratio = 0.6 if min_box_size.min() < 20 else 0.2
        for _ in range(min(count, int(PATCH_AREA_BUDGET / min_box_size.prod()))):
            size_ratio = np.random.uniform(size_ratio, 0.8)
            width, height = size = (size_ratio * min_box_size).astype(int)
            left, top = np.random.randint(image.shape[1::-1] - size + 1)
            image[top : top + height, left : left + width] = color

    def erase_objects(self, frame: Frame, color: np.ndarray) -> Frame:
        boxes = frame["gt_bboxes"]
        isolated_indices = find_isolated_boxes(boxes)
        count = int(min(self.ratios[0] * len(boxes), self.ratios[1] * len(isolated_indices)))
        erased_indices = np.random.permutation(isolated_indices)[:count]
        for left, top, right, bottom in boxes[erased_indices].round().astype(int):
            frame["img"][top:bottom, left:right] = color
        return select_objects(frame, np.delete(np.arange(len(boxes)), erased_indices))
