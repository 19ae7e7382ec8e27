"""Corrections of track ids and names, for `ovtr edit` and the app."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ovtr.errors import InputError
from ovtr.structures.track_rows import select_track_rows
from ovtr.structures.tracks import Tracks


@dataclass(frozen=True)
class Merge:
    """Give track `source_id` the id `target_id`, and its name if the two are named differently."""

    target_id: int
    source_id: int


@dataclass(frozen=True)
class Split:
    """Give track `track_id` an unused id from `frame_index` on."""

    track_id: int
    frame_index: int


@dataclass(frozen=True)
class Swap:
    """Exchange the ids of two tracks from `frame_index` on."""

    first_id: int
    second_id: int
    frame_index: int


@dataclass(frozen=True)
class Delete:
    """Remove every box of track `track_id`."""

    track_id: int


@dataclass(frozen=True)
class Rename:
    """Set the class name of every box of track `track_id`."""

    track_id: int
    name: str


type Edit = Merge | Split | Swap | Delete | Rename


class EditResult(NamedTuple):
    box_count: int  # boxes that the edit changed or removed
    new_id: int | None = None  # the id that a split created


class TrackEditor:
    """The N boxes of one video's tracks, edited in place. An invalid edit changes nothing.

    Args:
        frames: The tracks of each frame, in order. They are not modified. Boxes with a negative
            id belong to no track and cannot be edited.
        first_frame: The number that edits and error messages give to the video's first frame.
    """

    def __init__(self, frames: Iterable[Tracks], first_frame: int = 0) -> None:
        self._frames = list(frames)
        box_counts = np.array([len(tracks) for tracks in self._frames], int)
        frame_indices = [tracks.frame + first_frame for tracks in self._frames]
        self._frame_indices = np.repeat(frame_indices, box_counts).astype(np.int64)  # [N]
        self._ids = np.concatenate([np.empty(0, np.int64), *(t.ids for t in self._frames)])  # [N]
        self._names = np.array([name for t in self._frames for name in t.names], object)  # [N]
        self._is_deleted = np.zeros(len(self._ids), bool)  # [N]
        self._next_id = int(self._ids.max(initial=-1)) + 1

    def apply_edit(self, edit: Edit) -> EditResult:
        """Apply `edit` to the ids that the previous edits left. Raises `InputError` if invalid."""
        match edit:
            case Merge(target_id, source_id):
                return self._merge_tracks(target_id, source_id)
            case Split(track_id, frame_index):
                return self._split_track(track_id, frame_index)
            case Swap(first_id, second_id, frame_index):
                return self._swap_tracks(first_id, second_id, frame_index)
            case Delete(track_id):
                rows = self._find_rows(track_id)
                self._is_deleted[rows] = True
                return EditResult(len(rows))
            case Rename(track_id, name):
                return self._rename_track(track_id, name)

    def iter_frames(self) -> Iterator[Tracks]:
        """Yield each frame's edited tracks. `labels` is None in a frame where a name changed."""
        stop = 0
        for tracks in self._frames:
            start, stop = stop, stop + len(tracks)
            edited = replace(
                tracks, ids=self._ids[start:stop], names=self._names[start:stop].tolist()
            )
            if edited.names != tracks.names:
                other_names = tracks.other_names and [
                    others if name == edited.names[row] else {}
                    for row, (name, others) in enumerate(
                        zip(tracks.names, tracks.other_names, strict=True)
                    )
                ]
                edited = replace(edited, labels=None, other_names=other_names)
            yield select_track_rows(edited, np.flatnonzero(~self._is_deleted[start:stop]))

    def _merge_tracks(self, target_id: int, source_id: int) -> EditResult:
        target_rows, source_rows = self._find_row_pair(target_id, source_id)
        shared = np.intersect1d(self._frame_indices[target_rows], self._frame_indices[source_rows])
        if len(shared):
            raise InputError(
                f"tracks {target_id} and {source_id} both have a box in {len(shared)} frame(s), "
                f"from {shared[0]} to {shared[-1]}; an id must be unique in a frame, so split one "
                "track and delete the overlap first"
            )
        # MOTChallenge, CVAT and TAO files have one class for each id.
        if (name := self._get_name(target_rows)) != self._get_name(source_rows):
            self._names[source_rows] = name
        self._ids[source_rows] = target_id
        return EditResult(len(source_rows))

    def _split_track(self, track_id: int, frame_index: int) -> EditResult:
        rows = self._find_rows(track_id)
        first, last = self._frame_indices[rows[[0, -1]]]
        if not first < frame_index <= last:
            raise InputError(
                f"frame {frame_index} does not split track {track_id}; expected a frame after its "
                f"first ({first}) and not after its last ({last})"
            )
        rows = rows[self._frame_indices[rows] >= frame_index]
        self._ids[rows] = new_id = self._next_id
        self._next_id += 1
        return EditResult(len(rows), new_id)

    def _swap_tracks(self, first_id: int, second_id: int, frame_index: int) -> EditResult:
        first_rows, second_rows = self._find_row_pair(first_id, second_id)
        last = self._frame_indices[max(first_rows[-1], second_rows[-1])]
        if frame_index > last:
            raise InputError(
                f"frame {frame_index} is after the last frame ({last}) of tracks {first_id} and "
                f"{second_id}"
            )
        first_rows = first_rows[self._frame_indices[first_rows] >= frame_index]
        second_rows = second_rows[self._frame_indices[second_rows] >= frame_index]
        self._ids[first_rows], self._ids[second_rows] = second_id, first_id
        return EditResult(len(first_rows) + len(second_rows))

    def _rename_track(self, track_id: int, name: str) -> EditResult:
        if not name.strip() or not name.isprintable():
            raise InputError(f"name={name!r} is invalid; expected one line of text")
        rows = self._find_rows(track_id)
        self._names[rows] = name
        return EditResult(len(rows))

    def _find_rows(self, track_id: int) -> np.ndarray:
        """Return the indices of a track's boxes, in the order of their frames."""
        rows = np.flatnonzero((self._ids == track_id) & ~self._is_deleted)
        if track_id < 0 or not len(rows):
            ids = np.unique(self._ids[~self._is_deleted & (self._ids >= 0)]).tolist()
            listed = ", ".join(map(str, ids[:20])) + ", ..." * (len(ids) > 20)
            raise InputError(f"there is no track {track_id}; the ids are: {listed or 'none'}")
        return rows

    def _find_row_pair(self, first_id: int, second_id: int) -> tuple[np.ndarray, np.ndarray]:
        if first_id == second_id:
            raise InputError(f"both ids are {first_id}; expected two different tracks")
        return self._find_rows(first_id), self._find_rows(second_id)

    def _get_name(self, rows: np.ndarray) -> str:
        return Counter(self._names[rows]).most_common(1)[0][0]


def edit_tracks(frames: Iterable[Tracks], edits: Iterable[Edit]) -> list[Tracks]:
    """Return the tracks of `frames` after `edits`, which are applied in order."""
    editor = TrackEditor(frames)
    for edit in edits:
        editor.apply_edit(edit)
    return list(editor.iter_frames())
