"""Pools the metrics' sums into scores for each split, class, video, source and size."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ovtr.evaluation.bootstrap import Interval, sample_video_weights
from ovtr.evaluation.statistics import COUNT_NAMES, SIZES, Columns, Grid, MetricSums
from ovtr.labels.tables import Boxes, Category, Video

SPLITS = ("all", "base", "novel")
SINGLE_GROUP = np.zeros((1, 1), np.int64)  # all videos and sizes

# Maps each of `SPLITS` to its scores, or to None if it has no category. `per_class`, `per_video`,
# `per_source` and `per_size` map names to scores.
Scores = dict[str, Any]


@dataclass(frozen=True)
class Evaluation:
    """The result of matching one set of predictions with the ground truth."""

    grid: Grid  # holds the labels after preprocessing
    pred: Boxes  # after preprocessing
    metrics: Sequence[MetricSums]
    size_metrics: Sequence[MetricSums]  # those that can be split by object size
    box_ap: dict[str, float]

    def compute_scores(self) -> Scores:
        scores = self._score_splits_and_classes()
        scores["all"] |= self.box_ap
        videos = self.grid.labels.videos
        video_groups = np.arange(len(videos))[:, None]
        scores["per_video"] = self._score_groups(_get_unique_names(videos), video_groups)
        scores["per_source"] = {}
        if any(video.source for video in videos):
            sources, groups = np.unique([v.source or "other" for v in videos], return_inverse=True)
            scores["per_source"] = self._score_groups(sources.tolist(), groups[:, None])
        scores["per_size"] = self._score_groups(SIZES, np.arange(len(SIZES)), by_size=True)
        return scores

    def compare_with(self, baseline: "Evaluation") -> Scores:
        """Return for each split its `videos` count, and each rate's `baseline` and `Interval`.

        Both evaluations are scored on the same bootstrap samples of the labeled videos.
        """
        videos, classes, _ = self.grid.decode_cells(self.grid.labeled_cells)
        labeled_videos = np.unique(videos)
        sample_weights = sample_video_weights(len(labeled_videos))
        weights = np.zeros((len(sample_weights) + 1, self.grid.shape[0]))
        weights[0], weights[1:, labeled_videos] = 1, sample_weights  # row 0 is the whole set
        samples = [
            [metric.score_samples(weights) for metric in evaluation.metrics]
            for evaluation in (self, baseline)
        ]
        comparison: Scores = {}
        for split, class_mask in self._get_split_masks().items():
            if video_count := len(np.unique(videos[class_mask[classes]])):
                scores, baseline_scores = (
                    _merge_columns(s.average_classes(len(weights), class_mask) for s in metrics)
                    for metrics in samples
                )
                comparison[split] = dict(videos=video_count) | {
                    name: _compute_difference(scores[name], baseline_scores[name], video_count)
                    for name in scores
                    if name not in COUNT_NAMES
                }
        return comparison

    def _get_split_masks(self) -> dict[str, np.ndarray]:
        """Return a [classes] mask for each split."""
        class_splits = np.array([category.split for category in self.grid.categories])
        return {split: (class_splits == split) | (split == "all") for split in SPLITS}

    def _score_splits_and_classes(self) -> Scores:
        class_scores = [metric.score_groups(SINGLE_GROUP) for metric in self.metrics]
        scores: Scores = {}
        for split, class_mask in self._get_split_masks().items():
            columns = _merge_columns(s.average_classes(1, class_mask) for s in class_scores)
            scores[split] = _get_row(columns, 0) if class_mask.any() else None
        categories, columns = self.grid.categories, _merge_columns(s.columns for s in class_scores)
        scores["per_class"] = {
            name: dict(id=categories[row].id, split=categories[row].split, **_get_row(columns, row))
            for row, name in enumerate(_get_unique_names(categories))
        }
        return scores

    def _score_groups(
        self, names: Sequence[str], groups: np.ndarray, by_size: bool = False
    ) -> Scores:
        """Return each group's scores and box count. `groups` broadcasts to [videos, sizes]."""
        videos, _, sizes = self.grid.decode_cells(self.grid.gt_cells)
        gt_groups = np.broadcast_to(groups, self.grid.shape[::2])[videos, sizes]
        box_counts = np.bincount(gt_groups, minlength=len(names)).tolist()
        metrics = self.size_metrics if by_size else self.metrics
        columns = _merge_columns(
            m.score_groups(groups).average_classes(len(names)) for m in metrics
        )
        return {
            name: dict(_get_row(columns, row), boxes=box_counts[row])
            for row, name in enumerate(names)
        }


def _get_unique_names(entries: Sequence[Category | Video]) -> list[str]:
    """Append the id to duplicate names, as in `bat #1` and `bat #2`."""
    name_counts = Counter(entry.name for entry in entries)
    return [e.name if name_counts[e.name] == 1 else f"{e.name} #{e.id}" for e in entries]


def _compute_difference(
    scores: np.ndarray, baseline_scores: np.ndarray, video_count: int
) -> dict[str, float | None]:
    """Both arrays are [1 + samples]: the score of the whole set, then of each sample."""
    differences = (scores - baseline_scores).round(10)  # removes summation-order noise
    interval = Interval.from_samples(float(differences[0]), differences[1:], video_count)
    return dict(baseline=float(baseline_scores[0]), **interval._asdict())


def _merge_columns(tables: Iterable[Columns]) -> Columns:
    return {name: column for table in tables for name, column in table.items()}


def _get_row(columns: Columns, row: int) -> dict[str, float | None]:
    values = {name: float(column[row]) for name, column in columns.items()}
    return {
        name: None if math.isnan(value) else int(value) if name in COUNT_NAMES else value
        for name, value in values.items()
    }
