"""Sparse IoU between ground-truth and predicted boxes or masks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from pycocotools import mask as coco_mask

from ovtr.errors import InputError
from ovtr.evaluation.indexing import concatenate_ranges
from ovtr.labels.tables import Boxes
from ovtr.structures.boxes import compute_iou

MATCH_IOU = 0.5  # the threshold of CLEAR, IDF1 and the benchmarks' preprocessing
PAIRS_PER_CHUNK = 1 << 16  # fits in the CPU cache
# Bounds the memory of the overlapping pairs: a fixed allowance, plus one per box.
MAX_OVERLAPS, MAX_OVERLAPS_PER_BOX = 5_000_000, 50


@dataclass(frozen=True)
class Pairs:
    """P pairs of a ground-truth box and a predicted box in the same image."""

    gt: np.ndarray  # [P] rows of the ground truth
    pred: np.ndarray  # [P] rows of the predictions
    iou: np.ndarray  # [P]

    def __getitem__(self, indices: np.ndarray | slice) -> "Pairs":
        return Pairs(self.gt[indices], self.pred[indices], self.iou[indices])


def compute_row_iou(
    gt: Boxes, pred: Boxes, gt_rows: np.ndarray, pred_rows: np.ndarray
) -> np.ndarray:
    """Return the [P] IoU of paired rows: of the masks if both tables have them, else of boxes."""
    iou = compute_iou(gt.corners.take(gt_rows, axis=0), pred.corners.take(pred_rows, axis=0))
    if gt.masks is not None and pred.masks is not None:
        overlaps = iou > 0
        mask_pairs = zip(gt.masks[gt_rows[overlaps]], pred.masks[pred_rows[overlaps]], strict=True)
        iou[overlaps] = [coco_mask.iou([a], [b], [False]).item() for a, b in mask_pairs]
    return iou


def find_overlaps(gt: Boxes, pred: Boxes) -> Pairs:
    """Return the pairs with a positive IoU, in row order. Both tables are sorted by image."""
    return find_overlaps_by_image(gt.images, pred.images, partial(compute_row_iou, gt, pred))


def find_overlaps_by_image(
    gt_images: np.ndarray,
    pred_images: np.ndarray,
    compute_pair_iou: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> Pairs:
    """`find_overlaps` for sorted image indices, and a function from paired rows to their IoU."""
    starts = np.searchsorted(pred_images, gt_images)
    counts = np.searchsorted(pred_images, gt_images, side="right") - starts
    chunk_starts = np.flatnonzero(np.diff(np.cumsum(counts) // PAIRS_PER_CHUNK)) + 1
    box_count = len(gt_images) + len(pred_images)
    max_overlaps = MAX_OVERLAPS + MAX_OVERLAPS_PER_BOX * box_count
    chunks, overlap_count = [], 0
    for rows in np.split(np.arange(len(gt_images)), chunk_starts):
        gt_rows = np.repeat(rows, counts[rows])
        pred_rows = concatenate_ranges(starts[rows], counts[rows])
        iou = compute_pair_iou(gt_rows, pred_rows)
        overlaps = iou > 0
        chunks.append((gt_rows[overlaps], pred_rows[overlaps], iou[overlaps]))
        overlap_count += int(overlaps.sum())
        if overlap_count > max_overlaps:
            raise InputError(
                f"{box_count:,} labeled and predicted boxes form more than {max_overlaps:,} "
                "overlapping pairs, the maximum: remove duplicate boxes, or pass --max-boxes N"
            )
    return Pairs(*map(np.concatenate, zip(*chunks, strict=True)))
