"""YOLO data sets: per image, a text file of boxes or polygons in fractions of its size."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import yaml
from pycocotools import mask as coco_mask

from ovtr.errors import InputError
from ovtr.files import replace_atomically
from ovtr.labels.builder import IMAGE_SUFFIXES, Json, from_corners
from ovtr.labels.image_files import get_frame_stem, read_displayed_size, write_frame_image
from ovtr.labels.text import Row, iter_lines, read_class_names, read_lines, read_rows
from ovtr.structures.tracks import CompressedRle, Tracks
from ovtr.video.frames import Frame
from ovtr.video.source import Source
from ovtr.video.writer import Writer

logger = logging.getLogger("ovtr")

YAML_SUFFIXES = (".yaml", ".yml")
NAME_FILES = ("obj.names", "classes.txt")  # Darknet's and CVAT's; labelImg's and Label Studio's
SPLITS = ("train", "val", "test")
MAX_OVERHANG = 0.5  # of a box beyond its image; coordinates in pixels exceed it
KEYPOINT_MARGIN = 0.1  # of the box's size, by which a keypoint may lie outside it
VALIDATION_STRIDE = 5  # every fifth exported image, from the second on, is for validation


def convert_yolo(path: Path) -> Json:
    """Convert Ultralytics' data.yaml, or a file of class names, to the content of a COCO file.

    An image without a label file is unlabeled and omitted. An empty label file means background.
    """
    settings = _read_yaml(path) if path.suffix.lower() in YAML_SUFFIXES else None
    if settings is None:
        names = dict(enumerate(read_class_names(path)))
        all_images = _list_images(
            path.parent.parent if path.parent.name == "labels" else path.parent
        )
    else:
        names = _get_class_names(settings, path)
        all_images = list(dict.fromkeys(_iter_split_images(settings, path)))
    label_files = _pair_label_files(all_images, path)
    images, rows = [], list[tuple[Json, Row]]()
    for image_id, (image_path, label_file) in enumerate(label_files.items(), 1):
        width, height = read_displayed_size(image_path)
        images.append(dict(id=image_id, file_name=str(image_path), width=width, height=height))
        rows += [(images[-1], row) for row in read_rows(label_file) if row.cells[0][:1] != "#"]
    classes, value_rows = [], []
    for _, row in rows:
        category_id, values = _parse_row(row, names)
        classes.append(category_id)
        value_rows.append(values)
    coordinates = _select_coordinates(value_rows, "kpt_shape" in (settings or {}))
    annotations = [
        dict(_build_shape(row, values, image), image_id=image["id"], category_id=category_id)
        for (image, row), values, category_id in zip(rows, coordinates, classes, strict=True)
    ]
    categories = [dict(id=id_, name=name) for id_, name in names.items()]
    return dict(
        images=images, annotations=annotations, categories=categories,
        unlabeled_image_count=len(all_images) - len(images),
    )  # fmt: skip


def _read_yaml(path: Path) -> dict[str, Any]:
    try:  # BaseLoader keeps every value as text, so that a class may be named "no"
        settings = yaml.load("".join(iter_lines(path)), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    return settings if isinstance(settings, dict) else {}


def _get_class_names(settings: dict[str, Any], path: Path) -> dict[int, str]:
    names = settings.get("names")
    if names and isinstance(names, list):
        return dict(enumerate(names))
    if names and isinstance(names, dict) and all(map(str.isdecimal, names)):
        return {int(id_): name for id_, name in names.items()}
    raise InputError(f"{path} needs the class names, as in `names: [cat, dog]`")


def _iter_split_images(settings: dict[str, Any], path: Path) -> Iterator[Path]:
    """Yield the images of all splits. A split names directories, or text files of image paths."""
    roots = [path.parent / Path(str(settings.get("path", ""))).expanduser(), path.parent]
    for split in SPLITS:
        entries = settings.get(split) or []
        for entry in entries if isinstance(entries, list) else [entries]:
            source = _locate_path(str(entry), roots)
            if source is None and split == "test":  # Roboflow names it also where it has none
                logger.warning("%s has test: %s, which does not exist", path, entry)
            elif source is None:
                raise InputError(
                    f"{path} has {split}: {entry}, which does not exist; correct or delete the line"
                )
            elif source.is_dir():
                yield from _list_images(source)
            else:
                yield from _iter_listed_images(source, [source.parent, *roots])


def _iter_listed_images(file: Path, roots: list[Path]) -> Iterator[Path]:
    for line in read_lines(file):
        if (image := _locate_path(line, roots)) is None:
            raise InputError(f"{file} lists {line}, which is missing: export with the images")
        yield image


def _locate_path(name: str, roots: list[Path]) -> Path | None:
    """Roboflow writes `../` before a path within the data set, and CVAT writes `data/`."""
    name = name.replace("\\", "/")
    variants = (name.removeprefix("../"), name, name.removeprefix("data/"))
    paths = (Path(os.path.abspath(root / variant)) for root in roots for variant in variants)
    return next((path for path in paths if path.exists()), None)


def _list_images(directory: Path) -> list[Path]:
    """List recursively, without hidden directories such as .ipynb_checkpoints."""
    directory = directory.absolute()
    return sorted(
        path
        for path in directory.rglob("*")
        if path.suffix.lower() in IMAGE_SUFFIXES
        and not any(name.startswith(".") for name in path.relative_to(directory).parts)
    )


def _get_label_path(image: Path) -> Path:
    """Return the path in `labels` for an image in `images`, or else the one beside the image."""
    sibling = image.with_suffix(".txt")
    head, separator, tail = sibling.as_posix().rpartition("/images/")
    return Path(f"{head}/labels/{tail}") if separator and not sibling.is_file() else sibling


def _pair_label_files(images: list[Path], path: Path) -> dict[Path, Path]:
    """Return the label file of each image that has one."""
    if not images:
        raise InputError(f"{path} has no images, and YOLO's boxes need their size")
    expected = {image: _get_label_path(image) for image in images}
    label_files = {image: file for image, file in expected.items() if file.is_file()}
    if not label_files:
        raise InputError(f"{path}: no image has a label file, such as {min(expected.values())}")
    if unlabeled := expected.keys() - label_files.keys():
        logger.warning(
            "%d images have no label file and are left out, such as %s",
            len(unlabeled), min(unlabeled),
        )  # fmt: skip
    directories = {file.parent for file in expected.values()}
    orphans = {file for d in directories for file in d.glob("[!.]*.txt")} - {*expected.values()}
    if orphans := {file for file in orphans if file.stem not in ("classes", *SPLITS)}:
        logger.warning("%d label files have no image, such as %s", len(orphans), min(orphans))
    return label_files


def _parse_row(row: Row, names: dict[int, str]) -> tuple[int, np.ndarray]:
    """Return the class, which may be given by name, and the [V] values that follow it."""
    first_column = 1
    if row.cells[0][:1].isalpha():
        first_column = next(
            (i for i, cell in enumerate(row.cells) if cell[:1] in "-.0123456789"), len(row.cells)
        )
        class_label: int | str = " ".join(row.cells[:first_column])
        category_id = next((id_ for id_, name in names.items() if name == class_label), None)
    else:
        category_id = class_label = row.parse_int(0)
    if category_id is None or category_id not in names:
        raise InputError(f"{row.location} has class {class_label}, which is not a class name")
    columns = range(first_column, max(len(row.cells), first_column + 4))
    return category_id, np.array([row.parse_float(column) for column in columns])


def _select_coordinates(rows: list[np.ndarray], has_keypoints: bool) -> list[np.ndarray]:
    """Return the 4 values of each row's box, or the 2P values of its polygon.

    Keypoints, a score and a track id may follow. One row cannot show which, so all rows decide.
    """
    long_rows = [values for values in rows if len(values) > 5]
    if has_keypoints or _are_boxes_with_extras(long_rows):
        return [values[:4] for values in rows]
    # An id after a score makes an even count. It is an integer, and mostly too large for a point.
    ids = np.array([values[-1] for values in long_rows])
    id_count = int(not (ids % 1).any() and (ids > 1).any())
    return [values[: max(4, (len(values) - id_count) // 2 * 2)] for values in rows]


def _are_boxes_with_extras(rows: list[np.ndarray]) -> bool:
    """Whether rows of six or more values are boxes with a score and an id, or with keypoints."""
    lengths = {len(values) for values in rows}
    if len(lengths) != 1:  # polygons differ in length
        return False
    table = np.array(rows)
    centers, sizes, extras = table[:, None, :2], table[:, None, 2:4], table[:, 4:]
    if lengths == {6} and (extras % 1 == 0).all(0).any():
        return True
    for stride in (3, 2):  # x, y and perhaps a visibility
        point_count = extras.shape[1] // stride
        points = extras[:, : point_count * stride].reshape(len(table), point_count, stride)
        if not point_count:
            continue
        if stride == 3 and np.isin(points[..., 2], (0, 1, 2)).all():
            return True
        is_inside = (abs(points[..., :2] - centers) <= sizes * (0.5 + KEYPOINT_MARGIN)).all(2)
        is_absent = (points[..., :2] == 0).all(2)
        # The second vertex of a polygon would lie among its other vertices.
        has_distant_vertex = (abs(sizes - centers) > sizes * (0.5 + KEYPOINT_MARGIN)).any()
        if (is_inside | is_absent).all() and has_distant_vertex:
            return True
    return False


def _build_shape(row: Row, coordinates: np.ndarray, image: Json) -> Json:
    """Return the `bbox`, and a polygon's `segmentation`, in the pixels of `image`."""
    pairs, is_box = coordinates.reshape(-1, 2), len(coordinates) == 4
    if np.abs(pairs - 0.5).max() > 0.5 + MAX_OVERHANG or (is_box and pairs[1].min() < 0):
        raise InputError(f"{row.location} is not a YOLO label: expected coordinates from 0 to 1")
    pairs = (pairs * [image["width"], image["height"]]).round(3)
    if is_box:
        center, size = pairs
        return dict(bbox=[*(center - size / 2).tolist(), *size.tolist()])
    box = from_corners(*pairs.min(0).tolist(), *pairs.max(0).tolist())
    return dict(bbox=box, segmentation=[pairs.ravel().tolist()])


class YoloWriter(Writer):
    """Writes the key frames in Ultralytics' layout: images/SPLIT/ and labels/SPLIT/ beside `path`.

    A line has a box, or a polygon if there are masks. The data set is valid after every frame.
    """

    needs_pixels = has_multiple_files = is_dataset = True

    def __init__(self, path: Path, source: Source, names: Sequence[str] = ()) -> None:
        super().__init__(path, source)
        self._class_ids = {name: class_id for class_id, name in enumerate(names)}
        self._image_count = 0
        self._write_settings()

    @classmethod
    def list_files(cls, path: Path) -> Iterable[Path]:
        images, labels = path.parent / "images", path.parent / "labels"
        return [path, *images.rglob("[!.]*.*"), *labels.rglob("[!.]*.txt")]

    def write(self, frame: Frame, tracks: Tracks) -> None:
        if tracks.filled:
            return
        class_count, lines = len(self._class_ids), []
        for row, name in enumerate(tracks.names):
            corners = (tracks.boxes[row].reshape(2, 2) / frame.size).clip(0, 1)
            if tracks.rles is None:
                values = np.array([corners.mean(0), corners[1] - corners[0]])
            else:
                values = _trace_polygon(tracks.rles[row], corners)
            class_id = self._class_ids.setdefault(name, len(self._class_ids))
            lines.append(f"{class_id} {' '.join(f'{value:.6f}' for value in values.flat)}\n")
        split = "val" if self._image_count % VALIDATION_STRIDE == 1 else "train"
        stem, root = get_frame_stem(self.source, frame), self.path.parent
        write_frame_image(frame, root / "images" / split / f"{stem}.jpg")
        _write_text(root / "labels" / split / f"{stem}.txt", "".join(lines))
        self._image_count += 1
        if self._image_count == 2 or len(self._class_ids) > class_count:
            self._write_settings()

    def _write_settings(self) -> None:
        """Without `path`, Ultralytics searches beside the file, so the data set can be moved."""
        # CVAT rejects a split without images.
        splits = {split: f"images/{split}" for split in SPLITS[: 1 + (self._image_count > 1)]}
        settings = dict(splits, names=dict(enumerate(self._class_ids)))
        _write_text(self.path, yaml.safe_dump(settings, allow_unicode=True, sort_keys=False))


def _write_text(path: Path, text: str) -> None:
    with replace_atomically(path, sync=False) as partial_path:
        partial_path.write_text(text, "utf-8")


def _trace_polygon(rle: CompressedRle, corners: np.ndarray) -> np.ndarray:
    """Return [P, 2] points from 0 to 1 around a mask, or around [2, 2] `corners` if it is empty.

    YOLO has one polygon per object, so separate components are joined by zero-width bridges.
    """
    left, top, width, height = coco_mask.toBbox(rle).astype(int).tolist()
    mask = coco_mask.decode(rle)[top : top + height, left : left + width]
    # At twice the size, contours follow the edges of pixels instead of their centers.
    upscaled = np.ascontiguousarray(np.pad(mask.repeat(2, 0).repeat(2, 1), 1))
    contours, _ = cv2.findContours(upscaled, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    simplified = (cv2.approxPolyDP(contour, 1, True)[:, 0] for contour in contours)
    polygons = sorted((points for points in simplified if len(points) > 2), key=len, reverse=True)
    if not polygons:
        return corners[[[0, 0], [1, 0], [1, 1], [0, 1]], [0, 1]]
    outline = polygons[0]
    for polygon in polygons[1:]:
        distances = np.square(outline[:, None] - polygon[None]).sum(2)
        i, j = np.unravel_index(distances.argmin(), distances.shape)
        outline = np.vstack([outline[: i + 1], polygon[j:], polygon[: j + 1], outline[i:]])
    return (((outline - 0.5) / 2 + [left, top]) / rle["size"][::-1]).clip(0, 1)
