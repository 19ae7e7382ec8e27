"""TETA (Li et al., ECCV 2022) as its official evaluator computes it, with mgReA and TRETA."""

import numpy as np

from ovtr.evaluation.indexing import count_above_thresholds, find_sorted
from ovtr.evaluation.overlaps import Pairs
from ovtr.evaluation.parents import Parents
from ovtr.evaluation.statistics import CellSums, Columns, Grid, MetricSums, compute_percentage
from ovtr.evaluation.teta_matching import TetaMatcher
from ovtr.labels.tables import Boxes
from ovtr.structures.boxes import EPS

IOU_THRESHOLDS = np.arange(20) * 0.05 - EPS
CLASSIFICATION_THRESHOLDS = IOU_THRESHOLDS[10:]  # 0.5 and above
CLUSTER_IOU = 0.5  # from which a prediction belongs to a ground-truth box's local cluster


def accumulate_teta(grid: Grid, pred: Boxes, parents: Parents) -> MetricSums:
    """Return TETA's sums, each in the cell of its ground-truth box.

    The exception is a classification false positive, which belongs to the predicted class.
    """
    gt = grid.labels.ground_truth.sort_by_image()
    pred = pred[np.isin(pred.images, gt.images)].sort_by_image()
    matcher, cells = TetaMatcher(grid.labels, gt, pred), grid.get_cells(gt)
    videos, classes, sizes = grid.decode_cells(cells)
    candidates = _select_candidates(matcher, videos, classes, len(grid.categories))
    groups = videos * grid.shape[1] + classes
    matches = matcher.match_groups(groups, candidates)
    sums = _sum_localization(matches, candidates, cells, classes, len(pred))
    sums |= _sum_association(matcher, groups, matches, cells)

    matches = matches[matches.iou >= CLASSIFICATION_THRESHOLDS[0]]
    gt_categories, matched_pred = gt.categories[matches.gt], pred[matches.pred]
    is_exact = gt_categories == matched_pred.categories
    is_accepted = _is_same_or_parent(gt_categories, matched_pred.categories, parents)
    if matched_pred.second_categories is not None:
        is_accepted |= _is_same_or_parent(gt_categories, matched_pred.second_categories, parents)
    pred_classes = grid.get_classes(matched_pred)
    pred_cells = grid.encode_cells(videos[matches.gt], pred_classes, sizes[matches.gt])
    for prefix, is_correct in dict(Cls=is_exact, mgRe=is_accepted).items():
        sums |= _sum_classification(prefix, matches.iou, cells[matches.gt], pred_cells, is_correct)
    return MetricSums(grid, sums, _compute_scores)


def _compute_scores(sums: Columns) -> Columns:
    scores = _compute_rates("Loc", sums)
    for name in ("AssocA", "AssocRe", "AssocPr"):
        scores[name] = compute_percentage(sums[name], sums["LocTP"])
    scores |= _compute_rates("Cls", sums)
    scores["mgReA"] = _compute_rates("mgRe", sums)["mgReA"]
    tracking_sum = scores["LocA"] + scores["AssocA"]
    scores["TRETA"] = (tracking_sum + scores["mgReA"]) / 3
    return {"TETA": (tracking_sum + scores["ClsA"]) / 3, **scores}


def _compute_rates(prefix: str, sums: Columns) -> Columns:
    """Return accuracy, recall and precision, named `prefix` + A, Re and Pr."""
    tp, fn, fp = (sums[prefix + suffix] for suffix in ("TP", "FN", "FP"))
    errors = dict(A=fn + fp, Re=fn, Pr=fp)
    return {prefix + suffix: compute_percentage(tp, tp + count) for suffix, count in errors.items()}


def _select_candidates(
    matcher: TetaMatcher, videos: np.ndarray, classes: np.ndarray, class_count: int
) -> Pairs:
    """Return the pairs of the local clusters, without predictions matched to another class."""
    clusters = matcher.overlaps[matcher.overlaps.iou >= CLUSTER_IOU]
    matches = matcher.match_groups(videos, clusters)
    matches = matches[matches.iou >= CLUSTER_IOU - EPS]
    class_of_pred = np.full(len(matcher.pred), -1)
    class_of_pred[matches.pred] = classes[matches.gt]
    matched_classes, gt_classes = class_of_pred[clusters.pred], classes[clusters.gt]
    is_available = (matched_classes < 0) | (matched_classes == gt_classes)
    return clusters[is_available & (gt_classes < class_count)]


def _sum_localization(
    matches: Pairs, candidates: Pairs, cells: np.ndarray, classes: np.ndarray, pred_count: int
) -> dict[str, CellSums]:
    """A candidate that is no true positive is a false positive, once for each class."""
    unique_cells, cell_indices, gt_counts = np.unique(
        cells, return_inverse=True, return_counts=True
    )
    cell_count = len(unique_cells)
    tp = count_above_thresholds(cell_indices[matches.gt], matches.iou, IOU_THRESHOLDS, cell_count)
    candidate_keys, first_pairs = np.unique(
        classes[candidates.gt] * pred_count + candidates.pred, return_index=True
    )
    candidate_cells = cell_indices[candidates.gt[first_pairs]]
    indices = find_sorted(candidate_keys, classes[matches.gt] * pred_count + matches.pred)
    matched_counts = count_above_thresholds(
        candidate_cells[indices[indices >= 0]],
        matches.iou[indices >= 0],
        IOU_THRESHOLDS,
        cell_count,
    )
    fp = np.bincount(candidate_cells, minlength=cell_count)[:, None] - matched_counts
    counts = dict(LocTP=tp, LocFN=gt_counts[:, None] - tp, LocFP=fp)
    return {name: CellSums(unique_cells, values) for name, values in counts.items()}


def _sum_association(
    matcher: TetaMatcher, groups: np.ndarray, matches: Pairs, cells: np.ndarray
) -> dict[str, CellSums]:
    """Sum the association scores of the true positives, in one row for each pair of tracks."""
    tracks = matcher.find_track_pairs(groups, matches)
    tpa = count_above_thresholds(tracks.indices, matches.iou, IOU_THRESHOLDS, len(tracks))
    gt_lengths, pred_lengths = tracks.gt_lengths[:, None], tracks.pred_lengths[:, None]
    totals = dict(AssocA=gt_lengths + pred_lengths - tpa, AssocRe=gt_lengths, AssocPr=pred_lengths)
    return {name: CellSums(cells[tracks.gt_rows], tpa**2 / total) for name, total in totals.items()}


def _sum_classification(
    prefix: str,
    iou: np.ndarray,
    gt_cells: np.ndarray,
    pred_cells: np.ndarray,
    is_correct: np.ndarray,
) -> dict[str, CellSums]:
    """A wrong class is a false negative in `gt_cells` and a false positive in `pred_cells`."""

    def count_matches(cells: np.ndarray, mask: np.ndarray) -> CellSums:
        cells, indices = np.unique(cells[mask], return_inverse=True)
        counts = count_above_thresholds(indices, iou[mask], CLASSIFICATION_THRESHOLDS, len(cells))
        return CellSums(cells, counts)

    return {
        f"{prefix}TP": count_matches(gt_cells, is_correct),
        f"{prefix}FN": count_matches(gt_cells, ~is_correct),
        f"{prefix}FP": count_matches(pred_cells, ~is_correct),
    }


def _is_same_or_parent(gt_ids: np.ndarray, pred_ids: np.ndarray, parents: Parents) -> np.ndarray:
    id_pairs = zip(gt_ids.tolist(), pred_ids.tolist(), strict=True)
    return np.array([pred == gt or pred in parents.get(gt, ()) for gt, pred in id_pairs], bool)
