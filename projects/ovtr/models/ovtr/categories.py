"""Sampling the categories that a training frame is classified against (appendix A.1)."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmdet.registry import TASK_UTILS
from torch import Tensor

from ovtr.errors import InputError

Clip = Sequence[Tensor]  # each frame's labels


@TASK_UTILS.register_module()
class CategorySampler:
    """Pads each frame's positive labels to `num_categories` with sampled negatives.

    A class has the weight `ceil(n ** power)`, where n is its entry in the dataset's `counts`
    (`image_counts` or `box_counts`). Novel classes have n = 0, so they are never sampled.
    """

    def __init__(
        self, num_categories: int = 250, counts: str = "image_counts", power: float = 0.7
    ) -> None:
        self.num_categories, self.counts, self.power = num_categories, counts, power

    def set_classes(self, metainfo: Mapping[str, Any]) -> None:
        if not any(metainfo.get(self.counts, ())):
            raise InputError(f"the training set has no objects: its {self.counts} are missing or 0")
        counts = torch.tensor(metainfo[self.counts], dtype=torch.float64)
        self.weights = (counts**self.power).ceil() * (counts > 0)

    def __call__(self, clips: Sequence[Clip]) -> Tensor:
        """Return [B, T, K] labels. K fits all positives, and is at most the sampleable classes."""
        clip_labels = [[labels.cpu().unique() for labels in clip] for clip in clips]
        frames = [labels for clip in clip_labels for labels in clip]
        weights = self.weights.clone()
        weights[torch.cat(frames)] += 1e-9  # so that every frame can fill its list
        size = min(max(self.num_categories, *map(len, frames)), int(weights.count_nonzero()))
        return torch.stack([_sample_clip(clip, weights, size) for clip in clip_labels])


def _sample_clip(clip: Clip, weights: Tensor, size: int) -> Tensor:
    """Return [T, size] labels. Each frame reuses the previous frame's negatives where possible."""
    frame_categories, negatives = [], torch.zeros(0, dtype=torch.long)
    for positives in clip:
        negatives = negatives[~torch.isin(negatives, positives)][: size - len(positives)]
        if missing_count := size - len(positives) - len(negatives):
            new_negatives = weights.index_fill(0, torch.cat([positives, negatives]), 0).multinomial(
                missing_count
            )
            negatives = torch.cat([negatives, new_negatives[torch.randperm(missing_count)]])
        frame_categories.append(torch.cat([positives, negatives]))
    return torch.stack(frame_categories)
