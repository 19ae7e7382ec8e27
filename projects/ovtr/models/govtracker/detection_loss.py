"""Stage 1: trains the detector and the language model jointly, with GenerateU's losses."""

import random
from collections.abc import Mapping, Sequence
from typing import cast

import torch
from mmdet.registry import MODELS
from mmdet.structures import TrackDataSample
from mmdet.structures.bbox import (
    bbox_cxcywh_to_xyxy,
    bbox_overlaps,
    bbox_xyxy_to_cxcywh,
    get_box_tensor,
)
from mmdet.utils import reduce_mean
from mmengine.structures import InstanceData
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import sigmoid_focal_loss

from ovtr.errors import InputError
from ovtr.models.base import Part
from ovtr.models.govtracker.detector import DeformableObjects, Pyramid
from ovtr.models.govtracker.model import GOVTracker
from ovtr.models.ovtr.assignment import FOCAL_ALPHA, FOCAL_GAMMA, TrackAssigner
from ovtr.models.ovtr.criterion import compute_detection_losses
from ovtr.models.ovtr.instances import GroundTruth
from ovtr.models.ovtr.targets import pad_rows
from ovtr.structures.batched_instances import BatchedInstances
from ovtr.structures.vocabulary import clean_name

Losses = dict[str, Tensor]
LOSS_WEIGHTS = dict(cls=2.0, bbox=5.0, giou=2.0)
PADDING_LOGIT = -1e4


def get_detector(model: GOVTracker) -> DeformableObjects:
    """Return the paper's detector, the only one that the three stages can train."""
    return cast(DeformableObjects, model.detector)


def flatten_clips(
    clips: Sequence[Tensor], samples: Sequence[TrackDataSample]
) -> tuple[list[Tensor], list[InstanceData]]:
    """Return all [3, h, w] frames of `clips`, and their objects with normalized corners."""
    images = [image for clip in clips for image in clip]
    objects = [f.gt_instances.clone() for sample in samples for f in sample.video_data_samples]
    for image, gt_instances in zip(images, objects, strict=True):
        gt_instances.bboxes = get_box_tensor(gt_instances.bboxes) / image.new_tensor(
            image.shape[:0:-1] * 2
        )
    return images, objects


@MODELS.register_module()
class DetectAndNameCriterion(nn.Module):
    """Matches queries by their boxes and by their similarity to `text_encoder`'s embeddings.

    A class name may list comma-separated synonyms; the generator's target is a random one of them.
    """

    def __init__(self, text_encoder: Part) -> None:
        super().__init__()
        self.text_encoder = text_encoder  # built in `set_classes`, since tracking needs none
        self.assigner = TrackAssigner(*LOSS_WEIGHTS.values())

    @torch.no_grad()
    def set_classes(self, model: GOVTracker, metainfo: Mapping[str, Sequence[str]]) -> None:
        classes = list(map(clean_name, metainfo["classes"]))
        align = get_detector(model).align_heads[0]
        self.names = [[n.partition("(")[0].strip() for n in name.split(",")] for name in classes]
        self.text = MODELS.build(self.text_encoder).to(align.weight.device)(classes)
        if self.text.shape[1] != align.out_features:
            raise InputError(
                f"model.detector.text_dims={align.out_features}, "
                f"but the text embeddings have width {self.text.shape[1]}"
            )

    def forward(
        self, model: GOVTracker, clips: list[Tensor], samples: list[TrackDataSample]
    ) -> Losses:
        detector = get_detector(model)
        clips = [detector.preprocessor.normalize_images(clip) for clip in clips]
        images, objects = flatten_clips(clips, samples)
        targets, pyramid = pad_objects(objects), detector.encode_images(images)
        outputs = detector.decode_queries(pyramid)
        with torch.autocast(pyramid.memory.device.type, enabled=False):
            sums, matches = self.compute_query_losses(detector, outputs, targets)
            sums["proposals"] = self._compute_proposal_loss(detector, pyramid, targets)
        count = reduce_mean(targets.valid.sum().float()).clamp(min=1)
        losses = {f"loss_{name}": loss / count for name, loss in sums.items()}
        losses["loss_iou"] = _compute_iou_loss(outputs, matches, targets)

        image, row = (matches[-1] >= 0).nonzero().T
        if len(image):
            labels = targets.classes[image, matches[-1, image, row]].tolist()
            names = [random.choice(self.names[label]) for label in labels]
            losses["loss_text"] = model.generator.loss(outputs[-1].features[image, row], names)
        return {"loss_text": count * 0} | losses

    def compute_query_losses(
        self, detector: DeformableObjects, outputs: list[BatchedInstances], targets: GroundTruth
    ) -> tuple[Losses, Tensor]:
        """Return the loss sums, and each query's object index [L, B, N], or -1.

        Each ground-truth box is its own class in the logits.
        """
        layers = zip(detector.align_heads, outputs, strict=True)
        aligned = torch.stack([align(output.features) for align, output in layers])
        logits = aligned @ self.text[targets.classes].mT
        logits = logits.masked_fill(~targets.valid[:, None], PADDING_LOGIT)
        losses, matches = self._compute_matched_losses(
            logits, torch.stack([o.boxes for o in outputs]), targets
        )
        objectness = detector.objectness(outputs[-1].features)[..., 0]
        losses["objectness"] = sigmoid_focal_loss(
            objectness, (matches[-1] >= 0).float(), FOCAL_ALPHA, FOCAL_GAMMA, "sum"
        )
        return losses, matches

    def _compute_proposal_loss(
        self, detector: DeformableObjects, pyramid: Pyramid, targets: GroundTruth
    ) -> Tensor:
        """The class-agnostic detection loss of the encoder's proposals, one for each token."""
        memory = pyramid.memory.float()
        all_tokens = torch.arange(memory.shape[1], device=memory.device).expand(len(memory), -1)
        proposals = detector.selector.build_proposals(memory, pyramid.grid, all_tokens)
        logits = detector.proposal_score(proposals.features)
        one_class = GroundTruth(**vars(targets) | dict(labels=torch.zeros_like(targets.labels)))
        losses, _ = self._compute_matched_losses(logits[None], proposals.boxes[None], one_class)
        return torch.stack(list(losses.values())).sum()

    def _compute_matched_losses(
        self, logits: Tensor, boxes: Tensor, targets: GroundTruth
    ) -> tuple[Losses, Tensor]:
        assignment = self.assigner.assign_targets(logits, boxes, None, targets)
        losses = compute_detection_losses(logits, boxes, assignment, targets)
        return {
            name: LOSS_WEIGHTS[name] * losses[name].sum() for name in LOSS_WEIGHTS
        }, assignment.objects


def _compute_iou_loss(
    outputs: list[BatchedInstances], matches: Tensor, targets: GroundTruth
) -> Tensor:
    """Return the cross-entropy between each layer's IoU logits and its matched boxes' IoU."""
    layer, image, row = (matches >= 0).nonzero().T
    predicted = torch.stack([output.boxes for output in outputs])[layer, image, row].detach()
    expected = targets.boxes[image, matches[layer, image, row]]
    ious = bbox_overlaps(
        bbox_cxcywh_to_xyxy(predicted), bbox_cxcywh_to_xyxy(expected), is_aligned=True
    )
    logits = torch.stack([output.iou for output in outputs])[layer, image, row]
    total = F.binary_cross_entropy_with_logits(logits, ious, reduction="sum")
    return total * len(outputs) / max(len(ious), 1)


def pad_objects(objects: Sequence[InstanceData]) -> GroundTruth:
    """Pad `objects` to [B, G] with G >= 1. `labels` and `ids` are the boxes' indices."""
    boxes = pad_rows([gt_instances.bboxes for gt_instances in objects])
    classes = pad_rows([gt_instances.labels for gt_instances in objects])
    indices = torch.arange(classes.shape[1], device=classes.device).expand_as(classes)
    valid = indices < indices.new_tensor([len(gt_instances) for gt_instances in objects])[:, None]
    return GroundTruth(
        boxes=bbox_xyxy_to_cxcywh(boxes), classes=classes, labels=indices, ids=indices, valid=valid
    )
