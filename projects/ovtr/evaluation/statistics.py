"""A metric's additive statistics, indexed by video, class and object size.

Matching dominates the cost of scoring and never spans two videos. So the scores of a video, a
source, a size or a bootstrap sample all come from pooling the same sums.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ovtr.evaluation.indexing import find_sorted
from ovtr.labels.tables import Boxes, Category, Labels

SIZES = ("small", "medium", "large")
SIZE_LIMITS = (32**2, 96**2)  # COCO's, in square pixels
COUNT_NAMES = ("IDSW", "Frag", "FP", "FN")  # summed over classes; all other scores are averaged

Columns = dict[str, np.ndarray]  # arrays by the name of their statistic or score


class CellSums(NamedTuple):
    """R rows of one statistic. Several rows may belong to one cell."""

    cells: np.ndarray  # [R] see `Grid`
    values: np.ndarray  # [R, thresholds]

    def sum_groups(self, groups: np.ndarray, group_count: int) -> np.ndarray:
        """Return [group_count, thresholds] sums. Rows whose entry of `groups` is -1 are skipped."""
        [rows] = np.nonzero(groups >= 0)
        shape = group_count, len(groups)
        return csr_array((np.ones(len(rows)), (groups[rows], rows)), shape) @ self.values


class Grid:
    """Assigns a flat index, the cell, to each combination of video, class and size.

    A class is an index into `categories`, the scored ones. All other categories share the class
    `len(categories)`.
    """

    def __init__(self, labels: Labels) -> None:
        self.labels, self.categories = labels, get_scored_categories(labels)
        self.shape = len(labels.videos), len(self.categories) + 1, len(SIZES)

    def get_classes(self, boxes: Boxes) -> np.ndarray:
        category_ids = np.array([category.id for category in self.categories], np.int64)
        return find_sorted(category_ids, boxes.categories) % (len(category_ids) + 1)

    def get_sizes(self, boxes: Boxes) -> np.ndarray:
        """Return [N] indices into `SIZES`. As in TAO, a box has the mean area of its track."""
        tracks = self.labels.compute_track_indices(boxes)
        mean_areas = np.bincount(tracks, boxes.xywh[:, 2:].prod(1)) / np.bincount(tracks)
        return np.searchsorted(SIZE_LIMITS, mean_areas, side="right")[tracks]

    def get_cells(self, boxes: Boxes) -> np.ndarray:
        videos = self.labels.video_of_image[boxes.images]
        return self.encode_cells(videos, self.get_classes(boxes), self.get_sizes(boxes))

    def encode_cells(
        self, videos: np.ndarray, classes: np.ndarray, sizes: np.ndarray | int
    ) -> np.ndarray:
        return (videos * self.shape[1] + classes) * self.shape[2] + sizes

    def decode_cells(self, cells: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the video, class and size indices of `cells`."""
        return np.unravel_index(cells, self.shape)

    @cached_property
    def gt_cells(self) -> np.ndarray:
        """[ground-truth boxes] in the order of `labels.ground_truth`."""
        return self.get_cells(self.labels.ground_truth)

    @cached_property
    def labeled_cells(self) -> np.ndarray:
        """The cells in which a ground-truth track starts. A class is scored only in these."""
        cells = np.unique(self.gt_cells[_find_track_starts(self.labels)])
        return cells[self.decode_cells(cells)[1] < len(self.categories)]


def get_scored_categories(labels: Labels) -> list[Category]:
    """Return the categories that label the first box of at least one track."""
    category_ids = set(labels.ground_truth.categories[_find_track_starts(labels)].tolist())
    return [category for category in labels.categories if category.id in category_ids]


def _find_track_starts(labels: Labels) -> np.ndarray:
    return np.unique(labels.compute_track_indices(labels.ground_truth), return_index=True)[1]


@dataclass(frozen=True)
class ClassScores:
    """Scores in P rows, one for each class that occurs in a group of videos or objects."""

    groups: np.ndarray  # [P]
    classes: np.ndarray  # [P]
    columns: Columns  # [P] each

    def average_classes(self, group_count: int, class_mask: np.ndarray | None = None) -> Columns:
        """Return [group_count] means over the classes in `class_mask`; NaN for an empty group."""
        rows = slice(None) if class_mask is None else class_mask[self.classes]
        class_counts = np.bincount(self.groups[rows], minlength=group_count)
        class_counts = np.where(class_counts, class_counts, np.nan)
        return {
            name: np.bincount(self.groups[rows], column[rows], group_count)
            / (np.sign(class_counts) if name in COUNT_NAMES else class_counts)
            for name, column in self.columns.items()
        }


@dataclass(frozen=True)
class MetricSums:
    """One metric's statistics, and the function that turns pooled statistics into scores."""

    grid: Grid
    sums: Mapping[str, CellSums]
    compute_scores: Callable[[Columns], Columns]  # [P, thresholds] each to [P] each

    def score_groups(self, groups: np.ndarray) -> ClassScores:
        """Score each group separately. The indices in `groups` broadcast to [videos, sizes]."""
        video_count, class_count, size_count = self.grid.shape
        groups = np.broadcast_to(groups, (video_count, size_count))

        def compute_keys(cells: np.ndarray) -> np.ndarray:
            videos, classes, sizes = self.grid.decode_cells(cells)
            return groups[videos, sizes] * class_count + classes

        keys = np.unique(compute_keys(self.grid.labeled_cells))
        pooled = {
            name: sums.sum_groups(find_sorted(keys, compute_keys(sums.cells)), len(keys))
            for name, sums in self.sums.items()
        }
        return ClassScores(keys // class_count, keys % class_count, self.compute_scores(pooled))

    def score_samples(self, weights: np.ndarray) -> ClassScores:
        """Score bootstrap samples. `weights` [samples, videos] counts each video's draws."""
        labeled_videos, labeled_classes, _ = self.grid.decode_cells(self.grid.labeled_cells)
        merged = {}  # one row for each cell, so that memory does not grow with samples x tracks
        for name, sums in self.sums.items():
            cells, indices = np.unique(sums.cells, return_inverse=True)
            videos, classes, _ = self.grid.decode_cells(cells)
            merged[name] = videos, classes, sums.sum_groups(indices, len(cells))
        results = []
        for class_index in range(len(self.grid.categories)):
            class_videos = labeled_videos[labeled_classes == class_index]
            [samples] = np.nonzero(weights[:, class_videos].any(1))
            pooled = {}
            for name, (videos, classes, values) in merged.items():
                rows = classes == class_index
                pooled[name] = (weights[:, videos[rows]] @ values[rows])[samples]
            classes = np.full(len(samples), class_index)
            results.append(ClassScores(samples, classes, self.compute_scores(pooled)))
        return ClassScores(
            np.concatenate([result.groups for result in results]),
            np.concatenate([result.classes for result in results]),
            {
                name: np.concatenate([result.columns[name] for result in results])
                for name in results[0].columns
            },
        )


def compute_percentage(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    """Return [P] means of [P, thresholds] ratios, in percent. Denominators are at least 1."""
    return 100 * (numerators / np.maximum(denominators, 1)).mean(1)
