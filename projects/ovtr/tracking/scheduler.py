"""Key frame selection."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np
from mmdet.registry import MODELS

from ovtr.structures.key_frame import KeyFrame, SampledFrame

CELL_SIZE = 4  # thumbnail pixels per side of the cells that are compared
NOISE_FACTOR = 6  # the change threshold is this multiple of the median difference,
CHANGE_RANGE = (10, 25)  # clipped to these gray levels


def get_frame_step(fps: float, rate: float) -> int:
    """Return the largest step that gives at least `rate` key frames a second, within 1%."""
    return max(1, math.floor(fps / rate * 1.01))


@MODELS.register_module()
@dataclass
class Scheduler:
    """The settings of adaptive key frame selection. A rate given by the user overrides them.

    Args:
        rate: Approximate key frames a second. None selects `inference.rate`, or every frame.
        idle_seconds: The longest interval between key frames while the image does not change.
        extra_rate: The most extra key frames a second, each between two that do not match.
    """

    rate: float | None = None
    idle_seconds: float = 0.0
    extra_rate: float = 0.0


class KeyFrameSelector:
    """Selects every n-th frame of one video, the first, the last, and both sides of each cut.

    `fixed_rate` is in key frames a second; None leaves the rate to `scheduler`. The decision on a
    frame needs the next frame, so each call returns the result for the previous one.
    """

    def __init__(self, scheduler: Scheduler, fps: float, fixed_rate: float | None) -> None:
        self.rate = fixed_rate or scheduler.rate or math.inf
        is_adaptive = fixed_rate is None and scheduler.rate is not None
        step = max(1, round(fps / self.rate)) if is_adaptive else get_frame_step(fps, self.rate)
        self._step, self._max_interval = step, 1.25 * step / fps
        self._idle_seconds = scheduler.idle_seconds if is_adaptive else 0.0
        self._extra_rate = scheduler.extra_rate if is_adaptive else 0.0
        self._extra_budget = 2 * self._extra_rate
        self._key: SampledFrame | None = None
        self._pending: SampledFrame | None = None
        self._skipped: list[SampledFrame] = []

    def push_frame(self, frame: SampledFrame | None) -> KeyFrame | None:
        """Return the frame before `frame` if it is a key frame. None marks the end of the input."""
        candidate, self._pending = self._pending, frame
        if candidate is None or (frame is not None and self._skip_frame(candidate, frame)):
            return None
        decoded = [skipped for skipped in self._skipped if skipped.frame is not None]
        for skipped in decoded[: len(decoded) // 2] + decoded[len(decoded) // 2 + 1 :]:
            skipped.release_pixels()  # only the middle frame can become an extra key frame
        key = candidate.to_key_frame(self._skipped)
        self._key, self._skipped = replace(candidate, frame=None), []
        return key

    def update_extra_budget(self, seconds: float) -> bool:
        """Add the budget of `seconds` of video. Return whether it covers an extra key frame."""
        budget = self._extra_budget + self._extra_rate * seconds
        self._extra_budget = min(budget, 2 * self._extra_rate)
        return self._extra_budget >= 1

    def split_interval(self, key: KeyFrame) -> KeyFrame | None:
        """Promote the middle of `key.skipped` to an extra key frame, if it still has pixels."""
        indices = [index for index, frame in enumerate(key.skipped) if frame.frame is not None]
        if not indices:
            return None
        index = indices[len(indices) // 2]
        extra_key = key.skipped[index].to_key_frame(key.skipped[:index])
        key.skipped = key.skipped[index + 1 :]
        self._extra_budget -= 1
        return extra_key

    def _skip_frame(self, frame: SampledFrame, next_frame: SampledFrame) -> bool:
        """Add `frame` to the skipped frames unless it is a key frame; return whether it was."""
        key = self._key
        if key is None or frame.after_cut or next_frame.after_cut:
            return False
        if self._is_idle(key, frame):
            # Sharing the thumbnail saves its memory, and tells optical flow that nothing moved.
            frame = replace(frame, gray=key.gray)
        elif (
            len(self._skipped) + 1 >= self._step or next_frame.time - key.time > self._max_interval
        ):
            return False
        self._skipped.append(frame)
        if len(self._skipped) > self._step:
            self._skipped[-self._step - 1].release_pixels()
        return True

    def _is_idle(self, key: SampledFrame, frame: SampledFrame) -> bool:
        if key.gray is None or frame.gray is None or not self._idle_seconds:
            return False
        return frame.time - key.time < self._idle_seconds and not has_changed(key.gray, frame.gray)


def has_changed(before: np.ndarray, after: np.ndarray) -> bool:
    """Return whether two [h, w] thumbnails differ by more than noise and exposure explain."""
    if before.shape != after.shape:
        return True
    size = [max(1, side // CELL_SIZE) for side in before.shape[::-1]]
    first, second = (cv2.resize(x, size, interpolation=cv2.INTER_AREA) for x in (before, after))
    difference = cv2.subtract(first, second, dtype=cv2.CV_16S)
    difference = np.abs(difference - round(float(np.median(difference[::4, ::4]))))
    threshold = np.clip(NOISE_FACTOR * float(np.median(difference[::4, ::4])), *CHANGE_RANGE)
    return int(np.count_nonzero(difference > threshold)) > 1
