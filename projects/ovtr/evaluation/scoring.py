"""`Scorer`, the entry point behind `ovtr eval` and the Runner's metric."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ovtr.errors import InputError
from ovtr.evaluation.box_ap import compute_box_ap
from ovtr.evaluation.hota import accumulate_hota
from ovtr.evaluation.masks import accumulate_mask_iou, has_masks, select_masked
from ovtr.evaluation.names import CLIP_CONFIG, NAME_RULES, NO_CATEGORY, match_names
from ovtr.evaluation.parents import Parents, build_wordnet_parents, read_parents
from ovtr.evaluation.preprocessing import (
    apply_majority_vote,
    drop_ignored,
    merge_categories,
    select_top_boxes,
)
from ovtr.evaluation.splits import with_novel_categories
from ovtr.evaluation.statistics import Grid, MetricSums, get_scored_categories
from ovtr.evaluation.summary import Evaluation, Scores
from ovtr.evaluation.teta import accumulate_teta
from ovtr.labels.tables import Boxes, Category, Labels

logger = logging.getLogger("ovtr")

METRICS = ("TETA", "HOTA", "AP")
MAX_PAIRS_PER_IMAGE = 25_000_000  # each image's assignment is a dense matrix of 8-byte costs


@dataclass(frozen=True)
class Scorer:
    """The settings of an evaluation.

    Attributes:
        metrics: A subset of `METRICS`. TETA includes mgReA and TRETA; HOTA, CLEAR and IDF1.
        vote: Assign each track its most frequent category before matching.
        max_boxes: Score only this many predictions per image, those with the highest scores.
        parents: A JSON file with mgReA's parent categories, in place of WordNet's.
        text_encoder: The config of the encoder that maps a generated name to the most similar
            category. Names count as generated if the results have `other_names`.
        embed_all_names: Use `text_encoder` for any results, not only those with generated names.
        names: The key in `NAME_RULES` for objects with two names.
        novel: The novel categories, as a list or a text file, in place of LVIS's rare ones.
        masks: Use mask IoU. Labels and results must have been read with `masks=True`.
        hota_by_size: Also compute HOTA for each object size, which takes a second matching.
    """

    metrics: Sequence[str] = ("TETA",)
    vote: bool = False
    max_boxes: int | None = None
    parents: str | Path | None = None
    text_encoder: Mapping[str, Any] | None = field(default_factory=CLIP_CONFIG.copy)
    embed_all_names: bool = False
    names: str = "first"
    novel: str | Path | Collection[str | int] | None = None
    masks: bool = False
    hota_by_size: bool = False

    @property
    def input_paths(self) -> list[str | Path]:
        """The files that these settings name."""
        return [path for path in (self.parents, self.novel) if isinstance(path, str | Path)]

    def validate_settings(self, labels: Labels) -> None:
        """Raise `InputError` if `labels` cannot be scored, so that callers can fail early."""
        if not self.metrics or set(self.metrics) - set(METRICS):
            raise InputError(f"metrics={self.metrics} is invalid; expected {', '.join(METRICS)}")
        if self.names not in NAME_RULES:
            raise InputError(f"names={self.names} is invalid; expected {', '.join(NAME_RULES)}")
        if self.max_boxes is not None and self.max_boxes < 1:
            raise InputError(f"max_boxes={self.max_boxes} is invalid; expected 1 or more")
        for path in self.input_paths:
            if not Path(path).exists():
                raise InputError(f"{path} does not exist")
        if not get_scored_categories(self._prepare_labels(labels)):
            raise InputError(f"{labels.path} has no labeled box in any of its categories")
        if self.masks and "AP" in self.metrics:
            raise InputError("AP is computed on boxes only: omit AP or --masks")
        if self.masks and not has_masks(labels.ground_truth):
            raise InputError(f"{labels.path} has no masks: omit --masks")

    def assign_categories(self, labels: Labels, pred: Boxes) -> Boxes:
        """Replace names with category ids, then apply the majority vote if `vote` is set."""
        uses_encoder = self.embed_all_names or pred.second_names is not None
        text_encoder = self.text_encoder if uses_encoder else None
        pred = match_names(pred, labels.categories, text_encoder, self.names)
        return apply_majority_vote(labels, pred) if self.vote else pred

    def score(self, labels: Labels, pred: Boxes) -> Scores:
        """Return the scores of each split, class, video, source and size."""
        return self.evaluate_predictions(labels, pred).compute_scores()

    def evaluate_predictions(self, labels: Labels, pred: Boxes) -> Evaluation:
        """Preprocess `pred`, match it with the ground truth, and return the metrics' sums."""
        self.validate_settings(labels)
        _validate_category_ids(labels, pred)
        pred = self.assign_categories(labels, pred)
        if self.max_boxes:
            pred = select_top_boxes(pred, self.max_boxes)
        _validate_box_counts(labels, pred)
        labels = self._prepare_labels(labels)
        if self.masks:
            labels, pred = select_masked(labels, pred)
        else:
            pred = replace(pred, masks=None)
        pred = drop_ignored(labels, merge_categories(labels, pred))
        grid = Grid(labels)
        box_ap = compute_box_ap(labels, pred) if "AP" in self.metrics else {}
        return Evaluation(grid, pred, *self._accumulate_metrics(grid, pred), box_ap)

    def _accumulate_metrics(
        self, grid: Grid, pred: Boxes
    ) -> tuple[list[MetricSums], list[MetricSums]]:
        """Return the sums of all metrics, and the sums for the scores by size."""
        metrics = []
        if "TETA" in self.metrics:
            metrics.append(accumulate_teta(grid, pred, self._load_parents(grid.labels.categories)))
        if self.masks:
            metrics.append(accumulate_mask_iou(grid, pred))
        size_metrics = metrics.copy()
        if "HOTA" in self.metrics:
            metrics.append(accumulate_hota(grid, pred))
            if self.hota_by_size:
                size_metrics.append(accumulate_hota(grid, pred, by_size=True))
        return metrics, size_metrics

    def _prepare_labels(self, labels: Labels) -> Labels:
        labels = labels if self.novel is None else with_novel_categories(labels, self.novel)
        return replace(labels, ground_truth=merge_categories(labels, labels.ground_truth))

    def _load_parents(self, categories: Sequence[Category]) -> Parents:
        if self.parents is None:
            return build_wordnet_parents(categories)
        return read_parents(Path(self.parents), categories)


def _validate_category_ids(labels: Labels, pred: Boxes) -> None:
    label_ids = {category.id for category in labels.categories}
    pred_ids = set(np.unique(pred.categories).tolist())
    if 0 in pred_ids - label_ids and {id_ + 1 for id_ in pred_ids} <= label_ids:
        raise InputError(
            f"the results have category_id 0, but the ids of {labels.path} start at 1: "
            "use those ids, or names"
        )
    if pred_ids and pred_ids.isdisjoint({NO_CATEGORY, *label_ids}):
        logger.warning("no category_id of the results is a category of %s", labels.path)


def _validate_box_counts(labels: Labels, pred: Boxes) -> None:
    image_count = len(labels.images)
    gt_images = np.append(labels.ground_truth.images, labels.ignored.images)
    gt_counts = np.bincount(gt_images, minlength=image_count)
    pred_counts = np.bincount(pred.images, minlength=image_count)
    image = int(np.argmax(gt_counts * pred_counts))
    if gt_counts[image] * pred_counts[image] > MAX_PAIRS_PER_IMAGE:
        raise InputError(
            f"{labels.describe_image(image)} has {gt_counts[image]:,} labeled and "
            f"{pred_counts[image]:,} predicted boxes; expected at most {MAX_PAIRS_PER_IMAGE:,} "
            "pairs per image: check the frame numbers, or pass --max-boxes N"
        )
