"""KITTI's tracking text: labels with the benchmark's ignore rules, results and tracks."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ovtr.errors import InputError
from ovtr.labels.builder import Json, TaoBuilder, build_categories, list_frame_files, map_frames
from ovtr.labels.records import Record
from ovtr.labels.stored_tracks import LocatedRecord, StoredTracks, TrackRecord
from ovtr.labels.text import Row, read_data_rows

SCORED_TYPES = {"car": 1, "pedestrian": 2}
DISTRACTOR_TYPES = {"van": 1, "person": 2, "person_sitting": 2}
MAX_TRUNCATION, MAX_OCCLUSION, MIN_HEIGHT = 0, 2, 25
FPS = 10


class KittiRow(NamedTuple):
    location: str
    record: TrackRecord  # its name is the type in lower case
    is_visible: bool  # within the benchmark's limits of truncation and occlusion


def is_kitti(path: Path) -> bool:
    """Whether `path` is a KITTI file, or a directory of them."""
    if path.is_dir():
        has_labels = _find_directory(path, "label_02") is not None
        return has_labels or any(map(is_kitti, path.glob("[0-9]*.txt")))
    first_row = next(read_data_rows(path), None)
    return first_row is not None and _is_kitti_row(first_row)


def read_kitti_rows(path: Path) -> Iterator[KittiRow]:
    for row in read_data_rows(path):
        if not _is_kitti_row(row):
            raise InputError(
                f"{row.location} is not a KITTI row: expected 17 columns, the third a type"
            )
        x1, y1, x2, y2 = row.parse_box(6)
        record = TrackRecord(
            row.parse_int(0), row.parse_track_id(), row.cells[2].lower(), (x1, y1, x2, y2),
            score=row.parse_float(17, 1),
        )  # fmt: skip
        truncation, occlusion = int(row.parse_float(3)), int(row.parse_float(4))
        is_visible = truncation <= MAX_TRUNCATION and occlusion <= MAX_OCCLUSION
        yield KittiRow(row.location, record, is_visible)


def convert_kitti(path: Path, half: bool = False) -> Json:
    """Convert a label file or the download to TAO's format. `half` keeps each second half."""
    label_directory = _find_directory(path, "label_02") or path
    files = sorted(label_directory.glob("[!.]*.txt")) if path.is_dir() else [path]
    if not files:
        raise InputError(f"{path} contains no KITTI labels: expected training/label_02/0000.txt")
    builder = TaoBuilder(build_categories(SCORED_TYPES))
    image_directory = _find_directory(path, "image_02")
    for file in files:
        rows = list(read_kitti_rows(file))
        file_names = list_frame_files(path, image_directory / file.stem) if image_directory else []
        length = len(file_names) or max((row.record.frame + 1 for row in rows), default=0)
        first_frame = length // 2 if half else 0
        frames = map_frames(range(first_frame, length), file_names, file)
        builder.add_video(file.stem, frames, fps=FPS, length=len(file_names) or None)
        for row in rows:
            if not 0 <= row.record.frame < first_frame:
                _add_row(builder, row)
    return dict(builder.content, min_height=MIN_HEIGHT)


def read_kitti_results(path: Path) -> Iterator[LocatedRecord]:
    """Yield the boxes of the types that the benchmark scores."""
    return (row[:2] for row in read_kitti_rows(path) if row.record.name in SCORED_TYPES)


def read_kitti_tracks(path: Path) -> StoredTracks:
    rows = list(read_kitti_rows(path))
    records = (row[:2] for row in rows if row.record.name != "dontcare")
    stored = StoredTracks.from_records(path, records)
    stored.timeline = stored.timeline.extend_length(max(row.record.frame for row in rows) + 1)
    stored.set_video(None, FPS, None, None)
    return stored


def format_kitti_result(record: Record, frame: int, name: str) -> str:
    """Return a result line for the benchmark's server, with placeholders for the 3D fields."""
    x, y, width, height = record.bbox
    return (
        f"{frame} {int(record.track_id or 0)} {name.capitalize()} -1 -1 -10 "
        f"{x} {y} {x + width} {y + height} -1 -1 -1 -1000 -1000 -1000 -10 {record.score}\n"
    )


def _is_kitti_row(row: Row) -> bool:
    """KITTI has a type where MOTChallenge has a coordinate."""
    return len(row.cells) >= 17 and row.cells[2][:1].isalpha()


def _find_directory(root: Path, name: str) -> Path | None:
    """Search where the official archives and CenterTrack put `label_02` and `image_02`."""
    patterns = (name, f"training/{name}", f"data_tracking_*/training/{name}")
    return next((path for pattern in patterns for path in sorted(root.glob(pattern))), None)


def _add_row(builder: TaoBuilder, row: KittiRow) -> None:
    location, record, is_visible = row
    x1, y1, x2, y2 = record.box
    box = [x1, y1, x2 - x1, y2 - y1]
    if record.name in SCORED_TYPES and is_visible:
        builder.add_box(record.frame, record.id, SCORED_TYPES[record.name], box, location)
    elif category := (SCORED_TYPES | DISTRACTOR_TYPES).get(record.name):
        builder.add_ignored(record.frame, "distractor", category, box, location)
    elif record.name == "dontcare":
        for category in SCORED_TYPES.values():
            builder.add_ignored(record.frame, "region", category, box, location)
