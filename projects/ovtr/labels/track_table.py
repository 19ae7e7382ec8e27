"""One video's tracks as arrays sorted by track, and the times of its frames."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ovtr.errors import InputError
from ovtr.labels.records import rank_ids
from ovtr.labels.tables import Id


@dataclass(frozen=True, eq=False)
class Timeline:
    """A video's length and the times of its frames, as far as a track file states them."""

    length: int  # the index after the last frame
    fps: float | None = None  # the average; None if the times are unknown
    is_length_known: bool = True  # False if `length` only follows from the last box
    first_frame: int = 0  # above 0 if tracking began within the video
    # [K] frame indices and their times in seconds. Times between them are interpolated.
    timestamps: tuple[np.ndarray, np.ndarray] | None = field(default=None, repr=False)

    def replace_times(self, times: Mapping[int, float], path: Path) -> "Timeline":
        """Return a copy with `times`, seconds by frame index. `path` is for the error message."""
        frames, seconds = np.array(sorted({0: 0.0, **times}.items())).T
        for index in np.flatnonzero(~np.isfinite(seconds) | (np.diff(seconds, prepend=0) < 0))[:1]:
            raise InputError(
                f"{path} has time={seconds[index]:g} in frame {frames[index]:.0f}; "
                "expected the times of one video, increasing from 0"
            )
        duration = seconds[-1] - seconds[0]
        if not duration:
            return self
        return replace(self, fps=frames[-1] / duration, timestamps=(frames, seconds))

    def extend_length(self, min_length: int) -> "Timeline":
        return replace(self, length=max(self.length, min_length))

    def replace_fps(self, fps: float | None) -> "Timeline":
        return replace(self, fps=fps, timestamps=None)

    def get_times(self, frames: ArrayLike, decimals: int = 4) -> np.ndarray:
        """Return the seconds at fractional frame indices, or the indices if `fps` is None."""
        frames = np.asarray(frames, float)
        known_frames, known_times = self.timestamps or (np.zeros(1), np.zeros(1))
        extrapolated = (frames - known_frames[-1]).clip(0) / (self.fps or 1)
        # Files round their times; rounding again keeps a frame at an interval's start inside it.
        return (np.interp(frames, known_frames, known_times) + extrapolated).round(decimals)


@dataclass(frozen=True, eq=False)
class TrackTable:
    """N boxes of T tracks, sorted by track and then by frame."""

    frames: np.ndarray  # [N] frame index, from 0
    tracks: np.ndarray  # [N] index into `ids` and `labels`
    boxes: np.ndarray  # [N, 4] x1, y1, x2, y2
    ids: list[int | str]  # [T] as in the file; repeats if the file numbers each class separately
    labels: np.ndarray  # [T] index into `names` of each track's most frequent name
    names: list[str]
    timeline: Timeline
    frame_size: tuple[int, int] | None = None  # width, height
    is_complete: bool = True  # False if the run that wrote the file ended before its input

    def replace_fps(self, fps: float) -> "TrackTable":
        return replace(self, timeline=self.timeline.replace_fps(fps))


def build_table(
    path: Path,
    frames: ArrayLike,
    ids: Sequence[Id],
    names: Sequence[str],
    boxes: ArrayLike,
    timeline: Timeline,
    frame_size: tuple[int, int] | None = None,
) -> TrackTable:
    """Validate and sort N boxes, given in any order. `path` is for error messages."""
    frames, boxes = np.asarray(frames, np.int64), np.reshape(boxes, (-1, 4)).astype(float)
    tracks, unique_ids = rank_ids(ids)
    order = np.lexsort((frames, tracks))
    frames, tracks, boxes = frames[order], tracks[order], boxes[order]
    errors = {
        "a NaN or infinite box": ~np.isfinite(boxes).all(1),
        "a box of negative width or height": (boxes[:, 2:] < boxes[:, :2]).any(1),
        "two boxes": (np.diff(tracks) == 0) & (np.diff(frames) == 0),
    }
    for description, mask in errors.items():
        for row in np.flatnonzero(mask)[:1]:
            raise InputError(
                f"{path} has {description} for track {unique_ids[tracks[row]]} "
                f"in frame {frames[row]} (counted from 0)"
            )
    row_labels, unique_names = index_names(names)
    votes = _vote_labels(tracks, row_labels[order], len(unique_names))
    used_labels, labels = np.unique(votes, return_inverse=True)
    used_names = [unique_names[label] for label in used_labels]
    return TrackTable(frames, tracks, boxes, unique_ids, labels, used_names, timeline, frame_size)


def index_names(names: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """Return the [N] indices of `names` into their sorted unique values, and those values."""
    unique_names = sorted(set(names))
    indices = {name: index for index, name in enumerate(unique_names)}
    return np.fromiter(map(indices.__getitem__, names), np.int64, len(names)), unique_names


def _vote_labels(tracks: np.ndarray, labels: np.ndarray, label_count: int) -> np.ndarray:
    """Return each track's most frequent label as [T]. The latest label wins a tie."""
    pairs, ages, counts = np.unique(
        (tracks * label_count + labels)[::-1], return_index=True, return_counts=True
    )
    ranked = pairs[np.lexsort((ages, -counts, pairs // label_count))]
    return ranked[np.unique(ranked // label_count, return_index=True)[1]] % label_count
