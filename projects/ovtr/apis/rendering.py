"""Renders a track file on its video: an annotated or blurred video, clips and crops."""

import contextlib
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ovtr.errors import InputError
from ovtr.files import replace_atomically, write_image
from ovtr.labels.stored_tracks import UNTRACKED_ID, StoredTracks
from ovtr.structures.tracks import Tracks
from ovtr.video.frames import Frame
from ovtr.video.source import CorruptInputError, Source
from ovtr.visualization.annotator import Annotator, TrackAnnotator, truncate_text
from ovtr.visualization.clips import find_clip_ranges
from ovtr.visualization.crops import compute_overlaps, crop_box, select_best_rows
from ovtr.visualization.writers import VIDEO_SUFFIXES, ImageWriter, VideoWriter

MAX_LISTED_VALUES = 12  # in an error message


@dataclass(frozen=True)
class Segment:
    """An output video, or image pattern, with the frames that it contains."""

    path: Path
    frames: range


class TrackRenderer:
    """Renders the tracks of `stored` that have one of `names` or `ids`; by default all of them.

    With `blur`, videos hide these tracks and have no other annotation.
    """

    def __init__(
        self,
        stored: StoredTracks,
        source: Source,
        names: Sequence[str] = (),
        ids: Sequence[str] = (),
        blur: bool = False,
    ) -> None:
        self.source, self._is_blurred = source, blur
        is_selected = _select_rows(stored, names, ids)
        self._stored = replace(stored, ids=np.where(is_selected, stored.ids, UNTRACKED_ID))
        self._rows = np.flatnonzero(is_selected & (blur | (stored.ids != UNTRACKED_ID)))
        self.track_count = len({*stored.ids[self._rows].tolist()} - {UNTRACKED_ID})
        # Frames that a run skipped or never reached have no boxes, so nothing would be blurred.
        timeline = stored.timeline
        stop_index = timeline.length if stored.has_metadata else sys.maxsize
        self.frames = range(timeline.first_frame, stop_index)
        self.written_paths: list[Path] = []

    def plan_clips(self, directory: Path) -> list[Segment]:
        """Return a clip for each stretch of the video in which a selected track appears."""
        frames, fps = self._stored.frames[self._rows], float(self.source.fps)
        return [
            Segment(directory / f"{self.source.stem}_{frame_range.start:06d}.mp4", frame_range)
            for frame_range in find_clip_ranges(frames, fps, self.frames)
        ]

    def plan_crops(self, directory: Path) -> dict[int, Path]:
        """Return the image path of each selected track, by the row of its best box."""
        stored = self._stored
        rows = self._rows[stored.ids[self._rows] != UNTRACKED_ID]
        is_filled = np.isin(stored.frames[rows], list(stored.filled_frames))
        overlaps = compute_overlaps(stored.frames, stored.boxes)[rows]
        ids, boxes, scores = stored.ids[rows], stored.boxes[rows], stored.scores[rows]
        indices = select_best_rows(ids, boxes, scores, is_filled, overlaps, self.source.size)
        paths, used_names = dict[int, Path](), set[str]()
        for row in rows[indices].tolist():
            track_id = int(stored.ids[row])
            label = f"{stored.source_ids.get(track_id, track_id)}_{stored.names[row]}"
            name = re.sub(r"[^\w-]+", "_", label)[:40]
            while name.casefold() in used_names:
                name += f"_{track_id}"
            used_names.add(name.casefold())
            paths[row] = directory / f"{self.source.stem}_{name}.jpg"
        return paths

    def read_frames(self, frames: range) -> Iterator[Frame]:
        """Yield the frames of the source with an index in `frames`."""
        source = self.source
        if (start_time := float(frames.start / source.fps) - 1) > 0:
            with contextlib.suppress(InputError):
                source.select_range(start_time)
            if not 0 < source.start_index <= frames.start:  # the frame rate varies
                source.select_range(0)
        for frame in source:
            if frame.index >= frames.stop:
                return
            if frame.index >= frames.start:
                yield frame

    def write_outputs(
        self, frames: Iterable[Frame], segments: Sequence[Segment], crop_paths: dict[int, Path]
    ) -> None:
        """Write `segments` and the crops in one pass over `frames`, and fill `written_paths`.

        A corrupt video raises its error after the frames that decode have been written.
        """
        crop_rows, decode_error = dict[int, list[int]](), None
        for row in crop_paths:
            crop_rows.setdefault(int(self._stored.frames[row]), []).append(row)
        pending = sorted(segments, key=lambda segment: -segment.frames.start)
        blur_annotator = self._create_blur_annotator() if self._is_blurred else None
        active: dict[Segment, tuple[contextlib.ExitStack, VideoWriter | ImageWriter]] = {}
        with contextlib.ExitStack() as stack:
            try:
                for frame, tracks in self._attach_tracks(frames):
                    while pending and pending[-1].frames.start <= frame.index:
                        if frame.index in (segment := pending.pop()).frames:
                            annotator = blur_annotator or TrackAnnotator(self._stored.source_ids)
                            scope = stack.enter_context(contextlib.ExitStack())
                            writer = scope.enter_context(self._open_writer(segment.path, annotator))
                            active[segment] = scope, writer
                    for segment in [s for s in active if frame.index not in s.frames]:
                        active.pop(segment)[0].close()
                    for _, writer in active.values():
                        writer.write(frame, tracks)
                    for row in crop_rows.get(frame.index, ()):
                        crop = crop_box(frame.rgb(), self._stored.boxes[row])
                        write_image(crop, crop_paths[row], quality=95)
                        self.written_paths.append(crop_paths[row])
            except CorruptInputError as error:
                decode_error = error
        if decode_error:
            raise decode_error

    def _attach_tracks(self, frames: Iterable[Frame]) -> Iterator[tuple[Frame, Tracks]]:
        stored_frames = self._stored.iter_frames()
        tracks = next(stored_frames, None)
        for frame in frames:
            while tracks is not None and tracks.frame < frame.index:
                tracks = next(stored_frames, None)
            if tracks is not None and tracks.frame == frame.index:
                yield frame, replace(tracks, time=frame.time, boxes=tracks.boxes.clip(-1e6, 1e6))
            else:
                yield frame, Tracks.create_empty(frame.index, frame.time, frame.size)

    def _create_blur_annotator(self) -> Annotator:
        from ovtr.visualization.blur import BlurAnnotator  # imports supervision, which takes 1 s

        stored, rows, fps = self._stored, self._rows, float(self.source.fps)
        return BlurAnnotator(stored.frames[rows], stored.ids[rows], stored.boxes[rows], fps)

    @contextlib.contextmanager
    def _open_writer(self, path: Path, annotator: Annotator) -> Iterator[VideoWriter | ImageWriter]:
        if path.suffix.lower() in VIDEO_SUFFIXES:
            with (
                replace_atomically(path) as temporary_path,
                contextlib.closing(
                    VideoWriter(temporary_path, self.source, (), annotator)
                ) as writer,
            ):
                yield writer
        else:
            yield ImageWriter(path, self.source, (), annotator)
        self.written_paths.append(path)


def _select_rows(stored: StoredTracks, names: Sequence[str], ids: Sequence[str]) -> np.ndarray:
    """Return an [N] mask of the boxes whose track has one of `ids`, or ever has one of `names`."""
    if not names and not ids:
        return np.ones(len(stored.ids), bool)
    row_ids = [str(stored.source_ids.get(track_id, track_id)) for track_id in stored.ids.tolist()]
    row_names = [_normalize_name(name) for name in stored.names]
    is_match = _match_values("id", ids, row_ids, stored.path)
    is_match |= _match_values("name", list(map(_normalize_name, names)), row_names, stored.path)
    matched_ids = np.setdiff1d(stored.ids[is_match], [UNTRACKED_ID])
    return is_match | np.isin(stored.ids, matched_ids)


def _match_values(field: str, values: Sequence[str], column: list[str], path: Path) -> np.ndarray:
    """Return a mask of the entries of `column` in `values`. Every value must occur."""
    available, requested = dict.fromkeys(column), set(values)
    if missing := [value for value in values if value not in available]:
        examples = [truncate_text(value, 30) for value in list(available)[:MAX_LISTED_VALUES]]
        listing = ", ".join(examples + ["..."] * (len(available) > MAX_LISTED_VALUES)) or "none"
        raise InputError(f"{path} has no track with {field}={missing[0]}; its {field}s: {listing}")
    return np.array([value in requested for value in column], bool)


def _normalize_name(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())
