"""Maps OWL-ViT's logits to probabilities that are comparable across class names.

A raw logit depends on the name: it is low for "person" and high for "dog". The calibrator also
takes the name's rank among fixed background classes, the box's objectness, and the neighboring
boxes. The name itself is no input, so training on a few classes generalizes to others.
"""

from typing import NamedTuple

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F

from ovtr.checkpoints.weights import read_weights
from ovtr.models.detectors.owlvit.backbone import Patches
from ovtr.models.detectors.owlvit.pretrained import DEFAULT_DIGEST
from ovtr.models.layers.transformer import MLP
from ovtr.models.text.base import TextEncoder
from ovtr.models.text.hyponyms import get_background_classes
from ovtr.paths import WEIGHTS

MISSING_BOX_LOGIT = -7.0
SAME_BOX_IOU = 0.6
# A box is unknown if its objectness is above the first, and all background logits below the second.
UNKNOWN_MIN_OBJECTNESS, UNKNOWN_MAX_LOGIT = 0.6, -1.4


class Features(NamedTuple):
    """The calibrator's inputs, [M] each and scaled to about ±1. Checkpoints fix their order."""

    logit: Tensor
    best_background_logit: Tensor
    gap_to_background: Tensor
    background_rank: Tensor
    background_spread: Tensor
    best_logit_in_view: Tensor
    margin_over_view: Tensor
    margin_over_background: Tensor
    logit_scale: Tensor
    same_box_score: Tensor  # summed over all patches that predict this box
    same_box_count: Tensor
    size_in_pixels: Tensor
    normalized_size: Tensor
    edges_touched: Tensor
    # The logit margins of other boxes of this class, which reveal parts, groups and duplicates.
    margin_of_enclosing: Tensor
    margin_of_enclosed: Tensor
    margin_of_second_enclosed: Tensor
    margin_of_overlapping: Tensor
    similarity_to_best: Tensor  # raises boxes that resemble the view's best one
    objectness: Tensor
    same_box_objectness: Tensor


@MODELS.register_module()
class Calibrator(nn.Module):
    """Only `mlp` is trained. `prepare_training` fills the other tensors, and checkpoints hold them.

    Args:
        num_background, text_dims: The shape of the background classes' embeddings.
        objectness_weights: The GOVTracker checkpoint whose objectness head is copied.
        objectness_dims: That head's input and hidden widths.
        backbone_digest: The `OwlViT.digest` of the backbone that all of these are fitted to.
    """

    background_embeddings: Tensor

    def __init__(
        self,
        num_background: int = 1198,
        text_dims: int = 512,
        hidden_dims: int = 64,
        objectness_weights: str = "govtracker_owlvit.safetensors",
        objectness_dims: tuple[int, int] = (768, 128),
        backbone_digest: str = DEFAULT_DIGEST,
    ) -> None:
        super().__init__()
        self.backbone_digest = backbone_digest
        self.register_buffer("background_embeddings", torch.zeros(num_background, text_dims))
        self.objectness_weights = objectness_weights
        self.objectness = MLP(*objectness_dims, 1).requires_grad_(False)
        self.mlp = MLP(len(Features._fields), hidden_dims, hidden_dims, 1)

    def prepare_training(self, text_encoder: TextEncoder) -> None:
        if not self.background_embeddings.any():  # otherwise a checkpoint has filled both
            self.background_embeddings.copy_(text_encoder(get_background_classes()))
            self.load_objectness()

    def load_objectness(self) -> None:
        tensors = read_weights(WEIGHTS / self.objectness_weights).tensors
        keys = self.objectness.state_dict()
        self.objectness.load_state_dict({k: tensors[f"detector.objectness.1.{k}"] for k in keys})

    def forward(self, features: Tensor) -> Tensor:
        """Map [M, F] `features` to the [M] logits that the candidates are true positives."""
        return self.mlp(features)[:, 0] + 2 * features[:, 0]

    def predict_objectness(self, patches: Patches) -> Tensor:
        """Return the [N] probabilities that the boxes hold a whole object of any class."""
        return self.objectness(patches.features)[:, 0].sigmoid()

    def is_unknown(self, patches: Patches, objectness: Tensor) -> Tensor:
        """Return [N] whether each box has high `objectness` but matches no background class."""
        rows = (objectness > UNKNOWN_MIN_OBJECTNESS).nonzero()[:, 0]
        best_logits = patches.compute_logits(self.background_embeddings, rows).amax(1)
        mask = torch.zeros_like(objectness, dtype=torch.bool)
        return mask.index_put((rows,), best_logits < UNKNOWN_MAX_LOGIT)

    def compute_features(
        self, patches: Patches, logits: Tensor, objectness: Tensor, rows: Tensor, labels: Tensor
    ) -> Tensor:
        """Return the [M, F] `Features` of the candidates (`rows`, `labels`) in `logits` [N, K]."""
        logit, boxes = logits[rows, labels], patches.boxes[rows]
        background = patches.compute_logits(self.background_embeddings, rows)
        best = background.amax(1).maximum(logit)
        column = logits.T[labels]  # [M, N] every patch's logit for the candidate's class
        ious, iofs = compute_overlaps(boxes, patches.boxes)
        same_box = ious > SAME_BOX_IOU
        sides = (boxes[:, 2:] - boxes[:, :2]).clamp(min=1e-3)
        area = sides[:, 0] * sides[:, 1]
        width, height = patches.size
        centered = F.normalize(patches.embeddings - patches.embeddings.mean(0), dim=1)
        same_class = (labels[:, None] == labels) & (rows[:, None] != rows)
        features = Features(
            logit=(logit + 2) / 2,
            best_background_logit=(best + 2) / 2,
            gap_to_background=(best - logit).clamp(max=5) / 2,
            background_rank=(background > logit[:, None] - 0.5).sum(1).clamp(min=1).log() / 3,
            background_spread=(background.logsumexp(1) - best) / 2,
            best_logit_in_view=(column.amax(1) + 2) / 2,
            margin_over_view=(logit - column.mean(1)) / 3 - 1,
            margin_over_background=(logit - background.mean(1)) / 3 - 2,
            logit_scale=patches.scale[rows, 0].log() - 2,
            same_box_score=((column.sigmoid() * same_box).sum(1).clamp(min=1e-3).log() + 2) / 2,
            same_box_count=same_box.sum(1).clamp(min=1).log() / 2,
            size_in_pixels=(area * width * height).log() / 2 - 4,
            normalized_size=area.sqrt(),
            edges_touched=((boxes < 0.01) | (boxes > 0.99)).sum(1) / 2,
            **_compute_neighbor_margins(
                logit, (iofs[:, rows] > 0.7) & same_class, (ious[:, rows] > 0.3) & same_class
            ),
            similarity_to_best=2 * (centered[rows] * centered[column.argmax(1)]).sum(1) - 1,
            objectness=2 * objectness[rows],
            same_box_objectness=2 * (objectness * same_box).amax(1),
        )
        return torch.stack(features, 1)


def compute_overlaps(boxes: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
    """Return [M, N] IoUs, and [M, N] intersections over the area of each of the M `boxes`.

    Unlike mmdet's `bbox_overlaps`, it has no branch on M, so it can be exported.
    """
    x1, y1, x2, y2 = boxes[:, None].unbind(2)
    u1, v1, u2, v2 = others.unbind(1)
    overlap = (x2.minimum(u2) - x1.maximum(u1)).relu() * (y2.minimum(v2) - y1.maximum(v1)).relu()
    area = ((x2 - x1) * (y2 - y1)).clamp(min=1e-6)
    return overlap / (area + (u2 - u1) * (v2 - v1) - overlap), overlap / area


def _compute_neighbor_margins(
    logits: Tensor, is_enclosed: Tensor, is_overlapping: Tensor
) -> dict[str, Tensor]:
    """Return four of the `Features`. `is_enclosed[i, j]` is whether box i lies inside box j."""

    def compute_top_margins(mask: Tensor) -> Tensor:
        padded = F.pad(logits.where(mask, MISSING_BOX_LOGIT), (0, 2), value=MISSING_BOX_LOGIT)
        return (padded.topk(2).values.T - logits).clamp(-3, 3).div(2)

    enclosed = compute_top_margins(is_enclosed.T)
    return dict(
        margin_of_enclosing=compute_top_margins(is_enclosed)[0],
        margin_of_enclosed=enclosed[0],
        margin_of_second_enclosed=enclosed[1],
        margin_of_overlapping=compute_top_margins(is_overlapping)[0],
    )
