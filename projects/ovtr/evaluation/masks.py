"""Scoring by masks: the selection of objects, and the mean mask IoU."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from ovtr.errors import InputError
from ovtr.evaluation.assignment import match_by_iou
from ovtr.evaluation.statistics import CellSums, Columns, Grid, MetricSums, compute_percentage
from ovtr.labels.masks import compute_tight_box
from ovtr.labels.tables import Boxes, Labels

logger = logging.getLogger("ovtr")


def select_masked(labels: Labels, pred: Boxes) -> tuple[Labels, Boxes]:
    """Drop the videos without labeled masks, and ignore the other labels that have no mask.

    Each box becomes the tight box of its mask, so that only overlapping boxes need a mask IoU.
    """
    if len(pred) and not has_masks(pred):
        raise InputError("the results have no masks: track with --masks, or omit --masks here")
    gt, pred = _replace_with_tight_boxes(labels.ground_truth), _replace_with_tight_boxes(pred)
    has_mask = gt.xywh[:, 2:].all(1)
    videos = np.unique(labels.video_of_image[gt.images[has_mask]])
    if skipped_count := len(np.unique(labels.video_of_image[gt.images])) - len(videos):
        logger.warning("%s has no masks in %d videos; they are skipped", labels.path, skipped_count)
    gt, pred = gt[has_mask], pred[np.isin(labels.video_of_image[pred.images], videos)]
    _validate_mask_sizes(labels, gt, pred)
    ignored = _append_distractors(labels.ignored, labels.ground_truth[~has_mask])
    return replace(labels, ground_truth=gt, ignored=ignored), pred


def has_masks(boxes: Boxes) -> bool:
    return boxes.masks is not None and any(boxes.masks)


def _replace_with_tight_boxes(boxes: Boxes) -> Boxes:
    masks = np.full(len(boxes), None) if boxes.masks is None else boxes.masks
    xywh = np.reshape(list(map(compute_tight_box, masks)), (-1, 4))
    return replace(boxes, masks=masks, xywh=xywh)


def _validate_mask_sizes(labels: Labels, *tables: Boxes) -> None:
    sizes: dict[int, list[int]] = {}
    for boxes in tables:
        for image, mask in zip(boxes.images.tolist(), np.asarray(boxes.masks), strict=True):
            if mask and sizes.setdefault(image, mask["size"]) != mask["size"]:
                raise InputError(
                    f"the masks on {labels.describe_image(image)} differ in height and width: "
                    f"{sizes[image]} and {mask['size']}"
                )


def _append_distractors(ignored: Boxes, distractors: Boxes) -> Boxes:
    distractors = replace(distractors, names=np.full(len(distractors), "distractor", object))
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(ignored, name), getattr(distractors, name)])
        for name in ("images", "tracks", "categories", "xywh", "scores", "names")
    }
    return Boxes(**columns)


def accumulate_mask_iou(grid: Grid, pred: Boxes) -> MetricSums:
    """Sum each labeled mask's IoU with its class-agnostic match. A missed mask adds 0."""
    gt = grid.labels.ground_truth.sort_by_image()
    matches, cells = match_by_iou(gt, pred.sort_by_image()), grid.get_cells(gt)
    sums = dict(
        iou=CellSums(cells[matches.gt], matches.iou[:, None]),
        mask_count=CellSums(cells, np.ones((len(cells), 1))),
    )
    return MetricSums(grid, sums, _compute_scores)


def _compute_scores(sums: Columns) -> Columns:
    return dict(MaskIoU=compute_percentage(sums["iou"], sums["mask_count"]))
