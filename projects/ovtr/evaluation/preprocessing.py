"""The benchmarks' steps before matching: majority vote, box limit, merged and ignored classes."""

from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from ovtr.evaluation.overlaps import MATCH_IOU
from ovtr.labels.tables import Boxes, Labels
from ovtr.structures.boxes import EPS, compute_area, compute_intersection, compute_iou

MAX_REGION_COVERAGE = 0.5  # of a prediction's area, by an ignored region


def apply_majority_vote(labels: Labels, pred: Boxes) -> Boxes:
    """Assign each track its most frequent category, as OVTrack and OVTR do before scoring.

    The smallest category id wins a tie. As in their code, the result is sorted by track.
    """
    tracks = labels.compute_track_indices(pred)
    category_ids, category_ranks = np.unique(pred.categories, return_inverse=True)
    keys, counts = np.unique(tracks * len(category_ids) + category_ranks, return_counts=True)
    key_tracks, key_ranks = np.divmod(keys, max(1, len(category_ids)))
    order = np.lexsort((-counts, key_tracks))
    majority_ranks = key_ranks[order[np.unique(key_tracks[order], return_index=True)[1]]]
    pred = replace(pred, categories=category_ids[majority_ranks[tracks]])
    return pred[np.argsort(tracks, kind="stable")]


def select_top_boxes(pred: Boxes, max_boxes: int) -> Boxes:
    """Keep each image's `max_boxes` highest scores. An image within the limit keeps its order."""
    exceeds_limit = (np.bincount(pred.images) > max_boxes)[pred.images]
    pred = pred[np.lexsort((np.where(exceeds_limit, -pred.scores, 0), pred.images))]
    return pred[np.arange(len(pred)) - np.searchsorted(pred.images, pred.images) < max_boxes]


def merge_categories(labels: Labels, boxes: Boxes) -> Boxes:
    """Apply TAO's `merged` lists to the category ids. Merges are not transitive."""

    def merge_ids(ids: np.ndarray) -> np.ndarray:
        merged_ids = ids.copy()
        for category in labels.categories:
            for alias in category.merged or []:
                merged_ids[ids == alias.id] = category.id
        return merged_ids

    second_ids = None if boxes.second_categories is None else merge_ids(boxes.second_categories)
    return replace(boxes, categories=merge_ids(boxes.categories), second_categories=second_ids)


def drop_ignored(labels: Labels, pred: Boxes) -> Boxes:
    """Remove the predictions that MOTChallenge and KITTI count as neither true nor false.

    In each image and category, predictions are matched with the ground truth and the ignored
    boxes. A match with a `distractor` is removed. An unmatched prediction is removed if it is at
    most `labels.min_height` high, or mostly inside a `region`. An ignored box with the role
    `other` only competes in the matching.
    """
    if not len(labels.ignored) and labels.min_height is None:
        return pred
    tables = [boxes.sort_by_image() for boxes in (labels.ground_truth, labels.ignored, pred)]
    keep_mask = []
    for image in np.unique(pred.images):
        gt, ignored, boxes = (table.select_images(range(image, image + 1)) for table in tables)
        is_ignored = np.zeros(len(boxes), bool)
        for category in np.unique(boxes.categories):
            rows = boxes.categories == category
            is_ignored[rows] = _find_ignored(
                gt.corners[gt.categories == category],
                ignored[ignored.categories == category],
                boxes.corners[rows],
                labels.min_height,
            )
        keep_mask += (~is_ignored).tolist()
    return tables[-1][np.array(keep_mask, bool)]


def _find_ignored(
    gt: np.ndarray, ignored: Boxes, pred: np.ndarray, min_height: float | None
) -> np.ndarray:
    """Return the [N] mask of the [N, 4] corners `pred` to remove, in one image and category."""
    is_region = ignored.names == "region"
    objects, regions = ignored[~is_region], ignored.corners[is_region]
    matched_rows = _match_columns(compute_iou(np.vstack([objects.corners, gt])[:, None], pred))
    coverage = compute_intersection(regions[:, None], pred) / np.maximum(compute_area(pred), EPS)
    is_in_region = (coverage > MAX_REGION_COVERAGE + EPS).any(0)
    is_small = pred[:, 3] - pred[:, 1] <= (-np.inf if min_height is None else min_height + EPS)
    is_distractor = np.isin(matched_rows, np.flatnonzero(objects.names == "distractor"))
    return is_distractor | ((matched_rows < 0) & (is_small | is_in_region))


def _match_columns(iou: np.ndarray) -> np.ndarray:
    """Return each column's row in the maximum-IoU matching of an [M, N] matrix, or -1."""
    gains = np.where(iou < MATCH_IOU - EPS, 0, iou)
    rows, columns = linear_sum_assignment(-gains)
    matched_rows = np.full(iou.shape[1], -1)
    matched_rows[columns] = np.where(gains[rows, columns] > EPS, rows, -1)
    return matched_rows
