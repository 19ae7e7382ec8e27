"""TAO's JSON format: labels, results and tracks. Every other label format is converted to it."""

import contextlib
import json
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
from pycocotools import mask as coco_mask

from ovtr.errors import InputError
from ovtr.labels.builder import Json
from ovtr.labels.joining import FrameRecord, join_by_frame
from ovtr.labels.records import (
    MaskRecord,
    Record,
    Tabulator,
    convert_content,
    normalize_id,
    read_json,
)
from ovtr.labels.stored_tracks import LocatedRecord, StoredTracks, TrackRecord
from ovtr.labels.tables import Boxes, Category, Id, Image, Labels, Video
from ovtr.labels.track_writer import LineWriter
from ovtr.labels.video_metadata import VideoMetadata
from ovtr.labels.video_names import find_videos, select_video
from ovtr.structures.tracks import Tracks
from ovtr.video.frames import Frame
from ovtr.video.source import Source


class Track(msgspec.Struct):
    id: Id | None = None
    source_id: Id | None = None  # its id in the file that it was converted from


class Document(msgspec.Struct):
    """The fields of a TAO or COCO file that are read. Those from `ignored` on are our additions."""

    images: list[Image]
    categories: list[Category]
    annotations: list[Record] | None = None
    videos: list[Video] | None = None
    tracks: list[Track] | None = None
    ignored: list[Record] = []
    min_height: float | None = None
    tao_category_ids: dict[int, int] | None = None
    unlabeled_image_count: int | None = None
    video_metadata: VideoMetadata | None = None


class MaskDocument(Document):
    annotations: list[MaskRecord] | None = None  # type: ignore[assignment]


def parse_labels(content: Json | Document, path: Path = Path("labels")) -> Labels:
    """Validate the content of a TAO, COCO or LVIS file. `path` is for error messages."""
    document = (
        content if isinstance(content, Document) else convert_content(content, Document, path)
    )
    videos, images = _normalize_videos_and_images(document, path)
    categories = sorted(document.categories, key=lambda category: category.id)
    for category in categories:
        category.name = unicodedata.normalize("NFC", category.name).strip()
    _validate_unique_ids((category.id for category in categories), "categories", path)
    placeholder: Any = None  # the boxes are validated against the other fields
    labels = Labels(
        path, videos, images, categories, placeholder, placeholder, document.min_height,
        document.videos is None, document.tao_category_ids, document.unlabeled_image_count,
    )  # fmt: skip
    _validate_frame_indices(labels)
    ground_truth = Tabulator(
        document.annotations or [], labels, lambda row: f"{path}: annotation {row + 1}"
    ).build_table()
    ignored = Tabulator(
        document.ignored, labels, lambda row: f"{path}: ignored {row + 1}", has_tracks=False
    ).build_table()
    ignored.names[:] = [record.name for record in document.ignored]
    source_ids = {
        track.id: normalize_id(track.source_id)
        for track in document.tracks or []
        if track.source_id is not None
    }
    track_ids = [source_ids.get(id_, id_) for id_ in ground_truth.track_ids]
    return replace(labels, ground_truth=replace(ground_truth, track_ids=track_ids), ignored=ignored)


def _normalize_videos_and_images(document: Document, path: Path) -> tuple[list[Video], list[Image]]:
    """Return the videos, and the images sorted by video and frame. A still image is one video."""
    videos, images = document.videos, document.images
    for image in images:
        image.id = normalize_id(image.id)
        image.file_name = image.relative_path
    _validate_unique_ids((image.id for image in images), "images", path)
    if videos is None:
        if any(image.video_id is not None for image in images):
            raise InputError(f"{path} has images with a video_id, but no list of `videos`")
        for image in images:
            image.source_frame_index = image.frame_index
            image.video_id, image.frame_index = image.id, 0
        return [Video(image.id, image.file_name or str(image.id)) for image in images], images
    for video in videos:
        video.id = normalize_id(video.id)
        video.name = video.name or video.file_name or str(video.id)
        if video.fully_labelled:
            video.neg_category_ids = video.not_exhaustive_category_ids = None
    _validate_unique_ids((video.id for video in videos), "videos", path)
    indices: dict[Id | None, int] = {video.id: index for index, video in enumerate(videos)}
    _set_frame_indices([image for image in images if image.frame_index is None])
    for image in images:
        image.video_id = None if image.video_id is None else normalize_id(image.video_id)
        if image.video_id not in indices:
            raise InputError(f"{path}: image {image.id} is of the unknown video {image.video_id}")
        if image.frame_index is None or image.frame_index < 0:
            raise InputError(f"{path}: image {image.id} needs a frame_index of 0 or more")
    return videos, sorted(images, key=lambda image: (indices[image.video_id], image.frame_index))


def _set_frame_indices(images: list[Image]) -> None:
    """Use `frame_id`, which MMTracking counts from 0, and CenterTrack and ByteTrack from 1."""
    first = min((image.frame_id for image in images if image.frame_id is not None), default=0)
    for image in images:
        if image.frame_id is not None:
            image.frame_index = image.frame_id - (first == 1)


def _validate_frame_indices(labels: Labels) -> None:
    for video, span in zip(labels.videos, labels.spans, strict=True):
        frames = labels.frame_indices[span.start : span.stop]
        if frames and (frames[0], frames[-1]) == (1, video.length):
            raise InputError(
                f"{labels.path}: {video.name} has {video.length} frames, and frame_index 1 to "
                f"{video.length}: it must count from 0"
            )


def _validate_unique_ids(ids: Iterable[Id], list_name: str, path: Path) -> None:
    for id_, count in Counter(ids).most_common(1):
        if count > 1:
            raise InputError(f"{path}: {count} {list_name} have the id {id_}")


def read_tao_results(files: Sequence[Path], labels: Labels, source: Path, masks: bool) -> Boxes:
    """Read one list of records with the ids of `labels`, or documents with their own ids.

    `source` is the single file, or the directory of `files`.
    """
    schema = list[MaskRecord] | MaskDocument if masks else list[Record] | Document
    contents = {file: read_json(file, schema) for file in files}
    if isinstance(records := contents.get(source), list):
        return Tabulator(records, labels, lambda row: f"{source}: record {row + 1}").build_table()
    for file, content in contents.items():
        if isinstance(content, list):
            raise InputError(f"{file} is a list of records: pass that file, not its directory")
    return _join_documents(contents, labels, source)


def _join_documents(documents: dict[Path, Document], labels: Labels, source: Path) -> Boxes:
    """Join videos and categories to `labels` by name, and frames by index."""
    parsed = [parse_labels(document, path) for path, document in documents.items()]
    video_names = [video.name for result in parsed for video in result.videos]
    matched_videos = iter(find_videos(video_names, labels, source))
    results: dict[int, list[FrameRecord]] = {}
    for result, document in zip(parsed, documents.values(), strict=True):
        videos, records = [next(matched_videos) for _ in result.videos], document.annotations or []
        for result_video, video in enumerate(videos):
            _validate_same_video(result, result_video, labels, video)
            results[video] = []
        _replace_foreign_category_ids(records, result, labels)
        for row, image in enumerate(result.ground_truth.images.tolist()):
            location = f"{result.path}: annotation {row + 1}"
            frame_record = FrameRecord(result.frame_indices[image], records[row], location)
            results[videos[result.video_of_image[image]]].append(frame_record)
    return join_by_frame(results, labels)


def _replace_foreign_category_ids(
    records: Sequence[Record], result: Labels, labels: Labels
) -> None:
    """Replace the category ids that have another meaning in `labels` with their names."""
    label_categories = {(category.id, category.name) for category in labels.categories}
    names = {c.id: c.name for c in result.categories if (c.id, c.name) not in label_categories}
    for record in records:
        if (id_ := record.category_id) is not None and id_ in names:
            record.category_id, record.name = None, names[id_]


def _validate_same_video(result: Labels, result_video: int, labels: Labels, video: int) -> None:
    """Reject results whose frames are numbered or scaled differently from those of `labels`."""
    frames, gt_frames = list(result.get_frame_ids(result_video)), list(labels.get_frame_ids(video))
    if len(frames) < 2 or len(gt_frames) < 2:
        return
    name = labels.videos[video].name
    if {frames[0], gt_frames[0]} == {0, 1} and frames[-1] - frames[0] == gt_frames[-1] - gt_frames[
        0
    ]:
        raise InputError(
            f"{name} has frames {frames[0]} to {frames[-1]} in {result.path}, but {gt_frames[0]} "
            f"to {gt_frames[-1]} in {labels.path}: frame_index must count from 0 in both"
        )
    sizes = (
        result.get_image_size(result.spans[result_video][0]),
        labels.get_image_size(labels.spans[video][0]),
    )
    if all(map(all, sizes)) and sizes[0] != sizes[1]:
        size, gt_size = (f"{width:g} x {height:g}" for height, width in sizes)
        raise InputError(
            f"{name} is {size} pixels in {result.path}, but {gt_size} in {labels.path}"
        )


def read_tao_tracks(path: Path, sequence: str | None, masks: bool) -> StoredTracks:
    """Read the tracks of one video of a document. `sequence` selects among several."""
    document = read_json(path, (MaskDocument if masks else Document) | list)
    if isinstance(document, list):
        raise InputError(
            f"{path} is a list of results, which states no frames: pass their TAO file as --labels"
        )
    labels = parse_labels(document, path)
    stored = extract_tracks(path, labels, labels.ground_truth, sequence, document.annotations)
    stored.apply_metadata(document.video_metadata)
    return stored


def extract_tracks(
    path: Path,
    labels: Labels,
    boxes: Boxes,
    sequence: str | None,
    records: Sequence[Record] | None = None,
) -> StoredTracks:
    """Return the `boxes` of the video `sequence`. `records` add the fields that `Boxes` lacks."""
    video_index = select_video(labels, sequence)
    span, video = labels.spans[video_index], labels.videos[video_index]
    names = {category.id: category.name for category in labels.categories}

    def iter_records() -> Iterator[LocatedRecord]:
        for row, image in enumerate(boxes.images.tolist()):
            if image in span:
                category = int(boxes.categories[row])
                record = TrackRecord(
                    labels.frame_indices[image], boxes.get_track_id(row),
                    boxes.names[row] or names.get(category, f"class {category}"),
                    boxes.corners[row].tolist(), score=boxes.scores[row],
                    mask=None if boxes.masks is None else boxes.masks[row],
                )  # fmt: skip
                if records:
                    other_names, record.filled = records[row].other_names, records[row].filled
                    record.other_names = other_names if isinstance(other_names, dict) else None
                yield f"{path}: annotation {row + 1}", record

    stored = StoredTracks.from_records(path, iter_records())
    height, width = labels.get_image_size(span[0]) if span else (video.height, video.width)
    listed_length = labels.frame_indices[span[-1]] + 1 if span else 0
    stored.timeline = stored.timeline.extend_length(listed_length)
    # Images after the last box show that the list covers the video, and not only its boxes.
    is_listed = listed_length > stored.frames.max(initial=-1) + 1
    stored.set_video(video.length or listed_length * is_listed, video.fps, width, height)
    stored.video_name = video.name
    return stored


class DocumentWriter(LineWriter):
    """Writes a COCO-style file. Annotations come first, because the rest is known only on close."""

    header = '{"annotations": [\n'

    def __init__(self, path: Path, source: Source, names: Sequence[str] = ()) -> None:
        super().__init__(path, source)
        self._category_ids = {name: category_id for category_id, name in enumerate(names, 1)}
        self._annotation_count = 0

    def format_line(self, record: TrackRecord) -> str:
        self._annotation_count += 1
        separator = "," if self._annotation_count > 1 else ""
        return separator + json.dumps(self.build_annotation(record)) + "\n"

    def build_annotation(self, record: TrackRecord) -> Json:
        category_id = self._category_ids.setdefault(record.name, len(self._category_ids) + 1)
        box = record.xywh
        annotation: Json = dict(
            id=self._annotation_count, image_id=record.frame + 1, track_id=record.id,
            category_id=category_id, bbox=box, area=round(box[2] * box[3], 3), score=record.score,
        )  # fmt: skip
        if record.mask:
            annotation.update(segmentation=record.mask, area=int(coco_mask.area(record.mask)))
        if record.other_names:
            annotation["other_names"] = record.other_names
        return annotation

    def build_tables(self) -> Json:
        """Return the fields of the document that follow the annotations."""
        return dict(
            categories=[dict(id=id_, name=name) for name, id_ in self._category_ids.items()]
        )

    def close(self) -> None:
        with contextlib.closing(self._file):
            self.append_text("],\n" + json.dumps(self.build_tables())[1:] + "\n")


class TaoWriter(DocumentWriter):
    def __init__(self, path: Path, source: Source, names: Sequence[str] = ()) -> None:
        super().__init__(path, source)
        self._tracks: dict[Any, Json] = {}
        self._length = 0

    def write(self, frame: Frame | None, tracks: Tracks) -> None:
        self._length = tracks.frame + 1
        super().write(frame, tracks)

    def build_annotation(self, record: TrackRecord) -> Json:
        annotation = dict(super().build_annotation(record), video_id=1)
        track = dict(id=record.id, video_id=1, category_id=annotation["category_id"])
        source_id = self.get_source_id(record)
        self._tracks[record.id] = track | (
            {} if source_id == record.id else dict(source_id=source_id)
        )
        return annotation | (dict(filled=True) if record.filled else {})

    def build_tables(self) -> Json:
        self.finish_metadata()
        metadata, name = self.metadata, self.metadata.name
        size = dict(zip(("width", "height"), metadata.frame_size or (), strict=False))
        video = dict(id=1, name=name, fps=metadata.fps, length=metadata.length, **size)
        return dict(
            videos=[dict(video, neg_category_ids=[], not_exhaustive_category_ids=[])],
            images=[
                dict(id=i + 1, video_id=1, frame_index=i, file_name=f"{name}/{i:06d}.jpg", **size)
                for i in range(metadata.first_frame, self._length)
            ],
            tracks=list(self._tracks.values()),
            **super().build_tables(),
            video_metadata=msgspec.to_builtins(metadata),
        )
