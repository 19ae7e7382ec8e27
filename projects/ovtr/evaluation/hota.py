"""HOTA (Luiten et al., 2021), reported together with the CLEAR and identity metrics.

The scores equal TrackEval's. TrackEval allocates ground-truth tracks x predicted tracks matrices;
this code stores only the pairs that overlap, so its memory is linear in the number of boxes.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ovtr.errors import InputError
from ovtr.evaluation.clear import accumulate_clear, compute_clear_scores
from ovtr.evaluation.identity import accumulate_identity, compute_identity_scores
from ovtr.evaluation.indexing import count_above_thresholds, rank_pairs
from ovtr.evaluation.overlaps import find_overlaps_by_image
from ovtr.evaluation.sequences import BoxIndices, Sequences, build_sequences, split_by_class
from ovtr.evaluation.statistics import COUNT_NAMES, CellSums, Columns, Grid, MetricSums
from ovtr.evaluation.track_pairs import compute_alignment, find_track_pairs
from ovtr.labels.tables import Boxes
from ovtr.structures.boxes import EPS, compute_iou

RATE_NAMES = ("HOTA", "DetA", "AssA", "MOTA", "MOTP", "IDF1", "IDP", "IDR", "MT", "ML")
IOU_THRESHOLDS = np.arange(0.05, 0.99, 0.05) - EPS


class FrameBoxes(NamedTuple):
    """One frame's ground truth and predictions: [N] track ids and [N, 4] corners."""

    gt_ids: np.ndarray
    gt_boxes: np.ndarray
    pred_ids: np.ndarray
    pred_boxes: np.ndarray


def compute_hota(videos: Iterable[Sequence[FrameBoxes]]) -> dict[str, float]:
    """Return `RATE_NAMES` in percent and `COUNT_NAMES`, class-agnostic and pooled over videos."""
    frames = [(index, frame) for index, video in enumerate(videos) for frame in video]
    gt, gt_boxes = _concatenate_frames([(i, f.gt_ids, f.gt_boxes) for i, f in frames], "gt_ids")
    pred, pred_boxes = _concatenate_frames(
        [(i, f.pred_ids, f.pred_boxes) for i, f in frames], "pred_ids"
    )
    overlaps = find_overlaps_by_image(
        gt.frames, pred.frames, lambda a, b: compute_iou(gt_boxes[a], pred_boxes[b])
    )
    sums = _accumulate_all(build_sequences(gt, pred, overlaps))
    scores = _compute_scores({name: rows.sum(0, keepdims=True) for name, rows in sums.items()})
    return {name: (int if name in COUNT_NAMES else float)(s[0]) for name, s in scores.items()}


def _concatenate_frames(
    frames: Sequence[tuple[int, ArrayLike, ArrayLike]], field: str
) -> tuple[BoxIndices, np.ndarray]:
    """Return the indices and [N, 4] corners of frames given as (video index, ids, boxes)."""
    frame_ids = [np.asarray(ids, np.int64) for _, ids, _ in frames]
    frame_indices = np.repeat(np.arange(len(frames)), list(map(len, frame_ids)))
    ids, tracks = np.unique(
        np.concatenate([np.zeros(0, np.int64), *frame_ids]), return_inverse=True
    )
    rows = np.arange(len(tracks))
    if len(repeated := np.setdiff1d(rows, rank_pairs(frame_indices, tracks)[1])):
        raise InputError(
            f"{field} contains {ids[tracks[repeated[0]]]} twice in one frame; expected unique ids"
        )
    videos = np.array([video for video, _, _ in frames], np.int64)[frame_indices]
    corners = [np.asarray(boxes, float).reshape(-1, 4) for _, _, boxes in frames]
    return BoxIndices(rows, videos, frame_indices, tracks), np.vstack([np.zeros((0, 4)), *corners])


def accumulate_hota(grid: Grid, pred: Boxes, by_size: bool = False) -> MetricSums:
    """Return the sums of each video and class. `by_size` matches each size separately."""
    gt = grid.labels.ground_truth.sort_by_image()
    sequences = split_by_class(grid, gt, pred.sort_by_image(), by_size)
    sums = {name: CellSums(sequences.keys, s) for name, s in _accumulate_all(sequences).items()}
    return MetricSums(grid, sums, _compute_scores)


def _accumulate_all(sequences: Sequences) -> Columns:
    return (
        _accumulate_hota(sequences) | accumulate_clear(sequences) | accumulate_identity(sequences)
    )


def _accumulate_hota(sequences: Sequences) -> Columns:
    """Return HOTA's additive statistics, [sequences, thresholds] each."""
    gt, pred, pairs = sequences.gt, sequences.pred, sequences.overlaps
    alignment = compute_alignment(
        pairs, pairs.pred, find_track_pairs(pairs, gt.tracks, pred.tracks)
    )
    matches = pairs[sequences.build_assignment(pairs).match_entries(alignment * pairs.iou)]
    tracks = find_track_pairs(matches, gt.tracks, pred.tracks)
    tpa = count_above_thresholds(tracks.indices, matches.iou, IOU_THRESHOLDS, len(tracks))
    unions = (tracks.gt_lengths + tracks.pred_lengths)[:, None] - tpa
    association = np.zeros((len(sequences), len(IOU_THRESHOLDS)))
    np.add.at(association, gt.sequences[tracks.gt_rows], tpa**2 / unions)
    tp = count_above_thresholds(
        gt.sequences[matches.gt], matches.iou, IOU_THRESHOLDS, len(sequences)
    )
    return dict(
        HOTA_TP=tp,
        HOTA_FN=sequences.sum_by_sequence(gt.sequences) - tp,
        HOTA_FP=sequences.sum_by_sequence(pred.sequences) - tp,
        AssA_sum=association,
    )


def _compute_scores(sums: Columns) -> Columns:
    tp = sums["HOTA_TP"]
    detection = tp / np.maximum(tp + sums["HOTA_FN"] + sums["HOTA_FP"], 1)
    association = sums["AssA_sum"] / np.maximum(tp, 1)
    scores = dict(
        HOTA=100 * np.sqrt(detection * association).mean(1),
        DetA=100 * detection.mean(1),
        AssA=100 * association.mean(1),
        **compute_clear_scores(sums),
        **compute_identity_scores(sums),
    )
    return {name: scores[name] for name in (*RATE_NAMES, *COUNT_NAMES)}
