"""Counting in a live loop."""

import math

import numpy as np

from ovtr.analytics.detection import EventDetector
from ovtr.analytics.events import Event, Totals
from ovtr.analytics.observations import UNKNOWN_FRAME_SIZE, Observation, validate_anchor
from ovtr.analytics.regions import RegionSpecs, parse_regions, validate_region_in_frame
from ovtr.errors import InputError
from ovtr.structures.tracks import Tracks


class Counter:
    """Counts the crossings of `lines` and the visits to `zones` in one video, frame by frame.

    Args:
        lines: Two points by name, or values of `--line`.
        zones: Three or more corners by name, or values of `--zone`.
        anchor: The point of a box that is counted, as in `--anchor`.
        frame_size: Width and height, for `Tracks` that do not carry them.

    `totals` maps each region's name to its running `in_count` and `out_count`. Events are
    returned, not stored, so memory depends only on the objects of the last few seconds.
    """

    def __init__(
        self,
        lines: RegionSpecs = (),
        zones: RegionSpecs = (),
        anchor: str = "bottom",
        frame_size: tuple[int, int] | None = None,
    ) -> None:
        validate_anchor(anchor)
        self._regions = parse_regions(lines, zones)
        if not self._regions:
            raise InputError("lines and zones are both empty; expected at least one region")
        self.totals = {region.name: Totals() for region in self._regions}
        self._anchor, self._frame_size = anchor, frame_size
        self._detector: EventDetector | None = None
        self._frame, self._time, self._frame_duration = -1, -math.inf, 0.0

    def update(self, tracks: Tracks) -> list[Event]:
        """Return the events that `tracks` completes. Pass every frame, also the empty ones."""
        if tracks.frame <= self._frame or not tracks.time >= self._time:
            raise InputError(
                f"frame={tracks.frame} at time={tracks.time:g} does not follow frame={self._frame}"
                f" at time={self._time:g}; call flush() to start a new video"
            )
        boxes = _convert_tracks(tracks)
        if self._detector is None:
            frame_size = self._frame_size or tracks.frame_size or UNKNOWN_FRAME_SIZE
            for region in self._regions:
                validate_region_in_frame(region, frame_size)
            self._detector = EventDetector(self._regions, self._anchor, frame_size)
            for monitor in self._detector.monitors:
                monitor.totals = self.totals[monitor.name]
        else:
            self._frame_duration = (tracks.time - self._time) / (tracks.frame - self._frame)
        self._frame, self._time = tracks.frame, tracks.time
        return self._detector.push_frame(tracks.frame, tracks.time, boxes)

    def flush(self) -> list[Event]:
        """End the video, and return its remaining events. `totals` go on into the next video."""
        if self._detector is None:
            return []
        events = self._detector.flush_events(self._frame + 1, self._time + self._frame_duration)
        self._detector, self._frame, self._time, self._frame_duration = None, -1, -math.inf, 0.0
        return events


def _convert_tracks(tracks: Tracks) -> list[Observation]:
    """Return the boxes with an id other than -1, rounded as track files round them."""
    boxes = np.reshape(tracks.boxes, (-1, 4)).astype(float).round(3)
    if not (np.isfinite(boxes).all() and (boxes[:, 2:] >= boxes[:, :2]).all()):
        raise InputError(f"frame={tracks.frame} has an invalid box; expected finite x1, y1, x2, y2")
    rows = zip(np.asarray(tracks.ids).tolist(), tracks.names, boxes.tolist(), strict=True)
    observations = [
        Observation(tracks.frame, round(tracks.time, 4), track_id, name, *box)
        for track_id, name, box in sorted(rows)
        if track_id != -1
    ]
    if len({box.track_id for box in observations}) < len(observations):
        raise InputError(f"frame={tracks.frame} has two boxes of one id; expected one for each id")
    return observations
