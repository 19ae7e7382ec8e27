"""The input of HOTA, CLEAR and IDF1: boxes partitioned into independently scored sequences."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ovtr.evaluation.assignment import BlockAssignment
from ovtr.evaluation.indexing import rank_pairs
from ovtr.evaluation.overlaps import MATCH_IOU, Pairs, find_overlaps
from ovtr.evaluation.statistics import Grid
from ovtr.labels.tables import Boxes, Labels
from ovtr.structures.boxes import EPS


class BoxIndices(NamedTuple):
    """The N ground-truth or predicted boxes of some sequences. All values are non-negative."""

    rows: np.ndarray  # [N] in the caller's table
    sequences: np.ndarray  # [N]
    frames: np.ndarray  # [N] ascending with time
    tracks: np.ndarray  # [N]

    def select_boxes(self, indices: np.ndarray) -> "BoxIndices":
        return BoxIndices(*(column[indices] for column in self))


@dataclass(frozen=True)
class Sequences:
    """S sequences, such as one for each class of each video.

    Boxes are sorted by sequence and frame. Sequence, frame and track indices are consecutive, and
    no two sequences share a frame or a track.
    """

    keys: np.ndarray  # [S] the caller's id of each sequence
    gt: BoxIndices
    pred: BoxIndices
    overlaps: Pairs  # within a sequence; indices into `gt` and `pred`, sorted by `gt`

    def __len__(self) -> int:
        return len(self.keys)

    def build_assignment(self, pairs: Pairs) -> BlockAssignment:
        """Return the problem with a block for each frame, and an entry for each of `pairs`."""
        return BlockAssignment(self.gt.frames, self.pred.frames, pairs.gt, pairs.pred)

    def match_by_iou(self) -> Pairs:
        """Return the matching of maximum total IoU among the pairs that reach `MATCH_IOU`."""
        pairs = self.overlaps[self.overlaps.iou >= MATCH_IOU - EPS]
        return pairs[self.build_assignment(pairs).match_entries(pairs.iou)]

    def sum_by_sequence(
        self, sequences: np.ndarray, values: np.ndarray | None = None
    ) -> np.ndarray:
        """Return [S, 1] sums of the [N] `values`, or counts if there are none."""
        return np.bincount(sequences, values, minlength=len(self))[:, None]


def build_sequences(gt: BoxIndices, pred: BoxIndices, overlaps: Pairs) -> Sequences:
    """Sort and reindex the boxes. `overlaps` refers to `rows`, and may include other boxes."""
    keys, sequences = np.unique(np.append(gt.sequences, pred.sequences), return_inverse=True)
    frames, _ = rank_pairs(sequences, np.append(gt.frames, pred.frames))

    def sort_boxes(boxes: BoxIndices, span: slice) -> BoxIndices:
        tracks, _ = rank_pairs(sequences[span], boxes.tracks)
        boxes = BoxIndices(boxes.rows, sequences[span], frames[span], tracks)
        return boxes.select_boxes(np.lexsort((boxes.rows, boxes.frames)))

    gt_count = len(gt.rows)
    gt, pred = sort_boxes(gt, slice(gt_count)), sort_boxes(pred, slice(gt_count, None))
    pairs = Pairs(
        _find_rows(gt.rows, overlaps.gt), _find_rows(pred.rows, overlaps.pred), overlaps.iou
    )
    pairs = pairs[(pairs.gt >= 0) & (pairs.pred >= 0)]
    pairs = pairs[gt.frames[pairs.gt] == pred.frames[pairs.pred]]
    return Sequences(keys, gt, pred, pairs[np.argsort(pairs.gt, kind="stable")])


def _find_rows(rows: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Return the index of each query in the distinct, unsorted `rows`, or -1."""
    indices = np.full(max(rows.max(initial=0), queries.max(initial=0)) + 1, -1)
    indices[rows] = np.arange(len(rows))
    return indices[queries]


def split_by_video(labels: Labels, gt: Boxes, pred: Boxes) -> Sequences:
    """Return a class-agnostic sequence for each video. Both tables are sorted by image."""
    gt_indices, pred_indices = (
        _index_boxes(boxes, labels.video_of_image[boxes.images]) for boxes in (gt, pred)
    )
    return build_sequences(gt_indices, pred_indices, find_overlaps(gt, pred))


def split_by_class(grid: Grid, gt: Boxes, pred: Boxes, by_size: bool = False) -> Sequences:
    """Return a sequence for each video and scored class, and with `by_size` for each size.

    Keys are cells of `grid`. Predictions that TAO's federated labels cannot judge are dropped. As
    in COCO, a matched prediction has the size of its object. Both tables are sorted by image.
    """
    labels, overlaps = grid.labels, find_overlaps(gt, pred)

    def index_boxes(boxes: Boxes, sizes: np.ndarray | int, mask: np.ndarray | bool) -> BoxIndices:
        classes = grid.get_classes(boxes)
        cells = grid.encode_cells(labels.video_of_image[boxes.images], classes, sizes)
        return _index_boxes(boxes, cells).select_boxes((classes < len(grid.categories)) & mask)

    sequences = build_sequences(index_boxes(gt, 0, True), index_boxes(pred, 0, True), overlaps)
    is_scored = is_exhaustively_labeled(labels, gt, pred)
    if is_scored.all() and not by_size:
        return sequences
    matches = sequences.match_by_iou()
    gt_rows, pred_rows = sequences.gt.rows[matches.gt], sequences.pred.rows[matches.pred]
    is_scored[pred_rows] = True
    gt_sizes, pred_sizes = (grid.get_sizes(boxes) * by_size for boxes in (gt, pred))
    pred_sizes[pred_rows] = gt_sizes[gt_rows]
    gt_indices = index_boxes(gt, gt_sizes, True)
    return build_sequences(gt_indices, index_boxes(pred, pred_sizes, is_scored), overlaps)


def is_exhaustively_labeled(labels: Labels, gt: Boxes, pred: Boxes) -> np.ndarray:
    """Return the [predictions] mask of the boxes that are false positives unless matched."""
    _, categories = np.unique(np.append(gt.categories, pred.categories), return_inverse=True)
    keys, _ = rank_pairs(np.append(gt.images, pred.images), categories)
    is_in_frame = np.isin(keys[len(gt) :], keys[: len(gt)])
    videos = labels.video_of_image[pred.images]
    cases, first_rows = rank_pairs(2 * videos + is_in_frame, categories[len(gt) :])
    columns = (column[first_rows].tolist() for column in (videos, pred.categories, is_in_frame))
    is_exhaustive = [
        labels.videos[video].is_exhaustive(category, in_frame)
        for video, category, in_frame in zip(*columns, strict=True)
    ]
    # TAO's evaluator skips the frames that have no label of any category.
    is_federated = np.array([video.neg_category_ids is not None for video in labels.videos], bool)
    is_skipped = is_federated[videos] & ~np.isin(pred.images, gt.images)
    return np.array(is_exhaustive, bool)[cases] & ~is_skipped


def _index_boxes(boxes: Boxes, sequences: np.ndarray) -> BoxIndices:
    return BoxIndices(np.arange(len(boxes)), sequences, boxes.images, boxes.tracks)
