"""The base class of the detectors that score the patches of OWL-ViT's image encoder."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmdet.registry import MODELS
from mmengine.structures import InstanceData
from torch import nn

from ovtr.errors import InputError
from ovtr.models.detectors.base import Detector
from ovtr.models.detectors.owlvit.backbone import OwlViT, Patches, to_cpu
from ovtr.models.detectors.owlvit.token_reuse import TokenReuse, get_token_cache
from ovtr.models.layers.preprocessor import PatchPreprocessor
from ovtr.structures.key_frame import View

MAX_PATCHES = 9000  # a 4K frame; the time of attention is quadratic in their count


class PatchDetector(Detector):
    """Runs OWL-ViT's image encoder. A subclass scores the patches' boxes in `detect`.

    Args:
        backbone: The config of an `OwlViT`.
        preprocessor: The config of a `PatchPreprocessor`.
        token_reuse: The config of a `TokenReuse`, for views that have a `cache`. None disables it.
    """

    has_embeddings = True
    encoder_names: tuple[str, ...] = ("backbone", "preprocessor")  # all other children are heads

    def __init__(
        self,
        backbone: dict[str, Any],
        preprocessor: dict[str, Any] | None = None,
        token_reuse: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.backbone: OwlViT = MODELS.build(backbone)
        self.preprocessor: PatchPreprocessor = MODELS.build(
            preprocessor or dict(type="PatchPreprocessor")
        )
        self.preprocessor.adapt_to_backbone(self.backbone.patch_size, self.backbone.grid_size)
        self.token_reuse: TokenReuse | None = MODELS.build(token_reuse) if token_reuse else None

    def set_size(self, size: int | None) -> None:
        self.preprocessor.fit, self.preprocessor.size = False, size

    def get_heads(self) -> nn.ModuleList:
        """Return the small modules that score the patches."""
        children = self.named_children()
        return nn.ModuleList(child for name, child in children if name not in self.encoder_names)

    def prepare_inference(self, dtype: torch.dtype) -> None:
        self.get_heads().cpu()  # scoring is many small operations with data-dependent shapes

    @property
    def scoring_device(self) -> torch.device:
        is_on_cpu = all(weight.is_cpu for weight in self.get_heads().parameters())
        return torch.device("cpu") if is_on_cpu else self.preprocessor.mean.device

    def forward(self, views: Sequence[View], prompts: Any) -> list[InstanceData]:
        batch = self._to_scoring_device(self.encode(views))
        results = [self.detect(patches, prompts).cpu() for patches in batch]
        if self.token_reuse is not None:
            for view, detections in zip(views, results, strict=True):
                get_token_cache(view).record_objects(detections.bboxes, detections.scores)
        return results

    def encode(self, views: Sequence[View]) -> list[Patches]:
        """Return each view's patches. Views with the same input size share a batch."""
        sizes = [self.preprocessor.compute_input_size(*view.rgb.shape[:2]) for view in views]
        max_area = MAX_PATCHES * self.backbone.patch_size**2
        if (area := max(map(math.prod, sizes))) > max_area:
            raise InputError(
                f"--size {self.preprocessor.size or 'original'} gives frames of {area / 1e6:.1f} "
                f"million pixels; expected at most {max_area / 1e6:.1f} million. Omit --size: "
                "zoom finds small objects"
            )
        encoded: dict[int, Patches] = {}
        for size in dict.fromkeys(sizes):
            indices = [index for index, view_size in enumerate(sizes) if view_size == size]
            batch = self._encode_batch([views[index] for index in indices])
            encoded.update(zip(indices, batch, strict=True))
        return [encoded[index] for index in range(len(views))]

    def _encode_batch(self, views: Sequence[View]) -> list[Patches]:
        frames = [self.preprocessor.resize_frame(view.rgb) for view in views]
        images = self.preprocessor.stack_frames(frames)
        if self.token_reuse is None or all(view.cache is None for view in views):
            return self.backbone(images)
        caches = [get_token_cache(view) for view in views]
        return self.token_reuse.encode_images(self.backbone, frames, images, caches)

    def encode_crop(self, rgb: np.ndarray, patch_count: int) -> Patches:
        """Encode a small [H, W, 3] image in about `patch_count` patches, on `scoring_device`."""
        preprocessor = PatchPreprocessor(patches=patch_count, sides=(6, 24))
        preprocessor.adapt_to_backbone(self.backbone.patch_size, self.backbone.grid_size)
        images = preprocessor.to(self.preprocessor.mean.device).prepare_frames([rgb])
        return self._to_scoring_device(self.backbone(images))[0]

    def detect(self, patches: Patches, prompts: Any) -> InstanceData:
        """Return one detection for each patch, with the fields that `Detector.forward` lists."""
        raise NotImplementedError

    def _to_scoring_device(self, batch: list[Patches]) -> list[Patches]:
        return to_cpu(batch) if self.scoring_device.type == "cpu" else batch
