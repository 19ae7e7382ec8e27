"""The video that a track file was made from: opening it, and matching it to the tracks."""

import itertools
import logging
from collections import deque
from dataclasses import replace
from pathlib import Path

import numpy as np

from ovtr.analytics.analysis import infer_frame_size
from ovtr.errors import InputError
from ovtr.labels.track_table import TrackTable
from ovtr.video.reading import open_source
from ovtr.video.source import Source

logger = logging.getLogger("ovtr")

SIZE_TOLERANCE = 2  # pixels: encoders pad odd sides
MAX_OUTSIDE_RATIO = 0.1  # of the boxes: labels may have a few whose centers are outside the frame
MAX_BACKGROUND_INDEX = 50


def open_video(address: str, fps: float | None = None) -> Source:
    """Open a video with its own times, or a directory of frames at `fps`."""
    source = open_source(address, fps if Path(address).is_dir() else None)
    if source.is_live:
        raise InputError(f"{source.name} is live; expected a video file or a directory of frames")
    return source


def apply_video(table: TrackTable, source: Source) -> TrackTable:
    """Return `table` with the size, length and frame rate of `source`, where it lacks them."""
    validate_video_size(table, source)
    timeline = table.timeline
    if not timeline.fps and source.is_timed:
        timeline = timeline.replace_fps(float(source.fps))
    if source.length and source.length <= (last_frame := table.frames.max(initial=0)):
        logger.warning(
            "%s has %d frames, but the tracks reach frame %d",
            source.name,
            source.length,
            last_frame,
        )
    elif source.length and table.is_complete and not timeline.is_length_known:
        timeline = replace(timeline.extend_length(source.length), is_length_known=True)
    return replace(table, timeline=timeline, frame_size=table.frame_size or source.size)


def validate_video_size(table: TrackTable, source: Source) -> None:
    """Raise InputError if the boxes of `table` are not in the pixels of `source`."""
    video = "{} is {} x {}".format(source.name, *source.size)
    hint = "expected the video that was tracked"
    if table.frame_size:
        if abs(np.subtract(table.frame_size, source.size)).max() > SIZE_TOLERANCE:
            size = "{} x {}".format(*table.frame_size)
            raise InputError(f"{video}, but the tracks are from frames of {size}; {hint}")
        return
    centers = (table.boxes[:, :2] + table.boxes[:, 2:]) / 2
    is_outside = (centers > source.size).any(1).sum() > MAX_OUTSIDE_RATIO * len(centers)
    excess = np.subtract(infer_frame_size(table), source.size)
    excess = excess[np.isfinite(excess)]  # of the borders at which boxes are clipped
    x, y = table.boxes[:, 2:].max(0, initial=0)
    if is_outside or (excess > SIZE_TOLERANCE).any():
        raise InputError(f"{video}, but the boxes reach x={x:.0f} and y={y:.0f}; {hint}")
    # Boxes in whole pixels may share their largest coordinate by chance.
    if (excess < -SIZE_TOLERANCE).any() and (table.boxes % 1).any():
        logger.warning("%s, but the boxes seem clipped at x=%.0f or y=%.0f; %s", video, x, y, hint)


def read_background(table: TrackTable, source: Source) -> np.ndarray:
    """Return an early frame as [H, W, 3] RGB: the first with a box, since videos may fade in."""
    index = int(table.frames.min(initial=MAX_BACKGROUND_INDEX))
    return deque(itertools.islice(source, index + 1), maxlen=1)[0].rgb()
