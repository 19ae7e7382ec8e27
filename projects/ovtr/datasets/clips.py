"""The base class of training sets, whose items are clips of a length that may grow.

In a pipeline, a clip is mmdet's video sample: a dict of lists with one entry for each frame. Images
are RGB, and boxes are corners in pixels.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmengine.dataset import BaseDataset

from ovtr.errors import InputError

Frame = dict[str, Any]
Clip = dict[str, list[Any]]

OBJECT_KEYS = ("gt_bboxes", "gt_bboxes_labels", "gt_instances_ids")


def build_frame(image: np.ndarray, boxes: Any, labels: Any, ids: Any, source: str) -> Frame:
    """Return mmdet's fields for an [H, W, 3] `image` with N objects. `source` names it."""
    return dict(
        img=image,
        img_id=source,
        img_path=source,
        img_shape=image.shape[:2],
        ori_shape=image.shape[:2],
        gt_bboxes=np.array(boxes, np.float32).reshape(-1, 4),
        gt_bboxes_labels=np.array(labels, np.int64),
        gt_instances_ids=np.array(ids, np.int64),
    )


def select_objects(frame: Frame, selection: np.ndarray) -> Frame:
    """Return `frame` with only the objects that the mask or indices `selection` pick."""
    return frame | {key: frame[key][selection] for key in OBJECT_KEYS}


def split_clip(clip: Clip) -> list[Frame]:
    return [dict(zip(clip, values, strict=True)) for values in zip(*clip.values(), strict=True)]


def join_frames(frames: Sequence[Frame]) -> Clip:
    return {key: [frame[key] for frame in frames] for key in frames[0]}


class ClipDataset(BaseDataset):
    """A subclass implements `load_data_list` and `load_frames`.

    `metainfo` has `classes`, and each class's `image_counts` and `box_counts` in training.
    """

    def __init__(self, clip_length: int = 2, **options: Any) -> None:
        # In shared memory, so that running data loader workers see a change.
        self._clip_length = torch.zeros((), dtype=torch.int64).share_memory_()
        self.clip_length = clip_length
        super().__init__(**options)

    @property
    def clip_length(self) -> int:
        return int(self._clip_length)

    @clip_length.setter
    def clip_length(self, length: int) -> None:
        if length < 1:
            raise InputError(f"clip_length={length} is invalid; expected 1 or more")
        self._clip_length.fill_(length)

    def load_frames(self, index: int, length: int) -> list[Frame]:
        """Return the `length` frames of item `index`, before augmentation."""
        raise NotImplementedError

    def prepare_data(self, index: int) -> Any:
        frames = self.load_frames(index, self.clip_length)
        # A mosaic draws its other images from the data set.
        return self.pipeline(join_frames(frames) | dict(dataset=[self] * len(frames)))

    def count_classes(self, classes: Sequence[str], labels: Sequence[np.ndarray]) -> None:
        """Fill `metainfo` from `labels`, which holds the class indices of each image."""
        image_classes = [np.unique(image) for image in labels]
        self._metainfo.update(
            classes=tuple(classes),
            box_counts=np.bincount(np.concatenate(labels), minlength=len(classes)).tolist(),
            image_counts=np.bincount(
                np.concatenate(image_classes), minlength=len(classes)
            ).tolist(),
        )
