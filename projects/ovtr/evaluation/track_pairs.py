"""Statistics of pairs of tracks, which HOTA and TETA share."""

from dataclasses import dataclass

import numpy as np

from ovtr.evaluation.indexing import rank_pairs
from ovtr.evaluation.overlaps import Pairs
from ovtr.structures.boxes import EPS


@dataclass(frozen=True)
class TrackPairs:
    """The K distinct (ground-truth track, predicted track) pairs behind P pairs of boxes."""

    indices: np.ndarray  # [P] the track pair of each box pair
    gt_rows: np.ndarray  # [K] a row of the ground-truth track
    pred_rows: np.ndarray  # [K] a row of the predicted track
    gt_lengths: np.ndarray  # [K] in boxes
    pred_lengths: np.ndarray  # [K] in boxes

    def __len__(self) -> int:
        return len(self.gt_rows)


def find_track_pairs(pairs: Pairs, gt_tracks: np.ndarray, pred_tracks: np.ndarray) -> TrackPairs:
    """`gt_tracks` and `pred_tracks` hold the track index of every row of their table."""
    indices, first_pairs = rank_pairs(gt_tracks[pairs.gt], pred_tracks[pairs.pred])
    gt_rows, pred_rows = pairs.gt[first_pairs], pairs.pred[first_pairs]
    gt_lengths = np.bincount(gt_tracks)[gt_tracks[gt_rows]]
    pred_lengths = np.bincount(pred_tracks)[pred_tracks[pred_rows]]
    return TrackPairs(indices, gt_rows, pred_rows, gt_lengths, pred_lengths)


def compute_alignment(pairs: Pairs, columns: np.ndarray, track_pairs: TrackPairs) -> np.ndarray:
    """Return HOTA's [P] global alignment score: the soft Jaccard index of each pair's tracks.

    `columns` [P] identifies each pair's column among all per-frame IoU matrices.
    """
    row_sums = np.bincount(pairs.gt, pairs.iou)[pairs.gt]
    column_sums = np.bincount(columns, pairs.iou)[columns]
    totals = row_sums + column_sums - pairs.iou
    ratios = np.divide(pairs.iou, totals, out=np.zeros_like(pairs.iou), where=totals > EPS)
    intersections = np.bincount(track_pairs.indices, ratios)
    unions = track_pairs.gt_lengths + track_pairs.pred_lengths - intersections
    return (intersections / unions)[track_pairs.indices]
