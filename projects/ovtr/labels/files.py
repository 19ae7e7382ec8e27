"""Reading labels and results, in the format that a path implies."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from ovtr.errors import InputError
from ovtr.files import replace_atomically
from ovtr.labels import coco, kitti, mot, yolo
from ovtr.labels.builder import Json
from ovtr.labels.cvat import convert_cvat
from ovtr.labels.joining import FrameRecord, join_by_frame, to_frame_records
from ovtr.labels.jsonl import read_jsonl_records
from ovtr.labels.records import Record, convert_content, read_json
from ovtr.labels.stored_tracks import LocatedRecord
from ovtr.labels.tables import Boxes, Labels
from ovtr.labels.tao import Document, MaskDocument, parse_labels, read_tao_results
from ovtr.labels.track_csv import has_track_header, read_csv_records
from ovtr.labels.video_names import build_output_names, find_videos

logger = logging.getLogger("ovtr")

TEXT_SUFFIXES = (".txt", ".csv", ".tsv")
TEXT_FORMATS = ("mot", "kitti")
# The label files that a directory may contain, in order of priority.
PRIMARY_FILES = ("annotations.json", "annotations.xml", "data.yaml", *yolo.NAME_FILES)
SECONDARY_PATTERNS = (
    "labels/classes.txt", "annotations/instances_*.json", coco.SPLIT_PATTERN,
    "[!.]*.coco.json", "[!.]*.yaml", "[!.]*.yml", "[!.]*.json", "annotations/[!.]*.json",
)  # fmt: skip
# If a directory has results with several of these suffixes, those with the first are read.
RESULT_SUFFIXES = (".txt", ".json", ".jsonl", ".csv", ".tsv")


def read_labels(path: str | Path, masks: bool = False) -> Labels:
    """Read TAO, COCO or LVIS JSON, CVAT XML, MOTChallenge, KITTI or YOLO files, or their directory.

    Masks take time and memory, so they are read only with `masks`.
    """
    path, schema = _validate_path(Path(path)), MaskDocument if masks else Document
    files = _find_label_files(path) if path.is_dir() else [path]
    if len(files) > 1:
        return parse_labels(coco.merge_splits(files, schema), path)
    path = files[0]
    content = _convert_labels(path)
    if content is None:
        document = read_json(path, schema | list)
    else:
        document = convert_content(content, schema, path)
    if isinstance(document, list):
        raise InputError(f"{path} is a list, as results are: the labels come first")
    if document.videos is None and document.unlabeled_image_count is None:  # YOLO's are resolved
        coco.normalize_document(document, path)
    return parse_labels(document, path)


def read_results(path: str | Path, labels: Labels, masks: bool = False) -> Boxes:
    """Read TAO JSON, a track file, MOTChallenge or KITTI text, or a directory of them."""
    path = _validate_path(Path(path))
    files = _find_result_files(path, labels) if path.is_dir() else [path]
    is_text = files[0].suffix.lower() in (*TEXT_SUFFIXES, ".jsonl")
    return (_read_text_results if is_text else read_tao_results)(files, labels, path, masks)


def write_text_results(
    records: Iterable[Record], labels: Labels, directory: Path, text_format: str
) -> None:
    """Write one file per video, as the server of `text_format` (mot or kitti) takes them."""
    image_indices = {image.id: index for index, image in enumerate(labels.images)}
    names: dict[int | None, str] = {category.id: category.name for category in labels.categories}
    lines = defaultdict(list)
    for record in records:
        image = image_indices[record.image_id]
        frame = labels.frame_indices[image]
        if text_format == "mot":
            class_id = record.category_id if len(names) > 1 else mot.UNCLASSIFIED
            line = mot.format_mot_result(record, frame, class_id)
        else:
            line = kitti.format_kitti_result(record, frame, names.get(record.category_id, "Misc"))
        lines[labels.video_of_image[image]].append(line)
    for video, name in enumerate(build_output_names(labels)):
        with replace_atomically(directory / f"{name}.txt") as partial_path:
            partial_path.write_text("".join(lines[video]), encoding="utf-8")


def find_record_reader(path: Path) -> Callable[[Path], Iterator[LocatedRecord]] | None:
    """Return the reader of a JSON Lines or CSV track file, or None for MOTChallenge and KITTI."""
    if path.suffix.lower() == ".jsonl":
        return read_jsonl_records
    return read_csv_records if has_track_header(path) else None


def _validate_path(path: Path) -> Path:
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if path.suffix.lower() == ".zip":
        raise InputError(f"{path} is an archive: unzip it, and pass the directory")
    return path


def _find_label_files(directory: Path) -> list[Path]:
    """Return one label file, the files of COCO splits, or `directory` if it has sequences."""
    for name in PRIMARY_FILES:
        if (directory / name).is_file():
            return [directory / name]
    if mot.find_sequences(directory) or kitti.is_kitti(directory):
        return [directory]
    for pattern in SECONDARY_PATTERNS:
        files = sorted(directory.glob(pattern))
        if len(files) > 1 and pattern != coco.SPLIT_PATTERN:
            raise InputError(
                f"{directory} contains {files[0].name} and {files[1].name}: pass one file"
            )
        if files:
            return files
    raise InputError(
        f"{directory} contains no labels: expected annotations.json, annotations.xml, data.yaml, "
        "gt/gt.txt or training/label_02"
    )


def _convert_labels(path: Path) -> Json | None:
    """Return the content of a TAO or COCO file for `path`, or None if it is such a file."""
    suffix = path.suffix.lower()
    if path.name in yolo.NAME_FILES or suffix in yolo.YAML_SUFFIXES:
        return yolo.convert_yolo(path)
    if path.is_dir() or suffix in TEXT_SUFFIXES:
        is_kitti = not mot.find_sequences(path) and kitti.is_kitti(path)
        return kitti.convert_kitti(path) if is_kitti else mot.convert_mot(path)
    return convert_cvat(path) if suffix == ".xml" else None


def _find_result_files(directory: Path, labels: Labels) -> list[Path]:
    for suffix in RESULT_SUFFIXES:
        files = (file for file in directory.glob(f"[!.]*{suffix}") if file.name != "labels.txt")
        if results := sorted(file for file in files if not file.samefile(labels.path)):
            return results
    if (exported := directory / "gt" / "gt.txt").is_file():  # CVAT's MOT archive, unzipped
        return [exported]
    raise InputError(f"{directory} contains no {', '.join(RESULT_SUFFIXES)} results")


def _read_text_results(files: Sequence[Path], labels: Labels, source: Path, masks: bool) -> Boxes:
    """Read files that are named after their videos. `source` is the file, or their directory."""
    videos = find_videos([file.stem for file in files], labels, source)
    results: dict[Path, list[FrameRecord]] = {}
    track_files = {file: reader for file in files if (reader := find_record_reader(file))}
    for file in files:
        if file in track_files:
            results[file] = list(to_frame_records(track_files[file](file), masks))
        elif kitti.is_kitti(file):
            results[file] = list(to_frame_records(kitti.read_kitti_results(file), masks=False))
    mot_results = mot.read_mot_results([file for file in files if file not in results], labels)
    results |= mot_results
    for file, video in zip(files, videos, strict=True):
        if file not in track_files:
            _validate_frame_range(file, results[file], labels, video, int(file in mot_results))
    return join_by_frame({v: results[file] for file, v in zip(files, videos, strict=True)}, labels)


def _validate_frame_range(
    file: Path, results: list[FrameRecord], labels: Labels, video: int, first_frame: int
) -> None:
    """Reject results beyond the video's length. `file` counts frames from `first_frame`."""
    length, last_frame = labels.videos[video].length, max(labels.get_frame_ids(video), default=-1)
    for frame, _, location in results:
        if length is not None and frame >= length:
            raise InputError(
                f"{location} is on frame {frame + first_frame} of a video of {length} frames"
            )
    if length is None and (count := sum(result.frame > last_frame for result in results)):
        logger.warning("%s: %d boxes after the last labeled frame are not scored", file, count)
