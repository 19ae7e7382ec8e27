"""Merging the detections of views at different scales into those of one frame."""

from collections.abc import Sequence

import torch
from mmdet.structures.bbox import bbox_overlaps
from torch import Tensor

from ovtr.structures.instances import Detections
from ovtr.structures.key_frame import Window

TILE = 0.58  # of its parent's side, so that neighbors overlap by over a quarter
BORDER = 0.015  # of a tile: a box this close to an inner edge is cut by it
# Box sides, relative to the view's. Below TINY, a closer view is worth its time; from RESOLVED on,
# it gives no better box; from LARGE on, the parent view was close enough.
TINY, RESOLVED, LARGE = 0.075, 0.1, 0.4
BLUR_PENALTY = 0.25  # the priority that a box loses for each halving below RESOLVED
MIN_MARGIN = 0.1
SAME_IOU, PART_IOF = 0.5, 0.7


def merge_tile(
    existing: Detections, new: Detections, window: Window, depth: int, threshold: float
) -> tuple[Detections, int, int]:
    """Add the `new` boxes, normalized to a tile at `window`, to the frame's `existing` ones.

    Returns all boxes, with a score of 0 for duplicates, the number of objects that only this tile
    detected, and the number of tiny boxes that it refined.
    """
    corners = torch.tensor(window)
    is_truncated = (
        ((new.bboxes < BORDER) | (new.bboxes > 1 - BORDER)) & (corners > 0) & (corners < 1)
    ).any(1)
    new = new[~is_truncated & (compute_box_sides(new.bboxes) < LARGE)]
    new.bboxes = new.bboxes * (corners[2:] - corners[:2]).repeat(2) + corners[:2].repeat(2)
    new.depth = torch.full((len(new),), depth)
    confident = existing[(existing.scores >= threshold) & (existing.depth < depth)]
    # A box on an object that the tile truncates covers only a part, whatever its score.
    truncated_boxes = confident.bboxes[~is_covered(confident.bboxes, [window])]
    new = new[~(bbox_overlaps(new.bboxes, truncated_boxes, "iof") > 0.5).any(1)]

    is_suppressed, is_replaced = suppress_duplicates(existing, new, threshold)
    is_detected = (new.scores >= threshold) & ~suppress_duplicates(
        existing[existing.depth < depth], new, threshold
    )[0]
    is_known = (bbox_overlaps(new.bboxes, confident.bboxes) > SAME_IOU).any(1)
    is_tiny = compute_box_sides(new.bboxes) < TINY * TILE ** (depth - 1)
    new.needs_zoom = ~is_known | (compute_box_sides(new.bboxes) < TINY / 2)
    existing.scores, new.scores = existing.scores * ~is_replaced, new.scores * ~is_suppressed
    counts = int((is_detected & ~is_known).sum()), int((is_detected & is_known & is_tiny).sum())
    return Detections.cat([existing, new]), *counts


def suppress_duplicates(
    existing: Detections, new: Detections, threshold: float, penalty: Tensor | float = 0.0
) -> tuple[Tensor, Tensor]:
    """Resolve pairs of boxes on one object, or on an object and its part, by their priority.

    `penalty` is subtracted from the priority of `new`. Returns the masks of the suppressed rows of
    `new` and of `existing`.
    """
    rows, columns = new.scores.nonzero()[:, 0], existing.scores.nonzero()[:, 0]
    new_boxes, old_boxes = new.bboxes[rows], existing.bboxes[columns]
    margin = (_compute_priority(new) - penalty)[rows, None] - _compute_priority(existing)[columns]
    is_same_label = new.labels[rows, None] == existing.labels[columns]
    is_duplicate = (bbox_overlaps(new_boxes, old_boxes) > SAME_IOU) & is_same_label
    is_inside = (
        (bbox_overlaps(new_boxes, old_boxes, "iof") > PART_IOF) & is_same_label & ~is_duplicate
    )
    is_around = (
        (bbox_overlaps(old_boxes, new_boxes, "iof").T > PART_IOF) & is_same_label & ~is_duplicate
    )
    is_confident = existing.scores[columns] >= threshold
    is_finer = new.depth[rows, None] > existing.depth[columns]
    # A closer view replaces a confident box only by a clear margin.
    new_loses = (is_duplicate | (is_inside | is_around) & is_confident) & (
        margin <= MIN_MARGIN * (is_confident & is_finer)
    )
    new_wins = is_duplicate | is_around | is_inside & is_finer & (margin > MIN_MARGIN)
    is_suppressed, is_replaced = (
        torch.zeros(len(boxes), dtype=torch.bool) for boxes in (new, existing)
    )
    is_suppressed[rows] = new_loses.any(1)
    is_replaced[columns] = (new_wins & (margin > 0) & ~is_suppressed[rows, None]).any(0)
    return is_suppressed, is_replaced


def _compute_priority(detections: Detections) -> Tensor:
    blur = (
        (RESOLVED * TILE**detections.depth / compute_box_sides(detections.bboxes).clamp(min=1e-4))
        .log2()
        .clamp(0, 2)
    )
    return detections.scores - BLUR_PENALTY * blur


def is_covered(boxes: Tensor, windows: Sequence[Window]) -> Tensor:
    """Return the [N] mask of the `boxes` that lie entirely in one of the `windows`."""
    corners = boxes.new_tensor(windows).view(-1, 4)
    margins = (boxes.clamp(0, 1)[:, None] - corners) * boxes.new_tensor([1, 1, -1, -1])
    return (margins >= 0).all(2).any(1)


def compute_box_sides(boxes: Tensor) -> Tensor:
    """Return the [N] geometric means of width and height of [N, 4] `boxes`."""
    return (boxes[:, 2:] - boxes[:, :2]).prod(1).sqrt()
