"""Detects the crossings of one line.

An anchor has changed sides only once it is beyond its box's margin. The margin is a distance,
not a number of frames, so a box may jitter on the line for any time, at any frame rate.
"""

import math
from collections import deque
from dataclasses import dataclass
from typing import Literal

from ovtr.analytics.events import Event, Totals
from ovtr.analytics.linking import Trajectory
from ovtr.analytics.observations import AnchorPoint, Observation, compute_iou
from ovtr.analytics.regions import Region

MAX_WAIT = 180.0  # seconds for which an object that is lost at rest on the line keeps its side
MAX_WAITING_COUNT = 100
MIN_WAITING_IOU = 0.5


@dataclass(slots=True)
class _State:
    """Positions are `along + 1j * across`: pixels along the line, and to its right."""

    point: AnchorPoint
    position: complex
    settled_position: complex  # the last one beyond the margin, or the first one
    settled_margin: float
    net_passes: int = 0  # inward minus outward, between the line's ends, since it settled
    last_pass: tuple[Observation, Observation, float] | None = None  # a step and a ratio of it


class LineMonitor:
    def __init__(self, line: Region) -> None:
        self.name, self.totals = line.name, Totals()
        self._origin, end = (complex(*point) for point in line.points.tolist())
        self._length = abs(end - self._origin)
        self._rotation = self._length / (end - self._origin)
        self._states: dict[int, _State] = {}  # by trajectory index
        self._waiting: deque[tuple[Observation, complex]] = deque(maxlen=MAX_WAITING_COUNT)

    def push_point(self, trajectory_index: int, point: AnchorPoint, events: list[Event]) -> None:
        """Advance a trajectory to `point`, and append a completed crossing to `events`."""
        position = (complex(point.x, point.y) - self._origin) * self._rotation
        if abs(position.imag) < 1e-9:  # on neither side
            return
        state = self._states.get(trajectory_index)
        if state is None or point.observation.is_discontinuous:
            state = self._states[trajectory_index] = self._start_state(point, position)
        if position.imag * state.position.imag < 0:
            ratio = state.position.imag / (state.position.imag - position.imag)
            if 0 <= (state.position + ratio * (position - state.position)).real <= self._length:
                state.net_passes += 1 if position.imag > 0 else -1
                state.last_pass = state.point.observation, point.observation, ratio
        state.point, state.position = point, position
        if abs(position.imag) > point.margin:
            self._update_side(state, events)

    def end_trajectory(
        self, trajectory: Trajectory, end: tuple[int, float], events: list[Event]
    ) -> None:
        """A trajectory that ends within the margin counts by the side that it is on."""
        if (state := self._states.pop(trajectory.index, None)) is None:
            return
        self._update_side(state, events)
        margin = state.point.margin
        if abs(state.position.imag) <= margin and abs(trajectory.velocity or 0) < margin:
            self._waiting.append((state.point.observation, state.position))

    def _start_state(self, point: AnchorPoint, position: complex) -> _State:
        """A new id that appears where an object waited on the line inherits that one's side."""
        state, box = _State(point, position, position, point.margin), point.observation
        for entry in self._waiting if abs(position.imag) <= point.margin else ():
            lost_box, lost_position = entry
            if box.time - lost_box.time < MAX_WAIT and compute_iou(lost_box, box) > MIN_WAITING_IOU:
                state.position = state.settled_position = lost_position
                self._waiting.remove(entry)
                break
        return state

    def _update_side(self, state: _State, events: list[Event]) -> None:
        position, margin = state.position, state.point.margin
        if (
            state.last_pass
            and state.net_passes * position.imag > 0 > position.imag * state.settled_position.imag
            and abs(position.imag - state.settled_position.imag) > min(margin, state.settled_margin)
        ):
            events.append(self._count_crossing(*state.last_pass, is_inward=position.imag > 0))
        state.settled_position, state.settled_margin, state.net_passes = position, margin, 0

    def _count_crossing(
        self, before: Observation, after: Observation, ratio: float, is_inward: bool
    ) -> Event:
        self.totals.in_count += is_inward
        self.totals.out_count += not is_inward
        time = round(before.time + ratio * (after.time - before.time), 4)
        frame = math.ceil(before.frame + ratio * (after.frame - before.frame) - 1e-6)
        event_type: Literal["in", "out"] = "in" if is_inward else "out"
        return Event(self.name, event_type, after.track_id, after.name, time, time, frame, frame)
