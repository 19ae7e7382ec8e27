"""Converts frames to network inputs."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import torch
from mmdet.registry import MODELS
from mmengine.model import BaseDataPreprocessor
from torch import Tensor

CLIP_MEAN, CLIP_STD = (122.771, 116.746, 104.094), (68.501, 66.632, 70.323)


@MODELS.register_module()
class FramePreprocessor(BaseDataPreprocessor):
    """Resizes and normalizes RGB frames, identically for the command, the API and the Runner.

    Frames are scaled to a short side of `size`, unless the long side would then exceed
    `max_aspect` times `size`. With `size=None` they are not resized.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        mean: Sequence[float] = (123.675, 116.28, 103.53),
        std: Sequence[float] = (58.395, 57.12, 57.375),
        size: int | None = 800,
        max_aspect: float = 1333 / 800,
    ) -> None:
        super().__init__()
        self.size, self.max_aspect = size, max_aspect
        self.register_buffer("mean", torch.tensor(mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(3, 1, 1), persistent=False)

    def compute_input_size(self, height: int, width: int) -> tuple[int, int]:
        if self.size is None:
            return height, width
        max_side = round(self.size * self.max_aspect)
        scale = min(self.size / min(height, width), max_side / max(height, width))
        return max(1, int(height * scale + 0.5)), max(1, int(width * scale + 0.5))

    def resize_frame(self, frame: np.ndarray) -> np.ndarray:
        height, width = self.compute_input_size(*frame.shape[:2])
        return cv2.resize(frame, (width, height), interpolation=cv2.INTER_LINEAR)

    def normalize_images(self, images: Tensor) -> Tensor:
        """Normalize [..., 3, H, W] `images` with values from 0 to 255, on the module's device."""
        contiguous = images.to(
            self.mean.device, non_blocking=True
        ).contiguous()  # several times faster
        return contiguous.to(torch.float32, copy=True).sub_(self.mean).div_(self.std)

    def prepare_frames(self, frames: Sequence[np.ndarray]) -> Tensor:
        """Convert equally sized [H, W, 3] uint8 `frames` to one [B, 3, h, w] input."""
        return self.stack_frames([self.resize_frame(frame) for frame in frames])

    def stack_frames(self, resized: Sequence[np.ndarray]) -> Tensor:
        """Convert `resized` [h, w, 3] uint8 frames to one normalized [B, 3, h, w] input."""
        return self.normalize_images(torch.from_numpy(np.stack(resized)).permute(0, 3, 1, 2))

    def forward(self, data: dict[str, Any], training: bool = False) -> dict[str, Any]:
        """Normalize resized [T, 3, H, W] training clips. Test frames use `prepare_frames`."""
        if not training:
            return data
        clips = [self.normalize_images(clip) for clip in data["inputs"]]
        return dict(inputs=clips, data_samples=self.cast_data(data["data_samples"]))


@MODELS.register_module()
class PatchPreprocessor(FramePreprocessor):
    """For OWL-ViT: CLIP's color statistics, and sides that are multiples of `patch_size`.

    With `size="fit"` a frame gets about `patches` patches, and each side's patch count stays within
    `sides`: a slightly stretched panorama has better recall than a thin strip.
    """

    def __init__(
        self,
        size: int | str | None = "fit",
        patch_size: int = 32,
        patches: int = 336,
        sides: tuple[int, int] = (10, 24),
    ) -> None:
        super().__init__(CLIP_MEAN, CLIP_STD, None if isinstance(size, str) else size, max_aspect=4)
        self.fit, self.patch_size = size == "fit", patch_size
        self.patches, self.sides = patches, sides

    def adapt_to_backbone(self, patch_size: int, grid_size: int) -> None:
        """Scale `patches` and `sides` to a backbone with `grid_size` x `grid_size` positions."""
        scale = grid_size / self.sides[1]
        self.patch_size, self.patches = patch_size, round(self.patches * scale**2)
        self.sides = (round(self.sides[0] * scale), grid_size)

    def compute_input_size(self, height: int, width: int) -> tuple[int, int]:
        if self.fit:
            grid = np.array([height, width]) * (self.patches / (height * width)) ** 0.5
            grid = grid.clip(*self.sides)
        else:
            grid = np.array(super().compute_input_size(height, width)) / self.patch_size
        rows, columns = grid.round().clip(1).astype(int).tolist()
        return rows * self.patch_size, columns * self.patch_size

    def forward(self, data: dict[str, Any], training: bool = False) -> dict[str, Any]:
        """OWL-ViT is frozen, so training reads its cached outputs and no pixels."""
        return self.cast_data(data) if training else data

    def resize_frame(self, frame: np.ndarray) -> np.ndarray:
        # Halving is an exact average: it removes aliasing at a tenth of a general filter's cost.
        height, width = self.compute_input_size(*frame.shape[:2])
        while frame.shape[0] >= 2 * height and frame.shape[1] >= 2 * width:
            frame = cv2.resize(frame, (frame.shape[1] // 2, frame.shape[0] // 2))
        return cv2.resize(frame, (width, height), interpolation=cv2.INTER_CUBIC)
