"""Reading and writing one video's tracks, in the format that a path implies."""

import contextlib
import logging
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from ovtr.errors import InputError
from ovtr.files import replace_atomically
from ovtr.labels import kitti, mot, tao
from ovtr.labels.coco import CocoWriter
from ovtr.labels.cvat_archive import CvatArchiveWriter, extract_track_file
from ovtr.labels.files import TEXT_SUFFIXES, find_record_reader, read_labels, read_results
from ovtr.labels.jsonl import JsonLinesWriter
from ovtr.labels.records import UNTRACKED_ID
from ovtr.labels.stored_tracks import StoredTracks
from ovtr.labels.track_csv import CsvWriter
from ovtr.labels.track_table import TrackTable
from ovtr.labels.track_writer import StoredSource, TrackWriter
from ovtr.labels.video_metadata import read_sidecar
from ovtr.labels.yolo import YoloWriter
from ovtr.structures.tracks import Tracks
from ovtr.video.source import DEFAULT_FPS, MAX_FPS, MIN_FPS
from ovtr.video.writer import Writer

logger = logging.getLogger("ovtr")

TRACK_FORMATS: dict[str, type[TrackWriter]] = {
    ".jsonl": JsonLinesWriter,
    ".csv": CsvWriter,
    ".txt": mot.MotWriter,
    ".json": tao.TaoWriter,
    ".zip": CvatArchiveWriter,
}
DATASET_FORMATS: dict[str, type[Writer]] = {
    ".yaml": YoloWriter,
    ".yml": YoloWriter,
    ".coco.json": CocoWriter,
}
DIRECTORY_TRACK_FILES = ("annotations.json", "annotations.xml", "gt/gt.txt", "gt.txt")


def read_tracks(
    path: str | Path,
    fps: float | None = None,
    sequence: str | None = None,
    labels: Path | None = None,
) -> TrackTable:
    """Read a track file as a table sorted by track. The arguments are `read_track_file`'s."""
    stored = _read_stored_tracks(Path(path), fps, sequence, labels, masks=False)
    table = stored.to_table()
    if untracked_count := (stored.ids == UNTRACKED_ID).sum():
        logger.warning("%s: %d boxes without a track id are not counted", path, untracked_count)
    return table


def read_track_file(
    path: str | Path,
    fps: float | None = None,
    sequence: str | None = None,
    labels: Path | None = None,
) -> StoredTracks:
    """Read a file of `ovtr track`, supervision, MOTChallenge, KITTI, CVAT or TAO.

    Args:
        path: The file, or a directory that contains one of `DIRECTORY_TRACK_FILES`.
        fps: The frame rate, for a file without true times.
        sequence: The video to read from a TAO file that has several.
        labels: The TAO file whose ids a JSON list of results uses.
    """
    stored = _read_stored_tracks(Path(path), fps, sequence, labels, masks=True)
    stored.to_table()  # validates the boxes
    return stored


def write_track_file(path: Path, frames: Iterable[Tracks], stored: StoredTracks) -> None:
    """Write `frames` atomically in the format of the suffix. `stored` describes their video."""
    if (writer_class := TRACK_FORMATS.get(path.suffix.lower())) is None:
        raise InputError(f"{path}: expected a name that ends in one of {', '.join(TRACK_FORMATS)}")
    with replace_atomically(path) as partial_path:
        sidecars = writer_class.list_sidecars(partial_path)
        try:
            with contextlib.closing(writer_class(partial_path, StoredSource(stored))) as writer:
                writer.is_complete = stored.is_complete
                for tracks in frames:
                    writer.write(None, tracks)
            for sidecar, target in zip(sidecars, writer_class.list_sidecars(path), strict=True):
                sidecar.replace(target)
        finally:
            for sidecar in sidecars:
                sidecar.unlink(missing_ok=True)


def find_track_file(path: Path) -> Path:
    """Return the track file in the directory `path`, or `path` itself if it is a file."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if not path.is_dir():
        return path
    for name in DIRECTORY_TRACK_FILES:
        if (path / name).is_file():
            return path / name
    raise InputError(
        f"{path} contains none of {', '.join(DIRECTORY_TRACK_FILES)}: pass one video's track file"
    )


def _read_stored_tracks(
    path: Path, fps: float | None, sequence: str | None, labels: Path | None, masks: bool
) -> StoredTracks:
    if fps is not None and not MIN_FPS <= fps <= MAX_FPS:
        raise InputError(f"fps={fps:g}: a frame rate must be from {MIN_FPS} to {MAX_FPS}")
    stored = _read_by_suffix(find_track_file(path), sequence, labels, masks)
    if not stored.has_metadata:  # `ovtr track` never reuses an id
        stored.split_ids_by_class()
    if fps is not None:
        if not _has_true_times(stored):
            stored.timeline = stored.timeline.replace_fps(fps)
        elif abs(fps / (stored.timeline.fps or fps) - 1) > 0.01:
            logger.warning("%s has its own times, so --fps is not used", path)
    return stored


def _has_true_times(stored: StoredTracks) -> bool:
    """Without metadata, times at exactly the default frame rate may have been assumed."""
    if stored.timeline.timestamps is None:
        return False
    frames, times = stored.timeline.timestamps
    return stored.has_metadata or not np.allclose(frames / DEFAULT_FPS, times, rtol=0, atol=1e-5)


def _read_by_suffix(
    path: Path, sequence: str | None, labels_path: Path | None, masks: bool
) -> StoredTracks:
    suffix = path.suffix.lower()
    if suffix in (".jsonl", *TEXT_SUFFIXES):
        if read_records := find_record_reader(path):
            stored = StoredTracks.from_records(path, read_records(path), masks)
        else:
            stored = (kitti.read_kitti_tracks if kitti.is_kitti(path) else mot.read_mot_tracks)(
                path
            )
        stored.apply_metadata(read_sidecar(path))
        return stored
    if suffix == ".zip":
        with tempfile.TemporaryDirectory() as directory:
            try:
                member = extract_track_file(path, Path(directory))
                stored = _read_by_suffix(member, sequence, None, masks)
            except InputError as error:
                raise InputError(str(error).replace(directory, str(path))) from None
        name = stored.video_name if stored.has_metadata else path.stem
        return replace(stored, path=path, video_name=name)
    if suffix == ".xml":
        labels = read_labels(path, masks)
        return tao.extract_tracks(path, labels, labels.ground_truth, sequence)
    if suffix == ".json" and labels_path:
        labels = read_labels(labels_path)
        return tao.extract_tracks(path, labels, read_results(path, labels, masks), sequence)
    if suffix == ".json":
        return tao.read_tao_tracks(path, sequence, masks)
    raise InputError(
        f"{path} is no track file (.jsonl, .csv, .txt, .zip, .xml or .json): "
        "`ovtr track` makes one from a video"
    )
