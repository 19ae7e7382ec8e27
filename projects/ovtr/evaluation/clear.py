"""The CLEAR MOT metrics (Bernardin and Stiefelhagen, 2008), with TrackEval's definitions."""

from typing import NamedTuple

import numpy as np

from ovtr.evaluation.indexing import find_sorted
from ovtr.evaluation.overlaps import MATCH_IOU, Pairs
from ovtr.evaluation.sequences import Sequences
from ovtr.evaluation.statistics import Columns, compute_percentage
from ovtr.structures.boxes import EPS

CONTINUITY_BONUS = 1000  # for keeping the previous frame's pair; it outweighs any IoU
MOSTLY_TRACKED_RATIO, MOSTLY_LOST_RATIO = 0.8, 0.2


class IdSwitch(NamedTuple):
    """Table rows of a ground-truth box, its track's last match, and its new match."""

    gt_row: int
    previous_pred_row: int
    pred_row: int


def accumulate_clear(sequences: Sequences) -> Columns:
    """Return CLEAR's additive statistics, [sequences, 1] each."""
    gt, sum_by_sequence = sequences.gt, sequences.sum_by_sequence
    previous_boxes = _find_previous_boxes(sequences)
    matches = _match_frames(sequences, previous_boxes)
    match_sequences = gt.sequences[matches.gt]
    earlier, later = _find_consecutive_matches(sequences, matches)
    is_switch = sequences.pred.tracks[earlier.pred] != sequences.pred.tracks[later.pred]
    is_resumed = previous_boxes[later.gt] != earlier.gt

    _, first_boxes, lengths = np.unique(gt.tracks, return_index=True, return_counts=True)
    track_sequences = gt.sequences[first_boxes]
    tracked_ratios = np.bincount(gt.tracks[matches.gt], minlength=len(lengths)) / lengths
    tp = sum_by_sequence(match_sequences)
    return dict(
        CLR_TP=tp,
        CLR_FN=sum_by_sequence(gt.sequences) - tp,
        CLR_FP=sum_by_sequence(sequences.pred.sequences) - tp,
        MOTP_sum=sum_by_sequence(match_sequences, matches.iou),
        IDSW=sum_by_sequence(gt.sequences[later.gt[is_switch]]),
        Frag=sum_by_sequence(gt.sequences[later.gt[is_resumed]]),
        MT=sum_by_sequence(track_sequences[tracked_ratios > MOSTLY_TRACKED_RATIO]),
        ML=sum_by_sequence(track_sequences[tracked_ratios < MOSTLY_LOST_RATIO]),
        gt_tracks=sum_by_sequence(track_sequences),
    )


def compute_clear_scores(sums: Columns) -> Columns:
    tp, fn, fp = sums["CLR_TP"], sums["CLR_FN"], sums["CLR_FP"]
    return dict(
        MOTA=compute_percentage(tp - fp - sums["IDSW"], tp + fn),
        MOTP=compute_percentage(sums["MOTP_sum"], tp),
        MT=compute_percentage(sums["MT"], sums["gt_tracks"]),
        ML=compute_percentage(sums["ML"], sums["gt_tracks"]),
        IDSW=sums["IDSW"][:, 0],
        Frag=sums["Frag"][:, 0],
        FP=fp[:, 0],
        FN=fn[:, 0],
    )


def find_id_switches(sequences: Sequences) -> list[IdSwitch]:
    """Return the events that IDSW counts, in the order of the ground-truth rows."""
    matches = _match_frames(sequences, _find_previous_boxes(sequences))
    earlier, later = _find_consecutive_matches(sequences, matches)
    gt, pred = sequences.gt, sequences.pred
    is_switch = pred.tracks[earlier.pred] != pred.tracks[later.pred]
    rows = np.stack([gt.rows[later.gt], pred.rows[earlier.pred], pred.rows[later.pred]], 1)
    return sorted(map(IdSwitch._make, rows[is_switch].tolist()))


def _find_previous_boxes(sequences: Sequences) -> np.ndarray:
    """Return for each ground-truth box the index of its track's box one step earlier, or -1.

    As in TrackEval, only a frame with both ground truth and predictions is a step.
    """
    gt = sequences.gt
    steps = find_sorted(np.intersect1d(gt.frames, sequences.pred.frames), gt.frames)
    [boxes] = np.nonzero(steps >= 0)
    boxes = boxes[np.argsort(gt.tracks[boxes], kind="stable")]
    is_adjacent = (np.diff(gt.tracks[boxes]) == 0) & (np.diff(steps[boxes]) == 1)
    previous_boxes = np.full(len(steps), -1)
    previous_boxes[boxes[1:][is_adjacent]] = boxes[:-1][is_adjacent]
    return previous_boxes


def _match_frames(sequences: Sequences, previous_boxes: np.ndarray) -> Pairs:
    """Match each frame by IoU, preferring the pairs of tracks of the previous step."""
    pairs = sequences.overlaps[sequences.overlaps.iou >= MATCH_IOU - EPS]
    assignment, pred_tracks = sequences.build_assignment(pairs), sequences.pred.tracks[pairs.pred]
    is_matched = np.ones(len(pairs.iou), bool)
    # The extra last element stays -1, for the boxes that have no previous box.
    matched_tracks = np.full(len(previous_boxes) + 1, -1)
    matched_tracks[pairs.gt] = pred_tracks  # final wherever a frame has no conflict
    for frame in assignment.find_conflicting_blocks():
        entries = assignment.get_entries(frame)
        boxes, tracks = pairs.gt[entries], pred_tracks[entries]
        is_continued = matched_tracks[previous_boxes[boxes]] == tracks
        mask = assignment.match_block(frame, CONTINUITY_BONUS * is_continued + pairs.iou[entries])
        is_matched[entries], matched_tracks[boxes] = mask, -1
        matched_tracks[boxes[mask]] = tracks[mask]
    return pairs[is_matched]


def _find_consecutive_matches(sequences: Sequences, matches: Pairs) -> tuple[Pairs, Pairs]:
    """Return each match that has a successor in its ground-truth track, and that successor."""
    matches = matches[np.argsort(sequences.gt.tracks[matches.gt], kind="stable")]
    [indices] = np.nonzero(np.diff(sequences.gt.tracks[matches.gt]) == 0)
    return matches[indices], matches[indices + 1]
