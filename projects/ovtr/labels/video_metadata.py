"""What a track file records about its video: length, frame size, times, and how the run ended.

Line formats keep it in a sidecar file, so that their lines and columns stay those of boxes.
"""

import logging
import os
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from ovtr.structures.tracks import Tracks

logger = logging.getLogger("ovtr")

SIDECAR_SUFFIX = ".ovtr"
MAX_FRAME_INDEX = 10**9
MAX_SAMPLE_COUNT = 64
TIME_TOLERANCE = 1e-6  # seconds

FrameIndex = Annotated[int, msgspec.Meta(ge=0, le=MAX_FRAME_INDEX + 1)]
Side = Annotated[int, msgspec.Meta(gt=0)]


class VideoMetadata(msgspec.Struct):
    name: str
    frame_size: tuple[Side, Side] | None  # width, height
    fps: Annotated[float, msgspec.Meta(gt=0)]
    is_timed: bool  # False if `fps` and the times are assumed, as for a directory of images
    is_complete: bool = False  # the run reached the end of its input
    first_frame: FrameIndex = 0
    length: FrameIndex | None = None  # the index after the last frame; None until the file closes
    # Frame indices with their times, from the first frame to `length`. The rest are interpolated.
    times: list[tuple[FrameIndex, float]] = []
    # The frame index and corners of some boxes, which identify the track file after edits.
    sample_boxes: list[tuple[FrameIndex, float, float, float, float]] = []

    def matches_boxes(self, frames: np.ndarray, boxes: np.ndarray) -> bool:
        """Whether [N] frame indices and [N, 4] boxes are the recorded ones, or an edit of them."""
        if not len(frames) or (self.length is None and not self.sample_boxes):
            return True
        if self.length is not None and frames.max() >= self.length:
            return False
        # Spreadsheets may round coordinates to integers.
        return any(
            (np.abs(boxes[frames == frame] - box) <= 1).all(1).any()
            for frame, *box in self.sample_boxes
        )


class MetadataRecorder:
    """Fills in `metadata` from the frames of a run. Memory is constant at a constant frame rate."""

    def __init__(self, metadata: VideoMetadata) -> None:
        self.metadata = metadata
        self._period = 1 / metadata.fps  # of the last segment of `metadata.times`
        self._box_frame_count, self._sample_stride = 0, 1

    def add_frame(self, tracks: Tracks) -> None:
        if not self.metadata.times:
            self.metadata.first_frame = tracks.frame
        self._add_time(tracks.frame, tracks.time)
        if len(tracks):
            self._sample_box(tracks)

    def finish_metadata(self, is_complete: bool) -> None:
        """Record the end of the video. The last frame lasts as long as the one before it."""
        metadata = self.metadata
        metadata.is_complete, metadata.length = is_complete, 0
        if metadata.times:
            last_frame, last_time = metadata.times[-1]
            metadata.length = last_frame + 1
            self._add_time(metadata.length, last_time + self._period)
            metadata.times = [(frame, round(time, 6)) for frame, time in metadata.times]

    def _add_time(self, frame: int, time: float) -> None:
        times = self.metadata.times
        if len(times) > 1:
            start_frame, start_time = times[-2]
            if abs(start_time + (frame - start_frame) * self._period - time) < TIME_TOLERANCE:
                times.pop()
        if times and frame > times[-1][0]:
            self._period = (time - times[-1][1]) / (frame - times[-1][0])
        times.append((frame, float(time)))

    def _sample_box(self, tracks: Tracks) -> None:
        samples = self.metadata.sample_boxes
        if self._box_frame_count % self._sample_stride == 0:
            row = self._box_frame_count // self._sample_stride % len(tracks)
            x1, y1, x2, y2 = tracks.boxes[row].astype(float).round(1).tolist()
            samples.append((tracks.frame, x1, y1, x2, y2))
        self._box_frame_count += 1
        if len(samples) > MAX_SAMPLE_COUNT:
            del samples[1::2]
            self._sample_stride *= 2


def get_sidecar_path(track_path: Path) -> Path:
    return Path(os.path.realpath(track_path) + SIDECAR_SUFFIX)


def read_sidecar(track_path: Path) -> VideoMetadata | None:
    """Return the metadata beside `track_path`, or None if it is missing or unreadable."""
    path = get_sidecar_path(track_path)
    if not path.is_file():
        return None
    try:
        return msgspec.json.decode(path.read_bytes(), type=VideoMetadata)
    except (msgspec.DecodeError, UnicodeError) as error:
        logger.warning("%s is damaged and is ignored: %s", path, error)
        return None
