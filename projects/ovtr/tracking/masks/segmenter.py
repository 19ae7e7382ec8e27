"""Masks from boxes with SAM 2, at a nearly constant cost for up to 25 boxes."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from mmdet.registry import MODELS
from torch import Tensor

from ovtr.errors import InputError
from ovtr.models.masks.propagation import MaskPropagation
from ovtr.models.sam2 import CANVAS_SIDE, SAM2_TINY, Features, Sam2
from ovtr.tracking.masks.windows import crop_window, normalize_to_window


@MODELS.register_module()
class Sam2Masks(MaskPropagation):
    """Tiles the objects' windows into one image, which is encoded once.

    Each mask is decoded from its own tile, so more objects make smaller tiles, not more work.

    Args:
        name: A SAM 2 model on the Hugging Face hub, or its directory.
        tile_sides: A tile's side in pixels in a grid of 1 x 1, 2 x 2 and so on, as multiples
            of 32. Objects that do not fit the last grid are encoded in further images.
    """

    def __init__(
        self,
        name: str = SAM2_TINY,
        tile_sides: Sequence[int] = (224, 224, 160, 128, 96),
        rate: float = 4.0,
    ) -> None:
        super().__init__(rate)
        sides = enumerate(tile_sides, 1)
        if not tile_sides or any(
            side % 32 or not 64 <= side <= CANVAS_SIDE / n for n, side in sides
        ):
            raise InputError(
                f"tile_sides={tile_sides} is invalid; expected multiples of 32, at least 64, "
                f"with at most {CANVAS_SIDE} pixels in a row of tiles"
            )
        self.sam, self.tile_sides = Sam2(name), tuple(tile_sides)

    @torch.no_grad()
    def segment(self, rgb: np.ndarray, boxes: np.ndarray, windows: np.ndarray) -> list[np.ndarray]:
        image_count = math.ceil(len(boxes) / len(self.tile_sides) ** 2)
        groups = np.array_split(np.arange(len(boxes)), image_count)
        return [
            logits
            for rows in groups
            for logits in self._segment_grid(rgb, boxes[rows], windows[rows])
        ]

    def _segment_grid(self, rgb: np.ndarray, boxes: np.ndarray, windows: np.ndarray) -> np.ndarray:
        column_count = math.ceil(math.sqrt(len(boxes)))
        row_count, side = math.ceil(len(boxes) / column_count), self.tile_sides[column_count - 1]
        grid = np.zeros((row_count, side, column_count, side, 3), np.uint8)
        for index, window in enumerate(windows):
            grid[index // column_count, :, index % column_count] = crop_window(rgb, window, side)
        features = self.sam.encode_image(grid.reshape(row_count * side, column_count * side, 3))
        tiles = Features(
            *(_split_tiles(maps, row_count, column_count)[: len(boxes)] for maps in features)
        )
        candidates = self.sam.decode_masks(
            self.sam.add_no_memory_embedding(tiles), side * normalize_to_window(boxes, windows)
        )
        return candidates.logits[:, 0].cpu().numpy()


def _split_tiles(maps: Tensor, row_count: int, column_count: int) -> Tensor:
    """Split [1, C, row_count * h, column_count * w] into [row_count * column_count, C, h, w]."""
    tiles = maps[0].unflatten(2, (column_count, -1)).unflatten(1, (row_count, -1))
    return tiles.permute(1, 3, 0, 2, 4).flatten(0, 1).contiguous()
