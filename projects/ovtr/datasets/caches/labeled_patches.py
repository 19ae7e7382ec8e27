"""The training set of `ovtr finetune`: OWL-ViT's patches in a few labeled frames."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from mmdet.registry import DATASETS, MODELS
from torch import Tensor
from torch.nn import functional as F
from torch.utils.data import Dataset

from ovtr.datasets.caches.candidates import project_boxes
from ovtr.datasets.caches.feature_cache import (
    FULL_VIEW,
    Crop,
    as_patches,
    build_network,
    encode_view,
)
from ovtr.datasets.caches.labeled_frames import LabeledFrame, read_frames, select_frames
from ovtr.errors import InputError
from ovtr.labels.files import read_labels
from ovtr.models.detectors.owlvit.backbone import OwlViT, Patches
from ovtr.models.detectors.owlvit.calibration import Calibrator, compute_overlaps
from ovtr.models.detectors.owlvit.evidence import get_evidence
from ovtr.models.detectors.owlvit.learned import (
    fit_discriminant,
    load_background_negatives,
    require_background_negatives,
)
from ovtr.models.text.prompts import compute_mean_logits
from ovtr.tracking.rotation import rotate_boxes

VIEWS_PER_FRAME = (2, 20)  # minimum and maximum
HOLD_OUT_STRIDE, MIN_FRAMES_TO_HOLD_OUT = 5, 10  # every fifth frame
MIN_IOU = 0.3  # between a proposal and a label, which may follow another box convention
MIN_VISIBLE_RATIO = 0.6  # of a box in a crop
INITIAL_LOGIT = 0.5
MAX_NEGATIVE_LOGIT = -1.5  # a background patch with a higher text logit is not used as a negative
POSITIVE_WEIGHT = 3.0  # summed over a class's boxes; favors recall, since frames are few
NEGATIVE_WEIGHT = 0.03  # of each background patch
RIDGE_PENALTY = 400.0  # on the weights of the box regression
HARD_NEGATIVE_COUNT = 4000  # from the labeled frames


class LabeledView(NamedTuple):
    patches: Patches
    boxes: Tensor  # [G, 4] normalized corners
    labels: Tensor  # [G]; -1 for an ignored box
    exhaustive: Tensor  # [K] bool


@DATASETS.register_module()
class LabelledPatches(Dataset):
    """A single item: the patches' `evidence`, with `targets` and `weights` for each class.

    Args:
        ann_file: Labels in any supported format. `frame_root` defaults to their directory.
        names: The classes to learn.
        backbone, text_encoder: The detector's configs.
        max_frames: The number of frames to select, if more are labeled.
        views: The total number of full and zoomed views to encode.
    """

    def __init__(
        self,
        ann_file: str,
        names: list[str],
        backbone: dict[str, Any],
        text_encoder: dict[str, Any],
        frame_root: str | None = None,
        max_frames: int = 40,
        views: int = 63,
    ) -> None:
        labels, path, network = read_labels(Path(ann_file)), Path(ann_file), build_network(backbone)
        require_background_negatives(network, "learned classes")
        root = Path(frame_root) if frame_root else path if path.is_dir() else path.parent
        images = select_frames(labels, max_frames)
        views_per_frame, rng = (
            int(np.clip(views // len(images), *VIEWS_PER_FRAME)),
            np.random.default_rng(0),
        )
        frame_views = [
            list(_encode_views(network, frame, views_per_frame, rng))
            for frame in read_frames(labels, images, root, names)
        ]
        held_out_indices = _select_held_out_frames(frame_views)
        self.held_out = [frame_views[index] for index in held_out_indices]
        self.training = [
            frame for index, frame in enumerate(frame_views) if index not in held_out_indices
        ]
        text_embeddings = MODELS.build(text_encoder).embed_with_hyponyms(names)
        training_views = list(chain.from_iterable(self.training))
        self.table, initial_weights = _build_training_table(training_views, names, text_embeddings)
        self.metainfo = dict(classes=tuple(names), **initial_weights)

    def __len__(self) -> int:
        return 1

    def __getitem__(self, index: int) -> dict[str, Any]:
        return dict(inputs=self.table, data_samples=[])


def _encode_views(
    network: OwlViT, frame: LabeledFrame, view_count: int, rng: np.random.Generator
) -> Iterator[LabeledView]:
    """Yield the full frame, then crops around its objects, zoomed more on small ones."""
    labels, exhaustive = torch.from_numpy(frame.labels), torch.from_numpy(frame.exhaustive)
    for view_index in range(view_count if (frame.labels >= 0).any() else 1):
        rgb, boxes = _rotate_frame(frame, view_index // 2 % 4)
        crop, center = FULL_VIEW, None
        if view_index:
            corners = rng.choice(boxes[frame.labels >= 0]).reshape(2, 2)
            relative_size = np.diff(corners, axis=0).mean() / np.prod(rgb.shape[:2]) ** 0.5
            scale = np.clip(5 * relative_size, 0.2, 0.75) ** rng.random()
            crop = Crop(0.85 * scale, scale, FULL_VIEW.patches, mirrored=view_index % 2 == 1)
            center = corners.mean(0)
        view = {k: v.float().cpu() for k, v in encode_view(network, rgb, crop, rng, center).items()}
        gt_boxes, visible_ratios = project_boxes(torch.from_numpy(boxes), view["window"])
        view_labels = labels.where(visible_ratios >= MIN_VISIBLE_RATIO, -1)
        yield LabeledView(as_patches(view), gt_boxes, view_labels, exhaustive)


def _rotate_frame(frame: LabeledFrame, turns: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the image and boxes after counterclockwise quarter `turns`, as in aerial views."""
    rgb = np.ascontiguousarray(np.rot90(frame.rgb, turns))
    normalized_boxes = torch.from_numpy(frame.boxes / np.tile(frame.rgb.shape[1::-1], 2))
    boxes = rotate_boxes(normalized_boxes, turns).numpy() * np.tile(rgb.shape[1::-1], 2)
    return rgb, boxes.astype(np.float32)


def _select_held_out_frames(frames: list[list[LabeledView]]) -> list[int]:
    """Return every fifth frame's index, except frames with a rare class; none if too few."""
    classes = [set(views[0].labels.tolist()) - {-1} for views in frames]
    if len(frames) < MIN_FRAMES_TO_HOLD_OUT:
        return []
    frame_counts = Counter(chain.from_iterable(classes))
    rare_classes = {label for label, count in frame_counts.items() if count < HOLD_OUT_STRIDE}
    indices = range(HOLD_OUT_STRIDE // 2, len(frames), HOLD_OUT_STRIDE)
    return [index for index in indices if not classes[index] & rare_classes]


def _match_patches(view: LabeledView, objectness: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return [N, K] masks of the positive and the labeled patches, and [N, 4] box errors."""
    boxes, class_count = view.patches.boxes, len(view.exhaustive)
    ious, inside = compute_overlaps(boxes, view.boxes)
    classes = F.one_hot(view.labels + 1, class_count + 1)[:, 1:].float()
    is_ignored = ((inside > 0.5) & (view.labels < 0)).any(1, keepdim=True)
    is_labeled = view.exhaustive & ~is_ignored & ((ious > 0.5).float() @ classes == 0)
    match_scores, rows = (ious * (ious >= MIN_IOU) * (objectness[:, None] + 0.02) ** 0.3).max(0)
    is_matched = (match_scores > 0) & (view.labels >= 0)
    rows = rows[is_matched]
    is_positive, errors = torch.zeros_like(is_labeled), torch.zeros_like(boxes)
    is_positive[rows, view.labels[is_matched]] = True
    sides = (boxes[rows, 2:] - boxes[rows, :2]).repeat(1, 2)
    errors[rows] = (view.boxes[is_matched] - boxes[rows]) / sides
    return is_positive, is_labeled | is_positive, errors


def _build_training_table(
    views: list[LabeledView], names: list[str], text_embeddings: list[Tensor]
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Return the training table, and the initial class embeddings and box regressions."""
    calibrator = Calibrator()
    calibrator.load_objectness()
    matched = [_match_patches(view, calibrator.predict_objectness(view.patches)) for view in views]
    is_positive, is_labeled, errors = map(torch.cat, zip(*matched, strict=True))
    if not (has_match := is_positive.any(0)).all():
        name = names[has_match.tolist().index(False)]
        raise InputError(
            f'OWL-ViT proposes no box on any "{name}": check that the labels belong to these '
            "frames, or track the object with `ovtr track --box`"
        )
    evidence = torch.cat([get_evidence(view.patches) for view in views])
    background = load_background_negatives()
    embeddings = torch.stack(
        [fit_discriminant(evidence[column], INITIAL_LOGIT) for column in is_positive.T]
    )
    features = torch.cat([view.patches.features for view in views])
    regressions = torch.stack(
        [_fit_box_regression(features[column], errors[column]) for column in is_positive.T]
    )
    hardness = compute_mean_logits(evidence, embeddings).amax(1) + 99 * is_positive.any(1)
    keep_indices = hardness.argsort(descending=True)[: HARD_NEGATIVE_COUNT + int(is_positive.sum())]
    text_logits = [compute_mean_logits(background, text).amax(1) for text in text_embeddings]
    is_negative = torch.stack(text_logits, 1) < MAX_NEGATIVE_LOGIT
    table = dict(
        evidence=torch.cat([evidence[keep_indices], background]),
        targets=F.pad(is_positive[keep_indices].float(), (0, 0, 0, len(background))),
        weights=torch.cat(
            [
                is_labeled[keep_indices]
                * torch.where(is_positive[keep_indices], POSITIVE_WEIGHT, 1)
                / is_positive.sum(0),
                NEGATIVE_WEIGHT * is_negative,
            ]
        ),
    )
    return table, dict(start=embeddings, box_regressions=regressions)


def _fit_box_regression(features: Tensor, errors: Tensor) -> Tensor:
    """Return [C + 1, 4] ridge weights from [N, C] `features` to box `errors`, bias last."""
    mean, errors = features.mean(0), errors.clamp(-0.5, 0.5)
    centered, penalty = features - mean, RIDGE_PENALTY * torch.eye(len(mean))
    weights = torch.linalg.solve(centered.T @ centered + penalty, centered.T @ errors)
    return torch.cat([weights, (errors.mean(0) - mean @ weights)[None]])
