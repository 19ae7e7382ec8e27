"""GOVTracker on the frozen OWL-ViT: a class-agnostic detector, and its losses."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmdet.registry import MODELS
from mmengine.structures import BaseDataElement, InstanceData
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import nms

from ovtr.models.base import Part
from ovtr.models.detectors.owlvit.backbone import Patches
from ovtr.models.detectors.owlvit.base import PatchDetector
from ovtr.models.layers.appearance import pool_tokens
from ovtr.models.layers.transformer import MLP
from ovtr.structures.key_frame import View

CONTRAST_CHECK_THR, MIN_CONTRAST = 0.2, 4  # the score above which contrast is checked; gray levels


@MODELS.register_module()
class ObjectnessDetector(PatchDetector):
    """Scores each of OWL-ViT's boxes by whether it contains a whole object of any class."""

    default_naming = "TrackNaming"

    def __init__(
        self, backbone: Part, hidden_dims: int = 128, nms_thr: float = 0.5, **options: Any
    ) -> None:
        super().__init__(backbone, **options)
        self.objectness = nn.Sequential(nn.Dropout(0.2), MLP(self.backbone.width, hidden_dims, 1))
        self.nms_thr = nms_thr

    def forward(self, views: Sequence[View], prompts: Any) -> list[InstanceData]:
        """Detect in `views`, and zero the scores of uniform regions, which are ViT artifacts."""
        view_detections = super().forward(views, prompts)
        for view, detections in zip(views, view_detections, strict=True):
            rows = (detections.scores > CONTRAST_CHECK_THR).nonzero()[:, 0]
            corners = (detections.bboxes[rows] * torch.tensor(view.rgb.shape[1::-1] * 2)).int()
            for row, (x1, y1, x2, y2) in zip(rows, corners.tolist(), strict=True):
                pixels = view.rgb[y1 : y2 + 1 : 4, x1 : x2 + 1 : 4, 1]
                detections.scores[row] *= bool(pixels.size and np.ptp(pixels) > MIN_CONTRAST)
        return view_detections

    def detect(self, patches: Patches, prompts: None) -> InstanceData:
        scores = self.objectness(patches.features)[:, 0].sigmoid()
        keep_indices = nms(patches.boxes, scores, self.nms_thr)
        return InstanceData(
            bboxes=patches.boxes,
            scores=torch.zeros_like(scores).index_put_((keep_indices,), scores[keep_indices]),
            embeddings=pool_tokens(patches.texture, patches.boxes),
            class_embeddings=patches.embeddings,
            features=patches.embeddings,
        )


@MODELS.register_module()
class CachedNamingCriterion(nn.Module):
    """Objectness and naming, on the batches of `NamingBatches`."""

    def forward(self, model: Any, inputs: Any, samples: list[BaseDataElement]) -> dict[str, Tensor]:
        patches = InstanceData.cat([sample.patches for sample in samples])
        logits = model.detector.objectness(patches.features.float())[:, 0]
        embeddings = torch.cat([sample.embeddings for sample in samples])
        names = [name for sample in samples for name in sample.names]
        return dict(
            loss_objectness=F.binary_cross_entropy_with_logits(logits, patches.objectness),
            loss_text=model.generator.loss(embeddings, names),
        )
