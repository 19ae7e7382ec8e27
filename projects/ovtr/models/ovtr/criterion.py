"""OVTR's training losses (section 3.5), computed from one frame's outputs and targets."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmdet.registry import MODELS, TASK_UTILS
from mmdet.utils import reduce_mean
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import sigmoid_focal_loss

from ovtr.checkpoints.embedding_file import read_embeddings
from ovtr.errors import InputError
from ovtr.models.ovtr.assignment import FOCAL_ALPHA, FOCAL_GAMMA, Assignment, compute_giou
from ovtr.models.ovtr.instances import DecoderOutput, FrameOutputs, GroundTruth

Losses = dict[str, Tensor]
LOSS_WEIGHTS = dict(cls=2.0, bbox=5.0, giou=2.0, align=2.0, text=2.0)
IMAGE_RATIOS = dict(image=1.0, mean=0.5, text=0.0)  # of the alignment target, by `align_to`


@MODELS.register_module()
class OVTRCriterion(nn.Module):
    """The classification, L1, GIoU and alignment losses.

    Args:
        sampler: Samples each frame's categories.
        assigner: Assigns objects to queries, and selects the next frame's tracks.
        image_embeddings: The file with each class's image embedding.
        align_to: The alignment target: the class's `image` or `text` embedding, or their `mean`.
        align_mse: Use the paper's equation 1. Otherwise, as in the official code, features are
            normalized and the squared errors are summed.
        weights: Overrides of `LOSS_WEIGHTS`.
    """

    text_embeddings: Tensor  # [classes, text_dims]
    align_targets: Tensor  # [classes, align_dims]

    def __init__(
        self,
        sampler: dict[str, Any],
        assigner: dict[str, Any],
        image_embeddings: str | None = None,
        align_to: str = "image",
        align_mse: bool = False,
        weights: Mapping[str, float] | None = None,
    ) -> None:
        super().__init__()
        if align_to not in IMAGE_RATIOS:
            raise InputError(
                f"model.criterion.align_to={align_to} is invalid; expected image, text or mean"
            )
        self.sampler, self.assigner = TASK_UTILS.build(sampler), TASK_UTILS.build(assigner)
        self.image_embeddings, self.align_to, self.align_mse = image_embeddings, align_to, align_mse
        self.weights = {**LOSS_WEIGHTS, **(weights or {})}
        for name in ("text_embeddings", "align_targets"):  # filled by `set_classes`
            self.register_buffer(name, torch.empty(0), persistent=False)

    def set_classes(
        self, metainfo: Mapping[str, Any], text_embeddings: Tensor, align_dims: int | None
    ) -> None:
        """Prepare for the dataset's classes, whose `text_embeddings` are [classes, text_dims]."""
        self.sampler.set_classes(metainfo)
        self.text_embeddings = text_embeddings
        if align_dims:
            self.align_targets = self._build_align_targets(metainfo["classes"], align_dims)

    def _build_align_targets(self, classes: Sequence[str], align_dims: int) -> Tensor:
        image_ratio, text = IMAGE_RATIOS[self.align_to], self.text_embeddings
        if image_ratio < 1 and text.shape[1] != align_dims:
            raise InputError(
                f"model.head.align_dims={align_dims}, but align_to={self.align_to} requires the "
                f"width of the text embeddings, {text.shape[1]}"
            )
        if image_ratio == 0:
            return text
        if self.image_embeddings is None:
            raise InputError(
                "model.criterion.image_embeddings is not set; expected a file from "
                "`ovtr prepare embeddings`"
            )
        image = read_embeddings(self.image_embeddings).select_rows("image", classes).to(text)
        if image.shape[1] != align_dims:
            raise InputError(
                f"model.head.align_dims={align_dims}, but the embeddings in "
                f"{self.image_embeddings} have width {image.shape[1]}"
            )
        return image if image_ratio == 1 else text.lerp(image, image_ratio)

    def forward(self, outputs: FrameOutputs, targets: GroundTruth) -> tuple[Losses, Assignment]:
        """Return one frame's unweighted loss sums [L] for `reduce_losses`, and its assignment."""
        layers = outputs.layers
        logits = torch.stack([layer.logits for layer in layers])
        boxes = torch.stack([layer.loss_boxes for layer in layers])
        assignment = self.assigner.assign_targets(logits, boxes, outputs.tracks, targets)
        losses = compute_detection_losses(logits, boxes, assignment, targets)
        if len(self.align_targets):
            pairs = zip(layers, assignment.objects, strict=True)
            losses["align"] = torch.stack([self._compute_align_loss(*p, targets) for p in pairs])
        losses["count"] = (targets.valid.sum() + assignment.num_vanished).float()[None]
        return losses, assignment

    def reduce_losses(self, frames: Sequence[Losses]) -> Losses:
        """Sum the losses of all `frames`, weight them, and divide by the mean count per rank."""
        totals = {name: torch.cat([frame[name] for frame in frames]).sum() for name in frames[0]}
        count = reduce_mean(totals.pop("count")).clamp(min=1)
        return {f"loss_{name}": self.weights[name] * loss / count for name, loss in totals.items()}

    def _compute_align_loss(
        self, layer: DecoderOutput, objects: Tensor, targets: GroundTruth
    ) -> Tensor:
        """`objects` [B, N] holds each query's target index, or -1."""
        image, row = (objects >= 0).nonzero().T
        features = layer.align_features[image, row]
        expected = self.align_targets[targets.classes[image, objects[image, row]]]
        if self.align_mse:
            return (features - expected).square().mean(1).sum()
        return (F.normalize(features, dim=1) - expected).square().sum()


@MODELS.register_module()
class PretrainingCriterion(OVTRCriterion):
    """Adds detection losses on the encoder's proposals, and a text reconstruction loss."""

    def __init__(
        self, embed_dims: int = 256, text_dims: int = 512, num_layers: int = 6, **options: Any
    ) -> None:
        super().__init__(**options)
        self.text_align = nn.ModuleList(nn.Linear(embed_dims, text_dims) for _ in range(num_layers))

    def forward(self, outputs: FrameOutputs, targets: GroundTruth) -> tuple[Losses, Assignment]:
        losses, assignment = super().forward(outputs, targets)
        logits, boxes = outputs.proposal_logits[None], outputs.proposal_boxes[None]
        matches = self.assigner.assign_targets(logits, boxes, None, targets)
        for name, loss in compute_detection_losses(logits, boxes, matches, targets).items():
            losses[name] = torch.cat([losses[name], loss])
        losses["text"] = self._compute_text_loss(outputs.text, targets)
        return losses, assignment

    def _compute_text_loss(self, text: Tensor, targets: GroundTruth) -> Tensor:
        """Return the errors [L] of reconstructing the positive classes from `text` [B, K, C]."""
        image = targets.valid.nonzero()[:, 0]
        triples = torch.stack(
            [image, targets.labels[targets.valid], targets.classes[targets.valid]]
        )
        image, labels, classes = triples.unique(dim=1) if len(image) else triples
        predicted = torch.stack([layer(text[image, labels]) for layer in self.text_align])
        return (F.normalize(predicted, dim=-1) - self.text_embeddings[classes]).square().sum((1, 2))


def compute_detection_losses(
    logits: Tensor, boxes: Tensor, assignment: Assignment, targets: GroundTruth
) -> Losses:
    """Return the focal, L1 and GIoU sums [L] of `logits` [L, B, N, K] and `boxes` [L, B, N, 4]."""
    layer, image, row = (assignment.objects >= 0).nonzero().T
    objects = image, assignment.objects[layer, image, row]
    one_hot = torch.zeros_like(logits)
    one_hot[layer, image, row, targets.labels[objects]] = 1
    focal = sigmoid_focal_loss(logits, one_hot, FOCAL_ALPHA, FOCAL_GAMMA).sum(-1)
    predicted, expected = boxes[layer, image, row], targets.boxes[objects]
    zeros = boxes.new_zeros(len(boxes))
    return dict(
        cls=(focal * assignment.counted).sum((1, 2)),
        bbox=zeros.index_add(0, layer, (predicted - expected).abs().sum(1)),
        giou=zeros.index_add(0, layer, 1 - compute_giou(predicted, expected, aligned=True)),
    )
