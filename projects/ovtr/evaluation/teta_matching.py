"""TETA's matching of ground truth and predictions, for all videos and classes at once."""

import numpy as np

from ovtr.evaluation.assignment import BlockAssignment
from ovtr.evaluation.indexing import compute_offsets, concatenate_ranges, find_sorted, rank_pairs
from ovtr.evaluation.overlaps import Pairs, compute_row_iou, find_overlaps
from ovtr.evaluation.track_pairs import TrackPairs, compute_alignment, find_track_pairs
from ovtr.labels.tables import Boxes, Labels


class TetaMatcher:
    """Matches groups of ground-truth boxes with the predicted tracks that come near them.

    `gt` and `pred` are sorted by image, and `pred` holds only boxes on labeled images.
    """

    def __init__(self, labels: Labels, gt: Boxes, pred: Boxes) -> None:
        self.gt, self.pred = gt, pred
        self.overlaps = find_overlaps(gt, pred)
        self._gt_tracks = labels.compute_track_indices(gt)
        self._pred_tracks = labels.compute_track_indices(pred)
        self._pred_lengths = np.bincount(self._pred_tracks)
        self._pred_rows_by_track = np.argsort(self._pred_tracks, kind="stable")

    def match_groups(self, groups: np.ndarray, candidates: Pairs) -> Pairs:
        """Match each group, independently, with the predicted tracks in its `candidates`.

        `groups` [ground-truth boxes] holds non-negative indices, and no group spans two videos.
        As in the official code, the result includes pairs of boxes that do not overlap.
        """
        # A block is one group in one image. A prediction has a column in each group's block.
        image_count, pred_count = self.gt.images.max(initial=0) + 1, max(1, len(self.pred))
        block_keys, gt_blocks = np.unique(
            groups * image_count + self.gt.images, return_inverse=True
        )
        pred_rows, pred_groups = self._expand_tracks(groups, candidates)
        pred_keys = pred_groups * image_count + self.pred.images[pred_rows]
        pred_blocks = find_sorted(block_keys, pred_keys)
        column_keys = np.sort((pred_blocks * pred_count + pred_rows)[pred_blocks >= 0])
        column_blocks, column_to_pred = np.divmod(column_keys, pred_count)

        pairs = self.overlaps
        columns = find_sorted(column_keys, gt_blocks[pairs.gt] * pred_count + pairs.pred)
        pairs, columns = pairs[columns >= 0], columns[columns >= 0]
        gains = compute_alignment(pairs, columns, self.find_track_pairs(groups, pairs)) * pairs.iou

        row_to_gt = np.argsort(gt_blocks, kind="stable")
        rows = np.argsort(row_to_gt)[pairs.gt]
        order = np.argsort(rows, kind="stable")
        assignment = BlockAssignment(
            gt_blocks[row_to_gt], column_blocks, rows[order], columns[order]
        )
        matched_rows, matched_columns = assignment.assign_all(gains[order])
        gt_rows, pred_rows = row_to_gt[matched_rows], column_to_pred[matched_columns]
        return Pairs(gt_rows, pred_rows, compute_row_iou(self.gt, self.pred, gt_rows, pred_rows))

    def find_track_pairs(self, groups: np.ndarray, pairs: Pairs) -> TrackPairs:
        """A ground-truth track that spans several groups counts as one track in each."""
        gt_tracks, _ = rank_pairs(groups, self._gt_tracks)
        return find_track_pairs(pairs, gt_tracks, self._pred_tracks)

    def _expand_tracks(
        self, groups: np.ndarray, candidates: Pairs
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return all rows of each group's candidate tracks, and the group of each row."""
        track_groups, tracks = groups[candidates.gt], self._pred_tracks[candidates.pred]
        _, distinct = rank_pairs(track_groups, tracks)
        track_groups, tracks = track_groups[distinct], tracks[distinct]
        starts, lengths = compute_offsets(self._pred_lengths)[tracks], self._pred_lengths[tracks]
        rows = self._pred_rows_by_track[concatenate_ranges(starts, lengths)]
        return rows, np.repeat(track_groups, lengths)
