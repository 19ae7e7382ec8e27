"""COCO-style annotation records, and their conversion to and from a validated table of boxes."""

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any, NoReturn

import msgspec
import numpy as np
from msgspec.structs import asdict

from ovtr.errors import InputError
from ovtr.labels.masks import Mask, compute_tight_box, to_rle
from ovtr.labels.tables import Boxes, CategoryId, Id, Labels

UNTRACKED_ID = -1  # of a box that belongs to no track
UNKNOWN_INDEX, ABSENT_INDEX = -1, -2


class Attributes(msgspec.Struct, gc=False):
    """CVAT's addition to a COCO annotation."""

    rotation: float = 0.0  # degrees


class Record(msgspec.Struct, gc=False, omit_defaults=True):
    """One box of TAO's labels or results. A generated `name` may replace `category_id`."""

    image_id: Id
    bbox: tuple[float, float, float, float]  # x, y, width, height
    track_id: Id | None = None
    category_id: CategoryId | None = None
    score: float | None = None
    video_id: Id | None = None
    name: str | None = None
    instance_id: Id | None = None  # MMTracking's name for the track id
    other_names: dict[str, float] | list[str] | None = None  # alternatives to a generated name
    iscrowd: bool | float | None = None
    attributes: Attributes | list | str | None = None
    filled: bool = False  # interpolated by `ovtr track` between key frames


class MaskRecord(Record):
    """A record with a mask. Without `bbox`, the box is computed from the mask."""

    bbox: tuple[float, float, float, float] | None = None  # type: ignore[assignment]
    segmentation: Mask | None = None


def normalize_id(value: Id) -> int | str:
    """Return 7 for 7, 7.0 and "7". Other values become text."""
    try:
        if isinstance(value, int) or str(value).isdigit():
            return int(value)
        return int(float(value)) if float(value).is_integer() else str(value)
    except ValueError:
        return str(value)


def rank_ids(ids: Sequence[Id]) -> tuple[np.ndarray, list[int | str]]:
    """Return the [N] indices of `ids` into their sorted normalized values, and those values."""
    normalized = {id_: normalize_id(id_) for id_ in set(ids)}
    unique_ids = sorted(set(normalized.values()), key=lambda id_: (isinstance(id_, str), id_))
    ranks = {id_: rank for rank, id_ in enumerate(unique_ids)}
    raw_ranks = {raw_id: ranks[id_] for raw_id, id_ in normalized.items()}
    return np.fromiter(map(raw_ranks.__getitem__, ids), np.int64, len(ids)), unique_ids


def read_json(path: Path, schema: Any) -> Any:
    """Decode a JSON file as the msgspec type `schema`."""
    content = path.read_bytes()
    try:
        return msgspec.json.decode(content, type=schema, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{path} is not in the expected format: {error}") from None
    except (msgspec.DecodeError, UnicodeError):
        pass  # Only the json module parses NaN, and validation can then locate it.
    try:
        return convert_content(json.loads(content), schema, path)
    except (json.JSONDecodeError, UnicodeError, RecursionError) as error:
        is_truncated = content.lstrip()[:1] == b"{" and content.count(b"[") > content.count(b"]")
        hint = "; the file is truncated, as after a killed run" if is_truncated else ""
        raise InputError(f"{path} is not valid JSON: {error}{hint}") from None


def convert_content(content: Any, schema: Any, path: Path) -> Any:
    """Convert decoded JSON to the msgspec type `schema`. `path` is for the error message."""
    try:
        return msgspec.convert(content, schema, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{path} is not in the expected format: {error}") from None


class Tabulator:
    """Builds `Boxes` from `records`. An error names `get_location(row)` of the invalid record."""

    def __init__(
        self,
        records: Sequence[Record],
        labels: Labels,
        get_location: Callable[[int], str],
        has_tracks: bool = True,
    ) -> None:
        self.records, self.labels, self.get_location = records, labels, get_location
        self.has_tracks = has_tracks and not labels.is_still_image

    def build_table(self) -> Boxes:
        images = self._find_images()
        masks = self._convert_masks(images)
        coordinates = chain.from_iterable(self._get_column("bbox"))
        xywh = np.fromiter(coordinates, np.float64, 4 * len(images)).reshape(-1, 4)
        scores = np.array([1.0 if score is None else score for score in self._get_column("score")])
        for row in np.flatnonzero(~np.isfinite(xywh).all(1) | ~np.isfinite(scores))[:1]:
            image = self.labels.describe_image(images[row])
            self._raise_error(row, f"has a NaN or infinite box or score, in {image}")
        categories, names = self._get_categories()
        tracks, ids = self._rank_tracks(images)
        second_names = self._get_second_names()
        return Boxes(images, tracks, categories, xywh, scores, names, ids, masks, second_names)

    def _find_images(self) -> np.ndarray:
        """Return the [N] indices into `labels.images`."""
        labels = self.labels
        images = self._map_ids("image_id", {image.id: i for i, image in enumerate(labels.images)})
        for row in np.flatnonzero(images < 0)[:1]:
            image_id = self.records[row].image_id
            self._raise_error(row, f"is on image {image_id}, which the labels lack")
        videos = self._map_ids("video_id", {video.id: i for i, video in enumerate(labels.videos)})
        is_mismatched = (videos != labels.video_of_image[images]) & (videos != ABSENT_INDEX)
        for row in np.flatnonzero(is_mismatched & (not labels.is_still_image))[:1]:
            video_id, image = self.records[row].video_id, labels.describe_image(images[row])
            self._raise_error(row, f"has video_id {video_id}, but is on {image}")
        return images

    def _convert_masks(self, images: np.ndarray) -> np.ndarray | None:
        """Return [N] compressed RLEs, and set each missing `bbox` from its mask."""
        if not self.records or not isinstance(self.records[0], MaskRecord):
            return None
        masks, segmentations = np.full(len(images), None), self._get_column("segmentation")
        for row, record in enumerate(self.records):
            try:
                masks[row] = to_rle(segmentations[row], *self.labels.get_image_size(images[row]))
            except ValueError as error:
                self._raise_error(row, f"has a mask that cannot be used: {error}")
            x, y, width, height = record.bbox or compute_tight_box(masks[row])
            record.bbox = x, y, width, height
        return masks

    def _get_second_names(self) -> np.ndarray | None:
        if not any(map(attrgetter("other_names"), self.records)):
            return None
        return np.array(list(map(_get_best_name, self._get_column("other_names"))), object)

    def _rank_tracks(self, images: np.ndarray) -> tuple[np.ndarray, Sequence[int | str]]:
        """Return each record's track as [N], and the id of each track."""
        if not self.has_tracks:
            return np.arange(len(images)), range(len(images))
        ids: list[Any] = [r.instance_id if r.track_id is None else r.track_id for r in self.records]
        if None in ids:
            self._raise_error(ids.index(None), "has no track_id")
        tracks, unique_ids = rank_ids(ids)
        if UNTRACKED_ID in unique_ids:  # each such box is a track of its own
            rows = np.flatnonzero(tracks == unique_ids.index(UNTRACKED_ID))[1:]
            tracks[rows] = len(unique_ids) + np.arange(len(rows))
            unique_ids += [UNTRACKED_ID] * len(rows)
        keys = images * len(unique_ids) + tracks
        if not np.diff(np.sort(keys)).all():
            row = np.setdiff1d(np.arange(len(keys)), np.unique(keys, return_index=True)[1])[0]
            image = self.labels.describe_image(images[row])
            self._raise_error(row, f"repeats track id {unique_ids[tracks[row]]} in {image}")
        return tracks, unique_ids

    def _get_categories(self) -> tuple[np.ndarray, np.ndarray]:
        """Return [N] category ids, which are -1 for named records, and [N] names or None."""
        ids = self._get_column("category_id")
        names = np.full(len(ids), None)
        if None in ids:
            for row, record in enumerate(self.records):
                if record.category_id is None:
                    if not (record.name and record.name.strip()):
                        self._raise_error(row, "has neither a category_id nor a name")
                    ids[row], names[row] = -1, record.name
        return np.array(ids, dtype=np.int64), names

    def _map_ids(self, field: str, indices: Mapping[Id, int]) -> np.ndarray:
        """Return the [N] values of `indices` for the ids in `field`."""
        get_index = functools.cache(
            lambda id_: (
                ABSENT_INDEX if id_ is None else indices.get(normalize_id(id_), UNKNOWN_INDEX)
            )
        )
        return np.fromiter(map(get_index, self._get_column(field)), np.int64, len(self.records))

    def _get_column(self, field: str) -> list[Any]:
        return list(map(attrgetter(field), self.records))

    def _raise_error(self, row: int, message: str) -> NoReturn:
        raise InputError(f"{self.get_location(row)} {message}")


def _get_best_name(names: dict[str, float] | list[str] | None) -> str | None:
    if not names:
        return None
    return max(names, key=names.__getitem__) if isinstance(names, dict) else names[0]


def to_records(labels: Labels, boxes: Boxes) -> list[Record]:
    """Convert `boxes` to records, with track ids unique across videos as TAO's server requires."""
    images = [labels.images[image] for image in boxes.images.tolist()]
    columns = (boxes.xywh, labels.compute_track_indices(boxes), boxes.categories, boxes.scores)
    rows = zip(images, *(column.tolist() for column in columns), strict=True)
    records = [
        Record(image.id, tuple(box), track, category, score, image.video_id)
        for image, box, track, category, score in rows
    ]
    if boxes.second_names is not None:
        for record, name in zip(records, boxes.second_names, strict=True):
            record.other_names = [name] if name else None
    if boxes.masks is None:
        return records
    return [
        MaskRecord(**asdict(record), segmentation=mask)
        for record, mask in zip(records, boxes.masks, strict=True)
    ]
