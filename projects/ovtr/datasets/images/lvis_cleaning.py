"""OVTR's training annotations: the base classes of LVIS, plus COCO's boxes, without duplicates."""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from mmdet.evaluation.functional import bbox_overlaps

from ovtr.datasets.images.coco_file import CocoFile, read_coco
from ovtr.datasets.images.image_clips import get_trainable_class_mask
from ovtr.files import write_json
from ovtr.structures.vocabulary import clean_name

# COCO's classes that LVIS names differently, matched by WordNet synset. LVIS has no hot dog.
LVIS_NAMES = {
    "bus": "bus (vehicle)",
    "car": "car (automobile)",
    "cell phone": "cellular telephone",
    "couch": "sofa",
    "donut": "doughnut",
    "fire hydrant": "fireplug",
    "hair drier": "hair dryer",
    "keyboard": "computer keyboard",
    "laptop": "laptop computer",
    "microwave": "microwave oven",
    "mouse": "mouse (computer equipment)",
    "orange": "orange (fruit)",
    "potted plant": "flowerpot",
    "remote": "remote control",
    "skis": "ski",
    "sports ball": "ball",
    "tie": "necktie",
    "train": "train (railroad vehicle)",
    "tv": "television set",
    "wine glass": "wineglass",
}


def clean_lvis(lvis_file: Path, coco_file: Path | None, output_path: Path) -> tuple[int, int]:
    """Write the annotations with all LVIS categories. Returns the image and box counts."""
    lvis = read_coco(lvis_file)
    is_base = get_trainable_class_mask(lvis.categories, True, str(lvis_file))
    if coco_file is not None:
        add_coco_boxes(lvis, read_coco(coco_file))
    counts = np.bincount(
        np.concatenate([np.zeros(0, np.int64), *lvis.labels]), minlength=len(is_base)
    )
    images, annotations = [], list[dict[str, Any]]()
    for image, boxes, labels in zip(lvis.images, lvis.boxes, lvis.labels, strict=True):
        boxes, labels = boxes[is_base[labels]], labels[is_base[labels]]
        keep_mask = ~find_duplicates(boxes, labels, counts)
        if keep_mask.any():
            images.append(msgspec.structs.replace(image, file_name=image.relative_path))
        xywh = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).astype(float).round(2)
        for box, label in zip(xywh[keep_mask].tolist(), labels[keep_mask], strict=True):
            ids = dict(id=len(annotations) + 1, image_id=image.id)
            annotations.append(dict(ids, category_id=lvis.categories[label].id, bbox=box))
    write_json(
        dict(categories=lvis.categories, images=images, annotations=annotations), output_path
    )
    return len(images), len(annotations)


def add_coco_boxes(lvis: CocoFile, coco: CocoFile) -> None:
    """Append COCO's boxes to `lvis` in place, except duplicates and negative classes."""
    labels_by_name = {clean_name(item.name): label for label, item in enumerate(lvis.categories)}
    names = [clean_name(item.name) for item in coco.categories]
    lvis_labels = np.array([labels_by_name.get(LVIS_NAMES.get(name, name), -1) for name in names])
    image_indices = {image.id: index for index, image in enumerate(lvis.images)}
    for image, boxes, coco_labels in zip(coco.images, coco.boxes, coco.labels, strict=True):
        if (index := image_indices.get(image.id)) is None:
            continue
        labels = lvis_labels[coco_labels]
        absent_labels = lvis.get_labels(lvis.images[index].neg_category_ids)
        is_same_class = labels[:, None] == lvis.labels[index]
        is_duplicate = ((bbox_overlaps(boxes, lvis.boxes[index]) >= 0.7) & is_same_class).any(1)
        is_new = ~is_duplicate & ~np.isin(labels, [-1, *absent_labels])
        lvis.boxes[index] = np.concatenate([lvis.boxes[index], boxes[is_new]])
        lvis.labels[index] = np.concatenate([lvis.labels[index], labels[is_new]])


def find_duplicates(boxes: np.ndarray, labels: np.ndarray, class_counts: np.ndarray) -> np.ndarray:
    """Return the [N] mask of the boxes to remove.

    Of two boxes on one object, that is the one of the more frequent class, or else the earlier.
    """
    iou = bbox_overlaps(boxes, boxes)
    centers = (boxes[:, :2] + boxes[:, 2:]) / 2
    diagonals = np.linalg.norm(boxes[:, 2:] - boxes[:, :2], axis=1)
    is_removed = np.zeros(len(boxes), bool)
    for first, second in np.argwhere(np.triu(iou > 0.6, 1)):
        distance = (
            np.linalg.norm(centers[first] - centers[second]) / diagonals[[first, second]].mean()
        )
        if labels[first] == labels[second]:
            is_same_object = distance < 0.3
        else:
            is_same_object = distance <= 0.2 and iou[first, second] >= 0.75
        if is_same_object and not (is_removed[first] or is_removed[second]):
            is_removed[
                first if class_counts[labels[first]] >= class_counts[labels[second]] else second
            ] = True
    return is_removed
