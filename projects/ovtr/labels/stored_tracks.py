"""The content of one video's track file, independent of its format."""

import logging
import sys
import unicodedata
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ovtr.errors import InputError
from ovtr.labels.builder import MAX_FRAME_COUNT
from ovtr.labels.masks import Rle, encode_mask, to_rle
from ovtr.labels.records import UNTRACKED_ID, normalize_id
from ovtr.labels.tables import Id
from ovtr.labels.track_table import Timeline, TrackTable, build_table, index_names
from ovtr.labels.video_metadata import MAX_FRAME_INDEX, VideoMetadata, get_sidecar_path
from ovtr.structures.tracks import Tracks
from ovtr.video.limits import validate_frame_size
from ovtr.video.source import DEFAULT_FPS

logger = logging.getLogger("ovtr")

DEFAULT_NAME = "object"
MAX_INTEGER_ID = 2**53


class TrackRecord(msgspec.Struct, gc=False):
    """One box of a track file. The fields are the keys of the JSON Lines format."""

    frame: int  # from 0
    id: Id | None  # None and -1 mean that the box belongs to no track
    name: str
    box: tuple[float, float, float, float]  # x1, y1, x2, y2
    time: float | None = None
    score: float = 1.0
    other_names: dict[str, float] | None = None
    mask: Rle | None = None
    filled: bool = False
    clock: str | None = None  # ISO 8601; live inputs only

    @property
    def xywh(self) -> list[float]:
        """The box as x, y, width and height, rounded as in the files."""
        x1, y1, x2, y2 = self.box
        return [x1, y1, round(x2 - x1, 3), round(y2 - y1, 3)]


LocatedRecord = tuple[str, TrackRecord]  # the string is its location, for error messages


@dataclass(eq=False)
class StoredTracks:
    """N boxes in the order of their file, and what is known about the video."""

    path: Path
    frames: np.ndarray  # [N] frame index, from 0
    ids: np.ndarray  # [N] int64, unique per track; -1 for a box of no track
    names: list[str]
    boxes: np.ndarray  # [N, 4] x1, y1, x2, y2
    scores: np.ndarray  # [N]
    timeline: Timeline
    video_name: str
    # The file's id behind each integer that stands for a text id, or for an id reused by a class.
    source_ids: dict[int, int | str] = field(default_factory=dict)
    masks: dict[int, Rle] = field(default_factory=dict)  # by row
    other_names: dict[int, dict[str, float]] = field(default_factory=dict)  # by row
    filled_frames: set[int] = field(default_factory=set)
    clock_times: dict[int, str] = field(default_factory=dict)  # by frame index
    frame_size: tuple[int, int] | None = None  # width, height
    is_complete: bool = True  # False if the run that wrote the file ended before its input
    has_metadata: bool = False
    first_id: int = 0  # 1 in MOTChallenge's formats

    @classmethod
    def from_records(
        cls, path: Path, records: Iterable[LocatedRecord], masks: bool = True
    ) -> "StoredTracks":
        """Collect `records` in compact arrays, with their masks if `masks`."""
        frames, corners, scores = array("q"), array("d"), array("d")
        ids, names, times = list[int | str](), list[str](), dict[int, float]()
        sparse_fields: dict[str, Any] = dict(
            masks={}, other_names={}, filled_frames=set(), clock_times={}
        )
        for row, (location, record) in enumerate(records):
            if not 0 <= record.frame <= MAX_FRAME_INDEX:
                raise InputError(
                    f"{location} has frame {record.frame}; expected 0 to {MAX_FRAME_INDEX:,}"
                )
            frames.append(record.frame)
            corners.extend(record.box)
            scores.append(record.score)
            ids.append(UNTRACKED_ID if record.id is None else normalize_id(record.id))
            names.append(sys.intern(unicodedata.normalize("NFC", record.name or DEFAULT_NAME)))
            if record.time is not None:
                times[record.frame] = record.time
            if masks and record.mask:
                sparse_fields["masks"][row] = record.mask
            if record.other_names:
                sparse_fields["other_names"][row] = record.other_names
            if record.filled:
                sparse_fields["filled_frames"].add(record.frame)
            if record.clock:
                sparse_fields["clock_times"][record.frame] = record.clock
        timeline = Timeline(max(frames, default=-1) + 1, is_length_known=False)
        integer_ids, source_ids = _assign_integer_ids(ids)
        return cls(
            path, np.array(frames, np.int64), integer_ids, names, np.reshape(corners, (-1, 4)),
            np.array(scores), timeline.replace_times(times, path),
            path.stem.removesuffix(".tracks"), source_ids, **sparse_fields,
        )  # fmt: skip

    def set_video(
        self, length: int | None, fps: float | None, width: float | None, height: float | None
    ) -> None:
        """Apply what a label format states about the video. None means not stated."""
        self.frame_size = (round(width), round(height)) if width and height else None
        is_length_known = bool(length and length >= self.timeline.length)
        length = max(length or 0, self.timeline.length)
        self.timeline = Timeline(length, fps if fps and fps > 0 else None, is_length_known)

    def apply_metadata(self, metadata: VideoMetadata | None) -> None:
        """Apply `metadata`, unless the boxes show that it belongs to another track file."""
        if metadata is None:
            return
        if not metadata.matches_boxes(self.frames, self.boxes):
            logger.warning(
                "%s does not describe the boxes in %s and is ignored",
                get_sidecar_path(self.path).name, self.path,
            )  # fmt: skip
            return
        self.video_name, self.frame_size = metadata.name, metadata.frame_size
        self.is_complete, self.has_metadata = metadata.is_complete, True
        first_frame = int(self.frames.min(initial=metadata.first_frame))
        timeline = replace(self.timeline, first_frame=first_frame)
        if metadata.length is not None:
            timeline = replace(timeline, length=metadata.length, is_length_known=True)
        if not metadata.is_timed:
            timeline = timeline.replace_fps(None)
        elif len(metadata.times) > 1:
            timeline = timeline.replace_times(dict(metadata.times), self.path)
        elif timeline.timestamps is None:
            timeline = timeline.replace_fps(metadata.fps)
        self.timeline = timeline

    def split_ids_by_class(self) -> None:
        """Give each class its own tracks where the file reuses an id across classes.

        One id in two classes within a frame shows that every class is numbered separately.
        Otherwise an id is split if its box jumps at every change of class; if it does not, the
        id is one object whose predicted class flickers.
        """
        labels, _ = index_names(self.names)
        rows = np.flatnonzero(self.ids != UNTRACKED_ID)
        rows = rows[np.lexsort((self.frames[rows], self.ids[rows]))]
        is_change = (np.diff(self.ids[rows]) == 0) & (np.diff(labels[rows]) != 0)
        before, after = rows[:-1][is_change], rows[1:][is_change]
        changing_ids = self.ids[after]
        if not (self.frames[before] == self.frames[after]).any():
            pairs = self.boxes[np.stack([before, after])]  # [2, changes, 4]
            centers = (pairs[..., :2] + pairs[..., 2:]) / 2
            diagonals = np.linalg.norm(pairs[..., 2:] - pairs[..., :2], axis=2).max(0)
            is_continuous = np.linalg.norm(centers[1] - centers[0], axis=1) <= diagonals
            changing_ids = np.setdiff1d(changing_ids, changing_ids[is_continuous])
        new_ids, used_ids = dict[tuple[int, int], int](), set[int]()
        next_id = int(self.ids.max(initial=0)) + 1
        for row in rows[np.isin(self.ids[rows], changing_ids)].tolist():
            track_id = int(self.ids[row])
            if (key := (track_id, int(labels[row]))) not in new_ids:
                new_ids[key] = next_id if track_id in used_ids else track_id
                if track_id in used_ids:
                    self.source_ids[next_id] = self.source_ids.get(track_id, track_id)
                    next_id += 1
                used_ids.add(track_id)
            self.ids[row] = new_ids[key]

    def to_table(self) -> TrackTable:
        """Return the boxes that belong to tracks, validated and sorted by track."""
        rows = np.flatnonzero(self.ids != UNTRACKED_ID)
        if len(self.ids) and not len(rows):
            raise InputError(f"{self.path} holds detections, not tracks: every id is -1 or empty")
        table = build_table(
            self.path, self.frames[rows], self.ids[rows].tolist(),
            [self.names[row] for row in rows.tolist()], self.boxes[rows],
            self.timeline, self.frame_size,
        )  # fmt: skip
        ids = [self.source_ids.get(int(track_id), track_id) for track_id in table.ids]
        return replace(table, ids=ids, is_complete=self.is_complete)

    def iter_frames(self, untracked: bool = False) -> Iterator[Tracks]:
        """Yield the tracks of every frame of the timeline, empty frames included.

        Boxes of id -1 are included only with `untracked`. Unknown times are those of 30 fps.
        """
        timeline = self.timeline if self.timeline.fps else self.timeline.replace_fps(DEFAULT_FPS)
        frame_count = timeline.length - timeline.first_frame
        if not self.has_metadata and frame_count > MAX_FRAME_COUNT + len(self.frames):
            raise InputError(
                f"{self.path} spans {frame_count:,} frames with {len(self.frames):,} boxes; "
                f"the limit is {MAX_FRAME_COUNT:,} frames without boxes"
            )
        rows = np.flatnonzero(untracked | (self.ids != UNTRACKED_ID))
        rows = rows[np.argsort(self.frames[rows], kind="stable")]
        sorted_frames, (labels, _) = self.frames[rows], index_names(self.names)
        mask_shape, empty_mask = (0, 0), None
        if self.masks:
            height, width = self._get_mask(next(iter(self.masks)))["size"]
            mask_shape, empty_mask = (height, width), encode_mask(np.zeros((height, width), bool))
        for frame in range(timeline.first_frame, timeline.length):
            frame_rows = rows[slice(*sorted_frames.searchsorted([frame, frame + 1]))].tolist()
            rles: Any = empty_mask and [
                self._get_mask(row) if row in self.masks else empty_mask for row in frame_rows
            ]
            other_names = [self.other_names.get(row, {}) for row in frame_rows]
            yield Tracks(
                frame, float(timeline.get_times(frame, decimals=6)), self.ids[frame_rows],
                self.boxes[frame_rows], self.scores[frame_rows],
                [self.names[row] for row in frame_rows],
                other_names=other_names if self.other_names else None,
                filled=frame in self.filled_frames, labels=labels[frame_rows],
                rles=rles, mask_shape=mask_shape, frame_size=self.frame_size,
            )  # fmt: skip

    def _get_mask(self, row: int) -> Rle:
        try:
            mask = to_rle(self.masks[row], None, None)
        except ValueError as error:
            raise InputError(
                f"{self.path} has an invalid mask in frame {self.frames[row]}: {error}"
            ) from None
        assert mask is not None
        validate_frame_size(f"a mask in {self.path}", *mask["size"][::-1])
        return mask


def _assign_integer_ids(ids: list[int | str]) -> tuple[np.ndarray, dict[int, int | str]]:
    """Return [N] int64 ids, and the original of each unused integer that replaces a text id."""
    unique_ids = dict.fromkeys(ids)
    integers = {
        id_: id_ for id_ in unique_ids if isinstance(id_, int) and abs(id_) < MAX_INTEGER_ID
    }
    other_ids = (id_ for id_ in unique_ids if id_ not in integers)
    source_ids = dict(enumerate(other_ids, max([-1, *integers]) + 1))
    mapping = {source_id: id_ for id_, source_id in source_ids.items()} | integers
    return np.fromiter(map(mapping.__getitem__, ids), np.int64, len(ids)), source_ids
