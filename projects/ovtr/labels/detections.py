"""Public detections by video and frame, from MOTChallenge's det.txt or COCO or TAO results."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from ovtr.errors import InputError
from ovtr.labels import mot
from ovtr.labels.categories import build_prompts
from ovtr.labels.files import read_labels
from ovtr.labels.records import Record, Tabulator, read_json
from ovtr.labels.tables import Labels
from ovtr.labels.tao import Document, parse_labels
from ovtr.video.frame_directories import sort_numerically

logger = logging.getLogger("ovtr")

FRAME, X1, Y1, X2, Y2, SCORE, LABEL = range(7)
SCORE_TOLERANCE = 0.05  # by which a probability may exceed its range
OUTLIER_PERCENT = 2  # of the scores at each end, which do not decide their scale
MAX_LOGIT = 10  # higher scores without negative ones are percentages
MAX_OUTSIDE_RATIO = 0.1  # of boxes that are entirely outside the frame


@dataclass(frozen=True, eq=False)
class VideoDetections:
    rows: np.ndarray  # [N, 7] columns FRAME to LABEL, sorted by frame
    frame_size: tuple[float | None, float | None]  # width and height, if stated


@dataclass(frozen=True, eq=False)
class Detections:
    path: Path
    videos: dict[str, VideoDetections]
    classes: Sequence[str]  # empty if the file has none: then every label is 0
    default_video: str | None  # the one that serves an input of any other name

    def get_frame_detections(self, video: str, frame: int) -> np.ndarray:
        """Return [N, 6] corners in pixels, score and label. `frame` counts from 0."""
        rows = self._find_video(video).rows
        return rows[slice(*np.searchsorted(rows[:, FRAME], [frame, frame + 1])), X1:]

    def validate_frame_size(self, video: str, width: int, height: int) -> None:
        """Raise InputError if the detections of `video` were made on frames of another size."""
        detections, input_size = self._find_video(video), f"{width} x {height}"
        if all(detections.frame_size) and detections.frame_size != (width, height):
            stated_size = " x ".join(f"{side:g}" for side in detections.frame_size)
            raise InputError(
                f"{self.path} is for {stated_size} pixels, but {video} is {input_size}"
            )
        rows = detections.rows
        outside_count = (rows[:, [X1, Y1]] >= [width, height]).any(1).sum()
        center_outside = ((rows[:, [X1, Y1]] + rows[:, [X2, Y2]]) / 2 > [width, height]).any(1)
        if outside_count > MAX_OUTSIDE_RATIO * len(rows) or center_outside.sum() > len(rows) / 2:
            raise InputError(
                f"{self.path} has boxes up to x={rows[:, X2].max():g}, y={rows[:, Y2].max():g}, "
                f"but {video} is {input_size} pixels: they are for another size or video"
            )

    def _find_video(self, video: str) -> VideoDetections:
        """Match the full name, then the base name, then fall back to `default_video`."""
        if video in self.videos:
            return self.videos[video]
        base_name = PurePosixPath(video).name
        matches = [
            name
            for name in self.videos
            if base_name in (PurePosixPath(name).name, PurePosixPath(name).stem)
        ]
        if len(matches) == 1:
            return self.videos[matches[0]]
        if self.default_video is not None:
            return self.videos[self.default_video]
        raise InputError(
            f'{self.path} has {len(matches) or "no"} videos named "{video}": it has '
            f"{len(self.videos)}, such as {next(iter(self.videos))}. Pass that video's own file"
        )


def read_detections(
    path: Path, ann_file: Path | None = None, classes: Sequence[str] | None = None
) -> Detections:
    """Read `path`, with its scores converted to the range 0 to 1.

    `ann_file` has the ids that a JSON list uses. `classes` names column 8 of text files.
    """
    if not path.exists():
        raise InputError(f"the detections {path} do not exist")
    is_json = path.suffix.lower() == ".json"
    detections = _read_json(path, ann_file) if is_json else _read_text(path, classes)
    tables = [video.rows for video in detections.videos.values()]
    if not any(map(len, tables)):
        raise InputError(f"{path} holds no detections")
    if max(rows[:, X1 : Y2 + 1].max(initial=0) for rows in tables) <= 2:
        raise InputError(f"{path} has coordinates in fractions of the frame; expected pixels")
    scores = _normalize_scores(np.concatenate([rows[:, SCORE] for rows in tables]), path)
    for rows in tables:
        rows[:, SCORE], scores = scores[: len(rows)], scores[len(rows) :]
    return detections


def _normalize_scores(scores: np.ndarray, path: Path) -> np.ndarray:
    """Convert [N] flags, percentages, scaled scores or logits to probabilities."""
    if np.isin(scores, (-1, 0, 1)).all():  # a flag or a placeholder, and no confidence
        return np.ones_like(scores)
    scored = scores[scores != -1]  # -1 is MOTChallenge's placeholder
    low, high = np.percentile(scored, [OUTLIER_PERCENT, 100 - OUTLIER_PERCENT], method="nearest")
    if low >= -SCORE_TOLERANCE and high <= 1 + SCORE_TOLERANCE:
        scale = 1.0
    elif low >= 0 and high > MAX_LOGIT:
        scale = 100 if high <= 100 * (1 + SCORE_TOLERANCE) else high
        logger.warning("%s has scores up to %g: they are divided by %g", path, high, scale)
    else:
        logger.warning("%s has scores from %g to %g: they are taken as logits", path, low, high)
        return (1 + np.tanh(scores / 2)) / 2  # the sigmoid, without overflow
    return np.where(scores == -1, 1, scores / scale).clip(0, 1)


def _build_video(rows: np.ndarray, width: float | None, height: float | None) -> VideoDetections:
    # Column-major, so that searching the frame column copies nothing.
    sorted_rows = np.asfortranarray(rows[rows[:, FRAME].argsort(kind="stable")], float)
    return VideoDetections(sorted_rows, (width, height))


def _read_text(path: Path, classes: Sequence[str] | None) -> Detections:
    files = _find_text_files(path)
    tables = list(map(mot.read_mot_table, files))
    names, first_class = (
        classes or mot.find_class_names(files[0]) or [],
        mot.get_first_class(tables),
    )
    class_ids, videos = sorted(set().union(*(table.classes for table in tables))), {}
    for file, table in zip(files, tables, strict=True):
        if names:
            labels = table.get_name_indices(len(names), first_class)
        else:
            labels = np.searchsorted(class_ids, table.classes).tolist()
        corners = table.xywh[:, :2], table.xywh[:, :2] + table.xywh[:, 2:]
        rows = np.column_stack([np.array(table.frames), *corners, table.scores, labels])
        info, is_sequence = mot.read_sequence_info(file), file.match("det/det.txt")
        name = file.absolute().parent.parent.name if is_sequence else file.stem
        videos[name] = _build_video(rows, info.width, info.height)
    if not names and len(class_ids) > 1:
        names = [f"class {class_id}" for class_id in class_ids]
    is_single_video = files[0] in (path, path / "det" / "det.txt")
    return Detections(path, videos, names, next(iter(videos)) if is_single_video else None)


def _find_text_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    for pattern in ("det/det.txt", "*/det/det.txt", "[!.]*.txt"):
        if files := sorted(set(path.glob(pattern)) - {path / "labels.txt"}):
            return files
    raise InputError(f"{path} contains no det/det.txt and no VIDEO.txt")


def _read_json(path: Path, ann_file: Path | None) -> Detections:
    content = read_json(path, list[Record] | Document)
    if isinstance(content, Document):
        records, content.annotations = content.annotations or [], None
        labels = parse_labels(content, path)
    elif ann_file is None:
        raise InputError(
            f"{path} names images and categories by id: set model.detector.ann_file to its labels"
        )
    else:
        records, labels = content, read_labels(ann_file)
    boxes = Tabulator(records, labels, lambda row: f"{path}: record {row + 1}", False).build_table()
    category_ids = np.array([category.id for category in labels.categories])
    for row in np.flatnonzero(~np.isin(boxes.categories, category_ids))[:1]:
        raise InputError(f"{path}: record {row + 1} has a category that {labels.path} lacks")
    boxes = boxes.sort_by_image()
    labels_column = category_ids.searchsorted(boxes.categories)
    table = np.column_stack([boxes.images, boxes.corners, boxes.scores, labels_column])
    starts, videos = np.searchsorted(boxes.images, np.arange(len(labels.images) + 1)), {}
    for name, frames in _iter_video_frames(labels):
        rows = table[[row for image in frames for row in range(*starts[image : image + 2])]]
        rows[:, FRAME] = [frames[int(image)] for image in rows[:, FRAME]]
        sizes = {labels.get_image_size(image)[::-1] for image in frames}
        videos[name] = _build_video(rows, *(sizes.pop() if len(sizes) == 1 else (None, None)))
    directories = {Path(image.file_name or "").parent for image in labels.images}
    is_single_video = len(directories if labels.is_still_image else labels.videos) == 1
    default_video = next(iter(videos)) if is_single_video else None
    return Detections(path, videos, build_prompts(labels.categories), default_video)


def _iter_video_frames(labels: Labels) -> Iterator[tuple[str, dict[int, int]]]:
    """Yield the name of each input that `labels` describes, and its frame by image index.

    COCO's images are the consecutive frames of their directory. They may also be sampled from a
    video, which is yielded first: at their `frame_index`, or at the number in VIDEO_000005.jpg.
    """
    if not labels.is_still_image:
        for video, span in zip(labels.videos, labels.spans, strict=True):
            yield video.name, {image: labels.frame_indices[image] for image in span}
        return
    image_indices = {Path(image.file_name or ""): i for i, image in enumerate(labels.images)}
    sampled, consecutive = defaultdict[str, dict](dict), defaultdict[str, dict](dict)
    for file in sort_numerically(list(image_indices)):
        image, directory = image_indices[file], file.parent.as_posix()
        consecutive[directory][image] = len(consecutive[directory])
        match = re.fullmatch(r"(.+?)[-_](\d+)", file.stem)
        if (frame := labels.images[image].source_frame_index) is not None:
            sampled[match[1] if match else f"{directory} (video)"][image] = frame
        elif match and match[1] != file.parent.name:
            consecutive[match[1]][image] = int(match[2])
    yield from sampled.items()
    yield from ((name, frames) for name, frames in consecutive.items() if name not in sampled)
