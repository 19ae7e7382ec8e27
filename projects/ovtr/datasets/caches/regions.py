"""Objectness and name targets for the frozen OWL-ViT's patches in a labeled image."""

import torch
from mmengine.structures import InstanceData
from torch import Tensor
from torchvision.ops import box_area, box_iou

from ovtr.datasets.caches.feature_cache import EncodedView, as_patches

TOP_PATCH_COUNT, OTHER_PATCH_COUNT = 96, 32
CONFIDENT_PROBABILITY = 0.6  # OWL-ViT reaches this only on unambiguous objects
# A patch needs this probability to become a name target.
MIN_LABEL_PROBABILITY, MIN_PSEUDO_LABEL_PROBABILITY = 0.02, 0.1
# An object inside one of these is a separate object, not a part.
SURFACE_CLASSES = {"bed", "bench", "dining table", "sofa"}


def sample_patches(view: EncodedView, texts: Tensor) -> InstanceData:
    """Return the patches most similar to the [K, D] `texts`, and evenly spaced others."""
    order = as_patches(view).compute_logits(texts).amax(1).argsort(descending=True)
    remaining = order[TOP_PATCH_COUNT:]
    indices = torch.cat(
        [order[:TOP_PATCH_COUNT], remaining[:: len(remaining) // OTHER_PATCH_COUNT + 1]]
    )
    fields = ("boxes", "features", "embeddings", "shift", "scale")
    return InstanceData(**{field: view[field][indices].half() for field in fields})


def assign_patch_targets(
    patches: InstanceData, gt: InstanceData, names: list[str], texts: Tensor, prior: Tensor
) -> InstanceData:
    """Add `objectness` and `labels` (indices into `names`, or -1) to sampled `patches`.

    The best patch of a `gt` object gets its IoU and its label. Other patches get OWL-ViT's
    pseudo-labels, with objectness 0 inside a labeled object (a wheel, a shoe).
    """
    cosines = patches.embeddings.float() @ texts.T
    probabilities = ((cosines + patches.shift) * patches.scale).sigmoid()
    boxes = patches.boxes.float()
    ious = box_iou(boxes, gt.bboxes).nan_to_num()
    match_scores = (ious > 0.5) * ious * probabilities[:, gt.labels].sqrt()
    best_scores, best_patches = match_scores.max(0)
    quality = (ious * (match_scores / best_scores.clamp_min(1e-6)) ** 2).amax(1)

    can_have_parts = torch.tensor([names[label] not in SURFACE_CLASSES for label in gt.labels])
    areas = box_area(boxes)[:, None]
    intersections = ious / (1 + ious) * (areas + box_area(gt.bboxes))
    is_object_part = ((intersections > 0.7 * areas) & can_have_parts).any(1)
    pseudo_labels = (cosines + prior).argmax(1)
    probability = probabilities.gather(1, pseudo_labels[:, None])[:, 0]
    is_unlabeled = ious.amax(1) <= 0.5
    pseudo_objectness = ~is_object_part * 0.8 * (probability / CONFIDENT_PROBABILITY).clamp_max(1)
    objectness = torch.where(is_unlabeled, pseudo_objectness, quality)

    labels = torch.where(
        is_unlabeled & (probability > MIN_PSEUDO_LABEL_PROBABILITY), pseudo_labels, -1
    )
    label_probabilities = probabilities[best_patches, gt.labels]
    is_recognized = (best_scores > 0) & (label_probabilities > MIN_LABEL_PROBABILITY)
    labels[best_patches[is_recognized]] = gt.labels[is_recognized]
    return InstanceData(
        features=patches.features,
        embeddings=patches.embeddings,
        objectness=objectness,
        labels=labels,
    )
