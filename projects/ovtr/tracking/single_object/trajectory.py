"""Tracks one object in one direction of time, with optical flow between key frames."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ovtr.structures.box_prompt import BoxPrompt
from ovtr.tracking.flow import get_thumbnail_size, propagate_boxes
from ovtr.tracking.single_object.sam2_tracker import Sam2Follower
from ovtr.video.frames import Frame

MISSING_ROW = np.full(5, np.nan)  # the corners and score of an object that is not visible


class CachedFrame:
    """Caches a frame's conversions, which all objects share."""

    def __init__(self, frame: Frame) -> None:
        self.frame = frame

    @cached_property
    def rgb(self) -> np.ndarray:
        return self.frame.rgb()

    @cached_property
    def gray(self) -> np.ndarray:
        return self.frame.to_gray(get_thumbnail_size(*self.frame.size))


class Trajectory:
    """One prompt's track. It starts at the prompt's frame, which must be a key frame."""

    def __init__(
        self, follower: Sam2Follower, prompt: BoxPrompt, is_reversed: bool = False
    ) -> None:
        self.follower, self.prompt, self.direction = follower, prompt, -1 if is_reversed else 1
        self._target: Any = None  # the result of `follower.start`
        # The result and the thumbnail of the last key frame.
        self._key_row, self._key_gray = MISSING_ROW, np.zeros((1, 1), np.uint8)

    def track_segment(self, segment: Sequence[CachedFrame]) -> np.ndarray:
        """Return [F, 5] corners and scores for the F frames of `segment`, the last a key frame."""
        key_frame, frame_size = segment[-1], segment[-1].frame.size
        if self._target is None:
            return np.stack([MISSING_ROW] * (len(segment) - 1) + [self._start_target(key_frame)])
        was_visible, thumbnails = not np.isnan(self._key_row[0]), [frame.gray for frame in segment]
        forward_rows = _propagate_row(self._key_row, [self._key_gray, *thumbnails], frame_size)[1:]
        can_retry = was_visible and len(segment) > 1
        propagated_box = forward_rows[-1, :4] if was_visible else None
        result = self.follower.locate(
            self._target, key_frame.rgb, propagated_box, key_frame.frame.time, can_retry
        )
        if result is None and can_retry:  # bisect the segment
            middle = len(segment) // 2
            halves = segment[:middle], segment[middle:]
            return np.concatenate([self.track_segment(half) for half in halves])
        self._key_row = MISSING_ROW if result is None else np.append(*result)
        self._key_gray = key_frame.gray
        fractions = np.arange(1, len(segment) + 1)[:, None] / len(segment)
        if was_visible:  # distribute the flow's error linearly over the frames
            return forward_rows + fractions * (self._key_row - forward_rows[-1])
        backward_rows = _propagate_row(self._key_row, thumbnails[::-1], frame_size)[::-1]
        return np.where(fractions < 0.5, MISSING_ROW, backward_rows)

    def _start_target(self, key_frame: CachedFrame) -> np.ndarray:
        if self.direction * (key_frame.frame.index - self.prompt.frame) >= 0:
            box = np.array(self.prompt.clip_to_frame(*key_frame.frame.size).box, float)
            self._target = self.follower.start(key_frame.rgb, box, key_frame.frame.time)
            self._key_row, self._key_gray = np.append(box, 1.0), key_frame.gray
        return self._key_row


def _propagate_row(
    first_row: np.ndarray, thumbnails: list[np.ndarray], frame_size: tuple[int, int]
) -> np.ndarray:
    """Propagate a [5] box and score from the first of F `thumbnails`, and return [F, 5]."""
    rows, scale = np.stack([first_row] * len(thumbnails)), np.tile(frame_size, 2)
    for index in range(1, 0 if np.isnan(first_row[0]) else len(thumbnails)):
        boxes = rows[index - 1, None, :4] / scale
        boxes, _ = propagate_boxes(thumbnails[index - 1], thumbnails[index], boxes)
        rows[index, :4] = boxes[0] * scale
    return rows
