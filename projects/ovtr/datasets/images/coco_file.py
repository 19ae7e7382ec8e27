"""Reads the boxes of a COCO or LVIS annotation file, without parsing its masks."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np

from ovtr.errors import InputError
from ovtr.labels.records import normalize_id, read_json
from ovtr.labels.tables import Category, Id


class Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str | None = None
    coco_url: str | None = None  # LVIS has this in place of a file name
    width: float | None = None
    height: float | None = None
    neg_category_ids: list[Id] = []
    not_exhaustive_category_ids: list[Id] = []

    @property
    def relative_path(self) -> str:
        if self.file_name is not None:
            return self.file_name.replace("\\", "/")
        return "/".join((self.coco_url or "").split("/")[-2:])


class Annotation(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id
    bbox: tuple[float, float, float, float]  # x, y, width, height
    iscrowd: bool | None = False


class _Document(msgspec.Struct):
    images: list[Image]
    annotations: list[Annotation]
    categories: list[Category]


@dataclass(frozen=True)
class CocoFile:
    """A label is an index into `categories`, which are sorted by id."""

    categories: list[Category]
    images: list[Image]
    boxes: list[np.ndarray]  # for each image, [N, 4] corners, without crowd boxes
    labels: list[np.ndarray]  # for each image, [N]

    def get_labels(self, category_ids: list[Id]) -> list[int]:
        """Return the sorted, distinct labels of `category_ids`. Unknown ids are skipped."""
        return sorted(
            {
                self._labels_by_id[i]
                for i in map(normalize_id, category_ids)
                if i in self._labels_by_id
            }
        )

    @cached_property
    def _labels_by_id(self) -> dict[Id, int]:
        return {item.id: label for label, item in enumerate(self.categories)}


def read_coco(path: str | Path) -> CocoFile:
    document = read_json(Path(path), _Document)
    categories = sorted(document.categories, key=lambda item: item.id)
    objects = [item for item in document.annotations if not item.iscrowd]
    image_indices = _get_indices(
        [item.image_id for item in objects], document.images, "image", path
    )
    labels = _get_indices([item.category_id for item in objects], categories, "category", path)
    boxes = np.array([item.bbox for item in objects], np.float32).reshape(-1, 4)
    if len(invalid_rows := np.flatnonzero(~np.isfinite(boxes).all(1) | (boxes[:, 2:] < 0).any(1))):
        item = objects[invalid_rows[0]]
        raise InputError(f"{path}: image {item.image_id} has the invalid box {list(item.bbox)}")
    boxes[:, 2:] += boxes[:, :2]
    order = np.argsort(image_indices, kind="stable")
    ends = np.bincount(image_indices, minlength=len(document.images)).cumsum()
    boxes_by_image, labels_by_image = (np.split(x[order], ends)[:-1] for x in (boxes, labels))
    return CocoFile(categories, document.images, boxes_by_image, labels_by_image)


def _get_indices(
    ids: list[Id], entries: Sequence[Image | Category], entry_type: str, path: str | Path
) -> np.ndarray:
    """Return the [N] index of each id in `entries`. `entry_type` names them in errors."""
    indices_by_id = {normalize_id(item.id): index for index, item in enumerate(entries)}
    if len(indices_by_id) < len(entries):
        [(duplicate_id, _)] = Counter(normalize_id(item.id) for item in entries).most_common(1)
        raise InputError(f"{path} lists the {entry_type} id {duplicate_id} more than once")
    try:
        indices = {value: indices_by_id[normalize_id(value)] for value in set(ids)}
    except KeyError as error:
        raise InputError(
            f"{path} has a box of {entry_type} {error}, which it does not list"
        ) from error
    return np.array([indices[value] for value in ids], np.int64)
