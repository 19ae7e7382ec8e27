"""Selects and decodes the labeled frames that `ovtr finetune` learns from."""

import logging
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ovtr.datasets.videos.frame_readers import build_frame_reader
from ovtr.errors import InputError
from ovtr.labels.tables import Labels
from ovtr.structures.vocabulary import clean_name

logger = logging.getLogger("ovtr")
MIN_BOXES = 3  # of a class


class LabeledFrame(NamedTuple):
    rgb: np.ndarray  # [H, W, 3]
    boxes: np.ndarray  # [N, 4] corners in pixels
    labels: np.ndarray  # [N] indices into the names; -1 for a region that is ignored
    exhaustive: np.ndarray  # [K] bool: every object of that class has a box


def select_class_names(labels: Labels) -> list[str]:
    """Return the names of the classes that have at least `MIN_BOXES` boxes."""
    names = {category.id: clean_name(category.name) for category in labels.categories}
    counts = Counter(names[category] for category in labels.ground_truth.categories.tolist())
    if not counts:
        raise InputError(f"{labels.path} has no boxes: label the objects in three frames or more")
    rare_classes = ", ".join(f'"{name}" has {n}' for name, n in counts.items() if n < MIN_BOXES)
    class_names = [name for name in dict.fromkeys(names.values()) if counts[name] >= MIN_BOXES]
    if not class_names:
        raise InputError(
            f"a class needs {MIN_BOXES} boxes, and {rare_classes}: label more frames, "
            "or give `ovtr track --example` a crop"
        )
    if rare_classes:
        logger.warning("left out, for having fewer than %d boxes: %s", MIN_BOXES, rare_classes)
    return class_names


def count_unlabeled_images(labels: Labels) -> int:
    """Return the number of still images that are left out for having no labels."""
    if labels.unlabeled_image_count is not None or not labels.is_still_image:
        return labels.unlabeled_image_count or 0
    # COCO and CVAT list an image that was never opened just like one without objects. Where most
    # images have no box, labeling stopped early.
    labeled_count = len(np.unique(labels.ground_truth.images))
    empty_count = len(labels.images) - labeled_count
    return empty_count if empty_count > labeled_count else 0


def select_frames(labels: Labels, limit: int) -> list[int]:
    """Return about `limit` image indices, spread over the classes and the background images.

    A frame of a video without boxes is unlabeled, and is never selected.
    """
    boxes = labels.ground_truth
    groups = [np.unique(boxes.images[boxes.categories == c]) for c in np.unique(boxes.categories)]
    selected = set[int]()
    marks_unlabeled = labels.unlabeled_image_count is not None
    if labels.is_still_image and (marks_unlabeled or not count_unlabeled_images(labels)):
        background = np.setdiff1d(np.arange(len(labels.images)), boxes.images)
        selected.update(_sample_evenly(background, limit // 8))
    count_per_class = max(MIN_BOXES, (limit - len(selected)) // len(groups))
    selected.update(image for group in groups for image in _sample_evenly(group, count_per_class))
    remaining = np.setdiff1d(boxes.images, list(selected))
    return sorted(selected.union(_sample_evenly(remaining, limit - len(selected))))


def read_frames(
    labels: Labels, images: list[int], root: Path, names: list[str]
) -> Iterator[LabeledFrame]:
    """Yield the frames of the ascending indices `images`, with labels that index `names`."""
    for video in np.unique(labels.video_of_image[images]).tolist():
        image_by_frame = {labels.frame_indices[i]: i for i in images if i in labels.spans[video]}
        for frame in build_frame_reader(root, labels, video).read_selected_frames(image_by_frame):
            yield _build_frame(labels, image_by_frame[frame.index], frame.rgb(), names)


def _build_frame(labels: Labels, image: int, rgb: np.ndarray, names: list[str]) -> LabeledFrame:
    objects, ignored = (t[t.images == image] for t in (labels.ground_truth, labels.ignored))
    (height, width), stated_size = rgb.shape[:2], labels.get_image_size(image)
    image_name = labels.images[image].file_name or labels.describe_image(image)
    if all(stated_size) and stated_size != (height, width):
        raise InputError(
            f"{image_name} is {width} x {height} pixels, but its labels are for "
            f"{stated_size[1]:g} x {stated_size[0]:g}"
        )
    if (objects.corners[:, :2] >= [width, height]).any():
        raise InputError(f"{image_name} is {width} x {height} pixels, and has a box outside it")
    category_labels = {
        category.id: names.index(name)
        for category in labels.categories
        if (name := clean_name(category.name)) in names
    }
    video, exhaustive = labels.videos[labels.video_of_image[image]], np.ones(len(names), bool)
    for category, label in category_labels.items():
        exhaustive[label] &= video.is_exhaustive(category, category in objects.categories)
    box_labels = [category_labels.get(category, -1) for category in objects.categories.tolist()]
    boxes = np.concatenate([objects.corners, ignored.corners]).astype(np.float32)
    return LabeledFrame(rgb, boxes, np.array(box_labels + [-1] * len(ignored), int), exhaustive)


def _sample_evenly(items: np.ndarray, count: int) -> list[int]:
    positions = np.linspace(0, len(items) - 1, max(0, min(count, len(items))))
    return items[positions.round().astype(int)].tolist()
