"""The counting pipeline that track files and live loops share.

boxes -> trajectories -> occlusion filter -> anchor points -> line and zone monitors -> events
"""

from collections.abc import Callable, Sequence

from ovtr.analytics.crossings import LineMonitor
from ovtr.analytics.events import Event
from ovtr.analytics.linking import Trajectory, TrajectoryLinker
from ovtr.analytics.observations import AnchorPoint, FrameSize, Observation, compute_anchor_point
from ovtr.analytics.occlusion import OcclusionFilter
from ovtr.analytics.regions import Region, extend_to_borders
from ovtr.analytics.visits import ZoneMonitor


class EventDetector:
    """`on_point` receives each anchor point with the index of its trajectory."""

    def __init__(
        self,
        regions: Sequence[Region],
        anchor: str,
        frame_size: FrameSize,
        on_point: Callable[[int, AnchorPoint], None] | None = None,
    ) -> None:
        self.monitors = [
            (ZoneMonitor if region.is_zone else LineMonitor)(extend_to_borders(region, frame_size))
            for region in regions
        ]
        self._anchor, self._frame_size, self._on_point = anchor, frame_size, on_point
        self._linker = TrajectoryLinker(frame_size)
        self._filters: dict[int, OcclusionFilter] = {}  # by trajectory index

    def push_frame(self, frame: int, time: float, boxes: Sequence[Observation]) -> list[Event]:
        """Return the events that this frame completes. `boxes` may be empty."""
        events: list[Event] = []
        observed, ended = self._linker.link_frame(frame, time, boxes)
        for trajectory in ended:
            self._end_trajectory(trajectory, (frame, time), events)
        for trajectory in observed:
            if (box_filter := self._filters.get(trajectory.index)) is None:
                box_filter = self._filters[trajectory.index] = OcclusionFilter(self._frame_size[0])
            self._push_boxes(trajectory.index, box_filter.push_box(trajectory.last), events)
        return events

    def flush_events(self, frame_count: int, duration: float) -> list[Event]:
        """Return the remaining events of a video of `frame_count` frames and `duration` seconds."""
        events: list[Event] = []
        for trajectory in self._linker.flush_trajectories():
            self._end_trajectory(trajectory, (frame_count, duration), events)
        return events

    def _push_boxes(self, index: int, boxes: list[Observation], events: list[Event]) -> None:
        for box in boxes:
            point = compute_anchor_point(box, self._anchor, self._frame_size)
            for monitor in self.monitors:
                monitor.push_point(index, point, events)
            if self._on_point:
                self._on_point(index, point)

    def _end_trajectory(
        self, trajectory: Trajectory, now: tuple[int, float], events: list[Event]
    ) -> None:
        boxes = self._filters.pop(trajectory.index).flush_boxes()
        self._push_boxes(trajectory.index, boxes, events)
        for monitor in self.monitors:
            monitor.end_trajectory(trajectory, trajectory.end or now, events)
