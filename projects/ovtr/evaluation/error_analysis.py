"""Per-box errors: misses, false positives, wrong classes and id switches."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from ovtr.evaluation.assignment import match_by_iou
from ovtr.evaluation.clear import find_id_switches
from ovtr.evaluation.overlaps import MATCH_IOU
from ovtr.evaluation.sequences import is_exhaustively_labeled, split_by_class, split_by_video
from ovtr.evaluation.summary import Evaluation


class Confusion(NamedTuple):
    gt_name: str
    pred_name: str
    box_count: int
    percentage: float  # of the ground-truth class's matched boxes


class BoxErrors:
    """The status of every box of an `Evaluation`, and CLEAR's id switches.

    With `switches_by_class`, the switches are exactly those that IDSW counts. Without it they are
    class-agnostic, like TETA's AssocA.

    Attributes:
        gt, pred: The boxes, sorted by image.
        gt_status: [ground-truth boxes] correct or missed.
        pred_status: [predictions] correct, false, misclassified, switched or unscored.
    """

    def __init__(self, evaluation: Evaluation, switches_by_class: bool) -> None:
        self.labels = labels = evaluation.grid.labels
        self.gt = gt = labels.ground_truth.sort_by_image()
        self.pred = pred = evaluation.pred.sort_by_image()
        self._category_names = {category.id: category.name for category in labels.categories}
        self._matches = matches = match_by_iou(gt, pred, MATCH_IOU)
        self.switches = find_id_switches(
            split_by_class(evaluation.grid, gt, pred)
            if switches_by_class
            else split_by_video(labels, gt, pred)
        )
        self.gt_status = np.full(len(gt), "missed", object)
        self.gt_status[matches.gt] = "correct"
        is_listed = np.isin(pred.categories, list(self._category_names))
        self.pred_status = np.full(len(pred), "unscored", object)
        self.pred_status[is_listed & is_exhaustively_labeled(labels, gt, pred)] = "false"
        is_same_class = gt.categories[matches.gt] == pred.categories[matches.pred]
        self.pred_status[matches.pred] = np.where(is_same_class, "correct", "misclassified")
        self.pred_status[[switch.pred_row for switch in self.switches]] = "switched"

    def get_gt_name(self, row: int) -> str:
        category_id = int(self.gt.categories[row])
        return self._category_names.get(category_id, f"category {category_id}")

    def get_pred_name(self, row: int) -> str:
        category_id = int(self.pred.categories[row])
        name = self._category_names.get(category_id) or self.pred.names[row]
        return name or f"category {category_id}"

    def count_confusions(self) -> list[Confusion]:
        """Return the pairs of different classes among the matches, the most frequent first."""
        gt_names = list(map(self.get_gt_name, self._matches.gt))
        match_counts = Counter(gt_names)
        counts = Counter(zip(gt_names, map(self.get_pred_name, self._matches.pred), strict=True))
        return [
            Confusion(gt_name, pred_name, count, 100 * count / match_counts[gt_name])
            for (gt_name, pred_name), count in counts.most_common()
            if gt_name != pred_name
        ]

    def count_errors_by_image(self) -> np.ndarray:
        """Return [images] counts of the missed and the wrong boxes."""
        is_wrong = (self.pred_status != "correct") & (self.pred_status != "unscored")
        images = np.append(self.gt.images[self.gt_status != "correct"], self.pred.images[is_wrong])
        return np.bincount(images, minlength=len(self.labels.images))
