"""Restores the bottom of a box while the lower part of its object is occluded.

A detector boxes only the visible part, so an occluder moves the bottom edge although the object
stays. Unlike motion, that changes the height within about a second, leaves the top and the width
as they were, and does not continue the edge's earlier velocity.
"""

from collections import deque
from dataclasses import replace

from ovtr.analytics.observations import BORDER_DISTANCE, Observation

HISTORY_SECONDS = 1.0  # from which the full height and the edge's velocity are taken
MAX_DELAY = 1.5  # seconds for which boxes are buffered while a change of height is undecided
STABLE_RATIO = 0.92  # heights within this ratio of each other are unchanged
OCCLUDED_RATIO = 0.8  # of the full height: a shorter box may be occluded
FLATTENED_RATIO = 0.85  # of the full box's height over width
REVEALED_RATIO = 0.7  # the same for a box that grows: stricter, as approaching objects grow fast
MAX_WIDTH_RATIO = 1.3  # a box that widens by more is turning, not occluded
MIN_ERROR_RATIO = 0.15  # of the height, between the bottom edge and its extrapolation


class OcclusionFilter:
    """Filters the boxes of one trajectory. Boxes without a sudden change pass unmodified."""

    def __init__(self, frame_width: float) -> None:
        self._frame_width = frame_width
        self._history: deque[Observation] = deque()
        self._buffer: list[Observation] = []
        self._full_box: Observation | None = None  # during an occlusion: the object before it
        self._flattened_time = 0.0
        self._max_height = 0.0  # of the boxes that have passed through the history

    def push_box(self, box: Observation) -> list[Observation]:
        """Return the boxes that `box` decides, in order of time."""
        if self._full_box:
            return self._push_occluded_box(box, self._full_box)
        history = self._history
        if not history:
            history.append(box)
            return [box]
        height, reference_height = box.y2 - box.y1, history[0].y2 - history[0].y1
        if not STABLE_RATIO * reference_height <= height <= reference_height / STABLE_RATIO:
            return self._push_changed_box(box)
        boxes = [box]
        if self._buffer:  # a brief dip
            full_box = min(history[-1], box, key=lambda item: item.height)
            full_box = _move_bottom(full_box, max(history[-1].y2, box.y2))
            boxes[:0] = (_restore_bottom(item, full_box) for item in self.flush_boxes())
        self._extend_history(box)
        return boxes

    def flush_boxes(self) -> list[Observation]:
        """Return the buffered boxes unmodified."""
        boxes, self._buffer = self._buffer, []
        return boxes

    def _push_changed_box(self, box: Observation) -> list[Observation]:
        self._buffer.append(box)
        first, last = self._history[0], self._history[-1]
        if last.time > first.time and _is_unexplained(box, first, last):
            # The upper quartile and two consecutive boxes, so that jitter starts no occlusion.
            ranking = sorted(self._history, key=lambda item: item.height)
            full_box = _move_bottom(ranking[3 * len(ranking) // 4], last.y2)
            if len(self._buffer) > 1 and all(_is_truncated(b, full_box) for b in self._buffer[-2:]):
                self._full_box, self._flattened_time = full_box, box.time
                return [_restore_bottom(item, full_box) for item in self.flush_boxes()]
            if (
                last.time - first.time >= HISTORY_SECONDS / 2
                and min(box.x1, self._frame_width - box.x2) > BORDER_DISTANCE  # its width is whole
                and self._max_height < OCCLUDED_RATIO * box.height
                and _is_truncated(full_box, box)
                and _is_flattened(full_box, box, REVEALED_RATIO)
            ):
                # The trajectory started occluded, so its earlier anchors were wrong.
                boxes = [replace(item, is_discontinuous=True) for item in self.flush_boxes()]
                self._history = deque([box])
                return boxes
        boxes = []
        while box.time - self._buffer[0].time >= MAX_DELAY:
            boxes.append(self._buffer.pop(0))
            self._extend_history(boxes[-1])
        return boxes

    def _push_occluded_box(self, box: Observation, full_box: Observation) -> list[Observation]:
        # An object that recedes while it is occluded returns smaller, but in its usual shape.
        if _is_flattened(box, full_box):
            self._flattened_time = box.time
        is_flattened = box.time - self._flattened_time < MAX_DELAY
        if is_flattened and _is_upper_part(box, full_box, STABLE_RATIO):
            return [_restore_bottom(box, full_box)]
        self._full_box, self._history = None, deque([box])
        return [box]

    def _extend_history(self, box: Observation) -> None:
        self._history.append(box)
        self._max_height = max(self._max_height, box.y2 - box.y1)
        while box.time - self._history[1].time >= HISTORY_SECONDS:
            self._history.popleft()


def _is_unexplained(box: Observation, first: Observation, last: Observation) -> bool:
    """Return whether the bottom of `box` is far from its extrapolation from `first` and `last`."""
    velocity = (last.y2 - first.y2) / (last.time - first.time)
    error = box.y2 - last.y2 - velocity * (box.time - last.time)
    return abs(error) > MIN_ERROR_RATIO * max(box.height, last.height)


def _is_truncated(box: Observation, full_box: Observation) -> bool:
    """Return whether `box` is `full_box` without its lower part, with the top almost in place."""
    return (
        _is_upper_part(box, full_box, OCCLUDED_RATIO)
        and _is_flattened(box, full_box)
        and 2 * abs(box.y1 - full_box.y1) < full_box.height - box.height
    )


def _is_flattened(box: Observation, full_box: Observation, ratio: float = FLATTENED_RATIO) -> bool:
    """Return whether `box` has lost more height than width, unlike a receding object."""
    return box.height * full_box.width < ratio * full_box.height * box.width


def _is_upper_part(box: Observation, full_box: Observation, max_ratio: float) -> bool:
    """Return whether `box` is the upper part of `full_box`, below `max_ratio` of its height."""
    return (
        box.height < max_ratio * full_box.height
        and box.width < MAX_WIDTH_RATIO * full_box.width
        and min(box.y1, full_box.y1) > BORDER_DISTANCE
        and box.y2 < full_box.y2
        and abs(box.y1 - full_box.y1) < full_box.height - box.height
    )


def _move_bottom(box: Observation, y2: float) -> Observation:
    return replace(box, y1=y2 - box.height, y2=y2)


def _restore_bottom(box: Observation, full_box: Observation) -> Observation:
    """Return `box` with a bottom that has risen from `full_box`'s no more than its top has."""
    return replace(box, y2=max(box.y2, min(box.y1 + full_box.height, full_box.y2)))
