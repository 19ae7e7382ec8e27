"""Detects the visits to one zone.

A visit lasts from the first frame inside to the last one. It is complete only once the anchor is
beyond its box's margin, so a box that jitters on the boundary visits once.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from ovtr.analytics.events import Event, Totals
from ovtr.analytics.linking import Trajectory
from ovtr.analytics.observations import AnchorPoint
from ovtr.analytics.regions import Region

MAX_GAP_STEPS = 64  # interpolated points at which a gap is tested against the zone

Instant = tuple[int, float]  # frame, seconds


@dataclass(slots=True)
class _Visit:
    track_id: int
    name: str
    start: Instant
    end: Instant | None = None  # None while the anchor is inside


class ZoneMonitor:
    def __init__(self, zone: Region) -> None:
        self.name, self.totals = zone.name, Totals()
        self._contour = zone.points.astype(np.float32)
        self._last_points: dict[int, AnchorPoint] = {}  # by trajectory index
        self._visits: dict[int, _Visit] = {}

    def push_point(self, trajectory_index: int, point: AnchorPoint, events: list[Event]) -> None:
        """Advance a trajectory to `point`, and append the completed visits to `events`."""
        last, box = self._last_points.get(trajectory_index, point), point.observation
        self._last_points[trajectory_index] = point
        if (frame_count := box.frame - last.observation.frame) > 1:
            step_count, start = min(frame_count, MAX_GAP_STEPS), last.observation
            for step in range(1, step_count):
                offset = step * frame_count // step_count
                ratio = offset / frame_count
                x, y = last.x + ratio * (point.x - last.x), last.y + ratio * (point.y - last.y)
                instant = start.frame + offset, start.time + ratio * (box.time - start.time)
                hidden_point = AnchorPoint(start, x, y, last.margin)
                self._test_point(trajectory_index, hidden_point, instant, events)
        self._test_point(trajectory_index, point, (box.frame, box.time), events)

    def end_trajectory(self, trajectory: Trajectory, end: Instant, events: list[Event]) -> None:
        """Complete the trajectory's visit at `end`, unless it has left the zone earlier."""
        self._last_points.pop(trajectory.index, None)
        if visit := self._visits.pop(trajectory.index, None):
            is_ongoing = visit.end is None and trajectory.end is None
            events.append(self._count_visit(visit, visit.end or end, is_ongoing))

    def _test_point(
        self, trajectory_index: int, point: AnchorPoint, instant: Instant, events: list[Event]
    ) -> None:
        # Positive inside. Shapely's call overhead is ten times as large for a single point.
        depth = cv2.pointPolygonTest(self._contour, (point.x, point.y), True)
        visit = self._visits.get(trajectory_index)
        if visit is None:
            if depth >= 0:
                box = point.observation
                self._visits[trajectory_index] = _Visit(box.track_id, box.name, instant)
                self.totals.in_count += 1
        elif depth >= 0:
            visit.end = None
        else:
            visit.end = visit.end or instant
            if -depth > point.margin:
                events.append(self._count_visit(visit, visit.end, is_ongoing=False))
                del self._visits[trajectory_index]

    def _count_visit(self, visit: _Visit, end: Instant, is_ongoing: bool) -> Event:
        self.totals.out_count += not is_ongoing
        times = round(visit.start[1], 4), round(end[1], 4)
        frames = visit.start[0], end[0]
        return Event(self.name, "visit", visit.track_id, visit.name, *times, *frames, is_ongoing)
