"""The calibrator's training targets: candidate boxes in encoded images."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import box_area, box_iou

from ovtr.datasets.caches.feature_cache import EncodedView, as_patches
from ovtr.datasets.images.coco_file import CocoFile
from ovtr.models.detectors.owlvit.calibration import Calibrator
from ovtr.models.detectors.owlvit.scoring import MIN_LOGIT, select_nms_indices
from ovtr.models.text.prompts import PhrasePrompts
from ovtr.models.trackers.association import match_greedily

NEGATIVE_NAME_COUNT = 8  # queried in each image, besides the names of its objects
MIN_VISIBLE_RATIO = 0.3  # of an object's box, in a cropped view


class Candidates(NamedTuple):
    """The M boxes that one view proposes for the queried names."""

    features: Tensor  # [M, F] the calibrator's input
    is_correct: Tensor  # [M] the box is the best one of a labeled object


def find_candidates(
    file: CocoFile,
    index: int,
    views: list[EncodedView],
    prompts: PhrasePrompts,
    calibrator: Calibrator,
) -> Iterator[Candidates]:
    """Yield the candidates of each view of image `index`, except possibly unlabeled objects."""
    image, labels = file.images[index], torch.from_numpy(file.labels[index])
    present = labels.unique().tolist()
    # COCO labels every class in every image; LVIS lists the verified negatives.
    absent = file.get_labels(image.neg_category_ids) or range(len(prompts.names))
    negatives = np.random.default_rng(index).permutation([k for k in absent if k not in present])
    queried_labels = torch.tensor([*present, *negatives[:NEGATIVE_NAME_COUNT]])
    non_exhaustive_labels = torch.tensor(
        file.get_labels(image.not_exhaustive_category_ids), dtype=torch.long
    )
    for view in views:
        patches = as_patches(view)
        phrase_logits = patches.compute_logits(prompts.phrases)
        logits = prompts.reduce_phrase_logits(phrase_logits)[:, queried_labels]
        rows, columns = (logits >= MIN_LOGIT).nonzero().T
        keep_indices = select_nms_indices(patches.boxes[rows], logits[rows, columns], columns)
        rows, columns = rows[keep_indices], columns[keep_indices]
        gt_boxes, visible_ratios = project_boxes(
            torch.from_numpy(file.boxes[index]), view["window"]
        )
        candidate_labels, is_visible = queried_labels[columns], visible_ratios >= MIN_VISIBLE_RATIO
        is_same_class = candidate_labels[:, None] == labels
        iou = box_iou(patches.boxes[rows], gt_boxes).nan_to_num() * is_same_class
        is_correct = match_greedily(iou * is_visible, 0.5) >= 0  # in descending order of score
        is_ambiguous = (iou * ~is_visible > 0.3).any(1)
        is_ambiguous |= torch.isin(candidate_labels, non_exhaustive_labels)
        is_labeled = is_correct | ~is_ambiguous
        objectness = calibrator.predict_objectness(patches)
        features = calibrator.compute_features(patches, logits, objectness, rows, columns)
        yield Candidates(features[is_labeled], is_correct[is_labeled])


def build_candidate_table(
    file: CocoFile,
    image_views: Iterable[tuple[int, list[EncodedView]]],
    prompts: PhrasePrompts,
    calibrator: Calibrator,
) -> dict[str, Tensor]:
    """Return the `features` and `correct` of all views' candidates, given with image indices."""
    candidates = [
        view_candidates
        for index, views in image_views
        for view_candidates in find_candidates(file, index, views, prompts, calibrator)
    ]
    features, correct = map(torch.cat, zip(*candidates, strict=True))
    return dict(features=features, correct=correct.float())


def project_boxes(boxes: Tensor, window: Tensor) -> tuple[Tensor, Tensor]:
    """Return [N, 4] corners normalized to a possibly mirrored `window`, and [N] visible ratios."""
    corners = (boxes.view(-1, 2, 2) - window[:2]) / (window[2:] - window[:2])
    view_boxes = corners.sort(1).values.flatten(1)
    clipped_boxes = view_boxes.clamp(0, 1)
    return clipped_boxes, box_area(clipped_boxes) / box_area(view_boxes).clamp(min=1e-9)
