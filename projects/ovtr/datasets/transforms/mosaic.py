"""Dynamic mosaic (the paper's appendix C): four images that move against each other."""

import cv2
import numpy as np
from mmcv.transforms import BaseTransform
from mmdet.registry import TRANSFORMS

from ovtr.datasets.clips import OBJECT_KEYS, Clip, Frame, join_frames, split_clip
from ovtr.datasets.transforms.boxes import FILL_VALUE, replace_image_and_boxes
from ovtr.datasets.transforms.motion import flip_frame
from ovtr.structures.boxes import compute_area

QUADRANTS = np.array([(-1, -1), (1, -1), (-1, 1), (1, 1)])  # signs of x and y from the center


@TRANSFORMS.register_module()
class DynamicMosaic(BaseTransform):
    """Tiles the clip with three others on a canvas of `size` (height, width).

    In each frame the images are rescaled, and the rows or the columns shift by up to the fraction
    `slide` of a cell. With `swap_prob`, two images swap cells for the rest of the clip. `flip_prob`
    flips single images.
    """

    def __init__(
        self,
        prob: float = 0.5,
        size: tuple[int, int] = (800, 1332),
        max_boxes: int = 100,
        scale: tuple[float, float] = (0.7, 1.2),
        slide: float = 0.25,
        swap_prob: float = 0.1,
        flip_prob: float = 0.0,
    ) -> None:
        self.prob, self.max_boxes, self.scale, self.slide = prob, max_boxes, scale, slide
        self.swap_prob, self.flip_prob = swap_prob, flip_prob
        self.size, self.cell_size = tuple(size), np.array(size[::-1]) / 2

    def transform(self, results: Clip) -> Clip:
        if np.random.rand() >= self.prob:
            return results
        first_clip, dataset = split_clip(results), results["dataset"][0]
        other_indices = np.random.randint(len(dataset), size=3)
        clips = [
            first_clip,
            *(dataset.load_frames(int(index), len(first_clip)) for index in other_indices),
        ]
        if sum(len(clip[0]["gt_bboxes"]) for clip in clips) >= self.max_boxes:
            return results
        clips = [
            list(map(flip_frame, c)) if np.random.rand() < self.flip_prob else c for c in clips
        ]
        cells, frames = np.random.permutation(4), list[Frame]()
        for tiles in zip(*clips, strict=True):
            if frames and np.random.rand() < self.swap_prob:
                pair = np.random.choice(4, 2, replace=False)
                cells[pair] = cells[pair[::-1]]
            frames.append(self.compose_frame(tiles, QUADRANTS[cells]))
        return join_frames(frames)

    def compose_frame(self, tiles: tuple[Frame, ...], quadrants: np.ndarray) -> Frame:
        canvas = np.full((*self.size, 3), FILL_VALUE, np.uint8)
        axis = np.random.randint(2)
        slide = np.eye(2)[axis] * self.cell_size * np.random.uniform(-self.slide, self.slide)
        pasted_tiles = []
        for tile_index, (tile, quadrant) in enumerate(zip(tiles, quadrants, strict=True)):
            tile = self.paste_tile(
                tile, canvas, self.cell_size + slide * quadrant[1 - axis], quadrant
            )
            pasted_tiles.append(
                tile | dict(gt_instances_ids=tile["gt_instances_ids"] * 4 + tile_index)
            )
        objects = {key: np.concatenate([tile[key] for tile in pasted_tiles]) for key in OBJECT_KEYS}
        return pasted_tiles[0] | objects | dict(mosaic=True)

    def paste_tile(
        self, tile: Frame, canvas: np.ndarray, corner: np.ndarray, quadrant: np.ndarray
    ) -> Frame:
        """Paste `tile` into `canvas`, extending from the point `corner` toward `quadrant`."""
        old_size = np.array(tile["img"].shape[1::-1])
        new_size = old_size * (self.cell_size / old_size).min() * np.random.uniform(*self.scale)
        new_size = new_size.round().clip(min=1).astype(int)
        origin = corner.round().astype(int) - new_size * (quadrant < 0)
        (left, top), (right, bottom) = np.clip([origin, origin + new_size], 0, self.size[::-1])
        image = cv2.resize(tile["img"], new_size.tolist())[top - origin[1] :, left - origin[0] :]
        canvas[top:bottom, left:right] = image[: bottom - top, : right - left]
        boxes = tile["gt_bboxes"] * np.tile(new_size / old_size, 2) + np.tile(origin, 2)
        return replace_image_and_boxes(tile, canvas, boxes, compute_area(boxes))
