"""Converts the logits of OWL-ViT's patches to one score and one label for each patch."""

from typing import NamedTuple

import torch
from torch import Tensor
from torchvision.ops import nms

from ovtr.models.detectors.base import CROSS_CLASS_NMS_IOU
from ovtr.models.detectors.owlvit.backbone import Patches
from ovtr.models.detectors.owlvit.box_bias import correct_box_bias
from ovtr.models.detectors.owlvit.calibration import Calibrator
from ovtr.models.detectors.owlvit.learned import SCORE_OFFSET, pool_logits, refine_boxes
from ovtr.models.text.prompts import PhrasePrompts

MIN_LOGIT = -4.6  # an uncalibrated score of 0.01
SAME_CLASS_NMS_IOU = 0.6


class PatchScores(NamedTuple):
    """One row for each of the N patches."""

    bboxes: Tensor  # [N, 4]; the other fields are [N]
    scores: Tensor  # 0 for duplicates, and for logits below MIN_LOGIT
    labels: Tensor
    raw_logits: Tensor
    objectness: Tensor


def score_patches(
    patches: Patches, prompts: PhrasePrompts, calibrator: Calibrator | None
) -> PatchScores:
    """Score `patches` with exportable tensor operations. Without `calibrator`, scores are raw.

    The best box always has a positive score, so that an empty result can report its best score.
    """
    logits = prompts.reduce_phrase_logits(patches.compute_logits(prompts.phrases))
    best_logits, labels = logits.max(1)
    rows = (best_logits >= best_logits.max().clamp(max=MIN_LOGIT)).nonzero()[:, 0]
    rows = rows[select_nms_indices(patches.boxes[rows], best_logits[rows], labels[rows])]
    score_logits, objectness = best_logits[rows], best_logits.sigmoid()
    if calibrator is not None:
        objectness = calibrator.predict_objectness(patches)
        features = calibrator.compute_features(patches, logits, objectness, rows, labels[rows])
        score_logits = calibrator(features)
    boxes = patches.boxes
    if prompts.is_learned is not None and prompts.box_regressions is not None:
        is_learned = prompts.is_learned[labels[rows]]
        boxes = refine_boxes(patches, prompts.box_regressions[labels])
        pooled, is_best = pool_logits(boxes[rows], best_logits[rows] + SCORE_OFFSET, labels[rows])
        keep = (is_best | ~is_learned).nonzero()[:, 0]
        rows, score_logits = rows[keep], pooled.where(is_learned, score_logits)[keep]
    keep = nms(boxes[rows], score_logits, CROSS_CLASS_NMS_IOU)
    scores = torch.zeros_like(best_logits).index_put((rows[keep],), score_logits[keep].sigmoid())
    if calibrator is not None:  # the bias was measured on the calibrator's backbone
        corrected = correct_box_bias(boxes)
        if prompts.is_learned is not None:  # learned classes have their own box regression
            corrected = boxes.where(prompts.is_learned[labels][:, None], corrected)
        boxes = corrected
    return PatchScores(boxes, scores, labels, best_logits, objectness)


def select_nms_indices(boxes: Tensor, logits: Tensor, labels: Tensor) -> Tensor:
    """Return the indices of the [M, 4] normalized `boxes` that per-class NMS keeps."""
    return nms(boxes + labels[:, None], logits, SAME_CLASS_NMS_IOU)  # batched_nms does not export
