"""MOTChallenge text, which CVAT exports too: labels, results, tracks and detections.

Frames and ids count from 1 in the files. Frame indices count from 0 here.
"""

import configparser
import logging
import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ovtr.errors import InputError
from ovtr.labels.builder import Json, TaoBuilder, build_categories, list_frame_files, map_frames
from ovtr.labels.joining import FrameRecord
from ovtr.labels.records import UNTRACKED_ID, Record
from ovtr.labels.stored_tracks import DEFAULT_NAME, LocatedRecord, StoredTracks, TrackRecord
from ovtr.labels.tables import Labels
from ovtr.labels.text import format_location, iter_lines, read_class_names, read_data_rows
from ovtr.labels.track_writer import SidecarWriter, TrackWriter
from ovtr.labels.video_metadata import MAX_FRAME_INDEX

logger = logging.getLogger("ovtr")

PEDESTRIAN = 1
UNCLASSIFIED = -1  # MOT15 labels pedestrians only
# Person on vehicle, static person, distractor, reflection: a result on one is not scored.
DISTRACTORS = {2, 7, 8, 12}
NON_MOTORIZED_VEHICLE = 6  # a distractor in MOT20 only
BENCHMARK_CLASSES = range(1, 14)


@dataclass(frozen=True)
class SequenceInfo:
    """The content of seqinfo.ini. None means not stated."""

    image_directory: str
    fps: float | None
    length: int | None
    width: int | None
    height: int | None


@dataclass(frozen=True, eq=False)
class MotTable:
    """The N rows of one file."""

    path: Path
    line_numbers: Sequence[int]
    frames: Sequence[int]  # from 0
    ids: list[int | str]
    xywh: np.ndarray  # [N, 4]
    scores: np.ndarray  # [N] column 7: a score, or in labels 0 for a box to ignore and else 1
    classes: list[int]  # column 8, or UNCLASSIFIED
    has_ignore_flags: bool  # column 7 is that of labels

    def __len__(self) -> int:
        return len(self.ids)

    def get_location(self, row: int) -> str:
        return format_location(self.path, self.line_numbers[row])

    def get_name_indices(self, name_count: int, first_class: int) -> list[int]:
        """Return each row's index into `name_count` names, whose first has `first_class`."""
        indices = [
            0 if class_id == UNCLASSIFIED and name_count == 1 else class_id - first_class
            for class_id in self.classes
        ]
        for row, index in enumerate(indices):
            if not 0 <= index < name_count:
                raise InputError(
                    f"{self.get_location(row)} has class {self.classes[row]}, but the names in "
                    f"labels.txt are classes {first_class} to {first_class + name_count - 1}"
                )
        return indices


def read_mot_table(path: Path) -> MotTable:
    line_numbers, frames, numbers, ids = array("q"), array("q"), array("d"), []
    column_counts = set()
    for row in read_data_rows(path):
        if not 1 <= (frame := row.parse_int(0)) <= MAX_FRAME_INDEX:
            raise InputError(
                f"{row.location} has frame {frame}; MOTChallenge counts from 1, "
                f"and the limit is {MAX_FRAME_INDEX:,}"
            )
        line_numbers.append(row.line_number)
        frames.append(frame - 1)
        numbers.extend([*row.parse_box(2), row.parse_float(6, 1), row.parse_float(7, UNCLASSIFIED)])
        numbers.append(row.parse_float(8, -1) if len(row.cells) == 10 else -1)
        ids.append(row.parse_track_id())
        column_counts.add(len(row.cells))
    columns = np.reshape(numbers, (-1, 7))
    scores, classes, visibilities = columns[:, 4:].T
    # MOT15 has world coordinates in columns 8 to 10. A class is followed by a visibility or -1.
    is_position = (classes % 1).any() or (
        (visibilities != -1) & (abs(visibilities - 0.5) > 0.5)
    ).any()
    class_ids = [UNCLASSIFIED] * len(ids) if is_position else list(map(int, classes.tolist()))
    # A column of zeros is a placeholder for the score: no label file ignores every box.
    has_flags = max(column_counts, default=0) <= 9 and set(np.unique(scores)) == {0, 1}
    return MotTable(path, line_numbers, frames, ids, columns[:, :4], scores, class_ids, has_flags)


def find_sequences(directory: Path) -> list[Path]:
    """Return the label files of a sequence directory, or of a directory of sequences."""
    for pattern in ("gt/gt.txt", "gt.txt", "*/gt/gt.txt"):
        if files := sorted(directory.glob(pattern)):
            return files
    return []


def get_sequence_directory(file: Path) -> Path:
    return file.parent.parent if file.parent.name in ("gt", "det") else file.parent


def read_sequence_info(file: Path) -> SequenceInfo:
    """Read the seqinfo.ini of the sequence that contains `file`, if there is one."""
    path = get_sequence_directory(file) / "seqinfo.ini"
    parser = configparser.ConfigParser(interpolation=None)
    try:
        parser.read_file(iter_lines(path) if path.is_file() else ["[Sequence]"], str(path))
        section = parser["Sequence"]
        integers = map(section.getint, ("seqLength", "imWidth", "imHeight"))
        return SequenceInfo(section.get("imDir", "img1"), section.getfloat("frameRate"), *integers)
    except (configparser.Error, KeyError, ValueError) as error:
        raise InputError(f"{path} is not a valid sequence description: {error}") from None


def find_class_names(file: Path) -> list[str] | None:
    """Return the lines of the labels.txt beside `file`, which name the classes of column 8."""
    path = file.with_name("labels.txt")
    return read_class_names(path) if path.is_file() and path != file else None


def get_first_class(tables: Iterable[MotTable]) -> int:
    """CVAT counts classes from 1. If any file has a class 0, they count from 0 as in YOLO."""
    return 0 if any(0 in table.classes for table in tables) else 1


def convert_mot(path: Path) -> Json:
    """Convert a label file, a sequence directory or a directory of those to TAO's format."""
    files = find_sequences(path) if path.is_dir() else [path]
    if not files:
        raise InputError(f"{path} contains no gt/gt.txt")
    name_lists = [find_class_names(file) for file in files]
    if None in name_lists and any(name_lists):
        raise InputError(
            f"{files[name_lists.index(None)]} has no labels.txt, but other sequences do"
        )
    all_names = list(dict.fromkeys(n for names in name_lists for n in names or ["pedestrian"]))
    builder, tables = TaoBuilder(build_categories(all_names)), list(map(read_mot_table, files))
    first_class = get_first_class(tables)
    is_single_yolo_class = not any(any(table.classes) for table in tables)
    for table, names in zip(tables, name_lists, strict=True):
        root = path if path.is_dir() else get_sequence_directory(path)
        sequence_name = _add_sequence(builder, table, root)
        categories, roles = [PEDESTRIAN] * len(table), ["distractor"] * len(table)
        is_scored = (table.scores != 0).tolist()
        if names:
            category_ids = [all_names.index(name) + 1 for name in names]
            categories = [category_ids[i] for i in table.get_name_indices(len(names), first_class)]
        elif not is_single_yolo_class:
            is_scored, roles = _apply_benchmark_rules(table, sequence_name)
        for row, (frame, box) in enumerate(zip(table.frames, table.xywh.tolist(), strict=True)):
            if is_scored[row]:
                builder.add_box(
                    frame, table.ids[row], categories[row], box, table.get_location(row)
                )
            else:
                builder.add_ignored(
                    frame, roles[row], categories[row], box, table.get_location(row)
                )
    return builder.content


def _add_sequence(builder: TaoBuilder, table: MotTable, root: Path) -> str:
    """Add the video of `table` with file names relative to `root`, and return its name."""
    directory, info = get_sequence_directory(table.path), read_sequence_info(table.path)
    name = directory.resolve().name if table.path.stem == "gt" else table.path.stem
    file_names = list_frame_files(root, directory / info.image_directory)
    length = info.length or len(file_names) or None
    frames = map_frames(range(length or max(table.frames, default=-1) + 1), file_names, table.path)
    builder.add_video(
        name, frames, fps=info.fps, length=length, width=info.width, height=info.height
    )
    return name


def _apply_benchmark_rules(table: MotTable, sequence_name: str) -> tuple[list[bool], list[str]]:
    """Return whether each row is scored, and its role if not. Only pedestrians are scored."""
    is_mot20 = sequence_name.startswith("MOT20")
    distractors = DISTRACTORS | {NON_MOTORIZED_VEHICLE} if is_mot20 else DISTRACTORS
    classes, is_considered = np.array(table.classes), table.scores != 0
    is_pedestrian = np.isin(classes, [PEDESTRIAN, UNCLASSIFIED])
    is_benchmark = re.match(r"MOT\d\d", sequence_name) or distractors & {*classes[~is_considered]}
    other_rows = np.flatnonzero(is_considered & ~is_pedestrian).tolist()
    for row in other_rows:
        if not (is_benchmark and table.classes[row] in BENCHMARK_CLASSES):
            raise InputError(
                f"{table.get_location(row)} has class {classes[row]}: name the classes in a "
                "labels.txt beside it, one per line"
            )
    if other_rows:
        location = table.get_location(other_rows[0])
        logger.warning("%s is not a pedestrian: name other classes in a labels.txt", location)
    roles = ["distractor" if class_id in distractors else "other" for class_id in table.classes]
    return (is_considered & is_pedestrian).tolist(), roles


def read_mot_results(files: Sequence[Path], labels: Labels) -> dict[Path, list[FrameRecord]]:
    """Read the files of one directory. Column 8 is a line of its labels.txt, or a category id."""
    tables = list(map(read_mot_table, files))
    names = find_class_names(files[0]) if files else None
    category_ids, first_class = [c.id for c in labels.categories], get_first_class(tables)
    used_classes = set().union(*(table.classes for table in tables)) - {UNCLASSIFIED}
    is_single_class = len(category_ids) == 1 and len(names or used_classes) <= 1
    has_foreign_ids = used_classes.isdisjoint(category_ids)
    results: dict[Path, list[FrameRecord]] = {}
    for table in tables:
        results[table.path] = []
        is_named = names and not is_single_class
        name_indices = table.get_name_indices(len(names or ()), first_class) if is_named else []
        for row, (box, score) in enumerate(zip(table.xywh.tolist(), table.scores, strict=True)):
            record = Record(0, tuple(box), table.ids[row], score=float(score))
            class_id, location = table.classes[row], table.get_location(row)
            if is_single_class:
                record.category_id = category_ids[0]
            elif names:
                record.name = names[name_indices[row]]
            elif class_id == UNCLASSIFIED:
                raise InputError(
                    f"{location} needs a category id in column 8: the labels have several"
                )
            elif (class_id == 0 or has_foreign_ids) and class_id not in category_ids:
                raise InputError(
                    f"{location} has class {class_id}, which is no category id of the labels: "
                    "name the classes in a labels.txt beside it, one per line"
                )
            else:
                record.category_id = class_id
            results[table.path].append(FrameRecord(table.frames[row], record, location))
    return results


def read_mot_tracks(path: Path) -> StoredTracks:
    table, info = read_mot_table(path), read_sequence_info(path)
    stored = StoredTracks.from_records(path, _iter_track_records(table))
    stored.timeline = stored.timeline.extend_length(max(table.frames, default=-1) + 1)
    stored.set_video(info.length, info.fps, info.width, info.height)
    stored.first_id = 1
    return stored


def _iter_track_records(table: MotTable) -> Iterator[LocatedRecord]:
    names = find_class_names(table.path)
    if names and (len(names) == 1 or set(table.classes) != {UNCLASSIFIED}):
        row_names = [names[i] for i in table.get_name_indices(len(names), get_first_class([table]))]
    else:
        class_names = {class_id: f"class {class_id}" for class_id in set(table.classes)}
        row_names = list(
            map((class_names | {UNCLASSIFIED: DEFAULT_NAME}).__getitem__, table.classes)
        )
    for row, score in enumerate(table.scores.tolist()):
        if score or not table.has_ignore_flags:
            x, y, width, height = table.xywh[row].tolist()
            box = x, y, x + width, y + height
            record = TrackRecord(
                table.frames[row], table.ids[row], row_names[row], box, score=score
            )
            yield table.get_location(row), record


def format_mot_result(record: Record, frame: int, class_id: int | None) -> str:
    """Return a result line for the benchmark's server. `frame` and the track id count from 0."""
    fields = [frame + 1, int(record.track_id or 0) + 1, *record.bbox, record.score, class_id]
    return ",".join(map(str, fields)) + ",-1,-1\n"


def format_first_columns(record: TrackRecord, writer: TrackWriter) -> str:
    """Return frame, id, left, top, width and height, with the frame and the id from 1."""
    assert isinstance(record.id, int)
    has_offset = record.id == UNTRACKED_ID or (writer.stored and writer.stored.first_id)
    return ",".join(map(str, [record.frame + 1, record.id + (not has_offset), *record.xywh]))


class MotWriter(SidecarWriter):
    def format_line(self, record: TrackRecord) -> str:
        return f"{format_first_columns(record, self)},{record.score},-1,-1,-1\n"
